"""One RMSE over all the points: MODEL OBSERVED FORECAST_NAME OBSERVED_NAME."""

import sys

import oceanverify as ov

model, observed = map(ov.open_dataset, sys.argv[1:3])
pairs = ov.pair(model, observed, variable=tuple(sys.argv[3:]))
scores = pairs.verify.summary(["n", "rmse"]).compute()
print(int(scores.n), float(scores.rmse))
