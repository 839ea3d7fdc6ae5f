"""What saved moments record of how they were made, so that unlike or overlapping ones never merge.

Times that were reduced are kept as spans in two attributes: each step of a grid, and for points
the first to the last time of each day. Other reduced axes keep only their range.
"""

import hashlib
import json
from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import DAY, is_datetime, months_and_seconds
from oceanverify.cf.units import conversion
from oceanverify.chunks import each_chunk, load_coordinate
from oceanverify.description import QUANTITIES, axis_kind, bounds_of, quantity_of
from oceanverify.engine.options import is_streamed
from oceanverify.engine.pairs import KEPT_APART, OVERLAPPING, Pairs, SavedMoments, Scorable
from oceanverify.engine.passes import PER_MAP, setting_of
from oceanverify.engine.sample import BUILT_IN, Sample
from oceanverify.pairing import FLOAT32_ROUNDING, same_positions

Array = np.ndarray
Attrs = dict[str, object]
OPEN_AXES = "open_axes"  # an attribute of sums: the axes whose labels may differ between parts
_LARGEST_HASHED = 1 << 22  # values
_FAMILIES = {quantity.family for quantity in QUANTITIES.values()}
_MONTH = 32 * DAY
_NO_SPANS = np.empty((2, 0))


def record(sample: Sample) -> Attrs:
    """The attributes of new moments, beside the options."""
    source, setting = sample.source, setting_of(sample)
    quantity = source.description.quantity if isinstance(source, Pairs) else None
    digests = _digests(sample)
    found = {
        "units": sample.units,
        "quantity": quantity and quantity.family,
        "digests": digests and json.dumps(digests),
        "turn": setting.turn,
        "components": setting.components > 1 and setting.components,
        KEPT_APART: ", ".join(str(dim) for dim in source.alternatives if dim != "model"),
        OVERLAPPING: int(_regions_overlap(sample)),
    }
    kept = ("quantity", "digests") if isinstance(source, SavedMoments) else ()
    inherited = {key: source.dataset.attrs[key] for key in kept if key in source.dataset.attrs}
    return inherited | {key: value for key, value in found.items() if value} | _coverage(sample)


def _digests(sample: Sample) -> dict[str, list[str]]:
    """Of the weights and the mask: one of their coordinates, and one of their values."""
    coords, digests = sample.source.coords, {}
    mask = next((each.operand.values for each in sample.filters if each.reason == "masked"), None)
    for option, values in (("weights", sample.weights), ("mask", mask)):
        if values is None or values.chunks is not None or values.size > _LARGEST_HASHED:
            continue
        if values.ndim and all(dim in coords for dim in values.dims):
            places = [coords[dim].values for dim in values.dims]
            digests[option] = [_digest(*places), _digest(values.values.astype(np.float32))]
    return digests


def _regions_overlap(sample: Sample) -> bool:
    if not sample.regions:
        return OVERLAPPING in sample.source.dataset.attrs and "region" in sample.kept
    return sample.regions.partition is None or sample.regions.overlaps()


def _digest(*arrays: Array) -> str:
    content = (a.astype(str) if a.dtype.kind == "O" else a for a in arrays)
    return hashlib.sha256(b"".join(array.tobytes() for array in content)).hexdigest()[:16]


def _settings(part: xr.Dataset) -> Attrs:
    found = {name: part.attrs.get(name) for name in (*BUILT_IN, "by", "units", "quantity")}
    name = found["quantity"]  # a family's; but 0.2.0 saved some under their standard names
    if name and name not in _FAMILIES and (quantity := quantity_of(name, {"standard_name": name})):
        found["quantity"] = quantity.family
    # An ensemble may lack a member on some days. Scores that mind have an axis that shows it.
    found["members"] = str(found["members"]).partition(" of ")[0]
    found["dimensions"], found["contents"] = sorted(map(str, part.dims)), sorted(map(str, part))
    labels = (n for n in ("variable", "model", "lead") if n in part.coords and not part[n].ndim)
    return found | {name: str(part[name].values) for name in labels}


def _same_units(first: object, second: object) -> bool:
    try:
        return first == second or conversion(str(first), str(second)) == (1, 0)
    except ValueError:
        return False


