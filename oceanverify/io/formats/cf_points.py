"""CF's sampling geometries: points, series, profiles and trajectories, padded or ragged.

Gliders, drifters, IMOS, SeaDataNet, the World Ocean Database, along-track altimetry and tables all
follow them, whether or not they say so.
"""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.description import QUANTITIES, axis_kind, is_mesh_table, quantity_of
from oceanverify.io.own_depths import by_own_depth, from_surface, with_unusual_verticals
from oceanverify.io.own_times import refuse_unused_clocks
from oceanverify.io.point_axes import DOUBTFUL, as_points, at_samples, find_point_axes
from oceanverify.io.points import Points, ReadOptions, join
from oceanverify.io.samples import (
    Samples,
    Variables,
    is_ragged,
    is_text,
    ragged_samples,
    variables_of,
)
from oceanverify.io.station import Station
from oceanverify.io.storage.source import Source
from oceanverify.io.tables.layout import plain

Dims = tuple[str, ...]

FEATURE_TYPES = ("point", "timeseries", "profile", "trajectory")
# Values in these would pass for those in the usual units, which pairing assumes.
UNUSUAL_UNITS = r"(?:ft|[Ff]eet|cm|mm|[cm]m[/_]s|k[nt]s?|[Kk]nots|(?:deg_?|°)[Ff]|[Ff]ahrenheit)"
ROW_SIZES = ("rowsize", "row_size")


def recognises(source: Source) -> bool:
    fields = source.fields
    dims = {kind: fields[name].dims for kind, name in source.axes.items()}
    are_moments = any(key.startswith("oceanverify_moments") for key in source.attrs)
    if are_moments or any(is_mesh_table(n, f.attrs, f.array.shape) for n, f in fields.items()):
        return False
    shapes = {field.dims for name, field in fields.items() if name not in source.bounds} - {()}
    is_table = shapes == {("obs",)} and "obs" not in fields
    if is_table or "obs" in dims.get("time", ()):
        return True
    if any(is_ragged(field.attrs) for field in fields.values()):
        return True
    if dims.get("lead") or (dims.get("init") and dims["init"] != dims.get("time")):
        return False
    if "latitude" not in dims or "longitude" not in dims:
        return _is_unplaced_station(source, dims, shapes)
    if all(fields[source.axes[kind]].size == 1 for kind in ("latitude", "longitude")):
        return _is_dated(source)
    if "time" not in dims and _has_row_times(source, dims["latitude"]):
        return True
    track = dims["time"] if len(dims.get("time", ())) == 1 else None
    on_track = {kind for name, kind in source.kinds.items() if fields[name].dims == track}
    is_track = on_track >= {"latitude", "longitude"}
    is_declared = str(source.attrs.get("featureType")).lower().startswith(FEATURE_TYPES)
    if is_track and all(len(shape) == 1 for shape in shapes):
        return True  # whatever other positions it has, such as where each drifter was deployed
    return dims["latitude"] == dims["longitude"] and (is_declared or dims["latitude"] == track)


def _has_row_times(source: Source, swath: Dims) -> bool:
    """Whether each row has a time of some kind. As a grid with none, it would meet every step."""
    rows = [(dim,) for dim in swath if len(swath) == 2]
    return any(f.dims in rows and "time" in plain(n).split("_") for n, f in source.fields.items())


def _is_unplaced_station(source: Source, dims: dict[str, Dims], shapes: set[Dims]) -> bool:
    """A plain series; or a mooring or a cast whose position is in the global attributes."""
    if len(dims.get("time", ())) == 1 and shapes == {dims["time"]}:
        return _is_dated(source)
    is_column = set().union(*shapes) <= {*dims.get("time", ()), *dims.get("depth", ())}
    position = map(Station(source.attrs).degrees, ("latitude", "longitude"))
    return is_column and None not in position and _is_dated(source)


def _is_dated(source: Source) -> bool:
    """Times in plain numbers stay a dimension, for the user to declare."""
    if "time" in source.axes:
        return source.fields[source.axes["time"]].array.dtype.kind in "MO"
    return "depth" in source.axes and Station(source.attrs).time() is not None


def can_slice(source: Source, dim: str) -> bool:
    """Whether one dimension alone counts the records, so that a slice of it is a file in itself."""
    for name, field in source.fields.items():
        if is_ragged(field.attrs) or name.lower() in ROW_SIZES:
            return False
        if len(field.dims) == 1 and field.dims != (dim,) and field.size > 1:
            # Some buoys have several clocks, and old OceanSITES files a dimension of positions.
            kind = source.kinds.get(name)
            if kind == "time" or (kind == "latitude" and field.dims == (name,)):
                return False
    return True


def read(source: Source, options: ReadOptions) -> Points:
    variables = variables_of(source)
    clocks = _clocks(variables)
    if len(clocks) < 2 or any(len(clocks & set(v.dims)) > 1 for v in variables.values()):
        return flatten(source, variables, options)
    # A buoy's waves, temperatures and positions may each have times of their own.
    series = []
    for clock in sorted(clocks):
        own = {name: v for name, v in variables.items() if not set(v.dims) & (clocks - {clock})}
        series.append(flatten(source, own, options))
    # A glider's log of its motors has the start and the end of each event, and nothing to score.
    return join([s for s in series if not s.undecided or _has_known_quantity(s)] or series)


