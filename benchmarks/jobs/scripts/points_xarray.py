"""One RMSE over daily files of points, a day at a time on every core: MODEL OBSERVED."""

import glob
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import xarray as xr

models, days = (sorted(glob.glob(pattern)) for pattern in sys.argv[1:3])


def sums(day):
    points = xr.load_dataset(days[day], engine="zarr" if days[day].endswith("zarr") else "netcdf4")
    steps = xr.concat([xr.load_dataset(path).sst for path in models[day : day + 2]], "time")
    places = {"time": pd.to_datetime(points.time.values), "lat": points.lat, "lon": points.lon}
    at = steps.interp({name: xr.Variable("obs", np.asarray(v)) for name, v in places.items()})
    errors = at.values - points.sst.values
    return np.isfinite(errors).sum(), np.nansum(errors**2)


with ProcessPoolExecutor() as pool:
    n, squares = np.sum(list(pool.map(sums, range(len(days)))), axis=0)
print(int(n), np.sqrt(squares / n))
