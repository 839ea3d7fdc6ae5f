"""A tree reduction over chunks, with mergeable state between the tasks."""

import bisect
import itertools
import math
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from oceanverify.chunks.arrays import Named, is_lazy, same_chunks, unique_name, with_all_axes
from oceanverify.chunks.sharing import InOneProcess, Totals

Piece = tuple[dict[str, Any], tuple[int, ...]]  # a chunk of each operand, and perhaps its place
GROUP_AXIS = -1
# A task folds this much input into one state, when the state is large beside a chunk.
FOLDED_BYTES = 128e6
MOST_CHUNKS = 32
LARGE_STATE = 8e6  # bytes


@dataclass(frozen=True)
class Tree:
    """The functions of a reduction. Operands reach them with one axis for each dimension."""

    results: Callable[[Mapping[str, Any]], Sequence[np.ndarray]]
    partial: Callable[[Mapping[str, Any]], Any]
    blank: Callable[[Mapping[str, Any]], Any]
    add_to: Callable[[Any, Any, Mapping[str, Any]], None]
    merge: Callable[[Sequence[Any]], Any]
    finish: Callable[[Sequence[Any]], Sequence[np.ndarray]]
    bytes_per_cell: int
    whole: bool


class Joined:
    """Neighbouring chunks seen as one array. Only the slabs that are asked for get copied."""

    def __init__(self, parts: Sequence[np.ndarray], axis: int):
        self._parts, self._axis = parts, axis
        self._edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        self.shape = (*parts[0].shape[:axis], self._edges[-1], *parts[0].shape[axis + 1 :])

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        start, stop, _ = index[self._axis].indices(self._edges[-1])
        first = bisect.bisect_right(self._edges, start) - 1
        before, after = index[: self._axis], index[self._axis + 1 :]
        pieces = [
            part[(*before, slice(max(start - edge, 0), stop - edge), *after)]
            for part, edge in zip(self._parts[first:], self._edges[first:], strict=False)
            if edge < stop
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, self._axis)


def fold_chunks(
    operands: Mapping[str, Named],
    kept: tuple[bool, ...],
    groups: int,
    dtypes: Sequence[Any],
    tree: Tree,
) -> list[Any]:
    """Lazy outputs of shape (groups, *kept), from arrays and the axes that each one has."""
    axes = tuple(range(len(kept)))
    kept_axes = tuple(axis for axis in axes if kept[axis])
    reduced = tuple(axis for axis in axes if not kept[axis])
    chunks, arrays = _common_chunks(operands, reduced if tree.whole else ())
    join = max(reduced, key=lambda axis: len(chunks[axis]), default=0)
    joined = [name for name, (_, own) in arrays.items() if join in own]
    is_tree = not tree.whole and any(len(chunks[axis]) > 1 for axis in reduced)
    state_bytes = tree.bytes_per_cell * math.prod(max(chunks[axis]) for axis in kept_axes)
    is_large = is_tree and state_bytes > LARGE_STATE
    layout = [(name, own) for name, (_, own) in arrays.items()]
    places = [(da.arange(len(chunks[axis]), chunks=1), (axis,)) for axis in axes if is_large]
    pieces = _blockwise(
        partial(_as_piece, layout, len(axes)), axes, [*arrays.values(), *places], reduced
    )
    if not is_tree:
        finished = _blockwise(
            partial(_fold_results, tree, joined, join), kept_axes, [(pieces, axes)]
        )
    else:
        chunk_bytes = sum(math.prod(arrays[n][0].chunksize) * arrays[n][0].itemsize for n in joined)
        run = 1
        if state_bytes > chunk_bytes / 16 or chunk_bytes < 1e6:
            run = min(max(int(FOLDED_BYTES // chunk_bytes), 2), MOST_CHUNKS)
        totals = dask.delayed(InOneProcess(), unique_name("verify-totals"))() if is_large else None
        states = _in_runs(
            partial(_fold_state, tree, joined, join, kept), [(totals, None)], pieces, join, run
        )
        finished = da.reduction(
            states,
            partial(_gather, operator.itemgetter(0)),
            partial(_gather, partial(_as_tuple, tree.finish)),
            combine=partial(_gather, tree.merge),
            axis=reduced,
            keepdims=True,
            dtype=np.float64,
            # Large states are merged at once, so that few wait in memory.
            split_every=2 if is_large else MOST_CHUNKS,
            concatenate=False,
            name=unique_name("verify-merge"),
            meta=np.empty((0,) * len(axes)),
        )
    return [
        da.blockwise(
            partial(_output, position),
            (GROUP_AXIS, *kept_axes),
            *(finished, axes if finished.ndim == len(axes) else kept_axes),
            new_axes={GROUP_AXIS: groups},
            name=unique_name("verify-result"),
            meta=np.empty((0,) * (1 + len(kept_axes)), dtype),
            align_arrays=False,
            concatenate=False,
        )
        for position, dtype in enumerate(dtypes)
    ]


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


def _in_runs(function: Any, first: Sequence[Named], array: Any, axis: int, run: int) -> Any:
    """One task for each `run` of neighbouring blocks."""
    count, axes = array.numblocks[axis], tuple(range(array.ndim))
    if run == 1:
        return _blockwise(function, axes, [*first, (array, axes)])
    full = count - count % run
    runs = [slice(i, full, run) for i in range(run * (full > 0))]
    rest = [slice(i, i + 1) for i in range(full, count)]
    before = (slice(None),) * axis
    parts = (
        [(array.blocks[(*before, pick)], axes) for pick in picks] for picks in (runs, rest) if picks
    )
    return da.concatenate([_blockwise(function, axes, [*first, *inputs]) for inputs in parts], axis)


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


def _as_piece(layout: Sequence[Any], ndim: int, *blocks: Any) -> Piece:
    named = zip(layout, blocks, strict=False)
    sources = {name: with_all_axes(_flat(block)[0], own, ndim) for (name, own), block in named}
    return sources, tuple(int(index[0]) for index in blocks[len(layout) :])


def _as_tuple(function: Any, *arguments: Any) -> tuple[Any, ...]:
    """Dask's own nesting is in lists, so ours must not be."""
    return tuple(function(*arguments))


def _joined(names: Sequence[str], axis: int, blocks: Sequence[Any]) -> dict[str, Any]:
    run = [sources for sources, _ in _flat(list(blocks))]
    return run[0] | {
        name: Joined([each[name] for each in run], axis) for name in names if len(run) > 1
    }


def _fold_results(tree: Tree, names: Sequence[str], axis: int, *blocks: Any) -> tuple[Any, ...]:
    return tuple(tree.results(_joined(names, axis, blocks)))


def _fold_state(
    tree: Tree,
    names: Sequence[str],
    axis: int,
    kept: tuple[bool, ...],
    totals: Totals | None,
    *run: Piece,
) -> Any:
    sources, place = _joined(names, axis, run), run[0][1]
    if not totals:
        return tree.partial(sources)
    total, lock = totals.once(
        ("total", *itertools.compress(place, kept)), lambda: (tree.blank(sources), threading.Lock())
    )
    totals.once(("added", *place), lambda: tree.add_to(total, lock, sources))
    return total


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
