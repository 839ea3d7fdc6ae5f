import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def grid():
    """Synthetic pairs: "new" is better than "old" at the longer lead, and one cell is land."""
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2024-01-01", periods=60),
        "depth": ("depth", [5.0, 50, 200], {"units": "m", "positive": "down"}),
        "lat": [-10.0, -9, -8, -7],
        "lon": [20.0, 21, 22, 23, 24],
    }
    observation = rng.normal(15, 2, (60, 3, 4, 5))
    spread = np.array([[0.5, 0.6], [0.5, 1.0]]).reshape(2, 2, 1, 1, 1, 1)
    forecast = observation + 0.1 + spread * rng.normal(size=(2, 2, *observation.shape))
    forecast[..., 0, 0] = np.nan
    return xr.Dataset(
        {
            "forecast": (("model", "lead", *coords), forecast, {"units": "degC"}),
            "observation": (list(coords), observation, {"units": "degC"}),
        },
        {"model": ["new", "old"], "lead": pd.to_timedelta([1, 2], "D"), **coords},
    )


@pytest.fixture(scope="session")
def one(grid):
    return grid.isel(model=0, lead=0)


@pytest.fixture(scope="session")
def points():
    """Synthetic profiles on both sides of the date line, with no data on the third day."""
    rng = np.random.default_rng(1)
    days = rng.choice([0, 1, *range(3, 30)], 2000) + rng.random(2000)
    coords = {
        "time": ("obs", np.datetime64("2024-01-01", "ns") + (days * 86_400).astype("m8[s]")),
        "longitude": ("obs", (rng.uniform(170, 190, 2000) + 180) % 360 - 180),
        "latitude": ("obs", rng.uniform(0, 10, 2000)),
        "depth": ("obs", rng.uniform(0, 1000, 2000), {"units": "m"}),
    }
    return xr.Dataset({"error": ("obs", rng.laplace(0, 1, 2000), {"units": "m s-1"})}, coords)
