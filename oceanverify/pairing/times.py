"""Which forecast steps stand for each observed time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import DAY, calendar_of, in_words, months_and_seconds, to_seconds
from oceanverify.chunks import load_coordinate
from oceanverify.description import Description, stale_bounds
from oceanverify.pairing.stencil import Stencil, containing, linear
from oceanverify.spelling import typed

Array = np.ndarray
TIME_METHODS = ("linear", "nearest", "day", "month")
LONGEST_STEP = 32 * DAY
GAP = 1.5  # times the usual step: anything longer is a gap


@dataclass(frozen=True)
class Times:
    """Dates, with the intervals that they stand for where those are known.

    `seconds`, `intervals` and `centres` count from 1970 in `calendar`.
    """

    dates: Array
    bounds: tuple[Array, Array] | None = None
    is_mean: bool | None = None  # None where nothing says
    calendar: str = "real"
    lead_step: float | None = None  # for one of several leads: the usual seconds to the next

    @classmethod
    def of(cls, side: Description, dates: xr.Variable) -> "Times":
        """A variable's valid times, flattened."""
        bounds = None
        if edges := side.time.bounds:
            start, end = (load_coordinate(e).set_dims(dates.sizes).values.ravel() for e in edges)
            bounds = start, end
        return cls(dates.values.ravel(), bounds, side.time.is_mean, calendar_of(dates.values))

    def __getitem__(self, index: Array | slice) -> "Times":
        bounds = self.bounds and (self.bounds[0][index], self.bounds[1][index])
        return replace(self, dates=self.dates[index], bounds=bounds)

    @cached_property
    def seconds(self) -> Array:
        return to_seconds(self.dates, self.calendar)

    @cached_property
    def intervals(self) -> tuple[Array, Array] | None:
        """The start and end of each, unless they are instants."""
        if self.bounds is None:
            return None
        start, end = (to_seconds(edge, self.calendar, is_edge=True) for edge in self.bounds)
        if ((self.seconds < start - 1) | (self.seconds > end + 1)).any():
            raise stale_bounds("time")
        return (start, end) if (end > start).any() else None

    @cached_property
    def centres(self) -> Array:
        if self.intervals is None:
            return self.seconds
        return np.where(np.isnan(self.seconds), np.nan, np.mean(self.intervals, axis=0))

    @cached_property
    def steps(self) -> Array:
        return np.diff(np.unique(self.seconds[np.isfinite(self.seconds)]))

    @property
    def usual_step(self) -> float:
        """The median step (the lower of two), or infinity if there is one time."""
        return float(np.quantile(self.steps, 0.5, method="lower")) if len(self.steps) else np.inf

    @property
    def slack(self) -> float:
        """Times stored as fractions of a day are a little off."""
        return min(60.0, self.usual_step / 100)

    @property
    def length(self) -> float | None:
        """The longest interval, if there are bounds."""
        return self.intervals and float(np.nanmax(self.intervals[1] - self.intervals[0]))

    @property
    def is_even(self) -> bool:
        """Whether the times are evenly spaced, but for any that are missing."""
        if not len(self.steps):
            return False
        shortest = self.steps.min()
        return bool(abs(self.steps - shortest * np.round(self.steps / shortest)).max() < self.slack)

    @property
    def is_by_month(self) -> bool:
        """Whether the times are whole months or years apart, as means over those are."""
        for times in (self[:: len(self.dates) // 100 + 1], self):  # a sample mostly spares a sort
            if times.steps.min(initial=np.inf) < 28 * DAY:
                return False
        if not len(self.steps):
            return False
        days = months_and_seconds(self.dates[np.isfinite(self.seconds)])[1] / DAY
        return bool(np.ptp(days) <= 3)

    def refuse_repeats(self, label: str) -> None:
        known = self.dates[np.isfinite(self.seconds)]
        if len(self.steps) + 1 < len(known):
            repeated = known[pd.Index(self.seconds[np.isfinite(self.seconds)]).duplicated()][0]
            shown = pd.Timestamp(repeated) if known.dtype.kind == "M" else repeated
            raise ValueError(
                f"The time {shown} comes more than once in the {label}. Keep one, as with"
                " .drop_duplicates('time'), or give forecast runs `init` and `lead` dimensions."
            )


def in_calendar_of(forecast: Times, observed: Times, method: str | None) -> Times:
    """The observed times, counted as the forecast's are."""
    calendars = {forecast.calendar, calendar_of(observed.dates)}
    if "360_day" in calendars and len(calendars) > 1 and method is None:
        raise ValueError(
            "One side has a 360-day calendar and the other does not, so equal dates are not the"
            f" same days. To match them by date all the same, pass {_either('day', 'month')}."
        )
    return replace(observed, calendar=forecast.calendar)


def _either(*methods: str) -> str:
    return " or ".join(typed(time=method) for method in methods)


def match_times(forecast: Times, observed: Times, method: str | None, points: bool) -> Stencil:
    """The forecast steps for each observation."""
    if method in ("day", "month"):
        return _same_period(forecast, observed, method)
    if method == "nearest":
        return _nearest(forecast, observed.centres)
    if method is None and forecast.intervals:
        return _holding(forecast, *forecast.intervals, observed, points)
    if method == "linear" or points:
        widest = min(GAP * forecast.usual_step, LONGEST_STEP)
        return linear(forecast.centres, observed.centres, min(forecast.slack, 1.0), widest)
    return _same_stamps(forecast, observed)


def _nearest(forecast: Times, seconds: Array) -> Stencil:
    reach = min(forecast.usual_step, LONGEST_STEP) / 2 if len(forecast.steps) else DAY / 2
    if forecast.length is not None:
        reach = forecast.length / 2
    return linear(forecast.centres, seconds, reach, widest=3 * reach).nearest()


def _holding(forecast: Times, start: Array, end: Array, observed: Times, points: bool) -> Stencil:
    """The forecast's interval that holds each observed time."""
    start = np.where(np.isnan(forecast.seconds), np.nan, start)
    # Nudged, so that a time rounded to just before midnight falls on its own day.
    steps = containing(start, end, observed.centres + 1e-3)
    if (np.diff(np.sort(start)) < (end - start)[np.argsort(start)][:-1] - 60).any():
        # Running means overlap, so the one whose middle is nearest stands for each time.
        steps = np.where(steps < 0, -1, _nearest(forecast, observed.centres).heaviest())
    if observed.intervals:
        first, last = observed.intervals
        shared = np.minimum(end[steps], last) - np.maximum(start[steps], first)
        straddling = (steps >= 0) & (shared < 0.75 * (last - first))
        if straddling.any():
            one = straddling.argmax()
            raise ValueError(_offset(forecast.centres[steps[one]] - observed.centres[one]))
    elif not points:
        _refuse_end_stamps(forecast, observed)
    return Stencil.picking(steps)


def _same_stamps(forecast: Times, observed: Times) -> Stencil:
    """Equal times on a grid. Raises where the two sides seem to be stamped differently."""
    slack = min(forecast.slack, observed.slack)
    exact = linear(forecast.seconds, observed.seconds, slack, widest=0).nearest()
    if observed.intervals:
        _refuse_end_stamps(observed, forecast)
        holders = containing(*observed.intervals, forecast.seconds + 1e-3)
        steps = np.full(len(observed.seconds), -1)
        steps[holders[holders >= 0]] = np.flatnonzero(holders >= 0)
        return Stencil.picking(np.where(np.isfinite(observed.seconds), steps, -1))
    step = forecast.lead_step or forecast.usual_step
    may_be_monthly = forecast.is_mean is not False and step >= 28 * DAY
    if may_be_monthly and forecast.is_by_month and 1.5 * observed.usual_step < step:
        raise ValueError(
            "The forecast looks like monthly means, with no bounds, and the observations are finer."
            f" Average them first, or pass {_either('month')} to score each against its month."
        )
    close = linear(forecast.seconds, observed.seconds, min(forecast.usual_step, DAY) * 0.99)
    missed = close.found & ~exact.found
    # A finer record has times in between; one of the same spacing is stamped differently.
    is_finer = observed.usual_step < 0.9 * forecast.usual_step
    if missed.any() and not (exact.found.any() and (is_finer or missed.sum() < exact.found.sum())):
        offsets = (forecast.seconds[close.heaviest()] - observed.seconds)[missed]
        offset = offsets[np.abs(offsets).argmin()]
        if exact.found.any() or abs(offset) < min(forecast.usual_step, LONGEST_STEP):
            raise ValueError(_offset(offset))
    return exact


def _refuse_end_stamps(bounded: Times, bare: Times) -> None:
    """A bare time that ends one mean and starts the next could stand for either."""
    is_alike = bare.usual_step > 0.9 * (bounded.length or 0)
    are_ends = bounded.intervals and np.all(bounded.seconds == bounded.intervals[1])
    if is_alike and are_ends and np.isin(bare.seconds, bounded.seconds).any():
        raise ValueError(
            "One side's means are stamped at their ends, and the other has the same stamps but no"
            f" bounds. If its stamps are starts, pass {_either('day', 'month')}; if they are ends"
            " too, drop the first side's bounds."
        )


def _offset(seconds: float) -> str:
    return (
        f"The forecast's times are {in_words(abs(seconds))} off the observations', and nothing"
        " shows that they cover the same periods. For means stamped differently pass"
        f" {_either('day', 'month')}; for snapshots, {_either('linear', 'nearest')}."
    )


def refuse_long_means(forecast: Times, step: float, observed: Times, method: str | None) -> None:
    """One step of the forecast must not be scored against a mean over several."""
    length, step, remedy = observed.length, forecast.length or step, ""
    if length is None:
        if method in ("linear", "nearest") or observed.is_mean is False:
            return
        are_means = observed.is_mean and method != "day" and observed.is_even
        if not (are_means or observed.is_by_month):
            return
        length, remedy = observed.steps.min(), f" If they are not, pass {_either('nearest')}."
    elif step == np.inf and length > 1.5 * DAY and method is None:
        raise ValueError(
            f"Each observation is a mean over {in_words(length)}, and nothing shows that the"
            " forecast's one step is too. Average the forecast first; if it is that mean already,"
            f" pass {_either('month', 'nearest')}."
        )
    if length > 1.5 * step:
        raise ValueError(
            f"The observations are means over {in_words(length)}, but the forecast's steps are"
            f" {in_words(step)}. Average the forecast first, as with .resample(time=...).mean()."
            + remedy
        )


def _same_period(forecast: Times, observed: Times, period: str) -> Stencil:
    def keys(times: Times) -> Array:
        if period == "day":
            return np.floor((times.centres + 1e-3) / DAY)
        months, within = months_and_seconds(times.dates)
        if times.intervals is None:
            return months
        # A mean that is stamped with its end belongs to the month before.
        return months - ((times.seconds >= times.intervals[1]) & (within == 0))

    return same_key(keys(forecast), keys(observed), period)


def same_key(steps: Array, wanted: Array, period: str) -> Stencil:
    """The one forecast step in each observation's day or month."""
    known = steps[np.isfinite(steps)]
    if len(np.unique(known)) < len(known):
        raise ValueError(
            f"The forecast has several steps in one {period}. Average it first, as with"
            f" .resample(time={'1D' if period == 'day' else 'MS'!r}).mean()."
        )
    return linear(steps, wanted, 0.25, widest=0).nearest()
