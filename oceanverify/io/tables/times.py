"""The one time of each row, from a column of dates, or from several columns together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from oceanverify.io.storage.times import counts_from_date
from oceanverify.io.tables.columns import Column
from oceanverify.io.tables.layout import plain
from oceanverify.io.tables.values import (
    CLOCK,
    PLAIN_NUMBER,
    YEARS,
    ZONE_NAMES,
    has_own_zone,
    offset_of,
    read_clock,
    read_dates,
    read_numbers,
    stated_zone,
)

Held = TypeVar("Held")

DATE = r"\d{4}[-/]\d\d[-/]\d\d|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"
COMPACT_DATE = r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?"


class TimePart(NamedTuple):
    """One of the numbers that together make a time."""

    short_names: tuple[str, ...]
    lowest: int
    highest: int
    seconds: int = 0


DAY_PARTS = {
    "year": TimePart(("yyyy", "yr"), *YEARS),
    "month": TimePart(("mo", "mon"), 1, 12),
    "day": TimePart((), 1, 31),
}
CLOCK_PARTS = {
    "hour": TimePart(("hr",), 0, 24, 3600),
    "minute": TimePart(("min",), 0, 60, 60),
    "second": TimePart(("sec",), 0, 60, 1),
}


@dataclass(frozen=True)
class TimeColumns:
    """Columns that together give a time: a date or its parts, and perhaps the time of day."""

    day: list[Column]
    clock: dict[str, Column]
    """By the part that each gives. A column such as `18:30` counts as the hour."""

    @property
    def columns(self) -> list[Column]:
        return [*self.day, *self.clock.values()]

    @property
    def is_count(self) -> bool:
        """Whether it is a number with units such as `days since 1950-01-01`."""
        return counts_from_date({"units": self.day[0].units})

    @property
    def has_clock(self) -> bool:
        return bool(self.clock) or (len(self.day) == 1 and not _is_bare_date(self.day[0]))

    @property
    def zone(self) -> str:
        if self.is_count:
            return ""
        settings = self.day[0].layout.settings
        stated = [*map(stated_zone, self.columns), *map(settings.get, ZONE_NAMES)]
        says_utc = any(re.search("utc|gmt", f"{c.name} {c.units}".lower()) for c in self.columns)
        zone = next(filter(None, stated[: len(self.columns)] if says_utc else stated), "")
        return "" if zone and has_own_zone(self.columns[-1]) else zone

    @property
    def rank(self) -> tuple[bool, ...]:
        """How surely this is the time of the observation, where a table has several."""
        day = self.day[0]
        return (
            len(self.day) > 1 or self.is_count or not _is_plain_number(day),
            len(self.day) > 1 or day.axis == "time",
            self.has_clock,
            offset_of(self.zone) is not None,
            bool(re.search("utc|gmt", day.name.lower())),
            plain(day.name) == "time",
            len(self.columns) == 1,
        )

    def read(self, decimal: str) -> np.ndarray:
        """The times in UTC, which is also the zone of those that name none."""
        if (offset := offset_of(self.zone)) is None:
            raise ValueError(
                f"{self.day[0].layout.path}: {self.columns[-1].name!r} is in {self.zone!r} time."
                " Give times in UTC, or give their offset in the header, as in 'time (UTC+10)', or"
                " in each cell, as in 2024-02-01T13:00+10:00."
            )
        times = read_dates(self.day[0]) if len(self.day) == 1 else _from_parts(self.day, decimal)
        for part, column in self.clock.items():
            if is_clock(column):
                seconds = read_clock(column)
            else:
                seconds = CLOCK_PARTS[part].seconds * _read_part(column, part, decimal)
            times = times + np.rint(1e3 * seconds).astype("m8[ms]")
        return times - offset if offset else times


def find_times(columns: list[Column]) -> list[TimeColumns]:
    """The best candidates for the time of the observations. More than one is a tie."""
    parts = by_part({column.name: column for column in columns})
    named_clocks = [c for c in columns if c.axis == "time" and is_clock(c)]
    clock = {part: parts[part] for part in CLOCK_PARTS if part in parts and "hour" in parts}
    if named_clocks:
        clock = {"hour": min(named_clocks, key=lambda column: bool(stated_zone(column)))}
    elif clock and is_clock(clock["hour"]):
        clock = {"hour": clock["hour"]}
    times = [
        TimeColumns([column], clock if _takes(column, clock) else {})
        for column in columns
        if column not in named_clocks and (column.axis == "time" or looks_like_dates(column))
    ]
    if parts.keys() >= DAY_PARTS.keys():
        times.append(TimeColumns([parts[part] for part in DAY_PARTS], clock))
    if named_clocks and not times:
        times.append(TimeColumns(named_clocks[:1], {}))  # to be refused, for want of a year
    highest = max((time.rank for time in times), default=())
    best = [time for time in times if time.rank == highest]
    if best and not best[0].has_clock:
        _refuse_other_clocks([column for column in columns if column not in best[0].columns])
    return best


def looks_like_dates(column: Column) -> bool:
    if counts_from_date({"units": column.units}):
        return True
    if column.is_numbers or column.axis not in ("", "time"):
        return False
    return bool(re.match(DATE, column.first))


def is_clock(column: Column) -> bool:
    return not column.is_numbers and bool(re.fullmatch(CLOCK, column.first))


def _is_plain_number(column: Column) -> bool:
    first = column.first
    return not first or bool(
        re.fullmatch(PLAIN_NUMBER, first) and not re.fullmatch(COMPACT_DATE, first)
    )


def _is_bare_date(column: Column) -> bool:
    """Whether the dates are written with no time of day."""
    is_count = counts_from_date({"units": column.units})
    return not is_count and not re.search(r":|\dT\d|^\d{12}", column.first)


def _takes(column: Column, clock: dict[str, Column]) -> bool:
    """Whether a time of day belongs with these dates. Spreadsheets write a bare one as 00:00."""
    if not clock or column.axis != "time" or counts_from_date({"units": column.units}):
        return False
    is_midnight = is_clock(clock["hour"]) and re.search(r"[ T]0?0:00(:00)?$", column.first)
    return _is_bare_date(column) or bool(is_midnight and _are_midnights(read_dates(column)))


def _are_midnights(dates: np.ndarray) -> bool:
    return bool(((dates == dates.astype("M8[D]")) | np.isnat(dates)).all())


def by_part(by_name: Mapping[str, Held]) -> dict[str, Held]:
    """Those that are named as a part of a time, by that part."""
    named = {re.sub("_(utc|gmt)$", "", plain(name)): held for name, held in by_name.items()}
    if "max" in named:  # then `min` is a statistic
        named.pop("min", None)
    if "hh" in named and not named.keys().isdisjoint(("month", *DAY_PARTS["month"].short_names)):
        # The letters of hh:mm:ss. With a month beside it, `mm` can only be the minute.
        letters = {"hour": "hh", "minute": "mm", "second": "ss"}
        named = {part: named[short] for part, short in letters.items() if short in named} | named
    return {
        part: named[name]
        for part, known in (DAY_PARTS | CLOCK_PARTS).items()
        for name in (*known.short_names, part)  # the full name comes last, and so wins
        if name in named
    }


def _refuse_other_clocks(columns: list[Column]) -> None:
    """Every observation would be put at midnight."""
    for column in columns:
        is_time = column.axis == "time" and column.first and not looks_like_dates(column)
        if is_time or is_clock(column):
            raise ValueError(
                f"{column.layout.path}: the dates have no time of day, and {column.name!r} looks"
                " like one. If it is, name it 'time' and write it as 18:30, in UTC; otherwise give"
                " the dates their UTC times."
            )


def _read_part(column: Column, part: str, decimal: str) -> np.ndarray:
    _, lowest, highest, _ = (DAY_PARTS | CLOCK_PARTS)[part]
    numbers = read_numbers(column, decimal)
    problem = f"is no {part}, which runs from {lowest} to {highest}."
    column.refuse((numbers < lowest) | (numbers > highest), problem)
    return numbers


def _from_parts(columns: list[Column], decimal: str) -> np.ndarray:
    parts = {}
    for column, part in zip(columns, DAY_PARTS, strict=True):
        parts[part] = _read_part(column, part, decimal)
        column.refuse(parts[part] % 1 > 0, f"is no whole {part}.")
    frame = pd.DataFrame(parts)
    dates = pd.to_datetime(frame, errors="coerce").to_numpy("M8[ns]")
    is_given = frame.notna().all(axis=1).to_numpy()
    columns[-1].refuse(np.isnat(dates) & is_given, "is not a day of that month.")
    return dates
