"""Ice-edge errors, against hand-worked values and plain NumPy."""

import numpy as np
import pytest
import xarray as xr

import oceanverify as ov

KM_PER_DEGREE = 6371 * np.pi / 180
AREAS = ["iiee", "overestimate", "underestimate", "extent_error", "misplacement"]


def worked():
    members = [[0.2, 0.2, 0, 0], [0, 0.9, 0.9, 0]]
    return xr.Dataset(
        {"forecast": (("member", "cell"), members), "observation": ("cell", [0, 0.5, 0.5, 0])},
        {"cell_area": ("cell", [1.0, 2, 3, 4], {"units": "km2"})},
    )


def polar_caps(forecast_edges, observed_edge=75, full=1.0, units="1"):
    """Synthetic ice north of an edge, with one forecast edge for each day."""
    coords = {
        "time": np.arange(len(forecast_edges)).astype("M8[D]").astype("M8[ns]"),
        "lat": np.arange(60.5, 90),
        "lon": np.arange(0.0, 360, 10),
    }
    blank = xr.DataArray(np.zeros([len(axis) for axis in coords.values()]), coords)
    edges = {"forecast": xr.DataArray(forecast_edges, dims="time"), "observation": observed_edge}
    sides = {name: blank + full * (blank.lat > edge) for name, edge in edges.items()}
    return xr.Dataset({name: side.assign_attrs(units=units) for name, side in sides.items()})


def belt(south, north):
    return 2 * np.pi * 6371**2 * (np.sin(np.deg2rad(north)) - np.sin(np.deg2rad(south)))


def test_the_worked_cells():
    first = worked().isel(member=0).verify.ice_edge()
    assert [first[name].item() for name in AREAS] == pytest.approx([4, 1, 3, 2, 2])
    assert "sps" not in first
    assert worked().verify.ice_edge().sps.item() == pytest.approx(1)
    with pytest.raises(ValueError, match="grid"):
        worked().verify.displacement()


@pytest.mark.parametrize(("full", "units"), [(1.0, "1"), (100.0, "%")])
@pytest.mark.parametrize("weights", [None, "area"])
def test_a_displaced_edge_shows_as_extent_and_distance(full, units, weights):
    found = polar_caps([73], full=full, units=units).verify.ice_edge(weights=weights)
    area = belt(73, 75)
    assert [found[name].item() for name in AREAS] == pytest.approx([area, area, 0, area, 0])
    assert found.displacement.item() == pytest.approx(2 * KM_PER_DEGREE)


def test_each_date_is_split_before_the_mean():
    found = polar_caps([73, 78]).chunk(time=1, lat=7, lon=9).verify.ice_edge().compute()
    assert found.extent_error.item() == pytest.approx(belt(73, 78) / 2)
    assert found.misplacement.item() == pytest.approx(0, abs=1e-6)
    assert found.displacement.item() == pytest.approx(2.5 * KM_PER_DEGREE)


def test_overlapping_regions_each_get_their_own_split():
    pairs = polar_caps([73])
    pairs["forecast"][:, :, 18:] = polar_caps([77]).forecast[:, :, 18:]
    regions = ov.Regions({"east": (-5, 175, 60, 90), "all": (-180, 180, 60, 90)})
    found = pairs.verify.ice_edge(by=regions)
    np.testing.assert_allclose(found.misplacement, [0, belt(75, 77)], atol=1e-6)


def test_a_coast_is_no_edge_and_land_is_no_error():
    pairs = polar_caps([73])
    pairs["observation"][:, 20:, :9] = np.nan  # an island inside the pack
    pairs["forecast"][:, :, 30:] = np.nan
    found = pairs.verify.ice_edge()
    assert found.displacement.item() == pytest.approx(2 * KM_PER_DEGREE)
    assert found.iiee.item() == pytest.approx(belt(73, 75) * 30 / 36)


def test_fifteen_percent_unpacked_in_float32_is_ice():
    pairs = polar_caps([75], full=np.float32(15) * np.float32(0.01)).astype(np.float32)
    pairs["forecast"][...] = pairs.forecast > 0
    assert pairs.verify.iiee() == 0


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (polar_caps([73], full=100.0, units="%"), {"threshold": 15}, "fraction"),
        (polar_caps([73], full=100.0, units=""), {}, "percentages"),
        (polar_caps([73], units="m"), {}, "concentrations"),
        (polar_caps([73]), {"weights": "lat"}, "true areas"),
    ],
)
def test_what_would_mislead_is_refused(pairs, options, message):
    with pytest.raises(ValueError, match=message):
        pairs.verify.ice_edge(**options)


def test_two_real_algorithms_on_true_areas(data):
    import pyproj

    path = data / "seaice/nansat_arctic.nc"
    found = ov.pair(
        *[ov.open_dataset(path)] * 2, variable=("Bristol", "Bootstrap")
    ).verify.ice_edge()
    raw = xr.load_dataset(path).squeeze()
    projection = pyproj.Proj(raw.polar_stereographic.spatial_ref)
    east, north = projection(*np.meshgrid(raw.x, raw.y), inverse=True)
    area = 25**2 / projection.get_factors(east, north).areal_scale
    f, o = (
        raw[name].where((raw[name] >= 0) & (raw[name] <= 100)) for name in ("Bristol", "Bootstrap")
    )
    over, under = area[(f >= 15) & (o < 15)].sum(), area[(f < 15) & (o >= 15)].sum()
    assert float(found.overestimate) == pytest.approx(over, rel=0.01)
    assert float(found.underestimate) == pytest.approx(under, rel=0.01)


def test_areas_of_unknown_units_are_refused():
    with pytest.raises(ValueError, match="no units"):
        worked().drop_attrs().verify.iiee()


@pytest.mark.parametrize("allow_overlap", [False, True])
def test_the_halves_of_a_map_are_not_averaged(allow_overlap):
    halves = (polar_caps([73]).isel(lon=half) for half in (slice(18), slice(18, None)))
    with pytest.raises(ValueError, match="different areas"):
        ov.merge_moments([h.verify.moments(["iiee"]) for h in halves], allow_overlap=allow_overlap)
