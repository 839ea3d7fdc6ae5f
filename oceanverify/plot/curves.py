"""Curves of events, ensembles and spectra, with a line for each model, lead or group."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, ScalarFormatter

from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.plot import canvas, labels
from oceanverify.plot.canvas import GUIDE
from oceanverify.stats.ensembles import ObservationError
from oceanverify.stats.events import Threshold
from oceanverify.stats.spectra import half_score_wavelength
from oceanverify.stats.summary import run, summary
from oceanverify.stats.table import Request, label_of

_SQUARE = (4.4, 4.6)  # inches
_CSI_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)


def _result(source: Scorable, request: Request, options: Options) -> xr.Dataset:
    found = run(source, request, **options)
    return found if isinstance(found, xr.Dataset) else found.to_dataset(name=request.entry.name)


def _curves(result: xr.Dataset, along: Hashable, ax: Axes) -> Iterator[tuple[xr.Dataset, Line2D]]:
    """Each model, lead or group of a result, with an empty line that has its name as `gid`."""
    result, others = canvas.tidy(result, [along])
    count = canvas.count_parts(result, others, "lines")
    palette = canvas.colours(count, bool(others) and result[others[0]].dtype.kind in "fium")
    for i, (name, part) in enumerate(canvas.parts(result, others)):
        dashes, marker = canvas.style_of(i)
        (line,) = ax.plot([], [], color=palette[i], linestyle=dashes, linewidth=1.3, gid=name)
        line.set(marker=marker, markerfacecolor="none", markersize=5)
        yield part, line


def _finish(
    ax: Axes, result: xr.Dataset, drawn: list[Line2D], guides: Mapping[str, Artist]
) -> list[Line2D]:
    canvas.require_values(np.concatenate([line.get_ydata() for line in drawn]))
    canvas.title(ax, labels.selection(result))
    named = {name: line for line in drawn if (name := line.get_gid())}
    canvas.legend([ax], {**named, **guides})
    return drawn


def performance(
    source: Scorable,
    threshold: Threshold,
    *,
    below: bool = False,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """The performance diagram (Roebber 2009), in which perfect is top right. Returns the lines.

    Parameters
    ----------
    threshold, below
        The event, as for `contingency`. A list of thresholds gives a point for each.
    """
    table = _result(source, Request.of("contingency", threshold=threshold, below=below), options)
    ax, drawn = canvas.axes_for(ax, _SQUARE), []
    for part, line in _curves(table, "threshold", ax):
        line.set_data(np.atleast_1d(1 - part["far"]), np.atleast_1d(part["pod"]))
        drawn.append(line)
    if "threshold" in table.dims:
        points = np.asarray(drawn[0].get_xydata())
        for name, xy in zip(map(label_of, table["threshold"].values), points, strict=True):
            ax.annotate(name, xy, (-5, 3), textcoords="offset points", ha="right", size="x-small")
    success, detection = np.meshgrid(*[np.linspace(0.005, 1, 200)] * 2)
    csi = 1 / (1 / success + 1 / detection - 1)
    contours = ax.contour(success, detection, csi, _CSI_LEVELS, colors="0.8", zorder=0)
    places = [(2 * level / (1 + level),) * 2 for level in _CSI_LEVELS[:-1]]
    ax.clabel(contours, fontsize="x-small", colors=GUIDE, manual=places)
    for bias in (0.5, 1, 2):
        (ray,) = ax.plot([0, 1], [0, bias], color="0.7", linestyle=":", linewidth=1, zorder=0)
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02), aspect=1)
    canvas.label_axes(ax, "Success ratio (1 - FAR)", "Probability of detection", grid=None)
    guides = {"CSI": Line2D([], [], color="0.8"), "Frequency bias ½, 1, 2": ray}
    return _finish(ax, table, drawn, guides)


def fss(
    source: Scorable,
    threshold: Threshold,
    window: Sequence[int] = (1, 3, 5, 9, 17, 33),
    *,
    below: bool = False,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """The fractions skill score against the window's width. Returns the lines.

    Parameters
    ----------
    threshold, window, below
        As for `fss`.
    """
    event = {"threshold": threshold, "below": below}
    requests = [Request.of("fss", window=sorted(window), **event), Request.of("base_rate", **event)]
    if not isinstance(source, Pairs):  # saved moments need not hold the base rate
        requests.pop()
    result = summary(source, requests, **options)
    result = result.rename({request.name: request.entry.name for request in requests})
    ax, drawn, guides = canvas.axes_for(ax), [], {}
    for part, line in _curves(result, "window", ax):
        line.set_data(part["window"], part["fss"])
        drawn.append(line)
        if "base_rate" in part:
            useful = 0.5 + part["base_rate"].item() / 2
            ax.axhline(useful, color=line.get_color(), linewidth=0.7, alpha=0.6)
            guides["Useful above"] = Line2D([], [], color=GUIDE, linewidth=0.7)
    widths = result["window"].values
    ax.set(xscale="log", xlim=(widths[0] / 1.2, widths[-1] * 1.2), ylim=(0, 1.03))
    ax.set_xticks(widths, map(str, widths))
    ax.minorticks_off()
    canvas.label_axes(ax, "Window (cells)", "Fractions skill score")
    return _finish(ax, result, drawn, guides)


def rank_histogram(
    source: Scorable,
    *,
    observation_error: ObservationError = None,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """The share of observations at each rank among the members. Returns the lines.

    Parameters
    ----------
    observation_error : float, DataArray or str, optional
        The standard deviation of the observations' own error.
    """
    request = Request.of("rank_histogram", observation_error=observation_error)
    result = _result(source, request, options)
    ax, drawn, ranks = canvas.axes_for(ax), [], result.sizes["rank"]
    edges = np.arange(ranks + 1) + 0.5
    for part, line in _curves(result, "rank", ax):
        shares = part["rank_histogram"].values
        line.set(data=(edges, np.append(shares, shares[-1])), drawstyle="steps-post", marker="")
        ax.stairs(np.nan_to_num(shares), edges, fill=True, color=line.get_color(), alpha=0.12)
        drawn.append(line)
    flat = ax.axhline(1 / ranks, color=GUIDE, linewidth=0.8)
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    canvas.label_axes(ax, "Rank of the observation", "Share of observations", grid="y")
    return _finish(ax, result, drawn, {"Calibrated": flat})


def reliability(
    source: Scorable,
    threshold: Threshold,
    *,
    below: bool = False,
    observation_error: ObservationError = None,
    roc: bool = False,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """Observed frequency against forecast probability. Returns the lines.

    The area of each dot shows how often that probability was forecast.

    Parameters
    ----------
    threshold, below, observation_error
        As for `reliability`.
    roc : bool
        Draw the ROC curve instead.
    """
    own = {"threshold": threshold, "below": below, "observation_error": observation_error}
    result = _result(source, Request.of("reliability", **own), options)
    ax, drawn = canvas.axes_for(ax, _SQUARE), []
    for part, line in _curves(result, "probability", ax):
        if roc:
            line.set_data(np.append(part["pofd"], 0), np.append(part["pod"], 0))
        else:
            used = part.isel(probability=part["counts"].values > 0)
            line.set(data=(used["mean_probability"], used["observed_frequency"]), marker="")
            sizes = 4 + 200 * used["counts"] / used["counts"].sum()
            ax.scatter(*line.get_data(), sizes, color=line.get_color(), alpha=0.6, linewidths=0)
        drawn.append(line)
    (diagonal,) = ax.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.8, zorder=1)
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), aspect=1)
    if roc:
        canvas.label_axes(ax, "Probability of false detection", "Probability of detection")
    else:
        canvas.label_axes(ax, "Forecast probability", "Observed frequency")
    return _finish(ax, result, drawn, {"No skill" if roc else "Reliable": diagonal})


def spectrum(
    source: Scorable,
    segment: float | None = None,
    *,
    score: bool = False,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """Power against wavelength, with the effective resolution marked. Returns the lines.

    Parameters
    ----------
    segment : float, optional
        As for `spectrum`.
    score : bool
        Draw the spectral score instead, which suits many models or leads.
    """
    result = _result(source, Request.of("spectrum", segment=segment), options)
    result = result.sortby("wavelength", ascending=False)
    ax, drawn, guides = canvas.axes_for(ax), [], dict[str, Artist]()
    wavelengths, observed = result["wavelength"].values, []
    for part, line in _curves(result, "wavelength", ax):
        line.set(data=(wavelengths, part["score" if score else "forecast"]), marker="", ls="-")
        drawn.append(line)
        if not score:
            line.set_gid(line.get_gid() or "Forecast")
            ax.plot(wavelengths, part["error"], color=line.get_color(), linestyle="--", lw=1)
            observed += ax.plot(wavelengths, part["observation"], color="black", lw=1, zorder=1)
            guides |= {"Observed": observed[0], "Error": Line2D([], [], color=GUIDE, ls="--")}
        if np.isfinite(resolved := half_score_wavelength(wavelengths, part["score"].values)):
            ax.axvline(float(resolved), color=line.get_color(), linestyle=":", linewidth=1)
            guides["Effective resolution"] = Line2D([], [], color=GUIDE, linestyle=":")
    _finish(ax, result, drawn, guides)
    if score:
        ax.set_ylim(0, 1.03)
    else:
        ax.set_yscale("log")
        ax.relim()
        ax.autoscale(axis="y")
        top = ax.get_ylim()[1]
        ax.set_ylim(bottom=max(ax.get_ylim()[0], top * 1e-8))  # a smooth forecast has no floor
    ax.set(xscale="log", xlim=(wavelengths[0], wavelengths[-1]))
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter())
    ax.xaxis.set_minor_formatter(NullFormatter())
    power = labels.with_units("Power", result["forecast"])
    canvas.label_axes(ax, "Wavelength (km)", "Spectral score" if score else power)
    return drawn
