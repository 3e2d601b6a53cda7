"""The places from which each user is best heard."""

from typing import NamedTuple

import numpy as np

from wd_lightning.evaluation.baselines.distance_only import blind_world, has_own_links, without_shadow_waves
from wd_lightning.evaluation.baselines.ways import NO_WAY, ways_of
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.reward_maps import over_box
from wd_lightning.sim.world import World

SPOTS = 64
LOOK_EVERY = 4
"""Where links change in time, the best places are found anew after so many steps."""


class Spots(NamedTuple):
    """Each user's best places, from the best down. Both parts are (..., users, spots)."""

    place: np.ndarray
    link_mbit: np.ndarray
    """What the link carries there in a step."""


def changes_in_time(world: World) -> bool:
    """Whether a link from one place differs from step to step."""
    return world.crowd.moving or not world.clear_sky


def spots_are_due(world: World, step: int) -> bool:
    """Whether the best places are to be found before this step: at the start, and anew as the links change."""
    return step == 0 or (step % LOOK_EVERY == 0 and changes_in_time(world))


def link_maps(world: World, drawn: Realisation, by_distance: bool = False) -> np.ndarray:
    """(steps or 1, places, users): what each link of one episode carries in a step, in Mbit. 0 for a user who is away.

    With `by_distance`, it is the mean over all the links of that length in such a world.
    """
    cells = range(world.scenario.grid_size)
    drawn = drawn if changes_in_time(world) else drawn.until(1)
    if by_distance and has_own_links(world):
        blind = blind_world(world), without_shadow_waves(drawn)
        mbps = over_box(*blind, (cells, cells), lambda gains, _: world.link_mbps(gains).mean(0))
    else:
        mbps = over_box(world, drawn, (cells, cells), lambda gains, _: world.link_mbps(gains).astype(np.float32))
    return np.ascontiguousarray(world.scenario.step_s * np.nan_to_num(mbps).transpose(1, 2, 0))


def best_spots(world: World, drawn: Realisation, maps: np.ndarray, most: int = SPOTS) -> Spots:
    """(moments, users, spots), of the places that one episode's UAVs can fly to, from its `link_maps`."""
    places = np.flatnonzero(ways_of(world)[0].steps(drawn.start[0], np.arange(maps.shape[1])) < NO_WAY)
    count = min(most, len(places))
    best = np.array([places[np.argpartition(-moment[places].T, count - 1)[:, :count]] for moment in maps])
    link_mbit = np.take_along_axis(maps.swapaxes(1, 2), best, -1)
    order = np.argsort(-link_mbit)
    return Spots(np.take_along_axis(best, order, -1), np.take_along_axis(link_mbit, order, -1))
