"""What `interval` and `compare` accept and return. All data here are synthetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import OF_ANY_PAIRS
from scipy import stats

import oceanverify as ov
from oceanverify.stats.table import METRICS
from oceanverify.stats.uncertainty import series

METHODS = ["analytic", "bootstrap"]
SMOOTH = [
    "within:1" if name == "within" else name
    for name in OF_ANY_PAIRS
    if METRICS[name].uses_moments and name != "max_error"
] + ["mae:debias", "tesd:debias"]


def grid(steps=200, seed=0):
    random = np.random.default_rng(seed)
    truth = 10 + 3 * random.normal(size=(steps, 4, 5))
    forecast = truth + random.normal(size=(3, *truth.shape)) * np.reshape([1, 1, 2], (3, 1, 1, 1))
    truth[random.random(truth.shape) < 0.2] = np.nan
    dims = "time", "lat", "lon"
    return xr.Dataset(
        {"forecast": (("model", *dims), forecast), "observation": (dims, truth, {"units": "m"})},
        {
            "model": ["old", "new", "poor"],
            "time": pd.date_range("2020-01-01", periods=steps),
            "lat": [0.0, 20, 40, 60],
            "lon": np.arange(5.0),
        },
    )


def errors(values, **coords):
    return xr.Dataset({"error": ("time", np.asarray(values, float))}, coords)


def assert_same(first, second):
    xr.testing.assert_allclose(first.compute(), second.compute().transpose(*first.dims), rtol=1e-6)


@pytest.mark.parametrize("metric", SMOOTH)
def test_every_metric_lies_within_bounds_on_which_both_methods_agree(metric):
    pairs = grid()
    (score,) = pairs.verify.summary([metric], dim="time").values()
    lowest, highest = METRICS[metric.partition(":")[0]].limits
    widths = []
    for method in METHODS:
        found = pairs.verify.interval(metric, dim="time", method=method)
        np.testing.assert_allclose(found.estimate, score, rtol=1e-9)
        assert found.lower.attrs.get("units") == score.attrs.get("units")
        assert ((lowest <= found.lower) & (found.lower <= found.estimate)).all()
        assert ((found.estimate <= found.upper) & (found.upper <= highest)).all()
        widths.append(float((found.upper - found.lower).mean()))
    assert widths[0] == pytest.approx(widths[1], rel=0.2)


def test_independent_errors_give_about_students_interval():
    values = np.random.default_rng(1).normal(size=(365, 300))
    found = xr.Dataset({"error": (("time", "x"), values)}).verify.interval("bias", dim="time")
    lower, upper = stats.ttest_1samp(values, 0).confidence_interval()
    assert 1 < np.mean((found.upper - found.lower).values / (upper - lower)) < 1.15


OPTIONS = [
    {},
    {"dim": "time"},
    {"dim": "time", "method": "bootstrap"},
    {"weights": "area", "by": "time.season"},
    {"dim": ["time", "lon"], "by": ov.Regions({"south": (0, 4, -5, 30), "all": (0, 4, -5, 70)})},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_chunks_moments_and_order_change_nothing(options, no_compute):
    pairs = grid()
    expected = pairs.verify.compare("rmse", "old", **options)
    assert expected.p_value.notnull().all()
    with no_compute():
        lazy = pairs.chunk(time=70, lat=3, model=2).verify.compare("rmse", "old", **options)
    assert_same(expected, lazy)
    assert_same(expected, pairs.verify.moments(dim=[]).verify.compare("rmse", "old", **options))
    shuffled = pairs.isel(time=np.random.default_rng(0).permutation(200))
    assert_same(expected, shuffled.verify.compare("rmse", "old", **options))


def test_a_group_is_scored_as_if_selected():
    pairs = grid(500)
    found = pairs.verify.interval("mae:debias", by="time.season", weights="area")
    winter = pairs.sel(time=pairs.time.dt.season == "DJF")
    expected = winter.verify.interval("mae:debias", weights="area")
    assert_same(expected, found.sel(season="DJF", drop=True))


def test_a_gap_is_the_same_as_a_step_that_is_absent():
    values = np.random.default_rng(2).normal(size=150).cumsum()
    values[20:70] = values[::7] = np.nan
    gappy = errors(values, time=np.arange(150))
    assert_same(gappy.verify.interval("rmse"), gappy.dropna("time").verify.interval("rmse"))


@pytest.mark.parametrize("metric", ["rmse", "tesd:debias"])
def test_large_maps_are_taken_in_tiles_and_shared_batches(metric, monkeypatch, no_compute):
    gappy = grid(400)
    whole, options = gappy.fillna(10), {"dim": "time", "by": "time.year"}
    expected = whole.verify.interval(metric, **options)
    monkeypatch.setattr(series, "MOST_SEPARATE_STEPS", 0)
    monkeypatch.setattr(series, "BYTES_AT_ONCE", 3e4)
    monkeypatch.setattr(series, "LAZY_BYTES_AT_ONCE", 3e5)
    assert_same(expected, whole.verify.interval(metric, **options))
    with no_compute():
        lazy = gappy.chunk(time=250).verify.interval(metric, **options)
    assert_same(gappy.verify.interval(metric, **options), lazy)


def test_saved_moments_of_a_large_map_share_batches_as_pairs_do(monkeypatch):
    monkeypatch.setattr(series, "MOST_SEPARATE_STEPS", 0)
    monkeypatch.setattr(series, "BYTES_AT_ONCE", 3e4)
    pairs = grid()
    saved = pairs.verify.moments(dim=[])
    assert_same(pairs.verify.interval("mae", dim="time"), saved.verify.interval("mae", dim="time"))


def test_a_step_of_point_data_is_a_day(tmp_path):
    random = np.random.default_rng(3)
    days = random.integers(60, size=3000)
    shared = random.normal(size=60)
    times = np.datetime64("2020-01-01", "ns") + days * np.timedelta64(1, "D")
    times = times + random.integers(24, size=3000) * np.timedelta64(1, "h")
    points = xr.Dataset({"error": ("obs", shared[days])}, {"time": ("obs", times)})
    found = points.verify.interval("bias")
    assert found.attrs["steps"] == 60
    assert found.upper - found.estimate == pytest.approx(2 / np.sqrt(60), rel=0.4)
    points.verify.moments(by="time.date").to_netcdf(tmp_path / "daily.nc")
    assert_same(found, xr.load_dataset(tmp_path / "daily.nc").verify.interval("bias"))


def test_runs_step_along_their_initial_times_and_keep_their_leads():
    values = np.random.default_rng(4).normal(size=(40, 3))
    init, lead = pd.date_range("2020-01-01", periods=40), pd.to_timedelta([1, 2, 3], "D")
    runs = xr.Dataset({"error": (("init", "lead"), values)}, {"init": init, "lead": lead})
    found = runs.assign_coords(time=runs.init + runs.lead).verify.interval("rmse")
    assert_same(errors(values[:, 1]).verify.interval("rmse"), found.isel(lead=1, drop=True))


def test_model_calendars_have_steps_too():
    values = np.random.default_rng(5).normal(size=90)
    time = xr.date_range("2000-01-01", periods=90, calendar="360_day", use_cftime=True)
    assert_same(*(errors(values, **c).verify.interval("mae") for c in ({}, {"time": time})))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("steps", [0, 1, 9])
def test_too_few_steps_give_no_bounds(steps, method):
    pairs = grid().isel(time=slice(steps))
    found = pairs.verify.interval("rmse", method=method)
    assert found.estimate.notnull().all() == (steps > 0)
    assert found[["lower", "upper"]].to_dataarray().isnull().all()
    assert pairs.verify.compare("rmse", "old", method=method).p_value.isnull().all()


def test_one_step_with_nearly_all_the_weight_gives_no_bounds():
    weights = xr.DataArray(np.r_[1000.0, np.ones(99)], dims="time")
    found = errors(np.sin(np.arange(100))).verify.interval("bias", weights=weights)
    assert np.isnan(found.lower)


@pytest.mark.parametrize("method", METHODS)
def test_constant_errors_and_identical_models(method):
    for value in (0.0, 0.1):
        found = errors(np.full(50, value)).verify.interval("rmse", method=method)
        assert found.to_dataarray().values == pytest.approx([value] * 3)
    # Fifty successes do not show that there is never a failure.
    assert np.isnan(errors(np.zeros(50)).verify.interval("within:1", method=method).lower)
    twins = grid().isel(model=[0, 0]).assign_coords(model=["a", "b"])
    found = twins.verify.compare("rmse", "a", method=method).sel(model="b")
    assert found.to_dataarray().values.tolist() == [0, 0, 0, 1, 1]


def test_directions_have_no_correlation_to_bound():
    with pytest.raises(ValueError, match="not defined for directions"):
        grid(20).drop_attrs().verify.interval("correlation", transform="circular")


def test_a_huge_bias_costs_no_precision():
    values = np.random.default_rng(6).normal(size=100)
    assert_same(*(errors(values + bias).verify.interval("error_std") for bias in (0, 1e6)))


def test_the_seed_fixes_the_bootstrap():
    pairs = grid()
    first, again, other = (
        pairs.verify.interval("mae", method="bootstrap", seed=seed).lower for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert (first != other).all()


def test_compare_agrees_with_the_scores_and_with_its_own_bounds():
    pairs = grid()
    found = pairs.verify.compare("mae", "new", level=0.8, dim="time")
    scores = pairs.verify.mae(dim="time")
    assert found.model.values.tolist() == ["old", "poor"]
    np.testing.assert_allclose(found.difference, scores[[0, 2]] - scores[1].values, atol=1e-12)
    assert ((found.p_value < 0.2) == (found.lower * found.upper > 0)).all()
    assert (found.p_adjusted.sel(model="poor") < 0.01).all()


def test_p_values_are_adjusted_among_each_models_tested_cells():
    pairs = grid()
    found = pairs.where(pairs.lon > 0).verify.compare("mae", "new", dim="time").sel(model="old")
    assert found.p_adjusted.sel(lon=0).isnull().all()
    raw, adjusted = (found[name].values[:, 1:].ravel() for name in ("p_value", "p_adjusted"))
    scaled = raw * raw.size / stats.rankdata(raw)
    np.testing.assert_allclose(adjusted, [scaled[raw >= p].min() for p in raw])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: v.interval("mad"), "not a function of means and variances"),
        (lambda v: v.interval("max_error"), "not a function of means and variances"),
        (lambda v: v.interval("rmse", dim="lat"), "add 'time' to dim"),
        (lambda v: v.interval("rmse", along="depth"), "not an axis"),
        (lambda v: v.interval("rmse", along="model", dim=["model"]), "no order"),
        (lambda v: v.interval("rmse", level=95), "between 0 and 1"),
        (lambda v: v.interval("rmse", method="jackknife"), "'analytic' or 'bootstrap'"),
        (lambda v: v.interval("rmse", seed=None), "whole number"),
        (lambda v: v.compare("rmse", "older"), "no model 'older'"),
        (lambda v: v.compare("rmse", "old", dim=["time", "model"]), "leave 'model' out"),
        (lambda v: v.moments().verify.interval("rmse"), "by='time.date'"),
        (lambda v: v.moments(dim="lat").verify.interval("mae:debias"), "needs the pairs"),
        (lambda v: v.moments(["bias"], dim=[]).verify.interval("mae", dim="time"), "what mae n"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(grid(20).verify)
