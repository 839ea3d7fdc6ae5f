"""`ov.climatology`: the usual value, or a quantile, for each day or month of the year."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, calendar_of, is_datetime, months_and_seconds, to_seconds
from oceanverify.chunks import in_threads, is_chunked, load_coordinate, thread_count
from oceanverify.deferred import elementwise
from oceanverify.derivation.groups import apply_along
from oceanverify.derivation.inputs import Ingredient, Ingredients, QcRule
from oceanverify.derivation.surface import with_open_water
from oceanverify.description import Description, axis_kind
from oceanverify.pairing.schedule import place_in_year
from oceanverify.qc import is_flag
from oceanverify.spelling import typed

Array = np.ndarray
Data = TypeVar("Data", xr.Dataset, xr.DataArray)
CYCLES = ("dayofyear", "month")
HALF_WINDOW = 5  # days on either side that are pooled
SMOOTHING = 31  # days
LEAP_DAY = 59  # 29 February, counted from 0
_VALUES_PER_TASK = 1 << 23
_VALUES_PER_TILE = 1 << 20
_VALUES_AT_ONCE = 1 << 24  # of a lazy series, in one part of the year
_STILL = {"latitude": 0.05, "longitude": 0.05, "depth": 1.0}  # how far a mooring may wander


def climatology(
    series: Data,
    by: str | None = None,
    quantile: float | Sequence[float] | None = None,
    *,
    qc: QcRule = None,
) -> Data:
    """The mean for each day or month of the year. It pairs with observations of any year.

    A daily one follows Hobday et al. (2016): each day pools the five on either side of it, in all
    years, and the result is smoothed over 31 days. Its days are those of a leap year.

    Parameters
    ----------
    series : Dataset or DataArray
        Analyses, gridded observations, or one station's record.
    by : {"dayofyear", "month"}, optional
        By default days for a series finer than monthly, and otherwise months. Yearly means give
        one value for all times.
    quantile : float or list, optional
        In place of the mean, such as 0.9 for marine heatwaves. A list adds a dimension `quantile`.
    qc : optional
        The rule for the series' flags. What they reject is left out.
    """
    if by is not None and by not in CYCLES:
        raise ValueError(f"{typed(by=by)} is not one of {CYCLES}.")
    shares = None if quantile is None else np.atleast_1d(np.asarray(quantile, float))
    if shares is not None and not (shares.size and ((shares >= 0) & (shares <= 1)).all()):
        raise ValueError(f"{typed(quantile=quantile)} must lie between 0 and 1, as in 0.9.")
    source = with_open_water(Ingredients.of(series, qc, "series"))
    dataset = source.dataset
    names = [name for name in source.quantities if name in dataset.data_vars]
    inputs = [source.input(name) for name in names or dataset.data_vars]
    dated = [each for each in inputs if each.description.valid_times() is not None]
    if not dated:
        raise ValueError("A climatology needs a series in time.")
    cycle = _Cycle.of(dated[0].description, by)
    variables = {
        each.name: _statistic(cycle, each, shares)
        for each in dated
        if cycle.dim in each.variable.dims
    }
    # A stray date, such as the start of a model's run, would be taken for the climatology's time.
    fields = dataset.data_vars.variables.items()
    timeless = {n: v for n, v in fields if cycle.dim not in v.dims and not is_datetime(v)}
    result = xr.Dataset(timeless | variables, _coords(cycle, source), dataset.attrs)
    if shares is not None:
        result = result.assign_coords(quantile=shares)
        result = result.squeeze("quantile", drop=True) if np.isscalar(quantile) else result
    result = result.squeeze(cycle.name, drop=True) if cycle.name not in CYCLES else result
    if isinstance(series, xr.DataArray):
        return result[dated[0].name].rename(series.name)
    return result


@dataclass(frozen=True)
class _Cycle:
    """The steps of a series that are pooled for each place in the year."""

    dim: Hashable  # of the series
    name: str
    labels: xr.Variable
    pools: list[Array]

    @classmethod
    def of(cls, description: Description, by: str | None) -> "_Cycle":
        dates = description.valid_times()
        if dates is None or dates.ndim != 1 or description.time.meaning == "climatology":
            raise ValueError("A climatology needs a series in time; of runs, select one lead.")
        calendar = calendar_of(dates.values)
        middles = dates.values
        if (bounds := description.time.bounds) is not None:  # a mean may be stamped at its end
            start, end = (load_coordinate(edge).set_dims(dates.sizes).values for edge in bounds)
            middles = start + (end - start) / 2
        seconds = to_seconds(middles, calendar)
        steps = np.diff(np.unique(seconds[~np.isnan(seconds)])) / DAY
        step = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 30.0
        if by == "dayofyear" and step >= 28:
            raise ValueError(
                f"A series of months has no daily climatology: use {typed(by='month')}."
            )
        if by is None and step >= 360:
            whole = [np.flatnonzero(~np.isnan(seconds))]
            return cls(dates.dims[0], "whole", xr.Variable("whole", [0]), whole)
        if by == "month" or step >= 28:
            months = months_and_seconds(middles)[0] % 12 + 1
            labels = np.unique(months[~np.isnan(months)]).astype(int)
            pools = [np.flatnonzero(months == month) for month in labels]
            return cls(dates.dims[0], "month", xr.Variable("month", labels), pools)
        pools = _daily_pools(middles, seconds, calendar, step)
        attrs = {"long_name": "day of the year", "calendar": f"{len(pools)}_day"}
        days = xr.Variable("dayofyear", np.arange(1, len(pools) + 1), attrs)
        return cls(dates.dims[0], "dayofyear", days, pools)

    def mean(self, values: xr.Variable) -> xr.Variable:
        if self.name == "dayofyear":
            return self._pooled(_means, values, {})
        # Pools that do not overlap are added up a chunk at a time.
        means = [values[{self.dim: pool}].astype(float).mean([self.dim]) for pool in self.pools]
        return xr.Variable.concat(means, self.name).astype(values.dtype)

    def quantiles(self, values: xr.Variable, shares: Array) -> xr.Variable:
        return self._pooled(partial(_quantiles, shares), values, {"quantile": len(shares)})

    def _pooled(
        self,
        statistic: Callable[[list[Array], Array], Array],
        values: xr.Variable,
        sizes: dict[Hashable, int],
    ) -> xr.Variable:
        """A statistic of each pool. A long lazy series is taken a part of the year at a time."""
        count = 1 if not is_chunked(values) else math.ceil(values.size / _VALUES_AT_ONCE)
        parts: list[xr.Variable] = []
        for places in np.array_split(range(len(self.pools)), min(count, len(self.pools), 36)):
            steps = np.unique(np.concatenate([self.pools[place] for place in places]))
            steps = steps if len(steps) else np.zeros(1, int)
            pools = [np.searchsorted(steps, self.pools[place]) for place in places]
            chosen = values if len(steps) == values.sizes[self.dim] else values[{self.dim: steps}]
            shape = sizes | {self.name: len(places)}
            part = _along(partial(statistic, pools), chosen, self.dim, shape)
            if parts:
                # Neighbouring parts share steps, which wait in memory until both have used them.
                # So each is made to need a value of the last, and Dask takes them in turn.
                last = parts[-1][{self.name: 0}].max(skipna=False)
                part = elementwise(_after, part, last, dtype=part.dtype)
            parts.append(part)
        pooled = xr.Variable.concat(parts, self.name)
        if self.name != "dayofyear":
            return pooled
        return _along(_smoothed, pooled, self.name, {self.name: len(self.pools)})


def _after(values: Array, earlier: Array) -> Array:
    return values


def _daily_pools(dates: Array, seconds: Array, calendar: str, step: float) -> list[Array]:
    """For each day of the year, the steps near any of its dates within the record."""
    steps = np.argsort(seconds)[: np.count_nonzero(~np.isnan(seconds))]
    days = np.floor(seconds[steps] / DAY + 1e-6).astype(int)
    half_step = int(step / 2)
    anchors = np.arange(days[0] - half_step, days[-1] + half_step + 1)
    if calendar == "real":
        places = place_in_year("366_day", anchors.astype("M8[D]")).astype(int) - 1
    else:
        places = anchors % {"noleap": 365, "all_leap": 366, "360_day": 360}[calendar]
        places += (places >= LEAP_DAY) & (calendar == "noleap")
    reach = max(HALF_WINDOW, half_step + 1)
    first, last = np.searchsorted(days, anchors - reach), np.searchsorted(days, anchors + reach + 1)
    pools: list[list[Array]] = [[steps[:0]] for _ in range(360 if calendar == "360_day" else 366)]
    for place, a, b in zip(places, first, last, strict=True):
        pools[place].append(steps[a:b])
    return [np.concatenate(pool) for pool in pools]


def _along(
    function: Callable[[Array], Array],
    values: xr.Variable,
    dim: Hashable,
    sizes: dict[Hashable, int],
) -> xr.Variable:
    """`function` takes an array of (dim, cell) to one of (*sizes, cell)."""
    if is_chunked(values):  # chunks that span `dim` are cut along the others, to stay small
        room, chunks = max(_VALUES_PER_TASK // values.sizes[dim], 1), {dim: -1}
        for other in reversed([other for other in values.dims if other != dim]):
            chunks[other] = min(max(values.chunksizes[other]), room)
            room = max(room // chunks[other], 1)
        values = values.chunk(chunks)
    threads = thread_count() if not is_chunked(values) else 1
    tiled = partial(_by_tiles, function, tuple(sizes.values()), threads)
    return apply_along(tiled, [values], [dim], sizes, values.dtype)


def _by_tiles(
    function: Callable[[Array], Array], shape: tuple[int, ...], threads: int, values: Array
) -> Array:
    """Here the steps come last, and so does `shape`."""
    series = np.moveaxis(values, -1, 0).reshape(values.shape[-1], -1)
    cells = series.shape[1]
    result = np.empty((*shape, cells), values.dtype)
    width = max(min(_VALUES_PER_TILE // len(series), math.ceil(cells / threads)), 1)
    tiles = [slice(first, first + width) for first in range(0, cells, width)]
    in_threads(lambda tile: np.copyto(result[..., tile], function(series[:, tile])), tiles, threads)
    result = result.reshape(*shape, *values.shape[:-1])
    return np.moveaxis(result, range(len(shape)), range(-len(shape), 0))


def _means(pools: list[Array], series: Array) -> Array:
    from scipy.sparse import csr_array

    steps, starts = np.concatenate(pools), np.cumsum([0, *map(len, pools)])
    members = csr_array((np.ones(len(steps)), steps, starts), (len(pools), len(series)))
    present = ~np.isnan(series)
    count = members @ present
    return np.asarray(members @ np.where(present, series, 0) / np.where(count > 0, count, np.nan))


def _quantiles(shares: Array, pools: list[Array], series: Array) -> Array:
    """Linear between ranks, as NumPy's. Sorting short rows is far quicker than its selection."""
    result = np.full((len(shares), len(pools), series.shape[1]), np.nan, series.dtype)
    missing = np.isnan(series)
    cells = np.flatnonzero(~missing.all(axis=0))
    series, missing = series[:, cells], missing[:, cells]
    has_gaps, rows = missing.any(), np.arange(len(cells))
    for place, pool in enumerate(pools):
        if not len(pool):
            continue
        ranked = series[pool].T.copy()
        ranked.sort(axis=1)  # NaN goes last
        last = len(pool) - 1 - (missing[pool].sum(axis=0) if has_gaps else 0)
        rank = shares[:, None] * np.maximum(last, 0)
        below, above = (ranked[rows, f(rank).astype(int)] for f in (np.floor, np.ceil))
        result[:, place, cells] = below + rank % 1 * (above - below)
    return result


