"""`interval` and `compare`."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from numbers import Integral, Real
from typing import Literal, Unpack

import numpy as np
import xarray as xr

from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable
from oceanverify.engine.results import as_dataset
from oceanverify.engine.sample import Sample
from oceanverify.stats.summary import sample_for, sample_of_metric
from oceanverify.stats.table import Request
from oceanverify.stats.uncertainty.batches import Batches, SmoothMetric
from oceanverify.stats.uncertainty.series import over_series, steps_along
from oceanverify.stats.uncertainty.standard_errors import (
    analytic,
    bias_of_estimate,
    bootstrap,
    contrast,
)

Array = np.ndarray
Method = Literal["analytic", "bootstrap"]
FEWEST_EVEN_STEPS = 5


def interval(
    source: Scorable,
    metric: str | Request,
    along: Hashable = "time",
    level: float = 0.95,
    *,
    method: Method = "analytic",
    seed: int = 0,
    **options: Unpack[Options],
) -> xr.Dataset:
    """A score's `estimate`, with `lower` and `upper` bounds that allow for persistent errors.

    The sample is the series of steps, each with all its pairs pooled. With fewer than 10 steps,
    or nearly all the weight in a few, the bounds are NaN.

    Parameters
    ----------
    metric : str
        Any metric that follows from means and variances, such as "rmse", "crps" or "csi:0.15".
    along : str
        The reduced axis on which errors persist. For point data, a step of time is a day.
    level : float
        The share of such intervals that hold the true score.
    method : "analytic" or "bootstrap"
        The standard error comes from the spectrum of the series, or from a stationary block
        bootstrap of it.
    seed : int
        Fixes the bootstrap's draws.
    """
    request = Request.parse(metric)
    sample = sample_of_metric(sample_for(source, [request], options), request.metric)
    return _estimated(sample, request, along, level, method, seed, None)


def compare(
    source: Scorable,
    metric: str | Request,
    baseline: str,
    along: Hashable = "time",
    level: float = 0.95,
    *,
    method: Method = "analytic",
    seed: int = 0,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Each other model's score minus the baseline's: `difference`, `lower`, `upper`, `p_value`.

    The test is two-sided, and paired step by step. `p_adjusted` controls false discoveries among
    all the results for one model and variable, such as the cells of a map.

    Parameters
    ----------
    metric, along, level, method, seed
        As for `interval`.
    baseline : str
        One of the models, such as "persistence".
    """
    request, position = Request.parse(metric), source.model_position(baseline)
    sample = sample_of_metric(sample_for(source, [request], options), request.metric)
    if "model" not in sample.kept:
        raise ValueError("compare sets the models side by side, so leave 'model' out of dim.")
    if sample.sizes["model"] < 2:
        raise ValueError(f"There is no model besides {baseline!r} to compare with it.")
    result = _estimated(sample, request, along, level, method, seed, position)
    result = result.isel(model=np.delete(np.arange(sample.sizes["model"]), position))
    adjusted = _adjusted(result["p_value"].variable)
    adjusted.attrs = {"long_name": "p-value under false-discovery control", "units": "1"}
    return result.assign(p_adjusted=adjusted).assign_attrs(baseline=baseline)


