"""Find the table in a text file: its delimiter, header, units and rows."""

import csv
import re
import unicodedata
from collections import Counter

import pandas as pd

from oceanverify.io.storage.arrays import naming_file
from oceanverify.io.tables.column import MISSING, Column

DELIMITERS = ",;\t|"
HEAD_LINES = 200
SUMMARIES = ("total", "sum", "mean", "average")
_UNITS_IN_NAME = re.compile(r"(.+?)\s*[(\[](.*)[)\]]")
_STARTS_WITH_NUMBER = re.compile(r"[-+−]?[.,]?\d")

Rows = list[tuple[int, list[str]]]


def read_columns(path: str) -> list[Column]:
    with naming_file(path), open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = file.readlines()
        delimiter = max(DELIMITERS, key=lambda mark: _regularity(_rows(lines[:HEAD_LINES], mark)))
        rows = _rows(lines, delimiter)
    start = _find_header(path, rows)
    header = rows[start][1]
    units = [""] * len(header)
    body = [row for row in rows[start + 1 :] if row[1] != header]  # joined files repeat it
    if body and _is_units(body[0][1]):
        units = body[0][1] + units
        body = [row for row in body if row[1] != body[0][1]]
    named = [number for number, name in enumerate(header) if name]
    for line, cells in body:
        if cells[0].lower().rstrip(":") in SUMMARIES:
            raise ValueError(
                f"{path}, line {line}: {cells[0]!r} is no observation. Remove the line."
            )
        if len(cells) <= named[-1] or any(cells[named[-1] + 1 :]):
            raise ValueError(
                f"{path}, line {line}: {delimiter.join(cells)!r} has {len(cells)} cells, but the"
                f" header on line {rows[start][0]} has {named[-1] + 1}. Correct or remove the line."
            )

    index = pd.Index([line for line, _ in body], dtype=int)
    columns = []
    for number in named:
        # Full-width brackets and the like become their plain forms.
        match = _UNITS_IN_NAME.fullmatch(unicodedata.normalize("NFKC", header[number]))
        name, unit = match.groups() if match else (header[number], units[number].strip("()[]"))
        unit = "" if unit == "-" else unit
        cells = pd.Series([row[number] for _, row in body], index, dtype=str)
        columns.append(Column(path, name, unit, index, cells[~cells.str.lower().isin(MISSING)]))
    if repeated := [name for name, n in Counter(c.name for c in columns).items() if n > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}. Rename one.")
    return columns


def _rows(lines: list[str], delimiter: str) -> Rows:
    """The line number and cells of each row that is neither empty nor a comment."""
    uncommented = ("" if line.startswith(("# ", "##")) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=delimiter, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in stripped if any(row[1])]


def _regularity(rows: Rows) -> tuple[int, int]:
    """How many rows share the commonest number of cells. The header settles decimal commas."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(path: str, rows: Rows) -> int:
    """The first row of names that is as wide as the data, past any titles."""
    head = [cells for _, cells in rows[:HEAD_LINES]]
    data = [cells for cells in head if any(map(_STARTS_WITH_NUMBER.match, cells))] or head
    filled = [{number for number, cell in enumerate(cells) if cell} for cells in data]
    usual = Counter(number for numbers in filled for number in numbers)
    # The first column may be an unnamed index.
    needed = {number for number, count in usual.items() if 2 * count > len(data) and number}
    for start, cells in enumerate(head):
        names = {number for number, cell in enumerate(cells) if cell}
        if len(names) > 1 and needed <= names and not any(map(_is_value, cells)):
            return start
    raise ValueError(
        f"{path} is not netCDF, and has no row of column names as CSV. Start it with one, such as"
        " 'time,latitude,longitude,temperature'."
    )


def _is_value(cell: str) -> bool:
    return bool(_STARTS_WITH_NUMBER.match(cell)) and not re.search("[A-SU-Ya-z]{2}", cell)


def _is_units(cells: list[str]) -> bool:
    """ERDDAP's second row. Salinity and fractions have numbers for units."""
    return not any(
        _is_value(cell) and cell not in ("1", "1e-3", "0.001") for cell in cells
    ) and any(cell.lower() not in MISSING and not _STARTS_WITH_NUMBER.match(cell) for cell in cells)
