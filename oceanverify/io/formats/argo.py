"""Argo profiles: the data centres' core, BGC and synthetic files, and ERDDAP's and argopy's."""

import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.io.flags import ARGO, BLANK
from oceanverify.io.point_axes import as_points, at_samples
from oceanverify.io.points import MOST_FILES, Points, ReadOptions
from oceanverify.io.samples import (
    Samples,
    Variables,
    aligned,
    is_text,
    ragged_samples,
    variables_of,
)
from oceanverify.io.storage.source import Array, Decoded, Field, LazyArray, Source, missing_value
from oceanverify.spelling import typed

CORE_PARAMETERS = {
    "PRES": ("sea_water_pressure", "dbar"),
    "TEMP": ("sea_water_temperature", "degree_Celsius"),
    "PSAL": ("sea_water_practical_salinity", "psu"),
}
AXIS_FLAGS = ("POSITION_QC", "JULD_QC", "TIME_QC")
MODES = ("D", "A", "R")  # the most processed first
FILE_NUMBER, LEVEL_COUNT = "FILE_NUMBER", "LEVEL_COUNT"
"""Of each profile, where several files are read as one."""
# Besides the parameters, their flags and their modes.
WANTED = re.compile(
    r"JULD(_QC)?|TIME(_QC)?|L(AT|ONG)ITUDE|POSITION_QC|PLATFORM_NUMBER|CYCLE_NUMBER|DIRECTION"
    r"|(.*_)?DATA_MODE|STATION_PARAMETERS|VERTICAL_SAMPLING_SCHEME|DATE_UPDATE"
    rf"|{FILE_NUMBER}|{LEVEL_COUNT}"
)


def recognises(source: Source) -> bool:
    def has(*names: str) -> bool:
        return any(name in source.fields or name.lower() in source.fields for name in names)

    is_float = has("PLATFORM_NUMBER") and has("CYCLE_NUMBER", "DATA_MODE")
    return is_float and has("PRES", "PRES_ADJUSTED")


def wanted_fields(source: Source) -> dict[str, Field]:
    """Half of a file's variables are history and calibration, which need not be read."""
    fields, levels = source.fields, _level_dims(source)
    return {
        name: field
        for name, field in fields.items()
        if field.dims[: len(levels)] == levels
        or WANTED.fullmatch(upper := name.upper())
        or (upper.endswith("_QC") and name[:-3] in fields)  # argopy has one for each profile
    }


def _level_dims(source: Source) -> tuple[str, ...]:
    pressures = ("PRES", "PRES_ADJUSTED")
    return next(field.dims for name, field in source.fields.items() if name.upper() in pressures)


def prepare(source: Source) -> Source:
    """The wanted variables. The flags of levels become numbers at once, since text is slow."""
    fields, levels = wanted_fields(source), _level_dims(source)
    for name, field in fields.items():
        if name.upper().endswith("_QC") and (field.dims, field.array.dtype) == (levels, "S1"):
            codes: Array
            if isinstance(field.array, LazyArray):
                codes = Decoded(field.array, _digits, np.dtype("i1"))
            else:
                codes = _digits(field.array)
            fields[name] = Field(levels, codes, field.attrs | {"_FillValue": np.int8(BLANK)})
    return replace(source, fields=fields)


def _digits(characters: np.ndarray) -> np.ndarray:
    codes = characters.view("u1") - np.uint8(ord("0"))
    return np.where(codes <= 9, codes.view("i1"), np.int8(BLANK))


def read(source: Source, options: ReadOptions) -> Points:
    file = {name.upper(): variable for name, variable in variables_of(source).items()}
    time = "JULD" if "JULD" in file else "TIME"
    _check_layout(source.path, file, time)
    pressure = file["PRES" if "PRES" in file else "PRES_ADJUSTED"]
    modes = {name: _mode_of(name, file) for name in _parameters(file, pressure.dims)}
    highest = file["DATA_MODE"] if "DATA_MODE" in file else _highest(list(modes.values()))

    if LEVEL_COUNT in file:
        every, _ = ragged_samples(source.path, file, pressure.dims)
    else:
        every = Samples.of_array({str(dim): size for dim, size in pressure.sizes.items()})
    stored = [file[n] for name in modes for n in (name, f"{name}_ADJUSTED") if n in file]
    wanted = every.hold_any(stored) & every.spread(is_primary(file))
    if options.data_mode == "delayed":
        wanted &= every.spread(highest == "D")
    samples = every.where(wanted)

    axes = {"time": time, "latitude": "LATITUDE", "longitude": "LONGITUDE", "depth": "PRES"}
    variables = {name: file[name] for name in (time, "LATITUDE", "LONGITUDE")}
    variables |= {name: _as_flag(file[name]) for name in AXIS_FLAGS if name in file}
    variables = at_samples(samples, variables, axes)
    for name, mode in modes.items():
        _check_available(source.path, file, name, mode, options.data_mode)
        variables |= _select(file, samples, name, mode, options.data_mode)

    # ERDDAP writes the format's names in lower case. The result keeps the file's.
    spelled = str.lower if "platform_number" in source.fields else str
    variables = {spelled(name): variable for name, variable in variables.items()}
    axes = {kind: spelled(name) for kind, name in axes.items()}
    points = as_points(source, samples.runs, variables, axes, options)
    labels = _labels(file, highest)
    if any(mode is not file.get("DATA_MODE") and mode.ndim for mode in modes.values()):
        labels |= {spelled(f"{name}_DATA_MODE"): mode for name, mode in modes.items()}
    points.variables |= {name: samples.take(label, by_run=True) for name, label in labels.items()}
    points.coords |= labels.keys()
    points.attrs["data_mode"] = options.data_mode
    points.ranks += _ranks(file, samples)
    return points


