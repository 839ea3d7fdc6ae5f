"""The forecast's arrangement in time: a series, runs with leads, a climatology, or none."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, in_words, is_datetime, months_and_seconds
from oceanverify.chunks import load_coordinate
from oceanverify.description import Description
from oceanverify.pairing.resampling import NO_DATE, NoOverlapError, no_overlap, span
from oceanverify.pairing.stencil import Stencil, are_outsized, linear
from oceanverify.pairing.times import (
    GAP,
    Times,
    in_calendar_of,
    match_times,
    refuse_long_means,
    same_key,
)
from oceanverify.spelling import typed

Array = np.ndarray
_LONGEST_TRIED = np.timedelta64(60, "D")  # a longer period may be mostly without observations
_SEASONS = ("DJF", "MAM", "JJA", "SON")
_LEAP_YEAR = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])  # days before each month


def with_usual_names(array: xr.DataArray, side: Description) -> xr.DataArray:
    """Members along `member`, and runs along `init` and `lead` with their valid `time`."""
    by_role = {role: dim for dim, role in side.roles.items()}
    names: dict[Hashable, Hashable] = {
        by_role[role]: role for role in ("lead", "member") if role in by_role
    }
    coords: dict[Hashable, xr.Variable] = {}
    spent: list[Hashable] = []
    if "lead" in by_role:
        time = side.time
        if time.lead is not None:
            coords["lead"] = _leads(side)
            spent = [
                n for n, v in side.coords.items() if time.lead in (n, v.attrs.get("bounds_of"))
            ]
        valid = None if time.meaning == "numbers" else side.valid_times()
        if valid is not None and by_role["lead"] in valid.dims:
            names |= {by_role["init"]: "init"} if "init" in by_role else {}
            coords |= _dates_of_runs(side, valid)
            spent += [
                n for n, v in side.coords.items() if is_datetime(v) and {*v.dims} <= {*valid.dims}
            ]
    names = {dim: name for dim, name in names.items() if dim != name}
    if not names and not coords:
        return array
    clashing = [name for name in names.values() if name in array.coords]
    bare = array.drop_vars({*spent, *clashing}).rename(names)
    return bare.assign_coords(
        {n: (tuple(names.get(d, d) for d in v.dims), v.data, v.attrs) for n, v in coords.items()}
    )


def _leads(side: Description) -> xr.Variable:
    """Durations or, where those have no fixed length, numbers of months or years."""
    time, stored = side.time, load_coordinate(side.coords[side.time.lead])
    if time.lead_months:
        counts = time.leads().values // (12 if time.lead_unit == "year" else 1)
        return xr.Variable(stored.dims, counts, {"units": f"{time.lead_unit}s"})
    if time.lead_unit is None and stored.dtype.kind != "m":
        return stored  # mere labels, beside valid times
    return xr.Variable(stored.dims, time.leads().values)


def _dates_of_runs(side: Description, valid: xr.Variable) -> dict[Hashable, xr.Variable]:
    dates = {"time": (valid, {"standard_name": "time"})}
    for name, edge in zip(("time_start", "time_end"), side.time.bounds or (), strict=False):
        dates[name] = edge.set_dims(valid.sizes), {"bounds_of": "time"}
    if (init := side.axis("init")) is not None:
        dates["init"] = init, {"standard_name": "forecast_reference_time"}
    return {name: xr.Variable(v.dims, v.values, attrs) for name, (v, attrs) in dates.items()}


def are_dated(source: Description, target: Description) -> bool:
    """Whether the observations have dates. Raises if times that are not dates would be ignored."""
    undated = ("numbers", "none")
    for side, other in ((source, target), (target, source)):
        if side.time.meaning != "numbers":
            continue
        name = side.time.valid or side.time.init
        is_encoded = " since " in str(side.coords[name].attrs.get("units"))
        # Two counts of steps match by label, like any other dimension that both sides have.
        is_apart = other.time.meaning == "numbers" and name not in other.coords
        if is_encoded or is_apart or other.time.meaning not in undated:
            side.valid_times()  # raises, and says how to declare them
    is_cycle = target.time.cycle not in (None, "dates")
    if is_cycle and source.time.meaning not in ("none", "climatology"):
        raise ValueError(
            f"The observations are a climatology by {target.time.cycle}, and the {source.label} has"
            " dates. Average it alike with ov.climatology, or swap the two sides."
        )
    return target.time.meaning not in undated and not is_cycle


@dataclass(frozen=True)
class Schedule:
    """The forecast's steps, flattened over `dims`, and how observed times are matched to them."""

    dims: tuple[Hashable, ...]
    method: str | None
    label: str
    steps: Times | None = None  # None for a climatology
    leads: int = 0  # the length of the last dimension, if it is `lead`
    is_one_lead: bool = False  # whether it is a lead that was selected from several runs
    inits: Array | None = None  # the start of each step's run
    cycle: str | None = None  # what the keys of a climatology count
    keys: Array | None = None

    @classmethod
    def of(cls, source: Description, target: Description, method: str | None) -> "Schedule | None":
        """None if the source has no time, and so fits all times."""
        time = source.time
        if time.cycle not in (None, "dates"):
            return _climatology(source, method)
        if (valid := source.valid_times()) is None:
            return None
        leads = valid.sizes.get("lead", 0)
        valid = valid.transpose(..., "lead") if leads else valid
        if valid.ndim > 1 + bool(leads):
            raise source.unknown_dimension(valid.dims[-1 - bool(leads)])
        steps = Times.of(source, valid)
        if not leads and (cycle := _cycle_of_dates(source, steps.dates, target, method)):
            keys = place_in_year(cycle, steps.dates)
            return cls(valid.dims, method, source.label, cycle=cycle, keys=keys)
        init, inits = source.axis("init"), None
        are_runs = init is not None and is_datetime(init) and (leads or init.ndim)
        if init is not None and are_runs and {*init.dims} <= {*valid.dims}:
            inits = init.set_dims(valid.sizes).values.ravel()
        is_selected = not leads and time.lead is not None and not source.coords[time.lead].ndim
        return cls(valid.dims, method, source.label, steps, leads, is_selected or leads == 1, inits)

    @property
    def notes(self) -> list[str]:
        by = self.cycle if self.cycle in ("month", "season") else "dayofyear"
        return [f"matched as a climatology, by {by}"] if self.cycle else []

    def stencils(self, observed: Times, points: bool, only: int | None = None) -> list[Stencil]:
        """The steps for each observed time: one stencil for each lead, or for the `only` one."""
        if self.steps is None:
            assert self.cycle is not None
            assert self.keys is not None
            return [same_key(self.keys, place_in_year(self.cycle, observed.dates), "month")]
        # A copy, since what it works out would change the digest that names the tasks.
        steps, method = replace(self.steps), self.method
        observed = in_calendar_of(steps, observed, method)
        if not points:
            observed.refuse_repeats("observations")
        grid = np.arange(len(steps.dates), dtype=np.int32).reshape(-1, self.leads or 1)
        lead_step = min(steps[run].usual_step for run in grid[:8])
        refuse_long_means(steps, min(lead_step, steps[grid[:, 0]].usual_step), observed, method)
        interpolates = method == "linear" or (method is None and points and steps.intervals is None)
        stencils, neighbours = [], cache(partial(_neighbouring_leads, steps, grid, lead_step))
        for own in grid.T if only is None or not self.leads else [grid[:, only]]:
            series = replace(steps[own], lead_step=lead_step if self.leads > 1 else None)
            series.refuse_repeats("runs of one lead" if self.leads else self.label)
            if self.is_one_lead and interpolates and method is None:
                _refuse_distant_runs(series)
            # Runs far apart say nothing of the days between them: use the run's own next lead.
            if (interpolates or method == "nearest") and series.usual_step > GAP * lead_step:
                stencil = _within_runs(steps.centres, neighbours(), own, observed.centres)
                stencils.append(stencil.nearest() if method == "nearest" else stencil)
            else:
                stencil = match_times(series, observed, method, points)
                stencils.append(
                    replace(stencil, index=own[stencil.index]) if self.leads else stencil
                )
        return stencils

    def steps_between(self, first: np.datetime64, last: np.datetime64) -> list[Array] | None:
        """For each lead, every step that a point in a period may need. None if that is unclear.

        A step serves one stretch of time, which holds its own middle or a midnight. So if that
        stretch overlaps the period, one of the times that are tried here falls in both.
        """
        is_real = self.steps is None or self.steps.dates.dtype.kind == "M"
        if not is_real or not last - first < _LONGEST_TRIED:
            return None
        tried = [np.arange(first.astype("M8[D]"), last.astype("M8[D]")) + 1]
        if self.steps is not None:  # either side of a step, its run gives different neighbours
            seconds = self.steps.centres[np.isfinite(self.steps.centres), None] + [-2, 0, 2]
            tried.append(np.round(seconds.ravel() * 1e3).astype("M8[ms]"))
        inner = [dates[(first < dates) & (dates < last)] for dates in tried]
        times = Times(np.concatenate([[first, last], *inner]), is_mean=False)
        return [stencil.sources for stencil in self.stencils(times, points=True)]

    def inits_for(self, stencil: Stencil) -> Array:
        """The start of the run that weighs most in each target."""
        assert self.inits is not None
        steps = stencil.heaviest()
        if self.inits.dtype.kind == "O":  # cftime has no missing date
            return self.inits[np.maximum(steps, 0)]
        return np.append(self.inits, NO_DATE)[steps]

    def no_overlap(
        self, source: Description, observed: xr.Variable, points: bool
    ) -> NoOverlapError:
        if self.steps is None:
            has = f"{self.cycle} {span(np.asarray(self.keys))}"
            return no_overlap("month", source, has, span(observed))
        hint = ""
        if points and self.method is None and self.steps.bounds is None:
            methods = f"{typed(time='day')} or {typed(time='month')}"
            hint = f"For means over a day or a month that have no bounds, pass {methods}."
        return no_overlap("time", source, span(self.steps.dates), span(observed), hint)


