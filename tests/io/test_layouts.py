"""Synthetic files in producers' layouts, each opened, paired with a linear ocean and scored.

Good observations equal the ocean, and those that the producer flags are spoilt. So a right reading
has no error, and a count that is known.
"""

from dataclasses import dataclass, field

import gsw
import numpy as np
import pytest
import xarray as xr

import oceanverify as ov

NAN = np.nan
DAY = np.array([0.5, 1.25, 2.0, 2.75])  # since the start of 2020
LAT = np.array([10.5, 11.0, 11.5, 12.0])
LON = np.array([-29.5, -29.0, -28.5, -28.0])
DEPTH = np.array([5.0, 40.0, 90.0])
ACROSS = np.stack([LAT, LAT + 0.1]), np.stack([LON, LON + 0.2])  # a swath, two cells wide
LAST = np.array([0, 0, 0, 1], "i1")  # marks the sample that is spoilt
DAYS = {"units": "days since 2020-01-01", "standard_name": "time"}
NORTH = {"units": "degrees_north", "standard_name": "latitude"}
EAST = {"units": "degrees_east", "standard_name": "longitude"}
DOWN = {"units": "m", "standard_name": "depth", "positive": "down"}
DBAR = {"units": "dbar", "standard_name": "sea_water_pressure"}
TEMPERATURE = {"units": "degC", "standard_name": "sea_water_temperature"}
SST = {"units": "degC", "standard_name": "sea_surface_temperature"}
SALINITY = {"units": "1", "standard_name": "sea_water_practical_salinity"}
SSS = {"units": "1", "standard_name": "sea_surface_salinity"}
EASTWARD = {"units": "m s-1", "standard_name": "eastward_sea_water_velocity"}
ANOMALY = {"units": "m", "standard_name": "sea_surface_height_above_sea_level"}
WAVES = {"units": "m", "standard_name": "sea_surface_wave_significant_height"}
OCEANSITES = {
    "long_name": "quality flag",
    "flag_values": np.arange(5, dtype="i1"),
    "flag_meanings": "no_qc_performed good_data probably_good_data"
    " bad_data_that_are_potentially_correctable bad_data",
}


def ocean(day=DAY, lat=LAT, lon=LON, depth=0.0):
    """Between 0 and 4, so that it can stand for any quantity."""
    return 1 + 0.3 * day + 0.2 * (lat - 9) + 0.1 * (lon + 31) - 0.005 * depth


def profiles(depth=DEPTH):
    return ocean(DAY[:, None], LAT[:, None], LON[:, None], depth)


def moored(depth=DEPTH):
    return ocean(DAY[:, None], LAT[0], LON[0], depth)


def track(dim, time="time", lat="latitude", lon="longitude"):
    return {time: (dim, DAY, DAYS), lat: (dim, LAT, NORTH), lon: (dim, LON, EAST)}


def mooring(dim="TIME"):
    place = {"LATITUDE": ("", LAT[0], NORTH), "LONGITUDE": ("", LON[0], EAST)}
    return place | {dim: (dim, DAY, DAYS)}


def table(header, row, *columns):
    """Each row is formatted with its time, and then its value of each column."""
    times = (np.datetime64("2020-01-01", "s") + (DAY * 86400).astype("m8[s]")).tolist()
    return "\n".join([header, *(row.format(*cells) for cells in zip(times, *columns, strict=True))])


@dataclass
class Layout:
    content: dict | str
    variable: str
    quantity: dict
    count: int
    attrs: dict = field(default_factory=dict)


LAYOUTS = {}


def layout(make):
    LAYOUTS[make.__name__] = make
    return make


@layout
def copernicus_mooring_with_depths_for_each_time():
    depth = DEPTH + DAY[:, None]
    flags = (1 + 3 * LAST[:, None] * [1, 0, 0]).astype("i1")
    content = {
        "TIME": ("TIME", DAY, DAYS),
        "LATITUDE": ("LATITUDE", np.full(4, LAT[0]), NORTH),
        "LONGITUDE": ("LONGITUDE", np.full(4, LON[0]), EAST),
        "POSITION_QC": ("POSITION", np.array([4, 1, 1, 1], "i1"), OCEANSITES),
        "DEPH": ("TIME DEPTH", depth, DOWN),
        "TEMP": ("TIME DEPTH", moored(depth) + (flags == 4), TEMPERATURE),
        "TEMP_QC": ("TIME DEPTH", flags, OCEANSITES),
    }
    return Layout(content, "TEMP", TEMPERATURE, 8, {"Conventions": "CF-1.6 OceanSITES-Manual-1.2"})


@layout
def saildrone():
    content = {name: ("trajectory obs", [v], a) for name, (_, v, a) in track("").items()} | {
        "trajectory": ("trajectory", [1033.0], {"cf_role": "trajectory_id"}),
        "TEMP_SBE37_MEAN": (
            "trajectory obs",
            [ocean(depth=1.7)],
            TEMPERATURE | {"installed_height": -1.7},
        ),
        "BARO_PRES_MEAN": (
            "trajectory obs",
            [1010 + DAY],
            {"standard_name": "air_pressure", "units": "hPa", "installed_height": 0.2},
        ),
    }
    return Layout(content, "TEMP_SBE37_MEAN", TEMPERATURE, 4, {"featureType": "trajectory"})


@layout
def hourly_drifters():
    flag = {
        "standard_name": "quality flag",
        "long_name": "fitted sea water temperature quality flag",
        "flag_values": "0, 1, 2, 3, 4, 5",
        "flag_meanings": "no-estimate, no-uncertainty-estimate,"
        " estimate-not-in-range-uncertainty-not-in-range,"
        " estimate-not-in-range-uncertainty-in-range,"
        " estimate-in-range-uncertainty-not-in-range, estimate-in-range-uncertainty-in-range",
    }
    kelvin = TEMPERATURE | {"units": "Kelvin"}
    content = track("row") | {
        "lon360": ("row", LON + 360, EAST),
        "err_lat": ("row", np.full(4, 0.01), {"units": "degrees_north"}),
        "deploy_date": ("row", np.zeros(4), DAYS),
        "sst": ("row", ocean() + 273.15 + LAST, kelvin),
        "sst1": ("row", ocean() + 273, kelvin),
        "flg_sst": ("row", 5.0 - 3 * LAST, flag),
        "flg_sst1": ("row", np.array([2.0, 5, 5, 5]), flag),
    }
    return Layout(content, "sst", SST, 3, {"featureType": "Trajectory"})


