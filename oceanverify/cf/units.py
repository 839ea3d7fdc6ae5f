"""Units as ocean files spell them.

cf-units (UDUNITS) does the algebra. On its own it refuses `psu`, and reads `ppt` as parts per
trillion, `C` as coulombs and `db` as an area, so ocean spellings are translated first.
"""

import functools
import re
from collections.abc import Hashable, Mapping

import numpy as np

from oceanverify.spelling import declaration

Attributes = Mapping[Hashable, object]

KELVIN_AT_ZERO_CELSIUS = 273.15
# Anything this large is the netCDF default fill (9.97e36), not a measurement.
LARGEST_VALUE = 9e36

_DEGREES = r"(°|º|deg(ree)?s?)?[ _.]*"
# Whole units, in any case, and how UDUNITS spells them.
_SPELLINGS = {
    _DEGREES + "(k|kelvins?)": "K",
    _DEGREES + "(c|celsius|celcius|centigrade)|℃|its-90": "degC",
    _DEGREES + "(f|fahrenheit)": "degF",
    r"psu|pss[-_ ]?(78)?|1(\.0?)?e-0?3|0?\.001|ppt|‰|g ?/ ?kg|g[ .]kg\^?-1|practical.*": "1e-3",
    r"1(\.0*)?|fraction|(non-?)?dimension(al|less)|unitless|\(0 ?- ?1\)": "1",
    r"%|percent(age)?": "%",
    r"decibars? ?=.*": "dbar",  # SeaDataNet adds its size in pascals
    r"(m|met(er|re)s?)([ .]?(s|sec|second)(\^|\*\*)?-1|( ?/ ?|[ _]per[ _])(s|sec|second))": "m s-1",
    r"(cm|centimet(er|re)s?)([ .]?s(\^|\*\*)?-1| ?/ ?s(ec|econd)?)": "cm s-1",
    r"(°|º|deg(ree)?s?)[ _]?(t|true)?": "degree",
}
# Words within units, in any case.
_WORDS = {
    "m|met(er|re)s?": "m",
    "cm|centimet(er|re)s?": "cm",
    "km|kilomet(er|re)s?": "km",
    "radians?": "rad",
    "secs?": "s",
    "mins": "min",
    "hrs?": "h",
    "db|dbars?|decibars?": "dbar",
    "mb|mbar": "mbar",
    "hpa": "hPa",
    "pa": "Pa",
    "kts?|kn": "knot",
    "deg": "degree",
    "psu": "1e-3",
}
_MOLAR = {"mM": "mmol/L", "uM": "umol/L", "µM": "umol/L", "μM": "umol/L", "nM": "nmol/L"}
# Sizes of common units, by what they measure. These convert without importing cf-units.
_COMMON_UNITS: tuple[dict[str, float], ...] = (
    {"K": 1, "degC": 1, "degF": 5 / 9},
    {"m": 1, "cm": 0.01, "km": 1000},
    {"m s-1": 1, "cm s-1": 0.01},
    {"Pa": 1, "hPa": 100, "dbar": 1e4},
    {"1": 1, "%": 0.01},
    {"rad": 1, "degree": np.pi / 180},
)
_KELVIN_AT_ZERO = {"degC": KELVIN_AT_ZERO_CELSIUS, "degF": KELVIN_AT_ZERO_CELSIUS - 32 * 5 / 9}
_LABELS = ("standard_name", "long_name")
_REMARK = r"(?<=[^\s/])\s*\(([^()]*)\)$"  # as in `m (above geoid)`
# As in `m (x100)`, which may mean multiplied or to be multiplied, or `mg m-3 (log10)`.
_FACTOR = r"(^|[x×*/])\s*\d|%|^l(og|n\b)"


def units_of(attrs: Attributes) -> str | None:
    """The units in some attributes, or None where they say nothing."""
    units = str(attrs.get("units", "")).strip()
    return None if units.lower() in ("", "none", "unknown", "n/a") else units


@functools.cache
def standard_spelling(units: str) -> str:
    """The same units as UDUNITS spells them."""
    text = units.strip()
    if (remark := re.search(_REMARK, text)) and not re.search(_FACTOR, remark[1]):
        text = text[: remark.start()]
    for known, spelling in _SPELLINGS.items():
        if re.fullmatch(known, text.lower()):
            return spelling
    if text in _MOLAR:
        return _MOLAR[text]
    if text.isupper() and re.search("[A-Z]{2}|M/S", text):  # typed in capitals, as in CM/S
        text = text.lower()
    text = re.sub(r"\s*([/*])\s*|[{}]", r"\1", text)
    return re.sub(r"[^\W\d_]+", lambda word: _standard_word(word[0]), text)


