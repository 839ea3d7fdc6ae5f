"""Writes what only a whole Dataset knows into coordinates, so that each variable carries it."""

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import TypeVar

import numpy as np
import xarray as xr

from oceanverify.cf.calendars import is_datetime
from oceanverify.cf.masks import is_land_mask
from oceanverify.cf.units import Attributes
from oceanverify.chunks import load_coordinate
from oceanverify.description import fitting, placing
from oceanverify.description.axes import (
    AXES,
    CYCLES,
    DEGREES,
    Candidates,
    as_bounds,
    axis_kind,
    claim_of,
    is_named,
)
from oceanverify.description.draft import Draft
from oceanverify.description.evidence import Rank, Variables, link, mapping_named_by, named_in
from oceanverify.description.measures import measure_kind
from oceanverify.description.mesh import mesh_tables
from oceanverify.description.positions import is_grid_mapping
from oceanverify.description.producers import Producer, producers_of
from oceanverify.description.times import coverage_in, dates_from_text
from oceanverify.description.vertical import term_names

Data = TypeVar("Data", xr.Dataset, xr.DataArray)
_UNNAMED = "<values>"


def attach(data: Data) -> Data:
    """A copy in which each variable carries, as coordinates, all that describes it.

    Values stay lazy. Nothing is refused here: what is ambiguous is left for the description.
    """
    if isinstance(data, xr.DataArray):
        coords = data.coords.variables.items()
        if not link(data.variable, "grid_mapping") and all(_is_plain(*each) for each in coords):
            return data
        return _attach(Draft(data.to_dataset(name=_UNNAMED)))[_UNNAMED].rename(data.name)
    return _attach(Draft(data))


def _is_plain(name: Hashable, coordinate: xr.Variable) -> bool:
    """Whether a DataArray's coordinate can be used as it is."""
    is_encoded = placing.in_other_units(name, coordinate) or _is_text_time(name, coordinate)
    return coordinate.ndim < 2 and not is_grid_mapping(coordinate.attrs) and not is_encoded


def _attach(draft: Draft) -> xr.Dataset:
    for producer in producers_of(draft.attrs, [*draft.variables, *draft.sizes]):
        _apply_conventions(draft, producer)
        _add_global_terms(draft, producer)
    _follow_topologies(draft)
    placing.convert_positions(draft)
    _read_text_dates(draft)
    _split_bounds(draft)
    _promote_linked(draft)
    _promote_recognised(draft)
    fitting.explain_masks(draft)
    _drop_constant_dims(draft)
    _date_from_attributes(draft)
    placing.unproject_grids(draft)
    placing.number_meshes(draft)
    placing.complete_levels(draft)
    fitting.fit_grid(draft)
    _keep_own_links(draft)
    return draft.finish()


def is_static(name: Hashable, attrs: Attributes) -> bool:
    """Whether a variable is part of the grid, and not a field on it."""
    return bool(
        is_land_mask(name, attrs)
        or measure_kind(name, attrs)
        or is_grid_mapping(attrs)
        or "part_of_grid" in attrs
        or str(attrs.get("cf_role", "")).endswith(("_topology", "_connectivity"))
        or re.search("(sea_floor|^ocean)_depth", str(attrs.get("standard_name", "")))
    )


def grid_variables(variables: Variables) -> set[Hashable]:
    """The variables that others name as their cell measures, level terms or grid mapping."""
    names: set[Hashable] = set()
    for name, variable in variables.items():
        names.update(named_in(link(variable, "cell_measures")).values(), mapping_named_by(variable))
        names.update(term_names(name, variable, variables).values())
    return names & variables.keys()


def _apply_conventions(draft: Draft, producer: Producer) -> None:
    for name, variable in draft.variables.items():
        attrs = variable.attrs
        if "declared" in attrs or "producer" in attrs:  # the user may have changed it since
            continue
        if conventions := producer.conventions_for(str(name), attrs):
            attrs.update(conventions, producer=producer.name)


def _add_global_terms(draft: Draft, producer: Producer) -> None:
    """Make coordinates of the terms of levels that stand in the global attributes."""
    terms = dict(draft.attrs)
    if "VertCoordType" in terms:  # CROCO and ROMS_AGRIF
        terms.setdefault("Vtransform", 2 if terms["VertCoordType"] == "NEW" else 1)
    for name, dim in producer.global_terms.items():
        if name not in terms or name in draft.variables or isinstance(terms[name], str):
            continue
        values = np.asarray(terms[name], np.float64).ravel()
        if dim is None and len(values) == 1:
            draft.add(name, xr.Variable((), values[0], {"part_of_grid": "true"}))
        elif len(values) == draft.sizes.get(dim):
            draft.add(name, xr.Variable(dim, values))
            if name.startswith("sc_") and dim not in draft.variables:
                draft.add(dim, xr.Variable(dim, values))


