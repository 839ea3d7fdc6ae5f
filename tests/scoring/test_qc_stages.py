import numpy as np
import pytest
import xarray as xr

import oceanverify as ov
from oceanverify.stats import qc_matching

NAN = np.nan


def vintage(values, flags, points):
    """Synthetic pairs whose forecast is zero."""
    dim = "obs" if points else "lon"
    coords = {"lon": (dim, np.arange(len(values), dtype=float)), "quality_level": (dim, flags)}
    return xr.Dataset(
        {"forecast": (dim, np.zeros(len(values))), "observation": (dim, -np.array(values))}, coords
    )


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("points", [False, True])
def test_each_stage_makes_one_change(points, lazy, no_compute):
    # Kept and adjusted, withdrawn, rejected later, restored, bad in both, late, late and new.
    realtime = vintage([1, 2, 4, 8, 16, NAN], [5, 5, 5, 1, 1, 0], points)
    delayed = vintage([1.5, NAN, 4, 8, 16, 32, 64], [5, 0, 1, 5, 1, 5, 5], points)
    delayed = delayed.isel({"obs" if points else "lon": slice(None, None, -1)})
    with no_compute():
        result = ov.compare_qc(*(side.chunk(3) if lazy else side for side in (realtime, delayed)))
    result = result.compute()
    assert result.stage.values.tolist() == [
        "realtime",
        "shared",
        "kept",
        "adjusted",
        "restored",
        "delayed",
    ]
    assert result.n.values.tolist() == [3, 2, 1, 1, 2, 4]
    np.testing.assert_allclose(result.n * result.bias, [7, 5, 1, 1.5, 9.5, 105.5])
    changes = result.flag_changes.to_series()
    assert changes[changes > 0].to_dict() == {(1, 1): 1, (1, 5): 1, (5, 1): 1, (5, 5): 1}
    assert "RMSE rose" in ov.explain_qc(result)
    assert "late arrivals" in ov.explain_qc(result)


def test_groups_weights_and_a_rule_for_each_set():
    realtime, delayed = (
        vintage([1, 2, 4], [5, 4, 5], False),
        vintage([1, 2, 4, 8], [5, 5, 4, 5], False),
    )
    options = {"by": {"lon": [0, 2, 9]}, "weights": delayed.lon + 1}
    result = ov.compare_qc(realtime, delayed, qc={"realtime": None, "delayed": [5]}, **options)
    for stage, pairs, qc in (("realtime", realtime, None), ("delayed", delayed, [5])):
        np.testing.assert_allclose(
            result.rmse.sel(stage=stage), pairs.verify.rmse(qc=qc, **options)
        )
    assert result.n.sel(stage="kept").values.tolist() == [2, 0]


def test_models_and_leads_stay_apart_at_every_stage():
    shifts = xr.DataArray([[0.0, 1], [10, 11]], {"model": ["a", "b"], "lead": [1, 2]})
    realtime, delayed = (
        side.assign(forecast=side["forecast"] + shifts)
        for side in (vintage([1, 3], [5, 5], True), vintage([1, 3], [5, 1], True))
    )
    bias = ov.compare_qc(realtime, delayed)["bias"]
    assert bias.dims == ("stage", "model", "lead")
    np.testing.assert_allclose(bias, xr.DataArray([2, 2, 1, 1, 1, 1], dims="stage") + shifts)


def test_two_snapshots_of_a_float(data):
    levitus = ov.open_dataset(data / "climatology/levitus_climatology.cdf")

    def paired(year, **options):
        return ov.pair(
            levitus,
            ov.open_dataset(data / f"argo_snapshots/*_{year}-*.nc", **options),
            variable="salinity",
        )

    result = ov.compare_qc(paired(2020), paired(2023)).compute()
    first, last = [0.00106, 0.08035, 0.16196, 0.10070], [-0.01739, 0.06703, 0.13950, 0.08401]
    kept, adjusted = [-0.01363, 0.07415, 0.14726, 0.09294], [-0.02032, 0.07464, 0.14794, 0.09355]
    assert result.n.values.tolist() == [30559, 30559, 26862, 26862, 30218, 30218]
    found = result[["bias", "mae", "rmse", "tesd"]].to_dataarray().T
    np.testing.assert_allclose(found, [first, first, kept, adjusted, last, last], rtol=0, atol=2e-5)
    assert result.flag_changes.sel(realtime_flag=[1, 2], delayed_flag=4).sum() == 3697
    assert "RMSE fell by 13.9%" in ov.explain_qc(result)
    one_file = ov.compare_qc(paired(2023, data_mode="raw"), paired(2023))
    assert ov.explain_qc(one_file).startswith("Raw against adjusted")


def test_one_delayed_day_stands_for_that_day_alone():
    days = np.arange("2020-01-01", "2020-01-04", dtype="M8[D]").astype("M8[ns]")
    realtime = vintage([1, 2], [5, 5], False).expand_dims(time=days)
    assert ov.compare_qc(realtime, realtime.isel(time=[1])).n.values.tolist() == [6, 2, 2, 2, 2, 2]


