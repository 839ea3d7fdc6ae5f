"""Quantities of the sea surface: its anomaly, the currents that its slope implies, and ice."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.deferred import elementwise
from oceanverify.derivation.currents import as_vector
from oceanverify.derivation.geometry import StructuredGrid, X, Y
from oceanverify.derivation.groups import apply_along
from oceanverify.derivation.inputs import TEMPERATURES, Ingredients, MissingInputError, derived
from oceanverify.spelling import typed

Array = np.ndarray
HEIGHTS = ("sea_surface_height", "sea_level")
GRAVITY = 9.81  # m/s²
EARTH_ROTATION = 7.2921e-5  # rad/s
EQUATOR = 5.0  # degrees: nearer to it, the Coriolis force is too weak to balance the slope


def sea_level_anomaly(source: Ingredients, mdt: float | xr.DataArray | None = None) -> xr.DataArray:
    """The height of the sea less the mean dynamic topography."""
    height = source.need("the height of the sea", *HEIGHTS)
    flagged = [height]
    if mdt is None:
        if (own := source.find("mean_dynamic_topography")) is None:
            raise MissingInputError(
                f"needs a mean dynamic topography to take from {height.name!r}: {typed(mdt=...)}."
            )
        mean, note, flagged = own.usable("m", with_qc=False), str(own.name), [height, own]
    elif isinstance(mdt, xr.DataArray):
        mean, note = mdt.variable, "the given mean dynamic topography"
    else:
        mean, note = xr.Variable((), float(mdt)), f"{mdt:g} m"
    values = height.usable("m", with_qc=False)
    anomaly = elementwise(np.subtract, values, mean, dtype=values.dtype)
    return derived(anomaly, height, f"{height.name} less {note}", flagged)


def topography_of(source: Ingredients) -> xr.DataArray | None:
    """The mean dynamic topography that a file carries, or that lies between its two sea levels."""
    if (own := source.find("mean_dynamic_topography")) is not None:
        return derived(own.usable("m"), own, str(own.name))
    heights, anomalies = source.names_of("sea_surface_height"), source.names_of("sea_level_anomaly")
    # A track may hold both filtered and unfiltered values, and only like may be taken from like.
    alike = [(h, a) for h in heights for a in anomalies if str(h)[3:] == str(a)[3:]]
    if not alike and len(heights) * len(anomalies) != 1:
        return None
    height, anomaly = map(source.input, alike[0] if alike else (heights[0], anomalies[0]))
    mean = height.usable("m", with_qc=False) - anomaly.usable("m", with_qc=False)
    return derived(mean, height, f"{height.name} less {anomaly.name}")


def geostrophic_eastward_velocity(source: Ingredients, equator: float = EQUATOR) -> xr.DataArray:
    """-(g/f) ∂η/∂y, from the height of the sea; none within `equator` degrees of it."""
    return _geostrophic(source, equator, True)


def geostrophic_northward_velocity(source: Ingredients, equator: float = EQUATOR) -> xr.DataArray:
    """(g/f) ∂η/∂x, from the height of the sea; none within `equator` degrees of it."""
    return _geostrophic(source, equator, False)


def geostrophic_velocity(source: Ingredients, equator: float = EQUATOR) -> xr.DataArray:
    """Both geostrophic components, along `component`."""
    stored = (source.find(f"geostrophic_{way}_velocity") for way in ("eastward", "northward"))
    if len(both := [component for component in stored if component]) < 2:
        return as_vector(*(_geostrophic(source, equator, east) for east in (True, False)))
    note = f"from {both[0].name} and {both[1].name}"
    return as_vector(*(derived(c.usable("m s-1", with_qc=False), c, note, both) for c in both))


def _geostrophic(source: Ingredients, equator: float, is_eastward: bool) -> xr.DataArray:
    """Centred differences along the grid's own axes, solved for the slope to east or north."""
    height = source.need("the height of the sea above the geoid", *HEIGHTS)
    grid = StructuredGrid.of(height.description, "A geostrophic current")
    (x_east, x_north), (y_east, y_north) = grid.step(X), grid.step(Y)
    latitude = grid.latitude[:, :1] if grid.is_regular else grid.latitude
    is_balanced = (np.abs(latitude) > max(equator, 0)) & (np.abs(latitude) < 90)
    coriolis = np.where(is_balanced, 2 * EARTH_ROTATION * np.sin(np.deg2rad(latitude)), np.nan)
    area = x_east * y_north - x_north * y_east
    scale = GRAVITY / coriolis / np.where(area == 0, np.nan, area)
    steps = {X: y_east, Y: -x_east} if is_eastward else {X: y_north, Y: -x_north}
    # On a regular grid one axis adds nothing, and land along it must not cost a value.
    terms = [(a, grid.ends(a), scale * step) for a, step in steps.items() if np.nansum(abs(step))]
    values = height.usable("m")
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    current = apply_along(partial(_differences, terms), [values], grid.dims, sizes, values.dtype)
    note = f"from the slope of {height.name}, beyond {equator:g}° of the equator"
    return derived(current.transpose(*values.dims), height, note)


def _differences(terms: list[tuple[int, tuple[Array, Array], Array]], height: Array) -> Array:
    total = np.where(np.isnan(height) | (not terms), np.nan, 0).astype(height.dtype)
    for axis, (before, after), weight in terms:
        total += weight * (np.take(height, after, axis - 2) - np.take(height, before, axis - 2))
    return total


def sea_ice_concentration(source: Ingredients) -> xr.DataArray:
    """The concentration, with zero for open water that the product stores as missing."""
    ice = source.need("a concentration of sea ice", "ice_concentration")
    filled = with_open_water(source).input(ice.name)
    note = str(filled.variable.attrs.get("derivation", f"{ice.name} as stored"))
    return derived(filled.usable("1", with_qc=False), filled, note, [filled])


def with_open_water(source: Ingredients) -> Ingredients:
    """Zero ice where it is missing beside a temperature, as open water is in MUR.

    Left missing, open water would never be scored, and every false alarm would vanish.
    """
    ice = source.names_of("ice_concentration")
    filled = {name: found for name in ice if (found := _filled(source, name)) is not None}
    return replace(source, dataset=source.dataset.assign(filled)) if filled else source


def _filled(source: Ingredients, name: Hashable) -> xr.Variable | None:
    ice = source.input(name)
    for other, quantity in source.quantities.items():
        # Land has a `surface_temperature` too.
        standard_name = source.dataset.variables[other].attrs.get("standard_name")
        if quantity not in TEMPERATURES or standard_name == "surface_temperature":
            continue
        water = source.input(other)
        values, vertical = water.masked(with_qc=False), water.description.vertical
        if vertical is not None and vertical.dim in values.dims and vertical.kind != "layers":
            is_fixed = vertical.kind != "formula"
            levels = water.description.depths() if is_fixed else vertical.fractions
            values = values[{vertical.dim: int(np.argmin(np.asarray(levels)))}]
        if set(values.dims) == set(ice.variable.dims) and not ice.description.is_points:
            dtype = np.result_type(ice.variable.dtype, np.float32)
            filled = elementwise(_zero_beside, ice.variable, values, dtype=dtype)
            note = f"{name} taken as zero where it is missing and {other} is not"
            filled.attrs = ice.variable.attrs | {"derivation": note}
            return filled
    return None


def _zero_beside(ice: Array, temperature: Array) -> Array:
    return np.where(np.isnan(ice) & ~np.isnan(temperature), 0, ice)
