"""URLs, against a server on loopback that speaks HTTP and as much of S3 as reading needs."""

import json
import pickle
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest
import xarray as xr

from oceanverify.io import open_dataset
from oceanverify.io.storage import netcdf, remote

SECRET = "dummy-s3cr3t"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        path, query = server.folder / unquote(url.path)[1:], parse_qs(url.query)
        if "list-type" in query:
            return self.reply(200, self.listing(path, query))
        if not path.is_file():
            return self.reply(200 if path == server.folder / "bucket" else 404)
        fault = server.faults.pop() if server.faults and self.command == "GET" else None
        if isinstance(fault, int):
            return self.reply(fault)
        if fault in ("dropped", "silent"):
            server.stopping.wait(1 if fault == "silent" else 0)
            self.close_connection = True
            return None
        body, status, headers = path.read_bytes(), 200, {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if "Range" in self.headers and fault != "no ranges":
            start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            headers["Content-Range"] = f"bytes {start}-{end}/{len(body)}"
            body, status = body[start : end + 1], 206
        if fault == "truncated":
            headers["Content-Length"], self.close_connection = len(body), True
        body = body[: len(body) // 2] if fault in ("truncated", "short") else body
        server.bytes_sent += len(body) * (self.command == "GET")
        return self.reply(status, body, headers)

    do_HEAD = do_GET

    def listing(self, bucket, query):
        prefix = query.get("prefix", [""])[0]
        entries = set()
        for path in filter(lambda path: path.is_file(), bucket.rglob("*")):
            if (key := str(path.relative_to(bucket))).startswith(prefix):
                folder, slash, _ = key.removeprefix(prefix).partition("/")
                entries.add(
                    f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
                    if slash and "delimiter" in query
                    else f"<Contents><Key>{key}</Key><Size>{path.stat().st_size}</Size></Contents>"
                )
        listed = f"<KeyCount>{len(entries)}</KeyCount>{''.join(sorted(entries))}"
        return f"<ListBucketResult>{listed}</ListBucketResult>".encode()

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.faults, self.bytes_sent, self.stopping = folder, [], 0, threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("h5netcdf")
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0, 0))
    with Server(tmp_path) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.stopping.set()
        running.shutdown()


@pytest.fixture
def field():
    coords = {"time": np.arange(6).astype("M8[D]").astype("M8[ns]"), "lat": np.arange(80.0)}
    values = np.random.default_rng(0).uniform(5, 25, (6, 80, 360))
    return xr.Dataset({"sst": (("time", "lat", "lon"), values)}, coords | {"lon": np.arange(360.0)})


def chunked(**encoding):
    return {"encoding": {"sst": {"chunksizes": (1, 40, 360), **encoding}}}


LAYOUTS = {
    "deflated.nc": chunked(zlib=True),
    "chunked.nc": chunked(),
    "checksummed.nc": chunked(fletcher32=True),
    "contiguous.nc": {},
    "classic.nc": {"format": "NETCDF3_64BIT", "unlimited_dims": ["time"]},
    "2.zarr": {"zarr_format": 2, "encoding": {"sst": {"chunks": (1, 40, 360)}}},
    "store": {"zarr_format": 3, "encoding": {"sst": {"chunks": (1, 40, 360)}}},
}


def publish(dataset, folder, name):
    write = dataset.to_netcdf if name.endswith(".nc") else dataset.to_zarr
    write(folder / name, **LAYOUTS[name])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", LAYOUTS)
def test_only_what_is_needed_is_fetched(server, field, name):
    publish(field, server.folder, name)
    found = pickle.loads(pickle.dumps(open_dataset(f"{server.url}/{name}", chunks={"time": 1})))
    server.bytes_sent = 0
    xr.testing.assert_equal(found.isel(time=3), field.isel(time=3))
    assert server.bytes_sent < field["sst"].nbytes * 0.4
    xr.testing.assert_equal(found, field)


@pytest.mark.parametrize("name", ["deflated.nc", "2.zarr"])
@pytest.mark.parametrize("fault", ["dropped", "silent", "truncated", "short", "no ranges", 503])
def test_a_passing_fault_gives_the_right_result(server, field, monkeypatch, name, fault):
    monkeypatch.setattr(remote, "SILENCE", 0.5 if fault == "silent" else 30)
    publish(field, server.folder, name)
    server.faults = [fault]
    found = open_dataset(f"{server.url}/{name}")
    server.faults = [fault]
    xr.testing.assert_equal(found, field)
    assert not server.faults


