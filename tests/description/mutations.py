"""Changes to a file that must leave its score the same, or make it an error.

The suite runs a few. For all of them on the synthetic layouts, and many on real files:

    PYTHONPATH=tests python -m description.mutations [FOLDER_OF_REAL_FILES [TRIALS_FOR_EACH]]
"""

import re
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from description.layouts import DOWN, EAST, LAYOUTS, NORTH, File, at, named

import oceanverify as ov
from oceanverify.description import description_of, scorable

DESCRIPTIVE = (
    *("standard_name", "long_name", "units", "positive", "axis", "coordinates", "bounds"),
    *(
        "cell_methods",
        "grid_mapping",
        "formula_terms",
        "cf_role",
        "mesh",
        "location",
        "start_index",
    ),
)
LINKS = ("coordinates", "formula_terms", "face_dimension", "sample_dimension", "instance_dimension")
DECOYS = {
    "other_lat": (7.0, named("latitude", **NORTH)),
    "other_lon": (7.0, named("longitude", **EAST)),
    "created": (400.0, {"units": "days since 2024-01-01"}),
    "reference_depth": (700.0, named("depth", **DOWN)),
}


def reorder(file, seed):
    names = np.random.default_rng(seed).permutation(list(file.variables))
    return File({str(name): file.variables[name] for name in names}, file.attrs)


def rename(file, dim):
    """The dimension and its coordinate, as `ncrename` would, and the links to them."""
    swap = partial(re.sub, rf"(?<!\S){re.escape(dim)}(?!\S)", "renamed")
    return File(
        {
            swap(name): (
                swap(dims),
                values,
                {k: swap(v) if k in LINKS else v for k, v in attrs.items()},
            )
            for name, (dims, values, attrs) in file.variables.items()
        },
        file.attrs,
    )


def drop(file, name, key):
    if name not in file.variables:
        return file
    dims, values, attrs = file.variables[name]
    kept = {k: v for k, v in attrs.items() if k != key}
    return File(file.variables | {name: (dims, values, kept)}, file.attrs)


def add_coordinate(file, variable, decoy, along):
    """A false axis: a scalar, along the variable's last dimension, or along one of its own."""
    if variable not in file.variables:
        return file
    value, attrs = DECOYS[decoy]
    dims = {"scalar": "", "shared": file.variables[variable][0].split()[-1], "own": decoy}[along]
    values = [value, value + 1] if along == "own" else value
    return File(file.variables | {decoy: (dims, values, attrs)}, file.attrs)


def add_dimension(file, variable):
    """The variable twice along a new dimension, the second time a little larger."""
    if variable not in file.variables:
        return file
    dims, values, attrs = file.variables[variable]
    values = np.broadcast_to(values, [file.sizes[dim] for dim in dims.split()])
    doubled = np.stack([values, values + 1])
    return File(file.variables | {variable: (f"decoy {dims}", doubled, attrs)}, file.attrs)


def mutations(files, variable, is_forecast=True):
    """Every change to these files, as (kind, detail, function of a file)."""
    variables = {name: entry for file in files for name, entry in file.variables.items()}
    dims = set(variables[variable][0].split())
    found = [("reorder", seed, partial(reorder, seed=seed)) for seed in range(3)]
    found += [("rename", dim, partial(rename, dim=dim)) for dim in sorted(dims)]
    found += [
        ("drop", f"{name}:{key}", partial(drop, name=name, key=key))
        for name, (_, _, attrs) in variables.items()
        for key in DESCRIPTIVE
        if key in attrs
    ]
    found += [
        (
            "decoy",
            f"{decoy} {along}",
            partial(add_coordinate, variable=variable, decoy=decoy, along=along),
        )
        for decoy in DECOYS
        for along in ("scalar", "shared", "own")
    ]
    # A dimension of the observations is more observations, which rightly changes the score.
    return found + [("decoy", "dimension", partial(add_dimension, variable=variable))] * is_forecast


