import warnings

import gsw
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RegularGridInterpolator

from oceanverify.description import find_axis
from oceanverify.io import open_dataset

POINTS = (
    *("argo", "altimetry", "buoy", "class4", "drifter", "erddap", "fdbk", "insitu", "ioda", "ndbc"),
    *("profiles", "qartod", "sla_track", "sst_l2p", "tidegauge", "wod", "HKNA"),
)


def assert_scores(error, n, bias, rmse):
    error = np.asarray(error, float)
    error = error[np.isfinite(error)]
    assert error.size == n
    assert_allclose([error.mean(), np.sqrt(np.mean(error**2))], [bias, rmse], atol=2e-5)


def test_every_file_opens_lazily_and_can_be_saved(data, tmp_path, no_compute):
    for path in data.glob("*/*"):
        with no_compute():
            found = open_dataset(path)
        is_points = path.parent.name.startswith(POINTS) or path.name.startswith(POINTS)
        assert ("obs" in found.dims) == is_points, path
        if is_points:
            assert found["time"].dtype == "M8[ns]"
            assert find_axis(found, "depth") in ("depth", None)
            assert "obs" not in found.indexes
        for variable in found.variables.values():
            assert not variable.attrs.keys() & {"scale_factor", "add_offset", "valid_range"}
        found.head(3).load(scheduler="synchronous").to_netcdf(tmp_path / "saved.nc")


@pytest.mark.parametrize("folder", ["model_*", "climatology", "sst_l4", "pair_roms_norway"])
def test_fields_equal_those_of_netcdf4(data, folder):
    for path in set(data.glob(f"{folder}/*")) - set(data.glob("*/*.grib2")):
        found = open_dataset(path)
        with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
            for name, field in found.data_vars.items():
                if field.ndim > 1:
                    expected = file[name][:].astype(float).filled(np.nan)
                    assert_allclose(field, expected, rtol=1e-6, atol=4e-6, err_msg=name)


def test_packed_roms_geometry(data):
    found = open_dataset(data / "pair_roms_norway/Nordic_subset.nc")
    assert set(np.unique(found["mask_rho"])) == {0, 1}
    assert found["Cs_r"].notnull().all()
    assert found["hc"] == 30


def test_oisst_pair(data):
    forecast = open_dataset(data / "sst_l4/sst.jan1.2004.nc")["sst"].values
    observed = open_dataset(data / "sst_l4/20050101*")["analysed_sst"].values.astype(float)
    assert_scores(np.roll(forecast, 720, -1) - (observed - 273.15), 691150, -0.04696, 0.95698)


def test_swath(data):
    (path,) = data.glob("sst_l2p/*")
    found = open_dataset(path)
    assert_scores(found["dt_analysis"], 54705, 0.02072, 1.83273)
    assert_scores(found["dt_analysis"].where(found["quality_level"] >= 4), 32148, 0.23765, 1.41310)
    with netCDF4.Dataset(path) as file:
        seconds = file["sst_dtime"][:].compressed() + file["time"][0].astype(float)
    assert_array_equal(found["time"], np.datetime64("1981") + seconds.astype("m8[s]"))
    corrected = open_dataset(path, sses_bias=True)["sea_surface_temperature"]
    assert_array_equal(corrected, found["sea_surface_temperature"] - found["sses_bias"])


def test_class4(data):
    pairs = open_dataset(data / "class4/*").sel(model="forecast")
    error = pairs["forecast"] - pairs["observation"]
    assert_scores(error.where(pairs["qc"] == 0).sel(variable="votemper")[-1], 7771, 0.00967, 0.9467)
    assert_scores(error.sel(variable="vosaline")[0], 8216, 0.03182, 0.73305)


