"""The world model of the paper's experiment."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.models.base import Model
from wd_lightning.agent.records import Episodes, Outcome, State
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings


class PublishedModel(Model):
    """An encoder; then, from its code and the action, one head for the next state and one for the reward."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        size, code, wide = task.observation_size, settings.latent, settings.hidden

        def layer(inputs: int, outputs: int) -> list[nn.Module]:
            return [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]

        self.encoder = nn.Sequential(*layer(size, code), nn.LayerNorm(code), *layer(code, code))
        self.state_head = nn.Sequential(
            *layer(code + task.actions, wide),
            nn.LayerNorm(wide),
            *layer(wide, wide),
            nn.LayerNorm(wide),
            nn.Linear(wide, size),
        )
        narrow = (wide + 1) // 2
        self.reward_head = nn.Sequential(
            *layer(code + task.actions, wide), nn.LayerNorm(wide), *layer(wide, narrow), nn.Linear(narrow, 1)
        )

    def forward(self, state: State, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next view, (n, k, observation), and the scaled reward, (n, k)."""
        code = self.encoder(self.view(state))[:, None].expand(-1, action.shape[1], -1)
        inputs = torch.cat([code, F.one_hot(action, self.actions).to(code.dtype)], -1)
        return self.state_head(inputs).float(), self.reward_head(inputs).float()[..., 0]

    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        following, reward = self(state, action)
        if self.settings.normalise:
            following, reward = self.observation_scale.restore(following), self.reward_scale.restore(reward)
        return Outcome(State(following.flatten(0, 1)), reward, torch.zeros_like(reward), torch.ones_like(reward))

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        state, following = self.encode(batch)
        view, reward = self(state, batch.action[:, -1:])
        state_error = F.mse_loss(view[:, 0], self.view(following))
        return state_error + F.mse_loss(reward[:, 0], self.reward_scale(batch.reward[:, -1]))
