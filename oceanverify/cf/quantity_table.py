"""What a variable measures: one row for each quantity, and how a variable is matched to a row."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from oceanverify.cf.units import Attributes, find_conversion, units_of

Layer = Literal["surface", "floor", "column"]


@dataclass(frozen=True)
class Quantity:
    """A physical quantity. `aliases`, `names` and `long_names` are patterns in lower case."""

    name: str
    standard_name: str = ""
    # Quantities of one family differ by a conversion, a datum or a rotation. By default, its name.
    family: str = ""
    aliases: str = ""  # other standard names
    names: str = ""
    long_names: str = ""
    units: str | None = None
    possible: tuple[float, float] | None = None  # wide: a bad measurement is still possible
    other_units: tuple[str, ...] = ()  # what values without units may be in
    layer: Layer | None = None  # where the quantity lies by its nature
    is_general: bool = False  # stands for any quantity of its family
    is_direction: bool = False
    zero_is_land: bool = False  # a patch of exact zeros can only be land
    zero_may_be_land: bool = False  # such a patch is land unless other cells are missing
    despite: str = ""  # standard names that its usual names outrank

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", self.family or self.name)

    @property
    def attrs(self) -> dict[str, str]:
        """The attributes that label a variable as this quantity."""
        if self.standard_name:
            return {"standard_name": self.standard_name}
        return {"quantity": self.name}

    @property
    def has_suspect_zeros(self) -> bool:
        return self.zero_is_land or self.zero_may_be_land

    @property
    def is_at_any_depth(self) -> bool:
        """Whether it has a value at each level of the water, as far as the table knows."""
        of_columns = ("mixed_layer_depth", "isotherm_depth", "heat_content")
        return self.layer is None and self.name in QUANTITIES and self.name not in of_columns

    def possible_in(self, units: str | None) -> tuple[float, float] | None:
        """The range that is physically possible, in these units or else in any usual ones."""
        if self.possible is None or self.units is None:
            return None
        limits = []
        for target in [units] if units else [self.units, *self.other_units]:
            if (found := find_conversion(self.units, target)) is None:
                return None
            offset = 0.0 if self.name.endswith("anomaly") else found[1]
            limits += [limit * found[0] + offset for limit in self.possible]
        return min(limits), max(limits)


def _with_northward(east: Quantity, names: str = "") -> tuple[Quantity, Quantity]:
    """An eastward row and its twin, whose patterns have the other axis's words."""
    words = {"eastward": "northward", "zonal": "meridional", "x": "y", "u": "v", "i": "j"}

    def turned(text: str) -> str:
        return re.sub("[a-z]+", lambda word: words.get(word[0], word[0]), text)

    return east, replace(
        east,
        name=turned(east.name),
        family=turned(east.family),
        standard_name=turned(east.standard_name),
        aliases=turned(east.aliases),
        names=names,
        long_names=turned(east.long_names),
    )


def _dissolved(name: str, names: str, most: float, form: str = "") -> tuple[Quantity, Quantity]:
    """A substance per volume and per mass of water, which differ by the water's density."""
    row = partial(Quantity, family=name, names=f"{name}|{names}", possible=(-50, most))
    return (
        row(
            f"{name}_per_volume",
            f"mole_concentration_of_{form}{name}_in_sea_water",
            units="mmol/m3",
        ),
        row(f"{name}_per_mass", f"moles_of_{name}_per_unit_mass_in_sea_water", units="umol kg-1"),
    )


# fmt: off
_WATER = r"(sea_?water_|ocean_|water_|sea_)?"
_temperature = partial(Quantity, family="temperature", units="degC", possible=(-20, 60),
                       other_units=("K",), zero_is_land=True)
_salinity = partial(Quantity, family="salinity", units="1e-3", possible=(-5, 85), zero_is_land=True)
_height = partial(Quantity, family="sea_level", units="m", possible=(-30, 30), other_units=("cm",),
                  layer="surface")
