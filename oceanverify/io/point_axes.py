"""Give the variables of a file the coordinates that all points have, under standard names."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.units import conversion
from oceanverify.description import (
    DescriptionError,
    axis_kind,
    depth_in_metres,
    is_named,
    is_pressure,
    quantity_of,
)
from oceanverify.description.axes import Candidates
from oceanverify.description.positions import counts_backward, may_repeat_its_units
from oceanverify.description.vertical import holds_pressure
from oceanverify.io.flags import declarations, link_flags
from oceanverify.io.points import Points, ReadOptions
from oceanverify.io.samples import RUN, Samples, Variables, compact, is_empty, is_text
from oceanverify.io.station import Station
from oceanverify.io.storage.source import Source
from oceanverify.io.tables.layout import plain
from oceanverify.qc import is_flag
from oceanverify.spelling import typed

AXES = {
    "time": {"standard_name": "time"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "depth": {"standard_name": "depth", "units": "m", "positive": "down", "axis": "Z"},
}
# For each label of the points, the variables that can give it, the best first.
LABELS = {
    "platform": (
        *("platform_number", "platform_code", "platform_id", "wmo_id", "wmo", "wmo_number"),
        *("wmo_platform_code", "station_identifier", "stationidentification", "platform"),
        *("platform_name", "station_id", "station_name", "station", "stn", "buoy", "buoy_id"),
        *("drifter_id", "wod_cruise_identifier", "sdn_cruise"),
    ),
    "cycle": ("cycle_number", "cycle_num"),
    "track": ("track_number", "pass_number", "pass"),
}
DOUBTFUL = "possible_depth"
"""A copy of a variable that may be the depth. Pairing asks the user whether it is."""
POSITION_WORDS = r"(?:^|_)(la|lo)(?:t|titude|n|ng|ngitude)(?:_|$)"
LONGEST_DRIFT = 0.2
"""Degrees, of a mooring or of a ship during a cast."""
PLATFORM_ROLES = ("timeseries_id", "trajectory_id")
ATMOSPHERE = 10.1325
"""Standard pressure, in decibars."""
LOWEST_ABSOLUTE_PRESSURE = 9.5
"""Decibars. A pressure that falls below this cannot include that of the air."""


def find_point_axes(variables: Variables) -> dict[str, str]:
    """The time, position and vertical variables. Where two tie and differ, neither is taken."""
    usable: dict[Hashable, xr.Variable] = {
        name: v for name, v in variables.items() if not is_flag(name, v.attrs)
    }
    candidates = Candidates.in_file(usable)
    listings = (str(variable.attrs.get("coordinates", "")) for variable in usable.values())
    candidates.listed = {name for listing in listings for name in listing.split()}
    verticals = candidates.by_kind.get("depth", [])
    passed_over = [name for name in verticals if is_empty(usable[name])]
    standard_names = {name: usable[name].attrs.get("standard_name") for name in verticals}
    if "sea_water_pressure_due_to_sea_water" in standard_names.values():
        # Beside it, the other pressure is the one that includes the atmosphere.
        passed_over += [name for name in verticals if standard_names[name] == "sea_water_pressure"]
    axes: dict[str, str] = {}
    for kind in AXES:
        tied = list(map(str, candidates.best(kind, without=passed_over)))
        if len(tied) > 1:
            time_dims = usable[axes["time"]].dims if "time" in axes else None
            merits = {name: _merit(name, usable[name], kind, time_dims) for name in tied}
            tied = [name for name in tied if merits[name] == max(merits.values())]
        with suppress(DescriptionError):
            if len(tied) == 1 or Candidates({n: usable[n] for n in tied}).choose(kind):
                axes[kind] = tied[0]
    return axes


def _merit(name: str, variable: xr.Variable, kind: str, time_dims: object) -> tuple[bool, ...]:
    """Files also give where a drifter was deployed, or an altimeter's positions at 20 Hz."""
    if kind == "depth":
        return not is_pressure(name, variable.attrs), is_named(name, kind)
    return variable.dims == time_dims, is_named(name, kind), name.lower() == kind


def at_samples(samples: Samples, variables: Variables, axes: Mapping[str, str]) -> Variables:
    """The variables on `obs`. Times, positions and labels lie on `RUN` where they can."""
    taken = {}
    for name, variable in variables.items():
        is_label = variable.dtype.kind in "UOM" and not is_flag(name, variable.attrs)
        is_place = name in axes.values() and name != axes.get("depth")
        if not variable.ndim and (name in axes.values() or _is_of_samples(name, variable)):
            dim, length = (RUN, samples.runs.size) if is_place else ("obs", samples.runs.sum())
            taken[name] = xr.Variable(dim, np.full(length, variable.values), variable.attrs)
        elif name != "obs":
            taken[name] = samples.take(variable, by_run=is_label or is_place)
    return taken


