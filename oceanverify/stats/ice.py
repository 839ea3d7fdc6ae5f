"""Errors of the ice edge. Each is worked out for one map at a time, and then averaged."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import distance_between, unit_vectors
from oceanverify.cf.units import conversion, is_present, units_of
from oceanverify.description import measure_kind
from oceanverify.engine.blocks import Block
from oceanverify.engine.moments import Moments, Summed
from oceanverify.engine.sample import Sample
from oceanverify.stats.maps import Grid, each_map, grid_of, has_grid
from oceanverify.stats.table import analysis, metric, ratio

Array = np.ndarray
USUAL_EDGE = 0.15
# Products store whole percentages, and unpacking 15 × 0.01 in float32 gives just under 0.15.
_ROUNDING = 1e-6
_MOST_COVER = 1.5  # times full cover; a concentration above it must be a percentage


@dataclass(frozen=True, eq=False)
class OfIce(Summed):
    """A statistic of where the concentration reaches a threshold."""

    threshold: float
    per_map = True

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, Real) and 0 < self.threshold <= 1):
            raise ValueError(
                "The ice threshold is one fraction, such as 0.15, whatever the data's units; got"
                f" {self.threshold!r}."
            )

    def whole(self, sample: Sample) -> tuple[Hashable, ...]:
        observed = sample.pairs.description
        return grid_of(observed, "ice_edge").dims if has_grid(observed) else _areas(sample).dims

    def constants(self, sample: Sample) -> Mapping[str, object]:
        try:
            full_cover = conversion("1", sample.units or "1")[0]
        except ValueError:
            raise ValueError(
                f"The ice edge needs concentrations, and these are in {sample.units!r}."
            ) from None
        return {"full_cover": full_cover, "weighs_maps": self._weighs_maps(sample)}

    def _weighs_maps(self, sample: Sample) -> bool:
        """Whether there are weights for whole maps. Weights by area are built in already."""
        if sample.weights is None or sample.has_area_weights:
            return False
        if set(sample.weights.dims) & set(self.whole(sample)):
            raise ValueError(
                "Ice-edge errors are true areas and distances, so weights may differ between maps"
                " but not within one. Choose part of a map with mask= or by=."
            )
        return True

    def has_ice(self, concentration: Array, block: Block) -> Array:
        full_cover = block.constants["full_cover"]
        assert isinstance(full_cover, float)
        if ((concentration > _MOST_COVER * full_cover) & block.valid()).any():
            raise ValueError(
                "The ice edge needs concentrations, and some of these are far above full cover. If"
                " they are percentages, say so: ov.declare(ds, units={name: '%'})."
            )
        return concentration >= self.threshold * full_cover * (1 - _ROUNDING)


def _areas(sample: Sample) -> xr.Variable:
    """True areas in km². A transect has none, though `cell_area` gives it weights."""
    observed = sample.pairs.description
    is_given = any(measure_kind(name, v.attrs) == "area" for name, v in observed.coords.items())
    is_map = has_grid(observed) and all(
        observed.sizes[dim] > 1 for dim in grid_of(observed, "ice_edge").dims
    )
    if not (is_given or is_map or observed.mesh):
        raise ValueError(
            "The ice edge needs observations on a grid or a mesh, or a `cell_area` coordinate;"
            f" these lie along {list(observed.sizes)} with neither."
        )
    areas = observed.cell_area().to_base_variable()
    if is_given and not units_of(areas.attrs):
        raise ValueError(
            "The ice edge needs true areas, and these cell areas have no units. Give their"
            " coordinate a `units` attribute, such as 'm2' or 'km2'."
        )
    return areas.astype(np.float64) * conversion(units_of(areas.attrs) or "m2", "km2")[0]


def _maps(block: Block, *arrays: Array) -> Iterator[tuple[float, list[Array]]]:
    """Each map's weight, and its part of the arrays."""
    weights = np.ones(())
    if block.constants["weighs_maps"] and block.weights is not None:
        weights = block.weights
    for weight, *parts in each_map(block, weights, *arrays):
        yield weight.flat[0], parts


