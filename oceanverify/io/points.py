"""The points of one file, and how those of several are joined along `obs`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from oceanverify.io.agreement import agreed_attrs, same_values, shared_attrs
from oceanverify.io.samples import RUN, Variables, equal_stretches, is_text
from oceanverify.io.storage.source import Attrs, missing_value
from oceanverify.qc import is_flag, recognise
from oceanverify.spelling import typed

Held = list[tuple[str, xr.Variable]]
"""One variable in each part that has it, with the path of that part."""

DATA_MODES = ("best", "raw", "delayed")
PURPOSES = {"data_mode": "files with data modes, such as Argo's", "position": "fixed stations"}
MOST_FILES = 2**24


@dataclass(frozen=True)
class ReadOptions:
    """The choices that change what a file of observations gives."""

    data_mode: str = "best"
    position: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.data_mode not in DATA_MODES:
            raise ValueError(f"data_mode is {self.data_mode!r}; use one of {DATA_MODES}.")
        if self.position is None:
            return
        numbers = np.asarray(self.position)
        are_numbers = numbers.shape in ((2,), (3,)) and numbers.dtype.kind in "fiu"
        if not (are_numbers and np.isfinite(numbers).all() and abs(numbers[0]) <= 90):
            raise ValueError(
                f"position is {self.position!r}. Give (latitude, longitude) in degrees, in that"
                " order, or (latitude, longitude, depth) with the depth in metres."
            )
        object.__setattr__(self, "position", tuple(map(float, self.position)))

    def refuse_others(self, used: Collection[str], path: str, what: str) -> None:
        """Raise if an option was given that a file has no use for."""
        for name, purpose in PURPOSES.items():
            if name not in used and (value := getattr(self, name)) != getattr(ReadOptions, name):
                raise ValueError(
                    f"{typed(**{name: value})} is for {purpose}, but {path} is {what}."
                    " Leave it out."
                )


@dataclass
class Points:
    """The observations of one or more files. A Dataset for each of a thousand would be slow."""

    path: str
    runs: np.ndarray
    """The number of samples in each run."""
    ranks: np.ndarray
    """Of each run's file: its number, plus any multiple of `MOST_FILES`. Where files hold the
    same observations, the higher rank wins."""
    variables: Variables
    """Those that differ between samples have `obs` or `RUN` as their last dimension."""
    coords: set[str]
    attrs: dict[str, object]
    undecided: frozenset[str] = frozenset()
    """The axes that the file leaves in doubt. Pairing asks the user to declare them."""

    @property
    def count(self) -> int:
        return int(self.runs.sum())

    def varying(self) -> list[str]:
        """The variables that have a value for each sample or each run."""
        return [name for name, variable in self.variables.items() if _varies(variable)]

    def values(self, name: str, dim: str = "obs") -> np.ndarray:
        """A variable at each sample or, if it allows that, at each run."""
        variable = self.variables[name]
        if not variable.ndim:
            return np.broadcast_to(variable.values, self.length(dim))
        is_there = dim in variable.dims
        return variable.values if is_there else at_each_sample(variable.values, self.runs)

    def length(self, dim: str) -> int:
        return self.runs.size if dim == RUN else self.count

    def take(self, samples: np.ndarray) -> "Points":
        which, runs = equal_stretches(np.searchsorted(np.cumsum(self.runs), samples, "right"))
        variables = dict(self.variables)
        for name in self.varying():
            old = variables[name]
            values = old.values.take(which if RUN in old.dims else samples, axis=-1)
            variables[name] = xr.Variable(old.dims, values, old.attrs, fastpath=True)
        return replace(self, runs=runs, ranks=self.ranks[which], variables=variables)

    def example(self) -> "Points":
        """Just the first sample, which shows the variables with their types and attributes."""
        return self.take(np.arange(min(self.count, 1)))


def at_each_sample(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """From values for each run. Two variables may share them, and be repeated on two threads.

    While it repeats an array, NumPy 2.0 alters that array's shape. A view has a shape of its own.
    """
    return values.view().repeat(runs, axis=-1)


def _varies(variable: xr.Variable) -> bool:
    return variable.dims[-1:] in (("obs",), (RUN,))


def join(parts: Sequence[Points]) -> Points:
    """What a part lacks is missing there."""
    if len(parts) == 1:
        return parts[0]
    undecided = frozenset.intersection(*(part.undecided for part in parts))
    holders: dict[str, Held] = {}
    for part in parts:
        if doubtful := part.undecided - undecided:
            raise ValueError(
                f"The {min(doubtful)} in {part.path} is in doubt, so the file cannot be joined to"
                " the others. Open it alone, and see what ov.describe says."
            )
        for name, variable in part.variables.items():
            holders.setdefault(name, []).append((part.path, variable))
    return Points(
        parts[0].path,
        np.concatenate([part.runs for part in parts]),
        np.concatenate([part.ranks for part in parts]),
        {name: _join_variable(parts, name, held) for name, held in holders.items()},
        {name for part in parts for name in part.coords},
        shared_attrs([part.attrs for part in parts]),
        undecided,
    )


def _join_variable(parts: Sequence[Points], name: str, held: Held) -> xr.Variable:
    attrs = _joined_attrs(name, held)
    _check_shapes(name, held)
    first, *others = variables = [variable for _, variable in held]
    if first.ndim and not _varies(first):  # it labels another dimension
        return first
    if not first.ndim and len(held) == len(parts) and all(map(first.equals, others)):
        return first
    like = next((variable for variable in variables if is_text(variable.values)), first)
    if like is not first:
        attrs.pop("_FillValue", None)
    dim = "obs" if any("obs" in variable.dims for variable in variables) else RUN
    values = joined_values(parts, name, like, dim)
    return xr.Variable((*first.dims[:-1], dim), values, attrs, fastpath=True)


def _joined_attrs(name: str, held: Held) -> Attrs:
    each = [variable.attrs for _, variable in held]
    joined = agreed_attrs(name, {path: variable.attrs for path, variable in held}) | each[0]
    for key in [key for key in joined if "datum" in key]:
        joined[key] = " or ".join(dict.fromkeys(str(attrs.get(key, "unknown")) for attrs in each))
    listings = dict.fromkeys(str(attrs.get("ancillary_variables", "")) for attrs in each)
    if flags := dict.fromkeys(flag for listing in listings for flag in listing.split()):
        joined["ancillary_variables"] = " ".join(flags)
    return joined


def joined_values(parts: Sequence[Points], name: str, like: xr.Variable, dim: str) -> np.ndarray:
    """One variable of all parts along `dim`. `like` shows its type, and what fills a gap in it."""
    arrays = []
    for part in parts:
        if name not in part.variables:
            values = np.broadcast_to(_filler(name, like), (*like.shape[:-1], part.length(dim)))
        elif (values := part.values(name, dim)).dtype.kind in "fiu" and is_text(like.values):
            values = values.astype(str)
        arrays.append(values)
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def _filler(name: str, variable: xr.Variable) -> np.ndarray:
    """What stands for a variable in a file that lacks it."""
    dtype, attrs = variable.dtype, variable.attrs
    if is_flag(name, attrs):
        scheme = recognise(name, attrs)
        if scheme and scheme.accepted and attrs.get("flag_role", "value") != "value":
            # A file that flags its depths under another name must not lose them all to this flag.
            return np.array(scheme.accepted[0], dtype)
    elif dtype.kind in "iu":
        return np.array(np.nan)
    return np.array("" if is_text(variable.values) else missing_value(dtype, attrs), dtype)


def _check_shapes(name: str, held: Held) -> None:
    (first_path, first), *others = held
    for path, variable in others:
        if _other_sizes(variable) != _other_sizes(first):
            difference = "dimensions"
        elif (first.dtype.kind == "M") != (variable.dtype.kind == "M"):
            difference = "calendars or types"
        elif first.ndim and not _varies(first) and not same_values(first.values, variable.values):
            difference = "values"
        else:
            continue
        raise ValueError(
            f"{first_path} and {path} cannot be joined: {name!r} has different {difference}."
            " Open them separately."
        )


def _other_sizes(variable: xr.Variable) -> list[tuple[object, int]]:
    return [(dim, size) for dim, size in variable.sizes.items() if dim not in ("obs", RUN)]
