"""Synthetic inputs that leave something unsaid, where a guess would give a wrong score."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov

DAYS = pd.date_range("2020-01-01", "2021-12-31")
MONTHS = pd.date_range("2020-01-01", periods=6, freq="MS")
PLACE = {"lat": [0.0, 1], "lon": [10.0, 11]}


def series(times, attrs=None, **coords):
    return xr.DataArray(np.ones(len(times)), {"time": times, **coords}, "time", attrs=attrs)


def bounded(edges):
    return series(edges[:-1], time_start=("time", edges[:-1]), time_end=("time", edges[1:]))


def daily_runs():
    return xr.DataArray(
        np.ones((5, 28)), {"init": MONTHS[:5], "lead": pd.to_timedelta(range(28), "D")}
    )


MEAN = {"cell_methods": "time: mean"}


@pytest.mark.parametrize(
    ("forecast", "observed"),
    [
        (series(DAYS[:1]), bounded(MONTHS)),
        (daily_runs(), bounded(MONTHS)),
        (series(DAYS), bounded(MONTHS).swap_dims(time="obs")),
        (series(DAYS, MEAN), series(DAYS[::7], MEAN)),
        (series(DAYS), series(MONTHS.delete(2))),
        (series(DAYS), series(DAYS[[0, 366]])),
        (series(MONTHS), series(DAYS)),
    ],
    ids=["one step", "runs", "points", "weekly", "a month missing", "annual", "monthly forecast"],
)
def test_a_mean_is_not_scored_against_one_of_its_steps(forecast, observed):
    with pytest.raises(ValueError, match="Average"):
        ov.pair(forecast, observed)


def model(depth=(0.5, 50, 2500), name="depth", attrs=None):
    """Its value is its depth."""
    values = np.abs(depth)[:, None, None] * np.ones((2, 2))
    return xr.DataArray(values, {name: (name, list(depth), attrs), **PLACE}, (name, *PLACE))


def profile(name, values, attrs=None):
    coords = {"lat": 0.5, "lon": 10.5, name: ("obs", values, attrs)}
    return xr.DataArray([20.0, 70], coords, "obs", name="tracer")


@pytest.mark.parametrize(
    ("name", "values", "attrs"),
    [
        ("pres", [20.1, 70.4], {}),
        ("P", [20.1, 70.4], {"standard_name": "sea_water_pressure", "units": "dbar"}),
        ("z", [-20.0, -70], {"positive": "up"}),
        ("lev", [2000.0, 7000], {"units": "cm"}),
        ("depth_m", [20.0, 70], {}),
        ("depth", [-20.0, -70], {}),
    ],
)
def test_depth_in_any_spelling(name, values, attrs):
    observed = profile(name, values, attrs)
    for seen in (observed, observed.reset_coords(name)):
        assert ov.pair(model(), seen, variable="tracer").verify.max_error() < 0.02


def test_negative_levels_are_heights():
    surface = model().isel(depth=0, drop=True)
    assert ov.pair(model((-100, -50, -0.5)), surface).verify.max_error() == 0


@pytest.mark.parametrize(
    ("forecast", "observed"),
    [
        (model(name="z"), model().isel(depth=0, drop=True)),
        (model(name="lev"), profile("depth", [20, 70])),
        (model().drop_vars("depth"), profile("depth", [20, 70])),
        (model(), profile("z", [20, 70])),
    ],
)
def test_levels_without_depths_are_not_the_surface(forecast, observed):
    with pytest.raises(ValueError, match="depth"):
        ov.pair(forecast, observed)


def test_pressure_in_a_table_is_not_metres(tmp_path):
    (tmp_path / "ctd.csv").write_text("lat,lon,pres,model,obs\n0,10,2000,3,2.5\n")
    table = ov.open_dataset(tmp_path / "ctd.csv")
    assert table.depth.item() == pytest.approx(1979.6, abs=0.3)
    assert table.verify.bias() == 0.5


@pytest.mark.parametrize("dims", [("t", *PLACE), ("t", "z", *PLACE)])
def test_a_mesh_file_s_mask_covers_a_surface_field(dims):
    sea = np.array([[1, 0], [1, 1]])
    mask = sea[None] if len(dims) == 3 else np.array([[sea, 0 * sea]])
    forecast = xr.Dataset({"sst": (tuple(PLACE), 99.0 * (1 - sea)), "tmask": (dims, mask)}, PLACE)
    counts = ov.pair(forecast, xr.zeros_like(forecast.sst)).verify.counts()
    assert (counts.used, counts.land) == (3, 1)


@pytest.mark.parametrize(
    ("forecast", "observed"),
    [
        (series(DAYS[:1]), series(["1/2/2020", "5/5/2020"])),
        (series(DAYS[:1]), series(DAYS[:2].tz_localize("Europe/Paris")).swap_dims(time="obs")),
        (series(DAYS[:1]), series([0, 9]).swap_dims(time="obs")),
        tuple(
            series([0, 1]).assign_coords(
                time=("time", [0, 1], {"units": f"days since 2020-01-0{d}"})
            )
            for d in (1, 2)
        ),
    ],
)
def test_times_that_are_not_dates(forecast, observed):
    with pytest.raises(ValueError, match="not dates"):
        ov.pair(forecast, observed)


def test_packed_values_are_refused():
    packed = series(DAYS, {"scale_factor": 0.01})
    with pytest.raises(ValueError, match="decode_cf"):
        ov.pair(series(DAYS), packed)
    with pytest.raises(ValueError, match="decode_cf"):
        xr.Dataset({"error": series(DAYS, {"_FillValue": -999})}).verify.bias()


def test_models_in_different_units_against_observations_without():
    models = {
        "m": series(DAYS, {"units": "m"}),
        "cm": (100 * series(DAYS)).assign_attrs(units="cm"),
    }
    np.testing.assert_allclose(ov.pair(models, series(DAYS)).verify.bias(), 0, atol=1e-12)


def test_time_and_step_are_a_run_s_start_and_lead():
    runs = xr.DataArray(
        [[0.0, 1], [1, 2]], {"time": DAYS[:2], "step": pd.to_timedelta([0, 1], "D")}
    )
    observed = xr.DataArray([0.0, 1, 2], {"time": DAYS[:3]})
    assert ov.pair(runs, observed).verify.bias().values.tolist() == [0, 0]
    with pytest.raises(ValueError, match="no coordinate"):
        ov.pair(daily_runs().drop_vars("lead"), observed)


def test_a_forecast_without_positions_is_not_spread_over_points():
    with pytest.raises(ValueError, match="match nothing"):
        ov.pair(model().drop_vars(["lat", "lon"]), profile("depth", [20, 70]))


def test_stations_match_by_their_labels():
    places = {
        "station": list("abc"),
        "lat": ("station", [0.0, 5, 9]),
        "lon": ("station", [1.0, 2, 3]),
    }
    forecast = xr.DataArray([1.0, 2, 3], places, "station")
    for observed in (forecast[[2, 0]], forecast[1], forecast[1].drop_vars(["lat", "lon"])):
        scores = ov.pair(forecast, observed).verify.summary()
        assert (scores.n, scores.rmse) == (observed.size, 0)


def test_nothing_is_interpolated_between_two_regions():
    forecast = xr.DataArray(np.ones((2, 6)), {"lat": [0.0, 1], "lon": [0.0, 1, 2, 100, 101, 102]})
    observed = xr.DataArray(np.ones(3), {"lat": 0.5, "lon": ("obs", [1.5, 50, 100.5])}, "obs")
    assert ov.pair(forecast, observed).outside_domain.values.tolist() == [False, True, False]


def test_the_same_points_in_another_order_precision_and_convention():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(0, 360, 500), rng.uniform(-60, 60, 500)
    forecast = xr.DataArray(lon + lat, {"lon": ("obs", lon), "lat": ("obs", lat)}, "obs")
    observed = forecast[:100:-1]
    observed = observed.assign_coords(
        lon=((observed.lon + 180) % 360 - 180).astype("f4"), lat=observed.lat.astype("f4")
    )
    scores = ov.pair(forecast, observed).verify.summary()
    assert (scores.n, scores.rmse) == (399, 0)


def test_weights_along_one_axis_of_points():
    pairs = ov.pair(model(), profile("depth", [20.0, 70]))
    assert pairs.verify.n(mask=xr.DataArray([True, False], {"depth": [0.0, 100]})) == 1
    assert pairs.verify.n(mask=xr.DataArray([False, True, True], {"lat": [-5.0, 0, 5]})) == 2
    assert pairs.verify.n(by={"lon": [-360, -180, 0]}).values.tolist() == [2, 0]


def test_the_rule_can_choose_a_profile_s_top_level():
    flags = ("obs", [2, 1], {"conventions": "Argo reference table 2"})
    surface, observed = (
        model().isel(depth=0, drop=True),
        profile("depth", [1.0, 6]).assign_coords(qc=flags),
    )
    assert ov.pair(surface, observed, qc=[1]).verify.observation_mean(qc=[1]) == 70


def test_a_flagged_forecast_is_missing_and_not_land():
    forecast = model().assign_coords(quality_level=(tuple(PLACE), [[5, 5], [5, 1]]))
    observed = profile("depth", [20.0, 70])
    assert ov.pair(forecast, observed).verify.counts().missing_forecast == 2
    assert ov.pair(forecast, observed, qc=False).verify.n() == 2


def test_a_forecast_s_flags_cannot_be_left_behind_unnoticed():
    forecast = model().assign_attrs(ancillary_variables="quality_level")
    observed = profile("depth", [20.0, 70])
    with pytest.raises(ValueError, match="forecast names the QC flags 'quality_level'"):
        ov.pair(forecast, observed)
    for waived in (False, {"quality_level": False}):
        assert ov.pair(forecast, observed, qc=waived).verify.n() == 2


def test_a_grid_without_positions_says_so(data):
    nordic, arctic = (
        ov.open_dataset(data / f"pair_roms_norway/{name}*.nc") for name in ("Nordic", "Arctic")
    )
    with pytest.raises(ValueError, match="missing or zero"):
        ov.pair(nordic, ov.declare(arctic, quantity={"u": "eastward_velocity"}), variable="u")


def test_means_along_one_axis_are_refused():
    zonal = xr.DataArray(np.arange(40.0) ** 2, {"lat": np.arange(40) / 4})
    with pytest.raises(ValueError, match="Along one axis"):
        ov.pair(zonal, zonal.coarsen(lat=4).mean(), space="mean")


def test_potential_temperature_is_converted_at_the_selected_level():
    attrs = {"units": "degC", "standard_name": "sea_water_potential_temperature"}
    coords = {"depth": [0, 3000.0], "lat": [0, 1.0], "lon": [0, 1.0]}
    model = xr.DataArray(np.full((2, 2, 2), 2.0), coords, attrs=attrs)
    observed = model.isel(depth=0, drop=True).assign_attrs(standard_name="sea_water_temperature")
    deep = ov.pair(model.isel(depth=1), observed).forecast
    at_depth = ov.pair(model, observed.expand_dims(depth=[3000.0])).forecast
    np.testing.assert_allclose(deep, at_depth[0])
    assert (deep > 2.2).all()
    np.testing.assert_array_equal(ov.pair(model, observed).forecast, 2)

    floor = model.isel(depth=1, drop=True)
    floor.attrs["standard_name"] += "_at_sea_floor"
    observed.attrs["standard_name"] += "_at_sea_floor"
    observed = observed.rename("temp").to_dataset()
    with pytest.raises(ValueError, match="no depth is known"):
        ov.pair(floor, observed)
    alike = ov.declare(observed, quantity={"temp": floor.standard_name})
    np.testing.assert_array_equal(ov.pair(floor, alike).forecast, 2)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_salinity_as_a_mass_fraction_must_say_so(is_lazy):
    grid = {"lat": [0.0, 1], "lon": [0.0, 1]}

    def salinity(value, units):
        attrs = {"standard_name": "sea_water_salinity", "units": units}
        field = xr.DataArray(np.full((2, 2), value), grid, name="so", attrs=attrs)
        return field.chunk() if is_lazy else field

    def bias(model, observed):
        return float(ov.pair(model, observed).verify.bias())

    model, observed = salinity(0.0355, "1"), salinity(35.0, "psu")
    with pytest.raises(ValueError, match="mass fraction"):
        bias(model, observed)
    with_fill = model.where(model["lat"] < 1, 9.97e36)
    with pytest.raises(ValueError, match="mass fraction"):
        float(xr.Dataset({"forecast": with_fill, "observation": observed}).verify.bias())
    assert bias(ov.declare(model, units={"so": "kg/kg"}), observed) == pytest.approx(0.5)
    assert bias(model, salinity(0.05, "psu")) == pytest.approx(-0.0145)  # a lake
    assert bias(observed, model) == pytest.approx(34.9645)  # a dry sensor
