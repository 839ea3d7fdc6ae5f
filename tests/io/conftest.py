import netCDF4
import numpy as np
import pytest
import xarray as xr


@pytest.fixture(scope="session")
def write_raw():
    """Write variables exactly as given, each as (dims, values, attrs) or with storage options."""

    def write(path, variables, attrs=None, format="NETCDF4", unlimited=()):
        with netCDF4.Dataset(path, "w", format=format) as file:
            file.setncatts(attrs or {})
            for name, (dims, values, own, *storage) in variables.items():
                dims, values, own = dims.split(), np.asarray(values), dict(own)
                for dim, size in zip(dims, values.shape, strict=True):
                    if dim not in file.dimensions:
                        file.createDimension(dim, None if dim in unlimited else size)
                options = {"fill_value": own.pop("_FillValue", None), **dict(*storage)}
                variable = file.createVariable(name, values.dtype, dims, **options)
                variable.setncatts(own)
                variable.set_auto_maskandscale(False)
                variable[...] = values
        return path

    return write


@pytest.fixture(scope="session")
def synthetic_grid():
    """A small grid on the given days of 2020, whose values tell the day and the place."""

    def grid(days, name="sst", units="degC"):
        days = np.asarray(days)
        values = days[:, None, None] + np.arange(12).reshape(3, 4) / 100
        coords = {
            "time": np.datetime64("2020-01-01", "ns") + days * np.timedelta64(1, "D"),
            "lat": [0.0, 1.0, 2.0],
            "lon": [10.0, 11.0, 12.0, 13.0],
        }
        return xr.Dataset({name: (("time", "lat", "lon"), values, {"units": units})}, coords)

    return grid


@pytest.fixture
def save(tmp_path):
    """Write Datasets to numbered files, and give their paths."""

    def write(*datasets, **options):
        start = len(list(tmp_path.iterdir()))
        paths = [tmp_path / f"{start + number}.nc" for number in range(len(datasets))]
        for dataset, path in zip(datasets, paths, strict=True):
            dataset.to_netcdf(path, **options)
        return paths

    return write
