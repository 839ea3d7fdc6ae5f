"""The compiled loops of the rank statistics."""

from typing import Any

import numpy as np
from numba import uint64

from oceanverify.compiled import kernel

Array = np.ndarray
_BATCH = 1024


@kernel
def count_digits(
    rows: Array, values: Array, weights: Array, cells: Array, done: int, bits: int
) -> None:
    """Add each value's weight below, above, or to its digit after the `done` known bits of a key.

    A key is a float's bits, rearranged to sort as the float does. Arrays of one item are constant.
    """
    raw, above, shift = values.view(np.uint64), uint64((1 << bits) + 1), uint64(64 - done - bits)
    places, amounts = np.empty(_BATCH, np.uint64), np.empty(_BATCH)
    lowest = (rows[-2].astype(np.uint64) << uint64(32) | rows[-1].astype(np.uint64)) >> shift
    flat = rows.ravel()
    width: Any = uint64(rows.shape[1])
    for first in range(0, values.size, _BATCH):
        size = min(_BATCH, values.size - first)
        for j in range(size):  # without branches, since half the values fall on either side
            i = uint64(first + j)
            cell = uint64(max(cells[i if cells.size > 1 else uint64(0)], 0))
            negative = uint64(0) - (raw[i] >> uint64(63))
            digits = (raw[i] ^ (negative | uint64(1) << uint64(63))) >> shift
            digit = min(digits - lowest[cell], above - uint64(1)) + uint64(1)
            places[j] = (digit if digits >= lowest[cell] else uint64(0)) * width + cell
            weight = weights[i if weights.size > 1 else uint64(0)]
            amounts[j] = weight if values[i] == values[i] else 0.0
        for j in range(size):
            flat[places[j]] += amounts[j]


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
