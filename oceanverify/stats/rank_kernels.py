"""The compiled loops of the rank statistics."""

import numpy as np
from numba import uint64

from oceanverify.compiled import kernel

Array = np.ndarray


@kernel
def count_digits(
    state: Array, values: Array, weights: Array, cells: Array, done: int, bits: int
) -> None:
    """Add each value's weight below, above, or to a digit after the `done` known bits of each key.

    A key is a float's bits, rearranged to sort as the float does. Arrays of one item are constant.
    """
    raw, above, shift = values.view(np.uint64), (1 << bits) + 1, uint64(64 - done - bits)
    for sought in range(len(state)):
        rows, cell, lowest = state[sought], -1, uint64(0)
        under = over = 0.0
        for i in range(values.size):
            if values[i] != values[i]:
                continue
            if cells[i if cells.size > 1 else 0] != cell:
                if cell >= 0:
                    rows[0, cell] += under
                    rows[above, cell] += over
                cell, under, over = cells[i if cells.size > 1 else 0], 0.0, 0.0
                lowest = (uint64(rows[-2, cell]) << uint64(32) | uint64(rows[-1, cell])) >> shift
            negative = uint64(0) - (raw[i] >> uint64(63))
            digits = (raw[i] ^ (negative | uint64(1) << uint64(63))) >> shift
            weight = weights[i if weights.size > 1 else 0]
            if digits - lowest < uint64(1 << bits) and digits >= lowest:
                rows[uint64(1) + digits - lowest, cell] += weight
            else:
                under += weight * (digits < lowest)
                over += weight * (digits >= lowest)
        if cell >= 0:
            rows[0, cell] += under
            rows[above, cell] += over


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
