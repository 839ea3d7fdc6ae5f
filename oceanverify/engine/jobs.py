"""A job cuts arrays in memory into blocks, and adds those to a state.

The kept axes are cut first, so that the state of some cells stays in cache while the reduced axes
are run through. How the arrays are cut never depends on the number of threads, so neither does any
bit of the result.
"""

import copy
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Generic, cast

import numpy as np

from oceanverify.chunks import Sliceable, in_threads, slice_of, with_dims
from oceanverify.engine.blocks import ANY_VALUE, Block, Gate, Placement, Range
from oceanverify.engine.checks import STEP, Cutter, refuse_kelvin_offset
from oceanverify.engine.sample import GROUP, Sample
from oceanverify.engine.states import State, Taken

Array = np.ndarray
Cut = tuple[slice, ...]
Sources = Sequence[Sliceable]  # one for each of a sample's variables
Judge = Callable[[], None]
# A state that is yet to be merged: for each cut of the kept axes, by its number, and each group.
# Where cells are few, all groups share one array, under the number 0.
Partial = dict[tuple[int, int], Array]

MOST_CELLS = 1 << 16  # of a block, for a state of up to 15 lines
FEWEST_CELLS = 1 << 11  # along a block's kept axes, however many groups there are
LARGEST_STATE = 1 << 23  # values; this outranks FEWEST_CELLS
FEWEST_STEPS = 64  # along a block's reduced axes, since each block updates all its cells
SHARES = 16  # work is split at least this often, so that threads can share it


class BlockMaker:
    """How slices of a sample's variables become a block. It holds no data, so is cheap to send."""

    def __init__(self, sample: Sample, uses_forecast: bool = True):
        sides = sample.sides
        self.prepares = [(len(each.variables), each.prepare) for each in sample.operands()]
        self.group_sizes = [len(each.groups) for each in sample.groupings]
        self.weighted, self.pairs = sample.weighting is not None, math.prod(sample.sizes.values())
        self.gates = [(each.reason, each.lowest, each.span) for each in sample.all_filters()]
        self.gaps = [each.reason for each in sample.gaps]
        self.extras_by_group = {n: GROUP in each.values.dims for n, each in sample.extras.items()}
        self.checks = sides.checks if sides else None  # saved moments have no sides
        self.members, self.turn = sample.members if sides else 0, sample.turn
        self.edits = sides.edits if sides else ()
        # Where nothing needs the mean of the members, the observation stands in for it.
        self.takes_mean = uses_forecast or self.edits or (sides and sides.checks.may_mix_kelvin)

    def _prepared(self, arrays: Sequence[Array]) -> Iterator[Array]:
        rest = iter(arrays)
        for count, prepare in self.prepares:
            yield next(rest) if prepare is None else prepare(*itertools.islice(rest, count))

    def labels(self, arrays: Sequence[Array]) -> Array | None:
        """One number for each combination of groups. Only the first few arrays are needed."""
        return self._combined(self._prepared(arrays))

    def _combined(self, prepared: Iterator[Array]) -> Array | None:
        combined = None
        for size, codes in zip(self.group_sizes, prepared, strict=False):
            if combined is not None:
                codes = np.where((combined < 0) | (codes < 0), -1, combined * size + codes)
            combined = codes.astype(np.int32, copy=False)
        return combined

    def block(
        self, arrays: Sequence[Array], frame: Placement, judge: Judge, whole: int = 0
    ) -> Placement:
        """The `frame` filled in: a Block, unless the sample is saved moments."""
        ready = self._prepared(arrays)
        labels = self._combined(ready)
        weights = next(ready) if self.weighted else None
        gates = tuple(Gate(next(ready), *how) for how in self.gates)
        gaps = tuple(Gate(next(ready), reason) for reason in self.gaps)
        extras = {
            name: _of_group(next(ready), labels) if by_group else next(ready)
            for name, by_group in self.extras_by_group.items()
        }
        placed = replace(frame, weights=weights, gates=gates, labels=labels, extras=extras)
        if self.checks is None:
            return placed
        (observation, forecast), members, possible = ready, None, self.checks.possible
        if self.members:
            members = forecast
            forecast = _mean_of(members, possible, self.turn) if self.takes_mean else observation
        block = Block(forecast, observation, judge, members, possible, gaps, whole, **vars(placed))
        if self.checks.may_mix_kelvin:
            refuse_kelvin_offset(block)
        for edit in self.edits:
            block = edit(block if block.unedited else block.checked())
        return block

    def _cutter(self, sources: Sources, dims: tuple[Hashable, ...]) -> Cutter:
        """How the checks go through a chunk, whose values they see as they are."""
        frame = Placement(dims=dims, shape=_shape_of(sources, len(dims)), kept=(False,) * len(dims))
        maker, order = copy.copy(self), range(len(dims))
        maker.edits, maker.takes_mean = (), True

        def block(cutting: Cutting, cut: Cut) -> Block:
            made = cast(Block, maker.block(*cutting.read(sources, (), cut), lambda: None))
            if self.checks is None or self.checks.step_dim not in dims:
                return made
            own = cut[dims.index(self.checks.step_dim)]
            steps = with_dims(np.arange(own.start, own.stop), [self.checks.step_dim], dims)
            return replace(made, extras={STEP: np.asarray(steps)})

        def cut(whole: Sequence[Hashable], values: int) -> list[Callable[[], Block]]:
            cutting = Cutting(frame, order, _block_shape(frame, order, whole, 1, values))
            return [functools.partial(block, cutting, each) for each in cutting.of_steps]

        return cut

    def check_first(self, sources: Sources, dims: tuple[Hashable, ...]) -> None:
        if self.checks and (self.checks.may_be_fractions or self.checks.map_dims):
            self.checks.of_first_chunk(self._cutter(sources, dims))

    def judge(self, sources: Sources, dims: tuple[Hashable, ...]) -> Judge:
        """What a block calls when it meets impossible values. It reads the whole chunk, once."""
        is_judged = False

        def judge() -> None:
            nonlocal is_judged
            if self.checks and not is_judged:
                is_all = math.prod(_shape_of(sources, len(dims))) == self.pairs
                self.checks.judge(self._cutter(sources, dims), is_all)
                is_judged = True

        return judge


