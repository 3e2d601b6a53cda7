"""Gymnasium environments as a batch for `rollout`."""

from collections.abc import Sequence

import numpy as np

from wd_lightning.environments import FlatEnv
from wd_lightning.evaluation.rollout import Controller, Observing
from wd_lightning.sim.flight import Outcome

ENVS_AT_ONCE = 20


class GymBatch:
    """One episode for each seed, in the first so many of the environments."""

    def __init__(self, envs: Sequence[FlatEnv], seeds: Sequence[int]) -> None:
        self.envs, self.live = envs[: len(seeds)], np.ones(len(seeds), bool)
        self.observations = np.array([env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=True)])

    def observation(self) -> np.ndarray:
        """(episodes, values). An episode that has ended keeps its last."""
        return self.observations.copy()

    def advance(self, actions: np.ndarray) -> Outcome:
        """`actions` is (episodes, vehicles)."""
        reward, (terminated, truncated) = np.zeros(len(self.envs)), np.zeros((2, len(self.envs)), bool)
        for i in np.flatnonzero(self.live).tolist():
            env = self.envs[i]
            action = actions[i] if env.task.vehicles > 1 else actions[i, 0]
            self.observations[i], reward[i], terminated[i], truncated[i], _ = env.step(action)
        self.live = self.live & ~(terminated | truncated)
        return Outcome(reward, terminated, truncated)


def at_random(env: FlatEnv, generator: np.random.Generator) -> Controller:
    """Chooses among the allowed actions of environments like `env`."""

    def choose(observations: np.ndarray) -> np.ndarray:
        allowed = env.task.allowed(observations)
        choice, controls = (generator.random(allowed.shape) + allowed).argmax(-1), env.task.controls
        return env.task.codec.vector(generator.uniform(-1, 1, (len(choice), controls)), choice) if controls else choice

    return Observing(choose)
