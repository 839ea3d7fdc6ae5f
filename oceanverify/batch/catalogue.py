"""The times that each input file holds, kept in the store so that a file is examined once."""

import json
import os
import stat
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, to_seconds
from oceanverify.io import open_dataset
from oceanverify.io.storage.arrays import naming_file
from oceanverify.pairing.field import Field
from oceanverify.pairing.schedule import as_durations, valid_times, with_lead_dimension
from oceanverify.pairing.times import Times
from oceanverify.report.drafts import replacing

_ROUND = 512  # files between saves, which is also how shards share the work
_MOST_PIECES = 32


class File(NamedTuple):
    """One version of a file."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str) -> "File":
        with naming_file(path):
            found = [os.stat(path)]
            if stat.S_ISDIR(found[0].st_mode):  # a Zarr store changes in its chunks
                found = [each.stat() for each in Path(path).rglob("*") if each.is_file()] or found
        return cls(path, sum(s.st_size for s in found), max(s.st_mtime_ns for s in found))


class Contents(NamedTuple):
    """A file's steps in seconds since 1970. For points, a step is a day that has any."""

    kind: str  # "points", "grid", "runs" (with a dimension of leads) or "timeless"
    times: list[float]
    starts: list[float]
    ends: list[float]
    inits: list[float]  # NaN where the file does not say


Request = tuple[File, dict[str, Any]]  # with the options that open it
Examiner = Callable[[list[Request]], Iterable[tuple[Request, Contents | str]]]


def main_field(dataset: xr.Dataset) -> Field:
    """Where and when a Dataset's values lie."""
    if not dataset.data_vars:
        raise ValueError("it holds no data")
    name = max(dataset.data_vars, key=lambda name: dataset.variables[name].ndim)
    return Field.of(with_lead_dimension(dataset[name]), "file")


def examine(request: Request) -> Contents | str:
    """What a file holds, or why it cannot be read."""
    file, options = request
    try:
        dataset = open_dataset(file.path, **options)
        with naming_file(file.path):
            return _contents(main_field(dataset))
    except ValueError as error:
        return str(error)


def _contents(field: Field) -> Contents:
    if (valid := valid_times(field)) is None:
        return Contents("timeless", [], [], [], [])
    if "obs" in field.sizes:
        days = np.unique(to_seconds(valid.values.ravel(), "real") // DAY) * DAY
        days = days[np.isfinite(days)]
        return Contents("points", *np.array([days, days, days + DAY, days * np.nan]).tolist())
    steps = Times.of(field, valid, "real")
    times, init, lead = steps.seconds, field.axis("init"), field.axis("lead")
    inits = times * np.nan
    if init is not None and init.dtype.kind in "MO":
        inits = to_seconds(init.set_dims(valid.sizes).values.ravel(), "real")
    elif lead is not None and (lead.dtype.kind == "m" or "units" in lead.attrs):
        leads = as_durations(lead).set_dims(valid.sizes).values.ravel()
        inits = times - leads / np.timedelta64(1, "s")
    edges = [times if edge is None else edge for edge in (steps.start, steps.end)]
    rows = np.array([times, *edges, inits])[:, np.isfinite(times)]
    return Contents("runs" if "lead" in valid.dims else "grid", *rows.tolist())


class Catalogue:
    """Each save is a new piece, so that several runs can add to it at once."""

    def __init__(self, folder: Path, examiner: Examiner, *, saves: bool, start: float = 0.0):
        self._folder, self._examiner, self._saves = folder, examiner, saves
        self._start = start  # how far through the unknown files this shard begins
        self._known: dict[str, Contents] = {}
        self._faults: dict[str, str] = {}
        self._pieces: set[Path] = set()
        self._used: set[str] = set()

    def contents(self, files: list[File], options: dict[str, Any]) -> list[Contents | str]:
        """For each file, what it holds or why it cannot be read."""
        suffix = json.dumps(options)
        keys = {file: f"{file.modified} {file.size} {file.path}\0{suffix}" for file in files}
        self._used.update(keys.values())
        first = int(len(files) * self._start)
        waiting = files[first:] + files[:first]
        while waiting:
            self._read_new_pieces()
            waiting = [
                f for f in waiting if keys[f] not in self._known and keys[f] not in self._faults
            ]
            found = {}
            for (file, _), result in self._examiner([(f, options) for f in waiting[:_ROUND]]):
                if isinstance(result, str):  # never saved: the fault may pass
                    self._faults[keys[file]] = result
                else:
                    found[keys[file]] = result
            self._known |= found
            self._save(found)
            waiting = waiting[_ROUND:]
        return [self._known.get(keys[file]) or self._faults[keys[file]] for file in files]

    def remembered(self) -> dict[str, File]:
        """The newest version of each file that was ever examined, by its path."""
        self._read_new_pieces()
        rows = (key.partition("\0")[0].split(" ", 2) for key in self._known)
        files = [File(path, int(size), int(modified)) for modified, size, path in rows]
        return {file.path: file for file in sorted(files, key=lambda file: file.modified)}

    def compact(self) -> None:
        """Replace many pieces by one, without the old versions of files that have changed."""
        if len(old := set(self._pieces)) > _MOST_PIECES:
            in_use = {key.split(" ", 2)[2] for key in self._used}
            kept = (k for k in self._known if k in self._used or k.split(" ", 2)[2] not in in_use)
            self._save({key: self._known[key] for key in kept})
            for piece in old:
                piece.unlink(missing_ok=True)

    def _read_new_pieces(self) -> None:
        for piece in set(self._folder.glob("[!.]*.json")) - self._pieces:
            self._pieces.add(piece)
            with suppress(OSError, ValueError):  # a lost piece only costs time
                rows = json.loads(piece.read_bytes())
                self._known |= {key: Contents(*row) for key, row in rows.items()}

    def _save(self, entries: dict[str, Contents]) -> None:
        if entries and self._saves:
            piece = self._folder / f"{uuid.uuid4().hex}.json"
            with replacing(piece) as draft:
                draft.write_text(json.dumps(entries))
            self._pieces.add(piece)
