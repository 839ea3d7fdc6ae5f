"""Cell areas and volumes: from cell measures, else from bounds, else from the grid."""

import functools
import re
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import (
    EARTH_RADIUS,
    edges_between,
    polygon_area,
    unit_vectors,
    unwrap_longitudes,
    wrap_longitude,
)
from oceanverify.cf.units import Attributes
from oceanverify.chunks import load_coordinate
from oceanverify.description.axes import bounds_of, stale_bounds
from oceanverify.description.evidence import DescriptionError, Variables, named_in
from oceanverify.description.producers import grid_point
from oceanverify.description.vertical import Vertical, depth_in_metres, level_depths

if TYPE_CHECKING:
    from oceanverify.description.resolved import Description

_HOLE = 1.9  # times the steps on both sides; one missing row doubles a step
_MEASURES = {
    "area": r"areacello(_[cb][uv])?|cell_area(_at_\w+)?|e1e2[tuv]|[tu]area",
    "volume": r"volcello|cell_volume",
    "thickness": r"thkcello|cell_thickness|e3[tuv](_0)?",
}


def measure_kind(name: Hashable, attrs: Attributes) -> str | None:
    """Whether a variable holds cell areas, volumes or thicknesses."""
    if "cell_measure" in attrs:
        return str(attrs["cell_measure"])
    return _measure_kind(str(name), str(attrs.get("standard_name", "")))


@functools.lru_cache(maxsize=4096)
def _measure_kind(name: str, standard_name: str) -> str | None:
    for kind, known in _MEASURES.items():
        if re.fullmatch(known, name.lower()) or re.fullmatch(known, standard_name):
            return kind
    return None


def _own_measure(described: "Description", kind: str) -> Hashable | None:
    """The measure that the variable names, else the one on its own points."""
    coords = described.coords
    if (named := named_in(described.attrs.get("cell_measures", "")).get(kind)) in coords:
        return named

    def fit(name: Hashable) -> tuple[int, int, str]:
        point = grid_point(name, coords[name].attrs)
        is_own = 1 if point is None else 2 * (point == (described.grid_point or "T"))
        return -is_own, -coords[name].ndim, str(name)

    measures = (name for name, v in coords.items() if measure_kind(name, v.attrs) == kind)
    return min(measures, key=fit, default=None)


