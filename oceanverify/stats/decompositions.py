"""Scores split into components that add up exactly."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import DAY, calendar_of, days_in_year, is_datetime, to_seconds
from oceanverify.cf.units import is_present
from oceanverify.chunks import load_coordinate
from oceanverify.engine.blocks import Block, as_float, read_only
from oceanverify.engine.moments import OBSERVATION, Formula, Formulas, Moments, Statistic, Summed
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable
from oceanverify.engine.passes import evaluate, over_whole_cells, reduce
from oceanverify.engine.results import Attrs, as_dataset, as_variable
from oceanverify.engine.sample import Cells, Sample
from oceanverify.engine.states import Output, State
from oceanverify.stats import continuous, ranks
from oceanverify.stats.summary import sample_for
from oceanverify.stats.table import SAME, SQUARED, Request, own_analysis, ratio, units_in

Array = np.ndarray
_LONG_NAMES = {
    "bias": "Bias",
    "mae_squared": "MAE squared",
    "abs_error_variance": "Variance of the absolute error",
    "bias_squared": "Bias squared",
    "variance": "Variance of the error",
    "amplitude": "Amplitude",
    "phase": "Phase",
    "systematic": "Systematic",
    "unsystematic": "Unsystematic",
    "proportionality": "Proportionality",
    "distribution": "Distribution",
    "sequence": "Sequence",
    "trend": "Trend",
    "seasonal": "Seasonal cycle",
    "residual": "Residual",
    "forecast": "The forecast's own error",
    "observations": "The observations' own error",
    "share": "Share of the mean square error",
    "total": "Total",
}


def _bias_squared(m: Moments) -> Array:
    return m.mean() ** 2


def _amplitude(m: Moments) -> Array:
    spread = continuous.forecast_std(m) - continuous.observation_std(m)
    return np.minimum(spread**2, m.variance())


def _error_slope(m: Moments) -> Array:
    """The slope of e on o. Constant observations fit any line, so take the flat one."""
    return np.where(m.variance(OBSERVATION) > 0, continuous.slope(m) - 1, 0.0)


def _proportional(m: Moments) -> Array:
    return np.minimum(_error_slope(m) ** 2 * m.variance(OBSERVATION), m.variance())


def _mae_part(f: float, o: float, bias: float, slope: float, centre: float, part: float) -> float:
    """One part of abs(e), which is shared out among three sizes (Robeson and Willmott 2023)."""
    line = slope * (o - centre)
    first, second, third = abs(bias), abs(line), abs(f - o - bias - line)
    own, whole = first if part == 0 else second if part == 1 else third, first + second + third
    return abs(f - o) * own / (whole if whole > 0 else 1.0)


@dataclass(frozen=True, eq=False)
class ObservationErrors(Summed):
    """The variance that each observation is said to have."""

    standard_deviation: xr.DataArray | str
    outputs = ("variance",)

    def operands(self, sample: Sample) -> Mapping[str, xr.Variable]:
        return {"sigma": sample.deviation(self.standard_deviation, "observation_error")}

    def add(self, block: Block, sums: Array) -> None:
        block.add(sums[0], observation_sigma(block) ** 2)


def observation_sigma(block: Block) -> Array:
    """The extra `sigma`: each pair's observation error, which every scored pair must have."""
    sigma = np.broadcast_to(block.extras["sigma"], block.shape).astype(np.float64)
    if (wrong := block.usable() & ~(is_present(sigma) & (sigma >= 0))).any():
        raise ValueError(
            f"observation_error is {sigma[wrong][0]:g} at a pair that is scored. It is a standard"
            " deviation of zero or more: fill its gaps, or leave them out with mask=."
        )
    return sigma


def _mae_variance(m: Moments) -> dict[str, Array]:
    return {"mae_squared": continuous.mae(m) ** 2, "abs_error_variance": m.variance(absolute=True)}


def _bias_variance(m: Moments) -> dict[str, Array]:
    return {"bias_squared": _bias_squared(m), "variance": m.variance()}


def _amplitude_phase(m: Moments) -> dict[str, Array]:
    parts = {"bias_squared": _bias_squared(m), "amplitude": _amplitude(m)}
    return parts | {"phase": m.variance() - parts["amplitude"]}


def _systematic(m: Moments) -> dict[str, Array]:
    line = _proportional(m)
    return {"systematic": _bias_squared(m) + line, "unsystematic": m.variance() - line}


