"""A whole verification, and the part of it that one case needs."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from oceanverify.stats.table import Request
from oceanverify.verification.case_parts import Decomposition
from oceanverify.verification.cases import Case, distinct, variable_name
from oceanverify.verification.inputs import Input, Model, Observations, Reference, located
from oceanverify.verification.values import Day, Section, check_order, mistake, setting, unknown

OBSERVED, DELAYED = "observations", "delayed"  # the roles of a case's observations

# These need every plain moment. They are always kept, so that a new metric recomputes nothing.
_EVERY_MOMENT = ("abs_error_std", "correlation", "max_error")
# Keys of a case that do not shape its stored states.
_NAMES_ONLY = {"title", "observations", "delayed", "start"}
_TABLES_ONLY = {"metrics", "baseline", "intervals", "decomposition"}


class Days(Section):
    """The days to verify, by the observations' time in UTC."""

    start: Day | None = setting(
        "The first day. By default, the first that all of a case's inputs cover."
    )
    end: Day | None = setting(
        "The last day, included. By default, the last that all of a case's inputs cover, so that"
        " a daily job needs no edit."
    )
    step: Literal["day", "month"] = setting(
        "How much is computed, stored and, after a fault, lost at a time. It does not change the"
        " scores.",
        "day",
    )

    @classmethod
    def spelled_out(cls, short: object) -> object:
        return short  # one day could be the start, the end or both

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        check_order(self.start, self.end)
        return self


@dataclass(frozen=True)
class Recipe:
    """One case, with all the inputs that it names."""

    case: Case
    observations: dict[str, Observations]  # by role
    models: dict[str, Model]  # those that are scored, and those that baselines are made from
    scored: list[str]
    folder: Path  # where relative paths start
    title: str
    observation_names: dict[str, str]  # by role

    @property
    def inputs(self) -> list[Input]:
        return [*self.observations.values(), *self.models.values()]

    @property
    def sources(self) -> dict[str, str]:
        """For each scored model, the model whose files it needs at the observed times."""
        return {
            name: self.models[name].persistence_of or name
            for name in self.scored
            if not self.models[name].climatology_of
        }

    @property
    def series(self) -> list[str]:
        """The models whose whole records are averaged into climatologies."""
        return _series_of(self.case, [self.models[name] for name in self.scored])

    def fixed_files(self) -> list[tuple[str, dict[str, object]]]:
        """The files that every period depends on, with their storage options, once for each use."""
        arrays = [*self.case.arrays, *(array for given in self.inputs for array in given.arrays)]
        files = [(located(a.file, self.folder), a.storage_options) for a in arrays if a.file]
        series = (self.models[name] for name in self.series)
        return files + [(p, own.storage_options) for own in series for p in own.paths(self.folder)]

    @property
    def requests(self) -> list[Request]:
        """Every metric and analysis in the case's tables."""
        case = self.case
        asked = [r for r in case.requests if r != case.suspects]  # it has a state of its own
        asked += [*case.interval_requests, case.decomposition_request]
        return distinct([*case.default_requests, *asked])

    @property
    def stored_requests(self) -> list[Request]:
        """Those whose states are kept for each period."""
        plain = [self.case.request(name) for name in _EVERY_MOMENT]
        if self.case.error:
            plain = [request for request in plain if request.name != "correlation"]
        kept = frozenset().union(*(request.stored_names for request in plain))
        further = [r for r in self.requests if r.is_mergeable and not r.stored_names <= kept]
        return plain + sorted(further, key=lambda request: request.text)

    @cached_property
    def unmergeable(self) -> str | None:
        """The setting whose tables cannot be made from merged states, if there is one."""
        case = self.case
        chose_intervals = "intervals" in case.model_fields_set and bool(case.intervals.metrics)
        reasons = {request.text: not request.is_mergeable for request in self.requests}
        reasons |= {
            "transform: boxcox": case.transform == "boxcox",
            "intervals.along": case.intervals.along != "time",
            "intervals with dim": chose_intervals and bool(case.dim),
            "drift": case.drift is not None,
        }
        return next((f"`{setting}`" for setting, holds in reasons.items() if holds), None)

    @cached_property
    def whole_record(self) -> str | None:
        """The setting that needs all the pairs at once, if there is one.

        A fit, a mean or a median of each period alone would give other numbers than the library's.
        """
        case = self.case
        steps = {
            "whole_record": case.whole_record,
            "outliers": case.screen and case.screen.outliers,
            "detide": case.detide,
            "superob": case.superob,
            "remove_offset": case.remove_offset,
            "remove_drift": case.remove_drift,
            "climatology_of": self.series,
            # One step alone does not show that it is a monthly mean.
            "leads in months": any(model.holds_months for model in self.models.values()),
        }
        return next((f"`{key}`" for key, value in steps.items() if value), self.unmergeable)

    @property
    def is_by_date(self) -> bool:
        """Whether all the states lie along `date`, so that many days can be computed in one go."""
        case = self.case
        return not (self.whole_record or case.map or case.delayed or case.platforms or case.dim)

    def canonical(self) -> dict[str, object]:
        """All that shapes a period's states, except its files, as plain data.

        Defaults are left out, so that a new option does not orphan old stores.
        """
        ignored = _NAMES_ONLY if self.unmergeable else _NAMES_ONLY | _TABLES_ONLY
        return {
            "case": self.case.model_dump(mode="json", exclude_defaults=True, exclude=ignored),
            "metrics": [request.text for request in self.stored_requests],
            "observations": {role: own.reading() for role, own in self.observations.items()},
            "models": {name: model.reading() for name, model in self.models.items()},
            "scored": self.scored,
        }


