"""`ov.pair`: the forecast beside each observation."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify import qc
from oceanverify.cf import attach_geometry, units
from oceanverify.cf.geometry import is_sea, land_masks
from oceanverify.chunks import load_coordinate
from oceanverify.pairing import quantities
from oceanverify.pairing.deferred import elementwise, in_order, stack, take
from oceanverify.pairing.field import GAPS, Field, Resampling
from oceanverify.pairing.route import route
from oceanverify.pairing.schedule import with_lead_dimension
from oceanverify.pairing.times import METHODS
from oceanverify.pairing.variables import Side, choose_variables, salinity_beside

SPACES = ("linear", "nearest", "mean")
_KEPT_ATTRIBUTES = ("units", "standard_name", "long_name", "units_metadata", "data_mode")


def pair(
    forecast: Side | Mapping[str, Side],
    observation: Side,
    *,
    variable: str | tuple[str, str] | None = None,
    space: str = "linear",
    time: str | None = None,
) -> xr.Dataset:
    """Put the forecast beside each observation, on the observations' points and in their units.

    Parameters
    ----------
    forecast : Dataset, DataArray or mapping
        A mapping of names to forecasts gives a `model` dimension. Runs with `init` and `lead`
        dimensions are paired by valid time, and keep `lead`.
    observation : Dataset or DataArray
        A grid, or points such as profiles, buoys and swaths.
    variable : str or (str, str), optional
        A name, a quantity such as "temperature" or "salinity", or the names in the forecast and in
        the observations. By default, the one obvious match.
    space : {"linear", "nearest", "mean"}
        How to reach other points. "mean" is area-weighted, for a fine forecast and a coarse grid.
    time : {"linear", "nearest", "day", "month"}, optional
        By default: the forecast interval that holds the observation, if it has bounds; otherwise
        equal times on a grid, and linear interpolation for points.

    Returns
    -------
    Dataset
        `forecast` and `observation`, lazy if the inputs are, with the observations' own flags.
        Boolean coordinates such as `land` and `outside_period` say why a forecast is missing.
    """
    if space not in SPACES:
        raise ValueError(f"space={space!r} is not one of {SPACES}.")
    if time not in METHODS:
        raise ValueError(f"time={time!r} is not one of {METHODS[1:]}.")
    several = isinstance(forecast, Mapping) and not isinstance(forecast, xr.Dataset)
    given: Mapping[Any, Any] = forecast if several else {None: forecast}  # type: ignore[assignment]
    if not given:
        raise ValueError("The mapping of forecasts is empty.")
    models = {label: _described(model, "forecast") for label, model in given.items()}
    observation = _described(observation, "observation")
    names = _names(models, observation, variable)
    observed, flags = _with_own_flags(observation, next(iter(names.values()))[1])
    matches = {}
    for label, model in models.items():
        try:
            matches[label] = _match(model, names[label][0], observed, flags, space, time)
        except ValueError as error:
            if several:
                error.args = (f"{label}: {error}",)
            raise
    return _dataset(_side_by_side(matches) if several else matches[None], observed, flags)


def _described(side: Any, label: str) -> Side:
    if isinstance(side, xr.Dataset):
        return attach_geometry(side)
    if isinstance(side, xr.DataArray):
        return side
    raise TypeError(
        f"The {label} must be a Dataset or DataArray, not {type(side).__name__}; see open_dataset."
    )


def _names(
    models: Mapping[Any, Side], observation: Side, variable: Any
) -> dict[Any, tuple[Hashable, Hashable]]:
    """Models may name the quantity differently: the first settles which one is observed."""
    (label, first), *others = models.items()
    names = {label: choose_variables(first, observation, variable)}
    own, observed = names[label]
    alone = observation if isinstance(observation, xr.DataArray) else observation[observed]
    for label, model in others:
        shares_name = isinstance(model, xr.Dataset) and own in model.variables
        names[label] = choose_variables(model, alone, (own, None) if shares_name else None)
    return names


def _with_own_flags(side: Side, name: Hashable) -> tuple[xr.DataArray, list[str]]:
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
class _Match:
    """One forecast on the observations' points."""

    values: xr.Variable
    units: str | None
    gaps: dict[str, xr.Variable]
    flags: dict[str, xr.Variable]
    coords: dict[Hashable, xr.Variable]  # of the dimensions that only the forecast has
    notes: list[str]


def _passing(array: xr.DataArray, flags: list[str]) -> list[xr.Variable]:
    """Where each flag passes its scheme's usual rule."""
    coords = array.coords.variables
    rules = qc.resolve_rules(None, [name for name in flags if name in coords], coords)
    return [elementwise(rule.passes, coords[name], dtype=bool) for name, rule in rules.items()]


def _accepted(observed: xr.DataArray, flags: list[str]) -> xr.Variable:
    coords = observed.coords.variables
    known = [name for name in flags if name in coords and qc.recognise(name, coords[name].attrs)]
    tests = [observed.variable.notnull(), *_passing(observed, known)]
    return functools.reduce(lambda a, b: a & b, map(load_coordinate, tests))


