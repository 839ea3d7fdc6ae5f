"""Maps of a score, on regular and curvilinear grids, meshes and stations."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypedDict, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.tri import Triangulation

from oceanverify.cf.sphere import edges_between, position_of, unit_vectors, wrap_longitude
from oceanverify.cf.units import is_present
from oceanverify.description import attach, description_of
from oceanverify.engine.blocks import Block
from oceanverify.engine.moments import Moments
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Scorable
from oceanverify.engine.passes import evaluate
from oceanverify.engine.results import as_data_array
from oceanverify.plot import canvas, labels, places
from oceanverify.plot.coastlines import Coast, coast_in
from oceanverify.plot.places import Projection, ProjectionName, Window
from oceanverify.stats import ice, summary
from oceanverify.stats.table import Request
from oceanverify.stats.transforms import sample_of

Array = np.ndarray
MOST_CELLS = 1_100_000  # a global grid of a quarter degree, which is more than a page can show
_BOX_WIDTHS = np.array([1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 3, 5, 10])
_EAST, _NORTH = "box east", "box north"
_EMPTY, _LAND, _SHORE = "0.85", "0.6", "0.2"
_ROBUST = (0.01, 0.99)  # the colours span these quantiles, so that a few cells cannot flatten all
_ICE_CLASSES = {
    "Open water": "#3B6C94",
    "Ice missed": "#56B4E9",
    "Extra ice": "#D55E00",
    "Ice in both": "#FFFFFF",
}


class _Colouring(TypedDict, total=False):
    cmap: str | Colormap
    norm: Normalize
    zorder: float


def map(
    source: Scorable,
    metric: str = "bias",
    *,
    resolution: float | None = None,
    projection: ProjectionName | None = None,
    coastlines: bool = True,
    land: xr.DataArray | None = None,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> Collection | list[Collection]:
    """A map of a metric. Returns the mesh or, with a panel for each model or lead, a list of them.

    Parameters
    ----------
    metric : str
        Any metric, such as "rmse" or "within:0.5".
    resolution : float, optional
        Pool the pairs in boxes of this many degrees. By default grids, meshes and stations keep
        their own cells, while moving platforms and grids of over 1.1 million cells get boxes.
    projection : "flat", "north" or "south", optional
        By default a polar view if the errors all lie around one pole, as those of ice do.
    coastlines : bool
        Draw the Earth's land and coasts. Turn them off for an idealised ocean.
    land : DataArray, optional
        The model's own land instead: a field that is missing on land, or True on land.
    cmap, vmin, vmax : optional
        As in matplotlib. By default the colours span the central 98% of the scores, and diverge
        about zero for a bias.
    """
    score = _by_place(source, Request.parse(metric), resolution, options)
    land = None if land is None else _land_of(land)
    return score_map(score, ax, land, coastlines, projection, cmap, vmin, vmax)


def _by_place(
    source: Scorable, request: Request, resolution: float | None, options: Options
) -> xr.DataArray:
    """A score in each cell or, for points and huge grids, in boxes."""
    names = places.position_names(source.dataset[source.description.name])
    longitude, latitude = (source.coords[name] for name in names)
    sizes = {**latitude.sizes, **longitude.sizes}
    count, time = math.prod(sizes.values()), source.axes.get("time")
    # Positions that change with time, as along a track, have one pair each.
    moves = "obs" in sizes or (time is not None and set(source.coords[time].dims) & set(sizes))
    if resolution is None and not moves and count <= MOST_CELLS:
        return summary.score(source, request, **canvas.keeping(source, list(sizes), options))
    if resolution is not None and not 0 < resolution <= 90:
        raise ValueError(f"resolution is a box's width in degrees, up to 90; got {resolution!r}.")
    east, north = (v.to_base_variable().astype(np.float64) for v in (longitude, latitude))
    positions = {
        _EAST: wrap_longitude(east, places.western_edge(east.data)),
        _NORTH: north.clip(max=90 - 1e-9),  # the pole itself belongs in the last box below it
    }
    across = float(np.clip(math.sqrt(count) / 2, 30, 72)) if moves else 700
    edges = _box_edges(positions, resolution, across)
    # Pooling pairs, not scores, keeps every metric exact in its box.
    boxed = source.dataset.assign({name: (v.dims, v.data) for name, v in positions.items()})
    options = canvas.grouping_by(edges, options)
    result = summary.score(replace(source, dataset=boxed), request, **options)
    renamed = {
        name: str(name).replace(_EAST, "longitude").replace(_NORTH, "latitude")
        for name in result.coords
        if str(name).startswith((_EAST, _NORTH))
    }
    result = result.drop_vars(names, errors="ignore").rename(renamed).compute()
    dims = "longitude_bins", "latitude_bins"
    return result.isel({dim: canvas.scored_span(result, dim) for dim in dims})


def _box_edges(
    positions: dict[str, xr.Variable], width: float | None, across: float
) -> dict[str, Array]:
    """Boxes of a given `width`, or else of a round one that gives about so many `across`."""
    ranges = {
        name: (float(np.nanmin(v.data)), float(np.nanmax(v.data))) for name, v in positions.items()
    }
    if width is None:
        span = max(high - low for low, high in ranges.values()) or 1  # one station
        width = float(_BOX_WIDTHS.take(np.searchsorted(_BOX_WIDTHS, span / across), mode="clip"))
    numbers = [
        range(math.floor(lo / width), math.floor(hi / width) + 2) for lo, hi in ranges.values()
    ]
    if (count := math.prod(len(own) - 1 for own in numbers)) > MOST_CELLS:
        raise ValueError(
            f"resolution={width:g} makes {count:,} boxes, and a map holds {MOST_CELLS:,}. Raise it."
        )
    edges = {name: width * np.array(own, float) for name, own in zip(ranges, numbers, strict=True)}
    for name, (low, high) in ranges.items():  # rounding must not put the outermost points outside
        edges[name][0] = min(edges[name][0], low)
        edges[name][-1] = max(edges[name][-1], np.nextafter(high, np.inf))
    return edges


def _land_of(field: xr.DataArray) -> xr.DataArray:
    """True on land: where booleans say so, or a model's field is missing at its top level."""
    top = places.top_of(attach(field))
    every = math.ceil((top.size / MOST_CELLS) ** (1 / max(top.ndim, 1)))  # thins a huge grid
    top = top.isel(dict.fromkeys(top.dims, slice(None, None, every))).compute()
    if top.dtype == bool:
        return top
    sea = top.variable.copy(data=is_present(top.values))
    for mask in description_of(top).sea():
        sea = sea & mask.compute()
    return top.copy(data=~sea.values)


