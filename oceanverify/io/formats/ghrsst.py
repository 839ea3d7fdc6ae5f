"""GHRSST: L2P swaths as points, and the pixel times and SSES bias of every level."""

import xarray as xr

from oceanverify.description import find_axis
from oceanverify.io.formats import cf_points
from oceanverify.io.points import Points, ReadOptions
from oceanverify.io.samples import variables_of
from oceanverify.io.storage.source import Source
from oceanverify.io.storage.times import seconds_in, to_duration
from oceanverify.spelling import typed

SST = "sea_surface_temperature"


def recognises(source: Source) -> bool:
    """Swaths only: L3 and L4 are grids, even on a projection."""
    if "sst_dtime" not in source.fields or "latitude" not in source.axes:
        return False
    level = str(source.attrs.get("processing_level", "")).upper()
    latitude = source.fields[source.axes["latitude"]]
    return latitude.array.ndim == 2 and not level.startswith(("L3", "L4"))


def read(source: Source, options: ReadOptions) -> Points:
    variables = variables_of(source)
    time = source.axes["time"]
    variables[time] = _pixel_time(variables[time], variables.pop("sst_dtime"))
    return cf_points.flatten(source, variables, options)


def with_pixel_time(grid: xr.Dataset) -> xr.Dataset:
    time = find_axis(grid, "time")
    if "sst_dtime" not in grid or time is None or grid[time].dtype.kind != "M":
        return grid
    return grid.assign_coords(
        pixel_time=_pixel_time(grid[time].variable, grid.variables["sst_dtime"])
    )


def _pixel_time(reference: xr.Variable, offset: xr.Variable) -> xr.Variable:
    if offset.dtype.kind != "m":
        seconds = seconds_in(offset.attrs.get("units")) or 1.0
        offset = xr.Variable(offset.dims, to_duration(offset.data, seconds))
    times = offset + reference.to_base_variable()
    return xr.Variable(times.dims, times.data, {"long_name": "time of each pixel"})


def without_sses_bias(dataset: xr.Dataset, path: str) -> xr.Dataset:
    if absent := [name for name in (SST, "sses_bias") if name not in dataset]:
        raise ValueError(
            f"{typed(sses_bias=True)} needs {absent}, which {path} lacks. Leave it out."
        )
    sst = dataset.variables[SST]
    if sst.attrs.get("sses_bias") == "subtracted":
        return dataset
    corrected = sst - dataset.variables["sses_bias"]
    attrs = sst.attrs | {"sses_bias": "subtracted"}
    return dataset.assign({SST: xr.Variable(corrected.dims, corrected.data, attrs)})
