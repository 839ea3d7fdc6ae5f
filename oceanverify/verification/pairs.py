"""From a case's open inputs to its pairs, with all that its scores need as coordinates."""

import functools
from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.description import find_axis, quantity_of
from oceanverify.engine.pairs import Pairs
from oceanverify.pairing import align_to, climatology, pair, persistence
from oceanverify.spelling import typed
from oceanverify.stats.table import label_of
from oceanverify.verification.case_parts import Exclusion, Group
from oceanverify.verification.cases import (
    SHARED_PARAMETERS,
    Case,
    VariableName,
    field_name,
    variable_name,
)
from oceanverify.verification.inputs import Climatology, NamedArray, Reference
from oceanverify.verification.model import OBSERVED, Recipe
from oceanverify.verification.values import Months, Qc, as_lead, as_number, unknown

ATTACHED = "attached_as"  # marks a coordinate that only carries a case's array to its scores
_SIDES = "forecast", "observation"
_MEASURES = ("area", "volume")  # weights that the library works out itself


def pairs_of(
    recipe: Recipe,
    forecasts: Mapping[str, xr.Dataset],
    observed: xr.Dataset,
    *,
    partial: bool = False,
    named: bool = False,
) -> dict[str, xr.Dataset]:
    """The pairs of each of a case's variables.

    `forecasts` are the open files of `recipe.sources`. A `partial` set is one period among many,
    which may lack some leads or have no pair. Unless `named`, a lone model has no dimension.
    """
    case = recipe.case
    wanted: list[VariableName | None] = [*case.variables] or [case.error or case.variable]
    components = [*wanted, *filter(None, [case.vector])]
    inputs = [observed, *forecasts.values()]
    if recipe.observations[OBSERVED].paired:
        sets = [_ready_pairs(case, observed, variable, named) for variable in components]
    else:
        models, mdt = models_of(recipe, forecasts), case.mdt
        paired = functools.partial(
            pair,
            models if named or len(models) > 1 else models[recipe.scored[0]],
            observed,
            space=case.space,
            time=case.time,
            qc=case.qc,
            mdt=mdt.read(recipe.folder, inputs[::-1]) if isinstance(mdt, NamedArray) else mdt,
            allow_empty=partial,
        )
        if len(components) == 1:
            sets = [paired(variable=components[0])]
        else:  # in one call, they share their stencils and their reads
            nodes = {f"variable {n}": variable for n, variable in enumerate(components, 1)}
            sets = [node.to_dataset() for node in paired(variables=nodes).children.values()]
    sets = [_adjusted(case, _at_leads(case, pairs, partial), inputs) for pairs in sets]
    if case.vector:
        sets = [sets[0].verify.vector(sets[1])]
    _check_baseline(case, sets[0])
    return {
        variable_name(variable or ""): _with_arrays(recipe, pairs, inputs)
        for variable, pairs in zip(wanted, sets, strict=True)
    }


