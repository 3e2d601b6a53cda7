"""The Q-network for actions that have controls, over which no maximum can be taken by listing them.

An actor proposes the best controls for each discrete choice (Lillicrap et al. 2016; Xiong et al. 2018), and two critics
give an action's value. So Q of a choice is the value of its proposal, and the rest is plain Q-learning.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import mlp
from wd_lightning.agent.records import FeatureShape
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import Q

CRITICS = 2
SATURATION = 1e-3
"""The weight of a penalty that keeps the actor's output where tanh still has a slope."""
CONTROL_GAIN = 1.5
"""The critics take controls so much larger, which gives them about the spread of the standardised features."""


class Critics(nn.Module):
    """Perceptrons that are evaluated together."""

    def __init__(self, inputs: int, settings: Q) -> None:
        super().__init__()
        shapes = list(pairwise([inputs, *settings.hidden, 1]))
        self.weights = nn.ParameterList((2 * torch.rand(CRITICS, i, o) - 1) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList((2 * torch.rand(CRITICS, 1, o) - 1) / i**0.5 for i, o in shapes)
        self.layers, self.layer_norm = list(zip(self.weights, self.biases, strict=True)), settings.layer_norm

    def forward(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """(CRITICS, n), from (n, inputs). If `frozen`, gradients reach the inputs alone."""
        hidden = inputs.expand(CRITICS, -1, -1)
        for number, (weight, bias) in enumerate(self.layers):
            if number:
                hidden = F.relu(F.layer_norm(hidden, hidden.shape[-1:]) if self.layer_norm else hidden)
            hidden = torch.baddbmm(bias.detach(), hidden, weight.detach()) if frozen else bias.baddbmm(hidden, weight)
        return hidden[..., 0].float()


class ActorCritic(nn.Module):
    """Stands in for a Q-network: it gives each discrete choice the critics' Q of the actor's controls for it."""

    flags: Tensor
    """(choices, choices), or (1, 0) where there is no choice: the end of each choice's vector."""

    def __init__(self, shape: FeatureShape, task: Task, settings: Q) -> None:
        super().__init__()
        self.choices, self.controls, self.size = task.actions, task.controls, task.action_size
        self.actor = mlp([shape.size, *settings.hidden, self.choices * self.controls])
        self.critics = Critics(shape.size + task.action_size, settings)
        flags = torch.eye(self.choices)[:, : task.action_size - self.controls]
        self.register_buffer("flags", flags, persistent=False)

    def _preactivations(self, features: Tensor) -> Tensor:
        """(..., choices, controls): the actor's output, which tanh brings within the bounds."""
        return self.actor(features).float().unflatten(-1, (self.choices, self.controls))

    def proposals(self, features: Tensor) -> Tensor:
        """(..., choices, size): the actor's action for each choice, from (..., features)."""
        controls = self._preactivations(features).tanh()
        return torch.cat([controls, self.flags.expand(*controls.shape[:-1], -1)], -1)

    def critic_values(self, features: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        """(CRITICS, ..., k): each critic's Q of k actions, (..., k, size), in each state, (..., features)."""
        inputs = torch.cat([features[..., None, :].expand(*actions.shape[:-1], -1), CONTROL_GAIN * actions], -1)
        return self.critics(inputs.flatten(0, -2), frozen).unflatten(1, actions.shape[:-1])

    def mean_value(self, features: Tensor, actions: Tensor) -> Tensor:
        """(..., k): the critics' mean. Their minimum, as TD3 takes it, slows learning from so few steps."""
        return self.critic_values(features, actions).mean(0)

    def forward(self, features: Tensor) -> Tensor:
        """(..., choices), from (..., features)."""
        return self.mean_value(features, self.proposals(features))

    def actor_loss(self, features: Tensor, actions: Tensor) -> Tensor:
        """Minus the critics' Q of the actor's controls, for the choices that the actions, (n, size), have made."""
        preactivations, flags = self._preactivations(features), actions[:, self.controls :]
        preactivations = (preactivations * flags[..., None]).sum(1) if self.choices > 1 else preactivations[:, 0]
        proposed = torch.cat([preactivations.tanh(), flags], -1)[:, None]
        return SATURATION * preactivations.square().mean() - self.critic_values(features, proposed, frozen=True).mean()
