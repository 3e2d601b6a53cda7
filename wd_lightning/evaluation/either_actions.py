"""Scoring one of our agents in the simulator with the other kind of actions than it was trained with."""

from dataclasses import replace

from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.steering import with_steering
from wd_lightning.config.run import Settings
from wd_lightning.sim.airspace import moves_of


def with_actions_of(settings: Settings, policy: Policy) -> Policy:
    """An agent that chooses among the simulator's moves can give them as numbers or as velocities, which are the same.

    So it may stand in one table with a policy that needs the other. Any other agent is returned as it is.
    """
    trained, task = policy.settings, policy.task
    alike = bool(task.codec.controls) == (settings.scenario.flight.actions == "continuous")
    if alike or task.controls or not (trained.uav and settings.uav):
        return policy
    moves = moves_of(settings.scenario)[:, : 2 + (settings.scenario.flight.levels > 1)]
    if len(moves) != task.actions:
        return policy
    own = spaces.Discrete(len(moves)) if task.steering else spaces.Box(-1, 1, moves.shape[1:])
    other = replace(task, action_space=batch_space(own, task.vehicles) if task.vehicles > 1 else own, steering=())
    return policy.copy(other if task.steering else with_steering(other, moves), trained)
