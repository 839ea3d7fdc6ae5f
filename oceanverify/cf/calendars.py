"""Dates of any calendar as numbers."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    import cftime

Array = np.ndarray
DAY = 86_400.0
_MONTH_LENGTHS = {
    "noleap": [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31],
    "all_leap": [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31],
    "360_day": [30] * 12,
}


def is_datetime(variable: xr.Variable | xr.DataArray) -> bool:
    """Whether the values are dates, in NumPy's calendar or in one of cftime's."""
    dtype = variable.dtype
    if dtype.kind != "O" or not variable.size:
        return dtype.kind == "M" and isinstance(dtype, np.dtype)
    if variable.chunks is not None:
        return "calendar" in variable.encoding
    return hasattr(variable.values.flat[0], "calendar")


def calendar_of(times: Array) -> str:
    name = getattr(times.flat[0], "calendar", "") if times.size else ""
    return name if name in _MONTH_LENGTHS else "real"


def days_in_year(calendar: str) -> float:
    return sum(_MONTH_LENGTHS[calendar]) if calendar in _MONTH_LENGTHS else 365.25


def months_and_seconds(times: Array) -> tuple[Array, Array]:
    """Months since 1970, and seconds into the month; NaN for a missing time."""
    if times.dtype.kind == "M":
        months = times.astype("M8[M]")
        within = (times - months) / np.timedelta64(1, "s")
        return (months - np.datetime64(0, "M")) / np.timedelta64(1, "M"), np.asarray(within)
    parts = [_month_and_second(date) for date in times.flat]
    months, seconds = np.array(parts, np.float64).reshape(-1, 2).T
    return months.reshape(times.shape), seconds.reshape(times.shape)


def _month_and_second(date: "cftime.datetime") -> tuple[float, float]:
    if not hasattr(date, "year"):
        return np.nan, np.nan
    clock = date.hour * 3600 + date.minute * 60 + date.second + date.microsecond / 1e6
    return (date.year - 1970) * 12 + date.month - 1, (date.day - 1) * DAY + clock


def to_seconds(times: Array, calendar: str, is_edge: bool = False) -> Array:
    """Seconds since 1970 in a calendar.

    A date that it lacks is NaN or, for the edge of an interval, the start of the next month.
    """
    if times.dtype.kind == "M" and calendar == "real":
        ticks_per_second = np.timedelta64(1, "s") / np.ones((), times.dtype.str.replace("M", "m"))
        seconds = np.asarray(times.view(np.int64) / ticks_per_second)
        seconds[np.isnat(times)] = np.nan
        return seconds
    months, within = months_and_seconds(times)
    whole = np.nan_to_num(months).astype(np.int64)
    start, end = (_month_start(whole + ahead, calendar) for ahead in (0, 1))
    return np.where(start + within >= end, end if is_edge else np.nan, start + within)


def _month_start(months: Array, calendar: str) -> Array:
    if calendar == "real":
        return months.astype("M8[M]").astype("M8[s]").astype(np.float64)
    before = np.cumsum([0, *_MONTH_LENGTHS[calendar]])
    return np.asarray((months // 12 * before[12] + before[months % 12]) * DAY)


def add_months(dates: Array, months: Array) -> Array:
    """The same day and hour, whole months later; the month's last day if it is too short."""
    if dates.dtype.kind == "O":
        return np.asarray(np.frompyfunc(_add_months, 2, 1)(dates, months), object)
    month, day = dates.astype("M8[M]"), dates.astype("M8[D]")
    later = month + months.astype("m8[M]")
    last_day = (later + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
    return np.asarray(np.minimum(later + (day - month), last_day) + (dates - day))


def _add_months(date: "cftime.datetime", months: int) -> "cftime.datetime":
    years, month = divmod(date.month - 1 + int(months), 12)
    first = date.replace(year=date.year + years, month=month + 1, day=1)
    return first.replace(day=min(date.day, first.daysinmonth))


def period_start(dates: Array, months: int) -> Array:
    """The start of each date's calendar month (`months` is 1) or year (12)."""
    if dates.dtype.kind == "M":
        return dates.astype("M8[M]" if months == 1 else "M8[Y]").astype(dates.dtype)
    midnight = {"day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
    starts = [d.replace(month=d.month if months == 1 else 1, **midnight) for d in dates.flat]
    return np.array(starts, object).reshape(dates.shape)


def in_words(seconds: float) -> str:
    for unit, size in (("days", DAY), ("hours", 3600), ("minutes", 60)):
        if abs(seconds) >= size * (2 if unit == "days" else 1):
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} seconds"
