"""What can be scored: a Dataset of pairs, or one of their saved moments."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import xarray as xr

from oceanverify.cf.units import units_of
from oceanverify.description import (
    Description,
    Quantity,
    attach,
    axis_kind,
    description_of,
    find_axes,
)
from oceanverify.qc import Ownership

FORMAT_ATTRIBUTE = "oceanverify_moments_format"
FORMAT_VERSION = 1
OVERLAPPING = "regions_overlap"  # an attribute of moments whose regions must not be pooled
KEPT_APART = "kept_apart"  # an attribute of moments: further dimensions that are like `model`
_FORECASTS = ("forecast", "model", "fcst")
_OBSERVATIONS = ("observation", "obs", "observed")


@dataclass(frozen=True)
class Scorable(ABC):
    """A Dataset that scores can come from."""

    dataset: xr.Dataset

    @property
    @abstractmethod
    def sizes(self) -> Mapping[Hashable, int]:
        """The dimensions that can be reduced."""

    @property
    @abstractmethod
    def description(self) -> Description:
        """Where and when the values lie, and what they measure."""

    @property
    @abstractmethod
    def _stated_units(self) -> str | None: ...

    @property
    @abstractmethod
    def alternatives(self) -> tuple[Hashable, ...]:
        """The dimensions along which forecasts compete, as along `model`."""

    @cached_property
    def variables(self) -> dict[Hashable, xr.Variable]:
        return dict(self.dataset.variables)

    @cached_property
    def coords(self) -> dict[Hashable, xr.Variable]:
        """The coordinates on the dimensions in `sizes`."""
        found, dims = ((name, self.variables[name]) for name in self.dataset.coords), {*self.sizes}
        return {name: variable for name, variable in found if dims.issuperset(variable.dims)}

    @cached_property
    def axes(self) -> Mapping[str, Hashable]:
        """The coordinate for each kind of axis, such as "time"."""
        return find_axes(self.coords)

    @property
    def units(self) -> str | None:
        per_variable = self.coords.get("units")
        if self._stated_units is None and per_variable is not None and per_variable.size == 1:
            return units_of({"units": per_variable.values.item()})
        return self._stated_units

    @property
    def is_vector(self) -> bool:
        """Whether there is a `component` dimension, with names such as eastward and northward."""
        return self._is_named("component")

    @cached_property
    def kept_by_default(self) -> frozenset[Hashable]:
        """The dimensions that are pooled only when `dim` names them."""
        kept = {"lead", "variable", "member", *self.alternatives, *["component"] * self.is_vector}
        if len(self.sizes) > 1:
            kept.add(self.axes.get("lead"))
        if OVERLAPPING in self.dataset.attrs:
            kept.add("region")
        return frozenset(kept & self.sizes.keys())

    def as_pairs(self, what: str, sides: bool = False) -> "Pairs":
        """Refuse saved moments, and with `sides` also errors that come alone."""
        if not isinstance(self, Pairs):
            raise ValueError(f"{what} needs the pairs themselves, and these are their moments.")
        if sides and self.observation is None:
            raise ValueError(
                f"{what} needs the forecast and the observation, not only their errors."
            )
        return self

    def coordinate_name(self, name: Hashable) -> Hashable | None:
        """A variable's own name, or that of the axis which it spells differently."""
        if name in self.variables:
            return name
        return self.axes.get(str(axis_kind(name, xr.Variable((), 0.0))))

    def model_position(self, name: str) -> int:
        """Where a model stands along `model`."""
        has_models = "model" in self.sizes and "model" in self.coords
        models = self.coords["model"].values.tolist() if has_models else []
        if name not in models:
            raise ValueError(
                f"There is no model {name!r} among {models}. Pair it beside the forecast, as in"
                f" ov.pair({{'forecast': ..., {name!r}: ...}}, observations)."
            )
        return int(models.index(name))

    def _is_named(self, dim: Hashable) -> bool:
        """Whether a dimension's labels are text."""
        labels = self.coords.get(dim)
        if dim not in self.sizes or labels is None or not labels.size:
            return False
        return labels.dtype.kind in "SUOT" and isinstance(labels.values[0], str | bytes)


