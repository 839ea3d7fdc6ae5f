"""Quantities of a whole column of water, from a model's levels, from profiles, or from pairs."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import calendar_of, to_seconds
from oceanverify.cf.units import conversion, units_of
from oceanverify.chunks import in_threads, load_coordinate, thread_count
from oceanverify.derivation import layers
from oceanverify.derivation.groups import Groups, apply_along
from oceanverify.derivation.inputs import (
    SALINITIES,
    TEMPERATURES,
    Ingredient,
    Ingredients,
    MissingInputError,
    labelled,
    without_flags,
)
from oceanverify.derivation.layers import Columns
from oceanverify.description import SURFACE_LAYER, UnmarkedLand, Vertical
from oceanverify.spelling import declaration

Array = np.ndarray
_VALUES_PER_TILE = 1 << 19  # so that a tile stays in the processor's cache
_UNITS = ("degC", "1e-3")  # of the temperature and the salinity in a formula
_FEW_POINTS = 10  # so few lone levels may be all that some day's profiles left
_TOP_SHARE = 0.3  # of the water column: a terrain-following level below this is not the top one
_LONGEST_PAUSE = 3600.0  # seconds between two levels of one profile


@dataclass(frozen=True)
class ColumnFormula:
    """What to work out for each column, and the criterion in words."""

    function: Callable[[Columns], Array]
    words: str
    salinity: Literal["needed", "used", "unused"]  # "used": only if there is one

    def inputs(self, source: Ingredients) -> list[Ingredient]:
        found = [source.need("a temperature", *TEMPERATURES)]
        if self.salinity == "needed":
            found.append(source.need("a salinity", *SALINITIES))
        elif self.salinity == "used" and (salinity := source.find(*SALINITIES)) is not None:
            found.append(salinity)
        if any(each.description.vertical is None for each in found):
            names = " and ".join(repr(each.name) for each in found)
            raise MissingInputError(f"needs levels, and the {source.label} has none for {names}.")
        return found


def mixed_layer_depth(
    threshold: float | None = None,
    criterion: str = "density",
    reference: float = 10.0,
    interpolate: bool = True,
) -> ColumnFormula:
    """Where σ₀ exceeds its value at 10 m by 0.03 kg/m³, or another criterion is first met."""
    if criterion not in layers.CRITERIA:
        raise ValueError(f"The criterion {criterion!r} is not one of {layers.CRITERIA}.")
    step = {"density": 0.03}.get(criterion, 0.2) if threshold is None else threshold
    if not (step > 0 and reference >= 0):
        raise ValueError("A mixed layer needs a threshold above 0, and a reference of 0 m or more.")
    change = {
        "density": f"σ₀ exceeds its value at {reference:g} m by {step:g} kg/m³",
        "temperature": f"temperature differs from its value at {reference:g} m by {step:g} °C",
        "equivalent": f"σ₀ exceeds its value at {reference:g} m as if {step:g} °C colder",
    }[criterion]
    return ColumnFormula(
        partial(layers.mixed_layer_depth, step, criterion, reference, interpolate),
        f"{'where' if interpolate else 'the first level at which'} {change}",
        "unused" if criterion == "temperature" else "needed",
    )


def isotherm_depth(temperature: float = 20.0) -> ColumnFormula:
    """The depth of the isotherm of a temperature in °C."""
    words = f"of {temperature:g} °C, below the deepest level as warm"
    return ColumnFormula(partial(layers.isotherm_depth, temperature), words, "unused")


def heat_content(depth: float = 700.0) -> ColumnFormula:
    """ρ₀ cₚ ∫ Θ dz from the surface to a depth in metres."""
    if not depth > 0:
        raise ValueError(f"Heat content needs a depth below the surface, not {depth:g} m.")
    return ColumnFormula(partial(layers.heat_content, depth), f"from 0 to {depth:g} m", "used")


@dataclass(frozen=True)
class Water:
    """The temperature, and perhaps the salinity, of some columns."""

    inputs: list[Ingredient]

    @property
    def temperature(self) -> Ingredient:
        return self.inputs[0]

    @property
    def vertical(self) -> Vertical:
        assert self.temperature.description.vertical is not None  # see ColumnFormula.inputs
        return self.temperature.description.vertical

    @cached_property
    def level_dim(self) -> Hashable:
        description, dims = self.temperature.description, self.temperature.variable.dims
        if any(set(each.variable.dims) != set(dims) for each in self.inputs):
            found = {each.name: each.variable.dims for each in self.inputs}
            raise ValueError(f"Temperature and salinity must be on the same points, not {found}.")
        dim = self.vertical.dim or next(iter(self.depths.dims), None)
        if dim not in dims or (description.sizes[dim] < 2 and not description.is_points):
            raise MissingInputError(f"needs several levels, and {description.name!r} has one.")
        return dim

    @cached_property
    def depths(self) -> xr.Variable:
        return self.temperature.description.depths()

    @cached_property
    def profiles(self) -> Groups | None:
        """The levels of each profile, if all lie along one dimension."""
        description, dim = self.temperature.description, self.level_dim
        keys = [description.axis(kind) for kind in ("time", "longitude", "latitude")]
        if not any(key is not None and key.dims == (dim,) for key in keys):
            return None
        named = {
            name: load_coordinate(v).values
            for name, v in self.temperature.dataset.variables.items()
            if v.dims == (dim,)
            and (name in ("platform", "cycle", "profile") or v.attrs.get("cf_role") == "profile_id")
        }
        values = [key.values for key in keys if key is not None and key.dims == (dim,)]
        if named.keys() - {"platform", "cycle"} and keys[0] is not None and keys[0].ndim:
            # A glider moves as it profiles, so its own numbers say where each profile ends.
            seconds = to_seconds(keys[0].values, calendar_of(keys[0].values))
            values = [np.cumsum(np.abs(np.diff(seconds, prepend=0)) > _LONGEST_PAUSE)]
        depths = load_coordinate(self.depths).values
        profiles = Groups.of(dim, len(depths), [*values, *named.values()], depths)
        if len(profiles.sizes) == len(depths) > _FEW_POINTS:
            raise MissingInputError(
                f"needs profiles, and no two levels of {description.name!r} share a time and place."
                " Number each profile in a coordinate `profile`."
            )
        return profiles

    @property
    def are_profiles(self) -> bool:
        """Whether the levels are an instrument's. Only models store potential temperature."""
        position = self.temperature.description.position
        is_grid = position is not None and position.is_grid
        is_measured = self.temperature.quantity in ("in_situ_temperature", "temperature")
        return self.profiles is not None or (is_measured and not is_grid)

    def reduce(
        self,
        formula: ColumnFormula,
        values: list[xr.Variable],
        reaches_bed: xr.Variable,
        is_model: bool,
    ) -> xr.Variable:
        """A formula of each column of some values, which are stored as the inputs are."""
        dim, last = self.level_dim, self.inputs[-1]
        operands = [values[0], values[-1], self.depths, *self._place(formula), reaches_bed]
        is_lazy = any(operand.chunks is not None for operand in operands)
        checks = [
            partial(each.possible(unit).blank, is_model=is_model)
            for each, unit in zip(self.inputs, _UNITS, strict=False)
        ]
        columns = partial(
            Columns,
            temperature_kind=self._temperature_kind,
            to_celsius=self.temperature.conversion(_UNITS[0]),
            is_absolute_salinity=len(values) > 1 and last.quantity != "salinity",
            are_profiles=self.are_profiles,
        )
        task = _ColumnTask(
            formula.function,
            columns,
            checks,
            salinity_scale=last.conversion(_UNITS[1])[0] if len(self.inputs) > 1 else 1,
            unmarked=last.description.land.unmarked,
            have_levels=[dim in operand.dims for operand in operands],
            threads=1 if is_lazy else thread_count(),
        )
        dtype = np.result_type(values[0].dtype, np.float32)
        if self.profiles is not None:
            return self.profiles.map(task.on_profiles, *operands, dtype=np.float64)
        return apply_along(partial(task.on_levels, dtype), operands, [dim], {}, dtype)

    @property
    def _temperature_kind(self) -> str:
        """One of no stated kind is in situ from an instrument, and potential in a model."""
        if self.temperature.quantity != "temperature":
            return self.temperature.quantity
        return "in_situ_temperature" if self.are_profiles else "potential_temperature"

    def _place(self, formula: ColumnFormula) -> list[xr.Variable]:
        description = self.temperature.description
        longitude, latitude = description.axis("longitude"), description.axis("latitude")
        if longitude is not None and latitude is not None:
            return [longitude.to_base_variable(), latitude.to_base_variable()]
        if formula.salinity == "needed" and self.inputs[-1].quantity == "salinity":
            remedy = declaration(description.label, latitude=..., longitude=...)
            raise ValueError(f"The density of sea water depends on its position: {remedy}.")
        return [xr.Variable((), -30.0), xr.Variable((), 45.0)]  # any open sea will do

    def coords(
        self, accepted: xr.Variable, without: Collection[str] = ()
    ) -> tuple[dict[Hashable, xr.Variable], list[str]]:
        """The coordinates of the columns, and which of them are flags."""
        description, dim = self.temperature.description, self.level_dim
        terms = self.vertical.terms if self.vertical.kind == "formula" else {}
        own = {
            name: variable
            for name, variable in without_flags(description.coords).items()
            if name not in (self.vertical.name, *without)
            and not any(variable is term for term in terms.values())
        }
        if self.profiles is None:
            return {name: v for name, v in own.items() if dim not in v.dims}, []
        coords = self.profiles.shared(own)
        for name in description.axes.values():
            if name in own and dim in own[name].dims:
                coords[name] = self.profiles.first(own[name])
        flags = {f: each.dataset.variables.get(f) for each in self.inputs for f in each.flags}
        kept = {f: v for f, v in flags.items() if v is not None and v.dims == accepted.dims}
        coords |= {name: self.profiles.flag(flag, accepted) for name, flag in kept.items()}
        return coords, list(kept)

    def words(self, formula: ColumnFormula) -> str:
        names = " and ".join(str(each.name) for each in self.inputs)
        if formula.salinity == "used" and len(self.inputs) == 1:
            names += f" at salinity {layers.STANDARD_SALINITY:g}"
        return f"{formula.words}, from {names}"

    def reaches_bed(self) -> xr.Variable:
        """Where a model's levels are known to reach the bed. They must start at the surface."""
        if self.are_profiles:
            return xr.Variable((), False)
        vertical, bed = self.vertical, self._bed()
        is_fixed = vertical.kind != "formula"
        levels = self.depths.values if is_fixed else vertical.fractions
        order = np.argsort(levels)[: np.isfinite(levels).sum()]
        top, second = levels[order[:2]]
        if top > (SURFACE_LAYER if is_fixed else _TOP_SHARE) and 2 * top >= second:
            raise ValueError(f"The levels of {self.temperature.name!r} must reach the surface.")
        if not is_fixed and vertical.formula != "field":  # the levels are shares of the column
            return xr.Variable((), 2 * levels[order[-1]] - levels[order[-2]] >= 1)
        if bed is None:
            return xr.Variable((), False)
        above, last = (self.depths[{self.level_dim: level}] for level in order[-2:])
        return ~((bed if is_fixed else bed + vertical.terms["eta"]) > 2 * last - above)

    def has_bed_above(self, depths: xr.Variable) -> xr.Variable:
        """Whether a model that has no water at these depths has met the bed, not its last level."""
        if self.vertical.kind != "formula":
            return depths <= np.nanmax(self.depths)
        return self.reaches_bed().all()

    def _bed(self) -> xr.Variable | None:
        place = set(self.temperature.description.dims_of("latitude", "longitude"))
        for bed in self.temperature.dataset.variables.values():
            if "sea_floor_depth" in str(bed.attrs.get("standard_name")) and set(bed.dims) == place:
                return abs(bed.to_base_variable()) * conversion(units_of(bed.attrs) or "m", "m")[0]
        return None


