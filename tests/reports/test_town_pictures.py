"""The pictures of a town: its coverage, its buildings and its blocked links."""

import shutil

import numpy as np
import pytest
import shapely
from conftest import UNCHECKED

from wd_lightning import evaluate, fit, load_model
from wd_lightning.reports.evaluation.coverage import true_coverage
from wd_lightning.reports.evaluation.dream import dream_still
from wd_lightning.reports.evaluation.files import write_evaluation
from wd_lightning.reports.evaluation.flight_figures import flight_map
from wd_lightning.reports.evaluation.scene import Scene

SMALL = {"scenario.grid_size": 20, "scenario.steps": 6}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    learning = {"replay.learning_starts": 20, "loop.round_steps": 20, "q.updates_per_step": 0.05, "model.waves": 9}
    return fit(
        "town",
        UNCHECKED,
        SMALL,
        learning,
        {"scenario.steps": 20},
        steps=40,
        run_dir=tmp_path_factory.mktemp("town") / "run",
    ).folder


@pytest.fixture(scope="module")
def results(run):
    return evaluate(run, episodes=1, baselines=(), **SMALL)


@pytest.mark.parametrize("changes", [{}, {"fleet.count": 3, "weather.storms": 1, "users.mobility": "gauss_markov"}])
def test_the_true_coverage_is_what_a_uav_earns_there(changes):
    changes = {f"scenario.{name}": value for name, value in changes.items()}
    scene = Scene(evaluate("random", "town", episodes=1, baselines=(), **SMALL, **changes))
    flights = scene.moments("random", range(1, 7))
    shown = [own[flight.y[0], flight.x[0]] for own, flight in zip(true_coverage(flights).maps, flights, strict=True)]
    costs = [scene.world.airspace.cost[flight.last_move].sum() for flight in flights]
    assert shown == pytest.approx(scene.flights["random"].reward + costs) and np.ptp(shown) > 0


def test_a_map_shows_as_blocked_the_links_that_pass_under_a_roof(results):
    scene = Scene(results)
    drawn = {line.get_label(): line.get_xydata().reshape(-1, 3, 2)[:, :2] for line in _links(flight_map(scene))}
    for label, links in drawn.items():
        points = np.linspace(links[:, 0], links[:, 1], 1000)[..., None, :]
        under = np.linspace(1.5, 60, 1000)[:, None, None] < scene.town.heights_m
        inside = shapely.contains_xy(scene.town.footprints, points[..., 0], points[..., 1])
        assert len(links) and ((inside & under).any(axis=(0, 2)) == (label == "blocked link")).all()
    assert sum(map(len, drawn.values())) == 10


def _links(figure):
    return [line for line in figure.axes[3].lines if line.get_label().endswith("link")]


def test_the_dream_is_of_coverage_and_is_surest_where_the_uav_has_been(run, results):
    true, believed, _ = dream_still(Scene(results)).axes[:3]
    assert true.get_title() == "the true reward" and true.images[0].get_clim() == believed.images[0].get_clim()
    assert [patch.get_label() for patch in believed.patches] == ["building"]
    observations = results.experience.observations
    dream = load_model(run).imagine(observations, flights=1, steps=1)
    x, y = np.round(observations[-1, :2] * 47 / 19).astype(int)
    assert dream.link_std_db[y, x] < np.quantile(dream.link_std_db, 0.05) and np.ptp(dream.coverage) > 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.usefixtures("unrendered")
def test_the_player_shows_the_belief_beside_the_truth_with_its_blocked_links(results, tmp_path):
    from playwright.sync_api import sync_playwright

    red_pixels = """[...document.querySelectorAll('canvas')].map(canvas => new Uint32Array(
        canvas.getContext('2d').getImageData(0, 0, 720, 720).data.buffer).filter(rgba => rgba == 0xff2b18b2).length)"""
    assert "coverage.png" in write_evaluation(results, tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_function("document.getElementById('scrub').value > 0")
        page.fill("#scrub", "6")
        true, believed = page.evaluate(red_pixels)
        assert true > 100 and believed == 0 and "believes" in page.inner_text("figcaption >> nth=1")
