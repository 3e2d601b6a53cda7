"""The GPS pilot, and missions."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_site import MAP, MAST, MAST_DEG, signal_db
from PIL import Image

from wd_lightning import WeatherAwareUAVEnv, load_pilot, load_policy, plan
from wd_lightning.config.run import load_scenario
from wd_lightning.deployment.field import Field
from wd_lightning.deployment.route import Limits, Router
from wd_lightning.errors import UserError

HERE = {"scenario.origin_deg": MAP.origin_deg}


def fix(x_m, y_m, alt_m=100):
    return (*MAP.degrees(float(x_m), float(y_m)), alt_m)


def touches(start, end, zones):
    """By points along the leg, and not by the product's own test."""
    points = np.linspace(start, end, 2000)[:, None]
    zones = np.reshape(zones, (-1, 2, 2))
    return ((points >= zones[:, 0]) & (points <= zones[:, 1])).all(-1).any()


@pytest.mark.parametrize("name", ["noisy", "city"])
def test_the_pilot_flies_as_the_policy_does(name):
    env, policy, pilot = WeatherAwareUAVEnv(name), load_policy(name), load_pilot(name, **HERE)
    (observation, _), state, cell_m, air = env.reset(seed=3), None, env.world.scenario.cell_m, env.world.airspace
    columns, same = env.world.observer.columns, []
    policy.model.zones = policy.model.outlook.zones = pilot.policy.model.zones  # the pilot is told the zones
    while not env.ended:
        users = {i: fix(*at)[:2] for i, at in enumerate(cell_m * observation[columns.users].reshape(-1, 2))}
        here = fix(*cell_m * observation[:2], air.altitude_m[env.flight.place])
        time_s = 1000 + env.flight.step * env.world.scenario.step_s
        lat, lon, alt_m = pilot.step(time_s, here, users, dict(enumerate(observation[columns.signals])))
        there = air.destination[:, env.flight.place]
        cells = np.column_stack([air.x[there], air.y[there], air.altitude_m[there]])
        taken = np.abs(cells - [*MAP.metres(lat, lon) / cell_m, alt_m]).sum(1).argmin()
        action, state = policy.predict(observation, state)
        same.append(there[action] == there[taken])
        observation, *_, info = env.step(taken)
    assert np.mean(same) > 0.98 and info.get("landed", True)


def test_the_pilot_goes_round_a_zone_that_it_never_trained_with():
    zone = [100, 90, 120, 140]
    pilot, point = load_pilot("default", **HERE, **{"scenario.flight.no_fly_m": [zone]}), np.array([80.0, 110])
    for second in range(45):
        goal = MAP.metres(*pilot.step(second, fix(*point), {"a": fix(170, 110)[:2]})[:2])
        assert not touches(point, goal, zone)
        point = goal
    assert point[0] > 120


def test_no_fix_however_odd_gets_a_waypoint_outside_the_area_or_through_a_zone():
    zones, generator = [[50, 50, 90, 130], [91, 100, 200, 103], [0, 200, 30, 256]], np.random.default_rng(0)
    pilot, time_s = load_pilot("noisy", **HERE, **{"scenario.flight.no_fly_m": zones}), 0.0
    for point in generator.uniform(-15, 270, (200, 2)):
        time_s += generator.choice([-1, 0.1, 1, 1, 30])
        users = {name: fix(*generator.uniform(0, 256, 2))[:2] for name in "abc" if generator.random() < 0.7}
        gains = {name: generator.choice([None, np.nan, -115.0]) for name in "abcd"}
        goal = MAP.metres(*pilot.step(time_s, fix(*point), users, gains)[:2])
        assert (goal > 0).all() and (goal < 256).all() and not touches(goal, goal, zones)
        assert touches(point, point, zones) or not touches(point, goal, zones)