@pytest.mark.parametrize("name", ["deflated.nc", "classic.nc", "2.zarr"])
@pytest.mark.parametrize("fault", ["dropped", "truncated", "short", 403, 500])
def test_a_lasting_fault_names_the_url_and_no_credential(server, field, name, fault):
    publish(field, server.folder, name)
    url = f"{server.url}/{name}"
    signed = url.replace("//", f"//user:{SECRET}@") + f"?token={SECRET}" * name.endswith(".nc")
    options = {"headers": {"X-Key": SECRET}}
    found = open_dataset(signed, storage_options=options)
    graph = dict(found["sst"].data.dask)
    assert SECRET not in f"{found} {found.attrs} {found.encoding} {graph}"
    server.faults = [fault] * 1000
    with pytest.raises(ValueError, match=url) as error:
        found.compute()
    assert SECRET not in "".join(traceback.format_exception(error.value))
    assert len(server.faults) > 800


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_lazy_points_keep_their_credentials_to_themselves(server, format):
    times = np.datetime64("2020-01-01T00", "ns") + np.arange(6).astype("m8[h]")
    track = xr.Dataset(
        {name: ("time", np.arange(6.0)) for name in ("lat", "lon", "x")}, {"time": times}
    )
    for name, hours in (("a.nc", slice(4)), ("b.nc", slice(3, 6))):
        track.isel(time=hours).to_netcdf(server.folder / name, format=format)
    urls = [f"{server.url}/{name}?token={SECRET}" for name in ("a.nc", "b.nc")]
    found = open_dataset(urls, chunks={"obs": 4})
    assert SECRET not in f"{found} {dict(found['x'].data.dask)}"
    assert found["x"].values.tolist() == list(range(6))


def test_an_absent_changed_or_textual_file(server, field):
    with pytest.raises(ValueError, match=r"none\.nc: there is no such file"):
        open_dataset(f"{server.url}/none.nc")
    (server.folder / "page.nc").write_text("<html>Sign in</html>")
    with pytest.raises(ValueError, match=r"page\.nc is not netCDF or Zarr"):
        open_dataset(f"{server.url}/page.nc")
    publish(field, server.folder, "chunked.nc")
    before = open_dataset(f"{server.url}/chunked.nc")
    publish(field + 1, server.folder, "chunked.nc")
    with pytest.raises(ValueError, match="has changed"):
        before.compute()
    xr.testing.assert_equal(open_dataset(f"{server.url}/chunked.nc"), field + 1)


@pytest.fixture
def s3_options(server, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (server.folder / "bucket").mkdir()
    options = {"endpoint_url": server.url, "key": "dummy", "secret": SECRET}
    return options | {"client_kwargs": {"region_name": "us-east-1"}}


def test_a_batch_run_on_s3(server, field, s3_options):
    field["sst"].attrs["units"] = "degC"
    for day in range(6):
        path = server.folder / f"bucket/1970010{day + 1}.nc"
        (field.isel(time=[day]) + day).to_netcdf(path, **chunked(zlib=True))
    field.to_zarr(server.folder / "bucket/seen.zarr", consolidated=False)
    config = {
        "models": {"model": {"files": "s3://bucket/%Y%m%d.nc", "storage_options": s3_options}},
        "observations": {"map": {"files": "s3://bucket/seen.zarr", "storage_options": s3_options}},
        "period": {"start": "1970-01-01", "end": "1970-01-06"},
        "cases": {"sst": {"intervals": False}},
    }
    (server.folder / "config.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "oceanverify", "run", "config.yaml", "--no-report"]
    subprocess.run(command, cwd=server.folder, check=True, timeout=300)
    results = server.folder / "results"
    bias = xr.load_dataset(results / "sst/daily.nc")["bias"]
    np.testing.assert_allclose(bias.squeeze(), range(6), atol=1e-9)
    assert not [p for p in results.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]


def test_s3(server, field, s3_options):
    bucket = server.folder / "bucket"
    for day in range(6):
        field.isel(time=[day]).to_netcdf(bucket / f"{day}.nc", **chunked(zlib=True))
    field.to_zarr(bucket / "store", consolidated=False)
    for url in ("s3://bucket/*.nc", "s3://bucket/store"):
        found = open_dataset(url, storage_options=s3_options)
        server.faults = ["truncated", "short"]
        xr.testing.assert_equal(found, field)
        assert SECRET not in str(dict(found["sst"].data.dask))
    server.faults = [403] * 100
    with pytest.raises(ValueError, match=r"s3://bucket/store: access is denied"):
        found.compute()


def test_no_request_waits_under_the_lock_of_the_library(server, field, monkeypatch):
    field.to_netcdf(server.folder / "a.nc", **chunked(zlib=True))
    lazy = open_dataset(f"{server.url}/a.nc")["sst"][0]
    remote._header_block.cache_clear()  # as when hundreds of other files have been opened since
    fetch, was_locked = remote.RemoteFile.fetch, []

    def watched(*arguments):
        was_locked.append(netcdf.HDF5_LOCK.locked())
        return fetch(*arguments)

    monkeypatch.setattr(remote.RemoteFile, "fetch", watched)
    xr.testing.assert_equal(lazy.compute(), field["sst"][0])
    assert set(was_locked) == {False}


def test_urls_that_differ_only_in_their_queries(server, field):
    publish(field, server.folder, "classic.nc")
    urls = [f"{server.url}/classic.nc?subset={number}" for number in (1, 2)]
    assert len({open_dataset(url)["sst"].data.name for url in urls}) == 2
    with pytest.raises(ValueError, match=r"in both .*classic\.nc and .*classic\.nc \(2\)"):
        open_dataset(urls)


def test_an_unknown_protocol():
    with pytest.raises(ValueError, match=r"Cannot read htp://127\.0\.0\.1/a\.nc"):
        open_dataset(f"htp://user:{SECRET}@127.0.0.1/a.nc")
