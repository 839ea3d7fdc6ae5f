import gsw
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from oceanverify.io import open_dataset

NAN = np.nan
DAYS = {"units": "days since 2020-01-01"}
CELSIUS = {"units": "degC"}
PROFILES = {
    "time": ("profile", [0.0, 1.0], DAYS),
    "lat": ("profile", [10.0, 20.0], {}),
    "lon": ("profile", [30.0, 40.0], {}),
}
LEVELS = {"depth": ("z", [5.0, 10, 5], {}), "temp": ("z", [1, NAN, 3], CELSIUS)}
COUNTS = {"row_size": ("profile", [2, 1], {"sample_dimension": "z"})}
GEOMETRIES = {
    "padded": PROFILES
    | {
        "depth": ("profile z", [[5, 10], [5, NAN]], {}),
        "temp": ("profile z", [[1, NAN], [3, NAN]], CELSIUS),
    },
    "contiguous": PROFILES | LEVELS | COUNTS,
    "indexed": PROFILES | LEVELS | {"parent": ("z", [0, 0, 1], {"instance_dimension": "profile"})},
    "nested": PROFILES
    | LEVELS
    | COUNTS
    | {
        "parent": ("profile", [1, 0], {"instance_dimension": "station"}),
        "lat": ("station", [20.0, 10.0], {}),
        "lon": ("station", [40.0, 30.0], {}),
    },
    "points": LEVELS
    | {
        name: ("z", np.take(values, [0, 0, 1]), attrs)
        for name, (_, values, attrs) in PROFILES.items()
    },
}


@pytest.fixture
def opened(tmp_path, write_raw):
    def read(*files, attrs=None, **options):
        paths = [write_raw(tmp_path / f"{n}.nc", file, attrs) for n, file in enumerate(files)]
        return open_dataset(paths, **options)

    return read


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_every_cf_geometry_gives_the_same_points(opened, geometry):
    found = opened(GEOMETRIES[geometry])
    assert dict(found.sizes) == {"obs": 3}
    assert not found.indexes
    assert_array_equal(found["temp"], [1, NAN, 3])
    assert_array_equal(found["depth"], [5, 10, 5])
    assert_array_equal(found["latitude"], [10, 10, 20])
    assert_array_equal(found["time"].dt.day, [1, 1, 2])


def test_stations_that_share_their_times(opened):
    stations = PROFILES | {"time": ("time", [0.0, 1, 2], DAYS)}
    stations["temp"] = ("time profile", np.arange(6.0).reshape(3, 2), CELSIUS)
    found = opened(stations, attrs={"featureType": "timeSeries"})
    assert_array_equal(found["temp"], 2 * (found["time"].dt.day - 1) + (found["latitude"] == 20))


def test_each_variable_may_have_its_own_row_sizes(opened):
    salinity = {
        "sal_size": ("profile", [0, 1], {"sample_dimension": "s"}),
        "sal": ("s", [35.0], {}),
    }
    assert_array_equal(opened(GEOMETRIES["contiguous"] | salinity)["sal"], [NAN, NAN, 35])
    with pytest.raises(ValueError, match="row_size"):
        opened(PROFILES | LEVELS | {"row_size": ("profile", [2, 2], {"sample_dimension": "z"})})


def test_what_is_measured_once_for_a_profile_counts_once(opened):
    found = opened(GEOMETRIES["padded"] | {"wind": ("profile", [7.0, 8.0], {"units": "m/s"})})
    assert_array_equal(found["wind"], [7, NAN, 8])


def test_bins_of_a_current_profiler_lie_above_the_sensor(opened):
    profiler = PROFILES | {
        "DEPTH": ("profile", [50.0, 51.0], {"standard_name": "depth"}),
        "HEIGHT_ABOVE_SENSOR": ("HEIGHT_ABOVE_SENSOR", [5.0, 10], {"positive": "up", "axis": "Z"}),
        "UCUR": ("profile HEIGHT_ABOVE_SENSOR", np.ones((2, 2)), {}),
    }
    assert_array_equal(opened(profiler)["depth"], [45, 40, 46, 41])


