"""The natively batched Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from wd_lightning.config.loading import ScenarioSource
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.env.single import WeatherAwareUAVEnv
from wd_lightning.sim.env.views import info_of, observation_of, velocities_in
from wd_lightning.sim.flight import Flight


class WeatherAwareUAVVectorEnv(VectorEnv):
    """After `reset(seed=s)`, environment i has the episodes of a single one seeded with s + i."""

    def __init__(
        self,
        num_envs: int = 1,
        scenario: ScenarioSource = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
    ) -> None:
        if max_episode_steps is not None:
            raise UserError(
                f"max_episode_steps: set the length by scenario.steps, as in scenario={{'steps': {max_episode_steps}}}"
            )
        single = WeatherAwareUAVEnv(scenario)
        self.world, self.structure = single.world, single.structure
        if self.structure.vehicles > 1:
            raise UserError("scenario.fleet.count: a fleet is not batched natively; use vectorization_mode='sync'")
        self.world.check_size(num_envs)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = single.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = (single.observation_space, single.action_space)
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)
        self.generators = np.random.default_rng().spawn(num_envs)
        self.ended = np.ones(num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        """`options` may pin what a single environment's do, and `reset_mask`, (num_envs,), picks those to reset."""
        pins = dict(options or {})
        mask = np.array(pins.pop("reset_mask", np.ones(self.num_envs)), bool)
        chosen = np.flatnonzero(mask)
        if seed is not None:
            seeds = seed if np.ndim(seed) else range(seed, seed + self.num_envs)
            for i in chosen:
                if seeds[i] is not None:
                    self.generators[i] = np.random.default_rng(seeds[i])
        if chosen.size:
            self._restart(chosen, pins)
        return observation_of(self.flight), self._info(mask)

    def _restart(self, chosen: Array, pins: dict[str, Any] | None = None) -> None:
        drawn = self.world.draw([self.generators[i] for i in chosen.tolist()], pins)
        if len(chosen) == self.num_envs:
            self.flight = Flight(self.world, drawn)
        else:
            self.flight.restart(chosen, drawn)
        self.ended[chosen] = False

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict]:
        """`actions` are the moves' numbers, (num_envs,), or velocities, (num_envs, 2 or 3)."""
        actions, waiting = self._checked(actions), np.flatnonzero(self.ended)
        if waiting.size and (self.autoreset_mode != AutoresetMode.NEXT_STEP or not hasattr(self, "flight")):
            raise gym.error.ResetNeeded("an environment has no episode in progress: call reset()")
        reward, terminated, truncated = self.flight.advance(actions[:, None])
        self.ended = terminated | truncated
        final: dict[str, Any] = {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP and self.ended.any():
            waiting, final = np.flatnonzero(self.ended), self._final()
        if waiting.size:
            self._restart(waiting)
        return observation_of(self.flight), reward, terminated, truncated, self._info() | final

    def _checked(self, actions: Array) -> Array:
        if self.world.scenario.flight.continuous:
            return velocities_in(self.action_space, actions)
        actions, count = np.asarray(actions), len(self.world.airspace.moves)
        if actions.shape != (self.num_envs,) or actions.dtype.kind not in "iu":
            raise UserError(f"expected {self.num_envs} integer actions, not {actions.dtype} {actions.shape}")
        if actions.min() < 0 or actions.max() >= count:
            raise UserError(f"actions must be 0 to {count - 1}")
        return actions

    def _info(self, present: Array = True) -> dict[str, Any]:
        info = info_of(self.flight)
        return info | {f"_{name}": np.full(self.num_envs, present) for name in info}

    def _final(self) -> dict[str, Any]:
        observations = np.fromiter(observation_of(self.flight), object, self.num_envs)
        observations[~self.ended] = None
        ended = self.ended.copy()
        return {"final_obs": observations, "_final_obs": ended, "final_info": self._info(ended), "_final_info": ended}

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        from wd_lightning.sim.picture import render

        return tuple(render(self.flight, episode) for episode in range(self.num_envs))
