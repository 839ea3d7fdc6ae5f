"""A case's rows of the scorecard. The page and the findings both read these, and so agree."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from oceanverify.plot import labels
from oceanverify.report.case import DEPTH, REGION, ShownCase

BETTER, SAME, WORSE = -1, 0, 1  # verdicts; NaN where there was no test
_SPLITS = {"": (), "regions": (REGION,), "depths": (DEPTH,), "regions_depths": (REGION, DEPTH)}
_MOST_COMBINATIONS = 12  # of region and depth that get rows; the controls reach them all


class ScorecardRow(NamedTuple):
    """Both are None for the case as a whole."""

    region: str | None
    depth: str | None

    @property
    def name(self) -> str:
        return ", ".join(part for part in self if part is not None)


@dataclass(frozen=True)
class Scorecard:
    """`cells` lie along metric, row, model and lead.

    They hold the `score` with its bounds, the `baseline`'s score, the `change` in percent of the
    distance from a perfect score, its `p_adjusted`, and the `verdict`.
    """

    case: ShownCase
    rows: list[ScorecardRow]
    cells: dict[str, np.ndarray]

    @classmethod
    def of(cls, case: ShownCase) -> "Scorecard":
        rows: list[ScorecardRow] = []
        parts = []
        for split, dims in _SPLITS.items():
            if not case.has(split or "scores"):
                continue
            n = case.table(split or "scores")["n"]
            regions, depths = (
                labels.values_text(n[dim]) if dim in dims else [None] for dim in (REGION, DEPTH)
            )
            if len(dims) < 2 or len(regions) * len(depths) <= _MOST_COMBINATIONS:
                rows += [ScorecardRow(region, depth) for region in regions for depth in depths]
                parts.append([_cells(case, split, metric) for metric in case.metrics])
        cells = {
            name: np.concatenate([[each[name] for each in part] for part in parts], axis=1)
            for name in parts[0][0]
        }
        return cls(case, rows, cells)

    def at(self, name: str, metric: str, model: str) -> np.ndarray:
        """Along row and lead."""
        case = self.case
        return self.cells[name][case.metrics.index(metric), :, case.entry.models.index(model)]

    def as_table(self, leads: list[str]) -> xr.Dataset:
        dims = ("metric", "row", "model", "column")
        coords = {"metric": self.case.metrics, "model": self.case.entry.models, "column": leads}
        return xr.Dataset({name: (dims, values) for name, values in self.cells.items()}, coords)


def _cells(case: ShownCase, split: str, metric: str) -> dict[str, np.ndarray]:
    """Along row, model and lead."""
    scores, models = case.table(split or "scores"), case.entry.models
    comparison = f"comparison_{split}".rstrip("_")
    tests = case.table(comparison) if case.has(comparison) else xr.Dataset()

    def values(table: xr.Dataset, name: str) -> np.ndarray:
        sizes = scores["n"].sizes
        found = np.full((scores["n"].size // len(models), len(models)), np.nan)
        if name in table:
            ordered = table[name].variable.transpose(*_SPLITS[split], ..., "model").values
            columns = [models.index(model) for model in table["model"].values]
            found[:, columns] = ordered.reshape(-1, len(columns))
        return found.reshape(-1, sizes.get("lead", 1), len(models)).swapaxes(1, 2)

    score, p_adjusted = values(scores, metric), values(tests, f"{metric}_p_adjusted")
    baseline, change = np.full((2, *score.shape), np.nan)
    if case.entry.baseline in models:
        others = np.array([model != case.entry.baseline for model in models])
        baseline[:, others] = score[:, ~others]
    if labels.can_rank(metric):
        own, reference = (
            np.abs(each - (labels.best_of(metric) or 0)) for each in (score, baseline)
        )
        change = 100 * (own / np.where(reference > 0, reference, np.nan) - 1)
    verdict = np.sign(change) * (p_adjusted < 1 - case.level)
    return {
        "score": score,
        "score_lower": values(scores, f"{metric}_lower"),
        "score_upper": values(scores, f"{metric}_upper"),
        "baseline": baseline,
        "change": change,
        "p_adjusted": p_adjusted,
        "verdict": np.where(np.isnan(p_adjusted), np.nan, verdict),
    }
