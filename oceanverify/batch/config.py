"""What a config may say. The reference is generated from these descriptions."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from oceanverify.batch.execution import Execution
from oceanverify.batch.patterns import Pattern
from oceanverify.batch.values import (
    SWITCHES,
    Day,
    Expanded,
    Lead,
    Leads,
    Metrics,
    OneOrMore,
    Qc,
    Section,
    Separated,
    as_lead,
    mistake,
    unknown,
)
from oceanverify.engine.regions import Regions

STORE = "store"


class Period(Section):
    """The days to verify, by the observations' time in UTC."""

    start: Day | None = Field(
        default=None,
        description="The first day. By default, the first that all of a case's inputs cover.",
    )
    end: Day | None = Field(
        default=None,
        description="The last day, included. By default, the last that all of a case's inputs"
        " cover, so that a daily job needs no edit.",
    )
    step: Literal["day", "month"] = Field(
        default="day",
        description="How much is computed, stored and, after a fault, lost at a time. It does not"
        " change the scores.",
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.end < self.start:
            raise mistake(f"The end, {self.end}, is before the start, {self.start}.", "end")
        return self


class Input(Section):
    files: Annotated[list[Expanded], OneOrMore] = Field(
        default=[],
        description="A path or a list of them, relative to the config. Each may hold globs,"
        " `${VARIABLES}` and the date codes `%Y`, `%y`, `%m`, `%d`, `%j` and `%H`.",
    )
    gaps: bool = Field(
        default=False,
        description="Whether days without data are normal. If not, each fails the periods that"
        " need it.",
    )
    rolling: bool = Field(
        default=False,
        description="Whether old dated files get deleted. If so, periods that were scored from"
        " files older than the oldest one left stay in the results.",
    )

    @classmethod
    def spelled_out(cls, short: Any) -> Any:
        return {"files": short}

    @model_validator(mode="after")
    def _rolls_by_date(self) -> Self:
        if self.rolling and not (self.files and self.unit):
            raise mistake("It needs a date in `files`, such as sst_%Y%m%d.nc.", "rolling")
        return self

    @field_validator("files", "replaced_by", check_fields=False)
    @classmethod
    def _are_patterns(cls, texts: list[str]) -> list[str]:
        if len({Pattern(text).unit for text in texts}) > 1:
            raise ValueError("Give all these paths the same kind of date, or give none a date.")
        return texts

    @property
    def unit(self) -> str | None:
        """The NumPy unit of the dates in the files' names, if they have dates."""
        return Pattern(self.files[0]).unit

    @property
    def open_options(self) -> dict[str, Any]:
        return self.model_dump(include={"data_mode", "position", "sses_bias"})


class Model(Input):
    """A forecast, an analysis or a baseline. A plain path stands for `files`."""

    init_from_name: bool = Field(
        default=False,
        description="Take each run's initial time from the date in its name, for runs whose files"
        " have no `forecast_reference_time`.",
    )
    climatology: bool = Field(
        default=False, description="The files hold twelve months, which apply to every year."
    )
    persistence_of: str | None = Field(
        default=None,
        description="In place of `files`, another model: the first lead of each of its runs is"
        " held for all leads, or each step of its series for `leads`.",
    )
    leads: Leads = Field(
        default=[], description="For persistence of a series: its leads, such as `[1d, 2d]`."
    )
    age: Lead = Field(
        default="0h",
        description="For persistence of a series: how old its step is at lead zero. Yesterday's"
        " mean is `12h` old when a run starts at midnight.",
    )

    @property
    def holds(self) -> list[Any]:
        """For each of `leads`, how long a step is held."""
        return [as_lead(lead) + as_lead(self.age) for lead in self.leads]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.files) == bool(self.persistence_of):
            raise mistake("Give either `files` or `persistence_of`.")
        if self.persistence_of and (
            own := self.model_fields_set - {"persistence_of", "leads", "age"}
        ):
            raise mistake(f"Set this on {self.persistence_of!r} itself.", min(own))
        if self.leads and not self.persistence_of:
            raise mistake("These are for persistence. Choose leads to score in a case.", "leads")
        if "age" in self.model_fields_set and not self.leads:
            raise mistake("This goes with `persistence_of` and `leads`.", "age")
        if any(isinstance(as_lead(lead), int) for lead in (*self.leads, self.age)):
            raise mistake("Give each duration its units, such as 12h or 3d.", "leads")
        if self.init_from_name and self.unit != "D":
            raise mistake("It needs a day in `files`, such as run_%Y%m%d.nc.", "init_from_name")
        return self


