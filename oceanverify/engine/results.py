"""From the cells of a pass to labelled results."""

from collections.abc import Hashable, Mapping

import xarray as xr

from oceanverify.cf.masks import is_land_mask
from oceanverify.description import measure_kind
from oceanverify.engine.moments import REASONS, Axes
from oceanverify.engine.sample import POWER, Cells, Sample
from oceanverify.engine.states import Output
from oceanverify.qc import is_flag

Attrs = Mapping[str, object]


def result_dims(sample: Sample) -> list[Hashable]:
    """Each dimension of groups stands where the first dimension that it reduces stood."""
    dims = list(sample.sizes)
    places = {dim: float(dims.index(dim)) for dim in sample.kept}
    for groups in sample.groupings:
        places[groups.name] = min(map(dims.index, groups.labels.dims), default=len(dims))
    if sample.regions:
        places["region"] = min(map(dims.index, sample.regions.dims), default=0)
    return sorted(places, key=places.__getitem__)


def as_variable(
    sample: Sample, cells: Cells, attrs: Attrs | None = None, axes: Axes | None = None
) -> xr.Variable:
    """A statistic's own `axes` come first in the cells, and last in the variable."""
    own = list(axes or ())
    names = [*own, *(groups.name for groups in sample.groupings), *sample.kept]
    groups = [len(each.groups) for each in sample.groupings]
    if len(groups) == 1:
        values = cells
    elif groups:
        values = cells.reshape([*cells.shape[: len(own)], *groups, *cells.shape[len(own) + 1 :]])
    else:
        values = cells.squeeze(len(own))
    dims = [*result_dims(sample), *own]
    ordered = values if dims == names else values.transpose([names.index(dim) for dim in dims])
    return xr.Variable(dims, ordered, attrs)


def result_coords(
    sample: Sample, axes: Axes | None = None, geometry: bool = False
) -> xr.Coordinates:
    """The coordinates that still describe the cells; with `geometry`, their sizes too."""
    source, kept = sample.source, set(sample.kept)
    added: dict[str, object] = {
        dim: (dim, labels.values, labels.attrs) for dim, labels in (axes or {}).items()
    }
    for groups in sample.groupings:
        added |= {groups.name: (groups.name, groups.groups, groups.attrs), **groups.coords}
    if sample.regions:
        added["region"] = list(sample.regions.names)
    if sample.options.get("transform") == "boxcox" and not geometry:
        added["boxcox_lambda"] = sample.extras[POWER].values
    indexes = dict(source.dataset.xindexes) if kept else {}
    coords = {
        name: variable
        for name, variable in source.coords.items()
        if kept.issuperset(variable.dims)
        and name not in added
        and (name in indexes or _describes(name, variable, geometry))
    }
    found = xr.Coordinates(coords, {name: indexes[name] for name in coords if name in indexes})
    return found.assign(added) if added else found


def _describes(name: Hashable, variable: xr.Variable, geometry: bool) -> bool:
    attrs = variable.attrs
    if (
        (name in REASONS and variable.dtype == bool)
        or is_flag(name, attrs)
        or is_land_mask(name, attrs)
    ):
        return False
    return geometry or not measure_kind(name, attrs)


def as_dataset(
    sample: Sample,
    cells: Mapping[str, Cells],
    attrs: Mapping[str, Attrs],
    outputs: Mapping[str, Output] | None = None,
    geometry: bool = False,
) -> xr.Dataset:
    """Results with fresh attributes and the record of the options."""
    variables, axes = {}, dict[str, xr.Variable]()
    for name, values in cells.items():
        own = outputs[name].axes if outputs and name in outputs else {}
        if any(not axes.setdefault(dim, labels).equals(labels) for dim, labels in own.items()):
            raise ValueError(f"{name} has other labels along {list(own)}; ask for it on its own.")
        variables[name] = as_variable(sample, values, attrs.get(name), own)
    coords = result_coords(sample, axes, geometry)
    if taken := variables.keys() & coords.keys():
        raise ValueError(f"A coordinate is named {min(taken)!r}, as a result is. Rename it.")
    # xarray's usual constructors check and copy each variable again: a quarter of a small call.
    return xr.Dataset._construct_direct(
        {**variables, **coords.variables}, {*coords}, None, {**sample.record}, {**coords.xindexes}
    )


def as_data_array(
    sample: Sample, name: str, cells: Cells, attrs: Attrs, axes: Axes | None = None
) -> xr.DataArray:
    variable = as_variable(sample, cells, {**attrs, **sample.record}, axes)
    coords = result_coords(sample, axes)
    own, indexes = {**coords.variables}, {**coords.xindexes}
    return xr.DataArray(variable, own, name=name, indexes=indexes, fastpath=True)
