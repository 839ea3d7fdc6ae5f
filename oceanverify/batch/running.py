"""`check` and `run`: plan, compute what the store lacks, and write the results."""

import datetime
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import dask.config
import locket
import numpy as np
import xarray as xr

from oceanverify import __version__
from oceanverify.batch.catalogue import Catalogue, Contents, Examiner, Request, examine
from oceanverify.batch.checking import try_out
from oceanverify.batch.config import STORE, Config
from oceanverify.batch.pairs import forget_open_files
from oceanverify.batch.plan import NO_OBSERVATIONS, Plan, Recipe, Task
from oceanverify.batch.planner import Planner
from oceanverify.batch.results import Failures, main_tables, refuse_to_replace_inputs, write_results
from oceanverify.batch.scoring import compute_moments
from oceanverify.batch.store import Part, Store, check_store, write_part
from oceanverify.batch.workers import Workers
from oceanverify.pairing import NoOverlapError
from oceanverify.report import write_report
from oceanverify.report.drafts import replacing

# Told what is being done, how many are finished, and of how many.
Progress = Callable[[str, int, int], None]
_WORTH_A_CLUSTER = 256  # files to examine


class Shard(NamedTuple):
    """One of several jobs that share the periods. Shard 0 and shard N are the same."""

    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d+)/([1-9]\d*)", text.strip())
        if not match or int(match[1]) > int(match[2]):
            raise ValueError(
                f"The shard {text!r} is not I/N, with I from 1 to N or from 0 to N - 1, as in 2/8."
            )
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def owns(self, task: Task) -> bool:
        """By the date alone, so that shards agree whenever they start."""
        return int(np.datetime64(task.label).astype(int)) % self.total == self.number


@dataclass
class Outcome:
    computed: int = 0
    kept: int = 0  # periods that were in the store already
    failed: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # this shard's, by case
    pending: int = 0  # periods that other runs have yet to finish
    manifest: dict[str, Any] | None = None  # None while some are pending
    report: Path | None = None
    tables: dict[str, dict[str, xr.Dataset]] = field(default_factory=dict)  # the main ones, by case


class Checked(NamedTuple):
    plan: Plan
    outline: dict[str, xr.Dataset]  # the moments of a few periods, not computed
    obstacle: str  # why there is no outline
    stored: int


class _Job(NamedTuple):
    case: str
    recipe: Recipe
    task: Task
    path: Path


def _quietly(what: str, done: int, total: int) -> None:
    pass


def check(config: Config, progress: Progress = _quietly) -> list[Checked]:
    """What a run would do. Nothing is written."""
    root, checked = config.results / STORE, []
    check_store(root, create=False)
    for plan in _plans(config, Catalogue(root / "catalogue", _examiner(progress), saves=False)):
        keys = Store(root, plan.name, plan.recipe).periods.keys()
        stored = sum(task.can_run and task.key in keys for task in plan.tasks)
        checked.append(Checked(plan, *try_out(plan), stored))
    forget_open_files()
    return checked


def run(
    config: Config,
    shard: Shard | None = None,
    *,
    report: bool = True,
    progress: Progress = _quietly,
) -> Outcome:
    """Compute the periods that are new or changed, and write the results once all are there."""
    root, shard, outcome = config.results / STORE, shard or Shard(), Outcome()
    check_store(root, create=True)
    with dask.config.set(num_workers=config.execution.usable_cores()):
        with Workers(config.execution, config.folder, root / "logs") as workers:
            workers.callback(forget_open_files)
            examiner, start = _examiner(progress, workers), shard.number / shard.total
            catalogue = Catalogue(root / "catalogue", examiner, saves=True, start=start)
            plans = _plans(config, catalogue)
            cases = [(plan, Store(root, plan.name, plan.recipe), Failures()) for plan in plans]
            _compute(cases, shard, workers, outcome, progress)
        with locket.lock_file(root / "lock"):
            outcome.pending = sum(_pending(*case) for case in cases)
            if not outcome.pending:
                catalogue.compact()
                outcome.manifest = write_results(config, cases)
                # Read now, since another run may be waiting to rewrite them.
                outcome.tables = main_tables(config.results, outcome.manifest)
                if report:
                    outcome.report = write_report(config.results)
    return outcome


