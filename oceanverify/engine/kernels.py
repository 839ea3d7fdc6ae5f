"""The fused pass from pairs to moments.

Operands arrive as flat memory with a table of rows: where each row starts in each operand, and in
the output. Along a row the forecast and the observation are contiguous, and the other operands
have a step, which is 0 where they are broadcast. So any choice of dimensions reaches the same two
loops, and nothing is expanded.

New values are summed about their cell's mean so far, which keeps one pass stable, and those sums
then update the moments in place.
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
# The moments are a tuple of these arrays. Without weights, the first three are all the count.
# Those that are not wanted have no items.
N, WEIGHT, SQUARED_WEIGHT, MEAN, VARIANCE, ABS_MEAN, ABS_VARIANCE, PEAK = range(8)
# A tile has a shift in place of each mean, squares about it in place of each variance, and these.
_SUM, _ABS_SUM, _STAGED_WEIGHTS = 7, 8, 9

TILE = 4096  # values of a row at a time, so that their sums stay in cache
DEPTH = 8  # rows that `_add_across` folds into each update of the tile
RECENTRE_EVERY = 128  # rows
# A tile is one flat array. Fixed offsets prove to the compiler that its rows do not overlap, and
# the padding keeps them in different cache sets.
PITCH = TILE + 64
TILE_SPACE = (_STAGED_WEIGHTS + DEPTH) * PITCH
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
    _fill(keep, 1)
    for g in range(2):
        stride = steps[GATE + g]
        start = row[GATE + g] + first * stride
        if not _close_gate(
            keep, second_gate if g else gate, start, stride, limits[g, 0], limits[g, 1]
        ):
            return False
    return True


@step
def _fill(into: Array, value: Any) -> None:
    for i in range(into.size):
        into[i] = value


@step
def copy_into(into: Array, source: Array, start: int, stride: int) -> None:
    row = source[start:]
    if stride == 1:
        for i in range(into.size):
            into[i] = row[i]
    elif stride == 0:
        _fill(into, row[0])
    else:
        for i in range(into.size):
            into[i] = source[uint64(start + i * stride)]


@step
def are_present(forecast: float, observation: float) -> Any:
    return abs(forecast) + abs(observation) < _LARGEST


@step
def _pair(forecast: float, observation: float, kept: int, weight: float, sign: float) -> Any:
    """A pair's value, whether it is usable, and its weight. `sign` is -1, or 0 for one side."""
    has_weight = weight < LARGEST_VALUE
    usable = (kept != 0) & are_present(forecast, observation) & has_weight
    value = np.float64(forecast) + sign * np.float64(observation)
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
def _updated(before: float, after: float, shift: float, variance: float, sums: Any) -> Any:
    """A mean and a variance, once the weight has grown and new values have these sums about it."""
    moved = sums[0] / after
    variance = ((variance * before if before > 0 else 0.0) + sums[1]) / after - moved * moved
    return shift + moved, 0.0 if variance < 0 else variance


@step
def _staged(rows: Any, weights: Any, k: int, i: int) -> Any:
    """The pair in column `i` of the `k`th staged row."""
    forecast, observation, sign, starts, keep, tile = rows
    at_f, at_o = uint64(starts[k] + i), uint64(starts[DEPTH + k] + i)
    weight = 1.0 if weights is None else tile[(_STAGED_WEIGHTS + k) * PITCH + i]
    return _pair(forecast[at_f], observation[at_o], keep[k * PITCH + i], weight, sign)


@step
def _four_staged(rows: Any, weights: Any, k: int, i: int) -> Any:
    a, b = _staged(rows, weights, k, i), _staged(rows, weights, k + 1, i)
    return a, b, _staged(rows, weights, k + 2, i), _staged(rows, weights, k + 3, i)


@step
def _either(pair: Any, otherwise: float) -> float:
    return pair[0] if _counts(pair) else otherwise


@summing_step
def _added_four(sums: Any, shifts: Any, mass: float, pairs: Any, weights: Any) -> Any:
    """The sums and the shifts after four more pairs. An empty cell's shift is its first value."""
    a, b, c, d = pairs
    first = _either(a, _either(b, _either(c, _either(d, 0.0))))
    shifts = (first, abs(first)) if mass + sums[_mass(weights)] == 0 else shifts
    return _added(_added(_added(_added(sums, a, shifts), b, shifts), c, shifts), d, shifts), shifts


@step
def _mass(weights: Any) -> int:
    return N if weights is None else WEIGHT


