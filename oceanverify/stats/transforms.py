"""The `transform` option, applied to both sides before they are subtracted."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from oceanverify.cf.units import conversion, is_present
from oceanverify.engine.blocks import Block, Gate
from oceanverify.engine.moments import Moments, Term
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs
from oceanverify.engine.passes import evaluate_over, require_pairs
from oceanverify.engine.reduce import as_variable, given
from oceanverify.engine.sample import Sample
from oceanverify.pairing.quantities import is_direction

Array = np.ndarray
# The powers among which Box-Cox is fitted; a spline through their likelihoods gives the best.
_POWERS = np.linspace(-2, 2, 21)
POWER, UNTRANSFORMED = "Box-Cox power", "untransformed observation"


def sample_of(pairs: Pairs, **options: Unpack[Options]) -> Sample:
    """The sample that some options describe. Every statistic starts here."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(
            f"Unknown option {unknown[0]!r}; the shared ones are {list(Options.__annotations__)}."
        )
    transform = options.get("transform")
    if transform is None and is_direction(pairs.variables[pairs.observed].attrs):
        options["transform"] = transform = "circular"
    sample = Sample(pairs, **options)
    if transform is None or transform == "none":
        return sample
    if transform == "circular":
        turn = 360 * conversion("degree", sample.units or "degree")[0]
        sample.edits = (*sample.edits, partial(_wrapped, turn))
        return sample
    if isinstance(transform, bool) or not (
        transform in ("log", "boxcox") or isinstance(transform, int | float)
    ):
        raise ValueError(
            f"transform={transform!r} is not 'log', 'boxcox', 'circular', 'none' or a number."
        )
    require_pairs(sample, "A log or Box-Cox transform")
    power = None if transform == "boxcox" else 0.0 if transform == "log" else float(transform)
    whole = sample.pooled()
    found = evaluate_over(whole, {"power": partial(_checked_power, power)})["power"]
    sample = given(sample, {POWER: as_variable(whole, found, {})})
    sample.edits, sample.units = (*sample.edits, _powered), "1"
    return sample


def fitted_power(sample: Sample) -> dict[str, xr.Variable]:
    """The coordinate that records a fitted Box-Cox λ on results."""
    return (
        {"boxcox_lambda": sample.operands[POWER]}
        if sample.options.get("transform") == "boxcox"
        else {}
    )


def _wrapped(turn: float, block: Block) -> Block:
    with np.errstate(invalid="ignore"):
        turns = np.floor(block.errors() / turn + 0.5)
        return replace(
            block,
            forecast=np.where(is_present(block.forecast), block.forecast - turn * turns, np.nan),
        )


def _box_cox(values: Array, power: Any) -> Array:
    with np.errstate(all="ignore"):
        logarithm = np.log(values, dtype=np.float64)
        if not np.any(power):
            return logarithm
        powered = np.expm1(power * logarithm) / power
        return powered if np.all(power) else np.where(power == 0, logarithm, powered)


def _powered(block: Block) -> Block:
    # A fill has a plausible logarithm.
    present = (
        Gate(is_present(block.forecast), "missing_forecast"),
        Gate(is_present(block.observation), "missing_observation"),
    )
    forecast, observation = (
        _box_cox(side, block.extras[POWER]) for side in (block.forecast, block.observation)
    )
    extras = {**block.extras, UNTRANSFORMED: block.observation}
    return replace(
        block,
        forecast=forecast,
        observation=observation,
        gates=(*block.gates, *present),
        extras=extras,
    )


def _checked_power(power: float | None, m: Moments) -> Array:
    """The given or the fitted λ, once every value is known to be in its domain."""
    allows_zero = power is not None and power > 0

    def is_outside(f: Array, o: Array) -> Array:
        return np.minimum(f, o) < 0 if allows_zero else np.minimum(f, o) <= 0

    count = np.nansum(m.mean(Term("outside_domain", function=is_outside)) * m.n)
    if count > 0.5 and not m.is_probe:
        raise ValueError(
            f"{round(count)} pairs have a {'' if allows_zero else 'zero or '}negative value,"
            " which the transform cannot take. Mask them, or use"
            " likelihood(families=['zero_inflated_lognormal']) for data with true zeros."
        )
    return np.full(np.shape(m.n), power) if power is not None else _best_power(m)


def _best_power(m: Moments) -> Array:
    """The λ under which normal errors are most likely, Jacobian included."""
    from scipy.interpolate import CubicSpline

    def difference(power: float, f: Array, o: Array) -> Array:
        return _box_cox(f, power) - _box_cox(o, power)

    jacobian = m.mean(Term("log_observation", function=lambda _, o: np.log(o)))
    fits = []
    for power in _POWERS:
        term = Term(f"boxcox_{power:.1f}", function=partial(difference, power))
        fits.append((power - 1) * jacobian - np.log(m.mean(term) ** 2 + m.variance(term)) / 2)
    fine = np.linspace(_POWERS[0], _POWERS[-1], 4001)
    best = fine[CubicSpline(_POWERS, np.nan_to_num(fits, posinf=0, neginf=0))(fine).argmax(axis=0)]
    return np.where(np.isfinite(fits).all(axis=0), best, 1.0)
