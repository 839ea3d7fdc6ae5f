"""A block: a cut of the sample that fits in cache, ready to be added to a state."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from oceanverify.cf.units import LARGEST_VALUE, is_present

Array = np.ndarray
Prepare = Callable[..., Array]
Edit = Callable[["Block"], "Block"]
Range = tuple[np.float32, np.float32]  # float32, so that float32 data need not be widened
ANY_VALUE: Range = np.float32(-LARGEST_VALUE), np.float32(LARGEST_VALUE)
IN_GROUP = "in no group"  # the reason of a gate that belongs to the groups, and is not counted
# The last columns of `Rows.table`. Those before them are for `Rows.arrays`.
USABLE, WEIGHTS, CELL, LENGTH = -4, -3, -2, -1


@dataclass(frozen=True)
class Gate:
    """Lets in the pairs whose byte is from `lowest` to `lowest + span`; for booleans, True."""

    values: Array
    reason: str
    lowest: int = 1
    span: int = 0

    def passes(self) -> Array:
        if self.values.dtype == bool:
            return self.values
        return np.asarray((self.values.view(np.uint8) - np.uint8(self.lowest)) <= self.span)


class Rows(NamedTuple):
    """Some arrays of a block as flat memory, for a compiled loop.

    Each line of the `table` is one row: where it starts in each of the `arrays`, then `USABLE`,
    `WEIGHTS`, `CELL` and `LENGTH`. Value `i` of a row belongs to its cell plus `i` if the rows run
    `across` cells, and otherwise to its cell. Unless `weights_vary`, a row has one weight.
    """

    arrays: list[Array]
    usable: Array
    weights: Array
    table: Array
    across: bool
    weights_vary: bool
    member_step: int  # from one member of an ensemble to the next

    @property
    def placing(self) -> tuple[Array, Array, Array, bool, bool]:
        """What a loop takes after the arrays: all that says which pairs go where."""
        return self.usable, self.weights, self.table, self.across, self.weights_vary


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Which cell each position of a block goes to, and with what weight.

    Arrays have one axis for each of `dims`, of length 1 where they are broadcast.
    """

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    kept: tuple[bool, ...]
    weights: Array | None = None
    gates: tuple[Gate, ...] = ()
    labels: Array | None = None  # the group of each position; negative for none
    extras: Mapping[Hashable, Array] = field(default_factory=dict)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        """The block's shape with 1 on the reduced axes."""
        return tuple(size if kept else 1 for size, kept in zip(self.shape, self.kept, strict=True))

    def cells(self) -> Array:
        """Each position's cell, counting groups and then kept dimensions; negative for none."""
        count = math.prod(self.kept_shape)
        cells = np.arange(count).reshape(self.kept_shape)
        return cells if self.labels is None else cells + self.labels.astype(np.int64) * count

    def in_groups(self) -> list[Array]:
        """Tests that are all True where a position lies in a group."""
        tests = [gate.passes() for gate in self.gates if gate.reason == IN_GROUP]
        return tests if self.labels is None else [*tests, self.labels >= 0]


