"""Depths that are easy to overlook, without which deep values would be scored at the surface."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.quantity_table import identify
from oceanverify.cf.units import (
    conversion,
    find_conversion,
    is_temperature,
    standard_spelling,
    units_of,
)
from oceanverify.description import QUANTITIES, SURFACE_LAYER, axis_kind, is_pressure
from oceanverify.description.axes import claim_of
from oceanverify.io.point_axes import AXES, DOUBTFUL
from oceanverify.io.samples import Variables, is_empty, is_ragged, is_text
from oceanverify.io.station import SENSOR_DEPTH, Station
from oceanverify.io.tables.layout import plain
from oceanverify.qc import Ownership, is_flag

ABOVE_BED = r"(above|from|off)_(the_)?(sea_?)?(bed|floor|bottom)"
FROM_SENSOR = r"(above|below|from|to)_(the_)?(sensor|instrument|transducer|adcp)"
WATER_PRESSURE = r"(?!.*(err|air|atm|baro)).*(pres|prs|prd)"
OTHER_DEPTHS = (
    r"bath|bot(?!tle)|bed|floor|water_?dep|total|topo|site|station"  # those of the bed
    r"|mix|layer|thermoc|isotherm|secchi|(^|_)err|std"
)
MAYBE_DEPTH = rf"(?!.*({OTHER_DEPTHS})).*(dep(?!lo|ar|os|en)|prs|prd|vertical_pos)"
MAYBE_HEIGHT = rf"(?!.*({OTHER_DEPTHS}))(.*(height|alt|elev)|z$)"
OTHER_LENGTHS = (
    r"dist|vis|accur|uncert|radius|length|range|north|east|wave|wind|max|min|(^|_)[xy](_|$)"
)
SENSORS = r"(?i)sensor|instrument|level|layer"
DEPTH_IN_NAME = r"(.+?)[_ @]+(?:at[_ ])?(\d+(?:\.\d+)?)[_ ]?(m|ft)"
LOWEST_AIR_PRESSURE, HIGHEST_AIR_PRESSURE = 850, 1100  # hPa
SAME_DEPTH = 2.0
"""Metres by which two statements of one sensor's depth may differ."""
STATED = "stated_depth"


def from_surface(variables: Variables) -> Variables:
    """Turn heights above the bed or a sensor into depths, or leave them for the user to declare."""
    variables = dict(variables)
    if {"HEIGHT_ABOVE_SENSOR", "DEPTH"} <= variables.keys():  # IMOS's current profilers
        sensor, bins = variables["DEPTH"], variables.pop("HEIGHT_ABOVE_SENSOR")
        for name, variable in variables.items():
            own = "DEPTH" if set(bins.dims) <= set(variable.dims) else STATED
            variables[name] = variable.copy(deep=False)
            variables[name].attrs["coordinates"] = own
        variables |= {"DEPTH": _as_depth(sensor - bins, sensor.attrs), STATED: sensor}
    for name, level in list(variables.items()):
        if _may_be_of_air(name, level):
            variables[name] = _as_unknown_levels(level, "dbar or hPa")
        if not _is_in_metres(level):
            continue
        is_dimension, kind = level.dims == (name,), axis_kind(name, level)
        is_above_bed = _is_above_bed(name, level)
        is_relative = is_above_bed or re.search(FROM_SENSOR, _labels(name, level))
        if is_above_bed and (is_dimension or kind) and (bed := _bed(variables)) is not None:
            del variables[name]
            variables[STATED] = _as_depth(bed - level, {})
        elif (is_relative and kind == "depth") or (is_dimension and not claim_of(name, level)):
            variables[name] = _as_unknown_levels(level, "m from an unknown level")
    return variables


def _may_be_of_air(name: str, level: xr.Variable) -> bool:
    """A buoy's `pressure` of 1013, with no units, would put it at 1000 m."""
    is_bare = level.dtype.kind in "fiu" and not level.attrs.keys() & {"units", "standard_name"}
    if not (is_bare and is_pressure(name, level.attrs)) or is_empty(level):
        return False
    return not _is_beyond_weather(level).any()


