import base64
import html
import json
import re
import shutil
import zlib

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from oceanverify.plot.places import Projection
from oceanverify.report import write_report
from oceanverify.report.case import Leads
from oceanverify.report.maps import _pooled, maps_of


def data_in(page):
    text = page.read_text(encoding="utf-8")
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


def said(page, metric="rmse"):
    data = data_in(page)
    findings = data["findings"][list(dict(data["metrics"])).index(metric)][0]
    return " ".join(f"{heading}. {text}" for _, heading, text in findings).replace("\xa0", " ")


def unpacked(variable):
    dtype = np.dtype("<f8" if variable["whole"] else "<f4")
    shuffled = np.frombuffer(zlib.decompress(base64.b64decode(variable["bytes"])), np.uint8)
    return shuffled.reshape(dtype.itemsize, -1).T.copy().view(dtype).ravel()


def at_leads(table, hours):
    leads = np.array(hours, "m8[h]").astype("m8[ns]")
    return table.isel(lead=[0] * len(hours)).assign_coords(lead=leads)


def test_findings_are_true_to_the_errors(finished, errors, markup):
    new, old = (
        np.sqrt((e.isel(depth=0) ** 2).mean(["time", "lat", "lon"])) for e in errors.values()
    )
    first, second = 100 * (new / old - 1).values
    text = said(finished / "report.html")
    better, worse = text.split("Worse than the baseline in 2 of 2 cases")
    assert f"{markup}: by {-first:.0f}% at 1 d." in better
    assert f"{markup}: by {second:.0f}% at 2 d." in worse
    assert "the model runs too high" in text


def test_the_suspect_is_named_with_the_score_without_it(finished, errors, markup):
    sound = errors[markup].stack(cell=["lat", "lon"]).isel(cell=slice(1, None))
    rmse = np.sqrt((sound**2).mean())
    expected = f"{markup}. Without it the RMSE over all leads would be {rmse:.2f} °C, not"
    assert expected in said(finished / "report.html")


def test_only_significant_differences_are_claimed(edited):
    hours = [12, 24, 36, 48]

    def scores(table):
        table = at_leads(table, hours)
        rmse = xr.DataArray([[0.5, 2, 0.5, 0.5], [1, 1, 1, 1]], dims=["model", "lead"])
        return table.assign(rmse=rmse, bias_lower=-table["bias_upper"])

    def comparison(table):
        adjusted = xr.DataArray([[0.01, 0.049, 0.051, np.nan]], dims=["model", "lead"])
        return at_leads(table, hours).assign(
            rmse_p_adjusted=adjusted, mae_p_adjusted=1 - 0 * adjusted
        )

    page = write_report(edited(scores=scores, comparison=comparison))
    assert re.fullmatch(r"Better .*: by 50% at 12 h\. Worse .*: by 100% at 24 h\.", said(page))
    assert said(page, "mae").startswith("No significant difference in 1 of 1 case.")
    assert data_in(page)["leads"] == ["12 h", "24 h", "36 h", "48 h"]


def test_a_score_that_can_miss_on_either_side_ranks_no_models(edited):
    def scores(table):
        return table.assign(spread_skill=0 * table["rmse"] + xr.DataArray([1.3, 0.8], dims="model"))

    def comparison(table):
        return table.assign(spread_skill_p_adjusted=0 * table["rmse_p_adjusted"])

    text = said(write_report(edited(scores=scores, comparison=comparison)), "spread_skill")
    assert text.startswith("Not tested against a baseline")
    assert " 1.30 " in text


def test_a_run_writes_the_page_that_its_files_give(finished, tmp_path):
    again = write_report(shutil.copytree(finished, tmp_path / "results"))
    assert data_in(again) == data_in(finished / "report.html")


def test_nothing_is_claimed_without_tests(edited):
    def bare(table):
        return table.drop_vars([name for name in table if name.endswith(("_lower", "_upper"))])

    text = said(write_report(edited({"tables": {"scores": "sst/scores.nc"}}, scores=bare)))
    assert text.startswith("Not tested against a baseline")
    assert not re.search("Better|Worse|too high", text)


def test_each_component_of_a_vector_is_a_case(edited):
    def doubled(table):
        return table.expand_dims(component=["eastward", "northward"])

    data = data_in(write_report(edited(scores=doubled, comparison=doubled, daily=doubled)))
    assert [case["name"] for case in data["cases"]] == ["sst/eastward", "sst/northward"]


