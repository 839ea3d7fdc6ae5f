"""The sample: which pairs are scored, with what weight, and into which cell each one goes."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from numbers import Real
from typing import TypeVar

import numpy as np
import xarray as xr
from xarray.groupers import Resampler

from oceanverify import qc as quality
from oceanverify.cf import units
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise, part, settled
from oceanverify.engine import checks
from oceanverify.engine import options as resolve
from oceanverify.engine.blocks import IN_GROUP, Edit, Gate, Prepare
from oceanverify.engine.groups import By, Grouping, grouping, split_requests, streamed_grouping
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.regions import Partition, Regions
from oceanverify.pairing import GAPS, pair
from oceanverify.spelling import typed

Array = np.ndarray
Name = TypeVar("Name", bound=Hashable)
# Values of shape (groups, *kept dimensions): in memory, or Dask's lazy equivalent.
Cells = np.ndarray
GROUP = "group of the sample"  # the dimension of extras that hold one value for each group
POWER = "Box-Cox power"  # an extra of a sample that has that transform
BUILT_IN = ("weights", "mask", "qc", "transform", "members")  # options that saved moments keep
_SMALL = 1 << 21  # values, which are cheaper to prepare at once than block by block


@dataclass(frozen=True)
class Operand:
    """Values for the pairs, never broadcast. `prepare` makes a block's array from their slices.

    Dimensions that the sample lacks, such as `member`, are never cut, and come first in a block.
    """

    variables: tuple[xr.Variable, ...]
    prepare: Prepare | None = None

    @classmethod
    def of(cls, values: xr.Variable, prepare: Prepare | None = None) -> "Operand":
        if prepare and values.chunks is None and values.size <= _SMALL:
            return cls((xr.Variable(values.dims, prepare(values.values)),))
        return cls((values,), prepare)

    @property
    def values(self) -> xr.Variable:
        return self.variables[0]

    def then(self, function: Callable[[Array], Array]) -> "Operand":
        return Operand(self.variables, partial(_in_turn, self.prepare or np.asarray, function))


@dataclass(frozen=True)
class Filter:
    """Becomes a block's Gate: it lets in True, or the bytes from `lowest` to `lowest + span`."""

    reason: str
    operand: Operand
    lowest: int = 1
    span: int = 0


@dataclass(frozen=True)
class Sides:
    """The values that are scored, which saved moments no longer have."""

    forecast: Operand
    observation: Operand
    checks: checks.Checks
    member_dim: Hashable | None = None  # if the forecast has one, which its mean then replaces
    turn: float | None = None  # for directions: a whole turn, in their units
    edits: tuple[Edit, ...] = ()  # applied to each block in turn


@dataclass(frozen=True)
class Located:
    """Regions on the pairs. The sample has a `region` dimension, and this filter along it."""

    names: tuple[str, ...]
    inside: Filter
    partition: Partition | None  # None if the regions are lazy

    @property
    def dims(self) -> list[Hashable]:
        return [dim for dim in self.inside.operand.values.dims if dim != "region"]

    def overlaps(self) -> bool:
        """Lazy regions are computed to find out."""
        if self.partition is not None:
            return self.partition.overlaps
        return bool((self.inside.operand.values.sum("region") > 1).any())


