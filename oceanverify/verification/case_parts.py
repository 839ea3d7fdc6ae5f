"""The settings of a case that have keys of their own."""

import re
from typing import Annotated, Literal, Self

from pydantic import AllowInfNan, BeforeValidator, Field, model_validator

from oceanverify.stats.decompositions import KINDS
from oceanverify.verification.inputs import NamedArray
from oceanverify.verification.values import (
    Day,
    Names,
    Numbers,
    Phrases,
    Section,
    Separated,
    as_switch,
    check_order,
    listed,
    mistake,
    one_of,
    separated,
    setting,
)

Limit = Annotated[float, AllowInfNan(True)]


class Region(Section):
    """A box, a polygon or a mask. A plain list or text stands for whichever it can be."""

    box: Numbers | None = setting("`[west, east, south, north]`, eastward and with its edges.")
    polygon: list[Numbers] | None = setting("Corners, each `[longitude, latitude]`.")
    mask: NamedArray | None = setting("A variable that is 1 in the region.")

    @classmethod
    def spelled_out(cls, short: object) -> object:
        if isinstance(short, list):
            return {"polygon" if short and isinstance(short[0], list) else "box": short}
        if not re.fullmatch(r"[-+\d.eE,; ]+", str(short)):
            return {"mask": short}
        corners = str(short).split(";")
        return {"polygon": corners} if len(corners) > 1 else {"box": short}

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if [self.box, self.polygon, self.mask].count(None) != 2:
            raise mistake("Give one of `box`, `polygon` and `mask`.")
        return self

    @property
    def outline(self) -> list[float] | list[list[float]]:
        return self.box or self.polygon or []


class Group(Section):
    """Groups by a variable's values, or in bins. As text: `time.month` or `depth=0,100,500`."""

    name: str = Field(description="A coordinate, a variable of the inputs, or a part of a date.")
    edges: Annotated[list[Limit] | list[str], Field(union_mode="left_to_right"), Separated] = (
        setting("The rising edges of bins: numbers or dates.", [])
    )

    @classmethod
    def spelled_out(cls, short: object) -> object:
        name, _, edges = str(short).partition("=")
        return {"name": name, "edges": edges} if isinstance(short, str) else short

    @model_validator(mode="after")
    def _has_sound_edges(self) -> Self:
        if any(isinstance(e, str) and not re.match(r"\d{4}-\d\d", e) for e in self.edges):
            raise mistake("Write the edges as numbers or dates, as in depth=0,100,500.")
        return self


def _group(given: object) -> object:
    """The library's `{depth: [0, 100]}`."""
    if isinstance(given, dict) and len(given) == 1 and "name" not in given:
        return {"name": next(iter(given)), "edges": next(iter(given.values()))}
    return given


Groups = Annotated[list[Annotated[Group, BeforeValidator(_group)]], Phrases]


class Exclusion(Section):
    """Observations to leave out, and count as `excluded`. A plain name stands for `platform`."""

    platform: str | None = setting("By default, every platform.")
    start: Day | None = setting("The first day; by default, any.")
    end: Day | None = setting("The last day, included; by default, any.")

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.platform or self.start or self.end):
            raise mistake("Give a `platform`, or a `start` or an `end`.")
        check_order(self.start, self.end)
        return self


def _exclusions(given: object) -> object:
    """`a,b` is two platforms, but `platform=a,start=2024-01-01` is one exclusion."""
    entries = (separated(e) if isinstance(e, str) and "=" not in e else [e] for e in listed(given))
    return [each for entry in entries for each in listed(entry)]


Exclusions = Annotated[list[Exclusion], BeforeValidator(_exclusions)]


class Screen(Section):
    """QC for observations that come with no flags, as in `verify.screen`."""

    valid: Annotated[tuple[Limit | None, Limit | None], Separated] | None = setting(
        "Reject observations outside `low,high`, in their own units."
    )
    outliers: float | None = setting("Reject errors beyond this many MADs from their median.", gt=0)
    by: Groups = setting("Find the outliers within these groups.", [])

    @model_validator(mode="after")
    def _rejects_something(self) -> Self:
        if self.outliers is None and (self.by or self.valid is None):
            raise mistake("Give a range as `valid`, or a limit as `outliers`, which `by` needs.")
        return self


class Superob(Section):
    """Pairs averaged along tracks, or in boxes, as in `verify.superob`."""

    km: float | None = setting("The distance to average over.", gt=0)
    minutes: float | None = setting("The time to average over.", gt=0)


class Offset(Section):
    """Pairs less their mean error, as in `verify.remove_offset`. A name stands for `by`."""

    by: Names = setting("Coordinates whose values each have an offset.", [])


class Intervals(Section):
    """Confidence intervals and comparisons, which allow for errors that persist for days."""

    metrics: Names = setting("The metrics that get them.", ["bias", "mae", "rmse", "tesd"])
    level: float = setting("The confidence level.", 0.95, gt=0, lt=1)
    method: Literal["analytic", "bootstrap"] = setting(
        "`analytic`, or a block `bootstrap`.", "analytic"
    )
    along: str = setting("The axis on which errors persist.", "time")
    seed: int = setting("Fixes the bootstrap's draws.", 0, ge=0)

    @classmethod
    def spelled_out(cls, short: object) -> object:
        is_on = as_switch(short)
        return {} if is_on else {"metrics": short if is_on is None else []}


class Decomposition(Section):
    """How the error is split, as in `verify.decompose`. A plain name stands for `kind`."""

    kind: Annotated[str, one_of("decomposition", KINDS)] = setting(
        f"One of {', '.join(KINDS)}.", "amplitude_phase"
    )
    quantiles: int | None = setting("For `groups`: split by this many classes of the observations.")
    period: str | None = setting("For `temporal`: the cycle, as `365D`.")
    harmonics: int | None = setting("For `temporal`: its harmonics.")


def _priors(given: object) -> object:
    if not isinstance(given, str):
        return given
    parts = (item.partition("=") for item in given.split(","))
    return {name.strip(): weight for name, _, weight in parts}


class Likelihood(Section):
    """Families of errors to weigh, as in `verify.likelihood`. A list stands for `families`."""

    families: Names = setting("Such as `normal,laplace`, or `default`.", ["default"])
    priors: Annotated[dict[str, float], BeforeValidator(_priors)] | None = setting(
        "The families' prior weights, such as `normal=2,laplace=1`."
    )
    effective_n: float | Literal["estimate"] | None = setting(
        "How many pairs are independent, or `estimate`."
    )


class Drift(Section):
    """Particles that start from observed drifters, as in `ov.drift`. A number stands for `days`."""

    days: int = Field(gt=0, description="How long each particle drifts.")
    depth: float | None = setting("Its depth in metres; by default the top level.")
