"""Scoring period by period gives what the library gives on the whole record."""

import gc

import numpy as np
import pytest
import xarray as xr
from batch.archives import (
    DAY,
    DAYS,
    FIRST,
    GRID,
    METRICS,
    REGIONS,
    SST,
    assert_equal,
    assert_like_library,
    at,
    buoys,
    configure,
    library_pairs,
    manifest,
    maps,
    named,
    noted,
    run_config,
    table,
    write_run,
)

import oceanverify as ov

SHORT = {"start": str(FIRST + 3 * DAY), "end": str(FIRST + 6 * DAY)}
ONE_MODEL = {"forecast": "runs/run_%Y%m%d.nc"}


def short(observed):
    times = observed["time"]
    return observed.isel({times.dims[0]: ((times >= at(3)) & (times < at(7))).values})


@pytest.mark.parametrize("step", ["day", "month"])
def test_every_table(archive, step):
    case = {"regions": REGIONS, "weights": "area", "map": True, "baseline": "held"}
    case |= {"metrics": ["correlation", "within:1"], "intervals": ["rmse"]}
    run_config(configure(archive, case, period={"start": str(FIRST), "step": step}))
    pairs, area = library_pairs(archive), {"weights": "area"}
    verify, metrics = pairs.verify, [*METRICS, "correlation", "within:1"]
    compared = verify.compare("rmse", baseline="held", **area)
    expected = {
        "scores": verify.summary(metrics, **area).assign(
            rmse_lower=verify.interval("rmse", **area)["lower"]
        ),
        "regions": verify.summary(metrics, by=ov.Regions(REGIONS), **area),
        "daily": verify.summary(metrics, by="time.date", **area).rename(date="time"),
        "monthly": verify.summary(metrics, by=xr.groupers.TimeResampler("MS"), **area),
        "counts": verify.counts(**area),
        "map": verify.summary(["n", "bias", "rmse", "tesd"], dim="time"),
        "decomposition": verify.decompose("amplitude_phase", **area),
        "skill": verify.skill("held", "mae", **area).to_dataset(name="mae_skill"),
        "comparison": compared[["difference"]].rename(difference="rmse_difference"),
    }
    for name, values in expected.items():
        assert_equal(table(archive, name), values)
    assert_equal(table(archive, "moments").verify.summary(), verify.summary(**area))
    assert manifest(archive)["cases"][0]["tables"].keys() >= {*expected, "moments"}


@pytest.mark.parametrize(
    ("hours", "bounded", "time"),
    [
        ([12], False, None),
        ([0], False, None),
        ([3, 9, 15, 21], False, "nearest"),
        ([12], True, None),
        ([12], True, "linear"),
        ([0], False, "day"),
    ],
)
def test_points_at_the_edges_of_days(tmp_path, hours, bounded, time):
    for day in range(1, 9):
        maps(at(day, hours), day, bounded).to_netcdf(named(tmp_path / "model", "m", day))
        observed = buoys([day], day)
        observed["time"] = observed["time"] + np.timedelta64(5, "h") * (np.arange(12) > 8)
        observed.to_netcdf(named(tmp_path / "buoys", "b", day))  # some spill into the next day
    inputs = {"models": {"m": "model/m_%Y%m%d.nc"}, "observations": {"b": "buoys/b_%Y%m%d.nc"}}
    run_config(configure(tmp_path, {"time": time}, period=SHORT, **inputs))
    model, observed = (ov.open_dataset(tmp_path / name / "*.nc") for name in ("model", "buoys"))
    assert_like_library(tmp_path, ov.pair({"m": model}, short(observed), time=time))
    assert table(tmp_path, "counts")["outside_period"] == 0


@pytest.mark.parametrize("hours", [(0, 24, 48), (0, 6, 12, 18, 24, 30)])
def test_snapshots_of_runs_against_one_file_of_points(tmp_path, hours):
    for day in range(9):
        write_run(tmp_path / "runs", day, hours, bounded=False)
    buoys(range(DAYS)).to_netcdf(tmp_path / "buoys.nc")
    run_config(configure(tmp_path, period=SHORT, observations={"b": "buoys.nc"}))
    assert_like_library(tmp_path, short(library_pairs(tmp_path, "buoys.nc")))


def test_globs_without_dates_and_chosen_leads(archive):
    models = {"forecast": "runs/*.nc", "held": {"persistence_of": "forecast"}}
    inputs = {"models": models, "observations": {"sat": "**/sst*.nc"}}
    run_config(configure(archive, {"leads": ["2.5d", "12h"]}, period=SHORT, **inputs))
    assert_like_library(archive, short(library_pairs(archive)).isel(lead=[0, 2]))


