import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import UNCHECKED
from gymnasium import spaces

from wd_lightning import fit
from wd_lightning.agent.actions import Actions
from wd_lightning.agent.misfit import warn_of_misfit
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.search import Search
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import load_settings

ACTIONS = Actions(spaces.Box(np.float32([-2, 0]), np.float32([2, 5])))
EFFORTS = {
    "none": lambda a: 0.0,
    "time": lambda a: -1.0,
    "square": lambda a: -0.1 * a @ a,
    "length": lambda a: -1 - np.linalg.norm(a),
    "fuel": lambda a: -np.abs(a) @ [0.3, 0.03],
}


def searched(reward_of, steps=60):
    search, generator = Search(ACTIONS), np.random.default_rng(0)
    for step in range(1, steps + 1):
        vector = generator.uniform(-1, 1, 2)
        search.note(vector, reward_of(ACTIONS.decode(vector).astype(float), step), False, step)
    return search


@pytest.mark.parametrize("effort", EFFORTS.values(), ids=EFFORTS)
def test_the_search_lasts_while_only_effort_counts_and_then_as_long_again(effort):
    assert searched(lambda action, _: effort(action)).steps_since(10_000) == 0
    search = searched(lambda action, step: effort(action) + 10 * (step == 40))
    assert [search.steps_since(steps) for steps in (60, 80, 85)] == [0, 0, 5]


def test_a_reward_of_the_state_ends_it_at_once():
    assert searched(lambda _, step: np.sin(step)).found_at < 10


def test_a_faint_reward_is_found_at_the_same_step_after_a_resume():
    def found_at(resumed_at):
        search, generator = Search(ACTIONS), np.random.default_rng(1)
        for step in range(1, 40):
            vector = generator.uniform(-1, 1, 2)
            search.note(vector, -1 + 1e-3 * np.exp((step - 40) / 8), False, step)
            if step == resumed_at:
                state, search = search.state_dict(), Search(ACTIONS)
                search.load_state_dict(state)
        return search.found_at

    assert found_at(None) and {found_at(step) for step in range(1, 30)} == {found_at(None)}


@pytest.mark.parametrize(("env_id", "falls"), [("MountainCarContinuous-v0", False), ("Pendulum-v1", True)])
def test_epsilon_waits_for_the_search_across_a_resume(env_id, falls):
    still = UNCHECKED | {"replay.learning_starts": 1000, "env.id": env_id, "env.kwargs.max_episode_steps": 20}
    runs = fit(still, steps=80), fit(ckpt_path=fit(still, steps=30).folder, steps=80)
    whole, resumed = (pd.read_csv(run.folder / "metrics.csv")["epsilon"].tolist() for run in runs)
    assert resumed == whole and (whole[-1] < 1) == falls


@pytest.mark.parametrize("named", [[], ["general"]])
def test_a_box_brings_its_preset_beneath_the_users_settings(named):
    run = fit(*named, UNCHECKED, {"q.learning_rate": 0.5}, env=lambda: gym.make("Pendulum-v1"), steps=2)
    settings = Checkpoint(run.folder).settings
    assert (settings.planner.kind, settings.q.difference_weight, settings.q.learning_rate) == ("none", 30, 0.5)


@pytest.mark.parametrize(("prize", "warned"), [(100.0, 0), (0.0, 1)])
def test_a_poor_fit_to_the_effort_is_no_misfit_beside_a_large_prize(prize, warned, recwarn):
    settings = load_settings([{"env.id": "MountainCarContinuous-v0"}])
    policy, effort = Policy(Task.of(gym.make(settings.env.id)), settings), torch.linspace(-0.1, 0, 100)
    policy.q_learner.update_statistics(torch.cat([effort, torch.tensor([prize])]), torch.arange(101) // 100)
    warn_of_misfit(policy, 2 * effort, effort, "these episodes", 1000)
    assert sum("does not fit" in str(warning.message) for warning in recwarn) == warned
