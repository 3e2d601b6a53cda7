from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import SMALL, flags

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.config.scenario import Users
from wd_lightning.errors import UserError
from wd_lightning.formats.fixes import read_fixes


def users_m(text, encoding="utf-8", steps=2, **settings):
    """(moments, users, 2)"""
    Path("users.csv").write_bytes(text.encode(encoding))
    env = WeatherAwareUAVEnv({"steps": steps, "step_s": 5, "users": {"file": "users.csv", **settings}})
    env.reset()
    return 4 * env.flight.drawn.positions.transpose(0, 2, 1)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y\n10.5,20\n30,40.25\n", "utf-8"),
        ("X;Y\r\n10,5;20\r\n30;40,25\r\n", "utf-8-sig"),
        ('Survey of x and y, café\n\nname,y (m),note,x_m\nA,20,"a, b",10.5\n,,,\n\nB,40.25,,30', "cp1252"),
        ("x\ty\n10.5\t20\n30\t40.25\n", "utf-16"),
        ('sep=,\n"x","y"\n"10,5", 20\n3e1,"40,25"\n', "utf-8"),
        ("x,y,place\n10.5,20,ポート\n30,40.25,広場\n", "shift_jis"),
        ("x,y,place\r10.5,20,Šťastná\r30,40.25,Náměstí\r", "cp1250"),
        ("Users by x and y\nname   x     y  height\nkiosk 10.5  20  1.5\ngate  30    40.25  2\n", "utf-8"),
        ('x,y,fare,note\n10.5,20,low,"two\nlines"\n30,40.25,average,,\n', "utf-8"),
    ],
)
def test_positions_as_people_save_them(text, encoding):
    assert users_m(text, encoding).tolist() == [[[10.5, 20], [30, 40.25]]]


def test_degrees_become_metres():
    # On WGS 84 at 45°, a degree north is 111,132 m and a degree east 78,847 m.
    np.testing.assert_allclose(
        np.diff(users_m("Latitude,lng\n45,7\n45.001,7.002\n")[0], axis=0), [[157.69, 111.13]], atol=0.01
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("0", "10"),
        ("2024-02-01T10:00:00Z", "2024-02-01T11:00:10+01:00"),
        ("01/02/2024 10:00:00", "01/02/2024 10:00:10"),
        ("01.02.2024 23:59:55", "02.02.2024 00:00:05"),
        ("1/31/2024 11:59:55 PM", "2/1/2024 12:00:05 AM"),
        ("1714564800000", "1714564810000"),
        ("1714564800000000000", "1714564810000000000"),
        ("20240501120055", "20240501120105"),
        ("20240501120055000", "20240501120105000"),
        ("240501120055", "240501120105"),
        ("20240501T120055", "20240501T120105"),
        ("23:59:55", "00:00:05"),
        ("11:59:55 PM", "12:00:05 AM"),
        ("59:55.0", "00:05.0"),
        ("1 Feb 2024 10:00:00", "1 Feb 2024 10:00:10.0"),
    ],
)
def test_tracks_are_interpolated(first, second):
    text = f"user,time,x,y\nb,{second},20,0\na,{first},4,4\nb,{first},0,0\na,{second},4,12\n"
    assert users_m(text).tolist() == [[[0, 0], [4, 4]], [[10, 0], [4, 8]], [[20, 0], [4, 12]]]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("vehicle_id,time_ms,x,y\n1,0,10,20\n1,10000,30,20\n", {}),
        ("trajectory_id,t,x,y\n1,0,10,20\n1,5,19.8,20\n1,5,20.2,20\n1,7,,\n1,10,30,20\n", {}),
        ("Date;Time;User;x;y\n31.12.2024;23:59:55;a;10;20\n01.01.2025;00:00:05;a;30;20\n", {}),
        ("user,time,x,y\nAnna,0,10,20\nAnna,3,NaN,NA\nanna ,10,30,20\n", {}),
        ("user,date,time,x,y\na,2024-01-01,86395,10,20\na,2024-01-02,5,30,20\n", {"time_unit": "s"}),
        ("user,time,x,y\n007,0,10,20\n7,0,1,1\n007,10,30,20\n7,10,1,1\n", {"only": ["007"]}),
        ("id,frame,x,y\n1,0,10,20\n1,250,30,20\n", {"time_column": "frame", "time_unit": 0.04}),
        (
            "time,E,N\n0,510,920\n10,530,920\n",
            {"user_column": "none", "x_column": "E", "y_column": "n", "corner_m": [500, 900]},
        ),
        ("user,time,x,y\na,12:55,10,20\na,13:05,30,20\n", {"time_unit": "mm:ss"}),
        ("user,time,x,y\na,235955,10,20\na,000005,30,20\n", {"time_unit": "hhmmss"}),
    ],
)
def test_a_track_under_other_names_and_units(text, settings):
    np.testing.assert_allclose(users_m(text, **settings), [[[10, 20]], [[20, 20]], [[30, 20]]])


