"""Quality flags: which belong to a variable, what they mean, and which values pass."""

from oceanverify.qc.ownership import Ownership, attach_flags, flags_of, is_flag
from oceanverify.qc.rules import Rule, resolve_rules
from oceanverify.qc.schemes import SCHEMES, recognise

__all__ = [
    "SCHEMES",
    "Ownership",
    "Rule",
    "attach_flags",
    "flags_of",
    "is_flag",
    "recognise",
    "resolve_rules",
]
