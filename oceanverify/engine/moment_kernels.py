"""The compiled loops from pairs to means and variances.

Each operand arrives as flat memory, with a table that says where each row of a block starts in it
and in the state (see `rows.py`), and with its step along a row, which is 0 where it is broadcast.
So any choice of dimensions reaches one of two loops, and nothing is expanded:

- `add_across`, where a row runs along kept dimensions and each of its values has its own cell;
- `add_along`, where a row runs along reduced dimensions and its values share a cell.

Both first *stage* a tile of a row: they write its values in float64, with NaN for the pairs that
are left out, to a scratch array that stays in cache. The staged values are summed as
departures from their cell's mean so far, which keeps a single pass accurate. Those sums update the
mean and the variance (Chan, Golub and LeVeque 1983, The American Statistician 37, 242-247).
"""

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step, summing_step
from oceanverify.engine.kernels import Range, are_possible, fill, label_end, seem_present

Array = np.ndarray
Arrays = tuple[Array, ...]  # one operand's memory in each of some blocks
# What to update: the totals, the state, `factors`, `lines`, and the line of the peak or -1.
# Statistic `s` is `factors[s, 0]` times the forecast plus `factors[s, 1]` times the observation.
# `lines[s]` are the lines of its mean and of that of its size, or -1; each variance is on the next.
# The peak is of the first statistic.
Wanted = tuple[Array, Array, Array, Array, int]
# How to stage a row: both gates, the bytes that each accepts, each operand's step along the row,
# the possible range, and room for a tile (twice of bytes, then of each side, then of the forecast).
Reading = tuple[tuple[Arrays, Arrays], Array, Array, Range, tuple[Array, ...]]
Span = tuple[int, int, int]  # some staged values: where they start, how many, and their step

# Columns of the table of rows, and of the steps along a row.
FORECAST, OBSERVATION, GATE, SECOND_GATE, WEIGHTS, LABELS, CELL, BLOCK = range(8)
N, WEIGHT, SQUARED_WEIGHT = range(3)  # lines of the totals; without weights there is only `N`
DEPTH = 8  # rows that `add_across` stages, and then adds to their cells together
TILE = 2048  # values of a row that are staged at a time
# The scratch array has `DEPTH` lines of values, as many of weights, and two lines of totals. The
# padding keeps them in different cache sets.
_PITCH = TILE + 8
_STAGED_WEIGHTS, _BEFORE, _INVERSE = DEPTH * _PITCH, 2 * DEPTH * _PITCH, (2 * DEPTH + 1) * _PITCH
SCRATCH_SIZE = _INVERSE + _PITCH


@step
def _gather(into: Array, source: Array, start: int, stride: int, size: int) -> None:
    """Copy a row unless it is contiguous, since only then can a loop over it be vectorised."""
    for i in range(0 if stride == 1 else size):
        into[i] = source[uint64(start + i * stride)]


@step
def _apply_gates(reading: Reading, block: int, row: Array, first: int, size: int) -> None:
    """Leave in the first spare tile 0 for the pairs that pass both gates, and -1 for the others."""
    gates, accepted, steps, _, spare = reading
    shut = spare[0][:size]
    fill(shut, 0)
    for k in range(len(gates)):
        gate, stride, lowest, span = (
            gates[k][block],
            steps[GATE + k],
            accepted[k, 0],
            accepted[k, 1],
        )
        start = row[GATE + k] + first * stride
        if stride:
            _gather(spare[1], gate, start, stride, size)
            own = gate[start:] if stride == 1 else spare[1]
            for i in range(size):
                shut[i] |= -np.int8(np.uint8(own[i] - lowest) > span)
        elif np.uint8(gate[start] - lowest) > span:
            fill(shut, -1)


@step
def _stage(
    into: Array, f: Array, o: Array, reading: Reading, row: Array, first: int, factors: Array
) -> bool:
    """Stage a row from position `first`, behind its gates. True if a pair seemed impossible."""
    _, _, steps, possible, (shut, _, spare_f, spare_o, usable_f) = reading
    at_f = row[FORECAST] + first * steps[FORECAST]
    at_o = row[OBSERVATION] + first * steps[OBSERVATION]
    _gather(spare_f, f, at_f, steps[FORECAST], into.size)
    _gather(spare_o, o, at_o, steps[OBSERVATION], into.size)
    f = f[at_f:] if steps[FORECAST] == 1 else spare_f
    o = o[at_o:] if steps[OBSERVATION] == 1 else spare_o
    # Two loops, since without float64 in it the first takes twice as many values at a time.
    impossible, of_forecast, of_observation = np.int32(0), factors[0], factors[1]
    for i in range(into.size):
        value = f[i] + np.int32(shut[i]).view(np.float32)  # the bits of -1 are those of a NaN
        is_possible = are_possible(value, o[i], possible)
        impossible = np.int32(impossible + seem_present(value, o[i]) - is_possible)
        usable_f[i] = value if is_possible else np.float32(np.nan)
    for i in range(into.size):
        into[i] = of_forecast * usable_f[i] + of_observation * o[i]
    return bool(impossible)


