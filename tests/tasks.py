"""Tiny environments with known answers, and with known faults."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wd_lightning.structure import Structure


class Counting(gym.Env):
    """Observes its step, in one reused array. The step that reaches n earns n, and 10 more for action 1."""

    observation_space = spaces.Box(0, 1e9, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="terminated", fault=None, fault_at=30):
        self.length, self.ending, self.fault, self.fault_at = length, ending, fault, fault_at
        self.count, self.total = np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        self.total += 1
        reward, last = float(self.count[0] + 10 * action), bool(self.count[0] == self.length)
        if self.total == self.fault_at:
            match self.fault:
                case "raise":
                    raise RuntimeError("the antenna fell off")
                case "observation":
                    self.count[0] = np.nan
                case "reward":
                    reward = float("inf")
        return (self.count, reward, last and self.ending == "terminated", last and self.ending == "truncated", {})


class Matching(gym.Env):
    """Earns 1 for the action that a cue, in a nest of every kind of space, points to."""

    def __init__(self, multi=False):
        self.observation_space = spaces.Dict(
            {
                "cue": spaces.Discrete(3, start=2),
                "rest": spaces.Tuple(
                    [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, (2, 1), np.uint8)]
                ),
            }
        )
        self.action_space = spaces.MultiDiscrete([3, 2], start=[5, -1]) if multi else spaces.Discrete(3, start=5)

    def _cue(self):
        self.cue = int(self.np_random.integers(2, 5))
        rest = np.ones(2, np.int8), np.array([0, 1]), np.ones((2, 1), np.uint8)
        return {"cue": self.cue, "rest": rest}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._cue(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        right = np.ravel(action)[0] == self.cue + 3 and np.ravel(action)[-1] != 0
        return self._cue(), float(right), False, False, {}


class Noise(gym.Env):
    """Nothing here can be predicted. Unless `seeded`, not even by a seed."""

    def __init__(self, seeded=True, size=4):
        self.observation_space, self.action_space = spaces.Box(-10, 10, (size,)), spaces.Discrete(2)
        self.seeded = seeded

    def _draw(self):
        generator = self.np_random if self.seeded else np.random.default_rng()
        return generator.uniform(-1, 1, self.observation_space.shape).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        return self._draw(), float(self._draw()[0]), False, False, {}


class Quirky(gym.Env):
    """Action 1 earns 1, in an environment that is awkward in one way."""

    observation_space, open_now = spaces.Discrete(1), 0

    def __init__(self, quirk):
        if quirk == "alone" and Quirky.open_now:
            raise RuntimeError("the simulator is already running")
        Quirky.open_now += quirk == "alone"
        self.quirk, self.info = quirk, {"action_mask": np.int8([0, 1, 0])} if quirk == "mask" else {}
        self.action_space = spaces.MultiBinary(2) if quirk == "switches" else spaces.Discrete(3)

    def close(self):
        Quirky.open_now = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.info

    def step(self, action):
        reward = float(np.all(action == (self.np_random.integers(3) if self.quirk == "guess" else 1)))
        reward = {"array": np.array([reward]), "vector": np.array([reward, 0])}.get(self.quirk, reward)
        return (0, reward, False, {}) if self.quirk == "old" else (0, reward, False, False, self.info)


class Licensed(Counting):
    """Its simulator is started by `reset`, and only one may run."""

    running = None

    def reset(self, *, seed=None, options=None):
        if Licensed.running not in (None, self):
            raise RuntimeError("the licence is in use")
        Licensed.running = self
        return super().reset(seed=seed)

    def close(self):
        if Licensed.running is self:
            Licensed.running = None


class OldReset(gym.Env):
    """Its `reset` returns the observation alone, as the old Gym's did."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample()


class Band(gym.Env):
    """Not our simulator: metres, five moves, users who walk, come and go, and a band of loss across the area."""

    MOVES = 25 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
    structure = Structure(low=(-250, 1000), high=(250, 1400))
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2 + 3 * 6,)), spaces.Discrete(5)

    def _observe(self):
        self.users += self.np_random.normal(0, 2, (6, 2))
        self.away[1:] ^= self.np_random.random(5) < 0.05
        loss_db = 8 * np.exp(-(((self.own[0] - self.band) / 100) ** 2))
        gains = -70 - 10 * np.log10(((self.users - self.own) ** 2).sum(1) + 200**2) - loss_db
        self.reward = np.log2(1 + 10 ** (gains[~self.away] / 10 + 12)).mean()
        gains += self.np_random.normal(0, 0.5, 6)
        users, gains = np.where(self.away[:, None], np.nan, self.users), np.where(self.away, np.nan, gains)
        return np.r_[self.own, users.ravel(), gains].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.own, self.steps, self.band = np.array([0, 1200]), 0, self.np_random.uniform(-150, 150)
        self.users, self.away = (
            self.np_random.uniform(self.structure.low, self.structure.high, (6, 2)),
            np.zeros(6, bool),
        )
        return self._observe(), {}

    def step(self, action):
        self.own, self.steps = (
            np.clip(self.own + self.MOVES[action], self.structure.low, self.structure.high),
            self.steps + 1,
        )
        return self._observe(), self.reward, False, self.steps == 30, {}


gym.register("Counting-v0", Counting, disable_env_checker=True)
gym.register("Matching-v0", Matching, max_episode_steps=10)
gym.register("Noise-v0", Noise, max_episode_steps=20)
gym.register("Quirky-v0", Quirky, max_episode_steps=10)
gym.register("OldReset-v0", OldReset)
gym.register("Band-v0", Band)