def _of_mae(m: Moments) -> dict[str, Array]:
    fit = continuous.mean_error, _error_slope, continuous.observation_mean
    parts = {
        name: m.mean(Statistic(_mae_part, (number,), fit, compiled=True))
        for number, name in enumerate(("bias", "proportionality", "unsystematic"))
    }
    return parts | {"total": continuous.mae(m)}


def _by_source(sigma: float | xr.DataArray | str, m: Moments) -> dict[str, Array]:
    """Independent errors add as variances. In a sample the forecast's part can be negative."""
    if isinstance(sigma, str | xr.DataArray):
        observed = ratio(m.sums(ObservationErrors(sigma))["variance"], m.weight)
    elif sigma >= 0:
        observed = np.where(m.weight > 0, sigma**2, np.nan)
    else:
        raise ValueError(f"observation_error is a standard deviation of zero or more, not {sigma}.")
    return {"forecast": continuous.mse(m) - observed, "observations": observed}


def _with_total(parts: Formulas, m: Moments) -> Mapping[str, Array]:
    found = parts(m)
    return found if "total" in found else {**found, "total": continuous.mse(m)}


_FROM_MOMENTS: dict[str, Formulas] = {
    "mae_variance": _mae_variance,
    "bias_variance": _bias_variance,
    "amplitude_phase": _amplitude_phase,
    "systematic": _systematic,
    "mae": _of_mae,
}
KINDS = (*_FROM_MOMENTS, "distribution_sequence", "temporal", "groups", "observation_error")


def _formulas(
    kind: str, observation_error: float | xr.DataArray | str | None = None, **_: object
) -> Formulas | None:
    if kind not in KINDS:
        raise ValueError(f"There is no decomposition {kind!r}; there are {', '.join(KINDS)}.")
    if (kind == "observation_error") != (observation_error is not None):
        raise ValueError(
            "The decomposition 'observation_error', and no other, takes observation_error=: a"
            " standard deviation, as a number or a variable."
        )
    if observation_error is not None:
        return partial(_with_total, partial(_by_source, observation_error))
    return partial(_with_total, _FROM_MOMENTS[kind]) if kind in _FROM_MOMENTS else None


