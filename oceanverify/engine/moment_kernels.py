"""The compiled loops from pairs to means and variances.

Each operand arrives as flat memory, with a table that says where each row of a block starts in it
and in the state (see `rows.py`), and with its step along a row, which is 0 where it is broadcast.
So any choice of dimensions reaches one of two loops, and nothing is expanded:

- `add_across`, where a row runs along kept dimensions and each of its values has its own cell;
- `add_along`, where a row runs along reduced dimensions and its values share a cell.

Both take a tile of a row at a time, and read, test and sum each pair in one loop, so that the wait
for memory overlaps the arithmetic. Values are summed in float64 as departures from their cell's
mean so far, which keeps a single pass accurate. Those sums update the mean and the variance (Chan,
Golub and LeVeque 1983, The American Statistician 37, 242-247).
"""

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step, summing_step
from oceanverify.engine.kernels import fill, label_end
from oceanverify.engine.staging import (
    BLOCK,
    CELL,
    DEPTH,
    FORECAST,
    LABELS,
    PITCH,
    TILE,
    WEIGHTS,
    Arrays,
    Pair,
    Reading,
    RowTile,
    Terms,
    pair_at,
    stage,
    staged_sources,
    staged_starts,
)

Array = np.ndarray
# What to update: the totals, the state, `factors`, `lines`, and the line of the peak or -1.
# Statistic `s` is `factors[s, 0]` times the forecast plus `factors[s, 1]` times the observation.
# `lines[s]` are the lines of its mean and of that of its size, or -1; each variance is on the next.
# The peak is of the first statistic.
Wanted = tuple[Array, Array, Array, Array, int]
Departures = tuple[float, float]  # Σwd and Σwd², with d a value less a shift
# n, Σw and Σw²; the departures of the values and of their sizes; and how many pairs seemed
# present. If that is not n, some seemed impossible.
Sums = tuple[tuple[float, float, float], Departures, Departures, float]

N, WEIGHT, SQUARED_WEIGHT = range(3)  # lines of the totals; without weights there is only `N`
_MOST_ROWS = 128  # that are summed about one shift, before it moves to the mean so far
# `add_across` sums a tile of cells in a scratch array. Each statistic has nine lines there: the
# three totals; a shift, Σwd and Σwd² of the values; and the same of their sizes. Their fixed
# offsets show the compiler that these lines do not overlap.
_VALUES, _SIZES, _STATISTIC = 3 * PITCH, 6 * PITCH, 9 * PITCH
SCRATCH_SIZE = 3 * _STATISTIC
_NO_SUMS = ((0.0, 0.0, 0.0), (0.0, 0.0), (0.0, 0.0), 0.0)


@step
def _copy(into: Array, source: Array, size: int) -> None:
    for i in range(size):
        into[i] = source[i]


@summing_step
def _added(sums: Sums, pair: Pair, shifts: tuple[float, float]) -> Sums:
    value, weight, counts, has_weight, is_present = pair
    (n, total, squared), plain, sizes, present = sums
    departure = value - shifts[0] if has_weight else 0.0
    of_size = abs(value) - shifts[1] if has_weight else 0.0
    return (
        (n + (1.0 if counts else 0.0), total + weight, squared + weight * weight),
        (plain[0] + weight * departure, plain[1] + weight * departure * departure),
        (sizes[0] + weight * of_size, sizes[1] + weight * of_size * of_size),
        present + (1.0 if is_present else 0.0),
    )


@step
def _updated(
    shift: float, variance: float, before: float, inverse: float, sums: Departures
) -> tuple[float, float]:
    """A mean and a variance, after new values have added these departures from the `shift`.

    `before` is the weight without them, and `inverse` is 1 over the weight with them. An infinite
    value makes both NaN.
    """
    moved = sums[0] * inverse
    variance = ((variance * before if before > 0 else 0.0) + sums[1]) * inverse - moved * moved
    return shift + moved + 0 * variance, 0.0 if variance < 0 else variance


