"""Masts that serve the UAV on its way to a goal."""

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import shapely
from scipy import stats

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.config.loading import load_scenario
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.measures import episode_measures
from wd_lightning.sim.channel.fading import outage_probability
from wd_lightning.sim.channel.masts import aerial_losses_db, array_gain_db, element_gain_db
from wd_lightning.sim.town import Town

SMALL = ["crossing", {"grid_size": 10, "cell_m": 60, "steps": 20, "flight.goal_m": [420, 480]}]
OPEN_GROUND = {"buildings.surroundings": None}


def test_the_aerial_losses_and_the_antenna_have_the_standards_values():
    assert aerial_losses_db(1000.0, 100.0, 2e9) == pytest.approx((100.02, 116.96), abs=0.01)
    assert element_gain_db(np.array([0, 32.5, 180]), 0).tolist() == [8, 5, -22]
    null_deg = np.degrees(np.arcsin(1 / 4 - np.sin(np.radians(10))))
    assert array_gain_db(np.array([-10, null_deg]), 8, 10) == pytest.approx([10 * np.log10(8), -60], abs=1e-3)


@pytest.mark.parametrize("rician", [0.01, 31.6, 316.0])
def test_the_outage_has_its_closed_forms(rician):
    ratio, yes = np.geomspace(1e-3, 1e3, 25), np.ones(25, bool)
    rayleigh = outage_probability(np.ones(25), np.array([ratio, 2 * ratio]), ~yes, np.array([~yes, ~yes]), rician)
    np.testing.assert_allclose(rayleigh, 1 - 1 / ((1 + ratio) * (1 + 2 * ratio)), atol=1e-6)
    # A Rician power over a Rayleigh one is a noncentral F variable.
    mixed = outage_probability(np.ones(25), ratio[None], yes, ~yes[None], rician)
    np.testing.assert_allclose(mixed, stats.ncf.cdf(ratio * (1 + rician), 2, 2, 2 * rician), atol=1e-6)


def test_the_outage_is_that_of_drawn_fades_on_every_sector():
    env, generator = (
        WeatherAwareUAVEnv([*SMALL, {"reward.outage_sir_db": -3, "masts.height_m": 60}]),
        np.random.default_rng(0),
    )
    outages, clear_links = [], []
    for seed in range(6):
        observation, info = env.reset(seed=seed)
        east, north = 60 * (observation[:2] - observation[2:16].reshape(7, 2)).T
        off_deg = (np.degrees(np.arctan2(east, north)) - np.array([[90], [210], [330]]) + 180) % 360 - 180
        elevation_deg, clear = np.degrees(np.arctan2(40, np.hypot(east, north))), ~env.flight.losses.blocked[:, 0]
        loss_db = np.where(clear, *aerial_losses_db(np.sqrt(east**2 + north**2 + 40**2), 100, 2e9))
        gain_db = element_gain_db(off_deg, elevation_deg) + array_gain_db(elevation_deg, 8, 10) - loss_db
        np.testing.assert_allclose(observation[16:], gain_db.max(axis=0), atol=0.01)
        k, scatter = 10**1.5 * clear, generator.normal(0, 0.5**0.5, (2, 10_000, 3, 7))
        powers = (10 ** (gain_db / 10) * ((k**0.5 + scatter[0]) ** 2 + scatter[1] ** 2) / (1 + k)).reshape(-1, 21)
        wanted = powers[:, gain_db.argmax()]
        assert info["outage"] == pytest.approx(np.mean(wanted < 10**-0.3 * (powers.sum(1) - wanted)), abs=0.015)
        assert info["server"] == gain_db.argmax() % 7
        outages.append(info["outage"])
        clear_links.append(clear.mean())
    assert np.ptp(outages) > 0.1 and 0.1 < np.mean(clear_links) < 0.9


def test_a_mast_sees_over_lower_roofs_and_out_of_its_own_building():
    town = Town([shapely.box(10, -5, 20, 5), shapely.box(-5, -5, 5, 5)], [30, 80], 200)
    # The link is a tenth of its way along at the wall.
    assert town.blocked(0.0, 0.0, 100.0, 0.0, np.array([74.0, 76]), antenna_m=25).tolist() == [True, False]


