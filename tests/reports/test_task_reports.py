"""The tables, the figures and the player of the tasks in which the users' rates do not count."""

from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from wd_lightning import evaluate
from wd_lightning.config.loading import load_scenario
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.evaluation.baselines import BASELINES
from wd_lightning.evaluation.dream import BelievedMap
from wd_lightning.reports.evaluation.coverage import believed_coverage, true_coverage
from wd_lightning.reports.evaluation.files import write_evaluation
from wd_lightning.reports.evaluation.flight_figures import flight_map, progress_figure
from wd_lightning.reports.evaluation.player import player_data
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.evaluation.text import REWARDS, headline, reward_in_words, tables
from wd_lightning.reports.glossary import ROWS

HARVEST = {"scenario.grid_size": 12, "scenario.steps": 10, "scenario.users.count": 3}
CROSSING = {"scenario.grid_size": 10, "scenario.steps": 12, "scenario.flight.goal_m": [400, 400]}


@pytest.fixture(scope="module")
def harvest():
    return evaluate("best_cell", "harvest", episodes=1, baselines=(), **HARVEST)


@pytest.fixture(scope="module")
def crossing():
    return evaluate("optimum", "crossing", episodes=3, baselines=(), **CROSSING)


def test_every_baseline_is_explained():
    assert BASELINES.keys() <= ROWS.keys()


def test_a_page_says_what_each_objective_pays_and_what_is_charged():
    assert set(REWARDS) == set(get_args(RewardSettings.model_fields["objective"].annotation))
    assert "less 40 times the chance" in reward_in_words(load_scenario("crossing"))
    city = reward_in_words(load_scenario("city"))
    assert (
        "mean rate, in Mbit/s" in city
        and "less 1,000 for a UAV that fails to land" in city
        and "above 20 Mbit/s" in city
    )


@pytest.mark.usefixtures("unrendered")
def test_a_harvest_is_told_by_its_data_and_its_reference_is_no_optimum(harvest):
    names, summary = write_evaluation(harvest, Path("out")), harvest.summary()
    assert "progress.png" in names and not {"rates.csv", "rate_cdf.png"} & set(names)
    assert tables(summary)[1][0] == ["", "collected", "if all landed", "kJ", "landed"]
    assert "to the reference" in headline(summary) and "optimum" not in Path("out/table.tex").read_text()
    scene = Scene(harvest)
    left = flight_map(scene).subfigs[0].axes[3].collections[0].get_array()
    assert scene.drawn.user_values.sum() - left.sum() == pytest.approx(summary["mean_return"]) and summary["collected"]
    assert progress_figure(harvest, scene).axes[0].lines[0].get_ydata()[-1] == pytest.approx(100 * summary["collected"])


def test_the_player_draws_a_link_at_each_step_that_brings_data(harvest):
    played = player_data(Scene(harvest))
    assert [len(links) for links in played["followed"]["links"]] == [
        0,
        *(harvest.records["best_cell"].reward[:, 0] > 0),
    ]
    cells = dict(zip(played["columns"], played["policies"][0]["cells"], strict=True))
    assert cells["state"][-2:] == ["flying", "landed"] and cells["collected"][0] == "-"


def test_the_map_of_a_crossing_is_the_outage_that_its_flights_meet(crossing):
    scene = Scene(crossing)
    flights = scene.moments("optimum", range(1, len(scene.flights["optimum"].reward) + 1))
    met = [own[flight.y[0], flight.x[0]] for own, flight in zip(true_coverage(flights).maps, flights, strict=True)]
    assert met == pytest.approx(100 * scene.flights["optimum"].measures["outage"]) and max(met) > 0
    rewards = scene.flights["optimum"].reward
    assert believed_coverage(scene.world, [BelievedMap(*[rewards] * 4)])[0][0] == pytest.approx(met)
    assert "from the straight way to the optimum" in headline(crossing.summary())
    played = player_data(scene)
    assert played["policies"][0]["cells"][played["columns"].index("state")][-1] == "arrived"
    assert (scene.other_routes_m()[:, -1] == 400).all()
    masts = next(line for line in flight_map(scene).subfigs[0].axes[0].lines if line.get_label().startswith("mast"))
    east, north = masts.get_marker().vertices[1::2].T
    assert np.degrees(np.arctan2(east, north)) % 360 == pytest.approx([90, 210, 330])


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_a_comparison_has_the_tasks_measures(cli, crossing):
    world = [word for name, value in CROSSING.items() for word in (f"--{name}", value)]
    text = cli("compare", "straight+crossing", "optimum+crossing", "--eval_episodes", 3, "--out", "out", *world).out
    assert "outage" in text and "Mbit/s" not in text and "wall-clock" not in text
    assert pd.read_csv("out/table.csv")["outage"][1] == pytest.approx(crossing.summary()["outage"])
    assert Path("out/figures/measures.png").exists() and "same 3 unseen" in Path("out/report.html").read_text()
