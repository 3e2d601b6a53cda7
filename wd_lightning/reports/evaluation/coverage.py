"""Coverage: what a UAV would meet at each place, as it truly is and as the agent believes it to be.

That is its reward where it serves all users, its best link where it hears one at a time, and its outage among masts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from wd_lightning.config.scenario import Scenario
from wd_lightning.evaluation.dream import PIXELS, BelievedMap
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World

COVERAGE = LinearSegmentedColormap.from_list("coverage", ["#ffffff", "#eef3b6", "#9ad594", "#2f9e8f"], N=16)
"""Pale, so that routes and buildings show on it. Its few bands suit a GIF."""
OUTAGE = LinearSegmentedColormap.from_list("outage", ["#ffffff", "#fde5cf", "#f6b38f", "#e0796a"], N=16)
LINKS_AT_ONCE = 200_000


class Quantity(NamedTuple):
    """What a world's maps of coverage show."""

    name: str
    label: str
    """Of the colour scale."""
    colours: Any


def quantity_of(world: World) -> Quantity:
    """Return what this world's maps of coverage show."""
    if world.scenario.connected:
        return Quantity("outage", "chance of an outage (%)", OUTAGE)
    if world.scheduled:
        return Quantity("coverage", "rate of the best link there (Mbit/s)", COVERAGE)
    label = "reward with UAV 1 there" if world.formation.count > 1 else "reward of a UAV there"
    return Quantity("reward", label, COVERAGE)


class Coverage(NamedTuple):
    """Maps on one colour scale, from `least` to `most`."""

    maps: np.ndarray
    """(moments, y, x), at most PIXELS along a side."""
    least: float
    most: float

    def colours(self, maps: np.ndarray, quantity: Quantity) -> Any:
        """RGB bytes, (..., 3), of these or other maps on this scale."""
        return quantity.colours((maps - self.least) / (self.most - self.least), bytes=True)[..., :3]


def has_coverage(scenario: Scenario) -> bool:
    """Whether the ground decides where a UAV should fly, so that its pictures are of coverage."""
    return scenario.buildings.present or bool(scenario.channel.file) or scenario.connected


def true_coverage(moments: Sequence[Flight]) -> Coverage:
    """Map the coverage at each moment of one episode, with the first UAV at each place of its altitude.

    The others of a fleet stay where they are. The costs of flying are left out.
    """
    world, known, maps = moments[0].world, dict[tuple, np.ndarray](), []
    timeless = world.clear_sky and not (world.crowd.moving or (world.objective.user_values and not world.scheduled))
    for flight in moments:
        others = flight.position[:, 1:].flat if world.serves_all else ()
        situation = (0 if timeless else int(flight.step), flight.altitude_m[0], *others)
        if situation not in known:
            known[situation] = _true_map(flight)
        maps.append(known[situation])
    if world.scenario.connected:
        return Coverage(np.array(maps), 0, 100)
    least, most = 0 if world.scheduled else float(np.min(maps)), float(np.max(maps))
    return Coverage(np.array(maps), least, most if most > least else least + 1)


def believed_coverage(world: World, believed: Sequence[BelievedMap]) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the agent's maps in the unit of `true_coverage`, their standard deviations, and a label for those.

    Both arrays are (moments, y, x).
    """
    maps = BelievedMap(*map(np.array, zip(*believed, strict=True)))
    if world.scenario.connected:
        # r = −1 − weight × outage, so outage = (−1 − r) / weight
        percent = 100 / (world.scenario.reward.outage_weight or np.inf)
        outage = (world.crossing_reward(0.0) - maps.reward) * percent
        return outage, maps.reward_std * percent, "deviation of that chance (%)"
    coverage = maps.reward
    if world.scheduled:
        # E[R(G)] ≈ (R(mean + deviation) + R(mean − deviation)) / 2, by Gauss–Hermite's rule with two points
        gains_db = maps.strongest_gain_db + np.array([maps.link_std_db, -maps.link_std_db])
        coverage = world.link_mbps(10 ** (gains_db / 10)).mean(axis=0)
    return np.nan_to_num(coverage), maps.link_std_db, "deviation of a link's gain (dB)"


def _true_map(flight: Flight) -> np.ndarray:
    """(y, x)"""
    world, grid = flight.world, flight.scenario.grid_size
    cells = np.linspace(0, grid - 1, min(grid, PIXELS)).round().astype(int)
    places = np.reshape(np.meshgrid(cells, cells), (2, 1, -1))
    # Below, the axes after the users' are one step and the places.
    users, field = flight.users.with_axes(2), world.field(flight.weather[:, None, None])
    altitude_m, parts = flight.altitude_m[:1, None], []
    for x, y in np.array_split(
        places, min(places[0].size, 1 + places[0].size * world.crowd.count // LINKS_AT_ONCE), -1
    ):
        losses = world.losses(users, field, x, y, altitude_m)
        if flight.scenario.connected:
            parts.append(100 * world.outage(users, losses, x, y, altitude_m)[0])
        elif world.scheduled:
            parts.append(world.link_mbps(np.nan_to_num(losses.gains()).max(axis=0))[0])
        else:
            rates_mbps = world.allocation.rates_beside(losses.gains(), flight.gains[:, 1:, None], users.present)
            parts.append(world.reward(rates_mbps, users.present, flight.user_values[..., None, None])[0][0])
    return np.concatenate(parts).reshape(len(cells), -1)
