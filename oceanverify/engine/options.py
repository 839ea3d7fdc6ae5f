"""The options that every statistic takes, and the resolution of each."""

import inspect
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
import xarray as xr

from oceanverify.cf import attach_geometry
from oceanverify.cf.axes import axis_kind
from oceanverify.cf.measures import cell_area, cell_volume
from oceanverify.cf.units import is_present
from oceanverify.chunks import load_coordinate
from oceanverify.engine.pairs import OVERLAPPING, Pairs
from oceanverify.pairing import align_to

Array = np.ndarray


class Options(TypedDict, total=False):
    """
    dim : str or list of str, optional
        The dimensions to reduce; by default all. `model` and `lead` are pooled only when named,
        and `variable` never.
    weights : DataArray or str, optional
        Weights, the name of a variable, "area" or "volume".
    mask : DataArray or str, optional
        Booleans, or the name of a variable that holds them. True keeps a pair.
    qc : list, mapping, str or False, optional
        By default, flags of a recognised scheme apply with its usual accepted values. Otherwise
        the accepted values, a rule for each flag variable, a scheme's name, or False for no QC.
    by : str, DataArray, mapping, Regions or list, optional
        Groups, such as "time.month", {"depth": edges} or `ov.Regions`; a list combines them. The
        dimensions that the groups lie along are reduced within each group.
    transform : str or float, optional
        Applied before subtracting: "log", "boxcox" (fitted), a Box-Cox λ, or "circular" for
        directions, whose errors wrap at half a turn.
    """

    dim: Hashable | Iterable[Hashable] | None
    weights: xr.DataArray | str | None
    mask: xr.DataArray | str | None
    qc: Any
    by: Any
    transform: str | float | None


OPTIONS_TEXT = inspect.cleandoc(Options.__doc__ or "")


def reduced_dims(pairs: Pairs, dim: Any) -> set[Hashable]:
    apart = "region" if OVERLAPPING in pairs.dataset.attrs else None
    if dim is None or dim is Ellipsis:
        lead = pairs.axes.get("lead") if len(pairs.sizes) > 1 else None
        return {
            name for name in pairs.sizes if name not in ("model", "lead", "variable", lead, apart)
        }
    names = [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else list(dim)
    if apart and apart in names:
        raise ValueError("These regions overlap, so pooling them would count pairs twice.")
    if "variable" in names:
        raise ValueError("Different variables are never pooled; leave 'variable' out of dim.")
    return {found for name in names for found in _dims_named(pairs, name, names)}


def _dims_named(pairs: Pairs, name: Hashable, names: list[Hashable]) -> tuple[Hashable, ...]:
    if name in pairs.sizes:
        return (name,)
    own = pairs.coordinate_name(name)
    if own not in pairs.coords or own not in pairs.axes.values() or not pairs.coords[own].ndim:
        raise ValueError(f"The pairs have no dimension {name!r}; they have {list(pairs.sizes)}.")
    dims = pairs.coords[own].dims
    sharing = {
        a for kind, a in pairs.axes.items() if pairs.coords[a].dims == dims and kind != "init"
    }
    if dims == ("obs",) or not sharing <= set(map(pairs.coordinate_name, names)):
        shown = dims[0] if len(dims) == 1 else list(dims)
        group = f"'{own}.month'" if own == pairs.axes.get("time") else f"{{{own!r}: edges}}"
        raise ValueError(
            f"{name!r} is not a dimension here, but a coordinate along {shown!r}. Reduce with"
            f" dim={shown!r}, and split the result with by=, as in by={group}."
        )
    return dims


def on_pairs(pairs: Pairs, given: Any, option: str, outside: Any) -> xr.Variable:
    """A variable's name or a DataArray, on the pairs' points; `outside` where it has none."""
    if isinstance(given, xr.DataArray):
        return align_to(given, pairs.coords, pairs.sizes, outside, option)
    if not isinstance(given, str):
        raise ValueError(
            f"{option} must be a DataArray or a variable's name, not {type(given).__name__}."
        )
    name, _, part = given.partition(".") if given not in pairs.variables else (given, "", "")
    if (own := pairs.coordinate_name(name)) is None:
        raise ValueError(
            f"{option}={given!r} names no variable; there are {list(pairs.variables)}."
        )
    variable = pairs.variables[own]
    if strange := [dim for dim in variable.dims if dim not in pairs.sizes]:
        raise ValueError(f"{option}={given!r} lies along {strange}, which the pairs do not.")
    if axis_kind(own, variable)[0]:
        variable = load_coordinate(variable)
    return _date_part(variable, part, given) if part else variable


def _date_part(times: xr.Variable, part: str, given: str) -> xr.Variable:
    try:
        if part == "date" and times.dtype.kind == "M":
            return times.to_base_variable().copy(data=times.values.astype("M8[D]").astype("M8[ns]"))
        found = getattr(xr.DataArray(times.to_base_variable()).dt, part).variable
    except (AttributeError, TypeError) as error:
        raise ValueError(
            f"{given!r} is not a part of a date. Use one such as time.year, time.season,"
            " time.month, time.date or time.hour, on a coordinate of dates."
        ) from error
    return found.where(times.notnull()) if times.isnull().any() else found


def weights_on(pairs: Pairs, weights: Any) -> xr.Variable:
    if not isinstance(weights, str) or weights not in ("area", "volume"):
        return on_pairs(pairs, weights, "weights", np.nan)
    if weights in pairs.variables:
        return on_pairs(pairs, weights, "weights", np.nan)
    described = attach_geometry(pairs.dataset).coords.variables
    coords = {n: v for n, v in described.items() if set(v.dims) <= set(pairs.sizes)}
    return cell_area(coords) if weights == "area" else cell_volume(coords)


def checked_weights(weights: Array) -> Array:
    weights = np.asarray(weights, dtype=np.float64)
    if np.fmin.reduce(weights, axis=None, initial=0) >= 0:
        return weights
    weights = np.where(is_present(weights), weights, np.nan)
    lowest, highest = (f.reduce(weights, axis=None, initial=0) for f in (np.fmin, np.fmax))
    if lowest < -1e-6 * (highest or 1):  # float32 cos 90° is -4e-8
        raise ValueError(f"Weights cannot be negative, but one is {lowest:g}. Mask or correct it.")
    return np.maximum(weights, 0)


def checked_mask(mask: Array) -> Array:
    if mask.dtype == bool:
        return mask
    keep = mask == 1
    if not (known := keep | (mask == 0)).all():
        raise ValueError(
            f"A mask may hold only 0 and 1, not {np.unique(mask[~known])[:5].tolist()}."
            " Say what to keep, as in mask=(ds['mask'] == 1)."
        )
    return np.asarray(keep)


def described(option: Any) -> str:
    """An option in a few words, for the record."""
    if isinstance(option, xr.DataArray):
        return f"array {option.name}" if option.name is not None else "array"
    if isinstance(option, Mapping):
        return ", ".join(f"{name}: {described(value)}" for name, value in option.items())
    if isinstance(option, list | tuple | np.ndarray):
        return f"[{', '.join(map(described, option))}]"
    if hasattr(option, "describe"):
        return f"regions {option.describe()}"
    return "none" if option is None else str(option)
