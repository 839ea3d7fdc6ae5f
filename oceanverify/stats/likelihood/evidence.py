"""From log-likelihoods to weights. Arrays have the families along their last axis."""

import numpy as np

Array = np.ndarray


def weigh(
    priors: Array, log_density: Array, free: Array, half_width: Array, size: Array, mixed: Array
) -> tuple[Array, Array]:
    """Weights proportional to prior · exp(-AIC/2), and the typical error that they give.

    A family that could not be fitted has no weight. Where the likelihoods are `mixed`, some being
    probabilities and some densities, none has.
    """
    with np.errstate(all="ignore"):
        support = np.log(priors) + size[..., None] * log_density - free
        support = np.where(np.isnan(support), -np.inf, support)
        relative = np.exp(support - support.max(axis=-1, keepdims=True))
        weight = np.where(mixed[..., None], np.nan, relative / relative.sum(axis=-1, keepdims=True))
        typical = np.where(weight == 0, 0, weight * half_width).sum(axis=-1)
    return weight, np.where((half_width == 0).all(axis=-1), 0, typical)
