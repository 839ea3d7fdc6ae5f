"""The kinds of value in a verification. Each arrives as typed, after a flag or after a key."""

import datetime
import difflib
import os
import re
import string
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import pandas as pd
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    model_validator,
)
from pydantic_core import PydanticCustomError

from oceanverify.derivation.inputs import QcRule
from oceanverify.qc import SCHEMES

_SWITCHES = dict.fromkeys(("true", "yes", "on"), True)
_SWITCHES |= dict.fromkeys(("false", "no", "off", "none"), False)


def setting(description: str, default: object = None, **constraints: Any) -> Any:
    """A key of a section. Its description is its flag's help, and its line in the reference."""
    return Field(default, description=description, **constraints)


def mistake(message: str, *place: str | int) -> PydanticCustomError:
    """An error at a place below the section that raises it."""
    return PydanticCustomError("config", "{message}", {"message": message, "place": place})


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    names = list(known)
    near = difflib.get_close_matches(str(name).lower(), names, 1)
    advice = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(names) or 'none'}."
    return f"There is no {what} {name!r}. {advice}"


def check_order(start: datetime.date | None, end: datetime.date | None) -> None:
    if start and end and end < start:
        raise mistake(f"The end, {end}, is before the start, {start}.", "end")


def as_switch(given: object) -> bool | None:
    """True or False for a word such as `yes` or `off`, and None for anything else."""
    return _SWITCHES.get(str(given).lower()) if isinstance(given, str | bool) else None


def as_number(given: object) -> float | None:
    try:
        return float(given) if isinstance(given, str | int | float) else None
    except ValueError:
        return None


class Section(BaseModel):
    """A frozen group of settings, which refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def spelled_out(cls, short: object) -> object:
        """The mapping that a text or a list stands for: `key=value,...`, or else the first key."""
        if isinstance(short, str) and re.match(r"\w+=", short):
            return dict(item.split("=", 1) for item in re.split(r", *(?=\w+=)", short))
        return {next(iter(cls.model_fields)): short}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if isinstance(given, cls):
            return given
        given = {} if given is None else given
        given = given if isinstance(given, dict) else cls.spelled_out(given)
        if not isinstance(given, dict):
            raise mistake(f"Expected lines of `key: value`, of {', '.join(cls.model_fields)}.")
        for key in given:
            if key not in cls.model_fields:
                raise mistake(unknown("key", key, cls.model_fields), str(key))
        return {key: value for key, value in given.items() if value is not None}


def expanded(text: str) -> str:
    try:
        return os.path.expanduser(string.Template(text).substitute(os.environ))
    except KeyError as error:
        raise ValueError(f"The environment variable {error.args[0]} is not set.") from None
    except ValueError:
        raise ValueError("Write a variable as ${NAME}, or a $ as $$.") from None


def _day(given: object) -> object:
    if not isinstance(given, str):
        return given
    text = expanded(given).strip()
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text) or re.fullmatch(
        r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]00:00(?::00)?Z?)?", text
    )
    if not match:
        raise ValueError(f"Write the day {text!r} as year-month-day, such as 2024-01-31.")
    try:
        day = datetime.date(*map(int, match.groups()))
    except ValueError:
        raise ValueError(f"There is no day {text}; the order is year-month-day.") from None
    if not 1700 <= day.year <= 2200:
        raise ValueError(f"{text} is outside the years 1700 to 2200.")
    return day


class Months(int):
    """A lead in calendar months, which have no one length."""


def as_lead(text: str) -> pd.Timedelta | int:
    """A duration, a number of `Months`, or a Class 4 file's step number."""
    if text.isdecimal():
        return int(text)
    if match := re.fullmatch(r"(\d+) *(mo|months?|y|yrs?|years?)", text.lower()):
        return Months(int(match[1]) * (12 if match[2].startswith("y") else 1))
    if not (match := re.fullmatch(r"(-?\d+\.?\d*) *(d|days?|h|hrs?|hours?)", text.lower())):
        raise ValueError(f"Write the lead {text!r} in hours or days, such as 12h or 3d, or as 2mo.")
    return pd.Timedelta(hours=float(match[1]) * (24 if match[2].startswith("d") else 1))


