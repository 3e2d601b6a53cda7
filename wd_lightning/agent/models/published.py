"""The world model of the paper's experiment."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.models.base import Model, Prediction, Steps
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings


class PublishedModel(Model):
    """An encoder; then, from its code and the action, one head for the next state and one for the reward."""

    judged_on = "rewards"

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        size, code, wide = task.observation_size, settings.latent, settings.hidden
        actions = task.action_size or task.actions

        def layer(inputs: int, outputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]

        self.encoder = nn.Sequential(*layer(size, code), nn.LayerNorm(code), *layer(code, code))
        self.state_head = nn.Sequential(
            *layer(code + actions, wide),
            nn.LayerNorm(wide),
            *layer(wide, wide),
            nn.LayerNorm(wide),
            nn.Linear(wide, size),
        )
        narrow = (wide + 1) // 2
        self.reward_head = nn.Sequential(
            *layer(code + actions, wide), nn.LayerNorm(wide), *layer(wide, narrow), nn.Linear(narrow, 1)
        )

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next observation's features, (n, observation), and the scaled reward, (n,)."""
        code = self.encoder(self.features(observation))
        action = action if self.task.controls else F.one_hot(action, self.actions)
        inputs = torch.cat([code, action.to(code.dtype)], -1)
        return self.state_head(inputs).float(), self.reward_head(inputs).float()[:, 0]

    def predict(self, observation: Tensor, action: Tensor) -> Prediction:
        """It predicts no end of an episode."""
        following, reward = self(observation, action)
        if self.settings.normalise:
            following, reward = self.observation_scale.restore(following), self.reward_scale.restore(reward)
        return Prediction(following, reward)

    def loss(self, steps: Steps) -> Tensor:
        # |ŝ′ − s′|² + (r̂ − r)²
        following, reward = self(steps.observation, steps.action)
        state_error = F.mse_loss(following, self.features(steps.next_observation))
        return state_error + F.mse_loss(reward, self.reward_scale(steps.reward))
