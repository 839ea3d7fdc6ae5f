"""Finding positions on regular and curvilinear grids, on meshes, and among stations."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from oceanverify import chunks
from oceanverify.cf.sphere import EARTH_RADIUS, unit_vectors
from oceanverify.description import Description
from oceanverify.pairing.stencil import Axis, Stencil, bilinear
from oceanverify.spelling import typed

Array = np.ndarray
Dims = tuple[Hashable, ...]
REACH = 10e3  # metres: a station, or the nearest wet cell, stands for observations this near
_MOST_STATIONS = 5000  # more places than this, without names, are a mesh that lost its cells


@dataclass(frozen=True)
class Locator:
    """Gives the stencil, over a flattened map, that interpolates it to some positions.

    Locators of the same grid are equal, so that its search tree is built once.
    """

    layout: str = field(compare=False)  # "regular", "curvilinear", "mesh" or "stations"
    sizes: dict[Hashable, int] = field(compare=False)  # of the dimensions of the map
    longitude: tuple[Dims, Array] = field(compare=False)
    latitude: tuple[Dims, Array] = field(compare=False)
    triangles: Array | None = field(default=None, compare=False)
    owners: Array | None = field(default=None, compare=False)  # of each triangle, on faces
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        content = self.layout, self.longitude, self.latitude, self.triangles, self.owners
        object.__setattr__(self, "digest", chunks.token(list(self.sizes.items()), *content))

    def __dask_tokenize__(self) -> str:
        return self.digest

    def __call__(self, longitude: Array, latitude: Array, nearest: bool = False) -> Stencil:
        if self.layout == "stations":
            return Stencil.picking(nearest_places(self.positions(), (longitude, latitude), 1)[0][0])
        if self.layout == "regular":
            north, east = self.latitude[1].ravel(), self.longitude[1].ravel()
            rows, columns = Axis.in_space(north, "latitude"), Axis.in_space(east, "longitude")
            stencil = bilinear(rows, columns, len(east), latitude, longitude)
        else:
            cell, stencil = search_tree(self).stencil(longitude, latitude)
            if self.owners is not None:
                stencil = Stencil.picking(np.where(cell < 0, -1, self.owners[cell]))
        return stencil.nearest() if nearest else stencil

    def positions(self) -> tuple[Array, Array]:
        """The longitude and latitude of each point of the map, flattened."""
        axes = self.longitude, self.latitude
        east, north = (xr.Variable(*axis).set_dims(self.sizes) for axis in axes)
        return east.values.ravel(), north.values.ravel()


def points_of(side: Description, layout: str = "stations") -> Locator:
    """A variable's own points, whatever joins them."""
    axes = (side.coords[side.axes[kind]] for kind in ("longitude", "latitude"))
    east, north = ((axis.dims, chunks.load_coordinate(axis).values) for axis in axes)
    return Locator(layout, map_sizes(side), east, north)


def locator(source: Description, space: str = "linear") -> Locator:
    """For a variable that has a latitude and a longitude."""
    assert source.position is not None
    layout, mesh, sizes = source.position.layout, source.mesh, map_sizes(source)
    count = math.prod(sizes.values())
    if mesh is not None and mesh.location != "edge":
        nodes = ((), mesh.longitude), ((), mesh.latitude)
        owners = mesh.owners if mesh.location == "face" else None
        return Locator("mesh", sizes, *nodes, mesh.triangles, owners)
    is_map = layout == "curvilinear" and min(list(sizes.values())[-2:]) > 1
    if is_map or (layout == "regular" and count > 1):
        return points_of(source, layout)
    is_mesh = mesh is not None or (count > _MOST_STATIONS and not has_labels(source))
    if is_mesh and space == "linear":
        raise ValueError(
            f"The {source.label} is on scattered points along {tuple(sizes)}, and nothing says how"
            f" they join up. Pass the Dataset with its mesh, or {typed(space='nearest')} to take"
            f" the nearest point within {REACH / 1e3:g} km."
        )
    return points_of(source)


def is_regular(side: Description) -> bool:
    """Whether latitude and longitude each have at most one dimension, of their own."""
    return side.position is None or side.position.layout in ("regular", "fixed", "partial")


def map_sizes(side: Description) -> dict[Hashable, int]:
    """The dimensions of latitude, then those of longitude."""
    dims = (dim for kind in ("latitude", "longitude") for dim in side.coords[side.axes[kind]].dims)
    return {dim: side.sizes[dim] for dim in dims}


def has_labels(side: Description) -> bool:
    """Whether its places are stations that have names."""
    dims = side.dims_of("latitude", "longitude")
    return len(dims) == 1 and dims[0] in side.coords and side.coords[dims[0]].dtype.kind in "OSUT"


