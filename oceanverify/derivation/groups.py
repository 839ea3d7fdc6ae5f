"""Points gathered into groups, such as the levels of each profile or the readings of each track."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import numpy.typing as npt
import pandas as pd
import xarray as xr

from oceanverify.chunks import load_coordinate

Array = np.ndarray
_POINTS_PER_TASK = 1 << 20


def changes(values: Array) -> Array:
    """True where a value differs from the one before it. Missing values are equal."""
    missing, differs = pd.isna(values), np.ones(values.shape, bool)
    both_missing = missing[..., 1:] & missing[..., :-1]
    differs[..., 1:] = (values[..., 1:] != values[..., :-1]) & ~both_missing
    return differs


def group_numbers(keys: Sequence[Array], size: int) -> Array:
    """A number for each distinct combination of keys, in order of first appearance."""
    if not keys:
        return np.zeros(size, np.int64)
    # Neighbours are mostly equal, so only the first of each run is looked up.
    firsts = np.flatnonzero(np.logical_or.reduce([changes(key) for key in keys]))
    table = pd.DataFrame({column: key[firsts] for column, key in enumerate(keys)})
    numbers = table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()
    return np.repeat(numbers, np.diff(firsts, append=size))


@dataclass(frozen=True)
class Groups:
    """Groups along one dimension. Results have that dimension too, with one place for a group."""

    dim: Hashable
    numbers: Array  # each point's group
    order: Array  # the points, group by group

    @classmethod
    def of(
        cls, dim: Hashable, size: int, keys: Sequence[Array], sort_by: Array | None = None
    ) -> "Groups":
        """Points with equal `keys`, and within each group in the order of `sort_by`."""
        numbers = group_numbers(keys, size)
        order = np.argsort(numbers, kind="stable")
        if sort_by is not None:
            in_order = (np.diff(sort_by[order]) >= 0) | (np.diff(numbers[order]) > 0)
            if not in_order.all():
                order = np.lexsort((sort_by, numbers))
        return cls(dim, numbers, order)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.numbers)

    @cached_property
    def starts(self) -> Array:
        """Where each group starts in `order`."""
        return np.cumsum(self.sizes) - self.sizes

    def map(
        self, function: Callable[..., Array], *variables: xr.Variable, dtype: npt.DTypeLike
    ) -> xr.Variable:
        """`function(starts, *arrays)` turns a last axis of whole groups into a value for each."""
        firsts = np.flatnonzero(changes(self.starts // _POINTS_PER_TASK))
        ends, parts = np.append(self.starts, len(self.order)), []
        for first, last in itertools.pairwise([0, *firsts[1:], len(self.starts)]):
            starts, points = self.starts[first:last], self.order[ends[first] : ends[last]]
            is_run = len(points) and (np.diff(points) == 1).all()
            chosen = {self.dim: slice(points[0], points[-1] + 1) if is_run else points}
            own = [variable.isel(chosen, missing_dims="ignore") for variable in variables]
            task = partial(function, starts - ends[first])
            parts.append(apply_along(task, own, [self.dim], {self.dim: len(starts)}, dtype))
        return xr.Variable.concat(parts, self.dim)

    def reduce(self, operation: np.ufunc, variable: xr.Variable) -> xr.Variable:
        return self.map(partial(_reduced, operation), variable, dtype=variable.dtype)

    def mean(self, variable: xr.Variable) -> xr.Variable:
        """NaN is skipped."""
        return self.map(_mean, variable, dtype=float)

    def first(self, variable: xr.Variable) -> xr.Variable:
        return variable.to_base_variable()[{self.dim: self.order[self.starts]}]

    def shared(self, coords: Mapping[Hashable, xr.Variable]) -> dict[Hashable, xr.Variable]:
        """Those of some coordinates that have one value in each group, or lack the dimension."""
        kept = {}
        for name, variable in coords.items():
            if self.dim not in variable.dims:
                kept[name] = variable
                continue
            loaded = load_coordinate(variable)
            differs = changes(loaded.transpose(..., self.dim).values[..., self.order])
            differs[..., self.starts] = False
            if not differs.any():
                kept[name] = self.first(loaded)
        return kept

    def flag(self, flag: xr.Variable, accepted: xr.Variable) -> xr.Variable:
        """The highest flag among a group's accepted points, or among all if it has none.

        Schemes for points count up from good, so a stricter rule still rejects what it should.
        """
        highest = self.map(_highest_accepted, flag, accepted, dtype=flag.dtype)
        highest.attrs = {key: value for key, value in flag.attrs.items() if key != "flag_of"}
        return highest


def apply_along(
    function: Callable[..., Array],
    variables: Sequence[xr.Variable],
    dims: Sequence[Hashable],
    sizes: Mapping[Hashable, int],
    dtype: npt.DTypeLike,
) -> xr.Variable:
    """A NumPy function of whole dimensions, which come last, and become `sizes`. It stays lazy.

    Each variable brings those of `dims` that it has.
    """
    # The result's dimensions get names of their own, since they may change in length.
    fresh = {f"{dim} (result)": size for dim, size in sizes.items()}
    result = xr.apply_ufunc(
        function,
        # Dask cannot apply a function along an empty dimension.
        *((v if v.size else load_coordinate(v)).to_base_variable() for v in variables),
        input_core_dims=[[dim for dim in dims if dim in variable.dims] for variable in variables],
        output_core_dims=[list(fresh)],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": fresh, "allow_rechunk": True},
        keep_attrs=False,
    )
    return xr.Variable((*result.dims[: result.ndim - len(sizes)], *sizes), result.data)


def _reduced(operation: np.ufunc, starts: Array, values: Array) -> Array:
    return np.asarray(operation.reduceat(values, starts, axis=-1))


def _mean(starts: Array, values: Array) -> Array:
    present = ~np.isnan(values)
    total = np.add.reduceat(np.where(present, values, 0), starts, axis=-1, dtype=np.float64)
    count = np.add.reduceat(present, starts, axis=-1, dtype=np.int64)
    return np.asarray(total / np.where(count > 0, count, np.nan))


def _highest_accepted(starts: Array, flags: Array, accepted: Array) -> Array:
    ranks, distinct = pd.factorize(flags.ravel(), sort=True, use_na_sentinel=False)
    ranks = ranks.reshape(flags.shape) + len(distinct) * accepted
    highest = np.maximum.reduceat(ranks, starts, axis=-1) % len(distinct)
    return np.asarray(distinct, flags.dtype)[highest]
