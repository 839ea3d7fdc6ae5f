"""Runs a reducer over a sample, in memory or on Dask, and labels what comes out."""

import math
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from oceanverify import chunks
from oceanverify.cf.geometry import is_land_mask, measure_kind
from oceanverify.deferred import is_deferred
from oceanverify.engine.jobs import Job, Reducer
from oceanverify.engine.sample import GROUP, Sample
from oceanverify.pairing import GAPS
from oceanverify.qc import is_flag

# Values of shape (groups, *kept dimensions), in memory or lazy.
Cells = Any
WORTH_THREADS = 1 << 17  # pairs


def reduce(sample: Sample, reducer: Reducer, members: Any = None) -> dict[str, Cells]:
    """Each output of a reducer. `members` are as a Job has them."""
    if awaited := [
        name for name in sorted(sample.known) if sample.operands[name].chunks is not None
    ]:
        return _further_pass(sample, reducer, awaited)
    dims = [GROUP, *sample.sizes]
    kept = tuple(dim not in sample.reduced for dim in sample.sizes)
    job = Job(reducer, sample.recipe, kept, members)
    pairs = math.prod(sample.sizes.values())
    operands = {}
    for name, operand in sample.operands.items():
        own = [dim for dim in dims if dim in operand.dims]
        ordered = operand if operand.dims == tuple(own) else operand.transpose(*own)
        operands[name] = ordered, tuple(dims.index(dim) - 1 for dim in own)
    if sample.is_lazy and pairs:
        from oceanverify.chunks.folding import fold_chunks

        outputs = fold_chunks({name: (v.data, own) for name, (v, own) in operands.items()}, job)
    else:
        sources = {name: _source(*operand, len(kept)) for name, operand in operands.items()}
        outputs = job.results(sources, chunks.thread_count() if pairs > WORTH_THREADS else 1)
    return dict(zip(reducer.outputs, outputs, strict=True))


def _further_pass(sample: Sample, reducer: Reducer, awaited: list[str]) -> dict[str, Cells]:
    from oceanverify.chunks.passes import after

    rest = sample.copy()
    earlier = {name: rest.operands.pop(name) for name in awaited}
    build = partial(_reduce_given, rest, reducer, {name: v.dims for name, v in earlier.items()})
    dtypes = list(reducer.outputs.values())
    outputs = after([v.data for v in earlier.values()], build, sample.result_shape, dtypes)
    return dict(zip(reducer.outputs, outputs, strict=True))


def _reduce_given(
    sample: Sample, reducer: Reducer, dims: Mapping[str, Any], *values: Any
) -> list[Cells]:
    known = {name: xr.Variable(dims[name], v) for name, v in zip(dims, values, strict=True)}
    return list(reduce(sample.with_extras(known), reducer).values())


def _source(operand: xr.Variable, own: tuple[int, ...], ndim: int) -> Any:
    if is_deferred(operand):
        return _SlabAtATime(operand, own, ndim)
    return chunks.with_all_axes(operand.values, own, ndim)


class _SlabAtATime:
    """Values that are worked out on request, such as a forecast in other units."""

    def __init__(self, operand: xr.Variable, own: tuple[int, ...], ndim: int):
        self._operand, self._own = operand, own
        self.shape = tuple(operand.shape[own.index(a)] if a in own else 1 for a in range(ndim))

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        values = self._operand[tuple(index[axis] for axis in self._own)].values
        return chunks.with_all_axes(values, self._own, len(self.shape))


def given(sample: Sample, known: Mapping[str, Cells]) -> Sample:
    """The sample for a further pass, in which each pair sees its cell's `known` values."""
    variables = {
        name: cells if isinstance(cells, xr.Variable) else xr.Variable((GROUP, *sample.kept), cells)
        for name, cells in known.items()
    }
    sample = sample.with_extras(variables)
    sample.known = {*sample.known, *variables}
    return sample


def result_dims(sample: Sample) -> list[Hashable]:
    """Each dimension of groups stands where the first dimension that it reduces stood."""
    dims = list(sample.sizes)
    places = {dim: float(dims.index(dim)) for dim in sample.kept}
    for groups in sample.groupings:
        places[groups.name] = min(map(dims.index, groups.labels.dims), default=len(dims))
    if sample.regions:
        places["region"] = min(map(dims.index, sample.operands["regions"].dims[1:]), default=0)
    return sorted(places, key=places.__getitem__)


def as_variable(sample: Sample, cells: Cells, attrs: Mapping[str, Any]) -> xr.Variable:
    names = [groups.name for groups in sample.groupings] + sample.kept
    shape = [len(groups.groups) for groups in sample.groupings] + list(cells.shape[1:])
    values = cells.reshape(shape) if sample.groupings else cells[0, ...]
    dims = result_dims(sample)
    ordered = values if dims == names else values.transpose([names.index(dim) for dim in dims])
    return xr.Variable(dims, ordered, attrs)


def result_coords(sample: Sample, geometry: bool = False) -> xr.Coordinates:
    """The coordinates that still describe the cells; with `geometry`, their sizes too."""
    taken = {groups.name for groups in sample.groupings}
    indexes = dict(sample.pairs.dataset.xindexes) if sample.kept else {}
    coords = {
        name: variable
        for name, variable in sample.pairs.coords.items()
        if sample.reduced.isdisjoint(variable.dims)
        and name not in taken
        and (name in indexes or _describes(name, variable, geometry))
    }
    found = xr.Coordinates(coords, {name: indexes[name] for name in coords if name in indexes})
    added: dict[str, Any] = {}
    for groups in sample.groupings:
        added |= {groups.name: (groups.name, groups.groups, groups.attrs), **groups.coords}
    if sample.regions:
        added["region"] = list(sample.regions.shapes)
    return found.assign(added) if added else found


def _describes(name: Hashable, variable: xr.Variable, geometry: bool) -> bool:
    attrs = variable.attrs
    if name in GAPS or is_flag(name, attrs) or is_land_mask(name, attrs):
        return False
    return geometry or not measure_kind(name, attrs)


def as_dataset(
    sample: Sample, cells: Mapping[str, Cells], attrs: Mapping[str, Mapping[str, Any]]
) -> xr.Dataset:
    """Results with fresh attributes and the record of the options."""
    variables = {name: as_variable(sample, cells[name], attrs[name]) for name in cells}
    return xr.Dataset(variables, result_coords(sample), sample.record)


def as_data_array(
    sample: Sample, name: str, cells: Cells, attrs: Mapping[str, Any]
) -> xr.DataArray:
    variable = as_variable(sample, cells, {})
    return xr.DataArray(
        variable, result_coords(sample), name=name, attrs={**attrs, **sample.record}
    )
