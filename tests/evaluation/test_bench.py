"""Other people's policies, wrapped environments, and sweeps without training."""

import json
from pathlib import Path
from threading import get_ident

import gymnasium as gym
import numpy as np
import pandas as pd
import policies
import pytest
from conftest import ROOT, SMALL, flags
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from wd_lightning import FairInputs, WeatherAwareUAVEnv, evaluate, fit, load_policy
from wd_lightning.config.names import full_name
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import EpisodeSet, draw
from wd_lightning.experiments.arms import parse_arms
from wd_lightning.experiments.executors import LocalExecutor
from wd_lightning.experiments.jobs import perform
from wd_lightning.reports.words import in_words
from wd_lightning.sim.optimum import Hindsight
from wd_lightning.sim.reward_maps import RewardMaps, over_box

WORLD = {"scenario.steps": 12, "scenario.grid_size": 16}
FEW = {"episodes": 3, "baselines": ()}


def simulator(**changes):
    return WeatherAwareUAVEnv(WORLD | changes)


def test_a_heuristic_scores_as_the_baseline_that_it_copies_and_the_difference_is_paired(cli):
    command = "eval", "--policy", "policies:Centroid", "centroid", "--episodes", 4, "--altitude_m", 60, *flags(WORLD)
    outcome = cli(*command, "--baselines", "--json")
    summary = json.loads(outcome.out)
    rows = summary["policies"]
    assert summary["mean_return"] == summary["baselines"]["centroid"] and "%" in outcome.err
    assert summary["gap_closed"] == rows["centroid"]["gap_closed"] and rows["centroid"]["difference_interval"] == [0, 0]
    assert np.ptp(rows["centroid"]["return_interval"]) > 10 and rows["optimum"]["difference"] > 0
    assert summary["mean_return"] > evaluate("centroid", episodes=4, baselines=(), **WORLD).summary()["mean_return"]


def test_memory_is_passed_back_and_cleared_and_checkpoints_stand_beside():
    given = {"ours": "default", "loaded": load_policy("default"), "file": f"{ROOT}/tests/policies.py:Centroid"}
    records = evaluate(policies.Counting(), policies=given, **FEW, **WORLD).records
    assert records["agent"].action[..., 0].T.tolist() == [[3] * 3 + [0] * 9] * 3
    assert (records["ours"].action == records["loaded"].action).all() and list(records)[:4] == ["agent", *given]


def test_each_fault_is_told_under_its_own_name_and_the_other_rows_stand():
    results = evaluate(policies=policies.FAULTS | {"sound": policies.Centroid}, patience_s=0.05, **FEW, **WORLD)
    assert results.failures.keys() == policies.FAULTS.keys()
    assert [fault for fault, message in results.failures.items() if fault not in message] == []
    summary = results.summary()
    assert summary["mean_return"] is None and list(summary["policies"]) == ["sound", "random", "hover", "optimum"]


def test_a_failure_sets_the_status_and_a_misfit_checkpoint_is_one(cli):
    outcome = cli(
        "eval",
        "--ckpt_path",
        "default",
        "--policy",
        "X=policies:raises",
        "city",
        "--episodes",
        1,
        "--baselines",
        *flags(WORLD),
        status=1,
    )
    assert "X failed: ZeroDivisionError" in outcome.err and "city failed" in outcome.err and "agent" in outcome.out
    assert "nothing to score" in cli("eval", status=2).err
    assert "no other policy may take" in cli("eval", "--policy", "random=policies:Centroid", status=2).err


def test_the_mask_reaches_a_policy_that_asks_and_moves_against_it_are_counted():
    class Masked:
        def predict(self, observation, action_masks):
            return 3 * action_masks[3], None

    given, zone = {"masked": Masked(), "blind": policies.Answering(lambda: (3, None))}, [[39, 0, 41, 64]]
    with pytest.warns(UserWarning, match="blind: 33 of its actions"):
        rows = evaluate(policies=given, no_fly_m=zone, **FEW, **WORLD).summary()["policies"]
    assert "forbidden" not in rows["masked"] and rows["blind"]["forbidden"] == 11 / 12


def test_external_policies_fly_fleets_and_other_environments():
    fleet = evaluate(policies.Answering(lambda: ([0, 0], None)), uavs=2, **FEW, **WORLD).summary()
    assert fleet["mean_return"] == fleet["baselines"]["hover"]
    pole = evaluate(policies.Answering(lambda: (0, None)), episodes=5, **{"env.id": "CartPole-v1"}).summary()
    assert 8 <= pole["mean_return"] <= 11 < pole["baselines"]["random"]


