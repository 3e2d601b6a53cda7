"""A user's own objective, in the simulator and in the scores."""

import json
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import own_objectives as objectives
import pandas as pd
import pytest
import torch
from conftest import flags
from gymnasium.utils.env_checker import check_env

from wd_lightning import FairInputs, Objective, WeatherAwareUAVEnv, evaluate, parallel_env
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.objectives import objective_of

ID = "wd_lightning/WeatherAwareUAV-v0"
TINY = {"grid_size": 8, "cell_m": 30, "steps": 12, "users.count": 4}
COLLECT = TINY | {"reward.plugin": "own_objectives:Collect"}


def scored(scenario, episodes=3):
    return EpisodeSet(WeatherAwareUAVEnv(scenario).world, range(episodes))


@pytest.mark.parametrize("name", ["mean_rate", "proportional_fair", "worst_rate", "coverage"])
def test_a_built_in_objective_gives_torch_what_it_gives_numpy_and_ignores_who_is_away(name):
    objective = objective_of(RewardSettings(objective=name))
    rates = np.array([[4.0, 0, 20], [0, 0, 0]], np.float32)
    arguments = rates, np.zeros((2, 3, 0)), rates > 0
    expected = objective.step(rates[0, ::2], np.zeros((2, 0)), np.ones(2, bool))[0]
    for reward, _ in (objective.step(*arguments), objective.step(*map(torch.as_tensor, arguments))):
        assert reward.tolist() == pytest.approx([float(expected), 0]) and str(reward.dtype).endswith("float32")


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("count", [1, 3])
def test_the_values_are_observed_and_fall_by_what_is_earned(count):
    env = WeatherAwareUAVEnv(COLLECT | {"fleet.count": count})
    check_env(env, skip_render_check=True)
    assert (env.structure.user_values, env.structure.objective) == (1, "own_objectives:Collect")
    left = np.atleast_2d(env.reset(seed=0)[0])[:, env.structure.columns(4).user_values]
    assert left.min() >= 50 and len(np.unique(left)) == 4
    for _ in range(12):
        observation, reward, *_ = env.step(env.action_space.sample())
        before, left = left, np.atleast_2d(observation)[:, env.structure.columns(4).user_values]
        assert (before - left).sum(1) == pytest.approx([reward] * count, abs=1e-3)
    assert left.min() == 0
    zoo = parallel_env(COLLECT | {"fleet.count": count})
    np.testing.assert_array_equal(zoo.reset(seed=0)[0]["uav_0"][:18], np.atleast_2d(env.reset(seed=0)[0])[0])


@pytest.mark.parametrize("changes", [{}, {"sensors.gain_noise_db": 2}, {"layout_seed": 1}])
def test_the_values_are_new_in_each_episode_and_change_no_other_random_number(changes):
    own, plain = WeatherAwareUAVEnv(COLLECT | changes), WeatherAwareUAVEnv(TINY | changes)
    assert (plain.structure.user_values, plain.structure.objective) == (0, None)
    seen = np.array([own.reset(seed=seed)[0] for seed in (3, None, 3)])
    np.testing.assert_array_equal(seen[:, :14], [plain.reset(seed=seed)[0] for seed in (3, None, 3)])
    assert (seen[0] == seen[2]).all() and (seen[0, 14:] != seen[1, 14:]).all()


