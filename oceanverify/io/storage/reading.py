"""Which storage a path holds, judged by its contents, and its variables as they are stored."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec

import xarray as xr

from oceanverify.chunks import in_threads
from oceanverify.io.storage.classic import read_classic, read_short
from oceanverify.io.storage.datasets import read_dataset, read_grib
from oceanverify.io.storage.files import (
    File,
    LocalFile,
    UnreadableError,
    matching_paths,
    naming_file,
)
from oceanverify.io.storage.limits import IN_MEMORY, LAZY, check_chunk_sizes, check_size
from oceanverify.io.storage.netcdf import read_netcdf4, read_together
from oceanverify.io.storage.remote import (
    Address,
    NotFoundError,
    RemoteFile,
    is_url,
    threads_for,
    without_credentials,
)
from oceanverify.io.storage.source import (
    Decoded,
    Field,
    LazyArray,
    Source,
    is_axis_or_text,
    is_small,
)
from oceanverify.io.storage.zarr_stores import MARKERS, read_zarr

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Origin = str | Address | xr.Dataset
"""A path on disk, a URL, or what xarray opened."""

SNIFFED_BYTES = 4096
SIGNATURES = {
    "classic": rb"\ACDF[\1\2\5]",
    "netcdf4": rb"\x89HDF",
    "grib": rb"(?s)GRIB...[\1\2]",  # a bulletin's heading may come first
}


def expand(paths: Paths | xr.Dataset, storage_options: Mapping[str, object] | None) -> list[Origin]:
    """Each file once."""
    patterns = [paths] if isinstance(paths, str | os.PathLike | xr.Dataset) else list(paths)
    if not patterns:
        raise ValueError("The list of files to open is empty.")
    found: dict[str, Origin] = {}
    namesakes: Counter[str] = Counter()
    for pattern in patterns:
        if isinstance(pattern, xr.Dataset) and len(patterns) == 1:
            found[""] = pattern
        elif not isinstance(pattern, str | os.PathLike):
            raise ValueError(
                "Expected a path, a glob, a URL, a list of them or one Dataset, but got"
                f" {type(pattern).__name__}."
            )
        elif is_url(text := os.fspath(pattern)):
            _require(without_credentials(text), "remote", "fsspec", "aiohttp", "h5netcdf")
            for match in Address.of(text, storage_options or {}).matches():
                # URLs that differ only in their queries need names of their own.
                namesakes[match.shown] += 1
                number = namesakes[match.shown]
                shown = match.shown if number == 1 else f"{match.shown} ({number})"
                found.setdefault(match.url, replace(match, shown=shown))
        else:
            found |= {path: path for path in matching_paths(text)}
    if storage_options and not any(isinstance(origin, Address) for origin in found.values()):
        raise ValueError("storage_options is for URLs, and none was given. Leave it out.")
    return list(found.values())


def read_stored(origin: Origin) -> Source | LocalFile:
    """The variables as they are stored, the small ones read; or the file itself, if it is text."""
    if isinstance(origin, xr.Dataset):
        source = read_dataset(origin)
    elif isinstance(origin, Address):
        source = _read_remote(origin)
    elif os.path.isdir(origin):
        source = _read_folder(origin)
    else:
        with naming_file(origin):
            file = LocalFile.at(origin)
        if (kind := _kind(file)) == "text":
            return file
        source = _read_file(file, kind)
    check_size(source, source.fields, LAZY)
    check_size(source, [n for n, f in source.fields.items() if is_axis_or_text(n, f)], IN_MEMORY)
    check_chunk_sizes(source)
    return load(source, [name for name, field in source.fields.items() if is_small(name, field)])


def load(source: Source, names: Collection[str] | None = None) -> Source:
    """The source with these variables, or all of them, in memory."""
    arrays = {
        name: source.fields[name].array for name in source.fields if names is None or name in names
    }
    lazy = {name: array for name, array in arrays.items() if isinstance(array, LazyArray)}
    if not lazy:
        return source
    check_size(source, lazy, IN_MEMORY)
    stored = {n: array.stored if isinstance(array, Decoded) else array for n, array in lazy.items()}
    values = read_short(stored) | read_together(stored)
    for name, array in lazy.items():
        if name in values and isinstance(array, Decoded):
            values[name] = array.decode(values[name])
    others = [name for name in lazy if name not in values]
    threads = threads_for(any(array.is_remote for array in lazy.values()))
    values |= zip(others, in_threads(lambda name: lazy[name][...], others, threads), strict=True)
    loaded = {n: Field(source.fields[n].dims, a, source.fields[n].attrs) for n, a in values.items()}
    return replace(source, fields=source.fields | loaded)


def _kind(file: File) -> str:
    with naming_file(file.path), file.open() as stream:
        start = stream.read(SNIFFED_BYTES)
        if not start:
            raise EOFError("it is empty")
    for kind, signature in SIGNATURES.items():
        if re.search(signature, start):
            return kind
    return "unknown" if b"\0" in start else "text"


def _read_file(file: File, kind: str) -> Source:
    return replace(_read_header(file, kind), version=(file.size, *file.version))


def _read_header(file: File, kind: str) -> Source:
    with naming_file(file.path):
        if kind == "classic":
            return read_classic(file)
        if kind == "netcdf4":
            return read_netcdf4(file)
        if not isinstance(file, LocalFile):
            raise UnreadableError(
                f"{file.path} is not netCDF or Zarr, which alone are read from URLs. Download it"
                " first; or, if it is an OPeNDAP service, pass xarray.open_dataset(url)."
            )
        if kind == "grib":
            _require(file.path, "grib", "cfgrib")
            return read_grib(file)
    raise ValueError(
        f"{file.path} is not netCDF, Zarr, GRIB or UTF-8 CSV. Save or unpack it as one."
    )


def _read_folder(path: str) -> Source:
    if not any(os.path.exists(os.path.join(path, marker)) for marker in MARKERS):
        example = os.path.join(path, "*.nc")
        raise ValueError(f"{path} is a folder, not a Zarr store. Name its files, as in {example}.")
    _require(path, "zarr", "zarr")
    return read_zarr(path)


def _read_remote(address: Address) -> Source:
    """A store is no file, so a URL that has none is tried as Zarr. Its name can spare that step."""
    if not address.shown.endswith((".zarr", "/")):
        try:
            file = RemoteFile.at(address)
        except NotFoundError:
            if find_spec("zarr") is None:
                raise
        else:
            return _read_file(file, _kind(file))
    _require(address.shown, "zarr", "zarr")
    return read_zarr(address)


def _require(path: str, extra: str, *packages: str) -> None:
    if absent := [package for package in packages if find_spec(package) is None]:
        raise UnreadableError(
            f"Reading {path} needs the {extra!r} extra: pip install {' '.join(absent)}"
        )
