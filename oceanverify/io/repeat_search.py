"""Which of any number of parts may hold repeats, found with little time and memory.

Each visit has a key of 64 bits, which its repeats share. Keys are compared within each part, and
between parts whose periods overlap. Only the visits that share one are then held together.
"""

import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from oceanverify.io.parts import ahead
from oceanverify.io.points import Points
from oceanverify.io.repeats import PLACE, Repeats, Suspects, Visits, find_repeats, is_argo

TimeRange = tuple[np.datetime64, np.datetime64]
"""The first time and the last; NaT if there is none."""

FEW_SAMPLES = 2**12
"""Not worth the time that Numba takes to load."""
MOST_KEYS_HELD = 2**21
NO_KEYS, NO_TIME = np.zeros(0, "u8"), np.datetime64("NaT", "ns")


@dataclass(frozen=True)
class Keys:
    """Those of the visits of one part, sorted."""

    of_places: np.ndarray
    of_visits: np.ndarray
    """Empty without depths, since the keys of the places then stand for them."""

    @classmethod
    def of(cls, visits: Visits) -> "Keys":
        located, of_visits = visits.are_located(), NO_KEYS
        if "depth" in visits.points.varying():
            of_visits = np.sort(visits.keys()[located | is_argo(visits.points)])
        return cls(np.sort(visits.place_keys()[located]), of_visits)


@dataclass(frozen=True)
class PartSurvey:
    """What a first look at one part shows."""

    period: TimeRange | None
    """None for times of another calendar, or for none."""
    are_distinct: bool
    """True only if none of its samples has the time, position and depth of any other."""
    is_argo: bool = False

    @classmethod
    def of(cls, points: Points) -> tuple["PartSurvey", Keys | None]:
        """The keys are left for later if they could only matter where periods overlap."""
        names, period = points.varying(), None
        if "time" in names and (times := points.variables["time"].values).dtype.kind == "M":
            period = _period(times.astype("M8[ns]", copy=False))
        # Pairs are left as they were saved.
        if not (points.count and {*names} >= {*PLACE}) or "forecast" in names:
            return cls(period, are_distinct=False), Keys(NO_KEYS, NO_KEYS)
        if period and not is_argo(points) and _each_has_own_place(points):
            return cls(period, are_distinct=True), None
        visits = Visits.of(points)
        return cls(period, visits.have_distinct_depths(), is_argo(points)), Keys.of(visits)


def _period(times: np.ndarray) -> TimeRange:
    """As integers, the extremes are found many times sooner. NaT is the lowest integer."""
    numbers = times.view("i8")
    if numbers.size and np.isnat(times[numbers.argmin()]):
        numbers = numbers[~np.isnat(times)]
    if not numbers.size:
        return NO_TIME, NO_TIME
    return numbers.min().view(times.dtype), numbers.max().view(times.dtype)


def _each_has_own_place(points: Points) -> bool:
    """A quick test for tracks and swaths. False may only mean that it was not worth making."""
    if points.count <= FEW_SAMPLES or not any("obs" in points.variables[n].dims for n in PLACE):
        return False
    times = points.values("time").view("i8")
    if (times[1:] > times[:-1]).all():
        return True
    from oceanverify.io.kernels import share_a_place  # loads Numba

    position = (np.ascontiguousarray(points.values(name), "f8") for name in PLACE[1:])
    return not share_a_place(times, *position)