def _has_known_quantity(points: Points) -> bool:
    measured = (name for name in points.varying() if name not in points.coords)
    return any(quantity_of(n, points.variables[n].attrs) in QUANTITIES.values() for n in measured)


def _clocks(variables: Variables) -> set[str]:
    """The dimensions that have times of their own. In a ragged file, those make one series."""
    dated = {n: v for n, v in variables.items() if v.ndim == 1 and v.dtype.kind == "M" and v.size}
    clocks = {name for name, v in dated.items() if v.dims == (name,)}
    if any(is_ragged(v.attrs) or name.lower() in ROW_SIZES for name, v in variables.items()):
        return clocks
    measured = {v.dims for n, v in variables.items() if v.dtype.kind == "f" and not axis_kind(n, v)}
    return clocks | {str(v.dims[0]) for v in dated.values() if v.size > 1 and v.dims in measured}


def flatten(
    source: Source, variables: Variables, options: ReadOptions, keep: xr.Variable | None = None
) -> Points:
    """Put every sample, or those in `keep`, on `obs`."""
    variables = {name: found for name, found in variables.items() if name not in source.bounds}
    station = Station(source.attrs)
    variables = _with_failed_tests(_with_flag_meanings(variables))
    variables = _with_units_from_elsewhere(
        variables, source.attrs.get("units", source.attrs.get("unit"))
    )
    sets = by_own_depth(with_unusual_verticals(from_surface(variables), station), station)
    return join([_flatten_set(source, own, options, keep) for own in sets])


def _flatten_set(
    source: Source, variables: Variables, options: ReadOptions, keep: xr.Variable | None
) -> Points:
    axes = find_point_axes(variables)
    if "time" in axes:
        refuse_unused_clocks(source.path, variables, axes["time"])
    variables |= _time_bounds(source, variables, axes.get("time"))
    variables = _with_row_sizes(variables, axes)
    located = {dim for name in axes.values() for dim in variables[name].dims}
    if any(is_ragged(variable.attrs) and variable.ndim for variable in variables.values()):
        samples, variables = ragged_samples(source.path, variables, located)
    else:
        samples = _padded_samples(source.path, variables, axes, located)
    if keep is not None:
        samples = samples.where(samples.spread(keep))
    variables = {n: variables[n] for n in _wanted(source, variables, axes, set(samples.dims))}
    taken = at_samples(samples, variables, axes)
    for name, variable in variables.items():
        if _is_measured_per_profile(name, variables, axes, samples):
            once = np.where(_is_repeat(variable, samples), np.nan, taken[name].values)
            taken[name] = taken[name].copy(data=once)
    return as_points(source, samples.runs, taken, axes, options)


def _with_units_from_elsewhere(variables: Variables, of_file: object) -> Variables:
    """Tables also give units at the end of a name, in a column `units`, or in the preamble."""
    columns = [v.values for n, v in variables.items() if n.lower() in ("unit", "units")]
    stated = [*(pd.unique(cells.ravel()) for cells in columns if is_text(cells)), [of_file]]
    words = sorted({str(word) for own in stated for word in own if word})
    # Several units make none that is known, so pairing asks.
    shared = " or ".join(words) if any(re.fullmatch(UNUSUAL_UNITS, w) for w in words) else None
    for name, variable in variables.items():
        if variable.dtype.kind != "f" or "units" in variable.attrs or axis_kind(name, variable):
            continue
        suffix = re.fullmatch(rf".*\D[_/, ]+({UNUSUAL_UNITS})", name)
        if units := suffix[1].replace("_s", "/s") if suffix else shared:
            variables[name] = xr.Variable(variable.dims, variable.values, variable.attrs)
            variables[name].attrs["units"] = units
    return variables


def _with_flag_meanings(variables: Variables) -> Variables:
    """The World Ocean Database and IQuOD define their flags once, on a variable of no other use."""
    for name, flag in variables.items():
        if (defining := variables.get(flag.attrs.get("flag_definitions", ""))) is not None:
            codes = {key: value for key, value in defining.attrs.items() if key.startswith("flag_")}
            variables[name] = xr.Variable(flag.dims, flag.values, codes | flag.attrs)
    return variables


def _with_failed_tests(variables: Variables) -> Variables:
    """The Ocean Observatories Initiative has a bit for each test run, and one for each pass."""
    for name in [name.removesuffix("_qc_results") for name in variables]:
        ran, passed = (variables.get(f"{name}_qc_{part}") for part in ("executed", "results"))
        if ran is None or passed is None or not {ran.dtype.kind, passed.dtype.kind} <= set("fiu"):
            continue
        is_set = ran.notnull() & (ran != ran.attrs.get("_FillValue"))
        failed = ran.where(is_set, 0).astype("i2") & ~passed.fillna(0).astype("i2") & 255
        attrs = {
            "flag_masks": 2 ** np.arange(8, dtype="i2"),
            "flag_meanings": " ".join(f"test_{number}_failed" for number in range(1, 9)),
            "flag_of": name,
        }
        del variables[f"{name}_qc_results"]
        variables[f"{name}_qc_failed"] = xr.Variable(failed.dims, failed.values, attrs)
    return variables


