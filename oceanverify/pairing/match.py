"""One forecast on the observations' points, with its land, flags and conversions."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify import qc
from oceanverify.cf import units
from oceanverify.chunks import is_chunked
from oceanverify.deferred import all_of, elementwise, stack, take
from oceanverify.derivation.inputs import QcRule, passing
from oceanverify.description import Description, description_of, scorable
from oceanverify.pairing.conversions import as_observed, required_conversion
from oceanverify.pairing.resampling import (
    GAPS,
    NO_DATE,
    Guard,
    MaskedField,
    Method,
    Resampled,
    Resampling,
)
from oceanverify.pairing.route import route
from oceanverify.pairing.schedule import with_usual_names
from oceanverify.pairing.variables import Side
from oceanverify.spelling import typed

Array = np.ndarray


@dataclass(frozen=True)
class Chosen:
    """One variable of a side, with its own flags as coordinates, and no others."""

    array: xr.DataArray
    flags: list[str]  # with any that it names but that were left behind
    description: Description

    @classmethod
    def of(cls, side: Side, name: Hashable, label: str) -> "Chosen":
        if isinstance(side, xr.DataArray):
            array, variables = side, {**side.coords.variables, name: side.variable}
        else:
            array, variables = side[name], dict(side.variables)
        own, coords = qc.flags_of(name, variables), array.coords.variables
        others = [n for n, v in coords.items() if n not in own and qc.is_flag(n, v.attrs)]
        if others or name in coords:
            array = array.drop_vars([*others, name], errors="ignore")
        if absent := {n: variables[n] for n in own if n in variables and n not in coords}:
            array = array.assign_coords(absent)
        described = description_of(array, label=label)
        renamed = with_usual_names(array, described)
        if renamed is not array:
            described = description_of(renamed, label=label)
        return cls(renamed, own, described)

    def accepted(self, rule: QcRule) -> xr.Variable:
        """Where there is a value that passes QC. With no rule, unknown flags reject nothing."""
        coords = self.description.coords
        present = (name for name in self.flags if name in coords)
        known = [n for n in present if rule is not None or qc.recognise(n, coords[n].attrs)]
        has_value = elementwise(units.is_present, self.array.variable, dtype=bool)
        return elementwise(all_of, has_value, *passing(known, coords, rule), dtype=bool)

    def refuse_absent_flags(self, rule: QcRule) -> None:
        for name in self.flags:
            is_waived = (rule.get(name) if isinstance(rule, Mapping) else rule) is False
            if name not in self.array.coords and not is_waived:
                raise ValueError(
                    f"The forecast names the QC flags {name!r}, which were left behind. Pass the"
                    f" whole Dataset, or pair with {typed(qc={name: False})} to go without them."
                )


@dataclass
class Match:
    """One forecast on the observations' points. `gaps` say why it is missing where it is."""

    values: xr.Variable
    source: Description
    gaps: dict[str, xr.Variable]
    flags: dict[str, xr.Variable]
    labels: dict[Hashable, xr.Variable]  # along the dimensions that only the forecast has
    details: dict[str, xr.Variable]  # of each pair: `init` and `distance`
    notes: list[str]


