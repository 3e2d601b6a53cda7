"""The chance that a signal fades under its interference, exactly, where all links fade apart by Rice's law."""

from functools import lru_cache

import numpy as np
from scipy import special

from wd_lightning.sim.arrays import Array

ALIASING = 1e-8
"""The error of a chance is about this much."""


def outage_probability(signal: Array, interferers: Array, clear: Array, others_clear: Array, rician: float) -> Array:
    """(...): P(S < Σ Iⱼ). For a threshold of θ, give the interferers' powers times θ.

    A Rician power S is a gamma variable with a scale of s = mean / (1 + K) and a shape of 1 + M, with M ~ Poisson(K).
    So S exceeds I just if N ≤ M, with N ~ Poisson(I / s), and P(N ≤ M) is a weighted sum of N's generating function
    G at points z of a circle.

    Args:
        signal: (...), the mean power of the wanted link.
        interferers: (links, ...), those of the others, which may be 0.
        clear: (...), whether the wanted link has line of sight, and so Rician fading. Otherwise it has Rayleigh's.
        others_clear: (links, ...), likewise.
        rician: the K-factor, linear.
    """
    points, weights = _quadrature(rician)
    k, others_k = rician * clear, (rician * others_clear)[..., None]
    # G(z) = Πⱼ uⱼ exp(Kⱼ (uⱼ − 1)), with uⱼ = 1 / (1 + (1 − z) sⱼ / s)
    u = 1 / (1 + (1 - points) * ((interferers * (1 + k) / signal)[..., None] / (1 + others_k)))
    generating = u.prod(axis=0) * np.exp((others_k * (u - 1)).sum(axis=0))
    covered = np.where(clear, generating @ weights[1], generating @ weights[0]).real
    return np.clip(1 - covered, 0, 1)


@lru_cache(maxsize=4)
def _quadrature(rician: float) -> tuple[Array, Array]:
    """The points z of half a circle, (points,), and their weights for K = 0 and for this K, (2, points)."""
    size = 2 * int(rician + 5 * np.sqrt(rician) + 8)  # M is under half of this, all but always
    radius, n = ALIASING ** (1 / size), np.arange(size)
    # P(N ≤ M) = Σₙ P(M ≥ n) P(N = n), and P(N = n) = the mean of G(z) z⁻ⁿ over the circle
    at_least = np.array([n == 0, np.r_[1, special.gammainc(n[1:], rician)]])
    weights = np.fft.rfft(at_least / radius**n) / size
    weights[:, 1:-1] *= 2  # the other half of the circle has the conjugates
    return radius * np.exp(2j * np.pi * n[: size // 2 + 1] / size), weights
