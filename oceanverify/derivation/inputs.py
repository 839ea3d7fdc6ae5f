"""Finding what a quantity is derived from, and which of its values may be used."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from oceanverify import qc as quality
from oceanverify.cf import units
from oceanverify.deferred import elementwise, masked
from oceanverify.description import (
    QUANTITIES,
    Description,
    PossibleRange,
    UnmarkedLand,
    attach,
    description_of,
    scorable,
)
from oceanverify.spelling import declaration

Array = np.ndarray
QcRule = bool | str | Sequence[int | str] | Mapping[str, object] | None
TEMPERATURES = tuple(name for name, row in QUANTITIES.items() if row.family == "temperature")
SALINITIES = ("salinity", "absolute_salinity", "reference_salinity")
_OF_THE_POINTS = ("cell_methods", "coordinates", "grid_mapping", "grid_point")
_ANY_NUMBER = PossibleRange(-units.LARGEST_VALUE, units.LARGEST_VALUE, "", "")  # all but fills


class MissingInputError(ValueError):
    """A Dataset lacks what a quantity is derived from."""


def passing(
    flags: Sequence[str], variables: Mapping[Hashable, xr.Variable], qc: QcRule
) -> list[xr.Variable]:
    """Where each of some flags passes. A rule for each flag may name those of other variables."""
    if isinstance(qc, Mapping):
        own = {*flags, *without_flags(variables)}
        qc = {name: rule for name, rule in qc.items() if name in own}
    elif not flags:
        return []
    rules = quality.resolve_rules(qc, list(flags), variables)
    return [elementwise(rule.passes, variables[name], dtype=bool) for name, rule in rules.items()]


@dataclass(frozen=True)
class Ingredient:
    """One variable of a Dataset, with its description and its own flags."""

    dataset: xr.Dataset
    description: Description
    flags: tuple[str, ...]
    qc: QcRule

    @classmethod
    def of(
        cls, dataset: xr.Dataset, name: Hashable, qc: QcRule, label: str, claimed_only: bool = False
    ) -> "Ingredient":
        flags = quality.flags_of(name, dataset.variables, claimed_only=claimed_only)
        return cls(dataset, description_of(dataset, name, label), tuple(flags), qc)

    @property
    def name(self) -> Hashable:
        return self.description.name

    @property
    def variable(self) -> xr.Variable:
        return self.dataset.variables[self.name]

    @property
    def quantity(self) -> str:
        return self.description.quantity.name if self.description.quantity else ""

    @property
    def is_direction(self) -> bool:
        return bool(self.description.quantity and self.description.quantity.is_direction)

    @property
    def is_model(self) -> bool:
        own = self.description
        return own.label == "forecast" or (own.label == "dataset" and not own.is_points)

    def possible(self, unit: str | None = None) -> PossibleRange:
        """Values without units must be possible in `unit`, if they are to be taken as in it."""
        own = self.description
        return PossibleRange.of(own.quantity, own.units or unit, own.label, own.name) or _ANY_NUMBER

    def conversion(self, unit: str) -> tuple[float, float]:
        """The scale and offset to a unit. Values without units are taken to be in it."""
        return units.conversion(self.description.units or unit, unit)

    def masked(self, with_qc: bool = True) -> xr.Variable:
        """The values as stored, with NaN on land and where a flag rejects them."""
        keep = [*self.description.sea()]
        if with_qc:
            keep += passing(self.flags, self.dataset.variables, self.qc)
        variable = self.variable.to_base_variable()
        return masked(variable, keep) if keep or variable.dtype not in ("f4", "f8") else variable

    def usable(self, unit: str | None = None, with_qc: bool = True) -> xr.Variable:
        """`masked`, and also without impossible values, in a unit."""
        values = self.masked(with_qc)
        position = self.description.position
        is_map_last = position is not None and set(values.dims[-2:]) == set(position.dims)
        if is_map_last and (unmarked := self.description.land.unmarked):
            check = partial(_without_land_zeros, unmarked, self.description.label)
            values = elementwise(check, values, dtype=values.dtype)
        conversion = self.conversion(unit) if unit else (1.0, 0.0)
        convert = partial(_possible_in_unit, self.possible(unit), self.is_model, conversion)
        return elementwise(convert, values, dtype=values.dtype)

    def average(
        self, mean: Callable[[xr.Variable], xr.Variable], values: xr.Variable
    ) -> xr.Variable:
        """A mean of some of these values. Directions go as vectors, or north would become south."""
        if not self.is_direction:
            return mean(values)
        radians = units.conversion(self.description.units or "degree", "rad")[0]
        angles = values * radians
        sine, cosine = (mean(elementwise(f, angles, dtype=angles.dtype)) for f in (np.sin, np.cos))
        return elementwise(np.arctan2, sine, cosine, dtype=sine.dtype) % (2 * np.pi) / radians


def _without_land_zeros(land: UnmarkedLand, label: str, values: Array) -> Array:
    land.refuse_zeros(values, side=label)
    return values


def _possible_in_unit(
    possible: PossibleRange, is_model: bool, conversion: tuple[float, float], values: Array
) -> Array:
    values = possible.blank(values, is_model)
    return values if conversion == (1, 0) else values * conversion[0] + conversion[1]


@dataclass(frozen=True)
class Ingredients:
    """A Dataset to derive from. `label` is what messages call it, such as "forecast"."""

    dataset: xr.Dataset
    qc: QcRule
    label: str

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray, qc: QcRule, label: str) -> "Ingredients":
        if isinstance(data, xr.DataArray):
            name = "values" if data.name is None or data.name in data.coords else data.name
            data = data.to_dataset(name=name)
        if not isinstance(data, xr.Dataset):
            raise TypeError(
                f"The {label} must be a Dataset or DataArray, not {type(data).__name__}; see"
                " open_dataset."
            )
        return cls(attach(data), qc, label)

    @cached_property
    def quantities(self) -> dict[Hashable, str | None]:
        """The name of the quantity in each variable that could be scored, if it is known."""
        known = scorable(self.dataset).items()
        return {name: quantity.name if quantity else None for name, quantity in known}

    def names_of(self, *quantities: str) -> list[Hashable]:
        return [name for name, quantity in self.quantities.items() if quantity in quantities]

    def input(self, name: Hashable) -> Ingredient:
        return Ingredient.of(self.dataset, name, self.qc, self.label)

    def find(self, *quantities: str) -> Ingredient | None:
        """The variable that holds one of some quantities: one with levels first, then by order."""
        ranked: dict[tuple[int, int], list[Ingredient]] = {}
        for found in map(self.input, self.names_of(*quantities)):
            # The temperature at the bed, or of a whole column, is not the one that is meant.
            is_elsewhere = found.description.layer in ("floor", "column")
            if not (is_elsewhere and QUANTITIES[found.quantity].is_at_any_depth):
                rank = -found.variable.ndim, quantities.index(found.quantity)
                ranked.setdefault(rank, []).append(found)
        if not ranked:
            return None
        best, *ties = ranked[min(ranked)]
        if ties:
            raise ValueError(
                f"The {self.label} has several variables of {best.quantity}:"
                f" {[each.name for each in (best, *ties)]}. Keep one, with .drop_vars(...)."
            )
        return best

    def need(self, words: str, *quantities: str) -> Ingredient:
        if (found := self.find(*quantities)) is None:
            raise self.lacks(words, quantities[0])
        return found

    def lacks(self, words: str, quantity: str) -> MissingInputError:
        remedy = declaration(self.label, quantity={"NAME": quantity})
        return MissingInputError(
            f"needs {words}, which the {self.label} lacks among {list(self.quantities)}. If one of"
            f" these is that, say so: {remedy}."
        )


def without_flags(coords: Mapping[Hashable, xr.Variable]) -> dict[Hashable, xr.Variable]:
    return {name: v for name, v in coords.items() if not quality.is_flag(name, v.attrs)}


def derived(
    values: xr.Variable, like: Ingredient, note: str, flagged: Sequence[Ingredient] = ()
) -> xr.DataArray:
    """Values on the points of an input. They carry the flags of the `flagged` inputs."""
    coords = without_flags(like.description.coords)
    coords.pop(like.name, None)
    flags = list(dict.fromkeys(flag for each in flagged for flag in each.flags))
    for flag in flags:
        if flag in like.dataset.variables:
            coords[flag] = like.dataset.variables[flag].copy(deep=False)
            coords[flag].attrs.pop("flag_of", None)
    return labelled(values, coords, like, note, flags)


def labelled(
    values: xr.Variable,
    coords: Mapping[Hashable, xr.Variable],
    like: Ingredient,
    note: str,
    flags: Sequence[str] = (),
) -> xr.DataArray:
    """Values with some coordinates, described as an input is, but with all land missing."""
    links = like.description.links
    attrs = {key: links[key] for key in _OF_THE_POINTS if key in links}
    attrs |= {"land": "missing"} | ({"derivation": note} if note else {})
    if flags:
        attrs["ancillary_variables"] = " ".join(flags)
    return array_of(values, coords, attrs)


def array_of(
    values: xr.Variable, coords: Mapping[Hashable, object], attrs: Mapping[str, object]
) -> xr.DataArray:
    """By way of a Dataset, which leaves deferred values unread."""
    values = values.copy(deep=False)
    values.attrs, values.encoding = dict(attrs), {}
    return xr.Dataset({"derived": values}, coords)["derived"]
