"""The `oceanverify` command: arguments in, tables out."""

import atexit
import gc
import importlib
import os
import sys

import click

from oceanverify import __version__

# Each command's module, and its line in the help. A module is imported only to run its command.
_COMMANDS = {
    "demo": ("batch", "Verify a small synthetic ocean, and make a report."),
    "describe": ("score", "Show how each variable of some files will be read."),
    "score": ("score", "Score a forecast against observations."),
    "check": ("batch", "Show what a run of a config would do, and what is missing."),
    "run": ("batch", "Verify all that a config describes."),
    "report": ("batch", "Write one HTML page from the results of a run."),
    "sample-size": ("theory", "How many independent pairs TESD needs."),
    "expected": ("theory", "The MAE and RMSE to expect of Gaussian errors."),
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_Commands, context_settings={"max_content_width": 100})
@click.version_option(__version__, message="%(version)s", help="Show the version.")
def app() -> None:
    """Verify ocean forecasts against observations."""


def main() -> None:
    """Run the command. A fault in the input is one line; OCEANVERIFY_TRACEBACK=1 shows where."""
    atexit.register(gc.freeze)  # collecting every module on the way out would take 0.2 s
    usual = gc.get_threshold()
    # Importing Dask and Numba sets off many collections that find nothing.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="oceanverify")
    except (ValueError, OSError, ImportError, MemoryError) as error:
        if os.environ.get("OCEANVERIFY_TRACEBACK"):
            raise
        advice = "There is not enough memory. " * isinstance(error, MemoryError)
        click.echo(f"Error: {advice}{error}", err=True)
        sys.exit(1)
    finally:
        gc.set_threshold(*usual)
