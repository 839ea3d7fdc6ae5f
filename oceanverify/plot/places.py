"""Where scores lie on the globe, and how a map shows them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import wrap_longitude
from oceanverify.description import axis_kind, find_axes, find_axis

Array = np.ndarray
Data = TypeVar("Data", xr.Dataset, xr.DataArray)
ProjectionName = Literal["flat", "north", "south"]
Window = tuple[float, float, float, float]  # left, right, bottom and top, on a map's plane
POLAR_LATITUDE = 35.0  # sea ice reaches no nearer the equator
_GLOBAL_GAP = 20  # degrees; data with no wider gap in longitude go round the world
_DIAMETER = 360 / math.pi  # of the Earth, in degrees of arc
_CENTRAL_MERIDIANS = {1: -45.0, -1: 0.0}  # as on the usual charts of sea ice


@dataclass(frozen=True)
class Projection:
    """Plain longitude and latitude, or polar stereographic (Snyder 1987) in degrees of arc."""

    pole: int = 0  # 1 for north, -1 for south, 0 for a flat map
    west: float = -180.0  # where a flat map cuts the globe open

    @classmethod
    def named(cls, name: ProjectionName, longitude: Array) -> "Projection":
        if name not in get_args(ProjectionName):
            raise ValueError(f"projection must be 'flat', 'north' or 'south'; got {name!r}.")
        if name == "flat":
            return cls(0, western_edge(longitude))
        return cls(1 if name == "north" else -1)

    def forward(self, longitude: Array, latitude: Array) -> tuple[Array, Array]:
        if not self.pole:
            return wrap_longitude(longitude, self.west), latitude
        # The other pole lies at infinity.
        radius = _DIAMETER * np.tan(np.deg2rad(np.minimum(90 - self.pole * latitude, 170)) / 2)
        angle = np.deg2rad(longitude - _CENTRAL_MERIDIANS[self.pole])
        return radius * np.sin(angle), -self.pole * radius * np.cos(angle)

    def inverse(self, x: Array, y: Array) -> tuple[Array, Array]:
        if not self.pole:
            return x, y
        longitude = np.rad2deg(np.arctan2(x, -self.pole * y)) + _CENTRAL_MERIDIANS[self.pole]
        colatitude = 2 * np.rad2deg(np.arctan(np.hypot(x, y) / _DIAMETER))
        return wrap_longitude(longitude), self.pole * (90 - colatitude)

    def shows(self, latitude: Array) -> Array:
        """Whether points belong on this map."""
        return self.pole * latitude >= (POLAR_LATITUDE if self.pole else 0)

    def aspect(self, window: Window) -> float:
        """Shapes are true in the middle of a region; a world map has square degrees."""
        bottom, top = window[2:]
        if self.pole or top - bottom > 90:
            return 1.0
        return 1 / max(math.cos(math.radians((bottom + top) / 2)), 0.25)

    def graticule(self) -> tuple[Array, Array, dict[str, tuple[float, float]]]:
        """A polar map's parallels and meridians, parted by NaN, and where to name the parallels."""
        turn = np.append(np.arange(0.0, 361, 3), np.nan)
        parallels = self.pole * np.arange(40, 90, 10)
        meridians, ends = np.arange(0, 360, 45), self.pole * np.array([20, 80, np.nan])
        longitude = np.append(np.tile(turn, len(parallels)), np.repeat(meridians, 3))
        latitude = np.append(np.repeat(parallels, len(turn)), np.tile(ends, len(meridians)))
        spots = zip(*self.forward(np.zeros(len(parallels)), parallels), strict=True)
        names = (degrees_text(float(parallel), "SN") for parallel in parallels)
        return *self.forward(longitude, latitude), dict(zip(names, spots, strict=True))


def suitable_projections(longitude: Array, latitude: Array) -> list[ProjectionName]:
    """The views that suit some points: polar for those that lie around a pole, as ice does."""
    if (np.abs(latitude) < POLAR_LATITUDE).any():
        return ["flat"]
    sides: dict[ProjectionName, Array] = {"north": latitude > 0, "south": latitude < 0}
    sides = {name: own for name, own in sides.items() if own.any()}
    for own in sides.values():
        east = wrap_longitude(longitude[own], western_edge(longitude[own]))
        highest = np.abs(latitude[own]).max()
        if not (highest > 85 or (highest > 60 and np.ptp(east) > 120)):
            return ["flat"]
    return list(sides) or ["flat"]


def degrees_text(value: float, sides: str) -> str:
    """Such as "175°W", for `sides` "WE" or "SN"."""
    value = round(float(wrap_longitude(value)), 6)
    return f"{abs(value):g}°{'' if abs(value) in (0, 180) else sides[value > 0]}"


def position_names(data: xr.Dataset | xr.DataArray) -> tuple[Hashable, Hashable]:
    """The names of the longitude and the latitude, or of their bins."""
    found: dict[str | None, Hashable] = {
        axis_kind(str(dim).removesuffix("_bins"), data[dim].variable): dim for dim in data.indexes
    }
    found |= find_axes(data.coords.variables).items()
    if "longitude" not in found or "latitude" not in found:
        raise ValueError(f"A map needs longitude and latitude; there are {list(data.coords)}.")
    return found["longitude"], found["latitude"]


def top_of(field: Data, keep: tuple[Hashable, ...] = ()) -> Data:
    """The top level, at the first position on each further dimension but those to `keep`."""
    kept = {*keep, *(dim for name in position_names(field) for dim in field[name].dims)}
    first = {dim: 0 for dim in field.dims if dim not in kept}
    if (depth := find_axis(field, "depth")) in first:
        first[depth] = int(np.abs(field[depth].values).argmin())
    return field.isel(first)


def western_edge(longitude: Array) -> float:
    """The meridian at which to cut the globe open: in the widest gap between the longitudes."""
    counts = np.asarray(np.histogram(longitude % 360, bins=360, range=(0, 360))[0])
    if not (occupied := np.flatnonzero(counts)).size:
        raise ValueError("A map needs positions, and every longitude is missing.")
    gaps = np.diff(occupied, append=occupied[0] + 360)
    if gaps.max() <= _GLOBAL_GAP:
        return 0.0 if longitude.ndim == 1 and not (longitude < 0).any() else -180.0
    first = occupied[(gaps.argmax() + 1) % len(gaps)]
    return float(first - 360 * (first >= 180) - gaps.max() // 2)
