"""A Gaussian process that is conditioned on one reading at a time, for each of n links.

    y(x) = b + f(x) + v,    b ~ N(0, c),    cov(f(x), f(x′)) = 1 / (1 + |x − x′|),    v ~ N(0, noise)

That kernel is a mixture of exponential ones of all lengths, as shadows have sharp edges and every size.
It is exact for the readings that it holds. It has a fixed number of slots, and when they are full it forgets the
reading that the others predict best (Csató and Opper 2002). So a step costs the same however long the flight is.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent import runtime

SAME_POINT = 0.02
"""Readings that are closer than this are averaged in one slot."""
LEAST_NOISE = 0.01
"""Of a slot. It keeps the covariance matrix well conditioned in float32."""
SHORTENING = 1 - 1e-6
"""It takes more from a squared distance than rounding can add, so in any runtime a point is at 0 from itself."""
KERNEL_VALUES = 250_000
"""Predictions are made in parts of about so many kernel values, which stay in the cache."""


class Readings(NamedTuple):
    """What n links have read. All zeros is the prior."""

    points: Tensor
    """(n, slots, dimensions): X."""
    values: Tensor
    """(n, slots): y."""
    weights: Tensor
    """(n, slots): the inverse of each value's noise variance, and 0 for an empty slot."""
    precision: Tensor
    """(n, slots, slots): P = (K(X, X) + diag(noise))⁻¹, with zeros for the empty slots. It leaves b out."""


def shapes(slots: int, dimensions: int) -> dict[str, tuple[int, ...]]:
    """Of the parts of one link's `Readings`."""
    return dict(zip(Readings._fields, [(slots, dimensions), (slots,), (slots,), (slots, slots)], strict=True))


def kernel(a: Tensor, b: Tensor) -> Tensor:
    """(n, p, q): 1 / (1 + |a − b|), for the points a, (n, p, dimensions), and b, (n, q, dimensions).

    It is quickest where q is large and b is laid out in memory as (n, dimensions, q).
    """
    origin = b[:, :1]  # near it the subtraction below loses no digits
    a, b = a - origin, (b - origin).mT
    # |a − b|² = |a|² + |b|² − 2 a · b, as one product
    left = torch.cat([-2 * a, SHORTENING * a.square().sum(2, keepdim=True), torch.ones_like(a[..., :1])], 2)
    right = torch.cat([b, torch.ones_like(b[:, :1]), SHORTENING * b.square().sum(1, keepdim=True)], 1)
    return (left @ right).relu_().sqrt_().add_(1).reciprocal_()


def add(known: Readings, point: Tensor, value: Tensor, noise: Tensor, measured: Tensor) -> Readings:
    """Condition on one more reading. `point` is (n, dimensions), and the others are (n,).

    A link that is not `measured` stays as it was.
    """
    P, used = known.precision, known.weights > 0
    k = used / (1 + (known.points - point[:, None]).norm(dim=-1))
    diagonal = P.diagonal(dim1=1, dim2=2)

    # The slot to write: one at the same point, or else an empty one, or else the one whose loss changes least.
    # Leaving reading j out changes the posterior by about ((P y)ⱼ² + Pⱼⱼ) / Pⱼⱼ² times how little it is noise.
    surprise = (known.values[:, None] @ P)[:, 0].square() / diagonal.clamp(min=1e-9)
    own_share = (1 - diagonal / known.weights.clamp(min=1e-9)).clamp(min=0)
    is_same = k > 1 - SAME_POINT
    worth = torch.where(is_same, -1 - k, own_share * (1 + surprise) * used)
    slots = torch.arange(k.shape[1], device=k.device)
    chosen = (slots == worth.argmin(1, keepdim=True)) & measured[:, None]
    e = chosen.float()

    # Readings at one point are one reading: their mean, weighted by the inverse of their noise.
    kept_weight = (known.weights * e * is_same).sum(1)
    weight = kept_weight + 1 / noise
    value = (kept_weight * (known.values * e).sum(1) + value / noise) / weight
    weight = weight.clamp(max=1 / LEAST_NOISE)

    # Take slot j out: P ← P − p pᵀ / pⱼ, where p is its column.
    k = k * (1 - e)
    p, Pk = (torch.stack([e, k], 1) @ P).unbind(1)
    p = p * (p * e).sum(1, keepdim=True).clamp(min=1e-9).rsqrt() * (used & chosen).any(1, keepdim=True)
    Pk = (Pk - p * (p * k).sum(1, keepdim=True)) * (1 - e)
    # Put the new reading in: P ← P + u uᵀ / S, with u = P k − eⱼ and the innovation's variance S = 1 + noise − kᵀ P k.
    S = (1 - (k * Pk).sum(1)).clamp(min=0) + 1 / weight
    u = (Pk - e) * (measured / S.sqrt())[:, None]
    P = torch.baddbmm(P, torch.stack([-p, u], 1).mT, torch.stack([p, u], 1))
    return Readings(
        torch.where(chosen[..., None], point[:, None], known.points),
        torch.where(chosen, value[:, None], known.values),
        torch.where(chosen, weight[:, None], known.weights),
        P,
    )


