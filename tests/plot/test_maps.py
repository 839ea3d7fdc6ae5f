import numpy as np
import pyproj
import pytest
import xarray as xr
from matplotlib.path import Path
from numpy.testing import assert_allclose
from scipy.stats import binned_statistic_2d

import oceanverify as ov
from oceanverify.plot import maps
from oceanverify.plot.coastlines import coast_in
from oceanverify.plot.places import Projection


def cells(mesh):
    """The longitude and latitude of each cell's middle, and its value."""
    corners = mesh.get_coordinates()
    return *np.moveaxis((corners[1:, 1:] + corners[:-1, :-1]) / 2, -1, 0), mesh.get_array()


def of_position(longitude, latitude):
    """Pairs whose error tells where they are."""
    error = np.sin(np.deg2rad(longitude)) + latitude / 100
    return xr.Dataset({"error": error.drop_attrs()}, {"lon": longitude, "lat": latitude})


def assert_in_place(mesh, tolerance=1e-12):
    x, y, values = cells(mesh)
    assert values.count()
    assert np.ma.max(abs(values - np.sin(np.deg2rad(x)) - y / 100)) < tolerance


@pytest.mark.parametrize("saved", [False, True])
def test_bias_diverges_about_zero_and_land_is_grey(one, saved):
    mesh = (one.verify.moments(dim="time") if saved else one).verify.plot.map()
    expected = (one["forecast"] - one["observation"]).mean(["time", "depth"])
    assert_allclose(mesh.get_array().filled(np.nan), expected)
    assert mesh.norm.vmin == -mesh.norm.vmax < 0
    assert mesh.colorbar.ax.get_ylabel() == "Bias (°C)"
    assert mesh.get_array().mask[0, 0]
    assert len(set(mesh.axes.get_facecolor()[:3])) == 1


def test_panels_share_their_colours(grid):
    meshes = grid.verify.plot.map("rmse")
    assert [mesh.axes.get_title() for mesh in meshes][1:3] == ["new, lead 2 d", "old, lead 1 d"]
    assert {(mesh.norm.vmin, mesh.norm.vmax) for mesh in meshes} == {
        (0, meshes[3].get_array().max())
    }


@pytest.mark.parametrize(
    ("longitudes", "width"),
    [
        ([170, 175, -180, -175, -170], 25),
        ([0, 5, 10, 350, 355], 25),
        (np.arange(0, 360, 5), 360),
        (np.arange(20, 381, 5), 360),
        (np.arange(175, -181, -5), 360),
    ],
)
def test_any_convention_of_longitude(longitudes, width):
    lon, lat = (
        xr.DataArray(np.array(longitudes, float), dims="lon"),
        xr.DataArray([10.0, 5, 0], dims="lat"),
    )
    mesh = of_position(lon, lat).verify.plot.map()
    assert_in_place(mesh)
    assert np.ptp(mesh.axes.get_xlim()) == pytest.approx(width, abs=0.5)


def test_a_curvilinear_globe_has_no_smeared_or_lost_cell():
    j, i = xr.broadcast(
        xr.DataArray(np.arange(30), dims="y"), xr.DataArray(np.arange(90), dims="x")
    )
    pairs = of_position((73 + 4.0 * i + 0.7 * j) % 360, -60 + 4.0 * j)
    mesh = pairs.verify.plot.map()
    assert_in_place(mesh, 0.005)
    cut = mesh.axes.collections[1]
    assert mesh.get_array().count() + cut.get_array().size / 2 == 30 * 90
    assert max(np.ptp(path.vertices[:, 0]) for path in cut.get_paths()) < 6


@pytest.mark.parametrize("filler", [np.nan, 0.0])
def test_cells_without_a_position_do_not_stretch_the_map(filler):
    j, i = xr.broadcast(
        xr.DataArray(np.arange(12), dims="y"), xr.DataArray(np.arange(12), dims="x")
    )
    sea = (i < 7) | (j < 7)
    pairs = of_position((100 + i + 0.1 * j).where(sea, filler), (40.0 + j).where(sea, filler))
    mesh = pairs.assign(error=pairs["error"].where(sea)).verify.plot.map()
    assert mesh.get_array().count() == sea.sum()
    assert mesh.axes.get_xlim()[0] > 98
    assert mesh.axes.get_ylim()[0] > 38


@pytest.mark.parametrize("lazy", [False, True])
def test_points_are_pooled_in_boxes_across_the_date_line(points, lazy):
    mesh = (points.chunk(obs=700) if lazy else points).verify.plot.map("rmse", resolution=5)
    place = points["latitude"], points["longitude"] % 360
    edges = [0, 5, 10], [170, 175, 180, 185, 190]
    expected = binned_statistic_2d(*place, points["error"] ** 2, bins=edges).statistic ** 0.5
    assert_allclose(mesh.get_array(), expected)
    assert_allclose(mesh.get_coordinates()[0, :, 0], edges[1])
    assert mesh.axes.xaxis.get_major_formatter()(185) == "175°W"
    assert points.verify.plot.map("n").get_array().sum() == 2000


