"""Synthetic fleets, whose faults are known. benchmarks/suspects.py tries many more."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import oceanverify as ov

FLOATS, PROFILES, DEPTHS = 25, 18, np.array([10.0, 150, 800])
SPREAD = 0.02  # of the sound floats' biases
DAY = np.timedelta64(1, "D")
RAMP = np.linspace(0, 1, PROFILES)[:, None]


def fleets(count, seed=0, noise=0.02, tails=4, unequal=0.0, west=0.0):
    """Errors along (fleet, float, profile, depth), which persist from profile to profile."""
    rng = np.random.default_rng(seed)
    errors = rng.standard_t(tails, (count, FLOATS, PROFILES, len(DEPTHS)))
    for step in range(1, PROFILES):
        errors[:, :, step] = 0.6 * errors[:, :, step - 1] + 0.8 * errors[:, :, step]
    errors *= noise * np.exp(unequal * rng.normal(size=(count, FLOATS, 1, 1))) * [2, 1, 0.5]
    errors[:, -10:] += west
    return errors + SPREAD * rng.normal(size=(count, FLOATS, 1, 1)) + [0.1, -0.05, 0]


def as_pairs(errors):
    """As points. Each fleet is a model, and the last ten floats lie in the west."""
    number, profile, level = (index.ravel() for index in np.indices(errors.shape[1:]))
    coords = {
        "platform": ("obs", np.char.add("float ", np.char.zfill(number.astype(str), 2))),
        "time": ("obs", np.datetime64("2024-01-01", "ns") + (10 * profile + number % 10) * DAY),
        "depth": ("obs", DEPTHS[level], {"units": "m"}),
        "longitude": ("obs", 170.0 - 3 * (number // 5)),
        "latitude": ("obs", -40.0 + 3 * (number % 5)),
        "model": [f"fleet {each}" for each in range(len(errors))],
    }
    values = errors.reshape(len(errors), -1)
    return xr.Dataset({"error": (("model", "obs"), values, {"units": "1e-3"})}, coords)


def named(errors):
    return as_pairs(errors).verify.suspects()["suspect"].transpose("model", ...).values


@pytest.fixture(scope="module")
def faulty():
    errors = fleets(1)
    errors[0, 3] -= 0.4
    errors[0, 12] += 0.4 * RAMP
    errors[0, 20] += np.random.default_rng(1).normal(0, 1, (PROFILES, 1))
    return as_pairs(errors).isel(model=0, drop=True)


def test_each_kind_of_fault_is_named_and_nothing_is_removed(faulty):
    result = faulty.verify.suspects()
    reasons = result["reason"].to_series()[result["suspect"].values].to_dict()
    assert reasons == {"float 03": "offset", "float 12": "drift", "float 20": "noise"}
    errors = faulty["error"].values.reshape(FLOATS, -1)
    assert (result["n"] == errors.shape[1]).all()
    assert_allclose(result["bias"], errors.mean(axis=1))
    assert_allclose(result["tesd"], np.sqrt(np.pi / 2) * abs(errors).mean(axis=1))
    for suffix, own in (("all", errors), ("without", np.delete(errors, [3, 12, 20], axis=0))):
        assert_allclose(result[f"bias_{suffix}"], own.mean())
        assert_allclose(result[f"rmse_{suffix}"], np.sqrt((own**2).mean()))


@pytest.mark.parametrize("shape", [1, RAMP], ids=["offset", "drift"])
def test_seven_spreads_are_found_nine_times_in_ten(shape):
    errors = fleets(50, seed=2)
    errors[:, 7] += 7 * SPREAD * shape
    assert named(errors)[:, 7].mean() >= 0.9


@pytest.mark.parametrize(
    "kind", [{}, {"tails": 2.2}, {"unequal": 0.6, "noise": 0.05}, {"west": 0.3}], ids=str
)
def test_at_most_one_sound_fleet_in_ten_raises_an_alarm(kind):
    assert named(fleets(50, seed=3, **kind)).any(axis=1).mean() <= 0.1


def test_a_fault_that_begins_late_is_found_and_one_spike_is_not():
    errors = fleets(1, seed=4)
    errors[0, 5, -4:] += 0.5
    errors[0, 9, 6] += 20
    assert np.flatnonzero(named(errors)).tolist() == [5]


def test_saved_periods_chunks_and_order_give_the_same(faulty, tmp_path, no_compute):
    expected = faulty.verify.suspects()
    for month, part in faulty.groupby("time.month"):
        part.verify.platform_moments().to_netcdf(tmp_path / f"{month}.nc")
    merged = ov.merge_moments(map(xr.load_dataset, tmp_path.iterdir()))
    lazy = faulty.assign(error=faulty["error"].chunk(400))
    with no_compute():
        lazy = lazy.verify.suspects()
    backwards = faulty.isel(obs=slice(None, None, -1))
    for found in (merged.verify.suspects(), lazy.compute(), backwards.verify.suspects()):
        xr.testing.assert_allclose(found, expected)


def test_leads_are_pooled_and_options_apply(faulty):
    runs = faulty.assign(error=faulty["error"].expand_dims(lead=[DAY, 2 * DAY]))
    result = runs.verify.suspects(mask=faulty["platform"] != "float 03", weights="depth")
    assert result["suspect"].dims == ("platform",)
    assert result["platform"][result["suspect"]].values.tolist() == ["float 12", "float 20"]
    assert np.isnan(result["p_adjusted"].sel(platform="float 03"))
    sound = faulty.isel(obs=~faulty["platform"].isin(["float 03", "float 12", "float 20"]))
    assert_allclose(result["bias_without"], np.average(sound["error"], weights=sound["depth"]))


def test_a_mask_on_saved_moments_applies_to_the_tests_and_the_fleet_too(faulty):
    saved = faulty.verify.platform_moments()
    found, expected = (d.verify.suspects(mask=d["platform"] != "float 03") for d in (saved, faulty))
    xr.testing.assert_allclose(found, expected)


def test_stations_on_a_dimension_with_no_position():
    errors = np.random.default_rng(5).normal(size=(12, 24 * 20))
    errors[4] += 2
    time = np.datetime64("2024-01-01", "ns") + np.arange(24 * 20) * np.timedelta64(1, "h")
    pairs = xr.Dataset(
        {"error": (("station", "time"), errors)}, {"station": range(12), "time": time}
    )
    assert np.flatnonzero(pairs.verify.suspects("station")["suspect"]).tolist() == [4]


def test_too_few_platforms_and_equal_errors_accuse_nobody(faulty):
    few = faulty.isel(obs=faulty["platform"] < "float 04").verify.suspects()
    assert few["p_adjusted"].isnull().all()
    equal = faulty.assign(error=0 * faulty["error"] + 0.1).verify.suspects()
    assert not few["suspect"].any()
    assert not equal["suspect"].any()


def test_what_is_lacking_is_named(faulty):
    with pytest.raises(ValueError, match="no 'station'"):
        faulty.verify.suspects("station")
    with pytest.raises(ValueError, match="needs the observations' times"):
        faulty.drop_vars("time").verify.suspects()
    with pytest.raises(ValueError, match="platform_moments"):
        faulty.verify.moments(by="platform").verify.suspects()
