"""A tree reduction over chunks, with mergeable state between the tasks."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import dask
import dask.array as da
import numpy as np

from oceanverify.chunks.arrays import (
    Named,
    is_lazy,
    same_chunks,
    unique_name,
    with_all_axes,
)
from oceanverify.chunks.joined import Joined
from oceanverify.chunks.sharing import Claims, InOneProcess, Totals
from oceanverify.chunks.threads import thread_count

Sources = Mapping[str, Any]  # a chunk of each operand, with one axis for each dimension
GROUP_AXIS = -1
# A task folds about this much input into one state, when the state is large beside a chunk.
FOLDED_BYTES = 128e6
MOST_CHUNKS = 32
FEW_CELLS = 1024  # in a block of results that is worth gathering with its neighbours
LARGE_STATE = 8e6  # bytes


class Reduction(Protocol):
    """What `engine.jobs.Job` offers."""

    @property
    def kept(self) -> tuple[bool, ...]: ...
    @property
    def result_groups(self) -> int: ...
    @property
    def dtypes(self) -> list[Any]: ...
    @property
    def whole(self) -> bool: ...
    @property
    def bytes_per_cell(self) -> int: ...
    def results(self, sources: Sources, threads: int) -> list[np.ndarray]: ...
    def partial(self, sources: Sources) -> Any: ...
    def blank(self, sources: Sources) -> Any: ...
    def add_to(self, total: Any, claim: Claims, sources: Sources) -> None: ...
    def merge(self, partials: Sequence[Any]) -> Any: ...
    def finish(self, partials: Sequence[Any], threads: int) -> list[np.ndarray]: ...


def fold_chunks(operands: Mapping[str, Named], job: Reduction) -> list[Any]:
    """Lazy outputs of shape (groups, *kept), from arrays and the axes that each one has."""
    axes = tuple(range(len(job.kept)))
    kept_axes = tuple(axis for axis in axes if job.kept[axis])
    reduced = tuple(axis for axis in axes if not job.kept[axis])
    chunks, arrays = _common_chunks(operands, reduced if job.whole else ())
    join = max(reduced, key=lambda axis: len(chunks[axis]), default=0)
    joined = [name for name, (_, own) in arrays.items() if join in own]
    layout = [(name, own) for name, (_, own) in arrays.items()]
    pieces = _blockwise(partial(_as_sources, layout, len(axes)), axes, [*arrays.values()], reduced)
    threads = thread_count()  # for the tasks that nothing runs beside
    if job.whole or all(len(chunks[axis]) == 1 for axis in reduced):
        task = partial(_fold_results, job, threads if job.whole else 1, joined, join)
        finished = _blockwise(task, kept_axes, [(pieces, axes)])
    else:
        state_bytes = job.bytes_per_cell * math.prod(max(chunks[axis]) for axis in kept_axes)
        chunk_bytes = sum(math.prod(arrays[n][0].chunksize) * arrays[n][0].itemsize for n in joined)
        is_large = state_bytes > LARGE_STATE
        totals = dask.delayed(InOneProcess(), unique_name("verify-totals"))() if is_large else None
        run = _run_length(chunks[join], chunk_bytes, state_bytes, pieces.npartitions / threads)
        finished = da.reduction(
            _in_runs(partial(_fold_state, job, joined, join), totals, pieces, join, run),
            partial(_gather, operator.itemgetter(0)),
            partial(_gather, partial(_finish, job, threads)),
            combine=partial(_gather, job.merge),
            axis=reduced,
            keepdims=True,
            dtype=np.float64,
            # Large states are merged at once, so that few wait in memory.
            split_every=2 if is_large else MOST_CHUNKS,
            concatenate=False,
            name=unique_name("verify-merge"),
            meta=np.empty((0,) * len(axes)),
        )
    return _outputs(finished, axes if finished.ndim == len(axes) else kept_axes, kept_axes, job)


def _outputs(
    finished: Any, axes: tuple[int, ...], kept_axes: tuple[int, ...], job: Reduction
) -> list[Any]:
    """An array for each output, from blocks that hold them all."""

    def unpacked(task: Any, rows: int, dtype: Any) -> Any:
        return da.blockwise(
            task,
            (GROUP_AXIS, *kept_axes),
            *(finished, axes),
            new_axes={GROUP_AXIS: rows},
            name=unique_name("verify-result"),
            meta=np.empty((0,) * (1 + len(kept_axes)), dtype),
            align_arrays=False,
            concatenate=False,
        )

    groups, count = job.result_groups, len(job.dtypes)
    cells = groups * math.prod(finished.chunksize)
    if count == 1 or finished.npartitions <= MOST_CHUNKS or not 0 < cells <= FEW_CELLS:
        return [unpacked(partial(_output, i), groups, t) for i, t in enumerate(job.dtypes)]
    # A task for each output of each small block would outnumber all the others.
    stacked = unpacked(_stacked, count * groups, np.float64)
    axis = int(np.argmax(stacked.numblocks))
    stacked = stacked.rechunk({axis: MOST_CHUNKS * stacked.chunksize[axis]}, method="tasks")
    return [stacked[i * groups : (i + 1) * groups].astype(t) for i, t in enumerate(job.dtypes)]


def _run_length(steps: Sequence[int], chunk_bytes: int, state_bytes: int, share: float) -> int:
    """How many neighbouring chunks a task folds, given each thread's `share` of them all."""
    if state_bytes <= chunk_bytes / 16 and chunk_bytes >= 1e6:
        return 1
    run = min(max(min(FOLDED_BYTES / chunk_bytes, share), 2), MOST_CHUNKS, len(steps))
    together = 8 // math.gcd(max(steps), 8)  # the kernels take eight steps at a time
    nearest = together * round(run / together)
    return nearest if 0 < nearest <= 1.3 * run else int(run)


