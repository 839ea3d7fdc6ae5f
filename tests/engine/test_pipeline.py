"""Statistics, states and their Dask graphs. All data here are synthetic."""

import weakref
from dataclasses import dataclass

import dask
import dask.array
import dask.callbacks
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov
from oceanverify.chunks.running import progress
from oceanverify.engine.moments import Statistic, Summed
from oceanverify.engine.pairs import Pairs
from oceanverify.engine.passes import evaluate, evaluate_with_axes
from oceanverify.engine.results import as_dataset
from oceanverify.stats.table import Request
from oceanverify.stats.transforms import sample_of

SST = {"standard_name": "sea_surface_temperature", "units": "degC"}
DIMS = "time", "lat", "lon"


def grid(steps=12, rows=6, columns=8, members=0, attrs=SST):
    random, shape = np.random.default_rng(0), (steps, rows, columns)
    observed = random.normal(20, 2, shape).astype("f4")
    forecast = (observed + random.normal(size=(members or 1, *shape))).astype("f4")
    observed[random.random(shape) < 0.1] = np.nan
    sides = (("member", *DIMS), forecast) if members else (DIMS, forecast[0])
    coords = {
        "time": pd.date_range("2024-01-26", periods=steps),
        "lat": np.linspace(-50, 50, rows),
        "lon": np.linspace(0, 70, columns),
    }
    return xr.Dataset({"forecast": (*sides, attrs), "observation": (DIMS, observed, attrs)}, coords)


def errors(pairs):
    return (pairs.forecast.astype(float) - pairs.observation).drop_attrs()


def close(found, expected):
    xr.testing.assert_allclose(found.compute(), expected, rtol=1e-9, check_dim_order=False)


def above(f, o, limit):
    return f - o > limit


def test_a_statistic_is_its_function_and_parameters():
    pairs = grid()
    formulas = {
        "low": lambda m: m.mean(Statistic(above, (0.0,))),
        "high": lambda m: m.mean(Statistic(above, (1.0,))),
    }
    found, e = evaluate(sample_of(Pairs.find(pairs)), formulas), errors(pairs)
    for name, limit in (("low", 0), ("high", 1)):
        assert found[name].item() == pytest.approx(float((e > limit).sum() / e.count()))
    assert len(pairs.verify.summary(["within:0.1234567", "within:0.1234568"])) == 2
    with pytest.raises(ValueError, match="would both be named"):
        pairs.verify.summary(["csi:19,20", "csi:20,21"])


@pytest.mark.parametrize(
    "text", ["tesd:debias", "fss:0.5:3", "csi:0.1,0.2:below", "crps:fair=false", "csi:Field"]
)
def test_a_request_reads_its_own_text(text):
    request = Request.parse(text)
    assert Request.parse(request.text) == request


@dataclass(frozen=True, eq=False)
class RangeToTheEast(Summed):
    """Uses members, neighbours, an axis and an operand."""

    scales: tuple
    outputs = ("weight", "total")
    uses_members = True
    axes = ("scale",)

    def labels(self, sample):
        return {"scale": self.scales}

    def whole(self, sample):
        return ("lon",)

    def operands(self, sample):
        return {"lat": sample.on_pairs("lat", "lat")}

    def add(self, block, sums):
        value = np.roll(np.ptp(block.members, axis=0), -1, axis=-1) + block.extras["lat"]
        for i, scale in enumerate(self.scales):
            block.add(sums[0, i], 1.0)
            block.add(sums[1, i], scale * value)


@pytest.mark.parametrize("chunks", [None, {"time": 5, "lon": 3, "member": 2}])
@pytest.mark.parametrize("dim", [["time"], ["lat", "lon"], list(DIMS)])
def test_sums_of_members_and_neighbours_along_an_axis(chunks, dim):
    pairs = grid(members=3)
    weights = 1 + pairs.lat**2 + pairs.lon

    def mean(m):
        sums = m.sums(RangeToTheEast((1, 10)))
        return sums["total"] / sums["weight"]

    sample = sample_of(
        Pairs.find(pairs.chunk(chunks) if chunks else pairs), dim=dim, weights=weights
    )
    cells, outputs = evaluate_with_axes(sample, {"mean": mean})
    value = (pairs.forecast.max("member") - pairs.forecast.min("member")).roll(lon=-1) + pairs.lat
    expected = value.where(pairs.observation.notnull()).weighted(weights).mean(dim)
    close(
        as_dataset(sample, cells, {}, outputs)["mean"],
        expected * xr.DataArray([1, 10], {"scale": [1, 10]}),
    )


