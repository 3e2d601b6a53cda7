"""A causal flight that knows the physics: it tracks the storm from the measured gains, and plans ahead."""

from collections.abc import Sequence

import numpy as np

from wd_lightning.evaluation.baselines.simple import best_allowed
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.airspace import HOVER
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.realisation import UserState
from wd_lightning.sim.reward_maps import RewardMaps
from wd_lightning.sim.weather import Storms
from wd_lightning.sim.world import World

PARTICLES = 256
FIRST_PARTICLES = 4096
"""The first reading picks the particles from this many, since it confines the storm to a thin ring."""
PLANNING_PARTICLES = 24
HORIZON = 12
LEGS = (1, 3, 6, 12)
"""A plan flies one heading for one of these numbers of steps, and hovers for the rest of the horizon."""
ROUGHENING_CELLS = 0.15
"""A little more jitter than the storm has keeps the particles apart."""
MODEL_ERROR = 0.03
"""The share of W by which a particle may miss the reading, though it is right."""


def has_one_trackable_storm(world: World) -> bool:
    """Whether the gains tell W at the UAV, and W is one Gaussian storm."""
    channel = world.scenario.channel
    one_storm = isinstance(world.weather, Storms) and world.scenario.weather.storms == 1
    known_loss = channel.model == "paper" and not (channel.plugin or channel.file) and channel.weather_loss_db > 0
    return one_storm and known_loss and not world.crowd.come_and_go


def particle_filter(world: World, seeds: Sequence[int]) -> Controller:
    """At each step it filters the storm, and takes the first move of the best plan."""
    belief = ParticleFilter(world, len(seeds))

    def controller(flight: Flight) -> np.ndarray:
        belief.update(flight)
        belief.predict()
        return best_allowed(flight, belief.action_values(flight)[:, None])

    return controller


