"""Events: contingency tables and their scores.

An event is a value at or above a threshold. The formulas are those of Jolliffe and Stephenson
(2012), Forecast Verification, chapter 3, with hits a, false alarms b, misses c and correct
negatives d.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.engine.blocks import Block
from oceanverify.engine.moments import Moments, Summed
from oceanverify.engine.sample import Sample
from oceanverify.stats.table import NONE, analysis, metric, ratio

Array = np.ndarray
# A number, several, a field, or the name of the variable or model that holds a field.
Threshold = float | Sequence[float] | xr.DataArray | str


@dataclass(frozen=True, eq=False)
class Thresholded(Summed):
    """A statistic of events. Several thresholds give it a `threshold` axis."""

    threshold: Threshold
    required = ("threshold",)

    def __post_init__(self) -> None:
        if self.is_field:
            return
        if isinstance(self.threshold, xr.Dataset):
            raise ValueError(f"A threshold is one variable; select one of {list(self.threshold)}.")
        limits = np.asarray(self.threshold)
        if limits.dtype.kind not in "fiu" or limits.ndim > 1 or not limits.size:
            raise ValueError(
                f"A threshold is a number, a list of them or a DataArray, not {self.threshold!r}."
            )
        if not np.isfinite(limits).all() or np.unique(limits).size < limits.size:
            raise ValueError(f"Thresholds must be finite and distinct; got {self.threshold!r}.")

    @property
    def is_field(self) -> bool:
        return isinstance(self.threshold, str)

    @property
    def axes(self) -> tuple[str, ...]:
        return ("threshold",) if np.ndim(self.threshold) else ()

    def labels(self, sample: Sample) -> Mapping[str, xr.Variable]:
        if "threshold" not in self.axes:
            return {}
        attrs = {"long_name": "Threshold"} | ({"units": sample.units} if sample.units else {})
        return {"threshold": xr.Variable("threshold", np.array(self.threshold, float), attrs)}

    def operands(self, sample: Sample) -> Mapping[str, xr.Variable]:
        if not isinstance(self.threshold, str):
            return {}
        return {"threshold": sample.like_forecast(self.threshold, "threshold")}

    def against(self, values: Array, block: Block) -> tuple[Array, Array]:
        """Values, and the limits at or above which they are events. A field is subtracted.

        The limits take the values' own precision: float32 0.7 is below float64 0.7.
        """
        values = np.asarray(values, np.result_type(values.dtype, np.float32))
        if not self.is_field:
            return values, np.array(self.threshold, values.dtype, ndmin=1)
        field = block.extras["threshold"]
        coarser = min(values.dtype, np.result_type(field.dtype, np.float32))
        with np.errstate(invalid="ignore", over="ignore"):
            return np.subtract(values, field, dtype=coarser), np.zeros(1, coarser)


@dataclass(frozen=True, eq=False)
class Events(Thresholded):
    """The contingency table of each threshold."""

    outputs = ("hits", "false_alarms", "misses", "correct_negatives")
    block_values = 1 << 21

    def add(self, block: Block, sums: Array) -> None:
        from oceanverify.stats.events_kernels import add_tables

        forecast, forecast_limits = self.against(block.forecast, block)
        observation, observed_limits = self.against(block.observation, block)
        rows = block.rows(forecast, observation)
        tables = sums.reshape(len(sums), -1, sums.shape[-1])
        add_tables(*rows.arrays, *rows.placing, forecast_limits, observed_limits, tables)


def _table(m: Moments, threshold: Threshold, below: bool) -> list[Array]:
    """a, b, c and d. Those of the opposite event are the same four, backwards."""
    sums = m.sums(Events(threshold))
    return [sums[name] for name in Events.outputs[:: -1 if below else 1]]


@metric("Base rate", NONE, None, limits=(0, 1))
def base_rate(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """The share of observations that are events."""
    a, b, c, d = _table(m, threshold, below)
    return ratio(a + c, a + b + c + d)


@metric("Probability of detection", NONE, 1.0, limits=(0, 1))
def pod(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """The share of observed events that were forecast: the hit rate."""
    a, _, c, _ = _table(m, threshold, below)
    return ratio(a, a + c)


@metric("False alarm ratio", NONE, limits=(0, 1))
def far(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """The share of forecast events that did not happen."""
    a, b, _, _ = _table(m, threshold, below)
    return ratio(b, a + b)


@metric("Probability of false detection", NONE, limits=(0, 1))
def pofd(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """The share of observed non-events for which an event was forecast."""
    _, b, _, d = _table(m, threshold, below)
    return ratio(b, b + d)


@metric("Frequency bias", NONE, 1.0)
def frequency_bias(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """Forecast events over observed events."""
    a, b, c, _ = _table(m, threshold, below)
    return ratio(a + b, a + c)


@metric("Critical success index", NONE, 1.0, limits=(0, 1))
def csi(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """Hits over the pairs with an event on either side."""
    a, b, c, _ = _table(m, threshold, below)
    return ratio(a, a + b + c)


@metric("Equitable threat score", NONE, 1.0, limits=(-1 / 3, 1))
def ets(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """The critical success index, less the hits that chance would give (Gilbert 1884)."""
    a, b, c, d = _table(m, threshold, below)
    return ratio(a * d - b * c, a * d - b * c + (b + c) * (a + b + c + d))


@metric("Heidke skill score", NONE, 1.0, limits=(-1, 1))
def hss(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """The share of pairs that are right, beyond what chance would give (Heidke 1926)."""
    a, b, c, d = _table(m, threshold, below)
    return ratio(2 * (a * d - b * c), (a + c) * (c + d) + (a + b) * (b + d))


@metric("Peirce skill score", NONE, 1.0, limits=(-1, 1))
def pss(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """`pod` - `pofd` (Peirce 1884)."""
    return pod(m, threshold, below) - pofd(m, threshold, below)


@metric("Symmetric extremal dependence index", NONE, 1.0, limits=(-1, 1))
def sedi(m: Moments, threshold: Threshold, below: bool = False) -> Array:
    """Skill that does not vanish for rare events (Ferro and Stephenson 2011).

    It is NaN if any of the table's four counts is zero.
    """
    hit, false = pod(m, threshold, below), pofd(m, threshold, below)
    right, wrong = np.log(hit) + np.log1p(-false), np.log(false) + np.log1p(-hit)
    return (wrong - right) / (wrong + right)


@analysis(
    hits=("Hits", NONE),
    false_alarms=("False alarms", NONE),
    misses=("Misses", NONE),
    correct_negatives=("Correct negatives", NONE),
)
def contingency(m: Moments, threshold: Threshold, below: bool = False) -> dict[str, Array]:
    """The contingency table of an event, and its scores. Under weights, counts are sums of them.

    Parameters
    ----------
    threshold : float, list, DataArray or str
        An event is a value at or above this, in the observations' units. A list gives a
        `threshold` dimension. A DataArray, such as a climatology's 90th percentile, is paired like
        a forecast; a string names a variable or a model.
    below : bool
        Take the opposite event: a value below the threshold.
    """
    counts = dict(zip(Events.outputs, _table(m, threshold, below), strict=True))
    scores = pod, far, pofd, frequency_bias, csi, ets, hss, pss, sedi
    return counts | {score.__name__: score(m, threshold, below) for score in scores}