def test_settings_settle_what_is_doubtful():
    apart = np.diff(users_m("X,Y\n7.0000,45.0000\n7.0020,45.0010\n", lon_column="X", lat_column="Y")[0], axis=0)
    np.testing.assert_allclose(apart, [[157.69, 111.13]], atol=0.01)
    assert users_m("id,floor,x,y\n1,0,1,1\n1,2,2,2\n", time_column="none").shape == (1, 2, 2)
    assert users_m("name,fid,x,y\nbench,1,1,1\ngate,2,2,2\nbench,3,3,3\n").shape == (1, 3, 2)
    with pytest.raises(UserError, match="time_column is tick, but the columns are x, y"):
        users_m("x,y\n1,2\n", time_column="tick")


@pytest.mark.parametrize("text", ['x,y,h\n"1,250",980,1.5\n', "x;y;h\n1.250;980;1,5\n", "x;y\n1.250,0;980\n"])
def test_another_number_shows_the_decimal_mark(text):
    assert users_m(text, corner_m=[1200, 900]).tolist() == [[[50, 80]]]


def test_hemispheres_and_rows_with_no_fix():
    text = "user,time,lat,NS,lon,EW\na,0,45.001,S,7,W\na,4,0,,0,\na,10,45,S,7.002,W\n"
    np.testing.assert_allclose(np.diff(users_m(text)[::2, 0], axis=0), [[-157.69, 111.13]], atol=0.01)


def test_a_setting_for_tracks_is_named_where_users_stand_still():
    with pytest.warns(UserWarning, match="max_gap_s has no effect"):
        users_m("x,y\n1,2\n", max_gap_s=5)


def test_gpx():
    points = "".join(
        f'<trkpt lat="{lat}" lon="7"><time>2024-05-01T12:00:{second}Z</time></trkpt>'
        for lat, second in ((45, "00"), (45.001, "10"))
    )
    Path("walk.GPX").write_text(
        f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>{points}</trkseg></trk></gpx>'
    )
    np.testing.assert_allclose(np.diff(users_m("", file="walk.GPX")[:, 0], axis=0), [[0, 55.57]] * 2, atol=0.01)


def waypoint_names(name, declared, encoding):
    gpx = f'<?xml version="1.0" encoding="{declared}"?><gpx><wpt lat="45" lon="7"><name>{name}</name></wpt></gpx>'
    Path("users.gpx").write_bytes(gpx.encode(encoding))
    return read_fixes(Users(file="users.gpx")).rows["user"].tolist()


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Zoë", "ISO-8859-1"), ("Šťastná", "windows-1250"), ("広場", "Shift_JIS"), ("広場", "UTF-16"), ("Zoë", "UTF-8")],
)
def test_gpx_is_read_in_the_encoding_that_it_declares(name, encoding):
    assert waypoint_names(name, encoding, encoding) == [name]


@pytest.mark.parametrize("declared", ["UTF-8", "no-such-encoding"])
def test_gpx_in_another_encoding_than_it_declares_is_refused(declared):
    with pytest.raises(UserError, match="encoding that its first line declares"):
        waypoint_names("Zoë", declared, "ISO-8859-1")


