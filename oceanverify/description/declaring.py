"""`ov.declare`: the user's word on a file, written as CF metadata."""

import difflib
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import is_datetime
from oceanverify.cf.quantity_table import QUANTITIES, quantity_of
from oceanverify.cf.units import find_conversion, is_length, units_of
from oceanverify.description.attaching import Data, attach
from oceanverify.description.axes import AXES, CYCLES, DEGREES, Candidates, as_bounds, bounds_of
from oceanverify.description.comparison import scorable
from oceanverify.description.mesh import mesh_tables
from oceanverify.description.placing import in_degrees
from oceanverify.description.positions import is_grid_mapping
from oceanverify.description.resolved import description_of
from oceanverify.description.times import dates_from_text

if TYPE_CHECKING:
    import pyproj

Axis = str | Sequence[str]  # a name, or a name and its units
DECLARE_KEYS = (
    *("time", "init", "lead", "member", "depth", "latitude", "longitude"),
    *("crs", "land", "quantity", "units"),
)
_STANDARD_NAMES = {
    "init": "forecast_reference_time",
    "lead": "forecast_period",
    "member": "realization",
}
_UNNAMED = "values"


def declare(
    dataset: Data,
    *,
    time: Axis | None = None,
    init: Axis | None = None,
    lead: Axis | None = None,
    member: Axis | None = None,
    depth: Axis | Literal[False] | None = None,
    latitude: Axis | None = None,
    longitude: Axis | None = None,
    crs: "str | int | Mapping[str, object] | pyproj.CRS | None" = None,
    land: float | bool | str | xr.DataArray | None = None,
    quantity: Mapping[Hashable, str] | str | None = None,
    units: Mapping[Hashable, str] | str | None = None,
) -> Data:
    """Say what a file leaves unsaid or gets wrong. Your word outranks all other evidence.

    Parameters
    ----------
    dataset : Dataset or DataArray
    time, init, lead, member, depth, latitude, longitude : str or (str, str), optional
        The variable or dimension that is this axis, or its name and its units. Times and starts
        may be in "years" or in units such as "days since 1950-01-01"; a climatology's time is in
        "month" or "dayofyear". Leads are in "hours", "days", "months" and so on. A depth's units
        may end in "up" or "down". A dimension with no coordinate counts from 0. `depth=False` says
        that a coordinate which only may be a level is none, and drops it.
    crs : optional
        The system of projected positions: anything that pyproj reads, such as "EPSG:3413", or the
        attributes of a CF grid mapping. `longitude` and `latitude` may then name the x and y axes.
    land : number, str, DataArray or False, optional
        The value that stands for land; or a mask, or its name, that is 1 at sea and 0 on land; or
        False if there is no land.
    quantity, units : mapping, optional
        For each variable, a quantity such as "potential_temperature" or a CF standard name; and
        the units that its values are in. No values are converted.

    Returns
    -------
    Dataset or DataArray
        A copy, lazy if the input is. The declarations are attributes, so they can be saved.
    """
    axes = dict(zip(AXES, (time, init, lead, member, latitude, longitude, depth), strict=True))
    if isinstance(dataset, xr.DataArray):
        name = _UNNAMED if dataset.name is None or dataset.name in dataset.coords else dataset.name
        quantity, units = (
            {name if key == dataset.name else key: text for key, text in given.items()}
            if isinstance(given, Mapping)
            else given and {name: given}
            for given in (quantity, units)
        )
        whole = dataset.to_dataset(name=name)
        whole = declare(whole, **axes, crs=crs, land=land, quantity=quantity, units=units)  # type: ignore[arg-type]
        return whole[name].rename(dataset.name)
    if not isinstance(dataset, xr.Dataset):
        raise TypeError(f"Declare on a Dataset or a DataArray, not a {type(dataset).__name__}.")
    declared = attach(dataset)
    for name, text in _by_variable(declared, "units", units).items():
        declared.variables[name].attrs["units"] = text
    for name, text in _by_variable(declared, "quantity", quantity).items():
        _label(declared.variables[name], text)
    if depth is False:
        verticals = (description_of(declared, name).vertical for name in scorable(declared))
        declared = declared.drop_vars({v.name for v in verticals if v and v.is_doubtful})
        del axes["depth"]
    given = {k: _name_and_units(declared, k, axis) for k, axis in axes.items() if axis is not None}
    names = {kind: name for kind, (name, _) in given.items()}
    if len(set(names.values())) < len(names):
        raise ValueError(f"One variable cannot be two axes: {names}.")
    for kind, (name, axis_units) in given.items():
        declared = _with_axis(declared, kind, name, axis_units)
    if crs is not None:
        declared = _with_crs(declared, crs)
    declared = attach(declared)
    return declared if land is None else _with_land(declared, land)


