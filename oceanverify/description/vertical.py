"""How deep a variable lies: fixed depths, pressures, levels with a formula, or unknown layers."""

import inspect
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
import xarray as xr

from oceanverify.cf.units import conversion, find_conversion, units_of
from oceanverify.chunks import load_coordinate
from oceanverify.description.axes import is_pressure
from oceanverify.description.evidence import (
    DescriptionError,
    Subject,
    Variables,
    link,
    named_in,
)
from oceanverify.spelling import declaration

Values = TypeVar("Values", np.ndarray, xr.Variable)
SURFACE_LAYER = 10.0  # metres
_SWELL = 2.5  # metres; a sensor at the surface can read this far above it
_BELOW_SURFACE = "sea_floor_depth_below_sea_surface"
_LENGTHS = {"eta", "depth", "depth_c", "zlev", "z1", "z2", "href"}  # among the terms of levels
_ABOVE_BED = r"(above|from|off)[ _](the[ _])?(sea[ _]?)?(bed|floor|bottom)"
_DEEPEST = 12_000.0  # metres


# Each gives the depth below the moving surface: `eta` less the height of CF 1.11, appendix D.
def _sigma(sigma: Values, eta: Values, depth: Values) -> Values:
    return abs(sigma) * (depth + eta)


def _s(s: Values, eta: Values, depth: Values, a: Values, b: Values, depth_c: Values) -> Values:
    surface = np.sinh(a * s) / np.sinh(a)
    bed = np.tanh(a * (s + 0.5)) / (2 * np.tanh(0.5 * a)) - 0.5
    return -(eta * s + depth_c * s + (depth - depth_c) * ((1 - b) * surface + b * bed))


def _g1(s: Values, C: Values, eta: Values, depth: Values, depth_c: Values) -> Values:
    return -(depth_c * s + (depth - depth_c) * C) * (1 + eta / depth)


def _g2(s: Values, C: Values, eta: Values, depth: Values, depth_c: Values) -> Values:
    return -(eta + depth) * (depth_c * s + depth * C) / (depth_c + depth)


def _sigma_z(sigma: Values, eta: Values, depth: Values, depth_c: Values, zlev: Values) -> Values:
    upper = abs(sigma) * (np.minimum(depth_c, depth) + eta)
    return xr.where(np.isnan(sigma), eta + abs(zlev), upper)


def _double_sigma(
    sigma: Values, depth: Values, z1: Values, z2: Values, a: Values, href: Values
) -> Values:
    interface = abs(0.5 * (z1 + z2) + 0.5 * (z1 - z2) * np.tanh(2 * a / (z1 - z2) * (depth - href)))
    return xr.where(sigma <= 1, sigma * interface, interface + (sigma - 1) * (depth - interface))


def _field(z: Values, downward: Values, eta: Values) -> Values:
    return eta + downward * z


# Those with more terms come first, so that the terms alone can tell the formula.
_FORMULAS: dict[str, tuple[str, Callable[..., object]]] = {
    "double_sigma": ("ocean_double_sigma_coordinate", _double_sigma),
    "s": ("ocean_s_coordinate", _s),
    "sigma_z": ("ocean_sigma_z_coordinate", _sigma_z),
    "g1": ("ocean_s_coordinate_g1", _g1),
    "g2": ("ocean_s_coordinate_g2", _g2),
    "sigma": ("ocean_sigma_coordinate", _sigma),
    "field": ("", _field),  # a variable that holds every cell's depth
}
# The roles of each formula's terms. The first varies from level to level.
_ROLES = {key: tuple(inspect.signature(row[1]).parameters) for key, row in _FORMULAS.items()}
# For levels without formula_terms. A term may go by several names.
_USUAL_TERMS = {
    "s_rho": "s: sc_r|s_rho C: Cs_r|Cs_rho eta: zeta depth: h depth_c: hc",
    "s_w": "s: sc_w|s_w C: Cs_w eta: zeta depth: h depth_c: hc",
    "siglay": "sigma: siglay eta: zeta depth: h",
    "siglev": "sigma: siglev eta: zeta depth: h",
}


def level_depths(formula: str, terms: Mapping[str, Values]) -> Values:
    """Metres below the moving surface, from terms that broadcast against each other."""
    return _FORMULAS[formula][1](*(terms[role] for role in _ROLES[formula]))  # type: ignore[return-value]


def term_names(name: Hashable, level: xr.Variable, known: Variables) -> dict[str, str]:
    """The variables that give a level's depth, by role; empty for fixed levels."""
    stated, own_name = link(level, "formula_terms"), level.attrs.get("moved_from", name)
    if not stated and own_name not in _USUAL_TERMS:
        return {}
    usual = named_in(_USUAL_TERMS.get(own_name))
    if level.attrs.get("standard_name") == "depth" and "declared" in level.attrs:
        usual = {}
    names = named_in(stated) or usual
    if "siglay" in names:  # as early FVCOM calls it
        names["sigma"] = names.pop("siglay")
    for role, term in names.items():
        choices = [*term.split("|"), *usual.get(role, "").split("|")]
        present = (choice for choice in choices if _find(choice, known) is not None)
        names[role] = next(present, choices[0])
    if "C" in names and "Vtransform" in known:
        names["transform"] = "Vtransform"
    return names


