"""What each ocean model leaves unsaid in its files: one row for each producer.

Their land masks are listed in `cf.masks`, and their names for quantities in `cf.quantity_table`.
"""

import functools
import re
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, Never

from oceanverify.cf.masks import is_land_mask
from oceanverify.cf.quantity_table import quantity_of
from oceanverify.cf.units import Attributes

Conventions = Mapping[str, Mapping[str, str]]  # a pattern of names, and attributes for them
_NONE: Mapping[str, Never] = {}


class Producer(NamedTuple):
    """A model, known by a word in the global attributes or by a name that only it uses."""

    name: str
    signature: str  # a pattern for the global attributes in `_SIGNED`
    own_names: str  # a pattern for the names of variables and dimensions
    implies: Conventions = _NONE  # where the file says nothing usable
    overrules: Conventions = _NONE  # whatever the file says
    # Terms of the levels that may stand in global attributes, and the dimension of each.
    global_terms: Mapping[str, str | None] = _NONE

    def conventions_for(self, name: str, attrs: Attributes) -> dict[str, str]:
        """The attributes to write on a variable, given those that it has."""
        implied, stated = _attrs_for(name, self.implies), attrs.keys() - {"standard_name"}
        if "standard_name" in implied:
            # Some producers repeat a variable's name as its standard name, which says nothing.
            quantity = quantity_of(name, attrs)
            is_known = (quantity and not quantity.is_general) or is_land_mask(name, attrs)
            if is_known or "_" in str(attrs.get("standard_name")):
                del implied["standard_name"]
        absent = {key: value for key, value in implied.items() if key not in stated}
        return absent | _attrs_for(name, self.overrules)


def _attrs_for(name: str, conventions: Conventions) -> dict[str, str]:
    matching = (attrs for names, attrs in conventions.items() if re.fullmatch(names, name))
    return {key: value for attrs in matching for key, value in attrs.items()}


def _named(standard_name: str, **others: str) -> dict[str, str]:
    return {"standard_name": standard_name, **others}


_BED = _named("sea_floor_depth_below_geoid")
_POTENTIAL = _named("sea_water_potential_temperature")
_HEIGHT = _named("sea_surface_height_above_geoid", units="m")
_AREA = _named("cell_area")
_UP = {"units": "m", "positive": "up"}
_GRID = {"part_of_grid": "true"}
_SIGNED = ("type", "source", "title", "model", "model_name", "Conventions")