@own_analysis(_formulas)
def decompose(
    source: Scorable,
    kind: str,
    *,
    quantiles: int | None = None,
    period: str = "365.25D",
    harmonics: int = 2,
    observation_error: float | xr.DataArray | str | None = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """The MSE, or for "mae" the MAE, as components and their `total`.

    Parameters
    ----------
    kind : str
        - "mae_variance": MAE², and the variance of abs(e) (Brassington 2017).
        - "bias_variance": bias², and the variance of e.
        - "amplitude_phase": bias², (σf - σo)², and 2 σf σo (1 - r) (Murphy 1988).
        - "systematic": what the line of f on o explains, and the rest (Willmott 1981).
        - "distribution_sequence": bias², the variance of sorted f - sorted o, and the rest
          (Hodson, Over and Foks 2021).
        - "temporal": bias², trend, seasonal cycle and residual, by nested least squares.
        - "groups": each group's `share`, along the groups of `by` or of `quantiles`.
        - "mae": bias, proportionality and unsystematic parts (Robeson and Willmott 2023).
        - "observation_error": the `forecast`'s own part and the `observations`', if their errors
          are independent (Brassington 2017).
    quantiles : int, optional
        For "groups": split by this many quantile classes of the observations.
    period, harmonics : str, int
        For "temporal": the length of the cycle, and how many harmonics describe it.
    observation_error : float, DataArray or str
        For "observation_error": the standard deviation of the observations' own error.
    """
    request = Request.of("decompose", kind=kind, observation_error=observation_error)
    formulas = request.formula
    if quantiles is not None and kind != "groups":
        raise ValueError(f"quantiles= belongs to the decomposition 'groups', not {kind!r}.")
    sample = sample_for(source, [request], options)
    units = units_in(SAME if kind == "mae" else SQUARED, sample.units)
    attrs = {name: {"long_name": long_name, **units} for name, long_name in _LONG_NAMES.items()}
    if kind == "groups":
        result = (
            _by_group(sample, attrs)
            if quantiles is None
            else _by_quantile(sample, quantiles, attrs)
        )
    elif formulas is not None:
        result = as_dataset(sample, evaluate(sample, {kind: formulas}), attrs)
    elif kind == "temporal":
        result = as_dataset(sample, _temporal(sample, period, harmonics), attrs)
    else:
        sample.require_pairs(kind)
        sample.refuse_directions(kind)
        names, sides = (
            ["bias_squared", "distribution", "sequence", "total"],
            attrgetter("forecast", "observation"),
        )
        result = as_dataset(
            sample, over_whole_cells(sample, names, sides, _distribution_sequence), attrs
        )
    result.attrs["decomposition"] = kind
    return result


def _distribution_sequence(
    forecast: Array, observation: Array, weights: Array | None
) -> list[Array]:
    """The distribution's part is the variance of the difference between the quantile functions."""
    bias, variance = _mean_and_variance(forecast, observation, weights)
    if weights is None:
        quantile_functions = ranks.sorted_rows(forecast), ranks.sorted_rows(observation), None
        distribution = _mean_and_variance(*quantile_functions)[1]
    else:
        distribution = _mean_and_variance(*_common_steps(forecast, observation, weights))[1]
    distribution = np.minimum(distribution, variance)  # only rounding could make it more
    return [bias**2, distribution, variance - distribution, bias**2 + variance]


def _mean_and_variance(first: Array, second: Array, weights: Array | None) -> Array:
    """Of the differences on each line of two tables, in which gaps are infinite."""
    from oceanverify.stats.kernels import moments_of_differences  # loads Numba

    found, tables = (
        np.empty((2, len(first))),
        [first, second, np.ones(1) if weights is None else weights],
    )
    moments_of_differences(*(read_only(as_float(table)) for table in tables), found)
    return found


def _common_steps(
    forecast: Array, observation: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Both weighted quantile functions between neighbouring steps of either, and those widths."""
    (first, ends), (second, other_ends) = (
        ranks.sorted_with_weights(side, weights) for side in (forecast, observation)
    )
    steps = np.hstack([ends, other_ends])
    order = np.argsort(steps, axis=1, kind="stable")
    widths = np.diff(np.take_along_axis(steps, order, 1), prepend=0)
    is_first, last = order < first.shape[1], first.shape[1] - 1
    first, second = (
        np.take_along_axis(values, np.minimum(own.cumsum(axis=1) - own, last), 1)
        for values, own in ((first, is_first), (second, ~is_first))
    )
    return first, second, widths


def _by_group(sample: Sample, attrs: Mapping[str, Attrs]) -> xr.Dataset:
    groups = [each.name for each in sample.groupings] + ["region"] * bool(sample.regions)
    if not groups:
        raise ValueError("Say which groups: by='time.season', by=ov.Regions(...) or quantiles=4.")
    if sample.regions and sample.regions.overlaps():
        raise ValueError("Regions that overlap have no shares that add up. Box edges are included.")
    formulas: dict[str, Formula] = {"share": continuous.mse, "weight": lambda m: m.weight}
    result = as_dataset(sample, evaluate(sample, formulas), attrs)
    mse, weight = result["share"].variable, result["weight"].variable
    whole = weight.sum(groups, skipna=False)
    share = (mse * weight).fillna(0) / whole.where(whole > 0)
    total = share.sum(groups, skipna=False)
    return result.drop_vars("weight").assign(
        share=(share.dims, share.data, attrs["share"]),
        total=(total.dims, total.data, attrs["total"]),
    )


def _square_in_class(f: Array, o: Array, *edges_and_class: Array) -> Array:
    *edges, number = edges_and_class
    return np.asarray((f - o) ** 2 * (sum(o >= edge for edge in edges) == number))


def _by_quantile(sample: Sample, count: int, attrs: Mapping[str, Attrs]) -> xr.Dataset:
    sample.require_pairs("A split by quantile")
    sample.refuse_directions("A split by quantile")
    if not isinstance(count, int) or not 2 <= count <= 100:
        raise ValueError(f"quantiles must be a number of classes from 2 to 100, not {count!r}.")
    levels = np.arange(count) / count
    edges = ranks.quantiles(sample, list(levels[1:]), lambda block: block.sides()[1])
    names = tuple(f"edge {i}" for i in range(len(edges)))

    formulas: dict[str, Formula] = {"total": continuous.mse}
    for i in range(count):
        formulas[f"share {i}"] = methodcaller(
            "mean", Statistic(_square_in_class, (i,), extras=names)
        )
    found = evaluate(sample.given(dict(zip(names, edges, strict=True))), formulas)
    shares = xr.Variable.concat(
        [as_variable(sample, found[f"share {i}"], attrs["share"]) for i in range(count)], "quantile"
    )
    result = as_dataset(sample, {"total": found["total"]}, attrs).assign(share=shares)
    label = {"long_name": "Quantile of the observations, lower edge of class"}
    return result[["share", "total"]].assign_coords(quantile=("quantile", levels, label))


def _temporal(sample: Sample, period: str, harmonics: int) -> dict[str, Cells]:
    explained = _trend_and_season(sample, period, harmonics)
    found = evaluate(sample, {"bias_variance": partial(_with_total, _bias_variance)})
    parts, left = {"bias_squared": found["bias_squared"]}, found["variance"]
    for name, part in explained.items():
        parts[name] = np.minimum(part, left)  # only rounding could make it more
        left = left - parts[name]
    return parts | {"residual": left, "total": found["total"]}


def _trend_and_season(sample: Sample, period: str, harmonics: int) -> dict[str, Cells]:
    """How much of the error's variance a trend explains, and then a seasonal cycle."""
    sample.require_pairs("The temporal decomposition", sides=False)
    name = sample.pairs.axes.get("time")
    times = None if name is None else load_coordinate(sample.pairs.coords[name])
    if (
        times is None
        or not times.ndim
        or not is_datetime(times)
        or not sample.reduced >= set(times.dims)
    ):
        raise ValueError(
            "The temporal decomposition needs a time coordinate of dates, reduced by dim."
        )
    if not 1 <= harmonics <= 12:
        raise ValueError(f"harmonics must be from 1 to 12, not {harmonics}.")
    calendar = calendar_of(times.values)
    cycle = pd.Timedelta(period).total_seconds()
    cycle = days_in_year(calendar) * DAY if cycle == 365.25 * DAY else cycle
    seconds = to_seconds(times.values, calendar)
    known = seconds[np.isfinite(seconds)]
    middle, reach = (known.mean(), np.ptp(known) or 1.0) if known.size else (0.0, 1.0)
    offsets = xr.Variable(times.dims, np.nan_to_num(seconds - middle))
    return reduce(sample.with_extras({"seconds": offsets}), _NestedFits(reach, cycle, harmonics))


class _NestedFits(State[Block]):
    """Sums the normal equations of e on a constant, time, and harmonics."""

    block_values = 1 << 21

    def __init__(self, reach: float, cycle: float, harmonics: int):
        self.outputs = {"trend": Output(), "seasonal": Output()}
        self.reach, self.frequencies = reach, 2 * np.pi / cycle * np.arange(1, harmonics + 1)
        self.size = 2 + 2 * harmonics
        self.products = np.triu_indices(self.size)
        self.lines = len(self.products[0]) + self.size

    def add(self, state: Array, blocks: Iterable[Block]) -> None:
        for block in blocks:
            seconds = block.extras["seconds"]
            weights = np.ones(1) if block.weights is None else block.weights
            with np.errstate(invalid="ignore"):
                weights, errors = block.only_usable(weights, block.errors() * weights, other=0.0)
            # Pairs of one time and group have the same regressors, so add them up first.
            varying = np.broadcast_shapes(
                seconds.shape, block.kept_shape, getattr(block.labels, "shape", ())
            )
            alike = tuple(axis for axis, size in enumerate(varying) if size == 1)
            sums = [
                values.sum(axis=alike, keepdims=True)
                if math.prod(varying) < values.size
                else values
                for values in (weights, errors)
            ]
            for place, (w, e, t) in replace(block, shape=varying).by_cell([*sums, seconds]):
                phases = self.frequencies[:, None] * t[0]
                x = np.vstack(
                    [np.ones(t.shape[1]), t[0] / self.reach, np.sin(phases), np.cos(phases)]
                )
                state[: -self.size, place] += (x[self.products[0]] * x[self.products[1]]) @ w.T
                state[-self.size :, place] += x @ e.T

    def finish(self, state: Array) -> Sequence[Array]:
        """Sweep out one regressor at a time; each gains what it explains beyond those before."""
        with np.errstate(all="ignore"):
            means = state / state[0]
            gram = np.zeros((self.size, self.size, means.shape[1]))
            gram[self.products] = means[: -self.size]
            right, gains = means[-self.size :], []
            for k in range(self.size):
                # A regressor that the earlier ones already span adds nothing.
                inverse = np.where(gram[k, k] > 1e-11, 1 / gram[k, k], 0)
                gains.append(right[k] ** 2 * inverse)
                for i in range(k + 1, self.size):
                    factor = gram[k, i] * inverse
                    gram[i, i:] -= factor * gram[k, i:]
                    right[i] -= factor * right[k]
        return [gains[1], np.sum(gains[2:], axis=0)]
