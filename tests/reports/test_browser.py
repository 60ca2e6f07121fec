"""The pages in headless Chromium, opened from disk."""

import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.analysis.synthetic import MARKUP

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHART_COUNTS = {
    **{"index": 3, "scaling_curve": 8, "react_replication": 3, "early_experience": 5},
    **{"lifetime": 3, "behavior": 3, "episodes": 0},
}
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser, site):
    """Opens a page at phone width. Any error, injected element or further request fails the test."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
    errors, requests = [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def navigate(name, fragment=""):
        page.goto((site / f"{name}.html").as_uri() + fragment)
        return page

    yield navigate
    assert page.locator(".injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (errors, len(requests)) == ([], 1)
    page.close()


@pytest.mark.parametrize("name", CHART_COUNTS)
def test_charts_render_offline_at_phone_width(open_page, name):
    page = open_page(name)
    page.evaluate("document.querySelectorAll('details').forEach((element) => { element.open = true; })")
    charts = page.locator(".chart svg").all()
    assert len(charts) == CHART_COUNTS[name]
    for chart in charts:
        assert 250 < chart.bounding_box()["width"] <= 360
        assert chart.locator(".role-mark path").count() > 0


def test_example_trace_escapes_markup(open_page):
    page = open_page("behavior")
    assert page.locator(".thought").first.text_content() == MARKUP
    assert page.locator("pre", has_text=MARKUP).count() > 0


def test_viewer_filters_and_compares_two_cells(open_page, site):
    cell, other = "shop/tiny/il/N128/seed0", "shop/tiny/react/N0/seed0"
    table = pl.read_parquet(site / "exports/data/episodes.parquet", glob=False)
    expected = table.filter(cell=cell, reason="missed option")
    page = open_page("episodes")
    page.select_option("#cell", label=cell)
    page.select_option("#outcome", "missed option")
    expect(page.locator("#count")).to_contain_text(f"of {len(expected)} episodes")

    goal = expected["goal"][-1]
    page.get_by_role("link", name=goal, exact=True).click()
    expect(page.locator("#left h4")).to_have_text(f"{cell}: missed option")
    expect(page.locator("#left")).to_contain_text("0 of 1 options")
    expect(page.locator("#left li")).to_have_count(expected["turns"][-1])
    page.check("#pages")
    expect(page.locator("#left pre", has_text=MARKUP)).to_be_visible()

    page.select_option(
        "#counterpart", label=f"{other}: {table.filter(cell=other, goal=goal)['reason'].item()}"
    )
    expect(page.locator("#right h4")).to_contain_text(other)
    expect(page.locator("#right")).to_contain_text(f"task {goal}")
    expect(page.locator("#mismatch")).to_contain_text("compact and react")


def test_viewer_opens_linked_episode_and_paginates(open_page):
    page = open_page("episodes", "#759")
    expect(page.locator("#left")).to_contain_text("task goal_39")
    page.fill("#search", "GOAL_39")
    page.click("#next")
    expect(page.locator("#count")).to_have_text("13 to 19 of 19 episodes")
    expect(page.locator("#next")).to_be_disabled()
