"""The wider set of metrics, against NumPy, SciPy and the peers."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from cases import cases, mean, variance
from hypothesis import given, settings

import oceanverify as ov
from oceanverify.engine import passes
from oceanverify.stats import ranks


def pearson(x, y, w):
    return mean((x - mean(x, w)) * (y - mean(y, w)), w) / np.sqrt(variance(x, w) * variance(y, w))


def paired_scores(f, o, w):
    e, centre = f - o, mean(o, w)
    found = {
        "forecast_mean": mean(f, w),
        "observation_mean": centre,
        "forecast_std": np.sqrt(variance(f, w)),
        "observation_std": np.sqrt(variance(o, w)),
        "multiplicative_bias": mean(f, w) / centre,
        "percent_bias": 100 * mean(e, w) / centre,
        "scatter_index": np.sqrt(variance(e, w)) / centre,
        "mape": 100 * mean(abs(e / o), w),
        "within_1.5": mean(abs(e) <= 1.5, w),
        "willmott": 1 - mean(e**2, w) / mean((abs(f - centre) + abs(o - centre)) ** 2, w),
    }
    if (w > 0).sum() < 3:
        return found
    r, spread = pearson(f, o, w), np.sqrt(variance(f, w) / variance(o, w))
    return found | {
        "correlation": r,
        "slope": np.polyfit(o, f, 1, w=np.sqrt(w))[0],
        "nse": 1 - mean(e**2, w) / variance(o, w),
        "kge": 1 - np.sqrt((r - 1) ** 2 + (spread - 1) ** 2 + (mean(f, w) / centre - 1) ** 2),
        "spearman": pearson(scipy.stats.rankdata(f), scipy.stats.rankdata(o), w),
    }


@settings(max_examples=20)
@given(cases())
def test_paired_metrics_match_numpy(case):
    names = [
        name.replace("_1.5", ":1.5") for name in paired_scores(*np.arange(1.0, 13).reshape(3, 4))
    ]
    result = case.dataset.verify.summary(names, dim=case.dim, **case.options)
    case.check(result, paired_scores, atol=1e-10)


def check_quantiles(case):
    def quantile(values, q, w):
        if "weights" not in case.options:
            return np.quantile(values, q)
        sides = (np.clip(q + nudge, 1e-10, 1 - 1e-10) for nudge in (-1e-10, 1e-10))
        return np.mean([np.quantile(values, s, weights=w, method="inverted_cdf") for s in sides])

    def oracle(f, o, w):
        e = f - o
        return {
            "median_absolute_error": quantile(abs(e), 0.5, w),
            "mad": 1.4826 * quantile(abs(e - quantile(e, 0.5, w)), 0.5, w),
            "error_quantile_0.9": quantile(e, 0.9, w),
            "error_quantile_0": quantile(e, 0, w),
            "abs_error_quantile_1": quantile(abs(e), 1, w),
        }

    names = [
        "median_absolute_error",
        "mad",
        "error_quantile:0.9",
        "error_quantile:0",
        "abs_error_quantile:1",
    ]
    case.check(case.dataset.verify.summary(names, dim=case.dim, **case.options), oracle)


@settings(max_examples=20)
@given(cases())
def test_quantiles_by_sorting_are_exact(case):
    check_quantiles(case)


@settings(max_examples=4)
@given(cases())
def test_quantiles_by_histograms_are_exact(case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "LARGEST_SORTED", 0)
        check_quantiles(case)


@pytest.mark.parametrize("chunks", [None, 1_000_000])
def test_a_small_late_group_does_not_disturb_the_quantile_of_a_large_one(chunks):
    e = np.random.default_rng(0).normal(size=3_000_000)
    late = np.arange(e.size) >= e.size - 4
    pairs = xr.Dataset({"error": ("t", e)})
    pairs = (pairs.chunk(t=chunks) if chunks else pairs).assign_coords(late=("t", late))
    expected = [np.quantile(e[late == group], 0.3) for group in (False, True)]
    np.testing.assert_allclose(pairs.verify.error_quantile(0.3, by="late"), expected, rtol=1e-14)


def test_whole_number_weights_repeat_their_values():
    e, w = np.array([1.0, 2, 4, 8]), np.array([1, 3, 2, 2])
    pairs = xr.Dataset({"error": ("t", e), "w": ("t", w)})
    assert pairs.verify.median_absolute_error(weights="w") == np.median(np.repeat(e, w))


@pytest.fixture
def pairs():
    rng = np.random.default_rng(2)
    o = rng.gamma(8, 1, (40, 6)).round(1)
    f = (o * rng.lognormal(0.05, 0.2, o.shape)).round(1)
    return xr.Dataset({"forecast": (("t", "x"), f), "observation": (("t", "x"), o)})


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("bias", "additive_bias"),
        ("mae", "mae"),
        ("mse", "mse"),
        ("rmse", "rmse"),
        ("multiplicative_bias", "multiplicative_bias"),
        ("percent_bias", "pbias"),
        ("nse", "nse"),
        ("kge", "kge"),
        ("correlation", "pearsonr"),
        ("spearman", "spearmanr"),
    ],
)
def test_agrees_with_scores(pairs, ours, theirs):
    peer = pytest.importorskip("scores").continuous
    function = getattr(peer, theirs, None) or getattr(peer.correlation, theirs)
    expected = function(pairs.forecast, pairs.observation, reduce_dims="t")
    np.testing.assert_allclose(getattr(pairs.verify, ours)("t"), expected, rtol=1e-10)


def test_tolerance_and_angles_agree_with_scores(pairs):
    peer = pytest.importorskip("scores").continuous
    expected = peer.percent_within_x(pairs.forecast, pairs.observation, 1.05, reduce_dims="t")
    np.testing.assert_allclose(100 * pairs.verify.within(1.05, "t"), expected)
    angles = pairs * 50 % 360
    expected = peer.rmse(angles.forecast, angles.observation, is_angular=True)
    assert angles.verify.rmse(transform="circular") == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("ours", "theirs", "factor"),
    [
        ("bias", "me", -1),
        ("mae", "mae", 1),
        ("mse", "mse", 1),
        ("rmse", "rmse", 1),
        ("mape", "mape", 100),
        ("median_absolute_error", "median_absolute_error", 1),
        ("correlation", "pearson_r", 1),
        ("spearman", "spearman_r", 1),
        ("slope", "linslope", 1),
        ("nse", "r2", 1),
    ],
)
def test_agrees_with_xskillscore(pairs, ours, theirs, factor):
    expected = getattr(pytest.importorskip("xskillscore"), theirs)(
        pairs.observation, pairs.forecast, dim="t"
    )
    np.testing.assert_allclose(getattr(pairs.verify, ours)("t"), factor * expected, rtol=1e-10)


def test_undefined_scores_are_nan(pairs):
    pairs["observation"][0, 0] = 0
    assert np.isnan(pairs.verify.mape("t")).values.tolist() == [True] + [False] * 5
    pairs["forecast"][:] = 3
    assert pairs.verify.summary(["correlation", "spearman", "kge"]).to_dataarray().isnull().all()


def test_whole_sample_methods_refuse_past_their_limit(pairs, monkeypatch, no_compute):
    monkeypatch.setattr(passes, "LARGEST_WHOLE_SAMPLE", 100)
    with no_compute(), pytest.raises(ValueError, match="up to 100 pairs; this one has 240"):
        pairs.chunk().verify.spearman()


def test_directions_wrap_by_default():
    attrs = {"standard_name": "sea_surface_wave_from_direction", "units": "degree"}
    pairs = xr.Dataset(
        {"forecast": ("t", [359.0, 2], attrs), "observation": ("t", [1.0, 358], attrs)}
    )
    assert (float(pairs.verify.bias()), pairs.verify.mae()) == (pytest.approx(1), 3)
    assert pairs.verify.mae(transform="none") == 357


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("power", ["log", 0.5, -1])
def test_transforms_apply_to_both_sides(pairs, power, lazy):
    f, o = (scipy.special.boxcox(pairs[s].values, 0 if power == "log" else power) for s in pairs)
    found = (pairs.chunk(t=9) if lazy else pairs).verify.summary(
        ["rmse", "mad"], dim="t", transform=power
    )
    np.testing.assert_allclose(found.rmse, np.sqrt(((f - o) ** 2).mean(0)))
    np.testing.assert_allclose(found.mad, 1.4826 * scipy.stats.median_abs_deviation(f - o))


def test_box_cox_is_fitted_by_likelihood():
    rng = np.random.default_rng(3)
    truth = rng.uniform(2, 30, 20000)
    observed = scipy.special.inv_boxcox(
        scipy.special.boxcox(truth, 0.4) + rng.normal(0, 0.2, truth.size), 0.4
    )
    found = xr.Dataset({"forecast": ("t", truth), "observation": ("t", observed)}).verify.rmse(
        transform="boxcox"
    )
    assert float(found.boxcox_lambda) == pytest.approx(0.4, abs=0.03)
    assert float(found) == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize("lazy", [False, True])
def test_values_outside_a_transform_are_refused(pairs, lazy):
    pairs["observation"][[0, 20, 39], 0] = 0
    pairs = pairs.chunk(t=9) if lazy else pairs
    with pytest.raises(ValueError, match=r"such as 0.*zero_inflated"):
        pairs.verify.rmse(transform="log").compute()
    assert pairs.verify.n(transform="log", mask=pairs.observation > 0) == 237


def test_skill_and_anomaly_correlation(pairs):
    usual = pairs.observation.mean("t")
    both = ov.pair({"ours": pairs.forecast, "climatology": usual}, pairs.observation)
    errors = pairs.forecast - pairs.observation, usual - pairs.observation
    skill = both.verify.skill("climatology").values
    np.testing.assert_allclose(skill, [1 - (errors[0] ** 2).mean() / (errors[1] ** 2).mean(), 0])
    expected = xr.corr(pairs.forecast - usual, pairs.observation - usual)
    assert both.verify.anomaly_correlation().sel(model="ours") == pytest.approx(float(expected))
    assert pairs.verify.anomaly_correlation(usual) == pytest.approx(float(expected))
    with pytest.raises(ValueError, match="no model 'persistence'"):
        both.verify.skill("persistence")


@pytest.mark.parametrize("lazy", [False, True])
def test_vector_rmse_needs_both_components(pairs, lazy):
    north = pairs.roll(t=3).assign(qc=(("t", "x"), np.arange(240).reshape(40, 6) % 5))
    squares = sum((p.forecast - p.observation) ** 2 for p in (pairs, north)).where(north.qc < 4)
    east, north = (p.chunk(t=7) if lazy else p for p in (pairs, north))
    found = east.verify.vector_rmse(north, dim="t", qc={"qc": [0, 1, 2, 3]})
    np.testing.assert_allclose(found, np.sqrt(squares.mean("t")))
