import cftime
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oceanverify.io import open_dataset

NAN = np.nan


@pytest.fixture
def decoded(tmp_path, write_raw):
    def read(values, attrs, name="v"):
        return open_dataset(write_raw(tmp_path / "a.nc", {name: ("y x", [values], attrs)}))[name][0]

    return read


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        (np.float32([1, 9.96921e36]), {}, [1, NAN]),
        (np.float32([1, 1e20]), {"missing_value": 1e20}, [1, NAN]),
        (np.float32([1, 2, 3]), {"missing_value": np.float32([1, 3])}, [NAN, 2, NAN]),
        (np.float32([-1, 0.1, 41]), {"valid_min": "0", "valid_max": "0.1"}, [NAN, 0.1, NAN]),
        (np.float32([1, 2]), {"valid_min": 0.0, "valid_max": 0.0}, [1, 2]),
        (np.int16([5, -99]), {"Scale_Factor": 0.1, "FillValue": -99}, [0.5, NAN]),
        (np.int16([1, -32767]), {"units": "cm"}, [1, NAN]),
        (np.int8([1, -127]), {"units": "cm"}, [1, -127]),
        (np.int16([0, 5]), {"missing_value": 1e37, "scale_factor": 2.0}, [0, 10]),
        (
            np.int16([-301, 100, 4501]),
            {"valid_range": np.int16([-300, 4500]), "scale_factor": 0.01, "add_offset": 273.0},
            [NAN, 274, NAN],
        ),
        (
            np.int16([-100, 3000, 5000]),
            {"valid_range": [-2.0, 40.0], "scale_factor": 0.01},
            [-1, 30, NAN],
        ),
        (
            np.int8([1, -56, -3, -1]),
            {"_Unsigned": "true", "_FillValue": -1, "valid_max": np.int8(-6)},
            [1, 200, NAN, NAN],
        ),
    ],
)
def test_missing_and_packed_values(decoded, values, attrs, expected):
    found = decoded(values, attrs)
    assert_allclose(found, expected, rtol=1e-6)
    assert set(found.attrs) <= {"units", "valid_range_applied"}


def test_fine_packing_on_a_large_offset_keeps_its_steps(decoded):
    found = decoded(np.int16([0, 1]), {"scale_factor": 1e-6, "add_offset": 300.0})
    assert_allclose(np.diff(found), 1e-6, rtol=1e-6)


def test_flags_stay_integers_and_ignore_their_range(decoded):
    found = decoded(np.int8([-128, 5, 9]), {"_FillValue": -128, "valid_max": 5}, "quality_level")
    assert found.dtype == "i1"
    assert_array_equal(found, [-128, 5, 9])


def test_pressure_keeps_levels_just_above_the_surface(decoded):
    assert_array_equal(decoded(np.float32([-1, 5]), {"valid_min": 0.0}, "PRES"), [-1, 5])


@pytest.mark.parametrize(
    ("value", "units", "expected"),
    [
        (25567.333333333, "Days since 1950-01-01 00:00:00 utc", "2020-01-01T08"),
        (1, "hour since 2020-01-01 12", "2020-01-01T13"),
        (0, "hrs since 2020-01-01T00:00:00+10:00", "2019-12-31T14"),
        (17698224, "hours since 0001-01-01 00:00:00", "2020-01-01"),
        (1577836800000000001, "nanoseconds since 1970-01-01", "2020-01-01T00:00:00.000000001"),
        (372.5, "months since 1955-01-01 00:00:00", "1986-01-16T12"),
        (14, "months since 2019-01-15", "2020-03-15"),
        (2, "years since 2018-01-01", "2020-01-01"),
    ],
)
def test_times(tmp_path, write_raw, value, units, expected):
    variables = {"time": ("time", [value], {"units": units}), "v": ("time x", [[1.0] * 3], {})}
    found = open_dataset(write_raw(tmp_path / "a.nc", variables))["time"].values
    assert found.dtype == "M8[ns]"
    assert found == np.datetime64(expected)


def test_climatology_in_the_year_zero(decoded):
    found = decoded([366.0, 1096.0], {"units": "hour since 0000-01-01 00:00:00"})
    assert [date.month for date in found.values] == [1, 2]


