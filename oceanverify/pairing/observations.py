"""Point observations: the blocks in which they are paired, and which of them are left out.

A repeat is left out and so, against a surface field, is all of a profile but its top. Both are
found through a 64-bit digest of each observation's time and position.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import to_seconds
from oceanverify.chunks import in_threads, load_coordinate, thread_count, with_dims
from oceanverify.chunks.arrays import same_chunks
from oceanverify.chunks.gathering import ChunkSummary, Lazy, load_block, summaries_of
from oceanverify.description import SURFACE_LAYER, Description
from oceanverify.pairing.resampling import Memo
from oceanverify.pairing.vertical import metres

Array = np.ndarray
BLOCK = 1 << 19  # observations
MOST_IN_MEMORY = 1 << 22  # observations: the lazy coordinates of fewer are simply loaded
_IDENTITIES = ("platform", "track")  # two of these may be at one place, and read the same
# Beyond these lie fill values such as -999. They allow for unwrapped tracks, and for masts.
_PLAUSIBLE = {"longitude": (-998, 998), "depth": (-10 * SURFACE_LAYER, np.inf)}


def observed_times(target: Description) -> xr.Variable | None:
    """The observations' dates, still lazy if they are."""
    time = target.time
    if time.meaning in ("numbers", "none") or time.cycle not in (None, "dates"):
        return None
    return target.valid_times() if time.doubt or time.valid is None else target.coords[time.valid]


def flattened(
    dims: Sequence[Hashable], own_dims: Sequence[Sequence[Hashable]], parts: Sequence[Array]
) -> tuple[tuple[int, ...], list[Array]]:
    """The shape along `dims` that parts of columns span, and their values at each of its points."""
    named = zip(own_dims, parts, strict=True)
    aligned = np.broadcast_arrays(*(with_dims(np.asarray(part), own, dims) for own, part in named))
    return aligned[0].shape if aligned else (), [values.ravel() for values in aligned]


def without_fills(kind: str, values: Array) -> Array:
    """NaN for a fill value that would otherwise wrap to some meridian, or count as the surface."""
    if kind not in _PLAUSIBLE:
        return values
    is_fill = (values < _PLAUSIBLE[kind][0]) | (values > _PLAUSIBLE[kind][1])
    return np.where(is_fill, np.nan, values) if is_fill.any() else values


def run_starts(columns: Sequence[Array]) -> Array:
    """True at each row that differs from the one before it."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


@dataclass(frozen=True)
class Blocks:
    """The dimensions along which times and places vary. The first long one is cut into blocks.

    Depth comes last, so that the levels of a profile are neighbours once they are flattened.
    """

    sizes: dict[Hashable, int]
    chunks: dict[Hashable, tuple[int, ...]]
    are_lazy: bool = False

    @classmethod
    def of(cls, target: Description, columns: Sequence[xr.Variable]) -> "Blocks":
        """For the columns of times and places that are to be read."""
        time = observed_times(target)
        across = {*target.dims_of("latitude", "longitude"), *(() if time is None else time.dims)}
        dims = [dim for dim in target.sizes if any(dim in column.dims for column in columns)]
        sizes = {dim: target.sizes[dim] for dim in sorted(dims, key=lambda d: d not in across)}
        chunks: dict[Hashable, tuple[int, ...]] = {dim: (size,) for dim, size in sizes.items()}
        count = math.prod(sizes.values())
        along = next((dim for dim, size in sizes.items() if size > 1), None)
        if along is None or not count:
            return cls(sizes, chunks)
        stored = next((c.chunksizes[along] for c in columns if along in c.chunksizes), None)
        if stored and count > MOST_IN_MEMORY:
            return cls(sizes, chunks | {along: stored}, are_lazy=True)
        step = math.ceil(sizes[along] / math.ceil(count / BLOCK))
        even = tuple(min(step, sizes[along] - start) for start in range(0, sizes[along], step))
        return cls(sizes, chunks | {along: even})

    @property
    def numbers(self) -> range:
        return range(math.prod(map(len, self.chunks.values())))

    @property
    def starts(self) -> list[int]:
        """Where each block starts among the flattened observations, and where the last ends."""
        return [0, *itertools.accumulate(map(math.prod, itertools.product(*self.chunks.values())))]

    def lazy(self, columns: Sequence[xr.Variable]) -> list[Lazy]:
        """Columns as Dask arrays with these blocks."""
        return same_chunks([(column.data, column.dims) for column in columns], self.chunks)[1]

    def summaries(self, time: xr.Variable, *places: xr.Variable) -> Sequence[ChunkSummary] | None:
        """What was seen of each lazy block when it was opened, if that is still known."""
        if not self.are_lazy or time.chunksizes != self.chunks:
            return None
        return summaries_of(time.data, [place.data for place in places])

    def split(self, columns: Sequence[xr.Variable]) -> list[list[Array]]:
        """Each block's part of each column, in memory."""
        loaded = [load_coordinate(column).to_base_variable() for column in columns]
        cuts = (itertools.pairwise([0, *itertools.accumulate(c)]) for c in self.chunks.values())
        boxes = (dict(zip(self.sizes, ends, strict=True)) for ends in itertools.product(*cuts))
        return [[c[{d: slice(*at[d]) for d in c.dims}].values for c in loaded] for at in boxes]

    def flat(self, columns: Sequence[xr.Variable]) -> list[Array]:
        """Whole columns in memory, with one value for each observation."""
        loaded = (load_coordinate(column).to_base_variable() for column in columns)
        return [column.set_dims(self.sizes).values.ravel() for column in loaded]


