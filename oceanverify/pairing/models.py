"""Several forecasts of the same observations."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oceanverify.deferred import stack, take
from oceanverify.pairing.field import GAPS
from oceanverify.pairing.match import Match


def side_by_side(matches: Mapping[str, Match]) -> Match:
    """Several forecasts along `model`, over every lead that any of them has."""
    if any("model" in match.values.dims for match in matches.values()):
        raise ValueError("A forecast in the mapping has a 'model' dimension of its own.")
    indexes: dict[Hashable, pd.Index] = {}
    for match in matches.values():
        for dim in match.coords.keys() & set(match.values.dims):
            own = pd.Index(match.coords[dim].values)
            indexes[dim] = indexes.get(dim, own).union(own)

    def spread(match: Match, variable: xr.Variable, outside: Any) -> xr.Variable:
        for dim in indexes.keys() & set(variable.dims) & match.coords.keys():
            positions = pd.Index(match.coords[dim].values).get_indexer(indexes[dim])
            variable = take(variable, dim, positions, outside)
        return variable

    each = list(matches.values())
    never = xr.Variable((), False)
    gaps = {
        reason: stack([spread(m, m.gaps.get(reason, never), False) for m in each], "model")
        for reason in GAPS
        if any(reason in match.gaps for match in each)
    }
    flags = {}
    for label, match in matches.items():
        for name, flag in match.flags.items():
            flags[name.replace("forecast", f"forecast_{label}".replace(" ", "_"), 1)] = spread(
                match, flag, None
            )
    coords = {dim: xr.Variable((dim,), index.values) for dim, index in indexes.items()}
    return Match(
        stack([spread(match, match.values, np.nan) for match in each], "model"),
        next((match.units for match in each if match.units), None),
        gaps,
        flags,
        {"model": xr.Variable("model", np.array(list(matches))), **coords},
        [f"{label}: {note}" for label, match in matches.items() for note in match.notes],
    )
