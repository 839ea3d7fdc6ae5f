"""The fused pass from pairs to moments.

Operands arrive as flat memory with a table of rows: where each row starts in each operand, and in
the output. Along a row each operand has one step, which is 0 where it is broadcast. So any layout
and any choice of dimensions reach the same loops, and nothing is expanded.

Each cell sums its values minus a shift that follows the running mean, which keeps one pass stable.
"""

from typing import Any

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, prefetch, step, summing_step

# Columns of the table of rows.
FORECAST, OBSERVATION, GATE, SECOND_GATE, WEIGHTS, LABELS, CELL = range(7)
# Rows of the running sums. `settle` turns each shift into a mean and each square into a variance.
N, SHIFT, SQUARE, ABS_SHIFT, ABS_SQUARE, SUM, ABS_SUM, WEIGHT, SQUARED_WEIGHT, PEAK = range(10)

TILE = 512  # values staged at a time: a few rows of them stay in cache
DEPTH = 4  # rows folded into each update of the sums
AHEAD = 2  # tiles between a prefetch and its use
RECENTRE_EVERY = 128  # values

# A tile is one flat array: the sums, then the staged values, then their weights. Fixed offsets
# prove to the compiler that these do not overlap; the padding keeps them in different cache sets.
PITCH = TILE + 24
_VALUES = (PEAK + 1) * PITCH
_WEIGHTS = _VALUES + DEPTH * PITCH
TILE_SPACE = _WEIGHTS + DEPTH * PITCH

_LARGEST = np.float32(LARGEST_VALUE)  # so that float32 data are tested at twice the width

Array = np.ndarray


@step
def _close_gate(keep: Array, gate: Array, start: int, stride: int, lowest: int, span: Any) -> Any:
    """Clear `keep` where the gate's byte is outside a range. Returns whether any is left."""
    span = np.uint8(span)
    if stride == 0:
        return np.uint8(gate[start] - lowest) <= span
    left: Any = np.uint8(0)
    if stride == 1:
        row = gate[start:]
        for i in range(keep.size):
            keep[i] &= np.uint8(row[i] - lowest) <= span
            left = np.uint8(left | keep[i])
    else:
        for i in range(keep.size):
            keep[i] &= np.uint8(gate[uint64(start + i * stride)] - lowest) <= span
            left = np.uint8(left | keep[i])
    return left != 0


@step
def _value(forecast: float, observation: float, kept: int, mix: Any) -> Any:
    usable = (kept != 0) & (abs(forecast) < _LARGEST) & (abs(observation) < _LARGEST)
    value = mix[0] * np.float64(forecast) + mix[1] * np.float64(observation)
    return value if usable else np.nan


@step
def _stage(x: Array, keep: Array, source: Any, row: Array, first: int) -> bool:
    """Fill `x` with a row's values, NaN where unusable. False, with `x` stale, if all are."""
    forecast, observation, gate, second_gate, steps, limits, mix = source
    keep = keep[: x.size]
    for i in range(x.size):
        keep[i] = 1
    for g in range(2):
        stride = steps[GATE + g]
        start = row[GATE + g] + first * stride
        if not _close_gate(
            keep, second_gate if g else gate, start, stride, limits[g, 0], limits[g, 1]
        ):
            return False
    f_step, o_step = steps[FORECAST], steps[OBSERVATION]
    f_start, o_start = row[FORECAST] + first * f_step, row[OBSERVATION] + first * o_step
    f, o = forecast[f_start:], observation[o_start:]
    if f_step == 1 and o_step == 1:
        for i in range(x.size):
            x[i] = _value(f[i], o[i], keep[i], mix)
    elif f_step == 1 and o_step == 0:
        for i in range(x.size):
            x[i] = _value(f[i], o[0], keep[i], mix)
    else:
        for i in range(x.size):
            at_f, at_o = uint64(f_start + i * f_step), uint64(o_start + i * o_step)
            x[i] = _value(forecast[at_f], observation[at_o], keep[i], mix)
    return True


