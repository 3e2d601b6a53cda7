"""Several UAVs: the radio, the separation, the environments, and the agent."""

import json
from itertools import combinations
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import SMALL, assert_same_run, flags
from hypothesis import given
from hypothesis import strategies as st
from made_up_rewards import reward_steps
from pettingzoo.test import parallel_api_test, parallel_seed_test

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit, load_pilot, load_policy, parallel_env
from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.rewards.team import TeamReward
from wd_lightning.agent.onnx_graph import Graph
from wd_lightning.environments import FlatEnv
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.sim.formation import held_back

TIGHT = {"grid_size": 10, "steps": 30, "users.count": 4, "weather.storms": 0}
HOME = {"landing": [4, 4], "start": [4, 4], "no_fly_m": [[26, 2, 30, 20]]}


def test_interference_by_hand():
    """The UAVs are 100 m over (128, 120) and (128, 128). Two users are under the first, and one far to the north."""
    users = [[128, 120], [128, 120], [128, 228]]
    env = WeatherAwareUAVEnv(
        {"fleet": {"count": 2, "leakage_db": -10}, "users.positions_m": users, "weather.storms": 0}
    )
    env.reset()
    _, reward, *_, info = env.step([0, 0])

    def snr(ground_m, load):
        return 10 ** ((30 + 94 - 60 - 25 * np.log10(np.hypot(ground_m, 100))) / 10) / load

    near = 100 / 2 * np.log2(1 + snr(0, 2) / (1 + 0.1 * snr(8, 2)))
    far = 100 * np.log2(1 + snr(100, 1) / (1 + 0.1 * snr(108, 1)))
    assert (near, far) == pytest.approx((136.0, 267.8), abs=0.1)
    assert info["server"].tolist() == [0, 0, 1] and info["rates_mbps"] == pytest.approx([near, near, far])
    assert reward == pytest.approx((2 * near + far) / 3)


@given(st.integers(2, 6), st.integers(0, 999))
def test_users_get_the_best_uav_and_uavs_keep_apart(count, seed):
    env = WeatherAwareUAVEnv(TIGHT | {"grid_size": 6, "fleet.count": count, "steps": 15})
    observation, _ = env.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(9, size=(15, count)):
        before = observation[:, :2]
        observation, _, _, _, info = env.step(action)
        after, gains = observation[:, :2], observation[:, 10:14]
        assert (gains[info["server"], range(4)] == gains.max(0)).all()
        for a, b in combinations(range(count), 2):
            assert (after[a] != after[b]).any() and ((after[a] != before[b]).any() or (after[b] != before[a]).any())
        wanted = (before + env.world.airspace.moves[action, :2]).clip(0, 5)
        assert (after == np.where(info["held"][:, None], before, wanted)).all()


def test_only_those_in_each_others_way_are_held_back():
    def held(here, wanted):
        return held_back(np.array(here), np.array(wanted), np.ones(len(here), bool)).tolist()

    assert held([1, 2, 3], [2, 3, 4]) == [False] * 3  # a convoy
    assert held([1, 2, 3], [2, 3, 3]) == [True, True, False]  # a queue
    assert held([1, 2, 7], [2, 1, 8]) == [True, True, False] and held([1, 3], [2, 2]) == [False, True]


@given(st.integers(2, 5), st.integers(0, 999), st.sampled_from([None, 5000]))
def test_every_uav_that_keeps_to_its_mask_lands_on_its_own_pad(count, seed, battery_j):
    flight, generator = HOME | {"battery_j": battery_j, "levels": 1 + seed % 2}, np.random.default_rng(seed)
    env = WeatherAwareUAVEnv(TIGHT | {"fleet.count": count, "flight": flight})
    _, info = env.reset(seed=seed)
    liking = generator.random(info["action_mask"].shape)
    while not env.ended:
        liking = generator.random(liking.shape) if generator.random() < 0.2 else liking
        *_, info = env.step((liking + info["action_mask"]).argmax(1))
    assert info["landed"].all() and len(set(env.flight.place)) == count


