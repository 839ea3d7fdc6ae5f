"""Two ways from batches to a standard error and its degrees of freedom."""

import functools
from collections.abc import Iterator

import numpy as np

from oceanverify.stats.uncertainty.batches import Batches
from oceanverify.stats.uncertainty.spectrum import log_prior, standard_error
from oceanverify.stats.uncertainty.statistic import Statistic

Array = np.ndarray
FEWEST_STEPS = 10
RESAMPLES = 1000
BLOCKS = 6  # in a resample, on average


def contrast(values: Array, baseline: int | None) -> Array:
    """What is reported of values whose last axes are (model, cell): themselves, or differences."""
    return values if baseline is None else values - values[..., baseline, None, :]


def _by_count(batches: Batches) -> Iterator[tuple[int, Array]]:
    """The cells that have each number of batches, if that is enough."""
    for count in np.flatnonzero(np.bincount(batches.count)[FEWEST_STEPS:]) + FEWEST_STEPS:
        yield int(count), np.flatnonzero(batches.count == count)


def analytic(
    statistic: Statistic, batches: Batches, baseline: int | None, evenness: Array
) -> Array:
    """Linearise the metric, so that its error is a sum with one term for each batch."""
    terms = np.einsum("rbmc,rmc->bmc", batches.pull, statistic.gradient(batches.total))
    # A heavy batch draws the total towards itself, which hides part of its departure.
    terms = contrast(terms * ((1 - 1 / batches.count) / (1 - batches.share)), baseline)
    found = np.full((2, *evenness.shape), np.nan)
    for count, cells in _by_count(batches):
        columns = terms[:count, :, cells].reshape(count, -1)
        prior: Array | float = 0.0  # a difference is not skewed, and needs no guide
        if baseline is None:
            prior = log_prior(batches.pull[0][:count, :, cells].reshape(count, -1))
        each = standard_error(columns, evenness[:, cells].ravel(), prior)
        found[..., cells] = np.reshape(each, (2, -1, len(cells)))
    return found


@functools.lru_cache(maxsize=64)
def _resamples(seed: int, count: int) -> tuple[Array, float, float]:
    """How often each stationary resample draws each batch.

    Also the share of the true variance that these resamples show for independent batches, and
    the degrees of freedom of that variance.
    """
    random = np.random.default_rng([seed, count])
    position = np.arange(count)
    is_start = random.random((RESAMPLES, count)) < BLOCKS / count
    start = np.maximum.accumulate(is_start * position, axis=1)
    origin = np.take_along_axis(random.integers(count, size=start.shape), start, axis=1)
    draws = np.zeros(start.shape)
    np.add.at(draws, (np.arange(RESAMPLES)[:, None], (origin + position - start) % count), 1)
    covariance = np.cov(draws.T)
    return draws, covariance.trace() / count, covariance.trace() ** 2 / (covariance**2).sum()


def bootstrap(
    seed: int, statistic: Statistic, batches: Batches, baseline: int | None, evenness: Array
) -> Array:
    """Score stationary resamples of the batches. All cells of one length share their draws."""
    found, first = np.full((2, *evenness.shape), np.nan), statistic.first_mean
    for count, alike in _by_count(batches):
        draws, shown, freedom = _resamples(seed, count)
        for cells in np.array_split(alike, -(-len(alike) // 64)):
            total = batches.total[..., cells]
            weight = np.tensordot(draws, batches.share[:count, :, cells], 1)
            shifts = np.tensordot(draws, batches.pull[:, :count, :, cells], (1, 1)).swapaxes(0, 1)
            shifts /= weight
            shifts[1::2] -= shifts[::2] ** 2
            moments = total[first:, None] + shifts
            moments[1::2] = np.maximum(moments[1::2], 0)
            values = statistic.value([*total[:first], *moments], total)
            values = contrast(np.broadcast_to(values, weight.shape), baseline)
            found[0][:, cells] = (values - values[0]).std(axis=0, ddof=1) / np.sqrt(shown)
            found[1][:, cells] = freedom * evenness[:, cells]
    return found
