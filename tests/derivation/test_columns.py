"""The mixed layer, isotherms and heat content, against reference values and plain gsw."""

import gsw
import numpy as np
import pytest
import xarray as xr

import oceanverify as ov
from oceanverify.derivation import layers

DEPTH = np.array([0.5, 10, 20, 30, 50, 100])
THETA = np.array([20.3, 20, 19.95, 19.8, 18, 15])
POTENTIAL = {"standard_name": "sea_water_potential_temperature", "units": "degC"}
IN_SITU = {"standard_name": "sea_water_temperature", "units": "degC"}
SALINITY = {"standard_name": "sea_water_practical_salinity", "units": "1"}
ARGO = {"conventions": "Argo reference table 2"}


def model(theta=THETA, salinity=35.0, depth=DEPTH):
    """The same column, or given ones, on a grid round 30°N 30°W."""
    dims, shape = (
        ("latitude", "longitude", "depth"),
        np.broadcast_shapes((3, 3, 1), np.shape(theta)),
    )
    axes = {"latitude": [29.0, 30, 31], "longitude": [-31.0, -30, -29], "depth": depth}
    fields = {"thetao": (theta, POTENTIAL), "so": (salinity, SALINITY)}
    variables = {n: (dims, np.broadcast_to(v, shape), attrs) for n, (v, attrs) in fields.items()}
    return xr.Dataset(variables, axes).transpose("depth", ...)


def with_bed(columns, depth):
    attrs = {"standard_name": "sea_floor_depth_below_geoid"}
    return columns.assign(deptho=(("latitude", "longitude"), np.broadcast_to(depth, (3, 3)), attrs))


def profiles(*casts):
    """Each cast is depths, potential temperatures, and the levels whose salinity is flagged."""
    depth, theta = (np.concatenate([cast[part] for cast in casts]) for part in (0, 1))
    cycle = np.repeat(np.arange(len(casts)), [len(cast[0]) for cast in casts])
    bad = np.concatenate([np.isin(np.arange(len(cast[0])), cast[2:]) for cast in casts])
    pressure = gsw.p_from_z(-depth, 30)
    warmth = gsw.pt_from_t(gsw.SA_from_SP(35, pressure, -30, 30), theta, 0, pressure)
    place = {"latitude": 30.0, "longitude": -30.0}
    return xr.Dataset(
        {
            "TEMP": ("obs", warmth, IN_SITU),
            "PSAL": ("obs", np.where(bad, 39.0, 35), SALINITY),
            "PSAL_QC": ("obs", np.where(bad, 4, 1), ARGO),
        },
        {name: ("obs", np.full(len(depth), value)) for name, value in place.items()}
        | {
            "depth": ("obs", depth),
            "time": ("obs", np.datetime64("2024-01-01", "ns") + cycle.astype("m8[D]")),
        },
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mixed_layer_depth", 24.270690),
        ("mixed_layer_depth:0.01", 17.590212),
        ("mixed_layer_depth:0.125", 33.163012),
        ("mixed_layer_depth:reference=0", 4.083397),
        ("mixed_layer_depth:reference=0:interpolate=false", 10),
        ("mixed_layer_depth:0.8:temperature", 30 + 20 * 0.6 / 1.8),
        ("isotherm_depth:19", 30 + 20 * 0.8 / 1.8),
    ],
)
def test_reference_values(name, expected, no_compute):
    kelvin = model().assign(thetao=(model().thetao + 273.15).assign_attrs(POTENTIAL, units="K"))
    for form in (
        model(),
        model().isel(depth=slice(None, None, -1)),
        kelvin.chunk(depth=2, latitude=2),
    ):
        with no_compute():
            found = ov.derive(form, name)
        assert found.sel(latitude=30, longitude=-30) == pytest.approx(expected, abs=1e-6)
    assert ov.derive(profiles((DEPTH, THETA)), name).item() == pytest.approx(
        expected, abs=0.1 if "iso" in name else 1e-3
    )


def test_salinity_as_a_mass_fraction():
    fraction = model(salinity=0.035)
    fraction.so.attrs["units"] = "kg kg-1"
    assert ov.derive(fraction, "mixed_layer_depth")[1, 1] == pytest.approx(24.270690)


def test_the_criterion_is_recorded():
    assert (
        "at 5 m by 0.01 kg" in ov.derive(model(), "mixed_layer_depth:0.01", reference=5).derivation
    )


