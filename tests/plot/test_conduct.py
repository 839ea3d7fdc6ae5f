"""How figures look, what they refuse, and what they leave alone."""

import inspect

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from plot.looks import faults

import oceanverify as ov

NAMES = [
    "diagram",
    "taylor",
    "map",
    "series",
    "lead",
    "profile",
    "decomposition",
    "histogram",
    "qq",
]
AWKWARD = [r"$\nonsense{$ <b>", "_run 2, with a name that goes on for rather a long while"]


def draw(pairs, name, **options):
    if name == "qc_stages":
        return ov.compare_qc(pairs, pairs).verify.plot.qc_stages(**options)
    baseline = pairs["model"].values[-1:].tolist() if name == "scorecard" else []
    return getattr(pairs.verify.plot, name)(*baseline, **options)


@pytest.mark.parametrize("name", [*NAMES, "scorecard", "qc_stages"])
def test_awkward_names_stay_text_and_nothing_is_clipped(grid, name):
    settings = dict(matplotlib.rcParams.copy())
    draw(grid.assign_coords(model=AWKWARD), name)
    assert faults(plt.gcf()) == []
    texts = [text.get_text() for text in plt.gcf().findobj(matplotlib.text.Text)]
    assert any(r"\$\nonsense{\$ <b>" in text for text in texts)
    assert any("_run 2" in text for text in texts)
    assert any("°C" in text or "%" in text for text in texts)
    assert dict(matplotlib.rcParams.copy()) | {"backend": ""} == settings | {"backend": ""}


@pytest.mark.parametrize("name", NAMES)
def test_given_axes_are_used_and_no_other_figure_is_made(grid, name):
    ax = Figure().subplots()
    draw(grid.isel(model=0, lead=[0]), name, ax=ax)
    assert ax.has_data()
    assert not plt.get_fignums()
    assert {"ax", "dim", "by", "qc"} <= set(
        inspect.signature(getattr(grid.verify.plot, name)).parameters
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.verify.plot.map(ax=Figure().subplots()), "4 panels.*Select fewer"),
        (lambda p: p.verify.plot.lead(ax=Figure().add_subplot(polar=True)), "plain axes"),
        (lambda p: p.verify.plot.diagram(dim="time"), "Select fewer"),
        (lambda p: p.verify.plot.histogram(dim="time"), "240 panels"),
        (lambda p: p.verify.plot.series(dim="time"), "leave that out of dim"),
        (lambda p: p.verify.plot.map(resolution=0.001), "boxes.*Raise it"),
        (lambda p: p.verify.plot.scorecard("old", ["bias"]), "which model is better"),
        (lambda p: p.verify.plot.qc_stages(), "compare_qc"),
        (lambda p: p.isel(depth=0).verify.plot.profile(), "do not vary in depth"),
        (lambda p: p.drop_vars("lon").verify.plot.map(), "needs longitude"),
        (lambda p: p.verify.moments().verify.plot.qq(), "needs the pairs"),
        (lambda p: p.expand_dims(variable=["t", "s"]).verify.plot.lead(), "variable='t'"),
    ],
)
def test_refusals(grid, call, message):
    with pytest.raises(ValueError, match=message):
        call(grid)


@pytest.mark.parametrize("name", NAMES)
def test_no_pairs_is_said_and_not_drawn(grid, name):
    empty = grid.assign(observation=xr.full_like(grid["observation"], np.nan))
    with pytest.raises(ValueError, match="nothing to draw"):
        draw(empty, name)
    assert not plt.get_fignums()
