import html
import json
import re

import numpy as np
import pytest
import xarray as xr

from oceanverify.cli.report import report
from oceanverify.report import figures, page, write_report
from oceanverify.report.case import Case
from oceanverify.report.findings import findings
from oceanverify.report.manifest import read_manifest
from oceanverify.report.tables import count_table, score_tables


def case_in(folder):
    return Case(folder, read_manifest(folder).cases[0])


def said(folder):
    return " ".join(findings(case_in(folder))).replace("\N{NO-BREAK SPACE}", " ")


def at_leads(table):
    return table.expand_dims(lead=np.array([1, 2, 3, 4], "m8[D]").astype("m8[ns]"), axis=-1)


def test_findings_and_tables_are_true_to_the_fields(finished, truth):
    error, old = (truth[name] - truth["observed"] for name in ("new", "old"))
    rmse, reference = (float(np.sqrt((e**2).mean())) for e in (error, old))
    text = said(finished)
    assert f"has an RMSE of {rmse:.3f} °C (95% interval" in text
    assert f"an MAE of {abs(error).mean():.3f} °C, over 360 pairs" in text
    assert f"It runs too high: the bias is {error.mean():+.3f} °C" in text
    assert f"significantly better than “old”, by {100 * (1 - rmse / reference):.1f}%" in text
    scores, differences, *_ = score_tables(case_in(finished))
    assert (scores.heads[0], scores.rows[0][1][0][0]) == ("RMSE (°C)", f"{rmse:.3f}")
    cell = differences.rows[0][1][differences.heads.index("RMSE difference (°C)")]
    assert cell[0] == f"−{reference - rmse:.3f}"
    assert cell[1].endswith("p < 0.001")
    assert count_table(case_in(finished)).rows == [(["Scored"], [("360", ""), ("100.0%", "")])]


def test_only_significant_differences_are_claimed(edited):
    def scores(table):
        table = at_leads(table)
        rmse = xr.DataArray([[0.5, 2, 0.5, 0.5], [1, 1, 1, 1]], dims=["model", "lead"])
        return table.assign(rmse=rmse, bias_lower=-table["bias_upper"])

    def comparison(table):
        table = at_leads(table)
        adjusted = xr.DataArray([[0.01, 0.049, 0.051, np.nan]], dims=["model", "lead"])
        return table.assign(rmse_p_adjusted=adjusted)

    text = said(edited(scores=scores, comparison=comparison, regions=at_leads))
    assert "significantly better than “old” at lead 1 d, by 50.0%." in text
    assert "significantly worse than “old” at lead 2 d, by 100.0%." in text
    assert "does not differ significantly from “old” at lead 3 d." in text
    assert re.search("too few days to test .* against “old” at lead 4 d", text)
    assert "cannot be told from zero" in text
    assert "too high" not in text


def test_nothing_is_claimed_without_intervals(edited):
    def bare(table):
        return table.drop_vars([name for name in table if name.endswith(("_lower", "_upper"))])

    text = said(edited({"tables": {"scores": "sst/scores.nc"}}, scores=bare))
    assert "was not tested against “old”" in text
    assert not re.search("significant|too high|95%", text)


def test_incomplete_results_say_so_before_anything_else(edited, markup, monkeypatch, capsys):
    monkeypatch.setattr(page, "pictures", lambda case: [])
    failed = [{"period": "2024-02", "files": [f"/data/{markup}.nc"], "message": "It is cut short."}]
    folder = edited({"complete": False, "failed": failed, "scored": 1})
    report(folder)
    assert capsys.readouterr().out.strip() == str(folder / "report.html")
    text = (folder / "report.html").read_text(encoding="utf-8")
    assert text.index("These results are incomplete") < text.index("Findings")
    assert "1 of 2 months scored" in text
    assert f"/data/{markup}.nc" in html.unescape(text)
    assert "<script" not in text


def test_a_case_with_no_scores_still_has_a_page(edited):
    failed = [{"period": None, "files": [], "message": "Nothing was scored."}]
    folder = edited({"complete": False, "failed": failed, "scored": 0, "tables": {}})
    text = write_report(folder).read_text(encoding="utf-8")
    assert "No pair could be scored" in text
    assert "<img" not in text


def test_figures_show_the_tables(finished, truth):
    plans = {caption: draw for caption, _, draw in figures._drawings(case_in(finished))}
    error = truth["new"] - truth["observed"]
    mesh = plans["Bias at each place."](ax=figures.Figure().subplots())
    np.testing.assert_allclose(mesh.get_array(), error.mean("time"))
    line, _ = plans["RMSE against time."](ax=figures.Figure().subplots())
    np.testing.assert_allclose(line.get_ydata(), np.sqrt((error**2).mean(["lat", "lon"])))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", None, "There is no .*manifest.json"),
        ("manifest.json", "{", "damaged"),
        ("manifest.json", json.dumps({"format": 1}), "damaged at title"),
        ("manifest.json", json.dumps({"format": 2}), "has format 2"),
        ("sst/daily.nc", "cut short", "daily.nc cannot be read"),
    ],
)
def test_damaged_results_are_named(edited, name, content, message):
    folder = edited()
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        write_report(folder)
