"""Policies as users write them, good and bad."""

import sys
import time

import numpy as np

from wd_lightning.sim.airspace import PLANAR_MOVES


class Centroid:
    """Takes one observation only."""

    def __init__(self, env):
        self.users = env.unwrapped.structure.columns_of(env.observation_space.shape[0]).users

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        goal = observation[self.users].reshape(-1, 2).mean(0)
        return np.square(observation[:2] + PLANAR_MOVES - goal).sum(1).argmin(), None


class Counting:
    """Takes batches only, and flies east for three steps by its memory."""

    def predict(self, observations, state, episode_start, deterministic):
        count = np.where(episode_start, 0, 0 if state is None else state) + 0 * observations[:, 0]
        return np.where(count < 3, 3, 0), count + 1


class Answering:
    def __init__(self, answer):
        self.answer = answer

    def predict(self, observation, **_):
        return self.answer()


def hangs():
    while True:
        try:  # noqa: SIM105
            time.sleep(1000)
        except Exception:
            pass


def raises(env):
    return Answering(lambda: 1 / 0)


def meddles(env):
    return Answering(lambda: (0, env.step(1)))


FAULTS = {
    "ZeroDivisionError: division by zero (policies.py, line": raises,
    "action 9 is not in Discrete(9)": Answering(lambda: (9, None)),
    "action 1.5 is not in": Answering(lambda: (1.5, None)),
    "action nan is not in": Answering(lambda: (np.nan, None)),
    "action 'north' is not in": Answering(lambda: ("north", None)),
    "should return (action, state)": Answering(lambda: 3),
    "SystemExit": Answering(sys.exit),
    "too slow": Answering(hangs),
    "not made within": lambda env: hangs(),
    "has no `predict`": lambda env: None,
    "No module named 'absent'": "absent:make",
    "stepped or reset the environment": meddles,
}
