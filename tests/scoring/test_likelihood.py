"""The default families, the weights and the advice. Errors are synthetic unless from a file."""

import numpy as np
import pytest
import xarray as xr
from cases import cases, mean
from hypothesis import given, settings
from scipy import stats
from scipy.signal import lfilter

import oceanverify as ov
from oceanverify.stats.likelihood import density, quantile, student

SCIPY = {"normal": stats.norm, "laplace": stats.laplace, "student_t": stats.t}
UNIT = {"normal": stats.norm(), "laplace": stats.laplace(), "student_t": stats.t(3)}


def errors(values, dims=("time",)):
    return xr.Dataset({"error": (dims, values, {"units": "m"})})


def draw(family, *shape, seed=0):
    return UNIT[family].rvs(shape, np.random.default_rng(seed))


def frozen(fit):
    shape = [fit.degrees_of_freedom.item()] if fit.family == "student_t" else []
    return SCIPY[fit.family.item()](*shape, fit.centre.item(), fit.scale.item())


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("size", [300, 20_001], ids=["whole", "sketched"])
def test_fits_agree_with_scipy(size, debias):
    values = 0.3 + 2 * draw("student_t", size)
    found = errors(values).verify.likelihood(debias=debias, level=0.9)
    for name, family in SCIPY.items():
        fit = found.sel(family=name)
        theirs, ours = family.fit(values, **({} if debias else {"floc": 0})), frozen(fit)
        np.testing.assert_allclose(ours.args, theirs, 1e-3)
        assert fit.log_likelihood == pytest.approx(family.logpdf(values, *theirs).sum(), rel=1e-8)
        assert fit.n_parameters == len(theirs) - (not debias)
        np.testing.assert_allclose([fit.lower, fit.upper], ours.interval(0.9))
        assert fit.half_width == pytest.approx(np.ptp(ours.interval(0.6827)) / 2, rel=1e-4)
        np.testing.assert_allclose(density(fit, values[:9]), ours.pdf(values[:9]))
        np.testing.assert_allclose(quantile(fit, [0.01, 0.6]), ours.ppf([0.01, 0.6]))


@pytest.mark.parametrize("debias", [False, True])
def test_student_t_is_never_beaten_by_scipy_on_short_series(debias):
    rng = np.random.default_rng(1)
    values = np.array([0.5 + rng.standard_t(nu, 40) for nu in (0.9, 1.5, 3, 8, 30, 1e6)])
    found = errors(values, ("x", "time")).verify.likelihood("student_t", dim="time", debias=debias)
    for series, reached in zip(values, found.log_likelihood[0].values, strict=True):
        theirs = stats.t.fit(series, **({} if debias else {"floc": 0}))
        assert reached == pytest.approx(stats.t.logpdf(series, *theirs).sum(), abs=1e-4)


@settings(max_examples=8)
@given(cases())
def test_shared_options_match_numpy(case):
    def oracle(f, o, w):
        mse, mae = mean((f - o) ** 2, w), mean(abs(f - o), w)
        normal, laplace = (np.log(2 * np.pi * mse) + 1) / 2, np.log(2 * mae) + 1
        return {"scale": [np.sqrt(mse), mae], "for_each_pair": -np.r_[normal, laplace]}

    found = case.dataset.verify.likelihood(dim=case.dim, **case.options).compute()
    found["for_each_pair"] = found["log_likelihood"] / found["n"]
    case.check(found[["scale", "for_each_pair", "n"]].isel(family=[0, 1]), oracle)
    fits = found.sel(family="student_t")
    for where, f, o, w in case.cells():
        if w.sum() > 0:
            fit = fits.isel(where)
            expected = len(f) * mean(stats.t.logpdf(f - o, fit.degrees_of_freedom, 0, fit.scale), w)
            assert fit.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("debias", [False, True])
def test_the_sketch_agrees_with_whole_samples(monkeypatch, debias):
    rng = np.random.default_rng(2)
    values = draw("student_t", 3, 900) * [[1e-9], [1], [1]] + [[0], [1e6 * debias], [np.nan]]
    values[:, 0], values[:, 1] = 1e20, np.nan
    ds = errors(values, ("x", "time")).assign(w=("time", rng.random(900)))
    ds.coords["half"] = "time", np.arange(900) % 2
    options = {"dim": "time", "weights": "w", "by": "half", "debias": debias}
    whole = ds.verify.likelihood(**options)
    monkeypatch.setattr(student, "SMALLEST_SKETCHED", 0)
    sketched = ds.assign(error=ds.error.chunk(time=250)).verify.likelihood(**options).compute()
    for name in ("log_likelihood", "scale", "degrees_of_freedom", "typical_error"):
        np.testing.assert_allclose(sketched[name], whole[name], 1e-4, err_msg=name)


