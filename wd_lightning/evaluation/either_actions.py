"""Scoring a policy in the simulator with the other kind of actions than it was trained with."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.steering import with_steering
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.airspace import moves_of
from wd_lightning.sim.env import WeatherAwareUAVEnv

FOR_VELOCITIES = "A policy that chooses velocities needs --scenario.flight.actions continuous"


def with_actions_of(settings: Settings, policy: Policy) -> Policy:
    """An agent that chooses among the simulator's moves can give them as numbers or as velocities, which are the same.

    So it may stand in one table with a policy that needs the other. One that chooses its own velocities cannot fly
    with discrete actions. Any other agent is returned as it is.
    """
    trained, task = policy.settings, policy.task
    alike = bool(task.codec.controls) == (settings.scenario.flight.actions == "continuous")
    if alike or not (trained.uav and settings.uav):
        return policy
    if task.controls:
        raise UserError(f"this scenario's actions are discrete. {FOR_VELOCITIES}")
    moves = _velocities_of(settings.scenario)
    if len(moves) != task.actions:
        return policy
    own = spaces.Discrete(len(moves)) if task.steering else spaces.Box(-1, 1, moves.shape[1:])
    other = replace(task, action_space=batch_space(own, task.vehicles) if task.vehicles > 1 else own, steering=())
    return policy.copy(other if task.steering else with_steering(other, moves), trained)


def as_velocities(env: gym.Env, action: Any) -> Any:
    """The velocities of the moves that `action` numbers, if `env` is the simulator with continuous actions.

    So another's DQN or PPO may stand in one table with SAC. Any other action is returned as it is.
    """
    scenario = _scenario_with_own_actions(env)
    if not (scenario and scenario.flight.continuous and _holds(action, "iu")):
        return action
    numbers, moves = np.ravel(action), _velocities_of(scenario)
    are_moves = len(numbers) == scenario.fleet.count and ((numbers >= 0) & (numbers < len(moves))).all()
    return moves[numbers] if are_moves else action


def lacks_velocities(env: gym.Env, action: Any) -> bool:
    """Whether `action` has a velocity for each UAV, and `env` is the simulator with discrete actions."""
    scenario = _scenario_with_own_actions(env)
    if not scenario or scenario.flight.continuous or not _holds(action, "f"):
        return False
    return np.size(action) == scenario.fleet.count * _velocities_of(scenario).shape[1]


def _velocities_of(scenario: Scenario) -> np.ndarray:
    """(moves, 2), or (moves, 3) with several levels."""
    return moves_of(scenario)[:, : 2 + (scenario.flight.levels > 1)]


def _scenario_with_own_actions(env: gym.Env) -> Scenario | None:
    """The simulator's, if that is what `env` wraps and no wrapper has another action space."""
    inner = env.unwrapped
    if isinstance(inner, WeatherAwareUAVEnv) and env.action_space is inner.action_space:
        return inner.world.scenario
    return None


def _holds(action: Any, kinds: str) -> bool:
    """Whether it is a number or an array of one of NumPy's `kinds`."""
    try:
        return np.asarray(action).dtype.kind in kinds
    except ValueError:  # its rows differ in length
        return False
