from functools import cache, partial
from tempfile import mkdtemp

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import SMALL, UNCHECKED
from controlled import Corridor, Steered, Tuning
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from made_up_crossing import Crossing

from wd_lightning import evaluate, export, fit, load_policy
from wd_lightning.agent.actions import Actions
from wd_lightning.agent.imagination import imagine
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State, Transitions
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import load_settings
from wd_lightning.errors import UserError

QUICK = UNCHECKED | {"q.hidden": [32, 32], "q.learning_rate": 4e-3, "q.batch_size": 64, "model.hidden": 16}
QUICK |= {"replay.learning_starts": 50, "q.updates_per_step": 1, "model.every": 10, "q.averaging": 0.7}
NESTED = spaces.Dict(
    fly=spaces.Tuple([spaces.Box(np.array([[-2.0], [5]]), np.array([[0.0], [5]]), dtype=float), spaces.MultiBinary(2)]),
    power=spaces.Box(0, 23, ()),
    user=spaces.Discrete(3, start=-1),
)


@cache
def tuned(kind):
    settings = QUICK | {"env.id": "controlled:Tuning-v0", "env.kwargs": {"kind": kind}}
    return fit(settings, {"imagination.share": 0, "planner.kind": "none"}, steps=600, run_dir=mkdtemp()).folder


def untrained(choices, **changes):
    """A policy for two controls and a choice, with three observed values."""
    task = Task(spaces.Box(-1, 1, (3,)), spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(choices)]))
    return Policy(task, load_settings(["continuous", {"env.id": "Pendulum-v1", "q.hidden": [8]}, changes]))


class Served(Steered):
    """A declared vehicle that also picks one of three users, of whom the mask forbids the second."""

    def __init__(self, mask=(1, 0, 1)):
        super().__init__("velocity")
        self.law = lambda action: 5 * action[0]
        self.action_space, self.info = spaces.Tuple([self.action_space, spaces.Discrete(3)]), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return np.nan_to_num(super().reset(seed=seed)[0]), self.info

    def step(self, action):
        assert action[1] != 1
        observation, *outcome, _ = super().step(action)
        return np.nan_to_num(observation), *outcome, self.info


@given(st.integers(0, 2**31))
def test_an_action_survives_the_agents_form_and_a_checkpoint(seed):
    task = Task.rebuild(Task(spaces.Discrete(2), NESTED).describe())
    NESTED.seed(seed)
    action = NESTED.sample()
    vector = task.encode(action)
    assert vector.shape == (3 + 12,) and np.abs(vector).max() <= 1 and task.decode(vector) in NESTED
    np.testing.assert_allclose(spaces.flatten(NESTED, task.decode(vector)), spaces.flatten(NESTED, action), atol=1e-5)


@pytest.mark.parametrize("action", [[24.0], [np.nan], [1.0, 2.0], "one", {"power": 1}, None])
def test_what_is_no_action_is_told_apart(action):
    assert Actions(spaces.Box(0, 23, (1,))).encode(action) is None


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (
            spaces.Dict(power=spaces.Box(0, np.float32([1, np.inf]))),
            r"action\.power\[1\] is unbounded",
        ),
        (spaces.Box(np.finfo(np.float32).min, 0, ()), "action is unbounded"),
        (spaces.Box(0, np.inf, (), np.float16), "action is unbounded"),
        (spaces.Box(0, 3, (2,), int), "whole numbers"),
        (spaces.Box(0, 1, (257,)), "the limit is 256"),
        (spaces.Tuple([spaces.Box(0, 1), spaces.Discrete(65)]), "the limit is 64"),
        (spaces.Tuple([spaces.Text(3)]), "has Text"),
    ],
)
def test_actions_that_cannot_be_taken_are_refused_by_name(space, message):
    with pytest.raises(UserError, match=message):
        Task(spaces.Discrete(2), space)


