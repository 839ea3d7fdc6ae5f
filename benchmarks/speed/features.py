"""Every statistic beside its peer or, where there is none, the obvious xarray or SciPy code."""

from functools import partial

import numpy as np
import scipy.stats
import scores.continuous
import scores.stats.statistical_tests
import xarray as xr
import xskillscore

import oceanverify as ov
from benchmarks.speed import peers, synthetic
from benchmarks.speed.harness import Race, run_races

INPUTS = {
    "small": lambda: synthetic.grid(30, 20, 20),
    "large": lambda: synthetic.grid(48, 360, 720),
    "large, Dask": lambda: synthetic.grid(48, 360, 720).chunk(time=4),
}


def whole(*sides):
    """xskillscore and SciPy cannot reduce a chunked dimension."""
    return [side.chunk(time=-1) if side.chunks else side for side in sides]


def debiased(f, o):
    error = f - o
    return abs(error - error.mean("time")).mean("time")


def deviation(f, o):
    (error,) = whole(f - o)
    return 1.4826 * abs(error - error.median("time")).median("time")


def willmott(f, o):
    centre = o.mean("time")
    return 1 - ((f - o) ** 2).mean("time") / ((abs(f - centre) + abs(o - centre)) ** 2).mean("time")


def phase(f, o):
    return 2 * (f.std("time") * o.std("time") - xr.cov(f, o, "time", ddof=0))


def unsystematic(f, o):
    line = f.mean("time") + xr.cov(f, o, "time", ddof=0) / o.var("time") * (o - o.mean("time"))
    return ((f - line) ** 2).mean("time")


def mae_bias(f, o):
    bias = (f - o).mean("time")
    line = o.mean("time") + xr.cov(f, o, "time", ddof=0) / o.var("time") * (o - o.mean("time"))
    return (abs(f - o) * abs(bias) / (abs(bias) + abs(line - o) + abs(f - bias - line))).mean(
        "time"
    )


def distribution(f, o):
    first, second = (
        xr.apply_ufunc(
            np.sort, s, input_core_dims=[["time"]], output_core_dims=[["time"]], dask="parallelized"
        )
        for s in whole(f, o)
    )
    return (first - second).var("time")


def trend(f, o):
    steps = xr.DataArray(np.arange(f.sizes["time"]), dims="time")
    return (f - o).assign_coords(time=steps).polyfit("time", 1).polyfit_coefficients[
        0
    ] ** 2 * steps.var()


def logarithmic(f, o):
    return scores.continuous.rmse(np.log(f), np.log(o), reduce_dims="time")


def by_scores(function, *arguments, **options):
    return "scores", lambda f, o: function(f, o, *arguments, reduce_dims="time", **options)


def by_xskillscore(function):
    return "xskillscore", lambda f, o: function(*whole(o, f), dim="time", skipna=True)


def part(kind, name):
    return lambda pairs: pairs.verify.decompose(kind, dim="time")[name]


def metric(name, *arguments, **options):
    return lambda pairs: getattr(pairs.verify, name)(*arguments, dim="time", **options)


MAPS = {
    "correlation": (metric("correlation"), "xarray", lambda f, o: xr.corr(f, o, "time")),
    "kge": (metric("kge"), *by_scores(scores.continuous.kge)),
    "mape": (metric("mape"), "xarray", lambda f, o: 100 * abs((f - o) / o).mean("time")),
    "within": (
        metric("within", 0.5),
        "xarray",
        lambda f, o: (abs(f - o) <= 0.5).where(o.notnull()).mean("time"),
    ),
    "max_error": (metric("max_error"), "xarray", lambda f, o: abs(f - o).max("time")),
    "mae, debiased": (metric("mae", debias=True), "xarray", debiased),
    "willmott": (metric("willmott"), "xarray", willmott),
    "mad": (metric("mad"), "xarray", deviation),
    "error_quantile": (
        metric("error_quantile", 0.9),
        "xarray",
        lambda f, o: whole(f - o)[0].quantile(0.9, "time"),
    ),
    "spearman": (metric("spearman"), *by_xskillscore(xskillscore.spearman_r)),
    "circular rmse": (
        metric("rmse", transform="circular"),
        *by_scores(scores.continuous.rmse, is_angular=True),
    ),
    "log rmse": (
        lambda pairs: pairs.verify.rmse("time", transform="log"),
        "scores",
        logarithmic,
    ),
    "amplitude_phase": (part("amplitude_phase", "phase"), "xarray", phase),
    "systematic": (part("systematic", "unsystematic"), "xarray", unsystematic),
    "mae decomposition": (part("mae", "bias"), "xarray", mae_bias),
    "distribution_sequence": (
        part("distribution_sequence", "distribution"),
        "xarray",
        distribution,
    ),
    "temporal": (part("temporal", "trend"), "xarray, trend alone", trend),
}


