"""What the routes from a forecast to the observations share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from oceanverify.chunks import is_chunked, load_coordinate
from oceanverify.deferred import elementwise, masked, part
from oceanverify.description import (
    Description,
    DescriptionError,
    PossibleRange,
    UnmarkedLand,
)
from oceanverify.pairing.stencil import same_labels
from oceanverify.pairing.vertical import Levels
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
_SAMPLED_ROWS = 16  # after the first map, only one row in this many is searched for zeros
_SLAB = 1 << 20  # values checked at a time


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
class Guard:
    """What a forecast must not hold, caught before interpolation hides it. By default, nothing."""

    possible: PossibleRange | None = None
    land: UnmarkedLand | None = None
    map_dims: tuple[Hashable, ...] = ()  # given with `land`
    level: tuple[Hashable, int] | None = None  # its dimension of levels, and 1 if they go down

    @classmethod
    def of(cls, source: Description, target: Description) -> "Guard":
        """A quantity or units that only the observations state are taken for the forecast's."""
        quantity, units = source.quantity or target.quantity, source.units or target.units
        if source.quantity is None and quantity and quantity.has_suspect_zeros:
            source = replace(source, attrs=dict([*source.attrs.items(), *quantity.attrs.items()]))
        guard = cls(PossibleRange.of(quantity, units, source.label, source.name))
        if source.position and (land := source.land.unmarked):
            guard = replace(guard, land=land, map_dims=source.position.dims[-2:])
            has_depths = source.vertical and source.vertical.kind in ("depth", "pressure")
            if has_depths and (levels := Levels.of(source)) and levels.dim:
                guard = replace(guard, level=(levels.dim, -1 if levels.top else 1))
        return guard

    def refuse_impossible(self, values: Array) -> None:
        if self.possible is not None:
            self.possible.refuse(values)

    def refuse_land_zeros(self, values: Array, dims: Sequence[Hashable]) -> None:
        if self.land is None or not set(self.map_dims) <= set(dims):
            return
        others = [dim for dim in dims if dim not in self.map_dims]
        maps, axis = values.transpose([dims.index(d) for d in (*others, *self.map_dims)]), None
        if self.level and self.level[0] in others:
            axis = others.index(self.level[0])
            maps = maps if self.level[1] > 0 else np.flip(maps, axis)
        self.land.refuse_zeros(maps, axis, "forecast")

    def checked(self, variable: xr.Variable) -> xr.Variable:
        """The same variable: checked now if it is in memory, and otherwise when it is computed."""
        if self.possible is None and not (self.map_dims and {*self.map_dims} <= {*variable.dims}):
            return variable
        if is_chunked(variable):
            passed = partial(self._passed, variable.dims)
            return elementwise(passed, variable, dtype=variable.dtype)
        whole = dict.fromkeys(variable.dims, slice(None))
        together = {*self.map_dims, self.level and self.level[0]}
        along = next((d for d, n in variable.sizes.items() if n > 1 and d not in together), None)
        if along is None or not variable.size:
            self._passed(variable.dims, part(variable, whole))
            return variable
        step = max(_SLAB * variable.sizes[along] // variable.size, 1)
        rows = {dim: slice(None, None, _SAMPLED_ROWS) for dim in self.map_dims[:1] if dim in whole}
        most_zeros = -1
        for start in range(0, variable.sizes[along], step):
            slab = whole | {along: slice(start, start + step)}
            if self.possible is not None:
                self.possible.refuse(part(variable, slab))
            # Searching every map would take as long as scoring it. Land does not come and go, but
            # a later file may mark it otherwise, which a sample of its rows shows.
            if rows and (zeros := np.count_nonzero(part(variable, slab | rows) == 0)) > most_zeros:
                self.refuse_land_zeros(part(variable, slab), variable.dims)
                most_zeros = 2 * int(zeros)
        return variable

    def _passed(self, dims: tuple[Hashable, ...], values: Array) -> Array:
        if any(values.strides):  # otherwise it is the one NaN that stands for steps with no run
            self.refuse_land_zeros(values, dims)
            self.refuse_impossible(values)
        return values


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
