"""Adam on one flat tensor. With networks this small, the cost of an update is its number of calls."""

from collections.abc import Iterable

import torch
from torch import nn


def flat_adam(parameters: Iterable[nn.Parameter], learning_rate: float, fused: bool) -> torch.optim.Optimizer:
    """The parameters and their gradients become views of the optimizer's one parameter and its gradient.

    Call it once they are on their device, and zero the gradient in place: dropping it would cut the views.
    """
    parts = list(parameters)
    flat = nn.Parameter(nn.utils.parameters_to_vector(parts).detach())
    flat.grad, sizes = torch.zeros_like(flat), [part.numel() for part in parts]
    for part, values, gradient in zip(parts, flat.detach().split(sizes), flat.grad.split(sizes), strict=True):
        part.data, part.grad = values.view_as(part), gradient.view_as(part)
    return torch.optim.Adam([flat], learning_rate, fused=fused)


def gradient_of(optimizer: torch.optim.Optimizer) -> torch.Tensor:
    return optimizer.param_groups[0]["params"][0].grad


def clip(optimizer: torch.optim.Optimizer, largest_norm: float) -> None:
    gradient = gradient_of(optimizer)
    if (norm := gradient.dot(gradient).item() ** 0.5) > largest_norm:
        gradient.mul_(largest_norm / norm)
