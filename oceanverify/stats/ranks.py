"""Exact quantiles and rank statistics.

Unweighted quantiles interpolate linearly, as NumPy's do (Hyndman and Fan 1996, type 7).
A weighted quantile is the value at which the cumulative weight passes q, or the mean of two values
where it falls exactly between them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from oceanverify.engine.blocks import Block
from oceanverify.engine.passes import over_whole_cells, reduce
from oceanverify.engine.sample import Cells, Sample
from oceanverify.engine.states import Output, State
from oceanverify.stats.table import NONE, metric

Array = np.ndarray
Values = Callable[[Block], Array]
LARGEST_SORTED = 1 << 21  # pairs in a cell; larger samples are narrowed down by histograms
GAUSSIAN_SIGMA_PER_MAD = 1.4826
_TIE = 1e-11  # of the total weight


@metric("Error quantile", takes="sample", limits=(-np.inf, np.inf))
def error_quantile(sample: Sample, q: float) -> Cells:
    """The exact quantile `q`, from 0 to 1, of e."""
    return quantiles(sample, [q])[0]


@metric("Absolute error quantile", takes="sample")
def abs_error_quantile(sample: Sample, q: float) -> Cells:
    """The exact quantile `q`, from 0 to 1, of abs(e)."""
    return quantiles(sample, [q], _size_of_error)[0]


@metric("Median absolute error", takes="sample")
def median_absolute_error(sample: Sample) -> Cells:
    """The exact median of abs(e)."""
    return abs_error_quantile(sample, 0.5)


@metric("Scaled median absolute deviation", takes="sample")
def mad(sample: Sample) -> Cells:
    """1.4826 · median abs(e - median e): an estimate of σ that ignores outliers (Hampel 1974)."""
    return deviation_about(sample, error_quantile(sample, 0.5))


def deviation_about(sample: Sample, median: Cells) -> Cells:
    centred = sample.given({"median": median})
    deviation = quantiles(centred, [0.5], _size_about_median)
    return GAUSSIAN_SIGMA_PER_MAD * deviation[0]


@metric("Spearman correlation", NONE, 1.0, takes="sample", limits=(-1, 1))
def spearman(sample: Sample) -> Cells:
    """The correlation of the ranks of f and o (Spearman 1904). Ties share their mean rank."""
    sample.require_pairs("spearman")
    sample.refuse_directions("spearman")
    return over_whole_cells(sample, ["spearman"], Block.sides, _spearman)["spearman"]


def _size_of_error(block: Block) -> Array:
    return np.abs(errors := block.errors(), out=errors)


def _size_about_median(block: Block) -> Array:
    return np.asarray(np.abs(block.errors() - block.extras["median"]))


def quantiles(
    sample: Sample, levels: Sequence[float], values: Values = Block.errors
) -> list[Cells]:
    """Quantiles of some value of each pair, in bounded memory."""
    sample.require_pairs("A median or quantile", sides=False)
    if wrong := [q for q in levels if not 0 <= q <= 1]:
        raise ValueError(f"A quantile lies between 0 and 1, unlike {wrong[0]}.")
    cells, size = sample.cells, sample.pairs_per_cell
    if size > LARGEST_SORTED or (sample.is_lazy and cells <= 1024 and size * cells > 1 << 26):
        return _by_digits(sample, levels, values, 16 if cells <= 16 else 8 if cells <= 8192 else 4)
    names = [f"quantile {i}" for i in range(len(levels))]
    found = over_whole_cells(sample, names, lambda b: [values(b)], partial(_by_sorting, levels))
    return list(found.values())


def _targets(q: float, total: Array, weighted: bool) -> tuple[Array, Array, Array]:
    """The cumulative weights that the lower and upper value must exceed, and the upper's share."""
    if weighted:
        low, high = (total * np.clip(q + nudge, 0, 1 - _TIE) for nudge in (-_TIE, _TIE))
        return low, high, np.full(np.shape(total), 0.5)
    position = q * np.maximum(total - 1, 0)
    return np.floor(position), np.ceil(position), position % 1


def _by_sorting(levels: Sequence[float], values: Array, weights: Array | None) -> list[Array]:
    rows = np.arange(len(values))
    if weights is None:
        values = sorted_rows(values)
        total = (values < np.inf).sum(axis=1, dtype=np.int32)
    else:
        values, cumulative = sorted_with_weights(values, weights)
        total = cumulative[:, -1]
    found = []
    for q in levels:
        *targets, share = _targets(q, total, weights is not None)
        if weights is not None:
            targets = [(cumulative <= t[:, None]).sum(axis=1) for t in targets]
        low, high = (
            values[rows, np.minimum(t, values.shape[1] - 1).astype(np.intp)] for t in targets
        )
        found.append(np.where(total > 0, low + share * (high - low), np.nan))
    return found


def sorted_rows(values: Array) -> Array:
    """Sorted in place where that is possible."""
    values = np.require(values, requirements=["C", "W"])
    values.sort(axis=1)
    return values


def sorted_with_weights(values: Array, weights: Array) -> tuple[Array, Array]:
    """Each row sorted, with its cumulative weights."""
    order = np.argsort(values, axis=1)
    values, weights = (np.take_along_axis(each, order, 1) for each in (values, weights))
    return values, weights.cumsum(axis=1)