def outcomes(files, variable, score, count=None, is_forecast=True, before=None):
    """(kind, detail, outcome) for each change, or for `count` seeded ones.

    `before` is the score of the unchanged files, if the caller has it.
    """

    def run(change):
        with tempfile.TemporaryDirectory() as folder:
            paths = [change(file).write(Path(folder, f"{i}.nc")) for i, file in enumerate(files)]
            return np.ravel(score(ov.open_dataset(paths, chunks=None)))

    before = run(lambda file: file) if before is None else before
    changes = mutations(files, variable, is_forecast)
    order = np.random.default_rng(len(changes)).permutation(len(changes))
    by_kind = {}
    for i in order:  # each kind in turn, so that a few trials cover them all
        by_kind.setdefault(changes[i][0], []).append(i)
    turns = sorted((turn, i) for chosen in by_kind.values() for turn, i in enumerate(chosen))
    for kind, detail, change in (changes[i] for _, i in turns[:count]):
        try:
            after = run(change)
        except ValueError:
            yield kind, detail, "error"
            continue
        except (KeyError, IndexError, TypeError):  # loud too, but with no word on what to do
            yield kind, detail, "crashed"
            continue
        if after.shape != before.shape:  # a run may come as a series, or with a row for each lead
            after = after[np.isfinite(after)]
        is_same = after.shape == before.shape and np.allclose(after, before, 1e-5, equal_nan=True)
        # With nothing left to score there is no number that could be wrong.
        yield kind, detail, "same" if is_same else "error" if np.isnan(after).all() else "changed"


def of_layout(layout, count=None, before=None):
    def score(dataset):
        return layout.forecast(
            ov.declare(dataset, **layout.declared) if layout.declared else dataset
        )

    return outcomes(layout.files, layout.variable, score, count, before=before)


def _read(path):
    with netCDF4.Dataset(path) as nc:
        nc.set_auto_maskandscale(False)
        nc.set_auto_chartostring(False)
        variables = {n: (" ".join(v.dimensions), v[...], vars(v)) for n, v in nc.variables.items()}
        is_plain = not nc.groups and all(v.dtype is not str for v in nc.variables.values())
        return File(variables, vars(nc)) if is_plain else None


def of_real_file(path, count):
    """A model is scored at some of its own points, and observations against a sloping field."""
    dataset, file = ov.open_dataset(path), _read(path)
    known = [name for name, quantity in scorable(dataset).items() if quantity and quantity.units]
    if file is None or not (known := [name for name in known if name in file.variables]):
        return ()
    name = max(known, key=lambda name: dataset[name].size)
    array, described = dataset[name].load(), description_of(dataset, name)
    usual = float(np.nanmedian(array))
    if described.is_points:
        coords = {"lat": [-90.0, 90], "lon": np.arange(0.0, 360, 30)}
        slope = xr.DataArray(usual + np.linspace(0, 0.1, 24).reshape(2, 12), coords, name="model")
        if described.vertical:
            slope = (slope + xr.DataArray([0, 0.1], {"depth": [0, 1e4]})).rename("model")

        def score(seen):
            summary = ov.pair(slope, seen, variable=("model", name)).verify.summary()
            return [summary.n.where(summary.n > 0), summary.bias]

        return outcomes([file], name, score, count, is_forecast=False)
    wet = np.random.default_rng(0).choice(np.flatnonzero(array.notnull()), 20)
    cells = {
        dim: xr.Variable("obs", i)
        for dim, i in zip(array.dims, np.unravel_index(wet, array.shape), strict=True)
    }
    place = (described.axis("longitude"), described.axis("latitude"))
    lon, lat = (axis.isel(cells, missing_dims="ignore").values for axis in place)
    seen = at(lon, lat, 5.0 if described.vertical else None, value=usual).drop_vars("time")
    if (valid := described.valid_times()) is not None:
        seen["time"] = (
            valid.isel(cells, missing_dims="ignore").set_dims({"obs": 20}).to_base_variable()
        )

    def forecast(model):
        return ov.pair(model, seen, variable=(name, "seen")).forecast.values

    return outcomes([file], name, forecast, count)


def main(folder=None, count=12):
    warnings.simplefilter("ignore")
    groups = {
        "synthetic": {
            name: partial(of_layout, make()) for name, make in LAYOUTS.items() if make().is_readable
        }
    }
    if folder:
        paths = [p for p in sorted(Path(folder).glob("*/*")) if p.suffix in (".nc", ".nc4", ".cdf")]
        groups = {"real": {path.name: partial(of_real_file, path, int(count)) for path in paths}}
    for group, sources in groups.items():
        tally, used = Counter(), 0
        for name, trials in sources.items():
            try:
                results = list(trials())
            except (ValueError, AttributeError) as error:  # the latter if it has no positions
                print(f"{name} has no score to keep: {str(error)[:90]}")
                continue
            used += bool(results)
            tally.update(outcome for _, _, outcome in results)
            for kind, detail, outcome in results:
                if outcome in ("changed", "crashed"):
                    print(f"{outcome} {name}: {kind} {detail}")
        print(f"{group}: {used} sources, {tally.total()} trials: {dict(tally)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