@pytest.mark.parametrize("chunks", [None, {"time": 5, "member": 2}])
def test_an_ensemble_scores_its_mean_unless_asked(chunks):
    pairs = grid(members=7)
    pairs["forecast"][2, :3] = np.nan
    scored, e = (pairs.chunk(chunks) if chunks else pairs).verify, errors(pairs)
    close(found := scored.mae("time"), abs(e.mean("member")).mean("time"))
    close(each := scored.mae(members="each"), abs(e).mean(DIMS))
    assert (found.attrs["members"], each.attrs["members"]) == ("mean of 7", "each")
    assert scored.counts().total == pairs.observation.size
    with pytest.raises(ValueError, match="members='each'"):
        scored.mae(weights=xr.DataArray(np.arange(7), dims="member"))


def test_models_keep_their_own_members_and_share_a_sample():
    pairs = grid(members=4)
    short = pairs.forecast.where(pairs.member < 2).where(pairs.time > pairs.time[0])
    both = pairs.assign(
        forecast=xr.concat([pairs.forecast, short], pd.Index(["a", "b"], name="model"))
    )
    expected = errors(both.isel(time=slice(1, None))).mean("member").mean(DIMS)
    close(both.verify.bias(), expected)


def test_the_mean_and_the_bias_of_directions_are_circular():
    attrs = {"standard_name": "sea_surface_wave_from_direction", "units": "degree"}
    sides = {
        "forecast": (("member", "t"), [[350.0], [20.0]], attrs),
        "observation": ("t", [0.0], attrs),
    }
    assert xr.Dataset(sides).verify.bias() == pytest.approx(5)
    reversed_ = xr.Dataset(
        {"forecast": ("t", [175.0, 187], attrs), "observation": ("t", [0.0, 0], attrs)}
    )
    assert reversed_.verify.bias() == pytest.approx(-179)
    assert reversed_.verify.moments().verify.bias() == pytest.approx(-179)


def test_the_scatter_index_of_sea_level_is_positive():
    pairs = xr.Dataset({"forecast": ("t", [-0.4, 0.2]), "observation": ("t", [-0.3, 0.1])})
    assert pairs.verify.scatter_index() == pytest.approx(0.1 / 0.2)


@pytest.mark.parametrize("share", [0.1, 1e-2, 1e-4])
def test_slightly_negative_weights_are_refused(share):
    with pytest.raises(ValueError, match="cannot be negative"):
        grid().verify.rmse(weights=xr.DataArray([1, 1, 1, 1, 1, -share], dims="lat"))


@pytest.mark.parametrize("chunks", [None, {"time": 5}])
@pytest.mark.parametrize("metric", ["mae", "mad", "within:1", "csi:20"])
def test_a_few_impossible_observations_are_left_out_and_counted(chunks, metric):
    pairs, clean = grid(), grid()
    pairs["observation"][3, 2, :2], clean["observation"][3, 2, :2] = [-99.9, 1e20], np.nan
    scored = (pairs.chunk(chunks) if chunks else pairs).verify
    for dim in ("time", "lon"):
        close(scored.run(metric, dim=dim), clean.verify.run(metric, dim=dim))
    close(scored.mae(transform="log"), clean.verify.mae(transform="log"))
    assert scored.counts().impossible == scored.counts(transform="log").impossible == 2


@pytest.mark.parametrize("chunks", [None, {"time": 5}])
@pytest.mark.parametrize("metric", ["mae", "mad", "crps"])
def test_an_impossible_member_or_step_is_an_error(chunks, metric):
    blown_up, mislabelled = grid(members=50), grid(members=2)
    blown_up["forecast"][7, 3, 2, :] = 100
    mislabelled["observation"][9] += 273.15
    for pairs, words in ((blown_up, "forecast holds the"), (mislabelled, "mostly impossible")):
        with pytest.raises(ValueError, match=words):
            (pairs.chunk(chunks) if chunks else pairs).verify.run(metric).compute()
    assert blown_up.verify.run(metric, mask=blown_up.time != blown_up.time[3]) > 0


def test_land_as_zeros_in_gridded_observations_is_refused():
    pairs = grid(rows=12, columns=12)
    pairs["observation"][:, :5, :5] = 0
    with pytest.raises(ValueError, match="patches of exact zeros"):
        pairs.verify.rmse()
    assert pairs.verify.rmse(mask=pairs.observation != 0) == pytest.approx(1, abs=0.1)


