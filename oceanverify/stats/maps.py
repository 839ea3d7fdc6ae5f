"""The rows and columns of the pairs' grid, for scores that need each cell's neighbours."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import seam_overlap, wrap_longitude
from oceanverify.description import Description
from oceanverify.engine.blocks import Block

Array = np.ndarray
_LARGEST_JUMP = 3  # times the spacing beside it


@dataclass(frozen=True)
class Grid:
    """A map's dimensions, rows first."""

    dims: tuple[Hashable, Hashable]
    columns: slice  # without those that only repeat others, as a halo's do
    wraps: bool  # the last of these columns lies next to the first


def has_grid(observed: Description) -> bool:
    return _dims(observed) is not None


def grid_of(observed: Description, score: str) -> Grid:
    if (dims := _dims(observed)) is None:
        raise ValueError(
            f"{score} needs observations on a grid, and these lie along {list(observed.sizes)}"
            " with none. If they are a map, give its positions, as in ov.declare(ds,"
            " latitude='lat', longitude='lon')."
        )
    position, columns = observed.position, slice(0, observed.sizes[dims[1]])
    if position is None or not position.is_on_earth:
        for dim in dims:
            if dim in observed.coords and observed.coords[dim].dtype.kind in "fiu":
                _refuse_jumps(np.diff(observed.coords[dim].values.astype(float)), dim, score)
        return Grid(dims, columns, False)
    if (repeated := observed.repeated) is not None and dims[1] in repeated.dims:
        others = [dim for dim in repeated.dims if dim != dims[1]]
        distinct = np.flatnonzero(~repeated.all(others).values)
        columns = slice(distinct[0], distinct[-1] + 1)
    longitude, latitude = (each[:, columns] for each in positions(observed, dims))
    if position.layout == "regular":
        _refuse_jumps(wrap_longitude(np.diff(longitude[0])), dims[1], score)
        _refuse_jumps(np.diff(latitude[:, 0]), dims[0], score)
    return Grid(dims, columns, seam_overlap(longitude, latitude) == 0)


def _dims(observed: Description) -> tuple[Hashable, Hashable] | None:
    position = observed.position
    if position is None:
        return ("y", "x") if {"y", "x"} <= observed.sizes.keys() else None
    if len(position.dims) != 2 or position.layout not in ("regular", "curvilinear"):
        return None
    if position.layout == "regular" and position.is_on_earth:
        return observed.dims_of("latitude")[0], observed.dims_of("longitude")[0]
    return position.dims[0], position.dims[1]


def each_map(block: Block, *arrays: Array) -> Iterator[list[Array]]:
    """For each map of a block, its part of some arrays."""
    whole = [np.broadcast_to(each, block.shape) for each in arrays]
    for index in np.ndindex(block.shape[: len(block.shape) - block.whole]):
        yield [each[index] for each in whole]


def positions(observed: Description, dims: tuple[Hashable, ...]) -> tuple[Array, Array]:
    """The longitude and the latitude of every point along `dims`."""
    sizes = {dim: observed.sizes[dim] for dim in dims}

    def spread_out(axis: xr.Variable | None) -> Array:
        assert axis is not None
        return axis.to_base_variable().astype(np.float64).set_dims(sizes).values

    return spread_out(observed.axis("longitude")), spread_out(observed.axis("latitude"))


def _refuse_jumps(steps: Array, dim: Hashable, score: str) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = steps[1:] / steps[:-1]
    if not ((growth > 1 / _LARGEST_JUMP) & (growth < _LARGEST_JUMP)).all():
        raise ValueError(
            f"{score} takes cells that follow each other along {dim!r} for neighbours, but its"
            " values are out of order or have a hole. Sort them; for a region across the end of"
            " the longitudes, roll them first. To leave out part of a map, use mask=."
        )
