"""The compiled loops of interpolation."""

import math
from typing import Any

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step

Array = np.ndarray
_ON_EDGE = 1e-9  # of a cell: nearer than this, the far corners carry no weight
_WIDEST_FLAT_CELL = 20.0  # degrees of longitude; wider cells lie near a pole


@kernel
def bracket(
    ticks: Array,
    places: Array,
    joined: Array,
    slack: float,
    targets: Array,
    index: Array,
    weight: Array,
) -> None:
    """Linear weights on rising `ticks`, which stand at `places` in their array.

    Only neighbours that are `joined` are mixed. A target within `slack` of a tick takes that tick
    where it has no other choice. Weights stay zero where there is no answer.
    """
    last = ticks.size - 1
    per_unit = last / (ticks[last] - ticks[0]) if last else 0.0
    for i in range(targets.size):
        x = targets[i]
        if not ticks[0] - slack <= x <= ticks[last] + slack:
            continue
        low = min(max(int((x - ticks[0]) * per_unit), 0), last)  # right on an even axis
        if x < ticks[low] or (low < last and x >= ticks[low + 1]):
            low, high = 0, last + 1
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if ticks[middle] <= x else (low, middle)
        high = min(low + 1, last)
        if low < last and joined[low] and x >= ticks[low]:
            fraction = (x - ticks[low]) / (ticks[high] - ticks[low])
            fraction = 0.0 if fraction < _ON_EDGE else 1.0 if fraction > 1 - _ON_EDGE else fraction
        elif abs(x - ticks[low]) <= slack:
            fraction = 0.0
        elif abs(x - ticks[high]) <= slack:
            fraction = 1.0
        else:
            continue
        index[0, i], index[1, i] = places[low], places[high]
        weight[0, i], weight[1, i] = 1 - fraction, fraction


@kernel
def gather(values: Array, offsets: Array, weights: Array, ends: Array, total: Array) -> None:
    """Add up weighted values at each point.

    The rows of `offsets` and `weights` hold the corners of four stencils, which stop at `ends`.
    Every combination of corners counts, unless it carries no weight.
    """
    at, found = np.empty(total.size, np.uint64), np.empty(total.size, values.dtype)
    total[:] = 0
    for a in range(ends[0]):
        for b in range(ends[0], ends[1]):
            for c in range(ends[1], ends[2]):
                for d in range(ends[2], ends[3]):
                    for i in range(total.size):
                        at[i] = offsets[a, i] + offsets[b, i] + offsets[c, i] + offsets[d, i]
                    for i in range(total.size):  # nothing but loads, so that cache misses overlap
                        found[i] = values[at[i]]
                    for i in range(total.size):
                        share = weights[a, i] * weights[b, i] * weights[c, i] * weights[d, i]
                        term = share * found[i] if abs(found[i]) < LARGEST_VALUE else np.nan
                        total[i] += term if share != 0 else 0.0


@kernel
def columns(table: Array, chosen: Array) -> Array:
    """`table[:, chosen]`, about twice as fast as `take`."""
    picked = np.empty((len(table), chosen.size), table.dtype)
    for row in range(len(table)):
        for i in range(chosen.size):
            picked[row, i] = table[row, uint64(chosen[i])]
    return picked


@kernel
def reach(
    points: Array, blocks: Array, index: Array, weight: Array, outer: Array, inner: Array
) -> tuple[Array, Array]:
    """Each point again for each block in which its stencil has a weighted corner.

    `outer` and `inner` hold what a position along either of the stencil's axes adds to a block's
    number.
    """
    size = points.size * len(index)
    new_points, new_blocks, count = np.empty(size, np.int32), np.empty(size, np.int32), 0
    for i in range(points.size):
        first = count
        for corner in range(len(index)):
            at = index[corner, points[i]]
            row, column = divmod(at, inner.size) if inner.size > 1 else (at, 0)
            new_points[count], new_blocks[count] = points[i], blocks[i] + outer[row] + inner[column]
            fresh = weight[corner, points[i]] > 0
            for earlier in range(first, count):
                fresh &= new_blocks[earlier] != new_blocks[count]
            count += fresh
    return new_points[:count], new_blocks[:count]


