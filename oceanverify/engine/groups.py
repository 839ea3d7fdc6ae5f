"""From the `by` option to labels."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from xarray.groupers import BinGrouper, Grouper, Resampler, SeasonGrouper, UniqueGrouper

from oceanverify.cf.sphere import wrap_longitude
from oceanverify.chunks import each_chunk, is_chunked
from oceanverify.description import axis_kind
from oceanverify.engine.blocks import distinct
from oceanverify.engine.regions import Regions

Array = np.ndarray
Split = Grouper | ArrayLike | None  # how labels are split: bin edges, or None for each value
By = (
    str
    | xr.DataArray
    | Regions
    | Grouper
    | Mapping[str, Split]
    | Mapping[Hashable, Split]
    | Sequence["By"]
    | None
)
_FEW_EDGES = 24  # comparing with each of so few is quicker than a search


@dataclass(frozen=True)
class Grouping:
    """One way of sorting pairs into groups, which becomes one dimension of the results."""

    name: str
    groups: Array
    labels: xr.Variable
    encode: Callable[[Array], Array] | None = None  # labels to positions in `groups`, or -1
    coords: Mapping[str, xr.Variable] = field(default_factory=dict)
    attrs: Mapping[str, object] = field(default_factory=dict)


def split_requests(by: By) -> list[Regions | tuple[Hashable | xr.DataArray, Split]]:
    """One item for each dimension that `by` adds: Regions, or a (labels, how) pair."""
    if by is None:
        return []
    if isinstance(by, Mapping):
        return list(by.items())
    if isinstance(by, list | tuple):
        return [request for item in by for request in split_requests(item)]
    if isinstance(by, Regions):
        return [by]
    if isinstance(by, Resampler | SeasonGrouper):
        return [("time", by)]
    if isinstance(by, Grouper):
        raise ValueError(f"Say what {by!r} groups, as in by={{'depth': grouper}}.")
    if isinstance(by, str | xr.DataArray):
        return [(by, None)]
    raise ValueError(
        f"by={by!r} is not understood. Give a name such as 'time.month', a DataArray of labels,"
        " bins such as {'depth': [0, 100, 500]}, ov.Regions, or a list of these."
    )


def grouping(name: str, labels: xr.Variable, how: Split) -> Grouping:
    """Group by a variable's distinct values, by bin edges, or by an xarray Grouper."""
    if how is None and is_chunked(labels) and "flag_values" in labels.attrs:
        how = UniqueGrouper(labels=np.atleast_1d(labels.attrs["flag_values"]))
    if isinstance(how, UniqueGrouper) and how.labels is not None:
        groups = np.asarray(how.labels)
        return Grouping(name, groups, labels, partial(_positions, pd.Index(groups)))
    if how is not None and not isinstance(how, Grouper):
        return _bins(name, labels, how)
    listed = isinstance(how, BinGrouper) and np.ndim(how.bins) == 1
    if is_chunked(labels) and not listed:
        raise ValueError(
            f"The groups of {name!r} are not known without computing it. Load it first, or list"
            f" them: by={{{name!r}: xarray.groupers.UniqueGrouper(labels=[...])}}."
        )
    if how is not None:
        return _by_grouper(name, labels, how)
    codes, groups = distinct(labels.values.ravel())
    return Grouping(name, groups, xr.Variable(labels.dims, codes.reshape(labels.shape)))


def streamed_grouping(name: str, labels: xr.Variable) -> Grouping:
    """By the distinct values of lazy labels, which are read for that a chunk at a time."""
    found = np.concatenate([distinct(chunk.ravel())[1] for chunk in each_chunk(labels.data)])
    groups = distinct(found)[1]
    return Grouping(name, groups, labels, partial(_positions, pd.Index(groups)))


def _positions(groups: pd.Index, values: Array) -> Array:
    return groups.get_indexer(values.ravel()).reshape(values.shape).astype(np.int32)


def _bins(name: str, labels: xr.Variable, given: ArrayLike) -> Grouping:
    if labels.dtype.kind in "mM" and np.asarray(given).dtype.kind in "fiu":
        example = (
            "pd.to_timedelta([0, 3], 'D')" if labels.dtype.kind == "m" else "['2024-01', '2025']"
        )
        raise ValueError(
            f"{name!r} holds times, so the plain numbers {given!r} cannot be its bin edges."
            f" Give times, such as {example}."
        )
    edges = np.asarray(given, dtype=labels.dtype if labels.dtype.kind in "mM" else np.float64)
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"The bin edges of {name!r} must be two or more, rising; got {given!r}.")
    dim = f"{name}_bins"
    sides = {
        f"{dim}_{side}": xr.Variable(dim, values, {"bounds_of": dim})
        for side, values in (("start", edges[:-1]), ("end", edges[1:]))
    }
    attrs = {"long_name": f"{name}, lower edge of bin"}
    attrs |= {key: labels.attrs[key] for key in ["units"] if key in labels.attrs}
    # A float32 label of 0.1 belongs in the bin that starts at 0.1.
    stored = edges.astype(labels.dtype) if labels.dtype.kind == "f" else edges
    wraps = axis_kind(name, labels) == "longitude" and np.isfinite(edges[0])
    return Grouping(dim, edges[:-1], labels, partial(_bin_numbers, stored, wraps), sides, attrs)


def _bin_numbers(edges: Array, wraps: bool, values: Array) -> Array:
    if wraps:
        values = np.where(
            (values < edges[0]) | (values >= edges[-1]), wrap_longitude(values, edges[0]), values
        )
    if len(edges) <= _FEW_EDGES:
        numbers: Array = np.full(values.shape, -1, np.int8)
        for edge in edges[:-1]:
            numbers += np.asarray(values >= edge).view(np.int8)
        return np.asarray(numbers | -np.asarray(values >= edges[-1]).view(np.int8))
    numbers = np.searchsorted(edges, values, side="right") - 1
    return np.where(numbers < len(edges) - 1, numbers, -1).astype(np.int32)


def _by_grouper(name: str, labels: xr.Variable, grouper: Grouper) -> Grouping:
    values, order = labels, None
    if isinstance(grouper, Resampler):  # it needs sorted times; points are not
        order, times = distinct(labels.values.ravel())
        values = xr.Variable(name, times)
    coords: dict[Hashable, xr.Variable] = {name: values} if values.dims == (name,) else {}
    encoded = grouper.reset().factorize(xr.DataArray(values, coords, name=name))
    codes = encoded.codes.variable.to_base_variable()
    if codes.ndim > labels.ndim:
        raise ValueError(f"The groups of {grouper!r} overlap; score each of them on its own.")
    if order is not None:
        codes = xr.Variable(labels.dims, np.append(codes.values, -1)[order].reshape(labels.shape))
    groups = encoded.full_index
    if isinstance(groups, pd.IntervalIndex):  # netCDF cannot hold intervals
        bins = _bins(name, labels, np.append(groups.left, groups.right[-1]))
        return Grouping(bins.name, bins.groups, codes, None, bins.coords, bins.attrs)
    return Grouping(str(encoded.unique_coord.dims[0]), np.asarray(groups), codes)
