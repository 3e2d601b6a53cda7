"""The dream, the maps, and the page in a real browser."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from wd_lightning import WeatherAwareUAVEnv, evaluate, load_model, load_policy
from wd_lightning.errors import UserError
from wd_lightning.reports.evaluation.dream import dream_still
from wd_lightning.reports.evaluation.files import write_evaluation
from wd_lightning.reports.evaluation.flight_figures import flight_map
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.sim.picture import weather_map

MARKUP = '=</script><img src=x onerror="document.title=1">$_{{7*7}}'


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    given = {MARKUP: "policies:Centroid", f"<b>{MARKUP}": "policies:raises"}
    results = evaluate("default", policies=given, episodes=2, baselines=(), **{"scenario.steps": 8})
    write_evaluation(results, folder := tmp_path_factory.mktemp("out"))
    return results, folder


def test_the_rates_and_the_dream_are_written(written):
    results, folder = written
    rates = pd.read_csv(folder / "rates.csv")
    assert list(rates) == ["policy", "episode", "user", "rate_mbps"]
    assert rates["rate_mbps"][rates["policy"] == f"'{MARKUP}"].tolist() == pytest.approx(
        results.rates()[MARKUP].ravel()
    )
    assert Image.open(folder / "dream.gif").n_frames == 8 and Image.open(folder / "rate_cdf.png").width == 700


@pytest.mark.usefixtures("unrendered")
def test_no_flight_stands_in_for_a_failed_policys():
    names = write_evaluation(evaluate("policies:raises", episodes=1, baselines=(), battery_j=1000), Path("out"))
    assert "report.html" in names and not {"steps.csv", "logs/"} & set(names)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_plays_pauses_and_scrubs_and_names_stay_text(written):
    from playwright.sync_api import sync_playwright

    results, folder = written
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors, fetched = browser.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((folder / "report.html").as_uri())
        page.wait_for_function("document.getElementById('scrub').value > 0")
        page.get_by_role("button", name="Pause").click()
        paused = page.inner_text("#mark")
        page.wait_for_timeout(250)
        assert page.inner_text("#mark") == paused
        pictures = []
        for frame in ("1", "8"):
            page.fill("#scrub", frame)
            pictures.append(page.evaluate("document.getElementById('map').toDataURL()"))
        assert page.inner_text("#mark") == "step 8, 8 s"
        assert float(page.inner_text("tr.policy >> nth=1 >> td >> nth=2")) == round(results.returns()[MARKUP][0], 2)
        page.get_by_label(MARKUP).uncheck()
        assert len({*pictures, page.evaluate("document.getElementById('map').toDataURL()")}) == 3
        assert page.inner_text(".failed h3") == f"<b>{MARKUP}" and page.title() == "wd_lightning: Evaluation of default"
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not errors and [url for url in fetched if not url.startswith("data:")] == [page.url]


def flown(name, steps, seed=0, **options):
    env = WeatherAwareUAVEnv(name)
    policy, state, observations = load_policy(name, env), None, [env.reset(seed=seed, options=options)[0]]
    for _ in range(steps):
        action, state = policy.predict(observations[-1], state)
        observations.append(env.step(action)[0])
    return env, np.array(observations)


def test_the_believed_map_is_the_rain_and_is_surest_where_the_uav_is():
    errors = []
    for seed in range(5):
        env, observations = flown("default", 12, seed, storm=[38, 24])
        dream = load_model("default").imagine(observations, flights=3, steps=5)
        truth = 10 * weather_map(env.world, env.flight.weather, len(dream.loss_db))
        errors.append(np.abs(dream.loss_db - truth).mean() / truth.mean())
    assert not dream.along and np.median(errors) < 0.3
    x, y = (observations[-1, :2] / 63 * (len(truth) - 1)).round().astype(int)
    assert dream.std_db[y, x] < np.quantile(dream.std_db, 0.05)
    assert (dream.paths[:, 0] == observations[-1, :2]).all() and dream.paths.shape == (3, 6, 2)
    np.testing.assert_allclose(np.diff(dream.paths, axis=1), env.world.airspace.moves[dream.actions, :2], atol=0.01)
    assert dream.rewards[0, 0] == pytest.approx(env.step(dream.actions[0, 0])[1], rel=0.05)


def test_imagined_flights_differ_by_their_skies_and_repeat_by_their_seed():
    model, first = load_model("noisy"), WeatherAwareUAVEnv("noisy").reset(seed=0)[0]
    one, again = (model.imagine(first, flights=6, steps=12, seed=1).paths for _ in range(2))
    assert (one == again).all() and len(np.unique(one, axis=0)) > 2
    with pytest.raises(UserError, match="observations of shape"):
        model.imagine(first[:-1])


def test_a_fleet_and_a_logged_site_imagine(site_run):
    env, observations = flown("fleet", 3)
    dream = load_model("fleet").imagine(observations, flights=2, steps=3)
    truth = weather_map(env.world, env.flight.weather)
    believed = np.array(Image.fromarray(dream.loss_db).resize(truth.shape))
    assert dream.along and np.corrcoef(believed.ravel(), truth.ravel())[0, 1] > 0.5
    k, alpha = env.world.channel.rain.coefficients(np.pi / 4)
    assert believed.mean() * 1000 / 500 == pytest.approx((k * (50 * truth) ** alpha).mean(), rel=0.4)  # in dB/km
    assert dream.paths.shape == (2, 4, 3, 2) and (dream.paths[:, 0] == observations[-1, :, :2]).all()
    log = pd.read_csv(site_run.parent / "0.csv")[:150]
    degrees = load_model(site_run).imagine(log, steps=2).paths_deg
    np.testing.assert_allclose(degrees[0, 0], log[["lat", "lon"]].iloc[-1], atol=3e-4)


@pytest.mark.parametrize(
    ("config", "changes", "scale", "unit"),
    [("default", {"intensity": 0.01}, ("rain loss (dB)", 5), "m"), ("storm_front", {}, ("rain (mm/h)", 50), "km")],
)
def test_a_map_has_a_physical_scale_and_its_labels_fit(config, changes, scale, unit):
    results = evaluate("hover", config, episodes=1, baselines=["circle"], **changes, **{"scenario.steps": 8})
    figure = flight_map(Scene(results))
    *panels, bar = figure.axes
    assert bar.get_ylabel() == scale[0] and bar.get_ylim() == pytest.approx((0, scale[1]), rel=0.05)
    assert panels[2].get_xlabel() == f"x ({unit})" and len({panel.get_title() for panel in panels}) == 4
    assert [text.get_text() for text in figure.legends[0].texts][:3] == ["hover", "circle", "optimum"]
    assert fits(figure)


def fits(figure):
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    return min(drawn.min) >= 0 and (drawn.max <= figure.get_size_inches()).all()


def test_the_citys_figures_fit_and_its_dream_is_of_rewards():
    results = evaluate("city", episodes=1, baselines=(), **{"scenario.steps": 8})
    still = dream_still(Scene(results))
    assert fits(still) and fits(flight_map(Scene(results)))
    true, believed = (np.array(axes.images[0].get_array(), np.float32) for axes in still.axes[:2])
    believed = np.array(Image.fromarray(believed).resize(true.shape))
    assert np.abs(believed - true).mean() < 0.1 * true.std()


def test_every_policys_uavs_are_numbered():
    results = evaluate("k_means", uavs=2, episodes=1, baselines=(), **{"scenario.steps": 4, "scenario.grid_size": 8})
    scene = Scene(results)
    numbers = [(text.get_color(), text.get_text(), *text.xy) for text in flight_map(scene).axes[3].texts]
    assert sorted(numbers) == sorted(
        (scene.styles[name]["color"], str(uav + 1), *scene.route_m(name)[:, -1, uav])
        for name in ("k_means", "best_response")
        for uav in range(2)
    )


def test_human_rendering_shows_the_frame_in_a_window():
    import pygame

    with pytest.warns(UserWarning, match="human"):
        env = gym.make("wd_lightning/WeatherAwareUAV-v0", render_mode="human")
    env.reset(seed=0)
    assert (pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1) == env.unwrapped.render()).all()
    env.close()
