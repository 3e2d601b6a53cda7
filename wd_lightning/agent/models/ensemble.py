"""The world model for environments that declare no structure."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.models.base import Model
from wd_lightning.agent.records import Episodes, Outcome, State
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Errors
from wd_lightning.config.agent import ModelSettings


class EnsembleModel(Model):
    """Several networks each predict the state's change, the reward and the end of the episode.

    Their mean is the prediction, and where they disagree it is not trusted.
    """

    tolerance = 0.4
    codes: Tensor

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        size, members = task.observation_size, settings.members
        self.change_scale = RunningScale(size)
        codes = torch.eye(task.actions) if task.action_parts is None else torch.tensor(task.action_parts)
        self.register_buffer("codes", codes, persistent=False)
        shapes = list(pairwise([size + codes.shape[1], settings.hidden, settings.hidden, size + 2]))
        self.weights = nn.ParameterList(torch.randn(members, i, o) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, o) for _, o in shapes)

    def forward(self, state: State, action: Tensor) -> Tensor:
        """(members, n, k, observation + 2): the scaled change and reward, and the logit of termination."""
        view = self.view(state)[:, None].expand(-1, action.shape[1], -1)
        hidden = torch.cat([view, self.codes[action]], -1).flatten(0, 1)
        for i, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = (F.silu(hidden) if i else hidden) @ weight + bias
        return hidden.float().unflatten(1, (-1, action.shape[1]))

    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        outputs = self(state, action)
        mean = outputs.mean(0)
        disagreement = (outputs - mean)[..., :-1].square().mean((0, -1)).sqrt()
        terminated = outputs[..., -1].sigmoid().mean(0)
        # A rare end costs far more than any reward, so a faint chance of one must count as none.
        certain = terminated.round()
        trust = (1 - disagreement / self.tolerance - 4 * (terminated - certain).abs()).clamp(min=0)
        following = state.observation[:, None] + self.change_scale.restore(mean[..., :-2])
        varies = (self.reward_scale.variance > 0) | (self.reward_scale.count == 0)
        reward = self.reward_scale.restore(mean[..., -2] * varies)
        return Outcome(State(following.flatten(0, 1)), reward, certain, trust, end_chance=terminated)

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        state, following = self.encode(batch)
        outputs = self(state, batch.action[:, -1:])[:, :, 0]
        change = self.change_scale(following.observation - state.observation)
        target = torch.cat([change, self.reward_scale(batch.reward[:, -1:])], -1)
        ended = F.binary_cross_entropy_with_logits(outputs[..., -1], batch.terminated[:, -1].expand(len(outputs), -1))
        return F.smooth_l1_loss(outputs[..., :-1], target.expand(len(outputs), -1, -1), beta=0.1) + ended

    def absorb(self, batch: Episodes) -> None:
        super().absorb(batch)
        if self.settings.normalise:
            self.change_scale.absorb(batch.observation[:, -1] - batch.observation[:, -2])

    def errors(self, batch: Episodes, steps: int) -> Errors:
        """Rewards are often constant or rare, so this is mainly of the observation, in units of its usual change."""
        state, following = self.encode(batch)
        guess = self.imagine(state, batch.action[:, -1:])
        miss = guess.reward[:, 0] - batch.reward[:, -1]
        drift = ((guess.state.observation - following.observation) / self.change_scale.deviation).square().mean(-1)
        # A mean of bounded misses, so that one surprise, such as the first goal reached, is only one.
        error = (drift + (miss / self.reward_scale.deviation).square()).clamp(max=1).sqrt().mean() ** 2
        return Errors(miss, error, torch.ones_like(error))
