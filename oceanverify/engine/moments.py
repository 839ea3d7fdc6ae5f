"""The mergeable moments, and what a formula may ask of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

Array = np.ndarray
Formula = Callable[["Moments"], Any]


@dataclass(frozen=True)
class Term:
    """A value for each pair, whose mean and variance are kept.

    It is the error or one `side`, which the kernels form themselves, or else a `function` of
    the two sides in float64. Each formula in `given` is evaluated in an earlier pass, and
    its value for the pair's cell becomes a further argument. Each name in `extras` is an operand
    of the sample that comes after those, and the `constants` come last.

    A `compiled` function becomes one loop, if it keeps to what `pointwise.each_pair` allows.
    """

    name: str
    side: str | None = None
    function: Callable[..., Any] | None = field(default=None, compare=False)
    given: tuple[Formula, ...] = field(default=(), compare=False)
    extras: tuple[str, ...] = ()
    constants: tuple[float, ...] = ()
    compiled: bool = False
    needs_sides: bool = True  # False where the error alone is enough


ERROR = Term("error", needs_sides=False)
FORECAST = Term("forecast", side="forecast")
OBSERVATION = Term("observation", side="observation")
PEAK = "largest_abs_error"

# Why a pair was left out. One with several reasons counts under the first.
REASONS = (
    "masked",
    "missing_observation",
    "rejected",
    "no_position",
    "outside_period",
    "outside_domain",
    "land",
    "too_deep",
    "missing_forecast",
    "missing_weight",
    "not_shared",
)


@dataclass(frozen=True)
class Layout:
    """The rows of a state: totals, then a mean and a variance for each series, then the peak."""

    weighted: bool
    series: tuple[tuple[Term, bool], ...]  # a term, and whether its size is meant
    peak: bool = False
    counts: bool = False

    @cached_property
    def totals(self) -> list[str]:
        weights = ["weight", "squared_weight"] if self.weighted else []
        return ["n", *weights, *(REASONS if self.counts else ())]

    @cached_property
    def names(self) -> list[str]:
        pairs = [series_name(*s, part) for s in self.series for part in ("mean", "variance")]
        return [*self.totals, *pairs, *([PEAK] if self.peak else [])]

    @property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys(term for term, _ in self.series))


def series_name(term: Term, absolute: bool, part: str) -> str:
    return f"{'abs_' if absolute else ''}{term.name}_{part}"


def series_names(term: Term) -> list[str]:
    return [
        series_name(term, size, part) for size in (False, True) for part in ("mean", "variance")
    ]


class Moments:
    """Named rows of a state, as formulas read them. Means and variances are NaN where empty."""

    is_probe = False

    def __init__(self, rows: Mapping[str, Array]):
        self.rows = rows

    @property
    def n(self) -> Array:
        return self.rows["n"]

    @property
    def weight(self) -> Array:
        return self.rows["weight" if "weight" in self.rows else "n"]

    @property
    def effective_n(self) -> Array:
        """n, or under weights Kish's (Σw)² / Σw²."""
        return self.weight**2 / self.rows["squared_weight"] if "weight" in self.rows else self.n

    def mean(self, term: Term = ERROR, absolute: bool = False) -> Array:
        return self.rows[series_name(term, absolute, "mean")]

    def variance(self, term: Term = ERROR, absolute: bool = False) -> Array:
        return self.rows[series_name(term, absolute, "variance")]

    def peak(self) -> Array:
        return self.rows[PEAK]

    def count(self, reason: str) -> Array:
        return self.rows[reason]


class _Probe(Moments):
    """Notes what formulas ask for, so that a pass computes nothing else."""

    is_probe = True

    def __init__(self) -> None:
        super().__init__({"n": np.ones(1)})
        self.series: dict[tuple[Term, bool], None] = {(ERROR, False): None}
        self.asked: set[str] = set()

    def mean(self, term: Term = ERROR, absolute: bool = False) -> Array:
        self.series[term, absolute] = None
        return self.n

    variance = mean

    def peak(self) -> Array:
        self.asked.add("peak")
        return self.n

    def count(self, reason: str) -> Array:
        self.asked.add("counts")
        return self.n


def layout_for(formulas: Iterable[Formula], weighted: bool) -> Layout:
    """The smallest layout that serves some formulas."""
    probe = _Probe()
    evaluate(formulas, probe)
    return Layout(weighted, tuple(probe.series), "peak" in probe.asked, "counts" in probe.asked)


def evaluate(formulas: Iterable[Formula], moments: Moments) -> Sequence[Array]:
    """An undefined score, such as that of an empty cell, is NaN without a warning."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return [formula(moments) for formula in formulas]


def rows_of(layout: Layout) -> dict[str, Formula]:
    """A formula for each row of a layout. Between them, they ask for all of it."""
    return {name: partial(_row, layout, name) for name in layout.names}


def _row(layout: Layout, name: str, m: Moments) -> Array:
    if not m.is_probe:
        return m.rows[name]
    for series in layout.series if name == "n" else ():
        m.mean(*series)
    return m.peak() if name == PEAK else m.count(name) if name in REASONS else m.n
