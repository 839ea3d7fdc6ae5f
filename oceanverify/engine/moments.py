"""Statistics of the pairs, and the moments and sums of them that a formula may ask for.

A metric is a formula over `Moments`. It is first run on a probe, which notes the statistics that
it asks for; one pass then works out those, for all the metrics together.
"""

import dataclasses
import hashlib
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from oceanverify.engine.blocks import Block
from oceanverify.pairing import GAPS

if TYPE_CHECKING:
    from oceanverify.engine.sample import Sample

Array = np.ndarray
Formula = Callable[["Moments"], Array]
Formulas = Callable[["Moments"], Mapping[str, Array]]  # several results from one evaluation
Axes = Mapping[str, xr.Variable]  # the labels along each of a statistic's own axes
PEAK = "largest_abs_error"
# Why a pair was left out. One with several reasons counts under the first.
REASONS = (
    *("masked", "excluded", "missing_observation", "rejected", "impossible"),
    *dict.fromkeys(["repeated", *GAPS]),
    *("missing_forecast", "missing_weight", "not_shared"),
)
_LONGEST_NAME = 100  # letters; netCDF allows 256


@dataclass(frozen=True)
class Statistic:
    """A value for each pair, whose mean and variance are kept. Its fields are its identity.

    `function` gets the forecast and the observation in float64, and then in turn:

    - for each formula in `given`, its value for the pair's cell, from an earlier pass;
    - the sample's `extras` of these names;
    - the `parameters`.

    A `compiled` function becomes one loop, if it keeps to what `rows.each_pair` allows.
    """

    function: Callable[..., ArrayLike]
    parameters: tuple[float, ...] = ()
    given: tuple[Formula, ...] = ()
    extras: tuple[Hashable, ...] = ()
    compiled: bool = False
    needs_sides: bool = True  # False where the error alone is enough
    saved_as: str | None = None  # for one that is known only from saved moments

    @property
    def name(self) -> str:
        """What saved moments call it."""
        parts = self.function.__name__.lstrip("_"), *map(repr, self.parameters)
        return self.saved_as or "_".join(parts)


def error(f: Array, o: Array) -> Array:
    return f - o


def forecast(f: Array, o: Array) -> Array:
    return f


def observation(f: Array, o: Array) -> Array:
    return o


# The kernels form these three themselves.
ERROR = Statistic(error, needs_sides=False)
FORECAST, OBSERVATION = Statistic(forecast), Statistic(observation)
Series = tuple[Statistic, bool]  # a statistic, and whether its size is meant


def series_names(statistic: Statistic, absolute: bool) -> tuple[str, str]:
    """What saved moments call the mean and the variance of a series."""
    stem = f"{'abs_' if absolute else ''}{statistic.name}"
    return f"{stem}_mean", f"{stem}_variance"


