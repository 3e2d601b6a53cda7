"""Keeping what was learned: the newest Q-network takes over only if the model expects as much of it.

Once a task is solved its failures grow rare, Q flattens, and its greedy policy wanders off. Long rollouts in the
model show that before a real episode does, as in ME-TRPO (Kurutach et al. 2018).
"""

from copy import deepcopy

import torch

from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State, each

TRIAL_STARTS, TRIAL_STEPS = 64, 400
KNOWN_STATES = 2048
"""So many real states show where the model has been taught."""


def imagined_return(policy: Policy, known: State) -> float:
    """A rollout that strays beyond the known states earns a poor reward from then on: the model is no guide there."""
    model, (low, high), planned = policy.model, known.observation.aminmax(dim=0), policy.plans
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


def hold_trial(policy: Policy, known: State) -> bool:
    """Returns whether the newest network took over."""
    q = policy.q_learner
    assert q.kept
    earned, weights = imagined_return(policy, known), deepcopy(q.kept.state_dict())
    q.kept.load_state_dict(q.newest.state_dict())
    if worse := imagined_return(policy, known) < earned:
        q.kept.load_state_dict(weights)
    return not worse