def _match(
    model: Side,
    name: Hashable,
    observed: xr.DataArray,
    flags: list[str],
    space: str,
    time: str | None,
) -> _Match:
    forecast, own_flags = _with_own_flags(model, name)
    forecast = with_lead_dimension(forecast)
    source, target = Field.of(forecast, "forecast"), Field.of(observed, "observations")
    units.conversion_between(source.attrs, target.attrs)
    quantities.refuse_unlike(source, target)
    resampling = route(source, target, space, time, lambda: _accepted(observed, flags))
    seas = [
        elementwise(functools.partial(is_sea, attrs=mask.attrs), mask, dtype=bool)
        for mask in map(source.coords.__getitem__, land_masks(forecast.variable, source.coords))
    ]
    gaps, carried = dict(resampling.gaps), {}
    if pick := resampling.pick:
        values = _kept_where(forecast.variable, seas, resampling.apply)
        if seas:
            gaps["land"] = elementwise(
                lambda *s: ~_all(*s), *(pick(sea, True) for sea in seas), dtype=bool
            )
        for flag in own_flags:
            if flag in source.coords:
                carried[f"forecast_{flag}"] = pick(source.coords[flag], None).copy(deep=False)
                carried[f"forecast_{flag}"].attrs = {**source.coords[flag].attrs, "flag_name": flag}
    else:
        keep = seas + _passing(forecast, own_flags)
        usable = _kept_where(forecast.variable, keep, lambda v: v)
        values = _interpolated(usable, source, resampling)
        assert resampling.at_top is not None
        gaps |= _land_and_bed(values, resampling.at_top(usable, values), gaps)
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
    return _Match(
        values, units.units_of(source.attrs), gaps, carried, coords, resampling.notes + notes
    )


def _all(*conditions: np.ndarray) -> np.ndarray:
    return functools.reduce(np.logical_and, conditions)


def _kept_where(values: xr.Variable, keep: list[xr.Variable], then: Any) -> xr.Variable:
    if keep:
        dtype = np.result_type(values.dtype, np.float32)
        values = elementwise(
            lambda v, *k: np.where(_all(*k), v.astype(dtype), np.nan), values, *keep, dtype=dtype
        )
    return then(values)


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


def _side_by_side(matches: Mapping[str, _Match]) -> _Match:
    """Several forecasts along `model`, over every lead that any of them has."""
    if any("model" in match.values.dims for match in matches.values()):
        raise ValueError("A forecast in the mapping has a 'model' dimension of its own.")
    indexes: dict[Hashable, pd.Index] = {}
    for match in matches.values():
        for dim in match.coords.keys() & set(match.values.dims):
            own = pd.Index(match.coords[dim].values)
            indexes[dim] = indexes.get(dim, own).union(own)

    def spread(match: _Match, variable: xr.Variable, outside: Any) -> xr.Variable:
        for dim in indexes.keys() & set(variable.dims) & match.coords.keys():
            positions = pd.Index(match.coords[dim].values).get_indexer(indexes[dim])
            variable = take(variable, dim, positions, outside)
        return variable

    each = list(matches.values())
    never = xr.Variable((), False)
    gaps = {
        reason: stack([spread(m, m.gaps.get(reason, never), False) for m in each], "model")
        for reason in GAPS
        if any(reason in match.gaps for match in each)
    }
    flags = {}
    for label, match in matches.items():
        for name, flag in match.flags.items():
            flags[name.replace("forecast", f"forecast_{label}".replace(" ", "_"), 1)] = spread(
                match, flag, None
            )
    coords = {dim: xr.Variable((dim,), index.values) for dim, index in indexes.items()}
    return _Match(
        stack([spread(match, match.values, np.nan) for match in each], "model"),
        next((match.units for match in each if match.units), None),
        gaps,
        flags,
        {"model": xr.Variable("model", np.array(list(matches))), **coords},
        [f"{label}: {note}" for label, match in matches.items() for note in match.notes],
    )


def _dataset(match: _Match, observed: xr.DataArray, flags: list[str]) -> xr.Dataset:
    attrs = {key: observed.attrs[key] for key in _KEPT_ATTRIBUTES if key in observed.attrs}
    if units.units_of(attrs) is None and match.units:
        attrs["units"] = match.units
    order = [*(dim for dim in match.values.dims if dim not in observed.dims), *observed.dims]

    def fresh(variable: xr.Variable, attrs: Mapping[str, Any]) -> xr.Variable:
        variable = in_order(variable.to_base_variable(), order).copy(deep=False)
        variable.attrs = dict(attrs)
        # The file's packing would ruin other values when the pairs are saved.
        variable.encoding = {k: v for k, v in variable.encoding.items() if k == "deferred"}
        return variable

    listed = (
        {"ancillary_variables": " ".join([*flags, *match.flags])} if flags or match.flags else {}
    )
    variables = {
        "forecast": fresh(match.values, attrs),
        "observation": fresh(observed.variable, attrs | listed),
    }
    added: dict[Any, xr.Variable] = {
        reason: fresh(where, {"long_name": GAPS[reason]}) for reason, where in match.gaps.items()
    }
    added |= match.flags | match.coords
    coords = observed.coords
    if clashing := [
        n for n in coords if n in added or n in variables or n in order[: -observed.ndim or None]
    ]:
        coords = observed.drop_vars(clashing).coords
    record = {"pairing": "; ".join(match.notes)} if match.notes else {}
    return xr.Dataset(variables, coords.assign(added) if added else coords, record)