def _shape_of(sources: Sources, ndim: int) -> tuple[int, ...]:
    """The shape that the last axes of some arrays broadcast to."""
    return np.broadcast_shapes(*(source.shape[len(source.shape) - ndim :] for source in sources))


def _mean_of(members: Array, possible: Range, turn: float | None) -> Array:
    from oceanverify.engine.rows import mean_of_members

    mean = mean_of_members(members, possible)
    if turn is None:
        return mean
    # The direction of the mean unit vector (Mardia and Jupp 2000, Directional Statistics).
    angles = np.where(abs(members) < ANY_VALUE[1], members * (2 * np.pi / turn), np.nan)
    sine, cosine = (mean_of_members(part(angles), ANY_VALUE) for part in (np.sin, np.cos))
    direction = np.arctan2(sine, cosine) * (turn / (2 * np.pi)) % turn
    return np.where((mean < possible[0]) | (mean > possible[1]), mean, direction)


def _of_group(by_group: Array, labels: Array | None) -> Array:
    """From a value for each group and cell, the value for each position."""
    if labels is None:
        return by_group[0, ...]
    varying = [axis for axis, size in enumerate(labels.shape) if size > 1]
    if len(varying) == 1 and by_group.shape[varying[0] + 1] == 1:
        # whole slices at a time, which is much quicker
        stacked = np.swapaxes(by_group, 0, varying[0] + 1)[0]
        return np.asarray(stacked.take(np.maximum(labels.ravel(), 0), axis=varying[0]))
    return np.take_along_axis(by_group, np.maximum(labels, 0)[None], axis=0)[0]


