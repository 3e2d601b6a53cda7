"""The usual placement of a fleet: each UAV over the centre of a cluster of users."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from wd_lightning.evaluation.baselines.simple import best_allowed, centroid, held_again
from wd_lightning.evaluation.baselines.ways import Detours
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World

RESTARTS, LLOYD_STEPS = 20, 20
COLLISION_COST = 1e15
"""In squared cells, and more than any detour."""


def lloyd(users: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(k, 2): the tightest centres for (users, 2) points, by Lloyd's algorithm from several starts, (starts, k, 2)."""
    for _ in range(LLOYD_STEPS):
        squared = np.square(users[:, None] - centres[:, None]).sum(-1)
        members = squared.argmin(-1)[..., None] == np.arange(centres.shape[1])
        counts = members.sum(1)[..., None]
        before, centres = centres, np.where(counts, members.swapaxes(1, 2) @ users / counts.clip(1), centres)
        if (before == centres).all():
            break
    return centres[squared.min(-1).sum(-1).argmin()]


def k_means(world: World, seeds: Sequence[int]) -> Controller:
    """One cluster's centre is the users' centroid."""
    return centroid(world, seeds) if world.formation.count == 1 else KMeans(world, seeds)


class KMeans:
    """Each UAV flies to a centre, matched so that the way is least, and follows it as the users move."""

    def __init__(self, world: World, seeds: Sequence[int]) -> None:
        self.world, self.seeds = world, seeds
        self.goals = np.zeros((len(seeds), world.formation.count, 2))
        """In cells."""
        self.detours = Detours(world.airspace)

    def __call__(self, flight: Flight) -> np.ndarray:
        if not flight.step.any():
            self._match(flight)
        elif self.world.crowd.moving:
            self._follow(flight)
        there = self.world.formation.destinations(flight.place)
        costs = self.detours.costs(there, *self.goals.T) + COLLISION_COST * held_again(flight, there)
        return best_allowed(flight, -costs)

    def _match(self, flight: Flight) -> None:
        for episode, seed in enumerate(self.seeds):
            users, here = _users_in(flight, episode), np.column_stack([flight.x[:, episode], flight.y[:, episode]])
            starts = np.random.default_rng([seed, 3]).integers(len(users), size=(RESTARTS, len(here)))
            centres = lloyd(users, users[starts])
            _, order = linear_sum_assignment(np.square(here[:, None] - centres).sum(-1))
            self.goals[episode] = centres[order]

    def _follow(self, flight: Flight) -> None:
        for episode, goals in enumerate(self.goals):
            if len(users := _users_in(flight, episode)):
                goals[:] = lloyd(users, goals[None])


def _users_in(flight: Flight, episode: int) -> np.ndarray:
    """(users, 2): those who are there."""
    users = flight.users
    return np.column_stack([users.x[:, episode], users.y[:, episode]])[users.present[:, episode]]
