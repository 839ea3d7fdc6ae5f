"""A forecast on the observations' grid, one dimension at a time."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import wrap_longitude
from oceanverify.deferred import stack
from oceanverify.pairing.field import (
    FORECAST_ONLY,
    SURFACE_LAYER,
    Field,
    Resampling,
    no_overlap,
    span,
)
from oceanverify.pairing.horizontal import is_regular, outside_domain
from oceanverify.pairing.regrid import regridding
from oceanverify.pairing.resample import mixes, resample, resample_runs
from oceanverify.pairing.schedule import schedule, valid_times
from oceanverify.pairing.stencil import Stencil, along_axis, same_labels, same_positions
from oceanverify.pairing.vertical import Levels, refuse_unread_levels

Dims = tuple[Hashable, ...]
Step = Callable[[xr.Variable, Any], xr.Variable]  # the variable, and the value for no match


def to_grid(source: Field, target: Field, space: str, time: str | None) -> Resampling:
    plan = _Plan(source, target)
    plan.match_time(time)
    plan.match_depth()
    plan.match_map(space)
    plan.match_the_rest()
    return plan.resampling()


def same_nodes(source: Field, target: Field) -> bool:
    """Whether two curvilinear grids, meshes or sets of stations are the same, node for node."""
    for kind in ("latitude", "longitude"):
        own, wanted = source.axis(kind), target.axis(kind)
        if own is None or wanted is None:
            return False
        if set(own.dims) == set(wanted.dims):
            own = own.transpose(*wanted.dims)
        if own.shape != wanted.shape:
            return False
        apart = wrap_longitude(own.values.astype(np.float64) - wanted.values)
        if not ((np.abs(apart) < 4e-5) | (np.isnan(own.values) & np.isnan(wanted.values))).all():
            return False
    return True


def same_stations(source: Field, target: Field) -> bool:
    """Whether both sides are on stations that have labels, by which they can be matched."""
    dims = source.dims_of("latitude", "longitude")
    is_labelled = len(dims) == 1 and all(dims[0] in side.coords for side in (source, target))
    return (
        is_labelled
        and dims[0] not in source.axes.values()
        and source.coords[dims[0]].dtype.kind in "OSUT"
    )


class _Plan:
    def __init__(self, source: Field, target: Field):
        self.source, self.target = source, target
        self.steps: list[Step] = []
        self.gaps: dict[str, xr.Variable] = {}
        self.notes: list[str] = []
        self.mixes = False
        self.names: dict[Hashable, Hashable] = {}  # applied last, so that no two clash on the way
        self.used: set[Hashable] = set()
        self.filled: set[Hashable] = set()
        self.top_level: dict[Hashable, int] = {}
        self.regrid: Callable[[xr.Variable], xr.Variable] | None = None

    def _gap(self, reason: str, where: xr.Variable) -> None:
        if where.values.any():
            self.gaps[reason] = self.gaps[reason] | where if reason in self.gaps else where

    def _along(self, own: Dims, wanted: Dims, stencil: Stencil, reason: str | None) -> None:
        """Resample one axis, which on either side may be a scalar."""
        if reason:
            self._gap(reason, xr.Variable(wanted, ~stencil.found if wanted else ~stencil.found[0]))
        self.used.update(own)
        self.filled.update(wanted)
        dim = own[0] if own else ("scalar", *wanted)
        self.names.update({dim: wanted[0]} if wanted else {})
        self.mixes |= mixes(stencil)

        def step(variable: xr.Variable, outside: Any) -> xr.Variable:
            if dim not in variable.dims:
                if own or stencil.found.all():
                    return variable
                variable = stack([variable], dim)
            resampled = resample(variable, dim, stencil, outside)
            return resampled if wanted else resampled[{dim: 0}]

        self.steps.append(step)

    def _select(self, positions: dict[Hashable, int]) -> None:
        self.used.update(positions)
        self.steps.append(lambda variable, _: variable.isel(positions, missing_dims="ignore"))

    def match_time(self, method: str | None) -> None:
        source, observed = self.source, valid_times(self.target)
        if observed is None:
            if (valid := valid_times(source)) is not None:  # a field with no time fits all times
                self.used.update(valid.dims)
                self._select({dim: 0 for dim in valid.dims if source.sizes[dim] == 1})
            return
        if observed.ndim > 1:
            raise ValueError(
                f"The observations' time lies along {observed.dims}; keep one of them."
            )
        timed = schedule(source, self.target, observed, method, points=False)
        if timed is None:
            self.filled.update(observed.dims)
            return
        self.notes += [timed.note] if timed.note else []
        if not timed.by_lead:
            self._along(timed.dims, observed.dims, timed.stencils[0], "outside_period")
            return
        self.used.update(timed.dims)
        self.filled.update(observed.dims)
        self.mixes |= any(map(mixes, timed.stencils))
        missed = np.array([~stencil.found for stencil in timed.stencils])
        self._gap(
            "outside_period",
            xr.Variable(("lead", *observed.dims), missed.reshape(-1, *observed.shape)),
        )
        run = timed.dims[0] if len(timed.dims) == 2 else "run"
        self.names.update({run: observed.dims[0]} if observed.dims else {})

        def step(variable: xr.Variable, outside: Any) -> xr.Variable:
            if not set(timed.dims) & set(variable.dims):
                return variable
            sizes = {dim: source.sizes.get(dim, 1) for dim in (run, "lead")}
            variable = (
                variable.set_dims({**sizes, **variable.sizes})
                if sizes.keys() - set(variable.dims)
                else variable
            )
            leads = [resample_runs(variable, run, stencil, outside) for stencil in timed.stencils]
            return stack([lead if observed.dims else lead[{run: 0}] for lead in leads], "lead")

        self.steps.append(step)

    def match_depth(self) -> None:
        levels, wanted = Levels.of(self.source), Levels.of(self.target)
        own: Dims = (levels.dim,) if levels and levels.dim else ()
        if wanted and wanted.follow_terrain and wanted.is_surface:
            self.filled.update([wanted.dim])
            wanted = None
        if wanted is None:
            if levels and own:
                if len(levels.depths) > 1:
                    refuse_unread_levels(self.target)
                levels.require_surface(self.source.label)
                self._select({own[0]: levels.top})
                self.notes += ["the top level stands for the surface"] * (len(levels.depths) > 1)
            return
        dims: Dims = (wanted.dim,) if wanted.dim else ()
        if levels is None and wanted.dim in self.source.sizes:
            return  # the same dimension, without a coordinate
        self.filled.update(dims)
        if levels is None and (len(wanted.depths) == 1 or self.source.label != "forecast"):
            return
        if levels is None or (levels.is_surface and wanted.reaches_surface):
            shallowest = np.where(np.arange(len(wanted.depths)) == wanted.top, 0, -1)
            if not wanted.reaches_surface:
                raise no_overlap(
                    "depth", self.source, f"the top {SURFACE_LAYER:g} m", span(wanted.depths)
                )
            self._along(own, dims, Stencil.picking(shallowest), "too_deep")
            self.top_level = dict.fromkeys(dims, wanted.top)
            return
        same = same_positions(levels.depths, wanted.depths)
        if levels.follow_terrain != wanted.follow_terrain or (
            levels.follow_terrain and same is None
        ):
            raise ValueError(
                "Observations on terrain-following levels pair only with the same levels. Select"
                " their top level, or swap the two sides."
            )
        stencil = levels.stencil(wanted.depths)
        if same is not None and ((same >= 0) == stencil.found).all():
            stencil = Stencil.picking(same)
        if not stencil.found.any():
            raise no_overlap(
                "depth", self.source, f"{span(levels.depths)} m", f"{span(wanted.depths)} m"
            )
        above = ~stencil.found & (wanted.depths < levels.depths[levels.top])
        for reason, where in (("outside_domain", above), ("too_deep", ~stencil.found & ~above)):
            self._gap(reason, xr.Variable(dims, where if dims else where[0]))
        self._along(own, dims, stencil, None)
        self.top_level = dict.fromkeys(dims, wanted.top)

    def match_map(self, method: str) -> None:
        source, target = self.source, self.target
        kinds: list[str] = [
            k for k in ("latitude", "longitude") if k in source.axes and k in target.axes
        ]
        if not kinds or same_stations(source, target):
            return
        if is_regular(source) and is_regular(target):
            if self._match_axes(kinds, method):
                return
        elif same_nodes(source, target):
            own, wanted = (side.coords[side.axes["latitude"]].dims for side in (source, target))
            self.names.update(zip(own, own if set(own) == set(wanted) else wanted, strict=True))
            self.used.update(own)
            self.filled.update(wanted)
            return
        if len(kinds) < 2:
            raise ValueError(
                f"The {source.label} is on other points, and lacks a latitude or longitude."
            )
        regrid = regridding(source, target, method)
        if regrid.outside.values.all():
            raise outside_domain(source, target)
        self._gap("outside_domain", regrid.outside)
        self.used.update(regrid.source_dims)
        self.filled.update(regrid.target_sizes)
        self.regrid, self.mixes = regrid, True
        self.notes.append(f"regridded ({method})")

    def _match_axes(self, kinds: list[str], method: str) -> bool:
        """Pick along latitude and longitude, if the observations' points are among the source's."""
        found = []
        for kind in kinds:
            own, wanted = self.source.axis(kind), self.target.axis(kind)
            assert own is not None
            assert wanted is not None
            same = same_positions(own.values.ravel(), wanted.values.ravel(), kind)
            if same is None and len(kinds) == 1:
                stencil = along_axis(own.values.ravel(), wanted.values.ravel(), kind)
                found.append(
                    (own.dims, wanted.dims, stencil if method == "linear" else stencil.nearest())
                )
                continue
            if same is None or (own.size == 1 and len(kinds) == 2 and (same < 0).all()):
                return False
            steps = np.abs(np.diff(same[same >= 0]))
            if method == "mean" and len(steps) and np.median(steps) > 1:
                return False
            found.append((own.dims, wanted.dims, Stencil.picking(same)))
        if not all(stencil.found.any() for _, _, stencil in found):
            raise outside_domain(self.source, self.target)
        for own_dims, wanted_dims, stencil in found:
            self._along(own_dims, wanted_dims, stencil, "outside_domain")
        return True

    def match_the_rest(self) -> None:
        """Other dimensions match by name, and then by label if both sides have labels."""
        source, target = self.source, self.target
        for dim in source.sizes:
            is_selected = dim in target.coords and dim in source.coords and dim not in FORECAST_ONLY
            if dim in self.used or not (dim in target.sizes or is_selected):
                continue
            self.filled.add(dim)
            if dim in source.coords and dim in target.coords:
                own, wanted = source.coords[dim].values, target.coords[dim].values.ravel()
                same = same_labels(own, wanted, str(dim))
                if len(same) and (same < 0).all():
                    raise no_overlap(repr(dim), source, span(own), span(wanted))
                reason = "outside_period" if dim == target.axes.get("time") else "outside_domain"
                self._along((dim,), target.coords[dim].dims, Stencil.picking(same), reason)
            elif source.sizes[dim] != target.sizes[dim]:
                raise ValueError(
                    f"{dim!r} has {source.sizes[dim]} values in the {source.label} and"
                    f" {target.sizes[dim]} in the observations, with no labels to match them by."
                )
        spare = [
            d
            for d in source.sizes
            if d not in self.used and d not in target.sizes and d not in FORECAST_ONLY
        ]
        self._select({dim: 0 for dim in spare if source.sizes[dim] == 1})
        spare = [dim for dim in spare if source.sizes[dim] > 1]
        refuse_unread_levels(
            Field({dim: source.sizes[dim] for dim in spare}, {}, label=source.label)
        )
        unfilled = [
            dim for dim, size in target.sizes.items() if dim not in self.filled and size > 1
        ]
        if spare and (unfilled or set(spare) & set(source.dims_of("latitude", "longitude"))):
            raise ValueError(
                f"The dimensions {spare} of the {source.label} match nothing in the observations,"
                f" which have {list(target.sizes)}. Give both sides latitude and longitude"
                " (a station takes position=(latitude, longitude)), or the same dimensions."
            )

    def _apply(self, variable: xr.Variable, outside: Any) -> xr.Variable:
        variable = variable.to_base_variable()
        for step in self.steps:
            variable = step(variable, outside)
        if self.regrid:
            variable = self.regrid(variable)
        renamed = variable.copy(deep=False)
        renamed.dims = tuple(self.names.get(dim, dim) for dim in variable.dims)
        return renamed

    def resampling(self) -> Resampling:
        apply = partial(self._apply, outside=np.nan)
        if not self.mixes:
            return Resampling(apply, self.gaps, self.notes, pick=self._apply)
        return Resampling(
            apply, self.gaps, self.notes, at_top=lambda _, paired: paired.isel(self.top_level)
        )