@step
def _higher(peak: float, size: float) -> float:
    """A peak is NaN until its cell has a pair, and `size` is negative if it stands for none."""
    return np.fmax(peak, size if size >= 0 else np.nan)


# The steps on four rows are written out, since the compiler vectorises only an innermost loop.
@step
def _four_pairs(
    rows: tuple[RowTile, ...], k: int, i: int, terms: Terms, weights: Arrays | None
) -> tuple[Pair, ...]:
    return (
        pair_at(rows[0], k, i, terms, weights),
        pair_at(rows[1], k + 1, i, terms, weights),
        pair_at(rows[2], k + 2, i, terms, weights),
        pair_at(rows[3], k + 3, i, terms, weights),
    )


@step
def _any_of_four(pairs: tuple[Pair, ...], otherwise: float) -> float:
    """The value of one that has weight."""
    a, b, c, d = pairs
    otherwise = d[0] if d[3] else otherwise
    otherwise = c[0] if c[3] else otherwise
    otherwise = b[0] if b[3] else otherwise
    return a[0] if a[3] else otherwise


@step
def _added_four(sums: Sums, pairs: tuple[Pair, ...], shifts: tuple[float, float]) -> Sums:
    a, b, c, d = pairs
    return _added(_added(_added(_added(sums, a, shifts), b, shifts), c, shifts), d, shifts)


@step
def _add_rows(
    cells: Array,
    size: int,
    rows: tuple[RowTile, ...],
    terms: Terms,
    weights: Arrays | None,
    with_sizes: bool,
) -> bool:
    """Add `DEPTH` staged rows to the sums of their cells. True if a pair seemed impossible."""
    impossible, mass = False, (N if weights is None else WEIGHT) * PITCH
    for i in range(min(size, TILE)):  # the bound tells the compiler that lines do not overlap
        upper = _four_pairs(rows[:4], 0, i, terms, weights)
        lower = _four_pairs(rows[4:], 4, i, terms, weights)
        first = _any_of_four(upper, _any_of_four(lower, 0.0))  # the shift of an empty cell
        shifts = cells[_VALUES + i], cells[_SIZES + i]
        shifts = shifts if cells[mass + i] > 0 else (first, abs(first))
        sums = _added_four(_added_four(_NO_SUMS, upper, shifts), lower, shifts)
        totals, plain, sizes, present = sums
        cells[N * PITCH + i] += totals[N]
        if weights is not None:
            cells[WEIGHT * PITCH + i] += totals[WEIGHT]
            cells[SQUARED_WEIGHT * PITCH + i] += totals[SQUARED_WEIGHT]
        _keep(cells, _VALUES + i, shifts[0], plain)
        if with_sizes:
            _keep(cells, _SIZES + i, shifts[1], sizes)
        impossible |= present != totals[N]
    return impossible


@step
def _keep(cells: Array, at: int, shift: float, sums: Departures) -> None:
    cells[at] = shift + 0.0  # so that the compiler never makes it a slow, masked store
    cells[at + PITCH] += sums[0]
    cells[at + 2 * PITCH] += sums[1]


@step
def _begin(scratch: Array, wanted: Wanted, cell: int, size: int) -> None:
    """Set up the sums of a tile of cells, with their means so far as the shifts."""
    totals, state, _, lines, _ = wanted
    for s in range(len(lines)):
        cells = scratch[s * _STATISTIC :]
        for line in range(len(totals)):
            _copy(cells[line * PITCH :], totals[line, cell:], size)
        for series in range(2):
            own = cells[_SIZES if series else _VALUES :]
            _copy(own, state[max(lines[s, series], 0), cell:], size)  # any line, if none is wanted
            fill(own[PITCH:][:size], 0.0)
            fill(own[2 * PITCH :][:size], 0.0)


