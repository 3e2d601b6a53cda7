"""One learner's steps of gradient descent."""

from contextlib import nullcontext
from itertools import compress

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor

from wd_lightning.agent.layers import full_precision
from wd_lightning.training.packed_adam import PackedAdam

FADED = 1e-25


class Descent:
    """Adam with clipped gradients.

    The networks are so small that `zero_grad`, `clip_grad_norm_`, and the hooks of Lightning and of the optimizer
    would take a third of an update.
    """

    packed: PackedAdam

    def __init__(self, optimizer: LightningOptimizer, clip_norm: float) -> None:
        self.wrapped, self.optimizer, self.clip_norm = optimizer, optimizer.optimizer, clip_norm
        self.parameters = self.optimizer.param_groups[0]["params"]
        self.learning: list[bool] = []
        """Which of them had gradients when they were packed."""

    def step(self, loss: Tensor, module: LightningModule, hooks: bool) -> None:
        """With `hooks`, Lightning scales the loss and calls them all, and the module's own must `clip`."""
        for parameter in self.parameters:
            parameter.grad = None
        # A loss may pass through the CPU. With a thread for each device, gradients would be added in no fixed order.
        with nullcontext() if loss.is_cpu else torch.autograd.set_multithreading_enabled(False):
            if hooks:
                with full_precision(loss):  # Lightning wraps the whole step in autocast, which is for forward passes
                    module.manual_backward(loss)
                    self.wrapped.step()
            else:
                loss.backward()
                self._step_without_hooks()

    def clip(self) -> None:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        if (excess := self._excess(_joined(gradients))) is not None:
            for gradient in gradients:
                gradient.div_(excess)

    def clear_faded_moments(self) -> None:
        """Those of a dead unit would decay into denormal numbers, on which CPUs are slow."""
        for moment in (state["exp_avg"] for state in self.optimizer.state.values()):
            moment.masked_fill_(moment.abs() < FADED, 0)

    def _excess(self, gradient: Tensor) -> Tensor | None:
        """How many times too long the gradient is, if it is."""
        excess = gradient.dot(gradient).item() ** 0.5 / self.clip_norm
        return gradient.new_full((), excess) if excess > 1 else None

    def _step_without_hooks(self) -> None:
        gradients = [parameter.grad for parameter in self.parameters]
        learning = [gradient is not None for gradient in gradients]
        if learning == self.learning:
            gradient = _joined(list(compress(gradients, learning)))
            self.packed.step(gradient, self._excess(gradient))
        else:
            self.clip()
            self.optimizer.step()  # which makes the state of a parameter that is new to it
            self.learning, self.packed = learning, PackedAdam(self.optimizer, list(compress(self.parameters, learning)))


def _joined(gradients: list[Tensor]) -> Tensor:
    return torch.cat([gradient if gradient.ndim == 1 else gradient.ravel() for gradient in gradients])