@dataclass(frozen=True)
class Sample:
    """Pairs, or their saved moments, with every option resolved."""

    source: Scorable
    options: Options
    sizes: Mapping[Hashable, int]
    reduced: frozenset[Hashable]
    units: str | None
    sides: Sides | None = None
    weighting: Operand | None = None
    filters: tuple[Filter, ...] = ()
    groupings: tuple[Grouping, ...] = ()
    regions: Located | None = None
    rules: Mapping[str, quality.Rule] = field(default_factory=dict)
    gaps: tuple[Filter, ...] = ()  # True where a pair is missing for that reason; for counts
    extras: Mapping[Hashable, Operand] = field(default_factory=dict)
    earlier: frozenset[Hashable] = frozenset()  # the extras that earlier passes worked out
    arguments: Mapping[str, xr.DataArray] = field(default_factory=dict)  # of metrics, by name
    record: Mapping[str, str] = field(default_factory=dict)  # the options, in words

    @property
    def pairs(self) -> Pairs:
        return self.require_pairs("This", sides=False)

    def require_pairs(self, what: str, sides: bool = True) -> Pairs:
        """Refuse saved moments, and with `sides` also errors that come alone."""
        if not isinstance(self.source, Pairs):
            raise ValueError(f"{what} needs the pairs themselves, and these are their moments.")
        if sides and self.source.observation is None:
            raise ValueError(
                f"{what} needs the forecast and the observation, not only their errors."
            )
        return self.source

    @property
    def kept(self) -> list[Hashable]:
        return [dim for dim in self.sizes if dim not in self.reduced]

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The number of groups, then the size of each kept dimension."""
        groups = math.prod(len(each.groups) for each in self.groupings)
        return groups, *(self.sizes[dim] for dim in self.kept)

    @property
    def cells(self) -> int:
        return math.prod(self.result_shape)

    @property
    def pairs_per_cell(self) -> int:
        """How many pairs are reduced into each position along the kept dimensions."""
        return math.prod(size for dim, size in self.sizes.items() if dim in self.reduced)

    @property
    def members(self) -> int:
        """The size of the ensemble whose mean is scored; 0 if there is none."""
        if self.sides is None:
            return int(self.source.dataset.attrs.get("members", "").partition("mean of ")[2] or 0)
        return self.source.sizes.get(self.sides.member_dim, 0)

    @property
    def weights(self) -> xr.Variable | None:
        return None if self.weighting is None else self.weighting.values

    @property
    def has_area_weights(self) -> bool:
        return self.record["weights"] == "area"

    @property
    def is_lazy(self) -> bool:
        return any(variable.chunks is not None for variable in self.variables())

    def all_filters(self) -> tuple[Filter, ...]:
        return self.filters if self.regions is None else (*self.filters, self.regions.inside)

    def operands(self) -> Iterator[Operand]:
        """Everything that a block is made from, in the order in which `BlockMaker` takes it."""
        yield from (Operand((each.labels,), each.encode) for each in self.groupings)
        yield from [self.weighting] if self.weighting else []
        yield from (each.operand for each in (*self.all_filters(), *self.gaps))
        yield from self.extras.values()
        yield from (self.sides.observation, self.sides.forecast) if self.sides else ()

    def variables(self) -> list[xr.Variable]:
        return [variable for operand in self.operands() for variable in operand.variables]

    def on_pairs(self, given: float | str | xr.DataArray, option: str) -> xr.Variable:
        """A number, a variable's name or a DataArray, on the pairs' points."""
        if isinstance(given, Real):
            return xr.Variable((), float(given))
        named = self.arguments.get(given, given) if isinstance(given, str) else given
        return resolve.on_pairs(self.source, named, option, np.nan)

    def like_forecast(self, given: float | str | xr.DataArray, option: str) -> xr.Variable:
        """As `on_pairs`, but a DataArray is paired like a forecast, and a name may be a model's.

        The values are in the observations' units.
        """
        pairs = self.pairs
        given = self.arguments.get(given, given) if isinstance(given, str) else given
        observed = pairs.variables[pairs.observed]
        if isinstance(given, xr.DataArray):
            found = pair(given, pairs.dataset[pairs.observed])["forecast"].variable
        elif isinstance(given, str) and given not in pairs.variables:
            found = pairs.variables[pairs.forecast][{"model": pairs.model_position(given)}]
            if pairs.member_dim in found.dims:
                found = found.mean([pairs.member_dim], keep_attrs=True, dtype=np.float64)
        else:
            found = self.on_pairs(given, option)
        if (convert := _conversion(found, observed)) is None:
            return found
        return elementwise(convert, found, dtype=np.float64)

    def with_extras(self, extras: Mapping[Name, xr.Variable]) -> "Sample":
        """The sample, with more values for each block's `extras`."""
        added: dict[Hashable, Operand] = {
            name: Operand((values,)) for name, values in extras.items()
        }
        return replace(self, extras={**self.extras, **added})

    def given(self, known: Mapping[Name, Cells | xr.Variable]) -> "Sample":
        """The sample for a further pass, in which each pair sees its cell's `known` values."""
        dims = GROUP, *self.kept
        variables = {
            name: cells if isinstance(cells, xr.Variable) else xr.Variable(dims, cells)
            for name, cells in known.items()
        }
        return replace(self.with_extras(variables), earlier=self.earlier | known.keys())

    def with_edit(self, edit: Edit) -> "Sample":
        assert self.sides is not None
        return replace(self, sides=replace(self.sides, edits=(*self.sides.edits, edit)))

    def with_grouping(self, groups: Grouping) -> "Sample":
        """Groups pool the dimensions of their labels; but start dates, say, keep leads apart."""
        dims = set(groups.labels.dims)
        dims = dims - self.source.kept_by_default or dims
        if "variable" in dims:
            raise ValueError(f"Groups of {groups.name!r} would pool variables; select one first.")
        grouped = self.reducing(*dims)
        if groups.name in (*grouped.kept, *(each.name for each in self.groupings)):
            raise ValueError(f"The result would have two dimensions named {groups.name!r}.")
        labels = Operand.of(groups.labels, groups.encode)
        groups = replace(groups, labels=labels.values, encode=labels.prepare)
        return replace(grouped, groupings=(*self.groupings, groups))

    def reducing(self, *dims: Hashable) -> "Sample":
        return replace(self, reduced=self.reduced.union(dims))

    def with_gaps(self) -> "Sample":
        """The sample, with what only the counts need."""
        pairs, gaps = self.pairs, []
        for reason in GAPS:
            if (where := pairs.coords.get(reason)) is not None and where.dtype == bool:
                members = [dim for dim in where.dims if dim not in self.sizes]
                gaps.append(Filter(reason, Operand.of(where.all(members) if members else where)))
        for name, rule in self.rules.items():
            if rule.erased:  # values that QC blanked are rejected, not missing
                is_erased = quality.Rule(rule.erased).passes
                gaps.append(Filter("rejected", Operand.of(pairs.variables[name], is_erased)))
        return replace(self, gaps=tuple(gaps))

    def pooled(self) -> "Sample":
        """The same pairs, unweighted, as one cell for each variable."""
        tests = [Operand((g.labels,), g.encode).then(_is_label) for g in self.groupings]
        if self.weighting:
            tests.append(self.weighting.then(units.is_present))
        if self.regions and self.regions.partition:
            tests.append(Operand.of(self.regions.partition.labels, _is_label))
        elif self.regions:
            tests.append(Operand.of(self.regions.inside.operand.values.any("region")))
        sizes = {dim: n for dim, n in self.sizes.items() if dim != "region" or not self.regions}
        return replace(
            self,
            sizes=sizes,
            reduced=frozenset(sizes.keys() - {"variable"}),
            filters=(*self.filters, *(Filter(IN_GROUP, test) for test in tests)),
            weighting=None,
            groupings=(),
            regions=None,
        )

    def along(self, dim: Hashable, cut: slice) -> "Sample":
        """A slice of the sample along a kept dimension."""

        def sliced(operand: Operand) -> Operand:
            own = (v[{dim: cut}] if dim in v.dims else v for v in operand.variables)
            return Operand(tuple(own), operand.prepare)

        def narrowed(each: Filter) -> Filter:
            return replace(each, operand=sliced(each.operand))

        sides, regions = self.sides, self.regions
        if sides:
            sides = replace(
                sides, forecast=sliced(sides.forecast), observation=sliced(sides.observation)
            )
        if regions and dim == "region":
            regions = Located(regions.names[cut], narrowed(regions.inside), None)
        return replace(
            self,
            sizes={**self.sizes, dim: cut.stop - cut.start},
            sides=sides,
            weighting=self.weighting and sliced(self.weighting),
            filters=tuple(map(narrowed, self.filters)),
            groupings=tuple(
                replace(g, labels=sliced(Operand((g.labels,))).values) for g in self.groupings
            ),
            regions=regions,
            extras={name: sliced(each) for name, each in self.extras.items()},
        )


