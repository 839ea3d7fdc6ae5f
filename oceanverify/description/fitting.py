"""Brings masks, cell measures and the terms of levels on to the points of each variable.

A grid file has its own names for the dimensions, and often only the centres of the cells.
"""

from collections.abc import Callable, Hashable
from functools import partial, reduce
from operator import add

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.masks import is_sea, is_unexplained_mask, mask_form
from oceanverify.cf.sphere import unit_vectors
from oceanverify.chunks import load_coordinate
from oceanverify.description.axes import Candidates, is_named
from oceanverify.description.draft import Draft
from oceanverify.description.evidence import DescriptionError, renamed_dims
from oceanverify.description.land import own_masks
from oceanverify.description.measures import measure_kind
from oceanverify.description.mesh import faces_of, find_numbering
from oceanverify.description.producers import grid_point
from oceanverify.description.resolved import Description
from oceanverify.description.vertical import SURFACE_LAYER, has_formula, term_names

Dims = tuple[Hashable, ...]
# Takes a variable to the values at each new point's neighbours, one variable for each neighbour.
Neighbours = Callable[[xr.Variable], list[xr.Variable]]


def fit_grid(draft: Draft) -> None:
    """Fit them once for each kind of points that the fields lie on."""
    variables = draft.variables
    masks = [name for name, v in variables.items() if v.dims and mask_form(name, v.attrs)]
    levels = [name for name, v in variables.items() if v.dims and has_formula(name, v)]
    if not masks and not levels and "e1t" not in variables:
        return
    _multiply_cell_sides(draft)
    done = set()
    for name in draft.fields:
        described = draft.describe(name)
        key = tuple(described.sizes), described.grid_point
        if key in done or "part_of_grid" in described.attrs:
            continue
        done.add(key)
        try:
            position, vertical = described.position, described.vertical
        except DescriptionError:
            continue  # whoever needs the variable will be told
        place = position.dims if position else tuple(described.sizes)[-2:]
        if not place or "obs" in place:
            continue
        _fit_terms(draft, described, levels, place)
        level_dim = vertical.dim if vertical and vertical.kind != "formula" else None
        _fit_masks(draft, described, masks, place, level_dim)
        _fit_areas(draft, described, place)


def explain_masks(draft: Draft) -> None:
    """Where a mask does not say which value is land, one map of a field may show it."""
    for name, mask in draft.variables.items():
        if not is_unexplained_mask(name, mask.attrs) or "land_is" in mask.attrs or not mask.ndim:
            continue
        place = mask.dims[-2:]
        others = (v for n, v in draft.fields.items() if not is_unexplained_mask(n, v.attrs))
        fields = [variable for variable in others if set(place) <= set(variable.dims)]
        if not fields or not mask.size:
            continue
        field = max(fields, key=lambda variable: variable.ndim)
        first_map = {dim: 0 for dim in (*mask.dims, *field.dims) if dim not in place}
        maps = (v.isel(first_map, missing_dims="ignore").transpose(*place) for v in (mask, field))
        codes, values = (load_coordinate(variable).values for variable in maps)
        # Models leave land missing, or zero.
        is_blank = np.isnan(values) | (values == 0)
        blank = [code for code in (0, 1) if is_blank[codes == code].all() and (codes == code).any()]
        if len(blank) == 1:
            mask.attrs["land_is"] = blank[0]
        elif not blank and (codes == 0).any() and (codes == 1).any():
            mask.attrs["land_is"] = "unknown"
        if "land_is" in mask.attrs:
            draft.coords.add(name)


def _multiply_cell_sides(draft: Draft) -> None:
    """NEMO's grid files give the sides of the cells, and not their areas."""
    for point in "tuv":
        width, length = (draft.variables.get(f"e{side}{point}") for side in "12")
        if width is not None and length is not None and f"e1e2{point}" not in draft.variables:
            area = width * length
            area.attrs = {"standard_name": "cell_area", "units": "m2"}
            draft.add(f"e1e2{point}", area[0] if area.ndim == 3 else area)


