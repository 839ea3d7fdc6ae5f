"""The standard error of a sum of persistent terms, from their spectrum near zero frequency.

The cosine transforms of a series are nearly independent, each with the variance of the spectrum at
its frequency, and the sum has the variance at zero. A short record cannot tell how steeply the
spectrum rises towards zero. So many shapes are weighed by how well they fit, and their
disagreement lowers the degrees of freedom.
"""

import functools

import numpy as np

Array = np.ndarray
_MEMORIES = np.geomspace(0.004, 0.25, 10)


@functools.cache
def _shapes(count: int) -> tuple[Array, Array, Array]:
    """The cosines, and each shape's inverse spectrum and its log weight before any data."""
    frequencies = np.pi * np.arange(1, count) / count
    cosines = np.sqrt(2) * np.cos(np.outer(frequencies, np.arange(count) + 0.5))
    rho = np.linspace(-0.3, 0.95, 26)[:, None]
    spectra = (1 - rho) ** 2 / (1 + rho**2 - 2 * rho * np.cos(frequencies))
    return cosines, 1 / spectra, -np.log(spectra).sum(axis=1, keepdims=True) / 2


def standard_error(terms: Array, evenness: Array) -> tuple[Array, Array]:
    """For the sum of each column of centred terms: its standard error and degrees of freedom."""
    cosines, inverses, log_weights = _shapes(len(terms))
    transforms = len(cosines)
    levels = np.log(inverses @ (cosines @ terms) ** 2 / transforms)
    fits = (log_weights - transforms / 2 * levels) * evenness
    weights = np.exp(fits - fits.max(axis=0))
    weights /= weights.sum(axis=0)
    level = (weights * levels).sum(axis=0)
    doubt = (weights * (levels - level) ** 2).sum(axis=0)
    error = np.where(terms.any(axis=0), np.exp(level / 2), 0)
    return error, 1 / (1 / (transforms * evenness) + np.nan_to_num(doubt) / 2)
