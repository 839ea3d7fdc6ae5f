"""Running a function on many items: on threads, or on a Dask cluster."""

import itertools
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import dask.config

from oceanverify.batch.execution import QUEUES, Execution

_MOST_SUBMITTED = 4096
_serial_lock = threading.Lock()
_serial_tasks: list[Any] = []


class Workers(ExitStack):
    """A cluster starts when it is first needed, so a run with nothing to do submits no job."""

    def __init__(self, execution: Execution, folder: Path, logs: Path):
        super().__init__()
        self.execution, self._folder, self._logs = execution, folder, logs

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any]
    ) -> Iterator[tuple[Any, Any]]:
        """Each item as it finishes, with its result or with the exception that ended it."""
        if not items:
            return
        if self.execution.kind != "threads":
            yield from self._collected(partial(self._submit, function), items)
            return
        at_once = min(self.execution.periods_at_once(), len(items))
        each = self.execution.usable_cores() // at_once
        with dask.config.set(scheduler="threads" if each > 1 else "synchronous", num_workers=each):
            pool = ThreadPoolExecutor(at_once)
            try:
                yield from self._collected(lambda item: pool.submit(function, item), items)
            finally:
                pool.shutdown(cancel_futures=True)

    def _submit(self, function: Callable[[Any], Any], item: Any) -> Any:
        call = _Serially(function, item)
        return self._client.submit(call, key=f"oceanverify-{uuid.uuid4().hex}")

    def _collected(
        self, submit: Callable[[Any], Any], items: Sequence[Any]
    ) -> Iterator[tuple[Any, Any]]:
        finished: queue.SimpleQueue = queue.SimpleQueue()
        running: dict[Any, Any] = {}
        waiting = iter(items)
        while True:
            for item in itertools.islice(waiting, _MOST_SUBMITTED - len(running)):
                running[future := submit(item)] = item
                future.add_done_callback(finished.put)
            if not running:
                return
            future = self._next(finished)
            try:
                result = future.result()
            except Exception as error:  # whatever ended one item must not end the others
                result = error.with_traceback(None)
            yield running.pop(future), result

    def _next(self, finished: queue.SimpleQueue) -> Any:
        patience, staffed = self.execution.wait * 60, time.monotonic()
        while True:
            try:
                return finished.get(timeout=min(patience, 10))
            except queue.Empty:
                if self.execution.kind == "threads" or self._client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed >= patience:
                    logs = f" and the logs in {self._logs}" * (self.execution.kind in QUEUES)
                    raise TimeoutError(
                        f"There has been no worker for {self.execution.wait:g} minutes. Look at the"
                        f" queue{logs}, or raise `wait`. Finished periods are kept."
                    ) from None

    @cached_property
    def _client(self) -> Any:
        with _needing_the_extra():
            from distributed import Client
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
        if execution.kind in QUEUES:
            cluster = self.enter_context(job_cluster(execution, self._logs))
            # Unlike a fixed size, this replaces jobs that reach their time limit.
            cluster.adapt(minimum_jobs=execution.jobs, maximum_jobs=execution.jobs)
        else:
            cluster = self.enter_context(local_cluster(execution))
        return self.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. Run: pip install dask-jobqueue cryptography") from error


def local_cluster(execution: Execution) -> Any:
    from distributed import LocalCluster

    count = execution.periods_at_once()
    return LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit=execution.usable_memory() // count,
        host="127.0.0.1",
        # Without an address, the scheduler's health pages would listen on every interface.
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )


def job_cluster(execution: Execution, logs: Path) -> Any:
    with _needing_the_extra():
        import dask_jobqueue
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


class _Serially:
    """A call on a worker, whose own Dask graphs must not go back to the cluster and wait there."""

    def __init__(self, function: Callable[[Any], Any], item: Any):
        self.function, self.item = function, item

    def __call__(self) -> Any:
        with _serial_lock:  # the setting is shared by a worker's threads, so the last one undoes it
            _serial_tasks.append(dask.config.set(scheduler="synchronous", num_workers=1))
        try:
            return self.function(self.item)
        finally:
            with _serial_lock:
                _serial_tasks.pop().__exit__(None, None, None)
