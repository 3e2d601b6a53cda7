"""A user's own world model, terms of the belief and objective, through the whole loop."""

import json
import sys

import gymnasium as gym
import numpy as np
import own_objectives
import own_parts
import pandas as pd
import pytest
import torch
from conftest import SMALL, UNCHECKED, assert_same_run, flags
from made_up_rewards import reward_steps
from own_objectives import Collect
from tasks import Counting

from wd_lightning import WeatherAwareUAVEnv, evaluate, export, fit, load_model, load_pilot, load_policy, plan
from wd_lightning.agent.layout import Observation
from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.rewards.declared import DeclaredReward
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State
from wd_lightning.agent.task import Task
from wd_lightning.config.loading import load_settings
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.objectives.rates import WorstRate

TINY = SMALL | {"validation.episodes": 0, "imagination.starts": 8, "scenario.users.count": 4}
MODEL = {"model.plugin": "own_parts:Perceptron"}
TERMS = {"model.terms": "path_loss,own_parts:TrainedAntenna,weather,own_parts:BodyLoss"}
OBJECTIVE = {"scenario.reward.plugin": "own_objectives:Collect"}
PLUGINS = {"model": MODEL, "terms": TERMS, "objective": OBJECTIVE}
HERE = {"scenario.origin_deg": [45, 7]}


@pytest.fixture(scope="module", params=PLUGINS)
def trained(request, tmp_path_factory):
    """A run that has stopped in the middle of an episode, and the setting that names its plug-in."""
    named = PLUGINS[request.param]
    return fit(TINY, named, steps=30, run_dir=tmp_path_factory.mktemp("plugged") / "run").folder, named


def test_a_run_with_a_plugin_resumes_exactly(trained):
    folder, named = trained
    fit(TINY, named, steps=38, run_dir="whole")
    torch.manual_seed(1)  # the model's dropout must not depend on this
    fit(named, ckpt_path=folder, steps=38, run_dir="parts")
    assert_same_run("whole", "parts")


def test_no_door_imports_a_plugin_that_is_not_named_again(trained, monkeypatch, cli, in_this_process):
    folder, named = trained
    (setting,) = named
    for module in ("own_parts", "own_objectives"):
        monkeypatch.delitem(sys.modules, module)
    for door in (
        lambda: evaluate(folder),
        lambda: evaluate("default", policies={"other": folder}),
        lambda: fit(ckpt_path=folder, steps=99),
        lambda: fit(TINY, init_from=str(folder), steps=1),
        lambda: export(folder, "policy.onnx"),
        lambda: load_policy(folder),
        lambda: load_model(folder),
        lambda: load_pilot(folder, **HERE),
        lambda: plan(folder, start=(45.001, 7.001), **HERE),
    ):
        with pytest.raises(UserError, match=rf"name it again with --{setting}, or in Python .* \*\*{{'{setting}': "):
            door()
    assert "own_parts" not in sys.modules and "own_objectives" not in sys.modules
    with pytest.raises(UserError, match=f"{setting}: is other:Class, but .* was trained with"):
        load_policy(folder, **{setting: "other:Class"})


def test_a_plugin_that_is_named_again_is_loaded_scored_and_compared(trained, cli, in_this_process, unrendered):
    folder, named = trained
    summary = json.loads(
        cli("eval", "--ckpt_path", folder, *flags(named), "--episodes", 1, "--baselines", "--json").out
    )
    cli("compare", folder, *flags(named), "--eval_episodes", 1, "--out", "compared")
    assert pd.read_csv("compared/table.csv")["return"][0] == pytest.approx(summary["mean_return"])
    assert (
        evaluate(folder, folder / "config.yaml", episodes=1, baselines=()).summary()["mean_return"]
        == summary["mean_return"]
    )
    env = WeatherAwareUAVEnv(folder / "config.yaml")
    assert load_policy(folder, env, **named).predict(env.reset(seed=0)[0])[0] in env.action_space
    assert fit(TINY, named, init_from=str(folder), steps=1).steps == 1


def test_a_stock_checkpoint_takes_no_plugin():
    for door in (evaluate, load_policy):
        with pytest.raises(UserError, match=r"model\.plugin"):
            door("default", **MODEL)


