"""One learner's steps of gradient descent."""

from contextlib import nullcontext

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor
from torch.optim.adam import adam

from wd_lightning.agent.layers import full_precision

FADED = 1e-25


class Descent:
    """Adam with clipped gradients.

    The networks are so small that `zero_grad`, `clip_grad_norm_`, and the hooks of Lightning and of the optimizer
    would take a third of an update.
    """

    def __init__(self, optimizer: LightningOptimizer, clip_norm: float) -> None:
        self.wrapped, self.optimizer, self.clip_norm = optimizer, optimizer.optimizer, clip_norm
        (self.group,) = self.optimizer.param_groups

    def step(self, loss: Tensor, module: LightningModule, hooks: bool) -> None:
        """With `hooks`, Lightning scales the loss and calls them all, and the module's own must `clip`."""
        for parameter in self.group["params"]:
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
        _, gradients = self._learning()
        if (excess := self._excess(gradients)) is not None:
            for gradient in gradients:
                gradient.div_(excess)

    def clear_faded_moments(self) -> None:
        """Those of a dead unit would decay into denormal numbers, on which CPUs are slow."""
        for moment in (state["exp_avg"] for state in self.optimizer.state.values()):
            moment.masked_fill_(moment.abs() < FADED, 0)

    def _learning(self) -> tuple[list[Tensor], list[Tensor]]:
        parameters = [parameter for parameter in self.group["params"] if parameter.grad is not None]
        return parameters, [parameter.grad for parameter in parameters]

    def _excess(self, gradients: list[Tensor]) -> Tensor | None:
        """How many times too long the gradient is, if it is."""
        flat = torch.cat([gradient.ravel() for gradient in gradients])
        excess = flat.dot(flat).item() ** 0.5 / self.clip_norm
        return flat.new_full((), excess) if excess > 1 else None

    def _step_without_hooks(self) -> None:
        (parameters, gradients), group = self._learning(), self.group
        states = [self.optimizer.state[parameter] for parameter in parameters]
        if not all(states):  # the optimizer makes them in a parameter's first step
            self.clip()
            self.optimizer.step()
            return
        means, squares, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
        options = {name: group[name] for name in ("fused", "amsgrad", "lr", "weight_decay", "eps", "maximize")}
        options |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "grad_scale": self._excess(gradients)}
        with torch.no_grad():
            adam(parameters, gradients, means, squares, [], steps, **options)
