"""Finds the observations of one set of pairs among those of another."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import is_datetime
from oceanverify.chunks import each_chunk, load_coordinate
from oceanverify.deferred import elementwise, take
from oceanverify.description import Description
from oceanverify.engine.pairs import Pairs
from oceanverify.pairing import KEPT_DIMS, PLACE, picker, same_points

Array = np.ndarray
# Brings a variable of one set to the other's observations, with a value for those that it lacks.
Carry = Callable[[xr.Variable, bool | None], xr.Variable]
Identity = Mapping[Hashable, xr.Variable]  # what identifies each of one set's points
_ARGO_IDENTITY = ("platform", "cycle", "direction", "raw_pressure")
_MOST_OVERLAPS = 8  # for each chunk, on average; past that the two sets are in unrelated orders
_OTHER = "point of the other set"


def carriers(first: Pairs, second: Pairs) -> tuple[Carry, Carry]:
    """From the first set to the second, and from the second to the first."""
    sides = [Description(None, s.sizes, s.coords, label="other set") for s in (first, second)]
    kept = {*KEPT_DIMS, *first.kept_by_default}
    dims = [[dim for dim in side.sizes if dim not in kept] for side in sides]
    if not all(side.is_points and len(own) == 1 for side, own in zip(sides, dims, strict=True)):
        _refuse_other_stations(first, second)
        if first.sizes == second.sizes and _are_equal(_grid_of(first), _grid_of(second)):
            return _unmoved, _unmoved
        return _between_grids(first, sides[1]), _between_grids(second, sides[0])
    (dim,), (other_dim,) = dims
    if dim != other_dim:
        raise ValueError(f"The two sets lie along {dim!r} and {other_dim!r}; rename one.")
    ours, theirs = _identity(first, second, dim)
    if first.sizes[dim] == second.sizes[dim] and _are_equal(ours, theirs):
        return _unmoved, _unmoved
    if not ours:
        raise ValueError("The two sets have no time or position to match their observations by.")
    if (by_chunk := _by_chunk(ours, theirs, dim)) is not None:
        return by_chunk
    ours, theirs = ({n: load_coordinate(v) for n, v in side.items()} for side in (ours, theirs))
    return _between_points(ours, theirs, dim), _between_points(theirs, ours, dim)


def _unmoved(values: xr.Variable, outside: bool | None) -> xr.Variable:
    return values.to_base_variable()


def _are_equal(ours: Identity, theirs: Identity) -> bool:
    return ours.keys() == theirs.keys() and all(ours[name].equals(theirs[name]) for name in ours)


def _refuse_other_stations(first: Pairs, second: Pairs) -> None:
    """A dimension without an index is matched by order, so the names along it must agree."""
    for name, own in first.coords.items():
        is_name = own.ndim == 1 and (name == "platform" or own.dtype.kind in "OSU")
        if not is_name or own.dims[0] in first.coords or name not in second.coords:
            continue
        if not is_datetime(own) and not own.equals(second.coords[name]):
            raise ValueError(
                f"The two sets differ in {name!r}. To match them by it, make it their dimension:"
                f" pairs.swap_dims({own.dims[0]}={name!r})."
            )


def _grid_of(pairs: Pairs) -> Identity:
    names = {*pairs.axes.values(), *pairs.sizes} & pairs.coords.keys()
    return {name: load_coordinate(pairs.coords[name]) for name in names}


def _between_grids(source: Pairs, target: Description) -> Carry:
    @functools.cache
    def along(dims: tuple[Hashable, ...]) -> Carry:
        coords = {n: v for n, v in source.coords.items() if set(v.dims) <= set(dims)}
        sizes = {dim: source.sizes[dim] for dim in dims}
        return picker(Description(None, sizes, coords, label="other set"), target)

    return lambda values, outside: along(values.dims)(values, outside)


def _identity(first: Pairs, second: Pairs, dim: Hashable) -> list[Identity]:
    """Argo's own identity of a level; else time, place and platform; else the points' labels."""
    shared = first.coords.keys() & second.coords.keys()
    if shared >= set(_ARGO_IDENTITY):
        return [{name: side.coords[name] for name in _ARGO_IDENTITY} for side in (first, second)]
    kinds = [kind for kind in PLACE if kind in first.axes and kind in second.axes]
    names = shared & {"platform"} or (set() if kinds else shared & {dim})
    return [
        {**{k: side.coords[side.axes[k]] for k in kinds}, **{n: side.coords[n] for n in names}}
        for side in (first, second)
    ]


def _between_points(source: Identity, target: Identity, dim: Hashable) -> Carry:
    positions = same_points({name: [source[name].values, target[name].values] for name in source})
    return lambda values, outside: take(values.to_base_variable(), dim, positions, outside)


def _by_chunk(first: Identity, second: Identity, dim: Hashable) -> tuple[Carry, Carry] | None:
    """For lazy sets: each chunk is matched with the few chunks that may hold its points.

    None if the sets are in memory, or in orders so unlike that most chunks would meet most others.
    """
    if (ours := _Chunks.of(first, dim)) is None or (theirs := _Chunks.of(second, dim)) is None:
        return None
    meetings = sum(len(own) for a in (ours, theirs) for b in (ours, theirs) for own in a.beside(b))
    if meetings > 2 * _MOST_OVERLAPS * (len(ours.cuts) + len(theirs.cuts)):
        return None
    return _between_chunks(ours, theirs), _between_chunks(theirs, ours)


class _Chunks:
    """A lazy set's chunks, and the `keys` in each. Points that match have the same key."""

    def __init__(self, columns: Identity, key: xr.Variable):
        (self.dim,) = key.dims
        self.columns = [key, *(column.to_base_variable() for column in columns.values())]
        self.names = list(columns)
        self.cuts = [slice(*ends) for ends in pairwise(np.cumsum([0, *key.chunksizes[self.dim]]))]
        keys = [np.unique(chunk) for chunk in each_chunk(key.data)]
        numbers = np.repeat(np.arange(len(keys)), list(map(len, keys)))
        self.keys = pd.DataFrame({"key": np.concatenate(keys), "chunk": numbers})

    @classmethod
    def of(cls, columns: Identity, dim: Hashable) -> "_Chunks | None":
        """The key is a float's profile, or else the hour."""
        if any(column.dims != (dim,) for column in columns.values()):
            return None
        if "cycle" in columns:
            key = elementwise(_profile_key, columns["platform"], columns["cycle"], dtype=np.int64)
        elif "time" in columns and columns["time"].dtype.kind == "M":
            key = elementwise(_hour_key, columns["time"], dtype=np.int64)
        else:
            return None
        return cls(columns, key) if len(key.chunksizes.get(dim, ())) > 1 else None

    def beside(self, other: "_Chunks") -> list[list[int]]:
        """For each chunk, those of a set that share a key with it, in order."""
        found: list[list[int]] = [[] for _ in self.cuts]
        shared = self.keys.merge(other.keys, on="key")[["chunk_x", "chunk_y"]].drop_duplicates()
        for own, theirs in sorted(shared.itertuples(index=False)):
            found[own].append(theirs)
        return found

    def joined(self, values: xr.Variable, numbers: Sequence[int], dim: Hashable) -> xr.Variable:
        """Some chunks of a variable, end to end along a dimension of another name."""
        parts = xr.Variable.concat([values[{self.dim: self.cuts[i]}] for i in numbers], self.dim)
        return xr.Variable([dim if own == self.dim else own for own in parts.dims], parts.data)


