"""One file as named arrays that are read only when they are sliced.

A Source is much lighter than a Dataset, which matters when a thousand files are opened together.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from oceanverify.chunks import token
from oceanverify.description import axis_kind, find_axes

Attrs: TypeAlias = dict[Any, Any]  # as loosely as xarray types its attributes
Box: TypeAlias = tuple[slice, ...]
"""One slice for each axis, with explicit ends and a step of one."""
Positions: TypeAlias = tuple[np.ndarray, ...]
"""Scattered places in an array: for each axis, equally many integers."""
Index: TypeAlias = int | slice | EllipsisType | tuple[int | slice, ...]

SMALL, LONGEST_AXIS = 2**14, 2**22
COORDINATE_LISTS = ("coordinates", "grid_mapping")


class LazyArray(ABC):
    """An array that Dask can slice, in any thread or process.

    Each kind is a dataclass, whose fields make its Dask key.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    """The smallest part that can be read without waste."""
    is_remote: bool = False
    """Whether reading it mostly waits for a network."""

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """The values in a box that is not empty."""

    def pick(self, positions: Positions) -> np.ndarray:
        """The values at one or more scattered positions."""
        box = tuple(slice(int(along.min()), int(along.max()) + 1) for along in positions)
        return self.read(box)[tuple(a - part.start for a, part in zip(positions, box, strict=True))]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Index) -> np.ndarray:
        items = () if index is Ellipsis else index if isinstance(index, tuple) else (index,)
        items += (slice(None),) * (self.ndim - len(items))
        box = []
        within: list[int | slice] = []
        for item, size in zip(items, self.shape, strict=True):
            picked = range(size)[item]
            if isinstance(picked, int):
                box.append(slice(picked, picked + 1))
                within.append(0)
            else:
                ends = sorted((picked[0], picked[-1])) if picked else (0, -1)
                box.append(slice(ends[0], ends[1] + 1))
                within.append(slice(None, None, picked.step))
        shape = box_shape(tuple(box))
        values = self.read(tuple(box)) if all(shape) else np.empty(shape, self.dtype)
        return np.asarray(values[tuple(within)])


Array: TypeAlias = np.ndarray | LazyArray


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def groups_of(numbers: np.ndarray) -> list[tuple[int, np.ndarray | slice]]:
    """Each distinct number, with the places at which it stands."""
    lowest, highest = int(numbers.min()), int(numbers.max())
    if lowest == highest:
        return [(lowest, slice(None))]
    # NumPy sorts integers of one or two bytes in linear time.
    order = np.argsort((numbers - lowest).astype(np.min_scalar_type(highest - lowest)), stable=True)
    starts = np.flatnonzero(np.diff(numbers[order])) + 1
    return [(int(numbers[places[0]]), places) for places in np.split(order, starts)]


@dataclass
class Decoded(LazyArray):
    """Stored values seen through the function that decodes them."""

    stored: LazyArray
    decode: Callable[[np.ndarray], np.ndarray]
    """A frozen dataclass, so that its repr says all that it does."""
    dtype: np.dtype

    def __post_init__(self) -> None:
        self.shape, self.chunk_shape = self.stored.shape, self.stored.chunk_shape
        self.is_remote = self.stored.is_remote

    def __dask_tokenize__(self) -> object:
        return token(self.stored), repr(self.decode)

    def read(self, box: Box) -> np.ndarray:
        return self.decode(self.stored.read(box))

    def pick(self, positions: Positions) -> np.ndarray:
        return self.decode(self.stored.pick(positions))


@dataclass
class Sliced(LazyArray):
    """An array at one position along one axis."""

    array: LazyArray
    axis: int
    position: int

    def __post_init__(self) -> None:
        self.dtype, self.is_remote = self.array.dtype, self.array.is_remote
        self.shape = without(self.array.shape, self.axis)
        self.chunk_shape = without(self.array.chunk_shape, self.axis)

    def read(self, box: Box) -> np.ndarray:
        return self.array[(*box[: self.axis], self.position, *box[self.axis :])]

    def pick(self, positions: Positions) -> np.ndarray:
        fixed = np.full_like(positions[0], self.position)
        return self.array.pick((*positions[: self.axis], fixed, *positions[self.axis :]))


def without(items: tuple, position: int) -> tuple:
    return items[:position] + items[position + 1 :]


@dataclass
class Field:
    """One variable of a file."""

    dims: tuple[str, ...]
    array: Array
    attrs: Attrs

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

    def at(self, dim: str, position: int) -> "Field":
        """The field at one position along a dimension, if it has that dimension."""
        if dim not in self.dims:
            return self
        axis, array = self.dims.index(dim), self.array
        if isinstance(array, LazyArray):
            return Field(without(self.dims, axis), Sliced(array, axis, position), self.attrs)
        return Field(
            without(self.dims, axis), array.take([position], axis).squeeze(axis), self.attrs
        )


