"""Find the table in a text file: its preamble, delimiter, header and units."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

DELIMITERS = ",;\t|"
HEAD_LINES, SAMPLED_ROWS = 200, 40
COMMENTS = ("# ", "#\t", "##", "//", "END_DATA")  # the last ends a WHP-Exchange file
MISSING = {
    spelled
    for word in ("", "NaN", "NaT", "NA", "nd", "N/A", "#N/A", "Null", "None", "-", "--", "MM")
    for spelled in (word, word.lower(), word.upper(), word.capitalize())
}
STARTS_WITH_NUMBER = re.compile(r"[-+−]?[.,]?\d")
# A table has no attributes, so its headings must say what standard names would.
AXIS_HEADINGS = {
    "time": r"((valid|obs|observation|sample|local|utc|gmt|iso)_)?(date_?time|date|time)(_?stamp)?"
    r"(_(utc|gmt|local|[a-z]{1,2}[sd]t)[\d_]*)?|juld|yyyy_mm_dd\w*",
    "latitude": r"(decimal_?)?lat(itude)?(_(deg(rees)?|dd))?(_n|_north)?",
    "longitude": r"(decimal_?)?(lon|lng|long|longitude)(_(deg(rees)?|dd))?(_e|_east)?",
    "depth": r"dep(th|h)(_m|_met(er|re)s)?",
    "z": r"z",
    "altitude": r"altitude",
    "pressure": r"pres(sure)?_(dbar|db|decibars?)",
}
# In `Depth (ADEPZZ01) [m]`, the first brackets hold a code or a remark.
_UNITS_IN_NAME = re.compile(r"(.+?)\s*(?:\([^()]*\)\s*(?=[(\[]))?[(\[](.*)[)\]]")
_WORD = re.compile("[A-SU-Ya-z]{2}")  # a date may hold a T and a Z
_SETTING = re.compile(r"[#/\s\"]*([A-Za-z][\w .()\[\]/°-]{0,60}?)\"?\s*[:=,;\t]\s*(.*)")

Cells = tuple[str, ...]
Row = tuple[int, Cells]
"""The number of a line that is not empty, and its cells."""


@dataclass(frozen=True)
class Layout:
    """The parts of a file that holds a table."""

    path: str
    delimiter: str
    headings: dict[int, tuple[str, str]]
    """The name and units of each column that has a name, by its place."""
    settings: dict[str, str]
    """What the preamble states in lines such as `Latitude: 44.6`."""
    header_lines: list[bytes]
    """The names and the units as written. Files that were joined end to end repeat them."""
    lines_above: int
    body: bytes
    """The lines below the header. It begins and ends with a line break."""

    @property
    def width(self) -> int:
        return max(self.headings) + 1

    def row(self, number: int) -> Row:
        """One row of the body as it is written, for a message."""
        rows = _rows(_lines(self.body), self.delimiter)
        line, cells = next(islice(rows, number + 1, None))
        return self.lines_above + line - 1, cells

    def first_cells(self, rows: bytes) -> Cells:
        """Of the first row in a part of the body that is not empty."""
        return next((cells for _, cells in _rows(_lines(rows), self.delimiter) if any(cells)), ())


def find_layout(path: str, content: bytes) -> Layout:
    content = content.removeprefix(b"\xef\xbb\xbf")
    if content.startswith(b"/begin_header"):
        raise ValueError(
            f"{path} is a SeaBASS file, whose header is not read. Replace that by a row of the"
            " names in /fields and a row of their /units, and write the times as ISO dates."
        )
    content = content.replace(b"\0", "\ufffd".encode())  # the parser would end a cell there
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    head = _head(content)
    present = [mark for mark in DELIMITERS if any(mark in line for line in head)] or [","]
    regularity = {mark: _regularity(_rows(head, mark)) for mark in present}
    delimiter = max(present, key=regularity.__getitem__)
    fewest_spaced = max(1, 2 * regularity[delimiter][0])
    if fewest_spaced < len(head) and fewest_spaced < _regularity(_words(head))[0]:
        content, delimiter = _with_tabs(content), "\t"
        head = _head(content)
    rows = [row for row in _rows(head, delimiter) if any(row[1])]
    header = _find_header(rows) or _find_header(_with_last_comment(head, rows, delimiter))
    if not header:
        raise ValueError(
            f"{path} is not netCDF, and has no row of column names as CSV. Start it with one, such"
            " as 'time,latitude,longitude,temperature'."
        )
    (first_line, names), *others = header
    last_line, units = others[0] if others else (first_line, ())
    above = [line.removesuffix(b"\n") for line in islice(io.BytesIO(content), last_line)]
    headings = {
        place: name_and_units(heading, "".join(units[place : place + 1]))
        for place, heading in enumerate(names)
        if heading
    }
    settings = _settings(line.decode(errors="replace") for line in above[: first_line - 1])
    header_lines = [above[line - 1] for line, _ in header]
    body = content[sum(map(len, above)) + last_line - 1 :]
    body = body if body.endswith(b"\n") else body + b"\n"
    return Layout(path, delimiter, headings, settings, header_lines, last_line, body)


def plain(name: str) -> str:
    """A name in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def axis_of(name: str) -> str:
    """The axis that a heading stands for, if any."""
    return next(
        (key for key, known in AXIS_HEADINGS.items() if re.fullmatch(known, plain(name))), ""
    )


