"""The loop, the Q-learner, the planners and the one-step models."""

import numpy as np
import pytest
import torch
from conftest import SMALL, UNCHECKED, assert_same, assert_same_run, load
from lightning.pytorch import Callback
from tasks import Counting

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit, load_policy
from wd_lightning.agent.imagination import imagine
from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.models.structured import StructuredModel
from wd_lightning.agent.models.trend import Trend
from wd_lightning.agent.planners import lookahead, shooting
from wd_lightning.agent.q_learner import QLearner
from wd_lightning.agent.records import Outcome, State
from wd_lightning.agent.trust import Errors, Trust
from wd_lightning.config.loading import load_settings
from wd_lightning.environments import env_factory
from wd_lightning.training.dyna import Dyna

CPU = torch.device("cpu")


def flown(steps, *configs, env=None):
    """A Dyna module whose replay has been filled, untrained."""
    settings = load_settings(configs)
    dyna = Dyna(settings, env_factory(settings, env))
    with torch.no_grad():
        while dyna.actor.steps < steps:
            dyna.replay.extend(dyna.actor.collect(dyna.policy, dyna.actor.steps + 1))
    return dyna


def test_the_slope_model_learns_from_four_episodes():
    run = fit("structured", UNCHECKED, episodes=4, seed=11)
    assert evaluate(run.folder, episodes=40, baselines=()).summary()["gap_closed"] > 0.83


def test_the_trend_finds_a_known_slope():
    moves = 30 * torch.randn(1, 12, 2, generator=torch.Generator().manual_seed(0))  # long, so the ridge is nothing
    change = moves @ torch.tensor([[0.3], [-0.2]])
    slopes = Trend(12)(torch.cat([moves, torch.ones_like(change), change], -1))
    np.testing.assert_allclose(torch.cat(slopes[:3]).detach(), [[0.3] * 3, [-0.2] * 3, [0] * 3], atol=0.02)


@pytest.mark.parametrize(("miss", "expected"), [(0, 1), (0.5, 0.75), (2, 0), (9, 0)])
def test_trust_is_the_skill_over_persistence(miss, expected):
    trust, ones = Trust(1.0), torch.ones(50)
    trust.update(Errors(miss * ones, miss**2 * ones, 2**2 * ones, ones, ones < 0))
    assert (trust.value, trust.mean_reward_error) == pytest.approx((expected, miss))


def test_a_model_that_repeats_the_last_reward_earns_no_trust():
    dyna = flown(60, "structured")
    batch, steps = dyna.batches.held_out(60)
    for reward, trust in ((batch.reward[:, -2:-1], 0), (batch.reward[:, -1:], 1)):
        dyna.world_model.trust = Trust(1.0)
        dyna.policy.model.imagine = lambda *_, reward=reward: Outcome(None, reward, None, None)
        dyna.world_model.examine(batch, steps, dyna.generator)
        assert dyna.world_model.trust.value == pytest.approx(trust)


def test_imagined_transitions_reach_the_q_loss(monkeypatch):
    """If the model is made to dream that action 4 pays, Q comes to believe it."""
    honest = StructuredModel.imagine

    def wishful(self, state, action, generator=None):
        outcome = honest(self, state, action)
        return outcome._replace(reward=outcome.reward + 5 * (action == 4))

    monkeypatch.setattr(StructuredModel, "imagine", wishful)
    choices = []
    for share in (0.7, 0):
        settings = {"imagination": {"share": share, "gated": False, "horizon": 1}, "planner.kind": "none"}
        newest = fit("structured", SMALL, settings, episodes=12).folder / "last.ckpt"
        choices.append((evaluate(newest, episodes=5, baselines=()).records["agent"].action == 4).mean())
    assert choices[0] > 0.8 and choices[1] < 0.4


@pytest.mark.parametrize("agent", ["default", "structured"])
def test_replayed_states_are_those_of_acting(agent):
    """Also where environments interleave, episodes end and the buffer wraps."""
    dyna = flown(3 * 30, agent, {"scenario.steps": 17, "env.count": 3, "replay.capacity": 80, "loop.round_steps": 9})
    model = dyna.policy.model
    batch = dyna.replay.newest(3, model.window, CPU)
    with torch.no_grad():
        state, following = model.encode(batch)
        torch.testing.assert_close(model.remember(state), dyna.actor.memory)
        torch.testing.assert_close(following, model.observe(batch.observation[:, -1], dyna.actor.memory))


