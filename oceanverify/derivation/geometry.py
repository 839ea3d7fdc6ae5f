"""The shape of a structured grid: its neighbours, and where its axes point."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import (
    EARTH_RADIUS,
    east_and_north,
    seam_overlap,
    unit_vectors,
    wrap_longitude,
)
from oceanverify.chunks import load_coordinate
from oceanverify.description import Description
from oceanverify.spelling import declaration

Array = np.ndarray
Y, X = 0, 1  # the axes of a StructuredGrid's arrays
HOLE = 5  # a step this many times the next one jumps a hole in the grid
_NAMES_OF_X = r"(x|xi|i|ni|rlon|nlon|lon)([_ ].*|[a-z]?)"


@dataclass(frozen=True)
class StructuredGrid:
    """Positions as (y, x) arrays. On a regular grid they are broadcast views."""

    dims: tuple[Hashable, Hashable]
    longitude: Array
    latitude: Array
    is_regular: bool

    @classmethod
    def of(cls, description: Description, purpose: str) -> "StructuredGrid":
        position = description.position
        longitude, latitude = description.axis("longitude"), description.axis("latitude")
        if position is None or longitude is None or latitude is None:
            remedy = declaration(description.label, latitude=..., longitude=...)
            raise ValueError(
                f"{purpose} needs the latitude and longitude of {description.name!r}. Open it with"
                f" its grid file, or name them: {remedy}."
            )
        if not position.has_rows or len(position.dims) != 2:
            raise ValueError(
                f"{purpose} needs a grid of rows and columns, and {description.name!r} lies along"
                f" {tuple(position.dims)}."
            )
        x = description.coords[position.x].dims if position.x else ()
        return cls.from_positions(longitude, latitude, x[0] if len(x) == 1 else None)

    @classmethod
    def from_positions(
        cls, longitude: xr.Variable, latitude: xr.Variable, x: Hashable | None = None
    ) -> "StructuredGrid":
        is_regular = longitude.ndim == 1
        y, last = (*latitude.dims, *longitude.dims) if is_regular else longitude.dims
        is_transposed = y == x or (x is None and _is_named_x(y) and not _is_named_x(last))
        dims = (last, y) if is_transposed and not is_regular else (y, last)
        sizes = {dim: {**longitude.sizes, **latitude.sizes}[dim] for dim in dims}
        east, north = (
            load_coordinate(v).to_base_variable().astype(np.float64).set_dims(sizes).values
            for v in (longitude, latitude)
        )
        return cls(dims, east, north, is_regular)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.longitude.shape

    @cached_property
    def points(self) -> Array:
        return np.asarray(unit_vectors(self.longitude, self.latitude))

    @property
    def spacing(self) -> float:
        """The typical distance between neighbours, in metres, along the finer axis."""
        steps = (np.diff(self.points, axis=axis) for axis in (Y, X) if self.shape[axis] > 1)
        return EARTH_RADIUS * min((typical(np.linalg.norm(s, axis=-1)) for s in steps), default=0)

    def neighbours(self, axis: int) -> tuple[Array, Array]:
        """The index before and after each one along an axis, or -1. A global grid closes in x."""
        size = self.shape[axis]
        before, after = np.arange(-1, size - 1), np.append(np.arange(1, size), -1)
        if axis == X and (overlap := seam_overlap(self.longitude, self.latitude)) is not None:
            before[0], after[-1] = size - 1 - overlap, overlap
        return before, after

    def ends(self, axis: int) -> tuple[Array, Array]:
        """The indices of a centred difference, which is one-sided at the domain's edge."""
        own = np.arange(self.shape[axis])
        before, after = self.neighbours(axis)
        return np.where(before < 0, own, before), np.where(after < 0, own, after)

    def step(self, axis: int) -> Array:
        """Eastward and northward metres, on a new first axis, between the `ends` along an axis.

        NaN beside a hole in the grid, or where the axis doubles back.
        """
        before, after = self.ends(axis)
        back, ahead = -self._towards(before, axis), self._towards(after, axis)
        shorter, longer = np.sort([np.hypot(*back), np.hypot(*ahead)], axis=0)
        is_odd = (shorter > 0) & ((longer > HOLE * shorter) | ((back * ahead).sum(axis=0) < 0))
        return np.where(is_odd | (longer == 0), np.nan, back + ahead)

    def _towards(self, index: Array, axis: int) -> Array:
        if self.is_regular:
            row, column = self.longitude[:1], self.latitude[:, :1]
            if axis == X:
                east = wrap_longitude(row[:, index] - row) * np.cos(np.deg2rad(column))
                return np.deg2rad([east, np.zeros_like(east)]) * EARTH_RADIUS
            return np.deg2rad([np.zeros_like(column), column[index] - column]) * EARTH_RADIUS
        chord = np.take(self.points, index, axis) - self.points
        return np.array([(chord * unit).sum(axis=-1) for unit in self._compass]) * EARTH_RADIUS

    @cached_property
    def _compass(self) -> tuple[Array, Array]:
        return east_and_north(self.longitude, self.latitude)


def _is_named_x(dim: Hashable) -> bool:
    return bool(re.fullmatch(_NAMES_OF_X, str(dim).lower()))


def typical(values: Array) -> float:
    """The median of what is known."""
    known = values[~np.isnan(values)]
    return float(np.median(known)) if known.size else np.nan