def name_and_units(heading: str, units: str = "") -> tuple[str, str]:
    # Full-width brackets and the like become their plain forms.
    match = _UNITS_IN_NAME.fullmatch(unicodedata.normalize("NFKC", heading))
    name, units = match.groups() if match else (heading, units.lstrip("#").strip("()[]"))
    return name.removeprefix("#") or name, "" if units == "-" else units


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", "replace", newline="\n")


def _head(content: bytes) -> list[str]:
    """The first lines. Comments, which can run to thousands, do not count toward the limit."""
    head, count = [], 0
    for line in _lines(content):
        head.append(line)
        count += not line.startswith(COMMENTS)
        if count == HEAD_LINES:
            break
    return head


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    uncommented = ("" if line.startswith(COMMENTS) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, tuple(map(str.strip, row))


def _words(lines: list[str]) -> Iterator[Row]:
    return _rows(("\t".join(line.split()) for line in lines), "\t")


def _with_tabs(content: bytes) -> bytes:
    """Columns that were aligned with spaces. Units in brackets stay with their name."""
    content = re.sub(rb"(?m)^[ \t]+|[ \t]+$", b"", content)
    return re.sub(rb"[ \t]++(?![(\[]|[^\n(\[]*[)\]])", b"\t", content)


def _regularity(rows: Iterable[Row]) -> tuple[int, int]:
    """How many rows share the commonest number of cells. The header settles decimal commas."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(rows: list[Row]) -> list[Row]:
    """The row of names and any row of units, above the first row that is like the data."""
    data = [cells for _, cells in rows if any(map(_is_value, cells))]
    data = data[len(data) // 2 :][-SAMPLED_ROWS:]  # a preamble has numbers too
    filled = _usual_places([[bool(cell) for cell in cells] for cells in data]) - {0}
    valued = _usual_places([[_is_value(cell) for cell in cells] for cells in data])
    wordy: dict[Cells, int] = {}  # with its first line
    last_numbered = preamble_end = 0
    for line, cells in rows:
        given = {place for place, cell in enumerate(cells) if cell}
        if len(given) < 2 or not filled <= given:  # the first column may be an unnamed index
            continue
        if not any(map(_is_value, cells)):
            preamble_end = preamble_end if cells in wordy else last_numbered
            wordy.setdefault(cells, line)
        elif wordy and all(_is_value(cells[p]) or cells[p] in MISSING for p in valued & given):
            break
        else:
            last_numbered = line
    if not wordy:
        return []
    # The header names the most axes. Of rows that tie, it is the first after the preamble.
    names = max(wordy, key=lambda cells: (_axes_named(cells), wordy[cells] > preamble_end))
    header = wordy[names], names
    below = next((row for row in rows if row[0] > header[0] and row[1] != header[1]), None)
    return [header, below] if below and _is_units(below[1]) else [header]


def _usual_places(rows: list[list[bool]]) -> set[int]:
    counts = Counter(place for row in rows for place, holds in enumerate(row) if holds)
    return {place for place, count in counts.items() if 2 * count > len(rows)}


def _axes_named(cells: Cells) -> int:
    names = [name_and_units(cell)[0] for cell in cells]
    return sum(bool(axis_of(name)) or plain(name) in ("year", "yy", "yyyy") for name in names)


def _with_last_comment(head: list[str], rows: list[Row], delimiter: str) -> list[Row]:
    """NumPy, among others, writes the header as a comment."""
    line = rows[0][0] - 1 if rows else 0
    if not line:
        return []
    ((_, cells),) = _rows([head[line - 1].lstrip("#/ \t")], delimiter)
    return [(line, cells), *rows]


def _is_value(cell: str) -> bool:
    """Whether a cell is a number or a date. `10m wind` is a name."""
    return bool(STARTS_WITH_NUMBER.match(cell)) and not _WORD.search(cell)


def _is_units(cells: Cells) -> bool:
    """ERDDAP's second row. Salinity and fractions have numbers for units, and a dash is none."""
    if any(_is_value(cell) and cell not in ("1", "1e-3", "0.001") for cell in cells):
        return False
    has_word = any(cell not in MISSING and not STARTS_WITH_NUMBER.match(cell) for cell in cells)
    return has_word or set(cells) - {""} == {"-"}


def _settings(preamble: Iterable[str]) -> dict[str, str]:
    """Units in a key move to its value, so that `Depth (ft): 6` gives `depth` as `6 ft`."""
    settings = {}
    # Where spaces part the columns, those within a key such as `Time zone:` have become tabs.
    lines = (re.sub(r"\t(?=[A-Za-z(\[][^\d:=]*[:=]\s)", " ", line) for line in preamble)
    for match in filter(None, map(_SETTING.match, lines)):
        name, units = name_and_units(match[1])
        if value := match[2].strip(f'{DELIMITERS}" '):
            settings[plain(name)] = f"{value} {units}".strip()
    return settings