def test_too_many_groups_of_a_huge_sample_are_refused(no_compute):
    ds = errors(np.broadcast_to(1.0, (5000, 5000)), ("time", "x")).assign_coords(time=range(5000))
    with no_compute(), pytest.raises(ValueError, match="up to 4,096 results; this call has 5,000"):
        ds.verify.likelihood(by="time")


def test_whole_number_weights_repeat_their_pairs():
    values, repeats = draw("student_t", 201), np.arange(201) % 3 + 1
    weights = xr.DataArray(repeats, dims="time")
    weighted = errors(values).verify.likelihood(weights=weights, debias=True)
    repeated = errors(np.repeat(values, repeats)).verify.likelihood(debias=True)
    for name in ("scale", "centre", "degrees_of_freedom"):
        np.testing.assert_allclose(weighted[name], repeated[name], 1e-6)
    assert weighted.effective_n == pytest.approx(repeats.sum() ** 2 / (repeats**2).sum())


def test_normal_wins_below_the_critical_ratio_of_rmse_to_mae():
    ds = errors(draw("student_t", 2000, 20), ("x", "time"))
    weight = ds.verify.likelihood(["normal", "laplace"], dim="time").weight
    below = ds.verify.rmse("time") / ds.verify.mae("time") < np.sqrt(2 * np.e / np.pi)
    assert 0.2 < below.mean() < 0.8
    np.testing.assert_array_equal(weight.sel(family="normal") > 0.5, below)


@pytest.mark.parametrize(
    ("family", "metric"), [("normal", "rmse"), ("laplace", "mae"), ("student_t", "mad")]
)
def test_the_true_family_is_found_and_its_range_holds(family, metric):
    ds = errors(draw(family, 100, 2000), ("x", "time"))
    found = ds.verify.likelihood(dim="time")
    assert (found.metric == metric).mean() >= 0.95
    assert found.advice.str.startswith(f"Report the {metric.upper()}").mean() >= 0.85
    fit, fresh = found.sel(family=family), xr.DataArray(draw(family, 5000, seed=1), dims="new")
    assert ((fit.lower < fresh) & (fresh < fit.upper)).mean() == pytest.approx(0.95, abs=0.01)
    assert found.typical_error.mean() == pytest.approx(UNIT[family].ppf(0.841345), rel=0.015)


@pytest.mark.parametrize("effective_n", [None, 20, 1e9])
def test_weights_follow_priors_and_aic(effective_n):
    priors = {"laplace": 1, "normal": 6, "student_t": 3}
    found = errors(draw("laplace", 60)).verify.likelihood(priors=priors, effective_n=effective_n)
    aic = 2 * np.array([1, 1, 2]) - 2 * found.log_likelihood * min(effective_n or 60, 60) / 60
    support = np.array([6, 1, 3]) * np.exp(-aic / 2)
    np.testing.assert_allclose(found.weight, support / support.sum())
    assert found.typical_error == pytest.approx(float((found.weight * found.half_width).sum()))


def test_typical_error_is_finite_without_a_variance():
    cauchy = np.random.default_rng(3).standard_cauchy(200_000)
    found = errors(cauchy).verify.likelihood()
    assert found.weight.values.tolist() == [0, 0, 1]
    assert found.typical_error == pytest.approx(stats.cauchy.ppf(0.841345), rel=0.02)


@pytest.mark.parametrize("rho", [0, 0.8])
def test_estimated_effective_n_allows_for_persistence(rho):
    ds = errors(lfilter([1], [1, -rho], draw("normal", 100, 1000)), ("x", "time"))
    found = ds.verify.likelihood(["normal", "laplace"], dim="time", effective_n="estimate")
    assert np.median(found.effective_n) == pytest.approx(1000 * (1 - rho) / (1 + rho), rel=0.3)
    assert not found.advice.str.contains("as independent").any()


def test_too_few_steps_to_estimate_effective_n_is_said():
    found = errors(draw("normal", 4, 50), ("time", "x")).verify.likelihood(effective_n="estimate")
    assert found.weight.isnull().all()
    assert "too few steps" in found.advice.item()


