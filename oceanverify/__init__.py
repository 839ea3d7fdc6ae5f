"""Verify ocean forecasts against observations: open, pair, and score with `ds.verify`."""

from oceanverify.accessor import Verify
from oceanverify.chunks.running import progress
from oceanverify.description import DescriptionError, declare, describe
from oceanverify.engine.regions import Regions
from oceanverify.io import open_dataset
from oceanverify.pairing import NoOverlapError, climatology, pair, persistence
from oceanverify.pairing.derived import derive
from oceanverify.pairing.particles import drift
from oceanverify.stats.brassington import expected_mae, expected_rmse, sample_size
from oceanverify.stats.qc_findings import explain_qc
from oceanverify.stats.qc_stages import compare_qc
from oceanverify.stats.saved import merge_moments

__version__ = "0.3.0"
__all__ = [
    "DescriptionError",
    "NoOverlapError",
    "Regions",
    "Verify",
    "climatology",
    "compare_qc",
    "declare",
    "derive",
    "describe",
    "drift",
    "expected_mae",
    "expected_rmse",
    "explain_qc",
    "merge_moments",
    "open_dataset",
    "pair",
    "persistence",
    "progress",
    "sample_size",
]
