"""Ensembles: CRPS, spread, ranks and the probabilities of events.

M is the number of members that a pair has; a missing member is skipped. With an observation
error, each score is its exact mean over all the ways of adding that noise to the members (Saetra
et al. 2004), so nothing here is random.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf.units import is_present
from oceanverify.engine.blocks import Block, as_float
from oceanverify.engine.moments import Moments, Summed
from oceanverify.engine.sample import Sample
from oceanverify.stats.decompositions import observation_sigma
from oceanverify.stats.events import Threshold, Thresholded
from oceanverify.stats.table import NONE, analysis, metric, ratio

Array = np.ndarray
# A standard deviation in the observations' units: a number, a field, or a variable's name.
ObservationError = float | xr.DataArray | str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class _OfMembers(Summed):
    observation_error: ObservationError = None
    uses_members = True
    block_values = 1 << 22

    def operands(self, sample: Sample) -> Mapping[str, xr.Variable]:
        operands = dict(super().operands(sample))
        if self.observation_error is not None:
            operands["sigma"] = sample.deviation(self.observation_error, "observation_error")
        return operands


def _members(block: Block) -> Array:
    assert block.members is not None
    return block.members


def _flat_members(block: Block) -> tuple[Array, int, int]:
    return *block.member_rows(), len(_members(block))


def _to_dress(block: Block) -> tuple[Array, int, int, tuple[Array, ...]]:
    """The members, and the observations with their errors and places, as the kernels take them."""
    observed = block.flat(as_float(block.observation)), block.flat(observation_sigma(block))
    return *_flat_members(block), (*observed, *_places(block))


def _places(block: Block) -> list[Array]:
    """For each pair: whether it is scored, its weight and its cell."""
    return [block.flat(each) for each in (block.usable(), block.scored_weights(), block.cells())]


@dataclass(frozen=True, eq=False)
class Distances(_OfMembers):
    """The CRPS of each pair, in its fair and its plain form."""

    outputs = ("weight", "fair", "plain")
    takes_transform = True

    @property
    def uses_forecast(self) -> bool:
        return self.observation_error is not None

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats import ensembles_kernels as kernels

        if self.observation_error is None:
            rows, size = block.rows(_members(block), block.observation), len(_members(block))
            ensemble = rows.member_step, size, kernels.sorting_network(size), block.possible
            if kernels.add_crps(*rows.arrays, *rows.placing, *ensemble, sums):
                block.on_impossible()
        else:
            kernels.add_dressed_crps(*_to_dress(block), sums)


@metric("Continuous ranked probability score")
def crps(m: Moments, fair: bool = True, observation_error: ObservationError = None) -> Array:
    """Mean abs(x - o), less half the mean distance between members (Gneiting and Raftery 2007).

    The fair form does not reward a larger ensemble for its size (Ferro 2014). With one member,
    both forms are the MAE.
    """
    sums = m.sums(Distances(observation_error=observation_error))
    return ratio(sums["fair" if fair else "plain"], sums["weight"])


@dataclass(frozen=True, eq=False)
class Spread(_OfMembers):
    """For pairs with two members or more: their variance, and the MSE that it promises."""

    outputs = ("weight", "variance", "expected", "squared_error")
    takes_transform = True

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats.ensembles_kernels import squared_departures

        found = squared_departures(*_flat_members(block), block.flat(block.forecast))
        count, squares, offset = found.reshape(-1, *block.shape)
        error = block.errors() + offset
        count = np.where(count > 1, count, np.nan)
        variance = np.maximum(squares, 0) / (count - 1)
        expected = variance * (count + 1) / count
        if self.observation_error is not None:
            expected += observation_sigma(block) ** 2
        counted = count / count
        with np.errstate(invalid="ignore", over="ignore"):
            values = counted, variance, expected, counted * error**2
        for row, each in zip(sums, values, strict=True):
            block.add(row, each)


@metric("Ensemble spread", best=None)
def spread(m: Moments) -> Array:
    """The root of the mean variance of the members, with divisor M - 1."""
    sums = m.sums(Spread())
    return np.sqrt(ratio(sums["variance"], sums["weight"]))


@metric("Spread-skill ratio", NONE, 1.0)
def spread_skill(m: Moments, observation_error: ObservationError = None) -> Array:
    """√(((M + 1)/M · spread² + σo²) / MSE of the ensemble mean) (Fortin et al. 2014).

    It is 1 for a calibrated ensemble, and less for one that is too sure of itself.
    """
    sums = m.sums(Spread(observation_error=observation_error))
    return np.sqrt(ratio(sums["expected"], sums["squared_error"]))


@dataclass(frozen=True, eq=False)
class Ranks(_OfMembers):
    """How often the observation has each rank among the members."""

    outputs = ("count",)

    @property
    def axes(self) -> tuple[str, ...]:
        return ("rank",)

    def labels(self, sample: Sample) -> Mapping[str, xr.Variable]:
        attrs = {"long_name": "Rank of the observation among the members"}
        return {"rank": xr.Variable("rank", np.arange(1, sample.members + 2), attrs)}

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats import ensembles_kernels as kernels

        if self.observation_error is None:
            observation, places = block.flat(block.observation), _places(block)
            positions = kernels.positions_among(*_flat_members(block), observation, places[0])
            kernels.add_ranks(positions, *places, sums[0])
        else:
            kernels.add_dressed_ranks(*_to_dress(block), sums[0])


@metric("Share of observations", NONE, None, limits=(0, 1))
def rank_histogram(m: Moments, observation_error: ObservationError = None) -> Array:
    """The share of observations at each `rank` among the members, from 1 to M + 1 (Hamill 2001).

    A tie is shared equally among its ranks. A pair with members missing is spread over the ranks
    that cover the same probabilities, so a calibrated ensemble stays flat.
    """
    counts = m.sums(Ranks(observation_error=observation_error))["count"]
    return ratio(counts, counts.sum(axis=0))


@dataclass(frozen=True, eq=False)
class _OfProbabilities(_OfMembers, Thresholded):
    def probabilities(self, block: Block) -> Iterator[tuple[Array, Array, Array]]:
        """For each threshold: each pair's probability, its sampling variance, and the outcome."""
        members, limits = self.against(_members(block), block)
        observation, observed_limits = self.against(block.observation, block)
        present = is_present(members)
        count = present.sum(axis=0, dtype=np.int32)
        for limit, observed_limit in zip(limits, observed_limits, strict=True):
            chances = members >= limit
            with np.errstate(invalid="ignore", divide="ignore"):
                if self.observation_error is None:
                    total = squares = (chances & present).sum(axis=0, dtype=np.int32)
                else:
                    from scipy.special import ndtr

                    sigma = observation_sigma(block)
                    chances = np.where(sigma > 0, ndtr((members - limit) / sigma), chances)
                    total, squares = (np.sum(c, 0, where=present) for c in (chances, chances**2))
                probability = total / count
                variance = (squares - total * probability) / (count * np.maximum(count - 1, 1))
            yield probability, variance, observation >= observed_limit


