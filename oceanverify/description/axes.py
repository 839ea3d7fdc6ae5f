"""What each coordinate claims to be, and which claim a variable believes."""

import functools
import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import is_datetime
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.cf.units import Attributes, find_conversion, is_length, standard_spelling, units_of
from oceanverify.chunks import load_coordinate
from oceanverify.description.evidence import DescriptionError, Rank, Subject, Variables, link
from oceanverify.description.producers import grid_point

AXES = ("time", "init", "lead", "member", "latitude", "longitude", "depth")
CYCLES = ("month", "dayofyear", "season")
# The other kinds: "x" and "y" of a projection, "layers" of unknown depth, and "bathymetry".

_AT = r"(_at_\w+)?"
_STANDARD_NAMES = {
    "time": "time",
    "init": "forecast_reference_time",
    "lead": "forecast_period",
    "member": "realization",
    "latitude": "latitude" + _AT,
    "longitude": "longitude" + _AT,
    "x": "projection_x_coordinate|grid_longitude",
    "y": "projection_y_coordinate|grid_latitude",
    "bathymetry": r"(model_)?sea_floor_depth\w*|ocean_depth|depth_below_geoid",
    "depth": rf"depth{_AT}|ocean_(s|sigma|sigma_z|double_sigma)[_/]\w*coordinate\w*",
    "layers": "model_level_number",
}
_NAMES = {
    "time": r"(valid_|ocean_)?time(_centered|_instant|_counter)?|juld|date(time)?|xtime",
    "init": r"init(_?time|_?date|ial_time|iali[sz]ation(_time)?)?|(forecast_)?ref(erence)?_?time"
    r"|first_day_datetime|time_run",
    "lead": r"lead(_?time)?(_?(hour|day|week|month|year)s?(_index)?)?|prediction_timedelta"
    r"|forecast_?(period|hour|month)|fhr|time_offset",
    "member": r"members?(_id)?|ens(emble)?(_?member)?|reali[sz]ation|number",
    "latitude": r"(nav_|geo|[tuc])?lat(itude)?(_rho|_u|_v|_psi|c)?|gphi[tuvf]|nav_lat_grid_\w+",
    "longitude": r"(nav_|geo|[tuc])?lon(g|gitude)?(_rho|_u|_v|_psi|c)?|glam[tuvf]|nav_lon_grid_\w+",
    "depth": r"depth[tuvw]?|deph|zlev|s_rho|s_w|siglay|siglev|st_ocean|nav_lev|depth_m"
    r"|(sensor|instrument|sample|obs|measurement)_?depth|depthbelowsea",
    "x": "rlon",
    "y": "rlat",
    "month": r"month(_?of_?year)?",
    "dayofyear": r"day_?of_?year|doy|year_?day",
    "season": "season",
}
# Names that may hold metres, fractions or only the numbers of levels.
_LEVEL_NAMES = (
    r"z|z[lit]|z_[tw]|lev|olevel|levels?|layers?|depth[tuvw]?|nav_lev|s_rho|s_w|sigma|sigl(ay|ev)"
    r"|n?\w*_(vgrid_layers|nlayers|ninterfaces)|nz1?|nvertlevels|z[mlu]d\d+"
)
_TERRAIN_NAMES = ("s_rho", "s_w", "siglay", "siglev")
# Where a file has one of these, the plain `time` beside it is a run's start or only a label.
_VALID_TIMES = r"valid_?(time|date)|time_(centered|instant)"
DEGREES = {"longitude": "degrees_east", "latitude": "degrees_north"}
_DEGREE_UNITS = {"latitude": r"deg(ree)?s?[_ ]?n(orth)?", "longitude": r"deg(ree)?s?[_ ]?e(ast)?"}
_PROJECTED_NAMES = r"[xy](c|g|grid|_rho|_[uv])?|\w+_(node|face|edge)_[xy]"
_BED = r".*(bathymetr|sea.?floor|bottom depth|ocean depth|bed level).*"
_OTHER_DEPTHS = r"^h$|bath|bot|bed|floor|water|total|mix|ml|layer|therm|max|min"
_PRESSURES = ("PRES", "PRES_ADJUSTED", "PRESS", "PRESSURE", "PRS")
_DURATIONS = r"(second|minute|hour|day|week|month|year)s?"
# What else one number beside a map may be: by its attributes, or by its name.
_EXPLAINING = {"bounds_of", "cf_role", "flag_of", "grid_mapping_name", "part_of_grid"}
_OTHER_NUMBERS = (
    r"time|date|year|month|week|day|hour|iter|step|run|cycle|exp|sim|model|version|member|ens"
    r"|face|tile|region|basin|band|quantile|thresh|crs|ref|res|radius|^d[xy]$|(^|_)(id|n|t)$"
)
BOUNDS_NAMES = r".*_(bnds|bounds|edges|vertices)|(bounds|vertices)_.*"


