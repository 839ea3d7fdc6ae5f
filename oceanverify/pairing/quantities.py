"""The forecast as the quantity that was observed, in the observations' units."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf import depth_in_metres, units
from oceanverify.deferred import elementwise
from oceanverify.pairing.field import Field

Array = np.ndarray
# A variable on the observations' points, with the attributes that it had in the forecast.
Paired = tuple[xr.Variable, Mapping[Any, Any]]
_ASSUMED_SALINITY = 35.0
_KINDS = {
    "sea_water_temperature": "in-situ temperature",
    "sea_water_potential_temperature": "potential temperature",
    "sea_water_conservative_temperature": "conservative temperature",
    "sea_water_absolute_salinity": "absolute salinity",
    "sea_water_practical_salinity": "practical salinity",
    "sea_water_salinity": "practical salinity",
    "sea_surface_salinity": "practical salinity",
    **{
        f"sea_surface_{layer}temperature": "in-situ temperature"
        for layer in ("", "skin_", "subskin_", "foundation_")
    },
}


def is_direction(attrs: Mapping[Any, Any]) -> bool:
    return "direction" in str(attrs.get("standard_name", ""))


def refuse_unlike(source: Field, target: Field) -> None:
    """Quantities that look alike and differ by something that the files do not hold."""
    own, wanted = (str(side.attrs.get("standard_name", "")) for side in (source, target))
    above_mean = ("sea_surface_height_above_sea_level", "sea_surface_height_above_mean_sea_level")
    if own == "sea_surface_height_above_geoid" and wanted in above_mean:
        raise ValueError(
            "The forecast is height above the geoid and the observations are sea level anomalies."
            " Subtract the mean dynamic topography from the forecast, and give it the standard_name"
            f" {wanted!r}."
        )
    latitude = source.axis("latitude")
    along_grid = "_x_velocity" in own or "_y_velocity" in own
    if along_grid and "ward_" in wanted and latitude is not None and latitude.ndim > 1:
        raise ValueError(f"{own} follows the grid; rotate it to {wanted} before pairing.")


def as_observed(
    forecast: Paired, target: Field, salinity: Callable[[], Paired | None]
) -> tuple[xr.Variable, list[str]]:
    """The converted forecast, and notes on what was done."""
    values, attrs = forecast
    own, wanted = (_KINDS.get(str(a.get("standard_name"))) for a in (attrs, target.attrs))
    have, want = units.units_of(attrs), units.units_of(target.attrs)
    scale, offset = units.conversion_between(attrs, target.attrs)
    notes = []
    if (have is None) != (want is None):
        notes.append(
            f"{'observations' if have else 'forecast'} without units, taken as {have or want}"
        )
    elif (scale, offset) != (1, 0):
        notes.append(f"converted from {have} to {want}")
    names = [str(a.get("standard_name", "")) for a in (attrs, target.attrs)]
    if is_direction(attrs) and {"_to_" in n for n in names} == {"_from_" in n for n in names} == {
        True,
        False,
    }:
        offset += 180 * units.conversion("degree", want or have or "degree")[0]
        notes.append("turned half a circle, between `from` and `to`")
    same_at_surface = "depth" not in target.axes and "conservative" not in f"{own}{wanted}"
    if own and wanted and own != wanted and own.split()[1] == wanted.split()[1]:
        if "salinity" in own:
            values = elementwise(partial(_salinity, own), values, *_place(target, own), dtype=float)
            notes.append(f"{own} converted to {wanted}")
        elif not same_at_surface:
            values, note = _temperatures(
                values, own, wanted, have or want or "degC", target, salinity()
            )
            notes.append(note)
    if (scale, offset) != (1, 0):
        values = elementwise(
            partial(units.convert, scale=scale, offset=offset), values, dtype=float
        )
    return values, notes


def _place(target: Field, what: str) -> list[xr.Variable]:
    """The depth, longitude and latitude of the observations."""
    depth, longitude, latitude = (target.axis(kind) for kind in ("depth", "longitude", "latitude"))
    if longitude is None or latitude is None:
        raise ValueError(f"Converting {what} needs the observations' position, which they lack.")
    metres = xr.Variable((), 0.0)
    if depth is not None:
        north = latitude.values if latitude.dims == depth.dims else np.nanmean(latitude.values)
        metres = xr.Variable(depth.dims, depth_in_metres(depth, north, target.axes["depth"]))
    return [metres, longitude.to_base_variable(), latitude.to_base_variable()]


def _pressure(depth: Array, latitude: Array) -> Array:
    import gsw

    return np.asarray(gsw.p_from_z(-np.maximum(depth, 0), latitude))


def _measured(values: Array) -> Array:
    return np.where(units.is_present(values), values, np.nan).astype(np.float64)


def _salinity(own: str, values: Array, depth: Array, longitude: Array, latitude: Array) -> Array:
    import gsw

    convert = gsw.SP_from_SA if own == "absolute salinity" else gsw.SA_from_SP
    with np.errstate(invalid="ignore"):
        return np.asarray(
            convert(_measured(values), _pressure(depth, latitude), longitude, latitude)
        )


def _temperatures(
    values: xr.Variable, own: str, wanted: str, unit: str, target: Field, salinity: Paired | None
) -> tuple[xr.Variable, str]:
    note = f"{own} converted to {wanted}"
    if salinity is None:
        if (own, wanted) != ("potential temperature", "in-situ temperature"):
            raise ValueError(
                f"The forecast is {own} and the observations are {wanted}. Converting needs the"
                " forecast's salinity: pass the Dataset that holds both."
            )
        salinity = xr.Variable((), _ASSUMED_SALINITY), {}
        note += f" at salinity {_ASSUMED_SALINITY:g}"
    is_absolute = _KINDS.get(str(salinity[1].get("standard_name"))) == "absolute salinity"
    convert = partial(_temperature, own, wanted, unit, is_absolute)
    return elementwise(convert, values, salinity[0], *_place(target, own), dtype=float), note


def _temperature(
    own: str,
    wanted: str,
    unit: str,
    is_absolute: bool,
    values: Array,
    salinity: Array,
    *place: Array,
) -> Array:
    import gsw

    depth, _, latitude = place
    scale, offset = units.conversion(unit, "degC")
    celsius, pressure = _measured(values) * scale + offset, _pressure(depth, latitude)
    if (np.abs(celsius) > 150).sum() > 0.1 * np.isfinite(celsius).sum():
        raise ValueError(
            f"The forecast's values cannot be in {unit}; correct its 'units' attribute."
        )
    with np.errstate(invalid="ignore"):
        absolute = salinity if is_absolute else _salinity("practical salinity", salinity, *place)
        if own == "conservative temperature":
            celsius = gsw.pt_from_CT(absolute, celsius)
        elif own == "in-situ temperature":
            celsius = gsw.pt0_from_t(absolute, celsius, pressure)
        if wanted == "conservative temperature":
            celsius = gsw.CT_from_pt(absolute, celsius)
        elif wanted == "in-situ temperature":
            celsius = gsw.pt_from_t(absolute, celsius, 0, pressure)
    return np.asarray((celsius - offset) / scale)
