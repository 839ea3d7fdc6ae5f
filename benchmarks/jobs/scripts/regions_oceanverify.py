"""Area-weighted scores in regions, with QC: MODEL OBSERVED REGIONS_AS_JSON."""

import json
import sys

import oceanverify as ov

pairs = ov.pair(*map(ov.open_dataset, sys.argv[1:3]))
print(*pairs.verify.summary(weights="area", by=ov.Regions(json.loads(sys.argv[3]))).rmse.values)
