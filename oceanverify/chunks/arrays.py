"""Small operations on Dask arrays."""

import itertools
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

Named = tuple[Any, Any]  # an array and the names of its axes


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def first_block(array: Any) -> np.ndarray:
    """Some real values, for an error message."""
    if is_lazy(array):
        array = array.blocks[(0,) * array.ndim].compute(scheduler="synchronous")
    return np.asarray(array)


def load_coordinate(variable: xr.Variable) -> xr.Variable:
    """Positions and times are needed to build a graph, so they are read here, off any cluster."""
    return variable.compute(scheduler="synchronous") if variable.chunks is not None else variable


def with_all_axes(array: np.ndarray, own: tuple[int, ...], ndim: int) -> np.ndarray:
    """A view with length-1 axes for the dimensions that an operand lacks."""
    index = tuple(slice(None) if axis in own else None for axis in range(ndim))
    return np.asarray(array)[(..., *index)]


def unique_name(label: str) -> str:
    """A task name that spares Dask from hashing large arguments."""
    return f"{label}-{uuid.uuid4().hex}"


def same_chunks(
    operands: Sequence[Named], fixed: Mapping[Hashable, tuple[int, ...]] | None = None
) -> tuple[dict[Any, tuple[int, ...]], list[Any]]:
    """Chunks that suit all the operands, and each operand as a Dask array with them."""
    import dask.array as da

    lazy = [operand for operand in operands if is_lazy(operand[0])]
    chunks = {**da.unify_chunks(*itertools.chain.from_iterable(lazy))[0], **(fixed or {})}
    arrays = []
    for array, dims in operands:
        wanted = tuple(chunks.setdefault(d, (n,)) for d, n in zip(dims, array.shape, strict=True))
        arrays.append(
            array.rechunk(wanted) if is_lazy(array) else da.from_array(array, wanted, False)
        )
    return chunks, arrays


def with_dims(array: Any, own: Sequence[Hashable], dims: Sequence[Hashable]) -> Any:
    """A view whose axes are `dims`, of length 1 where the array lacks them."""
    ordered = array.transpose([own.index(dim) for dim in dims if dim in own])
    return ordered[tuple(slice(None) if dim in own else None for dim in dims)]


def elementwise(
    function: Callable[..., Any], operands: Sequence[Named], dims: tuple[Hashable, ...], dtype: Any
) -> Any:
    import dask.array as da

    names = [own for _, own in operands]
    arguments = itertools.chain.from_iterable(zip(same_chunks(operands)[1], names, strict=True))
    task, meta = partial(_broadcast, function, names, dims), np.empty((0,) * len(dims), dtype)
    return da.blockwise(
        task, dims, *arguments, name=unique_name("pair"), meta=meta, align_arrays=False
    )


def _broadcast(function: Any, names: Sequence[Any], dims: Any, *blocks: Any) -> np.ndarray:
    arrays = [with_dims(np.asarray(b), own, dims) for b, own in zip(blocks, names, strict=True)]
    return np.broadcast_to(function(*arrays), np.broadcast_shapes(*(a.shape for a in arrays)))


def stack(operands: Sequence[Named], sizes: Mapping[Hashable, int]) -> Any:
    import dask.array as da

    chunks, arrays = same_chunks(operands)
    shape, wanted = tuple(sizes.values()), tuple(chunks[dim] for dim in sizes)
    return da.stack(
        [
            da.broadcast_to(with_dims(array, own, tuple(sizes)), shape, wanted)
            for array, (_, own) in zip(arrays, operands, strict=True)
        ]
    )


def take(array: Any, axis: int, index: np.ndarray, outside: Any) -> Any:
    """Positions along an axis of several chunks. Negative ones read nothing, and give `outside`."""
    import dask.array as da

    if index.min() < 0:
        blank = da.full_like(array[(slice(None),) * axis + (slice(0, 1),)], outside)
        array = da.concatenate([array, blank], axis)
        index = np.where(index < 0, array.shape[axis] - 1, index)
    return da.take(array, index, axis)


def along(function: Any, array: Any, axis: int, length: int, dtype: Any, *arguments: Any) -> Any:
    """`function(block, axis, dtype, *arguments)` on an axis that is in one chunk."""
    chunks = (*array.chunks[:axis], (length,), *array.chunks[axis + 1 :])
    return array.map_blocks(
        partial(_call_with, function, (axis, dtype, *arguments)),
        chunks=chunks,
        name=unique_name("take"),
        meta=np.empty((0,) * array.ndim, dtype),
    )


def _call_with(function: Any, arguments: Sequence[Any], block: np.ndarray) -> Any:
    return function(block, *arguments)


def map_trailing(function: Any, array: Any, count: int, shape: tuple[int, ...]) -> Any:
    """`function` turns the last `count` axes, taken whole, into float64 axes of `shape`."""
    import dask.array as da

    outer = array.ndim - count
    maps = max(int(8e6 // max(np.prod(array.shape[outer:]), np.prod(shape))), 1)
    chunks = array.chunks[:outer]
    if np.prod(array.chunksize[:outer]) > maps:  # whole maps must not make a chunk huge
        chunks = da.core.normalize_chunks("auto", array.shape[:outer], maps, np.uint8)
    new = tuple(range(array.ndim, array.ndim + len(shape)))
    return da.blockwise(
        function,
        (*range(outer), *new),
        *(array.rechunk((*chunks, *[-1] * count)), tuple(range(array.ndim))),
        new_axes=dict(zip(new, shape, strict=True)),
        concatenate=True,
        name=unique_name("regrid"),
        meta=np.empty((0,) * (outer + len(shape))),
    )
