"""Graphs for work on blocks of observations, each of which needs a few chunks of a forecast.

Which chunks those are depends on the observations, so `blockwise` cannot express it, and `vindex`
would move every corner of every point between tasks. A *plan* is whatever has been worked out for
one block. Plans are the blocks of an array of objects.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, cast

import numpy as np
from numpy.typing import DTypeLike

from oceanverify.chunks.arrays import (
    Lazy,
    Named,
    Sliceable,
    array_of_tasks,
    is_lazy,
    same_chunks,
    take,
    token,
)

Array = np.ndarray
Chunking = Mapping[Hashable, tuple[int, ...]]
Place = tuple[int, ...]  # a chunk's number along each dimension
Layer = dict[Hashable, object]
Row = tuple[int, int]  # which of the results, and which lead of it
_MOST_PIECES = 8  # that a chunk is cut into, on average, before shuffling is cheaper


@dataclass(frozen=True)
class ChunkSummary:
    """What a reader saw of one chunk of lazy points, which spares pairing a read of its own."""

    first: np.datetime64  # the earliest time and the latest; NaT if there is none
    last: np.datetime64
    # False only if none of its points has the time, position and depth of another, in any chunk.
    may_repeat: bool


def _with_note(array: Lazy, subject: str, note: object) -> Lazy:
    """The same array, with a note in its graph that no task needs.

    The note lies under the array's name. So it goes wherever this very array goes, and is never
    taken for a note on a selection or on changed values.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    key, layers, dependencies = (
        f"{subject}-{array.name}",
        array.dask.layers,
        array.dask.dependencies,
    )
    graph = HighLevelGraph({**layers, key: {key: note}}, {**dependencies, key: set()})
    return da.Array(graph, array.name, array.chunks, meta=np.empty((0,) * array.ndim, array.dtype))


def _note(array: object, subject: str) -> object:
    if not is_lazy(array):
        return None
    key = f"{subject}-{array.name}"
    return array.dask.layers.get(key, {}).get(key)


@dataclass(frozen=True)
class _Summaries:
    place_names: set[str]
    of_chunks: Sequence[ChunkSummary]


def with_summaries(time: Lazy, places: Sequence[Lazy], summaries: Sequence[ChunkSummary]) -> Lazy:
    """The times, with a summary of each chunk. `places` are their positions and depths."""
    if len(summaries) != time.npartitions:
        raise ValueError(f"{len(summaries)} summaries were given for {time.npartitions} chunks.")
    return _with_note(time, "summaries", _Summaries({place.name for place in places}, summaries))


def summaries_of(time: object, places: Sequence[object]) -> Sequence[ChunkSummary] | None:
    """What `with_summaries` was given, if it still holds."""
    if not isinstance(note := _note(time, "summaries"), _Summaries):
        return None
    if note.place_names <= {place.name for place in places if is_lazy(place)}:
        return note.of_chunks
    return [replace(summary, may_repeat=True) for summary in note.of_chunks]


def with_blanks(array: Lazy, is_missing: Array) -> Lazy:
    """The array, with a note of the chunks that are all NaN. `is_missing` broadcasts against it."""
    for axis, sizes in enumerate(array.chunks):
        if is_missing.shape[axis] > 1:
            is_missing = np.logical_and.reduceat(is_missing, np.cumsum((0, *sizes[:-1])), axis)
    return _with_note(array, "blanks", np.broadcast_to(is_missing, array.numblocks))


def blank_chunks(array: object) -> Array | None:
    """True for each chunk that is known to be all NaN, if `with_blanks` gave this very array."""
    return note if isinstance(note := _note(array, "blanks"), np.ndarray) else None


def as_tasks(objects: Sequence[object], digest: str) -> Lazy:
    """An array with one object as each block, so that a cluster is sent each only once."""
    name = f"plan-{digest}"
    layer: Layer = {(name, number): held for number, held in enumerate(objects)}
    return array_of_tasks(name, layer, [], [(1,) * len(objects)], object)


def _block_key(array: Lazy, number: int) -> tuple[str | int, ...]:
    """The key of a block of an array that is cut along one axis at most."""
    return (array.name, *(number if count > 1 else 0 for count in array.numblocks))


def each_block(function: Callable[..., object], *arrays: Lazy) -> Lazy:
    """An array whose blocks are the objects that a function makes of the blocks of others."""
    name = f"plan-{token(function, [array.name for array in arrays])}"
    count = max(array.npartitions for array in arrays)
    layer: Layer = {
        (name, n): (function, *(_block_key(a, n) for a in arrays)) for n in range(count)
    }
    return array_of_tasks(name, layer, arrays, [(1,) * count], object)