def test_missing_and_wrong_fixes():
    with pytest.raises(UserError, match="origin_deg"):
        load_pilot("default")
    pilot = load_pilot("default", **HERE)
    with pytest.raises(UserError, match="fix: the first step"):
        pilot.step(0, None)
    waypoint = pilot.step(0, fix(20, 20), {"a": fix(200, 200)[:2]})
    assert pilot.step(1, None) == pilot.step(2, (np.nan,) * 3) == waypoint != fix(20, 20)
    with pytest.warns(UserWarning, match="no known user.*there are a"):
        pilot.step(2, None, gains_db={"b": -100})
    with pytest.raises(UserError, match="gains_db: should be a mapping"):
        pilot.step(2, None, gains_db=-100.0)
    with pytest.raises(UserError, match=r"fix: .* 744 m outside the area"):
        pilot.step(3, fix(1000, 20))


def test_a_clock_that_is_set_back_and_a_battery_that_is_reported():
    pilot, place, users = load_pilot("city", **HERE), fix(60, 60), {"a": fix(400, 100)[:2]}
    for time_s in (86_396, 86_398, 0, 2, 4):
        place = pilot.step(time_s, place, users, battery_j=np.nan)
    assert pilot.steps == 4 and 28_000 < pilot.battery_j < 29_000 and not pilot.must_land
    pilot.step(4.5, place, battery_j=1500)
    for time_s in range(6, 20, 2):
        place = pilot.step(time_s, place)
    assert pilot.must_land and MAP.metres(*place[:2]) == pytest.approx([60, 60], abs=0.01)


def test_a_pilot_from_logs_seeks_the_antennas_lobe(site_run):
    pilot, place = load_pilot(site_run), np.array([20.0, 170, 40])
    for step in range(40):
        gains = {"mast": signal_db(place[None])[0]}
        lat, lon, place[2] = pilot.step(step * pilot.scenario.step_s, fix(*place), {"mast": MAST_DEG}, gains)
        place[:2] = MAP.metres(lat, lon)
    assert signal_db(place[None])[0] > signal_db(MAST[None] + [1, 0, 30])[0] - 4


rectangles = st.tuples(st.floats(0, 75), st.floats(0, 75), st.floats(0.1, 40), st.floats(0.1, 40))


@given(st.lists(rectangles, min_size=1, max_size=5), st.integers(0, 999))
def test_no_leg_touches_a_zone_and_the_limits_hold(rectangles, seed):
    zones, generator = [(x, y, x + wide, y + high) for x, y, wide, high in rectangles], np.random.default_rng(seed)
    field = Field(load_scenario({"grid_size": 20, "steps": 60, "flight.no_fly_m": zones}), MAP.origin_deg)
    start, end = [point for point in generator.uniform(0, 80, (200, 2)) if not touches(point, point, zones)][:2]
    try:
        route = Router(field, generator.random(400) + field.air.x / 10, start, end).best(Limits(30, 4, 60, 14_000))
    except UserError as error:
        assert "cut it off" in str(error) and touches(start, end, np.add(zones, [-4, -4, 4, 4]))
        return
    assert not any(touches(*leg, zones) for leg in pairwise(route.points))
    assert (route.points[[0, -1]] == [start, end]).all() and route.points.min() >= 0 and route.points.max() <= 80
    flying_s = np.hypot(*np.diff(route.points, axis=0).T).sum() / 4
    assert flying_s + route.holds_s.sum() <= 60 and route.energy_j <= 14_000


def test_a_straight_run_is_one_leg_and_spare_time_is_spent_at_the_best_place():
    field = Field(load_scenario({"grid_size": 20}), MAP.origin_deg)
    rewards = -np.hypot(field.air.x - 15, field.air.y - 5)
    route = Router(field, rewards, np.array([20.0, 20]), np.array([60.0, 60])).best(Limits(30, 4, 100, np.inf))
    assert route.points.tolist() == [[20, 20], [60, 20], [60, 60]] and route.holds_s.tolist() == [0, 80, 0]


def test_with_no_time_for_a_detour_the_route_is_the_shortest():
    field = Field(load_scenario({"grid_size": 20}), MAP.origin_deg)
    router = Router(field, field.air.y * 1.0, np.array([4.0, 4]), np.array([76.0, 4]))
    assert router.best(Limits(30, 4, 19, np.inf)).points.tolist() == [[4, 4], [76, 4]]
    with pytest.raises(UserError, match="the shortest way takes 18 s"):
        router.best(Limits(30, 4, 17, np.inf))


