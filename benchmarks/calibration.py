"""How often intervals hold the true score, on synthetic errors: python benchmarks/calibration.py

Each record is one position along a kept dimension, so one call scores thousands of them.
"""

import argparse
import math
import timeit
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import oceanverify  # noqa: F401

# The true scores of errors with a standard normal distribution.
TRUTH = {"bias": 0.0, "mae": math.sqrt(2 / math.pi), "rmse": 1.0, "tesd": 1.0}
SPIN_UP = 300


@dataclass(frozen=True)
class Errors:
    """A process with a standard normal distribution at each place and step."""

    name: str
    steps: int = 365
    autoregression: tuple[float, ...] = ()
    running_mean: int = 1
    noise: float = 0.0  # the share of the variance that is independent
    places: int = 1  # along a line, where neighbours are correlated by 0.8
    gaps: str = "none"

    def draw(self, random: np.random.Generator, records: int) -> np.ndarray:
        """Of shape (record, place, time)."""
        filters = np.ones(self.running_mean), np.r_[1, -np.array(self.autoregression)]
        response = lfilter(*filters, np.eye(1, 10 * SPIN_UP)[0])
        shocks = random.standard_normal((records, self.places, SPIN_UP + self.steps))
        errors = lfilter(*filters, shocks)[..., SPIN_UP:] / np.linalg.norm(response)
        for place in range(1, self.places):
            errors[:, place] = 0.8 * errors[:, place - 1] + 0.6 * errors[:, place]
        if self.noise:
            noise = random.standard_normal(errors.shape)
            errors = math.sqrt(1 - self.noise) * errors + math.sqrt(self.noise) * noise
        return errors

    def observed(self, random: np.random.Generator, records: int) -> np.ndarray:
        shape = records, self.places, self.steps
        if self.gaps == "scattered":
            return random.random(shape) > 0.3
        if self.gaps == "spells":
            return Errors("clouds", self.steps, (0.95,)).draw(random, records) > 0
        if self.gaps == "uneven":  # most days see few places, and some see all
            return random.random(shape) < random.random((records, 1, self.steps)) ** 4
        return np.ones(shape, bool)

    def pairs(self, random: np.random.Generator, records: int) -> xr.Dataset:
        """Two equally good models."""
        forecasts = [self.draw(random, records) for _ in range(2)]
        observation = np.where(self.observed(random, records), 0.0, np.nan)
        dims = "record", "place", "time"
        return xr.Dataset(
            {"forecast": (("model", *dims), forecasts), "observation": (dims, observation)},
            {"model": ["a", "b"], "time": pd.date_range("2020-01-01", periods=self.steps)},
        )


FIRST_ORDER = [
    Errors(f"AR(1) {rho}", steps, (rho,)) for rho in (0, 0.5, 0.8) for steps in (52, 90, 365)
]
OTHERS = [
    Errors("AR(2) 0.5, 0.3", autoregression=(0.5, 0.3)),
    Errors("AR(2) 0.3, 0.6", autoregression=(0.3, 0.6)),
    Errors("AR(2) 1.3, -0.5", autoregression=(1.3, -0.5)),
    Errors("Moving average of 5", running_mean=5),
    Errors("Moving average of 30", running_mean=30),
    Errors("AR(1) 0.8, 30% missing", autoregression=(0.8,), gaps="scattered"),
    Errors("AR(1) 0.8, half missing in spells", autoregression=(0.8,), gaps="spells"),
    Errors("AR(1) 0.8, 12 correlated places", autoregression=(0.8,), places=12),
    Errors("The same, with uneven counts", autoregression=(0.8,), places=12, gaps="uneven"),
    Errors("AR(1) 0.9 under 50% noise", autoregression=(0.9,), noise=0.5),
]
TOO_PERSISTENT = [
    Errors("AR(1) 0.95 under 70% noise", autoregression=(0.95,), noise=0.7),
    Errors("AR(2) 0.5, 0.3", 52, (0.5, 0.3)),
    Errors("AR(1) 0.95", 52, (0.95,)),
    Errors("AR(1) 0.8", 20, (0.8,)),
]


