"""Pairs of residuals: what is left at each station when its tide is taken out."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, in_words, to_seconds
from oceanverify.derivation.groups import Groups, apply_along
from oceanverify.derivation.inputs import QcRule
from oceanverify.pairing.adjustments import ScoredPairs

Array = np.ndarray
HOUR = 3600.0
SHORTEST_RECORD = 28 * DAY  # N2 takes 27.6 days to part from M2
LONGEST_STEP = 3 * HOUR  # beyond it, the shallow-water tides are aliased
_LONG_PERIOD = 1 / 48  # cycles an hour: slower constituents are mostly weather and seasons
_TIMES_PER_CALL = 20_000  # UTide holds every constituent's satellites for each time


@dataclass(frozen=True)
class _Gauge:
    name: str
    points: Array  # along the pairs' dimension of time, in order of time
    dates: Array


def detide(pairs: xr.Dataset, *, qc: QcRule = None) -> xr.Dataset:
    """The pairs less the tide, which UTide (Codiga 2011) fits to each side at each station.

    The mean level stays, so a bias does too. A forecast's tide is fitted to all its runs together.
    Each side needs 28 days of values at most 3 hours apart.

    Parameters
    ----------
    qc : optional
        The rule that you will score with, if it is not the default. Rejected values are not fitted.
    """
    try:
        import utide  # noqa: F401
    except ImportError:
        raise ImportError("detide needs UTide: pip install 'oceanverify[tides]'.") from None
    sides = ScoredPairs.of(pairs, qc, "detide")
    sides.refuse_directions()
    time = sides.description.axis("time")
    if time is None or time.ndim != 1 or time.dtype.kind != "M":
        raise ValueError("detide needs pairs along one dimension of dates in the real calendar.")
    dim = time.dims[0]
    latitude = sides.description.axis("latitude")
    # Latitude only scales the smallest nodal corrections, by under a millimetre.
    latitude = xr.Variable((), 45.0) if latitude is None else latitude
    forecast = _over(sides.forecast, "lead", "member")
    has_models = "model" in forecast.dims
    forecast = forecast.set_dims({"model": 1, **forecast.sizes}) if not has_models else forecast
    observed = _over(sides.accepted, "model", "lead", "member")
    operands = forecast, observed, latitude.set_dims({**latitude.sizes, dim: time.size})
    fit = partial(_tides, _stations(sides, dim, time.values))
    sizes = {"model": forecast.sizes["model"] + 1, dim: time.size}
    tides = apply_along(fit, operands, list(sizes), sizes, float)
    return sides.replaced(
        "tide removed from each side by UTide",
        forecast=pairs["forecast"].variable - tides[{"model": slice(1, None) if has_models else 1}],
        observation=pairs["observation"].variable - tides[{"model": 0}],
    )


def _over(values: xr.Variable, *dims: str) -> xr.Variable:
    present = [dim for dim in dims if dim in values.dims]
    return values.mean(present) if present else values


def _stations(sides: ScoredPairs, dim: Hashable, dates: Array) -> list[_Gauge]:
    """A station is a platform or, where none is named, a position; each depth is fitted apart."""
    keys = sides.labels(dim, "platform") or sides.axes(dim, "latitude", "longitude")
    depths = [np.round(depth) for depth in sides.axes(dim, "depth")]
    groups = Groups.of(dim, len(dates), [*keys, *depths], to_seconds(dates, "real"))
    stations = []
    for points in np.split(groups.order, groups.starts[1:]):
        name = ", ".join(str(key[points[0]]) for key in keys)
        dated = points[~np.isnat(dates[points])]
        stations.append(_Gauge(f" at {name}" if name else "", dated, dates[dated]))
    return stations


def _tides(stations: list[_Gauge], forecast: Array, observed: Array, latitude: Array) -> Array:
    """The observed tide and then each model's, along the last axis but one."""
    outer = np.broadcast_shapes(forecast.shape[:-2], observed.shape[:-1], latitude.shape[:-1])
    forecast = np.broadcast_to(forecast, (*outer, *forecast.shape[-2:]))
    observed, latitude = (np.broadcast_to(a, (*outer, a.shape[-1])) for a in (observed, latitude))
    tides = np.full((*outer, forecast.shape[-2] + 1, forecast.shape[-1]), np.nan)
    for index in np.ndindex(outer):
        for station in stations:
            here = station.points
            sides = forecast[index][:, here], observed[index][here]
            with np.errstate(invalid="ignore"):  # UTide divides by the tide's size, which may be 0
                tides[index][:, here] = _tides_at(station, *sides, latitude[index][here])
    return tides