def _smoothed(daily: Array) -> Array:
    """A running mean round the year, of the days that have a value."""
    from scipy.ndimage import uniform_filter1d

    daily = daily.astype(np.float64)
    if len(daily) == 366:  # too few years have a 29 February of their own
        between = (daily[LEAP_DAY - 1] + daily[LEAP_DAY + 1]) / 2
        daily[LEAP_DAY] = np.where(np.isnan(between), daily[LEAP_DAY], between)
    known = ~np.isnan(daily)
    running = partial(uniform_filter1d, size=SMOOTHING, axis=0, mode="wrap")
    total, share = running(np.where(known, daily, 0)), running(known.astype(float))
    return np.asarray(total / np.where(known, share, np.nan))


def _statistic(cycle: _Cycle, series: Ingredient, shares: Array | None) -> xr.Variable:
    position = series.description.position
    for kind in ("latitude", "longitude", "depth"):
        axis = series.description.axis(kind) if position and series.description.is_points else None
        if axis is not None and cycle.dim in axis.dims and np.nanstd(axis) > _STILL[kind]:
            raise ValueError(
                f"A climatology needs a grid or one station at one depth, but the {kind} of"
                f" {series.name!r} varies with time. Select one."
            )
    values = series.usable()
    if shares is None:
        result = series.average(cycle.mean, values)
    elif series.is_direction:
        raise ValueError(f"{series.name!r} is a direction, which has no quantiles; leave it out.")
    else:
        result = cycle.quantiles(values, shares)
    result = result.transpose("quantile", cycle.name, ..., missing_dims="ignore")
    result.attrs = {k: v for k, v in series.variable.attrs.items() if k != "ancillary_variables"}
    return result


def _coords(cycle: _Cycle, source: Ingredients) -> dict[Hashable, xr.Variable]:
    """Those without time; a station's position; and the mean of a moving surface."""
    dim = cycle.dim
    coords: dict[Hashable, xr.Variable] = {cycle.name: cycle.labels}
    for name, variable in source.dataset.coords.variables.items():
        if is_flag(name, variable.attrs) or variable.dtype.kind == "m" or is_datetime(variable):
            continue
        if dim not in variable.dims:
            coords[name] = variable
        elif variable.dtype.kind == "f" and variable.ndim > 1:
            coords[name] = cycle.mean(variable).transpose(cycle.name, ...)
            coords[name].attrs = dict(variable.attrs)
        elif axis_kind(name, variable) in _STILL:
            coords[name] = load_coordinate(variable).median([dim], keep_attrs=True)
    return coords
