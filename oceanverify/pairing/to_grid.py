"""A forecast on the observations' grid, one dimension at a time."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import wrap_longitude
from oceanverify.cf.units import find_conversion, is_present, units_of
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import elementwise, stack, take
from oceanverify.description import SURFACE_LAYER, Description
from oceanverify.pairing.horizontal import has_labels, is_regular
from oceanverify.pairing.regrid import Regridding, regridding
from oceanverify.pairing.resampling import (
    MaskedField,
    Method,
    NoOverlapError,
    Resampled,
    Resampling,
    is_shared,
    kept_dims,
    label_positions,
    no_overlap,
    outside_domain,
    span,
)
from oceanverify.pairing.schedule import Schedule, are_dated
from oceanverify.pairing.stencil import Axis, Stencil, same_labels, same_positions
from oceanverify.pairing.times import Times
from oceanverify.pairing.vertical import Levels, depth_matters
from oceanverify.spelling import typed

Array = np.ndarray
Dims = tuple[Hashable, ...]
Step = Callable[[xr.Variable, object], xr.Variable]  # the variable, and the value for no match
_SAME_NODE = 4e-5  # degrees: the rounding of float32


def to_grid(source: Description, target: Description, method: Method) -> Resampling:
    route = _GridRoute(source, target, method)
    route.match_time()
    route.match_depth()
    route.match_map()
    return route.with_the_rest()


def by_dimension(source: Description, target: Description, method: Method) -> Resampling:
    """For values that are known to be at the observations' own times and places."""
    return _GridRoute(source, target, method).with_the_rest(in_order=source.axes.values())


def same_nodes(source: Description, target: Description) -> bool:
    """Whether two curvilinear grids, meshes or sets of stations are the same, node for node."""
    for kind in ("latitude", "longitude"):
        own, wanted = source.axis(kind), target.axis(kind)
        if own is None or wanted is None:
            return False
        if set(own.dims) == set(wanted.dims):
            own = own.transpose(*wanted.dims)
        if own.shape != wanted.shape:
            return False
        apart = np.abs(wrap_longitude(own.values.astype(np.float64) - wanted.values))
        if not ((apart < _SAME_NODE) | (np.isnan(own.values) & np.isnan(wanted.values))).all():
            return False
    return True


def same_stations(source: Description, target: Description) -> bool:
    """Whether both sides are on stations that have names, by which they can be matched."""
    return has_labels(source) and source.dims_of("latitude", "longitude")[0] in target.coords


def renamed(variable: xr.Variable, names: dict[Hashable, Hashable]) -> xr.Variable:
    copy = variable.to_base_variable().copy(deep=False)
    copy.dims = tuple(names.get(dim, dim) for dim in variable.dims)
    return copy


def _blend(first: Array, second: Array, fraction: Array) -> Array:
    with np.errstate(all="ignore"):
        mixed = (1 - fraction) * first + fraction * second
    return np.where(is_present(first) & is_present(second), mixed, np.nan)


def _resampled(
    pick: Callable[[Array], xr.Variable], dim: Hashable, stencil: Stencil
) -> xr.Variable:
    if not stencil.mixes:
        return pick(stencil.heaviest())
    corners = map(pick, np.where(stencil.weight > 0, stencil.index, stencil.heaviest()))
    return elementwise(_blend, *corners, xr.Variable((dim,), stencil.weight[1]), dtype=np.float64)


def _choose(choice: Array, *parts: Array) -> Array:
    return np.asarray(np.choose(choice, parts))


def _steps_of_runs(
    variable: xr.Variable, run: Hashable, outside: object, steps: Array
) -> xr.Variable:
    """Values at positions among the flattened (run, lead) steps, along `run`."""
    runs, leads = np.divmod(steps, variable.sizes["lead"])
    needed = np.unique(leads[steps >= 0]) if (steps >= 0).any() else [0]
    parts = [
        take(variable[{"lead": k}], run, np.where(leads == k, runs, -1), outside) for k in needed
    ]
    if len(parts) == 1:
        return parts[0]
    choice = xr.Variable((run,), np.searchsorted(needed, leads).clip(max=len(needed) - 1))
    return elementwise(_choose, choice, *parts, dtype=parts[0].dtype)


