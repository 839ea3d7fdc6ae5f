"""Depths that are easy to overlook, without which deep values would be scored at the surface."""

import re
from collections.abc import Mapping

import numpy as np
import xarray as xr

from oceanverify.cf.quantity_table import identify
from oceanverify.cf.units import standard_spelling
from oceanverify.description import QUANTITIES, SURFACE_LAYER, axis_kind, is_pressure
from oceanverify.description.axes import claim_of
from oceanverify.io.point_axes import AXES, DOUBTFUL
from oceanverify.io.samples import Variables, is_empty, is_ragged, is_text
from oceanverify.io.station import Station
from oceanverify.io.tables.layout import plain
from oceanverify.qc import Ownership, is_flag

ABOVE_BED = r"(above|from|off)_(the_)?(sea_?)?(bed|floor|bottom)"
FROM_SENSOR = r"(above|below|from|to)_(the_)?(sensor|instrument|transducer|adcp)"
# `water_depth` is that of the bed, and `depth_water` is PANGAEA's name for that of the sample.
SENSOR_DEPTHS = (
    r"((sensor|instrument|sampl(e|ing)|measurement|obs(ervation)?|nominal|drogue|ctd)_?dep(th)?"
    r"|depth(_water|_below_\w*surface|_of_(the_)?(sensor|sample|measurement|observation))?)(_m)?"
)
WATER_PRESSURE = r"(?!.*(err|air|atm|baro)).*(pres|prs|prd)"
MAYBE_DEPTH = r"dep(?!lo|ar|os|en)|prs|prd"
OTHER_DEPTHS = r"bath|bot|bed|floor|water_?dep|total|topo|mix|layer|therm|secchi|max|min|err|std"
METRES_IN_NAME = r"(.+?)[_ @]+(?:at[_ ])?(\d+(?:\.\d+)?)[_ ]?m"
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
        if level.dtype.kind not in "fiu" or not _is_in_metres(level):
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


def with_unusual_verticals(variables: Variables) -> Variables:
    """Where no variable is plainly the depth, one that is named or measured like it."""
    if any(axis_kind(name, v) == "depth" and not is_empty(v) for name, v in variables.items()):
        return variables
    unnamed = {
        name: v
        for name, v in variables.items()
        if "standard_name" not in v.attrs and v.dtype.kind in "fiu" and not is_flag(name, v.attrs)
    }
    found = {
        name: xr.Variable(v.dims, v.values, known | v.attrs)
        for name, v in unnamed.items()
        if (known := _vertical_attrs(name, v))
    }
    return variables | (found or _unexplained_levels(variables) or _doubtful(unnamed, variables))


def _vertical_attrs(name: str, variable: xr.Variable) -> dict[str, str]:
    labels = (plain(name), plain(str(variable.attrs.get("long_name", ""))))
    if any(re.fullmatch(SENSOR_DEPTHS, label) for label in labels):
        return {"standard_name": "depth", "units": "m"}
    in_bars = standard_spelling(str(variable.attrs.get("units"))) in ("dbar", "bar")
    if in_bars and (variable.dims == (name,) or re.match(WATER_PRESSURE, "_".join(labels))):
        return {"standard_name": "sea_water_pressure"}
    return {}


def _unexplained_levels(variables: Variables) -> Variables:
    """A dimension of a quantity in the water that is neither its time nor its place."""
    explained = {"obs"} | {
        dim
        for name, v in variables.items()
        if claim_of(name, v) or (v.dims == (name,) and is_text(v.values))
        for dim in v.dims
    }
    if any(is_ragged(v.attrs) or "obs" in v.dims for v in variables.values()):
        return {}
    return {
        str(dim): _as_unknown_levels(
            variables.get(str(dim), xr.Variable(dim, np.arange(size))), "unknown units"
        )
        for name, variable in variables.items()
        for dim, size in variable.sizes.items()
        if size > 1 and variable.ndim > 1 and dim not in explained and _is_in_water(name, variable)
    }


def _is_in_water(name: str, variable: xr.Variable) -> bool:
    """Whether it is a known quantity that could be measured at any depth."""
    identity = identify(name, variable.attrs)
    return identity.quantity in QUANTITIES.values() and not identity.layer


def _doubtful(unnamed: Variables, variables: Variables) -> Variables:
    """A copy of a variable whose name only hints at a depth."""
    hinted = {
        name: v
        for name, v in unnamed.items()
        if re.search(MAYBE_DEPTH, name.lower()) and not re.search(OTHER_DEPTHS, _labels(name, v))
    }
    deep = [name for name, level in hinted.items() if (abs(level.values) > SURFACE_LAYER).any()]
    deep += [n for n, v in variables.items() if _is_in_metres(v) and _is_above_bed(n, v)]
    # Beside waves or SST, a depth is more likely that of the bed, or of a drifter's drogue.
    layers = (identify(name, variable.attrs).layer for name, variable in variables.items())
    if not (hinted or deep) or "surface" in layers:
        return {}
    if deep:
        units = f"unknown units, copied from {deep[0]}"
        return {DOUBTFUL: _as_unknown_levels(variables[deep[0]], units)}
    # Within the surface layer, a wrong choice costs no more than having no depth.
    level, *others = hinted.values()
    is_plain = not others and _is_in_metres(level) and (level.values >= 0).all()
    return {STATED: _as_depth(level, {})} if is_plain else {}


def _as_unknown_levels(level: xr.Variable, units: str) -> xr.Variable:
    """Levels in units that are no length. Pairing asks the user to declare those."""
    return xr.Variable(level.dims, level.values, {"units": units, "axis": "Z", "positive": "down"})


def _labels(name: str, variable: xr.Variable) -> str:
    attrs = variable.attrs
    return plain(f"{name} {attrs.get('standard_name', '')} {attrs.get('long_name', '')}")


def _is_above_bed(name: str, variable: xr.Variable) -> bool:
    return bool(re.search(ABOVE_BED, _labels(name, variable)))


def _is_in_metres(variable: xr.Variable) -> bool:
    return "units" in variable.attrs and standard_spelling(str(variable.attrs["units"])) == "m"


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
    verticals = [
        name
        for name, variable in variables.items()
        if axis_kind(name, variable) == "depth" and not is_pressure(name, variable.attrs)
    ]
    has_none = not any(axis_kind(name, v) == "depth" for name, v in variables.items())
    if len(verticals) < 2 and not has_none:
        return [variables]
    ownership = Ownership(variables)
    owned = {
        name: _stated_depth(name, v) if has_none else _own_vertical(v, verticals)
        for name, v in variables.items()
        if v.ndim and v.dtype.kind == "f" and name not in ownership.flags and not axis_kind(name, v)
    }
    depths = list(dict.fromkeys(depth for depth in owned.values() if depth is not None))
    if len(depths) < (1 if has_none or STATED in verticals else 2):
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
        if not part.keys().isdisjoint(verticals):
            return part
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
    attrs = {str(key): value for key, value in variable.attrs.items()}
    in_name = re.fullmatch(METRES_IN_NAME, name)
    stem = in_name[1] if in_name else name
    if identify(stem, variable.attrs).layer:
        return None
    height = str(attrs.get("installed_height", attrs.get("sensor_height")))
    if re.fullmatch(r"-\d+\.?\d*", height):
        return -float(height)
    is_in_water = _is_in_water(stem, variable)
    stated = Station(attrs).depth(may_be_water_depth=not is_in_water)
    return stated or (float(in_name[2]) if in_name and is_in_water else None)
