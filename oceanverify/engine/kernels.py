"""The fused pass from pairs to moments.

Operands arrive as flat memory with a table of rows: where each row starts in each operand, and in
the output. Along a row the forecast and the observation are contiguous, and the other operands
have a step, which is 0 where they are broadcast. So any choice of dimensions reaches the same two
loops, and nothing is expanded.

Each cell sums its values minus a shift that follows the running mean, which keeps one pass stable.
"""

from typing import Any

import numpy as np
from numba import uint64
from numba.np.unsafe import ndarray as unchecked

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step, summing_step

Array = np.ndarray
# Columns of the table of rows.
FORECAST, OBSERVATION, GATE, SECOND_GATE, WEIGHTS, LABELS, CELL = range(7)
# Rows of the running sums. `settle` turns each shift into a mean and each square into a variance.
N, SHIFT, SQUARE, ABS_SHIFT, ABS_SQUARE, SUM, ABS_SUM, WEIGHT, SQUARED_WEIGHT, PEAK = range(10)

TILE = 4096  # values of a row at a time, so that their sums stay in cache
DEPTH = 4  # rows that `_add_across` folds into each update of the sums
RECENTRE_EVERY = 128  # values
# A tile is one flat array: the sums, then the rows' weights. Fixed offsets prove to the compiler
# that these do not overlap, and the padding keeps them in different cache sets.
PITCH = TILE + 24
_WEIGHTS = (PEAK + 1) * PITCH
TILE_SPACE = _WEIGHTS + DEPTH * PITCH
_as_tuple: Any = unchecked.to_fixed_tuple  # values in registers, which no store can change
_STARTS = 2 * DEPTH
_LARGEST = np.float32(LARGEST_VALUE)  # so that float32 data are tested at twice the width
_NO_SUMS = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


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
def _admit(keep: Array, gates: Any, row: Array, first: int) -> bool:
    """Mark the pairs that pass both gates. False, with `keep` stale, if none does."""
    gate, second_gate, steps, limits = gates
    for i in range(keep.size):
        keep[i] = 1
    for g in range(2):
        stride = steps[GATE + g]
        start = row[GATE + g] + first * stride
        if not _close_gate(
            keep, second_gate if g else gate, start, stride, limits[g, 0], limits[g, 1]
        ):
            return False
    return True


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


@step
def _pair(forecast: float, observation: float, kept: int, weight: float, mix: Any) -> Any:
    """A pair's value, whether it is usable, and its weight."""
    has_weight = weight < LARGEST_VALUE
    usable = (kept != 0) & (abs(forecast) + abs(observation) < _LARGEST) & has_weight
    value = mix[0] * np.float64(forecast) + mix[1] * np.float64(observation)
    return value, usable, weight if has_weight else 0.0


@summing_step
def _added(sums: Any, pair: Any, shifts: Any) -> Any:
    """The sums with one more pair."""
    n, total, squared, plain, square, abs_plain, abs_square = sums
    x, usable, w = pair
    d = x - shifts[0] if usable else 0.0
    a = abs(x) - shifts[1] if usable else 0.0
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
def _counts(pair: Any) -> Any:
    return pair[1] & (pair[2] > 0)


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
def _recentre(cell: Array, weights: Any) -> None:
    """Move one cell's shifts to its means."""
    weight = cell[N if weights is None else WEIGHT]
    if weight > 0:
        for shift, plain, square in ((SHIFT, SUM, SQUARE), (ABS_SHIFT, ABS_SUM, ABS_SQUARE)):
            moved = (cell[shift] + cell[plain] / weight) - cell[shift]
            cell[square] += moved * (moved * weight - 2 * cell[plain])
            cell[plain] -= moved * weight
            cell[shift] += moved


@step
def _staged(rows: Any, weights: Any, k: int, i: int) -> Any:
    """The pair in column `i` of the `k`th staged row."""
    forecast, observation, mix, starts, keep, tile = rows
    at_f, at_o = uint64(starts[k] + i), uint64(starts[DEPTH + k] + i)
    weight = 1.0 if weights is None else tile[_WEIGHTS + k * PITCH + i]
    return _pair(forecast[at_f], observation[at_o], keep[k * PITCH + i], weight, mix)