def _require(dataset: xr.Dataset, key: str, name: Hashable) -> None:
    if name not in dataset.variables and (name not in dataset.dims or key not in AXES):
        known = sorted(map(str, {*dataset.variables, *dataset.dims}))
        raise ValueError(f"{key}= names {name!r}, which is not among {', '.join(known)}.")


def _by_variable(
    dataset: xr.Dataset, key: str, given: Mapping[Hashable, str] | str | None
) -> dict[Hashable, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(names := list(scorable(dataset))) != 1:
            example = {next(iter(names), "name"): given}
            raise ValueError(f"{key}= must say of which variable, as in {key}={example!r}.")
        given = {names[0]: given}
    for name in given:
        _require(dataset, key, name)
    return {name: str(text) for name, text in given.items()}


def _label(variable: xr.Variable, quantity: str) -> None:
    if quantity in QUANTITIES:
        label = QUANTITIES[quantity].attrs
    elif close := difflib.get_close_matches(quantity, QUANTITIES, 1, 0.9):
        raise ValueError(f"There is no quantity {quantity!r}. Did you mean {close[0]!r}?")
    elif re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)+|anomaly", quantity):
        label = {"standard_name": quantity}
    else:
        raise ValueError(
            f"The quantity {quantity!r} is neither a standard name nor one of"
            f" {', '.join(QUANTITIES)}."
        )
    for key in ("standard_name", "quantity", "layer"):
        variable.attrs.pop(key, None)
    variable.attrs.update(label, declared="quantity")


def _name_and_units(dataset: xr.Dataset, kind: str, axis: object) -> tuple[str, str | None]:
    parts = [axis] if isinstance(axis, str) else list(axis) if isinstance(axis, Sequence) else []
    if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
        raise ValueError(f"{kind}={axis!r} must be a name, or a name and its units.")
    _require(dataset, kind, parts[0])
    return parts[0], parts[1] if len(parts) == 2 else None


def _with_axis(dataset: xr.Dataset, kind: str, name: str, units: str | None) -> xr.Dataset:
    variable = dataset[name].variable.to_base_variable().copy(deep=False)
    for other in dataset.variables.values():  # a later word replaces an earlier one
        if other.attrs.get("declared") == kind and other.dims == variable.dims:
            del other.attrs["declared"]
    standard_name = str(variable.attrs.get("standard_name", ""))
    variable.attrs.update(standard_name=_STANDARD_NAMES.get(kind, kind), declared=kind)
    if kind == "time" and units in CYCLES:
        if name not in dataset.variables:
            variable = variable.copy(data=variable.values + 1)
        del variable.attrs["standard_name"]
        variable.attrs["declared"] = units
    elif kind in ("time", "init"):
        return dataset.assign_coords(_dated(dataset, name, kind, variable, units))
    elif kind == "lead" and units and variable.dtype.kind != "m":
        if not re.fullmatch("(month|year)s?", units) and not find_conversion(units, "s"):
            raise ValueError(f"Leads cannot be in {units!r}; use hours, days, months or years.")
        variable.attrs["units"] = units
    elif kind == "depth":
        _label_depth(name, variable, units, standard_name)
    elif kind in DEGREES and is_length(units):  # a projected axis, which `crs` will place
        variable.attrs["units"] = units
    elif kind in DEGREES:
        stored = variable.attrs.get("stored_in") or units_of(variable.attrs)
        variable = in_degrees(variable, kind, units or stored or "")
    return dataset.assign_coords({name: variable})


