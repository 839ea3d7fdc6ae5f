"""The flag schemes. The same number is good in one and bad in another, so values prove nothing."""

import functools
import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from oceanverify.cf.units import Attributes

Code = int | float | str
Attrs = Attributes | Mapping[str, object]


class Scheme(NamedTuple):
    """What a scheme accepts, and the patterns that give it away."""

    name: str
    accepted: tuple[Code, ...] | None  # None: applied only on request
    declared: str = ""  # in a conventions attribute or the standard name
    named: str = ""  # the variable's whole name
    meanings: str = ""  # in "value=meaning" pairs
    position_and_time: tuple[Code, ...] = ()  # also accepted on those flags
    depth: tuple[Code, ...] = ()  # also accepted on depth and pressure flags
    erased: tuple[Code, ...] = ()  # the producer blanks values with these flags
    ascii_codes: bool = False  # the digit 1 is stored as 49
    failing_bits: int = 0  # in a bit field, those that reject

    def accepted_for(self, role: str) -> tuple[Code, ...] | None:
        if self.accepted is None or role == "value":
            return self.accepted
        return self.accepted + (self.depth if role == "depth" else self.position_and_time)


def _moored(name: str, declared: str = "", meanings: str = "") -> Scheme:
    """The 0 to 9 scale, in which a mooring's nominal (7) depth and position are good enough."""
    return Scheme(name, (1, 2), declared, "", meanings, position_and_time=(5, 7, 8), depth=(7,))


TAO_FLAG = r"q([a-z]+)_5(\d{3})"
"""The tropical moored buoy arrays name the flag of `T_20` `QT_5020`."""

# fmt: off
_TABLE = (
    Scheme("argo", (1, 2), "argo reference table 2", r".+_adjusted_qc",
           position_and_time=(5, 8), erased=(4,)),
    _moored("oceansites", "oceansites"),
    _moored("copernicus", "copernicus marine in ?situ"),
    _moored("imos", "imos standard (flags|set using the iode)"),
    Scheme("bom", ("Z",), "imos reference table f|bom .*(flags|procedure)"),
    Scheme("seadatanet", (1, 2), "sdn:l20|seadatanet measurand", r".+_seadatanet_qc",
           position_and_time=(5, 8), ascii_codes=True),
    Scheme("gtspp", (1, 2), "gtspp", r"(position|time)_quality_flag", position_and_time=(5, 8)),
    Scheme("qartod", (1,), "qartod|sdn:l34|aggregate_quality_flag|_test_quality_flag",
           r".*(_qc_agg|qartod_.*flag|_qartod_results)",
           r"\b1=(pass|good)\w* 2=(not_evaluated|unknown)"),
    Scheme("woce_bottle", (2,), "woce.*bottle", r"btlnbr_flag_w"),
    Scheme("woce_ctd", (2,), "woce.*ctd", r"ctd.+_flag_w"),
    Scheme("woce_sample", (2, 6), "woce", r".+_flag_w"),
    Scheme("wod", (0,), "world ocean database", r".+_wod(profile)?flag"),
    Scheme("odv", (0,), "ocean data view"),
    Scheme("en4", (1,), r"\ben4\b", r"(potm|psal|deph)_corrected_qc|profile_potm_qc",
           position_and_time=(0, 2, 5, 8), depth=(0, 2)),
    Scheme("tao", (1, 2, 3), named=TAO_FLAG),  # highest, default and adjusted
    Scheme("iquam", (5,), "iquam"),
    Scheme("ghrsst", (4, 5), "ghrsst", "quality_level"),
    # Adding 128 marks an observation that was kept out of the assimilation.
    Scheme("nemo_feedback_profile", (0, 1, 2, 128, 129), "nemo feedback profile"),
    Scheme("nemo_feedback", (1, 129), "nemo feedback|q where q =",
           r"(potm|psal|sst|sss|sla|[uv]vel|iceconc|seaice)_level_qc"),
    Scheme("ioda", (0,), "jedi preqc"),
    Scheme("ufo", (0, 1), "jedi effectiveqc"),  # 1 passed, but was not assimilated
    Scheme("class4", (0,), "class ?4"),
    Scheme("screen", (0,), "oceanverify screen"),
    _moored("zero_to_nine", meanings=r"\b1=good\w* 2=probably_good"),
    Scheme("details", None, named=r"(l2p|iquam|original)_flags|qc_flags_.+"
           r"|.+_(origflag|qc_flags|qc_tests|qc_executed|qartod_executed)"),
)
# fmt: on
SCHEMES = {scheme.name: scheme for scheme in _TABLE}
STATUS = Scheme("status", None)
"""For a flag whose meanings describe a value, as "land" and "interpolated" do, but judge none."""

_DECLARING = (
    *("conventions", "Conventions", "convention", "quality_control_conventions"),
    *("sdn_conventions_urn", "standard_name"),
)
_ROLES = {
    "position": r"(position|lat|latitude|lon|longitude)_.+",
    "time": r"(time|juld)_.+",
    "depth": r"(pres|pressure|ctdprs|depth|deph|z)_.+",
}
# These match the words of one meaning, with spaces in place of its underscores.
_GOOD = r"\b(good|pass|passe[sd]|accept|accepted|acceptable|ok|valid|best|excellent|high quality)\b"
_NEGATED = r"\b(no|not|non)\b"
_BAD = (
    r"\b(bad|fail|suspect|reject|question|doubt|poor|invalid|error|erroneous|degraded|unreliable"
    r"|unusable|cloud|spike|outlier|out of|not (for )?use)"
)
_STAND_IN = r"\b(nominal|interpolated|estimated|changed)\b"
_TYPE_LETTER = re.compile(r"^(-?\d+)[bs]$")  # as in `1b`, copied from the text form of netCDF
_QUALITY = r"qc|qf|qual"
_AGGREGATE = (
    r"(?<![a-z])(agg|aggregate|roll.?up|overall|primary.{0,16}flags?|qartod.results)"
    r"(?![a-z])|flag.?primary"
)


