"""Weighted sums of a forecast's values around probes, a chunk at a time."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oceanverify.cf.units import is_present
from oceanverify.chunks.gathering import Chunking, Place, Row, StoredChunk
from oceanverify.description import level_depths
from oceanverify.pairing.observations import run_starts
from oceanverify.pairing.placement import PlacedBlock
from oceanverify.pairing.resampling import Guard
from oceanverify.pairing.stencil import Stencil, ranges

Array = np.ndarray
Dims = tuple[Hashable, ...]
Axes = tuple[Dims, Dims, Dims]  # the dimensions of the forecast's steps, levels and map
Sizes = Mapping[Hashable, int]
Shares = dict[tuple[int, Row, Place], Array]  # by block, row and chunk
_BATCH = 1 << 18  # values taken at a time, where all of them are listed
_SPARSE = 16  # single values are read from a file if it holds this many for each that is needed
_NOWHERE = -(1 << 29)  # in place of a chunk's number; three of these still fit in 32 bits


def _positions(index: Array, dims: Dims, sizes: Sizes) -> dict[Hashable, Array]:
    """Positions among some flattened dimensions, along each of them."""
    positions = {}
    for dim in dims[:0:-1]:
        quotient = index // sizes[dim]  # several times faster than divmod
        positions[dim], index = index - quotient * sizes[dim], quotient
    return positions | dict.fromkeys(dims[:1], index)


@dataclass(frozen=True)
class Itinerary:
    """A placed block, with the probes of each row that have a weighted corner in each chunk."""

    placed: PlacedBlock
    visits: dict[Row, dict[Place, Array]]

    @classmethod
    def of(cls, axes: Axes, chunking: Chunking, placed: PlacedBlock) -> "Itinerary":
        """`chunking` covers the dimensions of the `axes`."""
        counts = [len(sizes) for sizes in chunking.values()]
        in_time = [_chunk_numbers(chunking, axes[0], steps) for steps in placed.steps]
        visits: dict[Row, dict[Place, Array]] = {}
        for result in range(placed.result_count):
            located = np.flatnonzero(placed.located(result)).astype(np.int32)
            (_, moments), *spatial = placed.stencils((result, 0), located)
            in_space = [
                _chunk_numbers(chunking, dims, stencil).take(targets, axis=1)
                for dims, (stencil, targets) in zip(axes[1:], spatial, strict=True)
                if any(len(chunking[dim]) > 1 for dim in dims)
            ]
            for lead, numbers in enumerate(in_time):
                is_covered = len(located) and (numbers >= 0).any()
                parts = [numbers.take(moments, axis=1), *in_space] if is_covered else []
                visits[result, lead] = dict(_by_chunk(located, parts, counts)) if parts else {}
        return cls(placed, visits)


def _by_chunk(
    probes: Array, parts: list[Array], counts: list[int]
) -> Iterator[tuple[Place, Array]]:
    """Each of the `parts` holds what one stencil's corners add to the number of their chunk."""
    from oceanverify.pairing import kernels  # loads Numba

    first = np.flatnonzero(run_starts([row for part in parts for row in part]))
    numbers = np.zeros((1, len(first)), np.int32)
    for part in parts:
        numbers = (numbers[:, None] + part.take(first, axis=1)).reshape(-1, len(first))
    runs = np.append(first, len(probes))
    ordered, edges = kernels.by_chunk(probes, runs, numbers, math.prod(counts))
    for n in np.flatnonzero(np.diff(edges)):
        yield tuple(map(int, np.unravel_index(n, counts))), ordered[edges[n] : edges[n + 1]]


def _chunk_numbers(chunking: Chunking, dims: Dims, stencil: Stencil) -> Array:
    """What each corner of a stencil adds to the number of its chunk; negative without weight."""
    if all(len(chunking[dim]) == 1 for dim in dims):
        return (~stencil.found * np.int32(_NOWHERE))[None]
    positions = _positions(stencil.index, dims, {dim: sum(chunking[dim]) for dim in dims})
    numbers, stride = (stencil.weight == 0) * np.int32(_NOWHERE), 1
    for dim, sizes in reversed(list(chunking.items())):
        if dim in dims and len(sizes) > 1:
            along = np.arange(len(sizes), dtype=np.int32).repeat(sizes) * stride
            numbers += along[positions[dim]]
        stride *= len(sizes)
    return numbers


