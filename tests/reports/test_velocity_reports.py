"""A policy that chooses velocities, in the tables, the figures and the logs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import QUIET
from policies import Answering

from wd_lightning import FairInputs, WeatherAwareUAVEnv, evaluate, fit
from wd_lightning.config.loading import load_scenario
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.reports.evaluation.animation import animations
from wd_lightning.reports.evaluation.files import write_evaluation
from wd_lightning.reports.evaluation.player import player_data
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.evaluation.sheets import step_table
from wd_lightning.sim.world import World

SMALL = {"scenario.flight.actions": "continuous", "scenario.steps": 6}
VELOCITY = np.array([-0.25, -0.125, 0.25])


class Steady:
    def __init__(self, env):
        self.action = np.broadcast_to(VELOCITY[: env.action_space.shape[-1]], env.action_space.shape)

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.action, None


@pytest.mark.parametrize("sources", [["city"], ["fleet", {"grid_size": 8}]], ids=str)
def test_the_baselines_fly_as_with_discrete_actions(sources):
    discrete, continuous = (
        EpisodeSet(World(load_scenario([*sources, {"steps": 6, "flight": {"actions": actions}}])), [1, 2])
        for actions in ("discrete", "continuous")
    )
    np.testing.assert_equal(continuous.best_returns, discrete.best_returns)
    for name, record in continuous.baselines().items():
        np.testing.assert_equal(record.reward, discrete.baselines()[name].reward)
        np.testing.assert_equal(continuous.replay(record.action).measures, record.measures)


@pytest.mark.usefixtures("unrendered")
def test_the_files_have_velocities_and_real_positions():
    results = evaluate(Steady, "city", episodes=2, baselines=(), **SMALL)
    write_evaluation(results, Path("out"))
    steps, log = pd.read_csv("out/steps.csv").query("episode == 1"), pd.read_csv("out/logs/flight_01.csv")
    flown = [3, 3, 100] + np.arange(1, 7)[:, None] * VELOCITY * [1, 1, 10]
    assert (steps[["velocity_east", "velocity_north", "velocity_up"]] == VELOCITY).all(axis=None)
    assert steps[["x", "y", "altitude_m"]].to_numpy().tolist() == flown.tolist()
    assert log["alt_rel_m"].unique()[1:].tolist() == flown[:, 2].tolist() and log["lat"].nunique() == 7
    scene, page = Scene(results), Path("out/report.html").read_text()
    assert scene.route_m("agent")[:, 1:, 0].T.tolist() == (20 * flown[:, :2]).tolist()
    assert "102.5" in player_data(scene)["policies"][0]["cells"][-2]
    assert "to the lattice optimum" in page and "a reference and no bound" in page and "No policy can" not in page
    assert results.summary()["gap_closed"] is not None and animations(results, scene)["flight.gif"]


def test_a_fleets_velocities_are_numbered():
    steps = step_table(evaluate(Steady, "fleet", episodes=1, baselines=(), grid_size=8, **SMALL))
    assert (steps["velocity_north_3"] == -0.125).all() and np.diff(steps["x_2"]).tolist() == [-0.25] * 5


def test_fair_inputs_scale_as_with_discrete_actions():
    discrete, continuous = (
        FairInputs(WeatherAwareUAVEnv({"steps": 6, "flight": {"actions": actions}}))
        for actions in ("discrete", "continuous")
    )
    discrete.reset(seed=0), continuous.reset(seed=0)
    np.testing.assert_equal(continuous.step([1, 0]), discrete.step(3))


@pytest.mark.filterwarnings("ignore:.*not allowed by the mask")
@pytest.mark.parametrize(("preset", "move"), [("city", 9), ("default", np.array([2])), ("fleet", [1, 0, 6])], ids=str)
def test_a_policy_of_moves_earns_the_same_with_continuous_actions(preset, move):
    discrete, continuous = (
        evaluate(
            Answering(lambda: (move, None)),
            preset,
            episodes=1,
            baselines=(),
            **SMALL | {"scenario.flight.actions": kind},
        )
        for kind in ("discrete", "continuous")
    )
    assert not continuous.failures and not discrete.failures
    np.testing.assert_equal(continuous.returns()["agent"], discrete.returns()["agent"])


@pytest.mark.parametrize("action", [9, -1, 0.5, [[1], [1, 2]]], ids=str)
def test_what_is_neither_a_move_nor_a_velocity_fails(action):
    results = evaluate(Answering(lambda: (action, None)), episodes=1, baselines=(), **SMALL)
    assert "is not in Box" in results.failures["agent"]


@pytest.mark.filterwarnings("ignore:.*(nothing was learned|too few to learn)")
def test_a_policy_of_velocities_is_told_of_the_setting_that_it_needs():
    hint, discrete = "needs --scenario.flight.actions continuous", {"scenario.steps": 6}
    results = evaluate(Answering(lambda: (VELOCITY[:2], None)), episodes=1, baselines=(), **discrete)
    assert hint in results.failures["agent"]
    run = fit("general", QUIET, SMALL, {"validation.episodes": 0}, steps=1)
    with pytest.raises(UserError, match=hint):
        evaluate(run.folder, "noisy")