class Observations(Input):
    """A set of observations. A plain path stands for `files`."""

    replaced_by: Annotated[list[Expanded], OneOrMore] = Field(
        default=[],
        description="Dated paths of better files, such as delayed-mode ones. Where a date has any,"
        " they are used in place of that date's `files`.",
    )
    paired: bool = Field(
        default=False, description="The files hold the forecasts too, as Class 4 files do."
    )
    data_mode: Literal["best", "raw", "delayed"] = Field(
        default="best", description="For Argo and Copernicus In Situ, as in `open_dataset`."
    )
    position: Annotated[list[float], Separated] | None = Field(
        default=None, description="A fixed station's latitude, longitude and, optionally, depth."
    )
    sses_bias: bool = Field(default=False, description="Subtract GHRSST's `sses_bias`.")

    @model_validator(mode="after")
    def _has_files(self) -> Self:
        if not self.files:
            raise mistake("Give the observations' `files`.")
        if self.replaced_by and not (self.unit and Pattern(self.replaced_by[0]).unit == self.unit):
            raise mistake("Both it and `files` need the same kind of date.", "replaced_by")
        return self


class Mask(Section):
    """Where to score. A plain name stands for `variable`."""

    variable: str = Field(description="A variable that is 1 where pairs are kept, and else 0.")
    file: Expanded | None = Field(
        default=None, description="The file that holds it. By default, the observations' files."
    )
    equals: float | None = Field(default=None, description="Keep where it has this value instead.")

    @classmethod
    def spelled_out(cls, short: Any) -> Any:
        return {"variable": short}

    def label(self, among: Iterable["Mask"] = ()) -> str:
        """Its name in the pairs and in stored moments; longer only to tell it from others."""
        where = f"{self.variable} of {self.file or 'the observations'}"
        if self.equals is None:
            return where
        short = f"{where} = {self.equals:g}"
        is_shared = any(other != self and other.label() == short for other in among)
        return f"{where} = {self.equals}" if is_shared else short


class Region(Section):
    """A box, a polygon or a mask. A plain list stands for a box or a polygon."""

    box: Annotated[list[float], Separated] | None = Field(
        default=None, description="`[west, east, south, north]`, eastward and with its edges."
    )
    polygon: list[list[float]] | None = Field(
        default=None, description="Corners, each `[longitude, latitude]`."
    )
    mask: Mask | None = Field(default=None, description="A variable that marks the region.")

    @classmethod
    def spelled_out(cls, short: Any) -> Any:
        return {"polygon" if short and isinstance(short[0], list) else "box": short}

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise mistake("Give one of `box`, `polygon` and `mask`.")
        return self


class Intervals(Section):
    """Confidence intervals and comparisons, which allow for errors that persist for days."""

    metrics: Metrics = Field(
        default=["bias", "mae", "rmse", "tesd"], description="The metrics that get them."
    )
    level: float = Field(default=0.95, gt=0, lt=1, description="The confidence level.")

    @classmethod
    def spelled_out(cls, short: Any) -> Any:
        is_on = SWITCHES.get(str(short).lower())
        return {} if is_on else {"metrics": short if is_on is None else []}


def _pair_of_names(given: Any) -> Any:
    return tuple(given) if isinstance(given, list) else given