def test_months_of_a_360_day_calendar(decoded):
    found = decoded([1.5, 2], {"units": "months since 2000-01-01", "calendar": "360_day"})
    assert found.values[0] == cftime.Datetime360Day(2000, 2, 16)


def test_unusable_time_units_name_the_file(decoded):
    with pytest.raises(ValueError, match=r"a\.nc.*days since launch"):
        decoded([0.0, 1], {"units": "days since launch"}, "time")


def test_leads_are_durations_and_wave_periods_are_not(decoded):
    lead = decoded([12.0, 36], {"units": "Hours"}, "leadtime")
    assert_array_equal(lead, np.array([12, 36], "m8[h]"))
    assert decoded([8.0, 9], {"units": "seconds"}, "period").dtype == float


@pytest.mark.parametrize(
    ("epoch", "expected"),
    [
        ("2020-01-01 06:00:00 0:00", "2020-01-01T06"),
        ("2020-1-1 6:0:0.0 10:00", "2019-12-31T20"),
        ("2020-01-01 06:00 -6", "2020-01-01T12"),
        ("2020-01-01_12-30-00", "2020-01-01T12:30"),
        ("13/01/2020 06:00 +01:00 (UTC)", "2020-01-13T05"),
        ("2020-01-01 -0330", "2020-01-01T03:30"),
        ("2020-01-01T06:00:00 UTC+1", "2020-01-01T05"),
        ("2020-01-01_06:00:00 +0000 UTC", "2020-01-01T06"),
        ("2020-01-01 06:00:00.5 ! NCDASE - BASE_DAT", "2020-01-01T06:00:00.5"),
    ],
)
def test_time_zones_of_epochs(decoded, epoch, expected):
    assert decoded([0.0], {"units": f"hours since {epoch}"}).values == np.datetime64(expected)


@pytest.mark.parametrize(
    "epoch",
    [
        *(f"2020-01-01 {end}" for end in ("00:00 EST", "00:00 MSK", "06:00 PM", "noon", "1200")),
        "2020/01/01 00:00 Europe/Paris",
        "02-03-1950",
    ],
)
def test_an_epoch_is_understood_whole_or_refused(decoded, epoch):
    with pytest.raises(ValueError, match=epoch):
        decoded([0.0], {"units": f"hours since {epoch}"}, "time")


@pytest.mark.parametrize(("clock", "expected"), [("00", "2000-01-01T06"), ("12", "2000-01-01T18")])
def test_julian_days(decoded, clock, expected):
    attrs = {"units": f"days since -4713-01-01T{clock}:00:00Z", "calendar": "julian"}
    assert decoded([2451545.25], attrs).values == np.datetime64(expected)


def test_a_stale_range_does_not_blank_positions(decoded):
    attrs = {"units": "degrees_north", "valid_min": -78.0, "valid_max": -67.0}
    assert_array_equal(decoded([-70.0, 45, -999], attrs, "nav_lat"), [-70, 45, NAN])


@pytest.mark.parametrize(
    "attrs",
    [
        {"valid_range": np.uint8([0, 100]), "flag_values": np.uint8([251, 254])},
        {"standard_name": "sea_ice_area_fraction", "flag_values": np.int8([-5, -2])},
    ],
)
def test_codes_among_ice_fractions_are_missing(decoded, attrs):
    attrs |= {"scale_factor": 0.01, "flag_meanings": "pole_hole land"}
    found = decoded(np.uint8([0, 35, 251, 254]), attrs)
    assert_allclose(found, [0, 0.35, NAN, NAN], rtol=1e-6)
    assert "flag_values" not in found.attrs


def test_unsigned_seconds(decoded):
    attrs = {"units": "seconds since 1970-01-01", "_Unsigned": "true"}
    assert decoded(np.int32([-(2**31)]), attrs).values == np.datetime64("2038-01-19T03:14:08")


@pytest.mark.parametrize("scale", ["0,01", "1/100", [0.1, 0.2]])
def test_a_scale_that_is_not_one_number_is_refused(decoded, scale):
    with pytest.raises(ValueError, match="'v' has the scale_factor"):
        decoded(np.int16([1, 2]), {"scale_factor": scale})
