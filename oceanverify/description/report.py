"""`ov.describe`: how each variable will be read, and why."""

import html
import textwrap
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import is_datetime
from oceanverify.description.attaching import attach
from oceanverify.description.comparison import PLACES, scorable
from oceanverify.description.producers import producers_of
from oceanverify.description.resolved import Description, description_of

UNKNOWN = "unknown"
_WIDTH = 100


class Row(NamedTuple):
    """One entry of one variable. For one that is unknown, `why` says how to declare it."""

    variable: Hashable
    entry: str
    reading: str
    why: str


@dataclass(frozen=True)
class Report:
    """The descriptions of a Dataset's variables, as text, as HTML or as a table."""

    rows: tuple[Row, ...]
    producers: tuple[str, ...] = ()

    def to_dataframe(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=Row._fields).set_index(["variable", "entry"])

    def _sections(self) -> list[tuple[str, list[tuple[str, str, str]]]]:
        """Variables on the same points share a section, which lists their quantities first."""
        shared: dict[Hashable, list[tuple[str, str, str]]] = {}
        own: dict[Hashable, list[tuple[str, str, str]]] = {}
        for name, entry, reading, why in self.rows:
            if entry in ("quantity", "flags"):
                label = str(name) if entry == "quantity" else "  flags"
                own.setdefault(name, []).append((label, reading, why))
            else:
                shared.setdefault(name, []).append((entry, reading, why))
        groups: dict[tuple[tuple[str, str], ...], list[Hashable]] = {}
        for name, entries in shared.items():
            groups.setdefault(tuple(entry[:2] for entry in entries), []).append(name)
        return [
            (
                ", ".join(map(str, names)),
                [e for name in names for e in own[name]] + shared[names[0]],
            )
            for names in groups.values()
        ]

    def _heading(self) -> str:
        if not self.rows:
            return "No variable here could be scored."
        producers = " and ".join(self.producers)
        return producers and f"Read by the conventions of {producers}."

    def __repr__(self) -> str:
        blocks = [self._heading()]
        for title, entries in self._sections():
            indent = max(len(entry) for entry, _, _ in entries) + 4
            lines = textwrap.wrap(title, _WIDTH)
            wrapper = textwrap.TextWrapper(_WIDTH, break_on_hyphens=False, break_long_words=False)
            wrapper.subsequent_indent = " " * indent
            for entry, reading, why in entries:
                text = f"UNKNOWN. {why}" if reading == UNKNOWN else reading + (why and f"  [{why}]")
                wrapper.initial_indent = f"  {entry}".ljust(indent)
                lines += wrapper.wrap(text)
            blocks.append("\n".join(lines))
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        def cell(text: str, tag: str = "td", extra: str = "") -> str:
            return f'<{tag} style="text-align:left"{extra}>{html.escape(text)}</{tag}>'

        rows = ["".join(cell(text, "th") for text in ("", "Read as", "Why"))]
        for title, entries in self._sections():
            rows.append(cell(title, "th", ' colspan="3"'))
            rows += [
                cell(entry) + cell(reading, "th" if reading == UNKNOWN else "td") + cell(why)
                for entry, reading, why in entries
            ]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<p>{html.escape(self._heading())}</p><table>{body}</table>"


def describe(dataset: xr.Dataset | xr.DataArray) -> Report:
    """Show how each variable will be read and why, and what is still unknown.

    What is unknown comes with the `ov.declare` call that would settle it. One map of each variable
    may be read, to look for land that nothing marks.

    Returns
    -------
    Report
        It prints as a table, in a terminal or a notebook. `to_dataframe()` gives its rows.
    """
    if not isinstance(dataset, xr.Dataset | xr.DataArray):
        raise TypeError(
            f"Describe a Dataset or a DataArray, not a {type(dataset).__name__}; see open_dataset."
        )
    if isinstance(dataset, xr.DataArray):
        arrays, producers = [attach(dataset)], producers_of({}, ())
    else:
        dataset = attach(dataset)
        arrays = [dataset[name] for name in scorable(dataset)]
        producers = producers_of(dataset.attrs, [*dataset.variables, *dataset.dims])
    rows = []
    for array in arrays:
        described = description_of(array, label="dataset")
        for entry, read in _ENTRIES.items():
            try:
                found = read(described, array)
            except (ValueError, TypeError, OSError) as error:  # a report shows faults, and goes on
                found = UNKNOWN, str(error)
            if found is not None:
                rows.append(Row(array.name, entry, *found))
    return Report(tuple(rows), tuple(producer.name for producer in producers))


