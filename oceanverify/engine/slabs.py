"""Cuts arrays in memory into slabs that fit in cache."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Array = np.ndarray
Index = tuple[slice, ...]

SLAB_CELLS = 1 << 16
FEWEST_CELLS = 1 << 11  # kept cells in a slab, however many groups there are
FEWEST_STEPS = 64  # along the reduced axes in a piece, since each piece updates the whole state


def kept_cells(groups: int, fields: int) -> int:
    """How many positions along the kept axes a slab may have, for its state to stay in cache."""
    return max(SLAB_CELLS // max(groups, 1) // max(fields // 8, 1), FEWEST_CELLS)


def shape_of(sources: Mapping[str, Any], ndim: int) -> tuple[int, ...]:
    return np.broadcast_shapes(*(s.shape[len(s.shape) - ndim :] for s in sources.values()))


class Slabs:
    """A slab is a cut of the kept axes, and is read in pieces, which are cuts of the others.

    A slab has at most so many `cells`, and a piece so many `pairs`.
    With `whole`, the reduced axes are never cut.
    """

    def __init__(
        self,
        sources: Mapping[str, Any],
        kept: tuple[bool, ...],
        cells: int,
        pairs: int,
        whole: bool,
    ):
        self._sources, self._kept = sources, kept
        self._order = _memory_order(sources["forecast"], len(kept))
        self.kept = tuple(kept[axis] for axis in self._order)
        kept_axes = [axis for axis in self._order if kept[axis]]
        self._kept_order = [sorted(kept_axes).index(axis) for axis in kept_axes]
        cuts = _cuts(shape_of(sources, len(kept)), kept, self._order, cells, pairs, whole)
        self.slabs = list(itertools.product(*itertools.compress(cuts, kept)))
        self.pieces = list(itertools.product(*itertools.compress(cuts, np.logical_not(kept))))

    def read(
        self, slab: Index, pieces: Sequence[Index]
    ) -> Iterator[tuple[dict[str, Array], tuple[int, ...]]]:
        """The operands of each piece, and their common shape. The axes are in memory order.

        Operands that span several chunks may be `Scattered`.
        """
        for piece in pieces:
            cuts = iter(piece), iter(slab)
            index = [next(cuts[is_kept]) for is_kept in self._kept]
            arrays = {n: _slice(source, index, self._order) for n, source in self._sources.items()}
            yield arrays, tuple(index[axis].stop - index[axis].start for axis in self._order)

    def cells_in(self, array: Array, slab: Index) -> Array:
        """A view of a slab's cells, in memory order. The array's last axes are the kept ones."""
        first = array.ndim - len(slab)
        order = [*range(first), *(first + axis for axis in self._kept_order)]
        return array[(slice(None),) * first + slab].transpose(order)


def _memory_order(source: Any, ndim: int) -> list[int]:
    """The axes from outermost to innermost, as they lie in memory."""
    strides = getattr(source, "strides", None)
    if strides is None:
        return list(range(ndim))
    reach = [
        abs(s) if n > 1 and s else math.inf for s, n in zip(strides, source.shape, strict=True)
    ]
    return sorted(range(ndim), key=lambda axis: -reach[axis])


def _cuts(
    shape: tuple[int, ...],
    kept: tuple[bool, ...],
    order: list[int],
    cells: int,
    pairs: int,
    whole: bool,
) -> list[list[slice]]:
    """Where to cut each axis: inner axes stay whole for as long as the budgets last."""
    steps = max(math.prod(n for n, k in zip(shape, kept, strict=True) if not k), 1)
    if whole:
        pairs //= steps
    else:
        cells = min(cells, pairs // min(steps, FEWEST_STEPS))
    cuts: list[list[slice]] = [[] for _ in shape]
    for axis in reversed(order):
        size = most = shape[axis]
        if kept[axis] or not whole:
            most = max(min(size, pairs, cells if kept[axis] else size), 1)
            pairs //= most
            cells //= most if kept[axis] else 1
        count = -(-size // max(most, 1))
        cuts[axis] = [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
    return cuts


def _slice(source: Any, index: Sequence[slice], order: list[int]) -> Any:
    extra = len(source.shape) - len(index)  # the group axis of values given for each group
    cut = [i if n > 1 else slice(None) for i, n in zip(index, source.shape[extra:], strict=True)]
    array = source[(*[slice(None)] * extra, *cut)] if source.shape else source
    return array.transpose([*range(extra), *(extra + axis for axis in order)])
