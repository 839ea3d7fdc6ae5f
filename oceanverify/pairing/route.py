"""Chooses how a source reaches a target: as the same points, as a grid, or point by point."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import DAY, to_seconds
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.chunks import load_coordinate
from oceanverify.deferred import take
from oceanverify.description import Description
from oceanverify.pairing.horizontal import is_regular
from oceanverify.pairing.resampling import (
    PLACE,
    MaskedField,
    Method,
    Resampled,
    Resampling,
    kept_dims,
)
from oceanverify.pairing.schedule import are_dated
from oceanverify.pairing.stencil import FLOAT32_ROUNDING, linear
from oceanverify.pairing.times import Times
from oceanverify.pairing.to_grid import by_dimension, renamed, same_nodes, same_stations, to_grid
from oceanverify.pairing.to_points import to_points
from oceanverify.pairing.vertical import Levels

Array = np.ndarray
# The dimensions of model output at stations, once it is a table.
_TABLE = {"time": "step", "latitude": "station", "longitude": "station", "depth": "level"}


def route(source: Description, target: Description, method: Method) -> Resampling:
    _refuse_other_systems(source, target)
    are_dated(source, target)
    if source.is_points:
        return _from_points(source, target, method)
    if "pixel_time" in target.coords and _wants_pixel_times(source, target, method.time):
        name = target.axes["time"]
        coords = {n: v for n, v in target.coords.items() if v.attrs.get("bounds_of") != name}
        pixels = coords.pop("pixel_time")
        coords[name] = xr.Variable(pixels.dims, pixels.data, {"standard_name": "time"})
        return to_points(source, replace(target, coords=coords), method)
    return (to_points if _by_points(source, target, method) else to_grid)(source, target, method)


def _refuse_other_systems(source: Description, target: Description) -> None:
    """Positions match as latitudes and longitudes, or else within one projection."""
    own, wanted = source.position, target.position
    if own is None or wanted is None or (own.is_on_earth and wanted.is_on_earth):
        return
    if None in (own.x, own.y, wanted.x, wanted.y) or own.crs != wanted.crs or target.is_points:
        raise (target if own.is_on_earth else source).unplaced()


def _by_points(source: Description, target: Description, method: Method) -> bool:
    if target.is_points:
        # Values given for the same observations, with no positions of their own, go by dimension.
        return any(kind in source.axes for kind in (*PLACE, "init")) or bool(source.time.cycle)
    own, wanted = source.vertical, target.vertical
    if own and wanted and own.kind == "formula" and wanted.kind in ("depth", "pressure"):
        levels = Levels.of(source)
        if levels and not levels.is_surface:
            return True
    horizontal = ("latitude", "longitude")
    if not all(kind in side.axes for kind in horizontal for side in (source, target)):
        return False
    if method.space == "wet":
        return True
    if not source.dims_of(*horizontal) or len(target.dims_of(*horizontal)) > 1:
        return False
    is_section = is_regular(target) and len(target.dims_of(*horizontal)) == 1
    return not is_section and not (same_nodes(source, target) or same_stations(source, target))


def _wants_pixel_times(source: Description, target: Description, method: str | None) -> bool:
    """A composite's own pixel times matter when the forecast changes within its window."""
    valid, observed = source.valid_times(), target.axis("time")
    if valid is None or observed is None or method in ("day", "month"):
        return False
    window = Times.of(target, observed).length or DAY
    return method is not None or 1.5 * Times(valid.values.ravel()).usual_step < window


def _from_points(source: Description, target: Description, method: Method) -> Resampling:
    """Point data serve as a forecast if they are for the same observations, or at stations."""
    kinds = [kind for kind in PLACE if kind in source.axes and kind in target.axes]
    dims = source.dims_of(*kinds) or tuple(dim for dim in source.sizes if dim in target.sizes)
    fits = all(source.sizes[dim] == target.sizes.get(dim) for dim in dims)
    columns = [[side.coords[side.axes[kind]] for side in (source, target)] for kind in kinds]
    if dims and (fits or not kinds) and all(own.equals(wanted) for own, wanted in columns):
        return by_dimension(source, target, method)
    if (stations := _as_stations(source)) is not None:
        table, arrange = stations
        at_sea = method.at_sea
        arranged = at_sea and (lambda: arrange(at_sea(), np.nan))
        onward = route(table, target, replace(method, at_sea=arranged))
        pick = onward.pick

        def apply(field: MaskedField) -> Resampled:
            return onward.apply(MaskedField(arrange(field.masked(), np.nan), guard=field.guard))

        return replace(onward, apply=apply, pick=pick and (lambda v, o: pick(arrange(v, o), o)))
    along = [k for k in kinds if source.dims_of(k) == dims and len(target.dims_of(k)) == 1]
    if len(dims) == 1 and len(target.dims_of(*along)) == 1:
        sides = (source, target)
        positions = same_points({k: [np.asarray(side.axis(k)) for side in sides] for k in along})
        if (positions >= 0).any():
            kept_dims(source, target, (d for d in source.sizes if d not in (*dims, *target.sizes)))
            return _picking(dims[0], target.dims_of(*along)[0], positions)
    raise ValueError(
        f"The {source.label} is point data, at other points than the observations. It must be on a"
        " grid, series at fixed stations, or values for the same observations. Are the two"
        " arguments the wrong way round?"
    )