@layout
def ocean_gliders():
    dim, depth = "N_MEASUREMENTS", np.array([0, 20.0, 60, 30])
    fixes = track(dim, "TIME_GPS", "LATITUDE_GPS", "LONGITUDE_GPS")
    flag = {"long_name": "quality flag", "_FillValue": np.int8(0)}
    content = {n: (dim, np.where(depth, NAN, v), a) for n, (_, v, a) in fixes.items()}
    content |= track(dim, "TIME", "LATITUDE", "LONGITUDE") | {
        "DEPLOYMENT_TIME": ("", 0.0, DAYS),
        "LATITUDE_GPS_QC": (dim, np.zeros(4, "i1"), flag),
        "PRES": (dim, gsw.p_from_z(-depth, LAT), DBAR),
        "TEMP": (dim, ocean(depth=depth) + LAST, TEMPERATURE | {"ancillary_variables": "TEMP_QC"}),
        "TEMP_QC": (dim, 1 + 3 * LAST, flag),
    }
    attrs = {"featureType": "trajectory", "Conventions": "CF-1.8, ACDD-1.3, OG-1.0"}
    return Layout(content, "TEMP", TEMPERATURE, 3, attrs)


@layout
def cchdo_casts():
    dims, flags = "N_PROF N_LEVELS", (2 + 2 * LAST[:, None] * [1, 0, 0]).astype("i1")
    flag = {
        "standard_name": "status_flag",
        "flag_values": np.array([0, 1, 2, 3, 4, 5, 6, 7, 9], "i1"),
        "flag_meanings": "no_flag_assigned not_calibrated acceptable_measurement"
        " questionable_measurement bad_measurement not_reported"
        " interpolated_over_a_pressure_interval_larger_than_2_dbar despiked not_sampled",
    }
    content = track("N_PROF") | {
        "btm_depth": ("N_PROF", np.full(4, 150.0), {"units": "meters"}),
        "pressure": (dims, gsw.p_from_z(-DEPTH, LAT[:, None]), DBAR | {"positive": "down"}),
        "ctd_salinity": (
            dims,
            profiles() + (flags == 4),
            SALINITY | {"ancillary_variables": "ctd_salinity_qc"},
        ),
        "ctd_salinity_qc": (dims, flags, flag),
    }
    return Layout(content, "ctd_salinity", SALINITY, 11, {"featureType": "profile"})


@layout
def gesla_gauge():
    header = (
        "# FORMAT VERSION 5.0\n# SITE NAME Somewhere\n# LATITUDE 10.5\n# LONGITUDE -29.5\n"
        "# TIME ZONE HOURS 0\n# NULL VALUE -99.9999\n#\n# COLUMN 1 Date yyyy/mm/dd\n"
        "# COLUMN 2 Time hh:mm:ss\n# COLUMN 3 Observed sea level (m)\n#"
    )
    text = table(header, "{:%Y/%m/%d %H:%M:%S} {:9.4f} 1 1", moored(0)[:, 0])
    return Layout(text, "sea_level", ANOMALY, 4)


@layout
def socat_cruise():
    header = (
        "Expocode\tQC_Flag\tyr\tmon\tday\thh\tmm\tss\tlongitude [dec.deg.E]\tlatitude [dec.deg.N]\t"
        "sample_depth [m]\tsal\tSST [deg.C]\tPPPP [hPa]\tETOPO2_depth [m]\t"
        "fCO2rec [uatm]\tfCO2rec_flag"
    )
    row = "33RO2020\tB\t{:%Y\t%m\t%d\t%H\t%M\t%S.}\t{}\t{}\t5.\t{}\t20.1\t1013.\t150.\t380.\t2"
    return Layout(table(header, row, LON + 360, LAT, ocean(depth=5)), "sal", SALINITY, 4)


@layout
def swot_swath():
    dims, lat, lon = "num_lines num_pixels", LAT[:, None] + [0, 0.1], LON[:, None] + [0, 0.2]
    flags = (LAST[:, None] * [2, 0]).astype("u4")
    flag = {
        "standard_name": "status_flag",
        "flag_masks": np.array([1, 2], "u4"),
        "flag_meanings": "suspect_large_ssh_delta bad_not_usable",
    }
    links = {"coordinates": "longitude latitude", "quality_flag": "ssha_karin_qual"}
    content = {
        "time": ("num_lines", DAY, DAYS),
        "time_tai": ("num_lines", DAY + 37 / 86400, DAYS),
        "latitude": (dims, lat, NORTH),
        "longitude": (dims, lon + 360, EAST),
        "latitude_nadir": ("num_lines", LAT, NORTH),
        "longitude_nadir": ("num_lines", LON + 360, EAST),
        "ssha_karin": (dims, ocean(DAY[:, None], lat, lon) + flags, {"units": "m"} | links),
        "ssha_karin_qual": (dims, flags, flag),
        "ssha_karin_2_qual": (dims, flags[::-1], flag),
    }
    return Layout(content, "ssha_karin", ANOMALY, 7)


@layout
def upward_looking_current_profiler():
    bins, sensor = np.array([10.0, 30, 70]), 100 + DAY
    height = {"standard_name": "height", "units": "m", "positive": "up", "axis": "Z"}
    content = mooring() | {
        "HEIGHT_ABOVE_SENSOR": (
            "HEIGHT_ABOVE_SENSOR",
            bins,
            height | {"reference_datum": "sensor"},
        ),
        "NOMINAL_DEPTH": ("", 100.0, DOWN | {"axis": "Z"}),
        "DEPTH": ("TIME", sensor, DOWN),
        "UCUR": (
            "TIME HEIGHT_ABOVE_SENSOR",
            moored(sensor[:, None] - bins),
            EASTWARD | {"coordinates": "TIME LATITUDE LONGITUDE HEIGHT_ABOVE_SENSOR"},
        ),
    }
    return Layout(content, "UCUR", EASTWARD, 12, {"Conventions": "CF-1.6,IMOS-1.4"})


@layout
def smap_swath():
    dims, lat, lon = "cross along", *ACROSS
    flags = (LAST * [[1], [0]]).astype("u2")
    seconds = {"units": "UTC seconds of day", "long_name": "Approximate observation time"}
    content = {
        "row_time": ("along", 43200 + np.arange(4.0), seconds),
        "lat": (dims, lat, {"units": "Degrees", "long_name": "latitude"}),
        "lon": (dims, lon, {"units": "Degrees", "long_name": "longitude"}),
        "smap_sss": (dims, ocean(1.5, lat, lon) + flags, {"units": "PSU"}),
        "quality_flag": (dims, flags, {"long_name": "Quality flag"}),
    }
    attrs = {"REV_START_YEAR": 2020, "REV_START_DAY_OF_YEAR": 2}
    return Layout(content, "smap_sss", SSS, 7, attrs)


