"""All the steps of one input, including those that should be there and are not."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oceanverify.batch.catalogue import Catalogue, Contents, File
from oceanverify.batch.config import Config, Input
from oceanverify.batch.patterns import Pattern
from oceanverify.cf.calendars import DAY
from oceanverify.pairing.times import GAP

Array = np.ndarray
TIME, START, END, INIT = range(4)
_ALLOW_GAPS = "If that is normal, set `gaps: true`."


class Fault(NamedTuple):
    """Why some steps cannot be had."""

    message: str
    path: str | None = None


def seconds(date: Any) -> Any:
    return np.asarray(date).astype("M8[s]").astype(np.float64)[()]


def date_at(time: Any, unit: str = "D") -> Any:
    return np.floor(time).astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]")


def end_of(date: Any) -> Any:
    """When a day, month or other date ends, in seconds."""
    unit: Any = np.datetime_data(date.dtype)
    return seconds(date + np.timedelta64(1, unit))


def dates_between(start: float, end: float, unit: Any) -> Array:
    step = np.timedelta64(1, unit)
    return np.arange(date_at(start, unit), date_at(end - 1, unit) + step, step)


def _longest_step(times: Array) -> float:
    """The longest step that is no gap; zero if there are too few times to tell."""
    steps = np.diff(np.unique(times[np.isfinite(times)].round()))
    if not steps.size:
        return 0.0
    return float(steps[steps <= GAP * np.quantile(steps, 0.5, method="lower")].max())


@dataclass(frozen=True)
class Timeline:
    steps: Array  # rows TIME, START, END and INIT, in seconds
    owners: Array  # for each step, its place in `sources`
    sources: list[File | Fault]
    are_points: bool
    are_runs: bool
    timeless: list[File]  # needed at all times
    unplaced: list[Fault]  # unreadable files whose dates are unknown

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The first and the last step, whether or not their files can be read."""
        times = self.steps[TIME]
        return (times.min(), times.max()) if times.size else (-np.inf, np.inf)

    @cached_property
    def reach(self) -> float:
        """How far from a step an observation can lie and still be interpolated from it."""
        between = _longest_step(self.steps[TIME])
        if not self.are_runs:
            return between
        leads = np.diff(np.unique(self.steps[TIME] - self.steps[INIT])).max(initial=0)
        runs = _longest_step(self.steps[INIT])
        return float(max(between, leads, runs * (runs <= GAP * leads)))