def test_incomplete_results_say_so_before_anything_else(edited, markup):
    failed = [{"period": "2024-02", "files": [f"/data/{markup}.nc"], "message": "It is cut short."}]
    page = write_report(edited({"complete": False, "failed": failed, "scored": 1}))
    text = page.read_text(encoding="utf-8")
    assert text.index("These results are incomplete") < text.index("Scorecard")
    assert "1 of 2 months scored" in text
    assert f"/data/{markup}.nc" in html.unescape(text)
    assert "<img src=x" not in text


def test_a_case_with_no_scores_still_has_a_page(edited):
    failed = [{"period": None, "files": [], "message": "Nothing was scored."}]
    folder = edited({"complete": False, "failed": failed, "scored": 0, "tables": {}})
    assert "No pair could be scored" in write_report(folder).read_text(encoding="utf-8")


def test_a_full_page_leaves_out_its_largest_tables(edited, monkeypatch):
    folder = edited(daily=lambda table: table.isel(time=np.tile(np.arange(40), 100)))
    monkeypatch.setattr("oceanverify.report.page.MOST_BYTES", 30_000)
    (case,) = data_in(write_report(folder))["cases"]
    assert set(case["written"]) - set(case["tables"]) == {"daily"}


def map_table(longitude, latitude):
    """A map whose bias tells where it is."""
    bias = np.cos(np.deg2rad(longitude)) * np.cos(np.deg2rad(latitude))
    table = xr.Dataset({"n": xr.ones_like(bias, int), "bias": bias, "rmse": 1 + 0 * bias})
    return table.assign_coords(lon=longitude, lat=latitude).expand_dims(model=["m"])


def globe(step):
    return (
        xr.DataArray(np.arange(0, 360, step), dims="lon"),
        xr.DataArray(np.arange(step / 2 - 90, 90, step), dims="lat"),
    )


def polar_grid():
    x, y = xr.broadcast(*(xr.DataArray(np.linspace(-30, 30, 60), dims=dim) for dim in "xy"))
    return Projection(1).inverse(x, y)


def ice_at_both_poles():
    table = map_table(*globe(2.0))
    return table.assign(rmse=table["rmse"].where(abs(table["lat"]) > 60, 0))


@pytest.mark.parametrize(
    ("table", "projections"),
    [
        (map_table(*globe(0.5)), ["flat"]),
        (map_table(*polar_grid()), ["north"]),
        (ice_at_both_poles(), ["north", "south"]),
        (
            map_table(*(xr.DataArray(v, dims="station") for v in ([179.0, -179], [5.0, 6]))),
            ["flat"],
        ),
    ],
)
def test_maps_keep_each_value_in_its_place(table, projections):
    maps = list(maps_of(table, Leads([]), 30_000))
    assert [each["projection"] for each in maps] == projections
    for each in maps:
        east, north = (np.deg2rad(unpacked(v)) for v in each["places"]["variables"].values())
        bias = unpacked(each["table"]["variables"]["bias"])
        assert_allclose(bias, np.cos(east) * np.cos(north), atol=0.03)
        assert len(bias) <= 11_000
    if projections == ["flat"]:
        assert unpacked(maps[0]["table"]["variables"]["n"]).sum() == table["n"].size


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", None, "There is no .*manifest.json"),
        ("manifest.json", "{", "damaged"),
        ("manifest.json", json.dumps({"format": 1}), "damaged at title"),
        ("manifest.json", json.dumps({"format": 2}), "has format 2"),
        ("sst/daily.nc", "cut short", "daily.nc cannot be read"),
        ("sst/daily.nc", None, "daily.nc cannot be read"),
    ],
)
def test_damaged_results_are_named(edited, name, content, message):
    folder = edited()
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        write_report(folder)


def test_a_pixel_pools_the_bias_of_directions_around_the_circle():
    attrs = {"units": "degree", "standard_name": "sea_surface_wave_from_direction"}
    sides = {"forecast": [[170.0, 200.0]], "observation": [[0.0, 0.0]]}
    pairs = xr.Dataset({name: (("time", "x"), v, attrs) for name, v in sides.items()})
    scores = pairs.verify.moments(dim="time").verify.summary(["n", "bias"], dim=[])
    pooled = _pooled(scores, [], np.arange(2), np.zeros(2, int))
    assert_allclose(pooled["bias"], -175)