def test_a_file_for_each_step_and_a_first_day_with_one_run(archive):
    for path in sorted((archive / "runs").iterdir()):
        run = xr.load_dataset(path)
        path.unlink()
        for step in range(3) if at(3) <= run["reference"] < at(7) else ():
            run.isel(time=[step]).to_netcdf(path.with_suffix(f".{step}.nc"))
    models = {"forecast": "runs/run_%Y%m%d.*.nc", "held": {"persistence_of": "forecast"}}
    run_config(configure(archive, period=SHORT, models=models))
    assert_like_library(archive, short(library_pairs(archive)))


@pytest.fixture(params=[True, False], ids=["together", "day by day"])
def pairing_days(request, monkeypatch):
    """The numbers must not depend on how many days are paired in one call."""
    if not request.param:
        monkeypatch.setattr("oceanverify.batch.computing._MOST_BYTES", 1)


def test_steps_that_some_runs_lack_are_counted(archive, pairing_days):
    for path in sorted((archive / "runs").iterdir()):
        run = xr.load_dataset(path)
        path.unlink()
        for step in range(2 if at(2) <= run["reference"] < at(5) else 3):
            run.isel(time=[step]).to_netcdf(path.with_suffix(f".{step}.nc"))
    models = {"forecast": "runs/run_%Y%m%d.*.nc", "held": {"persistence_of": "forecast"}}
    run_config(configure(archive, period=SHORT, models=models))
    assert_like_library(archive, short(library_pairs(archive)))
    assert table(archive, "counts")["missing_forecast"].sel(model="forecast")[2] > 0


def test_days_between_weekly_runs_are_counted(archive, pairing_days):
    for day in set(range(-2, DAYS)) - {-2, 5}:
        named(archive / "runs", "run", day).unlink()
    forecast = {"files": "runs/run_%Y%m%d.nc", "gaps": True}
    models = {"forecast": forecast, "held": {"persistence_of": "forecast"}}
    run_config(configure(archive, period=SHORT, models=models))
    assert_like_library(archive, short(library_pairs(archive)))


def test_points_with_no_time_or_no_overlap_are_counted(archive, pairing_days):
    for day in range(3, 7):
        observed = buoys([day], day)
        times = observed["time"].values + np.timedelta64(5, "h") * (np.arange(12) > 8) * (day < 6)
        times[: {3: 2, 4: 1, 6: 12}.get(day, 0)] = np.datetime64("NaT")
        observed["lat"].values[:] += 50 * (day == 5)
        observed.assign_coords(time=("obs", times)).to_netcdf(named(archive / "buoys", "b", day))
    run_config(configure(archive, period=SHORT, observations={"b": "buoys/b_%Y%m%d.nc"}))
    assert_like_library(archive, library_pairs(archive, "buoys/*.nc"))
    assert (table(archive, "counts")["total"] == 48).all()


def rewrite(path, change):
    change(xr.load_dataset(path)).to_netcdf(path)


def test_a_day_without_flags_is_not_pooled_with_days_that_have_them(archive):
    rewrite(named(archive / "sat", "sst", 4), lambda day: day.drop_vars("quality_level"))
    with pytest.raises(ValueError, match="observations of 2023-12-31 have no quality flags"):
        run_config(configure(archive, period=SHORT))
    day = str(FIRST + 4 * DAY)
    run_config(configure(archive, {"exclude": [{"start": day, "end": day}]}, period=SHORT))
    assert_equal(table(archive), short(library_pairs(archive)).verify.summary(METRICS))


def test_days_with_other_flags_are_each_held_to_their_own(archive):
    expected = short(library_pairs(archive)).verify.summary(METRICS)

    def renamed(day):
        attrs = {"flag_values": np.int8([1, 4]), "flag_meanings": "good_data bad_data"}
        flags = np.where(day["quality_level"] >= 4, 1, 4).astype("i1")
        return day.drop_vars("quality_level").assign(sst_qc=(day["sst"].dims, flags, attrs))

    rewrite(named(archive / "sat", "sst", 4), renamed)
    run_config(configure(archive, period=SHORT))
    assert_equal(table(archive), expected)


