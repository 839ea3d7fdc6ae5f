"""Small compiled loops over the pairs of a block. `rows.py` lays their operands out.

A `table` says where each row starts in each operand, and last in the result.
"""

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step, summing_step
from oceanverify.engine.blocks import CELL, LENGTH, USABLE, WEIGHTS

Array = np.ndarray
Range = tuple[float, float]  # the lowest and the highest possible value
_LARGEST = np.float32(LARGEST_VALUE)  # float32, so that float32 data need not be widened to compare
_TILE = 1024  # values that are worked on at a time, so that they stay in the nearest cache
_LOOK_AHEAD = 64  # labels that are compared at once


@step
def fill(into: Array, value: float) -> None:
    for i in range(into.size):
        into[i] = value


@step
def seem_present(forecast: float, observation: float) -> bool:
    """False for NaN and the usual fill. Other gaps pass, and only cost a closer look."""
    return bool(forecast + observation < _LARGEST)


@step
def are_possible(forecast: float, observation: float, possible: Range) -> bool:
    """False for NaN too: in the observation it becomes the lower, in the forecast the higher."""
    lower = forecast if forecast < observation else observation
    higher = observation if observation > forecast else forecast
    return (lower >= possible[0]) & (higher <= possible[1])


@step
def label_end(labels: Array, start: int, stride: int, left: int, size: int) -> int:
    """Where the label at position `left` of a row gives way to another."""
    if stride == 0:
        return size
    label, right = labels[uint64(start + left * stride)], left + 1
    while right < size and labels[uint64(start + right * stride)] == label:
        right += 1
        # A label that has lasted eight values is likely to last, so compare many at once.
        while stride == 1 and (right - left) % _LOOK_AHEAD == 8 and right + _LOOK_AHEAD <= size:
            ahead, differences = labels[start + right :], np.int32(0)
            for i in range(_LOOK_AHEAD):
                differences = np.int32(differences | ahead[i] ^ label)
            if differences:
                break
            right += _LOOK_AHEAD
    return right


@kernel
def split_by_label(starts: Array, length: int, labels: Array, stride: int, runs: Array) -> int:
    """List each run of one label in a row: the row, the run's start and length, and the label.

    Runs with a negative label are left out. Returns how many there are.
    """
    count = 0
    for r in range(len(starts)):
        left = 0
        while left < length:
            right = label_end(labels, starts[r], stride, left, length)
            label, run = labels[uint64(starts[r] + left * stride)], runs[count]
            run[0], run[1], run[2], run[3] = r, left, right - left, label
            count += label >= 0
            left = right
    return count


@kernel
def find_faults(
    faults: Array,
    forecast: Array,
    observation: Array,
    table: Array,
    length: int,
    possible: Range,
    codes: tuple[np.uint8, ...],
) -> None:
    """For each pair, the first of five `codes` that fits: its observation is missing, or is
    impossible; its forecast is missing, or is impossible; it is sound."""
    for row in table:
        f, o, found = forecast[row[0] :], observation[row[1] :], faults[row[-1] :][:length]
        for i in range(found.size):
            code = codes[4] if (f[i] >= possible[0]) & (f[i] <= possible[1]) else codes[3]
            code = code if abs(f[i]) < _LARGEST else codes[2]
            code = code if (o[i] >= possible[0]) & (o[i] <= possible[1]) else codes[1]
            found[i] = code if abs(o[i]) < _LARGEST else codes[0]


@kernel
def count_codes(found: Array, table: Array, across: bool, codes: Array, counts: Array) -> None:
    """Add to `counts[code, cell]` how often each of some codes is found. The table is of `Rows`."""
    for row in table:
        own, cell = found[row[USABLE] :][: row[LENGTH]], row[CELL]
        for code in codes:
            line, count = counts[code, cell:], np.int32(0)
            for i in range(own.size if across else 0):
                line[i] += 1.0 if own[i] == code else 0.0
            for i in range(0 if across else own.size):
                count = np.int32(count + (own[i] == code))
            line[0] += count


@step
def _add_members(totals: Array, counts: Array, some: tuple[Array, ...], possible: Range) -> bool:
    """Add the values of some members that are present. Returns whether any was impossible."""
    impossible, (low, high) = np.int32(0), possible
    for i in range(totals.size):
        total, count = 0.0, np.int32(0)
        for k in range(len(some)):
            x = some[k][i]
            is_present = abs(x) < _LARGEST
            total += np.float64(x if is_present else np.float32(0))
            count = np.int32(count + is_present)
            impossible = np.int32(impossible | (is_present & ((x < low) | (x > high))))
        totals[i] += total
        counts[i] = np.int32(counts[i] + count)
    return bool(impossible)


