"""Currents towards east and north, from components on any grid."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf import units
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise, stack
from oceanverify.derivation.geometry import StructuredGrid, X, Y, typical
from oceanverify.derivation.inputs import Ingredient, Ingredients, array_of, derived
from oceanverify.derivation.staggering import on_same_points
from oceanverify.derivation.tracks import drifter_currents
from oceanverify.description import rows_run_east

Array = np.ndarray
_COMPONENT_QUANTITIES = [  # a depth mean serves only where a model has nothing else
    (f"{kind}{first}_velocity", f"{kind}{second}_velocity")
    for kind in ("", "barotropic_")
    for first, second in (("eastward", "northward"), ("x", "y"))
]
_SAME_ANGLE = np.deg2rad(10)


def eastward_velocity(source: Ingredients) -> xr.DataArray:
    """The current towards east: destaggered, and turned from the grid's axes."""
    return components(source)[0]


def northward_velocity(source: Ingredients) -> xr.DataArray:
    """The current towards north: destaggered, and turned from the grid's axes."""
    return components(source)[1]


def velocity(source: Ingredients) -> xr.DataArray:
    """Both components, along `component`."""
    return as_vector(*components(source))


def speed(source: Ingredients) -> xr.DataArray:
    """The speed of the current."""
    east, north = components(source)
    return _like(east, elementwise(np.hypot, east.variable, north.variable, dtype=east.dtype))


def direction(source: Ingredients) -> xr.DataArray:
    """Where the current flows to, in degrees clockwise from north. Still water has none."""
    east, north = components(source)
    return _like(east, elementwise(_bearing, east.variable, north.variable, dtype=east.dtype))


def _bearing(east: Array, north: Array) -> Array:
    return np.where((east == 0) & (north == 0), np.nan, np.rad2deg(np.arctan2(east, north)) % 360)


def as_vector(east: xr.DataArray, north: xr.DataArray) -> xr.DataArray:
    both = stack([east.variable, north.variable], "component")
    return _like(east, both).assign_coords(component=["eastward", "northward"])


def _like(array: xr.DataArray, values: xr.Variable) -> xr.DataArray:
    return array_of(values, array.coords, array.attrs)


def components(source: Ingredients) -> tuple[xr.DataArray, xr.DataArray]:
    """Eastward and northward currents in m/s, on the same points."""
    for kinds in _COMPONENT_QUANTITIES:
        u, v = map(source.find, kinds)
        if u is not None and v is not None:
            break
    else:
        return _without_components(source)
    template, along_y, centres = on_same_points(u, v)
    along_x = template.variable
    if u.description.layer == "column":  # so that it is never scored as the current at some depth
        template.attrs["layer"] = "column"
    if u.quantity.endswith("x_velocity") and (turn := _turn(u, centres)) is not None:
        angle, reason = turn
        dtype = along_x.dtype
        cosine, sine = (angle.copy(data=f(angle.values).astype(dtype)) for f in (np.cos, np.sin))
        turned = partial(elementwise, _weighted, along_x, along_y, dtype=dtype)
        along_x, along_y = turned(cosine, -sine), turned(sine, cosine)
        template.attrs["derivation"] += f", turned by {reason}"
    return _like(template, along_x), _like(template, along_y)


def _weighted(first: Array, second: Array, of_first: Array, of_second: Array) -> Array:
    return np.asarray(first * of_first + second * of_second)


def _without_components(source: Ingredients) -> tuple[xr.DataArray, xr.DataArray]:
    """From a speed and a direction, or else from the positions of drifters."""
    size, heading = source.find("speed"), source.find("direction", "from_direction")
    if size is None or heading is None:
        is_partial = any(source.find(*kinds) for kinds in _COMPONENT_QUANTITIES) or size or heading
        if not is_partial and (implied := drifter_currents(source)) is not None:
            return implied
        lacking = "northward" if source.find("eastward_velocity", "x_velocity") else "eastward"
        raise source.lacks("both components of the current", f"{lacking}_velocity")
    length = size.usable("m s-1", with_qc=False) * (1 if heading.quantity == "direction" else -1)
    angle = np.deg2rad(heading.usable("degree", with_qc=False))
    note = f"from {size.name} and {heading.name}"
    east, north, both = length * np.sin(angle), length * np.cos(angle), [size, heading]
    return derived(east, size, note, both), derived(north, size, note, both)


def _turn(u: Ingredient, centres: StructuredGrid | None) -> tuple[xr.Variable, str] | None:
    """The angle from east to the grid's x axis, anticlockwise in radians, and how it is known."""
    position = u.description.position
    is_map = len(u.variable.dims) > 1 if position is None else len(position.dims) > 1
    if centres is None and not is_map and rows_run_east(u.description):
        return None
    grid = centres or StructuredGrid.of(u.description, "Turning a current to the east")
    stated = _stated_angle(u.dataset, grid)
    if grid.is_regular and stated is None:
        return None
    (east, north), across = (grid.step(a) * _sense(u.dataset, grid.dims[a]) for a in (X, Y))
    measured = np.broadcast_to(np.arctan2(north, east), grid.shape)
    if stated is None:
        if typical(east * across[1] - north * across[0]) < 0:
            raise ValueError(
                f"The axes {grid.dims} of {u.name!r} are flipped or transposed, so which way its"
                " components point is unknown. Derive the currents before reordering the grid."
            )
        return xr.Variable(grid.dims, measured), "the grid's geometry"
    angle, name = stated
    # An idealised grid has only nominal positions, which say nothing against its angle.
    is_turned = typical(np.abs(np.sin(measured))) > 0.02
    if is_turned and typical(np.abs(np.sin(angle - measured))) > np.sin(_SAME_ANGLE):
        raise ValueError(
            f"{name!r} disagrees with the grid's own positions. Check its units, or drop it to turn"
            " the currents by the positions."
        )
    return xr.Variable(grid.dims, angle), name


def _sense(dataset: xr.Dataset, dim: Hashable) -> int:
    """-1 where an axis is stored backwards, as the rows of an image are."""
    ticks = dataset.variables.get(dim)
    is_backwards = ticks is not None and ticks.ndim == 1 and ticks.values[-1] < ticks.values[0]
    return -1 if is_backwards else 1


def _stated_angle(dataset: xr.Dataset, grid: StructuredGrid) -> tuple[Array, str] | None:
    """The angle that ROMS and CROCO (`angle`) or MITgcm (`AngleCS`, `AngleSN`) store."""

    def on_grid(name: str) -> Array | None:
        variable = dataset.variables.get(name)
        if variable is None or set(variable.dims) != set(grid.dims):
            return None
        return load_coordinate(variable).transpose(*grid.dims).values.astype(np.float64)

    if (angle := on_grid("angle")) is not None:
        usual = "degree" if np.nanmax(np.abs(angle)) > 2 * np.pi else "rad"
        unit = units.units_of(dataset.variables["angle"].attrs) or usual
        return angle * units.conversion(unit, "rad")[0], "angle"
    cosine, sine = on_grid("AngleCS"), on_grid("AngleSN")
    return None if cosine is None or sine is None else (np.arctan2(sine, cosine), "AngleCS")
