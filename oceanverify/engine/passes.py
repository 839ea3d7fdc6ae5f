"""A pass over a sample, in memory or on Dask: to any state's outputs, or to formulas' values."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from oceanverify import chunks
from oceanverify.deferred import elementwise, in_order, is_deferred, part
from oceanverify.engine.blocks import Block, Placement
from oceanverify.engine.jobs import BlockMaker, Job
from oceanverify.engine.moments import (
    REASONS,
    Contents,
    Formula,
    Formulas,
    Probe,
    Setting,
    Summed,
    Tally,
)
from oceanverify.engine.sample import GROUP, Cells, Sample
from oceanverify.engine.states import (
    PART,
    Earlier,
    InRegions,
    MomentState,
    Output,
    PoolingState,
    Private,
    State,
    Taken,
    WholeCells,
)
from oceanverify.spelling import typed

Array = np.ndarray
WORTH_THREADS = 1 << 17  # values
WORTH_READING_AGAIN = 256e6  # bytes; fewer are held from one pass to the next
LARGEST_WHOLE_SAMPLE = 10_000_000  # pairs behind one result; sorting them takes about 1 GB
MOST_BYTES_WAITING = 300e6  # of chunks, until the cells that they belong to are whole
PER_MAP = "per_map"  # an attribute of saved sums
PART_OF_RECORD = "part of the record"  # the dimension along which moments are merged
LATER_REASONS = ("excluded", "impossible", "repeated")  # which format 1 need not have


def reduce(sample: Sample, state: State[Taken]) -> dict[str, Cells]:
    """Each output of a state, with the shape (*its own axes, groups, *kept dimensions)."""
    job, pairs = Job(sample, state), math.prod(sample.sizes.values())
    if sample.is_lazy and pairs:
        from oceanverify.chunks.folding import fold_chunks

        outputs = fold_chunks(_lazy_operands(sample), job)
    else:
        threads = chunks.thread_count() if pairs * (sample.members or 1) > WORTH_THREADS else 1
        outputs = job.results([_source(each, job.dims) for each in sample.variables()], threads)
    return dict(zip(state.outputs, outputs, strict=True))


def _lazy_operands(sample: Sample) -> list[tuple[Cells, tuple[Hashable, ...]]]:
    """After an earlier pass, chunks are read anew so that they need not be held in between."""
    from oceanverify.chunks.folding import read_again

    variables = sample.variables()
    data = [variable.data for variable in variables]
    known = [sample.extras[name].values for name in sample.extras if name in sample.earlier]
    earlier = [variable.data for variable in known if chunks.is_chunked(variable)]
    stale = [
        i
        for i, variable in enumerate(variables)
        if chunks.is_chunked(variable) and not any(variable is each for each in known)
    ]
    if earlier and sum(data[i].nbytes for i in stale) > WORTH_READING_AGAIN:
        for i, again in zip(stale, read_again([data[i] for i in stale], earlier), strict=True):
            data[i] = again
    return [(values, variable.dims) for values, variable in zip(data, variables, strict=True)]


def _source(variable: xr.Variable, dims: tuple[Hashable, ...]) -> chunks.Sliceable:
    axes = [*(dim for dim in variable.dims if dim not in dims), *dims]
    if is_deferred(variable):
        return _DeferredSlices(variable, axes)
    return np.asarray(chunks.with_dims(variable.values, variable.dims, axes))


class _DeferredSlices:
    """Values that are worked out a block at a time, such as a forecast in other units."""

    def __init__(self, variable: xr.Variable, dims: Sequence[Hashable]):
        self._variable, self._dims = variable, dims
        self.shape = tuple(variable.sizes.get(dim, 1) for dim in dims)

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return part(self._variable, dict(zip(self._dims, index, strict=True)))


def evaluate(sample: Sample, formulas: Mapping[str, Formula | Formulas]) -> dict[str, Cells]:
    """Each formula's value in each cell, from as few passes as they allow."""
    return evaluate_with_axes(sample, formulas)[0]


