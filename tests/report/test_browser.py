"""The page in headless Chromium. What it shows is compared with the netCDF tables."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

LAPTOP, PHONE = 1366, 360
SECOND_LEAD = {"lead": np.timedelta64(48, "h")}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and find_spec("playwright")):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("this test needs chromium on PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, address, width=LAPTOP):
    """The page, which must stay quiet, ask for nothing and fit its window."""
    page = browser.new_page(viewport={"width": width, "height": 768}, offline=True)
    page.set_default_timeout(45_000)
    complaints, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: complaints.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    settle(page)
    yield page
    settle(page)
    assert complaints == []
    assert requests == [address.partition("#")[0]]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("img, b").count() == 0
    page.close()


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")


def choose(page, **labels):
    """All in one turn of the page's events, so that only the last choice is drawn."""
    change = """([id, label]) => {
        const select = document.getElementById(id);
        select.selectedIndex = [...select.options].findIndex((o) => o.textContent === label);
        select.dispatchEvent(new Event("change"));
    }"""
    chosen = [[control.replace("_", "-"), label] for control, label in labels.items()]
    page.evaluate(f"(chosen) => chosen.forEach({change})", chosen)
    settle(page)


def table(finished, name):
    return xr.load_dataset(finished / f"{name}.nc", decode_timedelta=True)


def plotted(page, panel, key):
    """One property of each trace of a figure."""
    plot = page.locator(f"[data-panel='{panel}'] .plot")
    return plot.evaluate("(plot, key) => plot.data.map(trace => trace[key])", key)


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return pd.read_csv(download.value.path(), encoding="utf-8-sig")


def numbers(texts):
    return [float(text.split()[0].replace("−", "-").replace(",", "")) for text in texts]


def test_every_control_shows_the_values_of_the_tables(browser, finished, markup):
    with opened(browser, (finished / "report.html").as_uri()) as page:
        assert page.title() == page.inner_text("h1") == markup
        assert page.locator("#scorecard tbody tr").nth(3).bounding_box()["y"] < 768
        choose(
            page,
            case="profiles",
            metric="MAE",
            model="old",
            lead="2 d",
            region=markup,
            depth="50–200 m",
        )
        both = table(finished, "profiles/regions_depths").sel(region=markup, depth_bins=50)
        own = both.sel(SECOND_LEAD).sel(model="old")
        bounds = f"{own['mae_lower']:#.3g} to {own['mae_upper']:#.3g}"
        assert f"MAE {own['mae']:#.3g} °C (95% interval {bounds})" in page.inner_text("#headline")
        assert_allclose(plotted(page, "leads", "y"), both["mae"].transpose("model", ...), 1e-6)
        series = table(finished, "profiles/daily_regions_depths").sel(SECOND_LEAD)
        series = series["mae"].sel(region=markup, depth_bins=50).transpose("model", ...)
        assert_allclose(plotted(page, "series", "y"), series, 1e-6)
        by_depth = table(finished, "profiles/regions_depths").sel(SECOND_LEAD).sel(region=markup)
        assert_allclose(plotted(page, "depths", "x"), by_depth["mae"].transpose("model", ...), 1e-6)

        shown = page.locator("#viewed tbody tr").last.locator("td").all_inner_texts()
        assert_allclose(numbers(shown[:4]), own[["n", "bias", "mae", "rmse"]].to_array(), 5e-3)
        rows = downloaded(page, page.locator("#viewed button"))
        assert rows["model"].tolist() == [f"'{markup}", "old"]
        assert set(rows["region"]) == {f"'{markup}"}
        assert_allclose(rows["bias_lower"], both["bias_lower"].sel(SECOND_LEAD), 1e-6)

        page.click("#series-action")
        choose(page, table="skill")
        assert plotted(page, "series", "x")[0] == ["2024-01", "2024-02"]
        skill = table(finished, "profiles/skill")["mse_skill"].sel(SECOND_LEAD)
        shown = page.locator("#viewed tbody td:first-of-type").all_inner_texts()
        assert_allclose(numbers(shown), skill, 5e-3)
        assert page.inner_text("[data-panel=suspects] tbody th") == markup
        link, view = page.url, page.inner_text("#headline") + page.inner_text("#viewed")
    with opened(browser, link, PHONE) as page:
        assert page.inner_text("#headline") + page.inner_text("#viewed") == view
        assert plotted(page, "series", "x")[0] == ["2024-01", "2024-02"]