@pytest.mark.parametrize("kind", ["box", "dict"])
def test_it_learns_a_power_more_finely_than_bins_and_the_choice_that_goes_with_it(kind):
    returns = evaluate(tuned(kind), episodes=40, **{"env.id": "controlled:Tuning-v0"}).returns()
    assert np.median(returns["agent"]) > -0.25 and returns["random"].mean() < -5


def test_predict_and_onnx_give_each_part_within_its_bounds():
    policy, cues, space = load_policy(tuned("dict")), np.float32([[12], [27], [1e4]]), Tuning("dict").action_space
    assert policy.predict(cues[0])[0] in space and policy.predict(cues[2], deterministic=False)[0] in space
    ours, _ = policy.predict(cues)
    assert export(tuned("dict"), "p.onnx", **{"env.id": "controlled:Tuning-v0", "planner.kind": "none"}) > 0.999
    inputs = {"observation": cues, "state": np.zeros((3, 1), np.float32)}
    half, power = onnxruntime.InferenceSession("p.onnx").run(["action.half", "action.power"], inputs)
    assert half.tolist() == ours["half"].tolist() and half[:2].tolist() == [3, 4]
    np.testing.assert_allclose(power, ours["power"], atol=1e-3)


@pytest.mark.filterwarnings("ignore:Q was never updated")
def test_lookahead_corrects_an_untrained_actor_by_the_model_and_is_exported():
    named = {"env.id": "controlled:Tuning-v0"}
    settings = QUICK | {"q.updates_per_step": 0, "model.every": 1, "model.learning_rate": 0.01, "exploration.floor": 1}
    folder, planned = fit(settings, named, steps=300).folder, {"planner.kind": "lookahead", "planner.least_trust": 0}
    alone, refined = (evaluate(folder, **named | more).summary()["mean_return"] for more in ({}, planned))
    assert refined > alone / 2 and export(folder, "p.onnx", **named | planned) > 0.999


@torch.no_grad()
def test_a_mixed_target_by_hand_with_a_mask_a_trace_and_an_end():
    q, generator = untrained(3).q_learner, torch.Generator().manual_seed(0)
    states, controls = torch.randn(5, 3, 1, 3, generator=generator), torch.rand(5, 2, 1, 2, generator=generator)
    actions = torch.cat([controls, torch.eye(3)[2].expand(5, 2, 1, 3)], -1)
    allowed, ended = torch.tensor([False, True, True]).expand(5, 2, 1, 3), torch.tensor([[0.0], [1]]).expand(5, 2, 1)
    batch = Transitions(states[:, :2, 0], actions, torch.ones(5, 2, 1), states[:, 1:], allowed, ended)
    best, taken = q.target(states[:, 1, 0])[:, 1:].amax(-1), q.target.mean_value(states[:, 1, 0], actions[:, 1])[:, 0]
    first = 1 + q.settings.gamma * (best + q.settings.trace * (1 - taken))
    torch.testing.assert_close(q.targets(batch).value.view(5, 2), torch.stack([first, torch.ones(5)], 1))


@torch.no_grad()
def test_the_critics_work_grows_as_the_choices_do_and_their_memory_does_not():
    def rows(choices):
        policy, counts = untrained(choices), []
        q, start = policy.q_learner, State(torch.zeros(32, 3))
        q.target.critics.register_forward_hook(lambda _, inputs, __: counts.append(len(inputs[0])))
        q.targets(imagine(policy.model, q, start, policy.settings.imagination, torch.Generator()))
        return np.array(counts)

    few, many = rows(4), rows(16)
    assert many.sum() <= 4 * few.sum() and many.max() <= few.max()


@torch.no_grad()
def test_a_planner_takes_an_exploring_choice_that_is_none_of_qs_favourites():
    policy, choices = untrained(20, **{"planner.kind": "lookahead", "planner.least_trust": 0}), list(range(20))
    actions, _ = policy.act(np.zeros((20, 3), np.float32), policy.blank_memory(20), choices)
    assert policy.task.codec.choice_in(actions).tolist() == choices


