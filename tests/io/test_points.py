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
