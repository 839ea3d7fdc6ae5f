"""Blocks of any layout as flat memory and a table of rows, which is how compiled loops read them.

Importing this module loads Numba, so the rest of the engine imports it only when there is work.
"""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from types import CodeType
from typing import NamedTuple

import numpy as np

from oceanverify.compiled import flat_memory, kernel
from oceanverify.engine import kernels, moment_kernels
from oceanverify.engine.blocks import Block, Gate, Range, Rows, all_of, as_float
from oceanverify.engine.moment_kernels import Wanted
from oceanverify.engine.staging import BLOCK, CELL, DEPTH, LABELS, PITCH, WEIGHTS

Array = np.ndarray
Strides = tuple[tuple[int, ...], ...]
_SHORT_ROW = 16  # values; rather than so few, a row runs along an axis that is not the last
_OPEN_GATE = Gate(np.ones((), bool), "none")
_ZERO = np.zeros((), np.int32)  # stands in for labels or weights, if there are none


class _Arrangement(NamedTuple):
    flat: list[Array]  # the memory of each operand
    table: Array  # for each row: where it starts in each operand, then among the block's cells
    steps: Array  # along a row, for the same columns
    length: int
    member_step: int

    @property
    def across(self) -> bool:
        """Whether the rows run along kept dimensions."""
        return bool(self.steps[-1])


def _lay_out(
    operands: Sequence[Array],
    shape: tuple[int, ...],
    kept: tuple[bool, ...],
    contiguous: int = 0,
    unstrided: Sequence[int] = (),
    labelled: bool = False,
) -> _Arrangement:
    """Operands are copied where they must be, so that the first few are `contiguous` along the
    rows, and those at the positions `unstrided` are contiguous or constant. If `labelled`, the
    last operand is the labels.

    An operand may be a scalar, or have one more axis in front, for the members of an ensemble.
    """
    ndim = len(shape)

    def strides() -> Strides:
        return tuple(steps[len(steps) - ndim :] or (0,) * ndim for _, _, steps in found)

    found = [flat_memory(array) for array in operands]
    inner = _row_axes(shape, kept, strides(), labelled)
    for column, own in enumerate(strides() if inner else ()):
        step = own[inner[-1]]
        if step != 1 and (column < contiguous or (column in unstrided and step != 0)):
            found[column] = flat_memory(_contiguous_along(operands[column], shape, inner))
    steps = _steps(shape, kept, strides())
    table = np.array([[*(start for _, start, _ in found), 0]], np.int64)
    outer = [axis for axis, size in enumerate(shape) if size > 1 and axis not in inner]
    for axis in sorted(outer, key=lambda axis: not kept[axis]):  # makes a cell's rows adjacent
        moves = np.arange(shape[axis])[:, None] * steps[axis]
        table = (table[:, None] + moves).reshape(-1, len(operands) + 1)
    return _Arrangement(
        [flat for flat, _, _ in found],
        table,
        steps[inner[-1]].copy() if inner else np.zeros(len(operands) + 1, np.int64),
        math.prod(shape[axis] for axis in inner),
        next((own[0] for _, _, own in found if len(own) > ndim), 0),
    )


@functools.lru_cache(maxsize=256)
def _steps(shape: tuple[int, ...], kept: tuple[bool, ...], strides: Strides) -> Array:
    """For each axis, the step of each operand and of the cells."""
    sizes = [size if is_kept else 1 for size, is_kept in zip(shape, kept, strict=True)]
    cells = [math.prod(sizes[axis + 1 :]) * kept[axis] for axis in range(len(shape))]
    return np.array([*strides, cells], np.int64).T


@functools.lru_cache(maxsize=256)
def _row_axes(
    shape: tuple[int, ...], kept: tuple[bool, ...], strides: Strides, labelled: bool
) -> tuple[int, ...]:
    """The axes that a row runs along: the last ones that every operand steps through as one."""
    steps = _steps(shape, kept, strides)
    choices: list[tuple[int, ...]] = []
    for axis in reversed([axis for axis, size in enumerate(shape) if size > 1]):
        if choices and (steps[axis] == shape[choices[-1][0]] * steps[choices[-1][0]]).all():
            choices[-1] = (axis, *choices[-1])
        else:
            choices.append((axis,))
    # A row goes to one cell, or to adjacent cells of one group.
    lengths = {
        axes: math.prod(shape[axis] for axis in axes)
        for axes in choices
        if (step := steps[axes[-1]])[-1] == 0 or (step[-1] == 1 and not (labelled and step[-2]))
    }
    if choices and lengths.get(choices[0], 0) >= _SHORT_ROW:
        return choices[0]
    return max(lengths, key=lengths.__getitem__, default=())


