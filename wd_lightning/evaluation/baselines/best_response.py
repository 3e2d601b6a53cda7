"""The reference where there is no optimum: each UAV in turn takes its best flight in hindsight, given the others'.

It has the true physics and future, and is no bound.
"""

from collections.abc import Iterator

import numpy as np

from wd_lightning.errors import UserError
from wd_lightning.evaluation.baselines.simple import best_allowed
from wd_lightning.evaluation.baselines.survivor_search import SurvivorSearch
from wd_lightning.evaluation.baselines.visits.search import best_visits
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.optimum import Hindsight, places_in, reachable_box
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.reward_maps import CHUNK_VALUES, over_box
from wd_lightning.sim.world import World

ROUNDS = 3
"""At most so many times, each UAV has its turn."""
MAX_LINKS = 250_000_000
"""Users × places × steps, whose gains are held at once."""
MAX_VISITED, MAX_VISITED_PLACES = 500, 256**2


def require_room(world: World) -> None:
    """Refuse a world whose reference would not fit in memory."""
    if (links := world.crowd.count * world.airspace.x.size * world.scenario.steps) > MAX_LINKS:
        raise UserError(
            f"users × cells × levels × steps is {links:,}; the limit for the scores of a fleet, or of an objective "
            f"that keeps values, is {MAX_LINKS:,}"
        )
    if world.scheduled and (world.crowd.count > MAX_VISITED or world.airspace.x.size > MAX_VISITED_PLACES):
        raise UserError(
            f"scenario: has {world.crowd.count:,} users and {world.airspace.x.size:,} cells × levels; the limits for "
            f"the scores of an order of visits are {MAX_VISITED:,} and {MAX_VISITED_PLACES:,}"
        )


def best_response(world: World, drawn: Realisation, places: np.ndarray) -> np.ndarray:
    """(steps, UAVs): the places of one episode's flights, improved from those given.

    Where a UAV hears one user at a time, they are improved from a search over orders of visits instead.
    """
    if world.scheduled:
        return best_visits(world, drawn)
    cells, count = range(world.scenario.grid_size), world.formation.count
    gains = over_box(world, drawn, (cells, cells), lambda gains, _: gains.astype(np.float32))
    respond = _by_search if world.objective.user_values else _by_induction
    places, settled = places.copy(), 0
    for turn in range(ROUNDS * count):
        own = turn % count
        actions = respond(world, drawn, gains, own, np.delete(places, own, axis=1).T)
        better = world.formation.airspaces[own].places_along(drawn.start[own], actions)
        settled = settled + 1 if (better == places[:, own]).all() else 1
        places[:, own] = better
        if settled == count:
            break
    return places


def _rates_beside(world: World, gains: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For a few steps at a time: the rates with one UAV at each place, (users, steps, places), and who is present.

    Args:
        gains: (users, steps, places).
        others: (UAVs − 1, steps), the places of the rest.
    """
    users, steps, places = gains.shape
    other_gains = gains[:, np.arange(steps), others]
    present = ~np.isnan(gains[..., :1])
    span = max(1, CHUNK_VALUES // (users * places))
    for first in range(0, steps, span):
        part = slice(first, first + span)
        yield world.allocation.rates_beside(gains[:, part], other_gains[..., part], present[:, part]), present[:, part]


def _by_induction(world: World, drawn: Realisation, gains: np.ndarray, own: int, others: np.ndarray) -> list[int]:
    """One UAV's best actions, exactly, where a reward depends on the step and the place alone."""
    rewards = np.vstack([world.reward(*part)[0] for part in _rates_beside(world, gains, others)]).astype(float)
    rewards[np.arange(len(rewards)), others] = rewards.min() - 1e3 * (1 + np.ptp(rewards))  # those places are taken
    air, start = world.formation.airspaces[own], int(drawn.start[own])
    return Hindsight(air, start, rewards.take(places_in(air, reachable_box(air, start)), axis=1)).actions()


def _by_search(world: World, drawn: Realisation, gains: np.ndarray, own: int, others: np.ndarray) -> list[int]:
    """One UAV's best actions that a search finds, where a reward depends on the users' values too."""
    rates_mbps = np.concatenate([rates for rates, _ in _rates_beside(world, gains, others)], axis=1)

    def earn(step: int, place: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        there = rates_mbps[:, step].take(place, axis=1).astype(float)
        return world.reward(there, ~np.isnan(there[:, :1]), values)

    search = SurvivorSearch(world.formation.airspaces[own], earn, others)
    return search.best_actions(drawn.start[own], drawn.user_values)


def retrace(places: np.ndarray) -> Controller:
    """Keeps as near as the masks let it to flights through these places, (steps, episodes, UAVs)."""
    remaining = iter(places)

    def controller(flight: Flight) -> np.ndarray:
        air, goal, there = flight.airspace, next(remaining).T, flight.world.formation.destinations(flight.place)
        offsets = [axis[there] - axis[goal] for axis in (air.x, air.y, air.level)]
        return best_allowed(flight, -np.square(offsets).sum(axis=0))

    return controller
