"""Which platforms' errors stand out from their fleet's. docs/monitoring.md gives the method.

Each platform's errors become one series of daily values. Its offset, its drift and its noise are
then compared with the other platforms', whose own scatter says what is usual.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypedDict, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import calendar_of, is_datetime, to_seconds
from oceanverify.cf.sphere import unit_vectors
from oceanverify.description import depth_in_metres
from oceanverify.engine.groups import By
from oceanverify.engine.options import QC, Options, on_pairs
from oceanverify.engine.pairs import SavedMoments, Scorable
from oceanverify.spelling import typed
from oceanverify.stats.saved import moments
from oceanverify.stats.summary import summary
from oceanverify.stats.table import NONE, own_analysis, ratio

Array = np.ndarray
DAY, LAYER = "platform_day", "depth_bins"  # the dimensions of a platform's moments
LAYER_EDGES = (-np.inf, 50, 200, 500, 1000, np.inf)  # metres
FEWEST_PLATFORMS = 5
FAULTS = ("", "offset", "drift", "noise")
# Each test's share of the false-discovery rate.
_SHARES = {"offset": 0.4, "trend": 0.1, "both": 0.45, "noise": 0.05}
_SCORES = ("bias", "rmse", "tesd")
_WINDOW_DAYS = 10  # in which the fleet shares an error; most floats report once in it
_NEIGHBOURS = 8
_FLEET_FREEDOM = 40  # of the Student's t that sound platforms are taken to follow
_PRIOR_DAYS = 3  # the weight of the fleet's noise in the estimate of a platform's own
_LEAST_NOISE_SPREAD = 0.4  # of its logarithm: sound platforms may differ severalfold in noise
_MAD_TO_STD = 1.4826


class PlatformOptions(TypedDict, total=False):
    """The shared options, but for those that split the pairs."""

    weights: xr.DataArray | str | None
    mask: xr.DataArray | str | None
    qc: QC
    transform: str | float | None
    members: Literal["mean", "each"] | None


def platform_moments(
    source: Scorable, by: str | Sequence[str] = "platform", **options: Unpack[PlatformOptions]
) -> xr.Dataset:
    """The moments that `suspects` needs: for each day of each platform, in five layers of depth.

    `ov.merge_moments` joins those of several periods, and `.verify.suspects()` works on them.

    Parameters
    ----------
    by : str
        The coordinate that tells the platforms apart.
    """
    name = _one_name(by)
    if isinstance(source, SavedMoments):
        if DAY not in source.sizes or name not in source.coords:
            raise ValueError(
                f"These moments do not hold each {name}'s days. Save those of"
                f" pairs.verify.platform_moments(by={name!r})."
            )
        return source.dataset
    if name not in source.variables:
        raise ValueError(
            f"The pairs have no {name!r}. Name the coordinate that tells the platforms apart, as in"
            f" {typed(by='station')}; there are {list(source.coords)}."
        )
    if dict(options).get("dim") is not None:
        raise ValueError("Each platform's pairs are pooled whole, so leave dim out.")
    numbers, days = _platform_days(source, name)
    groups: list[By] = [xr.DataArray(numbers, name=DAY)]
    if (depth := source.axes.get("depth")) is not None and source.coords[depth].ndim:
        # Only the layer matters, so a pressure may be read as at any latitude.
        metres = np.nan_to_num(depth_in_metres(source.coords[depth], 45.0, depth))
        layered = source.dataset.assign_coords(
            depth=(source.coords[depth].dims, metres, {"units": "m"})
        )
        source = replace(source, dataset=layered)
        groups.append({"depth": LAYER_EDGES})
    # An observation is good or bad whatever the lead.
    leads = {"lead", source.axes.get("lead")}
    pooled = [dim for dim in source.sizes if dim in leads or dim not in source.kept_by_default]
    state = moments(source, _SCORES, False, **Options(**options) | {"by": groups, "dim": pooled})
    return state.assign_coords(days.isel({DAY: state[DAY].values.astype(int)}).coords)


def _one_name(by: object) -> str:
    names = list(by) if isinstance(by, list | tuple) else [by]
    if len(names) != 1 or not isinstance(names[0], str):
        raise ValueError(
            f"Suspects are sought among all the platforms at once. Give {typed(by=...)} only the"
            " name of the coordinate that tells them apart."
        )
    return names[0]


def _platform_days(pairs: Scorable, name: str) -> tuple[xr.Variable, xr.Dataset]:
    """A number for each pair's platform and day, and the platform, day and place of each number."""
    platform = on_pairs(pairs, name, "by", None).compute()
    codes, platforms = pd.factorize(platform.values.ravel())
    # Pairs whose platform has no name could come from many.
    is_named = np.append(np.char.strip(np.asarray(platforms).astype(str)) != "", False)
    code = xr.Variable(
        platform.dims, np.where(is_named[codes], codes, np.nan).reshape(platform.shape)
    )
    day = _day_numbers(pairs)
    key = code + len(platforms) * day
    numbers, keys = pd.factorize(key.values.ravel())
    if not len(keys):
        raise ValueError(f"No pair has both a {name} and a time.")
    day_of, code_of = np.divmod(keys.astype(np.int64), len(platforms))
    names = np.asarray(platforms)[code_of]
    labels = [f"{each} {number}" for each, number in zip(names, day_of, strict=True)]
    coords = {DAY: np.array(labels), name: (DAY, names), "day_number": (DAY, day_of)}
    for kind in ("longitude", "latitude"):
        if (own := pairs.axes.get(kind)) is not None:
            place = pairs.coords[own].to_base_variable()
            place = place.isel({dim: 0 for dim in place.dims if dim not in key.dims})
            values = pd.Series(place.set_dims(key.sizes).values.ravel(), dtype=float)
            coords[f"day_{kind}"] = (DAY, values.groupby(numbers).first().loc[0:].to_numpy())
    numbered = np.where(numbers < 0, np.nan, numbers).reshape(key.shape)
    return xr.Variable(key.dims, numbered), xr.Dataset(coords=coords)


