"""`oceanverify report`."""

from pathlib import Path
from typing import Annotated

import typer

from oceanverify.report import write_report


def report(
    results: Annotated[Path, typer.Argument(help="The output folder of `oceanverify run`.")],
) -> None:
    """Write one self-contained HTML page from the results of a run."""
    typer.echo(write_report(results))
