"""Making the environment that a run's settings name, and seeding its episodes."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any
from weakref import WeakSet

import gymnasium as gym
import numpy as np

from wd_lightning.agent.task import Task
from wd_lightning.config.run import Env, Settings
from wd_lightning.errors import UserError
from wd_lightning.sim.env import WeatherAwareUAVEnv

Factory = Callable[..., gym.Env]
FACTORY_ID = "(a Python factory)"
"""Stands in `env.id` for an environment that was passed as a function."""


class Stream(IntEnum):
    """Separate streams of random numbers, so that no episode of one is met in another."""

    TRAINING = 0
    VALIDATION = 1
    EVALUATION = 2
    EXPLORATION = 3
    LEARNING = 4


def stream_seed(seed: int, stream: Stream, index: int = 0) -> int:
    """A 32-bit seed, which any environment takes. Streams never share one: they differ in the last 3 bits."""
    return int(np.random.SeedSequence(seed, spawn_key=(stream, index)).generate_state(1)[0]) & ~7 | stream


def episode_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    return [stream_seed(seed, stream, index) for index in range(count)]


def factory_source(factory: Factory | None) -> dict[str, str]:
    """The setting that records that an environment was passed as a function."""
    return {"env.id": FACTORY_ID} if factory else {}


def env_factory(settings: Settings, given: Factory | None = None) -> Factory:
    if settings.uav and not given:
        return partial(WeatherAwareUAVEnv, settings.scenario)
    return own_env_factory(settings.env, given)


def own_env_factory(named: Env, given: Factory | None) -> Factory:
    if isinstance(given, gym.Env):
        raise UserError("env: should be a function that makes an environment, since a run needs several")
    if given:
        return _always_new(partial(given, **named.kwargs))
    if named.id == FACTORY_ID:
        raise UserError("this run's environment came from a Python factory: pass it again as env=, or give --env.id")
    return partial(_make, named.id, **named.kwargs)


def _always_new(factory: Factory) -> Factory:
    made: WeakSet[gym.Env] = WeakSet()

    def make() -> gym.Env:
        env = factory()
        if env.unwrapped in made:
            raise UserError("env: must make a new environment each time, or validation would disturb training's")
        made.add(env.unwrapped)
        return env

    return make


def _make(env_id: str, /, **kwargs: Any) -> gym.Env:
    try:
        return gym.make(env_id, **kwargs)
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise UserError(f"env.id: cannot make {env_id}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) and "required" not in str(error):
            raise
        raise UserError(f"env.kwargs: {error}") from error


class FlatEnv(gym.Wrapper):
    """An environment as the agent sees it. It stops at the first value that cannot be used."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.task = Task.of(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.task.observation_size,))
        self.action_space = gym.spaces.Discrete(self.task.actions)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return self._flat(self.env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, terminated, truncated, _ = self.env.step(self.task.decode(int(action)))
        if not abs(reward := float(reward)) < 1e38:
            raise UserError(f"the environment returned a reward of {reward}")
        return self._flat(observation), reward, bool(terminated), bool(truncated), {}

    def _flat(self, observation: Any) -> np.ndarray:
        flat = self.task.flatten(observation)
        if flat.shape != self.observation_space.shape:
            raise UserError(f"the environment returned {flat.size} values for {self.task.observation_space}")
        self.task.require_usable(flat)
        return flat
