"""The forecast as the quantity that was observed, in the observations' units.

The conversions of temperature, salinity and density are those of TEOS-10 (IOC, SCOR and IAPSO,
2010), through gsw.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf import units
from oceanverify.deferred import elementwise
from oceanverify.description import Description, conversion_needed
from oceanverify.pairing.resampling import Guard
from oceanverify.pairing.vertical import Levels, metres
from oceanverify.spelling import typed

Array = np.ndarray
# Another of the forecast's variables, by its family, on the observations' points; None if absent.
Sibling = Callable[[str], tuple[xr.Variable, Description] | None]
_ASSUMED_SALINITY = 35.0
_ASSUMED_DENSITY = 1025.0  # kg m-3
_WORDS = {"in_situ_temperature": "in-situ temperature", "salinity": "practical salinity"}


def required_conversion(source: Description, target: Description) -> str | None:
    """What turns one quantity into the other. Raises, before any work, if nothing here can."""
    for side in (source, target):
        units.refuse_packed(side.attrs)
    conversion = conversion_needed(source, target)
    if conversion == "rotation":
        quantity = source.quantity or target.quantity
        family = quantity.family if quantity else ...
        raise ValueError(
            f"Of {source.whose} and {target.whose}, one follows a grid and the other the compass."
            f" To rotate it, pass the Dataset with both components, and {typed(variable=family)}."
        )
    if conversion == "mdt":
        raise ValueError(
            f"Of {source.whose} and {target.whose}, one is height above the geoid and the other an"
            f" anomaly. Give the mean dynamic topography between them, with {typed(mdt=...)}."
        )
    if conversion != "density":
        units.conversion_between(source.attrs, target.attrs)
    return conversion


def as_observed(
    values: xr.Variable,
    conversion: str | None,
    source: Description,
    target: Description,
    sibling: Sibling,
) -> tuple[xr.Variable, list[str]]:
    """The converted forecast, and notes on what was done."""
    if conversion == "density":
        return _by_density(values, source, target, sibling)
    have, want = source.units, target.units
    scale, offset = units.conversion_between(source.attrs, target.attrs)
    notes = []
    if (have is None) != (want is None):
        side = "observations" if have else "forecast"
        notes.append(f"{side} without units, taken as {have or want}")
    elif (scale, offset) != (1, 0):
        notes.append(f"converted from {have} to {want}")
    own, wanted = (side.quantity.name if side.quantity else "" for side in (source, target))
    note = " converted to ".join(_WORDS.get(n, n.replace("_", " ")) for n in (own, wanted))
    if conversion == "half_turn":
        offset += 180 * units.conversion("degree", want or have or "degree")[0]
        notes.append("turned half a circle, between `from` and `to`")
    elif conversion == "salinity":
        convert = partial(_salinity, own, wanted)
        operands = _possible(values, source, target), *_place(source, target)
        values = elementwise(convert, *operands, dtype=float)
        notes.append(note)
    elif conversion == "temperature" and _temperatures_differ(source, target, own, wanted):
        salinity, kind = _salinity_beside(sibling)
        if salinity is None and "conservative" in own + wanted:
            raise ValueError(
                f"To have {note} needs the forecast's salinity: pass the Dataset that holds both."
            )
        if salinity is None:
            salinity = xr.Variable((), _ASSUMED_SALINITY)
            note += f" at salinity {_ASSUMED_SALINITY:g}"
        unit = have or want or "degC"
        convert = partial(_temperature, own, wanted, unit, kind)
        operands = _possible(values, source, target), salinity, *_place(source, target)
        values = elementwise(convert, *operands, dtype=float)
        notes.append(note)
    if (scale, offset) != (1, 0):
        convert = partial(units.convert, scale=scale, offset=offset)
        values = elementwise(convert, values, dtype=float)
    return values, notes


def _temperatures_differ(source: Description, target: Description, own: str, wanted: str) -> bool:
    """At the surface, potential and in-situ temperature are the same."""
    has_depth = target.vertical is not None or _selected_depth(source) > 0
    is_deep = {source.layer, target.layer} & {"floor", "column"}
    if is_deep and not has_depth and "in_situ_temperature" in (own, wanted):
        raise ValueError(
            f"Of {source.whose} and {target.whose}, only one is in-situ temperature, and no depth"
            " is known to convert the other at. The two differ by about 0.1 K for each 1000 m. If"
            " that does not matter, give the observations the forecast's standard name, with"
            f" {target.whose.declare(quantity={target.name: ...})}."
        )
    return has_depth or "conservative" in own + wanted


def _selected_depth(source: Description) -> float:
    """The depth that observations without one are paired at: 0, or that of a lone deep level."""
    has_depths = source.vertical and source.vertical.kind in ("depth", "pressure")
    levels = Levels.of(source) if has_depths and not source.is_points else None
    return float(levels.depths[levels.top]) if levels and not levels.reaches_surface else 0.0


def _possible(values: xr.Variable, source: Description, target: Description) -> xr.Variable:
    """Refuses impossible values, which gsw would turn into missing ones."""
    return Guard(possible=Guard.of(source, target).possible).checked(values)


def _salinity_beside(sibling: Sibling) -> tuple[xr.Variable | None, str]:
    values, side = sibling("salinity") or (None, None)
    return values, side.quantity.name if side and side.quantity else "salinity"


def _place(source: Description, target: Description) -> list[xr.Variable]:
    """The pressure, longitude and latitude of the observations."""
    if not {"longitude", "latitude"} <= target.axes.keys():
        raise ValueError(
            f"Converting the forecast to {target.quantity and target.quantity.name} needs the"
            f" observations' position. Open a station's file with {typed(position=(..., ...))}."
        )
    longitude, latitude = (target.coords[target.axes[kind]] for kind in ("longitude", "latitude"))
    depth = metres(target) if target.vertical else xr.Variable((), _selected_depth(source))
    return [elementwise(_pressure, depth, latitude, dtype=float), longitude, latitude]


def _pressure(depth: Array, latitude: Array) -> Array:
    import gsw

    return np.asarray(gsw.p_from_z(-np.maximum(depth, 0), latitude))


def _measured(values: Array) -> Array:
    return np.where(units.is_present(values), values, np.nan).astype(np.float64, copy=False)


def _absolute_salinity(kind: str, values: Array, *place: Array) -> Array:
    import gsw

    if kind == "absolute_salinity":
        return values
    practical = gsw.SP_from_SR(values) if kind == "reference_salinity" else values
    return gsw.SA_from_SP(practical, *place)


def _salinity(own: str, wanted: str, values: Array, *place: Array) -> Array:
    import gsw

    values = _measured(values)
    with np.errstate(invalid="ignore"):
        if wanted == "absolute_salinity":
            return _absolute_salinity(own, values, *place)
        if own != "salinity":
            is_absolute = own == "absolute_salinity"
            values = gsw.SP_from_SA(values, *place) if is_absolute else gsw.SP_from_SR(values)
        return gsw.SR_from_SP(values) if wanted == "reference_salinity" else values


def _temperature(
    own: str,
    wanted: str,
    unit: str,
    salinity_kind: str,
    values: Array,
    salinity: Array,
    *place: Array,
) -> Array:
    import gsw

    scale, offset = units.conversion(unit, "degC")
    celsius, pressure = _measured(values) * scale + offset, place[0]
    with np.errstate(invalid="ignore"):
        absolute = _absolute_salinity(salinity_kind, _measured(salinity), *place)
        if own == "conservative_temperature":
            celsius = gsw.pt_from_CT(absolute, celsius)
        elif own == "in_situ_temperature":
            celsius = gsw.pt0_from_t(absolute, celsius, pressure)
        if wanted == "conservative_temperature":
            celsius = gsw.CT_from_pt(absolute, celsius)
        elif wanted == "in_situ_temperature":
            celsius = gsw.pt_from_t(absolute, celsius, 0, pressure)
    return np.asarray((celsius - offset) / scale)


def _by_density(
    values: xr.Variable, source: Description, target: Description, sibling: Sibling
) -> tuple[xr.Variable, list[str]]:
    """Between a substance per volume and per mass of water."""
    assert source.quantity is not None
    assert target.quantity is not None
    is_per_volume = source.quantity.name.endswith("per_volume")
    plain = ("mol m-3", "mol kg-1") if is_per_volume else ("mol kg-1", "mol m-3")
    have, want = source.units or source.quantity.units, target.units or target.quantity.units
    scale = units.conversion(str(have), plain[0])[0] * units.conversion(plain[1], str(want))[0]
    temperature, (salinity, kind) = sibling("temperature"), _salinity_beside(sibling)
    density, words = xr.Variable((), _ASSUMED_DENSITY), f"a density of {_ASSUMED_DENSITY:g} kg m-3"
    if temperature is not None and salinity is not None:
        of_water = partial(_potential_density, temperature[1].units or "degC", kind)
        operands = temperature[0], salinity, *_place(source, target)
        density = elementwise(of_water, *operands, dtype=float)
        words = "the forecast's potential density"
    convert = partial(_times_density, scale, -1 if is_per_volume else 1)
    note = f"converted from {have} to {want} with {words}"
    return elementwise(convert, values, density, dtype=float), [note]


def _potential_density(
    unit: str, salinity_kind: str, temperature: Array, salinity: Array, *place: Array
) -> Array:
    """The kinds of temperature differ too little to matter here."""
    import gsw

    celsius = units.convert(_measured(temperature), *units.conversion(unit, "degC"))
    with np.errstate(invalid="ignore"):
        return gsw.rho(_absolute_salinity(salinity_kind, _measured(salinity), *place), celsius, 0)


def _times_density(scale: float, power: int, values: Array, density: Array) -> Array:
    return np.asarray(_measured(values) * scale * density**power)
