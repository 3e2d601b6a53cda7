"""A causal flight that knows the physics: it tracks the storm from the gains, then acts greedily."""

from collections.abc import Sequence

import numpy as np

from wd_lightning.sim.flight import Flight
from wd_lightning.sim.storms import Storms
from wd_lightning.sim.world import World

PARTICLES = 256
FIRST_PARTICLES = 4096
"""The first reading picks the particles from this many, since it confines the storm to a thin ring."""


class ParticleFilter:
    """A belief over one storm's centre and velocity, (2, particles, episodes) each.

    With the paper's channel known, the gains give away W at the UAV exactly, and that is the reading.
    """

    @staticmethod
    def applies(world: World) -> bool:
        channel, weather = world.scenario.channel, world.scenario.weather
        one_storm = isinstance(world.weather, Storms) and weather.storms == 1
        return one_storm and channel.model == "paper" and not channel.plugin and channel.weather_loss_db > 0

    def __init__(self, world: World, seeds: Sequence[int]) -> None:
        self.world, self.settings = world, world.scenario.weather
        self.storms = Storms(world.scenario)
        # All episodes share the filter's random numbers, so a flight does not depend on the batch.
        self.generator = np.random.default_rng(0)
        self.centre = np.repeat(self.generator.uniform(0, self.storms.grid, (2, FIRST_PARTICLES, 1)), len(seeds), 2)
        self.velocity = np.zeros_like(self.centre) + np.reshape(self.settings.drift_cells, (2, 1, 1))
        # A blurred Gaussian is a wider Gaussian, which is far cheaper than the blur itself.
        variance = -0.5 / self.storms.falloff
        self.variance = variance + self.settings.blur_cells**2
        self.peak = self.settings.intensity * variance / self.variance
        self.noise = self.settings.speckle * (self.storms.kernel**2).sum()

    def _weather(self, x: np.ndarray, y: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return self.peak * np.exp(((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (-2 * self.variance))

    def _resample(self, flight: Flight) -> None:
        reading = flight.radio.weather
        expected = self._weather(flight.x, flight.y, self.centre)
        error = (expected - reading) / (self.noise + 0.03 * reading + 1e-5)
        weights = ((1 + error**2 / 8) ** -4).cumsum(axis=0)  # heavy tails let a lost filter recover
        count, episodes = weights.shape
        ladder = (weights / weights[-1] + np.arange(episodes)).T.ravel()
        rungs = (np.arange(PARTICLES)[:, None] + self.generator.random()) / PARTICLES + np.arange(episodes)
        chosen = (np.searchsorted(ladder, rungs.T).T - count * np.arange(episodes)).clip(0, count - 1)
        flat = chosen * episodes + np.arange(episodes)
        self.centre, self.velocity = (v.reshape(2, -1).take(flat, axis=1) for v in (self.centre, self.velocity))

    def expected_rewards(self, flight: Flight) -> np.ndarray:
        """(actions, episodes), after taking in the latest reading."""
        self._resample(flight)
        jitter, gust = self.generator.standard_normal((2, 2, PARTICLES, 1))
        spread = np.hypot(self.settings.jitter_cells, 0.15)  # a little extra keeps the particles apart
        self.storms.drift(self.centre, self.velocity, spread * jitter, self.settings.gust_cells * gust)
        air = flight.airspace
        there = air.destination[:, flight.place]
        weather = self._weather(air.x[there][:, None], air.y[there][:, None], self.centre[:, ::8]).mean(axis=1)
        radio = self.world.radio(flight.users[:, :, None], None, air.x[there], air.y[there], air.altitude_m[there])
        rates = self.world.rates_mbps(radio.path_loss_db, self.world.scenario.channel.weather_loss_db * weather)
        return self.world.utility(rates) - air.cost[air.made[:, flight.place]]
