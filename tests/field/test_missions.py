"""Missions: what they keep clear of, their limits, and their files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st
from made_up_site import MAP, MAST, signal_db
from on_earth import HERE, changed_site, fix, hillside, in_metres, write_zones
from PIL import Image

from wd_lightning import load_pilot, plan
from wd_lightning.errors import UserError
from wd_lightning.field.missions.mission import Missions
from wd_lightning.field.missions.route import Limits, Router
from wd_lightning.field.safety.obstacles import Obstacles
from wd_lightning.field.survey.ground import flown_places
from wd_lightning.formats.missions import as_geojson, as_plan

HOME = fix(10, 10)[:2]
SERVING = HERE | {"scenario.users.positions_m": [[200, 200]]}


def as_uploaded(mission):
    """The route, the fence's outline and its zones, read back from the .plan file, in metres."""
    written = json.loads(as_plan(mission.itinerary()))
    stops = [item["params"][4:6] for item in written["mission"]["items"] if item["command"] != 178]
    area, *zones = (shapely.Polygon(in_metres(fence["polygon"])) for fence in written["geoFence"]["polygons"])
    assert [fence["inclusion"] for fence in written["geoFence"]["polygons"]] == [True] + [False] * len(zones)
    return shapely.LineString(in_metres(stops)), area, zones


def star(generator, centre, radius_m, corners):
    angles = np.sort(generator.uniform(0, 2 * np.pi, corners))
    radii = radius_m * generator.uniform(0.6, 1, corners)
    return shapely.make_valid(
        shapely.Polygon(centre + (radii * [np.cos(angles), np.sin(angles)]).T), method="structure"
    )


@settings(max_examples=20)
@example(5041, 0)  # a zone with a spike that simplifying cuts off
@given(st.integers(0, 9999), st.sampled_from([0, 3, 10, 17]))
def test_no_leg_comes_within_the_clearance_of_a_polygon_a_mast_or_a_fence(site_run, seed, clearance_m):
    generator = np.random.default_rng(seed)
    zones = [star(generator, generator.uniform(40, 160, 2), 25, generator.choice([3, 7, 60])) for _ in range(3)]
    area, masts = star(generator, np.array([100, 100]), 170, 40), generator.uniform(20, 180, (4, 2))
    path = changed_site(site_run, masts=lambda site: tuple((*site.map.metres(*fix(*at)[:2]), 60.0) for at in masts))
    hazards = shapely.GeometryCollection([*zones, *shapely.points(masts), area.boundary])
    places = shapely.points(generator.uniform(10, 190, (300, 2)))
    start, end = places[(shapely.distance(places, hazards) > clearance_m + 9) & area.covers(places)][:2]
    files = {"no_fly_file": write_zones("zones.geojson", *zones), "area_file": write_zones("area.geojson", area)}
    ends = {"start": fix(start.x, start.y)[:2], "end": fix(end.x, end.y)[:2]}
    try:
        mission = plan(path, **ends, **files, clearance_m=clearance_m, near_logs_m=200, time_s=150, battery_j=40_000)
    except UserError as error:
        room = shapely.get_parts((area - hazards.buffer(clearance_m + 9)) & shapely.box(10, 10, 190, 190))
        assert "cut it off" in str(error) and not (shapely.covers(room, start) & shapely.covers(room, end)).any()
        return
    route, outline, excluded = as_uploaded(mission)
    assert min(route.distance(shape) for shape in (hazards, outline.boundary, *excluded)) > clearance_m
    assert outline.covers(route) and area.buffer(0.01).covers(outline)
    assert (shapely.union_all(zones) & outline).difference(shapely.union_all(excluded).buffer(0.01)).is_empty
    assert route.length / mission.speed_mps + mission.route.holds_s.sum() <= 150.01
    assert mission.route.energy_j <= 0.85 * 40_000


def router(rewards, start, end):
    return Router(rewards, 4, Obstacles([]), shapely.box(0, 0, 80, 80), np.array([start, end], float))


def test_a_straight_run_is_one_leg_and_spare_time_is_spent_at_the_best_place():
    x, y = np.indices((20, 20))
    route = router(-np.hypot(x - 15, y - 5), (20, 20), (60, 60)).best(Limits(4, 100, np.inf, 0))
    assert route.points.tolist() == [[20, 20], [60, 20], [60, 60]] and route.holds_s.tolist() == [0, 80, 0]


