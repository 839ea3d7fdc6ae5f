"""Compiled loops down the columns of water, for `layers`."""

import math

import numpy as np

from oceanverify.compiled import kernel

Array = np.ndarray
# What the walk remembers of each column: the last level's depth and value; the value at the
# reference depth, and the change from it that ends the layer; how far the nearest level is from the
# reference; and the depth found.
WALK_FIELDS = 6
DEPTH, VALUE, AT_REFERENCE, LIMIT, FROM_REFERENCE, CROSSING = range(WALK_FIELDS)


@kernel
def read_next(
    temperature: Array,
    salinity: Array,
    depth: Array,
    reference: float,
    steepest: Array,
    walk: Array,
    walking: Array,
    next_level: Array,
    levels: Array,
) -> int:
    """Copy each column's next level that matters to `levels`, and keep the columns that have one.

    Some levels cannot end the layer: those above the reference, and those that differ so little
    from the last one read that, at the `steepest` rates, the limit is out of reach. Of a run of
    these only the deepest matters, to interpolate from.
    """
    kept = 0
    for column in walking:
        found, last = -1, next_level[column] - 1
        room = walk[column, LIMIT] - abs(walk[column, VALUE] - walk[column, AT_REFERENCE])
        for level in range(last + 1, depth.shape[1]):
            if math.isnan(temperature[column, level]):  # tested alone, since land is a long scan
                continue
            here = depth[column, level]
            if math.isnan(salinity[column, level] + here):
                continue
            is_mixed = here <= reference or room > (
                steepest[0] * abs(temperature[column, level] - temperature[column, last])
                + steepest[1] * abs(salinity[column, level] - salinity[column, last])
                + steepest[2] * (here - depth[column, last])
            )
            if is_mixed or found < 0:
                found = level
            if not is_mixed:
                break
        if found >= 0:
            levels[0, kept], levels[1, kept] = temperature[column, found], salinity[column, found]
            levels[2, kept] = depth[column, found]
            walking[kept], next_level[column] = column, found + 1
            kept += 1
    return kept


@kernel
def step_down(
    depths: Array,
    values: Array,
    limits: Array,
    reference: float,
    either_way: bool,
    interpolate: bool,
    walk: Array,
    walking: Array,
) -> int:
    """Take one more level of each column into `walk`, and keep the columns still mixed."""
    kept = 0
    for i, column in enumerate(walking):
        depth, value = depths[i], values[i]
        above, before = walk[column, DEPTH], walk[column, VALUE]
        if math.isnan(value):
            continue  # gsw knows no such water, so neither is the layer's depth known
        if math.isnan(walk[column, AT_REFERENCE]):
            distance, limit = abs(depth - reference), limits[i]
            if depth >= reference and math.isnan(above):
                walk[column, AT_REFERENCE] = value
            elif depth >= reference:
                share = (reference - above) / (depth - above)
                before += share * (value - before)
                limit = walk[column, LIMIT] + share * (limit - walk[column, LIMIT])
                distance, above = min(distance, reference - above), reference
                walk[column, AT_REFERENCE] = before
            walk[column, FROM_REFERENCE], walk[column, LIMIT] = distance, limit
        change, limit = value - walk[column, AT_REFERENCE], walk[column, LIMIT]
        if change > limit or (either_way and change < -limit):
            edge = walk[column, AT_REFERENCE] + math.copysign(limit, change)
            share = (edge - before) / (value - before) if interpolate else 1.0
            walk[column, CROSSING] = above + share * (depth - above)
        else:
            walk[column, DEPTH], walk[column, VALUE] = depth, value
            walking[kept] = column
            kept += 1
    return kept


@kernel
def below_last_warm_level(temperature: Array, depth: Array, isotherm: float, found: Array) -> None:
    for column in range(len(found)):
        below, colder = np.nan, np.nan
        for level in range(depth.shape[1] - 1, -1, -1):
            here, value = float(depth[column, level]), float(temperature[column, level])
            if math.isnan(here + value):
                continue
            if value >= isotherm:
                found[column] = here + (below - here) * (value - isotherm) / (value - colder)
                break
            below, colder = here, value
