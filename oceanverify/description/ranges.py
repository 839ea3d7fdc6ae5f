"""Values that a quantity cannot physically take, and the refusal that they lead to."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from oceanverify.cf.quantity_table import Quantity
from oceanverify.cf.units import is_present, is_temperature
from oceanverify.description.evidence import DescriptionError, Subject

Array = np.ndarray
_FEWEST_TO_BLAME_A_LABEL = 10


def are_mislabelled(impossible: int, total: int) -> bool:
    """Whether too many observations are impossible for them to be bad readings."""
    return impossible >= _FEWEST_TO_BLAME_A_LABEL and 2 * impossible > total


@dataclass(frozen=True)
class PossibleRange:
    """The range of one variable, in its own units.

    A forecast must stay inside it. Observations may hold a few bad readings, which are left out.
    """

    low: float
    high: float
    whose: str
    advice: str  # worded in advance: a task on another thread does not know how the user types

    @classmethod
    def of(
        cls,
        quantity: Quantity | None,
        units: str | None,
        label: str,
        name: Hashable = None,
        of_errors: bool = False,
    ) -> "PossibleRange | None":
        """None if no range is known. `label` and `name` are for messages, as in a Description."""
        if quantity is None or (limits := quantity.possible_in(units)) is None:
            return None
        low, high = (limits[0] - limits[1], limits[1] - limits[0]) if of_errors else limits
        whose, own = Subject.of(name, label), ... if name is None else {name: ...}
        measured = "an error of " * of_errors + quantity.name.replace("_", " ")
        advice = f"{measured} lies between {low:g} and {high:g}{f' {units}' if units else ''}."
        if is_temperature(units):
            advice += (
                " Perhaps kelvin and Celsius are mixed up: arithmetic such as `da - 273.15` keeps"
                " the old label."
            )
        advice += (
            f" Give the true units with {whose.declare(units=own)}, the true quantity (an anomaly,"
            f" say) with {whose.declare(quantity=own)}, or the value on land with"
            f" {whose.declare(land=...)}. If a model blew up, mask its values."
        )
        return cls(low, high, whose[0].upper() + whose[1:], advice)

    def error(self, example: float, is_most: bool = False) -> DescriptionError:
        """`is_most` says that the error is raised because the values `are_mislabelled`."""
        found = "mostly impossible values, such as" if is_most else "the impossible value"
        return DescriptionError(f"{self.whose} holds {found} {example:g}: {self.advice}")

    def refuse(self, values: Array, weights: Array | None = None) -> None:
        """Raise if any value is impossible, unless its weight (along the first axes) is zero."""
        if self._holds(values):
            return
        impossible = self._is_impossible(values)
        if weights is not None:
            impossible &= np.expand_dims(weights, tuple(range(weights.ndim, values.ndim))) > 0
        if impossible.any():
            raise self.error(values[impossible][0])

    def blank(self, values: Array, is_model: bool) -> Array:
        """The values with NaN for fills and bad readings. A model has no bad readings."""
        if self._holds(values):
            return values
        impossible, present = self._is_impossible(values), is_present(values)
        count = int(impossible.sum())
        if count and (is_model or are_mislabelled(count, int(present.sum()))):
            raise self.error(values[impossible][0], is_most=not is_model)
        return np.where(present & ~impossible, values, np.nan)

    def _holds(self, values: Array) -> bool:
        """Whether all values are in the range or NaN, found without a temporary array."""
        return not values.size or not (
            np.fmin.reduce(values, None) < self.low or np.fmax.reduce(values, None) > self.high
        )

    def _is_impossible(self, values: Array) -> Array:
        return np.asarray(((values < self.low) | (values > self.high)) & is_present(values))
