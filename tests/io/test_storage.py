import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask
import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from xarray.backends.locks import HDF5_LOCK, NETCDFC_LOCK

from oceanverify.io import open_dataset
from oceanverify.io.series import join
from oceanverify.io.storage import classic, netcdf
from oceanverify.io.storage.decoding import decode
from oceanverify.io.storage.reading import read_stored

DEFLATED = {"zlib": True, "shuffle": True}


@st.composite
def layouts(draw):
    shape = draw(st.tuples(*[st.integers(1, 7)] * 3))
    dtype = np.dtype(draw(st.sampled_from(["i1", "u1", "i2", "u2", "i4", "f4", "f8"])))
    endian = draw(st.sampled_from(["little", "big"]))
    storage = {
        "chunksizes": [draw(st.integers(1, size)) for size in shape],
        "zlib": draw(st.sampled_from([True, True, True, False])),
        "shuffle": draw(st.booleans()),
        "fletcher32": draw(st.sampled_from([False, False, False, True])),
        "endian": endian,
        "fill_value": draw(st.sampled_from([7, 7, None])) if dtype.itemsize > 1 else 7,
    }
    if draw(st.integers(0, 4)) == 0:  # contiguous, unless a dimension is unlimited
        storage = {key: storage[key] for key in ("endian", "fill_value")}
    choices = {
        "missing_value": dtype.type(9),
        "valid_min": dtype.type(3),
        "valid_max": dtype.type(100),
        "scale_factor": -0.25,
        "add_offset": 20.0,
    }
    attrs = {key: value for key, value in choices.items() if draw(st.booleans())}
    written = tuple(slice(draw(st.integers(0, size - 1)), None) for size in shape)
    key = tuple(draw(st.one_of(st.slices(size), st.integers(0, size - 1))) for size in shape)
    return shape, dtype.newbyteorder(endian[0]), storage, attrs, written, key


@settings(max_examples=80)
@given(layouts(), st.integers(1, 7), st.booleans())
def test_any_layout_reads_as_netcdf4_does(tmp_path_factory, layout, block, unlimited):
    shape, dtype, storage, attrs, written, key = layout
    path = tmp_path_factory.mktemp("layout") / "file.nc"
    values = np.random.default_rng(0).uniform(0, 120, shape).round(1).astype(dtype)
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip("zyx", shape, strict=True):
            file.createDimension(dim, None if unlimited and dim == "z" else size)
        file.createVariable("z", "f8", "z")[:] = np.arange(shape[0])
        variable = file.createVariable("v", dtype, tuple("zyx"), **storage)
        variable.setncatts({"units": "m", **attrs})
        variable.set_auto_maskandscale(False)
        variable[written] = values[written]
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    found = open_dataset(path, chunks=block)["v"]
    assert_allclose(found.values, expected, rtol=1e-6)
    assert_allclose(found[key].values, expected[key], rtol=1e-6)
    assert found.attrs.keys() - {"valid_range_applied"} == {"units"}


@pytest.mark.parametrize("storage", [DEFLATED, {"contiguous": True}])
def test_usual_layouts_are_read_while_the_library_is_locked(tmp_path, write_raw, storage):
    values = np.arange(24.0).reshape(2, 3, 4)
    path = write_raw(tmp_path / "a.nc", {"v": ("z y x", values, {}, storage)})
    lazy = open_dataset(path)["v"]
    lazy.compute()  # indexing the chunks does need the library
    with ThreadPoolExecutor(1) as pool, netcdf._library_lock():
        assert_array_equal(pool.submit(lazy.compute).result(timeout=10), values)


def test_variable_shorter_than_its_unlimited_dimension(tmp_path, write_raw):
    variables = {
        "short": ("z y x", np.ones((1, 3, 4)), {}, DEFLATED),
        "long": ("z y x", np.ones((3, 3, 4)), {}, DEFLATED),
    }
    found = open_dataset(write_raw(tmp_path / "a.nc", variables, unlimited=["z"]))
    assert found["short"].count() == 12