def test_users_join_and_leave_and_share_the_band_meanwhile():
    """Each step earns what it would in a world of only those who are there."""
    text = "user,time,x,y\na,0,40,40\na,20,40,40\nb,10,80,200\nb,15,80,200\n"
    assert np.isnan(users_m(text, steps=4)[:, 1, 0]).tolist() == [True, True, False, False, True]
    for objective in ("mean_rate", "worst_rate", "proportional_fair", "coverage"):
        world = {"steps": 4, "weather.storms": 0, "reward.objective": objective}
        env = WeatherAwareUAVEnv(world | {"step_s": 5, "users.file": "users.csv"}, "rgb_array")
        assert np.isnan(env.reset()[0]).nonzero()[0].tolist() == [4, 5, 7] and env.render().any()
        expected = []
        for users in ([[40, 40]], [[40, 40], [80, 200]]):
            (still := WeatherAwareUAVEnv(world | {"users.positions_m": users})).reset()
            expected.append(still.step(0)[1])
        assert [env.step(0)[1] for _ in range(4)] == pytest.approx([expected[i] for i in (0, 1, 1, 0)])
        best, actions = env.optimum()
        env.reset()
        assert sum(env.step(action)[1] for action in actions) == pytest.approx(best)


@pytest.mark.usefixtures("unrendered")
def test_an_agent_trains_and_is_scored_among_users_who_come_and_go(cli):
    Path("users.csv").write_text("user,time,x,y\na,0,4,4\na,14,9,4\nb,5,60,60\nb,9,50,60\n")
    cli("fit", *flags(SMALL), "--scenario.users.file", "users.csv", "--episodes", 3, "--run_dir", "run")
    cli("eval", "--ckpt_path", "run", "--episodes", 1, "--out", "out")
    steps, env = pd.read_csv("out/steps.csv"), WeatherAwareUAVEnv("run/config.yaml")
    env.reset(seed=int(pd.read_csv("out/episodes.csv")["seed"][0]))
    assert [env.step(action)[1] for action in steps["action"]] == pytest.approx(steps["reward"].tolist())
    assert steps["predicted_one_step"].notna().all()


def test_count_samples_a_file_and_a_presets_count_gives_way():
    Path("users.csv").write_text("x,y\n" + "".join(f"{4 * i},8\n" for i in range(30)))
    env = WeatherAwareUAVEnv({"users": {"file": "users.csv", "count": 10}})
    first, second = (env.reset(seed=seed)[0][2:22:2].tolist() for seed in (0, 1))
    assert first != second and len(set(first)) == 10 and set(first) < set(range(30))
    Path("mine.yaml").write_text("include: city\nscenario.users.file: users.csv")
    assert WeatherAwareUAVEnv("mine.yaml").world.crowd.count == 30


def test_a_file_is_read_once_until_it_changes(monkeypatch):
    reads, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path.name) or read_bytes(path))
    users_m("x,y\n1,2\n")
    WeatherAwareUAVEnv({"steps": 2, "step_s": 5, "users.file": "users.csv"})
    assert reads.count("users.csv") == 1 and users_m("x,y\n3,4\n").tolist() == [[[3, 4]]]