def repeats(
    target: Description, values: xr.Variable, accepted: Callable[[], xr.Variable], memo: Memo
) -> xr.Variable | None:
    """True at all but one of the observations with one time, position, depth and value."""
    has_position = {"latitude", "longitude"} <= target.axes.keys()
    if target.time.meaning in ("numbers", "none") or not has_position:
        return None
    depth = [target.coords[target.axes["depth"]]] if "depth" in target.axes else []
    places = [*_site_columns(target), *depth]
    blocks, suspects = Blocks.of(target, places), None
    # Places settle nearly all, for every variable at once and without reading any values.
    if summaries := blocks.summaries(*places):
        if not (suspects := [n for n, summary in enumerate(summaries) if summary.may_repeat]):
            return None
    elif not blocks.are_lazy:
        key = "shared places", memo.key(*places)
        if not memo.once(key, lambda: _share_places(blocks.flat(places))):
            return None
    labels = [target.coords[name] for name in _IDENTITIES if name in target.coords]
    repeated = _left_out(_repeated, target, [accepted(), values, *labels], depth, suspects)
    return repeated if repeated.values.any() else None


def below_the_top(target: Description, accepted: xr.Variable) -> xr.Variable:
    """True but at each profile's shallowest accepted level in the surface layer.

    Readings at that same depth are all kept. A profile with none accepted keeps its shallowest.
    """
    return _left_out(_below_the_top, target, [accepted], [metres(target)])


def _site_columns(target: Description) -> list[xr.Variable]:
    """The time, if there is one, comes first."""
    time = observed_times(target)
    names = (target.axes[kind] for kind in ("latitude", "longitude") if kind in target.axes)
    return [xr.Variable((), 0.0) if time is None else time, *(target.coords[n] for n in names)]


def _digests(columns: Sequence[Array]) -> Array:
    """Numbers that are equal for equal rows and, but for a chance in 2^64, for no others."""
    from oceanverify.pairing import kernels  # loads Numba

    digests = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        if values.dtype.kind not in "fiumM":
            values = pd.util.hash_array(values.astype(str).astype(object))
        kernels.mix_in(digests, np.ascontiguousarray(values).view(f"u{values.dtype.itemsize}"))
    return digests


def _site_digests(columns: Sequence[Array]) -> Array:
    """0 where the time or the position is missing."""
    digests = _digests(columns)
    for values in columns:
        digests[pd.isna(values)] = 0
    return digests


def _twins(digests: Array) -> Array:
    """Those that occur more than once."""
    ordered = np.sort(digests)
    return pd.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def _rows_among(digests: Array, wanted: Array) -> Array:
    return np.flatnonzero(pd.Index(digests).isin(wanted) if len(wanted) else [])


def _share_places(columns: list[Array]) -> bool:
    """Whether two observations have the same time, position and, if it is given, depth."""
    time, *_ = site = columns[:3]
    if time.dtype.kind == "M" and (time[1:] > time[:-1]).all():  # as along a track
        return False
    if len(columns) > 3 and len(time):
        starts, depth = run_starts(site), columns[3]
        if (starts[1:] | (depth[1:] > depth[:-1])).all():
            columns = [column[starts] for column in site]  # whole profiles, each going down
    return bool(len(_twins(_digests(columns))))


