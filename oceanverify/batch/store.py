"""The store: the states of each period, in a file named by what they were made from.

A period's file never changes once it has its name, so runs that share a store need no lock to add
to it. docs/hpc.md describes the format.
"""

import io
import itertools
import json
import os
import re
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import locket
import numpy as np
import xarray as xr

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
from oceanverify.cf.units import conversion_between
from oceanverify.report.drafts import flush, make_folder, replacing
from oceanverify.stats.saved import merge_moments

FORMAT = 2
UNCONVERTED = "format-1"  # the folder for what is left of an older store
_KEY = re.compile(r"(\d{4}-\d\d-\d\d)_(\d{4}-\d\d-\d\d)\.(\w+)\.(\w+)\.r(\d+)")
_PERIOD, _DAMAGED = ".npz", ".damaged"
_ABANDONED_SECONDS = 86_400
_MERGED_BY = (len("2024"), len("2024-01"))  # letters of the first day
_MOST_UNMERGED_BYTES = 48 << 20
_LISTS = ("versions", "qc", "unflagged", "empty")  # of a record, which a merge joins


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


@dataclass
class Bundle:
    """The states of one period or of several, by name, and the record of how they were made."""

    states: dict[str, xr.Dataset]
    record: dict[str, Json]

    def as_bytes(self) -> bytes:
        arrays: dict[str, np.ndarray] = {}
        layout = {name: _packed(state, arrays) for name, state in self.states.items()}
        header = as_json({"record": self.record, "sets": layout})
        buffer = io.BytesIO()
        np.savez(buffer, header=np.frombuffer(header, np.uint8), allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, payload: bytes, *, with_states: bool = True) -> Self:
        with np.load(io.BytesIO(payload)) as archive:
            header = json.loads(archive["header"].tobytes())
            if not with_states:
                return cls({}, header["record"])
            arrays = dict(archive)
        states = {name: _unpacked(layout, arrays) for name, layout in header["sets"].items()}
        return cls(states, header["record"])


def _packed(state: xr.Dataset, arrays: dict[str, np.ndarray]) -> Json:
    """Describe a Dataset, and add its values to `arrays`. Like variables share one array."""
    alike: dict[tuple[tuple[Hashable, ...], np.dtype], list[Hashable]] = {}
    for name, variable in state.variables.items():
        alike.setdefault((variable.dims, variable.dtype), []).append(name)
    variables = {}
    for (dims, dtype), names in alike.items():
        array = str(len(arrays))
        values = np.stack([state.variables[name].values for name in names])
        arrays[array] = np.array(values.tolist(), str) if dtype.kind in "OT" else values
        for row, name in enumerate(names):
            attrs = state.variables[name].attrs
            variables[name] = {"array": array, "row": row, "dims": dims, "attrs": attrs}
    ordered = {name: variables[name] for name in state.variables}
    return {"variables": ordered, "coords": list(state.coords), "attrs": state.attrs}


