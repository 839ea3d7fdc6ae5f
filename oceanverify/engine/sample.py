"""The sample: pairs with their options resolved, once, into operands and a recipe."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial, reduce
from typing import Any, Unpack

import numpy as np
import xarray as xr

from oceanverify import qc as quality
from oceanverify.cf import units
from oceanverify.cf.geometry import is_sea, land_masks
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise, in_order, settled
from oceanverify.engine import options as resolve
from oceanverify.engine.blocks import Block, Recipe
from oceanverify.engine.groups import Grouping, grouping, split_requests
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs
from oceanverify.engine.regions import Regions
from oceanverify.pairing import GAPS

Array = np.ndarray
GROUP = "group of the sample"  # the dimension of operands that hold one value for each group
SETTINGS = ("weights", "mask", "qc", "transform")


class Sample:
    """Which pairs are scored, with what weight, and into which cell of the result each goes."""

    def __init__(self, pairs: Pairs, **options: Unpack[Options]):
        self.pairs, self.options = pairs, options
        self.sizes = dict(pairs.sizes)
        self.units = pairs.units
        self.operands: dict[str, xr.Variable] = {}
        self.prepare: dict[str, Callable[[Array], Array]] = {}
        self.gates: dict[str, tuple[str, int, int]] = {}
        self.edits: tuple[Callable[[Block], Block], ...] = ()
        self.known: set[str] = set()  # operands that earlier passes worked out
        self.groupings: list[Grouping] = []
        self.regions: Regions | None = None
        self.rules: dict[str, quality.Rule] = {}
        self.reduced = resolve.reduced_dims(pairs, options.get("dim"))
        self._add_values()
        if (weights := options.get("weights")) is not None:
            self.add("weights", resolve.weights_on(pairs, weights), resolve.checked_weights)
        if (mask := options.get("mask")) is not None:
            keep = resolve.on_pairs(pairs, mask, "mask", False)
            self.add_gate("mask", "masked", keep, resolve.checked_mask)
        for request in split_requests(options.get("by")):
            self._add_groups(request)
        if not pairs.are_moments:
            self._add_flags(options.get("qc"))
            self._add_land_and_other_models()
        elif options.get("qc") is not None or options.get("transform") is not None:
            raise ValueError("qc and transform act on pairs; these moments have theirs built in.")
        self.record = {"dim": ", ".join(str(dim) for dim in self.sizes if dim in self.reduced)}
        for name in ("weights", "mask", "by", "transform"):
            self.record[name] = resolve.described(options.get(name))
        self.record["qc"] = "; ".join(f"{n} {rule}" for n, rule in self.rules.items()) or "none"
        if pairs.are_moments:  # what the moments were made with still holds
            for name in SETTINGS:
                stated = [pairs.dataset.attrs.get(name, "none"), self.record[name]]
                self.record[name] = ", then ".join(s for s in stated if s != "none") or "none"
        if "pairing" in pairs.dataset.attrs:
            self.record["pairing"] = pairs.dataset.attrs["pairing"]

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
    def weighted(self) -> bool:
        return "weights" in self.operands

    @property
    def keeps_weights(self) -> bool:
        """Whether its moments have weights: its own, or those that saved moments were made with."""
        return self.weighted or (self.pairs.are_moments and "weight" in self.pairs.variables)

    @property
    def is_lazy(self) -> bool:
        return any(operand.chunks is not None for operand in self.operands.values())

    @property
    def recipe(self) -> Recipe:
        sizes = tuple(len(each.groups) for each in self.groupings)
        return Recipe(self.prepare, self.gates, sizes, self.edits)

    def copy(self) -> "Sample":
        """A sample that can be added to without changing this one."""
        other = copy.copy(self)
        for name in ("sizes", "operands", "prepare", "gates", "groupings", "reduced", "record"):
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def add(self, name: str, values: xr.Variable, prepare: Callable | None = None) -> None:
        """Add an operand. `prepare` runs on each slab, or now if that costs little memory."""
        small = max(math.prod(self.sizes.values()) // 64, 1 << 21)
        if prepare and values.chunks is None and values.size <= small:
            values, prepare = xr.Variable(values.dims, prepare(values.values)), None
        self.operands[name] = values
        self.prepare.pop(name, None)
        if prepare:
            self.prepare[name] = prepare

    def add_gate(self, name: str, reason: str, values: xr.Variable, test: Callable | None) -> None:
        """Leave out the pairs for which `test(values)` is False."""
        self.add(name, values, test)
        self.gates[name] = reason, 1, 0

    def add_grouping(self, groups: Grouping) -> None:
        self.reduced.update(groups.labels.dims)
        if "variable" in self.reduced:
            raise ValueError(f"Groups of {groups.name!r} would pool variables; select one first.")
        if groups.name in (*self.kept, *(each.name for each in self.groupings)):
            raise ValueError(f"The result would have two dimensions named {groups.name!r}.")
        self.add(f"labels {len(self.groupings)}", groups.labels, groups.encode)
        self.groupings.append(groups)

    def _add_values(self) -> None:
        variables = self.pairs.variables
        forecast, observation = variables[self.pairs.forecast], xr.Variable((), np.float32(0))
        if self.pairs.observation is not None:
            observation = variables[self.pairs.observation]
        for side in (forecast, observation):
            if side.dtype.kind not in "fiub":
                raise ValueError(f"Only numbers can be scored, and these are {side.dtype}.")
            units.refuse_packed(side.attrs)
        scale, offset = units.conversion_between(forecast.attrs, observation.attrs)
        converted = partial(units.convert, scale=scale, offset=offset)
        self.add("forecast", forecast, None if (scale, offset) == (1, 0) else converted)
        self.add("observation", observation)

    def _add_flags(self, qc: Any) -> None:
        if qc is False:
            return
        variables = self.pairs.variables
        own = self.pairs.flags
        self.rules = quality.resolve_rules(qc, own, variables)
        for name, rule in self.rules.items():
            flags = resolve.on_pairs(self.pairs, name, "qc", None)
            if flags.dtype in (np.int8, np.uint8) and (run := rule.accepted_run()):
                self.operands[f"flag {name}"] = flags  # the kernels test these themselves
                self.gates[f"flag {name}"] = "rejected", *run
            else:
                self.add_gate(f"flag {name}", "rejected", flags, rule.passes)

    def _add_land_and_other_models(self) -> None:
        forecast = self.operands["forecast"]
        for name in land_masks(forecast, self.pairs.coords):
            mask = self.pairs.coords[name]
            self.add_gate(f"sea {name}", "land", mask, partial(is_sea, attrs=mask.attrs))
        if forecast.sizes.get("model", 1) > 1:
            self.add_gate("shared", "not_shared", _in_every_model(forecast), None)

    def _add_groups(self, request: Any) -> None:
        pairs = self.pairs
        if isinstance(request, Regions):
            if "region" in self.sizes:
                raise ValueError("The pairs have a 'region' dimension already.")
            inside = request.masks(self._position, self._region_mask)
            self.regions, self.sizes = request, {"region": len(request.shapes), **self.sizes}
            self.reduced.update(inside.dims[1:])
            self.add_gate("regions", "group", inside, None)
            return
        given, how = request
        kept_anyway = {"model", "lead", "variable"} & pairs.sizes.keys()
        if isinstance(given, str) and how is None and given in kept_anyway:
            self.reduced.discard(given)
            return
        labels = resolve.on_pairs(pairs, given, "by", np.nan)
        if isinstance(given, xr.DataArray):
            name = "group" if given.name is None else str(given.name)
        else:
            name = given if given in pairs.variables else given.rpartition(".")[2]
        self.add_grouping(grouping(name, labels, how))

    def _position(self) -> tuple[xr.Variable, xr.Variable]:
        axes, coords = self.pairs.axes, self.pairs.coords
        if "longitude" not in axes or "latitude" not in axes:
            raise ValueError(f"Regions need latitude and longitude; the pairs have {list(coords)}.")
        longitude, latitude = (
            load_coordinate(coords[axes[kind]]).to_base_variable().astype(np.float64)
            for kind in ("longitude", "latitude")
        )
        return longitude, latitude

    def _region_mask(self, mask: xr.DataArray) -> xr.Variable:
        inside = resolve.on_pairs(self.pairs, mask, "A region's mask", False)
        checked = xr.apply_ufunc(
            resolve.checked_mask, inside, dask="parallelized", output_dtypes=[bool]
        )
        return checked

    def with_reasons(self) -> "Sample":
        """The sample, with what only the counts need."""
        sample = self.copy()
        for reason in GAPS:
            if reason in self.pairs.coords and self.pairs.coords[reason].dtype == bool:
                sample.add(f"gap {reason}", self.pairs.coords[reason])
        for name, rule in self.rules.items():
            if rule.erased:
                is_erased = quality.Rule(rule.erased).passes
                sample.add(f"erased {name}", self.pairs.variables[name], is_erased)
        return sample

    def checking_kelvin(self) -> "Sample":
        """The sample, refusing errors near 273 in passes that take no moments."""
        sample = self.copy()
        sample.edits = (*self.edits, _refusing_kelvin_offset)
        return sample

    def pooled(self) -> "Sample":
        """The same pairs, unweighted, as one sample for each variable."""
        sample = self.copy()
        sample.reduced, sample.groupings = set(self.sizes) - {"variable"}, []
        if self.regions:
            del sample.sizes["region"]
            sample.regions, sample.operands["regions"] = (
                None,
                self.operands["regions"].any("region"),
            )
        tests = {f"labels {i}": _is_label for i in range(len(self.groupings))}
        for name, test in (
            tests | ({"weights": units.is_present} if self.weighted else {})
        ).items():
            steps = sample.prepare.pop(name, np.asarray), test
            sample.add_gate(
                f"has {name}", "group", sample.operands.pop(name), partial(_in_turn, *steps)
            )
        return sample

    def per_pair(self, function: Callable[[Block], Array], dtype: Any) -> xr.Variable:
        """A value for each pair, unreduced; lazy if the pairs are."""
        task = partial(_on_block, function, list(self.operands), self.recipe)
        operands = (
            self._for_each_pair(v) if GROUP in v.dims else v for v in self.operands.values()
        )
        return in_order(elementwise(task, *operands, dtype=dtype), list(self.sizes))

    def _for_each_pair(self, by_group: xr.Variable) -> xr.Variable:
        if not self.groupings:
            return by_group[{GROUP: 0}]
        names = [name for name in self.operands if name.startswith("labels ")]
        labels = elementwise(
            partial(_group_numbers, names, self.recipe),
            *map(self.operands.__getitem__, names),
            dtype=np.int32,
        )
        return by_group[{GROUP: load_coordinate(labels).load()}]

    def errors(self) -> xr.Variable:
        """Each pair's error, NaN where it is left out."""
        return self.per_pair(lambda b: b.only_usable(b.errors())[0], np.float64)

    def with_extras(self, extras: Mapping[str, xr.Variable]) -> "Sample":
        sample = self.copy()
        sample.operands.update(extras)
        return sample


