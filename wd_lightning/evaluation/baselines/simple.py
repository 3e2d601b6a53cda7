"""Baselines that know nothing of the signals, and the ways in which all baselines pick a move."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wd_lightning.evaluation.baselines.ways import Detours
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.airspace import HOVER
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

CIRCLE_LEAD_CELLS = 1.2
"""How far ahead along the circle the UAV aims."""


def best_allowed(flight: Flight, scores: np.ndarray) -> np.ndarray:
    """(episodes, UAVs): the allowed actions with the best `scores`, (actions, UAVs, episodes). Hovering wins ties."""
    if flight.allowed is not None:
        scores = np.where(flight.allowed, scores, -np.inf)
    return scores.argmax(axis=0).T


def held_again(flight: Flight, there: np.ndarray) -> np.ndarray:
    """(actions, UAVs, episodes): whether a UAV that was just held back would again move onto another's place.

    `there` has the place that each move leads to, in the same shape.
    """
    return (there[:, :, None] == flight.place).any(axis=2) & (there != flight.place) & flight.held


def towards(flight: Flight, x: np.ndarray, y: np.ndarray, level: np.ndarray | None = None) -> np.ndarray:
    """(episodes, UAVs): the moves that end nearest to goals in cells, (UAVs, episodes). A level is reached first."""
    air, there = flight.airspace, flight.world.formation.destinations(flight.place)
    climb = 0 if level is None else 2 * air.shape[0] * np.abs(air.level[there] - level)
    return best_allowed(flight, -((air.x[there] - x) ** 2) - (air.y[there] - y) ** 2 - climb)


def planned(plan: Callable[[Realisation], np.ndarray], follow: Callable[[np.ndarray], Controller]) -> Controller:
    """Plans each episode at its first step, as (steps, UAVs), and then follows the plans, (steps, episodes, UAVs)."""
    following: list[Controller] = []

    def controller(flight: Flight) -> np.ndarray:
        if not following:
            plans = [plan(flight.drawn.select(episode)) for episode in range(len(flight.live))]
            following.append(follow(np.stack(plans, axis=1)))
        return following[0](flight)

    return controller


def random_moves(world: World, seeds: Sequence[int]) -> Controller:
    """Each episode has its own random numbers, so its flight does not depend on the batch."""
    shape = world.scenario.steps, world.formation.count, len(world.airspace.moves)
    scores = iter(np.stack([np.random.default_rng([seed, 1]).random(shape) for seed in seeds], axis=-1))
    return lambda flight: best_allowed(flight, next(scores).swapaxes(0, 1))


def hover(flight: Flight) -> np.ndarray:
    """(episodes, UAVs): hovering, or the first allowed move where the way home forbids that."""
    scores = np.zeros((len(flight.airspace.moves), *flight.place.shape))
    scores[HOVER] = 1
    return best_allowed(flight, scores)


def centroid(world: World, seeds: Sequence[int]) -> Controller:
    """To the mean of the users who are there."""
    detours = Detours(world.airspace)

    def controller(flight: Flight) -> np.ndarray:
        x, y = (world.mean(axis, flight.users.present)[None] for axis in (flight.users.x, flight.users.y))
        return best_allowed(flight, -detours.costs(world.formation.destinations(flight.place), x, y))

    return controller


class Circle:
    """Around the middle of the area, at a quarter of its side, a cell a step."""

    def __init__(self, world: World, seeds: Sequence[int]) -> None:
        self.detours = Detours(world.airspace)
        self.middle, self.radius = (world.scenario.grid_size - 1) / 2, world.scenario.grid_size / 4

    def __call__(self, flight: Flight) -> np.ndarray:
        lead = CIRCLE_LEAD_CELLS / self.radius
        if flight.airspace.fenced and flight.step.any():
            self._aim_on(flight.place, lead)
        else:
            self.angle = np.arctan2(flight.y - self.middle, flight.x - self.middle) + lead
        there = flight.world.formation.destinations(flight.place)
        return best_allowed(flight, -self.detours.costs(there, *self._point(self.angle)))

    def _aim_on(self, place: np.ndarray, lead: float) -> None:
        """A way round a zone may turn back, so the aim stays where it is until the UAV has got there."""
        for index in np.ndindex(place.shape):
            for _ in range(int(2 * np.pi / lead)):
                if self.detours.steps(place[index], *self._point(self.angle[index])):
                    break
                self.angle[index] += lead

    def _point(self, angle: np.ndarray) -> tuple[Any, Any]:
        return self.middle + self.radius * np.cos(angle), self.middle + self.radius * np.sin(angle)