class Summed(ABC):
    """A statistic whose state is plain sums in each cell, which it works out a block at a time.

    It may use an ensemble's members, need neighbours, or add axes to the result. Write one as a
    frozen dataclass with `eq=False`: its class and its fields are its identity.
    """

    outputs: ClassVar[tuple[str, ...]]
    uses_members: ClassVar[bool] = False
    takes_transform: ClassVar[bool] = False  # a log or Box-Cox one
    per_map: ClassVar[bool] = False  # the sums of two areas do not add up to those of both
    open_axes: ClassVar[tuple[str, ...]] = ()  # axes whose labels may differ between periods
    required: ClassVar[tuple[str, ...]] = ()  # operands without which it leaves a pair out
    block_values: ClassVar[int] = 1 << 20  # pairs times members

    @property
    def axes(self) -> tuple[str, ...]:
        """The dimensions that it adds to a result."""
        return ()

    @property
    def uses_forecast(self) -> bool:
        """False if it finds missing and impossible members itself, and so needs no mean of them."""
        return True

    def labels(self, sample: "Sample") -> Mapping[str, ArrayLike | xr.Variable]:
        """The coordinate of each of its axes."""
        return {}

    def whole(self, sample: "Sample") -> tuple[Hashable, ...]:
        """Dimensions that no block may cut. They come last in each block."""
        return ()

    def operands(self, sample: "Sample") -> Mapping[str, xr.Variable]:
        """Further values on the pairs' points, which become each block's `extras`."""
        return {}

    def constants(self, sample: "Sample") -> Mapping[str, object]:
        """What is worked out once, and becomes each block's `constants`."""
        return {}

    @abstractmethod
    def add(self, block: Block, sums: Array) -> None:
        """Add a block to `sums`, whose shape is (outputs, *axes, cells)."""

    @cached_property
    def _parameters(self) -> tuple[tuple[str | None, Hashable], ...]:
        """Those that are not at their default; with their name, if they have a default."""
        fields: tuple[dataclasses.Field[object], ...] = ()
        if dataclasses.is_dataclass(self):
            fields = dataclasses.fields(self)
        return tuple(
            (None if each.default is dataclasses.MISSING else each.name, plain(value))
            for each in fields
            if each.compare and plain(value := getattr(self, each.name)) != plain(each.default)
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._parameters == self._parameters

    def __hash__(self) -> int:
        return hash((type(self), self._parameters))

    @property
    def name(self) -> str:
        """What saved moments call it."""
        words = [re.sub(r"(?<=.)([A-Z])", r"_\1", type(self).__name__.lstrip("_")).lower()]
        for key, value in self._parameters:
            words += [in_name(value)] if key is None else [key, in_name(value)]
        name = "_".join(words)
        if len(name) > _LONGEST_NAME:
            return f"{words[0]}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        return name


def plain(value: object) -> Hashable:
    """A parameter in a form that can be compared and hashed."""
    if isinstance(value, np.ndarray | np.generic):  # through text, so that float32 0.15 is 0.15
        return plain(
            (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()
        )
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    return value


def in_name(value: object) -> str:
    """A parameter as part of a variable's name. Different numbers get different names."""
    if isinstance(value, tuple):
        return ",".join(map(in_name, value)) + "," * (len(value) == 1)
    if isinstance(value, Real) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    return re.sub(r"[^\w.+-]", "-", str(value))


@dataclass(frozen=True)
class Tally:
    """The sums of a `Summed` on one sample, whose axes then have labels."""

    statistic: Summed | None  # None if it is known only from saved moments
    names: tuple[str, ...]  # what saved moments call each output
    axes: Axes
    saved_dims: tuple[str, ...]  # what they call each axis
    constants: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def of(cls, statistic: Summed, labels: Mapping[str, ArrayLike | xr.Variable]) -> "Tally":
        axes = {
            axis: xr.Variable(axis, np.asarray(labels[axis]), getattr(labels[axis], "attrs", None))
            for axis in statistic.axes
        }
        names = tuple(f"{statistic.name}_{output}" for output in statistic.outputs)
        return cls(statistic, names, axes, tuple(f"{statistic.name}_along_{a}" for a in axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.names), *(labels.size for labels in self.axes.values())


@dataclass(frozen=True)
class Setting:
    """What formulas may know of a sample, beside its moments."""

    weighted: bool = False
    members: int = 0
    turn: float | None = None  # for directions: a whole turn, in their units
    components: int = 1
    saved: frozenset[Hashable] | None = None  # the variables of saved moments


@dataclass(frozen=True)
class Contents:
    """The lines of a state: totals, then sums, a mean and a variance for each series, the peak."""

    setting: Setting
    series: tuple[Series, ...] = ()
    tallies: tuple[Tally, ...] = ()
    peak: bool = False
    counts: bool = False
    needs_totals: bool = True  # False where the formulas read only sums

    @cached_property
    def totals(self) -> list[str]:
        weights = ["weight", "squared_weight"] if self.setting.weighted else []
        return ["n", *weights, *(REASONS if self.counts else ())]

    @cached_property
    def tally_lines(self) -> list[slice]:
        ends = np.cumsum([len(self.totals), *(math.prod(t.shape) for t in self.tallies)]).tolist()
        return [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    @cached_property
    def first_mean(self) -> int:
        return self.tally_lines[-1].stop if self.tallies else len(self.totals)

    @cached_property
    def mean_lines(self) -> dict[Series, int]:
        """The line of each series' mean; its variance is on the next."""
        return {series: self.first_mean + 2 * i for i, series in enumerate(self.series)}

    @property
    def lines(self) -> int:
        return self.first_mean + 2 * len(self.series) + self.peak

    @property
    def statistics(self) -> list[Statistic]:
        return list(dict.fromkeys(statistic for statistic, _ in self.series))

    @cached_property
    def names(self) -> list[str]:
        """The variables of saved moments. That of a sum with axes takes several lines."""
        moments = [name for series in self.series for name in series_names(*series)]
        sums = [name for tally in self.tallies for name in tally.names]
        return [*self.totals, *sums, *moments, *[PEAK] * self.peak]


class Moments:
    """A state as formulas read it. Means and variances are NaN where a cell is empty."""

    is_probe = False

    def __init__(self, contents: Contents, lines: Array | Sequence[Array]):
        self._contents, self._lines = contents, lines
        self.setting = contents.setting

    @property
    def members(self) -> int:
        """The size of the ensemble; 0 if the forecast is not one."""
        return self.setting.members

    @property
    def n(self) -> Array:
        return self.total("n")

    @property
    def weight(self) -> Array:
        return self.total("weight" if self.setting.weighted else "n")

    @property
    def effective_n(self) -> Array:
        """n, or under weights (Σw)² / Σw² (Kish 1965, Survey Sampling)."""
        return self.weight**2 / self.total("squared_weight") if self.setting.weighted else self.n

    def total(self, name: str) -> Array:
        """A count or a sum of weights. The counts are `n`, and one for each of the `REASONS`."""
        return self._lines[self._contents.totals.index(name)]

    def mean(self, statistic: Statistic = ERROR, absolute: bool = False) -> Array:
        return self._lines[self._contents.mean_lines[statistic, absolute]]

    def variance(self, statistic: Statistic = ERROR, absolute: bool = False) -> Array:
        return self._lines[self._contents.mean_lines[statistic, absolute] + 1]

    def peak(self) -> Array:
        return self._lines[-1]

    def with_means_raised(self, deviations: float) -> "Moments":
        """The same, with every mean higher by so many of its standard deviations."""
        lines = list(self._lines)
        for i in self._contents.mean_lines.values():
            lines[i] = lines[i] + deviations * np.sqrt(lines[i + 1])
        return Moments(self._contents, lines)

    def lacks(self, statistic: Statistic, absolute: bool = False) -> bool:
        """Whether these are saved moments that were made without a series."""
        saved = self.setting.saved
        return saved is not None and series_names(statistic, absolute)[0] not in saved

    def sums(self, statistic: Summed) -> dict[str, Array]:
        """Each output's sums, with the statistic's axes first."""
        tally, lines = self._tally(statistic)
        own = np.asarray(self._lines[lines])
        shaped = own.reshape(*tally.shape, *own.shape[1:])
        return dict(zip(statistic.outputs, shaped, strict=True))

    def labels(self, statistic: Summed, axis: str) -> Array:
        return self._tally(statistic)[0].axes[axis].values

    def _tally(self, statistic: Summed) -> tuple[Tally, slice]:
        places = zip(self._contents.tallies, self._contents.tally_lines, strict=True)
        return next(found for found in places if found[0].statistic == statistic)


class Probe(Moments):
    """Notes what formulas ask for, so that a pass works out nothing else. Every value is 1."""

    is_probe = True

    def __init__(self, setting: Setting, tally_of: Callable[[Summed], Tally] | None = None):
        self.setting, self._tally_of = setting, tally_of or _unlabelled
        self._series: dict[Series, None] = {}
        self._tallies: dict[Summed, Tally] = {}
        self._asked: set[str] = set()

    @property
    def contents(self) -> Contents:
        counts, peak = not self._asked.isdisjoint(REASONS), PEAK in self._asked
        series, tallies = tuple(self._series), tuple(self._tallies.values())
        return Contents(self.setting, series, tallies, peak, counts, bool(self._asked or series))

    def include(self, other: "Probe") -> None:
        """Note what another probe was asked for, too."""
        self._series |= other._series
        self._tallies |= other._tallies
        self._asked |= other._asked

    def total(self, name: str) -> Array:
        self._asked.add(name)
        return np.ones(1)

    def mean(self, statistic: Statistic = ERROR, absolute: bool = False) -> Array:
        self._series[statistic, absolute] = None
        return np.ones(1)

    def variance(self, statistic: Statistic = ERROR, absolute: bool = False) -> Array:
        return self.mean(statistic, absolute)

    def peak(self) -> Array:
        return self.total(PEAK)

    def sums(self, statistic: Summed) -> dict[str, Array]:
        ones = np.ones((*self._tally(statistic)[0].shape, 1))
        return dict(zip(statistic.outputs, ones, strict=True))

    def _tally(self, statistic: Summed) -> tuple[Tally, slice]:
        if statistic not in self._tallies:
            self._tallies[statistic] = self._tally_of(statistic)
        return self._tallies[statistic], slice(0)


def _unlabelled(statistic: Summed) -> Tally:
    return Tally.of(statistic, dict.fromkeys(statistic.axes, (1.0, 2.0)))


def contents_for(
    formulas: Iterable[Formula | Formulas],
    setting: Setting | None = None,
    tally_of: Callable[[Summed], Tally] | None = None,
) -> Contents:
    """The least that serves some formulas. Without `tally_of`, axes have made-up labels."""
    probe = Probe(setting or Setting(), tally_of)
    with np.errstate(all="ignore"):
        for formula in formulas:
            formula(probe)
    return probe.contents
