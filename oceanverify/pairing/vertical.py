"""The forecast's levels, and what stands for the surface."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf import depth_in_metres
from oceanverify.cf.axes import LEVEL_NAMES
from oceanverify.cf.terrain import term_names
from oceanverify.pairing.field import SURFACE_LAYER, Field
from oceanverify.pairing.stencil import Stencil, linear, rounding

Array = np.ndarray


@dataclass(frozen=True)
class Levels:
    """Fixed depths in metres or, if they follow the terrain, fractions of the water column."""

    name: str
    dim: Hashable | None
    depths: Array
    follow_terrain: bool

    @classmethod
    def of(cls, field: Field) -> "Levels | None":
        depth = field.axis("depth")
        if depth is None:
            return None
        name, across = field.axes["depth"], field.dims_of("latitude", "longitude", "time")
        own = [dim for dim in depth.dims if dim not in across]
        if term_names(name, depth, field.coords):
            fractions = -depth.mean([dim for dim in depth.dims if dim not in own]).values
            return cls(name, own[0] if own else None, fractions.ravel(), True)
        if depth.ndim > 1:
            raise ValueError(
                f"The {field.label}'s depth varies along {depth.dims}. Give it fixed levels, or"
                " terrain-following ones with CF formula_terms."
            )
        latitude = field.axis("latitude")
        middle = None if latitude is None else np.nanmean(latitude.values)
        return cls(
            name,
            depth.dims[0] if depth.dims else None,
            depth_in_metres(depth, middle, name).ravel(),
            False,
        )

    @property
    def top(self) -> int:
        return int(np.nanargmin(self.depths))

    @property
    def reaches_surface(self) -> bool:
        return bool(self.depths[self.top] <= (0.3 if self.follow_terrain else SURFACE_LAYER))

    @property
    def is_surface(self) -> bool:
        return len(self.depths) == 1 and self.reaches_surface

    def top_of(self, variable: xr.Variable) -> xr.Variable:
        return variable[{self.dim: self.top}] if self.dim in variable.dims else variable

    def require_surface(self, label: str) -> None:
        """Observations without a depth are at the surface; a single level is taken as given."""
        if len(self.depths) > 1 and not self.reaches_surface:
            raise ValueError(
                "Observations without a depth count as surface, but the"
                f" {label}'s top level is at {self.depths[self.top]:g}. Select a level."
            )

    def stencil(self, wanted: Array) -> Stencil:
        """Linear between levels, and the top level above it, unless that is a deep subset's."""
        ranked = np.unique(self.depths)
        if self.reaches_surface or (len(ranked) > 1 and 2 * ranked[0] < ranked[1]):
            wanted = np.maximum(wanted, ranked[0])
        return linear(self.depths, wanted, rounding(self.depths))


def refuse_unread_levels(field: Field) -> None:
    """Before a side is taken to be at the surface: it may have levels that were not understood."""
    sizes = {**field.sizes, **{name: v.size for name, v in field.coords.items() if v.ndim}}
    for name, size in sizes.items():
        if size > 1 and re.fullmatch(LEVEL_NAMES, str(name).lower()):
            raise ValueError(
                f"The depths of {name!r} in the {field.label} are unknown. Give it a coordinate"
                " with units='m' and positive='down' or 'up', or select one level."
            )


def between_levels(values: Array, depths: Array, wanted: Array) -> Array:
    """Each row of `values` at its own wanted depth, given each row's own level depths."""
    if depths.shape[1] > 1 and np.nanmean(depths[:, 0] - depths[:, -1]) > 0:
        values, depths = values[:, ::-1], depths[:, ::-1]
    rows, last = np.arange(len(values)), depths.shape[1] - 1
    wanted = np.maximum(wanted, depths[:, 0])
    upper = np.maximum((depths <= wanted[:, None]).sum(axis=1) - 1, 0)
    below = wanted - depths[rows, upper]
    lower = np.where(below > 0, np.minimum(upper + 1, last), upper)
    apart = depths[rows, lower] - depths[rows, upper]
    fraction = np.divide(below, apart, out=np.where(below <= 1e-6, 0, np.nan), where=apart > 0)
    return np.asarray((1 - fraction) * values[rows, upper] + fraction * values[rows, lower])


def shallowest_of_profiles(depth: Array, accepted: Array, profile: list[Array]) -> Array:
    """True for each profile's shallowest accepted level in the surface layer.

    Readings at that same depth are all kept. A profile with none accepted keeps its shallowest.
    """
    near = np.flatnonzero(depth <= SURFACE_LAYER)
    rank = depth[near] + np.where(accepted[near], 0, 1e6)
    order = np.lexsort([rank, *(key[near] for key in profile)])
    starts = np.zeros(len(near), bool)
    starts[:1] = True
    for key in profile:
        starts[1:] |= key[near][order][1:] != key[near][order][:-1]
    chosen = np.zeros(len(depth), bool)
    chosen[near[order]] = rank[order] == rank[order][starts][np.cumsum(starts) - 1]
    return chosen
