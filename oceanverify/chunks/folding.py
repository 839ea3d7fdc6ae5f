"""The Dask graph of a job. Every task is pure, and its key follows from its inputs.

Each task adds a run of neighbouring chunks to a partial state. Small states are then merged in a
tree. The state of a large map would wait in memory on every level of such a tree, so on one machine
it is handed from each run to the next, in stripes that threads can work on side by side.
"""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar, cast

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key

from oceanverify.chunks import Sliceable, is_lazy, slice_of, thread_count, token, with_dims
from oceanverify.chunks.arrays import Named, array_of_tasks, same_chunks
from oceanverify.chunks.gathering import blank_chunks

Array = np.ndarray
Item = TypeVar("Item")
Chunks = dict[Hashable, tuple[int, ...]]
Sources = Sequence[Sliceable]  # a chunk of each operand, with one axis for each dimension
Partial = dict[tuple[int, int], Array]

RUN_BYTES = 128e6  # of input for one task, when its state is large beside a chunk
MOST_INPUTS = 32  # of one task
LARGE_STATE = 2e6  # bytes
# Dask's ordering of a chain takes memory as the square of its length, so longer ones are cut up.
LONGEST_CHAIN, CUT_CHAIN = 400, 64  # runs
LARGEST_STRIPE = 24e6  # bytes of state
FEWEST_STRIPE_CELLS = 1 << 15
LARGEST_CHUNK = 128e6  # bytes, when chunks have to grow to hold whole maps or ensembles
FEW_CELLS = 1024  # in a chunk of results that is worth gathering with its neighbours
STEPS_AT_ONCE = 8  # that the kernels take, so runs should hold a multiple of it
SMALL_CHUNK = 1e6  # bytes; smaller chunks are joined, to save Python's time


class Foldable(Protocol):
    """What `engine.jobs.Job` offers."""

    dims: tuple[Hashable, ...]
    kept: tuple[bool, ...]
    whole: tuple[Hashable, ...]
    is_mergeable: bool
    counts_gaps: bool
    bytes_per_cell: int
    outputs: list[tuple[tuple[int, ...], type]]

    def results(self, sources: Sources, threads: int) -> list[Array]: ...
    def add(
        self, usual: tuple[int, ...], is_first: bool, earlier: Partial, chunks: Sequence[Sources]
    ) -> Partial: ...
    def merge(self, partials: Sequence[Partial]) -> Partial: ...
    def finish(self, usual: tuple[int, ...], partials: Sequence[Partial]) -> list[Array]: ...


def fold_chunks(operands: Sequence[Named], job: Foldable) -> list[Array]:
    """A job's outputs, lazily. The last operand is the forecast, if the sample has one.

    The dimensions of an operand that the job lacks stay whole.
    """
    return cast(list[Array], _Graph(operands, job).outputs())  # which stand in for NumPy's