def _repeated(sites: Array, accepted: Array, values: Array, *labels: Array) -> Array:
    candidates = np.flatnonzero(~pd.isna(values) & (sites != 0))
    digests = _digests([sites, values, *labels])[candidates]
    rows = _rows_among(digests, _twins(digests))
    rows = rows[np.argsort(~accepted[candidates[rows]], kind="stable")]  # one that passes is kept
    repeated = np.zeros(len(sites), bool)
    repeated[candidates[rows]] = pd.Index(digests[rows]).duplicated()
    return repeated


def _below_the_top(sites: Array, accepted: Array, depth: Array) -> Array:
    near = np.flatnonzero(without_fills("depth", depth) <= SURFACE_LAYER)
    rank = depth[near] + np.where(accepted[near], 0, 1e6)
    profile, known = pd.factorize(sites[near])
    best = np.full(len(known), np.inf)
    np.minimum.at(best, profile, rank)
    below = np.ones(len(depth), bool)
    below[near] = rank > best[profile]
    return below


def _left_out(
    rule: Callable[..., Array],
    target: Description,
    others: list[xr.Variable],
    depth: list[xr.Variable],
    only: Sequence[int] | None = None,
) -> xr.Variable:
    """`rule(sites, *others, *depth)`, which is shown all the observations of a site together.

    Lazy observations are read a block at a time, or `only` some blocks of them are.
    """
    site = _site_columns(target)
    # Entries along any other dimension, such as the components of a vector, are judged apart.
    placed = {dim for column in (*site, *depth) for dim in column.dims}
    apart = {dim: n for column in others for dim, n in column.sizes.items() if dim not in placed}
    site += [xr.Variable((dim,), np.arange(size)) for dim, size in apart.items()]
    columns = [*site, *others, *depth]
    blocks = Blocks.of(target, columns)
    if blocks.are_lazy:
        left_out = _by_blocks(rule, blocks, columns, len(site), only)
    else:
        flat = blocks.flat(columns)
        left_out = rule(_site_digests(flat[: len(site)]), *flat[len(site) :])
    return xr.Variable(tuple(blocks.sizes), left_out.reshape(tuple(blocks.sizes.values())))


def _by_blocks(
    rule: Callable[..., Array],
    blocks: Blocks,
    columns: Sequence[xr.Variable],
    site_count: int,
    only: Sequence[int] | None,
) -> Array:
    """The first `site_count` columns tell sites apart, and the very first is the time."""
    arrays, starts = blocks.lazy(columns), blocks.starts
    numbers = list(only or blocks.numbers)
    left_out = np.zeros(starts[-1], bool)

    def read(number: int, count: int = len(columns)) -> tuple[Array, list[Array]]:
        """A block's times in seconds, and the rule's arguments."""
        dims = [column.dims for column in columns[:count]]
        flat = flattened(list(blocks.sizes), dims, load_block(arrays[:count], number))[1]
        seconds = to_seconds(flat[0], "real") if flat[0].dtype.kind in "MO" else flat[0]
        return seconds, [_site_digests(flat[:site_count]), *flat[site_count:]]

    def judge_alone(number: int) -> tuple[float, float]:
        seconds, arguments = read(number)
        left_out[starts[number] + np.flatnonzero(rule(*arguments))] = True
        return np.fmin.reduce(seconds, initial=np.inf), np.fmax.reduce(seconds, initial=-np.inf)

    periods = np.array(in_threads(judge_alone, numbers, thread_count()))

    def contested(own: int) -> Array:
        """A block's sites that lie in the period of another."""
        others = np.delete(periods, own, axis=0)
        others = others[(others[:, 0] <= periods[own, 1]) & (others[:, 1] >= periods[own, 0])]
        if not len(others):
            return np.zeros(0, np.uint64)
        seconds, (sites,) = read(numbers[own], site_count)
        is_contested = np.zeros(len(sites), bool)
        for first, last in others:
            is_contested |= (first <= seconds) & (seconds <= last)
        return pd.unique(sites[is_contested])

    each = in_threads(contested, range(len(numbers)), thread_count())
    split, rows, parts = _twins(np.concatenate(each)), [], []
    # Sites that have observations in several blocks are judged again, together.
    for number, own in zip(numbers, each, strict=True):
        if len(_rows_among(own, split)):
            arguments = read(number)[1]
            chosen = _rows_among(arguments[0], split)
            rows.append(starts[number] + chosen)
            parts.append([column[chosen] for column in arguments])
    if rows:
        left_out[np.concatenate(rows)] = rule(*map(np.concatenate, zip(*parts, strict=True)))
    return left_out
