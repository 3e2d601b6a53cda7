"""Planning at decision time. Each planner scores all first actions of a batch of states at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from wd_lightning.agent.imagination import MAX_BRANCHES
from wd_lightning.agent.q_learner import QLearner, restrict
from wd_lightning.agent.world_model import WorldModel
from wd_lightning.config.agent import Planner


def _roll(
    model: WorldModel,
    gamma: float,
    latent: Tensor,
    first: Tensor,
    settings: Planner,
    choose: Callable[[Tensor, int], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """Take the `first` actions, (n, k), and then those that `choose(latent, step)` gives.

    Returns, flat over (n, k): the discounted rewards, the discount that is left, and the last latent.
    """
    outcome = model.imagine(latent, first)
    total, discount = outcome.reward.flatten(), gamma * (1 - outcome.terminated.flatten())
    if outcome.surprise is not None:
        # A UAV that hovers learns no slope, so it would sit under a storm with no reason to leave.
        total = total + settings.optimism * outcome.surprise.flatten()
    for step in range(1, settings.horizon):
        latent = outcome.latent.flatten(0, 1)
        outcome = model.imagine(latent, choose(latent, step)[:, None])
        total = total + discount * outcome.reward[:, 0]
        discount = discount * gamma * (1 - outcome.terminated[:, 0])
    return total, discount, outcome.latent.flatten(0, 1)


def q_values(model: WorldModel, q: QLearner, latent: Tensor) -> Tensor:
    return restrict(q(model.view(latent)), model.allowed(latent))


def lookahead(model: WorldModel, q: QLearner, latent: Tensor, first: Tensor, settings: Planner) -> Tensor:
    """For each first action, follow Q greedily in the model, then add γ^H · max Q."""
    total, discount, last = _roll(
        model, q.settings.gamma, latent, first, settings, lambda state, _: q_values(model, q, state).argmax(-1)
    )
    return (total + discount * q_values(model, q, last).amax(-1)).view_as(first)


def shooting(model: WorldModel, q: QLearner, latent: Tensor, first: Tensor, settings: Planner) -> Tensor:
    """For each first action, sum the discounted rewards of sampled action sequences.

    The sample is the same at every decision, so that the policy is a function of its inputs.
    """
    sample = np.random.default_rng(0).integers(model.actions, size=(settings.horizon, settings.sequences))
    sequences = torch.tensor(sample, device=latent.device).repeat(1, first.numel())
    copies = first[..., None].expand(-1, -1, settings.sequences).flatten(1)
    total, _, _ = _roll(model, q.settings.gamma, latent, copies, settings, lambda _, i: sequences[i])
    return total.view(*first.shape, -1).sum(-1)


def plan(model: WorldModel, q: QLearner, latent: Tensor, settings: Planner) -> Tensor:
    """The best action in each of n latent states. Of many actions, only Q's favourites are planned for."""
    if model.actions > MAX_BRANCHES:
        first = q_values(model, q, latent).topk(MAX_BRANCHES).indices
    else:
        first = torch.arange(model.actions, device=latent.device).expand(latent.shape[0], -1)
    scores = (lookahead if settings.kind == "lookahead" else shooting)(model, q, latent, first, settings)
    if (allowed := model.allowed(latent)) is not None:
        scores = restrict(scores, allowed.gather(-1, first))
        # Among constraints, actions often lead to one place (a climb at the ceiling is a hover). Rounding would
        # pick among them differently in each runtime, so scores within rounding of the best count as equal.
        best = scores.amax(-1, keepdim=True)
        scores = torch.minimum(scores, best - 2e-6 * best.abs())
    return first.gather(-1, scores.argmax(-1, keepdim=True))[:, 0]
