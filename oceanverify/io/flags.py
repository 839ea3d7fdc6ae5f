"""The flags of point data: their type, their scheme, and the variables that they judge."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.axes import is_pressure
from oceanverify.qc import Ownership, is_flag
from oceanverify.qc.schemes import flag_role, listed, recognise

BLANK = -1
ARGO = "Argo reference table 2"
OCEANSITES = "OceanSITES reference table 2"
# What a file's global attributes say of the flags that do not speak for themselves.
FILE_SCHEMES = {
    r"copernicus[- ]insitu": "Copernicus Marine In Situ reference table 2",
    r"oceansites": OCEANSITES,
    r"\bargo\b": ARGO,
    r"gtspp": "GTSPP",
    r"imos standard": "IMOS standard flags",
}
DECLARING = ("conventions", "data_type", "quality_control_conventions")
ROLES = {"time": "time", "latitude": "position", "longitude": "position", "depth": "depth"}
# The names under which formats flag an axis, whatever the axis itself is called.
USUAL_STEMS = {"time": ("time", "juld"), "position": ("position",), "depth": ()}
FLAG_SUFFIX = r"_(qc|quality|flag|wodflag|seadatanet)(_.+|s)?"


def declarations(attrs: Mapping[str, Any]) -> str:
    """What the global attributes say about the conventions of a file, in lower case."""
    return " ".join(str(value) for key, value in attrs.items() if key.lower() in DECLARING).lower()


def link_flags(
    variables: dict[str, xr.Variable], axes: Mapping[str, str], attrs: Mapping[str, Any]
) -> dict[str, xr.Variable]:
    """Have each variable list its own flags, then those of its depth, position and time."""
    variables = {name: variable.copy(deep=False) for name, variable in variables.items()}
    flags = [name for name, variable in variables.items() if is_flag(name, variable.attrs)]
    roles = _axis_flags(variables, flags, axes)
    for name in flags:
        variable = variables[name] = _as_integers(variables[name])
        if scheme := _scheme_of_file(name, variable, attrs):
            variable.attrs["conventions"] = scheme
        if name in roles:
            variable.attrs["flag_role"] = roles[name]
        elif flag_role(name, variable.attrs) != "value":
            if any(_is_flag_of(name, other) for other in variables if other not in flags):
                variable.attrs["flag_role"] = "value"  # such as that of an air pressure
            else:
                del variables[name]  # its axis is empty, or the user has replaced it

    candidates = {name: variable for name, variable in variables.items() if name not in roles}
    measured = [name for name in candidates if name not in flags and name not in axes.values()]
    ownership = Ownership(candidates)
    own = {name: ownership.flags_of(name) for name in measured}
    for name in measured:
        applying = [flag for flag in own[name] if flag in candidates] + list(roles)
        if applying and variables[name].dtype.kind in "fiu":
            variables[name].attrs["ancillary_variables"] = " ".join(applying)
    return variables


def _axis_flags(
    variables: Mapping[str, xr.Variable], flags: list[str], axes: Mapping[str, str]
) -> dict[str, str]:
    """The role of each flag that judges one of the axes in use."""
    judged = [(name, ROLES[kind]) for kind, name in axes.items()]
    if "depth" in axes:  # a depth is only as good as the pressure that it came from
        judged += [
            (name, "depth")
            for name, variable in variables.items()
            if name not in flags
            and is_pressure(name, variable.attrs)
            and variable.notnull().values.all()
        ]
    roles = {}
    for name, role in judged:
        declared = listed(variables[name].attrs.get("ancillary_variables", ""))
        stems = (name, *USUAL_STEMS[role])
        for flag in flags:
            stamped = variables[flag].attrs.get("flag_role") == role
            if stamped or flag in declared or any(_is_flag_of(flag, stem) for stem in stems):
                roles[flag] = role
    return roles


def _is_flag_of(flag: str, name: str) -> bool:
    flag, name = flag.lower(), name.lower()
    return flag.startswith(name) and bool(re.fullmatch(FLAG_SUFFIX, flag[len(name) :]))


def _scheme_of_file(name: str, flag: xr.Variable, attrs: Mapping[str, Any]) -> str | None:
    if recognise(name, flag.attrs) or not name.lower().endswith(("_qc", "_quality_control")):
        return None
    declared = declarations(attrs)
    return next((text for clue, text in FILE_SCHEMES.items() if re.search(clue, declared)), None)


def _as_integers(flag: xr.Variable) -> xr.Variable:
    """int8 where the codes fit, with BLANK for blanks and NaN. Letters and bit fields stay."""
    if flag.dtype == "i1" or (flag.dtype.kind in "iu" and "flag_masks" in flag.attrs):
        return flag
    values = flag.values
    if values.dtype.kind == "U":
        if values.dtype != "U1" and (np.strings.str_len(values) > 1).any():
            return flag
        characters = values.astype("U1", copy=False).view("i4")
        blank, numbers = characters == 0, characters - ord("0")
        fits = (numbers >= 0) & (numbers <= 9)
    else:
        blank, numbers = pd.isna(values) | (values == flag.attrs.get("_FillValue")), values
        fits = (numbers >= 0) & (numbers <= 127) & (numbers == np.round(numbers))
    if not (blank | fits).all():
        return flag
    codes = np.where(blank, 0, numbers).astype("i1")
    codes[blank] = BLANK
    return xr.Variable(flag.dims, codes, flag.attrs | {"_FillValue": np.int8(BLANK)})
