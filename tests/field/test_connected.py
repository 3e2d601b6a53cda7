"""Missions that keep the link, on a site whose signal is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import FROM_LOGS, UNCHECKED
from made_up_site import MAP
from on_earth import HERE, changed_site, fix, in_metres, write_zones
from PIL import Image

from wd_lightning import fit, load_pilot, plan
from wd_lightning.errors import UserError
from wd_lightning.field.missions.link_map import chance_under
from wd_lightning.field.missions.route import Limits, Router
from wd_lightning.field.missions.text import describe_mission
from wd_lightning.field.safety.obstacles import Obstacles
from wd_lightning.field.survey.hearing import listened_places

WEAK, SILENT, RADIUS_M = np.array([100, 50]), np.array([100, 170]), 30
"""In the first hole the signal is 30 dB weaker, and in the second the logs have none."""
MASTS = {"west": (-150, 110, 25), "east": (350, 110, 25)}
NOISE_DB = 3


def signal_db(points):
    """(masts, points): the mean RSRP from 40 m up."""
    ranges_m = np.array([np.hypot(np.hypot(*(points - mast[:2]).T), 15) for mast in MASTS.values()])
    return -35 - 25 * np.log10(ranges_m) - 30 / (1 + np.exp((np.hypot(*(points - WEAK).T) - RADIUS_M) / 3))


def true_outage(points):
    draws = signal_db(points) + NOISE_DB * np.random.default_rng(0).standard_normal((200, 1, len(points)))
    return np.where(np.hypot(*(points - SILENT).T) < RADIUS_M, 1, (draws.max(1) < -110).mean(0))


@pytest.fixture(scope="module")
def holed_run(tmp_path_factory):
    """Learned from two flights at 10 m/s along lines 20 m apart, which cross those of the other."""
    folder, generator = tmp_path_factory.mktemp("holes"), np.random.default_rng(100)
    along = np.arange(0, 221, 10)
    lines = np.array([(x, y) for line, y in enumerate(along[::2]) for x in along[:: (-1) ** line]], float)
    for number, points in enumerate([lines, lines[:, ::-1]]):
        levels = signal_db(points) + NOISE_DB * generator.standard_normal(len(points))
        levels[:, np.hypot(*(points - SILENT).T) < RADIUS_M] = np.nan
        lat, lon = MAP.degrees(*points.T)
        log = pd.DataFrame({"time": np.arange(len(points)), "lat": lat, "lon": lon, "rel_alt": 40.0})
        log.assign(rsrp_west=levels[0], rsrp_east=levels[1]).to_csv(folder / f"{number}.csv", index=False)
    masts = [(name, *fix(*place)) for name, place in MASTS.items()]
    pd.DataFrame(masts, columns=["user", "lat", "lon", "height_m"]).to_csv(folder / "masts.csv", index=False)
    given = {"scenario.users.file": folder / "masts.csv", "scenario.reward.objective": "connected"}
    return fit(FROM_LOGS, given, logs=folder, steps=1, run_dir=folder / "run").folder


def across(run, y_m, **given):
    return plan(run, **{"start": fix(10, y_m)[:2], "end": fix(190, y_m)[:2]} | given)


def flown(summary):
    return shapely.LineString(in_metres([(point["lat"], point["lon"]) for point in summary["waypoints"]]))


def points_of(line):
    return shapely.get_coordinates(shapely.line_interpolate_point(line, np.linspace(0, 1, 200), normalized=True))


@pytest.mark.parametrize("hole", [WEAK, SILENT], ids=["weak", "silent"])
def test_the_route_goes_round_a_hole_and_its_expected_outage_is_the_true_one(holed_run, hole):
    summary = across(holed_run, hole[1]).summary()
    route, link = flown(summary), summary["link"]
    straight = shapely.LineString([(10, hole[1]), (190, hole[1])])
    assert route.distance(shapely.Point(hole)) > RADIUS_M and route.length < 1.5 * straight.length
    assert link["outage_share"] == pytest.approx(true_outage(points_of(route)).mean(), abs=0.02)
    assert link["straight"]["outage_share"] == pytest.approx(true_outage(points_of(straight)).mean(), abs=0.06)
    assert link["outage_s"] == pytest.approx(link["outage_share"] * summary["duration_s"])
    assert (link["verdict"], link["threshold_db"], link["at_risk"]) == ("kept", -110, [])
    assert not any(point["hold_s"] for point in summary["waypoints"]) and len(summary["waypoints"]) < 10


@pytest.mark.parametrize(
    ("hole", "limit", "cause"),
    [(WEAK, {"outage_weight": 0}, "weak signal"), (SILENT, {"time_s": 37, "speed_mps": 5}, "the logs lost the link")],
)
def test_a_route_through_a_hole_says_where_and_why(holed_run, hole, limit, cause):
    with pytest.warns(UserWarning, match="expected to lose the link. A longer one may keep it"):
        summary = across(holed_run, hole[1], **limit).summary()
    (stretch,) = summary["link"]["at_risk"]
    ends = in_metres([stretch["from"], stretch["to"]])
    assert cause in stretch["causes"] and stretch["worst_chance"] > 0.7 and flown(summary).length <= 185
    assert 50 < ends[0, 0] < 80 and 120 < ends[1, 0] < 150
    assert "{:.6f},{:.6f}".format(*stretch["from"]) in describe_mission(summary)


def test_the_command_says_when_zones_leave_no_way_that_keeps_the_link(cli, holed_run):
    zones = shapely.box(90, 80, 110, 300), shapely.box(90, -100, 110, 20)
    start, end = ("{},{}".format(*fix(x_m, 110)) for x_m in (10, 190))
    words = "plan", "--ckpt_path", holed_run, "--start", start, "--end", end, "--out", "mission.plan"
    with pytest.warns(UserWarning, match="The link cannot be kept"):
        text = cli(*words, "--scenario.flight.no_fly_file", write_zones("zones.geojson", *zones)).out
    assert "The link cannot be kept" in text and "the straight way, which may not be flown" in text
    assert "is under -110, which is usual" in text and np.std(Image.open("mission.png")) > 10
    items = json.loads(Path("mission.plan").read_text())["mission"]["items"]
    route = shapely.LineString(in_metres([item["params"][4:6] for item in items if item["command"] != 178]))
    assert shapely.distance(route, zones).min() > 10


def test_ground_with_no_measurement_is_named_and_avoided(holed_run):
    def with_gap(site):
        x, y = MAP.metres(*site.map.degrees(site.listened["x"].to_numpy(), site.listened["y"].to_numpy()))
        return site.listened[np.hypot(x - 100, y - 110) > 45].assign(silent=0.0)

    path, loose = changed_site(holed_run, listened=with_gap), {"logs.hole_db": -140}
    (stretch,) = across(path, 110, outage_weight=0, **loose).summary()["link"]["at_risk"]
    assert stretch["causes"] == ["nothing was measured"] and 20 < stretch["metres"] < 50
    link = across(path, 110, **loose).summary()["link"]
    assert link["unmeasured_m"] < link["straight"]["unmeasured_m"] / 4
    with pytest.warns(UserWarning, match="too old to have recorded where its logs had no signal"):
        across(changed_site(holed_run, listened=lambda _: None), 110)


def test_a_threshold_is_asked_for_where_the_signal_is_not_calibrated(holed_run):
    shifted = {"sample": lambda site: site.sample.assign(level_db=site.sample["level_db"] + 100)}
    for change in (shifted, {"columns": lambda _: {"signal": ("power_db",)}}):
        with pytest.raises(UserError, match=r"logs\.hole_db: give the level of .* The logs run from -?\d+ to -?\d+"):
            across(changed_site(holed_run, **change), 110)
    with pytest.warns(UserWarning, match="-110 is far from the logs' signals"):
        across(changed_site(holed_run, **shifted), 110, hole_db=-110)


def test_what_cannot_be_planned_is_refused(holed_run):
    refusals = {
        "end: a mission that keeps the link": {"end": None},
        "outage_sir_db: is the simulator's": {"outage_sir_db": 3},
        "values that each user keeps": {"scenario.reward.objective": "collect"},
        "hole_db: applies .* only with": {"scenario.reward.objective": "mean_rate", "hole_db": -90},
        "battery_j less mission": {"battery_j": 9000},
        "shortest way takes 36 s": {"time_s": 30, "speed_mps": 5},
    }
    for message, given in refusals.items():
        with pytest.raises(UserError, match=message):
            across(holed_run, 110, **given)
    with pytest.raises(UserError, match="connected needs the map of a real network"):
        across("default", 110, **HERE, **{"scenario.reward.objective": "connected"})
    with pytest.raises(UserError, match="a pilot does not fly to a goal"):
        load_pilot(holed_run)


def test_a_run_whose_users_keep_values_gets_no_mission_and_no_pilot():
    run = fit(UNCHECKED, HERE, {"scenario.reward.objective": "collect", "scenario.grid_size": 16}, steps=1).folder
    with pytest.raises(UserError, match="values that each user keeps"):
        plan(run, start=fix(10, 10)[:2])
    with pytest.raises(UserError, match="cannot measure the users' values"):
        load_pilot(run)


def test_the_chance_of_outage_is_that_of_rayleigh_fading():
    levels_db = 10 * np.log10(np.random.default_rng(0).exponential(size=200_000))
    for threshold_db in (-20, -10, 0, 5):
        chance = chance_under(threshold_db, levels_db.mean(), levels_db.std())
        assert chance == pytest.approx((levels_db < threshold_db).mean(), rel=0.05)


def test_a_slow_radio_or_a_missed_reading_is_no_silence():
    time_s = np.arange(200.0)
    links = pd.DataFrame({"flight": 0, "time_s": time_s, "x": 5 * time_s, "y": 0.0, "z": 40.0, "level_db": -80.0})
    links.loc[(time_s % 8 > 0) | (time_s == 40) | ((time_s > 100) & (time_s < 140)), "level_db"] = np.nan
    places = listened_places(pd.concat([links, links.assign(flight=1, level_db=np.nan)]))
    assert places["x"][places["silent"] > 0].agg(["min", "max"]).tolist() == pytest.approx([485, 715], abs=5)


def test_an_even_map_gives_one_leg_and_the_price_decides_on_a_detour():
    def route(rewards, price, time_s=1000):
        router = Router(rewards, 4, Obstacles([]), shapely.box(0, 0, 120, 120), np.array([[4.0, 12], [116, 47]]))
        return router.without_waiting(Limits(4, time_s, np.inf, 0), price)

    rewards = np.zeros((30, 30))
    assert len(route(rewards - 0.3, 40).points) == 2
    rewards[14:16, :25] = -1  # 8 m thick. The way round is about 80 m longer
    assert route(rewards, 5).points[:, 1].max() < 50 < 99 < route(rewards, 15).points[:, 1].max()
    assert route(rewards, 15, time_s=40).duration_s < 31