def test_an_own_model_learns_a_gymnasium_task_and_is_trusted():
    settings = {"replay.learning_starts": 25, "q.updates_per_step": 0.1, "model.learning_rate": 0.02, "model.every": 1}
    run = fit(UNCHECKED, MODEL, settings, {"model.batch_size": 32}, env=Counting, steps=200)
    policy = load_policy(run.folder, **MODEL)
    outcome = policy.model.imagine(State(torch.tensor([[0.0], [2.0]])), torch.tensor([[0, 1], [0, 1]]))
    np.testing.assert_allclose(outcome.reward.detach(), [[1, 11], [3, 13]], atol=0.7)
    assert outcome.terminated.tolist() == [[0, 0], [1, 1]] and policy.world_model.trust.value > 0


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("predict", lambda self, seen, action: 1 / 0, "raised ZeroDivisionError.*test_plugins.py"),
        ("predict", lambda self, seen, action: seen, "should return"),
        ("predict", lambda self, seen, action: (seen, seen[:, :1]), r"reward has the shape \(\d+, 1\)"),
        ("predict", lambda self, seen, action: (seen * torch.nan, seen[:, 0]), "next_observation is NaN"),
        ("loss", lambda self, steps: steps.reward, "the loss has the shape"),
        ("loss", lambda self, steps: steps.reward.sum(), "depends on none of its parameters"),
    ],
)
def test_a_faulty_model_is_named(monkeypatch, method, fault, message):
    monkeypatch.setattr(own_parts.Perceptron, method, fault)
    with pytest.raises(UserError, match=f"^model.plugin own_parts:Perceptron: .*{message}"):
        fit(TINY, MODEL, steps=30)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda self, links, state: links.bearing, "raised AttributeError"),
        (lambda self, links, state: links.offset, "mean has the shape"),
        (lambda self, links, state: links.squared_distance * torch.nan, "mean is NaN"),
    ],
)
def test_a_faulty_term_is_named(monkeypatch, fault, message):
    monkeypatch.setattr(own_parts.Antenna, "mean", fault)
    with pytest.raises(UserError, match=f"^model.terms own_parts:Antenna: .*{message}"):
        fit(TINY, {"model.terms": "path_loss,own_parts:Antenna"}, steps=4)


def tilted():
    """Under a clear sky, the users to the east are heard 3 dB better, and those to the west 3 dB worse."""

    def tilt(seen):
        offsets = seen[2:22].reshape(10, 2) - seen[:2]
        return np.r_[seen[:22], seen[22:] + 3 * offsets[:, 0] / np.hypot(*offsets.T).clip(1e-6)].astype(np.float32)

    env = WeatherAwareUAVEnv({"weather.storms": 0, "steps": 5})
    return gym.wrappers.TransformObservation(env, tilt, env.observation_space)


@pytest.mark.parametrize(
    ("terms", "least_db", "most_db"),
    [
        ("path_loss", 1.5, 3),
        ("path_loss,own_parts:Antenna", 0, 0.9),
        ("own_parts:PowerLaw,own_parts:Antenna", 0, 0.9),
        ("path_loss,own_parts:TrainedAntenna", 0, 0.9),
    ],
    ids=["switched off", "added", "replaced", "trained"],
)
def test_the_terms_that_are_listed_explain_the_gains(terms, least_db, most_db):
    quick = {"q.updates_per_step": 0.01, "imagination.share": 0, "planner.kind": "none", "model.learning_rate": 0.3}
    run = fit(UNCHECKED, quick, {"model.terms": terms, "model.every": 3}, env=tilted, steps=100)
    model = load_policy(run.folder, **run.settings.agent_imports()).model
    assert list(model.gains.terms) == [name.rpartition(":")[2] for name in terms.split(",")]
    seen = model.layout.split(torch.tensor(np.array([tilted().reset(seed=seed)[0] for seed in range(5)])))
    with torch.no_grad():
        error_db = model.gains.mean(Links.of(seen.own, seen.users, torch.ones(5, 1)), {}) - seen.signals
    assert least_db < error_db.std() < most_db