class Cutting:
    """Arrays of some shape, cut into blocks that are at `most` so long on each axis."""

    def __init__(self, frame: Placement, order: Sequence[int], most: Sequence[int]):
        self._kept, self._order = frame.kept, order
        self._dims = tuple(frame.dims[axis] for axis in order)
        kept_axes = [axis for axis in order if frame.kept[axis]]
        self._kept_order = [sorted(kept_axes).index(axis) for axis in kept_axes]
        cuts = [_even_cuts(size, longest) for size, longest in zip(frame.shape, most, strict=True)]
        self.of_cells = list(itertools.product(*itertools.compress(cuts, frame.kept)))
        reduced = [not is_kept for is_kept in frame.kept]
        self.of_steps = list(itertools.product(*itertools.compress(cuts, reduced)))

    def read(self, sources: Sources, cells: Cut, steps: Cut) -> tuple[list[Array], Placement]:
        """One block's slice of each array, with its axes in order; and the block's frame."""
        cuts = iter(steps), iter(cells)
        index = [next(cuts[is_kept]) for is_kept in self._kept]
        shape = tuple(index[axis].stop - index[axis].start for axis in self._order)
        kept = tuple(self._kept[axis] for axis in self._order)
        arrays = [self._slice(source, index) for source in sources]
        return arrays, Placement(dims=self._dims, shape=shape, kept=kept)

    def _slice(self, source: Sliceable, index: Sequence[slice]) -> Array:
        extra = len(source.shape) - len(index)  # axes in front, such as the members'
        array = slice_of(source, index)
        return array.transpose([*range(extra), *(extra + axis for axis in self._order)])

    def cells_in(self, array: Array, cells: Cut) -> Array:
        """A view of a block's cells, in its order. The array's last axes are the kept ones."""
        first = array.ndim - len(cells)
        order = [*range(first), *(first + axis for axis in self._kept_order)]
        return array[(slice(None),) * first + cells].transpose(order)


