"""Class 4 files, in which a centre has already matched its forecasts to observations."""

import numpy as np
import xarray as xr

from oceanverify.io.options import Options
from oceanverify.io.points import (
    Variables,
    as_points,
    find_point_axes,
    load,
    real_samples,
    take_samples,
)
from oceanverify.io.storage.source import Source

MODELS = ("forecast", "persistence", "climatology", "best_estimate")
DIMS = {"numvars": "variable", "numfcsts": "lead"}
SAMPLES = ("numobs", "numdeps")


def recognises(source: Source) -> bool:
    fields = source.fields
    return "observation" in fields and "forecast" in fields and "numobs" in fields["forecast"].dims


def read(source: Source, options: Options) -> xr.Dataset:
    file = {name: _renamed(variable) for name, variable in load(source).items()}
    sizes = {"variable": 1, "lead": 1, "numdeps": 1} | dict(file["forecast"].sizes)
    samples = {dim: sizes[dim] for dim in SAMPLES}
    observed = {"variable": sizes["variable"], **samples}
    forecast = {"variable": sizes["variable"], "lead": sizes["lead"], **samples}

    models = [name for name in MODELS if name in file]
    stacked = np.stack([file[name].set_dims(forecast).values for name in models])
    axes = find_point_axes(
        {n: v for n, v in file.items() if set(v.dims) <= set(SAMPLES) and v.ndim}
    )
    variables = {name: file[name] for name in (*axes.values(), "id", "type") if name in file}
    variables["forecast"] = xr.Variable(("model", *forecast), stacked)
    variables["observation"] = xr.Variable(tuple(observed), file["observation"].set_dims(observed))
    if "qc" in file:
        variables["qc"] = file["qc"].set_dims(observed)
        variables["qc"].attrs["conventions"] = "Class 4"
        variables["observation"].attrs["ancillary_variables"] = "qc"

    levels = [variables[name] for name in (axes.get("depth"), "observation") if name in variables]
    real = real_samples(levels, samples)
    taken = take_samples(variables, dict(zip(samples, np.nonzero(real), strict=True)))
    pairs = as_points(source, taken, axes, int(real.sum()), options.position)
    return pairs.assign_coords(model=models, **_labels(file, sizes["variable"], sizes["lead"]))


def _renamed(variable: xr.Variable) -> xr.Variable:
    dims = [DIMS.get(str(dim), dim) for dim in variable.dims]
    return xr.Variable(dims, variable.values, variable.attrs)


def _labels(file: Variables, variables: int, leads: int) -> dict:
    names = _text(file, "varname")
    if names is None or len(set(names)) < variables:
        names = np.array([f"variable_{number}" for number in range(variables)])
    lead = file.get("leadtime")
    if lead is not None and lead.dtype.kind == "m" and len(set(lead.values)) == leads:
        labels = {"lead": ("lead", lead.values, {"standard_name": "forecast_period"})}
    else:
        labels = {"lead": ("lead", np.arange(leads), {"long_name": "number of the forecast step"})}
    labels["variable"] = ("variable", names, {})
    if (units := _text(file, "unitname")) is not None:
        labels["units"] = ("variable", units, {})
    return labels


def _text(file: Variables, name: str) -> np.ndarray | None:
    usable = name in file and file[name].dtype.kind == "U" and (file[name] != "").all()
    return file[name].values.ravel() if usable else None
