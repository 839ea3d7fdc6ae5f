"""Bringing two components of a current on to the same points."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.sphere import distance_between, position_of
from oceanverify.deferred import all_of, elementwise
from oceanverify.derivation.geometry import StructuredGrid, X, Y, typical
from oceanverify.derivation.groups import apply_along
from oceanverify.derivation.inputs import Ingredient, derived, labelled, without_flags
from oceanverify.description import axis_kind
from oceanverify.description.axes import DEGREES
from oceanverify.description.evidence import renamed_dims
from oceanverify.description.producers import grid_point

Array = np.ndarray
NamePair = tuple[Hashable, Hashable]
_SAME_PLACE = 0.15  # of a cell


def on_same_points(
    u: Ingredient, v: Ingredient
) -> tuple[xr.DataArray, xr.Variable, StructuredGrid | None]:
    """Both components in m/s, the first with its labels; and the centres, if they moved there."""
    note = f"from {u.name} and {v.name}"
    if (faces := _Faces.of(u, v)) is not None:
        along_x, along_y = faces.at_centres(u, v)
        first = labelled(along_x, faces.coords(u, v), u, f"{note}, at the cells' centres")
        first.attrs.pop("coordinates", None)
        if faces.names is not None:
            first.attrs["coordinates"] = " ".join(map(str, faces.names))
        return first.assign_attrs(grid_point="T"), along_y, faces.centres
    names = _levels_and_times(u, v)
    if names and u.quantity == "x_velocity":
        raise ValueError(
            f"{u.name!r} and {v.name!r} are on a staggered grid, but have no positions of their"
            " own. Open their files together, with ov.open_dataset, so that each keeps its own."
        )
    names |= dict(zip(_horizontal(v), _horizontal(u), strict=True))
    along_x, along_y = (side.usable("m s-1", with_qc=False) for side in (u, v))
    return derived(along_x, u, note, [u, v]), renamed_dims(along_y, names), None


def _horizontal(component: Ingredient) -> tuple[Hashable, ...]:
    """The dimensions of its positions or, if it has none, those that ROMS would name so."""
    dims = component.description.dims_of("latitude", "longitude")
    return dims or tuple(d for d in component.variable.dims if str(d).startswith(("eta_", "xi_")))


def _levels_and_times(u: Ingredient, v: Ingredient) -> dict[Hashable, Hashable]:
    """The first component's names for the second's dimensions. NEMO gives each its own levels."""
    own, other = ([d for d in each.variable.dims if d not in _horizontal(each)] for each in (u, v))
    only_own, only_other = [d for d in own if d not in other], [d for d in other if d not in own]
    names, variables = dict(zip(only_other, only_own, strict=False)), u.dataset.variables
    if len(own) != len(other) or not all(
        a in variables and b in variables and np.array_equal(variables[a], variables[b])
        for a, b in names.items()
    ):
        raise ValueError(
            f"The components {u.name!r} and {v.name!r} lie on different levels or times:"
            f" {u.variable.dims} and {v.variable.dims}."
        )
    return names


@dataclass(frozen=True)
class _Faces:
    """An Arakawa C grid: each cell has u on its two x faces, and v on its two y faces."""

    dims: Mapping[int, NamePair]  # of each component, by the axis along which it flows
    sides: Mapping[int, tuple[Array, Array]]  # each cell's two faces along that axis, or -1
    centres: StructuredGrid
    names: NamePair | None  # of the centres' longitudes and latitudes, if the file has them

    @classmethod
    def of(cls, u: Ingredient, v: Ingredient) -> "_Faces | None":
        """None if both components are on the same points."""
        if (numbered := cls._as_numbered(u, v)) is not None:
            return numbered
        own, other = ([each.description.axes.get(kind) for kind in DEGREES] for each in (u, v))
        if own == other and (None not in own or set(u.variable.dims) == set(v.variable.dims)):
            return None
        grids = {X: StructuredGrid.of(u.description, "A current")}
        grids[Y] = StructuredGrid.of(v.description, "A current")
        near = _SAME_PLACE * grids[X].spacing
        if _are_near(grids[X].points, grids[Y].points, near):
            return None
        shape = grids[X].shape[Y], grids[Y].shape[X]
        # The face with a cell's own index is before it in MITgcm, and after it in NEMO.
        for is_after in itertools.product((True, False), repeat=2):
            sides = {a: _sides(*grids[a].neighbours(a), shape[a], is_after[a]) for a in grids}
            middles = [_middles(grids[axis], axis, sides[axis]) for axis in (X, Y)]
            if _are_near(middles[0], middles[1], near):
                dims = {axis: grid.dims for axis, grid in grids.items()}
                for names, centres in _grids_in(u.dataset, shape):
                    if _are_near(centres.points, middles[0], near):
                        return cls(dims, sides, centres, names)
                return cls(dims, sides, _between(grids, middles), None)
        raise ValueError(
            f"{u.name!r} and {v.name!r} are neither on the same points nor on the faces of the same"
            " cells. Select the same cells of both."
        )

    @classmethod
    def _as_numbered(cls, u: Ingredient, v: Ingredient) -> "_Faces | None":
        """ROMS files may lack the faces' positions, or hold zeros. Face i then follows cell i."""
        variables, latitude = u.dataset.variables, u.description.axis("latitude")
        is_placed = latitude is not None and "xi_u" in latitude.dims and latitude.values.any()
        has_centres = {"lon_rho", "lat_rho"} <= variables.keys()
        if is_placed or "xi_u" not in u.variable.dims or not has_centres:
            return None
        centres = StructuredGrid.from_positions(variables["lon_rho"], variables["lat_rho"])
        dims, sides = {}, {}
        for axis, side in ((X, u), (Y, v)):
            y, x = sorted(_horizontal(side), key=str)
            shape = [side.variable.sizes[dim] for dim in (y, x)]
            missing = np.subtract(centres.shape, shape)
            if missing[axis] not in (0, 1) or missing[1 - axis]:
                return None
            own = np.arange(shape[axis])
            after = np.append(own[1:], -1)
            dims[axis], sides[axis] = (y, x), _sides(own - 1, after, centres.shape[axis], True)
        return cls(dims, sides, centres, ("lon_rho", "lat_rho"))

    def at_centres(self, u: Ingredient, v: Ingredient) -> tuple[xr.Variable, xr.Variable]:
        operands = []
        for side, names in ((u, {}), (v, _levels_and_times(u, v))):
            # With no mask, land is where the file has no value.
            seas = side.description.sea() or [side.masked(with_qc=False).notnull()]
            is_sea = elementwise(all_of, *seas, dtype=bool)
            operands += [renamed_dims(values, names) for values in (side.usable("m s-1"), is_sea)]
        dims = list(dict.fromkeys(own[axis] for axis in (Y, X) for own in self.dims.values()))
        sizes = {"component": 2, **dict(zip(self.centres.dims, self.centres.shape, strict=True))}
        mean = partial(_mean_of_faces, self.sides)
        both = apply_along(mean, operands, dims, sizes, operands[0].dtype)
        return both[{"component": 0}], both[{"component": 1}]

    def coords(self, u: Ingredient, v: Ingredient) -> dict[Hashable, xr.Variable]:
        dims, across = self.centres.dims, {*self.dims[X], *self.dims[Y]}
        coords = {n: c for n, c in u.description.coords.items() if not across & set(c.dims)}
        if self.names is not None:  # the centres bring their masks, areas and levels' terms
            spanned = {*dims, *set(u.variable.dims) - across}
            faces = {name for side in (u, v) for name in side.description.axes.values()}
            for name, own in u.dataset.coords.variables.items():
                is_of_faces = name in faces or grid_point(name, own.attrs) in ("U", "V", "F")
                if set(dims) & set(own.dims) and spanned.issuperset(own.dims) and not is_of_faces:
                    coords[name] = own
            coords |= {name: u.dataset.variables[name] for name in self.names}
        else:
            places = [xr.Variable(dims, p) for p in (self.centres.longitude, self.centres.latitude)]
            if self.centres.is_regular:
                places = [places[0][0], places[1][:, 0]]
            for (kind, units), place in zip(DEGREES.items(), places, strict=True):
                coords[kind], place.attrs = place, {"standard_name": kind, "units": units}
        return without_flags(coords)