def test_with_little_time_the_route_goes_as_far_as_it_can_and_with_none_it_is_the_shortest():
    uphill = router(np.indices((20, 20))[1] * 1.0, (4, 4), (76, 4))
    assert 20 < uphill.best(Limits(4, 26, np.inf, 0)).points[:, 1].max() < 42
    assert uphill.best(Limits(4, 18, np.inf, 0)).points.tolist() == [[4, 4], [76, 4]]
    with pytest.raises(UserError, match="the shortest way takes 18 s"):
        uphill.best(Limits(4, 17, np.inf, 0))
    with pytest.raises(UserError, match=r"battery_j less mission\.reserve is 2,000"):
        uphill.best(Limits(4, 60, 2000, 0))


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
    text = cli(*words, "--out", "m.waypoints").out
    assert "FENCE_ENABLE 1, FENCE_TYPE 5, FENCE_ALT_MAX 52" in text and "GF_MAX_VER_DIST 52" in text
    assert "a pilot must review" in text and np.std(Image.open("m.png")) > 10
    cli(*words, "--out", "m.geojson")
    points = np.array([[point["lat"], point["lon"]] for point in summary["waypoints"]])
    held = points[np.argmax([point["hold_s"] for point in summary["waypoints"]])]
    np.testing.assert_allclose(MAP.metres(*points[[0, -1]].T).T, [[10, 10], [190, 20]], atol=0.01)
    assert signal_db(np.r_[MAP.metres(*held), 42][None])[0] > signal_db(MAST[None] + [1, 0, 32])[0] - 4

    loader, imported = mavwp.MAVWPLoader(), imported_by_mavsdk("m.plan")
    loader.load("m.waypoints")
    for items, scale in ((loader.wpoints[1:], 1), (imported.mission_items, 1e7)):
        assert [item.command for item in items] == [22, 16, 178, *[16] * (len(points) - 1), 21]
        flown = [items[1], *items[3:-1]]
        np.testing.assert_allclose([[item.x / scale, item.y / scale] for item in flown], points, atol=2e-7, rtol=0)
        assert {(item.frame in (3, 6), item.z, item.autocontinue) for item in flown} == {(True, 42, 1)}
    assert [item.command for item in imported.geofence_items] == [5001] * (summary["fence"]["corners"] - 4) + [5002] * 4
    assert (
        json.loads(Path("m.geojson").read_text())["features"][0]["geometry"]["coordinates"] == points[:, ::-1].tolist()
    )


def test_the_firmware_and_the_speed():
    with pytest.warns(UserWarning, match="over the 12 that PX4"):
        mission = plan("default", start=HOME, speed_mps=20, firmware="px4", **SERVING)
    assert mission.summary()["parameters"] == {"px4": {"GF_MAX_VER_DIST": 110, "MPC_XY_VEL_MAX": 20}}
    for firmware, number, yaw in (("px4", 12, None), ("ardupilot", 3, 0)):
        written = json.loads(as_plan(mission.itinerary()._replace(firmware=firmware)))["mission"]
        assert (written["firmwareType"], written["items"][1]["params"][3]) == (number, yaw)


def test_geojson_is_cut_at_the_antimeridian():
    mission = plan("default", start=(-16.7999, 179.9991), **SERVING | {"scenario.origin_deg": [-16.8, 179.999]})
    shapes = shapely.get_parts(shapely.from_geojson(as_geojson(mission.itinerary())))
    west, _, east, _ = shapely.bounds(shapely.get_parts(shapes)).T
    assert (east - west).max() < 0.003 and shapes[0].geom_type == "MultiLineString" and len(shapes[-1].geoms) == 2


def test_a_mast_is_passed_over_only_if_it_is_known_to_be_low(site_run):
    held = plan(site_run, start=HOME).route
    best = held.points[held.holds_s.argmax()]
    for top_m, least_m in ((20, 0), (35, 10), (np.nan, 10)):
        mission = plan(changed_site(site_run, masts=lambda _, top_m=top_m: ((*best, top_m),)), start=HOME)
        assert least_m <= shapely.LineString(mission.route.points).distance(shapely.Point(best)) < least_m + 6
    beside = changed_site(site_run, masts=lambda site: ((*site.map.metres(*fix(14, 10)[:2]), 20),))
    with pytest.raises(UserError, match=r"start: is within scenario.flight.clearance_m.*top is 20 m up"):
        plan(beside, start=HOME)


