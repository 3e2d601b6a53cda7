"""The belief about the sky: a Kalman filter for each track of the motif and for any offset, all in one.

A filter's covariance does not depend on its prior mean, and its mean is linear in what it reads. So one filter is
run on the readings, on a constant, and on what each track's motif would have read. A hypothesis is a sum of those.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.models.belief.sky import TRACKS, Statistics

MISCALIBRATED = 0.02
"""The prior chance of an offset far beyond any that training met."""
RECALL = 0.995
"""The share of the evidence among tracks that a step keeps, so that a long flight can change its mind."""


class Belief(NamedTuple):
    """About n skies. All zeros is the prior.

    The Gaussian part's weights are held in units of their prior deviations, so that a belief stays sound when the
    statistics change within an episode.
    """

    columns: Tensor
    """(n, weights, weights + 2 + tracks): the covariance less the identity, then the mean under each reading."""
    misfit: Tensor
    """(n, tracks): the sum of squared whitened innovations."""
    lean: Tensor
    """(n, tracks): the sum of their products with those of a constant."""
    precision: Tensor
    """(n, 1): the sum of the constant's squares."""
    time: Tensor
    """(n, 1): the number of observations taken in."""


class Posterior(NamedTuple):
    chances: Tensor
    """(n, tracks)"""
    gaussian: Tensor
    """(n, weights): the expected Gaussian part."""
    offset: Tensor
    """(n, 1): the expected offset."""


def sizes(weights: int) -> list[int]:
    """Of a belief's parts, packed."""
    return [weights * (weights + 2 + TRACKS), TRACKS, TRACKS, 1, 1]


def pack(belief: Belief) -> Tensor:
    return torch.cat([part.flatten(1) for part in belief], 1)


def unpack(memory: Tensor, weights: int) -> Belief:
    columns, *rest = memory.split(sizes(weights), 1)
    return Belief(columns.unflatten(1, (weights, -1)), *rest)


def predict(belief: Belief, statistics: Statistics, steps: Tensor | int = 1) -> Belief:
    """Some steps later, (n, 1). The frame moves with the wind, so the weights only forget."""
    kept, recall = (-steps * statistics.renewal).exp(), RECALL**steps
    columns = belief.columns * (kept[..., None] * F.pad(kept, (0, 2 + TRACKS), value=1.0)[..., None, :])
    return Belief(columns, recall * belief.misfit, recall * belief.lean, recall * belief.precision, belief.time + steps)


def update(belief: Belief, statistics: Statistics, felt: Tensor, value: Tensor, heard: Tensor, noise: Tensor) -> Belief:
    """Take in m readings: `value` = `felt` · (motif + Gaussian part) + offset + noise of covariance `noise`.

    `felt` is (n, m, weights). `value` and `heard` are (n, m, 1), and all three are 0 for a reading that is missing.
    """
    weights, scaled = felt.shape[-1], felt * statistics.deviation
    effects = statistics.motif_effects(felt, statistics.tracks(belief.time))
    rows = scaled @ belief.columns + torch.cat([scaled, -value, -heard, -effects], -1)
    whitened = _whiten(rows[..., :weights] @ scaled.mT + noise, rows)
    gain, read, constant, motifs = whitened.split([weights, 1, 1, TRACKS], -1)
    innovations = read - motifs
    return Belief(
        torch.baddbmm(belief.columns, gain.mT, whitened, alpha=-1),
        belief.misfit + innovations.square().sum(1),
        belief.lean + (innovations * constant).sum(1),
        belief.precision + constant.square().sum(1),
        belief.time,
    )


def _whiten(covariance: Tensor, rows: Tensor) -> Tensor:
    """L⁻¹ rows, where L Lᵀ = covariance. It is by elimination, since ONNX has no solver."""
    count, done = covariance.shape[1], []
    left = torch.cat([covariance, rows], -1)
    for i in range(count):
        done.append(left[:, :1] * left[:, :1, i : i + 1].clamp(min=1e-6).rsqrt())
        if i + 1 < count:
            left = left[:, 1:] - done[-1][..., i + 1 : count].mT * done[-1]
    return torch.cat(done, 1)[..., count:]


def posterior(belief: Belief, statistics: Statistics) -> Posterior:
    """Weigh each track, under the offsets that training met and under far larger ones."""
    wide = torch.arange(2, device=belief.time.device)[:, None]
    variance = statistics.offset_variance + statistics.miscalibration_variance * wide
    shrinkage, lean = 1 + variance * belief.precision[:, None], belief.lean[:, None]
    offsets = lean * (variance / shrinkage)
    evidence = (lean * offsets - belief.misfit[:, None] - shrinkage.log()) / 2
    chances = (evidence + math.log(MISCALIBRATED / (1 - MISCALIBRATED)) * wide).flatten(1).softmax(-1).view_as(evidence)
    offset, chances = (chances * offsets).sum((1, 2))[:, None], chances.sum(1)
    mixture = torch.cat([torch.zeros_like(belief.columns[..., 0]), torch.ones_like(offset), -offset, -chances], -1)
    return Posterior(chances, statistics.deviation * (mixture[:, None] @ belief.columns.mT)[:, 0], offset)


def sample(belief: Belief, statistics: Statistics, generator: torch.Generator) -> Posterior:
    """One sky from each posterior: a track by its chance, and then the Gaussian part given that track."""
    track = torch.multinomial(posterior(belief, statistics).chances.cpu(), 1, generator=generator)[:, 0]
    others = 1 - F.one_hot(track, TRACKS).to(belief.misfit)
    given, weights = (
        posterior(belief._replace(misfit=belief.misfit + 1e6 * others), statistics),
        belief.columns.shape[1],
    )
    variances, axes = torch.linalg.eigh(belief.columns[..., :weights].cpu().double())
    draws = (variances + 1).clamp(min=0).sqrt() * torch.randn(variances.shape, generator=generator, device="cpu")
    return given._replace(gaussian=given.gaussian + statistics.deviation * (axes @ draws[..., None])[..., 0].to(others))


def variance(belief: Belief, statistics: Statistics, chances: Tensor, felt: Tensor) -> Tensor:
    """(n, m): of `felt` · sky, leaving aside the doubt about the offset."""
    weights, scaled, chances = felt.shape[-1], felt * statistics.deviation, chances[:, None]
    rows = scaled @ belief.columns
    means = statistics.motif_effects(felt, statistics.tracks(belief.time)) - rows[..., -TRACKS:]
    between = (chances * means.square()).sum(-1) - (chances * means).sum(-1).square()
    return (((rows[..., :weights] + scaled) * scaled).sum(-1) + between).clamp(min=0)
