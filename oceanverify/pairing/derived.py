"""`ov.derive`, and pairing a quantity that a side does not store."""

import difflib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from oceanverify.cf import units
from oceanverify.cf.calendars import is_datetime
from oceanverify.derivation import DERIVATIONS, RequestedQuantity, request_for
from oceanverify.derivation.columns import Water, of_paired_levels
from oceanverify.derivation.inputs import (
    Ingredient,
    Ingredients,
    MissingInputError,
    QcRule,
    derived,
)
from oceanverify.derivation.surface import (
    HEIGHTS,
    sea_level_anomaly,
    topography_of,
    with_open_water,
)
from oceanverify.derivation.table import Parameter
from oceanverify.description import QUANTITIES
from oceanverify.pairing.adjustments import noted
from oceanverify.pairing.resampling import GAPS
from oceanverify.pairing.variables import Models, Names, Side
from oceanverify.spelling import typed

Topography = float | Side | None
PlainPair = Callable[[Models, Side, Names], xr.Dataset]
_ANOMALY = "sea_level_anomaly"
_SEA_LEVELS = (_ANOMALY, "height_above_datum", "sea_level", "sea_surface_height")


def derive(
    dataset: Side,
    name: str,
    *,
    mdt: Topography = None,
    qc: QcRule = None,
    **parameters: float | bool | str,
) -> xr.DataArray:
    """A quantity that a model or some profiles do not store. It is lazy if they are.

    Parameters
    ----------
    dataset : Dataset
        It holds what the quantity is derived from.
    name : str
        Such as "eastward_velocity", "speed", "sea_level_anomaly" or "mixed_layer_depth".
        Parameters may follow colons, as in "isotherm_depth:20", or be given as keywords.
    mdt : Dataset, DataArray or float, optional
        For "sea_level_anomaly": the mean dynamic topography, on any grid, or a constant in metres.
    qc : optional
        The rule for the inputs' flags. By default, a quantity of one point keeps those flags, to be
        applied when scoring; one that mixes points applies their usual rule first.

    Returns
    -------
    DataArray
        Its attribute `derivation` says how it was made. Profiles give one value each.
    """
    from oceanverify.pairing.pair import pair  # which imports this module

    source = Ingredients.of(dataset, qc, "dataset")
    given: dict[str, Parameter] = dict(parameters)
    if isinstance(mdt, Side):
        height = source.need("the height of the sea", *HEIGHTS)
        given["mdt"] = _topography_at(lambda one, other, _: pair(one[None], other), mdt, height)
    elif mdt is not None:
        given["mdt"] = mdt
    request = request_for(name, **given)
    if request is None:
        near = difflib.get_close_matches(str(name).split(":")[0], DERIVATIONS, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"These can: {', '.join(DERIVATIONS)}."
        raise ValueError(f"{name!r} cannot be derived. {hint}")
    array = request.derive(source)
    if qc is None or "ancillary_variables" not in array.attrs or request.formula:
        return array
    flagged = Ingredients.of(array, qc, source.label).input(array.name)
    passed = array.copy(data=flagged.masked().transpose(*array.dims).data)
    del passed.attrs["ancillary_variables"]
    return passed.drop_vars(flagged.flags, errors="ignore")


def _without_parameters(name: Hashable | None) -> Hashable | None:
    return name if (request := request_for(name)) is None else request.name


def _ingredients(side: Side, qc: QcRule, label: str) -> Ingredients:
    if isinstance(side, xr.Dataset):  # it is attached already
        return Ingredients(side, qc, label)
    return Ingredients.of(side, qc, label)


class PairInputs:
    """The models and observations of one call of `ov.pair`, after `attach`."""

    def __init__(self, plain_pair: PlainPair, models: Models, observation: Side, qc: QcRule):
        """`plain_pair` pairs a variable that every side holds."""
        self.plain_pair, self.given = plain_pair, [*models.values(), observation]
        self.models = {
            label: _ingredients(model, qc, "forecast") for label, model in models.items()
        }
        self.observed = _ingredients(observation, qc, "observations")
        self.sources = [*self.models.values(), self.observed]

    def pairs(self, variable: Names, mdt: Topography) -> xr.Dataset:
        """The pairs of a variable, which is first derived on any side that lacks it."""
        names = variable if isinstance(variable, tuple | list) else (variable, variable)
        request = request_for(names[0])
        if request is not None and isinstance(offset := request.parameters.get("mdt"), float):
            mdt = offset
        if self.needs_topography(names[0], mdt):
            return self.sea_level(names, mdt)
        if request and names[0] == names[1] and (pairs := self.sampled_alike(request)) is not None:
            return pairs
        # A stored column quantity has a criterion of its own, so it serves only against another.
        is_all_stored = request is not None and all(map(request.stored_in, self.sources))
        supplied = [_supplied(model, names[0], is_all_stored) for model in self.models.values()]
        supplied.append(_supplied(self.observed, names[1], is_all_stored))
        if any(side is not None for side in supplied) and any(map(request_for, names)):
            variable = _without_parameters(names[0]), _without_parameters(names[1])
        sides = zip(self.given, supplied, strict=True)
        *models, observed = (given if side is None else side for given, side in sides)
        return self.plain_pair(dict(zip(self.models, models, strict=True)), observed, variable)

    def sampled_alike(self, request: RequestedQuantity) -> xr.Dataset | None:
        """Against profiles, the models are first brought to each profile's accepted levels."""
        if (formula := request.formula) is None:
            return None
        try:
            inputs = [formula.inputs(source) for source in self.sources]
            if not Water(inputs[-1]).are_profiles:
                return None
        except MissingInputError:
            return None
        datasets = {label: source.dataset for label, source in self.models.items()}
        water = Water(inputs[-1][: min(map(len, inputs))])
        levels = [
            self.plain_pair(datasets, self.observed.dataset, (own.name, wanted.name))
            for own, wanted in zip(inputs[0], water.inputs, strict=False)
        ]
        sources = [replace(self.observed, dataset=pairs) for pairs in levels]
        pairs = of_paired_levels(sources, formula, GAPS, [Water(own) for own in inputs[:-1]])
        for name in ("forecast", "observation"):
            pairs.variables[name].attrs.update(request.attrs)
        note = f"{request.attrs['long_name']}: {water.words(formula)}, at the accepted levels"
        return noted(pairs, *(each.attrs.get("pairing", "") for each in levels), note)

    def needs_topography(self, name: Hashable | None, mdt: Topography) -> bool:
        if _without_parameters(name) == _ANOMALY:
            are_anomalies = all(_ANOMALY in source.quantities.values() for source in self.sources)
            return mdt is not None or not are_anomalies
        is_sea_level = name is None or self.sources[0].quantities.get(name, name) in _SEA_LEVELS
        return mdt is not None and is_sea_level

    def sea_level(self, names: Sequence[Hashable | None], mdt: Topography) -> xr.Dataset:
        """Heights are paired as they are, and the topography is taken off at the observations."""
        observed = _sea_level_in(self.observed, names[1], _SEA_LEVELS)
        is_offset = isinstance(mdt, int | float | np.number)
        # Plain pairing refuses unlike heights. Only a given offset bridges a gauge's own datum.
        label: Mapping[str, object] = QUANTITIES[_ANOMALY].attrs
        if is_offset or observed.quantity == "sea_surface_height":
            links = observed.description.links
            label = {k: links[k] for k in ("standard_name", "quantity", "datum") if k in links}
        sides, takes_off = {}, []
        for model, source in self.models.items():
            order = (_ANOMALY, *HEIGHTS) if mdt is None else (*HEIGHTS, _ANOMALY)
            level = _sea_level_in(source, names[0], order)
            is_height = level.quantity != _ANOMALY
            if is_height and mdt is None and source.find("mean_dynamic_topography"):
                array, is_height = sea_level_anomaly(source), False
            else:
                array = derived(level.usable("m", with_qc=False), level, "", [level])
            sides[model] = array.rename("level").assign_attrs(label, units="m")
            takes_off.append(is_height or (is_offset and observed.quantity == "height_above_datum"))
        pairs = self.plain_pair(sides, _alone(observed), None)
        where = {"forecast": xr.Variable("model", takes_off)} if any(takes_off) else {}
        if observed.quantity == "sea_surface_height":
            where["observation"] = xr.Variable((), True)
            for name in ("forecast", "observation"):
                pairs[name].attrs.update(QUANTITIES[_ANOMALY].attrs, long_name="sea level anomaly")
        if not where and mdt is not None:
            raise ValueError(f"The forecast is an anomaly already: leave out {typed(mdt=...)}.")
        if not where:
            return pairs
        mean, words = self._topography(observed, mdt)
        mean = mean * units.conversion("m", units.units_of(pairs["observation"].attrs) or "m")[0]
        for name, applies in where.items():
            side = pairs[name].variable
            less = side - (mean if applies.all() else mean.where(applies, 0))
            pairs[name] = side.copy(data=less.transpose(*side.dims).data)
        return noted(pairs, f"{words} taken from the height in the {' and the '.join(where)}")

    def _topography(self, observed: Ingredient, mdt: Topography) -> tuple[xr.Variable, str]:
        """In metres at the observations, and what it is in words."""
        if isinstance(mdt, Side):
            found = _topography_at(self.plain_pair, mdt, observed)
            return found.variable, "the given mean dynamic topography"
        if mdt is not None:
            return xr.Variable((), float(mdt)), f"{mdt:g} m"
        if (own := topography_of(self.observed)) is None:
            raise ValueError(
                "A height becomes an anomaly by taking off the mean dynamic topography, which"
                f" neither side holds. Give it with {typed(mdt=...)}; a number will do, and any"
                " offset that is left can be taken out with remove_offset."
            )
        return own.variable, f"the observations' topography ({own.attrs['derivation']})"


def _sea_level_in(
    source: Ingredients, name: Hashable | None, quantities: Sequence[str]
) -> Ingredient:
    if name in source.quantities:
        return source.input(name)
    if name is not None and name not in _SEA_LEVELS and request_for(name) is None:
        raise ValueError(f"There is no {name!r} in the {source.label}: {list(source.quantities)}.")
    return _unlabelled(source) or source.need("a sea level", *quantities)


def _topography_at(plain_pair: PlainPair, mdt: Side, target: Ingredient) -> xr.DataArray:
    """A mean dynamic topography in metres, at the points of a variable."""
    source = Ingredients.of(mdt, None, "mean dynamic topography")
    names = list(source.dataset.data_vars if isinstance(mdt, xr.DataArray) else source.quantities)
    if len(names) == 1:
        field = source.input(names[0])
    else:
        field = source.need("a topography", "mean_dynamic_topography", *HEIGHTS)
    # Its date is only the middle of the years that it averages.
    dated = [name for name, v in field.description.coords.items() if is_datetime(v)]
    values = derived(field.usable("m"), field, "").drop_vars(dated, errors="ignore")
    timed = {dim for name in dated for dim in field.description.coords[name].dims}
    timed -= set(field.description.dims_of("latitude", "longitude"))
    if any(values.sizes[dim] > 1 for dim in timed):
        raise ValueError("The mean dynamic topography has several times; take their mean first.")
    points = derived(target.variable.to_base_variable(), target, "")
    mean, points = (a.assign_attrs(units="m") for a in (values.squeeze(list(timed)), points))
    return plain_pair({None: mean}, points, None)["forecast"]


def _supplied(source: Ingredients, name: Hashable | None, is_all_stored: bool) -> Side | None:
    """A side with the named quantity in it, or None if it will do as it is."""
    request = request_for(name)
    if request is None or (name in source.quantities and request.formula is None):
        filled = with_open_water(source)
        return None if filled is source else filled.dataset
    own = source.input(name) if name in source.quantities else request.stored_in(source)
    needs_criterion = request.formula is not None and bool(request.parameters or not is_all_stored)
    if own is None or needs_criterion or request.parameters or own.quantity == "ice_concentration":
        try:
            return request.derive(source)
        except MissingInputError:
            family = QUANTITIES[request.derivation.quantity].family
            relatives = (name for name, row in QUANTITIES.items() if row.family == family)
            own = own or _unlabelled(source) or source.find(*relatives)
            if own is None:
                raise
    if needs_criterion:
        _refuse_other_criterion(own, request)
    return _alone(own).rename(request.name).assign_attrs(own.description.links)


def _refuse_other_criterion(own: Ingredient, request: RequestedQuantity) -> None:
    made, formula = own.variable.attrs.get("derivation"), request.formula
    if made and formula and formula.words not in made:
        raise ValueError(
            f"{own.name!r} is the {made}, but the other side's would be {formula.words}. Give both"
            " the same parameters."
        )


def _unlabelled(source: Ingredients) -> Ingredient | None:
    """A side's only variable, if its quantity is unknown: it is taken for the other side's."""
    is_lone = list(source.quantities.values()) == [None]
    return source.input(next(iter(source.quantities))) if is_lone else None


def _alone(own: Ingredient) -> xr.DataArray:
    """A variable with its flags."""
    flags = [flag for flag in own.flags if flag in own.dataset.variables]
    return own.dataset.set_coords(flags)[own.name]
