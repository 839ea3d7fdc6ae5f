"""The choices that change what a file of observations gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

DATA_MODES = ("best", "raw", "delayed")


@dataclass(frozen=True)
class Options:
    data_mode: str
    position: Sequence[float] | None

    def __post_init__(self) -> None:
        if self.data_mode not in DATA_MODES:
            raise ValueError(f"data_mode is {self.data_mode!r}; use one of {DATA_MODES}.")
        if self.position is not None and not _is_position(self.position):
            raise ValueError(
                f"position is {self.position!r}. Give (latitude, longitude) in degrees, in that"
                " order, or (latitude, longitude, depth) with the depth in metres."
            )


def _is_position(position: Sequence[float]) -> bool:
    numbers = np.asarray(position)
    return bool(
        numbers.shape in ((2,), (3,))
        and numbers.dtype.kind in "fiu"
        and np.isfinite(numbers).all()
        and abs(numbers[0]) <= 90
    )
