"""Find the table in a text file: its delimiter, header, units and rows."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from oceanverify.io.storage.arrays import naming_file

DELIMITERS = ",;\t|"
HEAD_LINES = 200
COMMENTS = ("# ", "##")
SUMMARIES = ("total", "total:", "sum", "mean", "average")
MISSING = {
    spelled
    for word in ("", "NaN", "NaT", "NA", "N/A", "#N/A", "Null", "None", "-", "--", "MM")
    for spelled in (word, word.lower(), word.upper(), word.capitalize())
}
STARTS_WITH_NUMBER = re.compile(r"[-+−]?[.,]?\d")
_UNITS_IN_NAME = re.compile(r"(.+?)\s*[(\[](.*)[)\]]")

Cells = tuple[str, ...]
Row = tuple[int, Cells]
"""The number of a line that is not empty, and its cells."""


@dataclass(frozen=True)
class Layout:
    path: str
    delimiter: str
    header: Cells
    units: Cells
    preamble: int
    """How many lines the titles, the header and the units take."""
    head: list[Cells]
    """The first observations."""

    @cached_property
    def headings(self) -> dict[int, tuple[str, str]]:
        """The name and units of each column that has a name, by its place."""
        return {
            place: _name_and_units(heading, "".join(self.units[place : place + 1]))
            for place, heading in enumerate(self.header)
            if heading
        }

    @cached_property
    def width(self) -> int:
        return max(self.headings) + 1

    def observations(self) -> Iterator[Row]:
        """Each row of data, checked. Files that were joined end to end repeat their header."""
        for line, cells in _rows(self.path, self.delimiter):
            if line <= self.preamble or cells in (self.header, self.units):
                continue
            if cells[0].lower() in SUMMARIES:
                problem = f"{cells[0]!r} is no observation. Remove it."
            elif len(cells) < self.width or any(cells[self.width :]):
                problem = (
                    f"{list(cells)} has {len(cells)} cells, but the header has {self.width}."
                    " Correct or remove the line."
                )
            else:
                yield line, cells
                continue
            raise ValueError(f"{self.path}, line {line}: {problem}")


def find_layout(path: str) -> Layout:
    delimiter = max(DELIMITERS, key=lambda mark: _regularity(_rows(path, mark, HEAD_LINES)))
    rows = list(islice(_rows(path, delimiter), 2 * HEAD_LINES))
    place = _find_header(path, [cells for _, cells in rows[:HEAD_LINES]])
    header = rows[place][1]
    below = [cells for _, cells in rows[place:] if cells != header]
    units = below[0] if below and _is_units(below[0]) else ()
    *_, (preamble, _) = takewhile(lambda row: row[1] in (header, units), rows[place:])
    head = [cells for cells in below if cells != units]
    return Layout(path, delimiter, header, units, preamble, head)


def _rows(path: str, delimiter: str, limit: int | None = None) -> Iterator[Row]:
    with naming_file(path), open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = ("" if line.startswith(COMMENTS) else line for line in islice(file, limit))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            if any(cells := tuple(map(str.strip, row))):
                yield reader.line_num, cells


def _name_and_units(heading: str, units: str) -> tuple[str, str]:
    # Full-width brackets and the like become their plain forms.
    match = _UNITS_IN_NAME.fullmatch(unicodedata.normalize("NFKC", heading))
    name, units = match.groups() if match else (heading, units.strip("()[]"))
    return name, "" if units == "-" else units


def _regularity(rows: Iterable[Row]) -> tuple[int, int]:
    """How many rows share the commonest number of cells. The header settles decimal commas."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(path: str, head: list[Cells]) -> int:
    """The place of the first row of names that is as wide as the data, past any titles."""
    data = [cells for cells in head if any(map(STARTS_WITH_NUMBER.match, cells))] or head
    filled = [{number for number, cell in enumerate(cells) if cell} for cells in data]
    usual = Counter(number for numbers in filled for number in numbers)
    # The first column may be an unnamed index.
    needed = {number for number, count in usual.items() if 2 * count > len(data) and number}
    for place, cells in enumerate(head):
        names = {number for number, cell in enumerate(cells) if cell}
        if len(names) > 1 and needed <= names and not any(map(_is_value, cells)):
            return place
    raise ValueError(
        f"{path} is not netCDF, and has no row of column names as CSV. Start it with one, such as"
        " 'time,latitude,longitude,temperature'."
    )


def _is_value(cell: str) -> bool:
    return bool(STARTS_WITH_NUMBER.match(cell)) and not re.search("[A-SU-Ya-z]{2}", cell)


def _is_units(cells: Cells) -> bool:
    """ERDDAP's second row. Salinity and fractions have numbers for units, and a dash is none."""
    if any(_is_value(cell) and cell not in ("1", "1e-3", "0.001") for cell in cells):
        return False
    has_word = any(cell not in MISSING and not STARTS_WITH_NUMBER.match(cell) for cell in cells)
    return has_word or set(cells) - {""} == {"-"}
