"""One column of text, which knows the line of each cell."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

MISSING = {
    spelled
    for word in ("", "NaN", "NaT", "NA", "N/A", "#N/A", "Null", "None", "-", "--", "MM")
    for spelled in (word, word.lower(), word.upper(), word.capitalize())
}


@dataclass(eq=False)
class Column:
    path: str
    name: str
    units: str
    lines: pd.Index
    cells: pd.Series
    """The cells that are not missing, indexed by their line in the file."""

    def refuse(self, wrong: pd.Series | np.ndarray, problem: str) -> None:
        """Raise for the first wrong cell, if there is one."""
        for line, cell in self.cells[wrong].items():
            raise ValueError(f"{self.path}, line {line}: {cell!r} in {self.name!r} {problem}")
