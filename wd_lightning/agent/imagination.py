"""Transitions for the Q-learner: remembered ones, and ones that the world model dreams up."""

import torch
from torch import Tensor

from wd_lightning.agent.q_learner import QLearner, Transitions, restrict
from wd_lightning.agent.world_model import Experience, WorldModel
from wd_lightning.config.agent import Imagination

MAX_BRANCHES = 16
"""With more actions than this, a sample of them is imagined from each state."""


def recall(model: WorldModel, batch: Experience) -> Transitions:
    latent, following = model.encode(batch)
    action, reward, terminated = batch.action[:, None], batch.reward[:, None], batch.terminated[:, None]
    next_view = model.view(following)[:, None]
    return Transitions(model.view(latent), action, reward, next_view, model.allowed(following[:, None]), terminated)


def imagine(
    model: WorldModel, q: QLearner, latent: Tensor, settings: Imagination, generator: torch.Generator
) -> Transitions:
    """Roll n latent states out. The result has n × horizon rows, each start's together."""

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, device="cpu").to(latent.device)

    count, steps = len(latent), []
    view = model.view(latent)
    weighted = settings.gated or settings.all_actions
    weight = latent.new_ones(count, 1)
    for step in range(settings.horizon):
        allowed, goes_on = model.allowed(latent), step + 1 < settings.horizon
        if goes_on or not settings.all_actions:
            explores = uniform(count, 1) < settings.random_actions
            scores = torch.where(explores, uniform(count, model.actions), q.online(view))
            action = restrict(scores, allowed).argmax(-1, keepdim=True)
        if settings.all_actions:
            order = uniform(count, model.actions)
            # The rollout's own action comes first, since the rollout goes on from the first branch.
            action = (
                (order.scatter(1, action, 2.0) if goes_on else order).topk(min(model.actions, MAX_BRANCHES)).indices
            )
        outcome = model.imagine(latent, action)
        next_view = model.view(outcome.latent.flatten(0, 1)).unflatten(0, action.shape)
        weight = weight * (outcome.trust if settings.gated else torch.ones_like(outcome.trust))
        if allowed is not None:
            weight = weight * allowed.gather(1, action)
        next_allowed = model.allowed(outcome.latent)
        steps.append(
            Transitions(
                view, action, outcome.reward, next_view, next_allowed, outcome.terminated, weight if weighted else None
            )
        )
        latent, view = outcome.latent[:, 0], next_view[:, 0]
        weight = weight[:, :1] * (1 - outcome.terminated[:, :1])
    stacked = (None if parts[0] is None else torch.stack(parts, 1).flatten(0, 1) for parts in zip(*steps, strict=True))
    return Transitions._make(stacked)
