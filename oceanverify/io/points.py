"""The layout that all point data share: one `obs` dimension, with time, position and depth."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf import depth_in_metres
from oceanverify.cf.axes import axis_kind, find_axes, is_pressure
from oceanverify.chunks import with_dims
from oceanverify.io.flags import link_flags
from oceanverify.io.storage.source import Source
from oceanverify.qc import is_flag

Variables = dict[str, xr.Variable]

AXES = {
    "time": {"standard_name": "time"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "depth": {"standard_name": "depth", "units": "m", "positive": "down", "axis": "Z"},
}


def load(source: Source) -> Variables:
    return {name: field.load() for name, field in source.fields.items()}


def find_point_axes(variables: Variables) -> dict[str, str]:
    """The time, position and vertical variables. An empty depth is no depth."""
    candidates = {
        name: variable
        for name, variable in variables.items()
        if not is_flag(name, variable.attrs)
        and (axis_kind(name, variable)[0] != "depth" or variable.notnull().values.any())
    }
    axes = find_axes(candidates)
    return {kind: axes[kind] for kind in AXES if kind in axes}


def aligned(variable: xr.Variable, dims: Collection[Hashable]) -> np.ndarray:
    """The values, laid out to broadcast along `dims`. Quicker than xarray's own broadcasting."""
    return np.asarray(with_dims(variable.values, variable.dims, list(dims)))


def real_samples(variables: Sequence[xr.Variable], sizes: Mapping[str, int]) -> np.ndarray:
    """False for padding, where none of the variables has a value."""
    real = np.zeros(tuple(sizes.values()), bool)
    for variable in variables:
        held = xr.Variable(variable.dims, pd.notna(variable.values), fastpath=True)
        if others := [dim for dim in held.dims if dim not in sizes]:
            held = held.any(others)
        real |= aligned(held, sizes)
    return real


def take_samples(variables: Variables, indices: Mapping[str, np.ndarray]) -> Variables:
    """Replace the indexed dimensions by `obs`, which goes last."""
    taken = {}
    flat: dict[tuple[str, ...], np.ndarray] = {}  # one index is quicker than several
    for name, variable in variables.items():
        if indexed := tuple(dim for dim in indices if dim in variable.dims):
            others = [dim for dim in variable.dims if dim not in indexed]
            values = aligned(variable, (*others, *indexed))
            kept, merged = values.shape[: len(others)], values.shape[len(others) :]
            if indexed not in flat:
                flat[indexed] = np.ravel_multi_index([indices[dim] for dim in indexed], merged)
            values = values.reshape(*kept, prod(merged)).take(flat[indexed], axis=-1)
            variable = xr.Variable((*others, "obs"), values, variable.attrs)
        taken[name] = variable
    return taken


def as_points(
    source: Source,
    variables: Variables,
    axes: Mapping[str, str],
    count: int,
    position: Sequence[float] | None,
) -> xr.Dataset:
    """Give variables that lie on `obs` the standard coordinates, and link their flags."""
    variables = {
        name: variable.set_dims({"obs": count}).copy()
        if not variable.ndim and (name in axes.values() or _is_of_samples(name, variable))
        else variable
        for name, variable in variables.items()
        if name != "obs"
    }
    given = dict(
        zip(("latitude", "longitude", "depth"), () if position is None else position, strict=False)
    )
    for kind in given.keys() & axes.keys():
        _check_fixed(source.path, kind, variables.pop(axes[kind]))
    axes = {kind: name for kind, name in axes.items() if kind not in given}
    variables = link_flags(variables, axes, source.attrs)

    values = {kind: np.full(count, number, float) for kind, number in given.items()}
    values |= {kind: variables.pop(name).values for kind, name in axes.items() if kind != "depth"}
    labels = {n for n, v in variables.items() if v.dtype.kind in "UM" or "cf_role" in v.attrs}
    if name := axes.get("depth", ""):
        values["depth"] = _depth(source.path, name, variables[name], values.get("latitude"))
        if is_pressure(name, variables[name].attrs):
            labels.add(name)
        else:
            del variables[name]
    _check_axes(source.path, values)
    coords = {kind: xr.Variable("obs", values[kind], AXES[kind]) for kind in AXES if kind in values}
    return source.to_dataset(variables | coords).set_coords([*labels, *coords])


def _is_of_samples(name: str, scalar: xr.Variable) -> bool:
    """Whether a scalar must be repeated, so that it still holds once files are joined."""
    is_measured = scalar.dtype.kind == "f" and "units" in scalar.attrs
    return is_measured or "cf_role" in scalar.attrs or is_flag(name, scalar.attrs)


def _depth(path: str, name: str, vertical: xr.Variable, latitude: np.ndarray | None) -> np.ndarray:
    if vertical.attrs.get("standard_name") in ("height", "altitude"):
        vertical = xr.Variable(vertical.dims, vertical.values, vertical.attrs | {"positive": "up"})
    try:
        return depth_in_metres(vertical, latitude, name)
    except ValueError as error:
        remedy = " Use position=(latitude, longitude)." if latitude is None else ""
        raise ValueError(f"Cannot find the depths in {path}. {error}{remedy}") from error


def _check_fixed(path: str, kind: str, variable: xr.Variable) -> None:
    known = variable.values[variable.notnull().values]
    if known.size and known.min() != known.max():
        raise ValueError(
            f"position would replace the {kind} in {path}, which runs from {known.min():g} to"
            f" {known.max():g}. It is for fixed stations; leave it out."
        )


def _check_axes(path: str, values: Mapping[str, np.ndarray]) -> None:
    if "time" in values and values["time"].dtype.kind not in "MO":
        raise ValueError(
            f"The times in {path} are plain numbers. Give them units such as"
            " 'days since 1950-01-01'."
        )
    if "latitude" in values and (beyond := np.abs(values["latitude"]) > 90).any():
        raise ValueError(
            f"{path} has the latitude {values['latitude'][beyond][0]:g}. Check that latitude and"
            " longitude are not swapped, and that missing positions are marked as missing."
        )
