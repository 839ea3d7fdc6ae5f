"""One variable of many files, as one array: step after step, or tile beside tile."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from oceanverify.chunks import in_threads
from oceanverify.io.storage.remote import threads_for
from oceanverify.io.storage.source import (
    Array,
    Box,
    LazyArray,
    Positions,
    box_shape,
    groups_of,
    without,
)


def _chunk_shape(array: Array) -> tuple[int, ...]:
    return array.chunk_shape if isinstance(array, LazyArray) else array.shape


def _any_remote(arrays: list[Array]) -> bool:
    return any(isinstance(array, LazyArray) and array.is_remote for array in arrays)


@dataclass
class Mosaic(LazyArray):
    """Steps along the leading axes (time, init and lead, or member), each from one of the parts."""

    parts: list[Array]
    step_axes: list[int | None]
    """The axis of each part that holds its steps, or None if it has the same values at each."""
    owners: np.ndarray
    """For each step, the part that holds it, or -1."""
    positions: np.ndarray
    """For each step, where it lies in that part."""
    fill: object

    def __post_init__(self) -> None:
        first, axis = self.parts[0], self.step_axes[0]
        self.dtype = np.result_type(*{part.dtype for part in self.parts})
        self.is_remote = _any_remote(self.parts)
        shape, chunk_shape, steps_in_chunk = first.shape, _chunk_shape(first), 1
        if axis is not None:
            steps_in_chunk = chunk_shape[axis]
            shape, chunk_shape = without(shape, axis), without(chunk_shape, axis)
        self.shape = (*self.owners.shape, *shape)
        self.chunk_shape = (*[1] * (self.owners.ndim - 1), steps_in_chunk, *chunk_shape)

    def read(self, box: Box) -> np.ndarray:
        steps, rest = box[: self.owners.ndim], box[self.owners.ndim :]
        owners, positions = self.owners[steps].ravel(), self.positions[steps].ravel()
        # Steps that follow each other in one file are read together.
        following = groupby(range(owners.size), lambda n: (owners[n], positions[n] - n))
        blocks = in_threads(
            lambda run: self._read_steps(owners[run[0]], positions[run[0]], len(run), rest),
            [list(run) for _, run in following],
            threads_for(self.is_remote),
        )
        values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return values.astype(self.dtype, copy=False).reshape(box_shape(box))

    def _read_steps(self, owner: int, start: int, count: int, rest: Box) -> np.ndarray:
        if owner < 0:
            return np.full((count, *box_shape(rest)), self.fill, self.dtype)
        part, axis = self.parts[owner], self.step_axes[owner]
        if axis is None:
            values = np.asarray(part[rest])[None]
            return values if count == 1 else values.repeat(count, axis=0)
        steps = slice(start, start + count)
        return np.moveaxis(part[(*rest[:axis], steps, *rest[axis:])], axis, 0)

    def pick(self, positions: Positions) -> np.ndarray:
        steps, rest = positions[: self.owners.ndim], positions[self.owners.ndim :]
        in_part = self.positions[steps]
        values = np.empty(in_part.size, self.dtype)

        def pick_from(group: tuple[int, np.ndarray | slice]) -> None:
            owner, which = group
            if owner < 0:
                values[which] = self.fill
                return
            part, axis = self.parts[owner], self.step_axes[owner]
            own = tuple(along[which] for along in rest)
            if axis is not None:
                own = (*own[:axis], in_part[which].astype("i8"), *own[axis:])
            if isinstance(part, LazyArray):
                values[which] = part.pick(own) if own else part[...]
            else:
                values[which] = part[own]

        in_threads(pick_from, groups_of(self.owners[steps]), threads_for(self.is_remote))
        return values

    def file_lengths(self) -> list[int]:
        """The lengths of the runs of steps that one file holds, along the last step axis."""
        owners = self.owners.reshape(-1, self.owners.shape[-1])
        held = (owners[:, 1:] >= 0) & (owners[:, :-1] >= 0) if len(owners) > 1 else True
        changes = np.flatnonzero(((owners[:, 1:] != owners[:, :-1]) & held).any(axis=0)) + 1
        return np.diff([0, *changes, owners.shape[1]]).tolist()


@dataclass
class Tiled(LazyArray):
    """A domain whose tiles lie in separate files. Where there is no tile, it holds `fill`."""

    tiles: list[Array]
    origins: list[tuple[int, ...]]
    """Where the first value of each tile lies in the domain."""
    interiors: list[Box]
    """The part of the domain that each tile supplies: itself, less its halo."""
    shape: tuple[int, ...]
    fill: object

    def __post_init__(self) -> None:
        self.dtype = np.result_type(*{tile.dtype for tile in self.tiles})
        self.is_remote = _any_remote(self.tiles)
        self.chunk_shape = _chunk_shape(self.tiles[0])

    def read(self, box: Box) -> np.ndarray:
        values = np.full(box_shape(box), self.fill, self.dtype)
        for tile, origin, interior in zip(self.tiles, self.origins, self.interiors, strict=True):
            shared = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(box, interior, strict=True)
            )
            if min(box_shape(shared)) > 0:
                corner = tuple(part.start for part in box)
                values[_relative(shared, corner)] = tile[_relative(shared, origin)]
        return values


def _relative(box: Box, origin: tuple[int, ...]) -> Box:
    return tuple(slice(a.start - zero, a.stop - zero) for a, zero in zip(box, origin, strict=True))