@layout
def ioda_with_flat_names():
    dates = np.datetime_as_string(np.datetime64("2020-01-01") + (DAY * 86400).astype("m8[s]"))
    letters = np.array([list(f"{date}Z") for date in dates], "S1")
    depth = np.array([5.0, 20, 60, 30])
    content = {
        "time@MetaData": ("nlocs", 24 * (DAY - 2), {}),
        "datetime@MetaData": ("nlocs ndatetime", letters, {}),
        "latitude@MetaData": ("nlocs", LAT, {}),
        "longitude@MetaData": ("nlocs", LON, {}),
        "depth@MetaData": ("nlocs", depth, {}),
        "sea_water_salinity@ObsValue": ("nlocs", ocean(depth=depth) + LAST, {}),
        "sea_water_salinity@PreQC": ("nlocs", LAST.astype("f4"), {}),
    }
    return Layout(content, "sea_water_salinity", SALINITY, 3, {"date_time": 2020010300})


@layout
def uhslc_gauge():
    content = {
        "time": ("time", DAY, DAYS),
        "record_id": ("record_id", np.array([570], "i2"), {}),
        "lat": ("record_id", LAT[:1], NORTH),
        "lon": ("record_id", LON[:1] + 360, EAST),
        "last_rq_date": ("record_id", [1.0], {"units": DAYS["units"]}),
        "sea_level": ("record_id time", 1000 * moored(0).T, ANOMALY | {"units": "millimeters"}),
    }
    return Layout(content, "sea_level", ANOMALY, 4, {"featureType": "timeSeries"})


@layout
def collated_sst_with_a_time_for_each_cell():
    dims, offset = "time lat lon", np.array([[-0.25, 0.25], [0.4, 0]])
    level = np.array([[[5, 5], [5, 1]]], "i1")
    flag = {
        "flag_values": np.arange(6, dtype="i1"),
        "flag_meanings": "no_data bad_data worst_quality low_quality "
        "acceptable_quality best_quality",
    }
    values = ocean(1.5 + offset, LAT[:2, None], LON[:2]) + 273.15 + (level == 1)
    content = {
        "time": ("time", [1.5], DAYS | {"long_name": "reference time of sst file"}),
        "lat": ("lat", LAT[:2], NORTH),
        "lon": ("lon", LON[:2], EAST),
        "sea_surface_temperature": (dims, values, SST | {"units": "kelvin"}),
        "sst_dtime": (dims, [offset * 86400], {"units": "seconds"}),
        "quality_level": (dims, level, flag),
    }
    attrs = {"processing_level": "L3C", "gds_version_id": "2.0", "cdm_data_type": "grid"}
    return Layout(content, "sea_surface_temperature", SST, 3, attrs)


@layout
def ship_current_profiler():
    """As CODAS writes it."""
    dims, flags = "time depth_cell", (LAST[:, None] * [0, 0, 4]).astype("i1")
    content = track("time", lat="lat", lon="lon") | {
        "depth": (dims, np.tile(DEPTH, (4, 1)), {"units": "meter", "positive": "down"}),
        "u": (
            dims,
            np.where(flags, 1e38, profiles()),
            {"units": "meter second-1", "missing_value": 1e38},
        ),
        "pflag": (dims, flags, {"long_name": "Editing flags"}),
        "uship": ("time", np.full(4, 5.0), {"units": "meter second-1"}),
    }
    return Layout(content, "u", EASTWARD, 11, {"featureType": "trajectoryProfile"})


@layout
def mooring_with_a_depth_axis_for_each_sensor():
    """As PMEL's tropical moorings."""
    dims = "time {} lat lon".format
    content = {
        "time": ("time", DAY, DAYS),
        "lat": ("lat", LAT[:1], NORTH),
        "lon": ("lon", LON[:1] + 360, EAST),
        "DEPTH": ("DEPTH", DEPTH, DOWN),
        "DEPPSAL": ("DEPPSAL", [20.0, 60], DOWN),
        "TEMP": (dims("DEPTH"), moored()[..., None, None], TEMPERATURE),
        "PSAL": (dims("DEPPSAL"), moored(np.array([20, 60]))[..., None, None], SALINITY),
    }
    return Layout(content, "PSAL", SALINITY, 8, {"data_type": "OceanSITES time-series data"})


@layout
def bed_frame_with_heights_above_the_bed():
    height = {
        "standard_name": "height_above_sea_floor",
        "units": "m",
        "positive": "up",
        "axis": "Z",
    }
    bed = {"standard_name": "sea_floor_depth_below_sea_surface", "units": "m"}
    content = mooring() | {
        "z": ("z", DEPTH, height),
        "water_depth": ("", 100.0, bed),
        "u": ("TIME z", moored(100 - DEPTH), EASTWARD),
    }
    return Layout(content, "u", EASTWARD, 12, {"featureType": "timeSeriesProfile"})


@layout
def glodap_bottles():
    header = (
        "G2cruise,G2year,G2month,G2day,G2hour,G2minute,G2latitude,G2longitude,G2bottomdepth,"
        "G2pressure,G2depth,G2salinity,G2salinityf,G2salinityqc"
    )
    row = "1,{:%Y,%m,%d,%H,%M},{},{},150,40.2,40,{},2,1"
    return Layout(table(header, row, LAT, LON, ocean(depth=40)), "G2salinity", SALINITY, 4)


@layout
def altimeter_waves_with_a_validation_flag():
    flag = {
        "long_name": "validation flag",
        "flag_values": np.array([0, 1], "i1"),
        "flag_meanings": "valid_data_over_ocean rejected_data",
    }
    content = track("time") | {
        "swh": ("time", ocean() + LAST, WAVES),
        "validation_flag": ("time", LAST, flag),
    }
    return Layout(content, "swh", WAVES, 3)


@layout
def altimeter_waves_with_a_quality_level():
    """As the Sea State CCI's."""
    flag = {
        "long_name": "quality of Ku band significant wave height measurement",
        "flag_values": np.arange(4, dtype="i1"),
        "flag_meanings": "undefined bad acceptable good",
    }
    content = track("time", lat="lat", lon="lon") | {
        "swh": ("time", ocean() + LAST, WAVES),
        "swh_denoised": ("time", ocean() + LAST, WAVES),
        "swh_quality": ("time", 3 - 2 * LAST, flag),
    }
    return Layout(content, "swh_denoised", WAVES, 3)


@layout
def table_with_a_depth_in_each_heading():
    header = "time,latitude,longitude,temp_5m (degC),temp_40m (degC)"
    text = table(header, "{},10.5,-29.5,{},{}", *moored(DEPTH[:2]).T)
    return Layout(text, "temp_40m", TEMPERATURE, 4)


@layout
def profiler_with_ranges_from_its_transducer():
    content = mooring("time") | {
        "bindist": ("bindist", DEPTH, {"units": "m", "long_name": "distance of each bin"}),
        "u": ("time bindist", moored(100 - DEPTH), EASTWARD),
    }
    return Layout(content, "u", EASTWARD, 12, {"featureType": "timeSeriesProfile"})


