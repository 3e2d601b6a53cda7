"""Continuous actions: a velocity in place of a move."""

import gymnasium as gym
import numpy as np
import pytest
import shapely
from gymnasium.utils.env_checker import check_env

from wd_lightning.errors import UserError
from wd_lightning.sim.env import WeatherAwareUAVEnv
from wd_lightning.sim.env.vector import WeatherAwareUAVVectorEnv
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.geofence import geofence_of
from wd_lightning.sim.propulsion import energy_j

CONTINUOUS = {"flight": {"actions": "continuous"}}
LANDING_FLEET = ["city", {"fleet": {"count": 3}}]
WORLDS = [
    *(
        [name]
        for name in [
            "default",
            "fixed",
            "noisy",
            "turbulent",
            "storm_front",
            "city",
            "town",
            "harvest",
            "crossing",
            "fleet",
        ]
    ),
    LANDING_FLEET,
    ["city", {"flight": {"battery_j": 6000, "clearance_m": 4}, "reward": {"move_penalty": 0.1}}],
    ["harvest", {"reward": {"objective": "freshness"}, "flight": {"levels": 2}}],
]


def steered(*sources):
    return WeatherAwareUAVEnv([*sources, CONTINUOUS])


def wander(env, seed):
    """The positions of a flight that holds random velocities for a few steps each, (steps + 1, UAVs, 3)."""
    generator, (_, _) = np.random.default_rng(seed), env.reset(seed=seed)
    positions = [env.flight.position.T]
    while not env.ended:
        if env.flight.step % 6 == 0:
            velocity = generator.uniform(-1, 1, env.action_space.shape)
        assert env.observation_space.contains(env.step(velocity)[0])
        positions.append(env.flight.position.T)
    return np.array(positions)


@pytest.mark.parametrize("sources", WORLDS, ids=str)
def test_whole_velocities_fly_the_discrete_flight(sources):
    sources = [*sources, {"steps": 40}]
    discrete, continuous, generator = WeatherAwareUAVEnv(sources), steered(*sources), np.random.default_rng(0)
    assert (discrete.observation_space, discrete.structure) == (continuous.observation_space, continuous.structure)
    np.testing.assert_equal(discrete.reset(seed=1), continuous.reset(seed=1))
    while not discrete.ended:
        if discrete.flight.step % 4 == 0:  # far enough to meet walls, zones and other UAVs
            move = generator.integers(len(discrete.actions), size=discrete.action_space.shape)
        np.testing.assert_equal(continuous.step(continuous.world.steering.whole_moves(move)), discrete.step(move))
        np.testing.assert_equal(continuous.flight.energy_j, discrete.flight.energy_j)


@pytest.mark.parametrize(("sources", "shape"), [(["noisy"], (2,)), (["city"], (3,)), (LANDING_FLEET, (3, 3))])
def test_the_action_is_a_box(sources, shape):
    env = steered(*sources)
    assert env.action_space == gym.spaces.Box(-1, 1, shape, np.float32)
    check_env(env, skip_render_check=True)


def test_the_physics_follows_the_real_position_and_speed():
    costs = {"move_penalty": 0.1, "energy_price_per_kj": 2}
    env = steered({"flight": {"levels": 2, "battery_j": 1e6}, "reward": costs})
    env.reset(seed=0)
    observation, reward, _, _, info = env.step([0.25, -0.5, 0.75])
    flight, columns = env.flight, env.world.columns
    assert [*observation[:2], observation[columns.status][0]] == [32.25, 31.5, 0.75]
    corners = env.world.field(flight.weather)(np.array([32, 33, 32, 33]), np.array([31, 31, 32, 32]))
    assert info["weather"] == pytest.approx(corners @ [0.375, 0.125, 0.375, 0.125])
    distance_m = np.hypot(4 * np.hypot(flight.users.x - 32.25, flight.users.y - 31.5), 115)
    assert flight.gains_db[:, 0] == pytest.approx(-60 - 25 * np.log10(distance_m) - 10 * info["weather"])
    used_j = energy_j(4 * np.hypot(0.25, 0.5), 15, 1)
    assert info["battery_j"] == pytest.approx(1e6 - used_j)
    assert reward == pytest.approx(info["rates_mbps"].mean() - 0.1 * (0.25**2 + 0.5**2) - 2 * used_j / 1000)


def test_a_velocity_is_clipped_and_a_bad_one_refused_without_a_step():
    env = steered("default")
    env.reset(seed=0)
    for action in ([np.nan, 0], [0, np.inf], 3, [1, 0, 0], [[1, 0]], "east", None):
        with pytest.raises(UserError, match="action"):
            env.step(action)
    assert env.flight.step == 0 and not env.actions_taken
    assert env.step([1.01, -7])[0][:2].tolist() == [33, 31]
    lattice = WeatherAwareUAVEnv()
    lattice.reset()
    with pytest.raises(UserError, match=r"scenario\.flight\.actions"):
        lattice.flight.advance(np.zeros((1, 2)))


