"""The columns of a table as typed variables."""

import re
from collections import Counter
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

from oceanverify.description import QUANTITIES, SURFACE_LAYER, quantity_of
from oceanverify.description.positions import may_repeat_its_units
from oceanverify.io.station import SENSOR_DEPTH
from oceanverify.io.storage.files import LocalFile, naming_file
from oceanverify.io.storage.source import Attrs, Field, Source
from oceanverify.io.storage.times import counts_from_date
from oceanverify.io.tables.columns import Column, parse_columns
from oceanverify.io.tables.layout import Layout, axis_of, find_layout, plain
from oceanverify.io.tables.producers import PRODUCERS
from oceanverify.io.tables.times import TimeColumns, find_times, is_clock, looks_like_dates
from oceanverify.io.tables.values import (
    HEMISPHERES,
    is_numeric,
    read_numbers,
    shows_decimal_comma,
)
from oceanverify.qc import is_flag

Range = tuple[float, float]

LABEL_HEADINGS = (
    r"(.*_)?(id|name|code|station|platform|site|buoy|wmo|cruise)|(platform|station)_number|stn"
    r"|expocode|version"
)
FLAG_CODE = r"-?\d+(?:[.,]0+)?"
# The values that each axis can take, and its attributes.
AXIS_COLUMNS: dict[str, tuple[Range, dict[str, str]]] = {
    "latitude": ((-90, 90), {"standard_name": "latitude"}),
    "longitude": ((-360, 720), {"standard_name": "longitude"}),
    "depth": ((-12e3, 12e3), {"standard_name": "depth", "units": "m"}),
    "altitude": ((-12e3, 12e3), {"standard_name": "altitude", "units": "m", "axis": "Z"}),
    "z": ((-12e3, 12e3), {"units": "m", "axis": "Z"}),  # up or down, as its values show
    "pressure": ((-20, 12e3), {"standard_name": "sea_water_pressure", "units": "dbar"}),
}
GAP_SETTINGS = r"(missing|fill|no_?data|null|bad)(_?(data|values?))*(_(code|flag))?"
# Runs of nines such as 99.9 and 9999, and the ends of 16-bit integers.
_NINES = [float(f"{'9' * whole}.{'9' * part}") for whole in range(2, 10) for part in range(5)]
GAP_SHAPES = np.outer([1, -1], [*_NINES, 9.999, 9.9999, 32767, 32768]).ravel()
HUGE = 1e20
SEA_BIRD_GAP = -9.99e-29
DECIBARS = ("dbar", "db", "decibar", "decibars")


def read_table(file: LocalFile) -> Source:
    path = file.path
    with naming_file(path), file.open() as stream:
        content = stream.read()
    layout = find_layout(path, content)
    del content  # the layout has its own copy
    columns, decimal = _parse(layout)
    for adapt in PRODUCERS:
        adapt(columns)
    if repeated := [name for name, n in Counter(c.name for c in columns).items() if n > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}. Rename one.")
    times = find_times(columns)
    fields = {_name_of(time): _time_field(time, decimal) for time in times}
    spent = {column for time in times for column in time.columns}
    for column in columns:
        if column not in spent:
            fields.setdefault(column.name, _field(column, decimal))
    _refuse_depth_of_bed(path, fields)
    if "obs" in fields and "observation" not in fields:  # the dimension takes that name
        fields = {"observation" if name == "obs" else name: f for name, f in fields.items()}
    return Source(path, fields, dict(layout.settings), file.size, (file.size, *file.version))


def _parse(layout: Layout) -> tuple[list[Column], str]:
    """The columns and their decimal mark: a comma, if some number can be read in no other way."""
    as_text = {
        place
        for place, (name, units) in layout.headings.items()
        if _is_label(name) or (axis_of(name) == "time" and not counts_from_date({"units": units}))
    }
    columns = parse_columns(layout, as_text, ".")
    numeric = (c for c in columns if c.place not in as_text and _holds_numbers(c))
    if any(map(shows_decimal_comma, numeric)):
        return parse_columns(layout, as_text, ","), ","
    return columns, "."


def _refuse_depth_of_bed(path: str, fields: dict[str, Field]) -> None:
    """Tables of casts often give the depth of the bed as `depth`, beside that of the sample."""
    numbers = {name: field for name, field in fields.items() if field.array.dtype.kind == "f"}
    depths = [name for name, f in numbers.items() if f.attrs.get("standard_name") == "depth"]
    of_samples = [
        name
        for name, field in numbers.items()
        if str(field.attrs.get("units")).lower() in DECIBARS
        or re.fullmatch(SENSOR_DEPTH, plain(name))
    ]
    for depth, sample in product(depths[:1], of_samples[:1]):
        excess = fields[depth].values - 1.5 * np.abs(fields[sample].values)
        if 2 * np.count_nonzero(excess > SURFACE_LAYER) > np.count_nonzero(~np.isnan(excess)):
            raise ValueError(
                f"{path}: {depth!r} is far deeper than {sample!r} allows. If it is the depth of"
                f" the bed, rename it 'bottom_depth'; otherwise remove {sample!r}."
            )


def _is_label(name: str) -> bool:
    return bool(re.fullmatch(LABEL_HEADINGS, plain(name)))


