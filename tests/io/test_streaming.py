"""Lazy points, stacks and slices give what reading each file alone into memory gives."""

import os
import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import oceanverify as ov
from oceanverify.io import parts, streaming
from oceanverify.io.formats import argo_stacks

DAY = np.datetime64("2020-01-01", "ns")


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(streaming, "MOST_IN_MEMORY", 20)
    monkeypatch.setattr(parts, "LARGEST_UNSLICED", 60)
    for module in (parts, streaming):
        monkeypatch.setattr(module, "HANDY_SIZE", 25)


def track(numbers, **attrs):
    """Synthetic points, each of which its number decides."""
    numbers = np.asarray(numbers)
    flags = ("time", np.where(numbers % 5, 1, 4).astype("i1"), {"conventions": "QARTOD"})
    return xr.Dataset(
        {"sst": ("time", 10 + numbers / 100, {"units": "degC"}), "sst_qc": flags},
        {
            "time": DAY + numbers.astype("m8[m]"),
            "lat": ("time", numbers / 250),
            "lon": ("time", 10 + numbers / 200),
        },
        attrs,
    )


def test_lazy_points_equal_those_in_memory(save, small_limits, no_compute):
    rng = np.random.default_rng(0)
    for _ in range(3):
        files = []
        for number in range(rng.integers(2, 5)):
            file = track(
                rng.integers(200, size=rng.choice([11, 40, 70])), platform="AB"[number % 2]
            )
            extra = {"count": file["sst_qc"].drop_attrs().astype("i4")} if number == 1 else {}
            files.append(file.assign(extra))
        paths = save(*files, files[0].isel(time=slice(5)))
        with no_compute():
            lazy = ov.open_dataset(paths)
        assert all(variable.chunks for variable in lazy.variables.values())
        assert max(lazy.chunks["obs"]) <= 1.5 * 25
        xr.testing.assert_identical(lazy.compute(), ov.open_dataset(paths, chunks=None))


def test_lazy_points_score_as_those_in_memory(save, small_limits, synthetic_grid):
    paths, model = (
        save(track(range(90)), track(range(80, 300))),
        synthetic_grid([0, 1]).chunk(time=1),
    )
    lazy = pickle.loads(pickle.dumps(ov.open_dataset(paths)))
    numbers = np.arange(300)[np.arange(300) % 5 > 0]
    errors = numbers / 1440 + (4 * numbers / 250 + numbers / 200) / 100 - (10 + numbers / 100)
    scores = ov.pair(model, lazy).verify.summary().compute()
    assert lazy.attrs["dropped_repeats"] == 10
    assert_allclose([scores["n"], scores["bias"]], [240, errors.mean()])


def test_chunks_are_given_on_request(save):
    paths = save(track(range(50)))
    assert not ov.open_dataset(paths).chunks
    assert ov.open_dataset(paths, chunks={"obs": 20}).chunks["obs"] == (20, 20, 10)


def test_a_file_that_changes_is_noticed(save):
    (path,) = save(track(range(50)))
    first, again = (ov.open_dataset(path, chunks={"obs": 50})["sst"] for _ in range(2))
    assert first.data.name == again.data.name
    track(range(1, 51)).to_netcdf(path)
    os.utime(path, (0, 0))
    assert ov.open_dataset(path, chunks={"obs": 50})["sst"].data.name != first.data.name
    with pytest.raises(ValueError, match="has changed"):
        first.compute()


@pytest.mark.parametrize(
    ("pattern", "size"),
    [("argo_single/*", 300), ("class4/*", 10**5), ("sst_l2p/*", 10**5), ("ioda/*", 10**4)],
)
def test_real_files_in_slices(data, monkeypatch, pattern, size):
    whole = ov.open_dataset(data / pattern, chunks=None)
    monkeypatch.setattr(parts, "LARGEST_UNSLICED", 1000)
    monkeypatch.setattr(parts, "HANDY_SIZE", size)
    lazy = ov.open_dataset(data / pattern, chunks={"obs": "auto"})
    xr.testing.assert_identical(lazy.compute(), whole)


@pytest.mark.parametrize("mode", ["best", "raw", "delayed"])
def test_stacked_argo_files_equal_those_read_alone(data, monkeypatch, mode):
    paths = sorted([*data.glob("argo_single/*"), *data.glob("argo_prof/*")], key=os.path.getsize)
    stacked = ov.open_dataset(paths, data_mode=mode)
    monkeypatch.setattr(argo_stacks, "MOST_VALUES", 0)
    xr.testing.assert_equal(stacked, ov.open_dataset(paths, data_mode=mode))
