"""Numbers with either decimal mark, and dates in any order that their column settles."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

from oceanverify.io.tables.columns import Column
from oceanverify.io.tables.layout import STARTS_WITH_NUMBER, plain

CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:([AaPp])[Mm]|Z|UTC|GMT)?"
PLAIN_NUMBER = r"[-+]?\d+(?:[.,]\d*)?"
HEMISPHERES = {"latitude": "NS", "longitude": "EW"}
YEARS = (1678, 2261)  # those that datetime64[ns] holds

_SPACES = " '\u00a0\u202f"
_COMMA_DECIMAL = r"[-+−]?(?:\d{1,3}(?:[. ]\d{3})+|\d*),\d+(?:[eE][-+]?\d+)?"
_COMMA_THOUSANDS = r"[-+−]?[1-9]\d{0,2}(?:,\d{3})+"
_CODE = r"\d+(?![DE]\d{1,3}$)[A-Z]+\d[\w-]*"  # such as a cruise's, 33RO20150410
_NUMERIC_DATE = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4})\b"
OWN_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
ZONE_NAMES = ("time_zone", "timezone", "tz", "tz_cd", "utc_offset", "gmt_offset")
_OFFSET = r"(?:utc|gmt|^) ?([-+])(\d{1,2}(?:\.\d+)?)(?::?(\d\d))?\b"
_ZONE_IN_NAME = r"(?:^|_)(local|(?:a[ecwk]|[ecmpahnjkibl]|nz|[cew]e)[sd]t|[cew]et)(?:_|$)"
_NO_ZONE = (
    r"\b(utc|gmt|z|iso|8601|[ymdhst]+z?|mon|date|time|datetime|yr|mo|dy|hr|mn|min|sec|am|pm|24"
    r"|(year|month|day|hour|minute|second)s?)\b|[\W_]"
)
_FIX = "Write dates as 2024-02-01T13:00:00Z."


def is_numeric(column: Column) -> bool:
    """Whether the column is meant to hold numbers, even if some are mistyped."""
    if column.is_numbers:
        return True
    cells = column.leading(1000)
    numbers = [c for c in cells if STARTS_WITH_NUMBER.match(c) and not re.fullmatch(_CODE, c)]
    return 2 * len(numbers) >= len(cells)


def shows_decimal_comma(column: Column) -> bool:
    """Whether some number can be read in no other way."""
    return not column.is_numbers and any(
        re.fullmatch(_COMMA_DECIMAL, cell) and not re.fullmatch(_COMMA_THOUSANDS, cell)
        for cell in column.cells
        if "," in cell
    )


def read_numbers(column: Column, decimal: str, hemispheres: str = "") -> np.ndarray:
    """`hemispheres` gives the letters that may stand for plus and minus, such as "NS"."""
    if column.is_numbers:
        return column.parsed.to_numpy(float, copy=True)
    if decimal == ".":
        with suppress(ValueError):
            return column.spread(column.cells.astype(float), np.nan)
    grouping = "," if decimal == "." else "."
    cells = column.cells.str.replace("−", "-")
    if hemispheres:
        plus, minus = hemispheres[0], hemispheres[1]
        cells = cells.str.replace(rf"^([\d.,]+)\s*°?\s*{minus}$", r"-\1", regex=True)
        cells = cells.str.replace(rf"\s*°?\s*{plus}?$", "", regex=True)
    # A mark groups thousands only where the decimal mark shows that it is not one itself.
    grouped = cells.str.fullmatch(
        rf"[-+]?\d{{1,3}}(?:(?:[{grouping}]\d{{3}})+[{decimal}]\d+"
        rf"|(?:[{_SPACES}]\d{{3}})+(?:[{decimal}]\d+)?)"
    )
    column.refuse_cells(
        ~grouped & cells.str.contains(grouping, regex=False),
        "is ambiguous. Write every number with a decimal point and no thousands separator.",
    )
    cells = cells.mask(grouped, cells.str.replace(rf"[^-\d{decimal}]", "", regex=True))
    cells = cells.str.replace(",", ".")
    column.refuse_cells(
        pd.to_numeric(cells, errors="coerce").isna(),
        "is not a number. Correct it or leave the cell empty; units belong in the header.",
    )
    return column.spread(cells.astype(float), np.nan)


def read_dates(column: Column) -> np.ndarray:
    """The dates as written, less any offset that they carry."""
    if column.is_dates:
        dates = column.parsed.dt.tz_convert(None) if column.parsed.dt.tz else column.parsed
        early, late = (np.datetime64(str(year)) for year in (YEARS[0], YEARS[1] + 1))
        values = dates.to_numpy()
        column.refuse((values < early) | (values >= late), f"is not a date. {_FIX}")
        return values.astype("M8[ns]")
    dates = _parse(column.cells, "ISO8601")
    # ISO 8601 also takes a bare year, which here is more likely to be a count.
    doubtful = dates.isna() | (column.cells.str.len() < len("20240201"))
    if doubtful.any():
        dates[doubtful] = _read_spelled(column, column.cells[doubtful])
    column.refuse_cells(dates.isna(), f"is not a date. {_FIX}")
    return column.spread(dates, "NaT")


def _read_spelled(column: Column, cells: pd.Series) -> pd.Series:
    column.refuse_cells(
        cells.str.fullmatch(PLAIN_NUMBER),
        f"is a plain number. {_FIX} Or name its units, as in 'time (days since 1899-12-30)'.",
    )
    column.refuse_cells(~cells.str.contains(r"\d{4}"), f"has no four-digit year. {_FIX}")
    cells = _year_first(column, cells).str.replace(r"\s*(UTC|GMT)$", "", regex=True)
    # A lenient parser would swap the day and month of 2024-13-01, or fill in either.
    named = cells.str.contains(r"\d.*[A-Za-z]{3}.*\d{4}|[A-Za-z]{3}.*\d.*\d{4}")
    twelve_hour = cells.str.contains(r"^\d{4}-(?:0?\d|1[0-2])-.*[AaPp][Mm]$")
    return _parse(cells, "ISO8601").fillna(_parse(cells[named | twelve_hour], "mixed"))


def _parse(cells: pd.Series, form: str) -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)  # pandas 2 only warns of unknown zones
        dates = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    dates = dates.dt.tz_localize(None)
    return dates.where(dates.dt.year.between(*YEARS)).astype("M8[ns]")


def _year_first(column: Column, cells: pd.Series) -> pd.Series:
    parts = cells.str.extract(_NUMERIC_DATE).dropna()
    if parts.empty:
        return cells
    first, second = parts[0].astype(int), parts[2].astype(int)
    declared = column.units.lower()
    # Nobody writes the month first with dots.
    day_first = (first > 12).any() or (parts[1] == ".").all() or declared.startswith("dd")
    if not (day_first or (second > 12).any() or declared.startswith("mm")):
        column.refuse_cells(
            first != second,
            f"could have the day or the month first. {_FIX} Or give the order in the header,"
            f" as in '{column.name} (dd/mm/yyyy)'.",
        )
    return cells.str.replace(_NUMERIC_DATE, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True)


def read_clock(column: Column) -> np.ndarray:
    """Seconds since midnight, from times of day such as 18:30 and 6:30 PM."""
    parts = column.cells.str.extract(f"^{CLOCK}$")
    hours, minutes, seconds = (parts[part].astype(float) for part in range(3))
    is_valid = (hours <= np.where(parts[3].isna(), 24, 12)) & (minutes < 60) & ~(seconds > 60)
    column.refuse_cells(~is_valid, "is not a time of day. Write it as 18:30 or 18:30:00.")
    hours = hours.where(parts[3].isna(), hours % 12 + 12 * parts[3].isin(["P", "p"]))
    return column.spread(3600 * hours + 60 * minutes + seconds.fillna(0), np.nan)


def stated_zone(column: Column) -> str:
    """What a heading says of its time zone; nothing if it says UTC, or only how it is written."""
    for text in (column.units.lower(), column.name.lower()):
        if offset := re.search(_OFFSET, text):
            return offset[0]
    if named := re.search(_ZONE_IN_NAME, plain(column.name)):
        return named[1]
    return column.units if re.sub(_NO_ZONE, "", plain(column.units).replace("_", " ")) else ""


def has_own_zone(column: Column) -> bool:
    """Whether every date or time of day ends in its zone."""
    if column.is_dates:
        return column.parsed.dt.tz is not None
    return not column.is_numbers and bool(column.cells.str.contains(OWN_ZONE).all())


def offset_of(zone: str) -> np.timedelta64 | None:
    """How far a zone such as `UTC+10` is ahead of UTC. An abbreviation can mean several."""
    if offset := re.search(_OFFSET, zone.lower()):
        minutes = round(60 * float(offset[2])) + int(offset[3] or 0)
        return np.timedelta64(-minutes if offset[1] == "-" else minutes, "m")
    return (
        np.timedelta64(0, "m")
        if re.match(r"$|(utc|gmt|z|ut|0+(?![.:]0*[1-9]))\b", zone.lower())
        else None
    )
