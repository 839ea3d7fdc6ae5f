"""Each observation counts once, however many files hold it.

The unit is a visit: the neighbouring samples with one time and position, such as the levels of a
profile. Equal samples within a visit are all kept, since a fast sensor with a coarse clock gives
those. A visit is a repeat if another has the same values throughout, or if it is an Argo profile
and another file holds a more processed version.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from oceanverify.io.formats.argo import MODES
from oceanverify.io.points import Points, join
from oceanverify.io.samples import RUN, starts_of
from oceanverify.qc import is_flag

PLACE = ("time", "latitude", "longitude")
ARGO_LABELS = ("platform", "cycle", "data_mode", "raw_pressure")
LARGEST_CLOCK_ERROR = np.timedelta64(5, "D")
"""Delayed mode can correct a profile's time. Further apart, a cycle's number was used twice."""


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
class Visits:
    """Some points, and the sample at which each of their visits starts."""

    points: Points
    starts: np.ndarray

    @classmethod
    def of(cls, points: Points) -> "Visits":
        is_start, run_starts = np.zeros(points.count, bool), starts_of(points.runs)
        is_start[0] = True
        is_start[run_starts[1:]] = points.ranks[1:] != points.ranks[:-1]
        labels = ("cycle", "direction", "data_mode") if is_argo(points) else ()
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
        if not is_argo(self.points):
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
        return pd.Index(keys[~np.isnan(depth)]).is_unique


def is_argo(points: Points) -> bool:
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


@dataclass(frozen=True)
class Suspects:
    """The visits of one part that share their key with another visit."""

    samples: np.ndarray
    """Their numbers in the part."""
    points: Points
    sizes: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, points: Points, shared: np.ndarray) -> "Suspects":
        visits = Visits.of(points)
        keys = visits.keys()
        chosen = np.flatnonzero(pd.Index(keys).isin(shared))
        samples = visits.samples(chosen)
        return cls(samples, points.take(samples), visits.sizes[chosen], keys[chosen])


def find_repeats(suspects: list[Suspects]) -> list[Repeats]:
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
    if not is_argo(points):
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