def test_points_match_despite_rounding_and_numbering():
    places = {
        "lon": ("N", [200.1, 200.2, 200.3]),
        "lat": ("N", [0.1, 0.2, 0.3]),
        "depth": ("N", [5.0, 5, 5]),
    }
    realtime = xr.Dataset({"error": ("N", [1.0, 2, 4])}, {"N": range(3), **places})
    delayed = realtime.isel(N=[2, 1])
    delayed = delayed.assign_coords(N=[0, 1], lon=("N", delayed.lon.values.astype("f4") - 360))
    assert ov.compare_qc(realtime, delayed).n.values.tolist() == [3, 2, 2, 2, 2, 2]


def test_the_vintages_the_wrong_way_round():
    realtime, delayed = (
        vintage([1], [5], True).assign_coords(data_mode=("obs", [mode])) for mode in "RD"
    )
    with pytest.raises(ValueError, match="real-time set first"):
        ov.compare_qc(delayed, realtime)


@pytest.mark.parametrize("lazy", [False, True])
def test_the_platforms_that_changed_most_are_named(lazy):
    platform = ("obs", ["sound", "sound", "salty", "salty", "spiky", "spiky"])
    realtime = vintage([1, -1, -3, -3, 9, 1], [5] * 6, True).assign_coords(platform=platform)
    delayed = vintage([1, -1, 0, -1, 9, 1], [5, 5, 5, 5, 1, 5], True).assign_coords(
        platform=platform
    )
    result = ov.compare_qc(*(s.chunk(4) if lazy else s for s in (realtime, delayed))).compute()
    changes = result.sel(changed_platform=["sound", "salty", "spiky"])
    np.testing.assert_allclose(changes["adjustment"], [0, -2.5, 0])
    np.testing.assert_allclose(changes["rejected_share"], [0, 0, 50])
    np.testing.assert_allclose(changes["error_removed"], [0, 17, 81])
    named = "changed most: spiky (50% rejected), salty (adjusted by -2.5)."
    assert ov.explain_qc(result).endswith(named)


@pytest.mark.parametrize("forecast_units", [{}, {"units": "K"}])
def test_every_stage_is_in_the_units_of_the_first(forecast_units):
    celsius = vintage([-10, -20], [5, 5], True).assign(forecast=("obs", [12.0, 18]))
    kelvin = celsius + 273.15
    celsius["observation"].attrs, kelvin["observation"].attrs = {"units": "degC"}, {"units": "K"}
    kelvin["forecast"].attrs = forecast_units
    result = ov.compare_qc(celsius, kelvin, ["base_rate:15", "forecast_mean", "mae"])
    found = result[["base_rate_15", "forecast_mean", "mae"]].to_dataarray()
    np.testing.assert_allclose(found.T, [[0.5, 15, 2]] * 6)
    with pytest.raises(ValueError, match="give λ"):
        ov.compare_qc(celsius, kelvin, transform="boxcox")


@pytest.mark.parametrize("is_argo", [False, True])
def test_lazy_vintages_are_matched_chunk_by_chunk(is_argo, monkeypatch):
    rng, number = np.random.default_rng(0), np.arange(120)
    coords = {"time": np.datetime64("2024", "ns") + number // 6 * np.timedelta64(20, "m")}
    coords |= {"lon": number // 6 * 1.0, "lat": 0.0 * number, "depth": number % 3 * 1.0}  # twice
    if is_argo:
        coords |= {
            "platform": np.char.add("F", (number // 24).astype(str)),
            "cycle": number // 6 % 4,
        }
        coords |= {"direction": np.full(120, "A"), "raw_pressure": coords["depth"]}
    realtime, delayed = (
        vintage(rng.normal(size=120), rng.choice([1, 5, 5], 120), True)
        .assign_coords({name: ("obs", values) for name, values in coords.items()})
        .isel(obs=own)
        for own in (number[number // 30 != 1], number[rng.random(120) < 0.8])
    )
    expected = ov.compare_qc(realtime, delayed, ["n", "bias"])
    monkeypatch.setattr(qc_matching, "load_coordinate", None)
    found = ov.compare_qc(realtime.chunk(29), delayed.chunk(26), ["n", "bias"]).compute()
    found = found.sel(realtime_flag=[1, 5], delayed_flag=[1, 5])
    xr.testing.assert_allclose(found, expected)


def test_stations_are_matched_by_name_or_refused():
    coords = {"time": np.arange(2).astype("M8[D]"), "name": ("station", ["a", "b"])}
    realtime = xr.Dataset({"error": (("time", "station"), [[1.0, 5], [1, 5]])}, coords)
    delayed = realtime.where(realtime["name"] == "a").isel(station=[1, 0])
    with pytest.raises(ValueError, match="swap_dims"):
        ov.compare_qc(realtime, delayed)
    result = ov.compare_qc(*(side.swap_dims(station="name") for side in (realtime, delayed)))
    assert result.bias.values.tolist() == [3, 1, 1, 1, 1, 1]
