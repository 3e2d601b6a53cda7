"""Heuristics that send each UAV to the user and the place that look best for now. A fleet divides the users."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wd_lightning.evaluation.baselines.simple import best_allowed, held_again
from wd_lightning.evaluation.baselines.visits.spots import Spots, best_spots, link_maps, spots_are_due
from wd_lightning.evaluation.baselines.ways import NO_WAY, ways_of
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World

CLAIMED = 1e-6
"""The share of its merit that a user keeps once another UAV is on its way there."""


class Options(NamedTuple):
    """What a UAV could do next: fly to one of a user's spots. All broadcast to (UAVs, episodes, users, spots)."""

    value: np.ndarray
    """The user's data left, or its age."""
    link_mbit: np.ndarray
    in_reach: np.ndarray
    """Whether that link brings an update."""
    steps: np.ndarray
    """Until the first step that is served there, so at least 1."""
    steps_there: np.ndarray
    """How many steps could be served there, before the UAV must turn home."""


Merit = Callable[[Options], np.ndarray]
"""Of each option. One with no merit is 0."""


def nearness(options: Options) -> np.ndarray:
    """Of each user's best spot that there is time for. By distance, that is the one nearest to the user."""
    best = (options.link_mbit * (options.steps_there >= 1)).argmax(axis=-1, keepdims=True)
    return (np.arange(options.steps.shape[-1]) == best) / options.steps


def data_per_step(options: Options) -> np.ndarray:
    """The data that a visit would bring, over the steps that the way and the stay take."""
    taken = np.minimum(options.value, options.link_mbit * options.steps_there)
    stay = taken / np.maximum(options.link_mbit, 1e-9)
    return taken / (options.steps - 1 + np.maximum(stay, 1))


def age(options: Options) -> np.ndarray:
    """The oldest user's spots win, and the nearest of them."""
    return options.in_reach * (options.value + 1 / options.steps)


def age_per_step(options: Options) -> np.ndarray:
    """The age that a visit would end, over the steps that the way takes."""
    return options.in_reach * options.value / options.steps


def visitor(merit: Merit, by_distance: bool = False) -> Callable[[World, Sequence[int]], Controller]:
    """The baseline that follows a merit. With `by_distance`, it expects the mean link of each length."""
    return lambda world, seeds: Visitor(world, merit, by_distance)


def fly_to(flight: Flight, goals: np.ndarray) -> np.ndarray:
    """(episodes, UAVs): the first moves of the quickest ways to these places, (UAVs, episodes)."""
    there = flight.world.formation.destinations(flight.place)
    steps = np.stack([ways.steps(goals[own], there[:, own]) for own, ways in enumerate(ways_of(flight.world))], axis=1)
    return best_allowed(flight, -steps - NO_WAY * held_again(flight, there))


class Visitor:
    """At each step, the UAV with the option of most merit takes it, and the others then choose among the rest."""

    def __init__(self, world: World, merit: Merit, by_distance: bool) -> None:
        self.world, self.merit, self.by_distance, self.ways = world, merit, by_distance, ways_of(world)

    def __call__(self, flight: Flight) -> np.ndarray:
        step = int(flight.step.max())
        if spots_are_due(self.world, step):
            self.spots = self._look(flight, step)
        if self.by_distance:
            self._listen(flight)
        options = self._options(flight)
        waiting = self.world.objective.waiting(flight.user_values.T) & flight.users.present.T
        merits = self.merit(options) * (waiting[..., None] & (options.steps_there >= 1))
        return fly_to(flight, self._goals(flight, merits))

    def _look(self, flight: Flight, step: int) -> Spots:
        """(episodes, users, spots), for the step that comes next."""
        found = []
        for episode in range(len(flight.live)):
            drawn = flight.drawn.select(episode).since(step).until(1)
            found.append(best_spots(self.world, drawn, link_maps(self.world, drawn, self.by_distance)))
        return Spots(*map(np.concatenate, zip(*found, strict=True)))

    def _listen(self, flight: Flight) -> None:
        """Where a UAV is, it hears the true links. So it does not wait for ever behind a wall."""
        heard_mbit = flight.scenario.step_s * np.nan_to_num(self.world.link_mbps(flight.gains))
        for own, place in enumerate(flight.place):
            here = (self.spots.place == place[:, None, None]) & flight.aloft[own][:, None, None]
            np.copyto(self.spots.link_mbit, heard_mbit[:, own].T[..., None], where=here)

    def _options(self, flight: Flight) -> Options:
        scenario, (places, link_mbit) = flight.scenario, self.spots
        steps = np.array([w.steps(at[:, None, None], places) for w, at in zip(self.ways, flight.place, strict=True)])
        steps, home = np.maximum(steps, 1), np.array([ways.air.steps_home[places] for ways in self.ways], np.float32)
        steps_left = np.float32(scenario.steps - flight.step.max())
        steps_there = np.maximum(steps_left - np.floor(steps) + 1 - home, 0)
        value = flight.user_values[0].T[..., None].astype(np.float32)
        return Options(value, link_mbit, link_mbit >= scenario.reward.update_mbit, steps, steps_there)

    def _goals(self, flight: Flight, merits: np.ndarray) -> np.ndarray:
        """(UAVs, episodes): places. A UAV with no option of any merit stays where it is."""
        spot, merits = merits.argmax(axis=-1), merits.max(axis=-1) * flight.aloft[..., None]
        goals, episodes = flight.place.copy(), np.arange(len(flight.live))
        for _ in self.ways:
            own = merits.max(axis=-1).argmax(axis=0)
            user = merits[own, episodes].argmax(axis=-1)
            chosen = self.spots.place[episodes, user, spot[own, episodes, user]]
            goals[own, episodes] = np.where(merits[own, episodes, user] > 0, chosen, goals[own, episodes])
            merits[own, episodes] = 0
            merits[:, episodes, user] *= CLAIMED
        return goals
