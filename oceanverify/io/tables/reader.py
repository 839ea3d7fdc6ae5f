"""The columns of a table as typed variables."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from oceanverify.io.storage.source import Field, Source
from oceanverify.io.storage.times import counts_from_date
from oceanverify.io.tables.column import Column
from oceanverify.io.tables.dates import read_dates
from oceanverify.io.tables.layout import read_columns
from oceanverify.io.tables.numbers import is_numeric, read_numbers, uses_decimal_comma
from oceanverify.qc import is_flag

# A table has no attributes, so its names must say what standard names would.
STANDARD_NAMES = {
    "time": r"((valid|obs|observation)_)?(date_?)?time(_?stamp)?(_utc|_gmt)?|date(_utc)?|juld",
    "latitude": r"lat(itude)?(_(deg(rees)?|dd))?(_n|_north)?",
    "longitude": r"(lon|lng|long|longitude)(_(deg(rees)?|dd))?(_e|_east)?",
    "depth": r"dep(th|h)(_m|_met(er|re)s)?|z",
    "altitude": r"altitude",
    "sea_water_pressure": r"pres(sure)?_(dbar|db|decibars?)",
}
DEFAULT_UNITS = {"sea_water_pressure": "dbar"}
HEMISPHERES = {"latitude": "NS", "longitude": "EW"}
LABELS = r"(.*_)?(id|name|code|station|platform|site|buoy|wmo)|platform_number"
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]|Z)?"
DATE = r"\d{4}-\d\d-\d\d|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"


def read_table(path: str) -> Source:
    columns = _with_one_time(read_columns(path))
    kinds = {column.name: _kind(column) for column in columns}
    decimal_comma = uses_decimal_comma([c for c in columns if kinds[c.name] == "number"])
    fields = {}
    for column in columns:
        standard_name = _standard_name(column)
        units = column.units or DEFAULT_UNITS.get(standard_name, "")
        if kinds[column.name] == "date":
            values, units = read_dates(column).reindex(column.lines).to_numpy(), ""
        elif kinds[column.name] == "number":
            numbers = read_numbers(column, decimal_comma, HEMISPHERES.get(standard_name, ""))
            values = numbers.reindex(column.lines).to_numpy(float)
        else:
            values = np.array(column.cells.reindex(column.lines, fill_value="").tolist(), str)
        axis = "Z" if standard_name == "altitude" else ""
        attrs = {"standard_name": standard_name, "units": units, "axis": axis}
        # The dimension takes the name `obs`.
        name = "observation" if column.name == "obs" and "observation" not in kinds else column.name
        fields[name] = Field(("obs",), values, {k: v for k, v in attrs.items() if v})
    return Source(path, fields, {})


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _standard_name(column: Column) -> str:
    name = _plain(column.name)
    return next((key for key, known in STANDARD_NAMES.items() if re.fullmatch(known, name)), "")


def _kind(column: Column) -> str:
    standard_name = _standard_name(column)
    if counts_from_date({"units": column.units}):
        return "number"
    if standard_name:
        return "date" if standard_name == "time" else "number"
    first = column.cells.iloc[:1]
    if first.str.match(DATE).any():
        return "date"
    if is_flag(column.name, {}):
        return "number" if column.cells.str.fullmatch(r"-?\d+(?:[.,]0+)?").all() else "text"
    is_label = re.fullmatch(LABELS, _plain(column.name)) or first.str.fullmatch(CLOCK).any()
    return "number" if is_numeric(column) and not is_label else "text"


def _with_one_time(columns: list[Column]) -> list[Column]:
    """Join a date to its time of day, or a year to its month, day, hour and so on."""
    named = {_plain(column.name): column for column in columns}
    times = [column for column in columns if _standard_name(column) == "time"]
    clocks = [c for c in times if c.cells.iloc[:1].str.fullmatch(CLOCK).any()]
    dates = [c for c in columns if c in times and c not in clocks]
    if clocks and dates:
        parts = [dates[0], clocks[0]]
        text = dates[0].cells + " " + clocks[0].cells
    elif not dates and {"year", "month", "day"} <= named.keys():
        units = ("year", "month", "day", "hour", "minute", "second")
        parts = [named[unit] for unit in units if unit in named] + clocks[:1]
        y, m, d, *clock = (named[u].cells.str.zfill(2) if u in named else "00" for u in units)
        time_of_day = clocks[0].cells if clocks else clock[0] + ":" + clock[1] + ":" + clock[2]
        text = y + "-" + m + "-" + d + " " + time_of_day
    else:
        return columns
    zones = [part.units for part in parts if part.units and not part.units.lower().startswith("hh")]
    joined = replace(
        parts[0], name="time", units=zones[-1] if zones else "", cells=pd.Series(text).dropna()
    )
    return [joined, *(column for column in columns if column not in parts)]
