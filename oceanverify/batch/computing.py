"""From the files of some periods to their states in the store.

Most of the time that a small period takes is spent on what its neighbours need too: descriptions,
stencils, weights and regions. So up to a month is paired at once, and its states are cut by date.
"""

import datetime
import gc
import os
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from oceanverify import __version__
from oceanverify.batch.bundles import Bundle, Record
from oceanverify.batch.catalogue import InputFile
from oceanverify.batch.examining import main_description, reading_of
from oceanverify.batch.integrity import Json, Stamp
from oceanverify.batch.planning import NO_OBSERVATIONS, Period, Plan, as_one, role_of
from oceanverify.batch.store import Key, Shelf, inputs_record
from oceanverify.batch.tables import states_of
from oceanverify.batch.workers import in_words
from oceanverify.cf.calendars import to_seconds
from oceanverify.chunks.running import compute_together
from oceanverify.description import find_axis
from oceanverify.engine.moments import REASONS
from oceanverify.engine.pairs import Pairs
from oceanverify.pairing import NoOverlapError
from oceanverify.spelling import spelled_as
from oceanverify.verification import OBSERVED, Input, Recipe
from oceanverify.verification.inputs import as_runs
from oceanverify.verification.pairs import pairs_of
from oceanverify.verification.patterns import shown

Datasets = dict[str, xr.Dataset]  # by the name of a model, a role or a state
# Of the files that are paired at once. This bounds the work that a kill loses and, since points
# are held in memory, the memory.
_MOST_BYTES, _MOST_BYTES_OF_POINTS = 512 << 20, 32 << 20
_MOST_PERIODS = 366
_WORTH_HALVING = 0.25  # of the largest stretch
_LARGEST_LOADED = 256 << 20  # bytes of pairs; more are streamed, once for each state
_WORTH_COLLECTING = 1 << 20  # bytes of pairs
# Periods. Pairing tells means with no bounds from snapshots only by the spacing of several steps.
_TRIED_TOGETHER = 3


class Opener:
    """Opens inputs, and keeps the last of each, since a file may span many periods."""

    def __init__(self, headers: Mapping[str, bytes]):
        self._headers = headers
        self._latest: dict[tuple[str, str], tuple[list[InputFile], xr.Dataset]] = {}

    def inputs(self, recipe: Recipe, runs: list[str], period: Period) -> tuple[Datasets, Datasets]:
        """A period's forecasts by model, and its observations by role."""
        forecasts = {}
        for name in dict.fromkeys(recipe.sources.values()):
            role = role_of(name)
            files, witnesses = period.files[role], period.witnesses.get(role, [])
            # A series takes one witness at most, or pairing would interpolate between two.
            files = sorted({*files, *witnesses}) if name in runs else files or witnesses[:1]
            forecast = self._opened(recipe, role, recipe.models[name], files)
            if name in runs and "lead" not in main_description(forecast).roles.values():
                forecast = as_runs([(forecast, None)])  # too few runs to be recognised as such
            forecasts[name] = forecast
        observed = {}
        for role, given in recipe.observations.items():
            if files := period.files[role]:
                whole = self._opened(recipe, role, given, files)
                owners = period.untimed.get(role, [])
                observed[role] = _within(whole, period, with_untimed=set(owners) == set(files))
                if owners and set(owners) != set(files):
                    own = given.open([file.path for file in owners], recipe.folder, {})
                    observed[role] = _with_untimed(observed[role], own)
        return forecasts, observed

    def _opened(
        self, recipe: Recipe, role: str, given: Input, files: list[InputFile]
    ) -> xr.Dataset:
        key = role, reading_of(given)
        if key not in self._latest or self._latest[key][0] != files:
            self._latest.pop(key, None)  # before the next takes its memory
            paths = [file.path for file in files]
            headers = {p: pickle.loads(self._headers[p]) for p in paths if p in self._headers}
            self._latest[key] = files, given.open(paths, recipe.folder, headers)
        return self._latest[key][1].copy()


def _times(observed: xr.Dataset) -> xr.DataArray:
    times = observed[main_description(observed).time.valid]
    if times.dtype.kind == "O":
        raise ValueError(
            f"Periods are real days, but the observations have the {times.dt.calendar}"
            " calendar. Convert them with xarray's convert_calendar, or use `oceanverify score`."
        )
    return times


def _within(observed: xr.Dataset, period: Period, with_untimed: bool) -> xr.Dataset:
    if not (times := _times(observed)).ndim:
        observed = observed.expand_dims(times.name)
        times = observed[times.name]
    seconds = to_seconds(times.values, "real")
    inside = ((seconds >= period.start) & (seconds < period.end)) | (
        np.isnan(seconds) & with_untimed
    )
    return observed if inside.all() else observed.isel({times.dims[0]: inside})


