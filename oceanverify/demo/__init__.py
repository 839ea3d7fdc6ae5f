"""A small synthetic ocean, with forecasts and observations of it, as netCDF files."""

from pathlib import Path

import numpy as np

from oceanverify.demo.floats import write_floats
from oceanverify.demo.grids import write_model, write_satellite
from oceanverify.demo.ocean import Ocean

FILES = (
    "forecast",
    "analysis.nc",
    *(f"{kind}_{vintage}.nc" for kind in ("sst", "argo") for vintage in ("realtime", "delayed")),
)


def write_ocean(folder: str | Path, seed: int = 0) -> Path:
    """Write the synthetic files, which are the same for the same seed.

    - `forecast/run_YYYYMMDD.nc`: a run for each day, with three leads of daily means.
    - `analysis.nc`: the model's own daily analysis, for persistence.
    - `sst_realtime.nc`, `sst_delayed.nc`: satellite SST under clouds, with quality levels.
    - `argo_realtime.nc`, `argo_delayed.nc`: floats, before and after delayed-mode QC.
    """
    folder = Path(folder)
    (folder / "forecast").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    ocean = Ocean(rng)
    write_model(ocean, folder, rng)
    write_satellite(ocean, folder, rng)
    write_floats(ocean, folder, rng)
    return folder
