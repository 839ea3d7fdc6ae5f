"""Brassington's diagram and Taylor's: in both, a distance is an error."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from oceanverify.plot.draw import canvas
from oceanverify.plot.draw.canvas import GUIDE, MARKERS
from oceanverify.plot.labels import names_along, selection, with_units

DIAGRAM_SIZE = (4.8, 5.4)
GAUSSIAN_SLOPE = math.sqrt(math.pi / 2 - 1)
_ARC: dict[str, Any] = {"color": "0.8", "linewidth": 0.7, "zorder": 1}
_NOTE: dict[str, Any] = {"color": "0.35", "fontsize": "small", "ha": "center", "va": "center"}
_ON_LINE: dict[str, Any] = {"bbox": {"facecolor": "white", "edgecolor": "none", "pad": 1}, **_NOTE}
_CORRELATIONS = (0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

_ACROSS, _UP = "across the figure", "up the figure"  # no coordinate has these names


def diagram(scores: xr.Dataset, ax: Axes | None = None) -> Any:
    """Brassington's diagram, from `mae` and `rmse`."""
    scores, _ = canvas.tidy(scores[["mae", "rmse"]])
    mae, rmse = scores["mae"], scores["rmse"]
    spread = np.sqrt(np.maximum(rmse**2 - mae**2, 0))
    canvas.require_values(mae)
    ax = canvas.axes_for(ax, DIAGRAM_SIZE)
    points, entries = _points(ax, xr.Dataset({_ACROSS: mae, _UP: spread}))
    ticks = _ticks(1.08 * float(np.maximum(mae, spread).max()))
    end = ticks[-1]
    for radius in ticks[1] * np.arange(1, int(1.4 * end / ticks[1]) + 1):
        ax.plot(*_arc(radius, math.pi / 2), **_ARC)
        if radius < 1.01 * end:  # steep, where only very heavy tails would put a point
            text = f"RMSE {radius:g}" if radius > 0.99 * end else f"{radius:g}"
            place = radius * math.cos(1.3), radius * math.sin(1.3)
            ax.text(*place, text, rotation=-15.5, zorder=1.5, **_ON_LINE)
    for name, slope, dashes in (("Gaussian", GAUSSIAN_SLOPE, "--"), ("Laplace", 1, ":")):
        ray = ax.plot([0, end], [0, slope * end], dashes, color=GUIDE, linewidth=1.1, zorder=1.2)
        entries[f"{name} errors"] = ray[0]
    ax.set(xlim=(0, end), ylim=(0, end), xticks=ticks, yticks=ticks, aspect="equal")
    x, y = "Mean absolute error", "Standard deviation of absolute error"
    canvas.label_axes(ax, with_units(x, mae), with_units(y, mae), grid=None)
    canvas.title(ax, selection(scores))
    canvas.legend([ax], entries)
    return points


