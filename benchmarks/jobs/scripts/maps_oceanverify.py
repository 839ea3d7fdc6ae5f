"""Maps of scores over time, with QC: MODEL OBSERVED."""

import sys

import numpy as np

import oceanverify as ov

maps = ov.pair(*map(ov.open_dataset, sys.argv[1:3])).verify.summary(dim="time").compute()
print(*(np.nanmean(maps[name]) for name in ("bias", "mae", "rmse")))
