"""A case as periods, each with its files.

An observation belongs to the one period that holds its time stamp. A forecast step belongs to
every period whose observations it can be paired with.
"""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oceanverify.batch import REVISION
from oceanverify.batch.catalogue import InputFile
from oceanverify.batch.config import Config
from oceanverify.batch.integrity import Json, digest
from oceanverify.batch.store import Key, inputs_digest
from oceanverify.batch.surveying import Surveyor
from oceanverify.batch.timeline import (
    END,
    INIT,
    START,
    TIME,
    Fault,
    InputTimeline,
    date_at,
    dates_between,
    end_of,
    seconds,
    span_of,
)
from oceanverify.cf.calendars import DAY
from oceanverify.verification import OBSERVED, Case, Days, Input, Recipe
from oceanverify.verification.values import as_lead

Array = np.ndarray
Files = dict[str, list[InputFile]]  # by role
Timelines = dict[str, InputTimeline]  # by role, or by model
NO_OBSERVATIONS = "There are no observations."
_SLACK = 60.0  # seconds by which equal time stamps may differ


def role_of(model: str) -> str:
    return f"model {model}"


@dataclass(frozen=True)
class Period:
    """One period of one case."""

    label: str
    start: float
    end: float
    files: Files = field(default_factory=dict)
    # Files that give the period no value, but are opened so that its pairs have every lead and
    # run that they would have in the whole record, and so are counted alike.
    witnesses: Files = field(default_factory=dict)
    untimed: Files = field(default_factory=dict)  # whose points with no time are counted here
    context: str = ""  # a digest of what other files tell it
    flags: set[tuple[str, str]] = field(default_factory=set)  # that its files hold, by role
    exclusions: list[Json] = field(default_factory=list)  # the case's that reach into it
    faults: list[Fault] = field(default_factory=list)
    why_empty: str | None = None  # if there is nothing to pair
    can_be_counted: bool = True  # whether files can show why each observation has no pair

    @cached_property
    def key(self) -> Key:
        first, last = (str(date_at(time)) for time in (self.start, self.end - 1))
        inputs = inputs_digest(self.files)
        inputs = digest([inputs, self.exclusions]) if self.exclusions else inputs
        return Key(first, last, inputs, self.context, REVISION)

    @property
    def all_files(self) -> list[InputFile]:
        return [file for files in self.files.values() for file in files]

    @property
    def opened_files(self) -> list[InputFile]:
        return [*self.all_files, *(file for files in self.witnesses.values() for file in files)]

    @property
    def gone(self) -> list[InputFile]:
        return [file for file in self.all_files if file.is_gone]

    @property
    def can_run(self) -> bool:
        return self.can_be_counted and not (self.faults or self.gone)


def as_one(periods: Sequence[Period]) -> Period:
    """Neighbouring periods as a single one."""

    def union(each: Iterable[Files]) -> Files:
        found: dict[str, set[InputFile]] = {}
        for role, files in (item for own in each for item in own.items()):
            found.setdefault(role, set()).update(files)
        return {role: sorted(files) for role, files in found.items()}

    return replace(
        periods[0],
        end=periods[-1].end,
        files=union(period.files for period in periods),
        witnesses=union(period.witnesses for period in periods),
        untimed=union(period.untimed for period in periods),
    )


class _Spans:
    """Steps by the span of time that each serves."""

    def __init__(self, steps: Array, starts: Array, ends: Array):
        order = np.argsort(starts, kind="stable")
        self._steps, self._starts, self._ends = steps[order], starts[order], ends[order]
        self._longest = (ends - starts).max(initial=0)

    def meeting(self, start: float, end: float) -> Array:
        near = slice(*np.searchsorted(self._starts, [start - self._longest, end]))
        return np.asarray(self._steps[near][self._ends[near] > start])

    def nearest(self, time: float) -> Array:
        """The step that starts closest to a time, if there is any."""
        after = int(np.searchsorted(self._starts, time))
        near = slice(max(after - 1, 0), after + 1)
        return np.asarray(self._steps[near][np.argsort(np.abs(self._starts[near] - time))[:1]])


