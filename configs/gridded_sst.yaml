# Forecast runs against daily satellite maps of SST, as a job that runs every morning.
title: Global SST
output: results/sst

period:
  start: 2024-06-01          # with no `end`, it goes as far as the files do

models:
  forecast: ${ARCHIVE}/forecast/%Y/run_%Y%m%d.nc    # the date on which each run starts
  persistence:
    persistence_of: forecast # each run's first lead, held for all its leads

observations:
  satellite:
    files: ${ARCHIVE}/sst/realtime/sst_%Y%m%d.nc
    replaced_by: ${ARCHIVE}/sst/delayed/sst_%Y%m%d.nc   # a day is rescored when this arrives

cases:
  sst:
    variable: [thetao, sea_surface_temperature]     # the forecast's name, then the observed one
    qc: [5]                  # best quality only; GHRSST's default is [4, 5]
    weights: area
    regions:
      Tasman Sea: [150, 172, -42, -26]              # west, east, south, north
      Boundary current:
        polygon: [[150, -42], [158, -42], [158, -26], [153, -26]]
    metrics: [correlation, within:0.5]
    baseline: persistence
    intervals: {metrics: [rmse, tesd], level: 0.9}
    map: true
