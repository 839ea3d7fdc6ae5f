"""Which coordinate is time, latitude, longitude, depth, initial time or lead."""

import functools
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.units import conversion

_STANDARD_NAMES = {
    "time": "time",
    "latitude": "latitude",
    "longitude": "longitude",
    "depth": "depth",
    "forecast_reference_time": "init",
    "forecast_period": "lead",
}
_NAMES = {
    "time": r"(valid_|ocean_)?time(_centered|_instant|_counter)?|juld|date(time)?",
    "latitude": r"(nav_|geo|t|u)?lat(itude)?(_rho|_u|_v|_psi|c)?|gphi[tuv]",
    "longitude": r"(nav_|geo|t|u)?lon(g|gitude)?(_rho|_u|_v|_psi|c)?|glam[tuv]",
    "depth": r"depth[tuvw]?|deph|zlev|s_rho|s_w|siglay|siglev|st_ocean|nav_lev|depth_m",
    "init": r"init(_time|ial_time|ialization_time)?|(forecast_)?reference_time|reftime",
    "lead": r"lead(_?time)?|forecast_period|prediction_timedelta",
}
# Names that may hold metres, fractions or only the numbers of levels.
LEVEL_NAMES = r"z|z[lit]|z_[tw]|lev|levels?|layers?|depth[tuvw]?|nav_lev"
_UNITS = {"latitude": r"degrees?_?(north|n)", "longitude": r"degrees?_?(east|e)"}
_SWELL = 2.5  # metres; a sensor at the surface can read this far above it


def is_datetime(variable: xr.Variable | xr.DataArray) -> bool:
    """Whether the values are dates, in NumPy's calendar or in one of cftime's."""
    if variable.dtype.kind == "O" and variable.size:
        if variable.chunks is not None:
            return "calendar" in variable.encoding
        return hasattr(variable.values.flat[0], "calendar")
    return isinstance(variable.dtype, np.dtype) and variable.dtype.kind == "M"


def is_pressure(name: str, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable is the pressure of the water."""
    if standard_name := attrs.get("standard_name"):
        return standard_name in ("sea_water_pressure", "sea_water_pressure_due_to_sea_water")
    in_decibars = str(attrs.get("units") or "dbar").lower().startswith(("db", "decibar"))
    return in_decibars and name.upper() in ("PRES", "PRES_ADJUSTED", "PRESSURE")


def is_named_time(name: Hashable) -> bool:
    return bool(re.fullmatch(_NAMES["time"], str(name).lower()))


def axis_kind(name: Hashable, variable: xr.Variable) -> tuple[str | None, int]:
    """The kind of axis that a variable is, and how strong the evidence is."""
    attrs = variable.attrs
    if "bounds_of" in attrs or name == "pixel_time":
        return None, 0
    is_level = variable.dims == (name,) or bool(re.fullmatch(LEVEL_NAMES, str(name).lower()))
    vertical = attrs.get("axis") == "Z" or ("positive" in attrs and is_level)
    return _kind(
        str(name).lower(),
        str(attrs.get("standard_name", "")),
        str(attrs.get("units", "")).lower(),
        "M" if is_datetime(variable) else variable.dtype.kind,
        bool(vertical),
    )


@functools.lru_cache(maxsize=1024)
def _kind(
    name: str, standard_name: str, units: str, dtype: str, vertical: bool
) -> tuple[str | None, int]:
    if standard_name.startswith(("grid_l", "sea_floor")) or dtype in "SUOb":
        return None, 0
    by_name = next((kind for kind, known in _NAMES.items() if re.fullmatch(known, name)), None)
    by_units = next((kind for kind, known in _UNITS.items() if re.fullmatch(known, units)), None)
    by_type = {"M": "time", "m": "lead" if name == "step" else None}.get(dtype)
    has_length = re.fullmatch(r"c?m|(centi)?met(er|re)s?", units) and re.fullmatch(
        LEVEL_NAMES, name
    )
    by_direction = "depth" if vertical or has_length else None
    evidence = [_STANDARD_NAMES.get(standard_name), by_name, by_units, by_type, by_direction]
    if not any(evidence) and is_pressure(name, {"standard_name": standard_name, "units": units}):
        return "depth", 0  # any real depth is preferred
    kind = "init" if by_name == "init" else next(filter(None, evidence), None)
    # Real dates beat a bare counter, and a valid time beats whatever else is called time.
    bonus = 4 * (dtype == "M") + 2 * (name == "valid_time")
    return kind, evidence.count(kind) + bonus


def find_axes(coords: Mapping[Any, xr.Variable]) -> dict[str, str]:
    """The name of the best coordinate of each kind that is present."""
    best: dict[str, tuple[tuple[int, ...], str]] = {}
    for name, variable in coords.items():
        kind, strength = axis_kind(name, variable)
        rank = (strength, variable.dims == (name,), variable.ndim > 0)
        if kind and (kind not in best or rank > best[kind][0]):
            best[kind] = rank, name
    return {kind: name for kind, (_, name) in best.items()}


def find_axis(data: xr.Dataset | xr.DataArray, kind: str) -> str | None:
    """The name of the time, latitude, longitude, depth, init or lead coordinate."""
    return find_axes(data.coords.variables).get(kind)


def depth_in_metres(
    depth: xr.Variable, latitude: Any = None, name: Hashable = "depth"
) -> np.ndarray:
    """Depth below the surface, from a coordinate of depth, height or pressure."""
    values = np.asarray(depth.values, dtype=np.float64)
    units = str(
        depth.attrs.get("units") or ("dbar" if is_pressure(str(name), depth.attrs) else "m")
    )
    try:
        decibars = values * conversion(units, "dbar")[0]
    except ValueError:
        upward = str(depth.attrs.get("positive", "")).lower() == "up"
        metres = values * conversion(units, "m")[0]
        # Depths that are all negative are heights, whatever their attributes leave out.
        is_height = np.fmax.reduce(metres, None, initial=-1) <= 0 and (metres < -_SWELL).any()
        return -metres if upward or is_height else metres
    if latitude is None:
        raise ValueError("Pressure cannot be turned into depth without a latitude; add one.")
    import gsw

    return np.asarray(-gsw.z_from_p(decibars, latitude))
