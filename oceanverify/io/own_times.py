"""Times of points that are stored as text or in parts, and those that are easy to overlook."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.io.samples import Variables, is_text
from oceanverify.io.storage.source import Field, Source
from oceanverify.io.storage.times import seconds_in, to_duration
from oceanverify.io.tables.layout import plain
from oceanverify.io.tables.times import CLOCK_PARTS, DAY_PARTS, by_part
from oceanverify.io.tables.values import OWN_ZONE, ZONE_NAMES, offset_of

CLOCK_NAMES = (
    r"((utc|gmt|obs)_)?(time(_of_day)?|hour|hr|hh(_?mm(_?ss)?)?|(seconds|minutes)_of_day)(_utc|_gmt)?"
    r"|utc|gmt"
)
ELAPSED_NAMES = r".*(elapsed|offset|delta|time).*"
LONGEST_CAST = 6 * 3600
"""Seconds, for which one time may stand."""


def with_dates(source: Source) -> Source:
    """The source with a variable of dates, if it has none but holds the makings of one."""
    if any(field.array.dtype.kind == "M" for field in source.fields.values()):
        return source
    dated = _from_text(source) or _from_parts(source)
    return replace(source, fields=source.fields | dated) if dated else source


def _from_text(source: Source) -> dict[str, Field]:
    """Stores that pandas wrote, and IODA's version 2, give their times as ISO 8601 text."""
    for name, field in source.fields.items():
        is_time = name.lower() in ("time", "datetime", "date_time", "date")
        is_time |= field.attrs.get("standard_name") == "time"
        if not (is_time and field.array.dtype.kind in "UO" and is_text(text := field.values)):
            continue
        if not re.match(r"\d{4}-\d\d-\d\d", first := next(filter(None, text.flat), "")):
            continue
        whose, attrs = f"{name!r} of {source.path}", source.attrs | field.attrs
        zone = next((str(attrs[key]) for key in ZONE_NAMES if key in attrs), "")
        if (offset := offset_of("" if re.search(OWN_ZONE, first) else zone)) is None:
            raise ValueError(f"{whose} is in {zone!r} time. Give its offset, such as UTC+10.")
        dates = _iso_dates(text.ravel(), whose).reshape(text.shape) - offset
        return {name: Field(field.dims, dates, {"standard_name": "time"})}
    return {}


def _iso_dates(text: np.ndarray, whose: str) -> np.ndarray:
    if re.fullmatch(r"(19|20)\d\d-\d\d-\d\d[T ][\d:.]+Z?", first := text[0]):
        # NumPy parses bytes six times sooner than pandas does text, if all are like the first.
        codes = text.astype(f"U{len(first) + 1}").view("u4").reshape(text.size, -1)
        is_digit = codes[0] - ord("0") <= 9
        is_digit[:2] = False  # another century might not fit
        with suppress(ValueError):
            if (codes[:, ~is_digit] == codes[0, ~is_digit]).all() and codes.max() < 128:
                width = len(first.removesuffix("Z"))
                return codes[:, :width].astype("u1").view(f"S{width}")[:, 0].astype("M8[ns]")
    cells = text.astype(object)
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce", cache=False)
    if wrong := set(cells[dates.isna()]) - {"", "NaT", "nan"}:
        raise ValueError(f"{min(wrong)!r} in {whose} is not a date.")
    return dates.tz_localize(None).to_numpy("M8[ns]")


def _from_parts(source: Source) -> dict[str, Field]:
    """iQuam, among others, gives the year, month, day, hour and minute of each point."""
    parts = by_part({n: f for n, f in source.fields.items() if f.array.dtype.kind in "fiu"})
    if "time" in source.fields or not parts.keys() >= DAY_PARTS.keys():
        return {}
    if len(dims := parts["day"].dims) != 1 or any(f.dims != dims for f in parts.values()):
        return {}
    numbers = {part: field.values.astype(float) for part, field in parts.items()}
    days = pd.DataFrame({part: np.floor(numbers[part]) for part in DAY_PARTS})
    seconds = numbers["day"] % 1 * 86400
    for part in CLOCK_PARTS.keys() & numbers.keys() if "hour" in numbers else ():
        seconds += numbers[part] * CLOCK_PARTS[part].seconds
    dates = pd.to_datetime(days, errors="coerce").to_numpy("M8[ns]") + to_duration(seconds, 1)
    return {"time": Field(dims, dates, {"standard_name": "time"})}


def refuse_unused_clocks(path: str, variables: Variables, time: str) -> None:
    """Raise if the times are only the days or the start, and another variable holds the rest."""
    for name, variable in variables.items():
        if name != time and variable.size and _completes(name, variable, variables[time].values):
            raise ValueError(
                f"{path}: {time!r} has no time of day for each sample, and {name!r} looks like one."
                f" If it is, add it to {time!r}; otherwise rename it."
            )


def _completes(name: str, variable: xr.Variable, times: np.ndarray) -> bool:
    unit = seconds_in(variable.attrs.get("units"))
    is_clock = re.fullmatch(CLOCK_NAMES, plain(name))
    is_elapsed = unit and variable.dtype.kind in "fiu" and re.match(ELAPSED_NAMES, plain(name))
    if (
        not (is_clock or is_elapsed)
        or times.dtype.kind != "M"
        or variable.dtype.kind not in "fiuUO"
    ):
        return False
    times, values = times[~np.isnat(times)], pd.Series(pd.unique(variable.values.ravel())).dropna()
    if not (times.size and values.size):
        return False
    if is_clock and (times == times.astype("M8[D]")).all():
        return bool(values.astype(str).str.contains("[1-9]").any())
    is_long = unit and is_elapsed and (values.max() - values.min()) * unit > LONGEST_CAST
    return bool(is_long and (times == times[0]).all())