@pytest.mark.parametrize("with_terrain", [True, False])
def test_a_mission_does_not_fly_into_a_hillside(site_run, with_terrain):
    path = changed_site(site_run, flown=lambda site: hillside(site, 50, with_terrain))
    route, _, _ = as_uploaded(plan(path, start=HOME))
    assert 40 < route.bounds[2] < 80  # where the ground is 15 m up
    with pytest.raises(UserError, match=r"end: .*terrain.*raise altitude_m"):
        plan(path, start=HOME, end=fix(150, 90)[:2])
    with pytest.warns(UserWarning, match="has not learned of 120 m"):
        assert as_uploaded(plan(path, start=HOME, altitude_m=120))[0].bounds[2] > 100


def test_the_altitude_is_above_the_start(site_run):
    def valley(site):
        return site.flown.assign(terrain_z=np.where(site.flown["y"] > 120, -30.0, 0.0))

    assert plan(changed_site(site_run, flown=valley), start=fix(100, 170)[:2]).altitude_m == 70


def test_a_height_in_doubt_is_refused(site_run):
    with pytest.raises(UserError, match=r"altitude_m: the logs flew at 40 m.*mission\.near_logs_m"):
        plan(site_run, start=HOME, altitude_m=20)
    path = changed_site(site_run, height_doubt=lambda _: "they are above the ground")
    with pytest.raises(UserError, match=r"scenario.flight.altitude_m: .* since they are above the ground"):
        plan(path, site_run / "config.yaml", start=HOME)
    assert plan(path, start=HOME, altitude_m=44).altitude_m == 44


def test_a_mission_and_its_fence_keep_near_the_ground_that_was_flown(site_run):
    def corridor(site):
        x, y = site.map.metres(*np.transpose([fix(x_m, 10)[:2] for x_m in (10, 100, 190)]))
        return flown_places(pd.DataFrame({"flight": 0, "time_s": [0, 20, 40], "x": x, "y": y, "z": 40.0}))

    path = changed_site(site_run, flown=corridor, sample=lambda site: site.sample[:0])
    ends = {"start": HOME, "end": fix(190, 10)[:2]}
    route, outline, _ = as_uploaded(plan(path, **ends, near_logs_m=20))
    assert 20 < route.bounds[3] <= 30 and outline.bounds[3] < 41
    with pytest.raises(UserError, match=r"end: is over 50 m from every logged flight.*mission\.near_logs_m"):
        plan(path, start=HOME, end=fix(100, 100)[:2])
    assert plan(site_run, start=HOME).summary()["uncovered"] == []
    assert sum(leg["metres"] for leg in plan(path, **ends, near_logs_m=None).summary()["uncovered"]) > 50


def test_the_runs_zones_stay_when_others_are_given(cli):
    own, added = shapely.box(80, 80, 120, 120), shapely.box(130, 140, 170, 180)
    world = "--scenario.origin_deg", list(MAP.origin_deg), "--scenario.users.positions_m", [[200, 200]]
    zones = "--no_fly_file", write_zones("own.geojson", own), "--no_fly_m", [[30, 40, 50, 60]]
    cli("fit", *world, *zones, "--steps", 1, "--validation.episodes", 0, "--run_dir", "run")
    more = {"no_fly_file": write_zones("added.geojson", added), "no_fly_m": [[200, 20, 220, 40]]}

    def fenced(**given):
        route, _, excluded = as_uploaded(plan("run", start=HOME, **given))
        assert shapely.distance(route, excluded).min() > 10
        return sorted(round(zone.bounds[0]) for zone in excluded)

    assert fenced(**more) == [30, 80, 130, 200] and fenced(no_fly_m=[], no_fly_file=None) == [30, 80]
    Path("own.geojson").rename("moved.geojson")
    with pytest.raises(UserError, match=r"own\.geojson is missing.*mission\.keep_zones"):
        fenced(**more)
    assert fenced(no_fly_file="moved.geojson") == [30, 80]
    with pytest.warns(UserWarning, match=r"the run's .*own\.geojson is dropped"):
        assert fenced(**more, keep_zones=False) == [130, 200]
    write_zones("own.geojson", added)
    with pytest.raises(UserError, match="has changed since the run read it"):
        fenced()
    assert fenced(no_fly_file="own.geojson") == [30, 130]


