"""`open_dataset`: recognise each file, and hand it to its reader."""

from collections.abc import Sequence
from types import ModuleType
from typing import Literal

import xarray as xr

from oceanverify.cf import attach_geometry
from oceanverify.io.blocks import Chunks, check_chunks
from oceanverify.io.concatenation import concatenate
from oceanverify.io.formats import argo, cf_points, class4, ghrsst, oceansites
from oceanverify.io.grids import open_grids
from oceanverify.io.options import Options
from oceanverify.io.paths import Paths, expand, storage_of
from oceanverify.io.storage.decoding import decode
from oceanverify.io.storage.netcdf import load_netcdf, read_netcdf
from oceanverify.io.storage.source import Source
from oceanverify.io.storage.zarr_store import read_zarr
from oceanverify.io.tables.reader import read_table
from oceanverify.qc import attach_flags

# Each has `recognises(source)` and `read(source, options)`. The most particular come first.
POINT_FORMATS = (class4, argo, ghrsst, oceansites, cf_points)


def open_dataset(
    paths: Paths,
    *,
    chunks: Chunks = "auto",
    data_mode: Literal["best", "raw", "delayed"] = "best",
    position: Sequence[float] | None = None,
    sses_bias: bool = False,
) -> xr.Dataset:
    """Open forecasts or observations from netCDF, Zarr or CSV, ready to pair.

    Grids are lazy, and several files join by time, by forecast run and by variable. Point data
    are read into memory, on one `obs` dimension with `time`, `latitude`, `longitude` and, where
    known, `depth`. A Class 4 file opens as pairs. Flags, bounds, cell measures and land masks
    become coordinates.

    Parameters
    ----------
    paths
        A path, a glob, or a list of them.
    chunks
        Dask chunks for grids: a size for some dimensions, as in ``{"time": 4}``, or None to read
        everything now. By default a chunk is at most about 8 million values of one file.
    data_mode
        For Argo and Copernicus In Situ: "best" (adjusted values in modes A and D, raw in R),
        "raw", or "delayed" (mode D only).
    position
        (latitude, longitude) or (latitude, longitude, depth) of a fixed station.
    sses_bias
        Subtract GHRSST's `sses_bias` from `sea_surface_temperature`.
    """
    options = Options(data_mode, position)
    files = expand(paths)
    grids: list[Source] = []
    points: dict[str, xr.Dataset] = {}
    for path in files:
        source, reader = _recognise(path)
        if reader is None:
            grids.append(source)
        else:
            points[path] = reader.read(source, options)
        if grids and points:
            raise ValueError(
                f"{grids[0].path} is a grid but {next(iter(points))} holds points."
                " Open them separately."
            )

    if points:
        dataset = concatenate(points)
        check_chunks(chunks, set(map(str, dataset.dims)))
    elif position is not None:
        raise ValueError(f"position is for stations, but {files[0]} is a grid. Leave it out.")
    else:
        dataset = ghrsst.with_pixel_time(open_grids(grids, chunks))
    if sses_bias:
        dataset = ghrsst.without_sses_bias(dataset, files[0])
    return attach_flags(attach_geometry(dataset))


def _recognise(path: str) -> tuple[Source, ModuleType | None]:
    """The decoded file and the reader of its points; grids have none."""
    storage = storage_of(path)
    if storage == "text":
        source = decode(read_table(path))
        return source, argo if argo.recognises(source) else cf_points
    source = decode(read_zarr(path) if storage == "zarr" else read_netcdf(path))
    reader = next((known for known in POINT_FORMATS if known.recognises(source)), None)
    return load_netcdf(source) if reader and storage == "netcdf" else source, reader
