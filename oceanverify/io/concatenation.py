"""Join the points of several files along `obs`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from oceanverify.io.agreement import check_units, same_values, shared_attrs
from oceanverify.io.storage.source import missing_value
from oceanverify.qc import is_flag
from oceanverify.qc.schemes import recognise


def concatenate(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """One Dataset from those of each path. What a file lacks is missing there."""
    each = list(datasets.values())
    if len(each) == 1:
        return each[0]
    counts = {path: dataset.sizes["obs"] for path, dataset in datasets.items()}
    holders: dict[Any, dict[str, xr.Variable]] = {}
    for path, dataset in datasets.items():
        for name, variable in dataset.variables.items():
            holders.setdefault(name, {})[path] = variable
    for name, held in holders.items():
        if any(not variable.ndim for variable in held.values()) and not _is_constant(held, counts):
            held.update({p: v.set_dims({"obs": counts[p]}) for p, v in held.items() if not v.ndim})
        _check_agreement(name, held)
    variables = {name: _join(name, held, counts) for name, held in holders.items()}
    joined = xr.Dataset(variables, attrs=shared_attrs([dataset.attrs for dataset in each]))
    return joined.set_coords({name for dataset in each for name in dataset.coords})


def _is_constant(held: Mapping[str, xr.Variable], counts: Mapping[str, int]) -> bool:
    first, *others = held.values()
    return len(held) == len(counts) and all(first.equals(other) for other in others)


def _check_agreement(name: str, held: Mapping[str, xr.Variable]) -> None:
    check_units(name, {path: variable.attrs for path, variable in held.items()})
    (first_path, first), *others = held.items()
    layout, accepted = _layout(first), _accepted(name, first)
    for path, variable in others:
        if _layout(variable) != layout:
            difference = "dimensions"
        elif "obs" not in first.dims and not same_values(first.values, variable.values):
            difference = "values"
        elif _accepted(name, variable) != accepted:
            difference = "flag schemes"
        else:
            continue
        raise ValueError(
            f"{first_path} and {path} cannot be joined: {name!r} has different {difference}."
            " Open them separately."
        )


def _layout(variable: xr.Variable) -> list[tuple]:
    return [(dim, dim == "obs" or size) for dim, size in variable.sizes.items()]


def _accepted(name: str, variable: xr.Variable) -> tuple | None:
    scheme = recognise(name, variable.attrs) if is_flag(name, variable.attrs) else None
    return scheme.accepted if scheme else None


def _join(name: str, held: Mapping[str, xr.Variable], counts: Mapping[str, int]) -> xr.Variable:
    first = next(iter(held.values()))
    if "obs" not in first.dims:
        return first
    attrs = dict(first.attrs)
    listings = (str(variable.attrs.get("ancillary_variables", "")) for variable in held.values())
    if flags := dict.fromkeys(flag for listing in listings for flag in listing.split()):
        attrs["ancillary_variables"] = " ".join(flags)

    dtype, accepted = first.dtype, _accepted(name, first)
    if accepted and attrs.get("flag_role", "value") != "value":
        # A file that flags its depths under another name must not lose them all to this flag.
        filler = accepted[0]
    elif dtype.kind in "iu" and not is_flag(name, attrs):
        dtype, filler = np.dtype(float), np.nan
    else:
        filler = missing_value(dtype, attrs)
    pieces = [
        held[path].values if path in held else np.full((*first.shape[:-1], count), filler, dtype)
        for path, count in counts.items()
    ]
    if len({piece.dtype.kind == "U" for piece in pieces}) > 1:
        pieces = [piece.astype(str) for piece in pieces]
        attrs.pop("_FillValue", None)
    return xr.Variable(first.dims, np.concatenate(pieces, axis=-1), attrs)
