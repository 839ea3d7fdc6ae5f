"""From one horizontal grid to another, as a sparse matrix."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from oceanverify import chunks
from oceanverify.cf.measures import cell_area, cell_edges
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.cf.units import is_present
from oceanverify.deferred import in_order
from oceanverify.pairing.field import Field
from oceanverify.pairing.horizontal import Factor, is_regular, locate
from oceanverify.pairing.stencil import containing

Array = np.ndarray
_KINDS = ("latitude", "longitude")


@dataclass(frozen=True)
class Regridding:
    matrix: Any  # targets by sources; an empty row is a target outside the source
    source_dims: tuple[Hashable, ...]
    target_sizes: dict[Hashable, int]

    @property
    def outside(self) -> xr.Variable:
        empty = np.diff(self.matrix.indptr) == 0
        return xr.Variable(
            tuple(self.target_sizes), empty.reshape(tuple(self.target_sizes.values()))
        )

    def __call__(self, variable: xr.Variable) -> xr.Variable:
        others = [dim for dim in variable.dims if dim not in self.source_dims]
        data = in_order(variable, [*others, *self.source_dims]).data
        if chunks.is_lazy(data):
            shape = tuple(self.target_sizes.values())
            data = chunks.map_trailing(self._maps, data, len(self.source_dims), shape)
        else:
            data = self._maps(data, chunks.thread_count())
        return xr.Variable((*others, *self.target_sizes), data)

    def _maps(self, values: Array, threads: int = 1) -> Array:
        leading = values.shape[: values.ndim - len(self.source_dims)]
        maps = np.empty((*leading, self.matrix.shape[0]))
        blank = np.where(np.diff(self.matrix.indptr) == 0, np.nan, 0)

        def fill(place: tuple[int, ...]) -> None:
            source = values[place].ravel()
            if not is_present(np.array([np.fmin.reduce(source), np.fmax.reduce(source)])).all():
                source = np.where(is_present(source), source, np.nan)
            np.add(self.matrix @ source, blank, out=maps[place])

        chunks.in_threads(fill, list(np.ndindex(leading)), threads)
        return maps.reshape(*leading, *self.target_sizes.values())


def regridding(source: Field, target: Field, method: str) -> Regridding:
    sizes = {dim: target.sizes[dim] for dim in _map_dims(target)}
    if method == "mean":
        return Regridding(_means(source, target, sizes), _map_dims(source), sizes)
    longitude, latitude = _positions(target, sizes)
    factors = locate(source, longitude, latitude, method == "nearest")
    dims = tuple(dim for own, _ in factors for dim in own)
    return Regridding(_product(factors, source, len(longitude)), dims, sizes)


def _map_dims(grid: Field) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(dim for kind in _KINDS for dim in grid.coords[grid.axes[kind]].dims))


def _positions(grid: Field, sizes: dict[Hashable, int]) -> tuple[Array, Array]:
    latitude, longitude = (
        chunks.load_coordinate(grid.coords[grid.axes[kind]])
        .to_base_variable()
        .set_dims(sizes)
        .values.ravel()
        for kind in _KINDS
    )
    return longitude, latitude


def _product(factors: list[Factor], source: Field, count: int) -> Any:
    from scipy import sparse

    index, weight, total = np.zeros((count, 1), np.int64), np.ones((count, 1)), 1
    for dims, stencil in factors:
        size = math.prod(source.sizes[dim] for dim in dims)
        index = (index[:, :, None] * size + stencil.index.T[:, None]).reshape(count, -1)
        weight = (weight[:, :, None] * stencil.weight.T[:, None]).reshape(count, -1)
        total *= size
    starts = np.arange(count + 1) * index.shape[1]
    matrix = sparse.csr_array((weight.ravel(), index.ravel(), starts), (count, total))
    matrix.eliminate_zeros()  # so that only corners with weight can spread their NaN
    return matrix


def _means(source: Field, target: Field, sizes: dict[Hashable, int]) -> Any:
    """Area-weighted means over the target's cells, where the source covers all of them."""
    from scipy import sparse

    if not is_regular(target) or min(sizes.values(), default=0) < 2 or len(sizes) < 2:
        raise ValueError("space='mean' needs observations on a regular latitude-longitude grid.")
    edges = {kind: cell_edges(target.coords, target.axes[kind], kind) for kind in _KINDS}
    if is_regular(source):
        shares = (
            _overlaps(edges[kind], cell_edges(source.coords, source.axes[kind], kind), kind)
            for kind in _KINDS
        )
        return functools.reduce(functools.partial(sparse.kron, format="csr"), shares)
    own = {dim: source.sizes[dim] for dim in _map_dims(source)}
    longitude, latitude = _positions(source, own)
    (south, north), (west, east) = edges.values()
    row = containing(south, north, latitude)
    column = containing(west, east, wrap_longitude(longitude, west.min()))
    covered = np.ones((len(south), len(west)), bool)
    for y, x in ((south, west), (south, east), (north, west), (north, east)):
        x, y = np.meshgrid(x, np.clip(y, -90, 90))
        covered &= locate(source, x.ravel(), y.ravel(), False)[0][1].found.reshape(covered.shape)
    area = chunks.load_coordinate(cell_area(source.coords)).set_dims(own).values.ravel()
    used = np.flatnonzero((row >= 0) & (column >= 0) & covered[row, column] & (area > 0))
    cell = row[used] * len(west) + column[used]
    totals = np.bincount(cell, area[used], covered.size)
    if (totals[covered.ravel()] == 0).any():
        raise ValueError("space='mean' needs a forecast finer than the observations; use 'linear'.")
    return sparse.csr_array((area[used] / totals[cell], (cell, used)), (covered.size, len(area)))


def _overlaps(target: tuple[Array, Array], source: tuple[Array, Array], kind: str) -> Any:
    """The share of each target interval that each source interval covers."""
    from scipy import sparse

    low, high = (edge[:, None] for edge in target)
    start, end = source
    if kind == "latitude":
        low, high, start, end = (
            np.sin(np.deg2rad(np.clip(e, -90, 90))) for e in (low, high, start, end)
        )
    else:
        start, end = (
            low + wrap_longitude(start - low),
            low + wrap_longitude(start - low) + end - start,
        )
    shared = np.minimum(high, end) - np.maximum(low, start)
    shared[shared < 1e-3 * np.minimum(end - start, high - low)] = 0  # edges that differ by rounding
    total = shared.sum(axis=1, keepdims=True)
    covered = total > 0.999 * (high - low)
    return sparse.csr_array(np.divide(shared, total, out=np.zeros_like(shared), where=covered))
