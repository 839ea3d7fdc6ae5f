"""Give each file a plain time axis, in whichever way its producer stated the time."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from oceanverify.description import coverage_in, is_named, is_static
from oceanverify.description.times import ONLY_DATE
from oceanverify.io.mosaic import Mosaic
from oceanverify.io.steps import (
    INIT,
    LEAD,
    complete_bounds,
    is_dated,
    later,
    repeat_a_step,
    usable_axes,
)
from oceanverify.io.storage.source import Field, Source, missing_value
from oceanverify.io.storage.times import SINCE, seconds_in, to_duration

START_ATTRS = ("forecast_reference_time", "reference_time", "analysis_time", "bulletin_date")


def with_time_axis(source: Source) -> Source:
    """Label the dimension of the steps with their dates, where the file has a counter or none."""
    source = _with_exact_fvcom_times(source)
    fields, axes = source.fields, source.axes
    name = axes.get("time")
    if name is None or not is_dated(fields[name]) or len(fields[name].dims) != 1:
        return source
    (dim,) = fields[name].dims
    counts_steps = dim not in fields or np.issubdtype(fields[dim].array.dtype, np.number)
    if dim != name and counts_steps and dim not in (axes.get("lead"), axes.get("init")):
        return source.drop([dim]).rename({dim: name})
    return source


def _with_exact_fvcom_times(source: Source) -> Source:
    """FVCOM's float32 days can be minutes out. It also stores whole days and milliseconds."""
    days, milliseconds = source.fields.get("Itime"), source.fields.get("Itime2")
    if days is None or milliseconds is None or days.array.dtype.kind != "M" or len(days.dims) != 1:
        return source
    name = "time" if "time" in source.fields else source.axes.get("time", "Itime")
    exact = replace(source.fields[name], array=days.values + milliseconds.values.astype("m8[ms]"))
    rest = source.drop(["Itime", "Itime2"])
    return replace(rest, fields=rest.fields | {name: exact})


def with_lead_axes(source: Source) -> Source:
    """Put a collection of runs on its leads, where it gives only a table of valid times.

    THREDDS writes `time(reftime, time)`, and `time1(reftime, time1)` for other steps.
    """
    for name, kind in source.kinds.items():
        times = source.fields[name]
        if kind != "time" or len(times.dims) != 2 or not is_dated(times):
            continue
        starts = {f.dims: f for f in _of_kind(source, "init") if is_dated(f)}.get(times.dims[:1])
        step_dim = times.dims[1]
        if starts is None or any(f.dims == (step_dim,) for f in _of_kind(source, "lead")):
            continue
        stated = [
            n
            for n, k in source.kinds.items()
            if k == "lead" and source.fields[n].dims == times.dims
        ]
        source = _on_leads(source.drop(stated), name, starts.values)
        return with_lead_axes(source)
    return source


def _of_kind(source: Source, kind: str) -> list[Field]:
    return [source.fields[name] for name, found in source.kinds.items() if found == kind]


def _on_leads(source: Source, time: str, starts: np.ndarray) -> Source:
    """Replace the dimension of a run's steps, which may differ between runs, by their leads."""
    times = source.fields[time]
    init_dim, step_dim = times.dims
    runs, steps = np.nonzero(pd.notna(times.values))
    offsets = (times.values[runs, steps] - starts[runs]).astype("m8[ns]")
    leads, columns = np.unique(offsets, return_inverse=True)
    owners, positions = np.full((2, starts.size, leads.size), -1)
    owners[runs, columns], positions[runs, columns] = runs, steps
    if np.count_nonzero(owners >= 0) < runs.size:
        raise ValueError(f"{source.path} has a time twice in one run of {time!r}. Remove one.")
    is_regular = np.array_equal(positions, np.indices(times.array.shape)[1])
    taken = source.fields.keys() | source.sizes.keys()
    lead = next(name for name in ("lead", f"lead_{step_dim}", f"lead_{time}_") if name not in taken)

    fields = {}
    for name, field in source.fields.items():
        if step_dim not in field.dims:
            fields[name] = field
        elif is_regular and field.dims != (step_dim,):
            dims = tuple(lead if dim == step_dim else dim for dim in field.dims)
            fields[name] = replace(field, dims=dims)
        elif init_dim in field.dims:
            each = [field.at(init_dim, run) for run in range(starts.size)]
            axes: list[int | None] = [each[0].dims.index(step_dim)] * starts.size
            fill = missing_value(field.array.dtype, field.attrs)
            mosaic = Mosaic([run.array for run in each], axes, owners, positions, fill)
            dims = (init_dim, lead, *(dim for dim in each[0].dims if dim != step_dim))
            array = mosaic[...] if isinstance(field.array, np.ndarray) else mosaic
            fields[name] = Field(dims, array, field.attrs)
    fields[time] = replace(fields[time], array=later(starts[:, None], leads))
    complete_bounds(
        fields, time, [name for name, owner in source.bounds.items() if owner == time], owners < 0
    )
    return replace(source, fields=fields | {lead: Field((lead,), leads, LEAD)})


