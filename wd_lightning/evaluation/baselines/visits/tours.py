"""Tours: each UAV's list of users to visit, and what very many such lists earn on one episode's links."""

from typing import NamedTuple

import numpy as np

from wd_lightning.evaluation.baselines.visits.spots import best_spots, link_maps
from wd_lightning.evaluation.baselines.ways import ways_of
from wd_lightning.objectives import Scheduled
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

MOST_PASSED = 3
"""The visits that a UAV may pass over in one step."""


class Tours(NamedTuple):
    """A UAV flies to a spot of each user in turn, and goes on as soon as that user no longer waits.

    After its last visit it begins again, and it turns home when it must. Both parts are (tours, UAVs, visits).
    """

    user: np.ndarray
    spot: np.ndarray
    """0 for the place where that user is best heard, 1 for the next best, and so on."""


class TourSimulator:
    """Flies tours side by side in one episode. Its UAVs never hold each other back."""

    def __init__(self, world: World, drawn: Realisation, link_mbit: np.ndarray | None = None, step: int = 0) -> None:
        """`link_mbit` stands in for the true links. The tours begin from `drawn`'s start after so many steps."""
        assert isinstance(world.objective, Scheduled)
        self.world, self.objective, self.drawn, self.ways = world, world.objective, drawn, ways_of(world)
        self.first_step = step
        self.link_mbit = link_maps(world, drawn) if link_mbit is None else link_mbit
        """(steps or 1, places, users)"""
        self.spots = best_spots(world, drawn, self.link_mbit)

    def links_at(self, step: int, place: np.ndarray) -> np.ndarray:
        """(..., users): what the links of UAVs at these places, (...), carry in a step, counted from 0."""
        return self.link_mbit[min(step, len(self.link_mbit) - 1)].take(place, axis=0)

    def present_at(self, step: int) -> np.ndarray:
        """(users,): who is there in that step."""
        return self.drawn.users_at(step + 1).present

    def fly(self, tours: Tours) -> tuple[np.ndarray, np.ndarray]:
        """The returns, (tours,), and the places after each step, (steps, tours, UAVs)."""
        air, count = self.world.airspace, len(tours.user)
        values, place = np.tile(self.drawn.user_values.T, (count, 1, 1)), np.tile(self.drawn.start, (count, 1))
        visit, battery_j = np.zeros_like(place), np.full(place.shape, air.scenario.flight.full_j)
        returns, places = np.zeros(count), []
        for step in range(self.first_step, air.scenario.steps):
            present = self.present_at(step)
            visit, user, spot = _next_visit(tours, visit, self.objective.waiting(values) & present)
            goal = self.spots.place[min(step, len(self.link_mbit) - 1), user, spot]
            place, made, aloft = self._move(place, goal, step, battery_j)
            battery_j = battery_j - air.energy_j[made] * aloft
            reward, values = self.objective.serve(self.links_at(step, place) * aloft[..., None], values, present)
            returns += reward * aloft.any(axis=1) - (air.cost[made] * aloft).sum(axis=1)
            places.append(place)
        return returns, np.array(places)

    def _move(self, place: np.ndarray, goal: np.ndarray, step: int, battery_j: np.ndarray) -> tuple[np.ndarray, ...]:
        """Where each UAV gets to, the move that it makes, and whether it could fly at all: (tours, UAVs) each."""
        there, made, aloft = np.empty_like(place), np.empty_like(place), np.empty(place.shape, bool)
        for own, ways in enumerate(self.ways):
            air, here = ways.air, place[:, own]
            allowed = air.allowed(here, step, battery_j[:, own])
            steps = np.where(allowed, ways.steps(goal[:, own], air.destination.take(here, 1)), np.inf)
            action = steps.argmin(axis=0)  # to hover, if nothing is allowed
            there[:, own], made[:, own] = air.destination[action, here], air.made[action, here]
            aloft[:, own] = allowed.any(axis=0)
        return there, made, aloft


def _next_visit(tours: Tours, visit: np.ndarray, waiting: np.ndarray) -> tuple[np.ndarray, ...]:
    """The number, user and spot of each UAV's first visit from this one whose user is `waiting`: (tours, UAVs) each.

    `waiting` is (tours, users).
    """
    count, fleet, visits = tours.user.shape
    tour, first = np.arange(count)[:, None], visits * np.arange(count * fleet).reshape(count, fleet)
    for _ in range(MOST_PASSED):
        visit = (visit + ~waiting[tour, tours.user.take(first + visit)]) % visits
    return visit, tours.user.take(first + visit), tours.spot.take(first + visit)