def _picking(own: Hashable, wanted: Hashable, positions: Array) -> Resampling:
    def pick(variable: xr.Variable, outside: object) -> xr.Variable:
        if own not in variable.dims:
            return variable
        return renamed(take(variable.to_base_variable(), own, positions, outside), {own: wanted})

    gaps = {"outside_domain": xr.Variable((wanted,), positions < 0)}
    return Resampling(lambda field: Resampled(pick(field.masked(), np.nan)), gaps, pick=pick)


def _as_stations(
    source: Description,
) -> tuple[Description, Callable[[xr.Variable, object], xr.Variable]] | None:
    """Series at fixed places as a table by time, place and depth, and what arranges values so."""
    sizes = {dim: source.sizes[dim] for dim in source.dims_of(*PLACE)}
    if "time" not in source.axes or not sizes:
        return None

    def flat(variable: xr.Variable) -> Array:
        return load_coordinate(variable).to_base_variable().set_dims(sizes).values.ravel()

    columns = {k: flat(source.coords[source.axes[k]]) for k in PLACE if k in source.axes}
    codes = {}
    for dim in dict.fromkeys(_TABLE[kind] for kind in columns):
        keys = pd.DataFrame({kind: v for kind, v in columns.items() if _TABLE[kind] == dim})
        codes[dim] = keys.groupby(list(keys)).ngroup().fillna(-1).to_numpy(np.int64)
    known = np.flatnonzero(np.all([own >= 0 for own in codes.values()], axis=0))
    codes = {dim: own[known] for dim, own in codes.items()}
    shape = {dim: int(own.max(initial=0)) + 1 for dim, own in codes.items()}
    sensor = codes.get("station", 0) * shape.get("level", 1) + codes.get("level", 0 * known)
    sensors = len(pd.unique(sensor))
    # Tracks and profiles are at a new place at each time, which would leave the table nearly empty.
    is_series = 2 * len(known) > shape["step"] * sensors and (shape["step"] > 1 or sensors == 1)
    if not is_series or math.prod(shape.values()) > 20 * len(known):
        return None
    rows = np.full(tuple(shape.values()), -1)
    rows[tuple(codes.values())] = known
    if np.count_nonzero(rows >= 0) < len(known):
        raise ValueError(f"A time comes more than once at a station of the {source.label}.")
    # One station or one depth needs no dimension, as in a file that holds only that.
    table: dict[Hashable, int] = {
        f"{dim} of the series": n for dim, n in shape.items() if n > 1 or dim == "step"
    }
    others = {dim: size for dim, size in source.sizes.items() if dim not in sizes}

    def arrange(variable: xr.Variable, outside: object) -> xr.Variable:
        if sizes.keys().isdisjoint(variable.dims):
            return variable
        own = {dim: size for dim, size in variable.sizes.items() if dim not in sizes}
        data = variable.to_base_variable().set_dims({**own, **sizes}).data
        points = xr.Variable((*own, "row"), data.reshape(*own.values(), -1))
        data = take(points, "row", rows.ravel(), outside).data
        return xr.Variable((*own, *table), data.reshape(*own.values(), *table.values()))

    coords = {n: v for n, v in source.coords.items() if sizes.keys().isdisjoint(v.dims)}
    for name, variable in source.coords.items():
        owner = variable.attrs.get("bounds_of", name)
        if kind := next((kind for kind in columns if source.axes[kind] == owner), None):
            first = known[np.unique(codes[_TABLE[kind]], return_index=True)[1]]
            dim, values = f"{_TABLE[kind]} of the series", flat(variable)[first]
            along = xr.Variable((dim,), values, variable.attrs)
            coords[name] = along if dim in table else along[0]
    return replace(source, sizes={**others, **table}, coords=coords), arrange


def same_points(columns: Mapping[Hashable, Sequence[Array]]) -> Array:
    """Where each point of the second set stands in the first, or -1.

    Each column holds both sets' values, under its kind of axis or any other name. Points that agree
    in every column are matched in order.
    """
    codes = [_codes(str(kind), *map(np.ravel, sides)) for kind, sides in columns.items()]
    keys = []
    for side in zip(*codes, strict=True):
        table = pd.DataFrame(dict(enumerate(np.broadcast_arrays(*side))))
        repeat = table.groupby(list(table), sort=False).cumcount()
        keys.append(pd.MultiIndex.from_frame(table.assign(repeat=repeat)))
    return np.asarray(keys[0].get_indexer(keys[1]))


def _codes(kind: str, own: Array, wanted: Array) -> Sequence[Array]:
    """Whole numbers that are equal where the values are, up to rounding."""
    if kind == "time" and own.dtype.kind in "MO":
        own, wanted = (np.round(to_seconds(times, "real")) for times in (own, wanted))
    elif "f" in (own.dtype.kind, wanted.dtype.kind) and np.isfinite(own).any():
        ticks = np.unique(own[np.isfinite(own)].astype(np.float32)).astype(np.float64)
        return [_nearest_tick(kind, ticks, values) for values in (own, wanted)]
    return np.split(pd.factorize(np.concatenate([own, wanted]))[0], [len(own)])


def _nearest_tick(kind: str, ticks: Array, values: Array) -> Array:
    """-1 for a missing value, and -2 for one that is near no tick."""
    slack = FLOAT32_ROUNDING * (360 if kind == "longitude" else np.abs(ticks).max())
    values = values.astype(np.float64)
    if kind == "longitude":
        ticks, values = (wrap_longitude(east, -slack) for east in (ticks, values))
    nearest = linear(ticks, values, slack).heaviest()
    is_near = (nearest >= 0) & (np.abs(ticks[nearest] - values) <= slack)
    return np.where(is_near, nearest, np.where(np.isnan(values), -1, -2))