@summing_step
def _add_across(
    tile: Array, size: int, values: Any, staged: Array, keep: Array, weights: Any
) -> None:
    """Add the staged rows to a tile's sums, one column to each cell."""
    rows = values[0], values[1], values[2], _as_tuple(staged, _STARTS), keep, tile
    for i in range(min(size, TILE)):  # the bound shows that the tile's rows cannot run together
        mass = tile[_mass(weights) * PITCH + i]
        new, shifts = _NO_SUMS, (tile[MEAN * PITCH + i], tile[ABS_MEAN * PITCH + i])
        new, shifts = _added_four(new, shifts, mass, _four_staged(rows, weights, 0, i), weights)
        new, shifts = _added_four(new, shifts, mass, _four_staged(rows, weights, 4, i), weights)
        tile[MEAN * PITCH + i], tile[ABS_MEAN * PITCH + i] = shifts
        tile[N * PITCH + i] += new[0]
        if weights is not None:
            tile[WEIGHT * PITCH + i] += new[1]
            tile[SQUARED_WEIGHT * PITCH + i] += new[2]
        tile[_SUM * PITCH + i] += new[3]
        tile[VARIANCE * PITCH + i] += new[4]
        tile[_ABS_SUM * PITCH + i] += new[5]
        tile[ABS_VARIANCE * PITCH + i] += new[6]


@step
def _load_tile(tile: Array, size: int, moments: Any, cell: int, weights: Any) -> None:
    for row in range(1 if weights is None else MEAN):
        copy_into(tile[row * PITCH :][:size], moments[row], cell, 1)
    for mean, plain in ((MEAN, _SUM), (ABS_MEAN, _ABS_SUM)):
        if moments[mean].size:
            copy_into(tile[mean * PITCH :][:size], moments[mean], cell, 1)
        else:
            _fill(tile[mean * PITCH :][:size], 0.0)
        _fill(tile[plain * PITCH :][:size], 0.0)
        _fill(tile[(mean + 1) * PITCH :][:size], 0.0)


@step
def _store_tile(tile: Array, size: int, moments: Any, cell: int, weights: Any) -> None:
    before, after = moments[WEIGHT][cell:], tile[_mass(weights) * PITCH :]
    for mean, plain in ((MEAN, _SUM), (ABS_MEAN, _ABS_SUM)):
        means, variances = moments[mean][cell:], moments[mean + 1][cell:]
        shifts, sums, squares = (
            tile[mean * PITCH :],
            tile[plain * PITCH :],
            tile[(mean + 1) * PITCH :],
        )
        for i in range(min(size, means.size)):
            new = sums[i], squares[i]
            means[i], variances[i] = _updated(before[i], after[i], shifts[i], variances[i], new)
    for row in range(1 if weights is None else MEAN):
        copy_into(moments[row][cell:][:size], tile, row * PITCH, 1)


@summing_step
def _sum_along(
    shifts: Any, mass: float, f: Array, o: Array, keep: Array, w: Any, sign: float
) -> Any:
    """The sums of a stretch of pairs, and the shifts that they are about."""
    if mass == 0:
        shifts = 0.0, 0.0
        for i in range(keep.size):
            pair = _pair(f[i], o[i], keep[i], 1.0 if w is None else w[i], sign)
            if _counts(pair):
                shifts = pair[0], abs(pair[0])
                break
    new = _NO_SUMS
    for i in range(keep.size):
        new = _added(new, _pair(f[i], o[i], keep[i], 1.0 if w is None else w[i], sign), shifts)
    return new, shifts


@step
def _add_along(
    moments: Any, cell: int, sides: Any, keep: Array, weights: Any, at: int, varies: bool
) -> None:
    """Add a stretch of pairs to one cell. Its weights start `at`."""
    (f, o, sign), before = sides, moments[WEIGHT][cell]
    means, abs_means = moments[MEAN], moments[ABS_MEAN]
    shifts = means[cell] if means.size else 0.0, abs_means[cell] if abs_means.size else 0.0
    if weights is None:
        new, shifts = _sum_along(shifts, before, f, o, keep, None, sign)
    elif varies:
        new, shifts = _sum_along(shifts, before, f, o, keep, weights[at:], sign)
    elif weights[at] < LARGEST_VALUE:  # one weight for the row, as area has on a regular grid
        w, (new, shifts) = weights[at], _sum_along(shifts, before, f, o, keep, None, sign)
        new = new[0], w * new[0], w * w * new[0], w * new[3], w * new[4], w * new[5], w * new[6]
    else:
        return
    moments[N][cell] += new[0]
    if weights is not None:
        moments[WEIGHT][cell] += new[1]
        moments[SQUARED_WEIGHT][cell] += new[2]
    after = moments[WEIGHT][cell]
    if means.size:
        variances = moments[VARIANCE]
        means[cell], variances[cell] = _updated(before, after, shifts[0], variances[cell], new[3:5])
    if abs_means.size:
        variances = moments[ABS_VARIANCE]
        updated = _updated(before, after, shifts[1], variances[cell], new[5:])
        abs_means[cell], variances[cell] = updated