@dataclass(frozen=True, eq=False)
class Brier(_OfProbabilities):
    """The Brier score of each pair, in its fair and its plain form."""

    outputs = ("weight", "fair", "plain")

    def add(self, block: Block, sums: Array) -> None:
        sums = sums.reshape(len(sums), -1, sums.shape[-1])
        for t, (probability, variance, happened) in enumerate(self.probabilities(block)):
            plain = (probability - happened) ** 2
            for row, each in zip(sums, (1 + 0 * plain, plain - variance, plain), strict=True):
                block.add(row[t], each)


@metric("Brier score", NONE, limits=(0, 1))
def brier(
    m: Moments, threshold: Threshold, fair: bool = True, observation_error: ObservationError = None
) -> Array:
    """The mean of (p - o)², where p is the share of members in the event (Brier 1950).

    The fair form leaves out what is due only to the ensemble's size (Ferro 2014). An event and
    its opposite have the same score.
    """
    sums = m.sums(Brier(threshold, observation_error=observation_error))
    return ratio(sums["fair" if fair else "plain"], sums["weight"])


@dataclass(frozen=True, eq=False)
class Reliability(_OfProbabilities):
    """Events and non-events, by the number of members that forecast the event."""

    outputs = ("events", "non_events", "probability")

    @property
    def axes(self) -> tuple[str, ...]:
        return *super().axes, "probability"

    def labels(self, sample: Sample) -> Mapping[str, xr.Variable]:
        shares = np.arange(sample.members + 1) / sample.members
        attrs = {"long_name": "Forecast probability", "units": "1"}
        return {**super().labels(sample), "probability": xr.Variable("probability", shares, attrs)}

    def add(self, block: Block, sums: Array) -> None:
        size, cells = len(_members(block)), sums.shape[-1]
        sums = sums.reshape(len(sums), -1, (size + 1) * cells)
        for t, (probability, _, happened) in enumerate(self.probabilities(block)):
            scored = block.usable() & ~np.isnan(probability)
            p, event, cell, weight = (
                np.broadcast_to(each, block.shape)[scored]
                for each in (probability, happened, block.cells(), block.scored_weights())
            )
            places = np.rint(p * size).astype(np.intp) * cells + cell
            for row, each in zip(sums, (event, ~event, p), strict=True):
                np.add.at(row[t], places, weight * each)


@analysis(
    observed_frequency=("Observed frequency", NONE),
    mean_probability=("Mean forecast probability", NONE),
    counts=("Number of forecasts", NONE),
)
def reliability(
    m: Moments,
    threshold: Threshold,
    below: bool = False,
    observation_error: ObservationError = None,
) -> dict[str, Array]:
    """How often the event happened when each `probability` was forecast, and the ROC.

    There is a bin for each number of members in the event. `pod` and `pofd` are those of a warning
    at that probability or above, and `roc_area` is the area under their curve (Mason 1982).

    Parameters
    ----------
    threshold, below
        The event, as for `contingency`.
    observation_error : float, DataArray or str, optional
        The standard deviation of the observations' own error.
    """
    statistic = Reliability(threshold, observation_error=observation_error)
    axis = statistic.axes.index("probability")
    sums = m.sums(statistic)
    events, non_events, forecast = (np.moveaxis(sums[name], axis, 0) for name in statistic.outputs)
    if below:
        forecast = (events + non_events - forecast)[::-1]
        events, non_events = non_events[::-1], events[::-1]
    hits, false_alarms = (np.cumsum(each[::-1], axis=0)[::-1] for each in (events, non_events))
    along = {
        "observed_frequency": ratio(events, events + non_events),
        "mean_probability": ratio(forecast, events + non_events),
        "counts": events + non_events,
        "pod": ratio(hits, hits[0]),
        "pofd": ratio(false_alarms, false_alarms[0]),
    }
    area = ratio((non_events * (hits - events / 2)).sum(axis=0), hits[0] * false_alarms[0])
    return {name: np.moveaxis(each, 0, axis) for name, each in along.items()} | {"roc_area": area}


@metric("Area under the ROC curve", NONE, 1.0, limits=(0, 1))
def roc_area(m: Moments, threshold: Threshold, observation_error: ObservationError = None) -> Array:
    """The chance that an event was given a higher probability than a non-event (Mason 1982)."""
    return reliability(m, threshold, observation_error=observation_error)["roc_area"]
