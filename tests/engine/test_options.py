"""The shared options, the accessors and the labels on results, on synthetic pairs."""

import inspect

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import OF_ANY_PAIRS
from xarray.groupers import BinGrouper, TimeResampler, UniqueGrouper

import oceanverify as ov
from oceanverify.stats.decompositions import KINDS
from oceanverify.stats.table import METRICS


@pytest.fixture
def pairs():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2021-01-01", periods=24, freq="15D"),
        "depth": [0.5, 10, 100],
        "lat": np.arange(-60.0, 90, 30),
        "lon": np.arange(0.0, 360, 45),
    }
    observed = xr.DataArray(
        rng.normal(15, 3, (24, 3, 5, 8)), coords, attrs={"units": "degC", "comment": "old"}
    )
    observed.encoding = {"dtype": "int16", "scale_factor": 0.01}
    return xr.Dataset(
        {"forecast": observed + rng.normal(0, 1, observed.shape), "observation": observed}
    )


def error(pairs):
    return pairs.forecast - pairs.observation


def assert_close(found, expected):
    xr.testing.assert_allclose(found.compute(), expected.transpose(*found.dims))


def test_names_are_found_on_each_call(pairs):
    expected = float(error(pairs).mean())
    for names in (("model", "obs"), ("fcst", "observed")):
        assert pairs.rename(forecast=names[0], observation=names[1]).verify.bias() == pytest.approx(
            expected
        )
    odd = pairs.rename(forecast="a", observation="b")
    assert odd.verify(forecast="b", observation="a").bias() == pytest.approx(-expected)
    with pytest.raises(ValueError, match=r"among \['a', 'b'\]"):
        odd.verify.bias()
    odd["error"] = error(pairs) + 1
    assert odd.verify.bias() == pytest.approx(expected + 1)
    with pytest.raises(ValueError, match="correlation needs the forecast and the observation"):
        odd.verify.correlation()
    assert pairs.forecast.verify.against(pairs.observation).bias() == pytest.approx(expected)


def test_results_are_labelled_afresh(pairs):
    result = pairs.verify.mse("time", weights="area")
    assert result.dims == ("depth", "lat", "lon")
    assert result.name == "mse"
    assert result.encoding == {}
    assert {"units": "degC^2", "dim": "time", "weights": "area"}.items() <= result.attrs.items()
    assert "comment" not in result.attrs
    assert list(pairs.verify.summary()) == [
        "n",
        "bias",
        "mae",
        "rmse",
        "error_std",
        "tesd",
        "tesd_stderr",
    ]


def test_signatures_and_docstrings_show(pairs):
    for method in (pairs.verify.tesd, pairs.verify.summary, pairs.verify.decompose):
        assert {"dim", "weights", "mask", "qc", "by"} <= set(inspect.signature(method).parameters)
        assert "weights : DataArray" in method.__doc__
    assert "debias" in inspect.signature(pairs.verify.tesd).parameters
    assert set(METRICS) <= set(dir(pairs.verify))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": "tiem"}, "no dimension 'tiem'"),
        ({"weights": "aera"}, "names no variable"),
        ({"weights": np.ones(5)}, "must be a DataArray"),
        ({"weights": xr.DataArray([1, 2], dims="member")}, "member"),
        ({"weights": xr.DataArray([1.0, 2], {"lat": [-45, 15]})}, "other points"),
        ({"by": "time.moth"}, "not a part of a date"),
        ({"by": {"depth": [10, 0]}}, "rising"),
        ({"qc": [1]}, "no flags"),
        ({"transform": "sqrt"}, "transform"),
    ],
)
def test_mistakes_are_named(pairs, options, message):
    with pytest.raises(ValueError, match=message):
        pairs.verify.rmse(**options)


def test_a_misspelt_option_is_refused(pairs):
    with pytest.raises(TypeError, match="dims"):
        pairs.verify.rmse(dims="time")


@pytest.mark.parametrize("option", ["weights", "mask"])
def test_checks_on_lazy_values_wait_for_compute(pairs, option, no_compute):
    wrong = xr.full_like(pairs.lat, -1 if option == "weights" else 2).rename("wrong")
    message = "negative" if option == "weights" else "only 0 and 1"
    with pytest.raises(ValueError, match=message):
        pairs.verify.rmse(**{option: wrong})
    with no_compute():
        result = pairs.verify.rmse(**{option: wrong.chunk()})
    with pytest.raises(ValueError, match=message):
        result.compute()


def test_rounding_may_make_a_weight_negative(pairs):
    pairs = pairs.assign_coords(lat=np.linspace(-90, 90, 5, dtype="f4"))
    weights = np.cos(np.deg2rad(pairs.lat))
    assert weights.min() < 0
    assert_close(
        pairs.verify.bias(weights=weights),
        error(pairs).weighted(weights.clip(0).astype(float)).mean(),
    )