@pytest.mark.filterwarnings("error")
def test_qc_that_leaves_nothing_says_so():
    pairs = grid().assign(quality_level=lambda p: xr.ones_like(p.observation, "i1").drop_attrs())
    with pytest.warns(UserWarning, match=r"QC \(quality_level in .*\) rejected"):
        assert pairs.verify.rmse().isnull()
    lazy = pairs.chunk(time=5).verify.summary(dim="time")
    with pytest.warns(UserWarning, match=r"No pair is left.*QC \(quality_level in"):
        lazy.rmse.compute()
    pairs["quality_level"][:5] = 5  # some days with no pair are no cause for a warning
    assert pairs.chunk(time=5).verify.rmse(["lat", "lon"]).count() == 5


def test_a_screen_keeps_the_sample_shared():
    e = np.random.default_rng(0).normal(size=(2, 200))
    e[1, :10] = 30
    sides = {"forecast": (("model", "x"), e), "observation": ("x", np.zeros(200))}
    counts = xr.Dataset(sides, {"model": ["a", "b"]}).verify.screen(outliers=5).verify.counts()
    assert counts.used.values.tolist() == [190, 190]
    assert (counts.not_shared.values.tolist(), counts.rejected.values.tolist()) == (
        [10, 0],
        [0, 10],
    )


def test_both_components_of_a_vector_share_a_sample():
    east, north = grid(attrs={"units": "m/s"}), grid(attrs={"units": "cm/s"})
    north["observation"][:, :3] = np.nan
    vector = east.verify.vector(north)
    squares = errors(east) ** 2 + (errors(north) / 100) ** 2
    assert (vector.verify.counts().used == squares.count()).all()
    for scored in (vector, vector.verify.moments(by="time.date")):
        assert scored.verify.vector_rmse() == pytest.approx(float(squares.mean() ** 0.5))
        found = scored.verify.interval("vector_rmse")
        assert found.lower < scored.verify.vector_rmse() < found.upper


@pytest.mark.parametrize("centred", [True, False])
def test_anomaly_correlation_merges_and_has_an_interval(centred, tmp_path):
    pairs = grid(steps=24)
    usual = (19 + pairs.lon / 50).where(pairs.lon > 0)
    pairs = pairs.assign_coords(usual=usual.variable)
    f, o = ((pairs[s].astype(float) - usual).where(pairs.observation.notnull()) for s in pairs)
    expected = xr.corr(f, o) if centred else (f * o).mean() / ((f**2).mean() * (o**2).mean()) ** 0.5
    text = f"anomaly_correlation:usual:centred={centred}"
    for i, half in enumerate([slice(12), slice(12, None)]):
        pairs.isel(time=half).verify.moments([text], dim=["lat", "lon"]).to_netcdf(
            tmp_path / f"{i}.nc"
        )
    merged = ov.merge_moments([xr.load_dataset(tmp_path / f"{i}.nc") for i in range(2)])
    for scored in (pairs, pairs.chunk(time=5), merged):
        found = scored.verify.interval(text).compute()
        assert found.lower < expected < found.upper
        assert scored.verify.run(text).values == pytest.approx(float(expected))


def test_the_observations_error_is_taken_out_of_the_total():
    pairs = grid().assign_coords(sigma=("lat", np.linspace(0.1, 0.6, 6)))
    own = (pairs.sigma**2).where(pairs.observation.notnull()).mean()
    for given, expected in (("sigma", float(own)), (2.0, 4.0)):
        found = pairs.verify.decompose("observation_error", observation_error=given)
        assert found.observations == pytest.approx(expected)
        assert found.forecast == pytest.approx(float((errors(pairs) ** 2).mean()) - expected)


@pytest.mark.parametrize("chunks", [None, {"time": 5}])
@pytest.mark.parametrize("metric", ["mae", "mae:debias", "median_absolute_error", "csi:20"])
def test_groups_of_start_dates_keep_leads_apart(chunks, metric):
    pairs, leads = grid(), pd.to_timedelta([0, 3], "D")
    runs = pairs.assign(forecast=pairs.forecast + xr.DataArray([0, 1], {"lead": leads}))
    runs = runs.assign_coords(init=(runs.time - runs.lead).where(runs.time > runs.time[0]))
    runs = runs.transpose(..., "lead")
    runs = runs.assign(forecast=runs.forecast.variable.chunk(chunks)) if chunks else runs
    found = runs.verify.run(metric, by="init.month").compute()
    assert found.month.values.tolist() == [1, 2]
    for lead in leads:
        one = runs.sel(lead=lead).compute()
        for month in (1, 2):
            expected = one.verify.run(metric, mask=one.init.dt.month == month)
            assert found.sel(lead=lead, month=month) == pytest.approx(float(expected))