class _Graph:
    def __init__(self, operands: Sequence[Named], job: Foldable):
        self.job, self.tasks = job, dict[Key, Task]()
        self.kept = list(itertools.compress(job.dims, job.kept))
        reduced = [dim for dim in job.dims if dim not in self.kept]
        self.chunks, arrays = _common_chunks(operands, job)
        names = [own for _, own in operands]
        self.inputs = da.blockwise(  # so that Dask can fuse the reading of all the operands
            partial(_as_sources, names, job.dims),
            job.dims,
            *itertools.chain.from_iterable(zip(arrays, names, strict=True)),
            name=f"verify-read-{token([array.name for array in arrays], names, job.dims)}",
            meta=np.empty((0,) * len(job.dims)),
            align_arrays=False,
            concatenate=False,
        )
        # Runs lie along the reduced dimension that has the most chunks.
        self.along = max(reduced, key=lambda dim: len(self.chunks[dim]), default=None)
        self.joined = [self.along in own for own in names]
        self.state_bytes = job.bytes_per_cell * math.prod(max(self.chunks[d]) for d in self.kept)
        self.is_split = job.is_mergeable and any(len(self.chunks[dim]) > 1 for dim in reduced)
        on_cluster = "distributed" in str(dask.config.get("scheduler", ""))
        self.is_chained = self.is_split and self.state_bytes > LARGE_STATE and not on_cluster
        self.result_chunks = {dim: self.chunks[dim] for dim in self.kept} | self._stripes()
        self.together, self.run_length = self._run_sizes([*itertools.compress(arrays, self.joined)])
        blank = _blank_chunks(operands[-1], arrays[-1], job) & self.is_split
        self.blank = np.broadcast_to(blank, self.inputs.numblocks)
        # All that shapes the graph. The inputs' name is not enough, since persisting keeps it.
        settings = self.is_chained, self.result_chunks, self.run_length, blank.tobytes()
        self.token = token(cloudpickle.dumps(job), self.inputs.name, settings)

    def _run_sizes(self, arrays: Sequence[da.Array]) -> tuple[int, int]:
        """How many neighbouring chunks a task treats as one, and how many it takes in all."""
        if not self.is_split:
            return 1, len(self.chunks.get(self.along, (1,)))
        size = max(sum(map(_chunk_bytes, arrays)), 1)
        together = min(int(4 * SMALL_CHUNK / size), MOST_INPUTS) if size < SMALL_CHUNK else 1
        if self.state_bytes <= size * together / 16:  # a state for each costs next to nothing
            return together, together
        to_read = sum(_chunk_bytes(array) for array in arrays if not _is_in_memory(array))
        most = min(RUN_BYTES / max(to_read, 1), MOST_INPUTS)
        if not self.is_chained:  # leave some tasks for other threads
            most = min(most, max(self.inputs.npartitions / 4, together))
        steps = math.prod(max(self.chunks[d]) for d in self.job.dims if d not in self.kept)
        unit = max(together, STEPS_AT_ONCE // math.gcd(steps, STEPS_AT_ONCE))
        nearest = unit * round(most / unit)
        return together, nearest if 0 < nearest <= 1.3 * most else max(int(most), 2)

    def _stripes(self) -> Chunks:
        """Finer chunks along one kept dimension, if the state is handed on."""
        free = [dim for dim in self.kept if dim not in self.job.whole]
        if not self.is_chained or not free:
            return {}
        cells = self.state_bytes // self.job.bytes_per_cell
        count = min(thread_count(), max(cells // FEWEST_STRIPE_CELLS, 1))
        count = max(count, math.ceil(self.state_bytes / LARGEST_STRIPE))
        dim = next((d for d in free if max(self.chunks[d]) >= count), free[-1])
        parts = (np.array_split(np.arange(size), min(count, size)) for size in self.chunks[dim])
        return {dim: tuple(len(part) for each in parts for part in each)}

    def _task(self, label: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = f"verify-{label}-{self.token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def outputs(self) -> list[da.Array]:
        places = [list(_within(self.chunks[d], self.result_chunks[d])) for d in self.kept]
        finished = np.empty([len(each) for each in places], object)
        for index in np.ndindex(finished.shape):
            finished[index] = self._finished(
                {d: p[i] for d, p, i in zip(self.kept, places, index, strict=True)}
            )
        finished, chunks = self._gathered(finished)
        states = array_of_tasks(f"verify-{self.token}", self.tasks, [self.inputs], [(1,)], object)
        arrays = []
        for i, (shape, dtype) in enumerate(self.job.outputs):
            name = f"verify-result-{i}-{self.token}"
            picks = {(name, *[0] * len(shape), *at): ref for at, ref in np.ndenumerate(finished)}
            tasks = {key: Task(key, operator.getitem, ref, i) for key, ref in picks.items()}
            own = [*((size,) for size in shape), *chunks]
            arrays.append(array_of_tasks(name, tasks, [states], own, dtype))
        return arrays

    def _gathered(self, finished: Array) -> tuple[Array, list[tuple[int, ...]]]:
        """Small results joined, since a task for each output of each would outnumber all others."""
        chunks = [self.result_chunks[dim] for dim in self.kept]
        cells = math.prod(map(max, chunks)) * max(math.prod(shape) for shape, _ in self.job.outputs)
        if finished.size <= MOST_INPUTS or cells > FEW_CELLS or len(self.job.outputs) == 1:
            return finished, chunks
        axis = int(np.argmax(finished.shape))
        chunks[axis] = tuple(map(sum, _batches(chunks[axis], MOST_INPUTS)))
        gathered = np.empty([len(each) for each in chunks], object)
        for index in np.ndindex(gathered.shape):
            near = slice(index[axis] * MOST_INPUTS, (index[axis] + 1) * MOST_INPUTS)
            refs = List(*finished[(*index[:axis], near, *index[axis + 1 :])])
            gathered[index] = self._task("gather", _concatenated, refs, axis - finished.ndim)
        return gathered, chunks

    def _finished(self, place: dict[Hashable, tuple[int, slice]]) -> TaskRef:
        """The task with the outputs for one chunk of results: its input chunk, and its stripe."""
        job, dims = self.job, self.job.dims
        stripe = tuple(place[dim][1] if dim in place else slice(None) for dim in dims)
        axis = dims.index(self.along) if self.along is not None else 0
        runs = [List(*run) for run in self._runs({dim: own[0] for dim, own in place.items()})]
        if not self.is_split:
            threads = 1 if job.is_mergeable else thread_count()  # those few tasks are large
            return self._task("all", partial(_results, job, threads, self.joined, axis), runs[0])
        usual = [
            place[d][1].stop - place[d][1].start if d in place else max(self.chunks[d])
            for d in dims
        ]
        usual[axis] *= self.together
        add = partial(_add, job, tuple(usual), stripe, self.joined, axis, self.together)
        length = len(runs) if len(runs) <= LONGEST_CHAIN else CUT_CHAIN
        partials: list[TaskRef] = []
        for chain in _batches(runs, length if self.is_chained else 1):
            state = None
            for run in chain:
                state = self._task("add", add, run is runs[0], state, run)
            if self.is_chained and partials:
                state = self._task("merge", job.merge, List(partials.pop(), state))
            partials.append(cast(TaskRef, state))
        # Few are merged at a time, since Dask holds all the states and chunks behind one merge.
        width = 2 if self.state_bytes > LARGE_STATE else 4
        while len(partials) > width:
            partials = [self._task("merge", job.merge, List(*b)) for b in _batches(partials, width)]
        return self._task("finish", partial(job.finish, tuple(usual)), List(*partials))

    def _runs(self, place: dict[Hashable, int]) -> list[Sequence[TaskRef]]:
        """The input chunks of some cells, in runs of neighbours. Blank ones are passed over."""
        dims, runs = self.job.dims, list[Sequence[TaskRef]]()
        others = [dim for dim in dims if dim not in place and dim != self.along]
        count = len(self.chunks.get(self.along, (1,)))
        for index in itertools.product(*(range(len(self.chunks[dim])) for dim in others)):
            fixed = place | dict(zip(others, index, strict=True))
            chunks = [tuple(fixed.get(dim, i) for dim in dims) for i in range(count)]
            refs = [TaskRef((self.inputs.name, *c)) for c in chunks if not self.blank[c]]
            runs += _batches(refs, self.run_length)
        return runs or [[TaskRef((self.inputs.name, *chunks[0]))]]


def _chunk_bytes(array: da.Array) -> int:
    return int(math.prod(array.chunksize) * array.itemsize)


def _is_in_memory(array: da.Array) -> bool:
    """Whether its graph holds the chunks themselves, so that a long run of them costs no memory."""
    first = array.dask.get((array.name, *[0] * array.ndim)) if len(array.dask.layers) == 1 else None
    return isinstance(first, np.ndarray | DataNode)


def _common_chunks(operands: Sequence[Named], job: Foldable) -> tuple[Chunks, list[da.Array]]:
    """One chunking for all the operands, in which the dimensions that must be whole are so."""
    sizes = {d: n for array, own in operands for d, n in zip(own, array.shape, strict=True)}
    lazy = [(array, own) for array, own in operands if is_lazy(array)]
    whole = [dim for dim in sizes if dim in job.whole or dim not in job.dims]
    if not job.is_mergeable and job.whole:  # its one task joins the chunks along one dimension
        counts = {
            d: max((a.numblocks[own.index(d)] for a, own in lazy if d in own), default=1)
            for d in job.whole
        }
        whole.remove(max(job.whole, key=counts.__getitem__))
    fixed: Chunks = {dim: (sizes[dim],) for dim in whole}
    largest, own = max(lazy, key=lambda operand: operand[0].nbytes)
    shape = [sizes[d] if d in whole else n for d, n in zip(own, largest.chunksize, strict=True)]
    limit = max(LARGEST_CHUNK, _chunk_bytes(largest))
    excess = math.prod(shape) * largest.itemsize / limit
    for dim, chunks in zip(own, largest.chunks, strict=True):
        if excess > 1 and dim not in whole and dim not in job.whole:
            most = max(int(max(chunks) / excess), 1)
            fixed[dim] = tuple(len(b) for size in chunks for b in _batches(range(size), most))
            excess /= max(chunks) / most
    # The results of an earlier pass come in stripes. Joining those is quicker than cutting the
    # pairs, but Dask would read all the pairs while it waited.
    reduced = {dim for dim, is_kept in zip(job.dims, job.kept, strict=True) if not is_kept}
    pairs = [(array, own) for array, own in lazy if reduced.intersection(own)]
    if 0 < len(pairs) < len(lazy) and all(_is_in_memory(array) for array, _ in pairs):
        fixed = same_chunks(pairs, fixed)[0]
    return same_chunks(operands, fixed)


def _blank_chunks(forecast: Named, rechunked: da.Array, job: Foldable) -> Array:
    """True for the chunks that add nothing, as on the days between weekly runs."""
    array, dims = forecast
    blank = None if job.counts_gaps or rechunked is not array else blank_chunks(array)
    if blank is None:
        return np.array(False)
    members = tuple(axis for axis, dim in enumerate(dims) if dim not in job.dims)
    own = [dim for dim in dims if dim in job.dims]
    return np.asarray(with_dims(np.asarray(blank.all(members)), own, job.dims))


def _within(chunks: Sequence[int], finer: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """For each of the finer chunks: the chunk that it lies in, and where."""
    position, start = 0, 0
    for size in finer:
        yield position, slice(start, start + size)
        start += size
        if start == chunks[position]:
            position, start = position + 1, 0


def _batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _as_sources(
    names: Sequence[Sequence[Hashable]], dims: tuple[Hashable, ...], *chunks: Array | list[Array]
) -> Sources:
    sources = []
    for own, chunk in zip(names, chunks, strict=True):
        while isinstance(chunk, list):  # Dask wraps it once for each dimension that the job lacks
            chunk = chunk[0]
        leading = [dim for dim in own if dim not in dims]
        sources.append(np.asarray(with_dims(np.asarray(chunk), own, [*leading, *dims])))
    return tuple(sources)


class Joined:
    """Chunks that follow each other along an axis. A slice is copied only if it spans several."""

    def __init__(self, chunks: Sequence[Sliceable], axis: int):
        self._chunks, self._axis = chunks, axis
        self._edges = [0, *itertools.accumulate(chunk.shape[axis] for chunk in chunks)]
        shape = chunks[0].shape
        self.shape = (*shape[:axis], self._edges[-1], *shape[axis + 1 :])

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        start, stop, _ = index[self._axis].indices(self._edges[-1])
        first = bisect.bisect_right(self._edges, start) - 1
        last = bisect.bisect_left(self._edges, stop)
        before, after = index[: self._axis], index[self._axis + 1 :]
        slices = [
            chunk[(*before, slice(max(start - edge, 0), stop - edge), *after)]
            for chunk, edge in zip(self._chunks[first:last], self._edges[first:last], strict=True)
        ]
        return slices[0] if len(slices) == 1 else np.concatenate(slices, self._axis)


def _joined(run: Sequence[Sources], joined: Sequence[bool], axis: int, ndim: int) -> Sources:
    return [
        Joined(each, axis + len(each[0].shape) - ndim) if is_joined and len(run) > 1 else each[0]
        for each, is_joined in zip(zip(*run, strict=True), joined, strict=True)
    ]


def _results(
    job: Foldable, threads: int, joined: Sequence[bool], axis: int, run: Sequence[Sources]
) -> list[Array]:
    return job.results(_joined(run, joined, axis, len(job.dims)), threads)


def _add(
    job: Foldable,
    usual: tuple[int, ...],
    stripe: tuple[slice, ...],
    joined: Sequence[bool],
    axis: int,
    together: int,
    is_first: bool,
    earlier: Partial | None,
    run: Sequence[Sources],
) -> Partial:
    run = [[slice_of(chunk, stripe) for chunk in sources] for sources in run]
    chunks = [_joined(some, joined, axis, len(stripe)) for some in _batches(run, together)]
    return job.add(usual, is_first, earlier or {}, chunks)


def _concatenated(neighbours: Iterable[Sequence[Array]], axis: int) -> list[Array]:
    return [np.concatenate(each, axis) for each in zip(*neighbours, strict=True)]


def read_again(arrays: Sequence[da.Array], earlier: Sequence[da.Array]) -> list[da.Array]:
    """Copies of some arrays, whose chunks are made anew once the `earlier` arrays are known.

    With the arrays themselves, Dask would hold every chunk from one pass until the next had used
    it. `dask.graph_manipulation.bind` is meant for this, but the copy shares what it reads.
    """
    seed = token([array.name for array in (*arrays, *earlier)])
    barrier, name = f"verify-wait-{seed}", f"verify-again-{seed}"
    awaited = [TaskRef(key) for array in earlier for key in _keys(array)]
    tasks: dict[Key, GraphNode] = {barrier: Task(barrier, len, List(*awaited))}
    merged = HighLevelGraph.merge(*(array.dask for array in arrays))
    graph = dict(da.optimize(merged, [_keys(array) for array in arrays]))
    renamed: dict[Key, Key] = {
        key: (name, i)
        for i, key in enumerate(sorted(graph, key=str))
        if isinstance(graph[key], GraphNode) and not isinstance(graph[key], DataNode)
    }
    for key, node in graph.items():
        if key not in renamed:  # data, which is there in any case
            tasks[key] = node
            continue
        own = {each: renamed[each] for each in node.dependencies if each in renamed}
        copy = node.substitute(own, key=renamed[key])
        tasks[copy.key] = copy if own else Task(copy.key, _after, TaskRef(barrier), copy)
    shared, copies = array_of_tasks(name, tasks, earlier, [(1,)], object), []
    for array in arrays:
        own_name = f"again-{token(array.name, seed)}"
        picks = {(own_name, *key[1:]): TaskRef(renamed.get(key, key)) for key in _keys(array)}
        layer = {key: Task(key, np.asarray, ref) for key, ref in picks.items()}
        copies.append(array_of_tasks(own_name, layer, [shared], array.chunks, array.dtype))
    return copies


def _keys(array: da.Array) -> list[tuple[Key, ...]]:
    return [(array.name, *index) for index in np.ndindex(array.numblocks)]


def _after(_: object, value: Item) -> Item:
    return value
