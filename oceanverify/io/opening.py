"""`open_dataset`."""

import xarray as xr

from oceanverify.cf import attach_geometry
from oceanverify.io.blocks import Chunks
from oceanverify.io.grids import open_grids
from oceanverify.io.paths import Paths, expand, storage_of
from oceanverify.io.storage.decoding import decode
from oceanverify.io.storage.netcdf import read_netcdf
from oceanverify.io.storage.zarr_store import read_zarr
from oceanverify.qc import attach_flags


def open_dataset(paths: Paths, *, chunks: Chunks = "auto") -> xr.Dataset:
    """Open netCDF files or Zarr stores as one lazy Dataset."""
    readers = {"netcdf": read_netcdf, "zarr": read_zarr}
    sources = [decode(readers[storage_of(path)](path, load=False)) for path in expand(paths)]
    return attach_flags(attach_geometry(open_grids(sources, chunks)))
