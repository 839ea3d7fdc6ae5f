"""What stops a score: sides that do not belong together, and values that cannot be right.

The checks of values run inside a pass, so that lazy data are read only once.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oceanverify.cf.units import KELVIN_AT_ZERO_CELSIUS, is_present, is_temperature, refuse_packed
from oceanverify.description import (
    PossibleRange,
    UnmarkedLand,
    are_mislabelled,
    conversion_needed,
)
from oceanverify.engine.blocks import ANY_VALUE, Block, Range, distinct
from oceanverify.engine.pairs import Pairs
from oceanverify.spelling import declaration, typed

Array = np.ndarray
# Given the dimensions to keep whole and a size, a function for each block of a chunk that makes it.
Cutter = Callable[[Sequence[Hashable], int], list[Callable[[], Block]]]
STEP = "step of the observation"  # an extra of the block: a time, or a number
_BLOCK_VALUES = 1 << 18
_LARGEST_FRACTION, _ICE_EDGE = 1.3, 15
_LARGEST_MASS_FRACTION = 0.085
_LARGEST_TEMPERATURE_ERROR = 40


def refuse_unlike_sides(pairs: Pairs) -> None:
    """Both sides must be decoded numbers of one quantity. `pair` has seen to the quantity."""
    for name in (pairs.forecast, pairs.observed):
        side = pairs.variables[name]
        if side.dtype.kind not in "fiub":
            raise ValueError(f"Only numbers can be scored, and these are {side.dtype}.")
        refuse_packed(side.attrs)
    if pairs.observation is None or pairs.is_from_pair:
        return
    forecast, observed = pairs.forecast_description, pairs.description
    conversion = conversion_needed(forecast, observed)
    # At the surface, the kinds of temperature are the same.
    if conversion and (conversion != "temperature" or "depth" in pairs.axes):
        own, wanted = (side.quantity and side.quantity.name for side in (forecast, observed))
        raise ValueError(
            f"{pairs.forecast!r} is {own} and {pairs.observation!r} is {wanted}. Bring them"
            " together with ov.pair, which converts; or, if they are the same already, say so with"
            f" {declaration(None, quantity={pairs.forecast: wanted})}."
        )


def refuse_unmatched(pairs: Pairs) -> None:
    """By default, one observation is never scored against many of the forecast's places."""
    pooled = [
        d for d in pairs.forecast_only if d not in pairs.kept_by_default and pairs.sizes[d] > 1
    ]
    if not pooled or not pairs.variables[pairs.observed].ndim:
        return
    roles = pairs.forecast_description.roles
    if unmatched := [dim for dim in pooled if roles[dim] not in ("time", "init", "lead")]:
        raise ValueError(
            f"Only the forecast lies along {unmatched}, so each observation would be scored against"
            " all of it. Match the sides with ov.pair, or name the dimension's role with"
            f" ov.declare. To pool it or keep it all the same, give {typed(dim=...)}."
        )


@dataclass(frozen=True)
class Checks:
    """What the values of some pairs are checked for. It holds no data, so is cheap to send.

    A few observations outside the possible range are left out and counted. In a forecast, or in
    most of a step's observations, such values mean a wrong label or a model that blew up.
    """

    forecast_range: PossibleRange | None
    observed_range: PossibleRange | None
    errors_alone: bool
    step_dim: Hashable | None  # of a grid's time; points bring their own times as the extra `STEP`
    may_be_fractions: bool  # ice that is labelled as percent
    may_be_mass_fraction: bool  # salinity, for which the units "1" usually mean thousandths
    may_mix_kelvin: bool  # temperatures of no known quantity, which may be anomalies
    unmarked_land: tuple[UnmarkedLand | None, UnmarkedLand | None]  # of each side
    map_dims: tuple[Hashable, ...]

    @classmethod
    def of(cls, pairs: Pairs) -> "Checks":
        observed, quantity, errors_alone = pairs.description, pairs.quantity, not pairs.observation
        forecast_range, observed_range = (
            PossibleRange.of(quantity, pairs.units, label, of_errors=errors_alone)
            for label in ("forecast", "observations")
        )
        is_checked = errors_alone or pairs.is_from_pair  # `pair` checks on the forecast's own grid
        unmarked = (
            None if is_checked else pairs.forecast_description.land.unmarked,
            None if errors_alone else observed.land.unmarked,
        )
        position = observed.position if any(unmarked) else None
        time = pairs.coords.get(pairs.axes.get("time")) if observed_range else None
        is_ice = quantity is not None and quantity.name == "ice_concentration"
        is_percent = bool(pairs.units and observed_range and observed_range.high > _ICE_EDGE)
        return cls(
            forecast_range,
            observed_range,
            errors_alone,
            time.dims[0]
            if time is not None and time.ndim == 1 and "obs" not in time.dims
            else None,
            is_ice and is_percent and not errors_alone,
            quantity is not None and quantity.family == "salinity" and not errors_alone,
            observed_range is None and is_temperature(pairs.units),
            unmarked,
            position.dims if position else (),
        )

    @cached_property
    def possible(self) -> Range:
        if (known := self.observed_range) is None:
            return ANY_VALUE
        low, high = np.clip([known.low, known.high], *ANY_VALUE).astype(np.float32)
        return low, high

    def of_first_chunk(self, cut: Cutter) -> None:
        """The checks for which the first chunk is enough."""
        if self.may_be_fractions:
            _refuse_fractions(block() for block in cut((), _BLOCK_VALUES))
        if self.may_be_mass_fraction:
            _refuse_mass_fraction(block() for block in cut((), _BLOCK_VALUES))
        maps = cut(self.map_dims, 1) if self.map_dims else []
        # The first map has the coast, and the last the bed.
        for one_map in dict.fromkeys(maps[:1] + maps[-1:]):
            block = replace(one_map(), possible=ANY_VALUE)
            sides = block.forecast, block.observation
            for land, side in zip(self.unmarked_land, sides, strict=True):
                if land and not side.all():
                    land.refuse_zeros(block.only_usable(side)[0].squeeze(), stored=side)

    def judge(self, cut: Cutter, is_all: bool) -> None:
        """Raise, unless the impossible values in a chunk are a few observations.

        `is_all` says that the chunk is the whole sample.
        """
        if self.forecast_range is None or self.observed_range is None:
            return
        present, nonzero, wrong = 0, Counter[int](), Counter[int]()
        example = np.nan
        for block in (each() for each in cut((), _BLOCK_VALUES)):
            usable = replace(block, possible=ANY_VALUE).usable()
            observed = block.forecast if self.errors_alone else block.observation
            if not self.errors_alone and (found := usable & self._is_outside(block.forecast)).any():
                raise self.forecast_range.error(_first(block.forecast, found))
            steps = block.extras.get(STEP, np.zeros((1,) * usable.ndim, int))
            if (found := usable & self._is_outside(observed)).any():
                example = _first(observed, found)
                wrong.update(_count_by_step(steps, found))
            # Zero fits any units, so it says nothing of whether a label is right.
            nonzero.update(_count_by_step(steps, usable & (observed != 0)))
            present += int(np.count_nonzero(usable))
        shares = [(wrong.total(), nonzero.total()), *((wrong[s], nonzero[s]) for s in wrong)]
        if any(are_mislabelled(*s) for s in shares) or (is_all and 2 * wrong.total() > present):
            raise self.observed_range.error(example, is_most=True)

    def _is_outside(self, values: Array) -> Array:
        return np.asarray((values < self.possible[0]) | (values > self.possible[1]))


