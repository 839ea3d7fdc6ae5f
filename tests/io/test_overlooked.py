"""Depths, times, positions and units that a file gives in an unusual place. All are synthetic."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import oceanverify as ov

NOON = np.datetime64("2020-01-01T12:00", "ns")
MODEL = xr.Dataset(
    {"temp": ("depth", [20.0, 10.0], {"units": "degC"})}, {"depth": ("depth", [0.0, 100.0])}
)
AT_SURFACE, AT_40_M = 20.0, 16.0


@pytest.fixture
def opened(tmp_path):
    """A table from text, or a netCDF file of two samples with these further variables."""

    def read(given, attrs=None, own=None):
        path = tmp_path / "file"
        if isinstance(given, str):
            path.write_text(given + "\n", encoding="utf-8")
        else:
            place = {"lat": ("n", [1.0, 2.0]), "lon": ("n", [1.0, 2.0])}
            temp = {"temp": ("n", [15.0, 15.0], {"units": "degC"} | (own or {}))}
            is_dated = given.keys() & {"date", "day"}
            time = {} if is_dated else {"time": ("n", NOON + np.array([0, 1], "m8[h]"))}
            attrs = {"featureType": "trajectory"} | (attrs or {})
            xr.Dataset(time | place | temp | given, attrs=attrs).to_netcdf(path)
        return ov.open_dataset(path)

    return read


def row(columns, cells, preamble=""):
    return f"{preamble}time,lat,lon,temp,{columns}\n2020-01-01T12:00,1,1,15,{cells}"


def forecast(observations, name="temp"):
    model = MODEL.expand_dims(lat=[0.0, 3.0], lon=[0.0, 3.0])
    return ov.pair(model, observations, variable=("temp", name))["forecast"].dropna("obs").values


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (({}, {"sensor_depth": "40 m below the surface"}), AT_40_M),
        (({}, {"inst_depth": 40}), AT_40_M),
        (({"depth": ((), 90.0, {"units": "m"})}, {}, {"sensor_depth": 40}), AT_40_M),
        ((row("note", "x", "Depth below surface (m): 40\n"),), AT_40_M),
        ((row("note", "x", "Logger depth: 40 m\n"),), AT_40_M),
        (({}, {"water_depth": 120, "site_depth": 120}), AT_SURFACE),
        ((row("air pressure (hPa),mast height (m),visibility (m)", "1013,25,9000"),), AT_SURFACE),
    ],
)
def test_a_depth_that_is_stated_is_used(opened, given, expected):
    assert_allclose(forecast(opened(*given)), expected)


def test_feet_in_a_name(opened):
    assert_allclose(
        opened(row("temp_100ft", "15")).dropna("obs", subset=["temp_100ft"]).depth, 30.48
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((row("pressure", "1013.2"),), "pressure"),
        ((row("Abs Pres (kPa)", "503"),), "Abs Pres"),
        ((row("DepSM,sst", "40,20"),), "DepSM"),
        ((row("elevation (m)", "-40"),), "elevation"),
        ((row("level", "40"),), "level"),
        ((row("Bin", "3"),), "Bin"),
        ((row("Press (d-bar)", "40"),), "Press"),
        ((row("Vertical Position m", "40"),), "Vertical"),
        ((row("ctd_pressure", "40"),), "ctd_pressure"),
        ((row("bottle_depth", "40"),), "bottle_depth"),
        ((row("thermistor_depth", "40"),), "thermistor_depth"),
        ((row("minimumDepthInMeters", "40"),), "minimumDepth"),
        (({}, {"z": -40}), "z"),
        (({}, {}, {"height": -40}), "height"),
        ((row("Tiefe (m)", "40"),), "Tiefe"),
        ((row("temp_5,temp_40", "15,15"),), "temp_40"),
        (({"height": ((), -40.0, {"units": "m"})},), "height"),
        (({"depth": ("n", ["40", "40"])},), "depth"),
        (({"z": ("n", [3.0, 3], {"units": "m", "long_name": "height above sea bed"})},), "z"),
        (({}, {"geospatial_vertical_min": 39, "geospatial_vertical_max": 41}), "geospatial"),
        (({}, {"deployment_depth": "40m"}), "deployment_depth"),
        (({}, {}, {"initial_sensor_depth": 40}), "initial_sensor_depth"),
    ],
)
def test_a_hint_of_a_depth_is_put_to_the_user(opened, given, cause):
    observations = opened(*given)
    with pytest.raises(ValueError, match=f"copied from {cause}"):
        forecast(observations)
    assert_allclose(forecast(ov.declare(observations, depth=False)), AT_SURFACE)


def test_a_hint_can_be_declared_and_spares_the_surface(opened):
    observations = opened(row("DepSM,sst", "40,20"))
    assert_allclose(forecast(ov.declare(observations, depth=("possible_depth", "m"))), AT_40_M)
    surface = MODEL.isel(depth=0, drop=True).expand_dims(lat=[0.0, 3.0], lon=[0.0, 3.0])
    assert ov.pair(surface.rename(temp="sst"), observations, variable="sst").verify.n() == 1


def parts(**numbers):
    numbers = {"year": 2020, "month": 1} | numbers
    return {name: ("n", [number] * 2) for name, number in numbers.items()}


@pytest.mark.parametrize(
    "given",
    [
        (parts(day=1, hr=11, min=60),),
        (parts(day=1.5),),
        ({"time": ("n", ["2020-01-01 07:00"] * 2, {"time_zone": "UTC-5"})},),
        ({"time": ("n", ["2020-01-01 12:00Z"] * 2)}, {"time_zone": "EST"}),
        ("UTC offset: -5\ntime,x\n2020-01-01 07:00,1",),
        ("time,utc_offset,x\n2020-01-01 08:30,-3.5,1",),
        ("time (UTC+9.5),x\n2020-01-01 21:30,1",),
    ],
)
def test_a_time_is_put_together(opened, given):
    assert (opened(*given)["time"] == NOON).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("datetime,tz_cd,x\n2020-01-01 07:00,EST,1", "'EST' time"),
        ("time,tz,x\n2020-01-01 07:00,-5,1\n2020-07-01 07:00,-4,1", "mixed"),
        ({"time": ("n", ["2020-01-01 07:00"] * 2, {"time_zone": "EST"})}, "'EST' time"),
        ({"date": ("n", ["2020-01-01"] * 2), "time": ("n", ["06:00"] * 2)}, "'time' looks like"),
        ({"date": ("n", [NOON.astype("M8[D]")] * 2), "hour": ("n", [6, 7])}, "'hour' looks like"),
        ("date,time,half\n2020-01-01,06:00,AM\n2020-01-01,06:00,PM", "AM and PM"),
        ({"temp": ("k", [1.0, 2, 3]), "depth": ("k", [5.0, 9, 5])}, "nothing links"),
        ("date,GMT,x\n2020-01-01,0630,1", "'GMT' looks like"),
        ("time,elapsed (s)\n2020-01-01 07:00,0\n2020-01-01 07:00,90000", "'elapsed' looks like"),
        ("time,lat_deg,lat_min,lon\n2020-01-01,10,30.5,2", "their minutes"),
        ("time,lat,lon (deg W)\n2020-01-01,10,-30", "negative, yet in 'deg W'"),
        ({"lon": ("n", [1.0, -999.0])}, "the longitude -999"),
        (row("depth,sample_depth", "150,40"), "depth of the bed"),
        ("/begin_header\n/fields=date,time,Wt\n/end_header\n20200101,06:00:00,1", "SeaBASS"),
    ],
)
def test_what_would_be_misplaced_is_refused(opened, given, message):
    with pytest.raises(ValueError, match=message):
        opened(given)


def test_attributes_place_only_what_stays_in_one_place(opened):
    track = "x,{},{}\n1,10.5,20.5\n2,11.5,21.5"
    assert "latitude" not in opened("Lat: 10.5\nLon: 20.5\n" + track.format("GPS Lat", "GPS Lon"))
    when = "Date: 2020-01-01\nTime (UTC): 12:00\n"
    assert "time" not in opened(when + track.format("lat", "lon"))
    assert opened(when + "lat,lon,depth\n1,2,3")["time"] == NOON
    assert opened("Date: 2020-01-01\nUTC time: 12:00\nlat,lon,depth\n1,2,3")["time"] == NOON


def test_named_sensors_lie_at_unknown_depths(opened):
    chain = opened({"sensor": ["top", "low"], "temp": (("n", "sensor"), np.ones((2, 2)))})
    with pytest.raises(ValueError, match=r"'sensor' .* are unknown"):
        forecast(chain)


def test_indices_may_count_from_one(opened):
    parents = ("k", [1, 1], {"instance_dimension": "n", "start_index": 1})
    assert_array_equal(opened({"parent": parents, "temp": ("k", [1.0, 2])})["latitude"], [1, 1])


def test_a_cast_keeps_one_time_beside_its_seconds(opened):
    cast = "time,elapsed (s),depth\n2020-01-01 12:00,0,1\n2020-01-01 12:00,900,400"
    assert (opened(cast)["time"] == NOON).all()


def test_hemispheres_in_columns_of_their_own(opened):
    found = opened("time,lat,NS,lon,EW\n2020-01-01,10,S,20,E\n2020-01-02,10,n,20,w")
    assert_array_equal([found["latitude"], found["longitude"]], [[-10, 10], [20, -20]])


@pytest.mark.parametrize(
    ("text", "name", "units"),
    [
        (row("hs_ft", "3.5"), "hs_ft", "ft"),
        (row("Hs/ft", "3.5"), "Hs/ft", "ft"),
        (row("u_cm_s", "3.5"), "u_cm_s", "cm/s"),
        (row('"Air, °F"', "60.5"), "Air, °F", "°F"),
        (row("hs,units", "3.5,ft"), "hs", "ft"),
        (row("hs", "3.5", "Units: feet\n"), "hs", "feet"),
        (row("hs", "3.5", "Units: metric\n"), "hs", None),
    ],
)
def test_units_outside_brackets(opened, text, name, units):
    assert opened(text)[name].attrs.get("units") == units


def test_keys_of_several_words_above_columns_parted_by_spaces(opened):
    rows = "".join(f"2020-01-01T13:{minute:02} 50 1\n" for minute in range(30))
    found = opened(f"# Time zone: UTC+1\n# Sensor depth: 40 m\n# Unit: cm\ntime x y\n{rows}")
    assert (found["time"][0], found["depth"][0], found["x"].units) == (NOON, 40, "cm")


def kept(observations, name, **qc):
    """The mean of the values that pass QC."""
    values = observations[name].assign_attrs(units="1")
    return -ov.pair(xr.DataArray(np.zeros(values.shape), dims="obs"), values).verify.bias(**qc)


@pytest.mark.parametrize(
    "flags",
    [
        "Sea Temp QC Flag,Sal QC Flag",
        "Sea Temp [degC] QC Flag,Sal [psu] QC Flag",
        "F_Sea_Temp,F_Sal",
        "waveFlagPrimary,note",
        "editflag,note",
        "T_qual,note",
        "QualityCode,note",
    ],
)
def test_flags_under_other_headings(opened, flags):
    table = opened(f"time,Sea Temp,Sal,{flags}\n2020-01-01,15,35,1,4\n2020-01-02,25,35,4,1")
    assert kept(table, "Sea Temp", qc=[1]) == 15
    with pytest.raises(ValueError, match="no known scheme"):
        kept(table, "Sea Temp")


def test_components_take_the_flags_of_speed_and_direction(opened):
    rows = "2020-01-01,15,1,2,2\n2020-01-02,25,1,4,2\n2020-01-03,45,1,2,4"
    assert kept(opened(f"time,U_320,CS_300,QCS_5300,QCD_5310\n{rows}"), "U_320") == 15


def test_coops_tests_reject_and_its_units_are_open(opened):
    rows = "2020-01-01 12:00,1.5,0,3,0,0,0,v\n2020-01-01 13:00,2.5,0,0,0,1,0,p"
    gauge = opened(f"Date Time, Water Level, Sigma, O, F, R, L, Quality\n{rows}")
    assert (kept(gauge, "Water Level"), gauge["Water Level"].units) == (1.5, "m or ft")


def test_quantities_in_rows_come_apart(opened):
    rows = ["TEMP,15,degC,1", "PSAL,35,psu,1", "TEMP,25,degC,4"]
    table = opened("variable,value,unit,value_qc,time\n" + ",2020-01-01\n".join([*rows, ""]))
    assert (kept(table, "TEMP", qc=[1]), kept(table, "PSAL", qc=[1])) == (15, 35)
    assert (table["TEMP"].units, table["PSAL"].units) == ("degC", "psu")


ODV = "Cruise\tStation\tType\t{}\tlat\tlon\t{}\tQV:SEADATANET\nA\t1\t*\t{}\t1\t-2\t{}\t1"
START = "2019-12-25T00:00"


@pytest.mark.parametrize(
    "text",
    [
        ODV.format("yyyy-mm-ddThh:mm", "time_ISO8601", START, "2020-01-01T12:00"),
        ODV.format("yyyy-mm-ddThh:mm", "Chronological Julian Date [days]", START, 2458850.5),
        ODV.format("mon/day/yr\thh:mm", "x", "01/01/2020\t12:00", 1),
        "Epoch Time,lat,lon\n1577880000,1,-2",
        "STN_ID,DATE,Q_FLAG,LATITUDE,LONGITUDE,DEPTH,VCAR\nC1,01/01/2020 12:00,1,1,2,4000,3",
    ],
)
def test_times_and_places_as_centres_write_them(opened, text):
    found = opened(text)
    assert (found["time"], found["longitude"], "depth" in found) == (NOON, -2, False)


@pytest.mark.parametrize(
    "text",
    [
        "EXPOCODE,DATE,TIME,LATITUDE,LONGITUDE,DEPTH,CTDPRS,temp\n,,,,,METERS,DBAR,ITS-90\n"
        "318M,20200101,1200,1,1,900,40.2,15\nEND_DATA",
        "time,lat,lon,PRESPR01 [decibar=10000 pascals],temp\n2020-01-01,1,1,40.2,15",
    ],
)
def test_pressures_as_centres_write_them(opened, text):
    assert_allclose(forecast(opened(text)), AT_40_M, atol=0.01)


def test_a_hint_counts_beside_any_temperature(opened):
    assert "possible_depth" in opened("time,TEMPPR01 [degC],Tiefe [m]\n2020-01-01,15,40").variables


@pytest.mark.parametrize(
    ("name", "gap"), [("temp", -9.99e-29), ("u (cm/s)", 999.9), ("sla (m)", -9.999), ("hs", 9.999)]
)
def test_gaps_that_would_be_possible_values(opened, name, gap):
    table = opened(f"time,lat,lon,{name}\n2020-01-01,1,1,2\n2020-01-02,9.999,1,{gap}")
    assert_array_equal([table[name.split()[0]], table["latitude"]], [[2, np.nan], [1, 9.999]])
