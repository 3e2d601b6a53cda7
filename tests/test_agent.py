from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import QUIET, SMALL, load
from lightning.pytorch import Callback
from tasks import Counting

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit, load_policy
from wd_lightning.agent.imagination import imagine, recall
from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.planners import lookahead, shooting
from wd_lightning.agent.q_learner import QLearner
from wd_lightning.agent.structured import StructuredModel
from wd_lightning.agent.world_model import Imagined
from wd_lightning.config.run import load_settings
from wd_lightning.environments import env_factory
from wd_lightning.errors import UserError
from wd_lightning.training.dyna import Dyna

CPU = torch.device("cpu")
UNCHECKED = QUIET | {"validation.episodes": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fit(UNCHECKED, episodes=4, seed=11, run_dir=tmp_path_factory.mktemp("trained")).folder


def flown(steps, *configs, env=None):
    """A Dyna module whose replay has been filled, untrained."""
    settings = load_settings(configs)
    dyna = Dyna(settings, env_factory(settings, env))
    with torch.no_grad():
        while dyna.actor.steps < steps:
            dyna.replay.extend(dyna.actor.fly(dyna.policy, dyna.actor.steps + 1))
    return dyna


@pytest.mark.parametrize("users", [10, 5, 30])
def test_default_agent_learns_from_four_episodes(trained, users):
    summary = evaluate(
        trained, episodes=40, baselines=["storm_blind_greedy"], **{"scenario.users.count": users}
    ).summary()
    assert summary["gap_closed"] > max(0.7, summary["policies"]["storm_blind_greedy"]["gap_closed"])


def test_moves_are_learned(trained):
    assert load_policy(trained).world_model.moves.tolist() == WeatherAwareUAVEnv().world.airspace.moves[:, :2].tolist()


def test_predict_is_the_policy_that_eval_scores_whatever_the_users_order(trained):
    results, policy, env = (evaluate(trained, episodes=1, baselines=()), load_policy(trained), WeatherAwareUAVEnv())
    order = np.random.default_rng(0).permutation(10)
    shuffle = np.r_[0, 1, np.c_[2 + 2 * order, 3 + 2 * order].ravel(), 22 + order]
    state = np.ones((2, policy.world_model.memory_size))  # episode_start must clear it
    observation, _ = env.reset(seed=results.seeds[0])
    for step, scored in enumerate(results.records["agent"].action[:, 0]):
        actions, state = policy.predict([observation, observation[shuffle]], state, [step == 0] * 2, deterministic=True)
        assert actions.tolist() == [scored, scored]
        observation, *_ = env.step(scored)
    assert np.ndim(policy.predict(observation)[0]) == 0
    for bad in (observation[:-1], observation * np.nan):
        with pytest.raises(UserError, match="observation"):
            policy.predict(bad)


def test_imagined_transitions_reach_the_q_loss(monkeypatch):
    """If the model is made to dream that action 4 pays, Q comes to believe it."""
    honest = StructuredModel.imagine

    def wishful(self, latent, action):
        outcome = honest(self, latent, action)
        return outcome._replace(reward=outcome.reward + 5 * (action == 4))

    monkeypatch.setattr(StructuredModel, "imagine", wishful)
    choices = []
    for share in (0.7, 0):
        run = fit(SMALL, {"imagination": {"share": share, "gated": False}, "planner.kind": "none"}, episodes=12)
        choices.append((evaluate(run.folder, episodes=5, baselines=()).records["agent"].action == 4).mean())
    assert choices[0] > 0.85 and choices[1] < 0.6


def test_replayed_latents_are_those_of_acting():
    """Also where environments interleave, episodes end and the buffer wraps."""
    dyna = flown(3 * 30, {"scenario.steps": 17, "env.count": 3, "replay.capacity": 80})
    model, batch = dyna.world_model, dyna.replay.newest(3, CPU)
    with torch.no_grad():
        latent, following = model.encode(batch)
        torch.testing.assert_close(model.memory(latent), dyna.actor.memory)
        torch.testing.assert_close(following, model.observe(batch.observations[:, 0], dyna.actor.memory))
    everything = dyna.replay.newest(80, CPU).observations
    assert (everything[:, :, 2:22] == everything[:, :1, 2:22]).all()  # no history holds another episode's users


@pytest.mark.parametrize(("ending", "last"), [("terminated", 0), ("truncated", 0.5 * 7)])
def test_targets_bootstrap_at_truncation_alone(ending, last):
    settings = {
        "env.id": "counting",
        "env.count": 2,
        "q": {"gamma": 0.5, "double": False, "averaging": 0},
        "model.normalise": False,
    }
    dyna = flown(12, settings, env=lambda: Counting(3, ending))
    dyna.q_learner.target.forward = lambda view: torch.cat([2 * view + 1, -view], -1)
    batch = dyna.replay.newest(12, CPU)
    assert batch.observations[::2, :, 0].tolist() == [[1, 0], [2, 1], [3, 2]] * 2
    targets = dyna.q_learner.targets(recall(dyna.world_model, batch)).value[:, 0] - 10 * batch.action
    assert targets[::2].tolist() == [1 + 0.5 * 3, 2 + 0.5 * 5, 3 + last] * 2


def counting_model():
    """A Dyna module whose model is the true Counting task, and whose Q-values are 2n + 1 and −n."""
    dyna = flown(
        0,
        {"env.id": "counting", "q": {"gamma": 0.5, "double": False, "averaging": 0}, "model.normalise": False},
        env=Counting,
    )

    def step(latent, action):
        count = (latent + 1).expand(action.shape)
        return Imagined(count[..., None], count + 10 * action, (count == 3).float(), torch.ones(action.shape))

    dyna.world_model.imagine = step
    dyna.q_learner.target.forward = dyna.q_learner.online.forward = lambda view: torch.cat([2 * view + 1, -view], -1)
    return dyna


def test_imagined_rollouts_stop_at_termination():
    dyna = counting_model()
    dream = imagine(
        dyna.world_model,
        dyna.q_learner,
        torch.ones(1, 1),
        dyna.settings.imagination.model_copy(update={"horizon": 3}),
        dyna.generator,
    )
    targets = dyna.q_learner.targets(dream)
    assert (targets.value - 10 * targets.action)[:2].tolist() == [[2 + 0.5 * 5] * 2, [3, 3]]
    assert targets.weight.tolist() == [[1, 1], [1, 1], [0, 0]]


def test_planners_by_hand():
    dyna = counting_model()
    settings = dyna.settings.planner.model_copy(update={"horizon": 2})
    states = dyna.world_model, dyna.q_learner, torch.tensor([[0.0], [2.0]]), torch.tensor([[0, 1], [0, 1]]), settings
    assert lookahead(*states).tolist() == [[1 + 0.5 * 2 + 0.25 * 5, 11 + 0.5 * 2 + 0.25 * 5], [3, 13]]
    sums = shooting(*states)
    assert sums[1].tolist() == [30, 130] and sums[0, 1] - sums[0, 0] == 100


@pytest.mark.parametrize("planner", ["lookahead", "shooting"])
def test_paper_trains_with_each_planner(planner):
    plain, planned = (fit("paper", SMALL, {"planner.kind": kind}, episodes=3) for kind in ("none", planner))
    assert (plain.folder / "metrics.csv").read_text() != (planned.folder / "metrics.csv").read_text()


def test_paper_has_the_published_networks():
    dyna = flown(0, "paper")
    shapes = [
        [tuple(p.shape) for p in module.parameters() if p.ndim == 2]
        for module in (dyna.q_learner.online, dyna.world_model)
    ]
    assert shapes[0] == [(128, 32), (128, 128), (9, 128)]
    assert shapes[1] == [(16, 32), (16, 16), (128, 25), (128, 128), (32, 128), (128, 25), (64, 128), (1, 64)]


@pytest.mark.parametrize(("unit", "model_updates", "copies"), [("steps", 85, 34), ("episodes", 1, 0)])
def test_paper_keeps_the_published_schedule(monkeypatch, unit, model_updates, copies):
    sizes, copied, loss = [], [], QLearner.loss
    monkeypatch.setattr(QLearner, "loss", lambda self, t: sizes.append(len(t.view)) or loss(self, t))
    monkeypatch.setattr(QLearner, "copy_to_target", lambda self, trust: copied.append(len(sizes)))
    run = fit("paper", UNCHECKED, {"loop.unit": unit}, episodes=4)
    assert [int(o["state"][0]["step"]) for o in load(run.folder)["optimizer_states"]] == [337, model_updates]
    assert copied == list(range(7, 338, 10))[:copies]
    assert set(sizes) == {64, 320} and sizes.count(320) / 337 == pytest.approx(0.7, abs=0.07)
    assert load(run.folder)["training"]["actor"]["rows"][0][4] == pytest.approx(0.995**99)


def test_data_cutoff_keeps_learning():
    saved = load(fit("paper", SMALL, {"replay.cutoff_episodes": 2}, episodes=6).folder)
    assert saved["training"]["replay"]["written"] == 28
    assert saved["optimizer_states"][0]["state"][0]["step"] == (84 - 18) / 2


def test_running_scale_matches_numpy():
    values, scale = torch.randn(100, 3, generator=torch.Generator().manual_seed(0)) * 3 - 115, RunningScale(3)
    for part in values.split(7):
        scale.absorb(part)
    torch.testing.assert_close(
        torch.stack([scale.mean, scale.deviation]),
        torch.stack([values.mean(0), values.std(0, correction=0)]),
        atol=1e-4,
        rtol=0,
    )


class Dtype(Callback):
    """Notes the type that the Q-network computes in, while it learns."""

    def on_train_start(self, trainer, dyna):
        self.seen, layer = set(), dyna.q_learner.online.body[0]
        forward = layer.forward
        layer.forward = lambda values: self.note(forward(values))

    def note(self, values):
        self.seen |= {values.dtype} if values.requires_grad else set()
        return values


@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16), ("16-mixed", torch.float16)]
)
def test_each_precision_learns_the_known_q_values(precision, dtype):
    probe = Dtype()
    settings = {
        "q": {"gamma": 0.5, "hidden": [32], "updates_per_step": 2, "averaging": 0.7, "untrusted_pace": 1},
        "model.hidden": 16,
        "replay.learning_starts": 25,
    }
    run = fit(UNCHECKED, settings, {"trainer.precision": precision}, env=Counting, steps=400, callbacks=[probe])
    policy = load_policy(run.folder)
    values = policy.q_learner(policy.world_model.view(torch.tensor([[0.0], [1.0], [2.0]])))
    np.testing.assert_allclose(values.detach(), [[10.25, 20.25], [8.5, 18.5], [3, 13]], atol=0.5)
    assert dtype in probe.seen


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_unscaled_gradients_are_clipped(precision):
    """Adam's first moment is a mean of gradients. Clipping scaled ones would leave it 65,536 times smaller."""
    settings = {"q": {"clip_norm": 0.01, "updates_per_step": 0.04}, "replay.learning_starts": 1}
    run = fit("no_model", UNCHECKED, settings, {"trainer.precision": precision}, env=Counting, steps=250)
    assert 0.001 <= load(run.folder)["optimizer_states"][0]["state"][0]["exp_avg"].norm() <= 0.01


