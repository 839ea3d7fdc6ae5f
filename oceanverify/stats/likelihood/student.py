"""The Student-t family, fitted to many rows of weighted values at once by Newton's method.

The parameters searched are the centre, ln(scale) and 1/ν, in which the normal is a boundary.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from oceanverify.engine.blocks import Block
from oceanverify.engine.passes import LARGEST_WHOLE_SAMPLE, over_whole_cells, reduce
from oceanverify.engine.sample import Cells, Sample
from oceanverify.engine.states import Output, State
from oceanverify.stats.likelihood.family import MEDIAN, Family, Fit, Fitting, normal_log_density

Array = np.ndarray
SMALLEST_SKETCHED = 1 << 14  # pairs for each result
MOST_SKETCHES = 4096  # 100 MB, or twice that with signs
_OCTAVES = 256  # those of float32, beyond which values count as missing
_ROWS_AT_ONCE = 64
_NAMES = ("log_density", "scale", "centre", "degrees_of_freedom")
# In units of the values' geometric mean size. ν is from 0.5 to 10,000, or infinite.
_START = np.array([0.0, 0.5, 0.15])
_LOWEST, _HIGHEST = np.array([-np.inf, -20.0, 1e-4]), np.array([np.inf, np.inf, 2.0])
_LONGEST_STEP = np.array([np.inf, 2.0, 0.5])
_MOST_STEPS = 200
_SETTLED = 1e-12  # the gain in mean log density that a further step promises


def _fit(fitting: Fitting) -> Fit:
    fitting.sample.require_pairs("The student_t family", sides=False)
    if not fitting.debias:
        return _over_weighted_values(fitting.sample, Block.errors, False)
    found = _over_weighted_values(fitting.with_median, _about_median, True)
    return found | {"centre": found["centre"] + fitting.median}


def _density(errors: Array, centre: Array, scale: Array, degrees_of_freedom: Array) -> Array:
    from scipy.stats import t

    return t.pdf(errors, degrees_of_freedom, centre, scale)


def _quantile(shares: Array, centre: Array, scale: Array, degrees_of_freedom: Array) -> Array:
    from scipy.special import stdtrit

    return centre + scale * stdtrit(degrees_of_freedom, shares)


STUDENT_T = Family(
    "Student-t",
    _fit,
    _density,
    _quantile,
    free=2,
    metrics=("mad", "mad"),
    reports=("the MAD and the median error",) * 2,
    reason="the errors are closest to Student-t, so a few large ones sway the RMSE",
)


def _about_median(block: Block) -> Array:
    return block.errors() - block.extras[MEDIAN]


def _over_weighted_values(
    sample: Sample, values: Callable[[Block], Array], debias: bool
) -> dict[str, Cells]:
    """Fit each cell's values: as they are if they are few, and else from a sketch of them."""
    groups, size, cells = sample.result_shape[0], sample.pairs_per_cell, sample.cells
    if size > LARGEST_WHOLE_SAMPLE and cells > MOST_SKETCHES:
        raise ValueError(
            f"Where over {LARGEST_WHOLE_SAMPLE:,} pairs are reduced, Student-t is fitted for up to"
            f" {MOST_SKETCHES:,} results; this call has {cells:,}. Ask for fewer groups, select"
            " part of the data, or use families=['normal', 'laplace']."
        )
    if size > LARGEST_WHOLE_SAMPLE or (cells <= 1024 and size >= SMALLEST_SKETCHED * groups):
        bits = 4 if cells <= 64 else 3 if cells <= 512 else 2  # keeps a state to tens of MB
        return reduce(sample, _Sketch(values, debias, bits))
    return over_whole_cells(sample, _NAMES, lambda b: [values(b)], partial(_fit_whole, debias))


def _fit_whole(debias: bool, values: Array, weights: Array | None) -> Array:
    usable = values < np.inf
    weights = usable if weights is None else weights
    return _fit_rows(
        debias, np.where(usable, values, 0), weights / weights.sum(axis=1, keepdims=True)
    )


