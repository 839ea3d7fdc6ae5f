"""Runs a reducer over arrays in memory, a cache-sized slab at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from oceanverify.engine.blocks import Block, Recipe

Array = np.ndarray
Index = tuple[slice, ...]

SLAB_CELLS = 1 << 15
FEWEST_CELLS = 1 << 11  # kept cells in a slab, however many groups there are


class Reducer(Protocol):
    """A reduction as data. A state is rows of one value for each cell."""

    outputs: dict[str, Any]  # name: dtype
    fields: int  # rows of the state
    slab_pairs: int  # how many pairs to take at a time
    whole: bool  # each cell's pairs must all arrive in one block

    def fold(self, blocks: Iterable[Block], cells: int) -> Sequence[Array]:
        """The state of some blocks that share their cells."""

    def merge(self, into: Array, other: Array, cells: Array) -> None:
        """Add each column of `other` to the column of `into` that `cells` gives."""

    def finish(self, state: Sequence[Array]) -> Sequence[Array]:
        """The outputs."""


@dataclass(frozen=True)
class Job:
    """A reducer, with all that it needs except the data."""

    reducer: Reducer
    recipe: Recipe
    kept: tuple[bool, ...]

    @property
    def groups(self) -> int:
        return math.prod(self.recipe.group_sizes)

    def results(self, sources: Mapping[str, Any], threads: int = 1) -> list[Array]:
        """The outputs, each of shape (groups, *kept). The state never exists in full."""
        shape = self._shape(sources)
        kept = [size for size, is_kept in zip(shape, self.kept, strict=True) if is_kept]
        outputs = [np.empty((self.groups, *kept), dtype) for dtype in self.reducer.outputs.values()]
        self._fill(outputs, sources, self.reducer.finish, None, threads)
        return outputs

    def partial(self, sources: Mapping[str, Any]) -> tuple[Array, Array]:
        """The groups present and their state, of shape (fields, groups, *kept)."""
        shape = self._shape(sources)
        kept = [size for size, is_kept in zip(shape, self.kept, strict=True) if is_kept]
        present, renumber = np.arange(self.groups), None
        if self.groups > 1 and self.groups * math.prod(kept) > SLAB_CELLS:
            # A few days of a map by month need one month's state, not twelve.
            whole = (slice(None),) * len(shape)
            labels = self.recipe.labels({n: s[whole] for n, s in sources.items() if "labels " in n})
            assert labels is not None
            present = np.flatnonzero(np.bincount(labels.ravel() + 1, minlength=2)[1:])
            renumber = np.full(self.groups + 1, -1, np.int32)
            renumber[present] = np.arange(len(present))
        state = np.empty((self.reducer.fields, len(present), *kept))
        self._fill(state, sources, lambda rows: rows, renumber, 1)
        return present, state

    def merge(self, partials: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        if len(partials) == 1:
            return partials[0]
        present = np.unique(np.concatenate([groups for groups, _ in partials]))
        return present, self._merged(partials, present)

    def finish(self, partials: Sequence[tuple[Array, Array]]) -> list[Array]:
        """The outputs from partial states, merged and finished a slab at a time."""
        kept = partials[0][1].shape[2:]
        size, every = math.prod(kept), np.arange(self.groups)
        outputs = [np.empty((self.groups, size), dtype) for dtype in self.reducer.outputs.values()]
        flat = [(groups, state.reshape(*state.shape[:2], size)) for groups, state in partials]
        width = max(SLAB_CELLS // max(self.groups, 1), FEWEST_CELLS)
        for start in range(0, size, width):
            here = slice(start, start + width)
            state = self._merged([(groups, state[..., here]) for groups, state in flat], every)
            rows = self.reducer.finish(list(state.reshape(len(state), -1)))
            for output, row in zip(outputs, rows, strict=True):
                output[:, here] = row.reshape(state.shape[1:])
        return [output.reshape(self.groups, *kept) for output in outputs]

    def _merged(self, partials: Sequence[tuple[Array, Array]], present: Array) -> Array:
        (first_groups, first), *others = partials
        kept = first.shape[2:]
        size = math.prod(kept)
        if len(first_groups) == len(present):
            state = first.copy()
        else:
            state = np.empty((len(first), len(present), *kept))
            state.T[:] = np.ravel(self.reducer.fold([], 1))
            state[:, np.searchsorted(present, first_groups)] = first
        for groups, other in others:
            cells = np.searchsorted(present, groups)[:, None] * size + np.arange(size)
            other = np.ascontiguousarray(other).reshape(len(other), -1)
            self.reducer.merge(state.reshape(len(state), -1), other, cells.ravel())
        return state

    def _shape(self, sources: Mapping[str, Any]) -> tuple[int, ...]:
        ndim = len(self.kept)
        return np.broadcast_shapes(*(s.shape[len(s.shape) - ndim :] for s in sources.values()))

    def _fill(
        self,
        outputs: Any,
        sources: Mapping[str, Any],
        finish: Callable[[Sequence[Array]], Sequence[Array]],
        renumber: Array | None,
        threads: int,
    ) -> None:
        if outputs[0].size == 0:
            return
        shape, groups = self._shape(sources), len(outputs[0])
        order = _memory_order(sources["forecast"], len(shape))
        kept = tuple(self.kept[axis] for axis in order)
        kept_axes = [axis for axis in order if self.kept[axis]]
        to_memory_order = [0, *(1 + sorted(kept_axes).index(axis) for axis in kept_axes)]
        cuts = _cuts(shape, self.kept, order, groups, self.reducer)
        every = [slice(None)]
        slabs = list(
            itertools.product(*(c if k else every for c, k in zip(cuts, self.kept, strict=True)))
        )
        pieces = list(
            itertools.product(*(every if k else c for c, k in zip(cuts, self.kept, strict=True)))
        )

        def blocks(slab: Index, pieces: Sequence[Index]) -> Iterator[Block]:
            for piece in pieces:
                index = [s if k else p for s, p, k in zip(slab, piece, self.kept, strict=True)]
                arrays = {name: _slice(source, index, order) for name, source in sources.items()}
                sizes = tuple(index[axis].stop - index[axis].start for axis in order)
                block = self.recipe.block(arrays, sizes, kept)
                yield block if renumber is None else replace(block, labels=renumber[block.labels])

        def fold(slab: Index, pieces: Sequence[Index]) -> Sequence[Array]:
            cells = groups * math.prod(slab[axis].stop - slab[axis].start for axis in kept_axes)
            return self.reducer.fold(blocks(slab, pieces), cells)

        def write(slab: Index, state: Sequence[Array]) -> None:
            place = (slice(None), *(slab[axis] for axis in sorted(kept_axes)))
            for output, row in zip(outputs, finish(state), strict=True):
                target = output[place].transpose(to_memory_order)
                target[...] = row.reshape(target.shape)

        if threads == 1 or len(slabs) * len(pieces) == 1:
            for slab in slabs:
                write(slab, fold(slab, pieces))
            return
        with ThreadPoolExecutor(threads) as pool:
            if len(slabs) >= min(4 * threads, len(pieces)):
                list(pool.map(lambda slab: write(slab, fold(slab, pieces)), slabs))
                return
            shares = [pieces[i::threads] for i in range(min(threads, len(pieces)))]
            for slab in slabs:
                state, *others = map(np.array, pool.map(fold, itertools.repeat(slab), shares))
                for other in others:
                    self.reducer.merge(state, other, np.arange(state.shape[1]))
                write(slab, list(state))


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
    shape: tuple[int, ...], kept: tuple[bool, ...], order: list[int], groups: int, reducer: Reducer
) -> list[list[slice]]:
    """Where to cut each axis: inner axes stay whole for as long as the budgets last."""
    pairs = reducer.slab_pairs
    if reducer.whole:
        pairs //= max(math.prod(n for n, k in zip(shape, kept, strict=True) if not k), 1)
    cells = max(SLAB_CELLS // groups, FEWEST_CELLS)
    cuts: list[list[slice]] = [[] for _ in shape]
    for axis in reversed(order):
        size = most = shape[axis]
        if kept[axis] or not reducer.whole:
            most = max(min(size, pairs, cells if kept[axis] else size), 1)
            pairs //= most
            cells //= most if kept[axis] else 1
        count = -(-size // max(most, 1))
        cuts[axis] = [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
    return cuts


def _slice(source: Any, index: Sequence[slice], order: list[int]) -> Array:
    extra = len(source.shape) - len(index)  # the group axis of values given for each group
    cut = [i if n > 1 else slice(None) for i, n in zip(index, source.shape[extra:], strict=True)]
    array = np.asarray(source[(*[slice(None)] * extra, *cut)])
    return array.transpose([*range(extra), *(extra + axis for axis in order)])
