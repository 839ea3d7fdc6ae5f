"""Stored numbers to dates and durations."""

import re
import warnings
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import xarray as xr

from oceanverify.io.storage.packing import Packing
from oceanverify.io.storage.source import Attrs

REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
MONTHS = {"month": 1, "year": 12}
SECONDS = {
    **dict.fromkeys(("d", "day"), 86400.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("", "sec", "second"), 1.0),
    "millisecond": 1e-3,
    "microsecond": 1e-6,
    "nanosecond": 1e-9,
}
SINCE = re.compile(r"\s*(\w+)\s+since\s+(\S.*?)\s*$", re.IGNORECASE)
EPOCH = re.compile(
    r"""(?P<date> -?\d+[-/.]\d+[-/.]\d+ | \d\d?[-\ ][a-z]{3}[-\ ]\d{4} | \d{8} | \d{4}(?:-\d\d?)?$ )
    (?:[T_\s]+ (?P<hour>\d\d?)
        (?: (?P<mark>:|[-.](?=\d\d[-.]))\s?(?P<minute>\d\d?)
            (?: (?P=mark)\s?(?P<second>\d\d?(?:\.\d*)?) )?
        )? h? (?!\d)
    )?
    \s*(?:Z|UTC?|GMT)?
    # UDUNITS allows a zone with no sign, after a time of day.
    \s*(?: (?P<sign>[+-]|(?(hour)|(?!))) (?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)? )?
    (?:[\s:.0()]|UTC|GMT|Z)*
    (?:!.*)?  # ADCIRC ends its units with a comment""",
    re.IGNORECASE | re.VERBOSE,
)
YEAR_LAST = re.compile(r"(\d\d?)\D(\d\d?)\D\d{4}")
JULIAN_DAYS = re.compile(r"\s*days\s+since\s+-471[23]-0?1-0?1(?!\d)", re.IGNORECASE)
JULIAN_DAY_OF_1970 = 2440588
NO_COUNT = np.float64(2**63)  # xarray writes a missing date as the lowest int64


def counts_from_date(attrs: Attrs) -> bool:
    return SINCE.match(str(attrs.get("units"))) is not None


def seconds_in(units: object) -> float | None:
    """The length of a unit of time, or None for any other unit."""
    spelling = str(units).strip().lower()
    return SECONDS.get(spelling.removesuffix("s")) if spelling else None


def to_duration(values: np.ndarray, seconds: float) -> np.ndarray:
    """Multiples of a unit as timedelta64, with NaT for NaN. Lazy values stay lazy."""
    milliseconds = np.rint(values.astype("f8") * (seconds * 1e3))
    return milliseconds.astype("m8[ms]").astype("m8[ns]")


@dataclass(frozen=True)
class Durations:
    """Decodes a variable that counts a unit of time."""

    packing: Packing
    seconds: float
    dtype = np.dtype("m8[ns]")

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        return np.asarray(to_duration(self.packing(stored), self.seconds))


