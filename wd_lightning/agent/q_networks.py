"""The Q-networks: one for each shape of features."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import mlp
from wd_lightning.agent.records import FeatureShape
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import Q

USER_WIDTH = 32


class QNetwork(nn.Module):
    """An MLP. A set of users enters as the mean of one small network's output for each."""

    parts: Tensor | None

    def __init__(self, shape: FeatureShape, task: Task, settings: Q) -> None:
        super().__init__()
        self.shape, self.duelling = shape, settings.duelling
        if shape.user_size:
            self.user_net = nn.Sequential(nn.Linear(shape.user_size, USER_WIDTH), nn.SiLU())
        parts = task.action_parts
        self.register_buffer(
            "parts", None if parts is None else torch.tensor(parts.T / parts[0].sum() ** 0.5), persistent=False
        )
        inputs = shape.size + (USER_WIDTH if shape.user_size else 0)
        outputs = (task.actions if parts is None else parts.shape[1]) + (1 if self.duelling else 0)
        self.body = mlp(
            [inputs, *settings.hidden, outputs], nn.SiLU if shape.user_size else nn.ReLU, settings.layer_norm
        )

    def forward(self, features: Tensor) -> Tensor:
        """(..., actions), from (..., features)."""
        size, user_size, _ = self.shape
        if user_size:
            users = self.user_net(features[..., size:].unflatten(-1, (-1, user_size)))
            features = torch.cat([features[..., :size], users.mean(-2)], -1)
        outputs = self.body(features).float()
        values = outputs[..., 1:] - outputs[..., 1:].mean(-1, keepdim=True) if self.duelling else outputs
        if self.parts is not None:
            values = (values @ self.parts).float()
        return values + outputs[..., :1] if self.duelling else values


class SharedQNetwork(nn.Module):
    """One MLP for all actions: it sees an action's own part of the features, and a summary of all the parts.

    What it learns of one heading holds for the others. The first value of each part is the model's own estimate of
    that action's value, to which the network adds.
    """

    def __init__(self, shape: FeatureShape, task: Task, settings: Q) -> None:
        super().__init__()
        self.size, width = shape.size, settings.hidden[0]
        self.own, self.summary = nn.Linear(shape.size, width), nn.Linear(width, width)
        self.body = mlp([*settings.hidden, 1], nn.ReLU, settings.layer_norm)
        self.value = mlp([2 * width, width, 1]) if settings.duelling else None
        for head in filter(None, (self.body, self.value)):
            nn.init.zeros_(head[-1].weight)  # type: ignore[arg-type]

    def forward(self, features: Tensor) -> Tensor:
        """(..., actions), from (..., features)."""
        parts = features.unflatten(-1, (-1, self.size))
        hidden = self.own(parts)
        active = F.relu(hidden)
        mean = active.mean(-2)
        values = self.body(F.relu(hidden + self.summary(mean)[..., None, :])).float()[..., 0]
        if self.value:
            values = values - values.mean(-1, keepdim=True) + self.value(torch.cat([mean, active.amax(-2)], -1)).float()
        return parts[..., 0] + values
