"""Brassington's diagram and Taylor's: in both, a distance is an error."""

import math
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable
from oceanverify.plot import canvas
from oceanverify.plot.canvas import GUIDE, Legend
from oceanverify.plot.labels import names_along, selection, with_units
from oceanverify.stats.summary import summary

_SIZE = (4.8, 5.4)
_GAUSSIAN_SLOPE = math.sqrt(math.pi / 2 - 1)
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # of a label on a line
_CORRELATIONS = (0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_ACROSS, _UP = "across the figure", "up the figure"  # no coordinate has these names


def diagram(
    source: Scorable, *, ax: Axes | None = None, **options: Unpack[Options]
) -> list[Line2D]:
    """Brassington's diagram: MAE against the standard deviation of the absolute error.

    The distance from the origin is the RMSE. Unbiased Gaussian errors lie on one ray and Laplace
    errors on another; bias moves a point down, and outliers move it up. There is a point for each
    model, lead, group or QC stage. Returns a list of lines.
    """
    return diagram_of_scores(summary(source, ["mae", "rmse"], **options), ax)


def diagram_of_scores(scores: xr.Dataset, ax: Axes | None = None) -> list[Line2D]:
    scores, _ = canvas.tidy(scores[["mae", "rmse"]])
    mae, rmse = scores["mae"], scores["rmse"]
    spread = (rmse**2 - mae**2).clip(min=0) ** 0.5
    ticks = _ticks(1.08 * canvas.extent([mae, spread])[1])
    ax = canvas.axes_for(ax, _SIZE)
    points, entries = _points(ax, mae, spread)
    end = ticks[-1]
    for radius in ticks[1] * np.arange(1, int(1.4 * end / ticks[1]) + 1):
        _guide(ax, *_arc(radius, math.pi / 2))
        if radius < 1.01 * end:  # steep, where only very heavy tails would put a point
            text = f"RMSE {radius:g}" if radius > 0.99 * end else f"{radius:g}"
            place = radius * math.cos(1.3), radius * math.sin(1.3)
            _note(ax, *place, text).set(rotation=-15.5, zorder=1.5, bbox=_BACKING)
    for name, slope, dashes in (("Gaussian", _GAUSSIAN_SLOPE, "--"), ("Laplace", 1, ":")):
        ray = ax.plot([0, end], [0, slope * end], dashes, color=GUIDE, linewidth=1.1, zorder=1.2)
        entries[f"{name} errors"] = ray[0]
    ax.set(xlim=(0, end), ylim=(0, end), xticks=ticks, yticks=ticks, aspect="equal")
    x, y = "Mean absolute error", "Standard deviation of absolute error"
    canvas.label_axes(ax, with_units(x, mae), with_units(y, mae), grid=None)
    canvas.title(ax, selection(scores))
    canvas.legend([ax], entries)
    return points


def taylor(source: Scorable, *, ax: Axes | None = None, **options: Unpack[Options]) -> list[Line2D]:
    """Taylor's diagram of standard deviation, correlation and centred RMSE. It hides any bias.

    Points with different observations are each scaled by their own. Returns a list of lines.
    """
    metrics = ["forecast_std", "observation_std", "correlation"]
    scores, _ = canvas.tidy(summary(source, metrics, **options))
    radius, observed, r = (scores[name] for name in metrics)
    canvas.require_values(r)
    label, (least, reference) = with_units("Standard deviation", radius), canvas.extent(observed)
    if least < 0.999 * reference:  # different samples share no reference point
        radius, reference, label = radius / observed, 1.0, "Standard deviation / observed"
    is_half = bool((r < 0).any())
    ax = canvas.axes_for(ax, (6.4, 4.6) if is_half else _SIZE)
    points, entries = _points(ax, radius * r, radius * (1 - r**2) ** 0.5)
    ticks = _ticks(1.1 * max(canvas.extent(radius.where(r.notnull()))[1], reference))
    end, sweep = ticks[-1], math.pi if is_half else math.pi / 2
    for tick in ticks[1:-1]:
        _guide(ax, *_arc(tick, sweep))
    ax.plot(*_arc(end, sweep), color="black", linewidth=0.8)
    _correlation_rays(ax, end, is_half)
    for distance in ticks[1:]:
        x, y = _arc(distance, math.pi)
        inside = (np.hypot(x + reference, y) <= end) & (is_half | (x + reference >= 0))
        x, y = x[inside] + reference, y[inside]
        (arc,) = ax.plot(x, y, "--", color=GUIDE, linewidth=0.7, zorder=1)
        if len(x) > 20:
            at = 3 * len(x) // 4  # good forecasts lie near the top of an arc
            _note(ax, x[at], y[at], f"{distance:g}").set(zorder=1.5, bbox=_BACKING)
    star = ax.plot(reference, 0, "k*", markersize=11, clip_on=False, zorder=2.5)
    entries |= {"Observations": star[0], "Centred RMSE": arc}
    ax.set(xticks=ticks, yticks=[] if is_half else ticks, aspect="equal")
    ax.set(xlim=(-1.13 * end * is_half, 1.13 * end), ylim=(0, (1.2 if is_half else 1.1) * end))
    canvas.label_axes(ax, label, "" if is_half else label, grid=None)
    ax.spines["bottom"].set_bounds(-end * is_half, end)
    ax.spines["left"].set(bounds=(0, end), visible=not is_half)
    canvas.title(ax, selection(scores))
    canvas.legend([ax], entries)
    return points


def _correlation_rays(ax: Axes, end: float, is_half: bool) -> None:
    for r in [*_CORRELATIONS, *(-r for r in _CORRELATIONS[1:] if is_half)]:
        x, y = end * r, end * math.sqrt(1 - r**2)
        _guide(ax, [0, x], [0, y])
        if r or is_half:
            _note(ax, (1.04 + 0.03 * abs(r)) * x, 1.04 * y, f"{r:g}".replace("-", "−"))
    x, y, turn = (0, 1.13 * end, 0) if is_half else (0.82 * end, 0.82 * end, -45)
    ax.text(x, y, "Correlation", rotation=turn, ha="center", va="center")


def _guide(ax: Axes, x: ArrayLike, y: ArrayLike) -> None:
    ax.plot(x, y, color="0.8", linewidth=0.7, zorder=1)


def _note(ax: Axes, x: float, y: float, text: str) -> Text:
    return ax.text(x, y, text, color="0.35", fontsize="small", ha="center", va="center")


def _ticks(reach: float) -> np.ndarray:
    return np.asarray(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(0, reach or 1))


def _arc(radius: float, sweep: float) -> tuple[np.ndarray, np.ndarray]:
    angles = np.linspace(0, sweep, 181)
    return radius * np.cos(angles), radius * np.sin(angles)


def _points(ax: Axes, across: xr.DataArray, up: xr.DataArray) -> tuple[list[Line2D], Legend]:
    """Open markers, so that none hides another. Along a number, such as lead, they grow."""
    places, dims = canvas.tidy(xr.Dataset({_ACROSS: across, _UP: up}))
    path = next((dim for dim in reversed(dims) if places[dim].dtype.kind in "fiumM"), None)
    categories = [dim for dim in dims if dim != path]
    count = canvas.count_parts(places, categories, "kinds of marker")
    steps = canvas.count_parts(places, [path] if path else [], "points on a line", 100)
    sizes = np.linspace(4, 10, steps) if path else np.array([8])
    # With two kinds of category, the first sets the colour and the others the shape.
    shapes = count // places.sizes[categories[0]] if len(categories) > 1 else 1
    palette, lines = canvas.colours(count // shapes), []
    for i, (_, part) in enumerate(canvas.parts(places, categories)):
        colour, marker = palette[i // shapes], canvas.style_of(i % shapes if shapes > 1 else i)[1]
        x, y = np.atleast_1d(part[_ACROSS], part[_UP])
        lines += ax.plot(x, y, color=colour, linewidth=0.9, zorder=2)
        ax.scatter(x, y, sizes**2, marker=marker, fc="none", ec=[colour], lw=1.4, zorder=3)
    if "stage" in categories and not path:
        x, y = (
            places[n].transpose("stage", ...).values.reshape(places.sizes["stage"], -1)
            for n in (_ACROSS, _UP)
        )
        ax.plot(x, y, color=GUIDE, linewidth=0.8, zorder=2)
    entries: Legend = {}
    for i, name in enumerate(names_along(places[categories[0]]) if categories else ()):
        entries[name] = _key(palette[i], 0 if shapes > 1 else i)
    for i, (name, _) in enumerate(canvas.parts(places, categories[1:]) if shapes > 1 else ()):
        entries[name] = _key(GUIDE, i)
    for end in (0, -1) if path else ():
        entries[names_along(places[path])[end]] = _key(GUIDE, 0, sizes[end])
    return lines, entries


def _key(colour: ColorType, number: int, size: float = 7) -> Line2D:
    marker = canvas.style_of(number)[1]
    return Line2D([], [], ls="none", color=colour, marker=marker, ms=size, mfc="none", mew=1.4)