def of_columns(source: Ingredients, formula: ColumnFormula) -> xr.DataArray:
    """A formula of each column of a model, or of each profile's accepted levels."""
    water = Water(formula.inputs(source))
    values = [each.masked() for each in water.inputs]
    is_model = not water.are_profiles and water.temperature.is_model
    found = water.reduce(formula, values, water.reaches_bed(), is_model)
    coords, flags = water.coords(_all_present(values) if water.profiles else found)
    return labelled(found, coords, water.temperature, water.words(formula), flags)


def of_paired_levels(
    levels: list[Ingredients],
    formula: ColumnFormula,
    gaps: Collection[str],
    models: Sequence[Water],
) -> xr.Dataset:
    """A pair for each profile, from the pairs of each input at the profiles' levels.

    Both sides use just the levels at which every observed input is accepted. `gaps` names the
    coordinates that say why a level has no forecast. `models` are the forecasts before pairing.
    """
    water = Water([source.input("observation") for source in levels])
    pairs, dim, profiles = levels[0].dataset, water.level_dim, water.profiles
    observed = [each.usable() for each in water.inputs]
    accepted = _all_present(observed)
    forecasts = [source.dataset["forecast"].variable.where(accepted) for source in levels]
    reaches_bed = pairs.variables.get("too_deep", xr.Variable((), False)) & accepted
    for model in models:
        reaches_bed = reaches_bed & model.has_bed_above(water.depths)
    coords, flags = water.coords(accepted, gaps)
    for name, variable in pairs.coords.variables.items():
        if dim not in variable.dims:
            coords[name] = variable
        elif name in gaps:
            gap = profiles.reduce(np.logical_and, variable) if profiles else variable.all([dim])
            coords[name], gap.attrs = gap, dict(variable.attrs)
        elif name == "init" and profiles:
            coords[name] = profiles.first(variable)
    variables = {
        "forecast": water.reduce(formula, forecasts, reaches_bed, is_model=True),
        "observation": water.reduce(formula, observed, xr.Variable((), False), is_model=False),
    }
    if flags:
        variables["observation"].attrs["ancillary_variables"] = " ".join(flags)
    return xr.Dataset(variables, coords)


