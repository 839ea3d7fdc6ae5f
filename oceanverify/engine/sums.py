"""Lays a Block out for the kernels."""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from oceanverify.compiled import flat_memory
from oceanverify.engine import kernels as k
from oceanverify.engine.blocks import Block, Gate

Array = np.ndarray
Strides = tuple[tuple[int, ...], ...]
_OPEN_GATE = flat_memory(np.ones(1, np.uint8))[0]
_ONE_GROUP = flat_memory(np.zeros(1, np.int32))[0]
_SHORT_ROW = 16


def add_block(moments: tuple[Array, ...], block: Block, side: str | None = None) -> None:
    """Update each cell's moments of the error, or of one side, and of its size."""
    if 0 in block.shape:
        return
    forecast, observation = _as_float(block.forecast), _as_float(block.observation)
    sign = -1.0 if side is None else 0.0
    if side == "observation":
        forecast, observation = observation, forecast
    if observation.size == 1 and observation.item() == 0:  # errors alone
        observation, sign = forecast, 0.0
    gates = _two_gates(block.gates)
    limits = np.array([(g.lowest, g.span) for g in gates] + [(1, 0)] * (2 - len(gates)))
    gate_bytes = [gate.values.view(np.uint8) for gate in gates] + [None] * (2 - len(gates))
    operands = [forecast, observation, *gate_bytes, block.weights, block.labels]
    flat, rows, steps, length, across = _in_rows(operands, block.shape, block.kept)
    first, second = (_OPEN_GATE if flat[g] is None else flat[g] for g in (k.GATE, k.SECOND_GATE))
    labels = _ONE_GROUP if flat[k.LABELS] is None else flat[k.LABELS]
    per_label = math.prod(block.kept_shape)
    if across and block.labels is not None:
        rows = _rows_by_group(rows, labels, per_label)
    values = flat[k.FORECAST], flat[k.OBSERVATION], first, second, flat[k.WEIGHTS]
    keep, tile = _scratch.keep, _scratch.tile
    arguments = moments, *values, rows, steps, limits, sign, length, keep
    if across:
        k.fold_across(*arguments, tile)
    else:
        k.fold_along(*arguments, labels, per_label)


class _Scratch(threading.local):
    """The kernels' working space. It starts on a cache line, so that no vector straddles two."""

    def __init__(self) -> None:
        memory = np.zeros(8 * k.TILE_SPACE + k.DEPTH * k.PITCH + 64, np.uint8)
        memory = memory[-memory.ctypes.data % 64 :]
        self.tile, self.keep = memory[: 8 * k.TILE_SPACE].view(float), memory[8 * k.TILE_SPACE :]


_scratch = _Scratch()


def _as_float(values: Array) -> Array:
    """Two native types are enough for the kernels; each more would be compiled anew."""
    exact = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    return values.astype(exact, copy=False)


def _two_gates(gates: Sequence[Gate]) -> Sequence[Gate]:
    """The kernels test two gates; further ones are folded into the smaller."""
    gates = sorted(gates, key=lambda gate: gate.values.size)
    if len(gates) <= 2:
        return gates
    merged = functools.reduce(np.logical_and, (gate.passes() for gate in gates[:-1]))
    return Gate(merged, "merged"), gates[-1]


def _in_rows(
    operands: Sequence[Array | None], shape: tuple[int, ...], kept: tuple[bool, ...]
) -> tuple[list[Any], Array, Array, int, bool]:
    """Flat operands, their rows, the steps along a row, its length, and whether it is kept."""
    absent: Any = None, 0, (0,) * len(shape)
    found = [absent if array is None else flat_memory(array) for array in operands]
    inner = _row_axes(shape, kept, tuple(steps for _, _, steps in found))
    for column in (k.FORECAST, k.OBSERVATION, k.WEIGHTS) if inner else ():
        step, array = found[column][2][inner[-1]], operands[column]
        if array is not None and step != 1 and (step or column != k.WEIGHTS):
            found[column] = flat_memory(_contiguous_along(array, shape, inner))
    flat, starts, strides = zip(*found, strict=True)
    steps = _steps(shape, kept, strides)
    rows = np.array([(*starts, 0)], np.int64)
    outer = [axis for axis, size in enumerate(shape) if size > 1 and axis not in inner]
    for axis in sorted(outer, key=lambda axis: not kept[axis]):  # rows of one cell adjacent
        rows = (rows[:, None] + np.arange(shape[axis])[:, None] * steps[axis]).reshape(
            -1, k.CELL + 1
        )
    along = steps[inner[-1]].copy() if inner else np.zeros(k.CELL + 1, np.int64)
    return list(flat), rows, along, math.prod(shape[axis] for axis in inner), bool(along[k.CELL])


@functools.lru_cache(maxsize=256)
def _steps(shape: tuple[int, ...], kept: tuple[bool, ...], strides: Strides) -> Array:
    """For each axis, the step of each operand and of the output."""
    sizes = [size if is_kept else 1 for size, is_kept in zip(shape, kept, strict=True)]
    output = [math.prod(sizes[axis + 1 :]) * kept[axis] for axis in range(len(shape))]
    return np.array([*strides, output], np.int64).T


@functools.lru_cache(maxsize=256)
def _row_axes(shape: tuple[int, ...], kept: tuple[bool, ...], strides: Strides) -> tuple[int, ...]:
    """The axes that a row runs along: the last ones that every operand steps through as one."""
    steps = _steps(shape, kept, strides)
    runs: list[tuple[int, ...]] = []
    for axis in reversed([axis for axis, size in enumerate(shape) if size > 1]):
        if runs and (steps[axis] == shape[runs[-1][0]] * steps[runs[-1][0]]).all():
            runs[-1] = (axis, *runs[-1])
        else:
            runs.append((axis,))
    lengths = {run: math.prod(shape[a] for a in run) for run in runs if steps[run[-1], k.CELL] <= 1}
    if not runs or lengths[runs[0]] >= _SHORT_ROW:
        return runs[0] if runs else ()
    return max(lengths, key=lengths.__getitem__)  # worth a copy, to make the rows long


def _contiguous_along(array: Array, shape: tuple[int, ...], inner: tuple[int, ...]) -> Array:
    spread = [shape[axis] if axis in inner else size for axis, size in enumerate(array.shape)]
    last = range(-len(inner), 0)
    return np.moveaxis(np.moveaxis(np.broadcast_to(array, spread), inner, last).copy(), last, inner)


def _rows_by_group(rows: Array, labels: Array, per_label: int) -> Array:
    groups = labels[rows[:, k.LABELS]].astype(np.int64)
    rows[:, k.CELL] += groups * per_label
    rows = rows[groups >= 0]
    return rows[np.argsort(rows[:, k.CELL], kind="stable")]