def _refuse_distant_runs(series: Times) -> None:
    if GAP * DAY < series.usual_step < np.inf:
        raise ValueError(
            f"The forecast is one lead of runs that are {in_words(series.usual_step)} apart, and"
            " says nothing of the days between them. Select the lead after pairing, or pass"
            f" {typed(time='day')} to score the observations of each step's own day."
        )


def _climatology(source: Description, method: str | None) -> Schedule:
    cycle, values = source.time.cycle, source.cycle_values()
    labels = source.coords[source.time.cycle_name]
    if cycle == "season":
        values = np.array([_SEASONS.index(season) for season in values])
    elif cycle == "dayofyear" and labels.attrs.get("calendar") in ("366_day", "360_day"):
        cycle = labels.attrs["calendar"]
    return Schedule(labels.dims, method, source.label, cycle=cycle, keys=values.astype(np.float64))


def _cycle_of_dates(
    source: Description, dates: Array, target: Description, method: str | None
) -> str | None:
    """How dated steps stand for any year, if they do."""
    is_stated = source.time.cycle == "dates"
    if not is_stated and not (method == "month" and len(dates) == 12):
        return None
    months = months_and_seconds(dates)[0]
    if not is_stated and (observed := target.valid_times()) is not None:
        is_own_year = np.isin(months_and_seconds(observed.values)[0], months).any()
        return None if is_own_year or len(set(months % 12)) < 12 else "month"
    cycles = ("month", "366_day")  # the coarsest that tells all the steps apart
    return next((c for c in cycles if len({*place_in_year(c, dates)}) == len(dates)), None)