def _by_stamp(timeline: InputTimeline, wanted: Array | bool = True) -> _Spans:
    steps = np.flatnonzero(np.broadcast_to(wanted, timeline.owners.shape))
    times = timeline.steps[TIME, steps]
    return _Spans(steps, times, np.nextafter(times, np.inf))


def _in_seconds(leads: Iterable[object]) -> list[float]:
    return [lead.total_seconds() for lead in leads if isinstance(lead, datetime.timedelta)]


class _ModelNeeds:
    """Which files of one model a span of observed times needs."""

    def __init__(self, name: str, recipe: Recipe, timeline: InputTimeline, are_points: bool):
        self.name, self.timeline, self.model = name, timeline, recipe.models[name]
        self.role = role_of(recipe.sources[name])
        self.has_gaps = recipe.models[recipe.sources[name]].gaps
        if self.model.persistence_of and timeline.are_runs == bool(self.model.leads):
            source = self.model.persistence_of
            raise ValueError(
                f"{source!r} has leads of its own, so leave `leads` out of {name!r}."
                if self.model.leads
                else f"Say how long {name!r} holds {source!r}, as in `leads: [1d, 2d]`."
            )
        self._uses = self._by_use(timeline, recipe.case, are_points)
        self._absent = (
            self._by_use(timeline.absent, recipe.case, are_points) if self.leads else None
        )

    @cached_property
    def leads(self) -> list[float]:
        return np.unique(self.timeline.leads).tolist() if self.timeline.are_runs else []

    def _by_use(self, timeline: InputTimeline, case: Case, are_points: bool) -> _Spans:
        """Each step, by the observed times that pairing can use it for."""
        time, start, end, init = timeline.steps
        centre, is_bounded = (start + end) / 2, end > start
        # Whether a step also serves the times between it and its neighbours.
        mixes = (
            ~is_bounded & are_points if case.time is None else case.time in ("linear", "nearest")
        )
        # Pairing tells a gap from a step by the steps around it, so it must see some.
        reach = (self.timeline.reach or DAY) * (3 if self.has_gaps else 1)
        if case.time in ("day", "month"):
            unit = "D" if case.time == "day" else "M"
            first, last = seconds(date_at(centre, unit)), end_of(date_at(centre, unit))
        else:
            # A snapshot is offered to its whole day, so that pairing can name a wrong hour.
            day = time // DAY * DAY
            first = np.where(is_bounded, start, np.minimum(day, time - _SLACK * (time > day)))
            last = np.where(is_bounded, np.maximum(end, time + (not are_points)), day + DAY)
            first = np.where(mixes, centre - reach, first)
            last = np.where(mixes, centre + reach, last)
        steps, chosen = np.arange(time.size), _in_seconds(map(as_lead, case.leads))
        if chosen and len(chosen) == len(case.leads) and np.isin(chosen, self.leads).any():
            off = np.abs((time - init)[:, None] - chosen).min(axis=1)
            steps = steps[off <= np.where(mixes, reach, 0)]
        holds = np.array(_in_seconds(self.model.holds) or [0.0])[:, None]  # of a persistence
        first, last = (first[steps] + holds).ravel(), (last[steps] + holds).ravel()
        return _Spans(np.tile(steps, len(holds)), first, last)

    @cached_property
    def _first_steps(self) -> dict[float, Array]:
        """For each run, the steps that persistence holds."""
        inits = self.timeline.steps[INIT]
        first = np.flatnonzero(self.timeline.leads == self.leads[0])
        first = first[np.argsort(inits[first], kind="stable")]
        runs, edges = np.unique(inits[first], return_index=True)
        return dict(zip(runs, np.split(first, edges[1:]), strict=True))

    def steps(self, start: float, end: float) -> Array:
        steps = self._uses.meeting(start, end)
        if not (self.model.persistence_of and self.timeline.are_runs):
            return steps
        inits = set(self.timeline.steps[INIT, steps]) & self._first_steps.keys()
        return np.concatenate([steps, *(self._first_steps[init] for init in inits)])

    def short_runs(self, start: float, end: float) -> list[InputFile]:
        """A file of each run that lacks a step for these times."""
        return self.timeline.absent.files(self._absent.meeting(start, end)) if self._absent else []

    @cached_property
    def _at_hand(self) -> dict[float | None, _Spans]:
        """The steps whose files can be opened: for each lead, or all together."""
        timeline, at_hand = self.timeline, self.timeline.is_at_hand
        if not self.leads:
            return {None: _by_stamp(timeline, at_hand)}
        return {own: _by_stamp(timeline, at_hand & (timeline.leads == own)) for own in self.leads}

    def examples(self, steps: Array, time: float) -> list[InputFile]:
        """The nearest file with each lead that these steps lack, or with any step at all."""
        held = set(self.timeline.leads[steps].tolist()) if self.leads else set()
        lacking = [lead for lead in self.leads if lead not in held]
        wanted: Sequence[float | None] = lacking if self.leads or steps.size else [None]
        nearest = [self._at_hand[lead].nearest(time) for lead in wanted]
        return self.timeline.files(np.concatenate([steps[:0], *nearest]))


