"""The sample: which pairs are scored, with what weight, and into which cell each one goes."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import TypeVar

import numpy as np
import xarray as xr

from oceanverify.cf import units
from oceanverify.chunks import is_chunked
from oceanverify.deferred import elementwise
from oceanverify.engine.blocks import IN_GROUP, Edit, Prepare
from oceanverify.engine.checks import Checks
from oceanverify.engine.groups import Grouping
from oceanverify.engine.options import Options, numbers_on_pairs
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.regions import Partition
from oceanverify.pairing import GAPS, pair
from oceanverify.qc import Rule

Array = np.ndarray
Name = TypeVar("Name", bound=Hashable)
# Values of shape (groups, *kept dimensions): in memory, or Dask's lazy equivalent.
Cells = np.ndarray
GROUP = "group of the sample"  # the dimension of extras that hold one value for each group
POWER = "Box-Cox power"  # an extra of a sample that has that transform
BUILT_IN = ("weights", "mask", "qc", "transform", "members")  # options that saved moments keep
SMALL = 1 << 21  # values, which are cheaper to prepare at once than block by block


@dataclass(frozen=True)
class Operand:
    """Values for the pairs, never broadcast. `prepare` makes a block's array from their slices.

    Dimensions that the sample lacks, such as `member`, are never cut, and come first in a block.
    """

    variables: tuple[xr.Variable, ...]
    prepare: Prepare | None = None

    @classmethod
    def of(
        cls, values: xr.Variable, prepare: Prepare | None = None, at_once: bool = False
    ) -> "Operand":
        if prepare and (at_once or values.size <= SMALL) and not is_chunked(values):
            return cls((xr.Variable(values.dims, prepare(values.values)),))
        return cls((values,), prepare)

    @property
    def values(self) -> xr.Variable:
        return self.variables[0]

    def then(self, function: Callable[[Array], Array]) -> "Operand":
        return Operand(self.variables, partial(_in_turn, self.prepare or np.asarray, function))

    def along(self, dim: Hashable, cut: slice) -> "Operand":
        own = (each[{dim: cut}] if dim in each.dims else each for each in self.variables)
        return Operand(tuple(own), self.prepare)


@dataclass(frozen=True)
class Filter:
    """Becomes a block's Gate: it lets in True, or the bytes from `lowest` to `lowest + span`."""

    reason: str
    operand: Operand
    lowest: int = 1
    span: int = 0

    def along(self, dim: Hashable, cut: slice) -> "Filter":
        return replace(self, operand=self.operand.along(dim, cut))


@dataclass(frozen=True)
class Sides:
    """The values that are scored, which saved moments no longer have."""

    forecast: Operand
    observation: Operand
    checks: Checks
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
    rules: Mapping[str, Rule] = field(default_factory=dict)
    gaps: tuple[Filter, ...] = ()  # True where a pair is missing for that reason; for counts
    extras: Mapping[Hashable, Operand] = field(default_factory=dict)
    earlier: frozenset[Hashable] = frozenset()  # the extras that earlier passes worked out
    arguments: Mapping[str, xr.DataArray] = field(default_factory=dict)  # of metrics, by name
    record: Mapping[str, str] = field(default_factory=dict)  # the options, in words
    warning_if_empty: str | None = None  # for a lazy pass to give, once it finds no pair at all

    @property
    def pairs(self) -> Pairs:
        return self.source.as_pairs("This")

    def require_pairs(self, what: str, sides: bool = True) -> Pairs:
        return self.source.as_pairs(what, sides)

    def refuse_directions(self, what: str) -> None:
        """For what takes the sides as plain numbers, among which 359 is far from 1."""
        if self.turn is not None:
            raise ValueError(
                f"{what} is not defined for directions, which wrap round. Scores of their errors"
                " are, such as bias, mae and rmse."
            )

    @property
    def turn(self) -> float | None:
        """For directions: a whole turn, in their units."""
        return self.sides.turn if self.sides else self.source.dataset.attrs.get("turn")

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
        return any(map(is_chunked, self.variables()))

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
        return numbers_on_pairs(self.source, named, option)

    def deviation(self, given: float | str | xr.DataArray, option: str) -> xr.Variable:
        """As `on_pairs`, for the size of an error: in the sample's units, with no offset."""
        found = self.on_pairs(given, option)
        scale = units.conversion_between(found.attrs, {"units": self.units or ""})[0]
        convert = partial(units.convert, scale=scale, offset=0.0)
        return found if scale == 1 else elementwise(convert, found, dtype=np.float64)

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
        if (convert := conversion(found, observed)) is None:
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
        grouped = self.pooling(groups.labels.dims, groups.name)
        if groups.name in (*grouped.kept, *(each.name for each in self.groupings)):
            raise ValueError(f"The result would have two dimensions named {groups.name!r}.")
        # Labels that serve several leads or steps are encoded once, not in each one's blocks.
        is_shared = 2 * groups.labels.size <= math.prod(self.sizes.values())
        labels = Operand.of(groups.labels, groups.encode, is_shared)
        groups = replace(groups, labels=labels.values, encode=labels.prepare)
        return replace(grouped, groupings=(*self.groupings, groups))

    def pooling(self, dims: Iterable[Hashable], name: str) -> "Sample":
        """Groups pool the dimensions of their labels; but start dates, say, keep leads apart."""
        pooled = {*dims} - self.source.kept_by_default or {*dims}
        if "variable" in pooled:
            raise ValueError(f"Groups of {name!r} would pool variables; select one first.")
        return self.reducing(*pooled)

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
                is_erased = Rule(rule.erased).passes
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
        sides, regions = self.sides, self.regions
        if sides:
            forecast, observation = (
                sides.forecast.along(dim, cut),
                sides.observation.along(dim, cut),
            )
            sides = replace(sides, forecast=forecast, observation=observation)
        if regions and dim in ("region", *regions.dims):
            names = regions.names[cut] if dim == "region" else regions.names
            regions = Located(names, regions.inside.along(dim, cut), None)
        groupings = (
            replace(g, labels=Operand((g.labels,)).along(dim, cut).values) for g in self.groupings
        )
        return replace(
            self,
            sizes={**self.sizes, dim: cut.stop - cut.start},
            sides=sides,
            weighting=self.weighting and self.weighting.along(dim, cut),
            filters=tuple(each.along(dim, cut) for each in self.filters),
            groupings=tuple(groupings),
            regions=regions,
            gaps=tuple(each.along(dim, cut) for each in self.gaps),
            extras={name: each.along(dim, cut) for name, each in self.extras.items()},
            warning_if_empty=None,
        )


def conversion(values: xr.Variable, observation: xr.Variable) -> Prepare | None:
    """What brings values to the observations' units, unless they are in them."""
    scale, offset = units.conversion_between(values.attrs, observation.attrs)
    return None if (scale, offset) == (1, 0) else partial(units.convert, scale=scale, offset=offset)


def _in_turn(first: Prepare, second: Callable[[Array], Array], *values: Array) -> Array:
    return second(first(*values))


def _is_label(codes: Array) -> Array:
    return codes >= 0
