"""How far a world model is to be trusted, from its forecasts of transitions that it has not trained on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

OBSERVATION_TOLERANCE = 0.4
"""A model of the observation has no trust left at this error, in units of the observation's usual change."""


class Errors(NamedTuple):
    """Of a model's forecasts, one for each transition."""

    reward: Tensor
    """The predicted reward less the real one."""
    model: Tensor
    """The model's squared error."""
    persistence: Tensor
    """The squared error of the forecast that things stay as they were."""
    real: Tensor
    """The real reward."""
    terminated: Tensor
    """True where the transition ended its episode."""


class Trust(nn.Module):
    """Running means of the errors over the last 100 transitions or so."""

    reward_error: Tensor
    model_error: Tensor
    persistence_error: Tensor
    weight: Tensor

    def __init__(self, tolerance: float) -> None:
        super().__init__()
        self.tolerance = tolerance
        for name in ("reward_error", "model_error", "persistence_error", "weight"):
            self.register_buffer(name, torch.zeros(()))

    def update(self, errors: Errors) -> None:
        """Count the errors of new transitions in the means."""
        if count := len(errors.reward):
            share, persistence = 1 - 0.99**count, errors.persistence.mean()
            # A bound, so that an untrained model's first errors are soon forgotten.
            bound = 4 * self.tolerance**2 * persistence.maximum(self.persistence_error)
            self.reward_error.lerp_(errors.reward.abs().mean(), share)
            self.model_error.lerp_(errors.model.mean().minimum(bound), share)
            self.persistence_error.lerp_(persistence, share)
            self.weight.lerp_(torch.ones_like(self.weight), share)

    @property
    def mean_reward_error(self) -> float | None:
        """The mean absolute error of the predicted rewards, in their units. None before the first."""
        return float(self.reward_error / self.weight) if self.weight else None

    @property
    def value(self) -> float:
        """1 for exact forecasts; 0 for those whose error is the tolerance times persistence's, or for none."""
        # trust = 1 − RMS error / (tolerance × persistence's RMS error)
        persistence = float(self.persistence_error)
        return max(0.0, 1 - (float(self.model_error) / persistence) ** 0.5 / self.tolerance) if persistence else 0.0
