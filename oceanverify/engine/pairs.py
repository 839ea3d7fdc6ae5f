"""Finding the forecast and the observation in a Dataset."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import xarray as xr

from oceanverify.cf.axes import axis_kind, find_axes
from oceanverify.cf.units import units_of
from oceanverify.qc import flags_of

FORMAT_ATTRIBUTE = "oceanverify_moments_format"
FORMAT_VERSION = 1
OVERLAPPING = "regions_overlap"  # an attribute of moments whose regions must not be pooled
_FORECASTS = ("forecast", "model", "fcst")
_OBSERVATIONS = ("observation", "obs", "observed")


def check_format(moments: xr.Dataset) -> xr.Dataset:
    version = moments.attrs.get(FORMAT_ATTRIBUTE)
    if version is None:
        raise ValueError("This Dataset is not moments; make them with ds.verify.moments().")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"These moments have format {version}, and this oceanverify reads format"
            f" {FORMAT_VERSION}. Upgrade oceanverify."
        )
    return moments


@dataclass(frozen=True)
class Pairs:
    """A Dataset, and which of its variables are scored. Errors alone have no observation."""

    dataset: xr.Dataset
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
            return cls(dataset, "n", None)
        known = dataset.data_vars
        for name in (forecast, observation, error):
            if name is not None and name not in dataset.variables:
                raise ValueError(f"There is no variable {name!r}; the Dataset has {list(known)}.")
        if error is not None:
            if forecast is not None or observation is not None:
                raise ValueError("Give error=, or forecast= and observation=, but not both.")
            return cls(dataset, error, None)
        forecast = forecast or next((name for name in _FORECASTS if name in known), None)
        observation = observation or next((name for name in _OBSERVATIONS if name in known), None)
        if forecast is not None and observation is not None:
            return cls(dataset, forecast, observation)
        if "error" in known:
            return cls(dataset, "error", None)
        raise ValueError(
            f"Cannot tell the forecast and the observation among {list(known)}. Name them, as in"
            " ds.verify(forecast='a', observation='b') or ds.verify(error='c'), or use ov.pair."
        )

    @property
    def are_moments(self) -> bool:
        return FORMAT_ATTRIBUTE in self.dataset.attrs

    @property
    def observed(self) -> Hashable:
        """The variable that the flags and the units belong to."""
        return self.forecast if self.observation is None else self.observation

    @cached_property
    def variables(self) -> dict[Hashable, xr.Variable]:
        return dict(self.dataset.variables)

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        forecast, observed = self.variables[self.forecast], self.variables[self.observed]
        first, second = (
            (forecast, observed) if forecast.ndim >= observed.ndim else (observed, forecast)
        )
        return {**first.sizes, **second.sizes}

    @cached_property
    def coords(self) -> dict[Hashable, xr.Variable]:
        """The coordinates on the pairs' own dimensions."""
        found = ((name, self.variables[name]) for name in self.dataset.coords)
        return {name: v for name, v in found if all(dim in self.sizes for dim in v.dims)}

    @cached_property
    def axes(self) -> Mapping[str, str]:
        return find_axes(self.coords)

    @cached_property
    def flags(self) -> list[str]:
        """The observations' flags, and any that the forecast has of its own."""
        own = flags_of(self.observed, self.variables, self.sizes)
        forecast = flags_of(self.forecast, self.variables, self.sizes, claimed_only=True)
        return [*own, *(name for name in forecast if name in self.variables and name not in own)]

    @property
    def units(self) -> str | None:
        if self.are_moments:
            stated = units_of(self.dataset.attrs)
        else:
            sides = (self.variables[name].attrs for name in (self.observed, self.forecast))
            stated = next(filter(None, map(units_of, sides)), None)
        per_variable = self.coords.get("units")
        if stated is None and per_variable is not None and per_variable.size == 1:
            return units_of({"units": per_variable.values.item()})
        return stated

    def coordinate_name(self, name: Hashable) -> Hashable | None:
        """A variable's own name, or that of the axis which it spells differently."""
        if name in self.variables:
            return name
        return self.axes.get(str(axis_kind(name, xr.Variable((), 0.0))[0]))
