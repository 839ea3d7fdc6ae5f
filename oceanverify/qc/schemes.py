"""The flag schemes. The same number is good in one and bad in another, so values prove nothing."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Code = int | str


@dataclass(frozen=True)
class Scheme:
    """What a scheme accepts, and the patterns that give it away."""

    name: str
    accepted: tuple[Code, ...] | None  # None: applied only on request
    declared: str = ""  # in a conventions attribute or the standard name
    named: str = ""  # the variable's whole name
    meanings: str = ""  # in "value=meaning" pairs
    position_and_time: tuple[Code, ...] = ()  # also accepted on those flags
    depth: tuple[Code, ...] = ()  # also accepted on depth and pressure flags
    erased: tuple[Code, ...] = ()  # the producer blanks values with these flags
    ascii_codes: bool = False

    def accepted_for(self, role: str) -> tuple[Code, ...] | None:
        if self.accepted is None or role == "value":
            return self.accepted
        return self.accepted + (self.depth if role == "depth" else self.position_and_time)


_MOORED: dict[str, Any] = {"position_and_time": (5, 7, 8), "depth": (7,)}

SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("argo", (1, 2), "argo reference table 2", r".+_adjusted_qc", "", (5, 8), (), (4,)),
        Scheme("oceansites", (1, 2), "oceansites", **_MOORED),
        Scheme("copernicus", (1, 2), "copernicus marine in ?situ", **_MOORED),
        Scheme("imos", (1, 2), "imos standard (flags|set using the iode)", **_MOORED),
        Scheme("bom", ("Z",), "imos reference table f|bom .*(flags|procedure)"),
        Scheme("seadatanet", (1, 2), "sdn:l20", r".+_seadatanet_qc", "", (5, 8), ascii_codes=True),
        Scheme("gtspp", (1, 2), "gtspp", r"(position|time)_quality_flag", "", (5, 8)),
        Scheme(
            "qartod",
            (1,),
            "qartod|sdn:l34|aggregate_quality_flag|_test_quality_flag",
            r".*(_qc_agg|qartod_.*flag)",
            r"\b1=(pass|good)\w* 2=(not_evaluated|unknown)",
        ),
        Scheme("woce_bottle", (2,), "woce.*bottle", r"btlnbr_flag_w"),
        Scheme("woce_ctd", (2,), "woce.*ctd", r"ctd.+_flag_w"),
        Scheme("woce_sample", (2, 6), "woce", r".+_flag_w"),
        Scheme("wod", (0,), "world ocean database", r".+_wod(profile)?flag"),
        Scheme("en4", (1,), r"\ben4\b", r"(potm|psal|deph)_corrected_qc|profile_potm_qc"),
        Scheme("iquam", (5,), "iquam"),
        Scheme("ghrsst", (4, 5), "ghrsst", "quality_level"),
        Scheme("nemo_feedback", (1, 129), "nemo feedback|q where q =", r".+_level_qc"),
        Scheme("class4", (0,), "class ?4"),
        Scheme("screen", (0,), "oceanverify screen"),
        Scheme("zero_to_nine", (1, 2), meanings=r"\b1=good\w* 2=probably_good", **_MOORED),
        Scheme(
            "details",
            None,
            named=r"(l2p|iquam|original)_flags|.+_(origflag|qc_flags|qc_tests)|qc_flags_.+",
        ),
    )
}

_DECLARING = (
    "conventions",
    "Conventions",
    "convention",
    "quality_control_conventions",
    "sdn_conventions_urn",
    "standard_name",
)
_ROLES = {
    "position": r"(position|lat|latitude|lon|longitude)_.+",
    "time": r"(time|juld)_.+",
    "depth": r"(pres|pressure|ctdprs|depth|deph|z)_.+",
}


def listed(attribute: Any) -> list[Code]:
    """The items of a CF list, which real writers also give as one string with commas."""
    if isinstance(attribute, bytes | str):
        return [as_code(word) for word in str(as_code(attribute)).replace(",", " ").split()]
    return [code for item in np.atleast_1d(attribute) if (code := as_code(item)) != ""]


def as_code(value: Any) -> Any:
    """One spelling for a flag: b"1", "1" and 1.0 are all 1."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    try:
        number = float(value)
    except (TypeError, ValueError):
        return str(value).strip()
    return int(number) if number.is_integer() else number


def flag_role(name: Hashable, attrs: Mapping[Any, Any]) -> str:
    """What a flag judges: the value, or its position, time or depth."""
    original = str(attrs.get("flag_name", name)).lower()
    named = (role for role, known in _ROLES.items() if re.fullmatch(known, original))
    return str(attrs.get("flag_role") or next(named, "value"))


def recognise(name: Hashable, attrs: Mapping[Any, Any]) -> Scheme | None:
    """The scheme of a flag variable: as declared, else by its name, else by its meanings."""
    declared = " ".join(str(attrs[key]) for key in _DECLARING if key in attrs).lower()
    pairs = zip(
        listed(attrs.get("flag_values", "")), listed(attrs.get("flag_meanings", "")), strict=False
    )
    meanings = " ".join(f"{value}={meaning}" for value, meaning in pairs).lower()
    original = str(attrs.get("flag_name", name)).lower()
    if re.fullmatch(SCHEMES["details"].named, original):
        return SCHEMES["details"]
    for clue, test, text in (
        ("declared", re.search, declared),
        ("named", re.fullmatch, original),
        ("meanings", re.search, meanings),
    ):
        for scheme in SCHEMES.values():
            if (pattern := getattr(scheme, clue)) and test(pattern, text):
                return scheme
    return None
