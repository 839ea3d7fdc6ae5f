"""`ov.persistence`: the reference forecast that nothing changes."""

import re
from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.cf.calendars import (
    DAY,
    add_months,
    calendar_of,
    is_datetime,
    months_and_seconds,
    period_start,
    to_seconds,
)
from oceanverify.chunks import load_coordinate
from oceanverify.description import Description, Time, attach, description_of, scorable
from oceanverify.description.evidence import Subject
from oceanverify.spelling import typed

Array = np.ndarray
Data = TypeVar("Data", xr.Dataset, xr.DataArray)
Leads = Sequence[str | timedelta | np.timedelta64] | xr.DataArray
_MONTH = 365.25 / 12 * DAY
_IN_MONTHS = r"\s*(\d+)\s*(mo(?:nths?)?|MS?|y(?:ears?|r)?|YS?)\s*"


def persistence(state: Data, leads: Leads | None = None) -> Data:
    """The forecast that nothing changes.

    Parameters
    ----------
    state : Dataset or DataArray
        Forecast runs, whose first lead is then held for all their leads; or a series of analyses
        or gridded observations, each of which is held for `leads`. A mean moves by whole periods,
        and those of months and years follow the calendar.
    leads : list or DataArray, optional
        Such as `["1D", "2D"]` or `["1 month", "2 months"]`, or a forecast's `lead` coordinate.
    """
    state = attach(state)
    if isinstance(state, xr.DataArray):
        description = description_of(state, label="state")
    else:
        names = list(scorable(state)) or list(state.data_vars)
        description = description_of(state, max(names, key=lambda n: state[n].ndim), "state")
    time, stamps = description.time, description.valid_times()
    dims = [dim for dim, role in description.roles.items() if role == "lead"]
    if dims and time.lead is not None:
        if leads is not None:
            raise ValueError("Forecast runs have their own leads; leave `leads` out.")
        return _first_lead_held(state, time, dims[0])
    if leads is None or stamps is None or stamps.ndim != 1:
        raise ValueError(
            f"Persistence needs forecast runs, or a series in time and {typed(leads=['1D', '2D'])}."
        )
    labels, ahead = _leads(leads)
    times = _valid_times(description, stamps, ahead)
    timing = description.time.lead, description.time.init
    dated = [name for name, v in state.coords.items() if v.dims == stamps.dims or name in timing]
    runs = state.drop_vars(dated).rename({stamps.dims[0]: "init"}).expand_dims(lead=len(ahead))
    return runs.assign_coords({"init": stamps.values, "lead": labels, **times})


def _first_lead_held(runs: Data, time: Time, dim: Hashable) -> Data:
    first = int(time.leads().values.argmin())
    timing = {
        name: coordinate.variable
        for name, coordinate in runs.coords.items()
        if dim in coordinate.dims and (coordinate.dims == (dim,) or is_datetime(coordinate))
    }
    return runs.isel({dim: [first] * runs.sizes[dim]}).assign_coords(timing)


def _leads(leads: Leads) -> tuple[xr.Variable, Array]:
    """The labels of the leads, and how far ahead each is: a duration, or a number of months."""
    if isinstance(leads, xr.DataArray):
        name = leads.name or "lead"
        subject = Subject.of(None, "leads")
        time = Time("runs", "given as leads", {name: leads.variable}, subject, lead=name)
        ahead = time.leads().values.ravel()
        if not time.lead_months:
            return xr.Variable("lead", ahead), ahead
        # Where a forecast calls its first month 0, the last one known is a month before that.
        unknown = (12 if time.lead_unit == "year" else 1) * (ahead.min() == 0)
        return _in_months(ahead, time.lead_unit == "year"), ahead + unknown
    leads = [leads] if isinstance(leads, str) else list(leads)
    if any(np.asarray(lead).dtype.kind in "iuf" for lead in leads):
        raise ValueError(f"The leads {leads} have no units; write '12h', '1D' or '1 month'.")
    calendar = [found for lead in leads if (found := re.fullmatch(_IN_MONTHS, str(lead)))]
    if not calendar:
        ahead = pd.to_timedelta(leads).values
        return xr.Variable("lead", ahead), ahead
    if len(calendar) < len(leads):
        raise ValueError(f"The leads {leads} mix months or years with fixed durations.")
    are_years = [found[2][0] in "yY" for found in calendar]
    months = np.array([int(found[1]) for found in calendar]) * np.where(are_years, 12, 1)
    return _in_months(months, all(are_years)), months


def _in_months(months: Array, as_years: bool) -> xr.Variable:
    labels = months // 12 if as_years else months
    return xr.Variable("lead", labels, {"units": "years" if as_years else "months"})


def _valid_times(series: Description, stamps: xr.Variable, ahead: Array) -> dict[str, xr.Variable]:
    """The time, and any bounds, of each state at each lead."""
    times = {"time": stamps.values}
    if (bounds := series.time.bounds) is not None:
        start, end = (load_coordinate(edge).values for edge in bounds)
        times |= {"time_start": start, "time_end": end}
    if months := _months_in_a_mean(series, times):
        if bounds is None and months in (1, 12):
            start = period_start(stamps.values, months)
            times |= {"time_start": start, "time_end": add_months(start, np.array(months))}
        if ahead.dtype.kind == "m":  # 31 days is one month, and so is 15
            ahead = np.ceil(ahead / np.timedelta64(1, "s") / _MONTH - 0.1).clip(ahead > 0)
        shifts = -(-ahead.astype(int) // months) * months
    elif ahead.dtype.kind != "m":
        if bounds is not None:
            raise ValueError("Leads in months need monthly or yearly means: resample the series.")
        shifts = ahead
    else:
        shifts = ahead.astype("m8[us]")
        # A mean moves by whole periods: at a lead of 12 hours, yesterday's stands for today's.
        if bounds is not None and (period := (end - start).astype("m8[us]").min()):
            shifts = -(-shifts // period) * period
    moved = {name: _later(dates[:, None], shifts) for name, dates in times.items()}
    if "time_start" in moved and months:  # the 31st has no like day in a shorter month
        moved["time"] = moved["time_start"] + (moved["time_end"] - moved["time_start"]) / 2
    attrs = {"time": {"standard_name": "time"}}
    return {
        name: xr.Variable(("init", "lead"), dates, attrs.get(name, {"bounds_of": "time"}))
        for name, dates in moved.items()
    }


def _months_in_a_mean(series: Description, times: dict[str, Array]) -> int:
    """0 unless each step is a mean over whole months. Without bounds, their spacing tells."""
    seconds = {name: to_seconds(dates, calendar_of(dates), True) for name, dates in times.items()}
    if "time_start" in seconds:
        if months_and_seconds(times["time_start"])[1].max() > DAY:
            return 0
        lengths = seconds["time_end"] - seconds["time_start"]
    elif series.time.is_mean is False or len(seconds["time"]) < 2:
        return 0
    else:
        if np.ptp(months_and_seconds(times["time"])[1]) > 3 * DAY:
            return 0
        lengths = np.diff(np.sort(seconds["time"])).min(keepdims=True)
    months = round(float(np.median(lengths)) / _MONTH)
    is_calendar = months and (np.abs(lengths - months * _MONTH) < (2.5 + months / 2) * DAY).all()
    return months if is_calendar else 0


def _later(dates: Array, shifts: Array) -> Array:
    if shifts.dtype.kind != "m":
        return add_months(dates, shifts)
    return np.asarray(dates + (shifts if dates.dtype.kind == "M" else shifts.astype(object)))
