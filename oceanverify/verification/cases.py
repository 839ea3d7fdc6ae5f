"""A case: what is paired, what is done to the pairs, and which scores are asked of them."""

import functools
import inspect
import itertools
import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from oceanverify.derivation import request_for
from oceanverify.engine.regions import Regions
from oceanverify.pairing import SPACES, TIME_METHODS
from oceanverify.stats.table import ANALYSES, DEFAULT_METRICS, METRICS, Request
from oceanverify.verification.case_parts import (
    Decomposition,
    Drift,
    Exclusions,
    Groups,
    Intervals,
    Likelihood,
    Offset,
    Region,
    Screen,
    Superob,
)
from oceanverify.verification.inputs import NamedArray, Reference
from oceanverify.verification.values import (
    Day,
    Leads,
    Names,
    Numbers,
    Qc,
    Section,
    Separated,
    Switchable,
    as_number,
    as_switch,
    listed,
    mistake,
    one_of,
    separated,
    setting,
)

# Keys of a case that are handed to every metric with a parameter of the same name.
SHARED_PARAMETERS = ("threshold", "climatology", "observation_error")
_DEFAULT_BOX_DEGREES = 5.0
_parsed = functools.cache(Request.parse)  # a request runs its formula to learn what it needs


def _variable(given: object) -> object:
    names = separated(given)
    if not isinstance(names, list):
        return names
    for name in names:
        request_for(str(name))  # a derived quantity's parameters are checked before any file opens
    if len(names) not in (1, 2):
        raise ValueError(f"Give one variable, or FORECAST,OBSERVATION; got {given}.")
    return names[0] if len(names) == 1 else tuple(names)


def _transform(given: str | float) -> str | float:
    if (power := as_number(given)) is not None and math.isfinite(power):
        return power
    if given not in ("log", "boxcox", "circular", "none"):
        raise ValueError(f"Give log, boxcox, a Box-Cox power, circular or none; got {given!r}.")
    return given


def _number_or(section: type[Section]) -> BeforeValidator:
    """Decided here, since a union that fails would give an error for each of its members."""

    def parse(given: object) -> object:
        numbers = [as_number(item) for item in listed(separated(given))]
        if not numbers or None in numbers:
            return section.model_validate(given)
        return numbers if len(numbers) > 1 or isinstance(given, list) else numbers[0]

    return BeforeValidator(parse)


def _map(given: object) -> object:
    if (switch := as_switch(given)) is not None:
        return switch
    if (degrees := as_number(given)) is None or not 0.01 <= degrees <= 180:
        raise ValueError(f"Give true, false, or the size of a box in degrees; got {given!r}.")
    return degrees


def _platforms(given: object) -> object:
    return {True: "platform", False: None, None: given}[as_switch(given)]


VariableName = Annotated[str | tuple[str, str], BeforeValidator(_variable)]


def variable_name(variable: VariableName) -> str:
    """What tables and folders call a variable."""
    return variable if isinstance(variable, str) else variable[0]