def test_the_scorecard_is_true_and_leads_to_series_and_map(browser, finished, errors, markup):
    with opened(browser, (finished / "report.html").as_uri() + "#lead=never") as page:
        choose(page, card_metric="MAE")
        mae = table(finished, "sst/regions")["mae"].transpose("model", "region", "lead").values
        change = 100 * (mae[0] / mae[1] - 1)
        cells = page.locator("#scorecard tbody").first.locator("td button")
        expected = [f"{'▼▲'[int(each > 0)]}{abs(each):.0f}%" for each in change.ravel()]
        assert cells.all_inner_texts()[2:] == expected
        finding = page.inner_text("#findings .better")
        assert f"by {cells.first.inner_text()[1:]} at 1\xa0d" in finding
        rows = downloaded(page, page.locator("#card-download"))
        assert_allclose(rows["change"][2:6], change.ravel(), 1e-6)
        assert rows["verdict"][:2].tolist() == ["significantly better", "significantly worse"]

        cells.last.hover()
        assert f"MAE of old: {mae[1, 1, 1]:#.3g} °C" in page.inner_text("#tip")
        cells.last.click()
        settle(page)
        error = abs(errors[markup].sel(SECOND_LEAD).isel(depth=0))
        east = error.sel(lon=[-10, -9]).mean(["lat", "lon"])
        assert_allclose(plotted(page, "series", "y")[0], east, 1e-5)
        assert_allclose(plotted(page, "map-flat", "z")[0], error.mean("time"), 1e-4)
        assert page.locator("[data-panel=series]").bounding_box()["y"] < 300
        assert "Hits" in page.inner_text("[data-panel^=contingency]")

        point = page.locator("[data-panel=leads] .point").nth(1)
        point.hover(force=True)
        hover = page.locator("[data-panel=leads] .hovertext").text_content()
        assert hover.startswith(f"{markup} · 2 d")
        assert f"MAE: {mae[0, 1, 1]:#.3g} °C (95% interval" in hover

        choose(page, card_model="old")
        assert_allclose(numbers(cells.all_inner_texts()[2:]), mae[1].ravel(), 5e-3)


def test_the_keyboard_reaches_it_all(browser, finished):
    with opened(browser, (finished / "report.html").as_uri()) as page:

        def press(*keys):
            for key in keys:
                page.keyboard.press(key)
            settle(page)

        press("Tab", "Tab", "Tab", "ArrowDown")  # past the two links, to the metric
        assert page.inner_text("#card-note").startswith("Bias")
        press("ArrowUp", "Tab", "Tab", "Tab", "Enter")  # closes the first case
        assert page.locator("#scorecard tbody").first.locator("tr:visible").count() == 1
        press("Tab", "ArrowDown", "ArrowRight")
        assert page.inner_text("#tip").startswith("profiles · 2 d")
        press("Enter")
        press(*["Tab"] * 5, "End", "Tab", "End")
        own = table(finished, "profiles/regions_depths").sel(SECOND_LEAD)
        rmse = own["rmse"].isel(model=0, region=-1, depth_bins=-1)
        assert f"East · 50–200 m: RMSE {rmse:#.3g} °C" in page.inner_text("#headline")
        page.focus("[data-panel=series] summary")
        press("Enter")
        page.wait_for_selector("[data-panel=series] table")
        with page.expect_download():
            press("Tab", "Tab", "Enter")
