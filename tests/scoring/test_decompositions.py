import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import cases, mean, variance
from hypothesis import given, settings

import oceanverify as ov


def line_of(f, o, w):
    return np.polyval(np.polyfit(o, f, 1, w=np.sqrt(w)), o)


def quantile_gap_variance(f, o, w):
    cumulative = [np.cumsum(w[np.argsort(side)]) for side in (f, o)]
    steps = np.unique([0, *cumulative[0], *cumulative[1]])
    middles = (steps[1:] + steps[:-1]) / 2
    at = [
        np.sort(s)[np.searchsorted(c, middles).clip(max=len(f) - 1)]
        for s, c in zip((f, o), cumulative, strict=True)
    ]
    return variance(at[0] - at[1], np.diff(steps))


def components(kind, f, o, w):
    e = f - o
    total, bias = mean(abs(e) if kind == "mae" else e**2, w), mean(e, w)
    found = {"total": total, "bias_squared": bias**2, "variance": variance(e, w)}
    found |= {"mae_squared": mean(abs(e), w) ** 2, "abs_error_variance": variance(abs(e), w)}
    found["distribution"] = quantile_gap_variance(f, o, w)
    found["sequence"] = total - bias**2 - found["distribution"]
    sf, so = np.sqrt(variance(f, w)), np.sqrt(variance(o, w))
    found["amplitude"] = (sf - so) ** 2
    found["phase"] = 2 * (sf * so - mean((f - mean(f, w)) * (o - mean(o, w)), w))
    if (w > 0).sum() < 3:
        return found
    if kind == "systematic":
        line = line_of(f, o, w)
        found |= {"systematic": mean((line - o) ** 2, w), "unsystematic": mean((f - line) ** 2, w)}
    if kind == "mae":
        line = line_of(f - bias, o, w)
        sizes = {
            "bias": abs(bias),
            "proportionality": abs(line - o),
            "unsystematic": abs(f - bias - line),
        }
        found |= {
            name: mean(abs(e) * size / sum(sizes.values()), w) for name, size in sizes.items()
        }
    return found


@pytest.mark.parametrize(
    "kind",
    [
        "mae_variance",
        "bias_variance",
        "amplitude_phase",
        "systematic",
        "distribution_sequence",
        "mae",
    ],
)
@settings(max_examples=8)
@given(cases())
def test_components_match_numpy_and_add_up(kind, case):
    parts = case.dataset.verify.decompose(kind, dim=case.dim, **case.options).compute()
    case.check(parts, lambda f, o, w: components(kind, f, o, w), atol=1e-9)
    np.testing.assert_allclose(sum(parts.drop_vars("total").values()), parts.total, atol=1e-12)


@settings(max_examples=8)
@given(cases(groups=True))
def test_group_shares_add_up(case):
    parts = case.dataset.verify.decompose("groups", dim=case.dim, **case.options).compute()
    options = {name: value for name, value in case.options.items() if name != "by"}
    whole = case.pairs.verify.mse(dim={*case.dim, *case.pairs.label.dims}, **options)
    np.testing.assert_allclose(parts.total, whole.transpose(*parts.total.dims))
    np.testing.assert_allclose(parts.share.sum("label", skipna=False), parts.total)


TIME = pd.date_range("2020-01-01", periods=4 * 365)
YEARS = np.arange(len(TIME)) / 365.25


def series(f, o):
    return xr.Dataset({"forecast": ("time", f), "observation": ("time", o)}, {"time": TIME})


@pytest.mark.parametrize("lazy", [False, True])
def test_temporal_gains_match_least_squares(lazy):
    rng = np.random.default_rng(0)
    e = rng.normal(1, 1, (len(TIME), 3, 4)) + (YEARS + np.sin(2 * np.pi * YEARS))[:, None, None]
    e[rng.random(e.shape) < 0.3] = np.nan
    w = rng.random((len(TIME), 4))
    pairs = xr.Dataset({"error": (("time", "y", "x"), e), "w": (("time", "x"), w)}, {"time": TIME})
    pairs = (pairs.chunk(time=400, x=3) if lazy else pairs).assign_coords(half=("x", [0, 0, 1, 1]))
    parts = pairs.verify.decompose("temporal", dim="time", weights="w", by="half")
    for y, half in np.ndindex(3, 2):
        errors, weights = (a[..., 2 * half : 2 * half + 2].ravel() for a in (e[:, y], w))
        t, good = np.repeat(YEARS, 2), np.isfinite(errors)
        x = np.stack(
            [t**0, t, *(f(2 * np.pi * k * t) for k in (1, 2) for f in (np.sin, np.cos))], 1
        )
        root = np.sqrt(weights[good] / weights[good].sum())
        left = [
            np.linalg.lstsq(x[good, :n] * root[:, None], errors[good] * root)[1][0]
            for n in (1, 2, 6)
        ]
        cell = parts.isel(y=y, half=half)
        np.testing.assert_allclose(
            [cell.trend, cell.seasonal, cell.residual], [*-np.diff(left), left[2]], rtol=1e-9
        )


@pytest.mark.parametrize(
    ("planted", "kind", "component"),
    [
        (lambda o: o + 2, "temporal", "bias_squared"),
        (lambda o: o + YEARS - YEARS.mean(), "temporal", "trend"),
        (lambda o: o + np.cos(2 * np.pi * YEARS), "temporal", "seasonal"),
        (lambda o: np.roll(o, 5), "distribution_sequence", "sequence"),
        (lambda o: np.roll(o, 5), "amplitude_phase", "phase"),
        (lambda o: 2 * o, "distribution_sequence", "distribution"),
        (lambda o: 2 * o, "amplitude_phase", "amplitude"),
        (lambda o: 2 * o, "systematic", "systematic"),
        (lambda o: 2 * o, "mae", "proportionality"),
        (lambda o: o + 2, "mae", "bias"),
    ],
)
def test_a_planted_fault_lands_in_its_own_component(planted, kind, component):
    observed = np.random.default_rng(1).normal(size=len(TIME))
    observed -= observed.mean()
    parts = series(planted(observed), observed).verify.decompose(kind)
    assert parts[component] / parts.total > 0.999


def test_shares_by_quantile_of_the_observations():
    observed = np.random.default_rng(2).normal(size=len(TIME))
    parts = series(2 * observed, observed).chunk(time=500).verify.decompose("groups", quantiles=4)
    expected = (np.sort(observed).reshape(4, -1) ** 2).sum(axis=1) / len(observed)
    np.testing.assert_allclose(parts.share, expected)
    np.testing.assert_allclose(parts.total, expected.sum())


def test_overlapping_regions_have_no_shares():
    pairs = xr.Dataset(
        {"error": (("lat", "lon"), np.ones((2, 2)))}, {"lat": [0, 10], "lon": [0, 10]}
    )
    with pytest.raises(ValueError, match="overlap"):
        pairs.verify.decompose("groups", by=ov.Regions(a=(0, 20, -5, 20), b=(5, 20, -5, 20)))