class OnMetaByDefault(Callback):
    """A tensor made without a device then lands on `meta`, and fails as a CPU tensor would on a GPU."""

    def on_train_start(self, trainer, dyna):
        dyna.learn, dyna.policy.act = self.wrap(dyna.learn), self.wrap(dyna.policy.act)

    @staticmethod
    def wrap(function):
        def on_meta(*args):
            with torch.device("meta"):
                return function(*args)

        return on_meta


@pytest.mark.parametrize(
    "configs",
    [
        [SMALL],
        ["city", SMALL | {"scenario.grid_size": 32}],
        ["paper", SMALL, {"planner.kind": "shooting"}],
        [SMALL, {"model.kind": "ensemble"}],
    ],
    ids=["default", "city", "paper", "ensemble"],
)
def test_no_tensor_is_made_on_the_default_device(configs):
    plain, guarded = (
        fit(*configs, {"imagination.gated": False}, episodes=3, callbacks=hooks) for hooks in ([], [OnMetaByDefault()])
    )
    torch.testing.assert_close(load(plain.folder)["state_dict"], load(guarded.folder)["state_dict"])


def test_the_device_guard_catches_a_stray_tensor(monkeypatch):
    monkeypatch.setattr(QLearner, "forward", lambda self, view: self.online(view) + torch.zeros(9))
    with pytest.raises(RuntimeError, match="meta"):
        fit(SMALL, episodes=3, callbacks=[OnMetaByDefault()])


def test_an_agent_keeps_to_the_mask():
    run = fit("city", QUIET, {"scenario.steps": 30, "validation.episodes": 0}, episodes=3)
    rows = load(run.folder)["training"]["replay"]["rows"]
    assert rows["observation"][:, -11:].gather(1, rows["action"][:, None]).all()
    assert evaluate(run.folder, episodes=3, baselines=()).summary()["landed"] == 1
    assert gym.spaces.flatdim(load_policy(run.folder).task.observation_space) == rows["observation"].shape[1]


@pytest.mark.parametrize("name", ["default", "city"])
def test_a_policy_decides_on_the_device_that_it_is_moved_to(name, monkeypatch):
    monkeypatch.setattr("wd_lightning.agent.structured.full_precision", nullcontext)  # `meta` has no autocast
    policy = load_policy(name)
    policy.to(torch.device("meta"))
    observations = torch.zeros(2, policy.task.observation_size, device="meta")
    assert policy.decide(policy.world_model.observe(observations, policy.blank_memory(2)), planned=True).is_meta
