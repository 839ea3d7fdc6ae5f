"""Gives a Dataset its places on Earth: degrees, unprojected grids, meshes and levels."""

import functools
from collections.abc import Hashable

import numpy as np
import xarray as xr

from oceanverify.cf.quantity_table import quantity_of
from oceanverify.cf.sphere import polygon_area
from oceanverify.cf.units import standard_spelling
from oceanverify.chunks import load_coordinate
from oceanverify.description.axes import DEGREES, Candidates, axis_kind, claim_of
from oceanverify.description.draft import Draft
from oceanverify.description.evidence import Variables, link, mapping_named_by
from oceanverify.description.measures import measure_kind
from oceanverify.description.mesh import PADDING, centres, mesh_tables, node_table, numbering
from oceanverify.description.positions import (
    CRS_CODES,
    CRS_TEXTS,
    counts_backward,
    is_grid_mapping,
    unproject,
)
from oceanverify.description.vertical import has_formula, term_names


def in_other_units(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a position is in radians, or counts west or south."""
    return _is_other_unit(str(variable.attrs.get("units"))) and axis_kind(name, variable) in DEGREES


@functools.lru_cache(maxsize=1024)
def _is_other_unit(units: str) -> bool:
    return units.lower().startswith("rad") or counts_backward(units)


def convert_positions(draft: Draft) -> None:
    for name, variable in list(draft.variables.items()):
        if in_other_units(name, variable):
            kind, stated = str(axis_kind(name, variable)), variable.attrs["units"]
            for own in {name, link(variable, "bounds")} & draft.variables.keys():
                draft.add(own, in_degrees(draft.variables[own], kind, stated))


def in_degrees(position: xr.Variable, kind: str, units: str) -> xr.Variable:
    """A position in degrees east or north, given the units of its values as they were stored."""
    attrs = {**position.attrs, "units": DEGREES[kind]}
    # A user may correct the units of a position that has been converted already.
    scale = _degrees_per(units) / _degrees_per(str(attrs.pop("stored_in", "")))
    if _is_other_unit(units):
        attrs["stored_in"] = units
    return xr.Variable(position.dims, position.data if scale == 1 else position.data * scale, attrs)


def _degrees_per(units: str) -> float:
    return 180 / np.pi if units.lower().startswith("rad") else -1 if _is_other_unit(units) else 1


def use_corners(draft: Draft, longitude: xr.Variable, latitude: xr.Variable) -> None:
    """Corners give a grid its areas, and make a mesh of a list of cells that has no other."""
    variables, dims = draft.variables.items(), latitude.dims[:-1]
    if len(dims) > 1:
        if not any(v.dims == dims and measure_kind(n, v.attrs) == "area" for n, v in variables):
            area = polygon_area(longitude.data, latitude.data)
            attrs = {"standard_name": "cell_area", "units": "m2"}
            draft.add_new("cell_area", xr.Variable(dims, area, attrs))
    elif not mesh_tables(draft.variables):
        east, north = (load_coordinate(axis).values for axis in (longitude, latitude))
        faces = np.arange(east.size, dtype=np.int32).reshape(east.shape)
        # A cell with fewer corners than others has them missing, or repeats its last.
        repeats = (east == np.roll(east, 1, 1)) & (north == np.roll(north, 1, 1))
        repeats[:, 0] = False
        faces[repeats | np.isnan(east)] = PADDING
        numbers = numbering(
            dims[0], len(faces), "face", face_nodes=faces, node_longitude=east, node_latitude=north
        )
        draft.add_new("mesh_face", numbers)


def unproject_grids(draft: Draft) -> None:
    """Give latitudes and longitudes to projected and rotated grids that have none."""
    variables = draft.variables
    mappings = [name for name, v in variables.items() if is_grid_mapping(v.attrs) and v.size == 1]
    stated = {key: draft.attrs[key] for key in (*CRS_TEXTS, *CRS_CODES) if key in draft.attrs}
    if not mappings and stated:
        mappings = [draft.free_name("crs")]
        draft.add(mappings[0], xr.Variable((), np.int32(0), stated))
    if not mappings:
        return
    for field in draft.fields.values():
        if (
            len(own := [name for name in mapping_named_by(field) if name in mappings] or mappings)
            == 1
        ):
            _unproject_dims(draft, field.dims, own[0])
    for name, variable in list(variables.items()):  # a mesh's nodes may have no field on them
        claim = claim_of(name, variable)
        if len(mappings) == 1 and claim and claim.kind == "x" and variable.ndim == 1:
            _unproject_dims(draft, variable.dims, mappings[0])


def _unproject_dims(draft: Draft, dims: tuple[Hashable, ...], mapping: Hashable) -> None:
    coords, attrs = draft.on(dims), draft.variables[mapping].attrs
    candidates = Candidates(coords)
    east, north = (candidates.best(kind)[:1] for kind in DEGREES)
    if east and north:
        is_rotated = attrs.get("grid_mapping_name") == "rotated_latitude_longitude"
        if not (is_rotated and coords[east[0]].dims == (east[0],)):
            return
        # CF's rotated axes are often labelled as if they were true ones.
        coords[east[0]].attrs["standard_name"] = "grid_longitude"
        coords[north[0]].attrs["standard_name"] = "grid_latitude"
        candidates = Candidates(coords)
    x, y = (candidates.best(axis)[:1] or _labelled_as(axis, coords) for axis in "xy")
    if not x or not y or (degrees := unproject(attrs, coords[x[0]], coords[y[0]])) is None:
        return
    _add_positions(draft, "", degrees, str(mapping))


def _labelled_as(axis: str, coords: Variables) -> list[Hashable]:
    """The coordinates whose name or `axis` attribute is "x", or "y"."""
    labels = {name: (name, variable.attrs.get("axis")) for name, variable in coords.items()}
    return [name for name, own in labels.items() if axis in (str(text).lower() for text in own)]


def _add_positions(draft: Draft, prefix: str, degrees: list[xr.Variable], source: str) -> None:
    for (kind, units), values in zip(DEGREES.items(), degrees, strict=True):
        attrs = {"standard_name": kind, "units": units, "computed_from": source}
        draft.add_new(prefix + kind, xr.Variable(values.dims, values.data, attrs))


def number_meshes(draft: Draft) -> None:
    """Give the nodes, faces and edges of each mesh a coordinate that carries it: see `mesh`."""
    variables = dict(draft.variables)
    if not (tables := mesh_tables(variables)):
        return
    numbered = {v.dims for v in variables.values() if "mesh_location" in v.attrs}
    edges = [v for v in variables.values() if v.attrs.get("cf_role") == "edge_node_connectivity"]
    for table in tables:
        face_dim = _row_dim(draft, table)
        others = {dim for other in (*tables, *edges) for dim in other.dims}
        node_dims = _node_dims(draft, others)
        for node_dim in node_dims:
            if (node_dim,) in numbered:
                continue
            faces = node_table(table, face_dim, draft.sizes[node_dim])
            # Among several meshes, a table belongs to the one whose nodes it mostly uses.
            least = 0.9 * draft.sizes[node_dim] - 1 if len(node_dims) > 1 else 0
            if faces is not None and faces.max(initial=-1) >= least:
                numbered.add((node_dim,))
                _number_mesh(draft, node_dim, face_dim, faces, edges if len(tables) == 1 else [])
                break


def _row_dim(draft: Draft, table: xr.Variable) -> Hashable:
    """The dimension of a table that runs over its faces or edges, and not over their corners."""
    keys = ("face_dimension", "edge_dimension")
    stated = {variable.attrs.get(key) for variable in draft.variables.values() for key in keys}
    alone = {v.dims[0] for name, v in draft.variables.items() if v.ndim == 1 and name != v.dims[0]}
    corners = (2,) if table.attrs.get("cf_role") == "edge_node_connectivity" else range(3, 13)

    def evidence(dim: Hashable) -> tuple[bool, ...]:
        return dim in stated, dim in alone, table.sizes[dim] not in corners, dim != "three"

    return max(table.dims, key=evidence)  # the first, if they are tied


def _node_dims(draft: Draft, others: set[Hashable]) -> list[Hashable]:
    """Dimensions of positions that could be the nodes, with those that UGRID names first."""
    variables = draft.variables
    stated = " ".join(str(v.attrs.get("node_coordinates", "")) for v in variables.values()).split()
    kinds = Candidates(variables).by_kind
    recognised = [*kinds.get("longitude", ()), *kinds.get("x", ())]
    names = [name for name in stated if name in variables] or recognised
    dims = {variables[name].dims[0] for name in names if variables[name].ndim == 1}
    return sorted(dims - others, key=draft.sizes.__getitem__)


def _number_mesh(
    draft: Draft,
    node_dim: Hashable,
    face_dim: Hashable,
    faces: np.ndarray,
    edges: list[xr.Variable],
) -> None:
    nodes = draft.sizes[node_dim]
    draft.add_new("mesh_node", numbering(node_dim, nodes, "node", face_nodes=faces))
    axes = [draft.likeliest(kind, [node_dim]) for kind in DEGREES]
    east, north = (np.zeros(0) if axis is None else load_coordinate(axis).values for axis in axes)
    used = {dim for field in draft.fields.values() if field.dtype.kind == "f" for dim in field.dims}
    located: dict[str, tuple[Hashable, np.ndarray | None]] = {"face": (face_dim, faces)}
    for table in edges[:1]:
        if (edge_dim := _row_dim(draft, table)) in used:
            located["edge"] = edge_dim, node_table(table, edge_dim, nodes)
    for location, (dim, rows) in located.items():
        if rows is None:
            continue
        tables = {"face_nodes": faces, f"{location}_nodes": rows}
        tables |= {"node_longitude": east, "node_latitude": north}
        draft.add_new(f"mesh_{location}", numbering(dim, len(rows), location, **tables))
        if len(east) and len(north) and dim in used and draft.likeliest("latitude", [dim]) is None:
            degrees = [xr.Variable(dim, values) for values in centres(east, north, rows)]
            _add_positions(draft, f"{location}_", degrees, "the nodes")


# Levels


def complete_levels(draft: Draft) -> None:
    """Give depths to levels that only other variables of the file can place."""
    _number_diagnostic_levels(draft)
    _stack_layers(draft)
    for name, variable in list(draft.variables.items()):
        if "nsigma" in link(variable, "formula_terms"):
            _end_sigma_layers(draft, name)


def link_surface(draft: Draft, name: Hashable) -> None:
    """Mark a field of heights with the free surface from which its depths are measured."""
    level = draft.variables[name]
    if has_formula(name, level) or "surface" in level.attrs:
        return
    kinds = ("latitude", "longitude", "y", "x", "time")
    axes = [draft.likeliest(kind, level.dims) for kind in kinds]
    if set(level.dims) <= {dim for axis in axes if axis is not None for dim in axis.dims}:
        return
    level.attrs["surface"] = "none"
    if level.attrs.get("positive") != "up":
        return
    for other, variable in draft.variables.items():
        quantity = quantity_of(other, variable.attrs)
        is_height = quantity is not None and quantity.name == "sea_surface_height"
        is_on_its_points = set(variable.dims) < set(level.dims)
        if is_height and is_on_its_points and "moved_from" not in variable.attrs:
            level.attrs["surface"], variable.attrs["surface_of_levels"] = str(other), "true"
            draft.coords.add(other)
            return


def _number_diagnostic_levels(draft: Draft) -> None:
    """MITgcm's diagnostics say which of the grid's levels they hold."""
    numbers, grid = draft.variables.get("diag_levels"), draft.variables.get("Z")
    if numbers is None or grid is None or not str(numbers.dims[0]).startswith("Zmd"):
        return
    chosen = load_coordinate(numbers).values.astype(int) - 1
    if numbers.dims[0] not in draft.variables and 0 <= chosen.min() <= chosen.max() < grid.size:
        draft.add(numbers.dims[0], xr.Variable(numbers.dims, grid.values[chosen], grid.attrs))


def _stack_layers(draft: Draft) -> None:
    """Layers that are numbered from the top lie below the thickness of those above them."""
    for name, thickness in list(draft.variables.items()):
        if measure_kind(name, thickness.attrs) != "thickness" or thickness.ndim < 2:
            continue
        kinds = Candidates(draft.on(thickness.dims)).by_kind
        dim = next((dim for dim in kinds.get("layers", ()) if dim in thickness.dims), None)
        in_metres = standard_spelling(str(thickness.attrs.get("units"))) == "m"
        if dim is None or "depth" in kinds or not in_metres:
            continue
        numbers = draft.variables[dim]
        are_all_there = np.array_equal(numbers, 1 + np.arange(numbers.size))
        if are_all_there and numbers.attrs.get("positive") != "up":
            bases = thickness.copy(data=thickness.data.cumsum(thickness.get_axis_num(dim)))
            centres = bases - thickness / 2
            centres.attrs = {"standard_name": "depth", "units": "m", "surface": "none"}
            draft.add_new("layer_depth", centres)


def _end_sigma_layers(draft: Draft, name: Hashable) -> None:
    """Older sigma-z files count their sigma layers, which would not survive a subset."""
    terms = term_names(name, draft.variables[name], draft.variables)
    sigma, count = (draft.variables.get(terms.get(role)) for role in ("sigma", "nsigma"))
    if sigma is not None and count is not None and sigma.ndim == 1 and "ended" not in sigma.attrs:
        values = load_coordinate(sigma).values
        if not np.isnan(values).any() and terms["sigma"] != name:
            ended = np.where(np.arange(len(values)) < count.values, values, np.nan)
            attrs = sigma.attrs | {"ended": "true"}
            draft.add(terms["sigma"], xr.Variable(sigma.dims, ended, attrs))
