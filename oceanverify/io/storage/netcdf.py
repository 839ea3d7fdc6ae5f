"""netCDF files: the header and small variables at once, the rest when they are sliced."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK as LIBRARY_LOCK

from oceanverify.io.storage.arrays import Box, Decoded, LazyArray, naming_file
from oceanverify.io.storage.classic import declared_length
from oceanverify.io.storage.hdf5 import ChunkIndex, index_chunks
from oceanverify.io.storage.source import Field, Source, is_small


def read_netcdf(path: str) -> Source:
    """The variables of a file as they are stored."""
    with naming_file(path):
        version = _version(path)
        _check_length(path)
        with _opened(path) as file:
            fields = {}
            for name, variable in file.variables.items():
                dims, shape = variable.dimensions, variable.shape
                dtype = np.dtype(object if variable.dtype is str else variable.dtype)
                array: Any
                if is_small(name, dims, shape, dtype):
                    array = np.asarray(variable[...])
                else:
                    chunks = variable.chunking()
                    chunked = isinstance(chunks, list)
                    tile = tuple(chunks) if chunked else (1,) * len(shape)
                    array = StoredVariable(path, version, name, shape, dtype, tile, chunked)
                fields[name] = Field(dims, array, variable.__dict__)
            if not fields and file.groups:
                raise ValueError(
                    f"its variables are in the groups {list(file.groups)}; "
                    "open one with xarray.open_dataset(path, group=...)"
                )
            return Source(path, fields, file.__dict__)


def load_netcdf(source: Source) -> Source:
    """A decoded file with every variable in memory. One opening is quicker than one for each."""
    fields = dict(source.fields)
    if lazy := {n: f.array for n, f in fields.items() if isinstance(f.array, Decoded)}:
        with naming_file(source.path), _opened(source.path) as file:
            stored = {name: np.asarray(file[name][...]) for name in lazy}
        for name, array in lazy.items():
            fields[name] = replace(fields[name], array=array.decode(stored.pop(name)))
    return replace(source, fields=fields)


@dataclass(frozen=True)
class StoredVariable(LazyArray):
    """One variable of one file. It holds no handle, so any thread or process can read it."""

    path: str
    version: tuple[int, int]
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    tile: tuple[int, ...]
    chunked: bool

    def read(self, box: Box) -> np.ndarray:
        with naming_file(self.path):
            if _version(self.path) != self.version:
                raise OSError("it has changed since it was opened, so open it again")
            if self.chunked and (index := _chunk_index(self)):
                with open(self.path, "rb") as file:
                    return index.read(file, box)
            with _opened(self.path) as file:
                return file[self.name][box]


@lru_cache(maxsize=64)
def _chunk_index(variable: StoredVariable) -> ChunkIndex | None:
    with LIBRARY_LOCK:  # h5py and netCDF4 may share one HDF5 library
        return index_chunks(variable.path, variable.name, variable.shape)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import netCDF4

    # The lock is xarray's, because xarray may be writing these very data on another thread.
    with LIBRARY_LOCK, netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


def _version(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _check_length(path: str) -> None:
    with open(path, "rb") as file:
        if file.peek(3).startswith(b"CDF"):
            expected, found = declared_length(file), os.path.getsize(path)
            if found < expected:
                raise EOFError(f"it is truncated, with {found} of its {expected} bytes")
