"""Awkward inputs give the right answer or a ValueError that names the cause. All are synthetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov
from oceanverify import deferred

RNG = np.random.default_rng(0)
OBSERVED = xr.DataArray(
    RNG.normal(15, 3, (6, 5, 12)),
    {
        "time": pd.date_range("2020-02-26", periods=6),
        "lat": np.linspace(-40.1, 40.3, 5),
        "lon": np.arange(12) * 30 - 179.9,
    },
    attrs={"units": "degC"},
    name="sst",
)
ERRORS = RNG.normal(0.3, 1, OBSERVED.shape)
FORECAST = OBSERVED.copy(data=OBSERVED.values + ERRORS)


@pytest.fixture(params=["memory", "deferred", "dask"])
def pair(request, monkeypatch, no_compute):
    """`ov.pair`, on each way of holding the data."""
    if request.param == "deferred":
        monkeypatch.setattr(deferred, "WORTH_DEFERRING", 0)

    def chunked(side, size):
        return side.chunk(dict.fromkeys(side.dims, size)) if request.param == "dask" else side

    def paired(forecast, observed, **options):
        with no_compute():
            return ov.pair(chunked(forecast, 4), chunked(observed, 5), **options)

    return paired


def assert_errors(pairs, errors, atol=1e-10):
    scores = pairs.verify.summary().compute()
    assert scores.n == errors.size
    np.testing.assert_allclose(
        [scores.bias, scores.rmse], [errors.mean(), np.sqrt((errors**2).mean())], atol=atol
    )


def with_bounds(array, start, end):
    bounds = (("time", "nv"), np.stack([start, end], 1))
    dataset = array.to_dataset().assign(time_bnds=bounds)
    dataset["time"].attrs["bounds"] = "time_bnds"
    return dataset


def relabelled(array, units):
    return array.assign_attrs(units=units)


SAME_POINTS = {
    "float32 coordinates": lambda f: f.assign_coords(
        lat=f.lat.astype("f4"), lon=f.lon.astype("f4")
    ),
    "0 to 360": lambda f: f.assign_coords(lon=f.lon % 360).sortby("lon"),
    "20 to 380 in float32": lambda f: f.assign_coords(
        lon=((f.lon - 20) % 360 + 20).astype("f4")
    ).sortby("lon"),
    "descending latitude": lambda f: f.isel(lat=slice(None, None, -1)),
    "unsorted times": lambda f: f.isel(time=[3, 0, 5, 1, 2, 4]),
    "transposed": lambda f: f.transpose("lon", "time", "lat"),
    "other names": lambda f: f.rename(lat="latitude", lon="longitude", time="ocean_time"),
    "one depth": lambda f: f.expand_dims(depth=[0.49], axis=1),
    "kelvin": lambda f: relabelled(f + 273.15, "K"),
    "no units": lambda f: f.drop_attrs(),
    "seconds": lambda f: f.assign_coords(time=f.time.astype("M8[s]")),
    "cftime": lambda f: f.convert_calendar("standard", use_cftime=True),
    "a repeated seam": lambda f: xr.concat([f, f.isel(lon=[0]).assign_coords(lon=[180.1])], "lon"),
    "all at once": lambda f: (
        relabelled(f + 273.15, "kelvin")
        .assign_coords(lon=f.lon % 360)
        .sortby("lon")
        .isel(lat=slice(None, None, -1))
        .transpose("lat", "lon", "time")
    ),
}


@pytest.mark.parametrize("change", SAME_POINTS)
def test_every_pair_is_kept(pair, change):
    pairs = pair(SAME_POINTS[change](FORECAST), OBSERVED)
    assert_errors(pairs, ERRORS)
    xr.testing.assert_allclose(pairs.forecast, FORECAST)
    assert pairs.forecast.attrs["units"] == "degC"


@pytest.mark.parametrize("change", [name for name in SAME_POINTS if name != "a repeated seam"])
def test_the_observations_may_be_the_odd_side(pair, change):
    assert_errors(pair(FORECAST, SAME_POINTS[change](OBSERVED)), ERRORS)


@pytest.mark.parametrize(
    "change", ["float32 coordinates", "0 to 360", "descending latitude", "other names"]
)
def test_weights_and_masks_are_aligned_too(pair, change):
    weights = OBSERVED.copy(data=np.random.default_rng(1).random(OBSERVED.shape))
    given = SAME_POINTS[change](weights)
    found = pair(FORECAST, OBSERVED).verify.bias(weights=given, mask=given > 0.5)
    kept = weights.values > 0.5
    assert float(found) == pytest.approx(np.average(ERRORS[kept], weights=weights.values[kept]))


def test_surface_levels_pair_and_deep_ones_do_not(pair):
    top, deep = FORECAST.expand_dims(depth=[0.49]), OBSERVED.expand_dims(z=[5.0])
    deep["z"].attrs["positive"] = "down"
    assert_errors(pair(top, deep), ERRORS)
    with pytest.raises(ValueError, match="depth"):
        pair(top, OBSERVED.expand_dims(depth=[50.0]))
    with pytest.raises(ValueError, match="depth"):
        pair(FORECAST.assign_coords(depth=100.0), OBSERVED.assign_coords(depth=200.0))


def test_a_selected_level_pairs_with_anything_but_the_surface(pair):
    deep, unplaced = FORECAST.expand_dims(depth=[100.0]).rename("temp"), OBSERVED.rename("temp")
    assert_errors(pair(deep, unplaced), ERRORS)
    assert_errors(pair(FORECAST.rename("temp"), unplaced.expand_dims(depth=[100.0])), ERRORS)
    with pytest.raises(ValueError, match="top level is at 100 m"):
        pair(deep, OBSERVED)
    with pytest.raises(ValueError, match="depth"):
        pair(FORECAST, unplaced.expand_dims(depth=[100.0]))


def test_partial_overlap_is_scored_and_counted(pair):
    pairs = pair(FORECAST.isel(time=slice(2, None), lon=slice(3, 8)), OBSERVED)
    assert_errors(pairs, ERRORS[2:, :, 3:8])
    counts = pairs.verify.counts().compute()
    assert (counts.outside_period, counts.outside_domain, counts.total) == (120, 140, 360)


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        (
            FORECAST.assign_coords(time=FORECAST.time + np.timedelta64(400, "D")),
            "2021-04-01.*2020-02-26",
        ),
        (FORECAST.assign_coords(lat=np.arange(60.0, 65)), "60 to 64.*-40.1 to 40.3"),
        (
            FORECAST.assign_coords(time=FORECAST.time + np.timedelta64(12, "h")),
            "12 hours.*time='day'",
        ),
        (FORECAST.isel(time=[0, 1, 1, 2]), "2020-02-27.*more than once"),
        (FORECAST.convert_calendar("360_day", align_on="date"), "360-day"),
        (relabelled(FORECAST, "m s-1"), "cannot be converted"),
        (FORECAST.drop_vars(["lat", "lon"]).rename(lat="y", lon="x"), "match nothing"),
        (FORECAST.drop_vars("lat").isel(lat=[0, 1]), "no labels"),
        (FORECAST.assign_coords(time=np.arange(6)), "plain numbers"),
    ],
)
def test_refusals_name_the_cause(pair, forecast, message):
    with pytest.raises(ValueError, match=message):
        pair(forecast, OBSERVED)


def test_repeated_observed_times_on_a_grid(pair):
    with pytest.raises(ValueError, match="2020-02-26"):
        pair(FORECAST, OBSERVED.isel(time=[0, 0, 1]))


def test_daily_means_stamped_differently(pair):
    days, day = OBSERVED.time.values, np.timedelta64(1, "D")
    noon = FORECAST.assign_coords(time=days + np.timedelta64(12, "h"))
    assert_errors(pair(noon, OBSERVED, time="day"), ERRORS)
    bounded = [with_bounds(side, days, days + day) for side in (noon, OBSERVED)]
    for sides in (bounded, (bounded[0], OBSERVED), (noon, bounded[1])):
        assert_errors(pair(*sides), ERRORS)
    ending = with_bounds(FORECAST.assign_coords(time=days + day), days, days + day)
    assert_errors(pair(ending, bounded[1]), ERRORS)
    assert_errors(pair(ending, bounded[1], time="day"), ERRORS)
    for sides in ((ending, OBSERVED), (OBSERVED, ending)):
        with pytest.raises(ValueError, match="stamped at their ends"):
            pair(*sides)
    with pytest.raises(ValueError, match="Drop"):
        pair(noon, bounded[1].assign_coords(time=days + 9 * day))
    with pytest.raises(ValueError, match="12 hours"):
        pair(with_bounds(noon, noon.time.values, noon.time.values + day), bounded[1])


def test_calendars_match_by_date(pair):
    pairs = pair(FORECAST.convert_calendar("noleap"), OBSERVED)
    assert_errors(pairs, np.delete(ERRORS, 3, 0))
    assert pairs.verify.counts().outside_period == 60
    assert_errors(
        pair(FORECAST.convert_calendar("360_day", align_on="date"), OBSERVED, time="day"), ERRORS
    )


def test_one_day_is_never_scored_against_a_month(pair):
    days, months = (
        pd.date_range("2020-01-01", "2020-03-31"),
        pd.date_range("2020-01-01", periods=4, freq="MS"),
    )
    daily = xr.DataArray(np.ones(len(days)), {"time": days}, name="sst")
    monthly = xr.DataArray(np.ones(3), {"time": months[:3]}, name="sst")
    for observed in (monthly, with_bounds(monthly, months[:3], months[1:])):
        for time in (None, "month", "day"):
            with pytest.raises(ValueError, match="Average"):
                pair(daily, observed, time=time)
    assert pair(daily.sel(time=monthly.time), monthly).verify.n() == 3


@pytest.mark.parametrize(
    ("own", "wanted", "factor"),
    [
        ("cm", "m", 100),
        ("cm/s", "m s-1", 100),
        ("psu", "1e-3", 1),
        ("PSS-78", "1", 1),
        ("0.001", "PPT", 1),
        ("%", "1", 100),
    ],
)
def test_units_are_converted_or_recognised(pair, own, wanted, factor):
    forecast, observed = relabelled(FORECAST * factor, own), relabelled(OBSERVED, wanted)
    assert_errors(pair(forecast, observed), ERRORS)
    assert_errors(xr.Dataset({"forecast": forecast, "observation": observed}), ERRORS)


def test_a_scaled_fill_stays_missing(pair):
    forecast = relabelled(FORECAST * 100, "cm")
    forecast[0] = 9.96921e36
    assert_errors(pair(forecast, relabelled(OBSERVED, "m")), ERRORS[1:])


@pytest.mark.parametrize("metric", ["bias", "error_std", "median_absolute_error"])
@pytest.mark.parametrize(
    ("forecast", "observed"),
    [
        (relabelled(FORECAST, "K"), OBSERVED),
        (FORECAST, relabelled(OBSERVED, "K")),
        (relabelled(FORECAST, "K"), relabelled(OBSERVED + 273.15, "K")),
        ((FORECAST + 273.15).drop_attrs(), OBSERVED),
        (relabelled(FORECAST + 273.15, "K"), OBSERVED.drop_attrs()),
        (relabelled(FORECAST + 273.15, "degC"), relabelled(OBSERVED, "K")),
    ],
)
def test_never_a_bias_of_273(pair, forecast, observed, metric):
    with pytest.raises(ValueError, match="kelvin and Celsius"):
        getattr(pair(forecast, observed).verify, metric)(dim="time").compute()


def test_declared_anomalies_take_no_offset(pair):
    sides = (relabelled(FORECAST, "K"), OBSERVED)
    assert_errors(
        pair(*(s.assign_attrs(units_metadata="temperature: difference") for s in sides)), ERRORS
    )


def test_assumed_units_are_recorded(pair):
    assert "taken as degC" in pair(FORECAST, OBSERVED.drop_attrs()).verify.rmse().attrs["pairing"]


def test_inputs_are_never_written_to(pair):
    forecast, observed = SAME_POINTS["all at once"](FORECAST).copy(), OBSERVED.copy()
    before = forecast.copy(), observed.copy()
    forecast.values.flags.writeable = observed.values.flags.writeable = False
    pair(forecast, observed).verify.summary(["rmse", "mad", "spearman"], weights="area").compute()
    xr.testing.assert_identical(forecast, before[0])
    xr.testing.assert_identical(observed, before[1])


def test_data_in_order_are_not_copied():
    pairs = ov.pair(FORECAST.isel(lat=slice(None, None, -1)), OBSERVED)
    assert np.shares_memory(pairs.forecast.values, FORECAST.values)
    assert np.shares_memory(pairs.observation.values, OBSERVED.values)


def test_pairs_survive_netcdf(pair, tmp_path):
    pair(SAME_POINTS["all at once"](FORECAST).isel(time=slice(1, None)), OBSERVED).to_netcdf(
        tmp_path / "pairs.nc"
    )
    for opened in (ov.open_dataset(tmp_path / "pairs.nc"), xr.load_dataset(tmp_path / "pairs.nc")):
        assert_errors(opened, ERRORS[1:])
        assert opened.verify.counts().outside_period == 60


def test_the_variable_is_the_obvious_one_or_an_error():
    model = xr.Dataset({"thetao": FORECAST, "so": relabelled(FORECAST + 20, "psu")})
    both = xr.Dataset({"TEMP": OBSERVED, "PSAL": relabelled(OBSERVED + 20, "psu")})
    for variable in ("salinity", "PSAL", "thetao", ("so", "PSAL")):
        assert_errors(ov.pair(model, both, variable=variable), ERRORS)
    assert_errors(ov.pair(model, both[["TEMP"]]), ERRORS)
    with pytest.raises(ValueError, match=r"thetao.*so.*TEMP.*PSAL"):
        ov.pair(model, both)
    with pytest.raises(ValueError, match="no variable 'chl' in the forecast"):
        ov.pair(model, both, variable="chl")


def test_models_share_one_sample_taken_at_scoring(pair):
    short = FORECAST.isel(time=slice(0, 4)) + 1
    pairs = ov.pair({"long": FORECAST, "short": short}, OBSERVED)
    np.testing.assert_allclose(pairs.verify.bias(), ERRORS[:4].mean() + np.array([0, 1]))
    counts = pairs.verify.counts()
    assert (counts.not_shared.values.tolist(), counts.outside_period.values.tolist()) == (
        [120, 0],
        [0, 120],
    )
    assert_errors(pairs.sel(model="long"), ERRORS)
    assert pairs.verify.n(dim=["model", "time", "lat", "lon"]) == 480
