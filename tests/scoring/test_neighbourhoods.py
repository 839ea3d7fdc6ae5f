"""The fractions skill score, against hand-worked values and SciPy, on synthetic maps."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import oceanverify as ov


def maps(forecast, observation, longitudes=None):
    steps, rows, columns = np.shape(forecast)
    coords = {
        "time": np.arange(steps).astype("M8[D]").astype("M8[ns]"),
        "lat": np.arange(rows) * 1.0,
        "lon": np.arange(columns) * 1.0 if longitudes is None else longitudes,
    }
    sides = {"forecast": forecast, "observation": observation}
    return xr.Dataset({name: (list(coords), values) for name, values in sides.items()}, coords)


def noise(seed, shape=(3, 9, 12)):
    rng = np.random.default_rng(seed)
    f, o = rng.random((2, *shape))
    return np.where(rng.random(shape) < 0.2, np.nan, f), o


def by_scipy(f, o, threshold, window, wraps=False):
    """The two squares that the score sums, in each cell."""
    valid = np.isfinite(f + o)

    def in_window(values):
        across = min(window, values.shape[2]) if wraps else window
        values = ndimage.convolve1d(values * 1.0, np.ones(window), 1, mode="constant")
        return ndimage.convolve1d(values, np.ones(across), 2, mode="wrap" if wraps else "constant")

    pf, po = (in_window(valid & (s >= threshold)) / np.maximum(in_window(valid), 1) for s in (f, o))
    return valid * (pf - po) ** 2, valid * (pf**2 + po**2)


def test_the_worked_map():
    f, o = np.zeros((2, 1, 5, 5))
    f[0, [1, 2], [1, 2]] = o[0, [1, 2, 4], [1, 3, 4]] = 1
    assert maps(f, o).verify.fss(0.5, 3).item() == pytest.approx(0.714593817)
    f[..., 0] = np.nan
    assert maps(f, o).verify.fss(0.5, 3).item() == pytest.approx(0.672401434)
    bare = xr.Dataset({"forecast": (("y", "x"), f[0]), "observation": (("y", "x"), o[0])})
    assert bare.verify.fss(0.5, 3).item() == pytest.approx(0.672401434)
    assert np.isnan(maps(f, o).verify.fss(2, 3))


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    wraps=st.booleans(),
    below=st.booleans(),
    chunks=st.sampled_from([None, {"time": 1}, {"lat": 4, "lon": 5}]),
    order=st.permutations(["time", "lat", "lon"]),
)
def test_any_window_and_chunking_matches_scipy(seed, wraps, below, chunks, order):
    f, o = noise(seed)
    pairs = maps(f, o, np.arange(12) * 30.0 if wraps else None).transpose(*order)
    pairs = pairs.chunk(chunks) if chunks else pairs
    found = pairs.verify.fss([0.5, 0.8], [1, 3, 7, 41], below=below).compute()
    sign = -1 if below else 1
    for threshold in (0.5, 0.8):
        for window in (1, 3, 7, 41):
            difference, reference = by_scipy(sign * f, sign * o, sign * threshold, window, wraps)
            expected = 1 - difference.sum() / reference.sum()
            assert found.sel(threshold=threshold, window=window).item() == pytest.approx(expected)


def test_regions_weights_and_maps_choose_centres_and_leave_windows_whole():
    f, o = noise(0)
    difference, reference = by_scipy(f, o, 0.5, 3)
    pairs, weights = maps(f, o), np.arange(1.0, 10)[:, None]
    regions = ov.Regions({"west": (-0.5, 5.5, -1, 9), "all": (-1, 12, -1, 9)})
    found = pairs.verify.fss(0.5, 3, by=regions, weights=xr.DataArray(weights[:, 0], dims="lat"))
    for name, columns in (("west", 6), ("all", 12)):
        sums = [(weights * each[..., :columns]).sum() for each in (difference, reference)]
        assert found.sel(region=name).item() == pytest.approx(1 - sums[0] / sums[1])
    with np.errstate(invalid="ignore"):
        expected = 1 - difference.sum(0) / reference.sum(0)
    np.testing.assert_allclose(pairs.verify.fss(0.5, 3, dim="time"), expected, atol=1e-12)


def test_a_curvilinear_grid_wraps_across_its_halo():
    f, o = noise(1)
    difference, reference = by_scipy(f, o, 0.5, 5, wraps=True)
    columns = np.arange(-1, 13) % 12
    east, north = np.meshgrid(columns * 30.0, np.arange(9.0) * 5)
    dims = "t", "j", "i"
    pairs = xr.Dataset(
        {"forecast": (dims, f[..., columns]), "observation": (dims, o[..., columns])},
        {"nav_lon": (dims[1:], east + north / 10), "nav_lat": (dims[1:], north)},
    )
    assert pairs.verify.fss(0.5, 5).item() == pytest.approx(1 - difference.sum() / reference.sum())


def test_away_from_edges_it_agrees_with_scores():
    from scores.spatial import fss_2d_single_field

    f, o = np.pad(np.random.default_rng(2).random((2, 1, 12, 12)), [(0, 0)] * 2 + [(4, 4)] * 2)
    peer = fss_2d_single_field(f[0], o[0], event_threshold=0.7, window_size=(5, 5))
    assert maps(f, o).verify.fss(0.7, 5).item() == pytest.approx(peer)


@pytest.mark.parametrize("window", [0, 2, -3, 2.5, [], [3, 4]])
def test_a_window_is_odd(window):
    with pytest.raises(ValueError, match="odd"):
        maps(*noise(0)).verify.fss(0.5, window)


def test_what_is_no_grid_is_refused():
    pairs = maps(*noise(0))
    with pytest.raises(ValueError, match="grid"):
        pairs.stack(obs=["lat", "lon"]).reset_index("obs").verify.fss(0.5, 3)
    with pytest.raises(ValueError, match="out of order or have a hole"):
        pairs.assign_coords(lon=np.r_[0:6, 354:360] * 1.0).verify.fss(0.5, 3)


def test_columns_out_of_order_are_no_neighbours_off_the_earth_either():
    pairs = xr.Dataset(dict.fromkeys(["forecast", "observation"], (("y", "x"), np.eye(4))))
    assert pairs.assign_coords(x=[3, 2, 1, 0]).verify.fss(0.5, 3) == 1
    with pytest.raises(ValueError, match="out of order"):
        pairs.assign_coords(x=[0, 2, 1, 3]).verify.fss(0.5, 3)
