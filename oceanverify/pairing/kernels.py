"""The compiled loops of interpolation."""

import math

import numpy as np
from numba import uint64

from oceanverify.cf.units import LARGEST_VALUE
from oceanverify.compiled import kernel, step

Array = np.ndarray
Limits = tuple[float, float, float]  # values are in doubt below, above or equal to these
OUTSIDE = -(1 << 62)  # in place of an offset
_BATCH = 512  # probes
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
    """Linear weights, from the fields of a `stencil.Axis`. They stay zero where there is none."""
    last, one = uint64(ticks.size - 1), uint64(1)
    lowest, highest = ticks[0], ticks[last]
    per_unit = last / (highest - lowest) if last else 0.0
    low = uint64(0)
    for i in range(targets.size):
        x = targets[i]
        if not lowest - slack <= x <= highest + slack:
            continue
        earlier, low = low, uint64(int(min(max((x - lowest) * per_unit, 0.0), float(last))))
        if low < last and ticks[low] <= x < ticks[low + one]:  # as on an even axis
            pass
        elif earlier < last and ticks[earlier] <= x < ticks[earlier + one]:  # as along a track
            low = earlier
        else:
            low, high = uint64(0), last + one
            while high - low > one:
                middle = (low + high) >> one
                low, high = (middle, high) if ticks[middle] <= x else (low, middle)
        high = min(low + one, last)
        if low < last and joined[low] and x >= ticks[low]:
            fraction = _snapped((x - ticks[low]) / (ticks[high] - ticks[low]))
        elif abs(x - ticks[low]) <= slack:
            fraction = 0.0
        elif abs(x - ticks[high]) <= slack:
            fraction = 1.0
        else:
            continue
        index[0, i], index[1, i] = places[low], places[high]
        weight[0, i], weight[1, i] = 1 - fraction, fraction


@step
def _snapped(fraction: float) -> float:
    return 0.0 if fraction < _ON_EDGE else 1.0 if fraction > 1 - _ON_EDGE else fraction


@kernel
def by_chunk(probes: Array, runs: Array, chunks: Array, count: int) -> tuple[Array, Array]:
    """The probes in order of chunks, each once for every chunk that holds one of its corners.

    The probes between two of the `runs` lie in the same chunks. `chunks` is (corners, runs), and
    negative for a corner without weight. The second result says where the share of each of `count`
    chunks starts, and where the last ends.
    """
    edges, ordered = np.zeros(count + 2, np.int64), probes[:0]
    for is_counted in (False, True):  # a counting sort
        latest = np.full(count, -1)
        for run in range(runs.size - 1):
            start, length = runs[run], runs[run + 1] - runs[run]
            for corner in range(len(chunks)):
                chunk = chunks[corner, run]
                if chunk >= 0 and latest[chunk] != run:
                    latest[chunk] = run
                    for i in range(length * is_counted):
                        ordered[uint64(edges[chunk + 1] + i)] = probes[uint64(start + i)]
                    edges[chunk + 2 - is_counted] += length
        if not is_counted:
            for chunk in range(count):
                edges[chunk + 2] += edges[chunk + 1]
            ordered = np.empty(edges[-1], probes.dtype)
    return ordered, edges[:-1]


@step
def _rises_by(numbers: Array, rise: int) -> bool:
    """Whether they are all equal, for 0, or follow each other, for 1."""
    misfits = np.int32(0)
    for i in range(numbers.size):
        misfits = np.int32(misfits | numbers[i] - numbers[0] - rise * i)
    return not misfits


@step
def _take(taken: Array, values: Array, positions: Array, are_in_a_row: bool) -> None:
    if are_in_a_row:
        own = values[positions[0] :]
        for i in range(positions.size):
            taken[i] = own[i]
    else:
        for i in range(positions.size):
            taken[i] = values[uint64(positions[i])]


@step
def _fetch(values: Array, memory: Array, origins: Array, offsets: Array) -> None:
    """Nothing but loads, so that their waits for memory overlap."""
    for i in range(origins.size):
        values[i] = memory[uint64(origins[i] + offsets[i])]


