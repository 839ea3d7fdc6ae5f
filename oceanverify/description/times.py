"""What a variable's time means: instants, means, forecast runs, a climatology, or nothing."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import DAY, add_months, is_datetime, period_start
from oceanverify.cf.cell_methods import cell_methods
from oceanverify.cf.units import Attributes, find_conversion, units_of
from oceanverify.chunks import load_coordinate
from oceanverify.description.axes import CYCLES, Candidates, bounds_of, is_named
from oceanverify.description.evidence import DescriptionError, Rank, Subject, Variables

ONLY_DATE = "only_date_in_file"  # an attribute of a start that its file gives no time or lead
# "numbers" are times that are not dates, such as a count of steps.
Meaning = Literal["instants", "means", "runs", "climatology", "numbers", "none"]

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY}
_MONTHS = {"month": 1, "year": 12}
# Names of dates that are a run's start if there is a lead, and plain times if there is none.
_STARTS = (
    r"(forecast_|run_)?(start|issue|base|analysis|run|cycle|origin)(_?(date|time|datetime))?|s"
)
# In GRIB and WeatherBench, `time` beside one of these leads is the start.
_LEADS_FROM_TIME = ("step", "prediction_timedelta", "forecastMonth")
# The Copernicus seasonal forecasts call the month of the start month 1.
_COUNTED_FROM_ONE = ("forecastMonth", "leadtime_month")
_SEASONS = ("DJF", "MAM", "JJA", "SON")


@dataclass(frozen=True, eq=False)
class Time:
    """The coordinates that date a variable, by name, and what they mean."""

    meaning: Meaning
    evidence: str
    coords: Variables = field(repr=False)
    whose: Subject
    valid: Hashable | None = None
    init: Hashable | None = None
    lead: Hashable | None = None
    is_mean: bool | None = None  # None where nothing says
    cycle: str | None = None  # "month", "dayofyear", "season", or "dates" of any year
    cycle_name: Hashable | None = None
    doubt: str | None = None  # why the valid times cannot be told

    def _loaded(self, name: Hashable) -> xr.Variable:
        return load_coordinate(self.coords[name]).to_base_variable()

    @cached_property
    def lead_unit(self) -> str | None:
        """The unit of numbered leads, in the singular: from their units, or else their name."""
        if self.lead is None or self.coords[self.lead].dtype.kind == "m":
            return None
        known = "|".join([*_SECONDS, *_MONTHS])
        if units := units_of(self.coords[self.lead].attrs):
            unit = re.fullmatch(f"({known})s?( since .*)?", units.lower())
            return unit[1] if unit else units
        unit = re.search(known, "hour" if self.lead == "fhr" else str(self.lead).lower())
        return unit[0] if unit else None

    @property
    def lead_months(self) -> bool:
        """Whether the leads count calendar months or years, which have no fixed length."""
        return self.lead_unit in _MONTHS

    def leads(self) -> xr.Variable:
        """The leads as durations or, if `lead_months`, as whole months."""
        return self._as_leads(self._loaded(self.lead))

    def _as_leads(self, lead: xr.Variable) -> xr.Variable:
        if lead.dtype.kind == "m":
            return lead
        unit = self.lead_unit or ""
        if self.lead_months:  # a lead of 0.5 months is the middle of the first one
            whole = np.floor(lead.values).astype(int) - (self.lead in _COUNTED_FROM_ONE)
            return xr.Variable(lead.dims, whole * _MONTHS[unit])
        seconds = _SECONDS.get(unit) or (unit and (find_conversion(unit, "s") or (0,))[0])
        if not seconds:
            raise DescriptionError(
                f"The leads {self.lead!r} of {self.whose} have no units of time. Give them, as in"
                f" {self.whose.declare(lead=(self.lead, 'days'))}."
            )
        durations = np.round(lead.values.astype(np.float64) * seconds).astype("m8[s]")
        return xr.Variable(lead.dims, durations.astype("m8[ns]"))

    def _after_init(self, leads: xr.Variable) -> xr.Variable:
        init = self._loaded(self.init)
        sizes = {**init.sizes, **leads.sizes}
        dates, offsets = (variable.set_dims(sizes).values for variable in (init, leads))
        if self.lead_months:
            return xr.Variable(tuple(sizes), add_months(dates, offsets))
        if dates.dtype.kind == "O":
            offsets = offsets.astype("m8[us]").astype(object)
        return xr.Variable(tuple(sizes), np.asarray(dates + offsets))

    @cached_property
    def valid_times(self) -> xr.Variable | None:
        """When each step is valid: as the file says, else its run's start plus its lead."""
        if self.doubt:
            raise DescriptionError(self.doubt)
        if self.valid is not None:
            return load_coordinate(self.coords[self.valid])
        if self.init is None:
            return None
        if self.lead is not None:
            return self._after_init(self.leads())
        return self._loaded(self.init) if self.coords[self.init].ndim else None

    @cached_property
    def bounds(self) -> tuple[xr.Variable, xr.Variable] | None:
        """The start and end of what each step stands for, where the file shows it."""
        if self.is_mean is False or self.meaning in ("numbers", "none"):
            return None
        if self.valid is not None and (stated := bounds_of(self.coords, self.valid)):
            return stated
        if self.init is None or self.lead is None:
            return None
        if self.lead_months and (valid := self.valid_times) is not None:
            months = _MONTHS[str(self.lead_unit)]
            start = period_start(valid.values, months)
            end = add_months(start, np.array(months))
            return xr.Variable(valid.dims, start), xr.Variable(valid.dims, end)
        if edges := bounds_of(self.coords, self.lead):
            first, last = (self._as_leads(load_coordinate(edge)) for edge in edges)
        elif self.lead == "lead_day_index":  # OceanBench numbers its daily means
            first, last = self.leads(), self.leads() + np.timedelta64(1, "D")
        else:
            return None
        return self._after_init(first), self._after_init(last)

    def cycle_values(self) -> np.ndarray:
        """Months from 1 to 12, days from 1 to 366, or the names of seasons."""
        values = self._loaded(self.cycle_name).values.ravel()
        if self.cycle == "season":
            is_valid, expected = np.isin(values, _SEASONS).all(), ", ".join(_SEASONS)
        else:
            last = 12 if self.cycle == "month" else 366
            is_valid, expected = np.isin(values, np.arange(1, last + 1)).all(), f"1 to {last}"
        if not is_valid:
            raise DescriptionError(
                f"A climatology's {self.cycle} must be {expected}, but {self.cycle_name!r} of"
                f" {self.whose} runs from {values[0]} to {values[-1]}. Relabel it with"
                " assign_coords."
            )
        return np.asarray(values)