@step
def _either(pair: Any, otherwise: float) -> float:
    return pair[0] if _counts(pair) else otherwise


@summing_step
def _add_across(
    tile: Array, size: int, values: Any, staged: Array, keep: Array, weights: Any
) -> None:
    """Add four rows to a tile's sums, one column to each cell."""
    rows = values[0], values[1], values[2], _as_tuple(staged, _STARTS), keep, tile
    for i in range(min(size, TILE)):  # the bound shows that the tile's rows cannot run together
        a, b = _staged(rows, weights, 0, i), _staged(rows, weights, 1, i)
        c, d = _staged(rows, weights, 2, i), _staged(rows, weights, 3, i)
        first = _either(a, _either(b, _either(c, _either(d, 0.0))))
        empty = tile[(N if weights is None else WEIGHT) * PITCH + i] == 0
        shifts = tile[SHIFT * PITCH + i], tile[ABS_SHIFT * PITCH + i]
        shifts = (first, abs(first)) if empty else shifts
        new = _added(_added(_added(_added(_NO_SUMS, a, shifts), b, shifts), c, shifts), d, shifts)
        tile[SHIFT * PITCH + i], tile[ABS_SHIFT * PITCH + i] = shifts
        _store(tile, i, PITCH, new, weights)


@summing_step
def _sum_along(cell: Array, mass: float, f: Array, o: Array, keep: Array, w: Any, mix: Any) -> Any:
    """The sums of a stretch of pairs, about the shifts of their cell."""
    if mass == 0:
        for i in range(keep.size):
            pair = _pair(f[i], o[i], keep[i], 1.0 if w is None else w[i], mix)
            if _counts(pair):
                cell[SHIFT], cell[ABS_SHIFT] = pair[0], abs(pair[0])
                break
    shifts, new = (cell[SHIFT], cell[ABS_SHIFT]), _NO_SUMS
    for i in range(keep.size):
        new = _added(new, _pair(f[i], o[i], keep[i], 1.0 if w is None else w[i], mix), shifts)
    return new


@step
def _add_along(
    cell: Array, f: Array, o: Array, keep: Array, weights: Any, at: int, varies: bool, mix: Any
) -> None:
    """Add a stretch of pairs to one cell. Its weights start `at`."""
    if weights is None:
        new = _sum_along(cell, cell[N], f, o, keep, None, mix)
    elif varies:
        new = _sum_along(cell, cell[WEIGHT], f, o, keep, weights[at:], mix)
    elif weights[at] < LARGEST_VALUE:  # one weight for the row, as area has on a regular grid
        w = weights[at]
        n, _, _, plain, square, abs_plain, abs_square = _sum_along(
            cell, cell[WEIGHT], f, o, keep, None, mix
        )
        new = n, w * n, w * w * n, w * plain, w * square, w * abs_plain, w * abs_square
    else:
        return
    before = int(cell[N])
    _store(cell, 0, 1, new, weights)
    if before % RECENTRE_EVERY + new[0] >= RECENTRE_EVERY:
        _recentre(cell, weights)