@dataclass(frozen=True, eq=False)
class _IceClasses(ice.OfIce):
    """For single pairs: the position of each among the `_ICE_CLASSES`."""

    outputs = ("weight", "position")

    def add(self, block: Block, sums: Array) -> None:
        forecast, observed = (self.has_ice(s, block) for s in (block.forecast, block.observation))
        block.add(sums[0], 1.0)
        block.add(sums[1], 2.0 * forecast + observed)


def _ice_class(threshold: float, m: Moments) -> Array:
    sums = m.sums(_IceClasses(threshold))
    return np.rint(sums["position"] / sums["weight"])


def ice_edge(
    source: Scorable,
    threshold: float = ice.USUAL_EDGE,
    *,
    ax: Axes | None = None,
    **options: Unpack[Options],
) -> Collection | list[Collection]:
    """Where the forecast has extra ice, and where it misses some. Returns the mesh, or a list.

    There is a map for each date, model and lead, so select a few.

    Parameters
    ----------
    threshold : float
        As for `ice_edge`.
    """
    options["dim"] = []
    sample = sample_of(source, **options)
    cells = evaluate(sample, {"ice_edge": partial(_ice_class, threshold)})["ice_edge"]
    classes = as_data_array(sample, "ice", cells, {})
    colours = ListedColormap(list(_ICE_CLASSES.values()))
    drawn = score_map(classes, ax, cmap=colours, vmin=-0.5, vmax=len(_ICE_CLASSES) - 0.5)
    bar = (drawn[0] if isinstance(drawn, list) else drawn).colorbar
    assert bar is not None
    bar.set_ticks(range(len(_ICE_CLASSES)), labels=list(_ICE_CLASSES))
    bar.set_label(f"Edge at {100 * threshold:g}%")
    return drawn


