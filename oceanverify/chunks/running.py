"""Computing lazy results, with word of progress."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager

import xarray as xr


@contextmanager
def progress(after: float = 1.0) -> Iterator[None]:
    """Show a bar for lazy work that is computed inside `with ov.progress():`.

    On a Dask cluster, use its dashboard instead.

    Parameters
    ----------
    after : float
        The seconds that work must last before its bar appears.
    """
    from dask.diagnostics import ProgressBar

    with ProgressBar(minimum=after):
        yield


def compute_together(
    results: Sequence[xr.Dataset], show: Callable[[int, int], None] | None = None
) -> Sequence[xr.Dataset]:
    """One read of the data for all the results. `show` gets the tasks done and their number."""
    import dask.threaded
    from dask.callbacks import Callback

    def report(
        key: object, result: object, graph: object, state: Mapping[str, Sized], worker: object
    ) -> None:
        done = len(state["finished"])
        if show:
            show(done, done + sum(len(state[stage]) for stage in ("ready", "waiting", "running")))

    # As bare arrays: given Datasets, Dask can optimise away a variable that feeds another.
    results = [result.copy() for result in results]
    lazy = [v for result in results for v in result.variables.values() if v.chunks is not None]
    # Left to choose, Dask would import `distributed` to look for a client, which is slow.
    is_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    with Callback(posttask=report):
        found = dask.compute(
            *(v.data for v in lazy), scheduler=None if is_chosen else dask.threaded.get
        )
    for variable, values in zip(lazy, found, strict=True):
        variable.data = values
    return results