@dataclass(frozen=True)
class Block(Placement):
    """Pairs, with their place in the result. Both sides are in the observations' units."""

    forecast: Array  # of an ensemble, its mean
    observation: Array  # zero, where the errors alone are scored
    on_impossible: Callable[[], None]  # raises, unless they are a few observations
    members: Array | None = None  # with one more axis, in front
    possible: Range = ANY_VALUE
    gaps: tuple[Gate, ...] = ()  # True where a pair is missing for that gate's reason; for counts
    whole: int = 0  # how many of the last axes a statistic asked to have uncut
    constants: Mapping[str, object] = field(default_factory=dict)
    unedited: "Block | None" = None  # as it was before a transform

    @property
    def is_one_sided(self) -> bool:
        """Whether the observation is a single zero, so that the forecast is the error."""
        return bool(self.observation.size == 1 and self.observation.item() == 0 >= self.possible[0])

    def errors(self) -> Array:
        """Forecast minus observation in float64, usable or not."""
        return np.asarray(np.subtract(self.forecast, self.observation, dtype=np.float64))

    def sides(self) -> list[Array]:
        """The forecast and the observation in float64."""
        return [side.astype(np.float64, copy=False) for side in (self.forecast, self.observation)]

    def valid(self) -> Array:
        """True for sound pairs, whatever their group and weight. They may serve as neighbours."""
        return self._valid

    def usable(self) -> Array:
        """True for the pairs that are scored."""
        return self._usable

    @functools.cached_property
    def _valid(self) -> Array:
        from oceanverify.engine.rows import find_faults

        sound, missing, impossible = range(3)
        faults = find_faults(self, (missing, impossible, missing, impossible, sound))
        passes = all_of([gate.passes() for gate in self.gates if gate.reason != IN_GROUP])
        if faults.max(initial=0) == impossible and ((faults == impossible) & passes).any():
            self.on_impossible()
        return np.asarray(faults == sound if passes.all() else (faults == sound) & passes)

    @functools.cached_property
    def _usable(self) -> Array:
        weighted = [] if self.weights is None else [is_present(self.weights)]
        placed = all_of([*self.in_groups(), *weighted])
        return self.valid() if placed.all() else np.asarray(self.valid() & placed)

    def scored_weights(self) -> Array:
        """Each pair's weight, or 1; and 0 for those that are not scored."""
        if self.weights is None:
            return self.usable().astype(np.float64)
        return self.only_usable(self.weights, other=0.0)[0]

    def only_usable(self, *arrays: Array, other: float = np.nan) -> list[Array]:
        """Copies of some values for each pair, with `other` for the pairs that are not scored."""
        return [blanked(array, self.usable(), other) for array in arrays]

    def checked(self) -> "Block":
        """The block with one gate for its `valid` pairs, so that its values may be transformed."""
        gates = Gate(self.valid(), "valid"), *(g for g in self.gates if g.reason == IN_GROUP)
        return replace(self, gates=gates, possible=ANY_VALUE, unedited=self)

    def rows(self, *arrays: Array) -> Rows:
        """Some arrays, laid out for a compiled loop that adds them to their cells.

        An array is copied only if it is broadcast or strided along the rows.
        """
        from oceanverify.engine.rows import rows_of

        weights = np.ones((1,) * len(self.shape))
        if self.weights is not None:
            weights = np.where(is_present(self.weights), self.weights, 0.0)
        operands = [array if array.dtype.kind in "biu" else as_float(array) for array in arrays]
        return rows_of(self, operands, self.usable(), weights)

    def member_rows(self) -> tuple[Array, int]:
        """The members as flat memory, and a step: member j's pair i is at `j * step + i`."""
        from oceanverify.compiled import flat_memory

        assert self.members is not None
        members = np.broadcast_to(as_float(self.members), (len(self.members), *self.shape))
        if not members[0].flags.c_contiguous or members.strides[0] < 0:
            members = members.copy()
        flat, _, steps = flat_memory(members)
        return flat, steps[0]

    def add(self, sums: Array, values: Array | float) -> None:
        """Add weight times value, for each usable pair, to its cell of `sums`. NaN adds nothing."""
        from oceanverify.engine.kernels import add_values

        rows = self.rows(as_float(np.array(values, copy=None, ndmin=len(self.shape))))
        add_values(*rows.arrays, *rows.placing, sums)

    def flat(self, array: Array) -> Array:
        """A value for each pair, on one axis and read-only."""
        return read_only(array, self.shape)

    def flat_weights_and_cells(self) -> list[Array]:
        """As `flat` gives them, but one item where it holds for every pair."""
        arrays = np.ones(1) if self.weights is None else self.weights, self.cells()
        return [read_only(a, a.shape if a.size == 1 else self.shape) for a in arrays]

    def by_cell(self, arrays: Sequence[Array]) -> Iterator[tuple[slice | Array, list[Array]]]:
        """For each group: its cells, and the arrays as tables with a line for each of them."""
        axes = sorted(range(len(self.shape)), key=lambda axis: not self.kept[axis])
        count = math.prod(self.kept_shape)
        tables = [np.broadcast_to(a, self.shape).transpose(axes).reshape(count, -1) for a in arrays]
        if self.labels is None:
            yield slice(0, count), tables
            return
        own = [
            n if not kept else m
            for n, m, kept in zip(self.shape, self.labels.shape, self.kept, strict=True)
        ]
        patterns = np.broadcast_to(self.labels, own).transpose(axes).reshape(-1, tables[0].shape[1])
        # Labels may differ along kept axes, as start dates do with the lead.
        shape = [m if kept else 1 for m, kept in zip(self.labels.shape, self.kept, strict=True)]
        pattern_of = np.broadcast_to(
            np.arange(len(patterns)).reshape(shape), self.kept_shape
        ).ravel()
        for number, labels in enumerate(patterns):
            lines = np.flatnonzero(pattern_of == number)
            some = tables if len(patterns) == 1 else [table[lines] for table in tables]
            narrow = labels.astype(np.int16) if labels.max() < 1 << 15 else labels  # sorts by radix
            order = np.argsort(narrow, kind="stable")
            for columns in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
                if (group := int(labels[columns[0]])) >= 0:
                    yield group * count + lines, [table[:, columns] for table in some]


def all_of(tests: Sequence[Array]) -> Array:
    """Where all of some boolean arrays are True. The smallest are combined first."""
    if not tests:
        return np.array(True)
    return np.asarray(functools.reduce(np.logical_and, sorted(tests, key=np.size)))


def distinct(values: Array) -> tuple[Array, Array]:
    """Each value's position among the sorted distinct values, and those."""
    if values.dtype.kind == "i" and values.size:
        lowest = int(values.min())
        if int(values.max()) - lowest < 4 * values.size:  # counting is quicker than hashing
            shifted = values.astype(np.intp, copy=False) - lowest
            seen = np.bincount(shifted) > 0
            groups = (np.flatnonzero(seen) + lowest).astype(values.dtype)
            return (np.cumsum(seen, dtype=np.int32) - 1)[shifted], groups
    codes, found = pd.factorize(values, sort=True)
    groups = np.asarray(found)
    if groups.dtype.kind == "O" and len(groups) and type(groups[0]).__name__ == "date":
        groups = groups.astype("datetime64[ns]")
    return codes.astype(np.int32), groups


def blanked(values: Array, keep: Array, other: float, least: DTypeLike = np.float32) -> Array:
    """A new array of floats, at `least` of some type, with `other` where `keep` is False."""
    from oceanverify.engine.kernels import select

    shape = np.broadcast_shapes(values.shape, keep.shape)
    out = np.empty(shape, np.result_type(values.dtype, least))
    select(read_only(as_float(values), shape), read_only(keep, shape), other, out.reshape(-1))
    return out


def only_where(values: Array, *tests: Array) -> Array:
    """The values, with NaN where any of the tests fails."""
    return blanked(values, all_of(tests), np.nan)


def as_float(values: Array) -> Array:
    """Two native types are enough for the compiled loops; each more would be compiled anew."""
    exact = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    return values if values.dtype == exact else np.asarray(values, exact)


def read_only(array: Array, shape: tuple[int, ...] | None = None) -> Array:
    """On one axis; read-only whether or not it is a copy, so that one compiled version serves."""
    flat = (array if shape in (None, array.shape) else np.broadcast_to(array, shape)).ravel()
    flat.flags.writeable = False
    return flat
