"""Lazy points, stacks and slices give what reading each file alone into memory gives."""

import os
import pickle

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import oceanverify as ov
from oceanverify.chunks.gathering import summaries_of
from oceanverify.io import kernels, parts, repeat_search, streaming
from oceanverify.io.formats import argo_stacks

DAY = np.datetime64("2020-01-01", "ns")
LEVELS = ("N_PROF", "N_LEVELS")


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(streaming, "MOST_IN_MEMORY", 20)
    monkeypatch.setattr(parts, "LARGEST_UNSLICED", 60)
    monkeypatch.setattr(streaming, "MOST_EXAMPLES", 2)
    monkeypatch.setattr(repeat_search, "FEW_SAMPLES", 10)
    monkeypatch.setattr(repeat_search, "MOST_KEYS_HELD", 30)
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
    for _ in range(2):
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


def test_shared_places_are_found_in_any_order():
    rng = np.random.default_rng(0)
    for count in rng.integers(1, 3000, 30):
        rows = pd.DataFrame(rng.integers([[20, 2 * count, 10]], size=(count, 3)) / [1, 7, -7])
        rows = rows.sort_values(0) if count % 2 else rows
        rows.iloc[::50, 1] = np.nan
        time, latitude, longitude = (column.copy() for column in rows.to_numpy().T)
        shared = kernels.share_a_place(time.astype("i8"), latitude, longitude)
        assert shared == rows.dropna().duplicated().any()


@pytest.mark.parametrize("has_depth", [False, True])
def test_each_point_stays_once_and_pairing_hears_where_one_may_not(save, small_limits, has_depth):
    rng = np.random.default_rng(1)
    for _ in range(3):
        spans = zip(rng.integers(150, size=3), rng.choice([5, 30, 70], 3), strict=True)
        numbers = [np.arange(start, start + size, rng.choice([1, 3])) for start, size in spans]
        files = [track(own[:: rng.choice([1, -1])]) for own in numbers]
        if has_depth:
            files = [file.assign_coords(depth=file["lat"] + 5) for file in files]
        found = ov.open_dataset(save(*files), chunks={"obs": "auto"})
        every, counts = np.unique(np.concatenate(numbers), return_counts=True)
        assert_allclose(np.sort(found["sst"]), 10 + every / 100)

        places = [found[name].data for name in ("latitude", "longitude", "depth") if name in found]
        summaries = summaries_of(found["time"].data, places)
        for times, summary in zip(found["time"].data.blocks, summaries, strict=True):
            times = times.compute()
            assert summary.first <= times.min() <= times.max() <= summary.last
            was_repeated = np.isin(times, DAY + every[counts > 1].astype("m8[m]")).any()
            assert summary.may_repeat or not was_repeated
        assert counts.max() > 1 or not any(summary.may_repeat for summary in summaries)


@pytest.mark.parametrize(
    ("depths", "may_repeat"), [([5, 9, 20], False), ([20, 9, 5], False), ([5, 9, 9], True)]
)
def test_pairing_hears_of_levels_at_one_depth(save, depths, may_repeat):
    cast = track([1, 1, 1]).rename_dims(time="level").assign_coords(depth=("level", depths))
    found = ov.open_dataset(save(cast), chunks={"obs": "auto"})
    places = [found[name].data for name in ("latitude", "longitude", "depth")]
    assert [s.may_repeat for s in summaries_of(found["time"].data, places)] == [may_repeat]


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


def write_profiles(path, rng, number):
    """A synthetic Argo file. Its sizes, history, format and order of variables are random."""
    profiles, levels = rng.integers(1, 3), rng.integers(1, 9)
    file_format = rng.choice(["NETCDF3_CLASSIC"] * 3 + ["NETCDF3_64BIT_OFFSET", "NETCDF4_CLASSIC"])
    modes, pressure = rng.choice([b"R", b"D"], profiles), np.arange(levels) + rng.random(levels)
    raw, flags = rng.uniform(1, 9, (2, profiles, levels)).astype("f4")
    variables = {
        "PLATFORM_NUMBER": (("N_PROF", "STRING4"), np.full((profiles, 4), b"7")),
        "CYCLE_NUMBER": (("N_PROF",), 2 * number + np.arange(profiles, dtype="i4")),
        "DATA_MODE": (("N_PROF",), modes),
        **{name: (("N_PROF",), rng.random(profiles)) for name in ("JULD", "LATITUDE", "LONGITUDE")},
        **dict.fromkeys(("PRES", "PRES_ADJUSTED"), (LEVELS, np.tile(pressure, (profiles, 1)))),
        "TEMP": (LEVELS, raw),
        "TEMP_QC": (LEVELS, flags.astype("i1").astype("S1")),
        "TEMP_ADJUSTED": (LEVELS, raw + 10),
        "TEMP_ADJUSTED_QC": (LEVELS, np.full(raw.shape, b"1")),
    }
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts({"title": "Synthetic", "history": "x" * rng.integers(9)})
        sizes = {"N_PROF": None if number % 7 == 3 else profiles, "N_LEVELS": levels, "STRING4": 4}
        for dim, size in sizes.items():
            file.createDimension(dim, size)
        for name in list(variables)[:: rng.choice([1, 1, -1])]:
            dims, values = variables[name]
            file.createVariable(name, values.dtype, dims)[:] = values
        file["JULD"].units = f"days since {rng.choice([2020, 2020, 2021])}-01-01"
    is_raw = (modes == b"R")[:, None]
    return np.where(is_raw, raw, raw + 10).ravel(), np.where(is_raw, flags // 1, 1).ravel()


def test_small_argo_files_of_many_kinds_give_what_was_written(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{n:02}.nc" for n in range(24)]
    written = [write_profiles(path, rng, number) for number, path in enumerate(paths)]
    for chunks in (None, {"obs": "auto"}):
        found = ov.open_dataset(paths, chunks=chunks)
        assert_allclose([found["TEMP"], found["TEMP_QC"]], np.concatenate(written, axis=1))
        assert found.attrs == {"title": "Synthetic", "data_mode": "best"}
    whole = next(data for path in paths if (data := path.read_bytes()).startswith(b"CDF"))
    paths[1].write_bytes(whole)
    paths[2].write_bytes(whole[:-8])
    with pytest.raises(ValueError, match=r"02\.nc.*truncated"):
        ov.open_dataset(paths[1:3])
