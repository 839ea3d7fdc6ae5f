"""Weighted sums of a variable's values at scattered points."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from oceanverify import chunks
from oceanverify.cf.terrain import level_depths
from oceanverify.cf.units import is_present
from oceanverify.pairing.horizontal import Factor
from oceanverify.pairing.vertical import between_levels

Array = np.ndarray
BATCH = 1 << 15  # points at a time, so that their stencils stay in cache


@dataclass(frozen=True)
class Columns:
    """Terrain-following levels, and the depth that is wanted at each point."""

    dim: Hashable
    kind: str
    terms: Mapping[str, xr.Variable]
    wanted: Array


def gather(
    variable: xr.Variable, factors: Sequence[Factor], located: Array, columns: Columns | None = None
) -> Any:
    """The variable at each point; NaN where it is not `located` or a weighted corner is missing."""
    terms = dict(columns.terms) if columns else {}
    factors = [factor for factor in factors if set(factor[0]) & set(variable.dims)]
    gathering = _Gathering(
        dict(variable.sizes),
        factors,
        located,
        columns
        and (columns.dim, columns.kind, {r: t.dims for r, t in terms.items()}, columns.wanted),
    )
    operands = [variable, *terms.values()]
    if variable.ndim and any(operand.chunks is not None for operand in operands):
        from oceanverify.chunks.gathering import gather_chunks

        named = [(operand.data, operand.dims) for operand in operands]
        whole = [columns.dim] if columns else []
        return gather_chunks(gathering.share, gathering.assign, named, whole, len(located))
    blocks = [operand.values for operand in operands]
    total = np.empty(len(located))

    def fill(start: int) -> None:
        points = slice(start, start + BATCH)
        total[points] = np.where(located[points], gathering.batch(points, None, blocks), np.nan)

    chunks.in_threads(fill, range(0, len(located), BATCH), chunks.thread_count())
    return total


@dataclass(frozen=True)
class _Gathering:
    sizes: Mapping[Hashable, int]
    factors: Sequence[Factor]
    located: Array
    columns: Any

    def _positions(self, dims: tuple[Hashable, ...], index: Array) -> dict[Hashable, Array]:
        if len(dims) == 1:
            return {dims[0]: index}
        return dict(zip(dims, np.divmod(index, self.sizes[dims[1]]), strict=True))

    def assign(self, chunking: Mapping[Hashable, tuple[int, ...]]) -> dict[tuple[int, ...], Array]:
        """The points that have a weighted corner in each block."""
        from oceanverify.pairing import kernels  # loads Numba

        counts = [len(chunking[dim]) for dim in self.sizes]
        numbers = {
            dim: np.repeat(np.arange(counts[axis]) * math.prod(counts[axis + 1 :]), chunking[dim])
            for axis, dim in enumerate(self.sizes)
        }
        points = np.flatnonzero(self.located).astype(np.int32)
        blocks = np.zeros(len(points), np.int32)
        for dims, stencil in self.factors:
            if any(len(chunking[dim]) > 1 for dim in dims):
                along = [*(numbers[dim] for dim in dims), np.zeros(1, np.int64)][:2]
                points, blocks = kernels.reach(
                    points, blocks, stencil.index, stencil.weight, *along
                )
        sizes = np.bincount(blocks)
        starts, touched = np.cumsum(sizes) - sizes, np.flatnonzero(sizes)
        shares = np.split(kernels.by_block(points, blocks, starts), starts[touched[1:]])
        places = zip(*np.unravel_index(touched, counts), strict=True)
        return {tuple(map(int, place)): share for place, share in zip(places, shares, strict=False)}

    def share(self, points: Array, origin: Sequence[int], *blocks: Array) -> Array:
        """What one block adds to each of some points."""
        batches = [points[start : start + BATCH] for start in range(0, len(points), BATCH)]
        return np.concatenate([self.batch(batch, origin, blocks) for batch in batches])

    def batch(self, points: Any, origin: Sequence[int] | None, blocks: Sequence[Array]) -> Array:
        values = blocks[0]
        shape = dict(zip(self.sizes, values.shape, strict=True))
        first = dict(zip(self.sizes, origin or [0] * len(shape), strict=True))
        corners = []
        for dims, stencil in self.factors:
            positions = self._positions(dims, _columns(stencil.index, points))
            weight = _columns(stencil.weight, points)
            for dim in dims:
                if shape[dim] < self.sizes[dim]:  # corners in other blocks are those blocks' share
                    local = positions[dim] - first[dim]
                    inside = (local >= 0) & (local < shape[dim])
                    positions[dim], weight = local * inside, weight * inside
            corners.append((positions, weight))
        count = len(self.located[points])
        if self.columns:
            return self._in_columns(corners, blocks, self.columns[-1][points])
        return _on_fixed_levels(values, list(self.sizes), corners, count)

    def _in_columns(self, corners: list[Any], blocks: Sequence[Array], wanted: Array) -> Array:
        """Each corner's column is taken to the wanted depth first, since their depths differ."""
        level, kind, term_dims, _ = self.columns
        total = np.zeros(len(wanted))
        levels = np.arange(self.sizes[level])[None]
        for choice in itertools.product(*(range(len(weight)) for _, weight in corners)):
            chosen = list(zip(corners, choice, strict=True))
            weight = math.prod(
                (weights[k] for (_, weights), k in chosen), start=np.ones(len(wanted))
            )
            if not len(rows := np.flatnonzero(weight)):
                continue
            at = {
                dim: p[k, rows, None]
                for (positions, _), k in chosen
                for dim, p in positions.items()
            }
            at[level] = levels
            values, *terms = (
                np.asarray(block)[tuple(at[dim] for dim in dims)].astype(np.float64)
                for block, dims in zip(blocks, [self.sizes, *term_dims.values()], strict=True)
            )
            with np.errstate(all="ignore"):  # land may have no depth
                depths = level_depths(kind, dict(zip(term_dims, terms, strict=True)))
                values, depths = np.broadcast_arrays(
                    np.where(is_present(values), values, np.nan), depths
                )
                total[rows] += weight[rows] * between_levels(values, depths, wanted[rows])
        return total


def _columns(table: Array, points: Any) -> Array:
    from oceanverify.pairing import kernels  # loads Numba

    return table[:, points] if isinstance(points, slice) else kernels.columns(table, points)


def _on_fixed_levels(values: Array, dims: list[Hashable], corners: list[Any], count: int) -> Array:
    from oceanverify.compiled import flat_memory  # loads Numba
    from oceanverify.pairing import kernels

    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    flat, start, steps = flat_memory(values)
    # The kernel takes four stencils; the spare ones have one corner of weight 1.
    spare = 4 - len(corners)
    ends = np.cumsum([1] * spare + [len(weight) for _, weight in corners])
    offsets, weights = np.zeros((ends[-1], count), np.int64), np.ones((ends[-1], count))
    offsets[: ends[0]] = start
    for (positions, weight), end in zip(corners, ends[spare:], strict=True):
        rows = slice(end - len(weight), end)
        weights[rows] = weight
        for dim, position in positions.items():
            offsets[rows] += position * np.int64(steps[dims.index(dim)])
    total = np.empty(count)
    kernels.gather(flat, offsets, weights, ends, total)
    return total
