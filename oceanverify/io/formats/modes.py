"""Raw and adjusted values, as Argo and the Copernicus profiles store them side by side."""

import xarray as xr

from oceanverify.io.points import Variables
from oceanverify.io.storage.source import missing_value


def choose(raw: xr.Variable, adjusted: xr.Variable, use_adjusted: xr.Variable) -> xr.Variable:
    """Never the raw value for a missing adjusted one: that would restore rejected data."""
    return raw.copy(data=adjusted.where(use_adjusted, raw).transpose(*raw.dims).values)


def only(variable: xr.Variable, kept: xr.Variable) -> xr.Variable:
    """The variable with its attributes, and missing where it is not kept."""
    blank = variable.dtype.type(missing_value(variable.dtype, variable.attrs))
    return xr.Variable(variable.dims, variable.where(kept, blank).values, variable.attrs)


def is_primary(variables: Variables) -> xr.Variable:
    """False for the secondary and unpumped profiles of a cycle. Old files name no scheme."""
    scheme = variables.get("VERTICAL_SAMPLING_SCHEME", xr.Variable((), ""))
    words = scheme.values.astype("U7")
    return xr.Variable(scheme.dims, (words == "Primary") | (words == ""))
