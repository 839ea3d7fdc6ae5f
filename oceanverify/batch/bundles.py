"""The states of some periods with their record: as the bytes of a file, and merged."""

import io
import json
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from oceanverify.batch.integrity import Json, as_json
from oceanverify.cf.units import conversion_between
from oceanverify.stats.saved import merge_moments

Record = dict[str, Json]  # how some periods were made; docs/hpc.md lists its keys
_LISTS = ("versions", "qc", "unflagged", "empty")  # of a record, which a merge joins
_MOST_UNMERGED_BYTES = 48 << 20


class Bundle(NamedTuple):
    states: dict[str, xr.Dataset]  # by name
    record: Record

    @classmethod
    def from_bytes(cls, payload: bytes, *, with_states: bool = True) -> Self:
        with np.load(io.BytesIO(payload)) as archive:
            header = json.loads(archive["header"].tobytes())
            if not with_states:
                return cls({}, header["record"])
            arrays = dict(archive)
        states = {name: _unpacked(layout, arrays) for name, layout in header["sets"].items()}
        return cls(states, header["record"])


class Packed(NamedTuple):
    """States as a file holds them. Variables of one shape and type are the rows of one array."""

    layouts: dict[str, Json]  # by state
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, states: Mapping[str, xr.Dataset]) -> Self:
        arrays: dict[str, np.ndarray] = {}
        return cls({name: _pack(state, arrays) for name, state in states.items()}, arrays)

    def between(self, first: str, last: str) -> "Packed":
        """The part along `date` from one day to another. States that have none are left out."""
        part = Packed({}, {})
        for name, layout in self.layouts.items():
            date = layout["variables"]["date"]
            days = self.arrays[date["array"]][date["row"]].astype("M8[D]")
            if (inside := (days >= np.datetime64(first)) & (days <= np.datetime64(last))).any():
                part.layouts[name] = layout
                for own in (own for own in layout["variables"].values() if own["row"] == 0):
                    index = (inside if dim == "date" else slice(None) for dim in own["dims"])
                    part.arrays[own["array"]] = self.arrays[own["array"]][:, *index]
        return part

    def as_bytes(self, record: Record) -> bytes:
        header = np.frombuffer(as_json({"record": record, "sets": self.layouts}), np.uint8)
        np.savez(buffer := io.BytesIO(), header=header, allow_pickle=False, **self.arrays)
        return buffer.getvalue()


def _pack(state: xr.Dataset, arrays: dict[str, np.ndarray]) -> Json:
    """Describe a Dataset, and add its values to `arrays`."""
    alike: dict[tuple[tuple[Hashable, ...], np.dtype], list[Hashable]] = {}
    for name, variable in state.variables.items():
        alike.setdefault((variable.dims, variable.dtype), []).append(name)
    variables = {}
    for (dims, dtype), names in alike.items():
        array = str(len(arrays))
        values = np.stack([state.variables[name].values for name in names])
        arrays[array] = np.array(values.tolist(), str) if dtype.kind in "OT" else values
        for row, name in enumerate(names):
            attrs = state.variables[name].attrs
            variables[name] = {"array": array, "row": row, "dims": dims, "attrs": attrs}
    ordered = {name: variables[name] for name in state.variables}
    return {"variables": ordered, "coords": list(state.coords), "attrs": state.attrs}


def _unpacked(layout: Json, arrays: dict[str, np.ndarray]) -> xr.Dataset:
    variables = {
        name: xr.Variable(own["dims"], arrays[own["array"]][own["row"]], own["attrs"])
        for name, own in layout["variables"].items()
    }
    coords = {name: variables.pop(name) for name in layout["coords"]}
    return xr.Dataset(variables, coords, layout["attrs"])


def joined_record(records: list[Record]) -> Record:
    """What the results need of some periods' records, in order."""
    joined = {name: [item for own in records for item in own.get(name, ())] for name in _LISTS}
    distinct = {name: list(dict.fromkeys(joined[name])) for name in ("versions", "qc")}
    return joined | distinct | {"first": records[0]["first"] if records else None}


def joined(bundles: Iterable[Bundle]) -> Bundle:
    waiting: dict[str, list[xr.Dataset]] = {}
    records = []
    for bundle in bundles:
        records.append(joined_record([bundle.record]))  # without its lists of files
        for name, state in bundle.states.items():
            held = waiting.setdefault(name, [])
            held.append(_labelled_like(held[0], state, bundle.record["first"]) if held else state)
            if len(held) * state.nbytes > _MOST_UNMERGED_BYTES:
                held[:] = [_merge(held)]
    return Bundle({name: _merge(held) for name, held in waiting.items()}, joined_record(records))


def _labelled_like(first: xr.Dataset, state: xr.Dataset, day: str) -> xr.Dataset:
    """Files may spell their units differently or have other flags, and releases reword groups."""
    if conversion_between(first.attrs, state.attrs) != (1, 0):
        raise ValueError(
            f"The observations change from {first.attrs['units']} to {state.attrs['units']} at"
            f" {day}. Convert those files, or verify the two stretches apart."
        )
    state.attrs.pop("units", None)
    state.attrs |= {key: first.attrs[key] for key in ("qc", "units", "by") if key in first.attrs}
    return state


def _merge(states: list[xr.Dataset]) -> xr.Dataset:
    # Periods share no observation, though the bounds of running means overlap.
    return states[0] if len(states) == 1 else merge_moments(states, allow_overlap=True)
