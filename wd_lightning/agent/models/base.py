"""`Model`: what a world model of single steps has to write."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings


class Steps(NamedTuple):
    """n real steps, in the environment's own units."""

    observation: Tensor
    """(n, observation_size), flattened as Gymnasium does."""
    action: Tensor
    """(n,): numbers from 0 to `actions` − 1. With a Box, (n, code_size): its values, each scaled to run from −1 to 1,
    and then a flag for each discrete choice, if there are any."""
    reward: Tensor
    """(n,)"""
    next_observation: Tensor
    """(n, observation_size)"""
    terminated: Tensor
    """(n,): 1.0 where the step ended the task, and otherwise 0.0, also at a time limit."""


class Prediction(NamedTuple):
    """What a model expects of n steps, in the environment's own units. A plain tuple of the first few will do."""

    next_observation: Tensor
    """(n, observation_size)"""
    reward: Tensor
    """(n,)"""
    termination: Tensor | None = None
    """(n,): the probability that the step ends the task. None stands for 0."""
    confidence: Tensor | None = None
    """(n,): from 0 to 1. With `imagination.gated`, an imagined step counts so much. None stands for 1."""


class Model(nn.Module):
    """A world model. Subclass it, write `predict` and `loss`, and name the class in the setting `model.plugin`.

    Its parameters are trained by Adam on `loss`, and are saved with its buffers.

    Attributes:
        observation_size: the number of values in a flat observation.
        actions: the number of actions, or with a Box that of the discrete choices beside it.
        code_size: the number of values that `action_code` gives for an action.
        settings: the run's `model` settings, such as `hidden`.
        task: the environment's spaces, and the structure that it declares.
        observation_scale, change_scale, reward_scale: running statistics of the real observations, of their change
            in a step, and of the rewards. `scale(x)` standardises x, and `scale.restore(z)` undoes that.
    """

    judged_on: Literal["observations", "rewards"] = "observations"
    """Which of its forecasts earn it trust."""
    codes: Tensor

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.observation_size, self.actions = task.observation_size, task.actions
        codes = torch.eye(task.actions) if task.action_parts is None else torch.tensor(task.action_parts)
        self.register_buffer("codes", codes, persistent=False)
        self.code_size = task.action_size or codes.shape[1]
        self.reward_scale = RunningScale(1)
        self.observation_scale = RunningScale(task.observation_size)
        self.change_scale = RunningScale(task.observation_size)

    def predict(self, observation: Tensor, action: Tensor) -> Prediction | tuple[Tensor, ...]:
        """What follows when actions, as `Steps` has them, are taken at the observations, (n, observation_size)."""
        raise NotImplementedError("a model must write predict(observation, action)")

    def loss(self, steps: Steps) -> Tensor:
        """The number to be minimised on a batch of real steps."""
        raise NotImplementedError("a model must write loss(steps)")

    def action_code(self, action: Tensor) -> Tensor:
        """(n, code_size): actions as a network should take them. A number becomes flags, and a vector stays."""
        return action if self.task.controls else self.codes[action]

    def features(self, observation: Tensor) -> Tensor:
        """(n, observation_size): observations as a network should take them, standardised and bounded. Q takes them."""
        if self.task.info_mask:  # so that `predict` without a mask sees what training did
            observation = F.pad(observation[:, : -self.actions], (0, self.actions))
        return self.observation_scale(observation).clamp(-10, 10) if self.settings.normalise else observation