def _by_digits(sample: Sample, levels: Sequence[float], values: Values, bits: int) -> list[Cells]:
    """Each pass fixes more leading bits of the wanted values, from a histogram of the next ones."""
    known: dict[str, Cells] = {}
    for done in range(0, 64, bits):
        step = _Digits(levels, values, done, bits, sample.weighting is not None)
        known = reduce(sample.given(known) if known else sample, step)
    return [known[f"quantile {i}"] for i in range(len(levels))]


class _Digits(State[Block]):
    """One pass of radix selection, for the lower and the upper neighbour of each quantile.

    For each value sought, the state has the weight below its known bits, that of each next digit
    and that above; then the known bits, as two halves that float64 holds exactly. Where those are
    the same as the previous value's, so are the weights, which are counted only there.
    """

    block_values = 1 << 19

    def __init__(
        self, levels: Sequence[float], values: Values, done: int, bits: int, weighted: bool
    ):
        self.levels, self.values, self.weighted = levels, values, weighted
        self.done, self.bits = done, bits
        self.shape = 2 * len(levels), (1 << bits) + 4
        self.lines = math.prod(self.shape)
        self.halves = [f"{half} bits {i}" for i in range(self.shape[0]) for half in ("high", "low")]
        names = [f"quantile {i}" for i in range(len(levels))] if done + bits == 64 else self.halves
        self.outputs = dict.fromkeys(names, Output())

    def add(self, state: Array, blocks: Iterable[Block]) -> None:
        from oceanverify.stats.kernels import count_digits  # loads Numba

        each = np.split(state, self.shape[0])
        for block in blocks:
            places = block.cells()
            for i, name in enumerate(self.halves if self.done else ()):
                here, known = np.broadcast_arrays(places, block.extras[name])
                each[i // 2][i % 2 - 2, here[here >= 0]] = known[here >= 0]
            with np.errstate(all="ignore"):
                values = block.flat(self.values(block).astype(float, copy=False))
            arrays = values, block.flat(block.usable()), *block.flat_weights_and_cells()
            for i, rows in enumerate(each):
                if i == 0 or not np.array_equal(rows[-2:], each[i - 1][-2:]):
                    lowest = _key_of(rows) >> np.uint64(64 - self.done - self.bits)
                    count_digits(rows, lowest, *arrays, self.done, self.bits)

    def merge(self, into: Array, other: Array, cells: Array | None = None) -> None:
        """The weights add up. Each state that has the known bits has the same ones."""
        own = slice(None) if cells is None else cells
        known, other_known = (state.reshape(*self.shape, -1)[:, -2:] for state in (into, other))
        merged = np.maximum(known[..., own], other_known)
        super().merge(into, other, cells)
        known[..., own] = merged

    def finish(self, state: Array) -> Sequence[Array]:
        keys, shares = [], []
        each = state.reshape(*self.shape, -1)
        rows = each[0]
        for i, own in enumerate(each):
            rows = np.where((own[-2:] == rows[-2:]).all(axis=0), rows, own)
            cumulative = rows[:-2].cumsum(axis=0)
            *targets, share = _targets(self.levels[i // 2], cumulative[-1], self.weighted)
            # Rounding in the sums must not lead to a digit that nothing has.
            occupied = rows[1:-3] > 0
            first, last = occupied.argmax(axis=0), len(occupied) - 1 - occupied[::-1].argmax(axis=0)
            digit = np.clip((cumulative[1:-1] <= targets[i % 2]).sum(axis=0), first, last)
            keys.append(_key_of(rows) | digit.astype(np.uint64) << 64 - self.done - self.bits)
            shares.append(np.where(cumulative[-1] > 0, share, np.nan))
        if self.done + self.bits < 64:
            return [half.astype(float) for key in keys for half in (key >> 32, key & 0xFFFFFFFF)]
        found = [np.where(key >> 63, key ^ 1 << 63, ~key).view(np.float64) for key in keys]
        with np.errstate(invalid="ignore"):
            return [
                a + s * (b - a)
                for a, b, s in zip(found[::2], found[1::2], shares[::2], strict=True)
            ]


def _key_of(rows: Array) -> Array:
    """The known bits of a value that is sought, from the two halves in its state."""
    high, low = rows[-2:].astype(np.uint64)
    return np.asarray(high << 32 | low)


def _spearman(forecast: Array, observation: Array, weights: Array | None) -> list[Array]:
    if weights is None:
        weights = (forecast < np.inf).astype(np.float64)
    else:  # a pair with no weight takes no rank
        forecast, observation = (np.where(weights > 0, s, np.inf) for s in (forecast, observation))
    total = weights.sum(axis=1, keepdims=True)
    first, second = (_mean_ranks(side) for side in (forecast, observation))
    first, second = (r - (weights * r).sum(axis=1, keepdims=True) / total for r in (first, second))
    xy, xx, yy = (
        np.einsum("ij,ij,ij->i", weights, a, b)
        for a, b in ((first, second), (first, first), (second, second))
    )
    varies = np.minimum(xx, yy) > 1e-18 * total[:, 0]
    return [np.where(varies, np.clip(xy / np.sqrt(xx * yy), -1, 1), np.nan)]


def _mean_ranks(values: Array) -> Array:
    from oceanverify.stats.kernels import share_ranks  # loads Numba

    values = np.require(values, np.float64, ["C", "W"])
    ranks = np.empty(values.shape)
    share_ranks(values, np.argsort(values, axis=1), ranks)
    return ranks
