"""Which source positions make up each target, along one axis or over a map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oceanverify.cf.sphere import unwrap_longitudes, wrap_longitude
from oceanverify.derivation.geometry import HOLE

Array = np.ndarray
FLOAT32_ROUNDING = 2.4e-7
_BATCH = 1 << 15  # targets at a time, so that the weights along each axis stay in cache


@dataclass(frozen=True)
class Stencil:
    """Flat source positions and their weights, of shape (corners, targets).

    A target with no answer has no weight.
    """

    index: Array
    weight: Array

    @classmethod
    def picking(cls, positions: Array) -> "Stencil":
        """One source for each target; a negative position is none."""
        index = np.maximum(positions, 0).astype(np.int32)
        return cls(index[None], (positions >= 0).astype(np.float64)[None])

    @cached_property
    def found(self) -> Array:
        return np.asarray((self.weight > 0).any(axis=0))

    @property
    def sources(self) -> Array:
        """The positions that have weight for any target."""
        return np.flatnonzero(np.bincount(self.index[self.weight > 0]))

    def heaviest(self) -> Array:
        """Each target's nearest source, or -1."""
        nearest = np.take_along_axis(self.index, self.weight.argmax(axis=0)[None], axis=0)[0]
        return np.where(self.found, nearest, -1)

    def nearest(self) -> "Stencil":
        return Stencil.picking(self.heaviest())

    def __len__(self) -> int:
        return self.index.shape[1]

    def __getitem__(self, targets: Array) -> "Stencil":
        return Stencil(self.index.take(targets, axis=1), self.weight.take(targets, axis=1))

    @property
    def mixes(self) -> bool:
        return len(self.weight) > 1 and bool(((self.weight > 0) & (self.weight < 1)).any())


def ranges(starts: Array, counts: Array) -> Array:
    """The numbers from each start on, one run after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def linear(ticks: Array, targets: Array, slack: float = 0.0, widest: float = np.inf) -> Stencil:
    """Linear weights along an axis in any order, never across a step over `widest`."""
    rising, places = _rising(ticks)
    return Axis(rising, places, np.diff(rising) <= widest, slack)(targets)


def _rising(ticks: Array) -> tuple[Array, Array]:
    known = np.flatnonzero(np.isfinite(ticks))
    rising, first = np.unique(ticks[known].astype(np.float64), return_index=True)
    return rising, known[first]


@dataclass(frozen=True)
class Axis:
    """Gives linear weights along rising ticks, which stand at `places` in their array."""

    ticks: Array
    places: Array
    joined: Array  # whether each tick may be mixed with the next
    slack: float  # a target this near a tick takes that tick, if it has no other choice
    west: float | None = None  # longitudes wrap into the 360 degrees from here

    @classmethod
    def in_space(cls, ticks: Array, kind: str) -> "Axis":
        """A step far wider than those beside it is a hole between two regions, and not a cell."""
        slack, west = rounding(ticks, kind), None
        ticks = unwrap_longitudes(ticks.astype(float)) if kind == "longitude" else ticks
        rising, places = _rising(ticks)
        if kind == "longitude":
            west = rising[0] - slack
            if len(rising) > 2 and rising[0] + 360 - rising[-1] <= 1.01 * np.diff(rising).max():
                west, places = rising[0], np.append(places, places[0])
                rising = np.append(rising, west + 360)
        holes = are_outsized(np.diff(rising), HOLE) & (kind in ("latitude", "longitude"))
        return cls(rising, places, ~holes, slack, west)

    def __call__(self, targets: Array) -> Stencil:
        from oceanverify.pairing import kernels  # loads Numba

        targets = np.require(targets, np.float64, ["C", "W"])
        if (west := self.west) is not None and ((targets < west) | (targets >= west + 360)).any():
            targets = wrap_longitude(targets, west)
        index, weight = np.zeros((2, len(targets)), np.int32), np.zeros((2, len(targets)))
        if len(self.ticks):
            axis = self.ticks, self.places, self.joined, float(self.slack)
            kernels.bracket(*axis, targets, index, weight)
        return Stencil(index, weight)


def are_outsized(widths: Array, ratio: float) -> Array:
    """Whether each width, along the last axis, is over `ratio` times those on both sides of it."""
    padded = np.pad(widths, [*[(0, 0)] * (widths.ndim - 1), (1, 1)], constant_values=np.nan)
    return np.asarray(widths > ratio * np.fmax(padded[..., :-2], padded[..., 2:]))


def bilinear(rows: Axis, columns: Axis, width: int, north: Array, east: Array) -> Stencil:
    """Weights over a flattened map that has `width` columns."""
    index, weight = np.empty((2, 2, len(east)), np.int32), np.empty((2, 2, len(east)))
    for start in range(0, len(east), _BATCH):
        some = slice(start, start + _BATCH)
        row, column = rows(north[some]), columns(east[some])
        np.add(row.index[:, None] * width, column.index, out=index[..., some])
        np.multiply(row.weight[:, None], column.weight, out=weight[..., some])
    return Stencil(index.reshape(4, -1), weight.reshape(4, -1))


def containing(start: Array, end: Array, values: Array) -> Array:
    """The interval that holds each value, or -1. An interval includes its start, not its end."""
    order = np.argsort(start)
    latest = order[np.maximum(np.searchsorted(start[order], values, side="right") - 1, 0)]
    return np.where((start[latest] <= values) & (values < end[latest]), latest, -1)


def rounding(ticks: Array, kind: str = "") -> float:
    """How far float32 can have moved a coordinate, but well under its spacing."""
    finite = np.unique(ticks[np.isfinite(ticks)]).astype(np.float64)
    size = 360.0 if kind == "longitude" else np.abs(finite).max(initial=0)
    gaps = np.diff(finite)
    return float(min(FLOAT32_ROUNDING * size, np.median(gaps) / 4 if len(gaps) else np.inf))


def same_positions(ticks: Array, targets: Array, kind: str = "") -> Array | None:
    """Where each target stands among the ticks, or -1 beyond them; None if some fall between."""
    if ticks.shape == targets.shape and (ticks == targets).all():
        return np.arange(len(ticks))
    stencil = Axis.in_space(ticks, kind)(targets)
    nearest = stencil.heaviest()
    gaps = ticks[nearest].astype(np.float64) - targets
    gaps = np.abs(wrap_longitude(gaps) if kind == "longitude" else gaps)
    # Producers also round coordinates to a few decimals.
    near = (gaps <= rounding(ticks, kind)) | (stencil.weight.max(axis=0) > 1 - 1e-3)
    return nearest if near[stencil.found].all() else None


def same_labels(labels: Array, targets: Array, dim: str) -> Array:
    """Where each target stands among some labels, or -1."""
    if labels.shape == targets.shape and (labels == targets).all():
        return np.arange(len(labels))
    index = pd.Index(labels)
    if not index.is_unique:
        raise ValueError(f"{dim!r} holds {index[index.duplicated()][0]!r} twice; drop one.")
    kinds = {labels.dtype.kind, targets.dtype.kind}
    if "f" in kinds and kinds <= set("fiu"):
        return linear(labels, targets, rounding(labels), widest=0).heaviest()
    return np.asarray(index.get_indexer(targets))