@dataclass(frozen=True)
class Dates:
    """Decodes a variable that counts from a date, to datetime64 if its calendar allows.

    Fractions of a day miss whole seconds by microseconds, so floats are rounded to milliseconds.
    """

    packing: Packing
    units: str
    calendar: str

    @property
    def dtype(self) -> np.dtype:
        is_real = self.calendar in REAL_CALENDARS or JULIAN_DAYS.match(self.units)
        return np.dtype("M8[ns]" if is_real else object)

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        counts = self.packing(stored).ravel()
        # Nanoseconds since 1970 are too long for a float, so whole counts stay integers.
        is_packed = (self.packing.scale, self.packing.offset) != (1, 0)
        is_whole = self.packing.stored.kind == "i" and stored.dtype.kind == "i" and not is_packed
        exact = (stored.ravel() if is_whole else counts).astype(
            "i8" if is_whole else "f8", copy=False
        )
        if counts.size and counts.min() > -NO_COUNT and counts.max() < NO_COUNT:
            return self._decode(exact).reshape(stored.shape)
        known = (counts > -NO_COUNT) & (counts < NO_COUNT)
        decoded = self._decode(exact[known]) if known.any() else np.empty(0, self.dtype)
        dates = np.full(stored.size, None, decoded.dtype)
        dates[known] = decoded
        return dates.reshape(stored.shape)

    def _decode(self, counts: np.ndarray) -> np.ndarray:
        unit, epoch = SINCE.findall(self.units)[0]
        unit, calendar = unit.lower(), self.calendar
        epoch, zone = _split_zone(epoch)
        if JULIAN_DAYS.match(self.units):  # a count of real days, whatever calendar is named
            counts, calendar = counts - JULIAN_DAY_OF_1970, "standard"
            epoch = f"1970-01-01 {epoch.split()[1]}"
        if calendar in REAL_CALENDARS and re.match("0+-", epoch):
            calendar = "proleptic_gregorian"  # the only real one with the year 0 of climatologies
        if months := MONTHS.get(unit.removesuffix("s")):
            unit, counts = "days", _days_in_months(counts * months, epoch, calendar)
        elif seconds := seconds_in(unit):
            names = {86400: "days", 3600: "hours", 60: "minutes", 1: "seconds"}
            unit = names.get(int(seconds), unit)
        if calendar in REAL_CALENDARS:
            dates = _modern_dates(counts, unit, epoch, zone)
            if dates is not None:
                return dates
        attrs = {"units": f"{unit} since {epoch}", "calendar": calendar}
        with warnings.catch_warnings():
            # Dates that datetime64 cannot hold become cftime objects, which pair just as well.
            warnings.simplefilter("ignore", xr.SerializationWarning)
            dates = xr.coders.CFDatetimeCoder().decode(xr.Variable("time", counts, attrs)).values
        if dates.dtype.kind != "M":
            return dates - zone
        if counts.dtype.kind == "f":
            dates = (dates + np.timedelta64(500, "us")).astype("M8[ms]").astype("M8[ns]")
        return dates - np.timedelta64(zone)


def _modern_dates(counts: np.ndarray, unit: str, epoch: str, zone: timedelta) -> np.ndarray | None:
    """Dates by plain arithmetic, or None for a distant one. xarray is many times slower."""
    seconds = seconds_in(unit)
    if seconds is None or not re.fullmatch(r"(1[7-9]|2[01])\d\d-\d\d-\d\d [\d:.]+", epoch):
        return None
    start, step = (np.datetime64(epoch, "ns") - np.timedelta64(zone)).item(), round(seconds * 1e9)
    offsets = [float(counts.min()) * step, float(counts.max()) * step]
    if max(abs(offset + shift) for offset in offsets for shift in (0, start)) > 7e18:  # 220 years
        return None
    if counts.dtype.kind == "f":
        milliseconds = counts * (step / 1e6)
        milliseconds += start / 1e6
        nanoseconds = np.rint(milliseconds, out=milliseconds).astype("i8")
        nanoseconds *= 10**6
    else:
        nanoseconds = counts * step
        nanoseconds += start
    return nanoseconds.view("M8[ns]")


def _split_zone(epoch: str) -> tuple[str, timedelta]:
    """The epoch's date and time, and how far its zone is ahead of UTC.

    pandas and cftime pass over what they do not understand, such as a zone's name or "PM".
    """
    parts = EPOCH.fullmatch(epoch)
    if parts is None:
        raise ValueError(f"the epoch {epoch!r} is not understood")
    if (days := YEAR_LAST.fullmatch(parts["date"])) and 12 >= int(days[1]) != int(days[2]) <= 12:
        raise ValueError(f"the epoch {epoch!r} may have its day or its month first")
    hour, minute, second = (parts[unit] or "0" for unit in ("hour", "minute", "second"))
    whole, _, fraction = second.partition(".")
    clock = f"{hour:0>2}:{minute:0>2}:{whole:0>2}" + (f".{fraction}" if fraction.strip("0") else "")
    zone = timedelta(hours=int(parts["zone_hours"] or 0), minutes=int(parts["zone_minutes"] or 0))
    return f"{parts['date']} {clock}", -zone if parts["sign"] == "-" else zone


def _days_in_months(months: np.ndarray, epoch: str, calendar: str) -> np.ndarray:
    """Calendar months, which is what writers mean, and not twelfths of a mean year."""
    import cftime

    start = cftime.num2date(0, f"days since {epoch}", calendar)
    first = start.replace(day=1)
    whole = np.arange(np.floor(months.min()), np.floor(months.max()) + 2).astype(int)
    years, indices = np.divmod(whole + start.month - 1, 12)
    days = [
        (first.replace(year=start.year + int(year), month=int(index) + 1) - first).days
        for year, index in zip(years, indices, strict=True)
    ]
    return np.interp(months, whole, days)