def score_map(
    score: xr.DataArray,
    ax: Axes | None = None,
    land: xr.DataArray | None = None,
    coastlines: bool = True,
    projection: ProjectionName | None = None,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
) -> Collection | list[Collection]:
    """A map for each position on the dimensions that are not horizontal, in shared colours."""
    names = places.position_names(score)
    score, dims = canvas.tidy(score, [dim for name in names for dim in score[name].dims])
    score = score.where(score > 0) if score.name == "n" else score
    canvas.require_values(score)
    view = Projection.named(projection or _suitable(score), score[names[0]].values)
    if view.pole:
        score = score.where(xr.apply_ufunc(view.shows, score[names[1]]))
        if score.isnull().all():
            raise ValueError(f"No score lies on a map of the {projection} pole.")
    colouring, extend = _colour_scale(score, cmap, vmin, vmax)
    panels = canvas.panels(score, dims, ax, _map_size(score, view))
    axes = [own for own, _ in panels]
    artists = [_cells(own, part, view, colouring) for own, part in panels]
    window = _polar_window(score, view) if view.pole else _flat_window(axes[0], score, view)
    coast = coast_in(window, view) if coastlines and land is None else None
    for own in axes:
        own.set_facecolor(_EMPTY)
        if land is not None:
            grey = _Colouring(cmap=ListedColormap([_LAND]), norm=Normalize(0, 1), zorder=0.5)
            _cells(own, xr.ones_like(land, float).where(land), view, grey)
        if coast:
            _draw_coast(own, coast)
        (_polar_frame if view.pole else _flat_frame)(own, window, view)
        if len(panels) > 1:
            own.label_outer()
    # An inset keeps the bar as tall as a single map.
    inset = axes[0].inset_axes((1.03, 0, 0.035, 1)) if len(axes) == 1 else None
    bar = axes[0].figure.colorbar(artists[0], inset, axes, extend=extend, shrink=0.7, aspect=25)
    bar.set_label(canvas.wrapped(labels.axis_label(score), 28))
    has_land = land is not None or coast
    greys = {"Land": _LAND, "No pairs": _EMPTY} if has_land else {"Land, or no pairs": _EMPTY}
    canvas.legend(axes, {name: Patch(color=grey) for name, grey in greys.items()})
    return artists if dims else artists[0]


def _positions(score: xr.DataArray) -> tuple[Array, Array]:
    """Of the cells that have a score; only those that are not zero, if there are any such.

    A global field of ice is zero on both sides outside the polar seas.
    """
    longitude, latitude = xr.broadcast(*(score[name] for name in places.position_names(score)))
    sizes = abs(score).fillna(-1).reduce(np.max, [d for d in score.dims if d not in longitude.dims])
    sizes = sizes.where(np.isfinite(longitude + latitude), -1).transpose(*longitude.dims)
    chosen = (sizes > 0 if (sizes > 0).any() else sizes == 0).values
    return longitude.values[chosen], latitude.values[chosen]


def _suitable(score: xr.DataArray) -> ProjectionName:
    first, *others = places.suitable_projections(*_positions(score))
    return "flat" if others else first


def _map_size(score: xr.DataArray, view: Projection) -> tuple[float, float]:
    if view.pole:
        return 5.6, 4.9
    x, y = view.forward(*(score[name].values for name in places.position_names(score)))
    left, right, bottom, top = window = np.nanmin(x), np.nanmax(x), np.nanmin(y), np.nanmax(y)
    shape = (top - bottom) * view.aspect(window) / (right - left or np.inf)
    width = 6.8 if shape < 0.6 else 5.6
    return width, 1.1 + (width - 1.6) * float(np.clip(shape or 1, 0.25, 1.1))


def _colour_scale(
    score: xr.DataArray, cmap: str | Colormap | None, vmin: float | None, vmax: float | None
) -> tuple[_Colouring, str]:
    values = score.values[np.isfinite(score.values)]
    low, high = np.quantile(values, _ROBUST if values.size > 100 else (0, 1))
    centre = labels.best_of(score.name) if labels.is_two_sided(score.name) else None
    if centre is not None:
        given = [abs(limit - centre) for limit in (vmin, vmax) if limit is not None]
        reach = max(given or [abs(low - centre), abs(high - centre)]) or 1
        low, high = centre - reach, centre + reach
    elif labels.best_of(score.name) == 0 or score.name == "n":
        low, high = 0, high or 1
    low, high = low if vmin is None else vmin, high if vmax is None else vmax
    extend = ("neither", "min", "max", "both")[(values.min() < low) + 2 * (values.max() > high)]
    cmap = cmap or ("viridis" if centre is None else "RdBu_r")
    return _Colouring(cmap=cmap, norm=Normalize(low, high)), extend