def _estimated(
    sample: Sample,
    request: Request,
    along: Hashable,
    level: float,
    method: Method,
    seed: int,
    baseline: int | None,
) -> xr.Dataset:
    """A score and its bounds; or, given the position of a `baseline`, the differences from it."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    if method not in ("analytic", "bootstrap"):
        raise ValueError(f"method must be 'analytic' or 'bootstrap', not {method!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number, zero or more; got {seed!r}.")
    standard_error = analytic if method == "analytic" else partial(bootstrap, int(seed))
    smooth, own = SmoothMetric(request, sample), request.attrs(sample.units)
    title = own["long_name"] + ("" if baseline is None else ", minus the baseline's")
    attrs = {"estimate" if baseline is None else "difference": own | {"long_name": title}}
    for side in ("lower", "upper"):
        attrs[side] = own | {"long_name": f"{title}, {side} {100 * level:g}% bound"}
    if baseline is not None:
        attrs["p_value"] = {"long_name": "Two-sided p-value", "units": "1"}

    function = partial(
        _from_batches, smooth, standard_error, level, request.metric.limits, baseline
    )
    steps = steps_along(sample, along)
    cells = over_series(sample, steps, smooth, function, len(attrs))
    result = as_dataset(sample, dict(zip(attrs, cells, strict=True)), attrs)
    result.attrs |= {"metric": request.name, "level": level, "method": method}
    result.attrs |= {"along": str(along), "steps": len(steps.groups)}
    if method == "bootstrap":
        result.attrs["seed"] = seed
    return result


def _from_batches(
    smooth: SmoothMetric,
    standard_error: Callable[[SmoothMetric, Batches, int | None, Array], Array],
    level: float,
    limits: tuple[float, float],
    baseline: int | None,
    batches: Batches,
) -> list[Array]:
    from scipy.special import stdtr, stdtrit

    estimate = contrast(smooth.value(batches.total, batches.total), baseline)
    even = batches.even_count
    if baseline is not None:
        even = np.minimum(even, even[baseline])
    evenness = np.where(even >= FEWEST_EVEN_STEPS, even / batches.count, np.nan)
    error, freedom = standard_error(smooth, batches, baseline, evenness)
    quantile = stdtrit(freedom, (1 + level) / 2)
    if baseline is None:
        centre = estimate - bias_of_estimate(smooth, batches)
        centre = np.where((limits[0] < centre) & (centre < limits[1]), centre, estimate)
        scale = np.where(centre == estimate, 1, _room(centre, *limits) / _room(estimate, *limits))
        # The correction can be out by a factor of two, since it rests on an autocorrelation.
        reach = np.hypot(error * scale, 2 * (centre - estimate)) * quantile
        lower, upper = _bounds(centre, reach, *limits)
        return [estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)]
    span, reach = limits[1] - limits[0], error * quantile
    bounds = [np.clip(estimate + side, -span, span) for side in (-reach, reach)]
    ratio = np.where((estimate == 0) & (error == 0), 0, np.abs(estimate) / error)
    return [estimate, *bounds, 2 * stdtr(freedom, -ratio)]


def _room(value: Array, lowest: float, highest: float) -> Array:
    """What a standard error is in proportion to, on the scale of `_bounds`."""
    distances = (value - limit for limit in (lowest, highest) if math.isfinite(limit))
    return np.asarray(math.prod(distances, start=np.ones(value.shape)))


def _bounds(estimate: Array, reach: Array, lowest: float, highest: float) -> list[Array]:
    """Bounds that are symmetric on the scale which stretches the metric's range without end."""
    below, above = estimate - lowest, highest - estimate
    if math.isfinite(lowest) and math.isfinite(highest):
        odds, span = above / below, highest - lowest
        logit = reach * span / (below * above)
        bounds = [lowest + span / (1 + odds * np.exp(side)) for side in (logit, -logit)]
    elif math.isfinite(lowest) or math.isfinite(highest):
        limit = lowest if math.isfinite(lowest) else highest
        logarithm = np.where(reach == 0, 0, reach / (estimate - limit))
        bounds = [limit + (estimate - limit) * np.exp(side) for side in (-logarithm, logarithm)]
    else:
        bounds = [estimate - reach, estimate + reach]
    return bounds


def _adjusted(p_values: xr.Variable) -> xr.Variable:
    """Benjamini and Hochberg's (1995) adjustment, within each model and variable."""
    family = [dim for dim in p_values.dims if dim not in ("model", "variable")]
    adjusted: xr.Variable = xr.apply_ufunc(
        partial(_adjusted_families, len(family)),
        p_values,
        input_core_dims=[family],
        output_core_dims=[family],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
    return adjusted.transpose(*p_values.dims)


def _adjusted_families(axes: int, p_values: Array) -> Array:
    from scipy.stats import false_discovery_control

    adjusted = p_values.copy()
    for index in np.ndindex(p_values.shape[: p_values.ndim - axes]):
        family = adjusted[(*index, ...)]
        tested = np.isfinite(family)
        family[tested] = false_discovery_control(family[tested])
    return adjusted
