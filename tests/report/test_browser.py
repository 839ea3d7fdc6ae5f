"""The page in headless Chromium, at laptop and phone widths."""

import os
import shutil
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and find_spec("playwright")):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("this test needs chromium on PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_is_whole_quiet_and_fits(browser, finished, markup, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    complaints, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: complaints.append(what))
    page.on("request", lambda request: requests.append(request.url))
    address = (finished / "report.html").as_uri()
    page.goto(address)
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert loaded == [True] * page.locator("figure").count()
    assert len(loaded) == 7
    assert page.title() == page.inner_text("h1") == markup
    assert markup in page.inner_text("#findings li")
    assert page.locator("script").count() == 0
    assert page.locator("h2").all_inner_texts()[0] == "Findings"
