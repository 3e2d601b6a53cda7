"""Baselines that know nothing of the signals, and the ways in which all baselines pick a move."""

from collections.abc import Callable, Sequence

import numpy as np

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
    scores = np.zeros((len(flight.airspace.moves), *flight.place.shape))
    scores[HOVER] = 1
    return best_allowed(flight, scores)


def centroid(flight: Flight) -> np.ndarray:
    """To the mean of the users who are there."""
    users, mean = flight.users, flight.world.mean
    return towards(flight, mean(users.x, users.present), mean(users.y, users.present))


def circle(flight: Flight) -> np.ndarray:
    """Around the middle of the area, at a quarter of its side, a cell a step."""
    middle, radius = (flight.scenario.grid_size - 1) / 2, flight.scenario.grid_size / 4
    angle = np.arctan2(flight.y - middle, flight.x - middle) + CIRCLE_LEAD_CELLS / radius
    return towards(flight, middle + radius * np.cos(angle), middle + radius * np.sin(angle))