def test_lazy_data_survive_pickling_and_process_workers(save, synthetic_grid):
    paths = save(synthetic_grid([0]), synthetic_grid([1]), encoding={"sst": DEFLATED})
    found = pickle.loads(pickle.dumps(open_dataset(paths)))
    with dask.config.set(scheduler="processes", num_workers=1):
        xr.testing.assert_equal(found.compute(), synthetic_grid([0, 1]))


@pytest.mark.parametrize("checksum", [False, True])
def test_corrupt_chunk_names_the_file(tmp_path, write_raw, checksum):
    values = np.random.default_rng(0).random((2, 30, 40))
    storage = DEFLATED | {"fletcher32": checksum}
    path = write_raw(tmp_path / "corrupt.nc", {"v": ("z y x", values, {}, storage)})
    with h5py.File(path) as file:
        chunk = file["v"].id.get_chunk_info(0)
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"damage")
    lazy = open_dataset(path)
    with pytest.raises(ValueError, match=r"corrupt\.nc"):
        lazy.compute()


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize("kept", [0, 6, 40, -1])
def test_truncation_names_the_file_before_or_after_opening(tmp_path, write_raw, format, kept):
    variables = {"v": ("z y x", np.ones((20, 30, 4)), {})}
    path = write_raw(tmp_path / "cut.nc", variables, format=format, unlimited=["z"])
    lazy = open_dataset(path)
    os.truncate(path, kept % path.stat().st_size)
    for read in (lazy.compute, lambda: open_dataset(path)):
        with pytest.raises(ValueError, match=r"cut\.nc"):
            read()


@settings(max_examples=40)
@given(
    st.sampled_from(["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]),
    st.lists(st.tuples(st.sampled_from(["i1", "i2", "i4"]), st.booleans()), min_size=1, max_size=3),
    st.integers(1, 5),
)
def test_a_classic_file_is_whole_up_to_its_last_value(
    tmp_path_factory, write_raw, format, kinds, n
):
    variables = {
        "v" * (number + 1): ("t x" if record else "y x", np.full((n, 3), 77, dtype), {"a": "b" * n})
        for number, (dtype, record) in enumerate(kinds)
    }
    path = write_raw(
        tmp_path_factory.mktemp("cdf") / "a.nc", variables, {"n": n / 2}, format, ["t"]
    )
    os.truncate(path, path.read_bytes().rindex(77) + 1)
    assert (open_dataset(path).to_dataarray() == 77).all()
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(ValueError, match="truncated"):
        open_dataset(path)


def test_a_rewritten_file_is_read_afresh(tmp_path, write_raw):
    for value in (1.0, 2.0):
        path = write_raw(tmp_path / "a.nc", {"v": ("y x", np.full((3, 3), value), {}, DEFLATED)})
        assert open_dataset(path)["v"].mean() == value


def test_zarr_decodes_and_joins_like_netcdf(tmp_path, synthetic_grid):
    encoding = {"sst": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}}
    expected = synthetic_grid([0, 1]).where(lambda grid: grid.lat > 0)
    for day, version in enumerate((2, 3)):
        store = tmp_path / f"{day}.zarr"
        expected.isel(time=[day]).to_zarr(
            store, encoding=encoding, zarr_format=version, consolidated=False
        )
    found = pickle.loads(pickle.dumps(open_dataset(tmp_path / "*.zarr")))
    assert found["sst"].chunks
    xr.testing.assert_allclose(found, expected)
    (tmp_path / "0.zarr/sst/0.0.0").write_bytes(b"damage")
    with pytest.raises(ValueError, match=r"0\.zarr"):
        found.compute()


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(1, 4)] * 2),
    st.sampled_from(["<i2", ">i2", "<f4"]),
    st.sampled_from(
        [
            {"zarr_format": 2, "compressors": None},
            {"zarr_format": 2, "compressors": numcodecs.Blosc()},
            {"zarr_format": 2, "compressors": numcodecs.Zlib(), "order": "F"},
            {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
            {"zarr_format": 2, "filters": [numcodecs.Shuffle(2)]},
            {},
            {
                "compressors": zarr.codecs.GzipCodec(),
                "serializer": {"name": "bytes", "configuration": {"endian": "big"}},
            },
            {"compressors": zarr.codecs.BloscCodec()},
            {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]},
            {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
            {"shards": (12, 12)},
        ]
    ),
)
def test_any_zarr_layout_reads_as_zarr_does(tmp_path_factory, chunks, dtype, storage):
    store = tmp_path_factory.mktemp("store")
    storage = {"zarr_format": 3, **storage}
    dtype = dtype if storage["zarr_format"] == 2 else dtype[1:]  # there, a codec has the byte order
    names = {"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}}
    zarr.open_group(store, mode="w", zarr_format=storage["zarr_format"])
    array = zarr.create_array(
        store, name="v", shape=(5, 11), chunks=chunks, dtype=dtype, fill_value=7, **names, **storage
    )
    array[2:] = np.arange(33).reshape(3, 11)
    stored = read_stored(str(store)).fields["v"].array
    assert_array_equal(stored[1:, 2:], array[1:, 2:])
    positions = np.array([4, 0, 2, 4]), np.array([10, 3, 0, 10])
    assert_array_equal(stored.pick(positions), array[...][positions])


@pytest.mark.parametrize("order", "CF")  # read by us, and by the library
def test_a_truncated_blosc_chunk_is_an_error(tmp_path, order):
    """Blosc stores noise as it is, and would read whatever follows it in memory."""
    layout = {"shape": (40, 50), "dtype": "u1", "order": order, "compressors": numcodecs.Blosc()}
    array = zarr.open_group(tmp_path, mode="w", zarr_format=2).create_array("v", **layout)
    array.attrs["_ARRAY_DIMENSIONS"] = ["y", "x"]
    array[:] = values = np.random.default_rng(0).integers(0, 256, array.shape)
    stored = pickle.loads(pickle.dumps(read_stored(str(tmp_path)).fields["v"].array))
    assert_array_equal(stored[...], values)
    chunk = tmp_path / "v/0.0"
    chunk.write_bytes(chunk.read_bytes()[:1000])
    with pytest.raises(ValueError, match="truncated"):
        stored[...]


def test_a_zarr_store_that_has_gone_is_an_error(tmp_path, synthetic_grid):
    synthetic_grid([0]).to_zarr(tmp_path / "a.zarr", consolidated=False)
    found = open_dataset(tmp_path / "a.zarr")
    (tmp_path / "a.zarr").rename(tmp_path / "b.zarr")
    with pytest.raises(ValueError, match=r"a\.zarr"):
        found.compute()


def test_missing_zarr_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "zarr.json").touch()
    monkeypatch.setattr("oceanverify.io.storage.reading.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install zarr"):
        open_dataset(tmp_path)