def _is_of_samples(name: str, scalar: xr.Variable) -> bool:
    """Whether a scalar must be repeated, so that it still holds once files are joined."""
    is_measured = scalar.dtype.kind == "f" and "units" in scalar.attrs
    is_label = name == DOUBTFUL or "cf_role" in scalar.attrs
    return is_measured or is_label or is_flag(name, scalar.attrs)


def as_points(
    source: Source,
    runs: np.ndarray,
    variables: Variables,
    axes: Mapping[str, str],
    options: ReadOptions,
) -> Points:
    """From variables that are `at_samples`. `axes` names the one that gives each coordinate."""
    if "depth" not in axes:  # an empty depth is no depth
        empty = [n for n, v in variables.items() if axis_kind(n, v) == "depth" and is_empty(v)]
        variables = {name: variable for name, variable in variables.items() if name not in empty}
    station = Station(source.attrs)
    fixed = _fixed_coordinates(source.path, station, variables, axes, options)
    replaced = {axes[kind] for kind in fixed.keys() & axes.keys()}
    axes = {kind: name for kind, name in axes.items() if kind not in fixed}
    variables = {name: variable for name, variable in variables.items() if name not in replaced}
    variables = link_flags(variables, axes, source.attrs)
    coords = {n for n, v in variables.items() if v.dtype.kind in "UOM" or "cf_role" in v.attrs}

    found = {kind: xr.Variable(RUN, np.full(runs.size, value)) for kind, value in fixed.items()}
    for kind, name in axes.items():
        if kind == "depth":
            values = _depth(source, name, variables[name], found.get("latitude"), runs)
        else:
            values = _time_or_degrees(source.path, kind, variables[name])
        if values is not None:  # otherwise the variable stays, for the user to declare
            found[kind] = xr.Variable(variables[name].dims, values, fastpath=True)
            if not is_pressure(name, variables[name].attrs):
                del variables[name]
    undecided = frozenset(kind for kind in AXES.keys() - found.keys() if _claims(variables, kind))
    for kind in filter(found.__contains__, AXES):
        found[kind].attrs = AXES[kind]
        variables[kind] = found[kind]
    variables |= _labels(variables, station)

    coords |= {*found, *axes.values(), *LABELS, DOUBTFUL, *source.auxiliaries()}
    for variable in variables.values():
        variable.attrs.pop("coordinates", None)  # xarray writes its own
    attrs = {key: value for key, value in source.attrs.items() if key != "coordinates"}
    ranks = np.zeros(runs.size, "i8")
    return Points(source.path, runs, ranks, variables, coords & variables.keys(), attrs, undecided)


def _claims(variables: Variables, kind: str) -> bool:
    return any(axis_kind(n, v) == kind and not is_flag(n, v.attrs) for n, v in variables.items())


def _fixed_coordinates(
    path: str, station: Station, variables: Variables, axes: Mapping[str, str], options: ReadOptions
) -> dict[str, float | np.datetime64]:
    """What the user gives, and what only the global attributes do."""
    given = dict(zip(("latitude", "longitude", "depth"), options.position or (), strict=False))
    for kind in given.keys() & axes.keys():
        _check_fixed(path, kind, variables[axes[kind]].values)
    stated: dict[str, float | np.datetime64 | None] = {}
    for kind in AXES.keys() - given.keys():
        has_own = not is_empty(variables[axes[kind]]) if kind in axes else _claims(variables, kind)
        if has_own or (kind != "depth" and _travels(variables)):
            continue
        if kind == "time":
            stated[kind] = station.time()
        elif kind == "depth":
            stated[kind] = station.depth(may_be_water_depth=_has_surface_quantity(variables))
        else:
            stated[kind] = station.degrees(kind)
    return {kind: value for kind, value in stated.items() if value is not None} | given


def _travels(variables: Variables) -> bool:
    """Whether the platform moves, so that a time or position in the attributes is its start."""
    spans = {}
    for name, variable in variables.items():
        if (word := re.search(POSITION_WORDS, plain(name))) and variable.dtype.kind == "f":
            known = variable.values[~np.isnan(variable.values)]
            spans[word[1]] = np.ptp(known) if known.size else 0
    return len(spans) == 2 and max(spans.values()) > LONGEST_DRIFT


def _has_surface_quantity(variables: Variables) -> bool:
    quantities = (quantity_of(name, variable.attrs) for name, variable in variables.items())
    return any(quantity and quantity.layer == "surface" for quantity in quantities)


def _check_fixed(path: str, kind: str, values: np.ndarray) -> None:
    known = values[pd.notna(values)]
    if known.size and known.min() != known.max():
        raise ValueError(
            f"position would replace the {kind} in {path}, which runs from {known.min():g} to"
            f" {known.max():g}. It is for fixed stations; leave it out."
        )


