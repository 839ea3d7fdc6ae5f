"""The store: the states of each period, in a file named by what they were made from.

A period's file never changes once it has its name, so runs that share a store need no lock to add
to it. docs/hpc.md describes the format.
"""

import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import locket
import xarray as xr

from oceanverify.batch.bundles import Bundle, Packed, Record, joined, joined_record
from oceanverify.batch.catalogue import Catalogue, InputFile
from oceanverify.batch.integrity import (
    CLOCK_TICK_NS,
    DamageError,
    Json,
    as_json,
    digest,
    read_checked,
    read_if_sound,
    read_json,
    write_checked,
)
from oceanverify.report.drafts import flush, make_folder, replacing

FORMAT = 2
UNCONVERTED = "format-1"  # the folder for what is left of an older store
_KEY = re.compile(r"(\d{4}-\d\d-\d\d)_(\d{4}-\d\d-\d\d)\.(\w+)\.(\w+)\.r(\d+)")
_PERIOD, _DAMAGED = ".npz", ".damaged"
_ABANDONED_SECONDS = 86_400
_YEAR, _MONTH = len("2024"), len("2024-01")  # the letters of a day that say them


class Key(NamedTuple):
    """The name of a stored period."""

    first: str  # day
    last: str
    inputs: str  # a digest of the versions of its files, and of its exclusions
    context: str  # a digest of what other files tell it, such as the leads that it lacks
    revision: int

    def __str__(self) -> str:
        return f"{self.first}_{self.last}.{self.inputs}.{self.context}.r{self.revision}"

    @property
    def days(self) -> tuple[str, str]:
        return self.first, self.last


def inputs_digest(files: Mapping[str, Iterable[InputFile]]) -> str:
    """A digest of the files in each role, which neither a move nor a copy changes."""
    versions = {role: sorted((f.date or "", f.version) for f in own) for role, own in files.items()}
    return digest(sorted(versions.items()))


def inputs_record(files: Mapping[str, Iterable[InputFile]]) -> Json:
    return {role: [[f.archive, f.name, f.version] for f in own] for role, own in files.items()}


class Store:
    """A store's folder and catalogue. Unless it `writes`, nothing on the disk changes."""

    def __init__(self, root: Path, *, writes: bool):
        self.root, self.writes = root, writes
        # Two copies, since only the catalogue can tell that a period has been deleted.
        self._catalogue_files = [root / "catalogue" / name for name in ("files.json", "copy.json")]
        if writes:
            make_folder(root)
            with self.lock():
                self._bring_up_to_date()
        is_old = not writes and self._is_of_format_1()
        self.unconverted = root if is_old else root / UNCONVERTED
        self.catalogue = Catalogue(root)
        copies = [copy for copy in map(read_if_sound, self._catalogue_files) if copy]
        self.catalogue.has_changed = len(copies) < len(self._catalogue_files)
        if copies:
            self.catalogue.absorb(json.loads(copies[0]))
        else:
            self._rebuild_catalogue()

    def lock(self) -> AbstractContextManager[object]:
        return locket.lock_file(self.root / "lock")

    def _is_of_format_1(self) -> bool:
        marker = self.root / "format"
        found = marker.read_bytes().strip() if marker.is_file() else b""
        if found.isdigit() and int(found) > FORMAT:
            raise ValueError(
                f"{marker} says that the store has format {int(found)}, and this oceanverify reads"
                f" up to format {FORMAT}. Use the version that wrote it, or another `output`."
            )
        # Judged by the folders, since the marker may be damaged or an upgrade half done.
        return (self.root / "cases").is_dir()

    def _bring_up_to_date(self) -> None:
        marker, is_old = self.root / "format", self._is_of_format_1()
        if not marker.is_file() or marker.read_bytes() != b"%d\n" % FORMAT:
            with replacing(marker) as draft:  # first, so that the old version stays out
                draft.write_bytes(b"%d\n" % FORMAT)
        if is_old:
            make_folder(old := self.root / UNCONVERTED)
            for name in ("catalogue", "cases"):
                if (self.root / name).exists() and not (old / name).exists():
                    (self.root / name).rename(old / name)
            flush(old)
            flush(self.root)

    def _rebuild_catalogue(self) -> None:
        excerpts = []
        for path in self.root.glob(f"scores/*/*/periods/[!.]*{_PERIOD}"):
            with suppress(DamageError, FileNotFoundError):  # its own shelf deals with that
                record = Bundle.from_bytes(read_checked(path), with_states=False).record
                excerpts.append((record["computed"], record["catalogue"]))
        for _, excerpt in sorted(excerpts, key=lambda each: each[0], reverse=True):
            self.catalogue.absorb(excerpt)

    def save_catalogue(self) -> None:
        """Keep what this run has learned, and learn what others have."""
        if self.writes and self.catalogue.has_changed:
            with self.lock():
                if saved := read_json(self._catalogue_files[0]):
                    self.catalogue.absorb(saved)
                payload = as_json(self.catalogue.as_json())
                for path in self._catalogue_files:
                    write_checked(path, payload)
            self.catalogue.has_changed = False

    def shelf(self, case: str, settings: Json) -> "Shelf":
        folder = self.root / "scores" / case / digest(json.dumps(settings, sort_keys=True))
        if self.writes and read_json(folder / "settings.json") is None:
            write_checked(folder / "settings.json", json.dumps(settings, indent=1).encode())
        return Shelf(folder, self.writes)


