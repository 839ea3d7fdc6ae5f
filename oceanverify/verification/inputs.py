"""The inputs of a verification: models, observations, and single variables of further files."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import (
    AfterValidator,
    BeforeValidator,
    field_serializer,
    field_validator,
    model_validator,
)

from oceanverify.description import DECLARE_KEYS, declare, find_axes, find_axis
from oceanverify.io.opening import open_dataset, open_headers
from oceanverify.io.storage.remote import is_url
from oceanverify.io.storage.source import Source
from oceanverify.verification.patterns import Dates, Pattern, shown
from oceanverify.verification.values import (
    Expanded,
    Lead,
    Leads,
    Months,
    Numbers,
    OneOrMore,
    Section,
    as_lead,
    as_number,
    as_switch,
    expanded,
    mistake,
    separated,
    setting,
    unknown,
)

Headers = Mapping[str, Source]  # of grids that have been read already, by path
_FILE_ENDINGS = r"\.(nc[34]?|cdf|h5|zarr/?|csv|gri?b2?)$"
_CREDENTIALS = r"key|secret|token|pass|user|account|auth"


def _storage_option(given: object, key: str = "") -> object:
    """fsspec takes `anon=True` and `timeout=30`, but a password of digits must stay text."""
    if isinstance(given, dict):
        return {name: _storage_option(inner, str(name)) for name, inner in given.items()}
    if not isinstance(given, str):
        return given
    text = expanded(given)
    if re.search(_CREDENTIALS, key, re.IGNORECASE) or key[:1].isupper():  # or an HTTP header
        return text
    return int(text) if text.isdecimal() else {"true": True, "false": False}.get(text.lower(), text)


StorageOptions = Annotated[dict[str, object], AfterValidator(_storage_option)]


def located(file: str, folder: Path) -> str:
    return file if is_url(file) else str(folder / file)


class NamedArray(Section):
    """One variable. As text it is `VARIABLE`, `FILE` or `FILE:VARIABLE`, and may end `=VALUE`."""

    variable: str | None = setting("Its name; needed unless `file` has one obvious variable.")
    file: Expanded | None = setting("The file that holds it. By default, the case's own inputs.")
    equals: float | None = setting("Take 1 where the variable has this value, and 0 elsewhere.")
    storage_options: StorageOptions = setting(
        "For a `file` that is a URL.", {}, repr=False, exclude=True
    )

    @classmethod
    def spelled_out(cls, short: object) -> object:
        if not isinstance(short, str):
            return short
        match = re.fullmatch(r"(.+?)==?(-?[\d.]+)", short)
        text, value = match.groups() if match else (short, None)
        if re.search(_FILE_ENDINGS, text):
            return {"file": text, "equals": value}
        file, _, variable = text.rpartition(":")
        return {"file": file or None, "variable": variable, "equals": value}

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.variable or self.file):
            raise mistake("Give a `variable`, a `file`, or both.")
        return self

    @property
    def file_name(self) -> str | None:
        """Folders move, and a URL may hold credentials, so records keep only this."""
        return self.file and os.path.basename(shown(self.file).rstrip("/"))

    @field_serializer("file")
    def _as_name(self, file: str | None) -> str | None:
        return self.file_name

    @property
    def label(self) -> str:
        """What results call it."""
        where = ":".join(filter(None, (self.file_name, self.variable)))
        return where if self.equals is None else f"{where}={str(self.equals).removesuffix('.0')}"

    def holder(self, folder: Path, inputs: Sequence[xr.Dataset]) -> xr.Dataset:
        """Its own file, or the first of the inputs that has the variable."""
        if self.file:
            path = located(self.file, folder)
            inputs = [open_dataset(path, storage_options=self.storage_options)]
        for dataset in inputs:
            if self.variable is None or self.variable in dataset.variables:
                return dataset
        names = dict.fromkeys(str(name) for dataset in inputs for name in dataset.variables)
        where = self.file_name or "the inputs"
        raise ValueError(unknown(f"variable in {where}", self.variable, names))

    def read(self, folder: Path, inputs: Sequence[xr.Dataset]) -> xr.DataArray:
        dataset = self.holder(folder, inputs)
        names = [self.variable] if self.variable else list(map(str, dataset.data_vars))
        if len(names) != 1:
            raise ValueError(
                f"Say which variable of {self.file_name} is meant, as FILE:VARIABLE. It has:"
                f" {', '.join(map(str, dataset.variables))}."
            )
        return dataset[names[0]] if self.equals is None else dataset[names[0]] == self.equals


def _declarations(given: object) -> object:
    """The keys of `ov.declare`, from text."""
    if not isinstance(given, dict):
        return given
    declared: dict[str, object] = {}
    for key, value in given.items():
        if key not in DECLARE_KEYS:
            raise mistake(unknown("declaration", key, DECLARE_KEYS), str(key))
        if key == "land" and (number := as_number(value)) is not None and value is not False:
            value = number
        elif key in ("land", "depth") and as_switch(value) is False:
            value = False
        elif key == "land":
            value = NamedArray.model_validate(value)
        elif key != "crs" and isinstance(value, str) and "," in value:
            value = separated(value)
        declared[key] = value
    return declared


class Input(Section):
    files: Annotated[list[Expanded], OneOrMore] = setting(
        "A path or URL, or a list of them. Paths are relative to the config. Each may hold globs,"
        " `${VARIABLES}` and the date codes `%Y`, `%y`, `%m`, `%d`, `%j` and `%H`.",
        [],
    )
    storage_options: StorageOptions = setting(
        "What fsspec needs to reach URLs, such as `{anon: true}`. Values may hold `${VARIABLES}`."
        " They reach no output.",
        {},
        repr=False,
    )
    declare: Annotated[dict[str, object], BeforeValidator(_declarations)] = setting(
        "What the files do not say, with the keys of `ov.declare`, such as `{lead: [k, days],"
        " land: 0}`. `land` may be `FILE:VARIABLE`, which is 1 at sea.",
        {},
    )
    gaps: bool = setting(
        "Whether days without data are normal. If not, each fails the periods that need it.", False
    )
    rolling: bool = setting(
        "Whether old dated files get deleted. If so, periods that were scored from files older"
        " than the oldest one left stay in the results.",
        False,
    )

    @classmethod
    def spelled_out(cls, short: object) -> object:
        return {"files": short}

    @field_validator("files", "replaced_by", check_fields=False)
    @classmethod
    def _are_patterns(cls, texts: list[str]) -> list[str]:
        if len({Pattern(text).unit for text in texts}) > 1:
            raise ValueError("Give all these paths the same kind of date, or give none a date.")
        return texts

    @model_validator(mode="after")
    def _rolls_by_date(self) -> Self:
        if self.rolling and not self.unit:
            raise mistake("It needs a date in `files`, such as sst_%Y%m%d.nc.", "rolling")
        return self

    @property
    def unit(self) -> str | None:
        """The NumPy unit of the dates in the files' names, if they have dates."""
        return Pattern(self.files[0]).unit if self.files else None

    @property
    def arrays(self) -> list[NamedArray]:
        return [value for value in self.declare.values() if isinstance(value, NamedArray)]

    def reading(self) -> dict[str, object]:
        """All that changes what the input's files give, as plain data without its defaults."""
        only_for_finding = {"files", "replaced_by", "storage_options", "gaps", "rolling"}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=only_for_finding)

    def paths(self, folder: Path) -> list[str]:
        """Every file that there is now."""
        return list(self._found(folder))

    def open(self, paths: Sequence[str], folder: Path, headers: Headers) -> xr.Dataset:
        """Some of the input's files, as `open_dataset` gives them, with the declarations made."""
        options = self.model_dump(include={"data_mode", "position", "sses_bias"})
        if paths and all(path in headers for path in paths):
            dataset = open_headers([headers[path] for path in paths], **options)
        else:
            dataset = open_dataset(paths, storage_options=self.storage_options, **options)
        declared = {
            key: value.read(folder, [dataset]) if isinstance(value, NamedArray) else value
            for key, value in self.declare.items()
        }
        return declare(dataset, **declared) if declared else dataset  # type: ignore[arg-type]

    def open_all(self, folder: Path) -> xr.Dataset:
        return self.open(self.paths(folder), folder, {})

    def _found(self, folder: Path) -> Dates:
        found: Dates = {}
        for text in self.files:
            if not (own := Pattern(text).find(folder, None, self.storage_options)):
                raise ValueError(f"No file matches {shown(located(text, folder))}. Check the path.")
            found |= own
        return found


