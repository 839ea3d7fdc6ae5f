"""`np.where` without its branch, which on scattered gaps costs more than the statistic does."""

import numpy as np

from oceanverify.compiled import kernel

Array = np.ndarray


@kernel
def _select(values: Array, keep: Array, other: float, out: Array) -> None:
    for i in range(out.size):
        value = values[i]
        out[i] = value if keep[i] else other


def blanked(values: Array, keep: Array, other: float) -> Array:
    """A new array of floats, with `other` where `keep` is False."""
    shape = np.broadcast_shapes(values.shape, keep.shape)
    out = np.empty(shape, np.result_type(values.dtype, np.float32))
    flat = [np.broadcast_to(a, shape).ravel() for a in (values.astype(out.dtype, copy=False), keep)]
    for array in flat:
        array.flags.writeable = False  # one compiled version, whether or not it was copied
    _select(*flat, other, out.reshape(-1))
    return out