def dated_by_attributes(sources: list[Source]) -> list[Source]:
    """Date files whose fields have no time by their global attributes, so that they can join."""
    undated = [n for n, source in enumerate(sources) if not _has_timed_fields(source)]
    periods = {n: period for n in undated if (period := coverage_in(sources[n].attrs))}
    if len(undated) < len(sources):  # beside a series, a file of other variables is timeless
        names = Counter(name for n in periods for name in _maps(sources[n]))
        periods = {n: p for n, p in periods.items() if any(names[m] > 1 for m in _maps(sources[n]))}
    if len(set(periods.values())) < 2:
        return sources
    return [_with_period(s, *periods[n]) if n in periods else s for n, s in enumerate(sources)]


def with_lone_start_marked(source: Source) -> Source:
    """A field whose file dates it only by its run's start is not timeless, unlike one from which
    the user has dropped the time. The description then asks what the date means.
    """
    name = source.axes.get("init")
    if name is None or "time" in source.axes or "lead" in source.axes:
        return source
    start = replace(source.fields[name], attrs={**source.fields[name].attrs, ONLY_DATE: "true"})
    return replace(source, fields={**source.fields, name: start})


def _maps(source: Source) -> list[str]:
    return [
        name
        for name, field in source.fields.items()
        if field.array.ndim > 1
        and name in source.kinds
        and not source.kinds[name]
        and not is_static(name, field.attrs)
    ]


def _has_timed_fields(source: Source) -> bool:
    """False also for a file that has one date, along a dimension that no field uses."""
    dates = [source.fields[name] for name in usable_axes(source).values()]
    used = {dim for name in _maps(source) for dim in source.fields[name].dims}
    counts_steps = any(is_named(dim, "time") and source.sizes[dim] > 1 for dim in used)
    return not used or counts_steps or any(used.issuperset(field.dims) for field in dates)


def _with_period(source: Source, start: np.datetime64, end: np.datetime64) -> Source:
    name = usable_axes(source).get("time")
    if name is None:
        dims = [dim for dim in source.sizes if is_named(dim, "time") and source.sizes[dim] == 1]
        source = source.drop(["time", *dims])
        for dim in dims:
            source = source.at(dim, 0)
        middle = np.asarray(start + (end - start) / 2)
        name, time = "time", Field((), middle, {"standard_name": "time"})
    else:
        time = source.fields[name]
        is_within = (
            time.array.dtype.kind == "M" and time.size == 1 and start <= time.values.flat[0] < end
        )
        if not is_within or name in source.bounds.values():
            return source
    added = {name: time}
    if start < end:
        edges = np.array([start, end]).reshape(*time.array.shape, 2)
        added[f"{name}_bnds"] = Field((*time.dims, f"{name}_ends"), edges, {})
    return replace(source, fields=source.fields | added)


def with_stated_starts(sources: list[Source]) -> list[Source]:
    """Files that repeat each other's times are runs, if each states its start in some other way."""
    if any(usable_axes(source).keys() & {"init", "lead"} for source in sources):
        return sources
    starts = [_stated_start(source) for source in sources]
    if not any(starts) or not repeat_a_step(sources):
        return sources
    return [
        replace(source, fields=source.fields | {"init": start}).drop(["tau"]) if start else source
        for source, start in zip(sources, starts, strict=True)
    ]


def _stated_start(source: Source) -> Field | None:
    """From HYCOM's `tau`, in "hours since analysis", or from a global attribute."""
    time, tau = (source.fields.get(name) for name in (source.axes.get("time", ""), "tau"))
    if time is None or time.array.dtype.kind != "M":
        return None
    units = SINCE.match(str(tau.attrs.get("units"))) if tau else None
    if tau and units and tau.dims == time.dims and (seconds := seconds_in(units[1])):
        return Field(time.dims, np.asarray(time.values - to_duration(tau.values, seconds)), INIT)
    for key in (key for key in START_ATTRS if key in source.attrs):
        start = pd.to_datetime(str(source.attrs[key]), errors="coerce", utc=True, format="ISO8601")
        if pd.notna(start):
            return Field((), np.asarray(start.to_datetime64(), "M8[ns]"), INIT)
    return None
