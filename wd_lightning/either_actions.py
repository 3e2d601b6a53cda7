"""Flying a policy in the simulator with the other kind of actions than it was trained with."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.steering import with_steering
from wd_lightning.agent.task import Task
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.airspace import moves_of
from wd_lightning.sim.env import WeatherAwareUAVEnv

FOR_VELOCITIES = "A policy that chooses velocities needs --scenario.flight.actions continuous"


def with_actions_of(settings: Settings, policy: Policy) -> Policy:
    """The policy, with the kind of actions that the simulator takes under these settings. See `task_in`."""
    return _with_task(policy, task_in(settings.scenario, policy.task, policy.settings)) if settings.uav else policy


def with_actions_in(env: gym.Env, policy: Policy) -> Policy:
    """The policy, with the kind of actions that `env` takes, if that is the simulator. See `task_in`."""
    scenario = _scenario_with_own_actions(env)
    return _with_task(policy, task_in(scenario, policy.task, policy.settings)) if scenario else policy


def task_in(scenario: Scenario, task: Task, trained: Settings) -> Task:
    """The task of an agent that was `trained` in the simulator, with the kind of actions that the scenario takes.

    An agent that chooses among the simulator's moves can give them as numbers or as velocities, which are the same. One
    that chooses its own velocities cannot fly with discrete actions. Any other agent's task is returned as it is.
    """
    if not trained.uav or bool(task.codec.controls) == scenario.flight.continuous:
        return task
    if task.controls:
        raise UserError(f"this scenario's actions are discrete. {FOR_VELOCITIES}")
    moves = _velocities_of(scenario)
    if len(moves) != task.actions:
        return task
    own = spaces.Discrete(len(moves)) if task.steering else spaces.Box(-1, 1, moves.shape[1:])
    other = replace(task, action_space=batch_space(own, task.vehicles) if task.vehicles > 1 else own, steering=())
    return other if task.steering else with_steering(other, moves)


def _with_task(policy: Policy, task: Task) -> Policy:
    return policy if task is policy.task else policy.copy(task, policy.settings)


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
