"""Lays a Block out for the kernels, and holds their running sums."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oceanverify.compiled import flat_memory
from oceanverify.engine import kernels as k
from oceanverify.engine.blocks import Block, Gate

Array = np.ndarray
_OPEN_GATE = np.ones(1, np.uint8)
_ONE_GROUP = np.zeros(1, np.int32)
_SHORT_ROW = 16


class Sums:
    """Moments of `mix[0] * forecast + mix[1] * observation`, and of its size, in each cell."""

    def __init__(self, cells: int, mix: tuple[float, float] = (1.0, -1.0), peaks: bool = False):
        self.rows = np.zeros((k.PEAK + 1, cells))
        self._mix, self._peaks, self._weighted = mix, peaks, False

    def add(self, block: Block) -> None:
        if 0 in block.shape:
            return
        self._weighted = block.weights is not None
        gates = _two_gates(block.gates)
        limits = np.array([(g.lowest, g.span) for g in gates] + [(1, 0)] * (2 - len(gates)))
        gate_bytes = [gate.values.view(np.uint8) for gate in gates] + [None] * (2 - len(gates))
        values = [_as_float(block.forecast), _as_float(block.observation)]
        absent: Any = None, 0, (0,) * len(block.shape)
        flat, starts, strides = zip(
            *(
                absent if a is None else flat_memory(a)
                for a in (*values, *gate_bytes, block.weights, block.labels)
            ),
            strict=True,
        )
        rows, steps, length, across = _table(block.shape, block.kept, starts, strides)
        first, second = (
            _OPEN_GATE if flat[g] is None else flat[g] for g in (k.GATE, k.SECOND_GATE)
        )
        labels = _ONE_GROUP if flat[k.LABELS] is None else flat[k.LABELS]
        per_label = math.prod(block.kept_shape)
        if across and block.labels is not None:
            rows = _rows_by_group(rows, labels, per_label)
        arguments = (
            *(self.rows, flat[k.FORECAST], flat[k.OBSERVATION], first, second, flat[k.WEIGHTS]),
            *(rows, steps, limits, self._mix, length, self._peaks),
            *(np.empty(k.TILE_SPACE), np.empty(k.TILE, np.uint8)),
        )
        if across:
            k.fold_across(*arguments)
        else:
            k.fold_along(*arguments, labels, per_label)

    def totals(self, weighted: bool) -> list[Array]:
        """The count, then under weights their sum and the sum of their squares."""
        wanted = (k.N, k.WEIGHT, k.SQUARED_WEIGHT) if weighted else (k.N,)
        return [self.rows[row] for row in wanted]

    def settle(self, absolute: bool) -> list[Array]:
        """The mean and variance of the values, or of their sizes. Ask once for each."""
        wanted = (k.ABS_SHIFT, k.ABS_SUM, k.ABS_SQUARE) if absolute else (k.SHIFT, k.SUM, k.SQUARE)
        mean, plain, variance = (self.rows[row] for row in wanted)
        k.settle(self.rows[k.WEIGHT if self._weighted else k.N], mean, plain, variance)
        return [mean, variance]

    def peaks(self) -> Array:
        return np.where(
            self.rows[k.WEIGHT if self._weighted else k.N] > 0, self.rows[k.PEAK], np.nan
        )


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


def _table(
    shape: tuple[int, ...],
    kept: tuple[bool, ...],
    starts: tuple[int, ...],
    strides: tuple[tuple[int, ...], ...],
) -> tuple[Array, Array, int, bool]:
    """The rows, the steps along them, their length, and whether they run along kept dimensions."""
    outer, steps, length, across = _axes(shape, kept, strides)
    rows = np.array([(*starts, 0)], np.int64)
    for size, step in outer:
        rows = (rows[:, None] + np.arange(size)[:, None] * step).reshape(-1, len(step))
    return rows, steps, length, across


@functools.lru_cache(maxsize=256)
def _axes(
    shape: tuple[int, ...], kept: tuple[bool, ...], strides: tuple[tuple[int, ...], ...]
) -> tuple[list[tuple[int, Array]], Array, int, bool]:
    # Innermost first: join neighbours that every operand steps through as one axis.
    axes: list[tuple[int, Array, bool]] = []
    cell_step = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            continue
        step = np.array([*(s[axis] for s in strides), cell_step * kept[axis]], np.int64)
        cell_step *= shape[axis] if kept[axis] else 1
        if axes and (step == axes[-1][0] * axes[-1][1]).all() and kept[axis] == axes[-1][2]:
            axes[-1] = (axes[-1][0] * shape[axis], *axes[-1][1:])
        else:
            axes.append((shape[axis], step, kept[axis]))
    axes = axes or [(1, np.zeros(len(strides) + 1, np.int64), False)]
    inner = 0
    if axes[0][0] < _SHORT_ROW:  # a strided long row beats a contiguous short one
        possible = [i for i, (_, step, _) in enumerate(axes) if step[k.CELL] <= 1]
        inner = max(possible, key=lambda i: axes[i][0])
    length, steps, across = axes.pop(inner)
    axes.reverse()
    outer = sorted(axes, key=lambda axis: not axis[2])  # rows of one cell adjacent
    return [(size, step) for size, step, _ in outer], steps, length, across


def _rows_by_group(rows: Array, labels: Array, per_label: int) -> Array:
    groups = labels[rows[:, k.LABELS]].astype(np.int64)
    rows[:, k.CELL] += groups * per_label
    rows = rows[groups >= 0]
    return rows[np.argsort(rows[:, k.CELL], kind="stable")]
