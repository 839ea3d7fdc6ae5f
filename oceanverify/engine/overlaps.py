"""Regions cut into parts that do not overlap, so that each pair is read once."""

import numpy as np
import xarray as xr

from oceanverify.engine.groups import Grouping, distinct
from oceanverify.engine.sample import Sample

Array = np.ndarray
SHORTEST_STRETCH = 32  # on average; in shorter ones, a pass for each region is quicker
SMALL_MASK = 1024  # values, among which any stretches will do
MOST_PARTS = 1024


def in_parts(sample: Sample) -> tuple[Sample, Array | None]:
    """The sample grouped by parts instead of regions, and whether each region has each part.

    Where that would gain nothing, the sample as it is, and None.
    """
    if not sample.regions or sample.known:
        return sample, None
    regional = [name for name, operand in sample.operands.items() if "region" in operand.dims]
    inside = sample.operands["regions"]
    if regional != ["regions"] or inside.chunks is not None or not inside.size:
        return sample, None
    masks = inside.values.reshape(len(inside), -1)
    starts = np.flatnonzero(np.append(True, (masks[:, 1:] != masks[:, :-1]).any(axis=0)))
    if len(starts) * SHORTEST_STRETCH > masks.shape[1] > SMALL_MASK:
        return sample, None
    stretches = masks[:, starts]
    parts = np.zeros(len(starts), np.int64)
    for byte in np.packbits(stretches, axis=0):
        parts = distinct(256 * parts.astype(np.int64) + byte)[0]
    if parts.max() >= MOST_PARTS:
        return sample, None
    members = np.empty((len(masks), parts.max() + 1), bool)
    members[:, parts] = stretches
    parts[~stretches.any(axis=0)] = -1
    labels = np.repeat(parts, np.diff(starts, append=masks.shape[1])).reshape(inside.shape[1:])
    sample = sample.copy()
    del sample.sizes["region"], sample.operands["regions"], sample.gates["regions"]
    sample.regions = None
    groups = np.arange(members.shape[1])
    sample.add_grouping(Grouping("part of a region", groups, xr.Variable(inside.dims[1:], labels)))
    return sample, members
