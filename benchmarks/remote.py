"""Time maps of RMSE from synthetic files on a loopback server that delays each request by 50 ms.

python -m benchmarks.remote [PATTERN]
"""

import multiprocessing
import sys
import time
import warnings
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import xarray as xr

import oceanverify as ov
from benchmarks.speed import harness, synthetic

DAYS, DELAY = 120, 0.05
FOLDER = synthetic.FILES / f"remote_{DAYS}"
SIDES = ("model", "obs")


class SlowHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(DELAY)
        path = FOLDER / self.path[1:]
        size = path.stat().st_size if path.is_file() else 0
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        length = min(size, int(last or size) + 1) - int(first)
        self.send_response(404 if not size else 206 if last else 200)
        self.send_header("Content-Length", str(length))
        self.send_header("ETag", "1")
        self.end_headers()
        if size and self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, int(first), length)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def write_files():
    """Each side as a Zarr store, as one netCDF file, and as a netCDF file for each day."""
    if (FOLDER / "complete").exists():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    for side, paths in zip(SIDES, synthetic.daily_files(DAYS, 360, 720), strict=True):
        record = ov.open_dataset(paths, chunks=None)[["sst"]].reset_coords(drop=True)
        deflated = {"sst": {"zlib": True, "complevel": 1, "chunksizes": (1, 360, 720)}}
        record.chunk(time=1).to_zarr(FOLDER / f"{side}.zarr", mode="w", consolidated=True)
        record.to_netcdf(FOLDER / f"{side}.nc", encoding=deflated)
        for day in range(DAYS):
            record.isel(time=[day]).to_netcdf(FOLDER / f"{side}_{day}.nc", encoding=deflated)
    (FOLDER / "complete").touch()


def race(url, endings):
    urls = [[f"{url}/{side}{ending}" for ending in endings] for side in SIDES]

    def ours():
        ov.io.storage.remote._header_block.cache_clear()  # so that every repeat is a first one
        ov.io.storage.netcdf._located.cache_clear()
        return ov.pair(*map(ov.open_dataset, urls)).verify.rmse("time")

    def with_xarray(**options):
        if endings == [".zarr"]:
            forecast, observed = (xr.open_zarr(each[0]).sst for each in urls)
        else:
            files = ([fsspec.open(one, **options).open() for one in each] for each in urls)
            forecast, observed = (
                xr.open_mfdataset(each, engine="h5netcdf", parallel=True).sst for each in files
            )
        return np.sqrt(((forecast - observed) ** 2).mean("time"))

    peers = {"xarray": with_xarray}
    if endings == [".nc"]:
        peers["xarray, caching blocks"] = partial(with_xarray, cache_type="blockcache")
    return harness.Race(ours, peers, 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_files()
    with Server(("127.0.0.1", 0), SlowHandler) as server:
        serving = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        serving.start()
        address = f"http://127.0.0.1:{server.server_port}"
        races = {
            "Zarr": partial(race, address, [".zarr"]),
            "One netCDF file": partial(race, address, [".nc"]),
            "Daily netCDF files": partial(race, address, [f"_{day}.nc" for day in range(DAYS)]),
        }
        try:
            harness.run_races(races, sys.argv[1] if sys.argv[1:] else "")
        finally:
            serving.terminate()
