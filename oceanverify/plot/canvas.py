"""What figures share: options, panels, colours and legends. No Matplotlib setting is changed."""

import itertools
import math
import textwrap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal, TypeVar

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import offset_copy
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from oceanverify.engine.groups import By
from oceanverify.engine.options import Options, reduced_dims
from oceanverify.engine.pairs import Scorable
from oceanverify.plot.labels import names_along, selection

Result = TypeVar("Result", xr.Dataset, xr.DataArray)
Legend = dict[str, Artist]
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", "--", ":", "-.")
GUIDE = "0.45"
SIZE = (5.2, 4.0)  # inches
MOST_PARTS = 24  # lines or panels in a figure


def keeping(source: Scorable, dims: Sequence[Hashable], options: Options) -> Options:
    """The options, reducing by default all but the dimensions that a figure is drawn along."""
    if options.get("dim") is None:
        return {**options, "dim": list(reduced_dims(source, None) - set(dims))}
    if lost := reduced_dims(source, options["dim"]) & set(dims):
        raise ValueError(f"This figure is drawn along {lost.pop()!r}; leave that out of dim.")
    return options


def grouping_by(groups: By, options: Options) -> Options:
    return {**options, "by": [options.get("by"), groups]}


def _new_axes(rows: int, columns: int, size: tuple[float, float]) -> list[Axes]:
    # Unlike "constrained", this layout allows for axes of fixed shape.
    figure = plt.figure(figsize=size, layout="compressed")
    return list(figure.subplots(rows, columns, squeeze=False).flat)


def axes_for(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    if ax is not None and ax.name != "rectilinear":
        raise ValueError(
            f"These figures need plain axes, not {ax.name!r}. For a projection, plot the score"
            " with xarray: ds.verify.bias(dim='time').plot(ax=ax, transform=...)."
        )
    return ax or _new_axes(1, 1, size)[0]


def tidy(result: Result, own: Sequence[Hashable] = ()) -> tuple[Result, list[Hashable]]:
    """A result in memory, and the dimensions that it has besides a figure's `own`."""
    result = result.squeeze([d for d, size in result.sizes.items() if size == 1 and d not in own])
    if "variable" in result.dims:
        raise ValueError(
            "Different variables cannot share an axis. Select one, as in"
            f" ds.sel(variable={result['variable'].values.tolist()[0]!r})."
        )
    others = [dim for dim in result.dims if dim not in own]
    return result.compute(), sorted(others, key=lambda dim: dim != "model")


def count_parts(result: Result, dims: Sequence[Hashable], what: str, most: int = MOST_PARTS) -> int:
    """How many `parts` a result has; an error if they are too many to draw."""
    if (count := math.prod(result.sizes[dim] for dim in dims)) > most:
        raise ValueError(
            f"That would be {count:,} {what}, along {list(dims)}; the most is {most}."
            f" Select fewer, as in ds.isel({dims[-1]}=0), or pool them with dim= or by=."
        )
    return count


def parts(result: Result, dims: Sequence[Hashable]) -> Iterator[tuple[str, Result]]:
    """The name and the part of a result at each position along some dimensions."""
    names = [names_along(result[dim]) for dim in dims]
    for position in itertools.product(*(range(result.sizes[dim]) for dim in dims)):
        name = ", ".join(words[i] for words, i in zip(names, position, strict=True))
        yield name, result.isel(dict(zip(dims, position, strict=True)))


def panels(
    result: Result, dims: Sequence[Hashable], ax: Axes | None, size: tuple[float, float] = SIZE
) -> list[tuple[Axes, Result]]:
    """Titled axes for each part of a result."""
    count = count_parts(result, dims, "panels", MOST_PARTS if ax is None else 1)
    if count == 1:
        axes = [axes_for(ax, size)]
    else:
        inner = result.sizes[dims[-1]]
        columns = inner if inner <= 3 or (len(dims) > 1 and inner <= 6) else 2 + (count > 4)
        rows = -(-count // columns)
        axes = _new_axes(rows, columns, (0.7 * size[0] * columns, 0.65 * size[1] * rows + 0.7))
        for spare in axes[count:]:
            spare.remove()
    found = []
    for own, (name, part) in zip(axes, parts(result, dims), strict=False):
        words = [name, selection(result)] if "model" in dims else [selection(result), name]
        title(own, ", ".join(filter(None, words)))
        found.append((own, part))
    return found


def share_limits(axes: Sequence[Axes], axis: str) -> None:
    """Give panels one range, which holds the data of all."""
    limits = np.array([getattr(ax, f"get_{axis}lim")() for ax in axes])
    for ax in axes:
        ax.set(**{f"{axis}lim": (limits.min(), limits.max())})


def colours(count: int, ordered: bool = False) -> list[ColorType]:
    if ordered or count > len(COLOURS):
        return list(plt.colormaps["viridis"](np.linspace(0, 0.88, count)))
    return list(COLOURS[:count])


def style_of(number: int) -> tuple[str, str]:
    """The dashes and the marker for the line with this number."""
    return DASHES[number % len(DASHES)], MARKERS[number % len(MARKERS)]


def literal(text: str) -> str:
    """Text that Matplotlib draws as it stands, never as mathematics."""
    return text.replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    return literal(textwrap.fill(text, width, max_lines=3, placeholder="…"))


def _characters_across(ax: Axes) -> int:
    points = 72 * ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
    across = int(points / (0.52 * FontProperties(size="small").get_size_in_points()))
    if isinstance(ax.yaxis.get_major_locator(), FixedLocator):  # long names of rows take room
        lines = (line for text in ax.get_yticklabels() for line in text.get_text().splitlines())
        across -= max(max(map(len, lines), default=0) - 12, 0)
    return max(across, 20)


def title(ax: Axes, text: str) -> None:
    if text:
        ax.set_title(wrapped(text, int(0.8 * _characters_across(ax))), fontsize="medium")


def label_axes(ax: Axes, x: str, y: str, grid: Literal["x", "y", "both"] | None = "both") -> None:
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y))
    ax.spines[["top", "right"]].set_visible(False)
    if grid:
        ax.grid(axis=grid, color="0.9", linewidth=0.6)
        ax.set_axisbelow(True)


