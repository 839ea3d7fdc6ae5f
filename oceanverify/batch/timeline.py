"""All the steps of one input, including those that should be there and are not."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oceanverify.batch.catalogue import InputFile
from oceanverify.batch.examining import Holdings
from oceanverify.cf.calendars import DAY
from oceanverify.io.steps import are_runs as steps_are_runs
from oceanverify.pairing.times import GAP
from oceanverify.spelling import typed
from oceanverify.verification import Input
from oceanverify.verification.patterns import Pattern, shown

Array = np.ndarray
TIME, START, END, INIT = range(4)  # the rows of an array of steps
_HALF_MONTH = 365.25 * DAY / 24
_ALLOW_GAPS = "If that is normal, set `gaps: true`."


class Fault(NamedTuple):
    """Why some steps cannot be had."""

    message: str
    path: str | None = None


def seconds(dates: ArrayLike | object) -> Array:
    return np.asarray(dates).astype("M8[s]").astype(np.float64)


def span_of(first_day: object, last_day: object) -> tuple[float, float]:
    """When some days start and end, in seconds. Either day may be None, for no limit."""
    start = float(seconds(first_day)) if first_day else -np.inf
    return start, float(seconds(last_day)) + DAY if last_day else np.inf


def date_at(times: ArrayLike, unit: str = "D") -> Array:
    return np.asarray(np.floor(times)).astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]")


def end_of(dates: Array) -> Array:
    """When each day, month or year ends, in seconds."""
    return seconds(dates + np.ones((), dates.dtype.str.replace("M8", "m8")))


def dates_between(start: float, end: float, unit: str) -> Array:
    first, last = date_at([start, end - 1], unit).astype(np.int64)
    return np.arange(first, last + 1).astype(f"M8[{unit}]")


def _longest_step(times: Array) -> float:
    """The longest step that is no gap; zero if there are too few times to tell."""
    steps = np.diff(np.unique(times[np.isfinite(times)].round()))
    if not steps.size:
        return 0.0
    return float(steps[steps <= GAP * np.quantile(steps, 0.5, method="lower")].max())


@dataclass(frozen=True)
class InputTimeline:
    """An input's steps, each with the file that holds it or the reason why none does."""

    steps: Array  # rows TIME, START, END and INIT, in seconds
    owners: Array  # for each step, its place in `holders`
    holders: list[InputFile | Fault]
    holdings: dict[InputFile, Holdings]  # of the files that could be read
    are_points: bool
    are_runs: bool
    unplaced: list[Fault]  # unreadable files whose dates are unknown
    archives: set[str]

    @cached_property
    def timeless(self) -> list[InputFile]:
        """The files that are needed at all times."""
        return [file for file, own in self.holdings.items() if own.kind == "timeless"]

    @property
    def is_timeless(self) -> bool:
        return bool(self.timeless) and not self.holders

    @property
    def untimed(self) -> dict[InputFile, float]:
        """The files that have points with no time, each with the day that counts those."""
        return {f: _first_day(f, own) for f, own in self.holdings.items() if own.has_untimed}

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The first and the last step, whether or not their files can be read."""
        times = self.steps[TIME]
        return (times.min(), times.max()) if times.size else (-np.inf, np.inf)

    @cached_property
    def cover(self) -> tuple[float, float]:
        """The extent, with the whole days that the first and the last mean stand for."""
        first, last = self.extent
        starts, ends = np.ceil(self.steps[START] / DAY), np.floor(self.steps[END] / DAY) - 1
        return np.min(starts * DAY, initial=first), np.max(ends * DAY, initial=last)

    @cached_property
    def reach(self) -> float:
        """How far from a step an observation can lie and still be interpolated from it."""
        between = _longest_step(self.steps[TIME])
        if not self.are_runs:
            return between
        leads = np.diff(np.unique(self.steps[TIME] - self.steps[INIT])).max(initial=0)
        runs = _longest_step(self.steps[INIT])
        return float(max(between, leads, runs * (runs <= GAP * leads)))

    @cached_property
    def leads(self) -> Array:
        """The lead of each step. Months differ in length, so those are rounded to be alike."""
        unit = _HALF_MONTH if any(own.has_leads_in_months for own in self.holdings.values()) else 1
        return np.asarray(np.round((self.steps[TIME] - self.steps[INIT]) / unit) * unit)

    @cached_property
    def is_at_hand(self) -> Array:
        """Whether each step's file can be opened now."""
        at_hand = [isinstance(each, InputFile) and not each.is_gone for each in self.holders]
        return np.array(at_hand, bool)[self.owners]

    @cached_property
    def absent(self) -> "InputTimeline":
        """The steps that some runs have and others lack, each owned by its run's first file."""
        inits, rows = np.unique(self.steps[INIT], return_inverse=True)
        leads, examples, columns = np.unique(self.leads, return_index=True, return_inverse=True)
        owners = np.full((inits.size, leads.size), -1)
        owners[rows, columns] = self.owners
        rows, columns = np.nonzero(owners < 0)
        alike = self.steps[:, examples[columns]]
        firsts = owners[rows, (owners >= 0).argmax(axis=1)[rows]]
        return replace(self, steps=alike + inits[rows] - alike[INIT], owners=firsts)

    def held_by(self, steps: Array) -> tuple[list[InputFile], list[Fault]]:
        """The files that hold some steps, and the faults of the steps that none holds."""
        holders = [self.holders[owner] for owner in np.unique(self.owners[steps])]
        files = [holder for holder in holders if isinstance(holder, InputFile)]
        return files, [holder for holder in holders if isinstance(holder, Fault)]

    def files(self, steps: Array) -> list[InputFile]:
        return self.held_by(steps)[0]

    @cached_property
    def _masked(self) -> list[InputFile]:
        return [file for file, own in self.holdings.items() if own.land_masks and not file.is_gone]

    def lack_of_mask(self, files: list[InputFile]) -> list[Fault]:
        """A fault if some files, opened without the others, would have their land scored."""
        if self.are_points or not (files and self._masked):
            return []
        if any(file.is_gone or self.holdings[file].land_masks for file in files):
            return []
        lacking, holder = shown(files[0].path), shown(self._masked[0].path)
        mask = f"{holder}:{self.holdings[self._masked[0]].land_masks[0]}"
        advice = f"Give it to all the files, with {typed(declare={'land': mask})}."
        return [Fault(f"{lacking} lacks the land mask that {holder} has. {advice}", lacking)]


