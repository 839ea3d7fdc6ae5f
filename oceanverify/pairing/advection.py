"""Carrying particles in a model's currents, with two steps of the model in memory at a time."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, to_seconds
from oceanverify.cf.sphere import (
    EARTH_RADIUS,
    distance_between,
    east_and_north,
    position_of,
    unit_vectors,
)
from oceanverify.chunks import in_threads, thread_count
from oceanverify.derivation.currents import components
from oceanverify.derivation.geometry import HOLE
from oceanverify.derivation.inputs import Ingredients
from oceanverify.description import Description, description_of
from oceanverify.pairing.horizontal import locator, points_of
from oceanverify.pairing.stencil import are_outsized
from oceanverify.pairing.times import GAP, Times
from oceanverify.spelling import typed

Array = np.ndarray
Currents = tuple[Array, Array]  # eastward and northward, in m/s, NaN on land
AFLOAT, BEACHED, LOST = range(3)
LONGEST_STEP, SHORTEST_STEP = 3600.0, 60.0  # seconds
_BRISK = 1.0  # m/s: a step is short enough for such a current to cross at most one cell
_WORTH_A_THREAD = 2000  # particles


@dataclass(frozen=True)
class Paths:
    """Where some particles went."""

    points: Array  # unit vectors along (particle, day), NaN once a particle has met its fate
    fate: Array

    @classmethod
    def joined(cls, parts: Sequence["Paths"]) -> "Paths":
        points, fates = [part.points for part in parts], [part.fate for part in parts]
        return cls(np.concatenate(points), np.concatenate(fates))


class _AnyGrid:
    """Moves particles as unit vectors, which have no trouble at a pole or on a mesh."""

    def __init__(self, description: Description) -> None:
        self._locator = locator(description)
        self.dims, shape = zip(*self._locator.sizes.items(), strict=True)
        self.longitude, self.latitude = (
            a.reshape(shape) for a in points_of(description).positions()
        )
        mesh = description.mesh
        if mesh is not None:
            ends = unit_vectors(mesh.longitude, mesh.latitude)[mesh.triangles[:, :2].T]
        else:
            rows = slice(None, None, max(len(self.latitude) // 16, 1))
            points = unit_vectors(self.longitude[rows], self.latitude[rows])
            ends = np.array([points[:, 1:], points[:, :-1]])
        self.spacing = float(np.nanmedian(distance_between(*ends)))

    def holds(self, points: Array) -> Array:
        return self._locator(*position_of(points)).found

    def state_of(self, points: Array) -> Array:
        return points.T.copy()

    def points_of(self, state: Array) -> Array:
        return np.asarray((state / np.linalg.norm(state, axis=0)).T)

    def rates(
        self, early: Currents, late: Currents, state: Array, lateness: Array, fate: Array
    ) -> Array:
        """How fast the state changes. A particle that cannot move is given its fate.

        `lateness` runs from 0 at the early step of the currents to 1 at the late one.
        """
        stencil = self._locator(*position_of(state.T))
        corners = np.unravel_index(stencil.index, self.longitude.shape)
        sides = zip(early, late, strict=True)
        u, v = (a[corners] + lateness * (b[corners] - a[corners]) for a, b in sides)
        east, north = east_and_north(self.longitude[corners], self.latitude[corners])
        weight = np.where(np.isnan(u + v) | ~stencil.found, 0, stencil.weight)
        vectors = np.nan_to_num(u[..., None] * east + v[..., None] * north)
        wet = weight.sum(axis=0)
        stopped = (wet < 0.5) & (fate == AFLOAT)
        fate[stopped] = np.where(stencil.found, BEACHED, LOST)[stopped]
        velocity = (weight[..., None] * vectors).sum(axis=0).T / np.maximum(wet, 0.5)
        return np.asarray(np.where(fate == AFLOAT, velocity / EARTH_RADIUS, 0))


class _RegularGrid(_AnyGrid):
    """Moves particles in longitude and latitude, which needs no search and is far quicker."""

    def __init__(self, description: Description) -> None:
        super().__init__(description)
        north, rows = np.unique(self.latitude[:, 0].astype(float), return_index=True)
        east, columns = np.unique(self.longitude[0].astype(float) % 360, return_index=True)
        # Closed all the way round; a regional grid then has one wide cell, which is a hole.
        east, columns = np.append(east, east[0] + 360), np.append(columns, columns[0])
        self._axes = (*_axis(east, columns), *_axis(north, rows))

    def state_of(self, points: Array) -> Array:
        return np.array(position_of(points))

    def points_of(self, state: Array) -> Array:
        return np.asarray(unit_vectors(*state))

    def rates(
        self, early: Currents, late: Currents, state: Array, lateness: Array, fate: Array
    ) -> Array:
        from oceanverify.pairing.advection_kernel import regular_rates

        rates = np.empty_like(state)
        regular_rates(*self._axes, *early, *late, state, lateness, fate, rates)
        return rates


def _axis(ticks: Array, index: Array) -> tuple[Array, Array, Array, Array]:
    """What the kernel needs of a sorted axis.

    That is the ticks; their places in the data; one over each cell's width, or NaN for a hole; and
    the cell at evenly spaced places, from which a search has little way to go.
    """
    widths = np.diff(ticks)
    is_hole = are_outsized(widths, HOLE)
    inverse = np.where(is_hole, np.nan, 1 / widths)
    # A particle that starts on the grid's very edge must be inside it, whatever the rounding.
    ticks = ticks + 1e-9 * (np.append(is_hole, True).astype(int) - np.append(True, is_hole))
    count = min(int(np.ptp(ticks) / np.median(widths) + 1.5), 10**6)
    even = np.linspace(ticks[0], ticks[-1], count)
    # Unsigned, which spares the kernel a test for negative indices at each of its many reads.
    return ticks, index.astype(np.uint32), inverse, np.searchsorted(ticks[1:-1], even, "right")


@dataclass(frozen=True)
class Flow:
    """One run, or one series, of currents at one depth."""

    grid: _AnyGrid
    read: Callable[[int], Currents]
    seconds: Array  # in order; the first and last step are held to the ends of their bounds
    steps: Array  # the model's step for each of `seconds`

    @property
    def first(self) -> float:
        return float(self.seconds[0])

    @property
    def last(self) -> float:
        return float(self.seconds[-1])

    def holds(self, points: Array) -> Array:
        return self.grid.holds(points) & ~np.isnan(points[:, 0])

    def sea_points(self, most: int) -> Array:
        is_sea = ~np.isnan(sum(self.read(self.steps[0])))
        stride = math.ceil((is_sea.sum() / most) ** (1 / is_sea.ndim))
        some = (slice(stride // 2, None, max(stride, 1)),) * is_sea.ndim
        place = (values[some][is_sea[some]] for values in (self.grid.longitude, self.grid.latitude))
        return np.asarray(unit_vectors(*place))[:most]

    def carry(self, points: Array, starts: Array, days: int) -> Paths:
        """The daily positions of particles that set out from `points`, each at its own start."""
        state, now = self.grid.state_of(points), starts.copy()
        day, fate = np.ones(len(now), int), np.where(np.isnan(points[:, 0]), LOST, AFLOAT)
        path = np.full((len(now), days + 1, 3), np.nan)
        path[:, 0] = points
        # Neighbours go together, so that they read the same parts of the currents.
        order = np.lexsort(np.round(position_of(points)))
        loaded: dict[int, Currents] = {}
        lengths = np.diff(self.seconds)
        between_steps = lengths[np.diff(self.steps) != 0]
        # Runs often thin out at long leads, so a step is a gap only if both neighbours are shorter.
        is_gap = are_outsized(lengths, GAP) & (len(between_steps) > 2)
        longest = float(np.clip(self.grid.spacing / _BRISK, SHORTEST_STEP, LONGEST_STEP))
        for k, end in enumerate(self.seconds[1:]):
            while len(moving := order[((now < end) & (day <= days) & (fate == AFLOAT))[order]]):
                if is_gap[k]:
                    fate[moving] = LOST
                    break
                loaded = {s: loaded.get(s) or self.read(s) for s in set(self.steps[k : k + 2])}
                next_day = starts[moving] + DAY * day[moving]
                until = np.minimum(next_day, end)
                is_held = self.steps[k] == self.steps[k + 1]
                rates = partial(self.grid.rates, loaded[self.steps[k]], loaded[self.steps[k + 1]])
                move = partial(_runge_kutta, rates, longest, 0.0 if is_held else 1 / lengths[k])
                since = np.zeros(len(moving)) if is_held else now[moving] - self.seconds[k]
                state[:, moving], fate[moving] = _in_shares(
                    move, state[:, moving], since, until - now[moving]
                )
                now[moving] = until
                arrived = moving[(until == next_day) & (fate[moving] == AFLOAT)]
                path[arrived, day[arrived]] = self.grid.points_of(state[:, arrived])
                day[arrived] += 1
        return Paths(path, np.where((day <= days) & (fate == AFLOAT), LOST, fate))


def _in_shares(
    move: Callable[[Array, Array, Array], tuple[Array, Array]], *arrays: Array
) -> tuple[Array, Array]:
    """`move` on a share of the particles in each thread."""
    threads = min(thread_count(), max(arrays[0].shape[-1] // _WORTH_A_THREAD, 1))
    shares = list(zip(*(np.array_split(array, threads, -1) for array in arrays), strict=True))
    states, fates = zip(*in_threads(lambda share: move(*share), shares, threads), strict=True)
    return np.concatenate(states, -1), np.concatenate(fates)


def _runge_kutta(
    rates: Callable[[Array, Array, Array], Array],
    longest: float,
    per_second: float,
    state: Array,
    since: Array,
    duration: Array,
) -> tuple[Array, Array]:
    """The classical fourth-order scheme. `since` is the time since the earlier step of currents."""
    count = math.ceil(duration.max() / longest - 1e-9)
    state, fate = np.ascontiguousarray(state), np.full(len(since), AFLOAT)
    half, lateness = duration / (2 * count), since * per_second
    later = half * per_second
    for _ in range(count):
        middle = lateness + later
        first = rates(state, lateness, fate)
        second = rates(state + half * first, middle, fate)
        third = rates(state + half * second, middle, fate)
        lateness = middle + later
        fourth = rates(state + 2 * half * third, lateness, fate)
        state = state + half / 3 * (first + 2 * (second + third) + fourth)
    return state, fate


Flows = Mapping[float | None, Flow]


def flows_of(dataset: xr.Dataset, depth: float | None, label: str) -> Flows:
    """A flow for each run, by its start in seconds; or one, under None, for a series."""
    east, north = components(Ingredients.of(dataset, None, label))
    description = description_of(east, label=label)
    position = description.position
    if position is None or not position.is_on_earth or position.layout not in _GRIDS:
        raise ValueError(f"Drift needs the {label}'s currents on a grid or a mesh, with latitudes.")
    grid = _GRIDS[position.layout](description)
    fields = [_at_depth(side.variable, description, depth) for side in (east, north)]
    valid = description.valid_times()
    timed = () if valid is None else valid.dims
    others = [dim for dim in fields[0].dims if dim not in (*grid.dims, *timed)]
    if wide := [dim for dim in others if fields[0].sizes[dim] > 1]:
        raise ValueError(
            f"Drift takes one field of currents: select one {wide[0]!r} of the {label}."
        )
    fields = [field.squeeze(others).transpose(*timed, *grid.dims) for field in fields]
    read = partial(_read, fields, timed)
    if valid is None:
        return {None: Flow(grid, read, np.array([-np.inf, np.inf]), np.zeros(2, int))}
    times = Times.of(description, valid)
    start, end = (to_seconds(edge, "real", True) for edge in times.bounds or [times.dates] * 2)
    steps, init = np.arange(valid.size).reshape(valid.shape), description.axis("init")
    flow = partial(_flow, grid, read, start, end)
    if valid.ndim < 2 or init is None:
        return {None: flow(steps.ravel())}
    runs = np.moveaxis(steps, valid.dims.index(init.dims[0]), 0)
    starts = to_seconds(init.values, "real")
    return {float(s): flow(run) for s, run in zip(starts, runs, strict=True)}


_GRIDS = {"regular": _RegularGrid, "curvilinear": _AnyGrid, "mesh": _AnyGrid}


def _flow(
    grid: _AnyGrid, read: Callable[[int], Currents], start: Array, end: Array, steps: Array
) -> Flow:
    middle = (start + end) / 2
    steps = steps[~np.isnan(middle[steps])]
    steps = steps[np.argsort(middle[steps])]
    if (np.diff(middle[steps]) == 0).any():
        raise ValueError("A time comes more than once in the currents; keep one of each.")
    seconds = np.array([start[steps[0]], *middle[steps], end[steps[-1]]])
    return Flow(grid, read, seconds, np.array([steps[0], *steps, steps[-1]]))


def _read(fields: Sequence[xr.Variable], timed: Sequence[Hashable], step: int) -> Currents:
    index = np.unravel_index(step, fields[0].shape[: len(timed)]) if timed else ()
    # Together, since both may come from the same two stored components.
    both = xr.Dataset({"east": fields[0][index], "north": fields[1][index]}).compute()
    east, north = (np.ascontiguousarray(v.values, np.float32) for v in both.values())
    return east, north


def _at_depth(values: xr.Variable, description: Description, depth: float | None) -> xr.Variable:
    vertical = description.vertical
    if vertical is None or vertical.dim not in values.dims:
        has = 0.0 if vertical is None else float(description.depths().values.ravel()[0])
        if depth is not None and abs(depth - has) > 1:
            raise ValueError(f"The currents have one level, at {has:g} m, and not {depth:g} m.")
        return values
    if vertical.kind == "formula":
        if depth is not None:
            raise ValueError(
                f"Of terrain-following levels drift takes the top: leave out {typed(depth=depth)}."
            )
        return values[{vertical.dim: int(vertical.fractions.argmin())}]
    levels = description.depths().values
    order = np.argsort(levels)
    if depth is not None and depth > levels.max():
        raise ValueError(f"The currents end at {levels.max():g} m, above {typed(depth=depth)}.")
    place = float(np.interp(depth or 0, levels[order], np.arange(len(levels))))
    above, below = (values[{vertical.dim: order[k]}] for k in (math.floor(place), math.ceil(place)))
    return above + (below - above) * (place % 1) if place % 1 else above
