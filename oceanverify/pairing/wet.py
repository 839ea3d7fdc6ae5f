"""`space="wet"`: linear over a cell's wet corners, or else the nearest wet cell.

Which cells are wet depends on the forecast's values, which may be lazy, and varies with depth and
time. So each corner and each of a few nearest cells is paired by itself, and the choice among them
comes last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.units import is_present
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise, part
from oceanverify.description import Description
from oceanverify.pairing.horizontal import Locator, nearest_places, points_of
from oceanverify.pairing.placement import Cells, PlacedBlock, Sites, cells_around
from oceanverify.pairing.stencil import Stencil
from oceanverify.pairing.vertical import Levels

Array = np.ndarray
_CORNERS = 4
_NEAREST = 4  # cells to try in turn, since the nearest may be too shallow or fall dry
CHOICES = _CORNERS + _NEAREST


@dataclass(frozen=True)
class WetCells:
    """The points of a map that hold water at the top level: their flat numbers and positions."""

    locate: Locator
    numbers: Array
    longitude: Array
    latitude: Array

    @classmethod
    def of(cls, source: Description, values: xr.Variable, locate: Locator) -> "WetCells":
        """Land is geometry, as positions are, so one map of the values is read for it now."""
        if (levels := Levels.of(source)) and levels.dim:
            values = values[{levels.dim: levels.top}]
        others = [dim for dim in values.dims if dim not in locate.sizes]
        is_wet = np.zeros(0, bool)
        for step in np.ndindex(*(values.sizes[dim] for dim in others)):  # the first may be blank
            one = load_coordinate(values[dict(zip(others, step, strict=True))])
            is_wet = is_present(part(one, dict.fromkeys(locate.sizes, slice(None)))).ravel()
            if is_wet.any():
                break
        places = (axis[is_wet] for axis in points_of(source).positions())
        return cls(locate, np.flatnonzero(is_wet), *places)

    def __call__(self, sites: Sites) -> Cells:
        around = cells_around(self.locate, sites)
        (corners,) = around.choices
        spare = ((0, _CORNERS - len(corners.index)), (0, 0))  # a triangle has only three
        index, weights = np.pad(corners.index, spare), np.pad(corners.weight, spare)
        near, metres = nearest_places((self.longitude, self.latitude), sites.positions, _NEAREST)
        choices = [*np.where(weights > 0, index, -1), *np.append(self.numbers, -1)[near]]
        inside, measures = around.inside | (near[0] >= 0), np.concatenate([weights, metres / 1e3])
        return Cells(list(map(Stencil.picking, choices)), around.known, inside, measures)


def combined(
    choices: Sequence[xr.Variable], per_observation: Callable[..., xr.Variable]
) -> tuple[xr.Variable, xr.Variable]:
    """The value at each observation, and how many km away it was found."""
    measures = [per_observation(partial(_measure, choice), float) for choice in range(CHOICES)]
    value, distance = (
        elementwise(partial(_chosen, which), *choices, *measures, dtype=float) for which in (0, 1)
    )
    return value, distance


def _measure(choice: int, lead: int, placed: PlacedBlock) -> Array:
    assert placed.cells.measures is not None
    return placed.at_observations(placed.cells.measures[choice])


def _chosen(which: int, *arrays: Array) -> Array:
    """The value (0) or its distance (1), from each choice's value and then each one's measure."""
    choices = list(zip(arrays[:CHOICES], arrays[CHOICES:], strict=True))
    nearest = np.full((), np.nan)
    for value, distance in reversed(choices[_CORNERS:]):
        nearest = np.where(np.isnan(value), nearest, (value, distance)[which])
    total = weights = np.zeros(())
    for value, weight in choices[:_CORNERS]:
        total = total + np.nan_to_num(value) * weight
        weights = weights + ~np.isnan(value) * weight
    among_corners = 0 if which else total / np.where(weights > 0, weights, 1)
    return np.where(weights > 0, among_corners, nearest)