class Claim(NamedTuple):
    """The kind of axis that a variable would be, and why."""

    kind: str
    rank: Rank
    evidence: str


class _Facts(NamedTuple):
    """All that a claim rests on, but for the values."""

    name: str
    dtype: str  # NumPy's letter, with "M" for dates of any calendar
    is_dimension: bool
    is_scalar: bool
    has_formula: bool
    standard_name: str  # this and the rest are attributes
    long_name: str
    units: str
    axis: str
    positive: str
    producer: str


_LABELS = _Facts._fields[5:]


def claim_of(name: Hashable, variable: xr.Variable) -> Claim | None:
    attrs, dims = variable.attrs, variable.dims
    if "declared" in attrs and attrs["declared"] in (*AXES, *CYCLES):
        return Claim(attrs["declared"], Rank.DECLARED, "declared")
    if "bounds_of" in attrs or "mesh_location" in attrs or name == "pixel_time":
        return None
    facts, claim = _claim_from_labels(
        str(name),
        "M" if is_datetime(variable) else variable.dtype.kind,
        (dims == (name,), not dims, bool(link(variable, "formula_terms"))),
        *[str(attrs.get(key, "")) for key in _LABELS],
    )
    is_unitless = claim and claim.kind == "depth" and facts.units in ("", "1")
    if is_unitless and not _follows_terrain(facts) and _are_layer_numbers(facts, variable):
        return Claim("layers", Rank.NAME, "numbers without units")
    return claim


@functools.lru_cache(maxsize=4096)
def _claim_from_labels(
    name: str, dtype: str, shape: tuple[bool, bool, bool], *labels: str
) -> tuple[_Facts, Claim | None]:
    """Cached by all that it reads, so it cannot go stale."""
    facts = _Facts(name.lower(), dtype, *shape, *(label.strip() for label in labels))
    facts = facts._replace(long_name=facts.long_name.lower(), positive=facts.positive.lower())
    return facts, None if re.fullmatch(BOUNDS_NAMES, facts.name) else _claim(facts)


def _claim(facts: _Facts) -> Claim | None:
    by_standard = _first_match(_STANDARD_NAMES, facts.standard_name)
    by_name = _first_match(_NAMES, facts.name)
    if facts.dtype == "M":
        return _claim_of_dates(facts, by_standard, by_name)
    if facts.dtype in "SUOTb":
        is_label = by_name in ("member", "season") or by_standard == "member"
        return Claim(by_standard or str(by_name), Rank.NAME, "its name") if is_label else None
    if facts.dtype == "m":
        is_lead = "lead" in (by_standard, by_name) or facts.name == "step"
        if is_lead or facts.is_dimension or facts.is_scalar:
            return Claim("lead", Rank.NAME if is_lead else Rank.TYPE, "durations")
        return None
    return _claim_of_numbers(facts, by_standard, by_name)


