"""The files of the whole jobs. Each set is written once, and all but Argo's are synthetic."""

import functools
import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.speed import synthetic

START, LEADS = pd.Timestamp(synthetic.START), 5
NAMES = {"temp": ("sea_water_temperature", "degC"), "salt": ("sea_water_salinity", "1e-3")}
PACKED = {"dtype": "i2", "_FillValue": -32767}
DEFLATED = {"zlib": True, "complevel": 1}


def written_once(write):
    """Give the function a folder that is named for its arguments, and return that folder."""

    @functools.wraps(write)
    def folder_of(*arguments):
        names = (Path(str(argument)).name for argument in arguments)
        folder = synthetic.FILES / "_".join([write.__name__, *names])
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            write(folder, *arguments)
            (folder / "complete").touch()
        return folder

    return folder_of


def _ocean(depth, lat, lon, noise, rng):
    temp = 3 + 22 * np.exp(-depth / 600) * np.cos(np.deg2rad(lat)) + np.sin(np.deg2rad(9 * lon))
    temp = temp + rng.standard_normal(temp.shape, "f4") * noise
    dataset = xr.Dataset({"temp": temp, "salt": 34.5 + temp / 30}).astype("f4")
    for name, (standard_name, units) in NAMES.items():
        dataset[name].attrs = {"standard_name": standard_name, "units": units}
    return dataset


def _one_step(layout):
    """A daily mean on 30 x 321 x 720 cells."""
    grid = xr.Dataset(coords={"lat": np.linspace(-80, 80, 321), "lon": np.arange(720) * 0.5})
    if layout in ("curvilinear", "terrain"):
        y, x = (a.variable for a in xr.broadcast(*grid.rename(lat="y", lon="x").coords.values()))
        grid = xr.Dataset(coords={"lat": y + np.sin(np.deg2rad(x)) / 10, "lon": x})
    depth = np.geomspace(0.5, 2200, 30)
    if layout == "terrain":
        terms = {
            "standard_name": "ocean_sigma_coordinate",
            "formula_terms": "sigma: sigma depth: h",
        }
        bed = 3000 + 900 * np.sin(np.deg2rad(5 * grid.lon))
        grid = grid.assign_coords(sigma=("sigma", -depth / 2250, terms), h=bed.variable)
        levels = -grid.sigma.drop_attrs() * grid.h
    else:
        grid = grid.assign_coords(depth=("depth", depth, {"units": "m", "positive": "down"}))
        levels = grid.depth.drop_attrs()
    is_sea = np.sin(np.deg2rad(3 * grid.lon)) * np.cos(np.deg2rad(4 * grid.lat)) < 0.45
    step = _ocean(levels, grid.lat, grid.lon, 0.02, np.random.default_rng(0)).where(is_sea)
    hours = {"units": f"hours since {START}"}
    return step.expand_dims("time").assign_coords(
        **grid.coords,
        time=("time", [12.0], hours | {"bounds": "time_bounds"}),
        time_bounds=(("time", "side"), [[0.0, 24]]),
        forecast_reference_time=((), 0.0, hours),
    )


@written_once
def runs(folder, layout, days):
    """Daily runs, a file for each lead. One is compressed, and its copies get other dates."""
    chunks = (1, 1, 321, 720)
    storage = {"chunks": chunks} if layout == "zarr" else DEFLATED | {"chunksizes": chunks}
    encoding = {
        name: PACKED | storage | {"scale_factor": 0.001, "add_offset": offset}
        for name, offset in {"temp": 12.0, "salt": 35.0}.items()
    }
    first, step = folder / "first", _one_step(layout)
    (step.to_zarr if layout == "zarr" else step.to_netcdf)(first, encoding=encoding)
    for day, lead in np.ndindex(days, LEADS):
        name = f"run_{START + pd.Timedelta(days=day):%Y%m%d}_{lead}"
        if layout == "zarr":
            import zarr

            path = shutil.copytree(first, folder / f"{name}.zarr")
            file = zarr.open_group(path, use_consolidated=False)
            file["temp"].attrs["add_offset"] = 12 + 0.05 * lead
        else:
            file = netCDF4.Dataset(shutil.copy(first, folder / f"{name}.nc"), "a")
            file["temp"].add_offset = 12 + 0.05 * lead
        file["forecast_reference_time"][...] = 24 * day
        for times in ("time", "time_bounds"):
            file[times][...] = file[times][...] + 24 * (day + lead)
        zarr.consolidate_metadata(path) if layout == "zarr" else file.close()


