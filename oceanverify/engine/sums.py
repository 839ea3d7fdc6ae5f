"""Lays a Block out for the kernels."""

import functools
import math
import threading
from collections.abc import Sequence

import numpy as np

from oceanverify.compiled import flat_memory
from oceanverify.engine import kernels as k
from oceanverify.engine.blocks import Block, Gate, as_float
from oceanverify.engine.rows import in_rows

Array = np.ndarray
_OPEN_GATE = flat_memory(np.ones(k.TILE, np.uint8))[0]
_ONE_GROUP = flat_memory(np.zeros(1, np.int32))[0]


def add_block(moments: tuple[Array, ...], block: Block, side: str | None = None) -> None:
    """Update each cell's moments of the error, or of one side, and of its size."""
    if 0 in block.shape:
        return
    forecast, observation = as_float(block.forecast), as_float(block.observation)
    sign = -1.0 if side is None else 0.0
    if side == "observation":
        forecast, observation = observation, forecast
    if observation.size == 1 and observation.item() == 0:  # errors alone
        observation, sign = forecast, 0.0
    gates = _two_gates(block.gates)
    limits = (*((int(g.lowest), int(g.span) + 1) for g in gates), (1, 1), (1, 1))[:2]
    gate_bytes = [gate.values.view(np.uint8) for gate in gates] + [None] * (2 - len(gates))
    operands = [forecast, observation, *gate_bytes, block.weights, block.labels]
    flat, rows, steps, length, across = in_rows(operands, block.shape, block.kept)
    first, second = (_OPEN_GATE if flat[g] is None else flat[g] for g in (k.GATE, k.SECOND_GATE))
    labels = _ONE_GROUP if flat[k.LABELS] is None else flat[k.LABELS]
    per_label = math.prod(block.kept_shape)
    if across and block.labels is not None:
        rows = _rows_by_group(rows, labels, per_label)
    values = flat[k.FORECAST], flat[k.OBSERVATION], first, second, flat[k.WEIGHTS]
    keep, tile = _scratch.keep, _scratch.tile
    direct = bool(not gates or (steps[k.GATE], steps[k.SECOND_GATE]) == (1, 0))
    arguments = moments, *values, rows, steps, limits, direct, sign, length, keep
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


def _two_gates(gates: Sequence[Gate]) -> Sequence[Gate]:
    """The kernels test two gates; further ones are folded into the smaller."""
    gates = sorted(gates, key=lambda gate: -gate.values.size)
    if len(gates) <= 2:
        return gates
    merged = functools.reduce(np.logical_and, (gate.passes() for gate in gates[1:]))
    return gates[0], Gate(merged, "merged")


def _rows_by_group(rows: Array, labels: Array, per_label: int) -> Array:
    groups = labels[rows[:, k.LABELS]].astype(np.int64)
    rows[:, k.CELL] += groups * per_label
    rows = rows[groups >= 0]
    return rows[np.argsort(rows[:, k.CELL], kind="stable")]
