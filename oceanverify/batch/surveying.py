"""Finding the files of an input that can matter, and examining those that are new to the store."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oceanverify.batch.catalogue import InputFile, file_name
from oceanverify.batch.examining import (
    Enquiry,
    Examined,
    Holdings,
    examine,
    reading_of,
    requests_at_once,
)
from oceanverify.batch.integrity import Stamp
from oceanverify.batch.migration import OldStore
from oceanverify.batch.store import Store
from oceanverify.batch.timeline import (
    Fault,
    Inventory,
    date_at,
    dates_between,
    end_of,
    seconds,
    span_of,
)
from oceanverify.batch.workers import Progress, Workers, in_words
from oceanverify.cf.calendars import DAY
from oceanverify.chunks import in_threads
from oceanverify.verification import Days, Input, Model, Observations
from oceanverify.verification.patterns import Pattern, shown

_YEAR = 366 * DAY
_FEWEST_BETWEEN_SAVES = 1024  # files examined
_EXAMINED_TOGETHER = 8, 64  # the fewest and the most files that a worker takes
_MOST_HEADER_BYTES = 128 << 20  # further headers are read again when they are needed


@dataclass
class Surveyor:
    """Lists and examines files, through the store's catalogue."""

    store: Store
    old: OldStore
    folder: Path
    workers: Workers
    progress: Progress
    head_start: float  # the share of the files that this shard leaves until last
    headers: dict[str, bytes] = field(default_factory=dict)  # of the grids examined, by path
    _header_bytes: int = 0

    def inventory(self, name: str, given: Input, days: Days, held: float) -> Inventory:
        """The files that these days need, if persistence holds a step for `held` seconds."""
        start, end = span_of(days.start, days.end)
        inventory = Inventory(name, given, self.folder, start, end)
        is_climatology = isinstance(given, Model) and given.climatology
        listed = (-np.inf, np.inf) if is_climatology else (start - held - _YEAR, end + _YEAR)
        files = self._listed(inventory, *listed)
        if given.unit is None or is_climatology or not files:
            self._add(inventory, files)
            return inventory

        # The files named for these days show how far from its date a file's steps can lie.
        named = seconds(inventory.dates(files))
        distance = np.maximum(np.maximum(start - named, named - end + 1), 0)
        inside = _chosen(files, (distance == 0) | (named == named[distance.argmin()]))
        self._add(inventory, inside)
        before, after = inventory.overhang()
        earliest, latest = start - after - held, end + before
        if earliest < listed[0] or latest > listed[1]:  # runs that last longer than a year
            files = self._listed(inventory, earliest, latest)
        dates, added = inventory.dates(files), set(inside)
        near = _chosen(files, (end_of(dates) > earliest) & (seconds(dates) < latest))
        self._add(inventory, [file for file in near if file not in added])

        if not given.gaps:  # beyond these days, a date is missing only if the archive goes past it
            earliest = max(earliest, min(seconds(dates).min(), start if days.start else np.inf))
            latest = min(latest, max(end_of(dates).max(), end if days.end else -np.inf))
            inventory.missing = list(
                np.setdiff1d(dates_between(earliest, latest, given.unit), dates)
            )
        return inventory

    def _listed(self, inventory: Inventory, start: float, end: float) -> list[InputFile]:
        """An input's files. Folders of the years before `start` and after `end` are not entered."""
        given, years = inventory.given, None
        if np.isfinite([start, end]).all():
            first, last = (int(str(date_at(time, "Y"))) for time in (start, end))
            years = range(first, last + 1)

        def matching(texts: list[str]) -> list[InputFile]:
            files = (file for text in texts for file in self._archived(inventory, text, years))
            return list({f.archive + f.name if f.is_gone else f.path: f for f in files}.values())

        files = matching(given.files)
        if isinstance(given, Observations) and (better := matching(given.replaced_by)):
            is_replaced = np.isin(inventory.dates(files), inventory.dates(better))
            files = [*_chosen(files, ~is_replaced), *better]
        if not files and not given.gaps:
            wanted = " or ".join(Pattern(text).whole(self.folder) for text in given.files)
            raise ValueError(f"No file of {inventory.name!r} matches {wanted}. Check the path.")
        return files

    def _archived(self, inventory: Inventory, text: str, years: range | None) -> list[InputFile]:
        """The files of a pattern's archive, with those that have rolled out of it."""
        catalogue, given, pattern = self.store.catalogue, inventory.given, Pattern(text)
        archive, is_new = catalogue.archive_of(pattern, self.folder)
        inventory.archives.add(archive.name)
        root, files = pattern.root(self.folder), []
        for path, date in pattern.find(self.folder, years, given.storage_options).items():
            day = None if date is None else str(date)
            files.append(InputFile(path, archive.name, file_name(path, root), day))
        if is_new:
            self.old.fill(archive, pattern, self.folder, files)
        if is_new and not archive.files:
            catalogue.inherit(archive, files)
        gone = catalogue.gone(archive, files, given.gaps)
        for name, known in gone.items() if given.rolling else ():
            path = pattern.at(self.folder, np.datetime64(known.date))
            files.append(InputFile(path, archive.name, name, known.date, is_gone=True))
        return files

    def _add(self, inventory: Inventory, files: list[InputFile]) -> None:
        """Enter each file, with its version, and what it holds."""
        given, reading = inventory.given, reading_of(inventory.given)
        faults = self._examine_unknown(given, files)
        for file in files:
            if (known := self.store.catalogue.known(file)) is None or file.path in faults:
                inventory.found[file] = faults[file.path]
                continue
            # A file that is gone may have been read only under other settings, or never.
            holdings = known.holdings.get(reading) or next(reversed(known.holdings.values()), None)
            if holdings and isinstance(given, Model) and given.climatology:
                holdings = Holdings("timeless")
            elif holdings and isinstance(given, Model) and given.init_from_name:
                inits = [float(seconds(file.date))] * len(holdings.times)
                holdings = holdings._replace(kind="runs", inits=inits)
            inventory.found[file._replace(version=known.version, stamp=known.stamp)] = holdings

    def _examine_unknown(self, given: Input, files: list[InputFile]) -> dict[str, Fault]:
        """Bring the catalogue up to date. Faults are not saved in it, since they may pass."""
        first, faults = int(len(files) * self.head_start), dict[str, Fault]()
        waiting = self._unknown(given, files[first:] + files[:first])
        count = max(_FEWEST_BETWEEN_SAVES, len(waiting) // 16)
        total = len(waiting)
        while waiting:
            some = {file.path: file for file in waiting[:count]}
            faults |= self._examine(given, some, total - len(waiting), total)
            if waiting := waiting[count:]:
                self.store.save_catalogue()  # which is also how shards share this work
                waiting = self._unknown(given, waiting) if self.head_start else waiting
        return faults

    def _unknown(self, given: Input, files: list[InputFile]) -> list[InputFile]:
        """Those that are new to the catalogue, or may have changed."""
        reading = reading_of(given)

        def is_known(file: InputFile) -> bool:
            known = self.store.catalogue.known(file)
            if not file.is_gone and known and known.is_settled and reading in known.holdings:
                with suppress(OSError, ValueError):  # it is named when it is examined
                    return known.stamp == Stamp.of(file.path, given.storage_options)
            return file.is_gone

        answers = in_threads(is_known, files, requests_at_once(file.path for file in files))
        return [file for file, known in zip(files, answers, strict=True) if not known]

    def _examine(
        self, given: Input, files: dict[str, InputFile], earlier: int, total: int
    ) -> dict[str, Fault]:
        """Its progress is shown as part of a `total`, after the `earlier` files."""
        catalogue, reading, enquiries, faults = self.store.catalogue, reading_of(given), [], {}
        for path, file in files.items():
            known = catalogue.known(file)
            version = known.version if known and reading in known.holdings else None
            enquiries.append(Enquiry(given, self.folder, path, version))
        for done, (enquiry, answer) in enumerate(self._answers(enquiries), 1):
            self.progress("Examining files", earlier + done, total)
            if isinstance(answer, str):
                faults[enquiry.path] = Fault(answer, shown(enquiry.path))
                continue
            catalogue.note(files[enquiry.path], reading, answer)
            if answer.header and self._header_bytes < _MOST_HEADER_BYTES:
                self.headers[enquiry.path] = answer.header
                self._header_bytes += len(answer.header)
        return faults

    def _answers(self, enquiries: list[Enquiry]) -> Iterable[tuple[Enquiry, Examined | str]]:
        # The first is examined here, so that forked workers find its libraries loaded.
        yield enquiries[0], examine(enquiries[:1])[0]
        size = int(np.clip(len(enquiries) / (2 * self.workers.count) + 1, *_EXAMINED_TOGETHER))
        groups = [enquiries[first : first + size] for first in range(1, len(enquiries), size)]
        results = self.workers.map(examine, groups, lambda own: [[e] for e in own], is_light=True)
        for group, answers in results:
            if isinstance(answers, Exception):
                answers = [f"Cannot read {shown(group[0].path)}: {in_words(answers)}"]
            yield from zip(group, answers, strict=True)


def _chosen(files: list[InputFile], wanted: np.ndarray) -> list[InputFile]:
    return [files[index] for index in np.flatnonzero(wanted)]
