"""One RMSE over Argo files, with data modes and QC, on every core: MODEL OBSERVED.

It uses netCDF4 and SciPy directly, which is many times faster here than xarray.
"""

import glob
import sys
from concurrent.futures import ProcessPoolExecutor

import gsw
import netCDF4
import numpy as np
from scipy.interpolate import RegularGridInterpolator

with netCDF4.Dataset(sys.argv[1]) as file:
    levels, *axes = (file[name][:].data for name in ("depth", "lat", "lon"))
    columns = file["temp"][:].data.transpose(1, 2, 0)
model = RegularGridInterpolator(axes, columns, bounds_error=False)


def sums(path):
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        suffix = "" if file["DATA_MODE"][0] == b"R" else "_ADJUSTED"
        if not all(file[name][0] in b"1258" for name in ("POSITION_QC", "JULD_QC")):
            return 0, 0
        temp, pres = (file[name + suffix][0] for name in ("TEMP", "PRES"))
        good = (temp < 99999) & (pres < 99999)
        for name in ("TEMP", "PRES"):
            good &= np.isin(file[name + suffix + "_QC"][0], [b"1", b"2"])
        lat, lon = file["LATITUDE"][0], file["LONGITUDE"][0]
    errors = np.interp(-gsw.z_from_p(pres[good], lat), levels, model((lat, lon))) - temp[good]
    return np.isfinite(errors).sum(), np.nansum(errors**2)


with ProcessPoolExecutor() as pool:
    n, squares = np.sum(list(pool.map(sums, glob.glob(sys.argv[2]), chunksize=50)), axis=0)
print(int(n), np.sqrt(squares / n))
