"""Find the table in a text file: its delimiter, header, units and rows."""

import csv
import re
import unicodedata
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd

from oceanverify.io.storage.arrays import naming_file
from oceanverify.io.tables.column import MISSING, Column

DELIMITERS = ",;\t|"
HEAD_LINES = 200
SUMMARIES = ("total", "total:", "sum", "mean", "average")
_UNITS_IN_NAME = re.compile(r"(.+?)\s*[(\[](.*)[)\]]")
_STARTS_WITH_NUMBER = re.compile(r"[-+−]?[.,]?\d")

Rows = dict[int, tuple[str, ...]]
"""The cells of each line that is not empty, by its number."""


def read_columns(path: str) -> list[Column]:
    with naming_file(path), open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = ["" if line.startswith(("# ", "##")) else line for line in file]
        delimiter = max(DELIMITERS, key=lambda mark: _regularity(_rows(lines[:HEAD_LINES], mark)))
        rows = _rows(lines, delimiter)
    header_line = _find_header(path, rows)
    header = rows[header_line]
    # Files that were joined end to end repeat their header.
    body = {line: cells for line, cells in rows.items() if line > header_line and cells != header}
    units = next(iter(body.values()), ())
    if _is_units(units):
        body = {line: cells for line, cells in body.items() if cells != units}
    else:
        units = ()
    named = [number for number, name in enumerate(header) if name]
    _check_rows(path, body, named[-1] + 1)

    index = pd.Index(np.fromiter(body, int))
    columns = []
    for number in named:
        name, unit = _name_and_units(header[number], "".join(units[number : number + 1]))
        cells = pd.Series([row[number] for row in body.values()], index, dtype=object)
        columns.append(Column(path, name, unit, index, cells[~cells.isin(MISSING)]))
    if repeated := [name for name, n in Counter(c.name for c in columns).items() if n > 1]:
        raise ValueError(f"{path} has more than one column {repeated[0]!r}. Rename one.")
    return columns


def _rows(lines: list[str], delimiter: str) -> Rows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    stripped = ((reader.line_num, tuple(map(str.strip, cells))) for cells in reader)
    return {line: cells for line, cells in stripped if any(cells)}


def _check_rows(path: str, body: Rows, width: int) -> None:
    for line, cells in body.items():
        if cells[0].lower() in SUMMARIES:
            raise ValueError(f"{path}, line {line}: {cells[0]!r} is no observation. Remove it.")
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"{path}, line {line}: {list(cells)} has {len(cells)} cells, but the header has"
                f" {width}. Correct or remove the line."
            )


def _name_and_units(heading: str, units: str) -> tuple[str, str]:
    # Full-width brackets and the like become their plain forms.
    match = _UNITS_IN_NAME.fullmatch(unicodedata.normalize("NFKC", heading))
    name, units = match.groups() if match else (heading, units.strip("()[]"))
    return name, "" if units == "-" else units


def _regularity(rows: Rows) -> tuple[int, int]:
    """How many rows share the commonest number of cells. The header settles decimal commas."""
    widths = Counter(len(cells) for cells in rows.values() if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(path: str, rows: Rows) -> int:
    """The line of the first row of names that is as wide as the data, past any titles."""
    head = list(islice(rows.values(), HEAD_LINES))
    data = [cells for cells in head if any(map(_STARTS_WITH_NUMBER.match, cells))] or head
    filled = [{number for number, cell in enumerate(cells) if cell} for cells in data]
    usual = Counter(number for numbers in filled for number in numbers)
    # The first column may be an unnamed index.
    needed = {number for number, count in usual.items() if 2 * count > len(data) and number}
    for line, cells in zip(rows, head, strict=False):
        names = {number for number, cell in enumerate(cells) if cell}
        if len(names) > 1 and needed <= names and not any(map(_is_value, cells)):
            return line
    raise ValueError(
        f"{path} is not netCDF, and has no row of column names as CSV. Start it with one, such as"
        " 'time,latitude,longitude,temperature'."
    )


def _is_value(cell: str) -> bool:
    return bool(_STARTS_WITH_NUMBER.match(cell)) and not re.search("[A-SU-Ya-z]{2}", cell)


def _is_units(cells: tuple[str, ...]) -> bool:
    """ERDDAP's second row. Salinity and fractions have numbers for units."""
    return not any(
        _is_value(cell) and cell not in ("1", "1e-3", "0.001") for cell in cells
    ) and any(cell not in MISSING and not _STARTS_WITH_NUMBER.match(cell) for cell in cells)
