"""Time and memory of `oceanverify run` on one year, then more, of synthetic daily files.

python benchmarks/batch.py [--years 10] [--degrees 0.5] [--map]
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

FIRST = np.datetime64("2011-01-01")
CONFIG = """
output: {output}
period: {{start: {start}, end: {end}}}
models: {{model: "model/%Y/%Y%m%d.nc"}}
observations: {{satellite: "satellite/%Y/%Y%m%d.nc"}}
cases:
  sst:
    weights: area
    map: {map}
    regions: {{north: [0, 360, 20, 90], tropics: [0, 360, -20, 20], south: [0, 360, -90, -20]}}
"""


def write_days(folder, days, degrees):
    """Compressed maps. Seven are made, and copied under other dates."""
    rng = np.random.default_rng(0)
    lat, lon = np.arange(-90 + degrees / 2, 90, degrees), np.arange(0, 360, degrees)
    dims, shape = ("time", "lat", "lon"), (1, lat.size, lon.size)
    land = np.sin(np.radians(3 * lon)) * np.cos(np.radians(2 * lat))[:, None] > 0.4
    packing = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32768, "zlib": True}
    for name in ("model", "satellite"):
        for number in range(7):
            sst = np.where(
                land, np.nan, rng.normal(28 * np.cos(np.radians(lat))[:, None], 1, shape)
            )
            coords = {
                "time": ("time", [0], {"units": f"days since {FIRST}"}),
                "lat": lat,
                "lon": lon,
            }
            day = xr.Dataset({"sst": (dims, sst, {"units": "degC"}, packing)}, coords)
            if name == "satellite":
                day["quality_level"] = dims, rng.integers(2, 6, shape, "i1"), {}, {"zlib": True}
            day.to_netcdf(folder / f"{name}{number}.nc")
        for number in days:
            path = folder / name / f"{(FIRST + number).item():%Y/%Y%m%d}.nc"
            path.parent.mkdir(parents=True, exist_ok=True)
            with netCDF4.Dataset(shutil.copy(folder / f"{name}{number % 7}.nc", path), "a") as file:
                file["time"][0] = number


def timed_run(folder, output, days, with_map):
    """Days computed, wall and CPU seconds of the run, seconds of its report, and peak MB."""
    from oceanverify.batch.loading import load_config
    from oceanverify.batch.running import run
    from oceanverify.report import write_report

    def config(output, days):
        path = folder / "config.yaml"
        path.write_text(
            CONFIG.format(output=output, start=FIRST, end=FIRST + days - 1, map=with_map)
        )
        return load_config(path)

    run(config(f"warm-up-{os.getpid()}", 12))  # start-up: imports and compiled kernels
    began, busy = time.perf_counter(), time.process_time()
    outcome = run(config(output, days), report=False)
    scored, busy = time.perf_counter(), time.process_time() - busy
    write_report(folder / output)
    assert outcome.manifest["complete"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return outcome.computed, scored - began, busy, time.perf_counter() - scored, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--degrees", type=float, default=0.5)
    parser.add_argument("--map", action="store_true", help="keep a map of scores too")
    options = parser.parse_args()
    print("| Run | Days computed | Seconds | CPU seconds | Report, seconds | Peak MB | Load |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, written = Path(name), 0
        for years in dict.fromkeys((1, options.years)):
            # The day added is the last of a month and of a year: the most that is merged again.
            days = int((np.datetime64(f"{2011 + years}-01-01") - FIRST).astype(int))
            for label, count in ((f"{years} y", days - 1), (f"{years} y, add a day", days)):
                write_days(folder, range(written, count), options.degrees)
                written = count
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    job = pool.submit(timed_run, folder, f"years-{years}", count, options.map)
                    computed, run, busy, report, peak = job.result()
                print(
                    f"| {label} | {computed} | {run:.2f} | {busy:.2f} |"
                    f" {report:.2f} | {peak:.0f} | {os.getloadavg()[0]:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
