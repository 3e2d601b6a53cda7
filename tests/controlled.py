"""Tiny environments whose actions have a Box."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from tasks import Band

from wd_lightning.structure import Symmetry


class Tuning(gym.Env):
    """One step: set a power to a cue. In a mixed action, also name the half of the range that the cue is in.

    The upper half's power is to be mirrored, so the best power depends on the choice.
    """

    observation_space = spaces.Box(10, 30, (1,))

    def __init__(self, kind="box"):
        power, half = spaces.Box(10, 30, (1,)), spaces.Discrete(2, start=3)
        mixed = {"dict": spaces.Dict(power=power, half=half), "tuple": spaces.Tuple([half, power])}
        self.kind, self.action_space = kind, mixed.get(kind, power)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.uniform(11, 29, 1).astype(np.float32)
        return self.cue, {}

    def step(self, action):
        assert self.action_space.contains(action)
        upper = bool(self.cue > 20)
        half, power = (3, action) if self.kind == "box" else action
        if self.kind == "dict":
            half, power = action["half"], action["power"]
        wanted = 40 - self.cue if half == 4 else self.cue
        wrong = self.kind != "box" and half != 3 + upper
        return self.cue, -abs(power - wanted).item() - 5.0 * wrong, True, False, {}


class Corridor(gym.Env):
    """Each step costs 1 until the far end, which is `length` steps to the right."""

    observation_space, action_space = spaces.Box(0, 10, (1,)), spaces.Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place = max(0, self.place + 2 * int(action) - 1)
        return np.float32([self.place]), -1.0, self.place == self.length, False, {}


def polar(degrees, speed):
    """Clockwise from north."""
    return speed * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])


LAWS = {
    "velocity": (spaces.Box(-5, 5, (2,)), lambda a: 5 * a),
    "capped": (spaces.Box(-1, 1, (2,)), lambda a: 25 * a[::-1] / max(1, np.hypot(*a))),
    "compass": (spaces.Box(np.float32([0, 0]), np.float32([360, 25])), lambda a: polar(*a)),
    "scaled": (spaces.Box(-1, 1, (2,)), lambda a: polar(90 - 180 * a[1], 12.5 * (a[0] + 1))),
    "named": (
        spaces.Dict(heading=spaces.Box(-np.pi, np.pi, ()), speed=spaces.Box(0, 25, ())),
        lambda a: polar(np.degrees(a["heading"]), a["speed"]),
    ),
    "heading": (spaces.Box(0, 360, (1,)), lambda a: polar(a[0], 25)),
    "heading_and_power": (spaces.Box(np.float32([0, 0]), np.float32([360, 1])), lambda a: polar(a[0], 25)),
    "fixed_wing": (spaces.Box(np.float32([0, 18]), np.float32([360, 25])), lambda a: polar(*a)),
    "powered": (spaces.Box(-5, 5, (3,)), lambda a: 5 * a[:2]),
}


class Steered(Band):
    """`Band`, flown by one of the `LAWS`, of which each has a top speed of 25 m a step along x."""

    def __init__(self, law, inertia=0.0, gusts_m=0.0, **declared):
        (self.action_space, self.law), self.inertia, self.gusts_m = LAWS[law], inertia, gusts_m
        mirror = Symmetry(((1, 0), (0, 1))), Symmetry(((1, 0), (0, -1)))
        self.structure, self.MOVES = replace(Band.structure, symmetries=mirror, **declared), np.zeros((1, 2))

    def step(self, action):
        assert self.action_space.contains(action)
        self.MOVES = self.inertia * self.MOVES + self.law(action) + self.np_random.normal(0, self.gusts_m, 2)
        return super().step(0)


gym.register("Tuning-v0", Tuning)
gym.register("Corridor-v0", Corridor, max_episode_steps=50)
gym.register("Steered-v0", Steered)
