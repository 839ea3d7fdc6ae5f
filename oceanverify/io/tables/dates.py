"""Dates in any order that the column itself settles."""

import re
import warnings

import numpy as np
import pandas as pd

from oceanverify.io.tables.column import Column
from oceanverify.io.tables.parsing import YEARS

_FIX = "Write dates as 2024-02-01T13:00:00Z."
_NUMERIC_DATE = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4})\b"


def read_dates(column: Column) -> np.ndarray:
    """Times in UTC, which is also the zone of those that name none."""
    if not re.fullmatch(r"|utc|gmt|z|iso.*|.*yy.*|hh.*", column.units.lower()):
        raise ValueError(
            f"{column.path}: {column.name!r} is in {column.units!r}. Give times in UTC or with an"
            " offset (2024-02-01T13:00+10:00), or as numbers such as 'days since 1950-01-01'."
        )
    if column.dates is not None:
        return column.dates
    dates = _parse(column.cells, "ISO8601")
    # ISO 8601 also takes a bare year, which here is more likely to be a count.
    doubtful = dates.isna() | (column.cells.str.len() < len("20240201"))
    if doubtful.any():
        dates[doubtful] = _read_spelled(column, column.cells[doubtful])
    column.refuse(dates.isna(), f"is not a date. {_FIX}")
    return column.spread(dates.to_numpy(), np.datetime64("NaT", "ns"))


def _read_spelled(column: Column, cells: pd.Series) -> pd.Series:
    column.refuse(
        cells.str.fullmatch(r"[-+]?\d+(?:[.,]\d*)?"),
        f"is a plain number. {_FIX} Or name its units, as in 'time (days since 1899-12-30)'.",
    )
    column.refuse(~cells.str.contains(r"\d{4}"), f"has no four-digit year. {_FIX}")
    cells = _year_first(column, cells).str.replace(r"\s*(UTC|GMT)$", "", regex=True)
    # A lenient parser would swap the day and month of 2024-13-01, or fill in either.
    named = cells.str.contains(r"\d.*[A-Za-z]{3}.*\d{4}|[A-Za-z]{3}.*\d.*\d{4}")
    twelve_hour = cells.str.contains(r"^\d{4}-(?:0?\d|1[0-2])-.*[AaPp][Mm]$")
    return _parse(cells, "ISO8601").fillna(_parse(cells[named | twelve_hour], "mixed"))


def _parse(cells: pd.Series, layout: str) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)  # pandas 2 only warns of unknown zones
        dates = pd.to_datetime(cells, format=layout, utc=True, errors="coerce")
    dates = dates.dt.tz_localize(None)
    return dates.where(dates.dt.year.between(YEARS[0], YEARS[-1])).astype("M8[ns]")


def _year_first(column: Column, cells: pd.Series) -> pd.Series:
    parts = cells.str.extract(_NUMERIC_DATE).dropna()
    if parts.empty:
        return cells
    first, second = parts[0].astype(int), parts[2].astype(int)
    declared = column.units.lower()
    # Nobody writes the month first with dots.
    day_first = (first > 12).any() or (parts[1] == ".").all() or declared.startswith("dd")
    if not (day_first or (second > 12).any() or declared.startswith("mm")):
        column.refuse(
            first != second,
            f"could have the day or the month first. {_FIX} Or give the order in the header,"
            f" as in '{column.name} (dd/mm/yyyy)'.",
        )
    return cells.str.replace(_NUMERIC_DATE, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True)
