"""From the files of one period to its moments."""

import gc
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from oceanverify.batch.catalogue import File, main_field
from oceanverify.batch.config import Case, Input, Mask, Model
from oceanverify.batch.patterns import Pattern
from oceanverify.batch.plan import DELAYED, OBSERVED, Recipe, Task, role_of
from oceanverify.batch.runs import as_runs
from oceanverify.batch.values import as_lead, unknown
from oceanverify.cf import depth_in_metres, find_axis
from oceanverify.engine.moments import layout_for
from oceanverify.engine.options import on_pairs
from oceanverify.engine.pairs import Pairs
from oceanverify.engine.regions import Regions
from oceanverify.io import open_dataset
from oceanverify.pairing import NoOverlapError, pair, persistence
from oceanverify.pairing.calendars import to_seconds
from oceanverify.pairing.variables import quantity_of
from oceanverify.stats import saved
from oceanverify.stats.qc_findings import STAGES
from oceanverify.stats.qc_stages import stages
from oceanverify.stats.scores import parse_metrics
from oceanverify.stats.table import label_of

MAP_METRICS = ["n", "bias", "mae", "rmse", "error_std", "tesd"]
# These need every plain moment, so that asking for another metric later recomputes nothing.
_EVERY_MOMENT = ["abs_error_std", "correlation", "max_error"]
_LARGEST_LOADED = 128 << 20  # bytes of pairs; more are streamed through Dask
_WORTH_COLLECTING = 32 << 20
# The last files that each input opened, for files that span many periods.
_latest: dict[str, tuple[list[File], xr.Dataset]] = {}


def stored_metrics(case: Case) -> list[str]:
    """The metrics whose moments are kept."""
    asked = sorted({*case.metrics, *case.intervals.metrics})
    terms = {name: layout_for([parse_metrics(name)[0].formula], False).terms for name in asked}
    return _EVERY_MOMENT + [name for name in asked if any(t.function for t in terms[name])]


def forget_open_files() -> None:
    _latest.clear()


def _opened(given: Input, files: list[File]) -> xr.Dataset:
    key = given.model_dump_json()
    known, dataset = _latest.pop(key, (None, None))
    if dataset is None or known != files:
        del dataset
        dataset = open_dataset([file.path for file in files], **given.open_options)
    _latest[key] = files, dataset
    return dataset.copy()


def _forecast(recipe: Recipe, task: Task, name: str) -> xr.Dataset:
    model: Model = recipe.models[name]
    files = task.files[role_of(name)]
    if model.init_from_name:
        runs: dict[Any, list[str]] = {}
        for pattern in map(Pattern, model.files):
            for path, init in pattern.dates_in(recipe.folder, (f.path for f in files)).items():
                runs.setdefault(init, []).append(path)
        return as_runs([(open_dataset(paths), init) for init, paths in sorted(runs.items())])
    dataset = _opened(model, files)
    if model.climatology and (time := find_axis(dataset, "time")):
        dataset[time].attrs["climatological"] = "yes"
    if name in recipe.runs and "lead" not in main_field(dataset).sizes:
        return as_runs([(dataset, None)])  # too few runs to be recognised as such
    return dataset


def _within(observed: xr.Dataset, task: Task) -> xr.Dataset:
    name = main_field(observed).axes["time"]
    if not observed[name].ndim:
        observed = observed.expand_dims(name)
    if observed[name].dtype.kind == "O":
        raise ValueError(
            f"Periods are real days, but the observations have the {observed[name].dt.calendar}"
            " calendar. Convert them with xarray's convert_calendar, or use `oceanverify score`."
        )
    times = to_seconds(observed[name].values, "real")
    inside = (times >= task.start) & (times < task.end)
    return observed if inside.all() else observed.isel({observed[name].dims[0]: inside})


def _chosen(pairs: xr.Dataset, case: Case) -> xr.Dataset:
    """One variable and some models of files that are pairs already."""
    if "forecast" not in pairs or "observation" not in pairs:
        raise ValueError(f"`paired` is for Class 4 files, but these hold {list(pairs.data_vars)}.")
    if "variable" in pairs.dims:
        names = pairs["variable"].values.tolist()
        wanted = [n for n in names if case.variable in (None, n, quantity_of(n, {}))]
        if len(wanted) != 1:
            raise ValueError(f"Choose one `variable` from {names}; got {case.variable!r}.")
        pairs = pairs.sel(variable=wanted[0]).drop_vars("variable")
    if "model" not in pairs.dims:
        pairs = pairs.assign(forecast=pairs["forecast"].expand_dims(model=["forecast"]))
    held = pairs["model"].values.tolist()
    for name in case.models:
        if name not in held:
            raise ValueError(unknown("model in these files named", name, held))
    return pairs.sel(model=case.models or held)


def _at_leads(pairs: xr.Dataset, case: Case, strictly: bool) -> xr.Dataset:
    if not case.leads:
        return pairs
    held = list(pairs.indexes.get("lead", []))
    wanted = {text: as_lead(text) for text in case.leads}
    absent = [text for text, lead in wanted.items() if lead not in held]
    if absent and (strictly or len(absent) == len(wanted)):
        shown = ", ".join(map(label_of, pairs["lead"].values)) if held else "none"
        raise ValueError(f"There is no lead {absent[0]}. The models' leads are: {shown}.")
    return pairs.isel(lead=[i for i, lead in enumerate(held) if lead in wanted.values()])


