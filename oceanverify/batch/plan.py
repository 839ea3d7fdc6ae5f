"""A case as periods, each with its files."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from oceanverify.batch.catalogue import File
from oceanverify.batch.config import Case, Model, Observations
from oceanverify.batch.timeline import (
    Fault,
    date_at,
)

OBSERVED, DELAYED = "observations", "delayed"
NO_OBSERVATIONS = "There are no observations."


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]


def role_of(model: str) -> str:
    return f"model {model}"


@dataclass(frozen=True)
class Recipe:
    """All of a config that one case needs."""

    case: Case
    observations: dict[str, Observations]  # by role
    models: dict[str, Model]  # those that are scored, and those that they persist
    scored: list[str]
    runs: list[str]  # the models that have leads
    folder: Path

    @property
    def mask_files(self) -> list[str]:
        return [str(self.folder / mask.file) for mask in self.case.masks if mask.file]


@dataclass(frozen=True)
class Task:
    """One period of one case."""

    label: str
    start: float
    end: float
    files: dict[str, list[File]]  # by role
    faults: list[Fault] = field(default_factory=list)
    nothing: str | None = None  # why there is nothing to pair

    @cached_property
    def key(self) -> str:
        """The label and a digest of the inputs. Moving their folder does not change it."""
        inputs = {
            role: sorted((os.path.basename(file.path), file.size, file.modified) for file in files)
            for role, files in self.files.items()
        }
        return f"{self.label}.{digest([self.start, self.end, inputs])}"

    @property
    def can_run(self) -> bool:
        return not (self.faults or self.nothing)


@dataclass(frozen=True)
class Plan:
    name: str
    recipe: Recipe
    tasks: list[Task]
    unplaced: list[Fault]
    are_points: bool

    def failures(self, errors: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
        """What cannot be scored, as the manifest lists it. `errors` are by the tasks' keys."""
        found = [failure(None, [fault]) for fault in self.unplaced]
        for task in self.tasks:
            if task.faults:
                found.append(failure(task.label, task.faults))
            elif errors and (message := errors.get(task.key)):
                paths = {file.path for files in task.files.values() for file in files}
                named = sorted(path for path in paths if path in message)
                found.append({"period": task.label, "files": named, "message": message})
        return found

    def empty(self) -> list[dict[str, Any]]:
        return [{"period": t.label, "message": t.nothing} for t in self.tasks if t.nothing]

    def files(self) -> dict[str, set[File]]:
        """Those of all periods, by role."""
        roles = dict.fromkeys(role for task in self.tasks for role in task.files)
        return {role: {f for t in self.tasks for f in t.files.get(role, ())} for role in roles}

    @property
    def days(self) -> tuple[str, str]:
        return str(date_at(self.tasks[0].start)), str(date_at(self.tasks[-1].end - 1))


def failure(period: str | None, faults: list[Fault]) -> dict[str, Any]:
    more = f" And {len(faults) - 1:,} more like it." * (len(faults) > 1)
    files = [fault.path for fault in faults if fault.path]
    return {"period": period, "files": files, "message": faults[0].message + more}