def models_of(recipe: Recipe, forecasts: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The models to score, with the baselines made."""
    models = {}
    for name in recipe.scored:
        model = recipe.models[name]
        if model.climatology_of:
            models[name] = _climatology(recipe, model)
        elif model.persistence_of and model.holds_months:
            months = [f"{as_lead(lead)} months" for lead in model.leads]
            models[name] = persistence(forecasts[model.persistence_of], months)
        elif model.persistence_of and model.leads:
            held = persistence(forecasts[model.persistence_of], model.holds)
            models[name] = held.assign_coords(lead=list(map(as_lead, model.leads)))
        elif model.persistence_of:
            models[name] = _persistence(forecasts[model.persistence_of], list(forecasts.values()))
        else:
            models[name] = forecasts[name]
    return models


def _persistence(state: xr.Dataset, others: list[xr.Dataset]) -> xr.Dataset:
    """Runs are held for their own leads, and a series for those of the first model with runs."""
    for runs in (state, *others):
        if (lead := find_axis(runs, "lead")) and runs[lead].ndim:
            return persistence(state, None if runs is state else runs[lead])
    raise ValueError(
        "Persistence needs runs with leads, such as one file for each run, or `leads` of its own."
    )


def _climatology(recipe: Recipe, asked: Climatology) -> xr.Dataset:
    series = recipe.models[str(asked.climatology_of)].open_all(recipe.folder)
    return climatology(series, by=asked.by, quantile=asked.quantile)


def _ready_pairs(
    case: Case, dataset: xr.Dataset, variable: VariableName | None, named: bool
) -> xr.Dataset:
    """One variable and some models of files that are pairs already, under the usual names."""
    if case.error:
        dataset.verify(error=variable)  # which refuses a name that is not there
        dataset = dataset[[variable]].rename({variable: "error"})
    elif isinstance(variable, tuple):
        dataset.verify(*variable)
        dataset = dataset[list(variable)].rename(dict(zip(variable, _SIDES, strict=True)))
    elif variable is not None or (named and "variable" in dataset.dims):
        held = dataset["variable"].values.tolist() if "variable" in dataset.dims else []
        chosen = [name for name in held if variable in (None, name, *_quantity_names(name))]
        if len(chosen) != 1:
            raise ValueError(f"Choose one variable of these pairs, from {held}; got {variable!r}.")
        dataset = dataset.sel(variable=chosen[0]).drop_vars("variable")
    try:
        found = Pairs.find(dataset)
    except ValueError:
        raise ValueError(
            f"These files hold no pairs, only {list(dataset.data_vars)}. Give a model and the"
            " observations apart (the latter as a second argument), or name what they hold, as in"
            f" {typed(variable=('FORECAST', 'OBSERVATION'))} or {typed(error='NAME')}."
        ) from None
    if found.observation is not None:
        dataset = dataset.rename_vars({found.forecast: _SIDES[0], found.observation: _SIDES[1]})
    if named and "model" not in dataset.dims:
        side = Pairs.find(dataset).forecast
        dataset = dataset.assign({side: dataset[side].expand_dims(model=["forecast"])})
    held = dataset["model"].values.tolist() if "model" in dataset.dims else []
    for name in case.models:
        if name not in held:
            raise ValueError(unknown("model in these files named", name, held))
    return dataset.sel(model=case.models) if case.models else dataset


def _quantity_names(name: str) -> tuple[str, ...]:
    quantity = quantity_of(name, {})
    return (quantity.name, quantity.family) if quantity else ()


def _check_baseline(case: Case, pairs: xr.Dataset) -> None:
    models = pairs["model"].values.tolist() if "model" in pairs.dims else []
    if case.baseline and len(models) < 2:
        raise ValueError("A baseline needs another model to be compared with.")
    if case.baseline not in (None, *models):
        raise ValueError(unknown("model to be the baseline named", case.baseline, models))


def _at_leads(case: Case, pairs: xr.Dataset, partial: bool) -> xr.Dataset:
    if not case.leads:
        return pairs
    held = list(pairs.indexes.get("lead", []))
    wanted = {text: _lead_label(text, pairs) for text in case.leads}
    absent = [text for text, lead in wanted.items() if lead not in held]
    if absent and (not partial or len(absent) == len(wanted)):
        shown = ", ".join(map(label_of, pairs["lead"].values)) if held else "none"
        raise ValueError(f"There is no lead {absent[0]}. The models' leads are: {shown}.")
    return pairs.isel(lead=[i for i, lead in enumerate(held) if lead in wanted.values()])


def _lead_label(text: str, pairs: xr.Dataset) -> object:
    """Leads in months or years are plain numbers, with their units beside them."""
    if not isinstance(lead := as_lead(text), Months):
        return lead
    units = pairs["lead"].attrs.get("units", "") if "lead" in pairs.coords else ""
    return lead / 12 if units.startswith("year") else lead if units.startswith("month") else None


def _adjusted(case: Case, pairs: xr.Dataset, inputs: Sequence[xr.Dataset]) -> xr.Dataset:
    """The pairs after each step that the case asks for."""
    if case.exclude:
        pairs = _excluding(pairs, case.exclude)
    qc = case.qc
    if screen := case.screen:
        pairs = _with_labels(pairs, [group.name for group in screen.by], inputs)
        pairs = pairs.verify.screen(screen.valid, screen.outliers, by=by_of(screen.by), qc=qc)
        qc = None if qc is False else qc
    if case.detide:
        pairs = pairs.verify.detide(qc=qc)
    if case.superob:
        pairs = pairs.verify.superob(**case.superob.model_dump(), qc=qc)
    if offset := case.remove_offset:
        pairs = _with_labels(pairs, offset.by, inputs)
        pairs = pairs.verify.remove_offset(offset.by or None, qc=qc_of(case))
    if case.remove_drift:
        pairs = pairs.verify.remove_drift(qc=qc_of(case))
    return pairs


def qc_of(case: Case) -> Qc:
    """The rule to score with. Superobs have no flags, and a screen's apply even with no QC."""
    return None if case.superob or (case.screen and case.qc is False) else case.qc


def by_of(groups: Sequence[Group]) -> list[object] | None:
    return [{group.name: group.edges} if group.edges else group.name for group in groups] or None


def within_days(times: xr.DataArray, start: date | None, end: date | None) -> xr.Variable:
    """True from the first day to the last, in any calendar."""
    dates = times.dt
    days = (dates.year * 10_000 + dates.month * 100 + dates.day).variable
    first, last = (int(f"{day:%Y%m%d}") for day in (start or date.min, end or date.max))
    return (days >= first) & (days <= last)


def _excluding(pairs: xr.Dataset, exclusions: Sequence[Exclusion]) -> xr.Dataset:
    """The forecast is blanked too, so that no later fit or mean sees these observations."""
    side, excluded = Pairs.find(pairs).forecast, is_excluded(pairs, exclusions)
    blanked = pairs[side].variable.where(~excluded)
    blanked.attrs = pairs[side].attrs
    return pairs.assign({side: blanked}).assign_coords(excluded=excluded)


def is_excluded(pairs: xr.Dataset, exclusions: Sequence[Exclusion]) -> xr.Variable:
    platforms: dict[tuple[date | None, date | None], list[str | None]] = {}
    for each in exclusions:
        platforms.setdefault((each.start, each.end), []).append(each.platform)
    excluded = xr.Variable((), False)
    for (start, end), names in platforms.items():
        hit = xr.Variable((), True) if None in names else _from_platforms(pairs, names)
        if start or end:
            if (time := find_axis(pairs, "time")) is None:
                raise ValueError("Days cannot be excluded, since the observations have no time.")
            hit = hit & within_days(pairs[time], start, end)
        excluded = excluded | hit
    return excluded


def _from_platforms(pairs: xr.Dataset, names: Sequence[str | None]) -> xr.Variable:
    if "platform" not in pairs.coords:
        raise ValueError(
            f"The platform {names[0]!r} cannot be excluded, since the observations name none."
        )
    own = pairs["platform"].variable
    if own.dtype.kind in "fiu":  # as text, a float32 could be 5.901234e+06, and 041001 is 41001
        numbers = [number for number in map(as_number, names) if number is not None]
        return xr.Variable(own.dims, np.isin(own.values, numbers))
    codes, found = pd.factorize(own.values.ravel())
    texts = [name.decode() if isinstance(name, bytes) else str(name) for name in found]
    listed = [text.strip().removesuffix(".0") in names for text in texts]
    return xr.Variable(own.dims, np.array([*listed, False])[codes].reshape(own.shape))


def mask_name(mask: NamedArray) -> str:
    return f"where {mask.label}"


def region_name(name: str) -> str:
    return f"inside {name}"


def _with_arrays(recipe: Recipe, pairs: xr.Dataset, inputs: Sequence[xr.Dataset]) -> xr.Dataset:
    """The pairs, with each variable that the case names as a coordinate on their points."""
    case, coords = recipe.case, {}
    masks = {region_name(name): r.mask for name, r in case.regions.items() if r.mask}
    masks |= {mask_name(case.mask): case.mask} if case.mask else {}
    for name, mask in masks.items():
        coords[name] = _aligned(pairs, mask.read(recipe.folder, [pairs, *inputs]), False, name)
    if (weights := case.weights) and weights.label not in (*_MEASURES, *pairs.variables):
        values = weights.read(recipe.folder, inputs)
        coords[weights.label] = _aligned(pairs, values, np.nan, "weights")
    for key in SHARED_PARAMETERS:
        if isinstance(given := getattr(case, key), Reference):
            coords[field_name(key)] = _like_a_forecast(recipe, given, pairs, inputs)
        elif isinstance(given, NamedArray):
            values = given.read(recipe.folder, [pairs, *inputs])
            coords[field_name(key)] = _aligned(pairs, values, np.nan, key)
    names = [*(group.name for group in case.by), *filter(None, [case.platforms])]
    return _with_labels(pairs.assign_coords(coords) if coords else pairs, names, inputs)


def _aligned(pairs: xr.Dataset, values: xr.DataArray, outside: object, label: str) -> xr.Variable:
    found = align_to(values, pairs.coords.variables, pairs.sizes, outside, label)
    return xr.Variable(found.dims, found.data, {ATTACHED: label})


def _like_a_forecast(
    recipe: Recipe, given: Reference, pairs: xr.Dataset, inputs: Sequence[xr.Dataset]
) -> xr.Variable:
    """A field at the observed places and times, in the observations' units."""
    if given.climatology_of:
        dataset = _climatology(recipe, given)
    else:
        dataset = given.holder(recipe.folder, [pairs, *inputs])
    if dataset is pairs:
        return pairs[given.variable].variable.to_base_variable()
    field = dataset[given.variable] if given.variable else dataset
    found = pair(field, pairs["observation"], allow_empty=True)["forecast"]
    return xr.Variable(found.dims, found.data, {ATTACHED: given.label})


def _with_labels(
    pairs: xr.Dataset, names: Sequence[str], inputs: Sequence[xr.Dataset]
) -> xr.Dataset:
    """Labels that are still in a file are read now, since their groups must be known."""
    for name in names:
        if name in pairs.coords and pairs[name].chunks is not None:
            pairs = pairs.assign_coords({name: pairs[name].variable.compute()})
        elif name not in pairs.variables and not _is_axis(pairs, name):
            for holder in [dataset for dataset in inputs if name in dataset.variables][:1]:
                labels = _aligned(pairs, holder[name].compute(), np.nan, name)
                pairs = pairs.assign_coords({name: (labels.dims, labels.data)})
    return pairs


def _is_axis(pairs: xr.Dataset, name: str) -> bool:
    """Whether the library takes the name for one of the pairs' axes, as `latitude` for `lat`."""
    return name in ("time", "latitude", "longitude", "depth") and bool(find_axis(pairs, name))