@written_once
def seen(folder, kind, days):
    """For each day that the runs reach: 450 profiles of 500 levels, or 700,000 swath pixels."""
    rng = np.random.default_rng(1)
    for day in pd.date_range(START, periods=days + LEADS - 1):
        if kind == "swaths":
            share = xr.DataArray(np.linspace(0, 1, 2800), dims="scan")
            across = xr.DataArray(np.linspace(-6, 6, 250), dims="pixel")
            lat, lon = xr.broadcast(65 * np.sin(40 * share + day.day), 10 + 340 * share + across)
            coords = {}
        else:
            lat, lon, share = (
                xr.DataArray(rng.uniform(*ends, 450), dims="profile")
                for ends in ((-65, 65), (1, 359), (0, 1))
            )
            depth = share + xr.DataArray(np.linspace(4, 2000, 500), dims="level")
            coords = {"depth": depth.astype("f4").assign_attrs(units="m", positive="down")}
        time = day.to_datetime64() + (share * 86399).astype("m8[s]")
        dataset = _ocean(coords.get("depth", 0), lat, lon, 0.3, rng)
        dataset.attrs["featureType"] = "point" if kind == "swaths" else "profile"
        dataset = dataset.assign_coords(time=time, lat=lat, lon=lon, **coords)
        dataset.to_netcdf(folder / f"{day:%Y-%m-%d}.nc")


@written_once
def points(folder, kind, count, days):
    """A file of `count` points for each day: scattered, as Zarr with times in text, or a track."""
    dataset = synthetic.points(count, 1).sortby("time").astype("f4").to_dataset(name="sst")
    dataset["sst"].attrs["units"] = "degC"
    for day in range(days):
        times = dataset["time"].values + np.timedelta64(day, "D")
        if kind == "zarr":
            text = times.astype("M8[s]").astype("U19")
            dataset.assign_coords(time=("obs", text)).to_zarr(folder / f"{day:04}.zarr")
        elif kind == "track":
            turns = 2 * np.pi * 12.8 * (day + np.arange(count) / count)
            track = {"lat": ("time", 66 * np.sin(turns)), "lon": ("time", 1 + 53 * turns % 358)}
            within_day = np.arange(count) * (60_000_000 // count)
            track["time"] = times[0].astype("M8[D]") + within_day.astype("m8[ms]")
            track = xr.Dataset({"sst": ("time", dataset["sst"].values, {"units": "degC"})}, track)
            track.to_netcdf(
                folder / f"{day:04}.nc", encoding=dict.fromkeys(track.variables, DEFLATED)
            )
        else:
            dataset.assign_coords(time=("obs", times)).to_netcdf(folder / f"{day:04}.nc")


@written_once
def daily_maps(folder, days):
    """A model and a satellite on 360 x 720 cells. A week is made, and copied under other dates."""
    week = [sorted(Path(p).parent.glob(Path(p).name)) for p in synthetic.daily_files(7, 360, 720)]
    for name, paths in zip(("model", "satellite"), week, strict=True):
        for number, day in enumerate(pd.date_range(START, periods=days)):
            path = shutil.copy(paths[number % 7], folder / f"{name}_{day:%Y%m%d}.nc")
            with netCDF4.Dataset(path, "a") as file:
                file["time"].units = f"days since {day}"


@written_once
def argo(folder, floats, copies):
    """Real floats as the data centres also serve them, a file for each profile, and a model.

    Each copy of a float has another number and later dates, so that none is dropped as a repeat.
    """
    for path in sorted(Path(floats).glob("*_prof.nc")):
        with netCDF4.Dataset(path) as whole:
            whole.set_auto_maskandscale(False)
            for number in range(len(whole.dimensions["N_PROF"])):
                contents = _one_profile(whole, number)
                for copy in range(copies):
                    (one := folder / f"{path.stem}_{copy}_{number:03}.nc").write_bytes(contents)
                    with netCDF4.Dataset(one, "a") as file:
                        file["JULD"][0] += copy
                        file["PLATFORM_NUMBER"][0, :2] = list(f"{10 + copy}")
    depth = xr.DataArray(np.append(0, np.geomspace(1, 7000, 29)), dims="depth")
    grid = xr.Dataset(coords={"lat": np.arange(-90.0, 91), "lon": np.arange(-180.0, 181)})
    model = _ocean(depth, grid.lat, grid.lon, 0, np.random.default_rng(0))
    model.assign_coords(depth=depth.assign_attrs(units="m")).to_netcdf(folder / "model.cdf")


def _one_profile(whole, number):
    one = netCDF4.Dataset("in memory", "w", format="NETCDF3_CLASSIC", memory=1)
    one.setncatts(whole.__dict__)
    for name, dim in whole.dimensions.items():
        one.createDimension(name, 1 if name == "N_PROF" else len(dim))
    for name, old in whole.variables.items():
        attrs = old.__dict__
        fill = attrs.pop("_FillValue", None)
        one.createVariable(name, old.dtype, old.dimensions, fill_value=fill).setncatts(attrs)
    one.set_auto_maskandscale(False)
    for name, old in whole.variables.items():
        if old.size:
            one[name][...] = old[number : number + 1] if "N_PROF" in old.dimensions else old[...]
    return one.close()
