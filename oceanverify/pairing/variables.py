"""Which variable of the forecast goes with which of the observations."""

from collections.abc import Hashable, Mapping

import xarray as xr

from oceanverify.cf.quantity_table import Identity, identify
from oceanverify.description import are_comparable, scorable
from oceanverify.spelling import typed

Side = xr.Dataset | xr.DataArray
# One name for both sides, a name for each, or None for the obvious match.
Names = str | tuple[Hashable | None, Hashable | None] | None
Models = Mapping[str | None, Side]  # by label; a lone model has None
Candidates = dict[Hashable, Identity]


def _candidates(side: Side) -> Candidates:
    if isinstance(side, xr.DataArray):
        return {side.name: identify(side.name, side.attrs)}
    unknown = Identity(None, None, "")
    found = scorable(side).items()
    return {n: identify(n, side.variables[n].attrs) if known else unknown for n, known in found}


def choose_variables(
    forecast: Side, observation: Side, variable: Names
) -> tuple[Hashable, Hashable]:
    """The names to pair: as given, else the one obvious match."""
    if isinstance(variable, tuple | list) and len(variable) == 2:
        requests = tuple(variable)
    elif variable is None or isinstance(variable, str):
        requests = variable, variable
    else:
        raise ValueError(
            f"{typed(variable=variable)} must be a name, or the names in the forecast and in the"
            f" observations. For several, use {typed(variables=[...])}."
        )
    sides = forecast, observation
    known = [_candidates(side) for side in sides]
    named = [_named(*each) for each in zip(sides, known, requests, strict=True)]
    first, second = (found or own for found, own in zip(named, known, strict=True))
    every = [(a, b) for a in first for b in second]
    alike = [(a, b) for a, b in every if _are_alike(first[a], second[b])]
    # A quantity that is known on one side is taken for the other.
    possible = alike + [(a, b) for a, b in every if None in (first[a].quantity, second[b].quantity)]
    namesakes = [(a, b) for a, b in possible if str(a).lower() == str(b).lower()]
    matches = _closest(list(dict.fromkeys(namesakes + alike)), first, second)
    if len(every) == 1 and (all(named) or possible):
        matches = every
    elif not matches:
        # The free surface is a coordinate, and no rival to the one field that it gives depths.
        fields = [
            (a, b) for a, b in every if a not in forecast.coords and b not in observation.coords
        ]
        matches = fields if len(fields) == 1 and fields[0] in possible else []
    # One name may fit one side only, as long as the other has an obvious counterpart.
    is_understood = all(named) or (requests[0] == requests[1] and any(named))
    if is_understood and len(matches) == 1:
        return matches[0]
    labels = "forecast", "observations"
    for label, found, own, request in zip(labels, named, known, requests, strict=True):
        if not found:
            wanted = "nothing to score" if request is None else f"no variable {request!r}"
            raise ValueError(f"There is {wanted} in the {label}, among {list(own)}.")
    remedy = "No two of them are the same quantity."
    if matches or possible:
        remedy = f"Name them, as in {typed(variable=matches[0] if matches else (..., ...))}."
    raise ValueError(
        f"Cannot tell which variables to pair: the forecast has {list(first)} and the observations"
        f" {list(second)}. {remedy}"
    )


def _are_alike(first: Identity, second: Identity) -> bool:
    """Whether they are one quantity, and neither is at the sea floor unless the other is."""
    if first.quantity is None or second.quantity is None:
        return False
    layers = {first.layer, second.layer}
    is_placed_alike = len(layers) == 1 or layers.isdisjoint({"floor", "column"})
    return is_placed_alike and are_comparable(first.quantity, second.quantity)


def _closest(
    matches: list[tuple[Hashable, Hashable]], first: Candidates, second: Candidates
) -> list[tuple[Hashable, Hashable]]:
    """Of several heights or currents, those that need no topography and no rotation."""
    quantities = {(a, b): (first[a].quantity, second[b].quantity) for a, b in matches}
    families = {own.family if own else None for own, _ in quantities.values()}
    if len(families) != 1 or families & {"temperature", "salinity", None}:
        return matches
    return [names for names, (own, wanted) in quantities.items() if own == wanted] or matches


def _named(side: Side, known: Candidates, request: Hashable | None) -> Candidates:
    """The variables that a name, a standard name or a quantity picks out."""
    if request is None or isinstance(side, xr.DataArray):
        return known
    if request in side.variables:
        return {request: identify(request, side.variables[request].attrs)}
    return {
        name: identity
        for name, identity in known.items()
        if request == side.variables[name].attrs.get("standard_name")
        or (identity.quantity and request in (identity.quantity.name, identity.quantity.family))
    }