@dataclass(frozen=True)
class Sampler:
    """Interpolates one variable. Its operands are the values, any masks, then any level terms."""

    dims: tuple[Dims, ...]  # of each operand
    sizes: Sizes
    axes: Axes
    extra: Dims  # the dimensions that the results keep, such as members
    guard: Guard
    formula: str = ""  # that gives the depths of levels which follow the terrain
    terms: tuple[str, ...] = ()
    has_top: bool = True  # False for a subset of deep levels

    @property
    def placed(self) -> Dims:
        return tuple(dim for dims in self.axes for dim in dims)

    def shares(
        self,
        place: Place,
        origin: Sizes,
        numbers: Sequence[int],
        plans: Sequence[Itinerary],
        operands: Sequence[Array | StoredChunk],
    ) -> Shares:
        """What one chunk adds to each row that touches it, in the blocks with these `numbers`."""
        visits = {
            (number, row, place): _Visit(plan.placed, row, own[place])
            for number, plan in zip(numbers, plans, strict=True)
            for row, own in plan.visits.items()
            if place in own
        }
        sums = _Chunk(self, origin, operands).sums(list(visits.values())) if visits else ()
        return dict(zip(visits, sums, strict=True))

    def total(
        self,
        extra_shape: tuple[int, ...],
        number: int,
        row: Row,
        plan: Itinerary,
        parts: Sequence[Shares],
    ) -> Array:
        """A row's value at each observation; NaN if it has no place or a corner has no value."""
        from oceanverify.pairing import kernels  # loads Numba

        placed, visits = plan.placed, plan.visits[row]
        shape = (*extra_shape, 1, *placed.sites.shape)  # of one lead
        if not visits:  # as on the days between weekly runs; this takes no memory
            return np.broadcast_to(np.nan, shape)
        shares = {k[2]: v for part in parts for k, v in part.items() if k[:2] == (number, row)}
        probes = placed.probes_of(row[0])
        size = placed.sites.size if probes.site is None else len(probes.site)
        size = math.prod(placed.sites.shape) if probes.takes_columns else size
        total = shares[next(iter(visits))]
        if len(visits) > 1 or total.shape[1] < size:
            total, is_begun = np.full((len(total), size), np.nan), np.zeros(size, bool)
            for place, chosen in visits.items():
                kernels.add_at(total, is_begun, _Visit(placed, row, chosen).outputs, shares[place])
        return probes.to_observations(total).reshape(shape)


@dataclass(frozen=True)
class _Visit:
    """The probes of one row that have corners in a chunk."""

    placed: PlacedBlock
    row: Row
    chosen: Array

    def __getitem__(self, some: Array | slice) -> "_Visit":
        return _Visit(self.placed, self.row, self.chosen[some])

    @property
    def stencils(self) -> list[tuple[Stencil, Array]]:
        return self.placed.stencils(self.row, self.chosen)

    @property
    def takes_columns(self) -> bool:
        return self.placed.probes_of(self.row[0]).takes_columns

    @property
    def counts(self) -> Array:
        """How many values each probe gives, if it takes columns."""
        counts = self.placed.sites.counts
        return np.ones(len(self.chosen), int) if counts is None else counts[self.chosen]

    @property
    def outputs(self) -> Array:
        """Where the values that these probes give stand among all of the row's."""
        counts = self.placed.sites.counts
        if counts is None or not self.takes_columns:
            return self.chosen
        return ranges((np.cumsum(counts) - counts)[self.chosen], self.counts).astype(np.int32)


@dataclass(frozen=True)
class _Corners:
    """A list of the weighted corners of a visit."""

    visit: _Visit
    probe: Array  # of each corner, counted within the visit
    weight: Array
    positions: dict[Hashable, Array]  # in the chunk; they broadcast to `shape`
    shape: tuple[int, int, int]  # positions along the extra dimensions, corners, levels

    def along(self, dims: Dims) -> tuple[Array, ...]:
        return tuple(self.positions.get(dim, np.zeros((), int)) for dim in dims)

    def take(self, operand: Array, dims: Dims) -> Array:
        return np.broadcast_to(operand[self.along(dims)], self.shape)


