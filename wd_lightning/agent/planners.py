"""Planning at decision time. Each planner scores all first actions at once.

A planner takes the actions to be tried, `first`, (decisions, k), and gives a score for each.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent import runtime
from wd_lightning.agent.imagination import MAX_BRANCHES
from wd_lightning.agent.layers import restrict
from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.models.dynamics import Dynamics, MapsRewards, potential_of
from wd_lightning.agent.q_learner import QLearner
from wd_lightning.agent.records import State
from wd_lightning.agent.value_iteration import action_values
from wd_lightning.config.agent import Planner

PLANNED_VALUES, PLANNED_DECISIONS = 3900, 60
"""Value iteration takes states in parts of at most so many observed values and decisions, which stay in the cache."""
SHIFTS = (0.02, 1.0)
"""The least and the greatest deviation of the variations that are tried of a Box action, in half its range."""
TEMPERATURE = 0.1
"""A variation's weight falls by a factor e as it lags behind the best by this share of the mean lag."""


def _returns(
    model: Dynamics,
    gamma: float,
    state: State,
    first: Tensor,
    settings: Planner,
    choose: Callable[[State, int], Tensor],
) -> tuple[Tensor, Tensor, State]:
    """Take the `first` actions, (n, k), and then those that `choose` gives.

    Returns, flat over (n, k): the discounted rewards, the discount that is left, and the last state.
    """
    outcome = model.imagine(state, first)
    total, discount = outcome.reward.flatten(), gamma * (1 - outcome.terminated.flatten())
    if outcome.reward_error is not None:
        # A UAV that hovers learns no slope, so it would sit under a storm with no reason to leave.
        total = total + settings.optimism * outcome.reward_error.flatten()
    env = ModelEnv(model, outcome.state)
    for step in env.rollout(choose, settings.horizon - 1):
        total = total + discount * (step.alive * step.outcome.reward)[:, 0]
        discount = discount * gamma
    return total, discount * env.alive[:, 0], env.state


def q_values(model: Dynamics, q: QLearner, state: State) -> Tensor:
    """(decisions, actions), in the reward's units, with −∞ for the actions that are not allowed."""
    return restrict(q(model.features(state)), model.allowed(state))


def lookahead(model: Dynamics, q: QLearner, state: State, first: Tensor, settings: Planner) -> Tensor:
    """For each first action, follow Q greedily in the model, then add γ^H · max Q."""
    gamma = q.settings.gamma
    total, discount, last = _returns(
        model, gamma, state, first, settings, lambda now, _: q.greedy(model.features(now), model.allowed(now))
    )
    value = q_values(model, q, last).amax(-1) + potential_of(model, last, gamma)
    return (total + discount * value).view(first.shape[:2])


def shooting(model: Dynamics, q: QLearner, state: State, first: Tensor, settings: Planner) -> Tensor:
    """For each first action, sum the discounted rewards of sampled action sequences.

    The sample is the same at every decision, so that the policy is a function of its inputs.
    """
    generator, (decisions, branches), vector = np.random.default_rng(0), first.shape[:2], first.shape[2:]
    sample = generator.integers(model.actions, size=(settings.horizon, settings.sequences))
    if controls := model.task.controls:
        sample = model.task.codec.vector(generator.uniform(-1, 1, (*sample.shape, controls)), sample)
    sequences = torch.tensor(sample, device=first.device).tile(decisions * branches, *[1] * len(vector))[:, :, None]
    copies = first[:, :, None].expand(-1, -1, settings.sequences, *vector).flatten(1, 2)
    total, _, _ = _returns(model, q.settings.gamma, state, copies, settings, lambda _, i: sequences[i + 1])
    return total.view(decisions, branches, -1).sum(-1)


def value_iteration(model: Dynamics, q: QLearner, state: State, first: Tensor, settings: Planner) -> Tensor:
    """The best flight over the believed map knows the way round zones, and Q knows what a measurement is worth."""
    assert isinstance(model, MapsRewards)

    def plan_part(part: State) -> Tensor:
        return action_values(model.reward_map(part, settings.gamma), settings.horizon, settings.gamma)

    rows, values = state.observation.shape
    size = max(1, min(PLANNED_VALUES // values, PLANNED_DECISIONS // model.vehicles))
    planned = runtime.in_parts(plan_part, state, rows, size)
    if settings.q_weight:
        planned = planned + settings.q_weight * q(model.features(state))
    return planned.gather(1, first)


PLANNERS = {"lookahead": lookahead, "shooting": shooting, "value_iteration": value_iteration}


def plan(model: Dynamics, q: QLearner, state: State, settings: Planner, allowed: Tensor | None) -> Tensor:
    """(decisions,): the best of the `allowed` actions, (decisions, actions). Of many, only Q's favourites are tried."""
    if model.actions > MAX_BRANCHES:
        first = restrict(q(model.features(state)), allowed).topk(MAX_BRANCHES).indices
    else:
        first = torch.arange(model.actions, device=q.unit.device).expand(
            state.observation.shape[0] * model.vehicles, -1
        )
    if model.task.controls:
        actions, scores = _refined(model, q, state, q.actions_for(model.features(state), first), settings)
    else:
        actions, scores = first, PLANNERS[settings.kind](model, q, state, first, settings)
    if allowed is not None:
        scores = restrict(scores, allowed.gather(-1, first))
        # Among constraints, actions often lead to one place (a climb at the ceiling is a hover). Rounding would
        # pick among them differently in each runtime, so scores within rounding of the best count as equal.
        best = scores.amax(-1, keepdim=True)
        scores = torch.minimum(scores, best - 2e-6 * best.abs())
    return actions[torch.arange(scores.shape[0], device=scores.device), scores.argmax(-1)]


def _refined(model: Dynamics, q: QLearner, state: State, proposals: Tensor, settings: Planner) -> tuple[Tensor, Tensor]:
    """The actor's proposals, (n, k, size), each moved towards the better of its variations; and their scores, (n, k).

    A weighted mean is finer than the best variation, and rounding cannot make it jump from one to another.
    """
    (choices, size), controls = proposals.shape[1:], model.task.controls
    pairs = max(1, MAX_BRANCHES // (2 * choices))
    shifts = np.random.default_rng(0).standard_normal((pairs, controls)) * np.geomspace(*SHIFTS, pairs)[:, None]
    padded = F.pad(proposals.new_tensor(np.r_[shifts, -shifts]), (0, size - controls))
    varied = (proposals[:, :, None] + padded).clamp(-1, 1)
    scores = PLANNERS[settings.kind](model, q, state, varied.flatten(1, 2), settings).unflatten(1, (choices, -1))
    best = scores.amax(-1, keepdim=True)
    lag = best - scores
    weights = (-lag / (TEMPERATURE * lag.mean(-1, keepdim=True) + 1e-4 * q.unit)).softmax(-1)
    return (weights[..., None] * varied).sum(2), best[..., 0]