def measure(errors: Errors, records: int, seed: int, method: str = "analytic") -> dict[str, float]:
    """The percentages of intervals that cover and of tests that reject, and TESD's width."""
    random, found = np.random.default_rng(seed), []
    options = {"dim": ["place", "time"], "method": method}
    for part in np.array_split(np.arange(records), math.ceil(records * errors.places / 5000)):
        both = errors.pairs(random, len(part))
        one, bounds, columns = both.sel(model="a").verify, {}, {}
        for metric, truth in {"error_std": 1.0, **TRUTH}.items():
            bounds[metric] = own = one.interval(metric, **options)
            columns[metric] = 100 * ((own.lower <= truth) & (truth <= own.upper))
        tesd, paper = bounds["tesd"], 2 * 1.96 * one.tesd_stderr(dim=options["dim"])
        columns["width"] = (tesd.upper - tesd.lower) / paper
        columns["paper"] = 100 * (abs(tesd.estimate - 1) <= paper / 2)
        for metric in ("bias", "mae", "rmse"):
            p_value = both.verify.compare(metric, "a", **options).p_value.sel(model="b")
            columns[f"compare {metric}"] = 100 * (p_value < 0.05)
        found.append(pd.DataFrame({name: column.values for name, column in columns.items()}))
    return pd.concat(found).mean().to_dict()


def print_calibration(records: int, seed: int, method: str) -> None:
    titles = ["Errors", "Steps", "Bias", "MAE", "RMSE", "TESD", "`error_std`", "`compare`"]
    titles += ["Paper's ±", "Width"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for number, errors in enumerate(FIRST_ORDER + OTHERS + TOO_PERSISTENT):
        found = measure(errors, records, 1000 * seed + number, method)
        rejected = max(value for name, value in found.items() if name.startswith("compare"))
        covered = [found[metric] for metric in (*TRUTH, "error_std")]
        shares = [f"{share:.1f}" for share in (*covered, rejected, found["paper"])]
        width = f"{found['width']:.2f}" if errors.autoregression == (0,) else ""
        print("|", " | ".join([errors.name, str(errors.steps), *shares, width]), "|", flush=True)


def print_cost() -> None:
    random = np.random.default_rng(0)
    coords = {"time": pd.date_range("2020-01-01", periods=365)}
    sides = random.standard_normal((2, 365, 180, 360), np.float32)
    dims = "time", "lat", "lon"
    pairs = xr.Dataset({"forecast": (dims, sides[0]), "observation": (dims, sides[1])}, coords)
    saved, over_time = partial(pairs.verify.moments, ["rmse"], False), {"dim": "time"}
    daily, zonal = saved(dim=["lat", "lon"]), saved(dim="lon")
    hours = np.sort(random.integers(365 * 24, size=10**6))
    times = coords["time"].values[0] + hours.astype("m8[h]")
    points = xr.Dataset({"error": ("obs", random.standard_normal(10**6))}, {"time": ("obs", times)})
    cases = {
        "Moments, 365 days": (daily, {}),
        "Moments, 365 days, by season": (daily, {"by": "time.season"}),
        "Moments, 365 x 180, to one score": (zonal, {}),
        "Moments, 365 x 180, to 180 scores": (zonal, over_time),
        "Moments, 365 x 180, to 180 scores by season": (zonal, over_time | {"by": "time.season"}),
        "Moments, 365 x 30 x 360, to a map": (saved(dim=[]).isel(lat=slice(30)), over_time),
        "Pairs, 365 x 180 x 360, to one score": (pairs, {}),
        "Pairs, 365 x 180 x 360, to a map": (pairs, over_time),
        "Pairs, a million points, to one score": (points, {}),
    }
    print("| From | RMSE, ms | Its interval, ms | Ratio |\n|---|---|---|---|")
    for name, (data, options) in cases.items():
        calls = (
            partial(data.verify.rmse, **options),
            partial(data.verify.interval, "rmse", **options),
        )
        rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(25)]
        score, interval = 1e3 * np.min(rounds, axis=0)
        print(f"| {name} | {score:.2f} | {interval:.2f} | {interval / score:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=2025)
    parser.add_argument("--method", choices=["analytic", "bootstrap"], default="analytic")
    parser.add_argument("--cost", action="store_true", help="time an interval against its score")
    arguments = parser.parse_args()
    if arguments.cost:
        print_cost()
    else:
        print_calibration(arguments.records, arguments.seed, arguments.method)
