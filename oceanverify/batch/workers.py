"""Running a function on many items: on threads, in processes, or on a Dask cluster."""

import gc
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import dask.config
import dask.local
import dask.threaded

from oceanverify.batch.config import STORE, Config
from oceanverify.batch.execution import QUEUES, Execution

if TYPE_CHECKING:
    from dask_jobqueue.core import JobQueueCluster
    from distributed import Client, Future

Item = TypeVar("Item")
Value = TypeVar("Value")
# Told what is being done, how many are finished, and of how many.
Progress = Callable[[str, int, int], None]
_WORTH_A_CLUSTER = 16  # light items
_GUESSED_WORKERS = 32  # of a scheduler that is already running
_serial_lock = threading.Lock()
_serial_settings: list[dask.config.set] = []


class Workers(ExitStack):
    """A cluster starts when it is first needed, so a run with nothing to do submits no job."""

    def __init__(self, config: Config, execution: Execution):
        super().__init__()
        self.execution, self._folder = execution, config.folder
        self._logs = config.results / STORE / "logs"

    @cached_property
    def count(self) -> int:
        """How many items can be worked on at once."""
        if self.execution.kind in QUEUES:
            return self.execution.jobs * (self.execution.cores or 1)
        return self.execution.periods_at_once() if self.execution.is_local else _GUESSED_WORKERS

    def map(
        self,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        split: Callable[[Item], list[Item]],
        *,
        is_light: bool = False,
    ) -> Iterator[tuple[Item, Value | Exception]]:
        """Each item as it finishes, with its value or with the exception that ended it.

        An item that fails is `split`, and tried again in parts, unless the disk was at fault.
        Light items are quick, and keep Python's lock, so that threads would gain nothing.
        """
        while items:
            again = []
            for item, value in self._attempts(function, items, is_light):
                may_split = isinstance(value, Exception) and not isinstance(value, OSError)
                if may_split and len(parts := split(item)) > 1:
                    again += parts
                else:
                    yield item, value
            items = again

    def _attempts(
        self, function: Callable[[Item], Value], items: Sequence[Item], is_light: bool
    ) -> Iterator[tuple[Item, Value | Exception]]:
        execution = self.execution
        if not (execution.is_local or (is_light and len(items) < _WORTH_A_CLUSTER)):
            return self._on_cluster(function, items)
        at_once = min(execution.periods_at_once(), len(items))
        threads = 1 if is_light else execution.usable_cores() // at_once
        is_allowed = execution.kind == "processes" or (execution.kind == "auto" and _can_fork())
        if is_allowed and at_once > 1:
            return _in_processes(function, items, at_once, threads)
        return _on_threads(function, items, 1 if is_light else at_once, threads)

    def _on_cluster(
        self, function: Callable[[Item], Value], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Value | Exception]]:
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running = {}
        for item in items:
            call = partial(_serially, partial(function, item))  # so that Dask leaves the item alone
            future = self._client.submit(call, key=f"oceanverify-{uuid.uuid4().hex}")
            running[future] = item
            future.add_done_callback(finished.put)
        while running:
            future = self._next(finished)
            yield running.pop(future), _attempt(future.result)

    def _next(self, finished: "queue.SimpleQueue[Future]") -> "Future":
        patience, last_staffed = self.execution.wait * 60, time.monotonic()
        while True:
            with suppress(queue.Empty):
                return finished.get(timeout=min(patience, 10))
            if self._client.nthreads():
                last_staffed = time.monotonic()
            elif time.monotonic() - last_staffed >= patience:
                logs = f" and the logs in {self._logs}" * (self.execution.kind in QUEUES)
                raise TimeoutError(
                    f"There has been no worker for {self.execution.wait:g} minutes. Look at the"
                    f" queue{logs}, or raise `wait`. Finished periods are kept."
                )

    @cached_property
    def _client(self) -> "Client":
        with _needing_the_extra():
            from distributed import Client
        self.callback(vars(self).pop, "_client", None)  # once it is closed, another can be started
        execution = self.execution
        if execution.scheduler_file:
            file = self._folder / execution.scheduler_file
            deadline = time.monotonic() + execution.wait * 60
            while not file.exists():  # Dask would wait for ever
                if time.monotonic() > deadline:
                    raise TimeoutError(f"There is no scheduler file {file}. Start the scheduler.")
                time.sleep(0.2)
            return self.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        if execution.address:
            return self.enter_context(Client(execution.address, set_as_default=False))
        cluster = self.enter_context(job_cluster(execution, self._logs))
        # Unlike a fixed size, this replaces jobs that reach their time limit.
        cluster.adapt(minimum_jobs=execution.jobs, maximum_jobs=execution.jobs)
        return self.enter_context(Client(cluster, set_as_default=False))