def _day_numbers(pairs: Scorable) -> xr.Variable:
    """Days since 1970, in the pairs' own calendar."""
    if (name := pairs.axes.get("time")) is None:
        raise ValueError(
            "Telling a platform's fault from chance needs the observations' times, and these pairs"
            " have none."
        )
    if not is_datetime(times := pairs.coords[name]):
        raise ValueError(f"{name!r} must hold dates, to tell one day of a platform from the next.")
    dates = times.values
    return xr.Variable(times.dims, np.floor(to_seconds(dates, calendar_of(dates)) / 86_400))


@own_analysis()
def suspects(
    source: Scorable,
    by: str | Sequence[str] = "platform",
    *,
    rate: float = 0.05,
    **options: Unpack[PlatformOptions],
) -> xr.Dataset:
    """The platforms whose errors stand out from the fleet's, by an offset, a drift or noise.

    For each platform: `n`, `bias`, `tesd`, `p_adjusted`, `suspect` and the `reason`. For the fleet:
    `rmse_all` and `rmse_without` the suspects, and the same for `bias` and `tesd`. Nothing is
    removed. Leads are pooled. With fewer than five platforms, `p_adjusted` is NaN.

    Parameters
    ----------
    by : str
        The coordinate that tells the platforms, stations or tracks apart.
    rate : float
        The false-discovery rate: the share of the suspects that may be sound.
    """
    if not 0 < rate < 1:
        raise ValueError(f"rate must lie between 0 and 1, such as 0.05; got {rate!r}.")
    name = _one_name(by)
    state = platform_moments(source, name, **options)
    # Moments that were made just now have the options built in.
    options = options if isinstance(source, SavedMoments) else {}
    own = [dim for dim in (DAY, LAYER) if dim in state.dims]
    result = summary(SavedMoments(state), ["n", "bias", "tesd"], by=name, dim=own, **options)
    codes = pd.Index(result[name].values).get_indexer(state[name].values)
    errors = summary(SavedMoments(state), ["bias"], dim=[], **options)["bias"].variable
    p_adjusted, cause = _tested(errors, state, codes, name, result.sizes[name])
    is_suspect = p_adjusted < rate
    reason = xr.apply_ufunc(
        partial(np.take, np.array(FAULTS)), cause * is_suspect, dask="parallelized"
    )
    for key, values, attrs in (
        ("p_adjusted", p_adjusted, {"long_name": "Adjusted p-value", "units": NONE}),
        ("suspect", is_suspect, {"long_name": "Suspect"}),
        ("reason", reason, {"long_name": "What stands out most"}),
    ):
        result[key] = values.transpose(*result["n"].dims)
        result[key].attrs = attrs
    is_kept = ~is_suspect.isel({name: xr.Variable(DAY, codes)})
    sizes = [key for key in ("n", "weight", "squared_weight") if key in state]
    sound = state.assign({key: state[key].variable * is_kept for key in sizes})
    for suffix, words, fleet in (("all", "all", state), ("without", "all but the suspects", sound)):
        for metric, score in summary(SavedMoments(fleet), _SCORES, dim=own, **options).items():
            long_name = f"{score.attrs['long_name']} of {words}"
            result[f"{metric}_{suffix}"] = score.assign_attrs(long_name=long_name)
    return result.assign_attrs(by=name, rate=rate)