@dataclass(frozen=True)
class Source:
    """One file or store. A variable in a netCDF or Zarr group is named `group/variable`."""

    path: str
    """What messages call it. A URL is shown without its credentials."""
    fields: dict[str, Field]
    attrs: Attrs
    stored_bytes: int | None = None
    """Its size on disk, where that is known."""
    version: tuple[object, ...] = ()
    """Changes whenever its contents do. Its last item changes more readily, as on a `chmod`."""

    @cached_property
    def sizes(self) -> dict[str, int]:
        shapes = {field.dims: field.array.shape for field in self.fields.values()}
        return {dim: size for dims in shapes for dim, size in zip(dims, shapes[dims], strict=True)}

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
    def outlines(self) -> dict[Hashable, xr.Variable]:
        """The variables that could be coordinates: those outside groups, other than bounds."""
        return {
            name: field.outline()
            for name, field in self.fields.items()
            if name not in self.bounds and "/" not in name
        }

    @cached_property
    def axes(self) -> dict[str, str]:
        """The name of the likeliest coordinate of each kind: time, latitude, member and so on."""
        return {kind: str(name) for kind, name in find_axes(self.outlines).items()}

    @cached_property
    def kinds(self) -> dict[str, str | None]:
        """The kind of axis that each variable is. A file may have several of a kind."""
        return {str(name): axis_kind(name, outline) for name, outline in self.outlines.items()}

    def is_position(self, name: str) -> bool:
        return self.kinds.get(name) in ("latitude", "longitude")

    def auxiliaries(self) -> set[str]:
        """The variables that the file itself calls coordinates."""
        holders = [self.attrs, *(field.attrs for field in self.fields.values())]
        listings = (str(attrs.get(key, "")) for attrs in holders for key in COORDINATE_LISTS)
        return {name for listing in listings for name in listing.split()} & set(self.fields)

    def at(self, dim: str, position: int) -> "Source":
        """The file at one position along a dimension."""
        return replace(self, fields={n: f.at(dim, position) for n, f in self.fields.items()})

    def drop(self, names: Iterable[str]) -> "Source":
        if not (dropped := set(names)):
            return self
        return replace(self, fields={n: f for n, f in self.fields.items() if n not in dropped})

    def rename(self, names: Mapping[str, str]) -> "Source":
        """Rename variables and dimensions, also where attributes refer to them."""
        fields = {}
        for name, field in self.fields.items():
            attrs = dict(field.attrs)
            for key in attrs.keys() & {*COORDINATE_LISTS, "bounds", "cell_measures"}:
                attrs[key] = " ".join(names.get(word, word) for word in str(attrs[key]).split())
            dims = tuple(names.get(dim, dim) for dim in field.dims)
            fields[names.get(name, name)] = Field(dims, field.array, attrs)
        return replace(self, fields=fields)

    def to_dataset(self, variables: Mapping[str, xr.Variable], linked: bool = False) -> xr.Dataset:
        """The variables under this file's attributes, with its coordinates as coordinates.

        With `linked`, each variable keeps the attribute that lists its own coordinates.
        """
        dataset = xr.Dataset(variables, attrs=self.attrs)
        dataset.attrs.pop("coordinates", None)  # xarray writes its own
        for variable in () if linked else dataset.variables.values():
            variable.attrs.pop("coordinates", None)
        return dataset.set_coords(self.auxiliaries() & set(variables))


def is_small(name: str, field: Field) -> bool:
    """Whether to read a variable on opening: axes, their bounds, parameters and text."""
    shape = field.array.shape
    is_vector = len(shape) < 2 or (len(shape) == 2 and shape[1] == 2)
    if is_axis_or_text(name, field):
        return prod(shape) <= LONGEST_AXIS  # a longer one may be read in slices, as points
    return is_vector and prod(shape) <= SMALL


def is_axis_or_text(name: str, field: Field) -> bool:
    """Whether a variable is one that a grid holds in memory."""
    return field.dims == (name,) or field.array.dtype.kind not in "fiubMm"


def missing_value(dtype: np.dtype, attrs: Attrs) -> Any:
    """What stands for a variable where a file lacks it. No flag scheme accepts the integer."""
    if dtype.kind in "iu":
        return attrs.get("_FillValue", -1 if dtype.kind == "i" else np.iinfo(dtype).max)
    return {"f": np.nan, "U": "", "b": False}.get(dtype.kind)
