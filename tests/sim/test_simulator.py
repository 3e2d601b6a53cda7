import itertools
import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.errors import UserError
from wd_lightning.sim.picture import weather_map

ID = "wd_lightning/WeatherAwareUAV-v0"
SCENARIOS = [None, "fixed", "turbulent", "city", "storm_front"]
FLIGHTS = json.loads((ROOT / "tests/data/reference_flights.json").read_text())


def fly(env, actions):
    return [env.step(action) for action in actions]


@pytest.mark.parametrize("flight", FLIGHTS, ids=lambda flight: flight["name"])
def test_reproduces_recorded_flight(flight):
    s = flight["settings"]
    scenario = {key: s[key] for key in ("grid_size", "cell_m", "steps")} | {
        "users.count": len(flight["users"]),
        "flight.altitude_m": s["altitude_m"],
        "channel.subcarriers": s["subcarriers"],
        "weather": {"intensity": s["intensity"], "drift_cells": s["drift"], "jitter_cells": 0},
        "reward.move_penalty": s["move_penalty"],
    }
    env = gym.make(ID, scenario=scenario)
    first, _ = env.reset(options={key: flight[key] for key in ("users", "storm", "start")})
    observations, rewards, terminated, truncated, infos = zip(*fly(env, flight["actions"]), strict=True)
    count = len(flight["users"])
    assert rewards == pytest.approx(flight["rewards"], abs=1e-6)
    assert first[-count:] == pytest.approx(flight["first_gains_db"], abs=1e-4)
    assert observations[-1][-count:] == pytest.approx(flight["last_gains_db"], abs=1e-4)
    assert observations[-1][:2].tolist() == flight["last_position"]
    assert observations[-1][2:-count] == pytest.approx(np.ravel(flight["users"]))
    assert infos[-1]["covered_users"] == flight["last_covered_users"]
    assert not any(terminated) and truncated == (False,) * (s["steps"] - 1) + (True,)
    if "optimal_return" in flight:
        assert env.unwrapped.optimum()[0] == pytest.approx(flight["optimal_return"], abs=1e-5)


def test_fixed_is_the_papers_layout():
    env = gym.make("wd_lightning/WeatherAwareUAVFixed-v0")
    env.reset(seed=7)
    assert sum(step[1] for step in fly(env, [0] * 100)) == pytest.approx(883.20, abs=0.005)
    assert env.unwrapped.optimum()[0] == pytest.approx(997.139, abs=0.001)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_passes_both_libraries_checks(scenario):
    from torchrl.envs import GymWrapper, check_env_specs

    check_env(gym.make(ID, scenario=scenario, render_mode="rgb_array").unwrapped)
    check_env_specs(GymWrapper(gym.make(ID, scenario=scenario), categorical_action_encoding=True))


def test_torchrl_takes_the_vector_environment():
    from torchrl.envs import GymWrapper, check_env_specs

    envs = GymWrapper(
        gym.make_vec(ID, 3, scenario={"steps": 4}, autoreset_mode="Disabled"), categorical_action_encoding=True
    )
    check_env_specs(envs)
    assert envs.rollout(9, break_when_any_done=False)["next", "truncated"].sum() == 6


def test_the_simulator_and_the_command_line_start_without_torch_or_pandas():
    start = f"import sys, gymnasium, wd_lightning.cli.main; gymnasium.make('{ID}').reset()"
    code = f"{start}; sys.exit(bool({{'torch', 'pandas'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_seed_fixes_an_episode_whatever_ran_before(scenario):
    used, fresh = WeatherAwareUAVEnv(scenario), WeatherAwareUAVEnv(scenario)
    used.reset(seed=1)
    fly(used, [2] * 70)
    assert np.array_equal(used.reset(seed=5)[0], fresh.reset(seed=5)[0])
    assert [step[1] for step in fly(used, [3, 8] * 30)] == [step[1] for step in fly(fresh, [3, 8] * 30)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize(
    "scenario",
    [
        {"steps": 6, "flight.start": "random"},
        {"steps": 6, "weather.speckle": 0.2, "weather.gust_cells": 0.2},
        {"include": "city", "scenario": {"steps": 9, "flight.battery_j": 1800, "channel.shadowing": True}},
    ],
)
def test_vector_environment_equals_single_ones(scenario, mode):
    native = gym.make_vec(ID, 4, scenario=scenario, autoreset_mode=mode)
    looped = gym.vector.SyncVectorEnv([lambda: gym.make(ID, scenario=scenario)] * 4, autoreset_mode=mode)
    assert not isinstance(native, gym.vector.SyncVectorEnv)
    np.testing.assert_allclose(native.reset(seed=3)[0], looped.reset(seed=3)[0], rtol=1e-6)
    for actions in np.random.default_rng(0).integers(native.single_action_space.n, size=(30, 4)):
        ours, theirs = native.step(actions), looped.step(actions)
        for a, b in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6)
        np.testing.assert_allclose(ours[4]["rates_mbps"], theirs[4]["rates_mbps"], rtol=1e-6)
        for i in np.flatnonzero(theirs[4].get("_final_obs", [])):
            np.testing.assert_allclose(ours[4]["final_obs"][i], theirs[4]["final_obs"][i], rtol=1e-6)