@step
def _stage_weights(scratch: Array, at: int, size: int, weights: Array, varies: bool) -> None:
    """Stage the weights of the values `at` a place. A missing weight leaves its value out."""
    values, staged = scratch[at:], scratch[_STAGED_WEIGHTS + at :]
    for i in range(size):
        weight = weights[i if varies else 0]
        value = values[i] + (0.0 if weight < LARGEST_VALUE else np.nan)
        values[i], staged[i] = value, weight if value == value else 0.0


@step
def _staged(scratch: Array, at: int, weights: Arrays | None, absolute: bool) -> tuple[float, float]:
    """A staged value or its size, and its weight. The value is NaN if it has no weight."""
    value = abs(scratch[uint64(at)]) if absolute else scratch[uint64(at)]
    if weights is None:
        return value, 1.0
    weight = scratch[uint64(_STAGED_WEIGHTS + at)]
    return value if weight > 0 else np.nan, weight


@step
def _updated(
    shift: float, variance: float, before: float, inverse: float, sums: tuple[float, float]
) -> tuple[float, float]:
    """A mean and a variance, after new values have added Σwd and Σwd², with d = value - `shift`.

    `before` is the weight without them, and `inverse` is 1 over the weight with them. An infinite
    value makes both NaN.
    """
    moved = sums[0] * inverse
    variance = ((variance * before if before > 0 else 0.0) + sums[1]) * inverse - moved * moved
    return shift + moved + 0 * variance, 0.0 if variance < 0 else variance


@summing_step
def _totals(scratch: Array, some: Span, weights: Arrays | None) -> tuple[float, float, float]:
    """The number of some staged values, Σw and Σw²."""
    n = total = squared = 0.0
    for k in range(some[1]):
        value = scratch[uint64(some[0] + k * some[2])]
        n += 1.0 if value == value else 0.0
        if weights is not None:
            weight = scratch[uint64(_STAGED_WEIGHTS + some[0] + k * some[2])]
            total, squared = total + weight, squared + weight * weight
    return (n, n, n) if weights is None else (n, total, squared)


@summing_step
def _departures(
    scratch: Array, some: Span, weights: Arrays | None, absolute: bool, shift: float
) -> tuple[float, float]:
    """Σwd and Σwd² of some staged values, with d = value - `shift`."""
    plain = square = 0.0
    for k in range(some[1]):
        value, weight = _staged(scratch, some[0] + k * some[2], weights, absolute)
        departure = value - shift if value == value else 0.0
        plain += weight * departure
        square += weight * departure * departure
    return plain, square


@step
def _largest_in_column(scratch: Array, i: int, weights: Arrays | None, absolute: bool) -> float:
    largest = -np.inf
    for k in range(DEPTH):
        value = _staged(scratch, k * _PITCH + i, weights, absolute)[0]
        largest = value if value > largest else largest
    return largest


@step
def _totals_across(
    totals: Array, cell: int, size: int, scratch: Array, weights: Arrays | None
) -> None:
    """Add the staged rows to the totals, and leave in the scratch array what `_updated` needs."""
    counts, masses = totals[N, cell:], totals[N if weights is None else WEIGHT, cell:]
    for i in range(min(size, TILE)):  # the bound tells the compiler that lines do not overlap
        n, total, squared = _totals(scratch, (i, DEPTH, _PITCH), weights)
        before = masses[i]
        scratch[_BEFORE + i], scratch[_INVERSE + i] = before, 1 / (before + total)
        masses[i] = before + total
        if weights is not None:
            counts[i] += n
            totals[SQUARED_WEIGHT, uint64(cell + i)] += squared


@step
def _series_across(
    means: Array, variances: Array, scratch: Array, weights: Arrays | None, absolute: bool
) -> None:
    """Add the staged rows to means and variances."""
    is_first = False
    for i in range(means.size):
        is_first |= (scratch[_BEFORE + i] == 0) & (scratch[_INVERSE + i] < np.inf)
    for i in range(means.size if is_first else 0):  # an empty cell's shift is one of its values
        mean, largest = means[i], _largest_in_column(scratch, i, weights, absolute)
        means[i] = (mean if scratch[_BEFORE + i] > 0 else largest) + 0.0  # never a masked store
    for i in range(means.size):
        before, shift, variance = scratch[_BEFORE + i], means[i], variances[i]
        sums = _departures(scratch, (i, DEPTH, _PITCH), weights, absolute, shift)
        means[i], variances[i] = _updated(shift, variance, before, scratch[_INVERSE + i], sums)


