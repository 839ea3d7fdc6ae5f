"""Temperature and salinity by lead and depth, a model file at a time on every core: MODEL OBSERVED.

A regular grid is interpolated. On any other, a tree finds the nearest column.
"""

import glob
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import xarray as xr

BINS, LEADS = [0, 5, 100, 300, 600, 2100], 5
paths = sorted(glob.glob(sys.argv[1]))


def vectors(side):
    east, north = (np.deg2rad(side[name].values.ravel()) for name in ("lon", "lat"))
    return np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]


with xr.open_dataset(paths[0]) as grid:
    tree = None
    if grid.lat.ndim == 2:
        from scipy.spatial import KDTree

        tree = KDTree(vectors(grid), balanced_tree=False)


def sums(path):
    model = xr.open_dataset(path).isel(time=0)
    seen = xr.load_dataset(sys.argv[2].replace("*", str(model.time.values)[:10]))
    if tree:
        y, x = np.divmod(tree.query(vectors(seen))[1], model.sizes["x"])
        at = model.load().isel(y=xr.Variable("profile", y), x=xr.Variable("profile", x))
    else:
        at = model[["temp", "salt"]].load().interp(lat=seen.lat.variable, lon=seen.lon.variable)
    levels = (-at.h * at.sigma if "sigma" in at else at.depth).broadcast_like(at.temp)
    found = []
    for name in ("temp", "salt"):
        columns = (each.transpose("profile", ...).values for each in (levels, at[name]))
        rows = zip(seen.depth.values, *columns, strict=True)
        errors = np.array([np.interp(*row, right=np.nan) for row in rows]) - seen[name].values
        known = np.isfinite(errors)
        bins, errors = np.digitize(seen.depth.values[known], BINS) - 1, errors[known]
        found.append([np.bincount(bins, w) for w in (None, errors, abs(errors), errors**2)])
    return found


with ProcessPoolExecutor() as pool:
    each = np.array(list(pool.map(sums, paths)))
total = each.reshape(-1, LEADS, *each.shape[1:]).sum(0)
print(*np.sqrt(total[:, :, 3] / total[:, :, 0]).swapaxes(0, 1).ravel())
