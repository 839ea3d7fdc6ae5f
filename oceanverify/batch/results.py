"""The results folder: each case's tables, the manifest and the report.

All are written into a hidden draft, and only then take their places, which needs no disk space.
So a run that cannot write leaves the last results as they were.
"""

import datetime
import json
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xarray as xr

from oceanverify import __version__
from oceanverify.batch import REVISION
from oceanverify.batch.bundles import Bundle
from oceanverify.batch.computing import Datasets
from oceanverify.batch.config import Config
from oceanverify.batch.history import History, Standing
from oceanverify.batch.integrity import DamageError
from oceanverify.batch.store import Key
from oceanverify.batch.tables import NETCDF_ONLY, tables_of
from oceanverify.batch.workers import Workers
from oceanverify.report import write_report
from oceanverify.report.drafts import flush, make_folder, replacing
from oceanverify.report.manifest import FORMAT, MANIFEST, PAGE, Entry, Manifest, Note, read_manifest
from oceanverify.report.tidy import write_csv, write_netcdf
from oceanverify.verification import OBSERVED

Finished = tuple[History, Standing]  # a case, with what the store now holds of it
_DRAFT, _READY, _PREVIOUS = ".draft", ".ready", ".previous"
_LIBRARIES = ("numpy", "xarray", "dask", "numba", "scipy", "pandas", "netCDF4", "gsw")
_SHOWN = ("scores", "counts", "stages")  # on the terminal
_SMALL_BYTES = 1 << 20
_SHORTEST_SECRET = 4


class Secrets:
    """Takes the values of a config's variables out of the paths in messages."""

    def __init__(self, config: Config):
        inputs = (*config.models.values(), *config.observations.values())
        paths = [path for own in inputs for path in (*own.files, *getattr(own, "replaced_by", ()))]
        paths += [path for recipe in config.recipes().values() for path, _ in recipe.fixed_files()]
        paths.append(config.output)
        names = set(re.findall(r"\$\{?(\w+)", config.published()))
        values = {os.environ.get(name, ""): f"${{{name}}}" for name in sorted(names)}
        self._variables = {
            value: values[value]
            for value in sorted(values, key=len, reverse=True)
            if len(value) >= _SHORTEST_SECRET and any(value in path for path in paths)
        }

    def hidden(self, text: str) -> str:
        for value, variable in self._variables.items():
            # A value that is not a folder, such as a year, may also stand in the words around it.
            words = [text] if "/" in value else text.split(" ")
            text = " ".join(w.replace(value, variable) if "/" in w else w for w in words)
        return text

    def note(self, note: Note) -> Note:
        files = list(map(self.hidden, note.files))
        return Note(period=note.period, message=self.hidden(note.message), files=files)


def write_results(
    config: Config, cases: list[Finished], obstacles: dict[str, str], report: bool
) -> tuple[Manifest, dict[str, Datasets]]:
    """The manifest, and each case's small tables. `obstacles` say, why a trial paired nothing."""
    results, draft = config.results, config.results / _DRAFT
    finish_publishing(results)
    shutil.rmtree(draft, ignore_errors=True)
    versions = {"oceanverify": __version__, "python": platform.python_version()}
    manifest = Manifest(
        format=FORMAT,
        title=config.title,
        created=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        complete=False,
        config=config.published(),
        versions=versions | {name: version(name) for name in _LIBRARIES},
        revision=REVISION,
        cases=[],
    )
    try:
        tables = _write_cases(config, manifest, cases, obstacles)
        manifest.complete = all(entry.complete for entry in manifest.cases)
        with replacing(draft / MANIFEST) as path:
            path.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        if report:
            by_path = {
                e.tables[n]: own for e in manifest.cases for n, own in tables[e.name].items()
            }
            write_report(draft, by_path)
        _refuse_to_replace_inputs(results, draft, [history for history, _ in cases])
        make_folder(draft / _PREVIOUS)
        for entry in manifest.cases:
            make_folder(results / entry.name)
        draft.rename(results / _READY)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_publishing(results)
    return manifest, tables


def _write_cases(
    config: Config, manifest: Manifest, cases: list[Finished], obstacles: dict[str, str]
) -> dict[str, Datasets]:
    """Write the tables of several cases at once, and enter the cases in the manifest."""
    write = partial(_write_case, config.results / _DRAFT, manifest, Secrets(config), obstacles)
    here = Workers(config, config.execution.local().model_copy(update={"kind": "auto"}))
    written = {}
    for (history, _), outcome in here.map(write, cases, lambda case: [case], is_light=True):
        if isinstance(outcome, Exception):
            raise outcome
        written[history.plan.name] = outcome
    manifest.cases = [written[history.plan.name][0] for history, _ in cases]
    return {name: tables for name, (_, tables) in written.items()}


def _write_case(
    draft: Path, manifest: Manifest, secrets: Secrets, obstacles: dict[str, str], case: Finished
) -> tuple[Entry, Datasets]:
    """A case's entry, and those of its tables that the terminal and the report can have at hand."""
    history, standing = case
    whole, small = _merged(history, standing), Datasets()
    entry = _entry(history, standing, whole, obstacles.get(history.plan.name), secrets)
    for name, table in tables_of(history.plan.recipe, whole.states) if entry.scored else ():
        _write_table(draft, entry, name, table, manifest, list(standing.outdated))
        small |= {name: table} if name in _SHOWN or table.nbytes < _SMALL_BYTES else {}
    return entry, small


