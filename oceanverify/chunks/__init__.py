"""Every Dask array call. Dask is imported only once a lazy array turns up."""

from oceanverify.chunks.arrays import (
    along,
    elementwise,
    first_block,
    is_lazy,
    load_coordinate,
    map_trailing,
    stack,
    take,
    with_all_axes,
    with_dims,
)
from oceanverify.chunks.threads import in_threads, thread_count

__all__ = [
    "along",
    "elementwise",
    "first_block",
    "in_threads",
    "is_lazy",
    "load_coordinate",
    "map_trailing",
    "stack",
    "take",
    "thread_count",
    "with_all_axes",
    "with_dims",
]
