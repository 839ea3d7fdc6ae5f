"""Each observation counts once, however many files hold it.

The unit is a visit: the neighbouring samples with one time and position, such as the levels of a
profile. Equal samples within a visit are all kept, since a fast sensor with a coarse clock gives
those. A visit is a repeat if another has the same values throughout, or if it is an Argo profile
and another file holds a more processed version.
"""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from oceanverify.io.formats.argo import MODES
from oceanverify.io.points import Points, join
from oceanverify.io.samples import RUN, starts_of
from oceanverify.qc import is_flag

Period = tuple[np.datetime64, np.datetime64]
"""The first time and the last; NaT if there is none."""

PLACE = ("time", "latitude", "longitude")
ARGO_LABELS = ("platform", "cycle", "data_mode", "raw_pressure")
LARGEST_CLOCK_ERROR = np.timedelta64(5, "D")
"""Delayed mode can correct a profile's time. Further apart, a cycle's number was used twice."""
MOST_KEYS_HELD = 2**21
NO_KEYS = np.zeros(0, "u8")


@dataclass(frozen=True)
class Repeats:
    """The numbers of the samples to drop, and of those in which only some variables repeat."""

    dropped: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    blanked: dict[str, np.ndarray] = field(default_factory=dict)

    def removed_from(self, points: Points) -> Points:
        variables = dict(points.variables)
        for name, samples in self.blanked.items():
            if name in variables:
                variables[name] = variables[name].copy()
                variables[name].values[samples] = np.nan
        points = replace(points, variables=variables)
        if not self.dropped.size:
            return points
        return points.take(np.delete(np.arange(points.count), self.dropped))

    def among(self, start: int, samples: np.ndarray) -> "Repeats":
        """The repeats in a stretch from `start`, which holds these samples of other points."""

        def renumbered(numbers: np.ndarray) -> np.ndarray:
            return samples[numbers[(numbers >= start) & (numbers < start + samples.size)] - start]

        blanked = {name: renumbered(numbers) for name, numbers in self.blanked.items()}
        return Repeats(renumbered(self.dropped), {n: own for n, own in blanked.items() if own.size})


@dataclass(frozen=True)
class Findings:
    """What the search for repeats learnt of one part."""

    repeats: Repeats
    period: Period | None
    are_distinct: bool
    """True only if none of its samples has the time, position and depth of any other."""


