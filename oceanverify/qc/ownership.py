"""Which flags belong to which variable: bad salinity must not reject good temperature."""

import functools
import re
from collections.abc import Hashable, Iterable, Mapping

import xarray as xr

from oceanverify.cf.masks import is_land_mask
from oceanverify.cf.quantity_table import quantity_of
from oceanverify.cf.units import is_temperature, units_of
from oceanverify.qc.schemes import TAO_FLAG, Attrs, flag_role, listed, recognise

Variables = Mapping[Hashable, xr.Variable] | Mapping[str, xr.Variable]

_SUFFIXES = (
    r"seadatanet_qc|level_qc|qc(_agg|_flags?|_tests|_results|_executed)?|qartod_(results|executed)"
    r"|quality(_control|_flags?|_level)?|flag_w|(wod|iquod)(profile)?flag|origflag|flags?"
    r"|qcflags?|qf|qa|qaqc|qual|uql"
)
_PREFIX = r"(qc|qf|flags?|qual(ity)?)_"
_FOR_ALL = (
    r"qc(_?flags?)?|qf|quality(_?(level|flags?|code))?|flags?|(l2p|iquam)_flags|observation_qc"
)
_FLAG_NAME = (
    f"{_FOR_ALL}|.+_({_SUFFIXES})|{_PREFIX}.+|qartod_.+|{TAO_FLAG}"
    "|.+qc|..+(flags?(_?primary)?|quality)"  # not CODAS's `pflag`, which is already applied
)
# The tropical moored buoy arrays flag a speed and a direction, but not the components.
_TAO_ORIGINS = {"u_320|v_321": ("cs_300", "cd_310"), "wu_422|wv_423": ("ws_401", "wd_410")}
# Grades of whole profiles and processing records are named like flags, but judge no value.
_NOT_FLAGS = r"profile_\w+_qc|history_.*|.*_qc_?indicator"
_VERDICTS = r"\b(good|bad|pass|fail|suspect|accepted|rejected)"
_CODE_LISTS = ("flag_values", "flag_masks", "flag_meanings")
_CF_LINK, _ALTIMETRY_LINK = "ancillary_variables", "quality_flag"


def is_flag(name: Hashable, attrs: Attrs) -> bool:
    """Whether a variable holds flags, judged by its name and attributes."""
    if "flag_of" in attrs:
        return True
    lower = str(name).lower()
    if not (
        _is_named_like_flag(lower)
        or str(attrs.get("standard_name", "")).endswith(("_flag", " flag"))
        or ("flag_values" in attrs and "quality flag" in str(attrs.get("long_name")).lower())
        or ("flag_meanings" in attrs and re.search(_VERDICTS, str(attrs["flag_meanings"]).lower()))
    ):
        return False
    if re.fullmatch(_NOT_FLAGS, lower):
        return (scheme := recognise(name, attrs)) is not None and scheme.name == "en4"
    return True


@functools.lru_cache(maxsize=1024)
def _is_named_like_flag(name: str) -> bool:
    return bool(re.fullmatch(_FLAG_NAME, name))


@functools.lru_cache(maxsize=1024)
def stems_of(flag: str) -> tuple[str, ...]:
    """In lower case, the names that a flag may be named after, the longest first.

    `sea_level_qc` may judge `sea_level`, or the levels of `sea`.
    """
    flag = flag.lower()
    if coded := re.fullmatch(TAO_FLAG, flag):
        return (f"{coded[1]}_{int(coded[2])}",)
    cuts = [found.start() for found in re.finditer("_", flag)][::-1]
    stems = [flag[:cut] for cut in cuts if re.fullmatch(_SUFFIXES, flag[cut + 1 :])]
    if not (stems or _is_named_like_flag(flag)) and cuts:
        # Its attributes made it a flag, so its first or last word is the producer's term for one.
        return flag[cuts[-1] + 1 :], flag[: cuts[0]]
    return tuple(stems) or (re.sub(f"(qc|flags?|quality)$|^{_PREFIX}", "", flag),)


