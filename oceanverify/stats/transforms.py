"""The `transform` option, applied to both sides before they are subtracted."""

from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np
import xarray as xr

from oceanverify.cf.units import conversion
from oceanverify.engine.blocks import Block, as_float, read_only
from oceanverify.engine.moments import Moments, Statistic
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.passes import evaluate
from oceanverify.engine.resolving import resolved
from oceanverify.engine.results import as_variable
from oceanverify.engine.sample import POWER, Sample

Array = np.ndarray
# The powers among which Box-Cox is fitted; a spline through their likelihoods gives the best.
_POWERS = np.linspace(-2, 2, 21)
UNTRANSFORMED = "untransformed observation"  # an extra of the block


def sample_of(source: Scorable, **options: Unpack[Options]) -> Sample:
    """The sample that some options describe. Every score starts here."""
    transform = options.get("transform")
    quantity = source.quantity if isinstance(source, Pairs) else None
    if transform is None and quantity and quantity.is_direction:
        options["transform"] = transform = "circular"
    sample = resolved(source, options)
    if transform is None or transform == "none":
        return sample
    assert sample.sides is not None
    if transform == "circular":
        turn = 360 * conversion("degree", sample.units or "degree")[0]
        sample = replace(sample, sides=replace(sample.sides, turn=turn))
        return sample.with_edit(partial(_wrapped, turn))
    if isinstance(transform, bool) or not (
        transform in ("log", "boxcox") or isinstance(transform, int | float)
    ):
        raise ValueError(
            f"transform={transform!r} is not 'log', 'boxcox', 'circular', 'none' or a number."
        )
    sample.require_pairs("A log or Box-Cox transform")
    power = None if transform == "boxcox" else 0.0 if transform == "log" else float(transform)
    sample = sample.with_edit(partial(_in_domain, power is not None and power > 0))
    if power is None:
        whole = sample.pooled()
        sample = sample.given({POWER: as_variable(whole, evaluate(whole, {"λ": _best_power})["λ"])})
    else:
        sample = sample.with_extras({POWER: xr.Variable((), power)})
    return replace(sample.with_edit(_powered), units="1")


def _wrapped(turn: float, block: Block) -> Block:
    """The forecast moved by whole turns, to lie within half a turn of the observation."""
    from oceanverify.engine.rows import each_pair

    return replace(block, forecast=each_pair(_nearest_turn, block, turn))


def _nearest_turn(f: float, o: float, turn: float) -> float:
    return f - turn * np.floor((f - o) / turn + 0.5)


def _box_cox(logarithm: Array, power: Array | float) -> Array:
    """From ln x: (x^λ - 1) / λ, which is ln x for λ = 0 (Box and Cox 1964)."""
    if not np.any(power):
        return logarithm
    with np.errstate(all="ignore"):
        powered = np.expm1(power * logarithm) / power
    return powered if np.all(power) else np.where(power == 0, logarithm, powered)


def _powered(block: Block) -> Block:
    from oceanverify.stats.kernels import take_logarithms

    def powered(values: Array) -> Array:
        logarithms = np.empty(values.shape)
        take_logarithms(read_only(as_float(values)), logarithms.reshape(-1))
        return _box_cox(logarithms, block.extras[POWER])

    return replace(
        block,
        forecast=powered(block.forecast),
        observation=powered(block.observation),
        members=None if block.members is None else powered(block.members),
        extras={**block.extras, UNTRANSFORMED: block.observation},
    )


def _in_domain(allows_zero: bool, block: Block) -> Block:
    """The block, unless a pair that is scored has a value that the transform cannot take."""
    lowest = block.forecast if block.members is None else np.fmin.reduce(block.members)
    too_low = np.less if allows_zero else np.less_equal
    for side in (lowest, block.observation):
        if too_low(side, 0).any() and (outside := too_low(side, 0) & block.usable()).any():
            raise ValueError(
                f"Some pairs have a {'' if allows_zero else 'zero or '}negative value, such as"
                f" {np.broadcast_to(side, block.shape)[outside][0]:g}, which the transform cannot"
                " take. Mask them, or use likelihood(families=['zero_inflated_lognormal']) for data"
                " with true zeros."
            )
    return block


def _log_observation(f: Array, o: Array) -> Array:
    return np.log(o)


def _box_cox_error(f: Array, o: Array, power: float) -> Array:
    return _box_cox(np.log(f), power) - _box_cox(np.log(o), power)


def _best_power(m: Moments) -> Array:
    """The λ under which normal errors are most likely, Jacobian included."""
    from scipy.interpolate import CubicSpline

    jacobian = m.mean(Statistic(_log_observation))
    fits = []
    for power in _POWERS:
        error = Statistic(_box_cox_error, (float(power),))
        fits.append((power - 1) * jacobian - np.log(m.mean(error) ** 2 + m.variance(error)) / 2)
    fine = np.linspace(_POWERS[0], _POWERS[-1], 4001)
    best = fine[CubicSpline(_POWERS, np.nan_to_num(fits, posinf=0, neginf=0))(fine).argmax(axis=0)]
    return np.where(np.isfinite(fits).all(axis=0), best, 1.0)