def evaluate_with_axes(
    sample: Sample, formulas: Mapping[str, Formula | Formulas]
) -> tuple[dict[str, Cells], dict[str, Output]]:
    """As `evaluate`, and what each result is. A formula may give several, under their own names."""
    contents, outputs = planned(sample, formulas, to_score=True)
    return run(sample, contents, list(formulas.values()), outputs), outputs


def planned(
    sample: Sample, formulas: Mapping[str, Formula | Formulas], to_score: bool = False
) -> tuple[Contents, dict[str, Output]]:
    """What some formulas need and what they give, or an error that names the one at fault.

    Unless they are `to_score`, their moments are only saved.
    """
    setting, outputs, tallies = setting_of(sample), {}, dict[Summed, Tally]()

    def tally_of(name: str, statistic: Summed) -> Tally:
        if statistic not in tallies:
            find = _saved_tally if sample.sides is None else _new_tally
            tallies[statistic] = find(sample, statistic, name)
        return tallies[statistic]

    everything = Probe(setting)
    for name, formula in formulas.items():
        probe = Probe(setting, partial(tally_of, name))
        with np.errstate(all="ignore"):
            found = formula(probe)
        own = probe.contents
        _require(sample, own, name)
        if to_score and any(each.needs_sides for each in own.statistics):
            sample.refuse_directions(name)
        everything.include(probe)
        for result, values in found.items() if isinstance(found, Mapping) else [(name, found)]:
            is_count = result == "n" or (own.counts and result in ("total", "used", *REASONS))
            outputs[result] = Output(np.int64 if is_count else np.float64, _axes_of(values, own))
    return everything.contents, outputs


def _axes_of(values: Array, contents: Contents) -> Mapping[str, xr.Variable]:
    """A result has the first few of its statistic's axes, and then one for the cells."""
    shape = np.shape(values)[:-1]
    if not shape:
        return {}
    tally = next(each for each in contents.tallies if each.shape[1:][: len(shape)] == shape)
    return dict(list(tally.axes.items())[: len(shape)])


def setting_of(sample: Sample) -> Setting:
    source, is_weighted = sample.source, sample.weighting is not None
    components = source.sizes["component"] if source.is_vector else 1
    if sample.sides is not None:
        return Setting(is_weighted, sample.members, sample.turn, components)
    attrs, saved = source.dataset.attrs, frozenset(source.dataset.data_vars)
    components = attrs.get("components", components)
    return Setting(is_weighted or "weight" in saved, sample.members, sample.turn, components, saved)


def _require(sample: Sample, contents: Contents, name: str) -> None:
    if sample.sides is not None:
        if any(each.needs_sides for each in contents.statistics):
            sample.require_pairs(name)
        return
    if any(each.given for each in contents.statistics):
        sample.require_pairs(name)
    _require_saved(sample, contents.names, name)


def _require_saved(sample: Sample, variables: Iterable[str], name: str) -> None:
    optional = {"weight", "squared_weight", *LATER_REASONS}
    if not {*variables} - optional <= sample.source.variables.keys():
        raise ValueError(
            f"These moments were made without what {name} needs. Make them again from the pairs,"
            " and name it, with the same parameters, in moments(metrics=[...])."
        )


def _new_tally(sample: Sample, statistic: Summed, name: str) -> Tally:
    pairs = sample.require_pairs(name)
    if statistic.uses_members and not sample.members:
        raise ValueError(
            f"{name} needs an ensemble, and the forecast has no `member` dimension: it has"
            f" {list(pairs.sizes)}. If one of these is, name it with ov.declare(ds, member=...)."
            if pairs.member_dim is None
            else f"{name} takes the members together, so it cannot go with {typed(members='each')}."
        )
    sample.refuse_directions(name)
    if sample.record["transform"] != "none" and not statistic.takes_transform:
        raise ValueError(f"{name} takes the values as they are; leave out {typed(transform=...)}.")
    tally = Tally.of(statistic, statistic.labels(sample))
    if taken := tally.axes.keys() & {*sample.kept, *(each.name for each in sample.groupings)}:
        raise ValueError(f"The result of {name} would have two dimensions named {min(taken)!r}.")
    return replace(tally, constants=statistic.constants(sample))


