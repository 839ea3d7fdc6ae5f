"""A series of moments in batches, and a metric as a smooth function of them.

Only slow variations make a mean uncertain, and a few dozen batches of neighbouring steps keep
those. They bound the work and the memory for a record of any length.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oceanverify.engine.groups import Grouping
from oceanverify.engine.moments import ERROR, Formula, Moments, Statistic, contents_for
from oceanverify.engine.passes import evaluate, planned, run
from oceanverify.engine.sample import Cells, Sample
from oceanverify.engine.states import Earlier
from oceanverify.stats.table import Request

Array = np.ndarray
MOST_BATCHES = 64
_NUDGE = 1e-3  # standard deviations
_DIFFERENCE = 1e-5  # relative


class SmoothMetric:
    """The state that a metric needs, and its value for any state near the observed one.

    Here a state is its totals, and then a mean and a variance for each series and for each sum. A
    sum counts as its mean over the weight, with no variance within a step.

    Some statistics, such as the debiased error, are centred on an estimate from an earlier pass.
    Each has a twin about a nudged centre, which tells how it moves when that estimate does.
    """

    def __init__(self, request: Request, sample: Sample):
        formula = request.formula if request.metric.uses_moments else None
        own, outputs = planned(sample, {request.name: formula} if formula else {}, to_score=True)
        if formula is None or own.peak:
            raise ValueError(
                f"{request.name} is not a function of means and variances, so it has no interval."
                " Use a metric such as 'mae', 'rmse' or 'within:0.5'."
            )
        if axes := list(outputs[request.name].axes):
            raise ValueError(
                f"An interval is for one number, and {request.name} lies along {axes}."
            )
        self.formula = formula
        self.centred = [(s, size, i) for s, size in own.series for i in range(len(s.given))]
        earlier = contents_for([f for s in own.statistics for f in s.given]).series
        twins = [(_twin(statistic, i), size) for statistic, size, i in self.centred]
        series = tuple(dict.fromkeys([(ERROR, False), *own.series, *earlier, *twins]))
        self.contents = replace(own, series=series, counts=False, needs_totals=True)
        self.totals = len(self.contents.totals)

    def lines(self, sample: Sample, steps: Grouping) -> list[Cells]:
        """Each line of the engine's state, of shape (groups, steps, *kept)."""
        count = len(steps.groups)
        centres = [formula for each in self.contents.statistics for formula in each.given]
        if centres:  # those of the whole series, not of each step
            known = evaluate(sample, {str(i): formula for i, formula in enumerate(centres)})
            repeated = (np.repeat(cells, count, axis=0) for cells in known.values())
            sample = sample.given(dict(zip(map(Earlier, centres), repeated, strict=True)))
        ndim = len(sample.result_shape)
        return [
            cells[index].reshape(sample.result_shape[0], count, *sample.result_shape[1:])
            for cells in run(sample.with_grouping(steps), self.contents).values()
            for index in np.ndindex(cells.shape[: cells.ndim - ndim])
        ]

    def as_moments(self, lines: Sequence[Array]) -> list[Array]:
        """From the engine's lines to a state as it is here."""
        first_mean, weight = self.contents.first_mean, lines[int(self.contents.setting.weighted)]
        means = (each / weight for each in lines[self.totals : first_mean])
        sums = [line for mean in means for line in (mean, np.zeros(mean.shape))]
        return [*lines[: self.totals], *lines[first_mean:], *sums]

    def _lines(self, state: Sequence[Array] | Array) -> list[Array]:
        """The inverse of `as_moments`."""
        first_sum = self.totals + 2 * len(self.contents.series)
        weight = state[int(self.contents.setting.weighted)]
        sums = (mean * weight for mean in state[first_sum::2])
        return [*state[: self.totals], *sums, *state[self.totals : first_sum]]

    def value(self, state: Sequence[Array] | Array, observed: Array) -> Array:
        """The metric of a state that lies near the `observed` one."""
        lines, seen_lines = self._lines(state), self._lines(observed)
        moments, seen = Moments(self.contents, list(lines)), Moments(self.contents, seen_lines)
        for statistic, size, position in self.centred:
            centre = statistic.given[position]
            nudges = (centre(moments) - centre(seen)) / (_Nudged(centre)(seen) - centre(seen))
            own, twin = (
                self.contents.mean_lines[s, size] for s in (statistic, _twin(statistic, position))
            )
            for k in (0, 1):  # the mean, and the variance
                change = seen_lines[twin + k] - seen_lines[own + k]
                lines[own + k] = lines[own + k] + np.where(np.isfinite(nudges), nudges * change, 0)
        return np.asarray(self.formula(Moments(self.contents, lines)), float)

    def gradient(self, state: Array) -> Array:
        """The slope of the metric against each mean and variance, by central differences."""
        moments = state[self.totals :]
        sizes = _DIFFERENCE * moments
        sizes[::2] = _DIFFERENCE * np.sqrt(moments[::2] ** 2 + moments[1::2])
        moves = np.eye(len(moments))[..., None, None] * sizes
        moved = moments[:, None] + np.concatenate([moves, -moves], axis=1)
        values = self.value([*state[: self.totals], *moved], state)
        values = np.broadcast_to(values, moved.shape[1:])
        return np.where(sizes > 0, (values[: len(sizes)] - values[len(sizes) :]) / (2 * sizes), 0)


