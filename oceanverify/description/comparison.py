"""Which variables can be scored, and against which."""

import re
from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

from oceanverify import qc
from oceanverify.cf.quantity_table import Quantity, are_comparable, depth_in_labels, quantity_of
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.cf.units import find_conversion, is_temperature
from oceanverify.description.attaching import is_static
from oceanverify.description.evidence import DescriptionError
from oceanverify.description.mesh import is_mesh_table
from oceanverify.description.resolved import Description
from oceanverify.description.vertical import SURFACE_LAYER

Conversion = Literal["temperature", "salinity", "half_turn", "density", "rotation", "mdt"]
PLACES = {"surface": " at the surface", "floor": " at the sea floor", "column": " over the column"}
# By custom, currents go to a direction, and waves and winds come from one.
_AGAINST_CUSTOM = ("from_direction", "wave_to_direction", "wind_to_direction")
_MEAN_SEA_LEVEL = r"l?msl|mean[ _]sea[ _]level"


def scorable(dataset: xr.Dataset) -> dict[Hashable, Quantity | None]:
    """The variables that could be scored, each with its quantity."""
    found = {}
    for name, variable in dataset.variables.items():
        attrs = variable.attrs
        if variable.dtype.kind not in "fiu" or not variable.ndim or "moved_from" in attrs:
            continue
        quantity = None if str(name).lower().endswith("error") else quantity_of(name, attrs)
        # The free surface is a coordinate where the depths of the levels depend on it.
        if name in dataset.coords and not (quantity and quantity.family == "sea_level"):
            continue
        is_grid = is_static(name, attrs) or is_mesh_table(name, attrs, variable.shape)
        if not is_grid and not qc.is_flag(name, attrs):
            found[name] = quantity
    return found


def conversion_needed(forecast: Description, observed: Description) -> Conversion | None:
    """What turns the forecast into the observed quantity, beside a change of units."""
    own, wanted = forecast.quantity, observed.quantity
    _refuse_doubtful_units(forecast, observed)
    _refuse_doubtful_units(observed, forecast)
    if own and wanted and not are_comparable(own, wanted):
        raise _unlike(forecast, observed)
    _refuse_other_layer(forecast, observed)
    _refuse_depth_in_labels(forecast, observed)
    _refuse_depth_in_labels(observed, forecast)
    if own is None or wanted is None:
        return None
    if own.family == "sea_level":
        return _between_heights(forecast, observed, own, wanted)
    if own.is_direction:
        return _between_directions(forecast, observed)
    if own.is_general or wanted.is_general:
        return None
    if own.name == wanted.name:
        return None
    if own.family == "temperature":
        return "temperature"
    if own.family == "salinity":
        return "salinity"
    if "_per_" in own.name:
        return "density"
    along_grid = forecast if re.search(r"(^|_)[xy]_", own.name) else observed
    return None if rows_run_east(along_grid) else "rotation"


def _refuse_other_layer(forecast: Description, observed: Description) -> None:
    """The bed, or the whole column, pairs only with its like.

    A variable that is not recognised may lie anywhere, unless its labels say where.
    """
    sides = (forecast, observed)
    if any(side.quantity.layer if side.quantity else not side.layer for side in sides):
        return
    if (forecast.layer or "surface") != (observed.layer or "surface"):
        raise _unlike(forecast, observed)


def _refuse_depth_in_labels(side: Description, other: Description) -> None:
    """Without a depth coordinate, `temp_100m` would count as the surface."""
    depth = depth_in_labels(side.name, side.attrs)
    if not depth or depth <= SURFACE_LAYER or depth == depth_in_labels(other.name, other.attrs):
        return
    quantity = side.quantity or other.quantity
    if side.layer or side.vertical or "declared" in side.attrs:
        return
    if quantity is None or not quantity.is_at_any_depth:
        return
    has_depths = other.vertical is not None and (other.dims_of("depth") or other.vertical.dim)
    if has_depths or other.layer == "surface" or depth_in_labels(other.name, other.attrs):
        raise DescriptionError(
            f"The labels of {side.whose} put it at {depth:g} m, but it has no depth coordinate."
            f" Give it one, with .assign_coords(depth={depth:g}); or, if it is at the surface, say"
            f" what it is with {side.whose.declare(quantity={side.name: quantity.name})}."
        )


def _between_directions(forecast: Description, observed: Description) -> Conversion | None:
    ways = [_way(forecast), _way(observed)]
    for side, other in ((forecast, observed), (observed, forecast)):
        if _way(side) is None and other.quantity and other.quantity.name in _AGAINST_CUSTOM:
            raise DescriptionError(
                f"Nothing says whether {side.whose} is a direction to or from. Say which, as in"
                f" {side.whose.declare(quantity={side.name: other.quantity.name})}."
            )
    return "half_turn" if set(ways) == {"to", "from"} else None


