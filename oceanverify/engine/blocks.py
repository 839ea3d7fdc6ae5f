"""A cache-sized piece of the sample, ready for a reducer."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oceanverify.cf.units import is_present

Array = np.ndarray


@dataclass(frozen=True)
class Gate:
    """Keeps the pairs whose byte is from `lowest` to `lowest + span`; for booleans, True."""

    values: Array
    reason: str
    lowest: int = 1
    span: int = 0

    def passes(self) -> Array:
        values = np.asarray(self.values)
        if values.dtype == bool:
            return values
        return (values.view(np.uint8) - np.uint8(self.lowest)) <= self.span


@dataclass(frozen=True)
class Block:
    """Arrays with one axis for each dimension, of length 1 where they are broadcast."""

    shape: tuple[int, ...]
    kept: tuple[bool, ...]
    forecast: Array
    observation: Array
    weights: Array | None = None
    gates: tuple[Gate, ...] = ()
    labels: Array | None = None  # the group of each pair; negative for none
    extras: Mapping[str, Array] = field(default_factory=dict)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        """The block's shape with 1 on the reduced axes."""
        return tuple(size if kept else 1 for size, kept in zip(self.shape, self.kept, strict=True))

    def errors(self) -> Array:
        """Forecast minus observation in float64, usable or not."""
        return np.asarray(np.subtract(self.forecast, self.observation, dtype=np.float64))

    def sides(self) -> list[Array]:
        """The forecast and the observation in float64."""
        return [side.astype(np.float64, copy=False) for side in (self.forecast, self.observation)]

    def cells(self) -> Array:
        """Each pair's place in the flat (group, kept dimensions) output; negative for none."""
        count = math.prod(self.kept_shape)
        cells = np.arange(count).reshape(self.kept_shape)
        return cells if self.labels is None else cells + self.labels.astype(np.int64) * count

    def flat(self, array: Array) -> Array:
        """A value for each pair, as a kernel reads them: on one axis, and read-only."""
        return _flat(array, self.shape)

    def flat_weights_and_cells(self) -> list[Array]:
        """As `flat` gives them, but one item where it holds for every pair."""
        arrays = np.ones(1) if self.weights is None else self.weights, self.cells()
        return [_flat(a, a.shape if a.size == 1 else self.shape) for a in arrays]

    def admitted(self) -> Array:
        """True where the gates, the groups and the weights let a pair in."""
        tests = [gate.passes() for gate in self.gates]
        tests += [] if self.weights is None else [is_present(self.weights)]
        tests += [] if self.labels is None else [self.labels >= 0]
        return functools.reduce(
            np.logical_and, sorted(tests, key=np.size) or [np.ones((1,) * len(self.shape), bool)]
        )

    def only_usable(self, *arrays: Array, other: float = np.nan) -> list[Array]:
        """Copies of some values for each pair, with `other` for the pairs that are not scored."""
        usable = self.usable()
        return [blanked(array, usable, other) for array in arrays]

    def usable(self) -> Array:
        """True for the pairs that are scored."""
        usable = is_present(self.forecast) & is_present(self.observation)
        # NumPy is slow to combine booleans with a broadcast one.
        if not (admitted := self.admitted()).all():
            usable = usable & admitted
        return np.broadcast_to(usable, self.shape)


@dataclass(frozen=True)
class Recipe:
    """How slices of the operands become a Block. It holds no data, so it is cheap to send."""

    prepare: Mapping[str, Callable[[Array], Array]]
    gates: Mapping[str, tuple[str, int, int]]  # operand: reason, lowest, span
    group_sizes: tuple[int, ...]
    edits: tuple[Callable[[Block], Block], ...]

    @property
    def untouched(self) -> set[str]:
        """The sides and gates that reach a Block just as they are."""
        return set() if self.edits else {"forecast", "observation", *self.gates} - {*self.prepare}

    def _ready(self, name: str, array: Array) -> Array:
        return self.prepare[name](array) if name in self.prepare else array

    def labels(self, arrays: Mapping[str, Array]) -> Array | None:
        """One number for each combination of groups."""
        combined = None
        for position, size in enumerate(self.group_sizes):
            codes = self._ready(f"labels {position}", arrays[f"labels {position}"])
            if combined is not None:
                codes = np.where((combined < 0) | (codes < 0), -1, combined * size + codes)
            combined = codes.astype(np.int32, copy=False)
        return combined

    def block(
        self, arrays: Mapping[str, Array], shape: tuple[int, ...], kept: tuple[bool, ...]
    ) -> Block:
        labels = self.labels(arrays)
        ready = {n: self._ready(n, a) for n, a in arrays.items() if not n.startswith("labels ")}
        for name, array in ready.items():
            if len(array.shape) > len(shape):  # a value for each group: each pair gets its group's
                ready[name] = array[0] if labels is None else _of_group(array, labels)
        gates = tuple(Gate(ready.pop(name), *how) for name, how in self.gates.items())
        sides = ready.pop("forecast"), ready.pop("observation"), ready.pop("weights", None)
        block = Block(shape, kept, *sides, gates, labels, ready)
        for edit in self.edits:
            block = edit(block)
        return block


def blanked(values: Array, keep: Array, other: float, least: Any = np.float32) -> Array:
    """A new array of floats, at `least` of some type, with `other` where `keep` is False."""
    from oceanverify.engine.pointwise import select  # loads Numba

    shape = np.broadcast_shapes(values.shape, keep.shape)
    out = np.empty(shape, np.result_type(values.dtype, least))
    select(_flat(as_float(values), shape), _flat(keep, shape), other, out.reshape(-1))
    return out


def as_float(values: Array) -> Array:
    """Two native types are enough for the kernels; each more would be compiled anew."""
    exact = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    return values if values.dtype == exact else np.asarray(values, exact)


def _flat(array: Array, shape: tuple[int, ...]) -> Array:
    """Always read-only, whether or not it is a copy, so that one compiled version serves."""
    flat = np.broadcast_to(array, shape).ravel()
    flat.flags.writeable = False
    return flat


def _of_group(by_group: Array, labels: Array) -> Array:
    varying = [axis for axis, size in enumerate(labels.shape) if size > 1]
    if len(varying) == 1:  # whole slices at a time, which is much quicker
        stacked = np.swapaxes(by_group, 0, varying[0] + 1)[0]
        return stacked.take(np.maximum(labels.ravel(), 0), axis=varying[0])
    return np.take_along_axis(by_group, np.maximum(labels, 0)[None], axis=0)[0]