@pytest.mark.parametrize("count", [1, 3])
def test_replayed_runs_are_unbroken_and_of_one_episode(count):
    dyna = flown(90, {"env": {"id": "counting", "count": count}, "replay.capacity": 80}, env=lambda: Counting(7))
    replay = dyna.replay
    for batch in (replay.sample_episodes(50, 5, CPU), replay.sample_steps(50, 5, CPU), replay.newest(80, 5, CPU)):
        before, after = batch.observation[:, :-1, 0][batch.valid], batch.observation[:, 1:, 0][batch.valid]
        assert torch.equal(before, batch.age[batch.valid].float()) and torch.equal(after, before + 1)
        assert batch.valid.all(1).any() and not batch.valid.all()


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
    batch = dyna.replay.newest(12, 1, CPU)
    assert batch.observation[::2, :, 0].tolist() == [[0, 1], [1, 2], [2, 3]] * 2
    targets = (dyna.q_learner.targets(dyna.policy.model.real_transitions(batch, 0.5)).value - 10 * batch.action)[:, 0]
    assert targets[::2].tolist() == [1 + 0.5 * 3, 2 + 0.5 * 5, 3 + last] * 2


def counting_model():
    """A Dyna module whose model is the true Counting task, and whose Q-values are 2n + 1 and −n."""
    dyna = flown(
        0,
        {
            "env.id": "counting",
            "q": {"gamma": 0.5, "double": False, "averaging": 0},
            "model.normalise": False,
        },
        env=Counting,
    )

    def step(state, action, generator=None):
        count = (state.observation + 1).expand(action.shape)
        return Outcome(State(count.reshape(-1, 1)), count + 10 * action, (count == 3).float(), torch.ones(action.shape))

    dyna.policy.model.imagine = step
    dyna.q_learner.target.forward = dyna.q_learner.online.forward = lambda view: torch.cat([2 * view + 1, -view], -1)
    return dyna


@pytest.mark.parametrize("gated", [True, False])
@pytest.mark.parametrize("all_actions", [True, False])
def test_imagined_rollouts_stop_at_termination(gated, all_actions):
    dyna = counting_model()
    settings = dyna.settings.imagination.model_copy(update={"gated": gated, "all_actions": all_actions})
    dream = imagine(dyna.policy.model, dyna.q_learner, State(torch.ones(1, 1)), settings, dyna.generator)
    targets, branches = dyna.q_learner.targets(dream), 1 + all_actions
    assert (targets.value - 10 * targets.action)[:2].tolist() == [[2 + 0.5 * 5] * branches, [3] * branches]
    assert targets.weight.tolist() == [[1] * branches, [1] * branches, [0] * branches]


def test_traces_by_hand():
    dyna = counting_model()
    dyna.q_learner.settings = dyna.settings.q.model_copy(update={"trace": 0.5})
    settings = dyna.settings.imagination.model_copy(update={"all_actions": False, "random_actions": 0, "horizon": 4})
    dream = imagine(dyna.policy.model, dyna.q_learner, State(torch.zeros(1, 1)), settings, dyna.generator)
    second = 2 + 0.5 * 5 + 0.25 * (3 - 5)
    assert dyna.q_learner.targets(dream).value[:3, 0].tolist() == [1 + 0.5 * 3 + 0.25 * (second - 3), second, 3]


@pytest.mark.parametrize(
    ("trust", "ends", "pace"), [(0, 0, 0.01), (0, 0.01, 0.0396), (0, 0.5, 1), (0.5, 0, 0.505), (1, 0, 1)]
)
def test_the_target_follows_faster_with_trust_and_with_shorter_episodes(trust, ends, pace):
    q = flown(0, "general", env=Counting).q_learner
    q.outcome_scale.mean[1] = ends
    online, target = q.online.body[0].weight.data.fill_(1), q.target.body[0].weight.zero_()
    q.copy_to_target(trust)
    torch.testing.assert_close(target, pace * online, atol=1e-5, rtol=0)


def test_planners_by_hand():
    dyna = counting_model()
    settings = dyna.settings.planner.model_copy(update={"horizon": 2})
    states = (
        dyna.policy.model,
        dyna.q_learner,
        State(torch.tensor([[0.0], [2.0]])),
        torch.tensor([[0, 1], [0, 1]]),
        settings,
    )
    assert lookahead(*states).tolist() == [[1 + 0.5 * 2 + 0.25 * 5, 11 + 0.5 * 2 + 0.25 * 5], [3, 13]]
    sums = shooting(*states)
    assert sums[1].tolist() == [30, 130] and sums[0, 1] - sums[0, 0] == 100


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
    monkeypatch.setattr(QLearner, "loss", lambda self, t: sizes.append(len(t.features)) or loss(self, t))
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
        scale.update(part)
    torch.testing.assert_close(
        torch.stack([scale.mean, scale.deviation]),
        torch.stack([values.mean(0), values.std(0, correction=0)]),
        atol=1e-4,
        rtol=0,
    )


