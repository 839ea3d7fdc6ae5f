"""Chooses how a source reaches a target: as the same points, as a grid, or point by point."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf import bounds_of
from oceanverify.cf.calendars import to_seconds
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import take
from oceanverify.pairing.field import PLACE, Field, Resampling
from oceanverify.pairing.horizontal import is_regular
from oceanverify.pairing.identity import same_points
from oceanverify.pairing.schedule import refuse_unread_times, valid_times
from oceanverify.pairing.times import Times
from oceanverify.pairing.to_grid import same_nodes, same_stations, to_grid
from oceanverify.pairing.to_points import to_points
from oceanverify.pairing.vertical import Levels


def route(
    source: Field, target: Field, space: str, time: str | None, accepted: Callable[[], xr.Variable]
) -> Resampling:
    refuse_unread_times(source, target)
    if source.is_points:
        if (same := _same_observations(source, target)) is not None:
            return same
        series, select = _as_station(source)
        onward = route(series, target, space, time, accepted)
        at_top, pick = onward.at_top, onward.pick
        return replace(
            onward,
            apply=lambda variable: onward.apply(select(variable)),
            pick=pick and (lambda variable, outside: pick(select(variable), outside)),
            at_top=at_top and (lambda variable, paired: at_top(select(variable), paired)),
        )
    if "pixel_time" in target.coords and _wants_pixel_times(source, target, time):
        name = target.axes["time"]
        coords = {n: v for n, v in target.coords.items() if v.attrs.get("bounds_of") != name}
        coords[name] = load_coordinate(coords.pop("pixel_time"))
        return to_points(source, replace(target, coords=coords), space, time, accepted)
    if _by_points(source, target):
        return to_points(source, target, space, time, accepted)
    return to_grid(source, target, space, time)


def _by_points(source: Field, target: Field) -> bool:
    if target.is_points:
        # Values given for the same observations, with no positions of their own, go by dimension.
        return any(kind in source.axes for kind in (*PLACE, "init")) or "month" in source.coords
    levels, wanted = Levels.of(source), Levels.of(target)
    if levels and wanted and levels.follow_terrain and not wanted.follow_terrain:
        return not levels.is_surface
    is_map = len(source.dims_of("latitude", "longitude")) > 0 and source.has_position
    if not is_map or not target.has_position or len(target.dims_of("latitude", "longitude")) > 1:
        return False
    is_section = is_regular(target) and len(target.dims_of("latitude", "longitude")) == 1
    return not is_section and not (same_nodes(source, target) or same_stations(source, target))


def _wants_pixel_times(source: Field, target: Field, method: str | None) -> bool:
    """A composite's own pixel times matter when the forecast changes within its window."""
    valid, observed = valid_times(source), target.axis("time")
    if valid is None or observed is None or method in ("day", "month"):
        return False
    step = Times(valid.values.ravel(), to_seconds(valid.values.ravel(), "real")).usual_step
    window = 86_400.0
    if bounds := bounds_of(target.coords, target.axes["time"]):
        start, end = (to_seconds(load_coordinate(edge).values, "real") for edge in bounds)
        window = float(np.max(end - start))
    return method is not None or 1.5 * step < window


def _same_observations(source: Field, target: Field) -> Resampling | None:
    """Values that were made for these very observations, perhaps in another order."""
    kinds = [kind for kind in PLACE if kind in source.axes and kind in target.axes]
    dims = source.dims_of(*kinds) or tuple(dim for dim in source.sizes if dim in target.sizes)
    pairs = [(source.axis(kind), target.axis(kind)) for kind in kinds]
    fits = all(source.sizes[dim] == target.sizes.get(dim) for dim in dims)
    if (
        dims
        and (fits or not kinds)
        and all(own is not None and own.equals(wanted) for own, wanted in pairs)
    ):
        bare = [
            Field(
                f.sizes,
                {d: f.coords[d] for d in f.sizes if d in f.coords and d not in f.axes.values()},
                label=f.label,
            )
            for f in (source, target)
        ]
        return to_grid(bare[0], bare[1], "nearest", None)
    along = [k for k in kinds if source.dims_of(k) == dims and len(target.dims_of(k)) == 1]
    if len(dims) != 1 or len(target.dims_of(*along)) != 1 or _is_station(source):
        return None
    positions = same_points(
        {k: [np.asarray(side.axis(k)) for side in (source, target)] for k in along}
    )
    if (positions < 0).all():
        return None
    (dim,), (new,) = dims, target.dims_of(*along)

    def pick(variable: xr.Variable, outside: Any) -> xr.Variable:
        if dim not in variable.dims:
            return variable
        picked = take(variable.to_base_variable(), dim, positions, outside).copy(deep=False)
        picked.dims = tuple(new if d == dim else d for d in picked.dims)
        return picked

    gaps = {"outside_domain": xr.Variable((new,), positions < 0)}
    return Resampling(lambda variable: pick(variable, np.nan), gaps, pick=pick)


def _is_station(field: Field) -> bool:
    places = (field.axis(kind) for kind in ("latitude", "longitude", "depth"))
    return all(place is None or len(pd.unique(place.values.ravel())) == 1 for place in places)


def _as_station(source: Field) -> tuple[Field, Callable[[xr.Variable], xr.Variable]]:
    """Point data from one fixed place, as a series along time."""
    dims = source.dims_of(*PLACE)
    if len(dims) != 1 or source.dims_of("time") != dims or not _is_station(source):
        raise ValueError(
            f"The {source.label} is point data, at other points than the observations. It must be"
            " on a grid, a series at one place, or values for the same observations. Are the two"
            " arguments the wrong way round?"
        )
    series: Hashable = "step of the series"

    def select(variable: xr.Variable) -> xr.Variable:
        renamed = variable.to_base_variable().copy(deep=False)
        renamed.dims = tuple(series if dim == dims[0] else dim for dim in variable.dims)
        return renamed

    fixed = [source.axes[kind] for kind in PLACE[1:] if kind in source.axes]
    coords = {
        name: variable.isel({dims[0]: 0}, missing_dims="ignore")
        if name in fixed
        else select(variable)
        for name, variable in source.coords.items()
    }
    sizes = {series if dim == dims[0] else dim: size for dim, size in source.sizes.items()}
    return replace(source, sizes=sizes, coords=coords), select
