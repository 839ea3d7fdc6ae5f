"""Numbers and lists as they are written in a sentence or a table."""

import math
from collections.abc import Sequence
from typing import Any

import xarray as xr

from oceanverify.plot.labels import units_text


def number(value: Any, signed: bool = False) -> str:
    """Three significant figures; a dash for a score that is undefined."""
    value, sign = float(value), "+" * signed
    if not math.isfinite(value):
        return "–"
    text = f"{value:{sign},.0f}" if abs(value) >= 99.95 else f"{value:{sign}#.3g}" if value else "0"
    return text.replace("-", "−")


def amount(score: xr.DataArray, signed: bool = False) -> str:
    """A score with its units."""
    units = units_text(score)
    units = f"× {units}" if units.startswith("10") else units
    return f"{number(score, signed)}\N{NO-BREAK SPACE}{units}".strip()


def percent(value: Any) -> str:
    """A percentage that is never rounded to nothing or to all."""
    value = float(value)
    if 0 < value < 0.05 or 99.95 <= value < 100:
        return "<0.1%" if value < 1 else ">99.9%"
    return f"{value:,.1f}%"


def counted(count: Any, noun: str) -> str:
    return f"{int(count):,} {noun}{'s' * (int(count) != 1)}"


def listed(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else items[0]