def _ranks(file: Variables, samples: Samples) -> np.ndarray:
    """A file that was updated later outranks any other. The lower bits number the files."""
    stamps = file.get("DATE_UPDATE", xr.Variable((), ""))
    dates = pd.to_datetime(stamps.values.ravel(), format="%Y%m%d%H%M%S", errors="coerce")
    seconds = np.where(dates.isna(), 0, dates.as_unit("s").asi8).reshape(stamps.shape)
    ranks = xr.Variable(stamps.dims, seconds * MOST_FILES) + file.get(FILE_NUMBER, 0)
    ranks = samples.take(ranks, by_run=True)
    return ranks.values.max(initial=0) if "obs" in ranks.dims else ranks.values


def _check_layout(path: str, file: Variables, time: str) -> None:
    if absent := [name for name in (time, "LATITUDE", "LONGITUDE") if name not in file]:
        raise ValueError(f"{path} holds Argo data without {absent}. Download those too.")
    if "N_MEASUREMENT" in file[time].dims:
        raise ValueError(f"{path} is an Argo trajectory file. Use the float's profile files.")


def _parameters(file: Variables, dims: tuple[Hashable, ...]) -> list[str]:
    measured = (
        name.removesuffix("_ADJUSTED")
        for name, variable in file.items()
        if variable.dims == dims and variable.dtype.kind == "f"
    )
    return [
        name
        for name in dict.fromkeys(measured)
        if name in CORE_PARAMETERS
        or (name not in ("TIME", "JULD") and file.keys() & {f"{name}_QC", f"{name}_ADJUSTED"})
    ]


def _mode_of(name: str, file: Variables) -> xr.Variable:
    """R, A or D for each profile. Biogeochemical files have one for each parameter."""
    if f"{name}_DATA_MODE" in file:
        return file[f"{name}_DATA_MODE"]
    if "PARAMETER_DATA_MODE" in file and "STATION_PARAMETERS" in file:
        modes, listed = file["PARAMETER_DATA_MODE"], file["STATION_PARAMETERS"].values == name
        own = modes.values[np.arange(len(listed)), listed.argmax(axis=1)]
        return xr.Variable(modes.dims[:1], np.where(listed.any(axis=1), own, ""))
    return file.get("DATA_MODE", xr.Variable((), ""))


def _highest(modes: list[xr.Variable]) -> xr.Variable:
    dims = max((mode.dims for mode in modes), key=len, default=())
    letters = np.broadcast_arrays(*(aligned(mode, dims) for mode in modes))
    found = [np.any([mode == letter for mode in letters], axis=0) for letter in MODES]
    return xr.Variable(dims, np.select(found, MODES, ""))


