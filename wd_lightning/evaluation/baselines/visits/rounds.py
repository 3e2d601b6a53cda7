"""The travelling salesman's round of the users, tuned to each episode."""

from itertools import product

import numpy as np

from wd_lightning.evaluation.baselines.visits.tours import Tours, TourSimulator
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

KEPT_SHARES = (1.0, 0.9, 0.8, 0.7)
"""A round may leave out the users that take longest to serve."""
MOST_ENTRIES = 12
"""It is begun at up to so many of its users."""
NEVER = 1e4
"""The stay at a spot from which a user cannot be served."""


def best_round(world: World, drawn: Realisation) -> np.ndarray:
    """(steps, UAVs): the places of the best of one episode's `rounds`, on its true links."""
    simulator = TourSimulator(world, drawn)
    returns, places = simulator.fly(rounds(simulator))
    return places[:, returns.argmax()]


def rounds(simulator: TourSimulator) -> Tours:
    """The shortest round, either way and from each user, through the best spots or through the quickest.

    A fleet flies it spread out evenly, or with one stretch of it for each UAV.
    """
    places, stays, fleet = simulator.spots.place[0], _stays(simulator), len(simulator.ways)
    steps, users = simulator.ways[0].steps(places[:, :1], places[:, 0]), len(places)
    from_start = simulator.ways[0].steps(simulator.drawn.start[0], places[:, 0])
    found = []
    for kept, hardship in product(sorted({max(1, int(share * users)) for share in KEPT_SHARES}), (0, 1)):
        served = np.argsort(stays[:, 0] + hardship * from_start, kind="stable")[:kept]
        order = served[shortest_round(steps[np.ix_(served, served)])]
        entries = np.unique(np.linspace(0, kept - 1, MOST_ENTRIES).astype(int))
        for spots, way, entry in product((0 * order, _quickest_spots(simulator, order, stays)), (1, -1), entries):
            visits = np.roll(np.column_stack([order, spots])[::way], entry, axis=0)
            shares = [[np.roll(visits, -own * kept // fleet, axis=0) for own in range(fleet)]]
            if 1 < fleet <= kept:
                shares.append(np.array_split(visits, fleet))
            found += [[np.resize(own, (2 * users, 2)) for own in share] for share in shares]
    return Tours(*np.moveaxis(np.array(found), -1, 0).copy())


def _stays(simulator: TourSimulator) -> np.ndarray:
    """(users, spots): the steps that it takes to serve a user from each of its spots. A plug-in's are a guess."""
    link_mbit, reward = np.maximum(simulator.spots.link_mbit[0], 1e-9), simulator.world.scenario.reward
    if reward.objective == "freshness":
        return np.where(link_mbit >= reward.update_mbit, 1, NEVER)
    wanted_mbit = simulator.drawn.user_values.T if reward.objective == "collect" else link_mbit.max()
    return np.minimum(wanted_mbit / link_mbit, NEVER)


def _quickest_spots(simulator: TourSimulator, order: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """(visits,): a spot for each user of a round, with the fewest steps of flying and staying, by Viterbi's algorithm.

    The round is flown twice over, so that its ends meet in the middle.
    """
    users = np.tile(order, 2)
    places, least, best_before = simulator.spots.place[0, users], stays[users[0]], []
    for visit in range(1, len(users)):
        total = least + simulator.ways[0].steps(places[visit][:, None], places[visit - 1])
        best_before.append(total.argmin(axis=1))
        least = total.min(axis=1) + stays[users[visit]]
    spots = [least.argmin()]
    for before in reversed(best_before):
        spots.append(before[spots[-1]])
    half = len(order) // 2
    return np.roll(spots[::-1][half : half + len(order)], half)


def shortest_round(steps: np.ndarray) -> np.ndarray:
    """(places,): a short closed order of places so many steps apart, (places, places), by 2-opt from nearest-next."""
    order, left = [0], list(range(1, len(steps)))
    while left:
        order.append(left.pop(steps[order[-1], left].argmin()))
    here = np.array(order)
    for _ in range(4 * len(steps)):
        # To reverse the stretch after i up to j saves d(i, i+1) + d(j, j+1) − d(i, j) − d(i+1, j+1).
        onward = np.roll(here, -1)
        legs = steps[here, onward]
        saved = np.triu(legs[:, None] + legs - steps[np.ix_(here, here)] - steps[np.ix_(onward, onward)], 1)
        i, j = np.unravel_index(saved.argmax(), saved.shape)
        if saved[i, j] < 1e-3:
            break
        here[i + 1 : j + 1] = here[j:i:-1]
    return here
