"""From a period's pairs to the states that the store keeps, and from merged states to tables.

docs/results.md lists the tables.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from oceanverify.description import find_axis
from oceanverify.stats.qc_findings import STAGES, platform_changes
from oceanverify.stats.qc_stages import stages
from oceanverify.stats.table import Request, parse_metrics
from oceanverify.verification import DELAYED, OBSERVED, Case, Recipe
from oceanverify.verification.case_parts import Decomposition
from oceanverify.verification.cases import distinct
from oceanverify.verification.pairs import qc_of
from oceanverify.verification.scoring import drift_of, only_stages, stages_of
from oceanverify.verification.views import View, as_map

Tables = Iterator[tuple[str, xr.Dataset]]

_FINISHED = "table "  # starts the name of a state that is a finished table
_WITH_SERIES = ("regions", "depths", "regions_depths")
NETCDF_ONLY = (
    "map",
    "moments",
    *(f"{step}_{name}" for step in ("daily", "monthly") for name in _WITH_SERIES),
)
_MOST_DAYS_BY_SPLIT = 100  # a longer record has only monthly series for its regions and depths
_OF_CHANGES = parse_metrics(["n", "bias", "mse"])  # what `platform_changes` is worked out from
_WHOLE_DAYS = r"time\.(year|season|quarter|month|day|date|dayofyear|dayofweek|weekday)"


def _views_of(case: Case, pairs: xr.Dataset) -> dict[str, View]:
    """Each way in which a batch run splits a case's pairs, by the name of its table."""
    splits = {
        "overall": (True, []),
        "regions": (case.regions, ["regions"]),
        "depths": (case.depth_bins, ["depth_bins"]),
        "regions_depths": (case.regions and case.depth_bins, ["regions", "depth_bins"]),
        "groups": (case.by or case.dim, ["by", "regions", "depth_bins", "dim"]),
        "platforms": (case.platforms, ["platforms"]),
        "suspects": (case.platforms, ["platforms"]),
        "map": (case.map, ["map"]),
    }
    return {name: View.of(case, pairs, keys) for name, (wanted, keys) in splits.items() if wanted}


def _keeps_days(case: Case, name: str) -> bool:
    """Whether the state of a split holds each day apart, as intervals and series need."""
    return name in ("overall", *_WITH_SERIES) or (name == "groups" and not case.dim)


def _daily_groups(case: Case) -> list[str]:
    """The groups that are made of whole days, and so can be pooled from the days' states."""
    return [g.name for g in case.by if not g.edges and re.fullmatch(_WHOLE_DAYS, g.name)]


def states_of(
    recipe: Recipe,
    pairs: Mapping[str, xr.Dataset],
    forecasts: Mapping[str, xr.Dataset],
    observed: Mapping[str, xr.Dataset],
) -> dict[str, xr.Dataset]:
    """Each set of moments that the case's tables need; lazy if the pairs are.

    A case whose tables cannot come from moments has a single period, and keeps the tables
    themselves. Only particles need `forecasts` and `observed`, the open inputs.
    """
    case, states = recipe.case, {}
    if OBSERVED in pairs and recipe.unmergeable:
        states["overall"] = _moments(recipe, "overall", View.of(case, pairs[OBSERVED]))
        tables = dict(_tables_from_pairs(_suited(recipe.case, states["overall"]), recipe, pairs))
        if case.drift:
            tables["drift"] = drift_of(recipe, forecasts, observed[OBSERVED])
        return states | {_FINISHED + name: table for name, table in tables.items()}
    if OBSERVED in pairs:
        for name, view in _views_of(case, pairs[OBSERVED]).items():
            states[name] = _moments(recipe, name, view)
    if case.delayed:
        by_stage = _views_by_stage(case, pairs)
        states["stages"] = _stages(_requests_to_store(recipe), by_stage)
        if case.platforms:
            by_stage = {name: view.split_first(case.platforms) for name, view in by_stage.items()}
            states["platform_changes"] = _stages(_requests_to_store(recipe), by_stage)
    return states


def _requests_to_store(recipe: Recipe) -> list[Request]:
    """The default ones add nothing, except for directions, whose bias has moments of its own."""
    defaults = [request for request in recipe.case.default_requests if request.is_mergeable]
    return distinct([*recipe.stored_requests, *defaults])


