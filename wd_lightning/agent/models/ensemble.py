"""The world model for environments that declare no structure."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.models.base import Model, Prediction, Steps
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import OBSERVATION_TOLERANCE
from wd_lightning.config.agent import ModelSettings


class EnsembleModel(Model):
    """Several networks each predict the observation's change, the reward and the end of the episode.

    Their mean is the prediction, and where they disagree it is not trusted.
    """

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        size, members = self.observation_size, settings.members
        shapes = list(pairwise([size + self.code_size, settings.hidden, settings.hidden, size + 2]))
        self.weights = nn.ParameterList(torch.randn(members, i, o) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, o) for _, o in shapes)

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's scaled change and reward, (members, n, observation + 1), and logit of an end, (members, n)."""
        hidden = torch.cat([self.features(observation), self.action_code(action)], -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = (F.silu(hidden) if layer else hidden) @ weight + bias
        outputs = hidden.float()
        return outputs[..., :-1], outputs[..., -1]

    def predict(self, observation: Tensor, action: Tensor) -> Prediction:
        """The members' mean. Confidence falls as they disagree, and as an end is uncertain."""
        outputs, logits = self(observation, action)
        mean, termination = outputs.mean(0), logits.sigmoid().mean(0)
        disagreement = (outputs - mean).square().mean((0, -1)).sqrt()
        indecision = (termination - termination.round()).abs()
        confidence = (1 - disagreement / OBSERVATION_TOLERANCE - 4 * indecision).clamp(min=0)
        reward_varies = (self.reward_scale.variance > 0) | (self.reward_scale.count == 0)
        reward = self.reward_scale.restore(mean[:, -1] * reward_varies)
        return Prediction(observation + self.change_scale.restore(mean[:, :-1]), reward, termination, confidence)

    def loss(self, steps: Steps) -> Tensor:
        """Each member's Huber loss on the scaled change and reward, and its cross-entropy on the end."""
        outputs, logits = self(steps.observation, steps.action)
        change = self.change_scale(steps.next_observation - steps.observation)
        target = torch.cat([change, self.reward_scale(steps.reward[:, None])], -1)
        ending = F.binary_cross_entropy_with_logits(logits, steps.terminated.expand_as(logits))
        return F.smooth_l1_loss(outputs, target.expand_as(outputs), beta=0.1) + ending
