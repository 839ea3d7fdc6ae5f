"""The forecast's arrangement in time: a series, runs with leads, a climatology, or none."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oceanverify.cf import conversion, is_datetime
from oceanverify.cf.axes import is_named_time
from oceanverify.cf.calendars import months_and_seconds
from oceanverify.pairing.field import Field, no_overlap, span
from oceanverify.pairing.stencil import Stencil, linear
from oceanverify.pairing.times import (
    GAP,
    Times,
    common_calendar,
    match_times,
    refuse_long_means,
    same_key,
)

Array = np.ndarray


@dataclass(frozen=True)
class Schedule:
    """Stencils over the forecast's time dimensions: one, or one for each lead."""

    dims: tuple[Hashable, ...]
    stencils: list[Stencil]
    by_lead: bool = False
    note: str = ""


def as_durations(lead: xr.Variable) -> xr.Variable:
    if lead.dtype.kind == "m":
        return lead.to_base_variable()
    if "units" not in lead.attrs:
        raise ValueError("The leads have no units. Make them timedelta64, or set units='hours'.")
    try:
        seconds = lead.values * conversion(str(lead.attrs["units"]), "s")[0]
    except ValueError:
        raise ValueError(
            f"Leads in {lead.attrs['units']!r} have no fixed length. Add a coordinate `valid_time`."
        ) from None
    return xr.Variable(lead.dims, np.round(seconds).astype("m8[s]").astype("m8[ns]"))


def valid_times(field: Field) -> xr.Variable | None:
    """When each step is valid: as the field says, else its initial time plus its lead."""
    time, init, lead = (field.axis(kind) for kind in ("time", "init", "lead"))
    if time is not None and is_datetime(time):
        return time
    if init is None or not is_datetime(init):
        return None
    if lead is None:
        if "lead" in field.sizes:
            raise ValueError("The dimension 'lead' has no coordinate. Give it timedelta64 values.")
        return init if init.ndim else None
    durations = as_durations(lead)
    if init.dtype.kind == "O":
        durations = durations.copy(data=durations.values.astype("m8[us]").astype(object))
    return init.to_base_variable() + durations


def refuse_unread_times(source: Field, target: Field) -> None:
    """Times that are not dates would be ignored, or compared as bare numbers."""
    for side, other in ((source, target), (target, source)):
        for name, values in side.coords.items():
            if is_datetime(values) or not (is_named_time(name) or name == side.axes.get("time")):
                continue
            is_encoded = " since " in str(values.attrs.get("units"))
            if valid_times(side) is None and (is_encoded or valid_times(other) is not None):
                kind = "plain numbers" if values.dtype.kind in "fiu" else f"of type {values.dtype}"
                raise ValueError(
                    f"The times {name!r} in the {side.label} are {kind}, not dates. Open the file"
                    " with ov.open_dataset, or make them datetime64 in UTC with no time zone."
                )


def schedule(
    source: Field, target: Field, observed: xr.Variable, method: str | None, points: bool
) -> Schedule | None:
    """The steps for each observed time; None if the forecast has no time and so fits all."""
    valid = valid_times(source)
    if (cycle := _annual_cycle(source, valid, observed.values.ravel(), method)) is not None:
        return cycle
    if valid is None:
        return None
    by_lead = "lead" in valid.dims
    valid = valid.transpose(..., "lead") if by_lead else valid
    if valid.ndim > 1 + by_lead:
        raise ValueError(f"The forecast's time lies along {valid.dims}; name one of them 'lead'.")
    calendar = common_calendar(valid.values, observed.values, method)
    steps, wanted = Times.of(source, valid, calendar), Times.of(target, observed, calendar)
    if not points:
        wanted.refuse_repeats("observations")
    if by_lead:
        grid = np.arange(valid.size).reshape(-1, valid.sizes["lead"])
        lead_step = min(steps[run].usual_step for run in grid[:8])
        refuse_long_means(steps, min(lead_step, steps[grid[:, 0]].usual_step), wanted, method)
        stencils = _runs(steps, grid, lead_step, wanted, method, points)
    else:
        steps.refuse_repeats(source.label)
        refuse_long_means(steps, steps.usual_step, wanted, method)
        stencils = [match_times(steps, wanted, method, points)]
    if np.isfinite(wanted.seconds).any() and not any(s.found.any() for s in stencils):
        hint = "For means over a day or a month that have no bounds, pass time='day' or 'month'."
        is_bare = steps.start is None and method is None and points
        raise no_overlap("time", source, span(steps.dates), span(wanted.dates), hint * is_bare)
    return Schedule(valid.dims, stencils, by_lead)