_current = partial(Quantity, units="m s-1", possible=(-20, 20), other_units=("cm s-1",))
_flow = partial(_current, zero_is_land=True)
_wind = partial(Quantity, units="m s-1", possible=(-150, 150), layer="surface")
_angle = partial(Quantity, units="degree", possible=(-360, 720), is_direction=True)
_period = partial(Quantity, family="wave_period", units="s", possible=(-1, 90), layer="surface")

_TABLE = [
    _temperature("potential_temperature", "sea_water_potential_temperature",
                 aliases="sea_surface_potential_temperature",
                 names="thetao|theta|votemper|potm(_corrected)?|pot_?temp|ptemp|bottomt|tob"
                       r"|thetaot\d*",
                 long_names=_WATER + "potential_temp(erature)?"),
    _temperature("conservative_temperature", "sea_water_conservative_temperature",
                 aliases="sea_surface_conservative_temperature",
                 names="bigthetao|(thetao|toce|tos|sst)_con|cons_?temp",
                 long_names=_WATER + "conservative_temp(erature)?"),
    _temperature("in_situ_temperature", "sea_water_temperature",
                 aliases="sea_surface_((skin|subskin|foundation)_)?temperature",
                 long_names=_WATER + "(in_?situ_temperature|temperature_in_?situ.*)"),
    _temperature("temperature", is_general=True, aliases="surface_temperature",
                 names="temp(erature)?(_adjusted)?|tos|toce|(analysed_)?sst|sosstsst|wtmp|t_an|sbt"
                       "|water_?temp(erature)?",
                 long_names="(sea_?water|ocean|water|sea)_temp(erature)?"),
    _temperature("temperature_anomaly", "sea_water_temperature_anomaly",
                 family="temperature_anomaly", possible=(-40, 40), zero_is_land=False,
                 aliases="(sea_)?surface_temperature_anomaly", names="ssta|sst_anom(aly)?",
                 long_names=_WATER + "(temperature|sst)_anomal(y|ies)"),

    _salinity("absolute_salinity", "sea_water_absolute_salinity",
              aliases="sea_surface_absolute_salinity", names="(so|soce|sos|sss)_abs|abs_?sal",
              long_names=_WATER + "absolute_salinity"),
    _salinity("reference_salinity", "sea_water_reference_salinity",
              long_names=_WATER + "reference_salinity"),
    _salinity("salinity", "sea_water_practical_salinity",
              aliases="sea_(water|surface)_(practical_)?salinity",
              names="psal(_adjusted|_corrected)?|salt?|so|sos|sob|sss|soce|[vs]osaline|s_an",
              long_names=_WATER + "(practical_)?salinity"),

    _height("mean_dynamic_topography", family="mean_dynamic_topography", names="mdt",
            long_names="mean_dynamic_topography", despite="sea_surface_height(_above_geoid)?"),
    _height("sea_level_anomaly", "sea_surface_height_above_sea_level",
            aliases="sea_surface_height_above_mean_sea_level", names="sla(_(un)?filtered)?|ssha",
            long_names="(sea_)?level_anomal(y|ies).*", despite="sea_surface_height"),
    _height("sea_surface_height", "sea_surface_height_above_geoid", zero_is_land=True,
            aliases="sea_surface_(height|elevation(_anomaly)?)",
            names="zos|ssh|zeta|adt(_(un)?filtered)?|sossheig|surf_el|etan|eta_t",
            long_names="absolute_dynamic_topography.*"),
    _height("height_above_datum", "water_surface_height_above_reference_datum",
            possible=(-50, 900)),
    _height("height_above_ellipsoid", "sea_surface_height_above_reference_ellipsoid",
            possible=(-150, 150)),
    _height("sea_level", is_general=True, possible=(-50, 900), zero_is_land=True,
            aliases="sea_surface_height_above_geopotential_datum",
            names="water_?level|slev|surface_elevation", long_names="(water|sea)_level"),

    *_with_northward(
        _flow("eastward_velocity", "eastward_sea_water_velocity",
              aliases="(surface_|baroclinic_)?eastward_sea_water_velocity",
              names="ewct|water_u|u_eastward|ve|ucur|evel",
              long_names=f"eastward_{_WATER}(velocity|current)(_velocity)?"),
        "nsct|water_v|v_northward|vn|vcur|nvel"),
    *_with_northward(
        _flow("x_velocity", "sea_water_x_velocity", family="eastward_velocity",
              aliases="(surface_)?(sea_(water_)?(surface_)?x|x_sea_water)_velocity",
              names="u|uo|uos|uoce|ssu|u_sur|uvel|vozocrtx",
              long_names=f"u_momentum_component|ocean_current_along_i_axis|{_WATER}x_velocity"
                         f"|zonal_{_WATER}(velocity|current)"),
        "v|vo|vos|voce|ssv|v_sur|vvel|vomecrty"),
    *_with_northward(
        _flow("barotropic_eastward_velocity", "barotropic_eastward_sea_water_velocity",
              names="ubar_eastward", layer="column"),
        "vbar_northward"),
    *_with_northward(
        _flow("barotropic_x_velocity", "barotropic_sea_water_x_velocity", layer="column",
              family="barotropic_eastward_velocity", names="ubar",
              long_names="vertically_integrated_u_momentum_component"),
        "vbar"),
    *_with_northward(
        _current("geostrophic_eastward_velocity", "surface_geostrophic_eastward_sea_water_velocity",
                 aliases="(surface_eastward_geostrophic|geostrophic_eastward)_sea_water_velocity",
                 names="ugos", layer="surface"),
        "vgos"),
    _current("velocity"),
    _current("geostrophic_velocity", layer="surface"),
    _flow("speed", "sea_water_speed", possible=(-1, 20), names="hcsp|cspd|current_speed",
          long_names="(horizontal_)?current_speed"),

    *_with_northward(
        _wind("eastward_wind", "eastward_wind", names="u10|uas|uwnd",
              long_names="(10_?m(etre)?_)?(eastward|zonal|u)_wind(_component)?"),
        "v10|vas|vwnd"),
    *_with_northward(_wind("x_wind", "x_wind", family="eastward_wind")),
    _wind("wind_speed", "wind_speed", names="wspd|si10", possible=(-5, 150)),

    _angle("direction", "sea_water_velocity_to_direction", names="hcdt",
           aliases="direction_of_sea_water_velocity|sea_water_to_direction"),
    _angle("from_direction", "sea_water_velocity_from_direction", family="direction",
           aliases="sea_water_from_direction"),
    _angle("wind_from_direction", "wind_from_direction", family="wind_direction", layer="surface"),
    _angle("wind_to_direction", "wind_to_direction", family="wind_direction", layer="surface"),
    _angle("wave_from_direction", "sea_surface_wave_from_direction", family="wave_direction",
           aliases="sea_surface_wave_mean_from_direction", names="vmdr", layer="surface"),
    _angle("wave_to_direction", "sea_surface_wave_to_direction", family="wave_direction",
           aliases="sea_surface_wave_mean_to_direction", layer="surface"),
    # Last of the directions, so that it takes those that do not say of what, or which way.
    _angle("any_direction", is_general=True, names=r"mwd|wdir|dirpw|(\w+_)?dir(ection)?",
           long_names="(?!.*spread).*direction(_.*)?"),

    Quantity("wave_height", "sea_surface_wave_significant_height",
             aliases="significant_height_of_(wind_and_swell_waves|wave)",
             names="vhm0|vavh|hm0|hs|swh(_ku)?|wvht|htsgw|significant_wave_height",
             long_names="significant_(wave_height|height_of_combined_wind_waves_and_swell)",
             units="m", possible=(-2, 40), layer="surface", zero_may_be_land=True),  # 0 under ice
    _period("peak_period", "sea_surface_wave_period_at_variance_spectral_density_maximum",
            family="peak_period", names="vtpk|tp|pp1d|dpd"),
    _period("zero_crossing_period", "sea_surface_wave_zero_upcrossing_period",
            aliases="sea_surface_wave_mean_period_from_variance_spectral_density_second"
                    "_frequency_moment",
            names="vtm02|tm02|t02|vtza"),
    _period("wave_period", is_general=True, aliases="sea_surface_wave_mean_period", names="apd"),

    Quantity("air_temperature", "air_temperature", names="atmp|t2m|tas|dryt",
             long_names=".*(air|2_?m(etre)?)_temperature",
             units="degC", possible=(-100, 70), other_units=("K",), layer="surface"),
    Quantity("air_pressure", "air_pressure_at_mean_sea_level", names="slp|msl|prmsl|atms",
             aliases="air_pressure(_at_sea_level)?|surface_air_pressure",
             units="hPa", possible=(0, 1200), other_units=("Pa",), layer="surface"),
    Quantity("ice_concentration", "sea_ice_area_fraction",
             names="siconc|aice|sic|ice_?conc?|ileadfra|sea_ice_(fraction|concentration)",
             long_names="(sea_)?ice_(concentration|area_fraction)|fraction_of_cell_covered_by_ice",
             units="1", possible=(-0.2, 1.3), other_units=("%",), layer="surface"),
    Quantity("ice_thickness", "sea_ice_thickness", names="sithick|hice",
             units="m", possible=(-5, 90), layer="surface"),
    Quantity("mixed_layer_depth", "ocean_mixed_layer_thickness", names="mld|mlotst|somxl010",
             aliases=r"ocean_mixed_layer_thickness_defined_by_\w+",
             long_names="(ocean_)?mixed_layer_(depth|thickness)",
             units="m", possible=(-8000, 8000), zero_is_land=True),
    Quantity("isotherm_depth", "depth_of_isosurface_of_sea_water_potential_temperature",
             names="d20|t20d|d26", units="m", possible=(0, 8000)),
    Quantity("heat_content", names="ohc", units="J m-2",
             aliases=r"integral_(wrt_depth_)?of_sea_water_\w+_expressed_as_heat_content"),

    Quantity("chlorophyll", "mass_concentration_of_chlorophyll_a_in_sea_water",
             aliases="((mass_)?concentration_(of_)?)?(phytoplankton_expressed_as_)?chlorophyll"
                     "(_a)?(_concentration)?_in_sea_water",
             names="chla?(_adjusted)?|chlor_a|cphl", units="mg m-3", possible=(-5, 5000)),
    *_dissolved("oxygen", "o2|doxy?[12]?(_adjusted)?", 1500, form="dissolved_molecular_"),
    *_dissolved("nitrate", "no3|ntr[aw]|nitrate_adjusted", 5000),
    *_dissolved("phosphate", "po4|pho[sw]", 500),
    *_dissolved("silicate", "slc[aw]", 5000),
]
# fmt: on
QUANTITIES = {row.name: row for row in _TABLE}