def test_paths_that_hold_no_data(tmp_path):
    (tmp_path / "a.gz").write_bytes(b"\x1f\x8b\0\0")
    (tmp_path / "page.nc").write_text("<html>Not found</html>")
    for paths, message in [
        (tmp_path / "none*.nc", r"No file matches .*none\*"),
        ([], "empty"),
        (tmp_path, "is a folder"),
        (tmp_path / "a.gz", r"a\.gz is not netCDF"),
        (tmp_path / "page.nc", r"page\.nc is not netCDF"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_dataset(paths)


@pytest.mark.parametrize("pattern", ["run[1]/*.nc", "**/run[1]/a.nc", "*/../run[1]/[ab].nc"])
def test_brackets_in_a_folder_name_are_no_glob(tmp_path, synthetic_grid, pattern):
    for day, name in enumerate(("run1", "run[1]")):
        (tmp_path / name).mkdir()
        synthetic_grid([day]).to_netcdf(tmp_path / name / "a.nc")
    xr.testing.assert_equal(open_dataset(tmp_path / pattern), synthetic_grid([1]))


@settings(max_examples=60)
@given(
    st.sampled_from(["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"]),
    st.sampled_from([(), ("z",), ("y",)]),
    st.tuples(st.slices(4), st.slices(5), st.slices(6)),
    st.sampled_from([0, 30, 2**15]),
    st.sampled_from([8, 100, 2**22]),
    st.booleans(),
)
def test_boxes_and_scattered_values(
    tmp_path_factory, write_raw, format, unlimited, key, gap, most, zlib
):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 999, (4, 5, 6)).astype("i2")
    storage = {"zlib": True, "chunksizes": (3, 2, 4)} if zlib else {}
    variables = {
        name: ("z y x", values + n, {"scale_factor": 2.0}, storage) for n, name in enumerate("ab")
    }
    unlimited = () if unlimited == ("y",) and format != "NETCDF4" else unlimited
    path = write_raw(tmp_path_factory.mktemp("box") / "a.nc", variables, {}, format, unlimited)
    array = decode(read_stored(str(path))).fields["b"].array
    positions = tuple(rng.integers(0, size, 20) for size in values.shape)
    with mock.patch.multiple(classic, LARGEST_GAP=gap, LONGEST_READ=most):
        assert_array_equal(array[key], 2 * (values[key] + 1))
        assert_array_equal(array.pick(positions), 2 * (values[positions] + 1))


def test_scattered_values_of_many_files(save, synthetic_grid):
    paths = save(synthetic_grid([0, 2]), synthetic_grid([1]), synthetic_grid([3], "sss"))
    array = join([decode(read_stored(str(path))) for path in paths]).fields["sst"].array
    positions = np.array([2, 3, 0, 1, 2]), np.array([0, 0, 1, 2, 2]), np.array([1, 0, 0, 3, 3])
    assert_allclose(array.pick(positions), [2.01, np.nan, 0.04, 1.11, 2.11])


@pytest.mark.parametrize(
    "maxshape", [(4, None, 6), (4, 4, None), (None, 4, 6), (None, None, 6), (9, 9, 9)]
)
def test_the_newest_hdf5_format(tmp_path, maxshape):
    values = np.arange(96.0).reshape(4, 4, 6)
    with h5py.File(tmp_path / "a.nc", "w", libver="latest") as file:
        file.create_dataset(
            "v", data=values, chunks=(2, 2, 3), maxshape=maxshape, compression="gzip"
        )
        for axis, name in enumerate("zyx"):
            file[name] = np.arange(values.shape[axis])
            file[name].make_scale(name)
            file["v"].dims[axis].attach_scale(file[name])
    assert_array_equal(open_dataset(tmp_path / "a.nc")["v"], values)


def test_a_file_that_xarray_holds_open(save, synthetic_grid):
    (path,) = save(synthetic_grid([0]).expand_dims(model=["a", "b"]))
    code = (
        "import sys, xarray, oceanverify; held = xarray.open_dataset(sys.argv[1]);"
        "print(*[oceanverify.open_dataset(sys.argv[1]).load().equals(held) for _ in range(3)])"
    )
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True True True\n")


def test_groups_are_named_in_the_refusal(tmp_path, synthetic_grid):
    synthetic_grid([0]).to_netcdf(tmp_path / "a.nc", group="ocean")
    assert read_stored(str(tmp_path / "a.nc")).fields["ocean/lat"].dims == ("ocean/lat",)
    with pytest.raises(ValueError, match="group='ocean'"):
        open_dataset(tmp_path / "a.nc")


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_keys_change_only_with_the_file(tmp_path, synthetic_grid, name):
    def key():
        return open_dataset(tmp_path / name)["sst"].data.name

    grid = synthetic_grid([0, 1])
    if name == "a.nc":
        grid.to_netcdf(tmp_path / name)
    else:
        grid.to_zarr(tmp_path / name, consolidated=False)
    before, status = key(), (tmp_path / name).stat()
    assert key() == before
    if name == "a.nc":  # the same size and time of modification, as a copy can have
        grid.assign(sst=grid.sst.copy(data=grid.sst + 1)).to_netcdf(tmp_path / name)
        os.utime(tmp_path / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        zarr.open_array(tmp_path / name / "sst")[0] = 9
    assert key() != before


@pytest.mark.parametrize(
    ("fill", "attrs"), [(-9999, {}), (-9999, {"_FillValue": -1}), (np.nan, {})]
)
def test_the_fill_value_of_zarr_3(tmp_path, fill, attrs):
    array = zarr.open_group(tmp_path, mode="w").create_array(
        "v", shape=(1, 4), chunks=(1, 2), dtype="f4", fill_value=fill, dimension_names=["y", "x"]
    )
    array.attrs.update(attrs)
    array[0, :2] = [0, fill]
    assert_array_equal(open_dataset(tmp_path)["v"], [[0, np.nan, np.nan, np.nan]])


@pytest.mark.parametrize(("name", "expected"), [("sst", np.nan), ("siconc", 0)])
@pytest.mark.parametrize("chunks", ["auto", 1])
def test_an_unwritten_zarr_chunk_is_zero_only_where_it_could_be(
    tmp_path, synthetic_grid, name, expected, chunks
):
    grid = synthetic_grid([0, 1], name, "degC" if name == "sst" else "1")
    encoding = {name: {"chunks": (1, 3, 4), "dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}}
    grid.to_zarr(tmp_path, zarr_format=3, encoding=encoding, consolidated=False)
    (tmp_path / name / "c/1/0/0").unlink()
    found = open_dataset(tmp_path, chunks=chunks)[name]
    assert_allclose(found, grid[name].where(grid.time == grid.time[0], expected), atol=1e-6)


@pytest.mark.parametrize(
    ("sizes", "chunks"),
    [
        ({"obs": 4 * 10**9}, None),
        ({"obs": 2 * 10**8}, None),
        ({"time": 2 * 10**8}, None),
        ({"z": 10**5, "y": 10**5, "x": 10**5}, None),
        ({"y": 10**4, "x": 10**5}, (10**4, 10**5)),
    ],
)
def test_a_tiny_file_that_declares_vast_arrays(tmp_path, sizes, chunks):
    with netCDF4.Dataset(tmp_path / "vast.nc", "w") as file:
        for dim, size in sizes.items():
            file.createDimension(dim, size)
        file.createVariable("sst", "i1", tuple(sizes), zlib=True, chunksizes=chunks)
        if len(sizes) == 1:
            file.createVariable("time", "f8", tuple(sizes)).units = "days since 2000-01-01"
    with pytest.raises(
        ValueError, match=r"^\S*vast\.nc declares .* the limit for this file is .*$"
    ):
        open_dataset(tmp_path / "vast.nc")


def test_a_zarr_store_that_declares_a_vast_axis(tmp_path):
    zarr.open_group(tmp_path, mode="w").create_array(
        "time", shape=(10**9,), chunks=(10**6,), dtype="f8", dimension_names=["time"]
    )
    with pytest.raises(ValueError, match="declares 1,000,000,000 values"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"chunks": {"time": 1}}, {"decode_cf": False}, {"decode_coords": "all"}]
)
def test_a_dataset_that_xarray_opened_reads_as_its_file(tmp_path, write_raw, options):
    stored = np.arange(-4, 20, dtype="i2").reshape(2, 3, 4)
    packed = {"scale_factor": 0.5, "add_offset": 9.0, "valid_range": np.int16([-1, 17])}
    days = {"units": "days since 2000-01-01", "calendar": "noleap", "bounds": "edges"}
    variables = {
        "time": ("time", [0.5, 1.5], days),
        "edges": ("time nv", [[0.0, 1], [1, 2]], {}),
        "sst": ("time y x", stored, packed | {"_FillValue": 3}),
        "sst_qc": ("time y x", (stored % 3).astype("i1"), {"_FillValue": 2}),
    }
    path = write_raw(tmp_path / "a.nc", variables)
    with xr.open_dataset(path, **options) as opened:
        found = open_dataset(opened)
        assert found["sst"].chunks
        xr.testing.assert_equal(found, open_dataset(path))
        assert found["sst"].count() == 18
        assert found["sst_qc"].dtype == "i1"


@pytest.mark.parametrize("order", [1, -1])
def test_reading_cannot_deadlock_with_a_writer_that_takes_the_locks_in_any_order(order):
    def read():
        with netcdf._library_lock():
            return HDF5_LOCK.locked() and NETCDFC_LOCK.locked()

    first, second = (HDF5_LOCK, NETCDFC_LOCK)[::order]
    with ThreadPoolExecutor(1) as pool:
        with first:
            reader = pool.submit(read)
            with pytest.raises(TimeoutError):
                reader.result(0.05)
            assert second.acquire(timeout=10)
            second.release()
        assert reader.result()