def _are_near(first: Array, second: Array, metres: float) -> bool:
    return first.shape == second.shape and typical(distance_between(first, second)) < metres


def _sides(before: Array, after: Array, cells: int, is_after: bool) -> tuple[Array, Array]:
    """Each cell's two faces, given each face's neighbours."""
    own = np.arange(len(before))
    if is_after:
        first, second = np.append(before, own[-1]), np.append(own, after[-1])
    else:
        first, second = own, after
    padding = 0, max(cells - len(first), 0)
    first, second = (np.pad(side[:cells], padding, constant_values=-1) for side in (first, second))
    return first, second


def _middles(grid: StructuredGrid, axis: int, sides: tuple[Array, Array]) -> Array:
    """Unit vectors halfway between each cell's faces; at an edge, half a cell beyond its face."""
    first, second = (np.take(grid.points, side, axis) for side in sides)
    middles = np.moveaxis(first + second, axis, 0)
    points = np.moveaxis(grid.points, axis, 0)
    middles[sides[0] < 0] = 3 * points[0] - points[min(1, len(points) - 1)]
    middles[sides[1] < 0] = 3 * points[-1] - points[max(len(points) - 2, 0)]
    return np.moveaxis(middles / np.linalg.norm(middles, axis=-1, keepdims=True), 0, axis)


