"""The Q-network and its loss."""

from copy import deepcopy
from typing import NamedTuple

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import RunningScale, Stack, mlp, spread
from wd_lightning.agent.optimizer import flat_adam
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import Q

USER_FEATURES = 4
"""Values for each user in the view of a structured model."""


class Transitions(NamedTuple):
    """n states and k actions in each, real or imagined. All are (n, k) but the views and the mask."""

    view: Tensor
    action: Tensor
    reward: Tensor
    next_view: Tensor
    """(n, k, view)"""
    next_allowed: Tensor | None
    """(n, k, actions)"""
    terminated: Tensor
    weight: Tensor | None = None


class Targets(NamedTuple):
    """What Q should say of k actions in each of n states, in the network's own units."""

    view: Tensor
    action: Tensor
    value: Tensor
    weight: Tensor | None


class QNetwork(nn.Module):
    """An MLP. A set of users enters as the mean of one small network's output for each."""

    parts: Tensor | None

    def __init__(self, view_size: int, set_start: int | None, task: Task, settings: Q) -> None:
        super().__init__()
        self.set_start, self.duelling = set_start, settings.duelling
        if set_start is not None:
            self.user_net = Stack(nn.Linear(USER_FEATURES, 32), nn.SiLU())
            view_size += 32
        parts = task.action_parts
        self.register_buffer(
            "parts", None if parts is None else torch.tensor(parts.T / parts[0].sum() ** 0.5), persistent=False
        )
        actions = task.actions if parts is None else parts.shape[1]
        activation: type[nn.ReLU | nn.SiLU] = nn.ReLU if set_start is None else nn.SiLU
        self.body = mlp([view_size, *settings.hidden, actions + self.duelling], activation, settings.layer_norm)

    def forward(self, view: Tensor) -> Tensor:
        if self.set_start is not None:
            users = self.user_net(view[..., self.set_start :].unflatten(-1, (-1, USER_FEATURES)))
            view = torch.cat([view[..., : self.set_start], users.mean(-2)], -1)
        outputs = self.body.forward(view).float()
        values = outputs[..., 1:] - outputs[..., 1:].mean(-1, keepdim=True) if self.duelling else outputs
        if self.parts is not None:
            values = (values @ self.parts).float()
        return values + outputs[..., :1] if self.duelling else values


def restrict(values: Tensor, allowed: Tensor | None) -> Tensor:
    """Put the actions that are not allowed last. If none is allowed, all stay as they are."""
    if allowed is None:
        return values
    return values.masked_fill(~allowed & allowed.any(-1, keepdim=True), -torch.inf)


class QLearner(LightningModule):
    """Q = offset + unit × the network's output. The offset is the worth of the mean reward for ever."""

    offset: Tensor
    unit: Tensor

    def __init__(self, view_size: int, set_start: int | None, task: Task, settings: Q) -> None:
        super().__init__()
        self.settings = settings
        self.online = QNetwork(view_size, set_start, task, settings)
        self.target = deepcopy(self.online).requires_grad_(False)
        self.average = deepcopy(self.target) if settings.averaging else None
        self.outcome_scale = RunningScale(2)
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("unit", torch.ones(()))

    def absorb(self, reward: Tensor, terminated: Tensor) -> None:
        self.outcome_scale.absorb(torch.stack([reward, terminated], -1))
        mean, (reward_variance, end_variance) = self.outcome_scale.mean[0], self.outcome_scale.variance
        self.offset.copy_(mean / (1 - self.settings.gamma))
        # An episode's end forfeits the offset, so it spreads the targets just as a reward does.
        self.unit.copy_(spread(reward_variance + self.offset**2 * end_variance, mean))

    def forward(self, view: Tensor) -> Tensor:
        """(..., actions), in the reward's units."""
        return self.offset + self.unit * self.acting(view)

    @property
    def acting(self) -> QNetwork:
        return self.average or self.online

    def targets(self, batch: Transitions) -> Targets:
        """r + γ · max Q_target(s′, ·). Only termination stops the bootstrap; truncation does not."""
        later = self.target(batch.next_view)
        if self.settings.double:
            choice = restrict(self.acting(batch.next_view), batch.next_allowed).argmax(-1, keepdim=True)
            best = later.gather(-1, choice)[..., 0]
        else:
            best = restrict(later, batch.next_allowed).amax(-1)
        value = batch.reward + self.settings.gamma * (1 - batch.terminated) * (self.offset + self.unit * best)
        return Targets(batch.view, batch.action, (value - self.offset) / self.unit, batch.weight)

    def loss(self, targets: Targets) -> Tensor:
        values = self.online(targets.view).gather(-1, targets.action)
        if targets.weight is None:
            return F.mse_loss(values, targets.value)
        error, weight = values - targets.value, targets.weight
        # A move changes the reward by about 1%: what Q must get right is the difference between actions.
        level = (weight * error).sum(-1, keepdim=True) / weight.sum(-1, keepdim=True).clamp(min=1e-6)
        return (weight * (error**2 + self.settings.difference_weight * (error - level) ** 2)).mean()

    @torch.no_grad()
    def copy_to_target(self, trust: float) -> None:
        """Quick bootstrapping compounds the maximum's bias on a noisy task, which is one the model cannot predict."""
        pace = 1 - (1 - self.settings.untrusted_pace) * (1 - trust)
        for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
            target.lerp_(online, pace)
        if self.average:
            for average, online in zip(self.average.parameters(), self.online.parameters(), strict=True):
                average.lerp_(online, 1 - self.settings.averaging)

    def configure_optimizers(self, fused: bool = True) -> torch.optim.Optimizer:
        return flat_adam(self.online.parameters(), self.settings.learning_rate, fused)
