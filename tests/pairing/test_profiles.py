"""Synthetic profiles against SciPy's interpolation, however the two sides are held and cut."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.interpolate import interpn

import oceanverify as ov
from oceanverify.chunks.gathering import ChunkSummary, with_summaries
from oceanverify.description import Description
from oceanverify.io.storage.source import Decoded
from oceanverify.pairing import observations, placement
from oceanverify.pairing.schedule import Schedule
from oceanverify.pairing.times import Times

START, DAY = np.datetime64("2022-05-01", "ns"), np.timedelta64(1, "D")
AXES = {
    "time": START + np.arange(4) * DAY,
    "depth": np.array([1.0, 8, 20, 45, 90, 200]),
    "lat": np.arange(-5.0, 6),
    "lon": np.arange(20.0, 32),
}


def ocean(seed=0):
    """Noise, with an island and a shelf."""
    model = xr.DataArray(np.random.default_rng(seed).uniform(5, 25, (4, 6, 11, 12)), AXES)
    is_wet = ((model.lon != 22) | (model.lat != 0)) & ((model.lon < 29) | (model.depth < 50))
    return model.where(is_wet).rename("temp").assign_attrs(units="degC")


def profiles(seed=0, count=40):
    rng = np.random.default_rng(seed)
    levels = rng.integers(1, 30, count)
    sites = {
        "time": np.sort(START + (rng.uniform(-0.2, 3.2, count) * 86400).astype("m8[s]")),
        "latitude": rng.uniform(-5.3, 5.3, count),
        "longitude": rng.uniform(20, 31, count),
    }
    depth = np.concatenate([np.sort(rng.uniform(0, rng.uniform(9, 230), n)) for n in levels])
    depth[rng.integers(len(depth), size=6)] = [np.nan, 8, 45, 200, 1, np.nan]
    coords = {name: ("obs", values.repeat(levels)) for name, values in sites.items()}
    values = rng.uniform(5, 25, len(depth))
    return xr.DataArray(values, {**coords, "depth": ("obs", depth)}, "obs", "temp")


def interpolated(model, observed):
    """NaN wherever a missing value has weight."""
    axes = [(model.time - START) / DAY, model.depth, model.lat, model.lon]
    wanted = [(observed.time - START) / DAY, np.maximum(observed.depth, 1)]
    wanted = np.transpose([*wanted, observed.latitude, observed.longitude])
    values, missing = (
        interpn([axis.values for axis in axes], field.values, wanted, bounds_error=False)
        for field in (model.fillna(0), model.isnull().astype(float))
    )
    return np.where(missing == 0, values, np.nan)


@pytest.fixture(params=["memory", "lazy forecast", "lazy observations", "both lazy"])
def pair(request, monkeypatch, no_compute):
    """`ov.pair` in blocks of about a hundred observations, which cut through profiles."""
    monkeypatch.setattr(observations, "BLOCK", 100)
    monkeypatch.setattr(observations, "MOST_IN_MEMORY", 0)

    def paired(model, observed, **options):
        if request.param in ("lazy forecast", "both lazy"):
            model = model.chunk({dim: -(-size // 2) for dim, size in model.sizes.items()})
        if request.param in ("lazy observations", "both lazy"):
            observed = observed.chunk({observed.dims[0]: -(-len(observed) // 4)})
        with no_compute():
            pairs = ov.pair(model, observed, **options)
        return dask.compute(pairs)[0]

    return paired


@pytest.mark.parametrize("seed", [1, 2])
def test_profiles_match_scipy_in_any_order(pair, seed):
    model, observed = ocean(seed), profiles(seed)
    if seed == 1:
        model = model.isel(depth=slice(None, None, -1)).transpose("lon", "depth", "time", "lat")
    if seed == 2:
        observed = observed[np.random.default_rng(0).permutation(len(observed))]
    pairs = pair(model, observed)
    expected = interpolated(ocean(seed), observed)
    np.testing.assert_allclose(pairs.forecast, expected, atol=1e-7)
    reasons = sum(pairs[name] for name in pairs.coords if name in ov.pairing.GAPS)
    assert ((reasons > 0) == np.isnan(expected)).all()
    on_land = np.isnan(interpolated(ocean(seed), observed.assign_coords(depth=0 * observed.depth)))
    assert (
        pairs.land == (on_land & ~(pairs.no_position | pairs.outside_period | pairs.outside_domain))
    ).all()


def test_only_values_with_weight_and_at_sea_are_checked(pair):
    observed, is_sea = profiles(), ocean().isel(time=0, drop=True).notnull()
    mask = is_sea.T.astype("i1").assign_attrs(standard_name="sea_binary_mask").variable
    model = ocean().fillna(-999).assign_coords(mask=mask)
    expected = interpolated(ocean(), observed)
    np.testing.assert_allclose(pair(model, observed).forecast, expected, atol=1e-7)
    on_a_node = observed[:1].assign_coords(latitude=("obs", [3.0]), longitude=("obs", [25.0]))
    on_a_node = on_a_node.assign_coords(time=("obs", [START]), depth=("obs", [8.0]))
    model.loc[{"lon": 26}] = 300
    assert pair(model, on_a_node).forecast == model.sel(time=START, depth=8, lat=3, lon=25).item()
    with pytest.raises(ValueError, match="impossible value 300"):
        pair(model, on_a_node.assign_coords(longitude=("obs", [25.01])))


def test_profiles_as_a_table_of_levels(pair):
    flat = profiles(count=12)
    sites = flat.drop_vars("depth")[np.unique(flat.time, return_index=True)[1]].rename(obs="cast")
    depth = np.random.default_rng(0).uniform(0, 210, (12, 9))
    table = sites.expand_dims(level=9, axis=1).assign_coords(depth=(("cast", "level"), depth))
    expected = interpolated(ocean(), table.stack(obs=table.dims))
    for observed in (table, table.T):
        found = pair(ocean(), observed).forecast.transpose("cast", "level")
        np.testing.assert_allclose(found.values.ravel(), expected, atol=1e-7)


def test_profiles_on_terrain_following_levels(pair):
    rng, observed = (
        np.random.default_rng(0),
        profiles().assign_coords(latitude=("obs", np.zeros(len(profiles())))),
    )
    bed, sigma = rng.uniform(60, 200, 12), np.linspace(-0.95, -0.05, 6)
    terms = {"standard_name": "ocean_sigma_coordinate", "formula_terms": "sigma: s depth: h"}
    model = ocean().fillna(9).isel(time=0, drop=True).rename(depth="s")
    model = model.assign_coords(s=("s", sigma, terms), h=(("lat", "lon"), np.tile(bed, (11, 1))))
    columns = np.array(
        [
            np.interp(observed.depth, -sigma[::-1] * h, values[::-1], right=np.nan)
            for h, values in zip(bed, model.sel(lat=0).values.T, strict=True)
        ]
    )
    west, each = (observed.longitude.values - 20).astype(int), np.arange(len(observed))
    share = observed.longitude.values % 1
    expected = (1 - share) * columns[west, each] + share * columns[west + 1, each]
    np.testing.assert_allclose(pair(model, observed).forecast, expected, atol=1e-7)


def test_members_leads_and_shared_labels(pair):
    offsets = xr.DataArray([[0.0, 1, 2], [10, 11, 12]], {"part": ["a", "b"], "number": [5, 6, 7]})
    observed = profiles().expand_dims(part=["b", "a"], axis=1)
    pairs = pair(ocean() + offsets, observed)
    expected = xr.DataArray(interpolated(ocean(), profiles()), dims="obs") + offsets[::-1]
    np.testing.assert_allclose(pairs.forecast, expected.transpose("number", "obs", "part"))
    assert pairs.forecast.dims == ("member", "obs", "part")


def test_the_top_of_a_profile_that_is_cut_in_two(pair):
    observed = profiles()
    top = (
        observed.where(observed.depth <= 10).to_dataframe().dropna().groupby("time").depth.idxmin()
    )
    pairs = pair(ocean().fillna(9).isel(time=0, depth=0, drop=True), observed)
    inside = np.flatnonzero(abs(observed.latitude) <= 5)
    assert set(np.flatnonzero(pairs.forecast.notnull())) == set(top) & set(inside)


@pytest.mark.parametrize("pair", ["memory", "both lazy"], indirect=True)
@pytest.mark.parametrize("order", ["appended", "sorted"])
def test_a_repeated_profile_counts_once(pair, order):
    observed = profiles().dropna("obs")
    observed = observed[observed.depth.notnull().values]
    again = observed[100:260]
    twice = xr.concat([observed, again, again[:5] + 1], "obs")
    pairs = pair(ocean(), twice.sortby("time") if order == "sorted" else twice)
    assert pairs.repeated.sum() == len(again)
    once = ov.pair(ocean(), xr.concat([observed, again[:5] + 1], "obs")).verify.summary()
    np.testing.assert_allclose(pairs.verify.summary().to_array(), once.to_array())


def test_of_two_copies_the_one_that_passes_counts():
    one = profiles().isel(obs=[200, 200, 200])
    flags = ("obs", [4, 1, 1], {"conventions": "Argo reference table 2"})
    model = ocean().fillna(9).isel(time=0, drop=True)
    assert ov.pair(model, one.assign_coords(qc=flags)).repeated.values.tolist() == [
        True,
        False,
        True,
    ]
    assert "repeated" not in ov.pair(model, one.assign_coords(platform=("obs", list("abc"))))


def test_variables_and_models_share_their_stencils(monkeypatch):
    calls, place = [], placement.Placer.__call__
    monkeypatch.setattr(placement.Placer, "__call__", lambda *a: calls.append(1) or place(*a))
    model = xr.Dataset({"thetao": ocean(), "so": (ocean(1) + 10).assign_attrs(units="psu")})
    observed = xr.Dataset({"TEMP": profiles(), "PSAL": profiles() + 10})
    models = {"a": model, "b": model.copy(deep=True)}
    tree = ov.pair(models, observed, variables=["temperature", ("so", "PSAL")])
    assert (len(calls), list(tree)) == (1, ["temperature", "so"])
    xr.testing.assert_identical(tree["so"].to_dataset(), ov.pair(models, observed, variable="PSAL"))
    with pytest.raises(ValueError, match="each variable once"):
        ov.pair(model, observed, variables=["so", "so"])


def test_sparse_points_decode_only_the_values_that_they_touch(tmp_path, monkeypatch):
    model = ocean().interp(lat=np.linspace(-5, 5, 150), lon=np.linspace(20, 31, 150))
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 15, "_FillValue": -32767}
    for day in range(4):
        encoding = {"temp": packing | {"zlib": True, "chunksizes": (1, 1, 150, 80)}}
        model[[day]].to_netcdf(tmp_path / f"{day}.nc", encoding=encoding)
    opened = ov.open_dataset(tmp_path / "*.nc")
    expected = interpolated(opened.temp.compute(), profiles())
    monkeypatch.setattr(Decoded, "read", lambda *_: pytest.fail("a whole block was decoded"))
    pairs = ov.pair(opened, profiles())
    np.testing.assert_allclose(pairs.forecast, expected, atol=1e-5)
    assert pairs.forecast.data.name == ov.pair(opened, profiles()).forecast.data.name
    assert pairs.forecast.data.name != ov.pair(opened, profiles(1)).forecast.data.name


@pytest.mark.parametrize("pair", ["memory", "both lazy"], indirect=True)
def test_no_overlap_is_an_error_or_empty_pairs(pair):
    late = profiles().assign_coords(time=lambda seen: seen.time + 30 * DAY)
    far = profiles().assign_coords(latitude=lambda seen: seen.latitude + 40)
    for observed, reason in ((late, "outside_period"), (far, "outside_domain")):
        with pytest.raises(ov.NoOverlapError):
            pair(ocean(), observed)
        pairs = pair(ocean(), observed, allow_empty=True)
        assert pairs.forecast.isnull().all()
        assert (pairs[reason] | pairs.no_position).all()
    assert ov.pair(ocean(), profiles()[:0]).forecast.size == 0
    elsewhen = ocean().assign_coords(time=pd.date_range("2030", periods=4))
    assert ov.pair(ocean(), elsewhen, allow_empty=True).outside_period.all()


def test_a_fill_value_is_no_longitude_and_no_depth():
    model = xr.DataArray(
        np.ones((2, 2, 36)), {"depth": [1, 9], "lat": [0, 1], "lon": range(0, 360, 10)}
    )
    places = {"lon": [-999, 9999, 365, 365], "lat": [0.5] * 4, "depth": [3, 3, -999, 3]}
    observed = xr.DataArray(np.arange(4.0), {k: ("obs", v) for k, v in places.items()}, "obs")
    for forecast in (model, model.isel(depth=0, drop=True)):
        pairs = ov.pair(forecast, observed)
        np.testing.assert_array_equal(pairs.forecast, [np.nan, np.nan, np.nan, 1])
        assert pairs.no_position.values.tolist() == [True, True, True, False]


@pytest.mark.parametrize("pair", ["memory", "both lazy"], indirect=True)
def test_each_component_is_a_repeat_or_not_by_itself(pair):
    twice = profiles().isel(obs=[200, 200, 300, 400]) * xr.DataArray([1, 1.0], {"part": ["a", "b"]})
    twice[1, 1] += 1
    pairs = pair(ocean().fillna(9).isel(time=0, drop=True), twice)
    assert np.argwhere(pairs.repeated.transpose("obs", "part").values).tolist() == [[1, 0]]


@pytest.mark.parametrize("time", [None, "nearest", "day"])
@pytest.mark.parametrize("layout", ["series", "means", "runs", "climatology"])
def test_the_steps_of_a_period_include_those_of_each_time_in_it(layout, time):
    rng, hour = np.random.default_rng(0), np.timedelta64(1, "h")
    steps = START + np.delete(np.arange(20), [7, 9]) * DAY + 12 * hour
    coords = {"time": xr.Variable("time", steps)}
    if layout == "means":
        for name, shift in (("time_start", -12), ("time_end", 12)):
            coords[name] = xr.Variable("time", steps + shift * hour, {"bounds_of": "time"})
    elif layout == "runs":
        leads = np.array([0, 1, 2, 3, 6, 9]) * hour
        coords = {"init": xr.Variable("init", steps), "lead": xr.Variable("lead", leads)}
    elif layout == "climatology":
        coords = {"dayofyear": xr.Variable("dayofyear", np.arange(1, 367))}
    source = Description(None, xr.Dataset(coords=coords).sizes, coords)
    schedule = Schedule.of(source, source, time)
    for _ in range(10):
        times = START + np.sort(
            rng.integers(-5, 100) * 5 + rng.integers(0, 60, 40) / 2
        ) * 60 * np.timedelta64(1, "m")
        needed = schedule.stencils(Times(times, is_mean=False), points=True)
        for stencil, offered in zip(needed, schedule.steps_between(*times[[0, -1]]), strict=True):
            assert set(stencil.sources) <= set(offered)
            assert len(offered) <= 6


def test_summarised_points_are_not_read_to_be_paired(monkeypatch):
    monkeypatch.setattr(observations, "MOST_IN_MEMORY", 0)
    observed, reads = profiles(), []
    lazy = observed.chunk(obs=100)
    times = [block.compute() for block in lazy.time.data.blocks]
    summaries = [ChunkSummary(own.min(), own.max(), may_repeat=False) for own in times]
    counted = lazy.time.data.map_blocks(lambda own: reads.append(1) or own, meta=times[0][:0])
    places = [lazy[name].data for name in ("latitude", "longitude", "depth")]
    lazy = lazy.assign_coords(time=("obs", with_summaries(counted, places, summaries)))
    pairs = ov.pair(ocean().chunk(time=1), lazy)
    assert len(reads) <= 2 < len(times)
    np.testing.assert_allclose(pairs.forecast, interpolated(ocean(), observed), atol=1e-7)
    assert ov.pair(ocean(), xr.concat([lazy, lazy], "obs")).repeated.sum() >= len(observed)
