"""Dask arrays over data that are still in their files."""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np


def lazy_array(array: Any, chunks: Sequence[Any], label: str) -> Any:
    """Wrap a picklable object that slices like an array, with one task for each chunk."""
    import dask.array

    return dask.array.from_array(
        array,
        chunks=tuple(chunks),
        # A name made from the paths would outlive the contents of a file that is rewritten.
        name=f"read-{label}-{uuid.uuid4().hex}",
        fancy=False,
        asarray=False,
        meta=np.empty((0,) * len(array.shape), array.dtype),
    )
