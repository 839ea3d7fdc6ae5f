"""Kernels compile when many jobs share one cache, and when there is nowhere to keep one."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from oceanverify.compiled import step

KERNEL = """
import os
import sys
import numpy as np
from oceanverify.compiled import kernel

@kernel
def total(values):
    return values[3] + values[4]

print(total(np.arange(5, dtype=sys.argv[1])))
if "LOADING" in os.environ:
    assert "numba.np.linalg" not in sys.modules, "the compiler was set up"
"""
TYPES = ["int16", "float32"]


@pytest.fixture
def script(tmp_path):
    (tmp_path / "job.py").write_text(KERNEL)
    return tmp_path / "job.py"


def totals(script, types, **settings):
    """Start one job for each type at once."""
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | settings
    jobs = [
        subprocess.Popen([sys.executable, script, kind], stdout=subprocess.PIPE, env=environment)
        for kind in types
    ]
    printed = [job.communicate()[0] for job in jobs]
    assert not any(job.returncode for job in jobs)
    return list(map(float, printed))


def test_jobs_that_start_at_once_keep_their_own_code(script):
    for settings in ({}, {"LOADING": "1"}):
        assert totals(script, TYPES, **settings) == [7] * len(TYPES)
    assert len(list(script.parent.glob("__pycache__/*.nbi"))) == len(TYPES)


def test_a_kernel_runs_with_nowhere_to_write(script):
    # Files in place of folders stop root too, which permissions would not.
    for folder in ("__pycache__", "home"):
        (script.parent / folder).touch()
    home = str(script.parent / "home")
    assert totals(script, ["float32"], HOME=home, XDG_CACHE_HOME=home) == [7]
    assert not list(script.parent.rglob("*.nbi"))


def test_a_step_counts_no_references():
    """`step` relies on a private option of Numba for this."""
    first, allocating = step(lambda values: values[1:][0]), step(lambda n: np.empty(n).size)
    assert numba.njit(lambda values: first(values))(np.arange(3.0)) == 1
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda size: allocating(size))(1)
