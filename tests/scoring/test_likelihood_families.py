"""The zero-inflated and generalised families, on synthetic data of known parameters."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter
from scipy.special import gamma

import oceanverify  # noqa: F401
from oceanverify.stats.likelihood import density, generalised, quantile

ZERO_INFLATED = "zero_inflated_lognormal"


def pairs(f, o):
    times = pd.date_range("2000", periods=len(f), freq="h")
    return xr.Dataset({"forecast": ("time", f), "observation": ("time", o)}, {"time": times})


def ice(size, forecast=None):
    rng = np.random.default_rng(0)
    f = rng.lognormal(-1, 0.8, size) * (rng.random(size) > 0.3)
    f = f if forecast is None else np.full(size, forecast)
    o = np.where(f > 0, f * rng.lognormal(-0.2, 0.4, size), rng.lognormal(-3, 0.7, size))
    return f, o * (rng.random(size) > np.where(f > 0, 0.1, 0.8))


def test_zero_inflated_fit_recovers_its_parameters_and_matches_scipy():
    f, o = ice(100_000)
    fit = pairs(f, o).chunk(time=30_000).verify.likelihood(ZERO_INFLATED, debias=True)
    fit = fit.squeeze().compute()
    truth = {"centre": 0.2, "scale": 0.4, "zero_probability": 0.1, "zero_probability_at_zero": 0.8}
    for name, value in (truth | {"missed_log_mean": -3, "missed_log_std": 0.7}).items():
        assert fit[name] == pytest.approx(value, rel=0.03), name
    chance = np.where(f > 0, fit.zero_probability, fit.zero_probability_at_zero)
    median = np.where(f > 0, f * np.exp(-fit.centre.item()), np.exp(fit.missed_log_mean.item()))
    spread = np.where(f > 0, fit.scale, fit.missed_log_std)
    positive = stats.lognorm.logpdf(o, spread, scale=median)[o > 0]
    expected = stats.bernoulli.logpmf(o == 0, chance).sum() + positive.sum()
    assert fit.log_likelihood == pytest.approx(expected, rel=1e-10)
    assert (fit.weight, fit.n_parameters) == (1, 6)


def test_zero_inflated_distribution_describes_the_errors_under_its_forecast():
    f, o = ice(100_000, forecast=2.0)
    fit = pairs(f, o).verify.likelihood(ZERO_INFLATED, debias=True).squeeze()
    shares = [0.05, 0.5, 0.85, 0.95]
    np.testing.assert_allclose(quantile(fit, shares), np.quantile(f - o, shares), atol=0.02)
    mass = density(fit, np.linspace(-20, 3, 5000)).integrate("error")
    assert mass == pytest.approx(1 - fit.zero_probability.item())


def test_zeros_cannot_be_weighed_against_densities():
    ds = pairs(*ice(2000))
    found = ds.verify.likelihood(["normal", ZERO_INFLATED])
    assert found.weight.isnull().all()
    assert "cannot be weighed" in found.advice.item()
    positive = (ds.forecast > 0) & (ds.observation > 0)
    found = ds.verify.likelihood(["normal", ZERO_INFLATED], mask=positive).sel(family=ZERO_INFLATED)
    logged = ds.verify.likelihood("normal", mask=positive, transform="log")
    assert found.weight == pytest.approx(1)
    assert found.log_likelihood == pytest.approx(logged.log_likelihood.item())


def test_one_missed_value_borrows_the_spread_of_the_others():
    fit = pairs([0, 1.0, 2, 3], [0.3, 1.5, 1, 2]).verify.likelihood(ZERO_INFLATED).squeeze()
    expected = stats.lognorm.logpdf([0.3, 1.5, 1, 2], fit.scale, scale=[0.3, 1, 2, 3]).sum()
    assert fit.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        (-1, {"families": ZERO_INFLATED}, "2 pairs have a negative value"),
        (1, {"families": ZERO_INFLATED, "transform": "log"}, "its own logarithms"),
        (0, {"transform": "log"}, f"a zero or negative value, such as 0.*{ZERO_INFLATED}"),
        (0, {"transform": 0.5}, f"2 observations are zero.*{ZERO_INFLATED}"),
    ],
)
def test_values_outside_the_domain_are_counted(observed, options, message):
    with pytest.raises(ValueError, match=message):
        pairs([1.0, 2, 3], [observed, observed, 2.0]).verify.likelihood(**options)


def innovations(size, beta, xi, rng):
    """Two halves of a generalised normal, stretched unequally, then standardised."""
    half = np.abs(stats.gennorm.rvs(2 / (1 + beta), size=size, random_state=rng))
    values = np.where(rng.random(size) < xi**2 / (1 + xi**2), half * xi, -half / xi)
    return (values - values.mean()) / values.std()


def persistent(size, phi=0.7, beta=0.5, xi=1.5, slope=0.1, centre=0.0):
    rng = np.random.default_rng(1)
    f = rng.uniform(-2, 10, size)
    x = lfilter([np.sqrt(1 - phi**2)], [1, -phi], innovations(size, beta, xi, rng))
    return pairs(f, f - centre - (0.3 + slope * abs(f)) * x)


def published_log_density(a, beta, xi):
    big_a, big_b = gamma(3 * (1 + beta) / 2), gamma((1 + beta) / 2)
    big_m = gamma(1 + beta) / np.sqrt(big_a * big_b)
    s = np.sqrt((1 - big_m**2) * (xi**2 + xi**-2) + 2 * big_m**2 - 1)
    z = big_m * (xi - 1 / xi) + s * a
    peak = 2 * s / (xi + 1 / xi) * np.sqrt(big_a) / ((1 + beta) * big_b**1.5)
    rate = (big_a / big_b) ** (1 / (1 + beta))
    return np.log(peak) - rate * abs(z * xi ** -np.sign(z)) ** (2 / (1 + beta))


@pytest.mark.parametrize(("beta", "xi"), [(-0.8, 1), (0, 0.5), (0.5, 2), (1, 3)])
def test_skew_power_density_has_mean_zero_and_variance_one(beta, xi):
    a = np.linspace(-30, 30, 60_001)
    p = np.exp(generalised.skew_power_log_density(a, beta, xi))
    moments = [np.trapezoid(p * a**order, a) for order in range(3)]
    np.testing.assert_allclose(moments, [1, 0, 1], atol=1e-5)


def test_skew_power_contains_the_normal_and_the_laplace():
    a = np.linspace(-5, 5, 21)
    np.testing.assert_allclose(generalised.skew_power_log_density(a, 0, 1), stats.norm.logpdf(a))
    laplace = stats.laplace.logpdf(a, scale=np.sqrt(0.5))
    np.testing.assert_allclose(generalised.skew_power_log_density(a, 1, 1), laplace)


@pytest.mark.parametrize(
    ("phi", "beta", "xi", "centre"), [(0.7, 0.5, 1.5, 0), (-0.4, -0.5, 0.6, 2), (0.9, 1, 1, 0)]
)
def test_generalised_fit_recovers_its_parameters(phi, beta, xi, centre):
    ds = persistent(20_000, phi, beta, xi, centre=centre)
    found = ds.verify.likelihood(["student_t", "generalised"], debias=bool(centre))
    fit = found.sel(family="generalised")
    shape = [fit.autocorrelation, fit.kurtosis, fit.skewness, fit.centre]
    np.testing.assert_allclose(shape, [phi, beta, xi, centre], atol=0.04)
    np.testing.assert_allclose([fit.scale_intercept, fit.scale_slope], [0.3, 0.1], 0.05)
    assert fit.weight == 1
    assert found.advice.item().startswith("Report the generalised fit")


def test_generalised_likelihood_restarts_after_gaps_in_any_order():
    ds = persistent(300).drop_isel(time=[50, 51, 120])
    ds["observation"][[7, 200]] = np.nan
    shuffled = ds.isel(time=np.random.default_rng(2).permutation(ds.sizes["time"]))
    fit = shuffled.verify.likelihood("generalised").squeeze()
    hourly = ds.reindex(time=pd.date_range("2000", periods=300, freq="h"))
    sigma = (fit.scale_intercept + fit.scale_slope * abs(hourly.forecast)).values
    x, phi = (hourly.forecast - hourly.observation).values / sigma, fit.autocorrelation.item()
    before = np.r_[np.nan, x[:-1]]
    spread = np.where(np.isnan(before), 1, np.sqrt(1 - phi**2))
    a = (x - phi * np.nan_to_num(before)) / spread
    each = published_log_density(a, fit.kurtosis.item(), fit.skewness.item())
    assert fit.log_likelihood == pytest.approx(np.nansum(each - np.log(sigma * spread)))


def test_generalised_groups_and_pooled_places_are_separate_series():
    ds = persistent(200)
    ds.coords["half"] = "time", np.arange(200) // 100
    grouped = ds.verify.likelihood("generalised", by="half").log_likelihood
    late = ds.isel(time=slice(100, None))
    alone = late.verify.likelihood("generalised").log_likelihood.item()
    twice = late.expand_dims(x=2, axis=1).verify.likelihood("generalised").log_likelihood.item()
    np.testing.assert_allclose([grouped.sel(half=1).item(), twice / 2], alone, 1e-6)


@pytest.mark.parametrize("phi", [0, 0.8, -0.6])
def test_generalised_distribution_is_that_of_the_errors_not_their_innovations(phi):
    ds = persistent(30_000, phi, beta=0.9, xi=2, slope=0)
    fit = ds.verify.likelihood("generalised").squeeze()
    shares = [0.025, 0.2, 0.5, 0.8, 0.975]
    found, errors = quantile(fit, shares), ds.forecast - ds.observation
    np.testing.assert_allclose((errors < found).mean("time"), shares, atol=0.012)
    middle = density(fit, np.linspace(fit.lower.item(), fit.upper.item(), 500))
    assert middle.integrate("error") == pytest.approx(0.95, abs=0.002)


def test_generalised_refuses_what_is_too_large_or_not_a_series(monkeypatch, no_compute):
    ds = persistent(100).chunk(time=10)
    with no_compute():
        with pytest.raises(ValueError, match="'time' repeats 100 times"):
            xr.concat([ds, ds], "time").verify.likelihood("generalised")
        with pytest.raises(ValueError, match=r"Name one of \['x'\] with along="):
            ds.expand_dims(x=3).verify.likelihood("generalised", dim="x")
        monkeypatch.setattr(generalised, "LONGEST_SAMPLE", 99)
        with pytest.raises(ValueError, match="up to 99 pairs each; this call has 1 of 100"):
            ds.verify.likelihood("generalised")
