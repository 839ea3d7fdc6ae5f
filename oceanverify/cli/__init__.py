"""The `oceanverify` command: arguments in, tables out."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from oceanverify import __version__
from oceanverify.cli.batch import check, run
from oceanverify.cli.demo import demo
from oceanverify.cli.flags import as_flags
from oceanverify.cli.report import report
from oceanverify.cli.score import score
from oceanverify.cli.theory import expected, sample_size

app = typer.Typer(
    help="Verify ocean forecasts against observations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, score, check, run, report, sample_size, expected):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. A fault in the input is one line; OCEANVERIFY_TRACEBACK=1 shows where."""
    atexit.register(gc.freeze)  # collecting every module on the way out would take 0.2 s
    try:
        app(prog_name="oceanverify")
    except (ValueError, OSError, ImportError) as error:
        if os.environ.get("OCEANVERIFY_TRACEBACK"):
            raise
        is_score = sys.argv[1:2] == ["score"]
        typer.echo(f"Error: {as_flags(str(error)) if is_score else error}", err=True)
        sys.exit(1)