def linked_from(attrs: Attrs) -> list[str]:
    """The names that a variable's attributes give as its flags, errors and the like."""
    names = [str(name) for name in listed(attrs[_CF_LINK])] if _CF_LINK in attrs else []
    if _ALTIMETRY_LINK in attrs:  # other producers put a remark there
        names += [name for name in str(attrs[_ALTIMETRY_LINK]).split() if "_" in name]
    return list(dict.fromkeys(names))


class Ownership:
    """The flags among some variables, worked out once for questions about each variable."""

    def __init__(self, variables: Variables) -> None:
        self.variables = {str(name): variable for name, variable in variables.items()}
        self.flags = [name for name, v in self.variables.items() if is_flag(name, v.attrs)]
        self._by_lower_case = {name.lower(): name for name in self.variables}

    @functools.cached_property
    def owners(self) -> dict[str, set[str]]:
        """In lower case, the variables that each flag names or is named after, or that list it."""
        owners = {}
        for flag in self.flags:
            stems = [s for s in stems_of(flag) if s in self._by_lower_case and s != flag.lower()]
            stated = str(self.variables[flag].attrs.get("flag_of", "")).lower().split()
            owners[flag] = {*stated, *stems[:1]}
        for name, variable in self.variables.items():
            for flag in linked_from(variable.attrs):
                if flag in owners and flag != name:
                    owners[flag].add(name.lower())
        return owners

    def _owned_by(self, name: str) -> list[str]:
        return [flag for flag, owners in self.owners.items() if name.lower() in owners]

    @functools.cached_property
    def _shared(self) -> dict[str, str]:
        """The flags that may apply to a variable that does not claim them, each with the reason.

        A "general" one is named for no variable, as `qc` is. An "axis" one judges a position, time
        or depth. An "unclaimed" one is neither, and has no owner.
        """
        shared = {}
        for flag in self.flags:
            if re.fullmatch(_FOR_ALL, flag.lower()):
                shared[flag] = "general"
            elif flag_role(flag, self.variables[flag].attrs) != "value":
                shared[flag] = "axis"
            elif not self.owners[flag]:
                shared[flag] = "unclaimed"
        return shared

    @functools.cached_property
    def _has_strays(self) -> bool:
        """Whether the variables list their flags, and yet several flags are on no list.

        Those then judge something else, as an altimeter's flags of its corrections do.
        """
        listed_flags = {name for v in self.variables.values() for name in linked_from(v.attrs)}
        unclaimed = list(self._shared.values()).count("unclaimed")
        return unclaimed > 1 and not listed_flags.isdisjoint(self.flags)

    def flags_of(
        self, name: Hashable, dims: Iterable[Hashable] = (), claimed_only: bool = False
    ) -> list[str]:
        """The flags that apply to a variable, including any that it lists but that are absent.

        They may also lie on `dims`. With `claimed_only`, just those that it lists or that are
        named after it.
        """
        name = str(name)
        spanned, declared = {*self.variables[name].dims, *dims}, self._declared_by(name)
        if not self.flags:
            return list(dict.fromkeys(declared))

        def fitting(flags: Iterable[str]) -> list[str]:
            return [f for f in flags if f != name and spanned.issuperset(self.variables[f].dims)]

        own = [*declared, *fitting(self._owned_by(name))]
        own = own or fitting(self._inherited_by(name))
        is_flagless = not own
        for flag in () if claimed_only else fitting(self._shared):
            match self._shared[flag]:
                case "general":
                    applies = not declared or not self.owners[flag]
                case "axis":
                    is_assigned = "flag_of" in self.variables[flag].attrs
                    applies = not (declared or is_assigned) and self._has_same_mode(flag, name)
                case _:
                    applies = is_flagless and self._may_judge(flag, name)
            if applies:
                own.append(flag)
        return list(dict.fromkeys(own))

    def _inherited_by(self, name: str) -> list[str]:
        """A version of a variable, as `swh_denoised` is of `swh`, is no better than its origin.

        A number in the suffix marks another sensor or depth.
        """
        for components, origins in _TAO_ORIGINS.items():
            if re.fullmatch(components, name.lower()):
                return [flag for flag in self.flags if stems_of(flag)[0] in origins]
        origin, _, suffix = name.rpartition("_")
        standard_name = self.variables[name].attrs.get("standard_name")
        if not (standard_name and suffix.isalpha() and origin in self.variables):
            return []
        is_version = self.variables[origin].attrs.get("standard_name") == standard_name
        return self._owned_by(origin) if is_version else []

    def _declared_by(self, name: str) -> list[str]:
        """The flags that a variable lists, present or not. Real files get their case wrong."""
        linked = (
            link if link in self.variables else self._by_lower_case.get(link.lower(), link)
            for link in linked_from(self.variables[name].attrs)
        )
        return [link for link in linked if self._is_linked_flag(link)]

    def _is_linked_flag(self, name: str) -> bool:
        variable = self.variables.get(name)
        attrs = {} if variable is None else variable.attrs
        if is_flag(name, attrs):
            return True
        if variable is not None and variable.dtype.kind in "SUO":
            return False  # data modes and other labels
        has_codes = any(key in attrs for key in _CODE_LISTS) or (attrs and recognise(name, attrs))
        is_coded_flag = bool(has_codes) and not is_land_mask(name, attrs)
        return is_coded_flag or bool(re.search("qc|flag|quality", name.lower()))

    def _has_same_mode(self, flag: str, name: str) -> bool:
        """Raw values go with the raw pressure's flag, and adjusted ones with the adjusted."""
        if "_adjusted" not in name.lower():
            return "_adjusted" not in flag.lower()
        return f"{stems_of(flag)[0]}_adjusted_qc" not in self._by_lower_case

    def _may_judge(self, flag: str, name: str) -> bool:
        """Whether a flag that nothing claims can be that of a variable that has no other."""
        attrs = self.variables[name].attrs
        judged = quantity_of(stems_of(flag)[0].removesuffix("_adjusted"), {})
        own = quantity_of(name, attrs)
        family = own.family if own else "temperature" if is_temperature(units_of(attrs)) else None
        return judged.family == family if judged and family else not self._has_strays


