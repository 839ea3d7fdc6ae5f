"""Files as their producers write them, and the rule that no small change alters a score."""

import pytest
from description.layouts import LAYOUTS
from description.mutations import of_layout, of_real_file
from numpy.testing import assert_allclose

import oceanverify as ov


def assert_none_is_silent(trials):
    trials = list(trials)
    assert len(trials) == 4
    assert [trial for trial in trials if trial[2] not in ("same", "error")] == []


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_rightly_or_refused_and_no_change_is_silent(name, tmp_path):
    layout = LAYOUTS[name]()
    dataset = layout.open(tmp_path)
    assert layout.variable in str(ov.describe(dataset))
    if layout.refusal:
        with pytest.raises(ValueError, match=layout.refusal):
            layout.forecast(dataset)
    if layout.is_readable:
        dataset = ov.declare(dataset, **layout.declared) if layout.declared else dataset
        found = layout.forecast(dataset)
        assert_allclose(found, layout.expected, atol=0.011)
        assert_none_is_silent(of_layout(layout, count=4, before=found))


@pytest.mark.parametrize("name", ["model_roms/WCOFS_subset.nc", "argo_single/D13857_090.nc"])
def test_no_change_to_a_real_file_is_silent(name, data):
    assert_none_is_silent(of_real_file(data / name, count=4))
