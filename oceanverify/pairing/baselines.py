"""Reference forecasts, to pair beside a model as just more models."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf import attach_geometry, bounds_of, find_axis, is_datetime
from oceanverify.cf.axes import find_axes
from oceanverify.pairing.schedule import as_durations
from oceanverify.qc import is_flag

Data = TypeVar("Data", xr.Dataset, xr.DataArray)


def persistence(state: Data, leads: Sequence[Any] | xr.DataArray | None = None) -> Data:
    """The forecast that nothing changes.

    Parameters
    ----------
    state : Dataset or DataArray
        Forecast runs, whose first lead is then held for all their leads; or a series of analyses
        or gridded observations, each of which is held for `leads`.
    leads : list or DataArray, optional
        Durations such as `["1D", "2D"]`, or a forecast's `lead` coordinate.
    """
    if isinstance(state, xr.Dataset):
        state = attach_geometry(state)
    axes = find_axes(state.coords.variables)
    lead = state[axes["lead"]] if "lead" in axes else None
    if lead is not None and lead.ndim == 1 and lead.dims[0] != axes.get("time"):
        if leads is not None:
            raise ValueError("Forecast runs have their own leads; leave `leads` out.")
        first = int(as_durations(lead.variable).values.argmin())
        dim = lead.dims[0]
        timing = {
            n: c.variable for n, c in state.coords.items() if dim in c.dims and _is_timing(c, lead)
        }
        return state.isel({dim: [first] * lead.size}).assign_coords(timing)
    if leads is None or "time" not in axes or state[axes["time"]].ndim != 1:
        raise ValueError(
            "Persistence needs forecast runs, or a series in time and leads=['1D', ...]."
        )
    if isinstance(leads, xr.DataArray):
        leads = list(as_durations(leads.variable).values)
    if any(isinstance(lead, int | float) for lead in leads):
        raise ValueError(f"The leads {leads} have no units; write them as '12h' or '1D'.")
    ahead = pd.to_timedelta(list(leads)).values
    stamps = state[axes["time"]].variable
    times, shifts = {"time": stamps}, ahead.astype("m8[us]")
    if bounds := bounds_of(state.coords.variables, axes["time"]):
        times |= {"time_start": bounds[0], "time_end": bounds[1]}
        # A mean moves by whole periods: at a lead of 12 hours, yesterday's stands for today's.
        period = (bounds[1].values - bounds[0].values).astype("m8[us]").min()
        shifts = -(-shifts // period) * period if period else shifts
    steps = shifts if stamps.dtype.kind == "M" else shifts.astype(object)
    valid = {
        key: (("init", "lead"), t.values[:, None] + steps, t.attrs) for key, t in times.items()
    }
    of_runs = [axes.get("lead"), axes.get("init")]
    dated = [name for name, c in state.coords.items() if c.dims == stamps.dims or name in of_runs]
    runs = state.drop_vars(dated).rename({stamps.dims[0]: "init"}).expand_dims(lead=ahead)
    return runs.assign_coords({"init": stamps.values, **valid})


def _is_timing(coordinate: xr.DataArray, lead: xr.DataArray) -> bool:
    return coordinate.dims == lead.dims or is_datetime(coordinate)


def climatology(series: Data) -> Data:
    """The mean for each calendar month. It pairs with observations of any year, by month."""
    name = find_axis(series, "time")
    if name is None or series[name].ndim != 1:
        raise ValueError("A climatology needs a series in time.")
    if flags := [n for n, c in series.coords.items() if is_flag(n, c.attrs)]:
        raise ValueError(
            f"Apply the flags {flags} with .where(...) and drop them before averaging."
        )
    months = np.unique(series[name].dt.month)
    dim = series[name].dims[0]
    means = [
        series.isel({dim: (series[name].dt.month == m).values}).mean([dim], keep_attrs=True)
        for m in months
    ]
    return xr.concat(means, pd.Index(months, name="month"), coords="minimal", compat="override")