@pytest.mark.parametrize("transform", ["log", 0.5, 1, "boxcox"])
def test_transformed_likelihoods_are_densities_of_the_observations(transform):
    rng = np.random.default_rng(4)
    f = rng.lognormal(0, 1, 2000)
    o = f * rng.lognormal(0, 0.3, 2000)
    ds = xr.Dataset({"forecast": ("time", f), "observation": ("time", o)})
    found = ds.verify.likelihood("normal", transform=transform).squeeze()
    power = {"log": 0, "boxcox": float(found.get("boxcox_lambda", 0))}.get(transform, transform)
    fitted = stats.norm(stats.boxcox(f, power), found.scale.item())
    above, below = (fitted.logcdf(stats.boxcox(o * (1 + step), power)) for step in (1e-6, -1e-6))
    expected = below + np.log(np.expm1(above - below) / (2e-6 * o))
    assert found.log_likelihood == pytest.approx(expected.sum(), rel=1e-5)
    gain = found.log_likelihood - ds.verify.likelihood("normal").log_likelihood.item()
    assert abs(gain) < 1e-6 if transform == 1 else gain > 100


def test_cells_with_nothing_to_fit_say_so():
    values = draw("normal", 4, 400)
    values[0], values[1], values[2, :300], values[3] = np.nan, 0, 0, values[3] + 3
    found = errors(values, ("x", "time")).verify.likelihood(dim="time")
    expected = ["nothing to report", "do not vary", "No Student-t fit exists", "debias=True"]
    assert all(words in said for words, said in zip(expected, found.advice.values, strict=True))
    np.testing.assert_allclose(found.weight.sum("family", skipna=False), [np.nan, np.nan, 1, 1])
    assert found.n.values.tolist() == [0, 400, 400, 400]


@pytest.mark.parametrize("transform", [None, "log"])
def test_saved_moments_give_the_families_that_follow_from_them(transform):
    f, o = np.exp(draw("laplace", 2, 30, 40) / 4)
    ds = xr.Dataset({"forecast": (("time", "x"), f), "observation": (("time", "x"), o)})
    moments = ds.verify.moments(dim="x", transform=transform)
    for options in ({}, {"effective_n": "estimate"}):
        expected = ds.verify.likelihood(["normal", "laplace"], transform=transform, **options)
        xr.testing.assert_allclose(moments.verify.likelihood(**options), expected)
    for options in ({"families": "student_t"}, {"debias": True}):
        with pytest.raises(ValueError, match="needs the pairs themselves"):
            moments.verify.likelihood(**options)


def test_every_family_stays_lazy_and_survives_netcdf(no_compute, tmp_path):
    f, o = np.exp(draw("normal", 2, 60, 2) / 4)
    ds = xr.Dataset({"forecast": (("time", "x"), f), "observation": (("time", "x"), o)})
    options = {"dim": "time", "debias": True, "effective_n": "estimate"}
    families = [*SCIPY, "zero_inflated_lognormal", "generalised"]
    with no_compute():
        lazy = ds.chunk(time=25, x=1).verify.likelihood(families, **options)
    assert all(variable.chunks for variable in lazy.data_vars.values())
    lazy.compute().to_netcdf(tmp_path / "fit.nc")
    expected = ds.verify.likelihood(families, **options)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "fit.nc"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": ["gauss"]}, r"one or more of \['normal'.*got \['gauss'\]"),
        ({"families": []}, "one or more"),
        ({"priors": {"normal": 0.9}}, "must map each of"),
        ({"families": "normal", "priors": {"normal": -1}}, "above zero"),
        ({"effective_n": 0}, "1 or more, or 'estimate'; got 0"),
        ({"effective_n": "guess"}, "got 'guess'"),
        ({"level": 95}, "such as 0.95; got 95"),
        ({"families": "generalised"}, "not only their errors"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        errors(draw("normal", 30)).verify.likelihood(**options)


def test_real_class4_temperature_errors_are_student_t(data):
    pairs = ov.open_dataset(data / "class4/class4_20200101_GIOPS_TEST_profile.nc")
    pairs = pairs.sel(model="forecast", variable="votemper", lead=0)
    found = pairs.verify.likelihood()
    values = (pairs.forecast.astype(float) - pairs.observation).where(pairs.qc == 0).dropna("obs")
    fit = found.sel(family="student_t")
    assert (found.n, found.metric, fit.weight) == (values.size, "mad", 1)
    assert fit.degrees_of_freedom == pytest.approx(1.3, abs=0.1)
    np.testing.assert_allclose(frozen(fit).args, stats.t.fit(values, floc=0), 1e-3)
