"""What the routes from a forecast to the observations share."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from oceanverify.chunks import load_coordinate
from oceanverify.deferred import masked
from oceanverify.description import Description, DescriptionError
from oceanverify.pairing.guard import Guard
from oceanverify.pairing.stencil import same_labels
from oceanverify.spelling import typed

Array = np.ndarray
Result = TypeVar("Result")

# Boolean coordinates of the pairs that say why an observation has no forecast.
GAPS = {
    "repeated": "the observation repeats another",
    "no_position": "the observation lacks its time, position or depth",
    "outside_period": "the forecast has no step for this time",
    "outside_domain": "outside the forecast's domain",
    "land": "on or next to the forecast's land",
    "too_deep": "below the forecast's deepest wet level",
}
PLACE = ("time", "latitude", "longitude", "depth")
# Dimensions that the pairs keep although the observations lack them.
KEPT_DIMS = ("model", "lead", "variable", "member", "quantile")
NO_DATE = np.datetime64("NaT", "s")


class NoOverlapError(ValueError):
    """The two sides share no time or no place."""


class Memo:
    """What one call works out once, for all its variables and models."""

    def __init__(self) -> None:
        self._results: dict[Hashable, object] = {}
        self._arrays: list[object] = []  # kept alive, so that no other array takes their ids

    def once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = make()
        return cast(Result, self._results[key])

    def key(self, *variables: xr.Variable | None) -> Hashable:
        """Equal for variables that hold the very same arrays."""
        arrays = [None if variable is None else variable.data for variable in variables]
        self._arrays += arrays
        return tuple(map(id, arrays))


@dataclass(frozen=True)
class Method:
    """How to reach the observations."""

    space: str = "linear"
    time: str | None = None
    # For weights, masks and labels: they apply to every depth that they say nothing about.
    looks_up: bool = False
    # Which observations pass QC. Called only if a profile's top level is needed.
    accepted: Callable[[], xr.Variable] = lambda: xr.Variable((), True)
    # The forecast with NaN on land. Called only if wet cells are sought.
    at_sea: Callable[[], xr.Variable] | None = None
    is_lazy: bool = False  # whether the forecast is, so that what goes with it should be too
    memo: Memo = field(default_factory=Memo)


@dataclass(frozen=True)
class MaskedField:
    """Values on the forecast's points. They are missing wherever one of `masks` is false."""

    values: xr.Variable
    masks: tuple[xr.Variable, ...] = ()
    guard: Guard = field(default_factory=Guard)

    def masked(self) -> xr.Variable:
        return masked(self.values, self.masks) if self.masks else self.values


@dataclass(frozen=True)
class Resampled:
    """A field on the observations' points."""

    values: xr.Variable
    # The same at the top level, which tells land from the sea bed. None if nothing was mixed.
    top: xr.Variable | None = None
    coords: dict[str, xr.Variable] = field(default_factory=dict)


@dataclass
class Resampling:
    """How to bring any field on the forecast's points to the observations'."""

    apply: Callable[[MaskedField], Resampled]
    gaps: dict[str, xr.Variable] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Set where values are only picked, never mixed, so that flags and labels can follow them.
    # Its second argument is the value for points that the source does not cover.
    pick: Callable[[xr.Variable, object], xr.Variable] | None = None
    init: xr.Variable | None = None  # the start of each pair's run
    # Gives the error, if the sides share no time or no place. It may read lazy observations.
    no_overlap: Callable[[], NoOverlapError | None] = lambda: None

    def require_overlap(self) -> "Resampling":
        if error := self.no_overlap():
            raise error
        return self


def span(values: Array | xr.Variable) -> str:
    """A coordinate's range, for a message."""
    values = np.ravel(load_coordinate(values).values if isinstance(values, xr.Variable) else values)
    if not (values := values[values == values]).size:
        return "nothing"
    low, high = np.sort(values)[[0, -1]]
    if values.dtype.kind == "M":
        low, high = np.datetime_as_string([low, high], "m")
    elif values.dtype.kind == "f":
        low, high = f"{low:g}", f"{high:g}"
    return f"{low}" if low == high else f"{low} to {high}"


def no_overlap(
    what: str, source: Description, has: str, wanted: str, remedy: str = ""
) -> NoOverlapError:
    return NoOverlapError(
        f"The {source.label} and the observations do not overlap in {what}: the {source.label}"
        f" covers {has}, and the observations {wanted}.{remedy and ' '}{remedy}"
    )


def outside_domain(source: Description, target: Description) -> NoOverlapError:
    def extent(side: Description) -> str:
        kinds = (kind for kind in ("longitude", "latitude") if kind in side.axes)
        return " and ".join(f"{kind} {span(side.coords[side.axes[kind]])}" for kind in kinds)

    return no_overlap("space", source, extent(source), extent(target))


def is_shared(source: Description, target: Description, dim: Hashable) -> bool:
    """Whether the target has a dimension of the source's too, or one entry selected from it."""
    is_selected = dim in target.coords and dim in source.coords and dim not in KEPT_DIMS
    return dim in target.sizes or (is_selected and not target.coords[dim].ndim)


def label_positions(source: Description, target: Description, dim: Hashable) -> Array | None:
    """Where the target's entries along a shared dimension stand in the source's, or -1.

    None if one side has no labels, so that entries match in order.
    """
    if dim in source.coords and dim in target.coords:
        return same_labels(source.coords[dim].values, target.coords[dim].values.ravel(), str(dim))
    if source.sizes[dim] != target.sizes[dim]:
        raise ValueError(
            f"{dim!r} has {source.sizes[dim]} values in the {source.label} and"
            f" {target.sizes[dim]} in the observations, with no labels to match them by."
        )
    return None


def kept_dims(
    source: Description, target: Description, unmatched: Iterable[Hashable]
) -> list[Hashable]:
    """Which dimensions that only the source has stay in the pairs; the rest have one entry.

    Any other would be pooled against the same observations, so it is refused.
    """
    kept = []
    for dim in unmatched:
        role = source.roles[dim]
        is_step = role in ("time", "init") and target.time.meaning == "none"
        if dim in KEPT_DIMS or role == "label" or (is_step and source.sizes[dim] > 1):
            kept.append(dim)
        elif source.sizes[dim] > 1:
            raise _unmatched(source, target, dim)
    return kept


def _unmatched(source: Description, target: Description, dim: Hashable) -> ValueError:
    role = source.roles[dim]
    if role in ("horizontal", "point"):
        remedy = (
            "Give both sides latitude and longitude, or the same dimensions. A station takes"
            f" {typed(position=(..., ...))} when it is opened."
        )
    elif role in ("cycle", "time", "init"):
        remedy = "Give the observations dates, or select one step."
    elif role == "vertical" and source.vertical:
        remedy = str(source.vertical.unknown())
    else:
        remedy = str(source.unknown_dimension(dim))
    return DescriptionError(
        f"The values along {dim!r} in the {source.label} match nothing in the observations, which"
        f" have {list(target.sizes)}. {remedy}"
    )
