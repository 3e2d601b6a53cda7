"""What every world model offers: a latent state, imagined steps, a loss, and a measure of trust."""

from typing import NamedTuple

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.optimizer import flat_adam
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import Model


class Experience(NamedTuple):
    """n real transitions, each with the observations that led to it."""

    observations: Tensor
    """(n, window + 1, observation), newest first: the next observation, the one acted on, then earlier ones."""
    age: Tensor
    """(n,): steps of the episode before the action. Observations older than that are to be ignored."""
    action: Tensor
    reward: Tensor
    terminated: Tensor


class Imagined(NamedTuple):
    """The predicted outcome of k actions in each of n states. All are (n, k), and `latent` (n, k, latent)."""

    latent: Tensor
    reward: Tensor
    terminated: Tensor
    """A probability."""
    trust: Tensor
    """From 0 to 1."""
    surprise: Tensor | None = None
    """The reward's expected error, where meeting it would tell the memory something."""


class WorldModel(LightningModule):
    """A latent state is an observation followed by the memory, which here is empty.

    On its own this class is the agent with no model: it scales observations and predicts nothing.
    """

    window = 1
    """How many observations, the current one included, a latent state depends on."""
    memory_size = 0
    set_start: int | None = None
    """Where the users' values begin in a view; None if it has no set of users."""
    tolerance = 1.0
    """The held-out error, relative to the spread of what is predicted, at which trust reaches 0."""
    held_out: Tensor
    """Running means over transitions not yet trained on: the reward's absolute error, the squared relative
    error, and the weight of both."""

    def __init__(self, task: Task, settings: Model) -> None:
        super().__init__()
        self.settings, self.actions, self.view_size = settings, task.actions, task.observation_size
        self.observation_scale, self.reward_scale = RunningScale(task.observation_size), RunningScale(1)
        self.mask_size = task.structure.mask_size if task.structure else 0
        self.register_buffer("held_out", torch.zeros(3))

    def observe(self, observation: Tensor, memory: Tensor) -> Tensor:
        """The latent state, from an observation and the previous memory (zeros when an episode starts)."""
        return observation

    def memory(self, latent: Tensor) -> Tensor:
        return latent[..., latent.shape[-1] - self.memory_size :]

    def encode(self, batch: Experience) -> tuple[Tensor, Tensor]:
        """The latent states before and after each transition, as `observe` would have reached them."""
        return batch.observations[:, 1], batch.observations[:, 0]

    def view(self, latent: Tensor) -> Tensor:
        """A latent state as the Q-network takes it."""
        return self.observation_scale(latent).clamp(-10, 10) if self.settings.normalise else latent

    def allowed(self, latent: Tensor) -> Tensor | None:
        """(..., actions), where the environment declares which actions are allowed."""
        end = latent.shape[-1] - self.memory_size
        return latent[..., end - self.mask_size : end] > 0.5 if self.mask_size else None

    def thin(self, batch: Experience, generator: torch.Generator) -> Experience:
        """The same transitions, cheaper to train on."""
        return batch

    def turn(self, batch: Experience, generator: torch.Generator) -> Experience:
        """Each transition's image under one of the declared symmetries."""
        return batch

    def imagine(self, latent: Tensor, action: Tensor) -> Imagined:
        """`latent`: (n, latent); `action`: (n, k)."""
        raise NotImplementedError

    def loss(self, batch: Experience) -> Tensor:
        raise NotImplementedError

    def absorb(self, batch: Experience) -> None:
        """Take in new transitions' statistics."""
        if self.settings.normalise:
            self.observation_scale.absorb(batch.observations[:, :2].flatten(0, 1))
            self.reward_scale.absorb(batch.reward[:, None])

    def examine(self, batch: Experience) -> None:
        """Predict transitions that have not been trained on, and keep the errors of the last 100 or so."""
        latent, following = self.encode(batch)
        guess = self.imagine(latent, batch.action[:, None])
        miss = guess.reward[:, 0] - batch.reward
        error = self.relative_error(miss / self.reward_scale.deviation, guess.latent[:, 0] - following)
        latest = torch.stack([miss.abs().mean(), error.clamp(max=4 * self.tolerance**2), torch.ones_like(error)])
        self.held_out.lerp_(latest, 1 - 0.99 ** len(miss))

    def relative_error(self, scaled_reward_miss: Tensor, latent_miss: Tensor) -> Tensor:
        return scaled_reward_miss.square().mean()

    @property
    def reward_error(self) -> float | None:
        error, _, weight = self.held_out.tolist()
        return error / weight if weight else None

    @property
    def trust(self) -> float:
        """1 for a model that predicts new transitions exactly; 0 for one at the tolerance, or untested."""
        _, error, weight = self.held_out.tolist()
        return max(0.0, 1 - (error / weight) ** 0.5 / self.tolerance) if weight else 0.0

    def configure_optimizers(self, fused: bool = True) -> torch.optim.Optimizer:
        return flat_adam(self.parameters(), self.settings.learning_rate, fused)
