"""Unstructured meshes: UGRID, and the producers that came before it.

A DataArray can carry only coordinates along its own dimensions, so it cannot hold the table of
each face's nodes. Instead its points are numbered by a coordinate whose attributes hold that
table. The numbers survive subsetting and saving, and go when the dimension is reduced.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import position_of, unit_vectors
from oceanverify.cf.units import Attributes
from oceanverify.chunks import load_coordinate
from oceanverify.description.evidence import Variables

# FVCOM, ADCIRC, WAVEWATCH III, SCHISM, D-Flow FM and FESOM. MPAS lists the cells around each
# vertex, which are the triangles between the cells' centres.
_TABLE_NAMES = r"nv|element|tri|ele|cellsOnVertex|(\w+_)?face_nodes"
PADDING = -1


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles that cover the variable's part of a mesh.

    For values on nodes, the triangles' corners are the variable's own points. For values on faces
    or edges, `owners` gives the point whose value holds throughout each triangle.
    """

    location: str  # "node", "face" or "edge"
    longitude: np.ndarray
    latitude: np.ndarray
    triangles: np.ndarray
    owners: np.ndarray | None = None


def is_mesh_table(name: Hashable, attrs: Attributes, shape: tuple[int, ...]) -> bool:
    """Whether a variable lists the nodes of each face."""
    if len(shape) != 2:
        return False
    if "face_node_connectivity" in (attrs.get("cf_role"), attrs.get("standard_name")):
        return True
    return bool({3, 4} & set(shape)) and bool(re.fullmatch(_TABLE_NAMES, str(name)))


def mesh_tables(variables: Variables) -> list[xr.Variable]:
    return [v for name, v in variables.items() if is_mesh_table(name, v.attrs, v.shape)]


def node_table(table: xr.Variable, row_dim: Hashable, nodes: int) -> np.ndarray | None:
    """Nodes counted from 0, a row for each face or edge; None if they are not these nodes."""
    stored = load_coordinate(table).transpose(row_dim, ...).values
    is_padding = ~((stored >= 0) & (stored < np.iinfo(np.int32).max))
    is_padding |= stored == table.attrs.get("_FillValue", PADDING)
    numbers = np.where(is_padding, PADDING, stored).astype(np.int32)
    lowest, highest = numbers[~is_padding].min(initial=1), numbers.max(initial=0)
    if highest > nodes:
        return None
    # The numbers outrank `start_index` where they fit only one way of counting.
    stated = 0 if lowest == 0 else int(table.attrs.get("start_index", 1))
    start = 1 if highest == nodes else stated
    return np.maximum(numbers - start, PADDING)


def numbering(dim: Hashable, size: int, location: str, **tables: np.ndarray) -> xr.Variable:
    """The coordinate that carries a mesh. Attributes are flat, so `corners` gives the shape."""
    attrs = {
        "long_name": f"number of the {location} in its mesh",
        "mesh_location": location,
        "corners": tables["face_nodes"].shape[1],
        **{key: table.ravel() for key, table in tables.items()},
    }
    return xr.Variable(dim, np.arange(size, dtype=np.int32), attrs)


def find_numbering(coords: Variables, dims: tuple[Hashable, ...]) -> xr.Variable | None:
    found = (v for v in coords.values() if "mesh_location" in v.attrs and v.dims == dims)
    return next(found, None) if len(dims) == 1 else None


def faces_of(numbers: xr.Variable) -> np.ndarray:
    return np.asarray(numbers.attrs["face_nodes"], np.int32).reshape(-1, numbers.attrs["corners"])


def centres(longitude: np.ndarray, latitude: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The longitude and latitude of the middle of each row of nodes."""
    corners = unit_vectors(longitude, latitude)[table] * (table >= 0)[..., None]
    return np.array(position_of(corners.sum(axis=1)))


def read_mesh(numbers: xr.Variable, longitude: xr.Variable, latitude: xr.Variable) -> Mesh:
    """The mesh of some numbered points, which may be a subset in any order."""
    attrs, faces = numbers.attrs, faces_of(numbers)
    location, kept = attrs["mesh_location"], load_coordinate(numbers).values.astype(np.int64)
    if location == "node":
        triangles = _positions(kept, _fans(faces)[0])
        east, north = (np.asarray(axis.values, np.float64) for axis in (longitude, latitude))
        return Mesh(location, east, north, triangles[(triangles >= 0).all(axis=1)])
    east, north = (np.asarray(attrs[f"node_{axis}"], float) for axis in ("longitude", "latitude"))
    if location == "face":
        triangles, owners = _fans(faces)
    else:
        edges = np.asarray(attrs["edge_nodes"], np.int64).reshape(-1, 2)
        triangles, owners = _wedges(faces, edges, len(east))
        east, north = np.hstack([[east, north], centres(east, north, faces)])
    owners = _positions(kept, owners)
    return Mesh(location, east, north, triangles[owners >= 0], owners[owners >= 0])


def _positions(kept: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Where each number stands among those kept, or -1."""
    position = np.full(max(kept.max(initial=0), numbers.max(initial=0)) + 2, -1, np.int32)
    position[kept] = np.arange(len(kept))
    return np.asarray(position[numbers])


def _fans(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face as triangles from its first corner, and the face of each triangle."""
    fans = [faces[:, [0, corner, corner + 1]] for corner in range(1, faces.shape[1] - 1)]
    triangles, owners = np.concatenate(fans), np.tile(np.arange(len(faces)), len(fans))
    # Some writers pad a triangle by repeating one of its corners.
    real = (triangles >= 0).all(axis=1) & (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    return triangles[real], owners[real]


def _wedges(faces: np.ndarray, edges: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Triangles from each face's centre to its sides, and the edge that each side is."""
    following = np.roll(faces, -1, axis=1)
    sides = np.stack([faces, np.where(following < 0, faces[:, :1], following)], -1)[faces >= 0]
    centre = nodes + np.nonzero(faces >= 0)[0]
    wanted, known = (np.sort(ends.astype(np.int64)) @ [nodes, 1] for ends in (sides, edges))
    order = np.argsort(known)
    edge = order[np.minimum(np.searchsorted(known, wanted, sorter=order), len(order) - 1)]
    return np.column_stack([sides, centre]), np.where(known[edge] == wanted, edge, -1)
