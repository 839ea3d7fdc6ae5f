"""A case in one pass over all its files, as `oceanverify score` runs it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import xarray as xr

from oceanverify.description import find_axis
from oceanverify.engine.regions import Regions
from oceanverify.pairing import drift
from oceanverify.stats.qc_findings import CHANGED
from oceanverify.stats.qc_stages import compare_qc
from oceanverify.stats.table import Request
from oceanverify.verification.cases import Case
from oceanverify.verification.model import DELAYED, OBSERVED, Recipe, Verification
from oceanverify.verification.pairs import is_excluded, models_of, pairs_of, within_days
from oceanverify.verification.views import SPLITS, View, as_map

# The tables that a case can always give. One pass gives one of them, or else the case's `metrics`.
Table = Literal["scores", "intervals", "comparison", "counts", "decomposition"]


class Answer(NamedTuple):
    """What was asked of one variable. It is lazy where the files are."""

    tables: dict[str, xr.Dataset]
    counts: xr.Dataset | None  # of the pairs used and left out; particles have their own


def score(verification: Verification, name: str, table: Table = "scores") -> dict[str, Answer]:
    """The answer for each variable of a case, split in all the case's ways at once."""
    recipe = verification.recipe(name)
    case = recipe.case
    folder, sources = recipe.folder, dict.fromkeys(recipe.sources.values())
    forecasts = {source: recipe.models[source].open_all(folder) for source in sources}
    observed = {
        role: _in_period(given.open_all(folder), verification, case)
        for role, given in recipe.observations.items()
    }
    if case.drift:
        return {"": Answer({"drift": drift_of(recipe, forecasts, observed[OBSERVED])}, None)}
    pairs = {role: pairs_of(recipe, forecasts, own) for role, own in observed.items()}
    answers = {}
    for variable, own in pairs[OBSERVED].items():
        view = View.of(case, own, SPLITS)
        if DELAYED in pairs:
            delayed = View.of(case, pairs[DELAYED][variable], SPLITS)
            requests = case.requests or view.usual_requests(case)
            tables = {"stages": stages_of(view, delayed, requests)}
        else:
            tables = _tables(case, view, table)
        tables = {name: as_map(each, case.box_degrees) for name, each in tables.items()}
        answers[variable] = Answer(tables, _counts(view))
    return answers


def _in_period(observed: xr.Dataset, verification: Verification, case: Case) -> xr.Dataset:
    start = max(filter(None, (verification.period.start, case.start)), default=None)
    end = verification.period.end
    if not (start or end):
        return observed
    if (time := find_axis(observed, "time")) is None:
        raise ValueError("The observations have no time, so leave the start and the end out.")
    inside = within_days(observed[time], start, end).compute()
    if not inside.any():
        raise ValueError(f"No observation lies from {start or 'the start'} to {end or 'the end'}.")
    if inside.ndim > 1:
        raise ValueError("These observations have a time for each cell. Choose their files.")
    return observed.isel({inside.dims[0]: inside.values}) if inside.ndim else observed


def drift_of(
    recipe: Recipe, forecasts: Mapping[str, xr.Dataset], drifters: xr.Dataset
) -> xr.Dataset:
    asked = recipe.case.drift
    assert asked is not None
    if (excluded := is_excluded(drifters, recipe.case.exclude)).ndim:
        drifters = drifters.isel({excluded.dims[0]: ~excluded.values})
    models = models_of(recipe, forecasts)
    return drift(models, drifters, days=asked.days, depth=asked.depth, qc=recipe.case.qc)


def stages_of(realtime: View, delayed: View, requests: Sequence[Request]) -> xr.Dataset:
    """The scores at each stage between real-time and delayed-mode QC."""
    metrics = [request for request in requests if not request.is_analysis]
    return compare_qc(realtime.data, delayed.data, metrics, **realtime.options)  # type: ignore[arg-type]


def only_stages(comparison: xr.Dataset) -> xr.Dataset:
    """What `compare_qc` gives along `stage`, which fits in one table."""
    return comparison.drop_dims(["realtime_flag", "delayed_flag", CHANGED], errors="ignore")


def _tables(case: Case, view: View, table: Table) -> dict[str, xr.Dataset]:
    if table == "counts":
        return {table: view.counts()}
    if table == "decomposition":
        return {table: view.run(case.decomposition_request)}
    if table != "scores":
        bounds = view.interval if table == "intervals" else view.comparison
        texts = map(case.in_full, case.intervals.metrics)
        each = {text: bounds(case, case.request(text)) for text in texts}
        return {table: joined(each, "metric", "lower").transpose(..., "metric")}
    requests = case.requests or view.usual_requests(case)
    tables = {}
    if any(not request.is_analysis for request in requests):
        tables["scores"] = view.summary(requests)
        if case.baseline:
            tables["scores"]["skill"] = view.skill(case.baseline)
    return tables | {name: view.run(request) for name, request in case.analyses.items()}


def joined(tables: Mapping[str, xr.Dataset], dim: str, measured: str | None) -> xr.Dataset:
    """Tables side by side along `dim`. Units of `measured` that differ become a coordinate."""
    labels = xr.Variable(dim, list(tables))
    result = xr.concat(
        list(tables.values()),
        labels,
        coords="different",
        compat="equals",
        join="outer",
        fill_value={"n": 0},
        combine_attrs="drop_conflicts",
    )
    units = [table[measured].attrs.get("units", "") for table in tables.values() if measured]
    if len(set(units)) > 1:
        return result.assign_coords(units=(dim, units))
    return result.assign_attrs(units=units[0]) if any(units) else result


def _counts(view: View) -> xr.Dataset:
    """The counts of all the pairs, with those that lie in none of the groups told apart."""
    options = {k: v for k, v in view.options.items() if k not in ("by", "dim", "transform")}
    counts = view.data.verify.counts(**options)
    if not view.groups:
        return counts
    groups = [each.union() if isinstance(each, Regions) else each for each in view.groups]
    used = view.data.verify.n(**options, by=groups).variable.sum()
    return counts.assign(used=used, in_no_group=counts["used"].variable.sum() - used)