def match_one(
    model: Side, name: Hashable, observed: Chosen, method: Method, rule: QcRule, allow_empty: bool
) -> Match:
    forecast = Chosen.of(model, name, "forecast")
    forecast.refuse_absent_flags(rule)
    source, target = forecast.description, observed.description
    conversion = required_conversion(source, target)
    field = _field(forecast, target)
    accepted, is_lazy = partial(observed.accepted, rule), is_chunked(field.values)
    method = replace(method, accepted=accepted, at_sea=field.masked, is_lazy=is_lazy)
    resampling = route(source, target, method)
    if not allow_empty:
        resampling.require_overlap()
    resampled = _resampled(field, resampling, source, target)
    values, gaps, flags = resampled.values, dict(resampling.gaps), {}
    own_flags = [flag for flag in forecast.flags if flag in source.coords]
    if pick := resampling.pick:
        if field.masks:
            gaps["land"] = elementwise(_not_all, *(pick(m, True) for m in field.masks), dtype=bool)
        for flag in own_flags:
            picked = flags[f"forecast_{flag}"] = pick(source.coords[flag], None).copy(deep=False)
            picked.attrs = {**source.coords[flag].attrs, "flag_name": flag}
    else:
        if source.position and source.position.layout not in ("fixed", "scattered"):
            gaps |= _land_and_bed(resampled, gaps)
        if tests := passing(own_flags, source.coords, rule):  # what fails is missing, not land
            flagged = replace(field, masks=(*field.masks, *tests))
            values = _resampled(flagged, resampling, source, target).values
        values = _as_output(values)
        gaps = {reason: _as_output(where) for reason, where in gaps.items()}
    sibling = partial(_sibling, model, name, resampling)
    values, notes = as_observed(values, conversion, source, target, sibling)
    extra = {dim for dim in values.dims if dim not in target.sizes}
    labels = {
        n: v
        for n, v in source.coords.items()
        if v.ndim and extra.issuperset(v.dims) and (n in extra or v.dtype.kind not in "MO")
    }
    made = {str(s.attrs["derivation"]): None for s in (source, target) if "derivation" in s.attrs}
    details = resampled.coords | ({} if resampling.init is None else {"init": resampling.init})
    return Match(values, source, gaps, flags, labels, details, [*made, *resampling.notes, *notes])


def _sibling(
    model: Side, name: Hashable, resampling: Resampling, family: str
) -> tuple[xr.Variable, Description] | None:
    """Another variable of the model, such as its salinity, at the observations."""
    for other, quantity in scorable(model).items() if isinstance(model, xr.Dataset) else ():
        if quantity and quantity.family == family and {*model[other].dims} == {*model[name].dims}:
            chosen = Chosen.of(model, other, "forecast")
            return resampling.apply(_field(chosen, chosen.description)).values, chosen.description
    return None


def _field(forecast: Chosen, target: Description) -> MaskedField:
    source = forecast.description
    return MaskedField(forecast.array.variable, tuple(source.sea()), Guard.of(source, target))


def _as_output(variable: xr.Variable) -> xr.Variable:
    """`dask.compute` of a Dataset loses a variable that feeds another, so each gets a last step."""
    is_lazy = is_chunked(variable)
    return elementwise(np.asarray, variable, dtype=variable.dtype) if is_lazy else variable


def _not_all(*conditions: Array) -> Array:
    return ~all_of(*conditions)


def _resampled(
    field: MaskedField, resampling: Resampling, source: Description, target: Description
) -> Resampled:
    quantity = source.quantity or target.quantity
    if resampling.pick or quantity is None or not quantity.is_direction:
        return resampling.apply(field)
    # As vectors, or the mean of 359 and 1 degrees would be south.
    radians = units.conversion(source.units or target.units or "degree", "rad")[0]
    angles = field.guard.checked(field.masked())
    components = (partial(_component, function, radians) for function in (np.sin, np.cos))
    parts = (elementwise(component, angles, dtype=float) for component in components)
    sine, cosine = (resampling.apply(MaskedField(part)) for part in parts)
    values = elementwise(partial(_angle, radians), sine.values, cosine.values, dtype=float)
    return replace(sine, values=values, top=values if sine.top is sine.values else sine.top)


def _component(function: np.ufunc, radians: float, angles: Array) -> Array:
    return np.asarray(function(np.where(units.is_present(angles), angles * radians, np.nan)))


def _angle(radians: float, sine: Array, cosine: Array) -> Array:
    return np.asarray(np.arctan2(sine, cosine) % (2 * np.pi) / radians)


