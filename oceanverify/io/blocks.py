"""How a lazy variable is divided into Dask chunks."""

from collections.abc import Mapping
from math import prod
from typing import Any, Literal

import numpy as np

from oceanverify.io.mosaic import Mosaic
from oceanverify.io.storage.arrays import LazyArray

Chunks = Literal["auto"] | int | Mapping[str, Any] | None

# Counted in values, not bytes, so that data and their flags divide alike. 32 MB of float32.
BLOCK_VALUES = 2**23


def choose_blocks(dims: tuple[str, ...], array: LazyArray, chunks: Chunks) -> list[Any]:
    """Whole stored chunks of one file, merged up to a bounded size, unless the user chose."""
    asked: Mapping[str, Any]
    asked = chunks if isinstance(chunks, Mapping) else dict.fromkeys(dims, chunks)
    chosen = {axis: asked[dim] for axis, dim in enumerate(dims) if asked.get(dim, "auto") != "auto"}
    longest = list(array.shape)
    by_file = {}
    if isinstance(array, Mosaic):
        step_axis = array.owners.ndim - 1
        by_file[step_axis] = array.file_lengths()
        longest[: step_axis + 1] = [*[1] * step_axis, max(by_file[step_axis])]

    sizes = [max(1, min(pair)) for pair in zip(array.tile, longest, strict=True)]
    for axis, size in chosen.items():
        sizes[axis] = array.shape[axis] if size in (None, -1) else int(np.max(size))
    for axis in reversed(range(len(dims))):
        if axis not in chosen:
            sizes[axis] = min(longest[axis], sizes[axis] * max(1, BLOCK_VALUES // prod(sizes)))

    blocks: list[Any] = list(sizes)
    for axis, lengths in by_file.items():
        size = sizes[axis]
        blocks[axis] = tuple(min(size, n - start) for n in lengths for start in range(0, n, size))
    return [chosen.get(axis, block) for axis, block in enumerate(blocks)]


def check_chunks(chunks: Chunks, dims: set[str]) -> None:
    if isinstance(chunks, Mapping) and (unknown := sorted(set(chunks) - dims)):
        raise ValueError(f"chunks names {unknown}, but the dimensions are {sorted(dims)}.")
    for size in chunks.values() if isinstance(chunks, Mapping) else [chunks]:
        if not (size in (None, "auto", -1) or type(size) is tuple or _is_count(size)):
            raise ValueError(
                f"chunks has the size {size!r}. Use a positive whole number, -1 for a whole"
                " dimension, or 'auto'."
            )


def _is_count(size: Any) -> bool:
    return hasattr(size, "__index__") and size > 0
