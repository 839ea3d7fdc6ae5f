"""Errors by wavelength, along tracks and along the rows of a grid.

Power is averaged over gap-free segments that overlap by half, each with its trend removed and
under a Hann window (Welch 1967). Land and gaps end a segment, and are never filled.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import DAY, calendar_of, to_seconds
from oceanverify.cf.sphere import distance_between, unit_vectors
from oceanverify.description import Description
from oceanverify.engine.blocks import Block
from oceanverify.engine.moments import Moments, Summed
from oceanverify.engine.sample import Sample
from oceanverify.stats.maps import grid_of, has_grid, positions
from oceanverify.stats.table import NONE, SQUARED_KM, analysis, metric, ratio

Array = np.ndarray
USUAL_SEGMENT = 1000.0  # km
_FEWEST_POINTS, _USUAL_POINTS = 8, 32  # in a segment
_WIDEST_STEP = 1.5  # times the steps beside it; a wider one is a gap
_SATELLITE_SPEED = 0.3  # km/s; far above any ship's
_TRACK_LABELS = ("platform", "cycle", "track")


@dataclass(frozen=True)
class Lines:
    """The rows of a grid, or one line that holds every track, in turn."""

    dims: tuple[Hashable, ...]  # the last runs along the lines
    order: Array | None  # of the points along a line; None if they are in order already
    steps: Array  # km from each point to the next; NaN at a gap
    segment: float  # km

    @property
    def waves(self) -> int:
        """The most waves in a segment that the usual spacing resolves."""
        known = self.steps[np.isfinite(self.steps)]
        return max((round(self.segment / np.median(known)) - 1) // 2, 1) if known.size else 1


def _lines(observed: Description, segment: float | None) -> Lines:
    position = observed.position
    if position is None or not position.is_on_earth or not position.dims:
        raise ValueError(
            "A spectrum needs a track or a grid with latitudes and longitudes, and these"
            f" observations lie along {list(observed.sizes)} with neither."
        )
    lines = _rows(observed, segment) if has_grid(observed) else _tracks(observed, segment)
    is_close = lines.steps <= lines.segment / (_FEWEST_POINTS - 0.5)
    # A few stray points, as on one day of a long record, are no reason to refuse it.
    if is_close.size >= _USUAL_POINTS and is_close.mean() < 0.25:
        raise ValueError(
            f"A spectrum needs a track or a grid with at least {_FEWEST_POINTS} evenly spaced"
            f" points in each segment of {lines.segment:g} km, and these observations have none."
            " If they are a coarse track or grid, give a longer segment=."
        )
    return lines


def _rows(observed: Description, segment: float | None) -> Lines:
    dims = grid_of(observed, "spectrum").dims
    steps = _steps(*positions(observed, dims))
    lengths = np.nansum(steps, axis=1)
    if segment is None and lengths.any():
        longest = np.median(lengths[lengths > 0])
        segment = min(max(USUAL_SEGMENT, _USUAL_POINTS * np.nanmedian(steps)), longest)
        unit = 10 ** math.floor(math.log10(segment) - 1)
        segment = math.floor(segment / unit) * unit
    elif segment is not None and segment > (lengths + np.fmax.reduce(steps, axis=1)).max() * 1.01:
        raise ValueError(
            f"segment={segment:g} km is longer than the grid's rows, of {lengths.max():.0f} km."
        )
    return Lines(dims, None, steps, segment or USUAL_SEGMENT)


def _tracks(observed: Description, segment: float | None) -> Lines:
    dims = observed.dims_of("latitude", "longitude")
    if len(dims) != 1 or observed.mesh is not None:
        raise ValueError("A spectrum needs a track or a grid, and these observations are neither.")
    time, seconds = observed.axis("time"), np.zeros(observed.sizes[dims[0]])
    if time is not None and time.dims == dims:
        seconds = to_seconds(time.values, calendar_of(time.values))
    labels = [
        pd.factorize(observed.coords[name].values)[0]
        for name in _TRACK_LABELS
        if name in observed.coords and observed.coords[name].dims == dims
    ]
    order = np.lexsort([seconds, *labels[::-1]])
    steps = _steps(*(each[order][None] for each in positions(observed, dims)))
    onward, seconds = steps[0, :-1], seconds[order]
    for label in labels:
        onward[np.diff(label[order]) != 0] = np.nan
    # A satellite's track is cut at midnight, so that daily sums merge to those of one pass.
    is_satellite = onward > _SATELLITE_SPEED * np.diff(seconds)
    onward[is_satellite & (np.diff(seconds // DAY) != 0)] = np.nan
    return Lines(dims, order, steps, segment or USUAL_SEGMENT)


def _steps(longitude: Array, latitude: Array) -> Array:
    """The km from each point of a row to the next; NaN at a gap, a repeat and the row's end."""
    points = unit_vectors(longitude, latitude)
    between = distance_between(points[:, :-1], points[:, 1:]) / 1000
    between[between < 1e-6] = np.nan
    padded = np.pad(between, [(0, 0), (1, 2)], constant_values=np.nan)
    steps, beside = padded[:, 1:-1], np.fmin(padded[:, :-2], padded[:, 2:])
    return np.where(steps > _WIDEST_STEP * beside, np.nan, steps)