@dataclass(frozen=True)
class Visits:
    """Some points, and the sample at which each of their visits starts."""

    points: Points
    starts: np.ndarray

    @classmethod
    def of(cls, points: Points) -> "Visits":
        is_start, run_starts = np.zeros(points.count, bool), starts_of(points.runs)
        is_start[0] = True
        is_start[run_starts[1:]] = points.ranks[1:] != points.ranks[:-1]
        labels = ("cycle", "direction", "data_mode") if _is_argo(points) else ()
        for name in {*points.varying()} & {*PLACE, *labels}:
            values = points.variables[name].values
            if RUN in points.variables[name].dims:
                is_start[run_starts[1:]] |= values[1:] != values[:-1]
            else:
                is_start[1:] |= values[1:] != values[:-1]
        if "depth" in points.varying() and _turns_back(depth := points.values("depth"), is_start):
            # A profile may follow its own repeat, so the first depth starts another visit.
            starts = np.flatnonzero(is_start)
            is_first = depth == depth[starts].repeat(np.diff(starts, append=depth.size))
            is_start[1:] |= is_first[1:] & ~is_first[:-1]
        return cls(points, np.flatnonzero(is_start))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=self.points.count)

    def first(self, name: str) -> np.ndarray:
        """A variable at the first sample of each visit."""
        if self.starts.size == self.points.count:
            return self.points.values(name)
        variable = self.points.variables[name]
        return variable.values[self.runs() if RUN in variable.dims else self.starts]

    def runs(self) -> np.ndarray:
        """The run in which each visit starts."""
        return np.searchsorted(np.cumsum(self.points.runs), self.starts, "right")

    def samples(self, chosen: np.ndarray) -> np.ndarray:
        """The numbers of the samples of some visits."""
        sizes = self.sizes[chosen]
        return (self.starts[chosen] - starts_of(sizes)).repeat(sizes) + np.arange(sizes.sum())

    def reduced(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One value for each visit, from one for each sample."""
        return combine.reduceat(values, self.starts)

    def are_located(self) -> np.ndarray:
        """Equal values with no time or place prove nothing."""
        time, latitude, longitude = (pd.notna(self.first(name)) for name in PLACE)
        return time & latitude & longitude

    def place_keys(self) -> np.ndarray:
        """64 bits for the time and position of each visit. Different ones seldom share them."""
        return _digest(_bits(self.first(name)) for name in PLACE)

    def keys(self) -> np.ndarray:
        """What all repeats of a visit share."""
        if "depth" not in (names := self.points.varying()):
            return self.place_keys()
        keys = _digest([self.place_keys(), _bits(self.first("depth"))])
        if not _is_argo(self.points):
            return keys
        # Without its direction, only its time tells a profile from the other of its cycle.
        identity = ("platform", "cycle", "direction" if "direction" in names else "time")
        return np.where(self.first("cycle") >= 0, _hash(map(self.first, identity)), keys)

    def have_distinct_depths(self) -> bool:
        """Whether the samples of each visit lie at different depths."""
        if self.starts.size == self.points.count:
            return True
        if "depth" not in self.points.varying():
            return False
        depth, is_start = self.points.values("depth"), np.zeros(self.points.count, bool)
        is_start[self.starts] = True
        if not _turns_back(depth, is_start):
            return True
        keys = _digest([np.cumsum(is_start).view("u8"), _bits(depth)])
        return not _repeated(np.sort(keys[~np.isnan(depth)])).size


def _is_argo(points: Points) -> bool:
    return {*points.varying()} >= {*ARGO_LABELS}


def _turns_back(depth: np.ndarray, is_start: np.ndarray) -> bool:
    """False if each visit goes steadily down, as nearly all do."""
    return not (is_start[1:] | (depth[1:] > depth[:-1])).all()


def _digest(columns: Iterable[np.ndarray]) -> np.ndarray:
    """64 bits for each row, from 64 for each of its values."""
    keys = np.zeros(1, "u8")
    for bits in columns:
        keys = keys ^ bits
        keys *= np.uint64(0x9E3779B97F4A7C15)  # a large odd number carries low bits upward,
        keys ^= keys >> np.uint64(32)  # and this carries high bits downward
    return keys


def _bits(values: np.ndarray) -> np.ndarray:
    """Equal values give equal bits, whatever their precision."""
    if values.dtype.kind not in "Mfiu":
        return pd.util.hash_array(values.astype(object))
    return values.astype("M8[ns]" if values.dtype.kind == "M" else "f8", copy=False).view("u8")


def _hash(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """As `_digest`, but slower and well enough mixed to stand for the values themselves."""
    rows = (row for array in arrays for row in array.reshape(-1, array.shape[-1]))
    return _digest(pd.util.hash_array(np.where(pd.isna(row), 0, _bits(row))) for row in rows)


def _repeated(ordered: np.ndarray) -> np.ndarray:
    """The keys that occur more than once."""
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def _is_among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """As `np.isin`, which overflows on such large integers in NumPy 2.0."""
    if not ordered.size:
        return np.zeros(keys.shape, bool)
    return ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys


@dataclass(frozen=True)
class Fingerprint:
    """All that the search for repeats needs to know of one part. Its keys are sorted."""

    period: Period | None
    """None for times of another calendar, or for none."""
    place_keys: np.ndarray
    keys: np.ndarray
    """Empty if the keys of the places stand for them."""
    has_distinct_depths: bool = False
    is_argo: bool = False

    @classmethod
    def of(cls, points: Points) -> "Fingerprint":
        names, period = points.varying(), None
        if "time" in names and (times := points.variables["time"].values).dtype.kind == "M":
            period = _period(times)
        # Pairs are left as they were saved.
        if not (points.count and {*names} >= {*PLACE}) or "forecast" in names:
            return cls(period, NO_KEYS, NO_KEYS)
        visits, is_argo = Visits.of(points), _is_argo(points)
        are_located = visits.are_located()
        located = slice(None) if are_located.all() else are_located
        place_keys, keys = visits.place_keys()[located], NO_KEYS
        place_keys.sort()
        if "depth" in names:
            keys = np.sort(visits.keys()[slice(None) if is_argo else located])
        return cls(period, place_keys, keys, visits.have_distinct_depths(), is_argo)


def _period(times: np.ndarray) -> Period:
    """As integers, the extremes are found many times sooner. NaT is the lowest integer."""
    numbers = times.view("i8")
    if numbers.size and np.isnat(times[numbers.argmin()]):
        numbers = numbers[~np.isnat(times)]
    if not numbers.size:
        return np.datetime64("NaT", "ns"), np.datetime64("NaT", "ns")
    return numbers.min().view(times.dtype), numbers.max().view(times.dtype)


class _KeyStore:
    """The sorted keys of each part: in memory while they are few, and then on disk."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(8 * MOST_KEYS_HELD)  # noqa: SIM115
        self._edges: list[np.ndarray] = []
        """For each part, where in the file its keys reach each 256th of all possible keys."""
        self._repeated = [NO_KEYS]

    def add(self, keys: np.ndarray) -> None:
        shares = np.searchsorted(keys, np.arange(256, dtype="u8") << np.uint64(56))
        self._edges.append(self._file.tell() // 8 + np.append(shares, keys.size))
        self._repeated.append(_repeated(keys))
        self._file.write(keys.data)

    def _read(self, part: int, start: int = 0, stop: int = 256) -> np.ndarray:
        first, last = self._edges[part][[start, stop]]
        self._file.seek(8 * first)
        return np.frombuffer(self._file.read(8 * (last - first)), "u8")

    def shared(self, compared: Sequence[int]) -> tuple[np.ndarray, list[bool]]:
        """The keys that occur twice in one part or in `compared`, and which parts have any."""
        with self._file:
            count = sum(self._edges[part][-1] - self._edges[part][0] for part in compared)
            steps = min(-(-count // MOST_KEYS_HELD), 256)
            for start, stop in pairwise(np.linspace(0, 256, steps + 1).astype(int)):
                keys = np.concatenate([self._read(part, start, stop) for part in compared])
                self._repeated.append(_repeated(np.sort(keys)))
            found = np.unique(np.concatenate(self._repeated))
            parts = range(len(self._edges))
            return found, [
                bool(found.size and _is_among(found, self._read(p)).any()) for p in parts
            ]


class RepeatSearch:
    """Finds the repeats among any number of parts, with memory only for those that may repeat."""

    def __init__(self) -> None:
        self._place_keys, self._keys = _KeyStore(), _KeyStore()
        self._parts: list[Fingerprint] = []
        self._has_keys: list[bool] = []

    def add(self, part: Fingerprint) -> None:
        self._place_keys.add(part.place_keys)
        self._keys.add(part.keys)
        self._has_keys.append(part.keys.size > 0)
        self._parts.append(replace(part, place_keys=NO_KEYS, keys=NO_KEYS))

    def finish(self, read: Callable[[int], Points]) -> list[Findings]:
        """`read` gives a part's points again, which is needed only if it shares a key."""
        overlapping = _overlapping([part.period for part in self._parts])
        shared_places, shares_place = self._place_keys.shared(overlapping)
        # A later version of an Argo profile may have another time.
        is_argo = any(part.is_argo for part in self._parts)
        shared, shares_key = self._keys.shared(range(len(self._parts)) if is_argo else overlapping)
        suspects = {
            number: _Suspects.of(read(number), shared if has_keys else shared_places)
            for number, has_keys in enumerate(self._has_keys)
            if (shares_key if has_keys else shares_place)[number]
        }
        repeats = dict(zip(suspects, _find_repeats(list(suspects.values())), strict=True))
        return [
            Findings(
                repeats.get(number, Repeats()),
                part.period,
                are_distinct=part.has_distinct_depths and not shares_place[number],
            )
            for number, part in enumerate(self._parts)
        ]


def _overlapping(periods: list[Period | None]) -> Sequence[int]:
    """The parts whose periods meet another's."""
    if len(periods) < 2:
        return []
    if None in periods:
        return range(len(periods))
    first, last = np.array(periods, "M8[ns]").T
    order = np.argsort(first)
    meets_earlier = first[order][1:] <= np.fmax.accumulate(last[order])[:-1]
    meets_next = first[order][1:] <= last[order][:-1]
    return order[np.append(False, meets_earlier) | np.append(meets_next, False)].tolist()


@dataclass(frozen=True)
class _Suspects:
    """The visits of one part that share their key with another visit."""

    samples: np.ndarray
    """Their numbers in the part."""
    points: Points
    sizes: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, points: Points, shared: np.ndarray) -> "_Suspects":
        visits = Visits.of(points)
        keys = visits.keys()
        chosen = np.flatnonzero(_is_among(keys, shared))
        samples = visits.samples(chosen)
        return cls(samples, points.take(samples), visits.sizes[chosen], keys[chosen])


def _find_repeats(suspects: list[_Suspects]) -> list[Repeats]:
    """For each part, by the numbers of its own samples."""
    if not suspects:
        return []
    points = join([each.points for each in suspects])
    visits = Visits(points, starts_of(np.concatenate([each.sizes for each in suspects])))
    keys = np.concatenate([each.keys for each in suspects])
    table = pd.DataFrame({"key": keys, "file": points.ranks[visits.runs()]})
    lost, is_emptied = _superseded(visits, table)
    is_intact = ~lost.any(axis=1).to_numpy()
    is_dropped = is_emptied | _are_copies(visits, table[is_intact])
    partly_lost = {str(name): held.to_numpy() & ~is_emptied for name, held in lost.items()}
    repeats = Repeats(
        np.flatnonzero(is_dropped.repeat(visits.sizes)),
        {name: np.flatnonzero(held.repeat(visits.sizes)) for name, held in partly_lost.items()},
    )
    starts = starts_of(np.array([each.samples.size for each in suspects]))
    return [repeats.among(at, each.samples) for at, each in zip(starts, suspects, strict=True)]


def _are_copies(visits: Visits, table: pd.DataFrame) -> np.ndarray:
    """True at those of the visits in the table whose values another of them has too.

    The flags of a later file replace those of an earlier one. Within a file, a copy with other
    flags stays, since producers reject one of two copies, and that must not be the one kept.
    """
    points, numbers = visits.points, table.index.to_numpy()

    def digest(names: list[str]) -> np.ndarray:
        hashes = np.broadcast_to(_hash(map(points.values, names)), points.count)
        return visits.reduced(np.add, hashes)[numbers]

    attrs = {name: points.variables[name].attrs for name in points.varying()}
    flags = [name for name in attrs if is_flag(name, attrs[name])]
    housekeeping = [
        name
        for name in attrs
        if attrs[name].get("cf_role") == "profile_id" or name.endswith(("_DM", "data_mode"))
    ]
    compared = [name for name in attrs if name not in {*flags, *housekeeping}]
    table = table.assign(values=digest(compared), flags=digest(flags))
    is_outdated = table["file"] < table.groupby("values")["file"].transform("max")
    is_copy = np.zeros(visits.starts.size, bool)
    is_copy[numbers] = is_outdated | table.duplicated(["values", "flags", "file"])
    return is_copy & visits.are_located()


def _superseded(visits: Visits, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """For each Argo visit and each parameter, whether a better version of the profile holds it.

    Also, whether that leaves the visit nothing. It may not, as a float's core and
    biogeochemical files hold different parameters of one profile.
    """
    points = visits.points
    if not _is_argo(points):
        return pd.DataFrame(index=table.index), np.zeros(len(table), bool)
    pressure = points.values("raw_pressure")
    table = table.assign(
        mode=pd.Index(MODES[::-1]).get_indexer(visits.first("data_mode")),
        time=visits.first("time"),
        top=visits.reduced(np.fmin, pressure),
        bottom=visits.reduced(np.fmax, pressure),
    )
    version = table.groupby(["key", "mode", "file"]).ngroup()  # rises with its worth
    for end, extreme in (("top", "min"), ("bottom", "max")):
        table[end] = table[end].groupby(version).transform(extreme)
    table["version"] = version

    lost, remains = {}, pd.Series(False, table.index)
    for name, variable in points.variables.items():
        if name in points.coords or variable.dtype.kind != "f" or variable.dims != ("obs",):
            continue
        held = ~np.isnan(variable.values)
        parameter = name.upper().removesuffix("_ADJUSTED_ERROR")
        # Delayed mode erases bad values, and leaves only their flags.
        for flag in points.variables.keys() & {f"{parameter}_QC", f"{parameter}_qc".lower()}:
            held |= np.isin(points.values(flag), range(9))
        holders = table[visits.reduced(np.logical_or, held)]
        best = holders.loc[holders.groupby("key")["version"].transform("idxmax")]
        best.index = holders.index
        # A download may be cut by depth, and then each file holds another part of the profile.
        shared = np.fmin(holders["bottom"], best["bottom"]) - np.fmax(holders["top"], best["top"])
        loses = (
            (holders["version"] < best["version"])
            & (2 * shared >= holders["bottom"] - holders["top"])
            & ~((holders["time"] - best["time"]).abs() > LARGEST_CLOCK_ERROR)
        )
        lost[name] = loses.reindex(table.index, fill_value=False)
        remains |= (~loses).reindex(table.index, fill_value=False)
    found = pd.DataFrame(lost, table.index)
    return found, (found.any(axis=1) & ~remains).to_numpy()
