"""Point observations, cut into blocks that are paired one at a time."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.chunks import load_coordinate, with_dims
from oceanverify.chunks.gathering import ChunkSummary, Lazy, in_blocks, summaries_of
from oceanverify.description import Description

Array = np.ndarray
BLOCK = 1 << 19  # observations
MOST_IN_MEMORY = 1 << 22  # observations: the lazy coordinates of fewer are simply loaded


def observed_times(target: Description) -> xr.Variable | None:
    """The observations' dates, still lazy if they are."""
    time = target.time
    if time.meaning in ("numbers", "none") or time.cycle not in (None, "dates"):
        return None
    return target.valid_times() if time.doubt or time.valid is None else target.coords[time.valid]


def flattened(
    dims: Sequence[Hashable], own_dims: Sequence[Sequence[Hashable]], parts: Sequence[Array]
) -> tuple[tuple[int, ...], list[Array]]:
    """The shape along `dims` that parts of columns span, and their values at each of its points."""
    named = zip(own_dims, parts, strict=True)
    aligned = np.broadcast_arrays(*(with_dims(np.asarray(part), own, dims) for own, part in named))
    return aligned[0].shape if aligned else (), [values.ravel() for values in aligned]


def run_starts(columns: Sequence[Array]) -> Array:
    """True at each row that differs from the one before it."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


@dataclass(frozen=True)
class Blocks:
    """The dimensions along which times and places vary. The first long one is cut into blocks.

    Depth comes last, so that the levels of a profile are neighbours once they are flattened.
    """

    sizes: dict[Hashable, int]
    chunks: dict[Hashable, tuple[int, ...]]
    are_lazy: bool = False

    @classmethod
    def of(cls, target: Description, columns: Sequence[xr.Variable]) -> "Blocks":
        """For the columns of times and places that are to be read."""
        time = observed_times(target)
        across = {*target.dims_of("latitude", "longitude"), *(() if time is None else time.dims)}
        dims = [dim for dim in target.sizes if any(dim in column.dims for column in columns)]
        sizes = {dim: target.sizes[dim] for dim in sorted(dims, key=lambda d: d not in across)}
        chunks: dict[Hashable, tuple[int, ...]] = {dim: (size,) for dim, size in sizes.items()}
        count = math.prod(sizes.values())
        along = next((dim for dim, size in sizes.items() if size > 1), None)
        if along is None or not count:
            return cls(sizes, chunks)
        stored = next((c.chunksizes[along] for c in columns if along in c.chunksizes), None)
        if stored and count > MOST_IN_MEMORY:
            return cls(sizes, chunks | {along: stored}, are_lazy=True)
        step = math.ceil(sizes[along] / math.ceil(count / BLOCK))
        even = tuple(min(step, sizes[along] - start) for start in range(0, sizes[along], step))
        return cls(sizes, chunks | {along: even})

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return list(itertools.product(*self.chunks.values()))

    @property
    def starts(self) -> list[int]:
        """Where each block starts among the flattened observations, and where the last ends."""
        return [0, *itertools.accumulate(map(math.prod, self.shapes))]

    def lazy(self, columns: Sequence[xr.Variable]) -> list[Lazy]:
        """Columns as Dask arrays with these blocks."""
        return in_blocks([(column.data, column.dims) for column in columns], self.chunks)

    def summaries(self, time: xr.Variable, *places: xr.Variable) -> Sequence[ChunkSummary] | None:
        """What was seen of each lazy block when it was opened, if that is still known."""
        if not self.are_lazy or time.chunksizes != self.chunks:
            return None
        return summaries_of(time.data, [place.data for place in places])

    def split(self, columns: Sequence[xr.Variable]) -> list[list[Array]]:
        """Each block's part of each column, in memory."""
        loaded = [load_coordinate(column).values for column in columns]
        cuts = (itertools.pairwise([0, *itertools.accumulate(c)]) for c in self.chunks.values())
        blocks = []
        for ends in itertools.product(*cuts):
            at = {dim: slice(*own) for dim, own in zip(self.sizes, ends, strict=True)}
            named = zip(columns, loaded, strict=True)
            blocks.append([np.asarray(values[tuple(at[d] for d in c.dims)]) for c, values in named])
        return blocks

    def flat(self, columns: Sequence[xr.Variable]) -> list[Array]:
        """Whole columns in memory, with one value for each observation."""
        loaded = (load_coordinate(column).to_base_variable() for column in columns)
        return [column.set_dims(self.sizes).values.ravel() for column in loaded]

    def unflattened(self, values: Array) -> xr.Variable:
        return xr.Variable(tuple(self.sizes), values.reshape(tuple(self.sizes.values())))
