"""The columns of a table as typed variables."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from oceanverify.io.storage.source import Field, Source
from oceanverify.io.storage.times import counts_from_date, seconds_in
from oceanverify.io.tables.column import Column
from oceanverify.io.tables.dates import read_dates
from oceanverify.io.tables.layout import find_layout
from oceanverify.io.tables.numbers import decimal_mark, is_numeric, read_numbers
from oceanverify.io.tables.parsing import Table, Text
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
FLAG_CODE = r"-?\d+(?:[.,]0+)?"
DAY_PARTS = ("year", "month", "day")
CLOCK_PARTS = {"hour": "hr", "minute": "min", "second": "sec"}


def read_table(path: str) -> Source:
    columns = _with_one_time(_read_columns(path))
    kinds = {column.name: _kind(column) for column in columns}
    decimal = decimal_mark([column for column in columns if kinds[column.name] == "number"])
    fields = {}
    for column in columns:
        standard_name = _standard_name(column.name)
        units = column.units or DEFAULT_UNITS.get(standard_name, "")
        if kinds[column.name] == "date":
            values, units = read_dates(column), ""
        elif kinds[column.name] == "number":
            values = read_numbers(column, decimal, HEMISPHERES.get(standard_name, ""))
        else:
            values = column.spread(np.array(column.cells.tolist(), str), "")
        axis = "Z" if standard_name == "altitude" else ""
        attrs = {"standard_name": standard_name, "units": units, "axis": axis}
        # The dimension takes the name `obs`.
        name = "observation" if column.name == "obs" and "observation" not in kinds else column.name
        fields[name] = Field(("obs",), values, {k: v for k, v in attrs.items() if v})
    return Source(path, fields, {})


def _read_columns(path: str) -> list[Column]:
    layout = find_layout(path)
    names = {place: name for place, (name, _) in layout.headings.items()}
    spelled = [place for place, name in names.items() if _is_label(name) or is_flag(name, {})]
    table = Table(layout, as_text=spelled)
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}. Rename one.")
    return [Column(table, place, *heading) for place, heading in layout.headings.items()]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _standard_name(name: str) -> str:
    plain = _plain(name)
    return next((key for key, known in STANDARD_NAMES.items() if re.fullmatch(known, plain)), "")


def _is_label(name: str) -> bool:
    return bool(re.fullmatch(LABELS, _plain(name)))


def _kind(column: Column) -> str:
    if counts_from_date({"units": column.units}):
        return "number"
    if standard_name := _standard_name(column.name):
        return "date" if standard_name == "time" else "number"
    if column.numbers(column.table.decimal) is not None:
        return "number"
    if re.match(DATE, column.first):
        return "date"
    if is_flag(column.name, {}):
        return "number" if all(re.fullmatch(FLAG_CODE, c) for c in column.cells) else "text"
    is_label = _is_label(column.name) or re.fullmatch(CLOCK, column.first)
    return "number" if not is_label and is_numeric(column) else "text"


def _with_one_time(columns: list[Column]) -> list[Column]:
    """Join a date to its time of day. Either may be one column, or a column for each part."""
    named = _by_plain_name(columns)
    times = [column for column in columns if _standard_name(column.name) == "time"]
    hours = [named["hour"]] if "hour" in named else []
    clocks = [column for column in times if re.fullmatch(CLOCK, column.first)]
    dates = [column for column in times if column not in clocks]
    is_bare = len(dates) == 1 and _is_bare_date(dates[0])
    if not (clocks or hours) and (is_bare or (not dates and named.keys() >= set(DAY_PARTS))):
        _refuse_other_clocks(columns)
    if dates and (clocks or (hours and is_bare)):
        parts, day = dates[:1], dates[0].by_row()
    elif not dates and named.keys() >= set(DAY_PARTS):
        parts = [named[unit] for unit in DAY_PARTS]
        day = _joined(named, DAY_PARTS, "-")
    else:
        return columns
    clock_parts = [named[unit] for unit in CLOCK_PARTS if unit in named]
    if clock := clocks[:1] or [column for column in hours if re.fullmatch(CLOCK, column.first)]:
        parts += clock if dates else clock_parts + clock
        text = day + " " + clock[0].by_row()
    else:
        parts += clock_parts
        text = day + " " + _joined(named, CLOCK_PARTS, ":")
    notes = [part.units for part in parts if part.units and not seconds_in(part.units)]
    zones = [note for note in notes if not note.lower().startswith("hh")]
    joined = Column(parts[0].table, Text.of(text), "time", zones[-1] if zones else "")
    return [joined, *(column for column in columns if column not in parts)]


def _refuse_other_clocks(columns: list[Column]) -> None:
    """Every observation would be put at midnight."""
    for column in columns:
        if re.fullmatch(CLOCK, "".join(column.head[:1])):
            raise ValueError(
                f"{column.path}: the dates have no time of day, and {column.name!r} looks like one."
                " If it is, and in UTC, name it 'time'; otherwise give the dates their UTC times."
            )


def _by_plain_name(columns: list[Column]) -> dict[str, Column]:
    named = {_plain(column.name): column for column in columns}
    for unit, short in CLOCK_PARTS.items():
        is_statistic = short == "min" and "max" in named
        if short in named and (unit == "hour" or "hour" in named) and not is_statistic:
            named.setdefault(unit, named[short])
    return named


def _is_bare_date(column: Column) -> bool:
    """Whether the dates have no time of day."""
    is_count = counts_from_date({"units": column.units})
    return not is_count and not re.search(r":|\dT\d", column.first)


def _joined(named: dict[str, Column], units: Iterable[str], mark: str) -> Any:
    parts = (named[unit].by_row(digits=2) if unit in named else "00" for unit in units)
    return reduce(lambda left, right: left + mark + right, parts)