def _even_cuts(size: int, most: int) -> list[slice]:
    count = -(-size // most)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def _block_shape(
    frame: Placement, order: Sequence[int], whole: Sequence[Hashable], cells: int, values: int
) -> list[int]:
    """Inner axes stay uncut for as long as a block has at most so many `cells` and `values`."""
    most, kept = [max(size, 1) for size in frame.shape], frame.kept
    uncut = [axis for axis, dim in enumerate(frame.dims) if dim in whole]
    values //= math.prod(most[axis] for axis in uncut)
    cells //= math.prod(most[axis] for axis in uncut if kept[axis])
    if not uncut:
        steps = math.prod(size for size, is_kept in zip(most, kept, strict=True) if not is_kept)
        cells = min(cells, values // min(max(steps, 8), FEWEST_STEPS))
    for axis in (axis for axis in reversed(order) if axis not in uncut):
        most[axis] = max(min(most[axis], values, cells if kept[axis] else values), 1)
        values //= most[axis]
        cells //= most[axis] if kept[axis] else 1
    return most


def _size(cut: Cut) -> int:
    return math.prod(each.stop - each.start for each in cut)


class Job(Generic[Taken]):
    """A kind of state, with all that it needs except the data."""

    def __init__(self, sample: Sample, state: State[Taken]):
        self.state, self.maker = state, BlockMaker(sample, state.uses_forecast)
        self.dims, self.shape = tuple(sample.sizes), tuple(sample.sizes.values())
        self.kept = tuple(dim not in sample.reduced for dim in self.dims)
        self.groups, self.warning_if_empty = sample.result_shape[0], sample.warning_if_empty
        self.whole, self.is_mergeable = state.whole, state.is_mergeable
        self.counts_gaps, self.bytes_per_cell = state.counts_gaps, 8 * state.lines
        # For each output: its shape before the kept axes, and its type.
        self.outputs = [((*each.shape, self.groups), each.dtype) for each in state.outputs.values()]

    def results(self, sources: Sources, threads: int = 1) -> list[Array]:
        """The outputs. The state of all the cells never exists at once."""
        frame = self._frame_of(sources)
        order = self._order(_memory_order(sources[-1], len(self.dims)))
        in_memory = all(isinstance(source, np.ndarray) for source in sources)
        most = self._block_shape(frame, order, self.groups, in_memory, MOST_CELLS)
        cutting = Cutting(frame, order, most)
        outputs = self._empty_outputs(frame)
        if not self.groups or not cutting.of_cells:
            return outputs
        self.maker.check_first(sources, self.dims)
        judge = self.maker.judge(sources, self.dims)

        def added(cells: Cut, steps: Sequence[Cut]) -> Array:
            values = self.state.empty(self.groups * _size(cells))
            self.state.add(values, self._blocks(sources, cutting, cells, steps, judge))
            return values

        def write(cells: Cut, values: Array) -> None:
            self._write([cutting.cells_in(output, cells) for output in outputs], values)

        size = self.state.lines * self.groups * _size(cutting.of_cells[0])
        count = min(SHARES // len(cutting.of_cells), len(cutting.of_steps), LARGEST_STATE // size)
        if count <= 1:
            in_threads(lambda c: write(c, added(c, cutting.of_steps)), cutting.of_cells, threads)
        else:  # too few cuts of the cells to keep the threads busy, so the steps are shared out
            shares = [cutting.of_steps[i::count] for i in range(count)]
            for cells in cutting.of_cells:
                found = in_threads(functools.partial(added, cells), shares, threads)
                write(cells, self._merged(found))
        return self._warned(outputs)

    def add(
        self, usual: tuple[int, ...], is_first: bool, earlier: Partial, chunks: Sequence[Sources]
    ) -> Partial:
        """A new partial state: the earlier one, which is left as it is, with some more chunks.

        All partial states of some cells must be given the same `usual` shape of a chunk.
        """
        plan, order, most = self._plan(usual)
        by_group = self._is_by_group(usual)
        groups = self._groups_in(chunks) if by_group else [0] * bool(self.groups)
        renumber = np.full(self.groups + 1, -1, np.int32)
        renumber[groups] = np.arange(len(groups))
        if is_first:
            self.maker.check_first(chunks[0], self.dims)
        judges = [self.maker.judge(chunk, self.dims) for chunk in chunks]
        cuttings = [Cutting(self._frame_of(chunk), order, most) for chunk in chunks]
        partial = dict(earlier)
        for number, cells in enumerate(plan.of_cells if groups else ()):
            width = _size(cells) * (1 if by_group else self.groups)
            before = [earlier.get((number, group)) for group in groups]
            if all(values is None for values in before):
                values = self.state.empty(width * len(groups))
            else:
                values = np.hstack([self.state.empty(width) if b is None else b for b in before])
            blocks: Iterator[Taken] = itertools.chain.from_iterable(
                self._blocks(sources, cutting, cells, cutting.of_steps, judge)
                for sources, cutting, judge in zip(chunks, cuttings, judges, strict=True)
            )
            if by_group:
                blocks = (replace(block, labels=renumber[block.labels]) for block in blocks)
            self.state.add(values, blocks)
            for i, group in enumerate(groups):
                partial[number, group] = np.ascontiguousarray(values[:, i * width :][:, :width])
        return partial

    def merge(self, partials: Sequence[Partial]) -> Partial:
        keys = dict.fromkeys(key for partial in partials for key in partial)
        return {key: self._merged([each[key] for each in partials if key in each]) for key in keys}

    def finish(self, usual: tuple[int, ...], partials: Sequence[Partial]) -> list[Array]:
        """The outputs, from partial states."""
        plan = self._plan(usual)[0]
        outputs = self._empty_outputs(self._frame(usual))
        step = 1 if self._is_by_group(usual) else max(self.groups, 1)
        for number, cells in enumerate(plan.of_cells):
            for group in range(0, self.groups, step):
                found = [each[number, group] for each in partials if (number, group) in each]
                values = self._merged(found) if found else self.state.empty(step * _size(cells))
                # The axis of the groups comes just before the kept ones.
                own = [np.split(o, [group, group + step], -len(cells) - 1)[1] for o in outputs]
                self._write([plan.cells_in(output, cells) for output in own], values)
        return self._warned(outputs)

    def _warned(self, outputs: list[Array]) -> list[Array]:
        """One chunk of a result may well be empty, so only a whole result gives the warning."""
        scores = [output for output in outputs if output.dtype.kind == "f"]
        if self.warning_if_empty and scores:
            kept = tuple(itertools.compress(self.shape, self.kept))
            is_whole = scores[0].shape[scores[0].ndim - len(kept) :] == kept
            if is_whole and all(np.isnan(each).all() for each in scores):
                warnings.warn(self.warning_if_empty, stacklevel=1)
        return outputs

    def _frame(self, shape: tuple[int, ...]) -> Placement:
        return Placement(dims=self.dims, shape=shape, kept=self.kept)

    def _frame_of(self, sources: Sources) -> Placement:
        return self._frame(_shape_of(sources, len(self.dims)))

    def _empty_outputs(self, frame: Placement) -> list[Array]:
        kept = list(itertools.compress(frame.shape, self.kept))
        return [np.empty((*shape, *kept), dtype) for shape, dtype in self.outputs]

    def _is_by_group(self, shape: Sequence[int]) -> bool:
        """A few days of a map by month need one month's state, not twelve."""
        return self.groups > 1 and math.prod(itertools.compress(shape, self.kept)) >= FEWEST_CELLS

    def _groups_in(self, chunks: Sequence[Sources]) -> list[int]:
        found, everything = set[int](), (slice(None),) * len(self.dims)
        for sources in chunks:
            arrays = [source[everything] for source in sources[: len(self.maker.group_sizes)]]
            found.update(np.unique(np.asarray(self.maker.labels(arrays))).tolist())
        return sorted(found - {-1})

    def _plan(self, usual: tuple[int, ...]) -> tuple[Cutting, list[int], list[int]]:
        """How chunks of the usual shape are cut, the order of a block's axes, and its shape."""
        frame, order = self._frame(usual), self._order(range(len(self.dims)))
        groups = 1 if self._is_by_group(usual) else self.groups
        # A partial state does not stay in cache anyway, so fewer and larger blocks are quicker.
        most = self._block_shape(frame, order, groups, True, 4 * MOST_CELLS)
        return Cutting(frame, order, most), order, most

    def _order(self, usual: Iterable[int]) -> list[int]:
        """A block's axes from outermost to innermost. Whole maps and tracks come last."""
        last = [self.dims.index(dim) for dim in self.whole] if self.is_mergeable else []
        return [*(axis for axis in usual if axis not in last), *last]

    def _block_shape(
        self, frame: Placement, order: Sequence[int], groups: int, in_memory: bool, cells: int
    ) -> list[int]:
        lines, groups = self.state.lines, max(groups, 1)
        cells = max(cells // groups // max(lines // 8, 1), FEWEST_CELLS)
        cells = min(cells, LARGEST_STATE // (lines * groups))
        # NumPy makes temporaries on the way to some blocks, which must then be smaller.
        is_ready = in_memory and not any(prepare for _, prepare in self.maker.prepares)
        most = 1 << 19 if self.maker.edits else 1 << 23 if is_ready else 1 << 21
        values = min(self.state.block_values, most) // max(self.maker.members, 1)
        return _block_shape(frame, order, self.whole, cells, values)

    def _blocks(
        self, sources: Sources, cutting: Cutting, cells: Cut, steps: Sequence[Cut], judge: Judge
    ) -> Iterator[Taken]:
        for each in steps:
            block = self.maker.block(*cutting.read(sources, cells, each), judge, len(self.whole))
            yield cast(Taken, block)

    def _merged(self, states: Sequence[Array]) -> Array:
        first, *others = states
        merged = first.copy() if others else first
        for other in others:
            self.state.merge(merged, other)
        return merged

    def _write(self, targets: Sequence[Array], values: Array) -> None:
        for target, found in zip(targets, self.state.finish(values), strict=True):
            target[...] = found.reshape(target.shape)


def _memory_order(source: Sliceable, ndim: int) -> list[int]:
    """The axes from outermost to innermost, as they lie in memory."""
    if not isinstance(source, np.ndarray):
        return list(range(ndim))
    own = list(zip(source.strides, source.shape, strict=True))[source.ndim - ndim :]
    reach = [abs(stride) if size > 1 and stride else math.inf for stride, size in own]
    return sorted(range(ndim), key=lambda axis: -reach[axis])
