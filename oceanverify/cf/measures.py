"""Cell areas and volumes: from cell measures, else from bounds, else from the grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.axes import depth_in_metres, find_axes
from oceanverify.cf.geometry import bounds_of, measure_kind
from oceanverify.cf.mesh import mesh_of
from oceanverify.cf.sphere import EARTH_RADIUS, polygon_area, unit_vectors, wrap_longitude
from oceanverify.cf.terrain import level_depths, level_formula, term_names
from oceanverify.chunks import load_coordinate

Coords = Mapping[Any, xr.Variable]


def _measure(coords: Coords, kind: str) -> xr.Variable | None:
    return next((v for name, v in coords.items() if measure_kind(name, v.attrs) == kind), None)


def cell_edges(coords: Coords, name: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper edges along a 1-D axis: its bounds, else halfway to the neighbours."""
    centres = load_coordinate(coords[name]).values.astype(np.float64).reshape(-1)
    if bounds := bounds_of(coords, name):
        low, high = (load_coordinate(edge).values.astype(np.float64).reshape(-1) for edge in bounds)
        if kind == "longitude":  # the stamps may have been rolled, and a cell may straddle the seam
            low, high = (centres + wrap_longitude(edge - centres) for edge in (low, high))
        low, high = np.minimum(low, high), np.maximum(low, high)
        slack = 1e-3 * (high - low) + 1e-5
        if ((centres < low - slack) | (centres > high + slack)).any():
            raise ValueError(stale_bounds(name))
        return low, high
    if kind == "longitude" and len(centres) > 1:
        centres = unwrap_longitudes(centres)
    order = np.argsort(centres)
    edges = edges_between(centres[order])
    back = np.argsort(order)
    return edges[:-1][back], edges[1:][back]


def edges_between(centres: np.ndarray) -> np.ndarray:
    """The edges of cells along a sorted axis."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def stale_bounds(name: str) -> str:
    return (
        f"The bounds of {name!r} do not hold its own values, as happens after assign_coords. Drop"
        f" them: .drop_vars(['{name}_start', '{name}_end']), or the file's own bounds variable."
    )


def unwrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """The same meridians, cut open at their widest gap so that a region is in one piece."""
    ranked = np.sort(wrap_longitude(longitudes, longitudes.min()))
    gaps = np.diff(ranked, append=ranked[0] + 360)
    widest = int(gaps.argmax()) if gaps.max() > 1.01 * gaps[-1] else len(gaps) - 1
    return wrap_longitude(
        longitudes, ranked[widest] + gaps[widest] / 2 - 360 * (widest == len(gaps) - 1)
    )


def cell_area(coords: Coords) -> xr.Variable:
    """Areas, in proportion; on an even grid they vary with latitude alone."""
    if (measure := _measure(coords, "area")) is not None:
        return measure
    axes = find_axes(coords)
    if "latitude" not in axes:
        raise ValueError(
            "Area weights need a latitude coordinate or cell areas, and the pairs have neither."
            " Pass the weights as a DataArray."
        )
    latitude = load_coordinate(coords[axes["latitude"]])
    longitude = load_coordinate(coords[axes["longitude"]]) if "longitude" in axes else None
    if longitude is not None and latitude.ndim and latitude.dims == longitude.dims:
        return _irregular_area(longitude, latitude)
    south, north = np.deg2rad(np.clip(cell_edges(coords, axes["latitude"], "latitude"), -90, 90))
    band = EARTH_RADIUS**2 * (np.sin(north) - np.sin(south))
    area = xr.Variable(latitude.dims, band.reshape(latitude.shape))
    if longitude is None:
        return area
    west, east = cell_edges(coords, axes["longitude"], "longitude")
    widths = np.deg2rad(east - west)
    if np.ptp(east - west) < 1e-4:  # float32 rounding
        return area * widths.mean()
    return area * xr.Variable(longitude.dims, widths)


def _irregular_area(longitude: xr.Variable, latitude: xr.Variable) -> xr.Variable:
    if latitude.ndim == 2 and min(latitude.shape) > 1:
        points = unit_vectors(longitude.values, latitude.values)
        spanned = np.cross(*np.gradient(points, axis=(0, 1)))
        return xr.Variable(latitude.dims, EARTH_RADIUS**2 * np.linalg.norm(spanned, axis=-1))
    if (mesh := mesh_of(longitude)) is None:
        raise ValueError(
            f"Points along {latitude.dims[0]!r} have no area. Leave weights out, or pass some."
        )
    triangles = mesh.triangles()
    area = polygon_area(mesh.longitude.values[triangles], mesh.latitude.values[triangles])
    if mesh.on_nodes:
        area = np.bincount(triangles.ravel(), np.repeat(area / 3, 3), latitude.size)
    return xr.Variable(latitude.dims, area)


def cell_volume(coords: Coords) -> xr.Variable:
    if (measure := _measure(coords, "volume")) is not None:
        return measure
    thickness = _measure(coords, "thickness")
    return (_thickness(coords) if thickness is None else thickness) * cell_area(coords)


def _thickness(coords: Coords) -> xr.Variable:
    name = find_axes(coords).get("depth")
    if name is None or not coords[name].ndim:
        raise ValueError(
            "Volume weights need a depth dimension or cell volumes; use weights='area'."
        )
    depth = coords[name]
    if term_names(name, depth, coords):
        return _terrain_thickness(name, coords)
    metres = depth_in_metres(depth, latitude=45.0)
    # An edge may lie beyond the surface, so only the levels can tell heights from depths.
    attrs = depth.attrs | {"positive": "up" if (metres * depth.values < 0).any() else "down"}
    edges = xr.Variable(("side", *depth.dims), np.array(cell_edges(coords, name, "depth")), attrs)
    upper, lower = np.sort(depth_in_metres(edges, latitude=45.0), axis=0)
    if (metres >= 0).all():
        upper = np.maximum(upper, 0)  # no cell reaches above the surface
    return xr.Variable(depth.dims, lower - upper)


def _terrain_thickness(name: str, coords: Coords) -> xr.Variable:
    kind, terms = level_formula(name, coords)
    dim = next(d for d in coords[name].dims if d not in terms["depth"].dims)
    levels = level_depths(kind, terms).drop_encoding()
    before, after = ((levels + levels.shift({dim: step})) / 2 for step in (1, -1))
    heights = load_coordinate(terms["sigma" if kind == "sigma" else "s"]).to_base_variable()
    bed_first = (heights[{dim: 0}] < heights[{dim: -1}]).any()
    deeper, shallower = (before, after) if bed_first else (after, before)
    # Of a subset of the levels, the end cells reach only as far as they do on their other side.
    spacing = abs(heights[{dim: slice(1, None)}] - heights[{dim: slice(-1)}])
    lowest, highest = (0, -1) if bed_first else (-1, 0)
    bed, surface = terms["depth"] + terms["eta"], xr.Variable((), 0.0)
    if spacing.size and (1 + heights[{dim: lowest}] > spacing[{dim: lowest}]).any():
        bed = 2 * levels - shallower
    if spacing.size and (-heights[{dim: highest}] > spacing[{dim: highest}]).any():
        surface = 2 * levels - deeper
    return abs(deeper.fillna(bed) - shallower.fillna(surface))
