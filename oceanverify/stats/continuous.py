"""Scores of continuous values that follow from moments. The error e is forecast f - observation o.

Means are weighted where weights are given. Variances divide by the total weight. Formulas with no
other reference are those of Jolliffe and Stephenson (2012), Forecast Verification, chapter 5.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.engine.blocks import Block
from oceanverify.engine.moments import FORECAST, OBSERVATION, Moments, Statistic, Summed
from oceanverify.engine.sample import Sample
from oceanverify.stats.table import NONE, PERCENT, SQUARED, metric, ratio

Array = np.ndarray
GAUSSIAN_SIGMA_PER_MAE = math.sqrt(math.pi / 2)
_ANY = -np.inf, np.inf


@metric("Number of pairs", NONE, None)
def n(m: Moments) -> Array:
    """The number of pairs that were scored."""
    return m.n


def mean_error(m: Moments) -> Array:
    return m.mean()


def _error_sine(f: Array, o: Array, turn: float) -> Array:
    return np.sin((f - o) * (2 * np.pi / turn))


def _error_cosine(f: Array, o: Array, turn: float) -> Array:
    return np.cos((f - o) * (2 * np.pi / turn))


@metric("Bias", limits=_ANY)
def bias(m: Moments) -> Array:
    """The mean of forecast minus observation; for directions, the circular mean.

    That is the direction of the errors' mean unit vector (Mardia and Jupp 2000).
    """
    if (turn := m.setting.turn) is None:
        return m.mean()
    sine, cosine = (
        Statistic(part, (float(turn),), compiled=True, needs_sides=False)
        for part in (_error_sine, _error_cosine)
    )
    return np.asarray(np.arctan2(m.mean(sine), m.mean(cosine)) * (turn / (2 * np.pi)))


def error_about(f: float, o: float, centre: float) -> float:
    return f - o - centre


_DEBIASED = Statistic(error_about, given=(mean_error,), compiled=True, needs_sides=False)


@metric("Mean absolute error")
def mae(m: Moments, debias: bool = False) -> Array:
    """The mean of abs(e); with `debias`, of abs(e - bias), which takes a second pass."""
    return m.mean(_DEBIASED, absolute=True) if debias else m.mean(absolute=True)


@metric("Mean square error", SQUARED)
def mse(m: Moments) -> Array:
    """The mean of e²."""
    return m.mean() ** 2 + m.variance()


@metric("Root mean square error")
def rmse(m: Moments) -> Array:
    """The root of the mean of e²."""
    return np.sqrt(mse(m))


@metric("Standard deviation of the error")
def error_std(m: Moments) -> Array:
    """The standard deviation of e, also known as the centred RMSE."""
    return np.sqrt(m.variance())


@metric("Standard deviation of the absolute error")
def abs_error_std(m: Moments) -> Array:
    """The standard deviation of abs(e). RMSE² is MAE² plus the square of this."""
    return np.sqrt(m.variance(absolute=True))


@metric("Total error standard deviation")
def tesd(m: Moments, debias: bool = False) -> Array:
    """√(π/2) · MAE: an estimate of σ that resists bad observations (Brassington 2017).

    It estimates σ only for unbiased Gaussian errors. With `debias`, the bias is removed in a
    second pass, and a factor √(k / (k - 1)) keeps the estimate unbiased.
    """
    if not debias:
        return GAUSSIAN_SIGMA_PER_MAE * mae(m)
    k = np.where(m.effective_n > 1 + 1e-12, m.effective_n, np.nan)
    return GAUSSIAN_SIGMA_PER_MAE * mae(m, debias=True) * np.sqrt(k / (k - 1))


@metric("Standard error of TESD", best=None)
def tesd_stderr(m: Moments) -> Array:
    """TESD · √((π/2 - 1) / k), for k independent errors. `interval` allows for persistence."""
    return mae(m) * np.sqrt(GAUSSIAN_SIGMA_PER_MAE**2 * (math.pi / 2 - 1) / m.effective_n)


@metric("Largest absolute error")
def max_error(m: Moments) -> Array:
    """The largest abs(e)."""
    return m.peak()


def _within(f: float, o: float, tolerance: float) -> bool:
    return abs(f - o) <= tolerance


@metric("Share within tolerance", NONE, 1.0, limits=(0, 1))
def within(m: Moments, tolerance: float) -> Array:
    """The share of pairs with abs(e) no greater than `tolerance`."""
    if not tolerance >= 0:
        raise ValueError(f"The tolerance must be zero or more, not {tolerance}.")
    return m.mean(Statistic(_within, (float(tolerance),), compiled=True, needs_sides=False))


@metric("Mean of the forecast", best=None, limits=_ANY)
def forecast_mean(m: Moments) -> Array:
    """The mean of f, over the pairs that were scored."""
    return m.mean(FORECAST)


@metric("Mean of the observations", best=None, limits=_ANY)
def observation_mean(m: Moments) -> Array:
    """The mean of o, over the pairs that were scored."""
    return m.mean(OBSERVATION)


@metric("Standard deviation of the forecast", best=None)
def forecast_std(m: Moments) -> Array:
    """The standard deviation of f."""
    return np.sqrt(m.variance(FORECAST))


@metric("Standard deviation of the observations", best=None)
def observation_std(m: Moments) -> Array:
    """The standard deviation of o."""
    return np.sqrt(m.variance(OBSERVATION))


def covariance(m: Moments) -> Array:
    return (m.variance(FORECAST) + m.variance(OBSERVATION) - m.variance()) / 2


@metric("Pearson correlation", NONE, 1.0, limits=(-1, 1))
def correlation(m: Moments) -> Array:
    """Pearson's r between f and o; NaN if either is constant."""
    return np.clip(ratio(covariance(m), forecast_std(m) * observation_std(m)), -1, 1)


