"""The classic netCDF formats (CDF-1, 2 and 5), read straight from their bytes.

This needs no lock, works on URLs, and notices a truncated file, where the library reads zeros.
The layout is that of the NetCDF User's Guide, "File Format Specifications".
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import prod
from typing import BinaryIO, NamedTuple

import numpy as np

from oceanverify.io.storage.files import File, LocalFile, Range, naming_file
from oceanverify.io.storage.source import Attrs, Box, Field, LazyArray, Source, box_shape

TYPE_CODES = "i1 S1 >i2 >i4 >f4 >f8 u1 >u2 >u4 >i8 >u8"
DTYPES = dict(enumerate(map(np.dtype, TYPE_CODES.split()), start=1))
ITEM_SIZES = {code: dtype.itemsize for code, dtype in DTYPES.items()}
# Rows are read together, with what lies between them, if that wastes this little on each.
LARGEST_GAP, LONGEST_READ = 2**15, 2**23
USUAL_HEADER = 2**15


@dataclass
class StridedVariable(LazyArray):
    """Values that lie uncompressed in a file, at regular distances."""

    file: File
    offset: int
    shape: tuple[int, ...]
    stored_dtype: np.dtype
    record_bytes: int | None = None
    """The distance between steps along the first axis, where other variables lie between."""

    def __post_init__(self) -> None:
        self.dtype = self.stored_dtype.newbyteorder("=")
        self.chunk_shape = (1,) * len(self.shape)
        self.is_remote = type(self.file) is not LocalFile

    @cached_property
    def strides(self) -> list[int]:
        strides = [self.dtype.itemsize * prod(self.shape[n + 1 :]) for n in range(self.ndim)]
        return strides if self.record_bytes is None else [self.record_bytes, *strides[1:]]

    @property
    def is_short(self) -> bool:
        """Whether its values lie side by side, and one read can fetch them."""
        return self.record_bytes is None and self.dtype.itemsize * prod(self.shape) <= LONGEST_READ

    def read(self, box: Box) -> np.ndarray:
        parts = self._parts(box_shape(box))
        with naming_file(self.file.path):
            replies = self.file.read([self._range(box, part) for part in parts])
            views = (
                np.ndarray(box_shape(part), self.stored_dtype, data, 0, self.strides)
                for part, data in zip(parts, replies, strict=True)
            )
            if len(parts) == 1:
                (view,) = views
                return np.require(view, self.dtype, ["C", "W"])
            values = np.empty(box_shape(box), self.dtype)
            for part, view in zip(parts, views, strict=True):
                values[part] = view
        return values

    def span(self, shape: tuple[int, ...]) -> int:
        """The bytes from the first value to the end of the last, in a box along the last axes."""
        steps = zip(reversed(shape), reversed(self.strides), strict=False)
        return self.dtype.itemsize + sum((length - 1) * stride for length, stride in steps)

    def _parts(self, shape: tuple[int, ...]) -> list[Box]:
        """Cut a box of this shape into boxes that one read each can fetch."""
        lengths = [1] * self.ndim
        for axis in reversed(range(self.ndim)):
            if self.strides[axis] - self.span(shape[axis + 1 :]) > LARGEST_GAP:
                break
            lengths[axis] = min(shape[axis], max(1, LONGEST_READ // self.strides[axis]))
            if lengths[axis] < shape[axis]:
                break
        cuts = (
            [slice(start, min(start + length, size)) for start in range(0, size, length)]
            for size, length in zip(shape, lengths, strict=True)
        )
        return list(product(*cuts))

    def _range(self, box: Box, part: Box) -> Range:
        along_axes = zip(box, part, self.strides, strict=True)
        start = sum((outer.start + inner.start) * stride for outer, inner, stride in along_axes)
        return self.offset + start, self.span(box_shape(part))


def read_short(arrays: Mapping[str, LazyArray]) -> dict[str, np.ndarray]:
    """The values of those that are short variables of one classic file, for one opening of it."""
    variables = {n: a for n, a in arrays.items() if isinstance(a, StridedVariable) and a.is_short}
    if len(files := {variable.file for variable in variables.values()}) != 1:
        return {}
    (file,) = files
    ranges = [(v.offset, v.dtype.itemsize * prod(v.shape)) for v in variables.values()]
    with naming_file(file.path):
        return {
            name: np.ndarray(v.shape, v.stored_dtype, data).astype(v.dtype)
            for (name, v), data in zip(variables.items(), file.read(ranges), strict=True)
        }


def read_classic(file: File) -> Source:
    """The variables of a file as they are stored, none of them read yet."""
    with file.open() as stream:
        records, attrs, entries = _read_header(stream)

    in_records = [entry for entry in entries if entry.shape[:1] == (0,)]
    sizes = [entry.dtype.itemsize * prod(entry.shape[1:]) for entry in in_records]
    # A lone record variable is the one thing that the format does not pad.
    record_bytes = sum(map(_padded, sizes)) if len(sizes) > 1 else sum(sizes)
    if in_records and records is None:  # streamed, so never counted
        records = (file.size - in_records[0].offset) // record_bytes

    arrays = [
        StridedVariable(file, offset, (records or 0, *shape[1:]), dtype, record_bytes)
        if shape[:1] == (0,)
        else StridedVariable(file, offset, shape, dtype)
        for _, _, shape, _, dtype, offset in entries
    ]
    # Variables do not overlap, so the one that starts last also ends last.
    last = max((a for a in arrays if all(a.shape)), key=lambda array: array.offset, default=None)
    if last and (end := last.offset + last.span(last.shape)) > file.size:
        raise EOFError(f"it is truncated, with {file.size} bytes of at least {end}")
    fields = {e.name: Field(e.dims, a, e.attrs) for e, a in zip(entries, arrays, strict=True)}
    return Source(file.path, fields, attrs, file.size)


def _padded(size: int) -> int:
    return size + -size % 4


class Declaration(NamedTuple):
    """What the header says about one variable. The length of the records' dimension is 0."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: Attrs
    dtype: np.dtype
    offset: int


