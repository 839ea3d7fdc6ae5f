"""Picking, combining and stacking arrays without copying them.

On Dask these add tasks. Large arrays in memory become variables whose values are worked out for
the slice that is asked for, so scoring them a slab at a time never makes a full copy.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from oceanverify import chunks

Selection = Mapping[Hashable, slice]
WORTH_DEFERRING = 1 << 21  # values
_FEW_RUNS = 4


class _OnRequest(BackendArray):
    def __init__(
        self, compute: Callable[[Selection], Any], sizes: Mapping[Hashable, int], dtype: Any
    ):
        self.compute, self.dims = compute, tuple(sizes)
        self.shape, self.dtype = tuple(sizes.values()), np.dtype(dtype)

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._values)

    def _values(self, key: tuple[Any, ...]) -> np.ndarray:
        slices = [k if isinstance(k, slice) else slice(k, k + 1 or None) for k in key]
        shape = [len(range(*s.indices(n))) for s, n in zip(slices, self.shape, strict=True)]
        values = np.asarray(self.compute(dict(zip(self.dims, slices, strict=True))), self.dtype)
        if values.shape != tuple(shape):
            values = np.broadcast_to(values, shape)
        return values[(*(slice(None) if isinstance(k, slice) else 0 for k in key), ...)]


def is_deferred(variable: xr.Variable) -> bool:
    return "deferred" in variable.encoding and variable.chunks is None


def _deferred(
    compute: Callable[[Selection], Any], sizes: Mapping[Hashable, int], dtype: Any
) -> xr.Variable:
    array = _OnRequest(compute, sizes, dtype)
    if math.prod(sizes.values()) < WORTH_DEFERRING:
        return xr.Variable(tuple(sizes), array._values((slice(None),) * len(sizes)))
    lazy = indexing.LazilyIndexedArray(array)
    return xr.Variable(tuple(sizes), lazy, encoding={"deferred": True})


def _part(variable: xr.Variable, selection: Selection) -> np.ndarray:
    """A variable's values in a selection, with the selection's axes."""
    index = tuple(selection[dim] for dim in variable.dims)
    values = variable[index].values if is_deferred(variable) else variable.values[index]
    return np.asarray(chunks.with_dims(values, variable.dims, list(selection)))


def _sizes(variables: Sequence[xr.Variable]) -> dict[Hashable, int]:
    largest_first = sorted(variables, key=lambda variable: -variable.ndim)
    return {dim: size for variable in largest_first for dim, size in variable.sizes.items()}


def _any_lazy(variables: Sequence[xr.Variable]) -> bool:
    return any(variable.chunks is not None for variable in variables)


def elementwise(function: Callable[..., Any], *variables: xr.Variable, dtype: Any) -> xr.Variable:
    """A NumPy function of some variables, which are broadcast by name."""
    sizes = _sizes(variables)
    if _any_lazy(variables):
        operands = [(v.data, v.dims) for v in variables]
        return xr.Variable(
            tuple(sizes), chunks.elementwise(function, operands, tuple(sizes), dtype)
        )
    return _deferred(lambda chosen: function(*(_part(v, chosen) for v in variables)), sizes, dtype)


def settled(variable: xr.Variable) -> xr.Variable:
    """A deferred variable in memory, worked out in slices so that its temporaries stay small."""
    if not is_deferred(variable):
        return variable
    along = max(
        variable.dims, key=lambda dim: (variable.sizes[dim] >= 32, -variable.dims.index(dim))
    )
    step = max(variable.sizes[along] * (1 << 20) // variable.size, 1)
    pieces = (
        variable[{along: slice(i, i + step)}].values for i in range(0, variable.sizes[along], step)
    )
    return xr.Variable(variable.dims, np.concatenate(list(pieces), variable.get_axis_num(along)))


def in_order(variable: xr.Variable, dims: Sequence[Hashable]) -> xr.Variable:
    """The variable with its dimensions in the given order."""
    wanted = tuple(dim for dim in dims if dim in variable.dims)
    if wanted == variable.dims:
        return variable
    if not is_deferred(variable):
        return variable.transpose(*wanted)
    sizes = {dim: variable.sizes[dim] for dim in wanted}
    return _deferred(lambda chosen: _part(variable, chosen), sizes, variable.dtype)


def stack(variables: Sequence[xr.Variable], dim: Hashable) -> xr.Variable:
    """Variables, broadcast against each other, along a new first dimension."""
    sizes = _sizes(variables)
    if _any_lazy(variables):
        operands = [(v.data, v.dims) for v in variables]
        return xr.Variable((dim, *sizes), chunks.stack(operands, sizes))

    def compute(chosen: Selection) -> np.ndarray:
        inner = {name: chosen[name] for name in sizes}
        parts = [_part(variable, inner) for variable in variables[chosen[dim]]]
        if len(parts) < 2:
            return parts[0][None] if parts else np.empty((0, *[1] * len(sizes)))
        return np.stack(np.broadcast_arrays(*parts))

    dtype = np.result_type(*(variable.dtype for variable in variables))
    return _deferred(compute, {dim: len(variables), **sizes}, dtype)


def take(variable: xr.Variable, dim: Hashable, index: np.ndarray, outside: Any) -> xr.Variable:
    """Values at some positions along a dimension; `outside` where the position is negative.

    With `outside` None, any value will do there.
    """
    if outside is None:
        index = np.maximum(index, 0)
    if (even := _as_slice(index)) is not None:
        return (
            variable
            if len(index) == variable.sizes[dim] and even.step == 1
            else variable[{dim: even}]
        )
    axis, dtype = variable.dims.index(dim), variable.dtype
    if index.min() < 0:
        dtype = np.result_type(dtype, outside) if dtype.kind in "fiub" else np.dtype(object)
    if variable.chunks is not None:
        if len(variable.chunks[axis]) > 1:
            taken = chunks.take(variable.data.astype(dtype), axis, index, outside)
        else:
            taken = chunks.along(_take, variable.data, axis, len(index), dtype, index, outside)
        return xr.Variable(variable.dims, taken)

    def compute(chosen: Selection) -> np.ndarray:
        wanted = index[chosen[dim]]
        found = wanted[wanted >= 0]
        low, high = (found.min(), found.max()) if found.size else (0, 0)
        source = _part(variable, {**chosen, dim: slice(low, high + 1)})
        return _take(source, axis, dtype, wanted - low, outside)

    return _deferred(compute, {**variable.sizes, dim: len(index)}, dtype)


def _as_slice(index: np.ndarray) -> slice | None:
    if not len(index):
        return slice(0, 0, 1)
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    if index.min() < 0 or step == 0 or (np.diff(index) != step).any():
        return None
    stop = int(index[-1]) + step
    return slice(int(index[0]), stop if stop >= 0 else None, step)


def _take(values: np.ndarray, axis: int, dtype: Any, index: np.ndarray, outside: Any) -> np.ndarray:
    before: Any = (slice(None),) * axis
    breaks = np.flatnonzero(np.diff(index) != 1) + 1
    if len(index) and len(breaks) < _FEW_RUNS and index.min() >= 0:  # as when longitude is rolled
        runs = [values[(*before, slice(run[0], run[-1] + 1))] for run in np.split(index, breaks)]
        return (runs[0] if len(runs) == 1 else np.concatenate(runs, axis)).astype(dtype, copy=False)
    taken = values[(*before, np.maximum(index, 0))].astype(dtype, copy=False)
    if (index < 0).any():
        taken[(*before, index < 0)] = outside
    return taken