def _totals(cells: Array, *values: Array) -> tuple[Array, list[Array]]:
    """The distinct cells, and the sum of each of `values` within them."""
    first = cells.min(initial=np.iinfo(cells.dtype).max)
    places = cells - first
    found = np.flatnonzero(np.bincount(places))
    return first + found, [np.bincount(places, each)[found] for each in values]


@dataclass(frozen=True, eq=False)
class _OfAreas(OfIce):
    def operands(self, sample: Sample) -> Mapping[str, xr.Variable]:
        return {"area": _areas(sample)}

    def areas_by_map(
        self, block: Block, *shares: Array
    ) -> Iterator[tuple[Array, float, list[Array]]]:
        """For each map: its cells of the result, its weight, and the area of each share in them."""
        arrays = block.usable(), block.cells(), block.extras["area"], *shares
        for weight, (usable, *parts) in _maps(block, *arrays):
            cells, area, *own = (each[usable] for each in parts)
            if not is_present(area).all():
                raise ValueError("Some cells that are scored have no area; correct the cell areas.")
            found, totals = _totals(cells, *(area * each for each in own))
            yield found, weight, totals


@dataclass(frozen=True, eq=False)
class IceAreas(_OfAreas):
    """The areas with ice on one side only."""

    outputs = ("maps", "overestimate", "underestimate", "extent_error")

    def add(self, block: Block, sums: Array) -> None:
        forecast, observed = (self.has_ice(s, block) for s in (block.forecast, block.observation))
        shares = forecast & ~observed, observed & ~forecast
        for cells, weight, (over, under) in self.areas_by_map(block, *shares):
            found = np.ones(len(cells)), over, under, abs(over - under)
            sums[:, cells] += weight * np.stack(found)


@dataclass(frozen=True, eq=False)
class IceProbability(_OfAreas):
    """The Brier score of ice, summed over the area."""

    outputs = ("maps", "area")
    uses_members = True

    def add(self, block: Block, sums: Array) -> None:
        assert block.members is not None
        present = is_present(block.members)
        with_ice = self.has_ice(np.where(present, block.members, 0), block).sum(axis=0)
        share = with_ice / np.maximum(present.sum(axis=0), 1)
        squares = (share - self.has_ice(block.observation, block)) ** 2
        for cells, weight, (area,) in self.areas_by_map(block, squares):
            sums[:, cells] += weight * np.stack([np.ones(len(area)), area])


@dataclass(frozen=True, eq=False)
class EdgeDistances(OfIce):
    """The mean distance between the two edges, for maps that have both."""

    needs_grid: bool = field(default=True, compare=False)  # or else it adds nothing without one
    outputs = ("maps", "distance")

    def constants(self, sample: Sample) -> Mapping[str, object]:
        observed = sample.pairs.description
        is_placed = observed.position is not None and observed.position.is_on_earth
        if self.needs_grid and not is_placed:
            raise ValueError("displacement needs a grid with latitudes and longitudes.")
        if not self.needs_grid and not (is_placed and has_grid(observed)):
            return {}
        return {**super().constants(sample), "grid": grid_of(observed, "displacement")}

    def operands(self, sample: Sample) -> Mapping[str, xr.Variable]:
        found = {kind: sample.pairs.description.axis(kind) for kind in ("longitude", "latitude")}
        return {kind: axis.to_base_variable() for kind, axis in found.items() if axis is not None}

    def add(self, block: Block, sums: Array) -> None:
        if not isinstance(grid := block.constants.get("grid"), Grid):
            return
        ice = (self.has_ice(side, block) for side in (block.forecast, block.observation))
        place = block.extras["longitude"], block.extras["latitude"]
        arrays = block.valid(), block.usable(), block.cells(), *place, *ice
        for weight, parts in _maps(block, *arrays):
            valid, usable, cells, east, north, *sides = (each[:, grid.columns] for each in parts)
            edges = [_edge(side, valid, grid.wraps) for side in sides]
            if not all(edge.any() for edge in edges):
                continue
            points = [unit_vectors(east[edge], north[edge]) for edge in edges]
            (first, one_way), (second, other_way) = (
                _mean_distances(own[usable[edge]], other, cells[edge & usable])
                for edge, own, other in zip(edges, points, points[::-1], strict=True)
            )
            both, i, j = np.intersect1d(first, second, return_indices=True)
            sums[0, both] += weight
            sums[1, both] += weight * (one_way[i] + other_way[j]) / 2