def _select(
    file: Variables, samples: Samples, name: str, mode: xr.Variable, wanted: str
) -> Variables:
    """The values and flags of one parameter at the samples, in the wanted data mode."""
    suffixes = ("", "_QC", "_ADJUSTED", "_ADJUSTED_QC", "_ADJUSTED_ERROR")
    file = {key: samples.take(file[key]) for key in file.keys() & {name + s for s in suffixes}}
    use_adjusted = samples.take(xr.Variable(mode.dims, _is_adjusted(mode) & (wanted != "raw")))
    selected = {}
    for suffix in ("", "_QC"):
        raw, adjusted = file.get(name + suffix), file.get(f"{name}_ADJUSTED{suffix}")
        if adjusted is not None and (raw is not None or wanted != "raw"):
            selected[name + suffix] = choose(raw, adjusted, use_adjusted)
        elif raw is not None:
            # The flag of a raw value says nothing of the adjusted one.
            superseded = use_adjusted & (f"{name}_ADJUSTED" in file)
            selected[name + suffix] = only(raw, ~superseded)
    if (error := f"{name}_ADJUSTED_ERROR") in file and wanted != "raw":
        selected[error] = only(file[error], use_adjusted)
        selected[error].attrs.pop("standard_name", None)
    if wanted == "delayed" and name != "PRES":
        is_delayed = samples.take(mode == "D")
        selected = {key: only(variable, is_delayed) for key, variable in selected.items()}

    attrs = selected[name].attrs
    attrs["data_mode"] = wanted
    if name in CORE_PARAMETERS:
        attrs["standard_name"], units = CORE_PARAMETERS[name]
        attrs.setdefault("units", units)
    if f"{name}_QC" in selected:
        attrs["ancillary_variables"] = f"{name}_QC"
        selected[f"{name}_QC"] = _as_flag(selected[f"{name}_QC"])
    return selected


def _is_adjusted(mode: xr.Variable) -> np.ndarray:
    return (mode.values == "A") | (mode.values == "D")


def _check_available(path: str, file: Variables, name: str, mode: xr.Variable, wanted: str) -> None:
    any_adjusted = _is_adjusted(mode).any()
    has_adjusted = f"{name}_ADJUSTED" in file
    # argopy's standard mode has already put the adjusted values under the plain names.
    merged = not has_adjusted and "casted" in file["PLATFORM_NUMBER"].attrs
    if wanted == "raw" and (name not in file or (merged and any_adjusted)):
        lacking, remedy = f"the raw {name}", f"Use {typed(data_mode='best')}, or the float's files."
    elif wanted != "raw" and any_adjusted and not (has_adjusted or merged):
        lacking, remedy = f"{name}_ADJUSTED", f"Download it too, or use {typed(data_mode='raw')}."
    elif not mode.ndim and (wanted == "delayed" or (has_adjusted and wanted == "best")):
        lacking, remedy = "DATA_MODE", f"Download it too, or use {typed(data_mode='raw')}."
    else:
        return
    raise ValueError(f"{path} lacks {lacking}, which {typed(data_mode=wanted)} needs. {remedy}")


def choose(
    raw: xr.Variable | None, adjusted: xr.Variable, use_adjusted: xr.Variable
) -> xr.Variable:
    """Never the raw value for a missing adjusted one: that would restore rejected data."""
    if raw is None:
        return only(adjusted, use_adjusted)
    sides = (aligned(variable, raw.dims) for variable in (use_adjusted, adjusted, raw))
    return xr.Variable(raw.dims, np.where(*sides), raw.attrs)


def only(variable: xr.Variable, kept: xr.Variable) -> xr.Variable:
    """The variable with its attributes, and missing where it is not kept."""
    blank = variable.dtype.type(missing_value(variable.dtype, variable.attrs))
    values = np.where(aligned(kept, variable.dims), variable.values, blank)
    return xr.Variable(variable.dims, values, variable.attrs)


def is_primary(variables: Variables) -> xr.Variable:
    """False for the secondary and unpumped profiles of a cycle. Old files name no scheme."""
    scheme = variables.get("VERTICAL_SAMPLING_SCHEME", xr.Variable((), ""))
    words = scheme.values.astype("U7")
    return xr.Variable(scheme.dims, (words == "Primary") | (words == ""))


def _as_flag(flag: xr.Variable) -> xr.Variable:
    return xr.Variable(flag.dims, flag.values, flag.attrs | {"conventions": ARGO})


def _labels(file: Variables, mode: xr.Variable) -> Variables:
    """What identifies a level in two vintages of a file. Time and position may be revised."""
    platform = file["PLATFORM_NUMBER"]
    numbers = platform.values if is_text(platform.values) else platform.values.astype(int)
    names = np.array(numbers.astype(str).tolist(), str)  # no wider than the longest
    labels = {"platform": xr.Variable(platform.dims, names), "data_mode": mode}
    if "CYCLE_NUMBER" in file:
        cycle = file["CYCLE_NUMBER"]
        labels["cycle"] = xr.Variable(cycle.dims, np.nan_to_num(cycle.values, nan=-1).astype("i4"))
    if "DIRECTION" in file:
        labels["direction"] = file["DIRECTION"]
    labels = {name: xr.Variable(label.dims, label.values) for name, label in labels.items()}
    if "PRES" in file:
        labels["raw_pressure"] = xr.Variable(
            file["PRES"].dims, file["PRES"].values, {"units": "dbar"}
        )
    return labels