SERIES = {"time": ("time", [0.0, 1.0], DAYS), "temp": ("time", [1.0, 2.0], CELSIUS)}


def test_a_station_can_be_given_its_position(opened):
    assert set(opened(SERIES).coords) == {"time"}
    found = opened(SERIES, position=(52, 4, 3))
    assert [found[name].values.tolist() for name in ("latitude", "longitude", "depth")] == [
        [52, 52],
        [4, 4],
        [3, 3],
    ]


def test_a_series_of_means_keeps_its_bounds(opened):
    found = opened(SERIES | {"time_bnds": ("time nv", [[0.0, 1], [1, 2]], {})})
    assert_array_equal(found.coords["time_end"].dt.day, [2, 3])


def test_pressure_needs_a_latitude(opened):
    series = SERIES | {"PRES": ("time", [100.0, 200.0], {"units": "dbar"})}
    assert_allclose(opened(series, position=(30, 0))["depth"], -gsw.z_from_p([100, 200], 30))
    with pytest.raises(ValueError, match="position="):
        opened(series)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position": (120, 30)}, "in that order"),
        ({"position": (1, 2)}, "fixed stations"),
        ({"data_mode": "adjusted"}, "use one of"),
        ({"data_mode": "delayed"}, "no data modes"),
        ({"data_mode": "raw"}, "no data modes"),
    ],
)
def test_options_that_cannot_apply(opened, options, message):
    with pytest.raises(ValueError, match=message):
        opened(GEOMETRIES["points"], **options)


def test_points_and_grids_do_not_mix(save, synthetic_grid):
    grid = synthetic_grid([0, 1])
    with pytest.raises(ValueError, match="is a grid"):
        open_dataset(save(grid, grid.isel(lat=0, lon=0)))
    with pytest.raises(ValueError, match="is a grid"):
        open_dataset(save(grid), position=(0, 0))


def mooring(vertical, **others):
    flag = ("TIME DEPTH", np.int8([[1], [4]]), {})
    return {
        "TIME": ("TIME", [0.0, 1.0], DAYS),
        "LATITUDE": ("LATITUDE", [10.0], {}),
        "LONGITUDE": ("LONGITUDE", [20.0], {}),
        "POSITION_QC": ("POSITION", np.int8([1]), {}),
        vertical: ("TIME DEPTH", [[5.0], [5.0]], {"units": "dbar" if vertical == "PRES" else "m"}),
        f"{vertical}_QC": flag,
        "TEMP": ("TIME DEPTH", [[1.0], [2.0]], CELSIUS),
        "TEMP_QC": flag,
        **others,
    }


OCEANSITES = {"Conventions": "OceanSITES-1.3"}


def test_files_concatenate_without_rejecting_each_others_depths(opened):
    salinity = ("TIME DEPTH", [[35.0], [36.0]], {"QC_indicator": "bad data"})
    found = opened(mooring("DEPH"), mooring("PRES", PSAL=salinity), attrs=OCEANSITES)
    assert_array_equal(found["PSAL"], [NAN, NAN, 35, 36])
    assert_array_equal(found["PSAL_QC"], [-1, -1, 4, 4])
    assert_array_equal(found["DEPH_QC"], [1, 4, 1, 1])
    assert_array_equal(found["PRES_QC"], [1, 1, 1, 4])
    flags = found["TEMP"].attrs["ancillary_variables"].split()
    assert sorted(flags) == ["DEPH_QC", "POSITION_QC", "PRES_QC", "TEMP_QC"]
    assert {found[flag].attrs["conventions"] for flag in flags} == {"OceanSITES reference table 2"}
    assert [found[flag].attrs.get("flag_role") for flag in sorted(flags)] == [
        "depth",
        "position",
        "depth",
        None,
    ]