@dataclass
class Inventory:
    """The files of an input that can matter from `start` to `end`."""

    name: str
    given: Input
    folder: Path
    start: float
    end: float
    # What each holds; None if it is gone, and the store never learned that.
    found: dict[InputFile, Holdings | Fault | None] = field(default_factory=dict)
    missing: list[np.datetime64] = field(default_factory=list)  # dates that should have a file
    archives: set[str] = field(default_factory=set)

    def dates(self, files: Iterable[InputFile]) -> Array:
        """The day, month or year in each file's name."""
        return np.array([file.date for file in files], "M8[s]").astype(f"M8[{self.given.unit}]")

    def _readable(self) -> dict[InputFile, Holdings]:
        return {f: own for f in sorted(self.found) if isinstance(own := self.found[f], Holdings)}

    def overhang(self) -> tuple[float, float]:
        """How long before and after its own date a file can be needed."""
        timed = {file: own for file, own in self._readable().items() if own.times}
        if not timed:
            return 0.0, 0.0
        named = self.dates(timed)
        before = (seconds(named) - [min(own.starts) for own in timed.values()]).max()
        after = ([max(own.ends) for own in timed.values()] - end_of(named)).max()
        step = max(_longest_step(np.concatenate([own.times for own in timed.values()])), DAY)
        return max(before, 0) + 3 * step, max(after, 0) + 3 * step

    def timeline(self) -> InputTimeline:
        readable = self._readable()
        faults = [found for found in self.found.values() if isinstance(found, Fault)]
        if faults and not readable:
            raise ValueError(f"No file of {self.name!r} can be read. {faults[0].message}")
        timed = {file: own.steps for file, own in readable.items() if own.kind != "timeless"}
        kinds = {own.kind for own in readable.values()}
        # Files are runs too if `open_dataset` would give them, together, a dimension of leads.
        starts = [(None if np.isnan(s[INIT]).any() else s[INIT], s[TIME]) for s in timed.values()]
        are_points, are_runs = "points" in kinds, "runs" in kinds or steps_are_runs(starts)
        is_dated = bool(self.given.unit and (timed or not readable))
        held: list[tuple[InputFile | Fault, Array]] = [*timed.items()]
        held += self._unread(timed, are_points) if is_dated else []
        if held and not (are_points or self.given.gaps):
            known, what = np.hstack([steps for _, steps in held]), "run" if are_runs else "step"
            for time, steps in _holes(known, are_runs, self.start, self.end):
                when = str(date_at(time, "m")).replace("T", " at ")
                held.append(
                    (Fault(f"{self.name!r} has no {what} for {when}. {_ALLOW_GAPS}"), steps)
                )
        return InputTimeline(
            steps=np.hstack([np.empty((4, 0)), *(steps for _, steps in held)]),
            owners=np.repeat(np.arange(len(held)), [steps.shape[1] for _, steps in held]),
            holders=[holder for holder, _ in held],
            holdings=readable,
            are_points=are_points,
            are_runs=are_runs,
            unplaced=[] if is_dated else faults,
            archives=self.archives,
        )

    def _unread(
        self, timed: dict[InputFile, Array], are_points: bool
    ) -> list[tuple[InputFile | Fault, Array]]:
        """The dated files that are unreadable or missing, with the steps that they would hold."""
        named, known = self.dates(timed), list(timed.values())

        def steps_of(date: Array) -> Array:
            if are_points or self.given.unit != "D" or not timed:
                days = np.arange(float(seconds(date)), float(end_of(date)), DAY)
                return np.array([days, days, days + DAY, days])
            nearest = named[np.abs(named - date).argmin()]
            alike = np.hstack([known[i] for i in np.flatnonzero(named == nearest)])
            return np.asarray(alike + (seconds(date) - seconds(nearest)))

        unread = {f: own or f for f, own in self.found.items() if not isinstance(own, Holdings)}
        paths = (Pattern(self.given.files[0]).at(self.folder, date) for date in self.missing)
        absent = [Fault(f"No file matches {path}. {_ALLOW_GAPS}", path) for path in paths]
        steps = (steps_of(np.asarray(date)) for date in (*self.dates(unread), *self.missing))
        return list(zip([*unread.values(), *absent], steps, strict=True))


