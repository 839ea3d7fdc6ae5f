"""Numbers with either decimal mark."""

import pandas as pd

from oceanverify.io.tables.column import Column

# What programs write for a missing value. No ocean variable takes them.
SENTINELS = (-999, -999.9, -999.99, -9999, -9999.9, -99999, 99999)
_SPACES = " '\u00a0\u202f"
_LOOKS_NUMERIC = r"[-+−]?[.,]?\d"
_COMMA_DECIMAL = r"[-+−]?(?:\d{1,3}(?:[. ]\d{3})+|\d*),\d+(?:[eE][-+]?\d+)?"
_COMMA_THOUSANDS = r"[-+−]?[1-9]\d{0,2}(?:,\d{3})+"


def is_numeric(column: Column) -> bool:
    """Whether the column is meant to hold numbers, even if some are mistyped."""
    cells = column.cells.iloc[:1000]
    return bool(2 * cells.str.match(_LOOKS_NUMERIC).sum() >= len(cells))


def uses_decimal_comma(columns: list[Column]) -> bool:
    """Whether some number in the file can be read in no other way."""
    for column in columns:
        cells = column.cells[["," in cell for cell in column.cells.tolist()]]
        if (cells.str.fullmatch(_COMMA_DECIMAL) & ~cells.str.fullmatch(_COMMA_THOUSANDS)).any():
            return True
    return False


def read_numbers(column: Column, decimal_comma: bool, hemispheres: str = "") -> pd.Series:
    """`hemispheres` gives the letters that may stand for plus and minus, such as "NS"."""
    if not decimal_comma:
        try:
            numbers = column.cells.astype(float)
        except ValueError:
            numbers = _read_spelled(column, ".", ",", hemispheres)
    else:
        numbers = _read_spelled(column, ",", ".", hemispheres)
    return numbers.mask(numbers.isin(SENTINELS))


def _read_spelled(column: Column, decimal: str, grouping: str, hemispheres: str) -> pd.Series:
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
