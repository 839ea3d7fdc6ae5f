"""From a file's own dimensions, padded or ragged, to one dimension of samples, `obs`.

Samples come in *runs*, such as the levels of a profile or the pixels of a scan. What is the same
throughout each run can lie on the dimension `RUN` instead, and so take little room and time.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.chunks import with_dims
from oceanverify.io.storage.decoding import LONGEST_FIXED_TEXT
from oceanverify.io.storage.source import Source, missing_value

Variables = dict[str, xr.Variable]
Parents = dict[str, tuple[str, np.ndarray]]
"""For each ragged dimension: the one above it, and the place there of each of its elements."""

RUN = " run"  # no netCDF name begins with a space


def variables_of(source: Source) -> Variables:
    fields = source.fields.items()
    return {name: xr.Variable(f.dims, f.values, f.attrs, fastpath=True) for name, f in fields}


def aligned(variable: xr.Variable, dims: Collection[Hashable]) -> np.ndarray:
    """The values, laid out to broadcast along `dims`. Quicker than xarray's own broadcasting."""
    return np.asarray(with_dims(variable.values, variable.dims, list(dims)))


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind == "U" or (values.size > 0 and isinstance(values.flat[0], str))


def is_empty(variable: xr.Variable) -> bool:
    values = variable.values
    return bool(not values.size or (pd.isna(values.flat[0]) and pd.isna(values).all()))