@pytest.mark.filterwarnings("ignore:You are trying to run PPO")
def test_sb3_through_fair_inputs_scores_the_same_by_either_way():
    from sb3_contrib import MaskablePPO

    changes = {"scenario.flight.no_fly_m": [[39, 0, 41, 64]], "scenario.sensors.dropout": 0.8}
    env = FairInputs(simulator(**changes))
    model = MaskablePPO("MlpPolicy", env, n_steps=600, batch_size=600, n_epochs=1, seed=0).learn(600)
    seen = model.rollout_buffer.observations
    assert abs(seen.mean()) < 0.3 and 0.6 < seen.std() < 1.4 and abs(model.rollout_buffer.rewards.mean()) < 2
    adapted = evaluate(env.policy(model), **FEW, **WORLD, **changes).summary()
    wrapped = evaluate(model, env=lambda: FairInputs(simulator(**changes)), **FEW).summary()
    assert adapted["gap_closed"] == wrapped["gap_closed"] and "forbidden" not in adapted
    assert "FairInputs(the environment" in evaluate(model, **FEW, **WORLD).failures["agent"]


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped", "ignore:.*infinity")
def test_fair_inputs_passes_gymnasiums_check_and_is_made_again_from_its_spec():
    env = FairInputs(gym.make("wd_lightning/WeatherAwareUAV-v0", scenario=WORLD), 2, "gains", scale_reward=False)
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    np.testing.assert_equal((again.reset(seed=1), again.step(3)), (env.reset(seed=1), env.step(3)))


@pytest.mark.filterwarnings("ignore:You are trying to run PPO")
@pytest.mark.parametrize("fair", [False, True])
def test_a_model_gets_its_observations_as_vec_normalize_scaled_them(fair):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = FairInputs(simulator()) if fair else simulator()
    envs = VecNormalize(DummyVecEnv([lambda: env]))
    model = PPO("MlpPolicy", envs, n_steps=24, batch_size=24, n_epochs=1, seed=0).learn(24)
    mean = envs.obs_rms.mean.copy()
    results = evaluate(env.policy(model) if fair else model, episodes=1, baselines=(), **WORLD)
    assert (envs.obs_rms.mean == mean).all()
    envs.training = False
    envs.seed(results.seeds[0])
    observation = envs.reset()
    for scored in results.records["agent"].action[..., 0]:
        assert model.predict(observation, deterministic=True)[0] == scored
        observation, *_ = envs.step(scored)


@pytest.mark.parametrize(("kind", "options"), [("A2C", {}), ("DQN", {"buffer_size": 10})])
def test_a_saved_model_whose_normalisation_is_lost_gets_a_warning(kind, options, recwarn):
    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    algorithm, envs = getattr(stable_baselines3, kind), VecNormalize(DummyVecEnv([simulator]))
    algorithm("MlpPolicy", envs, seed=0, **options).learn(5).save("scaled")
    algorithm("MlpPolicy", simulator(), seed=0, **options).learn(5).save("raw")
    given = {"lost": algorithm.load("scaled"), "found": algorithm.load("scaled", envs), "raw": algorithm.load("raw")}
    assert not evaluate(policies=given, episodes=1, baselines=(), **WORLD).failures
    assert [str(w.message).partition(":")[0] for w in recwarn if "VecNormalize" in str(w.message)] == ["lost"]


class Pinned(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"start": [1, 1]})


@pytest.mark.parametrize(
    ("wrap", "same"),
    [
        (gym.wrappers.RecordEpisodeStatistics, {}),
        (Pinned, {"scenario.flight.start": [1, 1]}),
        (lambda env: gym.wrappers.TimeLimit(env, 5), {"scenario.steps": 5}),
    ],
)
def test_a_wrapped_simulator_keeps_its_gap_and_baselines(wrap, same):
    calm = {"scenario.weather.jitter_cells": 0}
    wrapped = evaluate("default", env=lambda: wrap(simulator(**calm)), episodes=3).summary()
    plain = evaluate("default", episodes=3, **WORLD | calm | same).summary()
    assert wrapped["baselines"] == pytest.approx(plain["baselines"]) and "particle_filter" in wrapped["baselines"]
    assert wrapped["gap_closed"] == pytest.approx(plain["gap_closed"]) and wrapped["reward_mae"]