def resolve_time(
    candidates: Candidates, sizes: Mapping[Hashable, int], attrs: Attributes, whose: Subject
) -> Time:
    coords = candidates.coords
    init, lead = candidates.choose("init", whose), candidates.choose("lead", whose)
    if init is None and lead is not None:
        init = _start_among_times(candidates, lead)
    if lead is None and init is not None and "step" in coords:
        lead = "step"
    valid = candidates.choose("time", whose, _other_times(candidates, init, lead, attrs))
    if init is None and valid is not None and coords[valid].ndim > 1:
        init = _start_beside(candidates, valid)
    is_mean = _is_mean(attrs, [valid, *(coords[valid].dims if valid is not None else ())])

    dating = init if valid is None else valid
    if dating is None:
        return _undated(candidates, lead, whose)
    time = Time(
        "runs", candidates.claims[dating].evidence, coords, whose, valid, init, lead, is_mean
    )
    if not is_datetime(coords[dating]):
        doubt = _not_dates("init" if valid is None else "time", dating, coords[dating], whose)
        return replace(time, meaning="numbers", doubt=doubt)
    if valid is None and lead is None and "lead" not in sizes:
        start = coords[init]
        if not start.ndim and ONLY_DATE not in start.attrs:  # left over when `time` was dropped
            return _undated(candidates, lead, whose)
    if lead is not None or (init is not None and (valid is None or coords[valid].ndim > 1)):
        return replace(time, doubt=_doubt_of_runs(time, candidates, sizes))
    if "climatological" in coords[dating].attrs or "over years" in str(attrs.get("cell_methods")):
        time = replace(time, meaning="climatology", evidence="CF climatological time")
        return replace(time, cycle="dates", cycle_name=valid)
    has_bounds = is_mean is None and bounds_of(coords, valid) is not None
    return replace(time, meaning="means" if is_mean or has_bounds else "instants")


def _is_mean(attrs: Attributes, names: list[Hashable | None]) -> bool | None:
    """What `cell_methods` says of time, under any of its names."""
    for axis, method in cell_methods(attrs):
        if axis in names or is_named(axis, "time"):
            return {"point": False, "mean": True}.get(method)
    return None


def _start_among_times(candidates: Candidates, lead: Hashable) -> Hashable | None:
    """Dates that cannot be valid times, or whose name shows that they are the runs' starts."""
    coords, lead_dims = candidates.coords, set(candidates.coords[lead].dims)
    times = [name for name in candidates.by_kind.get("time", ()) if is_datetime(coords[name])]
    valid = [
        name
        for name in times
        if candidates.claims[name].rank >= Rank.PRODUCER or lead_dims & set(coords[name].dims)
    ]
    for name in (name for name in times if name not in valid):
        if re.fullmatch(_STARTS, str(name).lower()):
            return name
        if name == "time" and (valid or lead in _LEADS_FROM_TIME):
            return name
    return None


def _start_beside(candidates: Candidates, valid: Hashable) -> Hashable | None:
    """Dates along one dimension of the valid times are the runs' starts."""
    dated = candidates.by_kind["time"]
    dims = [dim for dim in candidates.coords[valid].dims if dim in dated and dim != valid]
    return dims[0] if len(dims) == 1 and is_datetime(candidates.coords[dims[0]]) else None


