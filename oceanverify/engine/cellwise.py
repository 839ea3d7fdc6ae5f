"""Reducers for statistics that need each cell's pairs side by side."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from oceanverify.engine.blocks import Block
from oceanverify.engine.jobs import Reducer
from oceanverify.engine.reduce import Cells, reduce
from oceanverify.engine.sample import Sample
from oceanverify.engine.tiles import in_tiles

Array = np.ndarray
LARGEST_WHOLE_SAMPLE = 10_000_000  # pairs behind one result; sorting them takes about 1 GB
TILE_BYTES = 300e6


def as_rows(block: Block, arrays: Sequence[Array]) -> Iterator[tuple[slice, list[Array]]]:
    """For each group: its place among the cells, and the arrays with a row for each cell."""
    axes = sorted(range(len(block.shape)), key=lambda axis: not block.kept[axis])
    count = math.prod(block.kept_shape)

    def rows(array: Array) -> Array:
        return np.broadcast_to(array, block.shape).transpose(axes).reshape(count, -1)

    tables = [rows(array) for array in arrays]
    if block.labels is None:
        yield slice(0, count), tables
        return
    reduced_shape = [1 if kept else n for n, kept in zip(block.shape, block.kept, strict=True)]
    labels = np.broadcast_to(block.labels, reduced_shape).ravel()
    order = np.argsort(labels.astype(np.int16) if labels.max() < 1 << 15 else labels, kind="stable")
    for columns in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if (group := int(labels[columns[0]])) >= 0:
            yield slice(group * count, (group + 1) * count), [table[:, columns] for table in tables]


class _Whole(Reducer):
    whole = True
    slab_pairs = 3 << 17  # in smaller slabs, threads wait on each other for the interpreter

    def __init__(self, names: Sequence[str], values: Callable, statistic: Callable):
        self.outputs = dict.fromkeys(names, np.float64)
        self.fields, self.values, self.statistic = len(names), values, statistic

    def empty(self, cells: int) -> Array:
        return np.full((self.fields, cells), np.nan)

    def fold(self, state: Array, blocks: Iterable[Block]) -> None:
        for block in blocks:
            with np.errstate(all="ignore"):
                arrays = block.only_usable(*self.values(block), other=np.inf)
                weights = (
                    [] if block.weights is None else block.only_usable(block.weights, other=0.0)
                )
                for place, rows in as_rows(block, arrays + weights):
                    state[:, place] = self.statistic(*rows, *([] if weights else [None]))

    def merge(self, into: Array, other: Array, cells: Array) -> None:
        raise NotImplementedError("whole samples are never split")


def pairs_per_cell(sample: Sample) -> int:
    """How many pairs are reduced into each position along the kept dimensions."""
    return math.prod(size for dim, size in sample.sizes.items() if dim in sample.reduced)


def over_whole_cells(
    sample: Sample,
    names: Sequence[str],
    values: Callable[[Block], Sequence[Array]],
    statistic: Callable[..., Sequence[Array]],
) -> dict[str, Cells]:
    """`statistic(*values, weights)` on tables with a row for each cell, and a result for each name.

    Pairs that are left out are infinite in the tables, with zero weight. Without weights, that
    argument is None. The tables are copies, which `statistic` may overwrite.
    """
    if (size := pairs_per_cell(sample)) > LARGEST_WHOLE_SAMPLE:
        raise ValueError(
            f"{', '.join(names)} needs each sample whole, which is possible up to"
            f" {LARGEST_WHOLE_SAMPLE:,} pairs; this one has {size:,}. Reduce fewer dimensions, or"
            " select part of the data."
        )
    reducer = _Whole(names, values, statistic)
    # Chunks that are split along a reduced dimension must all be in memory before a cell is whole.
    waiting = sum(
        operand.nbytes
        for operand in sample.operands.values()
        if any(len(sizes) > 1 for dim, sizes in operand.chunksizes.items() if dim in sample.reduced)
    )
    tiles = math.ceil(waiting / TILE_BYTES)
    found = in_tiles(sample, sample.kept, tiles, lambda part: list(reduce(part, reducer).values()))
    return dict(zip(names, found, strict=True))
