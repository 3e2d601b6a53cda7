"""Every kind of page in a real browser: on paper, and in a narrow window."""

import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from made_up_site import flight

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

PHONE_PIXELS = 390
A4_PIXELS = 703
"""Between margins of 12 mm, at 96 pixels an inch."""
CELLS_OUT_OF_SIGHT = """scrolling => [...document.querySelectorAll("th, td")].filter(cell => {
    if (scrolling) cell.scrollIntoView({inline: "end"});
    const box = cell.getBoundingClientRect(), name = cell.parentElement.cells[0].getBoundingClientRect();
    const hidden = !box.width || box.right > cell.closest(".scroll").getBoundingClientRect().right + 1;
    return hidden || name.left < 0 || (cell.cellIndex && box.left < name.right - 1);
}).map(cell => cell.textContent)"""
"""Those that are not shown whole beside their row's name, even after `scrolling` to each."""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def check_page(browser, main_score):
    """Return the text of the page in `out`, once it has passed."""
    page, errors = browser.new_page(viewport={"width": PHONE_PIXELS, "height": 800}, reduced_motion="reduce"), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(Path("out/report.html").resolve().as_uri())
    if page.locator("#player").count():
        page.wait_for_selector("#player")
        assert page.input_value("#scrub") == page.get_attribute("#scrub", "max")  # it stands still, with whole routes
    score = page.get_by_role("columnheader", name=main_score, exact=True).first.bounding_box()
    assert score["x"] + score["width"] < PHONE_PIXELS == page.evaluate("document.documentElement.scrollWidth")
    assert page.evaluate(CELLS_OUT_OF_SIGHT, True) == []

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_PIXELS, "height": 1000})
    assert page.evaluate(CELLS_OUT_OF_SIGHT, False) == []
    assert page.evaluate("document.documentElement.scrollWidth") == A4_PIXELS

    assert (
        all(Path("out", unquote(link.get_attribute("href"))).exists() for link in page.locator("a").all())
        and not errors
    )
    assert "PDF" not in [text.strip() for text in page.locator("figcaption").all_inner_texts()]
    return page.inner_text("body")


@pytest.mark.usefixtures("unrendered")
def test_an_evaluation_with_the_most_columns(browser, cli):
    world = "--config", "city", "--scenario.steps", 6, "--uavs", 2
    cli("eval", "--policy", "k_means", "--episodes", 2, "--out", "out", *world)
    text = check_page(browser, "gap closed")
    assert all(f"{column}: " in text for column in ("paired 95%", "Jain", "held", "landed", "k_means"))


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_a_sweep(browser, cli):
    sweep = "--sweep", "gain_noise_db=0,4", "--scenario.steps", 3, "--scenario.grid_size", 8
    cli("compare", "storm_aware_greedy", "hover", *sweep, "--eval_episodes", 2, "--out", "out")
    assert "Every seed" not in check_page(browser, "gap closed")


@pytest.mark.usefixtures("unrendered")
def test_flight_logs(browser, cli, site_run):
    flight(9, seconds=90).to_csv("new.csv", index=False)
    cli("eval", "--ckpt_path", site_run, "--logs", "new.csv", "--out", "out")
    text = check_page(browser, "map")
    assert all(part in text for part in ("Evaluation of run", "new.csv", "the best baseline", "kriging: ", "table.tex"))
