"""Inputs that could give a wrong number unseen. All data here are synthetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov

LEADS = pd.to_timedelta([0, 1, 4], "D")


@pytest.fixture
def pairs():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2020-01-01", periods=4),
        "lat": np.linspace(-30, 30, 5),
        "lon": np.arange(8.0) * 10,
    }
    observed = xr.DataArray(rng.normal(15, 1, (4, 5, 8)), coords)
    return xr.Dataset({"forecast": observed + rng.normal(size=(4, 5, 8)), "observation": observed})


def with_leads(pairs):
    return pairs.assign(forecast=pairs.forecast + xr.DataArray([0, 1, 2], {"lead": LEADS}))


def labelled(pairs, forecast, observation, units):
    pairs.forecast.attrs = {"standard_name": forecast, "units": units}
    pairs.observation.attrs = {"standard_name": observation, "units": units}
    return pairs


@pytest.mark.parametrize("chunks", [None, {"time": 3}])
def test_a_region_that_moves_with_the_lead_keeps_leads_apart(pairs, chunks, monkeypatch):
    monkeypatch.setattr("oceanverify.engine.passes.MOST_BYTES_WAITING", 2000)
    runs = with_leads(pairs)
    regions = ov.Regions(warm=runs.forecast > 15, cold=runs.forecast < 16)
    scored = (runs.chunk(chunks) if chunks else runs).verify
    found = scored.summary(["bias", "error_quantile:0.5"], by=regions).sel(region="warm")
    errors = (runs.forecast - runs.observation).where(runs.forecast > 15)
    np.testing.assert_allclose(found["bias"], errors.mean(list(pairs.dims)))
    np.testing.assert_allclose(found["error_quantile_0.5"], errors.median(list(pairs.dims)))


def test_bins_of_times_take_times(pairs):
    runs = with_leads(pairs)
    for by in ({"lead": [0, 3, 6]}, {"time": [2019, 2021]}):
        with pytest.raises(ValueError, match="holds times"):
            runs.verify.n(by=by)
    assert runs.verify.n(by={"lead": pd.to_timedelta([0, 3, 6], "D")}).values.tolist() == [320, 160]


@pytest.mark.parametrize("count", [3, 40])
def test_few_and_many_bins_agree_with_numpy(pairs, count):
    edges = np.linspace(14, 16, count)
    labels = pairs.observation.copy()
    labels[0, 0, :4] = [14, 16, np.nan, edges[1]]
    found = pairs.assign(label=labels).verify.n(by={"label": edges})
    assert found.values.tolist() == np.histogram(labels.where(labels < 16), edges)[0].tolist()


def test_a_second_screen_keeps_what_the_first_rejected(pairs):
    pairs["observation"][0, 0, :3] = 30
    assert pairs.verify.screen(outliers=5).verify.screen(outliers=5).verify.n() == 157
    twice = pairs.verify.screen(valid=(14, None)).verify.screen(valid=(None, 16))
    assert twice.verify.n() == (abs(pairs.observation - 15) <= 1).sum()


@pytest.mark.parametrize(
    "name", ["observation_mean", "correlation", "mape", "spearman", "decompose:systematic"]
)
def test_directions_have_only_scores_of_their_errors(pairs, name):
    waves = labelled(pairs, *["sea_surface_wave_from_direction"] * 2, "degree")
    with pytest.raises(ValueError, match="not defined for directions"):
        waves.verify.run(name)
    with pytest.raises(ValueError, match="not defined for directions"):
        waves.verify.moments().verify.correlation()
    assert waves.verify.correlation(transform="none") > 0


@pytest.mark.parametrize(
    ("forecast", "observation", "units"),
    [
        ("eastward_sea_water_velocity", "northward_sea_water_velocity", "cm/s"),
        ("sea_surface_wave_to_direction", "sea_surface_wave_from_direction", "degree"),
        ("sea_water_absolute_salinity", "sea_water_practical_salinity", "1e-3"),
    ],
)
def test_sides_built_by_hand_must_be_one_quantity(pairs, forecast, observation, units):
    with pytest.raises(ValueError, match=r"ov\.declare"):
        labelled(pairs, forecast, observation, units).verify.rmse()


def test_kinds_of_temperature_are_the_same_at_the_surface(pairs):
    expected = pairs.verify.rmse()
    names = "sea_water_potential_temperature", "sea_water_temperature"
    assert labelled(pairs, *names, "degC").verify.rmse() == expected


def test_a_dimension_of_the_forecast_alone_is_pooled_only_on_request(pairs):
    deep = pairs.assign(forecast=pairs.forecast + xr.DataArray([0, 9], {"depth": [0, 1000.0]}))
    renamed = pairs.assign(observation=(("time", "j", "i"), pairs.observation.values))
    for unmatched in (deep, renamed):
        with pytest.raises(ValueError, match="Only the forecast lies along"):
            unmatched.verify.rmse()
    assert deep.verify.n(dim=list(deep.dims)) == 320
    assert pairs.assign(observation=pairs.observation.mean("time")).verify.n() == 160


def test_an_observation_error_is_converted_without_offset(pairs):
    for own, units, expected in (("cm", "m", 0.03**2), ("K", "degC", 9)):
        pairs.forecast.attrs = pairs.observation.attrs = {"units": units}
        given = pairs.assign_coords(sigma=("lat", np.full(5, 3.0), {"units": own}))
        for sigma in ("sigma", given.sigma):
            found = given.verify.decompose("observation_error", observation_error=sigma)
            assert found.observations == pytest.approx(expected)


def test_weights_with_a_fill_value_are_refused(pairs):
    weights = xr.DataArray([1, 1, 32767, 1, 1], {"lat": pairs.lat}, attrs={"_FillValue": 32767})
    with pytest.raises(ValueError, match="still as the file stores them"):
        pairs.verify.rmse(weights=weights)


def test_a_vector_keeps_the_land_of_both_components(pairs):
    sea = (pairs.lat + pairs.lon > 20).astype("i1").assign_attrs(standard_name="sea_binary_mask")
    masked = pairs.assign_coords(mask=sea)
    for vector in (pairs.verify.vector(masked), masked.verify.vector(pairs)):
        assert (vector.verify.n() == 4 * sea.sum()).all()


def test_no_weight_is_the_same_as_no_pair(pairs):
    keep = pairs.observation > 15
    pairs["observation"] = pairs.observation.where(keep, 0)  # where `mape` is undefined
    names = ["spearman", "mape", "max_error", "mad"]
    weighted = pairs.verify.summary(names, weights=keep.astype(float))
    xr.testing.assert_allclose(weighted, pairs.verify.summary(names, mask=keep))
    assert pairs.verify.mape().isnull()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_logarithms_are_those_of_numpy(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    values = np.r_[tiny, 1, 1 + 1e-7, np.geomspace(1e-30, 1e30, 999), 0.5 + np.arange(999) / 999]
    values = np.r_[values, np.nan, np.inf, 9.97e36].astype(dtype)
    pairs = xr.Dataset({"forecast": ("t", values), "observation": ("t", np.ones_like(values))})
    expected = np.log(np.where(values < 9e36, values, np.nan), dtype=float)
    np.testing.assert_allclose(pairs.verify.bias([], transform="log"), expected, rtol=1e-15)
