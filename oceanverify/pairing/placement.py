"""Where one block of observations lies among the forecast's steps, levels and cells.

Neighbouring observations with one time and position, such as the levels of a profile, are a *site*.
Neighbouring sites with one time, such as the pixels of a scan, are a *moment*. Cells are looked up
once for each site, and steps once for each moment. The forecast is then interpolated to *probes*:
the sites, on each of the forecast's levels that their observations span. The observations take
their values from those few, by depth alone.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from oceanverify.chunks.gathering import Row
from oceanverify.pairing.observations import flattened, run_starts, without_fills
from oceanverify.pairing.schedule import Schedule
from oceanverify.pairing.stencil import Axis, Stencil, ranges
from oceanverify.pairing.times import Times
from oceanverify.pairing.vertical import Levels

Array = np.ndarray
Dims = tuple[Hashable, ...]


def _runs(columns: list[Array], size: int) -> tuple[Array | slice, Array | None]:
    """The first of each run of equal rows, and its length; every row and None if runs are short."""
    is_first = run_starts(columns) if columns else np.arange(size) == 0
    if 2 * np.count_nonzero(is_first) > size:
        return slice(None), None
    first = np.flatnonzero(is_first)
    return first, np.diff(first, append=size)


def _owners(counts: Array | None) -> Array | None:
    """The run that each row belongs to."""
    return None if counts is None else np.arange(len(counts), dtype=np.int32).repeat(counts)


@dataclass(frozen=True)
class Sites:
    """A block of observations, flattened. All but `depth` have one value for each site."""

    shape: tuple[int, ...]
    counts: Array | None  # of each site's observations; None if each is a site of its own
    time: Array | None = None
    start: Array | None = None
    end: Array | None = None
    longitude: Array | None = None
    latitude: Array | None = None
    depth: Array | None = None

    @classmethod
    def of(cls, dims: Dims, columns: Mapping[str, Dims], *parts: Array) -> "Sites":
        """From one block's part of each column. The columns are named as the fields are."""
        shape, values = flattened(dims, list(columns.values()), parts)
        flat = dict(zip(columns, values, strict=True))
        flat = {name: without_fills(name, column) for name, column in flat.items()}
        depth = flat.pop("depth", None)
        first, counts = _runs(list(flat.values()), math.prod(shape))
        return cls(shape, counts, depth=depth, **{name: v[first] for name, v in flat.items()})

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.counts is None else len(self.counts)

    @property
    def positions(self) -> tuple[Array, Array]:
        assert self.longitude is not None
        assert self.latitude is not None
        return self.longitude, self.latitude

    def spread(self, values: Array) -> Array:
        """Values of the sites, along the last axis, for each observation."""
        return values if self.counts is None else values.repeat(self.counts, axis=-1)


@dataclass(frozen=True)
class Cells:
    """The forecast's cells at some sites. There is one choice, unless wet cells are sought."""

    choices: list[Stencil]
    known: Array  # whether each site has a position
    inside: Array
    measures: Array | None = None  # for each wet choice: a corner's weight, or a distance in km


def cells_around(locate: Callable[[Array, Array], Stencil], sites: Sites) -> Cells:
    longitude, latitude = sites.positions
    stencil = locate(longitude, latitude)
    known = np.isfinite(longitude) & (latitude >= -90) & (latitude <= 90)
    return Cells([stencil], known, stencil.found)


def cells_along(kind: str, axis: Axis, nearest: bool, sites: Sites) -> Cells:
    """For a forecast that has only a latitude, or only a longitude."""
    wanted = getattr(sites, kind)
    stencil = axis(wanted)
    return Cells([stencil.nearest() if nearest else stencil], np.isfinite(wanted), stencil.found)


def cells_anywhere(sites: Sites) -> Cells:
    stencil = Stencil.picking(np.zeros(sites.size, int))
    return Cells([stencil], stencil.found, stencil.found)


@dataclass(frozen=True)
class Probes:
    """Places at which to interpolate the forecast."""

    site: Array | None  # of each probe; None if the probes are the sites
    levels: Stencil  # for each probe, or one for all
    to_observations: Callable[[Array], Array]  # from the probes' values, along the last axis
    # Levels that follow the terrain differ from corner to corner. A probe then takes whole columns,
    # and gives a value for each observation of its site.
    takes_columns: bool = False


