"""Keeping what was learned: the newest Q-network takes over only if the model expects as much of it.

Once a task is solved its failures grow rare, Q flattens, and its greedy policy wanders off. Long rollouts in the
model show that before a real episode does, as in ME-TRPO (Kurutach et al. 2018).
"""

from copy import deepcopy

import torch

from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State

TRIAL_STARTS, TRIAL_STEPS = 64, 200


def imagined_return(policy: Policy, start: State) -> float:
    total, env, planned = torch.zeros_like(start.observation[:, :1]), ModelEnv(policy.model, start), policy.plans
    for step in env.rollout(lambda state, _: policy.decide(state, planned)[:, None], TRIAL_STEPS):
        total += step.outcome.reward.where(step.alive > 0, 0)
        if not env.alive.any():
            break
    return float(total.mean())


def hold_trial(policy: Policy, start: State) -> bool:
    """Returns whether the newest network took over."""
    q = policy.q_learner
    assert q.kept
    earned, weights = imagined_return(policy, start), deepcopy(q.kept.state_dict())
    q.kept.load_state_dict(q.newest.state_dict())
    if worse := imagined_return(policy, start) < earned:
        q.kept.load_state_dict(weights)
    return not worse
