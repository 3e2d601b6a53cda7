"""The part of the sky that is the same in every episode, such as a fixed obstacle or a storm that is replayed."""

import math

import torch
from torch import Tensor, nn

from wd_lightning.agent.models.belief import curves

TERMS = 4
"""Cosines over the length of an episode."""
RIDGES = tuple(10.0**power for power in (-7, -5, -3))
LEAST_EXPLAINED = 0.7
"""Of the variance in flights that were left out. Less may be chance, and would blur the motif."""


class SiteField(nn.Module):
    weights: Tensor
    """(terms, weights), in the signals' own units and the ground's frame. All 0 where nothing repeats."""
    duration: Tensor

    def __init__(self, wave_count: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(TERMS, 2 * wave_count))
        self.register_buffer("duration", torch.ones(()))

    def _terms(self, time: Tensor) -> Tensor:
        return (math.pi * (time / self.duration).clamp(max=1) * torch.arange(TERMS, device=time.device)).cos()

    def forward(self, time: Tensor) -> Tensor:
        """The waves' weights at times of shape (..., 1)."""
        return self._terms(time) @ self.weights

    def fit(self, frequencies: Tensor, felt: Tensor, time: Tensor, value: Tensor) -> None:
        """To readings in the order flown: (steps, weights), (steps, 1) and (steps,)."""
        self.duration.copy_(1.2 * time.max())  # the cosines are flat at their end, which is thus kept out of the way
        design = (self._terms(time)[..., None] * felt[:, None]).flatten(1)
        roughness = (1 + frequencies.square().sum(0).cpu() / 50).repeat(2) ** 4
        penalty = ((1 + torch.arange(TERMS, device="cpu")[:, None] ** 2) ** 2 * roughness).flatten().double().diag()
        fitted, error = curves.least_squares(design, value, [ridge * penalty for ridge in RIDGES])
        repeats = (time.diff(dim=0) < 0).any() and error < (1 - LEAST_EXPLAINED) * value.var(correction=0)
        self.weights.copy_(fitted.view_as(self.weights) * repeats)
