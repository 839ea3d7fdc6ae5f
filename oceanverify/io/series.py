"""Join the files of one grid: by time, by forecast run, by member and by variable."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oceanverify.description import (
    QUANTITIES,
    grid_variables,
    is_mesh_table,
    is_static,
    quantity_of,
)
from oceanverify.io.agreement import (
    agreed_attrs,
    different_grids,
    same_values,
    sample,
    shared_attrs,
)
from oceanverify.io.dating import with_stated_starts
from oceanverify.io.mosaic import Mosaic
from oceanverify.io.steps import (
    Steps,
    Timeline,
    complete_bounds,
    find_steps,
    lay_out,
    repeat_a_step,
)
from oceanverify.io.storage.source import Field, Source, missing_value
from oceanverify.qc import is_flag

Member = int | float | str
MEMBER_ATTRS = ("variant_label", "realization", "realization_index", "ensemble_member", "member")
COMPARED_FILES = 3
UNCHANGING = ("mean_dynamic_topography", "any_direction")  # the second may be the grid's own angle


@dataclass
class _VariablePart:
    """One variable in one file."""

    source: Source
    field: Field
    steps: Steps | None
    slots: np.ndarray
    member: Member | None

    @property
    def step_axis(self) -> int | None:
        dim = self.steps and self.steps.dim
        return self.field.dims.index(dim) if dim in self.field.dims else None

    @property
    def grid(self) -> dict[str, int]:
        return {d: n for d, n in self.field.sizes.items() if not self.steps or d != self.steps.dim}


def join(sources: list[Source]) -> Source:
    """One Source from several. Variables on different time axes of a file stay on their own."""
    time_dims = [_time_dims(source) for source in sources]
    fields: dict[str, Field] = {}
    if all(len(dims) < 2 for dims in time_dims):
        fields = _join_on_one_timeline(sources)
    else:
        for dim in dict.fromkeys(dim for dims in time_dims for dim in dims):
            held = zip(sources, time_dims, strict=True)
            parts = [_along(s, dim, dims) for s, dims in held if dim in dims or not dims]
            joined = Source(parts[0].path, _join_on_one_timeline(parts), {})
            fields |= joined.rename(_names_apart(joined, fields, dim)).fields
    sizes = [source.stored_bytes or 0 for source in sources]
    attrs = shared_attrs([source.attrs for source in sources])
    return Source(sources[0].path, fields, attrs, sum(sizes) if all(sizes) else None)


def _time_dims(source: Source) -> list[str]:
    return [
        name
        for name, kind in source.kinds.items()
        if kind == "time"
        and source.fields[name].dims == (name,)
        and source.fields[name].array.dtype.kind in "MO"
    ]


def _along(source: Source, dim: str, time_dims: list[str]) -> Source:
    """A file without its other time axes, their variables, and their starts."""
    others = set(time_dims) - {dim}
    source = source.drop(n for n, field in source.fields.items() if others & set(field.dims))
    starts = {name for name, kind in source.kinds.items() if kind == "init"}
    listed = starts & source.auxiliaries()
    return source.drop(starts - listed if listed else ())


def _names_apart(joined: Source, fields: dict[str, Field], dim: str) -> dict[str, str]:
    """New names for the coordinates of one time axis that another has too, with other values."""
    shared = {name: field for name, field in joined.fields.items() if name in fields}
    changed = {
        name
        for name, field in shared.items()
        if field.dims != fields[name].dims or not same_values(sample(field), sample(fields[name]))
    }
    changed |= {name for name, field in shared.items() if changed & set(field.dims)}
    for name in changed:
        if not joined.kinds.get(name) and name not in joined.bounds:
            raise ValueError(
                f"{name!r} is on the time axis {dim!r} in {joined.path}, but on another in other"
                " files. Open them separately."
            )
    return {name: f"{name}_{dim}" for name in changed}


def _join_on_one_timeline(sources: list[Source]) -> dict[str, Field]:
    labelled = _by_member(with_stated_starts(sources))
    found = [find_steps(source) for _, source in labelled]
    timed = [steps for steps in found if steps]
    timeline = lay_out(timed)
    slots = iter(timeline.slots)
    files = [
        (
            member,
            steps.source if steps else source,
            steps,
            next(slots) if steps else np.empty(0, int),
        )
        for (member, source), steps in zip(labelled, found, strict=True)
    ]
    parts = defaultdict(list)
    for member, source, steps, own in sorted(files, key=lambda f: (not f[2], f[3].tolist())):
        replaced = _replaced_by_timeline(steps, timeline) if steps else set()
        for name, field in source.fields.items():
            if name not in replaced:
                parts[name].append(_VariablePart(source, field, steps, own, member))

    _check_sizes(parts)
    members = sorted({member for member, _ in labelled if member is not None}, key=_member_order)
    fields = dict(timeline.coords)
    if members:
        fields["member"] = Field(("member",), np.array(members), {"standard_name": "realization"})
    for name, held in parts.items():
        attrs = agreed_attrs(name, {part.source.path: part.field.attrs for part in held})
        fields[name] = replace(_join_members(name, held, timeline, members), attrs=attrs)
    for name in _bounds_of_steps(timed, timeline, parts):
        if "time" in timeline.coords and fields[name].dims[:2] == timeline.dims == ("init", "lead"):
            absent = np.asarray(pd.isna(fields[name].values).any(axis=-1))
            complete_bounds(fields, "time", [name], absent)
    return fields


def _bounds_of_steps(
    files: list[Steps], timeline: Timeline, parts: dict[str, list[_VariablePart]]
) -> set[str]:
    """The names of the time bounds. A step without any, beside others, would match nothing."""
    names = {n for file in files for n, owner in file.source.bounds.items() if owner == file.label}
    for name in names:
        bounded = np.concatenate([part.slots for part in parts[name]])
        for file, slots in zip(files, timeline.slots, strict=True):
            if name not in file.source.fields and not np.isin(slots, bounded).all():
                raise ValueError(
                    f"{parts[name][0].source.path} gives its steps the bounds {name!r}, but"
                    f" {file.source.path} does not, so one may hold means and the other instants."
                    " Open them separately."
                )
    return names


def _by_member(sources: list[Source]) -> list[tuple[Member | None, Source]]:
    """Each member's part of each file, with its label, if the files differ in their members."""
    names = [source.axes.get("member") for source in sources]
    labels = [
        tuple(source.fields[name].values.ravel().tolist()) if name else ()
        for source, name in zip(sources, names, strict=True)
    ]
    if len(set(filter(None, labels))) < 2:
        return list(zip(_members_in_attributes(sources), sources, strict=True))
    labelled: list[tuple[Member | None, Source]] = []
    for source, name, own in zip(sources, names, labels, strict=True):
        if name is None:
            labelled.append((None, source))
            continue
        dims, rest = source.fields[name].dims, source.drop([name])
        labelled += [(label, rest.at(dims[0], n) if dims else rest) for n, label in enumerate(own)]
    return labelled


