"""The flags of `oceanverify score`. Each sets one key of a `Verification`, as a config would."""

import glob
import os
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import click
from pydantic import BaseModel, ValidationError

from oceanverify.io.storage.remote import is_url
from oceanverify.verification import Verification
from oceanverify.verification.reading import Document, Place, mistakes_in

CASE = "score"  # the name of the one case that flags describe
OBSERVATIONS = "observations"
Given = Mapping[str, str | bool | tuple[str, ...] | None]  # by each flag's `name`
Kind = Literal["text", "switch", "repeated", "named"]  # "named" is NAME=TEXT, repeated
Settings = dict[str, typing.Any]  # nested mappings of texts, as YAML gives


@dataclass(frozen=True)
class Flag:
    """A flag, and the key that takes its text. Its help is that key's description."""

    spellings: str
    key: str = ""  # with dots; by default the case's key of the same name
    kind: Kind = "text"
    help: str = ""
    is_direct: bool = True  # False if `settings_of` works out what it sets

    @property
    def flag(self) -> str:
        return self.spellings.split()[0]

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def place(self) -> tuple[str, ...]:
        first, *rest = (self.key or self.name).split(".")
        if first == "period":
            return first, *rest
        if first == "observed":
            return "observations", OBSERVATIONS, *rest
        return "cases", CASE, first, *rest

    def option(self) -> click.Option:
        return click.Option(
            [*self.spellings.split(), self.name],
            is_flag=self.kind == "switch",
            multiple=self.kind in ("repeated", "named"),
            help=self.help or _description(self.place).replace("`", ""),
        )


def _indirect(spellings: str, kind: Kind, help: str) -> Flag:
    return Flag(spellings, kind=kind, help=help, is_direct=False)


SECTIONS = {
    "The inputs": (
        _indirect("--model", "repeated", "A further forecast: NAME=FILES."),
        Flag("--baseline", help="Add skill against a model, persistence or climatology."),
        _indirect("--analysis", "text", "The series that persistence or a climatology comes from."),
        _indirect("--delayed", "text", "Delayed-mode files, to compare with OBSERVATION's QC."),
        _indirect(
            "--declare",
            "repeated",
            "What FORECAST's files do not say: lead=k,days, land=0 or units.sst=K. For another"
            " input, start with its name: observations.depth=z.",
        ),
        _indirect("--storage-option", "repeated", "KEY=VALUE for fsspec, for all URLs: anon=true."),
        Flag("--data-mode", "observed.data_mode"),
        Flag("--position", "observed.position"),
        Flag("--sses-bias", "observed.sses_bias", "switch"),
        Flag("--start", "period.start", help="The first day to verify."),
        Flag("--end", "period.end", help="The last day, included."),
    ),
    "What is paired": (
        _indirect(
            "--variable -v",
            "repeated",
            "A name, a quantity, a derived one such as isotherm_depth:20, or FORECAST,OBSERVATION."
            " Repeat it for several.",
        ),
        Flag("--variables", help="Several variables, with commas between them."),
        Flag("--vector"),
        Flag("--error"),
        Flag("--leads --lead", kind="repeated"),
        Flag("--space"),
        Flag("--time"),
        Flag("--mdt"),
    ),
    "What is done to the pairs": (
        Flag("--qc", kind="repeated"),
        Flag("--exclude", kind="repeated"),
        Flag("--valid", "screen.valid"),
        Flag("--outliers", "screen.outliers"),
        Flag("--outliers-by", "screen.by", "repeated"),
        Flag("--detide", kind="switch"),
        Flag("--superob"),
        Flag("--remove-offset", kind="switch"),
        Flag("--offset-by", "remove_offset.by", "repeated"),
        Flag("--remove-drift", kind="switch"),
    ),
    "The options of every score": (
        Flag("--mask"),
        Flag("--weights"),
        Flag("--transform"),
        Flag("--members"),
        Flag("--dim", kind="repeated"),
        Flag("--by", kind="repeated"),
        Flag(
            "--region",
            "regions",
            "named",
            "A region to group by: NAME=west,east,south,north;"
            " NAME=lon,lat;lon,lat;... for a polygon; or NAME=FILE:VARIABLE for a mask.",
        ),
        Flag("--depth-bins"),
        Flag("--map", help="Score in boxes of this many degrees; or true, in each cell of a grid."),
        Flag("--platforms", kind="switch", help="Score each platform."),
    ),
    "The scores": (
        Flag(
            "--metric --metrics -m",
            "metrics",
            "repeated",
            "Metrics and analyses, with parameters"
            " after colons: rmse,mad or tesd:debias or contingency:0.15.",
        ),
        Flag("--debias", kind="switch"),
        Flag("--threshold"),
        Flag("--climatology"),
        Flag("--observation-error"),
        Flag("--interval", "intervals", "switch", "Give each metric with its interval.", False),
        _indirect("--compare", "switch", "Test each model against --baseline."),
        Flag("--level", "intervals.level"),
        Flag("--along", "intervals.along"),
        _indirect("--bootstrap", "switch", "Make intervals by block bootstrap."),
        Flag("--seed", "intervals.seed"),
        Flag("--decompose", "decomposition.kind"),
        Flag("--quantiles", "decomposition.quantiles"),
        Flag("--likelihood", "likelihood.families", help="Weigh these error families, or default."),
        Flag("--priors", "likelihood.priors"),
        Flag("--effective-n", "likelihood.effective_n"),
        _indirect("--counts", "switch", "Give the counts of pairs used and left out."),
        Flag("--drift", help="Advect particles from the drifters in OBSERVATION for so many days."),
        _indirect(
            "--set",
            "repeated",
            "KEY=VALUE sets any key of a config, in YAML:"
            " models.forecast.init_from_name=true. A key of the case needs no path.",
        ),
    ),
}
FLAGS = [flag for section in SECTIONS.values() for flag in section]

