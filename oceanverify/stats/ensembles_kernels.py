"""Compiled loops over the members of an ensemble.

Each takes the members flat, with pair i of member j at `members[j * stride + i]`. It works on a
tile of neighbouring pairs at a time, so that one instruction serves several pairs.
"""

import functools
import math
from typing import cast

import numpy as np

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step
from oceanverify.engine.blocks import CELL, LENGTH, USABLE, WEIGHTS
from oceanverify.engine.kernels import fill

Array = np.ndarray
Dressed = tuple[Array, ...]  # each pair's observation, its error, use, weight and cell
_TILE = 128  # pairs; 50 members of these fit in the nearest cache
_ZERO = cast(float, np.float32(0))  # adding it leaves float32 as it is
_LARGEST = np.float32(LARGEST_VALUE)  # in float64 it would widen every comparison


@functools.cache
def sorting_network(members: int) -> Array:
    """The fours of members to merge, two by two, so that any ensemble of this size is sorted.

    This is Batcher's merge exchange (Knuth 1998, The Art of Computer Programming 3, 5.2.2M).
    """
    size, swaps = (members + 3) // 4, []
    highest = p = 1 << max((size - 1).bit_length() - 1, 0)
    while p:
        q, r, distance = highest, 0, p
        while distance:
            swaps += [(i, i + distance) for i in range(size - distance) if i & p == r]
            q, r, distance = q // 2, p, q - p
        p //= 2
    return np.array(swaps, np.intp).reshape(-1, 2)


@step
def _has_any(usable: Array) -> bool:
    found = False
    for i in range(len(usable)):
        found |= usable[i]
    return found


