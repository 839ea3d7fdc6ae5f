"""Zarr stores."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.io.storage.arrays import Box, LazyArray, naming_file
from oceanverify.io.storage.source import Field, Source, is_small


def read_zarr(path: str) -> Source:
    """The variables of a store as they are stored."""
    if find_spec("zarr") is None:
        raise ValueError(f"{path} is a Zarr store. To read it: pip install zarr")
    with naming_file(path):
        store = xr.open_dataset(
            path, engine="zarr", decode_cf=False, cache=False, consolidated=False
        )
        fields = {}
        for name, variable in store.variables.items():
            dims = tuple(map(str, variable.dims))
            small = is_small(str(name), dims, variable.shape, variable.dtype)
            array: Any = variable.values if small else StoredArray(path, variable)
            fields[str(name)] = Field(dims, array, variable.attrs)
        return Source(path, fields, store.attrs)


@dataclass
class StoredArray(LazyArray):
    """One array of one store."""

    path: str
    variable: xr.Variable

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.variable.shape, self.variable.dtype
        self.tile = self.variable.encoding["chunks"]

    def read(self, box: Box) -> np.ndarray:
        with naming_file(self.path):
            return self.variable[box].values
