"""One learner's steps of gradient descent."""

from contextlib import nullcontext

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor

from wd_lightning.agent.layers import full_precision

FADED = 1e-25
"""A first moment of Adam under this is set to 0."""


class Descent:
    """An optimizer whose gradients are clipped. Lightning scales the loss and calls the callbacks around each step."""

    def __init__(self, optimizer: LightningOptimizer, clip_norm: float) -> None:
        self.wrapped, self.optimizer, self.clip_norm = optimizer, optimizer.optimizer, clip_norm
        self.parameters = self.optimizer.param_groups[0]["params"]

    def step(self, loss: Tensor, module: LightningModule) -> None:
        """The `module` must call `clip` in its `on_before_optimizer_step`, where the gradients are unscaled."""
        for parameter in self.parameters:
            parameter.grad = None
        # A loss may pass through the CPU. With a thread for each device, gradients would be added in no fixed order.
        in_order = nullcontext() if loss.is_cpu else torch.autograd.set_multithreading_enabled(False)
        # Lightning wraps the whole training step in autocast, which is for forward passes.
        with in_order, full_precision(loss):
            module.manual_backward(loss)
            self.wrapped.step()

    def clip(self) -> None:
        """g ← g · min(1, clip_norm / |g|). On networks this small, torch's `clip_grad_norm_` takes twice as long."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        joined = torch.cat([gradient.ravel() for gradient in gradients])
        if (excess := joined.dot(joined).item() ** 0.5 / self.clip_norm) > 1:
            divisor = joined.new_full((), excess)
            for gradient in gradients:
                gradient.div_(divisor)

    def clear_faded_moments(self) -> None:
        """Those of a dead unit would decay into denormal numbers, on which CPUs are slow."""
        for moment in (state["exp_avg"] for state in self.optimizer.state.values()):
            moment.masked_fill_(moment.abs() < FADED, 0)
