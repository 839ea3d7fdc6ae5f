"""From the paths on the command line to pairs."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

import oceanverify as ov
from oceanverify.cf import find_axis


def open_models(
    forecast: str, others: list[str], baselines: list[str], analysis: str | None
) -> Any:
    """One forecast, or a mapping of them with any baselines."""
    models: dict[str, Any] = {}
    for given in (forecast, *others):
        named = None if Path(given).exists() else re.fullmatch(r"([^/\\=]+)=(.+)", given)
        if not named and models:
            raise ValueError(f"Name the further model: --model NAME={given}.")
        name, paths = named.groups() if named else ("forecast", given)
        if name in models:
            raise ValueError(f"Two models are named {name!r}.")
        models[name] = ov.open_dataset(paths)
    first = next(iter(models.values()))
    state = first if analysis is None else ov.open_dataset(analysis)
    for baseline in baselines:
        if baseline == "persistence" and baseline not in models:
            lead = find_axis(first, "lead")
            if lead is None or not first[lead].ndim:
                raise ValueError("Persistence needs forecast runs with leads.")
            models[baseline] = ov.persistence(state, None if analysis is None else first[lead])
        elif baseline == "climatology" and baseline not in models and analysis is not None:
            models[baseline] = ov.climatology(state)
        elif baseline not in models:
            raise ValueError(
                f"There is no model {baseline!r}. Add it with --model {baseline}=FILES; or use"
                " persistence, or climatology with --analysis."
            )
    return models if len(models) > 1 else first


@dataclass(frozen=True)
class Screens:
    """Checks for observations that have no flags."""

    valid: Any
    outliers: float | None
    qc: Any

    def __call__(self, pairs: xr.Dataset) -> xr.Dataset:
        if self.valid is None and self.outliers is None:
            return pairs
        return pairs.verify.screen(self.valid, self.outliers, qc=self.qc)


def ready_pairs(dataset: xr.Dataset, variable: Any, error: str | None) -> xr.Dataset:
    """A file that holds its own pairs, or errors, under the usual names."""
    if error is not None:
        dataset.verify(error=error)
        return dataset[[error]].rename({error: "error"})
    if isinstance(variable, tuple):
        dataset.verify(*variable)
        return dataset[list(variable)].rename(
            dict(zip(variable, ("forecast", "observation"), strict=True))
        )
    if variable is not None:
        known = dataset["variable"].values.tolist() if "variable" in dataset.dims else []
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


def refuse_overwriting(output: Path, *inputs: str | None) -> None:
    patterns = [
        part for given in inputs if given for part in (given, given.partition("=")[2]) if part
    ]
    matched = (
        path for pattern in patterns for path in (pattern, *glob.glob(pattern, recursive=True))
    )
    if output.exists() and output.resolve() in {Path(path).resolve() for path in matched}:
        raise ValueError(f"--output {output} is one of the inputs; choose another name.")
