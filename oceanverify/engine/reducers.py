"""The reducers that make moments: from pairs, and from other moments."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from oceanverify.cf.units import is_present, refuse_kelvin_offset
from oceanverify.engine import kernels
from oceanverify.engine.blocks import Block, Gate, blanked
from oceanverify.engine.jobs import Reducer
from oceanverify.engine.moments import (
    ERROR,
    PEAK,
    REASONS,
    Formula,
    Layout,
    Moments,
    Term,
    evaluate,
    series_names,
)
from oceanverify.engine.pointwise import each_pair
from oceanverify.engine.sums import add_block

Array = np.ndarray
COUNTS = ("total", "used", *REASONS)
_UNWANTED = np.empty(0)


class MomentReducer(Reducer):
    """Folds pairs into moments, and finishes them with formulas."""

    def __init__(self, layout: Layout, formulas: Mapping[str, Formula], is_temperature: bool):
        self.layout, self.formulas, self.is_temperature = layout, formulas, is_temperature
        whole_numbers = ("n", *(COUNTS if layout.counts else ()))
        self.outputs = {name: np.int64 if name in whole_numbers else float for name in formulas}
        self.fields = len(layout.names)
        # Temporaries must stay in cache: NumPy makes many, a compiled term one, the kernels none.
        functions = [term.compiled for term in layout.terms if term.function]
        self.kernels_only = all(functions) and not layout.counts
        self.slab_pairs = 1 << (18 if not self.kernels_only else 20 if functions else 23)

    def empty(self, cells: int) -> Array:
        state = np.empty((self.fields, cells))
        state[: len(self.layout.totals)], state[len(self.layout.totals) :] = 0, np.nan
        return state

    def fold(self, state: Array, blocks: Iterable[Block]) -> None:
        layout, rows = self.layout, dict(zip(self.layout.names, state, strict=True))
        n = rows["n"]
        totals = list(state[:3]) if layout.weighted else [n]
        series = {
            term: [rows.get(name, _UNWANTED) for name in series_names(term)]
            for term in layout.terms
        }
        errors = series.pop(ERROR)
        own = _moments(totals, errors, rows.get(PEAK, _UNWANTED))
        watching = _refusing_kelvin(n, totals[layout.weighted], errors[0])
        with watching if self.is_temperature else nullcontext():
            for block in blocks:
                counts = _add_terms(series, totals, block)
                add_block(own, block)
                for term, count in counts.items():
                    _blank_where(count != n, series[term])  # undefined for a pair, so for its cell
                for reason, hit in _left_out(block) if layout.counts else ():
                    rows[reason] += _count_in_cells(block, hit, n.size)

    def merge(self, into: Array, other: Array, cells: Array) -> None:
        first_mean, first_peak = len(self.layout.totals), self.fields - self.layout.peak
        kernels.merge(into, other, cells, (int(self.layout.weighted), first_mean, first_peak))

    def finish(self, state: Array) -> Sequence[Array]:
        rows = dict(zip(self.layout.names, state, strict=True))
        return evaluate(self.formulas.values(), Moments(rows))


class PoolingReducer(MomentReducer):
    """Merges cells of moments, which arrive as a block's extras."""

    def __init__(self, layout: Layout, formulas: Mapping[str, Formula]):
        super().__init__(layout, formulas, is_temperature=False)
        self.slab_pairs, self.kernels_only = 1 << 16, False

    def fold(self, state: Array, blocks: Iterable[Block]) -> None:
        for block in blocks:
            other = np.empty((self.fields, *block.shape))
            for row, name in enumerate(self.layout.names):
                other[row] = block.extras[name if name in block.extras else "n"]
            other = other.reshape(self.fields, -1)
            np.nan_to_num(other[: len(self.layout.totals)], copy=False)  # cells emptied by `where`
            if block.weights is not None:
                weights = np.broadcast_to(block.weights, block.shape).ravel()
                other[1:3] *= weights, weights**2
            for reason, hit in _hits(block, ("masked", "missing_weight")):
                self._set_aside(other, np.broadcast_to(hit, block.shape).ravel(), reason)
            inside = [gate for gate in block.gates if gate.reason == "group"]
            admitted = replace(block, weights=None, gates=tuple(inside)).admitted()
            places = np.broadcast_to(np.where(admitted, block.cells(), -1), block.shape)
            self.merge(state, other, places.flatten())

    def _set_aside(self, other: Array, hit: Array, reason: str) -> None:
        totals = self.layout.totals
        first_count = 3 if self.layout.weighted else 1
        moved = other[0, hit]
        other[:first_count, hit] = 0
        if self.layout.counts:
            if reason == "masked":
                moved = moved + other[first_count : len(totals), hit].sum(axis=0)
                other[first_count : len(totals), hit] = 0
            other[totals.index(reason), hit] += moved


