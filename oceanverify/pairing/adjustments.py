"""Pairs made from pairs: less an offset or a hindcast's drift, or averaged into superobs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import DAY, calendar_of, to_seconds
from oceanverify.cf.sphere import EARTH_RADIUS, distance_between, position_of, unit_vectors
from oceanverify.chunks import load_coordinate
from oceanverify.derivation.groups import Groups, apply_along, changes, group_numbers
from oceanverify.derivation.inputs import Ingredient, QcRule
from oceanverify.description import Description, attach, description_of
from oceanverify.pairing.resampling import GAPS, KEPT_DIMS
from oceanverify.spelling import typed

Array = np.ndarray
By = Hashable | Sequence[Hashable] | None
_TRACK_NAMES = ("platform", "track", "cycle")
_TRACK_STEP = 50e3  # m: readings of one unnamed platform are usually closer than this


@dataclass(frozen=True)
class ScoredPairs:
    """A Dataset of pairs, with the values that would be scored."""

    pairs: xr.Dataset
    observed: Ingredient
    action: str

    @classmethod
    def of(cls, pairs: xr.Dataset, qc: QcRule, action: str) -> "ScoredPairs":
        if not {"forecast", "observation"} <= set(pairs.data_vars):
            raise ValueError(
                f"{action} needs pairs with a `forecast` and an `observation`, as ov.pair gives;"
                f" this Dataset has {list(pairs.data_vars)}."
            )
        return cls(pairs, Ingredient.of(attach(pairs), "observation", qc, "observations"), action)

    @property
    def description(self) -> Description:
        return self.observed.description

    @cached_property
    def accepted(self) -> xr.Variable:
        """The observations, with NaN for those that are rejected, impossible or left out."""
        values = self.observed.usable()
        for is_out in (self.pairs.variables.get("excluded"), self.description.repeated):
            values = values if is_out is None else values.where(~is_out)
        return values

    @cached_property
    def forecast(self) -> xr.Variable:
        qc = self.observed.qc
        return Ingredient.of(self.pairs, "forecast", qc, "forecast", claimed_only=True).usable()

    @cached_property
    def is_scored(self) -> xr.Variable:
        """Where the observation is accepted and every model has a forecast."""
        present = self.forecast.notnull()
        present = present.any("member") if "member" in present.dims else present
        present = present.all("model") if "model" in present.dims else present
        return present & self.accepted.notnull()

    @property
    def errors(self) -> xr.Variable:
        """Of the ensemble mean, if there are members; NaN where nothing is scored."""
        forecast = self.forecast.astype(np.float64)
        forecast = forecast.mean("member") if "member" in forecast.dims else forecast
        return (forecast - self.accepted).where(self.is_scored)

    def labels(self, dim: Hashable, *names: Hashable) -> list[Array]:
        """The values of those of some variables that lie along a dimension."""
        found = (self.pairs.variables.get(name) for name in names)
        return [load_coordinate(v).values for v in found if v is not None and v.dims == (dim,)]

    def axes(self, dim: Hashable, *kinds: str) -> list[Array]:
        return self.labels(dim, *(self.description.axes.get(kind, "") for kind in kinds))

    def keys(self, by: By) -> list[xr.Variable]:
        keys = []
        for name in [] if by is None else by if isinstance(by, list | tuple) else [by]:
            try:
                keys.append(load_coordinate(self.pairs[name].variable).to_base_variable())
            except (KeyError, AttributeError):
                raise ValueError(
                    f"{self.action} cannot group by {name!r}: the pairs' coordinates are"
                    f" {[str(known) for known in self.pairs.coords if known not in GAPS]}."
                ) from None
        return keys

    def refuse_directions(self) -> None:
        if self.observed.is_direction:
            raise ValueError(f"{self.action} is not for directions; apply it to the components.")

    def replaced(self, note: str, **values: xr.Variable) -> xr.Dataset:
        """The pairs with other values in some variables, and a note of why."""
        pairs = self.pairs.copy()
        for name, variable in values.items():
            old = self.pairs[name].variable
            pairs[name] = xr.Variable(old.dims, variable.transpose(*old.dims).data, old.attrs)
        return noted(pairs, note)


def noted(pairs: xr.Dataset, *notes: str) -> xr.Dataset:
    """The pairs with more notes in their attribute `pairing`, each only once."""
    parts = "; ".join([pairs.attrs.get("pairing", ""), *notes]).split("; ")
    return pairs.assign_attrs(pairing="; ".join(dict.fromkeys(filter(None, parts))))


def remove_offset(pairs: xr.Dataset, by: By = None, *, qc: QcRule = None) -> xr.Dataset:
    """The pairs with the mean error of each group taken from the forecast: a datum, or a bias.

    Each model and lead has its own. The members of an ensemble all move by that of their mean.

    Parameters
    ----------
    by : str or list, optional
        Coordinates that tell the groups apart, such as "platform", "track" or "time.month".
    qc : optional
        The rule that you will score with, if it is not the default.
    """
    sides = ScoredPairs.of(pairs, qc, "remove_offset")
    sides.refuse_directions()
    errors, keys = sides.errors, sides.keys(by)
    grouped = {dim: size for key in keys for dim, size in key.sizes.items()}
    roles = description_of(pairs, "forecast").roles
    apart = {*grouped, *KEPT_DIMS, *(dim for dim in roles if roles[dim] == "label")}
    pooled = [dim for dim in errors.dims if dim not in apart]
    total, count = errors.fillna(0).sum(pooled), errors.notnull().astype(int).sum(pooled)
    if grouped:
        flat = [key.set_dims(grouped).values.ravel() for key in keys]
        numbers = group_numbers(flat, len(flat[0]))
        totals, dims = partial(_group_totals, numbers, len(grouped)), list(grouped)
        total, count = (apply_along(totals, [v], dims, grouped, float) for v in (total, count))
    # A group with no pair keeps its forecast, so that it is still counted for the right reason.
    offset = total / count.clip(min=1)
    note = "mean error removed" + (f" for each {by}" if keys else "")
    return sides.replaced(note, forecast=pairs["forecast"].variable - offset)


def _group_totals(numbers: Array, ndim: int, values: Array) -> Array:
    """For each place in the last `ndim` axes, the sum over its group."""
    rows = values.reshape(-1, len(numbers))
    return np.reshape([np.bincount(numbers, row)[numbers] for row in rows], values.shape)


def remove_drift(pairs: xr.Dataset, by: By = None, *, qc: QcRule = None) -> xr.Dataset:
    """The pairs of a hindcast less its drift: the mean error of the other runs at the same lead.

    Leaving the scored run out keeps its own error from being taken for drift. On a grid
    each cell has its own drift. A run with no other to learn from has no forecast.

    Parameters
    ----------
    by : str or list, optional
        Coordinates that tell apart drifts of their own, such as "time.month" or "platform".
    qc : optional
        The rule that you will score with, if it is not the default.
    """
    sides = ScoredPairs.of(pairs, qc, "remove_drift")
    sides.refuse_directions()
    errors, time = sides.errors, sides.description.axis("time")
    runs = pairs.variables.get("init")
    # The observations may themselves lie along the runs' starts.
    along = runs if time is not None and time.ndim > 1 else time
    if runs is None or along is None or along.ndim != 1 or not runs.ndim:
        raise ValueError(
            "remove_drift needs the pairs of forecast runs, which have `init` and `lead`."
            " For one mean error, use remove_offset."
        )
    dim, size = along.dims[0], along.size
    keys = sides.keys(by)
    if any(key.dims != (dim,) for key in keys):
        raise ValueError(f"remove_drift groups only by coordinates along {dim!r}, unlike {by!r}.")
    starts = load_coordinate(runs)
    numbers = group_numbers([starts.values.ravel()], starts.size).reshape(starts.shape)
    run = xr.Variable(starts.dims, numbers).set_dims({**starts.sizes, dim: size})
    of_others = partial(_mean_of_other_runs, group_numbers([key.values for key in keys], size))
    drift = apply_along(of_others, [errors, run], [dim], {dim: size}, float)
    note = "drift removed by lead, leaving each run out of its own"
    return sides.replaced(note, forecast=pairs["forecast"].variable - drift)


def _mean_of_other_runs(groups: Array, errors: Array, runs: Array) -> Array:
    errors, runs = np.broadcast_arrays(errors, runs)
    series = np.arange(errors.size // len(groups)).reshape(*errors.shape[:-1], 1)
    group = (series * (groups.max() + 1) + groups).ravel()
    own = np.unique(group * (runs.max() + 1) + runs.ravel(), return_inverse=True)[1]
    present = ~np.isnan(errors.ravel())
    total, count = (
        np.bincount(group, values)[group] - np.bincount(own, values)[own]
        for values in (np.where(present, errors.ravel(), 0), present)
    )
    return np.asarray(total / np.where(count > 0, count, np.nan)).reshape(errors.shape)


def superob(
    pairs: xr.Dataset, km: float | None = None, minutes: float | None = None, *, qc: QcRule = None
) -> xr.Dataset:
    """Pairs averaged along each track or, for swaths and unnamed points, in boxes.

    Both sides are averaged over the same accepted pairs. Depths a metre apart are never mixed. The
    coordinate `averaged` counts the accepted observations in each.

    Parameters
    ----------
    km : float, optional
        The length of a piece of track, or the side of a box.
    minutes : float, optional
        The longest time that is averaged; by default a day.
    qc : optional
        The rule that you will score with, if it is not the default.
    """
    if (km is None and minutes is None) or any(n is not None and not n > 0 for n in (km, minutes)):
        raise ValueError(f"superob needs a size above zero: {typed(km=50)} or {typed(minutes=60)}.")
    sides = ScoredPairs.of(pairs, qc, "superob")
    description = sides.description
    dims = description.dims_of("time", "latitude", "longitude")
    if len(dims) != 1:
        raise ValueError(
            f"superob is for points along one dimension, and these pairs lie along {tuple(dims)}."
            " Average a grid with .coarsen(...) or .resample(...) before pairing."
        )
    groups = _superobs(sides, next(iter(dims)), km, minutes)
    scored, accepted = sides.is_scored, sides.accepted
    mean = partial(sides.observed.average, groups.mean)
    variables = {
        "forecast": mean(sides.forecast.where(scored)),
        # With no pair in it, a superob is still an observation that the counts must explain.
        "observation": mean(accepted.where(scored)).fillna(mean(accepted)),
    }
    for name, variable in variables.items():
        variable.attrs = dict(pairs[name].attrs)
    variables["forecast"].attrs.pop("ancillary_variables", None)
    sizes = [f"{size:g} {unit}" for size, unit in ((km, "km"), (minutes, "minutes")) if size]
    averaged = xr.Dataset(variables, _superob_coords(sides, groups), pairs.attrs)
    return noted(averaged, f"averaged over {' and '.join(sizes)}")


def _superobs(sides: ScoredPairs, dim: Hashable, km: float | None, minutes: float | None) -> Groups:
    """The pairs that are averaged together."""
    size = sides.pairs.sizes[dim]
    dates = sides.axes(dim, "time")
    seconds = to_seconds(dates[0], calendar_of(dates[0])) if dates else np.zeros(size)
    keys = [*sides.labels(dim, *_TRACK_NAMES), *map(np.round, sides.axes(dim, "depth"))]
    period = np.floor(seconds / (DAY if minutes is None else 60 * minutes))
    position = sides.axes(dim, "longitude", "latitude")
    if len(position) < 2 or not size:  # one station, or nothing
        return Groups.of(dim, size, [*keys, period])
    tracks = Groups.of(dim, size, keys, seconds)
    points = unit_vectors(*position)[tracks.order]
    steps = np.nan_to_num(distance_between(points, np.roll(points, 1, axis=0)))
    is_start = changes(tracks.numbers[tracks.order])
    steps[is_start] = 0
    # A swath has a platform too, but it sees many places at one time.
    is_elsewhere_at_once = ~changes(seconds[tracks.order]) & (steps > 0)
    is_named = bool(sides.labels(dim, *_TRACK_NAMES))
    are_tracks = is_elsewhere_at_once.mean() < 0.25 and (is_named or np.median(steps) < _TRACK_STEP)
    if km is None:
        places = [] if are_tracks else position
    elif are_tracks:
        travelled = np.cumsum(steps)
        travelled -= np.repeat(travelled[tracks.starts], tracks.sizes)
        places = [np.empty(size)]
        places[0][tracks.order] = np.floor(travelled / (1e3 * km))
    else:
        places = _boxes(position[0], position[1], km)
    return Groups.of(dim, size, [*keys, period, *places, np.isnan(position[0] + position[1])])


def _boxes(longitude: Array, latitude: Array, km: float) -> list[Array]:
    """The row and column of boxes that are about `km` wide at every latitude."""
    side = np.rad2deg(1e3 * km / EARTH_RADIUS)
    row = np.floor(latitude / side)
    around = np.maximum(np.round(360 * np.cos(np.deg2rad((row + 0.5) * side)) / side), 1)
    return [row, np.floor(longitude % 360 / 360 * around)]


def _superob_coords(sides: ScoredPairs, groups: Groups) -> dict[Hashable, xr.Variable]:
    pairs, dim, axes = sides.pairs, groups.dim, sides.description.axes
    own = {name: pairs.variables[name] for name in pairs.coords}
    is_accepted = sides.accepted.notnull()
    others = [other for other in is_accepted.dims if other != dim]
    coords = groups.shared({n: v for n, v in own.items() if n not in GAPS})
    for name, variable in own.items():
        if dim not in variable.dims:
            coords[name] = variable
        elif name in sides.observed.flags:
            coords[name] = groups.flag(variable, is_accepted.any(set(others) - set(variable.dims)))
        elif name in GAPS:
            coords[name] = groups.reduce(np.logical_and, variable)
        elif name == "init":
            coords[name] = groups.first(variable)
        elif name in (axes.get("time"), axes.get("depth")):
            coords[name] = _mean_coordinate(groups, load_coordinate(variable))
    if len(position := sides.axes(dim, "longitude", "latitude")) == 2:
        middle = groups.mean(xr.Variable(("xyz", dim), unit_vectors(*position).T)).values.T
        east, north = position_of(middle)
        east = east % 360 if np.nanmax(position[0], initial=0) > 180 else east
        coords |= {
            axes["longitude"]: xr.Variable(dim, east),
            axes["latitude"]: xr.Variable(dim, north),
        }
    for name in coords.keys() - sides.observed.flags:
        coords[name].attrs = dict(own[name].attrs)
    return coords | {"averaged": groups.reduce(np.add, is_accepted.astype(np.int32))}


def _mean_coordinate(groups: Groups, variable: xr.Variable) -> xr.Variable:
    if variable.dtype.kind not in "MO":
        return groups.mean(variable)
    seconds = xr.Variable(variable.dims, to_seconds(variable.values, calendar_of(variable.values)))
    later = (groups.mean(seconds) - groups.first(seconds)).fillna(0).values
    durations = np.round(later * 1e3).astype("m8[ms]")
    first = groups.first(variable)
    durations = durations.astype(object) if first.dtype == object else durations
    return first.copy(data=first.values + durations)
