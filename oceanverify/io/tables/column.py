"""One column of a table, which can name the line of a cell that is wrong."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from oceanverify.io.tables.layout import MISSING
from oceanverify.io.tables.parsing import Table, Text


@dataclass(eq=False)
class Column:
    table: Table
    source: int | Text
    """Its place in the table, or the text that it was put together from."""
    name: str
    units: str

    @property
    def path(self) -> str:
        return self.table.layout.path

    @property
    def dates(self) -> np.ndarray | None:
        """The values, if the parser took every cell for a date."""
        return self._typed("M")

    def numbers(self, decimal: str) -> np.ndarray | None:
        """The values, if the parser took every cell for a number with this decimal mark."""
        return self._typed("f") if decimal == self.table.decimal else None

    def _typed(self, kind: str) -> np.ndarray | None:
        values = self.table.typed.get(self.source) if isinstance(self.source, int) else None
        return values if values is not None and values.dtype.kind == kind else None

    @property
    def _text(self) -> Text:
        return self.table.text(self.source) if isinstance(self.source, int) else self.source

    @property
    def cells(self) -> pd.Series:
        """The distinct cells that are not missing. A typed column is parsed again for them."""
        return self._text.cells

    @property
    def head(self) -> list[str]:
        """The cells of the first rows that are not missing, which cost nothing to look at."""
        if not isinstance(place := self.source, int):
            return []
        return [row[place] for row in self.table.layout.head if row[place] not in MISSING]

    @property
    def first(self) -> str:
        return "".join(self.head[:1] or self.cells.iloc[:1])

    def leading(self, count: int) -> list[str]:
        """The first cells that are not missing, with their repeats."""
        cells, codes = self._text
        return cells.to_numpy()[codes[codes >= 0][:count]].tolist()

    def by_row(self, digits: int = 0) -> pd.Series:
        """The cell of every row, padded with zeros to so many digits."""
        return pd.Series(self.spread(self.cells.str.zfill(digits).to_numpy(), None), dtype=object)

    def spread(self, values: np.ndarray, missing: Any) -> np.ndarray:
        """A value for every row, from one for each of `cells`."""
        return np.append(values, np.array(missing, values.dtype))[self._text.codes]

    def refuse(self, wrong: pd.Series, problem: str) -> None:
        """Raise for the first wrong cell, if there is one."""
        if wrong.any():
            code = wrong.idxmax()
            row = int(np.argmax(self._text.codes == code))
            line, _ = next(islice(self.table.layout.observations(), row, None))
            cell = self.cells[code]
            raise ValueError(f"{self.path}, line {line}: {cell!r} in {self.name!r} {problem}")