class _Sketch(State[Block]):
    """Sums w, w·x and w·x² in 2^bits bins to the octave, with signs only if a centre is fitted.

    The bins are read off the bits of each float, so no earlier pass has to find a range. Two points
    stand for each bin, with its exact weight, mean and variance. That makes the mean of any smooth
    function right to third order in the bin's width.
    """

    block_values = 1 << 17

    def __init__(self, values: Callable[[Block], Array], debias: bool, bits: int):
        self.outputs = dict.fromkeys(_NAMES, Output())
        self.values, self.debias, self.bits = values, debias, bits
        self.bins = _OCTAVES << (bits + debias)
        self.lines = 3 * self.bins

    def add(self, state: Array, blocks: Iterable[Block]) -> None:
        from oceanverify.stats.kernels import add_to_bins  # loads Numba

        sums = np.zeros((state.shape[1], self.bins, 3))  # each bin's sums share a cache line
        for block in blocks:
            with np.errstate(invalid="ignore"):
                values = block.flat(self.values(block))
            usable = block.flat(block.usable())
            add_to_bins(sums, values, usable, *block.flat_weights_and_cells(), self.bits)
        state += sums.reshape(-1, self.lines).T

    def finish(self, state: Array) -> Sequence[Array]:
        sums = state.reshape(self.bins, 3, -1)
        found = []
        for start in range(0, sums.shape[2], _ROWS_AT_ONCE):
            some = sums[..., start : start + _ROWS_AT_ONCE]
            occupied = np.union1d(some[:, 0].nonzero()[0], [0])  # empty cells need a column too
            weight, first, second = some[occupied].transpose(1, 2, 0)
            with np.errstate(all="ignore"):
                mean = np.nan_to_num(first / weight)
                spread = np.sqrt(np.fmax(second / weight - mean**2, 0))
                shares = weight / (2 * weight.sum(axis=1, keepdims=True))
                points = np.hstack([mean - spread, mean + spread])
                found.append(_fit_rows(self.debias, points, np.hstack([shares, shares])))
        return list(np.hstack(found))


def _fit_rows(debias: bool, values: Array, weights: Array) -> Array:
    """Each row's weights add up to 1, or are NaN where it is empty."""
    mean = np.vecdot(weights, values) * debias
    spread = np.sqrt(np.vecdot(weights, (values - mean[:, None]) ** 2))
    freedom = np.where(np.isnan(mean), np.nan, np.inf)
    found = np.array([normal_log_density(spread), spread, mean, freedom])
    rows = np.flatnonzero(spread > 0)
    values, weights = values[rows], weights[rows]
    nonzero = weights * (values != 0)
    unit = np.exp(np.vecdot(nonzero, np.log(np.abs(values) + (values == 0))) / nonzero.sum(axis=1))
    height, (centre, log_scale, tail) = _climb(values / unit[:, None], weights, debias)
    fitted = np.array([height - np.log(unit), unit * np.exp(log_scale), unit * centre, 1 / tail])
    # Where many values are equal the likelihood has no maximum: the scale shrinks onto them.
    fitted[:, log_scale <= _LOWEST[1]] = np.nan
    found[:, rows] = np.where(fitted[0] <= found[0, rows], found[:, rows], fitted)
    return found


def _climb(values: Array, weights: Array, debias: bool) -> tuple[Array, Array]:
    """Each row's highest mean log density, and where it is. Rows drop out as they settle."""
    best = np.tile(_START, (len(values), 1))
    height, step, promise = _newton(values, weights, best, debias)
    rows = np.arange(len(values))
    for _ in range(_MOST_STEPS):
        if not (rows := rows[promise[rows] > _SETTLED]).size:
            break
        trial = np.clip(best[rows] + step[rows], _LOWEST, _HIGHEST)
        reached, onward, further = _newton(values[rows], weights[rows], trial, debias)
        rose = reached > height[rows]
        moved, stayed = rows[rose], rows[~rose]
        best[moved], height[moved] = trial[rose], reached[rose]
        step[moved], promise[moved] = onward[rose], further[rose]
        step[stayed] /= 4
        promise[stayed] /= 4
    return height, best.T