def test_many_regions_and_polygons_with_holes():
    import shapely

    pairs = grid(rows=40, columns=50)
    corners = np.random.default_rng(1).uniform([0, -50], [50, 30], (60, 2))
    shapes = {f"r{i}": (x, x + 20, y, y + 20) for i, (x, y) in enumerate(corners)}
    shapes["ring"] = shapely.box(0.5, -30, 60.5, 30).difference(shapely.box(20.5, -10, 40.5, 10))
    points = pairs.stack(obs=DIMS).reset_index("obs")
    for scored in (pairs, points, points.chunk(obs=9000)):
        found = scored.verify.bias(by=[ov.Regions(shapes), "time.month"]).compute()
        for name in ("r0", "r31", "r59", "ring"):
            box = (
                shapes[name]
                if name == "ring"
                else shapely.box(*np.take(shapes[name], [0, 2, 1, 3]))
            )
            inside = xr.apply_ufunc(
                lambda x, y, box=box: shapely.contains_xy(box, x, y), pairs.lon, pairs.lat
            )
            expected = errors(pairs).where(inside).groupby("time.month").mean(...)
            np.testing.assert_allclose(found.sel(region=name), expected)


def test_a_tree_is_scored_node_by_node():
    nodes = {"sst": grid(), "other": grid(steps=5)}
    tree = xr.DataTree.from_dict(nodes)
    merged = ov.merge_moments([tree.isel(lat=[i, i + 1]).verify.moments() for i in (0, 2, 4)])
    for name, pairs in nodes.items():
        close(tree.verify.summary(dim="time")[name].to_dataset(), pairs.verify.summary(dim="time"))
        close(merged.verify.rmse()[name]["rmse"], pairs.verify.rmse())
    with pytest.raises(ValueError, match=r"^sst: .*no dimension 'depth'"):
        tree.verify.rmse("depth")


def test_the_accessor_says_what_it_would_score(no_compute):
    with no_compute():
        text = repr(grid(members=3).chunk().verify)
    assert "time: 12, lat: 6, lon: 8" in text
    assert "mean of 3" in text
    assert "Cannot tell the forecast" in repr(xr.Dataset({"a": 1}).verify)


def test_the_same_call_gives_the_same_keys():
    pairs = grid().chunk(time=5)

    def keys(metric="tesd:debias", scale=1, data=pairs):
        result = data.verify.run(metric, weights=scale * abs(pairs.lat), by="time.month")
        return set(result.data.dask), result.data.name

    assert keys() == keys()
    others = keys("within:1"), keys("within:2"), keys(scale=2), keys(data=pairs + 1)
    assert len({name for _, name in (keys(), *others)}) == 5


def test_pairs_and_their_persisted_twin_can_be_scored_together(monkeypatch):
    """Their arrays have one name, but chunks in memory are added in longer runs."""
    for name in ("LARGE_STATE", "SMALL_CHUNK", "RUN_BYTES"):
        monkeypatch.setattr(f"oceanverify.chunks.folding.{name}", 100)
    lazy = grid().chunk(time=1) + 0
    results = [each.verify.n("time").data for each in (lazy, lazy.persist())]
    assert results[0].name != results[1].name
    for found in dask.compute(*results):
        np.testing.assert_array_equal(found, lazy.observation.count("time"))


@pytest.mark.parametrize("large", [1, 1e9])
def test_tasks_are_pure_and_threads_change_no_bit(large, monkeypatch):
    monkeypatch.setattr("oceanverify.chunks.folding.LARGE_STATE", large)
    monkeypatch.setattr("oceanverify.chunks.folding.SMALL_CHUNK", 0)
    monkeypatch.setattr("oceanverify.chunks.folding.MOST_INPUTS", 3)
    pairs = grid(steps=30, rows=90, columns=100)
    lazy = pairs.chunk(time=1).verify.error_std("time", by="time.month")

    class Twice(dask.callbacks.Callback):
        def _pretask(self, key, graph, state):
            graph[key](state["cache"])

    results = {lazy.compute(num_workers=n).values.tobytes() for n in (1, 4, 4)}
    with Twice():
        results.add(lazy.compute(scheduler="synchronous").values.tobytes())
    assert len(results) == 1
    monkeypatch.setattr("oceanverify.engine.states.MomentState.block_values", 9000)
    in_memory = set()
    for threads in (1, 3):
        with dask.config.set(num_workers=threads):
            in_memory.add(pairs.verify.error_std().item())
    assert len(in_memory) == 1