@metric("Slope of forecast on observation", NONE, 1.0, limits=_ANY)
def slope(m: Moments) -> Array:
    """The slope of the least-squares line of f on o."""
    return ratio(covariance(m), m.variance(OBSERVATION))


@metric("Nash-Sutcliffe efficiency", NONE, 1.0, limits=(-np.inf, 1))
def nse(m: Moments) -> Array:
    """1 - MSE / variance of o (Nash and Sutcliffe 1970)."""
    return 1 - ratio(mse(m), m.variance(OBSERVATION))


@metric("Multiplicative bias", NONE, 1.0, limits=_ANY)
def multiplicative_bias(m: Moments) -> Array:
    """Mean f / mean o."""
    return ratio(forecast_mean(m), observation_mean(m))


@metric("Percent bias", PERCENT, limits=_ANY)
def percent_bias(m: Moments) -> Array:
    """100 · bias / mean o."""
    return 100 * ratio(m.mean(), observation_mean(m))


@metric("Kling-Gupta efficiency", NONE, 1.0, limits=(-np.inf, 1))
def kge(m: Moments) -> Array:
    """1 - √((r - 1)² + (σf/σo - 1)² + (mean f / mean o - 1)²) (Gupta et al. 2009)."""
    parts = correlation(m), ratio(forecast_std(m), observation_std(m)), multiplicative_bias(m)
    return 1 - np.sqrt(sum((part - 1) ** 2 for part in parts))


@metric("Scatter index", NONE)
def scatter_index(m: Moments) -> Array:
    """The standard deviation of e over the mean of abs(o), as in wave verification."""
    if not m.lacks(OBSERVATION, absolute=True):
        return ratio(error_std(m), m.mean(OBSERVATION, absolute=True))
    # Moments saved by 0.2.0 have only mean o, which will do where o hardly changes sign.
    size = np.abs(observation_mean(m))
    return ratio(error_std(m), np.where(size > observation_std(m), size, np.nan))


def _relative_error(f: float, o: float) -> float:
    return (f - o) / o


@metric("Mean absolute percentage error", PERCENT)
def mape(m: Moments) -> Array:
    """100 · the mean of abs(e / o); NaN if any observation is zero."""
    return 100 * m.mean(Statistic(_relative_error, compiled=True), absolute=True)


def _potential_error(f: float, o: float, centre: float) -> float:
    return (abs(f - centre) + abs(o - centre)) ** 2


@metric("Willmott's index of agreement", NONE, 1.0, limits=(0, 1))
def willmott(m: Moments) -> Array:
    """1 - MSE / mean (abs(f - mean o) + abs(o - mean o))², in two passes (Willmott 1981)."""
    potential = Statistic(_potential_error, given=(observation_mean,), compiled=True)
    return 1 - ratio(mse(m), m.mean(potential))


@dataclass(frozen=True, eq=False)
class Anomalies(Summed):
    """The sums behind the correlation of both sides' departures from a climatology."""

    climatology: xr.DataArray | str
    outputs = ("weight", "forecast", "observation", "forecast2", "observation2", "product")
    required = ("climatology",)

    def operands(self, sample: Sample) -> Mapping[str, xr.Variable]:
        return {"climatology": sample.like_forecast(self.climatology, "climatology")}

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats.kernels import add_anomalies

        rows = block.rows(block.forecast, block.observation, block.extras["climatology"])
        add_anomalies(*rows.arrays, *rows.placing, sums)


@metric("Anomaly correlation", NONE, 1.0, limits=(-1, 1))
def anomaly_correlation(
    m: Moments, climatology: xr.DataArray | str = "climatology", centred: bool = True
) -> Array:
    """The correlation of f - c with o - c, for a climatology c (Murphy and Epstein 1989).

    `climatology` is a DataArray, which is paired like a forecast, or the name of a variable or of
    one of the models. Unless `centred`, the anomalies keep their means. Pairs without c are left
    out.
    """
    sums = m.sums(Anomalies(climatology))
    f, o, ff, oo, fo = (ratio(sums[name], sums["weight"]) for name in Anomalies.outputs[1:])
    if centred:  # a variance that is only rounding belongs to constant anomalies
        ff, oo = (np.where(s - x**2 > 1e-13 * s, s - x**2, 0) for x, s in ((f, ff), (o, oo)))
        fo = fo - f * o
    return np.asarray(np.clip(ratio(fo, np.sqrt(ff * oo)), -1, 1))