class Plan:
    """The periods of one case."""

    def __init__(
        self, name: str, recipe: Recipe, days: Days, observed: Timelines, modelled: Timelines
    ):
        self.name, self.recipe = name, recipe
        self.timelines = observed | {role_of(model): own for model, own in modelled.items()}
        self.are_points = observed[OBSERVED].are_points
        self.runs = [model for model, timeline in modelled.items() if timeline.are_runs]
        self.unplaced = [fault for own in self.timelines.values() for fault in own.unplaced]
        self._observed = {role: _by_stamp(timeline) for role, timeline in observed.items()}
        self._forecasts = [
            _ModelNeeds(model, recipe, modelled[source], self.are_points)
            for model, source in recipe.sources.items()
        ]
        self.is_rolling = any(given.rolling for given in recipe.inputs)
        # A month could not be computed again once its first file had gone, so its days are kept.
        self.step = "day" if self.is_rolling else days.step
        limits = [observed[OBSERVED].extent, *(own.cover for own in modelled.values())]
        first = max(filter(None, (days.start, recipe.case.start)), default=None)
        self.asked_days = str(first or "0000"), str(days.end or "9999")
        start = float(seconds(first)) if first else max(own[0] for own in limits)
        end = float(seconds(days.end)) if days.end else min(own[1] for own in limits)
        if not (np.isfinite([start, end]).all() and start // DAY <= end // DAY):
            raise ValueError(
                f"The inputs of the case {name!r} share no day within the period. Give `period` a"
                " start and an end, and `oceanverify check` will list what is missing."
            )
        self.start, self.end = float(start // DAY * DAY), float((end // DAY + 1) * DAY)
        self.days = str(date_at(self.start)), str(date_at(self.end - 1))

    @cached_property
    def periods(self) -> list[Period]:
        if self.recipe.whole_record:
            return [self.period(" to ".join(self.days), self.start, self.end)]
        labels = dates_between(self.start, self.end, "D" if self.step == "day" else "M")
        edges = np.clip([seconds(labels), end_of(labels)], self.start, self.end).tolist()
        return list(map(self.period, labels.astype(str).tolist(), *edges))

    def settings(self) -> dict[str, Json]:
        """All that shapes every period alike, but for files."""
        # Exclusions count as inputs of the periods that they reach, so that adding one does not
        # set the whole history aside.
        recipe = replace(self.recipe, case=self.recipe.case.model_copy(update={"exclude": []}))
        # A digest of the settings ignores the order of keys, and that of regions matters.
        return recipe.canonical() | {"runs": self.runs, "regions": [*recipe.case.regions]}

    @cached_property
    def _exclusions(self) -> list[tuple[Json, float, float]]:
        """Each as plain data, with when it starts and ends."""
        ordered = sorted(self.recipe.case.exclude, key=str)
        plain = ([e.platform, e.start and str(e.start), e.end and str(e.end)] for e in ordered)
        return [(each, *span_of(each[1], each[2])) for each in plain]

    @cached_property
    def _untimed(self) -> dict[float, Files]:
        """By day, the files whose points with no time it counts."""
        found: dict[float, Files] = {}
        for role in self._observed:
            for file, day in self.timelines[role].untimed.items():
                day = self.start if np.isnan(day) else day
                found.setdefault(day, {}).setdefault(role, []).append(file)
        return found

    def period(self, label: str, start: float, end: float) -> Period:
        """The period from `start` up to `end`, with its files."""
        exclusions = [e for e, since, until in self._exclusions if since < end and start < until]
        period = Period(label, start, end, exclusions=exclusions)
        for day in np.arange(start, end, DAY).tolist() if self._untimed else ():
            for role, files in self._untimed.get(day, {}).items():
                period.untimed.setdefault(role, []).extend(files)
        first, last = np.inf, -np.inf  # of the observed times, with their bounds
        for role, spans in self._observed.items():
            steps, period.files[role] = spans.meeting(start, end), period.untimed.get(role, [])
            self._add(period, role, steps)
            if steps.size:
                own = self.timelines[role].steps[:, steps]
                latest = np.where(own[END] > own[START], own[END], own[TIME] + 1).max()
                first, last = min(first, own[START].min()), max(last, latest)
        if first <= last:
            return self._with_forecasts(period, first, last)
        if period.untimed:
            return self._with_forecasts(period, start, end)
        return replace(period, why_empty=NO_OBSERVATIONS, can_be_counted=False)

    def spanning(self, first: Period, last: Period) -> Period:
        """One period from one to another, with all the files at hand: also those in between."""
        whole = self.period(first.label, first.start, last.end)
        at_hand = {role: [f for f in own if not f.is_gone] for role, own in whole.files.items()}
        return replace(whole, files=at_hand)

    def _with_forecasts(self, period: Period, first: float, last: float) -> Period:
        """A period, with the files that each model needs for its observed times."""
        context: list[object] = [inputs_digest(period.untimed)]
        for forecast in self._forecasts:
            steps, short = forecast.steps(first, last), forecast.short_runs(first, last)
            self._add(period, forecast.role, steps)
            context += [forecast.leads, inputs_digest({"": short})]
            witnesses = period.witnesses.setdefault(forecast.role, [])
            witnesses += [file for file in short if not file.is_gone]
            witnesses += forecast.examples(steps, first)
            if steps.size or forecast.timeline.is_timeless:
                continue
            lack = f"{forecast.name!r} has no step for {period.label}."
            # Persistence has nothing to hold at the very start of a record, which is no fault.
            if forecast.has_gaps or forecast.model.leads:
                can_be_counted = period.can_be_counted and bool(witnesses)
                period = replace(period, why_empty=lack, can_be_counted=can_be_counted)
            else:
                advice = "If that is normal, set `gaps: true`, or `climatology: true`."
                period.faults.append(Fault(f"{lack} {advice}"))
        return replace(period, context=digest(context)[:8])

    def _add(self, period: Period, role: str, steps: Array) -> None:
        timeline = self.timelines[role]
        files, faults = timeline.held_by(steps)
        files += timeline.timeless if files or timeline.is_timeless else []
        period.files[role] = sorted({*period.files.get(role, ()), *files})
        faults += timeline.lack_of_mask(files)
        period.faults.extend(fault for fault in faults if fault not in period.faults)
        for holdings in filter(None, map(timeline.holdings.get, files)):
            period.flags.update((role, flag) for flag in holdings.flags)

    def files(self) -> dict[str, set[InputFile]]:
        """Those of all periods, by role."""
        return {
            role: {file for period in self.periods for file in period.files.get(role, ())}
            for role in self.timelines
        }


def plans_of(config: Config, surveyor: Surveyor) -> list[Plan]:
    timelines: dict[tuple[type, str], InputTimeline] = {}

    def timeline(name: str, given: Input) -> InputTimeline:
        if (type(given), name) not in timelines:
            holders = [model for model in config.models.values() if model.persistence_of == name]
            held = max(_in_seconds(hold for model in holders for hold in model.holds), default=0.0)
            inventory = surveyor.inventory(name, given, config.period, held)
            timelines[type(given), name] = inventory.timeline()
        return timelines[type(given), name]

    plans = []
    for name, recipe in config.recipes().items():
        names = recipe.observation_names
        observed = {role: timeline(names[role], own) for role, own in recipe.observations.items()}
        if observed[OBSERVED].is_timeless:
            raise ValueError(f"The observations {names[OBSERVED]!r} have no dates to cut them by.")
        modelled = {own: timeline(own, recipe.models[own]) for own in recipe.sources.values()}
        plans.append(Plan(name, recipe, config.period, observed, modelled))
    return plans