def test_a_land_mask_that_only_the_first_file_holds(archive):
    sea = np.ones((5, 6), "i1")
    sea[2, 2] = 0
    for day in range(3, 7):
        step = maps(at(day, [12]), day, bounded=True)
        step["sst"][:, 2, 2] = 0
        if day == 3:
            step["mask"] = ("lat", "lon"), sea, {"standard_name": "sea_binary_mask"}
        step.to_netcdf(named(archive / "model", "m", day))
    model, holder = {"files": "model/m_%Y%m%d.nc"}, named(archive / "model", "m", 3)
    run_config(configure(archive, period=SHORT, models={"m": model}))
    assert [f"land: {holder}:mask" in n["message"] for n in noted(archive).values()] == [True] * 3
    model["declare"] = {"land": f"{holder}:mask"}
    run_config(configure(archive, period=SHORT, models={"m": model}))
    whole, observed = (ov.open_dataset(archive / name / "*.nc") for name in ("model", "sat"))
    assert_like_library(archive, ov.pair({"m": whole}, short(observed)))


def test_runs_that_last_for_years_are_found_in_the_folders_of_earlier_years(tmp_path):
    for year in range(2019, 2024):
        init = np.datetime64(f"{year}-01-01", "ns")
        run = maps(init + (365 * np.arange(5) + 182) * DAY, year, bounded=True)
        run["time_bnds"].values[:] = run["time"].values[:, None] + np.array([-182, 183]) * DAY
        run.coords["reference"] = (), init, {"standard_name": "forecast_reference_time"}
        (tmp_path / str(year)).mkdir()
        run.to_netcdf(tmp_path / f"{year}/run.nc")
    buoys([0]).to_netcdf(tmp_path / "buoys.nc")
    inputs = {"models": {"m": "%Y/run.nc"}, "observations": {"b": "buoys.nc"}}
    run_config(configure(tmp_path, period=dict.fromkeys(("start", "end"), str(FIRST)), **inputs))
    runs, observed = (ov.open_dataset(tmp_path / name) for name in ("*/run.nc", "buoys.nc"))
    assert_like_library(tmp_path, ov.pair({"m": runs}, observed))
    assert table(tmp_path)["n"].all()


def test_runs_that_only_their_names_date(archive):
    expected = short(library_pairs(archive))
    for day in range(-2, DAYS):
        write_run(archive / "runs", day, says_init=False)
    forecast = {"files": "runs/run_%Y%m%d.nc", "init_from_name": True}
    models = {"forecast": forecast, "held": {"persistence_of": "forecast"}}
    run_config(configure(archive, period=SHORT, models=models))
    assert_like_library(archive, expected)


def test_persistence_of_a_series_and_a_climatology(archive):
    for day in range(-5, DAYS):
        maps(at(day, [12]), day + 9, bounded=True).to_netcdf(named(archive / "ana", "a", day))
    analysis = ov.open_dataset(archive / "ana/*.nc", chunks=None)
    ov.climatology(analysis).to_netcdf(archive / "normal.nc")
    held = {"persistence_of": "analysis", "age": "12h", "leads": ["12h", "36h", "60h"]}
    models = {**ONE_MODEL, "analysis": "ana/a_%Y%m%d.nc", "held": held, "normal": "normal.nc"}
    run_config(configure(archive, period=SHORT, models=models))
    runs = ov.open_dataset(archive / "runs/*.nc")
    held = ov.persistence(analysis, ["1D", "2D", "3D"]).assign_coords(lead=runs["lead"])
    models = {"forecast": runs, "analysis": analysis, "held": held}
    models["normal"] = ov.climatology(analysis)
    assert_like_library(archive, ov.pair(models, short(ov.open_dataset(archive / "sat/*.nc"))))


def test_nothing_is_interpolated_across_an_allowed_gap(tmp_path):
    for day in (0, 1, 2, 3, 5, 6, 7, 8):
        maps(at(day, [12]), day).to_netcdf(named(tmp_path / "model", "m", day))
    buoys(range(3, 7)).to_netcdf(tmp_path / "buoys.nc")
    models = {"m": {"files": "model/m_%Y%m%d.nc", "gaps": True}}
    run_config(configure(tmp_path, period=SHORT, models=models, observations={"b": "buoys.nc"}))
    model, observed = (ov.open_dataset(tmp_path / name) for name in ("model/*.nc", "buoys.nc"))
    assert_like_library(tmp_path, ov.pair({"m": model}, observed))
    (case,) = manifest(tmp_path)["cases"]
    assert case["complete"]
    assert [each["period"] for each in case["empty"]] == [str(FIRST + 4 * DAY)]


