"""State that the threads of one computation share.

In a tree of merges, a map's state waits on every level, which takes more memory than the data in
flight do. Tasks that run in one process add to a single state instead.
"""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any


class Totals:
    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave the first time. Dask may run a task twice, and it must count once."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]


class InOneProcess:
    """A task that makes new Totals; but none once it has been pickled, as for a cluster."""

    def __call__(self) -> Totals:
        return Totals()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (bool,)