def _label_depth(name: str, level: xr.Variable, units: str | None, standard_name: str) -> None:
    attrs = level.attrs
    level.encoding.pop("formula_terms", None)
    if units is None and standard_name.startswith(("ocean_", "sea_water_pressure")):
        attrs["standard_name"] = standard_name
        return
    if units is not None:
        attrs.pop("formula_terms", None)
        if direction := re.search(r"\s*\b(up|down)$", units):
            units, attrs["positive"] = units[: direction.start()] or "m", direction[1]
        attrs["units"] = units
    stated = units_of(attrs)
    if stated and not is_length(stated) and not find_conversion(stated, "dbar"):
        raise ValueError(
            f"The depth {name!r} cannot be in {stated!r}. Give a length or a pressure, as in"
            f" depth=({name!r}, 'm')."
        )


def _dated(
    dataset: xr.Dataset, name: str, kind: str, variable: xr.Variable, units: str | None
) -> dict[Hashable, xr.Variable]:
    """A time or a start as dates, with its bounds."""
    units, calendar = units or units_of(variable.attrs), variable.attrs.get("calendar", "standard")
    dates = _as_dates(name, kind, variable, units, calendar)
    dates.attrs = {k: v for k, v in variable.attrs.items() if k not in ("units", "calendar")}
    if stated := bounds_of(dataset.variables, name):
        edges = (_as_dates(name, kind, edge, units, calendar) for edge in stated)
        return {name: dates, **as_bounds(name, *edges)}
    are_years = units in ("year", "years") and variable.dtype.kind in "fiu"
    if kind == "time" and are_years and not (variable.values % 1).any():
        ends = _as_dates(name, kind, variable + 1, units, calendar)
        return {name: dates, **as_bounds(name, dates, ends)}
    return {name: dates}


def _as_dates(
    name: str, kind: str, variable: xr.Variable, units: str | None, calendar: str
) -> xr.Variable:
    if is_datetime(variable):
        return variable
    values = variable.values
    if values.dtype.kind in "SUOT" or (units or "").startswith("%"):
        texts = values.astype(np.int64) if values.dtype.kind == "f" else values
        return xr.Variable(variable.dims, dates_from_text(texts, units or "ISO8601"))
    if units in ("year", "years"):
        start = (np.floor(values).astype(np.int64) - 1970).astype("M8[Y]")
        start, end = (edge.astype("M8[s]") for edge in (start, start + np.timedelta64(1, "Y")))
        return xr.Variable(variable.dims, start + ((end - start) * (values % 1)).astype("m8[s]"))
    if units is None or " since " not in units:
        raise ValueError(
            f"{name!r} holds no dates, so it needs units, as in"
            f" {kind}=({name!r}, 'days since 1950-01-01') or {kind}=({name!r}, 'years')."
        )
    if values.dtype.kind == "m":
        values, units = (
            values / np.timedelta64(1, "s"),
            f"seconds since {units.split(' since ')[1]}",
        )
    attrs = {"units": units, "calendar": calendar}
    decoded = xr.coders.CFDatetimeCoder().decode(xr.Variable(variable.dims, values, attrs), name)
    return xr.Variable(variable.dims, decoded.values)


def _with_crs(
    dataset: xr.Dataset, crs: "str | int | Mapping[str, object] | pyproj.CRS"
) -> xr.Dataset:
    import pyproj

    try:
        is_cf = isinstance(crs, Mapping) and "grid_mapping_name" in crs
        system = pyproj.CRS.from_cf(dict(crs)) if is_cf else pyproj.CRS.from_user_input(crs)  # type: ignore[arg-type]
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(f"crs={crs!r} is no coordinate system to pyproj: {error}") from None
    has_table = bool(mesh_tables(dataset.variables))
    outdated = [
        name
        for name, variable in dataset.variables.items()
        if "computed_from" in variable.attrs
        or ("mesh_location" in variable.attrs and has_table)  # it is rebuilt with the positions
        or (variable.size == 1 and is_grid_mapping(variable.attrs))
    ]
    dataset = dataset.drop_vars(outdated)
    if not system.is_geographic or system.is_derived:
        dataset = _with_projected_axes(dataset)
    for variable in dataset.data_vars.variables.values():
        variable.encoding.pop("grid_mapping", None)
        variable.attrs["grid_mapping"] = "crs"
    mapping = xr.Variable((), np.int32(0), system.to_cf() | {"declared": "crs"})
    placed = attach(dataset.assign_coords(crs=mapping))
    if "latitude" not in Candidates(placed.variables).by_kind:
        raise ValueError(
            "crs= needs x and y axes in that system's units. Name them too, as in"
            " longitude=('x', 'm'), latitude=('y', 'm')."
        )
    return placed