def _on_threads(
    function: Callable[[Item], Value], items: Sequence[Item], at_once: int, threads: int
) -> Iterator[tuple[Item, Value | Exception]]:
    with dask_threads(threads):
        if at_once == 1:
            yield from ((item, _attempt(partial(function, item))) for item in items)
        else:
            for number, value in _in_pool(futures.ThreadPoolExecutor(at_once), function, items):
                yield items[number], value


def _in_processes(
    function: Callable[[Item], Value], items: Sequence[Item], at_once: int, threads: int
) -> Iterator[tuple[Item, Value | Exception]]:
    """A process that dies ends its whole pool, so a new pool takes the items that are left."""
    context = multiprocessing.get_context("fork" if _can_fork() else "spawn")
    while items:
        pool = futures.ProcessPoolExecutor(at_once, context, _start_worker, (threads,))
        unfinished = dict(enumerate(items))
        with suppress(futures.BrokenExecutor):
            for number, value in _in_pool(pool, function, items):
                if not isinstance(value, futures.BrokenExecutor):
                    yield unfinished.pop(number), value
        # Items begin in order, so the first unfinished ones were running. Each is tried alone.
        left = list(unfinished.values())
        suspects, items = left[:at_once], left[at_once:]
        if at_once > 1:
            yield from _in_processes(function, suspects, 1, threads * at_once)
        elif suspects:
            yield suspects[0], RuntimeError("Its process died, perhaps for lack of memory.")


def _in_pool(
    pool: futures.Executor, function: Callable[[Item], Value], items: Sequence[Item]
) -> Iterator[tuple[int, Value | Exception]]:
    try:
        numbers = {pool.submit(function, item): number for number, item in enumerate(items)}
        for future in futures.as_completed(numbers):
            yield numbers.pop(future), _attempt(future.result)
    finally:
        pool.shutdown(cancel_futures=True)


def _attempt(call: Callable[[], Value]) -> Value | Exception:
    try:
        return call()
    except Exception as error:  # whatever ended one item must not end the others
        return error.with_traceback(None)


def in_words(error: BaseException) -> str:
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"


def dask_threads(count: int) -> dask.config.set:
    """Given a scheduler by its name, Dask would spend 0.2 s on importing `distributed`."""
    scheduler = dask.threaded.get if count > 1 else dask.local.get_sync
    return dask.config.set(scheduler=scheduler, num_workers=count)


def _can_fork() -> bool:
    """A fork starts at once, with every import done. But it would copy other threads' locks."""
    return sys.platform == "linux" and threading.active_count() == 1


def _start_worker(threads: int) -> None:
    gc.freeze()  # so that collecting garbage need not look at every module
    dask_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's processes would wait for ever if the run were killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. Run: pip install dask-jobqueue cryptography") from error


def job_cluster(execution: Execution, logs: Path) -> "JobQueueCluster":
    with _needing_the_extra():
        import dask_jobqueue

        if execution.tls:
            import cryptography  # noqa: F401
    cores = execution.cores or 1
    hours, minutes, rest = f"{execution.walltime}:00".split(":")[:3]
    is_lsf, log_directory = execution.kind == "lsf", _plain_path(logs)
    logs.mkdir(parents=True, exist_ok=True)
    return getattr(dask_jobqueue, QUEUES[execution.kind])(
        job_name="oceanverify",
        cores=cores,
        processes=cores,
        memory=execution.memory or f"{2 * cores}GB",
        queue=execution.queue,
        walltime=f"{hours}:{minutes}" if is_lsf else f"{hours}:{minutes}:{rest}",
        interface=execution.interface,
        security=execution.tls or None,
        shared_temp_directory=log_directory,
        log_directory=log_directory,
        job_extra_directives=list(execution.directives),
        job_script_prologue=list(execution.prologue),
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs="error",
        **{"project" if is_lsf else "account": execution.account},
    )


def _plain_path(path: Path) -> str:
    if not all(letter.isalnum() or letter in "/._-+@=," for letter in str(path)):
        raise ValueError(
            f"The jobs' logs go to {path}, which a job script cannot name. Choose an `output` with"
            " no spaces or punctuation in its path."
        )
    return str(path)


def _serially(call: Callable[[], Value]) -> Value:
    """On a worker, a call's own Dask graphs must not go back to the cluster and wait there."""
    with _serial_lock:  # the setting is shared by a worker's threads, so the last one undoes it
        _serial_settings.append(dask_threads(1))
    try:
        return call()
    finally:
        with _serial_lock:
            _serial_settings.pop().__exit__(None, None, None)