class Dtype(Callback):
    """Notes the type that the Q-network computes in, while it learns."""

    def on_train_start(self, trainer, dyna):
        self.seen = set()
        dyna.q_learner.online.body[0].register_forward_hook(self.note)

    def note(self, layer, inputs, values):
        self.seen |= {values.dtype} if values.requires_grad else set()


@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16), ("16-mixed", torch.float16)]
)
def test_each_precision_learns_the_known_q_values(precision, dtype):
    probe = Dtype()
    settings = {
        "q": {
            "gamma": 0.5,
            "hidden": [32],
            "updates_per_step": 2,
            "averaging": 0.7,
            "untrusted_pace": 1,
        },
        "model.hidden": 16,
        "replay.learning_starts": 25,
    }
    run = fit(UNCHECKED, settings, {"trainer.precision": precision}, env=Counting, steps=400, callbacks=[probe])
    policy = load_policy(run.folder)
    values = policy.q_learner(policy.model.features(State(torch.tensor([[0.0], [1.0], [2.0]]))))
    np.testing.assert_allclose(values.detach(), [[10.25, 20.25], [8.5, 18.5], [3, 13]], atol=0.5)
    assert dtype in probe.seen


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_unscaled_gradients_are_clipped(precision):
    """Adam's first moment is a mean of gradients. Clipping scaled ones would leave it 65,536 times smaller."""
    settings = {"q": {"clip_norm": 0.01, "updates_per_step": 0.04}, "replay.learning_starts": 1}
    run = fit("no_model", UNCHECKED, settings, {"trainer.precision": precision}, env=Counting, steps=250)
    moments = [state["exp_avg"].flatten() for state in load(run.folder)["optimizer_states"][0]["state"].values()]
    assert 0.001 <= torch.cat(moments).norm() <= 0.01


class OnMetaByDefault(Callback):
    """A tensor made without a device then lands on `meta`, and fails as a CPU tensor would on a GPU."""

    def on_train_start(self, trainer, dyna):
        dyna.learn, dyna.policy.act = self.wrap(dyna.learn), self.wrap(dyna.policy.act)

    @staticmethod
    def wrap(function):
        def on_meta(*args, **kwargs):
            with torch.device("meta"):
                return function(*args, **kwargs)

        return on_meta


@pytest.mark.parametrize(
    "configs",
    [
        [SMALL],
        ["city", SMALL | {"scenario.grid_size": 32}],
        ["paper", SMALL, {"planner.kind": "shooting"}],
        [SMALL, {"model.kind": "ensemble"}],
        [SMALL, {"model.kind": "structured"}],
    ],
    ids=["default", "city", "paper", "ensemble", "structured"],
)
def test_no_tensor_is_made_on_the_default_device(configs):
    plain, guarded = (
        fit(*configs, {"imagination.gated": False}, episodes=3, callbacks=hooks) for hooks in ([], [OnMetaByDefault()])
    )
    assert_same_run(plain.folder, guarded.folder)  # and so Lightning's hooks, which a callback brings, change nothing


def test_the_device_guard_catches_a_stray_tensor(monkeypatch):
    monkeypatch.setattr(QLearner, "forward", lambda self, view: self.online(view) + torch.zeros(9))
    with pytest.raises(RuntimeError, match="meta"):
        fit(SMALL, episodes=3, callbacks=[OnMetaByDefault()])


@pytest.mark.parametrize("name", ["default", "city", "fleet"])
def test_a_policy_decides_with_nothing_but_tensors_of_its_own_device(name):
    policy = load_policy(name)
    observation, memory = WeatherAwareUAVEnv(name).reset(seed=0)[0], policy.blank_memory(1)
    expected, _ = policy.predict(observation)
    with torch.no_grad(), torch.device("meta"):
        policy.to(CPU)
        assert policy.act(observation.reshape(1, -1), memory)[0][0].tolist() == expected.tolist()


@pytest.mark.parametrize("normalise", [True, False])
def test_a_run_finds_how_often_episodes_terminate(normalise):
    q = load_policy(fit(UNCHECKED, {"model.normalise": normalise}, env=Counting, steps=75).folder).q_learner
    assert q.outcome_scale.mean[1] == pytest.approx(1 / 3) and bool(q.offset) == normalise


def test_callbacks_are_told_of_each_update():
    class Counter(Callback):
        backward = steps = 0

        def on_after_backward(self, *_):
            self.backward += 1

        def on_before_optimizer_step(self, *_):
            self.steps += 1

    run = fit("paper_dqn", SMALL, episodes=2, callbacks=[counter := Counter()])
    assert counter.backward == counter.steps == load(run.folder)["optimizer_states"][0]["state"][0]["step"] == 5
    assert_same(load(run.folder)["state_dict"], load(fit("paper_dqn", SMALL, episodes=2).folder)["state_dict"])