def legend(axes: Sequence[Axes], entries: Mapping[str, Artist]) -> None:
    """A legend below the axes, where it hides no data."""
    if not entries:
        return
    ax, across = axes[0], _characters_across(axes[0]) * min(len(axes), 2)
    names = [wrapped(name, max(across - 8, 20)) for name in entries]
    widths = np.array([len(name) + 5 for name in names])
    fitting = (
        count
        for count in range(len(names), 0, -1)
        if sum(column.max() for column in np.array_split(widths, count)) <= across + 6
    )
    columns = next(fitting, 1)
    columns = math.ceil(len(names) / math.ceil(len(names) / columns))  # fewest for that many rows
    style = {"frameon": False, "fontsize": "small", "columnspacing": 1.2, "ncols": columns}
    if len(axes) > 1:
        ax.figure.legend(entries.values(), names, loc="outside lower center", **style)
        return
    drop = -3.3 * FontProperties().get_size_in_points()
    below = offset_copy(ax.transAxes, ax.get_figure(root=True), y=drop, units="points")
    style |= {"bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    ax.legend(entries.values(), names, loc="upper center", **style)


def require_values(values: ArrayLike) -> None:
    if not np.isfinite(values).any():
        raise ValueError(
            "No score is defined, so there is nothing to draw. ds.verify.counts() says how many"
            " pairs were used, and why others were left out."
        )


def extent(values: ArrayLike) -> tuple[float, float]:
    """The least and the greatest. Where numbagg is installed, xarray's take seconds to compile."""
    require_values(values)
    finite = np.asarray(values)[np.isfinite(np.asarray(values))]
    return float(finite.min()), float(finite.max())


def scored_span(score: xr.DataArray, dim: Hashable) -> slice:
    """From the first to the last position along a dimension at which there is a score."""
    require_values(score)
    scored = np.flatnonzero(score.notnull().any([other for other in score.dims if other != dim]))
    return slice(scored[0], scored[-1] + 1)
