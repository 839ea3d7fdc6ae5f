"""From what the user typed to a list of files, and the kind of storage of each."""

import glob
import os
from collections.abc import Iterable

from oceanverify.io.storage.arrays import naming_file

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

ZARR_MARKERS = ("zarr.json", ".zgroup")
SNIFFED_BYTES = 4096


def expand(paths: Paths) -> list[str]:
    """Each file once, by an absolute path so that workers in other folders find it."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns:
        raise ValueError("The list of files to open is empty.")
    found = []
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise ValueError(f"Expected a path, a glob or a list of them, but got {pattern!r}.")
        pattern = os.path.expanduser(pattern)
        if "://" in pattern:
            raise ValueError(f"{pattern} is a URL. Download it, or open it with xarray.")
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not matches:
            where = "" if os.path.isabs(pattern) else f" in {os.getcwd()}"
            raise ValueError(f"No file matches {pattern}{where}. Check the path.")
        found += sorted(map(os.path.abspath, matches))
    return list(dict.fromkeys(found))


def storage_of(path: str) -> str:
    """One of "zarr", "netcdf" and "text", judged by the contents."""
    if os.path.isdir(path):
        if any(os.path.exists(os.path.join(path, marker)) for marker in ZARR_MARKERS):
            return "zarr"
        example = os.path.join(path, "*.nc")
        raise ValueError(f"{path} is a folder, not a Zarr store. Name its files, as in {example}.")
    with naming_file(path), open(path, "rb") as file:
        start = file.read(SNIFFED_BYTES)
        if not start:
            raise EOFError("it is empty")
    if start.startswith((b"CDF\1", b"CDF\2", b"CDF\5")) or b"\x89HDF" in start:
        return "netcdf"
    if b"\0" in start:
        raise ValueError(f"{path} is not netCDF, Zarr or UTF-8 CSV. Save or unpack it as one.")
    return "text"
