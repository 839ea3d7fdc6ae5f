"""Terrain-following levels: ROMS s-coordinates and sigma layers."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

_USUAL_TERMS = {
    "s_rho": "s: s_rho C: Cs_r eta: zeta depth: h depth_c: hc",
    "s_w": "s: s_w C: Cs_w eta: zeta depth: h depth_c: hc",
    "siglay": "sigma: siglay eta: zeta depth: h",
    "siglev": "sigma: siglev eta: zeta depth: h",
}
_NEEDS = {
    "sigma": ("sigma", "eta", "depth"),
    "g1": ("s", "C", "eta", "depth", "depth_c"),
    "g2": ("s", "C", "eta", "depth", "depth_c"),
}


def term_names(name: Hashable, level: xr.Variable, known: Mapping[Any, Any]) -> dict[str, str]:
    """The variables that give a level's depth, by role; empty for fixed levels."""
    terms = level.attrs.get("formula_terms", level.encoding.get("formula_terms"))
    names = dict(re.findall(r"(\w+)\s*:\s*(\S+)", terms or _USUAL_TERMS.get(str(name), "")))
    if "C" in names and "Vtransform" in known:
        names["transform"] = "Vtransform"
    return names


def level_formula(name: Hashable, coords: Mapping[Any, xr.Variable]) -> tuple[str, dict[str, Any]]:
    """The kind of a terrain-following coordinate, and its terms by role."""
    names = term_names(name, coords[name], coords)
    standard_name = str(coords[name].attrs.get("standard_name", ""))
    if "sigma" in names:
        kind = "sigma"
    elif standard_name.startswith("ocean_s_coordinate_"):
        kind = standard_name.rpartition("_")[2]
    else:
        kind = f"g{int(coords['Vtransform'].values)}" if "transform" in names else ""
    if kind not in _NEEDS or not set(_NEEDS[kind]) <= set(names):
        raise ValueError(
            f"The depths of the levels {name!r} are unknown. Give them the standard name"
            " ocean_s_coordinate_g1, ocean_s_coordinate_g2 or ocean_sigma_coordinate, with"
            " formula_terms, or add Vtransform."
        )
    if absent := [names[role] for role in _NEEDS[kind] if names[role] not in coords]:
        raise ValueError(
            f"The depths of the levels {name!r} need {', '.join(absent)}, which the forecast does"
            " not have on its own points. Add them as coordinates."
        )
    return kind, {role: coords[names[role]] for role in _NEEDS[kind]}


def level_depths(kind: str, terms: Mapping[str, Any]) -> Any:
    """Depth below the moving surface."""
    bed, surface = terms["depth"], terms["eta"]
    if kind == "sigma":
        return -terms["sigma"] * (bed + surface)
    level, stretch, critical = terms["s"], terms["C"], terms["depth_c"]
    if kind == "g1":
        return -(critical * level + (bed - critical) * stretch) * (1 + surface / bed)
    return -(surface + bed) * (critical * level + bed * stretch) / (critical + bed)