def _saved_tally(sample: Sample, statistic: Summed, name: str) -> Tally:
    saved = sample.source.variables
    unlabelled = Tally.of(statistic, dict.fromkeys(statistic.axes, ()))
    _require_saved(sample, [*unlabelled.names, *unlabelled.saved_dims], name)
    labels = zip(statistic.axes, unlabelled.saved_dims, strict=True)
    return Tally.of(statistic, {axis: saved[dim] for axis, dim in labels})


def run(
    sample: Sample,
    contents: Contents,
    formulas: Sequence[Formula | Formulas] | None = None,
    outputs: Mapping[str, Output] | None = None,
) -> dict[str, Cells]:
    """The `outputs` of some formulas; without any, the variables of saved moments."""
    if sample.sides is None:
        return _in_regions(_with_saved(sample, contents), PoolingState(contents, formulas, outputs))
    centres = {Earlier(formula): formula for each in contents.statistics for formula in each.given}
    if wanted := [key for key in centres if key not in sample.extras]:
        found = evaluate(
            sample, {f"earlier pass {i}": centres[key] for i, key in enumerate(wanted)}
        )
        sample = sample.given(dict(zip(wanted, found.values(), strict=True)))
    state = MomentState(contents, formulas, outputs)
    summed = [tally.statistic for tally in contents.tallies if tally.statistic]
    for each in summed:
        operands = each.operands(sample)
        sample = sample.with_extras({Private(each, name): v for name, v in operands.items()})
    state.whole = tuple(dict.fromkeys(dim for each in summed for dim in each.whole(sample)))
    sample = sample.with_gaps() if contents.counts else sample
    return reduce(sample, state) if any(s.per_map for s in summed) else _in_regions(sample, state)


def _with_saved(sample: Sample, contents: Contents) -> Sample:
    saved = sample.source.variables
    per_map = [n for tally in contents.tallies for n in tally.names if PER_MAP in saved[n].attrs]
    if per_map and (places := sample.reduced & _spatial_dims(sample)):
        raise ValueError(
            f"Errors of the ice edge belong to whole maps, so moments cannot pool them over"
            f" {sorted(map(str, places))}. Leave that out of dim, or score the pairs."
        )
    _require_saved(sample, contents.names, "this")
    extras = {name: saved[name] for name in contents.names if name in saved}
    for tally in contents.tallies:
        extras |= {name: saved[name].transpose(*tally.saved_dims, ...) for name in tally.names}
    return sample.with_extras(extras)


def _spatial_dims(sample: Sample) -> set[Hashable]:
    """The dimensions of saved moments that may split a map: all but those of time and forecasts."""
    source, by = sample.source, sample.source.dataset.attrs.get("by", "")
    times = (source.coords[source.axes[k]].dims for k in ("time", "init") if k in source.axes)
    of_time = {dim for dims in times for dim in dims} | (source.kept_by_default - {"region"})
    return {
        d for d in source.sizes if d not in of_time and f".{d}" not in by and d != PART_OF_RECORD
    }


def _in_regions(sample: Sample, state: State[Taken]) -> dict[str, Cells]:
    """As `reduce`, but reading each pair once however many regions it lies in."""
    regions = sample.regions
    if not regions or not regions.partition:
        return reduce(sample, state)
    rest = replace(sample, regions=None)
    if any("region" in variable.dims for variable in rest.variables()):
        return reduce(sample, state)
    partition, sizes = regions.partition, dict(sample.sizes)
    axis = {"region": xr.Variable("region", np.arange(sizes.pop("region")))}
    parted = replace(rest, sizes=sizes).with_extras({PART: partition.labels})
    found = reduce(parted, InRegions(state, partition.parts, partition.count, axis))
    # The regions come before the groups here, and after them in the sample.
    return {
        name: cells.swapaxes(-len(sample.kept) - 1, -len(sample.kept))
        for name, cells in found.items()
    }


