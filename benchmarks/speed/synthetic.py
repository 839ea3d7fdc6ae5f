"""Synthetic inputs, in memory and as files."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

FILES = Path(tempfile.gettempdir()) / "oceanverify-benchmark"
START = np.datetime64("2020-01-01", "ns")


def axes(rows: int, columns: int) -> dict:
    return {
        "lat": (np.arange(rows) + 0.5) * 180 / rows - 90,
        "lon": (np.arange(columns) + 0.5) * 360 / columns,
    }


def surface(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """A temperature map of which about 30% is land."""
    north, east = np.deg2rad(lat)[:, None], np.deg2rad(lon)
    land = np.sin(3 * east) * np.cos(2 * north) + 0.3 * np.sin(7 * east + 5 * north) > 0.3
    return np.where(land, np.nan, 28 * np.cos(north) ** 2 + np.sin(5 * east)).astype(np.float32)


@functools.lru_cache(maxsize=1)
def grid(steps: int = 96, rows: int = 720, columns: int = 1440) -> xr.Dataset:
    """Daily float32 pairs with land and int8 quality levels."""
    rng, shape = np.random.default_rng(0), (steps, rows, columns)
    coords = {"time": pd.date_range(START, periods=steps), **axes(rows, columns)}
    observed = surface(coords["lat"], coords["lon"]) + rng.standard_normal(shape, np.float32)
    forecast = observed + 0.1 + 0.5 * rng.standard_normal(shape, np.float32)
    quality = np.array([2, 3, 4, 4, 5, 5, 5, 5], np.int8)[rng.integers(0, 8, shape, np.uint8)]
    dims, attrs = tuple(coords), {"units": "degC"}
    sides = {"forecast": (dims, forecast, attrs), "observation": (dims, observed, attrs)}
    return xr.Dataset({**sides, "quality_level": (dims, quality)}, coords)


def points(count: int, days: float, **ranges: tuple[float, float]) -> xr.DataArray:
    rng = np.random.default_rng(1)
    coords = {"time": START + (rng.uniform(0, days, count) * 86_400).astype("m8[s]")}
    coords |= {
        name: rng.uniform(*ends, count)
        for name, ends in ({"lat": (-80, 80), "lon": (1, 359)} | ranges).items()
    }
    return xr.DataArray(
        rng.normal(15, 5, count), {name: ("obs", v) for name, v in coords.items()}, "obs"
    )


def daily_files(days: int, rows: int = 1020, columns: int = 2160) -> tuple[str, str]:
    """Globs of compressed daily files, packed as SST products are. They are written once."""
    folder = FILES / f"{days}x{rows}x{columns}"
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng, coords, dims = np.random.default_rng(2), axes(rows, columns), ("time", "lat", "lon")
        usual = surface(*coords.values())[None]
        packed = {"dtype": "int16", "scale_factor": np.float32(0.01), "_FillValue": -32768}
        deflated = {"zlib": True, "complevel": 1, "shuffle": True}
        for day in range(days):
            time = {"time": [START + np.timedelta64(day, "D")]}
            wave = np.sin(coords["lon"] / 3 + day).astype(np.float32) * np.cos(coords["lat"] / 2)[
                :, None
            ].astype(np.float32)
            sst = usual + 0.5 * wave + 0.05 * rng.standard_normal(usual.shape, np.float32)
            quality = np.where(
                np.isnan(usual), 0, np.where(np.roll(wave, 9 * day, 1) > 0.5, 2, 5)
            ).astype(np.int8)
            for name, values, flags in (
                ("model", usual + 0.1, {}),
                ("obs", sst, {"quality_level": (dims, quality)}),
            ):
                dataset = xr.Dataset(
                    {"sst": (dims, values, {"units": "degC"}), **flags}, time | coords
                )
                encoding = {"sst": packed | deflated, **dict.fromkeys(flags, deflated)}
                dataset.to_netcdf(folder / f"{name}_{day:05}.nc", encoding=encoding)
        (folder / "complete").touch()
    return str(folder / "model_*.nc"), str(folder / "obs_*.nc")
