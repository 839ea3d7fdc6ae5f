"""A tree reduction over chunks, with mergeable state between the tasks."""

import bisect
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.graph_manipulation import bind

from oceanverify.chunks.arrays import Named, is_lazy, same_chunks, with_all_axes

GROUP_AXIS = -1
# A task folds this much input into one state, when the state is large beside a chunk.
FOLDED_BYTES = 160e6
MOST_CHUNKS = 32
_OPAQUE = {"dtype": np.float64, "align_arrays": False, "concatenate": False}


@dataclass(frozen=True)
class Tree:
    """The functions of a reduction. Operands reach them with one axis for each dimension."""

    results: Callable[[Mapping[str, Any]], Sequence[np.ndarray]]
    partial: Callable[[Mapping[str, Any]], Any]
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
    token = uuid.uuid4().hex
    meta = np.empty((0,) * len(axes))

    def fold(function: Any, join: int, picks: Sequence[slice], label: str) -> Any:
        arguments: list[Any] = []
        counts = []
        for array, own in arrays.values():
            parts = [array]
            if join in own and picks != [slice(None)]:
                parts = [array.blocks[(slice(None),) * own.index(join) + (p,)] for p in picks]
            counts.append(len(parts))
            arguments += itertools.chain.from_iterable((part, own) for part in parts)
        layout = [
            (name, own, n) for (name, (_, own)), n in zip(arrays.items(), counts, strict=True)
        ]
        task = partial(_run, function, layout, len(axes), join)
        ones = dict.fromkeys(reduced, 1)
        name = f"{label}-{token}"
        return da.blockwise(
            task, axes, *arguments, name=name, adjust_chunks=ones, meta=meta, **_OPAQUE
        )

    if all(len(chunks[axis]) == 1 for axis in reduced):
        finished = fold(tree.results, 0, [slice(None)], "verify")
    else:
        join = max(reduced, key=lambda axis: len(chunks[axis]))
        count = len(chunks[join])
        state_bytes = tree.bytes_per_cell * math.prod(max(chunks[axis]) for axis in kept_axes)
        chunk_bytes = sum(math.prod(a.chunksize) * a.itemsize for a, _ in arrays.values())
        run = 1
        if state_bytes > chunk_bytes / 16 or chunk_bytes < 1e6:
            run = min(max(int(FOLDED_BYTES // chunk_bytes), 2), MOST_CHUNKS, count)
        full = count - count % run
        picks = [slice(i, full, run) for i in range(run)] if run > 1 else [slice(None)]
        states = fold(tree.partial, join, picks, "verify-fold")
        if full < count:
            rest = [slice(i, i + 1) for i in range(full, count)]
            states = da.concatenate([states, fold(tree.partial, join, rest, "verify-rest")], join)
        finished = da.reduction(
            states,
            partial(_gather, operator.itemgetter(0)),
            partial(_gather, tree.finish),
            combine=partial(_gather, tree.merge),
            axis=reduced,
            keepdims=True,
            dtype=np.float64,
            # Few at a time for maps, so that few wait in memory.
            split_every=3 if state_bytes > 8e6 else 32,
            concatenate=False,
            name=f"verify-merge-{token}",
            meta=meta,
        )
    return [
        da.blockwise(
            partial(_output, position),
            (GROUP_AXIS, *kept_axes),
            *(finished, axes),
            new_axes={GROUP_AXIS: groups},
            name=f"verify-result-{position}-{token}",
            meta=np.empty((0,) * (1 + len(kept_axes)), dtype),
            **{**_OPAQUE, "dtype": dtype},
        )
        for position, dtype in enumerate(dtypes)
    ]


def _common_chunks(
    operands: Mapping[str, Named], whole: tuple[int, ...]
) -> tuple[dict[int, tuple[int, ...]], dict[str, Named]]:
    """One chunking for all the operands, with the groups and the `whole` axes in one piece."""
    sizes = {
        a: n for array, own in operands.values() for a, n in zip(own, array.shape, strict=True)
    }
    fixed: dict[Any, Any] = {axis: (sizes[axis],) for axis in (*whole, GROUP_AXIS) if axis in sizes}
    lazy = [operand for operand in operands.values() if is_lazy(operand[0])]
    if any(array.numblocks[own.index(a)] > 1 for array, own in lazy for a in whole if a in own):
        wanted = tuple(-1 if axis in fixed else "auto" for axis in sizes)
        fitted = da.core.normalize_chunks(wanted, tuple(sizes.values()), 64e6, np.float64)
        fixed = dict(zip(sizes, fitted, strict=True))
    chunks, arrays = same_chunks(list(operands.values()), fixed)
    return chunks, {name: (a, operands[name][1]) for name, a in zip(operands, arrays, strict=True)}


def _run(function: Any, layout: Sequence[Any], ndim: int, join: int, *blocks: Any) -> Any:
    remaining = iter(blocks)
    sources: dict[str, Any] = {}
    for name, own, count in layout:
        parts = [with_all_axes(_flat(next(remaining))[0], own, ndim) for _ in range(count)]
        sources[name] = parts[0] if count == 1 else Joined(parts, join)
    return tuple(function(sources))


def _flat(nested: Any) -> list[Any]:
    """Dask wraps blocks in a list for each axis that a task spans."""
    if isinstance(nested, list):
        return [item for inner in nested for item in _flat(inner)]
    return [nested]


def _gather(
    function: Any, nested: Any, axis: Any, keepdims: bool, computing_meta: bool = False
) -> Any:
    return nested if computing_meta else tuple(function(_flat(nested)))


def _output(position: int, nested: Any) -> Any:
    return _flat(nested)[0][position]


def read_again(arrays: Sequence[Any], after: Sequence[Any]) -> list[Any]:
    """Copies that are read anew once `after` is known, so that two passes hold no chunks."""
    lazy = [array for array in arrays if is_lazy(array)]
    copies = iter(bind(lazy, list(after)) if lazy else ())
    return [next(copies) if is_lazy(array) else array for array in arrays]
