"""Synthetic runs and climatologies. A perfect forecast's error is zero, however it is laid out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov
from oceanverify.chunks.gathering import blank_chunks

PLACE = {"lat": [0.0, 1], "lon": [10.0, 11]}
DAYS = pd.date_range("2021-01-01", "2021-03-31")
MONTHS = pd.date_range("2020-01-01", periods=30, freq="MS")


def truth(times=DAYS):
    """Its value is the number of its step."""
    values = np.arange(len(times))[:, None, None] * np.ones((2, 2))
    return xr.DataArray(values, {"time": times, **PLACE}, name="tracer")


def runs(starts=(0, 7, 28, 35), leads=(0, 1, 2, 3), series=None):
    series = truth() if series is None else series
    steps = xr.DataArray(np.add.outer(starts, leads), dims=("init", "lead"))
    coords = {"init": series.time.values[list(starts)], "lead": pd.to_timedelta(leads, "D")}
    return series.isel(time=steps).drop_vars("time").assign_coords(coords)


def buoy(times):
    coords = {"time": ("obs", times), "lat": ("obs", [0.5] * len(times)), "lon": 10.5}
    return xr.DataArray(((times - DAYS[0]) / pd.Timedelta("1D")).values, coords, "obs", "tracer")


def assert_perfect(pairs, n):
    scores = pairs.verify.summary(["n", "max_error"]).compute()
    np.testing.assert_array_equal(scores.n, n)
    np.testing.assert_allclose(scores.max_error, 0, atol=1e-9)


NAMINGS = {
    "plain": lambda f: f,
    "lazy": lambda f: f.chunk(init=1, lead=1),
    "transposed": lambda f: f.transpose("lon", "lead", "lat", "init"),
    "GRIB": lambda f: f.rename(init="time", lead="step"),
    "any duration": lambda f: f.rename(init="issue_time", lead="horizon"),
    "hours": lambda f: f.assign_coords(lead=("lead", [0, 24, 48, 72], {"units": "h"})),
    "declared": lambda f: ov.declare(
        f.rename(init="a", lead="b").assign_coords(b=range(4)), init="a", lead=("b", "days")
    ),
    "valid times alone": lambda f: (
        f.assign_coords(valid_time=f.init + f.lead)
        .drop_vars("lead")
        .rename(init="run", lead="offset")
    ),
}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("observed", [truth(), buoy(DAYS)], ids=["grid", "points"])
def test_pairs_keep_each_run_s_start(naming, observed):
    pairs = ov.pair(NAMINGS[naming](runs()), observed)
    each = observed.size // len(DAYS)
    assert_perfect(pairs, [4 * each] * 4)
    starts = pairs.init.values[:, [1, 9, 20]].astype("M8[D]").astype(str)
    assert starts[1].tolist() == ["2021-01-01", "NaT", "NaT"]
    assert starts[2].tolist() == ["NaT", "2021-01-08", "NaT"]
    by_month = pairs.verify.n(by="init.month").transpose("lead", "month")
    np.testing.assert_array_equal(by_month, [[3 * each, each]] * 4)


@pytest.mark.parametrize("naming", NAMINGS)
def test_runs_against_runs(naming):
    reference = NAMINGS[naming](runs(starts=(7, 14, 28, 35)))
    assert_perfect(ov.pair(truth(), reference), [16] * 4)
    if naming != "valid times alone":
        pairs = ov.pair(runs(leads=(3, 0, 1)), reference)
        assert pairs.verify.n().values.tolist() == [12, 12, 0, 12]
        assert pairs.verify.max_error().max() == 0
        assert set(pairs.forecast.dims) == {"init", "lead", "lat", "lon"}


def test_one_lead_selected():
    one = runs().isel(lead=2)
    assert_perfect(ov.pair(one, truth()), 16)
    assert_perfect(ov.pair(one, buoy(DAYS), time="day"), 4)
    assert ov.pair(one, truth()).init.values[9] == DAYS[7]
    for forecast in (one, runs().isel(lead=[2])):
        with pytest.raises(ValueError, match="7 days apart"):
            ov.pair(forecast, buoy(DAYS))
    assert_perfect(ov.pair(runs(range(10)).isel(lead=2), buoy(DAYS + pd.Timedelta("6h"))), 9)


def test_monthly_starts_with_daily_leads():
    assert_perfect(ov.pair(runs(starts=(0, 31, 59)), truth()), [12] * 4)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("day", [1, 16])
def test_quarterly_starts_against_monthly_means(calendar, day):
    def months(day):
        dates = xr.date_range("2020-01-01", periods=30, freq="MS", calendar=calendar)
        return truth(dates + pd.Timedelta(days=day - 1).to_pytimedelta())

    forecast = runs(range(0, 24, 3), range(4), months(1))
    forecast = forecast.assign_coords(lead=("lead", range(4), {"units": "months"}))
    pairs = ov.pair(forecast, months(day))
    assert_perfect(pairs, [32] * 4)
    assert pairs.lead.attrs["units"] == "months"
    assert pairs.verify.n(by="init.month").sel(month=4).values.tolist() == [8] * 4
    assert_perfect(ov.pair(forecast.isel(lead=1), months(day)), 32)


def test_quarterly_starts_with_valid_times():
    forecast = runs(range(0, 24, 3), range(4), truth(MONTHS)).assign_coords(lead=range(4))
    valid = MONTHS.values[np.add.outer(range(0, 24, 3), range(4))]
    forecast = forecast.assign_coords(valid_time=(("init", "lead"), valid))
    assert_perfect(ov.pair(forecast, truth(MONTHS)), [32] * 4)


def test_leads_in_years():
    years = pd.date_range("2000", periods=9, freq="YS")
    forecast = runs(range(5), (1, 2), truth(years))
    forecast = forecast.assign_coords(lead=("lead", [1, 2], {"units": "years"}))
    assert_perfect(ov.pair(forecast, truth(years + pd.Timedelta("182D"))), [20, 20])
    with pytest.raises(ValueError, match="Average"):
        ov.pair(forecast.assign_coords(lead=("lead", [1, 2], {"units": "months"})), truth(years))


def test_models_keep_their_own_members():
    three = truth() + xr.DataArray([-1.0, 0, 4], {"realization": [1, 2, 3]})
    two = truth() + xr.DataArray([1.0, 3], dims="ens")
    pairs = ov.pair({"three": three, "two": two}, truth())
    assert pairs.forecast.count("member").min(["time", "lat", "lon"]).values.tolist() == [3, 2]
    np.testing.assert_allclose(
        (pairs.forecast - pairs.observation).mean(["member", "time", "lat", "lon"]), [1, 2]
    )


def test_a_dimension_without_a_role_is_never_pooled():
    for observed in (truth(), buoy(DAYS)):
        with pytest.raises(ValueError, match=r"'k'.*ov.declare"):
            ov.pair(truth().expand_dims(k=[0, 1]), observed)
        assert "k" not in ov.pair(truth().expand_dims(k=[0]), observed).dims
        assert "k" in ov.pair(truth().expand_dims(k=["warm", "cold"]), observed).dims
    shared = truth().expand_dims(k=[0, 1])
    assert_perfect(ov.pair(shared, shared), shared.size)


@pytest.mark.parametrize("cycle", ["month", "dayofyear", "season"])
def test_climatologies(cycle):
    series = truth(pd.date_range("2021-01-01", "2021-12-31"))
    usual = series.groupby(f"time.{cycle}").mean()
    expected = usual.sel({cycle: series[f"time.{cycle}"]})
    np.testing.assert_allclose(ov.pair(usual, series).forecast, expected)
    assert_perfect(ov.pair(usual[::-1], usual), usual.size)
    with pytest.raises(ValueError, match="climatology"):
        ov.pair(series, usual)
    with pytest.raises(ValueError, match="match nothing"):
        ov.pair(usual, series.mean("time"))


def test_days_of_a_leap_year_match_by_date():
    days = ("dayofyear", np.arange(1, 367), {"calendar": "366_day"})
    usual = xr.DataArray(np.arange(1.0, 367), {"dayofyear": days})
    observed = buoy(pd.to_datetime(["2021-02-28", "2021-03-01", "2024-03-01", "2021-12-31"]))
    assert ov.pair(usual, observed).forecast.values.tolist() == [59, 61, 61, 366]


@pytest.mark.parametrize("forecast", [runs().chunk(init=2), truth().chunk(time=20)[5:]])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_pairs_can_be_saved_after_a_time_slice(forecast, tmp_path):
    pairs = ov.pair(forecast, truth()[:12].chunk(time=4)).isel(time=slice(3, 10))
    pairs.to_zarr(tmp_path / "pairs.zarr")
    pairs.to_netcdf(tmp_path / "pairs.nc")
    for name in ("pairs.zarr", "pairs.nc"):
        opened = ov.open_dataset(tmp_path / name).compute()
        xr.testing.assert_allclose(opened.verify.summary(), pairs.compute().verify.summary())


def test_the_days_between_weekly_runs_are_known_to_be_blank():
    days = pd.date_range("2021-01-01", periods=21)
    coords = {"init": days[::7], "lead": pd.to_timedelta([0, 1, 2], "D"), "lat": [0, 1.0]}
    runs = xr.DataArray(np.full((3, 3, 2), 288.15), coords, attrs={"units": "K"})
    observed = xr.DataArray(np.full((21, 2), 14.0), {"time": days, "lat": [0, 1.0]})
    pairs = ov.pair(runs.chunk(init=1, lead=1), observed.assign_attrs(units="degC").chunk(time=1))
    forecast = pairs.forecast.data
    blank = blank_chunks(forecast)
    assert (~blank).sum() == 9
    for chunk in np.ndindex(blank.shape):
        assert np.isnan(forecast.blocks[chunk].compute()).all() == blank[chunk]
    assert blank_chunks(pairs.forecast.fillna(14).data) is None
    np.testing.assert_allclose(pairs.verify.bias(), 1)


@pytest.mark.parametrize("step", [1, -1])
def test_runs_that_thin_out_give_each_observation_to_its_nearest_lead(step):
    hours = np.array([*range(6), 6, 9, 12, 15])
    starts = pd.date_range("2021-01-01", periods=3)
    coords = {"init": starts, "lead": pd.to_timedelta(hours, "h"), "lat": [0, 1.0], "lon": [0, 1.0]}
    runs = xr.DataArray(np.ones((3, 1, 2, 2)) * hours[:, None, None], coords)
    since = np.arange(5, 24 * 60, 10) / 60
    place = ("obs", np.full(len(since), 0.5))
    time = ("obs", starts[1] + pd.to_timedelta(since, "h"))
    observed = xr.DataArray(since, {"time": time, "lat": place, "lon": place}, "obs")
    forecast = ov.pair(runs.isel(lead=slice(None, None, step)), observed).forecast.sortby("lead")
    nearest = np.abs(hours[:, None] - since).argmin(axis=0)
    is_own = (nearest == np.arange(len(hours))[:, None]) & (since < 15)
    np.testing.assert_allclose(forecast, np.where(is_own, since, np.nan))