def _first_day(file: InputFile, holdings: Holdings) -> float:
    """The first day that a file of points holds, or else is named for; NaN if it has neither."""
    named = float(seconds(file.date)) // DAY * DAY if file.date else np.nan
    return named if named in holdings.times else min(holdings.times, default=named)


def _holes(steps: Array, are_runs: bool, start: float, end: float) -> list[tuple[float, Array]]:
    """The steps, or whole runs, that a regular series lacks between and beyond its own."""
    anchors = steps[INIT if are_runs else TIME]
    known = np.unique(anchors)
    if known.size < 2:
        return []
    gaps = np.diff(known)
    cadence = np.quantile(gaps, 0.5, method="lower")
    shifts = [
        (known[i], shift)
        for i in np.flatnonzero(gaps > GAP * cadence)
        for shift in np.arange(cadence, gaps[i] - cadence / 2, cadence)
    ]
    if np.isfinite(start):
        shifts += [(known[0], -s) for s in np.arange(cadence, known[0] - start + 1, cadence)]
    if np.isfinite(end):
        shifts += [(known[-1], s) for s in np.arange(cadence, end - known[-1], cadence)]
    alike = {anchor: steps[:, anchors == anchor] for anchor in {anchor for anchor, _ in shifts}}
    return [(anchor + shift, alike[anchor] + shift) for anchor, shift in shifts]
