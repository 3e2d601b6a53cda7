"""The freshness baseline that does not know the shadowing."""

from functools import partial

import numpy as np
import pytest

from wd_lightning import WeatherAwareUAVEnv
from wd_lightning.evaluation.baselines import BASELINES
from wd_lightning.evaluation.baselines.visits.shadowing_filter import ShadowingFilter
from wd_lightning.evaluation.baselines.visits.spots import link_maps
from wd_lightning.evaluation.episode_set import EpisodeSet, draw
from wd_lightning.sim.flight import Flight

LITTLE = {"grid_size": 14, "steps": 24, "users.count": 6, "reward.objective": "freshness", "reward.update_mbit": 2}


def little(changes=None):
    return WeatherAwareUAVEnv(["harvest", LITTLE, changes or {}]).world


def flown(name, world, seeds):
    return EpisodeSet(world, seeds).fly(partial(BASELINES[name].controller, world))


def truly_in_reach(reach, flight):
    maps = np.array([link_maps(flight.world, flight.drawn.select(each))[0].T for each in range(len(flight.live))])
    return np.take_along_axis(maps, reach.place, -1) >= 2


def test_with_no_shadowing_it_knows_each_reach_and_does_as_well_as_its_twin():
    world = little({"channel.shadowing": False})
    reach, flight = ShadowingFilter(world), Flight(world, draw(world, range(3)))
    reach.update(flight)
    assert ((reach.success_probability > 0.5) == truly_in_reach(reach, flight)).all()
    ours, twin = (flown(name, world, range(3)).returns.mean() for name in ("estimated_round", "tsp_round"))
    assert ours > 1.03 * twin


def test_it_does_not_see_the_shadowing_before_it_has_heard_it():
    """Two episodes that differ only in their shadowing, with sensors that report next to nothing."""
    world = little({"sensors.dropout": 0.999999})
    drawn = draw(world, [0, 0])._replace(shadow_waves=draw(world, [1, 2]).shadow_waves)
    controller, flight = BASELINES["estimated_round"].controller(world, [0, 0]), Flight(world, drawn)
    controller(flight)
    assert (controller.place[0] == controller.place[1]).all()
    assert not np.array_equal(*truly_in_reach(controller.belief, flight))


def test_what_it_hears_and_its_polls_sharpen_the_estimate():
    world = little({"fleet.count": 2})
    reach, flight = ShadowingFilter(world), Flight(world, draw(world, range(8)))
    pilot, chances = BASELINES["max_weight"].controller(world, range(8)), []
    while flight.live.any():
        reach.update(flight)
        chances.append(reach.success_probability)
        flight.advance(pilot(flight))
    truth, polled = truly_in_reach(reach, flight), reach.polled != 0
    assert np.square(chances[-1] - truth).mean() < 0.9 * np.square(chances[0] - truth).mean()
    assert set(reach.polled.flat) == {-1, 0, 1} and (chances[-1] == truth)[polled].all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_it_follows_users_who_walk_in_the_rain_and_lands():
    world = little({"users.mobility": "gauss_markov", "weather.storms": 1, "flight.levels": 2, "fleet.count": 2})
    record = flown("estimated_round", world, range(2))
    assert record.measures["landed"][-1].all() and (record.returns > flown("random", world, range(2)).returns).all()
