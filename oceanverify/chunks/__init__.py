"""Every Dask array call. Dask is imported only once a lazy array turns up."""

from oceanverify.chunks.arrays import (
    Lazy,
    Sliceable,
    along,
    each_chunk,
    elementwise,
    first_block,
    in_threads,
    is_chunked,
    is_lazy,
    load_coordinate,
    map_trailing,
    slice_of,
    stack,
    thread_count,
    token,
    with_dims,
)

__all__ = [
    "Lazy",
    "Sliceable",
    "along",
    "each_chunk",
    "elementwise",
    "first_block",
    "in_threads",
    "is_chunked",
    "is_lazy",
    "load_coordinate",
    "map_trailing",
    "slice_of",
    "stack",
    "thread_count",
    "token",
    "with_dims",
]