@pytest.mark.parametrize(
    ("name", "mode", "scores"),
    [
        ("argo_prof/1900081*", "best", (5899, -0.00728, 0.07635)),
        ("argo_prof/1900081*", "raw", (5083, -0.00542, 0.10291)),
        ("argo_prof/6902797*", "best", (6886, -0.03278, 0.12227)),
        ("argo_prof/1900653*", "best", (8383, -0.04398, 0.17144)),
    ],
)
def test_argo_salinity_against_levitus(data, name, mode, scores):
    levitus = open_dataset(data / "climatology/levitus*")["SALT"]
    argo = open_dataset(data / name, data_mode=mode)
    good = np.ones(argo.sizes["obs"], bool)
    for flag in argo["PSAL"].attrs["ancillary_variables"].split():
        lenient = argo[flag].attrs.get("flag_role") in ("time", "position")
        good &= np.isin(argo[flag], [1, 2, 5, 8] if lenient else [1, 2])
    axes = [levitus[dim].values for dim in levitus.dims]
    interpolate = RegularGridInterpolator(axes, levitus.values.astype(float), bounds_error=False)
    places = argo["depth"].clip(0), argo["latitude"], (argo["longitude"] - 20) % 360 + 20
    assert_scores((interpolate(np.stack(places, -1)) - argo["PSAL"])[good], *scores)


def test_rejected_adjusted_values_stay_as_levels_without_values(data):
    argo = open_dataset(data / "argo_prof/3900296*")
    assert argo.sizes["obs"] == argo["raw_pressure"].count() == 2675
    assert argo["PSAL"].count() == 0
    assert (argo["PSAL_QC"] == 4).all()


def test_argo_keeps_primary_profiles_and_delayed_ones_on_request(data):
    path = data / "argo_single/D4902337_219.nc"
    with netCDF4.Dataset(path) as file:
        depth = -gsw.z_from_p(file["PRES_ADJUSTED"][0].compressed(), float(file["LATITUDE"][0]))
    assert_allclose(open_dataset(path)["depth"], depth)
    best = open_dataset(data / "argo_prof/6902797*")
    delayed = open_dataset(data / "argo_prof/6902797*", data_mode="delayed")
    xr.testing.assert_equal(delayed, best.isel(obs=best["data_mode"] == "D"))


def test_argo_files_concatenate(data):
    found = open_dataset([data / "argo_prof/13858*", data / "argo_bgc/*", data / "pair_ibi*/argo*"])
    assert set(found["platform"].values) == {"13858", "2902746", "7900573"}
    assert found["PSAL"].where(found["platform"] == "13858").count() == 0
    with pytest.raises(ValueError, match="lacks the raw"):
        open_dataset(data / "pair_ibi*/argo*", data_mode="raw")


def test_a_real_time_file_beside_its_delayed_one_adds_nothing(data):
    both = open_dataset(data / "argo_single/?13857_090.nc")
    xr.testing.assert_equal(both, open_dataset(data / "argo_single/D13857_090.nc"))
    assert both.attrs["dropped_repeats"] == 105
    vintages = open_dataset(sorted(data.glob("argo_snapshots/*"), reverse=True))
    xr.testing.assert_equal(vintages, open_dataset(data / "argo_snapshots/*2023*"))


@pytest.mark.parametrize(
    ("path", "name", "flag", "good"),
    [
        ("buoy/*FINO1*", "VHM0", "VHM0_QC", 1),
        ("hfradar/*", "u", "qc_primary_flag", 1),
        ("sla_track/JA1*", "swh_ku", "qual_alt_1hz_swh_ku", 0),
        ("tidegauge/*Holland*", "SLEV", "SLEV_QC", 1),
        ("profiles/*", "TEMPPR01", "TEMPPR01_SEADATANET_QC", ord("1")),
        ("ioda/*", "salinity", "PreQC/salinity", 0),
    ],
)
def test_default_qc_keeps_what_the_producer_calls_good(data, path, name, flag, good):
    (path,) = data.glob(path)
    with netCDF4.Dataset(path) as file:
        values = file[f"ObsValue/{name}" if "/" in flag else name][:]
        expected = values[(file[flag][:] == good).filled(False)].compressed()
    found = open_dataset(path)
    used = found.verify(forecast=name, observation=name).n(dim=[]).compute() > 0
    assert_allclose(found[name].values[used.values], expected, atol=1e-6)


def test_an_empty_depth_brings_no_flag(data):
    buoy = open_dataset(data / "insitu_cmems/GL_201111*")
    assert "depth" not in buoy.coords
    assert buoy["TEMP"].attrs["ancillary_variables"] == "TEMP_QC TIME_QC POSITION_QC"
    assert open_dataset(data / "insitu_cmems/*")["TEMP"].count() == 582 + 1021 + 16439