def _is_beyond_weather(pressure: xr.Variable) -> np.ndarray:
    return (pressure.values < LOWEST_AIR_PRESSURE) | (pressure.values > HIGHEST_AIR_PRESSURE)


def with_unusual_verticals(variables: Variables, station: Station) -> Variables:
    """Where no variable is plainly the depth, one that is named or measured like it."""
    if any(axis_kind(name, v) == "depth" and not is_empty(v) for name, v in variables.items()):
        return variables
    unnamed = {
        name: v
        for name, v in variables.items()
        if "standard_name" not in v.attrs and v.dtype.kind in "fiuUO" and not is_flag(name, v.attrs)
    }
    found = {
        name: xr.Variable(v.dims, v.values, known | v.attrs)
        for name, v in unnamed.items()
        if v.dtype.kind in "fiu" and (known := _vertical_attrs(name, v))
    }
    found = found or _unexplained_levels(variables) or _hinted_depth(unnamed, variables, station)
    return variables | found


def _vertical_attrs(name: str, variable: xr.Variable) -> dict[str, str]:
    labels = (plain(name), plain(str(variable.attrs.get("long_name", ""))))
    if any(re.fullmatch(f"{SENSOR_DEPTH}|depth(_m)?", label) for label in labels):
        return {"standard_name": "depth", "units": "m"}
    in_bars = standard_spelling(str(variable.attrs.get("units"))) in ("dbar", "bar")
    if in_bars and (variable.dims == (name,) or re.match(WATER_PRESSURE, "_".join(labels))):
        return {"standard_name": "sea_water_pressure"}
    return {}


def _unexplained_levels(variables: Variables) -> Variables:
    """A dimension of a quantity in the water that is neither its time nor its place."""
    if any(is_ragged(v.attrs) or "obs" in v.dims for v in variables.values()):
        return {}
    explained = {
        dim
        for name, v in variables.items()
        if claim_of(name, v)
        or (v.dims == (name,) and is_text(v.values) and not re.search(SENSORS, name))
        for dim in v.dims
    }
    unexplained = {
        str(dim): size
        for name, variable in variables.items()
        for dim, size in variable.sizes.items()
        if size > 1 and variable.ndim > 1 and dim not in explained and _is_in_water(name, variable)
    }
    numbered = {name: v for name, v in variables.items() if v.dtype.kind in "fiu"}
    return {
        dim: _as_unknown_levels(numbered.get(dim, xr.Variable(dim, range(size))), "unknown units")
        for dim, size in unexplained.items()
    }


def _is_in_water(name: str, variable: xr.Variable) -> bool:
    """Whether it is a known quantity that could be measured at any depth."""
    quantity, layer, _ = identify(re.sub(r"_\d+$", "", name), variable.attrs)
    return bool(quantity and quantity.is_at_any_depth and not layer)


def _hinted_depth(unnamed: Variables, variables: Variables, station: Station) -> Variables:
    """A copy of whatever hints that the values lie below the surface layer."""
    in_water = {name: v for name, v in variables.items() if _is_in_water(name, v)}
    at_surface = any(identify(name, v.attrs).layer == "surface" for name, v in variables.items())
    if at_surface and not in_water:
        return {}
    named = {n: v for n, v in unnamed.items() if re.match(MAYBE_DEPTH, _labels(n, v))}
    hints = [(name, _as_numbers(level)) for name, level in named.items()]
    has_temperature = any(is_temperature(units_of(v.attrs)) for v in unnamed.values())
    if (in_water or has_temperature) and station.depth(may_be_water_depth=at_surface) is None:
        hints += [*_unexplained_lengths(unnamed), *_numbers_in_labels(in_water, station)]
    deep = [(name, level) for name, level in hints if (abs(level.values) > SURFACE_LAYER).any()]
    deep += [(name, v) for name, v in variables.items() if _is_of_unknown_depth(name, v)]
    if deep:
        name, level = deep[0]
        return {DOUBTFUL: _as_unknown_levels(level, f"unknown units, copied from {name}")}
    # Within the surface layer, a wrong choice costs no more than having no depth.
    if len(named) == 1 and not at_surface:
        (level,) = named.values()
        if _is_in_metres(level) and (level.values >= 0).all():
            return {STATED: _as_depth(level, {})}
    return {}