@pytest.mark.parametrize("vehicles", [1, 2])
def test_a_flight_term_is_updated_in_flight_and_drawn_in_dreams(vehicles):
    settings = load_settings([{"model.terms": ["own_parts:BodyLoss"], "scenario.fleet.count": vehicles}])
    policy, loss_db = Policy(Task.of(WeatherAwareUAVEnv(settings.scenario)), settings), [-6.0, 0.0, 3.0]
    # Three users, where the task has ten.
    observation, memory = np.tile(np.float32([9, 9, 1, 1, 2, 2, 3, 3, *loss_db]), (vehicles, 1)).squeeze(), None
    for _ in range(8):
        _, memory = policy.predict(observation, memory)
    assert memory.tolist() == [[*(8 * vehicles * np.array(loss_db)), *[8 * vehicles] * 3, 8]]
    generator = torch.Generator().manual_seed(0)
    state = policy.observe(observation.reshape(1, -1).repeat(200, 0), torch.tensor(memory).expand(200, -1))
    env = ModelEnv(policy.model, policy.radio_map.draw_world(state, generator), generator)
    dreamt_db = policy.model.layout.split(env.step(torch.zeros(200 * vehicles, 1).long()).outcome.state[0]).signals
    np.testing.assert_allclose(dreamt_db.mean((0, 1)), loss_db, atol=0.15)
    np.testing.assert_allclose(dreamt_db.std((0, 1)), (9 * vehicles) ** -0.5, rtol=0.2)


def test_the_weather_starts_from_its_settings():
    def prior(**given):
        settings = load_settings([{"model.weather": given}])
        return Policy(Task.of(WeatherAwareUAVEnv()), settings).model.gains.terms["weather"].prior

    usual, other = prior(), prior(template_depth=-1, lifetime_steps=80, miscalibration_deviation=2)
    torch.testing.assert_close(other.template, -usual.template / 2)
    assert (float(other.decay[0]), other.miscalibration_variance) == pytest.approx((1 / 80, 4), rel=0.01)


@pytest.mark.parametrize("vehicles", [1, 3])
def test_rates_are_found_through_an_objective_that_never_shows_them(vehicles):
    def rates_mbps(gain_db):
        power = 10 ** (gain_db / 10)
        best, server = power.max(1)
        load = (server[:, :, None] == server[:, None]).sum(-1)
        return 40 * torch.log2(1 + best / (1e-11 + 0.05 * (power.sum(1) - best))) / load

    torch.manual_seed(0)
    gain_db, left = -105 + 6 * torch.randn(300, vehicles, 5), 60 * torch.rand(300, 5, 1)
    objective, present = Collect(RewardSettings()), torch.ones(300, vehicles, 5, dtype=torch.bool)
    earned, after = objective.step(rates_mbps(gain_db), left, present[:, 0])
    model, pairs = DeclaredReward(objective), (part[:, None].repeat_interleave(2, 1) for part in (gain_db, earned))
    model.fit(reward_steps(*pairs, values=torch.stack([left, after], 1)))
    found_mbps = model.rates(gain_db, present, model.teammates(gain_db), 1e-3)[:, 0]
    assert (found_mbps / rates_mbps(gain_db) - 1).abs().median() < (0.02 if vehicles == 1 else 0.15)
    seen = Observation(
        None, torch.zeros(300, vehicles, 5, 2), gain_db, None, left[:, None].expand(-1, vehicles, -1, -1)
    )
    assert (model.next_values(gain_db, seen, model.teammates(gain_db))[:, -1] - after).abs().mean() < 0.2 * (
        left - after
    ).mean()


@pytest.mark.parametrize("bandwidth", [31, 37, 44])
def test_a_threshold_is_found_though_few_rates_pass_it_and_none_is_exact(bandwidth):
    torch.manual_seed(bandwidth)
    gain_db, age = -110 + 4 * torch.randn(300, 1, 5), torch.randint(60, (300, 5, 1)).float()
    rates_mbps = bandwidth / 5 * torch.log2(1 + 10 ** (gain_db / 10 + 11)) * (1 + 0.08 * torch.randn(300, 1, 5))
    objective, present = own_objectives.Age(RewardSettings()), torch.ones(300, 1, 5, dtype=torch.bool)
    earned, after = objective.step(rates_mbps[:, 0], age, present[:, 0])
    model, pairs = DeclaredReward(objective), (part[:, None].repeat_interleave(2, 1) for part in (gain_db, earned))
    model.fit(reward_steps(*pairs, values=torch.stack([age, after], 1)))
    found, real = (rates > objective.threshold_mbps for rates in (model.rates(gain_db, present, None, 1), rates_mbps))
    assert (found & real).sum() > 0.6 * (found | real).sum()