def _moments(recipe: Recipe, name: str, view: View) -> xr.Dataset:
    case = recipe.case
    if name == "suspects":
        return view.platform_moments()
    if case.transform == "boxcox":  # a fitted one cannot be saved, so these are of the plain values
        view = view.with_options(transform=None)
    if _keeps_days(case, name):
        pooled_later = _daily_groups(case)
        groups = [g for g in view.groups if not (isinstance(g, str) and g in pooled_later)]
        view = view.with_options(by=[f"{find_axis(view.data, 'time')}.date", *groups])
    requests = case.default_requests if name == "map" else _requests_to_store(recipe)
    state = view.moments(requests, counts=name in ("overall", "groups"))
    if "obs" in state.dims:  # points have no labels, so two periods' would be pooled by position
        raise ValueError("In a batch run `dim` must reduce `obs`. Keep points apart with `by`.")
    return state


def _views_by_stage(case: Case, pairs: Mapping[str, xr.Dataset]) -> dict[str, View]:
    views = {role: View.of(case, own) for role, own in pairs.items()}
    if len(views) == 1:  # one vintage has nothing in this period, so the stages between are empty
        return {"delayed" if role == DELAYED else "realtime": own for role, own in views.items()}
    options = views[OBSERVED].options
    each = stages(pairs[OBSERVED], pairs[DELAYED], qc_of(case))
    return {name: View(own, options | {"qc": False}) for name, own in each.items()}


def _stages(requests: list[Request], by_stage: Mapping[str, View]) -> xr.Dataset:
    parts = [view.moments([r for r in requests if not r.is_analysis]) for view in by_stage.values()]
    along = xr.Variable("stage", np.array(list(by_stage)))
    nothing = dict.fromkeys(("n", "weight", "squared_weight"), 0)
    joined = xr.concat(
        parts, along, coords="minimal", compat="override", join="outer", fill_value=nothing
    )
    return joined.reindex(stage=list(STAGES), fill_value=nothing).assign_attrs(qc="by stage")


def tables_of(recipe: Recipe, states: Mapping[str, xr.Dataset]) -> Tables:
    """The tables, from the states of all the periods merged."""
    case, views = _suited(recipe.case, states["overall"]), {}
    for name, state in states.items():
        if name.startswith(_FINISHED):
            yield name.removeprefix(_FINISHED), state
        elif _keeps_days(case, name):
            view = View(state.rename(date="time"), {"dim": "time"})
            views[name] = view.split_first(*_daily_groups(case)) if name == "groups" else view
        else:
            views[name] = View(state, {"by": case.platforms} if name == "suspects" else {"dim": []})
    if by_stage := views.pop("stages", None):
        yield "stages", _labelled(recipe, by_stage.summary(_metrics(case, by_stage)))
    if by_stage := views.pop("platform_changes", None):
        yield "platform_changes", platform_changes(by_stage.summary(_OF_CHANGES))
    if not recipe.unmergeable:
        yield from _tables(case, views)
    yield "moments", views["overall"].data


def _suited(case: Case, overall: xr.Dataset) -> Case:
    """The default decomposition needs both sides' variances, which directions do not have."""
    if "decomposition" in case.model_fields_set or "turn" not in overall.attrs:
        return case
    return case.model_copy(update={"decomposition": Decomposition(kind="bias_variance")})


def _tables_from_pairs(case: Case, recipe: Recipe, pairs: Mapping[str, xr.Dataset]) -> Tables:
    """The same tables, for a case that has a single period."""
    views = _views_of(case, pairs[OBSERVED])
    yield from _tables(case, views)
    if DELAYED in pairs:
        realtime, delayed = views["overall"], View.of(case, pairs[DELAYED])
        by_stage = stages_of(realtime, delayed, _metrics(case, realtime))
        yield "stages", _labelled(recipe, only_stages(by_stage))
        if case.platforms:
            by_stage = stages_of(views["platforms"], delayed, _OF_CHANGES)
            yield "platform_changes", platform_changes(only_stages(by_stage))


def _metrics(case: Case, view: View) -> list[Request]:
    # Brassington's diagram in the report is drawn from `abs_error_std`.
    usual = [*view.usual_requests(case), case.request("abs_error_std")]
    requests = distinct([*usual, *case.requests, *case.interval_requests])
    return [request for request in requests if not request.is_analysis]


