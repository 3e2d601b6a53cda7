"""Starting a new run from the weights of a checkpoint."""

import warnings
from dataclasses import replace
from typing import Any

from torch import Tensor

from wd_lightning.agent.compatibility import require_like
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.fields import differences, flatten
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Tree, lookup
from wd_lightning.either_actions import task_in
from wd_lightning.environments import FACTORY_ID
from wd_lightning.errors import UserError
from wd_lightning.training.resume import SHAPES

TERMS = "world_model.model.gains.terms."
GOAL, LANDING = "world_model.model.goal.", "world_model.model.landing."
REWARD = ("world_model.model.reward.", "world_model.model.reward_scale.")
OF_ONE_RUN = ("world_model.model.reward.rounds", "world_model.model.reward.contradicted")
"""A new run fits its reward on a schedule of its own, and tests its own symmetries."""
WORLD = tuple(
    f"scenario.{name}"
    for name in ("grid_size", "cell_m", "flight.altitude_m", "channel.frequency_hz", "channel.power_dbm")
)
OF_WORLD = ("scenario.", "env.", "logs.files")
SAME_SITE = (
    "scenario.flight.actions",
    "scenario.flight.goal_m",
    "scenario.flight.start",
    "scenario.sensors.",
    "env.count",
)
"""These settings do not change what a place earns, or whether it is open."""
REPLACED_BY = {
    "model.terms": ("model.terms",),
    "scenario.reward.plugin": ("scenario.reward.plugin", "scenario.reward.objective"),
}
"""A new run may do without such a plug-in of the checkpoint's, if the user has given one of these settings."""


def start_from(source: Checkpoint, policy: Policy, given: Tree) -> None:
    """Give an untrained policy the weights of `source`. `given` holds the settings that the user gave.

    A belief may have other terms, and another objective. Those of its parts that `source` lacks stay untrained.
    """
    for setting, alternatives in REPLACED_BY.items():
        if policy.radio_map and any(lookup(given, name) for name in alternatives):
            source.unnamed.pop(setting, None)
    source.name_plugins(given)
    changes = differences(source.settings.tree(), policy.settings.tree())
    if name := next((name for name in SHAPES if name in changes and name != "model.terms"), None):
        raise UserError(f"{name}: is {changes[name][1]}, but the weights of init_from need {changes[name][0]}")
    if "q.gamma" in changes:
        warnings.warn(
            "q.gamma: is {1}, but the Q-values of init_from were learned at {0}".format(*changes["q.gamma"]),
            stacklevel=1,
        )
    _warn_of_default_world(source, policy, changes)
    _require_like_task(source, policy)
    if isinstance(policy.model, BeliefModel):
        source.restore_weights(policy, _belief_weights(source, policy))
        if not _same_site(source, policy):
            policy.model.forget_site()
            policy.world_model.refresh()
    else:
        source.restore_weights(policy)
        policy.world_model.inherit(source.policy().world_model)


def _require_like_task(source: Checkpoint, policy: Policy) -> None:
    """Refuse weights that were learned on a task of another shape."""
    trained, task = source.task, policy.task
    if policy.settings.uav and not task.controls:
        trained = task_in(policy.settings.scenario, trained, source.settings)
    # No weight of a belief depends on how many values an objective keeps for each user, or on a town's mask.
    belief = bool(policy.radio_map)
    require_like(trained, task, policy.model.any_users, any_user_values=belief, any_town=belief)
    if trained.actions != task.actions:
        raise UserError("init_from: its vehicle and this one are steered by other moves, as only one of them can hover")
    if trained.stations or task.stations:
        raise UserError("init_from: a station's map is fitted to all its logs at once; give them all to a new run")


def _warn_of_default_world(source: Checkpoint, policy: Policy, changes: dict[str, tuple[Any, Any]]) -> None:
    """Only the weights are taken, so a user who gives no preset has the default radio and area, and may not know."""
    defaults = flatten(Settings().tree())
    reset = [name for name in WORLD if name in changes and changes[name][1] == defaults[name]]
    if policy.settings.uav and len(reset) > 1:
        warnings.warn(
            f"init_from takes the weights of {source.path.name} and not its world, so {', '.join(reset)} are back at "
            "their defaults. To keep that world, give its preset or its config.yaml as --config too",
            stacklevel=1,
        )


def _belief_weights(source: Checkpoint, policy: Policy) -> dict[str, Tensor]:
    """The policy's own tensors for the terms and the reward that `source` has not learned, and else those of that."""
    with source.whole():
        learned = dict(source.contents["state_dict"])
    weights = {name: learned.get(name, fresh) for name, fresh in _within(policy, TERMS, LANDING).items()}
    replaced: tuple[str, ...] = (TERMS, LANDING)
    if _declares_objective(source.task) != _declares_objective(policy.task):
        weights |= _within(policy, *REWARD)
        replaced += REWARD
    weights |= _within(policy, *OF_ONE_RUN)
    if not _same_site(source, policy):
        weights |= _within(policy, GOAL)
        replaced += (GOAL,)
    return {name: values for name, values in learned.items() if not name.startswith(replaced)} | weights


def _within(policy: Policy, *prefixes: str) -> dict[str, Tensor]:
    return {name: values for name, values in policy.modules().state_dict().items() if name.startswith(prefixes)}


def _same_site(source: Checkpoint, policy: Policy) -> bool:
    """Whether both are known to fly in one world. Only then does what was learned of its places still hold.

    The settings say nothing of the world that a Python function makes, so that may always be another.
    """
    old, new = source.task.structure, policy.task.structure
    if not (old and new) or bool(old.goal) != bool(new.goal) or policy.settings.env.id == FACTORY_ID:
        return False
    changes = differences(source.settings.tree(), policy.settings.tree())
    of_world = [name for name in changes if name.startswith(OF_WORLD) and not name.startswith(SAME_SITE)]
    return replace(old, goal=new.goal) == new and not of_world


def _declares_objective(task: Task) -> bool:
    """If so, its reward is learned as rates for that objective, and if not, as curves of the gains."""
    return bool(task.structure and task.structure.objective not in (None, "connected"))