class Posterior(NamedTuple):
    """What predictions need of n links' readings."""

    points: Tensor
    precision: Tensor
    coefficients: Tensor
    """(n, 2, slots): P (y − E[b]) and P 1."""
    constant: Tensor
    """(n, 1): E[b]."""
    constant_variance: Tensor
    """(n, 1)"""


def posterior(known: Readings, constant_variance: Tensor) -> Posterior:
    """Given the prior variance c of the constant b."""
    Py, P1 = (torch.stack([known.values, (known.weights > 0).float()], 1) @ known.precision).unbind(1)
    # var(b) = 1 / (1 / c + 1ᵀ P 1), and E[b] = var(b) 1ᵀ P y
    variance = 1 / (1 / constant_variance + P1.sum(1, keepdim=True).clamp(min=0))
    constant = variance * Py.sum(1, keepdim=True)
    return Posterior(known.points, known.precision, torch.stack([Py - constant * P1, P1], 1), constant, variance)


class _Asked(NamedTuple):
    belief: Posterior
    points: Tensor


def predict(belief: Posterior, points: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of b + f, each (n, places), at the points, (n, places, dimensions)."""
    size = max(1, KERNEL_VALUES // (points.shape[1] * belief.points.shape[1]))
    mean, variance = runtime.in_parts(_predict, _Asked(belief, points), points.shape[0], size).unbind(1)
    return mean, variance


def _predict(asked: _Asked) -> Tensor:
    belief = asked.belief
    k = kernel(belief.points, asked.points)
    # mean = E[b] + kᵀ P (y − E[b]);  variance = 1 − kᵀ P k + (1 − kᵀ P 1)² var(b)
    mean, explained = (belief.coefficients @ k).unbind(1)
    variance = (1 - (belief.precision @ k).mul_(k).sum(1)).clamp(min=0)
    return torch.stack([belief.constant + mean, variance + (1 - explained).square() * belief.constant_variance], 1)


def log_likelihood(points: Tensor, values: Tensor, noise: Tensor, measured: Tensor, constant: Tensor) -> Tensor:
    """(n,): ln N(y; 0, c + K + diag(noise)) of the `measured` readings, up to a constant, with all held at once.

    `points` is (n, readings, dimensions), `constant` is c, and the others are (n, readings).
    """
    both = measured[:, None] & measured[:, :, None]
    distance = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")  # this has a gradient at 0
    K = (constant + 1 / (1 + distance)) * both + torch.where(measured, noise, 1.0).diag_embed()
    L = torch.linalg.cholesky_ex(K).L
    whitened = torch.linalg.solve_triangular(L, (values * measured)[..., None], upper=False)
    return -whitened.square().sum((1, 2)) / 2 - L.diagonal(dim1=1, dim2=2).log().sum(1)
