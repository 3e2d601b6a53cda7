"""The straight way to the goal, whatever the coverage."""

from collections.abc import Sequence

import numpy as np

from wd_lightning.evaluation.baselines.simple import best_allowed
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World


def straight(world: World, seeds: Sequence[int]) -> Controller:
    """Of the ways with the fewest steps, the one that keeps nearest to the line from the start to the goal."""
    air = world.airspace
    assert air.goal
    east, north = air.x - air.goal[0], air.y - air.goal[1]

    def controller(flight: Flight) -> np.ndarray:
        start, there = flight.drawn.start, world.formation.destinations(flight.place)
        # The cross product is the distance from the line, times the line's length.
        off_line = np.abs(east[there] * north[start] - north[there] * east[start])
        return best_allowed(flight, -air.steps_to_goal[there] - off_line / (1 + off_line.max(axis=0)))

    return controller
