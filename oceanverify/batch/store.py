"""Moments on disk: one file for each period, named by a digest of what it was made from.

A file never changes once it has its name, so runs that share a store need no lock to add to it.
docs/hpc.md describes the format.
"""

import json
import os
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.batch.catalogue import File
from oceanverify.batch.plan import Recipe, digest
from oceanverify.batch.scoring import stored_metrics
from oceanverify.engine.pairs import FORMAT_VERSION
from oceanverify.report.drafts import replacing

FORMAT = 1
_ABANDONED_SECONDS = 86_400
_ONLY_FOR_TABLES = {"title", "metrics", "baseline", "intervals", "decomposition"}
_ONLY_FOR_FINDING = {"files", "replaced_by", "gaps", "rolling"}


@dataclass
class Part:
    """The moments of a period, or of several, and the record of how they were made."""

    sets: dict[str, xr.Dataset]
    record: dict[str, Any]


def check_store(root: Path, *, create: bool) -> None:
    marker = root / "format"
    if marker.exists() and (found := marker.read_text().strip()) != str(FORMAT):
        raise ValueError(
            f"The store {root} has format {found}, and this oceanverify reads format {FORMAT}."
            " Use the version that wrote it, or another `output`."
        )
    if create and not marker.exists():
        with replacing(marker) as draft:
            draft.write_text(f"{FORMAT}\n")


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """All that shapes a period's moments, except its files. Defaults are left out, so that a new
    option does not orphan old stores."""

    def stated(section: Any, *without: str) -> Any:
        return section.model_dump(mode="json", exclude_defaults=True, exclude=set(without))

    return {
        "moments_format": FORMAT_VERSION,
        "case": stated(recipe.case, *_ONLY_FOR_TABLES, "observations", "delayed"),
        "metrics": stored_metrics(recipe.case),
        "observations": {r: stated(o, *_ONLY_FOR_FINDING) for r, o in recipe.observations.items()},
        "models": {name: stated(m, *_ONLY_FOR_FINDING) for name, m in recipe.models.items()},
        "scored": recipe.scored,
        "runs": recipe.runs,
        "mask_files": [File.at(path)[1:] for path in recipe.mask_files],
    }


@dataclass(frozen=True)
class Shelf:
    """A folder of files named LABEL.DIGEST.SUFFIX."""

    folder: Path
    suffix: str = ".npz"

    def path(self, key: str) -> Path:
        return self.folder / f"{key}{self.suffix}"

    def keys(self) -> set[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return {name.removesuffix(self.suffix) for name in names if name.endswith(self.suffix)}

    def prune(self, current: set[str]) -> None:
        """Remove what these keys supersede, and the drafts of runs that were killed."""
        labels = {key.partition(".")[0] for key in current}
        for key in self.keys() - current:
            if key.partition(".")[0] in labels:
                self.path(key).unlink(missing_ok=True)
        for draft in self.folder.glob(".*"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()


class Store:
    """The part of the store that belongs to one case under one set of settings."""

    def __init__(self, root: Path, name: str, recipe: Recipe):
        self.settings = settings_of(recipe)
        self.folder = root / "cases" / name / digest(self.settings)
        self.periods, self.merged = Shelf(self.folder / "periods"), Shelf(self.folder / "merged")
        self.failures = Shelf(self.folder / "failures", ".txt")

    def describe(self) -> None:
        if not (path := self.folder / "settings.json").exists():
            with replacing(path) as draft:
                draft.write_text(json.dumps(self.settings, indent=1))


def write_part(path: Path, part: Part) -> None:
    arrays: dict[str, Any] = {}
    layout = {name: _packed(moments, arrays) for name, moments in part.sets.items()}
    header = {"format": FORMAT, "record": part.record, "sets": layout}
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
    with replacing(path) as draft, open(draft, "wb") as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
        file.flush()
        os.fsync(file.fileno())  # or a node that loses power could leave the name without the data


def _packed(moments: xr.Dataset, arrays: dict[str, Any]) -> dict[str, Any]:
    """Describe a Dataset, and add its values to `arrays`. Like variables share one array."""
    alike: dict[Any, list[Any]] = {}
    for name, variable in moments.variables.items():
        alike.setdefault((variable.dims, variable.dtype), []).append(name)
    variables = {}
    for (dims, dtype), names in alike.items():
        array = str(len(arrays))
        values = np.stack([moments.variables[name].values for name in names])
        arrays[array] = values.astype(str) if dtype.kind in "OT" else values
        for row, name in enumerate(names):
            attrs = moments.variables[name].attrs
            variables[name] = {"array": array, "row": row, "dims": dims, "attrs": attrs}
    ordered = {name: variables[name] for name in moments.variables}
    return {"variables": ordered, "coords": list(moments.coords), "attrs": moments.attrs}


def read_part(path: Path) -> Part:
    try:
        with open(path, "rb") as file, np.load(file) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        path.unlink()
        raise ValueError(f"{path} was damaged ({error}). Run again to replace it.") from error
    header, sets = json.loads(arrays["header"].tobytes()), {}
    for name, layout in header["sets"].items():
        variables = {
            key: xr.Variable(own["dims"], arrays[own["array"]][own["row"]], own["attrs"])
            for key, own in layout["variables"].items()
        }
        coords = {key: variables.pop(key) for key in layout["coords"]}
        sets[name] = xr.Dataset(variables, coords, layout["attrs"])
    return Part(sets, header["record"])
