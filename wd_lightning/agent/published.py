"""The world model of the paper's experiment."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import Stack
from wd_lightning.agent.task import Task
from wd_lightning.agent.world_model import Experience, Imagined, WorldModel
from wd_lightning.config.agent import Model


class PublishedModel(WorldModel):
    """An encoder; then, from its code and the action, one head for the next state and one for the reward."""

    def __init__(self, task: Task, settings: Model) -> None:
        super().__init__(task, settings)
        size, code, wide = task.observation_size, settings.latent, settings.hidden

        def layer(inputs: int, outputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]

        self.encoder = Stack(*layer(size, code), nn.LayerNorm(code), *layer(code, code))
        self.state_head = Stack(
            *layer(code + task.actions, wide),
            nn.LayerNorm(wide),
            *layer(wide, wide),
            nn.LayerNorm(wide),
            nn.Linear(wide, size),
        )
        narrow = (wide + 1) // 2
        self.reward_head = Stack(
            *layer(code + task.actions, wide), nn.LayerNorm(wide), *layer(wide, narrow), nn.Linear(narrow, 1)
        )

    def forward(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next view, (n, k, observation), and the scaled reward, (n, k)."""
        code = self.encoder(self.view(latent))[:, None].expand(-1, action.shape[1], -1)
        inputs = torch.cat([code, F.one_hot(action, self.actions).to(code.dtype)], -1)
        return self.state_head(inputs).float(), self.reward_head(inputs).float()[..., 0]

    def imagine(self, latent: Tensor, action: Tensor) -> Imagined:
        state, reward = self(latent, action)
        if self.settings.normalise:
            state, reward = self.observation_scale.restore(state), self.reward_scale.restore(reward)
        return Imagined(state, reward, torch.zeros_like(reward), torch.ones_like(reward))

    def loss(self, batch: Experience) -> Tensor:
        latent, following = self.encode(batch)
        state, reward = self(latent, batch.action[:, None])
        state_error = F.mse_loss(state[:, 0], self.view(following))
        return state_error + F.mse_loss(reward[:, 0], self.reward_scale(batch.reward))