def over_whole_cells(
    sample: Sample,
    names: Sequence[str],
    values_of: Callable[[Block], Sequence[Array]],
    function: Callable[..., Sequence[Array] | Array],
) -> dict[str, Cells]:
    """`function(*values, weights)` on tables with a line for each cell, giving a result per name.

    Pairs that are left out are infinite in the tables, with zero weight. Without weights, that
    argument is None. The tables are copies, which `function` may overwrite.
    """
    if (size := sample.pairs_per_cell) > LARGEST_WHOLE_SAMPLE:
        raise ValueError(
            f"{', '.join(names)} needs each sample whole, which is possible up to"
            f" {LARGEST_WHOLE_SAMPLE:,} pairs; this one has {size:,}. Reduce fewer dimensions, or"
            " select part of the data."
        )
    reduced = [dim for dim in sample.sizes if dim in sample.reduced]
    state = WholeCells(names, reduced, values_of, function)
    waiting = sum(
        variable.nbytes
        for variable in sample.variables()
        if any(len(sizes) > 1 for dim, sizes in variable.chunksizes.items() if dim in reduced)
    )
    count = math.ceil(waiting / MOST_BYTES_WAITING)
    found = in_turns(sample, sample.kept, count, lambda some: list(reduce(some, state).values()))
    return dict(zip(names, found, strict=True))


def in_turns(
    sample: Sample,
    dims: Sequence[Hashable],
    count: int,
    compute: Callable[[Sample], Sequence[Cells]],
) -> Sequence[Cells]:
    """Work that would not fit in memory, in about `count` passes that each cover some cells.

    The cells are split along the first of `dims`, and then if need be along the next.
    """
    latest: list[Cells] = []

    def split(some: Sample, dims: Sequence[Hashable], count: int) -> Sequence[Cells]:
        if count > 1 and dims:
            size = some.sizes[dims[0]]
            turns = min(count, size)
            cuts = (slice(size * i // turns, size * (i + 1) // turns) for i in range(turns))
            found = [
                split(some.along(dims[0], c), dims[1:], math.ceil(count / turns)) for c in cuts
            ]
            axis = 1 + sample.kept.index(dims[0])
            return [np.concatenate(each, axis) for each in zip(*found, strict=True)]
        if latest and sample.is_lazy:  # makes this pass wait for the one before
            some = some.given({"previous turn": xr.Variable((), latest[0].sum())})
        latest[:] = compute(some)
        return list(latest)

    return split(sample, dims, count)


def per_pair(sample: Sample, function: Callable[[Block], Array], dtype: DTypeLike) -> xr.Variable:
    """A value for each pair, unreduced; lazy if the pairs are."""
    for name, extra in sample.extras.items():
        if GROUP in extra.values.dims:
            sample = sample.with_extras({name: _for_each_pair(sample, extra.values)})
    variables, dims = sample.variables(), tuple(sample.sizes)
    if sample.members:  # each member becomes an operand, since `elementwise` consumes no dimension
        assert sample.sides is not None
        ensemble = variables.pop()
        variables += [ensemble[{sample.sides.member_dim: i}] for i in range(sample.members)]
    task = partial(_on_block, function, BlockMaker(sample))
    return in_order(elementwise(task, *variables, dtype=dtype), dims)


def _for_each_pair(sample: Sample, by_group: xr.Variable) -> xr.Variable:
    if not sample.groupings:
        return by_group[{GROUP: 0}]
    numbers = partial(_group_numbers, BlockMaker(sample))
    labels = elementwise(numbers, *(each.labels for each in sample.groupings), dtype=np.int32)
    return by_group[{GROUP: chunks.load_coordinate(labels).load()}]


def _group_numbers(maker: BlockMaker, *labels: Array) -> Array:
    return np.asarray(np.maximum(np.asarray(maker.labels(labels)), 0))


def _on_block(function: Callable[[Block], Array], maker: BlockMaker, *arrays: Array) -> Array:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if maker.members:
        arrays = *arrays[: -maker.members], np.stack(arrays[-maker.members :])
    frame = Placement(dims=tuple(range(len(shape))), shape=shape, kept=(True,) * len(shape))
    block = maker.block(arrays, frame, maker.judge(arrays, frame.dims))
    assert isinstance(block, Block)
    with np.errstate(invalid="ignore"):
        return function(block)
