"""A forecast at observations that each have their own time, position and depth."""

import math
import operator
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify import chunks
from oceanverify.cf import depth_in_metres, is_datetime
from oceanverify.cf.terrain import level_formula
from oceanverify.deferred import stack
from oceanverify.pairing.field import FORECAST_ONLY, Field, Resampling
from oceanverify.pairing.gather import Columns, gather
from oceanverify.pairing.horizontal import Factor, locate, outside_domain
from oceanverify.pairing.schedule import Schedule, schedule, valid_times
from oceanverify.pairing.stencil import along_axis
from oceanverify.pairing.vertical import Levels, refuse_unread_levels, shallowest_of_profiles

Array = np.ndarray


def to_points(
    source: Field, target: Field, space: str, time: str | None, accepted: Callable[[], xr.Variable]
) -> Resampling:
    """`accepted` tells which observations pass QC, should a profile's top level be needed."""
    if space == "mean":
        raise ValueError(
            "space='mean' needs a regular grid and fixed levels; use 'linear' or 'nearest'."
        )
    return _Points(source, target, space, time, accepted).resampling()


def _over_extra_dims(
    function: Callable[[xr.Variable], xr.Variable], variable: xr.Variable, placed: set[Hashable]
) -> xr.Variable:
    """Dimensions that the observations lack, such as members, are taken in turn."""
    extra = next((dim for dim in variable.dims if dim not in placed), None)
    if extra is None:
        return function(variable)
    parts = (variable[{extra: i}] for i in range(variable.sizes[extra]))
    return stack([_over_extra_dims(function, part, placed) for part in parts], extra)


