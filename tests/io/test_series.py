import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from oceanverify.io import grids, open_dataset

DAY = np.timedelta64(1, "D")
INIT = {"standard_name": "forecast_reference_time"}


@settings(max_examples=15)
@given(st.permutations(range(7)), st.sets(st.integers(1, 6)), st.sampled_from(["auto", 2, None]))
def test_any_split_in_any_order_is_the_same_series(
    tmp_path_factory, synthetic_grid, days, cuts, chunks
):
    folder = tmp_path_factory.mktemp("series")
    for number, part in enumerate(np.split(days, sorted(cuts or {3}))):
        packing = {"scale_factor": 0.01 / (number + 1), "add_offset": number, "_FillValue": -32768}
        encoding = {"sst": {"dtype": "i2", "zlib": True, **packing}}
        synthetic_grid(part).to_netcdf(folder / f"{number}.nc", encoding=encoding)
    found = open_dataset(folder / "*.nc", chunks=chunks)
    xr.testing.assert_allclose(found, synthetic_grid(range(7)), atol=1e-6)
    assert found["sst"].attrs == {"units": "degC"}
    assert (found["sst"].chunks is None) == (chunks is None)


def test_opening_is_lazy_with_one_task_for_each_file(save, synthetic_grid, no_compute):
    paths = save(*(synthetic_grid([day, day + 1]) for day in range(0, 10, 2)))
    with no_compute():
        sst = open_dataset(paths)["sst"]
    assert sst.chunks == ((2,) * 5, (3,), (4,))
    assert len(sst.data.dask) <= 6
    paths[0].unlink()  # so that reading more than is asked for fails
    assert sst.isel(time=4, lat=0, lon=0) == 4


def test_default_chunks_are_bounded_and_follow_the_stored_ones(save, synthetic_grid, monkeypatch):
    monkeypatch.setattr(grids, "CHUNK_VALUES", 40)
    for encoding, expected in [({}, (3, 3, 2)), ({"chunksizes": (2, 3, 2)}, (2, 2, 2, 2))]:
        paths = save(synthetic_grid(range(8)), encoding={"sst": encoding})
        assert open_dataset(paths)["sst"].chunks == (expected, (3,), (4,))


@pytest.mark.parametrize("chunks", [{"tiem": 1}, {"time": 0}, "big"])
def test_bad_chunks(save, synthetic_grid, chunks):
    with pytest.raises(ValueError, match="chunks"):
        open_dataset(save(synthetic_grid([0])), chunks=chunks)


def test_scalar_times_make_a_dimension_but_not_for_geometry(save, synthetic_grid):
    grid = synthetic_grid([0, 1]).assign(
        constant=lambda grid: xr.ones_like(grid["sst"]), mask_rho=(("lat", "lon"), np.ones((3, 4)))
    )
    found = open_dataset(save(grid.isel(time=1), grid.isel(time=0)))
    xr.testing.assert_equal(found, grid.set_coords("mask_rho"))


def test_static_fields_are_not_repeated_unless_they_change(save, synthetic_grid):
    parts = [
        synthetic_grid([day]).assign(h=(("lat", "lon"), np.ones((3, 4))), version=day)
        for day in (0, 1)
    ]
    found = open_dataset(save(*parts))
    assert found["h"].dims == ("lat", "lon")
    assert_array_equal(found["version"], [0, 1])


def test_files_of_different_variables_share_their_times_and_bounds(save, synthetic_grid):
    def bounded(days, name):
        grid = synthetic_grid(days, name)
        return grid.assign(
            time_bnds=(("time", "nv"), grid.time.values[:, None] + np.arange(2) * DAY)
        )

    static = synthetic_grid([0], "h").isel(time=0, drop=True)
    parts = bounded([0, 1], "sst"), bounded([2], "sst"), bounded([1, 2], "sss"), static
    found = open_dataset(save(*parts))
    assert_array_equal(found["sss"][:, 0, 0], [np.nan, 1, 2])
    assert_array_equal(found["time_end"], found["time"] + DAY)
    assert found["h"].dims == ("lat", "lon")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda grid: grid.assign_coords(lon=grid.lon + 0.001), "'lon' has different values"),
        (lambda grid: grid.isel(lat=[2, 1, 0]), "'lat' has different values"),
        (lambda grid: grid.isel(lon=[0, 1]), "different lengths, 4 and 2"),
        (lambda grid: grid.transpose("time", "lon", "lat"), "different dimensions"),
        (lambda grid: grid.assign(sst=grid.sst.assign_attrs(units="K")), "'degC' in .* 'K' in"),
        (lambda grid: grid.assign_coords(time=grid.time - DAY), "2020-01-01T00:00:00 is in both"),
        (lambda grid: grid.convert_calendar("noleap"), "noleap calendar"),
    ],
)
def test_files_that_disagree_are_refused(save, synthetic_grid, change, message):
    with pytest.raises(ValueError, match=message) as error:
        open_dataset(save(synthetic_grid([0]), change(synthetic_grid([1]))))
    assert "0.nc" in str(error.value)
    assert "1.nc" in str(error.value)