def _with_projected_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Supposed latitudes and longitudes become the projection's axes, or go if it has others."""
    kinds = Candidates(dataset.variables).by_kind
    for kind, axis in (("longitude", "x"), ("latitude", "y")):
        for name in kinds.get(kind, ()):
            attrs = dataset.variables[name].attrs
            if attrs.pop("declared", None) is None and axis in kinds:
                dataset = dataset.drop_vars([name])
                continue
            attrs["standard_name"] = f"projection_{axis}_coordinate"
            if str(attrs.get("units", "")).startswith("degree"):
                del attrs["units"]
    return dataset


def _with_land(dataset: xr.Dataset, land: float | bool | str | xr.DataArray) -> xr.Dataset:
    fields = {name: dataset.variables[name] for name in scorable(dataset)}
    if land is False:
        for variable in fields.values():
            variable.attrs["land"] = "none"
        return dataset
    if isinstance(land, str | xr.DataArray):
        return _with_mask(dataset, land)
    if land is True or not isinstance(land, int | float | np.number):
        raise ValueError(f"land={land!r} must be a value such as 0, a mask, its name, or False.")
    quantities = {name: quantity_of(name, variable.attrs) for name, variable in fields.items()}
    telling = [fields[name] for name, known in quantities.items() if known and known.zero_is_land]
    for name, variable in fields.items():
        witness = variable
        # Zero is an ordinary value of ice or waves, so they take their land from another variable.
        if land == 0 and (known := quantities[name]) and not known.zero_is_land:
            covering = (other for other in telling if set(other.dims) >= set(variable.dims))
            witness = min(covering, key=lambda other: other.ndim, default=variable)
        is_sea = witness != (witness.dtype.type(land) if witness.dtype.kind == "f" else land)
        masked = variable.where(is_sea.any([d for d in witness.dims if d not in variable.dims]))
        masked.attrs = {**variable.attrs, "land": f"{land:g}"}
        assign = dataset.assign_coords if name in dataset.coords else dataset.assign
        dataset = assign({name: masked})
    return dataset


def _with_mask(dataset: xr.Dataset, land: str | xr.DataArray) -> xr.Dataset:
    attrs = {"standard_name": "sea_binary_mask", "declared": "land"}
    if isinstance(land, str):
        _require(dataset, "land", land)
        name, mask = land, dataset[land]
    else:
        name, mask = "sea_mask", land
    if mask.ndim > 2:
        mask = mask.squeeze(drop=True)
    if labelled := {dim: dataset[dim] for dim in mask.indexes if dim in dataset.indexes}:
        try:
            mask = mask.sel(labelled, method="nearest", tolerance=1e-4)
        except (KeyError, TypeError):
            raise ValueError(f"The land mask does not cover the data's {list(labelled)}.") from None
    foreign = {dim: mask[dim].variable for dim in mask.indexes if dim not in dataset.dims}
    marked = dataset.assign_coords({name: xr.Variable(mask.dims, mask.data, attrs), **foreign})
    marked = attach(marked)
    used = {dim for field in scorable(marked) for dim in marked.variables[field].dims}
    fitted = (v for v in marked.coords.variables.values() if v.attrs.get("declared") == "land")
    if not any(used.issuperset(variable.dims) for variable in fitted):
        raise ValueError(f"The land mask, of shape {dict(mask.sizes)}, is not on the data's grid.")
    return marked
