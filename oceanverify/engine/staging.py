"""How the loops of `moment_kernels` read pairs: a tile of a row at a time.

To *stage* a tile is to put what is not contiguous, and the verdict of its gates, into spare arrays
that stay in cache. A loop over the tile then needs no branch, and can be vectorised.
"""

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import slicing_step, step
from oceanverify.engine.kernels import Range, are_possible, fill, seem_present

Array = np.ndarray
Arrays = tuple[Array, ...]  # one operand's memory in each of some blocks
# How to read a row: both gates, the bytes that each accepts, each operand's step along the row, the
# possible range, and room for `DEPTH` tiles (twice of bytes, then of each side, then of weights).
Reading = tuple[tuple[Arrays, Arrays], Array, Array, Range, tuple[Array, ...]]
Sources = tuple[Array, Array]  # the memory of the forecast and of the observation
RowTile = tuple[Sources, tuple[int, int]]  # and where in each a tile starts, contiguous
# What turns sides into values: the tiles of gates and of weights, two factors, the possible range.
Terms = tuple[Array, Array, float, float, Range]
# A value, its weight, whether it counts, whether it also has weight, whether it seems present.
Pair = tuple[float, float, bool, bool, bool]

# Columns of the table of rows, and of the steps along a row.
FORECAST, OBSERVATION, GATE, SECOND_GATE, WEIGHTS, LABELS, CELL, BLOCK = range(8)
DEPTH = 8  # rows that `add_across` adds to their cells together
TILE = 4096  # values of a row that are taken at a time
PITCH = TILE + 64  # from one tile to the next; the padding keeps them in different cache sets


@step
def _gather(into: Array, source: Array, start: int, stride: int, size: int) -> None:
    """Copy a row unless it is contiguous, since only then can a loop over it be vectorised."""
    for i in range(0 if stride == 1 else size):
        into[i] = source[uint64(start + i * stride)]


@step
def _apply_gates(
    shut: Array, reading: Reading, block: int, row: Array, first: int, size: int
) -> None:
    """Write 0 for the pairs that pass both gates, and -1 for the others."""
    gates, accepted, steps, _, spare = reading
    fill(shut[:size], 0)
    for k in range(len(gates)):
        gate, stride = gates[k][block], steps[GATE + k]
        start, lowest, span = row[GATE + k] + first * stride, accepted[k, 0], accepted[k, 1]
        if stride:
            _gather(spare[1], gate, start, stride, size)
            own = gate[start:] if stride == 1 else spare[1]
            for i in range(size):
                shut[i] |= -np.int8(np.uint8(own[i] - lowest) > span)
        elif np.uint8(gate[start] - lowest) > span:
            fill(shut[:size], -1)


@step
def stage(
    k: int,
    sides: Sources,
    weights: Array | None,
    reading: Reading,
    row: Array,
    tile: tuple[int, ...],
) -> None:
    """Fill the `k`th spare tiles with a row's gates and weights, and with any strided side.

    The `tile` is the number of the block, and the start and size within the row.
    """
    (block, first, size), (_, _, steps, _, spare), at = tile, reading, k * PITCH
    _apply_gates(spare[0][at:], reading, block, row, first, size)
    at_f = row[FORECAST] + first * steps[FORECAST]
    at_o = row[OBSERVATION] + first * steps[OBSERVATION]
    _gather(spare[2][at:], sides[0], at_f, steps[FORECAST], size)
    _gather(spare[3][at:], sides[1], at_o, steps[OBSERVATION], size)
    if weights is not None:
        own = weights[row[WEIGHTS] + first * steps[WEIGHTS] :]
        shut, staged = spare[0][at:], spare[4][at:]
        for i in range(size):  # a missing weight shuts its pair out
            staged[i] = own[i if steps[WEIGHTS] else 0]
            shut[i] |= -np.int8(not staged[i] < LARGEST_VALUE)


@slicing_step
def staged_sources(sides: Sources, reading: Reading) -> Sources:
    """Where staged tiles lie: in a side itself or, if that is strided, in the spare tiles."""
    steps, spare = reading[2], reading[4]
    f = sides[0] if steps[FORECAST] == 1 else spare[2]
    return f, sides[1] if steps[OBSERVATION] == 1 else spare[3]


@step
def staged_starts(k: int, steps: Array, row: Array, first: int) -> tuple[int, int]:
    """Where the `k`th tile starts in its `staged_sources`."""
    at_f = row[FORECAST] + first if steps[FORECAST] == 1 else k * PITCH
    return at_f, row[OBSERVATION] + first if steps[OBSERVATION] == 1 else k * PITCH


@step
def pair_at(sides: RowTile, k: int, i: int, terms: Terms, weights: Arrays | None) -> Pair:
    """The pair at position `i` of the row that was staged as the `k`th."""
    shut, staged_weights, of_forecast, of_observation, possible = terms
    ((forecast, observation), (at_f, at_o)), at = sides, uint64(k * PITCH + i)
    blank = np.int32(shut[at]).view(np.float32)  # the bits of -1 are those of a NaN
    f, o = forecast[uint64(at_f + i)] + blank, observation[uint64(at_o + i)]
    value, counts = of_forecast * f + of_observation * o, are_possible(f, o, possible)
    if weights is None:  # 1 even if it does not count, so callers take Σw and Σw² from n
        return value, 1.0, counts, counts, seem_present(f, o)
    weight = staged_weights[at] if counts else 0.0
    return value, weight, counts, weight > 0, seem_present(f, o)
