"""netCDF-4 files, through the library: their headers, and the values that `hdf5` cannot read."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from xarray.backends.locks import HDF5_LOCK, NETCDFC_LOCK

from oceanverify.io.storage.files import File, LocalFile, UnreadableError, naming_file
from oceanverify.io.storage.hdf5 import locate_values, read_strings
from oceanverify.io.storage.limits import IN_MEMORY, check_size
from oceanverify.io.storage.source import (
    SMALL,
    Attrs,
    Box,
    Field,
    LazyArray,
    Positions,
    Source,
    is_small,
)

if TYPE_CHECKING:
    import netCDF4


@dataclass(frozen=True)
class NetcdfVariable(LazyArray):
    """One variable of one netCDF-4 file."""

    file: File
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    is_remote: bool

    def __dask_tokenize__(self) -> str:
        return repr(self)  # many times quicker than Dask's walk through the fields

    def read(self, box: Box) -> np.ndarray:
        if (values := self._from_bytes(lambda located: located.read(box))) is not None:
            return values
        with naming_file(self.file.path), _opened(self.file) as root:
            return self.read_from(root, box)

    def pick(self, positions: Positions) -> np.ndarray:
        values = self._from_bytes(lambda located: located.pick(positions))
        return super().pick(positions) if values is None else values

    def _from_bytes(self, read: Callable[[LazyArray], np.ndarray]) -> np.ndarray | None:
        """The values by the fast path, or None if the library has to read them."""
        try:
            located = _located(self)
            return None if located is None else read(located)
        except (UnreadableError, MemoryError):
            raise
        except Exception:  # only the library can tell damage from an unusual layout
            return None

    def read_from(self, root: "netCDF4.Dataset", box: Box = ()) -> np.ndarray:
        if self.dtype.kind == "O":
            return np.asarray(read_strings(self.file, self.name, self.shape)[box], object)
        return np.asarray(root[self.name][box or ...])


@lru_cache(maxsize=2048)  # lazy points are read twice, and a year of them has about so many
def _located(variable: NetcdfVariable) -> LazyArray | None:
    variable.file.prefetch_header()
    with _library_lock():  # h5py and netCDF4 may share one HDF5 library
        return locate_values(variable.file, variable.name, variable.shape)


def read_netcdf4(file: File) -> Source:
    """The variables of a file as they are stored. The small ones are read while it is open."""
    with _opened(file) as root:
        source = Source(file.path, dict(_fields(file, root, "", {})), _attrs(root), file.size)
        small = {name: field for name, field in source.fields.items() if is_small(name, field)}
        check_size(source, small, IN_MEMORY)
        for field in small.values():
            is_long_axis = field.size > SMALL and field.array.dtype.kind in "fiu"
            if isinstance(field.array, NetcdfVariable) and not is_long_axis:
                field.array = field.array.read_from(root)
    return source


def read_together(arrays: Mapping[str, LazyArray]) -> dict[str, np.ndarray]:
    """The values of those that are short variables of one netCDF-4 file, for one opening of it.

    Longer ones are worth locating, so that threads can read them without the library's lock.
    """
    variables = {
        name: array
        for name, array in arrays.items()
        if isinstance(array, NetcdfVariable) and not array.is_remote and prod(array.shape) <= SMALL
    }
    if len(files := {variable.file for variable in variables.values()}) != 1:
        return {}
    (file,) = files
    with naming_file(file.path), _opened(file) as root:
        return {name: variable.read_from(root) for name, variable in variables.items()}


def _fields(
    file: File, group: "netCDF4.Dataset", prefix: str, inherited: Mapping[str, str]
) -> Iterator[tuple[str, Field]]:
    """The variables of a group and of those in it. Dimensions are named after their group too."""
    dim_names = {**inherited, **{dim: prefix + dim for dim in group.dimensions}}
    for name, variable in group.variables.items():
        if (dtype := _dtype(variable)) is None:
            continue
        shape, chunks = tuple(variable.shape), variable.chunking()
        chunk_shape = (1,) * len(shape) if isinstance(chunks, str | None) else tuple(chunks)
        is_remote = not isinstance(file, LocalFile)
        array = NetcdfVariable(file, prefix + name, shape, dtype, chunk_shape, is_remote)
        dims = tuple(dim_names.get(dim, dim) for dim in variable.dimensions)
        yield prefix + name, Field(dims, array, _attrs(variable))
    for name, inner in group.groups.items():
        yield from _fields(file, inner, f"{prefix}{name}/", dim_names)


def _dtype(variable: "netCDF4.Variable") -> np.dtype | None:
    """None for compound and ragged types, which hold nothing to verify."""
    if variable.dtype is str:
        return np.dtype(object)
    dtype = np.dtype(variable.dtype)
    return None if dtype.kind in "VO" or type(variable.datatype).__name__ == "VLType" else dtype


def _attrs(holder: "netCDF4.Dataset | netCDF4.Variable") -> Attrs:
    attrs = {}
    for name in holder.ncattrs():
        with suppress(KeyError):  # an attribute of a type that the library cannot represent
            attrs[name] = holder.getncattr(name)
    return attrs


@contextmanager
def _library_lock() -> Iterator[None]:
    """xarray's two locks, because it may be writing these very data on another thread.

    Before 2026.9 it takes them in either order, so we never wait for one while holding the other.
    """
    awaited, other = NETCDFC_LOCK, HDF5_LOCK
    while awaited.acquire() and not other.acquire(blocking=False):
        awaited.release()
        awaited, other = other, awaited
    try:
        yield
    finally:
        other.release()
        awaited.release()


@contextmanager
def _opened(file: File) -> Iterator["netCDF4.Dataset"]:
    if not isinstance(file, LocalFile):
        from h5netcdf import legacyapi  # the same interface, on a stream

        file.prefetch_header()
        with (
            _library_lock(),
            file.open() as stream,
            legacyapi.Dataset(stream, phony_dims="sort") as root,
        ):
            yield root
        return
    import netCDF4

    file.check_unchanged()
    with _library_lock(), netCDF4.Dataset(file.path) as root:
        root.set_auto_maskandscale(False)
        root.set_auto_chartostring(False)
        yield root
