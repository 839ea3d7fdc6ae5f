"""A score against time, lead or depth, with its interval."""

from collections.abc import Hashable, Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from xarray.groupers import TimeResampler

from oceanverify.cf.calendars import DAY, calendar_of, is_datetime, to_seconds
from oceanverify.chunks import load_coordinate
from oceanverify.engine.options import Options, reduced_dims
from oceanverify.engine.pairs import SavedMoments, Scorable
from oceanverify.plot import canvas, labels
from oceanverify.plot.canvas import DASHES, GUIDE, MARKERS, grouping_by, keeping
from oceanverify.stats.summary import score
from oceanverify.stats.table import Request
from oceanverify.stats.uncertainty import interval

_MOST_STEPS = 2000  # on a line; a longer record is pooled
_MOST_MARKERS = 32  # on a line; a longer one has them only between gaps
_PROFILE_SIZE = (4.6, 5.0)
_PERIODS = {"1h": "hour", "1D": "day", "MS": "month", "YS": "year"}
_DEPTH_EDGES = (0, 10, 25, 50, 100, 150, 200, 300, 500, 700, 1e3, 1500, 2e3, 3e3, 4e3, 6e3, 11e3)
_DEPTH_TICKS = np.array([0, 10, 50, 100, 200, 500, 1000, 1500, 2000, 3000, 4000, 6000, 10000])