def _lead(text: str) -> str:
    as_lead(text)
    return text


def _qc(given: object) -> object:
    """The `qc` option. As text: `none`, a scheme, `4,5`, `NAME=4,5` or `NAME=reject:land,ice`."""
    if isinstance(given, dict):
        return {name: _qc(rule) for name, rule in given.items()}
    if isinstance(given, list):
        named = [item for item in given if isinstance(item, str) and "=" in item]
        if named and len(named) < len(given):
            raise ValueError("Give one rule for all flags, or NAME=RULE for each, but not both.")
        if named:
            return {name: _qc(rule) for name, _, rule in (item.partition("=") for item in named)}
        codes = [code for item in given for code in _codes(item)]
        return [int(str(code)) if str(code).isdecimal() else code for code in codes]
    if not isinstance(given, str) or given.lower() in SCHEMES:
        return given
    if (switch := as_switch(given)) is not None:
        return switch
    action, _, codes_text = given.rpartition(":")
    return {action: _qc([codes_text])} if action and "=" not in given else _qc([given])


def _codes(item: object) -> list[object]:
    if not isinstance(item, str):
        return [item]
    return [code.strip() for code in re.split(r",|(?<=\d) +(?=\d)", item) if code.strip()]


def listed(given: object) -> list[object]:
    return list(given) if isinstance(given, list | tuple) else [given]


def separated(given: object) -> object:
    """A list, or a text with commas between its items."""
    if not isinstance(given, str):
        return given
    return [item.strip() for item in given.split(",") if item.strip()]


def _phrases(given: object) -> object:
    """Items that may hold lists of numbers: `csi:0.1,0.2,rmse` and `depth=0,100,platform` are two.

    YAML cuts `[csi:0.1,0.2]` at the comma too, so a piece that is a number rejoins the one before.
    """
    items: list[object] = []
    for entry in listed(given):
        for piece in map(str.strip, entry.split(",")) if isinstance(entry, str) else [entry]:
            continues = isinstance(piece, str) and re.match(r"[-+.\d]|inf$", piece)
            if continues and items and isinstance(items[-1], str) and re.search("[:=]", items[-1]):
                items[-1] += f",{piece}"
            elif piece != "":
                items.append(piece)
    return items


def _word(text: str) -> str:
    if not re.fullmatch(r"\w[\w.,:@+-]*", text):
        raise ValueError(f"{text!r} goes into a job script, so it must be one plain word.")
    return text


def one_of(what: str, choices: Collection[str]) -> AfterValidator:
    """A name from one of the library's tables, so that a new entry there needs no code here."""

    def check(name: str) -> str:
        if name not in choices:
            raise ValueError(unknown(what, name, choices))
        return name

    return AfterValidator(check)


def _switched(given: object) -> object:
    switch = as_switch(given)
    return given if switch is None else {} if switch else None


OneOrMore = BeforeValidator(listed)
Separated = BeforeValidator(separated)
Phrases = BeforeValidator(_phrases)
Switchable = BeforeValidator(_switched)  # `true` is a section's defaults, and `false` no section
Expanded = Annotated[str, AfterValidator(expanded)]
Word = Annotated[Expanded, AfterValidator(_word)]
Day = Annotated[datetime.date, BeforeValidator(_day)]
Lead = Annotated[str, AfterValidator(_lead)]
Leads = Annotated[list[Lead], Phrases]
Names = Annotated[list[str], Phrases]
Numbers = Annotated[list[float], Separated]
Qc = Annotated[SkipValidation[QcRule], BeforeValidator(_qc)]  # checked against the files' flags