@step
def _finish(scratch: Array, wanted: Wanted, cell: int, size: int) -> None:
    """Update the moments of a tile of cells from its sums."""
    totals, state, _, lines, _ = wanted
    mass = N if len(totals) == 1 else WEIGHT
    before, after = totals[mass, cell:], scratch[mass * PITCH :]
    for s in range(len(lines)):
        for series in range(2):
            own = scratch[s * _STATISTIC + (_SIZES if series else _VALUES) :]
            line = lines[s, series]
            means, variances = state[line, cell:], state[line + 1, cell:]
            for i in range(size if line >= 0 else 0):
                sums = own[PITCH + i], own[2 * PITCH + i]
                moments = _updated(own[i], variances[i], before[i], 1 / after[i], sums)
                means[i], variances[i] = moments
    for line in range(len(totals)):
        _copy(totals[line, cell:], scratch[line * PITCH :], size)


@step
def _raise_peaks(
    peaks: Array, sides: RowTile, k: int, terms: Terms, weights: Arrays | None
) -> None:
    for i in range(peaks.size):
        pair = pair_at(sides, k, i, terms, weights)
        peaks[i] = _higher(peaks[i], abs(pair[0]) if pair[3] else np.nan)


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
    (_, state, factors, lines, peak_line), (_, _, steps, possible, spare) = wanted, reading
    start, impossible = 0, False
    while start < len(table):
        end = start + 1
        while end < min(len(table), start + _MOST_ROWS) and table[end, CELL] == table[start, CELL]:
            end += 1
        for first in range(0, length, TILE):
            cell, size = table[start, CELL] + first, min(TILE, length - first)
            _begin(scratch, wanted, cell, size)
            for top in range(start, end, DEPTH):
                rows = []
                for k in range(DEPTH):
                    row = table[min(top + k, end - 1)]
                    block = row[BLOCK]
                    stored = forecast[block], observation[block]
                    if top + k >= end:  # fewer rows are left, so the last is repeated and shut out
                        fill(spare[0][k * PITCH :][:size], -1)
                    elif weights is None:
                        stage(k, stored, None, reading, row, (block, first, size))
                    else:
                        stage(k, stored, weights[block], reading, row, (block, first, size))
                    starts = staged_starts(k, steps, row, first)
                    rows.append((staged_sources(stored, reading), starts))
                eight = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]
                for s in range(len(factors)):
                    terms = spare[0], spare[4], factors[s, 0], factors[s, 1], possible
                    cells = scratch[s * _STATISTIC :]
                    if lines[s, 1] >= 0:  # two calls, so that each is compiled for its constant
                        impossible |= _add_rows(cells, size, eight, terms, weights, True)
                    else:
                        impossible |= _add_rows(cells, size, eight, terms, weights, False)
                    for k in range(min(DEPTH, end - top) if peak_line >= 0 and s == 0 else 0):
                        _raise_peaks(state[peak_line, cell:][:size], rows[k], k, terms, weights)
            _finish(scratch, wanted, cell, size)
        start = end
    return impossible


@summing_step
def _sums_of_run(
    sides: RowTile,
    run: tuple[int, int],
    terms: Terms,
    weights: Arrays | None,
    shifts: tuple[float, float],
) -> Sums:
    sums = _NO_SUMS
    for i in range(run[0], run[1]):
        sums = _added(sums, pair_at(sides, 0, i, terms, weights), shifts)
    totals, plain, sizes, present = sums
    return (totals[N], totals[N], totals[N]) if weights is None else totals, plain, sizes, present


@step
def _largest_in_run(
    sides: RowTile, run: tuple[int, int], terms: Terms, weights: Arrays | None
) -> float:
    """Sizes are compared by their bits, since a loop can take a fast maximum only of integers."""
    largest = np.int64(-1)  # as a float, NaN
    for i in range(run[0], run[1]):
        pair = pair_at(sides, 0, i, terms, weights)
        largest = max(largest, np.float64(abs(pair[0])).view(np.int64) if pair[3] else np.int64(-1))
    return np.int64(largest).view(np.float64)