def test_the_mask_of_a_mixed_action_is_obeyed_beside_a_structure_and_a_nested_one_is_named():
    with pytest.warns(UserWarning, match="the general agent is used"):
        run = fit(QUICK, {"replay.learning_starts": 10, "imagination.gated": False}, env=Served, steps=30)
    policy, (observation, _) = load_policy(run.folder), Served().reset(seed=0)
    assert [policy.predict(observation, action_masks=mask)[0][1] for mask in np.eye(3)] == [0, 1, 2]
    with pytest.warns(UserWarning, match="one array of 3 flags"):
        assert not Task.of(Served((None, np.int8([1, 0, 1])))).info_mask


def test_anothers_mixed_policy_is_scored_and_one_out_of_bounds_fails():
    class Fixed:
        def __init__(self, power):
            self.power = power

        def predict(self, observation):
            return (3, np.float32([self.power])), None

    policies = {"fair": Fixed(10), "loud": Fixed(31)}
    results = evaluate(policies=policies, env=partial(Tuning, "tuple"), episodes=3, baselines=())
    cues = np.array([Tuning().reset(seed=seed)[0][0] for seed in results.seeds])
    np.testing.assert_allclose(results.returns()["fair"], 10 - cues - 5 * (cues > 20), rtol=1e-5)
    assert "is not in" in results.failures["loud"]


def test_other_bounds_are_another_task():
    wider = gym.wrappers.RescaleAction(Tuning(), np.float32([0]), np.float32([1]))
    with pytest.raises(UserError, match="action space"):
        load_policy(tuned("box"), wider)


@pytest.mark.parametrize(
    "changes",
    [
        {"env.id": "Pendulum-v1", "env.count": 2, "q.trace": 0.5},
        {"env.id": "controlled:Tuning-v0", "env.kwargs": {"kind": "tuple"}, "planner.kind": "shooting"},
    ],
)
def test_a_resume_is_exact(changes):
    settings = QUICK | changes | {"imagination.gated": False, "planner.least_trust": 0, "planner.horizon": 2}
    settings |= {"replay.learning_starts": 10, "loop.round_steps": 10, "exploration.start": 0.5}
    whole = fit(settings, steps=40)
    parts = fit(ckpt_path=fit(settings, steps=26).folder, steps=40, **{"env.id": changes["env.id"]})
    first, second = (Checkpoint(run.folder).contents["state_dict"] for run in (whole, parts))
    assert all(torch.equal(values, second[name]) for name, values in first.items())


def test_with_no_discount_q_counts_the_steps_to_the_end():
    settings = QUICK | {"q.gamma": 1, "imagination.share": 0, "planner.kind": "none"}
    policy = load_policy(fit(settings, env=Corridor, steps=900).folder)
    with torch.no_grad():
        values = policy.q_learner(policy.model.predictor.features(torch.arange(4.0)[:, None]))
    np.testing.assert_allclose(values, [[-5, -4], [-5, -3], [-4, -2], [-3, -1]], atol=0.5)


def test_no_discount_is_for_tasks_that_end():
    with pytest.warns(UserWarning, match="no episode has terminated"):
        fit(QUICK, {"q.gamma": 1, "env.id": "tasks:Noise-v0"}, steps=50)
    plain = {"model.normalise": False, "imagination.share": 0, "q.untrusted_pace": 1}
    with pytest.warns(UserWarning, match="no episode has terminated"):  # nor has one been cut off
        assert fit(QUICK, plain, {"q.gamma": 1, "env.id": "Pendulum-v1"}, steps=50).episodes == 0
    with pytest.raises(UserError, match="only cut off in time"):
        fit(SMALL, {"q.gamma": 1})
    with pytest.raises(UserError, match="needs a discount"):
        fit(SMALL, {"q.gamma": 1, "scenario.flight.landing": [8, 8]})
    aloft = partial(Crossing, objective=None, step_reward=50)
    with pytest.raises(UserError, match="staying aloft pays"):
        fit(UNCHECKED, {"q.gamma": 1, "replay.learning_starts": 20, "loop.round_steps": 20}, env=aloft, steps=40)
