"""Keeping what was learned: the newest policy takes over only if the model expects as much of it.

Once a task is solved its failures grow rare, Q flattens, and its greedy policy wanders off. Long rollouts in the
model show that before a real episode does, as in ME-TRPO (Kurutach et al. 2018).
"""

from collections.abc import Callable

import torch

from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.models.base import Model
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State, each

TRIAL_STARTS, TRIAL_STEPS = 64, 500
TRIAL_TRUST = 0.5
"""A model with less trust than this is no judge, and the newest policy acts."""
KNOWN_STATES = 2048
"""So many real states show where the model has been taught."""


def imagined_return(model: Model, policy: Policy, known: State) -> float:
    """A rollout that strays beyond the known states earns a poor reward from then on: the model is no guide there."""
    (low, high), planned = known.observation.aminmax(dim=0), policy.plans
    env, margin = ModelEnv(model, each(lambda part: part[:TRIAL_STARTS], known)), (high - low) / 20 + 1e-3
    poor = (model.reward_scale.mean - model.reward_scale.variance.sqrt()).clamp(max=0)
    total, inside = torch.zeros_like(env.alive), torch.ones_like(env.alive)
    for number, step in enumerate(env.rollout(lambda state, _: policy.decide(state, planned)[:, None], TRIAL_STEPS)):
        total += step.outcome.reward.where(step.alive * inside > 0, 0)
        seen = step.outcome.state.observation
        strays = inside * env.alive * ~((low - margin <= seen) & (seen <= high + margin)).all(-1, keepdim=True)
        total, inside = total + strays * poor * (TRIAL_STEPS - 1 - number), inside - strays
        if not (env.alive * inside).any():
            break
    return float(total.mean())


def hold_trial(policy: Policy, known: Callable[[int], State]) -> bool:
    """Whether the newest policy is the one that is scored and deployed from now on. `known` samples real states."""
    kept = policy.kept
    assert kept
    if policy.world_model.trust.value < TRIAL_TRUST:
        kept.in_force.fill_(False)
        return True
    if kept.in_force:
        states = known(KNOWN_STATES)
        if imagined_return(policy.model, policy, states) < imagined_return(policy.model, kept.policy, states):
            return False
    kept.take(policy)
    return True
