"""From one horizontal grid to another, as a sparse matrix."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from oceanverify import chunks
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.cf.units import is_present
from oceanverify.deferred import in_order
from oceanverify.description import Description
from oceanverify.pairing.horizontal import Locator, is_regular, locator, map_sizes, points_of
from oceanverify.pairing.stencil import containing
from oceanverify.spelling import typed

if TYPE_CHECKING:
    from scipy import sparse

Array = np.ndarray
_KINDS = ("latitude", "longitude")


@dataclass(frozen=True)
class Regridding:
    matrix: "sparse.csr_array"  # targets by sources; an empty row is a target outside the source
    source_dims: tuple[Hashable, ...]
    target_sizes: dict[Hashable, int]

    @property
    def outside(self) -> xr.Variable:
        empty, sizes = np.diff(self.matrix.indptr) == 0, self.target_sizes
        return xr.Variable(tuple(sizes), empty.reshape(tuple(sizes.values())))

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


def regridding(source: Description, target: Description, space: str) -> Regridding:
    if space == "mean":
        return Regridding(_means(source, target), tuple(map_sizes(source)), map_sizes(target))
    return _interpolation(locator(source, space), points_of(target), space == "nearest")


@functools.lru_cache(maxsize=2)  # other variables, and the next day of a batch run, need the same
def _interpolation(locate: Locator, wanted: Locator, nearest: bool) -> Regridding:
    from scipy import sparse

    stencil = locate(*wanted.positions(), nearest)
    corners, count = stencil.index.shape
    entries = stencil.weight.T.ravel(), stencil.index.T.ravel(), np.arange(count + 1) * corners
    matrix = sparse.csr_array(entries, (count, math.prod(locate.sizes.values())))
    matrix.eliminate_zeros()  # so that only corners with weight can spread their NaN
    return Regridding(matrix, tuple(locate.sizes), wanted.sizes)


def _means(source: Description, target: Description) -> "sparse.csr_array":
    """Area-weighted means over the target's cells, where the source covers all of them."""
    from scipy import sparse

    sizes = map_sizes(target)
    if not is_regular(target) or min(sizes.values(), default=0) < 2 or len(sizes) < 2:
        raise ValueError(
            f"{typed(space='mean')} needs observations on a regular latitude-longitude grid."
        )
    edges = {kind: target.cell_edges(kind) for kind in _KINDS}
    repeated = source.repeated
    if is_regular(source):
        (west, east) = source.cell_edges("longitude")
        if repeated is not None:  # a meridian that is given twice covers its cell once
            east = np.where(repeated.values, west, east)
        rows = _overlaps(edges["latitude"], source.cell_edges("latitude"), "latitude")
        return sparse.kron(rows, _overlaps(edges["longitude"], (west, east), "longitude"), "csr")
    own, locate = map_sizes(source), locator(source)
    longitude, latitude = points_of(source).positions()
    (south, north), (west, east) = edges.values()
    row = containing(south, north, latitude)
    column = containing(west, east, wrap_longitude(longitude, west.min()))
    covered = np.ones((len(south), len(west)), bool)
    for y, x in ((south, west), (south, east), (north, west), (north, east)):
        x, y = np.meshgrid(x, np.clip(y, -90, 90))
        covered &= locate(x.ravel(), y.ravel()).found.reshape(covered.shape)
    areas = chunks.load_coordinate(source.cell_area())
    area = (areas if repeated is None else areas * ~repeated).set_dims(own).values.ravel()
    used = np.flatnonzero((row >= 0) & (column >= 0) & covered[row, column] & (area > 0))
    cell = row[used] * len(west) + column[used]
    totals = np.bincount(cell, area[used], covered.size)
    if (totals[covered.ravel()] == 0).any():
        raise ValueError(
            f"{typed(space='mean')} needs a forecast finer than the observations; use"
            f" {typed(space='linear')}."
        )
    return sparse.csr_array((area[used] / totals[cell], (cell, used)), (covered.size, len(area)))


def _overlaps(
    target: tuple[Array, Array], source: tuple[Array, Array], kind: str
) -> "sparse.csr_array":
    """The share of each target interval that each source interval covers."""
    from scipy import sparse

    low, high = (edge[:, None] for edge in target)
    start, end = source
    if kind == "latitude":
        edges = low, high, start, end
        low, high, start, end = (np.sin(np.deg2rad(np.clip(edge, -90, 90))) for edge in edges)
    else:
        moved = low + wrap_longitude(start - low)
        start, end = moved, moved + end - start
    shared = np.minimum(high, end) - np.maximum(low, start)
    shared[shared < 1e-3 * np.minimum(end - start, high - low)] = 0  # edges that differ by rounding
    total = shared.sum(axis=1, keepdims=True)
    covered = total > 0.999 * (high - low)
    return sparse.csr_array(np.divide(shared, total, out=np.zeros_like(shared), where=covered))
