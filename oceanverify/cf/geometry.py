"""Make what describes a grid into coordinates, so that it travels with each variable."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.axes import LEVEL_NAMES, axis_kind, find_axes, is_named_time
from oceanverify.cf.mesh import attach_mesh
from oceanverify.cf.sphere import polygon_area
from oceanverify.cf.terrain import term_names
from oceanverify.chunks import load_coordinate

_LAND_MASKS = r"(wetdry_)?mask_(rho|u|v|psi)|[tuv]mask(util)?|wet(_[uv]|_nodes|_cells)?"
_MEASURES = {
    "area": r"areacello|cell_area|e1e2t|tarea",
    "volume": r"volcello|cell_volume",
    "thickness": r"thkcello|cell_thickness|e3t(_0)?",
}


def named_in(attribute: Any) -> dict[str, str]:
    """The roles and names in an attribute such as `area: a volume: v`."""
    return dict(re.findall(r"(\w+)\s*:\s*([^\s,]+)", str(attribute)))


def measure_kind(name: Hashable, attrs: Mapping[Any, Any]) -> str | None:
    """Whether a variable holds cell areas, volumes or thicknesses."""
    if "cell_measure" in attrs:
        return str(attrs["cell_measure"])
    labels = str(name).lower(), str(attrs.get("standard_name", ""))
    for kind, known in _MEASURES.items():
        if any(re.fullmatch(known, label) for label in labels):
            return kind
    return None


def is_land_mask(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable says which cells are sea."""
    name = str(name).removesuffix("_surface")
    return (
        bool(re.fullmatch(_LAND_MASKS, str(name)))
        or attrs.get("standard_name") in ("sea_binary_mask", "land_binary_mask")
        or (name == "mask" and "land" in _mask_meanings(attrs))
    )


def _mask_meanings(attrs: Mapping[Any, Any]) -> list[str]:
    options = f"{attrs.get('option_0', '')} {attrs.get('option_1', '')}"
    return str(attrs.get("flag_meanings", options)).lower().split()


def is_sea(mask: np.ndarray, attrs: Mapping[Any, Any]) -> np.ndarray:
    """True where a land mask shows water. Packed masks are only near their nominal values."""
    meanings = _mask_meanings(attrs)
    if attrs.get("standard_name") == "land_binary_mask":
        return mask < 0.5
    if "land" not in meanings:
        return mask > 0.5
    land = meanings.index("land")
    if "flag_masks" in attrs:
        bit = int(np.atleast_1d(attrs["flag_masks"])[land])
        return (
            (mask if mask.dtype.kind in "iu" else np.nan_to_num(mask, nan=bit).astype(int)) & bit
        ) == 0
    return abs(mask - np.atleast_1d(attrs.get("flag_values", [0, 1]))[land]) > 0.5


def bounds_of(coords: Mapping[Any, Any], name: Hashable) -> tuple[Any, Any] | None:
    """The start and end of each cell of a coordinate, if it has them."""
    start, end = f"{name}_start", f"{name}_end"
    if start not in coords or end not in coords:
        # A renamed coordinate leaves its bounds under the old name.
        dims = coords[name].dims
        owners = {
            variable.attrs.get("bounds_of")
            for variable in coords.values()
            if variable.dims == dims and variable.dtype.kind == coords[name].dtype.kind
        }
        orphans = [owner for owner in owners if owner and owner not in coords]
        if len(orphans) != 1 or dims != (name,):
            return None
        start, end = f"{orphans[0]}_start", f"{orphans[0]}_end"
    return (coords[start], coords[end]) if start in coords and end in coords else None


