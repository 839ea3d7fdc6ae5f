"""Figures with a row for each category: decompositions, the stages of QC and scorecards."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize
from matplotlib.container import BarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable
from oceanverify.plot import canvas, labels
from oceanverify.plot.canvas import GUIDE
from oceanverify.stats.decompositions import decompose
from oceanverify.stats.summary import summary
from oceanverify.stats.table import parse_metrics
from oceanverify.stats.uncertainty import compare

_STAGE_METRICS = ("rmse", "tesd", "mae", "bias")
_MOST_ROWS, _MOST_COLUMNS = 60, 16
_UNDECIDED = "0.94"


def decomposition(
    source: Scorable,
    kind: str = "bias_variance",
    *,
    quantiles: int | None = None,
    period: str = "365.25D",
    harmonics: int = 2,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[BarContainer]:
    """The MSE or the MAE as bars, stacked from its components. Returns the bars of each.

    Parameters
    ----------
    kind, quantiles, period, harmonics
        As for `decompose`.
    """
    result = decompose(
        source, kind, quantiles=quantiles, period=period, harmonics=harmonics, **options
    )
    stacked = [dim for dim in result.dims if dim not in result["total"].dims]
    result, dims = canvas.tidy(result, stacked)
    total = result["total"]
    longest = canvas.extent(total)[1]
    rows = canvas.count_parts(result, dims, "bars", _MOST_ROWS)
    if stacked:
        canvas.count_parts(result, stacked, "components")
        parts = dict(canvas.parts(_with_classes(result["share"]), stacked))
    else:
        parts = {labels.short_name(part): part for part in result.drop_vars("total").values()}
    ax = canvas.axes_for(ax, (canvas.SIZE[0], 1.4 + 0.3 * max(rows, 2)))
    left, bars = np.zeros(rows), {}
    for (name, part), colour in zip(parts.items(), canvas.colours(len(parts)), strict=True):
        widths = part.transpose(*dims).values.ravel()
        bars[name] = ax.barh(range(rows), widths, 0.7, left, color=colour, edgecolor="w", lw=0.5)
        left = left + widths
    names = [name or "All pairs" for name, _ in canvas.parts(total, dims)]
    ax.set_yticks(range(rows), [canvas.wrapped(name, 32) for name in names], fontsize="small")
    ax.set(ylim=(rows - 0.4, -0.6), xlim=(0, 1.04 * longest or 1))
    ax.locator_params(axis="x", nbins=5)
    whole = "absolute" if result.attrs.get("decomposition") == "mae" else "square"
    canvas.label_axes(ax, labels.with_units(f"Mean {whole} error", total), "", grid="x")
    canvas.title(ax, labels.selection(result))
    canvas.legend([ax], {name: own[0] for name, own in bars.items()})
    return list(bars.values())


def _with_classes(shares: xr.DataArray) -> xr.DataArray:
    if "quantile" not in shares.dims:
        return shares
    edges = np.append(100 * shares["quantile"].values, 100)
    classes = [f"Observations {low:.3g}–{high:.3g}%" for low, high in pairwise(edges)]
    return shares.assign_coords(quantile=classes)


def qc_stages(result: xr.Dataset, metrics: Sequence[str] | None, ax: Axes | None) -> list[Line2D]:
    """Scores at each `stage` from real time to delayed mode, with the number of pairs."""
    if "stage" not in result.dims or "n" not in result:
        raise ValueError("qc_stages draws the result of ov.compare_qc, which lies along 'stage'.")
    names = [name for name in _STAGE_METRICS if name in result] if metrics is None else metrics
    names = [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(result.data_vars):
        raise ValueError(f"Choose metrics among {list(result.data_vars)}, not {names}.")
    if len({result[name].attrs.get("units") for name in names}) > 1:
        raise ValueError(f"{names} have different units, and cannot share an axis. Draw each.")
    result, dims = canvas.tidy(result[list(dict.fromkeys([*names, "n"]))], ["stage"])
    canvas.require_values(result[names[0]])
    panels = canvas.panels(result, dims, ax)
    rows, lines, entries = range(result.sizes["stage"]), [], {}
    for own, part in panels:
        for i, (name, colour) in enumerate(zip(names, canvas.colours(len(names)), strict=True)):
            marker = canvas.style_of(i)[1]
            lines += own.plot(part[name], rows, color=colour, marker=marker, markersize=5, lw=1.2)
            entries[labels.short_name(result[name])] = lines[-1]
        own.axvline(0, color=GUIDE, linewidth=0.8, zorder=1)
        stages = zip(part["stage"].values, part["n"].values, strict=True)
        texts = [canvas.literal(f"{stage}\n{n:,.0f} pairs") for stage, n in stages]
        own.set_yticks(rows, texts, fontsize="small")
        own.set_ylim(len(rows) - 0.6, -0.4)
        own.locator_params(axis="x", nbins=5)
        what = "Error" if len(names) > 1 else labels.short_name(result[names[0]])
        canvas.label_axes(own, labels.with_units(what, result[names[0]]), "QC stage")
    canvas.share_limits([own for own, _ in panels], "x")
    canvas.legend([own for own, _ in panels], entries if len(names) > 1 else {})
    return lines


def scorecard(
    source: Scorable,
    baseline: str,
    metrics: Iterable[str] = ("mae", "rmse"),
    *,
    level: float = 0.95,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> QuadMesh:
    """Each model's change in error against a baseline, by lead or group. Returns the mesh.

    Only changes that `compare` finds significant, under false-discovery control, are coloured.

    Parameters
    ----------
    baseline : str
        One of the models, such as "persistence".
    metrics : list of str
        For a score that is best at 1, such as "correlation", the error is its distance from 1.
    level : float
        A change is significant if its p-value is under 1 - level.
    """
    return draw_changes(changes(source, baseline, metrics, level, options), level, ax)


def changes(
    source: Scorable, baseline: str, metrics: Iterable[str], level: float, options: Options
) -> xr.Dataset:
    """Along `metric`: the `change` in percent of the distance from a perfect score, and `p_value`.

    Each p-value is adjusted for false discoveries among the results for its model and metric.
    """
    requests = parse_metrics(metrics)
    if unranked := [each.name for each in requests if not labels.can_rank(each.name)]:
        raise ValueError(
            f"A difference in {unranked[0]} does not say which model is better. Choose metrics"
            " such as 'mae', 'rmse' or 'correlation'."
        )
    scores, parts = summary(source, requests, **options), {}
    for request in requests:
        p_value = compare(source, request, baseline, level=level, **options)["p_adjusted"]
        score, best = scores[request.name], request.metric.best or 0
        distance = abs(score - best)
        reference = distance.sel(model=baseline, drop=True)
        change = 100 * (distance.drop_sel(model=baseline) / reference.where(reference > 0) - 1)
        name = f"{best:g} − {labels.short_name(score)}" if best else labels.short_name(score)
        parts[name] = xr.Dataset({"change": change, "p_value": p_value})
    along = xr.Variable("metric", list(parts))
    joined = xr.concat(parts.values(), along, coords="minimal", compat="override", join="exact")
    return joined.assign_attrs(baseline=baseline)


def _layout(result: xr.Dataset) -> tuple[xr.Dataset, list[Hashable], Hashable]:
    """The result, the dimensions down the page and the one across."""
    if "variable" in result.dims:  # percentages of different variables can share a table
        result = result.rename(variable="quantity")
    result, dims = canvas.tidy(result, ["model", "metric"])
    leads = [dim for dim in dims if labels.kind_of(result[dim]) == "lead"]
    across = (leads or dims or ["metric"])[-1]
    down = [dim for dim in ("model", *dims, "metric") if dim != across]
    canvas.count_parts(result, down, "rows", _MOST_ROWS)
    canvas.count_parts(result, [across], "columns", _MOST_COLUMNS)
    return result.transpose(*down, across), down, across


def draw_changes(result: xr.Dataset, level: float, ax: Axes | None) -> QuadMesh:
    """`change` in each cell, coloured where `p_value` is under 1 - level."""
    result, down, across = _layout(result)
    names = [canvas.wrapped(name, 34) for name, _ in canvas.parts(result["change"], down)]
    longest = max(len(line) for name in names for line in name.splitlines())
    height = 0.2 + 0.16 * max(len(name.splitlines()) for name in names)
    width = 0.4 + 0.07 * longest + max(0.75 * result.sizes[across], 3.8)
    ax = canvas.axes_for(ax, (width, 1.6 + height * len(names)))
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
        colour = "white" if abs(cells[row, column]) > 0.6 * reach else "black"
        text = "–" if np.isnan(value) else text
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")
    ax.set_yticks(range(rows), names, fontsize="small")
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
