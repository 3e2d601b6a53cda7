"""Transitions for the Q-learner that the world model dreams up."""

import torch
from torch import Tensor

from wd_lightning.agent.exploration import FINEST_NOISE
from wd_lightning.agent.layers import normal, restrict, uniform
from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.models.dynamics import Dynamics, Shaping
from wd_lightning.agent.q_learner import QLearner
from wd_lightning.agent.records import State, Transitions, each
from wd_lightning.config.agent import Imagination

MAX_BRANCHES = 16
"""With more actions than this, a sample of them is imagined from each state."""
CONTROL_BRANCHES = 4
"""So many variations of a Box action are imagined from each state. Their differences teach the critics the slope.

It is also the most for a mixed action, since the target of each branch has to weigh every discrete choice.
"""
NOISE = 0.3
"""The greatest deviation of the noise on an imagined control, in half its range."""


def imagine(
    model: Dynamics, q: QLearner, start: State, settings: Imagination, generator: torch.Generator
) -> Transitions:
    """Roll the states out, following Q but for a share of random actions. There is a run for each decision."""
    features, allowed = model.features(start), model.allowed(start)
    count = len(features)

    def choose(_: State, number: int) -> Tensor:
        action = q.actions_for(features, pick(number), q.online)
        return _explored(action, model.task.controls, settings.random_actions, generator)

    def pick(number: int) -> Tensor:
        if model.actions == 1:
            return features.new_zeros(count, CONTROL_BRANCHES if settings.all_actions else 1, dtype=torch.long)
        order = uniform(generator, features, count, model.actions)
        if number + 1 < settings.horizon or not settings.all_actions:
            explores = uniform(generator, features, count, 1) < settings.random_actions
            action = restrict(torch.where(explores, order, q.online(features)), allowed).argmax(-1, keepdim=True)
            if not settings.all_actions:
                return action
            order = order.scatter(1, action, 2.0)  # the rollout goes on from the first branch
        return order.topk(min(model.actions, CONTROL_BRANCHES if model.task.controls else MAX_BRANCHES)).indices

    steps, trust = [], features.new_ones(count, 1)
    for state, action, outcome, alive in ModelEnv(model, start, generator).rollout(choose, settings.horizon):
        branches = outcome.reward.shape
        trust = trust[:, :1] * outcome.trust if settings.gated else trust
        weight = (alive * trust).expand(branches)
        if allowed is not None:
            choice = action[..., -model.actions :].argmax(-1) if model.task.controls else action
            weight = weight * allowed.gather(1, choice)
        next_features, next_allowed = (
            model.features(outcome.state).unflatten(0, branches),
            model.allowed(outcome.state),
        )
        next_allowed = None if next_allowed is None else next_allowed.unflatten(0, branches)
        reward = model.shaped_reward(state, outcome, q.settings.gamma) if isinstance(model, Shaping) else outcome.reward
        steps.append(Transitions(features, action, reward, next_features, next_allowed, outcome.terminated, weight))
        features, allowed = next_features[:, 0], None if next_allowed is None else next_allowed[:, 0]
    return each(lambda *parts: torch.stack(parts, 1), *steps)


def _explored(action: Tensor, controls: int, share: float, generator: torch.Generator) -> Tensor:
    """Actions, (n, k, size), of which a share get random controls, and the rest noise of any size up to NOISE."""
    if not controls:
        return action
    rows, shape = (*action.shape[:2], 1), (*action.shape[:2], controls)
    deviation = NOISE * FINEST_NOISE ** uniform(generator, action, *rows)
    noisy = action[..., :controls] + deviation * normal(generator, action, *shape)
    random = 2 * uniform(generator, action, *shape) - 1
    explored = torch.where(uniform(generator, action, *rows) < share, random, noisy.clamp(-1, 1))
    return torch.cat([explored, action[..., controls:]], -1)
