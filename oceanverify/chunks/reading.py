"""Dask arrays over data that are still in their files."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from oceanverify.chunks.arrays import Lazy, token


class Stored(Protocol):
    """Slices like an array, and can be pickled. Its Dask token changes when its files do."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def lazy_array(array: Stored, chunks: Sequence[int | tuple[int, ...]], label: str) -> Lazy:
    """A Dask array with one task for each chunk."""
    import dask.array

    return dask.array.from_array(
        array,
        chunks=tuple(chunks),
        name=f"read-{label}-{token(array, chunks)}",
        fancy=False,
        asarray=False,
        meta=np.empty((0,) * len(array.shape), array.dtype),
    )


class ChunkByName(Protocol):
    """One chunk of each of several arrays, by name."""

    def __getitem__(self, name: str, /) -> np.ndarray: ...


def lazy_columns(
    readers: Sequence[Callable[[], ChunkByName]],
    lengths: Sequence[int],
    examples: Mapping[str, np.ndarray],
) -> dict[str, Lazy]:
    """Arrays that can only be read together, with one read for each chunk of their last axis.

    A reader can be pickled, and its token changes when its files do. `examples` show the type of
    each array, and the sizes of its other axes.
    """
    import dask.array

    holder = np.fromiter(readers, object, len(readers))
    listed = dask.array.from_array(holder, chunks=1, name=f"readers-{token(*readers)}")
    read = listed.map_blocks(_read, meta=holder[:0])
    return {
        name: read.map_blocks(
            operator.getitem,
            name,
            new_axis=range(example.ndim - 1),
            chunks=(*((size,) for size in example.shape[:-1]), tuple(lengths)),
            meta=np.empty((0,) * example.ndim, example.dtype),
        )
        for name, example in examples.items()
    }


def _read(readers: np.ndarray) -> ChunkByName:
    return readers[0]()
