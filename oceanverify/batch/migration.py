"""Stores of format 1, as releases up to 0.2.0 wrote them. No other module knows that format.

Such a store names files by their whole paths and settings as 0.2.0 spelled them, so it can be
read only beside a config. Each run converts the periods that belong to its cases, and leaves the
rest for a config that they belong to.
"""

import hashlib
import itertools
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import xarray as xr

from oceanverify.batch.bundles import Bundle
from oceanverify.batch.catalogue import Archive, Catalogue, InputFile, Known, file_name
from oceanverify.batch.examining import Holdings
from oceanverify.batch.integrity import Stamp, digest
from oceanverify.batch.store import Key, Shelf, inputs_digest, inputs_record
from oceanverify.cf.calendars import DAY
from oceanverify.verification import Case, Model, Observations, Recipe
from oceanverify.verification.pairs import mask_name
from oceanverify.verification.patterns import Pattern

_REVISION = 1
_NOT_IN_SETTINGS = ("delayed", "exclude")  # of a case, since each period records them
# What reading a file with no checksum can end in, if it is damaged.
_DAMAGE = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile)
_MASK_LABEL = re.compile(r".+ of .+")  # "basin of masks/basins.nc = 1e+06"


class _OldFile(NamedTuple):
    path: str
    size: int
    modified: int

    @property
    def version(self) -> str:
        return f"{self.size}-{self.modified}"

    def is_like(self, stamp: Stamp) -> bool:
        """To the second, which is all that some ways of copying keep."""
        return (self.size, self.modified // 10**9) == (stamp.size, stamp.modified // 10**9)


class OldStore:
    """What is left of a store of format 1, in a folder that need not exist."""

    def __init__(self, folder: Path):
        self._folder = folder

    @cached_property
    def _files(self) -> dict[str, tuple[_OldFile, Holdings | None]]:
        """The newest version of each file that the catalogue or any period names."""
        rows: dict[_OldFile, Holdings | None] = {}
        for path in self._folder.glob("cases/*/*/periods/[!.]*.npz"):
            with suppress(*_DAMAGE):
                inputs = _inputs(Bundle.from_bytes(path.read_bytes(), with_states=False))
                rows |= dict.fromkeys(itertools.chain(*inputs.values()))
        for piece in self._folder.glob("catalogue/[!.]*.json"):
            with suppress(*_DAMAGE, TypeError, AttributeError):
                for key, holdings in json.loads(piece.read_bytes()).items():
                    modified, size, name = key.partition("\0")[0].split(" ", 2)
                    rows[_OldFile(name, int(size), int(modified))] = Holdings(*holdings)
        return {file.path: (file, rows[file]) for file in sorted(rows, key=lambda f: f.modified)}

    def fill(
        self, archive: Archive, pattern: Pattern, folder: Path, present: list[InputFile]
    ) -> None:
        """Give a new archive the files that the old store had seen under its pattern."""
        by_root: dict[str, dict[str, Known]] = {}
        for path, (file, holdings) in self._files.items():
            if (found := pattern.split(path)) is not None:
                root, date = found
                day = None if date is None else str(date)
                held = {"format 1": holdings} if holdings else {}
                known = Known(day, file.version, Stamp(file.size, file.modified), False, held)
                by_root.setdefault(root, {})[file_name(path, root)] = known
        for root in _roots_of(pattern, folder, by_root, present):
            archive.old_roots.append(digest(root))
            archive.files |= by_root[root]

    def convert(
        self,
        case: str,
        recipe: Recipe,
        runs: list[str],
        archives: Mapping[str, set[str]],
        catalogue: Catalogue,
        shelf: Shelf,
    ) -> None:
        """Move the periods that have a case's settings and archives, by role, on to its shelf."""
        for settings in (self._folder / "cases" / case).glob("*/settings.json"):
            paths = sorted(settings.parent.glob("periods/[!.]*.npz"))
            for path in paths if paths and _has_settings(settings, recipe, runs) else ():
                if converted := _converted(path, recipe.case, archives, catalogue):
                    shelf.put(*converted)
                    if shelf.writes:
                        path.unlink(missing_ok=True)


def _inputs(bundle: Bundle) -> dict[str, list[_OldFile]]:
    return {role: [_OldFile(*f) for f in files] for role, files in bundle.record["inputs"].items()}


def _converted(
    path: Path, case: Case, archives: Mapping[str, set[str]], catalogue: Catalogue
) -> tuple[Key, Bundle] | None:
    """An old period in today's form; None if it is damaged, or another experiment's."""
    try:
        bundle = Bundle.from_bytes(path.read_bytes())
        first, last = _days_of(path.stem, old := _inputs(bundle))
    except _DAMAGE:  # it stays where it is, and is computed again or named as lost
        return None
    files = {
        role: [placed for file in own if (placed := _placed(file, archives[role], catalogue))]
        for role, own in old.items()
    }
    if any(len(files[role]) < len(old[role]) for role in old):
        return None
    record = bundle.record | {
        "first": first,
        "inputs": inputs_record(files),
        "catalogue": catalogue.excerpt(itertools.chain(*files.values())),
    }
    states = {name: _translated(name, own, case, first) for name, own in bundle.states.items()}
    return Key(first, last, inputs_digest(files), "0", _REVISION), Bundle(states, record)


def _roots_of(
    pattern: Pattern, folder: Path, by_root: dict[str, dict[str, Known]], present: list[InputFile]
) -> list[str]:
    """Which of the old folders were the pattern's own: the present one last."""
    here = pattern.root(folder)
    # The config's folder may have moved. A relative path then keeps its last parts; for an
    # absolute one, only the files that are left can tell.
    relative = PurePath(os.path.normpath(pattern.fixed or "."))
    tail = [part for part in relative.parts if part != ".."]

    def agreement(root: str) -> int:
        score = 0
        for file in (file for file in present if file.name in by_root[root]):
            with suppress(OSError):
                old = _OldFile(file.path, *by_root[root][file.name].stamp[:2])
                score += 1 if old.is_like(Stamp.of(file.path)) else -1
        return score

    def may_have_moved(root: str) -> bool:
        if relative.is_absolute():
            return agreement(root) > 0
        ends_alike = not tail or list(PurePath(root).parts[-len(tail) :]) == tail
        return ends_alike and (here not in by_root or agreement(root) > 0)

    moved = [root for root in by_root if root != here and may_have_moved(root)]
    best = max(moved, key=lambda root: (agreement(root), -len(root)), default=None)
    return [root for root in (best, here) if root in by_root]


def _placed(file: _OldFile, archives: set[str], catalogue: Catalogue) -> InputFile | None:
    """An old path as a file of one of these archives."""
    for root, name in itertools.product(map(str, PurePath(file.path).parents), sorted(archives)):
        archive, own = catalogue.archives[name], file_name(file.path, root)
        if digest(root) in archive.old_roots and (known := archive.files.get(own)):
            version = known.version if file.is_like(known.stamp) else file.version
            return InputFile(file.path, name, own, known.date, version=version)
    return None


def _has_settings(path: Path, recipe: Recipe, runs: list[str]) -> bool:
    """Whether old settings mean what a recipe does, however each is spelled."""
    try:
        old = json.loads(path.read_bytes())
        case = Case.model_validate(old["case"] | {"metrics": old["metrics"], "intervals": False})
        elsewhere = {key: getattr(recipe.case, key) for key in _NOT_IN_SETTINGS}
        rebuilt = replace(
            recipe,
            case=case.model_copy(update=elsewhere),
            observations={
                role: Observations.model_validate(own | {"files": recipe.observations[role].files})
                for role, own in old["observations"].items()
            },
            models={
                name: Model.model_validate(own | {"files": recipe.models[name].files or None})
                for name, own in old["models"].items()
            },
            scored=old["scored"],
        )
        stamps = [_OldFile("", *stamp) for stamp in old["mask_files"]]
        used = recipe.case.mask, *(region.mask for region in recipe.case.regions.values())
        masks = [Stamp.of(str(recipe.folder / mask.file)) for mask in used if mask and mask.file]
        return (
            (rebuilt.canonical(), old["runs"]) == (recipe.canonical(), runs)
            and len(stamps) == len(masks)
            and all(map(_OldFile.is_like, stamps, masks))
        )
    except _DAMAGE:
        return False


def _days_of(name: str, inputs: dict[str, list[_OldFile]]) -> tuple[str, str]:
    """The first and last day of a period. For a month, only the digest in its name tells."""
    label, _, wanted = name.partition(".")
    names = {
        role: sorted((os.path.basename(file.path), file.size, file.modified) for file in files)
        for role, files in inputs.items()
    }
    for first, last in _spans_within(np.datetime64(label)):
        bounds = [float(day.astype(int)) * DAY for day in (first, last + 1)]
        if hashlib.sha256(json.dumps([*bounds, names]).encode()).hexdigest()[:20] == wanted:
            return str(first), str(last)
    raise ValueError(f"{name} does not hold the period that it is named for.")


def _spans_within(date: np.datetime64) -> Iterator[tuple[np.datetime64, np.datetime64]]:
    days: np.ndarray = np.arange(date.astype("M8[D]"), (date + 1).astype("M8[D]"))
    return ((first, last) for first in days for last in days[days >= first][::-1])


def _translated(name: str, state: xr.Dataset, case: Case, first_day: str) -> xr.Dataset:
    """A state under today's labels. Those of masks held a path, and a rounded number."""
    state = state.drop_vars([own for own in state.coords if _MASK_LABEL.fullmatch(str(own))])
    state.attrs.pop("digests", None)  # of weights and masks, which fixes have changed since
    state.attrs.pop("quantity", None)  # which went by other names
    if state.attrs.get("transform") == "circular":
        state = _with_unit_vectors(state)
    if case.mask:
        state.attrs["mask"] = mask_name(case.mask)
    if name == "regions_depths":  # it was summed over the period, and is now kept by date
        state = state.expand_dims(date=[np.datetime64(first_day, "ns")])
    return state


def _with_unit_vectors(state: xr.Dataset) -> xr.Dataset:
    """The bias of directions now comes from the errors' mean unit vector, which was not stored.

    That of a wrapped normal distribution stands in (Mardia and Jupp 2000, Directional Statistics).
    It points to the stored mean, so each old period keeps its bias.
    """
    turn = 2 * np.pi if str(state.attrs.get("units")).lower().startswith("rad") else 360.0
    angle, variance = state["error_mean"] * (2 * np.pi / turn), state["error_variance"]
    length = np.exp(-variance * (2 * np.pi / turn) ** 2 / 2)
    for part, function, sign in (("sine", np.sin, -1), ("cosine", np.cos, 1)):
        state[f"error_{part}_{turn}_mean"] = mean = length * function(angle)
        mean_square = (1 + sign * length**4 * np.cos(2 * angle)) / 2
        state[f"error_{part}_{turn}_variance"] = np.maximum(mean_square - mean**2, 0)
    return state.assign_attrs(turn=turn)