def _newton(values: Array, weights: Array, at: Array, debias: bool) -> tuple[Array, Array, Array]:
    """The mean log density, the step to take, and the gain that the slope promises for it."""
    height, slope, bend = _derivatives(values, weights, at, debias)
    free = ~(((at <= _LOWEST) & (slope < 0)) | ((at >= _HIGHEST) & (slope > 0)))
    free[:, 0] = debias
    slope *= free
    bend = np.where(free[:, :, None] & free[:, None, :], bend, np.eye(3))
    minor = bend[:, 0, 0] * bend[:, 1, 1] - bend[:, 0, 1] ** 2
    saddle = ~((bend[:, 0, 0] > 0) & (minor > 0) & (np.linalg.det(bend) > 1e-12 * minor))
    sizes, axes = np.linalg.eigh(bend[saddle])  # turned over, so that the step still climbs
    bend[saddle] = (axes * (np.abs(sizes) + 1e-6)[:, None, :]) @ axes.mT
    step = np.linalg.solve(bend, slope[..., None])[..., 0]
    step[:, 0] *= np.exp(at[:, 1])
    step /= np.maximum((np.abs(step) / _LONGEST_STEP).max(axis=1, keepdims=True), 1)
    slope[:, 0] /= np.exp(at[:, 1])
    return height, step, np.vecdot(slope, step)


def _derivatives(
    values: Array, weights: Array, at: Array, debias: bool
) -> tuple[Array, Array, Array]:
    """The mean log density, its gradient and minus its Hessian; the centre is in scales."""
    from scipy.special import betaln, digamma, zeta

    centre, log_scale, tail = at.T
    nu = 1 / tail
    z = (values - centre[:, None]) * np.exp(-log_scale)[:, None]
    ratio = z * z * tail[:, None]
    near = 1 / (
        1 + ratio
    )  # `near` and `far` add up to 1, and all the derivatives are means of them
    far = ratio * near
    logs = np.vecdot(weights, np.log1p(ratio))
    far1, far2 = np.vecdot(weights, far), np.vecdot(weights * far, far)
    height = -betaln(nu / 2, 0.5) - np.log(nu) / 2 - log_scale - (nu + 1) / 2 * logs
    by_nu = (digamma((nu + 1) / 2) - digamma(nu / 2) - tail - logs + (1 + tail) * far1) / 2
    by_nu2 = (zeta(2, (nu + 1) / 2) - zeta(2, nu / 2)) / 4
    by_nu2 += tail**2 * (1 - 2 * far1 + (nu + 1) * far2) / 2
    slope, bend = np.zeros((len(at), 3)), np.zeros((len(at), 3, 3))
    slope[:, 1], slope[:, 2] = (nu + 1) * far1 - 1, -(nu**2) * by_nu
    bend[:, 1, 1] = 2 * (nu + 1) * (far1 - far2)
    bend[:, 1, 2] = bend[:, 2, 1] = nu * ((nu + 1) * far2 - far1)
    bend[:, 2, 2] = -(nu**4) * by_nu2 - 2 * nu**3 * by_nu
    if debias:
        pull = z * near
        pull1, pull2 = np.vecdot(weights, pull), np.vecdot(weights * pull, far)
        slope[:, 0] = (1 + tail) * pull1
        bend[:, 0, 0] = (1 + tail) * (1 - 3 * far1 + 2 * far2)
        bend[:, 0, 1] = bend[:, 1, 0] = 2 * (1 + tail) * (pull1 - pull2)
        bend[:, 0, 2] = bend[:, 2, 0] = (nu + 1) * pull2 - pull1
    return height, slope, bend