def compact(values: np.ndarray) -> np.ndarray:
    """Text in the type that takes the least room once it is repeated for every sample."""
    if not is_text(values):
        return values
    if values.dtype.kind == "O":
        longest = max(map(len, pd.unique(values.ravel())))
    elif (longest := values.dtype.itemsize // 4) > LONGEST_FIXED_TEXT:
        longest = np.strings.str_len(values).max(initial=0)
    return values.astype(f"U{longest or 1}" if longest <= LONGEST_FIXED_TEXT else "O", copy=False)


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of some consecutive stretches starts."""
    return np.cumsum(lengths) - lengths


def equal_stretches(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the length of each stretch of equal neighbours."""
    starts = np.flatnonzero(np.append(values.size > 0, values[1:] != values[:-1]))
    return values[starts], np.diff(starts, append=values.size)


@dataclass(frozen=True)
class Samples:
    """Which elements of a file's arrays are observations, and which run each belongs to."""

    sizes: Mapping[str, int]
    """Of the dimensions whose elements, once flattened, may be samples."""
    runs: np.ndarray
    """The number of samples in each run. None is empty."""
    places: Mapping[str, np.ndarray]
    """Each run's position along the dimensions that do not change within a run."""
    kept: np.ndarray | None = None
    """True at the elements that are samples, unless all are."""

    @classmethod
    def of_array(cls, sizes: Mapping[str, int]) -> "Samples":
        """Every element. A run lies along the last dimension that is longer than one."""
        along = next((dim for dim in reversed(list(sizes)) if sizes[dim] != 1), "")
        outer = {dim: size for dim, size in sizes.items() if dim != along}
        count = prod(outer.values()) if all(sizes.values()) else 0
        places = np.indices(tuple(outer.values())).reshape(len(outer), prod(outer.values()))
        runs = np.full(count, sizes.get(along, 1))
        return cls(sizes, runs, dict(zip(outer, places[:, :count], strict=True)))

    @classmethod
    def of_ragged(cls, parents: Parents, dim: str) -> "Samples":
        """The elements of `dim` that belong to a profile, station or track (CF, section 9.3)."""
        parent, owners = parents[dim]
        place, runs = equal_stretches(owners)
        places, is_owned = {parent: place}, place >= 0
        while parent in parents and parents[parent][0] not in places:
            parent, owners_above = parents[parent]
            places[parent] = place = owners_above[place]
            is_owned &= place >= 0
        return cls({dim: owners.size}, runs, places).where(is_owned.repeat(runs))

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions that `obs` replaces."""
        return tuple({**self.sizes, **self.places})

    def where(self, wanted: np.ndarray) -> "Samples":
        """Only the wanted ones of these samples."""
        if wanted.all():
            return self
        kept = wanted
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = wanted
        runs = np.add.reduceat(wanted, starts_of(self.runs), dtype=int)
        places = {dim: place[runs > 0] for dim, place in self.places.items()}
        return replace(self, runs=runs[runs > 0], places=places, kept=kept)

    def take(self, variable: xr.Variable, by_run: bool = False) -> xr.Variable:
        """The variable with `obs`, which goes last, in place of its dimensions of samples.

        With `by_run`, one that does not change within a run gets `RUN` instead.
        """
        if not (own := [dim for dim in self.dims if dim in variable.dims]):
            return variable
        if self.places.keys() >= set(own):
            others = [dim for dim in variable.dims if dim not in own]
            index: tuple = (..., *(self.places[dim] for dim in own))
            values = compact(aligned(variable, (*others, *own)))[index]
            if by_run:
                return xr.Variable((*others, RUN), values, variable.attrs, fastpath=True)
            values = values.repeat(self.runs, axis=-1)
        else:
            others = [dim for dim in variable.dims if dim not in self.sizes]
            values = self._flattened(compact(aligned(variable, (*others, *self.sizes))))
        return xr.Variable((*others, "obs"), values, variable.attrs, fastpath=True)

    def _flattened(self, values: np.ndarray) -> np.ndarray:
        leading, shape = values.shape[: -len(self.sizes)], tuple(self.sizes.values())
        if values.shape != leading + shape:
            values = np.broadcast_to(values, leading + shape).copy()
        values = values.reshape(*leading, prod(shape))
        if self.kept is None:
            return values
        return values[..., self.kept] if leading else values[self.kept]  # the second is quicker

    def spread(self, variable: xr.Variable) -> np.ndarray:
        """The value at each sample, of a variable that has no other dimensions."""
        return np.broadcast_to(self.take(variable).values, int(self.runs.sum()))

    def hold_any(self, variables: Iterable[xr.Variable]) -> np.ndarray:
        """False for padding, where none of the variables has a value."""
        is_real = np.zeros(int(self.runs.sum()), bool)
        for variable in variables:
            held = xr.Variable(variable.dims, pd.notna(variable.values), fastpath=True)
            if others := [dim for dim in held.dims if dim not in self.dims]:
                held = held.any(others)
            is_real |= self.spread(held)
            if is_real.all():
                break
        return is_real


def is_ragged(attrs: Mapping[str, object]) -> bool:
    return "sample_dimension" in attrs or "instance_dimension" in attrs


def ragged_samples(
    path: str, variables: Variables, located: Collection[Hashable]
) -> tuple[Samples, Variables]:
    """The samples, and the variables that can be taken at them.

    `located` are the dimensions of the time, the position and the depth.
    """
    parents = _parents(path, variables)
    instances = {parent for parent, _ in parents.values()}
    if not (leaves := [dim for dim in parents if dim not in instances]):
        raise ValueError(f"The counts and indices in {path} run in a circle. It is damaged.")
    onto = next((leaf for leaf in leaves if leaf in located), leaves[0])
    variables = {name: v for name, v in variables.items() if not is_ragged(v.attrs)}
    # The World Ocean Database stores each variable only for the casts that measured it.
    for dim in set(leaves) - {onto}:
        owners, all_owners = parents[dim][1], parents[onto][1]
        measured = np.isin(all_owners, owners[owners >= 0])
        if not np.array_equal(all_owners[measured], owners[owners >= 0]):
            raise ValueError(
                f"In {path}, the samples along {dim!r} do not match those along {onto!r}."
            )
        for name, variable in variables.items():
            if variable.dims == (dim,):
                filler = missing_value(variable.dtype, variable.attrs)
                values = np.full(measured.size, filler, variable.dtype)
                values[measured] = variable.values[owners >= 0]
                variables[name] = xr.Variable(onto, values, variable.attrs)
    return Samples.of_ragged(parents, onto), variables


def _parents(path: str, variables: Variables) -> Parents:
    """An element that belongs to nothing has the place -1."""
    parents = {}
    sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
    for name, variable in variables.items():
        if not (is_ragged(variable.attrs) and variable.ndim):
            continue
        numbers, dim = np.nan_to_num(variable.values, nan=-1).astype(int), str(variable.dims[0])
        if child := variable.attrs.get("sample_dimension"):
            counts = numbers.clip(0)
            unused = sizes.get(child, 0) - counts.sum()
            fits, counts = unused >= 0, np.append(counts, unused)
            owners = np.append(np.arange(numbers.size), -1).repeat(counts if fits else 0)
        else:
            child, dim = dim, variable.attrs["instance_dimension"]
            owners = (numbers - int(variable.attrs.get("start_index", 0))).clip(-1)
            fits = owners.max(initial=-1) < sizes.get(dim, 0)
        if not fits:
            raise ValueError(f"{name!r} in {path} points beyond its data. The file is damaged.")
        parents[child] = dim, owners
    return parents
