"""Compiled loops that pool each cell's steps into batches."""

import math

import numpy as np

from oceanverify.compiled import kernel

Array = np.ndarray


@kernel
def number_batches(present: Array, most: int, numbers: Array, counts: Array) -> None:
    """Number the batches of each column of `present`, and count them. Gaps get -1.

    The batches of a column are equally long, except its last, and there are no more than `most`.
    """
    steps, cells = present.shape
    ranks = np.zeros(cells, np.int32)
    for t in range(steps):
        here, own = present[t], numbers[t]
        for cell in range(cells):
            ranks[cell] += here[cell]
            own[cell] = ranks[cell]
    per_rank = np.empty(cells)  # in loops, since array expressions take seconds to compile
    for cell in range(cells):
        per_rank[cell] = 1 / max(math.ceil(ranks[cell] / most), 1)
        counts[cell] = math.ceil((ranks[cell] - 0.5) * per_rank[cell])
    for t in range(steps):
        here, own = present[t], numbers[t]
        for cell in range(cells):
            own[cell] = np.int32((own[cell] - 0.5) * per_rank[cell]) if here[cell] else -1


@kernel
def pool_batches(
    weights: Array, moments: Array, numbers: Array, total: Array, share: Array, pull: Array
) -> None:
    """Fill the zeroed `total`, `share` and `pull` of Batches, for one model.

    Sums are taken about each cell's first mean, so that a large bias costs no precision.
    """
    steps, cells = weights.shape
    mass, scale = np.zeros(cells), np.zeros(cells)
    for row in range(0, len(moments), 2):
        origin, mean, variance = np.zeros(cells), total[row], total[row + 1]
        mass[:] = 0
        share[:] = 0
        for t in range(steps):
            for cell in range(cells):
                weight = weights[t, cell]
                if weight > 0:
                    if mass[cell] == 0:
                        origin[cell] = moments[row, t, cell]
                    gap, batch = moments[row, t, cell] - origin[cell], numbers[t, cell]
                    mass[cell] += weight
                    share[batch, cell] += weight
                    pull[row, batch, cell] += weight * gap
                    pull[row + 1, batch, cell] += weight * (moments[row + 1, t, cell] + gap**2)
        for batch in range(len(share)):
            for cell in range(cells):
                mean[cell] += pull[row, batch, cell]
                variance[cell] += pull[row + 1, batch, cell]
        for cell in range(cells):
            scale[cell] = 1 / mass[cell]
            mean[cell] *= scale[cell]
            variance[cell] *= scale[cell]
        for batch in range(len(share)):
            for cell in range(cells):
                part = share[batch, cell] * scale[cell]
                linear = pull[row, batch, cell] * scale[cell] - part * mean[cell]
                square = pull[row + 1, batch, cell] * scale[cell] - part * variance[cell]
                share[batch, cell] = part
                pull[row, batch, cell] = linear
                pull[row + 1, batch, cell] = square - 2 * mean[cell] * linear
        for cell in range(cells):
            centred = variance[cell] - mean[cell] ** 2
            variance[cell] = 0.0 if centred < 0 else centred
            mean[cell] += origin[cell]
