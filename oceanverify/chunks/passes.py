"""A further pass over the data, once an earlier one is known.

In one graph, Dask would hold every chunk from the first pass until the second had used it. So a
further pass is a task that builds and computes a graph of its own, which reads the chunks anew.
On a cluster that graph is spread over the workers like any other.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from oceanverify.chunks.arrays import unique_name


def after(
    earlier: Sequence[Any],
    build: Callable[..., Sequence[Any]],
    shape: tuple[int, ...],
    dtypes: Sequence[Any],
) -> list[Any]:
    """The arrays that `build` makes from the values of the `earlier` ones."""
    numbers = itertools.count()
    inputs = [item for a in earlier for item in (a, tuple(itertools.islice(numbers, a.ndim)))]
    task = partial(_computed, build)
    done = da.blockwise(
        task,
        (),
        *inputs,
        concatenate=True,
        align_arrays=False,
        name=unique_name("verify-pass"),
        meta=np.empty(()),
    )
    return [
        da.blockwise(
            operator.itemgetter(position),
            tuple(range(len(shape))),
            *(done, ()),
            new_axes=dict(enumerate(shape)),
            name=unique_name("verify-result"),
            meta=np.empty((0,) * len(shape), dtype),
        )
        for position, dtype in enumerate(dtypes)
    ]


def _computed(build: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
    return tuple(dask.compute(*build(*values)))
