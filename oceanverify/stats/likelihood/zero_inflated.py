"""The zero-inflated lognormal family, for quantities such as sea ice and chlorophyll.

Whether the observation is zero is binomial, with one probability under a zero forecast and one
under a positive forecast. Where both are positive, ln(f) - ln(o) is normal. Positive observations
under a zero forecast have a lognormal of their own. Everything follows from one pass of moments.
"""

from functools import partial

import numpy as np

from oceanverify.engine.moments import Moments, Statistic
from oceanverify.stats.likelihood.family import (
    Family,
    Fit,
    Fitting,
    normal_density,
    normal_log_density,
    normal_quantile,
    refuse_any,
)

Array = np.ndarray


def _both(f: Array, o: Array) -> Array:
    return (f > 0) & (o > 0)


def _missed(f: Array, o: Array) -> Array:
    return (f == 0) & (o > 0)


def _negative(f: Array, o: Array) -> Array:
    return np.minimum(f, o) < 0


def _neither(f: Array, o: Array) -> Array:
    return (f == 0) & (o == 0)


def _false_alarm(f: Array, o: Array) -> Array:
    return (f > 0) & (o == 0)


def _log_error(f: Array, o: Array) -> Array:
    return np.log(np.where(_both(f, o), f / o, 1))


def _log_forecast(f: Array, o: Array) -> Array:
    return np.log(np.where(_both(f, o), f, 1))


def _log_missed(f: Array, o: Array) -> Array:
    return np.log(np.where(_missed(f, o), o, 1))


def _fit(fitting: Fitting) -> Fit:
    fitting.sample.require_pairs("The zero_inflated_lognormal family")
    if (transform := fitting.sample.record["transform"]) != "none":
        raise ValueError(
            "The zero_inflated_lognormal family takes its own logarithms, so it cannot go with"
            f" transform={transform!r}. Drop one of the two."
        )
    return partial(_estimates, fitting.debias)


def _estimates(debias: bool, m: Moments) -> dict[str, Array]:
    """The parameters of greatest likelihood. One that the data say nothing about is NaN."""
    refuse_any(
        m,
        Statistic(_negative),
        "pairs have a negative value, which the zero_inflated_lognormal family cannot take."
        " Mask them, or clip them to zero.",
    )
    shares = (m.mean(Statistic(kind)) for kind in (_both, _missed, _neither, _false_alarm))
    both, missed, neither, false = (share * (share > 1e-14) for share in shares)  # or rounding
    p, p_at_zero = false / (false + both), neither / (neither + missed)
    log_bias, variance = _within(m, Statistic(_log_error), both)
    centre = log_bias * debias
    scale = np.sqrt(variance + (log_bias - centre) ** 2)
    log_forecast = _within(m, Statistic(_log_forecast), both)[0]
    missed_mean, missed_variance = _within(m, Statistic(_log_missed), missed)
    # A single missed value has no spread of its own, and would make the likelihood infinite.
    missed_vary = missed_variance > 0
    missed_std = np.where(missed_variance == 0, scale, np.sqrt(missed_variance))
    # Where all ratios are equal the likelihood has no maximum.
    of_both = normal_log_density(np.where(scale > 0, scale, np.nan)) - (log_forecast - log_bias)
    of_missed = normal_log_density(missed_std) - missed_mean + np.where(missed_vary, 0, 0.5)
    parts = [
        (false, np.log(p)),
        (neither, np.log(p_at_zero)),
        (both, np.log1p(-p) + of_both),
        (missed, np.log1p(-p_at_zero) + of_missed),
    ]
    has_zeros = missed + neither + false > 0
    return {
        "log_density": np.sum([np.where(share == 0, 0, share * own) for share, own in parts], 0),
        "scale": scale,
        "centre": centre,
        "zero_probability": p,
        "zero_probability_at_zero": p_at_zero,
        "missed_log_mean": missed_mean,
        "missed_log_std": missed_std,
        "typical_forecast": np.exp(log_forecast),
        "free": 1.0 + debias + has_zeros + (missed + neither > 0) + (missed > 0) + missed_vary,
        "has_zeros": has_zeros,
    }


def _within(m: Moments, statistic: Statistic, share: Array) -> tuple[Array, Array]:
    """The mean and variance over a share of the pairs, of what is zero elsewhere."""
    share = np.where(share > 0, share, np.nan)
    mean = m.mean(statistic) / share
    variance = m.variance(statistic) / share - (1 - share) * mean**2
    return mean, np.where(variance < 1e-12 * mean**2, 0, variance)


def _density(
    errors: Array, centre: Array, scale: Array, zero_probability: Array, typical_forecast: Array
) -> Array:
    """Under the typical forecast. Observed zeros are the rest of the probability."""
    observed = typical_forecast - errors
    positive = normal_density(np.log(typical_forecast / observed), centre, scale) / observed
    return np.where(observed <= 0, 0, (1 - zero_probability) * positive)


def _quantile(
    shares: Array, centre: Array, scale: Array, zero_probability: Array, typical_forecast: Array
) -> Array:
    """Under the typical forecast, which is itself the error when zero is observed."""
    log_error = normal_quantile(np.minimum(shares / (1 - zero_probability), 1), centre, scale)
    return -typical_forecast * np.expm1(-log_error)


ZERO_INFLATED = Family(
    "zero-inflated lognormal",
    _fit,
    _density,
    _quantile,
    free=1,
    metrics=("log_likelihood", "log_likelihood"),
    reports=("the lognormal fit and its relative error",) * 2,
    reason="the errors are closest to lognormal, and grow in proportion to the values",
)