def listed(attribute: object) -> list[Code]:
    """The items of a CF list, which real writers also give as one string with commas."""
    if isinstance(attribute, bytes | str):
        words = str(as_code(attribute)).replace(",", " ").split()
        return [as_code(_TYPE_LETTER.sub(r"\1", word)) for word in words]
    return [code for item in np.ravel(np.array(attribute)) if (code := as_code(item)) != ""]


def as_code(value: object) -> Code:
    """One spelling for a flag: b"1", "1" and 1.0 are all 1."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return str(value).strip()
    return int(number) if number.is_integer() else number


def flag_role(name: Hashable, attrs: Attrs) -> str:
    """What a flag judges: the value, or its position, time or depth."""
    return str(attrs.get("flag_role") or _role_in_name(_own_name(name, attrs)))


@functools.lru_cache(maxsize=1024)
def _role_in_name(name: str) -> str:
    return next((role for role, known in _ROLES.items() if re.fullmatch(known, name)), "value")


def _own_name(name: Hashable, attrs: Attrs) -> str:
    """The name in the file. Pairing renames a forecast's flags, and notes what they were."""
    return str(attrs.get("flag_name", name)).lower()


def is_aggregate(name: Hashable, attrs: Attrs) -> bool:
    """Whether a flag sums up the tests of a value."""
    labels = (_own_name(name, attrs), attrs.get("standard_name"), attrs.get("long_name"))
    return bool(re.search(_AGGREGATE, " ".join(map(str, labels)).lower()))


def recognise(name: Hashable, attrs: Attrs) -> Scheme | None:
    """The scheme of a flag variable: as declared, else by its name, else by its meanings."""
    declared = " ".join(str(attrs[key]) for key in _DECLARING if key in attrs).lower()
    lists = (
        tuple(listed(attrs[key])) if key in attrs else ()
        for key in ("flag_meanings", "flag_values", "flag_masks")
    )
    return _recognise(_own_name(name, attrs), declared, *lists)


@functools.lru_cache(maxsize=1024)
def _recognise(
    name: str,
    declared: str,
    meanings: tuple[Code, ...],
    values: tuple[Code, ...],
    masks: tuple[Code, ...],
) -> Scheme | None:
    if re.fullmatch(SCHEMES["details"].named, name):
        return SCHEMES["details"]
    words = [str(meaning).lower().replace("_", " ") for meaning in meanings]
    stated = _from_bits(words, masks) if masks else _from_values(words, values)
    pairs = " ".join(map("{}={}".format, values, meanings)).lower()
    known = (
        next((row for row in _TABLE if row.declared and re.search(row.declared, declared)), None)
        or next((row for row in _TABLE if row.named and re.fullmatch(row.named, name)), None)
        or next((row for row in _TABLE if row.meanings and re.search(row.meanings, pairs)), None)
    )
    if known:
        return stated if stated and _contradicts(stated, known) else known
    # `invalid_ice_mask_applied` tells how a value was made, and not how good it is.
    judges = any(re.search(f"{_GOOD}|{_BAD}", w) and not w.endswith("applied") for w in words)
    if words and not judges and not re.search(_QUALITY, f"{name} {declared}"):
        return STATUS
    return stated


def _from_values(meanings: list[str], values: tuple[Code, ...]) -> Scheme | None:
    """The scheme that a flag's own meanings spell out, if any of them says good."""
    if len(meanings) != len(values):
        return None
    not_bad = {
        value: meaning
        for value, meaning in zip(values, meanings, strict=True)
        if not re.search(f"{_NEGATED}|{_BAD}", meaning)
    }
    good, stand_ins = (
        tuple(value for value, meaning in not_bad.items() if re.search(pattern, meaning))
        for pattern in (_GOOD, _STAND_IN)
    )
    return Scheme("meanings", good, position_and_time=stand_ins, depth=stand_ins) if good else None


def _from_bits(meanings: list[str], masks: tuple[Code, ...]) -> Scheme | None:
    """A bit field is understood if each of its bits stands for a failure."""
    are_failures = all(re.search(_BAD, m) and not re.match(_NEGATED, m) for m in meanings)
    bits = [mask for mask in masks if isinstance(mask, int)]
    if not are_failures or len(meanings) != len(bits):
        return None
    return Scheme("meanings", None, failing_bits=int(np.bitwise_or.reduce(bits)))


def _contradicts(stated: Scheme, known: Scheme) -> bool:
    """Whether a flag's meanings call none of the values good that its supposed scheme accepts."""
    if not (stated.accepted and known.accepted) or known.ascii_codes:
        return False
    are_alike = isinstance(stated.accepted[0], str) == isinstance(known.accepted[0], str)
    return are_alike and set(stated.accepted).isdisjoint(known.accepted)
