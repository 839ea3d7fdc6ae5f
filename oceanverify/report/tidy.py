"""Results as tidy CSV, JSON and CF netCDF."""

import errno
import json
from collections.abc import Hashable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import NetCDF4DataStore

from oceanverify.report.drafts import replacing

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def as_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each cell and a column for each score. Durations, such as leads, are in hours."""
    result = result.compute()
    sizes = {
        d: n for values in result.data_vars.variables.values() for d, n in values.sizes.items()
    }
    dims = list(sizes)
    labels = {
        name: own
        for name, own in result.coords.variables.items()
        if own.ndim and set(own.dims) <= set(dims) and not _repeats_its_bin(name, result)
    }
    unlabelled = (dim for dim in dims if dim not in result.coords)
    positions = {dim: xr.Variable((dim,), np.arange(sizes[dim])) for dim in unlabelled}
    ordered = sorted((positions | labels).items(), key=lambda item: dims.index(item[1].dims[0]))
    columns = {}
    for name, variable in (*ordered, *result.data_vars.variables.items()):
        values = variable.to_base_variable().set_dims(sizes).values.ravel()
        if values.dtype.kind == "m":
            name, values = f"{name}_hours", values / np.timedelta64(1, "h")
        columns[str(name)] = values.astype(str) if values.dtype.kind == "S" else values
    return pd.DataFrame(columns)


def _repeats_its_bin(name: Hashable, result: xr.Dataset) -> bool:
    return str(name).endswith("_bins") and f"{name}_start" in result.coords


def _as_text(value: object) -> object:
    """A spreadsheet would run a label such as `=1+1`; the apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_STARTS_A_FORMULA) else value


def write_csv(result: xr.Dataset, path: str | Path) -> None:
    table = as_table(result).rename(columns=_as_text)
    for name in table.select_dtypes(exclude=["number", "datetime", "bool"]):
        table[name] = table[name].map(_as_text)
    with replacing(path) as draft:
        table.to_csv(draft, index=False)


def write_json(result: xr.Dataset, path: str | Path) -> None:
    """The options, each score's units, and the rows; NaN is null."""
    table = as_table(result)
    rows = table.astype(object).where(table.notna() & ~table.isin([np.inf, -np.inf]), None)
    units = {name: v.attrs["units"] for name, v in result.items() if "units" in v.attrs}
    document = {"options": result.attrs, "units": units, "rows": rows.to_dict("records")}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1, default=_plain), encoding="utf-8")


def _plain(value: object) -> object:
    return value.isoformat() if hasattr(value, "isoformat") else np.asarray(value).tolist()


def write_netcdf(result: xr.Dataset, path: str | Path) -> None:
    """All the variables are defined first, and then their values are written.

    `to_netcdf` alternates the two, which makes the library rewrite the header each time and takes
    twice as long over a small table. It also imports `distributed`.
    """
    import netCDF4

    result = result.compute().drop_encoding().assign_attrs(Conventions="CF-1.11")
    for name in result.indexes:
        if result.variables[name].dtype.kind == "f":
            result.variables[name].encoding = {"_FillValue": None}
    with replacing(path) as draft:
        try:
            with netCDF4.Dataset(draft, "w") as file:
                postponed = []
                writer = SimpleNamespace(add=lambda *each: postponed.append(each))
                result.dump_to_store(NetCDF4DataStore(file), writer=writer)
                for values, target in postponed:
                    target[...] = values
        except RuntimeError as error:  # how netCDF reports a failed write
            raise OSError(errno.EIO, f"{error}. Is the disk full?") from error


WRITERS = {".nc": write_netcdf, ".csv": write_csv, ".json": write_json}
