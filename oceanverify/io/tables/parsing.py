"""The cells of a table, by pandas' C parser: typed where they are plain, and as text elsewhere."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from oceanverify.io.storage.arrays import naming_file
from oceanverify.io.tables.layout import COMMENTS, MISSING, SUMMARIES, Layout

YEARS = range(1678, 2262)  # those that datetime64[ns] holds
_ISO_DATE = r"\d{4}-(?:0\d|1[0-2])-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|\+00:00)?)?"
_COMMA_DECIMAL = r"[-+−]?(?:\d{1,3}(?:[. ]\d{3})+|\d*),\d+(?:[eE][-+]?\d+)?"
_COMMA_THOUSANDS = r"[-+−]?[1-9]\d{0,2}(?:,\d{3})+"
# Before 3.1, pandas rounds the last digit of a float correctly only on request.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT_FLOATS = {} if _IS_EXACT else {"float_precision": "round_trip"}


class Text(NamedTuple):
    """A column as its distinct cells, so that each is looked at once."""

    cells: pd.Series
    """Those that are not missing, in the order of the file."""
    codes: np.ndarray
    """The place of each row's cell among them, or -1."""

    @classmethod
    def of(cls, column: pd.Series) -> "Text":
        codes, padded = pd.factorize(column.to_numpy(object))
        cells = pd.Series([cell.strip() for cell in padded], dtype=object)
        if (missing := cells.isin(MISSING).to_numpy()).any():
            codes = np.append(np.where(missing, -1, np.cumsum(~missing) - 1), -1)[codes]
            cells = cells[~missing].reset_index(drop=True)
        return cls(cells, codes)


class Table:
    """The observations of a file, by the place of each column.

    The parser is given the file as it is. If that may hold more than observations, or a row of
    the wrong length, the parser is given the rows that the layout accepts instead.
    """

    def __init__(self, layout: Layout, as_text: list[int]) -> None:
        self.layout = layout
        self.decimal = "," if any(map(shows_decimal_comma, layout.head)) else "."
        self.typed: dict[int, np.ndarray] = {}
        """The columns that hold nothing but plain numbers, or nothing but ISO dates."""
        self._texts: dict[int, Text] = {}
        with naming_file(layout.path):
            body = _body(layout)
        if not (b"#" in body and any(mark.encode() in body for mark in COMMENTS)):
            # The parser refuses a row that is too long, and a quote that is left open.
            with suppress(pd.errors.ParserError, csv.Error):
                self._read(body, as_text)
                if self._has_only_observations():
                    return
        self._read(_tidy_body(layout), as_text)

    def text(self, place: int) -> Text:
        """A column as it is spelled, even if it was typed."""
        if place not in self._texts:
            column = self._parse(usecols=[place], dtype=object, na_values=MISSING)[place]
            self._texts[place] = Text.of(column)
        return self._texts[place]

    def _parse(self, **options: Any) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(self._body),
            sep=self.layout.delimiter,
            names=range(self._width),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            encoding_errors="replace",
            low_memory=False,
            **options,
        )

    def _rows(self) -> Iterator[list[str]]:
        lines = io.TextIOWrapper(io.BytesIO(self._body), "utf-8", "replace", newline="")
        return csv.reader(lines, delimiter=self.layout.delimiter, skipinitialspace=True)

    def _read(self, body: bytes, as_text: list[int]) -> None:
        self._body = body.replace(b"\0", "\ufffd".encode())  # the parser would end a cell there
        first = next(self._rows(), [])
        self._width = max(self.layout.width, len(first))
        dated = [place for place, cell in enumerate(first) if _is_iso_date(cell)]
        named = range(self.layout.width)
        missing = {place: MISSING if place in named else {""} for place in range(self._width)}
        # pandas would take these for the present. As gaps, they have their column read as text.
        missing |= dict.fromkeys(dated, MISSING | {"now", "today"})
        frame = self._parse(
            dtype={place: object for place in as_text if place not in dated},
            parse_dates=dated,
            na_values=missing,
            decimal=self.decimal,
            **_EXACT_FLOATS,
        )
        self.typed, self._texts = {}, {}
        for place, (_, column) in enumerate(frame.items()):
            if (values := _dates(column) if place in dated else _numbers(column)) is not None:
                self.typed[place] = values
            elif place not in dated and pd.api.types.infer_dtype(column) == "string":
                self._texts[place] = Text.of(column)

    def _gaps(self, place: int) -> np.ndarray:
        return np.isnan(self.typed[place]) if place in self.typed else self.text(place).codes < 0

    def _has_only_observations(self) -> bool:
        """Whether no row can be one that `Layout.observations` would leave out or refuse."""
        layout = self.layout
        for place in range(layout.width, self._width):
            if place not in self.typed or not self._gaps(place).all():
                return False
        for place in set(range(layout.width)) - self.typed.keys():
            cells = self.text(place).cells
            headings = [*layout.header[place : place + 1], *layout.units[place : place + 1]]
            if cells.isin(headings).any():
                return False
        if 0 not in self.typed and self.text(0).cells.str.lower().isin(SUMMARIES).any():
            return False
        return self._has_full_rows()

    def _has_full_rows(self) -> bool:
        """The parser fills up rows that are short or empty, so only a final gap can hide one."""
        layout, body = self.layout, self._body
        gaps = self._gaps(layout.width - 1)
        if not gaps.any():
            return True
        if np.all([self._gaps(place) for place in range(layout.width)], axis=0).any():
            return False
        if b'"' in body:
            return min(map(len, self._rows())) >= layout.width
        delimiters = np.count_nonzero(np.frombuffer(body, "u1") == ord(layout.delimiter))
        return bool(delimiters == gaps.size * (self._width - 1))


def shows_decimal_comma(cells: Iterable[str]) -> bool:
    return any(
        re.fullmatch(_COMMA_DECIMAL, cell) and not re.fullmatch(_COMMA_THOUSANDS, cell)
        for cell in cells
        if "," in cell
    )


def _body(layout: Layout) -> bytes:
    # Latin-1 has one character for each byte.
    with open(layout.path, encoding="latin-1", newline="") as file:
        start = sum(map(len, islice(file, layout.preamble)))
    with open(layout.path, "rb") as binary:
        binary.seek(start)
        body = binary.read()
    return body.rstrip(b"\r\n") if body.endswith((b"\n\n", b"\n\r\n")) else body


def _tidy_body(layout: Layout) -> bytes:
    rows = (cells[: layout.width] for _, cells in layout.observations())
    csv.writer(body := io.StringIO(), delimiter=layout.delimiter).writerows(rows)
    return body.getvalue().encode()


def _is_iso_date(cell: str) -> bool:
    """pandas holds a column to the form of its first date, which must leave it nothing to guess."""
    if not (re.fullmatch(_ISO_DATE, cell) and int(cell[:4]) in YEARS):
        return False
    return (guess_datetime_format(cell) or "").startswith("%Y-%m-%d")


def _dates(column: pd.Series) -> np.ndarray | None:
    if column.dtype.kind != "M":
        return None
    dates = (column.dt.tz_convert(None) if column.dt.tz else column).to_numpy()
    ends = pd.Timestamp(dates.min()), pd.Timestamp(dates.max())  # NaT, if there is a gap
    return dates.astype("M8[ns]") if all(end.year in YEARS for end in ends) else None


def _numbers(column: pd.Series) -> np.ndarray | None:
    if column.dtype.kind not in "fi":
        return None
    numbers = column.to_numpy(float)
    return None if np.isinf(numbers).any() else numbers
