"""The workloads that have goals."""

import glob
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import scores.continuous
import xarray as xr
import xskillscore

import oceanverify as ov
from benchmarks.speed import peers, synthetic
from benchmarks.speed.harness import Race, run_races
from benchmarks.speed.synthetic import grid

BOXES = {
    "globe": (0, 360, -90, 90),
    "tropics": (0, 360, -20, 20),
    "north": (0, 360, 20, 90),
    "south": (0, 360, -90, -20),
    "pacific": (120, 290, -60, 60),
    "atlantic": (290, 360, -60, 70),
    "indian": (20, 120, -60, 30),
    "nino": (190, 240, -5, 5),
}
FIRST_SCORE = (
    "import numpy as np, xarray as xr, oceanverify; side = ('t', np.ones(99, 'f4'));"
    "xr.Dataset({'forecast': side, 'observation': side}).verify.rmse()"
)


def over_time(steps=None):
    pairs = grid() if steps is None else grid().chunk(time=steps)
    rivals = peers.three_scores(pairs, "time", chunks=None if steps else {"time": 4})
    return Race(lambda: pairs.verify.summary(dim="time"), rivals, 8 if steps else 20)


def over_area():
    pairs, dim = grid(), ["lat", "lon"]
    rivals = peers.three_scores(pairs, dim, np.cos(np.deg2rad(pairs.lat)), {"time": 4})
    return Race(lambda: pairs.verify.summary(dim=dim, weights="area"), rivals, 40)


def rmse_alone(pairs, dim, goal):
    sides = pairs.forecast, pairs.observation
    rivals = {
        "scores": lambda: scores.continuous.rmse(*sides, reduce_dims=dim),
        "xskillscore": lambda: xskillscore.rmse(*sides, dim=dim, skipna=True),
    }
    plain = pairs.drop_vars("quality_level")
    return Race(lambda: plain.verify.rmse(dim=dim), rivals, goal)


def by_month():
    pairs, lazy = grid(), grid().chunk(time=4)

    def flox(data):
        return peers.with_xarray(data, lambda values: values.groupby("time.month").mean())

    rivals = {"flox": partial(flox, pairs), "flox on Dask": partial(flox, lazy)}
    return Race(lambda: pairs.verify.summary(dim="time", by="time.month"), rivals, 10)


def in_regions():
    pairs, dim = grid(), ["lat", "lon"]
    inside = [
        (pairs.lat >= s) & (pairs.lat <= n) & (pairs.lon >= w) & (pairs.lon <= e)
        for w, e, s, n in BOXES.values()
    ]
    weights = xr.concat(inside, "region") * np.cos(np.deg2rad(pairs.lat))

    def by_dot(data):
        """As WeatherBench-X aggregates: sums of products with the regions' weights."""
        error = data.forecast - peers.accepted(data)
        total = xr.dot(error.notnull(), weights, dim=dim)
        return peers.with_xarray(
            data, lambda values: xr.dot(values.fillna(0), weights, dim=dim) / total
        )

    lazy = pairs.chunk(time=4)
    rivals = {"xarray.dot": partial(by_dot, pairs), "xarray.dot on Dask": partial(by_dot, lazy)}
    return Race(
        lambda: pairs.verify.summary(dim=dim, weights="area", by=ov.Regions(BOXES)), rivals, 25
    )


def from_files():
    model, observed = synthetic.daily_files(120)

    def with_scores():
        pairs = xr.open_mfdataset(observed).rename(sst="observation")
        return peers.with_scores(pairs.assign(forecast=xr.open_mfdataset(model).sst), "time")

    def with_cdo():
        sides = [
            part
            for paths in (model, observed)
            for part in ("-selname,sst", "[", "-cat", *sorted(glob.glob(paths)), "]")
        ]
        operators = ["-sqrt", "-timmean", "-sqr", "-sub", *sides, synthetic.FILES / "cdo.nc"]
        subprocess.run(
            ["cdo", "-s", "-O", "-L", "-b", "F32", *operators], check=True, capture_output=True
        )

    rivals = {"scores": with_scores} | (
        {"CDO, RMSE alone": with_cdo} if shutil.which("cdo") else {}
    )
    return Race(
        lambda: ov.pair(ov.open_dataset(model), ov.open_dataset(observed)).verify.summary(
            dim="time"
        ),
        rivals,
        4,
    )


def million_points(chunks=None):
    model = grid().forecast if chunks is None else grid().forecast.chunk(chunks)
    observed = synthetic.points(1_000_000, 95)
    where = {name: observed[name].variable for name in model.dims}
    return Race(
        lambda: ov.pair(model, observed).forecast, {"xarray.interp": lambda: model.interp(where)}, 4
    )


def median_error():
    pairs = grid().isel(lat=slice(360)).drop_vars("quality_level").copy(deep=True)
    peer = partial(
        xskillscore.median_absolute_error, pairs.forecast, pairs.observation, "time", skipna=True
    )
    return Race(lambda: pairs.verify.median_absolute_error("time"), {"xskillscore": peer}, 4)


def first_score():
    def python(code):
        subprocess.run([sys.executable, "-c", code], check=True)

    return Race(partial(python, FIRST_SCORE), {"`import scores`": partial(python, "import scores")})


RACES = {
    "1. Three scores over time, in memory": over_time,
    "2. Three scores over the area, weighted": over_area,
    "3. RMSE alone over time": lambda: rmse_alone(grid(), "time", 5),
    "4. As 1, on Dask, 4 steps a chunk": partial(over_time, 4),
    "4. As 1, on Dask, 1 step a chunk": partial(over_time, 1),
    "5. As 1, by month": by_month,
    "6. As 2, in 8 overlapping regions": in_regions,
    "7. As 1, from 120 pairs of compressed files": from_files,
    "8. A million points, linear in time and space": million_points,
    "8. The same on Dask": partial(million_points, {"time": 4}),
    "9. Median absolute error over time, half the grid": median_error,
    "10. RMSE of 30 x 20 x 20": lambda: rmse_alone(grid(30, 20, 20), ["time", "lat", "lon"], 1),
    "11. Import and a first score, in a new process": first_score,
}
main = partial(run_races, RACES)