def _for_a_folder(case: Case) -> Case:
    """A folder has all the usual tables, so a case is given what those need."""
    implied: dict[str, object] = {}
    if case.drift and not (case.variable or case.variables):
        implied["variable"] = "velocity"
    if case.error and "decomposition" not in case.model_fields_set:
        implied["decomposition"] = Decomposition(kind="bias_variance")  # the default needs sides
    if case.suspects and not case.platforms:
        implied["platforms"] = case.suspects.arguments.get("by", "platform")
    return case.model_copy(update=implied)


def _series_of(case: Case, scored: list[Model]) -> list[str]:
    users = [*scored, *(array for array in case.arrays if isinstance(array, Reference))]
    return list(dict.fromkeys(user.climatology_of for user in users if user.climatology_of))


class Verification(Section):
    """Models, observations, and the cases that score the one against the other."""

    title: str = setting("A heading for the report.", "Verification")
    period: Days = Field(default_factory=Days, description="The days to verify.")
    models: dict[str, Model] = setting("Forecasts and baselines, by name.", {})
    observations: dict[str, Observations] = Field(
        min_length=1, description="Sets of observations, by name."
    )
    cases: dict[str, Case] = Field(
        min_length=1, description="What to score, by name. Each gets a folder of results."
    )

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def spelled_out(cls, short: object) -> object:
        return short

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self._folder

    def recipe(self, name: str) -> Recipe:
        """A case with its inputs."""
        case = self.cases[name]
        names = {OBSERVED: case.observations or next(iter(self.observations))}
        names |= {DELAYED: case.delayed} if case.delayed else {}
        scored = self._scored(case)
        models = [self.models[model] for model in scored]
        used = [*scored, *filter(None, (m.made_from for m in models)), *_series_of(case, models)]
        observations = {role: self.observations[own] for role, own in names.items()}
        needed = {model: self.models[model] for model in used}
        return Recipe(case, observations, needed, scored, self.folder, case.title or name, names)

    def recipes(self) -> dict[str, Recipe]:
        """A recipe for each variable of each case, by the name of its folder of results."""
        return {folder: own for name in self.cases for folder, own in self.recipes_of(name).items()}

    def recipes_of(self, name: str) -> dict[str, Recipe]:
        """Those of one case."""
        whole = self.recipe(name)
        whole = replace(whole, case=_for_a_folder(whole.case))
        recipes = {}
        for variable in whole.case.variables:
            own = variable_name(variable)
            case = whole.case.model_copy(update={"variable": variable, "variables": []})
            folder = f"{name}-{re.sub(r'[^A-Za-z0-9_-]', '_', own)}"
            recipes[folder] = replace(whole, case=case, title=f"{whole.title}: {own}")
        return recipes or {name: whole}

    def _scored(self, case: Case) -> list[str]:
        """The models that have to be paired."""
        return [] if self._is_paired(case) else case.models or list(self.models)

    def _is_paired(self, case: Case) -> bool:
        return self.observations[case.observations or next(iter(self.observations))].paired

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        for name, model in self.models.items():
            key = "persistence_of" if model.persistence_of else "climatology_of"
            self._check_source(model.made_from, "models", name, key)
        for name, case in self.cases.items():
            self._check_case(case, "cases", name)
        return self

    def _check_source(self, name: str | None, *place: str) -> None:
        with_files = [name for name, model in self.models.items() if model.files]
        if name not in (None, *with_files):
            raise mistake(unknown("model with files named", name, with_files), *place)

    def _check_case(self, case: Case, *place: str) -> None:
        if case.observations is None and len(self.observations) > 1:
            raise mistake(f"Say which `observations`: {', '.join(self.observations)}.", *place)
        for key in ("observations", "delayed"):
            if (name := getattr(case, key)) not in (None, *self.observations):
                raise mistake(unknown("set of observations", name, self.observations), *place, key)
        for key, value in case:
            if isinstance(value, Reference):
                self._check_source(value.climatology_of, *place, key)
        if self._is_paired(case):
            for key in ("space", "time", "mdt", "drift"):
                if getattr(case, key) != Case.model_fields[key].default:
                    raise mistake("This needs a model, but the files are paired.", *place, key)
            return
        if case.error:
            raise mistake("This takes files that hold the errors, and no model.", *place, "error")
        if not (models := self._scored(case)):
            raise mistake("Give `models`, or mark Class 4 observations `paired: true`.", *place)
        for name in models:
            if name not in self.models:
                raise mistake(unknown("model", name, self.models), *place, "models")
        if case.baseline not in (None, *models):
            raise mistake(unknown("model", case.baseline, models), *place, "baseline")