@step
def _raise_peaks(
    peaks: Array, across: int, sides: Any, keep: Array, weights: Any, at: int, stride: int
) -> None:
    f, o, mix = sides
    for i in range(keep.size):
        pair = _pair(f[i], o[i], keep[i], 1.0 if weights is None else weights[at + i * stride], mix)
        peaks[i * across] = max(peaks[i * across], abs(_either(pair, 0.0)))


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
    gates, stride = (gate, second_gate, steps, limits), steps[WEIGHTS]
    used = PEAK + 1 if peaks else WEIGHT if weights is None else PEAK
    starts = np.zeros(_STARTS, np.int64)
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
                kept = keep[staged * PITCH :][:size]
                if _admit(kept, gates, rows[r], first):
                    at_f, at_o = rows[r, FORECAST] + first, rows[r, OBSERVATION] + first
                    at_w = rows[r, WEIGHTS] + first * stride
                    starts[staged], starts[DEPTH + staged] = at_f, at_o
                    if weights is not None:
                        _copy(tile[_WEIGHTS + staged * PITCH :][:size], weights, at_w, stride)
                    if peaks:
                        sides = forecast[at_f:], observation[at_o:], mix
                        _raise_peaks(tile[PEAK * PITCH :], 1, sides, kept, weights, at_w, stride)
                    staged += 1
                if staged == DEPTH or (staged and r == bottom - 1):
                    for k in range(staged, DEPTH):  # fill up with the first row, shut out
                        starts[k], starts[DEPTH + k] = starts[0], starts[DEPTH]
                        for i in range(size):
                            keep[uint64(k * PITCH + i)] = 0
                    _add_across(tile, size, (forecast, observation, mix), starts, keep, weights)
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
    keep: Array,
    labels: Array,
    cells_per_label: int,
) -> None:
    """Fold rows that run along reduced dimensions. A negative label leaves its values out."""
    gates, stride = (gate, second_gate, steps, limits), steps[WEIGHTS]
    for r in range(len(rows)):
        for first in range(0, length, TILE):
            size = min(TILE, length - first)
            if not _admit(keep[:size], gates, rows[r], first):
                continue
            start, left = rows[r, LABELS] + first * steps[LABELS], 0
            while left < size:
                label = labels[uint64(start + left * steps[LABELS])]
                right = left + 1 if steps[LABELS] else size
                while right < size and labels[uint64(start + right * steps[LABELS])] == label:
                    right += 1
                if label >= 0:
                    cell, at = rows[r, CELL] + label * cells_per_label, first + left
                    f, o = (
                        forecast[rows[r, FORECAST] + at :],
                        observation[rows[r, OBSERVATION] + at :],
                    )
                    kept, at_w = keep[left:right], rows[r, WEIGHTS] + at * stride
                    _add_along(sums[:, cell], f, o, kept, weights, at_w, stride != 0, mix)
                    if peaks:
                        _raise_peaks(sums[PEAK, cell:], 0, (f, o, mix), kept, weights, at_w, stride)
                left = right


@kernel
def settle(weight: Array, shift: Array, plain: Array, square: Array) -> None:
    """Turn shifts into means and squares into variances, in place; NaN for an empty cell."""
    for i in range(weight.size):
        moved = plain[i] / weight[i]
        shift[i] += moved
        variance = square[i] / weight[i] - moved * moved
        square[i] = 0.0 if variance < 0 else variance


@step
def _merge_run(
    into: Array, other: Array, cell: int, first: int, shares: Array, layout: Any
) -> None:
    """Merge neighbouring columns into neighbouring columns, a row at a time."""
    mass, first_mean, first_peak = layout
    have, more = into[mass, cell:], other[mass, first:]
    for i in range(shares.size):
        shares[i] = more[i] / (have[i] + more[i]) if more[i] > 0 else 0.0
    for row in range(first_mean, first_peak, 2):
        means, variances = into[row, cell:], into[row + 1, cell:]
        new_means, new_variances = other[row, first:], other[row + 1, first:]
        for i in range(shares.size):
            mean, variance = (
                (new_means[i], new_variances[i]) if have[i] == 0 else (means[i], variances[i])
            )
            gap, share = new_means[i] - mean, shares[i]
            rest = have[i] / (have[i] + more[i])
            merged = (
                mean + share * gap,
                rest * variance + share * (new_variances[i] + rest * gap * gap),
            )
            means[i], variances[i] = merged if share > 0 else (means[i], variances[i])
    for row in range(first_peak, len(into)):
        for i in range(shares.size):
            if shares[i] > 0 and not into[row, cell + i] >= other[row, first + i]:
                into[row, cell + i] = other[row, first + i]
    for row in range(first_mean):
        totals, new_totals = into[row, cell:], other[row, first:]
        for i in range(shares.size):
            totals[i] += new_totals[i]


@kernel
def merge(into: Array, other: Array, cells: Array, layout: tuple[int, int, int]) -> None:
    """Merge each column of moments into the column that `cells` gives, by Chan's formulas.

    The rows are totals, then pairs of mean and variance, then peaks. `layout` is the row of the
    weight, the first mean's and the first peak's.
    """
    shares, first = np.empty(TILE), 0
    while first < cells.size:
        end = first + 1
        while end < min(cells.size, first + TILE) and cells[end] == cells[end - 1] + 1 > 0:
            end += 1
        if cells[first] >= 0:
            _merge_run(into, other, cells[first], first, shares[: end - first], layout)
        first = end
