"""`oceanverify demo`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from oceanverify.cli.batch import run

_MARKER = ".oceanverify-demo"


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where to leave the data and the results.")
    ] = Path("oceanverify-demo"),
) -> None:
    """Write a small synthetic ocean, verify its forecasts, and make a report."""
    from oceanverify.demo import FILES, write_ocean

    config = folder / "config.yaml"
    taken = [name for name in (*FILES, config.name, "results") if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise ValueError(f"The demo would replace {folder / taken[0]}; give it another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    typer.echo(f"Writing synthetic forecasts and observations to {folder}\n")
    write_ocean(folder)
    if not config.exists():  # it invites editing
        config.write_bytes(files("oceanverify.demo").joinpath(config.name).read_bytes())
    run(config)
