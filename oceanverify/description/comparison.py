"""Which variables can be scored, and against which."""

import re
from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

from oceanverify import qc
from oceanverify.cf.cell_methods import extremes_and_spreads
from oceanverify.cf.quantity_table import Quantity, are_comparable, depth_in_labels, quantity_of
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.cf.units import find_conversion, is_temperature
from oceanverify.description.attaching import is_static
from oceanverify.description.axes import BOUNDS_NAMES
from oceanverify.description.evidence import DescriptionError
from oceanverify.description.mesh import is_mesh_table
from oceanverify.description.resolved import Description
from oceanverify.description.vertical import SURFACE_LAYER

Conversion = Literal["temperature", "salinity", "half_turn", "density", "rotation", "mdt"]
PLACES = {"surface": " at the surface", "floor": " at the sea floor", "column": " over the column"}
# By custom, currents go to a direction, and waves and winds come from one.
_AGAINST_CUSTOM = ("from_direction", "wave_to_direction", "wind_to_direction")
_WAYS = {
    "from": r"\b(coming from|from which|from direction)\b|\(from\)",
    "to": r"\b(towards?|going to|to which|to direction)\b|\(to\)",
}
_ALONG_GRID = r"(^|_)[xy]_(velocity|wind)$"
_CONVERSIONS: dict[str, Conversion] = {"temperature": "temperature", "salinity": "salinity"}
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
        is_bounds = re.fullmatch(BOUNDS_NAMES, str(name).lower())
        if not (is_grid or is_bounds or qc.is_flag(name, attrs)):
            found[name] = quantity
    return found


def conversion_needed(forecast: Description, observed: Description) -> Conversion | None:
    """What turns the forecast into the observed quantity, beside a change of units."""
    own, wanted = forecast.quantity, observed.quantity
    if (own and wanted and not are_comparable(own, wanted)) or _lie_apart(forecast, observed):
        raise _unlike(forecast, observed)
    for side, other in ((forecast, observed), (observed, forecast)):
        _refuse_doubtful_units(side, other)
        _refuse_depth_in_labels(side, other)
        _refuse_doubtful_bearing(side, other)
        _refuse_other_statistic(side, other)
        if _needs_turning(side, other):
            return "rotation"
    if own is None or wanted is None:
        return None
    if own.family == "sea_level":
        return _between_heights(forecast, observed, own, wanted)
    if own.is_direction:
        return "half_turn" if {_way(forecast), _way(observed)} == {"to", "from"} else None
    if own.is_general or wanted.is_general or own.name == wanted.name:
        return None
    return "density" if "_per_" in own.name else _CONVERSIONS.get(own.family)


def _lie_apart(forecast: Description, observed: Description) -> bool:
    """Whether only one side is at the bed, or over the column. An unknown one may lie anywhere."""
    if any(s.quantity.layer if s.quantity else not s.layer for s in (forecast, observed)):
        return False
    return (forecast.layer or "surface") != (observed.layer or "surface")


def _refuse_depth_in_labels(side: Description, other: Description) -> None:
    """Without a depth coordinate, `temp_100m` would count as the surface."""
    depth, other_depth = (depth_in_labels(each.name, each.attrs) for each in (side, other))
    if depth <= SURFACE_LAYER or depth == other_depth or "declared" in side.attrs:
        return
    quantity = side.quantity or other.quantity
    if side.layer or side.vertical or not (quantity and quantity.is_at_any_depth):
        return
    if other_depth or other.layer == "surface" or other.dims_of("depth"):
        raise DescriptionError(
            f"The labels of {side.whose} put it at {depth:g} m, but it has no depth coordinate."
            f" Give it one, with .assign_coords(depth={depth:g}); or, if it is at the surface, say"
            f" what it is with {side.whose.declare(quantity={side.name: quantity.name})}."
        )


def _refuse_other_statistic(side: Description, other: Description) -> None:
    """A day's maximum, or its standard deviation, keeps the standard name of what it is of."""
    own, theirs = extremes_and_spreads(side.attrs), extremes_and_spreads(other.attrs)
    is_declared = any("declared" in each.attrs for each in (side, other))
    if is_declared or side.quantity is None or other.quantity is None:
        return
    if own and own != theirs and own[0] not in side.quantity.name:
        raise DescriptionError(
            f"By its cell_methods, {side.whose} is a {own[0].replace('_', ' ')}, and {other.whose}"
            " is not. Choose another with variable=, or, if they are alike after all, say so with"
            f" {side.whose.declare(quantity={side.name: side.quantity.name})}."
        )


def _refuse_doubtful_bearing(side: Description, other: Description) -> None:
    """A direction that may be to or from, or a component that may follow a turned grid."""
    if other.quantity is None:
        return
    name = other.quantity.name
    if name in _AGAINST_CUSTOM and side.quantity and _way(side) is None:
        doubt = "is a direction to or from"
    elif side.quantity is None and re.search("(east|north)ward", name) and not rows_run_east(side):
        doubt = "follows the compass or its grid"
    else:
        return
    raise DescriptionError(
        f"Nothing says whether {side.whose} {doubt}. If it is as the other side is, say so with"
        f" {side.whose.declare(quantity={side.name: name})}."
    )


def _way(side: Description) -> str | None:
    """Whether a direction is the one that something goes "to" or comes "from", if that is said."""
    if side.quantity and side.quantity.name != "any_direction":
        return "from" if "from_direction" in side.quantity.name else "to"
    labels = f"{side.name} {side.attrs.get('long_name', '')}".lower().replace("_", " ")
    return next((way for way, words in _WAYS.items() if re.search(words, labels)), None)


def _needs_turning(side: Description, other: Description) -> bool:
    """Whether one side is a component along a turned grid, and the other is not along that."""
    if not (side.quantity and re.search(_ALONG_GRID, side.quantity.name)) or rows_run_east(side):
        return False
    if other.quantity is None:  # it is taken for the same quantity, unless its labels object
        return bool(re.search("east|north", f"{other.name} {other.attrs.get('long_name')}".lower()))
    if not re.search(_ALONG_GRID, other.quantity.name):
        return True
    own, theirs = side.position, other.position
    if own is None or theirs is None or (own.crs and own.crs == theirs.crs):
        return False
    if not theirs.is_grid:  # a bare `u` at a point is eastward
        return "standard_name" not in other.attrs
    shapes = [side.sizes[dim] for dim in own.dims], [other.sizes[dim] for dim in theirs.dims]
    return rows_run_east(other) or sorted(shapes[0]) != sorted(shapes[1])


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
    sides, is_general = (forecast, observed), own.is_general or wanted.is_general
    if is_general and any("declared" in side.attrs for side in sides):
        return None
    datums = [re.sub(_MEAN_SEA_LEVEL, "msl", (side.datum or "").lower()) for side in sides]
    names = {
        "sea_level_anomaly" if (row.name, datum) == ("height_above_datum", "msl") else row.name
        for row, datum in zip((own, wanted), datums, strict=True)
    }
    if not all(datums) or datums[0] == datums[1]:
        if is_general or len(names) == 1:
            return None
        if names == {"sea_surface_height", "sea_level_anomaly"}:
            return "mdt"
    first, second = (f" ({side.datum})" if side.datum else "" for side in sides)
    raise DescriptionError(
        f"The heights are measured from different datums: {forecast.whose} is {own.name}{first},"
        f" and {observed.whose} is {wanted.name}{second}. Bring one to the other's datum; or pair"
        f" them as they are with {observed.whose.declare(quantity={observed.name: 'sea_level'})}"
        " and then take the offset out with pairs.verify.remove_offset()."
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
