"""Zarr stores, of format 2 or 3, on disk or behind a URL."""

import base64
import os
import struct
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from oceanverify.description import quantity_of
from oceanverify.io.storage.chunked import ChunkedArray, ChunkIndex, chunk_overlaps
from oceanverify.io.storage.files import Bytes, UnreadableError, naming_file
from oceanverify.io.storage.packing import FILLS
from oceanverify.io.storage.remote import Address
from oceanverify.io.storage.source import Attrs, Box, Field, LazyArray, Source

if TYPE_CHECKING:
    import numcodecs.abc
    import zarr

Reply = TypeVar("Reply")

MARKERS = ("zarr.json", ".zgroup")
USUAL_COMPRESSORS = ("blosc", "gzip", "zlib", "zstd")


@dataclass
class ZarrVariable(LazyArray):
    """One array of one store, read through the Zarr library."""

    store: str | Address
    version: object
    array: "zarr.Array"
    unwritten: object = None
    """What stands for a chunk that holds only Zarr's fill value, if that cannot be data."""

    def __post_init__(self) -> None:
        self.shape, self.chunk_shape = self.array.shape, self.array.chunks
        self.dtype = np.dtype(object) if self.array.dtype.kind == "T" else self.array.dtype
        self.is_remote = isinstance(self.store, Address)

    def __dask_tokenize__(self) -> object:
        return _shown(self.store), self.array.path, self.version

    def __repr__(self) -> str:
        return f"ZarrVariable({_shown(self.store)!r}, {self.array.path!r})"

    def read(self, box: Box) -> np.ndarray:
        if self.unwritten is None:
            return self._fetch(box)
        # An unwritten chunk can be told from data only as a whole.
        whole = tuple(
            slice(part.start - part.start % length, min(part.stop + -part.stop % length, size))
            for part, length, size in zip(box, self.chunk_shape, self.shape, strict=True)
        )
        values = self._fetch(whole)
        for overlap in product(*map(chunk_overlaps, whole, self.chunk_shape)):
            chunk = values[tuple(in_whole for _, _, in_whole in overlap)]
            if _is_blank(chunk):
                chunk[...] = self.unwritten
        inner = zip(box, whole, strict=True)
        return values[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in inner)]

    def _fetch(self, box: Box) -> np.ndarray:
        return np.asarray(_attempt(self.store, partial(self.array.__getitem__, box)), self.dtype)


@dataclass
class ZarrChunks(ChunkedArray):
    """An array on disk, with a file for each chunk. The library takes twice as long to read it."""

    folder: str
    version: object
    key: str
    """The name of a chunk's file, with a place for each of its indices."""
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    dtype: np.dtype
    compressor: "numcodecs.abc.Codec | None"
    fill: object
    unwritten: object

    def __dask_tokenize__(self) -> str:
        return repr(self)

    def fetch(self, indices: Sequence[ChunkIndex]) -> Iterator[Bytes]:
        for index in indices:
            with naming_file(self.folder):
                try:
                    stored = Path(self.folder, self.key.format(*index)).read_bytes()
                    if not stored:
                        raise EOFError("one of its chunks is empty")
                except FileNotFoundError:
                    os.stat(self.folder)  # a store that has gone is not one of unwritten chunks
                    stored = b""
            yield stored

    def unpack(self, stored: Bytes, offsets: np.ndarray | slice) -> np.ndarray:
        count = prod(self.chunk_shape)
        values = np.broadcast_to(np.array(self.fill, self.dtype), count)
        if stored:
            with naming_file(self.folder):
                data = self._decompressed(stored)
                values = np.frombuffer(data, self.dtype).reshape(count)
        if self.unwritten is not None and _is_blank(values):
            values = np.broadcast_to(np.array(self.unwritten, self.dtype), count)
        return values[offsets]

    def _decompressed(self, stored: Bytes) -> Bytes:
        from oceanverify.io.storage.zarr_blosc import check_length

        if self.compressor is None:
            return stored
        if self.compressor.codec_id == "blosc":
            check_length(stored)
        return self.compressor.decode(stored)


def _is_blank(chunk: np.ndarray) -> bool:
    return chunk.size > 1 and not chunk.flat[0] and not chunk.any()


def _compressors(array: "zarr.Array") -> list[str]:
    """Their names, in the order in which they were applied."""
    codecs: Sequence[Any] = array.compressors  # each format has its own kind
    if array.metadata.zarr_format == 2:
        return [codec.codec_id for codec in codecs]
    return [codec.to_dict()["name"].removeprefix("numcodecs.") for codec in codecs]