@pytest.mark.parametrize("vehicles", [1, 2])
def test_dreams_roll_the_users_values_forward(vehicles):
    world = OBJECTIVE | {"scenario.fleet.count": vehicles, "planner.flights": 0}
    policy = load_policy(fit(TINY, world, steps=28).folder, **OBJECTIVE)
    env = WeatherAwareUAVEnv(policy.settings.scenario)
    with torch.no_grad():
        start = policy.observe(env.reset(seed=0)[0].reshape(1, -1), policy.blank_memory(1))
        steps = list(ModelEnv(policy.model, start).rollout(lambda *_: torch.zeros(vehicles, 1).long(), 3))
    before, after = (
        policy.model.layout.split(state.observation).values[0, 0] for state in (start, steps[-1].outcome.state)
    )
    real = sum(env.step(np.zeros(policy.task.fleet_shape, int))[1] for _ in steps)
    dreamt = sum(step.outcome.reward[0, 0] - policy.model.reward.constant for step in steps)
    assert float((before - after).sum()) == pytest.approx(float(dreamt), rel=0.01)
    assert float(dreamt) == pytest.approx(real, rel=0.5)


def test_the_search_for_rates_survives_an_objective_that_overflows_on_absurd_ones(monkeypatch):
    monkeypatch.setattr(
        own_objectives.BestRate, "step", lambda _, rates, values, present: ((1.1**rates).sum(-1), values)
    )
    named = {"scenario.reward.plugin": "own_objectives:BestRate"}
    policy = load_policy(fit(TINY, named, steps=28).folder, **named)
    env = WeatherAwareUAVEnv(policy.settings.scenario)
    state = policy.observe(env.reset(seed=0)[0][None], policy.blank_memory(1))
    assert float(state.memory.reward_here) == pytest.approx(env.step(0)[1], rel=0.5)


@pytest.mark.parametrize("kind", ["structured", "ensemble"])
def test_other_models_run_beside_users_values(kind):
    assert fit(TINY, OBJECTIVE, {"model.kind": kind}, steps=28).steps == 28