def _contiguous_along(array: Array, shape: tuple[int, ...], inner: tuple[int, ...]) -> Array:
    own, last = [axis - len(shape) for axis in inner], range(-len(inner), 0)
    spread = [shape[a] if a in own else array.shape[a] for a in range(-array.ndim, 0)]
    return np.moveaxis(np.moveaxis(np.broadcast_to(array, spread), own, last).copy(), last, own)


def _pair_by_pair(shape: tuple[int, ...], *operands: Array) -> _Arrangement:
    """For a loop that gives a value for each pair. The first two operands are made contiguous."""
    return _lay_out(operands, shape, (True,) * len(shape), 2, range(len(operands)))


class _Scratch(threading.local):
    """The loops' working space. It starts on a cache line, so that no vector straddles two."""

    def __init__(self) -> None:
        memory = np.zeros(moment_kernels.SCRATCH_SIZE + 5 * DEPTH * PITCH + 8)
        self.values = memory[-memory.ctypes.data % 64 // 8 :]
        spare = self.values[moment_kernels.SCRATCH_SIZE :][: 5 * DEPTH * PITCH]
        self.tiles = list(spare.reshape(5, -1))


_scratch = _Scratch()


class _Prepared(NamedTuple):
    """A block as the loops of moments take it."""

    block: Block
    layout: _Arrangement
    accepted: tuple[tuple[int, int], ...]  # by each gate: the lowest byte, and the span above it

    @property
    def kind(self) -> tuple[object, ...]:
        """What all the blocks of one call must share."""
        steps, types = self.layout.steps.tobytes(), (flat.dtype for flat in self.layout.flat)
        return steps, self.layout.length, self.accepted, self.block.is_one_sided, *types


def add_moments(wanted: Wanted, blocks: Sequence[Block]) -> None:
    """Add up to `DEPTH` blocks, which share their cells, to the moments that are wanted."""
    for _, group in itertools.groupby(map(_prepared, blocks), lambda each: each.kind):
        alike = list(group)
        for some in [alike] if alike[0].layout.across else [[each] for each in alike]:
            for each in some if _add_alike(wanted, some) else ():
                each.block.on_impossible()


def _prepared(block: Block) -> _Prepared:
    forecast = as_float(block.forecast)
    # The forecast stands in for a single zero, which would have to be spread along each row.
    observation = forecast if block.is_one_sided else as_float(block.observation)
    # The loops test two gates, so all but the largest are combined.
    gates = sorted(block.gates, key=lambda gate: -gate.values.size)
    if len(gates) > 2:
        gates = [gates[0], Gate(all_of([gate.passes() for gate in gates[1:]]), "several")]
    gates = [*gates, _OPEN_GATE, _OPEN_GATE][:2]
    operands = [forecast, observation, *(gate.values.view(np.uint8) for gate in gates)]
    operands += [_ZERO if each is None else each for each in (block.weights, block.labels)]
    layout = _lay_out(operands, block.shape, block.kept, unstrided=[WEIGHTS], labelled=True)
    return _Prepared(block, layout, tuple((gate.lowest, gate.span) for gate in gates))


def _add_alike(wanted: Wanted, alike: Sequence[_Prepared]) -> bool:
    """Returns whether a pair seemed impossible."""
    block, layout, accepted = alike[0]
    if block.is_one_sided:  # half of each, since zero times an infinite value would be NaN
        wanted = *wanted[:2], wanted[2][:, :1].repeat(2, axis=1) / 2, *wanted[3:]
    # Tuples of one length, so that one compiled version serves.
    padded = [*alike, *[alike[0]] * (DEPTH - len(alike))] if layout.across else alike
    f, o, *gates, weights, labels = zip(*(each.layout.flat for each in padded), strict=True)
    types = np.int8, np.uint8, f[0].dtype, o[0].dtype, np.float64
    spare = tuple(map(np.ndarray.view, _scratch.tiles, types))
    reading = tuple(gates), np.array(accepted, np.uint8), layout.steps, block.possible, spare
    given = wanted, f, o, None if block.weights is None else weights, reading
    cells = math.prod(block.kept_shape)
    if layout.across:
        table = _rows_by_cell(alike, cells)
        return moment_kernels.add_across(*given, table, layout.length, _scratch.values)
    return moment_kernels.add_along(*given, layout.table, layout.length, labels[0], cells)


def _rows_by_cell(alike: Sequence[_Prepared], cells: int) -> Array:
    """The rows of several blocks in one table, in which those of the same cells are adjacent."""
    tables = []
    for number, (block, layout, _) in enumerate(alike):
        table = np.empty((len(layout.table), BLOCK + 1), np.int64)
        table[:, :BLOCK], table[:, BLOCK] = layout.table, number
        if block.labels is not None:  # each row lies in one group, and moves to its cells
            groups = layout.flat[LABELS][table[:, LABELS]].astype(np.int64)
            table[:, CELL] += groups * cells
            table = table[groups >= 0]
        tables.append(table)
    if len(alike) == 1 and alike[0].block.labels is None:
        return tables[0]
    table = np.concatenate(tables)
    return table[np.argsort(table[:, CELL], kind="stable")]


def rows_of(block: Block, arrays: Sequence[Array], usable: Array, weights: Array) -> Rows:
    """See `Block.rows`."""
    count = len(arrays)
    operands = [*arrays, usable, weights, _ZERO if block.labels is None else block.labels]
    laid = _lay_out(operands, block.shape, block.kept, count + 1, [count + 1], labelled=True)
    table, steps = laid.table, laid.steps
    if block.labels is None:
        lengths: Array | int = laid.length
    else:
        runs = np.empty((len(table) * (laid.length if steps[-2] else 1), 4), np.int64)
        labels = table[:, -2].copy(), laid.length, laid.flat[-1], int(steps[-2])
        row, first, lengths, label = runs[: kernels.split_by_label(*labels, runs)].T
        table = table[row] + first[:, None] * steps
        table[:, -1] += label * math.prod(block.kept_shape)
    table[:, -2], table[:, -1] = table[:, -1], lengths  # the labels' column is no longer needed
    (*flat, usable, weights, _), vary = laid.flat, bool(steps[count + 1])
    return Rows(flat, usable, weights, table, laid.across, vary, laid.member_step)


def find_faults(block: Block, codes: Sequence[int]) -> Array:
    """A byte for each pair; see `kernels.find_faults`."""
    faults = np.empty(block.shape, np.uint8)
    if faults.size:
        laid = _pair_by_pair(block.shape, as_float(block.forecast), as_float(block.observation))
        rows = *laid.flat, laid.table, laid.length
        kernels.find_faults(faults.reshape(-1), *rows, block.possible, tuple(map(np.uint8, codes)))
    return faults


def mean_of_members(members: Array, possible: Range) -> Array:
    """Along the first axis, in float64, skipping those that are missing."""
    means = np.empty(members.shape[1:])
    if means.size:
        laid = _pair_by_pair(means.shape, as_float(members[:: np.sign(members.strides[0]) or 1]))
        rows = *laid.flat, laid.table, laid.length, len(members), laid.member_step
        kernels.mean_of_members(means.reshape(-1), *rows, possible)
    return means


def each_pair(function: Callable[..., object], block: Block, *others: Array | float) -> Array:
    """`function` of the two sides and up to four other values, from one compiled loop.

    It must be arithmetic on its arguments and NumPy's functions of numbers, with no other names.
    The result is NaN where a side is missing, and infinite where the function is undefined.
    """
    arrays = [as_float(block.forecast), as_float(block.observation)]
    arrays += [np.asarray(each, float) for each in (*others, 0, 0, 0, 0)[: kernels.MOST_OTHERS]]
    values = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)))
    if values.size:
        flat, table, steps, length, _ = _pair_by_pair(values.shape, *arrays)
        staged = _scratch.values[: kernels.MOST_OTHERS * 512].reshape(-1, 512)
        rows = *flat[:2], tuple(flat[2:]), table, steps, length
        if _loop_for(function.__code__)(values.reshape(-1), *rows, block.possible, staged):
            block.valid()  # raises, unless they are a few observations or a gate leaves them out
    return values


@functools.cache
def _loop_for(code: CodeType) -> Callable[..., bool]:
    return kernel(kernels.apply_formula, code)
