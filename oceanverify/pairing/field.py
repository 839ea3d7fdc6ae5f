"""One side of a pairing: where its values lie."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.axes import find_axes
from oceanverify.cf.terrain import term_names
from oceanverify.chunks import load_coordinate

# Boolean coordinates of the pairs that say why an observation has no forecast.
GAPS = {
    "no_position": "the observation lacks its time, position or depth",
    "outside_period": "the forecast has no step for this time",
    "outside_domain": "outside the forecast's domain",
    "land": "on or next to the forecast's land",
    "too_deep": "below the forecast's deepest wet level",
}
PLACE = ("time", "latitude", "longitude", "depth")
SURFACE_LAYER = 10.0  # metres
# Dimensions that a forecast may have beside others of the observations' that it lacks.
FORECAST_ONLY = ("model", "lead", "variable", "member", "number", "realization", "ensemble")


class NoOverlapError(ValueError):
    """The two sides share no time or no place."""


@dataclass(frozen=True)
class Field:
    """The dimensions and coordinates of a variable, without its values."""

    sizes: Mapping[Hashable, int]
    coords: Mapping[Hashable, xr.Variable]
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    label: str = "forecast"

    @classmethod
    def of(cls, array: xr.DataArray, label: str) -> "Field":
        return cls(array.sizes, dict(array.coords.variables), array.attrs, label)

    @cached_property
    def axes(self) -> dict[str, str]:
        return find_axes(self.coords)

    def axis(self, kind: str) -> xr.Variable | None:
        """The time, latitude, longitude, depth, init or lead, in memory."""
        return load_coordinate(self.coords[self.axes[kind]]) if kind in self.axes else None

    def dims_of(self, *kinds: str) -> tuple[Hashable, ...]:
        found = {dim for k in kinds if k in self.axes for dim in self.coords[self.axes[k]].dims}
        return tuple(dim for dim in self.sizes if dim in found)

    @property
    def has_position(self) -> bool:
        return "latitude" in self.axes and "longitude" in self.axes

    @property
    def is_points(self) -> bool:
        """Whether each value has a time or depth of its own, not one shared by a whole map."""
        groups = [self.dims_of("time"), self.dims_of("latitude", "longitude")]
        depth = self.axes.get("depth")
        if depth and not term_names(depth, self.coords[depth], self.coords):
            groups.append(self.dims_of("depth"))
        dims = [dim for group in groups for dim in group]
        return "obs" in self.sizes or len(set(dims)) < len(dims)


@dataclass
class Resampling:
    """How to bring any variable on the forecast's points to the observations'."""

    apply: Callable[[xr.Variable], xr.Variable]
    gaps: dict[str, xr.Variable] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Set where values are only picked, never mixed, so that flags and labels can follow them.
    # Its second argument is the value for points that the source does not cover.
    pick: Callable[[xr.Variable, Any], xr.Variable] | None = None
    # Where interpolation meets NaN: the same at the top level, which tells land from the sea bed.
    at_top: Callable[[xr.Variable, xr.Variable], xr.Variable] | None = None


def span(values: Any) -> str:
    """A coordinate's range, for a message."""
    values = np.ravel(values)
    values = values[values == values]
    if not values.size:
        return "nothing"
    low, high = values.min(), values.max()
    if values.dtype.kind == "M":
        low, high = np.datetime_as_string([low, high], "m")
    elif values.dtype.kind == "f":
        low, high = f"{low:g}", f"{high:g}"
    return f"{low}" if low == high else f"{low} to {high}"


def no_overlap(what: str, source: Field, has: str, wanted: str, remedy: str = "") -> NoOverlapError:
    return NoOverlapError(
        f"The {source.label} and the observations do not overlap in {what}: the {source.label}"
        f" covers {has}, and the observations {wanted}.{remedy and ' '}{remedy}"
    )