@pytest.mark.parametrize("scenario", [{"fleet.count": 3}, {"fleet.count": 2, "flight": HOME | {"battery_j": 3000}}, {}])
def test_pettingzoos_own_checks(scenario):
    parallel_api_test(parallel_env(TIGHT | scenario), 40)
    parallel_seed_test(lambda: parallel_env(TIGHT | scenario), 40)
    env = parallel_env(TIGHT | scenario)
    assert all(seen in env.observation_space(agent) for agent, seen in env.reset(seed=0)[0].items())


def gappy(count):
    """Gains go missing, the second user is there from step 2 to step 4, and a UAV that moves runs out first."""
    Path("users.csv").write_text("user,time,x,y\na,0,4,4\na,30,9,4\nb,2,30,30\nb,4,20,30\n")
    users = {"users.file": "users.csv", "users.count": None, "step_s": 1, "sensors.dropout": 0.45}
    return TIGHT | users | {"steps": 8, "fleet.count": count, "flight.battery_j": 1100}


@pytest.mark.parametrize("count", [1, 3])
def test_what_is_missing_is_finite_and_within_the_space(count):
    env, states = parallel_env(gappy(count)), []
    env.reset(seed=0)
    while env.agents:
        seen, *_ = env.step({agent: 3 * (agent == "uav_0") for agent in env.agents})
        assert env.state() in env.state_space and all(seen[agent] in env.observation_space(agent) for agent in seen)
        states.append(env.state().reshape(count, -1))
    users, gains = np.array(states)[..., 2:6], np.array(states)[..., 6:8]
    assert users[:5, 0, 2].tolist() == [-1, 7.5, 6.25, 5, -1] and (gains[0, :, 1] == -1000).all()
    assert (gains[1:4] == -1000).any() and (gains > -200).any()  # In steps 2 to 4, only dropout loses a gain.
    assert env.step({}) == ({}, {}, {}, {}, {})
    with pytest.raises(gym.error.ResetNeeded):
        env.step({"uav_0": 0})


def test_our_agent_reads_the_markers_as_it_reads_nan(monkeypatch):
    """In training, in `predict` and in the graph for export. The first UAV is down, and the others fly on."""
    flat = FlatEnv(WeatherAwareUAVEnv(gappy(3)))
    flat.reset(seed=0)
    flat.unwrapped.flight.aloft[0] = False
    read = flat.step([0, 0, 0])[0]
    marked, with_nan = flat.raw, flat.unwrapped.flight.observation()
    assert marked in flat.env.observation_space and marked[0, 6:8].tolist() == [-1000, -1000]
    np.testing.assert_array_equal(read, with_nan.ravel())

    policy, marked, with_nan = load_policy("fleet"), marked[:, :8], with_nan[:, :8]  # It knows of no battery.
    action, state = policy.predict(with_nan)
    np.testing.assert_equal(policy.predict(marked), (action, state))
    monkeypatch.setattr("torch.compiler.is_exporting", lambda: True)
    with torch.no_grad():
        exported = [
            Graph(policy)(torch.tensor(rows).view(1, -1), policy.blank_memory(1)) for rows in (marked, with_nan)
        ]
    torch.testing.assert_close(*exported, rtol=0, atol=0)


def test_the_joint_environment_is_a_gymnasium_one():
    gym.utils.env_checker.check_env(gym.make("wd_lightning/WeatherAwareUAV-v0", scenario="fleet").unwrapped)
    with pytest.raises(UserError, match="not 3 numbers"):
        (env := WeatherAwareUAVEnv("fleet")).reset(), env.step(1)


def test_the_reference_scores_places_as_the_simulator_does_and_beats_k_means():
    env = WeatherAwareUAVEnv(TIGHT | {"fleet.count": 3, "cell_m": 40, "weather.storms": 1, "steps": 12})
    env.reset(seed=0)
    reward = env.step([1, 3, 5])[1]
    gains, present = env.flight.gains[..., None], env.flight.users.present[:, None, None]
    rates_mbps = env.world.allocation.rates_beside(gains[:, :1], gains[:, 1:], present)
    assert env.world.reward(rates_mbps, present)[0].item() == pytest.approx(reward)
    world = WeatherAwareUAVEnv(TIGHT | {"fleet.count": 3, "cell_m": 40, "flight.landing": [4, 4]}).world
    returns = {name: record.returns for name, record in EpisodeSet(world, range(4)).baselines().items()}
    assert (returns["best_response"] >= returns["k_means"]).all() and returns["k_means"].sum() > returns["hover"].sum()


