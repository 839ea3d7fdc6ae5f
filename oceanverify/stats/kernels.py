"""The compiled loops of logarithms, anomalies, quantiles, ranks and likelihoods."""

import math

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step, summing_step
from oceanverify.engine.blocks import CELL, LENGTH, USABLE, WEIGHTS

Array = np.ndarray
Products = tuple[float, float, float, float, float, float]
Bits = np.uint64
_BATCH = 1024
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))  # its bits
_SERIES = tuple(2 / k for k in range(19, 0, -2))  # of 2 atanh(s) / s, in falling powers of s²


@kernel
def take_logarithms(values: Array, out: Array) -> None:
    """In float64, and NaN for gaps. NumPy's takes one value at a time, and four times as long.

    For a value of m · 2^k with m between √½ and √2, the logarithm is k ln 2 + 2 atanh(s), with
    s = (m - 1) / (m + 1) (Abramowitz and Stegun 1964, 4.1.27).
    """
    whole = np.empty(_BATCH)
    for first in range(0, values.size, _BATCH):
        batch, found = values[first : first + _BATCH], out[first:]
        for i in range(batch.size):
            value = np.float64(batch[i])
            bits = np.float64(value * 2.0**54).view(np.int64)  # scaled, so that none is subnormal
            k = np.int32((bits - _ROOT_HALF) >> 52)
            m = np.int64(bits - (np.int64(k) << 52)).view(np.float64)
            power, other = np.int32(k - 54) * math.log(2), -np.inf if value == 0 else np.nan
            whole[i] = power if (value > 0) & (value < LARGEST_VALUE) else other
            found[i] = (m - 1) / (m + 1)
        for i in range(batch.size):  # in one loop with the above, the processor would mostly wait
            found[i] = whole[i] + _twice_atanh(found[i])


@step
def _twice_atanh(s: float) -> float:
    square, odd, even = s * s, _SERIES[0], _SERIES[1]
    for i in range(2, len(_SERIES), 2):
        odd, even = odd * square**2 + _SERIES[i], even * square**2 + _SERIES[i + 1]
    return s * (even + square * odd)


@step
def _products(f: float, o: float, c: float, usable: bool, weight: float) -> Products:
    x, y = (np.float64(f) - c if usable else 0.0), (np.float64(o) - c if usable else 0.0)
    w = weight if usable else 0.0
    return w, w * x, w * y, w * x * x, w * y * y, w * x * y


@summing_step
def _summed_products(f: Array, o: Array, c: Array, ok: Array, w: Array, varies: bool) -> Products:
    s0 = s1 = s2 = s3 = s4 = s5 = 0.0
    for i in range(f.size):
        p = _products(f[i], o[i], c[i], ok[i], w[i] if varies else w[0])
        s0, s1, s2, s3, s4, s5 = s0 + p[0], s1 + p[1], s2 + p[2], s3 + p[3], s4 + p[4], s5 + p[5]
    return s0, s1, s2, s3, s4, s5


@kernel
def add_anomalies(
    forecast: Array,
    observation: Array,
    climatology: Array,
    usable: Array,
    weights: Array,
    table: Array,
    across: bool,
    weights_vary: bool,
    sums: Array,
) -> None:
    """Add to the outputs of `continuous.Anomalies`."""
    for row in table:
        f, o, c = forecast[row[0] :][: row[LENGTH]], observation[row[1] :], climatology[row[2] :]
        ok, w, cell = usable[row[USABLE] :], weights[row[WEIGHTS] :], row[CELL]
        if not across:
            for k, total in enumerate(_summed_products(f, o, c, ok, w, weights_vary)):
                sums[k, cell] += total
            continue
        for i in range(f.size):
            products = _products(f[i], o[i], c[i], ok[i], w[i] if weights_vary else w[0])
            for k in range(len(products)):
                sums[k, uint64(cell + i)] += products[k]


@step
def _digits(value: float, shift: Bits) -> Bits:
    """The leading bits of a value's key: its own bits, rearranged to sort as floats do."""
    raw = np.float64(value).view(np.uint64)
    negative = uint64(0) - (raw >> uint64(63))
    return (raw ^ (negative | uint64(1) << uint64(63))) >> shift


@summing_step
def _weigh_digits(
    digits: Array, amounts: Array, values: Array, lowest: Bits, count: Bits, shift: Bits
) -> tuple[float, ...]:
    """Note each value's digit, counted from the `lowest`. Gives the weight below, among, above."""
    below = among = above = 0.0
    for j in range(values.size):
        own = _digits(values[j], shift)
        digits[j] = own - lowest
        below += amounts[j] if own < lowest else 0.0
        among += amounts[j] if own - lowest < count else 0.0
        above += amounts[j] if (own >= lowest) & (own - lowest >= count) else 0.0
    return below, among, above