# Words that place a quantity, in a standard name, a name or a long name.
_FLOOR = "sea_?floor|sea_?bed|near_?bed|bottom|btm|bot"
_LAYERS: dict[Layer, str] = {
    "floor": rf"(^|_)({_FLOOR})(_|$)|^(bottom[ts]|tob|sob|sbt|[ts]bot)$",
    "column": r"(^|_)(barotropic|(depth|vertical(ly)?)_(averaged?|avg|mean|integrated))(_|$)"
    r"|^thetaot\d*$",
    "surface": r"(^|_)surface(?=_|$)|^(analysed_)?(ss[tsuv]|[tsuv]os|[uv]_sur|sosstsst|sosaline)$",
}
_BELOW_SURFACE = f"{_LAYERS['floor']}|{_LAYERS['column']}"
# Words in a long name that make it some other quantity than its name suggests.
_OTHER_THAN_NAMED = (
    r"error|uncertaint|deviation|variance|tendency|gradient|flux|difference|bias|increment|anomal"
    r"|number_of|squared?(_|$)|flag|snow|wind|stress|transport|stokes|(^|_)ice_|(^|_)air_|sensor"
)
_METRES = r"(\d+(?:\.\d+)?)[ _]?(?:m|met(?:er|re)s?|dbar)(?![a-z]| *(?:res|grid))"
_AVERAGING = r"^((time_averaged|daily|monthly|hourly|annual|analysed|mean(?!_dyn))_)+"


