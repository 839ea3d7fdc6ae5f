"""Saved moments, on synthetic pairs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov

SCORES = ["n", "bias", "tesd", "rmse", "correlation", "max_error"]


@pytest.fixture
def pairs():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2021-01-01", periods=90),
        "lat": [-30.0, 0, 60],
        "lon": [0.0, 90],
    }
    observed = xr.DataArray(rng.normal(15, 3, (90, 3, 2)), coords, attrs={"units": "degC"})
    return xr.Dataset(
        {
            "forecast": observed + rng.normal(size=observed.shape),
            "observation": observed.where(observed > 11),
        }
    )


def assert_same_scores(moments, pairs, **options):
    xr.testing.assert_allclose(
        moments.verify.summary(SCORES, **options),
        pairs.verify.summary(SCORES, **options),
        rtol=1e-11,
    )


@pytest.mark.parametrize("reopen", [xr.load_dataset, ov.open_dataset])
def test_moments_survive_netcdf_and_merge(pairs, tmp_path, reopen):
    for month, part in pairs.groupby("time.month"):
        part.verify.moments(dim="time").to_netcdf(tmp_path / f"{month}.nc")
    parts = [reopen(path) for path in sorted(tmp_path.iterdir())]
    merged = ov.merge_moments(parts)
    assert_same_scores(merged, pairs, weights="area")
    assert merged.verify.rmse().attrs["units"] == "degC"
    with pytest.raises(ValueError, match=r"2021-02-01.*twice"):
        ov.merge_moments([merged, parts[1]])


def test_format_1_stays_readable():
    """Moments as the first release wrote them, for errors of 1, -3 and 5."""
    rows = {
        "n": 3,
        "error_mean": 1.0,
        "error_variance": 32 / 3,
        "abs_error_mean": 3.0,
        "abs_error_variance": 8 / 3,
    }
    attrs = {
        "oceanverify_moments_format": 1,
        "units": "m",
        "period_start": 0.0,
        "period_end": 0.0,
        "ranges": "{}",
    }
    moments = xr.Dataset(rows, attrs=attrs)
    assert moments.verify.mse() == pytest.approx(35 / 3)
    assert (
        ov.merge_moments(
            [moments, moments.assign_attrs(period_start=9.0, period_end=9.0)]
        ).verify.n()
        == 6
    )
    with pytest.raises(ValueError, match="Upgrade"):
        moments.assign_attrs(oceanverify_moments_format=2).verify.mse()


@pytest.mark.parametrize(
    "options",
    [{}, {"dim": ["lat", "lon"]}, {"by": "time.month"}, {"by": "time.season", "dim": "time"}],
)
def test_interleaved_days_merge(pairs, options):
    parts = [
        pairs.isel(time=slice(start, None, 3)).verify.moments(**options) for start in (2, 0, 1)
    ]
    expected = pairs.verify.summary(SCORES, **options)
    xr.testing.assert_allclose(ov.merge_moments(parts).verify.summary(SCORES, dim=[]), expected)
    with pytest.raises(ValueError, match="twice"):
        ov.merge_moments([*parts, pairs.isel(time=[40]).verify.moments(**options)])


def test_parts_with_different_leads_merge(pairs):
    runs = pairs.expand_dims(lead=[1, 2])
    parts = runs.isel(time=slice(30), lead=[0]), runs.isel(time=slice(30, None))
    merged = ov.merge_moments([part.verify.moments() for part in parts])
    assert merged.n.to_series().to_dict() == {1: pairs.verify.n(), 2: parts[1].verify.n()[1]}


def test_many_single_days_merge(pairs):
    parts = [pairs.isel(time=day).verify.moments(dim="lon") for day in range(40)]
    assert_same_scores(ov.merge_moments(parts), pairs.isel(time=slice(40)))
    with pytest.raises(ValueError, match="twice"):
        ov.merge_moments([ov.merge_moments(parts), parts[7]])
    assert (
        ov.merge_moments([parts[0], parts[0]], allow_overlap=True).n.sum() == 2 * parts[0].n.sum()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "area"},
        {"dim": "time"},
        {"metrics": ["rmse"]},
        {"transform": "log"},
        {"by": "time.month"},
    ],
)
def test_different_settings_are_refused(pairs, options):
    with pytest.raises(ValueError, match="different settings"):
        ov.merge_moments(
            [pairs.isel(time=[0]).verify.moments(), pairs.isel(time=[1]).verify.moments(**options)]
        )


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.tesd(debias=True),
        lambda m: m.mad(),
        lambda m: m.rmse(qc=[1]),
        lambda m: m.decompose("temporal"),
        lambda m: m.mape(),
        lambda m: m.screen(outliers=5),
    ],
)
def test_what_needs_the_pairs_is_an_error(pairs, use):
    with pytest.raises(ValueError, match="pairs"):
        use(pairs.verify.moments(dim="lon").verify)


def test_moments_on_request(pairs):
    moments = pairs.verify.moments(["mape", "within:0.5"], dim="time")
    names = ["mape", "within:0.5"]
    xr.testing.assert_allclose(moments.verify.summary(names), pairs.verify.summary(names))
    with pytest.raises(ValueError, match="mad cannot come from moments"):
        pairs.verify.moments(["mad"])


def halves(pairs):
    return pairs.isel(time=slice(45)), pairs.isel(time=slice(45, None))


def curvilinear(pairs):
    lat, lon = (axis.variable for axis in xr.broadcast(pairs.lat, pairs.lon))
    return pairs.drop_vars(["lat", "lon"]).assign_coords(nav_lat=lat, nav_lon=lon)


def test_maps_of_different_grids_are_refused(pairs):
    first, second = halves(pairs.assign_coords(lat=pairs.lat + 0.1, lon=[0.0, 270]))
    for parts in (
        (first, second.assign_coords(lat=second.lat.astype("f4"))),
        (first, second.assign_coords(lon=[0.0, -90])),
        (curvilinear(first), curvilinear(second.assign_coords(lon=[50.0, 60]))),
    ):
        with pytest.raises(ValueError, match="different grids"):
            ov.merge_moments([part.verify.moments(dim="time") for part in parts])


def test_stations_without_an_index_must_come_in_one_order(pairs):
    stations = pairs.isel(lon=0).drop_vars(["lat", "lon"]).rename_dims(lat="station")
    first, second = halves(stations.assign_coords(name=("station", ["a", "b", "c"])))
    parts = first, second.isel(station=[2, 1, 0])
    with pytest.raises(ValueError, match="'name' is not the same"):
        ov.merge_moments([part.verify.moments(dim="time") for part in parts])


def test_weights_are_compared_by_value(pairs):
    first, second = halves(pairs)
    weights = abs(pairs.lat) + 1
    alike = [part.verify.moments(weights=weights) for part in (first, second)]
    assert ov.merge_moments(alike).verify.rmse() == pytest.approx(
        float(pairs.verify.rmse(weights=weights))
    )
    with pytest.raises(ValueError, match="other values"):
        ov.merge_moments([alike[0], second.verify.moments(weights=weights**2)])


def test_units_may_be_spelled_differently_but_quantities_may_not_differ(pairs):
    first, second = (part.verify.moments() for part in halves(pairs))
    assert (
        ov.merge_moments([first, second.assign_attrs(units="degree_Celsius")]).n == pairs.verify.n()
    )
    first, second = (
        part.drop_attrs().rename(observation=name).verify(observation=name).moments()
        for part, name in zip(halves(pairs), ("TEMP", "PSAL"), strict=True)
    )
    with pytest.raises(ValueError, match="quantity"):
        ov.merge_moments([first, second])


def test_what_counts_as_the_same_place(pairs):
    points = pairs.stack(obs=list(pairs.dims)).reset_index("obs").assign_coords(obs=range(540))
    cell = pairs.isel(lon=[1]).assign_coords(lon=[270.0])
    for twice in (
        (points, points.assign_coords(obs=points.obs + 999)),
        (cell, cell.assign_coords(lon=[-90.0])),
    ):
        with pytest.raises(ValueError, match="twice"):
            ov.merge_moments([part.verify.moments() for part in twice])
    zonal = pairs.verify.moments(dim=["time", "lon"])
    assert ov.merge_moments([zonal.isel(lat=i) for i in range(3)]).n == pairs.verify.n()


def test_overlapping_regions_are_not_pooled(pairs):
    moments = pairs.verify.moments(
        by=ov.Regions(everywhere=(0, 360, -90, 90), north=(0, 360, 0, 90))
    )
    assert moments.verify.n().dims == ("region",)
    with pytest.raises(ValueError, match="overlap"):
        moments.verify.n("region")


def test_models_keep_their_shared_sample(pairs):
    first, second = halves(pairs.assign(forecast=pairs.forecast.expand_dims(model=["a", "b"])))
    merged = ov.merge_moments([first.verify.moments(), second.isel(model=[1, 0]).verify.moments()])
    assert (merged.n == pairs.verify.n()).all()
    with pytest.raises(ValueError, match="Only some of these moments have the model b"):
        ov.merge_moments([first.verify.moments(), second.isel(model=[0]).verify.moments()])