@step
def _higher(peak: float, size: float) -> float:
    """A peak is NaN until its cell has a pair, and `size` is negative if it stands for none."""
    return np.fmax(peak, size if size >= 0 else np.nan)


@step
def _update_across(
    wanted: Wanted, s: int, cell: int, size: int, scratch: Array, weights: Arrays | None
) -> None:
    """Add the staged rows of statistic `s` to their cells."""
    totals, state, _, lines, peak_line = wanted
    if s == 0:
        _totals_across(totals, cell, size, scratch, weights)
        peaks = state[peak_line, cell:]
        for i in range(size if peak_line >= 0 else 0):
            peaks[i] = _higher(peaks[i], _largest_in_column(scratch, i, weights, True))
    plain, sizes = state[lines[s, 0] :], state[lines[s, 1] :]
    if lines[s, 0] >= 0:
        _series_across(plain[0, cell:][:size], plain[1, cell:], scratch, weights, False)
    if lines[s, 1] >= 0:
        _series_across(sizes[0, cell:][:size], sizes[1, cell:], scratch, weights, True)


@kernel
def add_across(
    wanted: Wanted,
    forecast: Arrays,
    observation: Arrays,
    weights: Arrays | None,
    reading: Reading,
    table: Array,
    length: int,
    scratch: Array,
) -> bool:
    """Add rows that run along kept dimensions. Rows of the same cells must be adjacent.

    Returns whether a pair seemed impossible.
    """
    factors, steps, top, impossible = wanted[2], reading[2], 0, False
    while top < len(table):
        count = 1
        while count < min(DEPTH, len(table) - top) and table[top + count, CELL] == table[top, CELL]:
            count += 1
        for k in range(count, DEPTH):
            fill(scratch[k * _PITCH :][: min(length, TILE)], np.nan)
            fill(scratch[_STAGED_WEIGHTS + k * _PITCH :][: min(length, TILE)], 0.0)
        for first in range(0, length, TILE):
            size = min(TILE, length - first)
            for s in range(len(factors)):
                for k in range(count):
                    row, into, block = (
                        table[top + k],
                        scratch[k * _PITCH :][:size],
                        table[top + k, BLOCK],
                    )
                    _apply_gates(reading, block, row, first, size)
                    sides = forecast[block], observation[block]
                    impossible |= _stage(into, *sides, reading, row, first, factors[s])
                    if weights is not None:
                        own = weights[block][row[WEIGHTS] + first * steps[WEIGHTS] :]
                        _stage_weights(scratch, k * _PITCH, size, own, steps[WEIGHTS] != 0)
                _update_across(wanted, s, table[top, CELL] + first, size, scratch, weights)
        top += count
    return impossible


@step
def _largest_in_run(scratch: Array, at: int, count: int, weights: Arrays | None) -> float:
    """Sizes are compared by their bits, since a loop can take a fast maximum only of integers."""
    largest = np.int64(-1)  # as a float, NaN
    for i in range(count):
        size = _staged(scratch, at + i, weights, True)[0]
        largest = max(largest, np.float64(size).view(np.int64) if size == size else np.int64(-1))
    return np.int64(largest).view(np.float64)


@step
def _add_run(
    wanted: Wanted,
    cell: int,
    scratch: Array,
    run: tuple[int, int],
    weights: Arrays | None,
    scale: float,
) -> None:
    """Add a run of staged values (its start and size) to one cell, with weights times `scale`."""
    (totals, state, _, lines, peak_line), (left, count) = wanted, run
    n, total, squared = _totals(scratch, (left, count, 1), weights)
    before = totals[N if len(totals) == 1 else WEIGHT, cell]
    totals[N, cell] += n
    if not total * scale > 0:
        return
    if len(totals) > 1:
        totals[WEIGHT, cell] += total * scale
        totals[SQUARED_WEIGHT, cell] += squared * scale * scale
    inverse = 1 / (before + total * scale)
    if peak_line >= 0:
        largest = _largest_in_run(scratch, left, count, weights)
        state[peak_line, cell] = _higher(state[peak_line, cell], largest)
    for series in range(lines.size):
        s, absolute = series // 2, series % 2 == 1
        line, at = lines[s, series % 2], s * _PITCH + left
        if line < 0:
            continue
        shift, variance = state[line, cell], state[line + 1, cell]
        for i in range(0 if before > 0 else count):  # an empty cell's shift is its first value
            shift = _staged(scratch, at + i, weights, absolute)[0]
            if shift == shift:
                break
        plain, square = _departures(scratch, (at, count, 1), weights, absolute, shift)
        sums = plain * scale, square * scale
        state[line, cell], state[line + 1, cell] = _updated(shift, variance, before, inverse, sums)


