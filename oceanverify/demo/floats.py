"""Synthetic floats in the Argo layout, before and after delayed-mode QC."""

from pathlib import Path

import numpy as np
import xarray as xr

from oceanverify.demo.ocean import DAYS, SYNTHETIC, Ocean, dates, sea_floor

Array = np.ndarray
FLOATS, CYCLE_DAYS = 60, 5
PRESSURE = np.array([4.0, 12, 20, 35, 50, 75, 100, 140, 200, 280, 400, 550, 700, 900, 1100])
_DESCRIBED = {
    "PRES": {"standard_name": "sea_water_pressure", "units": "decibar"},
    "TEMP": {"standard_name": "sea_water_temperature", "units": "degree_Celsius"},
    "PSAL": {"standard_name": "sea_water_salinity", "units": "psu"},
}
_ARGO_FLAGS = {"conventions": "Argo reference table 2"}


def write_floats(ocean: Ocean, folder: Path, rng: np.random.Generator) -> None:
    """Some floats drift salty, and a few levels spike; real time misses much of both."""
    import gsw

    platform: Array
    cycle: Array
    platform, cycle = (index.ravel() for index in np.indices((FLOATS, DAYS // CYCLE_DAYS)))
    day: Array = rng.uniform(0, CYCLE_DAYS, FLOATS)[platform] + CYCLE_DAYS * cycle
    wander = rng.normal(0, 0.2, (2, FLOATS, DAYS // CYCLE_DAYS)).cumsum(axis=2).reshape(2, -1)
    longitude = rng.uniform(153, 172, FLOATS)[platform] + wander[0]
    latitude = rng.uniform(-42, -26, FLOATS)[platform] + wander[1]
    afloat = sea_floor(longitude, latitude) > 1200
    platform, cycle, day, longitude, latitude = (
        a[afloat] for a in (platform, cycle, day, longitude, latitude)
    )
    pressure = (PRESSURE + rng.normal(0, 0.4, (len(day), len(PRESSURE)))).round(1)
    east, north = longitude[:, None], latitude[:, None]
    potential, salinity = ocean.state(day[:, None], -gsw.z_from_p(pressure, north), east, north)
    in_situ = gsw.pt_from_t(gsw.SA_from_SP(salinity, pressure, east, north), potential, 0, pressure)
    unresolved = rng.laplace(0, 0.14, pressure.shape) * np.exp(-pressure / 600)
    spike = rng.random(pressure.shape) < 0.015
    size = spike * rng.normal(0, 1, pressure.shape)
    drift = (platform % 8 == 0)[:, None] * (0.03 + 0.012 * cycle[:, None])
    true = {"PRES": pressure, "TEMP": in_situ + unresolved, "PSAL": salinity + 0.1 * unresolved}
    raw = {
        "PRES": pressure,
        "TEMP": true["TEMP"] + 5 * size,
        "PSAL": true["PSAL"] + 0.6 * size + drift,
    }
    flagged = (np.abs(size) > 1.2) | (rng.random(pressure.shape) < 0.01)
    profiles = {
        "PLATFORM_NUMBER": np.array([f"{9900000 + number}" for number in platform], "S8"),
        "CYCLE_NUMBER": (cycle + 1).astype(np.int32),
        "DIRECTION": np.full(len(day), "A", "S1"),
        "JULD": dates(day),
        "LATITUDE": latitude,
        "LONGITUDE": longitude,
    }
    on_time = rng.random(len(day)) > 0.04
    processed = platform % 15 != 1
    realtime = _argo_file(profiles, raw, None, flagged)
    delayed = _argo_file(profiles, raw, true, spike)
    realtime.isel(N_PROF=on_time).to_netcdf(folder / "argo_realtime.nc")
    delayed.isel(N_PROF=processed).to_netcdf(folder / "argo_delayed.nc")


def _argo_file(
    profiles: dict[str, Array], raw: dict[str, Array], adjusted: dict[str, Array] | None, bad: Array
) -> xr.Dataset:
    levels, count = ("N_PROF", "N_LEVELS"), len(bad)
    variables: dict[str, object] = {name: ("N_PROF", values) for name, values in profiles.items()}
    variables["DATA_MODE"] = ("N_PROF", np.full(count, "R" if adjusted is None else "D", "S1"))
    for name in ("POSITION_QC", "JULD_QC"):
        variables[name] = ("N_PROF", np.full(count, "1", "S1"), _ARGO_FLAGS)
    for name, attrs in _DESCRIBED.items():
        rejected = bad & (name != "PRES")
        flags = np.where(rejected, b"4", b"1")
        values = np.where(rejected, np.nan, adjusted[name] if adjusted else np.nan)
        adjusted_flags = flags if adjusted else np.full_like(flags, b" ")
        variables[name] = (levels, raw[name], attrs)
        variables[f"{name}_QC"] = (levels, flags, _ARGO_FLAGS)
        variables[f"{name}_ADJUSTED"] = (levels, values, attrs)
        variables[f"{name}_ADJUSTED_QC"] = (levels, adjusted_flags, _ARGO_FLAGS)
    dataset = xr.Dataset(variables, attrs={**SYNTHETIC, "Conventions": "Argo-3.1 CF-1.6"})
    dataset["JULD"].encoding.update(units="days since 1950-01-01", dtype="float64")
    return dataset