def _read_header(stream: BinaryIO) -> tuple[int | None, Attrs, list[Declaration]]:
    """The number of records, if it was written; the global attributes; and the variables."""
    data = stream.read(USUAL_HEADER)
    while True:
        try:
            header = Header(data, version=data[3], place=4)
            records = header.count()
            dimensions = [(header.name(), header.count()) for _ in header.entries()]
            attrs = header.attributes()
            entries = [header.variable(dimensions) for _ in header.entries()]
            return None if records == 256**header.count_form.size - 1 else records, attrs, entries
        except struct.error:  # the header runs on
            if not (more := stream.read(3 * len(data))):
                raise EOFError("it is truncated within its header") from None
            data += more


class Header:
    """Reads the items of a header, in the order in which they are stored."""

    def __init__(self, data: bytes, version: int, place: int) -> None:
        self.data, self.version, self.place = data, version, place
        count, offset = "Q" if version == 5 else "I", "I" if version == 1 else "Q"
        self.count_form = struct.Struct(f">{count}")
        self.tagged_form = struct.Struct(f">I{count}")  # a tag or a type, and a count
        self.storage_form = struct.Struct(f">I{count}{offset}")  # a type, a size and an offset

    def unpack(self, form: struct.Struct) -> tuple[int, ...]:
        numbers = form.unpack_from(self.data, self.place)
        self.place += form.size
        return numbers

    def count(self) -> int:
        return self.unpack(self.count_form)[0]

    def bytes(self, size: int) -> bytes:
        start, self.place = self.place, self.place + size + -size % 4
        if self.place > len(self.data):
            raise struct.error
        return self.data[start : start + size]

    def name(self) -> str:
        return self.bytes(self.count()).decode(errors="replace").rstrip("\0")

    def entries(self) -> range:
        return range(self.unpack(self.tagged_form)[1])

    def attributes(self) -> Attrs:
        attrs: Attrs = {}
        for _ in self.entries():
            name, (code, length) = self.name(), self.unpack(self.tagged_form)
            dtype = DTYPES[code]
            value = self.bytes(dtype.itemsize * length)
            if dtype.kind == "S":
                attrs[name] = value.decode(errors="replace").replace("\0", "")
            else:
                numbers = np.frombuffer(value, dtype).astype(dtype.newbyteorder("="))
                numbers.flags.writeable = False  # other files may share them
                attrs[name] = numbers[0] if numbers.size == 1 else numbers
        return attrs

    def end_of_attributes(self, place: int) -> int:
        data, count, tagged = self.data, self.count_form.unpack_from, self.tagged_form.unpack_from
        count_size, tagged_size = self.count_form.size, self.tagged_form.size
        _, attributes = tagged(data, place)
        place += tagged_size
        for _ in range(attributes):
            place += count_size + (count(data, place)[0] + 3 & -4)
            code, length = tagged(data, place)
            place += tagged_size + (ITEM_SIZES[code] * length + 3 & -4)
        return place

    def variable(self, dimensions: list[tuple[str, int]]) -> Declaration:
        """Files of one kind repeat their variables' descriptions, so each is parsed only once."""
        data, start, size = self.data, self.place, self.count_form.size
        place = start + size + (self.count_form.unpack_from(data, start)[0] + 3 & -4)
        place += size + size * self.count_form.unpack_from(data, place)[0]
        end = self.end_of_attributes(place)
        # Between the type and the offset is the size, which overflows for large variables.
        code, _, offset = self.storage_form.unpack_from(data, end)
        name, numbers, attrs = _parse_description(data[start:end], self.version)
        self.place = end + self.storage_form.size
        dims, shape = zip(*[dimensions[n] for n in numbers], strict=True) if numbers else ((), ())
        return Declaration(name, dims, shape, attrs.copy(), DTYPES[code], offset)


@lru_cache(maxsize=1024)
def _parse_description(data: bytes, version: int) -> tuple[str, list[int], Attrs]:
    """A variable's name, the numbers of its dimensions, and its attributes."""
    header = Header(data, version, place=0)
    return header.name(), [header.count() for _ in range(header.count())], header.attributes()
