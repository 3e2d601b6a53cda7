"""The default agent as a whole, on the simulator and off it."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import QUIET, SMALL, UNCHECKED, flags, load, logged
from tasks import Band

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit, load_policy
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.errors import UserError
from wd_lightning.structure import Structure, Symmetry
from wd_lightning.training.new_run import new_settings

CHEAP = UNCHECKED | {"imagination.starts": 16, "imagination.horizon": 30, "q.batch_size": 64}


def gap(run, *configs, episodes=20, **settings):
    return evaluate(run, *configs, episodes=episodes, baselines=(), **settings).summary()["gap_closed"]


def flown(policy, env, seed, change=lambda observation: observation):
    """The return and the actions of one episode through `predict`."""
    (observation, _), state, total, actions = env.reset(seed=seed), None, 0, []
    while True:
        action, state = policy.predict(change(observation), state, deterministic=True)
        observation, reward, *ends, _ = env.step(action)
        total, actions = total + reward, [*actions, int(action)]
        if any(ends):
            return total, actions


def test_it_learns_from_five_episodes_and_q_alone_follows():
    run = fit(CHEAP, episodes=5, seed=11).folder
    assert load_policy(run).model.moves.effects.tolist() == WeatherAwareUAVEnv().world.airspace.moves[:, :2].tolist()
    assert gap(run) > 0.86
    assert gap(run, **{"planner.kind": "none"}) > 0.86
    assert gap(run, **{"scenario.users.count": 30}) > 0.7


def test_imagination_teaches_q(monkeypatch):
    """If the model is made to dream that hovering pays, Q comes to believe it. Real steps say nothing of the kind."""
    honest = BeliefModel.imagine

    def wishful(self, state, action, generator=None):
        outcome = honest(self, state, action, generator)
        return outcome._replace(reward=outcome.reward + 20 * (action == 0))

    monkeypatch.setattr(BeliefModel, "imagine", wishful)
    choices = []
    for share in (0.95, 0):
        settings = {"imagination.share": share, "planner.kind": "none", "q.learning_rate": 0.01, "q.averaging": 0}
        run = fit(CHEAP, settings, episodes=2)
        choices.append((evaluate(run.folder, episodes=5, baselines=()).records["agent"].action[:10] == 0).mean())
    assert choices[0] > 0.85 and choices[1] < 0.4


@pytest.mark.parametrize("share", [0, 1])
def test_real_steps_reach_q_and_the_rest_is_imagined(share):
    run = fit(SMALL, {"imagination.share": share}, episodes=3)
    assert load(run.folder)["state_dict"]["q_learner.online.body.2.weight"].any()  # the layer starts at 0
    assert {event.value for event in logged(run.folder)["q/imagined_share"]} == {share}


@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({"scenario.sensors.gain_bias_db": 6}, 0.94),
        ({"scenario.sensors.dropout": 0.2}, 0.93),
        ({"scenario.sensors.position_noise_m": 5}, 0.9),
        ({"scenario.sensors.gain_noise_db": 2}, 0.78),
        ({"scenario.users.count": 5}, 0.92),
        ({"scenario.users.mobility": "gauss_markov"}, 0.86),
        ({"scenario.grid_size": 96}, 0.94),
    ],
    ids=str,
)
def test_the_pretrained_policy_meets_what_it_never_trained_on(settings, least):
    assert gap("default", episodes=12, **settings) > least


def test_predict_is_the_policy_that_eval_scores_whatever_the_users_order():
    results, policy, env = evaluate("default", episodes=1, baselines=()), load_policy("default"), WeatherAwareUAVEnv()
    order = np.random.default_rng(0).permutation(10)
    shuffle = np.r_[0, 1, np.c_[2 + 2 * order, 3 + 2 * order].ravel(), 22 + order]
    state = np.ones((2, policy.model.memory_size))  # episode_start must clear it
    observation, _ = env.reset(seed=results.seeds[0])
    for step, scored in enumerate(results.records["agent"].action[:, 0, 0]):
        actions, state = policy.predict([observation, observation[shuffle]], state, [step == 0] * 2, deterministic=True)
        assert actions.tolist() == [scored, scored]
        observation, *_ = env.step(scored)
    assert np.ndim(policy.predict(observation)[0]) == 0
    for bad in (observation[:-1], observation * np.nan, np.r_[observation[:-1], np.inf]):
        with pytest.raises(UserError, match="observation"):
            policy.predict(bad)


@pytest.mark.parametrize("name", ["default", "fleet"])
def test_a_batch_that_is_taken_in_parts_gives_the_same(name, monkeypatch):
    policy, env = load_policy(name), WeatherAwareUAVEnv(name)
    observations = np.array([env.reset(seed=seed)[0] for seed in range(5)])
    actions, state = policy.predict(observations)
    monkeypatch.setattr("wd_lightning.agent.policy.REMEMBERED_AT_ONCE", 2 * state.shape[1])
    in_parts = policy.predict(observations)
    assert (in_parts[0] == actions).all() and len(np.unique(actions)) > 1
    np.testing.assert_allclose(in_parts[1], state, atol=1e-3)


def test_a_user_who_is_away_is_as_none_and_silence_is_survived():
    policy, env = load_policy("default"), WeatherAwareUAVEnv({"steps": 25})
    plain = flown(policy, env, 0)
    assert flown(policy, env, 0, lambda seen: np.r_[seen[:22], np.nan, np.nan, seen[22:], np.nan]) == plain
    assert flown(policy, env, 0, lambda seen: np.r_[seen[:22], seen[22:] * np.nan])[1] != plain[1]
    _, state = policy.predict(np.r_[32, 32, np.full(30, np.nan)])
    assert np.isfinite(state).all()


def test_predict_finds_that_the_area_is_larger():
    scenario = {"grid_size": 128, "steps": 40, "flight.start": [100, 100]}
    results = evaluate("default", {"scenario": scenario}, episodes=1, baselines=())
    total, _ = flown(load_policy("default"), WeatherAwareUAVEnv(scenario), results.seeds[0])
    assert total == pytest.approx(results.summary()["mean_return"], rel=0.01)
    env = WeatherAwareUAVEnv(scenario)
    assert (
        flown(load_policy("default", env), env, results.seeds[0])[1]
        == results.records["agent"].action[:, 0, 0].tolist()
    )


def test_it_learns_another_simulator_with_no_flag(cli):
    named = ["--env.id", "tasks:Band-v0"]
    assert "kind: belief" in cli("fit", *named, "--print_config").out
    cli("fit", *named, *flags(CHEAP), "--episodes", 14, "--run_dir", "run")
    summary = json.loads(cli("eval", "--ckpt_path", "run", *named, "--json").out)
    assert summary["mean_return"] > 1.6 * summary["baselines"]["random"]


class Cliff(Band):
    """Its users draw the vehicle eastwards, where a flight ends in a crash."""

    def reset(self, **options):
        super().reset(**options)
        self.users[:, 0], self.band = 240, -1000
        return self._observe(), {}

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        crashed = bool(self.own[0] > 110)
        return observation, reward - 5 * crashed, crashed, truncated, info


def test_it_stops_short_of_an_early_end_that_no_mask_warns_of():
    run = fit(CHEAP, {"model.every": 2, "model.batch_size": 3, "model.learning_rate": 0.1}, env=Cliff, steps=500)
    assert load(run.folder)["training"]["replay"]["rows"]["terminated"].sum() > 3
    _, actions = flown(load_policy(run.folder), env := Cliff(), 0)
    assert len(actions) == 30 and env.own[0] >= 50


def louder(env):
    return gym.wrappers.TransformObservation(env, lambda seen: seen + 6 * (seen < 0), gym.spaces.Box(-999, 999, (32,)))


def test_a_wrapper_keeps_the_default_agent_unless_it_changes_the_meaning():
    def settings(wrap):
        return new_settings([{"env.id": "mine"}], lambda: wrap(WeatherAwareUAVEnv()))

    usual = new_settings([]).model_dump(exclude={"env"})
    for wrap in (gym.wrappers.RecordEpisodeStatistics, louder):
        assert settings(wrap).model_dump(exclude={"env"}) == usual
    with pytest.warns(UserWarning, match="structure"):
        assert settings(gym.wrappers.NormalizeObservation).model.kind == "ensemble"
    with pytest.warns(UserWarning, match="structure"):  # its space has no bounds, and so is the same afterwards
        assert new_settings([{"env.id": "mine"}], lambda: gym.wrappers.NormalizeObservation(Band())).steps == 20_000


def test_a_structure_that_does_not_fit_is_named():
    class Wrong(Band):
        observation_space = gym.spaces.Box(-1, 1, (21,))

    with pytest.raises(UserError, match="21 values are not"):
        fit(QUIET, env=Wrong)


def test_other_models_refuse_missing_gains(cli):
    error = cli("fit", "--config", "structured", "--scenario.sensors.dropout", 0.5, status=2).err
    assert "scenario.sensors.dropout" in error and "structured" in error


def test_it_keeps_to_the_mask_lands_and_learns_where_episodes_end():
    run = fit("city", CHEAP, {"scenario.steps": 20, "model.every": 1}, episodes=10)
    rows = load(run.folder)["training"]["replay"]["rows"]
    assert rows["observation"][:, -11:].gather(1, rows["action"][:, None]).all()
    assert evaluate(run.folder, episodes=3, baselines=()).summary()["landed"] == 1
    policy = load_policy(run.folder)
    with torch.no_grad():
        state = policy.observe(rows["observation"][[5, 19]].numpy(), policy.blank_memory(2))
        assert policy.model.imagine(state, rows["action"][[5, 19], None]).terminated.tolist() == [[0], [1]]


@pytest.mark.parametrize("planner", ["lookahead", "shooting"])
def test_it_plans_by_rollouts_too(planner):
    assert gap("default", episodes=5, planner={"kind": planner, "horizon": 2, "sequences": 2}) > 0.88


@pytest.mark.parametrize(
    "scenario", [{"users.count": 1}, {"grid_size": 2}, {"steps": 1}, {"weather.storms": 0}], ids=str
)
def test_the_smallest_worlds_train(scenario):
    run = fit(SMALL, {"scenario": scenario}, steps=40)
    updates = [max(optimizer["state"].items())[1]["step"] for optimizer in load(run.folder)["optimizer_states"]]
    assert updates == [11, 3 * run.settings.model.updates] and (run.validations[-1]["gap_closed"] or 0) <= 1 + 1e-9


def test_a_structure_of_numpy_values_can_be_saved():
    class Typed(Band):
        mirror = Symmetry(np.diag([-1, 1]), np.array([1, 0, 2, 3, 4]))
        structure = Structure(np.array([-250, 1000]), np.float32([250, 1400]), np.int64(0), np.int64(0), [mirror])

    assert load_policy(fit(UNCHECKED, env=Typed, steps=1).folder).task.structure == Typed.structure


def test_a_structure_that_the_flights_contradict_is_named():
    class InKilometres(Band):
        structure = Structure((-0.25, 1), (0.25, 1.4))

    class WronglyMirrored(Band):
        structure = Structure(
            (-250, 1000), (250, 1400), symmetries=[Symmetry(-np.eye(2), range(5)), Symmetry(np.eye(2), range(5))]
        )

    with pytest.raises(UserError, match=r"value 1 of the vehicle from 1 to 1\.4, but it is 1200"):
        fit(UNCHECKED, env=InKilometres)
    with pytest.warns(UserWarning, match="symmetries"):
        fit(CHEAP, {"exploration.hold_steps": 1}, env=WronglyMirrored, steps=100)
