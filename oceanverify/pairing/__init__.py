"""Bringing a forecast to the observations' points."""

from oceanverify.pairing.align import align_to, picker
from oceanverify.pairing.baselines import persistence
from oceanverify.pairing.climatology import climatology
from oceanverify.pairing.derived import derive
from oceanverify.pairing.pair import SPACES, pair
from oceanverify.pairing.particles import drift
from oceanverify.pairing.resampling import GAPS, KEPT_DIMS, PLACE, NoOverlapError
from oceanverify.pairing.route import same_points
from oceanverify.pairing.stencil import FLOAT32_ROUNDING, same_positions
from oceanverify.pairing.times import TIME_METHODS

__all__ = [
    "FLOAT32_ROUNDING",
    "GAPS",
    "KEPT_DIMS",
    "PLACE",
    "SPACES",
    "TIME_METHODS",
    "NoOverlapError",
    "align_to",
    "climatology",
    "derive",
    "drift",
    "pair",
    "persistence",
    "picker",
    "same_points",
    "same_positions",
]
