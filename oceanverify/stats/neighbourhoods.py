"""The fractions skill score, which forgives an event that is nearly in the right place."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.engine.blocks import Block
from oceanverify.engine.moments import Moments
from oceanverify.engine.sample import Sample
from oceanverify.stats.events import Threshold, Thresholded
from oceanverify.stats.maps import Grid, each_map, grid_of
from oceanverify.stats.table import NONE, metric, ratio

Array = np.ndarray
Window = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Fractions(Thresholded):
    """Σ(Pf - Po)² and Σ(Pf² + Po²), where P is the share of events in a window's valid cells."""

    window: Window
    below: bool
    outputs = ("difference", "reference")

    def __post_init__(self) -> None:
        super().__post_init__()
        widths = np.asarray(self.window)
        is_numeric = widths.dtype.kind in "fiu" and widths.ndim < 2 and widths.size
        if not is_numeric or not ((widths > 0) & (widths % 2 == 1)).all():
            raise ValueError(
                f"A window is an odd number of cells, or a list of them; got {self.window!r}."
            )
        whole = widths.astype(int).tolist()
        object.__setattr__(self, "window", tuple(dict.fromkeys(whole)) if widths.ndim else whole)

    @property
    def axes(self) -> tuple[str, ...]:
        return super().axes + ("window",) * isinstance(self.window, tuple)

    def labels(self, sample: Sample) -> Mapping[str, xr.Variable]:
        labels = dict(super().labels(sample))
        if "window" in self.axes:
            attrs = {"long_name": "Width of the window, in cells"}
            labels["window"] = xr.Variable("window", np.array(self.window), attrs)
        return labels

    def whole(self, sample: Sample) -> tuple[Hashable, ...]:
        return grid_of(sample.pairs.description, "fss").dims

    def constants(self, sample: Sample) -> Mapping[str, object]:
        return {"grid": grid_of(sample.pairs.description, "fss")}

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats.events_kernels import add_fractions

        grid = block.constants["grid"]
        assert isinstance(grid, Grid)
        windows = np.array(self.window, ndmin=1)
        sums = sums.reshape(len(sums), -1, len(windows), sums.shape[-1])
        (forecast, forecast_limits), (observation, observed_limits) = (
            self.against(side, block) for side in (block.forecast, block.observation)
        )
        is_event, cells = np.less if self.below else np.greater_equal, block.cells()
        arrays = forecast, observation, block.valid(), block.scored_weights(), cells
        for parts in each_map(block, *arrays):
            f, o, valid, weight, cell = (each[:, grid.columns] for each in parts)
            layers = np.empty((1 + 2 * len(forecast_limits), *valid.shape), bool)
            layers[0] = valid
            is_event(f, forecast_limits[:, None, None], out=layers[1::2])
            is_event(o, observed_limits[:, None, None], out=layers[2::2])
            layers[1:] &= valid
            cell = np.array(cell[:, :1] if cells.shape[-1] == 1 else cell, np.intp)
            weight = np.ascontiguousarray(weight)
            add_fractions(layers.view(np.uint8), weight, cell, windows, grid.wraps, sums)


@metric("Fractions skill score", NONE, 1.0, limits=(0, 1))
def fss(m: Moments, threshold: Threshold, window: Window, below: bool = False) -> Array:
    """1 - Σ(Pf - Po)² / Σ(Pf² + Po²), with P the share of events nearby (Roberts and Lean 2008).

    `window` is an odd number of cells, or a list of them. Land, gaps and the grid's edge make a
    window smaller, and never count as non-events. With no event on either side it is NaN.
    """
    sums = m.sums(Fractions(threshold, window, below))
    return 1 - ratio(sums["difference"], sums["reference"])
