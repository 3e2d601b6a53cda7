"""The buildings' heights, from which links were clear: a noisy-or model, solved by belief propagation.

A link is clear if every building that it passes is lower than the link is there. So a strong gain bounds all those
heights from above, and a weak one says that at least one is high. No reading is labelled. The gains are a mixture of
a clear and a blocked Gaussian about curves of the range, which are fitted along with the heights by EM.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.models.belief import curves

LEAST_LOG, MOST_LOG, LOGS = -2.1, 2.4, 31
"""The logs of the factors on a height's first guess that are tried."""
FIRST_DEVIATION, LEAST_DEVIATION = 0.7, 0.2
"""Of the log factors about their mean. Both that mean and the deviation are learned from the town as a whole."""
BLUR, BLUR_PIXELS = 0.04, 0.4
"""A roof's edge is blurred by so much of the log factor, and by an error of so many pixels in the wall's place."""
WRONG_SHARE = 0.02
"""Of the links, whose state is not what even the true heights would give."""
READING_WEIGHT = 0.7
"""Readings near each other share their shadowing and the map's errors, so each counts as less than one."""
RANGE_KNOTS = 8
ROUNDS, DAMPING = 8, 0.7
"""Each round moves the messages this share of the way to their new values."""
TINY = 1e-6


class Passes(NamedTuple):
    """Each is one link's over one building. All parts are (passes,)."""

    link: Tensor
    building: Tensor
    """0 for those whose heights are known."""
    room: Tensor
    """The log factor at which the roof would touch the link."""
    distance: Tensor
    """From the user to the wall, in pixels."""


def log_factors(passes: Passes, buildings: int, log_range: Tensor, gain_db: Tensor) -> Tensor:
    """(buildings,): the posterior mean of the log of each height's factor on its first guess, and 0 for the first.

    `log_range`, from 0 to 1, and `gain_db` are (links,).
    """
    link, building = passes.link, passes.building
    tried = torch.linspace(LEAST_LOG, MOST_LOG, LOGS, device=gain_db.device)
    blur = BLUR + BLUR_PIXELS / passes.distance.clamp(min=0.5)
    is_under = ((passes.room[:, None] - tried) / blur[:, None]).sigmoid()
    basis, gain_db = curves.basis(log_range * (RANGE_KNOTS - 1), RANGE_KNOTS), gain_db - gain_db.mean()
    mean, deviation = tried.new_zeros(()), tried.new_tensor(FIRST_DEVIATION)
    messages, clear = torch.zeros_like(is_under), None

    def log_posterior() -> Tensor:
        total = (-(((tried - mean) / deviation) ** 2) / 2).repeat(buildings, 1).index_add_(0, building, messages)
        total[0] = -tried.square() / TINY
        return total

    for _ in range(ROUNDS):
        # P(clear) = Π over the buildings of P(roof under link), each by what the other links say of that building
        log_under = ((log_posterior()[building] - messages).softmax(1) * is_under).sum(1).clamp(min=TINY).log()
        log_clear = torch.zeros_like(gain_db).index_add_(0, link, log_under)
        prior = _allowing_errors(log_clear.exp())
        clear = prior if clear is None else clear
        for _ in range(2):
            log_odds = _log_likelihood(basis, gain_db, clear) - _log_likelihood(basis, gain_db, 1 - clear)
            clear = (log_odds + prior.logit()).sigmoid()

        # A link's message to a building is ln P(gain | that height), with the other buildings as they are believed.
        given_height = _allowing_errors((log_clear[link] - log_under).exp()[:, None] * is_under)
        by_gain = log_odds.sigmoid()[link, None]
        messages.lerp_(READING_WEIGHT * torch.lerp(1 - by_gain, by_gain, given_height).log(), DAMPING)
        posterior = log_posterior()[1:].softmax(1)
        mean = (posterior @ tried).mean()
        deviation = (posterior @ (tried - mean).square()).mean().sqrt().clamp(min=LEAST_DEVIATION)
    return torch.cat([tried.new_zeros(1), posterior @ tried])


def _allowing_errors(clear: Tensor) -> Tensor:
    return WRONG_SHARE + (1 - 2 * WRONG_SHARE) * clear


def _log_likelihood(basis: Tensor, gain_db: Tensor, weights: Tensor) -> Tensor:
    """(links,): of the gains, under the Gaussian about a curve of the range that fits them best with these weights."""
    weighted = basis.T * weights
    penalty = curves.bending(RANGE_KNOTS).to(basis) + 1e-3 * torch.eye(RANGE_KNOTS, device=basis.device)
    squares = (gain_db - basis @ torch.linalg.solve(weighted @ basis + penalty, weighted @ gain_db)).square()
    variance = (weights @ squares / weights.sum().clamp(min=TINY)).clamp(min=0.01)
    return -(squares / variance + variance.log()) / 2
