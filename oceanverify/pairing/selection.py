"""Which of the observations at one time and place are scored.

A repeat is not, and against a surface field only the top of a profile is. Both are found through a
64-bit digest of each observation's time and position.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify import chunks
from oceanverify.cf.calendars import to_seconds
from oceanverify.chunks.gathering import load_block
from oceanverify.description import SURFACE_LAYER, Description
from oceanverify.pairing.observations import Blocks, flattened, observed_times, run_starts
from oceanverify.pairing.resampling import Memo
from oceanverify.pairing.vertical import metres

Array = np.ndarray
# Given the digests of sites and further columns, where observations are left out. It must be shown
# all the observations of a site together.
Rule = Callable[..., Array]
_IDENTITIES = ("platform", "track")  # two of these may be at one place, and read the same


def repeats(
    target: Description, values: xr.Variable, accepted: Callable[[], xr.Variable], memo: Memo
) -> xr.Variable | None:
    """True at all but one of the observations with one time, position, depth and value."""
    if target.time.meaning in ("numbers", "none") or not {"latitude", "longitude"} <= {
        *target.axes
    }:
        return None
    places = _site_columns(target) + (
        [target.coords[target.axes["depth"]]] if "depth" in target.axes else []
    )
    blocks = Blocks.of(target, places)
    summaries = blocks.summaries(*places)
    suspects = summaries and [n for n, summary in enumerate(summaries) if summary.may_repeat]
    if summaries and not suspects:
        return None
    if not blocks.are_lazy:
        # Places settle nearly all, for every variable at once and without reading any values.
        key = "shared places", memo.key(*places)
        if not memo.once(key, lambda: _share_places(blocks.flat(places))):
            return None
    labels = [target.coords[name] for name in _IDENTITIES if name in target.coords]
    columns = [accepted(), values, *places[3:], *labels]
    repeated = _among_sites(_repeated, blocks, _site_columns(target), columns, suspects)
    return repeated if repeated.values.any() else None


def below_the_top(target: Description, accepted: xr.Variable) -> xr.Variable:
    """True but at each profile's shallowest accepted level in the surface layer.

    Readings at that same depth are all kept. A profile with none accepted keeps its shallowest.
    """
    site, depth = _site_columns(target), metres(target)
    return _among_sites(_below_the_top, Blocks.of(target, [*site, depth]), site, [accepted, depth])


def _site_columns(target: Description) -> list[xr.Variable]:
    """The time, if there is one, comes first."""
    time = observed_times(target)
    position = (
        target.coords[target.axes[k]] for k in ("latitude", "longitude") if k in target.axes
    )
    return [xr.Variable((), 0.0) if time is None else time, *position]


def _words(values: Array) -> Array:
    """Unsigned integers that are equal where the values are."""
    if values.dtype.kind not in "fiumM":
        return pd.util.hash_array(values.astype(str).astype(object))
    return np.ascontiguousarray(values).view(f"u{values.dtype.itemsize}")


def _digests(columns: Sequence[Array]) -> Array:
    from oceanverify.pairing import kernels  # loads Numba

    digests = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        kernels.mix_in(digests, _words(values))
    return digests


def _with_twins(columns: Sequence[Array]) -> tuple[Array, Array]:
    """The rows that equal another in every column, and their digests."""
    from oceanverify.pairing import kernels  # loads Numba

    # The first and the last column rule out most rows, at a fraction of the cost of sorting them.
    rows = kernels.crowded(_words(columns[0]), _words(columns[-1]))
    digests = _digests([values[rows] for values in columns])
    has_twin = pd.Index(digests).duplicated(keep=False)
    return rows[has_twin], digests[has_twin]


def _share_places(columns: list[Array]) -> bool:
    """Whether two observations have the same time, position and, if it is given, depth."""
    time, *_ = site = columns[:3]
    if time.dtype.kind == "M" and (time[1:] > time[:-1]).all():  # as along a track
        return False
    if len(columns) > 3 and len(time):
        starts, depth = run_starts(site), columns[3]
        if (starts[1:] | (depth[1:] > depth[:-1])).all():  # whole profiles, each going down
            columns = [column[starts] for column in site]
    return bool(len(_with_twins(columns)[0]))


def _repeated(sites: Array, accepted: Array, values: Array, *labels: Array) -> Array:
    rows, digests = _with_twins([sites, *labels, values])
    order = np.argsort(~accepted[rows], kind="stable")  # so that one which passes is kept
    repeated = np.zeros(len(sites), bool)
    repeated[rows[order]] = pd.Index(digests[order]).duplicated()
    return repeated & ~pd.isna(values) & (sites != 0)


def _below_the_top(sites: Array, accepted: Array, depth: Array) -> Array:
    near = np.flatnonzero(depth <= SURFACE_LAYER)
    rank = depth[near] + np.where(accepted[near], 0, 1e6)
    profile, known = pd.factorize(sites[near])
    best = np.full(len(known), np.inf)
    np.minimum.at(best, profile, rank)
    below = np.ones(len(depth), bool)
    below[near] = rank > best[profile]
    return below


def _among_sites(
    rule: Rule,
    blocks: Blocks,
    site: list[xr.Variable],
    others: list[xr.Variable],
    only: Sequence[int] | None = None,
) -> xr.Variable:
    """A rule's answer for each observation. Lazy observations are read a block at a time.

    If `only` some lazy blocks are given, nothing is left out of the others.
    """
    free: set[Hashable] = {dim for column in others for dim in column.dims} - set(blocks.sizes)
    columns = [*site, *(column[dict.fromkeys(free & set(column.dims), 0)] for column in others)]

    def arguments(flat: Sequence[Array]) -> list[Array]:
        return [_site_digests(flat[: len(site)]), *flat[len(site) :]]

    if not blocks.are_lazy:
        return blocks.unflattened(rule(*arguments(blocks.flat(columns))))
    arrays, starts = blocks.lazy(columns), blocks.starts
    left_out = np.zeros(starts[-1], bool)

    def read(number: int, count: int = len(columns)) -> list[Array]:
        dims = [column.dims for column in columns[:count]]
        return flattened(list(blocks.sizes), dims, load_block(arrays[:count], number))[1]

    def within(number: int) -> tuple[float, float]:
        flat = read(number)
        left_out[starts[number] + np.flatnonzero(rule(*arguments(flat)))] = True
        seconds = _seconds(flat[0])
        return np.fmin.reduce(seconds, initial=np.inf), np.fmax.reduce(seconds, initial=-np.inf)

    numbers = list(only or range(len(starts) - 1))
    periods = np.tile([np.inf, -np.inf], (len(starts) - 1, 1))
    periods[numbers] = chunks.in_threads(within, numbers, chunks.thread_count())
    for group in _overlapping(periods):
        sites = []
        for number in group:
            flat = read(number, len(site))
            seconds = _seconds(flat[0])
            contested = np.zeros(len(seconds), bool)
            for first, last in periods[[other for other in group if other != number]]:
                contested |= (first <= seconds) & (seconds <= last)
            sites.append(pd.unique(_site_digests([column[contested] for column in flat])))
        every = np.concatenate(sites)
        if len(split := every[_with_twins([every])[0]]):
            # These sites have observations in several blocks, which are now judged together.
            rows, parts = [], []
            for number in sorted(
                n for n, own in zip(group, sites, strict=True) if np.isin(own, split).any()
            ):
                given = arguments(read(number))
                chosen = np.flatnonzero(np.isin(given[0], split))
                rows.append(starts[number] + chosen)
                parts.append([column[chosen] for column in given])
            left_out[np.concatenate(rows)] = rule(*map(np.concatenate, zip(*parts, strict=True)))
    return blocks.unflattened(left_out)


def _site_digests(columns: Sequence[Array]) -> Array:
    """0 where the time or the position is missing."""
    digests = _digests(columns)
    for values in columns:
        digests[pd.isna(values)] = 0
    return digests


def _seconds(times: Array) -> Array:
    return to_seconds(times, "real") if times.dtype.kind in "MO" else times.astype(np.float64)


def _overlapping(periods: Array) -> list[list[int]]:
    """Groups of two or more blocks whose periods form a chain."""
    groups: list[list[int]] = []
    end = -np.inf
    for number in np.argsort(periods[:, 0]).tolist():
        if not groups or periods[number, 0] > end:
            groups.append([])
        groups[-1].append(number)
        end = max(end, periods[number, 1])
    return [group for group in groups if len(group) > 1]