def _refuse_fractions(blocks: Iterable[Block]) -> None:
    """Raise if one side's ice is a fraction labelled as percent, which no range can show."""
    highest = np.zeros(2)
    for block in blocks:
        scored = block.only_usable(block.forecast, block.observation, other=0.0)
        highest = np.maximum(highest, [side.max(initial=0) for side in scored])
        if highest.min() > _LARGEST_FRACTION:
            return
    if highest.min() > 0 and highest.max() > _ICE_EDGE:
        side = "forecast" if highest[0] < highest[1] else "observations"
        raise ValueError(
            f"The ice concentration of the {side} never exceeds {highest.min():g}%, though the"
            f" other side's reaches {highest.max():g}%: it seems to be a fraction labelled as"
            f" percent. Correct the label, as in {declaration(side, units=...)}."
        )


def _refuse_mass_fraction(blocks: Iterable[Block]) -> None:
    """Raise if the forecast's salinity is in kg/kg, which would pass for fresh water.

    Observations are not judged: a sensor that is out of the water reads just as low.
    """
    for block in blocks:
        sides = block.only_usable(block.forecast, block.observation, other=0.0)
        if sides[0].max(initial=0) > _LARGEST_MASS_FRACTION:
            return
        forecast, observed = (side.sum(dtype=float) for side in sides)
        if 500 * forecast < observed < 2000 * forecast:
            raise ValueError(
                "The forecast's salinity is a thousandth of the observed one, so it seems to be a"
                " mass fraction. Correct its label, as in"
                f" {declaration('forecast', units={'NAME': 'kg/kg'})}."
            )


def refuse_kelvin_offset(block: Block) -> None:
    """Raise if more than a tenth of the errors are near the offset between kelvin and Celsius."""

    def are_offset(errors: Array) -> Array:
        # Twice the offset, if Celsius was converted the wrong way.
        nearest = np.abs(np.abs(errors) - 1.5 * KELVIN_AT_ZERO_CELSIUS) - KELVIN_AT_ZERO_CELSIUS / 2
        return np.asarray(np.abs(nearest) < _LARGEST_TEMPERATURE_ERROR)

    stride = math.prod(block.shape) >> 9 | 1  # a few hundred pairs show whether to look closer
    sides = block.forecast, block.observation
    f, o = (np.broadcast_to(side, block.shape).flat[::stride] for side in sides)
    with np.errstate(invalid="ignore"):
        errors = np.subtract(f, o, dtype=float)
        if not are_offset(errors).any() and (stride == 1 or is_present(errors).sum() >= 8):
            return
        errors = np.broadcast_to(block.errors(), block.shape)[block.usable()]
    if (offset := errors[are_offset(errors)]).size > 0.1 * errors.size:
        raise ValueError(
            f"The errors are about {np.median(offset):.0f}: kelvin and Celsius are mixed up."
            " Arithmetic such as `da - 273.15` keeps the old label, so set each side's 'units'"
            " attribute to what its values are. For anomalies, give both the same units."
        )


def _first(values: Array, where: Array) -> float:
    return float(np.broadcast_to(values, where.shape)[where][0])


def _count_by_step(steps: Array, where: Array) -> dict[int, int]:
    """How many are True in each step. For points, which have times of their own, that is a day."""
    counts = where.sum(tuple(a for a, size in enumerate(steps.shape) if size == 1), keepdims=True)
    if steps.dtype.kind == "M":
        steps = steps.astype("M8[D]").astype(np.int64)
    numbers, names = distinct(steps.ravel())
    totals = np.bincount(numbers, counts.ravel()).astype(int)
    return dict(zip(names.tolist(), totals.tolist(), strict=True))
