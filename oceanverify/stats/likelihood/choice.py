"""`likelihood`: fit some families, weigh them, and label the result."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Unpack

import numpy as np
import xarray as xr

from oceanverify.engine.moments import OBSERVATION, Formulas, Moments, Statistic
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import SavedMoments, Scorable
from oceanverify.engine.passes import evaluate
from oceanverify.engine.results import as_variable, result_coords
from oceanverify.engine.sample import POWER, Sample
from oceanverify.stats import continuous
from oceanverify.stats.likelihood.advice import Adviser
from oceanverify.stats.likelihood.families import FAMILIES, PARAMETERS, quantile
from oceanverify.stats.likelihood.family import Fitting, refuse_any
from oceanverify.stats.summary import summary
from oceanverify.stats.table import NONE, SAME, own_analysis, units_in
from oceanverify.stats.transforms import UNTRANSFORMED, sample_of
from oceanverify.stats.uncertainty import interval

Array = np.ndarray
DEFAULT_FAMILIES = ("normal", "laplace", "student_t")
FROM_MOMENTS = ("normal", "laplace")
_LOGARITHMS = ("log", "0", "0.0")  # how that transform may be recorded
ONE_SIGMA = math.erf(1 / math.sqrt(2))  # 68.27%


@own_analysis()
def likelihood(
    source: Scorable,
    families: str | Iterable[str] | None = None,
    *,
    debias: bool = False,
    priors: Mapping[str, float] | None = None,
    effective_n: float | str | None = None,
    level: float = 0.95,
    along: str | None = None,
    **options: Unpack[Options],
) -> xr.Dataset:
    """Fit distributions to the errors, and say which metric they call for (Hodson 2022).

    Along `family` are `log_likelihood`, `weight`, `scale` and the other fitted parameters, and the
    range from `lower` to `upper` that holds the share `level` of errors. Each cell also has its
    weighted `typical_error`, the `metric` to report, and `advice` that says why.

    Parameters
    ----------
    families : list of str, optional
        Of "normal", "laplace", "student_t", "zero_inflated_lognormal" and "generalised". By default
        the first three; on saved moments, the first two.
    debias : bool
        Fit each family's centre too. By default the errors are taken about zero.
    priors : mapping, optional
        The prior weight of each family; by default equal.
    effective_n : float or "estimate", optional
        How many independent pairs each result rests on. By default all count as independent, which
        overstates the evidence where errors persist.
    level : float
        The share of errors between `lower` and `upper`.
    along : str, optional
        The reduced axis on which errors persist, for the generalised family and for
        effective_n="estimate". By default time.
    """
    names = _checked_families(families, source)
    prior = _checked_priors(priors, names)
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level is a share between 0 and 1, such as 0.95; got {level!r}.")
    fitting = Fitting(sample_of(source, **options), bool(debias), along)
    sample = fitting.sample
    limit = _most_independent(sample, effective_n, along)
    shared, fits = _fit_all(fitting, names)
    independent = np.minimum(shared["effective_n"], limit)
    shares = [(1 + sign * share) / 2 for share in (level, ONE_SIGMA) for sign in (-1, 1)]
    for name, fit in fits.items():
        fit.coords["family"] = name
        lower, upper, low, high = quantile(fit, shares).variable.transpose("share", ...)
        fit.update({"lower": lower, "upper": upper, "half_width": (high - low) / 2})
        fit["free"] = fit.get("free", xr.full_like(fit["scale"], FAMILIES[name].free + debias))
    found = _side_by_side(fits)
    mixed = (found["has_zeros"] > 0).any("family") & (len(names) > 1)
    weight, typical = _over_families(
        partial(_weigh, prior),
        [found["log_density"], found["free"], found["half_width"]],
        [independent, mixed],
        [(["family"], float), ([], float)],
    )
    adviser = Adviser(names, fitting.debias, bool(_power_of(sample)), effective_n is None)
    metric, advice = _over_families(
        adviser.advise,
        [weight, found["log_density"], found["degrees_of_freedom"]],
        [shared["bias_share"], mixed],
        [([], object), ([], object)],
    )
    log_likelihood = (found["log_density"] + shared["jacobian"]) * shared["n"]
    range_of = f"end of the range that holds {100 * level:g}% of errors"
    own = [name for name in PARAMETERS if any(name in fit for fit in fits.values())]
    described: dict[str, tuple[xr.Variable, str, str | None]] = {
        "log_likelihood": (log_likelihood, "Log-likelihood at its maximum", NONE),
        "weight": (weight, "Weight of evidence", NONE),
        **{name: (found[name], *PARAMETERS[name]) for name in own},
        "n_parameters": (found["free"], "Number of fitted parameters", NONE),
        "lower": (found["lower"], f"Lower {range_of}", SAME),
        "upper": (found["upper"], f"Upper {range_of}", SAME),
        "half_width": (found["half_width"], "Half the width of the central 68.27% range", SAME),
        "typical_error": (typical, "Weighted typical error", SAME),
        "n": (shared["n"], "Number of pairs", NONE),
        "effective_n": (independent, "Independent pairs behind the weights", NONE),
        "metric": (metric, "Metric to report", None),
        "advice": (advice, "What to report, and why", None),
    }
    if "zero_inflated_lognormal" in names:  # whose own are of logarithms, and so have no units
        described |= {name: (*described[name][:2], None) for name in ("scale", "centre")}
    record = {"debias": str(fitting.debias), "level": level, "priors": prior / prior.sum()}
    return _labelled(sample, names, described).assign_attrs(record)


def _checked_families(families: str | Iterable[str] | None, source: Scorable) -> list[str]:
    if "family" in source.sizes:
        raise ValueError("The pairs have a 'family' dimension already; rename it.")
    if families is None:
        return list(FROM_MOMENTS if isinstance(source, SavedMoments) else DEFAULT_FAMILIES)
    names = [families] if isinstance(families, str) else list(dict.fromkeys(families))
    if not names or not set(names) <= FAMILIES.keys():
        raise ValueError(f"families must be one or more of {list(FAMILIES)}; got {names}.")
    return names


def _checked_priors(priors: Mapping[str, float] | None, names: list[str]) -> Array:
    if priors is None:
        return np.ones(len(names))
    if not isinstance(priors, Mapping) or set(priors) != set(names):
        raise ValueError(f"priors must map each of {names} to a number; got {priors!r}.")
    if not all(isinstance(p, Real) and 0 < p < math.inf for p in priors.values()):
        raise ValueError(
            f"Each prior must be above zero; got {priors!r}. Leave a family out instead."
        )
    return np.array([priors[name] for name in names], dtype=float)


def _fit_all(
    fitting: Fitting, names: list[str]
) -> tuple[dict[str, xr.Variable], dict[str, xr.Dataset]]:
    """What the families share, and each one's fit. All that follows from moments takes one pass."""
    sample, power = fitting.sample, _power_of(fitting.sample)
    if power not in (None, *_LOGARITHMS):
        sample.require_pairs("A likelihood under a Box-Cox transform")
    fits = {name: FAMILIES[name].fit(fitting) for name in names}
    formulas = {name: partial(_prefixed, name, fit) for name, fit in fits.items() if callable(fit)}
    found = evaluate(sample, {"likelihood": partial(_shared, power), **formulas})
    for name, fit in fits.items():
        found |= {} if callable(fit) else {f"{name} {key}": cells for key, cells in fit.items()}
    variables: dict[str, dict[str, xr.Variable]] = {name: {} for name in ("", *names)}
    for key, cells in found.items():
        family, _, name = key.rpartition(" ")
        variables[family][name] = as_variable(sample, cells)
    return variables[""], {name: xr.Dataset(variables[name]) for name in names}


