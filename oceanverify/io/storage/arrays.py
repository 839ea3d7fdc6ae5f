"""Arrays that are read only when they are sliced."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

Box = tuple[slice, ...]
"""One slice for each axis, with explicit ends and a step of one."""


class LazyArray(ABC):
    """A picklable array that Dask can slice."""

    shape: tuple[int, ...]
    dtype: np.dtype
    tile: tuple[int, ...]
    """The shape of the smallest piece that can be read without waste."""

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """The values in a box that is not empty."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        key = () if key is Ellipsis else np.index_exp[key]
        key += (slice(None),) * (self.ndim - len(key))
        box = []
        within: list[Any] = []
        for item, size in zip(key, self.shape, strict=True):
            picked = range(size)[item]
            if isinstance(picked, int):
                box.append(slice(picked, picked + 1))
                within.append(0)
            else:
                ends = (picked[0], picked[-1]) if picked else (0, -1)
                box.append(slice(min(ends), max(ends) + 1) if picked else slice(0, 0))
                within.append(slice(None, None, picked.step))
        shape = box_shape(tuple(box))
        values = self.read(tuple(box)) if all(shape) else np.empty(shape, self.dtype)
        return np.asarray(values[tuple(within)])


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


@dataclass
class Decoded(LazyArray):
    """Stored values seen through the function that decodes them."""

    stored: LazyArray
    decode: Callable[[np.ndarray], np.ndarray]
    dtype: np.dtype

    def __post_init__(self) -> None:
        self.shape, self.tile = self.stored.shape, self.stored.tile

    def read(self, box: Box) -> np.ndarray:
        return self.decode(self.stored.read(box))


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    """Turn a failure to read into an error that names the file."""
    try:
        yield
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # every storage library and codec has its own exception types
        raise ValueError(
            f"Cannot read {path}: {error}. If the file is damaged or incomplete, "
            "fetch it again or leave it out."
        ) from error
