# Class 4 files, in which the forecasts are already beside the profiles: by lead and depth bin.
title: Class 4 profiles
output: results/class4

observations:
  profiles:
    files: ${ARCHIVE}/class4/class4_%Y%m%d_*_profile.nc
    paired: true

cases:
  temperature: &profiles     # a YAML anchor, so that salinity can share these settings
    variable: temperature
    models: [forecast, persistence, climatology]
    baseline: persistence
    depth_bins: [0, 10, 100, 300, 700, 2000]
    regions:
      Tropics: [0, 360, -20, 20]
      Southern Ocean: [0, 360, -90, -40]
  salinity:
    <<: *profiles
    variable: salinity
