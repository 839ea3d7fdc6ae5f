"""Units, quantities and calendars."""

import subprocess
import sys

import cftime
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oceanverify.cf.calendars import add_months
from oceanverify.cf.quantity_table import QUANTITIES, are_comparable, identify, quantity_of
from oceanverify.cf.units import conversion, conversion_between


@pytest.mark.parametrize(
    ("source", "target", "scale", "offset"),
    [
        ("mol/(m2 s)", "mmol/(m2 d)", 8.64e7, 0),
        ("mg / (m^3 * day)", "mg m-3 h-1", 1 / 24, 0),
        ("m (above geoid)", "cm", 100, 0),
        ("cm/(s) (true)", "m s-1", 0.01, 0),
        ("DEG C", "kelvin", 1, 273.15),
        ("degC (ITS-90)", "°F", 1.8, 32),
        ("MPa", "db", 100, 0),
        ("N m-2", "Pa", 1, 0),
        ("CM/S", "ms-1", 0.01, 0),
        ("m s^{-1}", "centimeter/s", 100, 0),
        ("kts", "meter second-1", 1852 / 3600, 0),
        ("PSS-78", "1", 1, 0),
        ("ppt", "g kg-1", 1, 0),
        ("kg/kg", "psu", 1000, 0),
        ("(0 - 1)", "percent", 100, 0),
        ("µM", "mmol m-3", 1, 0),
        ("micromole/kg", "mol kg**-1", 1e-6, 0),
        ("ug/L", "mg m^-3", 1, 0),
        ("radians", "degT", 180 / np.pi, 0),
        ("100 km", "METERS", 1e5, 0),
        ("Hours", "s", 3600, 0),
    ],
)
def test_units_as_ocean_files_spell_them(source, target, scale, offset):
    assert_allclose(conversion(source, target), (scale, offset))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("mg/(m3 d)", "mg/(m2 d)"),
        ("g/(m/s)", "g"),
        ("m (x100)", "m"),
        ("Hz", "s"),
        ("degree", "%"),
        ("months", "days"),
        ("days since 2000-01-01", "days since 2001-01-01"),
        ("lg(re 1 mg m-3)", "mg m-3"),
        ("mmol m-3", "umol kg-1"),
        ("C", "A s"),
    ],
)
def test_units_that_no_scale_and_offset_relate(source, target):
    with pytest.raises(ValueError, match="cannot be converted"):
        conversion(source, target)


@pytest.mark.parametrize(
    ("name", "attrs", "quantity", "layer"),
    [
        ("temp", {}, "temperature", None),
        (
            "temp",
            {"long_name": "time-averaged potential temperature"},
            "potential_temperature",
            None,
        ),
        ("temp", {"long_name": "2 metre temperature"}, "air_temperature", "surface"),
        ("btm_temp", {}, "temperature", "floor"),
        ("ua", {"long_name": "Vertically Averaged x-velocity"}, None, "column"),
        ("sst", {"long_name": "SST (anomaly)"}, "temperature_anomaly", "surface"),
        ("temp", {"long_name": "temperature increment"}, None, None),
        ("temp", {"units": "m"}, None, None),
        ("sst", {"long_name": "SST anomaly"}, "temperature_anomaly", "surface"),
        ("thetao", {"long_name": "Sea water temperature"}, "potential_temperature", None),
        (
            "bottomT",
            {"standard_name": "sea_water_potential_temperature"},
            "potential_temperature",
            "floor",
        ),
        ("sea_surface_temperature", {}, "in_situ_temperature", "surface"),
        ("THETA", {"standard_name": "THETA"}, "potential_temperature", None),
        ("x", {"standard_name": "sea_water_x_velocity_at_u_location"}, "x_velocity", None),
        ("vos", {}, "y_velocity", "surface"),
        ("u", {"long_name": "U wind component"}, "eastward_wind", "surface"),
        ("u", {"long_name": "Eastward Water Velocity"}, "eastward_velocity", None),
        ("vbar", {}, "barotropic_y_velocity", "column"),
        (
            "mdt",
            {"standard_name": "sea_surface_height_above_geoid"},
            "mean_dynamic_topography",
            "surface",
        ),
        ("zeta", {"standard_name": "sea_surface_elevation"}, "sea_surface_height", "surface"),
        ("mwd", {"units": "degree", "long_name": "Mean wave direction"}, "any_direction", None),
        ("DOXY", {"units": "micromole/kg"}, "oxygen_per_mass", None),
        ("o2", {"units": "mmol m-3"}, "oxygen_per_volume", None),
        (
            "t",
            {"standard_name": "sea_water_temperature standard_error"},
            "sea_water_temperature_standard_error",
            None,
        ),
    ],
)
def test_what_a_variable_measures(name, attrs, quantity, layer):
    found = identify(name, attrs)
    assert (found.quantity and found.quantity.name, found.layer) == (quantity, layer)


@pytest.mark.parametrize("row", QUANTITIES.values(), ids=QUANTITIES)
def test_a_variable_labelled_from_a_row_is_that_row(row):
    assert quantity_of("unnamed", row.attrs) is row


def test_no_eastward_quantity_is_comparable_with_a_northward_one():
    east = [q for q in QUANTITIES.values() if "eastward" in q.family]
    north = [q for q in QUANTITIES.values() if "northward" in q.family]
    assert len(east) == len(north) > 4
    assert not any(are_comparable(a, b) for a in east for b in north)


def test_possible_ranges_follow_the_units():
    assert_allclose(QUANTITIES["temperature"].possible_in("K"), [253.15, 333.15])
    assert_allclose(QUANTITIES["temperature"].possible_in(None), [-20, 333.15])
    assert_allclose(QUANTITIES["temperature_anomaly"].possible_in("K"), [-40, 40])
    assert QUANTITIES["temperature"].possible_in("m") is None


def test_months_are_added_as_pandas_adds_them():
    dates = pd.to_datetime(["2023-01-31T06", "2023-11-15T00", "2024-02-29T00"])
    for months in (0, 1, 12, 13):
        expected = dates + pd.DateOffset(months=months)
        assert_array_equal(add_months(dates.values, np.array(months)), expected.values)
    start = np.array([cftime.Datetime360Day(2000, 12, 30)])
    assert add_months(start, np.array([2]))[0] == cftime.Datetime360Day(2001, 2, 30)


@pytest.mark.parametrize(("units", "scale"), [("kg/kg", 1000), ("%", 10), ("psu", 1)])
def test_salinity_in_units_of_1_is_in_parts_per_thousand(units, scale):
    observed = {"standard_name": "sea_water_practical_salinity", "units": "1"}
    assert conversion_between({"units": units}, observed) == pytest.approx((scale, 0))


def test_an_ordinary_job_imports_no_library_of_units_or_projections():
    code = (
        "import sys, numpy as np, xarray as xr, oceanverify as ov\n"
        "coords = {'depth': ('depth', [1., 9], {'units': 'm'}), 'lat': [0., 1], 'lon': [0., 1]}\n"
        "a = xr.DataArray(np.ones((2, 2, 2)), coords, list(coords), 'thetao', {'units': 'degC'})\n"
        "ov.pair(a, (a + 273).assign_attrs(units='K'))\n"
        "ov.pair(*(a.rename('uo').assign_attrs(units=units) for units in ('m/s', 'cm/s')))\n"
        "sys.exit(', '.join({'cf_units', 'gsw', 'pyproj', 'shapely'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
