"""What every part of a description shares: ranks of evidence, links, and the refusal."""

import re
from collections.abc import Hashable, Mapping
from enum import IntEnum

import xarray as xr

from oceanverify.spelling import declaration

Variables = Mapping[Hashable, xr.Variable]


class Rank(IntEnum):
    """How far a piece of evidence is trusted."""

    TYPE = 0  # only the kind of values: dates, durations, pressures
    NAME = 1
    CF = 2
    PRODUCER = 3
    DECLARED = 4


class DescriptionError(ValueError):
    """A file does not say enough, or contradicts itself. The message shows how to declare it."""


class Subject(str):
    """A variable as messages speak of it: "'sst' in the forecast"."""

    label: str

    @classmethod
    def of(cls, name: Hashable, label: str) -> "Subject":
        subject = cls(f"the {label}" if name is None else f"{name!r} in the {label}")
        subject.label = label
        return subject

    def declare(self, **keys: object) -> str:
        """The declaration that would settle a question about it, as the user would type it."""
        return declaration(self.label, **keys)


def link(variable: xr.Variable, key: str) -> str:
    """A CF attribute that names other variables. xarray moves some of these to the encoding."""
    return str(variable.attrs.get(key) or variable.encoding.get(key) or "")


def renamed_dims(variable: xr.Variable, names: Mapping[Hashable, Hashable]) -> xr.Variable:
    """A view under other names for some dimensions. Lazy values stay lazy."""
    renamed = variable.to_base_variable().copy(deep=False)
    renamed.dims = tuple(names.get(dim, dim) for dim in variable.dims)
    return renamed


def mapping_named_by(variable: xr.Variable) -> list[str]:
    """The name of a variable's grid mapping, if it has one. CF lets its coordinates follow."""
    return link(variable, "grid_mapping").replace(":", " ").split()[:1]


def named_in(attribute: object) -> dict[str, str]:
    """The roles and names in an attribute such as `area: a volume: v`."""
    return dict(re.findall(r"(\w+)\s*:\s*([^\s,]+)", str(attribute))) if attribute else {}