@layout
def station_with_a_scalar_depth_for_each_sensor():
    content = mooring("time") | {"z1": ("", 5.0, DOWN), "z2": ("", 40.0, DOWN)}
    for name, level, depth in (("t1", "z1", 5), ("t2", "z2", 40)):
        links = {"coordinates": f"time LATITUDE LONGITUDE {level}"}
        content[name] = ("time", moored(depth)[:, 0], TEMPERATURE | links)
    return Layout(content, "t2", TEMPERATURE, 4, {"featureType": "timeSeries"})


@layout
def thermometer_of_a_current_profiler():
    case = upward_looking_current_profiler()
    links = {"coordinates": "TIME LATITUDE LONGITUDE NOMINAL_DEPTH"}
    own = {"TEMP": ("TIME", moored(100 + DAY[:, None])[:, 0], TEMPERATURE | links)}
    return Layout(case.content | own, "TEMP", TEMPERATURE, 4, case.attrs)


@layout
def ioos_station_with_heights_and_qartod():
    flag = {"standard_name": "aggregate_quality_flag"}
    flags = (1 + 3 * LAST[:, None] * [1, 0, 0]).astype("i1")
    content = mooring("time") | {
        "z": ("z", -DEPTH, {"standard_name": "altitude", "units": "m", "positive": "up"}),
        "temp": ("time z", moored() + (flags == 4), TEMPERATURE),
        "temp_qc_agg": ("time z", flags, flag),
    }
    return Layout(content, "temp", TEMPERATURE, 11, {"featureType": "TimeSeriesProfile"})


@layout
def gridded_glider_section():
    content = track("time") | {
        "depth": ("depth", DEPTH, DOWN),
        "profile_time_start": ("time", DAY - 0.1, {"units": DAYS["units"]}),
        "temperature": ("depth time", profiles().T, TEMPERATURE),
    }
    return Layout(content, "temperature", TEMPERATURE, 12)


@layout
def glider_with_pressure_in_bars():
    depth = np.array([5, 20.0, 60, 30])
    content = track("time") | {
        "sci_water_pressure": ("time", gsw.p_from_z(-depth, LAT) / 10, {"units": "bar"}),
        "sci_water_temp": ("time", ocean(depth=depth), {"units": "degC"}),
    }
    return Layout(content, "sci_water_temp", TEMPERATURE, 4, {"featureType": "trajectory"})


@layout
def radar_totals_with_an_overall_flag():
    dims, flags = "TIME DEPTH LATITUDE LONGITUDE", np.array([[[[1, 1], [1, 4]]]], "i1")
    content = {
        "TIME": ("TIME", [2.0], DAYS),
        "DEPTH": ("DEPTH", [0.0], DOWN),
        "LATITUDE": ("LATITUDE", LAT[:2], NORTH),
        "LONGITUDE": ("LONGITUDE", LON[:2], EAST),
        "EWCT": (dims, ocean(2, LAT[:2, None], LON[:2]) + (flags == 4), EASTWARD),
        "QCflag": (dims, flags, OCEANSITES | {"long_name": "Overall quality flag"}),
    }
    return Layout(content, "EWCT", EASTWARD, 3, {"Conventions": "Copernicus-InSituTAC-1.4"})


@layout
def ices_bottles():
    header = (
        "Cruise,Station,Type,yyyy-mm-ddThh:mm:ss.sss,Longitude [degrees_east],"
        "Latitude [degrees_north],Bot. Depth [m],Depth (ADEPZZ01_ULAA) [m],"
        "Temperature (TEMPPR01_UPAA) [degC]"
    )
    row = "06AQ,1,B,{:%Y-%m-%dT%H:%M}Z,{},{},150,40,{}"
    return Layout(table(header, row, LON, LAT, ocean(depth=40)), "Temperature", TEMPERATURE, 4)


@layout
def sea_bird_export():
    header = "time,latitude,longitude,DepSM,T090C"
    text = table(header, "{},{},{},40,{}", LAT, LON, ocean(depth=40))
    return Layout(text, "T090C", TEMPERATURE, 4)


@layout
def swath_with_two_looks():
    """As Remote Sensing Systems' salinity."""
    dims, looks = "ydim xdim look", np.array([0, 0.01])
    day, lat, lon = (values.reshape(2, 2, 1) + looks for values in (DAY, LAT, LON))
    content = {
        "time": (dims, day, DAYS),
        "cellat": (dims, lat, NORTH),
        "cellon": (dims, lon + 360, EAST),
        "sss_smap": (dims, ocean(day, lat, lon), SSS),
    }
    return Layout(content, "sss_smap", SSS, 8)


@layout
def altimeter_with_two_rates():
    fast = {f"{n}_20": ("time_20", np.repeat(v, 2), a) for n, (_, v, a) in track("").items()}
    fast["time_20"] = ("time_20", np.repeat(DAY, 2) + np.tile([0, 1e-5], 4), DAYS)
    content = track("time_01", "time_01", "lat_01", "lon_01") | fast
    content["ssha_01"] = ("time_01", ocean(), ANOMALY)
    content["ssha_20"] = ("time_20", np.repeat(ocean(), 2), ANOMALY)
    return Layout(content, "ssha_20", ANOMALY, 8)


@layout
def ioos_glider_profile():
    depth = np.array([5, 20.0, 60, 30])
    content = track("time", lat="lat", lon="lon") | {
        "depth": ("time", depth, DOWN),
        "profile_lat": ("", 11.25, NORTH),
        "profile_lon": ("", -28.75, EAST),
        "profile_time": ("", 1.6, DAYS),
        "u": ("", 0.1, EASTWARD),
        "salinity": ("time", ocean(depth=depth) + LAST, SALINITY),
        "salinity_qc": ("time", 1 + 3 * LAST, OCEANSITES),
        "temperature_qc": ("time", 4 - 3 * LAST, OCEANSITES),
        "temperature": ("time", ocean(), TEMPERATURE),
    }
    return Layout(content, "salinity", SALINITY, 3, {"featureType": "trajectory"})


@layout
def mooring_with_instruments_along_a_dimension():
    content = mooring("time") | {
        "instrument_depth": ("instrument", DEPTH, {"units": "m"}),
        "serial": ("instrument", np.array([11, 12, 13], "i4"), {}),
        "temp": ("instrument time", moored().T, TEMPERATURE),
    }
    return Layout(content, "temp", TEMPERATURE, 12, {"featureType": "timeSeries"})