@dataclass(frozen=True)
class Pairs(Scorable):
    """A Dataset, and which of its variables are scored. Errors alone have no observation."""

    forecast: Hashable
    observation: Hashable | None

    @classmethod
    def find(
        cls,
        dataset: xr.Dataset,
        forecast: Hashable | None = None,
        observation: Hashable | None = None,
        error: Hashable | None = None,
    ) -> "Pairs":
        if FORMAT_ATTRIBUTE in dataset.attrs:
            return SavedMoments(dataset).as_pairs("This")
        known = dataset.data_vars
        for name in (forecast, observation, error):
            if name is not None and name not in dataset.variables:
                raise ValueError(f"There is no variable {name!r}; the Dataset has {list(known)}.")
        if error is not None and (forecast is not None or observation is not None):
            raise ValueError("Give error=, or forecast= and observation=, but not both.")
        forecast = forecast or next((name for name in _FORECASTS if name in known), None)
        observation = observation or next((name for name in _OBSERVATIONS if name in known), None)
        if error is None and forecast is not None and observation is not None:
            return cls(_attached(dataset), forecast, observation)
        if error is not None or "error" in known:
            return cls(_attached(dataset), error or "error", None)
        raise ValueError(
            f"Cannot tell the forecast and the observation among {list(known)}. Name them, as in"
            " ds.verify(forecast='a', observation='b') or ds.verify(error='c'), or use ov.pair."
        )

    @property
    def observed(self) -> Hashable:
        """The variable that the flags and the units belong to."""
        return self.forecast if self.observation is None else self.observation

    @cached_property
    def sizes(self) -> Mapping[Hashable, int]:
        sides = [self.variables[self.forecast], self.variables[self.observed]]
        first, second = sorted(sides, key=lambda side: -side.ndim)
        return {**first.sizes, **second.sizes}

    @cached_property
    def description(self) -> Description:
        return description_of(self.dataset, self.observed, "observations")

    @cached_property
    def forecast_description(self) -> Description:
        return description_of(self.dataset, self.forecast, "forecast")

    @property
    def quantity(self) -> Quantity | None:
        """A quantity that is known on one side is taken for the other."""
        return self.description.quantity or self.forecast_description.quantity

    @property
    def is_from_pair(self) -> bool:
        return "pairing" in self.dataset.attrs

    @cached_property
    def _stated_units(self) -> str | None:
        sides = (self.variables[name].attrs for name in (self.observed, self.forecast))
        return next(filter(None, map(units_of, sides)), None)

    @cached_property
    def forecast_only(self) -> list[Hashable]:
        """The dimensions that the observations lack."""
        return [dim for dim in self.sizes if dim not in self.variables[self.observed].dims]

    @cached_property
    def member_dim(self) -> Hashable | None:
        """The dimension of an ensemble's members, unless the observations have it too."""
        own = self.forecast_only if self.observation is not None else list(self.sizes)
        if "member" in own:
            return "member"
        others = [dim for dim in self.forecast_only if dim not in ("model", "lead", "variable")]
        roles = self.forecast_description.roles if others else {}
        return next((dim for dim in others if roles[dim] == "member"), None)

    @cached_property
    def alternatives(self) -> tuple[Hashable, ...]:
        named = {dim for dim in self.forecast_only if self._is_named(dim) or dim == "quantile"}
        named |= {"model"}
        named -= {self.member_dim, "lead", "variable"}
        return tuple(dim for dim in self.sizes if dim in named)

    @cached_property
    def kept_by_default(self) -> frozenset[Hashable]:
        shared_members = {"member"} if self.member_dim is None else set()
        return (super().kept_by_default | {self.member_dim}) - {None} - shared_members

    @cached_property
    def flags(self) -> list[str]:
        """The observations' flags, and any that the forecast has of its own."""
        ownership = Ownership(self.variables)
        own = ownership.flags_of(self.observed, self.sizes)
        forecast = ownership.flags_of(self.forecast, self.sizes, claimed_only=True)
        return [*own, *(name for name in forecast if name in self.variables and name not in own)]


@dataclass(frozen=True)
class SavedMoments(Scorable):
    """What `moments` gave: for each cell, its count `n` and the rest of its state."""

    def __post_init__(self) -> None:
        version = self.dataset.attrs.get(FORMAT_ATTRIBUTE)
        if version is None:
            raise ValueError("This Dataset is not moments; make them with ds.verify.moments().")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"These moments have format {version}, and this oceanverify reads format"
                f" {FORMAT_VERSION}. Upgrade oceanverify."
            )

    @cached_property
    def sizes(self) -> Mapping[Hashable, int]:
        return dict(self.variables["n"].sizes)

    @cached_property
    def description(self) -> Description:
        return description_of(attach(self.dataset), "n", "moments")

    @property
    def _stated_units(self) -> str | None:
        return units_of(self.dataset.attrs)

    @property
    def alternatives(self) -> tuple[Hashable, ...]:
        named = ("model", *self.dataset.attrs.get(KEPT_APART, "").split(", "))
        return tuple(dim for dim in self.sizes if dim in named)


def scorable(
    dataset: xr.Dataset,
    forecast: Hashable | None = None,
    observation: Hashable | None = None,
    error: Hashable | None = None,
) -> Scorable:
    """A Dataset as saved moments if it is that, and otherwise as pairs."""
    if FORMAT_ATTRIBUTE in dataset.attrs:
        return SavedMoments(dataset)
    return Pairs.find(dataset, forecast, observation, error)


def _attached(dataset: xr.Dataset) -> xr.Dataset:
    """With its masks and geometry as coordinates, unless `pair` has seen to that."""
    is_bare = len(dataset.data_vars) <= 2 and all(name in dataset.dims for name in dataset.coords)
    return dataset if is_bare or "pairing" in dataset.attrs else attach(dataset)