def _with_untimed(observed: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """Add the points of `other` that have no time."""
    times = _times(other)
    untimed = other.isel({times.dims[0]: np.isnat(times.values)})
    parts = [part.reset_coords() for part in (observed, untimed)]
    whole = xr.concat(
        parts, times.dims[0], data_vars="minimal", coords="minimal", compat="override", join="outer"
    )
    return whole.set_coords([*observed.coords])


def _dated(pairs: xr.Dataset, period: Period) -> xr.Dataset:
    """Give pairs with no time one in their period, so that a state by date counts them."""
    name = find_axis(pairs, "time")
    times = pairs[name].values
    known = times[~np.isnat(times)]
    stand_in = known.min() if known.size else np.datetime64(period.key.first)
    dated = np.where(np.isnat(times), stand_in, times)
    return pairs.assign_coords({name: pairs[name].variable.copy(data=dated)})


def _lazy(pairs: xr.Dataset) -> xr.Dataset:
    name = Pairs.find(pairs).forecast
    return pairs.assign({name: pairs[name].variable.chunk()})


def _loaded(datasets: Datasets) -> Datasets:
    """Computed together, so that what they share is read once."""
    return dict(zip(datasets, compute_together(list(datasets.values())), strict=True))


def _states(
    recipe: Recipe, runs: list[str], period: Period, opener: Opener, is_trial: bool
) -> Datasets:
    """The states of a period. In a trial they stay lazy, so that it reads no forecast."""
    forecasts, observed = opener.inputs(recipe, runs, period)
    partial, pairs = not (is_trial or recipe.whole_record), {}
    for role, own in observed.items():
        (found,) = pairs_of(recipe, forecasts, own, partial=partial, named=True).values()
        if partial and "drifters' positions" in found.attrs.get("pairing", ""):
            raise ValueError(
                "Currents from the positions of drifters need each whole track, and periods would"
                " cut them. Give the case `whole_record: true`."
            )
        pairs[role] = _dated(found, period) if role in period.untimed else found
    if is_trial:
        return states_of(recipe, {r: _lazy(own) for r, own in pairs.items()}, forecasts, observed)
    size = sum(own.nbytes for own in pairs.values())
    if size > _WORTH_COLLECTING:
        gc.collect()  # Earlier pairs lie in reference cycles, which Python frees too seldom.
    pairs = _loaded(pairs) if size <= _LARGEST_LOADED else pairs
    return _loaded(states_of(recipe, pairs, forecasts, observed))


def try_out(plan: Plan, opener: Opener) -> tuple[Datasets, str]:
    """The states of a few periods, described but not computed; or none, and the reason.

    A mistake in the config shows at both ends of the record, and is raised. A fault at one end,
    or in a file that the error names, is left to fail its own periods.
    """
    periods = [p for p in plan.periods if p.can_run and not p.why_empty and p.files[OBSERVED]]
    count = 1 if plan.are_points else _TRIED_TOGETHER
    mistakes, obstacle = [], "No period has all the data that it needs."
    for some in (periods[-count:], periods[:count]) if periods else ():
        period = plan.spanning(some[0], some[-1])
        try:
            return _states(plan.recipe, plan.runs, period, opener, is_trial=True), ""
        except ValueError as error:
            obstacle = str(error)
            is_named = any(shown(file.path) in obstacle for file in period.all_files)
            if not (is_named or isinstance(error, NoOverlapError)):
                mistakes.append(error)
    if len(mistakes) == 2:
        raise ValueError(f"In the case {plan.name!r}: {mistakes[0]}") from mistakes[0]
    return {}, obstacle


def stretches(plan: Plan, periods: list[Period], workers: int) -> Iterator[list[Period]]:
    """Cut some of a plan's periods into stretches that a worker takes one at a time."""
    uses = Counter(file for period in periods for file in period.all_files)

    def share_of(period: Period) -> float:
        """How much of the largest stretch a period takes."""
        sizes = {r: sum(f.stamp.size / uses[f] for f in own) for r, own in period.files.items()}
        of_points = plan.are_points * sizes[OBSERVED] / _MOST_BYTES_OF_POINTS
        return max(sum(sizes.values()) / _MOST_BYTES, of_points, 1 / _MOST_PERIODS)

    shares = list(map(share_of, periods))
    # Files' sizes are a rough guide to the work. With two stretches each, workers end together.
    each = sum(shares) / workers
    most = min(each / 2 if workers > 1 and each > _WORTH_HALVING else each, 1)
    stretch, load = list[Period](), 0.0
    for period, share in zip(periods, shares, strict=True):
        is_full = load + share / 2 > most
        if stretch and (is_full or _is_a_break(stretch[-1], period)):
            yield stretch
            # What a full one has too much or too little is carried on, so no scrap is left over.
            stretch, load = [], min(load - most, most / 2) if is_full else 0.0
        stretch.append(period)
        load += share
    if stretch:
        yield stretch


def _is_a_break(before: Period, after: Period) -> bool:
    """A stretch ends with its month, unless it would only open the same observations again."""
    return _month(before) != _month(after) and before.files[OBSERVED] != after.files[OBSERVED]


def _month(period: Period) -> str:
    return period.key.first[: len("2024-01")]


def _are_alike(before: Period, after: Period) -> bool:
    """Whether two periods are adjacent days of one month, and give the same pairs together.

    Beside a file that has some flag, a file that lacks it would have all its values rejected.
    """
    are_adjacent = (before.end, _month(before)) == (after.start, _month(after))
    return are_adjacent and before.flags == after.flags and not (before.untimed or after.untimed)


class Result(NamedTuple):
    """What became of one period."""

    case: str
    key: Key
    error: str | None = None
    is_new: bool = True  # False if another run had stored it meanwhile


@dataclass(frozen=True)
class Order:
    """A stretch of one case, with all that a worker needs to compute and store it."""

    case: str
    recipe: Recipe
    runs: list[str]
    shelf: Shelf
    periods: list[Period]
    excerpts: dict[Key, Json]  # of the catalogue, for the records
    headers: dict[str, bytes]  # those of its files that have been read already, by path

    def fill(self, opener: Opener) -> Iterator[Result]:
        held = {period.key for period in self.periods if self.shelf.holds(period.key)}
        yield from (Result(self.case, key, is_new=False) for key in held)
        for periods in self._together(
            [period for period in self.periods if period.key not in held]
        ):
            yield from self._stored(periods, opener)

    def _together(self, periods: list[Period]) -> list[list[Period]]:
        """The periods that can be paired in one call."""
        groups: list[list[Period]] = []
        for period in periods:
            if groups and self.recipe.is_by_date and _are_alike(groups[-1][-1], period):
                groups[-1].append(period)
            else:
                groups.append([period])
        return groups

    def _stored(self, periods: list[Period], opener: Opener) -> list[Result]:
        try:
            states = self._computed(as_one(periods), opener)
        except Exception as error:  # whatever ends one period must not end the others
            states, failure = None, in_words(error)
        if states is None and len(periods) == 1:
            return [Result(self.case, periods[0].key, failure)]
        if states is None:  # halving finds the periods that are at fault
            half = len(periods) // 2
            return self._stored(periods[:half], opener) + self._stored(periods[half:], opener)
        records = {p.key: self._record(p, states.get("overall")) for p in periods}
        if len(periods) > 1:
            self.shelf.put_days(states, records)
        else:
            self.shelf.put(periods[0].key, Bundle(states, records[periods[0].key]))
        return [Result(self.case, key) for key in records]

    def _computed(self, period: Period, opener: Opener) -> Datasets:
        try:
            return _states(self.recipe, self.runs, period, opener, is_trial=False)
        finally:  # also after an error, which a change would explain
            _refuse_changed(period.all_files)

    def _record(self, period: Period, overall: xr.Dataset | None) -> Record:
        qc = "none" if overall is None else overall.attrs["qc"]
        reason = period.why_empty or _why_empty(overall, period)
        return {
            "first": period.key.first,
            "versions": [__version__],
            "qc": [qc] * (qc != "none"),
            "unflagged": [period.label] * (qc == "none" and not reason),
            "empty": [{"period": period.label, "message": reason}] if reason else [],
            "computed": datetime.datetime.now(datetime.UTC).isoformat(),
            "inputs": inputs_record(period.files),
            "catalogue": self.excerpts[period.key],
        }


def fill(orders: Sequence[Order]) -> list[Result]:
    """Compute and store orders that read the same files. It raises only if it cannot write."""
    opener = Opener({path: own for order in orders for path, own in order.headers.items()})
    with spelled_as("config"):
        return [result for order in orders for result in order.fill(opener)]


def _refuse_changed(files: list[InputFile]) -> None:
    """A period must not be stored under the versions of files that it did not read."""
    for file in files:
        # Not the identity, which some file systems number differently on each machine.
        if os.path.isfile(file.path) and Stamp.of(file.path)[:3] != file.stamp[:3]:
            raise ValueError(f"{file.path} changed during the run. Run again.")


def _why_empty(overall: xr.Dataset | None, period: Period) -> str | None:
    """Why a period has no usable pair, by a state that may hold its neighbours too."""
    if overall is None:
        return NO_OBSERVATIONS
    dates = to_seconds(overall.variables["date"].values, "real")
    inside = {"date": (dates >= period.start) & (dates < period.end)}

    def is_counted(name: str) -> bool:
        return name in overall and bool(overall.variables[name][inside].values.any())

    if is_counted("n"):
        return None
    found = " or ".join(filter(is_counted, REASONS))
    return f"Every pair was left out, as {found}." if found else NO_OBSERVATIONS