def test_files_in_other_units_or_schemes_are_refused(opened):
    kelvin = ("TIME DEPTH", [[280.0], [281.0]], {"units": "K"})
    qartod = ("TIME DEPTH", np.int8([[1], [2]]), {"conventions": "QARTOD"})
    for other, message in [({"TEMP": kelvin}, "'K'"), ({"TEMP_QC": qartod}, "flag schemes")]:
        with pytest.raises(ValueError, match=message):
            opened(mooring("DEPH"), mooring("DEPH", **other), attrs=OCEANSITES)


@pytest.mark.parametrize(
    ("mode", "expected"), [("best", [1.5, NAN]), ("raw", [1, 2]), ("delayed", [1.5, NAN])]
)
def test_copernicus_adjusted_values_follow_the_data_mode(opened, mode, expected):
    adjusted = {
        "TEMP_ADJUSTED": ("TIME DEPTH", [[1.5], [NAN]], {"data_mode": "D"}),
        "TEMP_ADJUSTED_QC": ("TIME DEPTH", np.int8([[1], [4]]), {}),
    }
    found = opened(mooring("PRES", **adjusted), attrs=OCEANSITES, data_mode=mode)
    assert_array_equal(found["TEMP"], expected)


def characters(words, width=8):
    return np.array(words, f"S{width}")[..., None].view("S1")


def test_argo_parameters_have_their_own_modes(opened):
    def levels(*values):
        return "N_PROF N_LEVELS", np.array(values, "S1" if values[0] == "1" else "f4")[:, None], {}

    float_ = {
        "PLATFORM_NUMBER": ("N_PROF STRING8", characters(["1", "1"]), {}),
        "CYCLE_NUMBER": ("N_PROF", [1, 2], {}),
        "STATION_PARAMETERS": (
            "N_PROF N_PARAM STRING8",
            characters([["PRES", "TEMP", "DOXY"], ["DOXY", "PRES", "TEMP"]]),
            {},
        ),
        "PARAMETER_DATA_MODE": ("N_PROF N_PARAM", characters(["RDR", "DRA"], 3), {}),
        "JULD": ("N_PROF", [0.0, 1.0], DAYS),
        "LATITUDE": ("N_PROF", [0.0, 0.0], {}),
        "LONGITUDE": ("N_PROF", [0.0, 0.0], {}),
        "PRES": levels(5, 6),
        "TEMP": levels(1, 2),
        "TEMP_ADJUSTED": levels(NAN, 20),
        "TEMP_QC": levels("1", "3"),
        "TEMP_ADJUSTED_QC": ("N_PROF N_LEVELS", characters(["4", " "], 1), {}),
        "DOXY": levels(3, 4),
        "DOXY_ADJUSTED": levels(30, 40),
    }
    best, delayed = opened(float_), opened(float_, data_mode="delayed")
    assert_array_equal(best["TEMP"], [NAN, 20])
    assert_array_equal(best["TEMP_QC"], np.int8([4, -1]), strict=True)
    assert_array_equal(best["DOXY"], [3, 40])
    assert_array_equal(delayed["DOXY"], [NAN, 40])
    assert_array_equal(opened(float_, data_mode="raw")["TEMP_QC"], [1, 3])
    assert delayed.attrs["data_mode"] == delayed["DOXY"].attrs["data_mode"] == "delayed"


def test_argo_table_without_adjusted_values_never_gives_raw_ones_for_them(tmp_path):
    path = tmp_path / "argo.csv"
    path.write_text(
        "platform_number,data_mode,time,latitude,longitude,pres,temp,temp_qc\n"
        ",,UTC,degrees_north,degrees_east,decibar,degree_Celsius,\n"
        "1900001,D,2020-01-01T00:00:00Z,0,0,5,20,1\n"
    )
    with pytest.raises(ValueError, match="PRES_ADJUSTED"):
        open_dataset(path)
    raw = open_dataset(path, data_mode="raw")
    assert raw["temp_qc"].attrs["conventions"] == "Argo reference table 2"
    assert raw["platform"] == "1900001"


