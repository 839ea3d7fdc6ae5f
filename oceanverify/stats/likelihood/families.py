"""Every family, and the distribution of errors that a fitted one describes."""

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from oceanverify.stats.likelihood.family import LAPLACE, NORMAL, Family
from oceanverify.stats.likelihood.generalised import GENERALISED
from oceanverify.stats.likelihood.student import STUDENT_T
from oceanverify.stats.likelihood.zero_inflated import ZERO_INFLATED
from oceanverify.stats.table import NONE, SAME

Array = np.ndarray
FAMILIES = {
    "normal": NORMAL,
    "laplace": LAPLACE,
    "student_t": STUDENT_T,
    "zero_inflated_lognormal": ZERO_INFLATED,
    "generalised": GENERALISED,
}
# The long name and units of each fitted parameter.
PARAMETERS = {
    "scale": ("Fitted scale", SAME),
    "centre": ("Fitted centre", SAME),
    "degrees_of_freedom": ("Degrees of freedom", NONE),
    "zero_probability": ("Chance of observing zero under a positive forecast", NONE),
    "zero_probability_at_zero": ("Chance of observing zero under a zero forecast", NONE),
    "missed_log_mean": ("Mean of ln(observation) under a zero forecast", NONE),
    "missed_log_std": ("Standard deviation of ln(observation) under a zero forecast", NONE),
    "typical_forecast": ("Geometric mean forecast, where both sides are positive", SAME),
    "scale_intercept": ("σ0, the error's standard deviation under a zero forecast", SAME),
    "scale_slope": ("σ1, its growth with the size of the forecast", NONE),
    "autocorrelation": ("φ, the lag-1 autocorrelation", NONE),
    "kurtosis": ("β, which is 0 for normal tails and 1 for Laplace", NONE),
    "skewness": ("ξ, which is 1 for symmetry and more for a long upper tail", NONE),
}


def density(fit: xr.Dataset, errors: ArrayLike) -> xr.DataArray:
    """The probability density of some errors under one family of a `likelihood` result.

    Select the family first: `density(result.sel(family="laplace"), errors)`. A list or array of
    errors becomes the dimension `error`.
    """
    return _evaluated(_family_of(fit).density, fit, errors, "error").rename("density")


def quantile(fit: xr.Dataset, shares: ArrayLike) -> xr.DataArray:
    """The errors below which some shares lie, under one family of a `likelihood` result.

    Select the family first. A list or array of shares becomes the dimension `share`.
    """
    given = np.asarray(shares)
    if (wrong := given[~((given >= 0) & (given <= 1))]).size:
        raise ValueError(f"A share lies between 0 and 1, unlike {wrong[0]}.")
    return _evaluated(_family_of(fit).quantile, fit, shares, "share").rename("quantile")


def _family_of(fit: xr.Dataset) -> Family:
    if "family" not in fit.coords or fit["family"].size != 1:
        raise ValueError("Select one family of a likelihood result, as in .sel(family='normal').")
    return FAMILIES[fit["family"].item()]


def _evaluated(
    function: Callable[..., Array], fit: xr.Dataset, at: ArrayLike, dim: str
) -> xr.DataArray:
    if not isinstance(at, xr.DataArray):
        at = xr.DataArray(at, {dim: at}, [dim] * np.ndim(at))
    parameters = [fit[name] for name in list(inspect.signature(function).parameters)[1:]]
    found = xr.apply_ufunc(
        partial(_quietly, function),
        at,
        *parameters,
        dask="parallelized",
        output_dtypes=[float],
        keep_attrs=False,
    )
    return found.transpose(*parameters[0].dims, ...)


def _quietly(function: Callable[..., Array], *arguments: Array) -> Array:
    with np.errstate(all="ignore"):
        return function(*arguments)
