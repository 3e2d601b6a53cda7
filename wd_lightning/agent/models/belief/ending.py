"""Where an episode ends, and what its ending there is worth."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import mlp
from wd_lightning.agent.layout import Layout


class Ending(nn.Module):
    longest: Tensor
    """The most steps that an episode has had."""
    early_ends: Tensor
    """How many recent episodes terminated sooner."""
    prize: Tensor
    """What their last step earned beyond the usual reward. A penalty is negative."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.layout, self.net = layout, mlp([len(layout.low), width, 1], nn.SiLU)
        nn.init.constant_(self.net[-1].bias, -5.0)  # type: ignore[arg-type]
        for name in ("longest", "early_ends", "prize"):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, own: Tensor) -> Tensor:
        """The logit of termination on arriving in this state."""
        return self.net(self.layout.scaled(own)).float()[..., 0]

    def loss(self, own: Tensor, terminated: Tensor, valid: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self(own), terminated, valid.float())

    def fit(self, unexplained: Tensor, terminated: Tensor, age: Tensor) -> None:
        early = (terminated > 0) & (age + 1 < self.longest)
        self.early_ends.copy_(early.sum())
        self.prize.copy_(unexplained[early].sum() / self.early_ends.clamp(min=1))

    def forfeit(self, level: Tensor, time: Tensor, gamma: float) -> Tensor:
        """What the rest of the episode would have earned, at this level of reward, after the step at this time."""
        return gamma * level * (1 - gamma ** (self.longest - time).clamp(min=0)) / (1 - gamma)