class Identity(NamedTuple):
    """What a variable measures, where, and how that is known."""

    quantity: Quantity | None
    layer: Layer | None
    evidence: str


def identify(name: Hashable, attrs: Attributes) -> Identity:
    labels = [
        str(attrs.get(key, "")) for key in ("standard_name", "long_name", "quantity", "layer")
    ]
    return _identify(str(name), *labels, units_of(attrs), "declared" in attrs)


def quantity_of(name: Hashable, attrs: Attributes) -> Quantity | None:
    """The quantity of a variable. A standard name that the table lacks is its own quantity."""
    return identify(name, attrs).quantity


@lru_cache(maxsize=4096)
def _identify(
    name: str,
    standard_name: str,
    long_name: str,
    stated: str,
    stated_layer: str,
    units: str | None,
    is_declared: bool,
) -> Identity:
    """`stated` and `stated_layer` are the attributes `quantity` and `layer`."""
    is_anomaly = "anomal" in long_name.lower() and not is_declared
    name, long_name = _words(name), re.sub(_AVERAGING, "", _words(long_name))
    standard = re.sub(r"_at_[a-z]_location$", "", _words(standard_name))
    has_modifier = bool(re.search(r"_\w+ \w+_\w+$", standard_name))  # as in `... standard_error`
    by_standard = f"standard_name {standard_name}"
    # Producers give the bed's temperature, or the column's, the standard name of any water's.
    deep = [] if is_declared else [t for t in (name, long_name) if re.search(_BELOW_SURFACE, t)]

    def found(row: Quantity | None, evidence: str, *texts: str) -> Identity:
        """Its layer is the quantity's own, else the stated one, else that in the first text."""
        if row and row.family == "temperature" and is_anomaly:
            row, evidence = QUANTITIES["temperature_anomaly"], "its long_name"
        layers = [layer for layer in _LAYERS if layer == stated_layer]
        layers += [layer for t in texts for layer, words in _LAYERS.items() if re.search(words, t)]
        return Identity(row, (row and row.layer) or next(iter(layers), None), evidence)

    if not has_modifier and (row := _by_standard_name(standard)):
        for other in () if is_declared else _TABLE:
            if re.fullmatch(other.despite, standard) and re.fullmatch(other.names, name):
                return found(other, "its name, which outranks that standard name", name)
        return found(_in_units(row, units), by_standard, standard, *deep)
    if stated in QUANTITIES and not standard:
        return found(QUANTITIES[stated], f"quantity {stated}", name)
    row = None if has_modifier else _by_usual_name(standard, units)
    if row and not (row.name == "any_direction" and _unlisted(standard).is_direction):
        return found(row, by_standard, standard, name, long_name)
    if standard.count("_") > 1 or (standard and is_declared):
        return found(_unlisted(standard), by_standard, standard)
    by_name = _by_standard_name(name) or _by_usual_name(name, units)
    by_long_name = _by_standard_name(long_name) if "_" in long_name else None
    if by_long_name is None or by_long_name.name == "in_situ_temperature":
        # In a long name, "sea water temperature" does not say which kind.
        by_long_name = _matching("long_names", _unplaced(long_name), units)
    if by_long_name and not (by_name and _says_more(by_name, by_long_name)):
        return found(by_long_name, "its long_name", long_name, name)
    if by_name and (by_long_name or not _is_other_than(by_name, long_name)):
        return found(by_name, "its name", name, long_name)
    return found(None, "no standard_name, and no usual name", *deep)