# The terms of levels


def _fit_terms(draft: Draft, described: Description, levels: list[Hashable], place: Dims) -> None:
    own = set(described.sizes)
    for name in levels:
        level = draft.variables[name]
        if level.dims[0] not in own or "moved_from" in level.attrs:
            continue
        moved = {v.attrs.get("moved_from") for v in draft.on(own).values()}
        for term in dict.fromkeys([name, *term_names(name, level, draft.variables).values()]):
            variable = draft.variables.get(term)
            if variable is None or own.issuperset(variable.dims) or term in moved:
                continue
            source = variable.dims[-len(place) :]
            if (neighbours := _neighbours(draft, source, place)) is None:
                continue
            # A neighbour on land may be missing; the other one then stands for both.
            around = neighbours(variable.to_base_variable())
            count = reduce(add, (value.notnull().astype(np.float32) for value in around))
            mean = reduce(add, (value.fillna(0) for value in around)) / count.where(count > 0)
            kept = ("units", "formula_terms", "positive", "standard_name")
            mean.attrs = {k: variable.attrs[k] for k in kept if k in variable.attrs}
            mean.attrs["moved_from"] = str(term)
            draft.add_new(f"{term}_on_{place[-1]}", mean)


def _neighbours(draft: Draft, source: Dims, target: Dims) -> Neighbours | None:
    """How to reach the target's points from a mesh's nodes, or from the centres of cells."""
    if len(target) == 1:
        numbers = find_numbering(draft.variables, target)
        if numbers is None or numbers.attrs["mesh_location"] != "face":
            return None
        corners = faces_of(numbers)[load_coordinate(numbers).values]
        if corners.max() >= draft.sizes[source[0]]:
            return None
        corners = np.where(corners < 0, corners[:, :1], corners)
        return lambda v: [_taken(v, source, target, [corner]) for corner in corners.T]
    if len(source) != 2 or len(target) != 2:
        return None
    is_u, is_v = grid_point(target[1], {}) == "U", grid_point(target[0], {}) == "V"
    for first in (0, -1) if is_u or is_v else ():  # a subset may start before the first centre
        between = partial(_either_side, draft, source, target, int(is_u), first)
        if _lies_between(draft, source, target, between):
            return between
    return None


def _either_side(
    draft: Draft, source: Dims, target: Dims, axis: int, first: int, variable: xr.Variable
) -> list[xr.Variable]:
    """The values at the two centres beside each face. Face 0 follows the centre `first`."""
    sizes, sides = draft.sizes, []
    for shift in (first, first + 1):
        indices = [
            np.clip(np.arange(sizes[new]) + shift * (along == axis), 0, sizes[old] - 1)
            for along, (old, new) in enumerate(zip(source, target, strict=True))
        ]
        sides.append(_taken(variable, source, target, indices))
    return sides


def _taken(
    variable: xr.Variable, source: Dims, target: Dims, indices: list[np.ndarray]
) -> xr.Variable:
    for dim, index in zip(source, indices, strict=True):
        if not np.array_equal(index, np.arange(variable.sizes[dim])):
            variable = variable[{dim: index}]
    return renamed_dims(variable, dict(zip(source, target, strict=True)))


