"""The synthetic model's runs, analysis and ensemble, and maps from satellites."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from oceanverify.demo.ocean import (
    DAYS,
    DEPTH,
    LATITUDE,
    LEADS,
    LONGITUDE,
    START,
    SYNTHETIC,
    Ocean,
    dates,
    geostrophic,
    mean_height,
    persistent_noise,
    sea_floor,
)

Array = np.ndarray
Stored = tuple[tuple[str, ...], Array, Mapping[str, object]]  # dimensions, values and attributes
_SINCE = {"units": f"days since {START.astype('M8[D]')}", "calendar": "proleptic_gregorian"}
_NORTH = {"standard_name": "latitude", "units": "degrees_north"}
_EAST = {"standard_name": "longitude", "units": "degrees_east"}
_MAP = {
    "latitude": (("latitude",), LATITUDE, _NORTH),
    "longitude": (("longitude",), LONGITUDE, _EAST),
}
_FLOOR = sea_floor(LONGITUDE, LATITUDE[:, None])
_FIELDS = {
    "thetao": ("sea_water_potential_temperature", "degC"),
    "so": ("sea_water_salinity", "1e-3"),
    "zos": ("sea_surface_height_above_geoid", "m"),
    "uo": ("eastward_sea_water_velocity", "m s-1"),
    "vo": ("northward_sea_water_velocity", "m s-1"),
}
MEMBERS = 8


def _write(path: Path, variables: Mapping[str, Stored]) -> None:
    """Through netCDF4 itself, which is much quicker than xarray for many small files."""
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(SYNTHETIC)
        for name, (dims, values, attrs) in variables.items():
            for dim, size in zip(dims, values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            variable = file.createVariable(name, values.dtype, dims)
            variable.setncatts(attrs)
            variable[...] = values


def _write_daily(
    variables: Mapping[str, Stored], days: Array, path: Path, **coords: Stored
) -> None:
    time = {
        "time": (("time",), days + 0.5, {"standard_name": "time", "bounds": "time_bnds", **_SINCE}),
        "time_bnds": (("time", "bounds"), days[:, None] + [0.0, 1.0], _SINCE),
    }
    scalars = " ".join(name for name, (dims, _, _) in coords.items() if not dims)
    linked = {"coordinates": scalars} if scalars else {}
    fields = {name: (dims, v, {**attrs, **linked}) for name, (dims, v, attrs) in variables.items()}
    _write(path, {**time, **_MAP, **coords, **fields})


def _write_fields(ocean: Ocean, days: Array, error: Array, path: Path, **coords: Stored) -> None:
    depth = DEPTH[:, None, None]
    fields = ocean.state(
        days[:, None, None, None] + 0.5, depth, LONGITUDE, LATITUDE[:, None], error[:, None]
    )
    height = ocean.height(days[:, None, None] + 0.5, LONGITUDE, LATITUDE[:, None], error)
    slopes = np.gradient(height, LONGITUDE, axis=2), np.gradient(height, LATITUDE, axis=1)
    surface = height, *geostrophic(*slopes, LATITUDE[:, None])
    variables = {
        name: (
            ("time", "depth", *_MAP) if values.ndim == 4 else ("time", *_MAP),
            np.where((depth if values.ndim == 4 else 0) < _FLOOR, values, np.nan),
            {"standard_name": standard_name, "units": units, "cell_methods": "time: mean"},
        )
        for (name, (standard_name, units)), values in zip(
            _FIELDS.items(), (*fields, *surface), strict=True
        )
    }
    levels = (("depth",), DEPTH, {"standard_name": "depth", "units": "m", "positive": "down"})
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
        began = ((), np.array(day, float), {"standard_name": "forecast_reference_time", **_SINCE})
        path = folder / "forecast" / f"run_{str(dates(day))[:10].replace('-', '')}.nc"
        _write_fields(ocean, day + np.arange(LEADS), error, path, forecast_reference_time=began)
    mean = np.where(_FLOOR > 0, mean_height(LONGITUDE, LATITUDE[:, None]), np.nan)
    described = {"long_name": "mean dynamic topography", "units": "m"}
    _write(folder / "mdt.nc", {**_MAP, "mdt": (tuple(_MAP), mean, described)})


def write_ensemble(ocean: Ocean, folder: Path, rng: np.random.Generator) -> None:
    """Surface temperature. The members share part of their error, so they spread too little."""
    days = np.arange(DAYS)
    shared, *own = (persistent_noise(rng, DAYS, 0.7, 2.5) for _ in range(MEMBERS + 1))
    error = 0.45 * shared + 0.35 * np.array(own)
    sst = ocean.state(days[:, None, None] + 0.5, 0.0, LONGITUDE, LATITUDE[:, None], error)[0]
    attrs = {"standard_name": "sea_surface_temperature", "units": "degC"}
    values = np.where(_FLOOR > 0, sst, np.nan)
    members = (("member",), np.arange(MEMBERS), {"standard_name": "realization"})
    variables = {"tos": (("member", "time", *_MAP), values, attrs)}
    _write_daily(variables, days, folder / "ensemble.nc", member=members)


def write_ice(folder: Path, rng: np.random.Generator) -> None:
    """Pack ice that advances through the winter, far to the south. The model's edge runs ahead."""
    days, latitude = np.arange(DAYS), np.linspace(-68, -60, len(LATITUDE))
    meanders, error = (persistent_noise(rng, DAYS, memory, 3) for memory in (0.95, 0.8))
    edge = -65.5 + 0.04 * days[:, None, None] + 0.6 * meanders
    attrs = {"standard_name": "sea_ice_area_fraction", "units": "1"}
    for name, shift in (("observed", 0), ("forecast", 0.15 + 0.3 * error)):
        fraction = ((edge + shift - latitude[:, None]) / 1.5).clip(0, 0.97)
        variables = {"siconc": (("time", *_MAP), fraction, attrs)}
        south = (("latitude",), latitude, _NORTH)
        _write_daily(variables, days, folder / f"ice_{name}.nc", latitude=south)