def test_the_vector_environment_keeps_values_as_single_ones_do():
    scenario = COLLECT | {"steps": 8, "flight.battery_j": 3000}  # so that episodes end at different steps
    native, looped = (gym.make_vec(ID, 3, mode, scenario=scenario) for mode in ("vector_entry_point", "sync"))
    np.testing.assert_allclose(native.reset(seed=1)[0], looped.reset(seed=1)[0], rtol=1e-6)
    for actions in np.random.default_rng(0).integers(2, size=(20, 3)):
        for ours, theirs in zip(native.step(actions)[:4], looped.step(actions)[:4], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("changes", [{"users.count": 120, "channel.subcarriers": 100}, {"steps": 40}])
@pytest.mark.filterwarnings("ignore:only the first")
def test_the_optimum_of_an_objective_without_values_is_exact(changes):
    """Among crowds and lengths at which the built-in objectives take shortcuts."""
    episodes = scored(TINY | {"reward.plugin": "own_objectives:BestRate", "steps": 3} | changes, 1)
    np.testing.assert_allclose(episodes.baselines(())["optimum"].returns, episodes.best_returns, rtol=1e-12)
    if episodes.world.scenario.steps == 3:
        every = np.array(list(product(range(9), repeat=3))).T[..., None]
        flown = EpisodeSet(episodes.world, [0] * 729).replay(every)
        assert flown.returns.max() == pytest.approx(episodes.best_returns[0], rel=1e-12)


def test_the_reference_finds_the_optimum_where_the_values_make_no_difference():
    world = TINY | {"flight": {"landing": [1, 1], "no_fly_m": [[50, 50, 70, 130]]}, "reward.move_penalty": 0.1}
    reference = scored(world | {"reward.plugin": "own_objectives:Counted"}).best_returns
    np.testing.assert_allclose(reference, scored(world).best_returns, rtol=1e-6)


@pytest.mark.parametrize("changes", [{}, {"fleet.count": 2}, {"flight": {"landing": [4, 4], "battery_j": 4000}}])
def test_the_reference_beats_every_baseline_in_each_episode_whichever_are_asked_for(changes):
    episodes = scored(COLLECT | {"users.count": 16} | changes, 2)
    reference, records = episodes.best_returns, episodes.baselines()
    others = np.array([record.returns for name, record in records.items() if name != "best_response"])
    assert (reference >= others).all() and reference.sum() > others.max(0).sum()
    assert not {"optimum", "mpc"} & records.keys() and records["best_response"].measures.get("landed", [[1]])[-1][0]


def test_greed_knows_the_true_values():
    env = WeatherAwareUAVEnv(COLLECT)
    record = EpisodeSet(env.world, [0]).baselines(["storm_aware_greedy"])["storm_aware_greedy"]
    for step in range(12):
        rewards = []
        for action in range(9):
            env.reset(seed=0)
            rewards.append([env.step(taken)[1] for taken in (*record.action[:step, 0, 0], action)][-1])
        assert record.reward[step, 0] == pytest.approx(max(rewards))
    with pytest.raises(UserError, match="keeps values"):
        env.optimum()


def test_fair_inputs_show_the_values():
    seen = []
    for factor in (1, 2):
        env = FairInputs(WeatherAwareUAVEnv(COLLECT), users="mean")
        env.reset(seed=0)
        env.unwrapped.flight.user_values *= factor
        seen.append(env.step(0)[0])
    assert (seen[0] != seen[1]).sum() == 3 and seen[0] in env.observation_space


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_eval_and_compare_name_the_reference_as_one(cli):
    world = flags({f"scenario.{name}": value for name, value in COLLECT.items()})
    table = cli("eval", "--policy", "policies:Centroid", "--episodes", 2, "--out", "out", *world).out
    summary = json.loads(Path("out/summary.json").read_text())
    assert "best_response (reference)" in table and "optimum" not in table + str(summary)
    assert summary["policies"]["best_response"]["gap_closed"] == 1 and len(pd.read_csv("out/logs/flight_01.csv")) == 52
    cli("compare", "centroid", "--eval_episodes", 2, "--out", "compared", *world)
    assert pd.read_csv("compared/table.csv")["gap_closed"][0] == pytest.approx(summary["gap_closed"])


def test_a_checkpoint_of_another_objective_is_scored_with_a_warning_unless_the_observation_differs():
    few = {"episodes": 1, "baselines": (), "scenario.steps": 3}
    with pytest.warns(UserWarning, match="scenario.reward.plugin: the policy cannot sense"):
        assert evaluate("default", **few, **{"scenario.reward.plugin": "own_objectives:BestRate"}).summary()[
            "gap_closed"
        ]
    with pytest.raises(UserError, match="keeps 0 values for each user and this one 1"):
        evaluate("default", **few, **{"scenario.reward.plugin": "own_objectives:Collect"})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda rates, values: 1 / 0, r"raised ZeroDivisionError.*test_objectives\.py, line"),
        (lambda rates, values: rates.sum(-1), r"should return \(reward, values\)"),
        (lambda rates, values: (rates, values), r"a reward of shape \(5,\), and not \(\)"),
        (lambda rates, values: (rates.sum(-1), rates), r"values of shape \(5,\), and not \(5, 0\), .* user_values = 0"),
        (lambda rates, values: (np.log(rates).sum(-1), values), "NaN or infinity"),
        (lambda rates, values: (rates.mean(), values), "any number of leading axes"),
        (lambda rates, values: ((rates / rates.max()).sum(-1), values), "otherwise than its rows alone"),
        (lambda rates, values: (np.multiply(rates, 2, out=rates).sum(-1), values), "in place"),
        (lambda rates, values: (np.min(rates, axis=-1), values), "works for NumPy, but"),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_faulty_objective_is_named_at_the_start(step, message, monkeypatch):
    class Faulty(Objective):
        def step(self, rates_mbps, values, present):
            return step(rates_mbps, values)

    monkeypatch.setattr(objectives, "Faulty", Faulty, raising=False)
    with pytest.raises(UserError, match=f"^scenario.reward.plugin: own_objectives:Faulty: .*{message}"):
        objective_of(RewardSettings(plugin="own_objectives:Faulty"), 5, torch.as_tensor)


def test_a_fault_that_comes_later_is_named_too(monkeypatch):
    env = WeatherAwareUAVEnv(COLLECT)
    env.reset()
    monkeypatch.setattr(objectives.Collect, "step", lambda _, rates, values, present: (rates.sum(-1), values * np.nan))
    with pytest.raises(UserError, match="own_objectives:Collect: `step` gave values with NaN"):
        env.step(0)
    monkeypatch.setattr(objectives.Collect, "reset", lambda _, users, generator: np.zeros(users))
    with pytest.raises(UserError, match=r"`reset` gave values of shape \(4,\), and not \(4, 1\)"):
        env.reset()


def test_a_plugin_beside_another_objective_is_refused():
    with pytest.raises(UserError, match="give plugin or objective coverage, not both"):
        WeatherAwareUAVEnv(COLLECT | {"reward.objective": "coverage"})