def _find(name: str, coords: Variables) -> xr.Variable | None:
    """A term, or its copy on this variable's own points."""
    if name in coords:
        return coords[name]
    return next((v for v in coords.values() if v.attrs.get("moved_from") == name), None)


def has_formula(name: Hashable, level: xr.Variable) -> bool:
    is_named = str(level.attrs.get("standard_name", "")).startswith(("ocean_s", "ocean_double"))
    return is_named or bool(term_names(name, level, {}))


@dataclass(frozen=True, eq=False)
class Vertical:
    """A variable's vertical coordinate. `dim` is None for one level, or a depth for each point."""

    kind: Literal["depth", "pressure", "formula", "layers"]
    name: Hashable
    dim: Hashable | None
    evidence: str
    coords: Variables = field(repr=False)
    whose: Subject

    @property
    def is_doubtful(self) -> bool:
        """Whether it is one layer of unknown depth, or one for each point, and may be no level."""
        return self.kind == "layers" and self.dim is None

    def unknown(self) -> DescriptionError:
        """The error for layers whose depths are needed."""
        surface = "select its layer with drop=True"
        return DescriptionError(
            f"The depths of the layers {self.name!r} of {self.whose} are unknown: {self.evidence}."
            " If they are depths, give their units, as in"
            f" {self.whose.declare(depth=(self.name, 'm'))}; or name a variable that holds the"
            " depths. For values at the surface,"
            f" {f'use {self.whose.declare(depth=False)}' if self.is_doubtful else surface}."
        )

    @cached_property
    def formula(self) -> str:
        level = self.coords[self.name]
        if not has_formula(self.name, level):
            return "field"
        names = term_names(self.name, level, self.coords)
        stated = re.sub(r"_at_\w+|(?<=sigma)/general", "", str(level.attrs.get("standard_name")))
        if "transform" in names:  # ROMS's own switch outranks the standard name
            stated = f"ocean_s_coordinate_g{int(self.coords['Vtransform'].values.flat[0])}"
        fitting = [key for key, roles in _ROLES.items() if {*roles} - {"eta"} <= names.keys()]
        if named := [key for key in fitting if _FORMULAS[key][0] == stated]:
            return named[0]
        if fitting and fitting[0] != "g1" and not stated.startswith("ocean_"):
            return fitting[0]  # only g1 and g2 have the same terms
        known = ", ".join(name for name, _ in _FORMULAS.values() if name)
        raise DescriptionError(
            f"The depths of the levels {self.name!r} of {self.whose} are unknown. Give them"
            f" formula_terms and one of the standard names {known}; or add Vtransform; or name a"
            f" variable that holds the depths, as in {self.whose.declare(depth='z_rho')}."
        )

    @cached_property
    def terms(self) -> dict[str, xr.Variable]:
        """The arguments of `level_depths`."""
        level = self.coords[self.name]
        if self.formula == "field":
            surface = _find(str(level.attrs.get("surface", "")), self.coords)
            return {
                "z": level,
                "downward": xr.Variable((), self._downward),
                "eta": xr.Variable((), 0.0) if surface is None else _in_metres(surface),
            }
        names = term_names(self.name, level, self.coords)
        terms = {
            # CF takes a term that formula_terms leaves out as zero.
            role: _find(names[role], self.coords) if role in names else xr.Variable((), 0.0)
            for role in _ROLES[self.formula]
        }
        if absent := [names[role] for role, term in terms.items() if term is None]:
            raise DescriptionError(
                f"The depths of the levels {self.name!r} need {', '.join(absent)}, which"
                f" {self.whose} does not have on its own points. Pass the Dataset that holds them,"
                " or open the grid file together with it."
            )
        found = {role: term for role, term in terms.items() if term is not None}
        found |= {role: _in_metres(found[role]) for role in found.keys() & _LENGTHS}
        is_whole_column = found["depth"].attrs.get("standard_name") == _BELOW_SURFACE
        if is_whole_column and "eta" in found:  # the formulas measure it from the datum
            found["depth"] = found["depth"].to_base_variable() - found["eta"]
        return found

    @cached_property
    def _sample(self) -> xr.Variable:
        """The first step of a field of depths, which is enough to show their sign and order."""
        level = self.coords[self.name]
        dated = {d for v in self.coords.values() if v.dtype.kind in "MO" for d in v.dims}
        return load_coordinate(level[dict.fromkeys(dated & set(level.dims) - {self.dim}, 0)])

    @cached_property
    def _downward(self) -> float:
        """What takes a field of depths or heights to metres down."""
        scale = conversion(units_of(self._sample.attrs) or "m", "m")[0]
        return scale * _sign(self._sample.values * scale, self._sample, self.name)

    @cached_property
    def fractions(self) -> np.ndarray:
        """Roughly how far down the water column each level lies, from 0 to 1."""
        if self.formula == "field":
            depths = self._along_levels(self._sample) * self._downward
            return np.asarray(np.maximum(depths, 0) / max(np.nanmax(depths), 4 * SURFACE_LAYER))
        level = self.coords[self.name]
        role = _ROLES[self.formula][0]
        term = _find(term_names(self.name, level, self.coords)[role], self.coords)
        signed = self._along_levels(level if term is None else term)
        shares, is_up = abs(signed), str(level.attrs.get("positive")).lower() == "up"
        if is_up and self.formula == "sigma" and (signed > 1e-3).any():
            raise DescriptionError(
                f"The levels {self.name!r} of {self.whose} are positive, and marked as positive up,"
                " so they may count from the bed. If so, subtract 1 from them; if they count from"
                " the surface, set their attribute `positive` to 'down'."
            )
        if self.formula == "sigma_z":
            fixed, top = (abs(self._along_levels(self.terms[role])) for role in ("zlev", "depth_c"))
            depths = np.where(np.isnan(shares), fixed, shares * top)
            return np.asarray(depths / max(depths.max(), top.max()))
        if shares.max() > (2 if self.formula == "double_sigma" else 1) + 1e-3:
            raise DescriptionError(
                f"The levels {self.name!r} of {self.whose} should be shares of the water column,"
                f" but reach {shares.max():g}. If they are depths, say so with"
                f" {self.whose.declare(depth=(self.name, 'm'))}."
            )
        return np.asarray(shares / 2 if self.formula == "double_sigma" else shares)

    def _along_levels(self, term: xr.Variable) -> np.ndarray:
        """The mean of each level, over the cells that have it."""
        term = load_coordinate(term).to_base_variable()
        values = (
            term.transpose(self.dim, ...).values if self.dim in term.dims else term.values[None]
        )
        rows = np.ma.masked_invalid(values.reshape(len(values), -1))
        return np.asarray(rows.mean(axis=1, dtype=np.float64).filled(np.nan))


