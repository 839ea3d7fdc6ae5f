"""Runs a reducer over arrays in memory, a cache-sized slab at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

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


class Place(NamedTuple):
    """Where a slab's cells lie in an array of shape (groups, *kept), and their order in memory."""

    cuts: Index
    order: list[int]


def _write(outputs: Iterable[Array], place: Place, rows: Sequence[Array]) -> None:
    for output, row in zip(outputs, rows, strict=True):
        target = output[place.cuts].transpose(place.order)
        target[...] = row.reshape(target.shape)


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
        shape = self.groups, *self._kept_shape(sources)
        outputs = [np.empty(shape, dtype) for dtype in self.reducer.outputs.values()]
        self._run(
            sources,
            lambda place, state: _write(outputs, place, self.reducer.finish(state)),
            threads=threads,
        )
        return outputs

    def partial(self, sources: Mapping[str, Any]) -> tuple[Array, Array]:
        """The groups present and their state, of shape (fields, groups, *kept)."""
        present = self._groups_present(sources)
        state = np.empty((self.reducer.fields, len(present), *self._kept_shape(sources)))

        def write(place: Place, rows: Sequence[Array]) -> None:
            # All the rows at once: a histogram has a hundred thousand of them.
            order = [0, *(axis + 1 for axis in place.order)]
            _write([state], Place((slice(None), *place.cuts), order), [np.asarray(rows)])

        self._run(sources, write, present)
        return present, state

    def blank(self, sources: Mapping[str, Any]) -> tuple[Array, Array]:
        """A partial result with every group, and no pairs yet."""
        return np.arange(self.groups), self._empty((self.groups, *self._kept_shape(sources)))

    def add_to(self, total: tuple[Array, Array], lock: Any, sources: Mapping[str, Any]) -> None:
        """Merge into a `blank` that other threads add to as well."""
        present, into = self._groups_present(sources), total[1]

        def add(place: Place, state: Sequence[Array]) -> None:
            ranges = (np.arange(cut.start, cut.stop) for cut in place.cuts[1:])
            steps = (stride // into.itemsize for stride in into.strides[1:])
            cells = reduce(
                np.add, (i * step for i, step in zip(np.ix_(present, *ranges), steps, strict=True))
            )
            rows, cells = np.array(state), cells.transpose(place.order).ravel()
            with lock:
                self.reducer.merge(into.reshape(len(into), -1), rows, cells)

        self._run(sources, add, present)

    def _groups_present(self, sources: Mapping[str, Any]) -> Array:
        """A few days of a map by month need one month's state, not twelve."""
        if self.groups == 1 or self.groups * math.prod(self._kept_shape(sources)) <= SLAB_CELLS:
            return np.arange(self.groups)
        whole = (slice(None),) * len(self.kept)
        labels = self.recipe.labels(
            {n: s[whole] for n, s in sources.items() if n.startswith("labels ")}
        )
        assert labels is not None
        return np.flatnonzero(np.bincount(labels.ravel() + 1, minlength=2)[1:])

    def _empty(self, shape: tuple[int, ...]) -> Array:
        nothing = np.reshape(self.reducer.fold([], 1), (-1, *[1] * len(shape)))
        return np.broadcast_to(nothing, (len(nothing), *shape)).copy()

    def merge(self, partials: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        if len(partials) == 1:
            return partials[0]
        present = np.unique(np.concatenate([groups for groups, _ in partials]))
        return present, self._merged(partials, present)

    def finish(self, partials: Sequence[tuple[Array, Array]], threads: int = 1) -> list[Array]:
        """The outputs from partial states, merged and finished a slab at a time."""
        kept = partials[0][1].shape[2:]
        size, every = math.prod(kept), np.arange(self.groups)
        outputs = [np.empty((self.groups, size), dtype) for dtype in self.reducer.outputs.values()]
        flat = [(groups, state.reshape(*state.shape[:2], size)) for groups, state in partials]
        width = max(SLAB_CELLS // max(self.groups, 1), FEWEST_CELLS)

        def fill(start: int) -> None:
            here = slice(start, start + width)
            state: Any = self._merged([(groups, state[..., here]) for groups, state in flat], every)
            rows = self.reducer.finish(state.reshape(len(state), -1))
            for output, row in zip(outputs, rows, strict=True):
                output[:, here] = row.reshape(state.shape[1:])

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(0, size, width)))
        return [output.reshape(self.groups, *kept) for output in outputs]

    def _merged(self, partials: Sequence[tuple[Array, Array]], present: Array) -> Array:
        (first_groups, first), *others = partials
        kept = first.shape[2:]
        size = math.prod(kept)
        if len(first_groups) == len(present):
            state = first.copy()
        else:
            state = self._empty((len(present), *kept))
            state[:, np.searchsorted(present, first_groups)] = first
        for groups, other in others:
            cells = np.searchsorted(present, groups)[:, None] * size + np.arange(size)
            other = np.ascontiguousarray(other).reshape(len(other), -1)
            self.reducer.merge(state.reshape(len(state), -1), other, cells.ravel())
        return state

    def _shape(self, sources: Mapping[str, Any]) -> tuple[int, ...]:
        ndim = len(self.kept)
        return np.broadcast_shapes(*(s.shape[len(s.shape) - ndim :] for s in sources.values()))

    def _kept_shape(self, sources: Mapping[str, Any]) -> list[int]:
        return list(itertools.compress(self._shape(sources), self.kept))

    def _run(
        self,
        sources: Mapping[str, Any],
        deliver: Callable[[Place, Sequence[Array]], None],
        present: Array | None = None,
        threads: int = 1,
    ) -> None:
        """Fold each slab, for the groups that are present, and deliver its state."""
        shape, groups, renumber = self._shape(sources), self.groups, None
        if present is not None and len(present) < groups:
            renumber, groups = np.full(groups + 1, -1, np.int32), len(present)
            renumber[present] = np.arange(groups)
        if groups == 0:
            return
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

        def write(slab: Index, state: Any) -> None:
            index = slice(None), *(slab[axis] for axis in sorted(kept_axes))
            deliver(Place(index, to_memory_order), state)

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
                write(slab, state)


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
