"""Applies a stencil along one dimension of a variable, without copying it."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.units import is_present
from oceanverify.deferred import elementwise, take
from oceanverify.pairing.stencil import Stencil

Array = np.ndarray


def mixes(stencil: Stencil) -> bool:
    return len(stencil.weight) > 1 and bool(((stencil.weight > 0) & (stencil.weight < 1)).any())


def resample(variable: xr.Variable, dim: Hashable, stencil: Stencil, outside: Any) -> xr.Variable:
    return _pick_or_blend(lambda index: take(variable, dim, index, outside), dim, stencil)


def _pick_or_blend(
    pick: Callable[[Array], xr.Variable], dim: Hashable, stencil: Stencil
) -> xr.Variable:
    if not mixes(stencil):
        return pick(stencil.heaviest())

    def mix(first: Array, second: Array, fraction: Array) -> Array:
        with np.errstate(all="ignore"):
            mixed = (1 - fraction) * first + fraction * second
        return np.where(is_present(first) & is_present(second), mixed, np.nan)

    corners = map(pick, np.where(stencil.weight > 0, stencil.index, stencil.heaviest()))
    return elementwise(mix, *corners, xr.Variable((dim,), stencil.weight[1]), dtype=np.float64)


def resample_runs(
    variable: xr.Variable, run: Hashable, stencil: Stencil, outside: Any
) -> xr.Variable:
    """Resample with a stencil over the flattened (run, lead) steps."""

    def pick(steps: Array) -> xr.Variable:
        runs, leads = np.divmod(steps, variable.sizes["lead"])
        needed = np.unique(leads[steps >= 0]) if (steps >= 0).any() else [0]
        parts = [
            take(variable[{"lead": k}], run, np.where(leads == k, runs, -1), outside)
            for k in needed
        ]
        if len(parts) == 1:
            return parts[0]
        choice = xr.Variable((run,), np.searchsorted(needed, leads).clip(max=len(needed) - 1))
        return elementwise(lambda c, *p: np.choose(c, p), choice, *parts, dtype=parts[0].dtype)

    return _pick_or_blend(pick, run, stencil)