# Flags that would do nothing without one of some others.
_NEEDS = {
    "compare": ("baseline",),
    "analysis": ("baseline", "metric"),
    "quantiles": ("decompose",),
    "priors": ("likelihood",),
    "effective_n": ("likelihood",),
    "bootstrap": ("interval", "compare"),
    "seed": ("bootstrap",),
}


def _description(place: Place) -> str:
    section: type[BaseModel] | None = Verification
    description = ""
    for step in place:
        if section and step in section.model_fields:  # other steps are the names of entries
            field = section.model_fields[str(step)]
            description = field.description or ""
            section = next(sections_in(field.annotation), None)
    return description


def sections_in(annotation: object) -> Iterator[type[BaseModel]]:
    """The sections that a key of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from sections_in(inner)


def settings_of(forecast: str, observation: str | None, given: Given) -> Settings:
    """The config that the arguments stand for."""
    for name, others in _NEEDS.items():
        if given[name] and not any(given[other] for other in others):
            needed = " or ".join(f"--{other}" for other in others)
            raise ValueError(f"--{name.replace('_', '-')} goes with {needed}.")
    settings: Settings = {"models": {}, "observations": {OBSERVATIONS: {}}, "cases": {CASE: {}}}
    for flag in FLAGS:
        if flag.is_direct and (value := given[flag.name]):
            _put(settings, flag.place, _value(flag, value))
    _add_inputs(settings, forecast, observation, given)
    case = settings["cases"][CASE]
    if variables := _texts(given["variable"]):
        if "variables" in case:
            raise ValueError("Give either --variable or --variables.")
        case |= {"variable": variables[0]} if len(variables) == 1 else {"variables": variables}
    if given["bootstrap"]:
        _put(case, ("intervals", "method"), "bootstrap")
    if (given["interval"] or given["compare"]) and "metrics" in case:
        _put(case, ("intervals", "metrics"), case["metrics"])
    for key, text in assignments("--set", given["set"]):
        place = key.split(".")
        is_whole = place[0] in Verification.model_fields and len(place) > 1
        _put(settings if is_whole else case, place, Document.parse(text, f"--set {key}").data)
    return settings


def verification_of(settings: Settings) -> Verification:
    """A mistake is named by the flag that made it."""
    try:
        return Verification.model_validate(settings)
    except ValidationError as error:
        place, message = next(mistakes_in(error))
        raise ValueError(f"{_flag_for(place)}{message}") from None


def _flag_for(place: Place) -> str:
    """The flag whose key is nearest to a place, ready to start a message."""
    if "declare" in place:
        return "--declare: "
    for length in range(len(place), 2 if place[:1] == ["cases"] else 1, -1):
        for flag in FLAGS:
            if flag.place[:length] == tuple(place[:length]):
                return f"{flag.flag}: "
    return ""


def _texts(value: object) -> list[str]:
    return list(value) if isinstance(value, tuple) else []


def _value(flag: Flag, value: object) -> object:
    if flag.kind == "named":
        return dict(assignments(flag.flag, value, flag.help))
    if flag.kind == "repeated":
        texts = _texts(value)
        return texts[0] if len(texts) == 1 else texts
    return "true" if value is True else value


def assignments(flag: str, given: object, advice: str = "") -> list[tuple[str, str]]:
    """The two sides of each KEY=VALUE of a repeated flag."""
    parts = [text.partition("=") for text in _texts(given)]
    keys = [key for key, _, _ in parts]
    if not all(key and equals for key, equals, _ in parts) or len(set(keys)) < len(keys):
        raise ValueError(f"Give each {flag} a name of its own, as NAME=VALUE. {advice}".strip())
    return [(key, value) for key, _, value in parts]


def _put(settings: Settings, place: Sequence[str], value: object) -> None:
    for step in place[:-1]:
        if not isinstance(settings.get(step), dict):
            settings[step] = {}
        settings = settings[step]
    settings[place[-1]] = value


def input_of(files: str, given: Given) -> Settings:
    """An input's settings. The `$` and `%` of a file that exists are no variable and no date."""
    if not is_url(files) and (os.path.exists(files) or glob.glob(files, recursive=True)):
        files = files.replace("$", "$$").replace("%", "%%")
    settings: Settings = {"files": files}
    for key, value in assignments("--storage-option", given["storage_option"]):
        if is_url(files):
            _put(settings, ["storage_options", *key.split(".")], value)
    return settings


