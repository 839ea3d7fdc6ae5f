"""Join the files of one grid: by time, by forecast run, and by variable."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oceanverify.cf import is_land_mask
from oceanverify.cf.geometry import measure_kind, named_in
from oceanverify.cf.mesh import is_mesh_table
from oceanverify.cf.terrain import term_names
from oceanverify.io.agreement import check_units, different_grids, same_values, sample, shared_attrs
from oceanverify.io.mosaic import Mosaic
from oceanverify.io.steps import Layout, Steps, find_steps, lay_out
from oceanverify.io.storage.source import Field, Source, missing_value
from oceanverify.qc import is_flag


@dataclass
class _Part:
    """One variable in one file."""

    source: Source
    field: Field
    steps: Steps | None
    slots: np.ndarray

    @property
    def step_axis(self) -> int | None:
        dim = self.steps and self.steps.dim
        return self.field.dims.index(dim) if dim in self.field.dims else None

    @property
    def grid(self) -> dict[str, int]:
        return {d: n for d, n in self.field.sizes.items() if not self.steps or d != self.steps.dim}


def join(sources: list[Source]) -> Source:
    found = [(source, find_steps(source)) for source in sources]
    timed = [steps for _, steps in found if steps]
    layout = lay_out(timed) if timed else Layout((), {}, [])
    parts = defaultdict(list)
    for steps, slots in sorted(zip(timed, layout.slots, strict=True), key=lambda x: x[1].tolist()):
        replaced = _replaced_by_layout(steps, layout)
        for name, field in steps.source.fields.items():
            if name not in replaced:
                parts[name].append(_Part(steps.source, field, steps, slots))
    for source in (source for source, steps in found if not steps):
        for name, field in source.fields.items():
            parts[name].append(_Part(source, field, None, np.empty(0, int)))

    _check_sizes(parts)
    fields = layout.coords | {name: _join_parts(name, held, layout) for name, held in parts.items()}
    if len(layout.dims) == 2:
        _complete_bounds(fields, timed[0])
    return Source(sources[0].path, fields, shared_attrs([source.attrs for source in sources]))


def _replaced_by_layout(steps: Steps, layout: Layout) -> set[str | None]:
    names: set[str | None] = {steps.label, *layout.coords}
    if len(layout.dims) == 2:
        return {*names, steps.dim, *steps.axes.values()}
    return names


def _check_sizes(parts: dict[str, list[_Part]]) -> None:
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


def _join_parts(name: str, parts: list[_Part], layout: Layout) -> Field:
    check_units(name, {part.source.path: part.field.attrs for part in parts})
    first = parts[0]
    timed = [part for part in parts if part.steps]
    if any(part.step_axis is not None for part in parts) or _is_data_of_one_step(name, first):
        if len(timed) < len(parts):
            raise different_grids(name, first.source.path, parts[-1].source.path, "dimensions")
        return _stack(name, parts, layout)
    other = _first_that_differs(name, parts)
    if other is None:
        return first.field
    if len(timed) < len(parts) or _defines_grid(name, first):
        raise different_grids(name, first.source.path, other.source.path)
    return _stack(name, parts, layout)


def _defines_grid(name: str, part: _Part) -> bool:
    return (
        part.field.dims == (name,)
        or part.source.is_position(name)
        or is_mesh_table(name, part.field.attrs, part.field.array.shape)
        or (not part.field.dims and name == part.source.axes.get("depth"))
    )


def _is_data_of_one_step(name: str, part: _Part) -> bool:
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
    geometry = source.auxiliaries()
    for key, other in source.fields.items():
        terms = term_names(key, other.outline(), source.fields)
        geometry.update(term for role, term in terms.items() if role != "eta")
        geometry.update(named_in(other.attrs.get("cell_measures")).values())
    return bool(field.dims) and not (
        name in geometry
        or _defines_grid(name, part)
        or is_land_mask(name, field.attrs)
        or measure_kind(name, field.attrs)
    )


def _first_that_differs(name: str, parts: list[_Part]) -> _Part | None:
    if len(parts) == 1:
        return None
    first = parts[0]
    if not first.steps:  # nothing else tells these files apart, so compare everything
        values = first.field.values
        return next((p for p in parts[1:] if not same_values(values, p.field.values)), None)
    # Reading every static field of every file would cost as much as the verification.
    thorough = isinstance(first.field.array, np.ndarray) or name in first.source.axes.values()
    values = sample(first.field)
    others = parts[1:] if thorough else parts[-1:]
    return next((part for part in others if not same_values(values, sample(part.field))), None)


def _stack(name: str, parts: list[_Part], layout: Layout) -> Field:
    owners = np.full(layout.shape, -1, "i4")
    positions = np.arange(owners.size, dtype="i4").reshape(layout.shape)
    in_memory = all(isinstance(part.field.array, np.ndarray) for part in parts)
    for number, part in enumerate(parts):
        slots, counts = np.unique(part.slots, return_counts=True)
        for slot in slots[(counts > 1) | (owners.flat[slots] >= 0)]:
            other = parts[owners.flat[slot]] if owners.flat[slot] >= 0 else part
            if not (in_memory and _is_shared_label(part, other, slot)):
                raise _repeated(name, layout.describe(slot), other.source.path, part.source.path)
        owners.flat[part.slots] = number
        positions.flat[part.slots] = np.arange(part.slots.size)

    first = parts[0].field
    arrays, axes = [part.field.array for part in parts], [part.step_axis for part in parts]
    mosaic = Mosaic(arrays, axes, owners, positions, missing_value(first.array.dtype, first.attrs))
    return Field((*layout.dims, *parts[0].grid), mosaic[...] if in_memory else mosaic, first.attrs)


def _is_shared_label(part: _Part, other: _Part, slot: int) -> bool:
    """Files of different variables each repeat the bounds and counters of their steps."""

    def at_slot(held: _Part) -> np.ndarray:
        values = held.field.values
        if held.step_axis is None:
            return values
        return np.take(values, np.flatnonzero(held.slots == slot)[:1], held.step_axis)

    return part is not other and same_values(at_slot(part), at_slot(other))


def _repeated(name: str, step: str, first: str, second: str) -> ValueError:
    where = f"twice in {first}" if first == second else f"in both {first} and {second}"
    return ValueError(
        f"{name!r} at {step} is {where}. Leave out the repeat; or, if the files are forecast"
        " runs, give each a forecast_reference_time."
    )


def _complete_bounds(fields: dict[str, Field], steps: Steps) -> None:
    """Give the steps that a short run lacks the cells that they would have had."""
    for name, parent in steps.source.bounds.items():
        if parent == steps.label and fields[name].dims[:2] == ("init", "lead"):
            time, bounds = fields["time"], fields[name].values
            absent = np.asarray(pd.isna(bounds)).any(axis=-1)
            offsets = bounds[~absent][0] - time.values[~absent][0]
            bounds[absent] = time.values[absent][:, None] + offsets
            fields[name] = replace(fields[name], array=bounds)
            fields["time"] = replace(time, attrs=time.attrs | {"bounds": name})
