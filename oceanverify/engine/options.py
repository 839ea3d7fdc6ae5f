"""The options that every score takes, and the resolution of each."""

import inspect
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, TypedDict

import numpy as np
import xarray as xr

from oceanverify.cf.units import is_present, refuse_packed
from oceanverify.chunks import is_chunked, load_coordinate
from oceanverify.deferred import elementwise
from oceanverify.description import axis_kind
from oceanverify.engine.groups import By
from oceanverify.engine.pairs import OVERLAPPING, Scorable
from oceanverify.engine.regions import Regions
from oceanverify.pairing import align_to
from oceanverify.spelling import typed

Array = np.ndarray
Dims = Hashable | Iterable[Hashable] | None
QC = bool | str | Sequence[int | str] | Mapping[str, object] | None
# The share of the largest weight by which another may be negative: float32 cos 90° is -4e-8.
_WEIGHT_ROUNDING = 1e-6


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
    members : "mean" or "each", optional
        An ensemble is scored by its mean, unless "each" keeps its members apart.
    """

    dim: Dims
    weights: xr.DataArray | str | None
    mask: xr.DataArray | str | None
    qc: QC
    by: By
    transform: str | float | None
    members: Literal["mean", "each"] | None


OPTIONS_TEXT = inspect.cleandoc(Options.__doc__ or "")


def reduced_dims(source: Scorable, dim: Dims) -> set[Hashable]:
    if dim is None or dim is Ellipsis:
        return source.sizes.keys() - source.kept_by_default
    names = [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else list(dim)
    if "region" in names and OVERLAPPING in source.dataset.attrs:
        raise ValueError("These regions overlap, so pooling them would count pairs twice.")
    if "variable" in names:
        raise ValueError("Different variables are never pooled; leave 'variable' out of dim.")
    return {found for name in names for found in _dims_named(source, name, names)}


def _dims_named(source: Scorable, name: Hashable, names: list[Hashable]) -> tuple[Hashable, ...]:
    """A dimension; or those of an axis such as 2-D latitude, if all its fellows are named too."""
    if name in source.sizes:
        return (name,)
    own, coords, axes = source.coordinate_name(name), source.coords, source.axes
    if own not in coords or own not in axes.values() or not coords[own].ndim:
        raise ValueError(f"The pairs have no dimension {name!r}; they have {list(source.sizes)}.")
    dims = coords[own].dims
    fellows = {axis for kind, axis in axes.items() if coords[axis].dims == dims and kind != "init"}
    if dims == ("obs",) or not fellows <= set(map(source.coordinate_name, names)):
        shown = dims[0] if len(dims) == 1 else list(dims)
        group = f"{own}.month" if own == axes.get("time") else {own: ...}
        raise ValueError(
            f"{name!r} is not a dimension here, but a coordinate along {shown!r}. Reduce with"
            f" {typed(dim=shown)}, and split the result into groups, as in {typed(by=group)}."
        )
    return dims


def on_pairs(source: Scorable, given: object, option: str, outside: float | None) -> xr.Variable:
    """A variable's name or a DataArray, on the pairs' points; `outside` where it has none."""
    if isinstance(given, xr.DataArray):
        return align_to(given, source.coords, source.sizes, outside, option)
    if not isinstance(given, str):
        raise ValueError(
            f"{option} must be a DataArray or a variable's name, not {type(given).__name__}."
        )
    name, _, part = given.partition(".") if given not in source.variables else (given, "", "")
    if (own := source.coordinate_name(name)) is None:
        raise ValueError(
            f"{option}={given!r} names no variable; there are {list(source.variables)}."
        )
    variable = source.variables[own]
    if strange := [dim for dim in variable.dims if dim not in source.sizes]:
        raise ValueError(f"{option}={given!r} lies along {strange}, which the pairs do not.")
    if axis_kind(own, variable) and not is_streamed(variable):
        variable = load_coordinate(variable)
    return _date_part(variable, part, given) if part else variable


def numbers_on_pairs(source: Scorable, given: object, option: str) -> xr.Variable:
    """As `on_pairs`, with their attributes, and NaN outside. They must have been decoded."""
    found = on_pairs(source, given, option, np.nan).to_base_variable().copy(deep=False)
    found.attrs = given.attrs if isinstance(given, xr.DataArray) else found.attrs
    refuse_packed(found.attrs)
    return found


def is_streamed(coordinate: xr.Variable) -> bool:
    """Whether this belongs to lazy points, which may be too many to hold at once."""
    return "obs" in coordinate.dims and is_chunked(coordinate)


def _date_part(times: xr.Variable, part: str, given: str) -> xr.Variable:
    if is_streamed(times):
        example = _date_part(xr.Variable("obs", np.zeros(1, times.dtype)), part, given)
        dtype = {"i": float, "U": object}.get(example.dtype.kind, example.dtype)
        return elementwise(partial(_part_of_chunk, part, dtype), times, dtype=dtype)
    try:
        if part == "date" and times.dtype.kind == "M":
            return times.to_base_variable().copy(data=times.values.astype("M8[D]").astype("M8[ns]"))
        found: xr.Variable = getattr(xr.DataArray(times.to_base_variable()).dt, part).variable
    except (AttributeError, TypeError) as error:
        raise ValueError(
            f"{given!r} is not a part of a date. Use one such as time.year, time.season,"
            " time.month, time.date or time.hour, on a coordinate of dates."
        ) from error
    return found.where(times.notnull()) if times.isnull().any() else found


def _part_of_chunk(part: str, dtype: type | np.dtype, times: Array) -> Array:
    found = _date_part(xr.Variable("obs", times.ravel()), part, part)
    return found.values.astype(dtype).reshape(times.shape)


def weights_on(source: Scorable, weights: object) -> xr.Variable:
    if isinstance(weights, str) and weights not in source.variables:
        if weights == "area":
            return source.description.cell_area()
        if weights == "volume":
            return source.description.cell_volume()
    return numbers_on_pairs(source, weights, "weights")


def checked_weights(weights: Array) -> Array:
    weights = np.asarray(weights, dtype=np.float64)
    if np.fmin.reduce(weights, axis=None, initial=0) >= 0:
        return weights
    weights = np.where(is_present(weights), weights, np.nan)
    lowest, highest = (f.reduce(weights, axis=None, initial=0) for f in (np.fmin, np.fmax))
    if lowest < -_WEIGHT_ROUNDING * (highest or 1):
        raise ValueError(f"Weights cannot be negative, but one is {lowest:g}. Mask or correct it.")
    return np.asarray(np.maximum(weights, 0))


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


def in_words(option: object) -> str:
    """An option in a few words, for the record."""
    if isinstance(option, xr.DataArray):
        return f"array {option.name}" if option.name is not None else "array"
    if isinstance(option, Mapping):
        return ", ".join(f"{name}: {in_words(value)}" for name, value in option.items())
    if isinstance(option, list | tuple | np.ndarray):
        return f"[{', '.join(map(in_words, option))}]"
    if isinstance(option, Regions):
        return f"regions {option.describe()}"
    return "none" if option is None else str(option)