def _prefixed(family: str, formulas: Formulas, m: Moments) -> dict[str, Array]:
    return {f"{family} {name}": values for name, values in formulas(m).items()}


def _power_of(sample: Sample) -> str | None:
    """The log or Box-Cox transform, which saved moments have only as a record."""
    transform = sample.record["transform"]
    return None if transform in ("none", "circular") else transform


def _shared(power: str | None, m: Moments) -> dict[str, Array]:
    return {
        "n": m.n,
        "effective_n": np.nan_to_num(m.effective_n),
        "bias_share": np.abs(m.mean()) / continuous.rmse(m),
        "jacobian": _log_jacobian(power, m),
    }


def _log_jacobian(power: str | None, m: Moments) -> Array:
    """The mean of (λ - 1) · ln(observation), which makes transformed likelihoods comparable."""
    if power is None:
        return np.zeros(np.shape(m.n))
    if power in _LOGARITHMS:
        return -m.mean(OBSERVATION)
    refuse_any(
        m,
        Statistic(_zero_observed, extras=(UNTRANSFORMED, POWER)),
        "observations are zero, where a Box-Cox transform has no likelihood. Mask them, or use"
        " families=['zero_inflated_lognormal'] without a transform.",
    )
    return m.mean(Statistic(_log_stretch, extras=(UNTRANSFORMED, POWER)))


