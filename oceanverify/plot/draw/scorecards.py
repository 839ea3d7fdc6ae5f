"""A table of changes against a baseline, coloured only where they are significant."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from oceanverify.plot import labels
from oceanverify.plot.draw import canvas

MOST_ROWS, MOST_COLUMNS = 60, 16
_UNDECIDED = "0.94"


def _layout(result: xr.Dataset) -> tuple[xr.Dataset, list[Any], Any]:
    """The result, the dimensions down the page and the one across."""
    if "variable" in result.dims:  # percentages of different variables can share a table
        result = result.rename(variable="quantity")
    result, dims = canvas.tidy(result, ["model", "metric"])
    leads = [dim for dim in dims if labels.kind_of(result[dim]) == "lead"]
    across = (leads or dims or ["metric"])[-1]
    down = [dim for dim in ("model", *dims, "metric") if dim != across]
    canvas.count_members(result, down, "rows", MOST_ROWS)
    canvas.count_members(result, [across], "columns", MOST_COLUMNS)
    return result.transpose(*down, across), down, across


def _row_names(result: xr.Dataset, down: list[Any]) -> list[str]:
    return [canvas.wrapped(name, 34) for name, _ in canvas.members(result["change"], down)]


def scorecard_size(result: xr.Dataset) -> tuple[float, float]:
    result, down, across = _layout(result)
    names = _row_names(result, down)
    longest = max(len(line) for name in names for line in name.splitlines())
    height = 0.2 + 0.16 * max(len(name.splitlines()) for name in names)
    width = 0.4 + 0.07 * longest + max(0.75 * result.sizes[across], 3.8)
    return width, 1.6 + height * len(names)


def scorecard(result: xr.Dataset, level: float, ax: Axes | None = None) -> Any:
    """`change` in each cell, coloured where `p_value` is under 1 - level."""
    ax = canvas.axes_for(ax, scorecard_size(result))
    result, down, across = _layout(result)
    change, p_value = (
        result[name].values.reshape(-1, result.sizes[across]) for name in ("change", "p_value")
    )
    significant = (p_value < 1 - level) & np.isfinite(change)
    reach = float(np.clip(np.abs(change[significant]).max(initial=0), 10, 100))
    shade = Normalize(-reach, reach)
    rows, columns = change.shape
    corners = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    cells = np.where(significant, change, np.nan)
    mesh = ax.pcolormesh(*corners, cells, cmap="RdBu_r", norm=shade, edgecolors="w", lw=1.5)
    for (row, column), value in np.ndenumerate(change):
        text = f"{value:+,.{int(abs(value) < 9.95)}f}%".replace("-", "−")
        if significant[row, column]:
            text = f"{'▼' if value < 0 else '▲'} {text}"
        elif np.isnan(p_value[row, column]):
            text = f"({text})"
        is_dark = abs(cells[row, column]) > 0.6 * reach
        style: dict[str, Any] = {"color": "white" if is_dark else "black", "fontsize": "small"}
        ax.text(column, row, "–" if np.isnan(value) else text, ha="center", va="center", **style)
    ax.set_yticks(range(rows), _row_names(result, down), fontsize="small")
    heads = [canvas.wrapped(text, 11) for text in labels.values_text(result[across])]
    ax.set_xticks(range(columns), heads, fontsize="small")
    ax.set(ylim=(rows - 0.5, -0.5), facecolor=_UNDECIDED)
    canvas.label_axes(ax, labels.heading(across).capitalize(), "", grid=None)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    words = [f"Change in error against {result.attrs['baseline']}", labels.selection(result)]
    canvas.title(ax, ", ".join(filter(None, words)))
    entries = {
        "▼ Better": Patch(color=mesh.cmap(0.15)),
        "▲ Worse": Patch(color=mesh.cmap(0.85)),
        f"Not significant at {100 * (1 - level):g}%": Patch(color=_UNDECIDED),
    }
    if (np.isnan(p_value) & np.isfinite(change)).any():
        entries["( ) Too few steps to test"] = Patch(color=_UNDECIDED)
    canvas.legend([ax], entries)
    return mesh
