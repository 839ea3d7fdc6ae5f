"""Which source positions make up each target, along one axis or over a map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from oceanverify.cf.sphere import unwrap_longitudes, wrap_longitude

Array = np.ndarray
FLOAT32_ROUNDING = 2.4e-7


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
        found = self.weight[0] > 0
        for weight in self.weight[1:]:
            found |= weight > 0
        return found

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


def product(rows: Stencil, columns: Stencil, width: int) -> Stencil:
    """One stencil over a flattened map, which has `width` columns."""
    shape = len(rows.index) * len(columns.index), len(rows)
    index, weight = (
        rows.index[:, None] * width + columns.index,
        rows.weight[:, None] * columns.weight,
    )
    return Stencil(index.reshape(shape), weight.reshape(shape))


def ranges(starts: Array, counts: Array) -> Array:
    """The numbers from each start on, one run after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def linear(
    ticks: Array, targets: Array, slack: float = 0.0, widest: float | Array = np.inf
) -> Stencil:
    """Linear weights along an axis in any order, never across a step over `widest`."""
    places = np.flatnonzero(np.isfinite(ticks))
    rising, first = np.unique(ticks[places].astype(np.float64), return_index=True)
    return _between(rising, places[first], targets, slack, widest)


def _between(
    rising: Array, places: Array, targets: Array, slack: float, widest: float | Array
) -> Stencil:
    from oceanverify.pairing import kernels  # loads Numba

    stencil = Stencil(np.zeros((2, len(targets)), np.int32), np.zeros((2, len(targets))))
    if len(rising):
        targets = np.require(targets, np.float64, ["C", "W"])
        joined = np.diff(rising) <= widest
        kernels.bracket(
            rising, places, joined, float(slack), targets, stencil.index, stencil.weight
        )
    return stencil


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


def along_axis(ticks: Array, targets: Array, kind: str) -> Stencil:
    """Linear weights along a spatial axis. Longitude wraps."""
    ticks, slack = ticks.astype(np.float64), rounding(ticks, kind)
    if kind != "longitude":
        rising = np.unique(ticks[np.isfinite(ticks)])
        widest = _holes_beyond(rising) if kind == "latitude" else np.inf
        return linear(ticks, targets, slack, widest)
    rising, places = np.unique(unwrap_longitudes(ticks), return_index=True)
    if len(rising) > 2 and rising[0] + 360 - rising[-1] <= 1.01 * np.diff(rising).max():
        rising, places = np.append(rising, rising[0] + 360), np.append(places, places[0])
        west = rising[0]
    else:
        west = rising[0] - slack
    targets = np.asarray(targets, np.float64)
    if not (
        np.fmin.reduce(targets, initial=west) >= west
        and np.fmax.reduce(targets, initial=west) < west + 360
    ):
        targets = wrap_longitude(targets, west)
    return _between(rising, places, targets, slack, _holes_beyond(rising))


def _holes_beyond(rising: Array) -> Array:
    """For each step, the width past which it is a hole between two regions and not a cell."""
    steps = np.pad(np.diff(rising), 1, constant_values=np.nan)
    return np.asarray(np.nan_to_num(5 * np.fmax(steps[:-2], steps[2:]), nan=np.inf))


def same_positions(ticks: Array, targets: Array, kind: str = "") -> Array | None:
    """Where each target stands among the ticks, or -1 beyond them; None if some fall between."""
    if ticks.shape == targets.shape and (ticks == targets).all():
        return np.arange(len(ticks))
    stencil = along_axis(ticks, targets, kind)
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
    if "f" in (labels.dtype.kind, targets.dtype.kind) and {
        labels.dtype.kind,
        targets.dtype.kind,
    } <= set("fiu"):
        return linear(labels, targets, rounding(labels), widest=0).heaviest()
    return np.asarray(index.get_indexer(targets))
