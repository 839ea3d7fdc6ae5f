"""What a description says of small synthetic variables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from description.layouts import DOWN, EAST, LAT, LON, NODE_X, NODE_Y, NORTH, TRIANGLES, X, Y, named
from numpy.testing import assert_allclose, assert_array_equal

import oceanverify as ov
from oceanverify.description import (
    DescriptionError,
    UnmarkedLand,
    attach,
    conversion_needed,
    declare,
    description_of,
)

STARTS = pd.to_datetime(["2023-11-01", "2024-01-01"])
DAYS = pd.to_timedelta([0, 1, 2], "D")


def field(name="a", attrs=None, **coords):
    """Ones, along each coordinate that is a list of values or lies along its own name."""
    dataset = xr.Dataset(coords=coords)
    return xr.DataArray(
        np.ones(list(dataset.sizes.values())), dataset.coords, list(dataset.sizes), name, attrs
    )


def described(dataset, name):
    return description_of(attach(dataset)[name])


# Axes


def test_positions_of_equal_rank_are_refused_until_one_is_declared():
    a = field(lat_a=(("y", "x"), Y, NORTH), lat_b=(("y", "x"), Y + 1, NORTH), lon=(("y", "x"), X))
    with pytest.raises(DescriptionError, match=r"ov.declare\(forecast, latitude='lat_a'\)"):
        description_of(a).position  # noqa: B018
    assert description_of(declare(a, latitude="lat_b")).axes["latitude"] == "lat_b"
    assert description_of(a.assign_attrs(coordinates="lon lat_b")).axes["latitude"] == "lat_b"
    assert description_of(a.assign_coords(lat_b=a.lat_a)).position.layout == "curvilinear"


def test_metres_are_no_latitudes():
    with pytest.raises(DescriptionError, match="crs="):
        description_of(field(lat=[5e6, 6e6], lon=[1e5, 2e5])).position  # noqa: B018


@pytest.mark.parametrize("units", ["degrees", "degrees_north"])
def test_a_rotated_latitude_is_no_latitude(units):
    rotated = "lat", LAT, {"units": units, "long_name": "latitude in rotated pole grid"}
    assert not description_of(field(lat=rotated)).position.is_on_earth


def test_the_first_level_of_getm_is_not_the_surface():
    dataset = field(level=[1.0], lat=LAT, lon=LON).to_dataset()
    assert described(dataset, "a").vertical is None
    assert described(dataset.assign(vert_cord=1), "a").vertical.kind == "layers"


def test_every_dimension_has_a_role():
    a = field(
        start_date=STARTS,
        horizon=DAYS,
        number=[1, 2],
        basin=["a", "b"],
        k=[0.5, 2],
        depth=[1.0, 5],
        lat=LAT,
        lon=LON,
    )
    roles = ["init", "lead", "member", "label", "unknown", "vertical", "horizontal", "horizontal"]
    assert description_of(a).roles == dict(zip(a.dims, roles, strict=True))


def test_a_rotated_pole_is_unrotated():
    """With the pole at 40 N 170 W, the rotated origin lies at 50 N 10 E."""
    pole = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 40.0,
        "grid_north_pole_longitude": -170.0,
    }
    a = field(attrs={"grid_mapping": "pole"}, rlat=[0.0, 5], rlon=[0.0, 1], pole=((), 0, pole))
    found = description_of(attach(a))
    assert_allclose(found.axis("latitude")[:, 0], [50, 55])
    assert_allclose(found.axis("longitude")[:, 0], [10, 10])


@pytest.mark.parametrize(("units", "size"), [("m", 1), ("km", 1e3), ("100 km", 1e5)])
def test_a_stereographic_grid_in_any_unit_of_length(units, size):
    mapping = {
        "grid_mapping_name": "polar_stereographic",
        "straight_vertical_longitude_from_pole": 0.0,
        "latitude_of_projection_origin": 90.0,
        "scale_factor_at_projection_origin": 1.0,
        "false_easting": 1e6 / size,
        "earth_radius": 6371e3,
    }
    axes = {name: (name, np.array([0, 3e6]) / size, {"units": units}) for name in "yx"}
    found = description_of(
        attach(field(attrs={"grid_mapping": "crs"}, crs=((), 0, mapping), **axes))
    )
    assert_allclose(
        found.axis("latitude")[0],
        90 - 2 * np.rad2deg(np.arctan(np.array([1e6, 2e6]) / (2 * 6371e3))),
    )
    assert_allclose(found.axis("longitude")[0], [-90, 90])


def test_halo_columns_and_the_fold_are_repeats():
    lon, lat = np.meshgrid(np.arange(-15.0, 376, 30) % 360, [30.0, 50, 70, 0])
    lon[-1], lat[-1] = lon[-2, ::-1], lat[-2, ::-1]
    repeated = description_of(field(lat=(("y", "x"), lat), lon=(("y", "x"), lon))).repeated
    assert_array_equal(~repeated.values, np.pad(np.ones((3, 12), bool), [(0, 1), (1, 1)]))
    assert_array_equal(description_of(field(lat=LAT, lon=[0.0, 180, 360])).repeated, [0, 0, 1])
    assert_array_equal(description_of(field(lat=LAT, lon=lon[0])).repeated, [1, *[0] * 12, 1])
    assert description_of(field(lat=(("y", "x"), Y), lon=(("y", "x"), X))).repeated is None


# Time


@pytest.mark.parametrize(
    ("init", "lead", "values", "attrs"),
    [
        ("init", "lead", DAYS, {}),
        ("time", "step", DAYS, {}),
        ("reftime", "horizon", DAYS, {}),
        ("issue_time", "tau", [0, 24, 48], {"units": "hours"}),
        ("first_day_datetime", "lead_day_index", [0, 1, 2], {}),
        ("run", "fhr", [0, 24, 48], {}),
    ],
)
def test_runs_under_usual_names(init, lead, values, attrs):
    found = description_of(field(**{init: STARTS, lead: (lead, values, attrs)}))
    assert_array_equal(found.valid_times(), STARTS.values[:, None] + DAYS.values)


@pytest.mark.parametrize(
    ("lead", "values"), [("lead", [0, 2]), ("L", [0.5, 2.5]), ("forecastMonth", [1, 3])]
)
def test_leads_in_months_stand_for_calendar_months(lead, values):
    time = description_of(field(init=STARTS, **{lead: (lead, values, {"units": "months"})})).time
    assert_array_equal(
        time.valid_times, np.array([["2023-11", "2024-01"], ["2024-01", "2024-03"]], "M8[M]")
    )
    assert_array_equal(
        time.bounds[1], np.array([["2023-12", "2024-02"], ["2024-02", "2024-04"]], "M8[M]")
    )


def test_time_beside_lead_is_the_start_or_the_valid_time():
    runs = field(time=STARTS, lead=DAYS)
    with pytest.raises(DescriptionError, match="init='time'"):
        description_of(runs).valid_times()
    assert description_of(declare(runs, init="time")).valid_times().shape == (2, 3)
    assert description_of(declare(runs, time="time")).valid_times().shape == (2,)


def test_a_time_left_on_the_starts_is_not_the_valid_time():
    runs = field(init=STARTS, lead=DAYS, time=("init", STARTS))
    assert description_of(runs).valid_times().shape == (2, 3)


def test_a_date_in_the_global_attributes_counts_until_it_is_dropped():
    coverage = {"time_coverage_start": "20240101T000000Z", "time_coverage_end": "20240101T235959Z"}
    dataset = attach(field(lat=LAT, lon=LON).to_dataset().assign_attrs(coverage))
    assert [str(edge.values)[:10] for edge in description_of(dataset.a).time.bounds] == [
        "2024-01-01",
        "2024-01-02",
    ]
    assert (
        described(dataset.drop_vars(["time", "time_start", "time_end"]), "a").time.meaning == "none"
    )
    decades = coverage | {"time_coverage_start": "1993-01-01"}
    assert (
        described(field(lat=LAT, lon=LON).to_dataset().assign_attrs(decades), "a").time.meaning
        == "none"
    )


def test_months_from_zero_are_refused():
    with pytest.raises(DescriptionError, match="1 to 12"):
        description_of(field(month=np.arange(12))).cycle_values()


# The vertical


@pytest.mark.parametrize("positive", [{}, {"positive": "up"}, {"positive": "down"}])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_values_settle_the_sign_of_levels(sign, positive):
    levels = "depth", sign * np.array([50.0, 1000, 3000]), {"units": "cm"} | positive
    found = description_of(field(depth=levels, cell_area=1.0))
    assert_allclose(found.depths(), [0.5, 10, 30])
    assert_allclose(found.cell_volume(), [5.25, 14.75, 20])


@pytest.mark.parametrize(
    ("name", "values", "attrs"),
    [
        ("lev", [1, 2, 3], {"positive": "down"}),
        ("nav_lev", [1.0, 2, 3], {}),
        ("z", [-0.1, -0.5, -0.9], {"positive": "up"}),
        ("zl", [1025.0, 1027], {"units": "kg m-3"}),
        ("level", [5.0, 20, 80], {}),
    ],
)
def test_layers_are_no_depths(name, values, attrs):
    layered = field(**{name: (name, values, attrs)})
    for array in (layered, layered.drop_vars(name)):
        with pytest.raises(DescriptionError, match="depth="):
            description_of(array).depths()


@pytest.mark.parametrize(
    ("coords", "is_level"),
    [
        ({"k": 40}, True),
        ({"kk": [40.0]}, True),
        ({"slab": ((), 50.5, {"units": "m"})}, True),
        ({"isopycnal": ((), 26.5, {"units": "kg m-3"})}, True),
        ({"k": 0}, False),
        ({"year": 2020, "run": 3, "quantile": 0.5, "spatial_ref": 0}, False),
        ({"job": ((), 40, {"long_name": "number of the job"})}, False),
    ],
)
def test_a_lone_number_beside_a_map_may_be_its_level(coords, is_level):
    vertical = description_of(field("thetao", lat=LAT, lon=LON, **coords)).vertical
    assert (vertical is not None and vertical.kind == "layers") == is_level
    if is_level and vertical.dim is None:
        declared = declare(field("thetao", lat=LAT, lon=LON, **coords), depth=False)
        assert description_of(declared).vertical is None
    for name in ("sst", "zos", "mlotst"):
        assert description_of(field(name, lat=LAT, lon=LON, **coords)).vertical is None


def test_levels_that_may_count_from_the_bed_are_refused():
    heights = "z", [1.0, 30], {"units": "m", "positive": "up", "long_name": "height above bed"}
    with pytest.raises(DescriptionError, match="up from the bed"):
        description_of(field(z=heights)).depths()
    sigma = field(siglay=("siglay", [0.2, 0.8], {"positive": "up"}), h=9.0, zeta=0.0)
    with pytest.raises(DescriptionError, match="count from the bed"):
        description_of(sigma).vertical.fractions  # noqa: B018


@pytest.mark.parametrize(("units", "bed"), [("ft", 100 / 0.3048), ("centimeters", 1e4)])
def test_the_terms_of_levels_may_be_in_any_unit_of_length(units, bed):
    sigma = field(siglay=[-0.2, -0.8], h=((), bed, {"units": units}), zeta=0.0)
    assert_allclose(description_of(sigma).depths(), [20, 80])


def test_a_hole_between_two_regions_has_no_area():
    whole = field(lat=np.arange(-85.0, 90, 10), lon=[0.0, 10])
    poles = abs(whole.lat) > 60
    expected = description_of(whole).cell_area()[poles.values]
    assert_allclose(description_of(whole[poles]).cell_area(), expected)


def test_a_bathymetry_is_no_depth():
    dataset = field(lat=LAT, lon=LON).to_dataset().assign(depth=(("lat", "lon"), 50 + X, DOWN))
    assert described(dataset, "a").vertical is None
    with pytest.raises(DescriptionError, match="depth of the bed"):
        described(dataset.set_coords("depth"), "a").vertical  # noqa: B018


S, C, ETA, BED = np.array([-0.8, -0.3]), np.array([-0.6, -0.1]), 0.5, 200.0
_STRETCHED = 0.6 * np.sinh(5 * S) / np.sinh(5) + 0.4 * (
    np.tanh(5 * (S + 0.5)) / (2 * np.tanh(2.5)) - 0.5
)
_G1, _G2 = 20 * S + (BED - 20) * C, (20 * S + BED * C) / (20 + BED)
_INTERFACE = 40 - 10 * np.tanh(2 * 0.1 / -20 * (BED - 100))
# The terms beside `eta` and `depth`, and the heights that appendix D of the CF conventions gives.
FORMULAS = {
    "ocean_sigma_coordinate": ({"sigma": S}, ETA + S * (BED + ETA)),
    "ocean_s_coordinate": (
        {"s": S, "a": 5.0, "b": 0.4, "depth_c": 20.0},
        ETA * (1 + S) + 20 * S + (BED - 20) * _STRETCHED,
    ),
    "ocean_s_coordinate_g1": ({"s": S, "C": C, "depth_c": 20.0}, _G1 + ETA * (1 + _G1 / BED)),
    "ocean_s_coordinate_g2": ({"s": S, "C": C, "depth_c": 20.0}, ETA + (ETA + BED) * _G2),
    "ocean_sigma_z_coordinate": (
        {"sigma": [-0.5, 0], "zlev": [0, -120.0], "depth_c": 50.0, "nsigma": 1},
        np.array([ETA - 0.5 * (50 + ETA), -120]),
    ),
    "ocean_double_sigma_coordinate": (
        {"sigma": [0.5, 1.5], "z1": 30.0, "z2": 50.0, "a": 0.1, "href": 100.0, "k_c": 1},
        ETA - np.array([0.5 * _INTERFACE, _INTERFACE + 0.5 * (BED - _INTERFACE)]),
    ),
}


@pytest.mark.parametrize("standard_name", FORMULAS)
def test_every_ocean_vertical_coordinate_of_cf(standard_name):
    terms, heights = FORMULAS[standard_name]
    variables = {f"t_{role}": (("k",) * np.ndim(value), value) for role, value in terms.items()}
    variables |= {"t_eta": ("lat", [ETA]), "t_depth": ("lat", [BED])}
    links = " ".join(f"{name[2:]}: {name}" for name in variables)
    level = "k", [0, 1], named(standard_name, formula_terms=links)
    dataset = attach(field(k=level, lat=[0.0], lon=[0.0]).to_dataset().assign(variables))
    for chosen in (slice(None), [1], 1):
        depths = description_of(dataset.a.isel(k=chosen)).depths()
        assert_allclose(depths.values.ravel(), np.ravel((ETA - heights)[chosen]))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("chosen", [slice(None), slice(3), slice(3, 6), slice(8, None)])
def test_some_sigma_layers_are_as_thick_as_they_are_among_all(chosen, step):
    layers = np.linspace(-0.05, -0.95, 10)[chosen][::step]
    a = field(siglay=layers, h=("node", [99.0]), zeta=("node", [1.0]), cell_area=1.0)
    assert_allclose(description_of(a).cell_volume(), 10)


def test_roms_currents_get_the_depths_between_their_neighbours():
    rho, u = ("eta_rho", "xi_rho"), ("eta_rho", "xi_u")
    dataset = xr.Dataset(
        {
            "u": (("s_rho", *u), np.ones((2, 5, 5))),
            "h": (rho, 10 * X),
            "zeta": (rho, 0 * X),
            "mask_rho": (rho, X < 14, named("land_binary_mask")),
        },
        {
            "lon_rho": (rho, X),
            "lat_rho": (rho, Y),
            "lon_u": (u, X[:, 1:] - 0.5),
            "lat_u": (u, Y[:, 1:]),
        },
        {"VertCoordType": "NEW", "hc": 30.0, "sc_r": S, "Cs_r": S},
    )
    found = described(dataset, "u")
    assert_allclose(
        found.depths().transpose("s_rho", ...), -S[:, None, None] * 10 * (X[:, 1:] - 0.5)
    )
    assert_array_equal(found.sea()[0], X[:, 1:] < 14)


# Land


def _nemo(grid):
    """Levels 1 and 2 of a model whose grid file has its own names for the dimensions."""
    t, u = ("y_grid_T", "x_grid_T"), ("y_grid_U", "x_grid_U")
    return xr.Dataset(
        {
            "thetao": (("deptht", *t), np.ones((2, 5, 6))),
            "zos": (t, np.ones((5, 6))),
            "uo": (("depthu", *u), np.ones((2, 5, 6))),
            "gphit": (("t", "y", "x"), Y[None]),
            "gdept_1d": (("t", "z"), [[1.0, 10, 100]]),
            **grid,
        },
        {
            "deptht": ("deptht", [10.0, 100], DOWN),
            "depthu": ("depthu", [10.0, 100], DOWN),
            "nav_lat_grid_T": (t, Y),
            "nav_lon_grid_T": (t, X),
            "nav_lat_grid_U": (u, Y),
            "nav_lon_grid_U": (u, X + 0.5),
        },
    )


WET_LEVELS = np.array([3, 3, 2, 1, 0, 0]) + 0 * X
WET = np.arange(3)[:, None, None] < WET_LEVELS


@pytest.mark.parametrize(
    "grid",
    [
        {"tmask": (("t", "z", "y", "x"), WET[None])},
        {"bottom_level": (("t", "y", "x"), WET_LEVELS[None])},
    ],
    ids=["mesh_mask", "domain_cfg"],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_nemo_masks_reach_each_variable(grid, lazy, no_compute):
    dataset = _nemo(grid)
    if lazy:
        dataset = dataset.assign({name: dataset[name].chunk() for name in (*grid, "thetao")})
    with no_compute():
        once = attach(dataset)
        assert set(attach(once).variables) == set(once.variables)
    between = WET & WET[..., [1, 2, 3, 4, 5, 5]]
    for name, wet in (("thetao", WET[1:]), ("zos", WET[0]), ("uo", between[1:])):
        found = description_of(once[name])
        assert_array_equal(np.logical_and.reduce([sea.values for sea in found.sea()]), wet)
        assert not found.land.unmarked


def test_zeros_that_are_land():
    smooth = 10 + X / 10
    for land in (X > 13, (X == 10) | (Y == 50)):
        with pytest.raises(DescriptionError, match="land=0"):
            UnmarkedLand("tos").refuse_zeros(np.where(land, 0, smooth)[None])


def test_zeros_that_are_values():
    x, y = np.meshgrid(np.linspace(-1, 1, 300), np.linspace(-1, 1, 200))
    for values in (np.round(x * y, 2), np.round(x**3, 3), X - 10, X - 12, 0 * X):
        assert (values == 0).any()
        UnmarkedLand("uo").refuse_zeros(values)


def test_a_few_zeros_beside_missing_land():
    x, y = np.meshgrid(np.linspace(-1, 1, 40), np.linspace(-1, 1, 30))
    current = np.random.default_rng(0).normal(size=x.shape)
    island, coast = (abs(x) < 0.1) & (abs(y) < 0.11), y == -1
    river = 35 * np.maximum(np.hypot(x, y) - 0.13, 0)
    for values in (np.where(island, 0, 15 + x), np.where(island, 0, current)):
        with pytest.raises(DescriptionError, match="land=0"):
            UnmarkedLand("a").refuse_zeros(np.where(x > 0.9, np.nan, values))
    for values in (np.where(coast, 0, 3 + current / 9), river):
        assert (values == 0).sum() > 9
        UnmarkedLand("a").refuse_zeros(np.where(x > 0.9, np.nan, values))


@pytest.mark.parametrize(
    ("name", "attrs", "on_land"),
    [
        ("land", {"long_name": "Land cover (1=land, 0=sea)"}, 1),
        ("sftlf", named("land_area_fraction"), 100),
    ],
)
def test_the_land_of_an_atmospheric_model(name, attrs, on_land):
    mask = ("lat", "lon"), on_land * (X > 13), attrs
    dataset = field(lat=LAT, lon=LON).to_dataset().assign({name: mask})
    assert_array_equal(described(dataset, "a").sea()[0], X < 14)


# Meshes


def _mesh():
    edges = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2], [1, 4], [4, 2]])
    return attach(
        xr.Dataset(
            {
                "faces": (("face", "corner"), TRIANGLES + 1, {"cf_role": "face_node_connectivity"}),
                "edges": (("edge", "two"), edges + 1, {"cf_role": "edge_node_connectivity"}),
                "on_node": ("node", NODE_X),
                "on_face": ("face", np.ones(3)),
                "on_edge": ("edge", np.ones(7)),
            },
            {"x": ("node", NODE_X, EAST), "y": ("node", NODE_Y, NORTH)},
        )
    )


@pytest.mark.parametrize("location", ["node", "face", "edge"])
def test_the_cells_of_a_mesh_cover_it_once(location):
    area = description_of(_mesh()[f"on_{location}"]).cell_area().sum()
    assert_allclose(area, 1.5 * 111_195**2 * np.cos(np.deg2rad(50.5)), rtol=0.01)


def test_a_mesh_survives_subsets_and_goes_with_its_dimension():
    dataset = _mesh()
    mesh = description_of(dataset.on_node.isel(node=[4, 2, 1]) * 2).mesh
    assert_array_equal(mesh.longitude[mesh.triangles], NODE_X[TRIANGLES[2:]])
    mesh = description_of(dataset.on_face.isel(face=[2, 0])).mesh
    assert_array_equal(mesh.triangles[np.argsort(mesh.owners)], TRIANGLES[[2, 0]])
    assert not dataset.on_node.mean().coords


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_large_mesh_survives_saving(tmp_path, suffix):
    nodes = np.arange(20_000)
    table = np.column_stack([nodes[:-2], nodes[1:-1], nodes[2:]])
    positions = {"lon": ("node", nodes / 1e3), "lat": ("node", nodes % 2.0)}
    array = attach(
        xr.Dataset({"nv": (("nele", "three"), table), "h": ("node", nodes)}, positions)
    ).h
    path = tmp_path / f"mesh.{suffix}"
    (array.to_netcdf if suffix == "nc" else array.to_zarr)(path)
    with xr.open_dataset(path) as saved:
        assert_array_equal(description_of(saved.h.drop_encoding()).mesh.triangles, table)


# Comparing


def _labelled(label, **coords):
    attrs = label if isinstance(label, dict) else named(label)
    return description_of(field(attrs=attrs, **coords))


_DATUM = "water_surface_height_above_reference_datum"


@pytest.mark.parametrize(
    ("forecast", "observed", "conversion"),
    [
        ("sea_water_potential_temperature", "sea_surface_skin_temperature", "temperature"),
        ("surface_temperature", "sea_water_conservative_temperature", None),
        ("sea_water_reference_salinity", "sea_surface_salinity", "salinity"),
        ("sea_surface_elevation", "sea_surface_height_above_sea_level", "mdt"),
        ("sea_surface_height_above_mean_sea_level", named(_DATUM, datum="MSL"), None),
        (
            "sea_surface_swell_wave_to_direction",
            "sea_surface_swell_wave_from_direction",
            "half_turn",
        ),
        (
            "mole_concentration_of_nitrate_in_sea_water",
            "moles_of_nitrate_per_unit_mass_in_sea_water",
            "density",
        ),
        ("sea_water_x_velocity", "eastward_sea_water_velocity", None),
        ({}, "sea_water_temperature", None),
        ({"long_name": "wave direction (towards)"}, "sea_surface_wave_from_direction", "half_turn"),
        ({"long_name": "wave direction"}, "sea_surface_wave_from_direction", None),
        ({"long_name": "Temperature at 100 m"}, "sea_water_temperature", None),
    ],
)
def test_conversions(forecast, observed, conversion):
    assert (
        conversion_needed(_labelled(forecast, lat=LAT, lon=LON), _labelled(observed)) == conversion
    )


@pytest.mark.parametrize(
    ("forecast", "observed"),
    [
        ("eastward_sea_water_velocity", "northward_sea_water_velocity"),
        ("eastward_sea_ice_velocity", "northward_sea_ice_velocity"),
        ("sea_water_potential_temperature_at_sea_floor", "sea_surface_temperature"),
        ("air_temperature", "sea_surface_temperature"),
        ("northward_sea_water_velocity", {"long_name": "zonal current"}),
        ({"long_name": "Bottom Temperature"}, "sea_water_temperature"),
        ({"long_name": "Temperature at 100 m"}, "sea_surface_temperature"),
        ({"long_name": "wave direction"}, "sea_surface_wave_to_direction"),
        ("sea_surface_wave_from_direction", "wind_from_direction"),
        ("sea_surface_height_above_geoid", _DATUM),
        (named(_DATUM, datum="NAVD88"), named(_DATUM, datum="MLLW")),
    ],
)
def test_unlike_quantities_are_refused(forecast, observed):
    with pytest.raises(DescriptionError, match=r"ov\.declare"):
        conversion_needed(_labelled(forecast), _labelled(observed))


@pytest.mark.parametrize(("tilt", "conversion"), [(0, None), (0.3, "rotation")])
def test_components_need_turning_only_on_a_turned_grid(tilt, conversion):
    point = {"lat": ("obs", [52.0]), "lon": ("obs", [12.0])}
    grid = _labelled("sea_water_x_velocity", lat=(("y", "x"), Y + tilt * X), lon=(("y", "x"), X))
    assert conversion_needed(grid, _labelled("eastward_sea_water_velocity")) == conversion
    for name in ("u", "cur_east"):
        for place in (point, {"lat": LAT, "lon": LON}):
            assert conversion_needed(grid, description_of(field(name, **place))) == conversion
    assert conversion_needed(grid, _labelled("sea_water_x_velocity", **point)) is None
    assert conversion_needed(grid, grid) is None


def test_an_unknown_component_on_a_turned_grid_is_not_taken_as_eastward():
    grid = _labelled({}, lat=(("y", "x"), Y + 0.3 * X), lon=(("y", "x"), X))
    with pytest.raises(DescriptionError, match="compass or its grid"):
        conversion_needed(grid, _labelled("eastward_sea_ice_velocity"))


@pytest.mark.parametrize("land", [0, 1])
def test_an_unexplained_mask_is_settled_by_the_values_or_refused(land):
    mask = ("lat", "lon"), np.where(X > 13, land, 1 - land)
    dataset = xr.Dataset({"land_mask": mask, "sst": (("lat", "lon"), X)}, {"lat": LAT, "lon": LON})
    zeros = dataset.assign(sst=dataset.sst.where(X < 14, 0))
    assert_array_equal(described(zeros, "sst").sea()[0], X < 14)
    with pytest.raises(DescriptionError, match="land='land_mask'"):
        described(dataset, "sst").sea()
    dataset.land_mask.attrs["comment"] = f"sea={1 - land} land={land}"
    assert_array_equal(described(dataset, "sst").sea()[0], X < 14)


def test_numbered_layers_lie_below_the_thickness_of_those_above():
    layers = "Layer", [1, 2, 3], {"units": "layer", "positive": "down"}
    dataset = field(MT=STARTS[:1], Layer=layers, lat=LAT, lon=LON).to_dataset()
    dataset["layer_thickness"] = (dataset.a * dataset.Layer * 10).assign_attrs(units="m")
    assert_allclose(described(dataset, "a").depths()[0, :, 0, 0], [5, 20, 45])
    assert described(dataset.isel(Layer=[1, 2]), "a").vertical.kind == "layers"


def test_a_deepest_level_of_zeros_is_the_bed():
    channel = np.stack([X, X, 0 * X])
    UnmarkedLand("uo").refuse_zeros(channel)  # they could be steps in time, and the last at rest
    with pytest.raises(DescriptionError, match="land=0"):
        UnmarkedLand("uo").refuse_zeros(channel, level_axis=0)


def test_a_wider_mask_with_other_names_is_matched_by_its_labels():
    wide = {"latitude": LAT[::-1], "longitude": LON}
    mask = xr.DataArray((X + Y < 65)[::-1], wide, attrs=named("sea_binary_mask"))
    dataset = field(lat=LAT[1:], lon=LON[:4]).to_dataset().assign(mask=mask)
    assert_array_equal(described(dataset, "a").sea()[0], (X + Y < 65)[1:, :4])


def test_starts_without_a_lead_are_no_valid_times():
    with pytest.raises(DescriptionError, match="nothing gives their lead"):
        description_of(field(init=STARTS, k=2)).valid_times()


@pytest.mark.parametrize(
    ("name", "attrs"),
    [("sensor_depth", {}), ("zz", DOWN), ("d", {"long_name": "Depth", "units": "m"})],
)
def test_points_with_a_depth_of_another_name(name, attrs):
    assert_allclose(description_of(field(**{name: ("obs", [900.0], attrs)})).depths(), [900])
    assert description_of(field(bottom=("obs", [900.0], attrs))).vertical is None


def _meridians(units):
    longitudes = np.arange(0.0, 360, 10)
    coords = {"lat": [-10.0, 10], "lon": ("lon", longitudes, {"units": units})}
    return xr.DataArray(np.tile(10 + longitudes / 36, (2, 1)), coords, name="sst")


def _at_36_west(date):
    place = {"latitude": [0.0], "longitude": [-36.0], "time": pd.to_datetime([date])}
    return xr.DataArray([11.0], {name: ("obs", v) for name, v in place.items()}, "obs", "sst")


@pytest.mark.parametrize(("units", "sign"), [("degrees_west", -1), ("°W", -1), ("degrees", 1)])
def test_a_grid_may_count_degrees_west(units, sign):
    assert_allclose(attach(_meridians(units)).lon, sign * np.arange(0.0, 360, 10))


@pytest.mark.parametrize("kind", ["grid", "curvilinear", "points", "two files of points"])
def test_negative_degrees_west_must_be_declared(tmp_path, kind):
    def saved(name, longitudes):
        values, west = {"sst": ("n", [11.0, 11.0])}, ("n", longitudes, {"units": "degrees_west"})
        times = pd.to_datetime([f"2020-01-0{name}"] * 2)
        dataset = xr.Dataset(values, {"lon": west, "lat": ("n", [0.0, 0]), "time": ("n", times)})
        dataset.assign_attrs(featureType="point").to_netcdf(tmp_path / name)
        return tmp_path / name

    model, observed = _meridians("degrees_east"), _at_36_west("2020-01-01")
    expected = ov.pair(model, observed).forecast.item()
    if "points" in kind:
        paths = [saved("1", [-36.0, -40]), saved("2", [-36.0, -50])]
        doubtful = ov.open_dataset(paths[: 1 + ("two" in kind)])
    else:
        doubtful = model.assign_coords(lon=("lon", model.lon.values - 360, {"units": "degree_W"}))
    if kind == "curvilinear":
        doubtful = doubtful.rename(lat="y", lon="x")
        north, west = (a.variable for a in xr.broadcast(doubtful.y, doubtful.x))
        doubtful = doubtful.assign_coords(lat=north, lon=west).drop_vars(["y", "x"]).chunk()

    def paired(side):
        return ov.pair(model, side) if "points" in kind else ov.pair(side, observed)

    with pytest.raises(ov.DescriptionError, match=r"either side.*\('lon', 'degrees_east'\)"):
        paired(doubtful)
    found = paired(ov.declare(doubtful, longitude=("lon", "degrees_east"))).forecast.values[0]
    assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize(
    ("stated", "true"),
    [("degrees_west", "degrees_east"), ("radians", "degrees"), ("", "degrees_west")],
)
def test_declared_units_of_a_position_replace_the_file_s(stated, true):
    declared = declare(attach(_meridians(stated)), longitude=("lon", true))
    sign = -1 if true == "degrees_west" else 1
    assert_allclose(declared.lon, sign * np.arange(0.0, 360, 10))


def test_a_file_dated_only_by_its_start_does_not_stand_for_all_times(tmp_path):
    start = np.datetime64("1999-01-01", "ns")
    _meridians("degrees_east").assign_coords(forecast_reference_time=start).to_netcdf(
        tmp_path / "a"
    )
    model = ov.open_dataset(tmp_path / "a")
    with pytest.raises(ValueError, match="declare"):
        ov.pair(model, _at_36_west("2020-01-01"))
    analysis = ov.declare(model, time="forecast_reference_time")
    assert_allclose(ov.pair(analysis, _at_36_west("1999-01-01")).forecast, [19])


@pytest.mark.parametrize(
    "method", ["time: Maximum", "time: maximum_absolute_value", "area: mean t: standard_deviation"]
)
def test_an_extreme_or_a_spread_pairs_only_with_its_like(method):
    attrs = {"standard_name": "sea_surface_temperature", "units": "degC"}
    plain = xr.DataArray([[10.0, 11], [12, 13]], {"lat": [0, 1], "lon": [0, 1]}, None, "sst", attrs)
    other = plain.assign_attrs(cell_methods=method)
    assert ov.pair(other, other).verify.rmse() == 0
    for sides in ((plain, other), (other, plain)):
        with pytest.raises(ov.DescriptionError, match="By its cell_methods"):
            ov.pair(*sides)
    assert ov.pair(ov.declare(other, quantity={"sst": "temperature"}), plain).verify.rmse() == 0


def test_zero_waves_are_land_unless_land_is_missing():
    heights = np.where(np.arange(6) > 2, 0.0, 2 + np.zeros((6, 1)))
    axes = {"lat": np.arange(6.0), "lon": np.arange(6.0)}
    model = xr.DataArray(heights, axes, name="hs", attrs={"units": "m"})
    buoy = xr.DataArray([1.0], {"lat": ("obs", [2.0]), "lon": ("obs", [2.5])}, "obs")
    with pytest.raises(ov.DescriptionError, match="exact zeros"):
        ov.pair(model, buoy)
    assert ov.pair(ov.declare(model, land=0), buoy)["forecast"].isnull().all()
    beside_ice = model.where(model["lat"] < 5)
    assert ov.pair(beside_ice, buoy)["forecast"] == 1
    with pytest.raises(ov.DescriptionError, match="exact zeros"):
        ov.pair(model.rename("unknown"), buoy.rename("hs"))
    analysis = (model + 1).assign_attrs(model.attrs).where(model["lon"] > 0)
    named = {"standard_name": "sea_surface_wave_significant_height"}
    sides = {"forecast": model.assign_attrs(named), "observation": analysis.assign_attrs(named)}
    with pytest.raises(ov.DescriptionError, match="exact zeros"):
        xr.Dataset(sides).verify.rmse()
    assert xr.Dataset(sides).where(model["lat"] < 5).verify.rmse() == 1
