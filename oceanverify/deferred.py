"""Picking, combining and stacking arrays without copying them.

On Dask these add tasks. In memory, a large result is *deferred*: `part` works out only the slab
that is asked for, so scoring never makes a full copy. Any other use works the whole array out,
once, and from then on it is an ordinary array.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from xarray.core import indexing

from oceanverify import chunks
from oceanverify.chunks.gathering import take_steps

Array = np.ndarray
Selection = Mapping[Hashable, slice]
Slices = tuple[slice, ...]
WORTH_DEFERRING = 1 << 21  # values
_SLAB = 1 << 20  # values worked out at a time, so that temporaries stay small
_FEW_RUNS = 4


class _Deferred(indexing.ExplicitlyIndexedNDArrayMixin):
    """What a deferred variable holds in place of an array.

    This is xarray's internal protocol for arrays that are still in a file. Its public one, for duck
    arrays, would show this class to users as `.data`.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        slab: Callable[[Slices], Array],
        whole: Callable[[], Array] | None = None,
    ):
        """A view of another deferred array has `whole`, so that writes reach that array."""
        self._shape, self._dtype, self._slab, self._whole = shape, dtype, slab, whole
        self.values: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    def slab(self, slices: Slices) -> Array:
        return self._slab(slices) if self.values is None else self.values[slices]

    def copied(self) -> Array:
        values = np.empty(self.shape, self.dtype)
        if not values.ndim or not values.size:
            values[...] = self.slab((slice(None),) * values.ndim)
            return values
        long_enough = (axis for axis, size in enumerate(self.shape) if size >= 32)
        axis = next(long_enough, int(np.argmax(self.shape)))
        step = max(self.shape[axis] * _SLAB // values.size, 1)
        for start in range(0, self.shape[axis], step):
            slices = [slice(None)] * values.ndim
            slices[axis] = slice(start, start + step)
            values[tuple(slices)] = self.slab(tuple(slices))
        return values

    def get_duck_array(self) -> Array:
        if self.values is None:
            self.values = self._whole() if self._whole else self.copied()
        return self.values

    def __getitem__(self, indexer: indexing.ExplicitIndexer) -> "_Deferred":
        key = indexing.expanded_indexer(indexer.tuple, len(self.shape))
        chosen = [range(size)[item] for size, item in zip(self.shape, key, strict=True)]

        def slab(slices: Slices) -> Array:
            inner = iter(slices)
            spans = (c[next(inner)] if isinstance(c, range) else range(c, c + 1) for c in chosen)
            values = self.slab(tuple(map(_range_as_slice, spans)))
            return values.squeeze(tuple(a for a, c in enumerate(chosen) if isinstance(c, int)))

        shape = tuple(len(span) for span in chosen if isinstance(span, range))
        return _Deferred(shape, self.dtype, slab, lambda: self.get_duck_array()[(*key, ...)])

    def transpose(self, order: Sequence[int]) -> "_Deferred":
        def slab(slices: Slices) -> Array:
            return self.slab(tuple(slices[axis] for axis in np.argsort(order))).transpose(order)

        shape = tuple(self.shape[axis] for axis in order)
        return _Deferred(shape, self.dtype, slab, lambda: self.get_duck_array().transpose(order))

    def _as_plain(self) -> indexing.NumpyIndexingAdapter:
        return indexing.NumpyIndexingAdapter(self.get_duck_array())

    def __setitem__(self, indexer: indexing.ExplicitIndexer, value: object) -> None:
        self._as_plain()[indexer] = value

    def _oindex_get(self, indexer: indexing.OuterIndexer) -> Array:
        return self._as_plain().oindex[indexer]

    def _vindex_get(self, indexer: indexing.VectorizedIndexer) -> Array:
        return self._as_plain().vindex[indexer]

    def _oindex_set(self, indexer: indexing.OuterIndexer, value: object) -> None:
        self._as_plain().oindex[indexer] = value

    def _vindex_set(self, indexer: indexing.VectorizedIndexer, value: object) -> None:
        self._as_plain().vindex[indexer] = value

    def __deepcopy__(self, memo: dict[int, object]) -> Array:
        return self.copied()

    def __reduce__(self) -> tuple[Callable[[Array], Array], tuple[Array]]:
        return np.asarray, (self.copied(),)


def _range_as_slice(span: range) -> slice:
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step) if span else slice(0)


def _pending(variable: xr.Variable) -> _Deferred | None:
    held = variable._data  # `.data` would work it all out
    return held if isinstance(held, _Deferred) and held.values is None else None


def is_deferred(variable: xr.Variable) -> bool:
    return _pending(variable) is not None


def part(variable: xr.Variable, selection: Selection) -> Array:
    """A slab of a variable in memory, with the selection's axes: of length 1 where it lacks one."""
    slices = tuple(selection[dim] for dim in variable.dims)
    held = _pending(variable)
    values = np.asarray(variable.values[slices]) if held is None else held.slab(slices)
    return np.asarray(chunks.with_dims(values, variable.dims, list(selection)))


def _deferred(
    compute: Callable[[Selection], Array], sizes: Mapping[Hashable, int], dtype: DTypeLike
) -> xr.Variable:
    def slab(slices: Slices) -> Array:
        shape = tuple(len(range(n)[s]) for n, s in zip(sizes.values(), slices, strict=True))
        values = np.asarray(compute(dict(zip(sizes, slices, strict=True))), dtype)
        return values if values.shape == shape else np.broadcast_to(values, shape)

    if math.prod(sizes.values()) >= WORTH_DEFERRING:
        return xr.Variable(tuple(sizes), _Deferred(tuple(sizes.values()), np.dtype(dtype), slab))
    values = slab((slice(None),) * len(sizes))
    return xr.Variable(tuple(sizes), values if values.flags.writeable else values.copy())


