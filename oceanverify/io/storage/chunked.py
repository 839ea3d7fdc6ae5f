"""Arrays whose stored chunks we fetch and unpack ourselves, on whichever thread asks."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from oceanverify.io.storage.files import Bytes
from oceanverify.io.storage.source import Box, LazyArray, Positions, box_shape, groups_of

ChunkIndex = tuple[int, ...]
"""Where a chunk lies on the grid of chunks."""


class ChunkedArray(LazyArray):
    """Each chunk is stored whole, also where it reaches past the array's edge."""

    @abstractmethod
    def fetch(self, indices: Sequence[ChunkIndex]) -> Iterator[Bytes]:
        """The stored bytes of each chunk. One that was never written has none."""

    @abstractmethod
    def unpack(self, stored: Bytes, offsets: np.ndarray | slice) -> np.ndarray:
        """The values at these offsets into one chunk, counted as if it were flat."""

    def read(self, box: Box) -> np.ndarray:
        along_axes = map(chunk_overlaps, box, self.chunk_shape)
        overlaps = [tuple(zip(*each, strict=True)) or ((), (), ()) for each in product(*along_axes)]
        stored = self.fetch([index for index, _, _ in overlaps])
        chunks = (self.unpack(each, slice(None)).reshape(self.chunk_shape) for each in stored)
        if len(overlaps) == 1:
            (chunk,), ((_, in_chunk, _),) = chunks, overlaps
            return np.require(chunk[in_chunk], self.dtype, "W")
        values = np.empty(box_shape(box), self.dtype)
        for chunk, (_, in_chunk, in_box) in zip(chunks, overlaps, strict=True):
            values[in_box] = chunk[in_chunk]
        return values

    def pick(self, positions: Positions) -> np.ndarray:
        """Only the chunks that hold a wanted value are fetched."""
        counts = [-(-size // n) for size, n in zip(self.shape, self.chunk_shape, strict=True)]
        numbers, offsets = np.zeros((2, positions[0].size), "i8")
        for along, length, count in zip(positions, self.chunk_shape, counts, strict=True):
            number = along // length if count > 1 else 0
            numbers = numbers * count + number if count > 1 else numbers
            offsets = offsets * length + (along - number * length) if length > 1 else offsets
        groups = groups_of(numbers)
        indices = np.transpose(np.unravel_index([number for number, _ in groups], counts))
        values = np.empty(offsets.size, self.dtype)
        for (_, which), stored in zip(groups, self.fetch([*map(tuple, indices)]), strict=True):
            values[which] = self.unpack(stored, offsets[which])
        return values


def chunk_overlaps(part: slice, length: int) -> list[tuple[int, slice, slice]]:
    """For each chunk along an axis: its number, and the overlap within it and within `part`."""
    overlaps = []
    for number in range(part.start // length, -(-part.stop // length)):
        origin = number * length
        start, stop = max(part.start, origin), min(part.stop, origin + length)
        in_chunk = slice(start - origin, stop - origin)
        overlaps.append((number, in_chunk, slice(start - part.start, stop - part.start)))
    return overlaps
