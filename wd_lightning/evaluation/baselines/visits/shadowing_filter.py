"""Where each user can be polled from, as a UAV in flight can estimate it.

It knows the users, the buildings, the weather of the moment, the channel's formulas and the shadowing's statistics.
Of the shadowing itself it knows only what its noisy gains and its polls have shown.
"""

import numpy as np
from scipy import special

from wd_lightning.evaluation.baselines.distance_only import without_shadow_waves
from wd_lightning.evaluation.baselines.visits.spots import best_spots, link_maps, spots_are_due
from wd_lightning.sim.channel.shadowing import BLOCKED_CORRELATION_M, CLEAR_CORRELATION_M
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

SPOTS = 160
"""For each user, so many places are kept: those with the best links before shadowing."""
TINY = 1e-6


class ShadowingFilter:
    """A Kalman filter of each user's shadowing at its spots. Every array is (episodes, users, spots).

    `mean` and `variance` are of a standard normal value, which `shadowing_db` scales.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.needed_db = world.needed_gain_db(world.scenario.reward.update_mbit)
        self.place, self.blocked, self.users, self.mean, self.variance = np.empty((5, 0))

    @property
    def deviation_db(self) -> np.ndarray:
        """Of what is still unknown of each link."""
        return self.shadowing_db * np.sqrt(self.variance)

    @property
    def margin_db(self) -> np.ndarray:
        """By how much each link is expected to exceed what an update needs."""
        return self.unshadowed_db - self.needed_db + self.shadowing_db * self.mean

    @property
    def success_probability(self) -> np.ndarray:
        """Of a poll."""
        return np.where(self.polled, self.polled > 0, special.ndtr(self.margin_db / (self.deviation_db + TINY)))

    def update(self, flight: Flight) -> None:
        """Take in the last step. It is called once at every step."""
        step = int(flight.step.max())
        if spots_are_due(self.world, step):
            self._look(flight, step)
        heard_db = flight.observation()[..., self.world.columns.signals]
        polls = self._polls(flight) if step else np.zeros(heard_db.shape)
        for own, place in enumerate(flight.place):
            here = np.nonzero((self.place == place[:, None, None]) & flight.serving[own][:, None, None])
            self._learn(here, heard_db[:, own][here[:2]], polls[:, own][here[:2]])
        self.ages = flight.user_values[0].T.copy()

    def _look(self, flight: Flight, step: int) -> None:
        """Find the spots for where the users now are, and keep what still holds of the shadowing."""
        found = [self._prior(as_now(flight, episode)) for episode in range(len(flight.live))]
        place, self.unshadowed_db, self.shadowing_db, blocked = map(np.array, zip(*found, strict=True))
        mean, variance = np.zeros(place.shape), np.ones(place.shape)
        users = np.nan_to_num([flight.users.x.T, flight.users.y.T])[..., None]
        if step:
            kept = self._correlation(np.hypot(*(users - self.users)) * flight.scenario.cell_m, blocked)
            for episode, now in enumerate(place):
                same = (now[..., None] == self.place[episode][:, None]).nonzero()
                new, old = (episode, *same[:2]), (episode, same[0], same[2])
                share = kept[new] * (blocked[new] == self.blocked[old])
                mean[new], variance[new] = share * self.mean[old], 1 - share**2 * (1 - self.variance[old])
        self.place, self.blocked, self.users, self.mean, self.variance = place, blocked, users, mean, variance
        self.polled = np.zeros(place.shape, np.int8)
        """1 where a poll has succeeded, and −1 where one has failed."""

    def _prior(self, drawn: Realisation) -> tuple[np.ndarray, ...]:
        """One episode's spots, their gains before shadowing, its deviation, and which are blocked: (users, spots)."""
        world, air = self.world, self.world.airspace
        place = best_spots(world, drawn, link_maps(world, drawn.until(1)), SPOTS).place[0]
        users, field = drawn.users_at(0).with_axes(1), world.field(drawn.weather[0][:, None, None])
        ends = air.x[place], air.y[place], air.altitude_m[place]
        losses = world.losses(users, field, *ends)
        one_deviation = users._replace(shadowing=users.shadowing + world.scenario.channel.shadowing)
        shadowed = world.losses(one_deviation, None, *ends)
        gains_db = np.nan_to_num(losses.gains_db(), nan=self.needed_db - 100)
        deviation_db = np.nan_to_num(np.abs(shadowed.path_db - losses.path_db))
        return place, gains_db, deviation_db, np.broadcast_to(losses.blocked, place.shape)

    def _correlation(self, apart_m: np.ndarray, blocked: np.ndarray) -> np.ndarray:
        """Of the shadowing of links so far apart. Outside a town, a user has one value for all its links."""
        distance_m = np.where(blocked, BLOCKED_CORRELATION_M, CLEAR_CORRELATION_M)
        return np.exp(-apart_m / distance_m * self.world.scenario.shadowing_in_space)

    def _polls(self, flight: Flight) -> np.ndarray:
        """(episodes, UAVs, users): 1 for the user who answered, and −1 for the older ones, who were asked in vain."""
        answers = self.needed_db <= flight.gains_db.T
        polls, age, episodes = np.zeros(answers.shape, np.int8), self.ages + 1, np.arange(len(answers))
        for own in range(answers.shape[1]):
            in_reach = age * (answers[:, own] & flight.serving[own][:, None])
            first, oldest = in_reach.argmax(axis=1), in_reach.max(axis=1)
            polls[:, own][age > oldest[:, None]] = -1
            polls[episodes, own, first] += oldest > 0
            age[episodes, first] -= oldest
        return polls

    def _learn(self, here: tuple[np.ndarray, ...], heard_db: np.ndarray, poll: np.ndarray) -> None:
        """From links that end on a spot. `here` gives their episodes, users and spots; all are (links,)."""
        sensors, air, own = self.world.scenario.sensors, self.world.airspace, here[:2]
        sigma_db, before, variance_before = self.shadowing_db[here] + TINY, self.mean[here], self.variance[here]
        # y = σ s + noise, so K = P / (P + R / σ²)
        noise = (sensors.gain_noise_db**2 + sensors.gain_bias_db**2) / sigma_db**2 + TINY
        gain = variance_before / (variance_before + noise) * ~np.isnan(heard_db)
        mean = before + gain * np.nan_to_num((heard_db - self.unshadowed_db[here]) / sigma_db - before)
        variance = variance_before * (1 - gain)
        # A first poll cuts the Gaussian off at the threshold. With z on the side that is left, and λ = φ(z) / Φ(z),
        # the mean moves by λ deviations, and the variance keeps 1 − λ (λ + z) of itself.
        side = poll * (self.polled[here] == 0)
        z = (side * (mean - (self.needed_db - self.unshadowed_db[here]) / sigma_db) / np.sqrt(variance)).clip(-5, 5)
        ratio = np.abs(side) * np.exp(-(z**2) / 2) / (np.sqrt(2 * np.pi) * special.ndtr(z))
        mean, variance = mean + side * ratio * np.sqrt(variance), variance * (1 - ratio * (ratio + z))
        self.polled[here] = np.where(poll, poll, self.polled[here])

        # The user's other spots follow. Their covariance with this one is taken as ρ min(P, P′), which is exact ahead
        # of a straight flight, and needs no matrix. Clear and blocked links are shadowed apart.
        cell_m, spots, at = self.world.scenario.cell_m, self.place[own], self.place[here][:, None]
        ground_m = cell_m * np.hypot(air.x[spots] - air.x[at], air.y[spots] - air.y[at])
        rho = self._correlation(np.hypot(ground_m, air.altitude_m[spots] - air.altitude_m[at]), self.blocked[own])
        rho *= self.blocked[own] == self.blocked[here][:, None]
        slope = rho * np.minimum(self.variance[own] / variance_before[:, None], 1)
        self.mean[own] += slope * (mean - before)[:, None]
        self.variance[own] = (self.variance[own] + slope**2 * (variance - variance_before)[:, None]).clip(TINY)


def as_now(flight: Flight, episode: int) -> Realisation:
    """An episode that begins where this one stands, with no shadowing, and with users and weather that stay."""
    drawn, step = flight.drawn.select(episode), int(flight.step.max())
    now = drawn.since(step)
    return without_shadow_waves(drawn)._replace(
        positions=now.positions[:1],
        weather=now.weather[[0, 0]],
        shadowing=np.zeros_like(drawn.shadowing),
        start=flight.place[:, episode],
        user_values=flight.user_values[..., episode],
    )
