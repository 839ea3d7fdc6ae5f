"""Why pairs are left out, counted for each cell."""

from dataclasses import replace

import numpy as np

from oceanverify.cf.units import is_present
from oceanverify.engine.blocks import IN_GROUP, Block
from oceanverify.engine.moments import REASONS

Array = np.ndarray
# A pair's code is the position of its first reason, so the lowest of its codes holds.
_CODES = {reason: code for code, reason in enumerate(REASONS)}
_NOT_COUNTED = 255  # it is scored, or lies in no group
_OF_VALUES = [_CODES[each] for each in ("missing_observation", "impossible", "missing_forecast")]


def add_counts(counts: Array, block: Block) -> None:
    """Add to `counts[reason, cell]` the pairs of a block that are left out, each pair once."""
    from oceanverify.engine.kernels import count_codes
    from oceanverify.engine.rows import rows_of

    block = block.unedited or block
    gates = [(gate.reason, gate.passes()) for gate in block.gates if gate.reason != IN_GROUP]
    if block.weights is not None:
        gates.append(("missing_weight", is_present(block.weights)))
    found = _faults_of_values(block)
    for reason, passes in gates:
        np.minimum(found, _unless(passes, _CODES[reason]), out=found)
    for gap in block.gaps:
        if gap.reason != "rejected":  # these only explain the pairs that are left out anyway
            is_unexplained = ~gap.values | (found == _NOT_COUNTED)
            np.minimum(found, _unless(is_unexplained, _CODES[gap.reason]), out=found)
    for gate in block.gates:
        if gate.reason == IN_GROUP:
            found |= _unless(~gate.passes(), 0)
    reasons = {reason for reason, _ in gates} | {gap.reason for gap in block.gaps}
    codes = np.array([*{*_OF_VALUES, *(_CODES[reason] for reason in reasons)}], np.uint8)
    rows = rows_of(block, [], found, np.ones(()))
    count_codes(rows.usable, rows.table, rows.across, codes, counts)


def _faults_of_values(block: Block) -> Array:
    from oceanverify.engine.rows import find_faults

    codes = [*_OF_VALUES, _NOT_COUNTED, _NOT_COUNTED]  # an impossible forecast is an error
    if block.is_one_sided:  # a missing error counts as a forecast, an impossible one as observed
        block, codes[0] = replace(block, observation=block.forecast), _CODES["missing_forecast"]
    found = find_faults(block, codes)
    for gap in block.gaps:
        if gap.reason == "rejected":  # a value that QC erased is rejected, not missing
            found[gap.values & (found == _CODES["missing_observation"])] = _CODES["rejected"]
    return found


def _unless(passes: Array, code: int) -> Array:
    """The code where a test fails, and `_NOT_COUNTED` elsewhere."""
    return np.asarray(passes.view(np.uint8) * np.uint8(_NOT_COUNTED) | np.uint8(code))