def test_the_density_equivalent_is_the_temperature_criterion_in_uniform_salinity():
    found = [
        ov.derive(model(), f"mixed_layer_depth:0.2:{c}") for c in ("temperature", "equivalent")
    ]
    np.testing.assert_allclose(*found, atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_mixed_layers_match_density_at_every_level(seed):
    rng = np.random.default_rng(seed)
    depth, shape = np.sort(rng.uniform(0, 1, 40) ** 2) * 600, (3, 3, 40)
    depth[0] = 0
    theta = rng.uniform(0, 30) - np.cumsum(
        rng.normal(0.3, 1, shape) * rng.uniform(0, 0.2, shape) ** 2, -1
    )
    salinity = 34 + np.cumsum(rng.normal(0, 0.004, shape), -1)
    theta[rng.random(shape) < 0.1] = np.nan
    theta[0, 0], theta[1, 1, 25:] = np.nan, np.nan
    columns = with_bed(model(theta, salinity, depth), depth[-1])
    found = ov.derive(columns, "mixed_layer_depth")
    assert found[0, 0].isnull()
    for j, i in list(np.ndindex(3, 3))[1:]:
        wet = ~np.isnan(theta[j, i])
        z, place = depth[wet], (i - 31, j + 29)
        absolute = gsw.SA_from_SP(salinity[j, i, wet], gsw.p_from_z(-z, place[1]), *place)
        density = gsw.sigma0(absolute, gsw.CT_from_pt(absolute, theta[j, i, wet]))
        z, density = np.r_[10, z[z > 10]], np.r_[np.interp(10, z, density), density[z > 10]]
        k = np.argmax(density > density[0] + 0.03)
        expected = (
            np.interp(density[0] + 0.03, density[k - 1 : k + 1], z[k - 1 : k + 1]) if k else z[-1]
        )
        assert found[j, i] == pytest.approx(expected, abs=1e-3)


def test_the_bounds_that_skip_levels_hold_in_any_sea():
    warmth, salt = np.meshgrid(np.arange(-2.0, 41), np.arange(0.0, 43))
    density = gsw.sigma0(salt, warmth)
    assert np.abs(np.diff(density, axis=1)).max() < layers.STEEPEST[0]
    assert np.diff(density, axis=0).max() * 1.01 < layers.STEEPEST[1]
    pressure = np.r_[0:100:10, 100:2000:100][:, None, None]
    absolute = gsw.SA_from_SP(35, pressure, np.arange(0, 360, 4), np.arange(-78, 90, 4)[:, None])
    per_metre = np.abs(np.diff(absolute, axis=0)) / np.diff(pressure, axis=0)
    assert 0.8 * np.nanmax(per_metre) + 1e-4 < layers.STEEPEST[2]


def test_heat_content_is_the_integral_of_conservative_temperature():
    absolute = gsw.SA_from_SP(35, gsw.p_from_z(-DEPTH, 30), -30, 30)
    fine = np.linspace(0, 70, 141)
    integral = np.trapezoid(np.interp(fine, DEPTH, gsw.CT_from_pt(absolute, THETA)), fine)
    expected = 1026 * 3991.86795711963 * integral
    assert ov.derive(model(), "heat_content:70")[1, 1] == pytest.approx(expected, rel=1e-9)
    found = ov.derive(
        profiles((DEPTH, THETA), (DEPTH[:5], THETA[:5]), (DEPTH[2:], THETA[2:])), "heat_content:70"
    )
    np.testing.assert_allclose(found, [expected, np.nan, np.nan], rtol=1e-8)


def test_an_isotherm_is_the_deepest_crossing():
    inverted = model(np.array([21, 19, 19, 22, 18, 15.0]))
    assert ov.derive(inverted, "isotherm_depth:20")[1, 1] == 40
    assert all(
        ov.derive(inverted, "isotherm_depth", temperature=t).isnull().all() for t in (10, 25)
    )


def test_profiles_that_cannot_tell_have_no_mixed_layer():
    mixed = np.full(6, 20.0)
    casts = profiles((DEPTH, THETA), (DEPTH, mixed), (DEPTH[2:], THETA[2:]), (DEPTH, THETA, 2))
    shuffled = casts.isel(obs=np.random.default_rng(0).permutation(casts.sizes["obs"]))
    found = ov.derive(shuffled, "mixed_layer_depth").sortby("time")
    without_20_m = 10 + 20 * 0.03 / (24.818152 - 24.765580)
    np.testing.assert_allclose(found, [24.27069, np.nan, np.nan, without_20_m], rtol=1e-5)
    assert ov.derive(casts, "mixed_layer_depth", qc=False)[3] < 11


@pytest.mark.parametrize("levels", [0, 1])
def test_a_day_with_next_to_no_levels_is_no_error(levels):
    few = profiles((DEPTH, THETA)).isel(obs=slice(levels))
    pairs = ov.pair(model().chunk(), few, variable="mixed_layer_depth", allow_empty=True)
    np.testing.assert_array_equal(pairs.verify.superob(km=10).forecast, [np.nan] * levels)


def test_levels_that_end_above_the_bed_cannot_tell_either():
    mixed = model(np.full(6, 20.0))
    cut = mixed.where((mixed.depth < 90) | (mixed.longitude < -29))
    for columns, expected in ((with_bed(cut, [110, 4000, 90]), 100), (cut, np.nan)):
        found = ov.derive(columns, "mixed_layer_depth")
        np.testing.assert_array_equal(found[0], [expected, np.nan, 50])


def test_a_field_of_depths_that_ends_above_the_bed_cannot_tell_either():
    mixed = model(np.full(6, 20.0))
    field = mixed.assign_coords(z=(mixed.depth + 0 * mixed.so).assign_attrs(units="m", axis="Z"))
    columns = with_bed(field.drop_vars("depth").rename_dims(depth="k"), [110, 4000, 90])
    np.testing.assert_array_equal(ov.derive(columns, "mixed_layer_depth")[0], [100, np.nan, 100])


def test_terrain_following_levels():
    levels = {
        "standard_name": "ocean_sigma_coordinate",
        "formula_terms": "sigma: s eta: zeta depth: h",
    }
    flat = model().rename(depth="s").assign_coords(s=("s", -DEPTH / 100, levels))
    bed = xr.full_like(flat.so[0], 100).drop_vars("s").drop_attrs() * flat.latitude / 30
    found = ov.derive(flat.assign(h=bed, zeta=bed * 0), "isotherm_depth:19")
    np.testing.assert_allclose(found, (30 + 20 * 0.8 / 1.8) * bed / 100)


def test_wrong_labels_and_unmarked_land_are_refused():
    with pytest.raises(ValueError, match="impossible value"):
        ov.derive(model(THETA + 273.15), "mixed_layer_depth")
    unlabelled = model(THETA + 273.15)
    del unlabelled.thetao.attrs["units"]
    with pytest.raises(ValueError, match="impossible value"):
        ov.derive(unlabelled, "heat_content:50")
    with pytest.raises(ValueError, match="reach the surface"):
        ov.derive(model().isel(depth=slice(2, None)), "mixed_layer_depth")
    coastal = model().where((model().latitude > 30) | (model().longitude > -30), 0)
    with pytest.raises(ValueError, match="land=0"):
        ov.derive(coastal, "heat_content:50")


def test_the_model_is_sampled_at_each_profile_s_accepted_levels(no_compute):
    some = [0, 1, 4, 5]
    casts = profiles(
        (DEPTH[some], THETA[some]), (DEPTH, THETA, 2, 3), (DEPTH, THETA), (DEPTH, THETA)
    )
    casts["latitude"] = casts.latitude.where(casts.time < casts.time.max(), 50)
    shallow = model(np.where(DEPTH < 40, 20, np.nan))
    with no_compute():
        pairs = ov.pair(
            {"same": model().chunk(), "shallow": shallow}, casts, variable="mixed_layer_depth"
        )
    coarse = 10 + 40 * 0.03 / (25.276123 - 24.765580)
    np.testing.assert_allclose(pairs.observation[:3], [coarse, coarse, 24.27069], rtol=1e-5)
    expected = [[coarse, coarse, 24.27069, np.nan], [10, 10, 30, np.nan]]
    np.testing.assert_allclose(pairs.forecast, expected, rtol=1e-5)
    assert (pairs.verify.counts().outside_domain == 1).all()
    assert "0.03 kg" in pairs.verify.rmse().attrs["pairing"]


def test_a_model_that_was_cut_off_has_no_mixed_layer_at_a_deeper_profile():
    cut = model(np.full(6, 20.0)).isel(depth=slice(4))
    pairs = ov.pair(cut, profiles((DEPTH, THETA)), variable="mixed_layer_depth")
    assert pairs.forecast.isnull().all()


def test_a_stored_mixed_layer_serves_only_when_named_or_alone():
    stored = model().assign(mlotst=xr.full_like(model().so[0], 40).drop_vars("depth").drop_attrs())
    casts = profiles((DEPTH, THETA))
    for forecast, variable, expected in (
        (stored, "mixed_layer_depth", 24.27069),
        (stored, ("mlotst", "mixed_layer_depth"), 40),
        (stored[["mlotst"]], "mixed_layer_depth", 40),
    ):
        assert ov.pair(forecast, casts, variable=variable).forecast.item() == pytest.approx(
            expected
        )
    with pytest.raises(ValueError, match="same parameters"):
        ov.pair(ov.derive(model(), "mixed_layer_depth:0.01"), casts, variable="mixed_layer_depth")
