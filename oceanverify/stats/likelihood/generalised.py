"""The generalised likelihood of Schoups and Vrugt (2010): errors that persist, grow and lean.

x = (e - centre) / σ, with σ = σ0 + σ1 · abs(forecast), follows x = φ · x_before + √(1 - φ²) · a,
where a is skew exponential power. At the start of a series, and after a gap, x = a.
"""

import math
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import calendar_of, is_datetime, to_seconds
from oceanverify.chunks import load_coordinate
from oceanverify.engine.blocks import Block
from oceanverify.engine.passes import over_whole_cells
from oceanverify.engine.sample import Sample
from oceanverify.stats.likelihood.family import Family, Fit, Fitting

Array = np.ndarray
LONGEST_SAMPLE = 1_000_000  # pairs behind one result
MOST_RESULTS = 10_000  # each is a search of its own
FEWEST_PAIRS = 20
_GAP = 1.5  # median steps
_BEFORE = "step before"
_SHAPE = ("autocorrelation", "kurtosis", "skewness")
_NAMES = ("log_density", "scale", "centre", "scale_intercept", "scale_slope", *_SHAPE)
# ln(mean σ) in mean absolute errors, the share of mean σ that is σ1's, φ, β and ln ξ.
_BOUNDS = [(-12, 12), (0, 1 - 1e-6), (-0.999, 0.999), (-0.95, 1), (-2.5, 2.5)]
_SPACING = 1 / 128
_GRID = np.arange(-8192, 8192) * _SPACING  # wide, so that its transform is finely sampled


def _fit(fitting: Fitting) -> Fit:
    sample = fitting.sample
    sample.require_pairs("The generalised family")
    size, cells = sample.pairs_per_cell, sample.cells
    if size > LONGEST_SAMPLE or cells > MOST_RESULTS:
        raise ValueError(
            f"The generalised family needs each series whole and in order. It fits up to"
            f" {MOST_RESULTS:,} results of up to {LONGEST_SAMPLE:,} pairs each; this call has"
            f" {cells:,} of {size:,}. Select part of the data, or use the other families."
        )
    sample = sample.with_extras({_BEFORE: _steps_before(sample, fitting.along)})
    return over_whole_cells(sample, _NAMES, _with_previous, partial(_fit_rows, fitting.debias))


def _density(
    errors: Array,
    centre: Array,
    scale: Array,
    kurtosis: Array,
    skewness: Array,
    autocorrelation: Array,
) -> Array:
    """Where σ is `scale`, with the previous error unknown."""

    def at(values: Array, masses: Array) -> Array:
        return np.interp(values, _GRID, masses / _SPACING)

    return (
        _for_each_shape(at, (errors - centre) / scale, kurtosis, skewness, autocorrelation) / scale
    )


def _quantile(
    shares: Array,
    centre: Array,
    scale: Array,
    kurtosis: Array,
    skewness: Array,
    autocorrelation: Array,
) -> Array:
    """Where σ is `scale`, with the previous error unknown."""

    def at(shares: Array, masses: Array) -> Array:
        return np.interp(shares, masses.cumsum() / masses.sum(), _GRID + _SPACING / 2)

    return centre + scale * _for_each_shape(at, shares, kurtosis, skewness, autocorrelation)


GENERALISED = Family(
    "generalised",
    _fit,
    _density,
    _quantile,
    free=5,
    metrics=("log_likelihood", "log_likelihood"),
    reports=("the generalised fit and its log-likelihood",) * 2,
    reason="the errors persist, grow with the forecast or have a shape that no metric reflects",
)


def _steps_before(sample: Sample, along: Hashable | None) -> xr.Variable:
    """For each step of the series, the index of the one before; -1 at the start and after a gap."""
    pairs = sample.pairs
    if along is None:
        only = len(sample.reduced) == 1 and "time" not in pairs.axes
        along = next(iter(sample.reduced)) if only else "time"
    name = along if along in pairs.sizes else pairs.coordinate_name(along)
    dims = pairs.coords[name].dims if name in pairs.coords else (name,)
    if len(dims) != 1 or dims[0] not in sample.reduced:
        raise ValueError(
            f"The generalised family needs a series, and {along!r} does not lie along one reduced"
            f" dimension. Name one of {sorted(map(str, sample.reduced))} with along=."
        )
    places = np.arange(pairs.sizes[dims[0]], dtype=float)
    labels = load_coordinate(pairs.coords[name]) if name in pairs.coords else None
    if labels is not None and is_datetime(labels):
        places = to_seconds(labels.values, calendar_of(labels.values))
    elif labels is not None and labels.dtype.kind in "fium":
        places = labels.values.astype(float)
    order = np.argsort(places)
    steps = np.diff(places[order])
    if repeats := np.count_nonzero(steps == 0):
        raise ValueError(
            f"The generalised family needs a series, but {along!r} repeats {repeats:,} times."
            " Select one platform and depth, or name another axis with along=."
        )
    before = np.full(len(places), -1)
    if (known := steps[np.isfinite(steps)]).size:
        before[order[1:]] = np.where(steps <= _GAP * np.median(known), order[:-1], -1)
    return xr.Variable(dims, before)


def _with_previous(block: Block) -> list[Array]:
    """Each error and forecast size, then the same for the step before; NaN if there is none."""
    before = block.extras[_BEFORE]
    previous = partial(np.take, indices=before.ravel(), axis=int(np.argmax(before.shape)))
    own = [np.broadcast_to(a, block.shape) for a in (block.errors(), np.abs(block.sides()[0]))]
    linked = (before >= 0) & previous(block.usable())
    if block.labels is not None:
        labels = np.broadcast_to(block.labels, block.shape)
        linked &= labels == previous(labels)
    return [*own, *(np.where(linked, previous(values), np.nan) for values in own)]