def _with_row_sizes(variables: Variables, axes: dict[str, str]) -> Variables:
    """Drifters' files may name no dimension of samples, or the wrong one. The counts show it."""
    sizes = {dim: size for name in axes.values() for dim, size in variables[name].sizes.items()}
    for name, counts in variables.items():
        stated = counts.attrs.get("sample_dimension")
        is_unclear = name.lower() in ROW_SIZES if stated is None else (stated,) == counts.dims
        if not is_unclear or counts.ndim != 1 or counts.dims[0] in sizes:
            continue
        if fitting := [dim for dim, size in sizes.items() if size == counts.sum()]:
            variables[name] = xr.Variable(counts.dims, counts, {"sample_dimension": fitting[0]})
    return variables


def _time_bounds(source: Source, variables: Variables, time: str | None) -> Variables:
    for name, parent in source.bounds.items():
        if parent == time and source.fields[name].array.shape[-1:] == (2,):
            edges, dims = source.fields[name].values, variables[parent].dims
            return {
                "time_start": xr.Variable(dims, edges[..., 0], {"bounds_of": "time"}),
                "time_end": xr.Variable(dims, edges[..., 1], {"bounds_of": "time"}),
            }
    return {}


def _padded_samples(
    path: str, variables: Variables, axes: dict[str, str], located: set[Hashable]
) -> Samples:
    """The samples of an orthogonal or padded array, in the order of the file."""
    coordinates = [variables[name] for name in axes.values()]
    numeric = [variable for variable in variables.values() if variable.dtype.kind == "f"]
    dims = located | {dim for v in numeric for dim, size in v.sizes.items() if size == 1}
    widest_first = sorted(variables.values(), key=lambda variable: -variable.ndim)
    sizes = {
        str(dim): size
        for variable in widest_first
        for dim, size in variable.sizes.items()
        if dim in dims or dim == "obs"
    }
    if "obs" in sizes:  # already points, perhaps pairs with a single model or lead
        sizes = {dim: size for dim, size in sizes.items() if dim == "obs" or dim in located}
    long = {dim for dim, size in sizes.items() if size > 1}
    if not any(long <= set(variable.dims) for variable in variables.values()):
        raise ValueError(
            f"In {path}, the times, positions and values lie along {sorted(long)}, and nothing"
            " links those. If a variable counts the samples of each profile or station, give it"
            " the attribute sample_dimension."
        )
    samples = Samples.of_array(sizes)
    if padded := [c for c in coordinates if c.ndim > 1 and long <= set(c.dims)]:
        measured = [variable for variable in numeric if long <= set(variable.dims)]
        return samples.where(samples.hold_any([*padded, *measured]))
    return samples


def _wanted(
    source: Source, variables: Variables, axes: dict[str, str], dims: set[str]
) -> list[str]:
    """What varies with the samples or labels them, without the file's housekeeping."""
    sampled = {name for name, v in variables.items() if dims & set(v.dims) or not dims}
    other_dims = {dim for name in sampled for dim in variables[name].dims} - dims
    labels = {*axes.values(), *source.auxiliaries(), "time_start", "time_end", DOUBTFUL}
    labels |= {name for name, variable in variables.items() if "cf_role" in variable.attrs}
    labels |= {"station"} & dims
    flag_stems = tuple(f"{stem}_q".lower() for stem in ("position", *axes.values()))

    def is_wanted(name: str, variable: xr.Variable) -> bool:
        if name in sampled:  # a dimension's own variable is mostly a counter
            return name not in dims or name in labels or is_text(variable.values)
        if variable.dims:
            return set(variable.dims) <= other_dims
        return name in labels or name.lower().startswith(flag_stems)

    return [name for name, variable in variables.items() if is_wanted(name, variable)]


def _is_measured_per_profile(
    name: str, variables: Variables, axes: dict[str, str], samples: Samples
) -> bool:
    variable = variables[name]
    own = {dim for dim in samples.dims if dim in variable.dims}
    is_timed = "time" in axes and set(variables[axes["time"]].dims) <= own
    is_measured = variable.dtype.kind == "f" and "units" in variable.attrs
    return (
        is_measured and is_timed and 0 < len(own) < len(samples.dims) and name not in axes.values()
    )


def _is_repeat(variable: xr.Variable, samples: Samples) -> np.ndarray:
    """What was measured once for a profile counts at its first level, and not at the others."""
    sizes = {dim: size for dim, size in variable.sizes.items() if dim in samples.dims}
    numbers = np.arange(np.prod(list(sizes.values()))).reshape(tuple(sizes.values()))
    return pd.Index(samples.spread(xr.Variable(tuple(sizes), numbers))).duplicated()
