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
_STAGED = 4 * DEPTH  # where each row starts in both sides and the gate, and how many bytes pass
_LARGEST = np.float32(LARGEST_VALUE)  # so that float32 data are tested at twice the width
_NO_SUMS = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@step
def _passes(byte: Any, limits: Any) -> Any:
    """Whether a gate's byte is among so many from the lowest."""
    return np.uint8(byte - limits[0]) < np.uint8(limits[1])


@step
def _close_gate(keep: Array, gate: Array, start: int, stride: int, limits: Any) -> None:
    if stride == 1:
        row = gate[start:]
        for i in range(keep.size):
            keep[i] &= _passes(row[i], limits)
    elif stride:
        for i in range(keep.size):
            keep[i] &= _passes(gate[uint64(start + i * stride)], limits)


@step
def _admit(gates: Any, keep: Array, at: int, size: int, row: Array, first: int) -> int:
    """Where a stretch of a row starts in the bytes to test, or -1 if it is shut out whole.

    If `direct`, those are the first gate's own. Otherwise both gates are put together in `keep`.
    """
    gate, second_gate, steps, limits, direct = gates
    starts = row[GATE] + first * steps[GATE], row[SECOND_GATE] + first * steps[SECOND_GATE]
    if steps[SECOND_GATE] == 0 and not _passes(second_gate[starts[1]], limits[1]):
        return -1
    if direct:
        return int(starts[0])
    if steps[GATE] == 0 and not _passes(gate[starts[0]], limits[0]):
        return -1
    kept = keep[at : at + size]
    _fill(kept, 1)
    _close_gate(kept, gate, starts[0], steps[GATE], limits[0])
    _close_gate(kept, second_gate, starts[1], steps[SECOND_GATE], limits[1])
    return at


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
def _pair(forecast: float, observation: float, kept: bool, weight: float, sign: float) -> Any:
    """A pair's value, whether it is usable, and its weight. `sign` is -1, or 0 for one side."""
    has_weight = weight < LARGEST_VALUE
    usable = kept & are_present(forecast, observation) & has_weight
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
    forecast, observation, sign, gate, lowest, staged, tile = rows
    at_f, at_o = uint64(staged[4 * k] + i), uint64(staged[4 * k + 1] + i)
    kept = _passes(gate[uint64(staged[4 * k + 2] + i)], (lowest, staged[4 * k + 3]))
    weight = 1.0 if weights is None else tile[(_STAGED_WEIGHTS + k) * PITCH + i]
    return _pair(forecast[at_f], observation[at_o], kept, weight, sign)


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
def _add_across(tile: Array, size: int, values: Any, staged: Array, weights: Any) -> None:
    """Add the staged rows to a tile's sums, one column to each cell."""
    rows = (*values, _as_tuple(staged, _STAGED), tile)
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


@step
def _in_stretch(stretch: Any, i: int, weight: float) -> Any:
    forecast, observation, sign, gate, limits = stretch
    return _pair(forecast[i], observation[i], _passes(gate[i], limits), weight, sign)


@summing_step
def _sum_along(shifts: Any, mass: float, stretch: Any, weights: Any) -> Any:
    """The sums of a stretch of pairs, and the shifts that they are about."""
    size = stretch[0].size
    if mass == 0:
        shifts = 0.0, 0.0
        for i in range(size):
            pair = _in_stretch(stretch, i, 1.0 if weights is None else weights[i])
            if _counts(pair):
                shifts = pair[0], abs(pair[0])
                break
    new = _NO_SUMS
    for i in range(size):
        new = _added(new, _in_stretch(stretch, i, 1.0 if weights is None else weights[i]), shifts)
    return new, shifts