def test_class4_with_leads_and_units(opened, save):
    fill = {"_FillValue": 99999.0}
    forecast = np.arange(8.0).reshape(2, 1, 2, 2)
    file = {
        "juld": ("numobs", [0.0, 0.5], DAYS),
        "latitude": ("numobs", [1.0, 2.0], {"units": "Degrees"}),
        "longitude": ("numobs", [3.0, 4.0], {"units": "Degrees"}),
        "depth": ("numobs numdeps", [[5.0, 10], [5, 99999]], {"units": "metre", **fill}),
        "leadtime": ("numfcsts", [12.0, 36.0], {"units": "Hours"}),
        "varname": ("numvars length", characters(["votemper"]), {}),
        "unitname": ("numvars length", characters(["degC"]), {}),
        "observation": ("numobs numvars numdeps", [[[1.0, 2]], [[3, 99999]]], fill),
        "climatology": ("numobs numvars numdeps", [[[7.0, 8]], [[9, 99999]]], fill),
        "qc": ("numobs numvars numdeps", np.int16([[[0, 1]], [[0, -1]]]), {"_FillValue": -1}),
        "forecast": ("numobs numvars numfcsts numdeps", forecast, fill),
    }
    found = opened(file, file)
    assert found["forecast"].dims == ("model", "variable", "lead", "obs")
    assert_array_equal(found["forecast"][:, 0, 1], [[2, 3, 6] * 2, [7, 8, 9] * 2])
    assert_array_equal(found["lead"], np.array([12, 36], "m8[h]"))
    assert list(found["model"].values) == ["forecast", "climatology"]
    assert found["units"].sel(variable="votemper") == "degC"
    xr.testing.assert_equal(open_dataset(save(found)), found)


def passing(found, name):
    return found.verify(forecast=name, observation=name).n(dim=[]).values.tolist()


@pytest.mark.parametrize("stated", [{}, {"sample_dimension": "traj"}, {"sample_dimension": "n"}])
def test_ragged_drifters_are_known_by_their_counts(opened, stated):
    north = {"units": "degrees_north"}
    found = opened(
        {
            "ID": ("traj", [70, 80], {"cf_role": "trajectory_id"}),
            "rowsize": ("traj", [1, 2], stated),
            "deploy_lat": ("traj", [-1.0, -2], north),
            "deploy_date": ("traj", [-9.0, -8], DAYS),
            "time": ("n", [0.0, 0, 1], DAYS),
            "lat": ("n", [1.0, 2, 3], north),
            "lon": ("n", [1.0, 2, 3], {}),
            "ve": ("n", [0.1, 0.2, 0.3], {}),
        }
    )
    assert found["platform"].values.tolist() == ["70", "80", "80"]
    assert_array_equal(found["latitude"], [1, 2, 3])
    assert_array_equal(found["time"].dt.day, [1, 1, 2])


@pytest.mark.parametrize(
    ("attrs", "depth"),
    [
        ({"latitude": "52.0", "longitude": 4, "instrument_nominal_depth": 30}, 30),
        ({"Lat": "52 N", "Lon": "4 degrees_east", "depth": "30 m"}, 30),
        ({"geospatial_vertical_min": -30, "geospatial_vertical_max": -30}, 30),
        ({"geospatial_vertical_min": 5, "geospatial_vertical_max": 30}, None),
    ],
)
def test_a_place_that_stands_only_in_global_attributes(opened, attrs, depth):
    bounds = {"lat_min": 51.999, "lat_max": 52.001, "lon_min": 4, "lon_max": 4}
    found = opened(SERIES, attrs={f"geospatial_{k}": v for k, v in bounds.items()} | attrs)
    assert_allclose([found["latitude"], found["longitude"]], [[52, 52], [4, 4]])
    assert (found["depth"].values[0] if "depth" in found else None) == depth


