"""Triangular meshes (FVCOM and UGRID)."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf.axes import axis_kind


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
        nodes = self.connectivity.values.astype(np.int64)
        nodes = nodes if nodes.shape[1] == 3 else nodes.T
        return nodes - int(self.connectivity.attrs.get("start_index", min(nodes.min(), 1)))

    def __deepcopy__(self, memo: dict) -> "Mesh":
        return self


def attach_mesh(dataset: xr.Dataset) -> xr.Dataset:
    """Keep the triangles with the longitudes, since no node variable can carry them."""
    variables = dataset.variables
    tables = [
        variable
        for name, variable in variables.items()
        if (name == "nv" or variable.attrs.get("cf_role") == "face_node_connectivity")
        and variable.ndim == 2
        and 3 in variable.shape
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
    return variable.to_base_variable().drop_encoding()


def mesh_of(longitude: xr.Variable) -> Mesh | None:
    """The mesh of these points, unless they have been subset or reordered since it was read."""
    mesh = longitude.encoding.get("mesh")
    if mesh is None or not np.array_equal(mesh.own_longitude.values, longitude.values):
        return None
    return mesh
