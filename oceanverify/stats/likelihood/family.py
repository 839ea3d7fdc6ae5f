"""What a family of error distributions is, and the two whose likelihoods are the RMSE and MAE."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from oceanverify.engine.moments import ERROR, Formulas, Moments, Statistic
from oceanverify.engine.passes import evaluate
from oceanverify.engine.sample import Cells, Sample
from oceanverify.stats import continuous
from oceanverify.stats.ranks import quantiles

Array = np.ndarray
# A family's results; or a formula that gives them, which shares one pass with the others'.
Fit = Mapping[str, Cells] | Formulas
MEDIAN = "median error"
_ABOUT_MEDIAN = Statistic(
    continuous.error_about, extras=(MEDIAN,), compiled=True, needs_sides=False
)


@dataclass(frozen=True)
class Fitting:
    """A sample to fit families to, with the work that several of them share."""

    sample: Sample
    debias: bool
    along: str | None

    @cached_property
    def median(self) -> Cells:
        return quantiles(self.sample, [0.5])[0]

    @cached_property
    def with_median(self) -> Sample:
        """The sample, with each cell's median error as the extra `MEDIAN`."""
        return self.sample.given({MEDIAN: self.median})


@dataclass(frozen=True)
class Family:
    """A family of error distributions.

    `fit` gives `log_density`, the mean over the pairs at the maximum, and the fitted parameters.
    It may add `free`, where the number of parameters depends on the data, and `has_zeros`, where
    its likelihood is in part a probability. `density(errors, ...)` and `quantile(shares, ...)` take
    the parameters that they need by name.
    """

    label: str
    fit: Callable[[Fitting], Fit]
    density: Callable[..., Array]
    quantile: Callable[..., Array]
    free: int  # parameters, without the centre
    metrics: tuple[str, str]  # the one that it calls for: about zero, and with debias
    reports: tuple[str, str]  # the same in words
    reason: str  # why, in words


def refuse_any(m: Moments, statistic: Statistic, complaint: str) -> None:
    """Raise if a statistic is true of some pairs, with their count before the `complaint`."""
    if (count := np.nansum(m.mean(statistic) * m.n)) > 0 and not m.is_probe:
        raise ValueError(f"{max(round(count), 1)} {complaint}")


def normal_log_density(scale: Array) -> Array:
    """The mean log density of values whose root mean square is `scale`."""
    return -np.log(scale) - (np.log(2 * np.pi) + 1) / 2


def _zero(m: Moments) -> Array:
    return np.where(m.n > 0, 0.0, np.nan)


def _normal_fit(debias: bool, m: Moments) -> dict[str, Array]:
    centre, scale = (
        (m.mean(), continuous.error_std(m)) if debias else (_zero(m), continuous.rmse(m))
    )
    return {"log_density": normal_log_density(scale), "scale": scale, "centre": centre}


def normal_density(errors: Array, centre: Array, scale: Array) -> Array:
    return np.exp(-(((errors - centre) / scale) ** 2) / 2) / (scale * np.sqrt(2 * np.pi))


def normal_quantile(shares: Array, centre: Array, scale: Array) -> Array:
    from scipy.special import ndtri

    return centre + scale * ndtri(shares)


NORMAL = Family(
    "normal",
    lambda fitting: partial(_normal_fit, fitting.debias),
    normal_density,
    normal_quantile,
    free=1,
    metrics=("rmse", "error_std"),
    reports=("the RMSE", "the bias and the standard deviation of the error"),
    reason="the errors are closest to normal",
)


def _laplace_about(errors: Statistic, m: Moments) -> dict[str, Array]:
    scale = m.mean(errors, absolute=True)
    return {"log_density": -np.log(2 * scale) - 1, "scale": scale, "centre": _zero(m)}


def _laplace_fit(fitting: Fitting) -> Fit:
    if not fitting.debias:
        return partial(_laplace_about, ERROR)
    fitting.sample.require_pairs("The laplace family with debias=True", sides=False)
    formulas = {"laplace": partial(_laplace_about, _ABOUT_MEDIAN)}
    return evaluate(fitting.with_median, formulas) | {"centre": fitting.median}


def _laplace_density(errors: Array, centre: Array, scale: Array) -> Array:
    return np.exp(-np.abs(errors - centre) / scale) / (2 * scale)


def _laplace_quantile(shares: Array, centre: Array, scale: Array) -> Array:
    return centre - scale * np.sign(shares - 0.5) * np.log(2 * np.minimum(shares, 1 - shares))


LAPLACE = Family(
    "Laplace",
    _laplace_fit,
    _laplace_density,
    _laplace_quantile,
    free=1,
    metrics=("mae", "mae:debias"),
    reports=("the MAE", "the bias and the debiased MAE"),
    reason="the errors are closest to Laplace, with heavier tails than normal",
)
