"""Threads for arrays in memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def thread_count() -> int:
    """Dask's `num_workers` setting, else the cores that this process may use."""
    import dask.config
    import dask.system

    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    if min(threads, len(items)) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