def test_k_means_flies_round_a_wall_and_no_uav_starts_behind_one():
    walled = {"fleet.count": 2, "cell_m": 40, "flight": {"start": [3, 4], "no_fly_m": [[150, 0, 170, 290]]}}
    world = WeatherAwareUAVEnv(TIGHT | walled | {"users.count": 2, "users.positions_m": [[320, 40], [320, 200]]}).world
    last = EpisodeSet(world, range(1)).baselines()["k_means"].measures["place"][-1, 0]
    assert sorted(zip(world.airspace.x[last], world.airspace.y[last], strict=True)) == [(8, 1), (8, 5)]
    env = WeatherAwareUAVEnv(TIGHT | {"fleet.count": 3, "flight": {"start": [4, 4], "no_fly_m": [[0, 19, 40, 21]]}})
    assert env.reset()[0][:, 1].max() == 4


def test_a_random_start_always_leaves_a_way_home():
    env = WeatherAwareUAVEnv(TIGHT | {"steps": 10, "fleet.count": 3, "flight": {"start": "random", "landing": [4, 4]}})
    starts = set()
    for seed in range(30):
        observation, _ = env.reset(seed=seed)
        starts.add(observation[:, :2].tobytes())
        assert all(
            air.can_return(at, 0, np.inf)
            for air, at in zip(env.world.formation.airspaces, env.flight.place, strict=True)
        )
    assert len(starts) > 5


def test_a_uav_that_is_down_reports_neither_its_old_weather_nor_old_users():
    env = WeatherAwareUAVEnv({"fleet.count": 2, "users.mobility": "gauss_markov", "flight.battery_j": 1e6})
    env.reset(seed=0)
    env.flight.aloft[0] = False
    for _ in range(5):
        observation, *_, info = env.step([0, 0])
    users = observation[:, env.world.columns.users]
    assert (
        users[0].tolist() == users[1].tolist() == pytest.approx(np.ravel([env.flight.users.x, env.flight.users.y], "F"))
    )
    assert info["weather"] == env.flight.losses.weather[1] != env.flight.losses.weather[0]


def test_with_no_leakage_one_uav_serves_as_a_lone_one_does():
    world = {"users.positions_m": [[128, 0], [100, 10]], "weather.storms": 0, "flight.start": [32, 30]}
    alone = WeatherAwareUAVEnv(world).reset()[1]["rates_mbps"]
    fleet = WeatherAwareUAVEnv(world | {"fleet": {"count": 2, "leakage_db": -200}, "flight.start": [32, 32]})
    assert fleet.reset()[1]["rates_mbps"] == pytest.approx(alone)


@pytest.mark.parametrize("fair", [True, False])
def test_a_team_reward_learned_with_three_vehicles_holds_with_five(fair):
    def rewards(signals):
        power = 10 ** (signals / 10)
        best, server = power.max(1)
        load = (server[:, :, None] == server[:, None]).sum(-1)
        rates = torch.log2(1 + best / (1e-11 + 0.03 * (power.sum(1) - best))) / load
        return (rates.log() if fair else rates).mean(1)

    torch.manual_seed(0)
    three, five, model = *(-100 + 8 * torch.randn(600, count, 12) for count in (3, 5)), TeamReward()
    model.fit(reward_steps(three[:, None].expand(-1, 2, -1, -1), rewards(three)[:, None].expand(-1, 2)))
    model.refresh()
    seen = Observation(None, torch.zeros(600, 5, 12, 2), five, None)
    miss = model(five, seen, model.teammates(five))[:, 0] - rewards(five)
    assert model.divides != fair and miss.abs().mean() < 0.3 * rewards(five).std()


