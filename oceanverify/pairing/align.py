"""Weights, masks and labels, aligned like the data."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from oceanverify.chunks import is_chunked, load_coordinate
from oceanverify.deferred import elementwise
from oceanverify.description import Description, attach, description_of
from oceanverify.pairing.resampling import PLACE, MaskedField, Method
from oceanverify.pairing.route import route
from oceanverify.pairing.to_points import to_points

Array = np.ndarray


def align_to(
    array: xr.DataArray,
    coords: Mapping[Hashable, xr.Variable],
    sizes: Mapping[Hashable, int],
    outside: object,
    label: str,
) -> xr.Variable:
    """An array on the pairs' points, with `outside` where it has none."""
    fits = all(
        sizes.get(dim) == size and _same(array.coords.variables.get(dim), coords.get(dim))
        for dim, size in array.sizes.items()
    )
    if fits and (array.indexes.keys() >= set(array.dims) or _same_places(array, coords)):
        return array.variable
    # A mask cut from one day or level still applies to all.
    array = attach(array)
    cut = description_of(array, label=label).dims_of("time", "depth")
    own = array.squeeze([dim for dim in cut if array.sizes[dim] == 1 < sizes.get(dim, 2)])
    along = {n: v for n, v in own.coords.variables.items() if v.ndim}
    source = Description(None, own.sizes, along, label=label)
    target = Description(None, sizes, coords, label="observations")
    dims = source.dims_of(*PLACE)
    if target.is_points and dims and not source.is_points and sizes.keys().isdisjoint(dims):
        return _looked_up(own.variable, source, target, outside)
    return picker(source, target)(own.variable, outside)


def _with_valid_times(described: Description) -> Description:
    """Among pairs, a time beside a lead is the observation's, and never the start of a run."""
    name = described.axes.get("time")
    if name is None or "lead" not in described.axes:
        return described
    time = described.coords[name].copy(deep=False)
    time.attrs["standard_name"] = "time"
    return replace(described, coords={**described.coords, name: time})


def picker(
    source: Description, target: Description
) -> Callable[[xr.Variable, object], xr.Variable]:
    """Takes values to the target's points, which must be among the source's or beyond them."""
    label, sizes = source.label, target.sizes
    source, target = _with_valid_times(source), _with_valid_times(target)
    pick = route(source, target, Method(looks_up=True)).require_overlap().pick
    if pick is None:
        raise ValueError(
            f"The {label} is on other points than the pairs. Bring it to their grid first, as with"
            " .interp_like(pairs, method='nearest')."
        )

    def checked(values: xr.Variable, outside: object) -> xr.Variable:
        aligned = pick(values, outside)
        if strange := [dim for dim in aligned.dims if dim not in sizes]:
            raise ValueError(
                f"The {label} lies along {strange}, but the pairs only along {list(sizes)}."
            )
        return aligned

    return checked


def _same(first: xr.Variable | None, second: xr.Variable | None) -> bool:
    return first is None or second is None or first.equals(second)


def _same_places(array: xr.DataArray, coords: Mapping[Hashable, xr.Variable]) -> bool:
    """Dimensions without an index are told apart by the positions and times along them."""
    own = description_of(array)
    names = (name for kind, name in own.axes.items() if kind in PLACE and own.coords[name].ndim)
    return all(_same(own.coords[name], coords.get(name)) for name in names)


def _looked_up(
    values: xr.Variable, source: Description, target: Description, outside: object
) -> xr.Variable:
    """A map's value in the cell nearest to each observation."""
    timing = "nearest" if "time" in source.axes else None
    method = Method("nearest", timing, looks_up=True, is_lazy=is_chunked(values))
    nearest = to_points(source, target, method).require_overlap()
    if values.dtype.kind in "fb":
        found = nearest.apply(MaskedField(values)).values
        return elementwise(partial(_filled, np.asarray(outside)), found, dtype=np.float64)
    codes, labels = pd.factorize(load_coordinate(values).values.ravel())
    found = nearest.apply(MaskedField(xr.Variable(values.dims, codes.reshape(values.shape)))).values
    choices = np.array([*labels, outside], object if labels.dtype.kind not in "iu" else np.float64)
    return elementwise(partial(_labels, choices), found, dtype=choices.dtype)


def _filled(outside: ArrayLike, values: Array) -> Array:
    return np.where(np.isnan(values), outside, values)


def _labels(choices: Array, codes: Array) -> Array:
    return np.asarray(choices[np.nan_to_num(codes, nan=-1).round().astype(int)])