class _Chunk:
    """One chunk of each of a sampler's operands.

    A kernel adds up the corners where they lie. Only where that cannot be done are they listed and
    then taken: from a file, in whole columns, or to see what is wrong with their values.
    """

    def __init__(self, sampler: Sampler, origin: Sizes, operands: Sequence[Array | StoredChunk]):
        self.sampler, self.origin, self.values = sampler, origin, operands[0]
        self.shape = dict(sampler.sizes)
        for dims, operand in zip(sampler.dims, operands, strict=True):
            self.shape.update(zip(dims, operand.shape, strict=True))
        others = [(np.asarray(a), d) for a, d in zip(operands[1:], sampler.dims[1:], strict=True)]
        mask_count = len(others) - len(sampler.terms)
        self.masks, self.terms = others[:mask_count], others[mask_count:]
        extra_shape = [self.shape[dim] for dim in sampler.extra]
        self.extra_count = math.prod(extra_shape)
        extras = np.indices(extra_shape).reshape(-1, self.extra_count)
        self.extras = dict(zip(sampler.extra, extras, strict=True))
        self.searched: set[tuple[int, ...]] = set()  # the maps in which land was sought

    def sums(self, visits: Sequence[_Visit]) -> list[Array]:
        """For each visit, its values at each position along the extra dimensions."""
        needed = sum(len(visit.chosen) * self._values_each(visit) for visit in visits)
        if isinstance(self.values, StoredChunk) and needed * _SPARSE < math.prod(self.values.shape):
            return list(self._from_file(self.values, visits))
        values = self.values = np.asarray(self.values)
        return [self._in_place(values, visit) for visit in visits]

    def _values_each(self, visit: _Visit) -> int:
        """How many values each probe takes."""
        levels = self.shape[self.sampler.axes[1][0]] if visit.takes_columns else 1
        corners = math.prod(len(stencil.weight) for stencil, _ in visit[:0].stencils)
        return corners * self.extra_count * levels

    def _within(self, dims: Dims, stencil: Stencil) -> tuple[dict[Hashable, Array], Array]:
        """A stencil's positions in this chunk, and its weights, which are zero outside it."""
        positions, weight = _positions(stencil.index, dims, self.sampler.sizes), stencil.weight
        for dim in dims:
            if self.shape[dim] < self.sampler.sizes[dim]:
                own = positions[dim] - self.origin[dim]
                is_inside = (own >= 0) & (own < self.shape[dim])
                positions[dim], weight = own * is_inside, weight * is_inside
        return positions, weight

    def _in_place(self, values: Array, visit: _Visit) -> Array:
        if visit.takes_columns or values.dtype not in (np.float32, np.float64):
            return self._by_listing(values, visit)
        guard, stencils = self.sampler.guard, visit.stencils
        low, high = (guard.possible.low, guard.possible.high) if guard.possible else (np.nan,) * 2
        doubtful = float(low), float(high), 0.0 if guard.map_dims else np.nan
        sums, in_doubt = self._interpolated(values, self.sampler.dims[0], stencils, doubtful)
        for mask, dims in self.masks:
            is_masked = self._interpolated(mask, dims, stencils, (np.nan, np.nan, 0.0))[1]
            np.putmask(sums, is_masked, np.nan)
            in_doubt &= ~is_masked
        if in_doubt.any():  # listing those values raises, if they are wrong
            self._by_listing(values, visit[np.flatnonzero(in_doubt.any(axis=0))])
        return sums

    def _interpolated(
        self,
        operand: Array,
        dims: Dims,
        stencils: list[tuple[Stencil, Array]],
        doubtful: tuple[float, float, float],
    ) -> tuple[Array, Array]:
        """The sums, and whether each has a value below, above or equal to the `doubtful` three."""
        from oceanverify.compiled import flat_memory  # loads Numba
        from oceanverify.pairing import kernels

        memory, start, own_strides = flat_memory(operand)
        strides = dict(zip(dims, own_strides, strict=True))

        def offsets(positions: Mapping[Hashable, Array], shape: tuple[int, ...]) -> Array:
            parts = (at * np.int64(strides.get(dim, 0)) for dim, at in positions.items())
            return sum(parts, np.zeros(shape, np.int64))

        arguments = []
        for axis, (stencil, targets) in zip(self.sampler.axes[:2], stencils, strict=False):
            every = Stencil.picking(np.arange(math.prod(self.sampler.sizes[dim] for dim in axis)))
            positions, weight = self._within(axis, every)
            table = np.where(weight > 0, offsets(positions, weight.shape), kernels.OUTSIDE)[0]
            arguments += [stencil.index, stencil.weight, targets, table]
        map_dims, (cells, sites) = self.sampler.axes[2], stencils[2]
        if not self._is_flat(map_dims, strides):
            positions, weight = self._within(map_dims, cells[sites])
            narrow = np.int32 if memory.size < 2**31 else np.int64  # spares compiling it twice
            cells = Stencil(offsets(positions, weight.shape).astype(narrow), weight)
            sites = np.arange(len(sites), dtype=np.int32)
        starts = start + offsets(self.extras, (self.extra_count,))
        arguments += [cells.index, cells.weight, sites]
        return kernels.interpolate(memory, starts, *arguments, doubtful)

    def _is_flat(self, dims: Dims, strides: Sizes) -> bool:
        """Whether the flat positions along some dimensions are also their offsets in memory."""
        sizes = [self.sampler.sizes[dim] for dim in dims]
        return all(
            size == 1 or (self.shape[dim], strides.get(dim)) == (size, math.prod(sizes[n + 1 :]))
            for n, (dim, size) in enumerate(zip(dims, sizes, strict=True))
        )

    def _corners(self, visit: _Visit) -> _Corners:
        weight = np.ones(())  # along the corners of each stencil, and then the probes
        positions: dict[Hashable, Array] = {}
        for n, (stencil, targets) in enumerate(visit.stencils):
            shape = (-1, *[1] * (2 - n), len(targets))
            own, own_weight = self._within(self.sampler.axes[n], stencil[targets])
            weight = weight * own_weight.reshape(shape)
            positions |= {dim: at.reshape(shape) for dim, at in own.items() if self.shape[dim] > 1}
        is_used = weight > 0

        def listed(values: Array) -> Array:
            return np.broadcast_to(values, is_used.shape)[is_used]

        positions = {dim: listed(at)[:, None] for dim, at in positions.items()}
        positions |= {dim: at[:, None, None] for dim, at in self.extras.items()}
        levels = np.zeros(1, int)
        if visit.takes_columns:
            (dim,) = self.sampler.axes[1]
            levels = positions[dim] = np.arange(self.shape[dim])
        probe = listed(np.arange(len(visit.chosen)))
        size = self.extra_count, len(probe), len(levels)
        return _Corners(visit, probe, weight[is_used], positions, size)

    def _from_file(self, stored: StoredChunk, visits: Iterable[_Visit]) -> Iterator[Array]:
        """All in one request, so that the file is decompressed once."""
        lists, dims = [self._corners(visit) for visit in visits], self.sampler.dims[0]
        each = ([np.broadcast_to(at, own.shape).ravel() for at in own.along(dims)] for own in lists)
        picked = stored.pick([np.concatenate(axis) for axis in zip(*each, strict=True)])
        ends = np.cumsum([math.prod(corners.shape) for corners in lists])
        for corners, values in zip(lists, np.split(picked, ends[:-1]), strict=True):
            yield self._summed(corners, values.reshape(corners.shape))

    def _by_listing(self, values: Array, visit: _Visit) -> Array:
        step, sums = max(_BATCH // self._values_each(visit), 1), []
        for start in range(0, len(visit.chosen), step):
            corners = self._corners(visit[start : start + step])
            sums.append(self._summed(corners, corners.take(values, self.sampler.dims[0])))
        return np.concatenate(sums, axis=1)

    def _summed(self, corners: _Corners, values: Array) -> Array:
        values = np.where(is_present(values), values, np.nan).astype(np.float64)
        for mask, dims in self.masks:
            values[~corners.take(mask, dims)] = np.nan
        self.sampler.guard.refuse_impossible(values)
        if self.sampler.guard.map_dims and not values.all():
            self._refuse_land_zeros(corners, values == 0)
        if corners.visit.takes_columns:
            return self._summed_columns(corners, values)
        weighted, count = values[..., 0] * corners.weight, len(corners.visit.chosen)
        return np.array([np.bincount(corners.probe, row, count) for row in weighted])

    def _summed_columns(self, corners: _Corners, values: Array) -> Array:
        from oceanverify.pairing import kernels  # loads Numba

        sampler, visit = self.sampler, corners.visit
        named = zip(sampler.terms, self.terms, strict=True)
        terms = {role: term[corners.along(dims)].astype(np.float64) for role, (term, dims) in named}
        with np.errstate(all="ignore"):  # land may have no depth
            depths = np.broadcast_to(level_depths(sampler.formula, terms), values.shape).copy()
        wanted = np.asarray(visit.placed.sites.depth, np.float64)[visit.outputs]
        edges = np.append(0, np.cumsum(visit.counts))
        listed = values, depths, corners.weight, corners.probe
        return kernels.in_columns(*listed, edges, wanted, sampler.has_top)

    def _refuse_land_zeros(self, corners: _Corners, is_zero: Array) -> None:
        """Searches each map in which a zero was met, once."""
        guard, dims = self.sampler.guard, self.sampler.dims[0]
        others = tuple(dim for dim in dims if dim not in guard.map_dims)
        places = [np.broadcast_to(at, is_zero.shape)[is_zero] for at in corners.along(others)]
        maps = set(zip(*(at.tolist() for at in places), strict=True)) if others else {()}
        for place in maps - self.searched:
            at = {dim: slice(n, n + 1) for dim, n in zip(others, place, strict=True)}
            one = np.asarray(self.values[tuple(at.get(dim, slice(None)) for dim in dims)])
            if not np.nan_to_num(one).any():  # a level of zeros alone shows nothing by itself
                guard.refuse_land_zeros(np.asarray(self.values), dims)
                self.searched.update(np.ndindex(*(self.shape[dim] for dim in others)))
                return
            guard.refuse_land_zeros(one, dims)
            self.searched.add(place)
