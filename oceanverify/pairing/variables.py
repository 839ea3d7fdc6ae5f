"""Which variable of the forecast goes with which of the observations."""

from collections.abc import Hashable

import xarray as xr

from oceanverify.cf.mesh import is_mesh_table
from oceanverify.cf.quantities import quantity_of
from oceanverify.qc import is_flag

Side = xr.Dataset | xr.DataArray


def _candidates(side: Side) -> dict[Hashable, str | None]:
    """The variables that could be scored, each with its quantity."""
    if isinstance(side, xr.DataArray):
        return {side.name: quantity_of(side.name, side.attrs)}
    return {
        name: None if str(name).lower().endswith("error") else quantity_of(name, variable.attrs)
        for name, variable in side.data_vars.variables.items()
        if variable.dtype.kind in "fiu"
        and variable.ndim
        and not is_flag(name, variable.attrs)
        and not is_mesh_table(name, variable.attrs, variable.shape)
    }


def choose_variables(
    forecast: Side, observation: Side, variable: object
) -> tuple[Hashable, Hashable]:
    """The names to pair: as given, else the one obvious match."""
    if isinstance(variable, tuple | list) and len(variable) == 2:
        requests = tuple(variable)
    elif variable is None or isinstance(variable, str):
        requests = variable, variable
    else:
        raise ValueError(f"variable={variable!r} must be a name or a (forecast, observation) pair.")
    sides = forecast, observation
    known = [_candidates(side) for side in sides]
    named = [
        _named(side, own, request)
        for side, own, request in zip(sides, known, requests, strict=True)
    ]
    first, second = (found or own for found, own in zip(named, known, strict=True))
    every = [(a, b) for a in first for b in second]
    alike = [(a, b) for a, b in every if first[a] is not None and first[a] == second[b]]
    namesakes = [(a, b) for a, b in every if str(a).lower() == str(b).lower()]
    matches = list(dict.fromkeys(alike + namesakes))
    if len(every) == 1 and (all(named) or None in (*first.values(), *second.values())):
        matches = every
    # One name may fit one side only, as long as the other has an obvious counterpart.
    is_understood = all(named) or (requests[0] == requests[1] and any(named))
    if is_understood and len(matches) == 1:
        return matches[0]
    for label, found, own, request in zip(
        ("forecast", "observations"), named, known, requests, strict=True
    ):
        if not found:
            wanted = "nothing to score" if request is None else f"no variable {request!r}"
            raise ValueError(f"There is {wanted} in the {label}, among {list(own)}.")
    raise ValueError(
        f"Cannot tell which variables to pair: the forecast has {list(first)} and the observations"
        f" {list(second)}. Name them, as in variable={(matches or every)[0]!r}."
    )


def _named(
    side: Side, known: dict[Hashable, str | None], request: str | None
) -> dict[Hashable, str | None]:
    """The variables that a name, a standard name or a quantity picks out."""
    if request is None or isinstance(side, xr.DataArray):
        return known
    if request in side.variables:
        return {request: quantity_of(request, side.variables[request].attrs)}
    return {
        name: quantity
        for name, quantity in known.items()
        if request in (quantity, side.variables[name].attrs.get("standard_name"))
    }


def salinity_beside(dataset: xr.Dataset, temperature: xr.DataArray) -> xr.DataArray | None:
    """The forecast's salinity on the same points as its temperature."""
    found = (dataset[name] for name, kind in _candidates(dataset).items() if kind == "salinity")
    return next((array for array in found if set(array.dims) == set(temperature.dims)), None)
