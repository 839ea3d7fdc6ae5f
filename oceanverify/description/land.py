"""Which of a variable's cells are land, and the check for land that nothing marks."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oceanverify.cf.masks import is_land_mask
from oceanverify.description.evidence import DescriptionError, Variables
from oceanverify.description.producers import grid_point
from oceanverify.spelling import declaration

Array = np.ndarray
_FEW = 0.04  # zeros, as a share of a map's other values


@dataclass(frozen=True)
class UnmarkedLand:
    """Land that no mask marks in a variable, and that may therefore be written as zeros."""

    name: Hashable
    has_real_zeros: bool = False  # then they are suspect only if nothing is missing

    def refuse_zeros(
        self,
        values: Array,
        level_axis: int | None = None,
        side: str | None = None,
        stored: Array | None = None,
    ) -> None:
        """Raise if exact zeros lie in patches amid other values. The last two axes are the map.

        `level_axis` runs from the surface down. A deepest level of zeros alone is a patch too.
        If the caller has blanked some values, `stored` shows which were missing before that.
        """
        if self.has_real_zeros and np.isnan(values if stored is None else stored).any():
            return
        if _has_zero_patches(values, level_axis):
            raise DescriptionError(
                f"{self.name!r} has patches of exact zeros, as models write on land, and no land"
                " mask. Open the mask's file together with it, or say what land is:"
                f" {declaration(side, land=0)}. If the zeros are real,"
                f" {declaration(side, land=False)}."
            )


class Land(NamedTuple):
    """The masks on a variable's own points, and what they leave unmarked."""

    masks: tuple[Hashable, ...]
    evidence: str
    unmarked: UnmarkedLand | None = None


def own_masks(
    coords: Variables, dims: Iterable[Hashable], point: str | None, is_surface: bool = False
) -> tuple[Hashable, ...]:
    """The masks for a variable with these dimensions, at this point of a staggered grid."""
    spanned = set(dims)
    masks = {
        name: mask
        for name, mask in coords.items()
        if is_land_mask(name, mask.attrs) and spanned.issuperset(mask.dims)
    }
    if len(masks) < 2:
        return tuple(masks)
    if declared := tuple(name for name, mask in masks.items() if "declared" in mask.attrs):
        masks = {name: masks[name] for name in declared}
    points = {name: grid_point(name, mask.attrs) for name, mask in masks.items()}
    # NEMO and POP keep the masks of all points on the same dimensions. POP has no V points.
    present = [p for p in (point, "U" if point == "V" else "T", "T") if p and p in points.values()]
    kept = [name for name in masks if not present or points[name] in (None, present[0])]
    # Under an ice shelf the top level is dry and deeper ones are not. So where `attach` has taken
    # a mask of the top from a mask of all levels, only one of the two applies.
    tops = {name: masks[name].attrs["top_of"] for name in kept if "top_of" in masks[name].attrs}
    wholes = {name: masks[name].attrs.get("mask_from", name) for name in kept if name not in tops}
    unwanted, wanted = (wholes, tops) if is_surface else (tops, wholes)
    return tuple(name for name in kept if unwanted.get(name) not in wanted.values())


def _has_zero_patches(values: Array, level_axis: int | None) -> bool:
    if values.ndim < 2 or not (is_zero := values == 0).any():
        return False
    maps = np.ndindex(values.shape[:-2])
    if any(_zeros_are_land(values[index], is_zero[index]) for index in maps):
        return True
    if level_axis is None:
        return False
    levels = np.moveaxis(values, level_axis, 0)
    return _is_all_zero(levels[-1]) and not all(map(_is_all_zero, levels))


def _is_all_zero(level: Array) -> bool:
    """Whether it has zeros, and otherwise only missing values."""
    return bool((level == 0).any() and not (abs(level) > 0).any())


def _zeros_are_land(field: Array, is_zero: Array) -> bool:
    """Judged at the zeros and their neighbours, so that a large map with few of them is quick."""
    zeros = np.flatnonzero(is_zero)
    if not 4 <= len(zeros) < (present := np.count_nonzero(np.isfinite(field))):
        return False
    # Where land is also missing, a few zeros may be real: no flow through a coast, or fresh water
    # in a river. Those lie in lines, or values of one sign run smoothly into them.
    are_few = present < field.size and len(zeros) < _FEW * (present - len(zeros))
    has_patch = _has_square(field, zeros, 2)
    if are_few and not has_patch:
        return False
    is_steep, has_wall = _cliffs(field, zeros)
    is_land = is_steep if are_few else has_patch or has_wall
    if are_few and not is_land and _has_square(field, zeros, 3):
        is_land = np.nanmin(field) < 0 < np.nanmax(field)
    if not is_land or not (are_few or len(zeros) > 20):
        return bool(is_land)
    # Rounded values pass through zero about as often as through the steps on either side of it.
    sizes = np.abs(field[~is_zero & np.isfinite(field)])
    step = sizes.min()
    return bool(step >= 0.2 * sizes.max() or 5 * np.count_nonzero(sizes < 1.5 * step) <= len(zeros))


def _beside(field: Array, cells: Array, down: int, right: int) -> Array:
    """The values at an offset from some cells of the flattened map; NaN beyond its edge."""
    height, width = field.shape
    y, x = cells // width + down, cells % width + right
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return np.where(is_inside, field[y % height, x % width], np.nan)


def _has_square(field: Array, zeros: Array, side: int) -> bool:
    for offset in np.ndindex(side, side):
        zeros = zeros[_beside(field, zeros, *offset) == 0]
    return bool(len(zeros))


def _cliffs(field: Array, zeros: Array) -> tuple[bool, bool]:
    """Whether most of the zeros' edges are cliffs, and whether three cliffs in a line make a wall.

    At a cliff, the step from zero to the next value is much larger than the step after that.
    """
    edges, cliffs, has_wall = 0, 0, False
    for down, right in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        first, second = (_beside(field, zeros, n * down, n * right) for n in (1, 2))
        at_cliff = zeros[np.abs(first) > 4 * np.abs(second - first)]
        edges += int(((first != 0) & np.isfinite(first + second)).sum())
        cliffs += len(at_cliff)
        sideways = np.c_[[-1, 1]] * (field.shape[1] if right else 1)
        has_wall |= bool(np.isin(at_cliff + sideways, at_cliff).all(axis=0).any())
    return 2 * cliffs > edges, has_wall