def nearest_places(
    among: tuple[Array, Array], positions: tuple[Array, Array], count: int
) -> tuple[Array, Array]:
    """For each position, the nearest places within reach or -1, and their distances in metres."""
    from scipy.spatial import KDTree

    own, wanted = unit_vectors(*among), unit_vectors(*positions)
    places = np.flatnonzero(np.isfinite(own).all(axis=-1))
    known = np.isfinite(wanted).all(axis=-1)
    chords = np.full((len(wanted), count), np.inf)
    found = np.full(chords.shape, len(places))
    chords[known], found[known] = KDTree(own[places], balanced_tree=False).query(
        wanted[known], np.arange(1, count + 1), distance_upper_bound=REACH / EARTH_RADIUS
    )
    return np.append(places, -1)[found.T], EARTH_RADIUS * chords.T


class SearchTree:
    """Triangles or quadrilaterals, with a tree of their centres."""

    def __init__(self, nodes: Array, cells: Array):
        from scipy.spatial import KDTree

        vectors = unit_vectors(*nodes.T)
        centres = sum(vectors[corner] for corner in cells.T) / cells.shape[1]
        self.numbers = np.flatnonzero(np.isfinite(centres[:, 0]))
        if not len(self.numbers):
            raise ValueError("The forecast's latitudes and longitudes are all missing or zero.")
        self.nodes, self.cells = nodes, np.ascontiguousarray(cells[self.numbers], np.int32)
        centres = centres[self.numbers]
        radii = (np.linalg.norm(vectors[corner] - centres, axis=1) for corner in self.cells.T)
        self.reach = 1.1 * max(radius.max(initial=0) for radius in radii)
        self.tree = KDTree(centres, balanced_tree=False, compact_nodes=False)

    def stencil(self, longitude: Array, latitude: Array) -> tuple[Array, Stencil]:
        """Each position's cell, or -1, and the weights of that cell's corners."""
        from oceanverify.pairing import kernels  # loads Numba

        points = np.stack([longitude, latitude], -1).astype(np.float64)
        cell, weight = np.full(len(points), -1), np.zeros((self.cells.shape[1], len(points)))
        pending = np.flatnonzero(np.isfinite(points).all(axis=1))
        for count in (1, 6, 64):  # a long thin cell's centre may be far down the list
            unplaced = [pending[:0]]
            for batch in np.array_split(pending, len(pending) * count // 2_000_000 + 1):
                near = self.tree.query(
                    unit_vectors(*points[batch].T),
                    np.arange(1, count + 1),
                    distance_upper_bound=self.reach,
                    workers=chunks.thread_count(),
                )[1]
                found, weights = np.full(len(batch), -1), np.zeros((len(weight), len(batch)))
                kernels.locate(
                    self.nodes, self.cells, points[batch], near, count == 64, found, weights
                )
                cell[batch], weight[:, batch] = found, weights
                unplaced.append(batch[(found < 0) & (near[:, 0] < len(self.cells))])
            pending = np.concatenate(unplaced)
        stencil = Stencil(self.cells[cell].T.copy(), weight)
        return np.where(cell < 0, -1, self.numbers[cell]), stencil


@functools.lru_cache(maxsize=2)
def search_tree(grid: Locator) -> SearchTree:
    if grid.triangles is not None:
        nodes = np.stack([grid.longitude[1], grid.latitude[1]], -1).astype(np.float64)
        return SearchTree(nodes, grid.triangles)
    nodes = np.stack(grid.positions(), -1).astype(np.float64)
    # Where NEMO skips all-land tiles it writes one made-up position for all their nodes.
    for placeholder in (0, -1):
        if (made_up := (nodes == placeholder).all(axis=-1)).sum() > 2:
            nodes[made_up] = np.nan
    vectors, cells = unit_vectors(*nodes.T), []
    # A grid with more than two dimensions is made of tiles, as MITgcm's cubed sphere is.
    for numbers in np.arange(len(nodes)).reshape(-1, *list(grid.sizes.values())[-2:]):
        for _ in range(2):  # each axis in turn may be the one that goes round the globe
            numbers = _closed(numbers, vectors).T
        corners = numbers[:-1, :-1], numbers[:-1, 1:], numbers[1:, 1:], numbers[1:, :-1]
        cells.append(np.stack([corner.ravel() for corner in corners], -1))
    return SearchTree(nodes, np.concatenate(cells))


def _closed(numbers: Array, vectors: Array) -> Array:
    """Node numbers, extended across the east-west seam and a tripolar grid's northern fold."""

    def apart(first: Array, second: Array) -> float:
        distances = np.linalg.norm(vectors[first] - vectors[second], axis=-1)
        distances = distances[np.isfinite(distances)]
        return float(np.median(distances)) if len(distances) else np.nan

    rows, columns = numbers.shape
    if rows < 2 or columns < 4:
        return numbers
    if not apart(numbers[:, -1], numbers[:, 0]) < 1.5 * apart(numbers[:, 0], numbers[:, 1]):
        return numbers
    top = numbers[-1]
    pivots = range(columns - 3, columns + 2)
    mirrors = (top[(pivot - np.arange(columns)) % columns] for pivot in pivots)
    mirror = min(mirrors, key=lambda row: apart(top, row))
    if apart(top, mirror) < 1.5 * apart(top, numbers[-2]):
        numbers = np.vstack([numbers, mirror])
    return np.column_stack([numbers, numbers[:, 0]])
