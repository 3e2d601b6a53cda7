"""A task that asks for precision: three transmit powers, each of which should cancel its link's fade."""

import gymnasium as gym
import numpy as np

STEPS, MOST_DBM = 50, 23.0


class Powers(gym.Env):
    """The fades, in dB, are drawn anew at each step. The reward is minus the mean miss, in dB."""

    def __init__(self, links=3):
        self.observation_space = self.action_space = gym.spaces.Box(0, MOST_DBM, (links,))

    def _draw(self):
        self.fades = self.np_random.uniform(2, MOST_DBM - 2, self.action_space.shape).astype(np.float32)
        return self.fades

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        miss_db = float(np.abs(action - self.fades).mean())
        return self._draw(), -miss_db, False, False, {}


gym.register("Powers-v0", Powers, max_episode_steps=STEPS)