def _land_and_bed(resampled: Resampled, gaps: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    """Where interpolation met no value: land if the top level has none either."""
    values, top = resampled.values, resampled.top
    assert top is not None
    others = [where for reason, where in gaps.items() if reason != "too_deep" or top is values]
    land = elementwise(_unexplained, top, *others, dtype=bool)
    if top is values:
        return {"land": land}
    return {"land": land, "too_deep": elementwise(_unexplained, values, land, *others, dtype=bool)}


def _unexplained(values: Array, *reasons: Array) -> Array:
    return all_of(np.isnan(values), *(~reason for reason in reasons))


def side_by_side(matches: Mapping[str | None, Match], observed_dims: tuple[Hashable, ...]) -> Match:
    """Several forecasts along `model`, over every lead and member that any of them has."""
    if any("model" in match.values.dims for match in matches.values()):
        raise ValueError("A forecast in the mapping has a 'model' dimension of its own.")
    each = list(matches.values())
    own_labels = [
        {d: _labels_along(m, d) for d in m.values.dims if d not in observed_dims} for m in each
    ]
    indexes: dict[Hashable, pd.Index] = {}
    attrs: dict[Hashable, dict] = {}
    for match, along in zip(each, own_labels, strict=True):
        for dim, own in along.items():
            stated = match.labels[dim].attrs if dim in match.labels and dim != "member" else {}
            if attrs.setdefault(dim, stated).get("units") != stated.get("units"):
                raise ValueError(f"The models count {dim!r} in different units. Make them alike.")
            indexes[dim] = indexes.get(dim, own).union(own)

    def spread(number: int, variable: xr.Variable, outside: object) -> xr.Variable:
        for dim, own in own_labels[number].items():
            if dim in variable.dims:
                variable = take(variable, dim, own.get_indexer(indexes[dim]), outside)
        return variable

    def stacked(variables: list[xr.Variable | None], outside: object) -> xr.Variable:
        filler = xr.Variable((), outside)
        parts = (filler if v is None else spread(n, v, outside) for n, v in enumerate(variables))
        return stack(list(parts), "model")

    reasons = [reason for reason in GAPS if any(reason in match.gaps for match in each)]
    gaps = {reason: stacked([m.gaps.get(reason) for m in each], False) for reason in reasons}
    flags = {
        name.replace("forecast", f"forecast_{label}".replace(" ", "_"), 1): spread(n, flag, None)
        for n, (label, match) in enumerate(matches.items())
        for name, flag in match.flags.items()
    }
    details = {}
    if any("distance" in match.details for match in each):
        details["distance"] = stacked([m.details.get("distance") for m in each], np.nan)
    # Baselines have no runs of their own, and must fall into the same groups as the models.
    inits = {n: m.details["init"] for n, m in enumerate(each) if "init" in m.details}
    dated = [spread(n, v, NO_DATE) for n, v in inits.items() if v.dtype.kind == "M"]
    if dated:
        details["init"] = elementwise(_first_known, *dated, dtype=dated[0].dtype)
        if len(dated) > 1 and "lead" not in indexes:  # each may be a different lead of its runs
            own_inits = [match.details.get("init", details["init"]) for match in each]
            details["init"] = stacked(list(own_inits), NO_DATE)
    elif inits:  # in a calendar that has no missing date
        details["init"] = spread(min(inits), inits[min(inits)], None)
    labels = {dim: xr.Variable((dim,), index.values, attrs[dim]) for dim, index in indexes.items()}
    values = stacked([match.values for match in each], np.nan)
    source = next((match.source for match in each if match.source.quantity), each[0].source)
    labels = {"model": xr.Variable("model", np.array(list(matches))), **labels}
    notes = [f"{label}: {note}" for label, match in matches.items() for note in match.notes]
    return Match(values, source, gaps, flags, labels, details, notes)


def _labels_along(match: Match, dim: Hashable) -> pd.Index:
    """Members are only counted: one model's third has nothing to do with another's."""
    if dim == "member" or dim not in match.labels:
        return pd.RangeIndex(match.values.sizes[dim])
    return pd.Index(match.labels[dim].values)


def _first_known(*dates: Array) -> Array:
    first = dates[0]
    for other in dates[1:]:
        first = np.where(np.isnat(first), other, first)
    return first
