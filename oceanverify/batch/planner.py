"""Which files each period of each case needs.

An observation belongs to the one period that holds its time stamp. A forecast step belongs to
every period whose observations it can be paired with.
"""

from dataclasses import replace

import numpy as np

from oceanverify.batch.catalogue import Catalogue, File
from oceanverify.batch.config import Case, Config, Model
from oceanverify.batch.plan import DELAYED, NO_OBSERVATIONS, OBSERVED, Plan, Recipe, Task, role_of
from oceanverify.batch.timeline import (
    END,
    INIT,
    START,
    TIME,
    Fault,
    Survey,
    Timeline,
    date_at,
    dates_between,
    end_of,
    seconds,
)
from oceanverify.batch.values import as_lead
from oceanverify.cf.calendars import DAY

Array = np.ndarray
_SLACK = 60.0  # seconds by which equal time stamps may differ


class _Spans:
    """Steps by the span of time that each serves."""

    def __init__(self, timeline: Timeline, steps: Array, starts: Array, ends: Array):
        order = np.argsort(starts, kind="stable")
        self.timeline = timeline
        self._steps, self._starts, self._ends = steps[order], starts[order], ends[order]
        self._longest = (ends - starts).max(initial=0)

    def meeting(self, start: float, end: float) -> Array:
        near = slice(*np.searchsorted(self._starts, [start - self._longest, end]))
        return np.asarray(self._steps[near][self._ends[near] > start])


def _by_stamp(timeline: Timeline) -> _Spans:
    times = timeline.steps[TIME]
    return _Spans(timeline, np.arange(times.size), times, np.nextafter(times, np.inf))


def _by_use(
    timeline: Timeline, case: Case, points: bool, has_gaps: bool, shifts: list[float]
) -> _Spans:
    """Each forecast step, by the observed times that pairing can use it for."""
    time, start, end, init = timeline.steps
    centre, is_bounded = (start + end) / 2, end > start
    mixes = case.time in ("linear", "nearest") or (case.time is None and points)
    mixes = mixes & ~(is_bounded & (case.time is None))
    # Pairing tells a gap from a step by the steps around it, so it must see some.
    reach = (timeline.reach or DAY) * (3 if has_gaps else 1)
    if case.time in ("day", "month"):
        unit = "D" if case.time == "day" else "M"
        first, last = seconds(date_at(centre, unit)), end_of(date_at(centre, unit))
    else:
        day = time // DAY * DAY  # a step on the right day at the wrong hour gets pairing's advice
        first = np.where(is_bounded, start, np.minimum(day, time - _SLACK * (time > day)))
        last = np.where(is_bounded, np.maximum(end, time + (not points)), day + DAY)
        first, last = np.where(mixes, centre - reach, first), np.where(mixes, centre + reach, last)
    steps = np.arange(time.size)
    leads = [lead.total_seconds() for lead in map(as_lead, case.leads) if not isinstance(lead, int)]
    if leads and timeline.are_runs:
        off = np.abs((time - init)[:, None] - leads).min(axis=1)
        steps = steps[off <= np.where(mixes, reach, 0)] if (off == 0).any() else steps
    moved = np.array(shifts or [0.0])[:, None]
    first, last = (first[steps] + moved).ravel(), (last[steps] + moved).ravel()
    return _Spans(timeline, np.tile(steps, len(moved)), first, last)


def _held(model: Model) -> list[float]:
    return [hold.total_seconds() for hold in model.holds]


def _first_steps(timeline: Timeline) -> dict[float, Array]:
    """For each run, the steps that persistence holds."""
    leads = timeline.steps[TIME] - timeline.steps[INIT]
    first = np.flatnonzero(leads == leads.min())
    first = first[np.argsort(timeline.steps[INIT, first], kind="stable")]
    inits, edges = np.unique(timeline.steps[INIT, first], return_index=True)
    return dict(zip(inits, np.split(first, edges[1:]), strict=True))


