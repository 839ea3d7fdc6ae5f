"""Deflated netCDF4 chunks, read without the lock that the HDF5 library needs."""

import os
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, BinaryIO

import numpy as np

from oceanverify.io.storage.arrays import Box, box_shape

DEFLATE, SHUFFLE = 1, 2


@dataclass(frozen=True)
class ChunkIndex:
    """Where the chunks of one variable lie in its file."""

    dtype: np.dtype
    tile: tuple[int, ...]
    shuffled: bool
    fill: np.generic
    extents: np.ndarray
    """The offset and length of each chunk, on the grid of chunks. Unwritten ones have length 0."""

    def read(self, file: BinaryIO, box: Box) -> np.ndarray:
        overlaps = [_overlaps(part, size) for part, size in zip(box, self.tile, strict=True)]
        if all(len(along_axis) == 1 for along_axis in overlaps):
            position, source, _ = zip(*(along_axis[0] for along_axis in overlaps), strict=True)
            return self._chunk(file, position)[source]
        values = np.empty(box_shape(box), self.dtype.newbyteorder("="))
        for overlap in product(*overlaps):
            position, source, target = zip(*overlap, strict=True)
            values[target] = self._chunk(file, position)[source]
        return values

    def _chunk(self, file: BinaryIO, position: tuple[int, ...]) -> np.ndarray:
        import deflate

        offset, length = self.extents[position].tolist()
        if not length:
            return np.full(self.tile, self.fill)
        file.seek(offset)
        width, count = self.dtype.itemsize, prod(self.tile)
        data = np.frombuffer(deflate.zlib_decompress(file.read(length), width * count), "u1")
        if not self.shuffled or width == 1:
            return data.view(self.dtype).reshape(self.tile)
        from oceanverify.io.storage.kernels import unshuffle

        planes = tuple(data.reshape(width, count))
        words = np.empty(count, f"u{width}")
        unshuffle(planes[::-1] if self.dtype.str[0] == ">" else planes, words)
        return words.view(self.dtype.newbyteorder("=")).reshape(self.tile)


def index_chunks(path: str, name: str, shape: tuple[int, ...]) -> ChunkIndex | None:
    """The index of a variable, or None if it has a layout that only the library can read."""
    from h5py import h5d, h5f  # the low-level interface is quicker

    with closing(h5f.open(os.fsencode(path), h5f.ACC_RDONLY)) as file:
        # netCDF renames a variable that shares its name with a dimension that it does not label.
        renamed = f"_nc4_non_coord_{name}".encode()
        with closing(
            h5d.open(file, renamed if file.links.exists(renamed) else name.encode())
        ) as variable:
            return None if file.get_create_plist().get_userblock() else _index(variable, shape)


def _index(variable: Any, shape: tuple[int, ...]) -> ChunkIndex | None:
    properties = variable.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    if (
        filters not in ([DEFLATE], [SHUFFLE, DEFLATE])
        or variable.shape != shape  # shorter than its unlimited dimension
        or not hasattr(variable, "chunk_iter")  # HDF5 before 1.12.3
    ):
        return None
    chunks: list = []
    variable.chunk_iter(chunks.append)
    if not chunks or any(chunk.filter_mask for chunk in chunks):
        return None
    tile, fill = properties.get_chunk(), np.zeros(1, variable.dtype)
    properties.get_fill_value(fill)
    extents = np.zeros((*-(-np.array(shape) // tile), 2), "i8")
    positions = np.array([chunk.chunk_offset for chunk in chunks]) // tile
    extents[tuple(positions.T)] = [(chunk.byte_offset, chunk.size) for chunk in chunks]
    return ChunkIndex(fill.dtype, tile, SHUFFLE in filters, fill[0], extents)


def _overlaps(part: slice, size: int) -> list[tuple[int, slice, slice]]:
    """For each chunk along an axis: its number, and the overlap within it and within the part."""
    overlaps = []
    for number in range(part.start // size, -(-part.stop // size)):
        origin = number * size
        start, stop = max(part.start, origin), min(part.stop, origin + size)
        source = slice(start - origin, stop - origin)
        overlaps.append((number, source, slice(start - part.start, stop - part.start)))
    return overlaps
