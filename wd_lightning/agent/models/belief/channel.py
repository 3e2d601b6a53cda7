"""A user's signal under a clear sky, as a learned curve of the distance."""

import torch
from torch import Tensor, nn

from wd_lightning.agent.models.belief import curves

KNOTS = 48
KNOTS_PER_LOG = 8.0
CLEAR_QUANTILE = 0.9
COMMON_WEIGHT = 0.02
BELOW_CEILING, CEILING_ROUNDS, CEILING_LINKS = 0.005, 6, 15_000


class PathGain(nn.Module):
    """c(d, z) = c₀(u) + Σ z c₁(u) + z² c₂(u), with u = ln(1 + d² / d₀²) and z the declared signal inputs.

    Far away u is linear in ln d, so the curve goes on as a power law beyond the distances that were flown.
    """

    curves: Tensor
    near: Tensor
    """d₀. It is saved, so that the curve holds in an area of another size."""

    def __init__(self, side: float, signal_inputs: int) -> None:
        super().__init__()
        self.register_buffer("curves", torch.zeros(1 + 2 * signal_inputs, KNOTS))
        self.register_buffer("near", torch.tensor(side / 12))

    def _place(self, squared_distance: Tensor) -> Tensor:
        return KNOTS_PER_LOG * (1 + squared_distance / self.near.square()).log()

    def forward(self, squared_distance: Tensor, inputs: Tensor) -> Tensor:
        """`inputs` is (..., signal inputs), and broadcasts with the distances but for its last axis."""
        place = curves.locate(self._place(squared_distance), KNOTS)
        signal = curves.read(self.curves[0], *place)
        for i in range(inputs.shape[-1]):
            linear, square = (curves.read(curve, *place) for curve in (self.curves[1 + 2 * i], self.curves[2 + 2 * i]))
            signal = signal + inputs[..., i] * (linear + inputs[..., i] * square)
        return signal

    def _design(self, squared_distance: Tensor, inputs: Tensor) -> Tensor:
        """(steps, users, weights)"""
        factors = torch.cat(
            [torch.ones_like(squared_distance[:, :1]), torch.stack([inputs, inputs**2], -1).flatten(1)], -1
        )
        return (factors[:, None, :, None] * curves.basis(self._place(squared_distance), KNOTS)[:, :, None]).flatten(2)

    def _least_squares(self, design: Tensor, signals: Tensor) -> Tensor:
        bending = torch.block_diag(*[curves.bending(KNOTS)] * len(self.curves))
        fitted, _ = curves.least_squares(design, signals, [weight * bending for weight in curves.SMOOTHINGS])
        self.curves.copy_(fitted.view_as(self.curves))
        return fitted

    def fit_ceiling(self, squared_distance: Tensor, inputs: Tensor, signals: Tensor, heard: Tensor) -> None:
        """To the strongest signals at each distance, as an expectile: the curve of a sky that takes nothing away."""
        every = -(-int(heard.sum()) // CEILING_LINKS)
        design, signals = self._design(squared_distance, inputs)[heard][::every], signals[heard][::every]
        level, weights = signals.mean(), torch.ones_like(signals)
        for _ in range(CEILING_ROUNDS):
            fitted = self._least_squares(design * weights[:, None], (signals - level) * weights)
            weights = torch.where(signals - level > design @ fitted, 1.0, BELOW_CEILING**0.5)
        self.curves[0] += level

    def fit(self, squared_distance: Tensor, inputs: Tensor, signals: Tensor, heard: Tensor) -> None:
        """From steps, (steps, users) but for `inputs`.

        Differences between users are free of whatever they share, so they show the curve's shape. Their common
        level counts a little, which serves a single user and tells of the inputs' effect.
        """
        design, level = self._design(squared_distance, inputs), signals[heard].mean()
        rows = torch.cat([design, (signals - level)[..., None]], -1) * heard[..., None]
        common = rows.sum(1, keepdim=True) / heard.sum(1).clamp(min=1)[:, None, None]
        rows = (rows - (1 - COMMON_WEIGHT) * common)[heard]
        fitted = self._least_squares(rows[:, :-1], rows[:, -1])
        residual = (signals - design @ fitted) * heard
        shared = (residual.sum(1) / heard.sum(1))[heard.any(1)]
        self.curves[0] += shared.quantile(CLEAR_QUANTILE)
