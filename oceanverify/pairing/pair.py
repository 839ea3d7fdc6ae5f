"""`ov.pair`: the forecast beside each observation."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import cast, overload

import numpy as np
import xarray as xr

from oceanverify.cf.units import units_of
from oceanverify.chunks import is_chunked, with_dims
from oceanverify.chunks.gathering import with_blanks
from oceanverify.deferred import in_order, masked
from oceanverify.derivation.inputs import QcRule
from oceanverify.description import attach, description_of
from oceanverify.pairing.derived import PairInputs
from oceanverify.pairing.match import Chosen, Match, match_one, side_by_side
from oceanverify.pairing.observations import repeats
from oceanverify.pairing.resampling import GAPS, Method
from oceanverify.pairing.times import TIME_METHODS
from oceanverify.pairing.variables import Models, Names, Side, choose_variables
from oceanverify.spelling import typed

Forecast = Side | Mapping[str, Side]
SPACES = ("linear", "nearest", "mean", "wet")
_KEPT_ATTRIBUTES = (
    *("units", "long_name", "units_metadata"),
    *("data_mode", "derivation", "valid_range_applied"),
)
_MOST_TINY_CHUNKS = 50_000  # Zarr writes a file for each
_DETAILS = {
    "init": {"standard_name": "forecast_reference_time"},
    "distance": {"long_name": "distance to the wet cell that was taken", "units": "km"},
}


@overload
def pair(
    forecast: Forecast,
    observation: Side,
    *,
    variable: Names = None,
    variables: None = None,
    space: str = "linear",
    time: str | None = None,
    qc: QcRule = None,
    mdt: Side | float | None = None,
    allow_empty: bool = False,
) -> xr.Dataset: ...


@overload
def pair(
    forecast: Forecast,
    observation: Side,
    *,
    variable: None = None,
    variables: Sequence[Names] | Mapping[str, Names],
    space: str = "linear",
    time: str | None = None,
    qc: QcRule = None,
    mdt: Side | float | None = None,
    allow_empty: bool = False,
) -> xr.DataTree: ...


def pair(
    forecast: Forecast,
    observation: Side,
    *,
    variable: Names = None,
    variables: Sequence[Names] | Mapping[str, Names] | None = None,
    space: str = "linear",
    time: str | None = None,
    qc: QcRule = None,
    mdt: Side | float | None = None,
    allow_empty: bool = False,
) -> xr.Dataset | xr.DataTree:
    """Put the forecast beside each observation, on the observations' points and in their units.

    Parameters
    ----------
    forecast : Dataset, DataArray or mapping
        A mapping of names to forecasts gives a `model` dimension. Forecast runs are paired by valid
        time, and keep `lead` and `init`.
    observation : Dataset or DataArray
        A grid, or points such as profiles, buoys and swaths.
    variable : str or (str, str), optional
        A name, a quantity such as "temperature" or "salinity", or the names in the forecast and in
        the observations. By default, the one obvious match. A quantity that `ov.derive` knows, such
        as "mixed_layer_depth", is derived on whichever side lacks it.
    variables : list or mapping, optional
        Several of those. The result is then a DataTree, with a node for each: under its first name,
        or under its key in a mapping.
    space : {"linear", "nearest", "mean", "wet"}
        How to reach other points. "mean" is area-weighted, for a fine forecast and a coarse grid.
        "wet" is for coasts: linear over the wet corners alone, else the nearest wet cell within
        10 km, whose `distance` is kept.
    time : {"linear", "nearest", "day", "month"}, optional
        By default: the forecast interval that holds the observation, if it has bounds; otherwise
        equal times on a grid, and linear interpolation for points.
    qc : optional
        The rule that you will score with, if it is not the default. It matters in two choices that
        are made here: a profile's top level for a surface field, and which values of a flagged
        forecast may be interpolated.
    mdt : Dataset, DataArray or float, optional
        The mean dynamic topography, to take from a height that is paired with an anomaly.
    allow_empty : bool
        If the two sides share no time or place, give pairs with no forecast in place of an error.

    Returns
    -------
    Dataset or DataTree
        `forecast` and `observation`, lazy if the inputs are, with the observations' own flags.
        Boolean coordinates such as `land` and `outside_period` say why a forecast is missing.
    """
    if space not in SPACES:
        raise ValueError(f"{typed(space=space)} is not one of {SPACES}.")
    if time is not None and time not in TIME_METHODS:
        raise ValueError(f"{typed(time=time)} is not one of {TIME_METHODS}.")
    is_mapping = isinstance(forecast, Mapping) and not isinstance(forecast, xr.Dataset)
    given: Mapping = cast(Mapping, forecast) if is_mapping else {None: forecast}
    if not given:
        raise ValueError("The mapping of forecasts is empty.")
    models = {label: _attached(model, "forecast") for label, model in given.items()}
    as_stored = partial(_pair_stored, Method(space, time), qc, allow_empty)
    sides = PairInputs(as_stored, models, _attached(observation, "observation"), qc)
    if variables is None:
        return sides.pairs(variable, mdt)
    if variable is not None:
        raise ValueError(f"Give {typed(variable=...)} or {typed(variables=...)}, but not both.")
    nodes = {node: sides.pairs(names, mdt) for node, names in _by_node(variables).items()}
    return xr.DataTree.from_dict(nodes)


def _attached(side: object, label: str) -> Side:
    if isinstance(side, Side):
        return attach(side)  # type: ignore[type-var]
    raise TypeError(
        f"The {label} must be a Dataset or DataArray, not {type(side).__name__}; see open_dataset."
    )


def _by_node(variables: Sequence[Names] | Mapping[str, Names]) -> dict[str, Names]:
    requests = [variables] if isinstance(variables, str) else variables
    named: list[tuple[Hashable, Names]]
    if isinstance(requests, Mapping):
        named = list(requests.items())
    else:
        named = [(r[0] or r[-1] if isinstance(r, tuple | list) else r, r) for r in requests]
    nodes = {str(node).replace("/", "_"): names for node, names in named}
    if not nodes or len(nodes) < len(named):
        raise ValueError(
            f"{typed(variables=variables)} must name each variable once. To pair one in two ways,"
            " give a mapping from a name for each result to its variable."
        )
    return nodes


def _pair_stored(
    method: Method,
    rule: QcRule,
    allow_empty: bool,
    models: Models,
    observation: Side,
    variable: Names,
) -> xr.Dataset:
    """The pairs of a variable that both sides hold."""
    several = None not in models
    names = _names(models, observation, variable)
    observed = Chosen.of(observation, next(iter(names.values()))[1], "observations")
    if observed.description.units is None and several:  # so that every model gets one unit
        own = (m if isinstance(m, xr.DataArray) else m[names[k][0]] for k, m in models.items())
        stated = next(filter(None, (units_of(array.attrs) for array in own)), "")
        array = observed.array.assign_attrs(units=stated)
        observed = Chosen(array, observed.flags, description_of(array, label="observations"))
    matches = {}
    for label, model in models.items():
        try:
            matches[label] = match_one(model, names[label][0], observed, method, rule, allow_empty)
        except ValueError as error:
            if several:
                error.args = (f"{label}: {error}",)
            raise
    match = side_by_side(matches, observed.array.dims) if several else matches[None]
    target = observed.description
    if target.is_points:
        accepted = partial(observed.accepted, rule)
        repeated = repeats(target, observed.array.variable, accepted, method.memo)
        if repeated is not None:
            match.values = masked(match.values, [~repeated])
            match.gaps["repeated"] = repeated
            match.notes.append(f"{int(repeated.sum())} repeated observations left out")
    return _dataset(match, observed)


def _names(models: Models, observation: Side, variable: Names) -> dict[str | None, tuple]:
    """Models may name the quantity differently: the first settles which one is observed."""
    (label, first), *others = models.items()
    names = {label: choose_variables(first, observation, variable)}
    own, observed = names[label]
    alone = observation if isinstance(observation, xr.DataArray) else observation[observed]
    for label, model in others:
        shares_name = isinstance(model, xr.Dataset) and own in model.variables
        names[label] = choose_variables(model, alone, (own, None) if shares_name else None)
    return names


def _dataset(match: Match, observed: Chosen) -> xr.Dataset:
    array, target, source = observed.array, observed.description, match.source
    attrs: dict[Hashable, object] = {
        key: array.attrs[key] for key in _KEPT_ATTRIBUTES if array.attrs.get(key, "") != ""
    }
    if target.units is None and source.units:
        attrs["units"] = source.units
    # A quantity that is known on one side is taken for the other.
    if source.quantity and not target.quantity:
        attrs.update(source.quantity.attrs.items())
    attrs.update(target.links.items())
    order = [*(dim for dim in match.values.dims if dim not in array.dims), *array.dims]

    def fresh(variable: xr.Variable, attrs: Mapping) -> xr.Variable:
        variable = in_order(variable.to_base_variable(), order).copy(deep=False)
        # The file's packing and chunks would ruin other values when the pairs are saved.
        variable.attrs, variable.encoding = dict(attrs), {}
        return variable

    flags = " ".join([*observed.flags, *match.flags])
    flagged = attrs | {"ancillary_variables": flags} if flags else attrs
    variables = {
        "forecast": fresh(match.values, attrs),
        "observation": fresh(array.variable, flagged),
    }
    if (late := match.gaps.get("outside_period")) is not None and not is_chunked(late):
        _note_blank_chunks(variables["forecast"], late)
    added: dict[Hashable, xr.Variable] = {
        reason: fresh(where, {"long_name": GAPS[reason]}) for reason, where in match.gaps.items()
    }
    added |= {name: fresh(values, _DETAILS[name]) for name, values in match.details.items()}
    added |= match.flags | match.labels
    taken = {*added, *variables, *(dim for dim in order if dim not in array.dims)}
    coords = array.drop_vars(taken & set(array.coords)).coords
    record = {"pairing": "; ".join(match.notes)} if match.notes else {}
    pairs = xr.Dataset(variables, coords.assign(added) if added else coords, record)
    steps = [dim for dim, role in target.roles.items() if role in ("time", "init")]
    _allow_slices_in_zarr(pairs, steps)
    return pairs


def _note_blank_chunks(forecast: xr.Variable, is_missing: xr.Variable) -> None:
    """So that scoring makes no tasks for them, as on the days between weekly runs."""
    if is_chunked(forecast) and forecast.size:
        where = with_dims(is_missing.values, is_missing.dims, forecast.dims)
        forecast.data = with_blanks(forecast.data, np.asarray(where))


def _allow_slices_in_zarr(pairs: xr.Dataset, steps: Sequence[Hashable]) -> None:
    """Zarr needs even chunks, which files of unequal length or a slice of the times do not give.

    Any Dask chunks are whole numbers of Zarr's if those hold one step each, so `to_zarr` is told
    to use those.
    """
    for variable in pairs.variables.values():
        if not is_chunked(variable) or not variable.size:
            continue
        sizes = {dim: math.gcd(*along[:-1] or along) for dim, along in variable.chunksizes.items()}
        sizes |= {d: 1 for d in steps if d in sizes and len(variable.chunksizes[d]) > 1}
        each = math.prod(sizes.values())
        is_wasteful = each < 1000 and variable.size > _MOST_TINY_CHUNKS * each
        variable.encoding = {} if is_wasteful else {"chunks": tuple(sizes.values())}
