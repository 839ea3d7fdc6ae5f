"""The series behind an interval: each cell's moments, step by step along one axis."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf import is_datetime
from oceanverify.chunks import load_coordinate
from oceanverify.engine.groups import Grouping, grouping
from oceanverify.engine.reduce import Cells, given
from oceanverify.engine.sample import GROUP, Sample
from oceanverify.pairing.calendars import DAY, months_and_seconds
from oceanverify.stats.uncertainty.batches import MOST_BATCHES, batch_numbers
from oceanverify.stats.uncertainty.statistic import Statistic

Array = np.ndarray
STEP = "step of the series"
# Past this many cells times steps, the pass itself pools the steps into batches.
MOST_SEPARATE_STEPS = 1 << 20
# The moments of one tile of a map. Lazy tiles are larger, as each may read the files again.
TILE_BYTES, LAZY_TILE_BYTES = 16e6, 200e6


def steps_along(sample: Sample, along: Hashable) -> Grouping:
    """The step of each pair. Steps are in order, and for point data they are days."""
    pairs = sample.pairs
    name = along if along in pairs.sizes else pairs.coordinate_name(along)
    if name not in pairs.sizes and not (name in pairs.coords and pairs.coords[name].ndim):
        remedy = (
            "Make the moments again, and keep time out of dim or use by='time.date'"
            if pairs.are_moments
            else "Name the axis on which errors persist"
        )
        raise ValueError(
            f"along={along!r} is not an axis of these data, which have {list(pairs.sizes)}."
            f" {remedy}."
        )
    dims = pairs.coords[name].dims if name in pairs.coords else (name,)
    reduced = [dim for dim in dims if dim in sample.reduced]
    if not reduced:
        raise ValueError(f"along={along!r} must be reduced, so add {dims[0]!r} to dim.")
    if len(reduced) < len(dims):  # valid times of runs, with their leads kept
        return steps_along(sample, reduced[0])
    if name not in pairs.coords:
        return grouping(STEP, xr.Variable(dims, np.arange(pairs.sizes[name])), None)
    labels = load_coordinate(pairs.coords[name]).to_base_variable()
    places = [pairs.coords[n].dims for kind, n in pairs.axes.items() if kind == "latitude"]
    if is_datetime(labels) and dims != (name,) and dims in (("obs",), *places):
        months, seconds = months_and_seconds(labels.values.ravel())
        labels = xr.Variable(dims, (32 * months + seconds // DAY).reshape(labels.shape))
    elif labels.dtype.kind in "US" or (labels.dtype.kind == "O" and not is_datetime(labels)):
        raise ValueError(f"along={along!r} holds names, which have no order; use times or numbers.")
    return grouping(STEP, labels, None)


def _in_batches(sample: Sample, steps: Grouping) -> Grouping:
    """Runs of steps, counted within each group so that a season has as many as a year."""
    step, group, count = steps.labels, xr.Variable((), 0), 1
    for position, each in enumerate(sample.groupings):
        name = f"labels {position}"
        labels = sample.operands[name]
        if set(labels.dims) <= set(step.dims):
            codes = sample.prepare.get(name, np.asarray)(load_coordinate(labels).values)
            group = group * (len(each.groups) + 1) + xr.Variable(labels.dims, codes + 1)
            count *= len(each.groups) + 1
    places = step.values, group.set_dims(step.sizes).transpose(*step.dims).values
    present = np.zeros((len(steps.groups) + 1, count), bool)
    present[places] = True
    present[-1] = False  # pairs without a time
    batch = batch_numbers(present)[places].astype(np.int32)
    return Grouping(STEP, np.arange(batch.max(initial=0) + 1), step.copy(data=batch))


def over_series(
    sample: Sample,
    along: Hashable,
    statistic: Statistic,
    function: Callable[..., Sequence[Array]],
    outputs: int,
) -> Sequence[Cells]:
    """`function` of the statistic's rows, each of shape (step, model, cell).

    It returns `outputs` arrays of shape (model, cell). A map is taken a tile at a time.
    """
    steps = steps_along(sample, along)
    groups = math.prod(sample.recipe.group_sizes)
    cells = groups * math.prod(sample.sizes[dim] for dim in sample.kept)
    if cells * len(steps.groups) > MOST_SEPARATE_STEPS and len(steps.groups) > MOST_BATCHES:
        steps = _in_batches(sample, steps)
    if not len(steps.groups):
        steps = Grouping(STEP, np.arange(1), steps.labels)
    size = 8 * len(statistic.layout.names) * len(steps.groups) * cells
    tiles = math.ceil(size / (LAZY_TILE_BYTES if sample.is_lazy else TILE_BYTES))
    dims = [dim for dim in sample.kept if dim != "model"]
    latest: list[Cells] = []

    def results(tile: Sample) -> Sequence[Cells]:
        if latest and tile.is_lazy:  # one tile after another, so that no chunk waits in memory
            tile = given(tile, {"previous tile": xr.Variable((), latest[0].sum())})
        rows = statistic.rows(tile, steps)
        latest[:] = _apply(function, rows, tile.kept, outputs)
        return list(latest)

    def tiled(part: Sample, dims: list[Hashable], count: int) -> Sequence[Cells]:
        if count <= 1 or not dims:
            return results(part)
        pieces = list(_pieces(part, dims[0], count))
        found = [tiled(piece, dims[1:], math.ceil(count / len(pieces))) for piece in pieces]
        axis = 1 + sample.kept.index(dims[0])
        return [np.concatenate(each, axis) for each in zip(*found, strict=True)]

    return tiled(sample, dims, tiles)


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


def _apply(function: Any, rows: list[Cells], kept: list[Hashable], outputs: int) -> list[Cells]:
    model = ["model"] if "model" in kept else []
    task = partial(_on_cells, function, bool(model))
    results = xr.apply_ufunc(
        task,
        *(xr.Variable((GROUP, STEP, *kept), row) for row in rows),
        input_core_dims=[[STEP, *model]] * len(rows),
        output_core_dims=[model] * outputs,
        dask="parallelized",
        output_dtypes=[float] * outputs,
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
    return [result.transpose(GROUP, *kept).data for result in results]


def _on_cells(function: Any, has_model: bool, *rows: Array) -> tuple[Array, ...]:
    if not has_model:
        rows = tuple(row[..., None] for row in rows)
    *shape, steps, models = rows[0].shape
    cells = math.prod(shape)
    tables = [np.moveaxis(row, (-2, -1), (0, 1)).reshape(steps, models, cells) for row in rows]
    width = max((1 << 16) // (steps * models), 1)  # temporaries stay in cache
    with np.errstate(all="ignore"):
        slabs = [
            function(np.array([table[..., start : start + width] for table in tables], float))
            for start in range(0, max(cells, 1), width)
        ]
    return tuple(
        np.concatenate(each, axis=1).T.reshape(shape + [models] * has_model)
        for each in zip(*slabs, strict=True)
    )