def _annual_cycle(
    source: Field, valid: xr.Variable | None, dates: Array, method: str | None
) -> Schedule | None:
    """A climatology matches by month, or by day of the year, in any year."""
    note = "matched as a climatology, by "
    if valid is None:
        name = next((name for name in ("month", "dayofyear") if name in source.coords), None)
        if name is None:
            return None
        wanted = getattr(xr.DataArray(dates).dt, name).values.astype(np.float64)
        steps = source.coords[name]
        stencil = same_key(steps.values.ravel().astype(np.float64), wanted, "month")
        return Schedule(steps.dims, [stencil], note=note + name)
    declared = "climatological" in valid.attrs or "over years" in str(
        source.attrs.get("cell_methods")
    )
    if valid.ndim > 1 or not (declared or (method == "month" and valid.size == 12)):
        return None
    months, wanted = (months_and_seconds(d)[0] for d in (valid.values.ravel(), dates))
    if len(set(months % 12)) < len(months) or (not declared and np.isin(wanted, months).any()):
        return None
    stencil = same_key(months % 12, wanted % 12, "month")
    if np.isfinite(wanted).any() and not stencil.found.any():
        raise no_overlap("month", source, span(months % 12 + 1), span(wanted % 12 + 1))
    return Schedule(valid.dims, [stencil], note=note + "month")


def _runs(
    steps: Times, grid: Array, lead_step: float, wanted: Times, method: str | None, points: bool
) -> list[Stencil]:
    """For each lead, a stencil over the flattened (run, lead) steps."""
    stencils = []
    for own in grid.T:
        series = steps[own]
        series.refuse_repeats("runs of one lead")
        # Runs far apart say nothing of the days between them: use the run's own next lead.
        mixes = method in ("linear", "nearest") or (
            method is None and points and steps.start is None
        )
        if mixes and series.usual_step > GAP * lead_step:
            stencil = _within_runs(steps, grid, own, wanted, lead_step)
            stencils.append(stencil.nearest() if method == "nearest" else stencil)
        else:
            stencil = match_times(series, wanted, method, points)
            stencils.append(Stencil(own[stencil.index], stencil.weight))
    return stencils


def _within_runs(steps: Times, grid: Array, own: Array, wanted: Times, lead_step: float) -> Stencil:
    """Observations nearest to a lead of some run, interpolated along that run."""
    seconds = steps.centres
    # Nudged, so that a time halfway between two leads belongs to only one of them.
    run = linear(seconds[own], wanted.centres + 1e-3, lead_step / 2, widest=0).heaviest()
    here = own[run]
    offset = wanted.centres - seconds[here]
    beside = here + np.where(np.abs(offset) <= 1, 0, np.sign(np.nan_to_num(offset))).astype(int)
    exists = (run >= 0) & (beside >= grid[run, 0]) & (beside <= grid[run, -1])
    beside = np.where(exists, beside, here)
    apart = seconds[beside] - seconds[here]
    fraction = np.divide(offset, apart, out=np.zeros(len(run)), where=beside != here)
    exists &= (fraction >= 0) & (fraction <= 1) & (np.abs(apart) <= GAP * lead_step)
    return Stencil(np.stack([here, beside]), np.where(exists, [1 - fraction, fraction], 0))


def with_lead_dimension(forecast: xr.DataArray) -> xr.DataArray:
    """The forecast with its dimension of leads, if it has one, named `lead`."""
    field = Field.of(forecast, "forecast")
    lead = field.axis("lead")
    if lead is None or lead.ndim != 1:
        return forecast
    name, dim = field.axes["lead"], lead.dims[0]
    if dim in (field.axes.get("time"), field.axes.get("init")) or dim == "obs":
        return forecast  # one run as a plain series
    if (
        name in ("prediction_timedelta", "step")
        and field.axes.get("time") == "time"
        and "init" not in field.axes
    ):
        forecast = forecast.rename(time="init")  # in those layouts `time` is the start of the run
    is_fixed = "units" in lead.attrs and not str(lead.attrs["units"]).lower().startswith(
        ("month", "year")
    )
    values = as_durations(lead) if is_fixed else lead
    renamed = forecast.drop_vars({name, dim}, errors="ignore")
    renamed = renamed if dim == "lead" else renamed.rename({dim: "lead"})
    return renamed.assign_coords(lead=("lead", values.values, {} if is_fixed else lead.attrs))