class _FleetDays(NamedTuple):
    """The platforms' days, sorted by platform and then by date."""

    row: Array  # along `DAY`
    platform: Array  # numbered from 0
    day: Array
    place: Array  # a unit vector


def _tested(
    errors: xr.Variable, state: xr.Dataset, codes: Array, name: Hashable, count: int
) -> tuple[xr.Variable, xr.Variable]:
    """Each platform's adjusted p-value, and the position in `FAULTS` of its likeliest fault."""
    errors = errors if LAYER in errors.dims else errors.set_dims([*errors.dims, LAYER])
    places = np.full((len(codes), 3), np.nan)
    if {"day_longitude", "day_latitude"} <= set(state.coords):
        places = unit_vectors(state["day_longitude"].values, state["day_latitude"].values)
    days = state["day_number"].values
    rows = np.lexsort([days, codes])
    found: tuple[xr.Variable, xr.Variable] = xr.apply_ufunc(
        partial(_test_fleet, _FleetDays(rows, codes[rows], days[rows], places[rows]), count),
        errors,
        input_core_dims=[[DAY, LAYER]],
        output_core_dims=[[name], [name]],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[float, int],
        dask_gufunc_kwargs={"allow_rechunk": True, "output_sizes": {name: count}},
    )
    return found


def _test_fleet(days: _FleetDays, count: int, errors: Array) -> tuple[Array, Array]:
    """`errors` has a row for each day of a platform, and a column for each layer."""
    from scipy.stats import false_discovery_control

    p_adjusted, cause = np.full(count, np.nan), np.zeros(count, int)
    values = _daily_values(days, errors[days.row])
    known = np.isfinite(values)
    tested, platform = np.unique(days.platform[known], return_inverse=True)
    if len(tested) < FEWEST_PLATFORMS:
        return p_adjusted, cause
    days = _FleetDays(days.row[known], platform, days.day[known], days.place[known])
    records = _Records.of(days, _without_spikes(platform, values[known]))
    # Bonferroni within a platform, then Benjamini and Hochberg (1995) across the fleet.
    p_values = _p_values(records)
    weighted = {test: p_values[test] / share for test, share in _SHARES.items()}
    least = np.nanmin(list(weighted.values()), axis=0)
    p_adjusted[tested] = false_discovery_control(np.minimum(least, 1))
    # A drift brings an offset with it, so a clear trend decides between the two.
    cause[tested] = np.select(
        [weighted["noise"] == least, p_values["trend"] < 0.02],
        [FAULTS.index("noise"), FAULTS.index("drift")],
        FAULTS.index("offset"),
    )
    return p_adjusted, cause


