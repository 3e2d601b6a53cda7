"""Scores that could be wrong in silence."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import QUIET, ROOT, SMALL, UNCHECKED, flags

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit, load_policy
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.scores import quantile_interval

TINY = {"grid_size": 16, "steps": 20}


def baselines(**scenario):
    return EpisodeSet(WeatherAwareUAVEnv(TINY | scenario).world, range(5))


def test_the_optimum_keeps_to_the_mask_and_lands_though_staying_away_would_pay():
    scenario = {"flight": {"landing": [1, 1], "no_fly_m": [[14, 14, 22, 40]]}, "reward.stranding_penalty": 0}
    episodes = baselines(**scenario)
    assert episodes.baselines()["optimum"].measures["landed"][-1].all()
    np.testing.assert_allclose(episodes.baselines()["optimum"].returns, episodes.best_returns)
    env = WeatherAwareUAVEnv(TINY | scenario)
    _, info = env.reset(seed=0)
    for action in env.optimum()[1]:
        assert info["action_mask"][action]
        info = env.step(action)[4]


def test_the_interval_of_a_percentile_holds_though_an_episodes_users_are_alike():
    generator = np.random.default_rng(0)
    rates = 0.8 * generator.normal(size=(1000, 100, 1)) + 0.6 * generator.normal(size=(1000, 100, 10))
    rates[generator.random(rates.shape) < 0.2] = np.nan
    low, high = np.transpose([quantile_interval(own, 0.05) for own in rates])
    assert 0.91 < np.mean((low < -1.645) & (high > -1.645)) < 0.98 and quantile_interval(rates[0, :1], 0.05) is None


def test_a_bound_has_no_actions():
    env = WeatherAwareUAVEnv("city")
    env.reset(seed=0)
    assert env.optimum()[1] == []


@pytest.mark.parametrize(("levels", "battery_j"), [(1, 1e9), (3, 8000)])
def test_a_battery_that_never_binds_changes_no_score(levels, battery_j):
    world = {"reward.energy_price_per_kj": 100, "flight.levels": levels}
    plain, carried = (baselines(**world, **{"flight.battery_j": j}) for j in (None, battery_j))
    np.testing.assert_array_equal(plain.best_returns, carried.best_returns)
    for name, record in plain.baselines().items():
        np.testing.assert_allclose(carried.baselines()[name].returns, record.returns, err_msg=name)


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_compare_pools_only_the_seeds_of_one_arm(cli):
    for name, settings in {"a": {}, "b": {"seed": 1}, "c": {"seed": 2, "scenario.users.count": 3}}.items():
        fit(SMALL, settings, episodes=1, run_dir=f"pool/{name}")
    assert "scenario.users.count" in cli("compare", "pool", "--out", "out", status=2).err
    shutil.copytree("pool/a", "pool/c", dirs_exist_ok=True)
    assert "one seed" in cli("compare", "pool", "--out", "out", status=2).err


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_compare_knows_its_starting_weights_and_a_fixed_layout(cli):
    brief = UNCHECKED | {"steps": 1, "seeds": 1, "eval_episodes": 2, "scenario.steps": 10}
    command = "compare", "fixed", *flags(brief), "--init_from", "start.ckpt", "--out", "out"
    shutil.copy(ROOT / "checkpoints/default.ckpt", "start.ckpt")
    cli(*command)
    assert "the layout they trained on" in Path("out/report.html").read_text()
    shutil.copy(ROOT / "checkpoints/noisy.ckpt", "start.ckpt")
    assert "init_from" in cli(*command, status=2).err


@pytest.mark.parametrize(
    ("name", "value"), [("flight.altitude_m", 50), ("cell_m", 9), ("reward.objective", "coverage")]
)
def test_a_change_that_the_policy_cannot_sense_is_named(name, value):
    with pytest.warns(UserWarning, match=f"scenario.{name}: the policy cannot sense"):
        evaluate("default", episodes=1, baselines=(), **{f"scenario.{name}": value, "scenario.steps": 2})


def test_a_mapping_that_replaces_a_scenario_is_named():
    with pytest.warns(UserWarning, match="whole scenario"):
        evaluate("fixed", {"scenario.steps": 2}, episodes=1, baselines=())


def test_fine_tuning_starts_as_the_very_model():
    source = fit("structured", SMALL, episodes=2).folder
    tuned = fit("structured", SMALL, {"scenario.layout_seed": 1}, init_from=str(source), steps=1).folder
    observation, rewards = WeatherAwareUAVEnv(TINY).reset(seed=0)[0][None], []
    for policy in (Checkpoint(folder).policy() for folder in (source, tuned)):
        rewards.append(
            policy.model.imagine(policy.observe(observation, policy.blank_memory(1)), torch.tensor([[3]])).reward
        )
    torch.testing.assert_close(*rewards)


def test_plain_predict_is_the_policy():
    policy, (observations, _) = (
        load_policy("default"),
        gym.make_vec("wd_lightning/WeatherAwareUAV-v0", 40).reset(seed=0),
    )
    greedy = policy.predict(observations, deterministic=True)[0]
    assert (policy.predict(observations)[0] == greedy).all()
    assert (policy.predict(observations, deterministic=False)[0] != greedy).any()


def test_a_run_that_never_updates_q_says_so():
    with pytest.warns(UserWarning, match="Q was never updated"):
        fit(SMALL, {"q.updates_per_step": 0.001}, episodes=2)


def test_too_many_users_for_an_agent():
    with pytest.raises(UserError, match="1,364 users"):
        fit(QUIET, {"scenario.users.count": 1365, "scenario.channel.subcarriers": 2000})