def _cells(ax: Axes, score: xr.DataArray, view: Projection, style: _Colouring) -> Collection:
    longitude, latitude = (score[name] for name in places.position_names(score))
    if longitude.ndim == latitude.ndim == 1 and longitude.dims != latitude.dims:
        west = places.western_edge(longitude.values) if view.pole else view.west
        (x, columns), (y, rows) = _edges(longitude, west), _edges(latitude, None)
        values = score.transpose(*latitude.dims, *longitude.dims).values[np.ix_(rows, columns)]
        y = np.clip(y, -90, 90)
        corners = view.forward(*np.meshgrid(x, y)) if view.pole else (x, y)
        return ax.pcolormesh(*corners, values, rasterized=True, **style)
    east, north, values = (a.values for a in xr.broadcast(longitude, latitude, score))
    if values.ndim == 2 and min(values.shape) > 1:
        return _curvilinear(ax, east, north, values, view, style)
    if mesh := description_of(score).mesh:
        (x, y), triangles = view.forward(mesh.longitude, mesh.latitude), mesh.triangles
        hidden = np.ptp(x[triangles], axis=1) > 180  # cut by the edge of the map
        if mesh.owners is None:
            hidden |= np.isnan(values[triangles]).any(axis=1)
        shading: Literal["gouraud", "flat"] = "gouraud" if mesh.owners is None else "flat"
        values = values if mesh.owners is None else values[mesh.owners]
        triangulation = Triangulation(x, y, triangles, hidden)
        return ax.tripcolor(triangulation, values, shading=shading, rasterized=True, **style)
    size = float(np.clip(30_000 / values.size, 2, 50))
    x, y = view.forward(east, north)
    dots = ax.scatter(x, y, size, values, edgecolors="0.2", rasterized=True, **style)
    dots.set(linewidth=0.4 if size > 10 else 0, zorder=style.get("zorder", 3))
    return dots


def _edges(coordinate: xr.DataArray, west: float | None) -> tuple[Array, Array]:
    """Rising edges, and the order of the cells between them."""
    if bins := labels.bin_edges(coordinate):
        edges = np.append(bins[0], bins[1][-1])
        shift = (
            0 if west is None or np.ptp(edges) > 340 else wrap_longitude(edges[0], west) - edges[0]
        )
        return edges + shift, np.arange(coordinate.size)
    centres = coordinate.values.astype(np.float64)
    centres = centres if west is None else wrap_longitude(centres, west)
    centres, order = np.unique(centres, return_index=True)
    return edges_between(centres), order


def _curvilinear(
    ax: Axes, longitude: Array, latitude: Array, values: Array, view: Projection, style: _Colouring
) -> Collection:
    east, north, is_placed = _corners(longitude, latitude)
    values = np.where(is_placed, values, np.nan)
    x, y = view.forward(east, north)
    is_cut = np.ptp(around(x), axis=0) > 180
    mesh = ax.pcolormesh(x, y, np.where(is_cut, np.nan, values), rasterized=True, **style)
    # A cell that the edge of the map cuts would smear across it, so draw it at both edges.
    if not view.pole and (shown := is_cut & np.isfinite(values)).any():
        east = wrap_longitude(around(x)[:, shown].T, view.west - 180)
        north = around(y)[:, shown].T
        halves = [np.stack([east + turn, north], axis=-1) for turn in (0, 360)]
        cut = PolyCollection(
            list(np.concatenate(halves)), antialiased=False, lw=0, rasterized=True, **style
        )
        cut.set_array(np.tile(values[shown], 2))
        ax.add_collection(cut)
    return mesh