def _members_in_attributes(sources: list[Source]) -> list[Member | None]:
    """Labels from global attributes, such as CMIP's, where files would otherwise repeat a step."""
    for key in MEMBER_ATTRS:
        labels = [np.ravel(s.attrs[key])[0].item() if key in s.attrs else None for s in sources]
        if len(set(labels) - {None}) > 1 and repeat_a_step(sources):
            return labels
    return [None] * len(sources)


def _member_order(label: Member) -> tuple[float, str]:
    """Numbers by value, and text so that r2 comes before r10."""
    return (len(label), label) if isinstance(label, str) else (label, "")


def _join_members(
    name: str, parts: list[_VariablePart], timeline: Timeline, members: list[Member]
) -> Field:
    first = parts[0]
    kind = first.source.kinds.get(name)
    is_of_steps = name in first.source.bounds or kind in ("time", "init", "lead")
    is_timed = first.step_axis is not None or _is_data_of_one_step(name, first)
    if (
        any(part.member is None for part in parts)
        or is_of_steps
        or _defines_grid(name, first)
        or (not is_timed and _first_that_differs(name, parts) is None)
    ):
        return _join_parts(name, parts, timeline)
    own = {member: [part for part in parts if part.member == member] for member in members}
    each = [_join_parts(name, held, timeline) for held in own.values() if held]
    if any(field.dims != each[0].dims for field in each):
        raise different_grids(name, first.source.path, parts[-1].source.path, "dimensions")
    is_held = np.array([bool(held) for held in own.values()])
    owners = np.where(is_held, is_held.cumsum() - 1, -1)
    fill = missing_value(each[0].array.dtype, each[0].attrs)
    arrays = [field.array for field in each]
    mosaic = Mosaic(arrays, [None] * len(each), owners, np.zeros_like(owners), fill)
    in_memory = all(isinstance(array, np.ndarray) for array in arrays)
    return Field(("member", *each[0].dims), mosaic[...] if in_memory else mosaic, each[0].attrs)


def _replaced_by_timeline(steps: Steps, timeline: Timeline) -> set[str | None]:
    names: set[str | None] = {steps.label, *timeline.coords}
    if len(timeline.dims) == 2:
        return {*names, steps.dim, *steps.axes.values()}
    return names


def _check_sizes(parts: dict[str, list[_VariablePart]]) -> None:
    seen: dict[str, tuple[int, str]] = {}
    for name, held in parts.items():
        first = held[0]
        for part in held:
            if list(part.grid) != list(first.grid):
                how = f"dimensions, {first.field.dims} and {part.field.dims}"
                raise different_grids(name, first.source.path, part.source.path, how)
            for dim, size in part.grid.items():
                known, path = seen.setdefault(dim, (size, part.source.path))
                if size != known:
                    raise different_grids(
                        dim, path, part.source.path, f"lengths, {known} and {size}"
                    )