def refuse_unlike(first: xr.Dataset, other: xr.Dataset) -> None:
    """Raise unless two parts have the same settings, and cells that mean the same."""
    ours, theirs = _settings(first), _settings(other)
    if _same_units(ours["units"], theirs["units"]):
        theirs["units"] = ours["units"]
    if None in (ours["quantity"], theirs["quantity"]):
        theirs["quantity"] = ours["quantity"]
    own_digests, other_digests = (json.loads(p.attrs.get("digests", "{}")) for p in (first, other))
    for option in own_digests.keys() & other_digests.keys():
        (places, values), (other_places, other_values) = own_digests[option], other_digests[option]
        if places == other_places and values != other_values:
            theirs[option] = f"{theirs[option]} with other values"
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise ValueError(
                f"These moments were made with different settings, and cannot be merged: {name} is"
                f" {ours.get(name)!r} in one and {theirs.get(name)!r} in another."
            )
    models = [{*part["model"].values} if "model" in part.dims else set() for part in (first, other)]
    if models[0] != models[1] and models[0] & models[1]:
        raise ValueError(
            f"Only some of these moments have the model {min(models[0] ^ models[1])!s}, so the"
            " models would not share their sample. Select those that all the parts have."
        )
    for sums in first.data_vars.values():
        for dim in {*sums.dims} - {*first["n"].dims, *sums.attrs.get(OPEN_AXES, "").split()}:
            if not first.variables[dim].equals(other.variables[dim]):
                raise ValueError(
                    f"These moments cannot be merged: {dim!r} has {first.sizes[dim]} labels in one"
                    f" and {other.sizes[dim]} in another, as for ensembles of different sizes."
                )
    for axis in first.coords:
        if axis in other.coords and not _are_joinable(axis, first, other):
            raise ValueError(
                f"These moments are on different grids: {axis!r} is not the same in all. Pair every"
                " period with observations on the same coordinates."
            )


def _are_joinable(name: Hashable, first: xr.Dataset, second: xr.Dataset) -> bool:
    """Positions must be equal or, along an index, clearly different, as two tiles' are.

    Cells without an index merge by their order, so names that tell them apart must be equal too.
    """
    own, other = first.variables[name], second.variables[name]
    kind = axis_kind(name, own)
    if not own.ndim or own.equals(other):
        return True
    if kind not in ("latitude", "longitude", "depth"):
        is_name = own.dtype.kind in "iuOSU" and pd.Index(own.values.ravel()).is_unique
        return not (is_name and first.xindexes.keys().isdisjoint(own.dims))
    if own.dims != (name,):
        return False
    same = same_positions(own.values, other.values, kind)
    return same is None or bool((own.values[same] == other.values)[same >= 0].all())


def _ordinal(dates: Array) -> Array:
    """Seconds that put the dates of any calendar in order, with every month equally long."""
    months, seconds = months_and_seconds(dates)
    return months * _MONTH + seconds


def _date(ordinal: float) -> str:
    months, seconds = divmod(ordinal, _MONTH)
    return f"{np.datetime64(int(months), 'M')}-{int(seconds // DAY) + 1:02d}"


