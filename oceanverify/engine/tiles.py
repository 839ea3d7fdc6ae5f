"""Work that would not fit in memory, one tile of the kept dimensions after another."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import xarray as xr

from oceanverify.engine.reduce import Cells, given
from oceanverify.engine.sample import Sample


def in_tiles(
    sample: Sample,
    dims: Sequence[Hashable],
    count: int,
    compute: Callable[[Sample], Sequence[Cells]],
) -> Sequence[Cells]:
    """`compute` on about `count` tiles, cut along `dims` in turn. Each reads its chunks anew."""
    latest: list[Cells] = []

    def tiled(part: Sample, dims: Sequence[Hashable], count: int) -> Sequence[Cells]:
        if count > 1 and dims:
            pieces = list(_pieces(part, dims[0], count))
            found = [tiled(piece, dims[1:], math.ceil(count / len(pieces))) for piece in pieces]
            axis = 1 + sample.kept.index(dims[0])
            return [np.concatenate(each, axis) for each in zip(*found, strict=True)]
        if latest and sample.is_lazy:
            part = given(part, {"previous tile": xr.Variable((), latest[0].sum())})
        latest[:] = compute(part)
        return list(latest)

    return tiled(sample, dims, count)


def _pieces(sample: Sample, dim: Hashable, count: int) -> Iterator[Sample]:
    size = sample.sizes[dim]
    count = min(count, size)
    for i in range(count):
        piece, cut = sample.copy(), slice(size * i // count, size * (i + 1) // count)
        piece.sizes[dim] = cut.stop - cut.start
        piece.operands = {
            name: operand[{dim: cut}] if dim in operand.dims else operand
            for name, operand in sample.operands.items()
        }
        yield piece
