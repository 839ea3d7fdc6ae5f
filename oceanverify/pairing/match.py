"""One forecast on the observations' points, with its land, flags and conversions."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from oceanverify import qc
from oceanverify.cf import units
from oceanverify.cf.geometry import is_sea, land_masks
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise
from oceanverify.pairing import quantities
from oceanverify.pairing.field import Field, Resampling
from oceanverify.pairing.route import route
from oceanverify.pairing.schedule import with_lead_dimension
from oceanverify.pairing.variables import Side, salinity_beside


def with_own_flags(side: Side, name: Hashable) -> tuple[xr.DataArray, list[str]]:
    """A variable with its own flags as coordinates, and no others."""
    if isinstance(side, xr.DataArray):
        array, variables = side, {**side.coords.variables, name: side.variable}
    else:
        array, variables = side[name], dict(side.variables)
    own = qc.flags_of(name, variables)
    coords = array.coords.variables
    if others := [
        n for n, v in coords.items() if n not in own and (qc.is_flag(n, v.attrs) or n == name)
    ]:
        array = array.drop_vars(others)
    if absent := {n: variables[n] for n in own if n in variables and n not in coords}:
        array = array.assign_coords(absent)
    return array, own


@dataclass
class Match:
    """One forecast on the observations' points."""

    values: xr.Variable
    units: str | None
    gaps: dict[str, xr.Variable]
    flags: dict[str, xr.Variable]
    coords: dict[Hashable, xr.Variable]  # of the dimensions that only the forecast has
    notes: list[str]


def _passing(array: xr.DataArray, flags: list[str], rule: Any) -> list[xr.Variable]:
    """Where each flag passes. `rule` may also name the other side's flags."""
    coords = array.coords.variables
    own = [name for name in flags if name in coords]
    if isinstance(rule, Mapping):
        rule = {name: request for name, request in rule.items() if name in coords}
    rules = qc.resolve_rules(rule, own, coords) if own else {}
    return [elementwise(rule.passes, coords[name], dtype=bool) for name, rule in rules.items()]


def _refuse_absent(forecast: xr.DataArray, flags: list[str], rule: Any) -> None:
    for name in flags:
        is_waived = (rule.get(name) if isinstance(rule, Mapping) else rule) is False
        if name not in forecast.coords and not is_waived:
            raise ValueError(
                f"The forecast names the QC flags {name!r}, which were left behind. Pass the whole"
                f" Dataset, or pair with qc={{{name!r}: False}} to use it without them."
            )


def _accepted(observed: xr.DataArray, flags: list[str], rule: Any) -> xr.Variable:
    """Flags of an unknown scheme wait for the rule that scoring will ask for."""
    coords = observed.coords.variables
    known = [
        n for n in flags if n in coords and (rule is not None or qc.recognise(n, coords[n].attrs))
    ]
    tests = [observed.variable.notnull(), *_passing(observed, known, rule)]
    return functools.reduce(lambda a, b: a & b, map(load_coordinate, tests))


def match_one(
    model: Side,
    name: Hashable,
    observed: xr.DataArray,
    flags: list[str],
    space: str,
    time: str | None,
    rule: Any,
) -> Match:
    forecast, own_flags = with_own_flags(model, name)
    _refuse_absent(forecast, own_flags, rule)
    forecast = with_lead_dimension(forecast)
    source, target = Field.of(forecast, "forecast"), Field.of(observed, "observations")
    for side in (source, target):
        units.refuse_packed(side.attrs)
    units.conversion_between(source.attrs, target.attrs)
    quantities.refuse_unlike(source, target)
    resampling = route(source, target, space, time, lambda: _accepted(observed, flags, rule))
    seas = [
        elementwise(functools.partial(is_sea, attrs=mask.attrs), mask, dtype=bool)
        for mask in map(source.coords.__getitem__, land_masks(forecast.variable, source.coords))
    ]
    gaps, carried = dict(resampling.gaps), {}
    if pick := resampling.pick:
        values = resampling.apply(_kept_where(forecast.variable, seas))
        if seas:
            gaps["land"] = elementwise(
                lambda *s: ~_all(*s), *(pick(sea, True) for sea in seas), dtype=bool
            )
        for flag in own_flags:
            if flag in source.coords:
                carried[f"forecast_{flag}"] = pick(source.coords[flag], None).copy(deep=False)
                carried[f"forecast_{flag}"].attrs = {**source.coords[flag].attrs, "flag_name": flag}
    else:
        at_sea = _kept_where(forecast.variable, seas)
        values = _interpolated(at_sea, source, resampling)
        assert resampling.at_top is not None
        gaps |= _land_and_bed(values, resampling.at_top(at_sea, values), gaps)
        if passing := _passing(forecast, own_flags, rule):  # what fails QC is missing, not land
            values = _interpolated(_kept_where(at_sea, passing), source, resampling)
        if values.chunks is not None:  # dask.compute loses a variable that only feeds another
            values = elementwise(np.asarray, values, dtype=values.dtype)

    def salinity() -> quantities.Paired | None:
        found = salinity_beside(model, model[name]) if isinstance(model, xr.Dataset) else None
        return (
            None
            if found is None
            else (resampling.apply(with_lead_dimension(found).variable), found.attrs)
        )

    values, notes = quantities.as_observed((values, source.attrs), target, salinity)
    extra = {dim for dim in values.dims if dim not in target.sizes}
    coords = {
        n: v
        for n, v in source.coords.items()
        if v.ndim and extra.issuperset(v.dims) and (n in extra or v.dtype.kind != "M")
    }
    return Match(
        values, units.units_of(source.attrs), gaps, carried, coords, resampling.notes + notes
    )


def _all(*conditions: np.ndarray) -> np.ndarray:
    return functools.reduce(np.logical_and, conditions)


def _kept_where(values: xr.Variable, keep: list[xr.Variable]) -> xr.Variable:
    if keep:
        dtype = np.result_type(values.dtype, np.float32)
        values = elementwise(
            lambda v, *k: np.where(_all(*k), v.astype(dtype), np.nan), values, *keep, dtype=dtype
        )
    return values


def _interpolated(values: xr.Variable, source: Field, resampling: Resampling) -> xr.Variable:
    if not quantities.is_direction(source.attrs):
        return resampling.apply(values)
    # As vectors, or north would be the mean of south.
    radians = units.conversion(units.units_of(source.attrs) or "degree", "rad")[0]
    angles = elementwise(
        functools.partial(units.convert, scale=radians, offset=0.0), values, dtype=float
    )
    sine, cosine = (resampling.apply(elementwise(f, angles, dtype=float)) for f in (np.sin, np.cos))
    return elementwise(
        lambda s, c: np.arctan2(s, c) % (2 * np.pi) / radians, sine, cosine, dtype=float
    )


def _land_and_bed(
    values: xr.Variable, top: xr.Variable, gaps: Mapping[str, xr.Variable]
) -> dict[str, xr.Variable]:
    """Where interpolation met no value: land if the top level has none either."""
    elsewhere = [where for reason, where in gaps.items() if reason != "too_deep" or top is values]

    def unexplained(found: np.ndarray, *reasons: np.ndarray) -> np.ndarray:
        return _all(np.isnan(found), *(~reason for reason in reasons))

    land = elementwise(unexplained, top, *elsewhere, dtype=bool)
    if top is values:
        return {"land": land}

    def below_bed(found: np.ndarray, at_top: np.ndarray, *reasons: np.ndarray) -> np.ndarray:
        return unexplained(found, np.isnan(at_top), *reasons)

    return {"land": land, "too_deep": elementwise(below_bed, values, top, *elsewhere, dtype=bool)}