def _quantity(described: Description, _: xr.DataArray) -> tuple[str, str]:
    quantity, attrs = described.quantity, described.attrs
    units = f"in {described.units}" if described.units else "without units"
    if quantity is None:
        return f"whatever it is paired with, {units}", ""
    place = PLACES[described.layer] if described.layer and not quantity.layer else ""
    is_height = quantity.family == "sea_level"
    datum = f" above {described.datum}" if described.datum and is_height else ""
    why = "declared" if "declared" in attrs else described.identity.evidence
    if "producer" in attrs and "standard_name" in attrs and "declared" not in attrs:
        why += f"; {attrs['producer']}"
    return f"{quantity.name}{place}{datum}, {units}", why


def _dimensions(described: Description, _: xr.DataArray) -> tuple[str, str]:
    roles = described.roles
    reading = ", ".join(f"{dim} ({size}): {roles[dim]}" for dim, size in described.sizes.items())
    unknown = [dim for dim, role in roles.items() if role == UNKNOWN and described.sizes[dim] > 1]
    if not unknown:
        return reading or "none", ""
    return reading, f"Unless the other side has it too: {described.unknown_dimension(unknown[0])}"


def _span(variable: xr.Variable) -> str:
    values = np.ravel(variable.values)
    values = values[pd.notna(values)]
    if not values.size:
        return "all missing"
    ends = [values.min(), values.max()]
    if is_datetime(variable):
        texts = [str(end).replace("T", " ")[:16] for end in ends]
    else:
        texts = [f"{end:.5g}" for end in ends]
    return " to ".join(dict.fromkeys(texts))


def _time(described: Description, _: xr.DataArray) -> tuple[str, str]:
    time = described.time
    if time.cycle and time.cycle != "dates":
        described.cycle_values()
        return f"a climatology by {time.cycle}, along {time.cycle_name}", time.evidence
    if (valid := described.valid_times()) is None:
        return "none, so it stands for any time", time.evidence
    names = {"start": time.init, "lead": time.lead, "valid": time.valid}
    if time.meaning == "runs":
        source = ", ".join(f"{role} {name}" for role, name in names.items() if name is not None)
    else:
        source = str(time.valid)
    is_unsaid = time.meaning == "instants" and time.is_mean is None
    bounds = " with bounds" if time.bounds else ""
    meaning = "dates" if is_unsaid else time.meaning
    return f"{meaning}{bounds} ({source}), {_span(valid)}", time.evidence


def _position(described: Description, _: xr.DataArray) -> tuple[str, str]:
    if (position := described.position) is None:
        return "none", "no latitude or longitude"
    if not position.is_on_earth:
        raise described.unplaced()
    names = [name for name in (position.latitude, position.longitude) if name is not None]
    reading = f"{position.layout}: " + ", ".join(f"{n} {_span(described.coords[n])}" for n in names)
    if mesh := described.mesh:
        reading += f"; values on {mesh.location}s"
    if (repeated := described.repeated) is not None:
        what = "cells" if repeated.ndim > 1 else "meridians"
        reading += f"; {np.count_nonzero(repeated)} repeated {what} left out"
    return reading, position.evidence


def _vertical(described: Description, _: xr.DataArray) -> tuple[str, str]:
    if (vertical := described.vertical) is None:
        if not described.layer and UNKNOWN in described.roles.values():
            return "none, unless an unknown dimension is the vertical", "no depth coordinate"
        layers = {"floor": "the sea floor", "column": "the whole column"}
        return layers.get(str(described.layer), "the surface"), "no depth coordinate"
    if vertical.kind == "formula":
        terms = ", ".join(vertical.terms)
        return f"{vertical.name}, by the formula {vertical.formula} of {terms}", vertical.evidence
    depths, stored = described.depths(), described.coords[vertical.name]
    why = vertical.evidence
    if vertical.kind == "depth":
        positive = "up" if (depths.values * stored.values < 0).any() else "down"
        if stored.attrs.get("positive", "down") != positive and depths.any():
            why += f"; the values show that it is positive {positive}"
    return f"{vertical.name}, {_span(depths)} m deep", why


def _land(described: Description, array: xr.DataArray) -> tuple[str, str] | None:
    land, position = described.land, described.position
    if land.unmarked and position is not None and array.size:
        first = {dim: 0 for dim in array.dims if dim not in position.dims[-2:]}
        sample = array.variable[first]
        for sea in described.sea():
            sample = sample.where(sea.isel(first, missing_dims="ignore"))
        land.unmarked.refuse_zeros(sample.values)
    return None if described.is_points and not land.masks else (land.evidence, "")


def _flags(described: Description, _: xr.DataArray) -> tuple[str, str] | None:
    return (", ".join(described.flags), "") if described.flags else None


_ENTRIES: dict[str, Callable[[Description, xr.DataArray], tuple[str, str] | None]] = {
    "quantity": _quantity,
    "flags": _flags,
    "dimensions": _dimensions,
    "time": _time,
    "position": _position,
    "vertical": _vertical,
    "land": _land,
}