def _edge(ice: Array, valid: Array, wraps: bool) -> Array:
    """The cells with ice that have open water on one of their four sides. A coast is no edge."""
    water = np.pad(valid & ~ice, 1)
    if wraps:
        water[:, 0], water[:, -1] = water[:, -2], water[:, 1]
    beside = water[:-2, 1:-1] | water[2:, 1:-1] | water[1:-1, :-2] | water[1:-1, 2:]
    return ice & valid & beside


def _mean_distances(points: Array, targets: Array, cells: Array) -> tuple[Array, Array]:
    """The points' cells of the result, and in each the mean distance to the nearest target."""
    from scipy.spatial import KDTree

    distances = distance_between(points, targets[KDTree(targets).query(points)[1]]) / 1000
    found, (total, count) = _totals(cells, distances, np.ones(len(cells)))
    return found, total / count


def _mean(m: Moments, statistic: Summed, output: str) -> Array:
    sums = m.sums(statistic)
    return ratio(sums[output], sums["maps"])


@metric("Integrated ice-edge error", "km2")
def iiee(m: Moments, threshold: float = USUAL_EDGE) -> Array:
    """The area where only one side has ice (Goessling et al. 2016)."""
    areas = IceAreas(threshold)
    return _mean(m, areas, "overestimate") + _mean(m, areas, "underestimate")


@metric("Absolute error of the ice extent", "km2")
def extent_error(m: Moments, threshold: float = USUAL_EDGE) -> Array:
    """The part of `iiee` that is too much or too little ice (Goessling et al. 2016)."""
    return _mean(m, IceAreas(threshold), "extent_error")


@metric("Area of misplaced ice", "km2")
def misplacement(m: Moments, threshold: float = USUAL_EDGE) -> Array:
    """The part of `iiee` that is ice in the wrong place (Goessling et al. 2016)."""
    return np.maximum(iiee(m, threshold) - extent_error(m, threshold), 0)


@metric("Displacement of the ice edge", "km")
def displacement(m: Moments, threshold: float = USUAL_EDGE) -> Array:
    """The mean distance from each edge to the other, averaged both ways (Melsom et al. 2019)."""
    return _mean(m, EdgeDistances(threshold), "distance")


@metric("Spatial probability score", "km2")
def sps(m: Moments, threshold: float = USUAL_EDGE) -> Array:
    """Σ area · (p - o)², with p the share of members with ice (Goessling and Jung 2018)."""
    return _mean(m, IceProbability(threshold), "area")


@analysis(
    overestimate=("Area with ice in the forecast only", "km2"),
    underestimate=("Area with ice in the observations only", "km2"),
)
def ice_edge(m: Moments, threshold: float = USUAL_EDGE) -> dict[str, Array]:
    """Errors of the ice edge, for each date and then averaged; with `sps` for an ensemble.

    `displacement` is NaN without a grid, and leaves out dates on which a side has no edge.

    Parameters
    ----------
    threshold : float
        The concentration at which ice begins: always a fraction, whatever the data's units.
    """
    areas = IceAreas(threshold)
    return {
        "iiee": iiee(m, threshold),
        "overestimate": _mean(m, areas, "overestimate"),
        "underestimate": _mean(m, areas, "underestimate"),
        "extent_error": extent_error(m, threshold),
        "misplacement": misplacement(m, threshold),
        "displacement": _mean(m, EdgeDistances(threshold, needs_grid=False), "distance"),
    } | ({"sps": sps(m, threshold)} if m.members else {})