def test_area_and_volume(pairs):
    uneven = pairs.assign_coords(lon=[0.0, 10, 20, 40, 70, 90, 100, 110])
    width = xr.DataArray([10, 10, 15, 25, 25, 15, 10, 10], dims="lon")
    area = np.cos(np.deg2rad(pairs.lat)) * width
    assert_close(uneven.verify.bias(weights="area"), error(uneven).weighted(area).mean())
    thickness = xr.DataArray([5.25, 49.75, 90], dims="depth")
    assert_close(
        uneven.verify.bias(weights="volume"), error(uneven).weighted(area * thickness).mean()
    )
    crossing = uneven.assign_coords(lon=(uneven.lon + 130 + 180) % 360 - 180).sortby("lon")
    assert_close(crossing.verify.bias(weights="area"), uneven.verify.bias(weights="area"))


def test_bounds_and_cell_measures_come_first(pairs):
    edges = np.array([-90, -50, -20, 0, 40, 90])
    bounded = pairs.assign(lat_bnds=(("lat", "nv"), np.stack([edges[:-1], edges[1:]], 1)))
    bands = xr.DataArray(np.diff(np.sin(np.deg2rad(edges))), dims="lat")
    assert_close(bounded.verify.bias(weights="area"), error(pairs).weighted(bands).mean())
    measured = bounded.assign(size=abs(pairs.lat) + pairs.lon)
    measured["observation"].attrs["cell_measures"] = "area: size"
    for held in (measured, ov.pair(pairs.forecast, measured, variable="observation")):
        assert_close(
            held.verify.bias(weights="area"), error(pairs).weighted(measured["size"]).mean()
        )


def test_area_of_the_tripolar_grid(data):
    nemo = ov.open_dataset(data / "model_nemo/nemo_1m_*.nc")
    assert float(nemo.cell_area.where(nemo.tos.notnull()).sum()) == pytest.approx(3.61e14, rel=0.02)
    with_corners, from_centres = (
        d.verify(error="tos").bias(weights="area") for d in (nemo, nemo.drop_vars("cell_area"))
    )
    assert float(from_centres) == pytest.approx(float(with_corners), rel=1e-3)


@pytest.mark.parametrize("lazy", [False, True])
def test_groups(pairs, lazy, no_compute):
    e, scored = error(pairs), (pairs.chunk(time=5, lat=2) if lazy else pairs).verify

    def bias(by, **options):
        with no_compute():
            return scored.bias(by=by, **options)

    assert_close(bias("time.season"), e.groupby("time.season").mean(...))
    assert_close(bias("time.month", dim="time"), e.groupby("time.month").mean())
    assert_close(bias(pairs.time.dt.year), e.groupby("time.year").mean(...))
    assert_close(bias(TimeResampler("QS")), e.resample(time="QS").mean(...))
    assert bias(["time.season", "depth"], dim=["lat"]).dims == ("season", "depth", "lon")
    np.testing.assert_allclose(
        bias({"depth": [0, 10, 100, 500, 900]}), [*e.mean(["time", "lat", "lon"]), np.nan]
    )
    np.testing.assert_allclose(
        bias({"depth": BinGrouper([0, 10, 100])}), e.groupby_bins("depth", [0, 10, 100]).mean(...)
    )


def test_chunked_labels_need_their_groups_listed(pairs, no_compute):
    lazy = pairs.assign(warm=pairs.observation > 15).chunk(time=5)
    with no_compute():
        with pytest.raises(ValueError, match="UniqueGrouper"):
            lazy.verify.n(by="warm")
        listed = lazy.verify.n(by={"warm": UniqueGrouper(labels=[False, True])})
        binned = lazy.verify.n(by={"observation": [-99, 15, 99]})
    warm = int((pairs.observation > 15).sum())
    assert listed.values.tolist() == binned.values.tolist() == [2880 - warm, warm]


@pytest.mark.parametrize("lazy", [False, True])
def test_regions_overlap_and_cross_the_date_line(pairs, lazy):
    e = error(pairs)
    regions = ov.Regions(
        {
            "pacific": (130, -130, -30, 30),
            "greenwich": {"lon": (-45, 45)},
            "triangle": [(170, -40), (280, -40), (225, 40)],
            "north": pairs.lat > 0,
            "empty": (1, 2, 3, 4),
        }
    )
    found = (
        (pairs.chunk(lon=3) if lazy else pairs)
        .verify.summary(["bias", "mae:debias"], dim="time", by=regions)
        .compute()
    )
    inside = [
        e.lon.isin([135, 180, 225]) & (abs(e.lat) <= 30),
        e.lon.isin([315, 0, 45]),
        ((e.lon == 225) & (abs(e.lat) <= 30)) | (e.lon.isin([180, 270]) & (e.lat == -30)),
        e.lat > 0,
        e.lat > 99,
    ]
    for name, mask in zip(found.region.values, inside, strict=True):
        part, dims = e.where(mask), ["time", "lat", "lon"]
        np.testing.assert_allclose(found.bias.sel(region=name), part.mean(dims))
        np.testing.assert_allclose(
            found.mae_debiased.sel(region=name), abs(part - part.mean(dims)).mean(dims)
        )


