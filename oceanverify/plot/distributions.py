"""Distributions of the errors and of the pairs, counted in bins so that memory is bounded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.patches import StepPatch

from oceanverify.engine.blocks import Block
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable
from oceanverify.engine.passes import evaluate, reduce
from oceanverify.engine.results import as_data_array, as_dataset
from oceanverify.engine.sample import Sample
from oceanverify.engine.states import Output, State
from oceanverify.plot import canvas, labels
from oceanverify.plot.canvas import COLOURS, GUIDE, MOST_PARTS, Legend
from oceanverify.stats import continuous
from oceanverify.stats.likelihood import FAMILIES, density, likelihood, quantile
from oceanverify.stats.summary import summary
from oceanverify.stats.table import SAME, units_in
from oceanverify.stats.transforms import sample_of

Array = np.ndarray
Histogram = tuple[Array, Array, StepPatch]  # the densities, the edges and what shows them
# Equally spaced for a normal distribution, from 0.02% to 99.98%.
_QQ_SHARES = np.array([NormalDist().cdf(z) for z in np.linspace(-3.5, 3.5, 57)])
_HISTOGRAM_SHARES = np.array([0.005, 0.995])  # the quantiles at its ends
# For quantiles: bins that widen with distance from the bias, each 0.4% of that distance.
_FINE_BINS, _FINE_STEP, _FINEST = 12_000, 0.004, 1e-4


class _Counter(State[Block]):
    """The weight in each bin of some position. The first and last bins take all beyond them."""

    block_values = 1 << 18

    def __init__(self, position: Callable[[Block], Array], bins: int):
        self.position, self.lines = position, bins
        self.outputs = {"weight": Output(axes={"bin": xr.Variable("bin", np.arange(bins))})}

    def add(self, state: Array, blocks: Iterable[Block]) -> None:
        for block in blocks:
            with np.errstate(all="ignore"):
                arrays = self.position(block), block.cells(), block.scored_weights()
            position, cell, weights = (
                np.broadcast_to(each, block.shape)[block.usable()] for each in arrays
            )
            numbers = np.clip(np.nan_to_num(position), 0, self.lines - 1).astype(np.intp)
            counts = np.bincount(numbers * state.shape[1] + cell, weights, state.size)
            state += counts.reshape(state.shape)

    def finish(self, state: Array) -> list[Array]:
        return [state]


def _counted(sample: Sample, position: Callable[[Block], Array], bins: int) -> xr.DataArray:
    """The weight of the pairs along `bin`, which is the last dimension."""
    counter = _Counter(position, bins)
    cells, axes = reduce(sample, counter)["weight"], counter.outputs["weight"].axes
    return as_data_array(sample, "weight", cells, {}, axes).drop_vars("bin").compute()


def _sample(source: Scorable, options: Options, needs_sides: bool = False) -> Sample:
    sample = sample_of(source, **options)
    sample.require_pairs("A figure of a distribution", needs_sides)
    if sample.cells > MOST_PARTS:
        raise ValueError(
            f"That would be {sample.cells:,} panels; the most is {MOST_PARTS}. Select fewer."
        )
    return sample


def _fine_position(block: Block) -> Array:
    distance = (block.errors() - block.extras["centre"]) / block.extras["unit"]
    return np.arcsinh(distance) / _FINE_STEP + _FINE_BINS / 2


def _quantiles(sample: Sample, shares: Array) -> xr.Dataset:
    """`n`, and the `error` at each `share`: the middle of the fine bin in which that falls."""
    formulas = {"n": continuous.n, "centre": continuous.mean_error, "spread": continuous.error_std}
    found = as_dataset(sample, cells := evaluate(sample, formulas), {}).compute()
    canvas.require_values(found["centre"])
    scales = {"centre": cells["centre"], "unit": _FINEST * cells["spread"]}
    running = _counted(sample.given(scales), _fine_position, _FINE_BINS).cumsum("bin")
    wanted = running.isel(bin=-1) * xr.DataArray(shares, {"share": shares})
    distances = np.sinh(((running < wanted).sum("bin") + 0.5 - _FINE_BINS / 2) * _FINE_STEP)
    errors = found["centre"] + _FINEST * found["spread"] * distances
    errors.attrs = {"long_name": "Error", **units_in(SAME, sample.units)}
    return found[["n"]].assign(error=errors)


def _fitted(
    fit: xr.Dataset, function: Callable[[xr.Dataset, xr.DataArray], xr.DataArray], at: xr.DataArray
) -> xr.DataArray:
    each = [function(fit.sel(family=name), at) for name in fit["family"].values]
    return xr.concat(each, "family", coords="minimal", compat="override")


def _fits(result: xr.Dataset) -> Iterator[tuple[str, int, xr.DataArray]]:
    """Each family's label, its own number among colours and styles, and its values."""
    for name in result["family"].values if "fitted" in result else ():
        label, number = FAMILIES[name].label, list(FAMILIES).index(name)
        yield label[0].upper() + label[1:], number, result["fitted"].sel(family=name)