def _as_chunk_files(variable: ZarrVariable) -> ZarrChunks | None:
    """None for a remote or sharded array, or one whose chunks take more than decompressing."""
    import numcodecs
    from zarr.codecs import BytesCodec

    array, folder, names = variable.array, variable.store, _compressors(variable.array)
    if array.metadata.zarr_format == 2:
        is_plain = array.order == "C"
    else:
        is_plain = array.serializer in (BytesCodec(), BytesCodec(endian=None))
    is_numbers = array.dtype.kind in "fiu" and array.dtype.isnative and is_plain
    if not isinstance(folder, str) or not is_numbers or array.shards or array.filters:
        return None
    if len(names) > 1 or not set(names) <= set(USUAL_COMPRESSORS):
        return None
    first_key = array.metadata.encode_chunk_key((0,) * array.ndim)
    return ZarrChunks(
        os.path.join(folder, array.path),
        variable.version,
        first_key.replace("0", "{}", array.ndim),
        array.shape,
        array.chunks,
        array.dtype,
        numcodecs.get_codec({"id": names[0]}) if names else None,
        array.fill_value or 0,
        variable.unwritten,
    )


def read_zarr(store: str | Address) -> Source:
    """The variables of a store as they are stored, none of them read yet."""
    from oceanverify.io.storage.zarr_blosc import with_checked_chunks  # imports Zarr

    attrs, arrays = _attempt(store, partial(_open, store))
    fields, stored_bytes, versions = {}, 0, []
    for name, array in arrays.items():
        own = dict(array.attrs)
        dims = own.pop("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None)) or ()
        if len(dims) != array.ndim or None in dims:  # type: ignore[arg-type, operator]
            raise UnreadableError(
                f"{_shown(store)} does not name the dimensions of {name!r}. Write it with xarray,"
                " or give the array dimension_names."
            )
        # Nothing cheap tells whether a remote store has changed, so each opening is a new version.
        version: object = uuid.uuid4().hex
        if isinstance(store, str):
            sizes, changes = zip(*_file_states(os.path.join(store, name)), strict=True)
            version, stored_bytes = (sum(sizes), sum(changes)), stored_bytes + sum(sizes)
        versions.append(version)
        own = _with_fill_value(array, own)
        if _compressors(array)[-1:] == ["blosc"] and not array.shards:
            array = with_checked_chunks(array)
        variable = ZarrVariable(store, version, array, _unwritten(name, array, own))
        fields[name] = Field(tuple(dims), _as_chunk_files(variable) or variable, own)  # type: ignore[arg-type]
    return Source(
        _shown(store),
        fields,
        attrs,
        stored_bytes or None,
        (*versions, None) if isinstance(store, str) else (tuple(versions),),
    )


def _open(store: str | Address) -> tuple[Attrs, dict[str, "zarr.Array"]]:
    import zarr

    if isinstance(store, str):  # the consolidated copy of the metadata may be stale
        group = zarr.open_group(store, mode="r", use_consolidated=False)
    else:
        remote = zarr.storage.FsspecStore.from_url(store.url, store.with_defaults(), read_only=True)
        group = zarr.open_group(remote, mode="r")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")  # a stray file
        members = sorted(group.members(max_depth=None), key=lambda member: member[0])
    arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
    if not arrays:
        raise UnreadableError(
            f"{_shown(store)} lists no arrays. Over HTTP, a store needs consolidated metadata."
        )
    return {key: value for key, value in group.attrs.items() if key[:3].lower() != "_nc"}, arrays


def _attempt(store: str | Address, read: Callable[[], Reply]) -> Reply:
    if isinstance(store, Address):
        return store.request(read)
    with naming_file(store):
        return read()


def _shown(store: str | Address) -> str:
    return store.shown if isinstance(store, Address) else store


def _file_states(folder: str) -> Iterator[tuple[int, int]]:
    """The size of each file, and when it last changed. Chunks change without the metadata."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _file_states(entry.path)
            else:
                status = entry.stat()
                yield status.st_size, status.st_ctime_ns


def _with_fill_value(array: "zarr.Array", attrs: Attrs) -> Attrs:
    """State Zarr's own fill value as netCDF would.

    In format 3 every array has one, and it is 0 unless the writer chose, so 0 marks nothing.
    """
    fill, declared = array.fill_value, attrs.get("_FillValue")
    if array.dtype.kind not in "fiu":
        return attrs
    if array.metadata.zarr_format == 2:
        return attrs if fill is None else attrs | {"_FillValue": fill}
    if isinstance(declared, str) and declared.endswith("="):  # as xarray writes a float
        attrs = attrs | {"_FillValue": struct.unpack("<d", base64.b64decode(declared))[0]}
    if not fill or np.isnan(fill):
        return attrs
    if declared is None:
        return attrs | {"_FillValue": fill}
    return attrs | {"missing_value": [*np.ravel(attrs.get("missing_value", [])), fill]}


def _unwritten(name: str, array: "zarr.Array", attrs: Attrs) -> Any:
    """The stored value that should stand for a chunk of zeros, or None if zeros may be data.

    Zarr stores nothing for a chunk of zeros, and reads a chunk that was never written as zeros.
    Only the quantity tells the two apart: open water has no ice, but no sea has one temperature.
    """
    if array.fill_value or array.dtype.kind not in "fiu" or not array.ndim:
        return None
    quantity = quantity_of(name, attrs)
    if quantity is None or not quantity.zero_is_land:
        return None
    if array.dtype.kind == "f":
        return np.nan
    return next((np.ravel(attrs[key])[0] for key in FILLS if key in attrs), None)