def load_block(arrays: Sequence[Lazy], number: int) -> list:
    """One block of each array, or one object, worked out here and now."""
    import dask

    blocks = (array.blocks[_block_key(array, number)[1:]] for array in arrays)
    return list(dask.compute(*blocks, scheduler="synchronous"))


def from_plans(
    function: Callable[..., Array],
    plans: Lazy,
    leads: int,
    chunks: Sequence[tuple[int, ...]],
    dtype: DTypeLike,
) -> Lazy:
    """`function(lead, plan)` for each lead and each block of observations, which have `chunks`."""
    name = f"matchup-{token(function, plans.name, leads)}"
    layer: Layer = {
        (name, lead, *place): (partial(function, lead), (plans.name, number))
        for lead in range(leads)
        for number, place in enumerate(np.ndindex(*map(len, chunks)))
    }
    return array_of_tasks(name, layer, [plans], [(1,) * leads, *chunks], dtype)


def take_steps(array: Lazy, axis: int, index: Array, outside: object) -> Lazy:
    """Positions along an axis, in chunks that each come from one of the array's or from none.

    Where positions are negative, as on the days between weekly runs, a chunk is the one value
    `outside`, broadcast: it reads nothing and takes no memory.
    """
    sizes = array.chunks[axis]
    starts = np.cumsum((0, *sizes))
    owners = np.where(index < 0, -1, np.searchsorted(starts, index, "right") - 1)
    runs = np.split(np.arange(len(index)), np.flatnonzero(np.diff(owners)) + 1)
    if len(runs) > max(_MOST_PIECES * len(sizes), 64):
        return take(array, axis, index, outside)  # shuffled: Dask gathers those into larger chunks
    pieces = [run[at : at + max(sizes)] for run in runs for at in range(0, len(run), max(sizes))]
    chunks = (*array.chunks[:axis], tuple(map(len, pieces)), *array.chunks[axis + 1 :])
    name = f"steps-{token(array.name, axis, index, outside)}"
    layer: Layer = {}
    for place in np.ndindex(*map(len, chunks)):
        piece = pieces[place[axis]]
        if (owner := int(owners[piece[0]])) < 0:
            shape = tuple(along[n] for along, n in zip(chunks, place, strict=True))
            layer[name, *place] = (partial(np.broadcast_to, np.array(outside, array.dtype), shape),)
        else:
            block = (array.name, *place[:axis], owner, *place[axis + 1 :])
            layer[name, *place] = (partial(_steps, axis, index[piece] - starts[owner]), block)
    return array_of_tasks(name, layer, [array], chunks, array.dtype)


def _steps(axis: int, index: Array, block: Array) -> Array:
    if (np.diff(index) == 1).all():
        return block[(*[slice(None)] * axis, slice(index[0], index[-1] + 1))]
    return block.take(index, axis)


class Pickable(Sliceable, Protocol):
    """An array in a file."""

    def pick(self, positions: tuple[Array, ...], /) -> Array:
        """The values at scattered positions, which are given along each axis."""


