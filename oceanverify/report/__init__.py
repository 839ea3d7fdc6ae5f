"""Results as files and as a page."""

from collections.abc import Mapping
from pathlib import Path

import xarray as xr


def write_report(results: str | Path, known: Mapping[str, xr.Dataset] | None = None) -> Path:
    """Write `report.html`, one self-contained page, into the results folder of a run.

    Tables that are `known`, by their paths in the manifest, need not be read from their files.
    """
    from oceanverify.report.page import write_page  # not needed to write tables

    return write_page(Path(results), known or {})