def _medians(values: Array, groups: Array, count: int = 0) -> Array:
    """Of each numbered group; 0 for an empty one."""
    sizes = np.bincount(groups, minlength=count)
    ranked, starts = np.append(values[np.lexsort([values, groups])], 0), np.cumsum(sizes) - sizes
    return np.where(sizes, (ranked[starts + (sizes - 1) // 2] + ranked[starts + sizes // 2]) / 2, 0)


def _daily_values(days: _FleetDays, errors: Array) -> Array:
    """One value a day: the layers' departures from the fleet, each in units of its usual spread.

    Layers in which the platforms agree best, usually the deep ones, count most.
    """
    total, weight = np.zeros((2, len(errors)))
    for column in errors.T:
        known = np.isfinite(column)
        platforms, platform = np.unique(days.platform[known], return_inverse=True)
        if len(platforms) < FEWEST_PLATFORMS:
            continue
        layer, window = column[known], (days.day[known] - days.day.min()) // _WINDOW_DAYS
        is_first = np.append(True, (np.diff(platform) != 0) | (np.diff(window) != 0))
        crowded = np.flatnonzero(np.bincount(window[is_first]) >= FEWEST_PLATFORMS)
        # Median polish (Tukey 1977) finds the error that the fleet shares in each window of time.
        shared = np.zeros(len(layer))
        for _ in range(3 if len(crowded) else 0):
            anomalies = layer - _medians(layer - shared, platform)[platform]
            shared = np.interp(window, crowded, _medians(anomalies, window)[crowded])
        biases = _medians(layer - shared, platform)
        # The floor keeps rounding from standing out among errors that are otherwise equal.
        spread = max(_scale(biases - np.median(biases)), 1e-6 * np.abs(layer).max(), 1e-12)
        total[known] += (layer - shared - np.median(biases)) / spread**2
        weight[known] += 1 / spread
    return np.asarray(total / np.where(weight > 0, weight, np.nan))


def _without_spikes(platform: Array, values: Array) -> Array:
    """Each value, held near the running median of five (Hampel's filter). Lasting steps remain."""
    follows, sizes = np.diff(platform) == 0, np.bincount(platform)
    if not follows.any():
        return values
    first, length = (np.cumsum(sizes) - sizes)[platform], sizes[platform]
    start = np.clip(np.arange(len(values)) - first - 2, 0, np.maximum(length - 5, 0))
    own, offset = np.nonzero(start[:, None] + np.arange(5) < length[:, None])
    running = _medians(values[(first + start)[own] + offset], own)
    steps = np.abs(np.diff(values))[follows]
    usual = np.maximum(_medians(steps, platform[1:][follows], len(sizes)), np.median(steps))
    reach = 3 * _MAD_TO_STD / math.sqrt(2) * usual[platform]
    return np.asarray(np.clip(values, running - reach, running + reach))


@dataclass(frozen=True)
class _Records:
    """What is known of each platform's series of daily values."""

    days: Array
    place: Array
    mean: Array
    change: Array  # along a straight line, from its first day to its last
    leverage: Array  # the variance of the noise over that of `change`; NaN with too few days
    noise: Array  # a variance, from successive differences, which hardly feel a drift

    @classmethod
    def of(cls, days: _FleetDays, values: Array) -> "_Records":
        platform, total = days.platform, partial(np.bincount, days.platform)
        count = total()
        span = days.day[np.cumsum(count) - 1] - days.day[np.cumsum(count) - count]
        when = (days.day - (total(days.day) / count)[platform]) / np.maximum(span, 1)[platform]
        leverage = np.where(count > 3, total(when**2), np.nan)
        squares = np.append(0, np.diff(values) ** 2 * (np.diff(platform) == 0))
        # The largest step may be the fault itself, which must not pass for noise. In a sound
        # record its square is worth about three others.
        is_trimmed = count > 7
        largest = is_trimmed * np.maximum.reduceat(squares, np.cumsum(count) - count)
        place = np.stack([total(np.nan_to_num(axis)) for axis in days.place.T], axis=1)
        return cls(
            count,
            ratio(place, np.linalg.norm(place, axis=1, keepdims=True)),
            total(values) / count,
            total(when * values) / leverage,
            leverage,
            ratio(total(squares) - largest, 2 * (count - 1 - 3 * is_trimmed)),
        )


def _p_values(records: _Records) -> dict[str, Array]:
    """By test; NaN where a platform has too few days for one."""
    days, noise, long = records.days, records.noise, np.isfinite(records.leverage)
    usual = max(float(np.nanmedian(noise)) if (days > 1).any() else 0, 1e-6)
    freedom = 2 / 3 * (days - 1)  # of a mean of squared differences
    own = (freedom * np.nan_to_num(noise) + _PRIOR_DAYS * usual) / (freedom + _PRIOR_DAYS)
    trusted = np.maximum(own, usual)  # a quiet record may be luck
    has_trends, persistence = long.sum() >= FEWEST_PLATFORMS, 1.0
    if has_trends:
        # Errors that persist make trends vary by more than their noise explains. The fleet's
        # trends measure that factor, which applies to the means as well.
        changes = _Departures.of(records.change[long], records.place[long])
        persistence = max(_scale(changes.plain * np.sqrt(records.leverage / own)[long]) ** 2, 1)
    offsets = _Departures.of(records.mean, records.place)
    chance = persistence * trusted / days
    variance = chance + _excess_variance(offsets.plain, persistence * own / days)
    fragility = (chance / variance) ** 2 / days if (days > 1).any() else 1 / days
    p_values = {test: np.full(len(days), np.nan) for test in _SHARES}
    p_values["offset"] = _two_sided(offsets.unshared / np.sqrt(variance), fragility)
    if has_trends:
        # A sensor that starts right and drifts is off by half its change on average, so the offset
        # is evidence too. One that starts wrong shows only in the trend.
        of_change, of_double = persistence * (trusted / records.leverage)[long], 4 * variance[long]
        joint = changes.unshared / of_change + 2 * offsets.unshared[long] / of_double
        joint /= np.sqrt(1 / of_change + 1 / of_double)
        p_values["both"][long] = _two_sided(joint, 1 / days[long], spreads=2)
        p_values["trend"][long] = _two_sided(changes.unshared / np.sqrt(of_change), 1 / days[long])
        logarithms = np.log(np.maximum(noise[long], 1e-6 * usual)) / 2
        sizes = _Departures.of(logarithms, records.place[long])
        spread = max(_scale(sizes.plain), _LEAST_NOISE_SPREAD)
        p_values["noise"][long] = _two_sided(np.maximum(sizes.unshared, 0) / spread, 1 / days[long])
    return p_values


def _two_sided(scores: Array, fragility: Array, spreads: int = 1) -> Array:
    """p-values from Student's t, with its freedoms combined as by Satterthwaite (1946).

    The tails are heavier in a small fleet, whose spread is uncertain, and with `fragility`: the
    inverse of the number of days that a score rests on. They are lighter if it averages over two
    independent `spreads`.
    """
    from scipy.special import stdtr

    freedom = spreads / (1 / _FLEET_FREEDOM + 1 / (len(scores) - 2) + fragility / 3)
    return np.asarray(2 * stdtr(freedom, -np.abs(scores)))


@dataclass(frozen=True)
class _Departures:
    """How far each platform lies from what the others would predict for it."""

    plain: Array
    unshared: Array  # less where two of its neighbours depart likewise: that is the model's error

    @classmethod
    def of(cls, values: Array, places: Array) -> "_Departures":
        from scipy.spatial import KDTree

        plain = values - np.median(values)
        placed = np.flatnonzero(np.isfinite(places).all(axis=1))
        if len(placed) < FEWEST_PLATFORMS:
            return cls(plain, plain)
        count = min(_NEIGHBOURS, len(placed) - 1)
        nearest = placed[KDTree(places[placed]).query(places[placed], count + 1)[1]]
        # Among platforms at one place, a platform need not be its own nearest.
        order = np.argsort(nearest == placed[:, None], axis=1, kind="stable")[:, :count]
        around = values[np.take_along_axis(nearest, order, axis=1)]
        local = plain.copy()
        local[placed] = values[placed] - np.median(around[:, :5], axis=1)
        if _scale(local) < 0.8 * _scale(plain):  # clearly better, and not just by luck
            plain = local
        side = np.sign(plain)
        beyond_second = np.sort(side[placed, None] * (values[placed, None] - around), axis=1)[:, 1]
        sizes = np.abs(plain)
        sizes[placed] = np.clip(2 * beyond_second, 0, sizes[placed])
        return cls(plain, side * sizes)


def _scale(departures: Array) -> float:
    """Their standard deviation about zero, without those that lie 3.5 times as far out."""
    sizes = np.abs(departures)
    scale = _MAD_TO_STD * np.median(sizes)
    for _ in range(3):
        inner = sizes[sizes <= 3.5 * scale]
        scale = np.sqrt(inner @ inner / max(len(inner) - 1, 1))
    return float(scale)


def _excess_variance(departures: Array, known: Array) -> float:
    """The variance between platforms, beyond what is `known` of each (Paule and Mandel 1982)."""
    from scipy.optimize import brentq

    def surplus(variance: float) -> float:
        return _scale(departures / np.sqrt(known + variance)) - 1

    return (
        float(brentq(surplus, 0, 2 * np.max(departures**2), rtol=1e-3)) if surplus(0) > 0 else 0.0
    )