def _holds_numbers(column: Column) -> bool:
    if column.is_numbers or counts_from_date({"units": column.units}):
        return True
    if column.axis and column.axis != "time":
        return True
    if is_flag(column.name, {}):
        return bool(column.cells.str.fullmatch(FLAG_CODE).all())
    is_text = _is_label(column.name) or is_clock(column) or not is_numeric(column)
    return not (is_text or looks_like_dates(column))


def _name_of(time: TimeColumns) -> str:
    return time.day[0].name if len(time.day) == 1 else "time"


def _time_field(time: TimeColumns, decimal: str) -> Field:
    attrs = time.day[0].attrs | {"standard_name": "time"}
    if time.is_count:
        counts = read_numbers(time.day[0], decimal)
        counts[_gaps(counts, None, is_counted=False)] = np.nan
        return Field(("obs",), counts, attrs | {"units": time.day[0].units})
    return Field(("obs",), time.read(decimal), attrs)


def _field(column: Column, decimal: str) -> Field:
    attrs = {"units": column.units, **column.attrs}
    if not counts_from_date(attrs) and looks_like_dates(column):
        with suppress(ValueError):  # it is not the time of the observation, so text will do
            return Field(("obs",), TimeColumns([column], {}).read(decimal), {})
    elif _holds_numbers(column):
        return _number_field(column, decimal, attrs)
    text = column.spread(column.cells.to_numpy(object), "")
    return Field(("obs",), text, {key: value for key, value in attrs.items() if value})


def _number_field(column: Column, decimal: str, attrs: Attrs) -> Field:
    axis, settings = column.axis if column.axis in AXIS_COLUMNS else "", column.layout.settings
    numbers = read_numbers(column, decimal, HEMISPHERES.get(axis, ""))
    attrs = {key: value for key, value in attrs.items() if value}
    numbers[numbers == SEA_BIRD_GAP] = np.nan
    for key, value in settings.items():
        if re.fullmatch(GAP_SETTINGS, key):
            numbers[numbers == pd.to_numeric(value.replace(",", "."), errors="coerce")] = np.nan
    if axis:
        possible, defaults = AXIS_COLUMNS[axis]
        numbers[_gaps(numbers, possible, is_counted=False)] = np.nan
        if axis in HEMISPHERES and re.search(r"(\b|_)(s|w|south|west)$", column.units.lower()):
            if may_repeat_its_units(numbers):
                column.refuse(numbers < 0, f"is negative, yet in {column.units!r}. Remove one.")
            return Field(("obs",), -numbers, dict(defaults))
        return Field(("obs",), numbers, defaults | attrs)
    if is_flag(column.name, attrs):
        numbers[_gaps(numbers, (0, np.inf), is_counted=False)] = np.nan
    else:
        quantity = quantity_of(column.name, attrs)
        limits = quantity.possible_in(attrs.get("units")) if quantity else None
        numbers[_gaps(numbers, limits, is_counted=True)] = np.nan
        if quantity and quantity.name == "sea_level" and "datum" in settings:
            attrs |= QUANTITIES["height_above_datum"].attrs | {"datum": settings["datum"]}
    return Field(("obs",), numbers, attrs)


def _gaps(numbers: np.ndarray, possible: Range | None, is_counted: bool) -> np.ndarray:
    """Where a number such as -999 was typed for a gap, and scoring could not tell.

    Scoring leaves out and counts a few impossible values of a known quantity, so those stay. It
    counts none among times, positions and flags.
    """
    gaps = np.zeros(numbers.shape, bool)
    low, high = np.fmin.reduce(numbers, initial=0), np.fmax.reduce(numbers, initial=0)
    shapes = GAP_SHAPES[(low <= GAP_SHAPES) & (high >= GAP_SHAPES)]
    if not shapes.size:  # and so nothing huge either
        return gaps
    huge = pd.unique(numbers[np.abs(numbers) >= HUGE] if max(high, -low) >= HUGE else numbers[:0])
    suspects = pd.unique(numbers[np.isin(numbers, shapes)])
    if huge.size <= 2:  # many different ones are real, as heat contents are
        suspects = np.append(suspects, huge)
    if not suspects.size:
        return gaps
    others = numbers[~np.isin(numbers, suspects) & ~np.isnan(numbers)]
    for suspect in suspects:
        held = numbers == suspect
        if possible and not possible[0] <= suspect <= possible[1]:
            # Scoring would take a fifth of impossible values for a sign of the wrong units.
            is_gap = not is_counted or abs(suspect) >= HUGE or 4 * held.sum() > others.size
        elif suspect <= -999:
            is_gap = _stands_out(suspect, held, others)
        elif not others.size:
            is_gap = not possible and (suspect < 0 or suspect >= HUGE)
        elif 10 < suspect < 100:  # a real 99 is common among percentages and counts
            is_gap = not possible and suspect > 10 * np.abs(others).max()
        else:
            is_gap = (is_counted or not possible) and abs(suspect) > 3 * np.abs(others).max()
        if is_gap:
            gaps |= held
    return gaps


def _stands_out(suspect: float, held: np.ndarray, others: np.ndarray) -> bool:
    """Whether a value has no close neighbour, or occurs more often than any of them."""
    neighbours = others[np.abs(others - suspect) < 0.1 * abs(suspect)]
    return np.count_nonzero(held) > np.unique(neighbours, return_counts=True)[1].max(initial=0)
