"""State that the threads of one computation share.

In a tree of merges, a map's state waits on every level, which takes more memory than the data in
flight do. Tasks that run in one process add to a single state instead.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

Box = tuple[slice, ...]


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


class Claims:
    """Locks on boxes of an array, so that threads can work on different parts of it at once."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: list[Box] = []

    @contextmanager
    def __call__(self, box: Box) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not any(_overlap(box, held) for held in self._held))
            self._held.append(box)
        try:
            yield
        finally:
            with self._changed:
                self._held.remove(box)
                self._changed.notify_all()


def _overlap(first: Box, second: Box) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(first, second, strict=True))


class InOneProcess:
    """A task that makes new Totals; but none once it has been pickled, as for a cluster."""

    def __call__(self) -> Totals:
        return Totals()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (bool,)