def _in_metres(term: xr.Variable) -> xr.Variable:
    scale = (find_conversion(units_of(term.attrs) or "m", "m") or (1,))[0]
    if scale == 1:
        return term
    metres = term.to_base_variable() * scale
    metres.attrs = {**term.attrs, "units": "m"}
    return metres


def holds_pressure(name: Hashable, level: xr.Variable) -> bool:
    if (units := units_of(level.attrs)) is None:
        return is_pressure(name, level.attrs)
    return find_conversion(units, "dbar") is not None


def depth_in_metres(
    depth: xr.Variable, latitude: np.ndarray | float | None = None, name: Hashable = "depth"
) -> np.ndarray:
    """Depth below the surface, from a coordinate of depth, height or pressure."""
    values, units = np.array(depth.values, dtype=np.float64), units_of(depth.attrs)
    if not holds_pressure(name, depth):
        values *= conversion("m" if units in (None, "1") else str(units), "m")[0]
        values *= _sign(values, depth, name)
        return values
    if latitude is None:
        raise DescriptionError("Pressure cannot be turned into depth without a latitude; add one.")
    import gsw

    return np.asarray(-gsw.z_from_p(values * conversion(units or "dbar", "dbar")[0], latitude))


def _sign(metres: np.ndarray, level: xr.Variable, name: Hashable) -> int:
    """1 for depths and -1 for heights. Values that leave only one reading outrank `positive`."""
    low = np.fmin.reduce(metres, None, initial=np.inf)
    high = np.fmax.reduce(metres, None, initial=-np.inf)
    labels = f"{name} {level.attrs.get('standard_name', '')}".lower()
    stated = {"down": 1, "up": -1}.get(str(level.attrs.get("positive", "")).lower())
    are_levels = level.dims == (name,)
    if are_levels and max(high, -low) > _DEEPEST:
        raise DescriptionError(
            f"The levels {name!r} reach {max(high, -low):g} m, deeper than any sea. Give their true"
            f" units, as in {declaration(None, depth=(name, 'cm'))}."
        )
    is_from_bed = re.search(_ABOVE_BED, f"{labels} {level.attrs.get('long_name')}".lower())
    if is_from_bed and "declared" not in level.attrs:
        raise DescriptionError(
            f"{name!r} is measured up from the bed, so it is no depth. Subtract it from the depth"
            f" of the water, and name the result, as in {declaration(None, depth='depth')}."
        )
    if stated == -1 and re.search("height|altitude", labels) and high < 10 * SURFACE_LAYER:
        return -1  # a mast may stand above the sea
    if high <= 0 and (low < -_SWELL or (are_levels and low < 0)):
        return -1
    if low >= 0 and (high > _SWELL or are_levels or "dep" in labels):
        return 1
    if stated is None and "dep" not in labels and min(high, -low) > _SWELL:
        raise DescriptionError(
            f"{name!r} runs from {low:g} to {high:g} m, and nothing says whether it is positive up"
            f" or down. Say which, as in {declaration(None, depth=(name, 'm up'))}."
        )
    if -low > _SWELL >= high or high > _SWELL >= -low:  # the other sign is only the swell
        return 1 if high > _SWELL else -1
    return stated or 1