@step
def _add_along(moments: Any, cell: int, stretch: Any, weights: Any, at: int, varies: bool) -> None:
    """Add a stretch of pairs to one cell. Its weights start `at`."""
    before, means, abs_means = moments[WEIGHT][cell], moments[MEAN], moments[ABS_MEAN]
    shifts = means[cell] if means.size else 0.0, abs_means[cell] if abs_means.size else 0.0
    if weights is None:
        new, shifts = _sum_along(shifts, before, stretch, None)
    elif varies:
        new, shifts = _sum_along(shifts, before, stretch, weights[at:])
    elif weights[at] < LARGEST_VALUE:  # one weight for the row, as area has on a regular grid
        w, (new, shifts) = weights[at], _sum_along(shifts, before, stretch, None)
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
    peaks: Array, across: int, stretch: Any, weights: Any, at: int, stride: int
) -> None:
    for i in range(stretch[0].size):
        weight = 1.0 if weights is None else weights[uint64(at + i * stride)]
        pair, peak = _in_stretch(stretch, i, weight), peaks[i * across]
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
    limits: tuple[tuple[int, int], ...],
    direct: bool,
    sign: float,
    length: int,
    keep: Array,
    tile: Array,
) -> None:
    """Fold rows that run along kept dimensions. Rows of the same cells must be adjacent."""
    gates, stride = (gate, second_gate, steps, limits, direct), steps[WEIGHTS]
    tested, passing = (gate if direct else keep), (limits[0] if direct else (1, 1))
    values = forecast, observation, sign, tested, passing[0]
    staged = np.zeros((DEPTH, 4), np.int64)
    top = 0
    while top < len(rows):
        cells, bottom = rows[top, CELL], top
        while bottom < min(len(rows), top + RECENTRE_EVERY) and rows[bottom, CELL] == cells:
            bottom += 1
        for first in range(0, length, TILE):
            size, cell, count = min(TILE, length - first), cells + first, 0
            _load_tile(tile, size, moments, cell, weights)
            for r in range(top, bottom):
                at_gate = _admit(gates, keep, count * PITCH, size, rows[r], first)
                if at_gate >= 0:
                    at_f, at_o = rows[r, FORECAST] + first, rows[r, OBSERVATION] + first
                    at_w, own = rows[r, WEIGHTS] + first * stride, staged[count]
                    own[0], own[1], own[2], own[3] = at_f, at_o, at_gate, passing[1]
                    if weights is not None:
                        into = tile[(_STAGED_WEIGHTS + count) * PITCH :][:size]
                        copy_into(into, weights, at_w, stride)
                    if moments[PEAK].size:
                        sides = forecast[at_f:][:size], observation[at_o:], sign
                        stretch = (*sides, tested[at_gate:], passing)
                        _raise_peaks(moments[PEAK][cell:], 1, stretch, weights, at_w, stride)
                    count += 1
                if count == DEPTH or (count and r == bottom - 1):
                    for spare in staged[count:]:  # fill up with the first row, shut out
                        copy_into(spare, staged[0], 0, 1)
                        spare[3] = 0
                    _add_across(tile, size, values, staged.ravel(), weights)
                    count = 0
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
    limits: tuple[tuple[int, int], ...],
    direct: bool,
    sign: float,
    length: int,
    keep: Array,
    labels: Array,
    cells_per_label: int,
) -> None:
    """Fold rows that run along reduced dimensions. A negative label leaves its values out."""
    gates, stride = (gate, second_gate, steps, limits, direct), steps[WEIGHTS]
    tested, passing = (gate if direct else keep), (limits[0] if direct else (1, 1))
    for r in range(len(rows)):
        for first in range(0, length, TILE):
            size = min(TILE, length - first)
            at_gate = _admit(gates, keep, 0, size, rows[r], first)
            if at_gate < 0:
                continue
            start, left = rows[r, LABELS] + first * steps[LABELS], 0
            while left < size:
                label = labels[uint64(start + left * steps[LABELS])]
                right = _stretch_end(labels, start, steps[LABELS], left, size)
                if label >= 0:
                    cell, at = rows[r, CELL] + label * cells_per_label, first + left
                    at_f, at_o = rows[r, FORECAST] + at, rows[r, OBSERVATION] + at
                    sides = forecast[at_f:][: right - left], observation[at_o:], sign
                    stretch = (*sides, tested[at_gate + left :], passing)
                    at_w = rows[r, WEIGHTS] + at * stride
                    _add_along(moments, cell, stretch, weights, at_w, stride != 0)
                    if moments[PEAK].size:
                        _raise_peaks(moments[PEAK][cell:], 0, stretch, weights, at_w, stride)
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