class Case(Section):
    """One variable of one set of observations, and the models that are scored against it."""

    title: str | None = Field(default=None, description="A heading for the report.")
    observations: str | None = Field(
        default=None, description="A name from `observations`; needed where there are several."
    )
    models: Annotated[list[str], Separated] = Field(
        default=[],
        description="Names from `models`, or from within paired files. By default, all. They are"
        " scored on the sample that they share.",
    )
    variable: Annotated[str | tuple[str, str], BeforeValidator(_pair_of_names)] | None = Field(
        default=None,
        description="A name, a quantity such as `temperature`, or `[forecast's name, observed"
        " name]`. By default, the one obvious match.",
    )
    leads: Leads = Field(
        default=[], description="The leads to score, such as `[12h, 3d]`; by default all."
    )
    space: Literal["linear", "nearest", "mean"] = Field(
        default="linear", description="How the forecast reaches the observed places, as in `pair`."
    )
    time: Literal["linear", "nearest", "day", "month"] | None = Field(
        default=None, description="How it reaches the observed times, as in `pair`."
    )
    qc: Qc = Field(
        default=None,
        description="Accepted flag values, a scheme's name, a rule for each flag variable, or"
        " `false`. By default, a recognised scheme's usual values.",
    )
    mask: Mask | None = Field(default=None, description="Where to score; by default everywhere.")
    weights: str | None = Field(
        default=None,
        description="`area`, `volume`, or a variable of the observations; by default none.",
    )
    transform: Literal["log", "circular", "none"] | None = Field(
        default=None, description="Applied to both sides before they are subtracted."
    )
    regions: dict[str, Region] = Field(default={}, description="Regions by name. They may overlap.")
    depth_bins: Annotated[list[float], Separated] = Field(
        default=[], description="Rising edges in metres. A bin includes its shallower edge."
    )
    metrics: Metrics = Field(
        default=[],
        description="Scores to add to `n`, `bias`, `mae`, `rmse`, `error_std`, `abs_error_std` and"
        " `tesd`, such as `[correlation, within:0.5]`. They must follow from moments.",
    )
    baseline: str | None = Field(
        default=None,
        description="The model that the others are compared with, and skill is taken against.",
    )
    intervals: Intervals = Field(
        default=Intervals(), description="Confidence intervals; or a list of metrics; or `false`."
    )
    decomposition: Literal["amplitude_phase", "bias_variance", "mae_variance", "systematic"] = (
        Field(default="amplitude_phase", description="How to split the MSE, as in `decompose`.")
    )
    map: bool = Field(default=False, description="Also score each cell of gridded observations.")
    delayed: str | None = Field(
        default=None,
        description="The name of these observations' delayed-mode version, to compare the two"
        " kinds of QC stage by stage.",
    )

    @property
    def masks(self) -> list[Mask]:
        masks = self.mask, *(region.mask for region in self.regions.values())
        return [mask for mask in masks if mask]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        edges = self.depth_bins
        if len(edges) == 1 or any(low >= high for low, high in itertools.pairwise(edges)):
            raise mistake(f"Give two or more rising edges, not {edges}.", "depth_bins")
        for name, region in self.regions.items():
            try:
                if region.mask is None:
                    Regions({name: region.box or region.polygon})
            except ValueError as error:
                raise mistake(str(error), "regions", name) from None
        if len(set(self.models)) < len(self.models):
            raise mistake(f"A model comes twice in {self.models}.", "models")
        return self


class Config(Section):
    """A batch run."""

    title: str = Field(default="Verification", description="A heading for the report.")
    output: Expanded = Field(
        default="results",
        description="The folder for the results and the store, relative to the config.",
    )
    period: Period = Field(default=Period(), description="The days to verify.")
    models: dict[str, Model] = Field(default={}, description="Forecasts and baselines, by name.")
    observations: dict[str, Observations] = Field(
        min_length=1, description="Sets of observations, by name."
    )
    cases: dict[str, Case] = Field(
        min_length=1, description="What to score, by name. Each gets a folder of results."
    )
    execution: Execution = Field(default=Execution(), description="Where to compute.")

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _text: str = PrivateAttr("")

    def read_from(self, path: Path, text: str) -> Self:
        self._folder, self._text = path.absolute().parent, text
        return self

    @property
    def folder(self) -> Path:
        """What relative paths start from."""
        return self._folder

    @property
    def text(self) -> str:
        return self._text

    @property
    def results(self) -> Path:
        return self.folder / self.output

    def observations_of(self, case: Case) -> str:
        return case.observations or next(iter(self.observations))

    def models_of(self, case: Case) -> list[str]:
        """The models that have files of their own to be paired."""
        is_paired = self.observations[self.observations_of(case)].paired
        return [] if is_paired else case.models or list(self.models)

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        with_files = [name for name, model in self.models.items() if model.files]
        for name, model in self.models.items():
            if model.persistence_of not in (None, *with_files):
                message = unknown("model with files named", model.persistence_of, with_files)
                raise mistake(message, "models", name, "persistence_of")
        folders = [STORE, *(name.lower() for name in self.cases)]
        for name, case in self.cases.items():
            if not re.fullmatch(r"\w[\w -]{0,79}", name) or folders.count(name.lower()) > 1:
                raise mistake(
                    f"A case's name is its folder's, so it needs one of its own (not {STORE!r})"
                    f" made of letters, digits, _ and -; got {name!r}.",
                    *("cases", name),
                )
            self._check_case(case, "cases", name)
        return self

    def _check_case(self, case: Case, *place: str) -> None:
        if case.observations is None and len(self.observations) > 1:
            raise mistake(f"Say which `observations`: {', '.join(self.observations)}.", *place)
        for key in ("observations", "delayed"):
            if (name := getattr(case, key)) not in (None, *self.observations):
                raise mistake(unknown("set of observations", name, self.observations), *place, key)
        if self.observations[self.observations_of(case)].paired:
            return
        if not (models := self.models_of(case)):
            raise mistake("Give `models`, or mark Class 4 observations `paired: true`.", *place)
        for name in models:
            if name not in self.models:
                raise mistake(unknown("model", name, self.models), *place, "models")
        if case.baseline not in (None, *models):
            raise mistake(unknown("model", case.baseline, models), *place, "baseline")
