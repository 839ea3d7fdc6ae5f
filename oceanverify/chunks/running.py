"""Computing results together, with word of progress."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.callbacks import Callback


def compute_together(results: Sequence[Any], progress: Callable[[int, int], None]) -> Sequence[Any]:
    """One read of the data for all the results. `progress` gets the tasks done and their number."""

    def report(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        done = len(state["finished"])
        progress(done, done + sum(len(state[stage]) for stage in ("ready", "waiting", "running")))

    with Callback(posttask=report):
        return list(dask.compute(*results))
