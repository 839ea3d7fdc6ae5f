"""The habits of some centres' tables. Each function adapts the columns of a table that it knows."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from oceanverify.io.tables.columns import Column
from oceanverify.io.tables.layout import plain
from oceanverify.io.tables.values import HEMISPHERES, ZONE_NAMES

_WAVES = "sea_surface_wave"
# The standard name, the units, and what historical files write for a missing value.
# https://www.ndbc.noaa.gov/measdes.shtml
NDBC_COLUMNS = {
    "WDIR": ("wind_from_direction", "degree", 999),
    "WD": ("wind_from_direction", "degree", 999),
    "WSPD": ("wind_speed", "m s-1", 99),
    "GDR": ("wind_gust_from_direction", "degree", 999),
    "GST": ("wind_speed_of_gust", "m s-1", 99),
    "WVHT": (f"{_WAVES}_significant_height", "m", 99),
    "DPD": (f"{_WAVES}_period_at_variance_spectral_density_maximum", "s", 99),
    "APD": (f"{_WAVES}_mean_period", "s", 99),
    "MWD": (f"{_WAVES}_from_direction", "degree", 999),
    "SwH": ("sea_surface_swell_wave_significant_height", "m", 99),
    "SwP": ("sea_surface_swell_wave_period", "s", 99),
    "WWH": ("sea_surface_wind_wave_significant_height", "m", 99),
    "WWP": ("sea_surface_wind_wave_period", "s", 99),
    "PRES": ("air_pressure_at_mean_sea_level", "hPa", 9999),
    "BAR": ("air_pressure_at_mean_sea_level", "hPa", 9999),
    "ATMP": ("air_temperature", "degC", 999),
    "DEWP": ("dew_point_temperature", "degC", 999),
    "WTMP": ("sea_surface_temperature", "degC", 999),
    "VIS": ("visibility_in_air", "nautical_mile", 99),
    "TIDE": ("water_surface_height_above_reference_datum", "ft", 99),
    "OTMP": ("sea_water_temperature", "degC", 99),
    "SAL": ("sea_water_practical_salinity", "psu", 99),
    "HEIGHT": ("sea_floor_depth_below_sea_surface", "m", 9999),
}
NDBC_TIME = ("year", "month", "day", "hour", "minute", "second")
ODV_SCHEMES = {"SEADATANET": "SDN:L20", "ARGO": "Argo reference table 2", "ODV": "Ocean Data View"}
ODV_STATION = ("cruise", "station", "type", "local_cdi_id", "edmo_code", "bot_depth")


def ndbc(columns: list[Column]) -> None:
    """The National Data Buoy Center's text files, real-time and historical."""
    initials = "".join(c.name[0] if re.fullmatch(r"(.)\1+", c.name) else " " for c in columns)
    if not (time := re.search("YMD(hm?s?)?", initials)):
        return
    for column, part in zip(columns[time.start() : time.end()], NDBC_TIME, strict=False):
        column.name, column.units = part, ""
    known = [column for column in columns if column.name in NDBC_COLUMNS and column.is_numbers]
    if not {column.name for column in known} - {"PRES", "SAL", "HEIGHT"}:
        return  # another centre's table, with the same names for the time
    year = columns[time.start()]
    if year.is_numbers:  # two digits until 1998
        year.parsed = year.parsed.where(year.parsed > 98, year.parsed + 1900)
    for column in known:
        standard_name, units, nines = NDBC_COLUMNS[column.name]
        is_usual = column.units in ("", "degT", "deg", "sec", "nmi", "mi")
        column.units = units if is_usual else column.units
        column.attrs["standard_name"] = standard_name
        column.parsed = column.parsed.mask(
            np.isin(np.floor(column.parsed), (nines, 10 * nines + 9))
        )
        if column.name == "TIDE":
            column.attrs["datum"] = "MLLW"


def ocean_data_view(columns: list[Column]) -> None:
    """Ocean Data View's spreadsheets, which are also SeaDataNet's text format.

    A station's details stand only in its first row, and a flag follows the column that it judges.
    """
    if [plain(column.name) for column in columns[:3]] != list(ODV_STATION[:3]):
        return
    is_first = columns[0].parsed.notna().to_numpy()
    firsts = np.maximum.accumulate(np.where(is_first, np.arange(is_first.size), 0))
    first_flag = next((n for n, c in enumerate(columns) if re.match("QV:|QF$", c.name)), None)
    judged = columns[0]
    for number, column in enumerate(columns):
        if flag := re.fullmatch(r"QV:(\w+)(?::(.+))?|QF", column.name):
            scheme = flag[1] or "ODV"
            column.name = f"{'_'.join((flag[2] or judged.name).split())}_QC"
            column.attrs["conventions"] = ODV_SCHEMES.get(scheme, scheme)
            judged.attrs["ancillary_variables"] = "" if flag[2] else column.name
            continue
        judged = column
        is_detail = plain(column.name) in ODV_STATION or column.axis in ("latitude", "longitude")
        if is_detail or (column.axis == "time" and number < (first_flag or len(columns))):
            own = column.parsed
            column.parsed = own.fillna(pd.Series(own.array[firsts], own.index))


def canadian_tide_gauges(columns: list[Column]) -> None:
    """Fisheries and Oceans Canada gives a gauge's longitude in degrees west, without a sign."""
    settings = columns[0].layout.settings
    longitude = settings.get("longitude_decimal_degrees", "")
    if "station_number" in settings and any(column.name == "SLEV" for column in columns):
        settings["longitude_decimal_degrees"] = f"-{longitude.lstrip('-')}"


def zone_in_a_column(columns: list[Column]) -> None:
    """The US Geological Survey, among others, gives local times with their zone beside them."""
    for column in columns:
        if plain(column.name) in ZONE_NAMES and (zones := column.cells.tolist()):
            column.layout.settings["time_zone"] = zones[0] if len(zones) == 1 else f"mixed {zones}"


def half_days_in_a_column(columns: list[Column]) -> None:
    for column in columns:
        if not (column.is_numbers or column.is_dates) and {*column.cells} == {"AM", "PM"}:
            raise ValueError(
                f"{column.layout.path} has AM and PM in a column of their own, {column.name!r}."
                " Write them after the times, as in 6:30 PM."
            )


def positions_in_parts(columns: list[Column]) -> None:
    """Ships' logs give the hemisphere, or the minutes, in the column after the degrees."""
    for degrees, after in pairwise(columns):
        if degrees.axis not in HEMISPHERES or not degrees.is_numbers:
            continue
        if re.search("(^|_)min(ute)?s?$", plain(after.name)) and not (degrees.parsed % 1).any():
            raise ValueError(
                f"{after.layout.path}: {degrees.name!r} has whole degrees, and {after.name!r} seems"
                " to hold their minutes. Give the position in decimal degrees."
            )
        if after.is_numbers or after.is_dates or not re.fullmatch("[NSEW]", after.first.upper()):
            continue
        if (letters := after.cells.str.upper()).isin([*HEMISPHERES[degrees.axis]]).all():
            is_negative = after.spread(letters == HEMISPHERES[degrees.axis][1], False)
            degrees.parsed = degrees.parsed.mask(is_negative, -degrees.parsed.abs())


PRODUCERS = (
    ndbc,
    ocean_data_view,
    canadian_tide_gauges,
    zone_in_a_column,
    half_days_in_a_column,
    positions_in_parts,
)
