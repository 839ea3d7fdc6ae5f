"""Two ways from a series in batches to a standard error and its degrees of freedom.

Both allow for persistence with first-order autoregressive *shapes*, one for each of a range of
correlations. The constants marked as tuned were set by simulation, and benchmarks/calibration.py
checks them on other draws.
"""

import functools
from collections.abc import Iterator

import numpy as np

from oceanverify.stats.uncertainty.batches import Batches, SmoothMetric

Array = np.ndarray
FEWEST_STEPS = 10
RESAMPLES = 1000
BLOCKS = 6  # in a resample, on average
_CORRELATIONS = np.linspace(-0.3, 0.9, 13)[:, None]  # of neighbouring terms, one for each shape
_MOST_NOISE = 0.5  # the share of a variance that may be put down to its mean
_LEAN_TO_INDEPENDENCE, _LEAN_TO_THE_ERRORS = 1.5, 18.0  # tuned; see `_log_prior`
_WEIGHT_OF_DISAGREEMENT = 0.3  # tuned; see `_from_spectrum`
# Where errors persist by r, their squares do by about r². A calm record hides some of that, so the
# bootstrap takes this lower, tuned power of r.
_POWER_OF_PERSISTENCE = 1.2


def contrast(values: Array, baseline: int | None) -> Array:
    """What is reported of values whose last axes are (model, cell): themselves, or differences."""
    return values if baseline is None else values - values[..., baseline, None, :]


def _by_count(batches: Batches) -> Iterator[tuple[int, Array]]:
    """The cells that have each number of batches, if that is enough."""
    for count in np.flatnonzero(np.bincount(batches.count)[FEWEST_STEPS:]) + FEWEST_STEPS:
        yield int(count), np.flatnonzero(batches.count == count)


def _linearised(smooth: SmoothMetric, batches: Batches, baseline: int | None) -> Array:
    """The error of the estimate, as a sum with one term for each batch."""
    terms = np.einsum("rbmc,rmc->bmc", batches.pull, smooth.gradient(batches.total))
    # A heavy batch draws the total towards itself, which hides part of its departure.
    return contrast(terms * ((1 - 1 / batches.count) / (1 - batches.share)), baseline)


def _columns(series: Array, count: int, cells: Array) -> Array:
    return series[:count].take(cells, axis=2).reshape(count, -1)


def _covariances(count: int) -> Array:
    """The covariance matrix of `count` terms under each shape."""
    position = np.arange(count)
    return np.asarray(_CORRELATIONS[..., None] ** np.abs(position[:, None] - position))


def _persistence(terms: Array, count: Array | None = None) -> Array:
    """Each centred column's lag-1 autocorrelation, corrected for its bias, from 0 to 0.95.

    Columns may end in zeros, after `count` terms.
    """
    lag_one = np.einsum("ij,ij->j", terms[1:], terms[:-1]) / np.einsum("ij,ij->j", terms, terms)
    corrected = lag_one + (1 + 4 * lag_one) / (len(terms) if count is None else count)
    return np.asarray(np.fmin(np.fmax(corrected, 0), 0.95))


def bias_of_estimate(smooth: SmoothMetric, batches: Batches) -> Array:
    """How far a metric falls from its true value on average, because its means are estimates.

    A variance about an estimated mean is too low by the variance of that mean, which on a short,
    persistent record is a large part of it. So each mean is moved by its standard error, both
    ways, and its variance lowered to match; RMSE, for one, does not change.
    """
    first, last = smooth.totals, smooth.totals + 2 * len(smooth.contents.series)
    pulls = batches.pull[: last - first : 2].swapaxes(0, 1)
    terms = pulls.reshape(len(pulls), -1)
    count = np.broadcast_to(batches.count, pulls.shape[1:]).ravel()
    memory = _persistence(terms, count)
    independent = np.maximum(count * (1 - memory) / (1 + memory), 2)  # as for an AR(1) series
    noise = np.einsum("ij,ij->j", terms, terms) * count / (independent - 1)
    noise = noise.reshape(pulls.shape[1:])
    noise = np.minimum(noise, _MOST_NOISE * batches.total[first + 1 : last : 2])
    moved = np.stack([batches.total, batches.total], axis=1)
    moved[first:last:2] += np.sqrt(noise)[:, None] * np.reshape([1, -1], (2, 1, 1))
    moved[first + 1 : last : 2] -= noise[:, None]
    values = np.broadcast_to(smooth.value(moved, batches.total), moved.shape[1:])
    return np.nan_to_num(values.mean(axis=0) - smooth.value(batches.total, batches.total))


def analytic(
    smooth: SmoothMetric, batches: Batches, baseline: int | None, evenness: Array
) -> Array:
    """Linearise the metric, and fit the spectrum of its terms."""
    terms, found = _linearised(smooth, batches, baseline), np.full((2, *evenness.shape), np.nan)
    for count, cells in _by_count(batches):
        prior: Array | float = 0.0  # a difference is not skewed, so no shape is favoured
        if baseline is None:
            prior = _log_prior(_columns(batches.pull[0], count, cells))
        own = _columns(terms, count, cells), evenness[:, cells].ravel()
        found[..., cells] = np.reshape(_from_spectrum(*own, prior), (2, -1, len(cells)))
    return found