@kernel
def add_crps(
    members: Array,
    observation: Array,
    usable: Array,
    weights: Array,
    table: Array,
    across: bool,
    weights_vary: bool,
    stride: int,
    size: int,
    network: Array,
    possible: tuple[float, float],
    sums: Array,
) -> bool:
    """Add each pair's weight, fair CRPS and plain CRPS to its cell. The table is of `Block.rows`.

    A tile is filled from as many rows as it takes, and skips stretches of land. Returns whether a
    member was impossible.
    """
    fours = np.full(((size + 3) // 4, 4 * _TILE), np.inf, members.dtype)
    tile, present = fours.reshape(-1, _TILE), np.zeros(_TILE, np.int32)
    y, weight, cells = np.zeros(_TILE), np.zeros(_TILE), np.zeros(_TILE, np.intp)
    distances, r, start, impossible = np.zeros((2, _TILE)), 0, 0, False
    while r < len(table):
        filled = 0
        while filled < _TILE and r < len(table):
            row = table[r]
            while start < row[LENGTH] and not usable[row[USABLE] + start]:
                start += 1
            n = min(_TILE - filled, row[LENGTH] - start)
            _load(members[row[0] + start :], stride, size, n, tile, filled, present)
            for i in range(n):
                y[filled + i] = observation[row[1] + start + i]
                own = weights[row[WEIGHTS] + (start + i) * weights_vary]
                weight[filled + i] = own * usable[row[USABLE] + start + i]
                cells[filled + i] = row[CELL] + (start + i) * across
            filled += n
            r, start = (r, start + n) if start + n < row[LENGTH] else (r + 1, 0)
        _sort_and_measure(fours, network, y, present, distances)
        for i in range(filled):
            if weight[i] > 0 and present[i]:
                impossible |= (tile[0, i] < possible[0]) | (tile[present[i] - 1, i] > possible[1])
                _add_pair(present[i], distances[0, i], distances[1, i], weight[i], sums, cells[i])
        fill(present, 0)
    return impossible


@step
def _sort_and_measure(
    fours: Array, network: Array, y: Array, present: Array, distances: Array
) -> None:
    """The distance between members is a single sum once they are sorted (Hersbach 2000).

    They are sorted in fours, which fit in registers; `network` says which fours to merge.
    """
    for k in range(len(fours)):
        _sort(fours[k])
    for k in range(len(network)):
        _merge(fours[network[k, 0]], fours[network[k, 1]])
    fill(distances[0], 0.0)
    fill(distances[1], 0.0)
    for k in range(len(fours)):
        _add_distances(fours[k], 4 * k, present, y, distances[0], distances[1])


@step
def _add_pair(
    count: int, to_observed: float, between: float, weight: float, sums: Array, cell: int
) -> None:
    """From M, Σ abs(x - y) and half of ΣΣ abs(xi - xj)."""
    sums[0, cell] += weight
    sums[1, cell] += weight / count * (to_observed - between / max(count - 1, 1))
    sums[2, cell] += weight / count * (to_observed - between / count)


@step
def _load(
    members: Array, stride: int, size: int, n: int, tile: Array, at: int, present: Array
) -> None:
    """Copy the members of `n` pairs. A missing member becomes infinite, and so sorts last."""
    for j in range(size):
        member, into, counts = members[j * stride :], tile[j, at:], present[at:]
        for i in range(n):
            is_present = abs(member[i]) < _LARGEST
            into[i] = member[i] if is_present else np.float32(np.inf)
            counts[i] = np.int32(counts[i] + is_present)


@step
def _ordered(a: float, b: float) -> tuple[float, float]:
    return (a if a < b else b), (a if a > b else b)


@step
def _sort(x: Array) -> None:
    for i in range(_TILE):
        a, b = _ordered(x[i], x[_TILE + i])
        c, d = _ordered(x[2 * _TILE + i], x[3 * _TILE + i])
        (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
        b, c = _ordered(b, c)
        x[i], x[_TILE + i], x[2 * _TILE + i], x[3 * _TILE + i] = a, b, c, d


@step
def _merge(low: Array, high: Array) -> None:
    """Merge two sorted fours, and leave the four least in `low`."""
    for i in range(_TILE):
        a, e = _ordered(low[i], high[i])
        b, f = _ordered(low[_TILE + i], high[_TILE + i])
        c, g = _ordered(low[2 * _TILE + i], high[2 * _TILE + i])
        d, h = _ordered(low[3 * _TILE + i], high[3 * _TILE + i])
        (c, e), (d, f) = _ordered(c, e), _ordered(d, f)
        (b, c), (d, e), (f, g) = _ordered(b, c), _ordered(d, e), _ordered(f, g)
        # Without these zeros, the compiler stores only the values that change, which is far slower.
        a, h = a + _ZERO, h + _ZERO
        low[i], low[_TILE + i], low[2 * _TILE + i], low[3 * _TILE + i] = a, b, c, d
        high[i], high[_TILE + i], high[2 * _TILE + i], high[3 * _TILE + i] = e, f, g, h


@step
def _add_distances(
    four: Array, first_rank: int, count: Array, y: Array, to_observed: Array, between: Array
) -> None:
    for i in range(_TILE):
        sizes = weighted = 0.0
        factor = 2.0 * first_rank + 1.0 - count[i]
        for k in range(4):
            error = np.float64(four[k * _TILE + i]) - y[i]
            error = error if error < np.inf else 0.0
            sizes += abs(error)
            weighted += (factor + 2.0 * k) * error
        to_observed[i] += sizes
        between[i] += weighted


@kernel
def add_dressed_crps(members: Array, stride: int, size: int, pairs: Dressed, sums: Array) -> None:
    """As `add_crps`, but expected over Gaussian noise of `sigma` added to each member."""
    (observation, sigma, usable, weights, cells), x = pairs, np.empty(size)
    for i in np.flatnonzero(usable):
        count, to_observed, between = _gather(members[i:], stride, size, x), 0.0, 0.0
        for j in range(count):
            to_observed += _expected_size(x[j] - observation[i], sigma[i])
            for k in range(j):
                between += _expected_size(x[j] - x[k], math.sqrt(2) * sigma[i])
        _add_pair(count, to_observed, between, weights[i], sums, cells[i])


@step
def _gather(members: Array, stride: int, size: int, into: Array) -> int:
    """Copy one pair's members that are present, and count them."""
    count = 0
    for j in range(size):
        into[count] = members[j * stride]
        count += abs(into[count]) < _LARGEST
    return count


@step
def _expected_size(mean: float, sigma: float) -> float:
    """The mean absolute value of a Gaussian (Grimit et al. 2006)."""
    if sigma == 0:
        return abs(mean)
    z = mean / (math.sqrt(2) * sigma)
    return mean * math.erf(z) + sigma * math.sqrt(2 / math.pi) * math.exp(-z * z)


@kernel
def squared_departures(members: Array, stride: int, size: int, near: Array) -> Array:
    """For each pair: M, Σ (x - the members' mean)², and how far that mean is above `near`."""
    out = np.zeros((3, len(near)))
    for start in range(0, len(near), 8 * _TILE):
        centre = near[start:][: 8 * _TILE]
        count, squares, total = out[0, start:], out[1, start:], out[2, start:]
        for j in range(size):
            member = members[j * stride + start :]
            for i in range(len(centre)):
                is_present = abs(member[i]) < _LARGEST
                departure = np.float64(member[i]) - np.float64(centre[i]) if is_present else 0.0
                count[i] += is_present
                squares[i] += departure * departure
                total[i] += departure
    for i in range(len(near)):
        out[2, i] /= out[0, i]
        out[1, i] -= out[0, i] * out[2, i] ** 2
    return out


@kernel
def positions_among(members: Array, stride: int, size: int, value: Array, usable: Array) -> Array:
    """For each pair: M, and how many members are below `value`, and not above it."""
    out = np.zeros((3, len(usable)), np.int32)
    for start in range(0, len(usable), 16 * _TILE):
        n = min(16 * _TILE, len(usable) - start)
        if _has_any(usable[start:][:n]):
            for j in range(size):
                member, y = members[j * stride + start :][:n], value[start:][:n]
                _compare(member, y, out[0, start:], out[1, start:], out[2, start:])
    return out


@step
def _compare(member: Array, y: Array, count: Array, below: Array, not_above: Array) -> None:
    for i in range(len(y)):
        is_present = abs(member[i]) < _LARGEST
        count[i] = np.int32(count[i] + is_present)
        below[i] = np.int32(below[i] + (is_present & (member[i] < y[i])))
        not_above[i] = np.int32(not_above[i] + (is_present & (member[i] <= y[i])))


@kernel
def add_ranks(positions: Array, usable: Array, weights: Array, cells: Array, sums: Array) -> None:
    """Add each pair's weight to `sums[rank, cell]`, shared equally among the ranks of a tie."""
    for i in range(len(usable)):
        if usable[i]:
            count, first, last = positions[0, i], positions[1, i], positions[2, i]
            if first == last and count + 1 == len(sums):
                sums[first, cells[i]] += weights[i]
            else:
                _share(first, last, count, weights[i], sums[:, cells[i]])


@step
def _share(first: int, last: int, count: int, weight: float, bins: Array) -> None:
    """Spread a weight over the bins that ranks `first` to `last` of `count` members cover.

    With members missing there are fewer ranks than bins, and a rank covers parts of several.
    Positions are in steps that divide both a rank and a bin.
    """
    low, high, width = first * len(bins), (last + 1) * len(bins), count + 1
    for b in range(low // width, (high - 1) // width + 1):
        bins[b] += weight * (min(high, (b + 1) * width) - max(low, b * width)) / (high - low)


@kernel
def add_dressed_ranks(members: Array, stride: int, size: int, pairs: Dressed, sums: Array) -> None:
    """Add the chance of each rank, when Gaussian noise of `sigma` is added to each member."""
    observation, sigma, usable, weights, cells = pairs
    x, chance = np.empty(size), np.empty(size + 1)
    for i in np.flatnonzero(usable):
        count, y = _gather(members[i:], stride, size, x), observation[i]
        if sigma[i] == 0:
            first, last = (x[:count] < y).sum(), (x[:count] <= y).sum()
            _share(first, last, count, weights[i], sums[:, cells[i]])
            continue
        chance[:] = 0
        chance[0] = 1
        for j in range(count):
            below = 0.5 * math.erfc((x[j] - y) / (math.sqrt(2) * sigma[i]))
            for rank in range(j + 1, 0, -1):
                chance[rank] += below * (chance[rank - 1] - chance[rank])
            chance[0] *= 1 - below
        for rank in range(count + 1):
            _share(rank, rank, count, weights[i] * chance[rank], sums[:, cells[i]])
