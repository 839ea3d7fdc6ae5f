"""Moments that a release saved still open, and merge with today's."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from cases import core_scores

import oceanverify as ov

SAVED = Path(__file__).with_name("synthetic_moments_0.1.0.nc")  # of the first ten days
OPTIONS = {"dim": "time", "weights": "weight"}


def synthetic_pairs():
    day, station = np.ogrid[:20, :3]
    observed = 10 + np.sin(day + station)
    sides = {"forecast": observed + np.cos(day * (2 + station)), "observation": observed}
    return xr.Dataset(
        {name: (("time", "station"), values, {"units": "m"}) for name, values in sides.items()},
        {"time": xr.date_range("2024-01-01", periods=20), "weight": ("time", 1.0 + day[:, 0] % 3)},
    )


def test_released_moments_merge_with_new_ones():
    pairs = synthetic_pairs()
    later = pairs.isel(time=slice(10, None)).verify.moments(**OPTIONS)
    merged = ov.merge_moments([xr.load_dataset(SAVED), later])
    found = merged.verify.summary(
        ["bias", "mae", "abs_error_std", "tesd_stderr", "max_error"], dim=[]
    )
    for station, (f, o) in enumerate(zip(pairs.forecast.T, pairs.observation.T, strict=True)):
        expected = core_scores(f.values, o.values, pairs.weight.values)
        for name, values in found.items():
            np.testing.assert_allclose(values[station], expected[name], rtol=1e-12)


def test_moments_without_the_later_variables_merge_with_new_ones():
    values = np.random.default_rng(0).normal(10, 1, (2, 8))
    pairs = xr.Dataset(
        {"forecast": ("time", values[0]), "observation": ("time", values[1])},
        {"time": np.datetime64("2024-01-01", "ns") + np.arange(8) * np.timedelta64(1, "D")},
    )
    old, new = (pairs.isel(time=half).verify.moments() for half in (slice(4), slice(4, None)))
    later = [
        "impossible",
        "excluded",
        "repeated",
        "abs_observation_mean",
        "abs_observation_variance",
    ]
    old = old.drop_vars(later)
    assert old.verify.counts().impossible == 0
    for parts in ([old, new], [new, old]):
        merged = ov.merge_moments(parts)
        assert merged.verify.counts().total == 8
        xr.testing.assert_allclose(merged.verify.scatter_index(), pairs.verify.scatter_index())


def test_directions_merge_under_their_released_name_but_not_with_those_of_wind():
    def moments(day, standard_name):
        attrs = {"units": "degree", "standard_name": standard_name}
        sides = {"forecast": ("time", [5.0], attrs), "observation": ("time", [355.0], attrs)}
        time = np.array([f"2024-01-0{day}"], "M8[ns]")
        return xr.Dataset(sides, {"time": time}).verify.moments()

    waves = "sea_surface_wave_from_direction"
    released = moments(1, waves).assign_attrs(quantity=waves)
    assert ov.merge_moments([released, moments(2, waves)]).verify.mae() == 10
    with pytest.raises(ValueError, match="quantity"):
        ov.merge_moments([moments(1, waves), moments(2, "wind_from_direction")])