def _unpacked(layout: Json, arrays: dict[str, np.ndarray]) -> xr.Dataset:
    variables = {
        name: xr.Variable(own["dims"], arrays[own["array"]][own["row"]], own["attrs"])
        for name, own in layout["variables"].items()
    }
    coords = {name: variables.pop(name) for name in layout["coords"]}
    return xr.Dataset(variables, coords, layout["attrs"])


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
        self._unwritten: dict[Key, dict[str, Json]] = {}
        self._unmarked: set[Key] = set()

    def _path(self, key: Key, suffix: str = _PERIOD) -> Path:
        return self.folder / "periods" / f"{key}{suffix}"

    def _listed(self, suffix: str) -> set[Key]:
        names = (name.removesuffix(suffix) for name in _names(self.folder / "periods", suffix))
        matches = filter(None, map(_KEY.fullmatch, names))
        return {Key(found[1], found[2], found[3], found[4], int(found[5])) for found in matches}

    def periods(self) -> set[Key]:
        return (self._listed(_PERIOD) - self._unmarked) | self._unwritten.keys()

    def damaged(self) -> dict[Key, Path]:
        keys = (self._listed(_DAMAGED) | self._unmarked) - self.periods()
        return {key: self._path(key, _DAMAGED if self.writes else _PERIOD) for key in keys}

    def holds(self, key: Key) -> bool:
        return self._path(key).exists()

    def put(self, key: Key, bundle: Bundle) -> None:
        bundle.record["key"] = str(key)
        if not self.writes:
            self._unwritten[key] = bundle.record
            return
        write_checked(self._path(key), bundle.as_bytes())
        self._path(key, _DAMAGED).unlink(missing_ok=True)
        self._failure_path(key).unlink(missing_ok=True)

    def read(self, key: Key, *, with_states: bool = True) -> Bundle:
        """A period. One that is damaged is set aside, so that the next plan lacks it."""
        if key in self._unwritten:
            return Bundle({}, self._unwritten[key])
        try:
            return _read_bundle(self._path(key), str(key), with_states)
        except DamageError:
            if self.writes:
                self._path(key).replace(self._path(key, _DAMAGED))
            else:
                self._unmarked.add(key)
            raise

    def record(self, key: Key) -> dict[str, Json] | None:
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

    def put_merged(self, keys: list[Key], bundle: Bundle) -> None:
        bundle.record["key"] = name = _merged_name(keys)
        write_checked(self.folder / "merged" / f"{name}{_PERIOD}", bundle.as_bytes())

    def merged(self, keys: list[Key]) -> Bundle:
        """These periods as one. Months and years are kept merged, so a new day reads few files."""
        folder, used = self.folder / "merged", set[str]()

        def parts(keys: list[Key], level: int) -> Iterator[Bundle]:
            groups = _grouped(keys, level)
            if len(groups) == 1 and len(keys) > 1:
                return parts(keys, level + 1)
            return (whole(group, level) for group in groups)

        def whole(keys: list[Key], level: int) -> Bundle:
            if len(keys) == 1:
                return self.read(keys[0])
            used.update(_merged_name(month) for month in _grouped(keys, 1))
            used.add(name := _merged_name(keys))
            with suppress(FileNotFoundError, DamageError):
                return _read_bundle(folder / f"{name}{_PERIOD}", name, True)
            self.put_merged(keys, bundle := joined(parts(keys, level + 1)))
            return bundle

        # A lone month is kept merged too, but the whole of several years changes every day.
        result = whole(keys, 1) if len(_grouped(keys, 1)) == 1 else joined(parts(keys, 0))
        for name in _names(folder, _PERIOD):
            if name.removesuffix(_PERIOD) not in used:
                (folder / name).unlink(missing_ok=True)
        return result

    def sweep(self) -> None:
        """Remove the drafts of runs that were killed."""
        for draft in self.folder.glob("*/.*"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()


def _names(folder: Path, suffix: str) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [name for name in names if name.endswith(suffix) and not name.startswith(".")]


def _read_bundle(path: Path, key: str, with_states: bool) -> Bundle:
    bundle = Bundle.from_bytes(read_checked(path), with_states=with_states)
    if bundle.record["key"] != key:  # a sound file under another's name
        raise DamageError(path)
    return bundle


def _merged_name(keys: list[Key]) -> str:
    return f"{keys[0].first}_{keys[-1].last}.{digest(keys)}"


def _grouped(keys: list[Key], level: int) -> list[list[Key]]:
    """By year, by month, or one by one."""
    if level >= len(_MERGED_BY):
        return [[key] for key in keys]
    groups = itertools.groupby(keys, lambda key: key.first[: _MERGED_BY[level]])
    return [list(group) for _, group in groups]


def joined_record(records: list[dict[str, Json]]) -> dict[str, Json]:
    """What the results need of some periods' records, in order."""
    joined = {name: [item for own in records for item in own.get(name, ())] for name in _LISTS}
    distinct = {name: list(dict.fromkeys(joined[name])) for name in ("versions", "qc")}
    return joined | distinct | {"first": records[0]["first"] if records else None}


def joined(bundles: Iterable[Bundle]) -> Bundle:
    waiting: dict[str, list[xr.Dataset]] = {}
    records = []
    for bundle in bundles:
        records.append(joined_record([bundle.record]))
        for name, state in bundle.states.items():
            held = waiting.setdefault(name, [])
            held.append(_labelled_like(held[0], state, bundle.record["first"]) if held else state)
            if len(held) * state.nbytes > _MOST_UNMERGED_BYTES:
                held[:] = [_merge(held)]
    return Bundle({name: _merge(held) for name, held in waiting.items()}, joined_record(records))


def _labelled_like(first: xr.Dataset, state: xr.Dataset, day: str) -> xr.Dataset:
    """Files may spell their units differently or have other flags, and releases reword groups."""
    if conversion_between(first.attrs, state.attrs) != (1, 0):
        raise ValueError(
            f"The observations change from {first.attrs['units']} to {state.attrs['units']} at"
            f" {day}. Convert those files, or verify the two stretches apart."
        )
    state.attrs.pop("units", None)
    state.attrs |= {key: first.attrs[key] for key in ("qc", "units", "by") if key in first.attrs}
    return state


def _merge(states: list[xr.Dataset]) -> xr.Dataset:
    # Periods share no observation, though the bounds of running means overlap.
    return states[0] if len(states) == 1 else merge_moments(states, allow_overlap=True)
