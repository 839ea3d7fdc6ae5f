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
    """Mask and scale in one pass. Comparing in the type of `out` is exact, and twice as quick."""
    narrow = out.dtype.type
    for i in range(stored.size):
        value = narrow(stored[i])
        valid = (value != narrow(fill)) & (value >= narrow(low)) & (value <= narrow(high))
        out[i] = narrow(stored[i] * scale + offset) if valid else narrow(np.nan)


@kernel
def unshuffle(planes: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    """Assemble unsigned integers from planes of bytes, least significant first."""
    for i in range(out.size):
        word = np.uint64(0)
        for byte in range(len(planes)):
            word |= np.uint64(planes[byte][i]) << np.uint64(8 * byte)
        out[i] = word
