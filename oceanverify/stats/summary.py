"""Scores, summaries and counts of a set of pairs, or of their moments."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Unpack, cast

import numpy as np
import xarray as xr

from oceanverify.engine.moments import REASONS, Formulas, Moments
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.passes import evaluate, evaluate_with_axes
from oceanverify.engine.results import as_data_array, as_dataset
from oceanverify.engine.sample import BUILT_IN, Cells, Sample
from oceanverify.engine.states import Output
from oceanverify.spelling import typed
from oceanverify.stats.table import NONE, Metric, Request, own_analysis, parse_metrics
from oceanverify.stats.transforms import sample_of

Array = np.ndarray


def sample_for(source: Scorable, requests: Sequence[Request], options: Options) -> Sample:
    """The sample that some options describe, with what some requests bring to it."""
    sample, arrays = sample_of(source, **options), dict[str, xr.DataArray]()
    for name, array in (item for request in requests for item in request.arrays.items()):
        if arrays.setdefault(name, array) is not array:
            raise ValueError(f"Two different DataArrays are named {name!r}; rename one.")
        if sample.sides is None:
            raise ValueError(
                "Saved moments cannot take a DataArray, only the name of one that they were made"
                f" with, such as {name!r}."
            )
    return replace(sample, arguments=arrays) if arrays else sample


def sample_of_metric(sample: Sample, metric: Metric) -> Sample:
    """A metric of vectors pools their components."""
    if not metric.of_vectors:
        return sample
    if not (sample.source.is_vector or "components" in sample.source.dataset.attrs):
        raise ValueError(
            f"{metric.name} needs both components: pair variable='velocity', or join two sets of"
            " pairs with eastward.verify.vector(northward)."
        )
    return sample.reducing("component")


def _evaluated(
    sample: Sample, requests: Sequence[Request]
) -> tuple[dict[str, Cells], dict[str, Output]]:
    """Formulas share one pass; each other metric takes its own."""
    cause, is_lazy = _what_rejects(sample), sample.is_lazy
    if cause and is_lazy:
        warning = (
            f"No pair is left to score, or too few: {cause} may have left out all. See counts()."
        )
        sample = replace(sample, warning_if_empty=warning)
    formulas = {each.name: formula for each in requests if (formula := each.formula)}
    cells, outputs = evaluate_with_axes(sample, formulas) if formulas else ({}, {})
    for each in requests:
        if each.name not in formulas:
            cells[each.name] = cast(Cells, each.entry.function(sample, **each.arguments))
    if cause and not is_lazy:
        _warn_if_nothing_is_left(sample, cells)
    return cells, outputs


def _valid_range(sample: Sample) -> str | None:
    return sample.pairs.variables[sample.pairs.observed].attrs.get("valid_range_applied")


def _what_rejects(sample: Sample) -> str | None:
    """The rules that could leave nothing to score, in words."""
    if sample.sides is None or not sample.cells:
        return None
    causes = [f"QC ({sample.record['qc']})"] if sample.rules else []
    if valid_range := _valid_range(sample):
        causes.append(f"the valid range of the observations' file ({valid_range})")
    return " or ".join(causes)


def _warn_if_nothing_is_left(sample: Sample, cells: Mapping[str, Cells]) -> None:
    """In memory the pairs can be counted, so that the warning names the cause."""
    first = next((values for values in cells.values() if values.dtype.kind == "f"), np.zeros(1))
    if not (np.isnan(first.flat[0]) and np.isnan(first).all()):
        return
    tally = {name: int(count.sum()) for name, count in _counts(sample.pooled()).items()}
    if tally["used"]:
        return
    if tally["rejected"]:
        cause = (
            f"QC ({sample.record['qc']}) rejected {tally['rejected']:,} of {tally['total']:,}."
            f" Choose the flags to accept with {typed(qc=...)}, or all with {typed(qc=False)}."
        )
    elif (valid_range := _valid_range(sample)) and tally["missing_observation"] == tally["total"]:
        cause = f"every observation is missing, or outside its file's valid range, {valid_range}."
    else:
        return
    warnings.warn(f"No pair is left to score: {cause}", stacklevel=5)


def score(source: Scorable, request: Request, **options: Unpack[Options]) -> xr.DataArray:
    sample = sample_of_metric(sample_for(source, [request], options), request.metric)
    cells, outputs = _evaluated(sample, [request])
    name = request.name
    axes = outputs[name].axes if outputs else None
    return as_data_array(sample, name, cells[name], request.attrs(sample.units), axes)


def run(
    source: Scorable, request: str | Request, **options: Unpack[Options]
) -> xr.DataArray | xr.Dataset:
    """Any metric or analysis by its name, with parameters after colons: "contingency:0.15".

    Parameters
    ----------
    request : str
        A metric gives a DataArray, and an analysis a Dataset.
    """
    request = Request.parse(request)
    if not request.is_analysis:
        return score(source, request, **options)
    if request.entry.takes == "source":
        return cast(xr.Dataset, request.entry.function(source, **request.arguments, **options))
    sample = sample_for(source, [request], options)
    cells, outputs = _evaluated(sample, [request])
    return as_dataset(sample, cells, {n: request.attrs(sample.units, n) for n in cells}, outputs)


def summary(
    source: Scorable, metrics: Iterable[str | Request] | None = None, **options: Unpack[Options]
) -> xr.Dataset:
    """Several scores from one pass over the data.

    Parameters
    ----------
    metrics : list of str, optional
        By default n, bias, mae, rmse, error_std, tesd and tesd_stderr. Parameters follow colons:
        "tesd:debias", "within:0.5", "error_quantile:0.95", "fss:0.5:3".
    """
    requests = parse_metrics(metrics)
    sample, parts = sample_for(source, requests, options), []
    for of_vectors in sorted({request.metric.of_vectors for request in requests}):
        some = [request for request in requests if request.metric.of_vectors == of_vectors]
        own = sample_of_metric(sample, some[0].metric)
        cells, outputs = _evaluated(own, some)
        attrs = {request.name: request.attrs(sample.units) for request in some}
        parts.append(as_dataset(own, {name: cells[name] for name in attrs}, attrs, outputs))
    if len(parts) == 1:
        return parts[0]
    return parts[0].assign(parts[1])[list(dict.fromkeys(request.name for request in requests))]


def _count_formulas(m: Moments) -> dict[str, Array]:
    reasons = {reason: m.total(reason) for reason in REASONS}
    return {"total": m.n + sum(reasons.values()), "used": m.n, **reasons}


def _counts(sample: Sample) -> xr.Dataset:
    cells = evaluate(sample, {"counts": _count_formulas})
    attrs = {n: {"long_name": f"Pairs: {n.replace('_', ' ')}", "units": NONE} for n in cells}
    return as_dataset(sample, cells, attrs)


@own_analysis(lambda: cast(Formulas, _count_formulas))
def counts(source: Scorable, **options: Unpack[Options]) -> xr.Dataset:
    """How many pairs were used, and why the others were not. The counts add up to `total`.

    A pair with several faults is counted once, under the first of: masked, excluded,
    missing_observation, rejected (by QC), impossible, repeated, no_position, outside_period,
    outside_domain, land, too_deep, missing_forecast, missing_weight, not_shared (another model, or
    the vector's other component, has no pair there).
    """
    return _counts(sample_of(source, **options))


def skill(
    source: Scorable, baseline: str, metric: str | Request = "mse", **options: Unpack[Options]
) -> xr.DataArray:
    """The share of the way from the baseline's score to a perfect one, on the shared sample.

    For a size of error that is 1 - score / the baseline's score (Murphy 1988).

    Parameters
    ----------
    baseline : str
        One of the models, such as "persistence".
    metric : str
        A score that is best at one end of its range, such as "mse", "crps" or "csi:0.15".
    """
    request, position = Request.parse(metric), source.model_position(baseline)
    best = request.metric.best
    if best is None or best not in request.metric.limits:
        raise ValueError(f"Skill needs a size of error such as 'mse' or 'mae', not {metric!r}.")
    scores = score(source, request, **options)
    if "model" not in scores.dims:
        raise ValueError("Skill compares the models, so leave 'model' out of dim.")
    shortfall = scores.variable - best
    reference = shortfall[{"model": position}]
    result = scores.copy(data=(1 - shortfall / reference.where(reference != 0)).data)
    long_name = f"Skill against {baseline} ({'' if best else '1 - ratio of '}{request.name})"
    return result.rename("skill").assign_attrs(long_name=long_name, units="1", baseline=baseline)


def overview(source: Scorable) -> dict[str, str]:
    """What would be scored by default, and how, without reading any values."""
    is_pairs = isinstance(source, Pairs)
    sample = sample_of(source)
    sizes = {dim: f"{dim}: {size:,}" for dim, size in sample.sizes.items()}
    lines = {"Moments": "saved from earlier pairs"}
    if isinstance(source, Pairs):
        names = (name for name in (source.forecast, source.observation) if name is not None)
        lines = {"Pairs": " - ".join(map(str, names)) + (", lazy" if sample.is_lazy else "")}
    quantity = source.description.quantity if is_pairs else None
    lines |= {
        "Quantity": ", ".join(filter(None, [quantity.name if quantity else None, sample.units])),
        "Pooled": ", ".join(text for dim, text in sizes.items() if dim in sample.reduced),
        "Kept apart": ", ".join(sizes[dim] for dim in sample.kept),
    }
    built_in = {name: sample.record.get(name, "none") for name in BUILT_IN}
    lines |= {"QC" if n == "qc" else n.capitalize(): v for n, v in built_in.items() if v != "none"}
    return {heading: text for heading, text in lines.items() if text}
