"""Names, units and coordinate values in words."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from oceanverify.cf.units import conversion, is_temperature
from oceanverify.description import axis_kind
from oceanverify.stats.table import METRICS, Metric, label_of

_SHORT_NAMES = {
    "n": "Pairs",
    "error_std": "Error SD",
    "abs_error_std": "SD of absolute error",
    "tesd_stderr": "TESD standard error",
    "correlation": "Correlation",
    **{name: name.upper() for name in ("mae", "mse", "rmse", "tesd", "mad", "nse", "kge", "mape")},
}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "^")
_DEGREES = {(1.0, 0.0): "K", (1.0, 273.15): "°C"}


def _metric_of(name: Hashable) -> Metric | None:
    """The metric behind a result's name, such as `within` for "within_0.5"."""
    stems = (stem for stem in METRICS if f"{name}_".startswith(f"{stem}_"))
    return METRICS.get(max(stems, key=len, default=""))


def best_of(name: Hashable) -> float | None:
    """A perfect forecast's value of a result, if it judges forecasts."""
    return metric.best if (metric := _metric_of(name)) else None


def can_rank(name: Hashable) -> bool:
    """Whether a result is best at one end of its range, so that a difference shows the better."""
    return (metric := _metric_of(name)) is not None and metric.best in metric.limits


def is_two_sided(name: Hashable) -> bool:
    """Whether a result can miss its best value on either side, as a bias can."""
    return best_of(name) is not None and not can_rank(name)


def units_text(result: xr.DataArray) -> str:
    """A result's units as they are printed; empty for a pure number."""
    units = str(result.attrs.get("units") or "1")
    base = units.removesuffix("^2")
    if is_temperature(base := base[1:-1] if re.fullmatch(r"\(.*\)", base) else base):
        return _DEGREES.get(conversion(base, "K"), "°F") + "²" * units.endswith("^2")
    units = re.sub(r"\b(1(\.0?)?e-0?3|0\.001)\b", "10⁻³", units)
    raised = re.sub(r"(?<=[a-z)])\^?-?\d\b", lambda power: power[0].translate(_RAISED), units)
    return "" if units == "1" else raised


def short_name(result: xr.DataArray) -> str:
    name = str(result.name)
    long_name = str(result.attrs.get("long_name", name))
    if (plain := name.removesuffix("_debiased")) in _SHORT_NAMES:
        return _SHORT_NAMES[plain] + ", debiased" * (plain != name)
    return long_name


def with_units(text: str, result: xr.DataArray) -> str:
    return f"{text} ({units})" if (units := units_text(result)) else text


def axis_label(result: xr.DataArray) -> str:
    return with_units(short_name(result), result)


def kind_of(coordinate: xr.DataArray) -> str | None:
    """The kind of axis that a coordinate is, or is the bins of."""
    return axis_kind(str(coordinate.name).removesuffix("_bins"), coordinate.variable)


def bin_edges(coordinate: xr.DataArray) -> tuple[np.ndarray, np.ndarray] | None:
    """The lower and upper edges, if a coordinate labels bins."""
    name = str(coordinate.name)
    if not name.endswith("_bins") or f"{name}_end" not in coordinate.coords:
        return None
    return coordinate.values, coordinate[f"{name}_end"].values


def heading(dim: Hashable) -> str:
    return str(dim).removesuffix("_bins").replace("_", " ")


def values_text(coordinate: xr.DataArray) -> list[str]:
    """Each value of a coordinate with its units; for bins, each range."""
    words = [label_of(value) for value in np.atleast_1d(coordinate.values)]
    if edges := bin_edges(coordinate):
        ends = map(label_of, np.atleast_1d(edges[1]))
        words = [f"{start}–{end}" for start, end in zip(words, ends, strict=True)]
    units = units_text(coordinate) if coordinate.dtype.kind in "fiu" else ""
    return [f"{word} {units}".strip() for word in words]


def names_along(coordinate: xr.DataArray) -> list[str]:
    """Each value of a coordinate, such that it is understood alone: "lead 2 d", "winter"."""
    speaks = coordinate.dtype.kind in "OUSM" or kind_of(coordinate) == "depth"
    prefix = "" if speaks else f"{heading(coordinate.name)} "
    return [prefix + text for text in values_text(coordinate)]


def selection(result: xr.DataArray | xr.Dataset) -> str:
    """What has been selected, for a title."""
    scalars = [
        result[name]
        for name, coordinate in result.coords.items()
        if not coordinate.ndim
        and (
            name in ("variable", "model", "lead", "stage", "region", "season", "month", "year")
            or kind_of(coordinate) == "depth"
        )
    ]
    return ", ".join(names_along(scalar)[0] for scalar in scalars)
