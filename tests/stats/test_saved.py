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
