"""Seeded Monte Carlo checks on synthetic errors, with the benchmark's own processes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "calibration.py"
calibration = SimpleNamespace(**runpy.run_path(str(BENCHMARK)))


def named(errors):
    return f"{errors.name}, {errors.steps} steps"


def coverage(found, truth):
    return float(((found.lower <= truth) & (truth <= found.upper)).mean())


@pytest.mark.parametrize("errors", [e for e in calibration.FIRST_ORDER if e.steps != 90], ids=named)
def test_first_order_errors(errors):
    found = calibration.measure(errors, records=2500, seed=11)
    assert all(92 <= found[metric] <= 98 for metric in (*calibration.TRUTH, "error_std")), found
    assert all(found[f"compare {metric}"] <= 7 for metric in ("bias", "mae", "rmse")), found
    if errors.autoregression == (0,):
        assert found["width"] <= 1.15
    if errors.autoregression == (0.8,):
        assert found["paper"] == pytest.approx(66, abs=2.5)


@pytest.mark.parametrize("errors", calibration.OTHERS, ids=named)
def test_other_errors(errors):
    found = calibration.measure(errors, records=400, seed=12)
    assert all(found[metric] > 90 for metric in calibration.TRUTH), found


@pytest.mark.parametrize("steps", [52, 365])
def test_the_bootstrap_holds_on_persistent_errors(steps):
    errors = calibration.Errors("AR(1)", steps, (0.8,)).draw(np.random.default_rng(13), 2000)
    pairs = xr.Dataset({"error": (("record", "time"), errors[:, 0])})
    for metric in ("bias", "rmse", "error_std"):
        found = pairs.verify.interval(metric, dim="time", method="bootstrap")
        assert 0.92 <= coverage(found, metric != "bias") <= 0.98, metric


@pytest.mark.parametrize("metric", ["error_std", "correlation", "nse", "kge", "willmott"])
def test_metrics_of_both_sides(metric):
    random, process = np.random.default_rng(14), calibration.Errors("AR(1)", 200, (0.6,))
    signal, error = (process.draw(random, 3000)[:, 0] for _ in range(2))
    dims = "record", "time"
    sides = {"forecast": 5.2 + 0.9 * signal + 0.5 * error, "observation": 5 + signal}
    pairs = xr.Dataset({name: (dims, values) for name, values in sides.items()})
    truth = pairs.verify.summary([metric])[metric]
    assert 0.92 < coverage(pairs.verify.interval(metric, dim="time"), truth) < 0.985


@pytest.mark.parametrize("method", ["analytic", "bootstrap"])
def test_a_debiased_score_allows_for_the_noise_in_its_bias(method):
    skewed = np.random.default_rng(15).exponential(size=(1000, 365))
    pairs = xr.Dataset({"error": (("record", "time"), skewed)})
    found = pairs.verify.interval("mae:debias", dim="time", method=method)
    assert 0.93 < coverage(found, 2 / np.e) < 0.98


def test_false_discoveries_are_controlled_and_real_ones_made():
    pairs = calibration.Errors("AR(1)", 365, (0.5,)).pairs(np.random.default_rng(16), 3000)
    is_worse = np.arange(3000) < 600
    pairs["forecast"][1, is_worse] *= 1.4
    found = pairs.verify.compare("rmse", "a", dim=["place", "time"]).sel(model="b")
    raw, adjusted = (found[name].values < 0.05 for name in ("p_value", "p_adjusted"))
    assert (~is_worse[adjusted]).mean() < 0.06 < (~is_worse[raw]).mean()
    assert adjusted[is_worse].mean() > 0.9
