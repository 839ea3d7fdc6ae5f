"""The values of netCDF-4 variables, read without the lock that the HDF5 library needs.

The library says once where the chunks lie. Any thread can then fetch and inflate them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from oceanverify.io.storage.chunked import ChunkedArray, ChunkIndex
from oceanverify.io.storage.classic import StridedVariable
from oceanverify.io.storage.files import Bytes, File, LocalFile
from oceanverify.io.storage.source import SMALL, LazyArray

if TYPE_CHECKING:
    import h5py

DEFLATE, SHUFFLE = 1, 2  # HDF5's numbers for its filters
KNOWN_FILTERS: tuple[list[int], ...] = ([], [DEFLATE], [SHUFFLE, DEFLATE])
MOST_INDEXED_CHUNKS = 10**7


@dataclass
class Hdf5Chunks(ChunkedArray):
    """Values that lie in a file as chunks, deflated or not."""

    file: File
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    stored_dtype: np.dtype
    filters: list[int]
    fill: np.generic
    ranges: np.ndarray
    """The offset and length of each chunk, on the grid of chunks. Unwritten ones have length 0."""

    def __post_init__(self) -> None:
        self.dtype = self.stored_dtype.newbyteorder("=")

    def fetch(self, indices: Sequence[ChunkIndex]) -> Iterator[Bytes]:
        return self.file.read([tuple(self.ranges[index].tolist()) for index in indices])

    def unpack(self, stored: Bytes, offsets: np.ndarray | slice) -> np.ndarray:
        import deflate

        count = prod(self.chunk_shape)
        if not stored:
            return np.broadcast_to(self.fill, count)[offsets]
        size = count * self.dtype.itemsize
        data = np.frombuffer(
            deflate.zlib_decompress(stored, size) if self.filters else stored, "u1"
        )
        if SHUFFLE not in self.filters:
            return data.view(self.stored_dtype).reshape(count)[offsets]
        planes = data.reshape(self.dtype.itemsize, count)
        return self._unshuffle([plane[offsets] for plane in planes])

    def _unshuffle(self, planes: list[np.ndarray]) -> np.ndarray:
        """Values from HDF5's shuffled form: all their first bytes, then all their second ones."""
        from oceanverify.io.storage.kernels import unshuffle

        words = np.empty(planes[0].size, f"u{len(planes)}")
        unshuffle(tuple(planes[::-1] if self.stored_dtype.str[0] == ">" else planes), words)
        return words.view(self.dtype)


def locate_values(file: File, name: str, shape: tuple[int, ...]) -> LazyArray | None:
    """A variable as ranges of bytes, or None if only the library can read its layout."""
    from h5py import h5d, h5t

    with _dataset(file, name) as (root, dataset):
        if (
            root.get_create_plist().get_userblock()  # it shifts every offset
            or dataset.shape != shape  # shorter than its unlimited dimension
            or dataset.dtype.kind not in "fiu"
            or dataset.get_type() != h5t.py_create(dataset.dtype)  # not laid out as NumPy's
        ):
            return None
        if dataset.get_create_plist().get_layout() == h5d.CHUNKED:
            return _index_chunks(file, dataset)
        offset = dataset.get_offset()
        return None if offset is None else StridedVariable(file, offset, shape, dataset.dtype)


def read_strings(file: File, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A variable of strings, through a stream that HDF5 cannot recognise as the same file.

    HDF5 shares what it knows of a file between all who have it open. Reading strings ties that to
    the reader's handle, so once we closed ours, a file that xarray holds open would crash Python.
    """
    import h5py

    with file.open() as stream, h5py.File(stream) as root:
        stored = root[_stored_name(root.id, name)]
        strings = np.full(shape, "", object)  # it may be shorter than its unlimited dimension
        strings[tuple(map(slice, stored.shape))] = stored.asstr("utf-8", "replace")[()]
        return strings


@contextmanager
def _dataset(file: File, name: str) -> Iterator[tuple["h5py.h5f.FileID", "h5py.h5d.DatasetID"]]:
    import h5py

    with ExitStack() as stack:
        if isinstance(file, LocalFile):  # the low-level interface is quicker
            root = h5py.h5f.open(os.fsencode(file.path), h5py.h5f.ACC_RDONLY)
            stack.callback(root.close)
        else:
            root = stack.enter_context(h5py.File(stack.enter_context(file.open()))).id
        yield root, stack.enter_context(closing(h5py.h5d.open(root, _stored_name(root, name))))


def _stored_name(root: "h5py.h5f.FileID", name: str) -> bytes:
    """netCDF renames a variable that shares its name with a dimension that it does not label."""
    group, slash, own = name.rpartition("/")
    renamed = f"{group}{slash}_nc4_non_coord_{own}".encode()
    return renamed if root.links.exists(renamed) else name.encode()


def _index_chunks(file: File, dataset: "h5py.h5d.DatasetID") -> Hdf5Chunks | None:
    from h5py import h5s

    properties = dataset.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    chunk_shape = properties.get_chunk()
    counts = -(-np.array(dataset.shape) // chunk_shape)
    unlimited = np.array(dataset.get_space().get_simple_extent_dims(True), "u8") == h5s.UNLIMITED
    if (
        filters not in KNOWN_FILTERS
        or (not filters and prod(chunk_shape) < SMALL and isinstance(file, LocalFile))  # quicker
        or prod(counts.tolist()) > MOST_INDEXED_CHUNKS
        or not hasattr(dataset, "chunk_iter")  # HDF5 before 1.12.3
        # In the newest file format, HDF5 reports the positions of such chunks wrongly.
        or (unlimited.sum() == 1 and not unlimited[0])
    ):
        return None
    chunks: list[h5py.h5d.StoreInfo] = []
    dataset.chunk_iter(chunks.append)
    if not chunks or any(chunk.filter_mask for chunk in chunks):
        return None
    fill = np.zeros(1, dataset.dtype)
    properties.get_fill_value(fill)
    ranges = np.zeros((*counts, 2), "i8")
    positions = np.array([chunk.chunk_offset for chunk in chunks]) // chunk_shape
    ranges[tuple(positions.T)] = [(chunk.byte_offset, chunk.size) for chunk in chunks]
    return Hdf5Chunks(file, dataset.shape, chunk_shape, fill.dtype, filters, fill[0], ranges)
