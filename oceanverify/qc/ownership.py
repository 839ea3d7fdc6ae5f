"""Which flags belong to which variable: bad salinity must not reject good temperature."""

import functools
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import xarray as xr

from oceanverify.cf import is_land_mask
from oceanverify.cf.quantities import quantity_of
from oceanverify.cf.units import is_temperature, units_of
from oceanverify.qc.schemes import flag_role, listed, recognise

_SUFFIX = (
    r"_(seadatanet_qc|level_qc|qc(_agg|_flags?|_tests)?|quality(_control|_flags?|_level)?|flag_w"
    r"|wod(profile)?flag|origflag|flags?|qcflags?|qf)"
)
_PREFIX = r"(qc|qf|flags?|qual(ity)?)_"
_FOR_ALL = r"qc(_flags?)?|qf|quality(_level|_flags?)?|flags?|(l2p|iquam)_flags|observation_qc"
# Grades of whole profiles and processing records are named like flags, but judge no value.
_NOT_FLAGS = r"profile_\w+_qc|history_.*|.*_qc_?indicator"
_VERDICTS = r"\b(good|bad|pass|fail|suspect)"
_DECLARES = "ancillary_variables"


@functools.lru_cache(maxsize=1024)
def _named_like_flag(name: str) -> bool:
    return bool(re.fullmatch(f"{_FOR_ALL}|.+{_SUFFIX}|{_PREFIX}.+|.+qc|qartod_.+", name.lower()))


def is_flag(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable holds quality flags, judged by its name and attributes."""
    if "flag_of" in attrs:
        return True
    judges = "flag_meanings" in attrs and re.search(_VERDICTS, str(attrs["flag_meanings"]).lower())
    if not (
        _named_like_flag(str(name))
        or str(attrs.get("standard_name", "")).endswith("_flag")
        or judges
    ):
        return False
    if re.fullmatch(_NOT_FLAGS, str(name).lower()):
        return (scheme := recognise(name, attrs)) is not None and scheme.name == "en4"
    return True


def _listed_by(variable: xr.Variable) -> list[str]:
    attrs = variable.attrs
    return [str(name) for name in listed(attrs[_DECLARES])] if _DECLARES in attrs else []


def _declared(variable: xr.Variable, variables: Mapping[Any, xr.Variable]) -> list[str]:
    """The flags that a variable lists, present or not. Real files get their case wrong."""
    flags = []
    for listed_name in _listed_by(variable):
        same_letters = (name for name in variables if str(name).lower() == listed_name.lower())
        name = listed_name if listed_name in variables else next(same_letters, listed_name)
        attrs = variables[name].attrs if name in variables else {}
        described = any(key in attrs for key in ("flag_values", "flag_masks", "flag_meanings"))
        if is_flag(name, attrs) or (
            (described or (attrs and recognise(name, attrs))) and not is_land_mask(name, attrs)
        ):
            flags.append(name)
        elif name in variables and variables[name].dtype.kind in "SUO":
            continue  # data modes and other labels
        elif re.search("qc|flag|quality", name.lower()):
            flags.append(name)
    return flags


class Ownership:
    """The flags among some variables, worked out once for questions about each variable."""

    def __init__(self, variables: Mapping[Any, xr.Variable]) -> None:
        self.variables = variables
        self.flags = [name for name, variable in variables.items() if is_flag(name, variable.attrs)]

    @functools.cached_property
    def owners(self) -> dict[str, set[str]]:
        """In lower case, the variables that each flag names or is named after, or that list it."""
        names = {str(name).lower() for name in self.variables}
        owners = {
            flag: set(str(self.variables[flag].attrs.get("flag_of", "")).lower().split())
            | ({_stem(flag)} & names - {flag.lower()})
            for flag in self.flags
        }
        for name, variable in self.variables.items():
            for flag in owners.keys() & set(_listed_by(variable)) - {name}:
                owners[flag].add(str(name).lower())
        return owners

    def flags_of(
        self, name: Hashable, dims: Iterable[Hashable] = (), claimed_only: bool = False
    ) -> list[str]:
        variables, variable = self.variables, self.variables[name]
        own = _declared(variable, variables)
        spanned = {*variable.dims, *dims}
        spare = [
            flag
            for flag in self.flags
            if flag not in own and flag != name and spanned.issuperset(variables[flag].dims)
        ]
        undeclared = not own
        own += [flag for flag in spare if str(name).lower() in self.owners[flag]]
        flagless = not own
        for flag in () if claimed_only else spare:
            attrs, unowned = variables[flag].attrs, not self.owners[flag]
            if re.fullmatch(_FOR_ALL, flag.lower()):
                applies = undeclared or unowned
            elif flag_role(flag, attrs) != "value":
                applies = (
                    undeclared
                    and "flag_of" not in attrs
                    and _is_of_the_same_mode(flag, name, variables)
                )
            else:
                applies = flagless and unowned and not _is_of_another_quantity(flag, name, variable)
            if applies and flag not in own:
                own.append(flag)
        return own


def flags_of(
    name: Hashable,
    variables: Mapping[Any, xr.Variable],
    dims: Iterable[Hashable] = (),
    claimed_only: bool = False,
) -> list[str]:
    """The flags that apply to a variable, including any that it lists but that are absent.

    With `claimed_only`, just those that it lists or that are named after it.
    """
    return Ownership(variables).flags_of(name, dims, claimed_only)


def _is_of_the_same_mode(flag: str, name: Hashable, variables: Mapping[Any, xr.Variable]) -> bool:
    """Raw values go with the raw pressure's flag, and adjusted ones with the adjusted."""
    if "_adjusted" not in str(name).lower():
        return "_adjusted" not in flag.lower()
    return f"{_stem(flag)}_adjusted_qc" not in {str(other).lower() for other in variables}


def _is_of_another_quantity(flag: str, name: Hashable, variable: xr.Variable) -> bool:
    judged = quantity_of(_stem(flag).removesuffix("_adjusted"), {})
    own = (
        "temperature"
        if is_temperature(units_of(variable.attrs))
        else quantity_of(name, variable.attrs)
    )
    return None not in (judged, own) and judged != own


def _stem(flag: str) -> str:
    """The name of the variable that a flag is named after."""
    stem, suffixed = re.subn(f"({_SUFFIX}|qc)$", "", flag.lower())
    return stem if suffixed else re.sub(f"^{_PREFIX}", "", stem)


def attach_flags(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of the flags, and have each variable list its own."""
    dataset = dataset.copy()
    variables = dataset.variables
    ownership = Ownership(variables)
    flags: dict[str, list[str]] = {name: [] for name in ownership.flags}
    found = {name: ownership.flags_of(name) for name in dataset.data_vars if name not in flags}
    for name, own in found.items():
        variables[name].attrs.pop(_DECLARES, None)
        if present := [flag for flag in own if flag in variables]:
            variables[name].attrs[_DECLARES] = " ".join(present)
        for flag in present:
            flags.setdefault(flag, []).append(str(name))
    remaining = Ownership(variables)  # the lists have changed
    for name, owners in flags.items():
        # Recorded, since a DataArray carries the other variables' flags without those variables.
        if owners := owners or sorted(remaining.owners[name]):
            variables[name].attrs["flag_of"] = " ".join(owners)
    return dataset.set_coords(list(flags))