def test_a_term_that_is_trained_on_the_default_loss_does_not_absorb_what_the_users_share():
    settings = load_settings([{"model.terms": "own_parts:TrainedAntenna"}])
    term = Policy(Task.of(WeatherAwareUAVEnv()), settings).radio_map.terms["TrainedAntenna"]
    # All users lie to the east, so a storm of 10 dB looks like an antenna that is deaf in that direction.
    users = torch.tensor([[[[9.0, -9.0], [9.0, 0.0], [9.0, 9.0]]]])
    links, generator = Links.of(torch.zeros(1, 1, 2), users, torch.ones(1, 1)), torch.Generator().manual_seed(0)
    residual_db = -10 + 3 * torch.nn.functional.normalize(links.offset, dim=-1)[..., 1]
    optimizer = torch.optim.Adam(term.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        term.loss(links, residual_db, torch.ones(()), generator).backward()
        optimizer.step()
    assert term.weights_db.tolist() == pytest.approx([0, 3], abs=0.7)


def test_a_forecast_counts_a_flight_term_that_does_not_write_one():
    settings = load_settings([{"model.terms": "own_parts:DayLoss"}])
    gains = Policy(Task.of(WeatherAwareUAVEnv()), settings).model.gains
    links = Links.of(torch.zeros(1, 1, 2), torch.ones(1, 1, 1, 2), torch.ones(1, 1))
    mean_db, _ = gains.forecast(
        links, {"DayLoss": {"loss_db": torch.tensor([[-10.0]])}}, torch.ones(1, 1), torch.zeros(1).long()
    )
    assert mean_db.item() == -10


class Normed(own_parts.Perceptron):
    """It has a BatchNorm in its features, and keeps its least loss so far."""

    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.norm = torch.nn.BatchNorm1d(self.observation_size)
        self.register_buffer("least", torch.tensor(torch.inf))

    def features(self, observation):
        return self.norm(observation)


def test_only_its_loss_trains_a_models_batch_norm_and_it_may_keep_an_infinity(monkeypatch):
    losses, loss = [], Normed.loss
    monkeypatch.setattr(Normed, "loss", lambda self, steps: losses.append(1) or loss(self, steps))
    monkeypatch.setattr(own_parts, "Normed", Normed, raising=False)
    named = {"model.plugin": "own_parts:Normed"}
    model = load_policy(fit(TINY, named, steps=40).folder, **named).model.predictor
    assert model.least == torch.inf and model.norm.num_batches_tracked == len(losses) > 0
    with monkeypatch.context() as patch, pytest.raises(UserError, match="own_parts:Normed: features has the shape"):
        patch.setattr(Normed, "features", lambda self, seen: seen[:, :1])
        fit(TINY, named, {"planner.kind": "none", "exploration.start": 0, "exploration.floor": 0}, steps=2)
    monkeypatch.setattr(Normed, "loss", lambda self, steps: (self.least.mul_(0), loss(self, steps))[1])
    with pytest.raises(UserError, match=r"^model\.plugin own_parts:Normed: .*least holds NaN"):
        fit(TINY, named, steps=40)


@pytest.mark.parametrize(
    ("reward", "message"),
    [(torch.randn_like, "draws random numbers"), (lambda x: x if x.sum() > 0 else -x, "no branch on their values")],
)
def test_a_model_that_cannot_be_exported_is_told_why(monkeypatch, reward, message):
    monkeypatch.setattr(own_parts.Perceptron, "predict", lambda self, seen, action: (seen, reward(seen[:, 0])))
    run = fit(
        UNCHECKED,
        MODEL,
        {"planner.kind": "lookahead", "planner.horizon": 1, "planner.least_trust": 0},
        env=Counting,
        steps=1,
    )
    with pytest.raises(UserError, match=f"^model.plugin own_parts:Perceptron: .*{message}"):
        export(run.folder, "policy.onnx", env=Counting, **MODEL)


def test_an_objective_is_tried_with_the_scenarios_own_number_of_users():
    named = {"scenario.reward.plugin": "own_objectives:Weighted"}
    assert fit(TINY, named, {"scenario.users.count": 3}, steps=24).steps == 24
    with pytest.raises(UserError, match="It was tried on one step of 4 users"):
        fit(TINY, named, steps=24)


def test_an_objective_or_a_plugin_replaces_the_other_that_an_earlier_source_gave():
    plugin, coverage = {"scenario.reward.plugin": "own_objectives:BestRate"}, {"scenario.reward.objective": "coverage"}
    for sources in (["fleet", plugin], [plugin, "fleet"], [load_settings(["fleet"]).tree(), plugin]):
        assert load_settings(sources).scenario.reward.plugin
    assert load_settings([plugin, coverage]).scenario.reward == RewardSettings(objective="coverage")
    with pytest.warns(UserWarning, match="scenario.reward.plugin: the policy cannot sense"):
        evaluate("fleet", episodes=1, baselines=(), **plugin, **{"scenario.steps": 1, "scenario.users.count": 4})


def test_a_fleet_learns_the_worst_rate_through_that_objective():
    world = {"scenario.reward.objective": "worst_rate", "scenario.users.count": 8, "scenario.steps": 25}
    quick = {"q.updates_per_step": 0.01, "imagination.share": 0, "planner.kind": "none", "model.every": 50}
    policy = load_policy(fit("fleet", UNCHECKED, world, quick, steps=200).folder)
    env, ratios = WeatherAwareUAVEnv(policy.settings.scenario), []
    for seed in range(10):
        env.reset(seed=seed)
        for _ in range(8):  # apart, so that it is clear which serves each user
            observation, reward, *_ = env.step(np.array([1, 4, 6]))
        state = policy.observe(observation.reshape(1, -1), policy.blank_memory(1))
        ratios.append(float(state.memory.reward_here[0, 0]) / reward)
    assert isinstance(policy.model.reward.objective, WorstRate) and np.median(ratios) == pytest.approx(1, abs=0.2)