def test_spellings_and_rounding_are_not_disagreements(save, synthetic_grid):
    first, second = synthetic_grid([0]), synthetic_grid([1], units="degrees_Celsius")
    lon = first.lon.values + 0.1
    paths = save(first.assign_coords(lon=lon), second.assign_coords(lon=lon.astype("f4")))
    assert open_dataset(paths).sizes["time"] == 2


def test_curvilinear_grids_must_agree_and_timeless_files_cannot_stack(save, synthetic_grid):
    def curved(day):
        return synthetic_grid([day]).assign(nav_lat=(("lat", "lon"), np.full((3, 4), day + 0.5)))

    with pytest.raises(ValueError, match="'nav_lat' has different values"):
        open_dataset(save(curved(0), curved(1)))
    with pytest.raises(ValueError, match="'sst' has different values"):
        open_dataset(save(*(synthetic_grid([day]).isel(time=0, drop=True) for day in (0, 1))))


def test_nemo_files_join_on_their_real_time(save, synthetic_grid):
    def nemo(day):
        grid = synthetic_grid([day]).rename(time="time_centered")
        return grid.swap_dims(time_centered="time_counter").assign_coords(time_counter=[0.0])

    found = open_dataset(save(nemo(1), nemo(0)))
    xr.testing.assert_equal(found, synthetic_grid([0, 1]).rename(time="time_centered"))


def test_fvcom_times_come_from_its_integers(tmp_path, write_raw):
    days = {"units": "days since 1858-11-17 00:00:00"}
    variables = {
        "time": ("time", np.float32([58849 + 1 / 24]), days),
        "Itime": ("time", np.int32([58849]), days),
        "Itime2": ("time", np.int32([3_600_000]), {"units": "msec since 00:00:00"}),
        "zeta": ("time node", np.zeros((1, 3)), {}),
    }
    found = open_dataset(write_raw(tmp_path / "a.nc", variables))
    assert found["time"].values == np.datetime64("2020-01-01T01")


@pytest.fixture
def run(synthetic_grid):
    """A run from one day, whose values are its valid days plus 100 times that day."""

    def make(start, leads):
        grid = synthetic_grid(start + np.array(leads)) + 100 * start
        init = synthetic_grid([start]).time.values[0]
        return grid.assign_coords(reftime=((), init, INIT))

    return make


def with_lead_dimension(run):
    run = run.assign_coords(step=("time", (run.time - run.reftime).data)).swap_dims(time="step")
    return run.rename(time="valid_time").rename(reftime="time")


@pytest.mark.parametrize(
    "as_files",
    [
        lambda run: [run],
        lambda run: [run.expand_dims("reftime")],
        lambda run: [run.isel(time=step) for step in range(run.sizes["time"])],
        lambda run: [with_lead_dimension(run)],
        lambda run: [with_lead_dimension(run).drop_vars("valid_time")],
        lambda run: [with_lead_dimension(run).expand_dims("time")],
        lambda run: [
            run.assign_coords(lead=("time", (run.time - run.reftime).data)).drop_vars("reftime")
        ],
    ],
)
def test_runs_come_out_on_init_and_lead(save, run, as_files):
    found = open_dataset(save(*as_files(run(1, [1, 2])), *as_files(run(0, [1, 2, 3]))))
    assert found["sst"].dims == ("init", "lead", "lat", "lon")
    assert_array_equal(found["lead"], np.arange(1, 4) * DAY)
    assert_array_equal(found["time"], found["init"] + found["lead"])
    assert_allclose(found["sst"][..., 0, 0], [[1, 2, 3], [102, 103, np.nan]])
    xr.testing.assert_equal(open_dataset(save(found)), found)


def test_files_of_several_runs_join_on_init(save):
    starts, leads = np.arange(4).astype("M8[D]"), np.arange(3) * DAY
    coords = {"init": starts.astype("M8[ns]"), "lead": leads.astype("m8[ns]")}
    runs = xr.Dataset({"sst": (("init", "lead", "x"), np.arange(36.0).reshape(4, 3, 3))}, coords)
    xr.testing.assert_equal(open_dataset(save(runs.tail(init=2), runs.head(init=2))), runs)


def test_short_runs_get_the_bounds_they_would_have_had(save, run):
    def bounded(grid):
        return grid.assign(
            time_bnds=(("time", "nv"), grid.time.values[:, None] + np.arange(2) * DAY)
        )

    found = open_dataset(save(bounded(run(0, [0, 1])), bounded(run(1, [0]))))
    assert_array_equal(found["time_end"], found["time"] + DAY)