def test_the_depth_of_a_wave_buoy_is_that_of_the_bed(opened):
    waves = {"time": SERIES["time"], "hs": ("time", [1.0, 2], {"units": "m"})}
    assert "depth" not in opened(waves, attrs={"depth": 120})


def test_a_cast_with_its_time_and_place_in_global_attributes(opened):
    attrs = {"latitude": 1, "longitude": 2, "date": "2020-01-02", "time": "06:00", "cycle": "7"}
    found = opened(LEVELS, attrs=attrs)
    assert (found["time"] == np.datetime64("2020-01-02T06")).all()
    assert_array_equal(found["cycle"], [7, 7, 7])


@pytest.mark.parametrize(
    ("conventions", "pressures", "others", "of_the_sea"),
    [
        ("IMOS-1.4", [15.1325, 20.1325], {}, [5, 10]),
        ("IMOS-1.4", [5.0, 20], {}, [5, 20]),  # too low to include the air
        ("CF-1.6", [15.0, 20], {}, [15, 20]),
        ("CF-1.6", [15.0, 20], {"REL": [4.0, 9]}, [4, 9]),
    ],
)
def test_the_air_is_no_part_of_a_depth(opened, conventions, pressures, others, of_the_sea):
    total = {"standard_name": "sea_water_pressure", "units": "dbar"}
    gauge = total | {"standard_name": "sea_water_pressure_due_to_sea_water"}
    series = SERIES | {"PRES": ("time", pressures, total | {"axis": "Z"})}
    series |= {name: ("time", values, gauge) for name, values in others.items()}
    found = opened(series, attrs={"Conventions": conventions}, position=(30, 0))
    assert_allclose(found["depth"], -gsw.z_from_p(of_the_sea, 30))


def test_heights_of_doubtful_sign_wait_to_be_declared(opened):
    doubtful = SERIES | {"z": ("time", [10.0, -60], {"units": "m"})}
    assert "depth" not in opened(doubtful)
    with pytest.raises(ValueError, match="in doubt"):
        opened(doubtful, SERIES | {"z": ("time", [-10.0, -60], {"units": "m"})})


@pytest.mark.parametrize(
    ("name", "attrs", "depth"),
    [
        ("sensor_depth", {}, 300),
        ("Depth water", {"units": "ft"}, 91.44),
        ("CTDPRS", {"units": "DBAR"}, -gsw.z_from_p(300, 30)),
        ("water_depth", {"units": "m"}, None),
    ],
)
def test_a_depth_under_an_unusual_name(opened, name, attrs, depth):
    found = opened(SERIES | {name: ("time", [300.0, 300], attrs)}, position=(30, 0))
    assert (found["depth"].values[0] if "depth" in found else None) == pytest.approx(depth)


def test_series_with_times_of_their_own(opened):
    qartod = {"flag_values": [1, 2, 4], "flag_meanings": "good not_evaluated bad"}
    buoy = {
        "lat": ("", 1.0, {}),
        "lon": ("", 2.0, {}),
        "waveTime": ("waveTime", [0.0, 1], DAYS),
        "hs": ("waveTime", [1.0, 2], {"ancillary_variables": "waveFlagPrimary waveFlagOther"}),
        "waveFlagPrimary": ("waveTime", [1, 4], qartod),
        "waveFlagOther": ("waveTime", [0, 3], {}),
        "sstTime": ("sstTime", [2.0], DAYS),
        "sst": ("sstTime", [15.0], CELSIUS),
    }
    found = opened(buoy)
    assert_array_equal(found["time"].dt.day, [3, 1, 2])
    assert (passing(found, "sst"), passing(found, "hs")) == ([1, 0, 0], [0, 1, 0])


def test_times_in_parts(opened):
    parts = {"year": 2020, "month": 2, "day": 3, "hour": 4, "lat": 1.0, "lon": 2.0, "sst": 5.0}
    found = opened({name: ("n", [value] * 2, {}) for name, value in parts.items()})
    assert (found["time"] == np.datetime64("2020-02-03T04")).all()
    assert "obs" in found.dims


