"""The simulator over a table of gains, written here as another tracer would write one."""

import itertools
import json
import zipfile

import numpy as np
import pytest
from conftest import SMALL, flags
from gymnasium.utils.env_checker import check_env

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.errors import UserError

SIDE, SPOTS, CELL_M = 6, 30, 20.0
USERS_M = np.random.default_rng(0).uniform(0, SIDE * CELL_M, (SPOTS, 2))
MIDDLES_M = (np.indices((SIDE, SIDE)) + 0.5) * CELL_M
GROUND_M = np.linalg.norm(MIDDLES_M - USERS_M[..., None, None], axis=1)[..., None]
GAIN_DB = -45 - 30 * np.log10(np.hypot(GROUND_M, [40, 55])) + np.random.default_rng(1).normal(0, 1, (SPOTS, 6, 6, 2))
STATED = {"cell_m": CELL_M, "altitudes_m": [40, 55], "frequency_hz": 28e9}
ROOFS_M = np.zeros((12, 12))
ROOFS_M[2:4, 8:10], ROOFS_M[8:10, 2:4] = 45, 12  # they fill the cells [1, 4] and [4, 1]


def table(**arrays):
    arrays = {"gain_db": GAIN_DB, "users_m": USERS_M} | STATED | arrays
    np.savez("gains.npz", **{name: value for name, value in arrays.items() if value is not None})
    return {"channel.file": "gains.npz", "weather.storms": 0, "steps": 4}


def read(env, observation):
    """The UAV's cell and level, the users' spots, and their gains."""
    columns = env.world.columns
    users_m = (observation[columns.users].reshape(-1, 1, 2) + 0.5) * CELL_M
    apart_m = np.linalg.norm(users_m - USERS_M, axis=-1)
    assert apart_m.min(axis=1).max() < 1e-3
    place = *observation[columns.position].astype(int), int(observation[columns.status][:1].sum())
    return place, apart_m.argmin(axis=1), observation[columns.signals]


def test_users_stand_on_spots_and_hear_the_tables_gains():
    env, crowds = WeatherAwareUAVEnv(table() | {"channel.spots": [5, 24]}), set()
    assert (env.world.scenario.grid_size, env.world.scenario.flight.altitudes_m) == (SIDE, [40, 55])
    assert env.structure.altitude == 2 and not env.structure.symmetries
    for seed in range(20):
        env.reset(seed=seed)
        for action in np.random.default_rng(seed).integers(11, size=4):
            observation = env.step(action)[0]
            place, spots, gain_db = read(env, observation)
            assert gain_db == pytest.approx(GAIN_DB[spots, *place]) and observation in env.observation_space
        crowds.add(frozenset(spots))
    assert len(crowds) == 20 and set(map(len, crowds)) == {10} and frozenset.union(*crowds) == set(range(5, 25))


def test_between_its_entries_a_table_is_linear_in_db():
    env = WeatherAwareUAVEnv(table() | {"flight.actions": "continuous"})
    env.reset(seed=0)
    _, spots, gain_db = read(env, env.step([0.5, 0, 0.25])[0])
    assert gain_db == pytest.approx(GAIN_DB[spots, 3:5, 3].mean(axis=1) @ [0.75, 0.25])
    _, spots, gain_db = read(env, env.step([0.5, -1, 0.75])[0])
    assert gain_db == pytest.approx(GAIN_DB[spots, 4, 2, 1])


def test_one_level_of_a_table_can_be_flown():
    env = WeatherAwareUAVEnv(table() | {"flight.altitude_m": 55, "flight.levels": 1})
    (x, y, _), spots, gain_db = read(env, env.reset(seed=0)[0])
    assert gain_db == pytest.approx(GAIN_DB[spots, x, y, 1])
    check_env(env, skip_render_check=True)


def test_the_optimum_is_the_best_of_all_flights_and_rain_takes_from_the_table():
    env = WeatherAwareUAVEnv(table() | {"weather.storms": 1, "steps": 2})
    place, spots, gain_db = read(env, env.reset(seed=1)[0])
    assert 0.01 < (GAIN_DB[spots, *place] - gain_db).mean() < 2

    def earned(actions):
        env.reset(seed=1)
        return sum(env.step(action)[1] for action in actions)

    assert env.optimum()[0] == pytest.approx(max(map(earned, itertools.product(range(11), repeat=2))))


def test_the_tables_roofs_are_the_agents_map_and_close_the_air_around_them():
    env = WeatherAwareUAVEnv(table(heights_m=ROOFS_M) | {"buildings.known": "heights"})
    roofs = env.structure.buildings  # 50 pixels from the middle of the first cell to that of the last
    assert (roofs[10, 40], roofs[40, 10], roofs[25, 25]) == pytest.approx((45 / CELL_M, 12 / CELL_M, 0))
    assert np.flatnonzero(roofs[:, 40]).tolist() == list(range(5, 15))
    assert np.argwhere(~env.world.airspace.open).tolist() == [[1, 4, 0]]
    (x, y, _), spots, _ = read(env, env.reset(seed=0)[0])
    sight = env.world.towns.fixed.blocked(*(USERS_M[spots] - CELL_M / 2).T, x * CELL_M, y * CELL_M, 40)
    assert sight.any() and env.flight.losses.blocked[:, 0].tolist() == sight.tolist()
    wary = WeatherAwareUAVEnv(table(heights_m=ROOFS_M) | {"flight.clearance_m": 12}).world.airspace.open
    assert not wary[1, 4].any() and wary[4, 1].all()


