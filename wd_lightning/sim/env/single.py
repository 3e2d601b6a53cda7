"""The Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from wd_lightning.config.loading import ScenarioSource, load_scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.env.views import info_of, observation_of, spaces_of, velocities_in
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.optimum import has_optimum, hindsight_of
from wd_lightning.sim.world import World


class WeatherAwareUAVEnv(gym.Env):
    """A UAV base station that serves ground users under a drifting storm.

    An action is a move's number, or with `flight.actions` continuous a velocity from −1 to 1: east, north and, with
    levels, up. With `fleet.count` UAVs, the observation and the action have a row for each. A fleet's observation is
    always finite: where a lone UAV's has NaN, it has the markers of `wd_lightning.missing`.
    `scenario` is a preset's name, a YAML file, a mapping of scenario settings, a list of those, or a `Scenario`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, scenario: ScenarioSource = None, render_mode: str | None = None) -> None:
        self.world = World(load_scenario(scenario))
        self.structure, self.actions = self.world.structure, range(len(self.world.airspace.moves))
        self.observation_space, self.action_space = spaces_of(self.world)
        if render_mode not in (None, "rgb_array"):
            raise UserError(f"render_mode: should be rgb_array; gymnasium.make adds human (given: {render_mode!r})")
        self.render_mode = render_mode
        self.continuous, self.ended = self.world.scenario.flight.continuous, True
        self.actions_taken: list[Array] = []
        """(UAVs,) or (UAVs, axes) for each step so far. They fly the episode again, whatever wraps the environment."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        """`options` may pin `users`, `storm` and `start`, in cells."""
        super().reset(seed=seed)
        self.flight = Flight(self.world, self.world.draw([self.np_random], options).select(0))
        self.ended, self.actions_taken = False, []
        return observation_of(self.flight), info_of(self.flight)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        """Fly one step. `action` is a move's number or a velocity, or for a fleet an array with a row for each UAV."""
        if self.ended:
            raise gym.error.ResetNeeded("no episode is in progress: call reset()")
        action = self._action_for_each_uav(action)
        reward, terminated, truncated = self.flight.advance(action)
        self.actions_taken.append(action)
        self.ended = not self.flight.live
        return observation_of(self.flight), float(reward), bool(terminated), bool(truncated), info_of(self.flight)

    def _action_for_each_uav(self, action: Any) -> Array:
        """A whole number for each UAV, (UAVs,), or a velocity, (UAVs, axes). Anything else is refused."""
        count = self.structure.vehicles
        if self.continuous:
            return velocities_in(self.action_space, action).reshape(count, -1)
        if count == 1:
            if int(action) not in self.actions or int(action) != action:
                raise UserError(f"action {action} is not one of 0 to {self.actions[-1]}")
            return np.array([int(action)])
        if np.shape(action) != (count,) or not np.isin(action, self.actions).all():
            raise UserError(f"action {action} is not {count} numbers from 0 to {self.actions[-1]}")
        return np.array(action, int)

    def action_masks(self) -> Array:
        """(UAVs · actions,): which actions are allowed now, as sb3-contrib's MaskablePPO asks."""
        allowed = self.flight.allowed
        return np.ones(len(self.actions) * self.structure.vehicles, bool) if allowed is None else allowed.T.ravel()

    def optimum(self) -> tuple[float, list]:
        """The best return of the current episode in hindsight, and actions that earn it.

        If the battery can run out, the return is an upper bound, and there are no actions. With continuous actions it
        is the best flight by whole moves, which another may beat, and the actions are their velocities.
        """
        if not has_optimum(self.world):
            raise UserError(
                "optimum: a fleet's is out of reach, as is that of an objective that keeps values; "
                "`eval` flies a reference in its place"
            )
        hindsight = hindsight_of(self.world, self.flight.drawn)
        actions = [] if self.world.airspace.battery_binds else hindsight.actions()
        if self.continuous:
            return hindsight.best_return, [self.world.steering.whole_moves(move) for move in actions]
        return hindsight.best_return, actions

    def render(self) -> Array:
        """The present step from above, as (height, width, 3) bytes; or None unless `render_mode` is "rgb_array"."""
        if self.render_mode != "rgb_array":
            return None
        from wd_lightning.sim.picture import render

        return render(self.flight)
