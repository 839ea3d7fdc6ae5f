"""Reproduce Brassington's results on synthetic errors: python benchmarks/brassington.py

Prints the table of docs/brassington.md, and draws its figures. Every error has σ = 1.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import oceanverify as ov

COLOURS = {"mae": "#009e73", "rmse": "#d55e00", "tesd": "#0072b2", "mad": "#555555"}
MANY = 2_000_000  # errors behind each point


def errors(*shape: int, family: str = "normal") -> xr.Dataset:
    """Of shape (pair) or (trial, pair), and the same for the same arguments."""
    scale = {"normal": 1, "laplace": math.sqrt(0.5)}[family]
    values = getattr(np.random.default_rng(shape), family)(0, scale, shape)
    return xr.Dataset({"error": (("trial", "pair")[-len(shape) :], values)})


def trials(k: int, count: int) -> xr.Dataset:
    metrics = ["mae", "rmse", "tesd", "tesd_stderr", "mae:debias", "tesd:debias"]
    return errors(count, k).verify.summary(metrics, dim="pair")


def spoiled(share: float) -> xr.Dataset:
    """The scores when a share of the errors are ten times too large."""
    factor = xr.DataArray(np.where(np.arange(MANY) < share * MANY, 10, 1), dims="pair")
    return (errors(MANY) * factor).verify.summary(["rmse", "tesd", "mad"])


def results() -> Iterator[tuple[str, float, float]]:
    """Each quantity, its value in theory, and the value measured."""
    sigma_per_mae = math.sqrt(math.pi / 2)
    metrics = ["mae", "rmse", "tesd", "abs_error_std"]
    normal, laplace = (
        errors(MANY, family=f).verify.summary(metrics) for f in ("normal", "laplace")
    )
    parts = normal.mae**2 + normal.abs_error_std**2
    yield "(MAE² + variance of abs(e)) / RMSE²", 1, parts / normal.rmse**2
    yield "MAE / RMSE", 1 / sigma_per_mae, normal.mae / normal.rmse
    five, ninety = trials(5, 400_000).mean(), trials(90, 100_000)
    yield "Mean TESD, k = 5", 1, five.tesd
    yield "Mean RMSE, k = 5", math.sqrt(2 / 5) * math.gamma(3) / math.gamma(2.5), five.rmse
    yield "Mean debiased TESD, k = 5", 1, five.tesd_debiased
    yield "The same without its factor √(k / (k - 1))", 0.8**0.5, sigma_per_mae * five.mae_debiased
    for name, theory in (("mae", 1 - 2 / math.pi), ("rmse", 0.5), ("tesd", math.pi / 2 - 1)):
        yield f"k · variance of {name.upper()}, k = 90", theory, 90 * ninety[name].var()
    for k, found in ((90, ninety), (9000, trials(9000, 4000))):
        for name in ("mae", "tesd"):
            theory = 100 * found.tesd_stderr.mean() / found[name].mean()
            measured = 100 * found.tesd.std() / found[name].mean()
            yield f"Scatter of TESD in % of {name.upper()}, k = {k}", theory, measured
    bad, mean_size = spoiled(0.01), 0.99 + 0.01 * 10
    yield "RMSE, with 1% of errors ten times too large", math.sqrt(0.99 + 0.01 * 100), bad.rmse
    yield "TESD, with the same", mean_size, bad.tesd
    yield "MAD, with the same", math.nan, bad.mad
    biased = (errors(MANY) + 1).verify.tesd()
    yield "TESD under a bias of 1", sigma_per_mae * ov.expected_mae(1, 1), biased
    yield "TESD of Laplace errors", sigma_per_mae / math.sqrt(2), laplace.tesd
    yield (
        "Slope in the diagram, normal",
        math.sqrt(math.pi / 2 - 1),
        normal.abs_error_std / normal.mae,
    )
    yield "Slope in the diagram, Laplace", 1, laplace.abs_error_std / laplace.mae


def draw_sampling(figure: Figure) -> None:
    sizes = np.array([2, 3, 5, 10, 20, 58, 90, 300, 1000])
    found = [trials(k, 20_000) for k in sizes]
    mean, scatter = figure.subplots(1, 2)
    mean.axhline(1, color="0.7", linewidth=1)
    for name in ("tesd", "rmse", "mae"):
        style = {"color": COLOURS[name], "label": name.upper()}
        mean.semilogx(sizes, [each[name].mean() for each in found], "o-", **style)
        scatter.semilogx(sizes, [each[name].std() for each in found] * sizes**0.5, "o", **style)
    stated = [each.tesd_stderr.mean() for each in found] * sizes**0.5
    scatter.semilogx(sizes, stated, color=COLOURS["tesd"], label="tesd_stderr")
    mean.set(title="TESD is unbiased at any size", xlabel="Pairs, k", ylabel="Mean score / σ")
    scatter.set(title="MAE scatters least", xlabel="Pairs, k", ylabel="√k · scatter / σ")
    figure.legend(*scatter.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def draw_departures(figure: Figure) -> None:
    biased, bad = figure.subplots(1, 2)
    bias, smooth = xr.DataArray(np.linspace(0, 4, 9), dims="bias"), np.linspace(0, 4, 100)
    found = (errors(MANY // 10) + bias).verify.summary(dim="pair")
    biased.plot(smooth, smooth, color="0.7", linewidth=1, label="The bias alone")
    for name, expected in (("rmse", ov.expected_rmse), ("mae", ov.expected_mae)):
        biased.plot(smooth, expected(smooth, 1), color=COLOURS[name], label=name.upper())
        biased.plot(bias, found[name], "o", color=COLOURS[name])
    biased.set(title="Both tend to the bias", xlabel="Bias / σ", ylabel="Score / σ")
    shares = np.linspace(0, 0.05, 6)
    found = xr.concat([spoiled(share) for share in shares], "share")
    for name, values in found.items():
        bad.plot(100 * shares, values, "o-", color=COLOURS[name], label=name.upper())
    bad.set(title="Bad observations sway RMSE", xlabel="Errors ten times too large (%)")
    biased.legend()
    bad.legend()


def draw_diagram(figure: Figure) -> None:
    normal = errors(MANY // 10)
    models = {
        "normal": normal,
        "Laplace": errors(MANY // 10, family="laplace"),
        "normal, bias 1": normal + 1,
        "normal, 1% bad": normal * xr.where(normal.pair % 100, 1, 10),
    }
    together = xr.concat(list(models.values()), "model").assign_coords(model=list(models))
    together.verify.plot.diagram(ax=figure.subplots())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[1] / "docs" / "figures"
    parser.add_argument("--figures", type=Path, default=default, help="the folder to draw in")
    folder = parser.parse_args().figures
    print("| Quantity | Theory | Measured |\n|---|---|---|")
    for quantity, *values in results():
        print(f"| {quantity} |", *("|" if math.isnan(v) else f"{float(v):.3f} |" for v in values))
    folder.mkdir(parents=True, exist_ok=True)
    for draw, size in (
        (draw_sampling, (8, 3.2)),
        (draw_departures, (8, 3.2)),
        (draw_diagram, (6, 4.5)),
    ):
        figure = Figure(size, layout="constrained")
        draw(figure)
        figure.savefig(folder / f"brassington-{draw.__name__.removeprefix('draw_')}.png", dpi=100)