def depth_in_labels(name: Hashable, attrs: Attributes) -> float:
    """The metres in labels such as `temp_100m` or "mean over 0-300 m"; 0 if there are none."""
    labels = f"{name} {attrs.get('long_name', '')} {attrs.get('depth', '')}".lower()
    return max(map(float, re.findall(_METRES, labels)), default=0)


def _words(text: str) -> str:
    """In lower case, joined by underscores, without remarks in brackets."""
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"[(\[].*?[)\]]", "", text.lower())))


def _unplaced(text: str) -> str:
    """A name without the words that say at which layer."""
    return re.sub(rf"(^|_)(at_)?(the_)?({_FLOOR}|surface)(?=_|$)", "", text).strip("_")


def _by_standard_name(text: str) -> Quantity | None:
    text = text.removesuffix("_at_sea_floor")
    known = (r for r in _TABLE if text == r.standard_name or re.fullmatch(r.aliases, text))
    return next(known, None) if text else None


def _by_usual_name(text: str, units: str | None) -> Quantity | None:
    for spelling in (text, _unplaced(text)):
        row = QUANTITIES.get(spelling)
        if row and row.name not in ("direction", "speed", "velocity") and _fits(row, units):
            return row  # those three could as well be the wind's
        if row := _matching("names", spelling, units):
            return row
    return _matching("long_names", _unplaced(text), units) if text.count("_") < 3 else None