class Case(Section):
    """Some variables of one set of observations, and the models that are scored against them."""

    title: str | None = setting("A heading for the report.")
    whole_record: bool = setting(
        "Compute a batch run as one period. Settings that need it do so by themselves.", False
    )

    # What is paired
    start: Day | None = setting("This case's first day, if that is later than the period's.")
    observations: str | None = setting(
        "A name from `observations`; needed where there are several."
    )
    delayed: str | None = setting(
        "The name of these observations' delayed-mode version, to compare the two kinds of QC"
        " stage by stage."
    )
    models: Annotated[list[str], Separated] = setting(
        "Names from `models`, or from within paired files. By default, all. They are scored on"
        " the sample that they share.",
        [],
    )
    variable: VariableName | None = setting(
        "A name, a quantity such as `temperature`, a derived one such as `isotherm_depth:20`, or"
        " the forecast's name and the observed one, as `thetao,TEMP`. By default, the one obvious"
        " match."
    )
    variables: Annotated[list[VariableName], Separated] = setting(
        "Several variables, each of which is scored with these settings.", []
    )
    vector: VariableName | None = setting(
        "The second component of `variable`. Pairs then need both, and `vector_rmse` is scored."
    )
    error: str | None = setting("In paired files, a variable that holds the errors themselves.")
    leads: Leads = setting("The leads to score, such as `12h,3d`; by default all.", [])
    space: Annotated[str, one_of("way to match places", SPACES)] = setting(
        f"How the forecast reaches the observed places: {', '.join(SPACES)}.", "linear"
    )
    time: Annotated[str, one_of("way to match times", TIME_METHODS)] | None = setting(
        f"How it reaches the observed times: {', '.join(TIME_METHODS)}."
    )
    mdt: Annotated[float | NamedArray, _number_or(NamedArray)] | None = setting(
        "The mean dynamic topography that turns a model's height into an anomaly: a number, a"
        " variable, `FILE` or `FILE:VARIABLE`."
    )

    # What is done to the pairs, in this order
    qc: Qc = setting(
        "Accepted flag values (`4,5`), a scheme's name, `none`, or a rule for each flag variable"
        " (`NAME=4,5`, `NAME=reject:land,ice`). By default, a scheme's usual values."
    )
    exclude: Exclusions = setting(
        "Platforms and days to leave out: names, or such as `platform=5901234,start=2024-03-01`.",
        [],
    )
    screen: Screen | None = setting("Reject values that have no flags.")
    detide: bool = setting("Remove the tide from both sides.", False)
    superob: Superob | None = setting("Average neighbouring pairs, such as `km=25,minutes=10`.")
    remove_offset: Annotated[Offset | None, Switchable] = setting(
        "Remove the mean error, such as a difference of datum."
    )
    remove_drift: bool = setting(
        "Remove the other runs' mean error at each lead, in a hindcast.", False
    )

    # The options of every score
    mask: NamedArray | None = setting(
        "Where to score: a variable or `FILE:VARIABLE` that is 1 there; add `=VALUE` to keep one"
        " value."
    )
    weights: NamedArray | None = setting("`area`, `volume`, a variable, or `FILE:VARIABLE`.")
    transform: Annotated[str | float, AfterValidator(_transform)] | None = setting(
        "Applied before subtracting: `log`, `boxcox`, a Box-Cox power, or `circular`."
    )
    members: Literal["mean", "each"] | None = setting(
        "Score an ensemble's `mean`, as by default, or `each` member."
    )
    dim: Names = setting("The dimensions to reduce; by default all.", [])
    by: Groups = setting("Groups, such as `time.month`, `platform` or `depth=0,100,500`.", [])
    regions: dict[str, Region] = setting("Regions by name. They may overlap.", {})
    depth_bins: Numbers = setting("Rising edges in metres. A bin includes its shallower edge.", [])
    map: Annotated[bool | float, BeforeValidator(_map)] = setting(
        "Also score each cell of a grid, or points in boxes of"
        f" {_DEFAULT_BOX_DEGREES:g} degrees. A number is the size of the boxes.",
        False,
    )
    platforms: Annotated[str | None, BeforeValidator(_platforms)] = setting(
        "Also score each platform, and name the suspects. A name is the coordinate that tells"
        " them apart."
    )

    # The scores
    metrics: Names = setting(
        "Metrics and analyses, with parameters after colons, such as `correlation`, `within:0.5`"
        " and `contingency:0.15`. A batch run adds them to its usual ones.",
        [],
    )
    debias: bool = setting("Remove the bias from each metric and fit that can be debiased.", False)
    threshold: Annotated[float | list[float] | Reference, _number_or(Reference)] | None = setting(
        "For each metric of events that gives none itself: a number, a list, a variable, `FILE`"
        " or `FILE:VARIABLE`."
    )
    climatology: Reference | None = setting(
        "For `anomaly_correlation`: a variable, `FILE` or `FILE:VARIABLE`. By default, the model"
        " named `climatology`."
    )
    observation_error: Annotated[float | NamedArray, _number_or(NamedArray)] | None = setting(
        "The observations' standard deviation, for each score that allows for it: a number, a"
        " variable or `FILE:VARIABLE`."
    )
    baseline: str | None = setting(
        "The model that the others are compared with, and skill is taken against."
    )
    intervals: Intervals = Field(
        default_factory=Intervals,
        description="Confidence intervals; or a list of metrics; or `false`.",
    )
    decomposition: Decomposition = Field(
        default_factory=Decomposition, description="How to split the error, as in `decompose`."
    )
    likelihood: Annotated[Likelihood | None, Switchable] = setting(
        "Weigh families of errors, and say which metric they call for."
    )
    drift: Drift | None = setting("Advect particles from the observed drifters for so many days.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        edges = self.depth_bins
        if len(edges) == 1 or any(low >= high for low, high in itertools.pairwise(edges)):
            raise mistake(f"Give two or more rising edges, not {edges}.", "depth_bins")
        for name, region in self.regions.items():
            try:
                if region.mask is None:
                    Regions({name: region.outline})
            except ValueError as error:
                raise mistake(str(error), "regions", name) from None
        variables = list(map(variable_name, self.variables))
        for key, names in (("models", self.models), ("variables", variables)):
            if len(set(names)) < len(names):
                raise mistake(f"One comes twice in {names}.", key)
        if len(given := [k for k in ("variable", "variables", "error") if getattr(self, k)]) > 1:
            raise mistake(f"This names what to score, so leave `{given[0]}` out.", given[1])
        if self.vector and not (self.variable or self.error):
            raise mistake("Name the first component as `variable`.", "vector")
        self._check_requests()
        return self

    def _check_requests(self) -> None:
        for key, texts in (("metrics", self.metrics), ("intervals", self.intervals.metrics)):
            try:
                tables = [text for text in texts if self.request(text).is_analysis]
            except ValueError as error:
                raise mistake(str(error), key) from None
            if tables and key == "intervals":
                raise mistake(f"{tables[0]} is a table, and only metrics have intervals.", key)
        names = [request.name for request in self.requests]
        if twice := [name for name in names if names.count(name) > 1]:
            raise mistake(f"Two of these would both be named {twice[0]!r}. Keep one.", "metrics")
        texts = [*self.metrics, *self.intervals.metrics]
        taken = {self.decomposition.kind, *(key for text in texts for key in _parameters(text))}
        for key in SHARED_PARAMETERS:
            if getattr(self, key) is not None and key not in taken:
                raise mistake("None of the metrics takes this.", key)

    def request(self, text: str) -> Request:
        return _parsed(self.in_full(text))

    def in_full(self, text: str) -> str:
        """A metric or analysis, with the case's values for the parameters that its text omits."""
        parameters, parts = _parameters(text), text.split(":")[1:]
        named = {part.partition("=")[0] for part in parts} & parameters.keys()
        valued = [key for key, parameter in parameters.items() if parameter.annotation is not bool]
        by_position = [key for key in valued if key not in named]
        stated = {*named, *by_position[: len(parts) - len(named)]}
        for key, value in self._shared_arguments().items():
            if key in parameters and key not in stated and value != parameters[key].default:
                text += f":{key}" if value is True else f":{key}={_as_text(value)}"
        return text

    def _shared_arguments(self) -> dict[str, object]:
        """A field goes by the name that it has among the pairs."""
        given = {key: getattr(self, key) for key in SHARED_PARAMETERS} | {"debias": self.debias}
        return {
            key: field_name(key) if isinstance(value, NamedArray) else value
            for key, value in given.items()
            if value is not None
        }

    @property
    def requests(self) -> list[Request]:
        """What `metrics`, `vector` and `likelihood` ask for."""
        requests = list(map(self.request, self.metrics + ["vector_rmse"] * bool(self.vector)))
        if fit := self.likelihood:
            along = self.intervals.along
            arguments = fit.model_dump(exclude_defaults=True)
            arguments |= {"debias": self.debias, "level": self.intervals.level}
            arguments |= {} if along == "time" else {"along": along}
            requests.append(Request.of("likelihood", **arguments))
        return distinct(requests)

    @property
    def analyses(self) -> dict[str, Request]:
        """The requests that give tables, by name. Arguments show only to tell two of them apart."""
        requests = [request for request in self.requests if request.is_analysis]
        kinds = [request.entry.name for request in requests]
        return {r.name if kinds.count(r.entry.name) > 1 else r.entry.name: r for r in requests}

    @property
    def suspects(self) -> Request | None:
        """The search for bad platforms, if `metrics` asks for it."""
        return next((r for r in self.requests if r.entry.name == "suspects"), None)

    @property
    def default_requests(self) -> list[Request]:
        return [self.request(text) for text in DEFAULT_METRICS]

    @property
    def interval_requests(self) -> list[Request]:
        return distinct([self.request(text) for text in self.intervals.metrics])

    @property
    def decomposition_request(self) -> Request:
        arguments = self.decomposition.model_dump(exclude_none=True)
        if (kind := self.decomposition.kind) in (shared := self._shared_arguments()):
            arguments[kind] = shared[kind]  # the split by `observation_error` needs its size
        return Request.of("decompose", **arguments)

    @property
    def box_degrees(self) -> float:
        """The size of the boxes in a map of points."""
        return _DEFAULT_BOX_DEGREES if isinstance(self.map, bool) else self.map

    @property
    def arrays(self) -> list[NamedArray]:
        """The variables that the case names, whether of its inputs or of further files."""
        values = [value for _, value in self] + [region.mask for region in self.regions.values()]
        return [value for value in values if isinstance(value, NamedArray)]


def field_name(key: str) -> str:
    """What the pairs call the field that a case gives as a shared parameter."""
    return key if key == "climatology" else f"{key}_field"  # `threshold` is an axis of results


def _parameters(text: str) -> dict[str, inspect.Parameter]:
    name = text.partition(":")[0].lower()
    entry = METRICS.get(name) or ANALYSES.get(name)
    return {parameter.name: parameter for parameter in entry.parameters} if entry else {}


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def distinct(requests: list[Request]) -> list[Request]:
    return list({request.text: request for request in requests}.values())
