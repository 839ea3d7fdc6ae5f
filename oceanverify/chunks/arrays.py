"""Small operations that work alike on arrays in memory and on Dask."""

from typing import Any

import numpy as np


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def first_block(array: Any) -> np.ndarray:
    """Some real values, for an error message."""
    if is_lazy(array):
        array = array.blocks[(0,) * array.ndim].compute(scheduler="synchronous")
    return np.asarray(array)
