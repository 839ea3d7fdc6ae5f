"""Computing results together, with word of progress."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import xarray as xr
from dask.callbacks import Callback


def compute_together(
    results: Sequence[xr.Dataset], progress: Callable[[int, int], None]
) -> Sequence[Any]:
    """One read of the data for all the results. `progress` gets the tasks done and their number."""

    def report(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        done = len(state["finished"])
        progress(done, done + sum(len(state[stage]) for stage in ("ready", "waiting", "running")))

    # As bare arrays: given Datasets, Dask can optimise away a variable that feeds another.
    results = [result.copy() for result in results]
    lazy = [v for result in results for v in result.variables.values() if v.chunks is not None]
    with Callback(posttask=report):
        for variable, values in zip(lazy, dask.compute(*(v.data for v in lazy)), strict=True):
            variable.data = values
    return results
