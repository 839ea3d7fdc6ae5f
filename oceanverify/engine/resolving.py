"""From pairs and options to a sample. Nothing is broadcast, and no lazy value is read."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import xarray as xr
from xarray.groupers import Resampler

from oceanverify.cf.units import is_present
from oceanverify.chunks import is_chunked, load_coordinate
from oceanverify.deferred import elementwise, part, settled
from oceanverify.engine import checks
from oceanverify.engine.blocks import IN_GROUP, Gate
from oceanverify.engine.groups import Grouping, Split, grouping, split_requests, streamed_grouping
from oceanverify.engine.options import (
    Options,
    checked_mask,
    checked_weights,
    in_words,
    is_streamed,
    on_pairs,
    reduced_dims,
    weights_on,
)
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.regions import Partition, Regions
from oceanverify.engine.sample import (
    BUILT_IN,
    SMALL,
    Filter,
    Located,
    Operand,
    Sample,
    Sides,
    conversion,
)
from oceanverify.qc import Rule, resolve_rules
from oceanverify.spelling import typed

Array = np.ndarray


def resolved(source: Scorable, options: Options) -> Sample:
    """The sample that some options describe, before any transform."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(
            f"Unknown option {unknown[0]!r}; the shared ones are {list(Options.__annotations__)}."
        )
    if (members := options.get("members")) not in (None, "mean", "each"):
        raise ValueError(f"members must be 'mean' or 'each', not {members!r}.")
    reduced = frozenset(reduced_dims(source, options.get("dim")))
    sample = Sample(source, options, source.sizes, reduced, source.units)
    if (weights := options.get("weights")) is not None:
        weighting = Operand.of(weights_on(source, weights), checked_weights)
        sample = replace(sample, weighting=weighting)
    if (mask := options.get("mask")) is not None:
        keep = Operand.of(on_pairs(source, mask, "mask", False), checked_mask)
        sample = replace(sample, filters=(Filter("masked", keep),))
    for request in split_requests(options.get("by")):
        sample = (
            _in_regions(sample, request)
            if isinstance(request, Regions)
            else _grouped(sample, *request)
        )
    if isinstance(source, Pairs):
        sample = _with_sides(sample, source)
    elif options.get("qc") is not None or options.get("transform") is not None:
        raise ValueError("qc and transform act on pairs; these moments have theirs built in.")
    elif sample.members and members == "each":
        raise ValueError("These moments are of the ensemble mean; make them again from the pairs.")
    return replace(sample, record=_record(sample))


def _record(sample: Sample) -> dict[str, str]:
    attrs = sample.source.dataset.attrs
    record = {"dim": ", ".join(str(dim) for dim in sample.sizes if dim in sample.reduced)}
    for name in ("weights", "mask", "by", "transform"):
        record[name] = in_words(sample.options.get(name))
    record["qc"] = "; ".join(f"{name} {rule}" for name, rule in sample.rules.items()) or "none"
    if sample.sides is None:  # what the moments were made with still holds
        for name in (name for name in BUILT_IN if name in record or name in attrs):
            stated = [attrs.get(name, "none"), record.get(name, "none")]
            record[name] = ", then ".join(s for s in stated if s != "none") or "none"
    elif sample.pairs.member_dim is not None:
        record["members"] = f"mean of {sample.members}" if sample.members else "each"
    return record | ({"pairing": attrs["pairing"]} if "pairing" in attrs else {})


def _grouped(sample: Sample, given: Hashable | xr.DataArray, how: Split) -> Sample:
    if isinstance(given, str) and how is None and given in sample.source.kept_by_default:
        return replace(sample, reduced=sample.reduced - {given})
    return sample.with_grouping(_grouping(sample.source, given, how))


def _grouping(source: Scorable, given: Hashable | xr.DataArray, how: Split) -> Grouping:
    labels = on_pairs(source, given, "by", np.nan)
    if isinstance(given, xr.DataArray):
        name = "group" if given.name is None else str(given.name)
    else:
        name = str(given) if given in source.variables else str(given).rpartition(".")[2]
    if is_streamed(labels) and isinstance(how, Resampler):
        labels = load_coordinate(labels)
    if is_streamed(labels) and how is None and "flag_values" not in labels.attrs:
        groups = streamed_grouping(name, labels)
    else:
        groups = grouping(name, labels, how)
    is_date_part = isinstance(given, str) and name != given and how is None
    if is_date_part and groups.groups.dtype.kind == "f":  # a float only so that it could be NaN
        return replace(groups, groups=groups.groups.astype(np.int64))
    return groups