class _GridRoute:
    """Gathers the steps that take a variable to the observations' grid, an axis at a time."""

    def __init__(self, source: Description, target: Description, method: Method):
        self.source, self.target, self.method = source, target, method
        # Steps that only pick times and levels come first, so that just those are checked.
        self.picks: list[Step] = []
        self.steps: list[Step] = []
        self.regrid: Regridding | None = None  # last: it brings in the observations' dimensions
        self.mixes = False
        self.names: dict[Hashable, Hashable] = {}  # applied last, so that no two clash on the way
        self.used: set[Hashable] = set()
        self.gaps: dict[str, xr.Variable] = {}
        self.notes: list[str] = []
        self.top_level: dict[Hashable, int] = {}
        self.init: xr.Variable | None = None
        self.no_overlap: NoOverlapError | None = None

    def _gap(self, reason: str, where: xr.Variable) -> None:
        if where.values.any():
            self.gaps[reason] = self.gaps[reason] | where if reason in self.gaps else where

    def _misses(self, error: NoOverlapError) -> None:
        self.no_overlap = self.no_overlap or error

    def _add(self, step: Step, mixes: bool, dims: Dims) -> None:
        is_of_map = self.source.position and set(dims) & set(self.source.position.dims)
        (self.steps if mixes or is_of_map else self.picks).append(step)
        self.mixes |= mixes
        self.used.update(dims)

    def _along(self, own: Dims, wanted: Dims, stencil: Stencil, reason: str | None) -> None:
        """Resample one axis, which on either side may be a scalar."""
        if reason:
            self._gap(reason, xr.Variable(wanted, ~stencil.found if wanted else ~stencil.found[0]))
        dim = own[0] if own else ("scalar", *wanted)  # a name that no other dimension has
        self.names.update({dim: wanted[0]} if wanted else {})

        def step(variable: xr.Variable, outside: object) -> xr.Variable:
            if dim not in variable.dims:
                if own or stencil.found.all():
                    return variable
                variable = stack([variable], dim)
            resampled = _resampled(lambda at: take(variable, dim, at, outside), dim, stencil)
            return resampled if wanted else resampled[{dim: 0}]

        self._add(step, stencil.mixes, own)

    def _select(self, positions: dict[Hashable, int]) -> None:
        self.used.update(positions)
        self.picks.append(lambda variable, _: variable.isel(positions, missing_dims="ignore"))

    def match_time(self) -> None:
        source, target = self.source, self.target
        if not are_dated(source, target):
            if source.time.cycle and target.time.cycle:
                self._match_cycles()
            return
        observed = target.valid_times()
        if observed is None or (schedule := Schedule.of(source, target, self.method.time)) is None:
            return
        along = tuple(dim for dim in observed.dims if dim != "lead")
        if len(along) > 1:
            raise target.unknown_dimension(along[1])
        self.notes += schedule.notes
        by_lead = bool(schedule.leads) or "lead" in observed.dims
        if "lead" in observed.dims:
            stencils = self._against_runs(schedule, observed.transpose("lead", ...))
        else:
            stencils = schedule.stencils(Times.of(target, observed), points=False)
        dims, shape = ("lead", *along), (-1, *(observed.sizes[dim] for dim in along))
        missed = xr.Variable(dims, np.reshape([~stencil.found for stencil in stencils], shape))
        self._gap("outside_period", missed if by_lead else missed[0])
        if missed.values.all() and observed.notnull().any():
            self._misses(schedule.no_overlap(source, observed, points=False))
        if schedule.inits is not None and "init" not in target.coords:
            inits = xr.Variable(dims, np.reshape([*map(schedule.inits_for, stencils)], shape))
            self.init = inits if by_lead else inits[0]
        if by_lead:
            self._for_each_lead(schedule, stencils, along)
        else:
            self._along(schedule.dims, along, stencils[0], None)

    def _against_runs(self, schedule: Schedule, observed: xr.Variable) -> list[Stencil]:
        """Each observed lead takes the forecast's own, or else its series, at the valid times."""
        times, count = Times.of(self.target, observed), observed.sizes["lead"]
        rows = np.arange(observed.size).reshape(count, -1)
        own = label_positions(self.source, self.target, "lead") if schedule.leads else None
        stencils = []
        for row, lead in zip(rows, range(count) if own is None else own, strict=True):
            nothing = [Stencil.picking(np.full(len(row), -1))]
            stencils += nothing if lead < 0 else schedule.stencils(times[row], False, int(lead))
        return stencils

    def _for_each_lead(self, schedule: Schedule, stencils: Sequence[Stencil], along: Dims) -> None:
        own = schedule.dims
        run = next((dim for dim in own if dim != "lead"), "the one run")
        sizes = {dim: self.source.sizes.get(dim, 1) for dim in (run, *own)}
        self.names.update({run: along[0]} if along else {})

        def step(variable: xr.Variable, outside: object) -> xr.Variable:
            if own and not set(own) & set(variable.dims):
                return variable
            if sizes.keys() - set(variable.dims):
                variable = variable.set_dims({**sizes, **variable.sizes})
            pick: Callable[[Array], xr.Variable] = partial(take, variable, run, outside=outside)
            if schedule.leads:
                pick = partial(_steps_of_runs, variable, run, outside)
            leads = [_resampled(pick, run, stencil) for stencil in stencils]
            return stack([lead if along else lead[{run: 0}] for lead in leads], "lead")

        self._add(step, any(stencil.mixes for stencil in stencils), own)

    def _match_cycles(self) -> None:
        source, target = self.source, self.target
        if source.time.cycle != target.time.cycle:
            raise ValueError(
                f"The {source.label} is a climatology by {source.time.cycle}, and the observations"
                f" by {target.time.cycle}. Make both alike."
            )
        same = same_labels(source.cycle_values(), target.cycle_values(), str(source.time.cycle))
        if (same < 0).all():
            has, wanted = (span(side.cycle_values()) for side in (source, target))
            self._misses(no_overlap(str(source.time.cycle), source, has, wanted))
        own, wanted_dims = (side.coords[side.time.cycle_name].dims for side in (source, target))
        self._along(own, wanted_dims, Stencil.picking(same), "outside_period")

    def match_depth(self) -> None:
        source, target = self.source, self.target
        if not depth_matters(source, target) or self._needs_no_depths():
            return
        if source.vertical is None and self.method.looks_up:
            return
        levels, wanted = Levels.of(source), Levels.of(target)
        own: Dims = (levels.dim,) if levels and levels.dim else ()
        if wanted is None or (wanted.follow_terrain and wanted.is_surface):
            if levels:
                levels.require_surface(source, target)
                self._select(dict.fromkeys(own, levels.top))
                self.notes += ["the top level stands for the surface"] * (len(levels.depths) > 1)
            return
        dims: Dims = (wanted.dim,) if wanted.dim else ()
        if levels is None and len(wanted.depths) == 1 and source.layer != "surface":
            return  # a level was selected, and its depth dropped
        self.top_level = dict.fromkeys(dims, wanted.top)
        if levels is None or (levels.is_surface and wanted.reaches_surface):
            is_top = (np.arange(len(wanted.depths)) == wanted.top) & wanted.reaches_surface
            if not is_top.any():
                has = f"the top {SURFACE_LAYER:g} m"
                self._misses(no_overlap("depth", source, has, span(wanted.depths)))
            self._along(own, dims, Stencil.picking(np.where(is_top, 0, -1)), "too_deep")
            return
        same = same_positions(levels.depths, wanted.depths)
        if levels.follow_terrain != wanted.follow_terrain or (
            levels.follow_terrain and same is None
        ):
            raise ValueError(
                "Observations on terrain-following levels pair only with the same levels. Select"
                " their top level, or swap the two sides."
            )
        stencil = levels.stencil(levels.ranks(wanted.depths))
        if same is not None and ((same >= 0) == stencil.found).all():
            stencil = Stencil.picking(same)
        if not stencil.found.any():
            has = f"{span(levels.depths)} m"
            self._misses(no_overlap("depth", source, has, f"{span(wanted.depths)} m"))
        above = ~stencil.found & (wanted.depths < levels.depths[levels.top])
        for reason, where in (("outside_domain", above), ("too_deep", ~stencil.found & ~above)):
            self._gap(reason, xr.Variable(dims, where if dims else where[0]))
        self._along(own, dims, stencil, None)

    def _needs_no_depths(self) -> bool:
        """Whether the levels match as any dimension does, or were selected by the user."""
        source, target = self.source, self.target
        own, wanted = source.vertical, target.vertical
        if own is not None and wanted is not None:
            if "layers" not in (own.kind, wanted.kind):
                return False
            if own.dim is not None:
                return own.dim in (wanted.dim, wanted.name)
            return wanted.dim is None and source.coords[own.name].equals(target.coords[wanted.name])
        only, other = (own, target) if own else (wanted, source)
        if only is None or only.dim is not None:
            return only is None or only.dim in other.sizes
        return only.kind == "layers" and other.layer != "surface"

    def match_map(self) -> None:
        source, target = self.source, self.target
        kinds = [k for k in ("latitude", "longitude") if k in source.axes and k in target.axes]
        if same_stations(source, target):
            return
        if not kinds:
            self._match_projected()
            return
        if is_regular(source) and is_regular(target):
            if self._match_axes(kinds):
                return
        elif same_nodes(source, target):
            own, wanted = (side.coords[side.axes["latitude"]].dims for side in (source, target))
            self.names.update(zip(own, own if set(own) == set(wanted) else wanted, strict=True))
            self.used.update(own)
            return
        if len(kinds) < 2:
            raise ValueError(
                f"The {source.label} is on other points, and a side lacks a latitude or longitude."
                f" Along one axis, only {typed(space='linear')} and {typed(space='nearest')} work."
            )
        regrid = regridding(source, target, self.method.space)
        if regrid.outside.values.all():
            self._misses(outside_domain(source, target))
        self._gap("outside_domain", regrid.outside)
        self.regrid = regrid
        self.used.update(regrid.source_dims)
        self.mixes = True
        self.notes.append(f"regridded ({self.method.space})")

    def _match_axes(self, kinds: Sequence[str]) -> bool:
        """Pick along latitude and longitude, if the observations' points are among the source's."""
        found, space, sides = [], self.method.space, (self.source, self.target)
        for kind in kinds:
            own, wanted = (load_coordinate(side.coords[side.axes[kind]]) for side in sides)
            ticks, targets = own.values.ravel(), wanted.values.ravel()
            same = same_positions(ticks, targets, kind)
            if same is None and len(kinds) == 1 and space != "mean":
                stencil = Axis.in_space(ticks, kind)(targets)
                stencil = stencil.nearest() if space == "nearest" else stencil
                found.append((own.dims, wanted.dims, stencil))
                continue
            if same is None or (own.size == 1 and len(kinds) == 2 and (same < 0).all()):
                return False
            steps = np.abs(np.diff(same[same >= 0]))
            if space == "mean" and len(steps) and np.median(steps) > 1:
                return False
            found.append((own.dims, wanted.dims, Stencil.picking(same)))
        if not all(stencil.found.any() for _, _, stencil in found):
            self._misses(outside_domain(*sides))
        for own_dims, wanted_dims, stencil in found:
            self._along(own_dims, wanted_dims, stencil, "outside_domain")
        return True

    def _match_projected(self) -> None:
        """Positions in one projection, which has no known place on Earth."""
        source, target = self.source, self.target
        own, wanted = source.position, target.position
        if own is None or wanted is None or None in (own.x, own.y, wanted.x, wanted.y):
            return
        are_axes = all(
            side.coords[place.x].ndim == 1
            and side.coords[place.x].dims != side.coords[place.y].dims
            for side, place in ((source, own), (target, wanted))
        )
        for name, other in ((own.x, wanted.x), (own.y, wanted.y)):
            ticks = load_coordinate(source.coords[name])
            targets = load_coordinate(target.coords[other])
            units = [units_of(axis.attrs) or "1" for axis in (ticks, targets)]
            values = ticks.values * (find_conversion(*units) or (1,))[0]
            if are_axes and (same := same_positions(values, targets.values)) is not None:
                if (same < 0).all():
                    self._misses(no_overlap("space", source, span(values), span(targets)))
                self._along(ticks.dims, targets.dims, Stencil.picking(same), "outside_domain")
            elif ticks.shape == targets.shape and np.allclose(
                values, targets, 1e-6, equal_nan=True
            ):
                self.names.update(zip(ticks.dims, targets.dims, strict=True))
                self.used.update(ticks.dims)
            else:
                raise source.unplaced()

    def with_the_rest(self, in_order: Collection[Hashable] = ()) -> Resampling:
        """Other dimensions match by name and then, unless `in_order`, by any labels."""
        source, target = self.source, self.target
        unmatched = []
        for dim in source.sizes:
            if dim in self.used:
                continue
            if not is_shared(source, target, dim):
                unmatched.append(dim)
            elif dim not in in_order and (same := label_positions(source, target, dim)) is not None:
                own, wanted = source.coords[dim], target.coords[dim]
                if len(same) and (same < 0).all():
                    self._misses(no_overlap(repr(dim), source, span(own), span(wanted)))
                is_time = target.roles.get(dim) == "time"
                reason = "outside_period" if is_time else "outside_domain"
                self._along((dim,), wanted.dims, Stencil.picking(same), reason)
        kept = kept_dims(source, target, unmatched)
        self._select({dim: 0 for dim in unmatched if dim not in kept})
        pick, error = None if self.mixes else self._pick, self.no_overlap
        return Resampling(self._apply, self.gaps, self.notes, pick, self.init, lambda: error)

    def _after_picks(self, variable: xr.Variable, outside: object) -> xr.Variable:
        for step in self.steps:
            variable = step(variable, outside)
        return renamed(self.regrid(variable) if self.regrid else variable, self.names)

    def _picked(self, variable: xr.Variable, outside: object) -> xr.Variable:
        variable = variable.to_base_variable()
        for step in self.picks:
            variable = step(variable, outside)
        return variable

    def _pick(self, variable: xr.Variable, outside: object) -> xr.Variable:
        return self._after_picks(self._picked(variable, outside), outside)

    def _apply(self, field: MaskedField) -> Resampled:
        # Values that are only picked are checked against their range when they are scored.
        guard = field.guard if self.mixes else replace(field.guard, possible=None)
        values = self._after_picks(guard.checked(self._picked(field.masked(), np.nan)), np.nan)
        if not self.mixes:
            return Resampled(values)
        has_levels = self.top_level.keys() & set(values.dims)
        return Resampled(values, values[self.top_level] if has_levels else values)