def _matching(column: str, text: str, units: str | None) -> Quantity | None:
    rows = (r for r in _TABLE if re.fullmatch(getattr(r, column), text) and _fits(r, units))
    return next(rows, None) if text else None


def _fits(row: Quantity, units: str | None) -> bool:
    return units is None or row.units is None or find_conversion(units, row.units) is not None


def _in_units(row: Quantity, units: str | None) -> Quantity:
    """Files mix up the standard names for amounts per volume and per mass; the units tell."""
    if "_per_" not in row.name:
        return row
    return next((r for r in (row, *_TABLE) if r.family == row.family and _fits(r, units)), row)


def _says_more(by_name: Quantity, by_long_name: Quantity) -> bool:
    """Whether the name is the more exact: `thetao` beside "water temperature", say."""
    if by_long_name.name == "any_direction":
        return by_name.is_direction
    is_plain = by_long_name.name in ("salinity", "x_velocity", "y_velocity")
    return (is_plain or by_long_name.is_general) and by_name.family == by_long_name.family


def _is_other_than(row: Quantity, long_name: str) -> bool:
    """Whether a long name has a word, such as "error", that this quantity's own labels lack."""
    own_words = f"_{row.name}_{row.standard_name}_{row.long_names}_"
    if row.name == "sea_surface_height":
        own_words += "anomaly"  # MITgcm's free surface is a "surface height anomaly"
    return any(word[0] not in own_words for word in re.finditer(_OTHER_THAN_NAMED, long_name))


def _unlisted(standard_name: str) -> Quantity:
    """A quantity that the table lacks. `from` and `to` directions of one thing are one family."""
    is_direction = bool(re.search(r"(from|to)_direction|^direction_of", standard_name))
    if is_direction and not re.search("error|flag|spread", standard_name):
        family = re.sub(r"_(from|to)_direction", "_direction", standard_name)
        return _angle(standard_name, standard_name, family=family)
    return Quantity(standard_name, standard_name)


def are_comparable(first: Quantity, second: Quantity) -> bool:
    """Whether one quantity can be scored against the other, perhaps after a conversion."""
    if "any_direction" in (first.name, second.name):
        return first.is_direction and second.is_direction
    return first.family == second.family