def _in_regions(sample: Sample, regions: Regions) -> Sample:
    source, names = sample.source, regions.names
    if "region" in sample.sizes:
        raise ValueError("The pairs have a 'region' dimension already.")

    def positions() -> tuple[xr.Variable, xr.Variable]:
        place = source.description.position
        if place is None or place.longitude is None or place.latitude is None:
            raise ValueError(
                f"Regions need latitude and longitude; the pairs have {list(source.coords)}."
            )
        axes = (source.description.coords[name] for name in (place.longitude, place.latitude))
        east, north = (a if is_streamed(a) else load_coordinate(a) for a in axes)
        return east.to_base_variable(), north.to_base_variable()

    def align(mask: xr.DataArray) -> xr.Variable:
        inside = on_pairs(source, mask, "A region's mask", False)
        return elementwise(checked_mask, inside, dtype=bool)

    found = regions.locate(positions, align)
    if isinstance(found, Partition):
        numbers = xr.Variable("region", np.arange(len(names)))
        inside = Operand((found.labels, numbers), partial(_is_inside, found.parts, found.count))
        located = Located(names, Filter(IN_GROUP, inside), found)
    else:
        located = Located(names, Filter(IN_GROUP, Operand((found,))), None)
    sizes = {"region": len(names), **sample.sizes}
    return replace(sample.pooling(located.dims, "region"), sizes=sizes, regions=located)


def _is_inside(parts: tuple[Array, ...], count: int, labels: Array, regions: Array) -> Array:
    """Whether each position's part belongs to each of a block's regions."""
    has = np.zeros((regions.size, count + 1), bool)  # the last column is for the label -1
    for line, region in zip(has, regions.ravel(), strict=True):
        line[parts[region]] = True
    return np.concatenate([line[labels] for line in has], int(np.argmax(regions.shape)))


def _with_sides(sample: Sample, pairs: Pairs) -> Sample:
    forecast = pairs.variables[pairs.forecast]
    observation = xr.Variable((), np.float32(0))
    if pairs.observation is not None:
        observation = pairs.variables[pairs.observation]
    checks.refuse_unlike_sides(pairs)
    if sample.options.get("dim") is None:
        checks.refuse_unmatched(pairs)
    named = [r[0] for r in split_requests(sample.options.get("by")) if isinstance(r, tuple)]
    is_each = sample.options.get("members") == "each" or any(
        isinstance(name, str) and name == pairs.member_dim for name in named
    )
    sides = Sides(
        Operand.of(forecast, conversion(forecast, observation)),
        Operand.of(observation),
        checks.Checks.of(pairs),
        None if is_each else pairs.member_dim,
    )
    qc = sample.options.get("qc")
    rules = {} if qc is False else resolve_rules(qc, pairs.flags, pairs.variables)
    filters = [*_flags(pairs, rules), *_cells_left_out(pairs)]
    sample = replace(sample, filters=(*sample.filters, *filters))
    if sides.member_dim is not None:
        sample = _without_members(sample, sides.member_dim)
    filters = [*sample.filters, *_shared(pairs, sides, filters)]
    sample = replace(sample, sides=sides, rules=rules, filters=tuple(filters))
    steps = _steps(pairs) if sides.checks.observed_range else {}
    return sample.with_extras(steps) if steps else sample


def _without_members(sample: Sample, dim: Hashable) -> Sample:
    if any(dim in variable.dims for variable in sample.variables()):
        raise ValueError(
            f"The weights, masks, flags or groups differ along {dim!r}, so they do not apply to"
            f" the ensemble mean. Score the members apart with {typed(members='each')}."
        )
    sizes = {name: size for name, size in sample.sizes.items() if name != dim}
    return replace(sample, sizes=sizes, reduced=sample.reduced - {dim})