def _merged(history: History, standing: Standing) -> Bundle:
    name = history.plan.name
    try:
        whole = history.shelf.merged(standing.stored)
    except DamageError:
        raise
    except ValueError as error:
        last = max((key.last for key in standing.outdated), default=None)
        advice = f" To leave out the outdated periods, give it a `start` after {last}." * bool(last)
        raise ValueError(f"In the case {name!r}: {error}{advice}") from error
    if (rules := whole.record["qc"]) and (unflagged := whole.record["unflagged"]):
        raise ValueError(
            f"In the case {name!r}: the observations of {unflagged[0]} have no quality flags"
            f" ({len(unflagged):,} such periods in all), but others are held to {rules[0]}. Mend"
            " those files, `exclude` their days, or verify the two kinds apart."
        )
    return whole


def _entry(
    history: History, standing: Standing, whole: Bundle, obstacle: str | None, secrets: Secrets
) -> Entry:
    plan, recipe = history.plan, history.plan.recipe
    unpaired = [Note(**each) for each in whole.record["empty"]]
    empty = sorted(standing.empty + unpaired, key=lambda note: str(note.period))
    failed = sorted(standing.failed, key=lambda note: note.period or "")
    overall = whole.states.get("overall", xr.Dataset({"n": 0}, {"model": recipe.scored}))
    has_pairs = bool(overall["n"].any())
    if not (has_pairs or failed):
        reason = obstacle or next((note.message for note in unpaired + empty), "")
        failed.append(Note(period=None, message=f"Nothing was scored. {reason}".strip()))
    stored = sum(_periods_in(key, plan.step) for key in standing.stored)
    return Entry(
        name=plan.name,
        title=recipe.title,
        observations=recipe.observation_names[OBSERVED],
        units=overall.attrs.get("units"),
        models=overall["model"].values.tolist(),
        baseline=recipe.case.baseline,
        qc="; or ".join(whole.record["qc"]) or None,
        start=plan.days[0],
        end=plan.days[1],
        step=plan.step,
        periods=len(plan.periods),
        scored=stored - len(unpaired) if has_pairs else 0,
        complete=not failed,
        computed_with=whole.record["versions"],
        failed=list(map(secrets.note, failed)),
        empty=list(map(secrets.note, empty)),
        outdated=list(standing.outdated.values()),
        tables={},
    )


def _periods_in(key: Key, step: str) -> int:
    """How many of the plan's periods a stored one stands for."""
    first, last = map(datetime.date.fromisoformat, key.days)
    return (last - first).days + 1 if step == "day" else 1


def _write_table(
    draft: Path, entry: Entry, name: str, table: xr.Dataset, manifest: Manifest, outdated: list[Key]
) -> None:
    """Write a table, marked with what it lacks, and enter it in its case's entry."""
    folder = draft / entry.name
    attrs = {
        "title": manifest.title,
        "case": entry.name,
        "complete": "yes" if entry.complete else "no",
        "outdated": "yes" if outdated else "no",
        "config": manifest.config,
        "versions": json.dumps(manifest.versions),
        "revision": manifest.revision,
    }
    write_netcdf(table.assign_attrs(attrs), folder / f"{name}.nc")
    entry.tables[name] = f"{entry.name}/{name}.nc"
    if name not in NETCDF_ONLY:
        table = table if entry.complete else table.assign(complete="no")
        table = table.assign(outdated=_outdated_rows(name, table, outdated)) if outdated else table
        write_csv(table, folder / f"{name}.csv")


def _outdated_rows(name: str, table: xr.Dataset, outdated: list[Key]) -> xr.Variable:
    """Whether each row holds an outdated period."""
    if not (unit := {"daily": "M8[D]", "monthly": "M8[M]"}.get(name)):
        return xr.Variable((), "yes")
    spans = np.array([key.days for key in outdated], "M8[D]").astype(unit)
    dates = np.concatenate([np.arange(first, last + 1) for first, last in spans])
    is_outdated = np.isin(table["time"].values.astype(unit), dates)
    return xr.Variable("time", np.where(is_outdated, "yes", "no"))


def _drafted(draft: Path) -> Iterator[Path]:
    """The tables of a draft, by their paths within it."""
    return (path.relative_to(draft) for path in draft.glob("[!.]*/*"))


def _refuse_to_replace_inputs(results: Path, draft: Path, histories: list[History]) -> None:
    targets = {(results / path).resolve() for path in _drafted(draft)}
    names = {target.name for target in targets}
    for plan in (history.plan for history in histories):
        paths = [file.path for files in plan.files().values() for file in files]
        for path in (*paths, *(path for path, _ in plan.recipe.fixed_files())):
            if os.path.basename(path) in names and Path(path).resolve() in targets:
                raise ValueError(
                    f"The results would replace the input {path}. Choose another `output`."
                )


def finish_publishing(results: Path) -> None:
    """Move results that are ready into their places. After a kill, this can be done again.

    The old manifest goes first and the new one comes last, so a folder with one is consistent.
    """
    ready, previous = results / _READY, results / _READY / _PREVIOUS
    if (ready / MANIFEST).exists():
        current = {entry.name: entry.tables for entry in read_manifest(ready).cases}
        if (results / MANIFEST).exists():
            (results / PAGE).unlink(missing_ok=True)
            (results / MANIFEST).rename(previous / MANIFEST)
        with suppress(ValueError):  # there were no results, or their manifest is damaged
            for entry in (e for e in read_manifest(previous).cases if e.name in current):
                for name in map(os.path.basename, entry.tables.keys() - current[entry.name].keys()):
                    for suffix in (".nc", ".csv"):  # of a table that is no longer asked for
                        (results / entry.name / f"{name}{suffix}").unlink(missing_ok=True)
        for path in list(_drafted(ready)):
            (ready / path).replace(results / path)
        if (ready / PAGE).exists():
            (ready / PAGE).replace(results / PAGE)
        for folder in (*current, "."):
            flush(results / folder)
        (ready / MANIFEST).replace(results / MANIFEST)
        flush(results)
    shutil.rmtree(ready, ignore_errors=True)
