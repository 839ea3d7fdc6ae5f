"""Maps of a score, on regular and curvilinear grids, meshes and stations."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.tri import Triangulation

from oceanverify.cf.measures import edges_between
from oceanverify.cf.mesh import mesh_of
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.plot import labels, places
from oceanverify.plot.draw import canvas

Array = np.ndarray
_EMPTY, _LAND = "0.76", "0.45"
_ROBUST = (0.01, 0.99)  # the colours span these quantiles, so that a few cells cannot flatten all


def map_size(score: xr.DataArray) -> tuple[float, float]:
    longitude, latitude = (score[name].values for name in places.position_names(score))
    east = wrap_longitude(longitude, places.western_edge(longitude))
    north = np.nanmin(latitude), np.nanmax(latitude)
    shape = (north[1] - north[0]) * _aspect(north) / (np.nanmax(east) - np.nanmin(east) or np.inf)
    width = 6.8 if shape < 0.6 else 5.6
    return width, 1.1 + (width - 1.6) * float(np.clip(shape or 1, 0.25, 1.1))


def score_map(
    score: xr.DataArray,
    ax: Axes | None = None,
    *,
    land: xr.DataArray | None = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
) -> Any:
    """A map for each position on the dimensions that are not horizontal, in shared colours."""
    names = places.position_names(score)
    score, dims = canvas.tidy(score, [dim for name in names for dim in score[name].dims])
    score = score.where(score > 0) if score.name == "n" else score
    canvas.require_values(score)
    style, extend = _colour_scale(score, cmap, vmin, vmax)
    west = places.western_edge(score[names[0]].values)
    parts = canvas.panels(score, dims, ax, map_size(score))
    axes, artists = [own for own, _ in parts], []
    for own, part in parts:
        artists.append(_cells(own, part, west, style))
        if part.size == 1:  # one station has no extent of its own
            x, y = np.mean([own.get_xlim(), own.get_ylim()], axis=1)
            own.set(xlim=(x - 1, x + 1), ylim=(y - 1, y + 1))
        _frame(own, west, 0.06 if str(names[0]).endswith("_bins") else 0)
        own.set_facecolor(_EMPTY)
        if land is not None:
            grey = {"cmap": ListedColormap([_LAND]), "norm": Normalize(0, 1), "zorder": 0.5}
            _cells(own, xr.ones_like(land, float).where(land), west, grey)
        if len(parts) > 1:
            own.label_outer()
    if len(parts) == 1:  # an inset keeps the bar as tall as the map
        beside: dict[str, Any] = {"cax": axes[0].inset_axes((1.03, 0, 0.035, 1))}
    else:
        beside = {"ax": axes, "shrink": 0.7, "aspect": 25}
    label = canvas.wrapped(labels.axis_label(score), 28)
    axes[0].figure.colorbar(artists[0], extend=extend, label=label, **beside)
    if land is not None:
        canvas.legend(axes, {"Land": Patch(color=_LAND), "No pairs": Patch(color=_EMPTY)})
    else:
        canvas.legend(axes, {"Land, or no pairs": Patch(color=_EMPTY)})
    return artists if dims else artists[0]


def _colour_scale(
    score: xr.DataArray, cmap: Any, vmin: float | None, vmax: float | None
) -> tuple[dict[str, Any], str]:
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
    return {"cmap": cmap, "norm": Normalize(low, high)}, extend


def _cells(ax: Axes, score: xr.DataArray, west: float, style: dict[str, Any]) -> Any:
    longitude, latitude = (score[name] for name in places.position_names(score))
    style = {**style, "rasterized": True}
    if longitude.ndim == latitude.ndim == 1 and longitude.dims != latitude.dims:
        (x, columns), (y, rows) = _edges(longitude, west), _edges(latitude, None)
        values = score.transpose(*latitude.dims, *longitude.dims).values[np.ix_(rows, columns)]
        return ax.pcolormesh(x, np.clip(y, -90, 90), values, **style)
    east, north, values = (a.values for a in xr.broadcast(longitude, latitude, score))
    if values.ndim == 2 and min(values.shape) > 1:
        return _curvilinear(ax, east, north, values, west, style)
    if mesh := mesh_of(longitude.variable):
        east, triangles = wrap_longitude(mesh.longitude.values, west), mesh.triangles()
        hidden = np.ptp(east[triangles], axis=1) > 180
        if mesh.on_nodes:
            hidden |= np.isnan(values[triangles]).any(axis=1)
        shading: Any = "gouraud" if mesh.on_nodes else "flat"
        triangulation = Triangulation(east, mesh.latitude.values, triangles, hidden)
        return ax.tripcolor(triangulation, values, shading=shading, **style)
    size = float(np.clip(30_000 / values.size, 2, 50))
    rim: dict[str, Any] = {"edgecolors": "0.2", "linewidths": 0.4 if size > 10 else 0}
    return ax.scatter(wrap_longitude(east, west), north, size, values, **rim, **style)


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
    ax: Axes, longitude: Array, latitude: Array, values: Array, west: float, style: dict[str, Any]
) -> Any:
    x, y, is_placed = places.corners_between(longitude, latitude)
    values = np.where(is_placed, values, np.nan)
    x = wrap_longitude(x, west)
    is_cut = np.ptp(places.around(x), axis=0) > 180
    mesh = ax.pcolormesh(x, y, np.where(is_cut, np.nan, values), **style)
    # A cell that the edge of the map cuts would smear across it, so draw it at both edges.
    if (shown := is_cut & np.isfinite(values)).any():
        east = wrap_longitude(places.around(x)[:, shown].T, west - 180)
        north = places.around(y)[:, shown].T
        halves = [np.stack([east + turn, north], axis=-1) for turn in (0, 360)]
        cut = PolyCollection(list(np.concatenate(halves)), antialiased=False, lw=0, **style)
        cut.set_array(np.tile(values[shown], 2))
        ax.add_collection(cut)
    return mesh


def _aspect(latitudes: tuple[float, float]) -> float:
    """Shapes are true in the middle of a region; a world map has square degrees."""
    if latitudes[1] - latitudes[0] > 90:
        return 1.0
    return 1 / max(math.cos(math.radians(sum(latitudes) / 2)), 0.25)


def _frame(ax: Axes, west: float, margin: float) -> None:
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    (left, right), (bottom, top) = limits + margin * np.ptp(limits, axis=1).max() * np.array(
        [-1, 1]
    )
    if right - left > 360:
        left, right = max(limits[0, 0], west - 2), min(limits[0, 1], west + 362)
    bottom, top = max(bottom, -90), min(top, 90)
    # A strip, such as the equator alone, is stretched so that its labels fit.
    shape = _aspect((bottom, top)) * (top - bottom) / (right - left)
    aspect = float(np.clip(shape, 0.25, 2.5)) * (right - left) / (top - bottom)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=aspect)
    ax.set(xlabel="Longitude", ylabel="Latitude")
    for axis, sides, span, count in (
        (ax.xaxis, "WE", right - left, 5 if shape < 1.2 else 2),
        (ax.yaxis, "SN", top - bottom, 6 if shape > 0.45 else 4),
    ):
        steps = [1, 1.5, 3, 6, 9, 10] if span > 60 else [1, 2, 5, 10]
        axis.set_major_locator(MaxNLocator(count, steps=steps))
        axis.set_major_formatter(FuncFormatter(lambda v, _, s=sides: _degrees(v, s)))
    ax.tick_params(labelsize="small")


def _degrees(value: float, sides: str) -> str:
    value = round(float(wrap_longitude(value)), 6)
    return f"{abs(value):g}°{'' if abs(value) in (0, 180) else sides[value > 0]}"