def resolved(source: Scorable, options: Options) -> Sample:
    """The sample that some options describe, before any transform."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(
            f"Unknown option {unknown[0]!r}; the shared ones are {list(Options.__annotations__)}."
        )
    if (members := options.get("members")) not in (None, "mean", "each"):
        raise ValueError(f"members must be 'mean' or 'each', not {members!r}.")
    reduced = frozenset(resolve.reduced_dims(source, options.get("dim")))
    sample = Sample(source, options, source.sizes, reduced, source.units)
    if (weights := options.get("weights")) is not None:
        weighting = Operand.of(resolve.weights_on(source, weights), resolve.checked_weights)
        sample = replace(sample, weighting=weighting)
    if (mask := options.get("mask")) is not None:
        keep = Operand.of(resolve.on_pairs(source, mask, "mask", False), resolve.checked_mask)
        sample = replace(sample, filters=(Filter("masked", keep),))
    sample = _grouped(sample, options.get("by"))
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
        record[name] = resolve.in_words(sample.options.get(name))
    record["qc"] = "; ".join(f"{name} {rule}" for name, rule in sample.rules.items()) or "none"
    if sample.sides is None:  # what the moments were made with still holds
        for name in (name for name in BUILT_IN if name in record or name in attrs):
            stated = [attrs.get(name, "none"), record.get(name, "none")]
            record[name] = ", then ".join(s for s in stated if s != "none") or "none"
    elif sample.pairs.member_dim is not None:
        record["members"] = f"mean of {sample.members}" if sample.members else "each"
    return record | ({"pairing": attrs["pairing"]} if "pairing" in attrs else {})


def _grouped(sample: Sample, by: By) -> Sample:
    source = sample.source
    for request in split_requests(by):
        if isinstance(request, Regions):
            sample = _in_regions(sample, request)
            continue
        given, how = request
        if isinstance(given, str) and how is None and given in source.kept_by_default:
            sample = replace(sample, reduced=sample.reduced - {given})
            continue
        labels = resolve.on_pairs(source, given, "by", np.nan)
        if isinstance(given, xr.DataArray):
            name = "group" if given.name is None else str(given.name)
        else:
            name = str(given) if given in source.variables else str(given).rpartition(".")[2]
        if resolve.is_streamed(labels) and isinstance(how, Resampler):
            labels = load_coordinate(labels)
        if resolve.is_streamed(labels) and how is None and "flag_values" not in labels.attrs:
            groups = streamed_grouping(name, labels)
        else:
            groups = grouping(name, labels, how)
        is_date_part = isinstance(given, str) and name != given and how is None
        if is_date_part and groups.groups.dtype.kind == "f":  # only so that it could be NaN
            groups = replace(groups, groups=groups.groups.astype(np.int64))
        sample = sample.with_grouping(groups)
    return sample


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
        east, north = (a if resolve.is_streamed(a) else load_coordinate(a) for a in axes)
        return east.to_base_variable(), north.to_base_variable()

    def align(mask: xr.DataArray) -> xr.Variable:
        inside = resolve.on_pairs(source, mask, "A region's mask", False)
        return elementwise(resolve.checked_mask, inside, dtype=bool)

    found = regions.locate(positions, align)
    if isinstance(found, Partition):
        numbers = xr.Variable("region", np.arange(len(names)))
        inside = Operand((found.labels, numbers), partial(_is_inside, found.parts, found.count))
        located = Located(names, Filter(IN_GROUP, inside), found)
    else:
        located = Located(names, Filter(IN_GROUP, Operand((found,))), None)
    sizes = {"region": len(names), **sample.sizes}
    return replace(sample.reducing(*located.dims), sizes=sizes, regions=located)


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
        Operand.of(forecast, _conversion(forecast, observation)),
        Operand.of(observation),
        checks.Checks.of(pairs),
        None if is_each else pairs.member_dim,
    )
    qc = sample.options.get("qc")
    rules = {} if qc is False else quality.resolve_rules(qc, pairs.flags, pairs.variables)
    filters = [*_flags(pairs, rules), *_cells_left_out(pairs)]
    shared = list(_shared(pairs, sides, filters))
    if sides.member_dim is not None:
        sample = _without_members(
            replace(sample, filters=(*sample.filters, *filters)), sides.member_dim
        )
        filters = []
    steps = _steps(pairs) if sides.checks.observed_range else {}
    return replace(
        sample,
        sides=sides,
        rules=rules,
        filters=(*sample.filters, *filters, *shared),
        extras={name: Operand((values,)) for name, values in steps.items()},
    )


def _without_members(sample: Sample, dim: Hashable) -> Sample:
    if any(dim in variable.dims for variable in sample.variables()):
        raise ValueError(
            f"The weights, masks, flags or groups differ along {dim!r}, so they do not apply to"
            f" the ensemble mean. Score the members apart with {typed(members='each')}."
        )
    sizes = {name: size for name, size in sample.sizes.items() if name != dim}
    return replace(sample, sizes=sizes, reduced=sample.reduced - {dim})


def _conversion(values: xr.Variable, observation: xr.Variable) -> Callable[[Array], Array] | None:
    scale, offset = units.conversion_between(values.attrs, observation.attrs)
    return None if (scale, offset) == (1, 0) else partial(units.convert, scale=scale, offset=offset)


def _flags(pairs: Pairs, rules: Mapping[str, quality.Rule]) -> Iterator[Filter]:
    for name, rule in rules.items():
        flags = resolve.on_pairs(pairs, name, "qc", None)
        if flags.dtype in (np.int8, np.uint8) and (run := rule.accepted_run()):
            yield Filter("rejected", Operand.of(flags), *map(int, run))  # tested in the kernels
        else:
            yield Filter("rejected", Operand.of(flags, rule.passes))


def _cells_left_out(pairs: Pairs) -> Iterator[Filter]:
    """What the coordinates rule out: exclusions, land, and cells that only repeat others."""
    if (excluded := pairs.coords.get("excluded")) is not None and excluded.dtype == bool:
        yield Filter("excluded", Operand.of(excluded, np.logical_not))
    described = pairs.forecast_description, pairs.description
    masks = {
        name: sea
        for each in described
        for name, sea in zip(each.land.masks, each.sea(), strict=True)
    }
    yield from (Filter("land", Operand.of(sea)) for sea in masks.values())
    if (repeated := pairs.description.repeated) is not None:
        yield Filter("repeated", Operand.of(repeated, np.logical_not))


def _steps(pairs: Pairs) -> dict[Hashable, xr.Variable]:
    """The times of points, for `Checks.judge`. Many lazy ones have their chunks in their place."""
    time = pairs.coords.get(pairs.axes.get("time"))
    if time is None or time.dims != ("obs",) or time.chunks is not None or time.dtype.kind != "M":
        return {}
    is_costly = pairs.variables[pairs.forecast].chunks is not None and time.size > _SMALL
    return {} if is_costly else {checks.STEP: time.to_base_variable()}


def _shared(pairs: Pairs, sides: Sides, filters: list[Filter]) -> Iterator[Filter]:
    """Models, and the components of a vector, are all scored on the pairs that all of them have."""
    dims = [*pairs.alternatives, *["component"] * pairs.is_vector]
    dims = [dim for dim in dims if pairs.sizes[dim] > 1]
    if not dims:
        return
    tests = [
        sides.forecast.then(units.is_present),
        sides.observation.then(partial(_is_between, *sides.checks.possible)),
        *(each.operand.then(partial(_passes, each.lowest, each.span)) for each in filters),
    ]
    if sides.forecast.prepare:  # converting would not change what is present
        tests[0] = Operand(sides.forecast.variables, units.is_present)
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
    if values.chunks is not None or values.size <= _SMALL or not others:
        return tested(values)
    along = next((dim for dim in others if values.sizes[dim] >= 16), others[-1])
    size, whole = values.sizes[along], dict.fromkeys(values.dims, slice(None))
    step = max(size * _SMALL // (2 * values.size), 1)  # keeps the temporaries small
    blocks = (part(values, {**whole, along: slice(i, i + step)}) for i in range(0, size, step))
    return xr.Variable.concat([tested(xr.Variable(values.dims, block)) for block in blocks], along)


def _in_turn(first: Prepare, second: Callable[[Array], Array], *values: Array) -> Array:
    return second(first(*values))


def _is_label(codes: Array) -> Array:
    return codes >= 0


def _is_between(low: np.float32, high: np.float32, values: Array) -> Array:
    return (values >= low) & (values <= high)


def _passes(lowest: int, span: int, values: Array) -> Array:
    return Gate(values, "", lowest, span).passes()