@pytest.mark.parametrize("blur", [0, 1, 2.5])
def test_storm_is_the_blurred_gaussian(blur):
    env = WeatherAwareUAVEnv({"weather.blur_cells": blur})
    env.reset(options={"storm": [2.5, 60.1]})
    y, x = np.mgrid[:64, :64]
    field = gaussian_filter(0.7 * np.exp(-((x - 2.5) ** 2 + (y - 60.1) ** 2) / (2 * 12.8**2)), blur)
    np.testing.assert_allclose(weather_map(env.world, env.flight.weather), field, atol=1e-12)


def test_speckle_is_blurred_white_noise_anew_each_step():
    env = WeatherAwareUAVEnv({"weather": {"speckle": 0.2, "intensity": 0.5, "sigma_cells": 1e9}})
    env.reset(seed=0)
    maps = np.array([weather_map(env.world, state) for state in env.flight.drawn.weather]) - 0.5
    expected = gaussian_filter(np.random.default_rng(0).normal(0, 0.2, maps.shape), (0, 1, 1))
    assert maps.std() == pytest.approx(expected.std(), rel=0.02)
    assert (maps[:, 1:] * maps[:, :-1]).mean() == pytest.approx((expected[:, 1:] * expected[:, :-1]).mean(), rel=0.03)
    assert abs((maps[1:] * maps[:-1]).mean()) < 0.02 * maps.var()


@given(seed=st.integers(0, 10**6), penalty=st.sampled_from([0, 0.1]), speckle=st.sampled_from([0, 0.2]))
def test_optimum_is_the_best_of_all_flights(seed, penalty, speckle):
    scenario = {"grid_size": 4, "cell_m": 60, "steps": 3, "reward.move_penalty": penalty, "weather.speckle": speckle}
    plans = np.array(list(itertools.product(range(9), repeat=3)))
    envs, env = gym.make_vec(ID, len(plans), scenario=scenario), WeatherAwareUAVEnv(scenario)
    envs.reset(seed=[seed] * len(plans))
    env.reset(seed=seed)
    best, actions = env.optimum()
    assert best == pytest.approx(sum(envs.step(step)[1] for step in plans.T).max())
    assert best == pytest.approx(sum(step[1] for step in fly(env, actions)))


def test_declared_symmetries_hold():
    env = WeatherAwareUAVEnv({"weather": {"drift_cells": [0, 0], "jitter_cells": 0}})
    generator = np.random.default_rng(0)
    pins = {"users": generator.uniform(0, 63, (10, 2)), "storm": np.array([20.0, 41.0]), "start": np.array([3, 50])}
    actions = generator.integers(9, size=60)
    env.reset(options=pins)
    rewards = [step[1] for step in fly(env, actions)]
    assert len(env.structure.symmetries) == 8
    for symmetry in env.structure.symmetries:
        env.reset(options={name: (v - 31.5) @ np.transpose(symmetry.matrix) + 31.5 for name, v in pins.items()})
        assert [step[1] for step in fly(env, np.take(symmetry.actions, actions))] == pytest.approx(rewards)


@pytest.mark.parametrize(
    "scenario", ["fixed", "city", {"flight.no_fly_m": [[0, 0, 9, 9]]}, {"users.positions_m": [[1, 2]]}]
)
def test_broken_symmetries_are_not_declared(scenario):
    assert WeatherAwareUAVEnv(scenario).structure.symmetries == ()


@pytest.mark.parametrize("options", [{"start": [64, 0]}, {"start": [1.5, 0]}, {"users": [[1, 1]]}, {"strom": [1, 1]}])
def test_bad_pins_are_refused(options):
    with pytest.raises(UserError, match=next(iter(options))):
        WeatherAwareUAVEnv().reset(options=options)


@pytest.mark.parametrize("action", [-1, 9, 1.5])
def test_bad_actions_are_refused(action):
    env = WeatherAwareUAVEnv()
    env.reset()
    with pytest.raises(UserError, match="action"):
        env.step(action)


def test_info_after_a_partial_reset_is_of_those_that_were_reset():
    envs = gym.make_vec("wd_lightning/WeatherAwareUAV-v0", 3, autoreset_mode="Disabled")
    envs.reset(seed=0)
    assert envs.reset(options={"reset_mask": np.array([False, True, False])})[1]["_coverage"].tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match=r"scenario\.steps"):
        gym.make_vec("wd_lightning/WeatherAwareUAV-v0", 3, max_episode_steps=50)


def test_each_episode_turns_the_wind_within_its_spread():
    weather = {"storms": 2, "centres": [[20, 30], [40, 30]], "jitter_cells": 0, "wind_spread_deg": 60}
    world = WeatherAwareUAVEnv({"steps": 1, "weather": weather}).world
    states = world.draw(np.random.default_rng(0).spawn(300)).weather
    east, north, other_east, other_north = states[1, :4] - states[0, :4]
    turn = (east + 1j * north) / (0.3 + 0.2j)
    assert abs(turn) == pytest.approx(1)
    assert np.percentile(np.angle(turn, deg=True), [0, 25, 75, 100]) == pytest.approx([-60, -30, 30, 60], abs=6)
    assert np.array([other_east, other_north]) == pytest.approx(np.array([east, north]))
