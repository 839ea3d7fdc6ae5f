"""Finding the same observations in two sets of points."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from oceanverify.cf.calendars import to_seconds
from oceanverify.cf.sphere import wrap_longitude
from oceanverify.pairing.stencil import FLOAT32_ROUNDING, linear

Array = np.ndarray


def same_points(columns: Mapping[Hashable, Sequence[Array]]) -> Array:
    """Where each point of the second set stands in the first, or -1.

    Each column holds both sets' values, under its kind of axis or any other name. Points that agree
    in every column are matched in order.
    """
    codes = [_codes(str(kind), *map(np.ravel, sides)) for kind, sides in columns.items()]
    keys = []
    for side in zip(*codes, strict=True):
        table = pd.DataFrame(dict(enumerate(np.broadcast_arrays(*side))))
        repeat = table.groupby(list(table), sort=False).cumcount()
        keys.append(pd.MultiIndex.from_frame(table.assign(repeat=repeat)))
    return np.asarray(keys[0].get_indexer(keys[1]))


def _codes(kind: str, own: Array, wanted: Array) -> Sequence[Array]:
    """Whole numbers that are equal where the values are, up to rounding."""
    if kind == "time" and own.dtype.kind in "MO":
        own, wanted = (np.round(to_seconds(times, "real")) for times in (own, wanted))
    elif "f" in (own.dtype.kind, wanted.dtype.kind) and np.isfinite(own).any():
        ticks = np.unique(own[np.isfinite(own)].astype(np.float32)).astype(np.float64)
        return [_nearest_tick(kind, ticks, values) for values in (own, wanted)]
    return np.split(pd.factorize(np.concatenate([own, wanted]))[0], [len(own)])


def _nearest_tick(kind: str, ticks: Array, values: Array) -> Array:
    """-1 for a missing value, and -2 for one that is near no tick."""
    slack = FLOAT32_ROUNDING * (360 if kind == "longitude" else np.abs(ticks).max())
    values = values.astype(np.float64)
    if kind == "longitude":
        ticks, values = (wrap_longitude(east, -slack) for east in (ticks, values))
    nearest = linear(ticks, values, slack).heaviest()
    is_near = (nearest >= 0) & (np.abs(ticks[nearest] - values) <= slack)
    return np.where(is_near, nearest, np.where(np.isnan(values), -1, -2))