@step
def _look_up(
    offsets: Array, weights: Array, index: Array, weight: Array, targets: Array, table: Array
) -> bool:
    """Writes one corner's offsets and weights along an axis. False if none has weight."""
    is_used, are_alike = False, _rises_by(targets, 0)
    for i in range(1 if are_alike else targets.size):
        offset = table[uint64(index[uint64(targets[i])])]
        is_inside = offset != OUTSIDE
        offsets[i], weights[i] = offset * is_inside, weight[uint64(targets[i])] * is_inside
        is_used |= weights[i] > 0
    if are_alike:
        offsets[:], weights[:] = offsets[0], weights[0]
    return is_used


@step
def _add(
    sums: Array, doubts: Array, values: Array, first: Array, second: Array, limits: Limits
) -> None:
    """Each weight is the product of two. A missing value spoils a sum only if it has weight."""
    low, high, zero = limits
    for i in range(sums.size):
        stored, weight = np.float64(values[i]), first[i] * second[i]
        value = stored if abs(stored) < LARGEST_VALUE else np.nan
        doubts[i] += weight * ((value < low) | (value > high) | (value == zero))
        sums[i] += weight * (value if weight > 0 else 0.0)


@kernel
def interpolate(
    memory: Array,
    starts: Array,
    step_index: Array,
    step_weight: Array,
    moments: Array,
    step_offsets: Array,
    level_index: Array,
    level_weight: Array,
    level_targets: Array,
    level_offsets: Array,
    cell_offsets: Array,
    cell_weight: Array,
    sites: Array,
    limits: Limits,
) -> tuple[Array, Array]:
    """Weighted sums over the steps, levels and cells of some probes, from each of the `starts`.

    The three stencils come with the target that each probe has in them. The offset in `memory` of
    each step and level is looked up, and is OUTSIDE if the chunk lacks it. The second result is
    true where a value with weight is in doubt.
    """
    sums = np.zeros((starts.size, sites.size))
    in_doubt = np.zeros(sums.shape, np.bool_)
    # Short loops over a batch that stays in cache are far quicker than one loop that does it all.
    # For each probe of it, `at_` holds an offset and `of_` a weight.
    at_step, at_level = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    of_step, of_level = np.empty(_BATCH), np.empty(_BATCH)
    at_cell = np.empty((len(cell_offsets), _BATCH), cell_offsets.dtype)
    of_cell, at = np.empty(at_cell.shape), np.empty(_BATCH, np.int64)
    values, doubts = np.empty(_BATCH, memory.dtype), np.empty((starts.size, _BATCH))
    for first in range(0, sites.size, _BATCH):
        batch = slice(first, first + _BATCH)
        own, doubts[:] = sites[batch], 0
        are_in_a_row = _rises_by(own, 1)
        for corner in range(len(at_cell)):
            _take(at_cell[corner], cell_offsets[corner], own, are_in_a_row)
            _take(of_cell[corner], cell_weight[corner], own, are_in_a_row)
        for t in range(len(step_index)):
            steps = step_index[t], step_weight[t], moments[batch], step_offsets
            if not _look_up(at_step, of_step, *steps):
                continue
            for z in range(len(level_index)):
                levels = level_index[z], level_weight[z], level_targets[batch], level_offsets
                if not _look_up(at_level, of_level, *levels):
                    continue
                for i in range(own.size):
                    of_level[i] *= of_step[i]
                for row in range(starts.size):
                    total, origins = sums[row, batch], at[: own.size]
                    for i in range(own.size):
                        origins[i] = starts[row] + at_step[i] + at_level[i]
                    for corner in range(len(at_cell)):
                        _fetch(values, memory, origins, at_cell[corner])
                        _add(total, doubts[row], values, of_level, of_cell[corner], limits)
        for row in range(starts.size):
            for i in range(own.size):
                in_doubt[row, uint64(first + i)] = doubts[row, i] > 0
    return sums, in_doubt