class ParticleFilter:
    """A lone UAV's belief over one storm's centre and velocity, (2, particles, episodes) each.

    With the paper's channel known, the gains give W at the UAV, up to the sensors' errors, whose sizes are known
    too. Each particle has its own Kalman estimate of the episode's bias.
    """

    def __init__(self, world: World, episodes: int) -> None:
        self.world, self.settings = world, world.scenario.weather
        self.storms, self.maps = Storms(world.scenario), RewardMaps(world)
        # All episodes share the filter's random numbers, so a flight does not depend on the batch.
        self.generator = np.random.default_rng(0)
        self.centre = np.repeat(self.generator.uniform(0, self.storms.grid, (2, FIRST_PARTICLES, 1)), episodes, 2)
        self.velocity = np.repeat(self.storms.wind(np.linspace(-1, 1, FIRST_PARTICLES)[:, None]), episodes, 2)
        # A blurred Gaussian is a wider Gaussian, which is far cheaper than the blur itself.
        variance = -0.5 / self.storms.falloff
        self.variance = variance + self.settings.blur_cells**2
        self.peak = float(self.settings.intensity * variance / self.variance)
        self.speckle = self.settings.speckle * (self.storms.kernel**2).sum()
        self.loss_db = world.scenario.channel.weather_loss_db
        self.bias = np.zeros_like(self.centre[0])
        self.bias_variance = np.full(episodes, (world.scenario.sensors.gain_bias_db / self.loss_db) ** 2)

    def update(self, flight: Flight) -> None:
        """Weigh the particles by the latest observation, and resample them."""
        reading, noise_variance = self._reading(flight)
        expected = self._weather(flight.x, flight.y, self.centre)
        model_variance = (self.speckle + MODEL_ERROR * expected.mean(axis=0) + 1e-5) ** 2
        # y = z − W(particle) − b;  S = R + P;  K = P / S;  b ← b + K y;  P ← (1 − K) P
        innovation, variance = reading - expected - self.bias, noise_variance + self.bias_variance + model_variance
        gain = self.bias_variance / variance
        self.bias, self.bias_variance = self.bias + gain * innovation, self.bias_variance * (1 - gain)
        # w = (1 + y² / 8S)⁻⁴, as in Student's t: heavy tails let a lost filter recover
        kept = systematic_resample((1 + innovation**2 / variance / 8) ** -4, PARTICLES, self.generator.random())
        self.centre, self.velocity, self.bias = (
            part.reshape(*part.shape[:-2], -1).take(kept, axis=-1) for part in (self.centre, self.velocity, self.bias)
        )

    def predict(self) -> None:
        """Move the particles one step on."""
        jitter, gust = self.generator.standard_normal((2, 2, PARTICLES, 1))
        spread = np.hypot(self.settings.jitter_cells, ROUGHENING_CELLS)
        self.storms.drift(self.centre, self.velocity, spread * jitter, self.settings.gust_cells * gust)

    def action_values(self, flight: Flight) -> np.ndarray:
        """(actions, episodes): the return of the best plan that begins with each, under the particles' mean sky."""
        some = np.linspace(0, PARTICLES - 1, PLANNING_PARTICLES).astype(int)
        centre, velocity, air = self.centre[:, some], self.velocity[:, some], flight.airspace
        headings, legs = np.arange(len(air.moves))[:, None], np.array(LEGS)[:, None, None]
        served = slice(self.maps.served)
        users = flight.users.with_axes(2).select(served)
        users, present = users._replace(x=users.x.astype(np.float32), y=users.y.astype(np.float32)), users.present
        place, values, total = flight.place, flight.user_values[:, served, None, None], 0.0
        for step in range(min(HORIZON, flight.scenario.steps - flight.step.min())):
            action = np.where(step < legs, headings, HOVER)
            cost, place = air.cost[air.made[action, place]], air.destination[action, place]
            gains = self._gains(users, place, centre.astype(np.float32))
            reward, values = self.world.reward(self.maps.rates_mbps(served, gains, present), present, values)
            total = total + self.maps.joined([(self.maps.served, reward)]) - cost
            self.storms.drift(centre, velocity, 0.0, 0.0)
        return np.max(total, axis=0)

    def _weather(self, x: np.ndarray, y: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return self.peak * np.exp(((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (-2 * self.variance))

    def _reading(self, flight: Flight) -> tuple[np.ndarray, np.ndarray]:
        """W by the observation, and its variance, (episodes,) each. That is infinite where every gain is missing."""
        observation, columns = flight.observation()[:, 0].T, self.world.columns
        reported = flight.users._replace(x=observation[columns.users][::2], y=observation[columns.users][1::2])
        clear = self.world.losses(reported, None, flight.x, flight.y, flight.airspace.altitude_m[flight.place])
        readings = np.ma.masked_invalid(-observation[columns.signals] - clear.path_db) / self.loss_db
        # The readings' scatter shows what the errors of position add.
        variance = np.maximum((flight.scenario.sensors.gain_noise_db / self.loss_db) ** 2, readings.var(axis=0) / 2)
        return readings.mean(axis=0).filled(0), (variance / readings.count(axis=0)).filled(np.inf)

    def _gains(self, users: UserState, place: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """(users, legs, actions, episodes): linear, at the plans' places, under the mean of storms at these centres."""
        air = self.world.airspace
        x, y, altitude_m = (axis[place].astype(np.float32) for axis in (air.x, air.y, air.altitude_m))
        weather = self._weather(x, y, centre[:, :, None, None]).mean(axis=0)
        return self.world.losses(users, lambda x, y: weather, x, y, altitude_m).gains()


def systematic_resample(weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """(count, episodes): flat indices into the weights, (particles, episodes), at even steps of their cumulative sum.

    Adding each episode's number to its sums, which run from 0 to 1, lets one sorted search serve all.
    """
    particles, episodes = weights.shape
    numbers, sums = np.arange(episodes), weights.cumsum(axis=0)
    targets = (np.arange(count)[:, None] + offset) / count + numbers
    chosen = np.searchsorted((sums / sums[-1] + numbers).T.ravel(), targets.T).T - particles * numbers
    return chosen.clip(0, particles - 1) * episodes + numbers
