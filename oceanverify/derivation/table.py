"""The quantities that can be derived, and requests for them in text."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import xarray as xr

from oceanverify.derivation import columns, currents, surface
from oceanverify.derivation.columns import ColumnFormula
from oceanverify.derivation.inputs import Ingredient, Ingredients, MissingInputError, derived
from oceanverify.description import QUANTITIES

Parameter = float | bool | str | xr.DataArray | None


@dataclass(frozen=True)
class Derivation:
    """A function from Ingredients, its `source`, to values; or one that makes a ColumnFormula."""

    function: Callable[..., xr.DataArray | ColumnFormula]
    stored_as: str = ""  # its row in the table of quantities, if that has another name

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def quantity(self) -> str:
        return self.stored_as or self.name

    @property
    def summary(self) -> str:
        return inspect.cleandoc(self.function.__doc__ or "").splitlines()[0]

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters
        return {name: parameter for name, parameter in parameters.items() if name != "source"}


_TABLE = (
    Derivation(currents.eastward_velocity),
    Derivation(currents.northward_velocity),
    Derivation(currents.velocity),
    Derivation(currents.speed),
    Derivation(currents.direction),
    Derivation(surface.sea_level_anomaly),
    Derivation(surface.geostrophic_eastward_velocity),
    Derivation(surface.geostrophic_northward_velocity),
    Derivation(surface.geostrophic_velocity),
    Derivation(surface.sea_ice_concentration, stored_as="ice_concentration"),
    Derivation(columns.mixed_layer_depth),
    Derivation(columns.isotherm_depth),
    Derivation(columns.heat_content),
)
DERIVATIONS = {derivation.name: derivation for derivation in _TABLE}


@dataclass(frozen=True)
class RequestedQuantity:
    """A quantity to derive, with its parameters."""

    derivation: Derivation
    parameters: Mapping[str, Parameter]

    @property
    def name(self) -> str:
        return self.derivation.name

    @property
    def formula(self) -> ColumnFormula | None:
        """What to work out for each column; None for a quantity of one level."""
        if "source" in inspect.signature(self.derivation.function).parameters:
            return None
        formula = self.derivation.function(**self.parameters)
        assert isinstance(formula, ColumnFormula)
        return formula

    @property
    def attrs(self) -> dict[str, str]:
        row = QUANTITIES[self.derivation.quantity]
        return row.attrs | {"long_name": self.name.replace("_", " "), "units": str(row.units)}

    def stored_in(self, source: Ingredients) -> Ingredient | None:
        return source.find(self.derivation.quantity)

    def derive(self, source: Ingredients) -> xr.DataArray:
        """The quantity from its inputs or, where those are lacking, as the source stores it."""
        try:
            if (formula := self.formula) is not None:
                array = columns.of_columns(source, formula)
            else:
                array = self.derivation.function(source, **self.parameters)  # type: ignore[assignment]
        except MissingInputError as error:
            # A stored column quantity has a criterion of its own, which need not be this one.
            if self.parameters or self.formula or (own := self.stored_in(source)) is None:
                raise MissingInputError(f"{self.name} {error}") from None
            values = own.usable(self.attrs["units"], with_qc=False)
            array = derived(values, own, f"{own.name} as stored", [own])
        note = f"{self.attrs['long_name']}: {array.attrs['derivation']}"
        return array.rename(self.name).assign_attrs(self.attrs, derivation=note)


def request_for(text: object, **parameters: Parameter) -> RequestedQuantity | None:
    """What text such as "isotherm_depth:20" asks for; None if it names nothing in the table.

    Parameters follow colons, in order or by name: "mixed_layer_depth:0.2:criterion=temperature".
    """
    name, *words = (word.strip() for word in str(text).split(":"))
    if (derivation := DERIVATIONS.get(name)) is None:
        return None
    known, given = derivation.parameters, {}
    for position, word in enumerate(words):
        key, _, value = word.rpartition("=")
        key = key.strip() or (list(known)[position] if position < len(known) else word)
        if key in given or key in parameters:
            raise ValueError(f"{text!r} gives {key} twice.")
        given[key] = value.strip()
    checked = {}
    for key, supplied in (given | parameters).items():
        if key not in known:
            takes = f"its parameters are {list(known)}" if known else "it has no parameters"
            raise ValueError(f"{name} does not take {key!r}: {takes}.")
        checked[key] = _as_parameter(name, known[key], supplied)
    request = RequestedQuantity(derivation, {k: v for k, v in checked.items() if v is not None})
    request.formula  # noqa: B018 - refuses a bad criterion before any file is read
    return request


def _as_parameter(name: str, parameter: inspect.Parameter, value: Parameter) -> Parameter:
    if value is None or parameter.annotation is str or isinstance(value, xr.DataArray):
        return value
    if parameter.annotation is bool:
        if (word := str(value).lower()) not in ("true", "false"):
            raise ValueError(f"The {parameter.name} of {name} is true or false, not {value!r}.")
        return word == "true"
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"The {parameter.name} of {name} must be a number, not {value!r}.")
    return number
