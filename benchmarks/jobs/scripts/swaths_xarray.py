"""The top level by lead, a model file at a time on every core: MODEL OBSERVED."""

import glob
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import xarray as xr

LEADS = 5


def sums(path):
    model = xr.open_dataset(path)[["temp", "salt"]].isel(time=0, depth=0).load()
    seen = xr.load_dataset(sys.argv[2].replace("*", str(model.time.values)[:10]))
    at = model.interp(lat=seen.lat.variable, lon=seen.lon.variable)
    errors = (at[name].values - seen[name].values for name in ("temp", "salt"))
    known = (each[np.isfinite(each)] for each in errors)
    return [(each.size, each.sum(), abs(each).sum(), each @ each) for each in known]


with ProcessPoolExecutor() as pool:
    total = np.reshape(list(pool.map(sums, sorted(glob.glob(sys.argv[1])))), (-1, LEADS, 2, 4))
print(*np.sqrt(total[..., 3].sum(0) / total[..., 0].sum(0)).T.ravel())
