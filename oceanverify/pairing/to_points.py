"""A forecast at observations that each have their own time, position and depth."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.deferred import elementwise, masked, take
from oceanverify.description import Description
from oceanverify.pairing import placement, wet
from oceanverify.pairing.gather import Sampler
from oceanverify.pairing.horizontal import REACH, locator, search_tree
from oceanverify.pairing.matchup import Matchup
from oceanverify.pairing.observations import Blocks, below_the_top, observed_times
from oceanverify.pairing.placement import Cells, PlacedBlock, Placer, Sites
from oceanverify.pairing.resampling import (
    MaskedField,
    Method,
    NoOverlapError,
    Resampled,
    Resampling,
    is_shared,
    kept_dims,
    label_positions,
    outside_domain,
)
from oceanverify.pairing.schedule import Schedule, are_dated
from oceanverify.pairing.stencil import Axis
from oceanverify.pairing.vertical import Levels, depth_matters, metres
from oceanverify.spelling import typed

Array = np.ndarray


def to_points(source: Description, target: Description, method: Method) -> Resampling:
    if method.space == "mean":
        raise ValueError(
            f"{typed(space='mean')} needs a regular grid and fixed levels; use"
            f" {typed(space='linear')} or {typed(space='nearest')}."
        )
    return _PointRoute(source, target, method).resampling()


class _PointRoute:
    """Says what is matched in time, in space and in depth. A Matchup then does the work."""

    def __init__(self, source: Description, target: Description, method: Method):
        self.source, self.target, self.method = source, target, method
        self.notes: list[str] = []
        self.columns: dict[str, xr.Variable] = {}  # the observations' coordinates that are needed
        self.schedule = self._in_time()
        find_cells, map_dims = self._in_space()
        self.levels, self.below_top = self._in_depth()
        level_dims = (self.levels.dim,) if self.levels and self.levels.dim else ()
        self.axes = self.schedule.dims if self.schedule else (), level_dims, map_dims
        self.placed = [dim for dims in self.axes for dim in dims]
        blocks = Blocks.of(target, list(self.columns.values()))
        spare = [dim for dim in source.sizes if dim not in self.placed]
        self.shared = [d for d in spare if is_shared(source, target, d) and d not in blocks.sizes]
        unmatched = [dim for dim in spare if dim not in self.shared]
        self.extra = (*kept_dims(source, target, unmatched), *self.shared)
        self.seeks_wet = isinstance(find_cells, wet.WetCells)
        placer = Placer(self.schedule, target.time.is_mean, self.levels, method.looks_up)
        self.matchup = Matchup(blocks, self.columns, find_cells, placer, method)

    def _in_time(self) -> Schedule | None:
        source, target = self.source, self.target
        if not are_dated(source, target) or (observed := observed_times(target)) is None:
            steps = [d for d, role in source.roles.items() if role in ("time", "init", "cycle")]
            if (count := math.prod(source.sizes[dim] for dim in steps)) > 1:
                raise ValueError(
                    f"The observations have no time, and the {source.label} has {count} steps."
                    " Select one step or, if a variable holds their time, name it, as in"
                    f" {target.whose.declare(time=('NAME', 'seconds since 2000-01-01'))}."
                )
            return None
        if (schedule := Schedule.of(source, target, self.method.time)) is None:
            return None
        if schedule.leads and "lead" in observed.dims:
            raise ValueError(
                "Runs pair with runs only on a grid, and on fixed levels. Select one lead of each."
            )
        self.columns["time"] = observed
        self.columns |= dict(zip(("start", "end"), target.time.bounds or (), strict=False))
        self.notes += schedule.notes
        return schedule

    def _in_space(self) -> tuple[Callable[[Sites], Cells], tuple[Hashable, ...]]:
        source, target, space = self.source, self.target, self.method.space
        kinds = [kind for kind in ("longitude", "latitude") if kind in source.axes]
        dims = source.dims_of(*kinds)
        is_one_place = math.prod(source.sizes[dim] for dim in dims) == 1
        if not all(kind in target.axes for kind in kinds) and not is_one_place:
            raise ValueError(
                f"The {source.label} varies with {' and '.join(kinds)}, and the observations have"
                f" no position. Open a station's file with {typed(position=(..., ...))}."
            )
        if is_one_place and not (len(kinds) == 2 and all(kind in target.axes for kind in kinds)):
            return placement.cells_anywhere, ()
        self.columns |= {kind: target.coords[target.axes[kind]] for kind in kinds}
        if len(kinds) == 1:
            axis = Axis.in_space(np.asarray(source.axis(kinds[0])), kinds[0])
            return partial(placement.cells_along, kinds[0], axis, space == "nearest"), dims
        key = "locator", dims, self.method.memo.key(*(source.coords[source.axes[k]] for k in kinds))
        locate = self.method.memo.once(key, lambda: locator(source, space))
        within = f"within {REACH / 1e3:g} km"
        if locate.layout in ("curvilinear", "mesh"):
            search_tree(locate)  # here, or each thread would build its own
        elif locate.layout == "stations" and not is_one_place:
            self.notes.append(f"the nearest station {within}")
        if space == "wet" and self.method.at_sea:
            self.notes.append(f"linear over wet corners, else the nearest wet cell {within}")
            return wet.WetCells.of(source, self.method.at_sea(), locate), tuple(locate.sizes)
        around = partial(locate, nearest=space == "nearest")
        return partial(placement.cells_around, around), tuple(locate.sizes)

    def _in_depth(self) -> tuple[Levels | None, xr.Variable | None]:
        """The forecast's levels and, if it is a surface field, the observations that are below."""
        source, target = self.source, self.target
        if not depth_matters(source, target):
            return None, None
        levels = Levels.of(source)
        if target.vertical is None:
            if levels is not None:
                levels.require_surface(source, target)
                self.notes.append("the top level stands for observations without a depth")
            return levels, None
        if levels is None and self.method.looks_up:
            return None, None
        level = target.coords.get(target.vertical.name)
        key = "metres", self.method.memo.key(level, self.columns.get("latitude"))
        self.columns["depth"] = self.method.memo.once(key, lambda: metres(target))
        if levels is None or levels.is_surface:
            self.notes.append("a surface field: each profile's top accepted level within 10 m")
            return levels, below_the_top(target, self.method.accepted())
        if levels.follow_terrain and levels.dim is None:
            raise ValueError(f"Keep the levels of {source.whose} to pair it with profiles.")
        return levels, None

    @property
    def _is_deep(self) -> bool:
        """Whether more than the top level is used."""
        return self.levels is not None and "depth" in self.columns and not self.levels.is_surface

    def _sampler(self, field: MaskedField) -> tuple[Sampler, list[xr.Variable]]:
        """What interpolates a field, and its operands."""
        source, levels, values = self.source, self.levels, field.values
        if lacking := {dim: source.sizes[dim] for dim in self.placed if dim not in values.dims}:
            values = values.set_dims({**lacking, **values.sizes})
        operands = [values, *field.masks]
        extra = tuple(dim for dim in self.extra if dim in values.dims)
        sampler = Sampler((), dict(source.sizes), self.axes, extra, field.guard)
        if self._is_deep and levels and levels.follow_terrain and (vertical := source.vertical):
            operands += vertical.terms.values()
            terms, has_top = tuple(vertical.terms), levels.reaches_surface
            sampler = replace(sampler, formula=vertical.formula, terms=terms, has_top=has_top)
        return replace(sampler, dims=tuple(operand.dims for operand in operands)), operands

    def _apply(self, field: MaskedField) -> Resampled:
        levels, choices = self.levels, wet.CHOICES if self.seeks_wet else 1
        only = {levels.dim: levels.top} if levels and levels.dim and not self._is_deep else {}
        # The values at the observations' depths, then those at the top level if that is another.
        results = self.matchup.gathered(*self._sampler(field), (1 + self._is_deep) * choices, only)
        coords = {}
        if self.seeks_wet:
            kinds = (results[start : start + choices] for start in range(0, len(results), choices))
            found = [wet.combined(kind, self.matchup.per_observation) for kind in kinds]
            results, coords["distance"] = [values for values, _ in found], found[0][1]
            coords["distance"] = self._by_label(coords["distance"])
        results = [self._by_label(result) for result in results]
        values = results[0]
        if self.below_top is not None:
            values = masked(values, [~self.below_top])
        return Resampled(values, results[-1], coords)

    def _by_label(self, values: xr.Variable) -> xr.Variable:
        """Along the other dimensions that both sides have, such as the components of a vector."""
        for dim in (dim for dim in self.shared if dim in values.dims):
            if (positions := label_positions(self.source, self.target, dim)) is not None:
                values = take(values, dim, positions, np.nan)
            values = values if dim in self.target.sizes else values[{dim: 0}]
        return values

    def resampling(self) -> Resampling:
        reasons = ["no_position", "outside_domain", "too_deep"]
        gaps = {
            reason: self.matchup.per_observation(partial(_gap, reason), bool) for reason in reasons
        }
        if self.below_top is not None:
            others = gaps["no_position"], gaps["outside_domain"]
            gaps["too_deep"] = elementwise(_only, self.below_top, *others, dtype=bool)
        init = None
        if schedule := self.schedule:
            for_each_lead = partial(self.matchup.per_observation, by_lead=True)
            gaps["outside_period"] = for_each_lead(partial(_gap, "outside_period"), bool)
            if schedule.inits is not None:
                init = for_each_lead(partial(_init, schedule), schedule.inits.dtype)
        return Resampling(self._apply, gaps, self.notes, init=init, no_overlap=self._no_overlap)

    def _no_overlap(self) -> NoOverlapError | None:
        unreached = self.matchup.unreached()
        if unreached == "time" and self.schedule:
            return self.schedule.no_overlap(self.source, self.columns["time"], points=True)
        return outside_domain(self.source, self.target) if unreached else None


def _gap(reason: str, lead: int, placed: PlacedBlock) -> Array:
    return placed.gap(reason, lead)


def _init(schedule: Schedule, lead: int, placed: PlacedBlock) -> Array:
    return placed.at_observations(placed.at_sites(schedule.inits_for(placed.steps[lead])))


def _only(reason: Array, first: Array, second: Array) -> Array:
    return np.asarray(reason & ~first & ~second)