class Shelf:
    """The periods of one case under one set of settings."""

    def __init__(self, folder: Path, writes: bool):
        self.folder, self.writes = folder, writes
        # What a run that may not write would have changed:
        self._unwritten: dict[Key, Record] = {}
        self._unmarked: set[Key] = set()

    def _path(self, key: Key, suffix: str = _PERIOD) -> Path:
        return self.folder / "periods" / f"{key}{suffix}"

    def _listed(self, suffix: str) -> set[Key]:
        names = os.listdir(folder) if (folder := self.folder / "periods").is_dir() else []
        stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
        matches = filter(None, map(_KEY.fullmatch, stems))
        return {Key(found[1], found[2], found[3], found[4], int(found[5])) for found in matches}

    def periods(self) -> set[Key]:
        return (self._listed(_PERIOD) - self._unmarked) | self._unwritten.keys()

    def damaged(self) -> dict[Key, Path]:
        keys = (self._listed(_DAMAGED) | self._unmarked) - self.periods()
        return {key: self._path(key, _DAMAGED if self.writes else _PERIOD) for key in keys}

    def holds(self, key: Key) -> bool:
        return self._path(key).exists()

    def put(self, key: Key, bundle: Bundle) -> None:
        if self.writes:
            self._write(key, Packed.of(bundle.states), bundle.record)
        else:
            self._unwritten[key] = bundle.record

    def put_days(self, states: Mapping[str, xr.Dataset], records: dict[Key, Record]) -> None:
        """Store each period's part of states that lie along `date`, and the whole as merged."""
        packed, keys = Packed.of(states), list(records)
        for key, record in records.items():
            self._write(key, packed.between(*key.days), record)
        _write_bundle(self._merged_path(keys), packed, joined_record([*records.values()]))

    def _write(self, key: Key, packed: Packed, record: Record) -> None:
        _write_bundle(self._path(key), packed, record)
        self._path(key, _DAMAGED).unlink(missing_ok=True)
        self._failure_path(key).unlink(missing_ok=True)

    def read(self, key: Key, *, with_states: bool = True) -> Bundle:
        """A period. One that is damaged is set aside, so that the next plan lacks it."""
        if key in self._unwritten:
            return Bundle({}, self._unwritten[key])
        try:
            return _read_bundle(self._path(key), with_states)
        except DamageError:
            if self.writes:
                self._path(key).replace(self._path(key, _DAMAGED))
            else:
                self._unmarked.add(key)
            raise

    def record(self, key: Key) -> Record | None:
        """How a period was made; None if it is damaged, or another run has removed it."""
        try:
            return self.read(key, with_states=False).record
        except (DamageError, FileNotFoundError):
            return None

    def remove(self, key: Key) -> None:
        self._path(key).unlink(missing_ok=True)

    def verify(self) -> None:
        """Find damage while the inputs are still there to heal it.

        A run reads the periods that were touched since the last one; a check reads them all.
        """
        if not (keys := self._listed(_PERIOD)):
            return
        note, folder = self.folder / "verified.json", self.folder.stat().st_ino
        noted_folder, since = read_json(note) or (None, 0)
        since, now = since if self.writes and noted_folder == folder else 0, time.time_ns()
        for key in keys:
            with suppress(FileNotFoundError):
                if self._path(key).stat().st_ctime_ns >= since:
                    self.record(key)
        if self.writes:
            write_checked(note, as_json([folder, now - CLOCK_TICK_NS]))

    def _failure_path(self, key: Key) -> Path:
        return self.folder / "failures" / f"{key}.json"

    def note_failure(self, key: Key, failure: Json) -> None:
        """Leave word for the shard that writes the results."""
        write_checked(self._failure_path(key), as_json(failure))

    def failure(self, key: Key) -> Json:
        return read_json(self._failure_path(key))

    def merged(self, keys: list[Key]) -> Bundle:
        """These periods as one. Months and years are kept merged, so a new day reads few files."""

        def year(keys: list[Key]) -> Bundle:
            months = _grouped(keys, _MONTH)
            return self._kept(keys, (self._kept(month, self._parts(month)) for month in months))

        whole = joined(map(year, _grouped(keys, _YEAR)))
        used = {self._merged_path(own) for by in (_YEAR, _MONTH) for own in _grouped(keys, by)}
        for path in {*self.folder.glob(f"merged/[!.]*{_PERIOD}")} - used:
            path.unlink(missing_ok=True)
        return whole

    def _merged_path(self, keys: list[Key]) -> Path:
        return self.folder / "merged" / f"{keys[0].first}_{keys[-1].last}.{digest(keys)}{_PERIOD}"

    def _kept(self, keys: list[Key], parts: Iterable[Bundle]) -> Bundle:
        """Some periods as they were merged before; or else from their `parts`, which are lazy."""
        if len(keys) == 1:
            return self.read(keys[0])
        with suppress(FileNotFoundError, DamageError):
            return _read_bundle(self._merged_path(keys), with_states=True)
        bundle = joined(parts)
        _write_bundle(self._merged_path(keys), Packed.of(bundle.states), bundle.record)
        return bundle

    def _parts(self, keys: list[Key]) -> Iterator[Bundle]:
        """Some periods in as few parts as have been merged, by a worker or by the last run."""
        while keys:
            counts = range(len(keys), 1, -1)
            count = next((n for n in counts if self._merged_path(keys[:n]).exists()), 1)
            yield self._kept(keys[:count], map(self.read, keys[:count]))
            keys = keys[count:]

    def sweep(self) -> None:
        """Remove the drafts of runs that were killed."""
        for draft in self.folder.glob("*/.*"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()


def _write_bundle(path: Path, packed: Packed, record: Record) -> None:
    write_checked(path, packed.as_bytes(record | {"key": path.stem}))


def _read_bundle(path: Path, with_states: bool) -> Bundle:
    bundle = Bundle.from_bytes(read_checked(path), with_states=with_states)
    if bundle.record["key"] != path.stem:  # a sound file under another's name
        raise DamageError(path)
    return bundle


def _grouped(keys: list[Key], letters: int) -> list[list[Key]]:
    return [list(group) for _, group in itertools.groupby(keys, lambda key: key.first[:letters])]