@kernel
def mean_of_members(
    means: Array, members: Array, table: Array, length: int, size: int, stride: int, possible: Range
) -> None:
    """The mean of the members that are present.

    An impossible member takes the place of the mean, in which it could otherwise hide.
    """
    counts = np.empty(_TILE, np.int32)
    for row in table:
        for first in range(0, length, _TILE):
            totals, impossible = means[row[-1] + first :][: min(_TILE, length - first)], False
            fill(totals, 0.0)
            fill(counts, 0)
            own = members[row[0] + first :]
            for j in range(0, size - 3, 4):
                x = own[j * stride :]
                four = x, x[stride:], x[2 * stride :], x[3 * stride :]
                impossible |= _add_members(totals, counts, four, possible)
            for j in range(size - size % 4, size):
                impossible |= _add_members(totals, counts, (own[j * stride :],), possible)
            for i in range(totals.size):
                totals[i] /= counts[i]
            for j in range(size if impossible else 0):
                for i in range(totals.size):
                    value = own[j * stride + i]
                    if abs(value) < _LARGEST and not possible[0] <= value <= possible[1]:
                        totals[i] = value


@kernel
def select(values: Array, keep: Array, other: float, out: Array) -> None:
    """`np.where` without its branch, which on scattered gaps costs more than a statistic does."""
    for i in range(out.size):
        value = values[i]
        out[i] = value if keep[i] else other


@kernel
def add_values(
    values: Array,
    usable: Array,
    weights: Array,
    table: Array,
    across: bool,
    weights_vary: bool,
    sums: Array,
) -> None:
    """Add weight times value to each usable pair's cell. The table is of `Rows`."""
    for row in table:
        x, cell = values[row[0] :][: row[LENGTH]], row[CELL]
        kept, w = usable[row[USABLE] :], weights[row[WEIGHTS] :]
        if across:
            cells = sums[cell:]
            for i in range(x.size):
                term = x[i] * w[i if weights_vary else 0]
                cells[i] += term if kept[i] & (term == term) else 0.0
        else:
            sums[cell] += _weighted_sum(x, kept, w, weights_vary)


@summing_step
def _weighted_sum(values: Array, kept: Array, weights: Array, weights_vary: bool) -> float:
    total = 0.0
    for i in range(values.size):
        term = values[i] * weights[i if weights_vary else 0]
        total += term if kept[i] & (term == term) else 0.0
    return total


@step
def _spread(into: Array, source: Array, start: int, stride: int) -> None:
    row = source[start:]
    if stride == 0:
        fill(into, row[0])
    for i in range(into.size if stride else 0):
        into[i] = row[i]


# `kernel(apply_formula, code)` compiles a copy of the next function, with these two filled in.
def formula(*arguments: float) -> float:
    raise NotImplementedError


ARGUMENTS = 0
MOST_OTHERS = 4  # arguments of a formula, after the two sides


def apply_formula(
    values: Array,
    forecast: Array,
    observation: Array,
    others: tuple[Array, ...],
    table: Array,
    steps: Array,
    length: int,
    possible: Range,
    staged: Array,
) -> bool:
    """A formula's value for each pair: NaN where a side is missing or impossible, and otherwise
    infinite where the formula is undefined. Returns whether a pair seemed impossible."""
    impossible = np.int32(0)
    for row in table:
        for first in range(0, length, staged.shape[1]):
            into = values[row[-1] + first :][: min(staged.shape[1], length - first)]
            for k in range(ARGUMENTS - 2):
                stride = steps[2 + k]
                _spread(staged[k][: into.size], others[k], row[2 + k] + first * stride, stride)
            f, o = forecast[row[0] + first :], observation[row[1] + first :]
            for i in range(into.size):
                sides = np.float64(f[i]), np.float64(o[i])
                given = (*sides, staged[0, i], staged[1, i], staged[2, i], staged[3, i])
                value = np.float64(formula(*given[:ARGUMENTS]))
                is_possible = are_possible(f[i], o[i], possible)
                impossible = np.int32(impossible | (seem_present(f[i], o[i]) & ~is_possible))
                into[i] = (value if value < np.inf else np.inf) if is_possible else np.nan
    return bool(impossible)