class Survey:
    """Lists and examines the files of an input that can matter to a period."""

    def __init__(self, name: str, given: Input, config: Config, catalogue: Catalogue, held: float):
        self.name, self.given, self.folder, self.catalogue = name, given, config.folder, catalogue
        period = config.period
        self.unit = given.unit
        self.start = seconds(period.start) if period.start else -np.inf
        self.end = seconds(period.end) + DAY if period.end else np.inf
        self.held = held  # how long persistence holds a step
        self.years = None
        if period.start and period.end:
            self.years = range(period.start.year - 1 - int(held / DAY / 365), period.end.year + 2)
        self.deleted: dict[str, File] = {}
        self.dates = self._listed()
        self.found: dict[str, tuple[File, Contents] | Fault] = {}

    def _listed(self) -> dict[str, Any]:
        dates, better = map(self._find, (self.given.files, getattr(self.given, "replaced_by", [])))
        if better:
            replaced = {self._named(date) for date in better.values()}
            dates = {p: d for p, d in dates.items() if self._named(d) not in replaced} | better
        if not dates and not self.given.gaps:
            wanted = " or ".join(str(self.folder / text) for text in self.given.files)
            raise ValueError(f"No file of {self.name!r} matches {wanted}. Check the path.")
        return dates

    def _find(self, texts: list[str]) -> dict[str, Any]:
        dates: dict[str, Any] = {}
        for pattern in map(Pattern, texts):
            dates |= (found := pattern.find(self.folder, self.years))
            if self.given.rolling:
                known, oldest = self.catalogue.remembered(), min(found.values(), default=None)
                for path, date in pattern.dates_in(self.folder, known).items():
                    if oldest is None or date < oldest:
                        dates[path], self.deleted[path] = date, known[path]
        return dates

    def _named(self, date: Any) -> Any:
        return date.astype(f"M8[{self.unit}]")

    def timeline(self) -> Timeline:
        paths = list(self.dates)
        if self.unit is None or getattr(self.given, "climatology", False):
            self._examine(paths)
            return self._assembled([])
        named = self._named(np.array(list(self.dates.values()), "M8[s]"))
        first, last = seconds(named), end_of(named)
        # The files within the period show how far from its date a file's steps can lie.
        distance = np.maximum(np.maximum(self.start - first, first - self.end + 1), 0)
        inside = (distance == 0) | np.isin(first, first[np.argsort(distance)[:1]])
        self._examine([p for p, wanted in zip(paths, inside, strict=True) if wanted])
        before, after = self._overhang()
        start, end = self.start - after - self.held, self.end + before
        near = (last > start) & (first < end)
        self._examine([p for p, wanted in zip(paths, near, strict=True) if wanted])
        if self.given.gaps:
            return self._assembled([])
        # Beyond the period, a date is missing only if the archive goes on past it.
        start = max(start, min(first.min(), self.start if self.start > -np.inf else np.inf))
        end = min(end, max(last.max(), self.end if self.end < np.inf else -np.inf))
        expected = dates_between(start, end, self.unit)
        return self._assembled(list(np.setdiff1d(expected, named)))

    def _examine(self, paths: list[str]) -> None:
        files = []
        for path in (path for path in paths if path not in self.found):
            try:
                files.append(self.deleted.get(path) or File.at(path))
            except ValueError as error:
                self.found[path] = Fault(str(error), path)
        results = self.catalogue.contents(files, self.given.open_options)
        for file, result in zip(files, results, strict=True):
            if isinstance(result, str):
                self.found[file.path] = Fault(result, file.path)
                continue
            if getattr(self.given, "climatology", False):
                result = Contents("timeless", [], [], [], [])
            elif getattr(self.given, "init_from_name", False):
                inits = [float(seconds(self.dates[file.path]))] * len(result.times)
                result = result._replace(kind="runs", inits=inits)
            self.found[file.path] = file, result

    def _readable(self) -> list[tuple[File, Contents]]:
        return [found for _, found in sorted(self.found.items()) if not isinstance(found, Fault)]

    def _overhang(self) -> tuple[float, float]:
        """How long before and after its own date a file can be needed."""
        timed = [(file, own) for file, own in self._readable() if own.times]
        if not timed:
            return 0.0, 0.0
        named = self._named(np.array([self.dates[file.path] for file, _ in timed]))
        before = (seconds(named) - [min(own.starts) for _, own in timed]).max()
        after = ([max(own.ends) for _, own in timed] - end_of(named)).max()
        step = max(_longest_step(np.concatenate([own.times for _, own in timed])), DAY)
        spare = 3 * step
        return max(before, 0) + spare, max(after, 0) + spare

    def _assembled(self, missing: list[Any]) -> Timeline:
        readable = self._readable()
        timed = [(file, own) for file, own in readable if own.kind != "timeless"]
        are_points = any(own.kind == "points" for _, own in timed)
        sources: list[File | Fault] = [file for file, _ in timed]
        blocks = [np.array(own[1:], np.float64).reshape(4, -1) for _, own in timed]
        are_runs = any(own.kind == "runs" for _, own in timed) or _overlap_as_runs(blocks)
        faults = [found for found in self.found.values() if isinstance(found, Fault)]
        if faults and not readable:
            raise ValueError(f"No file of {self.name!r} can be read. {faults[0].message}")
        dated = [(self.dates[str(f.path)], f) for f in faults if self.unit and timed]
        for date in missing:
            path = Pattern(self.given.files[0]).at(self.folder, date)
            dated.append((date, Fault(f"No file matches {path}. {_ALLOW_GAPS}", path)))
        if dated:
            stand_in = self._stand_ins([file for file, _ in timed], blocks, are_points)
            blocks += [stand_in(self._named(date)) for date, _ in dated]
            sources += [fault for _, fault in dated]
        if blocks and not (are_points or self.given.gaps):
            for time, block in _holes(np.hstack(blocks), are_runs, self.start, self.end):
                what = "run" if are_runs else "step"
                when = f"{date_at(time)} at {time % DAY // 3600:02.0f}:{time % 3600 // 60:02.0f}"
                message = f"{self.name!r} has no {what} for {when}. {_ALLOW_GAPS}"
                blocks.append(block)
                sources.append(Fault(message))
        return Timeline(
            np.hstack([np.empty((4, 0)), *blocks]),
            np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks]),
            sources,
            are_points,
            are_runs,
            [file for file, own in readable if own.kind == "timeless"],
            [] if self.unit and timed else faults,
        )

    def _stand_ins(self, files: list[File], blocks: list[Array], are_points: bool) -> Any:
        """A function from a date to the steps that its files would have held."""
        named = self._named(np.array([self.dates[file.path] for file in files], "M8[s]"))

        def steps_of(date: Any) -> Array:
            if are_points or self.unit != "D" or not files:
                days = np.arange(seconds(date), end_of(date), DAY)
                return np.array([days, days, days + DAY, days])
            nearest = named[np.abs(named - date).argmin()]
            alike = np.hstack([blocks[i] for i in np.flatnonzero(named == nearest)])
            return np.asarray(alike + (seconds(date) - seconds(nearest)))

        return steps_of


def _overlap_as_runs(blocks: list[Array]) -> bool:
    """Whether `open_dataset` would give these files, taken together, a dimension of leads."""
    steps = np.hstack([np.empty((4, 0)), *blocks])
    if np.isnan(steps[INIT]).any() or np.unique(steps[INIT]).size < 2:
        return False
    if np.unique(steps[[TIME, INIT]], axis=1).shape[1] > np.unique(steps[TIME]).size:
        return True
    one_run_each = all(np.unique(block[INIT]).size == 1 for block in blocks)
    return one_run_each and any(block.shape[1] > 1 for block in blocks)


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