def _profile_key(platform: Array, cycle: Array) -> Array:
    codes, names = pd.factorize(platform, use_na_sentinel=False)
    hashes = pd.util.hash_array(np.array([str(name).removesuffix(".0") for name in names], object))
    return hashes.view(np.int64)[codes] + np.nan_to_num(cycle).astype(np.int64)


def _hour_key(times: Array) -> Array:
    # Times match to the nearest second, so that rounding comes first.
    return (times + np.timedelta64(500, "ms")).astype("M8[h]").astype(np.int64)


def _between_chunks(source: _Chunks, target: _Chunks) -> Carry:
    dim, matches = target.dim, []
    neighbours = zip(target.beside(source), target.beside(target), strict=True)
    for i, (near, alike) in enumerate(neighbours):
        # Repeats are matched in order, so those in earlier chunks of the target count too.
        near, so_far = near or [0], [j for j in alike if j < i] + [i]
        columns = [source.joined(column, near, _OTHER) for column in source.columns]
        columns += [target.joined(column, so_far, dim) for column in target.columns]
        size = target.cuts[i].stop - target.cuts[i].start
        find = functools.partial(_positions, source.names, size)
        matches.append((near, _in_one_task(find, columns, np.dtype(int))[-size:]))

    def carry(values: xr.Variable, outside: bool | None) -> xr.Variable:
        pick, values = functools.partial(_picked, outside), values.to_base_variable()
        if dim not in values.dims:
            return values
        each = [
            _in_one_task(pick, [source.joined(values, near, _OTHER), positions], values.dtype)
            for near, positions in matches
        ]
        return xr.Variable.concat(each, dim)

    return carry


def _in_one_task(
    function: Callable[..., Array], variables: list[xr.Variable], dtype: np.dtype
) -> xr.Variable:
    """A function of whole rows of points, whose result lies along the last variable's."""
    (dim,) = variables[-1].dims
    found: xr.Variable = xr.apply_ufunc(
        function,
        *variables,
        input_core_dims=[[_OTHER if _OTHER in each.dims else dim] for each in variables],
        output_core_dims=[[dim]],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
    return found


def _positions(names: list[Hashable], size: int, *columns: Array) -> Array:
    """Where the target's last `size` points stand in the source, or -1. Keys come first."""
    source, target = columns[: len(names) + 1], columns[len(names) + 1 :]
    keys = np.unique(target[0][-size:])
    rows, wanted = (np.flatnonzero(np.isin(side[0], keys)) for side in (source, target))
    positions = np.full(len(target[0]), -1)
    if len(rows):
        sides = zip(names, source[1:], target[1:], strict=True)
        found = same_points({name: [ours[rows], theirs[wanted]] for name, ours, theirs in sides})
        positions[wanted] = np.where(found < 0, -1, rows[found])
    return positions


def _picked(outside: bool | None, values: Array, positions: Array) -> Array:
    picked = values[..., positions]
    return picked if outside is None else np.where(positions < 0, outside, picked)