def _lies_between(draft: Draft, source: Dims, target: Dims, between: Neighbours) -> bool:
    """Whether the target's positions are midway between these neighbours, as far as is known."""
    pairs = zip(source, target, strict=True)
    if any(abs(draft.sizes[old] - draft.sizes[new]) > 1 for old, new in pairs):
        return False
    middle = {dim: draft.sizes[dim] // 2 for dim in target}
    found = []
    for kind in ("longitude", "latitude"):
        old, new = draft.likeliest(kind, source), draft.likeliest(kind, target)
        if old is None or new is None or old.ndim != 2 or new.ndim != 2:
            return True
        points = (*between(load_coordinate(old)), load_coordinate(new))
        found.append([float(variable[middle].values) for variable in points])
    before, after, point = unit_vectors(*np.array(found))
    off_centre = np.linalg.norm((before + after) / 2 - point)
    return bool(off_centre <= 0.3 * np.linalg.norm(after - before))


# Masks and areas


def _fit_masks(
    draft: Draft,
    described: Description,
    masks: list[Hashable],
    place: Dims,
    level_dim: Hashable | None,
) -> None:
    """Add the best of the `masks` on a variable's points and levels, unless it has its own."""
    dims, point, variables = tuple(described.sizes), described.grid_point or "T", draft.variables

    def is_own(name: Hashable) -> bool:
        return grid_point(name, variables[name].attrs) in (None, point)

    def counts_levels(name: Hashable) -> bool:
        return mask_form(name, variables[name].attrs) == "levels"

    def merit(name: Hashable) -> tuple[bool, bool, int]:
        knows_levels = variables[name].ndim > len(place) or counts_levels(name)
        return is_own(name), knows_levels == (level_dim is not None), variables[name].ndim

    own = list(filter(is_own, own_masks(draft.on(dims), dims, point)))
    if any(level_dim is None or level_dim in variables[name].dims for name in own):
        return
    for name in sorted(masks, key=merit, reverse=True):
        mask, sea = variables[name], _fitted(draft, name, described, place, level_dim)
        if sea is None or (own and level_dim not in sea.dims):
            continue
        is_top = level_dim is None and (mask.ndim > sea.ndim or counts_levels(name))
        sea.attrs = {"standard_name": "sea_binary_mask"}
        sea.attrs["top_of" if is_top else "mask_from"] = str(name)
        if grid_point(name, mask.attrs):
            sea.attrs["grid_point"] = point
        if "declared" in mask.attrs:
            sea.attrs["declared"] = "land"
        draft.add_new(f"{name}_{'surface' if is_top else 'sea'}", sea)
        return


def _fitted(
    draft: Draft, name: Hashable, described: Description, place: Dims, level_dim: Hashable | None
) -> xr.Variable | None:
    """A mask as booleans on a variable's dimensions, if it belongs to the same grid."""
    mask, point = draft.variables[name].to_base_variable(), described.grid_point or "T"
    own_point = grid_point(name, mask.attrs)
    if mask.ndim < len(place) or own_point not in (None, "T", point):
        return None
    source = place if set(place) <= set(mask.dims) else mask.dims[-len(place) :]
    shared = {*source, *described.sizes} - {level_dim}
    extra = [dim for dim in mask.dims if dim not in shared]
    if len(extra) > 1 or (extra and not _is_vertical(draft, extra[0])):
        return None
    # Water flows between two cells only if both are sea.
    is_between = own_point == "T" and point in ("U", "V") and len(place) == 2
    neighbours = _neighbours(draft, source, place) if is_between else None
    cells = _same_cells(draft, source, place)
    if neighbours is None and cells is None:
        return None
    if neighbours is None and is_between:
        if "gphit" not in draft.variables:  # NEMO's faces lie east and north of their centres
            return None
        neighbours = partial(_either_side, draft, source, place, int(point == "U"), 0)
    sea = _on_levels(draft, name, extra[0] if extra else None, level_dim)
    if neighbours is None:
        return _taken(sea, source, place, cells or [])
    before, after = neighbours(sea)
    return before & after


def _on_levels(
    draft: Draft, name: Hashable, grid_dim: Hashable | None, level_dim: Hashable | None
) -> xr.Variable:
    """A mask as booleans on a variable's levels or, if those are not the grid's, at the top."""
    mask = draft.variables[name].to_base_variable()
    levels = None if level_dim is None else _level_numbers(draft, level_dim, grid_dim)
    if mask_form(name, mask.attrs) == "levels" and levels is not None:
        return (mask > xr.Variable(level_dim, levels)).transpose(level_dim, ...)
    sea = xr.Variable(mask.dims, is_sea(mask.data, name, mask.attrs))
    if grid_dim is None:
        return sea
    if levels is None:
        depths = _level_depths(draft, grid_dim)
        return sea[{grid_dim: 0 if depths is None else int(depths.argmin())}]
    return _taken(sea, (grid_dim,), (level_dim,), [levels])


def _is_vertical(draft: Draft, dim: Hashable) -> bool:
    kinds = Candidates(draft.on([dim])).by_kind
    return is_named(dim, "layers") or any(
        draft.variables[name].ndim for kind in ("depth", "layers") for name in kinds.get(kind, ())
    )


def _level_depths(draft: Draft, dim: Hashable) -> np.ndarray | None:
    names = [name for name in ("gdept_1d", "gdept_0") if name in draft.variables]
    stated = (draft.variables[name].squeeze() for name in names)
    level = next((v for v in stated if v.dims == (dim,)), None)
    level = draft.likeliest("depth", [dim]) if level is None else level
    return None if level is None or not level.ndim else np.abs(load_coordinate(level).values)


def _level_numbers(draft: Draft, dim: Hashable, grid_dim: Hashable | None) -> np.ndarray | None:
    """Which of the grid's levels a variable has, counted from 0; None if that is unknown."""
    size, wanted = draft.sizes[dim], _level_depths(draft, dim)
    is_as_many = grid_dim is not None and draft.sizes[grid_dim] == size
    if grid_dim is None:  # a count of wet levels
        grid_dim = next((d for d in ("nav_lev", "z", "z_t") if d in draft.sizes and d != dim), None)
    known = None if grid_dim is None else _level_depths(draft, grid_dim)
    if wanted is not None and known is not None:
        nearest = np.abs(known - wanted[:, None]).argmin(axis=1)
        if np.allclose(known[nearest], wanted, rtol=0.01):
            return np.asarray(nearest)
    if is_as_many:
        return np.arange(size)
    if wanted is None or known is not None:
        return None
    # With nothing to compare them with, levels must be the model's own from the top down.
    metres = wanted / (100 if wanted.max() > 12_000 else 1)  # POP counts centimetres
    is_from_top = metres[0] <= SURFACE_LAYER and (np.diff(metres) > 0).all()
    fits = grid_dim is None or size <= draft.sizes[grid_dim]
    return np.arange(size) if is_from_top and fits else None


def _same_cells(draft: Draft, source: Dims, target: Dims) -> list[np.ndarray] | None:
    """Where the target's cells lie along the source's dimensions, by their labels or in order."""
    indices = []
    for old, new in zip(source, target, strict=True):
        own, wanted = draft.variables.get(old), draft.variables.get(new)
        if old == new or own is None or wanted is None:
            if draft.sizes[old] != draft.sizes[new]:
                return None
            indices.append(np.arange(draft.sizes[new]))
            continue
        labels = pd.Index(own.values)
        is_sorted = labels.is_monotonic_increasing or labels.is_monotonic_decreasing
        if not (is_sorted and labels.is_unique and {own.dtype.kind, wanted.dtype.kind} <= {*"fiu"}):
            return None
        indices.append(labels.get_indexer(wanted.values, method="nearest", tolerance=1e-4))
    return None if any((index < 0).any() for index in indices) else indices


def _fit_areas(draft: Draft, described: Description, place: Dims) -> None:
    point = described.grid_point or "T"
    areas = {
        name: area
        for name, area in draft.variables.items()
        if measure_kind(name, area.attrs) == "area" and grid_point(name, area.attrs) == point
    }
    if not areas or any(set(area.dims) <= set(place) for area in areas.values()):
        return
    name, area = next(iter(areas.items()))
    if area.ndim == len(place) and (cells := _same_cells(draft, area.dims, place)):
        moved = _taken(area.to_base_variable(), area.dims, place, cells)
        moved.attrs = {**area.attrs, "standard_name": "cell_area", "grid_point": point}
        draft.add_new(f"{name}_on_{place[-1]}", moved)