def _follow_topologies(draft: Draft) -> None:
    """List each variable's own positions, where UGRID or SGRID gives them by its location."""
    variables = draft.variables
    for variable in variables.values():
        attrs = variable.attrs
        topology = variables.get(str(attrs.get("mesh", attrs.get("grid"))))
        own = topology is not None and topology.attrs.get(f"{attrs.get('location')}_coordinates")
        if own and not link(variable, "coordinates"):
            attrs["coordinates"] = own
        for role in attrs.keys() & {"face_node_connectivity", "edge_node_connectivity"}:
            if (table := variables.get(str(attrs[role]))) is not None:
                table.attrs.setdefault("cf_role", role)


def _is_text_time(name: Hashable, variable: xr.Variable) -> bool:
    return variable.dtype.kind in "SUOT" and is_named(name, "time") and not is_datetime(variable)


def _read_text_dates(draft: Draft) -> None:
    for name, variable in list(draft.variables.items()):
        if _is_text_time(name, variable):
            with suppress(ValueError):  # left as text, they are refused where a date is needed
                dates = dates_from_text(load_coordinate(variable).values)
                draft.add(name, xr.Variable(variable.dims, dates, variable.attrs))


def _split_bounds(draft: Draft) -> None:
    """Replace each bounds variable, whose extra dimension a DataArray cannot carry."""
    corners: dict[tuple[str | None, tuple[Hashable, ...]], xr.Variable] = {}
    variables = dict(draft.variables)
    for name, coordinate in variables.items():
        cells, years = link(coordinate, "bounds"), link(coordinate, "climatology")
        for holder in (coordinate.attrs, coordinate.encoding):
            holder.pop("bounds", None)
            holder.pop("climatology", None)
        if years:
            coordinate.attrs["climatological"] = "true"
        usual = (cells, years, f"{name}_bnds", f"{name}_bounds")
        if (source := next((n for n in usual if n in variables), None)) is None:
            continue
        bounds = variables[source]
        extra = [dim for dim in bounds.dims if dim not in coordinate.dims]
        if len(extra) != 1 or bounds.ndim != coordinate.ndim + 1:
            continue
        draft.variables.pop(source, None)
        bounds = bounds.transpose(*coordinate.dims, ...)
        if bounds.shape[-1] > 2:
            corners[axis_kind(name, coordinate), coordinate.dims] = bounds
        elif source != years:  # a climatology's bounds span years, not one cell
            edges = load_coordinate(bounds).values
            sides = (xr.Variable(coordinate.dims, e) for e in (edges.min(-1), edges.max(-1)))
            draft.update(as_bounds(name, *sides))
    for (kind, dims), latitude in corners.items():
        if kind == "latitude" and ("longitude", dims) in corners:
            placing.use_corners(draft, corners["longitude", dims], latitude)


def _promote_linked(draft: Draft) -> None:
    """Make coordinates of the cell measures, terms of levels and grid mappings that are named."""
    variables = draft.variables
    if not (linked := grid_variables(variables)):
        return
    draft.coords |= linked
    for name, variable in variables.items():
        for kind, measure in named_in(link(variable, "cell_measures")).items():
            if measure in variables:
                variables[measure].attrs["cell_measure"] = kind
        if (surface := term_names(name, variable, variables).get("eta")) in variables:
            variables[surface].attrs["surface_of_levels"] = "true"
        if name in linked and not variable.ndim:
            variable.attrs["part_of_grid"] = "true"


def _promote_recognised(draft: Draft) -> None:
    """Make coordinates of the axes, masks, cell measures and grid mappings among the variables."""
    candidates = Candidates(draft.variables)
    for name, variable in draft.variables.items():
        if name in draft.coords:
            continue
        if _is_bathymetry(name, candidates):
            variable.attrs["standard_name"] = "sea_floor_depth"
        elif _describes_others(name, candidates):
            draft.coords.add(name)
    for name in candidates.by_kind.get("depth", ()):
        if name in draft.coords and draft.variables[name].ndim > 1:
            placing.link_surface(draft, name)


def _describes_others(name: Hashable, candidates: Candidates) -> bool:
    """Whether a variable should be a coordinate. Weak evidence will do if nothing is stronger."""
    variable, claim = candidates.coords[name], candidates.claims.get(name)
    if claim is None or claim.kind not in (*AXES, "x", "y"):
        attrs = variable.attrs
        is_grid = is_grid_mapping(attrs) or is_land_mask(name, attrs) or measure_kind(name, attrs)
        return bool(is_grid) or is_named(name, "time")
    if claim.kind in ("x", "y"):
        has_both = {"x", "y"} <= candidates.by_kind.keys()
        return claim.rank > Rank.NAME or (variable.ndim < 3 and has_both)
    if claim.evidence == "pressure":
        depths = (candidates.claims[other] for other in candidates.by_kind["depth"])
        is_only_kind = all(depth.evidence == "pressure" for depth in depths)
        return is_only_kind and name == candidates.best("depth")[0]
    return claim.rank > Rank.TYPE or (candidates.best("time") == [name] and variable.ndim < 2)


