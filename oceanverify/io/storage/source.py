"""A light description of one file. A Dataset for each of a thousand files would be slow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.cf.axes import axis_kind, find_axes
from oceanverify.io.storage.arrays import LazyArray

SMALL = 2**14
COORDINATE_LISTS = ("coordinates", "grid_mapping")


@dataclass
class Field:
    """One variable."""

    dims: tuple[str, ...]
    array: np.ndarray | LazyArray
    attrs: dict[str, Any]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.array.shape, strict=True))

    @property
    def size(self) -> int:
        return prod(self.array.shape)

    @property
    def values(self) -> np.ndarray:
        return self.array[...]

    def outline(self) -> xr.Variable:
        """A Variable with this shape, type and attributes, made without reading."""
        array = self.array
        if isinstance(array, LazyArray):
            array = np.broadcast_to(np.zeros((), array.dtype), array.shape)
        return xr.Variable(self.dims, array, self.attrs, fastpath=True)

    def load(self) -> xr.Variable:
        return xr.Variable(self.dims, self.values, self.attrs)


@dataclass(frozen=True)
class Source:
    """One file or store."""

    path: str
    fields: dict[str, Field]
    attrs: dict[str, Any]

    @cached_property
    def bounds(self) -> dict[str, str]:
        """The name of each bounds variable, with the coordinate that it belongs to."""
        return {
            candidate: name
            for name, field in self.fields.items()
            for candidate in (
                str(field.attrs.get("bounds")),
                str(field.attrs.get("climatology")),
                f"{name}_bnds",
                f"{name}_bounds",
            )
            if candidate in self.fields
        }

    @cached_property
    def axes(self) -> dict[str, str]:
        """The name of the time, latitude, longitude, depth, init and lead, where present."""
        return find_axes({n: f.outline() for n, f in self.fields.items() if n not in self.bounds})

    def is_position(self, name: str) -> bool:
        return axis_kind(name, self.fields[name].outline())[0] in ("latitude", "longitude")

    def auxiliaries(self) -> set[str]:
        """The variables that the file itself calls coordinates."""
        holders = [self.attrs, *(field.attrs for field in self.fields.values())]
        listings = (str(attrs.get(key, "")) for attrs in holders for key in COORDINATE_LISTS)
        return {name for listing in listings for name in listing.split()} & set(self.fields)

    def to_dataset(self, variables: Mapping[str, xr.Variable]) -> xr.Dataset:
        """The variables under this file's attributes, with its coordinates as coordinates."""
        dataset = xr.Dataset(variables, attrs=self.attrs)
        for attrs in (dataset.attrs, *(held.attrs for held in dataset.variables.values())):
            attrs.pop("coordinates", None)  # xarray writes its own
        return dataset.set_coords(self.auxiliaries() & set(variables))


def is_small(name: str, dims: tuple[str, ...], shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether to read a variable on opening: axes, their bounds, parameters and text."""
    vector = len(shape) < 2 or (len(shape) == 2 and shape[1] == 2)
    return dims == (name,) or dtype.kind not in "fiub" or (vector and prod(shape) <= SMALL)


def missing_value(dtype: np.dtype, attrs: Mapping[Any, Any]) -> Any:
    """What stands for a variable where a file lacks it. No scheme accepts the integer."""
    if dtype.kind in "iu":
        return attrs.get("_FillValue", -1 if dtype.kind == "i" else np.iinfo(dtype).max)
    return {"f": np.nan, "U": "", "b": False}.get(dtype.kind)