def map_race(name, size):
    ours, label, peer = MAPS[name]
    pairs = INPUTS[size]().drop_vars("quality_level").drop_attrs()
    pairs = (pairs + 20).persist() if name == "log rmse" else pairs
    tolerance = (
        0.05 if name in ("within", "mape", "kge") else 1e-3
    )  # float32 near a threshold or zero
    return Race(
        lambda: ours(pairs), {label: lambda: peer(pairs.forecast, pairs.observation)}, 1, tolerance
    )


def counts(size):
    pairs = INPUTS[size]()

    def by_hand():
        present = pairs.observation.notnull()
        passed = present & (pairs.quality_level >= 4)
        return {
            "used": (passed & pairs.forecast.notnull()).sum(),
            "rejected": (present & ~passed).sum(),
            "missing_observation": (~present).sum(),
        }

    return Race(pairs.verify.counts, {"xarray": by_hand})


def overall_median(size):
    pairs = INPUTS[size]()

    def by_hand():
        return np.nanmedian(abs(pairs.forecast - peers.accepted(pairs)).values)

    return Race(pairs.verify.median_absolute_error, {"NumPy, all in memory": by_hand})


def likelihood(size):
    pairs = INPUTS[size]().isel(lat=slice(None, None, 1 if size == "small" else 30))

    def by_hand():
        errors = (pairs.forecast - peers.accepted(pairs)).values
        errors = errors[np.isfinite(errors)].astype(float)
        return [
            family.fit(errors, floc=0)[-1]
            for family in (scipy.stats.norm, scipy.stats.laplace, scipy.stats.t)
        ]

    return Race(lambda: pairs.verify.likelihood().scale, {"scipy.stats": by_hand}, 1, 0.02)


def comparison(size):
    pairs = INPUTS[size]()
    models = {"a": pairs.forecast, "b": pairs.forecast + 0.01}
    observed = pairs.drop_vars("forecast")

    def diebold_mariano():
        a, b = (
            scores.continuous.mse(f, peers.accepted(pairs), preserve_dims="time")
            for f in models.values()
        )
        series = (a - b).compute().expand_dims(lead=[1]).assign_coords(h=("lead", [1]))
        return scores.stats.statistical_tests.diebold_mariano(series, "lead", "h")["mean"].values

    return Race(
        lambda: ov.pair(models, observed).verify.compare("mse", "b").difference,
        {"scores": diebold_mariano},
        1,
        1e-3,
    )


def qc_stages(size):
    early = INPUTS[size]()
    late = early.assign(
        quality_level=early.quality_level.roll(time=1), observation=early.observation + 0.1
    )

    def by_hand():
        first, second = (side.quality_level >= 4 for side in (early, late))
        present = [side.observation.notnull() for side in (early, late)]
        stages = [
            (early, first),
            (early, first & present[1]),
            (early, first & second),
            (late, first & second),
            (late, second & present[0]),
            (late, second),
        ]
        each = [
            peers.with_xarray(side.drop_vars("quality_level").where(keep), xr.DataArray.mean)
            for side, keep in stages
        ]
        return xr.concat(map(xr.Dataset, each), "stage")

    return Race(lambda: ov.compare_qc(early, late), {"xarray": by_hand})


RACES = {f"{name}, {size}": partial(map_race, name, size) for name in MAPS for size in INPUTS}
OVERALL = {
    "counts": counts,
    "median of everything": overall_median,
    "likelihood": likelihood,
    "compare": comparison,
    "compare_qc": qc_stages,
}
RACES |= {
    f"{name}, {size}": partial(race, size) for name, race in OVERALL.items() for size in INPUTS
}
main = partial(run_races, RACES)