def _claim_of_numbers(facts: _Facts, by_standard: str | None, by_name: str | None) -> Claim | None:
    is_bed = re.fullmatch(_BED, facts.long_name) and "depth" in (by_standard, by_name)
    if (by_standard == "bathymetry" or is_bed) and not facts.is_dimension:
        return Claim("bathymetry", Rank.CF, "the depth of the bed")
    if by_standard and by_standard not in ("depth", "bathymetry"):
        if by_standard in DEGREES and facts.producer and facts.name.startswith("geo"):
            return Claim(by_standard, Rank.PRODUCER, f"{facts.producer}'s true positions")
        kind = "init" if by_name == "init" else by_standard
        return Claim(kind, Rank.CF, f"standard_name {facts.standard_name}")
    by_units = _first_match(_DEGREE_UNITS, facts.units.lower())
    is_rotated = by_name in ("x", "y") or "rotated" in facts.long_name
    if is_rotated and (angle := by_units or by_name) in DEGREES:
        return Claim("y" if angle == "latitude" else "x", Rank.NAME, "a rotated axis")
    if by_units:
        return Claim(by_units, Rank.CF, f"units {facts.units}")
    if vertical := _claim_of_levels(facts, by_standard == "depth", by_name == "depth"):
        return vertical
    is_projected = facts.axis in ("X", "Y") or re.fullmatch(_PROJECTED_NAMES, facts.name)
    if (by_name in DEGREES or is_projected) and is_length(facts.units):
        across = facts.axis == "X" or by_name == "longitude" or re.search("(^|_)x", facts.name)
        return Claim("x" if across else "y", Rank.NAME, f"a distance in {facts.units}")
    if by_name and (by_name != "member" or facts.is_dimension or facts.is_scalar):
        return Claim(by_name, Rank.NAME, "its name")
    if facts.long_name in DEGREES and facts.units.lower() in ("", "degree", "degrees"):
        return Claim(facts.long_name, Rank.NAME, "its long_name")
    if " since " in facts.units and (facts.is_dimension or facts.axis == "T"):
        return Claim("time", Rank.NAME, f"units {facts.units}")
    is_duration = re.fullmatch(_DURATIONS, facts.units.lower()) and "period" not in facts.name
    if is_duration and (facts.is_dimension or facts.name in ("step", "tau")):
        return Claim("time" if facts.axis == "T" else "lead", Rank.TYPE, f"units {facts.units}")
    if is_pressure(facts.name, {"standard_name": facts.standard_name, "units": facts.units}):
        # The water's own pressure outranks one that may include the air's.
        is_gauge = facts.standard_name.endswith("due_to_sea_water")
        return Claim("depth", Rank.NAME if is_gauge else Rank.TYPE, "pressure")
    return None


def _first_match(patterns: dict[str, str], text: str) -> str | None:
    return next((kind for kind, known in patterns.items() if re.fullmatch(known, text)), None)


def _claim_of_dates(facts: _Facts, by_standard: str | None, by_name: str | None) -> Claim:
    if re.fullmatch(_VALID_TIMES, facts.name):
        return Claim("time", Rank.PRODUCER, "its name")
    if by_standard == "init":
        return Claim("init", Rank.CF, "standard_name forecast_reference_time")
    if by_name == "init":
        return Claim("init", Rank.NAME, "its name")
    if "time" in (by_standard, by_name, facts.long_name) or facts.axis == "T":
        return Claim("time", Rank.CF, "dates, named as time")
    return Claim("time", Rank.TYPE, "dates")


def _claim_of_levels(facts: _Facts, by_standard: bool, by_name: bool) -> Claim | None:
    has_positive = facts.positive in ("up", "down")
    if _follows_terrain(facts):
        return Claim("depth", Rank.CF, "levels that follow the terrain")
    is_level = is_named(facts.name, "layers") or (facts.is_dimension and facts.name[:2] == "z_")
    is_vertical = facts.axis == "Z" or (has_positive and (is_level or facts.is_dimension))
    if not (by_standard or by_name or is_level or is_vertical):
        is_said = facts.long_name == "depth" or (facts.positive == "down" and not facts.long_name)
        is_other = facts.standard_name or re.search(_OTHER_DEPTHS, facts.name)
        if is_said and not is_other and is_length(facts.units):
            return Claim("depth", Rank.TYPE, f"a distance down, in {facts.units}")
        return None
    if facts.units in ("", "1"):
        if by_standard or by_name or is_vertical:
            return Claim("depth", Rank.NAME, "its name; metres, as it has no units")
    elif is_length(facts.units) or find_conversion(facts.units, "dbar"):
        is_cf = by_standard or is_vertical
        return Claim("depth", Rank.CF if is_cf else Rank.NAME, f"vertical, in {facts.units}")
    if is_level or by_name or has_positive:
        return Claim("layers", Rank.NAME, f"levels in {facts.units or 'no units'}")
    return None


def _follows_terrain(facts: _Facts) -> bool:
    is_named = facts.name in _TERRAIN_NAMES or re.match(r"ocean_(s|double)", facts.standard_name)
    return bool(is_named) or (facts.has_formula and "atmosphere" not in facts.standard_name)


def _are_layer_numbers(facts: _Facts, variable: xr.Variable) -> bool:
    """Whether levels without units count layers, or are shares of the water column."""
    if variable.ndim > 1 or variable.size > 1000 or variable.chunks is not None:
        return False
    values, is_whole = np.sort(variable.values, axis=None), facts.dtype in "iu"
    says_depth = facts.name in ("depth", "deph", "depth_m") or facts.standard_name == "depth"
    if len(values) < 2:
        return is_whole and not says_depth
    are_consecutive = bool((np.diff(values) == 1).all())
    if says_depth:
        is_from_one = is_whole and facts.is_dimension and values[0] == 1
        return are_consecutive and is_from_one and len(values) > 3
    is_count = are_consecutive and (is_whole or values[0] in (0, 1))
    return is_count or bool(np.abs(values).max() <= 1)