def _spans(source: Scorable) -> Array:
    """The first and last moment of each span, as two lines."""
    attrs, name = source.dataset.attrs, source.axes.get("time")
    if isinstance(source, SavedMoments) and "period_start" in attrs:
        spans = np.array([np.atleast_1d(attrs[f"period_{side}"]) for side in ("start", "end")])
        if (dates := source.coords.get("date")) is None or not is_datetime(dates):
            return spans
        is_still_selected = np.isin(spans[0] // DAY, _ordinal(dates.values) // DAY)
        return spans[:, is_still_selected]
    if name is None or not is_datetime(source.coords[name]):
        return _NO_SPANS
    times = source.coords[name]
    if is_streamed(times):
        ends = [_ends_of_days(chunk.ravel()).ravel() for chunk in each_chunk(times.data)]
        return _ordinal(_ends_of_days(np.concatenate(ends)))
    times = load_coordinate(times)
    scored = times.notnull()
    if (outside := source.coords.get("outside_period")) is not None and outside.chunks is None:
        scored = scored & ~outside.all([dim for dim in outside.dims if dim not in times.dims])
    if bounds := bounds_of(source.coords, name):
        start, end = (_ordinal(load_coordinate(edge).values[scored.values]) for edge in bounds)
        return np.array([start, np.maximum(end - 1e-3, start)])
    dates = times.values[scored.values]
    return _ordinal(
        _ends_of_days(dates) if "obs" in times.dims else np.array([np.unique(dates)] * 2)
    )


def _ends_of_days(dates: Array) -> Array:
    """The first and the last date of each day, as two lines."""
    dates = np.append(dates[:1], dates[1:][dates[1:] != dates[:-1]])  # a profile has one time
    dates = np.unique(dates[pd.notnull(dates)])
    days = dates.astype("M8[D]") if dates.dtype.kind == "M" else _ordinal(dates) // DAY
    firsts = np.unique(days, return_index=True)[1]
    return dates[np.array([firsts, np.roll(firsts, -1) - 1])]


def _ranges(part: xr.Dataset) -> dict[str, list[float]]:
    return dict(json.loads(part.attrs.get("ranges", "{}")))


def _attributes(spans: Array, ranges: dict[str, list[float]]) -> Attrs:
    period = {"period_start": spans[0], "period_end": spans[1]} if spans.size else {}
    return period | {"ranges": json.dumps(ranges)}


def _coverage(sample: Sample) -> Attrs:
    """The times and places that were reduced. A time that is kept speaks for itself."""
    source = sample.source
    name = source.axes.get("time")
    time_dims = () if name is None else source.coords[name].dims
    is_kept = time_dims and sample.reduced.isdisjoint(time_dims)
    ranges = _ranges(source.dataset) if isinstance(source, SavedMoments) else {}
    # The numbers of points say nothing of where they are.
    numbering = () if name in source.sizes else time_dims
    for dim, coordinate in source.coords.items():
        is_place = (dim in sample.reduced and dim not in numbering) or (
            not coordinate.ndim and dim in source.axes.values()
        )
        if is_place and coordinate.dtype.kind in "fiu" and coordinate.size:
            ranges[str(dim)] = [float(f(coordinate.values)) for f in (np.nanmin, np.nanmax)]
    return _attributes(_NO_SPANS if is_kept else _spans(source), ranges)


def union(parts: Sequence[xr.Dataset]) -> Attrs:
    """The attributes of merged moments."""
    spans = [_spans(SavedMoments(part)) for part in parts if "period_start" in part.attrs]
    each = [_ranges(part) for part in parts]
    ranges = {
        dim: [min(own[dim][0] for own in each), max(own[dim][1] for own in each)]
        for dim in each[0]
        if all(dim in own for own in each)
    }
    known = {k: v for part in parts for k, v in part.attrs.items() if k == "quantity"}
    period = _attributes(np.unique(np.hstack([_NO_SPANS, *spans]), axis=1), ranges)
    return {**known, **parts[0].attrs, **period}


def refuse_overlap(parts: Sequence[xr.Dataset], allow_overlap: bool) -> None:
    """Raise if two parts share a time and a place; or, for the ice edge, are parts of one map."""
    is_per_map = any(PER_MAP in each.attrs for each in parts[0].variables.values())
    if allow_overlap and not is_per_map:
        return
    spans = [_spans(SavedMoments(part)) for part in parts]
    shared = {
        (i, j): "the same data"
        for i, j in combinations((i for i, own in enumerate(spans) if not own.size), 2)
        if _ranges(parts[i]) or _same(parts[i], parts[j])
    }
    open_until: dict[int, float] = {}  # by part: the end of its latest span, while that lasts
    for start, end, i in sorted((*span, i) for i, own in enumerate(spans) for span in own.T):
        open_until = {j: until for j, until in open_until.items() if until >= start}
        for j in open_until.keys() - {i}:
            shared.setdefault((min(i, j), max(i, j)), _date(start))
        open_until[i] = max(end, open_until.get(i, end))
    for (i, j), what in shared.items():
        if is_per_map and _ranges_are_apart(parts[i], parts[j]):
            raise ValueError(
                f"Parts {i} and {j} are different areas, and errors of the ice edge belong to whole"
                " maps. Join the pairs of those areas before making their moments."
            )
        if not allow_overlap and _meet(parts[i], parts[j]):
            raise ValueError(
                f"Parts {i} and {j} both cover {what}, which would be counted twice. If they hold"
                " different observations of one period, pass allow_overlap=True."
            )


def _same(first: xr.Dataset, second: xr.Dataset) -> bool:
    return first is second or (not first.chunks and not second.chunks and first.equals(second))


def _ranges_are_apart(first: xr.Dataset, second: xr.Dataset) -> bool:
    ours, theirs = _ranges(first), _ranges(second)
    for name in ours.keys() & theirs.keys():
        (low, high), (start, end) = ours[name], theirs[name]
        turns = (-360, 0, 360) if axis_kind(name, xr.Variable((), 0.0)) == "longitude" else (0,)
        slack = FLOAT32_ROUNDING * max(map(abs, (low, high, start, end)))
        if all(low + turn > end + slack or start > high + turn + slack for turn in turns):
            return True
    return False


def _meet(first: xr.Dataset, second: xr.Dataset) -> bool:
    """Whether two parts overlap along every axis other than time."""
    if _ranges_are_apart(first, second):
        return False
    ranged = _ranges(first)
    for name, own in first.coords.variables.items():
        if name not in second.coords or is_datetime(own):
            continue
        if name in first.indexes and name in second.indexes:
            if not first.indexes[name].isin(second.indexes[name]).any():
                return False
        elif not own.ndim and name not in ranged and not own.equals(second.variables[name]):
            return False  # each was selected at another label
    return True
