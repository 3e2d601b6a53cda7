"""The reference where a UAV hears one user at a time: a search over orders of visits, on one episode's true links.

An evolution of the salesman's rounds finds the orders. Each UAV then takes its best response to the others, cell by
cell, where that earns more. It is no bound.
"""

from functools import partial

import numpy as np

from wd_lightning.evaluation.baselines.survivor_search import SurvivorSearch
from wd_lightning.evaluation.baselines.visits.rounds import rounds
from wd_lightning.evaluation.baselines.visits.tours import Tours, TourSimulator
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

TOURS, PARENTS, GENERATIONS = 256, 8, 8
MEAN_SPOT = 8
"""A new spot is drawn from the best down, with this mean rank."""
REVERSE, DELAY, ADVANCE, DROP, INSERT, REPLACE, MOVE_SPOTS = CHANGES = range(7)
PASSES = ((0.0, 0), (0.0, 4), (0.15, 8), (0.3, 2), (0.45, 0), (0.6, 4), (0.75, 0))
"""Of the best response, as in `survivor_search`."""


def best_visits(world: World, drawn: Realisation) -> np.ndarray:
    """(steps, UAVs): the places of the best flights that are found for one episode."""
    simulator = TourSimulator(world, drawn)
    _, places = evolve(simulator, rounds(simulator), GENERATIONS)
    for own, air in enumerate(world.formation.airspaces):
        others = np.delete(places, own, axis=1)
        search = SurvivorSearch(air, partial(_earn, simulator, own, places), others.T, PASSES)
        actions = search.best_actions(
            drawn.start[own], drawn.user_values, air.actions_along(drawn.start[own], places[:, own])
        )
        places[:, own] = air.places_along(drawn.start[own], actions)
    return places


def _earn(
    simulator: TourSimulator, own: int, places: np.ndarray, step: int, place: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An `Earn` for one UAV, with the others at their `places`, (steps, UAVs)."""
    everyone = np.tile(places[step], (len(place), 1))
    everyone[:, own] = place
    reward, after = simulator.objective.serve(simulator.links_at(step, everyone), values.T, simulator.present_at(step))
    return reward, after.T


def evolve(simulator: TourSimulator, tours: Tours, generations: int, seed: int = 0) -> tuple[Tours, np.ndarray]:
    """The best tour, (UAVs, visits), and its places, (steps, UAVs).

    A generation is the best few of the last, and changes of them.
    """
    generator = np.random.default_rng(seed)
    for _ in range(generations):
        _, distinct = np.unique(simulator.fly(tours)[0] if len(tours.user) > 1 else [0], return_index=True)
        parents = np.resize(distinct[::-1][:PARENTS], TOURS)
        tours = Tours(tours.user[parents], tours.spot[parents])
        children = _changed(Tours(tours.user[PARENTS:], tours.spot[PARENTS:]), simulator, generator)
        tours.user[PARENTS:], tours.spot[PARENTS:] = children
    returns, places = simulator.fly(tours)
    best = returns.argmax()
    return Tours(tours.user[best], tours.spot[best]), places[:, best].copy()


def _changed(tours: Tours, simulator: TourSimulator, generator: np.random.Generator) -> Tours:
    """With one of the `CHANGES` to about one UAV's list each, at its visit i or from there to its visit j."""
    (count, fleet, visits), (users, spots) = tours.user.shape, simulator.spots.place.shape[1:]
    # Early visits are picked more often, as the time may be up before the late ones.
    at, (i, j) = np.arange(visits), np.sort((visits * generator.random((2, count, fleet, 1)) ** 2).astype(int), axis=0)
    change = generator.integers(len(CHANGES), size=i.shape)
    change[generator.random(i.shape) > 1.3 / fleet] = -1
    within = (at >= i) & (at <= j)
    taken_from = [
        (within & (change == REVERSE), i + j - at),
        (within & (change == DELAY), np.where(at == j, i, at + 1)),
        (within & (change == ADVANCE), np.where(at == i, j, at - 1)),
        ((at >= i) & (change == DROP), (at + 1) % visits),
        ((at > i) & (change == INSERT), at - 1),
    ]
    source = np.select([where for where, _ in taken_from], [visit for _, visit in taken_from], at)
    user, spot = (np.take_along_axis(part, source, -1) for part in tours)
    new_user = (at == i) & np.isin(change, (INSERT, REPLACE))
    new_spot = new_user | (generator.random(user.shape) * users < np.where(change == MOVE_SPOTS, 2, 0.5 / fleet))
    drawn_spot = np.minimum(generator.geometric(1 / MEAN_SPOT, spot.shape), spots) - 1
    drawn_user = generator.integers(users, size=user.shape)
    return Tours(np.where(new_user, drawn_user, user), np.where(new_spot, drawn_spot, spot))