@kernel
def by_block(points: Array, blocks: Array, starts: Array) -> Array:
    """The points in the order of their blocks, given where each block's share starts."""
    ordered, free = np.empty_like(points), starts.copy()
    for i in range(points.size):
        ordered[free[blocks[i]]] = points[i]
        free[blocks[i]] += 1
    return ordered


@step
def _project(corners: Array, nodes: Array, cell: Array, lon: float, lat: float, flat: bool) -> bool:
    """A cell's corners on a plane whose origin is the point. False if the plane will not do."""
    for k in range(cell.size):
        east = nodes[cell[k], 0] - lon
        east -= 360 * math.floor(east / 360 + 0.5)
        north = nodes[cell[k], 1]
        if flat:
            corners[k, 0], corners[k, 1] = east, north - lat
            if abs(east - corners[0, 0]) > _WIDEST_FLAT_CELL:
                return False
        else:  # gnomonic, where every great circle is straight
            east, north, here = math.radians(east), math.radians(north), math.radians(lat)
            along = math.cos(north) * math.cos(east)
            height = math.sin(here) * math.sin(north) + math.cos(here) * along
            if height < 0.1:
                return False
            corners[k, 0] = math.cos(north) * math.sin(east) / height
            corners[k, 1] = (math.cos(here) * math.sin(north) - math.sin(here) * along) / height
    return True


@step
def _snapped(fraction: float, slack: float) -> float:
    if not -slack <= fraction <= 1 + slack:
        return np.nan
    return 0.0 if fraction < _ON_EDGE else 1.0 if fraction > 1 - _ON_EDGE else fraction


@step
def _corner_weights(p: Array, count: int, slack: float) -> Any:
    """The origin's barycentric or bilinear weights in a cell; NaN if it lies outside."""
    ax, ay, bx, by = p[0, 0], p[0, 1], p[1, 0] - p[0, 0], p[1, 1] - p[0, 1]
    cx, cy = p[count - 1, 0] - ax, p[count - 1, 1] - ay
    dx, dy = (0.0, 0.0) if count == 3 else (p[2, 0] - ax - bx - cx, p[2, 1] - ay - by - cy)
    u = v = 0.5
    move = 1.0
    for _ in range(20):  # Newton's method; one step is exact in a triangle
        x, y = ax + bx * u + cx * v + dx * u * v, ay + by * u + cy * v + dy * u * v
        xu, xv, yu, yv = bx + dx * v, cx + dx * u, by + dy * v, cy + dy * u
        du, dv = (x * yv - y * xv) / (xu * yv - xv * yu), (y * xu - x * yu) / (xu * yv - xv * yu)
        u, v, move = u - du, v - dv, abs(du) + abs(dv)
        if not move > 1e-12:
            break
    if not move < 1e-9:
        u = np.nan
    if count == 3:
        a, b, c = _snapped(1 - u - v, slack), _snapped(u, slack), _snapped(v, slack)
        return a / (a + b + c), b / (a + b + c), c / (a + b + c), 0.0
    u, v = _snapped(u, slack), _snapped(v, slack)
    return (1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v


@kernel
def locate(
    nodes: Array,
    cells: Array,
    points: Array,
    candidates: Array,
    last_try: bool,
    found: Array,
    weight: Array,
) -> None:
    """For each point, the candidate cell that holds it, and the weights of that cell's corners.

    Cells are first taken as flat in longitude and latitude, which is exact for fields linear in
    those. The last try also takes them on the sphere, and forgives rounding at the rim.
    """
    corners, count = np.empty((4, 2)), cells.shape[1]
    for i in range(len(points)):
        for attempt in range((2 if last_try else 1) * candidates.shape[1]):
            flat = attempt < candidates.shape[1]
            cell = candidates[i, attempt % candidates.shape[1]]
            if cell < len(cells) and _project(
                corners, nodes, cells[cell], points[i, 0], points[i, 1], flat
            ):
                weights = _corner_weights(corners, count, _ON_EDGE if flat else 1e-4)
                if weights[0] == weights[0]:
                    found[i] = cell
                    for k in range(count):
                        weight[k, i] = weights[k]
                    break