def _is_bathymetry(name: Hashable, candidates: Candidates) -> bool:
    """A depth that varies only over a grid or a mesh is the bed's."""
    variables, claim = candidates.coords, candidates.claims.get(name)
    if claim is None or claim.kind != "depth" or claim.evidence == "pressure":
        return False
    depth, kinds = variables[name], ("latitude", "longitude", "x", "y")
    place = {d for k in kinds for n in candidates.by_kind.get(k, ()) for d in variables[n].dims}
    times = {d for n in candidates.by_kind.get("time", ()) for d in variables[n].dims}
    is_map = depth.ndim > 1 or (depth.ndim == 1 and bool(mesh_tables(variables)))
    return is_map and claim.rank in (Rank.NAME, Rank.CF) and set(depth.dims) <= place - times


def _drop_constant_dims(draft: Draft) -> None:
    """Grid files give their masks a time of length 1, and station files repeat their positions."""
    variables = draft.variables
    for name in [name for name in variables if name in draft.coords]:
        variable = variables[name]
        if variable.dims == (name,) or not variable.ndim:
            continue
        first, claim = variable.dims[0], claim_of(name, variable)
        kind = claim and claim.kind
        is_time = first == "t" or is_named(first, "time")
        if variable.shape[0] == 1:
            is_grid = is_static(name, variable.attrs) or kind in ("depth", *DEGREES)
            used = draft.field_dims
            is_spare = bool(used) and first not in used and (is_grid or kind == "time")
            if is_spare or (is_grid and is_time and variable.ndim > 1):
                draft.add(name, variable[0])
        elif is_time and kind in DEGREES and variable.ndim > 1 and variable.chunks is None:
            alike = draft.on(variable.dims).items()
            both = [v for n, v in alike if v.dims == variable.dims and axis_kind(n, v) in DEGREES]
            if variable.shape[0] and all((v.values == v.values[:1]).all() for v in both):
                draft.add(name, variable[0])


def _date_from_attributes(draft: Draft) -> None:
    """Date a file whose fields have no time, by a lone time step or by its global attributes."""
    if "time_coverage" in draft.attrs:  # read already: a time that has gone was dropped on purpose
        return
    used, coverage = draft.field_dims, coverage_in(draft.attrs)
    if coverage:
        draft.attrs["time_coverage"] = "read"
    if not used or any(is_named(dim, "time") for dim in used):
        return
    claims = Candidates(draft.on(draft.sizes)).by_kind
    dated = [name for kind in ("time", "init", "lead", *CYCLES) for name in claims.get(kind, ())]
    if any(used.issuperset(draft.variables[name].dims) for name in dated):
        return
    lone = [n for n in dated if draft.variables[n].dims == (n,) and draft.sizes[n] == 1]
    if len(lone) == 1 and is_datetime(draft.variables[lone[0]]):
        name = lone[0]
        for other, variable in list(draft.variables.items()):
            if name in variable.dims and other in draft.coords:
                draft.add(other, variable.to_base_variable()[{name: 0}])
    elif coverage:
        name, attrs = draft.free_name("time"), {"standard_name": "time"}
        draft.add(name, xr.Variable((), coverage[0] + (coverage[1] - coverage[0]) / 2, attrs))
    else:
        return
    date = draft.variables[name].values
    is_covered = coverage and date.dtype.kind == "M" and coverage[0] <= date < coverage[1]
    if coverage and is_covered and f"{name}_start" not in draft.variables:
        draft.update(as_bounds(name, *(xr.Variable((), edge) for edge in coverage)))


def _keep_own_links(draft: Draft) -> None:
    """xarray keeps links in the encoding, which arithmetic drops; attributes survive it."""
    for variable in draft.variables.values():
        for key in ("grid_mapping", "cell_measures", "formula_terms"):
            if variable.encoding.get(key):
                variable.attrs.setdefault(key, variable.encoding.pop(key))
    # A list of coordinates is needed only to choose among rivals.
    data = (variable for name, variable in draft.variables.items() if name not in draft.coords)
    if listing := [variable for variable in data if variable.encoding.get("coordinates")]:
        kinds = Candidates(draft.on(draft.sizes)).by_kind
        if any(len(kinds.get(kind, ())) > 1 for kind in AXES):
            for variable in listing:
                variable.attrs.setdefault("coordinates", variable.encoding.pop("coordinates"))