def cell_edges(coords: Variables, name: Hashable, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper edges along a 1-D axis: its bounds, else halfway to the neighbours."""
    centres = load_coordinate(coords[name]).values.astype(np.float64).reshape(-1)
    if bounds := bounds_of(coords, name):
        low, high = (load_coordinate(edge).values.astype(np.float64).reshape(-1) for edge in bounds)
        if kind == "longitude":  # the stamps may have been rolled, and a cell may straddle the seam
            low, high = (centres + wrap_longitude(edge - centres) for edge in (low, high))
        low, high = np.minimum(low, high), np.maximum(low, high)
        slack = 1e-3 * (high - low) + 1e-5
        if ((centres < low - slack) | (centres > high + slack)).any():
            raise stale_bounds(name)
        return low, high
    # An axis that goes right round, with a meridian twice, is in one piece as it stands.
    if kind == "longitude" and len(centres) > 1 and np.ptp(centres) < 360 - 1e-4:
        centres = unwrap_longitudes(centres)
    order = np.argsort(centres)
    ranked = centres[order]
    edges = edges_between(ranked)
    low, high, steps = edges[:-1].copy(), edges[1:].copy(), np.diff(ranked)
    if kind != "depth":
        # A hole, such as that between two regions that were selected, belongs to neither cell.
        holes = 1 + np.flatnonzero(steps[1:-1] > _HOLE * np.maximum(steps[:-2], steps[2:]))
        high[holes] = ranked[holes] + steps[holes - 1] / 2
        low[holes + 1] = ranked[holes + 1] - steps[holes + 1] / 2
    back = np.argsort(order)
    return low[back], high[back]


def cell_area(described: "Description") -> xr.Variable:
    """Areas, in proportion; on an even grid they vary with latitude alone."""
    if (measure := _own_measure(described, "area")) is not None:
        return described.coords[measure]
    latitude, longitude = described.axis("latitude"), described.axis("longitude")
    if latitude is None:
        raise DescriptionError(
            "Area weights need a latitude coordinate or cell areas, and the pairs have neither."
            " Pass the weights as a DataArray."
        )
    if longitude is not None and set(latitude.dims) & set(longitude.dims):
        return _irregular_area(described, longitude.set_dims(latitude.sizes), latitude)
    south, north = np.deg2rad(np.clip(described.cell_edges("latitude"), -90, 90))
    band = EARTH_RADIUS**2 * (np.sin(north) - np.sin(south))
    area = xr.Variable(latitude.dims, band.reshape(latitude.shape))
    if longitude is None:
        return area
    west, east = described.cell_edges("longitude")
    widths = np.deg2rad(east - west)
    if np.ptp(east - west) < 1e-4:  # float32 rounding
        return area * widths.mean()
    return area * xr.Variable(longitude.dims, widths)


def _irregular_area(
    described: "Description", longitude: xr.Variable, latitude: xr.Variable
) -> xr.Variable:
    if latitude.ndim > 1 and min(latitude.shape[-2:]) > 1:
        points = unit_vectors(longitude.values, latitude.values)
        spanned = np.cross(*np.gradient(points, axis=(-3, -2)))
        return xr.Variable(latitude.dims, EARTH_RADIUS**2 * np.linalg.norm(spanned, axis=-1))
    if (mesh := described.mesh) is None:
        raise DescriptionError(
            f"Points along {latitude.dims[0]!r} have no area. Leave weights out, or pass some."
        )
    area = polygon_area(mesh.longitude[mesh.triangles], mesh.latitude[mesh.triangles])
    if mesh.owners is None:
        shares = np.bincount(mesh.triangles.ravel(), np.repeat(area / 3, 3), latitude.size)
    else:
        shares = np.bincount(mesh.owners, area, latitude.size)
    return xr.Variable(latitude.dims, shares)


def cell_volume(described: "Description") -> xr.Variable:
    if (measure := _own_measure(described, "volume")) is not None:
        return described.coords[measure]
    measure = _own_measure(described, "thickness")
    thickness = _thickness(described) if measure is None else described.coords[measure]
    # MITgcm's cells at the bed are only partly open.
    for name in described.land.masks:
        if str(name).lower().startswith("hfac") and thickness.ndim == 1:
            thickness = thickness * described.coords[name]
    return thickness * cell_area(described)


def _thickness(described: "Description") -> xr.Variable:
    vertical = described.vertical
    if vertical is None or (not described.dims_of("depth") and vertical.kind != "layers"):
        raise DescriptionError(
            "Volume weights need a depth dimension or cell volumes; use weights='area'."
        )
    if vertical.kind == "layers":
        raise vertical.unknown()
    if vertical.kind == "formula":
        return _terrain_thickness(vertical)
    depth = load_coordinate(described.coords[vertical.name])
    edges = np.array(cell_edges(described.coords, vertical.name, "depth"))
    metres = depth_in_metres(depth, 45.0, vertical.name)
    # An edge may lie beyond the surface, so only the levels can tell heights from depths.
    downward = np.maximum(edges * (-1 if (metres * depth.values < 0).any() else 1), 0)
    attrs = {"units": depth.attrs["units"]} if "units" in depth.attrs else {}
    sides = xr.Variable(("side", *depth.dims), downward, attrs | {"positive": "down"})
    upper, lower = np.sort(depth_in_metres(sides, 45.0, vertical.name), axis=0)
    return xr.Variable(depth.dims, lower - upper)


def _terrain_thickness(vertical: Vertical) -> xr.Variable:
    """Each cell reaches halfway to the next level, and the outer ones to the surface and bed."""
    terms, dim, shares = vertical.terms, vertical.dim, vertical.fractions
    if dim is None or len(shares) < 2:
        raise DescriptionError("Volume weights need several levels; use weights='area'.")
    levels = level_depths(vertical.formula, terms).drop_encoding()
    before, after = ((levels + levels.shift({dim: step})) / 2 for step in (1, -1))
    deeper, shallower = (before, after) if shares[0] > shares[-1] else (after, before)
    # Of a subset of the levels, the end cells reach only as far as they do on their other side.
    ranked = np.sort(shares)
    follows_bed = "depth" in terms and "zlev" not in terms
    reaches_bed = follows_bed and 1 - ranked[-1] <= ranked[-1] - ranked[-2]
    bed = terms["depth"] + terms.get("eta", 0) if reaches_bed else 2 * levels - shallower
    surface = 0.0 if ranked[0] <= ranked[1] - ranked[0] else 2 * levels - deeper
    return abs(deeper.fillna(bed) - shallower.fillna(surface))
