"""The forecast's levels, and what stands for the surface."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.chunks import is_chunked
from oceanverify.deferred import elementwise
from oceanverify.description import SURFACE_LAYER, Description, depth_in_metres
from oceanverify.pairing.stencil import Stencil, rounding
from oceanverify.spelling import declaration

Array = np.ndarray
_ON_LEVEL = 1e-9  # of the way to the next level
_TOP_SHARE = 0.3  # of the water column: a terrain-following level below this is not the top one


@dataclass(frozen=True)
class Levels:
    """Fixed depths in metres or, if they follow the terrain, fractions of the water column."""

    dim: Hashable | None
    depths: Array
    follow_terrain: bool

    @classmethod
    def of(cls, side: Description) -> "Levels | None":
        """For a grid. Raises if it has layers whose depths are unknown."""
        vertical = side.vertical
        if vertical is None:
            return None
        if vertical.kind == "formula":
            return cls(vertical.dim, vertical.fractions, True)
        depths = side.depths()
        if depths.ndim > 1:
            raise ValueError(
                f"The depth of {side.whose} varies along {depths.dims}. Give it fixed levels, or"
                " terrain-following ones with CF formula_terms."
            )
        return cls(depths.dims[0] if depths.dims else None, depths.values.ravel(), False)

    @property
    def order(self) -> Array:
        """The positions of the levels from the top down, without repeats."""
        known = np.flatnonzero(np.isfinite(self.depths))
        return known[np.unique(self.depths[known], return_index=True)[1]].astype(np.int32)

    @property
    def top(self) -> int:
        return int(np.nanargmin(self.depths))

    @property
    def reaches_surface(self) -> bool:
        return bool(self.depths[self.top] <= (_TOP_SHARE if self.follow_terrain else SURFACE_LAYER))

    @property
    def is_surface(self) -> bool:
        return len(self.depths) == 1 and self.reaches_surface

    def require_surface(self, source: Description, target: Description) -> None:
        """Observations without a depth are at the surface, or else on a level that was selected."""
        if self.reaches_surface or (len(self.depths) == 1 and target.layer != "surface"):
            return
        top = self.depths[self.top]
        where = f"{top:.0%} of the water's depth" if self.follow_terrain else f"{top:g} m"
        raise ValueError(
            f"The observations have no depth and count as surface, but the {source.label}'s top"
            f" level is at {where}. Select another level, or give the observations a depth."
        )

    def ranks(self, wanted: Array) -> Array:
        """Where depths lie among the levels as `order` lists them: 1.5 is halfway from 1 to 2.

        Above the levels that is minus infinity, and below them infinity. But the top level stands
        for the water above it, unless it tops a subset of deep levels.
        """
        ranked = self.depths[self.order].astype(np.float64)
        slack = rounding(ranked)
        is_top = self.reaches_surface or (len(ranked) > 1 and 2 * ranked[0] < ranked[1])
        # The ranks are flat right beside each level, so that a depth on it needs no other.
        shares = np.array([0, _ON_LEVEL, 2 * _ON_LEVEL, 1 - 2 * _ON_LEVEL, 1 - _ON_LEVEL])
        ticks = ranked[:-1, None] + np.diff(ranked)[:, None] * shares
        numbers = np.arange(len(ticks))[:, None] + [0, 0, *shares[2:4], 1]
        ticks = np.concatenate([[ranked[0] - slack], ticks.ravel(), [ranked[-1] + slack]])
        numbers = np.concatenate([[0], numbers.ravel(), [len(ranked) - 1]])
        return np.interp(wanted, ticks, numbers, 0 if is_top else -np.inf, np.inf)

    def stencil(self, ranks: Array) -> Stencil:
        """Linear weights for some of those ranks."""
        is_found, order = np.isfinite(ranks), self.order
        ranks = np.where(is_found, ranks, 0)
        upper = ranks.astype(np.int32)
        index = np.stack([order[upper], order.take(upper + 1, mode="clip")])
        return Stencil(index, np.stack([is_found - (ranks - upper), ranks - upper]))


def depth_matters(source: Description, target: Description) -> bool:
    """False where a quantity lies by its nature at one place in the water, on both sides.

    Raises where only one side is at the sea floor or over the whole column.
    """
    for side, other in ((source, target), (target, source)):
        if side.layer not in ("floor", "column"):
            continue
        has_levels = other.vertical is not None and other.vertical.dim is not None
        if side.layer == other.layer or not (has_levels or (other is target and other.vertical)):
            return False
        place = "at the sea floor" if side.layer == "floor" else "over the water column"
        raise ValueError(
            f"{side.whose[0].upper()}{side.whose[1:]} lies {place}, and no depth of {other.whose}"
            " is known to. Select the values that do, and drop their depth; or, if it is another"
            f" quantity, say which with {declaration(side.label, quantity={side.name: ...})}."
        )
    return True


def metres(side: Description) -> xr.Variable:
    """The depth of each value. Point observations that are lazy stay so."""
    vertical = side.vertical
    assert vertical is not None
    level = side.coords.get(vertical.name)
    if level is None or not is_chunked(level) or vertical.kind in ("formula", "layers"):
        return side.depths()
    latitude = [side.coords[side.axes["latitude"]]] if "latitude" in side.axes else []
    convert = partial(_in_metres, vertical.name, dict(level.attrs))
    return elementwise(convert, level, *latitude * (vertical.kind == "pressure"), dtype=np.float64)


def _in_metres(name: Hashable, attrs: dict, level: Array, latitude: Array | None = None) -> Array:
    block = xr.Variable([f"axis {n}" for n in range(level.ndim)], level, attrs)
    return depth_in_metres(block, latitude, name)