@contextmanager
def _refusing_kelvin(n: Array, weight: Array, bias: Array) -> Iterator[None]:
    """Checks the bias once pairs have been added; and in some cells that of the new pairs alone,
    which earlier ones would dilute."""
    watched = [row[:: n.size >> 9 | 1] for row in (n, weight, bias)]
    before = np.array(watched) if watched[0].any() else None
    yield
    refuse_kelvin_offset(bias, n)
    if before is None:
        return
    after = np.array(watched)
    count, added = after[:2] - before[:2]
    if count.sum() >= 100:
        old, new = (np.nan_to_num(state[1] * state[2]) for state in (before, after))
        refuse_kelvin_offset((new - old) / np.where(added > 0, added, np.nan), count)


def _add_terms(
    series: Mapping[Term, list[Array]], totals: list[Array], block: Block
) -> dict[Term, Array]:
    """Add a block to each term's rows, and leave the totals as they are.

    Returns the counts that each function would have left, which lack its undefined values.
    """
    wide = _widened(block) if any(t.function and not t.compiled for t in series) else block
    counts = {}
    for term, rows in series.items():
        copies, values = [row.copy() for row in totals], block
        if term.function:
            counts[term], values = copies[0], _values_of(term, block if term.compiled else wide)
        add_block(_moments(copies, rows, _UNWANTED), values, term.side)
    return counts


def _blank_where(cells: Array, rows: list[Array]) -> None:
    for row in rows:
        if row is not _UNWANTED:
            row[cells] = np.nan


def _moments(totals: list[Array], series: list[Array], peak: Array) -> tuple[Array, ...]:
    return (*(totals * 3)[:3], *series, peak)


def _widened(block: Block) -> Block:
    """The block in float64, behind a gate for its gaps. Those hold 1: log(NaN) is slow."""
    present = is_present(block.forecast) & is_present(block.observation)
    f, o = (blanked(side, present, 1.0, float) for side in (block.forecast, block.observation))
    return replace(block, forecast=f, observation=o, gates=(*block.gates, Gate(present, "present")))


def _values_of(term: Term, block: Block) -> Block:
    """The block with a term's values as its errors."""
    assert term.function is not None
    names = [f"{term.name} {position}" for position in range(len(term.given))] + list(term.extras)
    others = *(block.extras[name] for name in names), *term.constants
    arguments: Any = block.forecast, block.observation, *others
    with np.errstate(all="ignore"):
        values = (
            each_pair(term.function, *arguments) if term.compiled else term.function(*arguments)
        )
    return replace(block, forecast=values, observation=np.zeros((1,) * values.ndim, np.float32))


def _count_in_cells(block: Block, hit: Array, cells: int) -> Array | int:
    if cells == 1 and block.labels is None:
        return int(np.count_nonzero(hit))
    places = block.cells()
    alike = tuple(axis for axis, size in enumerate(places.shape) if size == 1)
    counts = hit.sum(axis=alike, dtype=np.int32, keepdims=True).ravel()
    return np.bincount(np.maximum(places.ravel(), -1) + 1, counts, cells + 1)[1:]


def _hits(block: Block, reasons: Sequence[str]) -> Iterator[tuple[str, Array]]:
    """Where each reason holds, whether or not an earlier one does too."""
    for reason in reasons:
        hits = [~gate.passes() for gate in block.gates if gate.reason == reason]
        hits += [values for name, values in block.extras.items() if name == f"gap {reason}"]
        if reason == "missing_observation":
            hits.append(~is_present(block.observation))
            for name, values in block.extras.items():
                if name.startswith("erased "):  # blanked by QC, so counted as rejected
                    hits[-1] = hits[-1] & ~values
        elif reason == "missing_forecast":
            hits.append(~is_present(block.forecast))
        elif reason == "missing_weight" and block.weights is not None:
            hits.append(~is_present(block.weights))
        if reason == "rejected" and any(name.startswith("erased ") for name in block.extras):
            hits.append(~is_present(block.observation))
        yield from ((reason, hit) for hit in hits if hit.any())


def _left_out(block: Block) -> Iterator[tuple[str, Array]]:
    """The pairs to count under each reason, each pair once."""
    remaining = ~block.usable()
    for gate in block.gates:
        if gate.reason == "group":
            remaining &= gate.passes()
    for reason, hit in _hits(block, REASONS):
        hit = hit & remaining
        if hit.any():
            remaining ^= hit
            yield reason, hit
            if not remaining.any():
                return
