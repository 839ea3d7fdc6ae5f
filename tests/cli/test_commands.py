"""The command line, on the demo's synthetic files and on real ones."""

import json
import re
import shutil
import sys

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oceanverify as ov
from oceanverify.cli import main
from oceanverify.demo import write_ocean
from oceanverify.report.tidy import write_csv

SST = ("analysis.nc", "sst_delayed.nc")
ARGO = ("forecast/run_202406*.nc", "argo_delayed.nc", "-v", "salinity")


@pytest.fixture(scope="module")
def ocean(tmp_path_factory):
    return write_ocean(tmp_path_factory.mktemp("ocean"))


@pytest.fixture
def command(ocean, monkeypatch, capsys):
    """Runs in the demo's folder, and gives the exit status and all that was printed."""
    monkeypatch.chdir(ocean)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["oceanverify", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def scored(command, tmp_path):
    def run(*arguments):
        status, printed = command("score", *arguments, "-o", tmp_path / "out.nc")
        assert status == 0, printed
        return xr.load_dataset(tmp_path / "out.nc", decode_timedelta=True)

    return run


def paired(forecast, observed, _=None, variable=None):
    return ov.pair(ov.open_dataset(forecast), ov.open_dataset(observed), variable=variable)


def test_oisst_with_the_times_set_equal(data, command, tmp_path):
    observed = next(data.glob("sst_l4/20050101*.nc"))
    forecast = shutil.copyfile(data / "sst_l4/sst.jan1.2004.nc", tmp_path / "forecast.nc")
    status, printed = command("score", forecast, observed)
    assert status == 1
    assert "2004-01-01" in printed
    assert "2005-01-01" in printed
    with netCDF4.Dataset(forecast, "a") as file:
        file["time"][:] += 366
    for weights, expected in (
        ((), [-0.04696, 0.68482, 0.95698]),
        (("--weights", "area"), [-0.05425, 0.75978, 1.01315]),
    ):
        header, row = (
            line.split()
            for line in command("score", forecast, observed, *weights)[1].splitlines()[:2]
        )
        assert header[:4] == ["n", "bias", "mae", "rmse"]
        np.testing.assert_allclose(np.array(row[:4], float), [691150, *expected], rtol=0, atol=6e-5)


def test_files_of_ready_pairs_and_of_errors(data, scored):
    assert scored(data / "sst_l2p/*.nc", "--error", "dt_analysis", "--qc", "5").n == 28739
    class4 = scored(data / "class4/*.nc", "-v", "vosaline", "--baseline", "persistence")
    assert class4.skill.dims == ("model", "lead")
    assert (class4.skill.sel(model="persistence") == 0).all()


def test_a_station_is_given_its_position(data, command, scored):
    files = data / "pair_waves_northsea/CMEMS*.nc", data / "pair_waves_northsea/HKNA_Hm0.nc"
    assert "--position" in command("score", *files)[1]
    assert scored(*files, "--position", "52.6887,4.242").n == 242


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--dim time --qc 5", {"dim": "time", "qc": [5]}),
        (
            "--dim lat,lon --weights area --qc none",
            {"dim": ["lat", "lon"], "weights": "area", "qc": False},
        ),
        (
            "--by time.month --by latitude=-40,-30,0",
            {"by": ["time.month", {"latitude": [-40, -30, 0]}]},
        ),
        (
            "--region a=150,160,-40,-30 --qc quality_level=reject:bad",
            {"by": ov.Regions(a=(150, 160, -40, -30)), "qc": {"quality_level": {"reject": [1]}}},
        ),
        ("--mask quality_level=4 --transform log", {"qc": [4], "transform": "log"}),
    ],
)
def test_flags_are_the_library_s_options(scored, flags, options):
    xr.testing.assert_allclose(scored(*SST, *flags.split()), paired(*SST).verify.summary(**options))


def test_models_baselines_and_vectors(scored):
    compared = scored(
        *ARGO, "--baseline", "persistence", "--analysis", "analysis.nc", "--compare", "-m", "mae"
    )
    assert compared.model.values.tolist() == ["forecast"]
    assert (compared.difference.isel(lead=-1) < 0).all()
    assert scored("a=analysis.nc", SST[1], "--model", "b=analysis.nc").model.values.tolist() == [
        "a",
        "b",
    ]
    length = scored(*SST, "-v", "temperature", "--vector", "temperature").vector_rmse
    assert float(length) == pytest.approx(2**0.5 * float(paired(*SST).verify.rmse()))


def test_an_analysis_needs_a_baseline(command):
    assert "--baseline" in command("score", *SST, "--analysis", "analysis.nc")[1]


