"""What a researcher would give a model-free agent on the UAV task: relative positions, a short memory, and scales."""

import gymnasium as gym
import numpy as np

from wd_lightning.evaluation.flights import draw, fly
from wd_lightning.sim.env import WeatherAwareUAVEnv


class Inputs:
    """The inputs of a batch of episodes that begin together.

    They are the users' offsets (nearest first) and their mean, the mean gain, the UAV's place and status, the time,
    and the last `moves` moves, each with the change of the mean gain and their product. `users` may
    be "mean", to leave out each user's offset, or "gains", to add each one's gain.
    """

    def __init__(self, world, moves, users):
        self.columns, self.steps = world.observer.columns, world.scenario.steps
        self.moves, self.users = moves, users

    def __call__(self, observations, step):
        columns, count = self.columns, len(observations)
        position, gains = observations[:, columns.position], observations[:, columns.signals]
        offsets = observations[:, columns.users].reshape(count, -1, 2) - position[:, None]
        order = np.arange(count)[:, None], (offsets * offsets).sum(-1).argsort(-1)
        gain = gains.mean(-1, keepdims=True)
        if step == 0:
            self.history = np.zeros((count, 5 * self.moves), np.float32)
        else:
            move, change = position - self.position, gain - self.gain
            self.history = np.concatenate([move, change, move * change, self.history[:, :-5]], -1)
        self.position, self.gain = position, gain
        parts = [
            offsets.mean(1),
            gain,
            position,
            observations[:, columns.status],
            np.full_like(gain, step / self.steps),
        ]
        parts += [self.history, *[offsets[order].reshape(count, -1)] * (self.users != "mean")]
        parts += [gains[order] - gain] * (self.users == "gains")
        return np.concatenate(parts, -1)


class Scales:
    """Of the inputs and the reward, from 100 wandering flights that are not counted against the peer."""

    def __init__(self, world, moves, users):
        inputs, seen, generator = Inputs(world, moves, users), [], np.random.default_rng(0)
        liking = generator.random((len(world.airspace.moves), 100))

        def wander(flight):
            seen.append(inputs(flight.observation(), len(seen)))
            turning = generator.random(100) < 0.15
            liking[:, turning] = generator.random((len(liking), turning.sum()))
            return (liking if flight.allowed is None else liking * flight.allowed).argmax(0)

        flights = fly(world, draw(world, range(100)), wander)
        rewards, seen = flights.reward[flights.flying], np.concatenate(seen)
        self.mean, self.deviation = seen.mean(0), np.where(seen.std(0) > 1e-3, seen.std(0), 1)
        self.reward_mean, self.reward_deviation = rewards.mean(), rewards.std()

    def __call__(self, inputs):
        return (inputs - self.mean) / self.deviation


class FairEnv(gym.Wrapper):
    def __init__(self, scenario, scales, moves, users):
        super().__init__(WeatherAwareUAVEnv(scenario))
        self.inputs, self.scales = Inputs(self.env.world, moves, users), scales
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, scales.mean.shape)

    def _seen(self, observation):
        return self.scales(self.inputs(observation[None], self.env.flight.step))[0]

    def reset(self, **kwargs):
        return self._seen(self.env.reset(**kwargs)[0]), {}

    def step(self, action):
        observation, reward, *ends, _ = self.env.step(action)
        return self._seen(observation), (reward - self.scales.reward_mean) / self.scales.reward_deviation, *ends, {}

    def action_masks(self):
        """What MaskablePPO asks for."""
        return self.env.flight.allowed
