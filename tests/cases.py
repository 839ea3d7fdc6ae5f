"""Synthetic pairs of any shape, and their scores by plain float64 NumPy."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from hypothesis import strategies as st

from oceanverify.stats.table import METRICS

NAMES = ("a", "b", "c", "d")


@dataclass
class Case:
    pairs: xr.Dataset
    chunks: dict | None
    dim: list
    options: dict

    @property
    def dataset(self):
        if self.chunks is None:
            return self.pairs
        return self.pairs.assign({n: self.pairs[n].chunk(c) for n, c in self.chunks.items()})

    def cells(self):
        """For each cell of the result: its selection, and its usable f, o and weights."""
        pairs = self.pairs
        f, o = xr.broadcast(pairs.forecast.astype(float), pairs.observation.astype(float))
        weights = pairs.w.astype(float) if "weights" in self.options else xr.DataArray(1.0)
        usable = (abs(f) < 9e36) & (abs(o) < 9e36) & weights.notnull()
        if "mask" in self.options:
            usable = usable & pairs.keep
        if "qc" in self.options:
            usable = usable & pairs.marks.isin(self.options["qc"]["marks"])
        grouped = "by" in self.options
        reduced = set(self.dim) | set(pairs.label.dims if grouped else ())
        kept = [dim for dim in f.dims if dim not in reduced]
        for group in np.unique(pairs.label) if grouped else [None]:
            chosen = usable & (pairs.label == group) if grouped else usable
            tables = [
                x.broadcast_like(f).transpose(*kept, ...).transpose(*kept, *reduced).values
                for x in (f, o, weights, chosen)
            ]
            for place in np.ndindex(*(f.sizes[dim] for dim in kept)):
                *values, keep = (np.ravel(table[place]) for table in tables)
                where = dict(zip(kept, place, strict=True))
                where |= {"label": list(np.unique(pairs.label)).index(group)} if grouped else {}
                yield where, *(value[keep] for value in values)

    def check(self, result, oracle, rtol=1e-9, atol=1e-12):
        """`oracle(f, o, w)` gives some of the result's variables for one cell."""
        result = result.compute()
        for where, f, o, w in self.cells():
            with np.errstate(all="ignore"):
                expected = oracle(f[w > 0], o[w > 0], w[w > 0]) if w.sum() > 0 else {}
            for name in result.data_vars:
                found = result[name].variable[where].values
                if name == "n":
                    assert found == len(f)
                elif not w.sum() > 0:
                    assert np.isnan(found).all(), name
                elif name in expected:
                    np.testing.assert_allclose(found, expected[name], rtol, atol, err_msg=name)


@st.composite
def cases(draw, weights=None, groups=None, lazy=None):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dims = list(NAMES[: rng.integers(1, 5)])
    sizes = {dim: int(rng.choice([1, 2, 3, 5])) for dim in dims}
    sizes[str(rng.choice(dims))] = int(rng.choice([4, 7, 20, 600 if len(dims) < 3 else 17]))

    def some():
        return [str(dim) for dim in rng.permutation(dims) if rng.random() < 0.6]

    def array(own, make):
        values = np.asarray(make([sizes[dim] for dim in own]))
        return own, values[..., ::-1] if own and rng.random() < 0.2 else values

    def side(shape):
        values = rng.normal(10, 2, shape).astype(dtype)
        for gap in (np.nan, np.inf, 9.96921e36):
            values[rng.random(shape) < gaps / 3] = gap
        return values

    def weight(shape):
        return np.where(rng.random(shape) < 0.1, rng.choice([0, np.nan]), rng.random(shape))

    dtype, gaps = rng.choice(["f4", "f8"]), rng.choice([0, 0.1, 0.7])
    pairs = xr.Dataset(
        {
            "forecast": array(dims, side),
            "observation": array(
                [str(d) for d in rng.permutation(dims)] if rng.random() < 0.3 else dims, side
            ),
            "w": array(some(), weight),
            "keep": array(some(), lambda shape: rng.random(shape) < 0.8),
            "marks": array(some(), lambda shape: rng.integers(0, 4, shape, dtype="i1")),
        },
        {"label": array(some() or dims[:1], lambda shape: rng.integers(0, 3, shape))},
    )
    wanted = {"weights": weights, "mask": None, "qc": None, "by": groups}
    settings = {"weights": "w", "mask": "keep", "by": "label"}
    settings["qc"] = {"marks": [[0, 1, 2], [0, 1, 3]][rng.integers(2)]}
    options = {
        k: v
        for k, v in settings.items()
        if (rng.random() < 0.4 if wanted[k] is None else wanted[k])
    }
    chunks = None
    if rng.random() < 0.5 if lazy is None else lazy:
        chunks = {
            name: {dim: -(-sizes[dim] // int(rng.integers(1, 4))) for dim in pairs[name].dims}
            for name in pairs.data_vars
            if name == "forecast" or rng.random() < 0.6
        }
    return Case(pairs, chunks, some(), options)


def mean(values, w):
    return np.average(values, weights=w)


def variance(values, w):
    return mean((values - mean(values, w)) ** 2, w)


def core_scores(f, o, w):
    e, k = f - o, w.sum() ** 2 / (w**2).sum()
    tesd = np.sqrt(np.pi / 2) * mean(abs(e), w)
    debiased = mean(abs(e - mean(e, w)), w)
    return {
        "bias": mean(e, w),
        "mae": mean(abs(e), w),
        "mse": mean(e**2, w),
        "rmse": np.sqrt(mean(e**2, w)),
        "error_std": np.sqrt(variance(e, w)),
        "abs_error_std": np.sqrt(variance(abs(e), w)),
        "tesd": tesd,
        "tesd_stderr": tesd * np.sqrt((np.pi / 2 - 1) / k),
        "mae_debiased": debiased,
        "tesd_debiased": np.sqrt(np.pi / 2 * k / (k - 1)) * debiased
        if (w > 0).sum() > 1
        else np.nan,
        "max_error": abs(e)[w > 0].max(),
    }


# The metrics that need no members, grid, vector or climatology.
OF_ANY_PAIRS = [
    name
    for name, metric in METRICS.items()
    if metric.function.__module__.endswith(("continuous", "ranks"))
    and name != "anomaly_correlation"
]
