"""Scores of synthetic arrays that outgrow the kernels' tiles and runs of rows, against NumPy."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import oceanverify  # noqa: F401
from oceanverify.engine.staging import TILE

DIMS, SHAPE = ("step", "place"), (139, TILE + 37)
SST = {"standard_name": "sea_surface_temperature", "units": "K"}


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("weighted_along", [(), ("step",), DIMS])
@pytest.mark.parametrize("order", ["C", "F"])
def test_moments_of_long_rows(dim, weighted_along, order):
    rng = np.random.default_rng(5)
    observed = (280 + rng.standard_normal(SHAPE)).astype("f4")
    forecast = np.asarray(observed + 9 + rng.standard_normal(SHAPE) / 100, "f4", order)
    forecast[:131, 5] = observed[rng.random(SHAPE) < 0.1] = np.nan  # one cell starts late
    observed[[3, 138], [7, TILE + 30]] = 999  # impossible
    flags = rng.choice(np.array([2, 5], "i1"), SHAPE, p=[0.1, 0.9])
    flags[:, 5] = 5
    sides = {"forecast": (DIMS, forecast, SST), "observation": (DIMS, observed, SST)}
    pairs = xr.Dataset(sides, {"quality_level": (DIMS, flags)})
    weights, weight = None, np.ones(SHAPE)
    if weighted_along:
        values = rng.choice([0, 0.5, 3, np.nan], SHAPE[: len(weighted_along)])
        values[-3:] = 1
        weights = xr.DataArray(values, dims=weighted_along)
        weight = weights.broadcast_like(pairs).transpose(*DIMS).values

    metrics = ["n", "bias", "mae", "error_std", "max_error", "correlation"]
    found = pairs.verify.summary(metrics, dim=dim, weights=weights)

    axis = DIMS.index(dim)
    counts = np.isfinite(forecast + observed + weight) & (observed < 999) & (flags == 5)
    weight = np.where(counts, weight, 0)
    f, o = (np.ma.array(side, float, mask=weight == 0) for side in (forecast, observed))

    def mean(values):
        return np.ma.average(values, axis, weight, keepdims=True)

    def covariance(a, b):
        return mean((a - mean(a)) * (b - mean(b)))

    assert_array_equal(found["n"], counts.sum(axis))
    expected = {
        "bias": mean(f - o),
        "mae": mean(abs(f - o)),
        "error_std": np.ma.sqrt(covariance(f - o, f - o)),
        "max_error": abs(f - o).max(axis),
        "correlation": covariance(f, o) / np.ma.sqrt(covariance(f, f) * covariance(o, o)),
    }
    for name, values in expected.items():
        assert_allclose(found[name], values.filled(np.nan).ravel(), rtol=1e-9, err_msg=name)