def test_the_flags_of_the_tropical_arrays(opened):
    codes = {"T_20": [1.0, 2], "QT_5020": [2.0, 4], "S_41": [35.0, 35], "QS_5041": [5.0, 3]}
    found = opened(SERIES | {name: ("time", values, {}) for name, values in codes.items()})
    assert [passing(found, name) for name in ("T_20", "S_41", "temp")] == [[1, 0], [0, 1], [1, 1]]


def test_times_as_text(save):
    times = ["2020-01-01T06:00:00", "", "2020-01-02T06:00:00+02:00"]
    day = xr.Dataset({name: ("obs", [1.0, 2, 3]) for name in ("latitude", "longitude", "x")})
    found = open_dataset(save(day.assign(time=("obs", times))))
    assert_array_equal(found["time"], np.array(["2020-01-01T06", "NaT", "2020-01-02T04"], "M8"))
    with pytest.raises(ValueError, match="'2020-13-01' in 'time'"):
        open_dataset(save(day.assign(time=("obs", [*times[:2], "2020-13-01"]))))


@pytest.mark.parametrize("last", ["2020-01-01T07:00:01Z", "2020-01-01T09:00:01+02"])
def test_times_as_text_of_one_form(save, last):
    day = xr.Dataset({name: ("obs", [1.0, 2]) for name in ("latitude", "longitude", "x")})
    found = open_dataset(save(day.assign(time=("obs", ["2020-01-01T06:00:00Z", last]))))
    assert_array_equal(found["time"], np.array(["2020-01-01T06", "2020-01-01T07:00:01"], "M8"))


def test_joined_files_do_not_take_the_first_ones_meaning(opened):
    def gauge(**attrs):
        return {"time": SERIES["time"], "h": ("time", [1.0, 2.0], {"units": "m", **attrs})}

    assert opened(gauge(datum="MLLW"), gauge(datum="MSL"))["h"].attrs["datum"] == "MLLW or MSL"
    waves = gauge(standard_name="sea_surface_wave_significant_height")
    with pytest.raises(ValueError, match="different quantities"):
        opened(gauge(standard_name="sea_surface_height_above_geoid"), waves)


def test_only_the_tests_that_ran_can_fail(opened):
    bits = {"executed": [5, 5], "results": [7, 3]}
    series = SERIES | {f"temp_qc_{key}": ("time", np.int8(bits[key]), {}) for key in bits}
    assert passing(opened(series), "temp") == [1, 0]


def test_iquod_flags_follow_their_definitions(opened):
    meanings = {"flag_values": [0, 1, 4], "flag_meanings": "no_tests passed_all_tests failed"}
    casts = GEOMETRIES["contiguous"] | {
        "temp": ("z", [1.0, 2, 3], CELSIUS),
        "temp_IQUODflag": ("z", np.int8([1, 4, 1]), {"flag_definitions": "IQf"}),
        "temp_WODprofileflag": ("profile", np.int8([0, 3]), {}),
        "IQf": ("", np.int8(0), meanings),
    }
    assert passing(opened(casts), "temp") == [1, 0, 0]


