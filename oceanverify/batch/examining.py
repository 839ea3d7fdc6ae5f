"""Finding out which version a file is, and which times it holds."""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
import xxhash

from oceanverify.batch import REVISION
from oceanverify.batch.integrity import Stamp, digest, version_of
from oceanverify.cf.calendars import DAY, to_seconds
from oceanverify.cf.masks import is_land_mask
from oceanverify.chunks import in_threads
from oceanverify.description import Description, DescriptionError, description_of, scorable
from oceanverify.io.opening import read_header
from oceanverify.io.storage.remote import CONCURRENT_REQUESTS, is_url
from oceanverify.io.storage.source import Source
from oceanverify.qc import is_flag
from oceanverify.spelling import spelled_as
from oceanverify.verification import Input
from oceanverify.verification.patterns import shown


class Holdings(NamedTuple):
    """A file's steps, in seconds since 1970. For points, a step is a day that has any."""

    kind: Literal["points", "grid", "runs", "timeless"]
    times: Sequence[float] = ()
    starts: Sequence[float] = ()
    ends: Sequence[float] = ()
    inits: Sequence[float] = ()  # NaN where the file does not say
    has_leads_in_months: bool = False
    has_untimed: bool = False  # points with no time
    flags: Sequence[str] = ()
    land_masks: Sequence[str] = ()

    @property
    def steps(self) -> np.ndarray:
        return np.array([self.times, self.starts, self.ends, self.inits], np.float64)

    def later(self, seconds: float) -> "Holdings":
        times, starts, ends, inits = (self.steps + seconds).tolist()
        return self._replace(times=times, starts=starts, ends=ends, inits=inits)


class Enquiry(NamedTuple):
    """A file to examine."""

    given: Input
    folder: Path
    path: str
    known_version: str | None  # the version whose holdings need not be read again


class Examined(NamedTuple):
    stamp: Stamp
    is_settled: bool
    version: str
    holdings: Holdings | None = None  # None if they are known
    header: bytes | None = None  # of a grid, pickled, so that computing need not read it again


def reading_of(given: Input) -> str:
    """A digest of all that decides what a file is found to hold."""
    return digest([REVISION, given.reading()])


def requests_at_once(paths: Iterable[str]) -> int:
    """Threads help only with the wait for a server."""
    return CONCURRENT_REQUESTS if any(map(is_url, paths)) else 1


def examine(enquiries: list[Enquiry]) -> list[Examined | str]:
    """Each file's version and holdings, or why it cannot be read."""
    threads = requests_at_once(enquiry.path for enquiry in enquiries)
    return in_threads(_Examiner().examine, enquiries, threads)


class _Examiner:
    """Examines files of one input.

    Describing a file takes three times as long as reading its header. So of the grids that have
    one *form*, which is a header with its dates counted from the first, only one is described.
    """

    def __init__(self) -> None:
        self._by_form: dict[str, Holdings] = {}  # with their times counted from the first date
        self._expects_grids = True

    @spelled_as("config")
    def examine(self, enquiry: Enquiry) -> Examined | str:
        given, folder, path, known_version = enquiry
        try:
            stamp = Stamp.of(path, given.storage_options)
            examined = partial(
                Examined, stamp, stamp.is_settled, version := version_of(path, stamp)
            )
            if version == known_version:
                return examined()
            header = read_header(path, given.storage_options) if self._expects_grids else None
            if header is None:
                self._expects_grids = False
                return examined(_holdings(given.open([path], folder, {})))
            # A copy has none of the cached outlines, which pickle would write out at full size.
            return examined(self._grid_holdings(enquiry, header), pickle.dumps(replace(header)))
        except OSError as error:
            return f"Cannot read {shown(path)}: {error.strerror or error}."
        except ValueError as error:
            is_named = shown(path) in str(error)
            return str(error) if is_named else f"Cannot read {shown(path)}: {error}"

    def _grid_holdings(self, enquiry: Enquiry, header: Source) -> Holdings:
        given, folder, path, _ = enquiry
        form, dates = _form_and_dates(header)
        if form in self._by_form:
            return self._by_form[form].later(dates[0])
        holdings = _holdings(given.open([path], folder, {path: header}))
        # Times that were worked out, as from leads in months, need not move with the dates.
        stated = [holdings.times, holdings.starts, holdings.ends]
        if holdings.times and np.isfinite(dates).all() and np.isin(stated, dates).all():
            self._by_form[form] = holdings.later(-dates[0])
        return holdings


def _form_and_dates(header: Source) -> tuple[str, np.ndarray]:
    fields = header.fields
    small = {name: f.array for name, f in fields.items() if isinstance(f.array, np.ndarray)}
    dated = {n: to_seconds(a.ravel(), "real") for n, a in small.items() if a.dtype.kind == "M"}
    dates = np.concatenate([np.empty(0), *dated.values()])
    small |= {name: seconds - dates[:1] for name, seconds in dated.items()}
    values = [xxhash.xxh3_64_intdigest(array.tobytes()) for array in small.values()]
    return digest([[(name, f.dims, f.array.shape) for name, f in fields.items()], values]), dates


def main_description(dataset: xr.Dataset) -> Description:
    """The description of the variable that has the most dimensions."""
    names = list(scorable(dataset) or dataset.data_vars)
    if not names:
        raise ValueError("It holds no data.")
    return description_of(dataset, max(names, key=lambda n: dataset.variables[n].ndim), "file")


def _holdings(dataset: xr.Dataset) -> Holdings:
    attrs = {str(name): variable.attrs for name, variable in dataset.variables.items()}
    return _steps(main_description(dataset))._replace(
        flags=[name for name in attrs if is_flag(name, attrs[name])],
        land_masks=[name for name in attrs if is_land_mask(name, attrs[name])],
    )


def _steps(described: Description) -> Holdings:
    time, valid = described.time, described.valid_times()
    if valid is None or time.meaning == "climatology":
        return Holdings("timeless")

    def seconds_of(dates: xr.Variable, is_edge: bool = False) -> np.ndarray:
        return to_seconds(dates.set_dims(valid.sizes).values.ravel(), "real", is_edge)

    starts = ends = times = seconds_of(valid)
    if "obs" in described.sizes:
        days = np.unique(times[np.isfinite(times)] // DAY) * DAY
        steps = np.array([days, days, days + DAY, days * np.nan]).tolist()
        return Holdings("points", *steps)._replace(has_untimed=bool(np.isnan(times).any()))
    if time.bounds:
        starts, ends = (seconds_of(edge, is_edge=True) for edge in time.bounds)
    init, inits = described.axis("init"), times * np.nan
    if init is not None and init.dtype.kind in "MO":
        inits = seconds_of(init)
    elif time.lead is not None and not time.lead_months:
        with suppress(DescriptionError):  # step numbers, which date no run
            leads = time.leads().set_dims(valid.sizes).values.ravel()
            inits = times - leads / np.timedelta64(1, "s")
    steps = np.array([times, starts, ends, inits])[:, np.isfinite(times)].tolist()
    is_table = "lead" in (described.roles[dim] for dim in valid.dims)
    kind: Literal["runs", "grid"] = "runs" if is_table else "grid"
    return Holdings(kind, *steps)._replace(has_leads_in_months=time.lead_months)
