"""Any shape, chunking, weights, gaps and groups agree with plain NumPy."""

import numpy as np
import pytest
import xarray as xr
from cases import cases, core_scores, mean
from hypothesis import given, settings
from hypothesis import strategies as st

import oceanverify as ov
from oceanverify.engine import jobs, states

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


@settings(max_examples=100)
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


@settings(max_examples=50)
@given(cases())
def test_compiled_terms_match_numpy(case):
    def expected(f, o, w):
        potential = (abs(f - mean(o, w)) + abs(o - mean(o, w))) ** 2
        return {
            "mape": 100 * mean(abs((f - o) / o), w),
            "within_1.5": mean(abs(f - o) <= 1.5, w),
            "willmott": 1 - mean((f - o) ** 2, w) / mean(potential, w),
        }

    names = ["mape", "within:1.5", "willmott"]
    case.check(case.dataset.verify.summary(names, dim=case.dim, **case.options), expected)


@settings(max_examples=40)
@given(cases(), st.integers(1, 19))
def test_each_region_scores_as_its_mask_does(case, count):
    rng, pairs = np.random.default_rng(count), case.pairs
    own = pairs.forecast.isel(dict.fromkeys(pairs.forecast.dims[: count % 2], 0), drop=True)
    masks = {
        str(i): xr.DataArray(rng.random(own.shape) < rng.choice([0, 0.5, 1]), dims=own.dims)
        for i in range(count)
    }
    options = {**case.options, "dim": [*case.dim, *own.dims], "mask": None}
    by = [options.pop("by")] if "by" in options else []
    found = case.dataset.verify.summary(ONE_PASS, by=[ov.Regions(masks), *by], **options).compute()
    counts = case.dataset.verify.counts(by=[*by, ov.Regions(masks)], **options).compute()
    for name, mask in masks.items():
        alone = {**options, "mask": mask, "by": by}
        expected = pairs.verify.summary(ONE_PASS, **alone)
        xr.testing.assert_allclose(
            found.sel(region=name, drop=True),
            expected,
            rtol=1e-9,
            atol=1e-12,
            check_dim_order=False,
        )
        whole = pairs.verify.counts(**alone)
        assert (counts.total.sel(region=name) == whole.total - whole.masked).all()


def test_many_small_results_are_gathered_before_they_are_split():
    e = np.random.default_rng(4).normal(size=(100, 3, 8))
    pairs = xr.Dataset({"error": (("t", "z", "x"), e)}, {"side": ("x", np.arange(8) // 4)})
    pairs["error"] = pairs.error.variable.chunk({"t": 1, "z": 2, "x": 4})
    found = pairs.verify.summary(["n", "bias", "mae"], dim="x", by="side")
    assert found.chunksizes["t"] == (32, 32, 32, 4)
    assert found.n.dtype == found.n.values.dtype == np.int64
    np.testing.assert_allclose(found.mae, abs(e).reshape(100, 3, 2, 4).mean(axis=-1))


def test_kelvin_late_in_a_record_is_not_diluted(monkeypatch):
    monkeypatch.setattr("oceanverify.chunks.folding.LARGE_STATE", 1)
    e = np.zeros((128, 50))
    e[64:] = 273.15
    for errors in (e, e[::-1]):  # whichever is added first
        pairs = xr.Dataset({"error": (("t", "x"), errors, {"units": "K"})}).chunk(t=1)
        with pytest.raises(ValueError, match="kelvin and Celsius"):
            pairs.verify.bias("t").compute(scheduler="synchronous")


LAYOUTS = [
    np.copy,
    np.asfortranarray,
    lambda block: np.flip(np.flip(block).copy()),
    lambda block: np.repeat(block, 2, axis=-1)[..., ::2],
    lambda block: np.asfortranarray(block) if block.size % 2 else block.copy(),
]


@settings(max_examples=80)
@given(cases(lazy=True), st.lists(st.sampled_from(LAYOUTS), min_size=5, max_size=5))
def test_chunks_may_lie_anywhere_in_memory(case, layouts):
    dataset = case.dataset.copy()
    for variable, layout in zip(dataset.data_vars.values(), layouts, strict=True):
        if variable.chunks:
            variable.variable.data = variable.data.map_blocks(layout, meta=variable.data._meta)
    case.check(
        dataset.verify.summary([*ONE_PASS, "mae:debias"], dim=case.dim, **case.options), core_scores
    )


@pytest.mark.parametrize("dim", ["t", "x"])
@pytest.mark.parametrize("chunks", [None, 7])
def test_long_rows_and_states_that_are_handed_on(dim, chunks, monkeypatch):
    """Rows of several tiles, and labels that change within a vector."""
    monkeypatch.setattr("oceanverify.chunks.folding.LARGE_STATE", 1)
    monkeypatch.setattr(jobs, "MOST_CELLS", 5000)
    rng = np.random.default_rng(3)
    e = np.where(rng.random((105, 9001)) < 0.3, np.nan, rng.normal(5, 1, (105, 9001)))
    size = e.shape[dim == "x"]
    labels = np.repeat(np.arange(400) % 3, rng.choice([1, 8, 9, 71, 72, 73, 137], 400))[:size]
    labels = labels if dim == "x" else np.arange(size) % 7 // 6
    pairs = xr.Dataset({"error": (("t", "x"), e)}, {"label": (dim, labels)})
    pairs = pairs.assign(error=pairs.error.variable.chunk({"t": chunks})) if chunks else pairs
    found = pairs.verify.summary(["bias", "error_std", "max_error"], dim=dim, by="label")
    found = found.compute(num_workers=4).transpose("label", ...)
    for label in found.label.values:
        own = (e if dim == "t" else e.T)[labels == label]
        expected = np.nanmean(own, 0), np.nanstd(own, 0), np.nanmax(abs(own), 0)
        np.testing.assert_allclose(found.sel(label=label).to_dataarray(), expected, rtol=1e-12)


@settings(max_examples=60)
@given(cases())
def test_block_edges_change_nothing(case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(states.MomentState, "block_values", 24)
        patch.setattr("oceanverify.chunks.folding.FEWEST_STRIPE_CELLS", 1)
        patch.setattr("oceanverify.chunks.folding.MOST_INPUTS", 2)
        patch.setattr("oceanverify.engine.passes.WORTH_READING_AGAIN", 0)
        patch.setattr("oceanverify.chunks.folding.LARGE_STATE", 1)
        patch.setattr(jobs, "MOST_CELLS", 4)
        patch.setattr(jobs, "FEWEST_CELLS", 2)
        patch.setattr("oceanverify.engine.passes.WORTH_THREADS", 0)
        result = case.dataset.verify.summary(
            [*ONE_PASS, "mae:debias"], dim=case.dim, **case.options
        )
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
def test_millions_of_values_and_a_huge_bias(bias, dtype, chunks):
    rng = np.random.default_rng(0)
    observed = rng.normal(20, 3, 3_000_000).astype(dtype)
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
