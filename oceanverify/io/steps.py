"""Where the steps of each file fall among those of all: along time, or on init and lead."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oceanverify.io.storage.arrays import Box, LazyArray
from oceanverify.io.storage.source import Field, Source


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


@dataclass
class Layout:
    """The steps of all the files."""

    dims: tuple[str, ...]
    coords: dict[str, Field]
    slots: list[np.ndarray]
    """For each file, the flat position of each of its steps."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.coords[dim].size for dim in self.dims)

    def describe(self, slot: int) -> str:
        position = np.unravel_index(slot, self.shape)
        labels = (self.coords[dim].values[i] for dim, i in zip(self.dims, position, strict=True))
        return ", ".join(f"{d} {_shown(label)}" for d, label in zip(self.dims, labels, strict=True))


def find_steps(source: Source) -> Steps | None:
    """The steps of a file, or None if it has no time."""
    axes = _usable_axes(source)
    fields = source.fields
    init, lead, time = (fields.get(axes.get(kind, "")) for kind in ("init", "lead", "time"))
    if init and len(init.dims) == 1 and not (time and time.dims == init.dims):
        if init.size == 1 and (time or lead):
            return find_steps(_without_dim(source, init.dims[0]))
        if lead and lead.dims not in ((), init.dims):  # already a table of runs
            return Steps(source, init.dims[0], {"init": axes["init"]}, axes["init"], init.values)
    if time:
        label, dims, times = axes["time"], time.dims, time.values
    elif init and lead:
        label, dims, times = "time", init.dims or lead.dims, _later(init.values, lead.values)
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
    if any(date is None or date != date for date in steps.times):
        raise ValueError(f"{source.path} has a missing value in {label!r}. Leave the file out.")
    if lead and lead.dims in ((), dims):
        steps.leads = np.broadcast_to(lead.values, steps.times.shape)
    if init and init.dims in ((), dims):
        steps.inits = np.broadcast_to(init.values, steps.times.shape)
    elif steps.leads is not None:
        steps.inits = _later(steps.times, -steps.leads)
    if steps.inits is not None and steps.leads is None:
        steps.leads = (steps.times - steps.inits).astype("m8[ns]")
    return steps


def lay_out(files: list[Steps]) -> Layout:
    _check_calendars(files)
    ends = np.cumsum([file.times.size for file in files])[:-1]
    times = np.concatenate([file.times for file in files])
    if not _are_runs(files):
        label = files[0].label
        unique, slots = np.unique(times, return_inverse=True)
        coords = {label: Field((label,), unique, _attrs(files[0], label))}
        return Layout((label,), coords, np.split(slots, ends))

    inits, rows = np.unique(_gather(files, "inits"), return_inverse=True)
    leads, columns = np.unique(_gather(files, "leads"), return_inverse=True)
    valid = _later(inits[:, None], leads)
    valid[rows, columns] = times
    time_attrs = _attrs(files[0], files[0].axes.get("time")) | {"standard_name": "time"}
    coords = {
        "init": Field(("init",), inits, {"standard_name": "forecast_reference_time"}),
        "lead": Field(("lead",), leads, {"standard_name": "forecast_period"}),
        "time": Field(("init", "lead"), valid, time_attrs),
    }
    return Layout(("init", "lead"), coords, np.split(rows * leads.size + columns, ends))


def _are_runs(files: list[Steps]) -> bool:
    """Several runs, which either overlap or come as files of several steps."""
    if any(file.inits is None for file in files):
        return False
    inits, times = _gather(files, "inits"), _gather(files, "times")
    if len(set(inits)) < 2:
        return False
    overlap = len(set(zip(inits, times, strict=True))) > len(set(times))
    one_run_each = all(np.unique(np.asarray(file.inits)).size == 1 for file in files)
    return overlap or (one_run_each and any(file.times.size > 1 for file in files))


def _gather(files: list[Steps], attribute: str) -> np.ndarray:
    return np.concatenate([getattr(file, attribute) for file in files])


def _attrs(file: Steps, name: str | None) -> dict[str, Any]:
    fields = file.source.fields
    return fields[name].attrs if name in fields else {}


def _usable_axes(source: Source) -> dict[str, str]:
    """A time without an epoch is only a counter, which may restart in each file."""
    kinds = {"time": "MO", "init": "MO", "lead": "m"}
    return {
        kind: name
        for kind, name in source.axes.items()
        if source.fields[name].array.dtype.kind in kinds.get(kind, "")
    }


def _later(dates: np.ndarray, durations: np.ndarray) -> np.ndarray:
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


def _shown(label: Any) -> str:
    if isinstance(label, np.timedelta64):
        return f"{label / np.timedelta64(1, 'h'):g} h"
    return str(label.astype("M8[s]") if isinstance(label, np.datetime64) else label)


def _without_dim(source: Source, dim: str) -> Source:
    fields = dict(source.fields)
    for name, field in source.fields.items():
        if dim in field.dims:
            axis = field.dims.index(dim)
            array = field.array
            array = _Squeezed(array, axis) if isinstance(array, LazyArray) else array.squeeze(axis)
            fields[name] = Field(_omit(field.dims, axis), array, field.attrs)
    return replace(source, fields=fields)


def _omit(items: tuple, axis: int) -> tuple:
    return items[:axis] + items[axis + 1 :]


class _Squeezed(LazyArray):
    def __init__(self, array: LazyArray, axis: int) -> None:
        self.array, self.axis, self.dtype = array, axis, array.dtype
        self.shape, self.tile = _omit(array.shape, axis), _omit(array.tile, axis)

    def read(self, box: Box) -> np.ndarray:
        return self.array[(*box[: self.axis], 0, *box[self.axis :])]
