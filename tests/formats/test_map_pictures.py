"""A PNG as a map."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.errors import UserError
from wd_lightning.evaluation.baselines.simple import random_moves
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.map_picture import read_picture

COLOURS = {".": (0, 0, 0), "r": (255, 0, 0), "g": (0, 255, 0), "Y": (255, 255, 0), "b": (0, 0, 255), "w": (255,) * 3}
MAP = """
bbb.....
bbb..YY.
bbb..YY.
........
rr..gg..
rr..gg..
......bb
........
"""
SCENARIO = ["harvest", {"buildings.file": "map.png", "steps": 12, "users.count": 30}]


def painted(rows=MAP):
    return Image.fromarray(np.array([[COLOURS[letter] for letter in row] for row in rows.split()], np.uint8))


def cells(letters):
    """[x, y], with north at the top of MAP."""
    return np.array([[letter in letters for letter in row] for row in MAP.split()[::-1]]).T


def test_red_closes_green_blocks_and_north_is_at_the_top():
    painted().save("map.png")
    world = WeatherAwareUAVEnv(SCENARIO).world
    assert (world.airspace.free == ~cells("rY")).all() and not world.airspace.free[5, 6]
    assert ((world.towns.fixed.roofs_m(120, 8, -7.5) > 0) == cells("gY")).all()
    # From a user at (3, 3), across the green, the red and the open ground
    blocked = world.towns.fixed.blocked(45.0, 45.0, 15.0 * np.array([7, 0, 3]), 15.0 * np.array([3, 3, 7]), 30)
    assert blocked.tolist() == [True, False, False]
    x, y = world.draw([np.random.default_rng(0)]).positions[0].round().clip(0, 7).astype(int)
    assert not cells("gY")[x, y].any()


def test_flights_start_on_any_blue_cell_and_land_on_any():
    painted().save("map.png")
    env = WeatherAwareUAVEnv([*SCENARIO, {"steps": 2}])
    air = env.world.airspace
    assert sorted(air.starts) == sorted(np.flatnonzero(air.steps_home == 0)) == np.flatnonzero(cells("b")).tolist()
    env.reset(options={"start": [6, 1]})
    assert env.step(5)[0][env.world.columns.status].tolist() == [0.5, 0, 1]
    _, reward, terminated, _, info = env.step(2)
    assert terminated and info["landed"] and reward > 0


def test_a_fleet_starts_and_lands_on_blue_or_is_refused():
    painted().save("map.png")
    episodes = EpisodeSet(WeatherAwareUAVEnv([*SCENARIO, {"fleet.count": 3, "steps": 20}]).world, range(8))
    record = episodes.fly(lambda seeds: random_moves(episodes.world, seeds))
    assert cells("b").flat[episodes.draw(episodes.seeds).start].all()
    assert cells("b").flat[record.measures["place"][-1]].all() and record.measures["landed"][-1].all()
    with pytest.raises(UserError, match=r"scenario.fleet.count: no blue patch of .*map.png has room for 5"):
        WeatherAwareUAVEnv([*SCENARIO, {"fleet.count": 5}])


@pytest.mark.parametrize("mode", ["P", "RGBA", "transparent"])
def test_any_mode_of_colours_gives_the_same_map(mode):
    image = painted(MAP.replace(".", "w")).convert("RGBA") if mode == "transparent" else painted().convert(mode)
    if mode == "transparent":
        image.putalpha(Image.fromarray(~cells(".").T[::-1]))
    image.save("MAP.PNG")
    picture = read_picture("MAP.PNG")
    assert np.array_equal([picture.closed, picture.opaque, picture.marked], [cells("rY"), cells("gY"), cells("b")])


def test_a_picture_is_turned_as_its_orientation_tag_says():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    painted().rotate(90).save("map.png", exif=exif)
    assert (read_picture("map.png").marked == cells("b")).all()


@pytest.mark.parametrize(("rows", "shape"), [("b.... .....", (5, 2)), ("b. .. .. ..", (2, 4))])
def test_a_picture_that_is_not_square_keeps_flights_and_users_within_it(rows, shape):
    painted(rows).save("map.png")
    world = WeatherAwareUAVEnv(SCENARIO).world
    assert world.airspace.free[: shape[0], : shape[1]].all() and world.airspace.free.sum() == np.prod(shape)
    assert (world.draw([np.random.default_rng(0)]).positions[0].max(axis=(1, 2)) <= shape).all()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: painted().convert("L").save("map.png"), "all in greys"),
        (lambda: painted(MAP.replace(".", "w")).save("map.png"), "row 0, column 3 is both red and blue"),
        (lambda: painted().point(lambda value: value // 255).save("map.png"), "no colour that is even half on"),
        (lambda: Image.new("RGB", (600, 8)).save("map.png"), "600 × 8 pixels"),
        (lambda: painted().save("map.png", "JPEG"), "cannot be read as a PNG"),
        (lambda: Path("map.png").write_bytes(b"\x89PNG\r\n\x1a\n"), "cannot be read as a PNG"),
        (lambda: None, "is missing"),
    ],
)
def test_what_is_no_map_is_refused(write, message):
    write()
    with pytest.raises(UserError, match=f"map.png.*{message}"):
        WeatherAwareUAVEnv(SCENARIO)


def test_another_grid_is_refused_and_a_blurred_picture_is_warned_of():
    painted().resize((16, 16)).save("map.png")
    with pytest.warns(UserWarning, match="dim or blurred"), pytest.raises(UserError, match=r"grid_size: is 8, but"):
        WeatherAwareUAVEnv([*SCENARIO, {"grid_size": 8}])
