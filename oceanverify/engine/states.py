"""Kinds of state: what a pass keeps for each cell, and how blocks are added and states merged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from oceanverify.cf.units import is_present
from oceanverify.engine.blocks import Block, Gate, Placement, all_of, blanked, distinct
from oceanverify.engine.counts import add_counts
from oceanverify.engine.moments import (
    ERROR,
    FORECAST,
    OBSERVATION,
    REASONS,
    Axes,
    Contents,
    Formula,
    Formulas,
    Moments,
    Statistic,
    Summed,
    Tally,
)

Array = np.ndarray
Taken = TypeVar("Taken", bound=Placement, contravariant=True)
PART = "part of a region"  # an extra of the block
# The statistics that the kernels form themselves, as factors of the forecast and the observation.
_LINEAR = {ERROR: (1.0, -1.0), FORECAST: (1.0, 0.0), OBSERVATION: (0.0, 1.0)}
_SIDE_BY_SIDE = 512  # lines of a narrow table
_UNLIMITED = np.float32(-np.inf), np.float32(np.inf)


@dataclass(frozen=True)
class Output:
    """One result of a state. Its values have the shape (*axes, cells)."""

    dtype: type = np.float64
    axes: Axes = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(labels.size for labels in self.axes.values())


class State(ABC, Generic[Taken]):
    """A kind of state. Its values are a C-contiguous table of `lines`, with a column for each cell.

    By default they start at zero and merge by adding. It holds no data, so it is cheap to send.
    """

    outputs: Mapping[str, Output]
    lines: int
    block_values: int  # how many forecast values to take at a time
    whole: tuple[Hashable, ...] = ()  # dimensions that no block may cut
    is_mergeable = True  # False if each cell's pairs must all arrive in one block
    counts_gaps = False  # True if pairs with no forecast add to it
    uses_forecast = True  # False if an ensemble's members are enough, without their mean

    def empty(self, cells: int) -> Array:
        return np.zeros((self.lines, cells))

    @abstractmethod
    def add(self, values: Array, blocks: Iterable[Taken]) -> None:
        """Add blocks that share their cells."""

    def merge(self, into: Array, other: Array, cells: Array | None = None) -> None:
        """Add each column of `other` to the column of `into` that `cells` gives, or to its own."""
        into[:, slice(None) if cells is None else cells] += other

    def finish(self, values: Array) -> Sequence[Array]:
        """The outputs."""
        return list(values)


class _OfMoments(State[Taken]):
    """Moments and sums, finished by formulas; or without those, as the variables that are saved."""

    def __init__(
        self,
        contents: Contents,
        formulas: Sequence[Formula | Formulas] | None = None,
        outputs: Mapping[str, Output] | None = None,
    ):
        self.contents, self.formulas, self.lines = contents, formulas, contents.lines
        self.counts_gaps = contents.counts
        summed = (tally.statistic for tally in contents.tallies if tally.statistic)
        self.uses_forecast = contents.needs_totals or any(s.uses_forecast for s in summed)
        self.outputs = saved_outputs(contents) if outputs is None else outputs

    def empty(self, cells: int) -> Array:
        values = np.empty((self.lines, cells))
        values[: self.contents.first_mean], values[self.contents.first_mean :] = 0, np.nan
        return values

    def merge(self, into: Array, other: Array, cells: Array | None = None) -> None:
        from oceanverify.engine.moment_kernels import merge

        contents = self.contents
        places = int(contents.setting.weighted), contents.first_mean, self.lines - contents.peak
        merge(into, other, np.empty(0, np.intp) if cells is None else cells, places)

    def finish(self, values: Array) -> Sequence[Array]:
        if self.formulas is None:
            ends = np.cumsum([math.prod(output.shape) for output in self.outputs.values()])
            return np.split(values, ends[:-1])
        moments = Moments(self.contents, values)
        with np.errstate(all="ignore"):  # an undefined score, as of an empty cell, is just NaN
            found = [formula(moments) for formula in self.formulas]
        return [
            a for each in found for a in (each.values() if isinstance(each, Mapping) else [each])
        ]


def saved_outputs(contents: Contents) -> dict[str, Output]:
    outputs = {
        name: Output(np.int64 if name in ("n", *REASONS) else np.float64) for name in contents.names
    }
    if len(outputs) < len(contents.names):
        twice = next(name for name in contents.names if contents.names.count(name) > 1)
        raise ValueError(f"Two different statistics would both be saved as {twice!r}.")
    for tally in contents.tallies:
        axes = dict(zip(tally.saved_dims, tally.axes.values(), strict=True))
        outputs |= dict.fromkeys(tally.names, Output(axes=axes))
    return outputs


@dataclass(frozen=True)
class Earlier:
    """The name of an extra: the value of a formula for each cell, from an earlier pass."""

    formula: Formula


@dataclass(frozen=True)
class Private:
    """The name of an extra that belongs to one statistic."""

    owner: Summed
    name: str


class MomentState(_OfMoments[Block]):
    """The moments and sums of pairs."""

    @cached_property
    def _functions(self) -> list[Statistic]:
        return [each for each in self.contents.statistics if each not in _LINEAR]

    @cached_property
    def _readings(self) -> list[list[Statistic]]:
        """The error and both sides share one reading of a block; other statistics need one each."""
        asked = {*self.contents.statistics, *[ERROR] * self.contents.peak} or {ERROR}  # to count
        linear = [each for each in _LINEAR if each in asked]
        return [[each] for each in self._functions] + [linear] * bool(linear)

    @property
    def block_values(self) -> int:  # type: ignore[override]
        """Temporaries must stay in cache: NumPy makes many, a compiled function one."""
        own = [t.statistic.block_values for t in self.contents.tallies if t.statistic]
        own += [1 << 20 if each.compiled else 1 << 18 for each in self._functions]
        return min([1 << 21 if self.contents.counts else 1 << 23, *own])

    def add(self, values: Array, blocks: Iterable[Block]) -> None:
        from oceanverify.engine.staging import DEPTH

        contents, waiting = self.contents, list[Block]()
        for block in (block for block in blocks if 0 not in block.shape):
            if contents.counts:
                add_counts(values[contents.totals.index(REASONS[0]) :], block)
            if not any(block.forecast.strides) and np.isnan(block.forecast.flat[0]):
                continue  # padding, as where a lead has no run
            for tally, lines in zip(contents.tallies, contents.tally_lines, strict=True):
                self._add_sums(tally, values[lines].reshape(*tally.shape, -1), block)
            if contents.needs_totals:
                waiting.append(self._add_if_narrow(values, block))
            # Each update of the moments touches every cell, so short blocks go in together.
            if sum(map(_steps_in, waiting)) >= DEPTH:
                self._add_moments(values, waiting)
                waiting = []
        if waiting:
            self._add_moments(values, waiting)

    def _add_if_narrow(self, values: Array, block: Block) -> Block:
        """Add most of a long table with a few kept columns. Returns what is left of the block.

        Its columns are strided, so many lines are set side by side instead, and merged afterwards.
        """
        if block.kept != (False, True) or not 1 < block.shape[1] < 16 or block.shape[0] < 1 << 14:
            return block
        arrays = block.forecast, block.observation, *(gate.values for gate in block.gates)
        is_plain = block.weights is None and block.labels is None and not self._functions
        if not is_plain or not all(a.shape == block.shape and a.flags.c_contiguous for a in arrays):
            return block

        def reshaped(cut: slice, width: int) -> Block:
            f, o, *tests = (array[cut].reshape(-1, width) for array in arrays)
            gates = tuple(replace(g, values=t) for g, t in zip(block.gates, tests, strict=True))
            return replace(block, shape=f.shape, forecast=f, observation=o, gates=gates)

        columns, even = block.shape[1], (block.shape[0] - 1) // _SIDE_BY_SIDE * _SIDE_BY_SIDE
        wide = self.empty(_SIDE_BY_SIDE * columns)
        self._add_moments(wide, [reshaped(slice(even), _SIDE_BY_SIDE * columns)])
        self.merge(values, wide, np.tile(np.arange(columns), _SIDE_BY_SIDE))
        return reshaped(slice(even, None), columns)

    def _add_moments(self, values: Array, blocks: Sequence[Block]) -> None:
        from oceanverify.engine.rows import add_moments

        totals, lines = (
            values[: 3 if self.contents.setting.weighted else 1],
            self.contents.mean_lines,
        )
        is_compiled = all(each.compiled for each in self._functions)
        wide = [] if is_compiled else list(map(_widened, blocks))
        for statistics in self._readings:
            first, own = statistics[0], blocks
            if first not in _LINEAR:
                own = [_values_of(first, block) for block in (blocks if first.compiled else wide)]
            wanted = (
                # Each reading must see the totals as they were, so all but the last work on a copy.
                totals if statistics is self._readings[-1] else totals.copy(),
                values,
                np.array([_LINEAR.get(each, _LINEAR[ERROR]) for each in statistics]),
                np.array(
                    [[lines.get((s, size), -1) for size in (False, True)] for s in statistics]
                ),
                self.lines - 1 if self.contents.peak and first == ERROR else -1,
            )
            add_moments(wanted, own)

    def _add_sums(self, tally: Tally, sums: Array, block: Block) -> None:
        statistic = tally.statistic
        assert statistic is not None
        extras: dict[Hashable, Array] = {
            key.name: values
            for key, values in block.extras.items()
            if isinstance(key, Private) and key.owner == statistic
        }
        needed = (extras[name] for name in statistic.required if name in extras)
        gates = *block.gates, *(Gate(is_present(each), "missing_forecast") for each in needed)
        statistic.add(replace(block, extras=extras, gates=gates, constants=tally.constants), sums)


def _steps_in(block: Block) -> int:
    """How many of its pairs go to each position along the kept axes."""
    return math.prod(size for size, kept in zip(block.shape, block.kept, strict=True) if not kept)


def _widened(block: Block) -> Block:
    """The block in float64, with 1 in its gaps: functions such as log are slow on NaN."""
    usable = block.usable()
    f, o = (blanked(side, usable, 1.0, float) for side in (block.forecast, block.observation))
    return replace(block, forecast=f, observation=o, gates=(Gate(usable, "usable"),))


def _values_of(statistic: Statistic, block: Block) -> Block:
    """The block with a statistic's values as its errors.

    Where it is undefined for a pair it is infinite, which makes NaN of its cell's moments.
    """
    from oceanverify.engine.rows import each_pair

    names = *map(Earlier, statistic.given), *statistic.extras
    others: list[Array | float] = [*(block.extras[n] for n in names), *statistic.parameters]
    if statistic.compiled:
        values = each_pair(statistic.function, block, *others)
    else:
        with np.errstate(all="ignore"):
            found = statistic.function(block.forecast, block.observation, *others)
        values = np.fmin(found, np.inf, dtype=np.float64)  # NaN becomes infinite
    zero = np.zeros((1,) * len(block.shape), np.float32)
    return replace(
        block,
        forecast=np.asarray(values),
        observation=zero,
        possible=_UNLIMITED,
        on_impossible=lambda: None,
    )


class PoolingState(_OfMoments[Placement]):
    """Merges the cells of saved moments, whose variables arrive as a block's extras."""

    @property
    def block_values(self) -> int:  # type: ignore[override]
        return max((1 << 20) // self.lines, 1 << 10)

    def add(self, values: Array, blocks: Iterable[Placement]) -> None:
        first_mean = self.contents.first_mean
        for block in blocks:
            other = self._lines_in(block)
            np.nan_to_num(other[:first_mean], copy=False)  # cells that `where` emptied
            if block.weights is not None:
                weights = np.broadcast_to(block.weights, block.shape).ravel()
                other[1:3] *= weights, weights**2
                other[len(self.contents.totals) : first_mean] *= weights
            tests = [("masked", g.passes()) for g in block.gates if g.reason == "masked"]
            if block.weights is not None:
                tests.append(("missing_weight", is_present(block.weights)))
            for reason, passes in tests:
                self._set_aside(other, np.broadcast_to(~passes, block.shape).ravel(), reason)
            places = np.where(all_of(block.in_groups()), block.cells(), -1)
            self.merge(values, other, np.broadcast_to(places, block.shape).flatten())

    def _lines_in(self, block: Placement) -> Array:
        other, line = np.empty((self.lines, *block.shape)), 0
        for name in self.contents.names:
            # Unweighted moments weigh their count. Older ones lack some reasons, which are zero.
            absent = np.zeros((1,) * len(block.shape)) if name in REASONS else block.extras["n"]
            own = block.extras.get(name, absent)
            count = math.prod(own.shape[: own.ndim - len(block.shape)])
            other[line : line + count] = own.reshape(
                count, *own.shape[own.ndim - len(block.shape) :]
            )
            line += count
        return other.reshape(self.lines, -1)

    def _set_aside(self, other: Array, hit: Array, reason: str) -> None:
        """Move the pairs of some cells from the scores to the count of a reason."""
        totals = self.contents.totals
        reasons = slice(3 if self.contents.setting.weighted else 1, len(totals))
        moved = other[0, hit]
        other[: reasons.start, hit] = other[reasons.stop : self.contents.first_mean, hit] = 0
        if self.contents.counts:
            if reason == "masked":  # the first of the reasons, so it takes over the others
                moved = moved + other[reasons, hit].sum(axis=0)
                other[reasons, hit] = 0
            other[totals.index(reason), hit] += moved


class InRegions(State[Taken]):
    """Another state for each of some regions, from one reading of the parts that they share.

    Each block is added to a state for each part, and those are merged into their regions'. The
    outputs gain a last axis for the regions.
    """

    def __init__(self, inner: State[Taken], parts: Sequence[Array], count: int, axis: Axes):
        self.inner, self.regions, self.count = inner, len(parts), count
        self.lines, self.block_values = inner.lines * len(parts), inner.block_values
        self.whole, self.counts_gaps = inner.whole, inner.counts_gaps
        self.uses_forecast = inner.uses_forecast
        self.outputs = {n: replace(o, axes={**o.axes, **axis}) for n, o in inner.outputs.items()}
        owned = np.concatenate(parts)
        order = np.argsort(owned, kind="stable")
        self.owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))[order]
        self.first_owner = np.searchsorted(owned[order], np.arange(count + 1))

    def empty(self, cells: int) -> Array:
        return self.inner.empty(self.regions * cells).reshape(self.lines, cells)

    def _unfolded(self, values: Array) -> Array:
        """The inner state, whose cells count regions first."""
        return values.reshape(self.inner.lines, -1)

    def add(self, values: Array, blocks: Iterable[Taken]) -> None:
        for block in blocks:
            parted, parts, cells = self._by_part(block)
            own = self.inner.empty(cells.size)
            if own.size:
                self.inner.add(own, [parted])
                self._merge_parts(values, own.reshape(len(own), *cells.shape), parts, cells)

    def _by_part(self, block: Taken) -> tuple[Taken, Array, Array]:
        """The block with new labels; the part of each; and for each, the cells that it goes to."""
        labels, groups = block.extras[PART], block.labels
        cells = block.cells()
        if groups is None or groups.size * labels.size == math.prod(
            np.broadcast_shapes(groups.shape, labels.shape)
        ):
            # The groups lie along other axes than the parts, so keeping those axes sorts them.
            block = replace(
                block, kept=tuple(k or n > 1 for k, n in zip(block.kept, cells.shape, strict=True))
            )
            if self.count * cells.size <= 1 << 16:
                parts = np.arange(self.count)
            else:
                labels, parts = _renumbered(labels)
            return (
                replace(block, labels=labels),
                parts,
                np.broadcast_to(cells.ravel(), (len(parts), cells.size)),
            )
        both = np.where(
            (groups < 0) | (labels < 0), -1, groups.astype(np.int64) * self.count + labels
        )
        labels, found = _renumbered(both)
        width = math.prod(block.kept_shape)
        cells = (found // self.count)[:, None] * width + np.arange(width)
        return replace(block, labels=labels), found % self.count, cells

    def _merge_parts(self, values: Array, own: Array, parts: Array, cells: Array) -> None:
        first, counts = self.first_owner[parts], np.diff(self.first_owner)[parts]
        for k in range(counts.max()):  # each part's first region, then its second, and so on
            some = np.flatnonzero(counts > k)
            starts = self.owners[first[some] + k, None] * values.shape[1]
            places = np.where(cells[some] < 0, -1, starts + cells[some]).ravel()
            self.inner.merge(
                self._unfolded(values), own.take(some, 1).reshape(len(own), -1), places
            )

    def merge(self, into: Array, other: Array, cells: Array | None = None) -> None:
        if cells is not None:
            cells = (np.arange(self.regions)[:, None] * into.shape[1] + cells).ravel()
        self.inner.merge(self._unfolded(into), self._unfolded(other), cells)

    def finish(self, values: Array) -> Sequence[Array]:
        return self.inner.finish(self._unfolded(values))


def _renumbered(labels: Array) -> tuple[Array, Array]:
    """Labels from 0 with none unused, and what each was before. -1 stays as it is."""
    numbers, found = distinct(np.append(labels, -1))
    return numbers[:-1].reshape(labels.shape) - 1, found[1:]


class WholeCells(State[Block]):
    """For results that need each cell's pairs side by side, such as a median."""

    is_mergeable = False
    block_values = 3 << 17  # in smaller blocks, threads wait on each other for the interpreter

    def __init__(
        self,
        names: Sequence[str],
        reduced: Iterable[Hashable],
        values_of: Callable[[Block], Sequence[Array]],
        function: Callable[..., Sequence[Array] | Array],
    ):
        self.outputs, self.lines = dict.fromkeys(names, Output()), len(names)
        self.whole, self.values_of, self.function = tuple(reduced), values_of, function

    def empty(self, cells: int) -> Array:
        return np.full((self.lines, cells), np.nan)

    def add(self, values: Array, blocks: Iterable[Block]) -> None:
        for block in blocks:
            with np.errstate(all="ignore"):
                arrays = block.only_usable(*self.values_of(block), other=np.inf)
                if block.weights is not None:
                    arrays.append(block.scored_weights())
                for cells, tables in block.by_cell(arrays):
                    values[:, cells] = self.function(*tables, *[None] * (block.weights is None))
