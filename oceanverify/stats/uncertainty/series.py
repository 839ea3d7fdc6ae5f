"""Runs a function over each cell's series of moments, in bounded memory."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import is_datetime
from oceanverify.chunks import load_coordinate
from oceanverify.engine.groups import Grouping, grouping
from oceanverify.engine.passes import in_turns
from oceanverify.engine.sample import GROUP, Cells, Sample
from oceanverify.stats.uncertainty.batches import MOST_BATCHES, Batches, SmoothMetric, batch_numbers

Array = np.ndarray
# Past this many cells times steps, all cells share their batches, which the pass itself pools.
MOST_SEPARATE_STEPS = 1 << 20
# The moments that one pass makes. Lazy passes make more, as each may read the files again.
BYTES_AT_ONCE, LAZY_BYTES_AT_ONCE = 16e6, 160e6
_BLOCK_STEPS, _BLOCK_SERIES = 1 << 18, 1 << 10  # so that temporaries stay in cache
STEP = "step of the series"


def steps_along(sample: Sample, along: Hashable) -> Grouping:
    """The step of each pair. Steps are in order, and for point data they are days."""
    source = sample.source
    name = along if along in source.sizes else source.coordinate_name(along)
    if name not in source.sizes and not (name in source.coords and source.coords[name].ndim):
        remedy = (
            "Make the moments again, and keep time out of dim or use by='time.date'"
            if sample.sides is None
            else "Name the axis on which errors persist"
        )
        raise ValueError(
            f"along={along!r} is not an axis of these data, which have {list(source.sizes)}."
            f" {remedy}."
        )
    dims = source.coords[name].dims if name in source.coords else (name,)
    reduced = [dim for dim in dims if dim in sample.reduced]
    if not reduced:
        raise ValueError(f"along={along!r} must be reduced, so add {dims[0]!r} to dim.")
    if len(reduced) < len(dims):  # valid times of runs, with their leads kept
        return steps_along(sample, reduced[0])
    if name not in source.coords or _is_rising(source.coords[name]):
        positions = np.arange(source.sizes[dims[0]], dtype=np.int32)
        return Grouping(STEP, positions, xr.Variable(dims, positions))
    labels = load_coordinate(source.coords[name]).to_base_variable()
    places = [source.coords[n].dims for kind, n in source.axes.items() if kind == "latitude"]
    if is_datetime(labels) and dims != (name,) and dims in (("obs",), *places):
        labels = xr.DataArray(labels).dt.floor("D").variable
    elif labels.dtype.kind in "US" or (labels.dtype.kind == "O" and not is_datetime(labels)):
        raise ValueError(f"along={along!r} holds names, which have no order; use times or numbers.")
    return grouping(STEP, labels, None)


def _is_rising(coordinate: xr.Variable) -> bool:
    """Whether this is a grid's own axis, in order."""
    if not isinstance(coordinate, xr.IndexVariable) or coordinate.dtype.kind not in "Mmfiu":
        return False
    values = coordinate.values
    return bool((values[1:] > values[:-1]).all())


def _within_groups(sample: Sample, steps: Grouping, most: int) -> Grouping:
    """Each group's own steps, in at most `most` runs, so that a season has as many as a year."""
    step, group, count = steps.labels, xr.Variable((), 0), 1
    for each in sample.groupings:
        labels = each.labels
        if set(labels.dims) <= set(step.dims):
            codes = (each.encode or np.asarray)(load_coordinate(labels).values)
            group = group * (len(each.groups) + 1) + xr.Variable(labels.dims, codes + 1)
            count *= len(each.groups) + 1
    places = step.values, group.set_dims(step.sizes).transpose(*step.dims).values
    present = np.zeros((len(steps.groups) + 1, count), bool)
    present[places] = True
    present[-1] = False  # pairs without a time
    batch = batch_numbers(present, most)[0][places]
    return Grouping(STEP, np.arange(batch.max(initial=0) + 1), step.copy(data=batch))


def over_series(
    sample: Sample,
    steps: Grouping,
    smooth: SmoothMetric,
    function: Callable[[Batches], Sequence[Array]],
    outputs: int,
) -> Sequence[Cells]:
    """`function` of each cell's batches. It returns `outputs` arrays of shape (model, cell)."""
    cells = sample.cells
    if cells * len(steps.groups) > MOST_SEPARATE_STEPS and len(steps.groups) > MOST_BATCHES:
        steps = _within_groups(sample, steps, MOST_BATCHES)
    elif sample.groupings and steps.labels.size == len(steps.groups) > 0:
        steps = _within_groups(sample, steps, len(steps.groups))  # only to save work
    if not len(steps.groups):
        steps = Grouping(STEP, np.arange(1), steps.labels)

    def on_rows(rows: Sequence[Array]) -> Sequence[Array]:
        return function(Batches.of(rows, smooth))

    def on_some(part: Sample) -> Sequence[Cells]:
        return _apply(on_rows, smooth.lines(part, steps), part.kept, outputs)

    if sample.sides is None:  # saved moments are about as large as their series already
        return on_some(sample)
    size = 8 * smooth.contents.lines * len(steps.groups) * cells
    turns = math.ceil(size / (LAZY_BYTES_AT_ONCE if sample.is_lazy else BYTES_AT_ONCE))
    return in_turns(sample, [dim for dim in sample.kept if dim != "model"], turns, on_some)


def _apply(
    function: Callable[[Sequence[Array]], Sequence[Array]],
    rows: list[Cells],
    kept: list[Hashable],
    outputs: int,
) -> Sequence[Cells]:
    """From rows of shape (groups, steps, *kept) to results of shape (groups, *kept)."""
    model = ["model"] if "model" in kept else []
    task = partial(_in_blocks, function, bool(model))
    if isinstance(rows[0], np.ndarray):  # xarray would take longer than a small series does
        axes = [1, *(2 + kept.index(dim) for dim in model)]
        order = [axis for axis in range(rows[0].ndim) if axis not in axes] + axes
        found = task(*(row.transpose(order) for row in rows))
        return [np.moveaxis(each, -1, axes[1] - 1) for each in found] if model else found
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


def _in_blocks(
    function: Callable[[Sequence[Array]], Sequence[Array]], has_model: bool, *rows: Array
) -> tuple[Array, ...]:
    if not has_model:
        rows = tuple(row[..., None] for row in rows)
    *shape, steps, models = rows[0].shape
    cells, order = math.prod(shape), (-2, -1, *range(len(shape)))
    tables = [row.transpose(order).reshape(steps, models, cells) for row in rows]
    at_once = min(_BLOCK_STEPS // steps, _BLOCK_SERIES, _BLOCK_STEPS // len(rows) ** 2)
    width = max(at_once // models, 1)
    with np.errstate(all="ignore"):
        blocks = [
            function([table[..., start : start + width] for table in tables])
            for start in range(0, max(cells, 1), width)
        ]
    return tuple(
        np.concatenate(each, axis=1).T.reshape(shape + [models] * has_model)
        for each in zip(*blocks, strict=True)
    )
