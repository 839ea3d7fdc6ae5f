"""Small operations on Dask arrays, and threads for arrays in memory."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeGuard, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    import dask.array

Item = TypeVar("Item")
Result = TypeVar("Result")
Lazy: TypeAlias = "dask.array.Array"
AnyArray: TypeAlias = "np.ndarray | dask.array.Array"
Named: TypeAlias = "tuple[AnyArray, Sequence[Hashable]]"  # an array and the names of its axes


class Sliceable(Protocol):
    """An array, or something that gives slices of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: tuple[slice, ...], /) -> np.ndarray: ...


def is_lazy(array: object) -> TypeGuard[Lazy]:
    return hasattr(array, "__dask_graph__")


def is_chunked(variable: xr.Variable) -> bool:
    """Whether it holds a Dask array. `.chunks` is far slower to tell, and `.data` may load it."""
    return is_lazy(variable._data)


def first_block(array: AnyArray) -> np.ndarray:
    """Some real values, for an error message."""
    if is_lazy(array):
        array = array.blocks[(0,) * array.ndim].compute(scheduler="synchronous")
    return np.asarray(array)


def each_chunk(array: Lazy) -> Iterator[np.ndarray]:
    """The chunks of a lazy array in turn, read here, off any cluster."""
    for chunk in array.to_delayed().ravel():
        yield chunk.compute(scheduler="synchronous")


def load_coordinate(variable: xr.Variable) -> xr.Variable:
    """Positions and times are needed to build a graph, so they are read here, off any cluster."""
    return variable.compute(scheduler="synchronous") if is_chunked(variable) else variable


def token(*things: object) -> str:
    """For a task's name: the same for the same things, and different for any others."""
    from dask.base import tokenize

    return str(tokenize(*things))


def same_chunks(
    operands: Sequence[Named], fixed: Mapping[Hashable, tuple[int, ...]] | None = None
) -> tuple[dict[Hashable, tuple[int, ...]], list[Lazy]]:
    """Chunks that suit all the operands, and each operand as a Dask array with them."""
    import dask.array as da

    lazy = [operand for operand in operands if is_lazy(operand[0])]
    chunks = {**da.unify_chunks(*itertools.chain.from_iterable(lazy))[0], **(fixed or {})}
    arrays = []
    for array, dims in operands:
        wanted = tuple(chunks.setdefault(d, (n,)) for d, n in zip(dims, array.shape, strict=True))
        arrays.append(array.rechunk(wanted) if is_lazy(array) else da.from_array(array, wanted))
    return chunks, arrays


def slice_of(array: Sliceable, index: Sequence[slice]) -> np.ndarray:
    """Slices along an array's last axes. Those of length 1 are broadcast, and so left whole."""
    cuts = zip([slice(None)] * (len(array.shape) - len(index)) + [*index], array.shape, strict=True)
    return np.asarray(array[tuple(cut if size > 1 else slice(None) for cut, size in cuts)])


def array_of_tasks(
    name: str,
    tasks: Mapping[Item, object],
    inputs: Iterable[Lazy],
    chunks: Sequence[tuple[int, ...]],
    dtype: DTypeLike,
) -> Lazy:
    """An array from one layer of tasks, which may use the tasks of some other arrays."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    graph = HighLevelGraph.from_collections(name, tasks, list(inputs))  # type: ignore[arg-type]
    return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))


def with_dims(array: AnyArray, own: Sequence[Hashable], dims: Sequence[Hashable]) -> AnyArray:
    """A view whose axes are `dims`, of length 1 where the array lacks them."""
    ordered = array.transpose([own.index(dim) for dim in dims if dim in own])
    return ordered[tuple(slice(None) if dim in own else None for dim in dims)]


def elementwise(
    function: Callable[..., np.ndarray],
    operands: Sequence[Named],
    dims: tuple[Hashable, ...],
    dtype: DTypeLike,
) -> Lazy:
    import dask.array as da

    names = [own for _, own in operands]
    arguments = list(itertools.chain(*zip(same_chunks(operands)[1], names, strict=True)))
    task, meta = partial(_broadcast, function, names, dims), np.empty((0,) * len(dims), dtype)
    return da.blockwise(
        task,
        dims,
        *arguments,
        name=f"pair-{token(task, arguments, meta)}",
        meta=meta,
        align_arrays=False,
    )


def _broadcast(
    function: Callable[..., np.ndarray],
    names: Sequence[Sequence[Hashable]],
    dims: Sequence[Hashable],
    *blocks: np.ndarray,
) -> np.ndarray:
    arrays = [with_dims(np.asarray(b), own, dims) for b, own in zip(blocks, names, strict=True)]
    return np.broadcast_to(function(*arrays), np.broadcast_shapes(*(a.shape for a in arrays)))


def stack(operands: Sequence[Named], sizes: Mapping[Hashable, int]) -> Lazy:
    import dask.array as da

    chunks, arrays = same_chunks(operands)
    shape, wanted = tuple(sizes.values()), tuple(chunks[dim] for dim in sizes)
    return da.stack(
        [
            da.broadcast_to(with_dims(array, own, tuple(sizes)), shape, wanted)
            for array, (_, own) in zip(arrays, operands, strict=True)
        ]
    )


def take(array: Lazy, axis: int, index: np.ndarray, outside: object) -> Lazy:
    """Positions along an axis of several chunks. Negative ones read nothing, and give `outside`."""
    import dask.array as da

    if index.min() < 0:
        blank = da.full_like(array[(slice(None),) * axis + (slice(0, 1),)], outside)
        array = da.concatenate([array, blank], axis)
        index = np.where(index < 0, array.shape[axis] - 1, index)
    return da.take(array, index, axis)


def along(
    function: Callable[..., np.ndarray],
    array: Lazy,
    axis: int,
    length: int,
    dtype: DTypeLike,
    *arguments: object,
) -> Lazy:
    """`function(block, axis, dtype, *arguments)` on an axis that is in one chunk."""
    chunks = (*array.chunks[:axis], (length,), *array.chunks[axis + 1 :])
    return array.map_blocks(
        partial(_call_with, function, (axis, dtype, *arguments)),
        chunks=chunks,
        name=f"take-{token(function, array, axis, dtype, arguments)}",
        meta=np.empty((0,) * array.ndim, dtype),
    )


def _call_with(
    function: Callable[..., np.ndarray], arguments: Sequence[object], block: np.ndarray
) -> np.ndarray:
    return function(block, *arguments)


def map_trailing(
    function: Callable[..., np.ndarray], array: Lazy, count: int, shape: tuple[int, ...]
) -> Lazy:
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
        name=f"regrid-{token(function, array, count, shape)}",
        meta=np.empty((0,) * (outer + len(shape))),
    )


def thread_count() -> int:
    """Dask's `num_workers` setting, else the cores that this process may use."""
    import dask.config
    import dask.system

    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    if min(threads, len(items)) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