def test_a_bare_table_takes_its_area_from_the_settings():
    bare = table(gain_db=GAIN_DB[..., 0].astype(np.float16), **dict.fromkeys(STATED))
    with pytest.raises(UserError, match="does not state its cell_m, altitudes_m, frequency_hz; give --scenario"):
        WeatherAwareUAVEnv(bare)
    env = WeatherAwareUAVEnv(["town", bare | {"cell_m": CELL_M}])
    assert env.world.scenario.grid_size == SIDE and env.structure.buildings is None


def test_holes_are_the_weakest_gain_and_swapped_axes_are_noticed():
    holed = GAIN_DB.copy()
    holed[:10, 3, 3], holed[10:20, 3, 3], holed[20:, 3, 3] = np.nan, -np.inf, -999
    with pytest.warns(UserWarning, match=r"2\.8% of the gains are holes"):
        env = WeatherAwareUAVEnv(table(gain_db=holed))
    assert read(env, env.reset(seed=0)[0])[2] == pytest.approx(GAIN_DB.min())
    with pytest.warns(UserWarning, match=r"as if gain_db were \[spot, y, x\]"):
        WeatherAwareUAVEnv(table(gain_db=GAIN_DB.swapaxes(1, 2)))
    with pytest.warns(UserWarning, match="not strongest near their spots"):
        WeatherAwareUAVEnv(table(gain_db=GAIN_DB[:, :, ::-1]))
    with pytest.warns(UserWarning, match="spots are under roofs"):
        WeatherAwareUAVEnv(table(heights_m=5.0 * (ROOFS_M == 0)))


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"gain_db": -GAIN_DB}, {}, "look like losses"),
        ({"gain_db": 10 ** (GAIN_DB / 10)}, {}, "look like linear gains"),
        ({"gain_db": GAIN_DB * np.nan}, {}, "has no gain above"),
        ({"gain_db": GAIN_DB[:, :5]}, {}, r"should be \(spots, x, y\)"),
        ({"gain_db": GAIN_DB.astype(object)}, {}, "should hold real numbers"),
        ({"gain_db": None, "path_gain": GAIN_DB}, {}, "has no array gain_db; it has users_m"),
        ({"users_m": USERS_M.T}, {}, r"users_m should be \(30, 2\)"),
        ({"users_m": USERS_M - 60}, {}, "outside the area"),
        ({"users_m": USERS_M.round(-2)}, {}, "twice"),
        ({"altitudes_m": [55, 40]}, {}, "should rise in even steps"),
        ({"heights_m": -ROOFS_M}, {}, "heights_m should hold heights"),
        ({}, {"cell_m": 25}, "scenario.cell_m is 25.0, but .* is a table for 20.0"),
        ({}, {"grid_size": 64}, "scenario.grid_size is 64"),
        ({}, {"channel.frequency_hz": 3.5e9}, "scenario.channel.frequency_hz is 3500000000.0"),
        ({}, {"flight.altitude_m": 100}, "give 100, 115 m, but .* has gains at 40, 55 m"),
        ({"origin_deg": [48.1, 11.5]}, {"origin_deg": [48.1001, 11.5]}, "scenario.origin_deg is"),
        ({}, {"channel.spots": [20, 30]}, "0 to 29"),
        ({}, {"users.count": 31}, "30 users are given"),
        ({}, {"users.mobility": "gauss_markov"}, "users stand still"),
        ({}, {"buildings.known": "footprints"}, "has no roofs"),
    ],
)
def test_mistakes_are_named(arrays, settings, message):
    with pytest.raises(UserError, match=message):
        WeatherAwareUAVEnv(table(**arrays) | settings)


def test_a_damaged_or_enormous_file_is_refused_unread(tmp_path):
    scenario, file = table(), tmp_path / "gains.npz"
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(UserError, match="is damaged"):
        WeatherAwareUAVEnv(scenario)
    with zipfile.ZipFile(file, "w") as archive, archive.open("gain_db.npy", "w") as array:
        np.lib.format.write_array_header_1_0(array, {"descr": "<f4", "fortran_order": False, "shape": (9999,) * 3})
    with pytest.raises(UserError, match="the limit is 200,000,000"):
        WeatherAwareUAVEnv(scenario)


def test_a_fleet_with_batteries_learns_on_some_spots_and_is_scored_on_others(cli):
    table(heights_m=ROOFS_M)
    small = {name: value for name, value in SMALL.items() if name != "scenario.grid_size"} | {"validation.episodes": 0}
    scenario = ["--scenario.channel.file", "gains.npz", "--uavs", 2, "--battery_j", 9000, "--channel.spots", "[0,19]"]
    cli("fit", *flags(small), *scenario, "--episodes", 2, "--run_dir", "run")
    scored = json.loads(cli("eval", "--ckpt_path", "run", "--channel.spots", "[20,29]", "--episodes", 2, "--json").out)
    assert scored["baselines"]["best_response"] > scored["baselines"]["random"]