def test_qc_stages_count_days_that_only_one_vintage_has(archive):
    late = buoys([3, 4, 5])
    xr.concat([late.isel(obs=slice(12, None)), buoys([6], 1)], "obs").to_netcdf(
        archive / "early.nc"
    )
    late.assign(sst=late["sst"].copy(data=late["sst"] + 0.1)).to_netcdf(archive / "late.nc")
    sets = {"early": "early.nc", "late": "late.nc"}
    case = {"observations": "early", "delayed": "late"}
    run_config(configure(archive, case, period=SHORT, observations=sets))
    expected = ov.compare_qc(*(library_pairs(archive, name) for name in sets.values()), METRICS)
    assert expected["n"][0].min() > expected["n"][1].max() < expected["n"][-1].min()
    assert_equal(table(archive, "stages"), expected[METRICS])


def test_platforms_that_are_numbers_are_excluded_by_value(archive):
    observed = buoys([3])
    observed.coords["platform"] = "obs", np.float32([5901234, 41001, 7] * 4)
    observed.to_netcdf(archive / "buoys.nc")
    case = {"exclude": ["5901234", "041001"]}
    run_config(configure(archive, case, period={}, observations={"b": "buoys.nc"}))
    assert (table(archive, "counts")["excluded"] == 8).all()


def test_masks(archive):
    basins = maps(at(0, [0]), 0).isel(time=0, drop=True)
    basins = (basins["sst"] > 20).astype("i1").rename("basin") + 1
    basins.to_netcdf(archive / "basins.nc")
    case = {"mask": {"variable": "quality_level", "equals": 5}}
    case["regions"] = {"two": {"mask": {"file": "basins.nc", "variable": "basin", "equals": 2}}}
    run_config(configure(archive, case, period=SHORT))
    pairs = short(library_pairs(archive))
    best = pairs["quality_level"] == 5
    assert_like_library(archive, pairs, mask=best)
    expected = pairs.verify.summary(mask=best, by=ov.Regions(two=basins == 2))
    assert_equal(table(archive, "regions"), expected.drop_vars("tesd_stderr"))


@pytest.mark.parametrize("step", ["day", "month"])
def test_seasonal_runs_with_leads_in_months_under_other_names(tmp_path, step):
    months = np.arange("2023-11", "2024-07", dtype="M8[M]").astype("M8[ns]")
    for number, init in enumerate(months[:5]):
        run = maps(at(0, [0, 1, 2]), number).drop_vars("time").rename(time="L")
        run = run.expand_dims(S=[init]).assign_coords(L=("L", [0.5, 1.5, 2.5], {"units": "months"}))
        run["S"].attrs["standard_name"] = "forecast_reference_time"
        run["L"].attrs["standard_name"] = "forecast_period"
        run.to_netcdf(tmp_path / f"run_{str(init)[:7]}.nc")
    observed = maps(months[:7] + 14 * DAY, 9)
    observed["bounds"] = ("time", "sides"), np.stack([months[:7], months[1:]], axis=1)
    observed["time"].attrs["bounds"] = "bounds"
    observed.to_netcdf(tmp_path / "means.nc")
    inputs = {"models": {"m": "run_%Y-%m.nc"}, "observations": {"o": "means.nc"}}
    assert run_config(configure(tmp_path, period={"step": step}, **inputs)).manifest.complete
    runs, observed = (ov.open_dataset(tmp_path / name) for name in ("run_*.nc", "means.nc"))
    assert_like_library(tmp_path, ov.pair({"m": runs}, observed))


def test_the_pairs_of_earlier_periods_are_freed(archive, monkeypatch):
    """Python's own collections are too rare to keep memory flat over years of large maps."""
    monkeypatch.setattr("oceanverify.batch.computing._WORTH_COLLECTING", 0)
    monkeypatch.setattr("oceanverify.batch.computing._MOST_BYTES", 1)

    def loaded():
        datasets = (each for each in gc.get_objects() if type(each) is xr.Dataset)
        return sum("forecast" in each and not each.chunks for each in datasets)

    gc.collect()
    gc.disable()
    try:
        before = loaded()
        assert run_config(configure(archive, period=SHORT)).computed == 4
        assert loaded() - before < 4
    finally:
        gc.enable()


def test_a_mean_covers_all_its_days(tmp_path):
    mean = maps(at(2, [12]), 0, bounded=True)
    mean["time_bnds"].values[:] = at(0), at(5)
    mean.to_netcdf(tmp_path / "mean.nc")
    buoys(range(5)).to_netcdf(tmp_path / "buoys.nc")
    run_config(
        configure(tmp_path, period={}, models={"m": "mean.nc"}, observations={"b": "buoys.nc"})
    )
    model, observed = (ov.open_dataset(tmp_path / name) for name in ("mean.nc", "buoys.nc"))
    assert_like_library(tmp_path, ov.pair({"m": model}, observed))