def _mask(mask: Mask, recipe: Recipe, observed: xr.Dataset) -> xr.DataArray:
    source = open_dataset(recipe.folder / mask.file) if mask.file else observed
    if mask.variable not in source.variables:
        raise ValueError(unknown("variable to mask by named", mask.variable, map(str, source)))
    values = source[mask.variable]
    return values if mask.equals is None else values == mask.equals


def paired(recipe: Recipe, task: Task, *, strictly: bool = False) -> dict[str, xr.Dataset]:
    """The period's pairs for each role, with its masks and weights as coordinates."""
    case, forecasts = recipe.case, {}
    for name in recipe.scored:
        model = recipe.models[name]
        forecasts[name] = _forecast(recipe, task, model.persistence_of or name)
        if model.persistence_of:
            forecasts[name] = persistence(forecasts[name], model.holds or None)
        if model.leads:
            forecasts[name] = forecasts[name].assign_coords(lead=list(map(as_lead, model.leads)))
    result, apart = {}, NoOverlapError()
    for role, given in recipe.observations.items():
        if not task.files[role]:
            continue
        observed = _within(_opened(given, task.files[role]), task)
        if given.paired:
            pairs = observed = _chosen(observed, case)
        else:
            options = case.model_dump(include={"variable", "space", "time", "qc"})
            try:
                pairs = pair(forecasts, observed, **options)
            except NoOverlapError as error:  # the other vintage may still have some
                apart = error
                continue
        extras = {mask.label: _mask(mask, recipe, observed) for mask in case.masks}
        if case.weights in observed.data_vars:
            extras[str(case.weights)] = observed[case.weights]
        pairs = pairs.assign_coords({n: _on(pairs, array, n) for n, array in extras.items()})
        result[role] = _at_leads(pairs, case, strictly)
    if not result:
        raise apart
    return result


def _on(pairs: xr.Dataset, array: xr.DataArray, name: str) -> xr.Variable:
    found = on_pairs(Pairs.find(pairs), array, name, False)
    return xr.Variable(found.dims, found.data)


def moments_of(recipe: Recipe, pairs: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Each set of moments that the case's tables need; lazy if the pairs are."""
    case = recipe.case
    options = case.model_dump(include={"weights", "transform"}) | {"counts": False}
    options |= {"metrics": stored_metrics(case), "mask": case.mask and case.mask.label}
    sets = _plain_sets(case, pairs[OBSERVED], options) if OBSERVED in pairs else {}
    return sets | ({"stages": _stages(case, pairs, options)} if case.delayed else {})


def _moments(pairs: xr.Dataset, **options: Any) -> xr.Dataset:
    # Not through `.verify`: xarray caches that in a cycle, which would keep old pairs in memory.
    return saved.moments(Pairs.find(pairs), **options)


def _plain_sets(case: Case, own: xr.Dataset, options: dict[str, Any]) -> dict[str, xr.Dataset]:
    time = str(find_axis(own, "time"))
    groups: dict[str, Any] = {}
    if case.regions:
        groups["regions"] = Regions(
            {
                name: own[region.mask.label] if region.mask else region.box or region.polygon
                for name, region in case.regions.items()
            }
        )
    if case.depth_bins:
        own = own.assign_coords(depth=_depth_in_metres(own))
        groups["depths"] = {"depth": case.depth_bins}
    moments = partial(_moments, own, qc=case.qc, **options)
    sets = {"overall": moments(by=f"{time}.date", counts=True)}
    sets |= {name: moments(by=[f"{time}.date", group]) for name, group in groups.items()}
    if len(groups) > 1:
        sets["regions_depths"] = moments(by=list(groups.values()))
    if case.map:
        if "obs" in own.dims:
            raise ValueError("A `map` needs gridded observations; give points `regions` instead.")
        sets["map"] = moments(metrics=MAP_METRICS, dim=own[time].dims, weights=None)
    return sets


def _stages(case: Case, pairs: dict[str, xr.Dataset], options: dict[str, Any]) -> xr.Dataset:
    if len(pairs) == 2:
        each, qc = stages(pairs[OBSERVED], pairs[DELAYED], case.qc), False
    else:  # one vintage has nothing in this period, so the stages between are empty
        each = {"delayed" if role == DELAYED else "realtime": own for role, own in pairs.items()}
        qc = case.qc
    parts = [_moments(stage, qc=qc, **options) for stage in each.values()]
    along = xr.Variable("stage", np.array(list(each)))
    joined = xr.concat(parts, along, coords="minimal", compat="override", join="exact")
    nothing = dict.fromkeys(("n", "weight", "squared_weight"), 0)
    return joined.reindex(stage=list(STAGES), fill_value=nothing).assign_attrs(qc="by stage")


def _depth_in_metres(pairs: xr.Dataset) -> xr.Variable:
    if (name := find_axis(pairs, "depth")) is None:
        raise ValueError("`depth_bins` needs observations that have a depth.")
    return xr.Variable(
        pairs[name].dims, depth_in_metres(pairs.variables[name], name=name), {"units": "m"}
    )


def compute_moments(recipe: Recipe, task: Task) -> dict[str, xr.Dataset]:
    pairs = paired(recipe, task)
    size = sum(each.nbytes for each in pairs.values())
    if size > _WORTH_COLLECTING:
        gc.collect()  # Dask's graphs of earlier periods are cycles, which may hold large arrays
    if size <= _LARGEST_LOADED:
        pairs = {role: each.compute() for role, each in pairs.items()}
    sets = moments_of(recipe, pairs)
    is_lazy = any(each.chunks for each in sets.values())
    return dict(zip(sets, dask.compute(*sets.values()), strict=True)) if is_lazy else sets
