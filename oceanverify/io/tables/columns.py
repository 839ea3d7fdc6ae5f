"""The body of a table as columns, by pandas' parser.

The parser types a column that holds nothing but plain numbers, or nothing but ISO dates. It leaves
any other as text, for `values` to work out.
"""

import io
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd

from oceanverify.chunks import in_threads, thread_count
from oceanverify.io.tables.layout import COMMENTS, MISSING, Layout, axis_of

PIECE_BYTES = 2**22
SUMMARIES = ("total", "total:", "sum", "mean", "average")
_ISO_TIME = r"\d{4}-(0[1-9]|1[0-2])-[0-3]\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?"
# Before 3.1, pandas rounds the last digit of a float correctly only on request.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT_FLOATS = {} if _IS_EXACT else {"float_precision": "round_trip"}


@dataclass(eq=False)
class Column:
    """One column, which can name the line of a cell that is wrong."""

    layout: Layout
    place: int
    name: str
    units: str
    parsed: pd.Series
    """A number, a date or text for each observation, labelled with its row of the body."""
    attrs: dict[str, str] = field(default_factory=dict)

    @property
    def axis(self) -> str:
        return axis_of(self.name)

    @property
    def is_numbers(self) -> bool:
        return self.parsed.dtype.kind in "fiu"

    @property
    def is_dates(self) -> bool:
        return self.parsed.dtype.kind == "M"

    @cached_property
    def _factorised(self) -> tuple[np.ndarray, pd.Series]:
        codes, distinct = pd.factorize(self.parsed.to_numpy(object))
        cells = pd.Series([str(cell).strip() for cell in distinct], dtype=object)
        present = ~cells.isin(MISSING).to_numpy()
        renumbered = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)
        return renumbered[codes], cells[present].reset_index(drop=True)

    @property
    def cells(self) -> pd.Series:
        """The distinct cells that are not missing, so that each is looked at once."""
        return self._factorised[1]

    @cached_property
    def first(self) -> str:
        """The first cell that is not missing, as it is written."""
        if not self.is_dates and not self.is_numbers:
            return "".join(self.cells.iloc[:1])
        row = self.parsed.first_valid_index()
        return "" if row is None else self.layout.row(row)[1][self.place]

    def leading(self, count: int) -> list[str]:
        """The first cells that are not missing, with their repeats."""
        codes, cells = self._factorised
        return cells.to_numpy()[codes[codes >= 0][:count]].tolist()

    def spread(self, values: np.ndarray | pd.Series, missing: object) -> np.ndarray:
        """A value for every observation, from one for each of `cells`."""
        values = np.asarray(values)
        return np.append(values, np.array(missing, values.dtype))[self._factorised[0]]

    def refuse_cells(self, wrong: pd.Series, problem: str) -> None:
        """Raise if any of `cells`, or of a selection from them, is wrong."""
        if wrong.any():
            self.refuse(self._factorised[0] == wrong.idxmax(), problem)

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first observation that is wrong, if there is one."""
        if wrong.any():
            line, cells = self.layout.row(self.parsed.index[wrong.argmax()])
            raise ValueError(
                f"{self.layout.path}, line {line}: {cells[self.place]!r} in {self.name!r} {problem}"
            )


def parse_columns(layout: Layout, as_text: Collection[int], decimal: str) -> list[Column]:
    """The named columns, without comments, empty rows and repeats of the header."""
    frame, lengths = _parse_in_pieces(layout, as_text, decimal)
    is_empty = frame.iloc[:, -1].isna().to_numpy(copy=True)
    is_empty[is_empty] = frame[is_empty].isna().all(axis=1)
    if (is_wrong := (lengths > layout.width) | ((lengths < layout.width) & ~is_empty)).any():
        line, cells = layout.row(is_wrong.argmax())
        raise ValueError(
            f"{layout.path}, line {line}: {list(cells)} has {len(cells)} cells, but the header has"
            f" {layout.width}. Correct or remove the line."
        )
    frame = frame[~is_empty] if is_empty.any() else frame
    parsed = dict(frame.items())
    columns = [Column(layout, p, *heading, parsed[p]) for p, heading in layout.headings.items()]
    if not ((first := columns[0]).is_numbers or first.is_dates):
        first.refuse_cells(first.cells.str.lower().isin(SUMMARIES), "is no observation. Remove it.")
    return columns


def _parse_in_pieces(
    layout: Layout, as_text: Collection[int], decimal: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """As `_parse`, on all cores if the pieces agree on the type of each column."""
    body, parse = _with_only_data(layout), partial(_parse, layout, as_text, decimal)
    if len(body) > PIECE_BYTES:
        threads = thread_count()
        count = threads * math.ceil(len(body) / PIECE_BYTES / threads)
        cuts = {body.index(b"\n", (len(body) - 1) * n // count) for n in range(count + 1)}
        with suppress(pd.errors.ParserError):  # a cut may fall within quotes
            ends = list(pairwise(sorted(cuts)))
            pieces = in_threads(lambda at: parse(body[at[0] : at[1] + 1]), ends, threads)
            frame = pd.concat([frame for frame, _ in pieces], ignore_index=True)
            untyped = (cells for _, cells in frame.items() if cells.dtype == object)
            if {*map(pd.api.types.infer_dtype, untyped)} <= {"string", "empty"}:
                return frame, np.concatenate([lengths for _, lengths in pieces])
    try:
        return parse(body)
    except pd.errors.ParserError as error:
        raise ValueError(f"{layout.path} has a quote that is never closed ({error}).") from error


def _with_only_data(layout: Layout) -> bytes:
    """The body with its comments and repeated headers emptied, so that rows keep their numbers."""
    body = layout.body
    others = [re.escape(mark.encode()) for mark in COMMENTS if mark[0].encode() in body]
    # One byte is much quicker to look for than a line, and a body of numbers has no letters.
    repeated = [line for line in layout.header_lines if line[:1] in body and line in body]
    others += [re.escape(line) + rb"(?=\n)" for line in repeated]
    return re.sub(rb"\n(?:%b)[^\n]*" % b"|".join(others), b"\n", body) if others else body


def _parse(
    layout: Layout, as_text: Collection[int], decimal: str, rows: bytes
) -> tuple[pd.DataFrame, np.ndarray]:
    """The cells of some rows, which begin and end with a line break, and how many each row has."""
    delimiter = layout.delimiter.encode()
    dated, characters = _dated_places(layout, rows), np.frombuffer(rows, "u1")
    is_delimiter = characters == ord(delimiter)
    is_padding = (characters[1:] == ord(" ")) & (is_delimiter | (characters == ord("\n")))[:-1]
    frame = pd.read_csv(
        io.BytesIO(delimiter * (layout.width - 1) + rows),  # a header that gives the full width
        sep=layout.delimiter,
        header=0,
        names=range(layout.width),
        usecols=range(layout.width),
        index_col=False,
        dtype={place: object for place in as_text if place not in dated},
        parse_dates=dated,
        decimal=decimal,
        na_values=MISSING,
        keep_default_na=False,
        skipinitialspace=bool(is_padding.any()) or b'"' in rows,  # which costs a fifth more
        skip_blank_lines=False,
        encoding_errors="replace",
        low_memory=False,
        **_EXACT_FLOATS,
    )
    # The parser fills up short rows and cuts long ones. If none is short, a count shows the rest.
    delimiters = np.count_nonzero(is_delimiter)
    if delimiters == len(frame) * (layout.width - 1) and frame.iloc[:, -1].notna().all():
        return frame, np.full(len(frame), layout.width)
    return frame, _row_lengths(rows, delimiter, layout.width)


def _dated_places(layout: Layout, rows: bytes) -> list[int]:
    """The columns that start with an ISO date. The parser types those whose cells all match it."""
    if b"o" in rows and (b"now" in rows or b"today" in rows):  # it takes these words for dates too
        return []
    times = [place for place, (name, _) in layout.headings.items() if axis_of(name) == "time"]
    cells = dict(enumerate(layout.first_cells(rows)))
    return [place for place in times if re.fullmatch(_ISO_TIME, cells.get(place, ""))]


def _row_lengths(rows: bytes, delimiter: bytes, width: int) -> np.ndarray:
    """Empty cells beyond `width` do not count, nor do any after the first that is not empty."""
    mark = re.escape(delimiter)
    if b'"' in rows:  # a quoted cell may hold delimiters and line breaks
        rows = re.sub(rb'([%b\n]) *"(?:[^"]|"")++"' % mark, rb"\1q", rows)
    characters = np.frombuffer(rows, "u1")
    marks = characters.compress((characters == ord("\n")) | (characters == ord(delimiter)))
    lengths = np.diff(np.flatnonzero(marks == ord("\n")))
    overfull = rb'\n(?:[^%b\n]*+%b){%d}[%b "]*+[^\n]' % (mark, mark, width, mark)
    found = re.search(overfull, rows) if (lengths > width).any() else None
    lengths = lengths.clip(max=width)
    if found:
        lengths[rows.count(b"\n", 0, found.start())] += 1
    return lengths