@step
def _add_run(
    wanted: Wanted,
    cell: int,
    sides: RowTile,
    run: tuple[int, int],
    reading: Reading,
    weights: Arrays | None,
    scale: float,
) -> bool:
    """Add the pairs from the start to the end of a run to one cell, with weights times `scale`."""
    (totals, state, factors, lines, peak_line), (_, _, _, possible, spare) = wanted, reading
    before = totals[N if len(totals) == 1 else WEIGHT, cell]
    (n, total, squared), _, _, present = _NO_SUMS
    for s in range(len(factors)):
        terms = spare[0], spare[4], factors[s, 0], factors[s, 1], possible
        shifts = state[max(lines[s, 0], 0), cell], state[max(lines[s, 1], 0), cell]
        for i in range(run[0], run[0] if before > 0 else run[1]):
            pair = pair_at(sides, 0, i, terms, weights)
            shifts = pair[0], abs(pair[0])  # those of an empty cell are its first value's
            if pair[3]:
                break
        (n, total, squared), plain, sizes, present = _sums_of_run(
            sides, run, terms, weights, shifts
        )
        if not total * scale > 0:
            break
        inverse = 1 / (before + total * scale)
        for series in range(2):
            line, own = lines[s, series], sizes if series else plain
            if line >= 0:
                shift, sums = shifts[series], (own[0] * scale, own[1] * scale)
                moments = _updated(shift, state[line + 1, cell], before, inverse, sums)
                state[line, cell], state[line + 1, cell] = moments
        if peak_line >= 0 and s == 0:
            largest = _largest_in_run(sides, run, terms, weights)
            state[peak_line, cell] = _higher(state[peak_line, cell], largest)
    totals[N, cell] += n
    if len(totals) > 1 and total * scale > 0:
        totals[WEIGHT, cell] += total * scale
        totals[SQUARED_WEIGHT, cell] += squared * scale * scale
    return present != n


@kernel
def add_along(
    wanted: Wanted,
    forecast: Arrays,
    observation: Arrays,
    weights: Arrays | None,
    reading: Reading,
    table: Array,
    length: int,
    labels: Array,
    cells_per_label: int,
) -> bool:
    """As `add_across`, for the rows of one block that run along reduced dimensions.

    A negative label leaves its values out.
    """
    steps, tiles, impossible = reading[2], -(-length // TILE), False
    stored = forecast[0], observation[0]
    sources = staged_sources(stored, reading)
    for turn in range(len(table) * tiles):
        # Rows whose values alternate in memory take turns, so that the memory is read only once.
        r, tile = divmod(turn, len(table))[::-1] if steps[FORECAST] > 1 else divmod(turn, tiles)
        row, first, size = table[r], tile * TILE, min(TILE, length - tile * TILE)
        start, scale = row[LABELS] + first * steps[LABELS], 1.0
        if labels[start] < 0 and label_end(labels, start, steps[LABELS], 0, size) == size:
            continue
        if weights is not None and steps[WEIGHTS]:
            stage(0, stored, weights[0], reading, row, (0, first, size))
        else:
            stage(0, stored, None, reading, row, (0, first, size))
            if weights is not None:  # one weight for the row, as area has on a regular grid
                scale = weights[0][row[WEIGHTS]]
        sides, left = (sources, staged_starts(0, steps, row, first)), 0
        while left < size and scale < LARGEST_VALUE:
            label = labels[uint64(start + left * steps[LABELS])]
            right = label_end(labels, start, steps[LABELS], left, size)
            cell, run = row[CELL] + label * cells_per_label, (left, right)
            if label >= 0 and weights is not None and steps[WEIGHTS]:
                impossible |= _add_run(wanted, cell, sides, run, reading, weights, scale)
            elif label >= 0:
                impossible |= _add_run(wanted, cell, sides, run, reading, None, scale)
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