def add_declarations(inputs: Mapping[str, Settings], given: Given) -> None:
    """Each goes to the input whose name it starts with, or else to the first."""
    for key, value in assignments("--declare", given["declare"]):
        name, _, rest = key.partition(".")
        is_named = name in inputs and bool(rest)
        own = inputs[name] if is_named else next(iter(inputs.values()))
        _put(own, ["declare", *(rest if is_named else key).split(".", 1)], value)


def _add_inputs(settings: Settings, forecast: str, observation: str | None, given: Given) -> None:
    observed, case = settings["observations"][OBSERVATIONS], settings["cases"][CASE]
    observed |= input_of(observation or forecast, given)
    if observation is None:
        if given["model"] or given["delayed"] or given["analysis"]:
            raise ValueError(
                "--model, --analysis and --delayed need the observations as a second argument."
            )
        observed["paired"] = "true"
        add_declarations({OBSERVATIONS: observed}, given)
        return
    models = settings["models"] = _models(forecast, given)
    case["models"] = list(models)
    if isinstance(analysis := given["analysis"], str):
        source = "analysis" if "analysis" not in models else "analysis series"
        models[source] = input_of(analysis, given)
        if "anomaly_correlation" in str(case.get("metrics")) and "climatology" not in case:
            case["climatology"] = {"climatology_of": source}
        elif given["baseline"] in (None, *case["models"]):
            raise ValueError("--analysis is for --baseline persistence or --baseline climatology.")
    add_declarations({**models, OBSERVATIONS: observed}, given)
    if (baseline := given["baseline"]) not in (None, *case["models"]):
        if baseline != "persistence" and not (baseline == "climatology" and analysis):
            raise ValueError(
                f"There is no model {baseline!r}. Add it with --model {baseline}=FILES; or use"
                " persistence, or climatology with --analysis."
            )
        models[baseline] = {f"{baseline}_of": source if analysis else case["models"][0]}
        case["models"].append(baseline)
    if isinstance(delayed := given["delayed"], str):
        alike = {key: value for key, value in observed.items() if key != "data_mode"}
        settings["observations"]["delayed"] = alike | input_of(delayed, given)
        case |= {"observations": OBSERVATIONS, "delayed": "delayed"}


def _models(forecast: str, given: Given) -> Settings:
    models: Settings = {}
    for text in (forecast, *_texts(given["model"])):
        named = None if glob.glob(text) else re.fullmatch(r"([^/\\=]+)=(.+)", text)
        if not named and models:
            raise ValueError(f"Name the further model: --model NAME={text}.")
        name, files = named.groups() if named else ("forecast", text)
        if name in models:
            raise ValueError(f"Two models are named {name!r}.")
        models[name] = input_of(files, given)
    return models