@step
def _fetch_ahead(source: Any, row: Array, first: int) -> None:
    """Start loading a tile that comes later, so that memory works while the sums do."""
    forecast, observation, gate, _, steps, _, _ = source
    if steps[FORECAST] == 1:
        for i in range(0, TILE, 64 // forecast.itemsize):
            prefetch(forecast, row[FORECAST] + first + i)
    if steps[OBSERVATION] == 1:
        for i in range(0, TILE, 64 // observation.itemsize):
            prefetch(observation, row[OBSERVATION] + first + i)
    if steps[GATE] == 1:
        for i in range(0, TILE, 64):
            prefetch(gate, row[GATE] + first + i)


@step
def _copy(into: Array, source: Array, start: int, stride: int) -> None:
    row = source[start:]
    if stride == 1:
        for i in range(into.size):
            into[i] = row[i]
    elif stride == 0:
        for i in range(into.size):
            into[i] = row[0]
    else:
        for i in range(into.size):
            into[i] = source[uint64(start + i * stride)]


@summing_step
def _added(sums: Any, x: float, weight: float, shift: float, abs_shift: float) -> Any:
    """The sums with one more value."""
    n, total, squared, plain, square, abs_plain, abs_square = sums
    usable = (x == x) & (weight < LARGEST_VALUE)
    w = weight if weight < LARGEST_VALUE else 0.0
    d = x - shift if usable else 0.0
    a = abs(x) - abs_shift if usable else 0.0
    return (
        n + (1.0 if usable else 0.0),
        total + (w if usable else 0.0),
        squared + (w * w if usable else 0.0),
        plain + w * d,
        square + w * d * d,
        abs_plain + w * a,
        abs_square + w * a * a,
    )


@step
def _store(sums: Array, cell: int, pitch: int, new: Any, weights: Any) -> None:
    sums[N * pitch + cell] += new[0]
    if weights is not None:
        sums[WEIGHT * pitch + cell] += new[1]
        sums[SQUARED_WEIGHT * pitch + cell] += new[2]
    sums[SUM * pitch + cell] += new[3]
    sums[SQUARE * pitch + cell] += new[4]
    sums[ABS_SUM * pitch + cell] += new[5]
    sums[ABS_SQUARE * pitch + cell] += new[6]


@step
def _can_shift(x: float, weight: float) -> bool:
    return (x == x) & (weight > 0) & (weight < LARGEST_VALUE)


@step
def _recentre(cell: Array, weights: Any) -> None:
    """Move one cell's shifts to its means."""
    weight = cell[N if weights is None else WEIGHT]
    if weight > 0:
        for shift, plain, square in ((SHIFT, SUM, SQUARE), (ABS_SHIFT, ABS_SUM, ABS_SQUARE)):
            moved = (cell[shift] + cell[plain] / weight) - cell[shift]
            cell[square] += moved * (moved * weight - 2 * cell[plain])
            cell[plain] -= moved * weight
            cell[shift] += moved


@summing_step
def _add_across(tile: Array, size: int, weights: Any) -> None:
    """Add the DEPTH staged rows of a tile to its sums, one column to each cell."""
    for i in range(min(size, TILE)):  # the bound shows that rows cannot run into each other
        first = 0.0
        for k in range(DEPTH):
            x = tile[_VALUES + k * PITCH + i]
            w = 1.0 if weights is None else tile[_WEIGHTS + k * PITCH + i]
            first = x if _can_shift(x, w) else first
        empty = tile[(N if weights is None else WEIGHT) * PITCH + i] == 0
        shift, abs_shift = tile[SHIFT * PITCH + i], tile[ABS_SHIFT * PITCH + i]
        shift, abs_shift = (first, abs(first)) if empty else (shift, abs_shift)
        new = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for k in range(DEPTH):
            w = 1.0 if weights is None else tile[_WEIGHTS + k * PITCH + i]
            new = _added(new, tile[_VALUES + k * PITCH + i], w, shift, abs_shift)
        tile[SHIFT * PITCH + i], tile[ABS_SHIFT * PITCH + i] = shift, abs_shift
        _store(tile, i, PITCH, new, weights)


@summing_step
def _add_along(cell: Array, x: Array, w: Array, weights: Any) -> None:
    """Add staged values to one cell."""
    if cell[N if weights is None else WEIGHT] == 0:
        for i in range(x.size):
            if _can_shift(x[i], 1.0 if weights is None else w[i]):
                cell[SHIFT], cell[ABS_SHIFT] = x[i], abs(x[i])
                break
    shift, abs_shift = cell[SHIFT], cell[ABS_SHIFT]
    new = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(x.size):
        new = _added(new, x[i], 1.0 if weights is None else w[i], shift, abs_shift)
    before = int(cell[N])
    _store(cell, 0, 1, new, weights)
    if before % RECENTRE_EVERY + new[0] >= RECENTRE_EVERY:
        _recentre(cell, weights)


@step
def _raise_peaks(peaks: Array, stride: int, x: Array, w: Array, weights: Any) -> None:
    for i in range(x.size):
        if _can_shift(x[i], 1.0 if weights is None else w[i]):
            peaks[i * stride] = max(peaks[i * stride], abs(x[i]))


@kernel
def fold_across(
    sums: Array,
    forecast: Array,
    observation: Array,
    gate: Array,
    second_gate: Array,
    weights: Any,
    rows: Array,
    steps: Array,
    limits: Array,
    mix: tuple[float, float],
    length: int,
    peaks: bool,
    tile: Array,
    keep: Array,
) -> None:
    """Fold rows that run along kept dimensions. Rows of the same cells must be adjacent."""
    source = (forecast, observation, gate, second_gate, steps, limits, mix)
    used = PEAK + 1 if peaks else WEIGHT if weights is None else PEAK
    top = 0
    while top < len(rows):
        cells, bottom = rows[top, CELL], top
        while bottom < len(rows) and rows[bottom, CELL] == cells:
            bottom += 1
        for first in range(0, length, TILE):
            size, cell, staged = min(TILE, length - first), cells + first, 0
            for k in range(used):
                _copy(tile[k * PITCH :][:size], sums[k], cell, 1)
            for r in range(top, bottom):
                x = tile[_VALUES + staged * PITCH :][:size]
                w = tile[_WEIGHTS + staged * PITCH :][:size]
                if size == TILE:
                    _fetch_ahead(source, rows[min(r + AHEAD, bottom - 1)], first)
                if _stage(x, keep, source, rows[r], first):
                    staged += 1
                    if weights is not None:
                        _copy(w, weights, rows[r, WEIGHTS] + first * steps[WEIGHTS], steps[WEIGHTS])
                    if peaks:
                        _raise_peaks(tile[PEAK * PITCH :], 1, x, w, weights)
                if staged == DEPTH or (staged and r == bottom - 1):
                    for k in range(staged, DEPTH):
                        for i in range(size):
                            tile[uint64(_VALUES + k * PITCH + i)] = np.nan
                    _add_across(tile, size, weights)
                    staged = 0
                if (r - top + 1) % RECENTRE_EVERY == 0:
                    for i in range(size):
                        _recentre(tile[i::PITCH], weights)
            for k in range(used):
                _copy(sums[k, cell:][:size], tile, k * PITCH, 1)
        top = bottom


@kernel
def fold_along(
    sums: Array,
    forecast: Array,
    observation: Array,
    gate: Array,
    second_gate: Array,
    weights: Any,
    rows: Array,
    steps: Array,
    limits: Array,
    mix: tuple[float, float],
    length: int,
    peaks: bool,
    tile: Array,
    keep: Array,
    labels: Array,
    cells_per_label: int,
) -> None:
    """Fold rows that run along reduced dimensions. A negative label leaves its values out."""
    source = (forecast, observation, gate, second_gate, steps, limits, mix)
    x, w, stride = tile[_VALUES:], tile[_WEIGHTS:], steps[LABELS]
    for r in range(len(rows)):
        for first in range(0, length, TILE):
            size = min(TILE, length - first)
            if not _stage(x[:size], keep, source, rows[r], first):
                continue
            if size == TILE:
                _fetch_ahead(source, rows[r], first + AHEAD * TILE)
            if weights is not None:
                start = rows[r, WEIGHTS] + first * steps[WEIGHTS]
                _copy(w[:size], weights, start, steps[WEIGHTS])
            start, left = rows[r, LABELS] + first * stride, 0
            while left < size:
                label = labels[uint64(start + left * stride)]
                right = left + 1 if stride else size
                while right < size and labels[uint64(start + right * stride)] == label:
                    right += 1
                if label >= 0:
                    cell = rows[r, CELL] + label * cells_per_label
                    _add_along(sums[:, cell], x[left:right], w[left:right], weights)
                    if peaks:
                        _raise_peaks(sums[PEAK, cell:], 0, x[left:right], w[left:right], weights)
                left = right


@kernel
def settle(weight: Array, shift: Array, plain: Array, square: Array) -> None:
    """Turn shifts into means and squares into variances, in place; NaN for an empty cell."""
    for i in range(weight.size):
        moved = plain[i] / weight[i]
        shift[i] += moved
        variance = square[i] / weight[i] - moved * moved
        square[i] = 0.0 if variance < 0 else variance


@kernel
def merge(
    into: Array, other: Array, cells: Array, mass: int, first_mean: int, first_peak: int
) -> None:
    """Merge each column of moments into the column that `cells` gives, by Chan's formulas.

    The rows are totals, then pairs of mean and variance, then peaks; row `mass` is the weight.
    """
    for i in range(cells.size):
        cell = cells[i]
        if cell < 0:
            continue
        have, more = into[mass, cell], other[mass, i]
        if have == 0 and more > 0:
            for row in range(first_mean, len(into)):
                into[row, cell] = other[row, i]
        elif more > 0:
            old, new = have / (have + more), more / (have + more)
            for row in range(first_mean, first_peak, 2):
                gap = other[row, i] - into[row, cell]
                into[row, cell] += new * gap
                spread = old * into[row + 1, cell] + new * other[row + 1, i]
                into[row + 1, cell] = spread + old * new * gap * gap
            for row in range(first_peak, len(into)):
                into[row, cell] = max(into[row, cell], other[row, i])
        for row in range(first_mean):
            into[row, cell] += other[row, i]