def test_a_vector_of_errors(scored, tmp_path):
    errors = xr.Dataset({"east": ("x", [3.0, 3, 9]), "north": ("x", [4.0, -4, np.nan])})
    errors.to_netcdf(tmp_path / "errors.nc")
    length = scored(tmp_path / "errors.nc", "--error", "east", "--vector", "north").vector_rmse
    assert float(length) == pytest.approx(5)


@pytest.mark.parametrize("flag", ["--mask", "--weights"])
def test_the_output_replaces_no_mask_or_weights(command, tmp_path, monkeypatch, flag):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "north.nc"
    (xr.load_dataset(SST[1]).latitude > -30).astype("i1").rename("north").to_netcdf(path)
    before = path.read_bytes()
    for given in (path, "~/north.nc"):
        assert "one of the inputs" in command("score", *SST, flag, f"{given}:north", "-o", path)[1]
    assert path.read_bytes() == before


def test_scores_of_different_units_each_get_their_own(command, scored):
    assert "Units: kelvin\n" in command("score", *SST, "-m", "n,rmse,correlation")[1]
    printed = command("score", *SST, "-m", "mse,rmse,bias")[1]
    assert "Units: kelvin^2 for mse; kelvin for rmse, bias\n" in printed
    bounds = scored(*SST, "-m", "rmse,mse", "--interval")
    assert bounds["units"].values.tolist() == ["kelvin", "kelvin^2"]
    assert "units" not in bounds.attrs


def test_qc_comparison_in_words(command):
    status, printed = command("score", SST[0], "sst_realtime.nc", "--delayed", SST[1])
    assert status == 0
    for words in ("restored", "Flag changes", "RMSE fell", "rejecting observations"):
        assert words in printed


def test_csv_and_json(command, tmp_path):
    expected = paired(*ARGO).verify.rmse(by={"depth": [0, 100, 2000, 3000]}).values.ravel()
    for name in ("out.csv", "out.json"):
        command("score", *ARGO, "--by", "depth=0,100,2000,3000", "-o", tmp_path / name)
    document = json.loads((tmp_path / "out.json").read_text())
    assert document["units"]["rmse"] == "psu"
    assert document["rows"][2]["rmse"] is None
    for table in (pd.read_csv(tmp_path / "out.csv"), pd.DataFrame(document["rows"])):
        assert list(table)[:3] == ["lead_hours", "depth_bins_start", "depth_bins_end"]
        np.testing.assert_allclose(table.rmse, expected)


def test_labels_stay_text_in_csv(tmp_path):
    write_csv(
        xr.Dataset({"bias": ("model", [-1.0, 2])}, {"model": ["=1+1", 'a,"b"']}),
        tmp_path / "out.csv",
    )
    assert pd.read_csv(tmp_path / "out.csv").values.tolist() == [["'=1+1", -1], ['a,"b"', 2]]


def test_pairs_in_no_group_are_told_apart(command):
    printed = command("score", *SST, "--region", "elsewhere=0,10,0,10")[1]
    assert "Nothing was scored" in printed
    assert "in no group" in printed
    twice = "--region", "a=0,360,-90,90", "--region", "b=0,360,-90,90"
    assert f"Used {int(paired(*SST).verify.n()):,} of" in command("score", *SST, *twice)[1]


def test_groups_from_a_file_s_variable_and_from_dates(scored):
    assert scored(*SST, "--by", "quality_level").n.sum() == paired(*SST).verify.n()
    assert (
        scored(*SST, "--by", "time=2024-06-01,2024-07-01").n
        == paired(*SST).verify.n(by="time.month")[0]
    )


