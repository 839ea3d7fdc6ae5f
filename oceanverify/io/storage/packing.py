"""Fills, valid ranges, signedness and packing: stored numbers to physical values."""

from dataclasses import dataclass

import numpy as np

from oceanverify.description import is_pressure, is_static, quantity_of
from oceanverify.io.storage.source import Attrs
from oceanverify.qc import is_flag

FILLS = ("_FillValue", "missing_value")
LIMITS = ("valid_range", "valid_min", "valid_max")
FEW = 2**12
"""Values, such as those of an axis, that are not worth the time that Numba takes to load."""
SCALING = ("scale_factor", "add_offset")
CODES = ("flag_values", "flag_masks")
POSSIBLE_POSITIONS = {"latitude": (-90.001, 90.001), "longitude": (-720.0, 720.0)}
# What netCDF leaves in unwritten cells. Bytes have none: all their values are in use.
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Packing:
    """How one variable of one file is decoded. Fills and limits are in stored units."""

    stored: np.dtype
    dtype: np.dtype
    fills: tuple[float, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0
    offset: float = 0.0
    rounded: bool = False

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        stored = stored.astype(stored.dtype.newbyteorder("="), order="C", copy=False)
        stored = stored.view(self.stored)
        if self.dtype.kind != "f" or self == Packing(self.dtype, self.dtype):
            return stored.astype(self.dtype, copy=False)
        if stored.size <= FEW and (self.scale, self.offset) == (1, 0):
            wide = stored.astype("f8")
            is_valid = ~np.isin(wide, self.fills) & (wide >= self.low) & (wide <= self.high)
            return np.where(is_valid, wide, np.nan).astype(self.dtype)
        from oceanverify.io.storage.kernels import unpack

        values = np.empty(stored.shape, self.dtype)
        fill, *other_fills = self.fills or (np.nan,)
        unpack(stored.ravel(), values.ravel(), fill, self.low, self.high, self.scale, self.offset)
        for fill in other_fills:
            values[stored == fill] = np.nan
        return np.rint(values, out=values) if self.rounded else values


def plan_packing(
    name: str, dtype: np.dtype, attrs: Attrs, *, is_axis: bool = False, kind: str | None = None
) -> tuple[Packing, Attrs]:
    """The decoder of a numeric variable, and the attributes that hold after decoding.

    `is_axis` says that it holds dates or labels a dimension, and `kind` which axis it is, if any.
    """
    written = dtype.newbyteorder("=")
    stored = _with_declared_sign(written, attrs)
    scale, offset = _number(attrs, "scale_factor", 1.0), _number(attrs, "add_offset", 0.0)
    for key in SCALING:
        if key in attrs and str(attrs[key]).strip() and len(set(_numbers(attrs, key))) != 1:
            raise ValueError(f"{name!r} has the {key} {attrs[key]!r}. Make that one number.")
    packed = (scale, offset) != (1.0, 0.0)
    coded = is_flag(name, attrs) or any(key in attrs for key in CODES)
    kept = {k: v for k, v in attrs.items() if k not in (*FILLS, *LIMITS, *SCALING, "_Unsigned")}
    fills = _as_stored([n for key in FILLS for n in _numbers(attrs, key)], written, stored)
    if coded and _has_codes_beside_values(name, attrs, written, stored, scale, offset):
        coded = False
        fills += _stored_codes(attrs, stored)
        kept = {k: v for k, v in kept.items() if k not in ("flag_values", "flag_meanings")}

    if stored.kind != "f" and not packed:
        if kept.get("dtype") == "bool":  # as xarray writes it
            del kept["dtype"]
            return Packing(stored, np.dtype(bool)), kept
        if coded:
            if stored != written:
                for key in kept.keys() & CODES:
                    kept[key] = np.array(_as_stored(_numbers(attrs, key), written, stored), stored)
            if fills:
                kept["_FillValue"] = stored.type(fills[0])
            return Packing(stored, stored), kept
        # Indices and counters have neither units nor gaps, and must stay exact.
        measured = attrs.keys() & {"units", *LIMITS} and stored.itemsize < 8
        if not fills and (is_axis or not measured):
            return Packing(stored, stored), kept

    if not _as_stored(_numbers(attrs, "_FillValue"), written, stored) and stored == written:
        fills += _as_stored([DEFAULT_FILLS.get(stored.str[1:], np.nan)], written, stored)
    low, high = -np.inf, np.inf
    # Argo declares a minimum of 0 dbar, yet passes surface levels slightly below it.
    if not (coded or is_axis or is_pressure(name, attrs)):
        low, high = _valid_range(attrs, written, stored, scale, offset)
    if np.isfinite([low, high]).any():
        if kind in POSSIBLE_POSITIONS:
            # NEMO declares the range of one processor's part. The Earth's still catches fills.
            on_earth = sorted((limit - offset) / scale for limit in POSSIBLE_POSITIONS[kind])
            low, high = min(low, on_earth[0]), max(high, on_earth[1])
        else:
            ends = sorted(limit * scale + offset for limit in (low, high))
            kept["valid_range_applied"] = "{:.4g} to {:.4g}".format(*ends)
    fills = tuple(fill for fill in dict.fromkeys(fills) if low <= fill <= high)
    dtype = _float_type(stored, scale, offset)
    return Packing(stored, dtype, fills, low, high, scale, offset, coded and packed), kept


def _stored_codes(attrs: Attrs, stored: np.dtype) -> tuple[float, ...]:
    """Formats without unsigned attributes write the code 254 of an unsigned byte as -2."""
    signed = np.dtype(f"i{stored.itemsize}") if stored.kind == "u" else stored
    return _as_stored(_numbers(attrs, "flag_values"), signed, stored)


def _has_codes_beside_values(
    name: str, attrs: Attrs, written: np.dtype, stored: np.dtype, scale: float, offset: float
) -> bool:
    """Whether `flag_values` mark gaps in a measurement, as NSIDC marks land in ice fractions."""
    codes = _stored_codes(attrs, stored)
    if not codes or "flag_masks" in attrs or is_flag(name, attrs):
        return False
    low, high = _valid_range(attrs, written, stored, scale, offset)
    if np.isfinite([low, high]).all() and not any(low <= code <= high for code in codes):
        return True
    quantity = quantity_of(name, attrs)
    return quantity is not None and quantity.possible is not None and not is_static(name, attrs)


def _with_declared_sign(written: np.dtype, attrs: Attrs) -> np.dtype:
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{written.itemsize}") if kind and written.kind in "iu" else written


def _numbers(attrs: Attrs, key: str) -> list[float]:
    """An attribute as numbers. Some writers give them as text, or give a blank."""
    value = attrs.get(key)
    if value is None:
        return []
    if not isinstance(value, str):
        return np.ravel(value).tolist()
    try:
        return [float(word.rstrip("f")) for word in value.replace(",", " ").split()]
    except ValueError:
        return []


def _number(attrs: Attrs, key: str, default: float) -> float:
    return float(next(iter(_numbers(attrs, key)), default))


def _as_stored(numbers: list[float], written: np.dtype, stored: np.dtype) -> tuple[float, ...]:
    """Those of the numbers that the variable can hold, as it would hold them."""
    if stored.kind == "f":
        largest = float(np.finfo(stored).max)
        return tuple(float(stored.type(n)) for n in numbers if not abs(n) > largest)
    low = min(np.iinfo(written).min, np.iinfo(stored).min)
    high = max(np.iinfo(written).max, np.iinfo(stored).max)
    whole = [int(n) for n in numbers if low <= n <= high and n == int(n)]
    return tuple(float(np.array(n).astype(stored)) for n in whole)


def _valid_range(
    attrs: Attrs, written: np.dtype, stored: np.dtype, scale: float, offset: float
) -> tuple[float, float]:
    limits = _numbers(attrs, "valid_range")
    if len(limits) != 2:
        limits = [_number(attrs, "valid_min", -np.inf), _number(attrs, "valid_max", np.inf)]
    if _limits_are_unpacked(attrs, stored, limits):
        low, high = sorted((limit - offset) / scale for limit in limits)
        low, high = low - 0.5, high + 0.5
    else:
        low, high = (next(iter(_as_stored([n], written, stored)), float(n)) for n in limits)
    # A range that holds nothing, such as 0 to 0, is a writer's placeholder.
    return (low, high) if low < high else (-np.inf, np.inf)


def _limits_are_unpacked(attrs: Attrs, stored: np.dtype, limits: list[float]) -> bool:
    """Tools that pack a finished file leave its limits as they were, in the unpacked type."""
    if stored.kind == "f" or _number(attrs, "scale_factor", 0.0) == 0:
        return False
    unpacked = np.asarray(attrs["scale_factor"]).dtype
    types = [np.asarray(attrs[key]).dtype for key in LIMITS if key in attrs]
    fractional = any(np.isfinite(limit) and limit % 1 for limit in limits)
    return fractional or (unpacked.kind == "f" and unpacked in types)


def _float_type(stored: np.dtype, scale: float, offset: float) -> np.dtype:
    """float32 where it resolves every stored step many times over."""
    if stored.kind == "f":
        return stored
    resolved = stored.itemsize <= 2 and abs(offset) <= abs(scale) * 2**19
    return np.dtype("f4" if resolved else "f8")