def attach_geometry(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of positions, bounds, cell measures, land masks and level terms."""
    dataset = attach_mesh(dataset.copy())
    variables = dataset.variables
    wanted: set[Hashable] = set()
    for name, variable in variables.items():
        measures = variable.attrs.get("cell_measures", variable.encoding.get("cell_measures", ""))
        for kind, measure in named_in(measures).items():
            if measure in variables:
                variables[measure].attrs["cell_measure"] = kind
        wanted.update(term_names(name, variable, variables).values())
    depth = find_axes(variables).get("depth")
    for name, variable in variables.items():
        axis, strength = axis_kind(name, variable)
        is_axis = (axis and (strength or name == depth)) or is_named_time(name)
        if is_axis or measure_kind(name, variable.attrs) or is_land_mask(name, variable.attrs):
            wanted.add(name)
    return _with_fitting_masks(_split_bounds(dataset.set_coords(wanted & set(variables))))


def _with_fitting_masks(dataset: xr.Dataset) -> xr.Dataset:
    """A mask from a mesh file has a time, or levels, that the variables may lack."""
    added = {}
    for name, mask in dataset.coords.variables.items():
        if not is_land_mask(name, mask.attrs):
            continue
        users = [
            set(v.dims) for v in dataset.data_vars.values() if set(mask.dims[-1:]) <= set(v.dims)
        ]
        unshared = [dim for dim in mask.dims if any(dim not in dims for dims in users)]
        if single := [dim for dim in unshared if mask.sizes[dim] == 1]:
            added[name] = mask = mask.squeeze(single)
        for dim in set(unshared) & set(mask.dims):
            if re.fullmatch(LEVEL_NAMES, str(dim).lower()) or dim == find_axes(
                dataset.variables
            ).get("depth"):
                top = int(np.abs(dataset[dim].values).argmin())
                added[f"{name}_surface"] = mask[{dim: top}]
    return dataset.assign_coords(added) if added else dataset


def _split_bounds(dataset: xr.Dataset) -> xr.Dataset:
    """Replace each bounds variable, whose extra dimension a DataArray cannot carry."""
    added: dict[str, xr.Variable] = {}
    corners: dict[str | None, xr.Variable] = {}
    spent = []
    for name, coordinate in dataset.coords.variables.items():
        pointers = [
            holder.pop(key, None)
            for holder in (coordinate.attrs, coordinate.encoding)
            for key in ("bounds", "climatology")
        ]
        if any(pointers[1::2]):
            coordinate.attrs["climatological"] = "true"
        usual = [f"{name}_bnds", f"{name}_bounds"]
        source = next((p for p in pointers + usual if p in dataset.variables), None)
        if source is None:
            continue
        bounds = dataset.variables[source]
        extra = [dim for dim in bounds.dims if dim not in coordinate.dims]
        if len(extra) != 1:
            continue
        spent.append(source)
        if bounds.sizes[extra[0]] > 2:
            corners[axis_kind(name, coordinate)[0]] = bounds.transpose(..., extra[0])
        elif source not in pointers[1::2]:  # a climatology's bounds span years, not one cell
            edges = load_coordinate(bounds).transpose(extra[0], ...).values
            for side, values in (("start", edges.min(axis=0)), ("end", edges.max(axis=0))):
                added[f"{name}_{side}"] = xr.Variable(coordinate.dims, values, {"bounds_of": name})
    has_area = any(measure_kind(n, v.attrs) == "area" for n, v in dataset.variables.items())
    if "latitude" in corners and "longitude" in corners and not has_area:
        area = polygon_area(corners["longitude"].data, corners["latitude"].data)
        attrs = {"standard_name": "cell_area", "units": "m2"}
        added["cell_area"] = xr.Variable(corners["latitude"].dims[:-1], area, attrs)
    return dataset.drop_vars(spent).assign_coords(added) if spent else dataset


def land_masks(variable: xr.Variable, coords: Mapping[Any, xr.Variable]) -> list[str]:
    """The land masks on a variable's own points."""
    masks = [
        name
        for name, mask in coords.items()
        if is_land_mask(name, mask.attrs) and set(mask.dims) <= set(variable.dims)
    ]
    staggered = [name for name in masks if re.fullmatch(r"[tuv]mask(util|_surface)?", name)]
    if len({name[0] for name in staggered}) > 1:  # NEMO keeps all three on the same dimensions
        quantity = str(variable.attrs.get("standard_name", ""))
        point = "u" if "x_velocity" in quantity else "v" if "y_velocity" in quantity else "t"
        masks = [name for name in masks if name not in staggered or name[0] == point]
    return masks
