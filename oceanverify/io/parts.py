"""Files of points as parts of a handy size, each of which can be read again by itself.

A part is usually one file. It may be a stack of small files, or a slice of a large one.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TypeVar

import numpy as np
import xarray as xr

from oceanverify.io import formats
from oceanverify.io.formats.argo_stacks import SmallFile, Templates, stacked
from oceanverify.io.formats.cf_points import can_slice
from oceanverify.io.points import MOST_FILES, Points, ReadOptions, join
from oceanverify.io.storage.limits import STREAMED, check_size
from oceanverify.io.storage.reading import Origin, load, read_stored
from oceanverify.io.storage.remote import CONCURRENT_REQUESTS, Address
from oceanverify.io.storage.source import Field, LazyArray, Source
from oceanverify.io.tables.reader import read_table

Item = TypeVar("Item")
Result = TypeVar("Result")
Stored = Source | SmallFile
Cut = tuple[str, int, int]
"""A dimension, and where a slice starts and stops along it."""

HANDY_SIZE = 2**19
LARGEST_UNSLICED = 2**22
"""Both count the values of one variable."""


@dataclass(frozen=True)
class Part:
    """How to read some points again. It holds none of their values."""

    origins: tuple[Origin, ...]
    versions: tuple[tuple[object, ...], ...]
    first_number: int
    """Of its first file, in the list that the user gave."""
    options: ReadOptions
    cut: Cut | None = None

    def __dask_tokenize__(self) -> object:
        # Dask is slow to walk through thousands of paths, and a Dataset's repr omits its values.
        return self.origins[0] if isinstance(self.origins[0], xr.Dataset) else None, repr(self)

    @property
    def is_remote(self) -> bool:
        return isinstance(self.origins[0], Address)

    def read(self) -> Points:
        files = list(_stored_files(self.origins))
        for file, version in zip(files, self.versions, strict=True):
            if file.version[:-1] != version[:-1]:
                raise ValueError(f"{file.path} has changed since it was opened. Open it again.")
        return self.read_from(files)

    def read_from(self, files: Sequence[Stored]) -> Points:
        if isinstance(first := files[0], Source):
            return self.read_as(*formats.recognise(_sliced(first, self.cut) if self.cut else first))
        small = [file for file in files if isinstance(file, SmallFile)]
        try:
            points = join([self.read_as(*formats.recognise(stack)) for stack in stacked(small)])
        except ValueError:
            for file in small if len(small) > 1 else ():  # to name the file that is at fault
                self.read_from([file])
            raise
        numbers = points.ranks % MOST_FILES
        if (numbers[1:] >= numbers[:-1]).all():
            return points
        return points.take(np.argsort(numbers.repeat(points.runs), stable=True))

    def read_as(self, decoded: Source, format: formats.Format | None) -> Points:
        points = (format or formats.CF_POINTS).read(load(decoded), self.options)
        points.ranks += self.first_number
        return points


@dataclass(frozen=True)
class OpenPart:
    """A part whose files are open, and whose points are still to be read."""

    path: str
    part: Part
    read: Callable[[], Points]


def open_each(
    origins: Sequence[Origin], options: ReadOptions, may_slice: bool
) -> Iterator[Source | OpenPart]:
    """The decoded header of each grid, and the parts of each file of points, in order."""
    number = 0
    for files in _in_stacks(_stored_files(origins)):
        own, first = tuple(origins[number : number + len(files)]), files[0]
        part = Part(own, tuple(file.version for file in files), number, options)
        number += len(files)
        if isinstance(first, SmallFile):
            yield OpenPart(first.path, part, partial(part.read_from, files))
            continue
        decoded, format = formats.recognise(first)
        if format is None:
            yield decoded
        elif may_slice and (cuts := _cuts(decoded)):
            check_size(decoded, decoded.fields, STREAMED)
            for each in (replace(part, cut=cut) for cut in cuts):
                yield OpenPart(first.path, each, partial(each.read_from, files))
        else:
            yield OpenPart(first.path, part, partial(part.read_as, decoded, format))


def _stored_files(origins: Sequence[Origin]) -> Iterator[Stored]:
    """Each is read only shortly before it is needed."""
    templates = Templates()

    def read(origin: Origin) -> Stored:
        stored = read_stored(origin)
        if not isinstance(stored, Source):
            return read_table(stored)
        return (len(origins) > 1 and SmallFile.of(stored)) or stored

    if any(isinstance(origin, Address) for origin in origins):
        yield from ahead(read, origins, CONCURRENT_REQUESTS)
        return
    for origin in origins:
        if isinstance(origin, str) and (known := templates.read(origin)):
            yield known
            continue
        if isinstance(file := read(origin), SmallFile):
            templates.learn(file)
        yield file


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """A map on threads, which keeps only as far ahead of its reader as they need."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _in_stacks(files: Iterable[Stored]) -> Iterator[list[Stored]]:
    """Each file by itself, or with the neighbours that it can be stacked with."""
    for _, neighbours in groupby(files, type):
        stack: list[Stored] = []
        size = 0
        for file in neighbours:
            stack.append(file)
            size += file.profiles * file.levels if isinstance(file, SmallFile) else HANDY_SIZE
            if size >= HANDY_SIZE:
                yield stack
                stack, size = [], 0
        if stack:
            yield stack


def _cuts(source: Source) -> list[Cut]:
    """How to slice a large file between its times or profiles, if it can be sliced."""
    fields = source.fields
    largest = max(fields.values(), key=lambda field: field.size)
    if largest.size <= LARGEST_UNSLICED:
        return []
    located = (fields[source.axes[kind]] for kind in ("time", "latitude") if kind in source.axes)
    dim = next((d for field in located for d, size in field.sizes.items() if size > 1), None)
    if dim is None or dim not in largest.dims or not can_slice(source, dim):
        return []
    length = source.sizes[dim]
    # A slice of length one might be taken for the file of one station.
    step = max(2, length * HANDY_SIZE // largest.size)
    if isinstance(array := largest.array, LazyArray):  # each slice would inflate a whole chunk
        stored = array.chunk_shape[largest.dims.index(dim)]
        most = max(step, length * LARGEST_UNSLICED // largest.size)
        step = min(step + -step % stored, most)
    starts = range(0, length - 1, step)
    return [(dim, start, stop) for start, stop in zip(starts, [*starts[1:], length], strict=True)]


def _sliced(source: Source, cut: Cut) -> Source:
    dim, start, stop = cut
    fields = dict(source.fields)
    for name, field in fields.items():
        if dim in field.dims:
            index = tuple(slice(start, stop) if own == dim else slice(None) for own in field.dims)
            fields[name] = Field(field.dims, field.array[index], field.attrs)
    return replace(source, fields=fields)