def _time_or_degrees(path: str, kind: str, variable: xr.Variable) -> np.ndarray | None:
    """Dates, or degrees north or east; None for times in plain numbers, or a doubtful sign."""
    values = variable.values
    if kind == "time":
        return values if values.dtype.kind in "MO" else None
    limit = 90 if kind == "latitude" else 720
    if (beyond := (values > limit) | (values < -limit)).any():
        raise ValueError(
            f"{path} has the {kind} {values[beyond][0]:g}. Check that latitude and longitude"
            " are not swapped, and that missing positions are marked as missing."
        )
    if not counts_backward(variable.attrs.get("units")):
        return values
    return None if may_repeat_its_units(values) else -values


def _depth(
    source: Source,
    name: str,
    vertical: xr.Variable,
    latitude: xr.Variable | None,
    runs: np.ndarray,
) -> np.ndarray | None:
    """Metres below the surface; None if nothing tells depths from heights."""
    attrs, values = dict(vertical.attrs), vertical.values
    if attrs.get("standard_name") in ("height", "altitude"):
        attrs.setdefault("positive", "up")
    if is_pressure(name, attrs) and latitude is None:
        raise ValueError(
            f"{source.path} has pressures but no latitude, which their depths need. Give one, as in"
            f" {typed(position=(52.7, 4.2))}."
        )
    degrees = None
    if latitude is not None and holds_pressure(name, vertical):
        degrees = latitude.values.repeat(runs) if RUN in latitude.dims else latitude.values
    try:
        if is_pressure(name, attrs) and _is_called_absolute(name, attrs, source):
            decibars = values * conversion(str(attrs.get("units") or "dbar"), "dbar")[0]
            if np.fmin.reduce(decibars) >= LOWEST_ABSOLUTE_PRESSURE:
                values, attrs["units"] = decibars - ATMOSPHERE, "dbar"
        return depth_in_metres(xr.Variable(vertical.dims, values, attrs), degrees, name)
    except DescriptionError:
        return None
    except ValueError as error:
        raise ValueError(f"Cannot find the depths in {source.path}. {error}") from error


def _is_called_absolute(name: str, attrs: Mapping[str, object], source: Source) -> bool:
    """CF's `sea_water_pressure` includes the atmosphere, but only IMOS uses it so."""
    if attrs.get("standard_name") == "sea_water_pressure_due_to_sea_water":
        return False
    is_imos = "imos" in declarations(source.attrs) and "standard_name" in attrs
    return is_imos or bool(re.search(r"(?i)\babsolute|_abs\b", f"{attrs.get('long_name')} {name}"))


def _labels(variables: Variables, station: Station) -> Variables:
    """`platform`, `cycle` and `track`, from a variable or else from a global attribute."""
    by_name = {n.lower(): v for n, v in variables.items() if {"obs", RUN} >= set(v.dims)}
    labels = {}
    for label, names in LABELS.items():
        if label in variables:
            found = variables[label]
            if label != "platform" and found.dtype.kind == "f" and (found.values % 1 == 0).all():
                labels[label] = found.astype("i4")
            continue
        candidates = [by_name[name] for name in (label, *names) if name in by_name]
        instances = [v for v in by_name.values() if v.attrs.get("cf_role") in PLATFORM_ROLES]
        # A file of one station numbers it 1, which tells it from no other.
        candidates += [v for v in instances if label == "platform" and _varies(v.values)]
        if stated := station.label(label):
            candidates.append(xr.Variable((), stated))
        candidates += [v for v in instances if label == "platform" and is_text(v.values)]
        converted = map(_as_names if label == "platform" else _as_numbers, candidates)
        if (best := next((v for v in converted if v is not None), None)) is not None:
            labels[label] = best
    return labels


def _varies(values: np.ndarray) -> bool:
    return bool(values.size and (values != values.flat[0]).any())


def _as_names(variable: xr.Variable) -> xr.Variable | None:
    values = variable.values
    if not is_text(values):
        codes, numbers = pd.factorize(values.ravel())
        # A negative number is the fill of an integer.
        names = [f"{number:.0f}" if number >= 0 else "" for number in numbers]
        values = np.array([*names, ""])[codes].reshape(values.shape)
    return xr.Variable(variable.dims, compact(values)) if (values != "").any() else None


def _as_numbers(variable: xr.Variable) -> xr.Variable | None:
    numbers = pd.to_numeric(variable.values.ravel(), errors="coerce").reshape(variable.shape)
    if np.isnan(numbers).all():
        return None
    return xr.Variable(variable.dims, np.where(np.isnan(numbers), -1, numbers).astype("i4"))