def _other_times(
    candidates: Candidates, init: Hashable | None, lead: Hashable | None, attrs: Attributes
) -> list[Hashable | None]:
    """Coordinates that look like time, but are not this variable's valid time."""
    coords, others = candidates.coords, [init]
    if {"time_centered", "time_instant"} <= coords.keys():  # NEMO writes one for each kind
        is_mean = _is_mean(attrs, [])
        others.append({True: "time_instant", False: "time_centered", None: None}[is_mean])
    if init is None or lead is None or not is_datetime(coords[init]):
        return others
    for name in candidates.by_kind.get("time", ()):
        # Leads differ in their valid time, so dates along the starts alone are something else.
        is_start = coords[name].dims in ((), coords[init].dims)
        misses_lead = is_start and not set(coords[lead].dims) <= set(coords[name].dims)
        if misses_lead or not is_datetime(coords[name]):
            others.append(name)
    return others


def _doubt_of_runs(time: Time, candidates: Candidates, sizes: Mapping[Hashable, int]) -> str | None:
    """Why the valid times of some runs cannot be told, if they cannot."""
    coords, whose, valid, init, lead = time.coords, time.whose, time.valid, time.init, time.lead
    if lead is None:
        bare = next((dim for dim in sizes if is_named(dim, "lead")), None)
        if valid is None and bare is not None:
            return (
                f"The dimension {bare!r} of {whose} has no coordinate. Give it timedelta64 values,"
                f" or count its steps from 0 with {whose.declare(lead=(bare, 'days'))}."
            )
        if valid is None and not is_named(init, "time"):
            return (
                f"{init!r} of {whose} holds the starts of runs, and nothing gives their lead. Name"
                f" it, as in {whose.declare(lead=('k', 'days'))}; or, if these are the valid times,"
                f" say so with {whose.declare(time=init)}."
            )
        return None
    if init is not None or set(coords[lead].dims) & set(coords[valid].dims):
        return None
    is_stated = candidates.claims[valid].rank >= Rank.PRODUCER
    if is_stated or coords[valid].attrs.get("standard_name") == "time":
        return None
    if not load_coordinate(coords[lead]).values.astype(bool).any():
        return None  # at a lead of zero, both readings are the same
    return (
        f"Beside the leads {lead!r}, {valid!r} of {whose} could be each run's start or the valid"
        f" time. Say which: {whose.declare(init=valid)} or {whose.declare(time=valid)}."
    )


def _undated(candidates: Candidates, lead: Hashable | None, whose: Subject) -> Time:
    coords = candidates.coords
    for cycle in CYCLES:
        if (name := candidates.choose(cycle, whose)) is not None:
            evidence = candidates.claims[name].evidence
            return Time("climatology", evidence, coords, whose, cycle=cycle, cycle_name=name)
    for name, variable in coords.items():
        if is_named(name, "time") and "bounds_of" not in variable.attrs:  # text, or durations
            doubt = _not_dates("time", name, variable, whose)
            return Time("numbers", "its name", coords, whose, valid=name, doubt=doubt)
    return Time("none", "no coordinate holds dates", coords, whose, lead=lead)


def _not_dates(key: str, name: Hashable, variable: xr.Variable, whose: Subject) -> str:
    is_number = variable.dtype.kind in "fiu"
    kind = "plain numbers" if is_number else f"of type {variable.dtype}"
    units = {key: (name, "days since 2000-01-01") if variable.dtype.kind in "fium" else name}
    years = f", or {whose.declare(**{key: (name, 'years')})}" if is_number else ""
    return (
        f"The times {name!r} of {whose} are {kind}, not dates. Open the file with ov.open_dataset,"
        f" or say what they are, as in {whose.declare(**units)}{years}."
    )


def dates_from_text(texts: np.ndarray, layout: str = "ISO8601") -> np.ndarray:
    """Dates in UTC. MPAS and WRF join the day and the hour with an underscore."""
    cleaned = pd.Index(texts.astype(str).ravel()).str.strip()
    if layout == "ISO8601":
        if not cleaned.str.match(r"\d{4}-\d\d|\d{8}|$").all():  # a year or a count is no date
            raise ValueError(f"{cleaned[0]!r} and the other times are not ISO 8601 dates.")
        cleaned = cleaned.str.replace("_", "T")
    dates = pd.to_datetime(cleaned, format=layout, utc=True).tz_localize(None)
    return np.asarray(dates.values.reshape(texts.shape))


def coverage_in(attrs: Attributes) -> tuple[np.datetime64, np.datetime64] | None:
    """The period that a file's global attributes give it (ACDD), unless that is over a year.

    A longer one belongs to a climatology or a mean surface, which stands for any date.
    """
    if "time_coverage_start" not in attrs:
        return None
    first = attrs["time_coverage_start"]
    texts = [str(first), str(attrs.get("time_coverage_end", first))]
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    start, end = dates.tz_localize(None)
    if not pd.Timedelta(0) <= end - start <= pd.Timedelta(days=367):
        return None
    if end.strftime("%H%M%S") == "235959":
        end = end.ceil("D")
    return start.as_unit("ns").to_datetime64(), end.as_unit("ns").to_datetime64()
