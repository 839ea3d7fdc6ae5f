"""`open_dataset`: recognise each file, and hand it to its reader."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Literal

import xarray as xr

from oceanverify.description import attach
from oceanverify.io import formats
from oceanverify.io.formats import ghrsst
from oceanverify.io.grids import Chunks, check_chunks, open_grids
from oceanverify.io.parts import OpenFile, Reading, in_stacks, read_stack
from oceanverify.io.points import Options
from oceanverify.io.storage.reading import Origin, Paths, expand, read_stored
from oceanverify.io.storage.remote import CONCURRENT_REQUESTS, Address
from oceanverify.io.storage.source import Source
from oceanverify.io.streaming import MOST_IN_MEMORY, gather
from oceanverify.qc import attach_flags

Opened = tuple[str, Source | Iterable[Reading]]
"""What messages call a file, with its grid or its points."""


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
    options = Options(data_mode, position)
    origins = expand(paths, storage_options)
    opened = _open_each(origins, options, may_slice=chunks is not None)
    path, first = next(opened)
    others = _of_one_kind(opened, path, is_grid=isinstance(first, Source))
    if isinstance(first, Source):
        return open_headers(
            [first, *others],
            chunks=chunks,
            data_mode=data_mode,
            position=position,
            sses_bias=sses_bias,
        )
    points = _gather(chain(first, chain.from_iterable(others)), chunks, origins[0])
    return _finished(points, path, sses_bias)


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
    Options(data_mode, position).refuse_others((), path, "a grid")
    return _finished(ghrsst.with_pixel_time(open_grids(headers, chunks)), path, sses_bias)


def _finished(dataset: xr.Dataset, path: str, sses_bias: bool) -> xr.Dataset:
    if sses_bias:
        dataset = ghrsst.without_sses_bias(dataset, path)
    return attach_flags(attach(dataset))


def _open_each(origins: list[Origin], options: Options, may_slice: bool) -> Iterator[Opened]:
    """The files in order, each read only shortly before it is needed."""

    def read(files: list[OpenFile]) -> Opened:
        return files[0].stored.path, read_stack(files, options, may_slice)

    if any(isinstance(origin, Address) for origin in origins):
        return _ahead(lambda number: read([OpenFile.at(origins[number], number)]), len(origins))
    return map(read, in_stacks(map(OpenFile.at, origins, range(len(origins)))))


def _ahead(fetch: Callable[[int], Opened], count: int) -> Iterator[Opened]:
    """Keeps several requests under way, without fetching everything before any is used."""
    pending: deque[Future[Opened]] = deque()
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        for number in range(count):
            pending.append(pool.submit(fetch, number))
            if len(pending) > CONCURRENT_REQUESTS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _of_one_kind(opened: Iterator[Opened], first_path: str, is_grid: bool) -> Iterator:
    for path, held in opened:
        if isinstance(held, Source) != is_grid:
            grid, points = (first_path, path) if is_grid else (path, first_path)
            raise ValueError(f"{grid} is a grid but {points} holds points. Open them separately.")
        yield held


def _gather(readings: Iterable[Reading], chunks: Chunks, origin: Origin) -> xr.Dataset:
    size = chunks.get("obs") if isinstance(chunks, Mapping) else None
    # Each task would carry a copy of a Dataset that is in memory.
    is_eager = chunks is None or (isinstance(origin, xr.Dataset) and not origin.chunks)
    dataset = gather(readings, math.inf if is_eager else 0 if size else MOST_IN_MEMORY)
    check_chunks(chunks, set(map(str, dataset.dims)))
    return dataset if size in (None, "auto") else dataset.chunk(obs=size)