def test_one_step_files_and_pieces_of_one_run_stay_on_time(save, run):
    for parts in [(run(0, [1]), run(1, [1])), (run(0, [0, 1]), run(0, [2, 3]))]:
        assert open_dataset(save(*parts))["sst"].dims == ("time", "lat", "lon")


def test_gridded_ghrsst_has_lazy_pixel_times_and_an_optional_bias(save, synthetic_grid, no_compute):
    grid = synthetic_grid([0, 1], "sea_surface_temperature", "K")
    ones = xr.ones_like(grid["sea_surface_temperature"])
    grid["sst_dtime"] = (60 * ones).where(grid.lat > 0).assign_attrs(units="second")
    grid["sses_bias"] = ones / 4
    paths = save(grid.isel(time=[0]), grid.isel(time=[1]))
    with no_compute():
        found = open_dataset(paths, sses_bias=True)
    assert_allclose(found["sea_surface_temperature"], grid["sea_surface_temperature"] - 0.25)
    assert found["pixel_time"][1, 1, 0] == np.datetime64("2020-01-02T00:01")
    assert found["pixel_time"][:, 0].isnull().all()
    xr.testing.assert_equal(open_dataset(save(found), sses_bias=True), found)
    with pytest.raises(ValueError, match="sses_bias"):
        open_dataset(save(synthetic_grid([0])), sses_bias=True)


def with_attrs(dataset, name, attrs):
    if name not in dataset:
        shape = dataset["sst"].shape if "flag_values" in attrs else ()
        dataset[name] = dataset["sst"].dims[: len(shape)], np.ones(shape, "i1")
    dataset[name].attrs |= attrs
    return dataset


GOOD_FIRST = {"flag_values": np.int8([0, 1]), "flag_meanings": "good bad"}
POLAR = {"grid_mapping_name": "polar_stereographic", "standard_parallel": 70.0}


@pytest.mark.parametrize(
    ("name", "first", "second", "subject"),
    [
        (
            "sst",
            {"standard_name": "sea_water_potential_temperature"},
            {"standard_name": "sea_water_conservative_temperature"},
            "quantities",
        ),
        *(
            ("sst", {"cell_methods": first}, {"cell_methods": second}, "cell methods")
            for first, second in [
                ("time: mean", "time: point"),
                ("ocean_time: mean", "ocean_time: point"),
                ("time_counter: mean (interval: 300 s)", "TIME: Point"),
                ("area: MT: mean", "area: mean MT: point"),
                ("depth: mean", "depth: point"),
                ("area: mean", "area: mean time: maximum"),
            ]
        ),
        ("sst_qc", GOOD_FIRST, GOOD_FIRST | {"flag_meanings": "bad good"}, "flag schemes"),
        ("crs", POLAR, POLAR | {"standard_parallel": 60.0}, "values of standard_parallel"),
    ],
)
def test_files_must_mean_the_same_by_a_variable(save, synthetic_grid, name, first, second, subject):
    days = [
        with_attrs(synthetic_grid([day]), name, a) for day, a in enumerate([first] * 2 + [second])
    ]
    assert open_dataset(save(*days[:2]))[name].attrs.keys() >= first.keys()
    with pytest.raises(ValueError, match=f"{name!r} has different {subject}.*2.nc and .*4.nc"):
        open_dataset(save(*days))


def test_cell_methods_may_differ_in_their_wording(save, synthetic_grid):
    wordings = ["time: mean (comment: maximum of 24 steps)", "area: time_counter: Mean"]
    days = [
        with_attrs(synthetic_grid([day]), "sst", {"cell_methods": wording})
        for day, wording in enumerate(wordings)
    ]
    assert open_dataset(save(*days)).sizes["time"] == 2


def test_a_label_counts_in_whichever_file_it_stands(save, synthetic_grid):
    label = {"standard_name": "sea_water_potential_temperature"}
    paths = save(synthetic_grid([0]), with_attrs(synthetic_grid([1]), "sst", label))
    assert open_dataset(paths)["sst"].attrs == {"units": "degC", **label}


def test_an_undated_map_of_ice_belongs_to_its_own_file(save, synthetic_grid):
    ice = np.zeros((9, 3, 4))
    ice[1] = 0.5
    label = {"standard_name": "sea_ice_area_fraction"}
    days = (synthetic_grid([n]).assign(ice=(("lat", "lon"), ice[n], label)) for n in range(9))
    assert_array_equal(open_dataset(save(*days))["ice"], ice)


def test_time_bounds_for_some_steps_only_are_refused(save, synthetic_grid):
    mean = synthetic_grid([0])
    mean["time_bnds"] = ("time", "side"), mean["time"].values[:, None] + np.arange(2) * DAY
    assert "salt" in open_dataset(save(mean, synthetic_grid([0], "salt", "1e-3")))
    with pytest.raises(ValueError, match=r"2.nc gives its steps the bounds .*3.nc does not"):
        open_dataset(save(mean, synthetic_grid([1])))