@step
def _raise_peaks(
    peaks: Array, across: int, sides: Any, keep: Array, weights: Any, at: int, stride: int
) -> None:
    f, o, sign = sides
    for i in range(keep.size):
        weight = 1.0 if weights is None else weights[uint64(at + i * stride)]
        pair, peak = _pair(f[i], o[i], keep[i], weight, sign), peaks[i * across]
        peaks[i * across] = abs(pair[0]) if _counts(pair) & (not abs(pair[0]) <= peak) else peak


@kernel
def fold_across(
    moments: Any,
    forecast: Array,
    observation: Array,
    gate: Array,
    second_gate: Array,
    weights: Any,
    rows: Array,
    steps: Array,
    limits: Array,
    sign: float,
    length: int,
    keep: Array,
    tile: Array,
) -> None:
    """Fold rows that run along kept dimensions. Rows of the same cells must be adjacent."""
    gates, stride = (gate, second_gate, steps, limits), steps[WEIGHTS]
    starts = np.zeros(_STARTS, np.int64)
    top = 0
    while top < len(rows):
        cells, bottom = rows[top, CELL], top
        while bottom < min(len(rows), top + RECENTRE_EVERY) and rows[bottom, CELL] == cells:
            bottom += 1
        for first in range(0, length, TILE):
            size, cell, staged = min(TILE, length - first), cells + first, 0
            _load_tile(tile, size, moments, cell, weights)
            for r in range(top, bottom):
                kept = keep[staged * PITCH :][:size]
                if _admit(kept, gates, rows[r], first):
                    at_f, at_o = rows[r, FORECAST] + first, rows[r, OBSERVATION] + first
                    at_w = rows[r, WEIGHTS] + first * stride
                    starts[staged], starts[DEPTH + staged] = at_f, at_o
                    if weights is not None:
                        into = tile[(_STAGED_WEIGHTS + staged) * PITCH :][:size]
                        copy_into(into, weights, at_w, stride)
                    if moments[PEAK].size:
                        sides = forecast[at_f:], observation[at_o:], sign
                        _raise_peaks(moments[PEAK][cell:], 1, sides, kept, weights, at_w, stride)
                    staged += 1
                if staged == DEPTH or (staged and r == bottom - 1):
                    for k in range(staged, DEPTH):  # fill up with the first row, shut out
                        starts[k], starts[DEPTH + k] = starts[0], starts[DEPTH]
                        _fill(keep[k * PITCH :][:size], 0)
                    _add_across(tile, size, (forecast, observation, sign), starts, keep, weights)
                    staged = 0
            _store_tile(tile, size, moments, cell, weights)
        top = bottom


@step
def _stretch_end(labels: Array, start: int, stride: int, left: int, size: int) -> int:
    """Where the label that is at `left` changes."""
    if stride == 0:
        return size
    label, right = labels[uint64(start + left * stride)], left + 1
    while right < size and labels[uint64(start + right * stride)] == label:
        right += 1
        while stride == 1 and right - left & 63 == 8 and right + 64 <= size:  # long, so hurry
            ahead, differences = labels[start + right :], np.int32(0)
            for i in range(64):
                differences = np.int32(differences | ahead[i] ^ label)
            if differences:
                break
            right += 64
    return right


@kernel
def fold_along(
    moments: Any,
    forecast: Array,
    observation: Array,
    gate: Array,
    second_gate: Array,
    weights: Any,
    rows: Array,
    steps: Array,
    limits: Array,
    sign: float,
    length: int,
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
                right = _stretch_end(labels, start, steps[LABELS], left, size)
                if label >= 0:
                    cell, at = rows[r, CELL] + label * cells_per_label, first + left
                    at_f, at_o = rows[r, FORECAST] + at, rows[r, OBSERVATION] + at
                    sides = forecast[at_f:], observation[at_o:], sign
                    kept, at_w = keep[left:right], rows[r, WEIGHTS] + at * stride
                    _add_along(moments, cell, sides, kept, weights, at_w, stride != 0)
                    if moments[PEAK].size:
                        _raise_peaks(moments[PEAK][cell:], 0, sides, kept, weights, at_w, stride)
                left = right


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
