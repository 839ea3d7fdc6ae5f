"""Each observation counts once, on synthetic profiles and tracks."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import oceanverify as ov

DAY = np.datetime64("2020-01-01", "ns")


def casts(numbers, flag=1):
    """Each number stands for one cast of three levels."""
    numbers = np.array(numbers)
    values = numbers[:, None] + np.array([0.0, 0.1, 0.2])
    return xr.Dataset(
        {
            "temp": (("cast", "z"), values),
            "temp_qc": ("cast", np.broadcast_to(flag, numbers.shape), {"conventions": "QARTOD"}),
        },
        {
            "id": ("cast", np.arange(numbers.size), {"cf_role": "profile_id"}),
            "time": ("cast", DAY + numbers.astype("m8[h]")),
            "lat": ("cast", numbers * 1.0),
            "lon": ("cast", numbers * 1.0),
            "depth": ("z", [5.0, 10, 20]),
        },
        {"featureType": "profile"},
    )


def test_any_files_of_casts_give_each_cast_once(save):
    rng = np.random.default_rng(0)
    for _ in range(5):
        files = [rng.integers(8, size=rng.integers(1, 6)) for _ in range(rng.integers(1, 4))]
        found, written = ov.open_dataset(save(*map(casts, files))), np.concatenate(files)
        assert_array_equal(np.sort(found["temp"]), casts(np.unique(written))["temp"].values.ravel())
        assert found.attrs.get("dropped_repeats", 0) == 3 * written.size - found.sizes["obs"]


def test_other_values_at_one_place_are_other_observations(save):
    other = casts([1]).assign(temp=lambda cast: cast["temp"] + 1)
    assert ov.open_dataset(save(casts([1]), other)).sizes["obs"] == 6


def test_a_rejected_copy_does_not_displace_the_good_one_unless_it_is_newer(save):
    for flags in ([1, 4], [4, 1]):
        assert ov.open_dataset(save(casts([1, 1], flags))).verify(error="temp").n() == 3
    revised = ov.open_dataset(save(casts([1], 4), casts([1], 1)))
    assert_array_equal(revised["temp_qc"], [1, 1, 1])


def test_overlapping_downloads_of_a_series(tmp_path):
    rows = [f"2020-01-01T{hour:02}:00,{hour}\n" for hour in (0, 1, 2, 3, 3)]
    (tmp_path / "a.csv").write_text("time,x\n" + "".join(rows[:3]))
    (tmp_path / "b.csv").write_text("time,x\n" + "".join(rows[1:]))
    # Neighbours with one time stamp are samples of a fast sensor.
    assert_array_equal(ov.open_dataset(tmp_path / "*.csv", position=(0, 0))["x"], [0, 1, 2, 3, 3])


def argo(mode, value, name="TEMP", pressures=(5, 50), days=0, updated="20200101000000"):
    def levels(values):
        return ("N_PROF", "N_LEVELS"), np.broadcast_to(values, (1, 2))

    variables = {
        "PLATFORM_NUMBER": ["1"],
        "CYCLE_NUMBER": [1],
        "DIRECTION": ["A"],
        "DATA_MODE": [mode],
        "JULD": [DAY + np.timedelta64(int(24 * days), "h")],
        "LATITUDE": [0.0],
        "LONGITUDE": [0.0],
    }
    profile = xr.Dataset({key: ("N_PROF", values) for key, values in variables.items()})
    for suffix in ("", "_ADJUSTED"):
        profile[f"PRES{suffix}"] = levels(np.array(pressures, float))
        profile[f"{name}{suffix}"] = levels(float(value))
        profile[f"{name}{suffix}_QC"] = levels("4" if np.isnan(value) else "1")
    return profile.assign(DATE_UPDATE=updated)


@pytest.mark.parametrize(
    ("files", "temperatures"),
    [
        ([argo("R", 1), argo("D", 2, days=0.1)], [2]),
        ([argo("A", 1), argo("R", 3), argo("D", np.nan)], []),
        ([argo("D", 1), argo("D", 2, updated="20210101000000")], [2]),
        ([argo("R", 1), argo("D", 1)], [1]),
        ([argo("R", 1), argo("D", 2, days=300)], [1, 2]),
        ([argo("R", 1), argo("R", 2, pressures=(50, 500))], [1, 2]),
        ([argo("R", 1), argo("A", 2), argo("D", 200, "DOXY")], [2]),
    ],
)
def test_the_most_processed_version_of_an_argo_profile_stays(save, files, temperatures):
    for ordered in (files, files[::-1]):
        found = ov.open_dataset(save(*ordered))
        assert sorted(found["TEMP"].dropna("obs").values) == sorted(temperatures * 2)
        assert "DOXY" not in found or found["DOXY"].count() == 2
