"""The baselines that aim at a point go round what is in their way."""

import numpy as np

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.evaluation.baselines import BASELINES
from wd_lightning.evaluation.episode_set import EpisodeSet

# The start is in a corner, in the crook of two zones. A third lies across the circle, and a fourth around a yard.
ZONES = [[45, 15, 55, 55], [15, 45, 55, 55], [125, 85, 175, 105]]
YARD = [[65, 65, 125, 75], [65, 115, 125, 125], [65, 65, 75, 125], [115, 65, 125, 125]]
FENCED = {"grid_size": 20, "cell_m": 10, "steps": 70, "weather.storms": 0, "flight.start": [3, 3]}


def cells_flown(name, changes):
    """(2, steps)"""
    world = WeatherAwareUAVEnv(FENCED | changes).world
    record = EpisodeSet(world, [0]).fly(lambda seeds: BASELINES[name].controller(world, seeds))
    return np.array([world.airspace.x, world.airspace.y])[:, record.measures["place"][:, 0, 0]]


def test_centroid_gets_to_the_users_mean_or_as_near_as_it_may():
    users = {"users.positions_m": [[80, 100], [100, 100]]}
    assert cells_flown("centroid", users | {"flight.no_fly_m": ZONES})[:, -1].tolist() == [9, 10]
    assert cells_flown("centroid", users | {"flight.no_fly_m": ZONES[:2] + YARD})[:, -1].tolist() in ([6, 10], [9, 13])


def test_circle_keeps_turning_past_zones():
    x, y = cells_flown("circle", {"flight.no_fly_m": ZONES}) - 9.5
    angle = np.unwrap(np.arctan2(y, x))
    assert angle[-1] - angle[0] > 1.25 * 2 * np.pi and abs(np.median(np.hypot(x, y)) - 5) < 0.5
