"""A round for freshness that could really be flown, since it goes by an estimate of where each user is in reach."""

from collections.abc import Sequence

import numpy as np

from wd_lightning.evaluation.baselines.visits.heuristics import fly_to
from wd_lightning.evaluation.baselines.visits.rounds import rounds
from wd_lightning.evaluation.baselines.visits.search import evolve
from wd_lightning.evaluation.baselines.visits.shadowing_filter import ShadowingFilter, as_now
from wd_lightning.evaluation.baselines.visits.tours import MOST_PASSED, Tours, TourSimulator
from wd_lightning.evaluation.baselines.ways import ways_of
from wd_lightning.sim.arrays import NEPERS_PER_DB
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World

MARGIN = 0.3
"""A round counts on a link that is expected to have so many deviations to spare."""
MEND_EVERY, MOST_MENDS, GENERATIONS = 3, 30, 2
"""It is mended after so many steps, but at most so often in an episode, by so many generations of `evolve`."""
MISS_STEPS = 6.0
"""What a poll that fails is taken to cost."""
HOPELESS = 0.1
"""A user is passed by if no spot has a better chance than this."""


class EstimatedRound:
    """The salesman's round through the places that are expected to be in reach, mended as the estimate changes.

    Each UAV flies on until its next user has answered. If the planned place turns out a poor one, it takes another.
    """

    def __init__(self, world: World, seeds: Sequence[int]) -> None:
        self.world, self.belief, self.ways = world, ShadowingFilter(world), ways_of(world)
        self.mend_every = max(MEND_EVERY, -(-world.scenario.steps // MOST_MENDS))
        shape = len(seeds), world.formation.count, 2 * world.crowd.count
        self.user, self.place = np.zeros((2, *shape), int)
        """(episodes, UAVs, visits): whom each is to poll and from where, from its next visit on."""

    def __call__(self, flight: Flight) -> np.ndarray:
        self.belief.update(flight)
        success = self.belief.success_probability
        spare_db = self.belief.margin_db - MARGIN * self.belief.deviation_db
        spare_db = np.where(self.belief.polled, self.belief.polled * np.abs(spare_db), spare_db)
        if flight.step.any():
            self._pass_on(flight, success)
            self._replace_poor_places(flight, success, spare_db)
        if flight.step.max() % self.mend_every == 0:
            for episode in np.flatnonzero(flight.live).tolist():
                self._plan(flight, episode, spare_db[episode])
        return fly_to(flight, self.place[..., 0].T)

    def _pass_on(self, flight: Flight, success: np.ndarray) -> None:
        """Move to the end of the round the next visits, if their users have just answered or are out of reach."""
        wanted = self.world.objective.waiting(flight.user_values.T) & (success.max(axis=-1) > HOPELESS)
        for _ in range(MOST_PASSED):
            done = ~np.take_along_axis(wanted, self.user[..., 0], axis=1)
            for part in (self.user, self.place):
                part[done] = np.roll(part[done], -1, axis=-1)

    def _replace_poor_places(self, flight: Flight, success: np.ndarray, spare_db: np.ndarray) -> None:
        """For the next visit, by the spot with the least detour, with a failure counted as `MISS_STEPS`."""
        episodes = np.arange(len(flight.live))
        for own, ways in enumerate(self.ways):
            user, (goal, onward) = (episodes, self.user[:, own, 0]), self.place[:, own, :2].T[..., None]
            spots = self.belief.place[user]
            steps = ways.steps(flight.place[own][:, None], spots).clip(1) + ways.steps(onward, spots)
            best = spots[episodes, (steps - MISS_STEPS * np.log(success[user].clip(1e-30))).argmin(axis=1)]
            holds = ((spots == goal) & (spare_db[user] >= 0)).any(axis=1)
            self.place[:, own, 0] = np.where(holds, goal[:, 0], best)

    def _plan(self, flight: Flight, episode: int, spare_db: np.ndarray) -> None:
        """Improve on the `rounds` at the start, and later on the present one, by trying changes on the estimate."""
        world, step, places = self.world, int(flight.step.max()), self.belief.place[episode]
        gains = np.zeros((1, world.airspace.x.size, len(places)))
        gains[0, places, np.arange(len(places))[:, None]] = np.exp(NEPERS_PER_DB * (self.belief.needed_db + spare_db))
        simulator = TourSimulator(world, as_now(flight, episode), world.scenario.step_s * world.link_mbps(gains), step)
        spots = simulator.spots.place[0]
        if step:
            # A place that is no longer among a user's best gives way to the best.
            spot = (spots[self.user[episode]] == self.place[episode][..., None]).argmax(axis=-1)
            tours = Tours(self.user[episode][None], spot[None])
        else:
            tours = rounds(simulator)
        user, spot = evolve(simulator, tours, GENERATIONS, seed=step)[0]
        self.user[episode], self.place[episode] = user, spots[user, spot]