@pytest.mark.parametrize("clearance_m", [0, 4, 15])
def test_no_flight_comes_within_the_clearance_of_a_zone_or_a_roof(clearance_m):
    flight = {"levels": 3, "level_m": 8, "altitude_m": 12, "start": "random", "clearance_m": clearance_m}
    town = {"buildings": {"built_share": 0.1}, "flight": flight | {"no_fly_m": [[203, 0, 204, 300]]}}
    env = steered("town", town)
    world, generator = env.world, np.random.default_rng(0)
    flights, shapes = Flight(world, world.draw(generator.spawn(40))), world.towns.fixed
    zone, stopped = geofence_of(world.scenario).closed, 0
    for step in range(30):
        if step % 5 == 0:
            velocity = generator.uniform(-1, 1, (40, 1, 3))
        here = flights.position[:, 0].T
        flights.advance(velocity)
        ends = np.stack([here, flights.position[:, 0].T], axis=1)
        stopped += (ends[:, 0] == ends[:, 1]).all(axis=1).sum()
        legs = shapely.convex_hull(shapely.multipoints(10 * ends[..., :2]))
        leg, building = shapes.tree.query(legs, "dwithin", max(0, clearance_m - 1e-6))
        assert (shapes.heights_m[building] + clearance_m < 12 + 8 * ends[leg, :, 2].min(axis=1)).all()
        assert not shapely.dwithin(legs, zone, max(0, clearance_m - 1e-6)).any()
    assert 30 < stopped < 1100


@pytest.mark.parametrize("sources", [["city"], ["city", {"flight": {"clearance_m": 10}}], LANDING_FLEET], ids=str)
def test_a_flag_is_true_of_the_whole_move_from_the_real_position(sources):
    env = steered(*sources, {"steps": 400, "flight": {"battery_j": None}})
    world, generator = env.world, np.random.default_rng(0)
    flight = Flight(world, world.draw(generator.spawn(30)))
    for _ in range(12):
        flight.advance(generator.uniform(-0.6, 1, (30, world.formation.count, 3)))
        here = flight.position
        for flags, move in zip(flight.allowed, world.airspace.moves[:, :, None, None], strict=True):
            blocked = world.steering.move(here, move)[1]
            assert not (flags & blocked).any() and (world.formation.count > 1 or (flags | blocked).all())


@pytest.mark.parametrize("flight", [{}, {"start": [0, 0], "landing": [0, 0]}])
def test_whole_moves_within_the_mask_land_from_off_the_lattice(flight):
    world = steered("city", {"steps": 40, "flight": flight | {"battery_j": 7000}}).world
    generator = np.random.default_rng(0)
    flights = Flight(world, world.draw(generator.spawn(200)))
    for _ in range(3):
        flights.advance(generator.uniform(-1, 1, (200, 1, 3)))
    preference = generator.random(flights.allowed.shape)
    while flights.live.any():
        flights.advance((preference * flights.allowed).argmax(axis=0).T)
    assert flights.landed.all() and (flights.x % 1).any()


def test_a_fleet_never_shares_a_cell():
    env = steered("fleet", {"grid_size": 5, "fleet": {"count": 6}, "steps": 50})
    cells = np.floor(wander(env, 0) + 0.5)
    assert all(len(np.unique(step, axis=0)) == 6 for step in cells)


def test_the_goal_is_reached_anywhere_in_its_cell():
    env = steered("crossing")
    env.reset(seed=0, options={"start": [27, 32]})
    assert [env.step([0.3, 0.2])[2] for _ in range(2)] == [False, True]


def test_freshness_refuses_a_battery_that_climbing_at_speed_could_empty():
    sources = ["harvest", {"cell_m": 30, "reward": {"objective": "freshness"}, "flight": {"levels": 2}}]
    lasting = {"flight": {"battery_j": WeatherAwareUAVEnv(sources).world.most_energy_j + 1}}
    WeatherAwareUAVEnv([*sources, lasting])
    with pytest.raises(UserError, match=r"scenario\.flight\.battery_j"):
        steered(*sources, lasting)


def test_the_optimum_gives_velocities_that_earn_it():
    env = steered({"steps": 10})
    env.reset(seed=0)
    best, actions = env.optimum()
    assert sum(env.step(action)[1] for action in actions) == pytest.approx(best)


def test_the_vector_environment_flies_as_single_ones_through_a_reset():
    scenario = ["city", CONTINUOUS, {"steps": 30, "flight": {"battery_j": 2000}}]
    native = WeatherAwareUAVVectorEnv(3, scenario, "rgb_array")
    singles = gym.vector.SyncVectorEnv([lambda: WeatherAwareUAVEnv(scenario)] * 3)
    np.testing.assert_allclose(native.reset(seed=0)[0], singles.reset(seed=0)[0])
    native.action_space.seed(0)
    ends = []
    for _ in range(25):
        actions = native.action_space.sample() * [[0.1], [1], [1]]
        ours, theirs = native.step(actions), singles.step(actions)
        for own, other in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(own, other, rtol=1e-6)
        ends.append(ours[2].sum())
    assert {1, 2} & set(ends) and len(native.render()) == 3


def test_each_pettingzoo_agent_has_a_box():
    parallel_api_test = pytest.importorskip("pettingzoo.test").parallel_api_test
    from wd_lightning.sim.env.parallel import parallel_env

    env = parallel_env([*LANDING_FLEET, CONTINUOUS, {"steps": 20, "flight": {"battery_j": 5000}}])
    assert env.action_space("uav_1") == gym.spaces.Box(-1, 1, (3,))
    parallel_api_test(env, 30)
