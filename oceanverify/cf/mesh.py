"""Triangular meshes (FVCOM and UGRID)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.axes import axis_kind
from oceanverify.chunks import load_coordinate


@dataclass(frozen=True, eq=False)
class Mesh:
    """Node positions and their triangles, with the positions of the variable's own points."""

    longitude: xr.Variable
    latitude: xr.Variable
    connectivity: xr.Variable
    own_longitude: xr.Variable

    @property
    def on_nodes(self) -> bool:
        return self.own_longitude.dims == self.longitude.dims

    def triangles(self) -> np.ndarray:
        """Zero-based node numbers, three to a row."""
        nodes = load_coordinate(self.connectivity).values.astype(np.int64)
        nodes = nodes if nodes.shape[1] == 3 else nodes.T
        return nodes - int(self.connectivity.attrs.get("start_index", min(nodes.min(), 1)))

    def __deepcopy__(self, memo: dict) -> "Mesh":
        return self


def is_mesh_table(name: Hashable, attrs: Mapping[Any, Any], shape: tuple[int, ...]) -> bool:
    """Whether a variable lists the nodes of each triangle."""
    named = name == "nv" or attrs.get("cf_role") == "face_node_connectivity"
    return named and len(shape) == 2


def attach_mesh(dataset: xr.Dataset) -> xr.Dataset:
    """Keep the triangles with the longitudes, since no node variable can carry them."""
    variables = dataset.variables
    tables = [
        v for n, v in variables.items() if is_mesh_table(n, v.attrs, v.shape) and 3 in v.shape
    ]
    if not tables:
        return dataset
    positions = {
        (axis_kind(name, variable)[0], variable.dims[0]): variable
        for name, variable in variables.items()
        if variable.ndim == 1
    }
    longitudes = {dim: found for (kind, dim), found in positions.items() if kind == "longitude"}
    node = next((dim for dim in longitudes if dim not in tables[0].dims), None)
    if node is not None and ("latitude", node) in positions:
        nodes = _bare(longitudes[node]), _bare(positions["latitude", node])
        for longitude in longitudes.values():
            longitude.encoding.setdefault("mesh", Mesh(*nodes, tables[0], _bare(longitude)))
    return dataset


def _bare(variable: xr.Variable) -> xr.Variable:
    return load_coordinate(variable.to_base_variable().drop_encoding())


def mesh_of(longitude: xr.Variable) -> Mesh | None:
    """The mesh of these points, unless they have been subset or reordered since it was read."""
    mesh = longitude.encoding.get("mesh")
    if mesh is None or not np.array_equal(mesh.own_longitude.values, longitude.values):
        return None
    return mesh