def _is_of_unknown_depth(name: str, level: xr.Variable) -> bool:
    """A height above an unknown bed, or a vertical or a profiler's bin that is no dimension."""
    is_level = level.attrs.get("axis") == "Z" or re.fullmatch("bin(_no|_number)?", plain(name))
    is_vertical = bool(is_level) and level.dims != (name,) and not is_empty(level)
    return is_vertical or (_is_in_metres(level) and _is_above_bed(name, level))


def _unexplained_lengths(unnamed: Variables) -> Iterator[tuple[str, xr.Variable]]:
    """In metres: lengths of no known meaning, and pressures that the air could not exert."""
    for name, variable in unnamed.items():
        units, labels = units_of(variable.attrs), _labels(name, variable)
        is_known = identify(name, variable.attrs).quantity in QUANTITIES.values()
        if is_known or re.search(f"{OTHER_DEPTHS}|{OTHER_LENGTHS}", labels):
            continue
        if units and (to_metres := find_conversion(units, "m")):
            metres = _as_numbers(variable) * to_metres[0]
            yield name, -metres.clip(max=0) if re.match(MAYBE_HEIGHT, labels) else metres
        elif units and (to_decibars := find_conversion(units, "dbar")):
            decibars = _as_numbers(variable) * to_decibars[0]
            yield name, decibars.where(decibars > HIGHEST_AIR_PRESSURE / 100)
        elif re.match(f"lev(el)?$|{WATER_PRESSURE}", labels) and (not units or "bar" in units):
            numbers = _as_numbers(variable)
            yield name, numbers.where(_is_beyond_weather(numbers))


def _numbers_in_labels(in_water: Variables, station: Station) -> list[tuple[str, xr.Variable]]:
    """Attributes named like a depth, and chains of sensors such as `temp_5` and `temp_40`."""
    numbers = {"geospatial_vertical_min": station.vertical_extent()[0]}
    numbered = [found for name in in_water if (found := re.fullmatch(r"(.+)_(\d+)", name))]
    stems = [found[1] for found in numbered]
    numbers |= {found[0]: float(found[2]) for found in numbered if stems.count(found[1]) > 1}
    unplaced = (Station(v.attrs) for name, v in in_water.items() if _stated_depth(name, v) is None)
    for attrs in (station, *unplaced):
        numbers |= {key: -min(n, 0) for key, n in attrs.leading_numbers(MAYBE_HEIGHT).items()}
        numbers |= attrs.leading_numbers(MAYBE_DEPTH)
    return [(name, xr.Variable((), number)) for name, number in numbers.items()]


def _as_numbers(variable: xr.Variable) -> xr.Variable:
    numbers = pd.to_numeric(variable.values.ravel(), errors="coerce")
    return xr.Variable(variable.dims, numbers.reshape(variable.shape))


def _as_unknown_levels(level: xr.Variable, units: str) -> xr.Variable:
    """Levels in units that are no length. Pairing asks the user to declare those."""
    return xr.Variable(level.dims, level.values, {"units": units, "axis": "Z", "positive": "down"})


def _labels(name: str, variable: xr.Variable) -> str:
    attrs = variable.attrs
    return plain(f"{name} {attrs.get('standard_name', '')} {attrs.get('long_name', '')}")


def _is_above_bed(name: str, variable: xr.Variable) -> bool:
    return bool(re.search(ABOVE_BED, _labels(name, variable)))


def _is_in_metres(variable: xr.Variable) -> bool:
    units = variable.attrs.get("units")
    return variable.dtype.kind in "fiu" and bool(units) and standard_spelling(str(units)) == "m"


