"""The tables of metrics and analyses, and how one is asked for by name.

A metric gives one result for each cell, and an analysis gives several. An entry here reaches the
accessor, intervals, saved moments, the command line, configs and the reference.
"""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import Parameter
from typing import Literal, TypeVar

import numpy as np
import xarray as xr

from oceanverify.engine.moments import (
    Contents,
    Formula,
    Formulas,
    contents_for,
    in_name,
    plain,
)

Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., object])
# Units that follow from the observations'.
SAME, SQUARED, SQUARED_KM = "same", "squared", "squared km"
NONE, PERCENT = "1", "%"
DEFAULT_METRICS = ("n", "bias", "mae", "rmse", "error_std", "tesd", "tesd_stderr")
_WORDS: dict[str, object] = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class _Listed:
    """A function in one of the tables. What it `takes` first decides how it is run:

    - "moments": it is a formula, and shares one pass with all others;
    - "sample": it runs passes of its own, and gives cells;
    - "source": it takes the shared options too, and gives a Dataset.
    """

    name: str
    function: Callable[..., object]
    takes: Literal["moments", "sample", "source"]

    @cached_property
    def parameters(self) -> list[Parameter]:
        own = list(inspect.signature(self.function).parameters.values())[1:]
        return [each for each in own if each.kind is not each.VAR_KEYWORD]


@dataclass(frozen=True)
class Metric(_Listed):
    long_name: str
    units: str
    best: float | None  # a perfect forecast's score; None if it does not judge the forecast
    limits: tuple[float, float]  # the values that it can take
    of_vectors: bool  # it pools the `component` dimension

    @property
    def uses_moments(self) -> bool:
        return self.takes == "moments"


@dataclass(frozen=True)
class Analysis(_Listed):
    outputs: Mapping[str, tuple[str, str]]  # long name and units; a metric's name needs neither
    # For one that takes a source: its formulas, given its arguments, if moments are enough.
    formulas: Callable[..., Formulas | None] | None = None


METRICS: dict[str, Metric] = {}
ANALYSES: dict[str, Analysis] = {}


def metric(
    long_name: str,
    units: str = SAME,
    best: float | None = 0.0,
    *,
    limits: tuple[float, float] = (0, np.inf),
    takes: Literal["moments", "sample"] = "moments",
    of_vectors: bool = False,
) -> Callable[[Function], Function]:
    """Enter a function in the table of metrics."""

    def enter(function: Function) -> Function:
        name = function.__name__
        METRICS[name] = Metric(name, function, takes, long_name, units, best, limits, of_vectors)
        return function

    return enter


def analysis(**outputs: tuple[str, str]) -> Callable[[Function], Function]:
    """Enter a formula that gives several results, with the long name and the units of each."""

    def enter(function: Function) -> Function:
        ANALYSES[function.__name__] = Analysis(function.__name__, function, "moments", outputs)
        return function

    return enter


def own_analysis(
    formulas: Callable[..., Formulas | None] | None = None,
) -> Callable[[Function], Function]:
    """Enter a function of the pairs and the shared options, which labels its own Dataset."""

    def enter(function: Function) -> Function:
        ANALYSES[function.__name__] = Analysis(function.__name__, function, "source", {}, formulas)
        return function

    return enter


def ratio(top: Array, bottom: Array) -> Array:
    """NaN where the bottom is zero."""
    return np.asarray(top / np.where(bottom == 0, np.nan, bottom))


def units_in(kind: str, observed: str | None) -> dict[str, str]:
    """The `units` attribute of a result, if it can be known."""
    if kind not in (SAME, SQUARED, SQUARED_KM):
        return {"units": kind}
    if observed is None:
        return {}
    if kind != SAME and observed != "1":
        observed = f"{observed}^2" if observed.replace("_", "").isalpha() else f"({observed})^2"
    return {"units": f"{observed} km".removeprefix("1 ") if kind == SQUARED_KM else observed}