class Counted:
    """An array that counts how many of its chunks are alive at once."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.ndim = values, values.shape, values.dtype, 3
        self.alive = self.most = self.reads = 0

    def __getitem__(self, index):
        chunk = self.values[index].copy()
        self.alive, self.reads = self.alive + 1, self.reads + 1
        self.most = max(self.most, self.alive)
        weakref.finalize(chunk, lambda: setattr(self, "alive", self.alive - 1))
        return chunk


@pytest.mark.parametrize(("metric", "passes"), [("mae", 1), ("mae:debias", 2)])
def test_chunks_are_not_held_along_a_record_or_between_passes(metric, passes, monkeypatch):
    monkeypatch.setattr("oceanverify.engine.passes.WORTH_READING_AGAIN", 0)
    for name, value in {
        "LARGE_STATE": 1,
        "SMALL_CHUNK": 0,
        "MOST_INPUTS": 4,
        "LARGEST_STRIPE": 600,
        "LONGEST_CHAIN": 20,
        "CUT_CHAIN": 8,
    }.items():
        monkeypatch.setattr(f"oceanverify.chunks.folding.{name}", value)
    values = errors(grid(steps=200))
    source = Counted(values.values)
    lazy = dask.array.from_array(source, (1, -1, -1), name="counted", meta=np.empty((0, 0, 0)))
    found = xr.Dataset({"error": (DIMS, lazy)}).verify.run(metric, dim="time")
    expected = abs(values - values.mean("time") * (passes - 1)).mean("time")
    np.testing.assert_allclose(found.compute(scheduler="synchronous"), expected)
    assert source.reads == 200 * passes
    assert source.most <= 16


def test_the_days_between_weekly_runs_get_no_tasks():
    days = pd.date_range("2021-01-01", periods=70)
    coords = {"init": days[::7], "lead": pd.to_timedelta([0, 1], "D"), "lat": [0, 1.0]}
    runs = xr.DataArray(np.arange(40.0).reshape(10, 2, 2), coords)
    observed = xr.DataArray(np.ones((70, 2)), {"time": days, "lat": [0, 1.0]})
    pairs = ov.pair(runs.chunk(init=1, lead=1), observed.chunk(time=1))
    results = pairs.verify.bias(), pairs.verify.counts().total
    np.testing.assert_allclose(results[0], runs.mean(["init", "lat"]) - 1)
    assert (results[1] == pairs.observation.size).all()
    scoring, counting = (len(dask.optimize(each.data)[0].dask) for each in results)
    assert scoring < counting / 3


def test_lazy_points_are_scored_and_compared_as_loaded_ones():
    points = grid().stack(obs=DIMS).reset_index("obs")
    flags = np.random.default_rng(2).choice(np.int8([2, 5]), (2, points.sizes["obs"]))
    early, late = (points.assign_coords(quality_level=("obs", own)) for own in flags)
    lazy = early.chunk(obs=100)
    for by in ("time.date", "time.season", {"lat": [-60, 0, 60]}):
        close(lazy.verify.summary(by=by), early.verify.summary(by=by))
    assert (
        lazy.verify.moments().attrs["period_end"].tolist()
        == early.verify.moments().attrs["period_end"].tolist()
    )
    for other in (late, late.isel(obs=slice(None, 50, -1))):
        found = ov.compare_qc(lazy, other.chunk(obs=70))
        assert found.rmse.chunks
        close(found[["n", "rmse"]], ov.compare_qc(early, other)[["n", "rmse"]])


def test_a_bar_shows_progress_on_request(capsys):
    with progress(after=0):
        grid().chunk(time=3).verify.rmse().compute()
    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_narrow_tables(dtype):
    e = np.random.default_rng(3).normal(5, 1, (20_001, 3)).astype(dtype)
    e[::7, 1] = np.nan
    pairs = xr.Dataset({"forecast": (("a", "b"), e), "observation": (("a", "b"), np.zeros_like(e))})
    for dim in "ab":
        found = pairs.verify.summary(["error_std", "max_error"], dim=dim)
        close(found.error_std, errors(pairs).std(dim))
        close(found.max_error, abs(errors(pairs)).max(dim))