def _blockwise(
    function: Any, axes: tuple[int, ...], inputs: Sequence[Named], shrunk: Sequence[int] = ()
) -> Any:
    """Blocks that are Python objects, which only the functions here look inside."""
    return da.blockwise(
        function,
        axes,
        *itertools.chain.from_iterable(inputs),
        name=unique_name("verify"),
        adjust_chunks=dict.fromkeys(shrunk, 1),
        meta=np.empty((0,) * len(axes)),
        align_arrays=False,
        concatenate=False,
    )


def _in_runs(fold: Any, totals: Any, pieces: Any, axis: int, run: int) -> Any:
    """One task for each `run` of neighbouring blocks, which is told where it lies."""
    count = pieces.numblocks[axis]
    full = count - count % run
    runs = [slice(i, full, run) for i in range(run * (full > 0))]
    rest = [slice(i, i + 1) for i in range(full, count)]
    before, axes = (slice(None),) * axis, tuple(range(pieces.ndim))
    parts = []
    for part, picks in enumerate(filter(None, (runs, rest))):
        members = [pieces.blocks[(*before, pick)] if run > 1 else pieces for pick in picks]
        places = [
            (da.arange(size, chunks=1), (own,))
            for own, size in enumerate(members[0].numblocks if totals is not None else ())
        ]
        inputs = [(totals, None), *((member, axes) for member in members), *places]
        parts.append(_blockwise(partial(fold, part, len(members)), axes, inputs))
    return da.concatenate(parts, axis)


def _common_chunks(
    operands: Mapping[str, Named], whole: tuple[int, ...]
) -> tuple[dict[int, tuple[int, ...]], dict[str, Named]]:
    """One chunking for all the operands. Of the `whole` axes, only one may stay in pieces."""
    sizes = {
        a: n for array, own in operands.values() for a, n in zip(own, array.shape, strict=True)
    }
    pieces = dict.fromkeys(whole, 1)
    for array, own in operands.values():
        for axis in pieces.keys() & set(own) if is_lazy(array) else ():
            pieces[axis] = max(pieces[axis], array.numblocks[own.index(axis)])
    merged = [*sorted(pieces, key=pieces.__getitem__)[:-1], GROUP_AXIS]
    fixed: dict[Any, Any] = {axis: (sizes[axis],) for axis in merged if axis in sizes}
    chunks, arrays = same_chunks(list(operands.values()), fixed)
    return chunks, {name: (a, operands[name][1]) for name, a in zip(operands, arrays, strict=True)}


def _as_sources(layout: Sequence[Any], ndim: int, *blocks: Any) -> Sources:
    named = zip(layout, blocks, strict=True)
    return {name: with_all_axes(_flat(block)[0], own, ndim) for (name, own), block in named}


def _joined(names: Sequence[str], axis: int, blocks: Sequence[Any]) -> Sources:
    run = _flat(list(blocks))
    return run[0] | {
        name: Joined([each[name] for each in run], axis) for name in names if len(run) > 1
    }


def _fold_results(
    job: Reduction, threads: int, names: Sequence[str], axis: int, *blocks: Any
) -> tuple[Any, ...]:
    return tuple(job.results(_joined(names, axis, blocks), threads))


def _fold_state(
    job: Reduction,
    names: Sequence[str],
    axis: int,
    part: int,
    count: int,
    totals: Totals | None,
    *blocks: Any,
) -> Any:
    sources = _joined(names, axis, blocks[:count])
    if not totals:
        return job.partial(sources)
    place = [int(index[0]) for index in blocks[count:]]
    total, claims = totals.once(
        ("total", *itertools.compress(place, job.kept)), lambda: (job.blank(sources), Claims())
    )
    totals.once(("added", part, *place), lambda: job.add_to(total, claims, sources))
    return total


def _finish(job: Reduction, threads: int, states: Sequence[Any]) -> tuple[Any, ...]:
    """Dask's own nesting is in lists, so ours must not be."""
    return tuple(job.finish(states, threads))


def _flat(nested: Any) -> list[Any]:
    """Dask wraps blocks in a list for each axis that a task spans."""
    if isinstance(nested, list):
        return [item for inner in nested for item in _flat(inner)]
    return [nested]


def _gather(
    function: Any, nested: Any, axis: Any, keepdims: bool, computing_meta: bool = False
) -> Any:
    if computing_meta:
        return nested
    distinct = {id(state): state for state in _flat(nested)}  # a shared total arrives many times
    return function(list(distinct.values()))


def _output(position: int, nested: Any) -> Any:
    return _flat(nested)[0][position]


def _stacked(nested: Any) -> np.ndarray:
    return np.concatenate(_flat(nested)[0], dtype=np.float64)
