"""Planning at decision time. Each planner scores all first actions of a batch of states at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from wd_lightning.agent.q_learner import QLearner, restrict
from wd_lightning.agent.world_model import WorldModel
from wd_lightning.config.agent import Planner


def _roll(
    model: WorldModel, gamma: float, latent: Tensor, copies: int, horizon: int, choose: Callable[[Tensor, int], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Take each first action `copies` times, then the actions that `choose(latent, step)` gives.

    Returns, flat over (state, action, copy): the discounted rewards, the discount left, the last latent.
    """
    action = torch.arange(model.actions * copies, device=latent.device) // copies
    outcome = model.imagine(latent, action.expand(latent.shape[0], -1))
    total, discount = outcome.reward.flatten(), gamma * (1 - outcome.terminated.flatten())
    for step in range(1, horizon):
        latent = outcome.latent.flatten(0, 1)
        outcome = model.imagine(latent, choose(latent, step)[:, None])
        total = total + discount * outcome.reward[:, 0]
        discount = discount * gamma * (1 - outcome.terminated[:, 0])
    return total, discount, outcome.latent.flatten(0, 1)


def q_values(model: WorldModel, q: QLearner, latent: Tensor) -> Tensor:
    return restrict(q(model.view(latent)), model.allowed(latent))


def lookahead(model: WorldModel, q: QLearner, latent: Tensor, settings: Planner) -> Tensor:
    """For each first action, follow Q greedily in the model, then add γ^H · max Q."""
    total, discount, last = _roll(
        model, q.settings.gamma, latent, 1, settings.horizon, lambda state, _: q_values(model, q, state).argmax(-1)
    )
    return (total + discount * q_values(model, q, last).amax(-1)).view(-1, model.actions)


def shooting(model: WorldModel, q: QLearner, latent: Tensor, settings: Planner) -> Tensor:
    """For each first action, sum the discounted rewards of sampled action sequences.

    The sample is the same at every decision, so that the policy is a function of its inputs.
    """
    shape = (settings.horizon, settings.sequences)
    sample = np.random.default_rng(0).integers(model.actions, size=shape)
    sequences = torch.tensor(sample, device=latent.device).repeat(1, latent.shape[0] * model.actions)
    total, _, _ = _roll(
        model, q.settings.gamma, latent, settings.sequences, settings.horizon, lambda _, i: sequences[i]
    )
    return total.view(-1, model.actions, settings.sequences).sum(-1)


PLANNERS = {"lookahead": lookahead, "shooting": shooting}