def _corners(longitude: Array, latitude: Array) -> tuple[Array, Array, Array]:
    """The corners of a curvilinear grid's cells, and which cells have a position.

    They are found on the sphere, where no meridian is special.
    """
    with np.errstate(invalid="ignore"):
        centres = unit_vectors(longitude, np.where(abs(latitude) <= 90, latitude, np.nan))
    # Models fill the positions of cells that they never compute with one constant.
    repeats = np.pad((centres[:, 1:] == centres[:, :-1]).all(axis=-1), [(0, 0), (1, 1)])
    centres[repeats[:, 1:] | repeats[:, :-1]] = np.nan
    padded = np.pad(centres, [(1, 1), (1, 1), (0, 0)], mode="reflect", reflect_type="odd")
    corners = around(np.nan_to_num(padded)).sum(axis=0)
    is_placed = np.isfinite(centres).all(axis=-1)
    corners[~corners.any(axis=-1)] = centres[is_placed][:1]  # these bound no cell that is drawn
    return *position_of(corners), is_placed


def around(nodes: Array) -> Array:
    """The four nodes around each cell, in turn, along a new first axis."""
    return np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]])


def _draw_coast(ax: Axes, coast: Coast) -> None:
    """Land lies under the scores and its shore over them, so that no score is hidden."""
    for points, colour in ((coast.land, _LAND), (coast.lakes, _EMPTY)):
        is_point = np.isfinite(points[:, 0])
        codes = np.where(np.append(False, is_point[:-1]), Path.LINETO, Path.MOVETO)
        rings = Path(points[is_point], codes[is_point])
        ax.add_artist(PathPatch(rings, facecolor=colour, linewidth=0, zorder=0.5))
    ax.plot(*coast.shore.T, color=_SHORE, linewidth=0.5, scalex=False, scaley=False)


def _polar_window(score: xr.DataArray, view: Projection) -> Window:
    x, y = view.forward(*_positions(score))
    margin = 1 + 0.04 * max(np.ptp(x), np.ptp(y))
    return x.min() - margin, x.max() + margin, y.min() - margin, y.max() + margin


def _polar_frame(ax: Axes, window: Window, view: Projection) -> None:
    left, right, bottom, top = window
    *lines, names = view.graticule()
    ax.plot(*lines, color=canvas.GUIDE, linewidth=0.4, linestyle=":")
    for name, (x, y) in names.items():
        if left < x < right and bottom < y < top:
            ax.text(x, y, name, fontsize="x-small", ha="center", va="center", clip_on=True)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=1, xticks=[], yticks=[])


def _flat_window(ax: Axes, score: xr.DataArray, view: Projection) -> Window:
    """What has been drawn, with a margin around boxes and around a lone station."""
    limits, outward = np.array([ax.get_xlim(), ax.get_ylim()]), np.array([-1, 1])
    longitude, latitude = (score[name] for name in places.position_names(score))
    if longitude.size == latitude.size == 1:
        limits = limits.mean(axis=1, keepdims=True) + outward
    margin = 0.06 * np.ptp(limits, axis=1).max() * str(longitude.name).endswith("_bins")
    (left, right), (bottom, top) = limits + margin * outward
    if right - left > 360:
        left, right = max(limits[0, 0], view.west - 2), min(limits[0, 1], view.west + 362)
    return left, right, max(bottom, -90), min(top, 90)


def _flat_frame(ax: Axes, window: Window, view: Projection) -> None:
    left, right, bottom, top = window
    # A strip, such as the equator alone, is stretched so that its labels fit.
    shape = view.aspect(window) * (top - bottom) / (right - left)
    aspect = float(np.clip(shape, 0.25, 2.5)) * (right - left) / (top - bottom)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=aspect)
    ax.set(xlabel="Longitude", ylabel="Latitude")
    for axis, sides, span, count in (
        (ax.xaxis, "WE", right - left, 5 if shape < 1.2 else 2),
        (ax.yaxis, "SN", top - bottom, 6 if shape > 0.45 else 4),
    ):
        steps = [1, 1.5, 3, 6, 9, 10] if span > 60 else [1, 2, 5, 10]
        axis.set_major_locator(MaxNLocator(count, steps=steps))
        axis.set_major_formatter(FuncFormatter(lambda v, _, s=sides: places.degrees_text(v, s)))
    ax.tick_params(labelsize="small")
