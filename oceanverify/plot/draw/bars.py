"""Figures with a row for each category: decompositions and the stages of QC."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from oceanverify.plot import labels
from oceanverify.plot.draw import canvas
from oceanverify.plot.draw.canvas import GUIDE, MARKERS

STAGE_METRICS = ("rmse", "tesd", "mae", "bias")


def rows_size(rows: int) -> tuple[float, float]:
    return canvas.SIZE[0], 1.4 + 0.3 * max(rows, 2)


def decomposition(result: xr.Dataset, ax: Axes | None = None) -> Any:
    """Each `total` as a bar, stacked from its components."""
    stacked = [dim for dim in result.dims if dim not in result["total"].dims]
    result, dims = canvas.tidy(result, stacked)
    total = result["total"]
    canvas.require_values(total)
    rows = canvas.count_members(result, dims, "bars", 60)
    if stacked:
        canvas.count_members(result, stacked, "components", canvas.MOST_MEMBERS)
        parts = dict(canvas.members(_with_classes(result["share"]), stacked))
    else:
        parts = {labels.short_name(part): part for part in result.drop_vars("total").values()}
    ax = canvas.axes_for(ax, rows_size(rows))
    left, bars = np.zeros(rows), {}
    for (name, part), colour in zip(parts.items(), canvas.colours(len(parts)), strict=True):
        widths = part.transpose(*dims).values.ravel()
        bars[name] = ax.barh(range(rows), widths, 0.7, left, color=colour, edgecolor="w", lw=0.5)
        left = left + widths
    names = [name or "All pairs" for name, _ in canvas.members(total, dims)]
    ax.set_yticks(range(rows), [canvas.wrapped(name, 32) for name in names], fontsize="small")
    ax.set(ylim=(rows - 0.4, -0.6), xlim=(0, 1.04 * float(total.max()) or 1))
    ax.locator_params(axis="x", nbins=5)
    whole = "absolute" if result.attrs.get("decomposition") == "mae" else "square"
    canvas.label_axes(ax, labels.with_units(f"Mean {whole} error", total), "", grid="x")
    canvas.title(ax, labels.selection(result))
    canvas.legend([ax], bars)
    return list(bars.values())


def _with_classes(shares: xr.DataArray) -> xr.DataArray:
    if "quantile" not in shares.dims:
        return shares
    edges = np.append(100 * shares["quantile"].values, 100)
    classes = [f"Observations {low:.3g}–{high:.3g}%" for low, high in pairwise(edges)]
    return shares.assign_coords(quantile=classes)


def qc_stages(
    result: xr.Dataset, metrics: Sequence[str] | None = None, ax: Axes | None = None
) -> Any:
    """Scores at each `stage` from real time to delayed mode, with the number of pairs."""
    if "stage" not in result.dims or "n" not in result:
        raise ValueError("qc_stages draws the result of ov.compare_qc, which lies along 'stage'.")
    names = [name for name in STAGE_METRICS if name in result] if metrics is None else metrics
    names = [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(result.data_vars):
        raise ValueError(f"Choose metrics among {list(result.data_vars)}, not {names}.")
    if len({result[name].attrs.get("units") for name in names}) > 1:
        raise ValueError(f"{names} have different units, and cannot share an axis. Draw each.")
    result, dims = canvas.tidy(result[list(dict.fromkeys([*names, "n"]))], ["stage"])
    canvas.require_values(result[names[0]])
    parts = canvas.panels(result, dims, ax)
    rows, lines, entries = range(result.sizes["stage"]), [], {}
    for own, part in parts:
        for i, (name, colour) in enumerate(zip(names, canvas.colours(len(names)), strict=True)):
            marker = MARKERS[i % len(MARKERS)]
            lines += own.plot(part[name], rows, color=colour, marker=marker, markersize=5, lw=1.2)
            entries[labels.short_name(result[name])] = lines[-1]
        own.axvline(0, color=GUIDE, linewidth=0.8, zorder=1)
        stages = zip(part["stage"].values, part["n"].values, strict=True)
        texts = [labels.literal(f"{stage}\n{n:,.0f} pairs") for stage, n in stages]
        own.set_yticks(rows, texts, fontsize="small")
        own.set_ylim(len(rows) - 0.6, -0.4)
        own.locator_params(axis="x", nbins=5)
        what = "Error" if len(names) > 1 else labels.short_name(result[names[0]])
        canvas.label_axes(own, labels.with_units(what, result[names[0]]), "QC stage")
    canvas.share_limits([own for own, _ in parts], "x")
    canvas.legend([own for own, _ in parts], entries if len(names) > 1 else {})
    return lines
