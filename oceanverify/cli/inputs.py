"""From the paths on the command line to pairs."""

import glob
import os
import re
from pathlib import Path
from typing import Any

import xarray as xr

import oceanverify as ov
from oceanverify.cf import find_axis
from oceanverify.cf.quantities import quantity_of
from oceanverify.report.tidy import WRITERS


def open_models(
    forecast: str, others: list[str], baseline: str | None, analysis: str | None
) -> Any:
    """One forecast, or a mapping of them with any baseline."""
    models: dict[str, Any] = {}
    for given in (forecast, *others):
        named = None if glob.glob(given) else re.fullmatch(r"([^/\\=]+)=(.+)", given)
        if not named and models:
            raise ValueError(f"Name the further model: --model NAME={given}.")
        name, paths = named.groups() if named else ("forecast", given)
        if name in models:
            raise ValueError(f"Two models are named {name!r}.")
        models[name] = ov.open_dataset(paths)
    first = next(iter(models.values()))
    if baseline is not None and baseline not in models:
        models[baseline] = _baseline(baseline, first, analysis)
    elif analysis is not None:
        raise ValueError("--analysis is for --baseline persistence or --baseline climatology.")
    return models if len(models) > 1 else first


def _baseline(name: str, forecast: xr.Dataset, analysis: str | None) -> xr.Dataset:
    if name == "climatology" and analysis is not None:
        return ov.climatology(ov.open_dataset(analysis))
    if name != "persistence":
        raise ValueError(
            f"There is no model {name!r}. Add it with --model {name}=FILES; or use persistence, or"
            " climatology with --analysis."
        )
    lead = find_axis(forecast, "lead")
    if lead is None or not forecast[lead].ndim:
        raise ValueError(
            "Persistence needs runs with leads, such as one file for each run. A config can give a"
            " series its own leads."
        )
    if analysis is None:
        return ov.persistence(forecast)
    return ov.persistence(ov.open_dataset(analysis), forecast[lead])


def ready_errors(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """A file's own errors, under the usual name."""
    dataset.verify(error=name)
    return dataset[[name]].rename({name: "error"})


def ready_pairs(dataset: xr.Dataset, variable: Any) -> xr.Dataset:
    """A file's own pairs, under the usual names."""
    if isinstance(variable, tuple):
        dataset.verify(*variable)
        return dataset[list(variable)].rename(
            dict(zip(variable, ("forecast", "observation"), strict=True))
        )
    if variable is not None:
        known = dataset["variable"].values.tolist() if "variable" in dataset.dims else []
        variable = next((name for name in known if quantity_of(name, {}) == variable), variable)
        if variable not in known:
            raise ValueError(f"These pairs have no variable {variable!r}; they have {known}.")
        dataset = dataset.sel(variable=variable)
    try:
        dataset.verify()
    except ValueError:
        raise ValueError(
            f"This file holds no pairs, only {list(dataset.data_vars)}. Give the observations as a"
            " second argument, or use --variable FORECAST,OBSERVATION or --error NAME."
        ) from None
    return dataset


def check_output(output: Path, *inputs: str | None) -> None:
    if output.suffix.lower() not in WRITERS:
        raise ValueError(f"--output must end in one of {', '.join(WRITERS)}, unlike {output}.")
    parts = (part for given in inputs if given for part in (given, given.partition("=")[2]))
    patterns = [os.path.expanduser(part) for part in parts if part]
    matched = (
        path for pattern in patterns for path in (pattern, *glob.glob(pattern, recursive=True))
    )
    if output.exists() and output.resolve() in {Path(path).resolve() for path in matched}:
        raise ValueError(f"--output {output} is one of the inputs; choose another name.")