def _labelled(recipe: Recipe, stages: xr.Dataset) -> xr.Dataset:
    """Delayed mode rewrites the raw flags too, so one set of files cannot show real time."""
    is_one_set = recipe.observations[OBSERVED].files == recipe.observations[DELAYED].files
    return stages.assign_attrs(comparison="raw against adjusted") if is_one_set else stages


def _tables(case: Case, views: Mapping[str, View]) -> Tables:
    for name, view in views.items():
        if name == "map":
            yield name, as_map(view.summary(view.usual_requests(case)), case.box_degrees)
        elif name == "platforms":
            yield name, _without_axes(view.summary(_metrics(case, view)))
        elif name == "suspects":
            asked = case.suspects.arguments if case.suspects else {}
            request = Request.of(name, **{key: asked[key] for key in asked.keys() - {"by"}})
            yield name, view.run(request).assign_attrs(analysis=name)
        else:
            suffix = "" if name == "overall" else f"_{name}"
            scores = _scores(case, name, view)
            yield "scores" if name == "overall" else name, (plain := _without_axes(scores))
            yield from ((f"{own}{suffix}", scores[[own]]) for own in scores if own not in plain)
            yield from ((table + suffix, own) for table, own in _of_a_split(case, name, view))
    yield from _decompositions(case, views)


def _without_axes(scores: xr.Dataset) -> xr.Dataset:
    """A metric along ranks or thresholds would repeat all the others' rows, so it goes apart."""
    return scores.drop_dims([dim for dim in scores.dims if dim not in scores["n"].dims])


def _with_intervals(case: Case, name: str) -> list[Request]:
    """A split by `dim` may be a map, so it gets intervals only if they were asked for by name."""
    is_wanted = _keeps_days(case, name) or "intervals" in case.model_fields_set
    return case.interval_requests if is_wanted else []


def _scores(case: Case, name: str, view: View) -> xr.Dataset:
    table, level = view.summary(_metrics(case, view)), case.intervals.level
    for request in _with_intervals(case, name):
        interval = view.interval(case, request)
        for side in ("lower", "upper"):
            table[f"{request.name}_{side}"] = interval[side].assign_attrs(level=level)
    return table


def _of_a_split(case: Case, name: str, view: View) -> Tables:
    """The tables that each split has beside its scores."""
    if name in ("overall", "groups"):
        yield "counts", view.counts()
    if name != "groups":
        yield from _series(case, view, is_whole=name == "overall")
    for table, request in case.analyses.items():
        if request != case.suspects:
            yield table, view.run(request).assign_attrs(analysis=request.entry.name)
    if case.baseline:
        skill = {f"{metric}_skill": view.skill(case.baseline, metric) for metric in ("mse", "mae")}
        yield "skill", xr.Dataset(skill, attrs={"baseline": case.baseline})
    if case.baseline and (requests := _with_intervals(case, name)):
        tests = xr.Dataset(attrs={"baseline": case.baseline})
        for request in requests:
            for part, values in view.comparison(case, request).data_vars.items():
                tests[f"{request.name}_{part}"] = values.assign_attrs(level=case.intervals.level)
        yield "comparison", tests


def _series(case: Case, view: View, is_whole: bool) -> Tables:
    time = view.data[find_axis(view.data, "time")]
    for name, unit in (("daily", "D"), ("monthly", "M")):
        starts = xr.Variable(time.dims, time.values.astype(f"M8[{unit}]").astype("M8[ns]"))
        days = (starts.max() - starts.min()).values.astype("m8[D]").astype(int) + 1
        if is_whole or unit == "M" or days <= _MOST_DAYS_BY_SPLIT:
            steps = view.split_first(xr.DataArray(starts, name="step"))
            yield name, _without_axes(steps.summary(_metrics(case, view))).rename(step="time")


def _decompositions(case: Case, views: Mapping[str, View]) -> Tables:
    asked = case.decomposition
    if asked.kind == "groups" and not asked.quantiles:  # shares of the groups of the finest split
        finest = next(n for n in ("groups", *_WITH_SERIES[::-1], "overall") if n in views)
        splits = {"decomposition": finest}
    else:
        splits = {"decomposition": "overall", "decomposition_groups": "groups"}
    for table, name in splits.items():
        if name in views:
            yield table, views[name].run(case.decomposition_request).assign_attrs(kind=asked.kind)