@pytest.mark.parametrize(
    ("dim", "time", "name", "values", "units"),
    [
        ("Location", "dateTime", "waterTemperature", [280.0, 281, 282], "K"),
        ("nlocs", "datetime", "sea_water_temperature", [7.0, 8, 9], "degC"),
    ],
)
def test_ioda(tmp_path, dim, time, name, values, units):
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(3)
    stored = times if time == "dateTime" else np.strings.add(times.astype(str), "Z").astype(object)
    groups = {
        "/": {dim: [0, 0, 0]},
        "MetaData": {
            time: stored,
            "latitude": [1.0] * 3,
            "longitude": [2.0] * 3,
            "depth": [3.0] * 3,
        },
        "ObsValue": {name: values},
        "ObsError": {name: [0.5] * 3},
        "PreQC": {name: [0, 1, 0]},
    }
    for path, more in (
        ("in.nc", {}),
        ("out.nc", {"EffectiveQC0": [0, 0, 0], "EffectiveQC1": [1, 0, 19]}),
    ):
        tree = groups | {group: {name: flags} for group, flags in more.items()}
        xr.DataTree.from_dict(
            {g: xr.Dataset({n: (dim, v) for n, v in held.items()}) for g, held in tree.items()}
        ).to_netcdf(tmp_path / path)
        found = open_dataset(tmp_path / path)
        assert_array_equal(found["time"], times)
        assert_array_equal(found["depth"], [3, 3, 3])
        assert found[name].attrs["units"] == units
        assert passing(found, name) == ([1, 1, 0] if more else [1, 0, 1])


def met_office(profiles):
    return {
        "JULD": (profiles, [0.0, 1], DAYS),
        "LATITUDE": (profiles, [1.0, 2], {}),
        "LONGITUDE": (profiles, [1.0, 2], {}),
    }


def test_nemo_feedback(opened):
    levels = "N_OBS N_LEVELS"
    file = met_office("N_OBS") | {
        "JULD": ("N_OBS", [0.0, 1], {"units": "days since JULD_REFERENCE"}),
        "JULD_REFERENCE": ("STRINGJULD", characters("20200101060000", 14), {}),
        "STATION_IDENTIFIER": ("N_OBS STRINGWMO", characters(["A", "B"]), {}),
        "DEPTH": (levels, [[5.0, 10], [5, 99999]], {"_Fillvalue": 99999.0}),
        "POTM_OBS": (levels, [[1.0, 2], [3, 99999]], {"_Fillvalue": 99999.0}),
        "POTM_LEVEL_QC": (levels, [[129, 4], [1, 0]], {}),
        "POTM_QC": ("N_OBS", [1, 0], {}),
        "POSITION_QC": ("N_OBS", [0, 0], {}),
        "OBSERVATION_QC": ("N_OBS", [1, 4], {}),
    }
    found = opened(file)
    assert_array_equal(found["time"].dt.hour, [6, 6, 6])
    assert found["platform"].values.tolist() == ["A", "A", "B"]
    assert found["POTM_OBS"].attrs["standard_name"] == "sea_water_potential_temperature"
    assert passing(found, "POTM_OBS") == [1, 0, 0]
    with pytest.raises(ValueError, match="is a NEMO feedback file"):
        opened(file, data_mode="raw")


def test_en4(opened):
    levels, values = "N_PROF N_LEVELS", [[1.0, 2], [3, 99999]]
    file = met_office("N_PROF") | {
        "PLATFORM_NUMBER": ("N_PROF STRING8", characters(["SHIP", "19001"]), {}),
        "DEPH_CORRECTED": (levels, [[5.0, 10], [5, 99999]], {}),
        **dict.fromkeys(("TEMP", "POTM_CORRECTED", "PSAL_CORRECTED"), (levels, values, {})),
        "POTM_CORRECTED_QC": (levels, characters(["14", "10"], 2), {}),
        "PSAL_CORRECTED_QC": (levels, characters(["11", "10"], 2), {}),
        "DEPH_CORRECTED_QC": (levels, characters(["  ", "  "], 2), {}),
        "PROFILE_POTM_QC": ("N_PROF", characters("11", 2), {}),
        "PROFILE_PSAL_QC": ("N_PROF", characters("14", 2), {}),
        "POSITION_QC": ("N_PROF", characters("11", 2), {}),
        "QC_FLAGS_LEVELS": (levels, [[0, 1], [0, 0]], {}),
    }
    found = opened(file)
    assert_array_equal(found["depth"], [5, 10, 5])
    assert passing(found, "TEMP") == passing(found, "POTM_CORRECTED") == [1, 0, 1]
    assert passing(found, "PSAL_CORRECTED") == [1, 1, 0]