def test_a_fleet_trains_resumes_and_is_scored_and_compared(cli, in_this_process, request):
    tight = {"scenario.fleet.count": 2, "scenario.flight.landing": [8, 8], "scenario.users.count": 4}
    common = *flags(SMALL | tight | {"loop.round_steps": 10, "validation.episodes": 1}), "--episodes"
    cli("fit", *common, 3, "--run_dir", "whole")
    cli("fit", *common, "null", "--steps", 25, "--run_dir", "parts")
    cli("fit", "--ckpt_path", "parts", "--episodes", 3)
    assert_same_run("whole", "parts")
    assert "best_response (reference)" in cli("eval", "--ckpt_path", "whole", "--episodes", 1, "--out", "out").out
    steps, summary = pd.read_csv("out/steps.csv"), json.loads(Path("out/summary.json").read_text())
    env = WeatherAwareUAVEnv("whole/config.yaml")
    env.reset(seed=int(pd.read_csv("out/episodes.csv")["seed"][0]))
    assert [env.step(row)[1] for row in steps[["action_1", "action_2"]].values] == pytest.approx(list(steps["reward"]))
    assert summary["landed"] == 1 and set(summary["baselines"]) == {"random", "hover", "k_means", "best_response"}
    request.getfixturevalue("unrendered")
    cli("compare", "whole", "--eval_episodes", 1, "--out", "compared")
    assert pd.read_csv("compared/table.csv")["return"][0] == pytest.approx(summary["mean_return"])


def test_the_pretrained_fleet_beats_k_means_and_flies_other_numbers():
    returns = evaluate("fleet", episodes=6, **{"scenario.steps": 40}).returns()
    assert returns["agent"].mean() > returns["k_means"].mean()
    env, policy, state = WeatherAwareUAVEnv({"include": "fleet", "scenario.fleet.count": 5}), load_policy("fleet"), None
    (observation, _), rewards = env.reset(seed=0), []
    for _ in range(20):
        action, state = policy.predict(observation, state)
        observation, reward, *_ = env.step(action)
        rewards.append(reward)
    assert action.shape == (5,) and rewards[-1] > rewards[0] + 0.5


def test_the_graph_for_export_flies_a_fleet_as_predict_does(monkeypatch):
    """It is run and not traced, which would take a minute."""
    policy, env, state = load_policy("fleet"), WeatherAwareUAVEnv("fleet"), None
    (observation, _), memory = env.reset(seed=0), policy.blank_memory(1)
    for _ in range(10):
        action, state = policy.predict(observation, state)
        with monkeypatch.context() as patch, torch.no_grad():
            patch.setattr("torch.compiler.is_exporting", lambda: True)
            exported, memory = Graph(policy)(torch.from_numpy(observation).view(1, -1), memory)
        assert exported.tolist() == [action.tolist()]
        observation, *_ = env.step(action)


def test_each_uav_gets_a_mission_at_its_own_height(cli):
    here = "--scenario.origin_deg", "[45, 7]", "--start", "45.07,7.1", "--time_s", 2000
    missions = json.loads(cli("plan", "--ckpt_path", "fleet", *here, "--out", "m.plan", "--json").out)["missions"]
    held = np.array([max(own["waypoints"], key=lambda point: point["hold_s"])["lat"] for own in missions])
    assert [own["altitude_m"] for own in missions] == [3000, 3010, 3020] and len(set(held)) == 3
    assert all(Path(f"m_{number}.plan").exists() for number in (1, 2, 3))


def test_what_a_fleet_cannot_do_is_refused_by_name():
    for call, message in [
        (lambda: fit("paper", {"scenario.fleet.count": 2}), "model.kind belief"),
        (lambda: fit("fleet", {"planner.kind": "shooting"}), "planner.kind"),
        (lambda: evaluate("default", **{"scenario.fleet.count": 2}), "flies one vehicle"),
        (lambda: evaluate("fleet", **{"scenario.fleet.count": 1}), "flies a fleet"),
        (lambda: load_pilot("fleet", **{"scenario.origin_deg": [45, 7]}), "one UAV"),
        (lambda: gym.make_vec("wd_lightning/WeatherAwareUAV-v0", 2, scenario="fleet"), "vectorization_mode"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
