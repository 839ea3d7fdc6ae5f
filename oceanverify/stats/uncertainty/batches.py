"""A series of moments without its gaps, in a few dozen batches of neighbouring steps.

Only slow variations make a mean uncertain, and batches keep those. They bound the work and the
memory for a record of any length.
"""

from dataclasses import dataclass

import numpy as np

from oceanverify.engine.moments import Layout

Array = np.ndarray
MOST_BATCHES = 64


def batch_numbers(present: Array) -> Array:
    """The batch of each step along the first axis; -1 for a step that is not present."""
    rank = np.cumsum(present, axis=0)
    length = np.maximum(-(-rank[-1] // MOST_BATCHES), 1)
    return np.where(present, (rank - 1) // length, -1)


@dataclass(frozen=True)
class Batches:
    """Arrays whose last axes are (model, cell). A cell's batches come first, then zeros."""

    total: Array  # (row, ...): the moments of the whole series
    count: Array  # how many batches each cell has, the same for all its models
    share: Array  # (batch, ...): of the weight
    pull: Array  # (mean or variance, batch, ...): how far each batch draws the total its way

    @classmethod
    def of(cls, steps: Array, layout: Layout) -> "Batches":
        """From moments of shape (row, step, model, cell)."""
        mass, first = int(layout.weighted), len(layout.totals)
        numbers = batch_numbers((steps[mass] > 0).any(axis=1))
        count = numbers.max(axis=0) + 1
        batches = _pooled(steps, numbers[:, None], count.max(initial=1), layout)
        total = _pooled(batches, np.zeros((1, 1, 1), int), 1, layout)
        share = batches[mass] / total[mass]
        pull = batches[first:] - total[first:]
        pull[1::2] += pull[::2] ** 2
        return cls(total[:, 0], count, share, np.where(share > 0, share * pull, 0))

    @property
    def even_count(self) -> Array:
        """How many batches of equal weight would be worth as much, by Kish's formula."""
        return np.asarray(1 / (self.share**2).sum(axis=0))


def _pooled(parts: Array, numbers: Array, count: int, layout: Layout) -> Array:
    from oceanverify.engine.kernels import merge  # loads Numba

    rows, _, models, cells = parts.shape
    size, first = models * cells, len(layout.totals)
    pooled = np.zeros((rows, count * size))
    pooled[first:] = np.nan
    places = np.empty(parts.shape[1:], np.int64)
    np.add(numbers * size, np.arange(size).reshape(models, cells), out=places)
    merge(pooled, parts.reshape(rows, -1), places.ravel(), int(layout.weighted), first, rows)
    return pooled.reshape(rows, count, models, cells)