def write_satellite(ocean: Ocean, folder: Path, rng: np.random.Generator) -> None:
    """Cloud edges read cold. Real time catches most of them; delayed mode nearly all."""
    days = np.arange(DAYS)
    truth = ocean.state(days[:, None, None] + 0.5, 0.0, LONGITUDE, LATITUDE[:, None])[0]
    cloud = persistent_noise(rng, DAYS, 0.3, 2)
    seen = (cloud < 0.6) & (_FLOOR > 0)
    bad = (cloud > 0.35) & (rng.random(truth.shape) < 0.5)
    sst = truth + 273.15 + rng.normal(0, 0.18, truth.shape) - bad * rng.uniform(1.5, 5, truth.shape)
    caught, alarm = rng.random((2, *truth.shape))
    good = rng.choice([4, 5, 5], truth.shape)
    dims = "time", *_MAP
    attrs = {"standard_name": "sea_surface_foundation_temperature", "units": "kelvin"}
    flag_attrs = {
        "flag_values": np.arange(6, dtype=np.int8),
        "flag_meanings": "no_data bad worst_usable low acceptable best",
    }
    for vintage, catches, false_alarms, offset in (
        ("realtime", 0.7, 0.03, -0.06),
        ("delayed", 0.98, 0.005, 0),
    ):
        quality = np.where(np.where(bad, caught < catches, alarm < false_alarms), 2, good)
        variables: dict[str, Stored] = {
            "sea_surface_temperature": (dims, np.where(seen, sst + offset, np.nan), attrs),
            "quality_level": (dims, (quality * seen).astype(np.int8), flag_attrs),
        }
        _write_daily(variables, days, folder / f"sst_{vintage}.nc")