def test_a_checkpoint_of_another_scenario_flies_in_a_wrapped_one():
    world = ["noisy", {"steps": 5}]
    wrapped = evaluate("noisy", env=lambda: gym.Wrapper(WeatherAwareUAVEnv(world)), **FEW).summary()
    assert wrapped["gap_closed"] == pytest.approx(
        evaluate("noisy", **FEW, **{"scenario.steps": 5}).summary()["gap_closed"]
    )


def test_memory_on_the_policy_itself_is_reset():
    class Counter:
        def reset(self):
            self.left = 2

        def predict(self, observation):
            self.left -= 1
            return 3 * (self.left >= 0), None

    results = evaluate(Counter, policies=["k_means", "centroid"], **FEW, **WORLD)
    assert results.records["agent"].action[..., 0].sum(0).tolist() == [6] * 3
    assert (results.returns()["k_means"] == results.returns()["centroid"]).all()


def test_other_rewards_have_no_gap_even_if_only_the_policy_meets_them():
    class Fined(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward - (observation[0] == 15), *rest

    for wrap in (Fined, lambda env: gym.wrappers.TransformReward(env, lambda reward: 2 * reward)):
        with pytest.warns(UserWarning, match="no gap closed"):
            summary = evaluate(
                policies.Answering(lambda: (3, None)), env=lambda w=wrap: w(simulator()), episodes=2
            ).summary()
        assert "gap_closed" not in summary and list(summary["baselines"]) == ["random"]


def test_validation_of_a_wrapped_simulator_has_a_gap():
    small = {name: value for name, value in SMALL.items() if not name.startswith("scenario")}
    run = fit(small, env=(pinned := lambda: Pinned(simulator())), episodes=1)
    ends, (row,) = (
        evaluate(run.folder, env=pinned, validation=True, baselines=()).summary()["baselines"],
        run.validations,
    )
    assert row["gap_closed"] == pytest.approx((row["return"] - ends["random"]) / (ends["optimum"] - ends["random"]))


def test_rates_and_energy_are_the_environments():
    results, env = evaluate("circle", **FEW, **WORLD, battery_j=1e6), simulator(**{"scenario.flight.battery_j": 1e6})
    env.reset(seed=results.seeds[2])
    infos = [env.step(action)[4] for action in results.records["circle"].action[:, 2, 0]]
    np.testing.assert_allclose(results.rates()["circle"][2], np.mean([info["rates_mbps"] for info in infos], 0))
    assert results.measures("circle")["energy_kj"][2] == pytest.approx(1000 - infos[-1]["battery_j"] / 1000)
    assert results.summary()["p5_rate_mbps"] == np.percentile(results.rates()["circle"], 5)


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_a_sweep_scores_every_kind_of_arm_in_the_runs_world_without_training(cli, monkeypatch):
    run, drawn = fit(SMALL, episodes=1, run_dir="run"), {}
    monkeypatch.setattr("wd_lightning.reports.comparison.files.encodings", lambda figures: drawn.update(figures) or {})
    arms = "run", "policy=policies:Centroid", "centroid", "policy=policies:raises"
    outcome = cli("compare", *arms, "--sweep", "altitude_m=60,100", "--eval_episodes", 3, "--out", "out", status=1)
    assert "policies:raises (altitude_m=60) failed" in outcome.err and not list(Path("out").rglob("*.ckpt"))
    table = pd.read_csv("out/table.csv")
    direct = evaluate(run.folder, altitude_m=60, episodes=3, baselines=["centroid"]).summary()
    assert table["return"][[0, 2, 4]].tolist() == pytest.approx(
        [direct["mean_return"], *[direct["baselines"]["centroid"]] * 2]
    )
    assert table["difference"][4] == pytest.approx(direct["policies"]["centroid"]["difference"])
    assert table["p5_rate_mbps"][0] == pytest.approx(direct["p5_rate_mbps"])
    bar = drawn["sweep_p5_rate_mbps"].axes[0].collections[0].get_segments()[0]
    assert bar[:, 1] == pytest.approx(direct["intervals"]["p5_rate_mbps"])
    figure = drawn["sweep_energy_kj"]
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("altitude (m)", "propulsion energy (kJ)")
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "run",
        "policies:Centroid",
        "centroid",
        "random",
        "optimum",
    ]
    assert "trained already" in cli("compare", "run", "--sweep", "q.gamma=0.5", "--out", "out", status=2).err
    cli("compare", "run", "hover", "--eval_episodes", 2, "--out", "plain")
    assert [text.get_text() for text in drawn["validation"].legends[0].texts] == ["run", "hover"] and drawn["rate_cdf"]