def _grids_in(
    dataset: xr.Dataset, shape: tuple[int, int]
) -> Iterator[tuple[NamePair, StructuredGrid]]:
    """Each longitude with each latitude that makes a grid of this shape with it."""
    variables = dataset.variables
    kinds = {name: axis_kind(name, variable) for name, variable in variables.items()}
    longitudes, latitudes = ([n for n in kinds if kinds[n] == k] for k in ("longitude", "latitude"))
    for longitude, latitude in itertools.product(longitudes, latitudes):
        east, north = variables[longitude], variables[latitude]
        is_regular = (north.shape, east.shape) == (shape[:X], shape[X:]) and east.dims != north.dims
        # NEMO keeps the positions of all its points on the same dimensions.
        is_alike = grid_point(longitude, east.attrs) == grid_point(latitude, north.attrs)
        is_map = east.dims == north.dims and sorted(east.shape) == sorted(shape)
        if is_regular or (is_map and is_alike):
            yield (longitude, latitude), StructuredGrid.from_positions(east, north)


def _between(grids: Mapping[int, StructuredGrid], middles: list[Array]) -> StructuredGrid:
    """The cells' centres, for a file that gives only their faces."""
    if grids[X].is_regular and grids[Y].is_regular:
        east, north = np.broadcast_arrays(grids[Y].longitude[:1], grids[X].latitude[:, :1])
        return StructuredGrid(("latitude", "longitude"), east, north, True)
    return StructuredGrid(("y", "x"), *position_of(middles[0] + middles[1]), False)


def _mean_of_faces(
    sides: Mapping[int, tuple[Array, Array]], u: Array, u_is_sea: Array, v: Array, v_is_sea: Array
) -> Array:
    """Both components at the centres, along the third axis from the end."""
    means, is_open, is_still = [], np.ones((), bool), np.ones((), bool)
    for axis, values, is_sea in ((X, u, u_is_sea), (Y, v, v_is_sea)):
        flows = np.where(is_sea, values, 0)  # no water goes through a coast
        first, second = (np.take(flows, side, axis - 2) for side in sides[axis])
        means.append((first + second) / 2)
        is_still = is_still & (first == 0) & (second == 0)
        for side in sides[axis]:
            is_open = is_open & np.take(is_sea, side, axis - 2)
    both = np.stack(np.broadcast_arrays(*means), -3)
    both[..., (sides[X][0] < 0) | (sides[X][1] < 0)] = np.nan
    both[..., (sides[Y][0] < 0) | (sides[Y][1] < 0), :] = np.nan
    # Some models store zeros on the coast, so a land cell may have a face with a value.
    return np.where((is_still & ~is_open)[..., None, :, :], np.nan, both)