def test_nothing_surviving_qc_is_said_in_words(command):
    status, printed = command("score", *SST, "--qc", "3")
    assert status == 0
    assert "Nothing was scored" in printed
    assert "rejected by QC" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent/*.nc", SST[1]], "absent"),
        ([*SST, "-m", "rsme"], "Did you mean 'rmse'"),
        ([*SST, "-o", "out.xlsx"], ".csv"),
        ([*SST, "-o", SST[1]], "one of the inputs"),
        ([*SST, "--dim", "depth"], "no dimension"),
        ([*SST, "--region", "1,2,3"], "west,east"),
        ([*SST, "--interval", "--counts"], "one at a time"),
        ([*SST, "--bootstrap"], "goes with"),
        ([*SST, "third.nc"], "quotes"),
        ([*SST, "-v", "a", "-v", "b", "--variables", "c"], "either --variable or"),
        ([SST[0]], "second argument"),
        ([SST[0], "-v", "thetao,so,so"], "FORECAST,OBSERVATION"),
        ([SST[0], "--error", "so", "-v", "thetao"], "--error: This names what to score"),
        (ARGO[:2], "as in --variable thetao,TEMP"),
    ],
)
def test_a_mistake_is_one_line(command, arguments, message):
    status, printed = command("score", *arguments)
    assert status == 1
    assert message in printed
    assert len(printed.splitlines()) == 1


def test_describe(command):
    status, printed = command("describe", "analysis.nc", "--declare", "units.so=g/kg")
    assert status == 0
    for words in ("potential_temperature", "g/kg", "latitude -42 to -26"):
        assert words in printed


def test_a_declaration_reaches_only_the_input_that_it_names(command, scored, tmp_path):
    unlabelled = xr.load_dataset(SST[1])
    unlabelled["sea_surface_temperature"].attrs["units"] = "degC"
    unlabelled.to_netcdf(path := tmp_path / "50% $wrong.nc")
    assert command("score", SST[0], path)[0] == 1
    found = scored(SST[0], path, "--declare", "observations.units.sea_surface_temperature=K")
    xr.testing.assert_allclose(found, scored(*SST))


def test_a_refusal_shows_a_flag_that_settles_it(command, scored, tmp_path):
    field = xr.load_dataset(SST[0])[["thetao"]].isel(depth=0, drop=True)
    field["thetao"][:, :8, :8] = 0
    field.to_netcdf(path := tmp_path / "zeros.nc")
    status, printed = command("score", path, SST[1])
    assert status == 1
    assert "--declare land=0" in printed
    assert "ov.declare" not in printed
    expected = ov.pair(field.where(field != 0), ov.open_dataset(SST[1])).verify.summary()
    xr.testing.assert_allclose(scored(path, SST[1], "--declare", "land=0"), expected)


def test_urls(command, scored, ocean):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.pipe_file("/command/sst.nc", (ocean / SST[1]).read_bytes())
    xr.testing.assert_allclose(scored(SST[0], "memory://command/*.nc"), scored(*SST))
    status, printed = command("score", SST[0], "memory://me:MADE-UP@command/absent.nc")
    assert status == 1
    assert "absent.nc" in printed
    assert "MADE-UP" not in printed


def test_an_output_that_cannot_be_written_is_one_line(command, tmp_path):
    (tmp_path / "file").touch()
    status, printed = command("score", *SST, "-o", tmp_path / "file/out.nc")
    assert (status, len(printed.splitlines())) == (1, 1)


def test_particles_leave_out_excluded_drifters(command, scored):
    drifters = ov.open_dataset("drifters.nc")
    first = drifters["platform"].values[0]
    others = drifters.isel(obs=(drifters["platform"] != first).values)
    found = scored(SST[0], "drifters.nc", "--drift", "1", "--exclude", first)
    xr.testing.assert_allclose(
        found.squeeze("model", drop=True), ov.drift(ov.open_dataset(SST[0]), others, 1)
    )
    assert "--by is for pairs" in command("score", *SST, "--drift", "1", "--by", "platform")[1]


def test_a_vector_is_counted_once(command):
    whole = paired(SST[0], "drifters.nc", variable="eastward_velocity").verify.counts()
    flags = "-v", "eastward_velocity", "--vector", "northward_velocity"
    printed = command("score", SST[0], "drifters.nc", *flags)[1]
    assert f"Used {int(whole.used):,} of {int(whole.total):,} pairs." in printed


def test_the_help_lists_every_command(command):
    status, printed = command("--help")
    assert status == 0
    for name in re.findall(r"^  (\w[\w-]+)  ", printed, re.M):
        assert f"Usage: oceanverify {name}" in command(name, "--help")[1]
    assert "  run  " in printed


def test_brassington_s_numbers(command):
    assert command("sample-size", 0.1, "--relative-to", "mae") == (0, "90\n")
    assert command("expected", "--std", 3, "--bias", 4)[1].endswith("rmse 5\n")


@pytest.mark.manual
def test_the_demo(command, ocean, tmp_path):
    status, printed = command("demo", tmp_path)
    assert status == 0
    assert "synthetic" in printed
    assert (tmp_path / "results/report.html").stat().st_size > 10_000
    xr.testing.assert_identical(*(xr.load_dataset(folder / SST[1]) for folder in (ocean, tmp_path)))


@pytest.mark.manual
def test_the_demo_replaces_nobody_s_files(command, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert command("demo", tmp_path)[0] == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