def _log_stretch(f: Array, o: Array, untransformed: Array, power: Array) -> Array:
    return np.where(power == 1, 0, (power - 1) * np.log(untransformed, dtype=np.float64))


def _zero_observed(f: Array, o: Array, untransformed: Array, power: Array) -> Array:
    return np.asarray((untransformed == 0) & (power != 1))


def _side_by_side(fits: Mapping[str, xr.Dataset]) -> dict[str, xr.Variable]:
    """Each variable along `family`; NaN for a family that lacks it."""
    names = {"degrees_of_freedom", "has_zeros"}.union(*fits.values())
    absent = xr.full_like(next(iter(fits.values())).variables["scale"], np.nan)
    return {
        str(name): xr.Variable.concat(
            [fit.variables.get(name, absent) for fit in fits.values()], "family"
        )
        for name in names
    }


def _over_families(
    function: Callable[..., tuple[Array, Array]],
    by_family: list[xr.Variable],
    by_cell: list[xr.Variable],
    outputs: list[tuple[list[str], type]],
) -> tuple[xr.Variable, xr.Variable]:
    first, second = xr.apply_ufunc(
        function,
        *by_family,
        *by_cell,
        input_core_dims=[["family"]] * len(by_family) + [[]] * len(by_cell),
        output_core_dims=[dims for dims, _ in outputs],
        output_dtypes=[dtype for _, dtype in outputs],
        dask="parallelized",
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
    return first, second


def _labelled(
    sample: Sample, names: list[str], described: Mapping[str, tuple[xr.Variable, str, str | None]]
) -> xr.Dataset:
    variables = {}
    for name, (values, long_name, units) in described.items():
        ordered = values.transpose("family", ..., missing_dims="ignore")
        attrs = {"long_name": long_name, **(units_in(units, sample.units) if units else {})}
        variables[name] = xr.Variable(ordered.dims, ordered.data, attrs)
    result = xr.Dataset(variables, result_coords(sample), sample.record)
    return result.assign_coords(family=names)


def _most_independent(
    sample: Sample, effective_n: float | str | None, along: Hashable | None
) -> float | xr.Variable:
    """The limit that `effective_n` sets on the number of independent pairs in each cell.

    The estimate is how many independent pairs would give the bias, or the MAE if that takes fewer,
    the standard error that it has when persistence is allowed for.
    """
    if effective_n is None:
        return math.inf
    if isinstance(effective_n, Real) and not isinstance(effective_n, bool) and effective_n >= 1:
        return effective_n
    if not isinstance(effective_n, str) or effective_n != "estimate":
        raise ValueError(f"effective_n must be 1 or more, or 'estimate'; got {effective_n!r}.")
    spreads = {"bias": "error_std", "mae": "abs_error_std"}
    scores = summary(sample.source, list(spreads.values()), **sample.options).variables
    counts = []
    for metric, spread in spreads.items():
        bounds = interval(sample.source, metric, along or "time", ONE_SIGMA, **sample.options)
        width = bounds.variables["upper"] - bounds.variables["lower"]
        counts.append((2 * scores[spread] / width.where(width > 0)) ** 2)
    return xr.apply_ufunc(np.fmin, *counts, dask="allowed").clip(min=1)


def _weigh(
    priors: Array, log_density: Array, free: Array, half_width: Array, size: Array, mixed: Array
) -> tuple[Array, Array]:
    """Weights proportional to prior · exp(-AIC/2), and the typical error that they give.

    Families lie along the last axis. One that could not be fitted has no weight. Where the
    likelihoods are `mixed`, some being probabilities and some densities, none has.
    """
    with np.errstate(all="ignore"):
        support = np.log(priors) + size[..., None] * log_density - free
        support = np.where(np.isnan(support), -np.inf, support)
        relative = np.exp(support - support.max(axis=-1, keepdims=True))
        weight = np.where(mixed[..., None], np.nan, relative / relative.sum(axis=-1, keepdims=True))
        typical = np.where(weight == 0, 0, weight * half_width).sum(axis=-1)
    return weight, typical
