"""One UAV's flight in hindsight under an objective that keeps values, by per-survivor processing.

This is the Viterbi algorithm over (step, place), in which the one flight that survives at each place carries its own
users' values and its own battery. So every step is planned with the values as that flight has left them. It would be
exact if they made no difference; as they do, a flight that is behind now can be dropped though it would have won.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wd_lightning.sim.airspace import Airspace

Passes = tuple[tuple[float, int], ...]
PASSES = ((0.0, 0), (0.0, 4), (0.0, 16), (0.2, 8), (0.4, 0), (0.5, 8), (0.7, 2))
"""For each pass: the share of the best flight so far that it keeps, and its lookahead."""
COLLISION_COST = 1e9
Earn = Callable[[int, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a step, places (flights,) and the values before, (values, users, flights), to the rewards and those after."""


class Survivors(NamedTuple):
    """The best flight to each place that can be reached at one step. The flights lie along the last axis."""

    place: np.ndarray
    earned: np.ndarray
    last_reward: np.ndarray
    battery_j: np.ndarray
    values: np.ndarray
    """(values, users, flights)"""


class SurvivorSearch:
    """Searches one UAV's flights in one episode, with any others' flights fixed."""

    def __init__(self, air: Airspace, earn: Earn, taken: np.ndarray, passes: Passes = PASSES) -> None:
        """
        Args:
            air: the UAV's own airspace.
            earn: the objective, with this UAV at some places and the others where they are.
            taken: (other UAVs, steps), places to keep out of.
        """
        self.air, self.earn, self.taken, self.steps = air, earn, taken, taken.shape[1]
        self.passes = passes

    def best_actions(self, start: int, values: np.ndarray, to_beat: Sequence[int] = ()) -> list[int]:
        """Of the best flight found from a place, with the users' first values, (values, users). It may end early.

        Each pass keeps the beginning of the best flight so far, and plans the rest anew from the values there.
        `to_beat` is the actions of a flight that is known already.
        """
        zero = np.zeros(1)
        first = Survivors(np.array([start]), zero, zero, zero + self.air.scenario.flight.full_j, values[..., None])
        best = list(to_beat)
        best_return = self._follow(first, best).earned[0] if best else -np.inf
        for share, lookahead in self.passes:
            kept = best[: int(share * len(best))]
            earned, rest = self._search(self._follow(first, kept), len(kept), lookahead)
            if earned > best_return:
                best_return, best = earned, kept + rest
        return best

    def _follow(self, flight: Survivors, actions: Sequence[int]) -> Survivors:
        """One flight from its start through these actions, or for as many as it is allowed."""
        for step, action in enumerate(actions):
            if not self.air.allowed(flight.place, step, flight.battery_j).any():
                break
            flight = self._advance(flight, step, np.array([action]), np.array([0]))
        return flight

    def _search(self, flights: Survivors, first_step: int, lookahead: int) -> tuple[float, list[int]]:
        """The best return, and the actions from `first_step` on that earn it.

        Flights are ranked by their return so far, plus `lookahead` steps of their last reward.
        """
        history: list[tuple[np.ndarray, np.ndarray]] = []
        best: tuple[float, list[int]] = -np.inf, []
        for step in range(first_step, self.steps + 1):
            # A flight ends when it is allowed no move: after the last step, or at home with its battery spent.
            allowed = self.air.allowed(flights.place, step, flights.battery_j)
            final = np.where(allowed.any(axis=0), -np.inf, flights.earned)
            if final.max() > best[0]:
                best = final.max(), _traced_back(history, int(final.argmax()))
            if not allowed.any():
                break
            rank = flights.earned + min(lookahead, self.steps - step) * flights.last_reward
            history.append(_best_arrivals(self.air, flights.place, np.where(allowed, rank, -np.inf)))
            flights = self._advance(flights, step, *history[-1])
        return best

    def _advance(self, flights: Survivors, step: int, action: np.ndarray, parent: np.ndarray) -> Survivors:
        """The flights in which each `parent`, by its number, takes its `action`."""
        air, before = self.air, flights.place[parent]
        place, made = air.destination[action, before], air.made[action, before]
        reward, values = self.earn(step, place, flights.values.take(parent, axis=-1))
        cost = air.cost[made] + COLLISION_COST * (place == self.taken[:, step, None]).any(axis=0)
        battery_j = flights.battery_j[parent] - air.energy_j[made]
        return Survivors(place, flights.earned[parent] + reward - cost, reward, battery_j, values)


def _best_arrivals(air: Airspace, place: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place in reach, the action and the flight that arrive with the best `rank`, (actions, flights)."""
    there, rank = air.destination.take(place, 1).ravel(), (rank - air.cost.take(air.made.take(place, 1))).ravel()
    best_rank, first_best = np.full(air.x.size, -np.inf), np.full(air.x.size, rank.size)
    np.maximum.at(best_rank, there, rank)
    winners = np.flatnonzero((rank == best_rank[there]) & (rank > -np.inf))
    np.minimum.at(first_best, there[winners], winners)
    return np.divmod(first_best[first_best < rank.size], len(place))


def _traced_back(history: list[tuple[np.ndarray, np.ndarray]], survivor: int) -> list[int]:
    """The actions of one of the last survivors, from each step's actions and parents."""
    actions = []
    for action, parent in reversed(history):
        actions.append(int(action[survivor]))
        survivor = parent[survivor]
    return actions[::-1]