def histogram(
    source: Scorable,
    families: Sequence[str] | None = None,
    *,
    bins: int = 60,
    debias: bool = False,
    log: bool = False,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> Histogram | list[Histogram]:
    """The density of the central 99% of errors, with fitted families.

    Returns the densities, the edges and the patch; with several panels, a list of those.

    Parameters
    ----------
    families, debias
        As for `likelihood`. An empty list fits none.
    bins : int
        How many bars.
    log : bool
        Use a logarithmic axis, which shows the tails.
    """
    if not isinstance(bins, int) or not 2 <= bins <= 500:
        raise ValueError(f"bins must be a whole number from 2 to 500, not {bins!r}.")
    sample = _sample(source, options)
    ends = _quantiles(sample, _HISTOGRAM_SHARES)
    low, high = canvas.extent(ends["error"])
    margin = 0.02 * (high - low) if high - low > 1e-12 * max(abs(low), 1e-200) else 0.5
    edges = np.linspace(low - margin, high + margin, bins + 1)
    width = edges[1] - edges[0]
    weights = _counted(sample, partial(_even_position, edges[0], width), bins + 2)
    shares = weights / weights.sum("bin").where(lambda total: total > 0)
    result = ends[["n"]].assign(
        density=shares.isel(bin=slice(1, -1)) / width,
        outside=shares.isel(bin=[0, -1]).sum("bin"),
        edges=("edge", edges, ends["error"].attrs),
    )
    if families is None or len(families):
        fit = likelihood(source, families, debias=debias, **options).compute()
        errors = np.linspace(edges[0], edges[-1], 401)
        result = result.assign(
            fitted=_fitted(fit, density, xr.DataArray(errors, {"error": errors}))
        )
    return _draw_histogram(result, log, ax)


def _even_position(low: float, width: float, block: Block) -> Array:
    return (block.errors() - low) / width + 1


def _draw_histogram(result: xr.Dataset, log: bool, ax: Axes | None) -> Histogram | list[Histogram]:
    """`density` between `edges`, under each family's `fitted` density."""
    result, dims = canvas.tidy(result, ["bin", "edge", "error", "family"])
    edges, panels, drawn = result["edges"], canvas.panels(result, dims, ax), []
    units = labels.units_text(edges)
    seen = result["density"].values[result["density"].values > 0]
    for own, part in panels:
        bars = own.stairs(part["density"].fillna(0), edges, fill=True, color="0.78")
        drawn.append((part["density"].values, edges.values, bars))
        entries: Legend = {"Errors": bars}
        for name, i, fitted in _fits(part):
            dashes = canvas.style_of(i)[0]
            entries[name] = own.plot(fitted["error"], fitted, dashes, color=COLOURS[i], lw=1.4)[0]
        note = f"{int(part['n']):,} pairs"
        if part["outside"] > 0:
            note += f", {100 * float(part['outside']):.2g}% off the axis"
        own.text(0.02, 0.99, note, transform=own.transAxes, va="top", fontsize="small")
        peak = min(canvas.extent(np.append(seen, result.get("fitted", seen)))[1], 2 * seen.max())
        # The margin on top holds the note.
        if log:
            own.set(yscale="log", ylim=(seen.min() / 2, peak * (2 * peak / seen.min()) ** 0.16))
        else:
            own.set_ylim(0, 1.16 * peak)
        own.set_xlim(*edges.values[[0, -1]])
        across = labels.with_units("Forecast − observation", edges)
        canvas.label_axes(own, across, f"Density (per {units})" if units else "Density", grid=None)
    canvas.legend([own for own, _ in panels], entries)
    return drawn if dims else drawn[0]


def qq(
    source: Scorable,
    families: Sequence[str] | None = None,
    *,
    debias: bool = False,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """Quantiles of the errors against those of fitted families. Returns a list of lines.

    The family that follows the diagonal describes the errors best.

    Parameters
    ----------
    families, debias
        As for `likelihood`.
    """
    result = _quantiles(_sample(source, options), _QQ_SHARES)
    # Beyond these shares the sample has no pair of its own.
    is_seen = np.minimum(result["share"], 1 - result["share"]) * result["n"] >= 0.5
    fit = likelihood(source, families, debias=debias, **options).compute()
    fitted = _fitted(fit, quantile, result["share"])
    result = result.assign(error=result["error"].where(is_seen), fitted=fitted)
    result, dims = canvas.tidy(result, ["share", "family"])
    errors, lines = result["error"], []
    panels = canvas.panels(result, dims, ax, (4.8, 5.0))
    low, high = canvas.extent(errors)
    margin = 0.08 * (high - low) or 0.5
    ends = low - margin, high + margin
    for own, part in panels:
        entries = {}
        for name, i, fitted in _fits(part):
            finite = fitted.where(np.isfinite(fitted))
            lines += own.plot(
                finite, part["error"], c=COLOURS[i], marker=canvas.MARKERS[i], ms=3, lw=0.8
            )
            entries[name] = lines[-1]
        entries["Perfect fit"] = own.plot(ends, ends, "--", color=GUIDE, linewidth=1, zorder=1)[0]
        own.set(xlim=ends, ylim=ends, aspect="equal")
        x, y = (labels.with_units(f"{of} quantile", errors) for of in ("Fitted", "Error"))
        canvas.label_axes(own, x, y)
    canvas.legend([own for own, _ in panels], entries)
    return lines


def scatter(
    source: Scorable,
    *,
    bins: int | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> QuadMesh | list[QuadMesh]:
    """The density of pairs, forecast against observation. Returns the mesh, or a list of them.

    Parameters
    ----------
    bins : int, optional
        How many boxes along each axis. By default 40 to 150, to suit the number of pairs.
    limits : (float, float), optional
        The range of both axes. By default, that of the values within six standard deviations.
    """
    sample, sides = _sample(source, options, needs_sides=True), ("forecast", "observation")
    sample.refuse_directions("scatter")
    metrics = ["n", *(f"{side}_{part}" for side in sides for part in ("mean", "std"))]
    usual = summary(source, metrics, **options).compute()
    canvas.require_values(usual["forecast_mean"])
    bins = bins or int(np.clip(usual["n"].max() ** 0.5, 40, 150))

    def counted(low: float, high: float) -> xr.DataArray:
        weights = _counted(sample, partial(_joint_position, low, high, bins), bins**2 + 1)
        return weights.isel(bin=slice(-1))

    if limits is None:  # counts over a wide range show which part of it holds pairs
        ends = [usual[f"{s}_mean"] + k * (usual[f"{s}_std"] + 1e-6) for s in sides for k in (-6, 6)]
        edges = np.linspace(np.nanmin(ends), np.nanmax(ends), bins + 1)
        held = np.divmod(np.nonzero(counted(edges[0], edges[-1]).values)[-1], bins)
        limits = edges[np.min(held)], edges[np.max(held) + 1]
    counts, others = canvas.tidy(counted(*limits), ["bin"])
    counts, edges = counts.where(counts > 0), np.linspace(*limits, bins + 1)
    fewest, most = canvas.extent(counts)
    norm = LogNorm(fewest, max(most, 10 * fewest))
    panels, meshes = canvas.panels(counts, others, ax, (5.0, 4.4)), []
    for own, part in panels:
        values = part.values.reshape(bins, bins)
        meshes.append(own.pcolormesh(edges, edges, values, norm=norm, rasterized=True))
        own.plot(limits, limits, color="black", linewidth=0.7)
        own.set_aspect(1)
        own.locator_params(nbins=5)
        y, x = (labels.with_units(side.capitalize(), usual["forecast_mean"]) for side in sides)
        canvas.label_axes(own, x, y, grid=None)
    label = "Pairs" if options.get("weights") is None else "Weight of pairs"
    axes = [own for own, _ in panels]
    axes[0].figure.colorbar(meshes[0], ax=axes, label=label, shrink=0.8)
    return meshes if others else meshes[0]


def _joint_position(low: float, high: float, bins: int, block: Block) -> Array:
    """The number of each pair's box, row by row; one more than the last if it lies outside."""
    row, column = (np.floor((side - low) * bins / (high - low)) for side in block.sides())
    is_inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < bins)
    return np.where(is_inside, row * bins + column, bins**2)
