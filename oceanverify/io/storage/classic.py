"""The length that a netCDF3 file must have. The library reads zeros past a truncated end."""

from math import prod
from typing import BinaryIO

# By the format's type code: byte, char, short, int, float, double, then the types of CDF-5.
ITEM_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def declared_length(file: BinaryIO) -> int:
    """Where the last value ends, according to the header."""
    header = _Header(file)
    records = header.count()
    lengths = []
    for _ in header.entries():
        header.skip(header.count())
        lengths.append(header.count())
    header.skip_attributes()

    ends, record_ends, record_sizes = [0], [], []
    for _ in header.entries():
        header.skip(header.count())
        shape = [lengths[header.count()] for _ in range(header.count())]
        header.skip_attributes()
        size = ITEM_SIZES[header.integer(4)] * prod(filter(None, shape))
        header.count()  # the padded size, which overflows for large variables
        end = header.integer(header.offset_width) + size
        if shape and shape[0] == 0:
            record_ends.append(end)
            record_sizes.append(size)
        else:
            ends.append(end)

    streaming = records == 256**header.count_width - 1
    if record_ends and records and not streaming:
        # A lone record variable is the one thing that the format does not pad.
        stride = sum(map(_padded, record_sizes)) if len(record_sizes) > 1 else record_sizes[0]
        ends.append(max(record_ends) + (records - 1) * stride)
    return max(ends)


def _padded(size: int) -> int:
    return size + -size % 4


class _Header:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        version = self.integer(4) % 256
        self.count_width = 8 if version == 5 else 4
        self.offset_width = 4 if version == 1 else 8

    def integer(self, width: int) -> int:
        data = self.file.read(width)
        if len(data) < width:
            raise EOFError("it is truncated within its header")
        return int.from_bytes(data, "big")

    def count(self) -> int:
        return self.integer(self.count_width)

    def skip(self, size: int) -> None:
        self.file.seek(_padded(size), 1)

    def entries(self) -> range:
        self.integer(4)  # the tag of the list
        return range(self.count())

    def skip_attributes(self) -> None:
        for _ in self.entries():
            self.skip(self.count())
            self.skip(ITEM_SIZES[self.integer(4)] * self.count())
