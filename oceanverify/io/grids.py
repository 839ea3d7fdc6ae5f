"""Gridded files to one lazy Dataset."""

from dataclasses import replace

import numpy as np
import xarray as xr

from oceanverify.cf.mesh import is_mesh_table
from oceanverify.chunks.reading import lazy_array
from oceanverify.io.blocks import Chunks, check_chunks, choose_blocks
from oceanverify.io.series import join
from oceanverify.io.storage.arrays import LazyArray
from oceanverify.io.storage.source import Source


def open_grids(sources: list[Source], chunks: Chunks) -> xr.Dataset:
    sources = [_with_time_axis(source) for source in sources]
    source = join(sources) if len(sources) > 1 else sources[0]
    check_chunks(chunks, {dim for field in source.fields.values() for dim in field.dims})
    blocks: dict[tuple[str, ...], list] = {}
    variables = {}
    for name, field in source.fields.items():
        array = field.array
        if chunks is None or not isinstance(array, LazyArray) or _is_needed_now(source, name):
            variables[name] = field.load()
            continue
        if field.dims not in blocks:
            blocks[field.dims] = choose_blocks(field.dims, array, chunks)
        data = lazy_array(array, blocks[field.dims], name)
        variables[name] = xr.Variable(field.dims, data, field.attrs)
    return source.to_dataset(variables)


def _is_needed_now(source: Source, name: str) -> bool:
    """Pairing computes nothing, so the axes that it searches must be in memory."""
    field = source.fields[name]
    if field.array.ndim > 2:
        return not field.size  # Dask cannot divide an empty array by file
    is_time = field.array.dtype.kind in "MO" and name in source.axes.values()
    is_bounds = name in source.bounds
    return (
        is_bounds
        or is_time
        or source.is_position(name)
        or is_mesh_table(name, field.attrs, field.array.shape)
    )


def _with_time_axis(source: Source) -> Source:
    """Label the dimension of the steps with their dates, where the file has a counter or none."""
    fields, axes = dict(source.fields), source.axes
    name = axes.get("time")
    if name is None or fields[name].array.dtype.kind not in "MO" or len(fields[name].dims) != 1:
        return source
    if {"Itime", "Itime2"} <= fields.keys() and fields["Itime"].array.dtype.kind == "M":
        # FVCOM's float32 days can be minutes out; it also stores whole days and milliseconds.
        days, milliseconds = fields.pop("Itime").values, fields.pop("Itime2").values
        name = "time" if "time" in fields else name
        fields[name] = replace(source.fields[name], array=days + milliseconds.astype("m8[ms]"))
    (dim,) = fields[name].dims
    counts_steps = dim not in fields or np.issubdtype(fields[dim].array.dtype, np.number)
    if dim != name and counts_steps and dim not in (axes.get("lead"), axes.get("init")):
        fields = {
            key: replace(field, dims=tuple(name if d == dim else d for d in field.dims))
            for key, field in fields.items()
            if key != dim
        }
    return replace(source, fields=fields)