def test_a_flight_in_the_hole_of_a_zone_is_fenced_in_by_it():
    hole = shapely.box(-20, -20, 100, 120)
    zone = write_zones("ring.geojson", shapely.box(-500, -500, 500, 500) - hole)
    route, outline, excluded = as_uploaded(plan("default", start=HOME, no_fly_file=zone, **SERVING))
    assert not excluded and hole.buffer(0.01).covers(outline) and route.bounds[2:] == pytest.approx((88, 108), abs=0.1)


def test_a_zone_of_many_vertices_gets_a_fence_that_an_autopilot_can_store():
    zone = shapely.Point(110, 110).buffer(50, quad_segs=2500)
    route, _, (excluded,) = as_uploaded(plan("default", start=HOME, no_fly_file=write_zones("z.json", zone), **SERVING))
    assert len(excluded.exterior.coords) <= 33 and zone.buffer(1.5).covers(excluded) and excluded.covers(zone)
    assert 10 < route.distance(excluded) < 15


def test_a_simulated_scenario_gets_a_mission_within_its_battery(cli):
    Path("users.csv").write_text("lat,lon\n45.0000,7.0000\n45.0004,7.0006\n")
    given = "--scenario.users.file", "users.csv", "--steps", 1, "--validation.episodes", 0
    assert "Origin:      44.9990482,6.9986766" in cli("fit", *given, "--run_dir", "run").out
    Path("users.csv").unlink()
    assert load_pilot("run").site.origin_deg == pytest.approx((44.9990482, 6.9986766))
    with pytest.warns(UserWarning, match="users are random"):
        mission = plan("city", start=fix(60, 60)[:2], **HERE)
    route, _, zones = as_uploaded(mission)
    assert 25_000 < mission.route.energy_j <= 25_500 and len(zones) == 3 and shapely.distance(route, zones).min() > 10
    refusals = {(150, 100): r"start: .*no_fly_m\[0\]", (125, 100): "start: .*clearance_m", (900, 0): "outside the area"}
    for start, message in refusals.items():
        with pytest.raises(UserError, match=message):
            plan("city", start=fix(*start)[:2], **HERE)


@pytest.mark.usefixtures("unrendered")
def test_saving_replaces_only_a_missions_own_files():
    zone = write_zones("zone.geojson", shapely.box(80, 80, 120, 120))
    mission = plan("default", start=HOME, no_fly_file=zone, **SERVING)
    for theirs, out in (("site.png", "site.plan"), ("old.plan", "old.plan"), ("zone.geojson", "zone.geojson")):
        if theirs != zone:
            Path(theirs).write_bytes(b"the user's")
        before = {path: path.read_bytes() for path in Path().iterdir()}
        with pytest.raises(UserError, match=theirs):
            mission.save(out)
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
    Missions([mission] * 3).save("team/m.plan")
    Missions([mission] * 2).save("team/m.plan")
    assert sorted(path.name for path in Path("team").glob("m*")) == ["m_1.plan", "m_1.png", "m_2.plan", "m_2.png"]


def test_a_mast_in_a_file_of_users_is_kept_clear_of():
    Path("towers.csv").write_text("name,lat,lon,height_ft\ntower,{},{},320\n".format(*fix(100, 100)[:2]))
    route, _, _ = as_uploaded(plan("default", start=HOME, **HERE, **{"scenario.users.file": "towers.csv"}))
    assert 10 < route.distance(shapely.Point(100, 100)) < 15


def test_a_runs_rectangles_do_not_follow_other_users(cli):
    for name, lat in (("own.csv", 45.0), ("other.csv", 45.0007)):
        Path(name).write_text(f"lat,lon\n{lat},7.0\n")
    given = "--scenario.users.file", "own.csv", "--no_fly_m", [[30, 40, 50, 60]], "--validation.episodes", 0
    cli("fit", *given, "--steps", 1, "--run_dir", "run")
    with pytest.raises(UserError, match=r"origin_deg: other users would move the area.*44\.998"):
        plan("run", start=(45, 7), **{"scenario.users.file": "other.csv"})
