"""Bringing a forecast to the observations' points."""

from oceanverify.pairing.align import align_to
from oceanverify.pairing.baselines import climatology, persistence
from oceanverify.pairing.field import GAPS, NoOverlapError
from oceanverify.pairing.pair import pair

__all__ = ["GAPS", "NoOverlapError", "align_to", "climatology", "pair", "persistence"]