def test_the_preset_has_the_papers_sites_town_and_goal():
    env = WeatherAwareUAVEnv("crossing")
    sites_m = 50 * env.reset(seed=0)[0][2:16].reshape(7, 2)
    papers = [(1000, 1000), (1577, 1333), (1000, 1667), (423, 1333), (423, 667), (1000, 333), (1577, 667)]
    assert sorted(map(tuple, sites_m.round().tolist())) == sorted(papers)
    roofs_m = env.world.towns.fixed.roofs_m(2000, 60)
    assert roofs_m.max() == 90 and (roofs_m > 0).mean() == pytest.approx(0.3, abs=0.03)
    assert (env.structure.objective, env.structure.goal, env.structure.symmetries) == ("connected", (28, 32), ())


def test_a_step_pays_for_its_outage_and_only_the_goal_terminates():
    env = WeatherAwareUAVEnv([*SMALL, {"steps": 2, "flight.start": [5, 8]}])
    for actions, arrives in (([3, 3], True), ([3, 0], False)):
        env.reset(seed=0)
        assert env.step(actions[0])[2:4] == (False, False)
        _, reward, terminated, truncated, info = env.step(actions[1])
        assert (terminated, truncated, info["arrived"]) == (arrives, not arrives, arrives)
        assert reward == pytest.approx(-1 - 40 * info["outage"]) and info["outage"] > 0


def test_the_vector_environment_ends_episodes_as_single_ones_do():
    scenario = [*SMALL, {"grid_size": 3, "cell_m": 200, "flight.goal_m": [200, 200], "steps": 4}]
    ID = "wd_lightning/WeatherAwareUAV-v0"
    native, looped = (gym.make_vec(ID, 3, mode, scenario=scenario) for mode in ("vector_entry_point", "sync"))
    np.testing.assert_allclose(native.reset(seed=1)[0], looped.reset(seed=1)[0], rtol=1e-6)
    for actions in np.random.default_rng(0).integers(9, size=(20, 3)):
        for ours, theirs in zip(native.step(actions)[:4], looped.step(actions)[:4], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("changes", [{}, {"channel.shadowing": True, "reward.move_penalty": 2}])
def test_the_optimum_is_the_best_of_all_flights(changes):
    env = WeatherAwareUAVEnv([*SMALL, {"steps": 3, "flight.start": [5, 7]} | changes])
    every = EpisodeSet(env.world, [1] * 729).replay(np.array(list(product(range(9), repeat=3))).T[..., None])
    episodes = EpisodeSet(env.world, [1])
    assert episodes.best_returns[0] == pytest.approx(every.returns.max())
    assert episodes.baselines()["optimum"].returns[0] == pytest.approx(every.returns.max())


def test_the_best_way_arrives_with_less_outage_than_the_straight_one_and_waiting_never_pays():
    episodes = EpisodeSet(WeatherAwareUAVEnv([*SMALL, {"flight.no_fly_m": [[200, 200, 400, 260]]}]).world, range(20))
    records = episodes.baselines()
    straight, best = (episode_measures(records[name]) for name in ("straight", "optimum"))
    assert list(records) == ["random", "hover", "straight", "optimum"]
    assert straight["arrived"].all() and best["arrived"].all() and best["outage"].mean() < straight["outage"].mean()
    starts = episodes.draw(episodes.seeds).start[0]
    assert (records["straight"].live.sum(axis=0) == episodes.world.airspace.steps_to_goal[starts]).all()
    assert all((record.returns <= episodes.best_returns + 1e-9).all() for record in records.values())
    assert (records["hover"].reward.sum(axis=0) > episodes.best_returns).any()  # as it would without the charge


def test_given_masts_stand_where_they_are_given():
    env = WeatherAwareUAVEnv([*SMALL, OPEN_GROUND | {"users.positions_m": [[60, 120]], "masts.sectors": 1}])
    observation, info = env.reset(seed=0)
    assert observation[2:4].tolist() == [1, 2] and info["outage"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"fleet.count": 2}, "scenario.fleet.count"),
        ({"flight.goal_m": None}, "scenario.flight.goal_m"),
        ({"flight.goal_m": [10, 700]}, "flight.goal_m"),
        ({"flight.start": [7, 8]}, "scenario.flight.start"),
        ({"flight.altitude_m": 24}, "scenario.flight.altitude_m"),
        ({"weather.storms": 1}, "scenario.weather.storms"),
        ({"steps": 7}, "scenario.steps"),
        ({"users.mobility": "gauss_markov"}, "scenario.users"),
        ({"users.spacing_m": 400}, "scenario.users.spacing_m"),
    ],
)
def test_what_makes_no_crossing_is_refused_by_name(changes, named):
    with pytest.raises(UserError, match=named):
        WeatherAwareUAVEnv([*SMALL, changes])


def test_the_setting_alone_is_valid_as_a_mission_from_logs_needs():
    assert load_scenario({"reward.objective": "connected"}).connected