def test_tracks_from_separate_days():
    text = "user,time,x,y\na,0,0,0\na,20,20,0\nb,9000,0,0\nb,9020,0,20\n"
    with pytest.raises(UserError, match="user b does not cover"):
        users_m(text)
    assert users_m(text, align_starts=True)[-1].tolist() == [[10, 0], [0, 10]]
    assert users_m(text, only=["b"], start_time=9010)[-1].tolist() == [[0, 20]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n300,2\n", "line 4.*outside the area"),
        ("x,y\n1,2\n3,\n", "line 3.*no position"),
        ("x,y,people\n1,2,3\n,,3\n", "line 3.*summary row"),
        ("x,y,name\n1,2,a\n3,4,b\n2,3,Average\n", "line 4.*summary row"),
        ('x,y,name\n1,2,a\n3,4,"big tent\n5,6,b\n', "line 3.*quote"),
        ('x,y,name\n1,2,"a\n3,4,b\n5,6,c"\n7,8,d\n', "line 2.*stray quote"),
        ('x,y,name\n1,2,"two\nlines"\n3,far,b\n', "line 4.*not a number"),
        ("X,Y\n8.5400,47.3700\n8.5410,47.3712\n", "degrees.*lon_column"),
        ("x,y\n465200,5246700\n465300,5246750\n", "UTM.*465200, 5246700.*corner_m"),
        ("id,frame,x,y\n1,0,1,1\n1,9,2,2\n2,0,3,3\n2,9,4,4\n", "frame.*time_column"),
        ("who,when,x,y\na,0,1,1\nb,0,3,3\na,9,2,2\nb,9,4,4\n", "who repeats while when"),
        ("time,x,y\n0,1,1\n10,2,2\n", "no user column"),
        ("user,time,x,y\na,12:00,1,1\na,12:10,2,2\n", "hh:mm or mm:ss"),
        ("user,time,x,y\na,120055,1,1\na,120105,2,2\n", "s or hhmmss"),
        ("user,time,x,y\na,45413.5,1,1\na,45413.6,2,2\n", "s or days"),
        ("user,time,x,y\na,0,1,1\na,5,2,2\n", "do not cover"),
        ("x,y\n1,nan\n", "line 2.*no position"),
        ("user,time,x,y\n1,0,,\n1,10,,\n", "no users with a position"),
        ("id,time,x,y\n1,0,1,1\n2,5,2,2\n3,10,3,3\n", "time looks like a time"),
        ("frame,x,y\n0,1,1\n1,2,2\n", "frame looks like a time"),
        ("mac,seen,x,y\na,10:00:00,1,1\nb,10:00:01,3,3\na,10:00:09,2,2\nb,10:00:10,4,4\n", "seen looks like"),
        ("id,frame,x,y\n1,0,1,1\n1,9,2,2\n1,9,2,2\n2,0,3,3\n2,9,4,4\n", "frame"),
        ('note,x,kind,y\n"big,1,p,2\nok,3,p,4\ntent",5,p,6\nz,7,p,8\n', "line 2.*stray quote"),
        ('x,name,y\n10,"a,20\n30,b",40\n50,c,60\n', "line 2.*stray quote"),
        ("name,x,y\na,10,20\nb,30,40\nSumme,40,60\n", "line 4.*summary row"),
        ("X,Y\n4.8,45.7\n4.95,45.8\n5.1,45.9\n", "degrees"),
        ("user,time,x,y\na,001255,1,1\na,001305,2,2\n", "s or hhmmss"),
        ("user,time,x,y\na,235955,1,1\na,000005,2,2\n", "s or hhmmss"),
        ("user,day,time,x,y\na,Mon,0,1,1\na,Tue,5,2,2\n", "day is not a date"),
        ("x,y\n1,5,2,5\n", "line 2.*decimal commas"),
        ("x;y\n1,234;5\n", "line 2.*thousands"),
        ("x (km),y (km)\n1,2\n", "no header"),
        ("x,y\n", "no users"),
        ("name,x,y\na,1,2\nTotal,1,2\n", "line 3.*summary row"),
        ("lat,lon\n144.9,-37.8\n", "line 2.*not on Earth"),
        ("user,time,x,y\na,0,1,1\na,900,2,2\n", "line 3.*gap of 900 s"),
        ("user,time,x,y\na,0,1,1\na,0,2,2\n", "line 3.*two places"),
        ("user,time,x,y\na,2024-01-01,1,1\na,soon,2,2\n", "line 3.*not a time"),
        ("user,time,x,y\na,01/02/2024 23:59:55,1,1\na,02/02/2024 00:00:05,2,2\n", "day_first"),
    ],
)
def test_faults_are_located(text, message):
    with pytest.raises(UserError, match=message):
        users_m(text)


def test_a_checkpoint_knows_its_files(cli):
    Path("my scénario").mkdir()
    users = Path("my scénario/users.csv")
    users.write_text("x,y\n10,20\n30,40\n")
    Path("my scénario/s.yaml").write_text("scenario: {users: {file: users.csv}}")
    cli("fit", "--config", "my scénario/s.yaml", "--run_dir", "run", "--episodes", 1, *flags(SMALL))
    users.rename("moved.csv")
    for command in ("fit", "eval"):
        assert "users.csv is missing" in cli(command, "--ckpt_path", "run", status=2).err
        cli(command, "--ckpt_path", "run/best.ckpt", "--episodes", 2, "--scenario.users.file", "moved.csv")
    users.write_text("x,y\n10,20\n30,41\n")
    for command in ("fit", "eval"):
        assert "users.csv has changed" in cli(command, "--ckpt_path", "run", status=2).err
