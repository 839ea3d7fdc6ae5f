"""One frozen model of a whole job, and the steps that run it through the library.

The command line's flags and a config's YAML both parse into a `Verification`.
"""

from oceanverify.verification.cases import Case
from oceanverify.verification.inputs import Input, Model, Observations
from oceanverify.verification.model import DELAYED, OBSERVED, Days, Recipe, Verification

__all__ = [
    "DELAYED",
    "OBSERVED",
    "Case",
    "Days",
    "Input",
    "Model",
    "Observations",
    "Recipe",
    "Verification",
]
