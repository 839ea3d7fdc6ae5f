"""`check` and `run`: plan, compute what the store lacks, and write the results."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oceanverify.batch.catalogue import InputFile
from oceanverify.batch.computing import Datasets, Opener, Order, Result, fill, stretches, try_out
from oceanverify.batch.config import STORE, Config
from oceanverify.batch.history import History, Standing
from oceanverify.batch.integrity import DamageError
from oceanverify.batch.migration import OldStore
from oceanverify.batch.planning import Period, Plan, plans_of
from oceanverify.batch.results import Secrets, finish_publishing, write_results
from oceanverify.batch.store import Key, Store
from oceanverify.batch.surveying import Surveyor
from oceanverify.batch.workers import Progress, Workers, dask_threads, in_words
from oceanverify.report.manifest import PAGE, Manifest, Note
from oceanverify.spelling import spelled_as
from oceanverify.verification.patterns import shown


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

    def owns(self, period: Period, step: str) -> bool:
        """By the date alone, so that shards agree whenever they start."""
        date = np.datetime64(period.key.first).astype("M8[D]" if step == "day" else "M8[M]")
        return int(date.astype(int)) % self.total == self.number


@dataclass
class Outcome:
    computed: int = 0
    kept: int = 0  # periods that were in the store already
    failed: dict[str, list[Note]] = field(default_factory=dict)  # by case
    pending: int = 0  # periods that other runs have yet to finish
    manifest: Manifest | None = None  # None while some are pending
    report: Path | None = None
    tables: dict[str, Datasets] = field(default_factory=dict)  # the small ones, by case


class Checked(NamedTuple):
    plan: Plan
    standing: Standing
    outline: Datasets  # the states of a few periods, not computed
    obstacle: str  # why there is no outline

    @property
    def would_be_complete(self) -> bool:
        has_pairs = self.outline or (self.standing.stored and not self.standing.wanted)
        return bool(has_pairs) and not self.standing.failed


def _quietly(what: str, done: int, total: int) -> None:
    pass


def check(config: Config, progress: Progress = _quietly) -> list[Checked]:
    """What a run would do. Nothing is written."""
    store, secrets = Store(config.results / STORE, writes=False), Secrets(config)
    workers = Workers(config, config.execution.local())
    with spelled_as("config"), dask_threads(1), workers:
        this, checked = _Run(config, store, Shard(), progress, workers), []
        for history in this.histories:
            standing = history.standing()
            standing.failed = list(map(secrets.note, standing.failed))
            trial = try_out(history.plan, Opener(this.headers))
            checked.append(Checked(history.plan, standing, *trial))
        return checked


def run(
    config: Config,
    shard: Shard | None = None,
    *,
    report: bool = True,
    progress: Progress = _quietly,
) -> Outcome:
    """Compute the periods that are new or changed, and write the results once all are there."""
    store = Store(config.results / STORE, writes=True)
    with store.lock():
        finish_publishing(config.results)
    workers = Workers(config, config.execution)
    # Workers are forked only from a process that has started no threads.
    with spelled_as("config"), dask_threads(1), workers:
        this = _Run(config, store, shard or Shard(), progress, workers)
        while True:
            this.compute()
            workers.close()  # so that no job idles while the results are written
            # A period found damaged has been set aside, so the next round computes or names it.
            with suppress(DamageError), store.lock():
                return this.finish(report)


class _Run:
    """One run's work. It starts by planning each case, and finding what the store has of it."""

    def __init__(
        self, config: Config, store: Store, shard: Shard, progress: Progress, workers: Workers
    ):
        self.config, self.store, self.shard = config, store, shard
        self.progress, self.workers = progress, workers
        self.results: dict[tuple[str, Key], Result] = {}
        self.obstacles: dict[str, str] = {}  # by case, why its trial found nothing to pair
        old = OldStore(store.unconverted)
        surveyor = Surveyor(
            store, old, config.folder, workers, progress, shard.number / shard.total
        )
        self.histories = list(map(self._history, plans_of(config, surveyor)))
        self.headers = surveyor.headers
        store.save_catalogue()
        for history in self.histories:
            plan, shelf = history.plan, history.shelf
            archives = {role: timeline.archives for role, timeline in plan.timelines.items()}
            old.convert(plan.name, plan.recipe, plan.runs, archives, store.catalogue, shelf)
            shelf.verify()

    def _history(self, plan: Plan) -> History:
        files = plan.recipe.fixed_files()
        fixed = [self.store.catalogue.fixed_version(path, options) for path, options in files]
        return History(plan, self.store.shelf(plan.name, plan.settings() | {"fixed_files": fixed}))

    def compute(self) -> None:
        # Cases that read the same files go to one worker, which opens them once.
        together: dict[tuple[float, frozenset[InputFile]], list[Order]] = {}
        for order in self._orders():
            files = frozenset(file for period in order.periods for file in period.all_files)
            together.setdefault((order.periods[0].start, files), []).append(order)
        batches = sorted(together.values(), key=lambda orders: orders[0].periods[0].start)
        done, total = 0, sum(len(order.periods) for orders in batches for order in orders)
        for orders, results in self.workers.map(fill, batches, _period_by_period):
            if isinstance(results, OSError):  # the store cannot be written
                raise results
            if isinstance(results, Exception):  # the worker died, perhaps for lack of memory
                results = [Result(orders[0].case, orders[0].periods[0].key, in_words(results))]
            self.results |= {(result.case, result.key): result for result in results}
            self.progress("Computing periods", done := done + len(results), total)

    def _orders(self) -> Iterator[Order]:
        opener, excerpt = Opener(self.headers), self.store.catalogue.excerpt
        for history in self.histories:
            plan, shelf = history.plan, history.shelf
            wanted = [p for p in history.standing().wanted if self.shard.owns(p, plan.step)]
            if wanted and not plan.recipe.whole_record:  # whose trial would be the whole work
                self.obstacles[plan.name] = try_out(plan, opener)[1]
            for periods in stretches(plan, wanted, self.workers.count):
                excerpts = {period.key: excerpt(period.all_files) for period in periods}
                paths = {file.path for period in periods for file in period.opened_files}
                headers = {path: self.headers[path] for path in paths if path in self.headers}
                yield Order(plan.name, plan.recipe, plan.runs, shelf, periods, excerpts, headers)

    def finish(self, report: bool) -> Outcome:
        """Write the results, unless other runs have periods to finish. It needs the lock."""
        outcome, secrets, cases = Outcome(), Secrets(self.config), []
        for history in self.histories:
            name, standing = history.plan.name, history.standing()
            for period in standing.wanted:
                if failure := self._failure(history, period, secrets):
                    standing.failed.append(failure)
                else:
                    outcome.pending += 1
            new = [key for key in standing.stored if (name, key) in self.results]
            history.prune(new)
            computed = sum(self.results[name, key].is_new for key in new)
            outcome.computed += computed
            outcome.kept += len(standing.stored) - computed
            outcome.failed[name] = list(map(secrets.note, standing.failed))
            cases.append((history, standing))
        if outcome.pending:
            return outcome
        manifest, outcome.tables = write_results(self.config, cases, self.obstacles, report)
        outcome.failed = {entry.name: entry.failed for entry in manifest.cases}
        outcome.manifest, outcome.report = manifest, self.config.results / PAGE if report else None
        return outcome

    def _failure(self, history: History, period: Period, secrets: Secrets) -> Note | None:
        """Why a period is not in the store, if this run or another has tried it."""
        result = self.results.get((history.plan.name, period.key))
        if result is None or result.error is None:
            noted = history.shelf.failure(period.key)
            return Note(**noted) if noted else None
        paths = sorted({shown(file.path) for file in period.all_files})
        named = [path for path in paths if path in result.error]
        note = Note(period=period.label, files=named, message=result.error)
        history.shelf.note_failure(period.key, secrets.note(note).model_dump())
        return note


def _period_by_period(orders: list[Order]) -> list[list[Order]]:
    return [[replace(order, periods=[period])] for order in orders for period in order.periods]