@kernel
def count_digits(
    rows: Array,
    lowest: Array,
    values: Array,
    usable: Array,
    weights: Array,
    cells: Array,
    done: int,
    bits: int,
) -> None:
    """Add each value's weight below, above, or to its digit after the `done` known bits of a key.

    `lowest` is each cell's known bits, and then a digit of zero. Arrays of one item are constant.
    """
    count, shift = uint64(1 << bits), uint64(64 - done - bits)
    digits, amounts, inside = (
        np.empty(_BATCH, np.uint64),
        np.empty(_BATCH),
        np.empty(_BATCH, np.uint64),
    )
    for first in range(0, values.size, _BATCH):
        batch, kept = values[first : first + _BATCH], usable[first:]
        for j in range(batch.size):
            amounts[j] = 1.0 if kept[j] & (batch[j] == batch[j]) else 0.0
        for j in range(batch.size if weights.size > 1 or weights[0] != 1 else 0):
            amounts[j] = weights[first + j if weights.size > 1 else 0] if amounts[j] else 0.0
        if cells.size > 1:
            for j in range(batch.size):
                cell = uint64(max(cells[uint64(first + j)], 0))
                own = _digits(batch[j], shift)
                place = (
                    min(own - lowest[cell], count) + uint64(1) if own >= lowest[cell] else uint64(0)
                )
                rows[place, cell] += amounts[j]
            continue
        # Most values are below or above, and adding those to one place in turn would be slow.
        column, start, found = rows[:, max(cells[0], 0)], lowest[max(cells[0], 0)], uint64(0)
        below, among, above = _weigh_digits(digits, amounts, batch, start, count, shift)
        column[0] += below
        column[count + uint64(1)] += above
        for j in range(
            batch.size if among else 0
        ):  # with no branch, which would often be mispredicted
            inside[found] = j
            found += uint64((digits[j] < count) & kept[j])
        for j in inside[:found]:
            column[digits[j] + uint64(1)] += amounts[j]


@summing_step
def _departures(
    a: Array, b: Array, weights: Array, varies: bool, centre: float
) -> tuple[float, ...]:
    total = plain = square = 0.0
    for i in range(a.size):
        departure: float = np.float64(a[i]) - np.float64(b[i]) - centre
        is_finite = abs(departure) < np.inf
        departure, weight = departure if is_finite else 0.0, weights[i] if varies else 1.0
        total += weight if is_finite else 0.0
        plain, square = plain + weight * departure, square + weight * departure * departure
    return total, plain, square


@kernel
def moments_of_differences(first: Array, second: Array, weights: Array, found: Array) -> None:
    """For each line of two flat tables, the mean and the variance of its finite differences.

    Weights of one item are constant.
    """
    width, varies = first.size // found.shape[1], weights.size > 1
    for line in range(found.shape[1]):
        a, b, w = (
            first[line * width :][:width],
            second[line * width :],
            weights[line * width * varies :],
        )
        total, plain, _ = _departures(a, b, w, varies, 0.0)
        square = _departures(a, b, w, varies, plain / total)[2]
        found[0, line], found[1, line] = plain / total, square / total


@kernel
def share_ranks(values: Array, order: Array, ranks: Array) -> None:
    """Rank each row, given its sorting order. Equal values share their mean rank."""
    for row in range(len(values)):
        first = 0
        for end in range(1, values.shape[1] + 1):
            if (
                end == values.shape[1]
                or values[row, order[row, end]] != values[row, order[row, first]]
            ):
                for i in range(first, end):
                    ranks[row, order[row, i]] = (first + end + 1) / 2
                first = end


@kernel
def add_to_bins(
    state: Array, values: Array, usable: Array, weights: Array, cells: Array, bits: int
) -> None:
    """Add each usable value to the bin of its leading float32 bits.

    The sign counts only if the state has bins for it. Weights or cells of one item are constant.
    """
    last = state.shape[1] - 1
    signed = last >> bits > 255
    for i in range(values.size):
        if usable[i]:
            value = values[i] if signed else abs(values[i])
            weight = weights[i if weights.size > 1 else 0]
            cell = cells[i if cells.size > 1 else 0]
            place = (np.float32(value).view(np.uint32) >> (23 - bits)) & last
            state[cell, place, 0] += weight
            state[cell, place, 1] += weight * value
            state[cell, place, 2] += weight * value * value