@kernel
def add_at(total: Array, is_begun: Array, positions: Array, values: Array) -> None:
    """`total[:, positions] += values`, in which a total that is not yet begun counts as zero."""
    for row in range(len(total)):
        for i in range(positions.size):
            at = uint64(positions[i])
            total[row, at] = values[row, i] + (total[row, at] if is_begun[at] else 0.0)
    for i in range(positions.size):
        is_begun[uint64(positions[i])] = True


@kernel
def between_levels(columns: Array, origins: Array, counts: Array, ranks: Array) -> Array:
    """Each row's values at some fractional ranks; NaN where those are not finite.

    Each site has `counts` of the ranks, and its level of rank 0 would stand at its origin.
    """
    values = np.empty((len(columns), ranks.size))
    for row in range(len(columns)):
        column, out, end = columns[row], values[row], uint64(0)
        for site in range(counts.size):
            start, end = end, end + uint64(counts[site])
            for i in range(start, end):
                value = np.nan
                if abs(ranks[i]) < np.inf:
                    upper = int(ranks[i])
                    fraction, at = ranks[i] - upper, uint64(origins[site] + upper)
                    value = column[at]
                    if fraction > 0:
                        value += fraction * (column[at + uint64(1)] - value)
                out[i] = value
    return values


@kernel
def in_columns(
    values: Array,
    depths: Array,
    weights: Array,
    probes: Array,
    edges: Array,
    wanted: Array,
    has_top: bool,
) -> Array:
    """Weighted sums over corners, each of whose columns is first taken to the wanted depths.

    `values` and `depths` are (rows, corners, levels). Each corner belongs to one of the `probes`,
    whose wanted depths lie between two `edges`. If the model's top level is among the levels, it
    stands for the water above it. Levels without a depth are passed over.
    """
    total = np.zeros((len(values), wanted.size))
    ticks, known = np.empty(values.shape[2]), np.empty(values.shape[2])
    for row in range(len(values)):
        for corner in range(probes.size):
            size = _downward(values[row, corner], depths[row, corner], known, ticks)
            upper = 0
            for i in range(edges[probes[corner]], edges[probes[corner] + 1]):
                depth, value = wanted[i], np.nan
                if size and depth <= ticks[size - 1] + 1e-6 and (has_top or depth >= ticks[0]):
                    upper = upper if ticks[upper] <= depth else 0
                    while upper + 1 < size and ticks[upper + 1] <= depth:
                        upper += 1
                    value = known[upper]
                    if upper + 1 < size and depth > ticks[upper]:
                        share = (depth - ticks[upper]) / (ticks[upper + 1] - ticks[upper])
                        value += share * (known[upper + 1] - value)
                total[row, i] += weights[corner] * value
    return total


@step
def _downward(values: Array, depths: Array, known: Array, ticks: Array) -> int:
    """Writes the levels that have depths into `known` and `ticks`, top first, and counts them."""
    size = 0
    for level in range(depths.size):
        if abs(depths[level]) < LARGEST_VALUE:
            ticks[size], known[size] = depths[level], values[level]
            size += 1
    if size and ticks[0] > ticks[size - 1]:
        for low in range(size // 2):
            high = size - 1 - low
            ticks[low], ticks[high] = ticks[high], ticks[low]
            known[low], known[high] = known[high], known[low]
    return size


@step
def _mixed(word: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    word += uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return word ^ (word >> uint64(31))


@kernel
def mix_in(digests: Array, words: Array) -> None:
    """Adds a column of words to each row's digest."""
    for i in range(digests.size):
        digests[i] = _mixed(digests[i] ^ uint64(words[i]))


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
def _inside(fraction: float, slack: float) -> float:
    return _snapped(fraction) if -slack <= fraction <= 1 + slack else np.nan


@step
def _corner_weights(p: Array, count: int, slack: float) -> tuple[float, float, float, float]:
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
        a, b, c = _inside(1 - u - v, slack), _inside(u, slack), _inside(v, slack)
        return a / (a + b + c), b / (a + b + c), c / (a + b + c), 0.0
    u, v = _inside(u, slack), _inside(v, slack)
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
