"""A case's `map` table as the page draws it: dots for stations, and otherwise rows of pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import edges_between, unit_vectors
from oceanverify.cf.units import conversion
from oceanverify.description import find_axis
from oceanverify.plot import labels, places
from oceanverify.plot.coastlines import coast_in
from oceanverify.plot.places import Projection, Window
from oceanverify.report.case import Leads
from oceanverify.report.packing import FULL, ROUGH, SHORT, Json, packed, packed_table

Array = np.ndarray
_METRICS = ("rmse", "bias", "mae", "tesd")
_FEWEST_PIXELS, _MOST_PIXELS = 400, 50_000
_MOST_DOTS = 3000


@dataclass(frozen=True)
class _Raster:
    """Which cells of the table make up which pixels."""

    x: Array  # the edges of the pixels
    y: Array
    cells: Array
    pixels: Array  # for each of `cells`, counted row by row


def maps_of(table: xr.Dataset, leads: Leads, most_values: int) -> Iterator[Json]:
    """One map, or one for each pole; none of a grid that has no place on the Earth."""
    if None in (find_axis(table, "longitude"), find_axis(table, "latitude")):
        return
    kept = [dim for dim in ("model", "lead") if dim in table.dims]
    top = places.top_of(table[["n", *(m for m in _METRICS if m in table)]], tuple(kept))
    top = top.transpose(*kept, ...)
    positions = [top[name].variable.astype(float) for name in places.position_names(top)]
    sizes = {dim: size for dim, size in top["n"].sizes.items() if dim not in kept}
    longitude, latitude = (each.set_dims(sizes).values for each in positions)
    is_scored = (top["n"] > 0).any(kept).values & np.isfinite(longitude + latitude)
    if not is_scored.any():
        return
    # A global field of ice is zero on both sides outside the polar seas.
    has_errors = is_scored & (top["rmse"] > 0).any(kept).values
    telling = has_errors if has_errors.any() else is_scored
    names = places.suitable_projections(longitude[telling], latitude[telling])
    most = most_values // (len(names) * len(top) * math.prod(top.sizes[dim] for dim in kept))
    most = min(max(most, _FEWEST_PIXELS), _MOST_PIXELS)
    for name in names:
        view = Projection.named(name, longitude[is_scored])
        is_shown = is_scored & view.shows(latitude)
        x, y = view.forward(longitude, latitude)
        # A single row or column does not tell how wide its cells are.
        if is_scored.squeeze().ndim < 2 and is_shown.sum() <= _MOST_DOTS:
            raster, cells = None, np.flatnonzero(is_shown)
            pixels, spots = np.arange(len(cells)), (x.ravel()[cells], y.ravel()[cells])
            window = _around(*spots)
        else:
            if not view.pole and [each.ndim for each in positions] == [1, 1] and x.ndim == 2:
                raster = _of_regular_grid(x, y, is_shown, most)
            else:
                raster = _of_any_grid(longitude, latitude, is_shown, view, most)
            filled, pixels = np.unique(raster.pixels, return_inverse=True)
            rows, columns = np.divmod(filled, len(raster.x) - 1)
            cells, spots = raster.cells, (_middles(raster.x)[columns], _middles(raster.y)[rows])
            window = _around(
                raster.x[[columns.min(), columns.max() + 1]], raster.y[[rows.min(), rows.max() + 1]]
            )
        scores = _pooled(top, kept, cells, pixels)
        east, north = view.inverse(*spots)
        place = xr.Dataset(
            {
                "longitude": ("cell", (east + 180) % 360 - 180, {"long_name": "Longitude"}),
                "latitude": ("cell", north, {"long_name": "Latitude"}),
            }
        )
        digits = SHORT if scores["n"].size < 20_000 else ROUGH
        yield {
            "projection": name,
            "table": packed_table(scores, leads, digits),
            "places": packed_table(place, leads, FULL),
            "spots": [packed(each) for each in ((columns, rows) if raster else spots)],
            "edges": raster and [raster.x.tolist(), raster.y.tolist()],
            "note": _note(table, top, is_pooled=np.bincount(pixels).max() > 1),
            **_surroundings(window, view),
        }


def _middles(edges: Array) -> Array:
    return np.asarray((edges[1:] + edges[:-1]) / 2)


def _around(x: Array, y: Array) -> Window:
    margin = max(0.04 * max(np.ptp(x), np.ptp(y)), 3 * (np.ptp(x) + np.ptp(y) == 0))
    margin *= np.ptp(x) < 330  # a map of the world needs none
    return x.min() - margin, x.max() + margin, y.min() - margin, y.max() + margin


def _of_regular_grid(x: Array, y: Array, is_shown: Array, most: int) -> _Raster:
    """The grid's own cells, or squares of several."""
    cells = np.flatnonzero(is_shown)
    step = math.ceil(math.sqrt(len(cells) / most))
    edges, numbers = [], []
    for position in (x, y):
        centres = np.unique(position[np.isfinite(position)])
        own = edges_between(centres)
        edges.append(np.append(own[:-1:step], own[-1]))
        numbers.append(np.searchsorted(centres, position.ravel()[cells]) // step)
    return _Raster(edges[0], edges[1], cells, numbers[1] * (len(edges[0]) - 1) + numbers[0])


def _of_any_grid(
    longitude: Array, latitude: Array, is_shown: Array, view: Projection, most: int
) -> _Raster:
    """Each cell goes to its pixel, and a pixel that gets none takes the cell that covers it."""
    from scipy.spatial import KDTree

    cells = np.flatnonzero(is_shown)
    x, y = view.forward(longitude.ravel()[cells], latitude.ravel()[cells])
    left, right, bottom, top = _around(x, y)
    width = math.sqrt((right - left) * (top - bottom) / min(most, 9 * len(cells) + _FEWEST_PIXELS))
    edges = [
        np.arange(low, high + 1.01 * width, width) for low, high in ((left, right), (bottom, top))
    ]
    pixels = ((y - bottom) // width * (len(edges[0]) - 1) + (x - left) // width).astype(int)
    east, north = view.inverse(*(each.ravel() for each in np.meshgrid(*map(_middles, edges))))
    empty = np.setdiff1d(np.arange(east.size), pixels)
    # Cells with no score count here, so that their neighbours do not spread over them.
    placed = np.flatnonzero(np.isfinite(longitude + latitude))
    centres = unit_vectors(longitude.ravel()[placed], latitude.ravel()[placed])
    tree = KDTree(centres, balanced_tree=False)
    distance, nearest = tree.query(unit_vectors(east[empty], north[empty]))
    if longitude.ndim == 2 and min(longitude.shape) > 1:
        slopes = np.gradient(unit_vectors(longitude, latitude), axis=(0, 1))
        reach = 0.6 * np.sqrt(np.square(slopes).sum(axis=(0, -1))).ravel()[placed[nearest]]
    else:
        reach = 0.75 * tree.query(centres[nearest], [4])[0][:, 0]
    inside = (distance <= reach) & is_shown.ravel()[placed[nearest]]
    cells, pixels = np.append(cells, placed[nearest[inside]]), np.append(pixels, empty[inside])
    return _Raster(edges[0], edges[1], cells, pixels)


def _pooled(top: xr.Dataset, kept: list[str], cells: Array, pixels: Array) -> xr.Dataset:
    """The scores of all the pairs in each pixel, from those of its cells."""
    shape = [top.sizes[dim] for dim in kept]

    def panels(name: str) -> Array:
        return np.asarray(top[name].values.reshape(math.prod(shape), -1)[:, cells])

    def totals(values: Array) -> Array:
        return np.reshape([np.bincount(pixels, each) for each in values], (*shape, -1))

    weights = panels("n")
    n = totals(weights)

    def mean(values: Array) -> Array:
        return np.asarray(totals(weights * values) / np.where(n > 0, n, np.nan))

    variables = {"n": ([*kept, "cell"], n.astype(int), top["n"].attrs)}
    for name in (name for name in _METRICS if name in top):
        scores = np.nan_to_num(panels(name))
        if name == "rmse":
            pooled = np.sqrt(mean(scores**2))
        elif name == "bias" and top.attrs.get("transform") == "circular":
            radians = conversion(str(top[name].attrs.get("units", "degree")), "radian")[0]
            pooled = np.arctan2(mean(np.sin(scores * radians)), mean(np.cos(scores * radians)))
            pooled /= radians
        else:
            pooled = mean(scores)
        variables[name] = ([*kept, "cell"], pooled, top[name].attrs)
    return xr.Dataset(variables, {dim: top[dim].variable for dim in kept})


def _note(table: xr.Dataset, top: xr.Dataset, is_pooled: bool) -> str:
    chosen = [dim for dim in table["n"].dims if dim not in top.dims and dim in top.coords]
    depth = find_axis(table, "depth")
    words = [
        f"At {labels.names_along(top[d])[0]}{', the top level' * (d == depth)}." for d in chosen
    ]
    return " ".join(
        words + ["Neighbouring cells are pooled; map.nc has them all."] * bool(is_pooled)
    )


def _surroundings(window: Window, view: Projection) -> Json:
    lines = {name: points.T for name, points in coast_in(window, view)._asdict().items()}
    names: dict[str, tuple[float, float]] = {}
    if view.pole:
        *graticule, names = view.graticule()
        lines["graticule"] = np.array(graticule)
    return {
        "window": list(map(float, window)),
        "aspect": view.aspect(window),
        "lines": {name: [packed(each) for each in points] for name, points in lines.items()},
        "parallels": [[name, float(x), float(y)] for name, (x, y) in names.items()],
    }
