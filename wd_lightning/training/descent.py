"""One learner's steps of gradient descent."""

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor

from wd_lightning.agent.layers import full_precision


class Descent:
    """The networks are so small that torch's `zero_grad` and `clip_grad_norm_` would take a sixth of a step."""

    def __init__(self, optimizer: LightningOptimizer, clip_norm: float) -> None:
        self.hooked, self.optimizer, self.clip_norm = optimizer, optimizer.optimizer, clip_norm
        self.parameters = self.optimizer.param_groups[0]["params"]

    def step(self, loss: Tensor, through: LightningModule | None) -> None:
        """`through` a module, Lightning scales the loss, and calls every hook: the module's own must `clip`."""
        for parameter in self.parameters:
            parameter.grad = None
        if through:
            with full_precision(loss):  # Lightning wraps the whole step in autocast, which is for forward passes only
                through.manual_backward(loss)
                self.hooked.step()
        else:
            loss.backward()
            self.clip()
            self.optimizer.step()

    def clip(self) -> None:
        gradients = [gradient for parameter in self.parameters if (gradient := parameter.grad) is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        if (norm := flat.dot(flat).item() ** 0.5) > self.clip_norm:
            scale = flat.new_tensor(self.clip_norm / norm)
            for gradient in gradients:
                gradient.mul_(scale)