@dataclass(frozen=True)
class StoredChunk:
    """A chunk that is still in its file, from which single values can be read."""

    stored: Pickable
    origin: tuple[int, ...]
    shape: tuple[int, ...]

    def pick(self, positions: Sequence[Array]) -> Array:
        """The values at scattered positions in the chunk."""
        own = zip(positions, self.origin, strict=True)
        return self.stored.pick(tuple(at.astype(np.int64, copy=False) + start for at, start in own))

    def __getitem__(self, slices: tuple[slice, ...]) -> "StoredChunk":
        spans = [
            range(at, at + n)[s] for at, n, s in zip(self.origin, self.shape, slices, strict=True)
        ]
        return StoredChunk(self.stored, tuple(s.start for s in spans), tuple(map(len, spans)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        box = (slice(at, at + size) for at, size in zip(self.origin, self.shape, strict=True))
        return np.asarray(self.stored[tuple(box)], dtype)


def _stored(array: object) -> Pickable | None:
    """What `dask.array.from_array` was given, if it can pick values and nothing was done since."""
    stored = _note(array, "original")
    return cast(Pickable, stored) if hasattr(stored, "pick") else None


def gathering_chunks(
    operands: Sequence[Named], whole: Sequence[Hashable], only: Mapping[Hashable, int]
) -> Chunking:
    """The chunks of the first lazy operand that has each dimension, but for those kept `whole`.

    If `only` one position along a dimension is needed, it is read from a file by itself.
    """
    chunking: dict[Hashable, tuple[int, ...]] = {}
    for array, dims in sorted(operands, key=lambda operand: not is_lazy(operand[0])):
        for axis, (dim, size) in enumerate(zip(dims, array.shape, strict=True)):
            own = None if dim in whole else getattr(array, "chunks", None)
            chunking.setdefault(dim, own[axis] if own else (size,))
    if _stored(operands[0][0]) is not None:
        for dim, position in only.items():
            chunking[dim] = tuple(filter(None, (position, 1, sum(chunking[dim]) - position - 1)))
    return chunking


class Gatherer(Protocol):
    """What `pairing.gather.Sampler` offers."""

    @property
    def placed(self) -> tuple[Hashable, ...]: ...
    @property
    def extra(self) -> tuple[Hashable, ...]: ...
    @property
    def shares(self) -> Callable[..., object]: ...
    @property
    def total(self) -> Callable[..., Array]: ...


def gather_chunks(
    sampler: Gatherer,
    operands: Sequence[Named],
    chunking: Chunking,
    plans: Lazy,
    needs: Sequence[Mapping[Row, Iterable[Place]]],
    observed_chunks: Sequence[tuple[int, ...]],
    plans_are_known: bool,
) -> list[Lazy]:
    """Each result, along the extra dimensions, the leads and the observations' dimensions.

    `needs` gives, for each block of observations, the chunks that each row may touch. If the plans
    are known already, one task serves them all from a chunk, which is then let go. Otherwise each
    plan has a task of its own there, so that only a few plans are in memory at a time.
    """
    stored = _stored(operands[0][0])
    in_graph = operands if stored is None else operands[1:]
    arrays = same_chunks(in_graph, chunking)[1]
    digest = token(sampler, plans.name, [array.name for array in arrays], stored and operands[0][0])
    starts = {dim: np.cumsum((0, *sizes)).tolist() for dim, sizes in chunking.items()}
    extras = list(np.ndindex(*(len(chunking[dim]) for dim in sampler.extra)))
    users = defaultdict(list)
    for number, rows in enumerate(needs):
        for place in sorted({place for places in rows.values() for place in places}):
            users[place].append(number)

    def key_of(extra: Place, place: Place, number: int) -> tuple[str | int, ...]:
        return (f"matchup-shares-{digest}", *extra, *place, 0 if plans_are_known else number)

    layer: Layer = {} if stored is None else {f"stored-{digest}": stored}
    for extra, (place, numbers) in itertools.product(extras, users.items()):
        at = dict(zip((*sampler.extra, *sampler.placed), extra + place, strict=True))
        origin = {dim: starts[dim][at.get(dim, 0)] for dim in chunking}
        named = zip(arrays, in_graph, strict=True)
        blocks: list[object] = [(a.name, *(at.get(d, 0) for d in dims)) for a, (_, dims) in named]
        if stored is not None:
            dims = operands[0][1]
            shape = tuple(chunking[dim][at.get(dim, 0)] for dim in dims)
            block = partial(StoredChunk, origin=tuple(origin[dim] for dim in dims), shape=shape)
            blocks.insert(0, (block, f"stored-{digest}"))
        for group in [numbers] if plans_are_known else [[number] for number in numbers]:
            task = partial(sampler.shares, place, origin, group)
            layer[key_of(extra, place, group[0])] = (task, [(plans.name, n) for n in group], blocks)
    shares = array_of_tasks(f"matchup-shares-{digest}", layer, [plans, *arrays], [(1,)], object)

    layers: dict[str, Layer] = defaultdict(dict)
    positions = np.ndindex(*map(len, observed_chunks))
    for extra, (number, position) in itertools.product(extras, enumerate(positions)):
        shape = tuple(chunking[dim][n] for dim, n in zip(sampler.extra, extra, strict=True))
        for (result, lead), places in needs[number].items():
            name = f"matchup-{result}-{digest}"
            total = partial(sampler.total, shape, number, (result, lead))
            keys = [key_of(extra, place, number) for place in places]
            layers[name][name, *extra, lead, *position] = (total, (plans.name, number), keys)
    leads = 1 + max(lead for _, lead in needs[0])
    chunks = [*(chunking[dim] for dim in sampler.extra), (1,) * leads, *observed_chunks]
    return [
        array_of_tasks(name, own, [plans, shares], chunks, np.float64)
        for name, own in layers.items()
    ]
