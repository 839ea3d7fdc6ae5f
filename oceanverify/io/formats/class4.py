"""Class 4 files, in which a centre has already matched its forecasts to observations."""

import numpy as np
import xarray as xr

from oceanverify.io.point_axes import as_points, at_samples, find_point_axes
from oceanverify.io.points import Points, ReadOptions
from oceanverify.io.samples import Samples, Variables, is_text, variables_of
from oceanverify.io.storage.source import Source

MODELS = ("forecast", "persistence", "climatology", "best_estimate")
DIMS = {"numvars": "variable", "numfcsts": "lead"}
SAMPLES = ("numobs", "numdeps")


def recognises(source: Source) -> bool:
    fields = source.fields
    return "observation" in fields and "forecast" in fields and "numobs" in fields["forecast"].dims


def read(source: Source, options: ReadOptions) -> Points:
    file = {name: _renamed(variable) for name, variable in variables_of(source).items()}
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
    every = Samples.of_array(samples)
    real = every.where(every.hold_any(levels))
    pairs = as_points(source, real.runs, at_samples(real, variables, axes), axes, options)
    labels = {"model": xr.Variable("model", models)}
    labels |= _labels(file, sizes["variable"], sizes["lead"])
    if "id" in pairs.variables:
        labels["platform"] = pairs.variables["id"]
    pairs.variables |= labels
    pairs.coords |= labels.keys()
    return pairs


def _renamed(variable: xr.Variable) -> xr.Variable:
    dims = [DIMS.get(str(dim), dim) for dim in variable.dims]
    return xr.Variable(dims, variable.values, variable.attrs)


def _labels(file: Variables, variables: int, leads: int) -> Variables:
    names = _text(file, "varname")
    if names is None or len(set(names)) < variables:
        names = np.array([f"variable_{number}" for number in range(variables)])
    lead = file.get("leadtime")
    if lead is not None and lead.dtype.kind == "m" and len(set(lead.values)) == leads:
        labels = {"lead": xr.Variable("lead", lead.values, {"standard_name": "forecast_period"})}
    else:
        labels = {
            "lead": xr.Variable("lead", range(leads), {"long_name": "number of the forecast step"})
        }
    labels["variable"] = xr.Variable("variable", names)
    if (units := _text(file, "unitname")) is not None:
        labels["units"] = xr.Variable("variable", units)
    return labels


def _text(file: Variables, name: str) -> np.ndarray | None:
    usable = name in file and is_text(file[name].values) and (file[name] != "").all()
    return file[name].values.ravel() if usable else None