@functools.cache
def _shapes(count: int) -> tuple[Array, Array, Array]:
    """The cosines; for each shape, the sum's variance over each transform's, and its log norm."""
    position = np.arange(count)
    cosines = np.cos(np.outer(np.pi * position / count, position + 0.5))
    cosines[1:] *= np.sqrt(2)
    variances = (cosines @ _covariances(count) * cosines).sum(axis=2)
    ratios = variances[:, :1] / variances[:, 1:]
    return cosines[1:], ratios, np.log(ratios).sum(axis=1, keepdims=True) / 2


def _log_prior(errors: Array) -> Array:
    """How likely each shape is for a score's terms, given the centred errors themselves.

    A calm spell lowers both the squared errors and their apparent persistence, which would give
    the narrowest intervals to the worst estimates. The errors show their persistence r more
    surely, and their squares then have about r².
    """
    shortfall = np.maximum(_persistence(errors) ** 2 - np.maximum(_CORRELATIONS, 0), 0)
    return np.asarray(
        -_LEAN_TO_THE_ERRORS * shortfall - _LEAN_TO_INDEPENDENCE * np.abs(_CORRELATIONS)
    )


def _from_spectrum(terms: Array, evenness: Array, prior: Array | float) -> tuple[Array, Array]:
    """For the sum of each column of centred terms: its standard error and degrees of freedom.

    The cosine transforms of a series are nearly independent, each with the variance of the spectrum
    at its frequency, and the sum has the variance at zero. A short record cannot tell how steeply
    the spectrum rises towards zero. So the shapes are weighed by how well they fit, and their
    disagreement lowers the degrees of freedom.

    `evenness` is the share of the terms that count, which is below 1 if their weights differ.
    """
    cosines, ratios, norms = _shapes(len(terms))
    levels = np.log(ratios @ (cosines @ terms) ** 2 / len(cosines))
    fits = (norms - len(cosines) / 2 * levels) * evenness + prior
    weights = np.exp(fits - fits.max(axis=0))
    weights /= weights.sum(axis=0)
    level = (weights * levels).sum(axis=0)
    disagreement = np.fmax((weights * (levels - level) ** 2).sum(axis=0), 0)
    error = np.where(levels[0] == -np.inf, 0, np.exp(level / 2))
    return error, 1 / (1 / (len(cosines) * evenness) + _WEIGHT_OF_DISAGREEMENT * disagreement)


@functools.lru_cache(maxsize=64)
def _resamples(seed: int, count: int) -> tuple[Array, Array, Array]:
    """How often each stationary resample draws each batch.

    Cutting a series into blocks loses part of its variance. So this also gives, for each degree of
    persistence, the share that these resamples show, and its degrees of freedom.
    """
    random = np.random.default_rng([seed, count])
    position = np.arange(count)
    is_start = random.random((RESAMPLES, count)) < BLOCKS / count
    start = np.maximum.accumulate(is_start * position, axis=1)
    origin = np.take_along_axis(random.integers(count, size=start.shape), start, axis=1)
    draws = np.zeros(start.shape)
    np.add.at(draws, (np.arange(RESAMPLES)[:, None], (origin + position - start) % count), 1)
    true = _covariances(count)
    seen = np.cov(draws.T) @ true
    mean, square = np.einsum("sii->s", seen), np.einsum("sij,sji->s", seen, seen)
    return draws, mean / true.sum(axis=(1, 2)), mean**2 / square


def _resampled(smooth: SmoothMetric, batches: Batches, cells: Array, draws: Array) -> Array:
    """The metric for each resample, model and cell."""
    total, first, count = batches.total[..., cells], smooth.totals, draws.shape[1]
    weight = np.tensordot(draws, batches.share[:count, :, cells], 1)
    shifts = np.tensordot(draws, batches.pull[:, :count, :, cells], (1, 1)).swapaxes(0, 1) / weight
    shifts[1::2] -= shifts[::2] ** 2
    moments = total[first:, None] + shifts
    moments[1::2] = np.maximum(moments[1::2], 0)
    return np.broadcast_to(smooth.value([*total[:first], *moments], total), weight.shape)


def bootstrap(
    seed: int, smooth: SmoothMetric, batches: Batches, baseline: int | None, evenness: Array
) -> Array:
    """Score stationary resamples of the batches (Politis and Romano 1994).

    All cells of one length share their draws.
    """
    terms, found = _linearised(smooth, batches, baseline), np.full((2, *evenness.shape), np.nan)
    for count, alike in _by_count(batches):
        draws, *tables = _resamples(seed, count)
        for cells in np.array_split(alike, -(-len(alike) // 64)):
            values = contrast(_resampled(smooth, batches, cells, draws), baseline)
            memory = _persistence(_columns(terms, count, cells)).reshape(-1, len(cells))
            if baseline is None:  # see `_log_prior`
                errors = _persistence(_columns(batches.pull[0], count, cells))
                memory = np.maximum(memory, errors.reshape(memory.shape) ** _POWER_OF_PERSISTENCE)
            shown, freedom = (np.interp(memory, _CORRELATIONS[:, 0], t) for t in tables)
            found[0][:, cells] = (values - values[0]).std(axis=0, ddof=1) / np.sqrt(shown)
            found[1][:, cells] = freedom * evenness[:, cells]
    return found
