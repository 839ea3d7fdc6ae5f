"""The synthetic model's runs and analysis, and satellite maps."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.demo.ocean import (
    DAYS,
    DEPTH,
    LATITUDE,
    LEADS,
    LONGITUDE,
    SYNTHETIC,
    Ocean,
    dates,
    persistent_noise,
    sea_floor,
)

Array = np.ndarray
_TIME_UNITS = {"units": "hours since 2024-01-01"}
_MAP = {
    "latitude": ("latitude", LATITUDE, {"standard_name": "latitude", "units": "degrees_north"}),
    "longitude": ("longitude", LONGITUDE, {"standard_name": "longitude", "units": "degrees_east"}),
}
_FLOOR = sea_floor(LONGITUDE, LATITUDE[:, None])


def _write_daily(variables: dict[str, Any], days: Array, path: Path, **coords: Any) -> None:
    time = ("time", dates(days + 0.5), {"standard_name": "time", "bounds": "time_bnds"})
    bounds = {"time_bnds": (("time", "bounds"), dates(days[:, None] + [0, 1]))}
    dataset = xr.Dataset(variables | bounds, {"time": time, **_MAP, **coords}, SYNTHETIC)
    dataset.to_netcdf(path, encoding={"time": _TIME_UNITS, "time_bnds": _TIME_UNITS})


def _write_fields(ocean: Ocean, days: Array, error: Array, path: Path, **coords: Any) -> None:
    depth = DEPTH[:, None, None]
    fields = ocean.state(
        days[:, None, None, None] + 0.5, depth, LONGITUDE, LATITUDE[:, None], error[:, None]
    )
    described = {
        "thetao": ("sea_water_potential_temperature", "degC"),
        "so": ("sea_water_salinity", "1e-3"),
    }
    variables = {
        name: (
            ("time", "depth", *_MAP),
            np.where(depth < _FLOOR, values, np.nan).astype(np.float32),
            {"standard_name": standard_name, "units": units, "cell_methods": "time: mean"},
        )
        for (name, (standard_name, units)), values in zip(described.items(), fields, strict=True)
    }
    levels = ("depth", DEPTH, {"standard_name": "depth", "units": "m", "positive": "down"})
    _write_daily(variables, days, path, depth=levels, **coords)


def write_model(ocean: Ocean, folder: Path, rng: np.random.Generator) -> None:
    """Errors start from the analysis's, which persist for days, and grow with lead."""
    days = np.arange(-LEADS, DAYS)
    rough = 1 + np.exp(-(((LONGITUDE - 155) / 4) ** 2))  # the boundary current is hardest
    start = 0.22 * rough * persistent_noise(rng, len(days), 0.8, 2.5)
    growth = 0.04 * rough * persistent_noise(rng, len(days), 0.6, 2)
    _write_fields(ocean, days, start, folder / "analysis.nc")
    ahead = np.arange(1, LEADS + 1)[:, None, None]
    for run, day in enumerate(days[1:]):
        error = start[run] + (growth[run] + 0.015) * ahead
        began = ((), dates(day), {"standard_name": "forecast_reference_time"})
        path = folder / "forecast" / f"run_{str(dates(day))[:10].replace('-', '')}.nc"
        _write_fields(ocean, day + np.arange(LEADS), error, path, forecast_reference_time=began)


def write_satellite(ocean: Ocean, folder: Path, rng: np.random.Generator) -> None:
    """Cloud edges read cold. Real time catches most of them; delayed mode nearly all."""
    days = np.arange(DAYS)
    truth = ocean.state(days[:, None, None] + 0.5, 0.0, LONGITUDE, LATITUDE[:, None])[0]
    cloud = persistent_noise(rng, DAYS, 0.3, 2)
    seen = (cloud < 0.6) & (_FLOOR > 0)
    bad = (cloud > 0.35) & (rng.random(truth.shape) < 0.5)
    sst = truth + 273.15 + rng.normal(0, 0.18, truth.shape) - bad * rng.uniform(1.5, 5, truth.shape)
    caught, alarm, good = (
        rng.random(truth.shape),
        rng.random(truth.shape),
        rng.choice([4, 5, 5], truth.shape),
    )
    flag_attrs = {
        "flag_values": np.arange(6, dtype=np.int8),
        "flag_meanings": "no_data bad worst_usable low acceptable best",
    }
    for vintage, catches, false_alarms, offset in (
        ("realtime", 0.7, 0.03, -0.06),
        ("delayed", 0.98, 0.005, 0),
    ):
        quality = np.where(np.where(bad, caught < catches, alarm < false_alarms), 2, good)
        dims, attrs = (
            ("time", *_MAP),
            {"standard_name": "sea_surface_foundation_temperature", "units": "kelvin"},
        )
        variables = {
            "sea_surface_temperature": (
                dims,
                np.where(seen, sst + offset, np.nan).astype(np.float32),
                attrs,
            ),
            "quality_level": (dims, (quality * seen).astype(np.int8), flag_attrs),
        }
        _write_daily(variables, days, folder / f"sst_{vintage}.nc")