def test_a_huge_grid_is_pooled_before_it_is_drawn(monkeypatch):
    monkeypatch.setattr(maps, "MOST_CELLS", 5000)
    lon = xr.DataArray(np.arange(0.05, 360, 0.1), dims="lon")
    pairs = of_position(lon, xr.DataArray([0.1, 0.3, 0.5, 0.7], dims="lat"))
    counts = pairs.verify.plot.map("n").get_array()
    assert counts.shape == (1, 360)
    assert (counts == 40).all()


def test_stations_are_dots_over_a_model_s_land(one):
    stations = xr.Dataset(
        {"error": (("time", "station"), [[1.0, 2, 3], [3, 4, 5]])},
        {"lon": ("station", [20.0, 22, 24]), "lat": ("station", [-9.0, -8, -10])},
    )
    dots = stations.verify.plot.map(land=one["forecast"])
    assert_allclose(dots.get_array(), [2, 3, 4])
    assert_allclose(dots.get_offsets(), [[20, -9], [22, -8], [24, -10]])
    x, y, land = cells(dots.axes.collections[1])
    assert (x[~land.mask].tolist(), y[~land.mask].tolist()) == ([20], [-10])


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("model_nemo/nemo_1m_20150101-20150201_grid-T.nc", "tos"),
        ("model_unstructured/test_leofs_fvcom.nc", "temp"),
        ("model_unstructured/test_leofs_fvcom.nc", "u"),
    ],
)
def test_real_tripolar_grid_and_mesh_show_every_cell(data, path, name):
    model = ov.open_dataset(data / path)
    drawn = model.verify(error=name).plot.map("max_error")
    expected = abs(model[name]).max([dim for dim in model[name].dims if model.sizes[dim] < 3])
    shown = np.concatenate([each.get_array().compressed() for each in drawn.axes.collections])
    assert_allclose(np.unique(shown), np.unique(expected.values[expected.notnull()]))
    assert type(drawn).__name__ in ("QuadMesh", "TriMesh", "PolyCollection")


PLACES = {  # longitude, latitude, and whether it is land
    "Alice Springs": (133.9, -23.7, True),
    "Chukotka, east of the date line": (-175.0, 66.5, True),
    "Greenland": (-42.0, 72.0, True),
    "Siberia": (100.0, 65.0, True),
    "Antarctica": (60.0, -80.0, True),
    "North Pole": (0.0, 89.0, False),
    "Weddell Sea": (-40.0, -68.0, False),
    "Tasman Sea": (160.0, -38.0, False),
}


@pytest.mark.parametrize(
    ("projection", "window"),
    [
        (Projection(0, -180), (-180, 180, -90, 90)),
        (Projection(0, 0), (0, 360, -90, 90)),
        (Projection(0, 100), (130, 200, -45, 70)),
        (Projection(1), (-40, 40, -40, 40)),
        (Projection(-1), (-40, 40, -40, 40)),
    ],
)
def test_land_lies_where_it_does_on_earth(projection, window):
    land = coast_in(window, projection).land
    rings = [Path(ring[1:]) for ring in np.split(land, np.flatnonzero(np.isnan(land[:, 0])))[:-1]]
    seen = 0
    for name, (longitude, latitude, is_land) in PLACES.items():
        x, y = projection.forward(np.array(longitude), np.array(latitude))
        if window[0] < x < window[1] and window[2] < y < window[3]:
            assert any(ring.contains_point((x, y)) for ring in rings) == is_land, name
            seen += 1
    assert seen >= 2


def test_no_shore_is_drawn_where_the_data_set_cuts_the_land():
    x, y = coast_in((0, 360, -90, 90), Projection(0, 0)).shore.T
    assert not ((np.diff(x) == 0) & (abs(np.diff(y)) > 2)).any()


@pytest.mark.parametrize(("pole", "meridian"), [(1, -45), (-1, 0)])
def test_polar_views_agree_with_proj(pole, meridian):
    longitude, latitude = np.array([-170.0, -45, 10, 120]), pole * np.array([50.0, 60, 75, 89])
    stereographic = pyproj.Proj(proj="stere", lat_0=90 * pole, lon_0=meridian, R=180 / np.pi)
    found = Projection(pole).forward(longitude, latitude)
    assert_allclose(found, stereographic(longitude, latitude), atol=1e-9)
    assert_allclose(Projection(pole).inverse(*found), [longitude, latitude])


def test_scores_around_a_pole_get_a_polar_view():
    lon, lat = (
        xr.DataArray(np.arange(0.0, 360, 4), dims="lon"),
        xr.DataArray(np.arange(-88.0, 90, 4), dims="lat"),
    )
    pairs = of_position(lon, lat)
    ice = pairs.where(pairs["lat"] > 60, 0).verify.bias(dim=[])
    mesh = maps.score_map(ice)
    east, north = Projection(1).inverse(*maps.around(mesh.get_coordinates()).mean(axis=0).T)
    values = mesh.get_array().T
    expected = np.where(north > 61, np.sin(np.deg2rad(east)) + north / 100, 0)
    assert np.ma.max(abs(values - expected)) < 1e-3
    assert values.count() == 90 * (lat > 35).sum()
    assert maps.score_map(ice, projection="flat").axes.get_xlabel() == "Longitude"
    with pytest.raises(ValueError, match="'flat', 'north' or 'south'"):
        maps.score_map(ice, projection="arctic")
    with pytest.raises(ValueError, match="No score lies on a map of the south pole"):
        maps.score_map(ice.sel(lat=slice(0, None)), projection="south")