def place_in_year(cycle: str, dates: Array) -> Array:
    """Where each date falls in the year, as a climatology counts it; NaN for a missing date."""
    if cycle == "dayofyear":  # as xarray counts: 1 March is 60, or 61 in a leap year
        return np.asarray(xr.DataArray(dates).dt.dayofyear.values, np.float64)
    months, seconds = months_and_seconds(dates)
    month, day = months % 12, seconds // DAY + 1
    if cycle == "366_day":
        return np.asarray(_LEAP_YEAR[np.nan_to_num(month).astype(int)] + day)
    if cycle == "360_day":
        return np.asarray(30 * month + np.minimum(day, 30))
    return np.asarray((month + 1) % 12 // 3 if cycle == "season" else month + 1)


def _neighbouring_leads(steps: Times, grid: Array, lead_step: float) -> Array:
    """The step before and the step after each, in its own run; -1 at an end or across a gap.

    Runs often thin out at long leads, so a long step is a gap only if those beside it are short.
    """
    ordered = np.take_along_axis(grid, np.argsort(steps.centres[grid], axis=1), axis=1)
    widths = np.diff(steps.centres[ordered], axis=1)
    is_joined = (widths <= GAP * lead_step) | ((widths > 0) & ~are_outsized(widths, GAP))
    earlier, later = ordered[:, :-1][is_joined], ordered[:, 1:][is_joined]
    neighbours = np.full((2, grid.size), -1, np.int32)
    neighbours[0, later], neighbours[1, earlier] = earlier, later
    return neighbours


def _within_runs(seconds: Array, neighbours: Array, own: Array, wanted: Array) -> Stencil:
    """Times whose nearest step in some run is one of the `own`, interpolated along that run."""
    nudge = 1e-3  # so that a time halfway between two steps belongs to only one of them
    run = linear(seconds[own], wanted + nudge, slack=np.inf).heaviest()
    here = own[run]
    offset = wanted - seconds[here]
    is_between = np.abs(offset) > 1
    beside = np.where(is_between, neighbours[(offset > 0).astype(int), here], here)
    apart = np.where(is_between & (beside >= 0), seconds[beside] - seconds[here], np.inf)
    exists = (run >= 0) & (beside >= 0) & ((offset + nudge) / apart <= 0.5)
    weights = np.where(exists, [1 - offset / apart, offset / apart], 0)
    return Stencil(np.stack([here, np.where(exists, beside, here)]), weights)
