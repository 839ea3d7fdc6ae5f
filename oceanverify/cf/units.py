"""Units as ocean files spell them.

General unit libraries read `psu` as an error, `ppt` as a volume and `degrees C` as an angle times
a charge, so the spellings are listed here.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

KELVIN_AT_ZERO_CELSIUS = 273.15
# Anything this large is the netCDF default fill (9.97e36), not a measurement.
LARGEST_VALUE = 9e36

_DEGREES = r"(°|º|deg(ree)?s?)?[ _.]*"
_TEMPERATURES = {  # spelling: (scale, offset) to kelvin
    _DEGREES + "(k|kelvins?)": (1.0, 0.0),
    _DEGREES + "(c|celsius|celcius|centigrade)|℃": (1.0, KELVIN_AT_ZERO_CELSIUS),
    _DEGREES + "(f|fahrenheit)": (5 / 9, KELVIN_AT_ZERO_CELSIUS - 32 * 5 / 9),
}
_SALINITY = r"psu|pss[-_ ]?(78)?|1(\.0?)?e-0?3|0?\.001|1|ppt|‰|g ?/ ?kg|g[ .]kg\^?-1|practical.*"
_BASES: dict[str, tuple[float, dict[str, int]]] = {
    "m|meters?|metres?": (1, {"length": 1}),
    "ft|feet|foot": (0.3048, {"length": 1}),
    "l|liters?|litres?": (1e-3, {"length": 3}),
    "s|secs?|seconds?": (1, {"time": 1}),
    "mins?|minutes?": (60, {"time": 1}),
    "h|hrs?|hours?": (3600, {"time": 1}),
    "d|days?": (86400, {"time": 1}),
    "kts?|kn|knots?": (1852 / 3600, {"length": 1, "time": -1}),
    "g|grams?": (1e-3, {"mass": 1}),
    "mol|moles?": (1, {"amount": 1}),
    "pa|pascals?": (1, {"pressure": 1}),
    "bars?": (1e5, {"pressure": 1}),
    "db": (1e4, {"pressure": 1}),
    "w|watts?": (1, {"power": 1}),
    "°|deg|degrees?(_true|_t)?": (1, {"angle": 1}),
    "rad|radians?": (180 / math.pi, {"angle": 1}),
    "1|fraction": (1, {}),
    "%|percent": (0.01, {}),
}
_PREFIXES = {
    "": 1.0,
    "k|kilo": 1e3,
    "h|hecto": 1e2,
    "d|deci": 0.1,
    "c|centi": 1e-2,
    "m|milli": 1e-3,
    "u|µ|μ|micro": 1e-6,
    "n|nano": 1e-9,
}


def units_of(attrs: Mapping[Any, Any]) -> str | None:
    """The units in some attributes, or None where they say nothing."""
    units = str(attrs.get("units", "")).strip()
    return None if units.lower() in ("", "none", "unknown", "n/a") else units


@functools.cache
def _temperature(units: str) -> tuple[float, float] | None:
    spelled = units.strip().lower()
    return next((to for known, to in _TEMPERATURES.items() if re.fullmatch(known, spelled)), None)


def is_temperature(units: str | None) -> bool:
    return units is not None and _temperature(units) is not None


def _factor(word: str) -> tuple[float, dict[str, int]] | None:
    for prefix, multiple in _PREFIXES.items():
        for base, (scale, dimensions) in _BASES.items():
            if re.fullmatch(f"({prefix})({base})", word):
                return multiple * scale, dimensions
    return None


def _parse(units: str) -> tuple[float, dict[str, int]] | None:
    """The size and dimensions of a product of units, such as `cm s-1` or `mg/m^3`."""
    text = re.sub(r"\*\*|\^", "", units.lower()).replace(" per ", "/")
    text = re.sub(r"/\s*\(([^()/]+)\)", lambda group: re.sub(r"^|[\s.*]+", "/", group[1]), text)
    text = re.sub(r"(?<=[^\s/])\s*\(.*\)$", "", text)  # a remark, as in `m (above geoid)`
    size, powers = 1.0, Counter[str]()
    for divided, term in re.findall(r"(/?)\s*([^\s/.*]+)", text):
        word, exponent = re.findall(r"^(.+?)((?<!\d)-?\d)?$", term)[0]
        if (factor := _factor(word)) is None:
            return None
        power = int(exponent or 1) * (-1 if divided else 1)
        size *= factor[0] ** power
        powers.update({name: count * power for name, count in factor[1].items()})
    return size, {name: power for name, power in powers.items() if power}


@functools.cache
def conversion(source: str, target: str) -> tuple[float, float]:
    """The scale and offset that take values from one unit to another."""
    spellings = source.strip(), target.strip()
    if spellings[0] == spellings[1] or all(re.fullmatch(_SALINITY, s.lower()) for s in spellings):
        return 1.0, 0.0
    if (first := _temperature(source)) and (second := _temperature(target)):
        return first[0] / second[0], (first[1] - second[1]) / second[0]
    if (have := _parse(source)) and (want := _parse(target)) and have[1] == want[1]:
        return have[0] / want[0], 0.0
    raise ValueError(
        f"Units {source!r} cannot be converted to {target!r}. Check that the two variables are the"
        " same quantity; if so, convert one and set its 'units' attribute to match."
    )


def refuse_packed(attrs: Mapping[Any, Any]) -> None:
    fills = [attrs[key] for key in ("_FillValue", "missing_value") if key in attrs]
    if (
        "scale_factor" in attrs
        or "add_offset" in attrs
        or any(is_present(np.ravel(f).astype(float)).any() for f in fills)
    ):
        raise ValueError(
            "The values are still as the file stores them, with scale_factor or a fill value"
            " in their attributes. Use ov.open_dataset or xarray.decode_cf."
        )


def conversion_between(
    forecast: Mapping[Any, Any], observation: Mapping[Any, Any]
) -> tuple[float, float]:
    """The conversion between two variables, from their attributes; absent units need none."""
    source, target = units_of(forecast), units_of(observation)
    if source is None or target is None:
        return 1.0, 0.0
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


def refuse_kelvin_offset(bias: np.ndarray, n: np.ndarray) -> None:
    """No ocean model is 273 degrees out: a label must be wrong."""
    nearest = KELVIN_AT_ZERO_CELSIUS - 40
    if not (
        np.fmax.reduce(bias, initial=0) > nearest or np.fmin.reduce(bias, initial=0) < -nearest
    ):
        return
    size = np.abs(bias)
    off = (abs(size - KELVIN_AT_ZERO_CELSIUS) < 40) | (abs(size - 2 * KELVIN_AT_ZERO_CELSIUS) < 40)
    if n[off].sum() > 0.1 * n.sum():  # more than a few bad observations
        raise ValueError(
            f"The errors are about {np.median(bias[off]):.0f}: kelvin and Celsius are mixed up."
            " Arithmetic such as `da - 273.15` keeps the old label, so set each side's 'units'"
            " attribute to what its values are. For anomalies, give both the same units."
        )
