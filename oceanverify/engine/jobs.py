"""Runs a reducer over arrays in memory, to its results or to a state that can be merged."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oceanverify.chunks import in_threads
from oceanverify.chunks.joined import Joined
from oceanverify.engine import slabs as cutting
from oceanverify.engine.blocks import Block, Recipe
from oceanverify.engine.slabs import Index, Slabs

Array = np.ndarray
Sources = Mapping[str, Any]
Partial = tuple[Array, Array]  # the groups present, and a state of shape (fields, groups, *kept)


class Reducer:
    """A reduction as data. A state has a column for each cell, and by default states add up."""

    outputs: dict[str, Any]  # name: dtype
    fields: int  # rows of the state
    slab_pairs: int  # how many pairs to take at a time
    whole = False  # each cell's pairs must all arrive in one block
    kernels_only = False  # nothing else reads its sides and gates, which may so be `Scattered`

    def empty(self, cells: int) -> Array:
        return np.zeros((self.fields, cells))

    def fold(self, state: Array, blocks: Iterable[Block]) -> None:
        """Add blocks that share their cells to a state, each of whose rows is contiguous."""
        raise NotImplementedError

    def merge(self, into: Array, other: Array, cells: Array) -> None:
        """Add each column of `other` to the column of `into` that `cells` gives."""
        into[:, cells] += other

    def finish(self, state: Array) -> Sequence[Array]:
        """The outputs."""
        return list(state)


@dataclass(frozen=True)
class Job:
    """A reducer, with all that it needs except the data."""

    reducer: Reducer
    recipe: Recipe
    kept: tuple[bool, ...]
    members: Array | None = None
    """Where the last grouping is of the parts of regions: whether each region has each part."""

    @property
    def groups(self) -> int:
        return math.prod(self.recipe.group_sizes)

    @property
    def result_groups(self) -> int:
        if self.members is None:
            return self.groups
        return math.prod(self.recipe.group_sizes[:-1]) * len(self.members)

    @property
    def dtypes(self) -> list[Any]:
        return list(self.reducer.outputs.values())

    @property
    def whole(self) -> bool:
        return self.reducer.whole

    @property
    def bytes_per_cell(self) -> int:
        return 8 * self.reducer.fields

    def results(self, sources: Sources, threads: int = 1) -> list[Array]:
        """The outputs, each of shape (groups, *kept). The state never exists in full."""
        slabs = self._slabs(sources, self._slab_cells(self.groups))
        outputs = self._outputs(self._kept_shape(sources))

        def fold(slab: Index, pieces: Sequence[Index]) -> Array:
            state = self.reducer.empty(self.groups * math.prod(c.stop - c.start for c in slab))
            self.reducer.fold(state, self._blocks(slabs, slab, pieces))
            return state

        def write(slab: Index, state: Array) -> None:
            self._write([slabs.cells_in(output, slab) for output in outputs], state)

        if not self.groups:
            return outputs
        if threads == 1 or len(slabs.slabs) >= min(4 * threads, len(slabs.pieces)):
            in_threads(lambda slab: write(slab, fold(slab, slabs.pieces)), slabs.slabs, threads)
            return outputs
        shares = [slabs.pieces[i::threads] for i in range(min(threads, len(slabs.pieces)))]
        for slab in slabs.slabs:
            state, *others = in_threads(functools.partial(fold, slab), shares, threads)
            for other in others:
                self.reducer.merge(state, other, np.arange(state.shape[1]))
            write(slab, state)
        return outputs

    def partial(self, sources: Sources) -> Partial:
        present = self._groups_present(sources)
        state = self._empty(len(present), self._kept_shape(sources))
        self._fold_into(state, np.arange(len(present)), present, sources, nullcontext)
        return present, state

    def blank(self, sources: Sources) -> Partial:
        """A partial result with every group, and no pairs yet."""
        return np.arange(self.groups), self._empty(self.groups, self._kept_shape(sources))

    def add_to(self, total: Partial, claim: Callable[[Index], Any], sources: Sources) -> None:
        """Add to a `blank` that other threads add to as well. `claim` locks a slab's cells."""
        present = self._groups_present(sources)
        self._fold_into(total[1], present, present, sources, claim)

    def merge(self, partials: Sequence[Partial]) -> Partial:
        if len(partials) == 1:
            return partials[0]
        present = np.unique(np.concatenate([groups for groups, _ in partials]))
        return present, self._merged(partials, present)

    def finish(self, partials: Sequence[Partial], threads: int = 1) -> list[Array]:
        """The outputs from partial states, merged and finished a slab at a time."""
        kept = partials[0][1].shape[2:]
        size, width = math.prod(kept), self._slab_cells(self.groups)
        every, outputs = np.arange(self.groups), self._outputs([size])
        flat = [(groups, state.reshape(*state.shape[:2], size)) for groups, state in partials]

        def fill(start: int) -> None:
            here = slice(start, start + width)
            state = self._merged([(groups, state[..., here]) for groups, state in flat], every)
            self._write([output[:, here] for output in outputs], state.reshape(len(state), -1))

        in_threads(fill, range(0, size, width), threads)
        return [output.reshape(len(output), *kept) for output in outputs]

    def _fold_into(
        self, total: Array, places: Array, present: Array, sources: Sources, claim: Any
    ) -> None:
        """Fold the groups that are present into their `places` along the total's second axis."""
        if not len(present):
            return
        # The total is not in cache anyway, so a slab need only leave other threads some work.
        size = math.prod(total.shape[2:])
        pairs = math.prod(cutting.shape_of(sources, len(self.kept)))
        widest = min(size // 8, size * self._slab_pairs(sources) // max(pairs, 1)) // len(present)
        slabs = self._slabs(sources, max(widest, self._slab_cells(len(present))))
        renumber = None
        if len(present) < self.groups:
            renumber = np.full(self.groups + 1, -1, np.int32)
            renumber[present] = np.arange(len(present))
        adjacent = places[-1] - places[0] < len(places)
        own = slice(places[0], places[-1] + 1) if adjacent else places
        for slab in slabs.slabs:
            blocks = self._blocks(slabs, slab, slabs.pieces)
            if renumber is not None:
                blocks = (replace(block, labels=renumber[block.labels]) for block in blocks)
            with claim(slab):
                cells = slabs.cells_in(total, slab)
                chosen = cells[:, own]
                in_place = adjacent and chosen[0].flags.c_contiguous
                state = (chosen if in_place else chosen.copy()).reshape(len(total), -1)
                self.reducer.fold(state, blocks)
                if not in_place:
                    cells[:, own] = state.reshape(chosen.shape)

    def _slabs(self, sources: Sources, cells: int) -> Slabs:
        return Slabs(sources, self.kept, cells, self._slab_pairs(sources), self.whole)

    def _slab_cells(self, groups: int) -> int:
        return cutting.kept_cells(groups, self.reducer.fields)

    def _slab_pairs(self, sources: Sources) -> int:
        """Fewer where NumPy makes temporaries on the way to a block."""
        is_ready = not self.recipe.prepare and all(
            isinstance(source, np.ndarray | Joined) for source in sources.values()
        )
        most = 1 << 18 if self.recipe.edits else 1 << 23 if is_ready else 1 << 21
        return min(self.reducer.slab_pairs, most)

    def _blocks(self, slabs: Slabs, slab: Index, pieces: Sequence[Index]) -> Iterator[Block]:
        in_place = self.recipe.untouched if self.reducer.kernels_only else ()
        for operands, shape in slabs.read(slab, pieces):
            arrays = {n: a if n in in_place else np.asarray(a) for n, a in operands.items()}
            yield self.recipe.block(arrays, shape, slabs.kept)

    def _outputs(self, kept: Sequence[int]) -> list[Array]:
        return [np.empty((self.result_groups, *kept), dtype) for dtype in self.dtypes]

    def _write(self, targets: Sequence[Array], state: Array) -> None:
        if self.members is not None:
            state = self._of_regions(state, self.members)
        for target, row in zip(targets, self.reducer.finish(state), strict=True):
            target[...] = row.reshape(target.shape)

    def _of_regions(self, state: Array, members: Array) -> Array:
        """Merge the states of the parts into those of the regions that they lie in."""
        (regions, parts), width = np.nonzero(members), state.shape[1] // self.groups
        pooled = self.reducer.empty(self.result_groups * width)
        cells = np.arange(pooled.shape[1]).reshape(-1, len(members), width)[:, regions]
        each = state.reshape(len(state), -1, members.shape[1], width).take(parts, axis=2)
        self.reducer.merge(pooled, each.reshape(len(state), -1), cells.ravel())
        return pooled

    def _groups_present(self, sources: Sources) -> Array:
        """A few days of a map by month need one month's state, not twelve."""
        cells = self.groups * math.prod(self._kept_shape(sources))
        if self.groups == 1 or cells <= cutting.SLAB_CELLS:
            return np.arange(self.groups)
        whole = (slice(None),) * len(self.kept)
        labels = self.recipe.labels(
            {n: np.asarray(s[whole]) for n, s in sources.items() if n.startswith("labels ")}
        )
        assert labels is not None
        return np.flatnonzero(np.bincount(labels.ravel() + 1, minlength=2)[1:])

    def _empty(self, groups: int, kept: Sequence[int]) -> Array:
        state = self.reducer.empty(groups * math.prod(kept))
        return state.reshape(len(state), groups, *kept)

    def _merged(self, partials: Sequence[Partial], present: Array) -> Array:
        (first_groups, first), *others = partials
        kept = first.shape[2:]
        size = math.prod(kept)
        if len(first_groups) == len(present):
            state = first.copy() if others else first
        else:
            state = self._empty(len(present), kept)
            state[:, np.searchsorted(present, first_groups)] = first
        for groups, other in others:
            cells = np.searchsorted(present, groups)[:, None] * size + np.arange(size)
            other = np.ascontiguousarray(other).reshape(len(other), -1)
            self.reducer.merge(state.reshape(len(state), -1), other, cells.ravel())
        return state

    def _kept_shape(self, sources: Sources) -> list[int]:
        return list(itertools.compress(cutting.shape_of(sources, len(self.kept)), self.kept))
