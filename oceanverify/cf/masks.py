"""Which variables tell land from sea, and how to read their values."""

import functools
import re
from collections.abc import Hashable

import numpy as np

from oceanverify.cf.units import Attributes

# For each way of marking the sea: the standard names, and the names that producers use.
_FORMS = {
    "ones": (
        r"sea_binary_mask(_at_\w+)?",
        r"(wetdry_)?mask_(rho|u|v|psi)|[tuvf]mask(util)?|wet(_[uvc]|_nodes|_cells)?"
        r"|mask(In)?[CWS]|KCS",
    ),
    "zeros": (
        r"land_(binary_mask|area_fraction)",
        r"dryFlag(Node|Element|Side)|wetdry_(node|elem|side)",
    ),
    "fraction": (r"sea_area_fraction", r"[hH]Fac[CWS]|sftof"),
    "levels": (
        r"model_level_number_at_sea_floor",
        r"KM[TU]|km[tu]|mbathy|bottom_level|maxLevelCell",
    ),
}
_REMARKS = ("long_name", "comment", "description", "note", "units")


def mask_form(name: Hashable, attrs: Attributes) -> str | None:
    """How a variable marks the sea, or None if it is no land mask.

    "ones" and "zeros" are the values at sea. A "fraction" of the cell, or a count of wet "levels",
    is above zero there. "codes" are explained by `flag_meanings`.
    """
    standard_name = str(attrs.get("standard_name", ""))
    if "declared" in attrs and standard_name == "sea_binary_mask":
        return "ones"
    explained = ("flag_meanings" in attrs or "option_0" in attrs) and "land" in _meanings(attrs)
    form = _form(str(name), standard_name, explained)
    may_say = _is_named_mask(str(name)) or name == "land"  # pairs have a `land` that is no mask
    return form or (_form_in_words(attrs) if may_say else None)


def _form_in_words(attrs: Attributes) -> str | None:
    """From a remark such as "1 for land, 0 for water" or "land = 0"."""
    words = " ".join(str(attrs.get(key, "")) for key in _REMARKS).lower()
    words += f" land={attrs.get('land_is')}"  # set by `attach`, from the values of a field
    stated = re.search(r"(?<![=:\w])(?<![=:] )([01]) ?(?:=|:|-|for|if|is|over|on)? ?land", words)
    stated = stated or re.search(r"land ?(?:=|:|is|\() ?([01])\b", words)
    return None if stated is None else "ones" if stated[1] == "0" else "zeros"


@functools.lru_cache(maxsize=4096)
def _is_named_mask(name: str) -> bool:
    return bool(re.fullmatch(r"((land|sea|ocean|water|ls|land_?sea)_?)?mask|lsm", name.lower()))


def is_unexplained_mask(name: Hashable, attrs: Attributes) -> bool:
    """Whether a variable is named as a land mask, but does not say which of its values is land."""
    if not _is_named_mask(str(name)) or is_land_mask(name, attrs):
        return False
    return str(name).lower() != "mask" or "land" in str(attrs.get("long_name", "")).lower()


@functools.lru_cache(maxsize=4096)
def _form(name: str, standard_name: str, explained: bool) -> str | None:
    # A producer's own name outranks the standard name: CROCO calls its sea mask land_binary_mask.
    by_name = (form for form, (_, names) in _FORMS.items() if re.fullmatch(names, name))
    by_standard = (form for form, row in _FORMS.items() if re.fullmatch(row[0], standard_name))
    form = next(by_name, None) or next(by_standard, None)
    return "codes" if explained and (form or _is_named_mask(name)) else form


def is_land_mask(name: Hashable, attrs: Attributes) -> bool:
    """Whether a variable says which cells are sea."""
    return mask_form(name, attrs) is not None


def _meanings(attrs: Attributes) -> list[str]:
    options = f"{attrs.get('option_0', '')} {attrs.get('option_1', '')}"
    return re.findall(r"[^\s,]+", str(attrs.get("flag_meanings", options)).lower())


def is_sea(mask: np.ndarray, name: Hashable, attrs: Attributes) -> np.ndarray:
    """True where a land mask shows water. Lazy masks stay lazy.

    Packed masks are only near their nominal values.
    """
    form = mask_form(name, attrs)
    if form == "zeros":
        return mask < 0.5
    if form != "codes":
        return mask > (0 if form == "fraction" else 0.5)
    land = _meanings(attrs).index("land")
    if "flag_masks" in attrs:
        bit = int(_numbers(attrs["flag_masks"])[land])
        bits = mask if mask.dtype.kind in "iu" else np.nan_to_num(mask, nan=bit).astype(int)
        sea: np.ndarray = (bits & bit) == 0
    else:
        sea = abs(mask - _numbers(attrs.get("flag_values", [0, 1]))[land]) > 0.5
    return sea


def _numbers(listed: object) -> np.ndarray:
    """Some writers give a list of numbers as one text."""
    numbers = re.findall(r"-?\d+", listed) if isinstance(listed, str) else listed
    return np.array(numbers, float, ndmin=1)
