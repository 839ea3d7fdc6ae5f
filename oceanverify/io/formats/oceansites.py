"""OceanSITES, and the Copernicus In Situ format that grew from it."""

import re
from collections.abc import Mapping

import numpy as np
import xarray as xr

from oceanverify.io.flags import OCEANSITES, declarations
from oceanverify.io.formats import cf_points
from oceanverify.io.formats.argo import choose, is_primary, only
from oceanverify.io.points import Points, ReadOptions
from oceanverify.io.samples import Variables, variables_of
from oceanverify.io.storage.source import Source

# These count the same records as TIME, or have length 1 for a fixed platform.
POSITION_DIMS = ("LATITUDE", "LONGITUDE", "POSITION")
# A profile has one mode for these, so one that is wholly rejected is still known to be adjusted.
CORE = ("PRES", "TEMP", "PSAL")
STANDARD_NAMES = {"TEMP": "sea_water_temperature", "PSAL": "sea_water_practical_salinity"}
# A variable may have one flag for all its values, as a number or in words.
INDICATORS = {
    "unknown": 0,
    "good data": 1,
    "probably good data": 2,
    "potentially correctable bad data": 3,
    "bad data": 4,
    "nominal value": 7,
    "interpolated value": 8,
    "missing value": 9,
} | {str(code): code for code in range(10)}


def recognises(source: Source) -> bool:
    if not re.search("oceansites|copernicus[- ]insitu", declarations(source.attrs)):
        return False
    is_grid = any(
        field.sizes.get("LATITUDE", 1) > 1 and field.sizes.get("LONGITUDE", 1) > 1
        for field in source.fields.values()
    )
    return "TIME" in source.fields and not is_grid


def read(source: Source, options: ReadOptions) -> Points:
    file = variables_of(source)
    variables = {name: _on_time(source.path, found, file["TIME"]) for name, found in file.items()}
    measured = [
        name
        for name, variable in variables.items()
        if variable.dtype.kind == "f"
        and "TIME" in variable.dims
        and not name.endswith(("_ADJUSTED", "_ERROR", "_QC"))
        and name not in POSITION_DIMS
    ]
    adjusted = {name: _is_adjusted(variables, name) for name in measured}
    for name in measured:
        _merge_adjusted(variables, name, adjusted[name], options.data_mode, source.attrs)
        _add_whole_variable_flag(variables, name)
        attrs = variables[name].attrs
        if name in STANDARD_NAMES and attrs.get("standard_name") in (None, "sea_water_salinity"):
            attrs["standard_name"] = STANDARD_NAMES[name]
    keep = is_primary(variables)
    variables.pop("VERTICAL_SAMPLING_SCHEME", None)
    points = cf_points.flatten(source, variables, options, keep)
    points.attrs["data_mode"] = options.data_mode
    return points


def _on_time(path: str, variable: xr.Variable, time: xr.Variable) -> xr.Variable:
    for dim in set(POSITION_DIMS) & set(variable.dims):
        if variable.sizes[dim] == 1:
            variable = variable.to_base_variable().isel({dim: 0})
        elif variable.shape == time.shape:
            variable = xr.Variable(time.dims, variable.values, variable.attrs)
        else:
            raise ValueError(
                f"{path} has {variable.sizes[dim]} positions for {time.size} times, so they"
                " cannot be matched. Fetch the file again."
            )
    return variable


def _is_adjusted(variables: Variables, name: str) -> xr.Variable:
    """Which profiles have been adjusted. Files say R over adjusted values, so look for traces."""
    traces = []
    for peer in CORE if name in CORE else (name,):
        if (adjusted := f"{peer}_ADJUSTED") in variables:
            traces.append(variables[adjusted].notnull())
            traces.append(variables.get(f"{adjusted}_QC", xr.Variable((), 0)) == 4)
            traces.append(_mode_of(variables, adjusted, {}) == "D")
    found = xr.Variable((), False)
    for trace in traces:
        found = found | trace.any([dim for dim in trace.dims if dim != "TIME"])
    return found


def _merge_adjusted(
    variables: Variables,
    name: str,
    is_adjusted: xr.Variable,
    wanted: str,
    file_attrs: Mapping[str, object],
) -> None:
    """Leave one set of values under the plain name, as for Argo."""
    mode = _mode_of(variables, name, file_attrs)
    adjusted = f"{name}_ADJUSTED"
    if adjusted in variables:
        use_adjusted = is_adjusted & (wanted != "raw")
        mode = _mode_of(variables, adjusted, file_attrs).where(use_adjusted, mode)
        variables.pop(f"{adjusted}_DM", None)
        for suffix in ("", "_QC"):
            if (values := variables.pop(adjusted + suffix, None)) is not None:
                variables[name + suffix] = choose(
                    variables.get(name + suffix), values, use_adjusted
                )
    if wanted == "delayed" and name not in ("PRES", "DEPH", "DEPTH"):
        variables[name] = only(variables[name], mode == "D")
    variables[name].attrs["data_mode"] = wanted


def _mode_of(variables: Variables, name: str, file_attrs: Mapping[str, object]) -> xr.Variable:
    attrs = variables[name].attrs
    stated = attrs.get("data_mode") or attrs.get("DM_indicator") or file_attrs.get("data_mode", "")
    overall = xr.Variable((), str(stated).strip())
    each = variables.get(f"{name}_DM", overall)
    return each.where(each != "", overall)


def _add_whole_variable_flag(variables: Variables, name: str) -> None:
    variable = variables[name]
    code = INDICATORS.get(str(variable.attrs.get("QC_indicator")).strip().lower().replace("_", " "))
    if code is not None and f"{name}_QC" not in variables:
        codes = np.full(variable.shape, code, "i1")
        variables[f"{name}_QC"] = xr.Variable(variable.dims, codes, {"conventions": OCEANSITES})