def taylor(scores: xr.Dataset, ax: Axes | None = None) -> Any:
    """Taylor's diagram, from `forecast_std`, `observation_std` and `correlation`."""
    scores, _ = canvas.tidy(scores[["forecast_std", "observation_std", "correlation"]])
    radius, observed, r = (scores[n] for n in ("forecast_std", "observation_std", "correlation"))
    canvas.require_values(r)
    label, reference = with_units("Standard deviation", radius), float(observed.max())
    if float(observed.min()) < 0.999 * reference:  # different samples share no reference point
        radius, reference, label = radius / observed, 1.0, "Standard deviation / observed"
    is_half = bool((r < 0).any())
    ax = canvas.axes_for(ax, (6.4, 4.6) if is_half else DIAGRAM_SIZE)
    points, entries = _points(
        ax, xr.Dataset({_ACROSS: radius * r, _UP: radius * np.sqrt(1 - r**2)})
    )
    ticks = _ticks(1.1 * max(float(radius.where(r.notnull()).max()), reference))
    end, sweep = ticks[-1], math.pi if is_half else math.pi / 2
    for tick in ticks[1:-1]:
        ax.plot(*_arc(tick, sweep), **_ARC)
    ax.plot(*_arc(end, sweep), color="black", linewidth=0.8)
    _correlation_rays(ax, end, is_half)
    for distance in ticks[1:]:
        x, y = _arc(distance, math.pi)
        inside = (np.hypot(x + reference, y) <= end) & (is_half | (x + reference >= 0))
        x, y = x[inside] + reference, y[inside]
        (arc,) = ax.plot(x, y, "--", color=GUIDE, linewidth=0.7, zorder=1)
        if len(x) > 20:
            at = 3 * len(x) // 4  # good forecasts lie near the top of an arc
            ax.text(x[at], y[at], f"{distance:g}", zorder=1.5, **_ON_LINE)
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
        ax.plot([0, x], [0, y], **_ARC)
        if r or is_half:
            ax.text((1.04 + 0.03 * abs(r)) * x, 1.04 * y, f"{r:g}".replace("-", "−"), **_NOTE)
    x, y, turn = (0, 1.13 * end, 0) if is_half else (0.82 * end, 0.82 * end, -45)
    ax.text(x, y, "Correlation", rotation=turn, ha="center", va="center")


def _ticks(reach: float) -> np.ndarray:
    return np.asarray(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(0, reach or 1))


def _arc(radius: float, sweep: float) -> tuple[np.ndarray, np.ndarray]:
    angles = np.linspace(0, sweep, 181)
    return radius * np.cos(angles), radius * np.sin(angles)


def _points(ax: Axes, places: xr.Dataset) -> tuple[list[Line2D], dict[str, Any]]:
    """Open markers, so that none hides another. Along a number, such as lead, they grow."""
    places, dims = canvas.tidy(places)
    path = next((dim for dim in reversed(dims) if places[dim].dtype.kind in "fiumM"), None)
    categories = [dim for dim in dims if dim != path]
    count = canvas.count_members(places, categories, "kinds of marker", canvas.MOST_MEMBERS)
    steps = canvas.count_members(places, [path] if path else [], "points on a line", 100)
    sizes = np.linspace(4, 10, steps) if path else np.array([8])
    # With two kinds of category, the first sets the colour and the others the shape.
    shapes = count // places.sizes[categories[0]] if len(categories) > 1 else 1
    palette, lines = canvas.colours(count // shapes), []
    for i, (_, part) in enumerate(canvas.members(places, categories)):
        colour, marker = palette[i // shapes], _marker(i % shapes if shapes > 1 else i)
        x, y = np.atleast_1d(part[_ACROSS], part[_UP])
        lines += ax.plot(x, y, color=colour, linewidth=0.9, zorder=2)
        ax.scatter(x, y, sizes**2, marker=marker, fc="none", ec=[colour], lw=1.4, zorder=3)
    if "stage" in categories and not path:
        x, y = (
            places[n].transpose("stage", ...).values.reshape(places.sizes["stage"], -1)
            for n in (_ACROSS, _UP)
        )
        ax.plot(x, y, color=GUIDE, linewidth=0.8, zorder=2)
    entries = {}
    for i, name in enumerate(names_along(places[categories[0]]) if categories else ()):
        entries[name] = _key(palette[i], _marker(0 if shapes > 1 else i))
    for i, (name, _) in enumerate(canvas.members(places, categories[1:]) if shapes > 1 else ()):
        entries[name] = _key(GUIDE, _marker(i))
    for end in (0, -1) if path else ():
        entries[names_along(places[path])[end]] = _key(GUIDE, "o", sizes[end])
    return lines, entries


def _marker(number: int) -> str:
    return MARKERS[number % len(MARKERS)]


def _key(colour: Any, marker: str, size: float = 7) -> Line2D:
    return Line2D([], [], ls="none", color=colour, marker=marker, ms=size, mfc="none", mew=1.4)
