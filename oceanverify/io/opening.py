"""`open_dataset`: recognise each file, and hand it to its reader."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Literal, TypeVar

import xarray as xr

from oceanverify.description import attach
from oceanverify.io import formats
from oceanverify.io.formats import ghrsst
from oceanverify.io.grids import Chunks, check_chunks, open_grids
from oceanverify.io.parts import OpenPart, open_each
from oceanverify.io.points import ReadOptions
from oceanverify.io.storage.reading import Paths, expand, read_stored
from oceanverify.io.storage.source import Source
from oceanverify.io.streaming import gather
from oceanverify.qc import attach_flags

Kind = TypeVar("Kind", Source, OpenPart)


def open_dataset(
    paths: Paths | xr.Dataset,
    *,
    chunks: Chunks = "auto",
    data_mode: Literal["best", "raw", "delayed"] = "best",
    position: Sequence[float] | None = None,
    sses_bias: bool = False,
    storage_options: Mapping[str, object] | None = None,
) -> xr.Dataset:
    """Open forecasts or observations from netCDF, Zarr, GRIB or CSV, ready to pair.

    Grids are lazy, and several files join by time, forecast run, member, tile and variable. Point
    data lie on one `obs` dimension with `time`, `latitude`, `longitude` and, where known, `depth`;
    up to about 4 million are read into memory, and more are lazy. A Class 4 file opens as pairs.
    Flags, bounds, cell measures and land masks become coordinates.

    Parameters
    ----------
    paths
        A path, a glob or an fsspec URL, or a list of them; or a Dataset that xarray opened.
    chunks
        Dask chunks: a size for some dimensions, as in ``{"time": 4}`` or ``{"obs": 500_000}``, or
        None to read everything now. By default a chunk of a grid is at most about 8 million values
        of one file.
    data_mode
        For Argo and Copernicus In Situ: "best" (adjusted values in modes A and D, raw in R),
        "raw", or "delayed" (mode D only).
    position
        (latitude, longitude) or (latitude, longitude, depth) of a fixed station.
    sses_bias
        Subtract GHRSST's `sses_bias` from `sea_surface_temperature`.
    storage_options
        For URLs: the options of their fsspec file system, such as ``{"anon": True}``.
    """
    origins = expand(paths, storage_options)
    opened = open_each(origins, ReadOptions(data_mode, position), may_slice=chunks is not None)
    first = next(opened)
    if isinstance(first, Source):
        headers = [first, *_all_like(first, opened)]
        return open_headers(
            headers, chunks=chunks, data_mode=data_mode, position=position, sses_bias=sses_bias
        )
    size = chunks.get("obs") if isinstance(chunks, Mapping) else None
    is_lazy = True if size else None
    # Each task would carry a copy of a Dataset that is in memory.
    if chunks is None or (isinstance(origins[0], xr.Dataset) and not origins[0].chunks):
        is_lazy = False
    points = gather(chain([first], _all_like(first, opened)), is_lazy)
    check_chunks(chunks, set(map(str, points.dims)))
    points = points if size in (None, "auto") else points.chunk(obs=size)
    return _finished(points, first.path, sses_bias)


def read_header(path: str, storage_options: Mapping[str, object] | None) -> Source | None:
    """The decoded header of a file, which can be pickled; None unless the file holds a grid."""
    stored = read_stored(expand(path, storage_options)[0])
    if not isinstance(stored, Source):
        return None
    source, format = formats.recognise(stored)
    return None if format else source


def open_headers(
    headers: list[Source],
    *,
    chunks: Chunks = "auto",
    data_mode: str = "best",
    position: Sequence[float] | None = None,
    sses_bias: bool = False,
) -> xr.Dataset:
    """What `open_dataset` gives for the files of a grid, from their headers."""
    path = headers[0].path
    ReadOptions(data_mode, position).refuse_others((), path, "a grid")
    return _finished(ghrsst.with_pixel_time(open_grids(headers, chunks)), path, sses_bias)


def _finished(dataset: xr.Dataset, path: str, sses_bias: bool) -> xr.Dataset:
    if sses_bias:
        dataset = ghrsst.without_sses_bias(dataset, path)
    return attach_flags(attach(dataset))


def _all_like(first: Kind, others: Iterator[Source | OpenPart]) -> Iterator[Kind]:
    for other in others:
        if not isinstance(other, type(first)):
            grid, points = (first, other) if isinstance(first, Source) else (other, first)
            raise ValueError(
                f"{grid.path} is a grid but {points.path} holds points. Open them separately."
            )
        yield other
