"""What is drawn, against plain NumPy, pandas and SciPy."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import oceanverify as ov

SPACE = ["depth", "lat", "lon"]
ALL = ["time", *SPACE]


def errors(pairs):
    return pairs["forecast"] - pairs["observation"]


def rmse(pairs, dims):
    return np.sqrt((errors(pairs) ** 2).mean(dims))


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def band(ax, number, axis):
    """The lowest and highest value of a band at each position along its line."""
    corners = ax.collections[2 * number].get_paths()[0].vertices
    along, values = corners[:, axis], corners[:, 1 - axis]
    return np.array([[f(values[along == at]) for at in np.unique(along)] for f in (min, max)])


@pytest.mark.parametrize("source", ["pairs", "lazy", "moments"])
def test_diagram(grid, source):
    sources = {
        "pairs": grid,
        "lazy": grid.chunk(time=25),
        "moments": grid.verify.moments(dim=SPACE),
    }
    lines = sources[source].verify.plot.diagram()
    size = abs(errors(grid))
    assert_allclose([line.get_xdata() for line in lines], size.mean(ALL))
    assert_allclose([line.get_ydata() for line in lines], size.std(ALL))
    ax = lines[0].axes
    assert ax.get_aspect() == 1
    assert ax.get_xlabel() == "Mean absolute error (°C)"
    assert legend_of(ax)[:4] == ["new", "old", "lead 1 d", "lead 2 d"]
    slopes = [ray.get_ydata()[1] / ray.get_xdata()[1] for ray in ax.lines[-2:]]
    assert_allclose(slopes, [stats.halfnorm.std() / stats.halfnorm.mean(), 1])
    arcs = [np.hypot(*arc.get_data()) for arc in ax.lines[2:-2]]
    assert_allclose(arcs[1], ax.get_xticks()[2])


@pytest.mark.parametrize("sign", [1, -1])
def test_taylor(one, sign):
    pairs = one.assign(forecast=15 + sign * (one["forecast"] - 15))
    (line,) = pairs.verify.plot.taylor()
    (x,), (y,) = line.get_data()
    observed = pairs["observation"].where(pairs["forecast"].notnull())
    assert_allclose(np.hypot(x, y), pairs["forecast"].std())
    assert_allclose(x / np.hypot(x, y), xr.corr(pairs["forecast"], observed))
    assert_allclose(np.hypot(x - observed.std(), y), errors(pairs).std())
    assert line.axes.get_xlim()[0] < x


def test_taylor_scales_samples_that_differ(one):
    scaled = one.assign(observation=one["observation"].where(one["forecast"].notnull()))
    lines = one.verify.plot.taylor(by="time.month")
    spread = scaled.groupby("time.month").std(...)
    assert_allclose(np.hypot(*lines[0].get_data()), spread["forecast"] / spread["observation"])
    assert lines[0].axes.get_xlabel() == "Standard deviation / observed"


@pytest.mark.parametrize("saved", [False, True])
def test_lead_with_intervals(grid, saved):
    lines = (grid.verify.moments(dim=SPACE) if saved else grid).verify.plot.lead(level=0.9)
    assert_allclose([line.get_ydata() for line in lines], rmse(grid, ALL))
    assert_allclose(lines[0].get_xdata(), [1, 2])
    ax = lines[0].axes
    expected = grid.verify.interval("rmse", level=0.9).sel(model="old")
    assert_allclose(band(ax, 1, 0), [expected["lower"], expected["upper"]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Lead time (days)", "RMSE (°C)")
    assert legend_of(ax) == ["new", "old", "90% interval"]


def test_a_median_is_drawn_without_an_interval(grid):
    lines = grid.verify.plot.lead("median_absolute_error")
    assert_allclose(lines[1].get_ydata(), np.nanmedian(abs(errors(grid))[1], axis=(1, 2, 3, 4)))
    assert not lines[0].axes.collections


def test_series_of_a_grid_has_a_panel_for_each_lead(grid):
    lines = grid.verify.plot.series("bias", weights="area")
    expected = errors(grid).weighted(np.cos(np.deg2rad(grid["lat"]))).mean(SPACE)
    expected = expected.transpose("lead", "model", "time").values.reshape(4, -1)
    assert_allclose([line.get_ydata() for line in lines], expected, atol=1e-12)
    assert [ax.get_title() for ax in lines[0].figure.axes] == ["lead 1 d", "lead 2 d"]
    for line in lines:
        low, high = line.axes.get_ylim()
        assert low < expected.min() < expected.max() < high


def test_series_of_points_is_daily_and_breaks_at_gaps(points):
    (line,) = points.verify.plot.series("mae")
    daily = abs(points["error"]).to_series().set_axis(points["time"]).resample("D").mean()
    assert_allclose(line.get_ydata(), daily)
    assert np.isnan(line.get_ydata()[2])
    assert (line.get_xdata() == daily.index).all()
    assert line.axes.get_ylabel() == "MAE (m s⁻¹)"


def test_a_long_series_is_pooled_and_any_calendar_is_drawn():
    times = xr.date_range("2000-01-01", periods=3600, calendar="360_day", use_cftime=True)
    error = np.random.default_rng(0).normal(size=3600)
    (line,) = xr.Dataset({"error": ("time", error)}, {"time": times}).verify.plot.series("bias")
    assert_allclose(line.get_ydata(), error.reshape(120, 30).mean(axis=1))
    assert_allclose(line.get_xdata(), 2000 + np.arange(120) / 12)


def test_profile_of_levels_and_of_bins(one, points):
    (line,) = one.verify.plot.profile()
    assert_allclose(line.get_data(), [rmse(one, ["time", "lat", "lon"]), [5, 50, 200]])
    assert line.axes.yaxis_inverted()
    assert line.axes.get_ylabel() == "Depth (m)"
    edges = [0, 100, 1000]
    expected = [points["error"].groupby_bins("depth", edges).mean(), [50, 550]]
    assert_allclose(points.verify.plot.profile("bias", edges=edges)[0].get_data(), expected)
    saved = points.verify.moments(by={"depth": edges})
    assert_allclose(saved.verify.plot.profile("bias")[0].get_data(), expected)
    assert points.verify.plot.profile("n")[0].get_xdata().sum() == 2000


def test_decomposition(grid, one):
    bias, variance = grid.verify.plot.decomposition()
    assert_allclose(bias.datavalues, (errors(grid).mean(ALL) ** 2).values.ravel())
    assert_allclose(variance.datavalues, errors(grid).var(ALL).values.ravel())
    assert_allclose([bar.get_x() for bar in variance], bias.datavalues)
    ax = bias[0].axes
    assert ax.get_yticklabels()[1].get_text() == "new, lead 2 d"
    assert ax.get_xlabel() == "Mean square error (°C²)"
    months = one.verify.plot.decomposition("groups", by="time.month")
    squares = errors(one) ** 2
    expected = squares.groupby("time.month").sum(...) / squares.count()
    assert_allclose([month.datavalues[0] for month in months], expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_histogram(points, lazy):
    weights = points["depth"]
    pairs = points.chunk(obs=700) if lazy else points
    density, edges, bars = pairs.verify.plot.histogram(["normal", "laplace"], weights=weights)
    error = points["error"].values
    counts = np.histogram(error, edges, weights=weights)[0]
    assert_allclose(density, counts / weights.values.sum() / np.diff(edges))
    assert_allclose(bars.get_data().values, density)
    assert counts.sum() / weights.sum() > 0.99
    normal, laplace = bars.axes.lines
    sigma, scale = (
        np.average(error**2, weights=weights) ** 0.5,
        np.average(abs(error), weights=weights),
    )
    assert_allclose(normal.get_ydata(), stats.norm.pdf(normal.get_xdata(), 0, sigma))
    assert_allclose(laplace.get_ydata(), stats.laplace.pdf(laplace.get_xdata(), 0, scale))


def test_qq(points):
    (line,) = points.verify.plot.qq(["laplace"])
    fitted, found = (np.asarray(values) for values in line.get_data())
    shares = stats.laplace.cdf(fitted, 0, float(abs(points["error"]).mean()))
    seen = np.isfinite(found)
    assert seen.sum() > 50
    exact = np.quantile(points["error"], shares[seen], method="inverted_cdf")
    assert_allclose(found[seen], exact, rtol=0.003, atol=0.003)


def test_constant_errors_have_a_histogram():
    pairs = xr.Dataset({"error": ("x", np.full(10, 2.0))})
    density, edges, _ = pairs.verify.plot.histogram([], bins=5)
    assert_allclose(density * np.diff(edges), [0, 0, 1, 0, 0])


def test_scorecard_colours_only_what_is_significant(grid):
    mesh = grid.verify.plot.scorecard("old", ["rmse", "correlation"])
    scores = rmse(grid, ALL)
    change = 100 * (scores[0] / scores[1] - 1).values
    assert_allclose(mesh.get_array()[0, 1], change[1])
    assert mesh.get_array().mask.tolist() == [[True, False], [True, False]]
    assert mesh.get_array()[1, 1] < 0  # a higher correlation is a smaller error
    texts = [text.get_text().replace("−", "-") for text in mesh.axes.texts]
    assert texts[:2] == [f"{change[0]:+.1f}%", f"▼ {change[1]:+.0f}%"]
    short = grid.isel(time=slice(5)).verify.plot.scorecard("old")
    assert short.get_array().mask.all()
    assert all(text.get_text().startswith("(") for text in short.axes.texts)


def test_qc_stages(one):
    delayed = one.assign(observation=one["observation"].where(abs(errors(one)) < 1) + 0.1)
    result = ov.compare_qc(one, delayed)
    first, *_, last = result.verify.plot.qc_stages()
    assert_allclose(first.get_xdata()[[0, -1]], [rmse(one, ALL), rmse(delayed, ALL)])
    assert_allclose(last.get_xdata(), result["bias"])
    assert first.axes.get_yticklabels()[0].get_text() == "realtime\n3,420 pairs"
    drawn = result.verify.plot.diagram()
    assert_allclose([line.get_xdata()[0] for line in drawn], result["mae"])
