"""Run one side of a job in a process of its own, and measure it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

SCRIPTS = Path(__file__).parent / "scripts"


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak of the largest process."""
    results: np.ndarray

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def python(*arguments):
    """The seconds from start to exit, the peak memory, and what the process printed."""
    start = time.perf_counter()
    command = [sys.executable, "-W", "ignore", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6, printed


def script(name, *arguments):
    """Measure one of the scripts, each of which prints its results."""
    seconds, gigabytes, printed = python(SCRIPTS / f"{name}.py", *arguments)
    return Measurement(seconds, gigabytes, np.array(printed.split(), float))


def batch_run(config, tables, *flags):
    """Measure `oceanverify run` from an empty store. Its results are the RMSE in `tables`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(json.dumps(config, default=str))
        seconds, gigabytes, _ = python("-m", "oceanverify", "run", folder / "config.yaml", *flags)
        saved = (xr.load_dataset(folder / "results" / table) for table in tables)
        return Measurement(seconds, gigabytes, np.ravel([table["rmse"] for table in saved]))
