"""Bias, MAE and RMSE with QC, as each peer's users would write them."""

import numpy as np
import scores.continuous
import xarray as xr
import xskillscore


def accepted(pairs):
    if "quality_level" not in pairs:
        return pairs.observation
    return pairs.observation.where(pairs.quality_level >= 4)


def with_scores(pairs, dim, weights=None):
    sides, peer = (pairs.forecast, accepted(pairs)), scores.continuous
    functions = {"bias": peer.additive_bias, "mae": peer.mae, "rmse": peer.rmse}
    return {name: f(*sides, reduce_dims=dim, weights=weights) for name, f in functions.items()}


def with_xskillscore(pairs, dim):
    functions = {"bias": xskillscore.me, "mae": xskillscore.mae, "rmse": xskillscore.rmse}
    sides = pairs.forecast, accepted(pairs)
    return {name: f(*sides, dim=dim, skipna=True) for name, f in functions.items()}


def with_xarray(pairs, mean):
    """`mean` reduces one array; xarray uses flox and numbagg where it can."""
    error = pairs.forecast - accepted(pairs)
    return {"bias": mean(error), "mae": mean(abs(error)), "rmse": np.sqrt(mean(error**2))}


def three_scores(pairs, dim, weights=None, chunks=None):
    """The peers for one reduction, in memory and, given `chunks`, on Dask too."""

    def mean(values: xr.DataArray):
        return (values if weights is None else values.weighted(weights)).mean(dim)

    peers = {
        "scores": lambda: with_scores(pairs, dim, weights),
        "xarray": lambda: with_xarray(pairs, mean),
    }
    if weights is None and not pairs.chunks:
        peers["xskillscore"] = lambda: with_xskillscore(pairs, dim)
    if chunks:
        lazy = pairs.chunk(chunks)
        peers["scores on Dask"] = lambda: with_scores(lazy, dim, weights)
    return peers