def _plans(config: Config, catalogue: Catalogue) -> list[Plan]:
    plans = list(map(Planner(config, catalogue).plan, config.cases))
    refuse_to_replace_inputs(config, plans)
    return plans


def _examiner(progress: Progress, workers: Workers | None = None) -> Examiner:
    def examined(requests: list[Request]) -> Iterable[tuple[Request, Contents | str]]:
        # Files open one at a time in a process, so only other processes help.
        if workers and workers.execution.kind != "threads" and len(requests) >= _WORTH_A_CLUSTER:
            results = workers.map(examine, requests)
        else:
            results = ((request, examine(request)) for request in requests)
        for done, (request, result) in enumerate(results, 1):
            progress("Examining files", done, len(requests))
            if isinstance(result, Exception):
                result = f"Cannot read {request[0].path}: {_in_words(result)}"
            yield request, result

    return examined


def _compute(
    cases: list[tuple[Plan, Store, Failures]],
    shard: Shard,
    workers: Workers,
    outcome: Outcome,
    progress: Progress,
) -> None:
    jobs = []
    for plan, store, _ in cases:
        own, stored = list(filter(shard.owns, plan.tasks)), store.periods.keys()
        new = [task for task in own if task.can_run and task.key not in stored]
        if new:
            try_out(plan)
            store.describe()
        jobs += [_Job(plan.name, plan.recipe, t, store.periods.path(t.key)) for t in new]
        outcome.kept += sum(task.can_run for task in own) - len(new)
    by_name = {plan.name: (store, failures) for plan, store, failures in cases}
    # Cases that share files come together, while those are open.
    jobs.sort(key=lambda job: job.task.start)
    for done, (job, result) in enumerate(workers.map(_store_period, jobs), 1):
        store, failures = by_name[job.case]
        note = store.failures.path(job.task.key)
        if isinstance(result, Exception):
            message = failures[job.task.key] = _in_words(result)
            # For the shard that writes the results. On a full disk the period just stays pending.
            with suppress(OSError), replacing(note) as draft:
                draft.write_text(message, encoding="utf-8")
        else:
            note.unlink(missing_ok=True)
            outcome.computed += result
            outcome.kept += not result
        progress("Computing periods", done, len(jobs))
    for plan, _, failures in cases:
        share = replace(plan, tasks=list(filter(shard.owns, plan.tasks)))
        outcome.failed[plan.name] = share.failures(failures)


def _in_words(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"


def _store_period(job: _Job) -> bool:
    """Compute and store one period, unless another run has done so meanwhile."""
    if job.path.exists():
        return False
    task = job.task
    record: dict[str, Any] = {"versions": [__version__], "qc": [], "empty": []}
    try:
        sets, reason = compute_moments(job.recipe, task), NO_OBSERVATIONS
    except NoOverlapError as error:
        sets, reason = {}, str(error)
    if "overall" not in sets:
        record["empty"].append({"period": task.label, "message": reason})
    elif (qc := sets["overall"].attrs["qc"]) != "none":
        record["qc"].append(qc)
    record |= {"period": task.label, "inputs": task.files}
    record["computed"] = datetime.datetime.now(datetime.UTC).isoformat()
    write_part(job.path, Part(sets, record))
    return True


def _pending(plan: Plan, store: Store, failures: Failures) -> int:
    """How many periods are neither stored nor failed. Other runs' failures join `failures`."""
    stored, noted = store.periods.keys(), store.failures.keys()
    lacking = {task.key for task in plan.tasks if task.can_run} - stored
    for key in failures.keys() & stored:
        del failures[key]
    for key in (lacking & noted) - failures.keys():
        with suppress(FileNotFoundError):
            failures[key] = store.failures.path(key).read_text(encoding="utf-8")
    return len(lacking - failures.keys())
