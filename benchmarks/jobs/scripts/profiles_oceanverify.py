"""Temperature and salinity by lead and depth: MODEL OBSERVED SPACE."""

import sys

import oceanverify as ov

model, observed = map(ov.open_dataset, sys.argv[1:3])
pairs = ov.pair(model, observed, variables=["temp", "salt"], space=sys.argv[3])
by = {"depth": [0, 5, 100, 300, 600, 2100]} if "depth" in observed.coords else None
scores = pairs.verify.summary(by=by).compute()
print(*scores["temp"].rmse.values.ravel(), *scores["salt"].rmse.values.ravel())
