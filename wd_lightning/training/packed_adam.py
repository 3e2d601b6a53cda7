"""Adam's step over a few long vectors, in place of many short tensors."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim import Optimizer
from torch.optim.adam import adam

LANES = 16
"""Floats in a CPU's widest register. A tensor that does not fill them ends its vector, or rounding would change."""


class PackedAdam:
    """Gives what `optimizer.step()` would, bit for bit. The parameters and their states become views of the vectors."""

    def __init__(self, optimizer: Optimizer, parameters: Sequence[Tensor]) -> None:
        (group,), states = optimizer.param_groups, optimizer.state
        packs = list(_packs(parameters, [states[parameter]["step"].item() for parameter in parameters]))
        self.sizes = [sum(parameter.numel() for parameter in pack) for pack in packs]
        self.steps = _packed([states[each]["step"] for each in parameters])
        """The optimizer's own counts, which checkpoints hold. `adam` advances a copy for each vector."""
        self.one = self.steps.new_ones(())
        self.adam = partial(
            adam,
            params=[_packed(pack) for pack in packs],
            exp_avgs=[_packed([states[each]["exp_avg"] for each in pack]) for pack in packs],
            exp_avg_sqs=[_packed([states[each]["exp_avg_sq"] for each in pack]) for pack in packs],
            max_exp_avg_sqs=[],
            state_steps=[states[pack[0]]["step"].clone() for pack in packs],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{name: group[name] for name in ("fused", "amsgrad", "lr", "weight_decay", "eps", "maximize")},
        )

    def step(self, gradient: Tensor, divisor: Tensor | None) -> None:
        """`gradient` is those of all the parameters, end to end."""
        self.adam(grads=[gradient] if len(self.sizes) == 1 else list(gradient.split(self.sizes)), grad_scale=divisor)
        self.steps.add_(self.one)


def _packs(parameters: Sequence[Tensor], steps: Sequence[float]) -> Iterator[Sequence[Tensor]]:
    """Neighbours that can share a vector. A GPU takes all tensors in one call as it is."""
    first = 0
    for end, parameter in enumerate(parameters, 1):
        if end == len(parameters) or parameter.numel() % LANES or steps[end] != steps[first] or not parameter.is_cpu:
            yield parameters[first:end]
            first = end


@torch.no_grad()
def _packed(tensors: Sequence[Tensor]) -> Tensor:
    vector = parameters_to_vector(tensors)
    vector_to_parameters(vector, tensors)
    return vector