def flags_of(
    name: Hashable, variables: Variables, dims: Iterable[Hashable] = (), claimed_only: bool = False
) -> list[str]:
    """The flags of one variable. For many, ask one `Ownership`."""
    return Ownership(variables).flags_of(name, dims, claimed_only)


def attach_flags(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of the flags, and have each variable list its own."""
    dataset = dataset.copy()
    ownership = Ownership(dataset.variables)
    variables = ownership.variables
    flags: dict[str, list[str]] = {name: [] for name in ownership.flags}
    measured = [str(name) for name in dataset.data_vars if name not in flags]
    for name, own in {name: ownership.flags_of(name) for name in measured}.items():
        attrs = variables[name].attrs
        attrs.pop(_CF_LINK, None)
        if attrs.get(_ALTIMETRY_LINK) in own:
            del attrs[_ALTIMETRY_LINK]
        if present := [flag for flag in own if flag in variables]:
            attrs[_CF_LINK] = " ".join(present)
        for flag in present:
            flags.setdefault(flag, []).append(name)
    remaining = Ownership(variables)  # the lists have changed
    for name, owners in flags.items():
        # Recorded, since a DataArray carries the other variables' flags without those variables.
        # A flag that judges no variable is recorded as its own, or a DataArray would take it.
        judged = owners or sorted(remaining.owners[name]) or [name]
        variables[name].attrs["flag_of"] = " ".join(judged)
    return dataset.set_coords(list(flags))
