"""Weights, masks and labels, aligned like the data."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise
from oceanverify.pairing.field import PLACE, Field
from oceanverify.pairing.route import route
from oceanverify.pairing.to_points import to_points


def align_to(
    array: xr.DataArray,
    coords: Mapping[Hashable, xr.Variable],
    sizes: Mapping[Hashable, int],
    outside: Any,
    label: str,
) -> xr.Variable:
    """An array on the pairs' points, with `outside` where it has none."""
    if all(
        sizes.get(dim) == size and _same(array.coords.variables.get(dim), coords.get(dim))
        for dim, size in array.sizes.items()
    ) and (array.indexes.keys() >= set(array.dims) or _same_places(array, coords)):
        return array.variable
    # A mask cut from one day or level still applies to all.
    own = array.squeeze(
        [
            d
            for d in Field.of(array, label).dims_of("time", "depth")
            if array.sizes[d] == 1 < sizes.get(d, 2)
        ]
    )
    source = Field(
        own.sizes, {n: v for n, v in own.coords.variables.items() if v.ndim}, label=label
    )
    target = Field(sizes, coords, label="observations")
    if (
        target.is_points
        and source.dims_of(*PLACE)
        and not source.is_points
        and sizes.keys().isdisjoint(source.dims_of(*PLACE))
    ):
        return _looked_up(own.variable, source, target, outside)
    return picker(source, target)(own.variable, outside)


def picker(source: Field, target: Field) -> Callable[[xr.Variable, Any], xr.Variable]:
    """Takes values to the target's points, which must be among the source's or beyond them."""
    label, sizes = source.label, target.sizes
    pick = route(source, target, "linear", None, lambda: xr.Variable((), True)).pick
    if pick is None:
        raise ValueError(
            f"The {label} is on other points than the pairs. Bring it to their grid first, as with"
            " .interp_like(pairs, method='nearest')."
        )

    def checked(values: xr.Variable, outside: Any) -> xr.Variable:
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
    field = Field.of(array, "")
    named = ((name, field.axis(kind)) for kind, name in field.axes.items())
    return all(
        axis is None
        or not axis.ndim
        or name not in coords
        or axis.equals(load_coordinate(coords[name]))
        for name, axis in named
    )


def _looked_up(values: xr.Variable, source: Field, target: Field, outside: Any) -> xr.Variable:
    """A map's value in the cell nearest to each observation."""
    coords = {
        n: v
        for n, v in target.coords.items()
        if n != target.axes.get("depth") or "depth" in source.axes
    }
    timing = "nearest" if "time" in source.axes else None
    nearest = to_points(
        source, Field(target.sizes, coords), "nearest", timing, lambda: xr.Variable((), True)
    )
    if values.dtype.kind in "fb":
        found = nearest.apply(values)
        return elementwise(lambda v: np.where(np.isnan(v), outside, v), found, dtype=np.float64)
    codes, labels = pd.factorize(load_coordinate(values).values.ravel())
    found = nearest.apply(xr.Variable(values.dims, codes.reshape(values.shape)))
    choices = np.array([*labels, outside], object if labels.dtype.kind not in "iu" else np.float64)
    return found.copy(data=choices[np.nan_to_num(found.values, nan=-1).round().astype(int)])