class Planner:
    def __init__(self, config: Config, catalogue: Catalogue):
        self.config, self.catalogue = config, catalogue
        self._timelines: dict[tuple[str, str], Timeline] = {}

    def _timeline(self, section: str, name: str) -> Timeline:
        if (section, name) not in self._timelines:
            config = self.config
            holders = [model for model in config.models.values() if model.persistence_of == name]
            held = max((lead for model in holders for lead in _held(model)), default=0.0)
            given = getattr(config, section)[name]
            survey = Survey(name, given, config, self.catalogue, held)
            self._timelines[section, name] = survey.timeline()
        return self._timelines[section, name]

    def plan(self, name: str) -> Plan:
        config, case = self.config, self.config.cases[name]
        sets = {OBSERVED: config.observations_of(case)}
        sets |= {DELAYED: case.delayed} if case.delayed else {}
        observed = {role: self._timeline("observations", own) for role, own in sets.items()}
        if observed[OBSERVED].timeless and not observed[OBSERVED].sources:
            raise ValueError(
                f"The observations {sets[OBSERVED]!r} have no dates to divide them by."
            )
        scored = config.models_of(case)
        sources = {model: config.models[model].persistence_of or model for model in scored}
        modelled = {source: self._timeline("models", source) for source in sources.values()}
        recipe = Recipe(
            case,
            {role: config.observations[own] for role, own in sets.items()},
            {model: config.models[model] for model in (*scored, *modelled)},
            scored,
            [source for source, timeline in modelled.items() if timeline.are_runs],
            config.folder,
        )
        chooser = _Chooser(recipe, observed, modelled)
        periods = self._periods(name, [observed[OBSERVED], *modelled.values()])
        unplaced = [f for each in (*observed.values(), *modelled.values()) for f in each.unplaced]
        tasks = [chooser.task(*period) for period in periods]
        return Plan(name, recipe, tasks, unplaced, observed[OBSERVED].are_points)

    def _periods(self, name: str, timelines: list[Timeline]) -> list[tuple[str, float, float]]:
        period = self.config.period
        start = seconds(period.start) if period.start else max(t.extent[0] for t in timelines)
        end = seconds(period.end) if period.end else min(t.extent[1] for t in timelines)
        if not (np.isfinite([start, end]).all() and start // DAY <= end // DAY):
            raise ValueError(
                f"The inputs of the case {name!r} share no day within the period. Give `period` a"
                " start and an end, and `oceanverify check` will list what is missing."
            )
        start, end = start // DAY * DAY, (end // DAY + 1) * DAY
        unit = "D" if period.step == "day" else "M"
        labels = dates_between(start, end, unit)
        edges = np.clip([seconds(labels), end_of(labels)], start, end).tolist()
        return list(zip(labels.astype(str).tolist(), *edges, strict=True))


class _Chooser:
    """Picks the files for the periods of one case."""

    def __init__(
        self, recipe: Recipe, observed: dict[str, Timeline], modelled: dict[str, Timeline]
    ):
        self.recipe, self.modelled = recipe, modelled
        self.observed = {role: _by_stamp(timeline) for role, timeline in observed.items()}
        self.uses: dict[str, _Spans] = {}
        self.held: dict[str, dict[float, Array]] = {}
        for name in recipe.scored:
            model = recipe.models[name]
            source = model.persistence_of or name
            timeline, has_gaps = modelled[source], recipe.models[source].gaps
            if model.persistence_of and timeline.are_runs == bool(model.leads):
                raise ValueError(
                    f"{source!r} has leads of its own, so leave `leads` out of {name!r}."
                    if model.leads
                    else f"Say how long {name!r} holds {source!r}, as in `leads: [1d, 2d]`."
                )
            if model.persistence_of and timeline.are_runs:
                self.held[name] = _first_steps(timeline)
            points = observed[OBSERVED].are_points
            self.uses[name] = _by_use(timeline, recipe.case, points, has_gaps, _held(model))

    def task(self, label: str, start: float, end: float) -> Task:
        task = Task(label, start, end, {})
        window = [np.inf, -np.inf]
        for role, spans in self.observed.items():
            steps = spans.meeting(start, end)
            _add(task, role, spans.timeline, steps)
            if steps.size:
                own = spans.timeline.steps[:, steps]
                latest = np.where(own[END] > own[START], own[END], own[TIME] + 1).max()
                window = [min(window[0], own[START].min()), max(window[1], latest)]
        if window[0] > window[1]:
            return replace(task, nothing=NO_OBSERVATIONS)
        nothing = None
        for name, spans in self.uses.items():
            source = self.recipe.models[name].persistence_of or name
            timeline, steps = spans.timeline, spans.meeting(*window)
            if name in self.held:
                inits = set(timeline.steps[INIT, steps]) & self.held[name].keys()
                steps = np.concatenate([steps, *(self.held[name][init] for init in inits)])
            _add(task, role_of(source), timeline, steps)
            if steps.size or (timeline.timeless and not timeline.sources):
                continue
            nothing = f"{name!r} has no step for {label}."
            # Persistence has nothing to hold at the very start of a record, which is no fault.
            if not (self.recipe.models[source].gaps or self.recipe.models[name].leads):
                advice = "If that is normal, set `gaps: true`, or `climatology: true`."
                task.faults.append(Fault(f"{nothing} {advice}"))
        return replace(task, nothing=None if task.faults else nothing)


def _add(task: Task, role: str, timeline: Timeline, steps: Array) -> None:
    sources = [timeline.sources[owner] for owner in np.unique(timeline.owners[steps])]
    files = [source for source in sources if isinstance(source, File)]
    extra = timeline.timeless if files or not timeline.sources else []
    task.files[role] = sorted({*task.files.get(role, ()), *files, *extra})
    task.faults.extend(s for s in sources if isinstance(s, Fault) and s not in task.faults)