@layout
def epic_mooring():
    """Julian days in `time`, and milliseconds in `time2`."""
    content = {
        "time": ("time", (2458850 + DAY // 1).astype("i4"), {"units": "True Julian Day"}),
        "time2": ("time", (DAY % 1 * 864e5).astype("i4"), {"units": "msec since 0:00 GMT"}),
        "depth": ("depth", DEPTH, {"units": "m"}),
        "lat": ("lat", LAT[:1], {"units": "degree_north"}),
        "lon": ("lon", -LON[:1], {"units": "degree_west"}),
        "T_28": ("time depth lat lon", moored()[..., None, None], {"units": "C"}),
    }
    return Layout(content, "T_28", TEMPERATURE, 12)


@layout
def casts_with_longitudes_west():
    content = track("cast") | {
        "longitude": ("cast", -LON, {"units": "degrees_west"}),
        "depth": ("depth", DEPTH, DOWN),
        "temp": ("cast depth", profiles(), TEMPERATURE),
    }
    return Layout(content, "temp", TEMPERATURE, 12, {"featureType": "profile"})


@layout
def ship_with_letter_flags():
    """As SAMOS: one letter for each variable, at its `qcindex`."""
    letters = np.array([list("ZZZZ")] * 3 + [list("ZZZJ")], "S1")
    content = track("time", lat="lat", lon="lon") | {
        "TS": ("time", ocean() + LAST, SST | {"qcindex": 4}),
        "flag": ("time f_string", letters, {"long_name": "quality control flags"}),
    }
    return Layout(content, "TS", SST, 3)


@layout
def drifter_table_with_a_drogue_depth():
    header = (
        "ID,time,latitude,longitude,ve,DrogueCenterDepth\n,UTC,degrees_north,degrees_east,cm/s,m"
    )
    text = table(header, "7,{},{},{},{},15", LAT, LON, 100 * ocean(depth=15))
    return Layout(text, "ve", EASTWARD, 4)


@layout
def table_with_depths_in_feet():
    text = table(
        "time,lat,lon,Depth (ft),temp (degF)",
        "{},{},{},100,{}",
        LAT,
        LON,
        32 + 1.8 * ocean(depth=30.48),
    )
    return Layout(text, "temp", TEMPERATURE, 4)


@layout
def table_with_a_compact_clock():
    header = "DATE,TIME,LATITUDE,LONGITUDE,DEPTH,CTDPRS,CTDTMP\n,,,,METERS,DBAR,DEG C"
    text = table(header, "{:%Y%m%d,%H%M},{},{},150,40.2,{}", LAT, LON, ocean(depth=40))
    return Layout(text, "CTDTMP", TEMPERATURE, 4)


@layout
def tagged_seal():
    dims = "N_PROF N_LEVELS"
    flags = np.where(LAST[:, None] * [1, 0, 0], b"4", b"1")
    content = track("N_PROF", "JULD", "LATITUDE", "LONGITUDE") | {
        "PRES": (dims, gsw.p_from_z(-DEPTH, LAT[:, None]), {"units": "decibar"}),
        "TEMP": (dims, profiles() + (flags == b"4"), TEMPERATURE),
        "TEMP_QC": (dims, flags, {"conventions": "Argo reference table 2"}),
    }
    return Layout(content, "TEMP", TEMPERATURE, 11)


@layout
def profiler_table_with_a_column_for_each_bin():
    header = "time,lat,lon,depth_1,u_1 (m/s),depth_2,u_2 (m/s)"
    text = table(header, "{},10.5,-29.5,5,{},40,{}", *moored(DEPTH[:2]).T)
    return Layout(text, "u_2", EASTWARD, 4)


@layout
def swath_with_a_time_for_each_row():
    """As a scatterometer's or CFOSAT's boxes: positions and times on one grid of their own."""
    dims, lat, lon = "side box", *ACROSS
    content = {
        "time_box": ("box", DAY, DAYS),
        "lat_box": (dims, lat, NORTH),
        "lon_box": (dims, lon, EAST),
        "swh": (dims, ocean(DAY, lat, lon), WAVES),
    }
    return Layout(content, "swh", WAVES, 8)


@layout
def copernicus_track_with_packed_values():
    packed = ANOMALY | {"scale_factor": 1e-4, "_FillValue": np.int16(32767)}
    content = track("time") | {
        "longitude": ("time", ((LON + 360) * 1e6).astype("i4"), EAST | {"scale_factor": 1e-6}),
        "sla_filtered": ("time", np.where(LAST, 32767, ocean() * 1e4).astype("i2"), packed),
        "cycle": ("time", np.full(4, 7, "i2"), {}),
    }
    return Layout(content, "sla_filtered", ANOMALY, 3)


@layout
def copernicus_drifter_with_a_level_for_each_sensor():
    dims, depth = "TIME DEPTH", np.array([0.5, 15])
    content = track("TIME", "TIME", "LATITUDE", "LONGITUDE") | {
        "DEPH": ("DEPTH", depth, DOWN),
        "TEMP": (dims, profiles(depth) * [1, NAN], TEMPERATURE),
        "EWCT": (dims, profiles(depth) * [NAN, 1], EASTWARD),
        "TIME_QC": ("TIME", 1 + 3 * LAST, OCEANSITES),
    }
    return Layout(
        content, "EWCT", EASTWARD, 3, {"Conventions": "Copernicus-InSituTAC-FormatManual-2.0.0"}
    )


@layout
def wire_walker_on_pressure_levels():
    content = mooring("time") | {
        "P": ("P", gsw.p_from_z(-DEPTH, LAT[0]), {"units": "dbar", "long_name": "pressure"}),
        "T": ("P time", moored().T, TEMPERATURE),
    }
    return Layout(content, "T", TEMPERATURE, 12)


@layout
def ndbc_netcdf_currents():
    content = {
        "time": ("time", DAY, DAYS),
        "depth": ("depth", DEPTH, {"units": "m", "long_name": "Depth"}),
        "latitude": ("latitude", LAT[:1], NORTH),
        "longitude": ("longitude", LON[:1], EAST),
        "u": (
            "time depth latitude longitude",
            100 * moored()[..., None, None],
            EASTWARD | {"units": "cm/s"},
        ),
    }
    return Layout(content, "u", EASTWARD, 12)


@layout
def ferry_with_an_intake_depth():
    content = track("time") | {
        "intake_depth": ("", 5.0, {"units": "m"}),
        "salinity": ("time", ocean(depth=5), SALINITY),
    }
    return Layout(content, "salinity", SALINITY, 4, {"featureType": "trajectory"})


@layout
def buoy_with_depths_in_attributes():
    content = mooring("time") | {
        f"temp{number}": ("time", moored(depth)[:, 0], TEMPERATURE | {"sensor_depth": depth})
        for number, depth in enumerate(DEPTH)
    }
    return Layout(content, "temp2", TEMPERATURE, 4)


@layout
def expendable_probes_with_a_sounding():
    content = track("drop") | {
        "depth": ("drop", np.full(4, 150.0), {"units": "m", "long_name": "sea floor depth"}),
        "z": ("drop level", -np.tile(DEPTH, (4, 1)), {"units": "m", "positive": "up"}),
        "temp": ("drop level", profiles(), TEMPERATURE),
    }
    return Layout(content, "temp", TEMPERATURE, 12, {"featureType": "profile"})


@layout
def gauges_with_names_and_local_times():
    content = {
        "time": ("time", DAY * 24 + 10, {"units": "hours since 2020-01-01 00:00:00 +10:00"}),
        "lat": ("station", LAT[:2], NORTH),
        "lon": ("station", LON[:2], EAST),
        "zeta": (
            "time station",
            100 * ocean(DAY[:, None], LAT[:2], LON[:2]),
            ANOMALY | {"units": "cm"},
        ),
    }
    return Layout(content, "zeta", ANOMALY, 8, {"featureType": "timeSeries"})


@layout
def profiler_with_numbered_bins():
    content = mooring("time") | {"u": ("time bin", moored(), EASTWARD)}
    return Layout(content, "u", EASTWARD, 12, {"featureType": "timeSeries"})


@layout
def ooi_profiler():
    depth = np.array([5, 20.0, 60, 30])
    content = track("obs", lat="lat", lon="lon") | {
        "driver_timestamp": ("obs", DAY + 0.2, {"units": DAYS["units"]}),
        "int_ctd_pressure": ("obs", gsw.p_from_z(-depth, LAT), DBAR),
        "practical_salinity": ("obs", ocean(depth=depth) + LAST, SALINITY),
        "practical_salinity_qartod_results": ("obs", 1 + 3 * LAST, {}),
    }
    return Layout(content, "practical_salinity", SALINITY, 3, {"featureType": "point"})


@layout
def seaglider_dive():
    depth, dim = np.array([5, 20.0, 60, 30]), "ctd_data_point"
    content = track(dim, "ctd_time") | {
        "time": ("sg_data_point", DAY[:3] + 0.1, DAYS),
        "depth": ("sg_data_point", DEPTH, DOWN),
        "ctd_depth": (dim, depth, DOWN),
        "temperature": (
            dim,
            ocean(depth=depth),
            TEMPERATURE | {"coordinates": "ctd_time latitude longitude ctd_depth"},
        ),
        "eng_pitch": ("sg_data_point", DEPTH, {"units": "degrees"}),
    }
    return Layout(content, "temperature", TEMPERATURE, 4, {"featureType": "trajectory"})


@layout
def seadatanet_series_with_ascii_flags():
    dims, flag = "INSTANCE MAXT", {"Conventions": "SeaDataNet measurand qualifier flags"}
    content = {
        "TIME": (dims, [DAY], DAYS),
        "LATITUDE": ("INSTANCE", LAT[:1], NORTH),
        "LONGITUDE": ("INSTANCE", LON[:1], EAST),
        "SDN_BOT_DEPTH": (
            "INSTANCE",
            [150.0],
            {"standard_name": "sea_floor_depth_below_sea_surface", "units": "m"},
        ),
        "DEPTH": ("INSTANCE", [40.0], DOWN),
        "LCEWZZ01": (dims, moored(40).T + LAST, EASTWARD),
        "LCEWZZ01_SEADATANET_QC": (dims, [49 + 3 * LAST], flag),
    }
    return Layout(content, "LCEWZZ01", EASTWARD, 3, {"featureType": "timeSeries"})


@layout
def mooring_with_nominal_and_measured_depths():
    depth = DEPTH + 3 * DAY[:, None]
    content = mooring() | {
        "NOMINAL_DEPTH": ("INSTRUMENT", DEPTH, DOWN),
        "DEPTH": ("TIME INSTRUMENT", depth, DOWN),
        "TEMP": ("TIME INSTRUMENT", moored(depth), TEMPERATURE),
    }
    return Layout(content, "TEMP", TEMPERATURE, 12, {"featureType": "timeSeries"})


@layout
def aggregated_moorings_with_an_index():
    index = np.array([0, 0, 1, 1], "i4")
    content = {
        "TIME": ("OBSERVATION", DAY, DAYS),
        "instrument_index": ("OBSERVATION", index, {"instance_dimension": "INSTRUMENT"}),
        "LATITUDE": ("INSTRUMENT", LAT[:2], NORTH),
        "LONGITUDE": ("INSTRUMENT", LON[:2], EAST),
        "NOMINAL_DEPTH": ("INSTRUMENT", DEPTH[:2], DOWN),
        "TEMP": ("OBSERVATION", ocean(DAY, LAT[index], LON[index], DEPTH[index]), TEMPERATURE),
    }
    return Layout(content, "TEMP", TEMPERATURE, 4)


@layout
def pangaea_table():
    header = (
        "/* DATA DESCRIPTION:\nCitation:\tA synthetic cruise\n*/\n"
        "Event\tDate/Time\tLatitude\tLongitude\tElevation [m]\tDepth water [m]\tSal"
    )
    row = "PS1_1\t{:%Y-%m-%dT%H:%M}\t{}\t{}\t-150\t40\t{}"
    return Layout(table(header, row, LAT, LON, ocean(depth=40)), "Sal", SALINITY, 4)


@layout
def casts_with_depths_in_centimetres_and_fahrenheit():
    content = track("cast") | {
        "level": ("level", 100 * DEPTH, {"units": "cm", "positive": "down"}),
        "wt": ("cast level", 32 + 1.8 * profiles(), TEMPERATURE | {"units": "degree_Fahrenheit"}),
    }
    return Layout(content, "wt", TEMPERATURE, 12)


@layout
def swath_with_a_bit_field_of_failures():
    flag = {"flag_masks": np.array([1, 2], "i1"), "flag_meanings": "rain_fail ice_fail"}
    content = track("time") | {
        "sss": ("time", ocean() + LAST, SSS | {"ancillary_variables": "control"}),
        "control": ("time", 2 * LAST, flag),
    }
    return Layout(content, "sss", SSS, 3)


@layout
def lander_with_a_depth_in_global_attributes():
    content = {"time": ("time", DAY, DAYS), "temp": ("time", moored(90)[:, 0], TEMPERATURE)}
    content["upper"] = ("time", moored(80)[:, 0], {"units": "degC", "sensor_depth": 80})
    attrs = {
        "latitude": "10.5 N",
        "longitude": "29.5 W",
        "instrument_depth": "90 m",
        "water_depth": 150,
    }
    return Layout(content, "temp", TEMPERATURE, 4, attrs)


@layout
def ship_with_a_clock_for_each_instrument():
    content = track("n_tsg", "tsg_time", "tsg_lat", "tsg_lon") | {
        "time": ("n_met", DAY[:3] + 0.1, DAYS),
        "lat": ("n_met", LAT[:3] + 0.3, NORTH),
        "lon": ("n_met", LON[:3] + 0.3, EAST),
        "wind": ("n_met", DEPTH / 10, {"standard_name": "wind_speed", "units": "m s-1"}),
        "sss": ("n_tsg", ocean(), SSS),
    }
    return Layout(content, "sss", SSS, 4, {"featureType": "trajectory"})


@layout
def thermosalinograph_with_bottle_samples():
    """As GOSUD's."""
    content = track("DAYD", "DAYD", "LATX", "LONX") | {
        "DAYD_EXT": ("DAYD_EXT", DAY[:2] + 0.1, DAYS),
        "LATX_EXT": ("DAYD_EXT", LAT[:2], NORTH),
        "LONX_EXT": ("DAYD_EXT", LON[:2], EAST),
        "SSPS": ("DAYD", ocean() + LAST, SSS),
        "SSPS_QC": ("DAYD", 1 + 3 * LAST, OCEANSITES),
        "SSPS_EXT": ("DAYD_EXT", [3.0, 3.1], SSS),
    }
    return Layout(content, "SSPS", SSS, 3)


@layout
def mooring_with_air_and_sea_levels():
    content = mooring() | {
        "HEIGHT": (
            "HEIGHT",
            [3.0],
            {"standard_name": "height", "units": "m", "positive": "up", "axis": "Z"},
        ),
        "DEPTH": ("DEPTH", DEPTH, DOWN),
        "AIRT": (
            "TIME HEIGHT",
            20 + DAY[:, None],
            {"standard_name": "air_temperature", "units": "degC"},
        ),
        "TEMP": ("TIME DEPTH", moored(), TEMPERATURE),
    }
    return Layout(content, "TEMP", TEMPERATURE, 12, {"Conventions": "OceanSITES-1.3"})


@layout
def downward_looking_profiler():
    content = mooring() | {
        "DIST_ALONG_BEAMS": (
            "DIST_ALONG_BEAMS",
            -DEPTH,
            {
                "units": "m",
                "axis": "Z",
                "positive": "up",
                "long_name": "distance_from_sensor_along_beams",
            },
        ),
        "DEPTH": ("TIME", 20 + DAY, DOWN),
        "UCUR": ("TIME DIST_ALONG_BEAMS", moored(20 + DAY[:, None] + DEPTH), EASTWARD),
    }
    return Layout(content, "UCUR", EASTWARD, 12, {"Conventions": "CF-1.6,IMOS-1.4"})


@layout
def lowered_current_profiler():
    content = {
        "tim": ("", DAY[0], DAYS),
        "lat": ("lat", LAT[:1], NORTH),
        "lon": ("lon", LON[:1], EAST),
        "z": ("z", DEPTH, {"units": "m", "long_name": "Depth"}),
        "zbot": ("zbot", [120.0, 130], {"units": "m", "long_name": "Bottom-track depth"}),
        "u": ("z", moored()[0], EASTWARD),
        "ubot": ("zbot", [0.1, 0.2], {"units": "m/s"}),
    }
    return Layout(content, "u", EASTWARD, 3)


@layout
def casts_on_density_levels():
    content = track("cast") | {
        "sigma0": ("sigma0", [25.0, 26, 27], {"units": "kg m-3"}),
        "salinity": ("cast sigma0", profiles(), SALINITY),
    }
    return Layout(content, "salinity", SALINITY, 12, {"featureType": "profile"})


@layout
def trajectories_padded_to_one_length():
    def padded(values):
        return np.append(values, [NAN, NAN]).reshape(2, 3)

    content = {name: ("traj step", padded(v), a) for name, (_, v, a) in track("").items()} | {
        "deploy_time": ("traj", [0.0, 0.1], {"units": DAYS["units"]}),
        "float_diameter": ("traj", [0.3, 0.4], {"units": "m"}),
        "sst": ("traj step", padded(ocean()), SST),
    }
    return Layout(content, "sst", SST, 4, {"featureType": "trajectory"})


@layout
def table_with_hemispheres_and_padding():
    header = "Date, Time (UTC), Latitude, Longitude, Pressure (dbar), Temperature (degC)"
    pressure = gsw.p_from_z(-40, LAT)
    text = table(
        header, "{:%d %b %Y, %H:%M}, {} N, {} W, {}, {}", LAT, -LON, pressure, ocean(depth=40)
    )
    return Layout(text, "Temperature", TEMPERATURE, 4)


@layout
def table_with_a_height_above_the_bed():
    header = "time,lat,lon,water_depth (m),height_above_bed (m),u (m/s)"
    return Layout(table(header, "{},{},{},100,10,{}", LAT, LON, ocean(depth=90)), "u", EASTWARD, 4)


@layout
def cora_profiles():
    dims, flags = "N_PROF N_LEVELS", np.where(LAST[:, None] * [1, 0, 0], b"4", b"1")
    argo = {"conventions": "Argo reference table 2"}
    content = track("N_PROF", "JULD", "LATITUDE", "LONGITUDE") | {
        "POSITION_QC": ("N_PROF", np.array([b"4", b"1", b"1", b"1"]), argo),
        "DEPH": (dims, np.tile(DEPTH, (4, 1)), {"units": "meter"}),
        "PRES": (dims, np.full((4, 3), NAN), DBAR),
        "PSAL": (dims, profiles() + (flags == b"4"), SALINITY),
        "PSAL_QC": (dims, flags, argo),
    }
    return Layout(content, "PSAL", SALINITY, 8)


@layout
def swot_level_3():
    dims, lat, lon = "num_lines num_pixels", LAT[:, None] + [0, 0.1], LON[:, None] + [0, 0.2]
    flags = (LAST[:, None] * [102, 0]).astype("u1")
    flag = {
        "flag_values": np.array([0, 5, 102], "u1"),
        "flag_meanings": "good local_outliers no_data",
    }
    content = {
        "time": ("num_lines", DAY, DAYS),
        "latitude": (dims, lat, NORTH),
        "longitude": (dims, lon + 360, EAST),
        "i_num_line": ("num_nadir", np.arange(3, dtype="i2"), {}),
        "ssha_unedited": (dims, ocean(DAY[:, None], lat, lon) + (flags > 0), ANOMALY),
        "quality_flag": (dims, flags, flag),
    }
    return Layout(content, "ssha_unedited", ANOMALY, 7)


@layout
def wave_buoy_with_spectra():
    content = mooring("time") | {
        "frequency": ("frequency", [0.05, 0.1, 0.2], {"units": "Hz"}),
        "energy": ("time frequency", moored(), {"units": "m2 s"}),
        "depth": ("", 150.0, {"units": "m", "long_name": "sea floor depth"}),
        "hs": ("time", moored(0)[:, 0], WAVES),
    }
    return Layout(content, "hs", WAVES, 4)


@layout
def profiles_at_several_stations():
    values = ocean(DAY[:, None], LAT[:2, None, None], LON[:2, None, None], DEPTH)
    content = {
        "time": ("time", DAY, DAYS),
        "lat": ("station", LAT[:2], NORTH),
        "lon": ("station", LON[:2], EAST),
        "alt": ("z", -DEPTH, {"standard_name": "altitude", "units": "m", "axis": "Z"}),
        "temp": ("station time z", values, TEMPERATURE),
    }
    return Layout(content, "temp", TEMPERATURE, 24, {"featureType": "timeSeriesProfile"})


@layout
def glider_with_mean_currents_on_their_own_clock():
    content = (
        track("time")
        | track("time_uv", "time_uv", "lat_uv", "lon_uv")
        | {
            "depth": ("time", np.full(4, 40.0), DOWN),
            "temp": ("time", ocean(depth=40), TEMPERATURE),
            "u": ("time_uv", ocean() / 10, EASTWARD),
        }
    )
    return Layout(content, "temp", TEMPERATURE, 4, {"featureType": "trajectory"})


@layout
def glider_with_a_log_of_its_motors():
    listed = TEMPERATURE | {"coordinates": "ctd_time longitude latitude ctd_depth"}
    content = track("point", "ctd_time") | {
        "time": ("point", DAY + 0.01, DAYS),
        "depth": ("point", np.full(4, 41.0), DOWN),
        "ctd_depth": ("point", np.full(4, 40.0), DOWN),
        "temp": ("point", ocean(depth=40), listed),
        "motor_start": ("event", DAY[:2], {"units": DAYS["units"]}),
        "motor_end": ("event", DAY[1:3], {"units": DAYS["units"]}),
        "motor_volts": ("event", [24.0, 23.5], {}),
    }
    return Layout(content, "temp", TEMPERATURE, 4, {"featureType": "trajectory"})


@layout
def chain_with_flags_for_each_depth():
    content = mooring("time")
    for depth, spoilt in ((5, LAST), (40, LAST[::-1])):
        content[f"temp_{depth}m"] = ("time", moored(depth)[:, 0] + spoilt, TEMPERATURE)
        content[f"temp_{depth}m_qc"] = ("time", 1 + 3 * spoilt, OCEANSITES)
    return Layout(content, "temp_40m", TEMPERATURE, 3)


@layout
def bottom_sensor_with_pressure_in_kilopascals():
    content = mooring("time") | {
        "p": (
            "time",
            np.full(4, 10 * gsw.p_from_z(-90, LAT[0])),
            {"standard_name": "sea_water_pressure_due_to_sea_water", "units": "kPa"},
        ),
        "t": ("time", moored(90)[:, 0], TEMPERATURE),
    }
    return Layout(content, "t", TEMPERATURE, 4)


@layout
def ruskin_table():
    header = "Time,lat,lon,Temperature (°C),Pressure (dbar),Sea pressure (dbar),Depth (m)"
    text = table(
        header, "{:%Y-%m-%d %H:%M:%S.000},{},{},{},50.3,40.2,40", LAT, LON, ocean(depth=40)
    )
    return Layout(text, "Temperature", TEMPERATURE, 4)


@layout
def table_with_a_clock_in_one_number():
    header = "year,month,day,hhmm,lat,lon,sst"
    return Layout(table(header, "{:%Y,%m,%d,%H%M},{},{},{}", LAT, LON, ocean()), "sst", SST, 4)


@layout
def table_with_a_level_column():
    header = "time;lat;lon;z (m);salinity"
    text = table(header, "{:%d.%m.%Y %H:%M};{};{};-40;{}", LAT, LON, ocean(depth=40))
    return Layout(text, "salinity", SALINITY, 4)


def model_of(quantity):
    axes = {"time": np.arange(4.0), "lat": [9.0, 11, 13], "lon": [-31.0, -29, -27]}
    if "surface" not in quantity["standard_name"]:
        axes["depth"] = [0.0, 50, 200]
    values = ocean(*np.meshgrid(*axes.values(), indexing="ij"))
    axes["time"] = np.datetime64("2020-01-01", "ns") + np.arange(4).astype("m8[D]")
    return xr.Dataset({"model": (list(axes), values, quantity)}, axes)


NO_TIME = "no time|as their time"
# The files that do not say enough: part of the message, and the user's word that settles it.
REFUSED = {
    "hourly_drifters": ("'flg_sst' follow no known scheme", {"qc": [5]}),
    "ocean_gliders": ("'TEMP_QC' follow no known scheme", {"qc": [1]}),
    "socat_cruise": ("'QC_Flag' follow no known scheme", {"qc": ["B"]}),
    "ship_with_letter_flags": ("'flag' follow no known scheme", {"qc": ["ZZZZ"]}),
    "collated_sst_with_a_time_for_each_cell": ("12 hours off", {"time": "linear"}),
    "sea_bird_export": ("copied from DepSM", {"depth": ("DepSM", "m")}),
    "drifter_table_with_a_drogue_depth": ("Drogue", {"depth": ("possible_depth", "m")}),
    "profiler_table_with_a_column_for_each_bin": ("copied from depth_2", {"depth": "depth_2"}),
    "table_with_a_height_above_the_bed": ("copied from height_above_bed", {}),
    "profiler_with_ranges_from_its_transducer": ("'bindist' .* are unknown", {}),
    "profiler_with_numbered_bins": ("'bin' .* are unknown", {}),
    "downward_looking_profiler": ("'DIST_ALONG_BEAMS' .* are unknown", {}),
    "casts_on_density_levels": ("'sigma0' .* are unknown", {}),
    "gesla_gauge": ("no row of column names", {}),
    "smap_swath": (NO_TIME, {}),
    "glodap_bottles": (NO_TIME, {}),
    "epic_mooring": ("plain numbers", {}),
    "table_with_a_compact_clock": ("no time of day", {}),
    "table_with_a_clock_in_one_number": ("no time of day", {}),
}


def score(case, path, qc=None, time=None, **declared):
    """The number of pairs that are scored, and their RMSE."""
    observations = ov.open_dataset(path)
    observations = ov.declare(observations, **declared) if declared else observations
    names = ("model", case.variable)
    scores = ov.pair(model_of(case.quantity), observations, variable=names, time=time).verify
    return scores.n(qc=qc).compute().item(), scores.rmse(qc=qc).compute().item()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_scored_rightly_or_refused_with_its_cause(name, tmp_path, write_raw):
    case = LAYOUTS[name]()
    if isinstance(case.content, str):
        path = tmp_path / "table.txt"
        path.write_text(case.content + "\n", encoding="utf-8")
    else:
        path = write_raw(tmp_path / "file.nc", case.content, case.attrs)
    message, remedy = REFUSED.get(name, ("", {}))
    if message:
        with pytest.raises(ValueError, match=message):
            score(case, path)
    if remedy or not message:
        assert score(case, path, **remedy) == (case.count, pytest.approx(0, abs=1e-4))
