"""Geometry on a spherical Earth."""

from typing import TypeVar

import numpy as np
import xarray as xr

Array = np.ndarray
Angles = TypeVar("Angles", float, Array, xr.Variable, xr.DataArray)
EARTH_RADIUS = 6_371_000.0
_WIDEST_HALO = 8  # columns
_WIDEST_SEAM = 1.5  # times the spacing beside it


def unit_vectors(longitude: Array, latitude: Array) -> Array:
    """Points on the unit sphere, along a new last axis. Lazy input stays lazy."""
    east, north = (np.deg2rad(angle.astype(np.float64)) for angle in (longitude, latitude))
    radius = np.cos(north)
    return np.stack([radius * np.cos(east), radius * np.sin(east), np.sin(north)], axis=-1)


def distance_between(first: Array, second: Array) -> Array:
    """Metres along the sphere between unit vectors."""
    chord = np.linalg.norm(first - second, axis=-1)
    return np.asarray(2 * EARTH_RADIUS * np.arcsin(np.minimum(chord / 2, 1)))


def position_of(vectors: Array) -> tuple[Array, Array]:
    """The longitude and latitude that vectors of any length point to."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.rad2deg(np.arctan2(y, x)), np.rad2deg(np.arctan2(z, np.hypot(x, y)))


def east_and_north(longitude: Array, latitude: Array) -> tuple[Array, Array]:
    """Unit vectors along the ground, on a new last axis."""
    east = unit_vectors(longitude + 90, np.zeros_like(latitude))
    return east, unit_vectors(longitude, latitude + 90)


def seam_overlap(longitude: Array, latitude: Array) -> int | None:
    """How many of its last columns repeat its first, in a (y, x) grid that goes round the Earth.

    0 if the last column lies next to the first, and None if the grid does not close.
    """
    rows, columns = longitude.shape
    if columns < 3:
        return None
    from_the_end = range(1, min(_WIDEST_HALO, max(columns // 2, 2)) + 1)
    sample = np.s_[:: rows // 64 + 1, [0, 1, *(-k for k in from_the_end)]]
    points = unit_vectors(longitude[sample], latitude[sample])
    steps = distance_between(points[:, [0, 2]], points[:, [1, 3]])  # at each end of a row
    known = steps.min(axis=1) > 1e-3  # not a pole, nor land whose positions were left blank
    if not known.any():
        return None
    gaps = distance_between(points[known, :1], points[known, 2:]) / steps[known].max(1)[:, None]
    is_copy = (gaps < 0.01).mean(axis=0) > 0.5
    if is_copy.any():
        return int(is_copy.argmax()) + 1
    return 0 if (gaps[:, 0] <= _WIDEST_SEAM).mean() > 0.5 else None


def polygon_area(longitude: Array, latitude: Array) -> Array:
    """The areas, in square metres, of cells whose corners run along the last axis."""
    corners = unit_vectors(longitude, latitude)
    a, angle = corners[..., 0, :], 0.0
    for corner in range(1, corners.shape[-2] - 1):
        b, c = corners[..., corner, :], corners[..., corner + 1, :]
        normal = b[..., [1, 2, 0]] * c[..., [2, 0, 1]] - b[..., [2, 0, 1]] * c[..., [1, 2, 0]]
        # The solid angle of a triangle (Van Oosterom and Strackee 1983).
        cosine = 1 + (a * b + b * c + c * a).sum(axis=-1)
        angle = angle + 2 * np.arctan2((a * normal).sum(axis=-1), cosine)
    return np.abs(angle) * EARTH_RADIUS**2


def wrap_longitude(longitude: Angles, west: float = -180.0) -> Angles:
    """The same meridians, in the 360 degrees that start at `west`."""
    return longitude - 360.0 * np.floor((longitude - west) / 360.0)


def unwrap_longitudes(longitudes: Array) -> Array:
    """The same meridians, cut open at their widest gap so that a region is in one piece."""
    ranked = np.sort(wrap_longitude(longitudes, longitudes.min()))
    gaps = np.diff(ranked, append=ranked[0] + 360)
    widest = int(gaps.argmax()) if gaps.max() > 1.01 * gaps[-1] else len(gaps) - 1
    cut = ranked[widest] + gaps[widest] / 2
    return wrap_longitude(longitudes, cut - 360 if widest == len(gaps) - 1 else cut)


def edges_between(centres: Array) -> Array:
    """The edges of cells along a sorted axis."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