def series(
    source: Scorable,
    metric: str = "rmse",
    *,
    every: str | None = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """A metric against time. Returns a list of lines.

    Parameters
    ----------
    metric : str
        Any metric.
    every : str, optional
        Pool periods, such as "1D", "14D" or "MS" for months, each drawn at its start. By default a
        grid keeps its steps, and points are pooled by hour, day or month to suit their span.
    level : float or None
        The level of the intervals, which periods of ten steps or more get. None draws none.
    """
    name = _axis(source, "time")
    times = source.coords[name]
    is_pooled = is_datetime(times) and (every or times.size > _MOST_STEPS)
    if times.dims == (name,) and not is_pooled:
        return _draw(_scored(source, metric, None, keeping(source, [name], options)), name, ax)
    every = every or _period_for(load_coordinate(times).values)
    result = _scored(source, metric, level, grouping_by({name: TimeResampler(every)}, options))
    result[name].attrs["pooled"] = f"Time (UTC), by {_PERIODS.get(every, every)}"
    return _draw(result, name, ax)


def _period_for(times: np.ndarray) -> str:
    seconds = to_seconds(times, calendar_of(times))
    days = (np.nanmax(seconds) - np.nanmin(seconds)) / DAY
    return "1h" if days <= 5 else "1D" if days <= _MOST_STEPS else "MS"


def lead(
    source: Scorable,
    metric: str = "rmse",
    *,
    level: float | None = 0.95,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """A metric against lead time. Returns a list of lines.

    Parameters
    ----------
    metric : str
        Any metric.
    level : float or None
        The level of the intervals, drawn where `interval` can give them. None draws none.
    """
    name, options = _by_lead(source, options)
    return _draw(_scored(source, metric, level, options), name, ax)


def spread(source: Scorable, *, ax: Axes | None = None, **options: Unpack[Options]) -> list[Line2D]:
    """The ensemble's spread and the RMSE of its mean, against lead time. Returns the lines."""
    name, options = _by_lead(source, options)
    scores = [score(source, Request.of(metric), **options) for metric in ("rmse", "spread")]
    both = xr.concat(scores, xr.Variable("score", ["RMSE", "Spread"]))
    both.attrs["long_name"] = "RMSE and spread"
    ax = canvas.axes_for(ax)
    lines = _draw(both.to_dataset(name="size"), name, ax)
    ax.set_ylim(bottom=0)
    return lines


def _by_lead(source: Scorable, options: Options) -> tuple[Hashable, Options]:
    """The name of the leads, and options that keep them apart."""
    name = "lead" if "lead" in source.sizes else _axis(source, "lead")
    if name in source.sizes:
        return name, keeping(source, [name], options)
    return name, grouping_by({name: None}, options)


def profile(
    source: Scorable,
    metric: str = "rmse",
    *,
    edges: Sequence[float] | None = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> list[Line2D]:
    """A metric against depth. Returns a list of lines.

    Parameters
    ----------
    metric : str
        Any metric.
    edges : list of float, optional
        Bins of depth, each drawn at its middle. By default a grid keeps its levels, and points
        get bins that widen with depth.
    level : float or None
        The level of the intervals, drawn where `interval` can give them. None draws none.
    """
    name = _axis(source, "depth")
    if name in source.sizes and edges is None:
        return _draw(_scored(source, metric, level, keeping(source, [name], options)), name, ax)
    edges = _depth_edges(name, source.coords[name]) if edges is None else edges
    result = _scored(source, metric, level, grouping_by({name: edges}, options))
    return _draw(result, f"{name}_bins", ax)


def _depth_edges(name: Hashable, depths: xr.Variable) -> Sequence[float]:
    deepest = float(np.nanmax(depths.data))
    if depths.attrs.get("positive") == "up" or not 0 < deepest < _DEPTH_EDGES[-1]:
        raise ValueError(f"{name!r} is not in metres below the surface; give its bins in edges=.")
    if deepest < 100:
        return np.linspace(0, np.floor(deepest) + 1, 11).tolist()
    return _DEPTH_EDGES[: np.searchsorted(_DEPTH_EDGES, deepest, side="right") + 1]


def _axis(source: Scorable, kind: str) -> Hashable:
    """The name of one kind of axis, or of its bins."""
    for dim in source.sizes:
        if str(dim).endswith("_bins") and labels.kind_of(source.dataset[dim]) == kind:
            return dim
    name = source.axes.get(kind)
    if name is None or not source.coords[name].ndim:
        message = f"These data do not vary in {kind}; they have {list(source.sizes)}."
        if isinstance(source, SavedMoments):
            message += " Moments have only the dimensions that they were made with."
        raise ValueError(message)
    return name


def _scored(source: Scorable, metric: str, level: float | None, options: Options) -> xr.Dataset:
    """A score, and then `lower` and `upper` if it can have an interval."""
    request, time = Request.parse(metric), source.axes.get("time")
    pooled = reduced_dims(source, options.get("dim"))
    has_steps = time is not None and not pooled.isdisjoint(source.coords[time].dims)
    is_smooth = request.is_mergeable and request.name not in ("n", "max_error")
    if level is None or not (has_steps and is_smooth):
        return score(source, request, **options).to_dataset()
    return interval(source, request, time, level, **options).rename(estimate=request.name)


def _draw(result: xr.Dataset, dim: Hashable, ax: Axes | None) -> list[Line2D]:
    """What `_scored` gives, with a line for each position on the other dimensions."""
    metric = str(next(iter(result)))
    result, others = canvas.tidy(result.sortby(dim), [dim])
    result = result.isel({dim: canvas.scored_span(result[metric], dim)})
    downward = labels.kind_of(result[dim]) == "depth"
    positions, along_label = _positions(result[dim])
    texts = along_label, labels.axis_label(result[metric])
    # Models are what is compared, so they share axes; a second dimension splits the panels.
    together, apart = (others[:1], others[1:]) if ax is None else (others, [])
    panels = canvas.panels(result, apart, ax, _PROFILE_SIZE if downward else canvas.SIZE)
    lines = []
    for own, part in panels:
        named = _lines(own, part, metric, positions, together, downward)
        lines += [line for _, line in named]
        canvas.label_axes(own, *(texts[::-1] if downward else texts))
        (_depth_axis if downward else _horizontal_axis)(own, positions, result[dim])
        _show_best(own, result, metric, downward)
    legend: canvas.Legend = {name: line for name, line in named if name}
    if "lower" in result and result["lower"].notnull().any():
        legend[f"{100 * result.attrs['level']:g}% interval"] = Patch(color=GUIDE, alpha=0.3, lw=0)
    canvas.share_limits([own for own, _ in panels], "x" if downward else "y")
    canvas.legend([own for own, _ in panels], legend)
    return lines


def _lines(
    ax: Axes,
    result: xr.Dataset,
    metric: str,
    positions: np.ndarray,
    dims: list[Hashable],
    downward: bool,
) -> list[tuple[str, Line2D]]:
    """A line and a band for each part. The first of `dims` sets the colour."""
    count = canvas.count_parts(result, dims, "lines")
    per_colour = count // result.sizes[dims[0]] if dims else 1
    is_ordered = bool(dims) and result[dims[0]].dtype.kind in "fium"
    palette = canvas.colours(count // per_colour, is_ordered)
    lines = []
    for i, (name, part) in enumerate(canvas.parts(result, dims)):
        (shade, rank), values = divmod(i, per_colour), part[metric].values
        colour, xy = palette[shade], (values, positions) if downward else (positions, values)
        (line,) = ax.plot(*xy, color=colour, linewidth=1.3, label=canvas.literal(name))
        # Dashes and open markers let a line show through another that covers it.
        line.set(ls=DASHES[(rank if is_ordered or per_colour > 1 else i) % len(DASHES)])
        line.set(marker=MARKERS[(shade + rank // len(DASHES)) % len(MARKERS)], ms=5, mfc="none")
        if len(values) > _MOST_MARKERS:
            line.set(markevery=_is_alone(values).tolist(), ms=2.5, mfc=colour)
        lines.append((name, line))
        if "lower" in part:
            lower, upper = part["lower"].values, part["upper"].values
            band, bars = (ax.fill_betweenx, ax.hlines) if downward else (ax.fill_between, ax.vlines)
            band(positions, lower, upper, color=colour, alpha=0.2, linewidth=0)
            alone = _is_alone(lower)
            bars(positions[alone], lower[alone], upper[alone], colour, alpha=0.3, lw=4)
    return lines


def _is_alone(values: np.ndarray) -> np.ndarray:
    """Values between two gaps, which a line or a band would not show."""
    known = np.pad(np.isfinite(values), 1)
    return known[1:-1] & ~known[:-2] & ~known[2:]


def _positions(coordinate: xr.DataArray) -> tuple[np.ndarray, str]:
    """Where values go on an axis, and its label."""
    if coordinate.dtype.kind == "m":
        days = coordinate.values / np.timedelta64(1, "D")
        if np.all(days % 0.5 == 0) or days.max() > 5:
            return days, "Lead time (days)"
        return 24 * days, "Lead time (hours)"
    if coordinate.dtype.kind == "M":
        return coordinate.values, str(coordinate.attrs.get("pooled", "Time (UTC)"))
    if is_datetime(coordinate):
        return coordinate.dt.decimal_year.values, f"Year ({coordinate.dt.calendar} calendar)"
    edges = labels.bin_edges(coordinate)
    middles = coordinate.values if edges is None else np.mean(edges, axis=0)
    label = labels.with_units(_axis_name(coordinate), coordinate)
    return np.where(np.isinf(middles), coordinate, middles), label


def _axis_name(coordinate: xr.DataArray) -> str:
    kind, units = labels.kind_of(coordinate), labels.units_text(coordinate)
    heading = labels.heading(coordinate.name)
    if kind == "lead":
        return "Lead time" if units else "Lead (steps)"
    if kind == "depth" and units:
        return "Pressure" if "bar" in units else "Depth"
    return f"Vertical coordinate “{heading}”" if kind == "depth" else heading.capitalize()


def _horizontal_axis(ax: Axes, positions: np.ndarray, coordinate: xr.DataArray) -> None:
    if positions.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=2, maxticks=5)
        formatter = dates.ConciseDateFormatter(
            locator,  # each list is for ticks of years, months, days, hours, minutes and seconds
            formats=["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
            zero_formats=["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
            offset_formats=["", "%Y", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d %H:%M"],
        )
        if len(positions) == 1:
            ax.set_xlim(positions[0] + np.array([-2, 2], "m8[D]"))
        ax.xaxis.set(major_locator=locator, major_formatter=formatter)
    elif len(positions) <= 10 and not is_datetime(coordinate):
        ax.set_xticks(positions, [f"{position:.3g}" for position in positions])
    else:
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.xaxis.set_major_locator(MaxNLocator(5))


def _depth_axis(ax: Axes, depths: np.ndarray, coordinate: xr.DataArray) -> None:
    ax.locator_params(axis="x", nbins=5)
    if coordinate.attrs.get("positive") == "up" or depths.max() <= 0:
        return
    edges = labels.bin_edges(coordinate)
    bottom = 1.03 * depths.max() if edges is None or np.isinf(edges[1][-1]) else edges[1][-1]
    if bottom > 400 and bottom > 4 * np.median(depths) and depths.min() >= 0:
        # Levels crowd near the surface, where a square-root scale gives them room.
        ax.set_yscale("function", functions=(lambda d: np.sqrt(np.maximum(d, 0)), np.square))
        ax.set_yticks(_DEPTH_TICKS[(_DEPTH_TICKS == 0) | (bottom / 400 < _DEPTH_TICKS)])
    ax.set_ylim(bottom, min(depths.min(), 0))


def _show_best(ax: Axes, result: xr.Dataset, metric: str, downward: bool) -> None:
    """Errors are judged against a perfect score; one such as a correlation keeps its own range."""
    best, (lowest, highest) = labels.best_of(metric), canvas.extent(result[metric])
    if best is not None and labels.is_two_sided(metric):
        (ax.axvline if downward else ax.axhline)(best, color=GUIDE, linewidth=0.8, zorder=1)
    elif (best == 0 or metric == "n") and highest > 0 and lowest >= 0:
        # A very uncertain value must not flatten the others.
        top = min(canvas.extent(result.to_dataarray("score"))[1], 2 * highest)
        (ax.set_xlim if downward else ax.set_ylim)(0, 1.06 * top)