def _tides_at(station: _Gauge, forecasts: Array, observed: Array, latitude: Array) -> Array:
    errors = forecasts - observed
    paired = ~np.isnan(errors)
    tides = np.zeros((len(forecasts) + 1, len(observed)))
    if not paired.any():  # nothing here will be scored
        return tides
    _covered(station, ~np.isnan(observed), "observations")
    scored = np.flatnonzero(paired.any(axis=1))
    shortest = min(_covered(station, paired[model], "forecast") for model in scored)
    # What is taken from one side must be taken from the other, and only a year parts the slow
    # constituents from weather.
    fit = partial(_fitted, station, float(np.nanmedian(latitude)), shortest >= 365 * DAY)
    tides[:] = fit(observed)
    for model in scored:
        forecast, error = forecasts[model], errors[model]
        # A model with tides has nearly the observed one, which the longer record gives better.
        if np.nanvar(error) < np.var(forecast[paired[model]]):
            tides[model + 1] += fit(error)
        else:
            tides[model + 1] = fit(np.where(paired[model], forecast, np.nan))
    return tides


def _covered(station: _Gauge, present: Array, side: str) -> float:
    """The seconds that a record covers, not counting gaps. One that cannot be fitted is refused."""
    steps = np.diff(np.unique(to_seconds(station.dates[present], "real")))
    usual = float(np.median(steps)) if len(steps) else 0.0
    if usual > LONGEST_STEP:
        raise ValueError(
            f"The values of the {side}{station.name} are {in_words(usual)} apart, and a tide needs"
            f" one every {in_words(LONGEST_STEP)}. Daily means hold next to no tide already."
        )
    covered = float(np.where(steps <= DAY, steps, usual).sum() + usual)
    if covered < SHORTEST_RECORD:
        raise ValueError(
            f"The record of the {side}{station.name} covers {in_words(covered)}: too short to tell"
            f" the main tides apart, which takes {in_words(SHORTEST_RECORD)}. Pair a longer period,"
            " with all the runs in it, or leave this station out."
        )
    return covered


def _fitted(station: _Gauge, latitude: float, with_slow: bool, values: Array) -> Array:
    """The tide at all the station's times, without the mean."""
    import utide

    present = np.flatnonzero(~np.isnan(values))
    hours = _covered(station, ~np.isnan(values), "observations") / HOUR
    seconds = to_seconds(station.dates[present], "real")
    step = np.median(np.diff(np.unique(seconds))) / HOUR
    table = utide.ut_constants.const
    resolved = (table.df >= 1 / hours) & (table.freq < 0.45 / step)  # Rayleigh, and Nyquist
    # Two readings an hour say all that there is to say about the tide.
    present = present[np.unique(seconds // (HOUR / 2), return_index=True)[1]]
    constituents = utide.solve(
        station.dates[present],
        values[present].astype(np.float64),
        lat=latitude or 1e-3,  # UTide divides by its sign
        constit=list(table.name[resolved & (with_slow | (table.freq > _LONG_PERIOD))]),
        trend=False,
        conf_int="none",
        verbose=False,
    )
    parts = np.array_split(station.dates, -(-len(values) // _TIMES_PER_CALL))
    options = {"min_SNR": 0, "min_PE": 0, "verbose": False}
    heights = [utide.reconstruct(dates, constituents, **options).h for dates in parts]
    return np.asarray(np.concatenate(heights) - constituents.mean)
