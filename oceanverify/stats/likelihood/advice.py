"""Which metric to report and why, in words.

Cells with the same findings share one sentence, so a map costs a pointer for each cell.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oceanverify.stats.likelihood.families import FAMILIES

Array = np.ndarray
CLEAR = 0.8  # the weight that settles the choice
NEARLY_NORMAL = 30  # degrees of freedom, beyond which a Student-t calls for the RMSE too
LARGE_BIAS = 0.5  # of the RMSE


class _Findings(NamedTuple):
    """For each cell, or for one."""

    best: Array  # the family with the most weight, by its place among them all
    unfitted: Array  # a bit for each family that has no fit
    is_clear: Array
    is_constant: Array
    is_mixed: Array  # some likelihoods are probabilities, and some densities
    is_unweighed: Array
    is_biased: Array


class Adviser(NamedTuple):
    families: Sequence[str]
    debias: bool
    transformed: bool
    independent: bool

    def advise(
        self, weight: Array, log_density: Array, freedom: Array, bias_share: Array, mixed: Array
    ) -> tuple[Array, Array]:
        """The metric's name and the advice for each cell. Families lie along the last axis."""
        # A Student-t that is nearly normal lends its weight to the normal.
        as_normal = np.nan_to_num(np.where(freedom > NEARLY_NORMAL, weight, 0))
        support, names = np.zeros((*weight.shape[:-1], len(FAMILIES))), list(FAMILIES)
        support[..., list(map(names.index, self.families))] = np.nan_to_num(weight) - as_normal
        support[..., names.index("normal")] += as_normal.sum(axis=-1)
        findings = _Findings(
            support.argmax(axis=-1),
            np.isnan(log_density) @ (1 << np.arange(len(self.families))),
            support.max(axis=-1) >= CLEAR,
            np.asarray(np.isposinf(log_density).any(axis=-1)),
            mixed,
            np.isnan(weight).all(axis=-1),
            (bias_share > LARGE_BIAS) & (not self.debias),
        )
        sizes = len(FAMILIES), 1 << len(FAMILIES), 2, 2, 2, 2, 2
        cases, which = np.unique(np.ravel_multi_index(findings, sizes), return_inverse=True)
        words = [self._words(_Findings(*np.unravel_index(case, sizes))) for case in cases]
        metric, advice = np.array(words, object).reshape(-1, 2)[which.ravel()].T
        return metric.reshape(weight.shape[:-1]), advice.reshape(weight.shape[:-1])

    def _words(self, found: _Findings) -> tuple[str, str]:
        unfitted = (name for i, name in enumerate(self.families) if found.unfitted >> i & 1)
        failed = [FAMILIES[name].label for name in unfitted]
        if len(failed) == len(self.families):
            return "", "There is nothing to report: too few usable pairs, or too many equal errors."
        if found.is_constant:
            return "bias", "Report the bias: the errors do not vary, so no family describes them."
        if found.is_mixed:
            return "log_likelihood", (
                "Report the zero-inflated lognormal fit: the data have exact zeros, which only it"
                " describes. Its likelihood cannot be weighed against those of continuous families."
            )
        if found.is_unweighed:
            return "", (
                "The families cannot be weighed: there are too few steps to estimate how many"
                " pairs are independent. Give effective_n a number."
            )
        best, family = list(FAMILIES.items())[found.best]
        report = family.reports[self.debias] + " of the transformed values" * self.transformed
        if len(self.families) == 1:
            only = FAMILIES[self.families[0]].label
            words = f"Report {report}. This assumes the {only} family, the only one fitted."
        elif found.is_clear:
            words = f"Report {report}: {family.reason}."
        else:
            words = (
                f"The evidence is split, and leans to {report}: {family.reason}. Report the"
                " weighted typical error, or each metric with its weight."
            )
        if failed:
            words += (
                f" No {' or '.join(failed)} fit exists: too few usable pairs, or too many equal"
                " errors."
            )
        if found.is_biased:
            words += " Bias is a large part of the error; debias=True judges the shape without it."
        if self.independent and len(self.families) > 1 and best != "generalised":
            words += " The weights take the errors as independent."
        return family.metrics[self.debias], words
