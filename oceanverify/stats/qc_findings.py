"""A QC comparison in plain words."""

import numpy as np
import xarray as xr

from oceanverify.stats.table import PERCENT, label_of

# Each stage, and what the step to it does.
STAGES = {
    "realtime": "",
    "shared": "leaving out observations that were withdrawn or are not yet processed",
    "kept": "rejecting observations that real time accepted",
    "adjusted": "adjusting values",
    "restored": "restoring observations that real time rejected",
    "delayed": "adding late arrivals",
}
_MOST_CELLS = 24
CHANGED = "changed_platform"  # not `platform`, by which the scores themselves may be split
_MOST_PLATFORMS = 3  # that are named


def platform_changes(scores: xr.Dataset) -> xr.Dataset:
    """What delayed mode did to each platform, from its `n`, `bias` and `mse` at each stage."""
    n, bias, mse = (
        {stage: scores[name].sel(stage=stage, drop=True) for stage in STAGES}
        for name in ("n", "bias", "mse")
    )
    squares = {stage: (n[stage] * mse[stage]).fillna(0) for stage in ("shared", "adjusted")}
    rejected = 100 * (1 - n["kept"] / n["shared"].where(n["shared"] > 0))
    units = {key: value for key, value in scores["bias"].attrs.items() if key == "units"}
    squared = {key: value for key, value in scores["mse"].attrs.items() if key == "units"}
    # An error is the forecast minus the observation, so it falls as the observation is raised.
    changes = xr.Dataset(
        {"adjustment": bias["kept"] - bias["adjusted"], "rejected_share": rejected}
    )
    changes["error_removed"] = squares["shared"] - squares["adjusted"]
    changes["adjustment"].attrs = {"long_name": "Mean adjustment", **units}
    changes["rejected_share"].attrs = {"long_name": "Newly rejected", "units": PERCENT}
    changes["error_removed"].attrs = {"long_name": "Squared error removed", **squared}
    return changes


def can_explain(result: xr.Dataset) -> bool:
    """Whether there are few enough results to put into words."""
    return any(
        result[name].size <= _MOST_CELLS * len(STAGES)
        for name in ("rmse", "tesd")
        if name in result
    )


def explain_qc(result: xr.Dataset) -> str:
    """How far RMSE and TESD moved in a result of `ov.compare_qc`, and which step moved them."""
    names = [name for name in ("rmse", "tesd") if name in result]
    if "stage" not in result.dims or not names:
        raise ValueError("explain_qc takes a result of ov.compare_qc that holds rmse or tesd.")
    dims = [dim for dim in result[names[0]].dims if dim != "stage"]
    if not can_explain(result):
        raise ValueError(f"There are too many results along {dims} to put into words; select some.")
    comparison = str(result.attrs.get("comparison", "real time against delayed mode"))
    further = {"n", "adjustment", "rejected_share", "error_removed"}.intersection(result)
    result = result[[*names, *further]].sel(stage=list(STAGES)).compute()
    lines = [f"{comparison.capitalize()}."]
    for place in np.ndindex(*(result.sizes[dim] for dim in dims)):
        cell = result.isel(dict(zip(dims, place, strict=True)))
        where = ", ".join(
            f"{dim} {label_of(cell[dim].values)}" for dim in dims if dim in cell.coords
        )
        sentences = [_movement(name.upper(), cell[name]) for name in names]
        if "n" in cell:
            first, last = cell["n"].values[[0, -1]]
            sentences.append(f"The sample went from {first:,.0f} to {last:,.0f} pairs.")
        if CHANGED in cell.dims and (changed := _most_changed(cell)):
            sentences.append(f"The platforms that changed most: {', '.join(changed)}.")
        lines.append(f"{where}{where and ': '}{' '.join(sentences)}")
    return "\n".join(lines)


def _most_changed(cell: xr.Dataset) -> list[str]:
    if cell["error_removed"].ndim > 1:
        return []
    sizes, named = np.abs(cell["error_removed"].values), []
    for position in np.argsort(-sizes, kind="stable")[:_MOST_PLATFORMS]:
        own = cell.isel({CHANGED: position})
        adjustment, rejected = float(own["adjustment"]), float(own["rejected_share"])
        changes = [f"adjusted by {adjustment:+.2g}"] * (abs(adjustment) > 0)
        changes += [f"{rejected:.3g}% rejected"] * (rejected > 0)
        if changes and sizes[position] > 0:
            named.append(f"{label_of(own[CHANGED].values)} ({', '.join(changes)})")
    return named


def _movement(name: str, scores: xr.DataArray) -> str:
    first, last = scores.values[[0, -1]]
    units = str(scores.attrs.get("units", "1"))
    units = "" if units[0].isdigit() else f" {units}"
    if np.isnan([first, last]).any():
        return f"{name} cannot be compared, since one of the sets has no accepted pairs."
    if np.nanmax(np.abs(scores.values - first)) <= 1e-9 * first:
        return f"{name} stayed at {first:.3g}{units}."
    share = f" by {abs(last / first - 1):.1%}" if first else ""
    moved = (
        f"{name} {'fell' if last < first else 'rose'}{share}, from {first:.3g} to {last:.3g}{units}"
    )
    steps = np.diff(scores.values)
    if np.isnan(steps).any():
        return f"{moved}; the two sets share no accepted observation."
    largest = int(np.abs(steps).argmax())
    cause = list(STAGES.values())[largest + 1]
    return f"{moved}; the largest step ({steps[largest]:+.2g}) came from {cause}."