def _standard_word(word: str) -> str:
    return next((to for known, to in _WORDS.items() if re.fullmatch(known, word.lower())), word)


def is_temperature(units: str | None) -> bool:
    return units is not None and standard_spelling(units) in ("K", "degC", "degF")


def is_length(units: str | None) -> bool:
    return bool(units and find_conversion(units, "m"))


def conversion(source: str, target: str) -> tuple[float, float]:
    """The scale and offset that take values from one unit to another."""
    if (found := find_conversion(source, target)) is None:
        raise ValueError(
            f"Units {source!r} cannot be converted to {target!r}. Check that the two variables are"
            " the same quantity; if a label is wrong, correct it with"
            f" {declaration(None, units={'NAME': target.split(' or ')[0]})}."
        )
    return found


@functools.cache
def find_conversion(source: str, target: str) -> tuple[float, float] | None:
    """As `conversion`, but None where there is none."""
    have, want = standard_spelling(source), standard_spelling(target)
    if have == want or {have, want} == {"1", "1e-3"}:  # salinity is labelled either way
        return 1.0, 0.0
    if all(any(unit in sizes for sizes in _COMMON_UNITS) for unit in (have, want)):
        sizes = next(sizes for sizes in _COMMON_UNITS if have in sizes)
        offset = _KELVIN_AT_ZERO.get(have, 0) - _KELVIN_AT_ZERO.get(want, 0)
        return (sizes[have] / sizes[want], offset / sizes[want]) if want in sizes else None
    # UDUNITS would give a month a fixed length, and take an angle for a plain number.
    if any(re.fullmatch(r"(month|year|yr)s?|.* since .*", u.lower()) for u in (have, want)):
        return None
    if len({bool(re.search("degree(?!s?_?[CKF])|rad", u)) for u in (have, want)}) > 1:
        return None
    import cf_units

    try:
        with cf_units.suppress_errors():
            zero, one, two = cf_units.Unit(have).convert(np.arange(3.0), cf_units.Unit(want))
    except ValueError:
        return None
    # It also converts reciprocals and logarithms, such as hertz to seconds.
    if not np.isfinite(zero) or not np.isclose(two - one, one - zero, atol=0):
        return None
    return float(f"{one - zero:.15g}"), float(zero)


def refuse_packed(attrs: Attributes) -> None:
    fills = [attrs[key] for key in ("_FillValue", "missing_value") if key in attrs]
    is_scaled = "scale_factor" in attrs or "add_offset" in attrs
    if is_scaled or any(is_present(np.asarray(fill, float)).any() for fill in fills):
        raise ValueError(
            "The values are still as the file stores them, with scale_factor or a fill value"
            " in their attributes. Use ov.open_dataset or xarray.decode_cf."
        )


def conversion_between(forecast: Attributes, observation: Attributes) -> tuple[float, float]:
    """The conversion between two variables, from their attributes; absent units need none."""
    source, target = units_of(forecast), units_of(observation)
    if source is None or target is None:
        return 1.0, 0.0
    labels = [str(side.get(key)) for side in (forecast, observation) for key in _LABELS]
    if "salinity" in " ".join(labels).lower():  # for which "1" means parts per thousand
        source, target = ("1e-3" if standard_spelling(u) == "1" else u for u in (source, target))
    scale, offset = conversion(source, target)
    differences = all(
        "difference" in str(attrs.get("units_metadata", ""))
        or "anomaly" in str(attrs.get("standard_name", ""))
        for attrs in (forecast, observation)
    )
    return scale, 0.0 if differences else offset


def convert(values: np.ndarray, scale: float, offset: float) -> np.ndarray:
    """Values in other units, in float64."""
    if scale == 1:
        return np.add(values, offset, dtype=np.float64)
    # A scaled fill would pass for a measurement.
    return np.where(is_present(values), np.multiply(values, scale, dtype=float) + offset, np.nan)


def is_present(values: np.ndarray) -> np.ndarray:
    """False for NaN, infinity and the netCDF default fill."""
    if values.dtype.kind == "f" and values.dtype.itemsize >= 4:
        return np.asarray(np.abs(values) < LARGEST_VALUE)
    return np.asarray(np.isfinite(values))
