"""Progress on long work: a bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

_QUIET_SECONDS = 10.0


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function to call with what is being done, how much is done, and of how much."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task, last_line = bar.add_task("", total=None), time.monotonic()

        def show(what: str, done: int, total: int) -> None:
            nonlocal last_line
            bar.update(task, description=escape(what), completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last_line > _QUIET_SECONDS:
                console.out(f"{what}: {done:,} of {total:,}", highlight=False)
                last_line = time.monotonic()

        yield show


def computed(results: Sequence[Any]) -> Sequence[Any]:
    from oceanverify.chunks.running import compute_together

    with showing_progress() as show:
        return compute_together(results, partial(show, "Scoring, tasks"))