def imported_by_mavsdk(path):
    """It imports for a vehicle, so it is handed one's heartbeat, as bytes and through no socket."""
    from mavsdk import ComponentType, Configuration, Mavsdk
    from mavsdk.plugins.mission_raw import MissionRaw
    from pymavlink.dialects.v20 import common

    link = common.MAVLink(None, 1, 1)
    with Mavsdk(Configuration.create_with_component_type(ComponentType.GROUND_STATION)) as station:
        station.add_any_connection("raw://")
        station.pass_received_raw_bytes(link.heartbeat_encode(2, common.MAV_AUTOPILOT_PX4, 0, 0, 3).pack(link))
        return MissionRaw(station.first_autopilot(10)).import_qgroundcontrol_mission(str(Path(path).resolve()))


def test_a_mission_loads_in_the_ground_stations_libraries(cli, site_run):
    from pymavlink import mavwp

    start, end = ("{},{}".format(*fix(*at)) for at in ((10, 10), (190, 20)))
    zone = "--scenario.flight.no_fly_m", "[[50, 20, 80, 90]]"
    words = "plan", "--ckpt_path", site_run, "--start", start, "--end", end, *zone, "--altitude_m", 42
    summary = json.loads(cli(*words, "--out", "m.plan", "--json").out)
    assert "a pilot must review" in cli(*words, "--out", "m.waypoints").out and np.std(Image.open("m.png")) > 10
    cli(*words, "--out", "m.geojson")
    points = np.array([[point["lat"], point["lon"]] for point in summary["waypoints"]])
    held = points[np.argmax([point["hold_s"] for point in summary["waypoints"]])]
    np.testing.assert_allclose(MAP.metres(*points[[0, -1]].T).T, [[10, 10], [190, 20]], atol=0.01)
    assert signal_db(np.r_[MAP.metres(*held), 42][None])[0] > signal_db(MAST[None] + [1, 0, 32])[0] - 4

    loader, imported = mavwp.MAVWPLoader(), imported_by_mavsdk("m.plan")
    loader.load("m.waypoints")
    for items, scale in ((loader.wpoints[1:], 1), (imported.mission_items, 1e7)):
        assert [item.command for item in items] == [22, 178, *[16] * (len(points) - 1), 21]
        flown = [items[0], *items[2:-1]]
        np.testing.assert_allclose([[item.x / scale, item.y / scale] for item in flown], points, atol=2e-7, rtol=0)
        assert {(item.frame in (3, 6), item.z, item.autocontinue) for item in flown} == {(True, 42, 1)}
    assert [item.command for item in imported.geofence_items] == [5001] * 4 + [5002] * 4
    assert (
        json.loads(Path("m.geojson").read_text())["features"][0]["geometry"]["coordinates"] == points[:, ::-1].tolist()
    )


def test_a_mission_says_where_it_leaves_the_logs(site_run):
    mission = plan(site_run, start=fix(10, 10)[:2])
    assert mission.summary()["uncovered"] == []
    sample = mission.site.sample
    sample.drop(sample.index[sample["x"] > 30], inplace=True)
    assert sum(leg["metres"] for leg in mission.summary()["uncovered"]) > 50


def test_a_simulated_scenario_gets_a_mission_within_its_battery(cli):
    Path("users.csv").write_text("lat,lon\n45.0000,7.0000\n45.0004,7.0006\n")
    settings = "--scenario.users.file", "users.csv", "--steps", 1, "--validation.episodes", 0
    assert "Origin:      44.9990482,6.9986766" in cli("fit", *settings, "--run_dir", "run").out
    Path("users.csv").unlink()
    assert load_pilot("run").site.origin_deg == pytest.approx((44.9990482, 6.9986766))
    with pytest.warns(UserWarning, match="users are random"):
        mission = plan("city", start=fix(60, 60)[:2], **HERE)
    zones = mission.field.scenario.flight.no_fly_m
    assert mission.route.energy_j <= 30_000 and not any(touches(*leg, zones) for leg in pairwise(mission.route.points))
    for start, message in (((150, 100), r"start: .*no_fly_m\[0\]"), ((900, 0), "start: .* outside the area")):
        with pytest.raises(UserError, match=message):
            plan("city", start=fix(*start)[:2], **HERE)