class RepeatSearch:
    """Takes the survey of each part in turn, and then finds the repeats of all."""

    def __init__(self) -> None:
        self._of_places, self._of_visits = _KeyStore(), _KeyStore()
        self._surveys: list[PartSurvey] = []

    def add(self, survey: PartSurvey, keys: Keys | None) -> None:
        if keys:
            self._store(len(self._surveys), keys)
        self._surveys.append(survey)

    def _store(self, number: int, keys: Keys) -> None:
        self._of_places.add(number, keys.of_places)
        self._of_visits.add(number, keys.of_visits)

    def finish(
        self, read: Callable[[int], Points], threads: int
    ) -> list[tuple[PartSurvey, Repeats]]:
        """`read` gives a part's points again, where they are needed."""
        overlapping = _overlapping([survey.period for survey in self._surveys])

        def contested_keys(number: int) -> tuple[int, Keys]:
            points, (after, before) = read(number), overlapping[number]
            times = points.values("time")
            points = points.take(np.flatnonzero(~((times > after) & (times < before))))
            return number, Keys.of(Visits(points, np.arange(points.count)))

        unkeyed = [number for number in overlapping if number not in self._of_places.edges]
        for number, keys in ahead(contested_keys, unkeyed, threads):
            self._store(number, keys)
        # A later version of an Argo profile may have another time.
        of_argo = {number for number, survey in enumerate(self._surveys) if survey.is_argo}
        shared_places = self._of_places.shared(overlapping)
        shared_visits = self._of_visits.shared({*overlapping, *of_argo})
        # Where there are depths, a shared place alone makes no suspect.
        shared = shared_places | shared_visits
        numbers = [n for n in sorted(shared) if n in shared_visits or self._of_visits.lacks(n)]
        suspects = ahead(lambda n: Suspects.of(read(n), shared[n]), numbers, threads)
        repeats = dict(zip(numbers, find_repeats(list(suspects)), strict=True))
        for number in shared_places:
            self._surveys[number] = replace(self._surveys[number], are_distinct=False)
        return [(survey, repeats.get(n, Repeats())) for n, survey in enumerate(self._surveys)]


def _overlapping(periods: list[TimeRange | None]) -> Mapping[int, TimeRange]:
    """The parts whose periods meet another's, each with the times between which it is alone."""
    if None in periods:
        return dict.fromkeys(range(len(periods)), (NO_TIME, NO_TIME))
    first, last = np.array(periods).T
    order = np.argsort(first)
    earliest, latest = np.array([-(2**63) + 1, 2**63 - 1], "M8[ns]")
    after = np.fmax.accumulate(np.append(earliest, last[order][:-1]))
    before = np.fmin(np.append(first[order][1:], latest), latest)
    meets = (first[order] <= after) | (last[order] >= before)
    return {int(order[n]): (after[n], before[n]) for n in np.flatnonzero(meets)}


class _KeyStore:
    """The sorted keys of some parts: in memory while they are few, and then on disk."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(8 * MOST_KEYS_HELD)  # noqa: SIM115
        self._repeated = [NO_KEYS]
        self.edges: dict[int, np.ndarray] = {}
        """For each part, where in the file its keys reach each 256th of all possible keys."""

    def add(self, part: int, keys: np.ndarray) -> None:
        shares = np.searchsorted(keys, np.arange(256, dtype="u8") << np.uint64(56))
        self.edges[part] = self._file.tell() // 8 + np.append(shares, keys.size)
        self._repeated.append(_repeated(keys))
        self._file.write(keys.data)

    def lacks(self, part: int) -> bool:
        return bool(self.edges[part][0] == self.edges[part][-1])

    def _read(self, part: int, start: int = 0, stop: int = 256) -> np.ndarray:
        first, last = self.edges[part][[start, stop]]
        self._file.seek(8 * first)
        return np.frombuffer(self._file.read(8 * (last - first)), "u8")

    def shared(self, compared: Collection[int]) -> dict[int, np.ndarray]:
        """By part, its keys that occur twice in it or among `compared`. This empties the store."""
        with self._file:
            count = sum(self.edges[part][-1] - self.edges[part][0] for part in compared)
            steps = min(-(-count // MOST_KEYS_HELD), 256)
            for start, stop in pairwise(np.linspace(0, 256, steps + 1).astype(int)):
                keys = np.concatenate([self._read(part, start, stop) for part in compared])
                self._repeated.append(_repeated(np.sort(keys)))
            if not (found := np.unique(np.concatenate(self._repeated))).size:
                return {}
            own = ((part, _those_among(self._read(part), found)) for part in self.edges)
            return {part: keys for part, keys in own if keys.size}


def _repeated(ordered: np.ndarray) -> np.ndarray:
    """The keys that occur more than once."""
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def _those_among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return keys[ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys]
