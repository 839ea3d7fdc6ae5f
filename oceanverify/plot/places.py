"""Where scores lie on the globe: the window of longitude, and the corners of cells."""

import math
from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from oceanverify.cf.axes import find_axes, find_axis
from oceanverify.cf.sphere import unit_vectors
from oceanverify.plot.labels import kind_of

Array = np.ndarray
Field = TypeVar("Field", xr.Dataset, xr.DataArray)
MOST_CELLS = 1_100_000  # a global grid of a quarter degree, which is more than a page can show
_GLOBAL_GAP = 20  # degrees; data with no wider gap in longitude go round the world


def position_names(data: xr.Dataset | xr.DataArray) -> tuple[Hashable, Hashable]:
    """The names of the longitude and the latitude, or of their bins."""
    found: dict[Any, Hashable] = {kind_of(data[dim]): dim for dim in data.indexes}
    found = {**found, **find_axes(data.coords.variables)}
    if "longitude" not in found or "latitude" not in found:
        raise ValueError(f"A map needs longitude and latitude; there are {list(data.coords)}.")
    return found["longitude"], found["latitude"]


def surface_of(field: Field) -> Field:
    """The top level at the first time; of a huge grid, every so many cells."""
    horizontal = {dim for name in position_names(field) for dim in field[name].dims}
    first = {dim: 0 for dim in field.dims if dim not in horizontal}
    if (depth := find_axis(field, "depth")) in first:
        first[depth] = int(np.abs(field[depth].values).argmin())
    excess = math.prod(field.sizes[dim] for dim in horizontal) / MOST_CELLS
    every = slice(None, None, math.ceil(excess ** (1 / max(len(horizontal), 1))))
    return field.isel({**first, **dict.fromkeys(horizontal, every)})


def western_edge(longitude: Any) -> float:
    """The meridian at which to cut the globe open: in the widest gap between the longitudes."""
    counts = np.asarray(np.histogram(longitude % 360, bins=360, range=(0, 360))[0])
    if not (occupied := np.flatnonzero(counts)).size:
        raise ValueError("A map needs positions, and every longitude is missing.")
    gaps = np.diff(occupied, append=occupied[0] + 360)
    if gaps.max() <= _GLOBAL_GAP:
        return 0.0 if longitude.ndim == 1 and not (longitude < 0).any() else -180.0
    first = occupied[(gaps.argmax() + 1) % len(gaps)]
    return float(first - 360 * (first >= 180) - gaps.max() // 2)


def corners_between(longitude: Array, latitude: Array) -> tuple[Array, Array, Array]:
    """The corners of a curvilinear grid's cells, and which cells have a position.

    They are found on the sphere, where no meridian is special.
    """
    with np.errstate(invalid="ignore"):
        centres = unit_vectors(longitude, np.where(abs(latitude) <= 90, latitude, np.nan))
    # Models fill the positions of cells that they never compute with one constant.
    repeats = np.pad((centres[:, 1:] == centres[:, :-1]).all(axis=-1), [(0, 0), (1, 1)])
    centres[repeats[:, 1:] | repeats[:, :-1]] = np.nan
    padded = np.pad(centres, [(1, 1), (1, 1), (0, 0)], mode="reflect", reflect_type="odd")
    corners = around(np.nan_to_num(padded)).sum(axis=0)
    is_placed = np.isfinite(centres).all(axis=-1)
    corners[~corners.any(axis=-1)] = centres[is_placed][:1]  # these bound no cell that is drawn
    x, y, z = np.moveaxis(corners, -1, 0)
    return np.rad2deg(np.arctan2(y, x)), np.rad2deg(np.arctan2(z, np.hypot(x, y))), is_placed


def around(nodes: Array) -> Array:
    """The four nodes around each cell, in turn, along a new first axis."""
    return np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]])
