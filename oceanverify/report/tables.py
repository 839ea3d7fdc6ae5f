"""The tables of the page, as text in rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import xarray as xr

from oceanverify.engine.moments import REASONS
from oceanverify.plot import labels
from oceanverify.report.case import Case
from oceanverify.report.findings import featured_name
from oceanverify.report.wording import counted, number, percent

MOST_ROWS = 200
_TITLES = {
    "scores": "Scores",
    "comparison": "Differences from the baseline",
    "skill": "Skill against the baseline",
    "regions": "By region",
    "depths": "By depth",
    "regions_depths": "By region and depth",
    "monthly": "By month",
    "stages": "By stage of quality control",
}
_REASONS = {
    "used": "Scored",
    "masked": "Left out by the mask",
    "missing_observation": "No observed value, as under cloud or on land",
    "rejected": "Rejected by quality control",
    "no_position": "The observation has no position or time",
    "outside_period": "Outside the forecast’s period",
    "outside_domain": "Outside the forecast’s domain",
    "land": "On or beside the model’s land",
    "too_deep": "Below the model’s deepest level there",
    "missing_forecast": "No forecast value",
    "missing_weight": "No weight",
    "not_shared": "Another model has no forecast there",
}
_PLACES = {"rmse": -4, "mae": -3, "bias": -2, "tesd": -1, "n": 1}  # a phone shows the first columns
_COMPANIONS = ("_lower", "_upper", "_p_value", "_p_adjusted")
Cell = tuple[str, str]  # a value, and a remark under it


@dataclass(frozen=True)
class Table:
    title: str
    keys: list[str]  # the heads of the columns that name a row
    heads: list[str]
    rows: list[tuple[list[str], list[Cell]]]
    note: str = ""


def score_tables(case: Case) -> list[Table]:
    return [_table(case, name) for name in _TITLES if name in case.tables and case.has_scores]


def _table(case: Case, name: str) -> Table:
    result = case.tables[name]
    scores = [
        str(score)
        for score, values in result.items()
        if "model" in values.dims and not str(score).endswith(_COMPANIONS)
    ]
    scores.sort(key=lambda score: _PLACES.get(score, 0))
    dims = sorted(result[scores[0]].dims, key=lambda dim: {"model": 0, "lead": 1}.get(str(dim), 2))
    result = result.transpose(*dims, ...)
    keys = [labels.values_text(result[dim]) for dim in dims]
    if name == "monthly":
        keys[-1] = [month[:7] for month in keys[-1]]
    columns = [list(islice(_cells(result, score), MOST_ROWS)) for score in scores]
    positions = np.ndindex(result[scores[0]].shape)
    names = ([words[i] for words, i in zip(keys, at, strict=True)] for at in positions)
    rows = [(key, list(cells)) for key, *cells in zip(names, *columns, strict=False)]
    notes = []
    if any(remark for column in columns for _, remark in column):
        notes.append(f"Under a value is its {100 * case.level:g}% interval.")
    if name == "comparison":
        notes.append(
            f"Each is the model’s score minus that of “{case.entry.baseline}”. The p-values are"
            " adjusted for false discoveries among the leads."
        )
    if (count := result[scores[0]].size) > MOST_ROWS:
        whole = case.entry.tables[name].removesuffix(".nc")
        notes.append(f"These are the first {MOST_ROWS} of {count:,} rows; all are in {whole}.csv.")
    heads = [labels.heading(dim).capitalize() for dim in dims]
    titles = [_head(case, result[score]) for score in scores]
    return Table(_TITLES[name], heads, titles, rows, " ".join(notes))


def _head(case: Case, score: xr.DataArray) -> str:
    metric, _, kind = str(score.name).rpartition("_")
    if kind in ("difference", "skill"):
        own = case.tables["scores"].get(metric, score.rename(metric))
        return labels.with_units(f"{labels.short_name(own)} {kind}", score)
    return labels.axis_label(score)


def _cells(result: xr.Dataset, score: str) -> Iterator[Cell]:
    metric = score.removesuffix("_difference")
    values = result[score].values.ravel()
    lower, upper, p_values = (
        result[name].values.ravel() if name in result else np.full(values.size, np.nan)
        for name in (f"{metric}_lower", f"{metric}_upper", f"{metric}_p_adjusted")
    )
    for value, low, high, p in zip(values, lower, upper, p_values, strict=True):
        remark = f"{number(low)} to {number(high)}" if np.isfinite(low) else ""
        if np.isfinite(p):
            remark += ", p < 0.001" if p < 0.001 else f", p = {p:.3f}"
        yield f"{value:,.0f}" if score == "n" else number(value, metric != score), remark


def count_table(case: Case) -> Table | None:
    """Each reason that applied, for the model and lead that the findings feature."""
    if "counts" not in case.tables:
        return None
    counts = case.featured(case.tables["counts"])
    total = int(counts["total"])
    rows: list[tuple[list[str], list[Cell]]] = [
        ([_REASONS[reason]], [(f"{count:,}", ""), (percent(100 * count / total), "")])
        for reason in ("used", *REASONS)
        if (count := int(counts[reason]))
    ]
    note = f"Of {counted(total, 'possible pair')} for {featured_name(case)}, each counted once."
    return Table("Pairs", ["Outcome"], ["Pairs", "Share"], rows, note)
