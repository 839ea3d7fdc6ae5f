"""Where the steps of each file fall among those of all: along time, or on init and lead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oceanverify.io.storage.source import Attrs, Field, Source

INIT = {"standard_name": "forecast_reference_time"}
LEAD = {"standard_name": "forecast_period"}


@dataclass
class Steps:
    """The steps that one file holds."""

    source: Source
    dim: str | None
    """The dimension along which they lie, or None for one step that has no dimension."""
    axes: dict[str, str]
    label: str
    """The name of the coordinate that `times` comes from."""
    times: np.ndarray
    inits: np.ndarray | None = None
    leads: np.ndarray | None = None
    """Durations; or numbers, for leads in months or years, and then `times` are the starts."""


@dataclass
class Timeline:
    """The steps of all the files."""

    dims: tuple[str, ...]
    coords: dict[str, Field]
    slots: list[np.ndarray]
    """For each file, the flat position of each of its steps."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.coords[dim].size for dim in self.dims)

    def in_words(self, slot: int) -> str:
        position = np.unravel_index(slot, self.shape)
        labels = (self.coords[dim].values[i] for dim, i in zip(self.dims, position, strict=True))
        return ", ".join(f"{d} {_shown(label)}" for d, label in zip(self.dims, labels, strict=True))


def complete_bounds(
    fields: dict[str, Field], time: str, names: list[str], absent: np.ndarray
) -> None:
    """Give the steps that a short run lacks the bounds that they would have had."""
    times = fields[time].values
    for name in names:
        bounds = fields[name].values.copy()
        offsets = bounds[~absent][0] - times[~absent][0]
        bounds[absent] = times[absent][:, None] + offsets
        fields[name] = replace(fields[name], array=bounds)
        fields[time] = replace(fields[time], attrs=fields[time].attrs | {"bounds": name})


def repeat_a_step(sources: list[Source]) -> bool:
    """Whether files of the same variables hold the same step of the same run."""
    held = []
    for source in sources:
        steps, names = find_steps(source), frozenset(source.fields)
        times = steps.times if steps else [None]
        inits = [None] * len(times) if steps is None or steps.inits is None else steps.inits
        held += [(names, init, time) for init, time in zip(inits, times, strict=True)]
    return len(set(held)) < len(held)


def find_steps(source: Source) -> Steps | None:
    """The steps of a file, or None if it has no time."""
    axes = usable_axes(source)
    init, lead, time = (source.fields.get(axes.get(kind, "")) for kind in ("init", "lead", "time"))
    if init and len(init.dims) == 1 and not (time and time.dims == init.dims):
        if init.size == 1 and (time or lead):
            return find_steps(source.at(init.dims[0], 0))
        if lead and lead.dims not in ((), init.dims):  # already a table of runs
            return Steps(source, init.dims[0], {"init": axes["init"]}, axes["init"], init.values)
    if init and lead and lead.array.dtype.kind != "m" and len(lead.dims) < 2 and not init.dims:
        leads = np.ravel(lead.values)
        starts = np.broadcast_to(init.values, leads.shape)
        axes = {kind: axes[kind] for kind in ("init", "lead")}
        return Steps(source, next(iter(lead.dims), None), axes, axes["init"], starts, starts, leads)
    if lead and lead.array.dtype.kind != "m":
        lead = None
        del axes["lead"]
    if time:
        label, dims, times = axes["time"], time.dims, time.values
    elif init and lead:
        label, dims, times = "time", init.dims or lead.dims, later(init.values, lead.values)
    elif init:
        label, dims, times = axes["init"], init.dims, init.values
    else:
        return None
    if len(dims) > 1:
        raise ValueError(
            f"{source.path} cannot be joined to other files: its times {label!r} have the"
            f" dimensions {dims}. Open it alone."
        )
    steps = Steps(source, dims[0] if dims else None, axes, label, np.ravel(times))
    if pd.isna(steps.times).any():
        raise ValueError(f"{source.path} has a missing value in {label!r}. Leave the file out.")
    if lead and lead.dims in ((), dims):
        steps.leads = np.broadcast_to(lead.values, steps.times.shape)
    if init and init.dims in ((), dims):
        steps.inits = np.broadcast_to(init.values, steps.times.shape)
    elif steps.leads is not None:
        steps.inits = later(steps.times, -steps.leads)
    if steps.inits is not None and steps.leads is None:
        steps.leads = (steps.times - steps.inits).astype("m8[ns]")
    return steps


