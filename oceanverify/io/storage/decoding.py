"""Apply the netCDF and CF rules to each variable of a file, lazily."""

from dataclasses import replace

import numpy as np
import pandas as pd

from oceanverify.description import axis_kind
from oceanverify.io.storage.packing import FILLS, LIMITS, Packing, plan_packing
from oceanverify.io.storage.source import Attrs, Decoded, Field, LazyArray, Source
from oceanverify.io.storage.times import Dates, Durations, counts_from_date, seconds_in

# What libraries note about how they stored a variable.
STORAGE_NOTES = ("_ChunkSizes", "_Encoding", "_Netcdf4Dimid", "_Netcdf4Coordinates")
CF_SPELLINGS = {
    "scalefactor": "scale_factor",
    "addoffset": "add_offset",
    **dict.fromkeys(("fillvalue", "missingvalue", "badvalue", "nodatavalue"), "missing_value"),
}
TIME_ENCODING = ("units", "calendar", "dtype")
LONGEST_FIXED_TEXT = 16
"""Longer text is held as objects. NumPy would pad every element to the longest."""


def decode(source: Source) -> Source:
    """Physical values, dates and text in place of what is stored."""
    parents = source.bounds
    string_dims = _string_dims(source)
    fields = {}
    for name, field in source.fields.items():
        attrs = _in_cf_spelling(field.attrs)
        owner = parents.get(name, name)
        kind = _axis_kind(owner, source.fields[owner])
        parent = source.fields[owner].attrs if name in parents else {}
        if counts_from_date(parent) or kind == "lead":
            attrs = {key: parent[key] for key in TIME_ENCODING if key in parent} | attrs
        field = Field(field.dims, field.array, attrs)
        if _holds_calendar_dates(field):
            fields[name] = field
        elif field.array.dtype.kind in "SUO":
            fields[name] = _decode_text(field, string_dims)
        elif field.array.dtype.kind in "fiu":
            fields[name] = _decode_numbers(source.path, name, field, kind)
        elif field.array.dtype.kind != "V":  # compound types hold nothing to verify
            fields[name] = field
    return replace(source, fields=fields)


def _in_cf_spelling(attrs: Attrs) -> Attrs:
    """Without notes on storage, and with `Scale_Factor` or `FillValue` under their CF names."""
    kept = {key: value for key, value in attrs.items() if key not in STORAGE_NOTES}
    for key in list(kept):
        name = CF_SPELLINGS.get(str(key).lower().replace("_", ""))
        if name and name not in kept and key != "_FillValue":
            kept[name] = kept.pop(key)
    return kept


def _axis_kind(name: str, field: Field) -> str | None:
    """The kind of axis that a variable is, looked up only where it bears on the decoding."""
    attrs = field.attrs
    matters = attrs.keys() & LIMITS or counts_from_date(attrs) or seconds_in(attrs.get("units"))
    return axis_kind(name.rpartition("/")[2], field.outline()) if matters else None


def _holds_calendar_dates(field: Field) -> bool:
    """xarray gives dates of other calendars as objects, as it does text."""
    is_objects = field.array.dtype.kind == "O" and field.size > 0
    return is_objects and hasattr(field.values.flat[0], "calendar")


def _decode_numbers(path: str, name: str, field: Field, kind: str | None) -> Field:
    if field.attrs.get("standard_name") == "forecast_period" and counts_from_date(field.attrs):
        # THREDDS gives leads as "hours since" the first run, though each counts from its own.
        field = replace(field, attrs=field.attrs | {"units": field.attrs["units"].split()[0]})
    dated = counts_from_date(field.attrs)
    is_axis = dated or field.dims == (name,)
    packing, attrs = plan_packing(name, field.array.dtype, field.attrs, is_axis=is_axis, kind=kind)
    timeless = {key: value for key, value in attrs.items() if key not in TIME_ENCODING}
    if dated:
        units, calendar = attrs["units"], str(attrs.get("calendar") or "standard").strip().lower()
        calendar = calendar.replace("gregorian_proleptic", "proleptic_gregorian")  # ROMS's spelling
        try:
            return _apply(field, Dates(packing, units, calendar), timeless)
        except (ValueError, OverflowError) as error:
            if field.dims == (name,) or kind == "time":
                raise ValueError(
                    f"Cannot read the times {name!r} in {path}, with units {units!r} and calendar"
                    f" {calendar!r}. Give them CF units, such as"
                    " 'days since 1950-01-31 18:00 +01:00'."
                ) from error
    elif (seconds := seconds_in(attrs.get("units"))) and _is_duration(name, field, kind):
        return _apply(field, Durations(packing, seconds), timeless)
    return _apply(field, packing, attrs)


def _is_duration(name: str, field: Field, kind: str | None) -> bool:
    """Leads are; wave periods, which have the same units, are measurements."""
    return (
        name == "step" or str(field.attrs.get("dtype")).startswith("timedelta64") or kind == "lead"
    )


def _apply(field: Field, decoder: Packing | Dates | Durations, attrs: Attrs) -> Field:
    if isinstance(field.array, LazyArray):
        return Field(field.dims, Decoded(field.array, decoder, decoder.dtype), attrs)
    return Field(field.dims, decoder(field.array), attrs)


def _string_dims(source: Source) -> set[str]:
    """The dimensions that only ever count the characters of a string."""
    last: set[str] = set()
    elsewhere = set(source.fields)
    for field in source.fields.values():
        is_characters = field.array.dtype == "S1"
        last.update(field.dims[-1:] if is_characters else ())
        elsewhere.update(field.dims[:-1] if is_characters else field.dims)
    return last - elsewhere


def _as_text(item: object) -> str:
    """xarray leaves bytes as they are, and puts NaN for a blank."""
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return "" if item is None or item != item else str(item)


def _decode_text(field: Field, string_dims: set[str]) -> Field:
    text, dims = field.values, field.dims
    if dims and dims[-1] in string_dims:
        text = np.ascontiguousarray(text)
        width, dims = text.shape[-1], dims[:-1]
        text = text.view(f"S{width}")[..., 0] if width else np.zeros(text.shape[:-1], "S1")
    if text.dtype == "S1":  # flags, by the million: a byte is its own code point
        text = text.view("u1").astype("u4").view("U1")
    elif text.dtype.kind == "S":
        text = np.strings.decode(text, "utf-8", "replace")
    elif text.dtype.kind != "U":
        # Each distinct text is decoded once, and none is padded to the length of the longest.
        codes, distinct = pd.factorize(text.astype(object, copy=False).ravel())
        cells = np.array([*(_as_text(item).strip() for item in distinct), ""], object)
        is_short = max(map(len, cells)) <= LONGEST_FIXED_TEXT
        text = cells.astype(str if is_short else object)[codes].reshape(text.shape)
    attrs = {key: value for key, value in field.attrs.items() if key not in FILLS}
    return Field(dims, text if text.dtype == object else np.asarray(np.strings.strip(text)), attrs)
