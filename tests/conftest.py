import os
from pathlib import Path

import dask
import pytest
import xarray as xr
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
    report_multiple_bugs=False,
)
settings.load_profile("seeded")
# Where numbagg is installed, xarray would compile its loops anew in each process.
xr.set_options(use_numbagg=False)


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:No pair is left to score")


@pytest.fixture(scope="session")
def data():
    """The folder of real files."""
    folder = os.environ.get("OCEANVERIFY_TEST_DATA")
    if not folder:
        pytest.skip("OCEANVERIFY_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def no_compute():
    """A context in which any Dask computation fails."""

    def refuse(*args, **kwargs):
        raise AssertionError("a lazy call computed data")

    return lambda: dask.config.set(scheduler=refuse)
