"""Coverage: the reward that a UAV would earn at each place, as it truly is and as the agent believes it to be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from wd_lightning.config.scenario import Scenario
from wd_lightning.evaluation.dream import PIXELS
from wd_lightning.sim.flight import Flight

COVERAGE = LinearSegmentedColormap.from_list("coverage", ["#ffffff", "#eef3b6", "#9ad594", "#2f9e8f"], N=16)
"""Pale, so that routes and buildings show on it. Its few bands suit a GIF."""
LABEL = "reward of a UAV there"
LINKS_AT_ONCE = 200_000


class Coverage(NamedTuple):
    """Maps of the reward on one colour scale, from `least` to `most`."""

    maps: np.ndarray
    """(moments, y, x), at most PIXELS along a side."""
    least: float
    most: float

    def colours(self, maps: np.ndarray) -> Any:
        """RGB bytes, (..., 3), of these or other maps on this scale."""
        return COVERAGE((maps - self.least) / (self.most - self.least), bytes=True)[..., :3]


def has_coverage(scenario: Scenario) -> bool:
    """Whether the ground decides where a UAV should fly, so that its pictures are of coverage."""
    return scenario.buildings.present or bool(scenario.channel.file)


def true_coverage(moments: Sequence[Flight]) -> Coverage:
    """Map the reward at each moment of one episode, with the first UAV at each place of its level.

    The others of a fleet stay where they are. The costs of flying are left out.
    """
    world, known, maps = moments[0].world, dict[tuple, np.ndarray](), []
    timeless = world.clear_sky and not (world.crowd.moving or world.objective.user_values)
    for flight in moments:
        situation = (0 if timeless else int(flight.step), world.airspace.level[flight.place[0]], *flight.place[1:])
        if situation not in known:
            known[situation] = _rewards(flight)
        maps.append(known[situation])
    least, most = float(np.min(maps)), float(np.max(maps))
    return Coverage(np.array(maps), least, most if most > least else least + 1)


def _rewards(flight: Flight) -> np.ndarray:
    """(y, x)"""
    world, grid = flight.world, flight.scenario.grid_size
    cells = np.linspace(0, grid - 1, min(grid, PIXELS)).round().astype(int)
    places = np.reshape(np.meshgrid(cells, cells), (2, 1, -1))
    # Below, the axes after the users' are one step and the places.
    users, field = flight.users.with_axes(2), world.field(flight.weather[:, None, None])
    altitude_m, rewards = world.airspace.altitude_m[flight.place[:1, None]], []
    for x, y in np.array_split(
        places, min(places[0].size, 1 + places[0].size * world.crowd.count // LINKS_AT_ONCE), -1
    ):
        losses = world.losses(users, field, x, y, altitude_m)
        if flight.scenario.connected:
            rewards.append(world.crossing_reward(world.outage(users, losses, x, y, altitude_m))[0])
            continue
        rates_mbps = world.allocation.rates_beside(losses.gains(), flight.gains[:, 1:, None], users.present)
        rewards.append(world.reward(rates_mbps, users.present, flight.user_values[..., None, None])[0][0])
    return np.concatenate(rewards).reshape(len(cells), -1)
