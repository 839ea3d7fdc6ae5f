"""Neighbouring chunks seen as one array."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

Array = np.ndarray
Index = tuple[slice, ...]


@dataclass(frozen=True)
class Scattered:
    """An array whose steps along one axis lie apart in memory, and are laid out alike.

    The kernels read it where it lies. To anything else, `np.asarray` gives a copy.
    """

    lowest: Array
    """The step that comes first in memory."""
    axis: int
    offsets: Array
    """How many items after that one each step starts."""
    copy: Callable[[], Array]
    """It also keeps the chunks alive."""

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.lowest.shape
        return (*shape[: self.axis], len(self.offsets), *shape[self.axis + 1 :])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.lowest.dtype

    def view(self, dtype: Any) -> "Scattered":
        """As another type of the same size."""
        return replace(self, lowest=self.lowest.view(dtype), copy=lambda: self.copy().view(dtype))

    def transpose(self, order: list[int]) -> "Scattered":
        lowest, axis = self.lowest.transpose(order), order.index(self.axis)
        return Scattered(lowest, axis, self.offsets, lambda: self.copy().transpose(order))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.copy(), dtype)


class Joined:
    """Chunks that follow each other along an axis. A slice of them is copied only if it must be."""

    def __init__(self, parts: Sequence[Array], axis: int):
        self._parts, self._axis = parts, axis
        self._edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        self.shape = (*parts[0].shape[:axis], self._edges[-1], *parts[0].shape[axis + 1 :])

    def __getitem__(self, index: Index) -> Array | Scattered:
        start, stop, _ = index[self._axis].indices(self._edges[-1])
        first = bisect.bisect_right(self._edges, start) - 1
        if self._addresses is None or stop <= self._edges[first + 1]:
            return self._copy(index, start, stop)
        addresses = self._addresses[start:stop]
        lowest = start + int(addresses.argmin())
        step = self._copy(index, lowest, lowest + 1)
        offsets = (addresses - addresses.min()) // step.itemsize
        return Scattered(step, self._axis, offsets, lambda: self._copy(index, start, stop))

    def _copy(self, index: Index, start: int, stop: int) -> Array:
        """A view, if the steps lie in one chunk."""
        first = bisect.bisect_right(self._edges, start) - 1
        last = bisect.bisect_left(self._edges, stop)
        before, after = index[: self._axis], index[self._axis + 1 :]
        pieces = [
            part[(*before, slice(max(start - edge, 0), stop - edge), *after)]
            for part, edge in zip(self._parts[first:last], self._edges[first:last], strict=True)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, self._axis)

    @cached_property
    def _addresses(self) -> Array | None:
        """Where each step starts in memory; None if the steps are not laid out alike."""
        axis, parts = self._axis, self._parts
        others = [a for a, size in enumerate(self.shape) if a != axis and size > 1]
        layouts = {(part.dtype, *(part.strides[a] for a in others)) for part in parts}
        if len(layouts) > 1 or parts[0].dtype.kind not in "fiub":
            return None
        starts = [p.ctypes.data + p.strides[axis] * np.arange(p.shape[axis]) for p in parts]
        addresses = np.concatenate(starts)
        is_aligned = (
            all(p.flags.aligned for p in parts) and not (addresses % parts[0].itemsize).any()
        )
        return addresses if is_aligned else None
