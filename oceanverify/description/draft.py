"""A Dataset while its links are being resolved."""

from collections.abc import Hashable, Iterable, Mapping

import xarray as xr

from oceanverify.description.axes import Candidates
from oceanverify.description.resolved import Description, describe_variable


class Draft:
    """Collects changes to a copy of a Dataset, since each change to a real one is slow."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset.copy()
        self.attrs = self._dataset.attrs
        self.sizes: Mapping[Hashable, int] = dict(dataset.sizes)
        # The attributes of these variables may be changed in place.
        self.variables: dict[Hashable, xr.Variable] = dict(self._dataset.variables)
        self.coords: set[Hashable] = set(dataset.coords)
        self._added: set[Hashable] = set()

    @property
    def fields(self) -> dict[Hashable, xr.Variable]:
        """The variables that are not coordinates, or that are sea level as well."""
        return {
            name: variable
            for name, variable in self.variables.items()
            if (name not in self.coords or "surface_of_levels" in variable.attrs)
            and variable.dims
            and variable.dtype.kind in "fiu"
        }

    @property
    def field_dims(self) -> set[Hashable]:
        return {dim for field in self.fields.values() for dim in field.dims}

    def add(self, name: Hashable, variable: xr.Variable) -> None:
        """Add a coordinate, or replace one."""
        self.variables[name] = variable
        self.coords.add(name)
        self._added.add(name)

    def update(self, coords: Mapping[Hashable, xr.Variable]) -> None:
        for name, variable in coords.items():
            self.add(name, variable)

    def add_new(self, name: str, variable: xr.Variable) -> None:
        """Add a coordinate under this name or, if that is taken, under a numbered one."""
        self.add(self.free_name(name), variable)

    def free_name(self, name: str) -> str:
        numbered = (f"{name}_{number}" for number in range(2, len(self.variables) + 3))
        return next(n for n in (name, *numbered) if n not in self.variables and n not in self.sizes)

    def on(self, dims: Iterable[Hashable]) -> dict[Hashable, xr.Variable]:
        """The coordinates that a variable with these dimensions would carry."""
        spanned = set(dims)
        return {
            name: variable
            for name, variable in self.variables.items()
            if name in self.coords and spanned.issuperset(variable.dims)
        }

    def likeliest(self, kind: str, dims: Iterable[Hashable]) -> xr.Variable | None:
        """The best coordinate of one kind on these dimensions. A tie is no error here."""
        best = Candidates(self.on(dims), likely_point="T").best(kind)
        return self.variables[best[0]] if best else None

    def describe(self, name: Hashable) -> Description:
        variable = self.variables[name]
        return describe_variable(name, variable, self.on(variable.dims))

    def finish(self) -> xr.Dataset:
        dataset, variables = self._dataset, self.variables
        if gone := [n for n in dataset.variables if n not in variables or n in self._added]:
            dataset = dataset.drop_vars(gone)
        if promoted := self.coords.intersection(dataset.variables).difference(dataset.coords):
            dataset = dataset.set_coords(promoted)
        added = {name: variables[name] for name in variables if name in self._added}
        return dataset.assign_coords(added) if added else dataset
