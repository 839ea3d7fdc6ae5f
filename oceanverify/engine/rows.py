"""Arrays of any layout as flat memory and a table of rows, which is how the kernels read them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from oceanverify.chunks.joined import Scattered
from oceanverify.compiled import flat_memory
from oceanverify.engine import kernels as k

Array = np.ndarray
Strides = tuple[tuple[int, ...], ...]
_SHORT_ROW = 16
_IRREGULAR = (1 << 40) + 1  # a step that no other axis continues


def in_rows(
    operands: Sequence[Any], shape: tuple[int, ...], kept: tuple[bool, ...]
) -> tuple[list[Any], Array, Array, int, bool]:
    """Flat operands, their rows, the steps along a row, its length, and whether it is kept."""
    found = [_memory(array, len(shape)) for array in operands]
    inner = _row_axes(shape, kept, tuple(steps for _, _, steps in found))
    apart: dict[int, Scattered] = {}
    for column, array in enumerate(operands):
        step = found[column][2][inner[-1]] if inner else 1
        must_adjoin = column in (k.FORECAST, k.OBSERVATION) or (column == k.WEIGHTS and step)
        if array is None:
            continue
        if (must_adjoin and step != 1) or (isinstance(array, Scattered) and array.axis in inner):
            found[column] = flat_memory(_contiguous_along(np.asarray(array), shape, inner))
        elif isinstance(array, Scattered):
            apart[column] = array
    flat, starts, strides = zip(*found, strict=True)
    steps = _steps(shape, kept, strides)
    rows = np.array([(*starts, 0)], np.int64)
    outer = [axis for axis, size in enumerate(shape) if size > 1 and axis not in inner]
    for axis in sorted(outer, key=lambda axis: not kept[axis]):  # rows of one cell adjacent
        moves = np.arange(shape[axis])[:, None] * steps[axis]
        for column, array in apart.items():
            if array.axis == axis:
                moves[:, column] = array.offsets
        rows = (rows[:, None] + moves).reshape(-1, k.CELL + 1)
    along = steps[inner[-1]].copy() if inner else np.zeros(k.CELL + 1, np.int64)
    return list(flat), rows, along, math.prod(shape[axis] for axis in inner), bool(along[k.CELL])


def _memory(array: Any, ndim: int) -> tuple[Any, int, tuple[int, ...]]:
    """As `flat_memory`. That of a Scattered array spans its gaps too, which no row touches."""
    if array is None:
        return None, 0, (0,) * ndim
    if not isinstance(array, Scattered):
        return flat_memory(array)
    flat, start, steps = flat_memory(array.lowest)
    flat = as_strided(flat, (flat.size + array.offsets.max(),), (flat.itemsize,), writeable=False)
    return flat, start, (*steps[: array.axis], _IRREGULAR, *steps[array.axis + 1 :])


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