@pytest.mark.parametrize(
    "days",
    [(5, 36, 65), (0, 7, 14), (0, 7), (0, 7, 21)],
    ids=["monthly", "weekly", "two", "one missing"],
)
def test_means_with_no_bounds_are_not_scored_against_one_day(tmp_path, days):
    for first in range(days[0], days[-1] + 1, 5):  # a period opens only the file of its own day
        maps(at(first, 24 * np.arange(5)), first).to_netcdf(tmp_path / f"daily{first}.nc")
    for day in days:
        mean = maps(at(day, [0]), 1)
        mean["sst"].attrs = SST | {"cell_methods": "time: mean"}
        mean.to_netcdf(tmp_path / f"mean{day}.nc")
    inputs = {
        "models": {"m": "daily*.nc"},
        "observations": {"o": {"files": "mean*.nc", "gaps": True}},
    }
    with pytest.raises(ValueError, match="Average the forecast first"):
        ov.pair(*(ov.open_dataset(tmp_path / name) for name in ("daily*.nc", "mean*.nc")))
    with pytest.raises(ValueError, match="Average the forecast first"):
        run_config(configure(tmp_path, period={}, **inputs))


@pytest.mark.parametrize("case", [{}, {"metrics": "mad"}], ids=["by day", "whole"])
def test_directions(tmp_path, case):
    sides = {}
    for seed, name in enumerate(("model", "seen")):
        degrees = (maps(at(4, [0, 24]), seed)["sst"] - 20) * 30 % 360
        degrees.attrs = {"standard_name": "sea_surface_wave_from_direction", "units": "degree"}
        sides[name] = degrees.rename("direction")
        sides[name].to_netcdf(tmp_path / f"{name}.nc")
    inputs = {"models": {"m": "model.nc"}, "observations": {"o": "seen.nc"}}
    run_config(configure(tmp_path, case, period={}, **inputs))
    errors = ((sides["model"] - sides["seen"] + 180) % 360 - 180).values
    bias = np.degrees(np.angle(np.nansum(np.exp(1j * np.radians(errors)))))
    found = table(tmp_path).squeeze()
    np.testing.assert_allclose([found["bias"], found["rmse"] ** 2], [bias, np.nanmean(errors**2)])
    assert table(tmp_path, "decomposition")["total"].item() == pytest.approx(np.nanmean(errors**2))


def test_regions_whose_numbers_differ_in_the_seventh_digit(archive):
    basins = np.where(GRID["lat"][1] < 0, 1000001, 1000002)
    xr.Dataset({"basin": ("lat", basins)}, GRID).to_netcdf(archive / "basins.nc")
    regions = {
        name: {"mask": {"variable": "basin", "file": "basins.nc", "equals": number}}
        for name, number in (("south", 1000001), ("north", 1000002))
    }
    run_config(configure(archive, {"regions": regions}))
    boxes = ov.Regions(south=[0, 15, -6, -3], north=[0, 15, 0, 6])
    assert_equal(
        table(archive, "regions"), library_pairs(archive).verify.summary(METRICS, by=boxes)
    )


@pytest.mark.parametrize("is_mask", [False, True])
def test_no_table_replaces_an_input(archive, is_mask):
    (archive / "sst").mkdir()
    path = archive / "sst/daily.nc"
    maps(at(0, [12]), 0).assign(keep=("lat", np.ones(5, "i1"))).to_netcdf(path)
    before, changes = path.read_bytes(), {"observations": {"sat": "sst/daily.nc"}}
    if is_mask:
        changes = {"case": {"mask": {"variable": "keep", "file": "sst/daily.nc"}}}
    with pytest.raises(ValueError, match="would replace the input"):
        run_config(configure(archive, output=".", **changes))
    assert path.read_bytes() == before


def test_observations_need_real_dates(tmp_path):
    days = xr.date_range("2024-02-27", periods=4, calendar="noleap", use_cftime=True)
    maps(at(0, 24 * np.arange(4)), 0).assign_coords(time=days).to_netcdf(tmp_path / "a.nc")
    config = configure(tmp_path, period={}, models={"a": "a.nc"}, observations={"b": "a.nc"})
    with pytest.raises(ValueError, match="have the noleap calendar"):
        run_config(config)