def _twin(statistic: Statistic, position: int) -> Statistic:
    centres = [_Nudged(f) if i == position else f for i, f in enumerate(statistic.given)]
    return replace(statistic, given=tuple(centres), saved_as=f"{statistic.name}_nudged_{position}")


@dataclass(frozen=True)
class _Nudged:
    """A formula's value if every mean were a little higher."""

    formula: Formula

    def __call__(self, m: Moments) -> Array:
        return self.formula(m if m.is_probe else m.with_means_raised(_NUDGE))


def batch_numbers(present: Array, most: int) -> tuple[Array, Array]:
    """For a table of (step, cell): each step's batch or -1, and each cell's count of batches."""
    from oceanverify.stats.uncertainty.kernels import number_batches  # loads Numba

    numbers, counts = np.empty(present.shape, np.int32), np.empty(present.shape[1], np.int64)
    number_batches(present.copy("C"), most, numbers, counts)
    return numbers, counts


@dataclass(frozen=True)
class Batches:
    """Arrays whose last axes are (model, cell). A cell's batches come first, then zeros."""

    total: Array  # (row, ...): the moments of the whole series
    count: Array  # how many batches each cell has, the same for all its models
    share: Array  # (batch, ...): of the weight
    pull: Array  # (mean or variance, batch, ...): how far each batch draws the total its way

    @classmethod
    def of(cls, rows: Sequence[Array], smooth: SmoothMetric) -> "Batches":
        """From a state's lines, each of shape (step, model, cell)."""
        from oceanverify.stats.uncertainty.kernels import pool_batches

        rows = smooth.as_moments(rows)
        weights, first = rows[int(smooth.contents.setting.weighted)], smooth.totals
        numbers, count = batch_numbers(np.asarray((weights > 0).any(axis=1)), MOST_BATCHES)
        (_, models, cells), most = weights.shape, count.max(initial=1)
        total = np.zeros((models, len(rows), cells))
        share = np.zeros((models, most, cells))
        pull = np.zeros((models, len(rows) - first, most, cells))
        for i in range(models):
            total[i, :first] = [row[:, i].sum(axis=0, where=row[:, i] > 0) for row in rows[:first]]
            moments = np.array([row[:, i] for row in rows[first:]], float, order="C")
            own = np.array(weights[:, i], float, order="C")
            pool_batches(own, moments, numbers, total[i, first:], share[i], pull[i])
        return cls(total.swapaxes(0, 1), count, share.swapaxes(0, 1), pull.transpose(1, 2, 0, 3))

    @property
    def even_count(self) -> Array:
        """How many batches of equal weight would be worth as much, by Kish's formula."""
        return np.asarray(1 / np.einsum("bmc,bmc->mc", self.share, self.share))
