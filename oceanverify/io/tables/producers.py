"""The habits of some centres' tables. Each function adapts the columns of a table that it knows."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from oceanverify.io.tables.columns import Column
from oceanverify.io.tables.layout import plain
from oceanverify.io.tables.values import HEMISPHERES, ZONE_NAMES
from oceanverify.qc import is_flag
from oceanverify.qc.ownership import stems_of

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
ODV_HEADINGS = {"mon_day_yr": ("date", "mm/dd/yyyy"), "hh_mm": ("time", "")}
COOPS_UNITS = {"Water Level": "m or ft", "Water Temperature": "", "Air Temperature": ""}
JULIAN_DAY_OF_1970 = 2440588  # chronological, and so from midnight
BRACKETS = r"\[.*?\]|\(.*?\)"
FLAG_HEADING = r"(?:f|q|qc|qf|flag|quality)_(.+)|(.+?)(?:_(?:qc|qf|flags?|quality))+|(g2.+)f"
VALUE_HEADING = r"((measurement|result|obs)_?)?(measure)?value|result"
MOST_KINDS = 100
KIND_HEADING = r"(variable|parameter|param|characteristic|measure(ment_?type)?)(_?(name|code))?"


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
        column.name, column.units = ODV_HEADINGS.get(
            plain(column.name), (column.name, column.units)
        )
        is_detail = plain(column.name) in ODV_STATION or column.axis in ("latitude", "longitude")
        if is_detail or (column.axis == "time" and number < (first_flag or len(columns))):
            own = column.parsed
            column.parsed = own.fillna(pd.Series(own.array[firsts], own.index))
    _prefer_times_of_samples(columns)


def _prefer_times_of_samples(columns: list[Column]) -> None:
    """The date of a station that holds a series is only its start."""
    for column in columns:
        is_julian = plain(column.name) == "chronological_julian_date" and column.is_numbers
        if (is_julian or plain(column.name) == "time_iso8601") and column.first:
            columns[:] = [other for other in columns if other.axis != "time"]
            column.name, column.units = "time", "days since 1970-01-01" if is_julian else ""
            column.parsed = column.parsed - JULIAN_DAY_OF_1970 if is_julian else column.parsed
            return


def whp_exchange(columns: list[Column]) -> None:
    """The hydrographic programmes' bottle files write 06:30 as 0630, and the bed as DEPTH."""
    named = {column.name: column for column in columns}
    if named.keys() >= {"EXPOCODE", "CTDPRS", "DEPTH"}:
        named["DEPTH"].name = "BOTTOM_DEPTH"
    if named.keys() >= {"EXPOCODE", "TIME"} and not named["TIME"].is_dates:
        digits = named["TIME"].parsed.str.strip().str.zfill(4)
        named["TIME"].parsed = digits.str.replace(r"^(\d\d)(\d\d)$", r"\1:\2", regex=True)


def canadian_stations(columns: list[Column]) -> None:
    """Fisheries and Oceans Canada gives longitudes in degrees west, without a sign."""
    named = {column.name: column for column in columns}
    if named.keys() >= {"STN_ID", "Q_FLAG", "LONGITUDE", "DEPTH"}:  # a wave buoy
        named["LONGITUDE"].units, named["DEPTH"].name = "degrees_west", "BOTTOM_DEPTH"
        if named["LONGITUDE"].is_numbers:
            named["LONGITUDE"].parsed = named["LONGITUDE"].parsed.abs()
    settings = columns[0].layout.settings
    longitude = settings.get("longitude_decimal_degrees", "")
    if "station_number" in settings and "SLEV" in named:
        settings["longitude_decimal_degrees"] = f"-{longitude.lstrip('-')}"


def coops(columns: list[Column]) -> None:
    """NOAA's tide stations name their tests by letters, and omit the units that were asked for."""
    if len(columns) < 3 or columns[0].name != "Date Time" or columns[1].name not in COOPS_UNITS:
        return
    value, tests = columns[1], [column for column in columns if column.name in {*"FRLTXN"}]
    if not (tests or columns[2].name == "Sigma"):
        return
    value.units = value.units or COOPS_UNITS[value.name]
    value.attrs["ancillary_variables"] = " ".join(test.name for test in tests)
    for test in tests:
        test.attrs |= {"flag_values": "0 1", "flag_meanings": "passed failed"}
    if columns[-1].name == "Quality":  # preliminary or verified, which rejects nothing
        columns[-1].name = "Status"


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


def seconds_since_1970(columns: list[Column]) -> None:
    """Sofar's buoys, among others. Larger numbers would be milliseconds."""
    for column in columns:
        is_epoch = re.fullmatch("(epoch|unix)_?time(stamp)?", plain(column.name))
        if is_epoch and column.is_numbers and not column.units and column.parsed.max() < 1e10:
            column.units = "seconds since 1970-01-01"


def quantities_in_rows(columns: list[Column]) -> None:
    """Copernicus, among others, puts every quantity in one column, and its name in another."""
    value, kinds, units, flag = (
        next((column for column in columns if re.fullmatch(heading, plain(column.name))), None)
        for heading in (VALUE_HEADING, KIND_HEADING, "(measurement_?|result_?)?units?", "value_qc")
    )
    if value is None or kinds is None or kinds.cells.empty:
        return
    if len(kinds.cells) > MOST_KINDS:
        raise ValueError(
            f"{value.layout.path} has over {MOST_KINDS} in {kinds.name!r}. Keep fewer."
        )
    columns[:] = [column for column in columns if column not in (value, units)]
    if flag:
        flag.name = "qc"
    for kind in kinds.cells:
        rows = kinds.spread(kinds.cells == kind, False)
        stated = set(units.spread(units.cells, "")[rows]) - {""} if units else {value.units}
        if len(stated) > 1:
            raise ValueError(f"{value.layout.path} gives {kind!r} in {sorted(stated)}. Use one.")
        own = value.parsed.where(rows)
        columns.append(replace(value, name=kind, units="".join(stated), parsed=own, attrs={}))


def flags_by_heading(columns: list[Column]) -> None:
    """Link flags such as `Sea Temp QC Flag` and `F_Temp`. CF's lists allow no spaces in a name."""
    named = {plain(re.sub(BRACKETS, " ", column.name)): column for column in columns}
    for name, column in named.items():
        found = re.fullmatch(FLAG_HEADING, name)
        judged = named.get(found[found.lastindex or 0]) if found else None
        if is_flag(name, {}) or (judged and not column.units):
            column.name = "_".join(re.sub(BRACKETS, " ", column.name).split())
            if not is_flag(column.name, column.attrs):
                column.attrs["standard_name"] = "quality_flag"
            if judged and judged.name.lower() not in stems_of(column.name):
                linked = judged.attrs.get("ancillary_variables", "")
                judged.attrs["ancillary_variables"] = f"{linked} {column.name}".strip()


PRODUCERS = (
    ndbc,
    ocean_data_view,
    whp_exchange,
    canadian_stations,
    coops,
    zone_in_a_column,
    half_days_in_a_column,
    positions_in_parts,
    seconds_since_1970,
    quantities_in_rows,
    flags_by_heading,
)
