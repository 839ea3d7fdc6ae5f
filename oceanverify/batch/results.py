"""The results folder: each case's tables, and the manifest."""

import datetime
import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr

from oceanverify import __version__
from oceanverify.batch.config import Config
from oceanverify.batch.merging import merged
from oceanverify.batch.plan import DELAYED, OBSERVED, Plan, failure
from oceanverify.batch.store import Part, Store
from oceanverify.batch.tables import NAMES, tables_of
from oceanverify.batch.timeline import Fault
from oceanverify.report.drafts import replacing
from oceanverify.report.manifest import FORMAT, MANIFEST, PAGE
from oceanverify.report.tidy import write_csv, write_netcdf

_TABLE_FILES = {f"{name}{suffix}" for name in NAMES for suffix in (".nc", ".csv")}
_LIBRARIES = ("numpy", "xarray", "dask", "numba", "scipy", "pandas", "netCDF4", "gsw")
Failures = dict[str, str]  # a message for the key of each period whose computation failed


def refuse_to_replace_inputs(config: Config, plans: list[Plan]) -> None:
    for plan in plans:
        paths = [file.path for files in plan.files().values() for file in files]
        for path in (*paths, *plan.recipe.mask_files):
            if os.path.basename(path) in _TABLE_FILES and any(
                Path(path).parent.resolve() == (config.results / name).resolve()
                for name in config.cases
            ):
                raise ValueError(
                    f"The results would replace the input {path}. Choose another `output`."
                )


def write_results(config: Config, cases: list[tuple[Plan, Store, Failures]]) -> dict[str, Any]:
    versions = {"oceanverify": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    stamp = {"title": config.title, "config": config.text, "versions": json.dumps(versions)}
    for stale in (MANIFEST, PAGE):
        (config.results / stale).unlink(missing_ok=True)
    described = [_write_case(config, *case, stamp) for case in cases]
    manifest = {
        "format": FORMAT,
        "title": config.title,
        "created": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "complete": all(case["complete"] for case in described),
        "config": config.text,
        "versions": versions,
        "cases": described,
    }
    with replacing(config.results / MANIFEST) as draft:
        draft.write_text(json.dumps(manifest, indent=1))
    return manifest


def main_tables(results: Path, manifest: dict[str, Any]) -> dict[str, dict[str, xr.Dataset]]:
    return {
        case["name"]: {
            name: xr.load_dataset(results / path, decode_timedelta=True)
            for name, path in case["tables"].items()
            if name in ("scores", "counts", "stages")
        }
        for case in manifest["cases"]
    }


def _write_case(
    config: Config, plan: Plan, store: Store, failures: Failures, stamp: dict[str, str]
) -> dict[str, Any]:
    case = plan.recipe.case
    failed = plan.failures(failures)
    keys = [task.key for task in plan.tasks if task.can_run and task.key not in failures]
    whole = merged(store, keys)
    store.periods.prune(set(keys))
    empty = sorted(plan.empty() + whole.record["empty"], key=lambda each: str(each["period"]))
    if "overall" not in whole.sets and not failed:
        reason = (whole.record["empty"] or empty)[0]["message"]
        failed.append(failure(None, [Fault(f"Nothing was scored. {reason}")]))
    stamp = stamp | {"case": plan.name, "complete": "no" if failed else "yes"}
    overall = whole.sets.get("overall", xr.Dataset(coords={"model": plan.recipe.scored}))
    return {
        "name": plan.name,
        "title": case.title or plan.name,
        "observations": config.observations_of(case),
        "units": overall.attrs.get("units"),
        "models": overall["model"].values.tolist(),
        "baseline": case.baseline,
        "qc": "; or ".join(whole.record["qc"]) or None,
        "start": plan.days[0],
        "end": plan.days[1],
        "step": config.period.step,
        "periods": len(plan.tasks),
        "scored": len(keys) - len(whole.record["empty"]),
        "complete": not failed,
        "computed_with": whole.record["versions"],
        "failed": failed,
        "empty": empty,
        "tables": _write_tables(config.results, plan, whole, stamp),
    }


def _write_tables(results: Path, plan: Plan, whole: Part, stamp: dict[str, str]) -> dict[str, str]:
    folder, written = results / plan.name, {}
    for stale in _TABLE_FILES:
        (folder / stale).unlink(missing_ok=True)
    for name, table in tables_of(plan.recipe.case, whole.sets) if "overall" in whole.sets else ():
        if name == "stages":
            early, late = (plan.recipe.observations[role] for role in (OBSERVED, DELAYED))
            # Delayed mode rewrites the raw flags too, so one set of files cannot show real time.
            if early.files == late.files:
                table.attrs["comparison"] = "raw against adjusted"
        write_netcdf(table.assign_attrs(stamp), folder / f"{name}.nc")
        if name not in ("map", "moments"):
            marked = table if stamp["complete"] == "yes" else table.assign(complete="no")
            write_csv(marked, folder / f"{name}.csv")
        written[name] = f"{plan.name}/{name}.nc"
    return written