class _Points:
    def __init__(
        self,
        source: Field,
        target: Field,
        space: str,
        time: str | None,
        accepted: Callable[[], xr.Variable],
    ):
        self.source, self.target = source, target
        self.count = math.prod(target.sizes.values())
        self.notes: list[str] = []
        self.levels = Levels.of(source)
        self.columns: Columns | None = None
        self.vertical: list[Factor] = []
        self.unknown = np.zeros(self.count, bool)
        self.too_deep = self.too_shallow = np.zeros(self.count, bool)
        searches = partial(self._in_time, time), partial(self._in_space, space)
        found = chunks.in_threads(operator.call, searches, chunks.thread_count())
        (self.schedule, no_time), (self.horizontal, no_place) = found
        self.unknown = no_time | no_place
        self.inside = np.ones(self.count, bool)
        for _, stencil in self.horizontal:
            self.inside &= stencil.found
        if not self.inside.any() and not no_place.all():
            raise outside_domain(source, target)
        self._in_depth(accepted)
        self.inside &= ~self.too_shallow

    def _flat(self, variable: xr.Variable) -> Array:
        """One value for each observation."""
        if variable.dims == tuple(self.target.sizes):
            return variable.values.ravel()
        return variable.to_base_variable().set_dims(self.target.sizes).values.ravel()

    def _in_time(self, method: str | None) -> tuple[Schedule | None, Array]:
        observed = self.target.axis("time")
        if observed is None or not is_datetime(observed):
            if (valid := valid_times(self.source)) is not None and valid.size > 1:
                raise ValueError(
                    f"The observations have no time, and the {self.source.label} has {valid.size}"
                    " steps. Give them a time coordinate, or select one step."
                )
            return None, self.unknown
        dates = xr.Variable(
            tuple(self.target.sizes),
            self._flat(observed).reshape(tuple(self.target.sizes.values())),
        )
        found = schedule(self.source, self.target, dates, method, points=True)
        return found, self.unknown if found is None else pd.isna(dates.values.ravel())

    def _in_space(self, method: str) -> tuple[list[Factor], Array]:
        longitude, latitude = self.target.axis("longitude"), self.target.axis("latitude")
        spread = math.prod(
            self.source.sizes[dim] for dim in self.source.dims_of("latitude", "longitude")
        )
        if not self.source.has_position:
            return self._on_one_axis(method), self.unknown
        if longitude is None or latitude is None:
            if spread > 1:
                raise ValueError(
                    "The observations have no position. Give a station one with"
                    " ov.open_dataset(path, position=(latitude, longitude)), or --position."
                )
            return [], self.unknown
        east, north = self._flat(longitude), self._flat(latitude)
        return locate(self.source, east, north, method == "nearest"), ~(
            np.isfinite(east) & (np.abs(north) <= 90)
        )

    def _on_one_axis(self, method: str) -> list[Factor]:
        """A source without a position is the same everywhere, or varies along one axis."""
        source = self.source
        placed = {*FORECAST_ONLY, "month", "dayofyear", *source.dims_of(*source.axes)}
        if spare := [dim for dim, size in source.sizes.items() if size > 1 and dim not in placed]:
            raise ValueError(
                f"The dimensions {spare} of the {source.label} match nothing in the observations."
                " Give it latitude, longitude and depth coordinates."
            )
        for kind in ("latitude", "longitude"):
            own, wanted = source.axis(kind), self.target.axis(kind)
            if own is not None and own.size > 1:
                if wanted is None:
                    raise ValueError(
                        f"The {source.label} varies with {kind}; the observations have none."
                    )
                stencil = along_axis(own.values, self._flat(wanted), kind)
                return [(own.dims, stencil.nearest() if method == "nearest" else stencil)]
        return []

    def _in_depth(self, accepted: Callable[[], xr.Variable]) -> None:
        levels, observed = self.levels, self.target.axis("depth")
        if levels is None:
            refuse_unread_levels(Field(self.source.sizes, {}, label=self.source.label))
        if observed is None:
            if levels is not None:
                refuse_unread_levels(self.target)
                levels.require_surface(self.source.label)
                self.notes.append("the top level stands for observations without a depth")
            return
        latitude = self.target.axis("latitude")
        depth = xr.Variable("point", self._flat(observed), observed.attrs)
        wanted = depth_in_metres(
            depth, None if latitude is None else self._flat(latitude), self.target.axes["depth"]
        )
        self.unknown = self.unknown | np.isnan(wanted)
        if levels is None or levels.is_surface:
            keys = (self.target.axis(kind) for kind in ("time", "latitude", "longitude"))
            profile = [pd.factorize(self._flat(key))[0] for key in keys if key is not None]
            self.too_deep = ~shallowest_of_profiles(wanted, self._flat(accepted()), profile)
            self.notes.append("a surface field: each profile's top accepted level within 10 m")
        elif levels.follow_terrain:
            if levels.dim is None:
                raise ValueError(f"Keep {levels.name!r} as a dimension to pair it with profiles.")
            self.columns = Columns(
                levels.dim, *level_formula(levels.name, self.source.coords), wanted
            )
        else:
            stencil = levels.stencil(wanted)
            stencil = stencil if self.source.label == "forecast" else stencil.nearest()
            self.vertical = [(() if levels.dim is None else (levels.dim,), stencil)]
            self.too_shallow = ~stencil.found & (wanted < levels.depths[levels.top])
            self.too_deep = ~stencil.found & ~self.too_shallow

    def _values(
        self, variable: xr.Variable, at_top: bool, only: xr.Variable | None = None
    ) -> xr.Variable:
        uses_depth = bool(self.vertical or self.columns) and not at_top
        if self.levels and not uses_depth:
            variable = self.levels.top_of(variable)
        factors = self.horizontal + (self.vertical if uses_depth else [])
        columns = (
            self.columns
            if uses_depth and self.columns and self.columns.dim in variable.dims
            else None
        )
        usable = self.inside & ~self.unknown & (True if at_top else ~self.too_deep)
        timed = self.schedule
        placed = {dim for dims, _ in factors for dim in dims} | {*(timed.dims if timed else ())}
        placed |= {columns.dim} if columns else set()
        lone = {
            d: 0 for d in self.source.dims_of("time", "latitude", "longitude") if d not in placed
        }

        def at_lead(lead: int, part: xr.Variable) -> xr.Variable:
            located, when = usable, []
            if timed:
                located, when = (
                    usable & timed.stencils[lead].found,
                    [(timed.dims, timed.stencils[lead])],
                )
                if len(timed.dims) == 2 and not set(timed.dims) <= set(part.dims):
                    part = part.set_dims(
                        {**{d: self.source.sizes[d] for d in timed.dims}, **part.sizes}
                    )
            values = gather(part, when + factors, located, columns)
            return xr.Variable(
                tuple(self.target.sizes), values.reshape(tuple(self.target.sizes.values()))
            )

        variable = variable.isel(lone, missing_dims="ignore")
        leads = range(len(timed.stencils) if timed else 1)
        each = [_over_extra_dims(partial(at_lead, lead), variable, placed) for lead in leads]
        return stack(each, "lead") if timed and timed.by_lead else each[0]

    def resampling(self) -> Resampling:
        dims: tuple[Hashable, ...] = tuple(self.target.sizes)
        shape = tuple(self.target.sizes.values())
        known = ~self.unknown
        flat = {"no_position": self.unknown, "outside_domain": known & ~self.inside}
        flat["too_deep"] = known & self.inside & self.too_deep
        gaps = {reason: xr.Variable(dims, where.reshape(shape)) for reason, where in flat.items()}
        if timed := self.schedule:
            late = [xr.Variable(dims, (known & ~s.found).reshape(shape)) for s in timed.stencils]
            gaps["outside_period"] = stack(late, "lead") if timed.by_lead else late[0]
            self.notes += [timed.note] if timed.note else []

        def at_top(variable: xr.Variable, paired: xr.Variable) -> xr.Variable:
            return self._values(variable, True) if self.vertical or self.columns else paired

        return Resampling(lambda v: self._values(v, False), gaps, self.notes, at_top=at_top)