def _is_label(codes: Array) -> Array:
    return codes >= 0


def _in_turn(
    first: Callable[[Array], Array], second: Callable[[Array], Array], values: Array
) -> Array:
    return second(first(values))


def _on_block(
    function: Callable[[Block], Array], names: list[str], recipe: Recipe, *arrays: Array
) -> Array:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    with np.errstate(invalid="ignore"):
        return function(
            recipe.block(dict(zip(names, arrays, strict=True)), shape, (True,) * len(shape))
        )


def _group_numbers(names: list[str], recipe: Recipe, *arrays: Array) -> Array:
    return np.maximum(recipe.labels(dict(zip(names, arrays, strict=True))), 0)  # type: ignore[arg-type]


def _refusing_kelvin_offset(block: Block) -> Block:
    sides = np.broadcast_arrays(block.forecast, block.observation, block.admitted())
    sparse = sides[0].size >> 9 | 1  # a few hundred pairs are enough, if they can be found
    for stride in (sparse, 1):
        forecast, observation, admitted = (side.flat[::stride] for side in sides)
        usable = admitted & units.is_present(forecast) & units.is_present(observation)
        if usable.sum() >= 30 or not units.is_present(block.observation).any():
            break
    errors = np.subtract(forecast[usable], observation[usable], dtype=np.float64)
    units.refuse_kelvin_offset(errors, np.ones(len(errors)))
    return block


def _in_every_model(forecast: xr.Variable) -> xr.Variable:
    models = (forecast[{"model": position}] for position in range(forecast.sizes["model"]))
    return settled(elementwise(_all_present, *models, dtype=bool))


def _all_present(*forecasts: Array) -> Array:
    return reduce(np.logical_and, map(units.is_present, forecasts))
