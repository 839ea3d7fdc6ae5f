"""The loops that every value read from a file passes through."""

import numpy as np

from oceanverify.compiled import kernel


@kernel
def unpack(
    stored: np.ndarray,
    out: np.ndarray,
    fill: float,
    low: float,
    high: float,
    scale: float,
    offset: float,
) -> None:
    """Mask and scale in one pass."""
    for i in range(stored.size):
        value = np.float64(stored[i])
        valid = (value != fill) & (value >= low) & (value <= high)
        out[i] = value * scale + offset if valid else np.nan


@kernel
def unshuffle(planes: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    """Assemble unsigned integers from planes of bytes, least significant first."""
    for i in range(out.size):
        word = np.uint64(0)
        for byte in range(len(planes)):
            word |= np.uint64(planes[byte][i]) << np.uint64(8 * byte)
        out[i] = word