@pytest.mark.usefixtures("unrendered")
def test_a_sensor_sweep_pairs_the_arms_at_each_value_and_one_worker_does_each(cli, monkeypatch):
    workers = {}
    monkeypatch.setattr(
        LocalExecutor, "_perform", lambda _, job: workers.setdefault(job.group, set()).add(get_ident()) or perform(job)
    )
    cli(
        "compare",
        "policy=default",
        "hover",
        "--sweep",
        "gain_noise_db=0,9",
        "--eval_episodes",
        2,
        "--out",
        "out",
        "--workers",
        2,
        *flags(WORLD),
    )
    table = pd.read_csv("out/table.csv")
    assert table["difference"][2:].tolist() == pytest.approx(
        table["return"][2:].to_numpy() - table["return"][:2].to_numpy()
    )
    assert table["return"][0] != table["return"][1] and table["return_low"].notna().all()
    assert [len(threads) for threads in workers.values()] == [1, 1]


def test_parts_of_arms():
    (arm,) = parse_arms([f"noisy+init_from={ROOT}/checkpoints/default.ckpt"], None, {})
    assert arm.settings.init_from.endswith("default.ckpt")
    _, baseline = parse_arms(["env.id=CartPole-v1", "random"], None, {"validation.max_steps": 5})
    assert baseline.scorings[0].overrides == {"env.id": "CartPole-v1", "validation.max_steps": 5}
    with pytest.raises(UserError, match=r"did you mean scenario\.steps"):
        parse_arms(["centroid"], "steps=10,20", {})


def test_a_loaded_policy_takes_the_planners_settings():
    alone = {"planner.kind": "none", **FEW, **WORLD}
    returns = [evaluate(policy, **alone).returns()["agent"] for policy in ("default", load_policy("default"))]
    assert (returns[0] == returns[1]).all() and (
        returns[0] != evaluate("default", **FEW, **WORLD).returns()["agent"]
    ).any()


def test_a_setting_by_the_end_of_its_name():
    assert [full_name(name) for name in ("users.count", "uavs")] == ["scenario.users.count", "scenario.fleet.count"]
    assert [in_words(full_name(name)) for name in ("gain_noise_db", "q.learning_rate")] == [
        "gain noise (dB)",
        "Q learning rate",
    ]
    with pytest.raises(UserError, match=r"q\.gamma or planner\.gamma"):
        full_name("gamma")


@pytest.mark.parametrize(
    "changes", [{}, {"reward.objective": "proportional_fair", "flight.levels": 2}, {"weather.speckle": 0.2}]
)
def test_the_interpolation_over_the_weather_is_exact(changes):
    env = WeatherAwareUAVEnv({"grid_size": 12, "steps": 40} | changes)
    env.reset(seed=0)
    box, drawn, world = (range(2, 9), range(12)), env.flight.drawn, env.world
    direct = over_box(
        world,
        drawn,
        box,
        lambda gains, there: world.reward(world.allocation.rates_mbps(gains[:, None], there), there)[0],
    )
    assert 0 < np.abs(RewardMaps(world).rewards(drawn, box) - direct).max() < 1e-8


@given(
    st.sampled_from(["mean_rate", "proportional_fair", "worst_rate", "coverage"]),
    st.sampled_from([{}, {"channel.model": "line_of_sight"}, {"users.mobility": "gauss_markov", "flight.levels": 2}]),
    st.sampled_from([(5, 3), (120, 64), (120, 500)]),
    st.integers(0, 100),
)
@pytest.mark.filterwarnings("ignore:only the first")
def test_the_search_finds_the_best_of_all_flights_for_any_crowd(objective, physics, sizes, seed):
    scenario = {"grid_size": 9, "cell_m": 30, "steps": 2, "flight.start": "random", "reward.objective": objective}
    scenario |= {"users.count": sizes[0], "channel.subcarriers": sizes[1], "reward.coverage_mbps": 0.5}
    world = WeatherAwareUAVEnv(scenario | physics).world
    every = np.indices([len(world.airspace.moves)] * 2).reshape(2, -1)
    best = EpisodeSet(world, [seed] * every.shape[1]).replay(every[..., None]).returns.max()
    assert Hindsight.of(world, draw(world, [seed]).select(0)).best_return == pytest.approx(best, rel=3e-6, abs=1e-9)
