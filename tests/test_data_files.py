from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from conftest import SMALL, flags

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:.*8 pixels")


def users_m(text, encoding="utf-8", steps=2, **settings):
    """(moments, users, 2)"""
    Path("users.csv").write_bytes(text.encode(encoding))
    env = WeatherAwareUAVEnv({"steps": steps, "step_s": 5, "users": {"file": "users.csv", **settings}})
    env.reset()
    return 4 * env.flight.layouts.users[:, :2].transpose(0, 2, 1)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y\n10.5,20\n30,40.25\n", "utf-8"),
        ("X;Y\r\n10,5;20\r\n30;40,25\r\n", "utf-8-sig"),
        ('Survey of x and y, café\n\nname,y (m),note,x_m\nA,20,"a, b",10.5\n,,,\n\nB,40.25,,30', "cp1252"),
        ("x\ty\n10.5\t20\n30\t40.25\n", "utf-16"),
        ('sep=,\n"x","y"\n"10,5", 20\n3e1,"40,25"\n', "utf-8"),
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
        ("1 Feb 2024 10:00:00", "1 Feb 2024 10:00:10.0"),
    ],
)
def test_tracks_are_interpolated(first, second):
    text = f"user,time,x,y\nb,{second},20,0\na,{first},4,4\nb,{first},0,0\na,{second},4,12\n"
    assert users_m(text).tolist() == [[[0, 0], [4, 4]], [[10, 0], [4, 8]], [[20, 0], [4, 12]]]


def test_tracks_from_separate_days():
    text = "user,time,x,y\na,0,0,0\na,20,20,0\nb,9000,0,0\nb,9020,0,20\n"
    with pytest.raises(UserError, match="user a does not cover"):
        users_m(text)
    assert users_m(text, align_starts=True)[-1].tolist() == [[10, 0], [0, 10]]
    assert users_m(text, only=["b"], start_time=9010)[-1].tolist() == [[0, 20]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n300,2\n", "line 4.*outside the area"),
        ("x,y\n1,2\n3,\n", "line 3.*not a number"),
        ("x,y\n1,nan\n", "line 2.*not a number"),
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


def rain():
    """mm/h = 10 × frame + x in km + 2 × y in km, which linear interpolation reproduces exactly."""
    time = np.datetime64("2024-01-01") + np.arange(3) * np.timedelta64(100, "s")
    metres = np.arange(9) * 1000.0
    values = 10 * np.arange(3)[:, None, None] + (metres + 2 * metres[:, None]) / 1000
    axes = {"time": time, "y": ("y", metres + 5e6, {"units": "m"}), "x": ("x", metres, {"units": "m"})}
    return xr.DataArray(values, axes, ("time", "y", "x"), "R", {"units": "mm/h"})


def rain_at_uav(**weather):
    scenario = {"grid_size": 8, "cell_m": 500, "steps": 2, "step_s": 50, "flight.start": [3, 1]}
    env = WeatherAwareUAVEnv(
        scenario | {"weather": {"file": "rain.nc", "frames": [1, 2], "corner_m": [1000, 0], **weather}}
    )
    return [50 * env.reset()[1]["weather"], 50 * env.step(0)[4]["weather"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r,
        lambda r: r.transpose("x", "time", "y").isel(y=slice(None, None, -1)),
        lambda r: (r / 3600).assign_attrs(units="kg m-2 s-1"),
        lambda r: r.assign_coords(x=("x", r.x.values / 1000, {"units": "km"})).expand_dims("height"),
        lambda r: r.assign_coords(x=r.x.values / 111_195, y=(r.y.values - 5.004e6) / 111_195).rename(x="lon", y="lat"),
    ],
)
def test_rain_is_read_as_the_file_describes_it(change):
    change(rain()).to_netcdf("rain.nc")
    assert rain_at_uav() == pytest.approx([13.5, 18.5])


def test_rain_from_npy():
    np.save("rain.npy", rain().values)
    assert rain_at_uav(file="rain.npy", units="mm/h", pixel_m=1000, frame_s=100) == pytest.approx([13.5, 18.5])
    with pytest.raises(UserError, match="pixel_m"):
        rain_at_uav(file="rain.npy")


def test_rain_faults_are_named():
    rain().assign_attrs(units="dBZ").to_netcdf("rain.nc")
    with pytest.raises(UserError, match="'dBZ' is not a known unit"):
        rain_at_uav()
    rain().where(lambda r: r != 23).to_netcdf("rain.nc", encoding={"R": {"_FillValue": 9999.0}})
    for weather, message in [
        ({}, "frame 1|frame 2"),
        ({"corner_m": [7000, 0]}, "corner_m"),
        ({"frames": [1, 3]}, "frames"),
    ]:
        with pytest.raises(UserError, match=message):
            rain_at_uav(**weather)
    assert rain_at_uav(missing_mm_h=0)[0] == pytest.approx(13.5)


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
