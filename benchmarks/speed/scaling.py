"""Memory and time at ten times the size, and on one core and two. Each row is a new process."""

import itertools
import json
import re
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import dask
import dask.array
import numpy as np
import pandas as pd
import xarray as xr

import oceanverify as ov
from benchmarks.speed import synthetic
from benchmarks.speed.harness import best_time, seconds


def repeated_files(days):
    """A long record that reads the same 120 pairs of files again and again."""
    sides = []
    for pattern in map(Path, synthetic.daily_files(120)):
        # Each reading has links of its own, or Dask would hold the first one's chunks for the rest.
        folders = [pattern.parent / f"again_{i}" for i in range(days // 120)]
        for folder, file in itertools.product(folders, pattern.parent.glob(pattern.name)):
            folder.mkdir(exist_ok=True)
            if not (folder / file.name).exists():
                (folder / file.name).hardlink_to(file)
        record = xr.concat([ov.open_dataset(folder / pattern.name) for folder in folders], "time")
        sides.append(record.assign_coords(time=pd.date_range(synthetic.START, periods=days)))
    return ov.pair(*sides)


def large_model(days):
    """A million points against 50 MB a day, made up as it is read."""
    coords = {
        "time": pd.date_range(synthetic.START, periods=days),
        "depth": np.arange(12.0) ** 3,
        **synthetic.axes(720, 1440),
    }
    shape = [len(values) for values in coords.values()]
    values = dask.array.map_blocks(
        lambda: np.ones((1, 4, *shape[2:]), "f4"),
        chunks=((1,) * days, (4, 4, 4), *((n,) for n in shape[2:])),
        meta=np.empty((0,) * 4, "f4"),
    )
    observed = synthetic.points(1_000_000, days - 1, depth=(0, 1000))
    return ov.pair(xr.DataArray(values, coords), observed).verify.summary()


JOBS = {
    "Maps over time, from files": lambda days: repeated_files(days).verify.summary(dim="time"),
    "Scores over the area, from files": lambda days: repeated_files(days).verify.summary(
        dim=["lat", "lon"], weights="area"
    ),
    "Median of everything, from files": lambda days: repeated_files(
        days
    ).verify.median_absolute_error(),
    "A million points, 50 MB of model a day": large_model,
}
RUNS = [
    *((name, days, 2) for name in list(JOBS)[:2] for days in (240, 2400)),
    ("Maps over time, from files", 240, 1),
    ("Median of everything, from files", 240, 2),
    *(("A million points, 50 MB of model a day", days, 2) for days in (60, 600)),
]


def count_tasks(result):
    return len(set(dask.optimize(result)[0].__dask_graph__()))


def global_model():
    """The graph for a year of a 1/12 degree model with 50 levels. Nothing is computed."""
    coords = {
        "time": pd.date_range(synthetic.START, periods=365),
        "depth": np.arange(50.0) ** 2,
        **synthetic.axes(2041, 4320),
    }
    shape = [len(values) for values in coords.values()]
    sides = {
        name: (list(coords), dask.array.full(shape, i, dtype="f4", chunks=(1, 1, -1, -1)))
        for i, name in enumerate(("forecast", "observation"))
    }
    pairs = xr.Dataset(sides, coords)
    print(f"\n| Global model, {pairs.nbytes / 1e12:.2f} TB | Tasks | Results |\n|---|---|---|")
    for dim, weights in ((["lat", "lon"], "area"), (["time"], None)):
        result = pairs.verify.summary(dim=dim, weights=weights)
        print(
            f"| Over {', '.join(dim)} | {count_tasks(result):,} | {result.nbytes / 1e6:,.0f} MB |"
        )


def measure(name, days, threads):
    with dask.config.set(num_workers=threads):
        start = time.perf_counter()
        result = JOBS[name](days)
        tasks = count_tasks(result)
        result.compute()
    # getrusage would give the peak of the process that started this one, if that is higher.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.perf_counter() - start, tasks, int(peak[1]) / 1024


def in_memory():
    pairs = synthetic.grid()
    kelvin = (pairs.forecast + 273.15).assign_attrs(units="K").isel(lat=slice(None, None, -1))
    calls = {
        "Maps over time": lambda: pairs.verify.summary(dim="time"),
        "By month": lambda: pairs.verify.summary(dim="time", by="time.month"),
        "Paired from kelvin, flipped": lambda: ov.pair(
            kelvin, pairs[["observation"]]
        ).verify.summary(dim="time"),
        "Median over time": lambda: pairs.verify.median_absolute_error("time"),
    }
    print("\n| In memory | Memory beyond the results | One core | Two cores |\n|---|---|---|---|")
    for name, call in calls.items():
        times = []
        for threads in (1, 2):
            with dask.config.set(num_workers=threads):
                times.append(best_time(call)[0])
        tracemalloc.start()
        results = call().nbytes
        extra = (tracemalloc.get_traced_memory()[1] - results) / pairs.nbytes
        tracemalloc.stop()
        print(f"| {name} | {extra:.1%} | {seconds(times[0])} | {seconds(times[1])} |", flush=True)


def main(only):
    synthetic.daily_files(120)
    print("| Work | Days | Threads | Time | Tasks | Peak memory |\n|---|---|---|---|---|---|")
    for run in RUNS:
        if re.search(only, f"{run[0]} {run[1]}"):
            command = [sys.executable, "-m", __name__, json.dumps(run)]
            taken, tasks, megabytes = json.loads(subprocess.check_output(command))
            cost = f"{taken:.1f} s | {tasks:,} | {megabytes:.0f} MB"
            print(f"| {run[0]} | {run[1]:,} | {run[2]} | {cost} |", flush=True)
    if re.search(only, "In memory"):
        in_memory()
    if re.search(only, "Global model"):
        global_model()


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