@dataclass(frozen=True)
class PlacedBlock:
    """A block of observations, with all that is known without the forecast's values.

    It has a row of values for each lead of each *result*. The results count through the choices of
    cells: first at the observations' depths and then, if those matter, at the top level, which
    tells land from the sea bed.
    """

    sites: Sites
    cells: Cells
    steps: list[Stencil]  # for each lead: the steps of each moment
    moment: Array | None  # of each site; None if each is a moment of its own
    known: Array  # whether each site has the time and position that are needed
    probes: list[Probes]  # at depth, then at the top
    ranks: Array | None  # of each observation, among fixed levels

    @property
    def result_count(self) -> int:
        return len(self.probes) * len(self.cells.choices)

    def probes_of(self, result: int) -> Probes:
        return self.probes[result // len(self.cells.choices)]

    def located(self, result: int) -> Array:
        """For each probe, whether it lies among the forecast's cells and levels."""
        probes, choices = self.probes_of(result), self.cells.choices
        located = self.known & choices[result % len(choices)].found
        located = located if probes.site is None else located[probes.site]
        return located if probes.levels.found.all() else located & probes.levels.found

    def stencils(self, row: Row, chosen: Array) -> list[tuple[Stencil, Array]]:
        """The steps, levels and cells of a row, each with its target for each `chosen` probe."""
        result, lead = row
        probes, choices = self.probes_of(result), self.cells.choices
        site = chosen if probes.site is None else probes.site.take(chosen)
        return [
            (self.steps[lead], site if self.moment is None else self.moment.take(site)),
            (probes.levels, chosen if len(probes.levels) > 1 else np.zeros(len(chosen), np.int32)),
            (choices[result % len(choices)], site),
        ]

    def at_observations(self, values: Array) -> Array:
        """Values of the sites, in the shape of one lead of the observations."""
        return self.sites.spread(values).reshape(1, *self.sites.shape)

    def at_sites(self, values: Array) -> Array:
        """Values of the moments, for each site."""
        return values if self.moment is None else values[self.moment]

    def gap(self, reason: str, lead: int) -> Array:
        """Where observations have no forecast, for one of the reasons that coordinates give."""
        spread, depth = self.sites.spread, self.sites.depth
        known = spread(self.known) if depth is None else spread(self.known) & ~np.isnan(depth)
        ranks = np.zeros(()) if self.ranks is None else self.ranks
        if reason == "no_position":
            where = ~known
        elif reason == "outside_period":
            where = known & spread(~self.at_sites(self.steps[lead].found))
        elif reason == "outside_domain":
            where = known & (spread(~self.cells.inside) | (ranks == -np.inf))
        else:
            where = known & spread(self.cells.inside) & (ranks == np.inf)
        return where.reshape(1, *self.sites.shape)


@dataclass(frozen=True)
class Placer:
    """What is needed of a forecast to place observations in it, beside their cells."""

    schedule: Schedule | None
    are_means: bool | None  # of the observations
    levels: Levels | None
    nearest_level: bool

    def __call__(self, sites: Sites, cells: Cells) -> PlacedBlock:
        known = cells.known if sites.time is None else cells.known & ~pd.isna(sites.time)
        levels, ranks = self.levels, None
        top = Stencil.picking(np.array([levels.top if levels else 0]))
        probes = [Probes(None, top, sites.spread)]
        if levels is not None and sites.depth is not None and not levels.is_surface:
            if levels.follow_terrain:
                probes.insert(0, Probes(None, top, np.asarray, takes_columns=True))
            else:
                ranks = levels.ranks(sites.depth)
                ranks = np.ceil(ranks - 0.5) if self.nearest_level else ranks
                probes.insert(0, _on_levels(levels, ranks, sites))
        return PlacedBlock(sites, cells, *self.steps(sites), known, probes, ranks)

    def steps(self, sites: Sites) -> tuple[list[Stencil], Array | None]:
        """Each lead's steps for each moment, and the moment of each site."""
        if self.schedule is None or sites.time is None:
            return [Stencil.picking(np.zeros(1, int))], np.zeros(sites.size, np.int32)
        edges = None if sites.start is None or sites.end is None else (sites.start, sites.end)
        first, counts = _runs([sites.time, *(edges or ())], sites.size)
        times = Times(sites.time, edges, self.are_means)[first]
        return self.schedule.stencils(times, points=True), _owners(counts)


def _on_levels(levels: Levels, ranks: Array, sites: Sites) -> Probes:
    """The probes for observations that have these ranks among fixed levels."""
    if sites.counts is not None and len(ranks):
        first, last = np.cumsum(sites.counts) - sites.counts, len(levels.order) - 1
        top = np.floor(np.fmin.reduceat(ranks, first)).clip(min=0)
        bottom = np.ceil(np.fmax.reduceat(ranks, first)).clip(max=last)
        counts = np.where(top <= bottom, bottom.clip(min=0) - top.clip(max=last) + 1, 0).astype(int)
        top = np.where(counts > 0, top, 0).astype(int)
        if 0 < counts.sum() < 2 * len(ranks):  # otherwise the profiles are coarser than the levels
            origins = np.cumsum(counts) - counts - top
            own = Stencil.picking(levels.order[ranges(top, counts)])
            return Probes(_owners(counts), own, partial(_between, origins, sites.counts, ranks))
    return Probes(_owners(sites.counts), levels.stencil(ranks), np.asarray)


def _between(origins: Array, counts: Array, ranks: Array, values: Array) -> Array:
    from oceanverify.pairing import kernels  # loads Numba

    return kernels.between_levels(values, origins, counts, ranks)
