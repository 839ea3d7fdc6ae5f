"""Time whole jobs, from a process's start to its exit, beside the best script that we could write.

python -m benchmarks.jobs [PATTERN] [--scale 10] [--cores 1] [--alone] [--argo FOLDER]
"""

import argparse
import json
import os
import re
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.jobs import inputs
from benchmarks.jobs.harness import batch_run, script
from benchmarks.speed import synthetic

REGIONS = {"north": [0, 360, 20, 90], "tropics": [0, 360, -20, 20], "south": [0, 360, -90, -20]}

# Each job writes its files, and returns our side and the peer's.


def profiles(layout, options, kind="profiles"):
    days = 10 * options.scale
    paths = inputs.runs(layout, days) / "run_*", inputs.seen(kind, days) / "*.nc"
    space = "nearest" if layout in ("curvilinear", "terrain") else "linear"
    ours = partial(script, "profiles_oceanverify", *paths, space)
    return ours, partial(script, f"{kind}_xarray", *paths)


def profiles_in_batch(options):
    days = 10 * options.scale
    runs = inputs.runs("regular", days) / "run_%Y%m%d_*.nc"
    bins = {"depth_bins": [0, 5, 100, 300, 600, 2100]}
    config = {
        "period": {"end": (inputs.START + pd.Timedelta(days=days + inputs.LEADS - 2)).date()},
        "models": {"model": {"files": runs, "gaps": True}},
        "observations": {"floats": inputs.seen("profiles", days) / "%Y-%m-%d.nc"},
        "cases": {name: {"variable": name, **bins} for name in inputs.NAMES},
    }
    tables = [f"{name}/depths.nc" for name in inputs.NAMES]
    return partial(batch_run, config, tables), profiles("regular", options)[1]


def regions_in_batch(options):
    folder = inputs.daily_maps(365 * options.scale)
    config = {
        "models": {"model": folder / "model_%Y%m%d.nc"},
        "observations": {"satellite": folder / "satellite_%Y%m%d.nc"},
        "cases": {"sst": {"weights": "area", "regions": REGIONS}},
    }
    paths = folder / "model_*", folder / "satellite_*"
    ours = partial(batch_run, config, ["sst/regions.nc"], "--no-report")
    return ours, partial(script, "regions_oceanverify", *paths, json.dumps(REGIONS))


def maps(options):
    paths = synthetic.daily_files(120 * options.scale)
    return partial(script, "maps_oceanverify", *paths), partial(script, "maps_scores", *paths)


def points(kind, count, days, shape, options):
    model, _ = synthetic.daily_files(days + 1, *shape)
    paths = model, inputs.points(kind, count * options.scale, days) / "0*"
    ours = partial(script, "points_oceanverify", *paths, "sst", "sst")
    return ours, partial(script, "points_xarray", *paths)


def argo(options):
    folder = inputs.argo(options.argo, 5 * options.scale)
    paths = folder / "model.cdf", folder / "*.nc"
    ours = partial(script, "points_oceanverify", *paths, "temp", "TEMP")
    return ours, partial(script, "argo_netcdf4", *paths)


JOBS = {
    "Profiles against a 3-D forecast": partial(profiles, "regular"),
    "Profiles, through `run`": profiles_in_batch,
    "Profiles, curvilinear": partial(profiles, "curvilinear"),
    "Profiles, terrain-following": partial(profiles, "terrain"),
    "Profiles, from Zarr": partial(profiles, "zarr"),
    "Swaths": partial(profiles, "regular", kind="swaths"),
    "Maps from compressed files": maps,
    "Regions, through `run`": regions_in_batch,
    "Tracks": partial(points, "track", 60_000, 119, (1020, 2160)),
    "Points, too many for memory": partial(points, "scattered", 10**6, 50, (360, 720)),
    "Points, from Zarr": partial(points, "zarr", 50_000, 50, (360, 720)),
    "Argo files": argo,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="what a job's name must match")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the size of each job")
    parser.add_argument("--cores", type=int, help="use only so many (Linux)")
    parser.add_argument("--repeats", type=int, default=3, help="0 only writes the files")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--argo", help="a folder of real floats' *_prof.nc files")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    print("| Job | oceanverify | Peer | Ratio |\n|---|---|---|---|")
    for name, prepare in JOBS.items():
        if not re.search(options.pattern, name) or (prepare is argo and not options.argo):
            continue
        sides = prepare(options)[: 1 if options.alone else 2]
        if not options.repeats:
            continue
        best = [min((side() for _ in range(options.repeats)), key=lambda m: m[0]) for side in sides]
        np.testing.assert_allclose(best[0].results, best[-1].results, rtol=1e-3)
        ratio = "" if options.alone else f"{best[1].seconds / best[0].seconds:.1f}x"
        print(f"| {name} | {best[0]} | {'' if options.alone else best[1]} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