def _sizes(variables: Sequence[xr.Variable]) -> dict[Hashable, int]:
    largest_first = sorted(variables, key=lambda variable: -variable.ndim)
    return {dim: size for variable in largest_first for dim, size in variable.sizes.items()}


def elementwise(
    function: Callable[..., Array], *variables: xr.Variable, dtype: DTypeLike
) -> xr.Variable:
    """A NumPy function of some variables, which are broadcast by name."""
    sizes = _sizes(variables)
    if any(map(chunks.is_chunked, variables)):
        operands, dims = [(v.data, v.dims) for v in variables], tuple(sizes)
        return xr.Variable(dims, chunks.elementwise(function, operands, dims, dtype))
    return _deferred(lambda chosen: function(*(part(v, chosen) for v in variables)), sizes, dtype)


def all_of(*masks: Array) -> Array:
    return reduce(np.logical_and, masks)


def masked(variable: xr.Variable, keep: Sequence[xr.Variable]) -> xr.Variable:
    """The values as floats, with NaN wherever one of some masks is false."""
    dtype = np.result_type(variable.dtype, np.float32)
    return elementwise(partial(_where_all, dtype), variable, *keep, dtype=dtype)


def _where_all(dtype: np.dtype, values: Array, *keep: Array) -> Array:
    floats = values.astype(dtype, copy=False)
    return np.where(all_of(*keep), floats, np.nan) if keep else floats


def settled(variable: xr.Variable) -> xr.Variable:
    """A deferred variable in memory."""
    return xr.Variable(variable.dims, variable.values) if is_deferred(variable) else variable


def in_order(variable: xr.Variable, dims: Sequence[Hashable]) -> xr.Variable:
    """The variable with its dimensions in the given order."""
    wanted = tuple(dim for dim in dims if dim in variable.dims)
    return variable if wanted == variable.dims else variable.transpose(*wanted)


def stack(variables: Sequence[xr.Variable], dim: Hashable) -> xr.Variable:
    """Variables, broadcast against each other, along a new first dimension."""
    sizes = _sizes(variables)
    if any(map(chunks.is_chunked, variables)):
        operands = [(v.data, v.dims) for v in variables]
        return xr.Variable((dim, *sizes), chunks.stack(operands, sizes))

    def compute(chosen: Selection) -> Array:
        inner = {name: chosen[name] for name in sizes}
        parts = [part(variable, inner) for variable in variables[chosen[dim]]]
        if len(parts) < 2:
            return parts[0][None] if parts else np.empty((0, *[1] * len(sizes)))
        return np.stack(np.broadcast_arrays(*parts))

    dtype = np.result_type(*(variable.dtype for variable in variables))
    return _deferred(compute, {dim: len(variables), **sizes}, dtype)


def take(variable: xr.Variable, dim: Hashable, index: Array, outside: object) -> xr.Variable:
    """Values at some positions along a dimension; `outside` where the position is negative.

    With `outside` None, any value will do there.
    """
    if outside is None:
        index = np.maximum(index, 0)
    if (even := _as_slice(index)) is not None:
        is_whole = len(index) == variable.sizes[dim] and even.step == 1
        return variable if is_whole else variable[{dim: even}]
    axis, dtype = variable.dims.index(dim), variable.dtype
    if index.min() < 0:
        holds_it = dtype.kind in "fiub" or dtype.kind == np.asarray(outside).dtype.kind == "M"
        dtype = np.result_type(dtype, outside) if holds_it else np.dtype(object)  # type: ignore[arg-type]
    if chunks.is_chunked(variable):
        if variable.data.numblocks[axis] > 1:
            taken = take_steps(variable.data.astype(dtype), axis, index, outside)
        else:
            taken = chunks.along(_take, variable.data, axis, len(index), dtype, index, outside)
        return xr.Variable(variable.dims, taken)
    taken_part = partial(_taken_part, variable, dim, index, dtype, outside)
    return _deferred(taken_part, {**variable.sizes, dim: len(index)}, dtype)


def _taken_part(
    variable: xr.Variable,
    dim: Hashable,
    index: Array,
    dtype: np.dtype,
    outside: object,
    chosen: Selection,
) -> Array:
    wanted = index[chosen[dim]]
    found = wanted[wanted >= 0]
    if not found.size:
        return np.full((1,) * variable.ndim, outside if wanted.size else 0, dtype)
    source = part(variable, {**chosen, dim: slice(found.min(), found.max() + 1)})
    return _take(source, variable.dims.index(dim), dtype, wanted - found.min(), outside)


def _as_slice(index: Array) -> slice | None:
    if not len(index):
        return slice(0, 0, 1)
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    if index.min() < 0 or step == 0 or (np.diff(index) != step).any():
        return None
    return _range_as_slice(range(int(index[0]), int(index[-1]) + step, step))


def _take(values: Array, axis: int, dtype: np.dtype, index: Array, outside: object) -> Array:
    before = (slice(None),) * axis
    breaks = np.flatnonzero(np.diff(index) != 1) + 1
    if len(index) and len(breaks) < _FEW_RUNS and index.min() >= 0:  # as when longitude is rolled
        runs = [values[(*before, slice(run[0], run[-1] + 1))] for run in np.split(index, breaks)]
        return (runs[0] if len(runs) == 1 else np.concatenate(runs, axis)).astype(dtype, copy=False)
    taken = values.take(np.maximum(index, 0), axis).astype(dtype, copy=False)
    if (index < 0).any():
        taken[(*before, index < 0)] = outside
    return taken
