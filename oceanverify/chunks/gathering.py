"""Values at scattered points, from only the chunks that those points touch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from oceanverify.chunks.arrays import Named, same_chunks, unique_name

Chunks = Mapping[Hashable, tuple[int, ...]]
# Given the chunks: the points that touch each block, by the block's position.
Assignment = Callable[[Chunks], Mapping[tuple[int, ...], np.ndarray]]


def gather_chunks(
    share: Callable[..., np.ndarray],
    assign: Assignment,
    operands: Sequence[Named],
    whole: Sequence[Hashable],
    count: int,
) -> Any:
    """For each of `count` points, the sum of `share(points, origin, *blocks)` over the blocks.

    The first operand has every dimension. A point that touches no block is NaN.
    """
    array, dims = operands[0]
    fixed = {dim: (array.shape[dims.index(dim)],) for dim in whole}
    chunks, arrays = same_chunks(operands, fixed)
    points = assign(chunks)
    if not points:
        return da.full(count, np.nan, chunks=-1)
    starts = [np.cumsum((0, *chunks[dim])) for dim in dims]
    # One shared object, so that a cluster is sent the stencils once and not with every task.
    plan = dask.delayed(_Plan(share, points, starts), unique_name("matchup-plan"), traverse=False)
    places = [(da.arange(len(chunks[dim]), chunks=1), (dim,)) for dim in dims]
    named = [*places, *((array, own) for array, (_, own) in zip(arrays, operands, strict=True))]
    shares = da.blockwise(
        _share_of_block,
        dims,
        *(plan, None),
        *(item for pair in named for item in pair),
        adjust_chunks=dict.fromkeys(dims, 1),
        align_arrays=False,
        name=unique_name("matchup"),
        meta=np.empty((0,) * len(dims), object),
    )
    touched = shares.vindex[tuple(np.array(list(points)).T)].rechunk(-1, method="tasks")
    return touched.map_blocks(partial(_add_up, count), chunks=(count,), meta=np.empty(0))


class _Plan:
    def __init__(self, share: Any, points: Any, starts: Any):
        self.share, self.points, self.starts = share, points, starts


def _share_of_block(plan: _Plan, *arguments: Any) -> np.ndarray:
    ndim = len(plan.starts)
    place = tuple(int(index[0]) for index in arguments[:ndim])
    origin = [int(starts[index]) for starts, index in zip(plan.starts, place, strict=True)]
    points = plan.points[place]
    boxed = np.empty(1, object)
    boxed[0] = points, plan.share(points, origin, *arguments[ndim:])
    return boxed.reshape((1,) * ndim)


def _add_up(count: int, shares: np.ndarray) -> np.ndarray:
    total, reached = np.zeros(count), np.zeros(count, bool)
    for points, values in shares:
        np.add.at(total, points, values)
        reached[points] = True
    total[~reached] = np.nan
    return total
