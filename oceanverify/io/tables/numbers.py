"""Numbers with either decimal mark."""

from contextlib import suppress

import numpy as np
import pandas as pd

from oceanverify.io.tables.column import Column
from oceanverify.io.tables.layout import STARTS_WITH_NUMBER
from oceanverify.io.tables.parsing import shows_decimal_comma

# What programs write for a missing value. No ocean variable takes them.
SENTINELS = (-999, -999.9, -999.99, -9999, -9999.9, -99999, 99999)
_SPACES = " '\u00a0\u202f"


def is_numeric(column: Column) -> bool:
    """Whether the column is meant to hold numbers, even if some are mistyped."""
    cells = column.leading(1000)
    return 2 * sum(bool(STARTS_WITH_NUMBER.match(cell)) for cell in cells) >= len(cells)


def decimal_mark(columns: list[Column]) -> str:
    """A comma, if some number in the file can be read in no other way."""
    open_to_doubt = [column for column in columns if column.numbers(".") is None]
    shown = any(shows_decimal_comma(column.head) for column in open_to_doubt) or any(
        shows_decimal_comma(column.cells.tolist()) for column in open_to_doubt
    )
    return "," if shown else "."


def read_numbers(column: Column, decimal: str, hemispheres: str = "") -> np.ndarray:
    """`hemispheres` gives the letters that may stand for plus and minus, such as "NS"."""
    numbers = column.numbers(decimal)
    if numbers is None:
        numbers = column.spread(_read_cells(column, decimal, hemispheres).to_numpy(), np.nan)
    is_sentinel = np.isin(numbers, SENTINELS)
    return np.where(is_sentinel, np.nan, numbers) if is_sentinel.any() else numbers


def _read_cells(column: Column, decimal: str, hemispheres: str) -> pd.Series:
    if decimal == ".":
        with suppress(ValueError):
            return column.cells.astype(float)
    grouping = "," if decimal == "." else "."
    cells = column.cells.str.replace("−", "-")
    if hemispheres:
        plus, minus = hemispheres[0], hemispheres[1]
        cells = cells.str.replace(rf"^([\d.,]+)\s*°?\s*{minus}$", r"-\1", regex=True)
        cells = cells.str.replace(rf"\s*°?\s*{plus}?$", "", regex=True)
    # A mark groups thousands only where the decimal mark shows that it is not one itself.
    grouped = cells.str.fullmatch(
        rf"[-+]?\d{{1,3}}(?:(?:[{grouping}]\d{{3}})+[{decimal}]\d+"
        rf"|(?:[{_SPACES}]\d{{3}})+(?:[{decimal}]\d+)?)"
    )
    column.refuse(
        ~grouped & cells.str.contains(grouping, regex=False),
        "is ambiguous. Write every number with a decimal point and no thousands separator.",
    )
    cells = cells.mask(grouped, cells.str.replace(rf"[^-\d{decimal}]", "", regex=True))
    cells = cells.str.replace(",", ".")
    column.refuse(
        pd.to_numeric(cells, errors="coerce").isna(),
        "is not a number. Correct it or leave the cell empty; units belong in the header.",
    )
    return cells.astype(float)
