"""QC for observations that come with no flags."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from oceanverify.deferred import elementwise
from oceanverify.engine.blocks import Block
from oceanverify.engine.groups import By
from oceanverify.engine.options import QC
from oceanverify.engine.pairs import Pairs, Scorable
from oceanverify.engine.passes import per_pair
from oceanverify.qc import flags_of
from oceanverify.stats import ranks
from oceanverify.stats.transforms import sample_of


def screen(
    source: Scorable,
    valid: tuple[float | None, float | None] | None = None,
    outliers: float | None = None,
    *,
    by: By = None,
    qc: QC = None,
) -> xr.Dataset:
    """The pairs with one more flag, so that what fails is rejected and counted like any other.

    Parameters
    ----------
    valid : (low, high), optional
        Reject observations outside this range, in their own units. Either end may be None.
    outliers : float, optional
        Reject pairs whose error is more than this many scaled MADs from the median error; 5 is
        usual. This also removes the forecast's worst real errors, so report it. The median and
        the MAD are computed at once, on Dask too.
    by : optional
        Find outliers within these groups, such as depth bins. Each model and lead is always apart.
        A pair that is an outlier for one model is left out for all, so that they stay comparable.
    qc : optional
        The QC that the pairs pass before the median is taken. False drops their own flags.
    """
    if valid is None and outliers is None:
        raise ValueError("Give a range, as in valid=(-2, 40), or a limit, as in outliers=5.")
    pairs = source.as_pairs("screen")
    screened = pairs.dataset
    if qc is False:  # the screens are then the only flags
        screened, qc = screened.drop_vars(pairs.flags, errors="ignore").copy(), None
        screened[pairs.observed].attrs.pop("ancillary_variables", None)
    if valid is not None:
        low, high = (
            default if end is None else end
            for end, default in zip(valid, (-np.inf, np.inf), strict=True)
        )
        if not low <= high:
            raise ValueError(f"valid must be (low, high), not {valid}.")
        observed = pairs.variables[pairs.observed]
        failed = elementwise(partial(_is_outside, low, high), observed, dtype=np.int8)
        screened = _flagged(pairs, screened, "range_flag", failed, f"outside {low:g} to {high:g}")
    if outliers is not None:
        if not outliers > 0:
            raise ValueError(f"outliers must be a positive number of MADs, not {outliers}.")
        sample = sample_of(replace(pairs, dataset=screened), by=by, qc=qc)
        if sample.regions:
            raise ValueError(
                "Regions may overlap, so outliers cannot be found by region; use labels."
            )
        # Computed now: left lazy, every later score would hold all the data while it waited.
        centre = np.asarray(ranks.error_quantile(sample, 0.5))
        spread = np.asarray(ranks.deviation_about(sample, centre))
        known = sample.given({"centre": centre, "spread": spread})
        failed = per_pair(known, partial(_is_outlier, outliers), np.int8)
        screened = _flagged(pairs, screened, "outlier_flag", failed, f"beyond {outliers:g} MADs")
    return screened


def _is_outside(low: float, high: float, observed: np.ndarray) -> np.ndarray:
    return ((observed < low) | (observed > high)).view(np.int8)


def _is_outlier(limit: float, block: Block) -> np.ndarray:
    centre, spread = block.extras["centre"], block.extras["spread"]
    # Where most errors are equal the MAD is zero, and says nothing of what is unusual.
    beyond = (np.abs(block.errors() - centre) > limit * spread) & (spread > 0)
    return np.asarray(beyond & block.usable()).view(np.int8)


def _flagged(
    pairs: Pairs, dataset: xr.Dataset, name: str, failed: xr.Variable, what: str
) -> xr.Dataset:
    if (
        name in pairs.flags and name in dataset.variables
    ):  # what an earlier screen rejected stays so
        what = f"{dataset[name].attrs.get('long_name', '').partition(': ')[2]}, or {what}"
        failed = elementwise(np.maximum, failed, dataset.variables[name], dtype=np.int8)
    failed.attrs = {
        "long_name": f"Screened out: {what}",
        "conventions": "oceanverify screen",
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "passed failed",
    }
    own = flags_of(pairs.observed, dict(dataset.variables), pairs.sizes)
    listing = " ".join(dict.fromkeys([*own, name]))
    observed = dataset[pairs.observed].variable.copy(deep=False)
    observed.attrs["ancillary_variables"] = listing
    return dataset.assign({pairs.observed: observed}).assign_coords({name: failed})
