"""Making the environment that a run's settings name, and seeding its episodes."""

import warnings
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar
from weakref import WeakSet

import gymnasium as gym
import numpy as np

from wd_lightning.agent.old_gym import OLD_API_ERRORS, refuse_old_api, reset
from wd_lightning.agent.task import Task
from wd_lightning.config.run import Env, Settings
from wd_lightning.errors import UserError
from wd_lightning.sim.env import WeatherAwareUAVEnv

Factory = Callable[..., gym.Env]
FACTORY_ID = "(a Python factory)"
"""Stands in `env.id` for an environment that was passed as a function."""
ONE_AT_A_TIME = (
    "A run makes several environments, as validation and evaluation need their own. With one at a time, "
    "set validation.episodes 0 and env.count 1, and evaluate with --episodes 1"
)


class Stream(IntEnum):
    """Separate streams of random numbers, so that no episode of one is met in another."""

    TRAINING = 0
    VALIDATION = 1
    EVALUATION = 2
    EXPLORATION = 3
    LEARNING = 4


def stream_seed(seed: int, stream: Stream, index: int = 0) -> int:
    """Derive the seed number `index` of a stream from a run's seed.

    It has 32 bits, which any environment takes. Streams never share a seed, since the last 3 bits are the stream's
    number.
    """
    bits = int(np.random.SeedSequence(seed, spawn_key=(stream, index)).generate_state(1)[0])
    return (bits & ~0b111) | stream


def episode_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    """Return the first `count` seeds of a stream, one for each episode."""
    return [stream_seed(seed, stream, index) for index in range(count)]


def factory_source(factory: Factory | None) -> dict[str, str]:
    """Return the setting that records that an environment was passed as a function."""
    return {"env.id": FACTORY_ID} if factory else {}


def env_factory(settings: Settings, given: Factory | None = None, trained: Task | None = None) -> Factory:
    """Return a function that makes a new environment: the `given` factory's, or else the one that the settings name.

    `trained` is the task of the checkpoint that will act in the environments, if there is one.
    """
    if settings.uav and not given:
        return partial(WeatherAwareUAVEnv, settings.scenario)
    make = _several(own_env_factory(settings.env, given))
    return as_trained(make, trained) if trained else make


def as_trained(make: Factory, trained: Task) -> Factory:
    """Wrap a factory so that its environments give no action mask, if the agent was `trained` without one."""
    return make if trained.info_mask else lambda: WithoutMask(make())


def own_env_factory(named: Env, given: Factory | None) -> Factory:
    """Return the factory of a user's environment, with env.kwargs: the `given` one, or else that of env.id."""
    if isinstance(given, gym.Env):
        raise UserError("env: should be a function that makes an environment, since a run needs several")
    if given:
        return partial(given, **named.kwargs)
    if named.id == FACTORY_ID:
        raise UserError("this run's environment came from a Python factory: pass it again as env=, or give --env.id")
    return partial(_make, named.id, **named.kwargs)


def _several(factory: Factory) -> Factory:
    """Wrap a factory to explain the failure when it cannot make a second, separate environment."""
    made: WeakSet[gym.Env] = WeakSet()

    def make() -> gym.Env:
        try:
            env = factory()
        except Exception as error:
            if not made:
                raise
            raise UserError(
                f"env: a second one cannot be made while the first is open ({error!r}). {ONE_AT_A_TIME}"
            ) from error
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


class WithoutMask(gym.Wrapper):
    """Hides `info["action_mask"]` from an agent that was trained without one, and has no place for it."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Reset the environment, and return an empty info. Warn if that drops a mask."""
        observation, info = reset(self.env, seed, options)
        if "action_mask" in info and not getattr(self.env.unwrapped, "structure", None):
            warnings.warn("info['action_mask'] is ignored, as the checkpoint was trained without one", stacklevel=1)
        return observation, {}


class FlatEnv(gym.Wrapper):
    """An environment as the agent sees it. It stops at the first value that cannot be used.

    `raw`, `info` and `mask` are the latest observation, info and `info["action_mask"]`, as the environment gave them.
    """

    opened: ClassVar[WeakSet["FlatEnv"]] = WeakSet()
    """Those that have been reset and not yet closed."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        try:
            self.task = Task.of(env)  # This is the environment's first reset.
        except Exception as error:
            if isinstance(error, UserError) or not self._has_company():
                raise
            raise UserError(
                f"env: a second one cannot be reset while the first is open ({error!r}). {ONE_AT_A_TIME}"
            ) from error
        self.opened.add(self)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.task.observation_size,))
        if self.task.controls:
            self.action_space = gym.spaces.Box(-1, 1, (*self.task.fleet_shape, self.task.action_size))
        elif self.task.vehicles == 1:
            self.action_space = gym.spaces.Discrete(self.task.actions)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Begin an episode, and return the observation as a vector, (observation_size,), and an empty info."""
        try:
            observation, info = reset(self.env, seed, options)
        except Exception as error:
            if not isinstance(error, UserError) and self._has_company():  # It may be any fault, so its traceback stays.
                error.add_note(f"Another environment of this class is open, which may be the cause. {ONE_AT_A_TIME}")
            raise
        return self._flat(observation, info), {}

    def close(self) -> None:
        """Close the environment, and take it off the list of open ones."""
        self.opened.discard(self)
        super().close()

    def _has_company(self) -> bool:
        """Return whether another environment of the same class is open."""
        return any(other is not self and type(other.unwrapped) is type(self.unwrapped) for other in self.opened)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Step as Gymnasium does, with a flat observation. `action` is as `Actions` holds it, or a fleet's."""
        action = np.asarray(action) if self.task.vehicles > 1 or self.task.controls else int(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(self.task.decode(action))
        except OLD_API_ERRORS as error:
            refuse_old_api(error, "step", "five values: (observation, reward, terminated, truncated, info)")
            raise
        rewards = np.asarray(reward, float)
        if rewards.size != 1 or not abs(rewards.item()) < 1e38:
            raise UserError(f"the environment returned a reward of {reward}, and not one finite number")
        return self._flat(observation, info), rewards.item(), bool(terminated), bool(truncated), {}

    def _flat(self, observation: Any, info: dict) -> np.ndarray:
        """Flatten and check an observation, with any action mask at its end."""
        self.raw, self.info, self.mask = observation, info, info.get("action_mask")
        flat = self.task.flatten(observation)
        if self.task.info_mask:  # a last step may have none
            flat = np.hstack([flat, info.get("action_mask", np.ones(self.task.actions))], dtype=np.float32)
        if flat.shape != self.observation_space.shape:
            raise UserError(f"the environment returned {flat.size} values for {self.task.observation_space}")
        self.task.require_usable(flat)
        return self.task.unmarked(flat) if self.task.vehicles > 1 else flat
