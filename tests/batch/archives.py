"""A tiny synthetic archive of daily files, and configs for it."""

import json
import subprocess
import sys

import numpy as np
import xarray as xr
import yaml

import oceanverify as ov
from oceanverify.batch.config import load_config
from oceanverify.batch.running import run

FIRST = np.datetime64("2023-12-27")  # the days cross the end of a month and of a year
DAYS = 12
DAY = np.timedelta64(1, "D")
HOUR = np.timedelta64(3600, "s")
GRID = {
    "lat": ("lat", np.arange(-6.0, 7, 3), {"units": "degrees_north"}),
    "lon": ("lon", np.arange(0.0, 18, 3), {"units": "degrees_east"}),
}
SST = {"standard_name": "sea_surface_temperature", "units": "degC"}
REGIONS = {"west": [0, 7, -6, 6], "north": [0, 15, 0, 6]}
METRICS = ["n", "bias", "mae", "rmse", "error_std", "abs_error_std", "tesd"]
COMMAND = [sys.executable, "-c", "from oceanverify.cli import main; main()"]


def at(day, hours=0):
    return (FIRST + day * DAY + np.asarray(hours) * HOUR).astype("M8[ns]")


def named(folder, stem, day):
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{stem}_{str(FIRST + day * DAY).replace('-', '')}.nc"


def maps(times, seed, bounded=False):
    values = np.random.default_rng(seed).normal(20, 1, (len(times), 5, 6))
    values[:, 0, 0] = np.nan
    dataset = xr.Dataset({"sst": (("time", "lat", "lon"), values, SST)}, {"time": times, **GRID})
    if bounded:
        dataset["time_bnds"] = ("time", "nv"), times[:, None] + np.array([-12, 12]) * HOUR
        dataset["time"].attrs["bounds"] = "time_bnds"
    dataset["time"].encoding["units"] = "hours since 2023-01-01"
    return dataset


def write_run(folder, day, hours=(12, 36, 60), bounded=True, says_init=True, seed=0):
    dataset = maps(at(day, hours), 100 + day + seed, bounded)
    if says_init:
        dataset.coords["reference"] = (), at(day), {"standard_name": "forecast_reference_time"}
    dataset.to_netcdf(named(folder, "run", day))


def write_satellite(folder, day, seed=0):
    dataset = maps(at(day, [12]), 200 + day + seed, bounded=True)
    quality = np.random.default_rng(day + 50).choice(np.int8([2, 4, 5]), (1, 5, 6))
    dataset["quality_level"] = dataset["sst"].dims, quality
    dataset.to_netcdf(named(folder, "sst", day))


def buoys(days, seed=0):
    """Some lie exactly on midnight, just before it, or outside the grid."""
    rng = np.random.default_rng(seed)
    hours = np.concatenate([[0, 24 - 1 / 3600], rng.uniform(0, 24, 10)])
    times = np.concatenate([at(day) + (hours * 3600).round().astype("m8[s]") for day in days])
    coords = {
        "time": ("obs", times),
        "lat": ("obs", rng.uniform(-3, 7, times.size), {"units": "degrees_north"}),
        "lon": ("obs", rng.uniform(3, 15, times.size), {"units": "degrees_east"}),
    }
    values = {"sst": ("obs", rng.normal(20, 1, times.size), SST)}
    return xr.Dataset(values, coords, {"featureType": "point"})


def write_archive(folder):
    for day in range(-2, DAYS):
        write_run(folder / "runs", day)
    for day in range(DAYS):
        write_satellite(folder / "sat", day)


def configure(folder, case=(), **changes):
    """Write a config, by default of runs and their persistence against satellite maps."""
    config = {
        "period": {"start": str(FIRST), "end": str(FIRST + (DAYS - 1) * DAY)},
        "models": {"forecast": "runs/run_%Y%m%d.nc", "held": {"persistence_of": "forecast"}},
        "observations": {"sat": "sat/sst_%Y%m%d.nc"},
        "cases": {"sst": {"intervals": False, **dict(case)}},
        "execution": {"cores": 1},  # test_clusters.py tries the other ways
    }
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(config | changes, sort_keys=False))
    return path


def run_config(path, shard=None):
    return run(load_config(path), shard, report=False)


def start(path, *options, **keywords):
    command = [*COMMAND, "run", str(path), "--no-report", *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, **keywords)


def table(folder, name="scores", case="sst"):
    return xr.load_dataset(folder / "results" / case / f"{name}.nc", decode_timedelta=True)


def manifest(folder):
    return json.loads((folder / "results/manifest.json").read_text())


def noted(folder, kind="failed"):
    """What the manifest says of some periods, by their labels."""
    return {each["period"]: each for each in manifest(folder)["cases"][0][kind]}


def days(*numbers):
    return [str(FIRST + number * DAY) for number in numbers]


def periods(folder):
    return sorted(folder.glob("results/store/scores/*/*/periods/[!.]*.npz"))


def stored(folder):
    """When each period was written."""
    return {file.name: file.stat().st_mtime_ns for file in periods(folder)}


def library_pairs(folder, observed="sat/*.nc"):
    runs = ov.open_dataset(folder / "runs/*.nc", chunks=None)
    models = {"forecast": runs, "held": ov.persistence(runs)}
    return ov.pair(models, ov.open_dataset(folder / observed, chunks=None))


def assert_equal(found, expected):
    assert list(expected.data_vars)
    for name, values in expected.data_vars.items():
        ours = found[name].transpose(*values.dims)
        for dim in values.indexes:
            np.testing.assert_array_equal(ours[dim], values[dim])
        np.testing.assert_allclose(ours, values, rtol=1e-10, atol=1e-12, err_msg=name)


def assert_like_library(folder, pairs, **options):
    expected = pairs.verify.summary(METRICS, **options)
    assert expected["n"].max() > 0
    assert_equal(table(folder), expected)
    assert_equal(table(folder, "counts"), pairs.verify.counts(**options))