def is_pressure(name: Hashable, attrs: Attributes) -> bool:
    """Whether a variable is the pressure of the water."""
    if standard_name := attrs.get("standard_name"):
        return standard_name in ("sea_water_pressure", "sea_water_pressure_due_to_sea_water")
    in_decibars = standard_spelling(str(attrs.get("units") or "dbar")) == "dbar"
    return in_decibars and str(name).upper() in _PRESSURES


def may_be_a_level(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a coordinate is one depth, density or whole number, such as `k=40`, with no role."""
    attrs, lower = variable.attrs, str(name).lower()
    if variable.size != 1 or variable.dtype.kind not in "fiu" or attrs.keys() & _EXPLAINING:
        return False
    labels = f"{attrs.get('standard_name', '')} {attrs.get('long_name', '')}".strip().lower()
    if re.search("level|layer|vertical|depth|density", labels):
        return True
    if re.search(_OTHER_NUMBERS, lower):
        return False
    if units := units_of(attrs):
        return is_length(units) or units.startswith("kg")
    return labels in ("", lower) and load_coordinate(variable).values.item() % 1 == 0


@functools.lru_cache(maxsize=4096)
def is_named(name: Hashable, kind: str) -> bool:
    """Whether a name is a usual one for a kind of axis."""
    return bool(re.fullmatch(_LEVEL_NAMES if kind == "layers" else _NAMES[kind], str(name).lower()))


def axis_kind(name: Hashable, variable: xr.Variable) -> str | None:
    """Which of `AXES` a variable would be, taken alone."""
    claim = claim_of(name, variable)
    return claim.kind if claim and claim.kind in AXES else None


class Candidates:
    """The coordinates that could be one variable's axes."""

    def __init__(
        self,
        coords: Variables,
        listed: Iterable[Hashable] = (),
        point: str | None = None,
        likely_point: str | None = None,
    ) -> None:
        """`listed` are in its `coordinates` attribute.

        `point` is its stated place on a staggered grid, and `likely_point` its quantity's usual.
        """
        self.unused: set[Hashable] = set()  # see `in_file`
        self.coords, self.listed = coords, set(listed)
        self.point, self.likely_point = point, point or likely_point
        self.claims: dict[Hashable, Claim] = {}
        self.by_kind: dict[str, list[Hashable]] = {}
        for name, variable in coords.items():
            if claim := claim_of(name, variable):
                self.claims[name] = claim
                self.by_kind.setdefault(claim.kind, []).append(name)

    @classmethod
    def in_file(cls, variables: Variables) -> "Candidates":
        """Those of a whole file, where an axis that no field lies along comes last."""
        candidates = cls(variables, likely_point="T")
        used = {d for n, v in variables.items() if n not in candidates.claims for d in v.dims}
        for name, claim in candidates.claims.items():
            variable = variables[name]
            if variable.dims and used.issuperset(variable.dims):
                continue
            # A station's position is one value, on a dimension of its own or on none.
            if not (variable.size == 1 and claim.kind in DEGREES and is_named(name, claim.kind)):
                candidates.unused.add(name)
        return candidates

    def best(self, kind: str, without: Iterable[Hashable] = ()) -> list[Hashable]:
        """The candidates of the highest standing: more than one if the evidence is tied."""
        if kind not in self.by_kind:
            return []
        names = [name for name in self.by_kind[kind] if name not in without]
        if len(names) < 2:
            return names
        standings = {name: self._standing(name) for name in names}
        top = max(standings.values())
        best = [name for name in names if standings[name] == top]
        if kind in DEGREES and self.coords[best[0]].dims == (best[0],):
            return self._with_true_positions(best, names)
        return sorted(best, key=str)

    def _standing(self, name: Hashable) -> tuple[int, ...]:
        claim, variable = self.claims[name], self.coords[name]
        point = grid_point(name, variable.attrs)
        # The readers of point data have already chosen, and given their choice the plain name.
        was_chosen = variable.dims == ("obs",) and name == claim.kind
        is_dated = variable.dtype.kind in "MO"
        return (  # each line counts only where all those above it are equal
            claim.rank == Rank.DECLARED,
            is_dated,  # dates beat a bare count of steps
            name not in self.unused,
            claim.rank == Rank.PRODUCER or (was_chosen and "standard_name" in variable.attrs),
            claim.kind in DEGREES and point is not None and point == self.point,
            is_dated and claim.rank > Rank.TYPE,  # dates that are also named as time
            variable.dims == (name,),  # a dimension's coordinate is the variable's own
            name in self.listed and claim.rank > Rank.TYPE,
            variable.size > 1,
            1 if point is None else 2 * (point == self.likely_point),  # other points come last
            claim.rank,
        )

    def _with_true_positions(self, axes: list[Hashable], names: list[Hashable]) -> list[Hashable]:
        """A curvilinear grid often has nominal axes beside its 2-D positions."""
        maps = [name for name in names if self.coords[name].ndim > 1]
        if not maps or self.claims[axes[0]].rank == Rank.DECLARED:
            return axes
        top = max(map(self._standing, maps))
        maps = [name for name in maps if self._standing(name) == top]
        if all(self._agree(axes[0], name) for name in maps):
            return axes
        is_nominal = "nominal" in str(self.coords[axes[0]].attrs.get("long_name", "")).lower()
        is_weak = is_nominal or self.claims[axes[0]].rank < self.claims[maps[0]].rank
        return maps if is_weak or maps[0] in self.listed else axes + maps

    def choose(
        self, kind: str, whose: Subject | None = None, without: Iterable[Hashable] = ()
    ) -> Hashable | None:
        """The best candidate. Tied ones must hold the same values."""
        best = self.best(kind, without)
        for rival in best[1:]:
            if not self._agree(best[0], rival):
                whose = whose or Subject.of(None, "dataset")
                key = {"x": "longitude", "y": "latitude"}.get(
                    kind, kind if kind in AXES else "time"
                )
                raise DescriptionError(
                    f"Both {best[0]!r} and {rival!r} could be the {kind} of {whose}, and their"
                    f" values differ. Say which, as in {whose.declare(**{key: best[0]})}."
                )
        return best[0] if best else None

    def _agree(self, first: Hashable, second: Hashable) -> bool:
        a, b = (load_coordinate(self.coords[name]).to_base_variable() for name in (first, second))
        if a.dtype.kind not in "fiu" or b.dtype.kind not in "fiu":
            return bool(a.broadcast_equals(b))
        kind = self.claims[first].kind
        apart = (abs(a) - abs(b) if kind == "depth" else a - b).values
        return not (np.abs(wrap_longitude(apart) if kind == "longitude" else apart) > 1e-3).any()


def find_axes(variables: Variables) -> dict[str, Hashable]:
    """The likeliest variable for each of `AXES`, where there is no one variable to ask for."""
    candidates = Candidates.in_file(variables)
    return {kind: best[0] for kind in AXES if (best := candidates.best(kind))}


def find_axis(data: xr.Dataset | xr.DataArray, kind: str) -> Hashable | None:
    """The name of the likeliest coordinate of one kind."""
    return next(iter(Candidates(data.coords.variables, likely_point="T").best(kind)), None)


def bounds_of(coords: Variables, name: Hashable) -> tuple[xr.Variable, xr.Variable] | None:
    """The start and end of each cell of a coordinate, if it has them."""
    start, end = f"{name}_start", f"{name}_end"
    if start not in coords or end not in coords:
        # A renamed coordinate leaves its bounds under the old name.
        dims = coords[name].dims
        owners = {
            variable.attrs.get("bounds_of")
            for variable in coords.values()
            if variable.dims == dims and variable.dtype.kind == coords[name].dtype.kind
        }
        orphans = [owner for owner in owners if owner and owner not in coords]
        if len(orphans) != 1 or dims != (name,):
            return None
        start, end = f"{orphans[0]}_start", f"{orphans[0]}_end"
    return (coords[start], coords[end]) if start in coords and end in coords else None


def as_bounds(name: Hashable, start: xr.Variable, end: xr.Variable) -> dict[Hashable, xr.Variable]:
    """The coordinates that `bounds_of` reads."""
    sides = {"start": start, "end": end}.items()
    return {f"{name}_{s}": xr.Variable(v.dims, v.values, {"bounds_of": name}) for s, v in sides}


def stale_bounds(name: Hashable) -> DescriptionError:
    return DescriptionError(
        f"The bounds of {name!r} do not hold its own values, as happens after assign_coords. Drop"
        f" them: .drop_vars(['{name}_start', '{name}_end']), or the file's own bounds variable."
    )
