"""Vectors, such as currents: pairs along a `component` dimension, which share one sample."""

from typing import Unpack

import numpy as np
import xarray as xr

from oceanverify.deferred import elementwise, stack
from oceanverify.engine.blocks import only_where
from oceanverify.engine.checks import refuse_unlike_sides
from oceanverify.engine.moments import Moments
from oceanverify.engine.options import Options
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.sample import conversion
from oceanverify.pairing import GAPS, align_to
from oceanverify.stats.continuous import mse
from oceanverify.stats.summary import score
from oceanverify.stats.table import Request, metric

Array = np.ndarray


@metric("Vector root mean square error", of_vectors=True)
def vector_rmse(m: Moments) -> Array:
    """The root mean square length of the error vector, where both components are usable."""
    return np.sqrt(m.setting.components * mse(m))


def vector_rmse_with(
    source: Scorable, other: xr.Dataset | None = None, **options: Unpack[Options]
) -> xr.DataArray:
    """The root mean square length of the error vector, where both components are usable.

    Parameters
    ----------
    other : Dataset, optional
        The pairs of the second component, unless these have a `component` dimension.
    """
    if other is not None:
        source = Pairs.find(vector(source, other))
    return score(source, Request.of("vector_rmse"), **options)


def vector(source: Scorable, other: xr.Dataset) -> xr.Dataset:
    """These pairs and those of a second component, along a `component` dimension.

    Each component is then scored only where both are usable, and `vector_rmse` pools them.

    Parameters
    ----------
    other : Dataset
        The pairs of the second component, such as northward velocity.
    """
    first, second = source.as_pairs("A vector"), Pairs.find(other)
    refuse_unlike_sides(second)  # from here on, the first one's attributes describe both
    if "component" in (*first.sizes, *second.sizes):
        raise ValueError("These pairs have a 'component' dimension already.")

    def aligned(values: xr.Variable, outside: float | None) -> xr.Variable:
        coords = {n: v for n, v in second.coords.items() if set(v.dims) <= set(values.dims)}
        array = xr.DataArray(values, coords)
        found = align_to(array, first.coords, first.sizes, outside, "second component")
        return _with_attrs(found, values.attrs)

    ours, theirs = _sides(first, second), _sides(second, first)
    seas = [sea for side in (second.forecast_description, second.description) for sea in side.sea()]
    theirs = {name: _at_sea(values, seas) for name, values in theirs.items()}
    like = ours[next(reversed(ours))]
    variables = {
        name: _stacked(_in_units(ours[name], like), _in_units(aligned(theirs[name], np.nan), like))
        for name in ours
    }
    coords = {n: v for n, v in first.coords.items() if n not in ("units", "variable") or v.ndim}
    coords |= {name: first.variables[name] for name in first.flags}
    gaps = [name for name in (*GAPS, "excluded") if name in second.coords]
    for name in (*second.flags, *gaps):
        values = aligned(second.variables[name], None)
        if name in gaps:
            coords[name] = _stacked(coords.get(name, xr.Variable((), False)), values)
        else:
            coords[name] = _stacked(coords[name], values) if name in coords else values
    observed = variables[next(reversed(variables))]
    observed.attrs["ancillary_variables"] = " ".join(dict.fromkeys([*first.flags, *second.flags]))
    names = [
        _component_name(each, default) for each, default in ((first, "first"), (second, "second"))
    ]
    coords["component"] = xr.Variable(
        "component", names if len(set(names)) > 1 else ["first", "second"]
    )
    rest = first.dataset.drop_vars([first.forecast, first.observed, *coords], errors="ignore")
    return rest.assign(variables).assign_coords(coords)


def _sides(pairs: Pairs, other: Pairs) -> dict[str, xr.Variable]:
    """The forecast and then the observation; or if either set has only errors, those."""
    forecast, observed = (pairs.variables[name] for name in (pairs.forecast, pairs.observed))
    if pairs.observation is None:
        return {"error": forecast}
    if other.observation is not None:
        return {"forecast": forecast, "observation": observed}
    errors = elementwise(np.subtract, _in_units(forecast, observed), observed, dtype=np.float64)
    return {"error": _with_attrs(errors, observed.attrs)}


def _at_sea(values: xr.Variable, seas: list[xr.Variable]) -> xr.Variable:
    """NaN on land. Only the first component's coordinates are kept, and with them its masks."""
    if not seas:
        return values
    dtype = np.result_type(values.dtype, np.float32)
    return _with_attrs(elementwise(only_where, values, *seas, dtype=dtype), values.attrs)


def _in_units(values: xr.Variable, like: xr.Variable) -> xr.Variable:
    if (convert := conversion(values, like)) is None:
        return values
    converted = elementwise(convert, values, dtype=np.float64)
    return _with_attrs(converted, {**values.attrs, "units": like.attrs["units"]})


def _stacked(first: xr.Variable, second: xr.Variable) -> xr.Variable:
    return _with_attrs(stack([first, second], "component"), first.attrs)


def _with_attrs(values: xr.Variable, attrs: dict[str, object]) -> xr.Variable:
    values = values.copy(deep=False)
    values.attrs = dict(attrs)
    return values


def _component_name(pairs: Pairs, default: str) -> str:
    quantity = pairs.description.quantity
    return quantity.name.partition("_")[0] if quantity else default
