"""A value for each pair from one compiled loop, where NumPy would be slow."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from oceanverify.compiled import flat_memory, kernel
from oceanverify.engine.blocks import as_float
from oceanverify.engine.kernels import CELL, FORECAST, OBSERVATION, are_present, copy_into
from oceanverify.engine.rows import in_rows

Array = np.ndarray
_OTHERS = 4  # the columns that the table of rows has to spare
_STRETCH = 512
_UNUSED = flat_memory(np.zeros(1))[0]
formula: Any = None  # `kernel` fills in these two
ARGUMENTS = 0


def each_pair(
    function: Callable[..., Any], forecast: Array, observation: Array, *others: Any
) -> Array:
    """`function` of the two sides and up to four other values, in float64; NaN at their gaps.

    It must be arithmetic on its arguments and NumPy's functions of numbers, with no other names.
    """
    arrays = [as_float(forecast), as_float(observation), *(np.asarray(a, float) for a in others)]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    values = np.empty(shape)
    if values.size:
        operands = [a if a.shape else a.reshape([1] * len(shape)) for a in arrays]
        spare = [None] * (_OTHERS - len(others))
        flat, rows, steps, length, _ = in_rows([*operands, *spare], shape, (True,) * len(shape))
        rest = tuple(_UNUSED if array is None else array for array in flat[2:])
        _loop_for(function.__code__)(values.reshape(-1), *flat[:2], rest, rows, steps, length)
    return values


@functools.cache
def _loop_for(code: Any) -> Any:
    return kernel(_apply, code)


def _apply(
    values: Array,
    forecast: Array,
    observation: Array,
    others: tuple[Array, ...],
    rows: Array,
    steps: Array,
    length: int,
) -> None:
    staged = np.zeros((_OTHERS, _STRETCH))
    for row in rows:
        for first in range(0, length, _STRETCH):
            into = values[row[CELL] + first :][: min(_STRETCH, length - first)]
            for k in range(ARGUMENTS - 2):
                stride = steps[2 + k]
                copy_into(staged[k, : into.size], others[k], row[2 + k] + first * stride, stride)
            f, o = forecast[row[FORECAST] + first :], observation[row[OBSERVATION] + first :]
            for i in range(into.size):
                sides = np.float64(f[i]), np.float64(o[i])
                given = (*sides, staged[0, i], staged[1, i], staged[2, i], staged[3, i])
                value = np.float64(formula(*given[:ARGUMENTS]))
                into[i] = value if are_present(f[i], o[i]) else np.nan


@kernel
def select(values: Array, keep: Array, other: float, out: Array) -> None:
    """`np.where` without its branch, which on scattered gaps costs more than a statistic does."""
    for i in range(out.size):
        value = values[i]
        out[i] = value if keep[i] else other