def _as_depth(metres: xr.Variable, attrs: Mapping) -> xr.Variable:
    return xr.Variable(metres.dims, metres.values, {**attrs, **AXES["depth"]})


def _bed(variables: Variables) -> xr.Variable | None:
    """The depth of the water, if exactly one variable gives it."""
    beds = [
        abs(variable.to_base_variable())
        for name, variable in variables.items()
        if (claim := claim_of(name, variable))
        and claim.kind == "bathymetry"
        and _is_in_metres(variable)
        and not _is_above_bed(name, variable)
    ]
    return beds[0] if len(beds) == 1 else None


def by_own_depth(variables: Variables, station: Station) -> list[Variables]:
    """The variables in sets that share their depths. In most files, they all do."""
    levels = {name: v for name, v in variables.items() if axis_kind(name, v) == "depth"}
    verticals = [name for name, level in levels.items() if not is_pressure(name, level.attrs)]
    has_several = len(verticals) > 1
    if not has_several and any(level.size != 1 for level in levels.values()):
        return [variables]

    def own_depth(name: str, variable: xr.Variable) -> str | float | None:
        if has_several:
            return _own_vertical(variable, verticals)
        stated = _stated_depth(name, variable)
        # A file's one depth may be that of the bed, or of just one of its sensors.
        is_same = (abs(abs(level) - (stated or 0)) <= SAME_DEPTH for level in levels.values())
        return None if any(is_same) else stated

    ownership = Ownership(variables)
    owned = {
        name: own_depth(name, v)
        for name, v in variables.items()
        if v.ndim and v.dtype.kind == "f" and name not in ownership.flags and not axis_kind(name, v)
    }
    depths = list(dict.fromkeys(depth for depth in owned.values() if depth is not None))
    if len(depths) < (2 if has_several and STATED not in verticals else 1):
        return [variables]

    def at(depth: str | float | None) -> Variables:
        others = {name for name, own in owned.items() if own != depth}
        lower = {name.lower() for name in others}
        others |= {flag for flag, owners in ownership.owners.items() if owners and owners <= lower}
        axes = {other for other in depths if isinstance(other, str) and other != depth}
        foreign = {dim for axis in axes for dim in variables[axis].dims}
        foreign -= {dim for name in owned.keys() - others for dim in variables[name].dims}
        part = {
            name: variable
            for name, variable in variables.items()
            if name not in others | axes and foreign.isdisjoint(variable.dims)
        }
        if isinstance(depth, str):
            return {n: v for n, v in part.items() if n == depth or n not in verticals}
        if depth is None and not part.keys().isdisjoint(levels):
            return part
        part = {name: variable for name, variable in part.items() if name not in levels}
        metres = depth or station.depth(may_be_water_depth=True) or 0
        return part | {STATED: xr.Variable((), np.float64(metres), AXES["depth"])}

    return [at(depth) for depth in dict.fromkeys(owned.values())]


def _own_vertical(variable: xr.Variable, verticals: list[str]) -> str | None:
    """The vertical coordinate that a variable lists, or else lies along."""
    listed = str(variable.attrs.get("coordinates", "")).split()
    along = [name for name in verticals if name in variable.dims]
    own = [name for name in verticals if name in listed] or along
    return own[0] if len(own) == 1 else None


def _stated_depth(name: str, variable: xr.Variable) -> float | None:
    """The depth in a variable's own attributes, or at the end of a name such as `temp_40m`."""
    attrs = variable.attrs
    in_name = re.fullmatch(DEPTH_IN_NAME, name)
    stem = in_name[1] if in_name else name
    if identify(stem, variable.attrs).layer:
        return None
    height = str(attrs.get("installed_height", attrs.get("sensor_height")))
    if re.fullmatch(r"-\d+\.?\d*", height):
        return -float(height)
    is_in_water = _is_in_water(stem, variable)
    stated = Station(attrs).depth(may_be_water_depth=not is_in_water)
    if stated or not (in_name and is_in_water):
        return stated
    return float(in_name[2]) * conversion(in_name[3], "m")[0]
