"""Maps of bias, MAE and RMSE over time, with QC: MODEL OBSERVED."""

import sys

import dask
import numpy as np
import xarray as xr
from scores.continuous import additive_bias, mae, rmse

model, observed = map(xr.open_mfdataset, sys.argv[1:3])
good = observed.sst.where(observed.quality_level >= 4)
maps = dask.compute(*(f(model.sst, good, reduce_dims="time") for f in (additive_bias, mae, rmse)))
print(*(np.nanmean(each) for each in maps))
