"""Finding positions on regular, curvilinear and triangular grids."""

import functools
import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from oceanverify import chunks
from oceanverify.cf.mesh import mesh_of
from oceanverify.cf.sphere import EARTH_RADIUS, unit_vectors
from oceanverify.pairing.field import Field, NoOverlapError, no_overlap, span
from oceanverify.pairing.stencil import Stencil, along_axis

Array = np.ndarray
Factor = tuple[tuple[Hashable, ...], Stencil]  # a stencil, and the dimensions that it indexes
STATION_REACH = 10e3  # metres: a forecast for one place stands for observations this near


def is_regular(grid: Field) -> bool:
    along = grid.dims_of("latitude"), grid.dims_of("longitude")
    return all(len(dims) <= 1 for dims in along) and (along[0] != along[1] or not along[0])


def locate(source: Field, longitude: Array, latitude: Array, nearest: bool) -> list[Factor]:
    """Stencils whose product interpolates the source to some positions."""
    own_longitude, own_latitude = source.axis("longitude"), source.axis("latitude")
    assert own_longitude is not None
    assert own_latitude is not None
    if own_longitude.size == own_latitude.size == 1:
        here = unit_vectors(own_longitude.values.ravel(), own_latitude.values.ravel())
        apart = EARTH_RADIUS * np.linalg.norm(unit_vectors(longitude, latitude) - here, axis=-1)
        dims = source.dims_of("latitude", "longitude")
        return [(dims, Stencil.picking(np.where(apart <= STATION_REACH, 0, -1)))]
    if is_regular(source):
        factors = [
            (own.dims, along_axis(own.values.ravel(), wanted, kind))
            for own, wanted, kind in (
                (own_latitude, latitude, "latitude"),
                (own_longitude, longitude, "longitude"),
            )
        ]
    elif own_longitude.ndim == 2 and set(own_longitude.dims) == set(own_latitude.dims):
        nodes = np.stack(
            [own_longitude.values, own_latitude.transpose(*own_longitude.dims).values], -1
        )
        factors = [
            (
                own_longitude.dims,
                _cells(_Grid(nodes.astype(np.float64))).stencil(longitude, latitude)[1],
            )
        ]
    elif (mesh := mesh_of(own_longitude)) is not None:
        nodes = np.stack([mesh.longitude.values, mesh.latitude.values], -1).astype(np.float64)
        cell, stencil = _cells(_Grid(nodes, mesh.triangles())).stencil(longitude, latitude)
        factors = [(own_longitude.dims, stencil if mesh.on_nodes else Stencil.picking(cell))]
    else:
        raise ValueError(
            f"The {source.label} is on scattered points along {own_longitude.dims}, and nothing"
            " says how they join up. Pass the Dataset with its triangles (`nv`), and subset it"
            " only after pairing."
        )
    return [(dims, stencil.nearest() if nearest else stencil) for dims, stencil in factors]


def outside_domain(source: Field, target: Field) -> NoOverlapError:
    def extent(side: Field) -> str:
        kinds = ((kind, side.axis(kind)) for kind in ("longitude", "latitude"))
        return " and ".join(
            f"{kind} {span(axis.values)}" for kind, axis in kinds if axis is not None
        )

    return no_overlap("space", source, extent(source), extent(target))


@dataclass(frozen=True)
class _Grid:
    """Node positions, equal to others of the same content, so that a search tree can be reused."""

    nodes: Array = field(compare=False)
    triangles: Array | None = field(default=None, compare=False)
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        content = hashlib.sha256(str(self.nodes.shape).encode())
        for array in (self.nodes, self.triangles):
            content.update(b"" if array is None else np.ascontiguousarray(array).data)
        object.__setattr__(self, "digest", content.digest())


class _Cells:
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
        return np.where(cell < 0, -1, self.numbers[cell]), Stencil(
            self.cells[cell].T.copy(), weight
        )


@functools.lru_cache(maxsize=2)
def _cells(grid: _Grid) -> _Cells:
    if grid.triangles is not None:
        return _Cells(grid.nodes, grid.triangles)
    nodes = grid.nodes.copy()
    # Where NEMO skips all-land tiles it writes one made-up position for all their nodes.
    for placeholder in (0, -1):
        if (made_up := (nodes == placeholder).all(axis=-1)).sum() > 2:
            nodes[made_up] = np.nan
    vectors = unit_vectors(nodes[..., 0], nodes[..., 1]).reshape(-1, 3)
    numbers = np.arange(len(vectors)).reshape(nodes.shape[:2])
    for _ in range(2):  # each axis in turn may be the one that goes round the globe
        numbers = _closed(numbers, vectors).T
    corners = numbers[:-1, :-1], numbers[:-1, 1:], numbers[1:, 1:], numbers[1:, :-1]
    return _Cells(nodes.reshape(-1, 2), np.stack([corner.ravel() for corner in corners], -1))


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
    mirrors = (
        top[(pivot - np.arange(columns)) % columns] for pivot in range(columns - 3, columns + 2)
    )
    mirror = min(mirrors, key=lambda row: apart(top, row))
    if apart(top, mirror) < 1.5 * apart(top, numbers[-2]):
        numbers = np.vstack([numbers, mirror])
    return np.column_stack([numbers, numbers[:, 0]])
