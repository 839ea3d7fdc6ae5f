"""The commands for Brassington's results on Gaussian errors."""

from typing import Annotated, Any

import typer

import oceanverify as ov


def sample_size(
    precision: Annotated[float, typer.Argument(help="The relative standard error, such as 0.1.")],
    relative_to: Annotated[str, typer.Option(help="tesd or mae.")] = "tesd",
) -> None:
    """How many independent pairs TESD needs to reach a precision."""
    basis: Any = relative_to
    typer.echo(ov.sample_size(precision, relative_to=basis))


def expected(
    std: Annotated[float, typer.Option(help="The standard deviation of the errors.")],
    bias: Annotated[float, typer.Option(help="Their mean.")] = 0.0,
) -> None:
    """The MAE and RMSE to expect of Gaussian errors."""
    typer.echo(f"mae {ov.expected_mae(bias, std):.5g}")
    typer.echo(f"rmse {ov.expected_rmse(bias, std):.5g}")
