"""What is known of each input file, so that it is examined once and remembered when it is gone."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from oceanverify.batch.examining import Examined, Holdings
from oceanverify.batch.integrity import (
    Json,
    Stamp,
    content_digest,
    digest,
    look_alike,
    version_of,
)
from oceanverify.io.storage.remote import is_url
from oceanverify.verification.patterns import Pattern, shown

_COMPARED = 16  # files, to tell whether a new path holds a known archive


class Known(NamedTuple):
    """The last version of a file that was seen."""

    date: str | None  # in its name
    version: str
    stamp: Stamp
    is_settled: bool  # whether the same stamp proves the same version
    holdings: dict[str, Holdings]  # for each way of reading it

    @classmethod
    def from_json(cls, row: Json) -> Self:
        date, version, stamp, is_settled, holdings = row
        holdings = {reading: Holdings(*each) for reading, each in holdings.items()}
        return cls(date, version, Stamp(*stamp), is_settled, holdings)


@dataclass
class Archive:
    """The files that one pattern has ever matched.

    Paths are kept only as digests, since they may hold the value of a secret variable.
    """

    name: str
    places: list[str]  # the pattern as an absolute path, and relative to the store
    old_roots: list[str] = field(default_factory=list)  # its folders in a store of format 1
    files: dict[str, Known] = field(default_factory=dict)  # by `file_name`


def _as_rows(archives: Iterable[Archive]) -> Json:
    return [[own.name, own.places, own.old_roots, own.files] for own in archives]


def file_name(path: str, root: str) -> str:
    """What an archive calls a file: a digest of its path below the pattern's fixed folder."""
    return digest(shown(path).removeprefix(root).lstrip("/" + os.sep))


class InputFile(NamedTuple):
    """One file of an archive. It has a version and a stamp once it has been examined."""

    path: str  # or a URL, with any credentials: messages have `shown(path)`
    archive: str
    name: str
    date: str | None
    is_gone: bool = False
    version: str = ""
    stamp: Stamp = Stamp(0, 0)


class Catalogue:
    """The archives that a store has seen. It can be rebuilt from the records of the periods."""

    def __init__(self, store: Path):
        self._store = os.path.realpath(store)
        self.archives: dict[str, Archive] = {}
        self._fixed: dict[str, str] = {}  # the digests of masks and the like, by their stamps
        self._forgotten: set[tuple[str, str]] = set()
        self.has_changed = False

    def as_json(self) -> Json:
        return {"archives": _as_rows(self.archives.values()), "fixed": self._fixed}

    def absorb(self, saved: Json) -> None:
        """Add what another run, or a period's record, knows and this catalogue does not."""
        for name, places, old_roots, files in saved["archives"]:
            archive = self.archives.setdefault(name, Archive(name, places, old_roots))
            for file, row in files.items():
                if file not in archive.files and (name, file) not in self._forgotten:
                    archive.files[file] = Known.from_json(row)
        self._fixed = saved.get("fixed", {}) | self._fixed

    def excerpt(self, files: Iterable[InputFile]) -> Json:
        """What a period's record must hold for its dated files to be remembered."""
        parts: dict[str, Archive] = {}
        for file in files:
            whole = self.archives[file.archive]
            part = parts.setdefault(whole.name, replace(whole, files={}))
            if file.date and (known := self.known(file)):
                part.files[file.name] = known
        return {"archives": _as_rows(parts.values())}

    def fixed_version(self, path: str, storage_options: Mapping[str, object]) -> str:
        """The digest of a file that every period depends on."""
        try:
            stamp = Stamp.of(path, storage_options)
        except OSError as error:
            raise ValueError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        if is_url(path):
            return stamp.identity
        if version := self._fixed.get(digest(stamp)):
            return version
        is_settled, version = stamp.is_settled, content_digest(path)
        if is_settled:
            self._fixed[digest(stamp)], self.has_changed = version, True
        return version

    def known(self, file: InputFile) -> Known | None:
        return self.archives[file.archive].files.get(file.name)

    def note(self, file: InputFile, reading: str, answer: Examined) -> None:
        before = self.known(file)
        holdings = before.holdings if before and before.version == answer.version else {}
        holdings = holdings | ({reading: answer.holdings} if answer.holdings else {})
        known = Known(file.date, answer.version, answer.stamp, answer.is_settled, holdings)
        self.archives[file.archive].files[file.name], self.has_changed = known, True

    def archive_of(self, pattern: Pattern, folder: Path) -> tuple[Archive, bool]:
        """A pattern's archive, even if it or the store has moved; and whether it is new."""
        absolute = relative = pattern.root(folder)
        if not is_url(absolute):
            absolute = os.path.realpath(absolute)
            relative = os.path.relpath(absolute, self._store)
        places = [digest([root, pattern.rest]) for root in (absolute, relative)]

        def likeness(archive: Archive) -> list[bool]:
            return [ours == theirs for ours, theirs in zip(places, archive.places, strict=True)]

        archive = max(self.archives.values(), key=likeness, default=None)
        is_new = archive is None or not any(likeness(archive))
        if archive is None or is_new:
            name = digest(places)
            while name in self.archives:  # an archive that was here has moved away
                name = digest(name)
            archive = self.archives[name] = Archive(name, [])
        self.has_changed |= archive.places != places
        archive.places = places
        return archive, is_new

    def inherit(self, archive: Archive, files: list[InputFile]) -> None:
        """Give a new archive the past of a known one, if its files are copies of that one's."""
        others = [other for other in self.archives.values() if other is not archive]
        dates = {known.date for other in others for known in other.files.values()} - {None}
        versions: dict[str | None, list[str]] = {}
        comparable = [file for file in files if file.date in dates and not is_url(file.path)]
        for file in comparable[-_COMPARED:]:
            with suppress(OSError):  # it is named when it is examined
                version = version_of(file.path, Stamp.of(file.path))
                versions.setdefault(file.date, []).append(version)

        def agreement(other: Archive) -> int:
            """The dates on which the files are the same, less those on which they differ."""
            shared = [known for known in other.files.values() if known.date in versions]
            same = {
                known.date
                for known in shared
                if any(look_alike(known.version, own) for own in versions[known.date])
            }
            return 2 * len(same) - len({known.date for known in shared})

        if versions and agreement(parent := max(others, key=agreement)) > 0:
            archive.files |= parent.files

    def gone(self, archive: Archive, present: list[InputFile], has_gaps: bool) -> dict[str, Known]:
        """The files that have rolled out of an archive. Those that were replaced are forgotten."""
        names, dates = {file.name for file in present}, {file.date for file in present}
        renewed = {file.date for file in present if file.name not in archive.files}
        every = sorted({known.date or "" for known in archive.files.values()})
        previous = dict(zip(every[1:], every, strict=False))
        oldest, gone = min(filter(None, dates), default=None), {}
        for name in archive.files.keys() - names:
            date = archive.files[name].date
            # Rolling takes the oldest files first, so a date whose predecessor is there has not
            # begun to roll: a file that it has lost was withdrawn.
            if date is None or date in renewed or (date in dates and previous.get(date) in dates):
                del archive.files[name]
                self._forgotten.add((archive.name, name))
                self.has_changed = True
            elif oldest is None or date < oldest or date in dates or has_gaps:
                gone[name] = archive.files[name]
        return gone
