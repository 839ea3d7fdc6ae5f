"""Contingency tables, against hand-worked values, plain NumPy and scores. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import oceanverify as ov

COUNTS = ["hits", "false_alarms", "misses", "correct_negatives"]


def series(forecast, observation, dtype=float):
    sides = {"forecast": forecast, "observation": observation}
    return xr.Dataset({name: ("x", np.array(values, dtype)) for name, values in sides.items()})


WORKED = series([0, 1, 2, 2, 1, 0, np.nan, 3], [0, 1, 1, 2, 0, 2, 2, 3])


def counts(table):
    return [table[name].item() for name in COUNTS]


def test_the_worked_table():
    table = WORKED.verify.contingency(1)
    assert counts(table) == [4, 1, 1, 1]
    scores = [table[name].item() for name in ("ets", "hss", "pss", "sedi")]
    assert scores == pytest.approx([3 / 17, 0.3, 0.3, 0.430676558])


def test_zero_is_a_threshold():
    assert counts(WORKED.verify.contingency(0)) == [7, 0, 0, 0]


def test_below_is_the_opposite_event():
    assert counts(WORKED.verify.contingency(2)) == [2, 1, 1, 3]
    assert counts(WORKED.verify.contingency(2, below=True)) == [3, 1, 1, 2]


@pytest.mark.parametrize("value", [0.15, 0.7])  # float32 rounds one up, and the other down
def test_a_value_at_the_threshold_is_an_event_in_any_precision(value):
    under = np.nextafter(np.float32(value), 0)
    pairs = series([value, under], [value, under], np.float32)
    assert counts(pairs.verify.contingency(value)) == [1, 0, 0, 1]
    field = xr.DataArray([value, value], dims="x")
    assert counts(pairs.verify.contingency(field)) == [1, 0, 0, 1]


def test_two_thresholds_in_one_summary_stay_apart():
    summary = WORKED.verify.summary(["csi:1", "csi:2", "csi:2:below"])
    assert summary.to_array().values == pytest.approx([4 / 6, 2 / 4, 3 / 5])


@pytest.mark.parametrize("threshold", [np.nan, [], [1, 1], [[1, 2]], None, WORKED])
def test_what_is_no_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match=r"[Tt]hreshold"):
        WORKED.verify.contingency(threshold)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    dim=st.sampled_from([None, "a", "b", ["a", "c"], "c"]),
    weight_dims=st.sampled_from([(), ("b",), ("c",), ("a", "b", "c")]),
    chunks=st.sampled_from([None, {"a": 1}, {"b": 2, "c": 700}]),
)
def test_tables_match_numpy(seed, dim, weight_dims, chunks):
    rng, sizes = np.random.default_rng(seed), {"a": 3, "b": 4, "c": 2100}
    f, o = (xr.DataArray(rng.integers(0, 4, (3, 4, 2100)) * 1.0, dims=list(sizes)) for _ in "fo")
    f, o = (side.where(rng.random(side.shape) > 0.2) for side in (f, o))
    weights = xr.DataArray(rng.random([sizes[d] for d in weight_dims]), dims=weight_dims)
    pairs = xr.Dataset({"forecast": f, "observation": o})
    pairs = pairs.chunk(chunks) if chunks else pairs
    table = pairs.verify.contingency([1, 3], dim=dim, weights=weights if weight_dims else None)
    limit = xr.DataArray([1, 3], {"threshold": [1, 3]})
    warned, calm = f >= limit, f < limit
    outcomes = [side & seen for side in (warned, calm) for seen in (o >= limit, o < limit)]
    for name, outcome in zip(COUNTS, outcomes, strict=True):
        expected = (outcome * (weights if weight_dims else 1)).sum(dim or list(sizes))
        np.testing.assert_allclose(table[name].transpose(*expected.dims), expected)


def test_scores_match_those_of_scores():
    from scores.categorical import BinaryContingencyManager

    rng = np.random.default_rng(1)
    observed = rng.normal(size=500)
    pairs = series(observed + rng.normal(0.2, 0.6, 500), observed)
    peer = BinaryContingencyManager(*((pairs[name] >= 0.8) * 1.0 for name in pairs)).transform()
    table = pairs.verify.contingency(0.8)
    for ours, theirs in {
        "pod": peer.probability_of_detection,
        "far": peer.false_alarm_ratio,
        "pofd": peer.probability_of_false_detection,
        "frequency_bias": peer.frequency_bias,
        "csi": peer.threat_score,
        "ets": peer.equitable_threat_score,
        "hss": peer.heidke_skill_score,
        "pss": peer.peirce_skill_score,
        "sedi": peer.symmetric_extremal_dependence_index,
    }.items():
        assert table[ours].item() == pytest.approx(theirs().item()), ours
    assert pairs.verify.base_rate(0.8).item() == pytest.approx(peer.base_rate().item())


def test_heatwaves_against_a_climatology_in_other_units():
    rng, time = np.random.default_rng(2), pd.date_range("2021-01-01", "2023-12-31")
    coords = {"time": time, "lat": [0.0, 1], "lon": [0.0, 1, 2]}
    seasons = 20 + 3 * np.sin(2 * np.pi * np.arange(len(time)) / 365.25)[:, None, None]
    observed = xr.DataArray(seasons + rng.normal(size=(len(time), 2, 3)), coords, name="sst")
    observed.attrs["units"] = "degC"
    forecast = observed.copy(data=observed + rng.normal(0, 0.5, observed.shape))
    warm = observed.groupby("time.month").quantile(0.9).drop_vars("quantile")
    warm[:, 0, 0] = np.nan
    kelvin = (warm + 273.15).assign_attrs(units="K")
    table = ov.pair(forecast, observed).verify.contingency(kelvin)
    limit = warm.sel(month=observed["time.month"])
    assert table.hits == ((forecast >= limit) & (observed >= limit)).sum()
    assert sum(counts(table)) == 5 * len(time)