def _fit_rows(debias: bool, *arguments: Array) -> list[Array]:
    """The arguments are tables of what `_with_previous` gives, and then of the weights."""
    *tables, weights = arguments
    weights = tables[0] < np.inf if weights is None else weights
    found = np.full((len(_NAMES), len(weights)), np.nan)
    for row in np.flatnonzero(np.count_nonzero(weights, axis=1) >= FEWEST_PAIRS):
        used = weights[row] > 0
        own = weights[row, used]
        found[:, row] = _fit_series(debias, own / own.sum(), *(t[row, used] for t in tables))
    return list(found)


def _fit_series(
    debias: bool,
    weights: Array,
    errors: Array,
    sizes: Array,
    errors_before: Array,
    sizes_before: Array,
) -> list[float] | float:
    from scipy.optimize import minimize

    bias, mean_size = (weights @ errors) * debias, (weights @ sizes) or 1.0
    if not (unit := weights @ np.abs(errors - bias)) > 0 or np.ptp(errors) == 0:
        return np.nan
    linked = np.isfinite(errors_before)
    errors, errors_before = (errors - bias) / unit, np.nan_to_num(errors_before - bias) / unit
    sizes, sizes_before = sizes / mean_size, np.nan_to_num(sizes_before / mean_size)
    linked_share = weights @ linked

    def log_density(at: Array) -> float:
        log_scale, growth, phi, beta, log_xi, centre = (*at, 0.0)[:6]
        sigma, sigma_before = (1 - growth + growth * each for each in (sizes, sizes_before))
        x, kept = (errors - centre) / sigma, math.sqrt(1 - phi**2)
        fresh = np.where(linked, (x - phi * (errors_before - centre) / sigma_before) / kept, x)
        each = skew_power_log_density(fresh * math.exp(-log_scale), beta, math.exp(log_xi))
        return weights @ (each - np.log(sigma)) - log_scale - linked_share * math.log(kept)

    square = weights @ errors**2
    persistence = np.clip(weights @ (errors * errors_before) / square, -0.99, 0.99)
    normal_and_laplace = [(math.log(square) / 2, 0.0), (math.log(2) / 2, 1.0)]
    starts = [
        np.array([log_scale, growth, phi, beta, 0.0] + [0.0] * debias)
        for log_scale, beta in normal_and_laplace
        for growth in (0.0, 0.5)
        for phi in (0.0, persistence)
    ]
    best = minimize(
        lambda at: math.asinh(-log_density(at)),  # tames trial steps into steep, light tails
        max(starts, key=log_density),
        method="SLSQP",
        bounds=_BOUNDS + [(None, None)] * debias,
        options={"ftol": 1e-11, "maxiter": 500},
    ).x
    log_scale, growth, phi, beta, log_xi, centre = (*best, 0.0)[:6]
    if math.exp(log_scale) * (1 - growth + growth * sizes.min()) < 1e-5:
        return np.nan  # σ has shrunk onto exact zeros, where the likelihood has no maximum
    scale = unit * math.exp(log_scale)
    sigmas = scale * (1 - growth), scale * growth / mean_size
    height = log_density(best) - math.log(unit)
    return [height, scale, bias + unit * centre, *sigmas, phi, beta, math.exp(log_xi)]


def skew_power_log_density(values: Array, kurtosis: float, skewness: float) -> Array:
    """Of mean 0 and variance 1. In Schoups and Vrugt, `kurtosis` is β and `skewness` is ξ."""
    shape, xi = 1 + kurtosis, skewness
    log_a, log_b = math.lgamma(1.5 * shape), math.lgamma(shape / 2)
    size = math.exp(math.lgamma(shape) - (log_a + log_b) / 2)
    spread = math.sqrt((1 - size**2) * (xi**2 + xi**-2) + 2 * size**2 - 1)
    z = size * (xi - 1 / xi) + spread * values
    reach = np.maximum(z / xi, -z * xi) * math.exp((log_a - log_b) / 2)
    peak = math.log(2 * spread / (xi + 1 / xi) / shape) + log_a / 2 - 1.5 * log_b
    return peak - reach ** (2 / shape)


def _stationary(kurtosis: float, skewness: float, autocorrelation: float) -> Array:
    """The probability near each point of the grid, for a long AR(1) of variance 1.

    Its characteristic function is a product over past innovations, doubled in length at each turn.
    """
    masses = np.exp(skew_power_log_density(_GRID, kurtosis, skewness))
    transform = np.fft.rfft(np.fft.ifftshift(masses / masses.sum()))
    index = np.arange(len(transform))
    product = np.interp(index * math.sqrt(1 - autocorrelation**2), index, transform)
    memory = autocorrelation
    while abs(memory) > 1e-3:
        earlier = np.interp(index * abs(memory), index, product)
        product *= earlier if memory > 0 else earlier.conj()
        memory *= memory
    return np.maximum(np.fft.fftshift(np.fft.irfft(product)), 0)


def _for_each_shape(function: Callable[[Array, Array], Array], at: Array, *shape: Array) -> Array:
    """`function(at, masses)`, with the masses worked out once for each set of parameters."""
    at, *parameters = np.broadcast_arrays(at, *shape)
    table = np.nan_to_num(np.reshape(parameters, (len(shape), -1)), nan=np.inf, posinf=np.inf)
    shapes, which = np.unique(table, axis=1, return_inverse=True)
    found = np.full(at.size, np.nan)
    for i in np.flatnonzero(np.isfinite(shapes).all(axis=0)):
        here = which.ravel() == i
        found[here] = function(at.flat[np.flatnonzero(here)], _stationary(*shapes[:, i]))
    return found.reshape(at.shape)