# fmt: off
PRODUCERS = (
    Producer("ROMS or CROCO", r"\b(ROMS|CROCO)\b", r"(xi|eta|s)_rho",
             implies={"h": _BED, "aice": {"units": "1"}, "angle|f|p[mn]|time_step": _GRID,
                      "z_(rho|w|slice)": _UP},
             overrules={"zeta": _named("sea_surface_height_above_geoid")},
             global_terms={"hc": None, "Vtransform": None, "sc_r": "s_rho", "Cs_r": "s_rho",
                           "Cs_rho": "s_rho", "sc_w": "s_w", "Cs_w": "s_w"}),
    Producer("NEMO", r"\bNEMO\b|ocean [TUVW] grid", r"nav_lat(_grid_\w+)?|gphit|time_counter",
             implies={r"u(o|os|oce)|ssu|tauuo|utau|(vo|so)zo\w+": {"grid_point": "U"},
                      r"v(o|os|oce)|ssv|tauvo|vtau|(vo|so)me\w+": {"grid_point": "V"},
                      r"gdep[tw](_0|_1d)?": {"units": "m", "positive": "down"},
                      r"e[123][tuvfw]+(_0|_1d)?|ff(_[tf])?|misf|top_level|gdep\w+|isfdraft|nav_lev":
                          _GRID,
                      r"bathy_met(er|ry)|Bathymetry|hdept": _BED}),
    Producer("MOM", r"\bMOM\d?\b", r"[xy][tu]_ocean|[xy][hq]",
             implies={"ht|hu|deptho|depth_ocean|D": _BED, r"area_[tu]|Ah": _AREA},
             overrules={r"geolat(_[tcuv])?": _named("latitude"),
                        r"geolon(_[tcuv])?": _named("longitude")}),
    Producer("POP", r"\bPOP2?\b", r"TLONG|KMT",
             implies={"TEMP": _POTENTIAL, "[UV]VEL|S[UV]|TAU[XY]": {"grid_point": "U"},
                      "H[TU]": _BED, "ANGLET?|D[XY][TU]|H[TU][NESW]|REGION_MASK": _GRID}),
    Producer("MITgcm", r"MITgcm", r"[hH]FacC|drF|Zl|[XY]p1|diag_levels",
             implies={"THETA|Temp": _POTENTIAL, "S": _named("sea_water_salinity"),
                      "Eta|ETAN": _HEIGHT, "T": {"axis": "T"}, "Z|RC": _UP,
                      "Depth": _BED, "rA[ws]?": _AREA, "diag_levels|iter": _GRID},
             overrules={"drF": _named("cell_thickness")}),
    Producer("HYCOM", r"HYCOM", r"MT",
             implies={"bathymetry": _BED, "thknss|layer_thickness": _named("cell_thickness")}),
    Producer("FVCOM", r"FVCOM", r"siglay",
             implies={"h(_center)?": _BED, "art1": _AREA, "n(be|bsn|bve|tsn|tve)": _GRID}),
    Producer("SCHISM", r"SCHISM", r"n?SCHISM_hgrid\w*",
             implies={"elev(ation)?": _HEIGHT, "temp(erature)?": {"units": "degC"},
                      "horizontalVelX": _named("eastward_sea_water_velocity", units="m s-1"),
                      "horizontalVelY": _named("northward_sea_water_velocity", units="m s-1"),
                      "zCoordinates|zcor": _UP | {"axis": "Z"}}),
    Producer("MPAS", r"\bMPAS|\bmpas\b", r"latCell",
             implies={"latCell": _named("latitude", units="radians"),
                      "lonCell": _named("longitude", units="radians"),
                      "areaCell": _AREA, "bottomDepth": _BED,
                      "(timeMonthly_avg_)?zMid": _UP | {"axis": "Z"}}),
    Producer("D-Flow FM", r"D-Flow FM", r"[mM]esh2d_(s1|waterdepth)",
             implies={"[mM]esh2d_waterdepth": _named("sea_floor_depth_below_sea_surface")}),
    Producer("GETM", r"\bGETM\b", r"vert_cord", implies={"level": _UP | {"units": "level"}}),
    Producer("POM", r"\b(sb)?POM\b", r"fsm", implies={"mask|fsm": _named("sea_binary_mask")}),
    Producer("ADCIRC", r"ADCIRC", r"adcirc_mesh", implies={"zeta(_max)?": _HEIGHT}),
    Producer("WAVEWATCH III", r"WAVEWATCH", r"efth|MAPSTA", overrules={"dpt": _BED}),
)
# fmt: on

# Names that show on which points of a staggered grid something lies. The group is the point.
_POINTS = (
    r"(?:gphi|glam|e[123]|e1e2|depth|gdep)([tuvfw])(?:_0|_1d)?",
    r"([tuvf])mask(?:util)?",
    r"([TU])(?:LAT|LONG?|AREA)",
    r"KM([TU])",
    r".*_grid_([TUVFW])(?:_\w+)?",
    r"(?:xi|eta|lat|lon|(?:wetdry_)?mask)_([uv])",
    r"[sz]_(w)",
)
_CENTRES = r"mbathy|bottom_level|(?:lat|lon|(?:wetdry_)?mask)_rho"


def producers_of(attrs: Attributes, names: Collection[Hashable]) -> tuple[Producer, ...]:
    """The producers that a file's global attributes, variables or dimensions point to."""
    signed = " ".join(str(attrs[key])[:200] for key in _SIGNED if key in attrs)
    return _producers(signed, tuple(map(str, names)))


@functools.lru_cache(maxsize=64)
def _producers(signed: str, names: tuple[str, ...]) -> tuple[Producer, ...]:
    return tuple(
        row
        for row in PRODUCERS
        if re.search(row.signature, signed) or any(re.fullmatch(row.own_names, n) for n in names)
    )


def grid_point(name: Hashable, attrs: Attributes) -> str | None:
    """T, U, V, F or W: the point of a staggered grid that a name or an attribute shows."""
    return str(attrs["grid_point"]) if "grid_point" in attrs else _point_by_name(str(name))


@functools.lru_cache(maxsize=4096)
def _point_by_name(name: str) -> str | None:
    if re.fullmatch(_CENTRES, name):
        return "T"
    matches = (re.fullmatch(pattern, name) for pattern in _POINTS)
    return next((match[1].upper() for match in matches if match), None)
