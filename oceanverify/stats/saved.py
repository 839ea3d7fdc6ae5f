"""Moments as a Dataset that can be saved, reduced further and merged."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Unpack, cast, overload

import numpy as np
import xarray as xr

from oceanverify.engine.moments import (
    OBSERVATION,
    PEAK,
    REASONS,
    Contents,
    Statistic,
    Tally,
    error,
)
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import FORMAT_ATTRIBUTE, FORMAT_VERSION, Pairs, SavedMoments, Scorable
from oceanverify.engine.passes import (
    LATER_REASONS,
    PART_OF_RECORD,
    PER_MAP,
    planned,
    run,
    setting_of,
)
from oceanverify.engine.resolving import resolved
from oceanverify.engine.results import as_dataset
from oceanverify.engine.sample import Sample
from oceanverify.engine.states import saved_outputs
from oceanverify.stats import merging
from oceanverify.stats.continuous import mean_error
from oceanverify.stats.summary import sample_for, sample_of_metric
from oceanverify.stats.table import Request, parse_requests

# Between them, these need the moments of every metric that takes no parameter, except `mape`.
_OF_ERRORS = ("bias", "abs_error_std", "max_error")
_OF_SIDES = ("correlation", "scatter_index")
# Series that 0.2.0 did not save. A merge keeps them only if every part has them.
_LATER_SERIES = ("abs_observation_", "error_sine_", "error_cosine_")
_SUM = "is_sum"  # an attribute of the variables that merge by adding
_AT_ONCE = 32  # maps of moments that are held side by side


def moments(
    source: Scorable,
    metrics: Iterable[str | Request] | None = None,
    counts: bool = True,
    **options: Unpack[Options],
) -> xr.Dataset:
    """The mergeable state behind the scores, as a Dataset that survives netCDF.

    `.verify` works on it and can reduce it further, and `ov.merge_moments` joins several.

    Parameters
    ----------
    metrics : list of str, optional
        Keep only what these need, such as "rmse", "within:0.5" or "contingency:0.15". By default,
        the means and variances of the error and of both sides.
    counts : bool
        Also keep the reasons why pairs were left out, which takes longer than the scores do.
    """
    if options.get("transform") == "boxcox":
        raise ValueError("Moments under separately fitted transforms cannot be merged; give λ.")
    requests = [] if metrics is None else parse_requests(metrics)
    if unmergeable := [request.name for request in requests if not request.is_mergeable]:
        raise ValueError(f"{', '.join(unmergeable)} cannot come from moments; score the pairs.")
    sample = sample_for(source, requests, options)
    for request in (request for request in requests if not request.is_analysis):
        sample_of_metric(sample, request.metric)  # refuses it now, not when the moments are read
    if isinstance(source, SavedMoments) and metrics is None:
        contents = _everything_in(sample)
    else:
        if metrics is None:
            has_sides = sample.pairs.observation is not None
            requests = parse_requests(_OF_ERRORS + _OF_SIDES * has_sides)
        formulas = {each.text: formula for each in requests if (formula := each.formula)}
        # Intervals judge persistence from the errors themselves, so those are always kept.
        contents = planned(sample, {"the mean error": mean_error, **formulas})[0]
        if (OBSERVATION, False) in contents.series and isinstance(source, Pairs):
            sizes = dict.fromkeys([*contents.series, (OBSERVATION, True)])  # see `scatter_index`
            contents = replace(contents, series=tuple(sizes))
    can_count = isinstance(source, Pairs) or REASONS[0] in source.variables
    is_asked_for = contents.counts and bool(requests)
    contents = replace(contents, counts=(counts and can_count) or is_asked_for)
    attrs = {FORMAT_ATTRIBUTE: FORMAT_VERSION, **merging.record(sample)}
    return _saved(sample, contents).assign_attrs(attrs)


def _everything_in(sample: Sample) -> Contents:
    """All that some saved moments hold, known by the names of their variables."""
    saved = sample.source.dataset
    sums = {str(name): v.variable for name, v in saved.data_vars.items() if _SUM in v.attrs}
    tallies = []
    for name, variable in sums.items():
        axes = {str(dim): saved.variables[dim] for dim in variable.dims if dim not in sample.sizes}
        tallies.append(Tally(None, (name,), axes, tuple(axes)))
    means = (str(name) for name in saved.data_vars if name not in sums)
    stems = [name.removesuffix("_mean") for name in means if name.endswith("_mean")]
    series = tuple((Statistic(error, saved_as=stem), False) for stem in stems)
    return Contents(setting_of(sample), series, tuple(tallies), PEAK in saved, REASONS[0] in saved)


def _saved(sample: Sample, contents: Contents) -> xr.Dataset:
    attrs: dict[str, dict[str, object]] = {}
    for tally in contents.tallies:
        if (statistic := tally.statistic) is None:
            attrs |= {name: sample.source.variables[name].attrs for name in tally.names}
            continue
        own: dict[str, object] = {_SUM: 1, **({PER_MAP: 1} if statistic.per_map else {})}
        if statistic.open_axes:
            dims = dict(zip(tally.axes, tally.saved_dims, strict=True))
            own[merging.OPEN_AXES] = " ".join(dims[axis] for axis in statistic.open_axes)
        attrs |= dict.fromkeys(tally.names, own)
    cells, outputs = run(sample, contents), saved_outputs(contents)
    return as_dataset(sample, cells, attrs, outputs, geometry=True).drop_encoding()


@overload
def merge_moments(parts: Iterable[xr.Dataset], *, allow_overlap: bool = False) -> xr.Dataset: ...
@overload
def merge_moments(parts: Iterable[xr.DataTree], *, allow_overlap: bool = False) -> xr.DataTree: ...
def merge_moments(
    parts: Iterable[xr.Dataset] | Iterable[xr.DataTree], *, allow_overlap: bool = False
) -> xr.Dataset | xr.DataTree:
    """Join moments, as if they had come from one pass.

    Parameters
    ----------
    parts : list of Dataset or of DataTree
        Results of `verify.moments()` with the same options. Their groups, leads or times may
        differ.
    allow_overlap : bool
        Parts that cover the same time and place are refused, as counted twice. Allow it where they
        hold different observations, such as two sets of floats.
    """
    if isinstance(parts, xr.Dataset | xr.DataTree):
        raise ValueError("Give a list of moments: ov.merge_moments([first, second]).")
    if not (given := list(parts)):
        raise ValueError("There are no moments to merge.")
    if trees := [part for part in given if isinstance(part, xr.DataTree)]:
        if len(trees) < len(given):
            raise ValueError("Merge Datasets with Datasets, and DataTrees with DataTrees.")

        def merged_node(*nodes: xr.Dataset) -> xr.Dataset:
            has_data = any(node.data_vars for node in nodes)
            return merge_moments(nodes, allow_overlap=allow_overlap) if has_data else nodes[0]

        return xr.map_over_datasets(merged_node, *trees)
    datasets = _with_common_contents([SavedMoments(cast(xr.Dataset, p)).dataset for p in given])
    for part in datasets[1:]:
        merging.refuse_unlike(datasets[0], part)
    merging.refuse_overlap(datasets, allow_overlap)
    attrs = merging.union(datasets)
    if (stacked := _side_by_side(datasets)) is not None:
        return stacked.assign_attrs(attrs)
    while len(datasets) > 1:
        datasets = [_merged(datasets[i : i + _AT_ONCE]) for i in range(0, len(datasets), _AT_ONCE)]
    return datasets[0].assign_attrs(attrs)


def _with_common_contents(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """Moments of 0.2.0 lack some series, which are dropped, and some counts, which are zero."""
    names = [set(map(str, part.data_vars)) for part in parts]
    if not (uneven := set.union(*names) - set.intersection(*names)):
        return parts
    dropped = [name for name in uneven if name.startswith(_LATER_SERIES)]
    if any(name.startswith("error_sine_") for name in dropped):  # the bias is then a plain mean
        parts = [part.copy() for part in parts]
        for part in parts:
            part.attrs.pop("turn", None)
    parts = [part.drop_vars(dropped, errors="ignore") for part in parts]
    for part, own in zip(parts, names, strict=True):
        lacking = [name for name in LATER_REASONS if name in uneven - own and REASONS[0] in own]
        part.update(dict.fromkeys(lacking, xr.zeros_like(part["n"])))
    return parts


def _differing(parts: Sequence[xr.Dataset]) -> list[Hashable]:
    """The dimensions whose labels are not the same in all the parts."""
    first, *others = (part.xindexes for part in parts)
    return [
        d for d in parts[0].dims if d in first and not all(first[d].equals(o[d]) for o in others)
    ]


def _side_by_side(parts: Sequence[xr.Dataset]) -> xr.Dataset | None:
    """The parts joined end to end, if they hold rising dates and differ in nothing else.

    That is how a batch run's days merge, and it is many times quicker than `xr.concat`.
    """
    first, differing = parts[0], _differing(parts)
    if len(differing) != 1 or first.variables[along := differing[0]].dtype.kind != "M":
        return None
    variables = {}
    for name, variable in first.variables.items():
        own = [part.variables.get(name) for part in parts]
        if along not in variable.dims:
            if name not in first.xindexes and not all(variable.equals(each) for each in own):
                return None
        elif any(each is None or each.dims != variable.dims for each in own):
            return None
        else:
            joined = np.concatenate(
                [part.variables[name].data for part in parts], variable.get_axis_num(along)
            )
            variable = xr.Variable(variable.dims, joined, variable.attrs)
        variables[name] = variable
    dates = variables[along].values
    if not (dates[1:] > dates[:-1]).all():
        return None
    coords = {name: variables.pop(name) for name in first.coords}
    return xr.Dataset(variables, coords, first.attrs)


def _merged(parts: list[xr.Dataset]) -> xr.Dataset:
    """Stack the parts along the dimension on which they differ, and pool its repeated labels."""
    first = parts[0]
    if len(parts) == 1:
        return first
    differing = [dim for dim in _differing(parts) if dim in first["n"].dims]
    scalars = {name for part in parts for name, coord in part.coords.items() if not coord.ndim}
    changing = [
        n
        for n in scalars
        if any(n not in p.coords or not p[n].variable.equals(first.variables.get(n)) for p in parts)
    ]
    along: Hashable = differing[0] if differing else PART_OF_RECORD
    sums = [name for name, each in first.data_vars.items() if _SUM in each.attrs]
    joined = xr.concat(
        [part.drop_vars(changing, errors="ignore") for part in parts],
        along,
        data_vars="all",
        coords="minimal",
        compat="override" if len(differing) < 2 else "no_conflicts",
        join="outer",
        fill_value=dict.fromkeys(("n", "weight", "squared_weight", *REASONS, *sums), 0),
        combine_attrs="override",
    )
    if differing and joined.indexes[along].is_unique:
        is_ordered = joined[along].dtype.kind not in "OUS" or along == "time"
        return joined.sortby(along) if is_ordered else joined
    sample = resolved(
        SavedMoments(joined), {"dim": along, "by": joined[along] if differing else None}
    )
    pooled = _saved(sample, _everything_in(sample))
    if differing:  # the groups' own bounds and attributes
        own = joined.coords.to_dataset().drop_duplicates(along).sel({along: pooled[along]})
        pooled = pooled.assign_coords(own.coords)
    return pooled.transpose(*first["n"].dims, ...).assign_attrs(first.attrs)