class Climatology(Section):
    """The usual values of a model's series, as `ov.climatology` gives them."""

    climatology_of: str | None = setting(
        "In place of files, a model that is a series in time. Its whole record is averaged into a"
        " climatology."
    )
    by: Literal["dayofyear", "month"] | None = setting(
        "With `climatology_of`: `month` for twelve means. By default it is smooth and daily, if"
        " the series is finer than monthly."
    )
    quantile: float | None = setting(
        "With `climatology_of`: take this quantile, such as 0.9, in place of the mean.", ge=0, le=1
    )

    @model_validator(mode="after")
    def _has_a_series(self) -> Self:
        if not self.climatology_of and (own := self.model_fields_set & {"by", "quantile"}):
            raise mistake("This goes with `climatology_of`.", min(own))
        return self


class Reference(Climatology, NamedArray):
    """A field that is paired like a forecast: a variable, or the climatology of a model."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.variable or self.file or self.climatology_of):
            raise mistake("Give a `variable`, a `file`, or `climatology_of`.")
        if self.equals is not None:
            raise mistake("This is for masks. A field is taken as it is.", "equals")
        if self.file and self.climatology_of:
            raise mistake("Give either `file` or `climatology_of`.")
        return self


class Model(Climatology, Input):
    """A forecast, an analysis or a baseline. A plain path stands for `files`."""

    init_from_name: bool = setting(
        "Take each run's initial time from the date in its name, for runs whose files have no"
        " `forecast_reference_time`.",
        False,
    )
    climatology: bool = setting("The files hold twelve months, which apply to every year.", False)
    persistence_of: str | None = setting(
        "In place of `files`, another model: the first lead of each of its runs is held for all"
        " leads, or each step of its series for `leads`."
    )
    leads: Leads = setting(
        "For persistence of a series: its leads, as `[1d, 2d]` or `[1mo, 2mo]`.", []
    )
    age: Lead = setting(
        "For persistence of a series: how old its step is at lead zero. Yesterday's mean is `12h`"
        " old when a run starts at midnight.",
        "0h",
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.files, self.persistence_of, self.climatology_of))) != 1:
            raise mistake("Give one of `files`, `persistence_of` and `climatology_of`.")
        of_files = self.model_fields_set & {*Input.model_fields, "init_from_name", "climatology"}
        if self.made_from and of_files:
            raise mistake(f"Set this on {self.made_from!r} itself.", min(of_files))
        if self.leads and not self.persistence_of:
            raise mistake("These are for persistence. Choose leads to score in a case.", "leads")
        if "age" in self.model_fields_set and not self.leads:
            raise mistake("This goes with `persistence_of` and `leads`.", "age")
        if any(lead.isdecimal() for lead in (*self.leads, self.age)):
            raise mistake("Give each duration its units, such as 12h or 3d.", "leads")
        if isinstance(as_lead(self.age), Months) or (self.holds_months and self.age != "0h"):
            raise mistake("An age is in hours or days, and goes with leads in those.", "age")
        if self.init_from_name and self.unit != "D":
            raise mistake("It needs a day in `files`, such as run_%Y%m%d.nc.", "init_from_name")
        return self

    @property
    def made_from(self) -> str | None:
        """For a baseline, the model whose files it uses."""
        return self.persistence_of or self.climatology_of

    @property
    def holds(self) -> list[pd.Timedelta]:
        """How long a step is held for each of `leads`; for months, both the least and the most."""
        leads = list(map(as_lead, self.leads))
        if self.holds_months:
            return [pd.Timedelta(days=days * months) for months in leads for days in (28, 31)]
        return [lead + as_lead(self.age) for lead in leads]

    @property
    def holds_months(self) -> bool:
        return any(isinstance(as_lead(lead), Months) for lead in self.leads)

    def open(self, paths: Sequence[str], folder: Path, headers: Headers) -> xr.Dataset:
        if self.init_from_name:
            runs: dict[np.datetime64, list[str]] = {}
            for pattern in map(Pattern, self.files):
                for path, init in pattern.dates_in(folder, paths).items():
                    runs.setdefault(init, []).append(path)
            return as_runs([(Input.open(self, runs[i], folder, headers), i) for i in sorted(runs)])
        dataset = super().open(paths, folder, headers)
        if self.climatology and (time := find_axis(dataset, "time")):
            dataset[time].attrs["climatological"] = "yes"
        return dataset


class Observations(Input):
    """A set of observations. A plain path stands for `files`."""

    replaced_by: Annotated[list[Expanded], OneOrMore] = setting(
        "Dated paths of better files, such as delayed-mode ones. Where a date has any, they are"
        " used in place of that date's `files`.",
        [],
    )
    paired: bool = setting(
        "The files hold the forecasts too, as Class 4 files do, or the errors.", False
    )
    data_mode: Literal["best", "raw", "delayed"] = setting(
        "For Argo and Copernicus In Situ: `best`, `raw` or `delayed`.", "best"
    )
    position: Numbers | None = setting(
        "A fixed station's latitude, longitude and, optionally, depth."
    )
    sses_bias: bool = setting("Subtract GHRSST's `sses_bias`.", False)

    @model_validator(mode="after")
    def _has_files(self) -> Self:
        if not self.files:
            raise mistake("Give the observations' `files`.")
        if self.replaced_by and not (self.unit and Pattern(self.replaced_by[0]).unit == self.unit):
            raise mistake("Both it and `files` need the same kind of date.", "replaced_by")
        return self

    def paths(self, folder: Path) -> list[str]:
        better: Dates = {}
        for text in self.replaced_by:
            better |= Pattern(text).find(folder, None, self.storage_options)
        if not better:
            return super().paths(folder)
        unit = f"M8[{self.unit}]"
        replaced = {np.array(date, unit).item() for date in better.values()}
        own = self._found(folder).items()
        return [p for p, date in own if np.array(date, unit).item() not in replaced] + [*better]


def as_runs(series: list[tuple[xr.Dataset, np.datetime64 | None]]) -> xr.Dataset:
    """Series as runs on `init` and `lead`. Each has its initial time, unless its files say it."""
    runs = []
    for dataset, given in series:
        axes = find_axes(dataset.coords.variables)
        if not dataset[axes["time"]].ndim:
            dataset = dataset.expand_dims(axes["time"])
        times = dataset[axes["time"]]
        if given is not None:
            starts = np.asarray(given)
        elif "init" in axes:
            starts = dataset[axes["init"]].values
        else:
            starts = times.values - dataset[axes["lead"]].values
        inits = np.broadcast_to(starts.astype(times.dtype), times.shape)
        dataset = dataset.drop_vars([axes[kind] for kind in ("init", "lead") if kind in axes])
        for init in np.unique(inits):
            runs.append(_run(dataset.isel({times.dims[0]: inits == init}), axes["time"], init))
    return xr.concat(
        runs, "init", data_vars="minimal", coords="minimal", compat="override", join="outer"
    )


def _run(series: xr.Dataset, time: Hashable, init: np.datetime64) -> xr.Dataset:
    (dim,) = series[time].dims
    run = series.assign_coords(lead=(dim, series[time].values - init)).swap_dims({dim: "lead"})
    timed = {
        name: variable.to_base_variable().set_dims(("init", *variable.dims))
        for name, variable in run.variables.items()
        if "lead" in variable.dims and name != "lead"
    }
    coords = [name for name in timed if name in run.coords]
    return run.drop_vars(timed).assign(timed).set_coords(coords).assign_coords(init=[init])