def _way(side: Description) -> str | None:
    """Whether a direction is the one that something goes "to" or comes "from", if that is said."""
    if side.quantity and side.quantity.name != "any_direction":
        return "from" if "from_direction" in side.quantity.name else "to"
    labels = f"{side.name} {side.attrs.get('long_name', '')}".lower().replace("_", " ")
    if re.search(r"\b(coming from|from which|from direction)\b|\(from\)", labels):
        return "from"
    return (
        "to" if re.search(r"\b(towards?|going to|to which|to direction)\b|\(to\)", labels) else None
    )


def _refuse_doubtful_units(side: Description, other: Description) -> None:
    """Absent units are taken as the other side's, unless the quantity usually has others."""
    quantity = side.quantity
    if side.units or not other.units or quantity is None or quantity.units is None:
        return
    if is_temperature(quantity.units) or quantity.name == "air_pressure":
        return  # the wrong reading would be impossible, and is caught as that
    if (find_conversion(quantity.units, other.units) or (1,))[0] != 1:
        raise DescriptionError(
            f"There are no units on {side.whose}, which may be in {quantity.units} or, as the other"
            f" side is, in {other.units}. Say which, as in"
            f" {side.whose.declare(units={side.name: quantity.units})}."
        )


def _between_heights(
    forecast: Description, observed: Description, own: Quantity, wanted: Quantity
) -> Conversion | None:
    if own.is_general or wanted.is_general:
        if all("declared" not in s.attrs for s in (forecast, observed)):
            _refuse_other_datum(forecast, observed)
        return None
    _refuse_other_datum(forecast, observed)
    names = [
        "sea_level_anomaly"
        if quantity.name == "height_above_datum"
        and re.fullmatch(_MEAN_SEA_LEVEL, (side.datum or "").lower())
        else quantity.name
        for side, quantity in ((forecast, own), (observed, wanted))
    ]
    if names[0] == names[1]:
        return None
    if set(names) == {"sea_surface_height", "sea_level_anomaly"}:
        return "mdt"
    raise _other_datum(forecast, observed)


def _refuse_other_datum(forecast: Description, observed: Description) -> None:
    datums = [re.sub(_MEAN_SEA_LEVEL, "msl", (s.datum or "").lower()) for s in (forecast, observed)]
    if all(datums) and datums[0] != datums[1]:
        raise _other_datum(forecast, observed)


def _other_datum(forecast: Description, observed: Description) -> DescriptionError:
    own, wanted = (
        f"{side.quantity and side.quantity.name}{f' ({side.datum})' if side.datum else ''}"
        for side in (forecast, observed)
    )
    return DescriptionError(
        f"The heights are measured from different datums: {forecast.whose} is {own}, and"
        f" {observed.whose} is {wanted}. Bring one to the other's datum; or pair them as they are"
        f" with {observed.whose.declare(quantity={observed.name: 'sea_level'})} and then"
        " take the offset out with pairs.verify.remove_offset()."
    )


def _unlike(forecast: Description, observed: Description) -> DescriptionError:
    own, wanted = (
        f"{side.quantity.name if side.quantity else 'something'}{PLACES.get(str(side.layer), '')}"
        f" ({side.identity.evidence})"
        for side in (forecast, observed)
    )
    quantity = observed.quantity
    label = quantity and (observed.attrs.get("standard_name") or quantity.name)
    return DescriptionError(
        f"These are different quantities: {forecast.whose} is {own}, and {observed.whose} is"
        f" {wanted}. Choose others with variable=, or, if they are the same after all, say so with"
        f" {forecast.whose.declare(quantity={forecast.name: label or ...})}."
    )


def rows_run_east(described: Description) -> bool:
    """Whether components along a variable's grid are eastward and northward."""
    position = described.position
    if position is None:
        return True
    if position.layout != "curvilinear":
        is_stated = "standard_name" in described.attrs  # a bare `u` at a point is eastward
        is_geographic = position.layout == "regular" and position.is_on_earth
        return position.x is None or is_geographic or not is_stated
    latitude, longitude = described.axis("latitude"), described.axis("longitude")
    if latitude is None or longitude is None:
        return False
    north, east = (axis.set_dims(latitude.sizes).values for axis in (latitude, longitude))
    along = wrap_longitude(np.diff(east, axis=-1)) * np.cos(np.deg2rad(north[..., 1:]))
    turned = np.abs(np.diff(north, axis=-1)) > 0.01 * along  # by over half a degree
    return not turned.any() and not (np.diff(north, axis=-2) < 0).any()
