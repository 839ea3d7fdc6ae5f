"""Runs the pairing of point observations, a block at a time: in threads, or as Dask tasks."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from oceanverify import chunks
from oceanverify.chunks import gathering, token
from oceanverify.chunks.gathering import Chunking, Lazy, Place, gather_chunks
from oceanverify.pairing.gather import Itinerary, Sampler
from oceanverify.pairing.observations import Blocks
from oceanverify.pairing.placement import Cells, PlacedBlock, Placer, Sites
from oceanverify.pairing.resampling import Method

Array = np.ndarray
Dims = tuple[Hashable, ...]
Held = TypeVar("Held")
Made = TypeVar("Made")


class _PerBlock(Generic[Held]):
    """An object for each block of observations: `held` in memory or, if they are lazy, tasks."""

    def __init__(self, held: Sequence[Held], make_tasks: Callable[[], Lazy]):
        self.held, self._make_tasks = held, make_tasks
        self._mapped: dict[Hashable, _PerBlock] = {}

    @cached_property
    def tasks(self) -> Lazy:
        """Made only if needed, since naming them takes a digest of the coordinates."""
        return self._make_tasks()

    def get(self, number: int) -> Held:
        return self.held[number] if self.held else gathering.load_block([self.tasks], number)[0]

    def map(self, function: Callable[..., Made], *others: "_PerBlock") -> "_PerBlock[Made]":
        """A function of each object. Other variables and models that ask for it get the same."""
        digest, inputs = token(function), (self, *others)
        if (key := (digest, *others)) not in self._mapped:
            rows = list(zip(*(each.held for each in inputs), strict=True))
            made = chunks.in_threads(lambda row: function(*row), rows, chunks.thread_count())

            def make_tasks() -> Lazy:
                tasks = [each.tasks for each in inputs]
                if made:
                    return gathering.as_tasks(made, token(digest, [task.name for task in tasks]))
                return gathering.each_block(function, *tasks)

            self._mapped[key] = _PerBlock(made, make_tasks)
        return self._mapped[key]


def _sites(blocks: Blocks, columns: Mapping[str, xr.Variable]) -> _PerBlock[Sites]:
    of_block = partial(Sites.of, tuple(blocks.sizes), {n: c.dims for n, c in columns.items()})
    given, threads = list(columns.values()), chunks.thread_count()
    if blocks.are_lazy:
        return _PerBlock((), lambda: gathering.each_block(of_block, *blocks.lazy(given)))
    sites = chunks.in_threads(lambda parts: of_block(*parts), blocks.split(given), threads)
    digests = partial(chunks.in_threads, token, sites, threads)
    return _PerBlock(sites, lambda: gathering.as_tasks(sites, token(digests())))


class Matchup:
    """Point observations, placed in one forecast."""

    def __init__(
        self,
        blocks: Blocks,
        columns: Mapping[str, xr.Variable],
        find_cells: Callable[[Sites], Cells],
        placer: Placer,
        method: Method,
    ):
        """`columns` are those of the observations' coordinates that `Sites` holds."""
        memo, self._is_lazy = method.memo, method.is_lazy or blocks.are_lazy
        self._blocks, self._columns, self._placer, self._memo = blocks, columns, placer, memo
        key = "sites", tuple(columns), memo.key(*columns.values())
        sites = memo.once(key, lambda: _sites(blocks, columns))
        self._placed = sites.map(placer, sites.map(find_cells))
        self._chunks = list(blocks.chunks.values())
        self._has_leads = bool(placer.schedule and placer.schedule.leads)
        self._leads = max(placer.schedule.leads, 1) if placer.schedule else 1

    def unreached(self) -> str | None:
        """Which of "time" and "space" the forecast shares with none of the observations, if any."""
        return self._memo.once(("unreached", self._placed), self._find_unreached)

    def _find_unreached(self) -> str | None:
        """Lazy blocks are read until one shows an overlap, which is nearly always the first."""
        numbers = list(self._blocks.numbers)
        if self._blocks.are_lazy:
            numbers.sort(key=lambda n: not any(map(len, self._steps_needed[n])))
        has_times = is_covered = has_places = is_inside = False
        for number in numbers:
            placed = self._placed.get(number)
            has_times |= placed.sites.time is not None and not pd.isna(placed.sites.time).all()
            is_covered |= any(steps.found.any() for steps in placed.steps)
            has_places |= bool(placed.cells.known.any())
            is_inside |= bool(placed.cells.inside.any())
            if is_covered and is_inside:
                return None
        if has_times and not is_covered:
            return "time"
        return "space" if has_places and not is_inside else None

    @property
    def _steps_needed(self) -> list[list[Array]]:
        """For each lazy block and each lead, the steps that it may need."""
        return self._memo.once(("steps", self._placed), self._find_steps_needed)

    def _find_steps_needed(self) -> list[list[Array]]:
        schedule, numbers = self._placer.schedule, self._blocks.numbers
        if schedule is None:
            return [[np.zeros(1, int)] for _ in numbers]
        timing = {n: c for n, c in self._columns.items() if n in ("time", "start", "end")}
        summaries = self._blocks.summaries(timing["time"]) if len(timing) == 1 else None
        sites = _sites(self._blocks, timing)

        def of_block(number: int) -> list[Array]:
            own = summaries[number] if summaries else None
            if own and (steps := schedule.steps_between(own.first, own.last)) is not None:
                return steps
            return [stencil.sources for stencil in self._placer.steps(sites.get(number))[0]]

        return chunks.in_threads(of_block, numbers, chunks.thread_count())

    def _labelled(self, data: "Array | Lazy", extra: Dims, by_lead: bool) -> xr.Variable:
        """From axes along the extra dimensions, the leads and the observations' dimensions."""
        if by_lead and self._has_leads:
            return xr.Variable((*extra, "lead", *self._blocks.sizes), data)
        return xr.Variable((*extra, *self._blocks.sizes), data.squeeze(len(extra)))

    def per_observation(
        self, function: Callable[[int, PlacedBlock], Array], dtype: DTypeLike, by_lead: bool = False
    ) -> xr.Variable:
        """`function(lead, placed)` for all blocks. Its result has a first axis, for that lead."""
        leads = self._leads if by_lead else 1
        if self._is_lazy:
            tasks = gathering.from_plans(function, self._placed.tasks, leads, self._chunks, dtype)
            return self._labelled(tasks, (), by_lead)
        rows = [[function(lead, p).ravel() for p in self._placed.held] for lead in range(leads)]
        values = np.block(rows).reshape(leads, *self._blocks.sizes.values())
        return self._labelled(values, (), by_lead)

    def gathered(
        self,
        sampler: Sampler,
        operands: Sequence[xr.Variable],
        results: int,
        only: Mapping[Hashable, int],
    ) -> list[xr.Variable]:
        """The `results` of the placed blocks. `only` holds the level, if just one is used."""
        is_lazy = self._blocks.are_lazy or any(map(chunks.is_chunked, operands))
        arrays = (self._lazily if is_lazy else self._in_memory)(sampler, operands, results, only)
        return [self._labelled(array, sampler.extra, by_lead=True) for array in arrays]

    def _in_memory(
        self,
        sampler: Sampler,
        operands: Sequence[xr.Variable],
        results: int,
        only: Mapping[Hashable, int],
    ) -> list[Array]:
        whole = {dim: (sampler.sizes[dim],) for dim in sampler.placed}
        plans = self._placed.map(partial(Itinerary.of, sampler.axes, whole)).held
        # Sliced first, since xarray may not have read the other levels yet.
        needed = {dim: slice(position, position + 1) for dim, position in only.items()}
        arrays = [operand.isel(needed, missing_dims="ignore").values for operand in operands]
        extra_shape = tuple(sampler.sizes[dim] for dim in sampler.extra)
        place, starts = (0,) * len(whole), self._blocks.starts
        found = [np.empty((*extra_shape, self._leads, starts[-1])) for _ in range(results)]

        def fill(number: int) -> None:
            shares = [sampler.shares(place, only, [number], [plans[number]], arrays)]
            for row in plans[number].visits:
                out = found[row[0]][..., row[1], starts[number] : starts[number + 1]]
                total = sampler.total(extra_shape, number, row, plans[number], shares)
                out[...] = total.reshape(out.shape)

        chunks.in_threads(fill, range(len(plans)), chunks.thread_count())
        return [each.reshape(*each.shape[:-1], *self._blocks.sizes.values()) for each in found]

    def _lazily(
        self,
        sampler: Sampler,
        operands: Sequence[xr.Variable],
        results: int,
        only: Mapping[Hashable, int],
    ) -> list[Lazy]:
        named = [(operand.data, operand.dims) for operand in operands]
        chunking = gathering.gathering_chunks(named, sampler.axes[1] if sampler.terms else (), only)
        placed = {dim: chunking[dim] for dim in sampler.placed}
        plans = self._placed.map(partial(Itinerary.of, sampler.axes, placed))
        needs = [{row: list(own) for row, own in plan.visits.items()} for plan in plans.held]
        for steps in self._steps_needed if self._blocks.are_lazy else ():
            places = [_possible_places(placed, sampler.axes[0], own, only) for own in steps]
            needs.append({row: places[row[1]] for row in np.ndindex(results, self._leads)})
        are_known = not self._blocks.are_lazy
        return gather_chunks(sampler, named, chunking, plans.tasks, needs, self._chunks, are_known)


def _possible_places(
    chunking: Chunking, timed: Dims, steps: Array, only: Mapping[Hashable, int]
) -> list[Place]:
    """Every chunk that holds one of some steps, which are flat positions along `timed`."""

    def chunks_of(dim: Hashable, positions: Array | list[int]) -> list[int]:
        return list(map(int, np.searchsorted(np.cumsum(chunking[dim]), positions, "right")))

    along = np.unravel_index(steps, [sum(chunking[dim]) for dim in timed]) if timed else ()
    heads = sorted(set(zip(*map(chunks_of, timed, along), strict=True))) if timed else [()]
    others = [
        chunks_of(dim, [only[dim]]) if dim in only else range(len(chunking[dim]))
        for dim in list(chunking)[len(timed) :]
    ]
    return [head + tail for head in heads for tail in itertools.product(*others)]
