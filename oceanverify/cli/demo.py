"""`oceanverify demo`."""

from pathlib import Path
from typing import Annotated

import typer

from oceanverify.cli.score import score


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to leave the data and results.")] = Path(
        "oceanverify-demo"
    ),
) -> None:
    """Write a small synthetic ocean, and verify its forecasts."""
    from oceanverify.demo import write_ocean

    write_ocean(folder)
    score(str(folder / "forecast/*.nc"), str(folder / "sst_delayed.nc"))