@pytest.mark.parametrize(
    "shape", [(0, 10, 50, 40), (1, 2, 3), "tropics", [(100, 0), (290, 0), (290, 10)]]
)
def test_a_doubtful_region_is_refused(shape):
    with pytest.raises(ValueError, match="'odd'"):
        ov.Regions(odd=shape)


def test_model_lead_and_variable_are_not_pooled_by_default(pairs):
    wide = pairs.expand_dims(model=["a"], lead=[1, 2], variable=["t", "s"])
    assert wide.verify.rmse().dims == ("model", "lead", "variable")
    assert wide.verify.n(dim=["lead", "time"]).max() == 48
    with pytest.raises(ValueError, match="never pooled"):
        wide.verify.rmse("variable")


def test_time_is_no_dimension_of_points(pairs):
    points = pairs.stack(obs=list(pairs.dims)).reset_index("obs")
    with pytest.raises(ValueError, match=r"dim='obs'.*by="):
        points.verify.rmse("time")
    with pytest.raises(ValueError, match="no area"):
        points.verify.rmse(weights="area")


@pytest.mark.parametrize("lazy", [False, True])
def test_empty_slices_give_nan_quietly(pairs, lazy):
    for empty in (pairs.isel(time=[]), pairs.where(False)):
        scored = (empty.chunk() if lazy else empty).verify
        result = scored.summary(
            ["n", "rmse", "tesd_stderr", "mad", "kge", "max_error"], dim="time"
        ).compute()
        assert (result.n == 0).all()
        assert result.drop_vars("n").to_dataarray().isnull().all()
    assert pairs.isel(lat=[]).verify.rmse("time").shape == (3, 0, 8)


def everything(pairs, **options):
    plain = [name for name in OF_ANY_PAIRS if not METRICS[name].parameters]
    results = [
        pairs.verify.summary([*plain, "tesd:debias"], **options),
        pairs.verify.counts(**options),
    ]
    results += [pairs.verify.decompose(kind, **options) for kind in KINDS[:-1]]
    results += [pairs.verify.decompose(KINDS[-1], observation_error="w", **options)]
    return [*results, pairs.verify.moments(**options)]


@pytest.fixture
def flagged(pairs):
    quality = xr.DataArray(
        np.random.default_rng(1).integers(2, 6, pairs.forecast.shape), pairs.coords
    )
    pairs = pairs.assign(quality_level=quality, w=pairs.forecast**2, keep=pairs.observation > 10)
    return pairs, {"dim": ["time", "lat"], "weights": "w", "mask": "keep", "by": "time.season"}


def test_building_results_computes_nothing(flagged, no_compute):
    pairs, options = flagged
    with no_compute():
        results = everything(pairs.chunk(time=7, lon=5), **options)
    assert all(variable.chunks for result in results for variable in result.data_vars.values())


def test_the_same_on_a_cluster_of_processes(flagged, monkeypatch):
    monkeypatch.setattr("oceanverify.chunks.folding.LARGE_STATE", 0)
    monkeypatch.setattr("oceanverify.engine.passes.WORTH_READING_AGAIN", 0)
    distributed = pytest.importorskip("distributed")
    pairs, options = flagged
    points = pairs.observation.isel(time=slice(3)).stack(obs=list(pairs.dims)).reset_index("obs")
    expected_results = everything(pairs, **options)  # first, so that workers need not compile
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(processes=True, **settings) as cluster,
        distributed.Client(cluster),
    ):
        found = [result.compute() for result in everything(pairs.chunk(time=7, lon=5), **options)]
        persisted = pairs.chunk(time=7).persist().verify.mae(debias=True).compute()
        matched = ov.pair(pairs.forecast.chunk(time=2), points).verify.summary().compute()
    for result, expected in zip(found, expected_results, strict=True):
        xr.testing.assert_allclose(result, expected, rtol=1e-9)
    xr.testing.assert_allclose(persisted, pairs.verify.mae(debias=True))
    xr.testing.assert_allclose(matched, pairs.isel(time=slice(3)).verify.summary(qc=False))