@kernel
def add_along(
    wanted: Wanted,
    forecast: Arrays,
    observation: Arrays,
    weights: Arrays | None,
    reading: Reading,
    table: Array,
    length: int,
    scratch: Array,
    labels: Array,
    cells_per_label: int,
) -> bool:
    """As `add_across`, for the rows of one block that run along reduced dimensions.

    A negative label leaves its values out.
    """
    factors, steps, tiles, impossible = wanted[2], reading[2], -(-length // TILE), False
    for turn in range(len(table) * tiles):
        # Rows whose values alternate in memory take turns, so that the memory is read only once.
        r, tile = divmod(turn, len(table))[::-1] if steps[FORECAST] > 1 else divmod(turn, tiles)
        row, first, size = table[r], tile * TILE, min(TILE, length - tile * TILE)
        start, scale = row[LABELS] + first * steps[LABELS], 1.0
        if labels[start] < 0 and label_end(labels, start, steps[LABELS], 0, size) == size:
            continue
        _apply_gates(reading, 0, row, first, size)
        for s in range(len(factors)):
            into = scratch[s * _PITCH :][:size]
            impossible |= _stage(into, forecast[0], observation[0], reading, row, first, factors[s])
            if weights is not None and steps[WEIGHTS]:
                _stage_weights(scratch, s * _PITCH, size, weights[0][row[WEIGHTS] + first :], True)
            elif weights is not None:  # one weight for the row, as area has on a regular grid
                scale = weights[0][row[WEIGHTS]]
        left = 0 if scale < LARGEST_VALUE else size
        while left < size:
            label = labels[uint64(start + left * steps[LABELS])]
            right = label_end(labels, start, steps[LABELS], left, size)
            cell, run = row[CELL] + label * cells_per_label, (left, right - left)
            if label >= 0 and weights is not None and steps[WEIGHTS]:
                _add_run(wanted, cell, scratch, run, weights, scale)
            elif label >= 0:
                _add_run(wanted, cell, scratch, run, None, scale)
            left = right
    return impossible


@step
def _merge_neighbours(
    into: Array, other: Array, cell: int, first: int, size: int, lines: tuple[int, int, int]
) -> None:
    """Merge `size` columns of `other` from `first` on into those of `into` from `cell` on."""
    weight, first_mean, first_peak = lines
    have, more = into[weight, cell:], other[weight, first:]
    for line in range(first_mean, first_peak, 2):
        means, variances = into[line, cell:], into[line + 1, cell:]
        new_means, new_variances = other[line, first:], other[line + 1, first:]
        for i in range(size):
            mean, variance, new_mean = means[i], variances[i], new_means[i]
            shift = mean if have[i] > more[i] else new_mean  # that of the heavier side
            own = _about(shift, mean, variance, have[i])
            new = _about(shift, new_mean, new_variances[i], more[i])
            sums = own[0] + new[0], own[1] + new[1]
            means[i], variances[i] = _updated(shift, 0.0, 0.0, 1 / (have[i] + more[i]), sums)
    for line in range(first_peak, len(into)):
        peaks, new_peaks = into[line, cell:], other[line, first:]
        for i in range(size):
            peaks[i] = _higher(peaks[i], new_peaks[i] if more[i] > 0 else np.nan)
    for line in range(first_mean):
        totals, new_totals = into[line, cell:], other[line, first:]
        for i in range(size):
            totals[i] += new_totals[i]


@step
def _about(shift: float, mean: float, variance: float, weight: float) -> tuple[float, float]:
    """Σwd and Σwd² of values with a known mean and variance, with d = value - `shift`."""
    gap = mean - shift
    return (weight * gap, weight * (variance + gap * gap)) if weight > 0 else (0.0, 0.0)


@kernel
def merge(into: Array, other: Array, cells: Array, lines: tuple[int, int, int]) -> None:
    """Merge each column of moments into the column that `cells` gives; none if that is negative.

    With no `cells` at all, each goes to its own. The lines are sums, then pairs of mean and
    variance, then peaks; `lines` gives those of the weight, the first mean and the first peak.
    """
    first, size = 0, other.shape[1]
    while first < size:
        cell, end = (cells[first], first + 1) if cells.size else (first, min(size, first + TILE))
        while end < min(cells.size, first + TILE) and cells[end] == cells[end - 1] + 1 > 0:
            end += 1
        if cell >= 0:
            _merge_neighbours(into, other, cell, first, end - first, lines)
        first = end
