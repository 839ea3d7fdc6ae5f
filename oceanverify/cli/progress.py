"""Progress on long work: a bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.progress import Progress

_QUIET_SECONDS = 10.0


def computed(results: Sequence[Any]) -> Sequence[Any]:
    from oceanverify.chunks.running import compute_together

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task, last_line = bar.add_task("Scoring", total=None), time.monotonic()

        def show(done: int, total: int) -> None:
            nonlocal last_line
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last_line > _QUIET_SECONDS:
                console.print(f"Scoring: {done / total:.0%}", highlight=False)
                last_line = time.monotonic()

        return compute_together(results, show)