def lay_out(files: list[Steps]) -> Timeline:
    """Sort the steps of all the files along one time, or on init and lead."""
    if not files:
        return Timeline((), {}, [])
    _check_calendars(files)
    ends = np.cumsum([file.times.size for file in files])[:-1]
    times = np.concatenate([file.times for file in files])
    counts_months = [file.leads is not None and file.leads.dtype.kind != "m" for file in files]
    if not any(counts_months) and not are_runs([(file.inits, file.times) for file in files]):
        label = files[0].label
        unique, slots = np.unique(times, return_inverse=True)
        coords = {label: Field((label,), unique, _attrs(files[0], label))}
        return Timeline((label,), coords, np.split(slots, ends))

    lead_units = {_attrs(file, file.axes.get("lead")).get("units"): file for file in files}
    if any(counts_months) and len(lead_units) > 1:
        paths = " and ".join(file.source.path for file in lead_units.values())
        raise ValueError(f"{paths} count their leads in different units. Open them separately.")
    inits, rows = np.unique(_gather(files, "inits"), return_inverse=True)
    leads, columns = np.unique(_gather(files, "leads"), return_inverse=True)
    coords = {"init": Field(("init",), inits, INIT), "lead": Field(("lead",), leads, LEAD)}
    if any(counts_months):
        coords["lead"].attrs = LEAD | {"units": next(iter(lead_units))}
    else:
        valid = later(inits[:, None], leads)
        valid[rows, columns] = times
        attrs = _attrs(files[0], files[0].axes.get("time")) | {"standard_name": "time"}
        coords["time"] = Field(("init", "lead"), valid, attrs)
    return Timeline(("init", "lead"), coords, np.split(rows * leads.size + columns, ends))


def are_runs(files: Sequence[tuple[np.ndarray | None, np.ndarray]]) -> bool:
    """Whether there are several runs, which either overlap or come as files of several steps.

    Each file is given as the starts of its steps, if it states them, and their valid times.
    """
    stated = [(inits.tolist(), times.tolist()) for inits, times in files if inits is not None]
    steps = {step for inits, times in stated for step in zip(inits, times, strict=True)}
    if len(stated) < len(files) or len({init for init, _ in steps}) < 2:
        return False
    overlap = len(steps) > len({time for _, time in steps})
    one_run_each = all(len(set(inits)) == 1 for inits, _ in stated)
    return overlap or (one_run_each and any(len(times) > 1 for _, times in stated))


def _gather(files: list[Steps], attribute: str) -> np.ndarray:
    return np.concatenate([getattr(file, attribute) for file in files])


def _attrs(file: Steps, name: str | None) -> Attrs:
    fields = file.source.fields
    return fields[name].attrs if name in fields else {}


def is_dated(field: Field) -> bool:
    return field.array.dtype.kind in "MO"


def usable_axes(source: Source) -> dict[str, str]:
    """A time without an epoch is only a counter, which may restart in each file."""
    axes = {}
    for kind, name in source.axes.items():
        field = source.fields[name]
        in_months = str(field.attrs.get("units")).lower().removesuffix("s") in ("month", "year")
        is_lead = kind == "lead" and (field.array.dtype.kind == "m" or in_months)
        if is_lead or (kind in ("time", "init") and is_dated(field)):
            axes[kind] = name
    # NEMO repeats its dimension's dates as `time_centered`. The dimension keeps its name.
    time = source.fields.get(axes.get("time", ""))
    if time and len(time.dims) == 1 and source.kinds.get(time.dims[0]) == "time":
        labels = source.fields[time.dims[0]]
        if is_dated(labels) and np.array_equal(labels.values, time.values):
            axes["time"] = time.dims[0]
    return axes


def later(dates: np.ndarray, durations: np.ndarray) -> np.ndarray:
    if dates.dtype.kind == "O":  # cftime adds Python's durations only
        durations = durations.astype("m8[us]").astype(object)
    return np.asarray(dates + durations)


def _check_calendars(files: list[Steps]) -> None:
    paths = {
        getattr(file.times[0], "calendar", "real"): file.source.path
        for file in files
        if file.times.size
    }
    if len(paths) > 1:
        found = " and ".join(
            f"the {calendar} calendar in {path}" for calendar, path in paths.items()
        )
        raise ValueError(f"The files of one series have {found}. Open them separately.")


def _shown(label: object) -> str:
    if isinstance(label, np.timedelta64):
        return f"{label / np.timedelta64(1, 'h'):g} h"
    return str(label.astype("M8[s]") if isinstance(label, np.datetime64) else label)