def _all_present(values: list[xr.Variable]) -> xr.Variable:
    return values[0].notnull() & values[-1].notnull()


@dataclass(frozen=True)
class _ColumnTask:
    """A formula on blocks of temperature, salinity, depth, longitude, latitude and `reaches_bed`.

    Where there is no salinity, the temperature comes twice, and `checks` has one entry.
    """

    function: Callable[[Columns], Array]
    columns: Callable[..., Columns]
    checks: Sequence[Callable[[Array], Array]]
    salinity_scale: float
    unmarked: UnmarkedLand | None  # in the last input
    have_levels: list[bool]
    threads: int

    def _broadcast(self, blocks: tuple[Array, ...]) -> tuple[Array, ...]:
        each = zip(blocks, self.have_levels, strict=True)
        arrays = [block if has else np.asarray(block)[..., None] for block, has in each]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return tuple(np.broadcast_to(array, shape) for array in arrays)

    def on_levels(self, dtype: np.dtype, *blocks: Array) -> Array:
        """Levels lie along the last axis."""
        blocks = self._broadcast(blocks)
        shape = blocks[0].shape
        if self.unmarked is not None and (blocks[1][..., [0, -1]] == 0).any():
            self.unmarked.refuse_zeros(np.moveaxis(blocks[1], -1, 0))
        # A map's rows join up without a copy; maps of several times do not, so go one by one.
        outer = shape[:-3] if math.prod(shape[-3:]) > _VALUES_PER_TILE / 8 else ()
        result = np.empty((*outer, math.prod(shape[len(outer) : -1])), dtype)
        width, tiles = max(_VALUES_PER_TILE // shape[-1], 1), []
        for index in np.ndindex(outer):
            levels = [block[index].reshape(-1, shape[-1]) for block in blocks[:3]]
            place = [block[index][..., 0].ravel() for block in blocks[3:5]]
            at_bed = blocks[5][index]  # for each level, or broadcast from one value for the column
            reaches_bed = at_bed.any(-1) if at_bed.strides[-1] else at_bed[..., 0]
            arrays = [result[index], *levels, *place, reaches_bed.ravel()]
            tiles += [[a[i : i + width] for a in arrays] for i in range(0, len(arrays[0]), width)]
        in_threads(lambda tile: np.copyto(tile[0], self._on_tile(*tile[1:])), tiles, self.threads)
        return result.reshape(shape[:-1])

    def on_profiles(self, starts: Array, *blocks: Array) -> Array:
        """Profiles lie end to end along the last axis, and are padded to equal lengths."""
        blocks = self._broadcast(blocks)
        sizes = np.diff(starts, append=blocks[0].shape[-1])
        result = np.empty((*blocks[0].shape[:-1], len(starts)))
        # Profiles of like length go together, so that padding at most doubles them.
        lengths = np.ceil(np.log2(sizes))
        for length in np.unique(lengths):
            some = np.flatnonzero(lengths == length)
            level = np.arange(sizes[some].max())
            points = starts[some, None] + np.minimum(level, sizes[some, None] - 1)
            for index in np.ndindex(result.shape[:-1]):
                # As float64, so that one compiled version of each kernel serves every file.
                temperature, salinity, depth = (b[index][points].astype(float) for b in blocks[:3])
                depth = np.where(level < sizes[some, None], depth, np.nan)
                place = (block[index][starts[some]] for block in blocks[3:5])
                others = *place, blocks[5][index][points].any(axis=1)
                result[index][some] = self._on_tile(temperature, salinity, depth, *others)
        return result

    def _on_tile(self, temperature: Array, salinity: Array, depth: Array, *others: Array) -> Array:
        temperature = self.checks[0](temperature)
        if len(self.checks) > 1:
            salinity = self.checks[1](salinity)
            salinity = salinity if self.salinity_scale == 1 else salinity * self.salinity_scale
        else:
            salinity = np.broadcast_to(layers.STANDARD_SALINITY, depth.shape)
        depth, temperature, salinity = _from_the_top(depth, temperature, salinity)
        with np.errstate(invalid="ignore"):
            return self.function(self.columns(temperature, salinity, depth, *others))


def _from_the_top(depth: Array, *values: Array) -> list[Array]:
    distinct = depth if depth.strides[0] else depth[:1]
    steps = np.diff(distinct, axis=1)
    if not (steps < 0).any():
        return [depth, *values]
    if not (steps > 0).any():
        return [array[:, ::-1] for array in (depth, *values)]
    order = np.argsort(depth, axis=1, kind="stable")
    return [np.take_along_axis(array, order, 1) for array in (depth, *values)]
