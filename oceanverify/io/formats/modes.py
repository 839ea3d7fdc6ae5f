"""Raw and adjusted values, as Argo and the Copernicus profiles store them side by side."""

import numpy as np
import xarray as xr

from oceanverify.io.points import Variables, aligned
from oceanverify.io.storage.source import missing_value


def choose(
    raw: xr.Variable | None, adjusted: xr.Variable, use_adjusted: xr.Variable
) -> xr.Variable:
    """Never the raw value for a missing adjusted one: that would restore rejected data."""
    if raw is None:
        return only(adjusted, use_adjusted)
    sides = (aligned(variable, raw.dims) for variable in (use_adjusted, adjusted, raw))
    return xr.Variable(raw.dims, np.where(*sides), raw.attrs)


def only(variable: xr.Variable, kept: xr.Variable) -> xr.Variable:
    """The variable with its attributes, and missing where it is not kept."""
    blank = variable.dtype.type(missing_value(variable.dtype, variable.attrs))
    values = np.where(aligned(kept, variable.dims), variable.values, blank)
    return xr.Variable(variable.dims, values, variable.attrs)


def is_primary(variables: Variables) -> xr.Variable:
    """False for the secondary and unpumped profiles of a cycle. Old files name no scheme."""
    scheme = variables.get("VERTICAL_SAMPLING_SCHEME", xr.Variable((), ""))
    words = scheme.values.astype("U7")
    return xr.Variable(scheme.dims, (words == "Primary") | (words == ""))