def _flags(pairs: Pairs, rules: Mapping[str, Rule]) -> Iterator[Filter]:
    for name, rule in rules.items():
        flags = on_pairs(pairs, name, "qc", None)
        if flags.dtype in (np.int8, np.uint8) and (run := rule.accepted_run()):
            yield Filter("rejected", Operand.of(flags), *map(int, run))  # tested in the kernels
        else:
            yield Filter("rejected", Operand.of(flags, rule.passes))


def _cells_left_out(pairs: Pairs) -> Iterator[Filter]:
    """What the coordinates rule out: exclusions, land, and cells that only repeat others."""
    if (excluded := pairs.coords.get("excluded")) is not None and excluded.dtype == bool:
        yield Filter("excluded", Operand.of(excluded, np.logical_not))
    if _is_plain_grid(pairs):
        return
    described = pairs.forecast_description, pairs.description
    masks = {
        name: sea
        for each in described
        for name, sea in zip(each.land.masks, each.sea(), strict=True)
    }
    yield from (Filter("land", Operand.of(sea)) for sea in masks.values())
    if (repeated := pairs.description.repeated) is not None:
        yield Filter("repeated", Operand.of(repeated, np.logical_not))


def _is_plain_grid(pairs: Pairs) -> bool:
    """Whether there can be no mask and no repeated meridian; quicker to tell than to describe."""
    if not pairs.coords.keys() <= pairs.sizes.keys():
        return False
    values = (axis.values for axis in pairs.coords.values())
    axes = (axis for axis in values if axis.dtype.kind in "fiu" and axis.size > 1)
    return all(axis[-1] < axis[0] + 359.9 and (axis[1:] > axis[:-1]).all() for axis in axes)


def _steps(pairs: Pairs) -> dict[Hashable, xr.Variable]:
    """The times of points, for `Checks.judge`. Many lazy ones have their chunks in their place."""
    time = pairs.coords.get(pairs.axes.get("time"))
    if time is None or time.dims != ("obs",) or is_chunked(time) or time.dtype.kind != "M":
        return {}
    is_costly = time.size > SMALL and is_chunked(pairs.variables[pairs.forecast])
    return {} if is_costly else {checks.STEP: time.to_base_variable()}


def _shared(pairs: Pairs, sides: Sides, filters: list[Filter]) -> Iterator[Filter]:
    """Models, and the components of a vector, are all scored on the pairs that all of them have."""
    dims = [*pairs.alternatives, *["component"] * pairs.is_vector]
    dims = [dim for dim in dims if pairs.sizes[dim] > 1]
    if not dims:
        return
    tests = [
        Operand(sides.forecast.variables, is_present),  # converting would not change that
        sides.observation.then(partial(_is_between, *sides.checks.possible)),
        *(each.operand.then(partial(_passes, each.lowest, each.span)) for each in filters),
    ]
    found = [
        _in_all(test, dims, sides.member_dim) for test in tests if {*dims} & {*test.values.dims}
    ]
    yield Filter("not_shared", Operand.of(reduce(xr.Variable.__and__, found)))


def _in_all(test: Operand, dims: list[Hashable], member_dim: Hashable | None) -> xr.Variable:
    """Where a test holds all along some dimensions, each time for at least one member."""
    values, prepare = test.values, test.prepare or np.asarray

    def tested(some: xr.Variable) -> xr.Variable:
        passed = settled(elementwise(prepare, some, dtype=bool))
        passed = passed.any([member_dim]) if member_dim in passed.dims else passed
        return passed.all([dim for dim in dims if dim in passed.dims])

    others = [dim for dim in values.dims if dim not in (*dims, member_dim)]
    if is_chunked(values) or values.size <= SMALL or not others:
        return tested(values)
    along = next((dim for dim in others if values.sizes[dim] >= 16), others[-1])
    size, whole = values.sizes[along], dict.fromkeys(values.dims, slice(None))
    step = max(size * SMALL // (2 * values.size), 1)  # keeps the temporaries small
    blocks = (part(values, {**whole, along: slice(i, i + step)}) for i in range(0, size, step))
    return xr.Variable.concat([tested(xr.Variable(values.dims, block)) for block in blocks], along)


def _is_between(low: np.float32, high: np.float32, values: Array) -> Array:
    return (values >= low) & (values <= high)


def _passes(lowest: int, span: int, values: Array) -> Array:
    return Gate(values, "", lowest, span).passes()