@dataclass(frozen=True)
class Request:
    """A metric or an analysis, with its arguments."""

    entry: Metric | Analysis
    arguments: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, /, **arguments: object) -> "Request":
        entry = _entry(name, name)
        inspect.Signature(entry.parameters).bind(**arguments)
        return cls(entry, arguments)

    @classmethod
    def parse(cls, text: "str | Request") -> "Request":
        """Such as `rmse`, `tesd:debias`, `fss:0.5:3`, `csi:0.1,0.2` or `crps:fair=false`."""
        if isinstance(text, Request):
            return text
        if not isinstance(text, str):
            raise ValueError(f"Name each metric, as in 'rmse'; got {text!r}.")
        name, *words = (word.strip() for word in text.split(":"))
        if (name := name.lower()).endswith("_debiased"):
            name, words = name.removesuffix("_debiased"), [*words, "debias"]
        entry = _entry(name, text)
        parameters = {each.name: each for each in entry.parameters}
        switches = [key for key, each in parameters.items() if each.annotation is bool]
        arguments: dict[str, object] = {}
        try:
            for word in words:
                key, equals, value = word.partition("=")
                if word.lower() in switches:
                    key, value = word.lower(), "true"
                elif not equals:
                    key, value = (
                        next(k for k in parameters if k not in (*switches, *arguments)),
                        word,
                    )
                arguments[key] = _value(value, parameters[key])
            return cls.of(name, **arguments)
        except (LookupError, StopIteration, TypeError, ValueError):
            if not parameters:
                raise ValueError(f"{name} takes nothing after its name; got {text!r}.") from None
            example = ":".join([name, *(k if k in switches else f"<{k}>" for k in parameters)])
            raise ValueError(f"Write {text!r} as '{example}'.") from None

    @property
    def is_analysis(self) -> bool:
        return isinstance(self.entry, Analysis)

    @property
    def metric(self) -> Metric:
        if isinstance(self.entry, Analysis):
            raise ValueError(
                f"{self.entry.name} gives several results, so it is not a metric; ask for it on its"
                " own, or name one of its scores."
            )
        return self.entry

    @cached_property
    def arrays(self) -> dict[str, xr.DataArray]:
        """The arguments that are DataArrays, by the name that stands for each in the formula."""
        given = self.arguments.items()
        return {str(v.name or key): v for key, v in given if isinstance(v, xr.DataArray) and v.ndim}

    @cached_property
    def _plain(self) -> dict[str, object]:
        """The arguments in the function's order, with no data among them."""

        def light(key: str, value: object) -> object:
            if isinstance(value, xr.DataArray):
                return str(value.name or key) if value.ndim else plain(value.values)
            return plain(value)

        given = (each.name for each in self.entry.parameters if each.name in self.arguments)
        return {key: light(key, self.arguments[key]) for key in given}

    def _details(self) -> list[str]:
        """What tells this result from the function's others. A list shows as a dimension."""
        details = []
        for each in self.entry.parameters:
            value = self._plain.get(each.name)
            if isinstance(value, bool) and value != each.default:
                word = "debiased" if each.name == "debias" else each.name
                details.append(word if value else f"not_{word}")
            elif isinstance(value, str | int | float) and not isinstance(value, bool):
                details += [] if value in self.arrays else [in_name(value)]
        return details

    @property
    def name(self) -> str:
        """The name of the result."""
        return "_".join([self.entry.name, *self._details()])

    @property
    def text(self) -> str:
        """What `parse` would read as this."""
        words = (f"{key}={_as_text(value)}" for key, value in self._plain.items())
        return ":".join([self.entry.name, *words])

    @property
    def formula(self) -> Formula | Formulas | None:
        """None if it needs more than moments."""
        if self.entry.takes == "moments":
            return partial(self.entry.function, **self._plain)  # type: ignore[return-value]
        has_formulas = isinstance(self.entry, Analysis) and self.entry.formulas
        return has_formulas(**self._plain) if has_formulas else None

    @cached_property
    def _contents(self) -> Contents | None:
        return None if (formula := self.formula) is None else contents_for([formula])

    @property
    def is_mergeable(self) -> bool:
        """Whether it follows from the moments of one pass, which add up across periods."""
        return self._contents is not None and not any(s.given for s in self._contents.statistics)

    @property
    def stored_names(self) -> frozenset[str]:
        """The variables that saved moments need for it."""
        return frozenset(self._contents.names if self._contents else ())

    def attrs(self, observed_units: str | None, output: str | None = None) -> dict[str, str]:
        """Those of the result, or of one `output` of an analysis."""
        if isinstance(self.entry, Analysis) and output and output in self.entry.outputs:
            long_name, units = self.entry.outputs[output]
        else:
            own = self.metric if output is None else METRICS[output]
            long_name, units = own.long_name, own.units
        details = "".join(f", {detail.replace('not_', 'not ')}" for detail in self._details())
        return {"long_name": long_name + details, **units_in(units, observed_units)}


def _entry(name: str, text: str) -> Metric | Analysis:
    if found := METRICS.get(name) or ANALYSES.get(name):
        return found
    near = difflib.get_close_matches(name, [*METRICS, *ANALYSES], 1)
    advice = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(METRICS)}."
    raise ValueError(f"There is no metric {text!r}. {advice}")


def _value(text: str, parameter: Parameter) -> object:
    """A number, a truth value, a name, or a list of them; ValueError if it cannot be of use."""
    if "," in text:
        return [_value(word.strip(), parameter) for word in text.rstrip(",").split(",")]
    if parameter.annotation is bool:
        return {"true": True, "false": False}[text.lower()]
    try:
        number = float(text)
    except ValueError:
        if text.lower() in _WORDS and parameter.default is None:
            return _WORDS[text.lower()]
        if text and "str" in str(parameter.annotation):
            return text
        raise
    return int(number) if number.is_integer() and "int" in str(parameter.annotation) else number


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_text, value)) + "," * (len(value) == 1)
    return value if isinstance(value, str) else in_name(value).lower()


def parse_requests(texts: str | Iterable[str | Request] | None) -> list[Request]:
    """By default, the `DEFAULT_METRICS`."""
    texts = (
        DEFAULT_METRICS if texts is None else [texts] if isinstance(texts, str | Request) else texts
    )
    if not (requests := [Request.parse(text) for text in texts]):
        raise ValueError("Name at least one metric.")
    return requests


def parse_metrics(texts: str | Iterable[str | Request] | None) -> list[Request]:
    """As `parse_requests`, but only metrics, whose results have names of their own."""
    requests, seen = parse_requests(texts), dict[str, Request]()
    for request in requests:
        first = seen.setdefault(request.name, request)
        if request.metric is not first.metric or _in_full(request) != _in_full(first):
            raise ValueError(
                f"{first.text} and {request.text} would both be named {request.name!r}; ask for"
                " them one at a time."
            )
    return requests


def _in_full(request: Request) -> dict[str, object]:
    return {each.name: each.default for each in request.entry.parameters} | request._plain


def label_of(value: object) -> str:
    """A coordinate's value as people write it: a lead in days or hours, a date without zeros."""
    value = np.asarray(value)
    if value.dtype.kind == "m":
        hours = float(value / np.timedelta64(1, "h"))
        return f"{hours / 24:g} d" if hours % 24 == 0 else f"{hours:g} h"
    if value.dtype.kind == "M":
        return str(np.datetime_as_string(value.astype("M8[s]"), "auto")).replace("T", " ")
    return f"{value.item():g}" if value.dtype.kind == "f" else str(value.item())
