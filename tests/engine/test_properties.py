"""Any shape, chunking, weights, gaps and groups agree with plain NumPy."""

import numpy as np
import pytest
import xarray as xr
from cases import cases, core_scores
from hypothesis import given, settings
from hypothesis import strategies as st

import oceanverify as ov
from oceanverify.engine import reducers, slabs

ONE_PASS = [
    "n",
    "bias",
    "mae",
    "mse",
    "rmse",
    "error_std",
    "abs_error_std",
    "tesd",
    "tesd_stderr",
    "max_error",
]


@settings(max_examples=150)
@given(cases())
def test_scores_match_numpy(case):
    case.check(case.dataset.verify.summary(ONE_PASS, dim=case.dim, **case.options), core_scores)


@settings(max_examples=15)
@given(cases())
def test_errors_alone_match_numpy(case):
    pairs = case.dataset
    errors = pairs.forecast.astype(float) - pairs.observation.where(pairs.observation < 9e36)
    scored = pairs.assign(error=errors).verify(error="error")
    case.check(scored.summary(ONE_PASS, dim=case.dim, **case.options), core_scores)


@settings(max_examples=50)
@given(cases())
def test_debiased_scores_match_numpy(case):
    result = case.dataset.verify.summary(
        ["mae:debias", "tesd:debias"], dim=case.dim, **case.options
    )
    case.check(result, core_scores)


@settings(max_examples=60)
@given(cases())
def test_slab_edges_change_nothing(case):
    start = reducers.MomentReducer.__init__

    def tiny(self, *arguments, **options):
        start(self, *arguments, **options)
        self.slab_pairs = 24

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reducers.MomentReducer, "__init__", tiny)
        patch.setattr("oceanverify.chunks.folding.LARGE_STATE", 0)
        patch.setattr(slabs, "SLAB_CELLS", 4)
        patch.setattr(slabs, "FEWEST_CELLS", 2)
        patch.setattr("oceanverify.engine.reduce.WORTH_THREADS", 0)
        result = case.dataset.verify.summary(
            [*ONE_PASS, "mae:debias"], dim=case.dim, **case.options
        )
        for _ in range(2):  # totals are shared within one computation only
            case.check(result, core_scores)


@settings(max_examples=30)
@given(cases())
def test_brassington_identity(case):
    scores = case.dataset.verify.summary(ONE_PASS, dim=case.dim, **case.options).compute()
    np.testing.assert_allclose(scores.rmse**2, scores.mae**2 + scores.abs_error_std**2, rtol=1e-12)


@settings(max_examples=40)
@given(cases())
def test_counts_add_up(case):
    counts = case.dataset.verify.counts(dim=case.dim, **case.options).compute()
    assert counts.total.sum() == case.pairs.forecast.size
    assert (counts.drop_vars("total").to_dataarray().sum("variable") == counts.total).all()
    for where, f, _, _ in case.cells():
        assert counts.used.variable[where] == len(f)


@settings(max_examples=50)
@given(cases(), st.integers(0, 3))
def test_merged_moments_equal_one_pass(case, axis):
    pairs = case.dataset.assign_coords({d: np.arange(n) for d, n in case.pairs.sizes.items()})
    dim = pairs.forecast.dims[axis % pairs.forecast.ndim]
    pieces = [piece for piece in np.array_split(np.arange(pairs.sizes[dim]), 3) if piece.size]
    parts = [
        pairs.isel({dim: piece}).verify.moments(dim=case.dim, **case.options) for piece in pieces
    ]
    merged = ov.merge_moments(parts[::-1])
    case.check(merged.verify.summary(ONE_PASS, dim=[]), core_scores)
    assert merged.verify.counts().total == case.pairs.forecast.size


@settings(max_examples=40)
@given(cases())
def test_moments_reduce_further_like_pairs(case):
    built_in = {name: value for name, value in case.options.items() if name == "qc"}
    later = {name: case.pairs[value] for name, value in case.options.items() if name != "qc"}
    moments = case.dataset.verify.moments(dim=[], **built_in)
    case.check(moments.verify.summary(ONE_PASS, dim=case.dim, **later), core_scores)
    expected = case.pairs.verify.counts(dim=case.dim, **case.options)
    found = moments.verify.counts(dim=case.dim, **later)
    xr.testing.assert_equal(
        found[["total", "used", "masked"]], expected[["total", "used", "masked"]]
    )


@pytest.mark.parametrize("chunks", [None, 1_300_000])
@pytest.mark.parametrize(("bias", "dtype"), [(0.1, "f4"), (1e6, "f8")])
def test_ten_million_values_and_a_huge_bias(bias, dtype, chunks):
    rng = np.random.default_rng(0)
    observed = rng.normal(20, 3, 10_000_000).astype(dtype)
    forecast = (observed + bias + rng.normal(0, 1, observed.size)).astype(dtype)
    pairs = xr.Dataset({"forecast": ("t", forecast), "observation": ("t", observed)})
    scores = (pairs.chunk(t=chunks) if chunks else pairs).verify.summary(ONE_PASS).compute()
    e = forecast.astype(float) - observed
    found = [scores.bias, scores.mae, scores.error_std, scores.abs_error_std]
    np.testing.assert_allclose(found, [e.mean(), abs(e).mean(), e.std(), abs(e).std()], rtol=1e-10)


@pytest.mark.parametrize("shape", [(2_000_000, 1), (100_000, 20)])
def test_a_wild_first_value_costs_no_precision(shape):
    e = np.random.default_rng(1).normal(size=shape)
    e[0] = 1e9
    found = xr.Dataset({"error": (("t", "x"), e)}).verify.error_std("t")
    np.testing.assert_allclose(found, e.astype(np.longdouble).std(axis=0).astype(float), rtol=1e-11)


@pytest.mark.parametrize("dtype", ["i2", "u1", "i8", ">f4", "f2"])
def test_narrow_types_are_subtracted_in_float64(dtype):
    top = 30000 if dtype != "u1" else 255
    f, o = np.array([0, top, 3], dtype), np.array([top, -top if dtype != "u1" else 0, 5], dtype)
    pairs = xr.Dataset({"forecast": ("t", f), "observation": ("t", o)})
    assert pairs.verify.mse() == pytest.approx(((f.astype(float) - o) ** 2).mean(), rel=1e-12)