def _join_parts(name: str, parts: list[_VariablePart], timeline: Timeline) -> Field:
    first = parts[0]
    timed = [part for part in parts if part.steps]
    if any(part.step_axis is not None for part in parts) or _is_data_of_one_step(name, first):
        if len(timed) < len(parts):
            raise different_grids(name, first.source.path, parts[-1].source.path, "dimensions")
        return _stack(name, parts, timeline)
    if _is_changing_map(name, parts):
        return _stack(name, parts, timeline)
    other = _first_that_differs(name, parts)
    if other is None:
        return first.field
    if len(timed) < len(parts) or _defines_grid(name, first):
        raise different_grids(name, first.source.path, other.source.path)
    return _stack(name, parts, timeline)


def _is_changing_map(name: str, parts: list[_VariablePart]) -> bool:
    """Whether files of different times each hold an undated map of something that changes."""
    field = parts[0].field
    quantity = quantity_of(name, field.attrs) if field.array.ndim > 1 else None
    if quantity is None or quantity.name not in QUANTITIES or is_static(name, field.attrs):
        return False
    slots = np.concatenate([part.slots for part in parts])
    are_apart = all(part.steps for part in parts) and np.unique(slots).size == slots.size
    return are_apart and len(parts) > 1 and quantity.name not in UNCHANGING


def _defines_grid(name: str, part: _VariablePart) -> bool:
    return (
        part.field.dims == (name,)
        or part.source.is_position(name)
        or is_mesh_table(name, part.field.attrs, part.field.array.shape)
        or (not part.field.dims and name == part.source.axes.get("depth"))
    )


def _is_data_of_one_step(name: str, part: _VariablePart) -> bool:
    """Where no field has the time dimension, all but the geometry belong to the file's time."""
    source, steps, field = part.source, part.steps, part.field
    if steps is None or steps.times.size != 1:
        return False
    bounds = source.bounds
    fields = [other for key, other in source.fields.items() if key not in bounds]
    if any(steps.dim in other.dims and other.array.ndim > 1 for other in fields):
        return False
    if name in bounds:
        return bounds[name] == steps.label
    if is_flag(name, field.attrs):
        return True
    # The free surface is a term of the levels, but it changes with time.
    terms = {key for key in grid_variables(source.outlines) if not _is_sea_level(key, source)}
    geometry = terms | source.auxiliaries()
    return bool(field.dims) and not (
        name in geometry or _defines_grid(name, part) or is_static(name, field.attrs)
    )


def _is_sea_level(name: Hashable, source: Source) -> bool:
    quantity = quantity_of(name, source.fields[str(name)].attrs)
    return quantity is not None and quantity.family == "sea_level"


def _first_that_differs(name: str, parts: list[_VariablePart]) -> _VariablePart | None:
    if len(parts) == 1:
        return None
    first = parts[0]
    if not first.steps:  # nothing else tells these files apart, so compare everything
        values = first.field.values
        return next((p for p in parts[1:] if not same_values(values, p.field.values)), None)
    # Reading every static field of every file would cost as much as the verification.
    thorough = isinstance(first.field.array, np.ndarray) or name in first.source.axes.values()
    values = sample(first.field)
    stride = 1 if thorough else -(-len(parts) // COMPARED_FILES)
    others = parts[:0:-stride][::-1]
    return next((part for part in others if not same_values(values, sample(part.field))), None)


def _stack(name: str, parts: list[_VariablePart], timeline: Timeline) -> Field:
    owners = np.full(timeline.shape, -1, "i4")
    positions = np.arange(owners.size, dtype="i4").reshape(timeline.shape)
    in_memory = all(isinstance(part.field.array, np.ndarray) for part in parts)
    for number, part in enumerate(parts):
        slots, counts = np.unique(part.slots, return_counts=True)
        for slot in slots[(counts > 1) | (owners.flat[slots] >= 0)]:
            other = parts[owners.flat[slot]] if owners.flat[slot] >= 0 else part
            if not (in_memory and _is_shared_label(part, other, slot)):
                raise _repeated(name, timeline.in_words(slot), other.source.path, part.source.path)
        owners.flat[part.slots] = number
        positions.flat[part.slots] = np.arange(part.slots.size)

    first = parts[0].field
    arrays, axes = [part.field.array for part in parts], [part.step_axis for part in parts]
    mosaic = Mosaic(arrays, axes, owners, positions, missing_value(first.array.dtype, first.attrs))
    return Field(
        (*timeline.dims, *parts[0].grid), mosaic[...] if in_memory else mosaic, first.attrs
    )


def _is_shared_label(part: _VariablePart, other: _VariablePart, slot: int) -> bool:
    """Files of different variables each repeat the bounds and counters of their steps."""

    def at_slot(held: _VariablePart) -> np.ndarray:
        values = held.field.values
        if held.step_axis is None:
            return values
        return np.take(values, np.flatnonzero(held.slots == slot)[:1], held.step_axis)

    return part is not other and same_values(at_slot(part), at_slot(other))


def _repeated(name: str, step: str, first: str, second: str) -> ValueError:
    where = f"twice in {first}" if first == second else f"in both {first} and {second}"
    return ValueError(
        f"{name!r} at {step} is {where}. Leave out the repeat. If the files are forecast runs,"
        " each needs a forecast_reference_time; if they are members, each needs a realization, or"
        " open them one by one and join them with xarray.concat(members, 'member')."
    )
