"""One variable of many files, as one array."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from oceanverify.io.storage.arrays import Box, LazyArray, box_shape


@dataclass
class Mosaic(LazyArray):
    """Steps along the leading axes (time, or init and lead), each from one of the parts."""

    parts: list[np.ndarray | LazyArray]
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
        shape, tile = list(first.shape), list(getattr(first, "tile", first.shape))
        step_tile = 1
        if axis is not None:
            del shape[axis]
            step_tile = tile.pop(axis)
        self.shape = (*self.owners.shape, *shape)
        self.tile = (*[1] * (self.owners.ndim - 1), step_tile, *tile)

    def read(self, box: Box) -> np.ndarray:
        steps, rest = box[: self.owners.ndim], box[self.owners.ndim :]
        owners, positions = self.owners[steps].ravel(), self.positions[steps].ravel()
        # Steps that follow each other in one file are read together.
        runs = groupby(range(owners.size), lambda step: (owners[step], positions[step] - step))
        blocks = []
        for (owner, _), run in runs:
            members = list(run)
            blocks.append(self._read_steps(owner, positions[members[0]], len(members), rest))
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

    def file_lengths(self) -> list[int]:
        """The lengths of the runs of steps that one file holds, along the last step axis."""
        owners = self.owners.reshape(-1, self.owners.shape[-1])
        held = (owners[:, 1:] >= 0) & (owners[:, :-1] >= 0) if len(owners) > 1 else True
        changes = np.flatnonzero(((owners[:, 1:] != owners[:, :-1]) & held).any(axis=0)) + 1
        return np.diff([0, *changes, owners.shape[1]]).tolist()