@dataclass(frozen=True, eq=False)
class Periodograms(Summed):
    """The power of each side and of the error, summed over segments."""

    segment: float | None
    outputs = ("forecast", "observation", "error", "segments")
    takes_transform = True
    open_axes = ("wavelength",)

    def __post_init__(self) -> None:
        if self.segment is not None and not 0 < self.segment < np.inf:
            raise ValueError(f"segment is a length in km, above zero; got {self.segment!r}.")

    @property
    def axes(self) -> tuple[str, ...]:
        return ("wavelength",)

    def labels(self, sample: Sample) -> Mapping[str, xr.Variable]:
        lines = _lines(sample.pairs.description, self.segment)
        wavelengths = lines.segment / np.arange(lines.waves, 0, -1)
        attrs = {"long_name": "Wavelength", "units": "km"}
        return {"wavelength": xr.Variable("wavelength", wavelengths, attrs)}

    def whole(self, sample: Sample) -> tuple[Hashable, ...]:
        return _lines(sample.pairs.description, self.segment).dims

    def constants(self, sample: Sample) -> Mapping[str, object]:
        return {"lines": _lines(sample.pairs.description, self.segment)}

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats.spectra_kernels import add_periodograms

        lines = block.constants["lines"]
        assert isinstance(lines, Lines)
        along = slice(None) if lines.order is None else lines.order

        def as_lines(values: Array, dtype: type) -> Array:
            ordered = np.broadcast_to(values, block.shape)[..., along]
            return np.array(ordered, dtype, order="C").reshape(-1, block.shape[-1])

        add_periodograms(
            as_lines(block.forecast, float),
            as_lines(block.observation, float),
            as_lines(block.valid(), bool),
            lines.steps,
            as_lines(block.scored_weights(), float),
            as_lines(block.cells(), np.intp),
            float(lines.segment),
            _FEWEST_POINTS,
            sums[:, ::-1],  # the kernel starts from the longest wave
        )


@analysis(
    forecast=("Power spectral density of the forecast", SQUARED_KM),
    observation=("Power spectral density of the observations", SQUARED_KM),
    error=("Power spectral density of the error", SQUARED_KM),
    score=("Spectral score", NONE),
    segments=("Number of segments", NONE),
)
def spectrum(m: Moments, segment: float | None = None) -> dict[str, Array]:
    """Power along `wavelength` (km), and `score`: 1 - the error's power / the observations'.

    Parameters
    ----------
    segment : float, optional
        The length of a segment in km, which is the longest wavelength. By default 1,000 km; on a
        grid, at least 32 cells, and no more than a row.
    """
    sums = m.sums(Periodograms(segment))
    power = {name: ratio(sums[name], sums["segments"]) for name in Periodograms.outputs[:3]}
    score = 1 - ratio(sums["error"], sums["observation"])
    return power | {"score": score, "segments": sums["segments"]}


@metric("Effective resolution", "km")
def effective_resolution(m: Moments, segment: float | None = None) -> Array:
    """The wavelength at which the spectral score first falls to 0.5 (Ballarotta et al. 2019).

    It is NaN if the score never does, or is already below that for the longest wave.
    """
    wavelengths = m.labels(Periodograms(segment), "wavelength")
    from_longest = np.argsort(-wavelengths)
    return half_score_wavelength(
        wavelengths[from_longest], spectrum(m, segment)["score"][from_longest]
    )


def half_score_wavelength(wavelengths: Array, scores: Array) -> Array:
    """Where scores along the first axis first fall to 0.5, interpolated in log wavelength."""
    after = np.argmax(scores <= 0.5, axis=0)
    before = np.maximum(after - 1, 0)
    high, low = (np.take_along_axis(scores, at[None], axis=0)[0] for at in (before, after))
    share = ratio(high - 0.5, high - low)  # NaN where nothing comes before a crossing
    return wavelengths[before] * np.exp(share * np.log(wavelengths[after] / wavelengths[before]))
